"""Solve an equation for one of its inputs: `total = price * quantity` gives `price = total / quantity`."""

from arfsynth.expressions.analysis import columns_of
from arfsynth.expressions.nodes import Arithmetic, Call, ColumnName, Expression, Node
from arfsynth.expressions.tokens import quote_name

_INVERSE = {"+": "({} - {})", "-": "({} + {})", "*": "({} / {})", "/": "({} * {})", "^": "({} ^ (1 / {}))"}
_UNDOING = {"log": "exp({})", "log10": "(10 ^ {})", "exp": "log({})", "sqrt": "({} ^ 2)"}


def invert(column: str, formula: Expression, unknown: str) -> str | None:
    """The formula for an input of `column = formula`. None unless it occurs once and can be isolated."""

    def has_unknown(node: Node) -> bool:
        return unknown in columns_of(formula.part(node))

    solution, rest = quote_name(column), formula.root
    while not isinstance(rest, ColumnName):
        if isinstance(rest, Call) and rest.function in _UNDOING:
            solution, rest = _UNDOING[rest.function].format(solution), rest.operands[0]
            continue
        if not isinstance(rest, Arithmetic) or sum(map(has_unknown, rest.operands)) != 1:
            return None
        sign, on_left = rest.operator, has_unknown(rest.operands[0])
        rest, other = rest.operands if on_left else rest.operands[::-1]
        known = _spelled(formula.part(other))
        if on_left or sign in "+*":
            solution = _INVERSE[sign].format(solution, known)
        else:
            solution = f"(log({solution}) / log({known}))" if sign == "^" else f"({known} {sign} {solution})"
    return solution


def _spelled(expression: Expression) -> str:
    """The sign before a negated operand is a factor of its own, whose text is no number."""
    return f"({expression.text}1)" if expression.text in ("+", "-") else f"({expression.text})"
