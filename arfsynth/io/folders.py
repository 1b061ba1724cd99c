"""Folders that hold a file for each table, or the Parquet parts of one table."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from arfsynth.core.errors import DataError, UsageError, suggest
from arfsynth.io.files import first_bytes, is_part

TABLE_FILE = re.compile(
    r"([^.~].*?)(?:(\.(?:(?:csv|tsv|jsonl|ndjson)(?:\.(?:gz|bz2|xz|zst))?|json|parquet|pq|feather|arrow|xlsx|dta"
    r"|z?sav))|\.(?:xls[bm]?|ods|sas7bdat|xpt))",  # The second group has the suffixes that can be written.
    re.IGNORECASE,
)
_RECORDS = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*[{\]]")  # Other JSON beside tables describes them.


def table_files(folder: Path) -> dict[str, Path]:
    """Find each table's file or folder, by the table's name."""
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if (name := _table_name(path)) and found.setdefault(name, path) != path:
            raise DataError(f"{folder} has two files for one table: {found[name].name} and {path.name}.")
    return found


def _table_name(path: Path) -> str | None:
    if match := TABLE_FILE.fullmatch(path.name):
        is_table = path.suffix.lower() != ".json" or (path.is_file() and _RECORDS.match(first_bytes(path)))
        return unquote(match[1]) if is_table else None
    is_table = path.is_dir() and path.name[0] not in "._" and any(path.rglob("*.parquet"))
    return path.name if is_table else None


def suffix_of(path: Path) -> str:
    """Choose the suffix of a table's output: its own, if that can be written."""
    match = TABLE_FILE.fullmatch(path.name)
    return (match and match[2]) or ".parquet"


def file_name(table: str, suffix: str) -> str:
    """Escape a table's name, so that its file lies inside the folder whatever it is called."""
    return re.sub(r"^[.~]|[/\\%\0-\x1f]", lambda found: f"%{ord(found[0]):02X}", table) + suffix


def holds_tables(folder: Path) -> bool:
    """Whether a folder holds several tables, rather than the Parquet parts of one."""
    names = [path for path in folder.iterdir() if _table_name(path)]
    parts = [next(path.rglob("*.parquet"), None) if path.is_dir() else path for path in names]
    parquet = [path for path in parts if path and path.suffix.lower() in (".parquet", ".pq")]
    if not parquet or any(re.match(r"part[-_.]?\d|.*=", path.name) for path in names):
        return bool(names) and not parquet
    try:
        return len({frozenset(pq.read_schema(path).names) for path in parquet}) > 1
    except (OSError, pa.ArrowException):
        return False  # Reading it as one table will name the damaged part.


def chosen_file(folder: Path, table: str) -> Path:
    """Find the file of one of a folder's tables. A folder of parts is itself the only table."""
    files = table_files(folder)
    if table not in files and holds_tables(folder):
        raise UsageError(f"it has no table {table!r}.{suggest(table, files)}")
    return files.get(table, folder)


def files_in(folder: Path, parents: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files and folders that a reader meets. Links are followed, except in a circle."""
    if (real := folder.resolve()) not in parents:
        yield folder
        for path in folder.iterdir():
            if path.name[0] not in "._" or "=" in path.name:  # Not a writer's side file.
                yield from files_in(path, (*parents, real)) if path.is_dir() else [path]


_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_PARTITION_TYPES = {
    r"0|-?[1-9][0-9]{0,17}": pa.int64(),
    r"\d{4}-\d\d-\d\d": pa.date32(),
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d{1,6}0*)?": pa.timestamp("us"),
}
# Such tables keep the files of deleted and overwritten rows. Only their logs tell which those are.
_LOGGED_TABLES = {
    "_delta_log": ("a Delta Lake", "deltalake.DeltaTable(FOLDER).to_pyarrow_table()"),
    "metadata/*.metadata.json": ("an Iceberg", "pyiceberg's table.scan().to_arrow()"),
    ".hoodie": ("a Hudi", "Spark's read.format('hudi')"),
}


def parts_in(folder: Path) -> list[Path]:
    """List the folder's Parquet files, with part-2 before part-10."""
    above = folder.resolve()
    while ("=" in above.name or above.name == "data") and above != above.parent:
        _refuse_logged(above := above.parent)
    paths = list(files_in(folder))
    for path in filter(Path.is_dir, paths):
        _refuse_logged(path)
    if broken := [path for path in paths if path.is_symlink() and not path.exists()]:
        raise DataError(f"{broken[0].name} is a link that leads nowhere, so rows may be missing.")
    if not (parts := list(filter(is_part, filter(Path.is_file, paths)))):
        raise DataError("the folder holds no Parquet files.")
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def partitions_of(paths: list[Path], stored: list[str]) -> dict[str, pa.Array]:
    """Build the columns that folders such as `year=2024` stand for, with a value for each file."""
    steps = [re.findall("([^/=]+)=([^/]*)/", path.as_posix()) for path in paths]
    pairs = [{unquote(key): unquote(value) for key, value in found} for found in steps]
    keys = dict.fromkeys(key for found in pairs for key in found if key not in stored)
    return {key: _typed([found.get(key, _NULL_PARTITION) for found in pairs]) for key in keys}


def _typed(values: list[str]) -> pa.Array:
    text = pa.array([None if value == _NULL_PARTITION else value for value in values], pa.string())
    for pattern, type in _PARTITION_TYPES.items():
        if not pc.match_substring_regex(text, f"^({pattern})$").false_count:
            with suppress(pa.ArrowInvalid):
                return text.cast(type)
    return text


def _refuse_logged(folder: Path) -> None:
    for log, (kind, export) in _LOGGED_TABLES.items():
        if any(folder.glob(log)):
            raise DataError(
                f"it is part of {kind} table, whose folder also holds deleted rows.\n"
                f"Export the current rows to Parquet first, for instance from {export}."
            )
