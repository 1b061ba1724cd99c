"""Read a database's definition and rows from one snapshot.

Load rows into a database, whole or not at all.

One table of a database, in or out.
"""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from arfsynth.core.errors import DataError, UsageError, listed, suggest, warn
from arfsynth.core.settings import ColumnSettings, ReadSettings, WriteSettings
from arfsynth.io.formats import parquet
from arfsynth.io.layout import Layout
from arfsynth.io.output import TableWriter, check_output
from arfsynth.io.schema import (
    ColumnDefinition,
    Definition,
    Dialect,
    Statement,
    TableDefinition,
    quote,
    table_name,
)
from arfsynth.io.source import Source, reading
from arfsynth.io.sql import is_server, name_of, postgresql, source_error, sqlite
from arfsynth.io.sql.postgresql import PostgresLoader
from arfsynth.io.sql.reflection import define
from arfsynth.io.sql.session import Session, connect
from arfsynth.io.sql.sqlite import SqliteLoader
from arfsynth.io.stored import as_stored, no_rows

_BATCH_CELLS = 1 << 18
_READERS = {"sqlite": sqlite, "postgresql": postgresql}


@dataclass(frozen=True)
class Snapshot:
    session: Session
    definition: Definition

    def choose(self, name: str | None) -> str:
        """The table of this name or, without one, the only table."""
        names = list(self.definition.relations)
        if name is None and len(names) != 1:
            raise UsageError(f"it holds {len(names)} tables ({listed(names)}). Choose one with --table.")
        if name is not None and name not in names:
            raise UsageError(f"it has no table {name!r}.{suggest(name, names)}")
        return names[0] if name is None else name

    def export(self, name: str, path: Path, dropped: Collection[str] = ()) -> None:
        """Write a table to a Parquet file in the order of its key, without blobs and unknown types."""
        relation = self.definition.relations[name]
        selected = self._selection(name)
        unread = [
            n for n, c in relation.columns.items() if not (n in selected or n in dropped or c.is_generated)
        ]
        if unread:
            warn(f"in {name!r}, blobs and unknown types are left null or empty: {listed(map(repr, unread))}.")
        selected = selected or {next(iter(relation.columns)): ("NULL", pa.string())}
        schema = pa.schema({column: type for column, (_, type) in selected.items()})
        with pq.ParquetWriter(path, schema) as writer:
            for batch in self._batches(relation, [sql for sql, _ in selected.values()], schema):
                writer.write_table(batch)

    def _selection(self, name: str) -> dict[str, tuple[str, pa.DataType]]:
        session, relations = self.session, self.definition.relations
        selected = dict(_READERS[session.dialect].selection(session, relations[name]))
        for column, (sql, type) in selected.items() if session.dialect == "sqlite" else ():
            if type == pa.string() and not relations[name].columns[column].is_binary:
                selected[column] = sqlite.as_in_parent(session, relations, name, column) or sql, type
        return selected

    def _batches(
        self, relation: TableDefinition, expressions: list[str], schema: pa.Schema
    ) -> Iterator[pa.Table]:
        order = ", ".join(f"{relation.sql}.{quote(name)}" for name in relation.key)
        cursor = _READERS[self.session.dialect].select(self.session, relation, ", ".join(expressions), order)
        with closing(cursor):
            while rows := cursor.fetchmany(max(1, _BATCH_CELLS // len(schema))):
                yield pa.table(list(map(_array, zip(*rows, strict=True), schema.types)), schema=schema)


def _array(values: tuple[object, ...], type: pa.DataType) -> pa.Array:
    is_cast = pa.types.is_boolean(type)  # SQLite has them as integers.
    return pa.array(values).cast(type) if is_cast else pa.array(values, type)


@contextmanager
def open_snapshot(address: str) -> Iterator[Snapshot]:
    with connect(address) as session:
        definition = _READERS[session.dialect].reflect(session)
        if not definition.relations:
            raise DataError("it has no tables.")
        yield Snapshot(session, definition)


class Loader(Protocol):
    """The steps of a load, which all happen in one transaction."""

    def clashes(self) -> list[Statement]:
        """The target's objects that have the name of one in the definition."""

    def doubt(self) -> str | None:
        """Why the definition should run only if it comes from someone who is trusted."""

    def start(self) -> None:
        """Drop what clashes, and create the tables."""

    def insert(self, relation: TableDefinition, rows: pa.Table) -> None: ...

    def finish(self) -> None:
        """Enforce the constraints, and create the rest."""


@dataclass(frozen=True)
class SqlTarget:
    """A database to load."""

    address: str
    replace: bool = False
    trusted: bool = True
    """Whether the definition may hold code."""
    origin: str = ""
    """The fingerprint of the source."""

    @property
    def dialect(self) -> Dialect:
        return "postgresql" if is_server(self.address) else "sqlite"

    def check(self, definition: Definition) -> None:
        """Refuse, before the work starts, what `open` would refuse."""
        with self._session(keep=False) as session:
            self._loader(session, definition)

    @contextmanager
    def open(self, definition: Definition) -> Iterator[Loader]:
        """A loader to `insert` rows with."""
        with self._session(keep=True) as session:
            loader = self._loader(session, definition)
            loader.start()
            yield loader
            loader.finish()

    def _loader(self, session: Session, definition: Definition) -> Loader:
        name = name_of(self.address)
        if session.fingerprint() == self.origin:
            raise source_error(self.address)
        loader: Loader = (PostgresLoader if is_server(self.address) else SqliteLoader)(
            session, definition, self.trusted
        )
        if not self.replace and (clashes := loader.clashes()):
            refuse_clashes(
                name,
                (
                    table_name(each.namespace, each.name)
                    for each in sorted(clashes, key=lambda each: each.kind != "TABLE")
                ),
            )
        if not self.trusted and (doubt := loader.doubt()):
            raise UsageError(
                f"the model's SQL {doubt}, and a model may come from anyone.\n"
                "`arfsynth inspect --sql` shows it. If you trust it, give --trust-model."
            )
        return loader

    @contextmanager
    def _session(self, keep: bool) -> Iterator[Session]:
        """A new file appears only when it is complete."""
        path = Path(os.path.realpath(self.address))
        if is_server(self.address) or path.exists():
            with connect(self.address, writable=True) as session:
                yield session
            return
        try:
            with tempfile.TemporaryDirectory(prefix=".arfsynth-", suffix=".tmp", dir=path.parent) as folder:
                with connect(f"{folder}/draft", writable=True, name=self.address) as session:
                    yield session
                if keep:
                    Path(folder, "draft").replace(path)
        except OSError as error:
            raise DataError(f"cannot write {self.address}: {error.strerror}.") from None


def refuse_clashes(target: str, names: Iterable[str]) -> None:
    raise UsageError(f"{target} already has {listed(map(repr, names), 3)}. Give --replace to replace them.")


def open_database_table(
    address: str, name: str, settings: ReadSettings, like: Layout | None, cleanup: ExitStack
) -> Source:
    """The table that the settings name, by way of a temporary file."""
    path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="arfsynth-")), "table.parquet")
    with open_snapshot(address) as snapshot:
        with reading(name):
            table = snapshot.choose(settings.table)
        snapshot.export(table, path, settings.columns or ())
    with reading(name := f"table {table!r} of {name}"):
        return open_exported(path, name, snapshot.definition.relations[table], settings, like, cleanup)


def open_exported(
    path: Path,
    name: str,
    relation: TableDefinition,
    settings: ReadSettings,
    like: Layout | None,
    cleanup: ExitStack,
) -> Source:
    """Open what `Snapshot.export` wrote. Its text may be dates or numbers, but a column stays one column."""
    types = {field.name: field.type for field in pq.read_schema(path)}
    overrides = {
        c: own for c, own in (settings.columns or {}).items() if c in types or c not in relation.columns
    }

    def reopened(as_text: Iterable[str]) -> Source:
        for column in as_text:
            own = overrides.get(column, ColumnSettings())
            overrides[column] = own if own.type or own.format else replace(own, type="text")
        return parquet.open_file(path, name, replace(settings, columns=overrides), like, cleanup)

    source = reopened(
        c for c, type in types.items() if type == pa.string() and _is_only_text(relation.columns[c])
    )
    split = {column.piece.column for column in source.layout.columns.values() if column.piece}
    return reopened(split) if split else source


def _is_only_text(column: ColumnDefinition) -> bool:
    return bool(column.choices or column.is_json or column.is_binary or column.declared in ("uuid", "inet"))


def check_target(address: str, inputs: Iterable[object], writing: WriteSettings) -> None:
    """Refuse, before the work starts, a database that `open_database_writer` could not write to."""
    target, inputs = SqlTarget(address, writing.replace), list(inputs)
    if not is_server(address):
        check_output(address, inputs)
    for source in filter(is_server, inputs if is_server(address) else ()):
        with connect(str(source)) as session:
            target = replace(target, origin=session.fingerprint())
    target.check(_definition(target, writing, pa.schema({"any": pa.string()})))


@contextmanager
def open_database_writer(
    address: str, schema: pa.Schema, layout: Layout | None, writing: WriteSettings
) -> Iterator[TableWriter]:
    target = SqlTarget(address, writing.replace)
    definition = _definition(target, writing, as_stored(no_rows(schema), layout, flat=True).schema)
    (relation,) = definition.relations.values()
    with target.open(definition) as loader:
        yield TableWriter(
            lambda rows: loader.insert(relation, as_stored(rows.cast(schema), layout, flat=True))
        )


def _definition(target: SqlTarget, writing: WriteSettings, schema: pa.Schema) -> Definition:
    name = writing.output_table or ("synthetic" if is_server(target.address) else Path(target.address).stem)
    return define(
        target.dialect,
        {name: TableDefinition(None, name, dict.fromkeys(schema.names, ColumnDefinition()))},
        {name: schema},
    )
