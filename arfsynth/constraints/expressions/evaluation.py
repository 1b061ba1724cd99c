"""Evaluate an expression in the three-valued logic of SQL, analyse it, and solve it for a column."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.constraints.expressions import operations, syntax
from arfsynth.constraints.expressions.numeric import is_number, nearest
from arfsynth.constraints.expressions.operations import Value, describe, is_null_type, to_arrow, unranked
from arfsynth.constraints.expressions.syntax import ColumnName, Expression, Node, OperandError, Operation
from arfsynth.constraints.expressions.temporal import Temporal, in_zone_of
from arfsynth.core.arrays import Bools
from arfsynth.core.errors import suggest


def evaluate(expression: Expression, table: pa.Table) -> pa.Array:
    """Compute a value for each row, null where it is unknown. The table needs only the columns named."""
    evaluator = Evaluator(expression.source, table)
    with evaluator.errors_at(expression.root):
        return to_arrow(evaluator.value(expression.root), table.num_rows)


def holds(condition: Expression, table: pa.Table) -> Bools:
    """Mark the rows in which a condition is true; an unknown does not hold."""
    return _is_true(Evaluator(condition.source, table).truth(condition.root))


def fails(condition: Expression, table: pa.Table) -> Bools:
    """Mark the rows in which a condition is false; an unknown does not fail."""
    return _is_true(pc.invert(Evaluator(condition.source, table).truth(condition.root)))


def evaluate_as(formula: Expression, table: pa.Table, type: pa.DataType) -> pa.Array:
    """Evaluate a formula and round it to fit `type` (for a dictionary, the type of its values)."""
    evaluator = Evaluator(formula.source, table)
    with evaluator.errors_at(formula.root):
        like = operations.from_column(pa.nulls(0, type))
        return operations.store_like(evaluator.value(formula.root), like, table.num_rows)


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
            pieces = [name for name in names_under(node) if f"{name}.1" in self.table.column_names]
            texts = [name for name in names_under(node) if pa.field(name, pa.string()) in self.table.schema]
            hint = f" The values of {pieces[0]} are in {pieces[0]}.1." if pieces else ""
            if texts and not hint and "text" in str(error):
                hint = f" {texts[0]} was read as text. If it is empty or misread, a config can set its type."
            raise syntax.fault(self.source, node.span, f"{error}{hint}") from None

    def truth(self, node: Node) -> pa.Array:
        value = unranked(self.value(node))
        if not is_null_type(value) and describe(value) != "true or false":
            problem = f"This is {describe(value)}, where true or false is needed. Compare it with something."
            raise syntax.fault(self.source, node.span, problem)
        return to_arrow(value, self.table.num_rows).cast(pa.bool_())

    def value(self, node: Node) -> Value:
        with self.errors_at(node):
            match node:
                case syntax.Constant(value):
                    return value
                case ColumnName():
                    return self._column(node)
                case Operation("not", [operand]):
                    return pc.invert(self.truth(operand))
                case Operation("and" | "or" as keyword, operands):
                    return reduce(getattr(pc, f"{keyword}_kleene"), map(self.truth, operands))
            return operations.apply(node.operator, list(map(self.value, node.operands)), len(self.table))

    def _column(self, node: ColumnName) -> Value:
        if self.table.schema.get_field_index(node.name) >= 0:
            column = self.table[node.name]
            whole = column.combine_chunks() if column.num_chunks else pa.nulls(0, column.type)
            return operations.from_column(whole)
        names = self.table.column_names
        if node.name in names:
            raise OperandError(f"More than one column is called {node.name!r}.")
        if node.name.lower() in ("missing", "null", "none", "na", "nan"):
            raise OperandError(f"There is no column {node.name!r}. To test for a gap, write 'x is missing'.")
        # "hours-per-week" without its backticks arrives here as "hours".
        cut_short = [name for name in names if self.source.startswith(name, node.span.start)]
        whole = max(cut_short, key=len, default="")
        hint = f" Did you mean `{whole}`?" if len(whole) > len(node.name) else suggest(node.name, names)
        raise OperandError(f"There is no column {node.name!r}.{hint} {syntax.QUOTING_HINT}")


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
    """List the columns that an expression names, in order of first mention."""
    return tuple(dict.fromkeys(names_under(expression.root)))


def values_read(expression: Expression) -> set[str]:
    """List the columns of which an expression asks more than whether they are missing."""
    return set(names_under(expression.root, skip_missing_tests=True))


def conjuncts(expression: Expression) -> tuple[Expression, ...]:
    """Split a condition into the parts that must all hold, down to the links of chains and `between`."""
    parts = map(expression.part, syntax.operands_of(expression.root, "and"))
    return tuple(each for part in parts for each in conjuncts(part)) or (expression,)


def literals_of(expression: Expression, column: str) -> Literals:
    """List the constants with which a column is compared: where the expression's truth may change."""
    evaluator = Evaluator(expression.source, pa.Table.from_batches([], expression.schema))
    bare = ColumnName(column, expression.root.span)
    like = unranked(evaluator.value(bare))
    found = []
    complete = True
    for operands in _compared(expression.root):
        others = [operand for operand in operands if operand != bare]
        if len(others) == len(operands) - 1 and not any(map(names_under, others)):
            found += [evaluator.value(node) for node in others]
        else:
            complete = False
    type = to_arrow(like, 0).type
    if is_null_type(like):
        return Literals(pa.nulls(0), complete)
    with np.errstate(over="ignore"):
        values = {value for each in found for value in _around(operations.coerce(each, like), like, type)}
    if isinstance(like, Temporal):
        return Literals(pa.array(sorted(values), like.ticks.type).view(type), complete)
    if pa.types.is_floating(type):  # Arrow makes half floats only by casting.
        return Literals(pa.array(sorted(values), pa.float64()).cast(type), complete)
    return Literals(pa.array(sorted(values), type), complete)


def names_under(node: Node, skip_missing_tests: bool = False) -> list[str]:
    """List each mention of a column."""
    match node:
        case Operation("is missing", [ColumnName()]) if skip_missing_tests:
            return []
        case Operation(_, operands):
            return [name for operand in operands for name in names_under(operand, skip_missing_tests)]
    return [node.name] if isinstance(node, ColumnName) else []


def _compared(node: Node) -> Iterator[tuple[Node, ...]]:
    """Yield the operands of each test that `and`, `or` and `not` combine."""
    match node:
        case Operation("and" | "or" | "not", operands):
            yield from (test for operand in operands for test in _compared(operand))
        case Operation("in", [value, *options]):
            yield from ((value, option) for option in options)
        case Operation(operator, operands) if operator in (*syntax.COMPARISONS, "is missing"):
            yield operands
        case _:
            yield node, syntax.Constant(True, node.span)


def _around(constant: Value, like: Value, type: pa.DataType) -> list[Any]:
    """List the values of a column's type that are nearest to a constant."""
    if isinstance(like, Temporal):
        return nearest(in_zone_of(constant, like).in_ticks_of(like.tick), like.ticks.type)
    if is_number(like):
        return nearest(constant, type)
    if isinstance(constant, pa.Array):  # A constant truth, such as `not true`.
        return [False, True]
    is_wrong_size = pa.types.is_fixed_size_binary(type) and len(constant.encode()) != type.byte_width
    return [] if is_wrong_size else [constant]


_INVERSE = {"+": "({} - {})", "-": "({} + {})", "*": "({} / {})", "/": "({} * {})", "^": "({} ^ (1 / {}))"}
_UNDOING = {"log": "exp({})", "log10": "(10 ^ {})", "exp": "log({})", "sqrt": "({} ^ 2)"}


def invert(column: str, formula: Expression, unknown: str) -> str | None:
    """Solve `column = formula` for one input. None unless that occurs once and can be isolated."""
    solution, rest = syntax.quote_name(column), formula.root
    while not isinstance(rest, ColumnName):
        if not isinstance(rest, Operation):
            return None
        if (sign := rest.operator) in _UNDOING:
            solution, rest = _UNDOING[sign].format(solution), rest.operands[0]
            continue
        has_unknown = [unknown in names_under(operand) for operand in rest.operands]
        if sign not in _INVERSE or sum(has_unknown) != 1:
            return None
        on_left = has_unknown[0]
        rest, other = rest.operands if on_left else rest.operands[::-1]
        text = formula.part(other).text
        known = f"({text}1)" if text in ("+", "-") else f"({text})"  # A bare sign stands for a factor of ±1.
        if on_left or sign in "+*":
            solution = _INVERSE[sign].format(solution, known)
        else:
            solution = f"(log({solution}) / log({known}))" if sign == "^" else f"({known} {sign} {solution})"
    return solution
