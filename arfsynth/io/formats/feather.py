"""Arrow's own files, also called Feather, and its streams."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pyarrow as pa
import pyarrow.feather

from arfsynth.core.errors import DataError
from arfsynth.io.output import Sink, WriteContext, Writer, collecting
from arfsynth.io.source import ReadContext, Source, rows_per_part
from arfsynth.io.stored import as_stored, stored_schema
from arfsynth.io.typed import open_typed


def open_file(path: Path, context: ReadContext) -> Source:
    try:
        schema = _open(path)[0]
    except pa.ArrowInvalid:
        raise DataError("it is not a whole Arrow or Feather file.") from None
    size = rows_per_part(max(1, len(schema)))

    def runs() -> Iterator[pa.Table]:
        """Yield runs of about `size` rows, whatever the size of the file's batches."""
        waiting: list[pa.RecordBatch] = []
        rows = 0
        for batch in _open(path)[1]:
            batch.validate(full=True)  # Arrow trusts the offsets in a file.
            for start in range(0, len(batch), size):
                waiting.append(batch.slice(start, size))
                if (rows := rows + len(waiting[-1])) >= size:
                    yield pa.Table.from_batches(waiting)
                    waiting = []
                    rows = 0
        if rows:
            yield pa.Table.from_batches(waiting)

    return open_typed(schema, runs, context)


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
