"""Read and load DuckDB files, with no access to any other file.

DuckDB cannot add a constraint to a table that has rows, so rows are mended in temporary tables first.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import duckdb
import pyarrow as pa
from duckdb import Error as Error

from arfsynth.core.arrays import plain
from arfsynth.core.errors import DataError, ModelError, listed, warn
from arfsynth.io.blobs import HEAD_BYTES
from arfsynth.io.guessing import may_refer
from arfsynth.io.layout import Layout
from arfsynth.io.patterns import is_personal
from arfsynth.io.schema import (
    ColumnDefinition,
    Definition,
    Reference,
    Statement,
    TableDefinition,
    qualified,
    quote,
    table_name,
)
from arfsynth.io.sql.loading import BaseLoader
from arfsynth.io.sql.mending import mend, require_parents
from arfsynth.io.sql.reflection import checks_in, items_in, parents_first, resolved, strings_in, with_unique
from arfsynth.io.sql.session import Session
from arfsynth.io.sql.values import Selected, Selection, select_months, select_time, spell_times

TYPES = {"binary": "BLOB"}
TEXT = "TEXT"
HEX = "lower(hex({}))"
NAMESPACE = None

_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64}
_PLAIN = {"BOOLEAN": pa.bool_(), "FLOAT": pa.float32(), "DOUBLE": pa.float64()}
_PLAIN |= {name: pa.type_for_alias(f"int{bits}") for name, bits in _BITS.items()}
_PLAIN |= {f"U{name}": pa.type_for_alias(f"uint{bits}") for name, bits in _BITS.items()}
_TIMES = {"DATE": pa.date32(), "TIME": pa.time64("us"), "TIMESTAMP WITH TIME ZONE": pa.timestamp("us", "UTC")}
_TIMES |= dict.fromkeys(("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), pa.timestamp("us"))
_BLANKS = {
    r".*\]": "[]",
    "(STRUCT|MAP).*": "{}",
    "DATE|TIME.*": "1970-01-01 00:00:00",
    "VARCHAR|BLOB": "",
    ".*": "0",
}
_ENUM = re.compile(r"ENUM\((?:'(?:[^']|'')*+'(?:, )?)*\)")
_TYPED = re.compile(r"^CREATE TYPE| (PRIMARY KEY|FOREIGN KEY|NOT NULL|CHECK|DEFAULT|UNIQUE)\b")
"""Signs that somebody wrote a statement, since a table that is made from a query has no constraints."""
_MOST_TYPED_LABELS = 100
_COMPOUNDS: dict[str, Any] = {
    "VARCHAR": "mixed",
    "INTERVAL": "numbers",
    "BIT": "bits",
    "TIME WITH TIME ZONE": "time",
}


def open_driver(address: str, writable: bool, cleanup: ExitStack) -> Any:
    driver = duckdb.connect(address, read_only=not writable, config={"enable_external_access": False})
    driver.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; BEGIN")
    return driver


def execute(driver: Any, sql: str, values: Sequence[object]) -> Any:
    if len(driver.extract_statements(sql)) != 1:
        raise ModelError("the model is damaged: its SQL does more than define a database.")
    return driver.execute(sql, values)


_STATEMENTS = """
FROM (
    SELECT database_name, 'SCHEMA', NULL, schema_name, NULL FROM duckdb_schemas() WHERE NOT internal
    UNION ALL SELECT database_name, 'TYPE', schema_name, type_name, NULL
    FROM duckdb_types() WHERE NOT internal
    UNION ALL SELECT database_name, 'SEQUENCE', schema_name, sequence_name, regexp_replace(
        sql, 'START -?\\d+', 'START ' || if(increment_by > 0, greatest(min_value, 1), max_value)
    ) FROM duckdb_sequences()
    UNION ALL SELECT database_name, 'TABLE', schema_name, table_name, sql FROM duckdb_tables()
    UNION ALL SELECT database_name, 'INDEX', schema_name, index_name, sql FROM duckdb_indexes()
    UNION ALL SELECT database_name, 'VIEW', schema_name, view_name, sql FROM duckdb_views() WHERE NOT internal
    UNION ALL SELECT database_name, 'MACRO', schema_name, function_name, format(
        '({}) AS {} {}', array_to_string(parameters, ', '), if(function_type = 'macro', '', 'TABLE'),
        macro_definition
    ) FROM duckdb_functions() WHERE NOT internal
) WHERE database_name = current_database() ORDER BY ALL
"""
_OF_TABLE = (
    "WHERE database_name = current_database() AND (schema_name, table_name) = (coalesce(?, 'main'), ?)"
)
_COLUMNS = f"SELECT column_name, data_type, is_nullable FROM duckdb_columns() {_OF_TABLE}"
_KEYS = f"""
SELECT constraint_type, constraint_column_names, referenced_table, referenced_column_names
FROM duckdb_constraints() {_OF_TABLE}
"""


def statements(session: Session) -> list[Statement]:
    found = []
    for _, kind, namespace, name, sql in session.rows(_STATEMENTS):
        namespace = None if namespace == "main" else namespace
        own = qualified(namespace, name)
        if kind == "TYPE":
            sql = f"CREATE TYPE {own} AS {session.value(f'SELECT typeof(NULL::{own})')}"
        elif kind in ("SCHEMA", "MACRO"):
            sql = f"CREATE MACRO {own}{sql}" if sql else f"CREATE SCHEMA IF NOT EXISTS {own}"
        elif kind == "TABLE":  # Before version 2, a reference to the table itself is left blank.
            for _, names, _, theirs in session.rows(f"{_KEYS} AND constraint_text = ''", [namespace, name]):
                link = f"FOREIGN KEY ({quote(*names)}) REFERENCES {own} ({quote(*theirs)})"
                sql = re.sub(r"(?<=, )(?=, |\);$)", link.replace("\\", "\\\\"), sql, count=1)
        found.append(Statement(kind, namespace, name, sql))
    return found


def reflect(session: Session, as_text: Collection[str] = ()) -> Definition:
    """Read the definition, with VARCHAR in place of the ENUMs `as_text`."""
    found = [replace(each, sql=_without(as_text, each.sql)) for each in statements(session)]
    tables = {table_name(each.namespace, each.name): each for each in found if each.kind == "TABLE"}
    relations = {name: _relation(session, table, as_text) for name, table in tables.items()}
    return Definition("duckdb", resolved(relations), tuple(found))


def without_private_enums(session: Session, definition: Definition, k: int) -> Definition:
    """Read each ENUM whose labels may be data as text. DuckDB makes one of a data frame's categories."""
    found = [(each, type) for each in definition.statements for type in _ENUM.findall(each.sql)]
    labels = {type: strings_in(type, "duckdb") for _, type in found}
    typed = (type for each, type in found if _TYPED.search(_ENUM.sub("", each.sql)))
    public = {type for type in typed if len(labels[type]) <= _MOST_TYPED_LABELS}
    for relation in definition.relations.values():
        for name, column in relation.columns.items():
            if column.choices and _common_labels(session, relation, name, k) == len(column.choices):
                public.add(column.declared)
    private = {type for type in labels if type not in public or any(map(is_personal, labels[type]))}
    if not private:
        return definition
    warn(f"ENUM types whose labels may be private become VARCHAR: {len(private):,}.")
    return reflect(session, private)


def _common_labels(session: Session, relation: TableDefinition, name: str, k: int) -> int:
    """Count the labels that have k rows, and k values of each column that could be a person's key."""
    texts = {key for key, own in relation.columns.items() if re.match("VARCHAR|uuid|ENUM", own.declared)}
    keys = (key for key in relation.columns if key != name and (key in texts or may_refer(key)))
    counts = [f"approx_count_distinct({quote(key)})" for key in keys]
    totals = session.rows(f"SELECT {', '.join(['count(*)', *counts])} FROM {relation.sql}")[0][1:]
    many = [f"nullif({count}, 0)" for count, total in zip(counts, totals, strict=True) if total >= 4 * k]
    common = f"GROUP BY 1 HAVING least({', '.join(['count(*)', *many])}) >= {k}"
    labels = f"SELECT {quote(name)} AS label FROM {relation.sql} {common}"
    return int(session.value(f"SELECT count(label) FROM ({labels})"))


def _without(enums: Collection[str], sql: str) -> str:
    return _ENUM.sub(lambda found: "VARCHAR" if found[0] in enums else found[0], sql)


def _relation(session: Session, table: Statement, as_text: Collection[str]) -> TableDefinition:
    own = [table.namespace, table.name]
    described = zip(session.rows(_COLUMNS, own), items_in(table.sql, "duckdb"), strict=False)
    columns = {name: _column(sql, _without(as_text, type), null) for (name, type, null), sql in described}
    checks = tuple(checks_in(table.sql, columns, "duckdb"))
    relation = TableDefinition(table.namespace, table.name, columns, checks=checks)
    sets = []
    for kind, names, parent, theirs in session.rows(_KEYS, own):
        if kind == "PRIMARY KEY":
            relation = relation.with_key(tuple(names))
        elif kind == "FOREIGN KEY":
            reference = Reference(tuple(names), table_name(table.namespace, parent), tuple(theirs))
            relation = replace(relation, references=(*relation.references, reference))
        sets += [names] * (kind == "UNIQUE")
    indexes = session.rows(f"SELECT sql FROM duckdb_indexes() {_OF_TABLE} AND is_unique", own)
    return with_unique(relation, sets, (sql for (sql,) in indexes), "duckdb")


def _column(sql: str, declared: str, nullable: bool) -> ColumnDefinition:
    is_nested = declared.endswith("]") or declared.startswith(("STRUCT", "MAP", "UNION", "VARIANT"))
    is_split = is_nested and not re.search(r"\b(MAP|UNION|VARIANT|JSON)\b", declared)
    labels = strings_in(declared, "duckdb") if declared.startswith("ENUM") else ()
    return ColumnDefinition(
        nullable=nullable,
        choices=() if is_nested else labels,
        examples=labels if is_nested else (),
        declared="uuid" if declared == "UUID" else declared,
        is_json=is_nested or declared == "JSON",
        is_binary=declared == "BLOB",
        is_generated=" GENERATED ALWAYS AS" in sql,
        blank=next(blank for pattern, blank in _BLANKS.items() if re.fullmatch(pattern, declared, re.DOTALL)),
        compound="json" if is_split else _COMPOUNDS.get(declared),
        is_opaque=declared != "VARCHAR",
        ignores="case" if "COLLATE nocase" in sql else "",
    )


def selection(session: Session, relation: TableDefinition, like: Layout | None) -> Selection:
    return {name: _selected(session, relation, name, like) for name in relation.columns}


def by_cell(relation: TableDefinition) -> Selection:
    intervals = (name for name, column in relation.columns.items() if column.declared == "INTERVAL")
    return {name: (f"epoch_us({quote(name)})", pa.duration("us")) for name in intervals}


def _selected(session: Session, relation: TableDefinition, name: str, like: Layout | None) -> Selected:
    column = relation.columns[name]
    sql = quote(name)
    type = column.declared
    if type in _PLAIN:
        return sql, _PLAIN[type]
    if type in _TIMES:
        return select_time(f"{sql}::{type.partition('_')[0]}", _TIMES[type])
    if size := re.fullmatch(r"DECIMAL\((\d+), ?(\d+)\)", type):
        return sql, pa.decimal128(int(size[1]), int(size[2]))
    if type == "INTERVAL":
        return select_months(session, relation, name, like) or by_cell(relation)[name]
    if column.is_binary:
        return f"{sql}[:{HEAD_BYTES}]", pa.binary()
    if type.endswith("HUGEINT"):  # As sums are.
        is_large = session.has_row(relation.sql, f"abs({sql}) >= 1e18")
        return (f"{sql}::DOUBLE", pa.float64()) if is_large else (f"{sql}::BIGINT", pa.int64())
    return f"{sql}::JSON::TEXT" if column.is_json else f"{sql}::TEXT", pa.string()


def select(session: Session, relation: TableDefinition, query: str, schema: pa.Schema) -> Iterator[pa.Table]:
    for batch in pa.RecordBatchReader.from_stream(session.driver.sql(query)):
        yield pa.table(batch.columns, schema.names).cast(schema)


_DROPPED = ("VIEW", "MACRO", "TABLE", "SEQUENCE", "TYPE")


class Loader(BaseLoader):
    def __init__(self, session: Session, definition: Definition, trusted: bool) -> None:
        super().__init__(session, definition, trusted)
        self._present = [each for each in statements(session) if each.kind in _DROPPED]
        self._order: list[Statement] = []
        relations = definition.relations.items()
        self._staged = {
            n: replace(t, namespace="temp", name=f"rows {at}") for at, (n, t) in enumerate(relations)
        }
        if not all(re.match(rf"CREATE (UNIQUE )?{each.kind} ", each.sql) for each in definition.statements):
            raise ModelError("the model is damaged: its SQL does more than define a database.")

    def clashes(self) -> list[Statement]:
        own = {qualified(each.namespace, each.name).lower() for each in self._definition.statements}
        return [each for each in self._present if qualified(each.namespace, each.name).lower() in own]

    def doubt(self) -> str | None:
        has_others = len(self._present) > len(self.clashes())
        return "could read the target's other tables" if has_others and not self._trusted else None

    def start(self, cleanup: ExitStack) -> None:
        run = self._session.run
        places = {name: -place for place, name in enumerate(parents_first(self._definition.relations))}
        clashes = sorted(self.clashes(), key=lambda s: places.get(table_name(s.namespace, s.name), 0))
        for each in (each for kind in _DROPPED for each in clashes if each.kind == kind):
            run(f"DROP {each.kind} {qualified(each.namespace, each.name)}")
        for each in self._of_kind("SCHEMA", "TYPE"):
            run(each.sql)
        for table, staged in self._staged.items():
            items = items_in(self._table_sql(table), "duckdb")
            columns = (
                item if column.is_generated else f"{quote(name)} {column.declared}"
                for item, (name, column) in zip(items, staged.columns.items(), strict=False)
            )
            run(f"CREATE TEMP TABLE {quote(staged.name)} ({', '.join(columns)})")

    def insert(self, relation: TableDefinition, rows: pa.Table) -> None:
        """A value that its type refuses is replaced with another row's."""
        cells = pa.table([spell_times(plain(column)) for column in rows.columns], rows.column_names)
        self._session.driver.register("batch#", cells)
        values = []
        for name in rows.column_names:
            column = relation.columns[name]
            own = quote(name)
            type = f"{'::JSON' * column.is_json} AS {column.declared}"
            is_valid = f"try_cast({own}{type}) IS NOT NULL"
            spare = f"any_value({own}) FILTER ({is_valid}) OVER ()"
            values.append(f"CAST(if({own} IS NULL OR {is_valid}, {own}, {spare}){type})")
        staged = self._staged[table_name(relation.namespace, relation.name)]
        query = f'SELECT {", ".join(values)} FROM "batch#"'
        self._session.run(f"INSERT INTO {staged.sql} ({quote(*rows.column_names)}) {query}")

    def finish(self) -> None:
        for name in self._staged:
            mend(self._session, self._staged, name, ["rowid"])
        require_parents(self._session, self._staged)
        early = [*self._of_kind("SCHEMA", "TYPE"), *map(self._continued, self._of_kind("SEQUENCE"))]
        with closing(open_driver(":memory:", True, ExitStack())) as self._rehearsal:
            self._rehearsal.commit()
            if views := self._run_all([*early, *self._of_kind("MACRO", "TABLE", "VIEW")], may_wait="VIEW"):
                warn(
                    f"views that read files or missing tables are left out: {listed(v.name for v in views)}."
                )
        for each in (each for each in self._order if each.kind not in ("SCHEMA", "TYPE")):
            self._session.run(each.sql)
        for name in parents_first(self._definition.relations):
            self._copy(name)
        for each in self._of_kind("INDEX"):
            self._session.run(each.sql)

    def _run(self, statement: Statement) -> None:
        """Try a statement in an empty database, since any error would end the target's transaction."""
        execute(self._rehearsal, statement.sql, ())
        self._order.append(statement)

    def _is_too_early(self, error: Exception) -> bool:
        return True

    def _continued(self, sequence: Statement) -> Statement:
        """Make a sequence start after the keys which it would have given."""
        ends: list[int] = []
        is_falling = "INCREMENT BY -" in sequence.sql
        for table, staged in self._staged.items():
            for name, item in zip(staged.columns, items_in(self._table_sql(table), "duckdb"), strict=False):
                if re.search(rf"""nextval\('(.*\.)?"?{re.escape(sequence.name)}"?'\)""", item, re.IGNORECASE):
                    number = rf"try_cast(regexp_extract({quote(name)}::TEXT, '(^-\d+|\d+)\D*$', 1) AS BIGINT)"
                    end = f"min({number}) - 1" if is_falling else f"max({number}) + 1"
                    ends += filter(None, [self._session.value(f"SELECT {end} FROM {staged.sql}")])
        start = f"START {(min if is_falling else max)(ends)}" if ends else r"\g<0>"
        return replace(sequence, sql=re.sub(r"START -?\d+", start, sequence.sql))

    def _copy(self, name: str) -> None:
        """Fill a table. A row's parent in the same table must be there before the statement starts."""
        relation = self._definition.relations[name]
        staged = self._staged[name].sql
        is_ready = "true"
        for reference in (each for each in relation.references if each.parent == name):
            own = f"({quote(*reference.columns)})"
            nulls = " OR ".join(f"{quote(column)} IS NULL" for column in reference.columns)
            present = f"SELECT {quote(*reference.parent_columns)} FROM {relation.sql}"
            is_ready += f" AND ({nulls} OR {own} IN ({present}))"
        names = quote(*relation.given)
        ready = f"SELECT rowid FROM {staged} WHERE {is_ready}"
        while self._session.value(f'CREATE OR REPLACE TEMP TABLE "ready#" AS {ready}'):
            chosen = f'FROM {staged} WHERE rowid IN (FROM "ready#")'
            self._session.run(f"INSERT INTO {relation.sql} ({names}) SELECT {names} {chosen} ORDER BY rowid")
            self._session.run(f"DELETE {chosen}")
        if self._session.has_row(staged, "true"):
            raise DataError(f"rows for {name!r} refer to each other in a circle, which DuckDB cannot load.")
