"""Open any table."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from arfsynth.errors import DataError
from arfsynth.settings.files import ReadSettings
from arfsynth.tables.frames import from_memory
from arfsynth.tables.layout import Layout
from arfsynth.tables.source import Part, Source

TableLike: TypeAlias = str | os.PathLike[str] | Any


@contextmanager
def open_table(
    table: TableLike, settings: ReadSettings | None = None, *, like: Layout | None = None
) -> Iterator[Source]:
    name = "the table"
    if isinstance(table, str | os.PathLike):
        name = os.fspath(table)
        try:
            if name.endswith(".parquet"):
                whole = pq.ParquetFile(name).read()
            else:
                types = like.schema if like else None
                options = pyarrow.csv.ConvertOptions(strings_can_be_null=True, column_types=types)
                whole = pyarrow.csv.read_csv(
                    sys.stdin.buffer if name == "-" else name, convert_options=options
                )
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"{name}: {error}") from None
    else:
        whole = from_memory(table)
    starts = range(0, len(whole), 1 << 17)
    layout = Layout(whole.schema.serialize().to_pybytes())
    yield Source(name, layout, len(whole), lambda: (Part(at, whole.slice(at, 1 << 17)) for at in starts))


def read_table(
    table: TableLike, settings: ReadSettings | None = None, *, like: Layout | None = None
) -> pa.Table:
    with open_table(table, settings, like=like) as source:
        return pa.concat_tables([part.read() for part in source.parts()] or [source.schema.empty_table()])
