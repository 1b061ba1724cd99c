"""Write related tables to a database, to a folder, or to DataFrames."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import pyarrow as pa

from arfsynth.databases.conforming import conformed
from arfsynth.databases.schema import Database, Schema
from arfsynth.errors import DataError, UsageError, listed, warn
from arfsynth.settings.files import WriteSettings
from arfsynth.sql.addresses import is_server, is_sql_output, path_fingerprint, source_error
from arfsynth.sql.definition import Column, Definition, Dialect, Relation
from arfsynth.tables import open_writer, to_frame
from arfsynth.tables.folders import file_name, table_files
from arfsynth.tables.output import refuse_input
from arfsynth.tables.stored import no_rows

if TYPE_CHECKING:
    import pandas as pd

    from arfsynth.sql.loading import Target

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
            from arfsynth.sql.session import connect  # It loads SQLAlchemy.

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
    def _target(self) -> "Target":
        from arfsynth.sql.loading import Target  # It loads SQLAlchemy.

        target = Target(self.address, self.writing.replace, origin=self.schema.origin)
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


def rows_of(database: Database) -> Batches:
    return ((name, part.read()) for name, source in database.sources.items() for part in source.parts())


def _stored(schema: Schema, name: str) -> pa.Schema:
    return conformed(schema, name, no_rows(schema.tables[name].layout.schema)).schema


def _portable(schema: Schema, dialect: Dialect) -> Definition:
    from arfsynth.sql.portable import define

    stored, relations = {name: _stored(schema, name) for name in schema.tables}, {}
    for name, table in schema.tables.items():
        known = (schema.definition.relations[name].columns if schema.definition else {}) | table.columns
        columns = {
            each: replace(known.get(each, Column()), is_generated=False) for each in stored[name].names
        }
        relations[name] = Relation(None, name, columns, table.key, table.unique, table.references)
    return define(dialect, relations, stored)
