"""Open any input: one table, or related tables in a database, a folder or a dict."""

import codecs
import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union, cast

import numpy.typing as npt
import pyarrow as pa

from arfsynth.core.errors import DataError, UsageError, listed, warn
from arfsynth.core.executors import SILENT, Progress
from arfsynth.core.settings import ColumnSettings, ReadSettings, TableSettings, split_compression
from arfsynth.io.files import blocks_of, compression_of, recognise_format, unpacked
from arfsynth.io.folders import chosen_file, holds_tables, suffix_of, table_files
from arfsynth.io.formats import load_format
from arfsynth.io.frames import ArrowStream, open_memory
from arfsynth.io.guessing import guess_keys, guess_loose
from arfsynth.io.keys import cast_source, require_tables, with_declared, with_linked_types
from arfsynth.io.layout import Layout, is_encoding
from arfsynth.io.nesting import SplitRecords, chosen_records, has_lists
from arfsynth.io.schema import (
    ONE_TABLE,
    ColumnDefinition,
    Dataset,
    Definition,
    Schema,
    SqlDialect,
    Table,
    TableDefinition,
)
from arfsynth.io.source import ReadContext, Source, reading, temporary_folder
from arfsynth.io.sql import is_sql, name_of, path_fingerprint

if TYPE_CHECKING:
    import pandas as pd

TableLike: TypeAlias = Union[str, os.PathLike[str], "pd.DataFrame", ArrowStream, npt.NDArray[Any], Source]
DatasetLike: TypeAlias = TableLike | Mapping[str, TableLike] | Dataset
CheckRules: TypeAlias = Callable[[TableDefinition, Source, SqlDialect], tuple[str, ...]]

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@contextmanager
def open_table(
    table: TableLike, settings: ReadSettings | None = None, *, like: Layout | None = None
) -> Iterator[Source]:
    """Open a file, a folder of Parquet parts, standard input (`-`) or a table in memory.

    With `like`, columns get the types of an earlier table and, where their text is ambiguous, its spellings.
    """
    with ExitStack() as cleanup:
        yield _open_any(table, ReadContext("the table", settings or ReadSettings(), like, cleanup))


def read_table(
    table: TableLike, settings: ReadSettings | None = None, *, like: Layout | None = None
) -> pa.Table:
    """Read a whole table into memory."""
    with open_table(table, settings, like=like) as source:
        return source.read()


def _open_any(table: object, context: ReadContext) -> Source:
    """Open a table. Messages name it by its path, if it has one."""
    if isinstance(table, Source):  # It is open already, and typed.
        return table
    if isinstance(table, str | os.PathLike):
        path = os.fspath(table)
        context = replace(context, name="standard input" if path == "-" else name_of(path))
        with reading(context.name):
            table = path if is_sql(path) else _rereadable(path, context)
    return replace(_open_once(table, context), reopen=partial(_with_dropped, table, context))


def _open_once(table: Any, context: ReadContext) -> Source:
    if isinstance(table, str):
        from arfsynth.io.sql import transfer  # It loads sqlglot.

        return transfer.open_one_table(table, context)
    with reading(context.name):
        return _open_file(table, context) if isinstance(table, Path) else open_memory(table, context)


def _with_dropped(table: object, context: ReadContext, is_wanted: Callable[[str], bool]) -> Source | None:
    """Open a table again with some dropped columns. None if there are none, or they cannot be read."""
    columns = context.settings.columns or {}
    kept = {name: own for name, own in columns.items() if not (own.drop and is_wanted(name))}
    if len(kept) < len(columns):
        with warnings.catch_warnings(action="ignore"), suppress(DataError, UsageError):
            return _open_once(table, replace(context, settings=replace(context.settings, columns=kept)))
    return None


def _open_file(path: Path, context: ReadContext) -> Source:
    if path.is_dir() and context.settings.table is not None:
        path = chosen_file(path, context.settings.table)
        context = replace(context, settings=replace(context.settings, table=None))
    path = _decompressed(path, context)
    if (format := recognise_format(path, context.name)) in ("csv", "json"):
        path = _as_utf8(path, context)
        format = recognise_format(path, context.name)
    if format == "json":
        path = chosen_records(path, context)
    return cast(Source, load_format(format).open_file(path, context))


def _decompressed(path: Path, context: ReadContext) -> Path:
    for _ in range(2):  # An archive may hold a compressed file.
        path = context.temporary_copy(unpacked(path)) if path.is_file() and compression_of(path) else path
    return path


def _as_utf8(path: Path, context: ReadContext) -> Path:
    encoding = context.settings.encoding or "utf-8"
    if not is_encoding(encoding):
        raise UsageError(f"there is no text encoding called {encoding!r}.")
    if codecs.lookup(encoding).name == "utf-8":
        return path
    try:
        with pa.OSFile(bytes(path)) as stream:
            return context.temporary_copy(blocks_of(pa.transcoding_input_stream(stream, encoding, "utf-8")))
    except UnicodeError:
        raise DataError(f"it is not {encoding} text. Check --encoding.") from None


def _rereadable(path: str, context: ReadContext) -> Path:
    """Return a path that can be read twice. Standard input and pipes are copied to a temporary file."""
    if path == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("nothing is piped in. Pipe a table, or name a file.")
        return context.temporary_copy(blocks_of(sys.stdin.buffer))
    if Path(path).is_file() or Path(path).is_dir():
        return Path(path)
    with Path(path).open("rb") as pipe:
        return context.temporary_copy(blocks_of(pipe))


def is_database(subject: object, settings: ReadSettings) -> bool:
    """Whether an input is related tables, rather than one table."""
    if isinstance(subject, Dataset):
        return not subject.schema.is_one_table
    described = getattr(settings, "tables", None)
    if settings.table is not None:
        return False
    if isinstance(subject, str | os.PathLike) and Path(subject).is_dir():
        return bool(described) or holds_tables(Path(subject))
    if isinstance(subject, Mapping) or is_sql(subject):
        return True
    if isinstance(subject, str | os.PathLike) and Path(subject).is_file():
        with reading(os.fspath(subject)):
            if _holds_several(Path(subject), settings):
                return True
    if described and (not isinstance(subject, str | os.PathLike) or Path(subject).exists()):
        raise UsageError("the settings describe several tables, but this is one. Say which with --table.")
    return False


def _holds_several(path: Path, settings: ReadSettings) -> bool:
    """Whether a file is a workbook of several tables, or JSON with lists."""
    suffix = Path(split_compression(path.name)[0]).suffix
    if suffix in (".json", ".jsonl", ".ndjson"):
        # Settings for one table may drop the lists, and a private fit leaves them out.
        return not (settings.columns or getattr(settings, "epsilon", None)) and has_lists(path)
    is_whole_book = path.suffix.lower() in _WORKBOOKS and settings.sheet is None
    return is_whole_book and len(load_format("xlsx").sheets_in(path).tables) > 1


@contextmanager
def open_dataset(
    subject: DatasetLike,
    settings: ReadSettings,
    progress: Progress = SILENT,
    *,
    like: Schema | None = None,
    announce: bool = True,
    check_rules: CheckRules | None = None,
) -> Iterator[Dataset]:
    """Open any input. Related tables get their keys: a database's own, the config's, or else guessed ones.

    With `like`, the tables get the keys and types of an earlier schema. `announce` warns of guessed keys.
    `check_rules` translates a table's check constraints into rules.
    """
    if isinstance(subject, Dataset):
        yield subject
        return
    unit: str | None = getattr(settings, "unit", None)
    is_alone = like and like.is_one_table and isinstance(subject, str | os.PathLike) and not is_sql(subject)
    if is_alone or not is_database(subject, settings):
        earlier = list(like.tables.values())[-1].layout if like else None
        with open_table(cast(TableLike, subject), settings, like=earlier) as source:
            schema = Schema.of_table(source.layout, settings.columns)
            yield Dataset(source.name, schema, {ONE_TABLE: source}, unit, getattr(settings, "order", None))
        return
    with ExitStack() as cleanup:
        store = _find(subject, settings, cleanup, progress, like)
        with reading(store.name):
            require_tables(like.tables if like else store.declared, store.tables)
        dataset = _open_like(store, like) if like else _open(store, announce, check_rules)
        yield replace(dataset, unit=unit)


@dataclass
class _Store:
    """Tables that are yet to be opened. A database's have been exported to Parquet files."""

    name: str
    tables: Mapping[str, Any]
    settings: ReadSettings
    cleanup: ExitStack
    declared: dict[str, TableSettings]
    origin: str = ""
    definition: Definition | None = None
    linked: dict[str, TableSettings] = field(default_factory=dict)  # Of the tables whose keys need no guess.
    sheets: dict[str, str] = field(default_factory=dict)  # The title of each table, in a workbook.
    details: dict[str, dict[str, Any]] = field(default_factory=dict)  # More fields of each `Table`.

    def open(self, table: str, as_text: Collection[str] = (), like: Table | None = None) -> Source:
        own = dict(self.declared.get(table, TableSettings()).columns or {})
        own |= {name: replace(own.get(name, ColumnSettings()), type="text") for name in as_text}
        settings = replace(self.settings, columns=own, sheet=self.sheets.get(table, self.settings.sheet))
        context = ReadContext(f"table {table!r}", settings, like.layout if like else None, self.cleanup)
        if not (self.definition or self.sheets or self.details):  # It is an input of its own.
            return _open_any(self.tables[table], context)
        with reading(context.name):
            if self.definition:
                from arfsynth.io.sql import transfer  # It loads sqlglot.

                return transfer.open_exported(self.tables[table], self.definition.relations[table], context)
            return _open_file(self.tables[table], context)


def _find(
    subject: Any, settings: ReadSettings, cleanup: ExitStack, progress: Progress, like: Schema | None
) -> _Store:
    declared = dict(getattr(settings, "tables", None) or {})
    if isinstance(subject, Mapping):
        if not subject or not all(isinstance(name, str) for name in subject):
            raise DataError("a dict of tables needs at least one, and text for their names.")
        return _Store("the tables", subject, settings, cleanup, declared)
    address = os.fspath(subject)
    if not is_sql(address):
        store = _Store(address, {}, settings, cleanup, declared, path_fingerprint(address))
        with reading(address):
            is_file = Path(address).is_file()
            return _in_one_file(store, like) if is_file else replace(store, tables=table_files(Path(address)))
    from arfsynth.io.sql import reflection, transfer  # They load sqlglot.

    with transfer.open_snapshot(address) as snapshot:
        if (k := ReadContext(address, settings, None, cleanup).k) > 1:
            snapshot = snapshot.protected(k)
        names = snapshot.definition.relations
        require_tables(declared, names)
        folder = temporary_folder(cleanup)
        paths = {}
        for name in progress.track(names, "Reading", len(names)):
            earlier = like.tables[name].layout if like and name in like.tables else None
            configured = declared.get(name, TableSettings()).columns or ()
            paths[name] = snapshot.export(name, folder, configured, earlier)
    definition = snapshot.definition
    definition = reflection.redacted(definition) if getattr(settings, "protect", False) else definition
    return _Store(name_of(address), paths, settings, cleanup, declared, snapshot.origin, definition)


def _in_one_file(store: _Store, like: Schema | None) -> _Store:
    """Find the tables of a workbook, or of JSON with lists."""
    path = Path(store.name)
    earlier = next(iter(like.tables.values())).layout if like else None
    context = ReadContext(store.name, store.settings, earlier, store.cleanup)
    if path.suffix.lower() not in _WORKBOOKS:
        split = SplitRecords(_as_utf8(_decompressed(path, context), context), context, store.declared)
        store = replace(store, settings=replace(store.settings, encoding=None))
        return replace(store, tables=split.paths, linked=split.linked, details=split.details)
    public, tables, others = load_format("xlsx").sheets_in(path)
    if others:
        context.warn(f"left out {listed(map(repr, others))}, as no table. --sheet reads one alone.")
    for title in tables:
        is_kept = title in like.tables if like else context.k == 1
        store.sheets[title if is_kept else public[title]] = title
    declared = {name: TableSettings() for name in store.sheets} | store.declared  # In the workbook's order.
    return replace(store, tables=dict.fromkeys(store.sheets, path), declared=declared)


def _open(store: _Store, announce: bool, check_rules: CheckRules | None) -> Dataset:
    names = list(dict.fromkeys([*store.declared, *store.tables]))
    sources = {name: store.open(name) for name in names}
    declared = store.declared
    unlinked = {name: source for name, source in sources.items() if name not in store.linked}
    if unlinked and not store.definition and not any(own.key or own.references for own in declared.values()):
        declared = _guessed(store, unlinked, announce and not (store.details and len(unlinked) == 1))
    declared = declared | store.linked
    relations = with_declared({name: _relation(store, name, sources[name]) for name in names}, declared)
    sources = with_linked_types(relations, sources, store.open)
    tables = {}
    for name, relation in relations.items():
        details = dict(store.details.get(name, {}))
        if isinstance(path := store.tables[name], Path):
            details["suffix"] = suffix_of(path)
        if check_rules and store.definition and relation.checks:
            details["checks"] = check_rules(relation, sources[name], store.definition.dialect)
        table = _table(relation, sources[name], declared.get(name, TableSettings()))
        tables[name] = replace(table, **details)
    searched = [name for name in unlinked if store.declared.get(name, TableSettings()).references != {}]
    for name, reference in list(guess_loose(tables, sources, searched, bool(store.definition))):
        tables[name] = replace(tables[name], references=(*tables[name].references, reference))
    return Dataset(store.name, Schema(tables, store.definition, store.origin), sources)


def _guessed(store: _Store, sources: Mapping[str, Source], announce: bool) -> dict[str, TableSettings]:
    guessed = guess_keys(sources)
    if announce:
        links = [f"{t}.{c} → {p}" for t, own in guessed.items() for c, p in (own.references or {}).items()]
        found = f"so these are guessed: {listed(links, 10)}" if links else "and none can be guessed"
        warn(
            f"no references are declared, {found}.\n"
            "`arfsynth inspect --write-config` writes them to a config file to check."
        )
    for name, own in store.declared.items():
        guess = guessed.get(name, own)
        order = own.order or guess.order
        guessed[name] = replace(own, key=guess.key, references=guess.references, order=order)
    return guessed


def _relation(store: _Store, name: str, source: Source) -> TableDefinition:
    """Return a table's own declarations, on the columns that are read."""
    bare = TableDefinition(None, name, {f.name: ColumnDefinition(f.nullable) for f in source.schema})
    relation = store.definition.relations[name] if store.definition else bare
    if lost := relation.keyed - set(source.schema.names):
        raise UsageError(f"column {min(lost)!r} is in a key of {name!r}, so it cannot be dropped.")
    columns = {name: relation.columns.get(name, ColumnDefinition()) for name in source.schema.names}
    for name, own in source.layout.columns.items():
        if own.compound:
            slot = ColumnDefinition(examples=columns[name].examples)
            columns |= dict.fromkeys(own.compound.slot_names(name), slot)
            columns[name] = ColumnDefinition(columns[name].nullable, examples=(own.compound.usual,))
    return replace(relation, columns=columns)


def _table(relation: TableDefinition, source: Source, own: TableSettings) -> Table:
    keys = relation.columns, relation.key, relation.unique, relation.references
    overrides = {name: column for name, column in (own.columns or {}).items() if not column.drop}
    return Table(source.layout, *keys, (), tuple(own.rules), own.order, own.copy, overrides)


def _open_like(store: _Store, schema: Schema) -> Dataset:
    sources, unread = {}, [name for name in store.tables if name not in schema.tables]
    for name, table in schema.tables.items():
        source = store.open(name, like=table)
        unread += [f"{name}.{column}" for column in source.layout.columns if column not in table.columns]
        if lacking := [column for column in table.columns if column not in source.layout.columns]:
            raise DataError(f"{store.name}: table {name!r} lacks {listed(map(repr, lacking))}.")
        sources[name] = cast_source(source, table.layout)
    return Dataset(store.name, schema, sources, unread=tuple(unread))
