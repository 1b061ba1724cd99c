"""The types of value, the conversions between them, and what each operator and function does with each."""

import re
from dataclasses import replace
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.constraints.expressions import numeric, temporal
from arfsynth.constraints.expressions.numeric import REAL_FUNCTIONS, Inexact, is_number, round_to
from arfsynth.constraints.expressions.syntax import ARITHMETIC, COMPARISONS, NUMBER, OperandError
from arfsynth.constraints.expressions.temporal import DAY, Temporal, align, from_arrow, read_temporal
from arfsynth.core.arrays import first_day_of, plain
from arfsynth.core.errors import suggest
from arfsynth.io.zones import to_local

Value = Any
"""A Number, a Temporal, quoted text, a bool, or an Arrow array. A dictionary is an ordered category."""

_TRUE_WORDS = ("true", "t", "yes", "y", "1")
_FALSE_WORDS = ("false", "f", "no", "n", "0")
_SIGNED_NUMBER = re.compile(rf"[-+]?{NUMBER.pattern}", re.ASCII)
DATE_PARTS = {
    "year": pc.year,
    "quarter": pc.quarter,
    "month": pc.month,
    "week": pc.iso_week,
    "day": pc.day,
    "weekday": partial(pc.day_of_week, count_from_zero=False),
    "day_of_year": pc.day_of_year,
}
CLOCK_PARTS = {"hour": pc.hour, "minute": pc.minute, "second": pc.second}
PARTS = DATE_PARTS | CLOCK_PARTS


def from_column(column: pa.Array) -> Value:
    """Wrap an Arrow column. NaN becomes null, and floats keep their width, which sets their error."""
    type = column.type
    if pa.types.is_dictionary(type):
        return column if type.ordered else from_column(column.dictionary_decode())
    if pa.types.is_temporal(type) and not pa.types.is_interval(type):
        return from_arrow(column)
    return pc.if_else(pc.is_nan(plain(column)), None, column) if pa.types.is_floating(type) else plain(column)


def to_arrow(value: Value, rows: int) -> pa.Array:
    value = unranked(value)
    if isinstance(value, Temporal):
        return value.to_arrow(rows)
    return pa.repeat(value, rows) if isinstance(value, str | bool) else numeric.number_to_arrow(value, rows)


def unranked(value: Value) -> Value:
    return from_column(value.dictionary_decode()) if isinstance(value, pa.DictionaryArray) else value


def describe(value: Value) -> str:
    """Name a value's type. Values can be compared only if these names agree."""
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
    """Convert a value to an array of the type of the column `like`, rounded to fit."""
    like = unranked(like)
    type = to_arrow(like, 0).type
    if is_null_type(value) or is_null_type(like):
        return pa.nulls(rows, type)
    value, _ = unify(unranked(value), like)
    if isinstance(like, Temporal):
        if like.tick == DAY != value.tick:
            raise OperandError("This has a time of day, which a column of dates cannot hold.")
        ticks = temporal.in_zone_of(value, like).in_ticks_of(like.tick)
        return replace(like, ticks=ticks).to_arrow(rows)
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
    """Convert true to 1 and false to 0, for arithmetic."""
    return value.cast(pa.int8()) if isinstance(value, pa.BooleanArray) else value


def days_as_number(value: Value) -> Value:
    return value.ticks if isinstance(value, Temporal) and value.is_days else value


def compare(sign: str, left: Value, right: Value) -> Value:
    ordering = sign not in ("==", "!=")
    if is_null_type(left) or is_null_type(right):
        return (left if is_null_type(left) else right).cast(pa.bool_())
    if ordering and (ranked := [side for side in (left, right) if isinstance(side, pa.DictionaryArray)]):
        levels = ranked[0].dictionary
        return numeric.compare(sign, _rank(left, levels), _rank(right, levels))
    left, right = unify(unranked(left), unranked(right))
    if isinstance(left, Temporal):
        left, right = (side.ticks for side in align(left, right))
    if is_number(left):
        return numeric.compare(sign, left, right)
    if describe(left) not in ("text", "bytes") and (ordering or describe(left) != "true or false"):
        raise OperandError(f"{sign} does not apply to {describe(left)}.")
    verdict = getattr(pc, numeric.COMPARATORS[sign])(left, right)
    return verdict.as_py() if isinstance(verdict, pa.Scalar) else verdict


def _rank(value: Value, levels: pa.Array) -> numeric.Number:
    """Find the position of a value among an ordered category's levels."""
    if isinstance(value, Fraction | str | bool):
        rank = pc.index(compare("==", from_column(levels), value), True).as_py()
        if rank < 0 and len(levels):  # A schema alone has no levels.
            hint = suggest(str(value), map(str, levels.to_pylist()))
            raise OperandError(f"{str(value)!r} is not a level of this ordered category.{hint}")
        return Fraction(rank)
    if isinstance(value, pa.DictionaryArray) and value.dictionary.equals(levels):
        return value.indices
    raise OperandError(
        "An ordered category can be ranked only against one of its levels, or a column with the same."
    )


def is_in(value: Value, options: list[Value], rows: int) -> pa.Array:
    value = unranked(value)
    if isinstance(value, pa.Array) and describe(value) == "text" and all(isinstance(o, str) for o in options):
        return pc.if_else(value.is_valid(), pc.is_in(value, pa.array(options, value.type)), None)
    return reduce(pc.or_kleene, (to_arrow(compare("==", value, option), rows) for option in options))


def calculate(sign: str, left: Value, right: Value) -> Value:
    left, right = as_number(_read_operand(left, sign, right)), as_number(_read_operand(right, sign, left))
    if is_number(left) and is_number(right):
        return numeric.calculate(sign, left, right)
    result = None
    if all(isinstance(side, Temporal) or is_number(side) for side in (left, right)):
        result = _add_temporal(sign, left, right) if sign in "+-" else _scale_duration(sign, left, right)
    if result is None:
        raise OperandError(f"Cannot compute {describe(left)} {sign} {describe(right)}.")
    return result


def _read_operand(value: Value, sign: str, other: Value) -> Value:
    """Parse quoted text in arithmetic as a date, a time or a duration."""
    if not isinstance(value, str) or (describe(other) == "text" and not isinstance(other, str)):
        return value
    if sign == "-" and isinstance(other, Temporal) and other.kind == "time":
        return read_temporal(value, "time", "duration")
    return read_temporal(value, "moment", "duration") if sign in "+-" else read_temporal(value, "duration")


def _add_temporal(sign: str, left: Value, right: Value) -> Temporal | None:
    left, right = _count_days(left, right), _count_days(right, left)
    if not (isinstance(left, Temporal) and isinstance(right, Temporal)):
        return None
    if right.kind == "duration":
        kind = left.kind
    elif left.kind == "duration" and sign == "+":
        kind = right.kind
    elif left.kind == right.kind and sign == "-":
        kind = "duration"
    else:
        return None
    left, right = align(left, right)
    zone = (left.zone or right.zone) if kind == "moment" else None
    return Temporal(kind, numeric.calculate(sign, left.ticks, right.ticks), left.tick, zone)


def _count_days(value: Value, other: Value) -> Value:
    """Take a plain number for days if `other` is a moment or a difference of dates."""
    if is_number(value) and (other.kind == "moment" or other.is_days):
        return Temporal("duration", value, DAY)
    return value


def _scale_duration(sign: str, left: Value, right: Value) -> Value:
    kinds = [side.kind if isinstance(side, Temporal) else "number" for side in (left, right)]
    match kinds[0], sign, kinds[1]:
        case "duration", "/", "duration":
            return numeric.calculate("/", *(side.ticks for side in align(left, right)))
        case "duration", "*" | "/", "number":
            return replace(left, ticks=numeric.calculate(sign, left.ticks, right))
        case "number", "*", "duration":
            return replace(right, ticks=numeric.calculate(sign, left, right.ticks))
    left, right = days_as_number(left), days_as_number(right)
    return numeric.calculate(sign, left, right) if is_number(left) and is_number(right) else None


def apply(operator: str, values: list[Value], rows: int) -> Value:
    """Apply any operator but "and", "or" and "not", or any function."""
    if operator in COMPARISONS:
        return compare(operator, *values)
    if operator == "in":
        return is_in(values[0], values[1:], rows)
    if operator == "is missing":
        return to_arrow(values[0], rows).is_null()
    values = list(map(unranked, values))
    if operator == "coalesce":
        return _coalesce([value for value in values if not is_null_type(value)] or values, rows)
    if blanks := list(filter(is_null_type, values)):
        return blanks[0]
    if operator in ARITHMETIC:
        return calculate(operator, *values)
    if operator in ("min", "max"):
        return reduce(partial(_extreme, operator), values)
    if operator == "abs":
        if describe(values[0]) not in ("a number", "a duration"):
            raise OperandError(f"abs does not apply to {describe(values[0])}.")
        return _extreme("max", values[0], calculate("*", values[0], Fraction(-1)))
    if operator == "date" or operator in PARTS:
        return _date(*values) if operator == "date" else _date_part(operator, *values)
    return _of_numbers(operator, *map(days_as_number, values))


def _of_numbers(function: str, first: Value, second: Value = Fraction(0)) -> Value:
    for number in [first, second] if function == "mod" else [first]:
        if not is_number(number):
            raise OperandError(f"{function} does not apply to {describe(number)}.")
    if function in REAL_FUNCTIONS:
        return numeric.apply(REAL_FUNCTIONS[function], first)
    if function != "round":
        return numeric.mod(first, second) if function == "mod" else numeric.floor(first)
    if not isinstance(second, Fraction) or second.denominator != 1 or abs(second) > 20:
        raise OperandError("The places to round to are a whole number from -20 to 20.")
    return round_to(first, int(second))


def _coalesce(values: list[Value], rows: int) -> pa.Array:
    for value in (value for value in values if not (is_number(value) or is_null_type(value))):
        raise OperandError(f"coalesce does not apply to {describe(value)}.")
    return pc.coalesce(*(to_arrow(value, rows) for value in values))


def _extreme(function: str, left: Value, right: Value) -> Value:
    left, right = unify(left, right)
    if isinstance(left, Temporal):
        left, right = align(left, right)
        return replace(left, ticks=numeric.extreme(function, left.ticks, right.ticks))
    if not is_number(left):
        raise OperandError(f"{function} does not apply to {describe(left)}.")
    return numeric.extreme(function, left, right)


def _date_part(name: str, value: Value) -> pa.Array:
    """Extract the year, hour or another part, in the column's own time zone."""
    times = _local(name, value)
    if pa.types.is_time(times.type) if name in DATE_PARTS else pa.types.is_date(times.type):
        raise OperandError(f"{name} does not apply to {describe(value)}.")
    return PARTS[name](times)


def _date(*values: Value) -> Temporal:
    """Take the day of a timestamp, or build a date from a year, a month and a day (missing if invalid)."""
    if len(values) == 1 and isinstance(values[0], Temporal) and values[0].kind == "moment":
        return from_arrow(pc.floor_temporal(_local("date", values[0]), unit="day").cast(pa.date32()))
    if len(values) != 3 or not all(map(is_number, values)) or all(isinstance(v, Fraction) for v in values):
        raise OperandError("date takes a column of timestamps, or columns for the year, month and day.")
    parts = np.array(np.broadcast_arrays(*(Inexact.of(value).values for value in values)))
    valid = ((parts == np.floor(parts)) & (parts >= 1) & (parts <= [[9999], [12], [31]])).all(axis=0)
    year, month, day = np.where(valid, parts, 1).astype(np.int64)
    months = 12 * (year - 1970) + month - 1
    days = first_day_of(months) + day - 1
    return Temporal("moment", pa.array(days, mask=~valid | (days >= first_day_of(months + 1))), DAY)


def _local(function: str, value: Value) -> pa.Array:
    if not isinstance(value, Temporal) or value.kind == "duration" or isinstance(value.ticks, Fraction):
        raise OperandError(f"{function} takes a column of dates or times, not {describe(value)}.")
    times = value.to_arrow(0)
    return to_local(times) if value.zone else times
