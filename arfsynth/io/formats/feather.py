"""Arrow's own files, also called Feather, and its streams."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pyarrow as pa
import pyarrow.feather

from arfsynth.core.errors import DataError
from arfsynth.io.output import Sink, WriteContext, Writer, collecting
from arfsynth.io.source import ReadContext, Source, gathered, rows_per_part
from arfsynth.io.stored import as_stored, stored_schema
from arfsynth.io.typed import open_typed


def open_file(path: Path, context: ReadContext) -> Source:
    try:
        schema = _open(path)[0]
    except pa.ArrowInvalid:
        raise DataError("it is not a whole Arrow or Feather file.") from None
    size = rows_per_part(len(schema))

    def pieces() -> Iterator[pa.RecordBatch]:
        for batch in _open(path)[1]:
            batch.validate(full=True)  # Arrow trusts the offsets in a file.
            yield from (batch.slice(start, size) for start in range(0, len(batch), size))

    return open_typed(schema, lambda: gathered(pieces(), size), context)


@contextmanager
def open_writer(context: WriteContext) -> Iterator[Writer]:
    stored = stored_schema(context.schema, context.layout)
    sink = Sink(context.file)
    options = pa.ipc.IpcWriteOptions(compression="lz4", unify_dictionaries=True, use_threads=False)

    def write(table: pa.Table) -> None:
        file.write_table(as_stored(table.cast(context.schema), context.layout).cast(stored))

    needs_all_rows = "dictionary<" in str(stored.types)  # A file has one dictionary for all its batches.
    opened = collecting(context.schema, write) if needs_all_rows else nullcontext(Writer(write))
    with pa.ipc.new_file(sink, stored, options=options) as file, sink, opened as writer:
        yield writer


def _open(path: Path) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    file = pa.OSFile(bytes(path))
    magic = file.read_at(4, 0)
    file.seek(0)
    if magic == b"FEA1":
        table = pyarrow.feather.read_table(file)
        return table.schema, iter(table.to_batches())
    if magic == b"ARRO":
        reader = pa.ipc.open_file(file)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
    stream = pa.ipc.open_stream(file)
    return stream.schema, iter(stream)
