"""Give a private model its times' hours and weekdays, as further columns whose levels are public."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from arfsynth.columns.binning import bin_levels
from arfsynth.columns.bins import Bins
from arfsynth.columns.calendar import Calendar, TimePart, plain_calendar
from arfsynth.columns.column import Column
from arfsynth.constraints.steps import Slot, residual_scale
from arfsynth.constraints.timing import Timing, whole_periods
from arfsynth.core.arrays import Array, ticks_per_day
from arfsynth.private.histograms import Allowance, at_least_one

_CELLS: dict[TimePart, int] = {"hour": 24, "weekday": 7}
_FEWEST_DAYS = 21  # Fewer are told apart by the column's own bins.


def learn_timing(
    column: Column, type: pa.DataType, allowance: Allowance
) -> tuple[Timing, list[Column]] | None:
    """Count a column's hours and weekdays. Unless both are flat, returns its step and its new columns."""
    calendar = plain_calendar(column, type, getattr(type, "tz", None) or "")
    if not calendar or allowance.curator.account.left < allowance.reserve / 2:
        return None
    has_hours = calendar.scale.step < ticks_per_day(type)
    has_weeks = len(calendar.weights) >= _FEWEST_DAYS and "month" not in calendar.scale.calendar
    needed: dict[TimePart, bool] = {"hour": has_hours, "clock": has_hours, "weekday": has_weeks}
    parts = (part for part, is_needed in needed.items() if is_needed)
    step = Timing(column=column.name, calendar=replace(calendar, parts=tuple(parts)))
    found = list(_count_parts(step, column, type, allowance))
    if all(_is_flat(each.bins.atom_rows, allowance.scale) for each in found if not each.bins.ordered):
        return None
    column = whole_periods(Slot(-1, column, type), step.calendar)
    allowance.curator.place(column.name, column.scale, type, *np.concatenate(column.bins.extent).tolist())
    allowance.curator.encode(column.name, column.bins)
    return step, [column, *found]


def _is_flat(rows: Array, scale: float) -> bool:
    """Whether counts differ only by their noise, and by the chance of the rows themselves."""
    square = np.sum((rows - rows.mean()) ** 2) / (scale**2 + rows.mean())
    return bool(square < len(rows) + 5 * np.sqrt(2 * len(rows)))


def _count_parts(step: Timing, column: Column, type: pa.DataType, allowance: Allowance) -> Iterator[Column]:
    """Have the curator compute, count and encode each part. Within its hour, a time is uniform."""
    curator, scale, missing = allowance.curator, residual_scale(column.scale), column.bins.missing_rows
    for part, name in zip(step.calendar.parts, step.residual_names, strict=True):
        size = _CELLS.get(part) or step.calendar.hour_ticks(type)
        curator.derive(name, column.name, partial(_part, step.calendar, part, type))
        curator.place(name, scale, pa.float64(), 0, size - 1)
        if part in _CELLS:
            noisy = curator.histogram(name, np.zeros(0), np.arange(1.0, size), allowance.scale)[1:]
            bins = bin_levels(np.arange(float(size)), at_least_one(noisy), missing)
        else:
            low, high = np.zeros(1), np.full(1, size - 1.0)
            rows = at_least_one(column.bins.rows[1:].sum(keepdims=True))
            bins = Bins(True, True, missing, low, high, low[:0], rows[:0], low[:0] > 0, low, high, rows)
        curator.encode(name, bins)
        yield Column(name, scale, bins)


def _part(calendar: Calendar, part: TimePart, type: pa.DataType, times: pa.Array) -> pa.Array:
    return calendar.split(times.cast(type, safe=False))[part].cast(pa.float64())
