"""Read a Parquet file or a folder of parts, and write a file in batches."""

import base64
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from arfsynth.core.arrays import in_one_piece, plain_type
from arfsynth.core.errors import DataError
from arfsynth.io.folders import partitions_of, parts_in
from arfsynth.io.layout import TEXT_TYPES, check_names
from arfsynth.io.output import Sink, WriteContext, Writer
from arfsynth.io.source import ReadContext, Source, rows_per_part
from arfsynth.io.stored import as_stored, leaves_of, stored_schema
from arfsynth.io.typed import open_typed

_HELD_BATCHES = 8  # How far out of order threads may ask without a row group being decoded again.
_NANOSECOND_RANGE = 2**63 // 10**6  # In milliseconds: from 1677 to 2262.


class _RowGroups:
    """Consecutive row groups of a file, in batches.

    A row group can only be decoded from its start, so the batches of one share a cursor. It stays
    behind when they are pickled: another process starts its own, and skips to the batch that it wants.
    """

    def __init__(self, path: Path, unit: str, groups: list[int], batch_rows: int, batches: int) -> None:
        self._place = path, unit, groups, batch_rows, batches
        self._lock = threading.Lock()
        self._cursor: Iterator[tuple[int, pa.Table]] = iter(())
        self._held: dict[int, pa.Table] = {}
        self._names: list[str] | None = None
        self._next = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _RowGroups, self._place

    def batch(self, index: int, names: list[str]) -> pa.Table:
        with self._lock:
            if names != self._names or (index < self._next and index not in self._held):
                self._cursor = enumerate(self._decode(names))
                self._held = {}
                self._names = names
            while index not in self._held:
                at, self._held[at] = next(self._cursor)
                self._held.pop(at - _HELD_BATCHES, None)
                self._next = at + 1
            if self._next == self._place[-1]:
                self._cursor = iter(())  # Closes the file.
            return self._held.pop(index)

    def _decode(self, names: list[str]) -> Iterator[pa.Table]:
        path, unit, groups, batch_rows, batches = self._place
        with _open(path, unit) as file:
            if batches == 1:
                yield file.read_row_groups(groups, names, use_threads=False)
                return
            pending = None  # Arrow may end a batch early, where a dictionary changes.
            for batch in file.iter_batches(batch_rows, groups, names, use_threads=False):
                table = pa.Table.from_batches([batch])
                pending = table if pending is None else pa.concat_tables([pending, table])
                if len(pending) >= batch_rows:
                    yield pending[:batch_rows]
                    pending = pending[batch_rows:] if len(pending) > batch_rows else None
            if pending is not None:
                yield pending


@dataclass(frozen=True)
class _ParquetBatch:
    groups: _RowGroups
    index: int
    rows: int
    partition: dict[str, pa.Scalar]

    def __len__(self) -> int:
        return self.rows

    def select(self, names: list[str]) -> pa.Table:
        table = self.groups.batch(self.index, [name for name in names if name not in self.partition])
        constants = {name: pa.repeat(value, self.rows) for name, value in self.partition.items()}
        return pa.table({name: constants[name] if name in constants else table[name] for name in names})


def open_file(path: Path, context: ReadContext) -> Source:
    paths = parts_in(path) if path.is_dir() else [path]
    unit = "us" if context.is_private or any(map(_outgrows_nanoseconds, paths)) else "ns"
    schemas = []
    group_rows = []
    for part in paths:
        with _open(part, unit) as file:
            schemas.append(file.schema_arrow)
            group_rows.append([file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)])
    schema = _common_schema(paths, schemas)
    partitions = partitions_of([part.relative_to(path) for part in paths], schema.names)
    for key, values in partitions.items():
        schema = schema.append(pa.field(key, values.type))

    def runs() -> Iterator[_ParquetBatch]:
        for index, part in enumerate(paths):
            partition = {key: values[index] for key, values in partitions.items()}
            usual = rows_per_part(len(schema))
            yield from _batches(part.absolute(), unit, group_rows[index], usual, partition)

    return open_typed(schema, runs, context)


def _open(path: Path, unit: str) -> pq.ParquetFile:
    """Open a file. `unit` is for INT96 timestamps, which Spark writes."""
    try:
        file = pa.OSFile(bytes(path))
        return pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit=unit)
    except pa.ArrowInvalid:
        raise DataError(f"{path.name} is not a whole Parquet file.") from None


def _outgrows_nanoseconds(path: Path) -> bool:
    """Whether a file has INT96 timestamps, such as 9999-12-31, that would wrap round in nanoseconds."""
    with _open(path, "ms") as file:
        names = [c.path for c in file.schema if c.physical_type == "INT96" and not c.max_repetition_level]
        for batch in file.iter_batches(columns=names, use_threads=False) if names else ():
            table = pa.table(batch)
            for leaf in leaves_of(table.schema, None):
                if (pc.max(pc.abs(leaf.read(table).cast(pa.int64()))).as_py() or 0) >= _NANOSECOND_RANGE:
                    return True
    return False


def _batches(
    path: Path, unit: str, group_rows: list[int], usual: int, partition: dict[str, pa.Scalar]
) -> Iterator[_ParquetBatch]:
    """Cut a file into batches of about `usual` rows, joining small row groups and splitting large ones."""
    groups: list[int] = []
    rows = 0
    for group, more in enumerate(group_rows):
        groups.append(group)
        rows += more
        if rows and (2 * rows >= usual or group == len(group_rows) - 1):
            size = -(-rows // max(1, round(rows / usual)))
            starts = range(0, rows, size)
            shared = _RowGroups(path, unit, groups, size, len(starts))
            for index, start in enumerate(starts):
                yield _ParquetBatch(shared, index, min(size, rows - start), partition)
            groups = []
            rows = 0


def _common_schema(paths: list[Path], schemas: list[pa.Schema]) -> pa.Schema:
    common = schemas[0]
    check_names(common.names)
    for path, schema in zip(paths, schemas, strict=True):
        if odd := set(schema.names) ^ set(common.names):
            raise DataError(f"only one of {paths[0].name} and {path.name} has the column {min(odd)!r}.")
        try:
            common = pa.unify_schemas([common, schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise DataError(f"{path.name} does not agree with the parts before it: {error}.") from None
    return common


_DICTIONARY = TEXT_TYPES["category"]
_ENCODED = {b"encoded": b""}  # Marks a table that needs no second encoding.


@contextmanager
def open_writer(context: WriteContext) -> Iterator[Writer]:
    """Write text dictionary-encoded, which is faster, but record the schema that was given."""
    schema = stored_schema(context.schema, context.layout)
    texts = {field.name for field in schema if str(field.type) in TEXT_TYPES}
    fields = [f.with_type(_DICTIONARY if f.name in texts else _without_views(f.type)) for f in schema]
    counted = [name for name in schema.names if name not in texts]  # Statistics are slow for text.
    sink = Sink(context.file)
    options = {"store_schema": False, "write_batch_size": 1 << 14, "write_statistics": counted}
    writer = pq.ParquetWriter(sink, pa.schema(fields), **options)
    saved = {b"ARROW:schema": base64.b64encode(schema.serialize())}
    writer.add_key_value_metadata((schema.metadata or {}) | saved)

    def encode(table: pa.Table) -> pa.Table:
        if table.schema.metadata == _ENCODED:
            return table
        table = as_stored(table, context.layout)
        columns = [(_compact_dictionary(table[f.name]) if f.name in texts else table[f.name]) for f in fields]
        return pa.table(columns, schema=pa.schema(fields, _ENCODED))

    with ExitStack() as stack:
        stack.callback(setattr, writer, "is_open", False)  # Or its finaliser would retry a failed close.
        stack.callback(writer.close)
        with sink:
            yield Writer(lambda batch: writer.write_table(encode(batch)) if len(batch) else None, encode)


def _without_views(type: pa.DataType) -> pa.DataType:
    """Replace view types, of which Arrow cannot write all. Parquet stores the same bytes either way."""
    if pa.types.is_struct(type):
        return pa.struct([field.with_type(_without_views(field.type)) for field in type])
    if pa.types.is_dictionary(type):
        return pa.dictionary(type.index_type, _without_views(type.value_type), type.ordered)
    return plain_type(type) if type in (pa.string_view(), pa.binary_view()) else type


def _compact_dictionary(column: pa.ChunkedArray) -> pa.DictionaryArray:
    """Dictionary-encode text without null or unused entries, which Parquet would store too."""
    given = in_one_piece(column)
    if not pa.types.is_dictionary(given.type) or column.num_chunks != 1 or given.dictionary.null_count:
        return column.cast(pa.string()).combine_chunks().dictionary_encode()
    if np.bincount(given.indices.drop_null().to_numpy(), minlength=len(given.dictionary)).all():
        return given.cast(_DICTIONARY)
    used = given.indices.dictionary_encode()
    text = given.dictionary.take(used.dictionary).cast(pa.string())
    return pa.DictionaryArray.from_arrays(used.indices, text, safe=False)
