"""Choose each column's transition: by what never happens from row to row, and else by code length.

Each stage finds and keeps its own laws. But a stage that draws steps never sees the values, so a column
that a law gives must be drawn as it is, by the last stage.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.binning import entropy
from arfsynth.columns.bins import MISSING
from arfsynth.columns.calendar import TimePart, learn_calendar
from arfsynth.columns.column import Column
from arfsynth.columns.scales import is_missing
from arfsynth.columns.tails import limit_dominance
from arfsynth.columns.times import TimeScale
from arfsynth.constraints.kinds import AnyLaw, Equation, Lookup, Ordering
from arfsynth.constraints.search import find_laws
from arfsynth.constraints.timing import for_gaps
from arfsynth.core.arrays import Bools, Codes, Longs, is_dated, ticks_per_day
from arfsynth.core.errors import DataError
from arfsynth.forest.forde.linked.curves import edges_and_centres
from arfsynth.model.arrays import (
    MOST_DECIMALS,
    Arrays,
    are_alike,
    differ,
    is_number,
    is_quantity,
    numbers_of,
    take,
    to_numbers,
)
from arfsynth.model.censoring import CUT_SHARE
from arfsynth.model.evidence import EVIDENCE
from arfsynth.model.forecasts import learn_absence, learn_forecast
from arfsynth.model.grids import FARTHEST, AnyGrid, AtomGrid, Grid, MonthGrid
from arfsynth.model.history import POSITION, REMAINING, RealRows, derived, origin
from arfsynth.model.samples import kth_longest
from arfsynth.model.transitions import (
    DaySteps,
    ForecastSteps,
    Paths,
    States,
    Steps,
    Sticky,
    Transition,
)

_LEAST_UNEXPLAINED = 0.02  # Of a number's variance: a link tree sees its previous value only in bins.


def information(column: Column, now: pa.Array, before: pa.Array) -> float:
    """Estimate the mutual information with the previous value, from the correlation of normal scores."""
    scores = np.append(0, edges_and_centres(column.bins.rows[1:])[1])
    x, y = scores[column.codes(now)], scores[column.codes(before)]
    if len(x) < EVIDENCE or not (np.ptp(x) and np.ptp(y)):
        return 0.0
    return float(-0.5 * np.log(max(1 - np.corrcoef(x, y)[0, 1] ** 2, _LEAST_UNEXPLAINED)))


_FEW_VALUES, _ROWS_PER_VALUE = (8, 16), 200
_MOST_STATES = 32
_FILLING = 0.02
_ON_GRID = 0.98
_FORECAST_MARGIN = 0.1  # In nats a row. Steps drift, which their entropy does not show.
_EVENTS = 0.3  # A state that changes in this share of the rows is a kind of event.
_STICKY = 0.1  # The share of rows that stay as they were, beyond chance.


class Changes:
    """A column's values beside their previous ones, in the rows that have both."""

    def __init__(self, column: Column, real: RealRows) -> None:
        self.column, self.real, self.values = column, real, real.columns[column.name]
        previous = real.groups.previous(self.values)
        self.rows = real.follows & ~is_missing(self.values) & ~is_missing(previous)
        self.after = _end_of_spells(column, real, self.rows) if column.name == real.order else None
        if self.after:
            previous = pc.max_element_wise(previous, real.groups.previous(real.columns[self.after]))
        self.now, self.before = self.values.filter(self.rows), previous.filter(self.rows)
        self.changed = differ(self.now, self.before)

    @cached_property
    def direction(self) -> int:
        rises = int(np.count_nonzero(pc.greater(self.now, self.before)))
        falls = int(self.changed.sum()) - rises
        if self.column.name == self.real.order or (rises >= EVIDENCE and not falls):
            return 1
        return -1 if falls >= EVIDENCE and not rises else 0

    @property
    def is_sticky(self) -> bool:
        """Whether values stay, beside the commonest, which a tree repeats as well as any flag would."""
        values, counts = pc.value_counts(self.before).flatten()
        rarer = np.asarray(pc.not_equal(self.before, values[int(np.argmax(counts))]))
        shares = np.sort(counts)[:-1] / len(self.now)
        return bool((rarer & ~self.changed).mean() > shares @ shares + _STICKY * rarer.mean())

    @property
    def has_few_values(self) -> bool:
        """Whether a link tree has room to give each previous value tips of its own."""
        values = min(self.column.most_values, len(self.now.unique()))
        return bool(values <= np.clip(len(self.now) // _ROWS_PER_VALUE, *_FEW_VALUES))

    def moves(self, steps: Steps) -> Longs:
        names = filter(None, (REMAINING, steps.floor, steps.ceiling))
        known = {name: self.real.columns[name].filter(self.rows) for name in names}
        known |= {steps.name: self.now, derived("previous", steps.name): self.before}
        return np.asarray(steps.moves(known)[derived("move", steps.name)].to_numpy())


def _end_of_spells(order: Column, real: RealRows, rows: Bools) -> str | None:
    """Find a time that the next row never starts before, as a stay's end is, though by chance it would."""
    starts = real.columns[order.name]
    if real.is_series or not (is_dated(starts.type) and order.bins.finite.any()):
        return None
    before = numbers_of(real.groups.previous(starts))[rows]
    steps, crossings = numbers_of(starts)[rows] - before, {}
    for name, ends in real.columns.items():
        if ends.type == starts.type and name not in (*real.parent, order.name):
            lengths = numbers_of(real.groups.previous(ends))[rows] - before
            if not ((lengths > steps).any() or Grid(order).ticks(ends, ends.type).inexact.any()):
                crossings[name] = np.count_nonzero(lengths > np.roll(steps, len(steps) // 2))
    tightest = max(crossings, key=crossings.__getitem__, default=None)
    return tightest if tightest and crossings[tightest] >= EVIDENCE else None


def choose_transition(changes: Changes, as_it_is: bool) -> Transition:
    """Choose how to draw a column. `as_it_is` is for one that a law or a rule computes."""
    column, real, name = changes.column, changes.real, changes.column.name
    can_step = bool(real.order) and _has_ticks(changes)
    if name == real.order and not can_step:
        raise DataError(f"the order {name!r} has infinite values, or too wide a range for its precision.")
    if name == real.order or (can_step and changes.direction and not as_it_is):
        return _best_steps(changes)[1]
    # What the dates of a series fix will change in new ways, once it runs on.
    plain = _states(changes) if real.order and not (as_it_is and real.is_series) else Transition(name)
    if as_it_is or changes.has_few_values:
        return plain
    sticky = Sticky(name, bool(changes.values.null_count))
    if not can_step:
        # A series may keep a level for years, yet come to it too seldom for a new value to be frequent.
        is_seldom = real.is_series and changes.changed.sum() < real.k * len(changes.now.unique())
        return sticky if changes.is_sticky and not is_seldom else plain

    def cost(rows: Bools) -> float:
        now, before = changes.now.filter(rows), changes.before.filter(rows)
        return entropy(Grid(column).ticks(now, now.type).values) - information(column, now, before)

    changed, (of_steps, steps) = changes.changed, _best_steps(changes)
    if real.cycle and _cost_of_lag(changes, real.cycle) < min(of_steps, cost(np.ones_like(changed))):
        return Steps(name, Grid(column), lag=real.cycle, measures=tuple(_measures(changes, real.cycle)))
    if changes.is_sticky:
        of_sticky = entropy(changed.astype(np.int64)) + changed.mean() * cost(changed)
        return sticky if of_sticky < of_steps else steps
    return plain if cost(np.ones_like(changed)) < of_steps else steps


def _cost_of_lag(changes: Changes, lag: int) -> float:
    """Compute the entropy of the steps from the values so many rows before."""
    ticks, missing, _ = Grid(changes.column).ticks(changes.values, changes.values.type)
    rows = np.flatnonzero((changes.real.groups.position >= lag) & ~missing & ~np.roll(missing, lag))
    return entropy(ticks[rows] - ticks[rows - lag]) if len(rows) else np.inf


def _measures(changes: Changes, lag: int) -> Iterator[tuple[int, int]]:
    """Yield `Steps.measures`. A reach is a power of two, over twice as far as the k-th farthest unit."""
    grid, real = Grid(changes.column), changes.real
    ticks, missing, _ = grid.ticks(changes.values, changes.values.type)
    ticks, places = ticks.clip(*grid.extent) - grid.extent[0], real.columns[POSITION].to_numpy() % lag
    for own in (~missing & (places == place) for place in range(lag)):
        median = int(np.median(ticks[own])) if real.groups.count(own) > 2 * real.k else 0
        farthest = np.zeros(len(real.groups), np.int64)
        np.maximum.at(farthest, real.groups.unit[own], np.abs(ticks[own] - median))
        yield median, min(2 << kth_longest(farthest, real.k).bit_length(), FARTHEST) if median else FARTHEST


def _has_ticks(changes: Changes) -> bool:
    column = changes.column
    if not (column.scale.ordered and column.bins.finite.any()):
        return False
    is_narrow = not column.bins.gridded or column.bins.width(*column.bins.extent)[0] < 2**62
    return bool(is_narrow) and not np.isnan(numbers_of(changes.values.drop_null())).any()


def _states(changes: Changes) -> Transition:
    """Find the changes that never happen, and the values that no row follows."""
    column, size = changes.column, changes.column.bins.size
    if size > _MOST_STATES or len(column.bins.span_rows):
        return Transition(column.name)
    seen = np.zeros((size, size))
    np.add.at(seen, (column.codes(changes.before), column.codes(changes.now)), 1)
    never = (seen == 0) & (np.outer(seen.sum(axis=1), seen.sum(axis=0)) >= EVIDENCE * max(seen.sum(), 1))
    leads_to = np.linalg.matrix_power((seen > 0) | np.eye(size, dtype=bool), size)
    one_way = leads_to & ~leads_to.T
    never |= one_way.T & (seen[one_way].sum() >= EVIDENCE)
    never[MISSING] = never[:, MISSING] = False
    codes, goes_on = column.codes(changes.values), changes.real.columns[REMAINING].to_numpy() > 0
    final = np.bincount(codes, goes_on, size) == 0
    final &= np.bincount(codes, minlength=size) * goes_on.mean() >= EVIDENCE
    is_event = not column.bins.ordered and size > 3 and changes.changed.sum() > _EVENTS * len(changes.now)
    paths = _paths(codes, size, changes.real) if is_event else None
    has_rules = (never | final).any() or paths
    return States(column.name, column, never, final, paths) if has_rules else Transition(column.name)


def _paths(codes: Codes, size: int, real: RealRows) -> Paths | None:
    """Find what never comes first or last, and what needs or bars an earlier state."""
    position, remaining = (real.columns[name].to_numpy() for name in (POSITION, REMAINING))
    is_whole = position == real.groups.position  # Else some of the rows before it were not sampled.
    states = (codes == np.arange(size)[:, None]).astype(np.float64)
    has_had = np.array([real.groups.sum_before(state) > 0 for state in states])

    def never(among: Bools) -> Bools:
        """Mark, for each set of rows, the codes that it lacks although chance would have given it many."""
        by_chance = among.sum(axis=-1, keepdims=True) * states.mean(axis=1)
        return np.asarray((among @ states.T == 0) & (by_chance >= EVIDENCE) & (np.arange(size) != MISSING))

    needs = never(~has_had & is_whole & (position > 0)) & (states @ (position == 0) == 0)
    is_longest = (counts := position + remaining) == counts.max()  # A few such histories were cut short.
    is_last = (remaining == 0) & ~(is_longest & (is_longest[position == 0].mean() < 0.1))
    bars = never(has_had)
    np.fill_diagonal(bars, (np.diag(has_had @ states.T) == 0) & (states.sum(axis=1) >= 2 * EVIDENCE))
    rules = never(position == 0), never(is_last), needs, bars
    return Paths(*rules) if any(each.any() for each in rules) else None


def with_time(
    chosen: Sequence[Transition], changes: Mapping[str, Changes], as_they_are: Collection[str]
) -> list[Transition]:
    """Give rising times their calendars, numbers their forecasts, and the order their shocks."""
    columns = [each.column for each in changes.values()]
    done = {own.name: _on_calendar(own, changes[own.name], columns) for own in chosen}
    real = changes[chosen[0].name].real
    if not isinstance(order := done.get(real.order or ""), Steps):
        return list(done.values())
    zone = order.calendar.zone if order.calendar else getattr(real.columns[order.name].type, "tz", "")
    forecasts, shocks, known = {}, {}, dict(real.columns)
    for name, own in changes.items():
        if real.is_series and (absence := learn_absence(name, real)):
            shocks[derived("missing", name)] = absence
        type = own.values.type
        is_free = is_number(type) and not (own.direction or isinstance(done[name], States))
        is_free &= getattr(done[name], "lag", 1) == 1
        if not (is_free and (real.is_series or name not in as_they_are) and _has_ticks(own)):
            continue
        known[name] = Grid(own.column).nearest(own.values, type)
        if found := learn_forecast(name, replace(real, columns=known), zone or ""):
            forecasts[name] = forecast = found[0]
            if found[1]:
                shocks[name] = found[1]
                known[derived("shock", name)] = pa.array(found[1].of_rows(known, order.name))
            known |= forecast.residuals(known)
            known |= forecast.history.recall(known, real.groups)
    for name, alone in forecasts.items():
        forecast = alone.with_others(forecasts, known)
        hinted = replace(done[name], forecast=forecast.stationary() if real.is_series else forecast)
        done[name] = hinted if name in as_they_are else _with_forecast(hinted, changes[name], known)
    return list((done | {order.name: replace(order, shocks=shocks)}).values())


def _on_calendar(steps: Transition, changes: Changes, columns: Sequence[Column]) -> Transition:
    """Show the trees a rising time's parts, and count its steps in days if that describes them best."""
    if not (isinstance(steps, Steps) and steps.direction > 0):
        return steps
    real, times = changes.real, changes.values
    others = [each for each in columns if not pa.types.is_temporal(real.columns[each.name].type)]
    calendar = learn_calendar(changes.column, real.columns, others, real.units, real.k, in_steps=True)
    if not calendar:
        return steps
    # Where a step lands depends on the hour and the weekday from which it starts.
    has_hours = "clock" in calendar.parts and not ticks_per_day(times.type) // 24 % calendar.scale.step
    parts: list[TimePart] = ["hour", "weekday"] if has_hours else ["weekday"]
    parts += ["month"] if calendar.seasonal_share else []
    calendar = replace(calendar, parts=tuple(dict.fromkeys([*calendar.parts, *parts])))
    is_plain = type(steps.grid) is Grid and steps.stride == 1
    if is_plain and (in_days := for_gaps(calendar, changes.before, changes.now)):
        return DaySteps(**vars(replace(steps, calendar=in_days, fills=False)))
    return replace(steps, calendar=calendar)


def _with_forecast(own: Transition, changes: Changes, known: Arrays) -> Transition:
    """Step from the forecast if that describes the values best. Else it is only context."""
    forecast = own.forecast
    assert forecast
    grid, type = Grid(changes.column), changes.now.type
    forecasts = forecast.values(take(known, np.flatnonzero(changes.rows)))
    bands = np.array_split(np.argsort(numbers_of(forecasts)), min(len(forecasts) // 200 + 1, 8))

    def cost(ticks: Longs) -> float:
        return float(np.mean([entropy(ticks[band]) for band in bands]))

    rounded = to_numbers(forecasts, type, MOST_DECIMALS)
    now, before, due = (grid.ticks(each, type).values for each in (changes.now, changes.before, rounded))
    # In plain steps a series would wander far from its trend, but only they let a value stand still.
    wanders = changes.real.is_series and changes.changed.mean() > 0.5
    of_steps = np.inf if wanders else cost(now - before) + _FORECAST_MARGIN
    if changes.has_few_values or cost(now - due) >= min(cost(now), of_steps):
        return Transition(own.name, forecast=forecast) if wanders and isinstance(own, Steps) else own
    floor, ceiling = _bound(changes, 1), _bound(changes, -1)
    return ForecastSteps(own.name, grid, floor=floor, ceiling=ceiling, forecast=forecast)


def _best_steps(changes: Changes) -> tuple[float, Steps]:
    """Find the steps whose moves have the least entropy. Returns that entropy too."""
    name, real, direction, options = changes.column.name, changes.real, changes.direction, []
    for grid, restarts in product(grids_of(changes), [False] if direction else [False, True]):
        steps = Steps(name, grid, grid.least_stride, direction, restarts=restarts)
        moves = changes.moves(steps)
        if not restarts and np.count_nonzero(moves) >= EVIDENCE:
            steps = replace(steps, stride=steps.stride * int(np.gcd.reduce(moves)))
        options.append((entropy(changes.moves(steps)), steps))
    cost, steps = min(options, key=lambda option: option[0])
    if direction and changes.changed.all():
        moves = np.zeros(len(changes.rows), np.int64)
        moves[changes.rows] = direction * changes.moves(steps)
        least = int(moves[changes.rows].min(initial=2**62))
        is_common = real.groups.count(changes.rows & (moves == least)) >= real.k
        steps = replace(steps, least=max(least, 1) if is_common else 1)
    steps = replace(steps, floor=_bound(changes, 1), ceiling=_bound(changes, -1))
    if direction and real.order and name != real.order:
        elapsed = np.diff(numbers_of(real.columns[real.order]), prepend=0)[changes.rows].sum()
        totals = np.bincount(real.units[changes.rows], direction * changes.moves(steps))
        rate = direction * limit_dominance(totals).sum() * steps.stride / (elapsed or np.inf)
        steps = replace(steps, clock=real.order, rate=float(np.nan_to_num(rate)))
    if direction:
        moves, filling = changes.moves(steps), replace(steps, fills=True)
        beyond_least = (changes.moves(filling) == -direction) & (direction * moves > steps.least)
        steps = filling if beyond_least.sum() >= max(EVIDENCE, _FILLING * len(moves)) else steps
    return cost, replace(steps, after=changes.after, is_censored=_is_censored(steps, changes))


def _is_censored(steps: Steps, changes: Changes) -> bool:
    """Say whether many histories that start at many different times run, step by step, to the table's end."""
    real = changes.real
    if steps.name != real.order or real.is_series or steps.floor or not steps.least:
        return False
    firsts = take(real.columns, real.groups.first[:-1])
    is_cut = steps.spare(firsts[steps.name], firsts) <= 0
    starts = len(firsts[steps.name].filter(is_cut).unique())
    return bool(is_cut.sum() >= max(EVIDENCE, CUT_SHARE * len(is_cut)) and starts > _FEW_VALUES[0])


def grids_of(changes: Changes) -> Iterator[AnyGrid]:
    """Yield the grids that reach nearly all the real values."""
    column, type = changes.column, changes.values.type
    yield Grid(column)
    on_atoms = np.isin(column.encode(changes.values.drop_null(), type).values, column.bins.atoms)
    if on_atoms.mean() >= _ON_GRID and not changes.after:
        yield AtomGrid(column)
    scale = column.scale
    if not (is_dated(type) and changes.direction and isinstance(scale, TimeScale) and not scale.mask):
        return
    if (per_day := ticks_per_day(type) // scale.step) <= 86_400 and changes.changed.sum() >= EVIDENCE:
        months = MonthGrid(column, per_day)
        steps = changes.moves(Steps(column.name, months))[changes.changed]
        off = np.abs((steps + months.slack) % months.least_stride - months.slack)
        if (off == 0).mean() > 0.5 and ((off <= months.slack) & (np.abs(steps) > off)).mean() >= _ON_GRID:
            yield months


def _bound(changes: Changes, side: int) -> str | None:
    """Find the parent's column that no value lies below (1) or above (-1), though it would another unit's."""
    real, groups, numbers, crossings = changes.real, changes.real.groups, numbers_of(changes.values), {}
    others = groups.first[(groups.unit + 1) % len(groups)]  # Units are in random order.
    for name in real.parent:
        if are_alike(real.columns[name].type, changes.values.type):
            bound = numbers_of(real.columns[name])
            if not (side * (numbers - bound) < 0).any():
                crossings[name] = groups.count(side * (numbers - bound[others]) < 0)
    tightest = max(crossings, key=crossings.__getitem__, default=None)
    return tightest if tightest and crossings[tightest] >= EVIDENCE else None


_MOST_ROWS = 20_000
_CROSSING = 0.1
_LAWFUL = ("previous", "step", "move", "new", "missing")


class RowLaws(NamedTuple):
    """The laws of a child table, as far as they bear on its stages."""

    within: list[AnyLaw]
    """Those that hold within a row."""
    outputs: set[str]
    """The columns to draw as they are."""
    across: bool
    """Whether a law gives one of those from the row before, which a first row lacks."""


def find_row_laws(
    real: RealRows, transitions: Sequence[Transition], k: Mapping[str, int], rng: np.random.Generator
) -> RowLaws:
    """Search later rows for laws. `k` names the columns, and `transitions` are those without laws."""
    changing = {each.name for each in transitions if each.name in k} - {real.order}
    if not changing:
        return RowLaws([], set(), across=False)
    table = {name: real.columns[name] for name in k}
    earlier = {derived("previous", name): name for name in sorted(changing) if is_quantity(table[name].type)}
    table |= {previous: real.groups.previous(table[name]) for previous, name in earlier.items()}
    rows = rng.permutation(np.flatnonzero(real.follows))[:_MOST_ROWS]
    sample, units = pa.table(table).take(rows), real.people[:, rows]
    floors = {name: k[earlier.get(name, name)] for name in table}
    laws = find_laws(sample, floors, units=units, context=table.keys() - changing)

    within, across = [law for law in laws if not earlier.keys() & law.columns], set()
    for law in (law for law in laws if isinstance(law, Equation) and earlier.keys() & law.columns):
        carried = {earlier[name] for name in law.columns if name in earlier}.intersection(law.columns)
        if changing.intersection(law.columns) - carried:  # Else it only says what a step is.
            across |= (carried or {law.column}) & changing
    outputs = across | {law.column for law in within if isinstance(law, Equation | Lookup)} & changing
    # A time that lies to one side of the order, as a return does of its rental, is drawn as the gap to it.
    orderings = [law.columns for law in within if isinstance(law, Ordering)]
    tied = {name for columns in orderings if real.order in columns for name in columns}
    outputs |= {name for name in tied & changing if pa.types.is_temporal(table[name].type)}
    tight = [names for names in orderings if _is_tight(names, real)]
    return RowLaws(within, outputs | _bounds(tight, transitions, outputs), bool(across))


def _is_tight(names: Sequence[str], real: RealRows) -> bool:
    """Say whether steps would often cross an ordering. Else the few that do can be drawn again."""
    low, high = (numbers_of(real.columns[name]) for name in (names[0], names[-1]))
    reach, room = np.abs(np.diff([low, high], prepend=0)).sum(axis=0), np.abs(high - low)
    is_known = real.follows & ~np.isnan(reach)
    return len(names) > 2 or bool(np.sum(is_known & (reach > room)) > _CROSSING * is_known.sum())


def _bounds(pairs: list[tuple[str, ...]], transitions: Sequence[Transition], outputs: set[str]) -> set[str]:
    """Choose a few wandering columns, such as a day's high and low, that take part in all their orderings."""
    steps = (each for each in transitions if isinstance(each, Steps) and each.name not in outputs)
    wandering = {each.name for each in steps if not (each.direction or each.restarts)}
    chosen: set[str] = set()
    while pairs := [names for names in pairs if len(wandering.difference(chosen).intersection(names)) > 1]:
        counts = Counter(name for names in pairs for name in names if name in wandering - chosen)
        chosen.add(max(counts, key=counts.__getitem__))
    return chosen


def is_lawful(name: str, own: Collection[str]) -> bool:
    """Say whether a stage's laws may read a column. Summaries and hints would give only idle ones."""
    return name in own or any(name == derived(kind, origin(name)) and origin(name) in own for kind in _LAWFUL)
