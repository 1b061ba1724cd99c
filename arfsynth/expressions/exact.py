"""Arithmetic without rounding, on constants and on arrays of integers or decimals."""

from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.expressions.faults import OperandError

Exact = Any
"""A Fraction, or an Arrow array of integers or decimals."""

_MOST_DIGITS = 76  # Of Arrow's widest decimal.
_TOO_MANY_DIGITS = f"The exact result needs more than {_MOST_DIGITS} digits."


def is_exact(number: object) -> bool:
    if isinstance(number, Fraction):
        return _decimal_places(number) is not None
    return isinstance(number, pa.Array) and not pa.types.is_floating(number.type)


def is_integer(number: object) -> bool:
    if isinstance(number, Fraction):
        return number.denominator == 1 and is_exact(number)
    return isinstance(number, pa.Array) and pa.types.is_integer(number.type)


def _decimal_places(constant: Fraction) -> int | None:
    """The decimal places that spell a constant exactly. None if it needs more than 38 digits."""
    if abs(constant) >= 10**38:
        return None
    return next((places for places in range(38) if 10**places % constant.denominator == 0), None)


def to_decimal(constant: Fraction) -> Decimal:
    places = scale_of(constant)
    return Decimal(f"{constant * 10**places}e-{places}")


def scale_of(number: Exact) -> int:
    if isinstance(number, Fraction):
        return _decimal_places(number) or 0
    return max(int(number.type.scale), 0) if pa.types.is_decimal(number.type) else 0


def apply_exactly(function: str, left: Exact, right: Exact, options: object = None) -> pa.Array:
    """Call an Arrow function on 64-bit integers where they suffice, and otherwise on decimals."""
    if is_integer(left) and is_integer(right):
        with suppress(pa.ArrowInvalid, OverflowError):
            return pc.call_function(function, [_as_int64(left), _as_int64(right)], options)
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


def _as_int64(number: Exact) -> Any:
    return pa.scalar(int(number), pa.int64()) if isinstance(number, Fraction) else number.cast(pa.int64())


def _whole_digits(number: Exact) -> int:
    """The most digits before the point in any value. A type's precision grows with every operation."""
    ends = [number] if isinstance(number, Fraction) else pc.min_max(number).as_py().values()
    return max(len(str(abs(int(end or 0)))) for end in ends)


def _as_decimal(number: Exact, whole_digits: int, scale: int) -> Any:
    if whole_digits + scale > _MOST_DIGITS:
        raise OperandError(_TOO_MANY_DIGITS)
    type = pa.decimal256(whole_digits + scale, scale)
    if isinstance(number, Fraction):
        return pa.scalar(to_decimal(number), type)
    # Arrow casts an integer only to a decimal that would hold any integer.
    return (number.cast(pa.decimal256(20)) if is_integer(number) else number).cast(type)
