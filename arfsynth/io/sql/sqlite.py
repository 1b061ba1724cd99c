"""Read and load SQLite files. SQLite's authorizer keeps a model's SQL to the model's own tables."""

import re
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import plain, seconds
from arfsynth.core.errors import DataError, ModelError, listed, warn
from arfsynth.io.schema import (
    ColumnDefinition,
    Definition,
    Reference,
    Relations,
    Statement,
    TableDefinition,
    quote,
)
from arfsynth.io.sql.mending import mend
from arfsynth.io.sql.reflection import Selection, checks_in, resolved, with_keys, with_unique
from arfsynth.io.sql.session import Session

# For a column without values, by the first pattern that its declared type matches.
_DECLARED = {"BOOL": pa.bool_(), "INT": pa.int64(), "REAL|FLOA|DOUB|DEC|NUM": pa.float64(), "": pa.string()}
_UNIQUE = """
SELECT name, partial, sql FROM pragma_index_list(?) LEFT JOIN sqlite_master USING (name) WHERE "unique"
"""
_LENIENT = """
SELECT count(*) FROM pragma_index_list(?) list, pragma_index_xinfo(list.name) part
WHERE list."unique" AND part.key AND part.name = ? AND upper(part.coll) IN ('NOCASE', 'RTRIM')
"""
# Each kind of value can stand for those before it: null, 0 or 1, integer, real, text.
_RANK = """
CASE typeof({0}) WHEN 'null' THEN 0 WHEN 'integer' THEN 1 + ({0} NOT IN (0, 1)) WHEN 'real' THEN 3 ELSE 4 END
"""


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
    # SQLAlchemy keeps only the affinity of a type that it does not know, and skips indexes on expressions.
    described = session.run('SELECT name, type, "notnull", hidden FROM pragma_table_xinfo(?)', [table.name])
    columns = {}
    for name, declared, required, hidden in described:
        size = re.search(r"(?i)CHAR\D*\(\s*(\d+)\s*\)", declared)
        blank = "" if _declared_type(declared) == pa.string() else "0"
        column = ColumnDefinition(not required, int(size[1]) if size else None, (), declared, blank=blank)
        columns[name] = replace(column, is_json="JSON" in declared.upper(), is_generated=bool(hidden))
    checks = tuple(checks_in(table.sql, columns, "sqlite"))
    sets = []
    indexes = []
    for index, partial, sql in session.run(_UNIQUE, [table.name]):
        names = [name for (name,) in session.run("SELECT name FROM pragma_index_info(?)", [index])]
        if partial or None in names:
            indexes.append(sql)
        else:
            sets.append(names)
    relation = with_keys(TableDefinition(None, table.name, columns, checks=checks), session)
    return _with_blobs(session, with_unique(relation, sets, indexes, "sqlite"))


def _with_blobs(session: Session, relation: TableDefinition) -> TableDefinition:
    columns = dict(relation.columns)
    for name, column in columns.items():
        blobs = f"SELECT EXISTS (SELECT 1 FROM {relation.sql} WHERE typeof({quote(name)}) = 'blob')"
        if not re.search("(?i)INT|CHAR|TEXT", column.declared) and session.value(blobs):
            columns[name] = replace(column, is_binary=True)
    return replace(relation, columns=columns)


def selection(session: Session, relations: Relations, table: str) -> Selection:
    """Choose the SQL and the type of each column that can be read. In SQLite, its values decide the type."""
    relation = relations[table]
    widest = ", ".join(f"max({_RANK.format(quote(name))})" for name in relation.columns)
    found = session.run(f"SELECT {widest} FROM {relation.sql}").fetchone()
    selected = {}
    for (name, column), rank in zip(relation.columns.items(), found, strict=True):
        declared = _declared_type(column.declared)
        if column.is_binary:
            if name in relation.keyed:
                selected[name] = f"iif({quote(name)} IS NULL, NULL, lower(hex({quote(name)})))", pa.string()
        elif rank == 4 or (not rank and declared == pa.string()):
            spelled = _as_in_parent(session, relations, table, name)
            selected[name] = spelled or f"CAST({quote(name)} AS TEXT)", pa.string()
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


def _as_in_parent(
    session: Session, relations: Relations, table: str, column: str, path: Collection[tuple[str, str]] = ()
) -> str | None:
    """Build the SQL for a foreign key as its parent spells it: under NOCASE, "us" refers to "US".

    None if the spelling cannot differ. `path` has the columns that refer to this one, for each of which the
    query is one level deeper.
    """
    own = quote(f"parent {len(path)}") if path else relations[table].sql
    above = quote(f"parent {len(path) + 1}")
    path = [*path, (table, column)]
    for reference in relations[table].references:
        parent = reference.parent
        key = reference.filled(table).get(column)
        if key is None or (parent, key) in path:
            continue
        spelled = _as_in_parent(session, relations, parent, key, path)
        if spelled or session.value(_LENIENT, [parent, key]):
            pairs = zip(reference.parent_columns, reference.columns, strict=True)
            is_parent = " AND ".join(f"{above}.{quote(a)} = {own}.{quote(b)}" for a, b in pairs)
            found = f"SELECT {spelled or quote(key)} FROM {relations[parent].sql} {above} WHERE {is_parent}"
            return f"CAST(coalesce(({found}), {own}.{quote(column)}) AS TEXT)"
    return None


def select(session: Session, relation: TableDefinition, expressions: str, order: str) -> Any:
    return session.run(f"SELECT {expressions} FROM {relation.sql}{order}")


def _declared_type(declared: str) -> pa.DataType:
    return next(type for pattern, type in _DECLARED.items() if re.search(pattern, declared, re.IGNORECASE))


_BATCH_CELLS = 1 << 18
_KINDS = ("TABLE", "VIRTUAL TABLE", "INDEX", "VIEW", "TRIGGER")
_NEVER = {sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_DETACH, sqlite3.SQLITE_RECURSIVE}
_NEVER |= {sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT}
_ON_TABLE = (sqlite3.SQLITE_READ, sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)
_ADDING_TO_TABLE = (sqlite3.SQLITE_CREATE_INDEX, sqlite3.SQLITE_CREATE_TRIGGER)


class SqliteLoader:
    def __init__(self, session: Session, definition: Definition, _trusted: bool) -> None:
        self._session = session
        self._definition = definition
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
        if has_triggers and self._others:
            return "has triggers, which could later change the target's other tables"
        return None

    def start(self) -> None:
        run = self._session.run
        run("PRAGMA secure_delete = ON")  # What is replaced may be real.
        run("PRAGMA ignore_check_constraints = ON")  # Until they are mended.
        for each in self.clashes():
            run(f"DROP {each.kind.removeprefix('VIRTUAL ')} IF EXISTS {quote(each.name)}")
        for name in ("user_version", "application_id"):
            if mark := getattr(self._definition, name):
                run(f"PRAGMA {name} = {mark:d}")
        with self._confined(sqlite3.SQLITE_SELECT):  # CREATE TABLE AS could fill the disk.
            self._create("TABLE")

    def insert(self, relation: TableDefinition, rows: pa.Table) -> None:
        for batch in rows.to_batches(max(1, _BATCH_CELLS // rows.num_columns)):
            self.insert_rows(relation, rows.column_names, zip(*map(_bound, batch.columns), strict=True))

    def insert_rows(self, relation: TableDefinition, names: list[str], rows: Iterable[Any]) -> None:
        places = ", ".join("?" * len(names))
        sql = f"INSERT OR ABORT INTO {relation.sql} ({quote(*names)}) VALUES ({places})"
        with self._confined():
            self._session.driver.executemany(sql, rows)

    def finish(self) -> None:
        session = self._session
        relations = self._definition.relations
        is_without_rowid = "SELECT count(*) FROM pragma_index_info(?)"
        keyed = {name for name, each in relations.items() if session.value(is_without_rowid, [each.name])}
        with self._confined():
            for name, relation in relations.items():
                row_id = list(map(quote, relation.key)) if name in keyed else ["_rowid_"]
                mend(session, relations, name, row_id)
            self._create("INDEX")
            for name, relation in relations.items():
                for reference in relation.references:
                    self._check_reference(name, reference)
            self._create("VIEW")
            for each in self._create("VIRTUAL TABLE"):
                if _indexes_a_table(each):
                    session.run(f"INSERT INTO {quote(each.name)} ({quote(each.name)}) VALUES ('rebuild')")
            self._create("TRIGGER")

    def _create(self, kind: str) -> list[Statement]:
        chosen = [each for each in self._definition.statements if each.kind == kind]
        for each in chosen:
            self._session.run(each.sql)
        return chosen

    def _check_reference(self, name: str, reference: Reference) -> None:
        relations = self._definition.relations
        pairs = zip(reference.columns, reference.parent_columns, strict=True)
        is_set = " AND ".join(f"child.{quote(column)} NOT NULL" for column in reference.columns)
        is_parent = " AND ".join(f"parent.{quote(theirs)} = child.{quote(own)}" for own, theirs in pairs)
        if orphans := self._session.value(
            f"SELECT count(*) FROM {relations[name].sql} child WHERE {is_set} "
            f"AND NOT EXISTS (SELECT 1 FROM {relations[reference.parent].sql} parent WHERE {is_parent})"
        ):
            raise DataError(f"{orphans:,} rows for {name!r} refer to no row of {reference.parent!r}.")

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
    return list(values.to_pylist())
