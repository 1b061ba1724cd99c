"""Open any table.

Open related tables: a database, a folder of files, or a dict of tables in memory.
"""

import codecs
import os
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias, Union

import numpy.typing as npt
import pyarrow as pa

from arfsynth.core.errors import DataError, UsageError, listed, warn
from arfsynth.core.executors import SILENT, Progress
from arfsynth.core.settings import ColumnSettings, ReadSettings, TableSettings, UnitSettings
from arfsynth.io.compression import is_gzip, is_packed, open_bytes, unpacked
from arfsynth.io.folders import chosen_file, holds_tables, suffix_of, table_files
from arfsynth.io.formats import load_format, recognise_format
from arfsynth.io.formats.csv import open_csv
from arfsynth.io.frames import ArrowStream, open_memory
from arfsynth.io.keys import cast, linked, linked_columns, must_be_text, require_tables, with_declared
from arfsynth.io.layout import Layout, is_encoding
from arfsynth.io.schema import ColumnDefinition, Dataset, Definition, Schema, Table, TableDefinition
from arfsynth.io.source import Source, reading, spool
from arfsynth.io.sql import is_sql, name_of, path_fingerprint

if TYPE_CHECKING:
    import pandas as pd

TableLike: TypeAlias = Union[str, os.PathLike[str], "pd.DataFrame", ArrowStream, npt.NDArray[Any], Source]

_BLOCK_BYTES = 1 << 20


@contextmanager
def open_table(
    table: TableLike, settings: ReadSettings | None = None, *, like: Layout | None = None
) -> Iterator[Source]:
    """Open a file, a folder of Parquet parts, standard input (`-`) or a table in memory.

    With `like`, columns get the types of an earlier table and, where their text is ambiguous, its spellings.
    """
    if isinstance(table, Source):  # It is open already, and typed.
        yield table
        return
    settings = settings or ReadSettings()
    path = os.fspath(table) if isinstance(table, str | os.PathLike) else None
    name = "the table" if path is None else "standard input" if path == "-" else name_of(path)
    with ExitStack() as cleanup:
        if path is not None and is_sql(path):
            from arfsynth.io.sql.transfer import open_database_table  # It loads SQLAlchemy.

            yield open_database_table(path, name, settings, like, cleanup)
            return
        with reading(name):
            if path is None:
                source = open_memory(table, name, settings, like)
            else:
                source = _open_file(_rereadable(path, cleanup), name, settings, like, cleanup)
        yield source


def read_table(
    table: TableLike, settings: ReadSettings | None = None, *, like: Layout | None = None
) -> pa.Table:
    """A whole table, in memory."""
    with open_table(table, settings, like=like) as source:
        return pa.concat_tables([part.read() for part in source.parts()] or [source.schema.empty_table()])


def _open_file(
    path: Path, name: str, settings: ReadSettings, like: Layout | None, cleanup: ExitStack
) -> Source:
    if path.is_dir() and settings.table is not None:
        path = chosen_file(path, settings.table)
    if path.is_file() and is_packed(path):
        path = spool(unpacked(path), cleanup)
    format = recognise_format(path, name)
    if format is None or format == "json":
        path = _as_utf8(path, settings.encoding or "utf-8", cleanup)
        format = recognise_format(path, name)
    if format is None:
        return open_csv(path, name, settings, like, cleanup)
    if path.is_file() and is_gzip(path):
        path = spool(unpacked(path), cleanup)
    source: Source = load_format(format).open_file(path, name, settings, like, cleanup)
    return source


def _as_utf8(path: Path, encoding: str, cleanup: ExitStack) -> Path:
    if not is_encoding(encoding):
        raise UsageError(f"there is no text encoding called {encoding!r}.")
    if codecs.lookup(encoding).name == "utf-8":
        return path
    try:
        with open_bytes(path) as stream:
            return _copy(pa.transcoding_input_stream(stream, encoding, "utf-8"), cleanup)
    except UnicodeError:
        raise DataError(f"it is not {encoding} text. Check --encoding.") from None


def _rereadable(path: str, cleanup: ExitStack) -> Path:
    """A path that can be read twice. Standard input and pipes are copied to a temporary file."""
    if path == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("nothing is piped in. Pipe a table, or name a file.")
        return _copy(sys.stdin.buffer, cleanup)
    if Path(path).is_file() or Path(path).is_dir():
        return Path(path)
    with Path(path).open("rb") as pipe:
        return _copy(pipe, cleanup)


def _copy(stream: BinaryIO, cleanup: ExitStack) -> Path:
    return spool(iter(lambda: stream.read(_BLOCK_BYTES), b""), cleanup)


DatasetLike: TypeAlias = str | os.PathLike[str] | Mapping[str, TableLike]

_MIGRATIONS = {
    *("alembic_version", "django_migrations", "schema_migrations", "migrations", "knex_migrations"),
    *("flyway_schema_history", "databasechangelog", "_prisma_migrations", "__efmigrationshistory"),
}


def is_database(subject: object, settings: UnitSettings) -> bool:
    """Whether an input is related tables, rather than one table."""
    if settings.table is not None:
        return False
    if isinstance(subject, str | os.PathLike) and Path(subject).is_dir():
        return bool(settings.tables) or holds_tables(Path(subject))
    if isinstance(subject, Mapping) or is_sql(subject):
        return True
    if settings.tables and (not isinstance(subject, str | os.PathLike) or Path(subject).exists()):
        raise UsageError("the settings describe several tables, but this is one. Say which with --table.")
    return False


@contextmanager
def open_dataset(
    subject: DatasetLike,
    settings: UnitSettings,
    progress: Progress = SILENT,
    *,
    like: Schema | None = None,
    announce: bool = True,
) -> Iterator[Dataset]:
    """Open the tables with their keys: a database's own, the config's, or else guessed ones.

    With `like`, they get the keys and types of an earlier schema. `announce` warns of guessed keys.
    """
    if any(getattr(settings, name, None) for name in ("columns", "rules", "order")):
        raise UsageError(
            "with several tables, columns, rules and order go under [tables.NAME] in a config file."
        )
    with ExitStack() as cleanup:
        store = _find(subject, settings, cleanup, progress)
        with reading(store.name):
            require_tables(like.tables if like else settings.tables or (), store.tables)
        yield _open_like(store, like) if like else _open(store, announce)


@dataclass
class _Store:
    """Tables that are yet to be opened. A database's have been exported to Parquet files."""

    name: str
    tables: Mapping[str, Any]
    settings: UnitSettings
    cleanup: ExitStack
    origin: str = ""
    definition: Definition | None = None
    declared: dict[str, TableSettings] = field(default_factory=dict)

    def open(self, table: str, as_text: Collection[str] = (), like: Table | None = None) -> Source:
        own = dict(self.declared.get(table, TableSettings()).columns or {})
        own |= {name: replace(own.get(name, ColumnSettings()), type="text") for name in as_text}
        settings, layout = replace(self.settings, columns=own), like.layout if like else None
        name = f"table {table!r}"
        if self.definition:
            from arfsynth.io.sql.transfer import open_exported  # It loads SQLAlchemy.

            with reading(name):
                relation = self.definition.relations[table]
                return open_exported(self.tables[table], name, relation, settings, layout, self.cleanup)
        if isinstance(given := self.tables[table], str | os.PathLike | Source):
            return self.cleanup.enter_context(open_table(given, settings, like=layout))
        with reading(name):
            return open_memory(given, name, settings, layout)


def _find(subject: DatasetLike, settings: UnitSettings, cleanup: ExitStack, progress: Progress) -> _Store:
    declared = dict(settings.tables or {})
    if isinstance(subject, Mapping):
        if not subject or not all(isinstance(name, str) for name in subject):
            raise DataError("a dict of tables needs at least one, and text for their names.")
        return _Store("the tables", subject, settings, cleanup, declared=declared)
    address = os.fspath(subject)
    if not is_sql(address):
        if Path(address).is_file():
            raise UsageError(f"{address} is one table, where a database or a folder of tables is needed.")
        with reading(address):
            files = table_files(Path(address))
        return _Store(address, files, settings, cleanup, path_fingerprint(address), declared=declared)
    from arfsynth.io.sql.transfer import open_snapshot  # It loads SQLAlchemy.

    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="arfsynth-")))
    with open_snapshot(address) as snapshot:
        paths = {name: folder / f"{at}.parquet" for at, name in enumerate(snapshot.definition.relations)}
        require_tables(declared, paths)
        for name, path in progress.track(paths.items(), "Reading", len(paths)):
            snapshot.export(name, path, declared.get(name, TableSettings()).columns or ())
        origin = snapshot.session.fingerprint()
    return _Store(name_of(address), paths, settings, cleanup, origin, snapshot.definition, declared)


def _open(store: _Store, announce: bool) -> Dataset:
    names = list(dict.fromkeys([*store.declared, *store.tables]))
    sources = {name: store.open(name) for name in names}
    declared = store.declared
    if not store.definition and not any(own.key or own.references for own in declared.values()):
        declared = _guessed(store, sources, announce)
    relations = with_declared({name: _relation(store, name, sources[name]) for name in names}, declared)
    groups = linked_columns(relations)
    as_text = [place for group in groups if must_be_text(group, sources) for place in group]
    for name in dict(as_text):
        sources[name] = store.open(name, [column for table, column in as_text if table == name])
    sources = linked(groups, sources)
    tables = {
        name: _table(store, relations[name], name, sources[name], declared.get(name, TableSettings()))
        for name in names
    }
    if found := [name for name in names if name.lower() in _MIGRATIONS and not tables[name].copy]:
        warn(f"{found[0]!r} seems to record migrations. To keep its real rows, set copy = true for it.")
    return Dataset(store.name, Schema(tables, store.definition, store.origin), sources)


def _guessed(store: _Store, sources: Mapping[str, Source], announce: bool) -> dict[str, TableSettings]:
    from arfsynth.io.keys import propose

    guessed = propose(sources)
    if announce:
        links = [
            f"{name}.{c} → {p}" for name, own in guessed.items() for c, p in (own.references or {}).items()
        ]
        warn(
            f"no keys are declared, so these references are guessed: {listed(links, 10) or 'none'}.\n"
            "`arfsynth inspect --write-config` writes them to a config file to check."
        )
    for name, own in store.declared.items():
        guess = guessed[name]
        guessed[name] = replace(
            own, key=guess.key, references=guess.references, order=own.order or guess.order
        )
    return guessed


def _relation(store: _Store, name: str, source: Source) -> TableDefinition:
    """A table's own declarations, on the columns that are read."""
    if not store.definition:
        return TableDefinition(
            None, name, {field.name: ColumnDefinition(field.nullable) for field in source.schema}
        )
    relation = store.definition.relations[name]
    if lost := relation.keyed - set(source.schema.names):
        raise UsageError(f"column {min(lost)!r} is in a key of {name!r}, so it cannot be dropped.")
    return replace(relation, columns={column: relation.columns[column] for column in source.schema.names})


def _table(store: _Store, relation: TableDefinition, name: str, source: Source, own: TableSettings) -> Table:
    keys = relation.columns, relation.key, relation.unique, relation.references
    table = Table(source.layout, *keys, (), tuple(own.rules), own.order, own.copy, dict(own.columns or {}))
    table = replace(table, overrides={n: o for n, o in table.overrides.items() if not o.drop})
    if store.definition and relation.checks:
        from arfsynth.constraints.sql import rules_for

        table = replace(table, checks=rules_for(relation, source, store.definition.dialect))
    path = store.tables[name]
    return replace(table, suffix=suffix_of(path)) if isinstance(path, Path) else table


def _open_like(store: _Store, schema: Schema) -> Dataset:
    sources = {name: store.open(name, like=table) for name, table in schema.tables.items()}
    for name, table in schema.tables.items():
        if lacking := [column for column in table.columns if column not in sources[name].layout.columns]:
            raise DataError(f"{store.name}: table {name!r} lacks {listed(map(repr, lacking))}.")
    return Dataset(
        store.name, schema, {name: cast(sources[name], t.layout) for name, t in schema.tables.items()}
    )
