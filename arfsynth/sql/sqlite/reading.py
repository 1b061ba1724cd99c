"""An SQLite file's definition, and how to select its columns."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from arfsynth.errors import listed, warn
from arfsynth.sql.clauses import checks_in
from arfsynth.sql.definition import Column, Definition, Relation, Statement, quote
from arfsynth.sql.reflection import inspecting, resolved, with_keys, with_unique
from arfsynth.sql.session import Session

# For a column without values, by the first pattern that its declared type matches.
_DECLARED = {
    "BOOL": pa.bool_(),
    "INT": pa.int64(),
    "REAL|FLOA|DOUB|DEC|NUM": pa.float64(),
    "": pa.string(),
}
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
    """What creates each object, except those that SQLite or a virtual table makes for itself."""
    shadows = {row[1] for row in session.run("PRAGMA table_list") if row[2] == "shadow"}
    found = session.run("SELECT upper(type), name, sql FROM sqlite_master WHERE sql NOT NULL ORDER BY rowid")
    return [
        Statement("VIRTUAL TABLE" if sql.startswith("CREATE VIRTUAL") else kind, None, name, sql)
        for kind, name, sql in found
        if name not in shadows and not name.startswith("sqlite_")
    ]


def reflect(session: Session) -> Definition:
    found = statements(session)
    if virtual := [each.name for each in found if each.kind == "VIRTUAL TABLE" and not indexes_a_table(each)]:
        warn(f"virtual tables are left empty: {listed(map(repr, virtual))}.")
    with inspecting(session) as inspector:
        relations = {each.name: _relation(session, inspector, each) for each in found if each.kind == "TABLE"}
    marks = (session.value(f"PRAGMA {name}") for name in ("user_version", "application_id"))
    return Definition("sqlite", resolved(relations), tuple(found), *marks)


def indexes_a_table(statement: Statement) -> bool:
    """Whether a virtual table is a full-text index of another table's rows."""
    return re.search(r"""(?is)USING\s+fts[45].*\bcontent\s*=\s*['"`\[]?\w""", statement.sql) is not None


def _relation(session: Session, inspector: sa.Inspector, table: Statement) -> Relation:
    # SQLAlchemy keeps only the affinity of a type that it does not know, and skips indexes on expressions.
    described = session.run('SELECT name, type, "notnull", hidden FROM pragma_table_xinfo(?)', [table.name])
    columns = {name: _column(type, required, hidden) for name, type, required, hidden in described}
    checks = tuple(checks_in(table.sql, columns, "sqlite"))
    sets, indexes = [], []
    for index, partial, sql in session.run(_UNIQUE, [table.name]):
        names = [name for (name,) in session.run("SELECT name FROM pragma_index_info(?)", [index])]
        if partial or None in names:
            indexes.append(sql)
        else:
            sets.append(names)
    relation = with_keys(Relation(None, table.name, columns, checks=checks), inspector)
    return _with_blobs(session, with_unique(relation, sets, indexes, "sqlite"))


def _column(declared: str, required: int, hidden: int) -> Column:
    length = re.search(r"(?i)CHAR\D*\(\s*(\d+)\s*\)", declared)
    return Column(
        nullable=not required,
        length=int(length[1]) if length else None,
        declared=declared,
        is_json="JSON" in declared.upper(),
        is_generated=bool(hidden),
        blank="" if _declared_type(declared) == pa.string() else "0",
    )


def _with_blobs(session: Session, relation: Relation) -> Relation:
    columns = dict(relation.columns)
    for name, column in columns.items():
        blobs = f"SELECT EXISTS (SELECT 1 FROM {relation.sql} WHERE typeof({quote(name)}) = 'blob')"
        if not re.search("(?i)INT|CHAR|TEXT", column.declared) and session.value(blobs):
            columns[name] = replace(column, is_binary=True)
    return replace(relation, columns=columns)


def selection(session: Session, relation: Relation) -> dict[str, tuple[str, pa.DataType]]:
    """The SQL and the type of each column that can be read. In SQLite, its values decide the type."""
    widest = ", ".join(f"max({_RANK.format(quote(name))})" for name in relation.columns)
    found, selected = session.run(f"SELECT {widest} FROM {relation.sql}").fetchone(), {}
    for (name, column), rank in zip(relation.columns.items(), found, strict=True):
        declared = _declared_type(column.declared)
        if column.is_binary:
            if name in relation.keyed:
                selected[name] = f"iif({quote(name)} IS NULL, NULL, lower(hex({quote(name)})))", pa.string()
        elif not rank or (rank == 1 and declared == pa.bool_()):
            selected[name] = quote(name), declared
        elif rank == 4:
            selected[name] = f"CAST({quote(name)} AS TEXT)", pa.string()
        elif rank == 3 or (declared == pa.float64() and re.search(r",\s*[1-9]", column.declared)):
            selected[name] = f"CAST({quote(name)} AS REAL)", pa.float64()
        else:
            selected[name] = quote(name), pa.int64()
    return selected


def as_in_parent(
    session: Session,
    relations: Mapping[str, Relation],
    table: str,
    column: str,
    path: Collection[tuple[str, str]] = (),
) -> str | None:
    """The SQL for a foreign key as its parent spells it, if that can differ: under NOCASE, us refers to US.

    `path` has the columns that refer to this one, for each of which the query is one level deeper.
    """
    own = quote(f"parent {len(path)}") if path else relations[table].sql
    above, path = quote(f"parent {len(path) + 1}"), [*path, (table, column)]
    for reference in relations[table].references:
        parent, key = reference.parent, reference.filled(table).get(column)
        if key is None or (parent, key) in path:
            continue
        spelled = as_in_parent(session, relations, parent, key, path)
        if spelled or session.value(_LENIENT, [parent, key]):
            pairs = zip(reference.parent_columns, reference.columns, strict=True)
            is_parent = " AND ".join(f"{above}.{quote(a)} = {own}.{quote(b)}" for a, b in pairs)
            found = f"SELECT {spelled or quote(key)} FROM {relations[parent].sql} {above} WHERE {is_parent}"
            return f"CAST(coalesce(({found}), {own}.{quote(column)}) AS TEXT)"
    return None


def select(session: Session, relation: Relation, expressions: str, order: str) -> Any:
    return session.run(f"SELECT {expressions} FROM {relation.sql}" + f" ORDER BY {order}" * bool(order))


def _declared_type(declared: str) -> pa.DataType:
    return next(type for pattern, type in _DECLARED.items() if re.search(pattern, declared, re.IGNORECASE))
