"""Decide what is public of a table's layout, and learn how its text spells values from frequent patterns.

The layout that the reader found follows the rows in many ways, so no part of it is taken over unless it is
named here. One row can add a thousands separator or a time zone, or swap every other row's day and month.
"""

import json
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from arfsynth.core.arrays import value_type
from arfsynth.core.errors import ArfsynthError
from arfsynth.core.settings import ColumnSettings, ColumnType, ReadSettings
from arfsynth.io.inference import ColumnRequest, infer_types
from arfsynth.io.layout import ColumnLayout, Dialect, Layout
from arfsynth.io.spellings import Hints
from arfsynth.io.spellings.kinds import NATURAL_TYPES, Spelling, kind_of, plain_spelling
from arfsynth.io.spellings.numbers import NumberSpelling
from arfsynth.io.spellings.times import MomentSpelling
from arfsynth.private.cells import Reading, Style
from arfsynth.private.histograms import Allowance

Mark: TypeAlias = Literal[".", ","]
Spelled: TypeAlias = tuple[Spelling, pa.DataType]

_STYLES: dict[ColumnType, Style] = {"integer": "number", "number": "number", "boolean": "word"}
_THOUSANDS = ("", ",", ".", " ", "\u00a0", "\u202f", "'", "’")
_DAY_FIRST_SHARE = 0.2  # Three dates in five have a day above 12.
_CHOSEN_DTYPE = re.compile(r"(U?Int|Float)\d+|boolean|string")  # pandas infers the others from the cells.
_ROOMY_DECIMAL = pa.decimal128(38, 9)


def public_layout(found: Layout, settings: ReadSettings) -> Layout:
    """Keep the names, the header's punctuation and the types. A parsed column gets the plain spelling."""
    types, columns = {}, {}
    for name, column in found.columns.items():
        own = settings.column(name)
        types[name] = _public_type(found, name, own)
        columns[name] = ColumnLayout(
            "as in the settings" if own.type else "recognised, and taken to be public",
            column.spelling and plain_spelling(types[name]),
            tuple(own.missing or ()),
            stored_type=column.stored_type,
            path=column.path,
            piece=column.piece,
        )
    schema = pa.schema(types.items(), _pandas_metadata(found, types)).serialize().to_pybytes()
    if dialect := found.dialect:
        public = Dialect(dialect.separator, ".", dialect.line_end, dialect.encoding, dialect.byte_order_mark)
        # Without a header, the line end that was found is a row's.
        dialect = replace(public, line_end="\n", header="") if dialect.header == "" else public
    return Layout(schema, columns, dialect, sheet_has_header=found.sheet_has_header)


def _public_type(layout: Layout, name: str, own: ColumnSettings) -> pa.DataType:
    """Find a column's type, less the widths that a program sets by the values that it meets."""
    type = layout.stored_schema.field(name).type
    if layout.columns[name].spelling or own.type == "integer":
        return NATURAL_TYPES[kind_of(type)]
    if pa.types.is_dictionary(type) and str(type.value_type).endswith("string"):
        return pa.dictionary(pa.int32(), pa.string(), type.ordered and own.levels is not None)
    type = value_type(type)
    if pa.types.is_decimal(type) and _pandas_columns(layout).get(name, {}).get("numpy_type") == "object":
        return _ROOMY_DECIMAL
    return {pa.uint64(): pa.int64(), pa.null(): pa.string()}.get(type, type)


def _pandas_metadata(layout: Layout, types: Mapping[str, pa.DataType]) -> dict[str, str] | None:
    """Keep what restores a frame's index, labels and dtypes, but not, say, the number of categories."""
    if not (saved := layout.stored_schema.pandas_metadata):
        return None
    columns = []
    for name, entry in _pandas_columns(layout).items():
        kept = {"name": entry["name"], "field_name": name, "pandas_type": "object", "numpy_type": "object"}
        is_unchanged = types[name] == layout.stored_schema.field(name).type
        if is_unchanged and _CHOSEN_DTYPE.fullmatch(entry["numpy_type"]):
            kept["numpy_type"] = entry["numpy_type"]
        columns.append(kept | {"metadata": None})
    names = {key: saved[key] for key in ("index_columns", "column_indexes")}
    return {"pandas": json.dumps(names | {"columns": columns})}


def _pandas_columns(layout: Layout) -> dict[str, dict[str, Any]]:
    entries = (layout.stored_schema.pandas_metadata or {}).get("columns", ())
    return {entry["field_name"]: entry for entry in entries if entry["field_name"] in layout.columns}


def learn_spellings(public: Layout, settings: ReadSettings, allowance: Allowance) -> Layout:
    """Add the spellings to the layout. The curator then holds values in the place of text."""
    curator = allowance.curator
    columns = dict(public.columns)
    schema = public.stored_schema
    kinds = {}
    for name, column in public.columns.items():
        if column.spelling and (public.dialect or column.stored_type):
            kinds[name] = kind_of(schema.field(name).type)
        elif column.spelling:  # It is stored as another type than the declared one, and not as text.
            curator.parse(name, _reading(column.spelling, schema.field(name).type))
            columns[name] = replace(column, spelling=None)
    scale = allowance.for_majority
    patterns = {
        n: curator.frequent_patterns(n, _STYLES.get(kind, "moment"), scale) for n, kind in kinds.items()
    }
    may_be_comma = bool(public.dialect and public.dialect.separator != ",")
    decimal = settings.decimal or _decimal_mark(patterns, kinds, may_be_comma)
    for name, kind in kinds.items():
        own = ColumnSettings(type=kind, format=settings.column(name).format)
        orders = [False, True] if settings.day_first is None else [settings.day_first]
        options = [_recognised(patterns[name], own, decimal, day_first) for day_first in orders]
        spelling, type = options[0]
        if options[0] != options[-1]:  # The day comes first if many cells can be read in that way alone.
            only_second = curator.count_readable(name, _reading(*options[0]), _reading(*options[1]), scale)
            spelling, type = options[only_second > _DAY_FIRST_SHARE * sum(patterns[name].values())]
        curator.parse(name, _reading(spelling, type))
        columns[name] = replace(columns[name], spelling=spelling)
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
) -> Spelled:
    """Run the ordinary reader on the patterns. Failing that, take the declared or the plain spelling."""
    assert own.type
    natural = NATURAL_TYPES[own.type]
    usual = MomentSpelling(own.format) if own.format else plain_spelling(natural, decimal)
    assert usual
    if not patterns:
        return usual, natural
    request = ColumnRequest("", own)
    summary = request.summary()
    copies = [round(20 * rows / max(patterns.values())) for rows in patterns.values()]
    summary.add(pa.array(np.repeat(list(patterns), copies), pa.string()).dictionary_encode())
    try:
        with warnings.catch_warnings(action="ignore"):
            [found] = infer_types("", [request], {"": summary}, Hints(None, decimal, day_first), ())
    except ArfsynthError:
        return usual, natural
    spelling = found.layout.spelling or usual
    return spelling, natural if isinstance(spelling, NumberSpelling) else found.field.type


def _reading(spelling: Spelling, type: pa.DataType) -> Reading:
    """Read a spelling, and what too few cells may show: a thousands separator, no unit, the plain one."""
    if isinstance(spelling, NumberSpelling):
        grouped = (replace(spelling, thousands=mark) for mark in _THOUSANDS if mark != spelling.decimal)
        variants = (spelling, NumberSpelling(spelling.decimal), *grouped)
        return Reading(tuple(dict.fromkeys(variants)), pa.float64())  # No cell can overflow a float.
    plain = plain_spelling(type)
    assert plain
    return Reading((spelling, plain), type)
