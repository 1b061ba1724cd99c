"""The parts of a date or a time, and a date made of parts."""

from fractions import Fraction
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.constraints.expressions.inexact import to_inexact
from arfsynth.constraints.expressions.numeric import is_number
from arfsynth.constraints.expressions.syntax import OperandError
from arfsynth.constraints.expressions.temporal import DAY, Temporal, from_arrow, to_arrow
from arfsynth.constraints.expressions.values import Value, describe
from arfsynth.core.arrays import first_day_of
from arfsynth.io.zones import to_local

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


def part(name: str, value: Value) -> pa.Array:
    """A whole number for each row, by the clock of the column's own time zone."""
    times = _local(name, value)
    if pa.types.is_time(times.type) if name in DATE_PARTS else pa.types.is_date(times.type):
        raise OperandError(f"{name} does not apply to {describe(value)}.")
    return PARTS[name](times)


def date(*values: Value) -> Temporal:
    """The day of a timestamp; or that of a year, a month and a day, which is missing if there is none."""
    if len(values) == 1 and isinstance(values[0], Temporal) and values[0].kind == "moment":
        return from_arrow(pc.floor_temporal(_local("date", values[0]), unit="day").cast(pa.date32()))
    if len(values) != 3 or not all(map(is_number, values)) or all(isinstance(v, Fraction) for v in values):
        raise OperandError("date takes a column of timestamps, or columns for the year, month and day.")
    parts = np.array(np.broadcast_arrays(*(to_inexact(value).values for value in values)))
    valid = ((parts == np.floor(parts)) & (parts >= 1) & (parts <= [[9999], [12], [31]])).all(axis=0)
    year, month, day = np.where(valid, parts, 1).astype(np.int64)
    months = 12 * (year - 1970) + month - 1
    days = first_day_of(months) + day - 1
    return Temporal("moment", pa.array(days, mask=~valid | (days >= first_day_of(months + 1))), DAY)


def _local(function: str, value: Value) -> pa.Array:
    if not isinstance(value, Temporal) or value.kind == "duration" or isinstance(value.ticks, Fraction):
        raise OperandError(f"{function} takes a column of dates or times, not {describe(value)}.")
    times = to_arrow(value, 0)
    return to_local(times) if value.zone else times
