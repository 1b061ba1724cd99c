"""Grids: a column's values as whole ticks, so that steps between them are exact differences."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.column import Column
from arfsynth.columns.scales import Positions, pack
from arfsynth.columns.times import TimeScale, local_ticks
from arfsynth.core.arrays import (
    Array,
    Bools,
    Longs,
    first_day_of,
    is_dated,
    month_of,
    plain,
    require,
    ticks_per_day,
)

Roll: TypeAlias = Literal["forward", "backward"]

_FINE_TICKS = 2.0**48  # Across a column that has no grid of its own.
FARTHEST = 2**62 - 1  # The difference of two such ticks does not overflow.
MONTH_DAYS = 31
_MOST_MONTHS = 12_000
_HOLIDAYS = 0.25  # Of the months, as January and May are for the first working day.


@dataclass(frozen=True)
class Grid:
    """A column's own grid and calendar. The subclasses count something coarser along it."""

    column: Column

    def __post_init__(self) -> None:
        require(self.column.scale.ordered and self.column.bins.finite.any(), "grid")

    @cached_property
    def extent(self) -> tuple[int, int]:
        """The first and the last tick that protection leaves."""
        low, high = self._tick_of(np.concatenate(self.column.bins.extent)).tolist()
        return low, high

    @property
    def least_stride(self) -> int:
        return 1

    @property
    def slack(self) -> int:
        """The ticks by which a step may miss a whole number of strides."""
        return 0

    @cached_property
    def base(self) -> "Grid":
        return Grid(self.column)

    @property
    def log_width(self) -> float:
        """The term that turns a log-probability per tick into the column's own log-density."""
        return 0.0 if self.column.scale.counted else float(np.log(self.tick))

    @property
    def tick(self) -> float:
        """The length of a tick, in the column's own unit."""
        return self.column.scale.unit * self._width

    def ticks(self, values: pa.Array, type: pa.DataType) -> Positions:
        """Find the nearest tick of each value, where the column has this `type`."""
        positions, missing, inexact = self.column.encode(values, type)
        ticks = self._tick_of(positions)
        if self.column.bins.gridded:
            inexact = inexact | (self._position_of(ticks) != positions)
        return Positions(ticks, missing, inexact & ~missing)

    def values(self, ticks: Longs, missing: Bools, type: pa.DataType) -> pa.Array:
        return plain(self.column.decode(self._position_of(ticks), missing, type))

    def nearest(self, values: pa.Array, type: pa.DataType) -> pa.Array:
        """Move values onto the grid, within its extent."""
        ticks, missing, _ = self.ticks(values, type)
        return self.values(ticks.clip(*self.extent), missing, type)

    def _tick_of(self, positions: Array) -> Longs:
        ticks = np.round(positions / self._width) if positions.dtype.kind == "f" else positions
        return (ticks - self._origin).clip(-FARTHEST, FARTHEST).astype(np.int64)

    def _position_of(self, ticks: Longs) -> Array:
        bins, ticks = self.column.bins, ticks + self._origin
        return ticks.astype(bins.low.dtype) if bins.gridded else ticks * self._width

    @cached_property
    def _origin(self) -> int:
        """Integers may lie near the end of their type, where steps would overflow."""
        low = self.column.bins.extent[0]
        return int(low[0]) if low.dtype.kind == "i" else 0

    @cached_property
    def _width(self) -> float:
        """The width of a tick, in positions. A power of two, so that the two convert exactly."""
        bins = self.column.bins
        largest = max(float(np.abs(np.concatenate(bins.extent)).max()), 1e-290)
        return 1.0 if bins.gridded else float(2.0 ** np.ceil(np.log2(largest / _FINE_TICKS)))


@dataclass(frozen=True)
class AtomGrid(Grid):
    """Counts a column's frequent values, such as the years in which a survey was held."""

    log_width = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.column.bins.atoms) > 0 and np.isfinite(self.column.bins.atoms).all(), "grid")

    def _tick_of(self, positions: Array) -> Longs:
        atoms = self.column.bins.atoms
        above = np.searchsorted(atoms, positions).clip(max=len(atoms) - 1)
        below = np.maximum(above - 1, 0)
        return np.where(positions - atoms[below] < atoms[above] - positions, below, above)

    def _position_of(self, ticks: Longs) -> Array:
        return self.column.bins.atoms.take(ticks, mode="clip")


def in_even_months(times: Array, per_day: int = 1) -> Longs:
    """Count times as if every month had 31 days."""
    months = month_of(times // per_day)
    return np.asarray(times + (MONTH_DAYS * months - first_day_of(months)) * per_day)


@dataclass(frozen=True)
class MonthGrid(Grid):
    """Gives every month 31 days, so that a step of whole months keeps the day, as a bill's date does."""

    per_day: int
    """The positions in a day."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(isinstance(self.column.scale, TimeScale) and 1 <= self.per_day <= 86_400, "grid")

    @property
    def least_stride(self) -> int:
        return MONTH_DAYS * self.per_day

    @property
    def slack(self) -> int:
        return 3 * self.per_day

    def _tick_of(self, positions: Array) -> Longs:
        return in_even_months(positions, self.per_day)

    def _position_of(self, ticks: Longs) -> Array:
        days, time = np.divmod(ticks, self.per_day)
        months, day = np.divmod(days, MONTH_DAYS)
        days = np.minimum(first_day_of(months) + day, first_day_of(months + 1) - 1)
        return np.asarray(days * self.per_day + time)


@dataclass(frozen=True)
class RolledGrid(Grid):
    """Counts months, each dated by one `day` of it, which rolls to a working day as a closing date does."""

    day: int
    roll: Roll
    weekmask: tuple[bool, ...]
    """The working days, from Monday."""

    def __post_init__(self) -> None:
        require(0 <= self.day < MONTH_DAYS and len(self.weekmask) == 7 and any(self.weekmask), "grid")

    def ticks(self, values: pa.Array, type: pa.DataType) -> Positions:
        times, missing = local_ticks(values)
        months = month_of(times // ticks_per_day(type) - self.day + MONTH_DAYS // 2)
        return Positions(months, missing, self._dates(months, type) != times)

    def values(self, ticks: Longs, missing: Bools, type: pa.DataType) -> pa.Array:
        return pack(self._dates(ticks, type).astype(f"i{type.byte_width}"), missing).view(type)

    def _dates(self, months: Longs, type: pa.DataType) -> Longs:
        days = np.minimum(first_day_of(months) + self.day, first_day_of(months + 1) - 1)
        rolled = np.busday_offset(days.astype("datetime64[D]"), 0, self.roll, self.weekmask)
        return rolled.astype(np.int64) * ticks_per_day(type)


def rolled_grids(column: Column, times: pa.Array) -> list[RolledGrid]:
    """List the grid that has most of these dates, if one has all but those that holidays moved."""
    if not is_dated(times.type) or not 0 < len(times) <= _MOST_MONTHS:
        return []
    weekdays = pc.day_of_week(times).to_numpy()
    weekmask = tuple((np.bincount(weekdays, minlength=7) > 0).tolist())
    grids = (RolledGrid(column, day, roll, weekmask) for day in range(MONTH_DAYS) for roll in get_args(Roll))
    best = min(grids, key=lambda grid: grid.ticks(times, times.type).inexact.sum())
    return [best] if best.ticks(times, times.type).inexact.mean() < _HOLIDAYS else []


AnyGrid: TypeAlias = Grid | AtomGrid | MonthGrid
