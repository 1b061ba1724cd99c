"""Operations on numbers: exact wherever the operands are, and in floats otherwise."""

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.arrow import plain
from arfsynth.expressions import inexact
from arfsynth.expressions.exact import (
    apply_exactly,
    is_exact,
    is_integer,
    round_exactly,
    scale_of,
    to_decimal,
)
from arfsynth.expressions.faults import OperandError
from arfsynth.expressions.inexact import OPERATORS, Inexact, to_float, to_inexact

COMPARATORS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_CHECKED = {"+": "add_checked", "-": "subtract_checked", "*": "multiply_checked"}
_MOST_BITS = 4096

Number = Any
"""A Fraction for a constant; else an Inexact, or an Arrow array of integers, decimals or floats."""


def is_number(value: object) -> bool:
    if isinstance(value, pa.Array):
        tests = (pa.types.is_integer, pa.types.is_decimal, pa.types.is_floating)
        return any(test(value.type) for test in tests)
    return isinstance(value, Fraction | Inexact)


def calculate(sign: str, left: Number, right: Number) -> Number:
    if sign == "^":
        return apply(np.power, left, right)
    if sign == "/" and isinstance(right, Fraction):
        if right == 0:
            raise OperandError("This divides by zero.")
        sign, right = "*", 1 / right
    if isinstance(left, Fraction) and isinstance(right, Fraction):
        result = OPERATORS[sign](left, right)
        if max(result.numerator.bit_length(), result.denominator.bit_length()) > _MOST_BITS:
            raise OperandError("This number has too many digits.")
        return result
    if sign == "/" or not (is_exact(left) and is_exact(right)):
        return inexact.calculate(sign, to_inexact(left), to_inexact(right))
    return apply_exactly(_CHECKED[sign], left, right)


def apply(function: Callable[..., Any], *numbers: Number) -> Number:
    """A real function, in floats. Of constants it is a constant."""
    result = inexact.apply(function, *map(to_inexact, numbers))
    if not all(isinstance(number, Fraction) for number in numbers):
        return result
    if np.isnan(result.values[0]):
        raise OperandError("This has no finite value.")
    return Fraction(result.values[0])


def floor(number: Number) -> Number:
    if isinstance(number, Fraction):
        return Fraction(math.floor(number))
    if is_exact(number):
        return pc.floor(number.cast(pa.decimal256(76, scale_of(number)))) if scale_of(number) else number
    return inexact.floor(to_inexact(number))


def mod(left: Number, right: Number) -> Number:
    """The remainder, with the sign of `right`. Missing where that is 0."""
    quotient = calculate("/", left, right)
    if isinstance(quotient, Inexact) and is_integer(left) and is_integer(right):  # Floats would lose digits.
        right = right if isinstance(right, Fraction) else pc.if_else(right.cast(pa.bool_()), right, None)
        return _remainder(calculate("+", _remainder(left, right), right), right)
    return calculate("-", left, calculate("*", floor(quotient), right))


def _remainder(left: Number, right: Number) -> Number:
    """Of integers. It may have the sign of `left`, since Arrow's division rounds towards zero."""
    whole = round_exactly(floor(apply_exactly("divide", left, right)), 0)
    return calculate("-", left, calculate("*", whole, right))


def compare(sign: str, left: Number, right: Number) -> Any:
    """A boolean array, or a bool for two constants."""
    if isinstance(left, Fraction):
        if isinstance(right, Fraction):
            return OPERATORS[sign](left, right)
        return compare(sign.translate(str.maketrans("<>", "><")), right, left)
    if isinstance(left, pa.Array) and isinstance(right, Fraction):
        return _compare_with_constant(sign, left, right)
    if is_exact(left) and is_exact(right):
        return apply_exactly(COMPARATORS[sign], left, right)
    if isinstance(left, pa.Array) and isinstance(right, pa.Array) and left.type == right.type:
        return pc.call_function(COMPARATORS[sign], [plain(left), plain(right)])
    return inexact.compare(sign, to_inexact(left), to_inexact(right))


def extreme(function: str, left: Number, right: Number) -> Number:
    """The "min" or "max" of two."""
    if isinstance(left, Fraction) and isinstance(right, Fraction):
        return min(left, right) if function == "min" else max(left, right)
    if is_exact(left) and is_exact(right):
        return apply_exactly(
            f"{function}_element_wise", left, right, pc.ElementWiseAggregateOptions(skip_nulls=False)
        )
    left, right = to_inexact(left), to_inexact(right)
    values = (np.minimum if function == "min" else np.maximum)(left.values, right.values)
    return Inexact(values, np.where(values == left.values, left.error, right.error))


def round_to(number: Number, places: int) -> Number:
    """Round to so many decimal places, with halves away from zero."""
    if isinstance(number, Fraction):
        scale = Fraction(10) ** places
        return math.floor(abs(number) * scale + Fraction(1, 2)) / scale * (-1 if number < 0 else 1)
    if is_exact(number):
        return round_exactly(number, places)
    return inexact.round_to(to_inexact(number), places)


def nearest(constant: Fraction, type: pa.DataType) -> list[Any]:
    """The values of a type on either side of a constant. One, if the constant is exact or out of range."""
    if pa.types.is_floating(type):
        return [float(np.dtype(f"f{type.byte_width}").type(to_float(constant)))]
    if pa.types.is_decimal(type):
        highest = 10**type.precision - 1
        steps = _steps_around(constant * Fraction(10) ** type.scale, -highest, highest)
        return [Decimal(f"{step}e{-type.scale}") for step in steps]
    limits = np.iinfo(str(type))
    return _steps_around(constant, limits.min, limits.max)


def number_to_arrow(number: Number, rows: int) -> pa.Array:
    if isinstance(number, Fraction):
        whole = number.denominator == 1 and abs(number) < 2**63
        value = int(number) if whole else to_decimal(number) if is_exact(number) else to_float(number)
        return pa.repeat(value, rows)
    return number.to_arrow() if isinstance(number, Inexact) else number


def _steps_around(position: Fraction, lowest: int, highest: int) -> list[int]:
    return sorted({min(max(step, lowest), highest) for step in (math.floor(position), math.ceil(position))})


def _compare_with_constant(sign: str, values: pa.Array, constant: Fraction) -> pa.Array:
    """Compare in the column's type, since converting the column could round its values."""
    neighbour = nearest(constant, values.type)[0]
    if not pa.types.is_floating(values.type) and Fraction(neighbour) != constant:
        if sign in ("==", "!="):  # No value is equal; comparing a column with itself keeps its gaps.
            return pc.call_function("not_equal" if sign == "==" else "equal", [values, values])
        below = Fraction(neighbour) < constant
        sign = {"<": "<=" if below else "<", ">": ">" if below else ">="}[sign[0]]
    values = plain(values)
    return pc.call_function(COMPARATORS[sign], [values, pa.scalar(neighbour, values.type)])
