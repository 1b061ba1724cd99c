"""Operations on numbers: exact on constants, integers and decimals, and with error bounds on floats."""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.constraints.expressions.syntax import COMPARISONS, OperandError
from arfsynth.core.arrays import Floats, plain

OPERATORS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "==": operator.eq, "!=": operator.ne,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_ARROW_NAMES = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
COMPARATORS = dict(zip(COMPARISONS, _ARROW_NAMES, strict=True))
REAL_FUNCTIONS = {"log": np.log, "log10": np.log10, "exp": np.exp, "sqrt": np.sqrt}
_EPSILON = float(np.finfo(np.float64).eps)
_MOST_DIGITS = 76  # Of Arrow's widest decimal.
_TOO_MANY_DIGITS = f"The exact result needs more than {_MOST_DIGITS} digits."
_CHECKED = {"+": "add_checked", "-": "subtract_checked", "*": "multiply_checked"}
_MOST_BITS = 4096

Number = Any
"""A Fraction for a constant; else an Inexact, or an Arrow array of integers, decimals or floats."""


@dataclass(frozen=True)
class Inexact:
    """Computed floats, NaN where missing, with a bound on how far rounding may have moved each."""

    values: Floats
    error: Floats

    @classmethod
    def of(cls, number: "Inexact | Fraction | pa.Array") -> "Inexact":
        if isinstance(number, Inexact):
            return number
        if isinstance(number, Fraction):
            return cls.rounded(np.array([to_float(number)]), 0.0)
        values = number.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        width = number.type.byte_width if pa.types.is_floating(number.type) else 8
        return cls.rounded(values, np.abs(values) * float(np.finfo(f"f{width}").eps) / 2)

    @classmethod
    def rounded(cls, values: Floats, inherited: Floats | float) -> "Inexact":
        """Add the error of one more floating-point operation."""
        return cls(values, np.nan_to_num(inherited + np.abs(values) * _EPSILON / 2, posinf=0))

    def calculate(self, sign: str, other: "Inexact") -> "Inexact":
        values = OPERATORS[sign](self.values, other.values)
        if sign == "*":
            return self.rounded(values, np.abs(self.values) * other.error + np.abs(other.values) * self.error)
        if sign == "/":
            values[np.broadcast_to(np.abs(other.values) <= other.error, values.shape)] = np.nan
            return self.rounded(values, (self.error + np.abs(values) * other.error) / np.abs(other.values))
        return self.rounded(values, self.error + other.error)


def to_float(constant: Fraction) -> float:
    try:
        return float(constant)
    except OverflowError:
        return math.inf if constant > 0 else -math.inf


def is_exact(number: object) -> bool:
    if isinstance(number, Fraction):
        return _decimal_places(number) is not None
    return isinstance(number, pa.Array) and not pa.types.is_floating(number.type)


def is_integer(number: object) -> bool:
    if isinstance(number, Fraction):
        return number.denominator == 1 and is_exact(number)
    return isinstance(number, pa.Array) and pa.types.is_integer(number.type)


def _decimal_places(constant: Fraction) -> int | None:
    """Count the decimal places that spell a constant exactly. None if it needs over 38 digits."""
    if abs(constant) >= 10**38:
        return None
    return next((places for places in range(38) if 10**places % constant.denominator == 0), None)


def to_decimal(constant: Fraction) -> Decimal:
    places = scale_of(constant)
    return Decimal(f"{constant * 10**places}e-{places}")


def scale_of(number: Number) -> int:
    if isinstance(number, Fraction):
        return _decimal_places(number) or 0
    return max(int(number.type.scale), 0) if pa.types.is_decimal(number.type) else 0


def apply_exactly(function: str, left: Number, right: Number, options: object = None) -> pa.Array:
    """Call an Arrow function on 64-bit integers where they suffice, and otherwise on decimals."""
    if is_integer(left) and is_integer(right):
        with suppress(pa.ArrowInvalid, OverflowError):
            sides = [pa.scalar(int(side)) if isinstance(side, Fraction) else side for side in (left, right)]
            return pc.call_function(function, [side.cast(pa.int64()) for side in sides], options)
    scales = [scale_of(left), scale_of(right)]
    digits = [_whole_digits(left), _whole_digits(right)]
    if function != "multiply_checked":  # The others need operands of one type.
        scales, digits = [max(scales)] * 2, [max(digits)] * 2
    operands = list(map(_as_decimal, (left, right), digits, scales))
    try:
        return pc.call_function(function, operands, options)
    except pa.ArrowInvalid:
        raise OperandError(_TOO_MANY_DIGITS) from None


def round_exactly(values: pa.Array, places: int) -> pa.Array:
    if places >= scale_of(values):
        return values
    digits = max(_whole_digits(values), -places) + 1
    rounded = pc.round(_as_decimal(values, digits, scale_of(values)), places, "half_towards_infinity")
    return _as_decimal(rounded, digits, max(places, 0))


def _whole_digits(number: Number) -> int:
    """Count the most digits before the point. A type's precision would grow with every operation."""
    ends = [number] if isinstance(number, Fraction) else pc.min_max(number).as_py().values()
    return max(len(str(abs(int(end or 0)))) for end in ends)


def _as_decimal(number: Number, whole_digits: int, scale: int) -> Any:
    if whole_digits + scale > _MOST_DIGITS:
        raise OperandError(_TOO_MANY_DIGITS)
    type = pa.decimal256(whole_digits + scale, scale)
    if isinstance(number, Fraction):
        return pa.scalar(to_decimal(number), type)
    # Arrow casts an integer only to a decimal that would hold any integer.
    return (number.cast(pa.decimal256(20)) if is_integer(number) else number).cast(type)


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
        return Inexact.of(left).calculate(sign, Inexact.of(right))
    return apply_exactly(_CHECKED[sign], left, right)


def apply(function: Callable[..., Any], *numbers: Number) -> Number:
    """Apply a smooth function in floats. A result that is not finite, such as log(0), is missing."""
    inputs = list(map(Inexact.of, numbers))
    values = function(*(each.values for each in inputs))
    unknown = reduce(np.logical_or, [np.isnan(each.values) for each in inputs], ~np.isfinite(values))
    if not all(isinstance(number, Fraction) for number in numbers):
        moved = function(*(each.values + each.error for each in inputs))
        error = np.abs(moved - values) + np.abs(values) * _EPSILON
        return Inexact.rounded(np.where(unknown, np.nan, values), error)
    if unknown[0]:
        raise OperandError("This has no finite value.")
    return Fraction(values[0])


def floor(number: Number) -> Number:
    if isinstance(number, Fraction):
        return Fraction(math.floor(number))
    if is_exact(number):
        return pc.floor(number.cast(pa.decimal256(76, scale_of(number)))) if scale_of(number) else number
    number = Inexact.of(number)
    slack = np.where(number.error < 0.125, 2 * number.error, 0)  # 0.3 / 0.1 falls just short of 3.
    return Inexact(np.floor(number.values + slack), np.zeros(1))


def mod(left: Number, right: Number) -> Number:
    """Compute the remainder, with the sign of `right`. It is missing where that is 0."""
    quotient = calculate("/", left, right)
    if isinstance(quotient, Inexact) and is_integer(left) and is_integer(right):  # Floats would lose digits.
        right = right if isinstance(right, Fraction) else pc.if_else(right.cast(pa.bool_()), right, None)
        return _remainder(calculate("+", _remainder(left, right), right), right)
    return calculate("-", left, calculate("*", floor(quotient), right))


def _remainder(left: Number, right: Number) -> Number:
    """Compute an integer remainder. It may have the sign of `left`, since Arrow truncates quotients."""
    whole = round_exactly(floor(apply_exactly("divide", left, right)), 0)
    return calculate("-", left, calculate("*", whole, right))


def compare(sign: str, left: Number, right: Number) -> Any:
    """Compare two numbers. Returns a boolean array, or a bool for two constants."""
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
    left, right = Inexact.of(left), Inexact.of(right)
    # What rounding alone could explain counts as no difference, so that 0.1 + 0.2 == 0.3.
    same = np.abs(left.values - right.values) <= left.error + right.error
    verdict = OPERATORS[sign](np.where(same, right.values, left.values), right.values)
    return pa.array(verdict, mask=np.isnan(left.values) | np.isnan(right.values))


def extreme(function: str, left: Number, right: Number) -> Number:
    """Take the "min" or "max" of two numbers."""
    if isinstance(left, Fraction) and isinstance(right, Fraction):
        return min(left, right) if function == "min" else max(left, right)
    if is_exact(left) and is_exact(right):
        options = pc.ElementWiseAggregateOptions(skip_nulls=False)
        return apply_exactly(f"{function}_element_wise", left, right, options)
    left, right = Inexact.of(left), Inexact.of(right)
    values = (np.minimum if function == "min" else np.maximum)(left.values, right.values)
    return Inexact(values, np.where(values == left.values, left.error, right.error))


def round_to(number: Number, places: int) -> Number:
    """Round to so many decimal places, with halves away from zero."""
    if isinstance(number, Fraction):
        scale = Fraction(10) ** places
        return math.floor(abs(number) * scale + Fraction(1, 2)) / scale * (-1 if number < 0 else 1)
    if is_exact(number):
        return round_exactly(number, places)
    number = Inexact.of(number)
    scaled = np.abs(number.values) * 10.0**places
    slack = 2 * number.error * 10.0**places
    whole = np.floor(scaled + 0.5 + np.where(slack < 0.25, slack, 0))
    rounded = np.copysign(whole / 10.0**places if places >= 0 else whole * 10.0**-places, number.values)
    return Inexact.rounded(np.where(scaled < 2**52, rounded, number.values), 0.0)


def nearest(constant: Fraction, type: pa.DataType) -> list[Any]:
    """List the values of a type on either side of a constant: one, if it is exact or out of range."""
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
    return pa.array(number.values, mask=np.isnan(number.values)) if isinstance(number, Inexact) else number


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
