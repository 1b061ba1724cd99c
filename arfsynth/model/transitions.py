"""Transitions: how a column follows from its unit's previous value.

A transition replaces a column by its *move*, such as a step, and rebuilds the column from a drawn move. Steps
are counted in the whole ticks of a grid, so that they are exact differences.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.bins import MISSING, RESERVE
from arfsynth.columns.calendar import Calendar
from arfsynth.columns.column import Column
from arfsynth.columns.identifiers.templates import scramble
from arfsynth.columns.scales import Positions, is_missing, pack, unpack
from arfsynth.core.arrays import PLACEHOLDER, Array, Bools, Floats, Longs, plain, require
from arfsynth.model.arrays import MOST_DECIMALS, Arrays, differ, numbers_of, to_numbers
from arfsynth.model.forecasts import AnyShocks, Forecast
from arfsynth.model.grids import FARTHEST, AnyGrid
from arfsynth.model.history import (
    LONGEST_CYCLE,
    POSITION,
    REMAINING,
    History,
    derived,
    kind_of,
    lagged,
    origin,
)


class Followed(NamedTuple):
    """Drawn values. One that is not `allowed` is the nearest that is, and should be drawn again."""

    values: pa.Array
    allowed: Bools
    overshoot: Longs | int = 0
    """For a time that never falls, the strides by which it passed the latest allowed. Negative if short."""


@dataclass(frozen=True)
class Transition:
    """A column that is drawn as it is, given the earlier rows."""

    name: str
    forecast: Forecast | None = field(default=None, kw_only=True)

    @property
    def description(self) -> str:
        return "given the earlier rows"

    @property
    def history(self) -> History:
        """The summaries that it needs, beside those that every column of its type has."""
        return self.forecast.history if self.forecast else History()

    def hints(self, known: Arrays) -> Arrays:
        """Compute more context for the density that draws the move."""
        return {derived("forecast", self.name): self.forecast.values(known)} if self.forecast else {}

    def moves(self, known: Arrays) -> Arrays:
        """Compute what is modelled in place of the column, for rows whose value is known."""
        return {self.name: known[self.name]}

    def log_factor(self, known: Arrays) -> Floats | float:
        """Compute the term that turns the log-density of the moves into that of the value."""
        return 0.0

    def results(self, known: Arrays) -> Arrays:
        """Compute context for later columns and rows, once the value is known."""
        own = self._changes(known[self.name], self._previous(known, known[self.name]))
        return self._named(own) | (self.forecast.residuals(known) if self.forecast else {})

    def _changes(self, values: pa.Array, previous: pa.Array) -> Arrays:
        """Say by kind how the values differ from the previous ones: here, only whether they do."""
        return {"jump": pack(differ(values, previous), is_missing(values) | is_missing(previous))}

    def _previous(self, known: Arrays, like: pa.Array | None = None) -> pa.Array:
        """Get the previous values. A first row has none, and gets nulls `like` these."""
        name = derived("previous", self.name)
        return known[name] if like is None or name in known else pa.nulls(len(like), like.type)

    def _named(self, by_kind: Arrays) -> Arrays:
        return {derived(kind, self.name): values for kind, values in by_kind.items()}

    def firsts(self, known: Arrays) -> Arrays:
        """Compute what is modelled in first rows."""
        return {self.name: known[self.name]}

    def begin(self, firsts: Arrays, known: Arrays) -> Followed:
        """Invert `firsts`."""
        return self.start(firsts[self.name], known)

    def start(self, values: pa.Array, known: Arrays) -> Followed:
        """Check the values of first rows, which are drawn as they are."""
        return Followed(values, np.ones(len(values), bool))

    def follow(self, moves: Arrays, known: Arrays) -> Followed:
        """Rebuild the values from drawn moves: the inverse of `moves`."""
        return self.start(moves[self.name], known)


@dataclass(frozen=True)
class Paths:
    """What the whole of a history keeps to, by the codes of its states."""

    never_first: Bools
    never_last: Bools
    needs: Bools
    """By an earlier and a later code, whether the later comes only once the earlier has."""
    bars: Bools
    """Likewise, whether it never comes then. A state that bars itself happens once."""

    def __post_init__(self) -> None:
        require(self.needs.shape == self.bars.shape == self.never_first.shape * 2, "paths")
        require(self.never_last.shape == self.never_first.shape, "paths")


@dataclass(frozen=True)
class States(Transition):
    """A column of few values, such as an event's kind, that no real unit has in some orders."""

    description = "given the earlier rows (some changes never happen)"
    column: Column
    never: Bools
    """By the code of the previous value, and that of the next."""
    final: Bools
    """By code, whether only a unit's last row has it."""
    paths: Paths | None = None

    def __post_init__(self) -> None:
        require(self.never.shape == self.final.shape * 2 == (self.column.bins.size,) * 2, "changes of state")
        require(not (self.never[MISSING].any() or self.never[:, MISSING].any()), "changes of state")
        require(not self.paths or self.paths.needs.shape == self.never.shape, "paths")

    @property
    def history(self) -> History:
        """The mean of a state's indicator is above 0 once the unit has had it."""
        return super().history | History(mean=tuple(self._indicators.values()))

    def results(self, known: Arrays) -> Arrays:
        codes = self.column.codes(known[self.name]) if self.paths else None
        indicators = {name: pa.array(codes == code) for code, name in self._indicators.items()}
        return super().results(known) | indicators

    def start(self, values: pa.Array, known: Arrays) -> Followed:
        """A state that is not allowed gives way to the previous one, or else to the commonest that is."""
        previous = self._previous(known, values)
        before = np.where(is_missing(previous), MISSING, self.column.codes(previous))
        is_last, rows = known[REMAINING].to_numpy() == 0, np.arange(len(values))
        barred = self._barred(before, known, is_last)
        allowed = ~barred[rows, self.column.codes(values)] | is_missing(values)
        if allowed.all():
            return Followed(values, allowed)
        # A history that is too short for any real end, as one cut short is, stops on its way there.
        barred, bins = self._barred(before, known, is_last & ~barred[:, 1:].all(axis=1)), self.column.bins
        best = (~barred * bins.rows)[:, 1:].argmax(axis=1)
        commonest = plain(self.column.decode(bins.low[best], rows < 0, values.type))
        stays = ~is_missing(previous) & ~barred[rows, before]
        return Followed(pc.if_else(allowed, values, pc.if_else(stays, previous, commonest)), allowed)

    def _barred(self, previous: Array, known: Arrays, is_last: Bools) -> Bools:
        """Mark (rows, codes) the states that each row cannot have."""
        is_last = is_last[:, None]
        barred = self.never[previous] | (self.final & ~is_last)
        if paths := self.paths:
            is_first = known[POSITION].to_numpy()[:, None] == 0
            barred |= paths.never_last & is_last | paths.never_first & is_first
            for code, name in self._indicators.items():
                has_had = numbers_of(known.get(derived("mean", name), pa.nulls(len(previous)))) > 0
                barred |= np.where(has_had[:, None], paths.bars[code], paths.needs[code])
        return np.asarray(barred)

    @cached_property
    def _indicators(self) -> dict[int, str]:
        """By code, the columns that mark the states which others need or are barred by."""
        codes = np.flatnonzero((self.paths.needs | self.paths.bars).any(axis=1)) if self.paths else ()
        return {int(code): derived(f"is {code}", self.name) for code in codes}


@dataclass(frozen=True)
class Sticky(Transition):
    """A column of many values that often stays as it was. Its move is the new value, or null."""

    description = "as before, or anew"
    has_gaps: bool

    def moves(self, known: Arrays) -> Arrays:
        values = known[self.name]
        same = pc.equal(values, self._previous(known)).fill_null(False)
        gaps = {derived("missing", self.name): values.is_null()} if self.has_gaps else {}
        return {derived("new", self.name): pc.if_else(same, None, values)} | gaps

    def follow(self, moves: Arrays, known: Arrays) -> Followed:
        new, previous = moves[derived("new", self.name)], self._previous(known)
        values = pc.coalesce(new, previous)
        if self.has_gaps:
            values = pc.if_else(moves[derived("missing", self.name)], None, values)
        allowed = differ(new, previous) | is_missing(new) | is_missing(previous)
        if pa.types.is_string(new.type):  # One rare level may follow another.
            allowed |= pc.equal(new, PLACEHOLDER.decode()).fill_null(False).to_numpy(zero_copy_only=False)
        return Followed(values, allowed)


_CYCLES_READ = 4
_WAYS = {1: ("never falls", "always rises"), -1: ("never rises", "always falls")}


@dataclass(frozen=True)
class Steps(Transition):
    """A number or a time that moves by whole strides. A unit that has had no value yet starts from an end."""

    grid: AnyGrid
    stride: int = 1
    """In ticks, as 7 is for weekly dates."""
    direction: int = 0
    """1 if it never falls, -1 if it never rises."""
    least: int = 0
    """The fewest strides that it moves in that direction."""
    restarts: bool = False
    """Whether a fall is a new start, as in years at a job. The move is then `~` the height of the start."""
    fills: bool = False
    """Whether it often goes as far as it may, as to a survey's last wave. The move is then a step back."""
    floor: str | None = None
    ceiling: str | None = None
    """The parent's columns that it stays within."""
    clock: str | None = None
    rate: float = 0.0
    """The order, and the ticks that it moves on average as that grows by one."""
    calendar: Calendar | None = None
    shocks: dict[str, AnyShocks] = field(default_factory=dict)
    """For the order: what it adds to each of some other columns."""
    after: str | None = None
    """For the order: the column that ends a row's spell. The next row's step starts from there."""
    is_censored: bool = False
    """For the order: whether many histories start so late that they just reach its cap."""
    lag: int = 1
    """It steps from the value so many rows before, as one of each visit's measures does."""
    measures: tuple[tuple[int, int], ...] = ((0, FARTHEST),)
    """For each place in that cycle, the ticks from the least value to its median, and its reach from there.
    A measure's first step is from its median."""

    def __post_init__(self) -> None:
        require(self.stride > 0 and self.least >= 0 and self.stride * max(self.least, 1) < 2**62, "steps")
        require(abs(self.direction) <= 1 and np.isfinite(self.rate), "steps")
        require(0 < len(self.measures) <= self.lag <= LONGEST_CYCLE, "steps")

    @property
    def description(self) -> str:
        notes = [_WAYS[self.direction][self.least > 0]] if self.direction else ["may restart"] * self.restarts
        notes += [f"at least {self.floor}"] if self.floor else []
        notes += [f"at most {self.ceiling}"] if self.ceiling else []
        notes += [f"after the last {self.after}"] if self.after else []
        notes += [f"from {self.lag} rows before"] * (self.lag > 1)
        notes += ["on a calendar"] * bool(self.calendar)
        return f"in steps ({', '.join(notes)})" if notes else "in steps"

    @property
    def history(self) -> History:
        parts = ("step", *(self.calendar.parts if self.calendar else ()))
        lags = {self.name: self._cycles} if self.lag > 1 else {}
        return super().history | History(tuple(derived(part, self.name) for part in parts), lags=lags)

    def hints(self, known: Arrays) -> Arrays:
        """Compute steps that the trees could not work out from bins.

        They are the one back to the unit's mean, the one that would use the room that is left evenly, and
        the one that would keep up the rate.
        """
        if not self.direction:
            back = self._usual(known) - numbers_of(self._start(known))
            return {derived("back", self.name): pack(back, np.isnan(back))} | super().hints(known)
        previous = self._ticks(known, "previous")
        low, high = self._bounds(known, self._previous(known).type)
        room = high - previous.values if self.direction > 0 else previous.values - low
        hints = {derived("room", self.name): pack(room / (known[REMAINING].to_numpy() + 1), previous.missing)}
        if self.after and self.calendar:
            parts = self.calendar.split(self._start(known)).items()
            hints |= {derived(part, derived("previous", self.after)): cells for part, cells in parts}
        if self.clock:
            elapsed = numbers_of(known[self.clock]) - numbers_of(known[derived("first", self.clock)])
            first = self._ticks(known, "first")
            due = self.rate * elapsed - (previous.values - first.values)
            hints[derived("due", self.name)] = pack(due, first.missing)
        return hints

    def moves(self, known: Arrays) -> Arrays:
        ticks, previous = self._ticks(known), self._ticks(known, "previous")
        moves = self._strides(ticks.values - self._base(previous))
        if self.fills:
            furthest = self._range(known, previous)[self.direction > 0]
            moves = np.where(moves == furthest, -self.direction, moves)
        if self.restarts:
            moves = np.where(moves < 0, ~np.maximum(ticks.values - self.grid.extent[0], 0), moves)
        return {derived("move", self.name): pack(moves, ticks.missing)}

    def log_factor(self, known: Arrays) -> Floats:
        """Account for the width of a tick. A value that no move leads to gets a column's reserve."""
        ticks, previous = self._ticks(known), self._ticks(known, "previous")
        steps = ticks.values - self._base(previous)
        off_stride = np.abs(steps - self._strides(steps) * self.stride) > self.grid.slack
        unreached = ticks.inexact | (off_stride & ~previous.missing)
        log_factor = unreached * np.log(RESERVE) - (steps != 0) * self.grid.log_width
        return np.where(ticks.missing, 0.0, log_factor)

    def results(self, known: Arrays) -> Arrays:
        shocks = {
            derived("shock", n): pa.array(own.of_rows(known, self.name)) for n, own in self.shocks.items()
        }
        return super().results(known) | shocks

    def _changes(self, values: pa.Array, previous: pa.Array) -> Arrays:
        """Compute the step on the column's own grid, the logarithm of its size, and a time's parts."""
        now, before = (self.grid.base.ticks(each, values.type) for each in (values, previous))
        steps, missing = now.values - before.values, now.missing | before.missing
        # Processors differ in a logarithm's last bit, and that would move a value at a bin's edge.
        jumps = np.log1p(np.abs(steps.astype(np.float64))).astype(np.float32).astype(np.float64)
        own = {"step": pack(steps, missing), "jump": pack(jumps, missing)}
        for part, cells in self.calendar.split(values).items() if self.calendar else ():
            own[part] = cells if part == "clock" else cells.cast(pa.string())
        return own

    def firsts(self, known: Arrays) -> Arrays:
        cut = {"cut": pa.array(self.spare(known[self.name], known) <= 0)} if self.is_censored else {}
        return super().firsts(known) | self._named(cut)

    def begin(self, firsts: Arrays, known: Arrays) -> Followed:
        """A history that the table's end cuts starts as late as it can, and no other does."""
        if (cut := firsts.get(derived("cut", self.name))) is None:
            return super().begin(firsts, known)
        values, is_cut = firsts[self.name], np.asarray(cut.fill_null(False))
        (ticks, missing, _), spare = self.grid.ticks(values, values.type), self.spare(values, known)
        latest = self.grid.values(ticks + is_cut * spare * self.stride, missing, values.type)
        values, allowed, _ = self.start(latest, known)
        return Followed(values, allowed & (is_cut | (spare > 0) | missing))

    def spare(self, values: pa.Array, known: Arrays) -> Longs:
        """Count the strides by which each row could be later."""
        ticks = self.grid.ticks(values, values.type).values
        return (self._reach(known, values.type)[1] - ticks) // self.stride

    def start(self, values: pa.Array, known: Arrays) -> Followed:
        ticks = self.grid.ticks(values, values.type)
        nearest = ticks.values.clip(*self._reach(known, values.type))
        allowed = (nearest == ticks.values) | ticks.missing
        return Followed(self.grid.values(nearest, ticks.missing, values.type), allowed)

    def follow(self, moves: Arrays, known: Arrays) -> Followed:
        (move, missing), before = unpack(moves[derived("move", self.name)]), self._start(known)
        previous = self._ticks(known, "previous")
        base, restarted = self._base(previous), (move < 0) & self.restarts
        drawn = np.where(restarted, self.grid.extent[0] + ~move - base, move)
        fewest, most = self._range(known, previous)
        if self.fills:  # A move that gets that far by itself is one too many.
            furthest = most if self.direction > 0 else fewest
            drawn = np.where(drawn == -self.direction, furthest, drawn + self.direction * (drawn == furthest))
        strides = drawn.clip(fewest, most)
        if self.direction:  # A row keeps its place in the order even if that takes it past the cap.
            strides = self.direction * np.maximum(self.direction * strides, self.least * ~previous.missing)
        allowed = (strides == drawn) & (fewest <= drawn) & (drawn <= most) & ~(restarted & (drawn >= 0))
        values = self.grid.values(base + strides * self.stride, missing, before.type)
        stays = (strides == 0) & ~missing & ~previous.missing
        is_time = self.direction > 0 and pa.types.is_temporal(before.type)
        return Followed(pc.if_else(stays, before, values), allowed | missing, (drawn - most) * is_time)

    @property
    def _cycles(self) -> tuple[int, ...]:
        return tuple(self.lag * count for count in range(1, _CYCLES_READ + 1))

    def _usual(self, known: Arrays) -> Floats:
        """Get the unit's mean so far, or that of the last rows at the same place of their cycle."""
        if self.lag == 1:
            return numbers_of(known[derived("mean", self.name)])
        none = pa.nulls(len(known[POSITION]), pa.float64())
        earlier = np.array([numbers_of(known.get(lagged(self.name, lag), none)) for lag in self._cycles])
        return np.asarray(np.nansum(earlier, axis=0) / np.sum(~np.isnan(earlier), axis=0).clip(1))

    def _ticks(self, known: Arrays, kind: str | None = None) -> Positions:
        name = derived(kind, self.name) if kind else self.name
        values = self._start(known) if kind == "previous" else known[name]
        return self.grid.ticks(values, values.type)

    def _start(self, known: Arrays) -> pa.Array:
        """Get the values from which the steps are taken."""
        previous = self._previous(known)
        if self.lag > 1:
            ticks = self._measure(known)[0]
            medians = self.grid.values(ticks, np.zeros(len(ticks), bool), previous.type)
            return pc.coalesce(known.get(lagged(self.name, self.lag), medians), medians)
        if not self.after:
            return previous
        return pc.max_element_wise(previous, known[derived("previous", self.after)])

    def _measure(self, known: Arrays) -> tuple[Longs, Longs]:
        """Get the tick of the median of each row's measure, and its reach."""
        above, reach = np.take(self.measures, known[POSITION].to_numpy(), axis=0, mode="wrap").T
        return self.grid.extent[0] + above, reach

    def _base(self, previous: Positions) -> Longs:
        return np.where(previous.missing, self.grid.extent[self.direction < 0], previous.values)

    def _strides(self, steps: Longs) -> Longs:
        return (steps + self.stride // 2) // self.stride

    def _range(self, known: Arrays, previous: Positions) -> tuple[Longs, Longs]:
        """Find the fewest and the most strides that stay within reach."""
        (low, high), base = self._reach(known, self._previous(known).type), self._base(previous)
        return -((base - low) // self.stride), (high - base) // self.stride

    def _reach(self, known: Arrays, type: pa.DataType) -> tuple[Longs, Longs]:
        """Find each row's bounds, less the room that the rows to come will need."""
        (low, high), needed = self._bounds(known, type), self._needed(known)
        if self.direction < 0:
            return np.minimum(low + needed, high), high
        return low, np.maximum(high - needed, low)

    def _needed(self, known: Arrays) -> Longs:
        step = self.stride * self.least
        return np.asarray(np.minimum(known[REMAINING].to_numpy(), 2**62 // max(step, 1)) * step)

    def _bounds(self, known: Arrays, type: pa.DataType) -> tuple[Longs, Longs]:
        """Find the first and the last tick that each row may have.

        A cap gives way where the parent's range has no room within it.
        """
        (first, last), needed = self.grid.extent, self._needed(known)
        floor, ceiling = self._bound(known, self.floor, 1, type), self._bound(known, self.ceiling, -1, type)
        low, high = np.minimum(first, ceiling - needed), np.maximum(last, floor + needed)
        is_outside = ((low < first) | (high > last)) & (floor > -FARTHEST) & (ceiling < FARTHEST)
        low, high = np.maximum(floor, low), np.minimum(ceiling, high)
        if self.lag > 1:
            median, reach = self._measure(known)
            low, high = np.maximum(low, median - reach), np.minimum(high, median + reach)
        return np.where(is_outside, floor, low), np.where(is_outside, ceiling, high)

    def _bound(self, known: Arrays, name: str | None, inward: int, type: pa.DataType) -> Longs:
        if name is None:
            return np.full(len(known[REMAINING]), -inward * FARTHEST)
        ticks, missing, _ = self.grid.ticks(known[name], type)
        outside = inward * (numbers_of(known[name]) - numbers_of(self.grid.values(ticks, missing, type))) > 0
        return np.where(missing, -inward * FARTHEST, ticks + inward * outside)


@dataclass(frozen=True)
class DaySteps(Steps):
    """A time that never falls, and moves by its calendar's days, and then to a time of day."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.calendar and self.direction == self.stride == 1, "steps")

    @property
    def history(self) -> History:
        """A unit's usual hour shows in the mean of its clock."""
        has_clock = self.calendar is not None and "clock" in self.calendar.parts
        return super().history | History(mean=(derived("clock", self.name),) * has_clock)

    def moves(self, known: Arrays) -> Arrays:
        assert self.calendar
        return self._named(self.calendar.gaps(self._earlier(known), known[self.name]))

    def log_factor(self, known: Arrays) -> Floats:
        assert self.calendar
        widths = self.calendar.widths(self._earlier(known), known[self.name])
        log_widths: Floats = np.log(widths.clip(RESERVE)) * ~is_missing(known[self.name])
        return super().log_factor(known) + log_widths

    def follow(self, moves: Arrays, known: Arrays) -> Followed:
        assert self.calendar
        gaps = {kind_of(name): cells for name, cells in moves.items() if origin(name) == self.name}
        times, is_possible = self.calendar.after(self._earlier(known), gaps)
        ticks, missing, inexact = self.grid.ticks(times, times.type)
        steps = pack(ticks - self._base(self._ticks(known, "previous")), missing)
        values, allowed, overshoot = super().follow({derived("move", self.name): steps}, known)
        return Followed(values, allowed & is_possible & ~inexact, overshoot)

    def _earlier(self, known: Arrays) -> pa.Array:
        start = self._base(self._ticks(known, "previous"))
        return self.grid.values(start, start != start, self._previous(known).type)


@dataclass(frozen=True)
class ForecastSteps(Steps):
    """A number that steps from its forecast. If that is of a logarithm, the move is the relative error."""

    description = "around a forecast"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.forecast and not self.direction and self.stride == 1, "steps")

    def moves(self, known: Arrays) -> Arrays:
        known, size = self._forecast(known)
        ((name, moves),) = super().moves(known).items()
        if size is None:
            return {name: moves}
        steps, missing = unpack(moves)
        # Each step stands for an interval of errors. Any point of it will do, so long as they are spread.
        point = scramble(steps.astype(np.uint64) ^ size.view(np.uint64), 1) / 2.0**64 - 0.5
        return {name: pack((steps + point) / size, missing)}

    def log_factor(self, known: Arrays) -> Floats:
        known, size = self._forecast(known)
        log_size = 0 if size is None else np.log(size) * ~is_missing(known[self.name])
        return super().log_factor(known) - log_size

    def follow(self, moves: Arrays, known: Arrays) -> Followed:
        known, size = self._forecast(known)
        errors, missing = unpack(moves[name := derived("move", self.name)])
        steps = errors if size is None else np.round(errors * size).clip(-FARTHEST, FARTHEST).astype(np.int64)
        return super().follow({name: pack(steps, missing)}, known)

    def _forecast(self, known: Arrays) -> tuple[Arrays, Floats | None]:
        """Put the forecast in the previous value's place. Also returns its size in ticks, if errors grow."""
        assert self.forecast
        type, shift = self._previous(known).type, self.forecast.shift
        values = self.grid.nearest(to_numbers(self.forecast.values(known), type, MOST_DECIMALS), type)
        size = None if shift is None else ((numbers_of(values) + shift) / self.grid.tick).clip(1)
        return known | {derived("previous", self.name): values}, size
