"""Read and load SQLite files. SQLite's authorizer keeps a model's SQL to the model's own tables."""

import os
import re
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby, islice
from pathlib import Path
from sqlite3 import Error as Error
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import TICKS_PER_SECOND, plain, seconds
from arfsynth.core.errors import ModelError, listed, warn
from arfsynth.io.blobs import HEAD_BYTES
from arfsynth.io.compound import NUMBER
from arfsynth.io.layout import Layout
from arfsynth.io.schema import ColumnDefinition, Definition, Reference, Statement, TableDefinition, quote
from arfsynth.io.source import temporary_folder
from arfsynth.io.sql.loading import BaseLoader
from arfsynth.io.sql.mending import mend, require_parents
from arfsynth.io.sql.reflection import checks_in, resolved, with_unique
from arfsynth.io.sql.session import WAIT_SECONDS, Session
from arfsynth.io.sql.values import BATCH_CELLS, Selection, fetch

TYPES = {
    "integer": "INTEGER",
    "serial": "INTEGER",
    "binary": "BLOB",
    "zoned": "TIMESTAMP",
    "duration": "DOUBLE",
}
TEXT = "TEXT"
HEX = "iif({0} IS NULL, NULL, lower(hex({0})))"
NAMESPACE = None

# For a column without values, by the first pattern that its declared type matches.
_DECLARED = {"BOOL": pa.bool_(), "INT": pa.int64(), "REAL|FLOA|DOUB|DEC|NUM": pa.float64(), "": pa.string()}
_UNIQUE = """
SELECT name, partial, sql FROM pragma_index_list(?) LEFT JOIN sqlite_master USING (name) WHERE "unique"
"""
_LENIENT = """
SELECT part.name FROM pragma_index_list(?) list, pragma_index_xinfo(list.name) part
WHERE list."unique" AND part.key AND upper(part.coll) IN ('NOCASE', 'RTRIM')
"""
_REFERENCES = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id DESC, seq'
# Each kind of value can stand for those before it: null, 0 or 1, integer, real, text.
_RANK = """
CASE typeof({0}) WHEN 'null' THEN 0 WHEN 'integer' THEN 1 + ({0} NOT IN (0, 1)) WHEN 'real' THEN 3 ELSE 4 END
"""


# Where a column keeps each cell's type, text that looks like a number is marked, as in a spreadsheet.
_MIXED = "mixed"  # Stands for the declared type of such a column.
_ANY = """
CASE WHEN typeof({0}) = 'blob' THEN '(blob)' WHEN typeof({0}) = 'text' AND {0} = CAST({0} AS NUMERIC)
THEN '''' || {0} ELSE CAST({0} AS TEXT) END
"""


def open_driver(address: str, writable: bool, cleanup: ExitStack) -> Any:
    path = Path(address) if writable else _readable(Path(address).resolve(), cleanup)
    uri = f"{path.absolute().as_uri()}?mode={'rwc' if writable else 'ro'}"
    driver = sqlite3.connect(uri, WAIT_SECONDS, uri=True, isolation_level=None)
    cleanup.callback(driver.close)
    driver.execute("BEGIN IMMEDIATE" if writable else "BEGIN")
    return driver


def _readable(path: Path, cleanup: ExitStack) -> Path:
    """Copy a database in WAL mode out of a read-only folder, where SQLite cannot make its shared index."""
    if os.access(path.parent, os.W_OK) or Path(f"{path}-shm").exists():  # Or a writer has it open.
        return path
    with path.open("rb") as file:
        if file.read(20)[18:] != b"\2\2":
            return path
    folder = temporary_folder(cleanup)
    for part in filter(Path.exists, (path, Path(f"{path}-wal"))):
        shutil.copyfile(part, folder / part.name)
    return folder / path.name


def execute(driver: Any, sql: str, values: Sequence[object]) -> Any:
    return driver.execute(sql, values)


def statements(session: Session) -> list[Statement]:
    """List the SQL that creates each object, except those that SQLite or a virtual table makes for itself."""
    shadows = {row[1] for row in session.run("PRAGMA table_list") if row[2] == "shadow"}
    found = session.run("SELECT upper(type), name, sql FROM sqlite_master WHERE sql NOT NULL ORDER BY rowid")
    return [
        Statement("VIRTUAL TABLE" if sql.startswith("CREATE VIRTUAL") else kind, None, name, sql)
        for kind, name, sql in found
        if name not in shadows and not name.startswith("sqlite_")
    ]


def reflect(session: Session) -> Definition:
    found = statements(session)
    if virtual := [s.name for s in found if s.kind == "VIRTUAL TABLE" and not _indexes_a_table(s)]:
        warn(f"virtual tables are left empty: {listed(map(repr, virtual))}.")
    relations = {each.name: _relation(session, each) for each in found if each.kind == "TABLE"}
    marks = (session.value(f"PRAGMA {name}") for name in ("user_version", "application_id"))
    return Definition("sqlite", resolved(relations), tuple(found), *marks)


def _indexes_a_table(statement: Statement) -> bool:
    """Whether a virtual table is a full-text index of another table's rows."""
    return re.search(r"""(?is)USING\s+fts[45].*\bcontent\s*=\s*['"`\[]?\w""", statement.sql) is not None


def _relation(session: Session, table: Statement) -> TableDefinition:
    described = session.rows(
        'SELECT name, type, "notnull", hidden, pk FROM pragma_table_xinfo(?)', [table.name]
    )
    lenient = {name for (name,) in session.run(_LENIENT, [table.name])}
    columns = {row[0]: _column(session, quote(table.name), lenient, *row[:-1]) for row in described}
    checks = tuple(checks_in(table.sql, columns, "sqlite"))
    sets = []
    indexes = []
    for index, partial, sql in session.run(_UNIQUE, [table.name]):
        names = [name for (name,) in session.run("SELECT name FROM pragma_index_info(?)", [index])]
        if partial or None in names:
            indexes.append(sql)
        else:
            sets.append(names)
    references = []
    for (_, parent), rows in groupby(session.rows(_REFERENCES, [table.name]), lambda row: row[:2]):
        *_, own, theirs = zip(*rows, strict=True)
        references.append(Reference(own, parent, tuple(filter(None, theirs))))
    key = tuple(row[0] for row in sorted(described, key=lambda row: row[-1]) if row[-1])
    relation = TableDefinition(None, table.name, columns, references=tuple(references), checks=checks)
    return with_unique(relation.with_key(key), sets, indexes, "sqlite")


def _column(
    session: Session, table: str, lenient: set[str], name: str, declared: str, required: int, hidden: int
) -> ColumnDefinition:
    """Describe a column. One that converts no cell is `_MIXED` if it holds both text and numbers."""
    size = re.search(r"(?i)CHAR\D*\(\s*(\d+)\s*\)", declared)
    type = f"typeof({quote(name)})"
    blobs = f"SELECT 2 * total({type} = 'blob') > count({quote(name)}) FROM {table}"
    is_binary = not re.search("(?i)INT|CHAR|TEXT", declared) and bool(session.value(blobs))
    has_each = (session.has_row(table, f"{type} IN ({types})") for types in ("'text'", "'integer', 'real'"))
    is_mixed = declared.upper() in ("", "ANY", "BLOB") and not is_binary and all(has_each)
    return ColumnDefinition(
        nullable=not required,
        length=int(size[1]) if size else None,
        declared=_MIXED if is_mixed else declared,
        is_json="JSON" in declared.upper(),
        is_binary=is_binary,
        is_generated=bool(hidden),
        blank="" if _declared_type(declared) == pa.string() else "0",
        compound="mixed",
        ignores="case" if name in lenient else "",
    )


def selection(session: Session, relation: TableDefinition, like: Layout | None) -> Selection:
    """Choose the SQL and the type of each column. In SQLite, its values decide the type."""
    widest = ", ".join(f"max({_RANK.format(quote(name))})" for name in relation.columns)
    found = session.run(f"SELECT {widest} FROM {relation.sql}").fetchone()
    selected = {}
    for (name, column), rank in zip(relation.columns.items(), found, strict=True):
        declared = _declared_type(column.declared)
        if column.is_binary:
            head = f"substr(CAST({quote(name)} AS BLOB), 1, {HEAD_BYTES})"
            selected[name] = f"iif({quote(name)} IS NULL, NULL, coalesce({head}, x''))", pa.binary()
        elif column.declared == _MIXED:
            selected[name] = _ANY.format(quote(name)), pa.string()
        elif rank == 4 or (not rank and declared == pa.string()):
            text = f"CAST({quote(name)} AS TEXT)"
            is_typed = re.search("(?i)INT|CHAR|TEXT", column.declared)
            unless_blob = f"iif(typeof({quote(name)}) = 'blob', '(blob)', {text})"
            selected[name] = text if is_typed else unless_blob, pa.string()
        elif like and name in like.columns and pa.types.is_duration(type := like.schema.field(name).type):
            unit = "ns" if type.unit == "ns" else "us"  # `_bound` wrote them as seconds.
            ticks = f"CAST(round({quote(name)} * {TICKS_PER_SECOND[unit]}) AS INTEGER)"
            selected[name] = ticks, pa.duration(unit)
        elif not rank or (rank == 1 and declared == pa.bool_()):
            selected[name] = quote(name), declared
        elif rank == 3 or (declared == pa.float64() and re.search(r",\s*[1-9]", column.declared)):
            selected[name] = f"CAST({quote(name)} AS REAL)", pa.float64()
        else:
            selected[name] = quote(name), pa.int64()
    return selected


def by_cell(relation: TableDefinition) -> Selection:
    """Choose SQL and types, by the declarations alone, for the columns whose values would decide them."""
    selected = {}
    for name, column in relation.columns.items():
        sql = quote(name)
        if _declared_type(column.declared) == pa.bool_():
            selected[name] = f"iif({sql} IN (0, 1), {sql} = 1, NULL)", pa.bool_()
        elif not re.search("(?i)BLOB|CHAR|CLOB|TEXT", column.declared):
            selected[name] = f"iif(typeof({sql}) = 'blob', NULL, CAST({sql} AS TEXT))", pa.string()
    return selected


def select(session: Session, relation: TableDefinition, query: str, schema: pa.Schema) -> Iterator[pa.Table]:
    return fetch(session.run(query), schema)


def _declared_type(declared: str) -> pa.DataType:
    return next(type for pattern, type in _DECLARED.items() if re.search(pattern, declared, re.IGNORECASE))


_MOST_VARIABLES = 2_048
_KINDS = ("TABLE", "VIRTUAL TABLE", "INDEX", "VIEW", "TRIGGER")
_NEVER = {sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_DETACH, sqlite3.SQLITE_RECURSIVE}
_NEVER |= {sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT}
_ON_TABLE = (sqlite3.SQLITE_READ, sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)
_ADDING_TO_TABLE = (sqlite3.SQLITE_CREATE_INDEX, sqlite3.SQLITE_CREATE_TRIGGER)


class Loader(BaseLoader):
    def __init__(self, session: Session, definition: Definition, trusted: bool) -> None:
        super().__init__(session, definition, trusted)
        self._present = statements(session)
        self._names = {each.name.lower() for each in definition.statements}
        self._others = {each.name.lower() for each in self._present if "TABLE" in each.kind} - self._names
        for each in definition.statements:
            if each.kind not in _KINDS or not re.match(rf"CREATE (UNIQUE )?{each.kind}\b", each.sql):
                raise ModelError("the model is damaged: its SQL does more than define a database.")

    def clashes(self) -> list[Statement]:
        return [each for each in self._present if each.name.lower() in self._names]

    def doubt(self) -> str | None:
        has_triggers = any(each.kind == "TRIGGER" for each in self._definition.statements)
        if has_triggers and self._others and not self._trusted:
            return "has triggers, which could later change the target's other tables"
        return None

    def start(self, cleanup: ExitStack) -> None:
        run = self._session.run
        run("PRAGMA cache_size = -65536")  # In KiB. Indexes are filled and checked in random order.
        run("PRAGMA secure_delete = ON")  # What is replaced may be real.
        run("PRAGMA ignore_check_constraints = ON")  # Until they are mended.
        for each in self.clashes():
            run(f"DROP {each.kind.removeprefix('VIRTUAL ')} IF EXISTS {quote(each.name)}")
        for name in ("user_version", "application_id"):
            if mark := getattr(self._definition, name):
                run(f"PRAGMA {name} = {mark:d}")
        with self._confined(sqlite3.SQLITE_SELECT):  # CREATE TABLE AS could fill the disk.
            self._run_all(self._of_kind("TABLE"))

    def insert(self, relation: TableDefinition, rows: pa.Table) -> None:
        names = rows.column_names
        for batch in rows.to_batches(max(1, BATCH_CELLS // len(names))):
            cells: list[Any] = [None] * (len(batch) * len(names))
            for place, (name, values) in enumerate(zip(names, map(_bound, batch.columns), strict=True)):
                is_mixed = relation.columns[name].declared == _MIXED
                cells[place :: len(names)] = map(_with_own_type, values) if is_mixed else values
            self.insert_cells(relation, names, cells)

    def insert_cells(self, relation: TableDefinition, names: list[str], cells: Iterable[Any]) -> None:
        """Insert rows whose cells come one after another. Many rows to a statement take half the time."""
        sql = f"INSERT OR ABORT INTO {relation.sql} ({quote(*names)}) VALUES "
        places, cells = f"({', '.join('?' * len(names))})", iter(cells)
        with self._confined():
            while batch := list(islice(cells, max(_MOST_VARIABLES // len(names), 1) * len(names))):
                self._session.driver.execute(sql + ", ".join([places] * (len(batch) // len(names))), batch)

    def finish(self) -> None:
        session = self._session
        relations = self._definition.relations
        is_without_rowid = "SELECT count(*) FROM pragma_index_info(?)"
        keyed = {name for name, each in relations.items() if session.value(is_without_rowid, [each.name])}
        with self._confined():
            for name, relation in relations.items():
                row_id = list(map(quote, relation.key)) if name in keyed else ["_rowid_"]
                mend(session, relations, name, row_id)
            self._run_all(self._of_kind("INDEX", "VIEW", "VIRTUAL TABLE"))
            require_parents(session, relations)
            for each in self._of_kind("VIRTUAL TABLE"):
                if _indexes_a_table(each):
                    session.run(f"INSERT INTO {quote(each.name)} ({quote(each.name)}) VALUES ('rebuild')")
            self._run_all(self._of_kind("TRIGGER"))

    @contextmanager
    def _confined(self, *forbidden: int) -> Iterator[None]:
        def authorize(action: int, first: str | None, second: str | None, *_: object) -> int:
            table = first if action in _ON_TABLE else second if action in _ADDING_TO_TABLE else None
            is_denied = action in _NEVER or action in forbidden or (table or "").lower() in self._others
            return sqlite3.SQLITE_DENY if is_denied else sqlite3.SQLITE_OK

        self._session.driver.set_authorizer(authorize)
        try:
            yield
        finally:
            self._session.driver.set_authorizer(None)


def _with_own_type(cell: Any) -> Any:
    """Undo `_ANY`."""
    if not (isinstance(cell, str) and re.fullmatch(f"'?{NUMBER}", cell)):
        return b"" if cell == "(blob)" else cell
    return cell[1:] if cell[0] == "'" else int(cell) if re.fullmatch(r"[-+]?\d{1,18}", cell) else float(cell)


def _bound(column: pa.Array) -> list[Any]:
    """Convert values to the types that SQLite stores: times to ISO 8601 text, and durations to seconds."""
    values = plain(column)
    if pa.types.is_duration(values.type):
        values = seconds(values)
    elif pa.types.is_temporal(values.type):
        values = pc.replace_substring_regex(values.cast(pa.string()), r"\.0+(Z|[+-]|$)", r"\1")
        values = pc.replace_substring_regex(values, r"([+-]\d\d)(\d\d)$", r"\1:\2")
    elif pa.types.is_decimal(values.type):
        values = values.cast(pa.string())  # The column's affinity makes it the nearest number.
    is_plain = pa.types.is_primitive(values.type) and not values.null_count  # numpy is then much faster.
    return list(values.to_numpy(zero_copy_only=False).tolist() if is_plain else values.to_pylist())
