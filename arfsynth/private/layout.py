"""Decide what is public of a table's layout, and learn the rest through noise: keys, types and spellings.

The layout that the reader found follows the rows in many ways, so no part of it is taken over unless it is
named here. One row can add a key, a decimal place or a time zone, or swap every other row's day and month.
"""

import json
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa

from arfsynth.core.arrays import value_type
from arfsynth.core.errors import ArfsynthError, DataError, warn
from arfsynth.core.settings import ColumnSettings, ColumnType, ModelSettings, ReadSettings
from arfsynth.io.inference import ColumnRequest, infer_types
from arfsynth.io.layout import ColumnLayout, Dialect, Layout
from arfsynth.io.spellings import Hints
from arfsynth.io.spellings.kinds import NATURAL_TYPES, Spelling, plain_spelling
from arfsynth.io.spellings.numbers import THOUSANDS, NumberSpelling
from arfsynth.io.spellings.times import MomentSpelling
from arfsynth.private.cells import Reading, Style
from arfsynth.private.curator import Curator
from arfsynth.private.histograms import Allowance

Mark: TypeAlias = Literal[".", ","]
Spelled: TypeAlias = tuple[Spelling, pa.DataType]

_STYLES: dict[ColumnType, Style] = {"integer": "number", "number": "number", "boolean": "word"}
_FAMILIES: list[list[ColumnType]] = [
    ["text"],
    ["boolean"],
    ["integer", "number"],
    ["date", "timestamp"],
    ["time", "duration"],
]
_TYPE_SHARES = (0.05, 0.01)  # Of the budget: the most, and the least.
_NAME_SHARE = 0.04
NAME_QUERIES = 2
_DAY_FIRST_SHARE = 0.2  # Three dates in five have a day above 12.
_CHOSEN_DTYPE = re.compile(r"(U?Int|Float)\d+|boolean|string")  # pandas infers the others from the cells.


def public_layout(found: Layout, settings: ReadSettings) -> Layout:
    """Keep the names, the header's punctuation, and the stored types. What must be parsed is text."""
    types, columns = {}, {}
    for name, column in found.columns.items():
        own = settings.column(name)
        types[name] = _public_type(found, name, own)
        columns[name] = ColumnLayout(
            "as in the settings" if own.type else "as stored",
            missing=tuple(own.missing or ()),
            stored_type=column.stored_type,
            path=column.path,
            piece=column.piece,
            heading=column.heading,
        )
    schema = pa.schema(types.items(), _pandas_metadata(found, types)).serialize().to_pybytes()
    if dialect := found.dialect:
        public = Dialect(dialect.separator, ".", dialect.line_end, dialect.encoding, dialect.byte_order_mark)
        # Without a header, the line end that was found is a row's.
        dialect = replace(public, line_end="\n", header="") if dialect.header == "" else public
    return Layout(schema, columns, dialect, sheet_has_header=found.sheet_has_header)


def _public_type(layout: Layout, name: str, own: ColumnSettings) -> pa.DataType:
    """Find the type of a column's cells, less the widths that a program sets by the values that it meets."""
    type = layout.stored_schema.field(name).type
    if layout.columns[name].spelling or own.type not in (None, "text"):
        return pa.string()
    if pa.types.is_dictionary(type) and str(type.value_type).endswith("string"):
        return pa.dictionary(pa.int32(), pa.string(), type.ordered and own.levels is not None)
    type = value_type(type)
    return {pa.uint64(): pa.int64(), pa.null(): pa.string()}.get(type, type)


def _pandas_metadata(layout: Layout, types: Mapping[str, pa.DataType]) -> dict[str, str] | None:
    """Keep what restores a frame's index, labels and dtypes, but not, say, the number of categories."""
    if not (saved := layout.stored_schema.pandas_metadata):
        return None
    columns = []
    for entry in saved["columns"]:
        if (name := entry["field_name"]) not in layout.columns:
            continue
        kept = {"name": entry["name"], "field_name": name, "pandas_type": "object", "numpy_type": "object"}
        is_unchanged = types[name] == layout.stored_schema.field(name).type
        if is_unchanged and _CHOSEN_DTYPE.fullmatch(entry["numpy_type"]):
            kept["numpy_type"] = entry["numpy_type"]
        columns.append(kept | {"metadata": None})
    names = {key: saved[key] for key in ("index_columns", "column_indexes")}
    return {"pandas": json.dumps(names | {"columns": columns})}


def learn_names(public: Layout, settings: ModelSettings, curator: Curator, rows: int) -> Layout:
    """Keep those keys of records that the settings name, or that many records have."""
    named = {*(settings.columns or ()), settings.unit}
    kept = {name for name in public.columns if name in named or name not in curator.record_keys}
    scale = max(rows / 200, curator.account.scale_at(_NAME_SHARE))
    for _ in range(NAME_QUERIES):  # Without the commonest keys, more records agree on the rest.
        kept |= curator.frequent_names([name for name in public.columns if name not in kept], scale)
    advice = "To keep a key, give it a type in a config file."
    if not kept:
        raise DataError(f"no key is in enough records for this budget. {advice}")
    if rare := len(public.columns) - len(kept):
        warn(f"left out {rare:,} key{'s' * (rare > 1)} that too few records have. {advice}")
    columns = {name: column for name, column in public.columns.items() if name in kept}
    return public.with_schema(pa.schema(map(public.stored_schema.field, columns)), columns)


def learn_kinds(public: Layout, settings: ReadSettings, curator: Curator, rows: int) -> dict[str, ColumnType]:
    """Find the columns of text that hold something else, and their types: declared, or by noisy counts."""
    texts = [field.name for field in public.schema if field.type == pa.string()]
    cells = [name for name in texts if public.columns[name].stored_type not in ("uuid", "json")]
    kinds = {name: _declared_kind(settings.column(name)) for name in cells}
    unknown = [name for name in cells if not kinds[name]]
    for coarsest in (rows / 15, 0):  # A column in doubt gets a second, closer look.
        least, most = (curator.account.scale_at(share, len(unknown)) for share in _TYPE_SHARES)
        scale = max(least, min(coarsest, most))
        counts = {name: curator.count_types(name, scale) for name in unknown}
        kinds |= {name: _choose_kind(counts[name], scale, settings.column(name)) for name in unknown}
        unknown = [name for name in unknown if _is_in_doubt(kinds[name], counts[name], scale)]
    return {name: kind for name, kind in kinds.items() if kind and kind != "text"}


def _is_in_doubt(kind: ColumnType | None, counts: Mapping[ColumnType, float], scale: float) -> bool:
    """Whether a column has few values, or is text only for a minority of cells that may be mere noise."""
    most = max(counts.values())
    return most < 4 * scale or (kind == "text" and counts["text"] < min(most, 6 * scale))


def _declared_kind(own: ColumnSettings) -> ColumnType | None:
    if own.type or not own.format:
        return own.type
    has_day, has_clock = re.search("%[dmbByYj]", own.format), re.search("%[HI]", own.format)
    return "timestamp" if has_day and has_clock else "date" if has_day else "time"


def _possible_families(own: ColumnSettings) -> list[list[ColumnType]]:
    """List the families of types that a column's declared range or levels leave open."""
    text, booleans, numbers, dates, times = _FAMILIES
    declared = own.range or own.levels or ()
    if not declared:
        return _FAMILIES
    if all(type(value) in (int, float) for value in declared):
        return [["number"] if any(float(value) % 1 for value in declared) else numbers]
    if not any(re.search(r"\d", str(value)) for value in declared):
        return [text, booleans]
    shapes = ((r"\d{4}-\d\d-\d\d", dates), (r"\d+:\d\d", times))
    return [family for shape, family in shapes if re.match(shape, str(declared[0]))] or _FAMILIES


def _is_never_text(own: ColumnSettings) -> bool:
    return bool(own.range or (own.levels and not any(isinstance(level, str) for level in own.levels)))


def _choose_kind(counts: Mapping[ColumnType, float], scale: float, own: ColumnSettings) -> ColumnType:
    """Choose the type that reads most cells, unless clearly some are of another."""
    family = max(_possible_families(own), key=lambda kinds: sum(counts[kind] for kind in kinds))
    cells = sum(counts[kind] for kind in family)
    others = max(count for kind, count in counts.items() if kind not in family)
    if _is_never_text(own):  # Only the plainest evidence may turn a declaration into an error.
        is_text = others > max(6 * scale, cells)
    else:
        is_text = cells < 2.5 * scale or others > max(3.5 * scale, cells / 50)
    if is_text:
        return "text"
    return family[-1] if counts[family[-1]] > min(3 * scale, cells / 2) else family[0]


def learn_spellings(
    public: Layout, kinds: Mapping[str, ColumnType], settings: ReadSettings, allowance: Allowance
) -> Layout:
    """Add the types and spellings of the columns in `kinds`, and have the curator parse them."""
    curator, scale = allowance.curator, allowance.for_majority
    columns, schema = dict(public.columns), public.stored_schema
    patterns = {n: curator.frequent_patterns(n, _STYLES.get(kinds[n], "moment"), scale) for n in kinds}
    may_be_comma = bool(public.dialect and public.dialect.separator != ",")
    decimal = settings.decimal or _decimal_mark(patterns, kinds, may_be_comma)
    for name, kind in kinds.items():
        declared = settings.column(name)
        own = ColumnSettings(type=kind, format=declared.format)
        orders = [False, True] if settings.day_first is None else [settings.day_first]
        options = [found for first in orders if (found := _recognised(patterns[name], own, decimal, first))]
        if patterns[name] and not (options or declared.type or _is_never_text(declared)):
            continue  # Its frequent patterns have no one spelling, so it stays text.
        usual = MomentSpelling(own.format) if own.format else plain_spelling(NATURAL_TYPES[kind], decimal)
        assert usual
        spelling, type = options[0] if options else (usual, NATURAL_TYPES[kind])
        if len(set(options)) > 1:  # The day comes first if many cells can be read in that way alone.
            only_second = curator.count_readable(name, _reading(*options[0]), _reading(*options[1]), scale)
            spelling, type = options[only_second > _DAY_FIRST_SHARE * sum(patterns[name].values())]
        curator.parse(name, _reading(spelling, type))
        reason = "as in the settings" if declared.type else "from noisy counts of its cells"
        columns[name] = replace(columns[name], spelling=spelling, reason=reason)
        schema = schema.set(schema.get_field_index(name), pa.field(name, type))
    dialect = public.dialect and replace(public.dialect, decimal=decimal)
    return replace(public, arrow_schema=schema.serialize().to_pybytes(), columns=columns, dialect=dialect)


def _decimal_mark(
    patterns: Mapping[str, Mapping[str, float]], kinds: Mapping[str, ColumnType], may_be_comma: bool
) -> Mark:
    """Choose the mark that more cells speak for. One before three digits is told by the column's type."""
    rows = dict.fromkeys(".,", 0.0)
    for name, kind in kinds.items():
        for pattern, count in patterns[name].items() if kind in ("integer", "number") else ():
            if found := re.search(r"([.,])(?:1|11|1111)\D*$|[.,]111([.,])111\D*$", pattern):
                rows[found[1] or found[2]] += count * (kind == "number")
            elif may_be_comma and (found := re.search(r"([.,])111\D*$", pattern)):
                rows[found[1] if kind == "number" else ".,".replace(found[1], "")] += count
    return "," if rows[","] > rows["."] else "."


def _recognised(
    patterns: Mapping[str, float], own: ColumnSettings, decimal: Mark, day_first: bool
) -> Spelled | None:
    """Run the ordinary reader on the patterns. None if it finds no spelling."""
    if not patterns:
        return None
    request = ColumnRequest("", own)
    summary = request.summary()
    copies = [round(20 * rows / max(patterns.values())) for rows in patterns.values()]
    summary.add(pa.array(np.repeat(list(patterns), copies), pa.string()).dictionary_encode())
    try:
        with warnings.catch_warnings(action="ignore"):
            [found] = infer_types("", [request], {"": summary}, Hints(None, decimal, day_first), ())
    except ArfsynthError:
        return None
    if not (spelling := found.layout.spelling):
        return None
    is_number = isinstance(spelling, NumberSpelling)
    return spelling, NATURAL_TYPES[own.type or "number"] if is_number else found.field.type


def _reading(spelling: Spelling, type: pa.DataType) -> Reading:
    """Read a spelling, and what too few cells may show: a thousands separator, no unit, the plain one."""
    if isinstance(spelling, NumberSpelling):
        grouped = (replace(spelling, thousands=mark) for mark in THOUSANDS if mark != spelling.decimal)
        variants = (spelling, NumberSpelling(spelling.decimal), *grouped)
        return Reading(tuple(dict.fromkeys(variants)), pa.float64())  # No cell can overflow a float.
    midnight = plain_spelling(pa.date32()) if pa.types.is_timestamp(type) else None
    return Reading(tuple(filter(None, (spelling, plain_spelling(type), midnight))), type)
