"""Learn the grid of a column of numbers or times: its decimal places, its step or its calendar.

What the settings declare to be public of a column, as values of its type.
"""

import datetime
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.numbers import DecimalScale, FloatScale, IntegerScale
from arfsynth.columns.scales import Counts
from arfsynth.columns.times import TimeScale
from arfsynth.core.arrays import SECONDS_PER_DAY, ticks_per_day
from arfsynth.core.errors import UsageError
from arfsynth.core.settings import ColumnSettings
from arfsynth.io.spellings.kinds import kind_of, plain_spelling
from arfsynth.io.spellings.times import MomentSpelling
from arfsynth.private.curator import Curator
from arfsynth.private.histograms import Allowance

Grid: TypeAlias = IntegerScale | FloatScale | DecimalScale | TimeScale

_STEPS = (1000, 100, 10, 1)
_MOST_DECIMALS = 9
_SECONDS = (3600, 900, 60, 1, 1e-3, 1e-6, 1e-9)
_YEARS = {"ns": (1678, 2261)}


def learn_grid(curator: Curator, name: str, type: pa.DataType, allowance: Allowance) -> Grid:
    """The coarsest grid that leaves no more cells off it than noise could explain."""
    grids = _grids(type)
    scale = min(max(2 * allowance.scale, allowance.rows / 400), allowance.for_majority)
    counts = curator.count_grids(name, grids, type, scale)
    needed = np.flatnonzero((counts > 5 * scale) | (counts > max(2.5 * scale, counts.max() / 5)))
    if counts.max() < 4 * scale:
        return usual_grid(type)
    if needed[-1] < len(grids):
        return grids[int(needed[-1])]
    return FloatScale(None, 1, False, False) if pa.types.is_floating(type) else grids[-1]


def usual_grid(type: pa.DataType) -> Grid:
    """The grid to assume where the data cannot tell."""
    if pa.types.is_floating(type):
        return FloatScale(2, 1, False, False)
    if pa.types.is_temporal(type):
        per_day = ticks_per_day(type)
        return TimeScale(per_day if pa.types.is_date(type) else per_day // SECONDS_PER_DAY)
    return _grids(type)[-1]


def limits(grid: Grid, type: pa.DataType) -> tuple[float, float]:
    """The least and the greatest position that the type can hold, and that floats count exactly."""
    if not grid.gridded:
        largest = min(float(np.finfo(f"f{type.bit_width // 8}").max), 1e300)
        return -largest, largest
    if pa.types.is_date(type) or pa.types.is_timestamp(type):
        years = _YEARS.get(getattr(type, "unit", ""), (1000, 9999))
        low, high = positions_of(
            _in_type([datetime.datetime(year, 1, 2) for year in years], type), grid, type
        )
    elif pa.types.is_time(type):
        low, high = 0, ticks_per_day(type) // grid.step - 1
    else:
        low, high = (math.trunc(end / grid.unit) for end in _extremes(type))
    return float(max(low, -(2**62))), float(min(high, 2**62))


def positions_of(values: pa.Array, grid: Grid, type: pa.DataType) -> list[float]:
    return [float(position) for position in grid.encode(values, type).values]


def _in_type(moments: list[datetime.datetime], type: pa.DataType) -> pa.Array:
    return pa.array(moments, pa.timestamp("s")).cast(type)


def _extremes(type: pa.DataType) -> tuple[Any, Any]:
    if pa.types.is_integer(type):
        return max(np.iinfo(str(type)).min, -(2**62)), min(np.iinfo(str(type)).max, 2**62)
    if pa.types.is_floating(type):
        largest = min(float(np.finfo(f"f{type.bit_width // 8}").max), 1e18)
    elif pa.types.is_decimal(type):
        largest = min(10**type.precision - 1, 10**18) * (1 - 1e-15) / 10.0**type.scale
    else:
        largest = 2.0**62
    return -largest, largest


def _grids(type: pa.DataType) -> list[Grid]:
    """The grids that a column of this type may have, from coarse to fine."""
    if pa.types.is_integer(type):
        return [IntegerScale(step) for step in _STEPS]
    if pa.types.is_decimal(type):
        return [
            DecimalScale(places, 1)
            for places in range(min(type.scale, 0), min(type.scale, _MOST_DECIMALS) + 1)
        ]
    if pa.types.is_floating(type):
        places = range(1, {16: 2, 32: 5}.get(type.bit_width, _MOST_DECIMALS) + 1)
        whole = [FloatScale(0, step, True, False) for step in _STEPS]
        return [*whole, *(FloatScale(decimals, 1, False, False) for decimals in places)]
    day, zoned = ticks_per_day(type), getattr(type, "tz", None) is not None
    steps = [round(day / SECONDS_PER_DAY * seconds) for seconds in _SECONDS if not pa.types.is_date(type)]
    clocks: list[Grid] = [TimeScale(step) for step in steps if step]
    if pa.types.is_time(type):
        return clocks
    if pa.types.is_duration(type):
        return [TimeScale(day), *clocks]
    return [
        TimeScale(day, "month starts", "1" * 12, zoned),
        TimeScale(day, "month ends", "1" * 12, zoned),
        TimeScale(day, "weekdays", "1111100", zoned),
        TimeScale(day, wall_clock=zoned),
        *clocks,
    ]


_MOST_NUMBERS = 250


class Declared(NamedTuple):
    range: pa.Array | None
    levels: pa.Array | None
    identifier: str | None

    def allows(self, value: Any) -> bool:
        if value is None or (self.range is None and self.levels is None):
            return True
        if self.levels is not None:
            return value in self.levels.to_pylist()
        assert self.range is not None
        return bool(self.range[0].as_py() <= value <= self.range[1].as_py())

    def grid(self, type: pa.DataType) -> Grid:
        """A grid that has all the levels."""
        assert self.levels is not None
        if pa.types.is_floating(type):
            return FloatScale.learn(Counts(self.levels, np.full(len(self.levels), 1000)), 1)
        return usual_grid(type)

    def range_on(self, grid: Grid, type: pa.DataType) -> tuple[float, float]:
        """The first and the last position in the range. If it falls between two, the nearer."""
        assert self.range is not None
        low, high = positions_of(self.range, grid, type)
        nearest = grid.decode(grid.encode(self.range, type).values, np.zeros(2, bool), type)
        if pa.types.is_integer(type) or pa.types.is_decimal(type):
            nearest = nearest.cast(pa.float64(), safe=False)
        elif pa.types.is_floating(type):
            nearest = nearest.cast(self.range.type)
        below, above = pc.less(nearest, self.range)[0].as_py(), pc.greater(nearest, self.range)[1].as_py()
        return (low + below, high - above) if grid.gridded and low + below <= high - above else (low, high)


def declared_of(name: str, type: pa.DataType, own: ColumnSettings) -> Declared:
    """Raises UsageError for a declaration that does not suit the column's type."""
    kind = kind_of(type)
    if own.range is not None and kind in ("text", "boolean"):
        raise UsageError(
            f"column {name!r} is {kind}, so it takes no range. Give its levels, or set its type."
        )
    if own.levels is not None and kind != "text" and len(own.levels) > _MOST_NUMBERS:
        raise UsageError(
            f"column {name!r} is not text, so it takes at most {_MOST_NUMBERS} levels. Give its range."
        )
    ends = None if own.range is None else _values(name, "range", own.range, type, own.format)
    if ends is not None and pc.greater(ends[0], ends[1]).as_py():
        raise UsageError(f"the range of column {name!r} must have its lower end first.")
    has_levels = own.levels is not None and kind != "boolean"
    levels = _values(name, "levels", own.levels or (), type, own.format).unique() if has_levels else None
    return Declared(ends, levels, own.identifier or ("none" if ends is not None or has_levels else None))


def _values(
    name: str, key: str, literals: Sequence[object], type: pa.DataType, format: str | None
) -> pa.Array:
    """Numbers come as floats, since the end of a range need not fit the type."""
    text, kind = pa.array(map(str, literals), pa.string()), kind_of(type)
    wanted = pa.float64() if kind == "integer" or pa.types.is_decimal(type) else type
    wanted = pa.float32() if wanted == pa.float16() else wanted
    spellings = filter(None, (plain_spelling(wanted), MomentSpelling(format) if format else None))
    values = (
        text if kind == "text" else pc.coalesce(*(spelling.parse(text, wanted) for spelling in spellings))
    )
    is_finite = not pa.types.is_floating(values.type) or pc.all(pc.is_finite(values)).as_py()
    if values.null_count or not is_finite:
        raise UsageError(
            f"column {name!r} is of type {kind}, and its {key} must be too. Check it, or set the type."
        )
    return values
