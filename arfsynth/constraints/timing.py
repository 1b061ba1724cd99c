"""The steps that put drawn times on their calendar. The forest draws a time's parts as columns."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, cast

import numpy as np
import pyarrow as pa

from arfsynth.columns.binning import entropy
from arfsynth.columns.bins import MISSING, Bins, Role
from arfsynth.columns.calendar import STRONG_SEASON, Calendar, LocalTimes, has_days, learn_calendar
from arfsynth.columns.column import Column
from arfsynth.columns.scales import is_missing, unpack
from arfsynth.columns.survey import Survey
from arfsynth.constraints import steps
from arfsynth.constraints.steps import LEAST_TOLERATED, Cells, DrawnRows, Gap, Slot, Slots, in_range
from arfsynth.core.arrays import Array, Bools, Floats, Longs, first_day_of, month_of, plain
from arfsynth.core.settings import ModelSettings
from arfsynth.forest.forde.evidence import Region

_CELLS = {"weekday": 512, "month": 12}  # Each part is below this.
_MARGIN = 0.02  # In nats a row. Gaps are weighed unless that is worse by more.


@dataclass(frozen=True, kw_only=True)
class Timing(steps.Step):
    """Moves a time, inside its bin, to a day that has the drawn parts, and to the drawn time of day.

    Each such day is as likely as its weight. The bins hold whole days, and each a whole period.
    """

    column: str
    calendar: Calendar

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def residual_names(self) -> list[str]:
        return [_name(part, self.column) for part in self.calendar.parts]

    def residual_columns(self, table: pa.Table, slot: Slot) -> dict[str, pa.Array]:
        return _named(self.calendar.split(_times(slot, table)), self.column)

    def apply(self, rows: DrawnRows, enforced: Bools, rng: np.random.Generator) -> None:
        slot, codes = rows.slots[self.column], rows.drawn(self.column)[0].astype(np.int64)
        drawn = dict(zip(self.calendar.parts, map(rows.drawn, self.residual_names), strict=True))
        parts = {str(part): positions.astype(np.int64) for part, (_, positions) in drawn.items()}
        (day, has_any), missing = self._cells(slot).draw(_cell(codes, parts), rng), codes == MISSING
        clock = parts.get("hour", 0) * self.calendar.hour_ticks(slot.type) + parts.get("clock", 0 * day)
        cells = slot.encode(self.calendar.times(LocalTimes(day, clock, missing), slot.type))
        fits = missing | (has_any & in_range(slot.column.bins, cells.values))
        for of_part, _ in drawn.values():
            fits &= (of_part == MISSING) == missing
        rows.rejected |= ~fits & rows.is_open(self.column)
        rows.put(self.column, fits, cells)

    def log_weight(self, table: pa.Table, slots: Slots) -> Floats:
        """Replace the even spread over the bin by the day's share of its cell."""
        slot, calendar = slots[self.column], self.calendar
        bins, cells = slot.column.bins, slot.encode(table[self.column])
        day = calendar.local(_times(slot, table)).day.clip(*calendar.days[[0, -1]])
        codes = bins.code_of(bins.clip(cells.values))
        of_cell = self._cells(slot).weight(_cell(codes, calendar.of_days(day)))
        share = calendar.weights[day - calendar.first_day] / of_cell.clip(1e-300)
        gain = np.where(share > 0, share * bins.width(bins.low, bins.high)[codes - 1], LEAST_TOLERATED)
        return np.where(cells.missing | cells.inexact | ~in_range(bins, cells.values), 0, np.log(gain))

    def regions(self, region: Region, slots: Slots) -> dict[int, Region]:
        """List, by column, what must be drawn for the time to have a chance of ending up in a region."""
        slot, calendar = slots[self.column], self.calendar
        bins, touched = slot.column.bins, np.flatnonzero(region.shares[1:])
        regions = {slot.index: Region(bins, region.missing, bins.low[touched], bins.high[touched])}
        if not len(touched):
            return regions
        ends = bins.clip(np.append(region.low[0], region.high[-1]))
        (first, last), clock, _ = calendar.local(slot.decode(ends))
        parts = calendar.of_days(np.arange(first, last + 1))
        allowed = {part: (np.unique(values),) * 2 for part, values in parts.items()}
        hour, clock = np.divmod(clock, calendar.hour_ticks(slot.type))
        if first == last:
            allowed["hour"] = (np.arange(hour[0], hour[1] + 1),) * 2
        if first == last and hour[0] == hour[1] and clock[0] <= clock[1]:
            allowed["clock"] = clock[:1], clock[1:]
        for part in allowed.keys() & calendar.parts:
            low, high = allowed[part]
            index, column, _ = slots[_name(part, self.column)]
            regions[index] = Region(column.bins, region.missing, low.astype(float), high.astype(float))
        return regions

    def _cells(self, slot: Slot) -> Cells:
        """Sort the days that have any weight by the code of their bin, and then by their parts."""
        if "_sorted" not in vars(self):
            calendar, bins = self.calendar, slot.column.bins
            days = calendar.days[is_open := calendar.weights > 0]
            codes = bins.code_of(bins.clip(calendar.midnights(days, slot.column, slot.type)))
            cells = _cell(codes, calendar.of_days(days))
            vars(self)["_sorted"] = Cells(days, cells, calendar.weights[is_open])
        return cast(Cells, vars(self)["_sorted"])


@dataclass(frozen=True, kw_only=True)
class DayGap(Gap):
    """A gap between two times that the forest models as days, and then as a time of day or a wait."""

    calendar: Calendar
    below: bool = False
    residual: str = ""

    @property
    def residual_names(self) -> list[str]:
        return [_name(kind, self.column) for kind in self._kinds]

    @property
    def _kinds(self) -> list[str]:
        return ["days", *("wait", "arrival") * ("clock" in self.calendar.parts)]

    def residual_columns(self, table: pa.Table, slot: Slot) -> dict[str, pa.Array]:
        return _named(self.calendar.gaps(*_ends(self, slot, table)), self.column)

    def apply(self, rows: DrawnRows, enforced: Bools, rng: np.random.Generator) -> None:
        slot, is_open = rows.slots[self.column], rows.is_open(self.column)
        gaps = dict(zip(self._kinds, map(plain, rows.table(self.residual_names).columns), strict=True))
        times, fits = self.calendar.after(slot.decode(self.base(rows.table(self.columns[1:]), slot)), gaps)
        cells = slot.encode(times)
        fits &= cells.missing | (in_range(slot.column.bins, cells.values) & ~cells.inexact)
        rows.put(self.column, is_open, cells._replace(values=slot.column.bins.clip(cells.values)))
        rows.rejected |= np.where(is_open, ~fits, self._is_beyond(rows))

    def solve(self, rows: DrawnRows) -> None:
        """Rejection has to do."""

    def factor(self, table: pa.Table, slots: Slots) -> steps.DensityFactor:
        (bound, times), (point, share) = _ends(self, slots[self.column], table), super().factor(table, slots)
        widths = np.where(is_missing(times), 1, self.calendar.widths(bound, times))
        return steps.DensityFactor(point + np.log(widths.clip(LEAST_TOLERATED)), share)


AnyStep: TypeAlias = steps.LawStep | Timing | DayGap


def find_calendars(
    survey: Survey, columns: Sequence[Column], settings: ModelSettings, context: Collection[str]
) -> dict[str, Calendar]:
    """Learn the calendar of each column of times that has one. Only linked leaves can follow it."""
    names = set(survey.schema.names)
    own = [column for column in columns if column.name in names]
    drawn = (c for c in own if c.name not in context and has_days(c, survey.schema.field(c.name).type))
    calendars = {}
    for column in drawn if settings.leaves == "linked" else ():
        table = {each.name: plain(survey.sample[each.name]) for each in own}
        others = [each for each in own if not has_days(each, table[each.name].type)]
        units = np.arange(len(survey.sample)) if survey.people is None else survey.people[0]
        if calendar := learn_calendar(column, table, others, units, settings.k_for(column.name)):
            calendars[column.name] = calendar
    return calendars


def with_calendars(
    planned: Sequence[AnyStep], calendars: Mapping[str, Calendar], table: pa.Table, slots: Slots
) -> Iterator[AnyStep]:
    """Add a step for each time that no law decides, and count the gaps to the others in days."""
    decided = {step.changes for step in planned if step.output}
    yield from (Timing(column=name, calendar=own) for name, own in calendars.items() if name not in decided)
    for step in planned:
        if isinstance(step, Gap) and step.column in calendars:
            calendar = for_gaps(calendars[step.column], *_ends(step, slots[step.column], table))
            if calendar:
                step = DayGap(column=step.column, bounds=step.bounds, below=step.below, calendar=calendar)
        yield step


def for_gaps(calendar: Calendar, earlier: pa.Array, later: pa.Array) -> Calendar | None:
    """Choose how to count the gaps between real times, by code length. None if plain differences are best."""
    has_both = ~is_missing(earlier) & ~is_missing(later)
    earlier, later = earlier.filter(has_both), later.filter(has_both)

    def cost(option: Calendar | None) -> float:
        if option is None:
            ticks = [calendar.scale.encode(times, times.type).values for times in (earlier, later)]
            return entropy(ticks[1] - ticks[0])
        days, *gaps = (unpack(values.drop_null())[0] for values in option.gaps(earlier, later).values())
        moved = days[days != 0]  # Beside the many gaps within a day, the shortest others would look frequent.
        nats = sum(entropy(ticks) * len(ticks) for ticks in (np.sign(days), moved, *gaps))
        if gaps:  # Where people keep their own hours, the trees read the arrival off the earlier clock.
            before, now = map(option.local, (earlier, later))
            shifts = (now.clock - before.clock)[now.day != before.day]
            nats -= max(entropy(gaps[1]) - entropy(shifts), 0) * len(shifts)
        nats -= np.log(option.widths(earlier, later).clip(1)).sum()
        nats -= _MARGIN * option.weighs_gaps * len(moved)
        return float(nats / max(len(later), 1) - _MARGIN)

    counted = [calendar] if "clock" in calendar.parts else []
    return min([None, *counted, replace(calendar, weighs_gaps=True)], key=cost)


def whole_periods(slot: Slot, calendar: Calendar) -> Column:
    """Join a column's bins into ones that start at midnight, and are each at least a period long."""
    _, column, type = slot
    bins = column.bins
    starts = _period_starts(calendar.local(slot.decode(bins.low)).day, calendar)
    low = np.unique(bins.clip(calendar.midnights(starts, column, type)))
    high = np.append(low[1:] - 1, bins.high[-1])
    codes = low.searchsorted(bins.clip(calendar.midnights(calendar.days, column, type)), "right") - 1
    shares = np.bincount(codes, calendar.weights, len(low)) / calendar.weights.sum()
    rows, none = np.round(shares * bins.rows[1:].sum()).clip(1).astype(np.int64), low[:0]
    atoms, spans = (none, none, none > 0), (low, high, rows)
    joined = Bins(True, True, bins.missing_rows, low, high, *atoms, *spans, bins.protected)
    # A weak season is kept best by its moments alone.
    role: Role = "season" if calendar.seasonal_share > STRONG_SEASON else "calendar"
    return replace(column, bins=replace(joined, role=role) if calendar.seasonal_share else joined)


def _period_starts(days: Longs, calendar: Calendar) -> Longs:
    """Keep those of some days that lie a period apart. With seasons, one moves to each month's start."""
    stops = calendar.days[-1:] + 1
    if calendar.seasonal_share and calendar.period <= 7:
        firsts = first_day_of(np.unique(month_of(calendar.days))[1:])
        days[np.abs(days - firsts[:, None]).argmin(axis=1)] = firsts
        days, stops = np.sort(days), np.append(firsts[np.isin(firsts, days)], stops)
    starts, stops = [calendar.first_day], stops.take(stops.searchsorted(days, "right"), mode="clip")
    for day, stop in zip(days.tolist(), stops, strict=True):
        if min(day - starts[-1], stop - day) >= calendar.period:
            starts.append(day)
    return np.array(starts)


def is_level(name: str) -> bool:
    """Say whether a residual is an hour, a weekday or a month, whose values are in no order."""
    return name.partition("(")[0] in ("hour", *_CELLS)


def _cell(codes: Array, parts: Mapping[str, Longs]) -> Longs:
    for part, size in _CELLS.items():
        codes = codes * size + parts.get(part, 0)
    return np.asarray(codes)


def _times(slot: Slot, table: pa.Table) -> pa.Array:
    """Read a column in the model's own type."""
    return slot.decode(*slot.encode(table[slot.column.name])[:2])


def _ends(gap: Gap, slot: Slot, table: pa.Table) -> tuple[pa.Array, pa.Array]:
    """Read the times at which a gap starts and ends."""
    return slot.decode(gap.base(table, slot)), _times(slot, table)


def _name(part: str, column: str) -> str:
    return f"{part}({column})'"


def _named(parts: Mapping[str, pa.Array], column: str) -> dict[str, pa.Array]:
    return {_name(part, column): values.cast(pa.float64()) for part, values in parts.items()}
