"""Open tables that come with types. Their text is parsed as a CSV file's is, and the overrides apply."""

import datetime as dt
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Protocol, TypeAlias, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import plain, value_type
from arfsynth.core.errors import DataError, listed
from arfsynth.core.settings import ReadSettings
from arfsynth.io.compound import MIXED, Compound, Kind, learn_compound
from arfsynth.io.inference import (
    ColumnRequest,
    TextColumn,
    infer_types,
    matched_names,
    requests_for,
    warn_of_twins,
)
from arfsynth.io.layout import (
    MOST_WIDTH,
    NEW,
    STORED_AS,
    TEXT_TYPES,
    ColumnLayout,
    Layout,
    check_cell_sizes,
    check_names,
)
from arfsynth.io.patterns import is_personal
from arfsynth.io.source import ReadContext, Source, reading, rows_per_part, spool_tables
from arfsynth.io.spellings.kinds import kind_of, plain_spelling, table_hints
from arfsynth.io.stored import Leaf, leaves_of, no_rows, verbatim_schema
from arfsynth.io.zones import zone_named

COMPOUND = b"arfsynth.compound"  # In a field's metadata, the kind of its cells.
_CATEGORY_LEVELS = 50  # A categorical with more may be dates that were merely compressed.
_IDLE_ZEROS = r"(?:(\.\d*[1-9])|\.)0*([-+].*|)$"
_IN_SECONDS = {dt.datetime: pa.timestamp("s"), dt.time: pa.time32("s"), dt.timedelta: pa.duration("s")}
_PANDAS_KEYS = ("name", "field_name", "pandas_type", "numpy_type")
_PANDAS_DETAILS = ("encoding", "timezone", "precision", "scale", "num_categories", "ordered", "labels")

Details: TypeAlias = Mapping[str, Mapping[str, Any]]
"""By column, the fields of its layout that the format knows."""


class StoredRows(Protocol):
    """A run of rows as they are stored."""

    def __len__(self) -> int: ...

    def select(self, names: list[str], /) -> pa.Table: ...


Runs: TypeAlias = Callable[[], Iterator[StoredRows]]


@dataclass(frozen=True)
class TypedPart:
    offset: int
    source: str
    rows: StoredRows
    leaves: dict[str, Leaf]
    layout: Layout
    parsed: dict[str, TextColumn]
    trimmed: Collection[str]  # Text that must match the levels of an earlier table, which were trimmed.

    def read(self) -> pa.Table:
        return self._read(self._convert, self.layout.schema)

    def read_verbatim(self) -> pa.Table:
        return self._read(self._copy, verbatim_schema(self.layout.schema, self.layout))

    def read_cells(self) -> pa.Table:
        texts = {name: column.unparsed() for name, column in self.parsed.items()}
        schema = pa.schema(texts[f.name].field if f.name in texts else f for f in self.layout.schema)
        return self._read(replace(self, parsed=texts)._convert, schema)

    def _read(self, convert: Callable[[Any, pa.Field], Any], schema: pa.Schema) -> pa.Table:
        with reading(self.source):
            stored = _select(self.rows, self.leaves)
            return pa.table([convert(stored, field) for field in schema], schema=schema)

    def _copy(self, stored: dict[str, pa.ChunkedArray], field: pa.Field) -> pa.Array | pa.ChunkedArray:
        column = self.parsed.get(field.name)
        if column and self.layout.columns[field.name].stored_type not in TEXT_TYPES:
            return self._convert(stored, field)
        return (plain(stored[column.source]) if column else stored[field.name]).cast(field.type)

    def _convert(self, stored: dict[str, pa.ChunkedArray], field: pa.Field) -> pa.Array | pa.ChunkedArray:
        if column := self.parsed.get(field.name):
            return column.parse(as_cells(stored[column.source]))
        values = stored[field.name].cast(field.type)
        if field.type == pa.string():
            check_cell_sizes(field.name, values)
        if field.name in self.trimmed:
            values = _trimmed(values)
        if missing := self.layout.columns[field.name].missing:
            is_missing = pc.is_in(as_cells(values).dictionary_decode(), pa.array(missing))
            return values.take(pc.if_else(is_missing, None, pa.array(range(len(values)), pa.int64())))
        return values


def _trimmed(values: pa.ChunkedArray) -> pa.ChunkedArray:
    text = values.cast(pa.string())
    cells = pc.utf8_trim_whitespace(text)
    is_empty = pc.equal(cells, "")
    is_clean = cells.equals(text) and not pc.any(is_empty).as_py()
    return values if is_clean else pc.if_else(is_empty, None, cells).cast(values.type)


def open_arrow(table: pa.Table, context: ReadContext, details: Details | None = None) -> Source:
    """Open a table that is in memory."""
    size = rows_per_part(table.num_columns)
    runs = [table.slice(start, size) for start in range(0, len(table), size)]
    return open_typed(table.schema, runs.__iter__, context, details)


def open_typed(
    schema: pa.Schema,
    runs: Runs,
    context: ReadContext,
    details: Details | None = None,
    usual_keys: Collection[str] | None = None,
) -> Source:
    """Open a table whose rows `runs()` yields in order, as often as it is called.

    If even its outermost names are keys of records, `usual_keys` has the columns that most records have.
    """
    if usual_keys is None and (compounds := _compounds(schema, runs, context)):
        schema, runs = _split(schema, runs, compounds, context)
        details = {**(details or {}), **{name: {"compound": each} for name, each in compounds.items()}}
    found, settings = _without_dropped_records(leaves_of(schema, context.like), context.settings)
    keyed = {leaf.field.name: leaf for leaf in found if usual_keys is not None or len(leaf.path) > 1}
    hidden = _private_keys(keyed, found, runs(), context, usual_keys) if context.k > 1 else ()
    found = [leaf for leaf in found if leaf.field.name not in hidden]
    context = replace(context, settings=settings)
    if context.is_private:  # The first record must not decide the order of the keys.
        found.sort(key=lambda leaf: (usual_keys is None and schema.get_field_index(leaf.path[0]), leaf.path))
    check_names(names := [leaf.field.name for leaf in found])
    leaves = dict(zip(matched_names(names, settings, context.like), found, strict=True))
    numeric = {name for name, leaf in leaves.items() if _has_numbers(leaf, details or {}, context)}
    declared = {field.name for field in schema if _marked(field) == MIXED.kind}
    requests = [
        replace(each, was_typed=True, had_numbers=each.name in numeric, keeps_strays=each.name in declared)
        for each in requests_for(list(leaves), context)
    ]
    leaves = {request.name: leaves[request.name] for request in requests}
    _check_types({leaf.field.name: value_type(leaf.field.type) for leaf in leaves.values()})
    parsed, widths = _recognise(requests, leaves, runs(), context)
    fields = []
    columns = {}
    for request in requests:
        leaf = leaves[request.name]
        for field, layout in _describe(request, leaf, parsed.get(request.name)):
            fields.append(field)
            layout = replace(layout, width=widths.get(field.name, 0))
            if context.is_private and request.settings.type:
                layout = replace(layout, stored_type="")
            columns[field.name] = replace(layout, **(details or {}).get(leaf.field.name, {}))
    whole = _layout(schema, fields, columns)
    by_name = {column.field.name: column for pieces in parsed.values() for column in pieces}
    texts = (field.name for field in whole.schema if value_type(field.type) == pa.string())
    trimmed = set(filter(context.like.has_trimmed, texts)) if context.like else ()

    def parts() -> Iterator[TypedPart]:
        offset = 0
        for rows in runs():
            yield TypedPart(offset, context.name, rows, leaves, whole, by_name, trimmed)
            offset += len(rows)

    return Source(context.name, whole, sum(map(len, runs())), parts, tuple(keyed))


def _has_numbers(leaf: Leaf, details: Details, context: ReadContext) -> bool:
    """Whether a column was stored as numbers, or as cells of several types."""
    is_mixed = "stored_type" in details.get(leaf.field.name, ()) and not context.is_private
    return is_mixed or kind_of(leaf.field.type) == "number"


def _compounds(schema: pa.Schema, runs: Runs, context: ReadContext) -> dict[str, Compound]:
    """Find the columns to split: as in the earlier table, or else lists and those that a database marked."""
    fields = [field for field in schema if not context.settings.column(field.name).drop]
    if like := context.like:
        known = {field.name: like.columns.get(field.name, NEW).compound for field in fields}
        whole = {name: each for name, each in known.items() if f"{name}.1" not in schema.names}
        return {name: each for name, each in whole.items() if each and each != MIXED}
    compounds: dict[str, Compound] = {}
    for field in fields if not context.is_private else ():
        name = field.name
        is_list = _is_plain_list(field.type)
        kind: Any = "json" if is_list else _marked(field)
        if kind not in get_args(Kind) or kind == MIXED.kind or f"{name}.1" in schema.names:
            continue
        found = learn_compound(kind, (rows.select([name])[name] for rows in runs()), context.k)
        if is_list or kind == "blob":
            own = pa.schema([field.remove_metadata()]).serialize().to_pybytes()
            found = replace(found or Compound(kind, 0, "[]" if is_list else "0 bytes"), arrow_schema=own)
        compounds |= {name: found} if found else {}
    return compounds


def _marked(field: pa.Field) -> str:
    """Get the kind of cells that a database declares for a column, if any."""
    return str((field.metadata or {}).get(COMPOUND, b"").decode(errors="replace"))


def _is_plain_list(type: pa.DataType) -> bool:
    """Whether a type is a list, of any depth, of numbers, booleans, dates or text."""
    if not (pa.types.is_list(type) or pa.types.is_large_list(type) or pa.types.is_fixed_size_list(type)):
        return False
    item = type.value_type
    is_text = str(value_type(item)) in (*TEXT_TYPES, "null")
    return is_text or kind_of(item) not in ("text", "time", "duration") or _is_plain_list(item)


def _split(
    schema: pa.Schema, runs: Runs, compounds: Mapping[str, Compound], context: ReadContext
) -> tuple[pa.Schema, Runs]:
    """Split cells once, into temporary files, since that is slow and rows are read several times."""

    def split(table: pa.Table) -> pa.Table:
        for name, compound in compounds.items():
            at = table.column_names.index(name)
            templates, *slots = compound.split(table[name])
            table = table.set_column(at, name, templates)
            for slot_name, slot in zip(compound.slot_names(name), slots, strict=True):
                table = table.add_column(at := at + 1, slot_name, slot)
        return table

    flat = split(no_rows(schema)).schema
    tables = (split(rows.select(schema.names)) for rows in runs())
    source = spool_tables(tables, context.name, context.cleanup, Layout.plain(flat))
    return flat, lambda: (part.read() for part in source.parts())


def _check_types(types: Mapping[str, pa.DataType]) -> None:
    if odd := [n for n, t in types.items() if pa.types.is_nested(t) or isinstance(t, pa.BaseExtensionType)]:
        raise DataError(
            "lists of records or inside them, maps and extension types cannot be read, as in "
            f"{listed(map(repr, odd))}. Turn such a column into plain ones, or set drop = true for it in "
            "a config file."
        )
    for name, type in types.items():
        try:
            zone_named(getattr(type, "tz", None) or "+00")
        except ValueError as error:
            raise DataError(f"column {name!r} has an {error}. Store it with a zone such as UTC.") from None


def _without_dropped_records(leaves: list[Leaf], settings: ReadSettings) -> tuple[list[Leaf], ReadSettings]:
    """Leave out all that a dropped nested record holds, and the settings for it."""
    overrides = dict(settings.columns or {})
    parents = [{".".join(leaf.path[:depth]) for depth in range(1, len(leaf.path))} for leaf in leaves]
    dropped = {name for name in set().union(*parents) if name in overrides and overrides[name].drop}
    if not dropped:
        return leaves, settings
    kept = [leaf for leaf, own in zip(leaves, parents, strict=True) if not own & dropped]
    inside = tuple(f"{name}." for name in dropped)
    rest = {name: own for name, own in overrides.items() if not f"{name}.".startswith(inside)}
    return kept, replace(settings, columns=rest)


def _private_keys(
    keyed: dict[str, Leaf],
    leaves: list[Leaf],
    runs: Iterator[StoredRows],
    context: ReadContext,
    usual: Collection[str] | None,
) -> set[str]:
    """Find the keys that are rare or personal. A private fit finds the rare ones itself, through noise."""
    keyed = {name: leaf for name, leaf in keyed.items() if name not in (context.settings.columns or ())}
    unit = getattr(context.settings, "unit", None)
    units = {leaf.field.name: leaf for leaf in leaves if leaf.field.name == unit}
    owners: dict[str, set[object]] = {name: set() for name in keyed if not context.is_private}
    filled = Counter[str]()
    total = 0
    for rows in runs if owners else ():
        columns = _select(rows, keyed | units)
        people = plain(columns[str(unit)]) if units else pa.array(np.arange(len(rows)) + total)
        for name, seen in owners.items():
            filled[name] += len(rows) - columns[name].null_count
            if len(seen) < context.k:
                seen.update(people.filter(columns[name].is_valid()).unique()[: context.k].to_pylist())
        total += len(rows)
    usual = [name for name in keyed if not 0 < 2 * filled[name] < total] if usual is None else usual
    rare = {name for name, seen in owners.items() if len(seen) < context.k}.difference(usual)
    personal = {name for name, leaf in keyed.items() if any(map(is_personal, leaf.path))}
    if lost := personal.union(filter(filled.get, rare)):  # A null in a list's place is no loss.
        context.warn(f"left out rare or personal keys: {len(lost):,}. To keep one, name it in [columns].")
    return rare | personal


def _describe(
    request: ColumnRequest, leaf: Leaf, parsed: list[TextColumn] | None
) -> list[tuple[pa.Field, ColumnLayout]]:
    path = leaf.path * (len(leaf.path) > 1)
    type = leaf.field.type
    if parsed is None:
        reason = f"{STORED_AS} {leaf.stored_type or type}"
        field = pa.field(request.name, type, leaf.field.nullable or bool(request.missing))
        layout = ColumnLayout(reason, missing=request.missing, stored_type=leaf.stored_type, path=path)
        return [(field, layout)]
    stored_type = "category" if pa.types.is_dictionary(type) else str(type)
    stored_type = stored_type if str(value_type(type)) in TEXT_TYPES else ""
    return [(column.field, replace(column.layout, stored_type=stored_type, path=path)) for column in parsed]


def _layout(original: pa.Schema, fields: list[pa.Field], columns: dict[str, ColumnLayout]) -> Layout:
    types = {field.name: field.type for field in original}
    unchanged = {field.name for field in fields if types.get(field.name) == field.type}
    metadata = _pandas_metadata(original, columns, unchanged)
    converted = {name: c for name, c in columns.items() if c.stored_type or c.path}
    restored = {c.path[0] if c.path else c.piece.column if c.piece else name for name, c in converted.items()}
    as_stored = _pandas_metadata(original, {*columns, *restored}, unchanged | restored) if restored else None
    schema = pa.schema(fields, {"pandas": metadata} if metadata else None)
    return Layout(schema.serialize().to_pybytes(), columns, pandas_metadata=as_stored)


def _pandas_metadata(original: pa.Schema, names: Collection[str], unchanged: Collection[str]) -> str | None:
    """Keep what pandas needs to restore the index, the labels, and the dtypes of `unchanged` columns."""
    untyped = {"pandas_type": "object", "numpy_type": "object", "metadata": None}
    try:
        saved = original.pandas_metadata
        columns = [_pandas_column(column) for column in saved["columns"] if column["field_name"] in names]
        kept = {
            "index_columns": [n for n in saved["index_columns"] if isinstance(n, str) and n in names],
            "column_indexes": list(map(_pandas_column, saved.get("column_indexes", []))),
            "columns": [c if c["field_name"] in unchanged else c | untyped for c in columns],
            "pandas_version": saved.get("pandas_version"),
        }
    except (AttributeError, KeyError, TypeError, ValueError):  # None, or some other program's idea of it.
        return None
    return json.dumps(kept)


def _pandas_column(column: dict[str, Any]) -> dict[str, Any]:
    """Drop what pandas does not need from a column's description, since it may be private."""
    details = column.get("metadata") and {k: v for k, v in column["metadata"].items() if k in _PANDAS_DETAILS}
    return {key: value for key, value in column.items() if key in _PANDAS_KEYS} | {"metadata": details}


def _recognise(
    requests: Sequence[ColumnRequest],
    leaves: dict[str, Leaf],
    runs: Iterator[StoredRows],
    context: ReadContext,
) -> tuple[dict[str, list[TextColumn]], dict[str, int]]:
    """Infer, by stored column, the columns or pieces to parse from it, or else the width of its text."""
    widths = {}
    asked = {r.name for r in requests if _is_asked(r, leaves[r.name].field.type, context)}
    summaries = {r.name: r.summary() for r in requests if r.name in asked or _is_open(r, leaves[r.name])}
    categorical = {name for name, leaf in leaves.items() if pa.types.is_dictionary(leaf.field.type)}
    if context.is_private:  # Whether a column's cells are trimmed must not depend on what they hold.
        asked |= summaries.keys() - categorical
        summaries = {name: each for name, each in summaries.items() if name in asked}
    while summaries and (rows := next(runs, None)) is not None:
        for column, values in _select(rows, {column: leaves[column] for column in summaries}).items():
            summaries[column].add(as_cells(values))
            if column not in asked and summaries[column].is_surely_text():
                warn_of_twins(context.name, column, summaries.pop(column).levels, values)
                widths[column] = _padded_width(plain(values))
    for column in (summaries.keys() - asked) & categorical:
        has_dates = any(tally.cells for tally in summaries[column].times.tallies.values())
        if not has_dates or len(summaries[column].levels) <= _CATEGORY_LEVELS:
            del summaries[column]
    requests = [request for request in requests if request.name in summaries]
    hints = table_hints((summaries[r.name] for r in requests if not r.had_numbers), context.settings)
    parsed: dict[str, list[TextColumn]] = {}
    for found in infer_types(context.name, requests, summaries, hints, leaves.keys()):
        if found.source in asked or found.layout.spelling or found.slot:
            parsed.setdefault(found.source, []).append(found)
    return parsed, widths


def _padded_width(text: pa.Array) -> int:
    """Find the length that spaces fill these cells up to, or 0."""
    if not pc.ends_with(text := text.cast(pa.large_string()), " ").true_count:
        return 0
    least, most = (end.as_py() for end in pc.min_max(pc.utf8_length(text)).values())
    return int(most) if least == most <= MOST_WIDTH else 0


def _is_asked(request: ColumnRequest, stored: pa.DataType, context: ReadContext) -> bool:
    """Whether the settings, or the earlier table, give a column another type than it is stored in."""
    kind = kind_of(stored)
    if request.pieces and kind == "text":
        return True
    if request.settings.type:
        is_categorical = kind == "text" and pa.types.is_dictionary(stored)
        return request.settings.type != kind or (context.is_private and not is_categorical)
    is_other = request.type is not None and kind_of(request.type) != "text"
    return kind == "text" and bool(request.settings.format or is_other)


def _is_open(request: ColumnRequest, leaf: Leaf) -> bool:
    """Whether a column is text that nothing but its cells can give a type."""
    is_ordered = getattr(leaf.field.type, "ordered", False)
    is_settled = request.type is not None or request.is_extra or leaf.stored_type or is_ordered
    return str(value_type(leaf.field.type)) in TEXT_TYPES and not is_settled


def _select(rows: StoredRows, leaves: Mapping[str, Leaf]) -> dict[str, pa.ChunkedArray]:
    table = rows.select(list(dict.fromkeys(leaf.path[0] for leaf in leaves.values()))) if leaves else None
    return {name: leaf.read(table) for name, leaf in leaves.items()}


def as_cells(values: pa.ChunkedArray) -> pa.DictionaryArray:
    """Format values of any type as the trimmed cells that a CSV file would hold."""
    array = plain(values)
    spelling = plain_spelling(array.type) if pa.types.is_temporal(array.type) else None
    text = spelling.spell(array) if spelling else array.cast(pa.string())
    if pa.types.is_float64(array.type):  # Arrow would give a long whole number an exponent.
        is_whole = pc.and_(pc.equal(pc.floor(array), array), pc.less(pc.abs(array), 2.0**63))
        whole = pc.if_else(is_whole, array, None).cast(pa.int64(), safe=False)
        text = pc.coalesce(whole.cast(pa.string()), text)
    if spelling or pa.types.is_decimal(array.type):  # The column's unit or scale must not show in a cell.
        text = pc.replace_substring_regex(text, _IDLE_ZEROS, r"\1\2")
    cells = text.dictionary_encode()
    return pa.DictionaryArray.from_arrays(
        cells.indices, pc.utf8_trim_whitespace(cells.dictionary), safe=False
    )


def to_column(cells: Sequence[Any], as_text: bool = False) -> tuple[pa.Array, bool]:
    """Convert Python cells to an array of their one type, or else to text, and tell if types were mixed."""
    kinds = frozenset(map(type, cells)) - {type(None)}
    if as_text:
        return pa.array([None if cell is None else bare_text(cell) for cell in cells], pa.string()), True
    if kinds == {dt.date, dt.datetime}:
        cells = [dt.datetime.combine(cell, dt.time()) if type(cell) is dt.date else cell for cell in cells]
        kinds -= {dt.date}
    if len(kinds) <= 1 or kinds == {int, float}:
        with suppress(OverflowError, pa.ArrowInvalid):  # An integer beyond 64 bits.
            values = pa.array(cells)
            with suppress(pa.ArrowInvalid):  # Whole seconds, if that loses nothing.
                values = values.cast(_IN_SECONDS.get(next(iter(kinds), str), values.type))
            return values, False
    return pa.array([None if cell is None else to_text(cell) for cell in cells], pa.string()), True


def to_text(cell: object) -> str:
    if isinstance(cell, float):
        return f"{Decimal(repr(cell)):f}" if 1e-20 < abs(cell) < 1e20 else repr(cell)
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


def bare_text(cell: object) -> str:
    """Format a cell as `as_cells` would in a column of its own type."""
    return cell if isinstance(cell, str) else re.sub(_IDLE_ZEROS, r"\1\2", to_text(cell))
