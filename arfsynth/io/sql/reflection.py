"""Table definitions for either engine: reflected from a database, or built for tables from elsewhere.

Clauses and names are found in SQL by its tokens, so that comments and quoted text do not mislead.
"""

import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa
import sqlalchemy as sa
import sqlglot
from sqlalchemy.dialects import postgresql, sqlite
from sqlglot.tokens import Token, TokenType

from arfsynth.core.arrays import value_type
from arfsynth.core.errors import warn
from arfsynth.io.patterns import SECRET_NAME, is_personal
from arfsynth.io.schema import (
    CheckDefinition,
    ColumnDefinition,
    Definition,
    Reference,
    SqlDialect,
    Statement,
    TableDefinition,
    table_name,
)
from arfsynth.io.spellings.kinds import kind_of
from arfsynth.io.sql.session import Session

GLOT = {"sqlite": "sqlite", "postgresql": "postgres"}  # What sqlglot calls each dialect.
Selection: TypeAlias = dict[str, tuple[str, pa.DataType]]
"""The SQL that reads each column of a table, and its type."""

_QUOTED = (TokenType.STRING, TokenType.IDENTIFIER)
_TEXT_IN_SQL = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_BEFORE_A_SECRET = re.compile(rf"""(?i){SECRET_NAME}"?(?:\s*=|\b[^,;'=]*\bdefault)[\s(]*$""")
_CHECKING = ("TABLE", "CONSTRAINT", "TYPE", "DOMAIN")  # What their literals allow, the rows must still have.


def checks_in(sql: str, columns: Collection[str], dialect: SqlDialect) -> list[CheckDefinition]:
    """Find the check constraints in the definition of a table or a constraint."""
    tokens = sqlglot.tokenize(sql, GLOT[dialect])
    bodies = [next(_items(tokens[at + 1 :])) for at, token in enumerate(tokens) if _is(token, "CHECK")]
    return [CheckDefinition(_text(sql, body), _names(body, columns)) for body in bodies]


def unique_index(
    sql: str, columns: Collection[str], dialect: SqlDialect
) -> tuple[CheckDefinition, tuple[str, ...]]:
    """Parse a CREATE UNIQUE INDEX statement into what it demands, and the columns that it is built from."""
    tokens = sqlglot.tokenize(sql, GLOT[dialect])
    start = next(at for at, token in enumerate(tokens) if token.token_type == TokenType.L_PAREN)
    items = [_without_order(item) for item in _items(tokens[start:])]
    where = next((tokens[at + 1 :] for at, token in enumerate(tokens) if _is(token, "WHERE")), tokens[:0])
    distinct = tuple(_text(sql, item) for item in items)
    check = CheckDefinition(_text(sql, where) if where else "1 = 1", _names(where, columns), distinct)
    return check, _names([token for item in items for token in item], columns)


def with_column(condition: str, column: str) -> str:
    """Put a column in the place of VALUE in a domain's condition."""
    for token in reversed(sqlglot.tokenize(condition, "postgres")):
        if _is(token, "VALUE"):
            condition = condition[: token.start] + column + condition[token.end + 1 :]
    return condition


def _items(tokens: Sequence[Token]) -> Iterator[list[Token]]:
    """Split the list in parentheses with which the tokens start."""
    depth = 1
    item = list[Token]()
    for token in tokens[1:]:
        depth += token.token_type in (TokenType.L_PAREN, TokenType.L_BRACKET)
        depth -= token.token_type in (TokenType.R_PAREN, TokenType.R_BRACKET)
        if depth == 0 or (depth == 1 and token.token_type == TokenType.COMMA):
            yield item
            if depth == 0:
                return
            item = []
        else:
            item.append(token)


def _without_order(item: list[Token]) -> list[Token]:
    """Strip the operator class and the direction from an index's expression."""
    for at, token in enumerate(item[1:], 1):
        is_class = token is item[-1] and token.text.endswith("_ops")
        if is_class or any(_is(token, word) for word in ("ASC", "DESC", "NULLS")):
            return item[:at]
    return item


def _is(token: Token, word: str) -> bool:
    return token.text.upper() == word and token.token_type not in _QUOTED


def _text(sql: str, tokens: Sequence[Token]) -> str:
    return sql[tokens[0].start : tokens[-1].end + 1]


def _names(tokens: Sequence[Token], columns: Collection[str]) -> tuple[str, ...]:
    """List the columns that the tokens name, in any letter case. Functions and types are not columns."""
    known = {name.lower(): name for name in columns} | {name: name for name in columns}
    kinds = [None, *(token.token_type for token in tokens), None]
    words = (
        token.text
        for before, token, after in zip(kinds, tokens, kinds[2:], strict=False)
        if token.token_type != TokenType.STRING and before != TokenType.DCOLON and after != TokenType.L_PAREN
    )
    return tuple(dict.fromkeys(filter(None, (known.get(word) or known.get(word.lower()) for word in words))))


def with_keys(relation: TableDefinition, session: Session) -> TableDefinition:
    """Add a table's primary and foreign keys."""
    inspector = sa.inspect(session.connection)
    with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):  # Of unknown types.
        key = inspector.get_pk_constraint(relation.name, relation.namespace)["constrained_columns"]
        foreign = inspector.get_foreign_keys(relation.name, relation.namespace)
    references = []
    for found in foreign:
        parent = table_name(found["referred_schema"], found["referred_table"])
        columns = tuple(found["constrained_columns"])
        references.append(Reference(columns, parent, tuple(found["referred_columns"])))
    return replace(relation.with_key(tuple(key)), references=tuple(references))


def with_unique(
    relation: TableDefinition, sets: Iterable[Sequence[str]], indexes: Iterable[str], dialect: SqlDialect
) -> TableDefinition:
    """Add these unique sets of columns, and these partial or computed unique indexes."""
    unique = list(map(tuple, sets))
    checks = []
    for sql in indexes:
        check, columns = unique_index(sql, relation.columns, dialect)
        checks.append(check)
        if columns and not check.columns:  # Where lower(a) never repeats, neither does a.
            unique.append(columns)
    distinct = {frozenset(group): group for group in unique if set(group) != set(relation.key)}
    return replace(relation, unique=tuple(distinct.values()), checks=(*relation.checks, *checks))


def resolved(relations: Mapping[str, TableDefinition]) -> dict[str, TableDefinition]:
    """Spell the names in each reference as its parent does, and drop those that lead to no key."""
    result = {}
    for name, relation in relations.items():
        found = (_resolve(name, reference, relations) for reference in relation.references)
        result[name] = replace(relation, references=tuple(dict.fromkeys(filter(None, found))))
    return result


def _resolve(child: str, reference: Reference, relations: Mapping[str, TableDefinition]) -> Reference | None:
    (name,) = _as_spelled([reference.parent], relations)
    columns = _as_spelled(reference.columns, relations[child].columns)
    if parent := relations.get(name):
        targets = _as_spelled(reference.parent_columns, parent.columns) or parent.key
        if len(targets) == len(columns) and set(targets) in map(set, (parent.key, *parent.unique)):
            return Reference(columns, name, targets)
    warn(f"the reference of {child!r} by {', '.join(columns)} is ignored: it leads to no key of {name!r}.")
    return None


def _as_spelled(names: Iterable[str], known: Collection[str]) -> tuple[str, ...]:
    folded = {name.lower(): name for name in known}
    return tuple(name if name in known else folded.get(name.lower(), name) for name in names)


def define(
    dialect: SqlDialect, relations: Mapping[str, TableDefinition], schemas: Mapping[str, pa.Schema]
) -> Definition:
    """Define tables, with their types and keys, that come from files or from another kind of database."""
    is_server = dialect == "postgresql"
    metadata = sa.MetaData()
    namespace = "public" if is_server else None
    relations = {n: replace(each, namespace=namespace, name=n, checks=()) for n, each in relations.items()}
    tables = {name: _table(relation, schemas[name], metadata) for name, relation in relations.items()}
    links = []
    for name, relation in relations.items():
        for each in relation.references:
            theirs = [tables[each.parent].c[column] for column in each.parent_columns]
            links.append(sa.ForeignKeyConstraint(each.columns, theirs, table=tables[name]))
    compiler: Any = (postgresql if is_server else sqlite).dialect(paramstyle="named")

    inline: list[sa.ForeignKeyConstraint] | None = [] if is_server else None
    create = partial(sa.schema.CreateTable, include_foreign_key_constraints=inline)
    elements: list[Any] = [("TABLE", name, create(table)) for name, table in tables.items()]
    elements += [("CONSTRAINT", "", sa.schema.AddConstraint(link)) for link in links if is_server]
    statements = []
    for kind, name, element in elements:
        statements.append(Statement(kind, namespace, name, str(element.compile(dialect=compiler)).strip()))
    return Definition(dialect, dict(relations), tuple(statements))


def _table(relation: TableDefinition, schema: pa.Schema, metadata: sa.MetaData) -> sa.Table:
    types = {name: _type(schema.field(name).type, column) for name, column in relation.columns.items()}
    columns = [sa.Column(n, types[n], nullable=c.nullable, quote=True) for n, c in relation.columns.items()]
    keys = sa.PrimaryKeyConstraint(*relation.key), *(sa.UniqueConstraint(*group) for group in relation.unique)
    return sa.Table(relation.name, metadata, *columns, *keys, schema=relation.namespace, quote=True)


def _type(type: pa.DataType, column: ColumnDefinition) -> Any:
    type = value_type(type)
    test = pa.types
    if column.is_binary or test.is_binary(type) or test.is_large_binary(type):
        return sa.LargeBinary()
    if test.is_integer(type):
        return sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    if test.is_decimal(type):
        return sa.Numeric(type.precision, type.scale)
    if test.is_timestamp(type):
        return sa.TIMESTAMP(timezone=type.tz is not None)
    if test.is_duration(type):
        return sa.Interval().with_variant(sa.Double(), "sqlite")
    plain = {"number": sa.Double(), "boolean": sa.Boolean(), "date": sa.Date(), "time": sa.Time()}
    text = sa.JSON() if column.is_json else sa.String(column.length) if column.length else sa.Text()
    return plain.get(kind_of(type), text)


def redacted(definition: Definition) -> Definition:
    """Replace the literals, and drop the comments, that have personal details or secrets."""
    names = {name for table in definition.relations.values() for name in (table.name, *table.columns)}
    stand_ins: dict[str, str] = {}

    def stand_in(text: str) -> str:
        made_up = f"redacted{len(stand_ins) + 1}" + "@example.org" * ("@" in text)
        return stand_ins.setdefault(text, "{}" if text.startswith("{") else made_up)

    def clean(found: re.Match[str], is_checking: bool) -> str:
        before = found.string[max(0, found.start() - 80) : found.start()]
        if found[0][0] in "-/":
            return "" if is_personal(found[0]) else found[0]
        mark, text = found[0][0], found[0][1:-1]
        is_default = re.search(r"(?i)\bdefault[\s(]*$", before) is not None
        is_private = is_personal(text, names=mark == "'" and (is_default or not is_checking))
        is_private |= bool(text and mark == "'" and _BEFORE_A_SECRET.search(before))
        return f"'{stand_in(text)}'" if is_private and (mark == "'" or text not in names) else found[0]

    def cleaned(sql: str, is_checking: bool = True) -> str:
        return _TEXT_IN_SQL.sub(partial(clean, is_checking=is_checking), sql)

    statements = tuple(replace(s, sql=cleaned(s.sql, s.kind in _CHECKING)) for s in definition.statements)
    relations = {}
    for name, relation in definition.relations.items():
        checks = (
            replace(c, condition=cleaned(c.condition), distinct=tuple(map(cleaned, c.distinct)))
            for c in relation.checks
        )
        columns = dict(relation.columns)
        for key, column in columns.items():
            if choices := tuple(stand_ins.get(choice, choice) for choice in column.choices):
                columns[key] = replace(column, choices=choices, blank=choices[0])
        relations[name] = replace(relation, columns=columns, checks=tuple(checks))
    return replace(definition, relations=relations, statements=statements)
