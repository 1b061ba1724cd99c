"""Read and load PostgreSQL databases. A load creates tables, then rows, then constraints and the rest.

SQL from an untrusted model may only define tables, types and views, and may name no volatile function. All
that is left is undone by a rollback, and the loader rolls back if any relation that was there before has been
locked for more than reading.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from importlib.resources import files
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from arfsynth.core.arrays import plain
from arfsynth.core.errors import ModelError, warn
from arfsynth.io.schema import (
    CheckDefinition,
    ColumnDefinition,
    Definition,
    Relations,
    Statement,
    TableDefinition,
    qualified,
    quote,
    table_name,
)
from arfsynth.io.sql.mending import mend
from arfsynth.io.sql.reflection import Selection, checks_in, resolved, with_column, with_keys, with_unique
from arfsynth.io.sql.session import Session

_TYPES = {
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "boolean": pa.bool_(),
    "interval": pa.duration("us"),
    "time without time zone": pa.time64("us"),
}
_MOMENTS = {
    "date": pa.date32(),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
}
_TEXT = {"text", "character varying", "character", "name", "citext"}
_TEXT |= {"uuid", "json", "jsonb", "inet", "macaddr"}  # These are modelled as text too.
# By the first pattern that the type matches.
_BLANKS = {
    r".*\[\]|.*multirange|jsonb?": "{}",
    ".*range": "empty",
    "(small|big)?int.*|real|double.*|numeric|money|boolean|oid": "0",
    "date|time.*": "1970-01-01 00:00:00",
    "uuid": "0" * 32,
    "inet|cidr": "0.0.0.0",
    "macaddr8?": "00:00:00:00:00:00",
    "point|path|polygon": "(0,0)",
    "box|lseg": "(0,0),(0,0)",
    "circle": "(0,0),0",
    ".*": "",
}
_MOST_DIGITS = 18  # Of a numeric without a declared precision, to be read exactly.

# A domain stands for its base type, and passes its constraints on.
_COLUMNS = """
WITH RECURSIVE layers (number, name, type, modifier, required, generated, domains) AS (
    SELECT attnum, attname::text, atttypid, atttypmod, attnotnull, attgenerated <> '', '{}'::oid[]
    FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT number, name, typbasetype, typtypmod, required OR typnotnull, generated, domains || type
    FROM layers JOIN pg_type ON oid = type WHERE typtype = 'd'
)
SELECT name, format_type(type, modifier), required, generated,
    ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = type ORDER BY enumsortorder),
    ARRAY(SELECT pg_get_expr(conbin, 0) FROM pg_constraint WHERE contypid = ANY(domains) AND contype = 'c')
FROM layers JOIN pg_type ON oid = type WHERE typtype <> 'd' ORDER BY number
"""
_CHECKS = """
SELECT pg_get_constraintdef(oid) FROM pg_constraint
WHERE conrelid = %s::regclass AND contype = 'c' ORDER BY oid
"""
_UNIQUE = """
SELECT indexprs IS NULL AND indpred IS NULL, pg_get_indexdef(indexrelid), ARRAY(
    SELECT attname::text FROM pg_attribute
    WHERE attrelid = indrelid AND attnum = ANY((indkey::int2[])[:indnkeyatts - 1]) ORDER BY attnum
)
FROM pg_index WHERE indrelid = %s::regclass AND indisunique AND indisvalid ORDER BY indexrelid
"""
_PARTITIONS = """
SELECT own.nspname::text, part.relname::text, its.nspname::text, root.relname::text
FROM pg_class part JOIN pg_namespace own ON own.oid = part.relnamespace
JOIN pg_class root ON root.oid = pg_partition_root(part.oid)
JOIN pg_namespace its ON its.oid = root.relnamespace
WHERE part.relispartition AND part.relkind IN ('r', 'p')
"""
_IS_PARTITIONED = "SELECT relkind = 'p' FROM pg_class WHERE oid = %s::regclass"


def statements(session: Session) -> list[Statement]:
    """List the SQL that creates each object. This empties the search path, to get names in full."""
    session.run("SET LOCAL search_path = ''")
    session.run("SET LOCAL DateStyle = ISO")
    session.run("SET LOCAL jit = off")
    query = files(__package__).joinpath("catalog.sql").read_text(encoding="utf-8")
    return [Statement(*row) for row in session.run(query)]


def reflect(session: Session) -> Definition:
    found = statements(session)
    session.run("SET LOCAL TimeZone = 'UTC'")
    session.run("SET LOCAL row_security = off")  # An error, rather than only some of the rows.
    if session.value("SELECT EXISTS (SELECT FROM pg_policy)"):
        warn("row security policies are not carried over, since they name roles.")
    relations = {table_name(t.namespace, t.name): _relation(session, t) for t in found if t.kind == "TABLE"}
    roots = {table_name(*names[:2]): table_name(*names[2:]) for names in session.run(_PARTITIONS)}
    return Definition("postgresql", resolved(_without_partitions(relations, roots)), tuple(found))


def _without_partitions(
    relations: dict[str, TableDefinition], roots: dict[str, str]
) -> dict[str, TableDefinition]:
    """Merge each partitioned table into one, with the keys of its partitions beside its own."""
    whole = {name: relation for name, relation in relations.items() if relation.columns and name not in roots}
    for name, relation in sorted(relations.items(), key=lambda item: item[0] in roots):
        if root := whole.get(top := roots.get(name, name)):
            references = [replace(r, parent=roots.get(r.parent, r.parent)) for r in relation.references]
            earlier = root.references if name in roots else ()
            whole[top] = replace(root, key=root.key or relation.key, references=(*earlier, *references))
    return whole


def _relation(session: Session, table: Statement) -> TableDefinition:
    own = [qualified(table.namespace, table.name)]
    columns = {}
    checks = []
    for name, declared, required, generated, choices, conditions in session.run(_COLUMNS, own):
        columns[name] = _column(declared, required, generated, choices)
        checks += [CheckDefinition(with_column(condition, quote(name)), (name,)) for condition in conditions]
    for (sql,) in session.run(_CHECKS, own):
        checks += checks_in(sql, columns, "postgresql")
    relation = with_keys(TableDefinition(table.namespace, table.name, columns, checks=tuple(checks)), session)
    unique = session.run(_UNIQUE, own).fetchall()
    sets = [names for is_plain, _, names in unique if is_plain]
    return with_unique(relation, sets, [sql for is_plain, sql, _ in unique if not is_plain], "postgresql")


def _column(declared: str, required: bool, generated: bool, choices: list[str]) -> ColumnDefinition:
    length = re.fullmatch(r"character[ a-z]*\((\d+)\)", declared)
    type = _bare(declared)
    blank = next(blank for pattern, blank in _BLANKS.items() if re.fullmatch(pattern, type, re.DOTALL))
    return ColumnDefinition(
        nullable=not required,
        length=int(length[1]) if length else None,
        choices=tuple(choices),
        declared=declared,
        is_json=type in ("json", "jsonb"),
        is_binary=type == "bytea",
        is_generated=generated,
        blank=choices[0] if choices else blank,
    )


def _bare(declared: str) -> str:
    """Strip the namespace and the modifiers from a type's name."""
    return re.sub(r"^.*\.|\(.*?\)|(?<=^interval)[ a-z]+", "", declared)


def selection(session: Session, relations: Relations, table: str) -> Selection:
    """Choose the SQL and the type of each column that can be read."""
    found = {name: _selected(session, relations[table], name) for name in relations[table].columns}
    return {name: selected for name, selected in found.items() if selected}


def by_cell(relation: TableDefinition) -> Selection:
    """Choose SQL and types, by the declarations alone, for the columns whose values would decide them."""
    unscaled = (name for name, column in relation.columns.items() if column.declared in ("numeric", "money"))
    return {name: (f"nullif({quote(name)}::numeric, 'NaN')::float8", pa.float64()) for name in unscaled}


def _selected(session: Session, relation: TableDefinition, name: str) -> tuple[str, pa.DataType] | None:
    column = relation.columns[name]
    sql = quote(name)
    type = _bare(relation.columns[name].declared)
    if type in _TYPES:
        return f"{sql}::{type}", _TYPES[type]
    if type in _MOMENTS:  # Python's years run from 1 to 9999, and there is no infinity.
        limits = f"WHEN {sql} < '0001-01-01' THEN '0001-01-01' WHEN {sql} >= '10000-01-01' THEN '9999-12-31'"
        return f"CASE {limits} ELSE {sql}::{type} END", _MOMENTS[type]
    if type in ("numeric", "money"):
        return _numeric(session, relation, f"nullif({sql}::numeric, 'NaN')", column.declared)
    if column.is_binary:
        return (f"encode({sql}, 'hex')", pa.string()) if name in relation.keyed else None
    if type == "inet":
        return f"abbrev({sql})", pa.string()
    is_text = type in _TEXT or column.choices or name in relation.keyed
    return (f"{sql}::text", pa.string()) if is_text else None


def _numeric(session: Session, relation: TableDefinition, sql: str, declared: str) -> tuple[str, pa.DataType]:
    if (size := re.fullmatch(r"numeric\((\d+),(\d+)\)", declared)) and int(size[2]) <= int(size[1]) <= 38:
        return sql, pa.decimal128(int(size[1]), int(size[2]))
    measures = f"coalesce(max(scale({sql})), 0), coalesce(max(abs({sql})), 0)::float8"
    scale, largest = session.run(f"SELECT {measures} FROM {relation.sql}").fetchone()
    if scale < _MOST_DIGITS and largest < 10.0 ** (_MOST_DIGITS - scale - 1):
        return sql, pa.decimal128(_MOST_DIGITS, scale)
    return f"{sql}::float8", pa.float64()


def select(session: Session, relation: TableDefinition, expressions: str, order: str) -> Any:
    """Open a cursor on the server. Partitions are read with their table, but tables that inherit are not."""
    only = "" if session.value(_IS_PARTITIONED, [relation.sql]) else "ONLY"
    query = f"SELECT {expressions} FROM {only} {relation.sql}{order}"
    return session.driver.cursor("arfsynth", binary=True).execute(query)


_NAME = r'(?:\w[\w$]*|"(?:[^"]|"")*")'
_FULL_NAME = rf"{_NAME}\.{_NAME}"
_DECLARATIONS = {
    "SCHEMA": rf"CREATE SCHEMA IF NOT EXISTS {_NAME}",
    "COLLATION": rf"CREATE COLLATION {_FULL_NAME} \(.*",
    "TYPE": rf"CREATE TYPE {_FULL_NAME} AS .*",
    "DOMAIN": rf"CREATE DOMAIN {_FULL_NAME} AS .*",
    "SEQUENCE": rf"CREATE SEQUENCE {_FULL_NAME} AS .*",
    "OWNERSHIP": rf"ALTER SEQUENCE {_FULL_NAME} OWNED BY {_FULL_NAME}\.{_NAME}",
    "TABLE": rf"CREATE (UNLOGGED )?TABLE {_FULL_NAME} (\(|PARTITION OF ).*",
    "CONSTRAINT": rf"ALTER TABLE {_FULL_NAME} ADD CONSTRAINT .*",
    "INDEX": r"CREATE (UNIQUE )?INDEX .*",
    "VIEW": r"CREATE VIEW .*",
    "MATERIALIZED VIEW": r"CREATE MATERIALIZED VIEW .*",
}
_VOLATILE = """
SELECT DISTINCT proname::text FROM pg_proc
WHERE provolatile = 'v' AND NOT 'internal'::regtype = ANY(proargtypes) AND proname NOT IN (
    'nextval', 'currval', 'random', 'gen_random_uuid', 'uuidv4', 'uuidv7', 'clock_timestamp', 'timeofday'
)
ORDER BY 1
"""


def _needs_trust(session: Session, definition: Definition) -> str | None:
    """Describe what in a definition needs trust, if anything does."""
    for each in definition.statements:
        if each.kind not in _DECLARATIONS or not re.fullmatch(_DECLARATIONS[each.kind], each.sql, re.DOTALL):
            return f"has code, in the {each.kind.lower()} {each.name!r}"
    checks = [f"{c.text}\n{c.condition}" for table in definition.relations.values() for c in table.checks]
    text = "\n".join([*(each.sql for each in definition.statements), *checks]).lower()
    if 'u&"' in text:
        return "spells a name with escapes"
    # A function can be called without parentheses, so any mention counts.
    for (name,) in session.run(_VOLATILE):
        spelled = name.lower().replace('"', '""')
        if spelled in text and re.search(rf"(?<![a-z_]){re.escape(spelled)}(?![a-z_\d])", text):
            return f"names the function {name!r}, which may have effects"
    return None


_BEFORE_ROWS = ("SCHEMA", "EXTENSION", "COLLATION", "TYPE", "DOMAIN", "SEQUENCE", "ROUTINE", "TABLE")
_REPLACED = ("MATERIALIZED VIEW", "VIEW", "TABLE", "SEQUENCE", "ROUTINE", "DOMAIN", "TYPE", "COLLATION")
# The errors of a statement that needs another to run first: no such table, object, function, namespace or
# key; and objects that still depend on it.
_TOO_EARLY = ("42P01", "42704", "42883", "3F000", "42830", "2BP01")

# The sequences that a table's columns own, or take their defaults from.
_SEQUENCES = """
SELECT seqrelid, attname::text, seqincrement > 0, seqmin, seqmax
FROM pg_attribute LEFT JOIN pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum)
JOIN pg_depend ON (classid, objid) = ('pg_attrdef'::regclass, d.oid)
    OR (classid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
JOIN pg_sequence ON seqrelid IN (objid, refobjid)
JOIN pg_type t ON t.oid = atttypid
WHERE attrelid = %s::regclass AND typcategory = 'N'
"""
_CHANGED = """
SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND relation >= 16384 AND mode <> 'AccessShareLock'
"""


class PostgresLoader:
    def __init__(self, session: Session, definition: Definition, trusted: bool) -> None:
        self._session = session
        self._definition = definition
        self._trusted = trusted
        path = session.value("SELECT current_setting('search_path')")
        self._present = statements(session)
        session.run("SELECT set_config('search_path', %s, true)", [path])  # Functions' bodies may need it.
        self._waiting: list[str] = []
        self._others: set[int] = set()

    def clashes(self) -> list[Statement]:
        names = {(s.namespace, s.name) for s in self._definition.statements if s.kind in _REPLACED}
        return [s for s in self._present if s.kind in _REPLACED and (s.namespace, s.name) in names]

    def doubt(self) -> str | None:
        return _needs_trust(self._session, self._definition)

    def start(self) -> None:
        run = self._session.run
        run("SET LOCAL check_function_bodies = off")
        run("SET LOCAL standard_conforming_strings = on")
        run("SET LOCAL TimeZone = 'UTC'")
        self._run_all(_drops(self.clashes()))
        self._others = {oid for (oid,) in run("SELECT oid FROM pg_class")} - self._changed()
        early = [each for each in self._definition.statements if each.kind in _BEFORE_ROWS]
        routines = {each.sql for each in early if each.kind == "ROUTINE"}  # One may return a view's rows.
        self._waiting = self._run_all([each.sql for each in early], routines)

    def insert(self, relation: TableDefinition, rows: pa.Table) -> None:
        command = f"COPY {relation.sql} ({quote(*rows.column_names)}) FROM STDIN (FORMAT csv)"
        text = pa.BufferOutputStream()
        cells = pa.table(list(map(_cells, rows.columns)), rows.column_names)
        pyarrow.csv.write_csv(cells, text, pyarrow.csv.WriteOptions(include_header=False))
        with self._session.driver.cursor().copy(command) as copy:
            copy.write(memoryview(text.getvalue()).cast("B"))

    def finish(self) -> None:
        relations = self._definition.relations
        for name in relations:
            mend(self._session, relations, name, ["tableoid", "ctid"])
        late = [each.sql for each in self._definition.statements if each.kind not in _BEFORE_ROWS]
        self._run_all([*self._waiting, *late])
        self._continue_sequences()
        if not self._trusted and self._others & self._changed():
            raise ModelError("the model's SQL changes tables that are not its own, so nothing was written.")

    def _changed(self) -> set[int]:
        return {oid for (oid,) in self._session.run(_CHANGED)}

    def _run_all(self, pending: Sequence[str], may_wait: Collection[str] = ()) -> list[str]:
        """Run statements in an order that works, and return those of `may_wait` that cannot run yet."""
        session = self._session
        while True:
            errors = {}
            for sql in pending:
                try:
                    with session.driver.transaction():
                        session.run(sql)
                except session.driver.Error as error:
                    if error.sqlstate not in _TOO_EARLY:
                        raise
                    errors[sql] = error
            if len(errors) == len(pending):
                if stuck := [sql for sql in errors if sql not in may_wait]:
                    raise errors[stuck[0]]
                return list(errors)
            pending = list(errors)

    def _continue_sequences(self) -> None:
        session = self._session
        ends = dict[int, list[int]]()
        for relation in self._definition.relations.values():
            for sequence, column, rises, low, high in session.run(_SEQUENCES, [relation.sql]):
                extreme = max if rises else min
                end = session.value(f"SELECT {extreme.__name__}({quote(column)})::bigint FROM {relation.sql}")
                if end is not None and low <= end <= high and sequence not in self._others:
                    ends.setdefault(sequence, []).append(end)  # Tables may share one.
                    session.run("SELECT setval(%s::oid, %s)", [sequence, extreme(ends[sequence])])


def _drops(clashes: Sequence[Statement]) -> list[str]:
    """Build one DROP for each kind, since tables may refer to each other. None cascades to other objects."""
    drops = []
    for kind in _REPLACED:
        chosen = [each for each in clashes if each.kind == kind]
        if kind == "ROUTINE":  # Its name is SQL already, with the types of its arguments.
            drops += [f"DROP ROUTINE IF EXISTS {quote(each.namespace or '')}.{each.name}" for each in chosen]
        elif chosen:
            names = ", ".join(qualified(each.namespace, each.name) for each in chosen)
            drops.append(f"DROP {kind} IF EXISTS {names}")
    return drops


def _cells(column: pa.ChunkedArray) -> pa.Array:
    """Convert values to a type whose CSV the server reads."""
    values = plain(column)
    if pa.types.is_duration(values.type):
        ticks = values.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(pa.string())
        return pc.binary_join_element_wise(ticks, "microseconds", " ")
    if pa.types.is_binary(values.type):
        cells = [None if cell is None else "\\x" + cell.hex() for cell in values.to_pylist()]
        return pa.array(cells, pa.string())
    return pc.replace_substring(values, "\0", "") if pa.types.is_string(values.type) else values
