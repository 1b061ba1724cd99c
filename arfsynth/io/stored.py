"""Convert between columns as a file or a frame stores them, and the flat, typed columns that are modelled.

The `verbatim` functions copy input cells to an output as they were written, however they were parsed.
"""

import json
import re
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import plain, value_type
from arfsynth.core.errors import DataError
from arfsynth.io.layout import NEW, TEXT_TYPES, ColumnLayout, Layout
from arfsynth.io.spellings import join
from arfsynth.io.spellings.kinds import kind_of


@dataclass(frozen=True)
class Leaf:
    """A stored column, or a field of a nested record. UUIDs and JSON are text, and periods their starts."""

    path: tuple[str, ...]
    field: pa.Field
    stored_type: str = ""

    def read(self, table: pa.Table) -> pa.ChunkedArray:
        values = table[self.path[0]]
        for key in self.path[1:]:
            if not pa.types.is_struct(values.type) or values.type.get_field_index(key) < 0:
                return pa.chunked_array([pa.nulls(len(table), self.field.type)])  # This part lacks it.
            values = pc.struct_field(values, [values.type.get_field_index(key)])
        if self.stored_type == "uuid":
            text = [cell and str(uuid.UUID(bytes=cell)) for cell in plain(values).to_pylist()]
            return pa.chunked_array([text], pa.string())
        if self.stored_type == "json":
            return values.cast(pa.string())
        if self.stored_type:
            import pandas as pd

            numbers = plain(values).fill_null(pd.NaT.value).to_numpy()
            starts = pd.arrays.PeriodArray(numbers, dtype=pd.PeriodDtype(self.stored_type)).to_timestamp()
            return pa.chunked_array([pa.array(starts.to_numpy(), from_pandas=True).cast(self.field.type)])
        return values


def leaves_of(schema: pa.Schema, like: Layout | None) -> list[Leaf]:
    """List the flat columns of a schema. Those inside a record are named by their path, with dots."""

    def within(field: pa.Field, parents: tuple[str, ...]) -> Iterator[Leaf]:
        path = (*parents, field.name)
        type = field.type
        if pa.types.is_struct(type) and type.num_fields:
            yield from (leaf for child in type for leaf in within(child, path))
            return
        name = ".".join(path)
        stored_type = _extension(field)
        known = like.schema.field(name).type if stored_type and like and name in like.columns else pa.null()
        if stored_type in ("uuid", "json"):
            type = pa.string()
        elif kind_of(known) == "integer":
            stored_type = ""  # That model learned the periods' numbers.
        elif stored_type:
            type = pa.date32() if re.search("[YQMWDB]", stored_type) else pa.timestamp("ns")
        yield Leaf(path, pa.field(name, type, field.nullable or bool(parents)), stored_type)

    return [leaf for field in schema for leaf in within(field, ())]


def as_stored(table: pa.Table, layout: Layout | None, *, flat: bool = False) -> pa.Table:
    """Convert a table to the form that its source had: text as text, pieces joined and records nested.

    With `flat`, records stay dotted columns, UUIDs text, lists JSON and periods dates.
    """
    known = layout.columns.values() if layout else ()
    if not layout or not any(own.stored_type or own.path or own.piece or own.compound for own in known):
        return table
    table, layouts = join_pieces(table, layout)
    fields = []
    columns = []
    for field, values in zip(table.schema, table.columns, strict=True):
        stored = _stored_values(values, layouts[field.name], flat)
        fields.append(field if stored is values else pa.field(field.name, stored.type))
        columns.append(stored)
    metadata = table.schema.metadata
    if metadata and layout.pandas_metadata:
        metadata = {"pandas": layout.pandas_metadata}
    table = pa.table(columns, schema=pa.schema(fields, metadata))
    return table if flat else nest(table, {name: column.path for name, column in layouts.items()})


def stored_schema(schema: pa.Schema, layout: Layout | None) -> pa.Schema:
    """Return the schema of `as_stored`, with the input's own types for text in the columns that it had."""
    if layout:
        given = {field.name: field for field in schema}
        pairs = zip(layout.schema, layout.stored_schema, strict=True)
        stored = {own.name: kept for own, kept in pairs if given.get(own.name) == own}
        metadata = layout.schema.metadata if schema.equals(layout.schema) else schema.metadata
        schema = pa.schema([stored.get(field.name, field) for field in schema], metadata)
    return as_stored(no_rows(schema), layout).schema


def no_rows(schema: pa.Schema) -> pa.Table:
    return pa.table([pa.nulls(0, field.type) for field in schema], schema=schema)


def join_pieces(table: pa.Table, layout: Layout | None) -> tuple[pa.Table, dict[str, ColumnLayout]]:
    """Join each complete set of pieces or slots into one column of text. Also returns each column's layout.

    A piece that is given as text holds its whole cell, as it was written.
    """
    known = layout.columns if layout else {}
    layouts = {name: known.get(name, NEW) for name in table.column_names}
    for first in [column for column in layouts.values() if column.piece and column.piece.index == 0]:
        assert first.piece
        name = first.piece.column
        literals = first.piece.literals
        members = [f"{name}.{number}" for number in range(1, len(literals))]
        if name in layouts or not layouts.keys() >= set(members):
            continue
        texts = [layouts.pop(member).spell(plain(table[member])) for member in members]
        parts = (part for pair in zip(texts, literals[1:], strict=True) for part in pair)
        cells = texts[0] if table[members[0]].type == pa.string() else join(literals[0], *parts)
        table = table.set_column(table.column_names.index(members[0]), name, cells).drop_columns(members[1:])
        layouts[name] = first
    for name, column in layouts.items():
        if column.piece and column.piece.name == name and table[name].type == pa.string():
            cells = pc.utf8_trim_whitespace(plain(table[name]))
            own = pc.coalesce(column.piece.extract(cells), cells)
            table = table.set_column(table.column_names.index(name), name, own)
    for name, compound in [(name, column.compound) for name, column in layouts.items()]:
        if compound and layouts.keys() >= set(members := compound.slot_names(name)):
            slots = [layouts.pop(member).spell(plain(table[member])) for member in members]
            cells = compound.join(plain(table[name]), slots)
            table = table.set_column(table.column_names.index(name), name, cells).drop_columns(members)
        elif compound:
            layouts[name] = replace(layouts[name], compound=None)
    return table, layouts


def nest(table: pa.Table, paths: Mapping[str, tuple[str, ...]]) -> pa.Table:
    """Gather the columns that have a path into records. A record with no value in it is null."""
    if not any(paths.get(name) for name in table.column_names):
        return table
    tree: dict[str, Any] = {}
    for name in table.column_names:
        *parents, key = paths.get(name) or (name,)
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {}) if isinstance(branch, dict) else branch
        if not isinstance(branch, dict) or key in branch:
            raise DataError(f"{name!r} is both a value and a record, or in one. Make it one or the other.")
        branch[key] = table[name]
    return pa.table({key: _record(value) for key, value in tree.items()}, metadata=table.schema.metadata)


def _record(branch: dict[str, Any] | pa.ChunkedArray) -> pa.Array:
    if not isinstance(branch, dict):
        return branch.combine_chunks()
    children = list(map(_record, branch.values()))
    is_empty = np.all([child.is_null().to_numpy(zero_copy_only=False) for child in children], axis=0)
    return pa.StructArray.from_arrays(children, list(branch), mask=pa.array(is_empty))


def _stored_values(values: pa.ChunkedArray, layout: ColumnLayout, flat: bool) -> pa.Array | pa.ChunkedArray:
    if layout.compound and not flat:
        return layout.compound.restore(plain(values))
    if layout.stored_type in TEXT_TYPES:
        encoded = plain(values).dictionary_encode()
        text = layout.spell(encoded.dictionary).take(encoded.indices)
        return (text.fill_null(layout.marker) if layout.marker else text).cast(TEXT_TYPES[layout.stored_type])
    if flat or not layout.stored_type:
        return values
    if layout.stored_type == "json":
        return plain(values).cast(pa.string()).cast(pa.json_())
    if layout.stored_type == "uuid":
        return _uuids(plain(values)) if kind_of(values.type) == "text" else values
    if not pa.types.is_temporal(value_type(values.type)):
        return values
    import pandas as pd

    starts = pd.DatetimeIndex(plain(values).to_numpy(zero_copy_only=False))
    return pa.array(starts.to_period(pd.PeriodDtype(layout.stored_type).freq).array)


def _extension(field: pa.Field) -> str:
    """Return "uuid", "json", a period's dtype, or "". Without pandas, Arrow has periods as metadata."""
    metadata = field.metadata or {}
    type = field.type
    recorded = metadata.get(b"ARROW:extension:name", b"").decode(errors="replace")
    name = getattr(type, "extension_name", recorded)
    if name == "pandas.period":
        frequency = getattr(type, "freq", None) or json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
        return f"period[{frequency}]"
    return {"arrow.uuid": "uuid", "arrow.json": "json"}.get(name, "")


def _uuids(text: pa.Array) -> pa.Array:
    """Parse UUIDs. The placeholder for rare levels becomes the nil UUID."""
    digits = pc.replace_substring(text, "-", "")
    valid = pc.if_else(pc.match_substring_regex(digits, "(?i)^[0-9a-f]{32}$"), digits, "0" * 32)
    cells = [cell and bytes.fromhex(cell) for cell in valid.to_pylist()]
    return pa.ExtensionArray.from_storage(pa.uuid(), pa.array(cells, pa.binary(16)))


def can_copy(layout: Layout, to_csv: bool) -> bool:
    """Whether an output takes `Part.read_verbatim`. From CSV to another format, cells get their types."""
    return to_csv or layout.dialect is None


def verbatim_schema(schema: pa.Schema, layout: Layout) -> pa.Schema:
    """Give the type text to each column that was stored as text."""
    texts = {name for name, column in layout.columns.items() if column.stored_type in TEXT_TYPES}
    fields = [pa.field(field.name, pa.string()) if field.name in texts else field for field in schema]
    return pa.schema(fields, schema.metadata)


def verbatim_layout(layout: Layout) -> Layout:
    """Drop the markers for missing text, since each copied cell has its own."""
    stored = {name: replace(own, marker="") for name, own in layout.columns.items() if own.stored_type}
    return replace(layout, columns=layout.columns | stored)


def with_filled(
    written: pa.Table, before: pa.Table, after: Mapping[str, pa.Array], layout: Layout
) -> pa.Table:
    """Return rows as they were `written`, with the cells filled that are missing `before` but not `after`."""
    columns = dict(zip(written.column_names, written.columns, strict=True))
    decimal = layout.dialect.decimal if layout.dialect else "."
    pieces = {name: after.get(name, before[name]) for name, own in layout.columns.items() if own.piece}
    joined = join_pieces(pa.table(pieces), layout)[0]
    for name, own in layout.columns.items():
        if own.piece and own.piece.column in joined.column_names:
            text = joined[own.piece.column]
        elif name not in after:
            continue
        elif layout.dialect or own.stored_type in TEXT_TYPES:
            text = own.spell(plain(after[name]), decimal)
        elif after[name].type == written[name].type == pa.string():  # It may have been trimmed.
            text = after[name]
        else:
            columns[name] = after[name]
            continue
        is_filled = pc.and_(plain(before[name]).is_null(nan_is_null=True), text.is_valid())
        columns[name] = pc.if_else(is_filled, text, written[name])
    return pa.table(columns)
