"""Write any output: one table in batches, or related tables to a database or a folder."""

import hashlib
import itertools
import json
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import plain
from arfsynth.core.errors import DataError, UsageError, warn
from arfsynth.core.settings import Format, WriteSettings, split_compression
from arfsynth.io import output, sql
from arfsynth.io.folders import file_name, table_files
from arfsynth.io.formats import load_format
from arfsynth.io.layout import Layout
from arfsynth.io.nesting import is_nested, is_wrapped, joined, wrapped
from arfsynth.io.output import PathLike, WriteContext, Writer
from arfsynth.io.schema import ColumnDefinition, Schema, TableDefinition
from arfsynth.io.stored import as_stored, no_rows

if TYPE_CHECKING:
    from arfsynth.io.sql.transfer import SqlTarget

Batches: TypeAlias = Iterable[tuple[str, pa.Table]]  # Rows with their table's name, in any order.
Prepare: TypeAlias = Callable[[pa.Table, int], Any]
"""Takes a batch, and a number that puts it in order among the others."""

# CSV under one of these names would fail only later, in whatever opens it.
_UNWRITABLE = """
    .xls .xlsb .xlsm .ods .numbers .sas7bdat .xpt .por .rds .rda .rdata .fst .mat .npy .npz .pkl .pickle
    .mdb .accdb .dbf .orc .avro .h5 .hdf .hdf5 .nc .arff .geojson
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
    if compression and format not in ("csv", "jsonl"):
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
    if sql.is_sql_output(name) and not settings.format:
        from arfsynth.io.sql import transfer  # It loads sqlglot.

        with transfer.open_table_writer(name, schema, layout, settings) as writer:
            yield writer
        return
    check_format(name, settings)
    with output.replace_file(path) as file:
        context = WriteContext(file, name, schema, layout, settings)
        with load_format(context.format).open_writer(context) as writer:
            yield writer


def as_table(table: pa.Table, _: int) -> pa.Table:
    """Prepare nothing, for a caller that wants the tables themselves."""
    return table


def check_delivery(path: str, inputs: Iterable[object], writing: WriteSettings, cluster: str | None) -> None:
    """Refuse, before the work starts, an output that `open_delivery` could not write."""
    if sql.is_sql_output(path) and not writing.format:
        from arfsynth.io.sql import transfer  # It loads sqlglot.

        transfer.check_table_target(path, inputs, writing)
        return
    if path.endswith("/") and not writing.is_parquet(path):
        raise UsageError(f"{path} is a folder, whose parts are Parquet. Name a file for another format.")
    check_format(path, writing)
    output.check_output(path, inputs, folder=_is_parts(path, writing, cluster))


@contextmanager
def open_delivery(
    path: str, schema: pa.Schema, layout: Layout | None, writing: WriteSettings, cluster: str | None
) -> Iterator[tuple[Prepare, Callable[[Any], None]]]:
    """Give what prepares a batch on any worker, and what appends that to a file or a folder of parts."""
    if not _is_parts(path, writing, cluster):
        with open_writer(path, schema, layout, writing) as writer:
            stays_here = cluster and not writer.can_encode_remotely
            yield as_table if stays_here else partial(_encode, writer.encode), writer.write
        return
    with output.replace_folder(path) as folder:
        write = partial(_write_part, path, folder, schema, layout)
        numbers = itertools.count()

        def accept(draft: str) -> None:
            (folder / draft).rename(folder / output.part_name(next(numbers)))

        yield write, accept
        if not (folder / output.part_name(0)).exists():  # Even a table without rows has a schema.
            accept(write(schema.empty_table(), 0))


def _is_parts(path: str, writing: WriteSettings, cluster: str | None) -> bool:
    if not writing.is_parquet(path) or path == "-":
        return False
    return path.endswith("/") or os.path.isdir(path) or (bool(cluster) and not output.is_stream(path))  # noqa: PTH112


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


@dataclass(frozen=True)
class Destination:
    """A database or a folder, whether the schema's SQL may be trusted, and what must not be replaced."""

    address: str
    schema: Schema
    writing: WriteSettings
    trusted: bool = True
    inputs: Sequence[object] = ()

    def check(self) -> None:
        """Refuse, before the work starts, what `write` would refuse."""
        check_kind(self.address, self.schema, self.writing.format)
        own = self.schema.definition
        if sql.is_sql_output(self.address):
            self._target().check()
            if own and own.dialect != sql.output_dialect(self.address, own.dialect):
                parts = "defaults, checks, indexes, views and triggers"
                warn(f"{parts} go only into a database of the same kind.")
            return
        if _is_folder(self.address):
            with self._draft():
                self._replaced_files()
        else:
            self.refuse_source()
            check_format(self.address, self.writing)
            output.check_output(self.address, self.inputs)
        if own and any(relation.checks for relation in own.relations.values()):
            warn("in files, a check constraint holds only as far as it can be written as a rule.")

    def refuse_source(self) -> None:
        """Refuse the source, and the file of any of its tables."""
        if sql.is_server(self.address):
            from arfsynth.io.sql import transfer  # It loads sqlglot.

            own = [transfer.fingerprint_of(self.address)]
        else:
            path = Path(os.path.realpath(self.address))
            files = {file_name(name, table.suffix) for name, table in self.schema.tables.items()}
            is_table = path.name in files or path.name in self.schema.tables
            own = [sql.path_fingerprint(each) for each in [path] + [path.parent] * is_table]
        if self.schema.origin in own:
            raise sql.source_error(self.address)

    def write(self, batches: Batches) -> None:
        """Write all the tables, or nothing."""
        if sql.is_sql_output(self.address):
            self._load(iter(batches))
        elif _is_folder(self.address):
            self._write_folder(batches)
        else:
            self._write_file(_gathered(self.schema, batches))

    def _write_folder(self, batches: Batches) -> None:
        folder = Path(self.address)
        with self._draft() as draft:
            self._fill(draft, batches)
            if not folder.exists():
                draft.rename(os.path.realpath(folder))
                return
            old = Path(tempfile.mkdtemp(dir=draft.parent))
            for path in self._replaced_files():
                path.rename(old / path.name)
            for path in draft.iterdir():
                path.rename(folder / path.name)

    def _load(self, batches: Iterator[tuple[str, pa.Table]]) -> None:
        target = self._target()
        first = list(islice(batches, 1))  # Most of the drawing is then done, before any table is locked.
        with target.open() as loader:
            for name, rows in chain(first, batches):
                relation = target.definition.relations[name]
                loader.insert(relation, conformed(self.schema, name, rows).select(relation.given))

    def _write_file(self, tables: dict[str, pa.Table]) -> None:
        """Write a workbook with a sheet for each table, or records with their lists."""
        if self.writing.format_of(self.address) == "xlsx":
            stored = (conformed(self.schema, name, rows, has_bytes=False) for name, rows in tables.items())
            sheets = zip(tables, stored, (table.layout for table in self.schema.tables.values()), strict=True)
            with output.replace_file(self.address) as file:
                load_format("xlsx").save_sheets(file, sheets)
            return
        if is_wrapped(self.schema):  # One object is one line, with no array around it.
            records, settings = wrapped(self.schema, tables), replace(self.writing, format="jsonl")
        else:
            records, settings = joined(self.schema, tables), _for_file(self.address, self.writing)
        with open_writer(self.address, records.schema, None, settings) as writer:
            writer.write(records)

    def _target(self) -> "SqlTarget":
        """Load the source's own definition into a database of its kind, and else a portable one."""
        from arfsynth.io.sql.reflection import define  # These load sqlglot.
        from arfsynth.io.sql.transfer import SqlTarget

        definition = self.schema.definition
        dialect = sql.output_dialect(self.address, definition.dialect if definition else None)
        if definition and definition.dialect == dialect:
            return SqlTarget(self.address, definition, self.writing.replace, self.trusted, self.schema.origin)
        stored = {name: _stored(self.schema, name) for name in self.schema.tables}
        relations = {name: _relation(self.schema, name, stored[name].names) for name in stored}
        portable = define(dialect, relations, stored)
        return SqlTarget(self.address, portable, self.writing.replace, origin=self.schema.origin)

    def _fill(self, folder: Path, batches: Batches) -> None:
        schema = self.schema
        has_bytes = self.writing.format in (None, "parquet", "feather")
        with ExitStack() as files:
            writers = {}
            for name, table in schema.tables.items():
                suffix = f".{self.writing.format}" if self.writing.format else table.suffix
                layout = Layout.plain(_stored(schema, name, has_bytes)) if schema.definition else table.layout
                opened = open_writer(folder / file_name(name, suffix), layout.schema, layout, self.writing)
                writers[name] = files.enter_context(opened)
            for name, rows in batches:
                if schema.definition:
                    writers[name].write(conformed(schema, name, rows, has_bytes=has_bytes))
                else:
                    writers[name].write(rows.cast(schema.tables[name].layout.schema))

    def _replaced_files(self) -> list[Path]:
        self.refuse_source()
        present = table_files(Path(self.address)) if Path(self.address).exists() else {}
        clashes = {name: path for name, path in present.items() if name in self.schema.tables}
        for path in (each for clash in clashes.values() for each in (clash, *clash.rglob("*"))):
            if sql.path_fingerprint(path) == self.schema.origin:
                raise sql.source_error(str(path))
        for path in clashes.values():
            output.refuse_input(path, self.inputs)
        if clashes and not self.writing.replace:
            raise sql.clash_error(self.address, clashes)
        return list(clashes.values())

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        """Make an empty folder on the output's file system."""
        folder = Path(os.path.realpath(self.address))
        parent = folder if folder.exists() else folder.parent
        with output.writing(self.address), output.draft_folder(parent) as own:
            Path(own, "draft").mkdir()
            yield Path(own, "draft")


def check_kind(address: str, schema: Schema | None = None, format: Format | None = None) -> None:
    """Refuse an output that cannot hold the tables of a schema or, without one, of any."""
    formats = ["xlsx"]
    if schema and is_wrapped(schema):
        formats += ["json", "jsonl"] if address == "-" else ["json"]
    elif schema is None or is_nested(schema):
        formats += ["json", "jsonl", "parquet", "feather"]
    is_file = not (sql.is_sql_output(address) or _is_folder(address))
    if is_file and _for_file(address, WriteSettings(format=format)).format_of(address) not in formats:
        if format:
            raise UsageError(
                f"one {format} file cannot hold these tables. Give -o a folder/, or give --table."
            )
        raise UsageError(
            "several tables need -o with a .sqlite, .duckdb, .sql or .xlsx file, a database's URL or a "
            "folder/. For one of them, give --table."
        )


def _for_file(address: str, writing: WriteSettings) -> WriteSettings:
    """Make JSON Lines the default for several tables on standard output."""
    return replace(writing, format=writing.format or ("jsonl" if address == "-" else None))


def _is_folder(address: str) -> bool:
    path = Path(address)
    return address != "-" and (address.endswith("/") or path.is_dir() or not (path.suffix or path.exists()))


def _gathered(schema: Schema, batches: Batches) -> dict[str, pa.Table]:
    pieces = {name: [no_rows(table.layout.schema)] for name, table in schema.tables.items()}
    for name, rows in batches:
        pieces[name].append(rows.cast(schema.tables[name].layout.schema))
    return {name: pa.concat_tables(own[1:] or own) for name, own in pieces.items()}


def _stored(schema: Schema, name: str, has_bytes: bool = True) -> pa.Schema:
    return conformed(schema, name, no_rows(schema.tables[name].layout.schema), has_bytes=has_bytes).schema


def _relation(schema: Schema, name: str, names: list[str]) -> TableDefinition:
    """Describe a table for a database of another kind than its source."""
    table = schema.tables[name]
    known = table.columns | (schema.definition.relations[name].columns if schema.definition else {})
    columns = {each: replace(known.get(each, ColumnDefinition()), is_generated=False) for each in names}
    references = tuple(each for each in table.references if not each.is_loose)
    return TableDefinition(None, name, columns, (), table.unique, references).with_key(table.key)


def conformed(
    schema: Schema, name: str, rows: pa.Table, *, flat: bool = True, has_bytes: bool = True
) -> pa.Table:
    """Convert rows to the form that their source stored. A database's get all columns, with valid values.

    For an output that does not have bytes, blobs stay hexadecimal digits.
    """
    stored = as_stored(rows, schema.tables[name].layout, flat=flat)
    if schema.definition is None:
        return stored
    given = dict(zip(stored.column_names, map(plain, stored.columns), strict=True))
    nulls = pa.nulls(len(rows), pa.string())
    columns = schema.definition.relations[name].columns
    columns = columns if has_bytes else {each: replace(own, is_binary=False) for each, own in columns.items()}
    return pa.table({name: _fitted(given.get(name, nulls), column) for name, column in columns.items()})


def _fitted(values: pa.Array, column: ColumnDefinition) -> pa.Array:
    if not pa.types.is_string(values.type):
        return values
    if not column.nullable:  # It was left out, or it is a column of numbers or dates in which some were "".
        values = values.fill_null(column.blank)
    if column.length is not None:
        values = pc.utf8_slice_codeunits(values, 0, column.length)
    if column.choices:
        return pc.if_else(pc.is_in(values, pa.array([*column.choices, None])), values, column.choices[0])
    if column.is_binary:
        return _each(values, lambda text: _parsed(bytes.fromhex, text, text.encode()), pa.binary())
    if column.is_json:
        return _each(values, lambda text: "{}" if _parsed(json.loads, text, ...) is ... else text)
    if column.declared == "uuid":
        return _each(values, lambda text: str(_parsed(uuid.UUID, text) or _hashed(text)))
    return values


def _each(values: pa.Array, convert: Callable[[str], object], type: pa.DataType | None = None) -> pa.Array:
    encoded = values.dictionary_encode()
    return pa.array(map(convert, encoded.dictionary.to_pylist()), type or pa.string()).take(encoded.indices)


def _parsed(parse: Callable[[str], Any], text: str, otherwise: object = None) -> Any:
    try:
        return parse(text)
    except (ValueError, RecursionError):
        return otherwise


def _hashed(text: str) -> uuid.UUID:
    return uuid.UUID(bytes=hashlib.sha256(text.encode()).digest()[:16])  # So that keys stay keys.
