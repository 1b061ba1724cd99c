"""Write related tables to a database, to a folder, or to DataFrames."""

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
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import plain
from arfsynth.core.errors import UsageError, warn
from arfsynth.core.settings import WriteSettings
from arfsynth.io.folders import file_name, table_files
from arfsynth.io.layout import Layout
from arfsynth.io.output import draft_folder, refuse_input, writing
from arfsynth.io.schema import ColumnDefinition, Schema, TableDefinition
from arfsynth.io.sql import clash_error, dialect_of, is_server, is_sql_output, path_fingerprint, source_error
from arfsynth.io.stored import as_stored, no_rows
from arfsynth.io.writer import open_writer

if TYPE_CHECKING:
    from arfsynth.io.sql.transfer import SqlTarget

Batches: TypeAlias = Iterable[tuple[str, pa.Table]]  # Rows with their table's name, in any order.

_MAC_ADDRESS = re.compile(r"(?i)([\da-f]{2}:){5}[\da-f]{2}")
_CHECKS: dict[str, Callable[[str], Any]] = {"inet": ipaddress.ip_interface, "macaddr": _MAC_ADDRESS.fullmatch}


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
        own = self.schema.definition
        if is_sql_output(self.address):
            self._target().check()
            if own and own.dialect != dialect_of(self.address):
                parts = "defaults, checks, indexes, views and triggers"
                warn(f"{parts} go only into a database of the same kind.")
            return
        with self._draft():
            self._replaced_files()
        if own and any(relation.checks for relation in own.relations.values()):
            warn("in files, a check constraint holds only as far as it can be written as a rule.")

    def refuse_source(self) -> None:
        """Refuse the source, and the file of any of its tables."""
        if is_server(self.address):
            from arfsynth.io.sql import transfer  # It loads SQLAlchemy.

            own = [transfer.fingerprint_of(self.address)]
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
            self._load(iter(batches))
            return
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
                given = [column for column, declared in relation.columns.items() if not declared.is_generated]
                loader.insert(relation, conformed(self.schema, name, rows).select(given))

    def _target(self) -> "SqlTarget":
        """Load the source's own definition into a database of its kind, and else a portable one."""
        from arfsynth.io.sql.reflection import define  # These load SQLAlchemy.
        from arfsynth.io.sql.transfer import SqlTarget

        definition = self.schema.definition
        trusted = self.trusted
        if not (definition and definition.dialect == dialect_of(self.address)):
            stored = {name: _stored(self.schema, name) for name in self.schema.tables}
            relations = {name: _relation(self.schema, name, stored[name].names) for name in stored}
            definition = define(dialect_of(self.address), relations, stored)
            trusted = True
        return SqlTarget(self.address, definition, self.writing.replace, trusted, self.schema.origin)

    def _fill(self, folder: Path, batches: Batches) -> None:
        schema = self.schema
        with ExitStack() as files:
            writers = {}
            for name, table in schema.tables.items():
                suffix = f".{self.writing.format}" if self.writing.format else table.suffix
                layout = Layout.plain(_stored(schema, name)) if schema.definition else table.layout
                opened = open_writer(folder / file_name(name, suffix), layout.schema, layout, self.writing)
                writers[name] = files.enter_context(opened)
            for name, rows in batches:
                own = schema.tables[name].layout.schema
                writers[name].write(conformed(schema, name, rows) if schema.definition else rows.cast(own))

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
            raise clash_error(self.address, clashes)
        return list(clashes.values())

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        """Make an empty folder on the output's file system."""
        folder = Path(os.path.realpath(self.address))
        with writing(self.address), draft_folder(folder if folder.exists() else folder.parent) as own:
            Path(own, "draft").mkdir()
            yield Path(own, "draft")


def check_kind(address: str) -> None:
    """Refuse an output that can hold only one table."""
    path = Path(address)
    is_folder = address.endswith("/") or path.is_dir() or not (path.suffix or path.exists())
    if address == "-" or not (is_sql_output(address) or is_folder):
        raise UsageError(
            "several tables need -o with a .sqlite file, a postgresql:// URL or a folder/. "
            "For one of them, give --table."
        )


def _stored(schema: Schema, name: str) -> pa.Schema:
    return conformed(schema, name, no_rows(schema.tables[name].layout.schema)).schema


def _relation(schema: Schema, name: str, names: list[str]) -> TableDefinition:
    """Describe a table for a database of another kind than its source."""
    table = schema.tables[name]
    known = (schema.definition.relations[name].columns if schema.definition else {}) | table.columns
    columns = {each: replace(known.get(each, ColumnDefinition()), is_generated=False) for each in names}
    return TableDefinition(None, name, columns, table.key, table.unique, table.references)


def conformed(schema: Schema, name: str, rows: pa.Table, *, flat: bool = True) -> pa.Table:
    """Convert rows to the form that their source stored. A database's get all columns, with valid values."""
    stored = as_stored(rows, schema.tables[name].layout, flat=flat)
    if schema.definition is None:
        return stored
    given = dict(zip(stored.column_names, map(plain, stored.columns), strict=True))
    nulls = pa.nulls(len(rows), pa.string())
    columns = schema.definition.relations[name].columns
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
        return _each(values, _uuid)
    if check := _CHECKS.get(column.declared):
        return _each(values, lambda text: text if _parsed(check, text) else column.blank)
    return values


def _each(values: pa.Array, convert: Callable[[str], object], type: pa.DataType | None = None) -> pa.Array:
    encoded = values.dictionary_encode()
    return pa.array(map(convert, encoded.dictionary.to_pylist()), type or pa.string()).take(encoded.indices)


def _parsed(parse: Callable[[str], Any], text: str, otherwise: object = None) -> Any:
    try:
        return parse(text)
    except (ValueError, RecursionError):
        return otherwise


def _uuid(text: str) -> str:
    """Normalise a UUID, or hash other text into one, so that keys stay keys."""
    return str(_parsed(uuid.UUID, text) or uuid.UUID(bytes=hashlib.sha256(text.encode()).digest()[:16]))
