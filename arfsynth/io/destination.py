"""Turn generated rows into what a database's columns accept.

Write related tables to a database, to a folder, or to DataFrames.

Keep generated tables on disk, to be checked and then delivered.
"""

import hashlib
import ipaddress
import json
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import plain
from arfsynth.core.errors import DataError, UsageError, listed, warn
from arfsynth.core.settings import WriteSettings
from arfsynth.io.folders import file_name, table_files
from arfsynth.io.frames import to_frame
from arfsynth.io.output import refuse_input
from arfsynth.io.schema import ColumnDefinition, Dataset, Definition, Dialect, Schema, TableDefinition
from arfsynth.io.source import Source
from arfsynth.io.sql import is_server, is_sql_output, path_fingerprint, source_error
from arfsynth.io.stored import as_stored, no_rows
from arfsynth.io.writer import open_writer


def conformed(schema: Schema, name: str, rows: pa.Table, *, flat: bool = True) -> pa.Table:
    """Rows as their source stored them. Those of a database get all its columns, each with a valid value."""
    stored = as_stored(rows, schema.tables[name].layout, flat=flat)
    if schema.definition is None:
        return stored
    columns = schema.definition.relations[name].columns
    return pa.table(
        {
            name: _fitted(
                plain(stored[name]) if name in stored.column_names else pa.nulls(len(rows), pa.string()),
                column,
            )
            for name, column in columns.items()
        }
    )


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
        return _each(values, _bytes, pa.binary())
    if column.is_json:
        return _each(values, lambda text: text if _is_read_by(json.loads, text) else "{}")
    if column.declared == "uuid":
        return _each(values, _uuid)
    if check := {"inet": ipaddress.ip_interface, "macaddr": _mac_address}.get(column.declared):
        return _each(values, lambda text: text if _is_read_by(check, text) else column.blank)
    return values


def _each(values: pa.Array, convert: Callable[[str], object], type: pa.DataType | None = None) -> pa.Array:
    encoded = values.dictionary_encode()
    return pa.array(map(convert, encoded.dictionary.to_pylist()), type or pa.string()).take(encoded.indices)


def _is_read_by(parse: Callable[[str], object], text: str) -> bool:
    try:
        parse(text)
    except (ValueError, RecursionError):
        return False
    return True


def _bytes(text: str) -> bytes:
    return bytes.fromhex(text) if _is_read_by(bytes.fromhex, text) else text.encode()


def _uuid(text: str) -> str:
    """Different text gives different UUIDs, so keys stay keys."""
    is_valid = _is_read_by(uuid.UUID, text)
    return str(uuid.UUID(text) if is_valid else uuid.UUID(bytes=hashlib.sha256(text.encode()).digest()[:16]))


def _mac_address(text: str) -> None:
    if not re.fullmatch(r"(?i)([\da-f]{2}:){5}[\da-f]{2}", text):
        raise ValueError(text)


if TYPE_CHECKING:
    import pandas as pd

    from arfsynth.io.sql.transfer import SqlTarget

Batches: TypeAlias = Iterable[tuple[str, pa.Table]]
"""Rows with their table's name, in any order."""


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
        check_kind(self.address)
        own, is_sql = self.schema.definition, is_sql_output(self.address)
        if is_sql:
            self._target.check(self._definition)
        else:
            with self._draft():
                self._replaced_files()
        if own and not (is_sql and own.dialect == self._target.dialect):
            if is_sql:
                warn(
                    "defaults, checks, indexes, views and triggers go only into a database of the same kind."
                )
            elif any(relation.checks for relation in own.relations.values()):
                warn("in files, a check constraint holds only as far as it can be written as a rule.")

    def refuse_source(self) -> None:
        """Refuse the source, and the file of any of its tables."""
        if is_server(self.address):
            from arfsynth.io.sql.session import connect  # It loads SQLAlchemy.

            with connect(self.address) as session:
                own = [session.fingerprint()]
        else:
            path = Path(os.path.realpath(self.address))
            files = {file_name(name, table.suffix) for name, table in self.schema.tables.items()}
            is_table = path.name in files or path.name in self.schema.tables
            own = [path_fingerprint(each) for each in [path] + [path.parent] * is_table]
        if self.schema.origin in own:
            raise source_error(self.address)

    def write(self, batches: Batches) -> None:
        """Write all the tables, or nothing."""
        if is_sql_output(self.address):
            self._load(batches)
        else:
            self._write_files(batches)

    @property
    def _target(self) -> "SqlTarget":
        from arfsynth.io.sql.transfer import SqlTarget  # It loads SQLAlchemy.

        target = SqlTarget(self.address, self.writing.replace, origin=self.schema.origin)
        own = self.schema.definition
        return replace(target, trusted=self.trusted or own is None or own.dialect != target.dialect)

    @property
    def _definition(self) -> Definition:
        own, dialect = self.schema.definition, self._target.dialect
        return own if own and own.dialect == dialect else _portable(self.schema, dialect)

    def _load(self, batches: Batches) -> None:
        definition = self._definition
        batches = iter(batches)
        first = list(islice(batches, 1))  # Most of the drawing is then done, before any table is locked.
        with self._target.open(definition) as loader:
            for name, rows in chain(first, batches):
                relation = definition.relations[name]
                given = [column for column, declared in relation.columns.items() if not declared.is_generated]
                loader.insert(relation, conformed(self.schema, name, rows).select(given))

    def _write_files(self, batches: Batches) -> None:
        is_sql, folder = self.schema.definition is not None, Path(self.address)
        with self._draft() as draft:
            with ExitStack() as files:
                writers = {}
                for name, table in self.schema.tables.items():
                    path = draft / file_name(
                        name, f".{self.writing.format}" if self.writing.format else table.suffix
                    )
                    columns = _stored(self.schema, name) if is_sql else table.layout.schema
                    writers[name] = files.enter_context(
                        open_writer(path, columns, None if is_sql else table.layout, self.writing)
                    )
                for name, rows in batches:
                    writers[name].write(
                        conformed(self.schema, name, rows)
                        if is_sql
                        else rows.cast(self.schema.tables[name].layout.schema)
                    )
            if not folder.exists():
                draft.rename(os.path.realpath(folder))
                return
            old = Path(tempfile.mkdtemp(dir=draft.parent))
            for path in self._replaced_files():
                path.rename(old / path.name)
            for path in draft.iterdir():
                path.rename(folder / path.name)

    def _replaced_files(self) -> list[Path]:
        self.refuse_source()
        present = table_files(Path(self.address)) if Path(self.address).exists() else {}
        clashes = {name: path for name, path in present.items() if name in self.schema.tables}
        for path in (each for clash in clashes.values() for each in (clash, *clash.rglob("*"))):
            if path_fingerprint(path) == self.schema.origin:
                raise source_error(str(path))
        for path in clashes.values():
            refuse_input(path, self.inputs)
        if clashes and not self.writing.replace:
            raise UsageError(
                f"{self.address} already has {listed(map(repr, clashes), 3)}. Give --replace to replace them."
            )
        return list(clashes.values())

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        """An empty folder on the output's file system."""
        folder = Path(os.path.realpath(self.address))
        try:
            with tempfile.TemporaryDirectory(
                ".tmp", ".arfsynth-", folder if folder.exists() else folder.parent
            ) as own:
                Path(own, "draft").mkdir()
                yield Path(own, "draft")
        except OSError as error:
            raise DataError(f"cannot write {self.address}: {error.strerror}.") from None


def check_kind(address: str) -> None:
    """Refuse an output that can hold only one table."""
    is_folder = (
        address.endswith("/")
        or Path(address).is_dir()
        or not (Path(address).suffix or Path(address).exists())
    )
    if address == "-" or not (is_sql_output(address) or is_folder):
        raise UsageError(
            "several tables need -o with a .sqlite file, a postgresql:// URL or a folder/. "
            "For one of them, give --table."
        )


def to_frames(schema: Schema, batches: Batches) -> dict[str, "pd.DataFrame"]:
    pieces: dict[str, list[pa.Table]] = {name: [] for name in schema.tables}
    for name, rows in batches:
        pieces[name].append(rows.cast(schema.tables[name].layout.schema))
    return {
        name: to_frame(conformed(schema, name, pa.concat_tables(own), flat=False))
        for name, own in pieces.items()
    }


def batches_of(database: Dataset) -> Batches:
    return ((name, part.read()) for name, source in database.sources.items() for part in source.parts())


def _stored(schema: Schema, name: str) -> pa.Schema:
    return conformed(schema, name, no_rows(schema.tables[name].layout.schema)).schema


def _portable(schema: Schema, dialect: Dialect) -> Definition:
    from arfsynth.io.sql.reflection import define

    stored, relations = {name: _stored(schema, name) for name in schema.tables}, {}
    for name, table in schema.tables.items():
        known = (schema.definition.relations[name].columns if schema.definition else {}) | table.columns
        columns = {
            each: replace(known.get(each, ColumnDefinition()), is_generated=False)
            for each in stored[name].names
        }
        relations[name] = TableDefinition(None, name, columns, table.key, table.unique, table.references)
    return define(dialect, relations, stored)


@dataclass(frozen=True)
class _Batch:
    offset: int
    path: Path

    def read(self) -> pa.Table:
        with pa.OSFile(str(self.path)) as file:
            return pa.ipc.open_stream(file).read_all()

    read_verbatim = read


@contextmanager
def spooled(name: str, schema: Schema, batches: Batches) -> Iterator[Dataset]:
    """The batches as a database that can be read as often as asked."""
    parts: dict[str, list[_Batch]] = {table: [] for table in schema.tables}
    counts = dict.fromkeys(schema.tables, 0)
    with tempfile.TemporaryDirectory(prefix="arfsynth-") as folder:
        for number, (table, rows) in enumerate(batch for batch in batches if len(batch[1])):
            path, columns = Path(folder, f"{number}.arrows"), schema.tables[table].layout.schema
            with pa.OSFile(str(path), "w") as file, pa.ipc.new_stream(file, columns) as writer:
                writer.write_table(rows.cast(columns))
            parts[table].append(_Batch(counts[table], path))
            counts[table] += len(rows)
        sources = {
            table: Source(f"table {table!r} of {name}", own.layout, counts[table], parts[table].__iter__)
            for table, own in schema.tables.items()
        }
        yield Dataset(name, schema, sources)
