"""The values that expressions work on, and the conversions between them."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.constraints.expressions import temporal
from arfsynth.constraints.expressions.numeric import is_number, number_to_arrow, round_to
from arfsynth.constraints.expressions.syntax import NUMBER, OperandError
from arfsynth.constraints.expressions.temporal import DAY, Temporal, in_zone_of, read_temporal
from arfsynth.core.arrays import plain

Value = Any
"""A Number, a Temporal, a Ranked, quoted text, a bool, or an Arrow array of another type."""

_TRUE_WORDS = ("true", "t", "yes", "y", "1")
_FALSE_WORDS = ("false", "f", "no", "n", "0")
_SIGNED_NUMBER = re.compile(rf"[-+]?{NUMBER.pattern}", re.ASCII)


@dataclass(frozen=True)
class Ranked:
    """An ordered category."""

    codes: pa.DictionaryArray


def from_column(column: pa.Array) -> Value:
    """An Arrow column as a value. NaN becomes null, and floats keep their width, which sets their error."""
    type = column.type
    if pa.types.is_dictionary(type):
        return Ranked(column) if type.ordered else from_column(column.dictionary_decode())
    if pa.types.is_temporal(type) and not pa.types.is_interval(type):
        return temporal.from_arrow(column)
    return pc.if_else(pc.is_nan(plain(column)), None, column) if pa.types.is_floating(type) else plain(column)


def to_arrow(value: Value, rows: int) -> pa.Array:
    value = unranked(value)
    if isinstance(value, Temporal):
        return temporal.to_arrow(value, rows)
    return pa.repeat(value, rows) if isinstance(value, str | bool) else number_to_arrow(value, rows)


def unranked(value: Value) -> Value:
    return from_column(value.codes.dictionary_decode()) if isinstance(value, Ranked) else value


def describe(value: Value) -> str:
    """A value's type in words. Values can be compared only if these agree."""
    if isinstance(value, Temporal):
        if value.kind == "moment":
            return "a date" if value.tick == DAY else "a timestamp"
        return f"a {value.kind}"
    if is_number(value):
        return "a number"
    type = pa.scalar(value).type if isinstance(value, str | bool) else value.type
    if type in (pa.string(), pa.large_string()):
        return "text"
    if type in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(type):
        return "bytes"
    return "true or false" if type == pa.bool_() else f"a value of type {type}"


def is_null_type(value: Value) -> bool:
    """Whether the value is a column of Arrow's null type, which fits every operation."""
    return isinstance(value, pa.NullArray)


def coerce(value: Value, other: Value) -> Value:
    """Convert a constant to the type of `other`. Any other value is returned as it is."""
    sort = describe(other)
    if isinstance(value, Fraction) and sort == "true or false" and value in (0, 1):
        return bool(value)
    if not isinstance(value, str):
        return value
    if isinstance(other, Temporal):
        return read_temporal(value, other.kind)
    if sort == "a number":
        if not _SIGNED_NUMBER.fullmatch(value.strip()):
            raise OperandError(
                f"{value!r} meets a number, but is not one. A column's name goes bare or in `backticks`."
            )
        return Fraction(value)
    if sort == "true or false":
        if value.lower() not in _TRUE_WORDS + _FALSE_WORDS:
            raise OperandError(f"{value!r} is neither true nor false.")
        return value.lower() in _TRUE_WORDS
    return value


def unify(left: Value, right: Value) -> tuple[Value, Value]:
    """Convert two values to one type, so that they can be compared."""
    left, right = coerce(left, right), coerce(right, left)
    if is_number(left) or is_number(right):
        left, right = days_as_number(left), days_as_number(right)
    if any(is_number(side) and not isinstance(side, Fraction) for side in (left, right)):
        left, right = as_number(left), as_number(right)
    sorts = {describe(left), describe(right)}
    quoted_bytes = sorts == {"text", "bytes"} and (isinstance(left, str) or isinstance(right, str))
    if len(sorts) == 1 or sorts == {"a date", "a timestamp"} or quoted_bytes:
        return left, right
    hint = ""
    if isinstance(left, Fraction) or isinstance(right, Fraction):
        hint = ' Text, dates and durations go in quotes: "007", "2024-01-31", "90 minutes".'
    raise OperandError(f"Cannot compare {describe(left)} with {describe(right)}.{hint}")


def store_like(value: Value, like: Value, rows: int) -> pa.Array:
    """A value as an array of the type of the column `like`, rounded to fit."""
    like = unranked(like)
    type = to_arrow(like, 0).type
    if is_null_type(value) or is_null_type(like):
        return pa.nulls(rows, type)
    value, _ = unify(unranked(value), like)
    if isinstance(like, Temporal):
        if like.tick == DAY != value.tick:
            raise OperandError("This has a time of day, which a column of dates cannot hold.")
        ticks = in_zone_of(value, like).in_ticks_of(like.tick)
        return temporal.to_arrow(replace(like, ticks=ticks), rows)
    if pa.types.is_floating(type) or (type == pa.bool_() and is_number(value)):
        return to_arrow(value, rows).cast(pa.float64(), safe=False).cast(type)
    if is_number(like):
        value = round_to(value, getattr(type, "scale", 0))
    stored = to_arrow(value, rows)
    try:
        if pa.types.is_decimal(type) and pa.types.is_integer(stored.type):
            stored = stored.cast(pa.decimal128(20))  # Arrow casts an integer only to a decimal this wide.
        return stored.cast(type)
    except pa.ArrowInvalid:
        raise OperandError(f"The result is beyond the range of {type}.") from None


def as_number(value: Value) -> Value:
    """In arithmetic, true is 1 and false is 0."""
    return value.cast(pa.int8()) if isinstance(value, pa.BooleanArray) else value


def days_as_number(value: Value) -> Value:
    return value.ticks if isinstance(value, Temporal) and value.is_days else value
