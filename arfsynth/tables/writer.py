"""Write a table in batches."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from arfsynth.settings.files import WriteSettings
from arfsynth.tables.layout import Layout
from arfsynth.tables.output import replace_file


class Writer:
    def __init__(self, sink: Any, schema: pa.Schema) -> None:
        self._sink, self._schema = sink, schema

    def encode(self, table: pa.Table) -> Any:
        """Thread-safe preparation; `write` takes its result, or a table."""
        return table.cast(self._schema)

    def write(self, batch: Any) -> None:
        self._sink.write_table(self.encode(batch))


@contextmanager
def open_writer(
    path: str | os.PathLike[str],
    schema: pa.Schema,
    layout: Layout | None = None,
    settings: WriteSettings | None = None,
) -> Iterator[Writer]:
    parquet = (settings and settings.format == "parquet") or os.fspath(path).endswith(".parquet")
    with (
        replace_file(path) as file,
        (pq.ParquetWriter if parquet else pyarrow.csv.CSVWriter)(file, schema) as sink,
    ):
        yield Writer(sink, schema)
