"""Arithmetic on floats that keeps track of its own rounding error."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce

import numpy as np
import pyarrow as pa

from arfsynth.core.arrays import Floats

OPERATORS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "==": operator.eq, "!=": operator.ne,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
REAL_FUNCTIONS = {"log": np.log, "log10": np.log10, "exp": np.exp, "sqrt": np.sqrt}
_EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Inexact:
    """Computed floats, NaN where missing, with a bound on how far rounding may have moved each."""

    values: Floats
    error: Floats

    def to_arrow(self) -> pa.Array:
        return pa.array(self.values, mask=np.isnan(self.values))


def to_float(constant: Fraction) -> float:
    try:
        return float(constant)
    except OverflowError:
        return math.inf if constant > 0 else -math.inf


def to_inexact(number: Inexact | Fraction | pa.Array) -> Inexact:
    if isinstance(number, Inexact):
        return number
    if isinstance(number, Fraction):
        return _rounded(np.array([to_float(number)]), 0.0)
    values = number.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    width = number.type.byte_width if pa.types.is_floating(number.type) else 8
    return _rounded(values, np.abs(values) * float(np.finfo(f"f{width}").eps) / 2)


def calculate(sign: str, left: Inexact, right: Inexact) -> Inexact:
    values = OPERATORS[sign](left.values, right.values)
    if sign == "*":
        return _rounded(values, np.abs(left.values) * right.error + np.abs(right.values) * left.error)
    if sign == "/":
        values[np.broadcast_to(np.abs(right.values) <= right.error, values.shape)] = np.nan
        return _rounded(values, (left.error + np.abs(values) * right.error) / np.abs(right.values))
    return _rounded(values, left.error + right.error)


def apply(function: Callable[..., Floats], *numbers: Inexact) -> Inexact:
    """A smooth function. A result that is not finite, such as the logarithm of 0, is missing."""
    values = function(*(number.values for number in numbers))
    moved = function(*(number.values + number.error for number in numbers))
    unknown = reduce(np.logical_or, [np.isnan(number.values) for number in numbers], ~np.isfinite(values))
    return _rounded(np.where(unknown, np.nan, values), np.abs(moved - values) + np.abs(values) * _EPSILON)


def floor(number: Inexact) -> Inexact:
    slack = np.where(number.error < 0.125, 2 * number.error, 0)  # 0.3 / 0.1 falls just short of 3.
    return Inexact(np.floor(number.values + slack), np.zeros(1))


def compare(sign: str, left: Inexact, right: Inexact) -> pa.Array:
    # What rounding alone could explain counts as no difference, so that 0.1 + 0.2 == 0.3.
    same = np.abs(left.values - right.values) <= left.error + right.error
    verdict = OPERATORS[sign](np.where(same, right.values, left.values), right.values)
    return pa.array(verdict, mask=np.isnan(left.values) | np.isnan(right.values))


def round_to(number: Inexact, places: int) -> Inexact:
    scaled, slack = np.abs(number.values) * 10.0**places, 2 * number.error * 10.0**places
    whole = np.floor(scaled + 0.5 + np.where(slack < 0.25, slack, 0))
    magnitude = whole / 10.0**places if places >= 0 else whole * 10.0**-places
    return _rounded(np.where(scaled < 2**52, np.copysign(magnitude, number.values), number.values), 0.0)


def _rounded(values: Floats, inherited: Floats | float) -> Inexact:
    """The result of one more floating-point operation."""
    return Inexact(values, np.nan_to_num(inherited + np.abs(values) * _EPSILON / 2, posinf=0))
