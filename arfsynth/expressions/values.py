"""The values that expressions work on, and how quoted text takes the type of what it meets."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.expressions.faults import Misfit
from arfsynth.expressions.numeric import is_number, number_to_arrow, round_to
from arfsynth.expressions.temporal import (
    DAY,
    Temporal,
    from_arrow,
    in_zone_of,
    read_temporal,
    temporal_to_arrow,
)
from arfsynth.expressions.tokens import NUMBER

Value = Any
"""A Number, a Temporal, a Ranked, quoted text, a bool, or an Arrow array of another type."""

_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)
_SIGNED_NUMBER = re.compile(rf"[-+]?{NUMBER.pattern}", re.ASCII)


@dataclass(frozen=True)
class Ranked:
    """An ordered category."""

    codes: pa.DictionaryArray


def from_column(column: pa.Array) -> Value:
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    type = column.type
    if pa.types.is_dictionary(type):
        return Ranked(column) if type.ordered else from_column(column.dictionary_decode())
    if pa.types.is_temporal(type) and not pa.types.is_interval(type):
        return from_arrow(column)
    if pa.types.is_floating(type):
        return pc.if_else(pc.is_nan(column.cast(pa.float64())), None, column)
    if pa.types.is_decimal(type) and type.bit_width < 128:
        return column.cast(pa.decimal128(type.precision, type.scale))
    without_view = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return column.cast(without_view[type]) if type in without_view else column


def to_arrow(value: Value, rows: int) -> pa.Array:
    value = unranked(value)
    if isinstance(value, Temporal):
        return temporal_to_arrow(value, rows)
    return pa.repeat(value, rows) if isinstance(value, str | bool) else number_to_arrow(value, rows)


def unranked(value: Value) -> Value:
    return from_column(value.codes.dictionary_decode()) if isinstance(value, Ranked) else value


def describe(value: Value) -> str:
    """The sort of thing that a value is, for messages and for telling what may meet what."""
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


def is_blank(value: Value) -> bool:
    """Whether it is a column with no values, and so with no type to object to."""
    return isinstance(value, pa.NullArray)


def read_like(value: Value, other: Value) -> Value:
    """A constant as the sort of thing that it is compared with."""
    sort = describe(other)
    if isinstance(value, Fraction) and sort == "true or false" and value in (0, 1):
        return bool(value)
    if not isinstance(value, str):
        return value
    if isinstance(other, Temporal):
        return read_temporal(value, other.kind)
    if sort == "a number":
        if not _SIGNED_NUMBER.fullmatch(value.strip()):
            raise Misfit(
                f"{value!r} meets a number, but is not one. A column's name goes bare or in `backticks`."
            )
        return Fraction(value)
    if sort == "true or false":
        if value.lower() not in _TRUTHS:
            raise Misfit(f"{value!r} is neither true nor false.")
        return _TRUTHS[value.lower()]
    return value


def meet(left: Value, right: Value) -> tuple[Value, Value]:
    """Two values as one sort of thing, which a comparison needs."""
    left, right = read_like(left, right), read_like(right, left)
    if is_number(left) or is_number(right):
        left, right = days_as_number(left), days_as_number(right)
    sorts = {describe(left), describe(right)}
    quoted_bytes = sorts == {"text", "bytes"} and (isinstance(left, str) or isinstance(right, str))
    if len(sorts) == 1 or sorts == {"a date", "a timestamp"} or quoted_bytes:
        return left, right
    hint = ""
    if isinstance(left, Fraction) or isinstance(right, Fraction):
        hint = ' Text, dates and durations go in quotes: "007", "2024-01-31", "90 minutes".'
    raise Misfit(f"Cannot compare {describe(left)} with {describe(right)}.{hint}")


def store_like(value: Value, like: Value, rows: int) -> pa.Array:
    """A value in the type of a column."""
    like = unranked(like)
    type = to_arrow(like, 0).type
    if is_blank(value) or is_blank(like):
        return pa.nulls(rows, type)
    value, _ = meet(unranked(value), like)
    if isinstance(like, Temporal):
        if like.tick == DAY != value.tick:
            raise Misfit("This has a time of day, which a column of dates cannot hold.")
        ticks = in_zone_of(value, like).in_ticks_of(like.tick)
        return temporal_to_arrow(replace(like, ticks=ticks), rows)
    if pa.types.is_floating(type):
        return to_arrow(value, rows).cast(pa.float64(), safe=False).cast(type)
    if is_number(like):
        value = round_to(value, getattr(type, "scale", 0))
    stored = to_arrow(value, rows)
    try:
        if pa.types.is_decimal(type) and pa.types.is_integer(stored.type):
            stored = stored.cast(pa.decimal128(20))  # Arrow casts an integer only to a decimal this wide.
        return stored.cast(type)
    except pa.ArrowInvalid:
        raise Misfit(f"The result is beyond the range of {type}.") from None


def days_as_number(value: Value) -> Value:
    return value.ticks if isinstance(value, Temporal) and value.is_days else value
