"""What is public of a column's values, and the grid of its numbers or times: decimals, step or calendar."""

import datetime
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.numbers import DecimalScale, FloatScale, IntegerScale
from arfsynth.columns.times import TimeScale
from arfsynth.core.arrays import SECONDS_PER_DAY, plain_type, ticks_per_day
from arfsynth.core.errors import UsageError
from arfsynth.core.settings import ColumnSettings
from arfsynth.io.spellings.kinds import kind_of, plain_spelling
from arfsynth.io.spellings.times import MomentSpelling
from arfsynth.private.histograms import Allowance, Support

Grid: TypeAlias = IntegerScale | FloatScale | DecimalScale | TimeScale

_STEPS = (1000, 100, 10, 1)
_MOST_DECIMALS = 9
_SECONDS = (3600, 900, 60, 1, 1e-3, 1e-6, 1e-9)
_MOST_NUMBERS = 250


def learn_grid(name: str, type: pa.DataType, allowance: Allowance) -> Grid:
    """Find the coarsest grid that leaves no more cells off it than noise could explain."""
    grids = _grids(type)
    scale = min(max(2 * allowance.scale, allowance.rows / 400), allowance.for_majority)
    counts = allowance.curator.count_grids(name, grids, type, scale)
    needed = np.flatnonzero((counts > 5 * scale) | (counts > max(2.5 * scale, counts.max() / 5)))
    if counts.max() < 4 * scale:
        return usual_grid(type)
    if needed[-1] < len(grids):
        return grids[int(needed[-1])]
    return FloatScale(None, 1, False, False) if pa.types.is_floating(type) else grids[-1]


def usual_grid(type: pa.DataType) -> Grid:
    """Choose the grid to assume where the data cannot tell."""
    if pa.types.is_floating(type):
        return FloatScale(2, 1, False, False)
    if pa.types.is_temporal(type):
        per_day = ticks_per_day(type)
        return TimeScale(per_day if pa.types.is_date(type) else per_day // SECONDS_PER_DAY)
    return _grids(type)[-1]


def limits(grid: Grid, type: pa.DataType) -> tuple[float, float]:
    """Find the least and the greatest position that the type can hold, and that floats count exactly."""
    largest = float(np.finfo(f"f{type.bit_width // 8}").max) if pa.types.is_floating(type) else 2.0**62
    if not grid.gridded:
        return -min(largest, 1e300), min(largest, 1e300)
    if pa.types.is_date(type) or pa.types.is_timestamp(type):
        years = (1678, 2261) if getattr(type, "unit", "") == "ns" else (1000, 9999)
        ends = pa.array([datetime.datetime(year, 1, 2) for year in years], pa.timestamp("s"))
        low, high = positions_of(ends.cast(type), grid, type)
    elif pa.types.is_time(type):
        low, high = 0, ticks_per_day(type) // grid.step - 1
    else:
        if pa.types.is_decimal(type):
            largest = min(10**type.precision - 1, 10**18) * (1 - 1e-15) / 10.0**type.scale
        most = min(largest, 1e18) if pa.types.is_floating(type) else largest
        least = -most
        if pa.types.is_integer(type):
            least, most = max(np.iinfo(str(type)).min, least), min(np.iinfo(str(type)).max, most)
        low, high = math.trunc(least / grid.unit), math.trunc(most / grid.unit)
    return float(max(low, -(2**62))), float(min(high, 2**62))


def positions_of(values: pa.Array, grid: Grid, type: pa.DataType) -> list[float]:
    return [float(position) for position in grid.encode(values, type).values]


def _grids(type: pa.DataType) -> list[Grid]:
    """List the grids that a column of this type may have, from coarse to fine."""
    if pa.types.is_integer(type):
        return [IntegerScale(step) for step in _STEPS]
    if pa.types.is_decimal(type):
        return [DecimalScale(n, 1) for n in range(min(type.scale, 0), min(type.scale, _MOST_DECIMALS) + 1)]
    if pa.types.is_floating(type):
        places = range(1, {16: 2, 32: 5}.get(type.bit_width, _MOST_DECIMALS) + 1)
        whole = [FloatScale(0, step, True, False) for step in _STEPS]
        return [*whole, *(FloatScale(decimals, 1, False, False) for decimals in places)]
    day = ticks_per_day(type)
    steps = [round(day / SECONDS_PER_DAY * seconds) for seconds in _SECONDS if not pa.types.is_date(type)]
    clocks: list[Grid] = [TimeScale(step) for step in steps if step]
    if pa.types.is_time(type):
        return clocks
    if pa.types.is_duration(type):
        return [TimeScale(day), *clocks]
    zoned = getattr(type, "tz", None) is not None
    months = [TimeScale(day, "month starts", "1" * 12, zoned), TimeScale(day, "month ends", "1" * 12, zoned)]
    return [*months, TimeScale(day, "weekdays", "1111100", zoned), TimeScale(day, wall_clock=zoned), *clocks]


class PublicColumn(NamedTuple):
    """A column's name and type, and what the settings declare of it, as values of that type."""

    name: str
    type: pa.DataType
    range: pa.Array | None = None
    levels: pa.Array | None = None
    identifier: str | None = None

    def allows(self, value: Any) -> bool:
        if value is not None and self.levels is not None:
            return value in self.levels.to_pylist()
        return value is None or self.range is None or self.range[0].as_py() <= value <= self.range[1].as_py()

    def support(self, grid: Grid) -> Support:
        """Find the positions within the range, or those of the type. A range between two takes the nearer."""
        least, most = limits(grid, self.type)
        if self.range is None:
            return Support(least, most, grid.gridded, False)
        low, high = positions_of(self.range, grid, self.type)
        nearest = grid.decode(grid.encode(self.range, self.type).values, np.zeros(2, bool), self.type)
        if not pa.types.is_temporal(self.type):
            nearest = nearest.cast(self.range.type, safe=False)
        below, above = pc.less(nearest, self.range)[0].as_py(), pc.greater(nearest, self.range)[1].as_py()
        if grid.gridded and low + below <= high - above:
            low, high = low + below, high - above
        low, high = np.clip([low, high], least, most).tolist()
        return Support(low, high, grid.gridded, True)


def public_column(name: str, type: pa.DataType, own: ColumnSettings) -> PublicColumn:
    """Read a column's declarations. Raises UsageError for one that does not suit its type."""
    kind = kind_of(type)
    start = f"column {name!r} is"

    def parse(key: str, literals: Sequence[object]) -> pa.Array:
        values = text = pa.array(map(str, literals), pa.string())
        if kind != "text":  # Numbers come as floats, since the end of a range need not fit the type.
            wanted = pa.float64() if kind == "integer" or pa.types.is_decimal(type) else plain_type(type)
            spellings = (plain_spelling(wanted), MomentSpelling(own.format) if own.format else None)
            values = pc.coalesce(*(spelling.parse(text, wanted) for spelling in spellings if spelling))
        is_infinite = pa.types.is_floating(values.type) and not pc.all(pc.is_finite(values)).as_py()
        if values.null_count or is_infinite:
            raise UsageError(f"{start} of type {kind}, and its {key} must be too. Check it, or set the type.")
        return values

    if own.range is not None and kind in ("text", "boolean"):
        raise UsageError(f"{start} {kind}, so it takes no range. Give its levels, or set its type.")
    if own.levels is not None and kind != "text" and len(own.levels) > _MOST_NUMBERS:
        raise UsageError(f"{start} not text, so it takes at most {_MOST_NUMBERS} levels. Give its range.")
    ends = None if own.range is None else parse("range", own.range)
    if ends is not None and pc.greater(ends[0], ends[1]).as_py():
        raise UsageError(f"the range of column {name!r} must have its lower end first.")
    levels = None if own.levels is None or kind == "boolean" else parse("levels", own.levels).unique()
    is_declared = ends is not None or levels is not None
    return PublicColumn(name, type, ends, levels, own.identifier or ("none" if is_declared else None))
