"""Write one table in batches, in any format: to a file, a stream, a folder of parts or a database."""

import itertools
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from arfsynth.core.errors import DataError, UsageError
from arfsynth.core.settings import WriteSettings, split_compression
from arfsynth.io.formats import load_format
from arfsynth.io.layout import Layout
from arfsynth.io.output import (
    PathLike,
    WriteContext,
    Writer,
    check_output,
    is_stream,
    part_name,
    replace_file,
    replace_folder,
)
from arfsynth.io.sql import is_sql_output

TEXT_FORMATS = ("csv", "jsonl")

# CSV under one of these names would fail only later, in whatever opens it.
_UNWRITABLE = """
    .xls .xlsb .xlsm .ods .numbers .sas7bdat .xpt .por .rds .rda .rdata .fst .mat .npy .npz .pkl .pickle
    .duckdb .mdb .accdb .dbf .sql .orc .avro .h5 .hdf .hdf5 .nc .arff .geojson
    .xml .html .htm .yaml .yml .toml .md .pdf .doc .docx .zip .tar .tgz .7z .rar .lz4 .br
""".split()  # noqa: SIM905


def check_format(path: str, settings: WriteSettings) -> None:
    """Refuse an output whose name promises what cannot be written, or whose library is not installed."""
    name, compression = split_compression(path)
    format = settings.format_of(path)
    suffix = Path(name).suffix
    if not settings.format and suffix in _UNWRITABLE:
        raise UsageError(
            f"cannot write {suffix} files. Name a .csv, .parquet, .jsonl, .feather, .xlsx, .dta or .sav "
            "file, or give --format."
        )
    if compression and format not in TEXT_FORMATS:
        raise UsageError(f"only CSV and JSON Lines can be written as {compression} files.")
    try:
        load_format(format)
    except DataError as error:
        raise DataError(f"cannot write {path}: {error}") from None


@contextmanager
def open_writer(
    path: PathLike, schema: pa.Schema, layout: Layout | None = None, settings: WriteSettings | None = None
) -> Iterator[Writer]:
    """Write to a file that appears only when complete, or to standard output (`-`), in the given layout."""
    settings = settings or WriteSettings()
    name = os.fspath(path)
    if is_sql_output(name) and not settings.format:
        from arfsynth.io.sql import transfer  # It loads SQLAlchemy.

        with transfer.open_table_writer(name, schema, layout, settings) as writer:
            yield writer
        return
    check_format(name, settings)
    with replace_file(path) as file:
        context = WriteContext(file, name, schema, layout, settings)
        with load_format(context.format).open_writer(context) as writer:
            yield writer


Prepare: TypeAlias = Callable[[pa.Table, int], Any]
"""Takes a batch, and a number that puts it in order among the others."""


class Delivery(NamedTuple):
    """`prepare` encodes a batch on any worker, and `accept` appends the result to the output."""

    prepare: Prepare
    accept: Callable[[Any], None]


def as_table(table: pa.Table, _: int) -> pa.Table:
    """Prepare nothing, for a caller that wants the tables themselves."""
    return table


def check_delivery(path: str, inputs: Iterable[object], writing: WriteSettings, cluster: str | None) -> None:
    """Refuse, before the work starts, an output that `open_delivery` could not write."""
    if is_sql_output(path) and not writing.format:
        from arfsynth.io.sql import transfer  # It loads SQLAlchemy.

        transfer.check_table_target(path, inputs, writing)
        return
    if path.endswith("/") and not writing.is_parquet(path):
        raise UsageError(f"{path} is a folder, whose parts are Parquet. Name a file for another format.")
    check_format(path, writing)
    check_output(path, inputs, folder=_is_folder(path, writing, cluster))


@contextmanager
def open_delivery(
    path: str, schema: pa.Schema, layout: Layout | None, writing: WriteSettings, cluster: str | None
) -> Iterator[Delivery]:
    """Deliver to a file, to standard output, or to a folder of parts that the workers write."""
    if not _is_folder(path, writing, cluster):
        with open_writer(path, schema, layout, writing) as writer:
            stays_here = cluster and not writer.can_encode_remotely
            yield Delivery(as_table if stays_here else partial(_encode, writer.encode), writer.write)
        return
    with replace_folder(path) as folder:
        write = partial(_write_part, path, folder, schema, layout)
        numbers = itertools.count()

        def accept(draft: str) -> None:
            (folder / draft).rename(folder / part_name(next(numbers)))

        yield Delivery(write, accept)
        if not (folder / part_name(0)).exists():  # Even a table without rows has a schema.
            accept(write(schema.empty_table(), 0))


def _is_folder(path: str, writing: WriteSettings, cluster: str | None) -> bool:
    if not writing.is_parquet(path) or path == "-":
        return False
    return path.endswith("/") or os.path.isdir(path) or (bool(cluster) and not is_stream(path))  # noqa: PTH112


def _encode(encode: Callable[[pa.Table], Any], table: pa.Table, _: int) -> Any:
    return encode(table)


def _write_part(
    name: str, folder: Path, schema: pa.Schema, layout: Layout | None, table: pa.Table, _: int
) -> str:
    """Write a batch to a file with a unique name, so that a task can safely run twice."""
    if not folder.is_dir():
        raise DataError(f"cannot write {name}: a worker does not see {folder.parent}.")
    draft = folder / f".{uuid.uuid4().hex}.tmp"
    try:
        with open_writer(draft, schema, layout, WriteSettings(format="parquet")) as writer:
            writer.write(table)
    except DataError as error:
        raise DataError(str(error).replace(str(draft), name)) from None
    return draft.name
