"""What a sampler needs to know of an expression: its columns, its parts and its constants."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.expressions import nodes
from arfsynth.expressions.evaluation import Evaluator
from arfsynth.expressions.nodes import Expression, Node
from arfsynth.expressions.numeric import is_number, nearest
from arfsynth.expressions.temporal import Temporal, in_zone_of
from arfsynth.expressions.values import Value, coerce, is_null_type, to_arrow, unranked


class Literals(NamedTuple):
    values: pa.Array
    """Sorted, distinct, and of the type that `evaluate` gives the column.

    A constant that the type cannot hold, such as 2.5 for integers, is replaced by its two neighbours.
    """
    complete: bool
    """Whether the expression only tests this bare column against constants, or for being missing.

    If so, it has one truth value for all the values between two neighbouring literals.
    """


def columns_of(expression: Expression) -> tuple[str, ...]:
    """The columns that an expression names, in order of first mention."""
    return tuple(dict.fromkeys(_names(expression.root)))


def values_read(expression: Expression) -> set[str]:
    """List the columns of which an expression asks more than whether they are missing."""
    return set(_names(expression.root, skip_missing_tests=True))


def conjuncts(expression: Expression) -> tuple[Expression, ...]:
    """The parts that must all hold, the links of chains and the two ends of `between` included."""
    if isinstance(expression.root, nodes.And):
        return tuple(part for node in expression.root.operands for part in conjuncts(expression.part(node)))
    return (expression,)


def literals_of(expression: Expression, column: str) -> Literals:
    """The constants with which a column is compared: where the expression's truth may change."""
    evaluator = Evaluator(expression.source, pa.Table.from_batches([], expression.schema))
    bare = nodes.ColumnName(expression.root.span, column)
    like = unranked(evaluator.value(bare))
    found, complete = [], True
    for test in _tests(expression.root):
        for operands in _pairs(test):
            others = [operand for operand in operands if operand != bare]
            if len(others) == len(operands) - 1 and not any(name for node in others for name in _names(node)):
                found += [evaluator.value(node) for node in others]
            else:
                complete = False
    type = to_arrow(like, 0).type
    if is_null_type(like):
        return Literals(pa.nulls(0), complete)
    with np.errstate(over="ignore"):
        values = {value for constant in found for value in _around(coerce(constant, like), like, type)}
    if isinstance(like, Temporal):
        return Literals(pa.array(sorted(values), like.ticks.type).view(type), complete)
    if pa.types.is_floating(type):  # Arrow makes half floats only by casting.
        return Literals(pa.array(sorted(values), pa.float64()).cast(type), complete)
    return Literals(pa.array(sorted(values), type), complete)


def _names(node: Node, skip_missing_tests: bool = False) -> Iterator[str]:
    if isinstance(node, nodes.ColumnName):
        yield node.name
    elif isinstance(node, nodes.Operation):
        is_skipped = skip_missing_tests and isinstance(node, nodes.IsMissing)
        for operand in node.operands:
            if not (is_skipped and isinstance(operand, nodes.ColumnName)):
                yield from _names(operand, skip_missing_tests)


def _tests(node: Node) -> Iterator[Node]:
    """The comparisons and other tests that `and`, `or` and `not` combine."""
    if isinstance(node, nodes.And | nodes.Or | nodes.Not):
        for operand in node.operands:
            yield from _tests(operand)
    else:
        yield node


def _pairs(test: Node) -> list[tuple[Node, ...]]:
    """The operands that a test compares."""
    if isinstance(test, nodes.In):
        return [(test.operands[0], option) for option in test.operands[1:]]
    if isinstance(test, nodes.Comparison | nodes.IsMissing):
        return [test.operands]
    return [(test, nodes.Constant(test.span, True))]


def _around(constant: Value, like: Value, type: pa.DataType) -> list[Any]:
    if isinstance(like, Temporal):
        return nearest(in_zone_of(constant, like).in_ticks_of(like.tick), like.ticks.type)
    if is_number(like):
        return nearest(constant, type)
    if isinstance(constant, pa.Array):  # A constant truth, such as `not true`.
        return [False, True]
    is_wrong_size = pa.types.is_fixed_size_binary(type) and len(constant.encode()) != type.byte_width
    return [] if is_wrong_size else [constant]
