"""Dates, times and durations, as counts of ticks to which the arithmetic of numbers applies."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.constraints.expressions.numeric import Number, calculate, number_to_arrow, round_to
from arfsynth.constraints.expressions.syntax import OperandError
from arfsynth.core import arrays as arrow
from arfsynth.io.spellings.strftime import RegexGroups, pattern_of, read_moments
from arfsynth.io.zones import from_local

Kind = Literal["moment", "time", "duration"]

DAY = Fraction(arrow.SECONDS_PER_DAY)
_TICKS = {unit: Fraction(1, count) for unit, count in arrow.TICKS_PER_SECOND.items()}
_UNITS = {
    **_TICKS,
    **dict.fromkeys(("w", "week", "weeks"), 7 * DAY),
    **dict.fromkeys(("d", "day", "days"), DAY),
    **dict.fromkeys(("h", "hour", "hours"), Fraction(3600)),
    **dict.fromkeys(("min", "minute", "minutes"), Fraction(60)),
    **dict.fromkeys(("sec", "second", "seconds"), Fraction(1)),
}
_AMOUNT = r"\d{1,20}(?:\.\d{1,9})?"
_CLOCK = re.compile(r"(\d{1,9}):([0-5]\d)(?::([0-5]\d(?:\.\d{1,9})?))?", re.ASCII)
_LENGTH = re.compile(rf"({_AMOUNT}) ?([a-z]++) ?", re.ASCII)
_ISO_DURATION = re.compile(
    rf"P(?!$)(?:({_AMOUNT})W)?(?:({_AMOUNT})D)?(?:T(?!$)(?:({_AMOUNT})H)?(?:({_AMOUNT})M)?(?:({_AMOUNT})S)?)?"
)
_EXAMPLES = {
    "moment": 'a date such as "2024-01-31" or "2024-01-31 09:30"',
    "time": 'a time such as "09:30" or "09:30:15"',
    "duration": 'a duration such as "30 days" or "1h 30min" (months and years have no fixed length)',
}


@dataclass(frozen=True)
class Temporal:
    kind: Kind  # A moment is a date or a timestamp, counted from 1970; a time is counted from midnight.
    ticks: Number
    tick: Fraction  # In seconds.
    zone: str | None = None

    @property
    def is_days(self) -> bool:
        """Whether it is a difference of dates, which also serves as a plain number."""
        return self.kind == "duration" and self.tick == DAY and not isinstance(self.ticks, Fraction)

    def in_ticks_of(self, tick: Fraction) -> Number:
        return self.ticks if tick == self.tick else calculate("*", self.ticks, self.tick / tick)

    def to_arrow(self, rows: int) -> pa.Array:
        if self.is_days:
            return number_to_arrow(self.ticks, rows)
        unit = next((unit for unit, tick in _TICKS.items() if tick == self.tick), "s")
        if self.kind == "moment":
            type = pa.date32() if self.tick == DAY else pa.timestamp(unit, self.zone)
        elif self.kind == "time":
            type = pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit)
        else:
            type = pa.duration(unit)
        ticks = round_to(self.in_ticks_of(DAY if type == pa.date32() else _TICKS[unit]), 0)
        try:
            ticks = number_to_arrow(ticks, rows).cast(f"int{type.bit_width}")
        except pa.ArrowInvalid:
            raise OperandError(f"The result is beyond the range of {type}.") from None
        if self.kind == "time":  # A clock shows nothing outside its day.
            within_day = pc.and_(pc.greater_equal(ticks, 0), pc.less(ticks, int(DAY / _TICKS[unit])))
            ticks = pc.if_else(within_day, ticks, None)
        return ticks.view(type)


def from_arrow(values: pa.Array) -> Temporal:
    if pa.types.is_date(type := values.type):
        return Temporal("moment", arrow.ticks(values.cast(pa.date32(), safe=False)), DAY)
    kind: Kind = "moment" if pa.types.is_timestamp(type) else "time" if pa.types.is_time(type) else "duration"
    return Temporal(kind, arrow.ticks(values), _TICKS[type.unit], getattr(type, "tz", None))


@lru_cache(maxsize=1024)  # Each block of rows reads a rule's constants again.
def read_temporal(text: str, *kinds: Kind) -> Temporal:
    """Parse quoted text as the first of these kinds that it spells."""
    readers = {"moment": _read_moment, "time": _read_time, "duration": _read_duration}
    for kind in kinds:
        if value := readers[kind](text.strip()):
            return value
    raise OperandError(f"{text!r} is not {', nor '.join(_EXAMPLES[kind] for kind in kinds)}.")


def _constant(kind: Kind, seconds: Fraction, zone: str | None = None) -> Temporal:
    """Make a constant in the coarsest ticks that hold it, so that a date plus "2 days" is still a date."""
    ticks = [DAY] * (kind != "time" and zone is None) + list(_TICKS.values())
    tick = next((tick for tick in ticks if seconds % tick == 0), ticks[-1])
    return Temporal(kind, seconds / tick, tick, zone)


def _read_moment(text: str) -> Temporal | None:
    groups = RegexGroups(pa.array([text]), pattern_of("%Y-%m-%d %H:%M"))
    moments, valid = read_moments(groups)
    seconds, nanoseconds, offset = (int(part[0]) for part in moments)
    zone = "UTC" if groups.lengths("zone")[0] else None
    return _constant("moment", seconds - offset + nanoseconds * _TICKS["ns"], zone) if valid[0] else None


def _read_time(text: str) -> Temporal | None:
    seconds = _clock_seconds(text)
    return _constant("time", seconds) if seconds is not None and seconds <= DAY else None


def _read_duration(text: str) -> Temporal | None:
    sign, text = (-1, text[1:]) if text.startswith("-") else (1, text)
    seconds = _clock_seconds(text)
    if match := _ISO_DURATION.fullmatch(text):
        parts = list(zip(match.groups("0"), ("w", "d", "h", "min", "s"), strict=True))
    else:
        parts = [] if _LENGTH.sub("", text.lower()) else _LENGTH.findall(text.lower())
    if parts and all(unit in _UNITS for _, unit in parts):
        seconds = sum((Fraction(amount) * _UNITS[unit] for amount, unit in parts), Fraction(0))
    return None if seconds is None else _constant("duration", sign * seconds)


def _clock_seconds(text: str) -> Fraction | None:
    match = _CLOCK.fullmatch(text)
    return int(match[1]) * 3600 + int(match[2]) * 60 + Fraction(match[3] or 0) if match else None


def align(left: Temporal, right: Temporal) -> tuple[Temporal, Temporal]:
    """Convert two values to the finer of their ticks and, if they are moments, to one zone."""
    if left.kind == right.kind == "moment":
        left, right = in_zone_of(left, right), in_zone_of(right, left)
    tick = min(left.tick, right.tick)
    left, right = (replace(side, ticks=side.in_ticks_of(tick), tick=tick) for side in (left, right))
    return left, right


def in_zone_of(moment: Temporal, other: Temporal) -> Temporal:
    """Give a date, or a constant without an offset, the time zone of `other`."""
    if moment.zone or not other.zone:
        return moment
    constant = isinstance(moment.ticks, Fraction)
    if not constant and (moment.tick != DAY or isinstance(other.ticks, Fraction)):
        raise OperandError("One side has a time zone and the other has none, so they cannot be lined up.")
    seconds = moment.in_ticks_of(_TICKS["s"])
    whole = Temporal("moment", Fraction(seconds // 1) if constant else seconds, _TICKS["s"])
    zoned = from_local(whole.to_arrow(1), other.zone)
    if not constant:
        return from_arrow(zoned)
    return _constant("moment", zoned[0].value + seconds % 1, other.zone)
