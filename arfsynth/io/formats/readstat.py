"""Read Stata, SPSS and SAS files, and write the first two, with pyreadstat.

A fully labelled variable is read as its labels. Output has the labels and missing codes of the input.
"""

import itertools
import math
import re
import tempfile
from collections import Counter
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat

from arfsynth.core.arrays import plain
from arfsynth.core.errors import DataError, listed, warn
from arfsynth.io.files import recognise_format
from arfsynth.io.layout import Code, Codebook, spell_column
from arfsynth.io.output import WriteContext, Writer, collecting
from arfsynth.io.source import ReadContext, Source
from arfsynth.io.spellings.kinds import kind_of
from arfsynth.io.stored import as_stored
from arfsynth.io.typed import open_arrow, to_column, to_text


def open_file(path: Path, context: ReadContext) -> Source:
    variables, metadata = _read(path, context.name, context.settings.encoding)
    columns = {}
    details = {}
    for column in metadata.column_names:
        cells = list(map(_value, variables.pop(column)))
        codebook = _codebook(column, cells, metadata, counts_missing=context.like is None)
        is_missing = {code.value for code in codebook.codes if code.is_missing}
        cells = [None if cell in is_missing else cell for cell in cells] if is_missing else cells
        labels = {code.value: code.label for code in codebook.codes if not code.is_missing}
        if labels and _reads_as_labels(column, set(cells) - {None}, labels, context):
            columns[column] = _labelled(cells, labels)
        else:
            columns[column] = _typed(cells, metadata.readstat_variable_types[column])
        details[column] = {"codebook": codebook}
    return open_arrow(pa.table(columns), context, details)


def _read(path: Path, name: str, encoding: str | None) -> Any:
    """Read the cells of each variable, and the metadata."""
    format = recognise_format(path, name)
    read: Any = partial(getattr(pyreadstat, f"read_{format.replace('sas', 'sas7bdat')}"), user_missing=True)
    with path.open("rb") as file:
        read = pyreadstat.read_xport if file.read(6) == b"HEADER" else read
    try:
        return read(path, output_format="dict", encoding=encoding)
    except (UnicodeError, pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
        if isinstance(error, UnicodeError) or "encoding" in str(error):
            cause = "its text is not in the encoding that it claims"
            raise DataError(f"{cause}. Name that with --encoding.") from None
        program = {"dta": "Stata", "sav": "SPSS"}.get(format, "SAS")
        raise DataError(f"it cannot be read as a {program} file: {str(error).rstrip('.')}.") from None


def _value(cell: Any) -> Any:
    """Normalise a cell: these programs keep whole numbers as doubles, and missing text as empty."""
    if isinstance(cell, float):
        return None if math.isnan(cell) else int(cell) if cell.is_integer() and abs(cell) <= 2**53 else cell
    return None if cell == "" else cell


def _codebook(column: str, cells: list[Any], metadata: Any, counts_missing: bool) -> Codebook:
    labels = {_value(value): label for value, label in metadata.variable_value_labels.get(column, {}).items()}
    ranges = tuple((ends["lo"], ends["hi"]) for ends in metadata.missing_ranges.get(column, ()))
    is_text = metadata.readstat_variable_types[column] == "string"
    rows = Counter(cells) if labels or ranges or column in metadata.missing_user_values else Counter()

    def is_missing(value: Any) -> bool:
        if isinstance(value, str) and not is_text:  # Stata's and SAS's .a to .z.
            return True
        return any(isinstance(low, str) == is_text and low <= value <= high for low, high in ranges)

    values = [value for value in {**labels, **rows} if isinstance(value, str | int | float)]
    uses = Counter(labels.values())
    codes = tuple(
        Code(value, _unique_label(value, labels, uses), rows[value], is_missing(value))
        for value in sorted(values, key=lambda value: (isinstance(value, str), value))
        if value in labels or is_missing(value)
    )
    title, format = metadata.column_names_to_labels[column], metadata.original_variable_types[column]
    return Codebook(title or "", format or "", codes, ranges, rows[None] if counts_missing else None)


def _unique_label(value: Any, labels: dict[Any, str], uses: Counter[str]) -> str:
    label = labels.get(value, "")
    return f"{label} ({value})" if uses[label] > 1 or (value in labels and not label) else label


def _reads_as_labels(column: str, values: set[Any], labels: dict[Any, str], context: ReadContext) -> bool:
    """Whether a variable is to be text or, where nothing says, whether all its values have a label."""
    are_numbers = not any(isinstance(value, str) for value in values)
    if context.like and column in context.like.columns:
        known = context.like.schema.field(column).type
        return kind_of(known) == "text" and (pa.types.is_dictionary(known) or are_numbers)
    if asked := context.settings.column(column).type:
        return asked == "text" and are_numbers
    return bool(values) and values <= labels.keys() and are_numbers


def _labelled(cells: list[Any], labels: dict[Any, str]) -> pa.DictionaryArray:
    """Build a categorical in the order of the codes. A code without a label stands for itself."""
    levels = labels | {value: to_text(value) for value in sorted(set(cells) - labels.keys() - {None})}
    index = {value: position for position, value in enumerate(levels)}
    indices = pa.array(map(index.get, cells), pa.int32())
    return pa.DictionaryArray.from_arrays(indices, pa.array(levels.values(), pa.string()), ordered=True)


def _typed(cells: list[Any], stored: str) -> pa.Array:
    values = to_column(cells)[0]
    if pa.types.is_null(values.type):
        return values.cast(pa.string() if stored == "string" else pa.float64())
    return values.cast(pa.float32()) if stored == "float" and pa.types.is_floating(values.type) else values


_RESERVED = {
    "dta": r"byte|int|long|float|double|str\d+|strL|if|in|using|with"
    r"|_(all|b|coef|cons|n|N|pi|pred|rc|se|skip)",
    "sav": r"(?i)all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with|_.*|.*\.",
}
_CREATED = re.compile(rb"\d\d [A-Z][a-z]{2} (\d{4} \d\d:\d\d|\d{4}:\d\d:\d\d)")
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def open_writer(context: WriteContext) -> AbstractContextManager[Writer]:
    return collecting(context.schema, partial(_save, context))


def _save(context: WriteContext, table: pa.Table) -> None:
    import pandas as pd

    name, layout, format = context.name, context.layout, context.format
    table = as_stored(table, layout, flat=True)
    columns: dict[str, Any] = {}
    keys = ("column_labels", "variable_value_labels", "variable_format", "missing")
    options: dict[str, dict[str, Any]] = {key: {} for key in keys}
    for original, column in _legal_names(table.column_names, format, name).items():
        known = layout.columns.get(original) if layout else None
        codebook = (known and known.codebook) or Codebook(original if column != original else "")
        cells, codes = _cells(original, table[original], codebook, format)
        columns[column] = pd.Series(cells, dtype=_dtype(cells))
        details = (codebook.title, *_declarations(cells, codes, codebook, format))
        for key, detail in zip(keys, details, strict=True):
            options[key] |= {column: detail} if detail else {}
    options["missing_user_values" if format == "dta" else "missing_ranges"] = options.pop("missing")
    kind = {"version": 14} if format == "dta" else {"compress": name.lower().endswith(".zsav")}
    write = partial(getattr(pyreadstat, f"write_{format}"), **kind)
    with tempfile.TemporaryDirectory(prefix="arfsynth-") as folder:
        try:
            write(pd.DataFrame(columns), path := Path(folder, "table"), **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise DataError(f"cannot write {name}: {str(error).rstrip('.')}.") from None
        data = path.read_bytes()
    fixed = b"01 Jan 1980 00:00" if format == "dta" else b"01 Jan 8000:00:00"  # For reproducible files.
    context.file.writelines([_CREATED.sub(fixed, data[:160], count=1), data[160:]])


def _legal_names(names: list[str], format: str, output: str) -> dict[str, str]:
    legal: dict[str, str] = {}
    taken: set[str] = set()
    for name in names:
        stem = re.sub(r"\W" if format == "dta" else r"[^\w.@#$]", "_", name)
        if re.fullmatch(_RESERVED[format], stem) or not re.match(r"[^\W\d]", stem):
            stem = f"v{stem}".rstrip(".")
        for number in itertools.count(1):
            suffix = f"_{number}" * (number > 1)
            room = (32 if format == "dta" else 64) - len(suffix)
            legal[name] = stem.encode()[:room].decode(errors="ignore") + suffix
            if (key := legal[name] if format == "dta" else legal[name].lower()) not in taken:
                taken.add(key)
                break
    if changed := [f"{name!r} to {new!r}" for name, new in legal.items() if name != new]:
        warn(f"{output}: renamed {listed(changed)}, for its format. The old names are now labels.")
    return legal


def _cells(
    name: str, column: pa.ChunkedArray, codebook: Codebook, format: str
) -> tuple[list[Any], list[Code]]:
    """Convert a column to cells, with codes for the labels of a categorical. Also returns all its codes."""
    values = plain(column)
    kind = kind_of(column.type)
    codes = [code for code in codebook.codes if not code.is_missing]
    is_categorical = pa.types.is_dictionary(column.type)
    if kind == "text" and (is_categorical or any(not isinstance(code.value, str) for code in codes)):
        text = spell_column(name, values)
        levels = pa.chunked_array([chunk.dictionary for chunk in column.chunks]) if is_categorical else text
        codes += _new_codes(levels.filter(pc.is_in(levels, text)).unique().drop_null().to_pylist(), codebook)
        cells = list(map({code.label: code.value for code in codes}.get, text.to_pylist()))
    elif kind in ("text", "duration") or getattr(values.type, "tz", None):
        cells = spell_column(name, values).to_pylist()
    elif kind in ("date", "timestamp", "time"):
        coarse = {"timestamp": pa.timestamp("us"), "time": pa.time64("us")}.get(kind, values.type)
        return values.cast(coarse, safe=False).to_pylist(), []
    elif kind == "integer" and any(abs(end or 0) > 2**53 for end in pc.min_max(values).as_py().values()):
        cells = values.cast(pa.string()).to_pylist()  # Doubles would round them.
    else:
        numbers = values.cast(pa.int8()) if kind == "boolean" else values.cast(pa.string()).cast(pa.float64())
        cells = numbers.to_pylist()
    is_text = any(isinstance(cell, str) for cell in cells)
    codes = [c for c in codes if isinstance(c.value, str) == is_text and not (is_text and format == "dta")]
    missing = _missing_codes(codebook, is_text, format)
    return _with_missing_codes(cells, missing, codebook.empty_rows), codes + missing


def _new_codes(levels: list[str], codebook: Codebook) -> list[Code]:
    """Give the next free numbers to levels that have no code, such as the placeholder for rare ones."""
    known = {code.label for code in codebook.codes if not code.is_missing}
    used = {code.value for code in codebook.codes}
    valid = [code.value for code in codebook.codes if not (code.is_missing or isinstance(code.value, str))]
    ranges = [(low, high) for low, high in codebook.missing_ranges if not isinstance(low, str)]
    first = int(max(valid, default=0)) + 1
    numbers = itertools.chain(range(first, first + len(levels) + 1000), range(-1, -len(levels) - 1000, -1))
    free = (n for n in numbers if n not in used and not any(low <= n <= high for low, high in ranges))  # type: ignore[operator]
    new = [level for level in levels if level not in known]
    return [Code(number, level, 0, False) for level, number in zip(new, free, strict=False)]


def _missing_codes(codebook: Codebook, is_text: bool, format: str) -> list[Code]:
    """Select the missing codes that the format has: letters in Stata, and declared values in SPSS."""
    missing = [code for code in codebook.codes if code.is_missing]
    if format == "dta":
        return [code for code in missing if not is_text and re.fullmatch("[a-z]", str(code.value))]
    return [code for code in missing if codebook.missing_ranges and isinstance(code.value, str) == is_text]


def _with_missing_codes(cells: list[Any], missing: list[Code], empty_rows: int | None) -> list[Any]:
    """Give the missing cells those codes, in their real shares, evenly spread."""
    if empty_rows is None or not any(code.rows for code in missing):
        return cells
    places = [place for place, cell in enumerate(cells) if cell is None]
    edges = np.cumsum([*(code.rows for code in missing), empty_rows], dtype=float)
    chosen = edges.searchsorted(np.arange(len(places)) * _GOLDEN_RATIO % 1 * edges[-1], "right")
    values = [*(code.value for code in missing), None]
    for place, index in zip(places, chosen.tolist(), strict=True):
        cells[place] = values[index]
    return cells


def _declarations(
    cells: list[Any], codes: list[Code], codebook: Codebook, format: str
) -> tuple[Any, str, Any]:
    """Return a variable's value labels, display format and missing values, as pyreadstat takes them."""
    labels = {_value(code.value): code.label for code in codes if code.label}
    numbers = [cell for cell in cells if isinstance(cell, int | float)]
    own_formats = r"%-?[\dt].*(?<!s)" if format == "dta" else r"[A-Z]{1,6}\d+\.\d+"
    is_own = bool(numbers) and re.fullmatch(own_formats, codebook.format)
    if format == "dta":
        labels = {value: label for value, label in labels.items() if not isinstance(value, float)}
        return labels, codebook.format if is_own else "", [code.value for code in codes if code.is_missing]
    is_text = any(isinstance(cell, str) for cell in cells)
    ranges = [(low, high) for low, high in codebook.missing_ranges if isinstance(low, str) == is_text]
    missing = [low if low == high else {"lo": low, "hi": high} for low, high in ranges if numbers or is_text]
    are_whole = bool(numbers) and all(float(number).is_integer() and abs(number) < 1e7 for number in numbers)
    return labels, codebook.format if is_own else "F8.0" * are_whole, missing


def _dtype(cells: list[Any]) -> str:
    kinds = set(map(type, cells)) - {type(None)}
    if not kinds <= {int, float}:
        return "object"
    is_small = all(cell is None or (abs(cell) < 2_000_000_000 and cell == int(cell)) for cell in cells)
    return "Int32" if is_small else "float64"
