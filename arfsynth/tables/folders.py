"""A folder that holds one file, or one folder of parts, for each table."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from arfsynth.errors import DataError, UsageError, suggest
from arfsynth.tables.formats import is_parquet

_TABLE_FILE = re.compile(
    r"([^.~].*?)(\.(?:(?:csv|tsv|jsonl|ndjson)(?:\.(?:gz|bz2|xz|zst))?|parquet|pq|feather|xlsx|dta|sav))",
    re.IGNORECASE,
)


def table_files(folder: Path) -> dict[str, Path]:
    """Each table's file or folder, by the table's name."""
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if (name := _table_name(path)) and found.setdefault(name, path) != path:
            raise DataError(f"{folder} has two files for one table: {found[name].name} and {path.name}.")
    return found


def _table_name(path: Path) -> str | None:
    if match := _TABLE_FILE.fullmatch(path.name):
        return unquote(match[1])
    is_table = path.is_dir() and path.name[0] not in "._" and any(path.rglob("*.parquet"))
    return path.name if is_table else None


def suffix_of(path: Path) -> str:
    match = _TABLE_FILE.fullmatch(path.name)
    return match[2] if match else ".parquet"


def file_name(table: str, suffix: str) -> str:
    """A name inside the folder, whatever the table is called."""
    return re.sub(r"^[.~]|[/\\%\0-\x1f]", lambda found: f"%{ord(found[0]):02X}", table) + suffix


def holds_tables(folder: Path) -> bool:
    """Whether a folder holds several tables, rather than the Parquet parts of one."""
    names = [path for path in folder.iterdir() if _table_name(path)]
    parts = [next(path.rglob("*.parquet"), None) if path.is_dir() else path for path in names]
    parquet = [path for path in parts if path and suffix_of(path).lower() in (".parquet", ".pq")]
    if not parquet or any(re.match(r"part[-_.]?\d|.*=", path.name) for path in names):
        return bool(names) and not parquet
    try:
        return len({frozenset(pq.read_schema(path).names) for path in parquet}) > 1
    except (OSError, pa.ArrowException):
        return False  # Reading it as one table will name the damaged part.


def chosen_file(folder: Path, table: str) -> Path:
    """The file of one of a folder's tables. A folder of parts is itself the only table."""
    files = table_files(folder)
    if table not in files and holds_tables(folder):
        raise UsageError(f"it has no table {table!r}.{suggest(table, files)}")
    return files.get(table, folder)


def files_in(folder: Path) -> Iterator[Path]:
    """Every file that a reader of the folder can reach, through symlinks too."""
    seen = set()
    for root, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(root)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = [name for name in folders if name[0] not in "._" or "=" in name]
        yield from filter(Path.is_file, (Path(root, name) for name in names))


def holds_rows(folder: Path, file: Path) -> bool:
    """Whether one of `files_in` a folder is a table of it, or a Parquet part."""
    is_table = file.parent == folder and _TABLE_FILE.fullmatch(file.name) is not None
    return is_table or file.suffix.lower() in (".parquet", ".pq") or is_parquet(file)
