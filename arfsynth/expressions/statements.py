"""Parse a whole condition or rule, and check it against a table's schema."""

from functools import lru_cache

import pyarrow as pa

from arfsynth.expressions import nodes
from arfsynth.expressions.analysis import columns_of
from arfsynth.expressions.evaluation import derive, evaluate, holds
from arfsynth.expressions.faults import Span, fault
from arfsynth.expressions.nodes import (
    Constraint,
    Dependency,
    Derivation,
    Expression,
    Node,
    Rule,
    Together,
)
from arfsynth.expressions.numeric import is_number
from arfsynth.expressions.parser import Parser


def parse_condition(text: str, schema: pa.Schema) -> Expression:
    """Parse a condition on rows. Raises UsageError if the text is anything else."""
    parser = Parser(text)
    root = parser.expression()
    parser.expect_end()
    return _checked_condition(root, text, schema)


@lru_cache(maxsize=2**17)  # A wide table has thousands of laws, and each block reads them all in turn.
def parse_formula(text: str) -> Expression:
    """An expression of any type, which is checked only when it is evaluated."""
    parser = Parser(text)
    root = parser.expression()
    parser.expect_end()
    return Expression(root, text, pa.schema([]))


def parse_rule(text: str, schema: pa.Schema) -> Rule:
    """A condition, `if A then B`, `column = formula`, `column = lookup(keys)` or `together(a, b)`."""
    parser = Parser(text)
    first, second = parser.next, parser.tokens[:2][-1]
    if parser.accept("if"):
        return _implication(parser, schema)
    if first.kind == "word" and first.value.lower() == "together" and second[:2] == ("sign", "("):
        return _together(parser, schema)
    if first.kind in ("word", "backticked") and second[:2] == ("sign", "="):
        name, bracket = parser.tokens[2], parser.tokens[:4][-1]
        is_table = (
            name.kind == "word" and name.value.lower() in ("lookup", "bands") and bracket[:2] == ("sign", "(")
        )
        return (_dependency if is_table else _derivation)(parser, schema)
    return Constraint(text, parse_condition(text, schema))


def _implication(parser: Parser, schema: pa.Schema) -> Constraint:
    premise = parser.expression()
    parser.expect("then")
    conclusion = parser.expression()
    parser.expect_end()
    root = nodes.Or(
        parser.tokens[0].span.to(conclusion.span), (nodes.Not(premise.span, (premise,)), conclusion)
    )
    return Constraint(parser.source, _checked_condition(root, parser.source, schema))


def _together(parser: Parser, schema: pa.Schema) -> Together:
    text = parser.source
    parser.position = 1
    names: list[str] = []
    for item in parser.parenthesized_list():
        if not isinstance(item, nodes.ColumnName):
            raise fault(text, item.span, "together(...) takes column names, bare or in `backticks`.")
        if item.name in names:
            raise fault(text, item.span, "This column is named twice.")
        evaluate(Expression(item, text, schema), _no_rows(schema))
        names.append(item.name)
    parser.expect_end()
    if len(names) < 2:
        raise fault(text, Span(0, len(text)), "together(...) needs at least two columns.")
    return Together(text, tuple(names))


def _dependency(parser: Parser, schema: pa.Schema) -> Dependency:
    text, target = parser.source, nodes.ColumnName(parser.next.span, parser.next.value)
    banded, parser.position = parser.tokens[2].value.lower() == "bands", 3
    keys = tuple(Expression(key, text, schema) for key in parser.parenthesized_list())
    parser.expect_end()
    evaluate(Expression(target, text, schema), _no_rows(schema))
    for key in keys:
        type = evaluate(key, _no_rows(schema)).type
        if target.name in columns_of(key) or not columns_of(key):
            raise fault(text, key.root.span, f"A key must name a column other than {target.name!r}.")
        if banded and (len(keys) > 1 or not (is_number(pa.nulls(0, type)) or pa.types.is_temporal(type))):
            raise fault(text, key.root.span, "bands(...) takes one number, date or time.")
    return Dependency(text, target.name, keys, banded)


def _derivation(parser: Parser, schema: pa.Schema) -> Derivation:
    text, target = parser.source, nodes.ColumnName(parser.next.span, parser.next.value)
    for token in parser.tokens[2:]:
        if token[:2] == ("sign", "="):
            raise fault(
                text, token.span, "A rule that starts with 'column =' derives it. To compare, write ==."
            )
    parser.position = 2
    root = parser.expression()
    parser.expect_end()
    condition = _checked_condition(
        nodes.Comparison(target.span.to(root.span), (target, root), "=="), text, schema
    )
    formula = condition.part(root)
    if target.name in columns_of(formula):
        raise fault(text, root.span, f"{target.name!r} cannot be derived from itself. To compare, write ==.")
    rule = Derivation(text, condition, target.name, formula)
    derive(rule, _no_rows(schema))
    return rule


def _checked_condition(root: Node, text: str, schema: pa.Schema) -> Expression:
    """Types are checked by evaluating on no rows, so that the check and the evaluator cannot disagree."""
    condition = Expression(root, text, schema)
    holds(condition, _no_rows(schema))
    if not columns_of(condition):
        raise fault(text, root.span, "No column is named. A column's name goes bare or in `backticks`.")
    return condition


def _no_rows(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches([], schema)
