"""Table definitions for any engine: reflected from a database, or built for tables from elsewhere.

Clauses and names are found in SQL by its tokens, so that comments and quoted text do not mislead.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter

import pyarrow as pa
import sqlglot
from sqlglot.tokens import Token, TokenType

from arfsynth.core.arrays import value_type
from arfsynth.core.errors import DataError, listed, warn
from arfsynth.io.patterns import SECRET_ENDING, SECRET_NAME, is_personal
from arfsynth.io.schema import (
    CheckDefinition,
    ColumnDefinition,
    Definition,
    Reference,
    Relations,
    SqlDialect,
    Statement,
    TableDefinition,
    quote,
)
from arfsynth.io.spellings.kinds import kind_of
from arfsynth.io.sql.session import Session, load_engine

GLOT = {"sqlite": "sqlite", "postgresql": "postgres", "mysql": "mysql", "duckdb": "duckdb"}
"""sqlglot's names."""

_QUOTED = (TokenType.STRING, TokenType.IDENTIFIER)
_TEXT_IN_SQL = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_BEFORE_A_SECRET = re.compile(
    rf"""(?i)(?:{SECRET_NAME}|{SECRET_ENDING})["`]?(?:\s*=|\b[^,;'=]*\bdefault)[\s(]*$"""
)
_CHECKING = ("TABLE", "CONSTRAINT", "TYPE", "DOMAIN")  # What their literals allow, the rows must still have.


def checks_in(sql: str, columns: Collection[str], dialect: SqlDialect) -> list[CheckDefinition]:
    """Find the check constraints in the definition of a table or a constraint."""
    tokens = sqlglot.tokenize(sql, GLOT[dialect])
    bodies = [next(_items(tokens[at + 1 :])) for at, token in enumerate(tokens) if _is(token, "CHECK")]
    return [CheckDefinition(_text(sql, body), _names(body, columns)) for body in bodies]


def kept_checks(
    session: Session, relation: TableDefinition, optional: Iterable[CheckDefinition]
) -> TableDefinition:
    """Drop those of the checks that are not enforced or not validated, which some real row breaks."""
    broken = [check for check in optional if session.has_row(relation.sql, f"NOT ({check.condition})")]
    return replace(relation, checks=tuple(check for check in relation.checks if check not in broken))


def items_in(sql: str, dialect: SqlDialect) -> list[str]:
    """List the columns and constraints in the definition of a table."""
    return [_text(sql, item) for item in _items(sqlglot.tokenize(sql, GLOT[dialect]))]


def strings_in(sql: str, dialect: SqlDialect) -> tuple[str, ...]:
    return tuple(t.text for t in sqlglot.tokenize(sql, GLOT[dialect]) if t.token_type == TokenType.STRING)


def columns_in(sql: str, columns: Collection[str]) -> tuple[str, ...]:
    return _names(sqlglot.tokenize(sql, "postgres"), columns)


def unique_index(
    sql: str, columns: Collection[str], dialect: SqlDialect
) -> tuple[CheckDefinition, tuple[str, ...]]:
    """Parse a CREATE UNIQUE INDEX statement into what it demands, and the columns that it is built from."""
    tokens = sqlglot.tokenize(sql, GLOT[dialect])
    items = [_without_order(item) for item in _items(tokens)]
    where = next((tokens[at + 1 :] for at, token in enumerate(tokens) if _is(token, "WHERE")), tokens[:0])
    compared = "ARRAY[{}]" if " NULLS NOT DISTINCT" in sql else "{}"  # In arrays, nulls are equal.
    distinct = tuple(compared.format(_text(sql, item)) for item in items)
    check = CheckDefinition(_text(sql, where) if where else "1 = 1", _names(where, columns), distinct)
    return check, _names([token for item in items for token in item], columns)


def with_column(condition: str, column: str) -> str:
    """Put a column in the place of VALUE in a domain's condition."""
    for token in reversed(sqlglot.tokenize(condition, "postgres")):
        if _is(token, "VALUE"):
            condition = condition[: token.start] + column + condition[token.end + 1 :]
    return condition


def _items(tokens: Sequence[Token]) -> Iterator[list[Token]]:
    """Split the first list in parentheses."""
    depth = 1
    item = list[Token]()
    start = next(at for at, token in enumerate(tokens) if token.token_type == TokenType.L_PAREN)
    for token in tokens[start + 1 :]:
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
    kinds = [None, *(token.token_type for token in tokens), None]
    words = (
        token.text
        for before, token, after in zip(kinds, tokens, kinds[2:], strict=False)
        if token.token_type != TokenType.STRING and before != TokenType.DCOLON and after != TokenType.L_PAREN
    )
    return tuple(dict.fromkeys(name for name in as_spelled(words, columns) if name in columns))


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
    for group in [group for group in unique if any(relation.columns[name].is_nested for name in group)]:
        unique.remove(group)  # A key is one column of a model, so it cannot have slots.
        checks.append(CheckDefinition("1 = 1", (), tuple(map(quote, group))))
    distinct = {frozenset(group): group for group in unique if set(group) != set(relation.key)}
    return replace(relation, unique=tuple(distinct.values()), checks=(*relation.checks, *checks))


def resolved(relations: Relations) -> dict[str, TableDefinition]:
    """Spell the names in each reference as its parent does, and drop those that lead to no key."""
    result = {}
    for name, relation in relations.items():
        found = (_resolve(name, reference, relations) for reference in relation.references)
        result[name] = replace(relation, references=tuple(dict.fromkeys(filter(None, found))))
    return result


def _resolve(child: str, reference: Reference, relations: Relations) -> Reference | None:
    (name,) = as_spelled([reference.parent], relations)
    columns = as_spelled(reference.columns, relations[child].columns)
    if parent := relations.get(name):
        targets = as_spelled(reference.parent_columns, parent.columns) or parent.key
        if len(targets) == len(columns) and set(targets) in map(set, (parent.key, *parent.unique)):
            return Reference(columns, name, targets)
    warn(f"the reference of {child!r} by {', '.join(columns)} is ignored: it leads to no key of {name!r}.")
    return None


def as_spelled(names: Iterable[str], known: Collection[str]) -> tuple[str, ...]:
    """Give each name the letter case of the known one, if there is one."""
    folded = {name.lower(): name for name in known}
    return tuple(name if name in known else folded.get(name.lower(), name) for name in names)


def as_in_parent(
    relations: Relations, table: str, column: str, path: Collection[tuple[str, str]] = ()
) -> str | None:
    """Build the SQL for a foreign key as its parent spells it: where case is ignored, "us" refers to "US".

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
        spelled = as_in_parent(relations, parent, key, path)
        if spelled or relations[parent].columns[key].ignores:
            pairs = zip(reference.parent_columns, reference.columns, strict=True)
            is_parent = " AND ".join(f"{above}.{quote(a)} = {own}.{quote(b)}" for a, b in pairs)
            found = f"SELECT {spelled or quote(key)} FROM {relations[parent].sql} {above} WHERE {is_parent}"
            return f"coalesce(({found}), {own}.{quote(column)})"
    return None


# An engine's `TYPES` has those that it spells otherwise.
_TYPES = {
    "integer": "BIGINT",
    "serial": "BIGINT",
    "number": "DOUBLE PRECISION",
    "zoned": "TIMESTAMP WITH TIME ZONE",
    "duration": "INTERVAL",
}
_KEY_LENGTH = 255


def define(dialect: SqlDialect, relations: Relations, schemas: Mapping[str, pa.Schema]) -> Definition:
    """Define tables, with their types and keys, that come from files or from another kind of database."""
    engine = load_engine(dialect)
    defined = {}
    for name in parents_first(relations) if dialect == "duckdb" else relations:
        columns = {}
        for own, column in relations[name].columns.items():
            declared = _type(_TYPES | engine.TYPES, relations[name], schemas[name].field(own))
            columns[own] = ColumnDefinition(column.nullable, declared=declared, is_json=column.is_json)
        keys = relations[name].key, relations[name].unique, relations[name].references
        defined[name] = TableDefinition(engine.NAMESPACE, name, columns, *keys)
    statements = []
    options = " DEFAULT CHARSET=utf8mb4" if dialect == "mysql" else ""
    for name, table in defined.items():
        items = [f"{quote(n)} {c.declared}{' NOT NULL' * (not c.nullable)}" for n, c in table.columns.items()]
        items += [f"PRIMARY KEY ({quote(*table.key)})"] * bool(table.key)
        items += [f"UNIQUE ({quote(*group)})" for group in table.unique]
        for each in table.references:
            parent = f"{defined[each.parent].sql} ({quote(*each.parent_columns)})"
            link = f"FOREIGN KEY ({quote(*each.columns)}) REFERENCES {parent}"
            if dialect == "postgresql":
                sql = f"ALTER TABLE {table.sql} ADD {link}"
                statements.append(Statement("CONSTRAINT", table.namespace, "", sql))
            else:
                items.append(link)
        sql = f"CREATE TABLE {table.sql} ({', '.join(items)}){options}"
        statements.append(Statement("TABLE", table.namespace, name, sql))
    return Definition(dialect, defined, tuple(statements))


def parents_first(relations: Relations) -> list[str]:
    parents = {name: {each.parent for each in table.references} - {name} for name, table in relations.items()}
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        circle = listed(error.args[1][1:])
        raise DataError(f"{circle} refer to each other, which DuckDB does not allow.") from None


def _type(types: Mapping[str, str], relation: TableDefinition, field: pa.Field) -> str:
    column = relation.columns[field.name]
    type = value_type(field.type)
    kind: str = "zoned" if getattr(type, "tz", None) else kind_of(type)
    if pa.types.is_decimal(type):
        return f"NUMERIC({type.precision}, {type.scale})"
    if column.is_binary or pa.types.is_binary(type) or pa.types.is_large_binary(type):
        kind = "binary"
    is_foreign = any(field.name in each.columns for each in relation.references)
    if kind == "integer" and relation.key == (field.name,) and not is_foreign:
        kind = "serial"
    elif field.name in relation.keyed and f"{kind} key" in types:
        kind += " key"
    if kind == "text" and (column.is_json or column.length):
        return "JSON" if column.is_json else f"VARCHAR({column.length})"
    return types.get(kind, kind.upper()).format(min(column.length or _KEY_LENGTH, _KEY_LENGTH))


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
        if mark == "`":
            return found[0]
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
        columns = {key: replace(own, declared=cleaned(own.declared)) for key, own in relation.columns.items()}
        for key, column in columns.items():
            if choices := tuple(stand_ins.get(choice, choice) for choice in column.choices):
                columns[key] = replace(column, choices=choices, blank=choices[0])
            elif column.examples:
                columns[key] = replace(column, examples=tuple(stand_ins.get(e, e) for e in column.examples))
        relations[name] = replace(relation, columns=columns, checks=tuple(checks))
    return replace(definition, relations=relations, statements=statements)
