"""Translate check constraints from SQL into rules, which a model can keep while it draws rows."""

from collections.abc import Collection
from contextlib import suppress
from typing import cast

import sqlglot
from sqlglot import exp

from arfsynth.constraints.expressions.evaluation import fails
from arfsynth.constraints.expressions.syntax import quote_text
from arfsynth.constraints.kinds import Condition
from arfsynth.constraints.rules import parse_rule
from arfsynth.core.errors import UsageError
from arfsynth.io import Source
from arfsynth.io.schema import SqlDialect, TableDefinition
from arfsynth.io.sql.reflection import GLOT, as_spelled

_ARITHMETIC = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/"}
_OPERATORS = _ARITHMETIC | {
    **{exp.EQ: "==", exp.NEQ: "!="},
    **{exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="},
}
_FUNCTIONS = {exp.Abs: "abs", exp.Round: "round", exp.Least: "min", exp.Greatest: "max"}


def rules_for(relation: TableDefinition, source: Source, dialect: SqlDialect) -> tuple[str, ...]:
    """Translate the parts of a table's checks that rules can express, and that its real rows keep.

    The languages differ in corners, such as integer division. The database has the last word, on loading.
    """
    rules: dict[str, Condition] = {}
    derived = set(relation.keyed)
    for check in (check for check in relation.checks if not check.distinct):
        for part in _parts(check.condition, dialect):
            with suppress(UsageError):
                text = _rule(part, check.columns, derived)
                rules[text] = cast(Condition, parse_rule(text, source.schema))
    for rows in source.parts() if rules else ():
        table = rows.read()
        rules = {text: rule for text, rule in rules.items() if not fails(rule.expression, table).any()}
    return tuple(rules)


def _parts(condition: str, dialect: SqlDialect) -> list[exp.Expression]:
    with suppress(sqlglot.errors.SqlglotError):
        whole = sqlglot.parse_one(condition, GLOT[dialect]).unnest()
        return list(whole.flatten()) if isinstance(whole, exp.And) else [whole]
    return []


def _rule(node: exp.Expression, columns: Collection[str], derived: set[str]) -> str:
    """Translate one part. An equation derives its column, since hardly any draw would keep it by chance."""
    if isinstance(node, exp.EQ):
        sides = node.left.unnest(), node.right.unnest()
        for own, formula in (sides, sides[::-1]):
            if isinstance(own, exp.Column) and type(formula) in (*_ARITHMETIC, *_FUNCTIONS):
                name = _name(own, columns)
                inputs = {_name(each, columns) for each in formula.find_all(exp.Column)}
                if inputs and name not in derived | inputs:
                    derived |= {name, *inputs}
                    return f"{_text(own, columns)} = {_text(formula, columns)}"
    return _text(node, columns)


def _text(node: exp.Expression, columns: Collection[str]) -> str:
    def inner(child: exp.Expression) -> str:
        text = _text(child, columns)
        child = child.unnest()
        return f"({text})" if isinstance(child, exp.Binary | exp.Predicate | exp.Not) else text

    def among(value: exp.Expression, options: list[exp.Expression]) -> str:
        return f"{inner(value)} in ({', '.join(map(inner, options))})"

    match node:
        case exp.Paren() | exp.Cast():
            return _text(node.this, columns)
        case exp.Column():
            return "`" + _name(node, columns).replace("`", "``") + "`"
        case exp.Literal():
            return quote_text(str(node.name)) if node.is_string else str(node.name)
        case exp.Boolean():
            return str(node.this).lower()
        case exp.Not() | exp.Neg():
            return ("not " if isinstance(node, exp.Not) else "-") + inner(node.this)
        case exp.Is(expression=exp.Null()):
            return f"{inner(node.this)} is {'not ' * bool(node.args.get('negate'))}missing"
        case exp.Between():
            return f"{inner(node.this)} between {inner(node.args['low'])} and {inner(node.args['high'])}"
        case exp.In(expressions=[_, *_]):
            return among(node.this, node.expressions)
        case exp.EQ(expression=exp.Any() as options) if array := options.find(exp.Array):
            return among(node.this, array.expressions)  # PostgreSQL's way to write IN.
        case exp.NEQ(expression=options) if _is_all(options) and (array := options.find(exp.Array)):
            return f"not ({among(node.this, array.expressions)})"
        case exp.And() | exp.Or():  # Flat, since partitions' bounds can be hundreds of terms.
            return f" {node.key} ".join(map(inner, node.flatten()))
        case exp.Binary() if type(node) in _OPERATORS:
            return f"{inner(node.left)} {_OPERATORS[type(node)]} {inner(node.right)}"
        case _ if type(node) in _FUNCTIONS:
            return f"{_FUNCTIONS[type(node)]}({', '.join(map(inner, node.iter_expressions()))})"
    raise UsageError(f"no rule can express {node.key}.")


def _is_all(node: exp.Expression) -> bool:
    return isinstance(node, exp.All) or (isinstance(node, exp.Anonymous) and node.name.upper() == "ALL")


def _name(node: exp.Column, columns: Collection[str]) -> str:
    (name,) = as_spelled([node.name], columns)
    if name in columns:
        return name
    raise UsageError(f"{name!r} is no column of the check.")
