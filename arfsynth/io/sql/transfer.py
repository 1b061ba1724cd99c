"""Move rows out of a database, from one snapshot, and into one, whole or not at all."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from arfsynth.core.errors import DataError, UsageError, listed, suggest, warn
from arfsynth.core.settings import WriteSettings
from arfsynth.io.formats import parquet
from arfsynth.io.layout import Layout
from arfsynth.io.output import Writer, check_output, draft_folder, writing
from arfsynth.io.schema import ColumnDefinition, Definition, TableDefinition, quote, table_name
from arfsynth.io.source import ReadContext, Source, reading, temporary_folder
from arfsynth.io.spellings.kinds import kind_of
from arfsynth.io.sql import (
    clash_error,
    dump_dialect,
    dumps,
    is_dump_output,
    is_server,
    name_of,
    output_dialect,
    path_fingerprint,
    source_error,
    sqlite,
)
from arfsynth.io.sql.loading import BaseLoader
from arfsynth.io.sql.reflection import as_in_parent, define
from arfsynth.io.sql.session import Session, connect
from arfsynth.io.stored import as_stored, no_rows
from arfsynth.io.typed import COMPOUND

_SMALL_TABLE = 1_000  # Such a table may be kept, so its text must come back as it was.


@dataclass(frozen=True)
class Snapshot:
    session: Session
    definition: Definition
    origin: str  # The fingerprint of the source.

    def choose(self, name: str | None) -> str:
        """Return the table of this name or, without one, the only table."""
        names = list(self.definition.relations)
        if name is None and len(names) != 1:
            raise UsageError(f"it holds {len(names)} tables ({listed(names)}). Choose one with --table.")
        if name is not None and name not in names:
            raise UsageError(f"it has no table {name!r}.{suggest(name, names)}")
        return names[0] if name is None else name

    def protected(self, k: int) -> "Snapshot":
        """Leave out of the definition the types that hold data."""
        if self.definition.dialect != "duckdb":
            return self
        return replace(
            self, definition=self.session.engine.without_private_enums(self.session, self.definition, k)
        )

    def export(
        self,
        name: str,
        folder: Path,
        dropped: Collection[str] = (),
        like: Layout | None = None,
        by_cell: bool = False,
    ) -> Path:
        """Copy a table to a Parquet file, in key order. With `by_cell`, no row decides a type."""
        engine = self.session.engine
        relations = self.definition.relations
        relation = relations[name]
        selected = engine.selection(self.session, relation, like)
        for each, (_, type) in selected.items():
            if relation.columns[each].is_binary and each in relation.keyed:
                selected[each] = engine.HEX.format(quote(each)), pa.string()
            elif type == pa.string() and (spelled := as_in_parent(relations, name, each)):
                selected[each] = f"CAST({spelled} AS {engine.TEXT})", type
        if by_cell:
            whole = {
                n: s for n, s in selected.items() if s[1] != pa.binary() and not relation.columns[n].is_nested
            }
            selected = whole | engine.by_cell(relation)
            selected = {each: selected[each] for each in relation.columns if each in selected}
        known = {*selected, *dropped}
        if unread := [n for n in relation.given if not (n in known or relation.columns[n].indexed)]:
            warn(f"in {name!r}, unread columns are left null or empty: {listed(map(repr, unread))}.")
        selected = selected or {next(iter(relation.columns)): ("NULL", pa.string())}
        schema = pa.schema(_field(relation, column, type) for column, (_, type) in selected.items())
        order = ", ".join(f"{relation.sql}.{quote(column)}" for column in relation.key)
        query = f"SELECT {', '.join(sql for sql, _ in selected.values())}\nFROM {relation.sql}"
        query += order and f" ORDER BY {order}"
        path = folder / f"{list(relations).index(name)}.parquet"
        with pq.ParquetWriter(path, schema) as writer:
            for rows in engine.select(self.session, relation, query, schema):
                writer.write_table(rows)
        return path


def _field(relation: TableDefinition, name: str, type: pa.DataType) -> pa.Field:
    """Mark a column whose cells may be split. A key is only tested for being mixed."""
    kind = "blob" if type == pa.binary() else relation.columns[name].compound if type == pa.string() else None
    is_marked = kind == "mixed" or (kind and name not in relation.keyed)
    return pa.field(name, type, metadata={COMPOUND: kind} if is_marked else None)


@contextmanager
def open_snapshot(address: str) -> Iterator[Snapshot]:
    """Open a database, or a dump on a scratch server."""
    with ExitStack() as cleanup:
        dialect = None if is_server(address) else dump_dialect(Path(address))
        served = cleanup.enter_context(dumps.restored(Path(address), dialect)) if dialect else address
        session = cleanup.enter_context(connect(served, name=name_of(address)))
        definition = replace(session.engine.reflect(session), is_from_dump=bool(dialect))
        if not definition.relations:
            raise DataError(f"{name_of(address)} has no tables.")
        yield Snapshot(session, definition, path_fingerprint(address) if dialect else session.fingerprint())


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
        if is_dump_output(self.address):
            if path_fingerprint(self.address) == self.origin:
                raise source_error(self.address)
            check_output(self.address)
            dumps.require_programs(self.definition.dialect)
            return
        with self._session(keep=False) as session:
            self._loader(session)

    @contextmanager
    def open(self) -> Iterator[BaseLoader]:
        """Give a loader to `insert` rows with."""
        with self._session(keep=True) as session, ExitStack() as cleanup:
            loader = self._loader(session)
            loader.start(cleanup)
            yield loader
            loader.finish()

    def _loader(self, session: Session) -> BaseLoader:
        if session.fingerprint() == self.origin:
            raise source_error(self.address)
        loader: BaseLoader = session.engine.Loader(session, self.definition, self.trusted)
        if not self.replace and (clashes := sorted(loader.clashes(), key=lambda each: each.kind != "TABLE")):
            raise clash_error(name_of(self.address), (table_name(s.namespace, s.name) for s in clashes))
        if (doubt := loader.doubt()) and self.trusted:
            raise UsageError(
                f"the dump's SQL {doubt}, and loading it would run that with a superuser's rights.\n"
                "Load it as an ordinary user, or write a .sql file."
            )
        if doubt:
            raise UsageError(
                f"the model's SQL {doubt}, and a model may come from anyone.\n"
                "`arfsynth inspect --sql` shows it. If you trust it, give --trust-model."
            )
        return loader

    @contextmanager
    def _session(self, keep: bool) -> Iterator[Session]:
        """Connect for writing. A new file appears only when it is complete."""
        path = Path(os.path.realpath(self.address))
        if is_dump_output(self.address):
            served = dumps.dumped(self.address, self.definition.dialect)
            with served as url, connect(url, writable=True, name=self.address) as session:
                yield session
        elif is_server(self.address) or path.exists():
            with connect(self.address, writable=True) as session:
                yield session
        else:
            with writing(self.address), draft_folder(path.parent) as folder:
                draft = Path(folder, f"draft.{self.definition.dialect}")
                with connect(str(draft), writable=True, name=self.address) as session:
                    yield session
                if keep and not _claim(draft, path):
                    self._merge(str(draft))

    def _merge(self, draft: str) -> None:
        """Load the rows of a finished file into a database that has appeared in its place."""
        with connect(draft) as source, self.open() as loader:
            if not isinstance(loader, sqlite.Loader):
                raise DataError(f"cannot write {self.address}: another program has just created it.")
            for relation in self.definition.relations.values():
                names = relation.given
                rows = source.run(f"SELECT {quote(*names)} FROM {relation.sql}")
                loader.insert_cells(relation, names, chain.from_iterable(rows))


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
        path = snapshot.export(
            table, folder, context.settings.columns or (), context.like, context.is_private
        )
    relation = snapshot.definition.relations[table]
    with reading(name := f"table {table!r} of {context.name}"):
        source = open_exported(path, relation, replace(context, name=name))
    untyped = snapshot.session.engine.by_cell(relation) if context.is_private else {}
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
    split |= {name for name, own in source.layout.columns.items() if own.compound} & relation.keyed
    split.update(_respelled(path, source, texts) if source.rows <= _SMALL_TABLE and not context.like else ())
    return reopened(split) if split else source


def _respelled(path: Path, source: Source, texts: Collection[str]) -> Iterator[str]:
    """Yield the columns of text whose numbers would be written otherwise, as the version 1.10 would."""
    names = [f.name for f in source.schema if f.name in texts and kind_of(f.type) in ("integer", "number")]
    for part in source.parts() if names else ():
        written, real = as_stored(part.read(), source.layout, flat=True), pq.read_table(path)[part.offset :]
        for name in set(names).intersection(written.column_names):
            if pc.any(pc.not_equal(written[name].cast(pa.string()), real[name][: len(written)])).as_py():
                yield name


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

    def stored(rows: pa.Table) -> pa.Table:
        rows = as_stored(rows.cast(schema), layout, flat=True)
        return rows if output_dialect(address, None) == "postgresql" else _case_blind(rows)

    target = _table_target(address, stored(no_rows(schema)).schema, settings)
    (relation,) = target.definition.relations.values()
    with target.open() as loader:
        yield Writer(lambda rows: loader.insert(relation, stored(rows)))


def _case_blind(rows: pa.Table) -> pa.Table:
    """Number each column whose name differs from an earlier one only in case, as a repeated heading is."""
    names: dict[str, str] = {}
    for name in rows.column_names:
        options = chain([name], (f"{name}_{number}" for number in count(2)))
        free = next(option for option in options if option.lower() not in names)
        names[free.lower()] = free
    return rows.rename_columns(list(names.values()))


def _table_target(address: str, schema: pa.Schema, settings: WriteSettings) -> SqlTarget:
    name = settings.output_table or ("synthetic" if is_server(address) else Path(address).stem)
    relation = TableDefinition(None, name, dict.fromkeys(schema.names, ColumnDefinition()))
    return SqlTarget(
        address, define(output_dialect(address, None), {name: relation}, {name: schema}), settings.replace
    )
