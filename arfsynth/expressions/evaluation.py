"""Evaluate an expression for every row of a table, in the three-valued logic of SQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.arrays import Bools
from arfsynth.errors import suggest
from arfsynth.expressions import nodes, operations
from arfsynth.expressions.faults import OperandError, fault
from arfsynth.expressions.nodes import Expression, Node
from arfsynth.expressions.tokens import QUOTING_HINT
from arfsynth.expressions.values import (
    Value,
    describe,
    from_column,
    is_null_type,
    store_like,
    to_arrow,
    unranked,
)


def evaluate(expression: Expression, table: pa.Table) -> pa.Array:
    """A value for each row, null where it is unknown. The table needs only the columns named."""
    evaluator = Evaluator(expression.source, table)
    with evaluator.errors_at(expression.root):
        return to_arrow(evaluator.value(expression.root), table.num_rows)


def holds(condition: Expression, table: pa.Table) -> Bools:
    """The rows of which a condition is true; an unknown does not hold."""
    return _is_true(Evaluator(condition.source, table).truth(condition.root))


def fails(condition: Expression, table: pa.Table) -> Bools:
    """Mark the rows in which a condition is false; an unknown does not fail."""
    return _is_true(pc.invert(Evaluator(condition.source, table).truth(condition.root)))


def evaluate_as(formula: Expression, table: pa.Table, type: pa.DataType) -> pa.Array:
    """Evaluate a formula and round it to fit `type` (for a dictionary, the type of its values)."""
    evaluator = Evaluator(formula.source, table)
    with evaluator.errors_at(formula.root):
        return store_like(evaluator.value(formula.root), from_column(pa.nulls(0, type)), table.num_rows)


def _is_true(verdicts: pa.Array) -> Bools:
    return np.asarray(verdicts.fill_null(False).to_numpy(zero_copy_only=False))


class Evaluator:
    def __init__(self, source: str, table: pa.Table) -> None:
        self.source = source
        self.table = table

    @contextmanager
    def errors_at(self, node: Node) -> Iterator[None]:
        """Turn an OperandError into a UsageError that points at the node, and silence numpy's warnings."""
        try:
            with np.errstate(all="ignore"):
                yield
        except OperandError as error:
            raise fault(self.source, node.span, str(error)) from None

    def truth(self, node: Node) -> pa.Array:
        value = unranked(self.value(node))
        if not is_null_type(value) and describe(value) != "true or false":
            problem = f"This is {describe(value)}, where true or false is needed. Compare it with something."
            raise fault(self.source, node.span, problem)
        return to_arrow(value, self.table.num_rows).cast(pa.bool_())

    def value(self, node: Node) -> Value:
        with self.errors_at(node):
            match node:
                case nodes.Constant(value=constant):
                    return constant
                case nodes.ColumnName():
                    return self._column(node)
                case nodes.Not(operands=[operand]):
                    return pc.invert(self.truth(operand))
                case nodes.And(operands=operands):
                    return reduce(pc.and_kleene, map(self.truth, operands))
                case nodes.Or(operands=operands):
                    return reduce(pc.or_kleene, map(self.truth, operands))
            assert isinstance(node, nodes.Operation)
            return self._apply(node, [self.value(operand) for operand in node.operands])

    def _apply(self, node: nodes.Operation, values: list[Value]) -> Value:
        match node:
            case nodes.Arithmetic(operator=sign):
                return operations.calculate(sign, *values)
            case nodes.Comparison(operator=sign):
                return operations.compare(sign, *values)
            case nodes.Call(function=function):
                return operations.call(function, values)
            case nodes.In():
                return operations.is_in(values[0], values[1:], self.table.num_rows)
        assert isinstance(node, nodes.IsMissing)
        return to_arrow(values[0], self.table.num_rows).is_null()

    def _column(self, node: nodes.ColumnName) -> Value:
        if self.table.schema.get_field_index(node.name) >= 0:
            column = self.table[node.name]
            return from_column(column.combine_chunks() if column.num_chunks else pa.nulls(0, column.type))
        names = self.table.column_names
        if node.name in names:
            raise OperandError(f"More than one column is called {node.name!r}.")
        if node.name.lower() in ("missing", "null", "none", "na", "nan"):
            raise OperandError(f"There is no column {node.name!r}. To test for a gap, write 'x is missing'.")
        # "hours-per-week" without its backticks arrives here as "hours".
        cut_short = [name for name in names if self.source.startswith(name, node.span.start)]
        whole = max(cut_short, key=len, default="")
        hint = f" Did you mean `{whole}`?" if len(whole) > len(node.name) else suggest(node.name, names)
        raise OperandError(f"There is no column {node.name!r}.{hint} {QUOTING_HINT}")
