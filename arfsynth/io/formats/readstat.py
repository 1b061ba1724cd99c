"""Read Stata, SPSS and SAS files, and write the first two, with pyreadstat.

A fully labelled variable is read as its labels. Output has the labels and missing codes of the input.
"""

import itertools
import math
import re
import tempfile
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat

from arfsynth.core.arrays import SECONDS_PER_DAY, Floats, Longs, first_day_of, month_of, plain, seconds
from arfsynth.core.errors import DataError, listed, warn
from arfsynth.io.files import first_bytes, first_match, recognise_format
from arfsynth.io.layout import Code, Codebook, spell_column
from arfsynth.io.output import WriteContext, Writer, collecting
from arfsynth.io.source import ReadContext, Source
from arfsynth.io.spellings.kinds import kind_of
from arfsynth.io.stored import as_stored
from arfsynth.io.typed import open_arrow, to_column, to_text

_RESERVED = {
    "dta": r"byte|int|long|float|double|str\d+|strL|if|in|using|with"
    r"|_(all|b|coef|cons|n|N|pi|pred|rc|se|skip)",
    "sav": r"(?i)all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with|_.*|.*\.",
}
_CREATED = re.compile(rb"\d\d [A-Z][a-z]{2} (\d{4} \d\d:\d\d|\d{4}:\d\d:\d\d)")
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_LONGEST_LABEL = {"dta": 32_000, "sav": 120}  # In bytes.
_MOST_CUTS = 128

# Times are numbers, and only their display format tells what they count. The first match decides.
_TIME_FORMATS = {
    "dta": {"time": "%-?t[cC](?!.*[DNYM][DNYo])[Hh]", "timestamp": "%-?t[cC]", "date": "%-?t?d"}
    | {"week": "%-?tw", "month": "%-?tm", "quarter": "%-?tq", "half": "%-?th"},
    "sav": {"timestamp": "DATETIME|YMDHMS", "time": "[DM]?TIME", "date": "[AEJS]?DATE|QYR|MOYR|WKYR"},
    "sas": {
        "timestamp": "DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY)|(E|B|IS)8601D[TNZ]",
        "time": "TIME|HHMM|TOD|MMSS|(E|B|IS)8601TM",
        "date": "(WEEK|WORD)?DAT[EX]|DDMMYY|MMDDYY|YYMM|YYMON|MONYY|MMYY|YYQ|JULIAN|(E|B|IS)8601DA",
    },
}
_USUAL_DISPLAYS = {
    "dta": {"date": "%td", "timestamp": "%tc", "time": "%tcHH:MM:SS"},
    "sav": {"date": "DATE11", "timestamp": "DATETIME20", "time": "TIME8"},
}
_MONTHS = {"month": 1, "quarter": 3, "half": 6}  # Counted from 1960, which is 120 months before 1970.
_EPOCHS = {"dta": -3653 * SECONDS_PER_DAY, "sas": -3653 * SECONDS_PER_DAY, "sav": -141_428 * SECONDS_PER_DAY}
# The seconds in one unit of a date, and in one of any other time.
_SECONDS = {"dta": (SECONDS_PER_DAY, 0.001), "sas": (SECONDS_PER_DAY, 1), "sav": (1, 1)}
_TIME_TYPES = {
    "timestamp": (pa.timestamp("s"), pa.timestamp("us")),
    "time": (pa.time32("s"), pa.time64("us")),
    "duration": (pa.duration("s"), pa.duration("us")),
}


def open_file(path: Path, context: ReadContext) -> Source:
    format = recognise_format(path, context.name)
    variables, metadata = _read(path, format, context.settings.encoding)
    columns = {}
    codebooks = {}
    numbers = {}
    for column in metadata.column_names:
        cells = list(map(_value, variables[column]))
        codebook = _codebook(column, cells, metadata, counts_missing=context.like is None)
        is_missing = {code.value for code in codebook.codes if code.is_missing}
        cells = [None if cell in is_missing else cell for cell in cells] if is_missing else cells
        labels = {code.value: code.label for code in codebook.codes if not code.is_missing}
        if labels and _reads_as_labels(column, set(cells) - {None}, labels, context):
            columns[column] = _labelled(cells, labels)
        elif (times := _to_times(column, cells, codebook.format, format, context)) is not None:
            columns[column] = times
        else:
            stored = metadata.readstat_variable_types[column]
            columns[column] = _typed(cells, stored, context.is_private)
        codebooks[column] = codebook
        if metadata.readstat_variable_types[column] != "string" and not context.settings.column(column).drop:
            numbers[column] = np.array(cells, float)
    groups = cache(lambda name: _cut(numbers[name], context.k))
    details: dict[str, dict[str, Any]] = {}
    names = list(codebooks)
    for at, (column, codebook) in enumerate(codebooks.items()):
        near = dict.fromkeys(names[:20] + names[max(at - 40, 0) : at + 20])  # Where a survey has filters.
        candidates = ((name, *groups(name)) for name in near if name != column and name in numbers)
        details[column] = {"codebook": _with_predictor(codebook, variables[column], candidates, context.k)}
        if context.is_private and column in numbers:
            details[column]["stored_type"] = ""
    return open_arrow(pa.table(columns), context, details)


def _read(path: Path, format: str, encoding: str | None) -> Any:
    """Read the cells of each variable, and the metadata."""
    read: Any = partial(getattr(pyreadstat, f"read_{format.replace('sas', 'sas7bdat')}"), user_missing=True)
    read = pyreadstat.read_xport if first_bytes(path).startswith(b"HEADER") else read
    try:
        return read(path, output_format="dict", encoding=encoding, disable_datetime_conversion=True)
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
    if (known := context.known_type(column)) is not None:
        return kind_of(known) == "text" and (pa.types.is_dictionary(known) or are_numbers)
    if asked := context.settings.column(column).type:
        return asked == "text" and are_numbers
    if context.is_private:  # The labels alone must tell: those of a category count up from 0 or 1.
        return len(labels) > 1 and set(labels) in ({*range(len(labels))}, {*range(1, len(labels) + 1)})
    return bool(values) and values <= labels.keys() and are_numbers


def _labelled(cells: list[Any], labels: dict[Any, str]) -> pa.DictionaryArray:
    """Build a categorical in the order of the codes. A code without a label stands for itself."""
    levels = labels | {value: to_text(value) for value in sorted(set(cells) - labels.keys() - {None})}
    index = {value: position for position, value in enumerate(levels)}
    indices = pa.array(map(index.get, cells), pa.int32())
    return pa.DictionaryArray.from_arrays(indices, pa.array(levels.values(), pa.string()), ordered=True)


def _typed(cells: list[Any], stored: str, as_text: bool) -> pa.Array:
    values = to_column(cells, as_text)[0]
    if pa.types.is_null(values.type):
        return values.cast(pa.string() if stored == "string" else pa.float64())
    return values.cast(pa.float32()) if stored == "float" and pa.types.is_floating(values.type) else values


def _to_times(
    column: str, cells: list[Any], display: str, format: str, context: ReadContext
) -> pa.Array | None:
    """Convert a variable to dates, timestamps, times of day or durations. None if it is to stay as it is."""
    known = context.known_type(column)
    asked = context.settings.column(column).type if known is None else kind_of(known)
    kind = first_match(_TIME_FORMATS[format], display)
    if kind is None or asked in ("integer", "number") or any(isinstance(cell, str) for cell in cells):
        return None
    counts = np.array(cells, float)
    missing = ~(np.abs(counts) < 1e15)
    counts[missing] = 0
    if kind in _MONTHS:
        days = first_day_of(counts.astype(np.int64) * _MONTHS[kind] - 120)
    elif kind == "week":  # Each year has 52, which start on 1 January.
        days = first_day_of(counts.astype(np.int64) // 52 * 12 - 120) + counts % 52 * 7
    else:
        elapsed = counts * _SECONDS[format][kind != "date"] + (kind != "time") * _EPOCHS[format]
        days = elapsed // SECONDS_PER_DAY
    if kind not in ("timestamp", "time"):
        return pa.array(days.astype(np.int32), pa.date32(), mask=missing)
    is_long = display.startswith("D") if context.is_private else days.any()
    is_clock = asked == "time" or (asked != "duration" and not is_long)
    if context.is_private:
        elapsed = elapsed.round()
        missing |= (kind == "time" and is_clock) & (elapsed // SECONDS_PER_DAY != 0)
    types = _TIME_TYPES["timestamp" if kind == "timestamp" else "time" if is_clock else "duration"]
    microseconds = (elapsed * 1e3).round().astype(np.int64) * 1000
    values = pa.array(microseconds, types[1], mask=missing)
    return values if (microseconds % 10**6).any() else values.cast(types[0])


def _from_times(values: pa.Array, display: str, format: str) -> tuple[list[Any], str]:
    """Convert times to a program's numbers. They keep their display format, if it is one of their kind."""
    own = kind_of(values.type).replace("duration", "time")
    kind = first_match(_TIME_FORMATS[format], display)
    if kind != own and not (own == "date" and kind in ("week", *_MONTHS)):
        kind = own
        display = _USUAL_DISPLAYS[format][own]
    elapsed = np.asarray(seconds(values).fill_null(0))
    days = (elapsed // SECONDS_PER_DAY).astype(np.int64)
    if kind in _MONTHS:
        counts = (month_of(days) + 120) // _MONTHS[kind]
    elif kind == "week":
        years = month_of(days) // 12
        counts = (years + 10) * 52 + ((days - first_day_of(years * 12)) // 7).clip(max=51)
    else:
        counts = ((elapsed - (kind != "time") * _EPOCHS[format]) / _SECONDS[format][kind != "date"]).round(6)
    return pa.array(counts, pa.float64(), mask=np.asarray(values.is_null())).to_pylist(), display


def _cut(numbers: Floats, k: int) -> tuple[tuple[float, ...], Longs]:
    """Choose round cuts, each with `k` rows or more on either side, and return them with each row's group."""
    ordered = np.sort(numbers[np.isfinite(numbers)])
    inner = ordered[k : len(ordered) - k + 1]
    cuts = np.unique(inner)
    if len(cuts) > _MOST_CUTS:
        cuts = np.quantile(inner, np.linspace(0, 1, _MOST_CUTS), method="lower")
    rows = ordered.searchsorted(cuts, "right") - ordered.searchsorted(cuts)  # A value of k rows is no secret.
    rounded = tuple(sorted({float(c if n >= k else f"{c:.3g}") for c, n in zip(cuts, rows, strict=True)}))
    return rounded, _groups(numbers, rounded)


def _groups(numbers: Floats, cuts: tuple[float, ...]) -> Longs:
    return np.where(np.isnan(numbers), len(cuts) + 1, np.searchsorted(cuts, numbers, "right"))


def _with_predictor(
    codebook: Codebook, cells: list[Any], candidates: Iterable[tuple[str, tuple[float, ...], Longs]], k: int
) -> Codebook:
    """Find the variable that best tells why a cell is missing, as a filter question does for "not asked".

    A candidate is a name with the result of `_cut`. The best has the highest penalised log-likelihood.
    """
    reasons: list[Any] = [code.value for code in codebook.codes if code.is_missing and code.rows]
    reasons += [None] * bool(codebook.empty_rows)
    if len(reasons) < 2 or codebook.empty_rows is None:
        return codebook
    reason = np.array([reasons.index(cell) if cell in reasons else -1 for cell in map(_value, cells)])
    rows = np.flatnonzero(reason >= 0)
    penalty = 2 * (len(reasons) - 1) + 2
    scored = []
    for name, cuts, groups in [("", (), 0 * reason), *candidates]:
        table = np.zeros((len(reasons), len(cuts) + 2), np.int64)
        np.add.at(table, (reason[rows], groups[rows]), 1)
        starts = _splits(table[:, :-1], penalty)
        table = np.add.reduceat(table, [0, *starts, len(cuts) + 1], axis=1)
        score = _fit(table).sum() - penalty * np.count_nonzero(table.sum(0))
        scored.append((score, name, tuple(cuts[start - 1] for start in starts), table))
    _, name, cuts, table = max(scored, key=lambda each: each[0])
    by_group = dict(zip(reasons, map(tuple, (table * (table >= k)).tolist()), strict=True))
    codes = tuple(replace(code, rows_by_group=by_group.get(code.value, ())) for code in codebook.codes)
    return replace(codebook, codes=codes, predictor=name, cuts=cuts, empty_by_group=by_group.get(None, ()))


def _fit(table: Longs) -> Floats:
    """Compute the log-likelihood of each group in a table of counts, of shape (reasons, groups)."""
    return np.asarray((table * np.log(table.clip(1) / table.sum(0).clip(1))).sum(0))


def _splits(table: Longs, penalty: float) -> list[int]:
    """Find the groups at which the shares of the reasons change, by splitting in two while that pays."""
    left = table.cumsum(1)
    gains = _fit(left) + _fit(left[:, -1:] - left) - _fit(left[:, -1:])
    if gains.max() <= penalty:
        return []
    at = int(gains.argmax()) + 1
    return [*_splits(table[:, :at], penalty), at, *(at + later for later in _splits(table[:, at:], penalty))]


def open_writer(context: WriteContext) -> AbstractContextManager[Writer]:
    return collecting(context.schema, partial(_save, context))


def _save(context: WriteContext, table: pa.Table) -> None:
    import pandas as pd

    name, layout, format = context.name, context.layout, context.format
    table = as_stored(table, layout, flat=True)
    columns: dict[str, Any] = {}
    declared = "missing_user_values" if format == "dta" else "missing_ranges"
    keys = ("column_labels", "variable_value_labels", "variable_format", declared)
    options: dict[str, dict[str, Any]] = {key: {} for key in keys}
    names = _legal_names(table.column_names, format, name)
    variables = {}
    for original, column in names.items():
        known = layout.columns.get(original) if layout else None
        codebook = (known and known.codebook) or Codebook(original if column != original else "")
        variables[original] = _cells(original, table[original], codebook, format)
    for original, column in names.items():
        cells, codes, codebook = variables[original]
        missing = _missing_codes(codebook, any(isinstance(cell, str) for cell in cells), format)
        predictor = variables[codebook.predictor][0] if codebook.predictor in variables else None
        cells = _with_missing_codes(cells, missing, codebook, predictor)
        columns[column] = pd.Series(cells, dtype=_dtype(cells))
        details = (codebook.title, *_declarations(cells, codes + missing, codebook, format))
        for key, detail in zip(keys, details, strict=True):
            options[key] |= {column: detail} if detail else {}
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
) -> tuple[list[Any], list[Code], Codebook]:
    """Convert a column to cells, with codes for labels. Also returns the codes, and the codebook to write."""
    values = plain(column)
    kind = kind_of(column.type)
    codes = [code for code in codebook.codes if not code.is_missing]
    is_categorical = pa.types.is_dictionary(column.type)
    if kind == "text" and (is_categorical or any(not isinstance(code.value, str) for code in codes)):
        text = spell_column(name, values)
        levels = pa.chunked_array([chunk.dictionary for chunk in column.chunks]) if is_categorical else text
        codes += _new_codes(levels.filter(pc.is_in(levels, text)).unique().drop_null().to_pylist(), codebook)
        cells = list(map({code.label: code.value for code in codes}.get, text.to_pylist()))
        if any(len(code.label.encode()) > _LONGEST_LABEL[format] for code in codes):  # Cut, they might merge.
            cells = text.to_pylist()
    elif kind == "text" or getattr(values.type, "tz", None):
        cells = spell_column(name, values).to_pylist()
    elif pa.types.is_temporal(values.type):
        cells, display = _from_times(values, codebook.format, format)
        codebook = replace(codebook, format=display)
    elif kind == "integer" and any(abs(end or 0) > 2**53 for end in pc.min_max(values).as_py().values()):
        cells = values.cast(pa.string()).to_pylist()  # Doubles would round them.
    else:
        numbers = values.cast(pa.int8()) if kind == "boolean" else values.cast(pa.string()).cast(pa.float64())
        cells = numbers.to_pylist()
    is_text = any(isinstance(cell, str) for cell in cells)
    codes = [c for c in codes if isinstance(c.value, str) == is_text and not (is_text and format == "dta")]
    return cells, codes, codebook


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


def _with_missing_codes(
    cells: list[Any], missing: list[Code], codebook: Codebook, predictor: list[Any] | None
) -> list[Any]:
    """Give the missing cells codes, evenly spread, in the real shares of their group of the predictor."""
    if codebook.empty_rows is None or not any(code.rows for code in missing):
        return cells
    values = np.array([*(code.value for code in missing), None], object)
    overall = [*(code.rows for code in missing), codebook.empty_rows]
    by_group = [*(code.rows_by_group for code in missing), codebook.empty_by_group]
    numbers = [None if isinstance(cell, str) else cell for cell in predictor or ()]
    groups = _groups(np.array(numbers, float), codebook.cuts) if predictor else np.full(len(cells), -1)
    filled = np.array(cells, object)
    is_missing = np.array([cell is None for cell in cells], bool)
    for group in np.unique(groups[is_missing]):
        own = [rows[group] if 0 <= group < len(rows) else 0 for rows in by_group]
        edges = np.cumsum(own if any(own) else overall, dtype=float)
        places = np.flatnonzero(is_missing & (groups == group))
        steps = np.arange(len(places)) * _GOLDEN_RATIO % 1
        filled[places] = values[edges.searchsorted(steps * edges[-1], "right")]
    return list(filled)


def _declarations(
    cells: list[Any], codes: list[Code], codebook: Codebook, format: str
) -> tuple[Any, str, Any]:
    """Return a variable's value labels, display format and missing values, as pyreadstat takes them."""
    labels = {_value(code.value): code.label for code in codes if code.label}
    numbers = [cell for cell in cells if isinstance(cell, int | float)]
    own_formats = r"%-?([td].*|\d.*(?<!s))" if format == "dta" else r"(?!A\d)[A-Z]{1,8}\d+(\.\d+)?"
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
