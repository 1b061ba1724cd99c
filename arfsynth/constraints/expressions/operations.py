"""What each operator and function does with each type of value."""

from dataclasses import replace
from fractions import Fraction
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.constraints.expressions import calendar, numeric
from arfsynth.constraints.expressions.inexact import REAL_FUNCTIONS
from arfsynth.constraints.expressions.syntax import OperandError
from arfsynth.constraints.expressions.temporal import DAY, Kind, Temporal, align, read_temporal
from arfsynth.constraints.expressions.values import (
    Ranked,
    Value,
    as_number,
    days_as_number,
    describe,
    from_column,
    is_null_type,
    to_arrow,
    unify,
    unranked,
)
from arfsynth.core.errors import suggest

_MOST_PLACES = 20
_TEMPORAL_RESULTS: dict[tuple[Kind, str, Kind], Kind] = {
    ("moment", "-", "moment"): "duration",
    ("time", "-", "time"): "duration",
    ("moment", "+", "duration"): "moment",
    ("moment", "-", "duration"): "moment",
    ("duration", "+", "moment"): "moment",
    ("time", "+", "duration"): "time",
    ("time", "-", "duration"): "time",
    ("duration", "+", "time"): "time",
    ("duration", "+", "duration"): "duration",
    ("duration", "-", "duration"): "duration",
}


def compare(sign: str, left: Value, right: Value) -> Value:
    ordering = sign not in ("==", "!=")
    if is_null_type(left) or is_null_type(right):
        return (left if is_null_type(left) else right).cast(pa.bool_())
    if ordering and (isinstance(left, Ranked) or isinstance(right, Ranked)):
        levels = (left if isinstance(left, Ranked) else right).codes.dictionary
        return numeric.compare(sign, _rank(left, levels), _rank(right, levels))
    left, right = unify(unranked(left), unranked(right))
    if isinstance(left, Temporal):
        left, right = (side.ticks for side in align(left, right))
    if numeric.is_number(left):
        return numeric.compare(sign, left, right)
    if describe(left) not in ("text", "bytes") and (ordering or describe(left) != "true or false"):
        raise OperandError(f"{sign} does not apply to {describe(left)}.")
    verdict = getattr(pc, numeric.COMPARATORS[sign])(left, right)
    return verdict.as_py() if isinstance(verdict, pa.Scalar) else verdict


def _rank(value: Value, levels: pa.Array) -> numeric.Number:
    """The place of a value among an ordered category's levels."""
    if isinstance(value, Fraction | str | bool):
        rank = pc.index(compare("==", from_column(levels), value), True).as_py()
        if rank < 0 and len(levels):  # A schema alone has no levels.
            hint = suggest(str(value), map(str, levels.to_pylist()))
            raise OperandError(f"{str(value)!r} is not a level of this ordered category.{hint}")
        return Fraction(rank)
    if isinstance(value, Ranked) and value.codes.dictionary.equals(levels):
        return value.codes.indices
    raise OperandError(
        "An ordered category can be ranked only against one of its levels, or a column with the same."
    )


def is_in(value: Value, options: list[Value], rows: int) -> pa.Array:
    value = unranked(value)
    if isinstance(value, pa.Array) and describe(value) == "text" and all(isinstance(o, str) for o in options):
        return pc.if_else(value.is_valid(), pc.is_in(value, pa.array(options, value.type)), None)
    return reduce(pc.or_kleene, (to_arrow(compare("==", value, option), rows) for option in options))


def calculate(sign: str, left: Value, right: Value) -> Value:
    left, right = unranked(left), unranked(right)
    if is_null_type(left) or is_null_type(right):
        return left if is_null_type(left) else right
    left, right = as_number(_read_operand(left, sign, right)), as_number(_read_operand(right, sign, left))
    if numeric.is_number(left) and numeric.is_number(right):
        return numeric.calculate(sign, left, right)
    result = None
    if all(isinstance(side, Temporal) or numeric.is_number(side) for side in (left, right)):
        result = _add_temporal(sign, left, right) if sign in "+-" else _scale_duration(sign, left, right)
    if result is None:
        raise OperandError(f"Cannot compute {describe(left)} {sign} {describe(right)}.")
    return result


def _read_operand(value: Value, sign: str, other: Value) -> Value:
    """In arithmetic, quoted text is a date, a time or a duration."""
    if not isinstance(value, str) or (describe(other) == "text" and not isinstance(other, str)):
        return value
    if sign == "-" and isinstance(other, Temporal) and other.kind == "time":
        return read_temporal(value, "time", "duration")
    return read_temporal(value, "moment", "duration") if sign in "+-" else read_temporal(value, "duration")


def _add_temporal(sign: str, left: Value, right: Value) -> Temporal | None:
    left, right = _count_days(left, right), _count_days(right, left)
    if not (isinstance(left, Temporal) and isinstance(right, Temporal)):
        return None
    kind = _TEMPORAL_RESULTS.get((left.kind, sign, right.kind))
    if kind is None:
        return None
    left, right = align(left, right)
    zone = (left.zone or right.zone) if kind == "moment" else None
    return Temporal(kind, numeric.calculate(sign, left.ticks, right.ticks), left.tick, zone)


def _count_days(value: Value, other: Value) -> Value:
    """Take a plain number for days if `other` is a moment or a difference of dates."""
    if numeric.is_number(value) and (other.kind == "moment" or other.is_days):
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
    return (
        numeric.calculate(sign, left, right) if numeric.is_number(left) and numeric.is_number(right) else None
    )


def call(function: str, arguments: list[Value]) -> Value:
    first, *others = arguments = [unranked(argument) for argument in arguments]
    if blanks := [argument for argument in arguments if is_null_type(argument)]:
        return blanks[0]
    if function == "round":
        return _round(days_as_number(first), *others)
    if function == "date" or function in calendar.PARTS:
        return calendar.date(*arguments) if function == "date" else calendar.part(function, first)
    if function in ("floor", "mod", *REAL_FUNCTIONS):
        return _of_numbers(function, [days_as_number(argument) for argument in arguments])
    if function == "abs":
        if describe(first) not in ("a number", "a duration"):
            raise OperandError(f"abs does not apply to {describe(first)}.")
        return _extreme("max", first, calculate("*", first, Fraction(-1)))
    return reduce(lambda left, right: _extreme(function, left, right), arguments)


def _of_numbers(function: str, numbers: list[Value]) -> Value:
    for number in numbers:
        if not numeric.is_number(number):
            raise OperandError(f"{function} does not apply to {describe(number)}.")
    if function == "mod":
        return numeric.mod(*numbers)
    return (
        numeric.floor(*numbers) if function == "floor" else numeric.apply(REAL_FUNCTIONS[function], *numbers)
    )


def _round(value: Value, places: Value = Fraction(0)) -> Value:
    if not numeric.is_number(value):
        raise OperandError(f"round does not apply to {describe(value)}.")
    if not isinstance(places, Fraction) or places.denominator != 1 or abs(places) > _MOST_PLACES:
        raise OperandError(
            f"The places to round to are a whole number from -{_MOST_PLACES} to {_MOST_PLACES}."
        )
    return numeric.round_to(value, int(places))


def _extreme(function: str, left: Value, right: Value) -> Value:
    left, right = unify(left, right)
    if isinstance(left, Temporal):
        left, right = align(left, right)
        return replace(left, ticks=numeric.extreme(function, left.ticks, right.ticks))
    if not numeric.is_number(left):
        raise OperandError(f"{function} does not apply to {describe(left)}.")
    return numeric.extreme(function, left, right)
