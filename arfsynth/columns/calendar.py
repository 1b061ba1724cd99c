"""The calendar of a column of dates or timestamps: how busy each day is, and which parts of a time matter.

Everything is in local time. A pattern counts only if chance cannot explain it, and k units stand behind it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.columns.bins import MISSING, Bins
from arfsynth.columns.column import Column
from arfsynth.columns.identifiers.templates import scramble
from arfsynth.columns.scales import pack, unpack
from arfsynth.columns.times import TimeScale, local_ticks
from arfsynth.core.arrays import (
    Array,
    Bools,
    Floats,
    Longs,
    first_day_of,
    is_dated,
    month_of,
    offsets,
    require,
    unique,
)
from arfsynth.core.arrays import ticks_per_day as per_day
from arfsynth.io.zones import WELL_KNOWN, from_local, zone_named

TimePart = Literal["clock", "hour", "weekday", "month"]
"""With an hour, which is a level, the clock counts only the ticks since that began."""
YEAR = 366
LAST_DAY = 31  # Stands for the last day of every month.
STRONG_SEASON = 0.05  # The share of a variance that lies between months.
_FEWEST_DAYS, _MOST_DAYS = 3, 100_000
_DAYS_FOR_SEASONS = 3 * 365 - 32  # Over fewer, the column's own bins follow the seasons.
_BUSY = 10  # A day that is expected to have so many units keeps its own count.
_DAY_WIDTH = 1024  # Of an average day, where days are counted by their weights.
_MOST_SPECIAL_DAYS = 40
_MOST_OTHERS, _MOST_LEVELS, _MOST_ROWS = 40, 6, 50_000


class LocalTimes(NamedTuple):
    """Days since 1970, and the ticks of a scale since midnight."""

    day: Longs
    clock: Longs
    missing: Bools


@dataclass(frozen=True)
class Calendar:
    """The `weights` of a run of days, in proportion to their rows, and the `parts` that are modelled."""

    scale: TimeScale
    zone: str
    first_day: int
    weights: Floats
    parts: tuple[TimePart, ...] = ()
    special_days: tuple[int, ...] = ()
    """Days of the month or of the year, as `day_cells` numbers them, that count as weekdays of their own."""
    weighs_gaps: bool = False
    """Whether a busy day counts for more in the gap between two times, so that more gaps end in it."""
    seasonal_share: float = 0.0
    """The most of another column's variance that lies between months, over too few years for a part."""

    def __post_init__(self) -> None:
        zone_named(self.zone or "+00")
        require(self.weights.ndim == 1 and 0 < len(self.weights) <= _MOST_DAYS, "calendar")
        require(np.isfinite(self.weights).all() and self.weights.min() >= 0 < self.weights.max(), "calendar")
        require(abs(self.first_day) < 2**31 and len(self.special_days) <= _MOST_SPECIAL_DAYS, "calendar")

    @property
    def days(self) -> Longs:
        return self.first_day + np.arange(len(self.weights))

    @property
    def period(self) -> int:
        """The fewest days in a row among which every combination of the parts occurs."""
        return YEAR if "month" in self.parts else 31 if self.special_days else 7 ** ("weekday" in self.parts)

    def local(self, times: pa.Array) -> LocalTimes:
        ticks, missing = local_ticks(times, self.zone)
        day, rest = np.divmod(ticks, per_day(times.type))
        return LocalTimes(day, rest // self.scale.step, missing)

    def times(self, local: LocalTimes, type: pa.DataType) -> pa.Array:
        """Invert `local`."""
        ticks = local.day * per_day(type) + local.clock * self.scale.step + self.scale.phase
        values = pack(ticks.astype(f"i{type.bit_width // 8}"), local.missing)
        zoned = from_local(values.view(pa.timestamp(type.unit)), self.zone) if self.zone else values
        return zoned.view(type)

    def midnights(self, days: Longs, column: Column, type: pa.DataType) -> Array:
        """Find the first position of each of these days."""
        return column.encode(self.times(LocalTimes(days, 0 * days, days != days), type), type).values

    def of_days(self, days: Longs) -> dict[str, Longs]:
        """Compute the parts that do not change within a day."""
        cells = day_cells(days)
        for kind in ("monthday", "yearday"):
            is_special = np.isin(cells[kind], self.special_days)
            cells["weekday"][is_special] = 7 + cells[kind][is_special]
        return {part: cells[part] for part in self.parts if part in cells}

    def hour_ticks(self, type: pa.DataType) -> int:
        """Count the ticks after which the clock starts again."""
        return max(per_day(type) // self.scale.step // 24 ** ("hour" in self.parts), 1)

    def split(self, times: pa.Array) -> dict[str, pa.Array]:
        """Compute the parts of these times."""
        day, clock, missing = self.local(times)
        hour, clock = np.divmod(clock, self.hour_ticks(times.type))
        parts = self.of_days(day) | {"hour": hour, "clock": clock}
        return {part: pack(parts[part], missing) for part in self.parts}

    def gaps(self, earlier: pa.Array, later: pa.Array) -> dict[str, pa.Array]:
        """Describe later times by the `days` since earlier ones, and by their `arrival` or else `wait`.

        The arrival is the clock on a new day. Where days have widths, one is reached at any point of it.
        Gaps that are counted back have the two swapped, and so negative days.
        """
        before, now = self.local(earlier), self.local(later)
        missing, is_new = before.missing | now.missing, now.day != before.day
        days = now.day - before.day
        if self.weighs_gaps:
            start, width = self._extent(now.day)
            noise = scramble((now.day << 32 ^ before.day ^ now.clock << 16).astype(np.uint64), 1) >> 1
            weighed = start + noise.astype(np.int64) % width.clip(1) - self._origin(before.day, days)
            days = np.where(is_new, weighed, days)
        gaps = {"days": pack(days, missing)}
        if "clock" in self.parts:
            gaps["wait"] = pack(now.clock - before.clock, missing | is_new)
            gaps["arrival"] = pack(now.clock, missing | ~is_new)
        return gaps

    def after(self, earlier: pa.Array, gaps: Mapping[str, pa.Array]) -> tuple[pa.Array, Bools]:
        """Invert `gaps`. Also marks the rows whose gaps are those of some time."""
        before, (days, missing) = self.local(earlier), unpack(gaps["days"].cast(pa.int64()))
        day, clock, missing = before.day + days, before.clock, missing | before.missing
        is_possible = np.ones(len(day), bool)
        if self.weighs_gaps:
            point = self._origin(before.day, days) + days
            beyond = (point - point.clip(0, self._starts[-1])) // _DAY_WIDTH
            weighed = self.first_day + (self._starts.searchsorted(point, "right") - 1).clip(0) + beyond
            day = np.where(days != 0, weighed, day)
        if "clock" in self.parts:
            wait, no_wait = unpack(gaps["wait"].cast(pa.int64()))
            new, no_clock = unpack(gaps["arrival"].cast(pa.int64()))
            clock = np.where(days == 0, clock + wait, new)
            is_possible = (no_wait == (missing | (days != 0))) & (no_clock == (missing | (days == 0)))
            is_possible &= missing | ((clock >= 0) & (clock < per_day(earlier.type) // self.scale.step))
        return self.times(LocalTimes(day, clock, missing), earlier.type), is_possible

    def widths(self, earlier: pa.Array, later: pa.Array) -> Longs:
        """Count the values of `days` that lead from each earlier time to the later one."""
        before, now = self.local(earlier).day, self.local(later).day
        return np.where((now != before) & self.weighs_gaps, self._extent(now)[1], 1)

    def _origin(self, days: Longs, gaps: Longs) -> Longs:
        """Find the point that gaps count from: a day's last for those ahead, and else its first."""
        return np.asarray(self._extent(days + (gaps > 0))[0] - (gaps > 0))

    def _extent(self, days: Longs) -> tuple[Longs, Longs]:
        """Find where each day starts, and its width. Those beyond the calendar are average ones."""
        places = np.array([days, days + 1]) - self.first_day
        inside = places.clip(0, len(self.weights))
        start, stop = self._starts[inside] + (places - inside) * _DAY_WIDTH
        return start, stop - start

    @cached_property
    def _starts(self) -> Longs:
        """Widths follow the weights, less their trend: a growing business need not have busier customers."""
        return offsets(np.ceil(_DAY_WIDTH * self.weights / _trend(self.weights).clip(1e-12)).astype(np.int64))


def _trend(weights: Floats) -> Floats:
    """Average each day's weight over the year around it."""
    sums, place = np.append(0, np.cumsum(weights)), np.arange(len(weights))
    low = (place - YEAR // 2).clip(0, max(len(place) - YEAR, 0))
    high = np.minimum(low + YEAR, len(place))
    return np.asarray((sums[high] - sums[low]) / (high - low))


def day_cells(days: Longs) -> dict[str, Longs]:
    """Number each day's weekday and month from 0, its day of the month from 1, and its day of the year."""
    if len(days) and len(days) > np.ptp(days) + 1:  # Each day is then worked out once.
        span = np.arange(days.min(), days.max() + 1)
        return {kind: cells.take(days - span[0]) for kind, cells in day_cells(span).items()}
    months = month_of(days)
    monthday = days - first_day_of(months) + 1
    return {
        "weekday": (days + 3) % 7,  # The epoch was a Thursday.
        "month": months % 12,
        "monthday": np.where(month_of(days + 1) > months, LAST_DAY, monthday),
        "yearday": (months % 12 + 1) * 32 + monthday,
    }


def has_days(column: Column, type: pa.DataType) -> bool:
    is_time = isinstance(column.scale, TimeScale) and column.bins.ordered and column.bins.finite.any()
    return bool(is_time and is_dated(type))


def plain_calendar(column: Column, type: pa.DataType, zone: str) -> Calendar | None:
    """Weigh a column's days by its bins alone. None if it has no days, too few or too many."""
    if not (has_days(column, type) and isinstance(column.scale, TimeScale)):
        return None
    is_local = column.scale.wall_clock or column.scale.step <= per_day(type) // 24
    calendar = Calendar(column.scale, zone * is_local, 0, np.ones(1))
    ends = column.decode(np.concatenate(column.bins.extent), np.zeros(2, bool), type)
    first, last = calendar.local(ends).day.tolist()
    if not _FEWEST_DAYS <= last - first < _MOST_DAYS:
        return None
    weights = np.diff(_rows_below(column.bins, calendar.midnights(np.arange(first, last + 2), column, type)))
    return replace(calendar, first_day=first, weights=weights.clip(0)) if weights.max() > 0 else None


def learn_calendar(
    column: Column,
    table: Mapping[str, pa.Array],
    others: Sequence[Column],
    units: Array,
    k: int,
    *,
    in_steps: bool = False,
) -> Calendar | None:
    """Find the patterns in when a table's rows happen, and in its `others` columns. None if it has none.

    `units` (rows,) numbers the unit of each row. A time that is drawn `in_steps` does not follow its bins,
    so a busy month is then a pattern too.
    """
    times = table[column.name]
    if not isinstance(column.scale, TimeScale) or times.null_count == len(times):
        return None
    if not (calendar := plain_calendar(column, times.type, _zone(column.scale, times.drop_null()))):
        return None
    first, last = calendar.days[[0, -1]]
    day, clock, missing = calendar.local(times)
    rows = np.flatnonzero(~missing & (day >= first) & (day <= last))
    visits = unique((day[rows] - first) << 32 | units[rows].astype(np.int64)) >> 32
    if not len(rows):
        return None
    smooth = calendar.weights
    counts = np.bincount(visits, minlength=len(smooth))
    weights, has_pattern = _day_weights(calendar.days, counts, smooth * len(visits) / smooth.sum(), k)
    if in_steps:
        of_days = month_of(calendar.days) - month_of(first)
        seen, due = (np.bincount(of_days, each) for each in (counts, _trend(weights)))
        has_pattern |= bool(_stand_out(_deviance(seen, due), due >= 2 * k, together=True).any())
    tick = 86_400 * column.scale.step / per_day(times.type)
    seconds = clock[rows].astype(np.float64) * tick
    has_clock = column.scale.step < per_day(times.type)
    has_pattern |= has_clock and _keeps_hours(seconds, tick)
    rows, seconds = rows[:_MOST_ROWS], seconds[:_MOST_ROWS]
    hours = (seconds // 3600).astype(np.int64)
    found: set[str] = set()
    special: dict[int, float] = {}
    months, seasonal = month_of(day[rows]) - month_of(first), 0.0
    for scores in _scores(others, table, rows):
        if last - first <= _DAYS_FOR_SEASONS:
            seasonal = max(seasonal, share_between(months, scores))
        for kind, effects in seasonal_effects(day[rows], hours, scores, units[rows], k).items():
            found.add(kind)
            if kind in ("monthday", "yearday"):
                special |= {int(cell): abs(effects[cell]) for cell in np.flatnonzero(effects)}
    if not (has_pattern or found or seasonal) or not weights.any():
        return None
    needed: dict[TimePart, object] = {"clock": has_clock}
    needed["hour"] = "hour" in found and not per_day(times.type) // 24 % column.scale.step
    needed["weekday"] = "weekday" in found or special
    needed["month"] = found & {"month", "yearday"}
    days = sorted(special, key=lambda cell: -special[cell])[:_MOST_SPECIAL_DAYS]
    parts = tuple(part for part, is_needed in needed.items() if is_needed)
    return replace(calendar, weights=weights, parts=parts, special_days=tuple(days), seasonal_share=seasonal)


def _zone(scale: TimeScale, times: pa.Array) -> str:
    """Name the zone of local time. Times in UTC get the one whose summer time makes their hours sharpest."""
    own = getattr(times.type, "tz", None) or ""
    hour = per_day(times.type) // 24
    if scale.zone or scale.step > hour or own not in ("UTC", "+00:00"):
        return scale.zone or own

    def cost(zone: str) -> float:
        counts = np.bincount(local_ticks(times[:_MOST_ROWS], zone)[0] // hour % 24, minlength=24)
        night = np.argmin(sum(np.roll(counts, shift) for shift in range(-2, 3)))
        # Of zones that change on the same days, the best has its quietest hours around four.
        return float(-counts @ np.log(counts.clip(1)) + 0.1 * abs((night + 8) % 24 - 12))

    best = min(WELL_KNOWN, key=cost)
    return best if cost(best) + 30 < cost(own) else own


def _rows_below(bins: Bins, positions: Array) -> Floats:
    """Count the rows that lie below each position."""
    below = offsets(bins.atom_rows)[bins.atoms.searchsorted(positions)].astype(np.float64)
    if not len(bins.span_rows):
        return below
    ends = np.column_stack([bins.span_low, bins.span_high + 1]).ravel()
    return np.asarray(below + np.interp(positions, ends, offsets(bins.span_rows).repeat(2)[1:-1]))


def _day_weights(days: Longs, counts: Longs, expected: Floats, k: int) -> tuple[Floats, bool]:
    """Scale the `expected` counts of days to each pattern in turn. Also says whether there was any."""
    cells, has_pattern = day_cells(days) | {"day": days - days[0]}, False
    for kind in ("weekday", "day", "monthday", "month", "yearday"):
        seen, due = (np.bincount(cells[kind], each) for each in (counts, expected))
        differs = _stand_out(_deviance(seen, due), due > 0, together=kind not in ("day", "yearday"))
        differs &= np.maximum(seen, due) >= 2 * k
        has_pattern |= bool(differs.any())
        differs |= (kind == "day") & (due >= max(_BUSY, 2 * k))
        ratios = np.where(differs, np.where(seen > 0, seen.clip(k), 0) / due.clip(1e-9), 1)
        expected = expected * ratios[cells[kind]]
    return expected, has_pattern


def _deviance(seen: Array, due: Array) -> Floats:
    """Compute the Poisson deviance of each count."""
    return np.asarray(2 * (seen * np.log(seen.clip(1e-9) / due.clip(1e-9)) - seen + due))


def _stand_out(squares: Floats, tested: Bools, together: bool) -> Bools:
    """Mark the cells whose χ² of one degree is beyond chance or, with `together`, all if their sum is."""
    cells = int(np.count_nonzero(tested)) or 1
    is_whole = together and squares[tested].sum() > cells + 5 * np.sqrt(2 * cells) + 5
    return np.asarray(tested & (is_whole | (squares > 2 * np.log(cells) + 12)))


def share_between(cells: Longs, values: Floats) -> float:
    """Compute the share of the variance of some values (rows,) that lies between cells, or 0 if by chance."""
    rows, sums = np.bincount(cells), np.bincount(cells, values - values.mean())
    squares = sums**2 / (rows * values.var()).clip(1e-12)
    return float(squares.sum() / len(values) * _stand_out(squares, rows > 0, together=True).any())


def _keeps_hours(seconds: Floats, step: float) -> bool:
    """Say whether times of day prefer some hours, or some minutes of the hour."""
    possible = np.arange(0, 86_400, max(step, 60))
    for length in (3600, 60):
        seen, due = (
            np.bincount((at // length % 60).astype(np.int64), None, 60) for at in (seconds, possible)
        )
        if _stand_out(_deviance(seen, due * len(seconds) / len(possible)), due > 0, together=True).any():
            return True
    return False


def _scores(columns: Sequence[Column], table: Mapping[str, pa.Array], rows: Longs) -> Iterator[Floats]:
    """Yield these rows' ranks in each ordered column, and their indicators of common levels and of gaps."""
    for column in [column for column in columns if not column.identifier][:_MOST_OTHERS]:
        codes, bins = column.codes(table[column.name].take(rows)), column.bins
        if bins.ordered:
            yield (np.cumsum(bins.rows) - bins.rows / 2)[codes] / bins.rows.sum()
        common = np.argsort(-bins.rows)[: min(_MOST_LEVELS, np.count_nonzero(bins.rows) - 1)]
        for code in common[common == MISSING] if bins.ordered else common:
            yield (codes == code).astype(np.float64)


def seasonal_effects(day: Longs, hour: Longs, values: Floats, units: Array, k: int) -> dict[str, Floats]:
    """Estimate what each hour and each of the `day_cells` adds to some values, beside their trend.

    All arguments have the shape (rows,). Kinds of cells that have no effect are left out.
    """
    cells = day_cells(day) | {"hour": hour}
    effects: dict[str, Floats] = {}
    # Rows of one day, or of one month, share its luck, and so count as one against chance.
    tests = [("hour", 7, np.arange(len(day))), ("weekday", 28, day), ("monthday", 61, day)]
    if np.ptp(day) > _DAYS_FOR_SEASONS:
        tests += [("month", 365, month_of(day)), ("yearday", 28, day)]
    for kind, window, period in tests:
        knots, trend = means_by(day // window, day, values)
        cell, residuals = cells[kind], values - np.interp(day, knots, trend)
        of_period, means = means_by(period, cell, residuals)
        of_period = of_period.round().astype(np.int64)
        periods, sums, squares = (np.bincount(of_period, means**power) for power in range(3))
        mean = sums / periods.clip(1)
        noise = (squares - periods * mean**2).clip(0)
        pooled = noise.sum() / max(np.sum((periods - 1).clip(0)), 1)
        variance = np.maximum(noise / (periods - 1).clip(1), pooled)
        is_whole = kind not in ("monthday", "yearday")
        differs = _stand_out(periods * mean**2 / variance.clip(1e-12), periods >= 3, is_whole)
        if differs.any() and np.count_nonzero(periods) > 1:
            differs &= np.bincount(unique(cell << 32 | units.astype(np.int64)) >> 32) >= k
            effect = differs * np.bincount(cell, residuals) / np.bincount(cell).clip(1)
            values = values - effect[cell]
            effects |= {kind: effect} if differs.any() else {}
    return effects


def means_by(groups: Longs, *values: Array) -> list[Floats]:
    """Average each of some arrays (rows,) within each group, in the order of the groups."""
    rows = np.bincount(index := groups - groups.min())
    return [np.bincount(index, each)[rows > 0] / rows[rows > 0] for each in values]
