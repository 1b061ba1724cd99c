"""Series, alone or in a panel: their times, and their pieces, which are drawn side by side as units are."""

import calendar
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers.headers import Header
from arfsynth.columns.scales import pack
from arfsynth.columns.times import local_ticks
from arfsynth.constraints.expressions.operations import DATE_PARTS
from arfsynth.constraints.ipc import from_bytes
from arfsynth.core.arrays import (
    Bools,
    Floats,
    Longs,
    first_day_of,
    is_dated,
    offsets,
    require,
    ticks_per_day,
    unique,
)
from arfsynth.core.errors import DataError
from arfsynth.model.arrays import (
    Arrays,
    concatenate,
    hash_rows,
    is_number,
    is_text,
    length,
    numbers_of,
    plain_columns,
    take,
)
from arfsynth.model.children import Children
from arfsynth.model.grids import AnyGrid, AtomGrid, RolledGrid
from arfsynth.model.groups import Groups
from arfsynth.model.history import COUNT, derived

DATE = derived("date", "*")
"""The hidden order: the date of rows that have its parts as columns, or else their place in their group."""
PIECE_ROWS = 400  # Each takes a round of drawing.

_PARTS = (("year", "yr"), ("month", "mon", "quarter", "qtr"), ("day",))
_MONTHS = [name.lower() for name in calendar.month_abbr]
_FEWEST_ROWS = 24
_ON_GRID = 0.98
_MINUTES = 7 * 24 * 60
_MOST_STEPS = 100  # Per row.
_REDRAWS = 50


def date_parts(columns: Arrays) -> tuple[str, ...]:
    """Name the columns of a year, a month or quarter, and perhaps a day, if no column has whole dates."""
    if any(is_dated(each.type) for each in columns.values()):
        return ()
    named = (next((name for name in columns if name.strip().lower() in words), "") for words in _PARTS)
    parts = tuple(takewhile(bool, named))
    for size in range(len(parts), 1, -1):
        if joined_date(columns, parts[:size]).null_count <= (1 - _ON_GRID) * len(columns[parts[0]]):
            return parts[:size]
    return ()


def joined_date(columns: Arrays, parts: tuple[str, ...]) -> pa.Array:
    """Put dates together. One that does not exist is missing."""
    cells = [columns[name] for name in parts]
    if is_text(cells[1].type):
        cells[1] = pc.index_in(pc.utf8_lower(pc.utf8_slice_codeunits(cells[1], 0, 3)), pa.array(_MONTHS))
    numbers = [np.nan_to_num(numbers_of(c)) if is_number(c.type) else np.zeros(len(c)) for c in cells]
    year, month, day = [*numbers, np.ones(len(cells[0]))][:3]
    month = 3 * month - 2 if Header.read(parts[1]).last_word in ("quarter", "qtr") else month
    months = (year.clip(0, 10_000) * 12 + month.clip(0, 13) - 1970 * 12 - 1).astype(np.int64)
    days = first_day_of(months) + day - 1
    exists = (year >= 1000) & (year <= 9999) & (month >= 1) & (month <= 12)
    exists &= (day >= 1) & (days < first_day_of(months + 1))
    return pack((days * exists).astype(np.int32), ~exists).view(pa.date32())


def is_regular(times: pa.Array, rows: int) -> bool:
    """Say whether a sample of a table of so many rows has a row for most steps of some length."""
    numbers = unique(numbers_of(times.drop_null()))
    if len(numbers) < _FEWEST_ROWS:
        return False
    steps = np.diff(numbers)
    least = np.quantile(steps, 1 - _ON_GRID, method="lower")
    least = np.median(steps[steps < 1.5 * least])
    # Months differ a little in length, and so do the steps between their first working days.
    is_whole = np.abs(steps / least - np.round(steps / least)) < 0.15 * np.round(steps / least)
    return bool(is_whole.mean() >= _ON_GRID and np.mean(steps < 1.5 * least) > 0.5 * len(times) / rows)


def series_in(known: Arrays, labels: Sequence[str], least: int = 1) -> list[Longs]:
    """List the rows of each series that these columns tell apart, unless it has fewer than `least`.

    Without any labels, all rows are one series.
    """
    hashes = hash_rows([known[name] for name in labels], length(known))
    distinct, sizes = np.unique(hashes, return_counts=True)
    return [np.flatnonzero(hashes == each) for each in distinct[sizes >= least * bool(labels)]]


def pieces_of(sizes: Iterable[int], is_whole: bool) -> Groups:
    """Cut series of these sizes into pieces of about equal length, unless each must stay whole."""
    counts = ((rows, min(rows, 1) if is_whole else -(-rows // PIECE_ROWS)) for rows in sizes)
    return Groups(np.concatenate([np.diff(np.arange(n + 1) * rows // max(n, 1)) for rows, n in counts]))


@dataclass(frozen=True)
class Timeline:
    """The times of a series: from the tick `start` on, each `stride` later, or else from a `density`."""

    grid: AnyGrid | RolledGrid
    start: int
    stride: int
    shares: Floats
    """Of the steps, those that have a row: by the minute of the week, or all alike."""
    zone: str = ""
    density: Children | None = None
    is_whole: bool = False
    """Whether it must be drawn in one piece."""
    parts: dict[str, str] = field(default_factory=dict)
    """The columns that are a part of the date, and which part. They follow it past its real span too."""
    pauses: tuple[tuple[int, int], ...] = ()
    """The long gaps, each as the steps with a row or without that come before it, and those that it skips."""
    is_unique: bool = False
    """Whether no time from the density should come twice."""

    def __post_init__(self) -> None:
        require(0 <= self.stride < 2**62 and abs(self.start) < 2**62, "timeline")
        require([part in DATE_PARTS for part in self.parts.values()], "timeline")
        require([0 <= steps < 2**40 for pause in self.pauses for steps in pause], "timeline")
        require(self.shares.shape in [(1,), (_MINUTES,)], "timeline")
        require((self.shares >= 0) & (self.shares <= 1), "timeline")

    @property
    def names(self) -> list[str]:
        """The columns that it draws."""
        return [self.grid.column.name, *self.parts]

    def pieces(self, rows: int) -> Groups:
        return pieces_of([rows], self.is_whole)

    def draw(self, rows: int, types: Mapping[str, pa.DataType], rng: np.random.Generator) -> Arrays:
        """Draw the order of the first so many rows, and its parts."""
        order = self.grid.column.name
        times = self._times(rows, types[order], rng)
        return {order: times} | {n: DATE_PARTS[part](times).cast(types[n]) for n, part in self.parts.items()}

    def _times(self, rows: int, type: pa.DataType, rng: np.random.Generator) -> pa.Array:
        """Draw the first so many times. Those of an irregular series fill its real span."""
        if self.density:
            return self._irregular(self.density, rows, type, rng)
        found, tried = [pa.nulls(0, type)], 0
        starts, skipped = np.array(self.pauses, np.int64).reshape(-1, 2).T
        while (lacking := rows - sum(map(len, found))) > 0:
            if tried > 1000 * rows + _MINUTES or (tried + lacking + int(skipped.sum())) * self.stride > 2**62:
                raise DataError("the series cannot run on for so many rows. Ask for fewer.")
            steps = np.arange(tried, tried := tried + max(lacking, 64))
            ticks = self.start + self.stride * (steps + offsets(skipped)[starts.searchsorted(steps, "right")])
            times = self.grid.values(ticks, ticks != ticks, type)
            shares = self.shares[_minute(times, self.zone)] if len(self.shares) > 1 else self.shares
            found.append(times.filter(rng.random(len(ticks)) < shares)[:lacking])
        times = pa.concat_arrays(found)
        if pa.types.is_integer(type) and (np.diff(numbers_of(times)) < 0).any():
            raise DataError(f"the series cannot run on for so many rows in the type {type}. Ask for fewer.")
        return times

    def _irregular(
        self, density: Children, rows: int, type: pa.DataType, rng: np.random.Generator
    ) -> pa.Array:
        """Draw a time again if it came before. Where the span has too few, some must come twice."""
        times = pa.nulls(0, type)
        for _ in range(_REDRAWS if self.is_unique else 1):
            if lacking := rows - len(times := times.unique()):
                drawn = density.draw({COUNT: pa.array(np.ones(lacking, np.int64))}, rng)
                times = pa.concat_arrays([times, *drawn.values()])
        return times.sort()


@dataclass(frozen=True)
class Timelines:
    """Those of a panel's series, as of each sensor. They keep their labels, and their shares of the rows."""

    stored: bytes
    """The labels, as a table with a row for each series, in Arrow's stream format."""
    sizes: Longs
    timelines: tuple[Timeline, ...]

    def __post_init__(self) -> None:
        require(self.sizes.shape == (len(self.timelines),) == (length(self.labels),) != (0,), "panel")
        require((self.sizes > 0) & (self.sizes < 2**31), "panel")

    @cached_property
    def labels(self) -> Arrays:
        return plain_columns(from_bytes(self.stored))

    @property
    def names(self) -> list[str]:
        return [*self.timelines[0].names, *self.labels]

    def pieces(self, rows: int) -> Groups:
        return pieces_of(self._shares(rows), self.timelines[0].is_whole)

    def draw(self, rows: int, types: Mapping[str, pa.DataType], rng: np.random.Generator) -> Arrays:
        """Draw the labels and times of so many rows, series after series."""
        sizes = self._shares(rows)
        times = [own.draw(size, types, rng) for own, size in zip(self.timelines, sizes.tolist(), strict=True)]
        return concatenate(times) | take(self.labels, Groups(sizes).unit)

    def _shares(self, rows: int) -> Longs:
        return np.diff(offsets(self.sizes) * rows // int(self.sizes.sum()))


def learn_timeline(grids: Iterable[AnyGrid | RolledGrid], times: pa.Array, k: int) -> Timeline:
    """Find the commonest step between a series' sorted times, on the grid that makes it commonest."""
    options = []
    for grid in (grid for grid in grids if not isinstance(grid, AtomGrid)):  # It cannot run on.
        ticks = unique(grid.ticks(times, times.type).values)
        steps, counts = np.unique(np.diff(ticks), return_counts=True)
        stride = int(steps[counts.argmax()]) if len(steps) else 0
        options.append((counts.max(initial=0), grid, ticks, stride))
    usual, grid, ticks, stride = max(options, key=lambda option: option[0])
    if usual < len(times) / 2 or np.mean(np.diff(ticks) % stride == 0) < 0.9:
        return Timeline(grid, 0, 0, np.ones(1), is_unique=len(times.unique()) == len(times))
    # A stray time, such as 1900-01-01 for an unknown one, is an extreme like any other.
    low, high = np.sort(ticks.take([k - 1, len(ticks) - k], mode="clip")).tolist()
    reach = high - low + k * stride
    ticks = ticks[(ticks >= low - reach) & (ticks <= high + reach)]
    phases, counts = np.unique(ticks % stride, return_counts=True)
    first_on_beat = np.argmax(ticks % stride == phases[counts.argmax()])
    ticks = ticks[first_on_beat:]
    steps = (ticks - ticks[0] + stride // 2) // stride
    is_seen = np.isin(np.arange(min(steps[-1] + 1, _MOST_STEPS * len(steps))), steps)
    every, zone = ticks[0] + stride * np.arange(len(is_seen)), getattr(times.type, "tz", None) or ""
    is_weekly = is_dated(times.type) and is_seen.mean() <= _ON_GRID
    minutes = _minute(grid.values(every, every != every, times.type), zone) if is_weekly else 0 * every
    is_shut = (np.bincount(minutes) >= k) & (np.bincount(minutes, is_seen) == 0)
    is_due = _outside_pauses(is_seen, ~is_shut[minutes], k)
    shares = np.full(_MINUTES if is_weekly else 1, is_seen[is_due & ~is_shut[minutes]].mean())
    due, seen = (np.bincount(minutes[each], minlength=len(shares)) for each in (is_due, is_due & is_seen))
    shares = np.where(due >= k, seen / due.clip(1), shares)
    shares[np.flatnonzero(is_shut)] = 0
    skips = np.diff(kept := np.flatnonzero(is_due), prepend=kept[0]) - 1
    pauses = tuple((int(step), int(skips[step])) for step in np.flatnonzero(skips > 0))
    return Timeline(grid, int(every[kept[0]]), stride, shares, zone, pauses=pauses)


def _outside_pauses(is_seen: Bools, is_open: Bools, k: int) -> Bools:
    """Mark the steps of the runs of k rows or more, between gaps that are too long to be chance."""
    rows = np.flatnonzero(is_seen)
    skipped = np.diff(np.cumsum(is_open)[rows]) - 1
    share = (np.count_nonzero(skipped) + 1) / (len(rows) + 1)
    runs = np.split(rows, np.flatnonzero(share**skipped < 0.001 / len(rows)) + 1)
    runs = [run for run in runs if len(run) >= k]
    is_due = np.full(len(is_seen), sum(map(len, runs)) < 0.9 * len(rows))
    for run in runs:
        is_due[run[0] : run[-1] + 1] = True
    return is_due


def parts_of(times: pa.Array, columns: Arrays) -> dict[str, str]:
    """Find the columns that are a part of these dates in every row, and name the part."""
    numbers = {name: numbers_of(cells) for name, cells in columns.items() if is_number(cells.type)}
    parts = {name: numbers_of(part(times)) for name, part in DATE_PARTS.items() if is_dated(times.type)}
    return {n: part for n, own in numbers.items() for part, due in parts.items() if np.array_equal(own, due)}


def _minute(times: pa.Array, zone: str) -> Longs:
    day, rest = np.divmod(local_ticks(times, zone)[0], ticks_per_day(times.type))
    return np.asarray(day % 7 * 1440 + (rest / ticks_per_day(times.type) * 1440).astype(np.int64))
