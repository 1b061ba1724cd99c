"""Move rows out of a database, from one snapshot, and into one, whole or not at all."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from arfsynth.core.errors import DataError, UsageError, listed, suggest, warn
from arfsynth.core.settings import WriteSettings
from arfsynth.io.formats import parquet
from arfsynth.io.layout import Layout
from arfsynth.io.output import Writer, check_output, draft_folder, writing
from arfsynth.io.schema import ColumnDefinition, Definition, TableDefinition, quote, table_name
from arfsynth.io.source import ReadContext, Source, reading, temporary_folder
from arfsynth.io.sql import clash_error, dialect_of, is_server, name_of, postgresql, source_error, sqlite
from arfsynth.io.sql.reflection import define
from arfsynth.io.sql.session import Session, connect
from arfsynth.io.stored import as_stored, no_rows

_BATCH_CELLS = 1 << 18
_READERS = {"sqlite": sqlite, "postgresql": postgresql}


@dataclass(frozen=True)
class Snapshot:
    session: Session
    definition: Definition

    def choose(self, name: str | None) -> str:
        """Return the table of this name or, without one, the only table."""
        names = list(self.definition.relations)
        if name is None and len(names) != 1:
            raise UsageError(f"it holds {len(names)} tables ({listed(names)}). Choose one with --table.")
        if name is not None and name not in names:
            raise UsageError(f"it has no table {name!r}.{suggest(name, names)}")
        return names[0] if name is None else name

    def export(self, name: str, folder: Path, dropped: Collection[str] = (), by_cell: bool = False) -> Path:
        """Copy a table to a Parquet file in the folder, in key order, without blobs and unknown types."""
        engine = _READERS[self.session.dialect]
        relation = self.definition.relations[name]
        selected = engine.selection(self.session, self.definition.relations, name)
        if by_cell:
            selected |= engine.by_cell(relation)
            selected = {each: selected[each] for each in relation.columns if each in selected}
        known = {*selected, *dropped}
        if unread := [n for n, c in relation.columns.items() if not (n in known or c.is_generated)]:
            warn(f"in {name!r}, blobs and unknown types are left null or empty: {listed(map(repr, unread))}.")
        selected = selected or {next(iter(relation.columns)): ("NULL", pa.string())}
        schema = pa.schema({column: type for column, (_, type) in selected.items()})
        order = ", ".join(f"{relation.sql}.{quote(column)}" for column in relation.key)
        expressions = ", ".join(sql for sql, _ in selected.values())
        cursor = engine.select(self.session, relation, expressions, order and f" ORDER BY {order}")
        path = folder / f"{list(self.definition.relations).index(name)}.parquet"
        with closing(cursor), pq.ParquetWriter(path, schema) as writer:
            while rows := cursor.fetchmany(max(1, _BATCH_CELLS // len(schema))):
                columns = map(_array, zip(*rows, strict=True), schema.types)
                writer.write_table(pa.table(list(columns), schema=schema))
        return path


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


# Each has the steps of a load, which all happen in one transaction: `clashes` lists the objects that would be
# replaced, `doubt` tells why the SQL needs trust, and `start`, `insert` and `finish` do the work.
Loader: TypeAlias = postgresql.PostgresLoader | sqlite.SqliteLoader


@dataclass(frozen=True)
class SqlTarget:
    """A database to load, and the definition to create in it."""

    address: str
    definition: Definition
    replace: bool = False
    trusted: bool = True  # Whether the definition may hold code.
    origin: str = ""  # The fingerprint of the source.

    def check(self) -> None:
        """Refuse, before the work starts, what `open` would refuse."""
        with self._session(keep=False) as session:
            self._loader(session)

    @contextmanager
    def open(self) -> Iterator[Loader]:
        """Give a loader to `insert` rows with."""
        with self._session(keep=True) as session:
            loader = self._loader(session)
            loader.start()
            yield loader
            loader.finish()

    def _loader(self, session: Session) -> Loader:
        if session.fingerprint() == self.origin:
            raise source_error(self.address)
        kind = postgresql.PostgresLoader if is_server(self.address) else sqlite.SqliteLoader
        loader = kind(session, self.definition, self.trusted)
        if not self.replace and (clashes := sorted(loader.clashes(), key=lambda each: each.kind != "TABLE")):
            raise clash_error(name_of(self.address), (table_name(s.namespace, s.name) for s in clashes))
        if not self.trusted and (doubt := loader.doubt()):
            raise UsageError(
                f"the model's SQL {doubt}, and a model may come from anyone.\n"
                "`arfsynth inspect --sql` shows it. If you trust it, give --trust-model."
            )
        return loader

    @contextmanager
    def _session(self, keep: bool) -> Iterator[Session]:
        """Connect for writing. A new file appears only when it is complete."""
        path = Path(os.path.realpath(self.address))
        if is_server(self.address) or path.exists():
            with connect(self.address, writable=True) as session:
                yield session
            return
        with writing(self.address), draft_folder(path.parent) as folder:
            with connect(f"{folder}/draft", writable=True, name=self.address) as session:
                yield session
            if keep and not _claim(Path(folder, "draft"), path):
                self._merge(f"{folder}/draft")

    def _merge(self, draft: str) -> None:
        """Load the rows of a finished file into a database that has appeared in its place."""
        with connect(draft) as source, self.open() as loader:
            assert isinstance(loader, sqlite.SqliteLoader)
            for relation in self.definition.relations.values():
                names = [name for name, column in relation.columns.items() if not column.is_generated]
                loader.insert_rows(relation, names, source.run(f"SELECT {quote(*names)} FROM {relation.sql}"))


def _claim(draft: Path, path: Path) -> bool:
    """Give a file a name, unless that is taken. A rename would replace what another job has just written."""
    try:
        path.hardlink_to(draft)
    except OSError:  # It is taken, or the file system has no links.
        if path.exists():
            return False
        draft.replace(path)
    return True


def fingerprint_of(address: str) -> str:
    with connect(address) as session:
        return session.fingerprint()


def open_one_table(address: str, context: ReadContext) -> Source:
    """Open the table that the settings name, by way of a temporary file."""
    with open_snapshot(address) as snapshot:
        with reading(context.name):
            table = snapshot.choose(context.settings.table)
        folder = temporary_folder(context.cleanup)
        path = snapshot.export(table, folder, context.settings.columns or (), context.is_private)
    relation = snapshot.definition.relations[table]
    with reading(name := f"table {table!r} of {context.name}"):
        source = open_exported(path, relation, replace(context, name=name))
    untyped = _READERS[dialect_of(address)].by_cell(relation) if context.is_private else {}
    columns = {n: replace(c, stored_type="") if n in untyped else c for n, c in source.layout.columns.items()}
    return replace(source, layout=replace(source.layout, columns=columns))


def open_exported(path: Path, relation: TableDefinition, context: ReadContext) -> Source:
    """Open what `Snapshot.export` wrote. Its text may be dates or numbers, but a column stays one column."""
    types = {field.name: field.type for field in pq.read_schema(path)}
    unread = relation.columns.keys() - types.keys()
    overrides = {name: own for name, own in (context.settings.columns or {}).items() if name not in unread}

    def reopened(as_text: Iterable[str]) -> Source:
        for column in as_text:
            own = context.settings.column(column)
            overrides[column] = own if own.type or own.format else replace(own, type="text")
        settings = replace(context.settings, columns=overrides)
        return parquet.open_file(path, replace(context, settings=settings))

    texts = {name: relation.columns[name] for name, type in types.items() if type == pa.string()}
    source = reopened(name for name, column in texts.items() if column.is_only_text)
    split = {column.piece.column for column in source.layout.columns.values() if column.piece}
    return reopened(split) if split else source


def check_table_target(address: str, inputs: Iterable[object], settings: WriteSettings) -> None:
    """Refuse, before the work starts, a database that `open_table_writer` could not write to."""
    if not is_server(address):
        check_output(address, inputs)
    servers = [str(source) for source in inputs if is_server(source) and is_server(address)]
    origin = fingerprint_of(servers[-1]) if servers else ""
    replace(_table_target(address, pa.schema({"any": pa.string()}), settings), origin=origin).check()


@contextmanager
def open_table_writer(
    address: str, schema: pa.Schema, layout: Layout | None, settings: WriteSettings
) -> Iterator[Writer]:
    """Write a single table, with types but no constraints."""
    target = _table_target(address, as_stored(no_rows(schema), layout, flat=True).schema, settings)
    (relation,) = target.definition.relations.values()
    with target.open() as loader:
        yield Writer(lambda rows: loader.insert(relation, as_stored(rows.cast(schema), layout, flat=True)))


def _table_target(address: str, schema: pa.Schema, settings: WriteSettings) -> SqlTarget:
    name = settings.output_table or ("synthetic" if is_server(address) else Path(address).stem)
    relation = TableDefinition(None, name, dict.fromkeys(schema.names, ColumnDefinition()))
    return SqlTarget(address, define(dialect_of(address), {name: relation}, {name: schema}), settings.replace)
