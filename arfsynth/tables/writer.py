"""Write a table in batches, as CSV or Parquet."""

import base64
import gzip
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import BinaryIO, Protocol, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from arfsynth.settings.files import WriteSettings
from arfsynth.tables.csv.dialect import Dialect
from arfsynth.tables.csv.encoder import CsvEncoder
from arfsynth.tables.layout import Layout
from arfsynth.tables.output import PathLike, replace_file

Encoded: TypeAlias = pa.Table | bytes

_DICTIONARY = pa.dictionary(pa.int32(), pa.string())
_ENCODED = {b"encoded": b""}  # Marks a table that needs no second encoding.


class Writer(Protocol):
    """Text columns may be given dictionary-encoded. CSV writes any column that is given as text as it is."""

    def encode(self, table: pa.Table) -> Encoded:
        """The part of writing that threads may do side by side. Calling it is optional."""

    def write(self, batch: Encoded) -> None:
        """Append a table, or what `encode` made of one."""


@contextmanager
def open_writer(
    path: PathLike, schema: pa.Schema, layout: Layout | None = None, settings: WriteSettings | None = None
) -> Iterator[Writer]:
    """Write to a file that appears only when complete, or to standard output (`-`), in a layout's manner."""
    settings = settings or WriteSettings()
    name = os.fspath(path).lower()
    with replace_file(path) as file:
        if settings.is_parquet(name):
            with _ParquetWriter(file, _as_stored(schema, layout)) as parquet:
                yield parquet
        else:
            encoder = CsvEncoder(schema, layout, _dialect_for(name, layout), settings.spreadsheet_safe)
            csv = _CsvWriter(file, encoder, gzipped=name.endswith(".gz"))
            yield csv
            csv.write(b"")  # Even a table without rows has a header.


class _CsvWriter:
    def __init__(self, file: BinaryIO, encoder: CsvEncoder, gzipped: bool) -> None:
        self._file = file
        self._header = _packed(encoder.header(), gzipped)  # Held back, so that an early error prints nothing.
        self.encode = partial(_encode_csv, encoder, gzipped)  # No method, so that it can be sent to workers.

    def write(self, batch: Encoded) -> None:
        self._file.writelines([self._header, batch if isinstance(batch, bytes) else self.encode(batch)])
        self._file.flush()
        self._header = b""


def _encode_csv(encoder: CsvEncoder, gzipped: bool, table: pa.Table) -> bytes:
    return _packed(encoder.rows(table), gzipped)


def _packed(data: bytes, gzipped: bool) -> bytes:
    """A gzip file may be a series of members, so each batch is compressed alone."""
    return gzip.compress(data, compresslevel=4, mtime=0) if gzipped else data


class _ParquetWriter:
    """Hands Arrow text as dictionaries, which is how Parquet stores it, under the schema that was asked."""

    def __init__(self, file: BinaryIO, schema: pa.Schema) -> None:
        self._sink = _Sink(file)
        self._schema = pa.schema(
            field.with_type(_DICTIONARY) if _is_text(field.type) else field for field in schema
        )
        self._text = {field.name for field in schema if _is_text(field.type)}
        self._writer = pq.ParquetWriter(
            self._sink,
            self._schema,
            store_schema=False,
            write_batch_size=1 << 14,
            write_statistics=[name for name in schema.names if name not in self._text],  # Slow for text.
        )
        saved = {b"ARROW:schema": base64.b64encode(schema.serialize())}
        self._writer.add_key_value_metadata((schema.metadata or {}) | saved)

    def __enter__(self) -> "_ParquetWriter":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._sink.abandoned = failure is not None
        try:
            self._writer.close()
        finally:
            self._writer.is_open = False  # Or its finaliser would try again, and print.

    def encode(self, table: pa.Table) -> pa.Table:
        if table.schema.metadata == _ENCODED:
            return table
        columns = [
            _compact_dictionary(table[field.name])
            if field.name in self._text
            else table[field.name].cast(field.type)
            for field in self._schema
        ]
        return pa.table(columns, schema=self._schema.with_metadata(_ENCODED))

    def write(self, batch: Encoded) -> None:
        if len(batch):
            self._writer.write_table(self.encode(batch))


class _Sink:
    """A file for Arrow that need not be seekable, and that gets no footer after a failure."""

    closed = abandoned = False

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, data: bytes) -> None:
        if not self.abandoned:
            self._file.write(data)


def _compact_dictionary(column: pa.ChunkedArray) -> pa.DictionaryArray:
    """Without unused or null entries: Parquet would store the first, though no row holds them."""
    if (
        not pa.types.is_dictionary(column.type)
        or column.num_chunks != 1
        or column.chunk(0).dictionary.null_count
    ):
        return column.cast(pa.string()).combine_chunks().dictionary_encode()
    given = column.chunk(0)
    if np.bincount(given.indices.drop_null().to_numpy(), minlength=len(given.dictionary)).all():
        return given.cast(_DICTIONARY)
    used = given.indices.dictionary_encode()
    text = given.dictionary.take(used.dictionary).cast(pa.string())
    return pa.DictionaryArray.from_arrays(used.indices, text, safe=False)


def _is_text(type: pa.DataType) -> bool:
    return type in (pa.string(), pa.large_string())


def _as_stored(schema: pa.Schema, layout: Layout | None) -> pa.Schema:
    """A layout's own schema is written as its file had it, whichever of Arrow's types for text that used."""
    return layout.stored_schema if layout and schema.equals(layout.schema) else schema


def _dialect_for(name: str, layout: Layout | None) -> Dialect:
    dialect = layout.dialect if layout and layout.dialect else Dialect()
    if name.removesuffix(".gz").endswith(".tsv") and dialect.separator != "\t":
        return replace(dialect, separator="\t", header=dialect.header and None)
    return dialect
