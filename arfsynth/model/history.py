"""Summaries of a unit's rows, which are context for drawing them.

`History.recall` summarizes the earlier rows of all real rows at once. Synthetic rows are drawn a position at
a time, and a `Memory` keeps the same summaries. Rows that see only earlier ones drift, since each error is
built on by the rest. So a database's owners also draw summaries of all their rows, ahead of those.
"""

import re
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.scales import is_missing
from arfsynth.core.arrays import Bools, Floats, Ints, Longs
from arfsynth.model.arrays import Arrays, differ, hash_keys, is_number, is_quantity, is_text, numbers_of
from arfsynth.model.evidence import EVIDENCE, level_codes
from arfsynth.model.groups import Groups

COUNT, POSITION, REMAINING = "count(*)", "position(*)", "remaining(*)"
"""The rows of the unit, those before this row, and those after it."""

_OF_A_COLUMN = {
    *("previous", "missed", "first", "mean", "total", "earlier", "missing", "changed", "jump", "new"),
    *("move", "step", "back", "room", "due", "average", "mode", "levels", "copied", "effect"),
    *("days", "wait", "arrival", "clock", "hour", "weekday", "month"),
    *("shock", "residual", "moment", "forecast", "cut"),
}
_OF_NO_COLUMN = re.compile(r"(count|position|remaining)\(\*\)|(row|wish|repeat|depth)\(\d+\)|count\(.+:\d+\)")
LONGEST_CYCLE = 32
_OUT_OF_TURN = 0.1
_LEAST_OWNERS = 200
_LEAST_SIBLINGS = 3
_MOST_COLUMNS = 8
_FEW_LEVELS = 32
_TYPICAL = 0.1  # The share of a column's variation that lies between owners, beyond chance.


def computed_names(names: Collection[str]) -> list[str]:
    """List the columns whose names a `derived` one could have too. Each kind of those is listed above."""
    taken = {derived(kind, name) for kind in _OF_A_COLUMN for name in names}
    return [name for name in names if name in taken or _OF_NO_COLUMN.fullmatch(name)]


def derived(kind: str, name: str) -> str:
    """Name a column that is computed from another, such as `previous(age)`."""
    return f"{kind}({name})"


def lagged(name: str, lag: int) -> str:
    """Name a column as it was so many rows before."""
    return derived(f"lag {lag}", name)


def kind_of(name: str) -> str:
    """Say how a derived column is computed, as "previous" does."""
    return name.partition("(")[0] if name.endswith(")") else ""


def origin(name: str) -> str:
    """Name the column from which a derived one is computed."""
    return name.partition("(")[2][:-1]


@dataclass(frozen=True)
class RealRows:
    """Real rows, sorted by unit, with their parent's columns and their `place`."""

    columns: Arrays
    groups: Groups
    follows: Bools
    """Whether the row above is the one before it in its unit."""
    people: Ints
    """(people, rows): whom k counts for each row, its unit first."""
    is_series: bool
    parent: tuple[str, ...]
    order: str | None
    k: int
    labels: tuple[str, ...] = ()
    """The columns that tell the series of a panel apart."""

    @property
    def units(self) -> Ints:
        return np.asarray(self.people[0])

    @cached_property
    def cycle(self) -> int:
        """After how many rows some text nearly always comes round again, as a visit's measures do, or 0."""
        for codes in (level_codes(cells) for cells in self.columns.values() if is_text(cells.type)):
            later = np.flatnonzero(self.groups.position >= (lag := int(codes.max(initial=0)) + 1))
            if 1 < lag <= LONGEST_CYCLE and len(later) >= EVIDENCE and not self.is_series:
                comes_round, stays = (np.mean(codes[later] == codes[later - each]) for each in (lag, 1))
                if comes_round > 1 - _OUT_OF_TURN and stays < _OUT_OF_TURN:
                    return lag
        return 0


@dataclass(frozen=True)
class History:
    """The columns of which each summary is kept. All of them are null in a unit's first row."""

    previous: tuple[str, ...] = ()
    """The last value that was not missing."""
    missed: tuple[str, ...] = ()
    """Whether the row before had none."""
    first: tuple[str, ...] = ()
    mean: tuple[str, ...] = ()
    order: str | None = None
    total: tuple[str, ...] = ()
    """Where rows tie in the `order`: the sum so far at the last row's moment, and at the moment before."""
    lags: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def __or__(self, other: "History") -> "History":
        """Add the previous values, the means and the lags of another."""
        both = {kind: getattr(self, kind) + getattr(other, kind) for kind in ("previous", "mean")}
        return replace(self, lags=self.lags | other.lags, **both)

    @property
    def names(self) -> set[str]:
        """All the columns that it reads."""
        summed = (*self.mean, *self.total, *filter(None, [self.order]))
        return {*self.previous, *self.missed, *self.first, *summed, *self.lags}

    @property
    def lagged(self) -> list[tuple[str, int]]:
        return [(name, lag) for name, lags in self.lags.items() for lag in lags]

    def recall(self, rows: Arrays, groups: Groups) -> Arrays:
        """Compute the summaries for each of these rows, which are sorted by unit."""
        known = {derived("previous", name): groups.previous(rows[name]) for name in self.previous}
        known |= {derived("missed", name): groups.previous(rows[name].is_null()) for name in self.missed}
        first_rows = pa.array(groups.first[groups.unit], mask=groups.position == 0)
        known |= {derived("first", name): rows[name].take(first_rows) for name in self.first}
        for name in self.mean:
            known[derived("mean", name)] = _mean(*map(groups.sum_before, _terms(rows[name])))
        for name, lag in self.lagged:
            earlier = pa.array(np.arange(len(groups.unit)) - lag, mask=groups.position < lag)
            known[lagged(name, lag)] = rows[name].take(earlier)
        return known | (self._totals(rows, groups, self.order) if self.order else {})

    def _totals(self, rows: Arrays, groups: Groups, order: str) -> Arrays:
        is_new = (groups.position == 0) | differ(rows[order], groups.previous(rows[order]))
        moments, known = Groups.of_sorted(np.cumsum(is_new)), {}
        starts = moments.first[moments.unit]
        last_before = pa.array(starts - 1, mask=groups.position[starts] == 0)
        above = pa.array(np.arange(len(starts)) - 1, mask=groups.position == 0)
        for name, numbers in self.summands(rows).items():
            totals = pa.array(moments.sum_before(numbers) + numbers)
            known[derived("total", name)] = totals.take(above)
            known[derived("earlier", name)] = totals.take(last_before).take(above)
        return known

    def summands(self, rows: Arrays) -> dict[str, Floats]:
        """Compute what each row adds to the totals. That of the order counts the rows."""
        counted = {self.order: np.ones(len(rows[self.order]))} if self.order else {}
        return counted | {name: np.nan_to_num(numbers_of(rows[name])) for name in self.total}


class Memory:
    """The summaries of the units that are being drawn. Those with more rows to come are first."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._sums: dict[str, Floats] = {}
        self._recent: deque[Arrays] = deque(maxlen=max((lag for _, lag in history.lagged), default=0))
        self.known: Arrays = {}

    def remember(self, rows: Arrays, units: int) -> None:
        """Add a row for each of the first so many units, and forget the others."""
        history, before, known = self._history, self.known, {}
        rows = {name: values[:units] for name, values in rows.items()}
        for name in history.previous:
            key = derived("previous", name)
            known[key] = pc.coalesce(rows[name], before[key][:units]) if before else rows[name]
        known |= {derived("missed", name): rows[name].is_null() for name in history.missed}
        for name in history.first:
            key = derived("first", name)
            known[key] = before[key][:units] if before else rows[name]
        for name in history.mean:
            self._sums[name] = _terms(rows[name]) + (self._sums[name][:, :units] if before else 0)
            known[derived("mean", name)] = _mean(*self._sums[name])
        self._recent.appendleft({name: rows[name] for name in history.lags})
        for name, lag in history.lagged:
            if lag <= len(self._recent):
                known[lagged(name, lag)] = self._recent[lag - 1][name][:units]
        self.known = known | (self._totals(rows, history.order, units) if history.order else {})

    def _totals(self, rows: Arrays, order: str, units: int) -> Arrays:
        before, known = {name: values[:units] for name, values in self.known.items()}, {}
        is_new = differ(rows[order], before[derived("previous", order)]) if before else np.ones(units, bool)
        for name, numbers in self._history.summands(rows).items():
            total, earlier = derived("total", name), derived("earlier", name)
            so_far, last = (before.get(key, pa.nulls(units, pa.float64())) for key in (total, earlier))
            known[total] = pc.add(pc.if_else(is_new, 0.0, so_far), numbers)
            known[earlier] = pc.if_else(is_new, so_far, last)
        return known


def _terms(values: pa.Array) -> Floats:
    """Compute what each cell adds to a sum and to a count, as (2, rows)."""
    numbers = numbers_of(values)
    return np.array([np.nan_to_num(numbers), ~np.isnan(numbers)])


def _mean(sums: Floats, counts: Floats) -> pa.Array:
    return pa.array(sums / np.maximum(counts, 1), mask=counts == 0)


def place(position: Longs, counts: Longs) -> Arrays:
    """Make the columns that say where each row stands among its unit's `counts` rows."""
    return {POSITION: pa.array(position), REMAINING: pa.array(counts - 1 - position)}


def flag(name: str, rows: Arrays, groups: Groups) -> pa.Array:
    """Compute `missing(x)` or `changed(x)`: all that is learned of an identifier, or of a constant's gaps."""
    values = rows[origin(name)]
    if name == derived("missing", origin(name)):
        return values.is_null()
    previous = groups.previous(values)
    return pa.array(differ(values, previous) | (is_missing(previous) & ~is_missing(values)))


def choose_summaries(values: Arrays, groups: Groups, order: str | None) -> list[str]:
    """Name the summaries that are worth drawing, such as `average(x)`, `mode(x)` and `levels(x)`."""
    if np.count_nonzero(groups.sizes >= _LEAST_SIBLINGS) < _LEAST_OWNERS:
        return []
    shares = {name: _between_owners(cells, groups) for name, cells in values.items() if name != order}
    typical = sorted((name for name in shares if shares[name] > _TYPICAL), key=lambda name: -shares[name])
    names = []
    for name in typical[:_MOST_COLUMNS]:
        if is_number(values[name].type):
            names.append(derived("average", name))
        elif not is_quantity(values[name].type):
            kinds = ["levels", "mode"] if len(values[name].unique()) <= _FEW_LEVELS else ["levels"]
            names += [derived(kind, name) for kind in kinds]
    if order and len(_distinct(values[order], groups)[0]) < len(groups.unit):
        names.append(derived("levels", order))
    return names


def summarize(names: Sequence[str], values: Arrays, groups: Groups, order: str | None) -> Arrays:
    """Compute these summaries for each owner.

    `levels(x)` is the set of an owner's values if there is a mode too, and else their number. For the
    order it is their share of the rows, which tells of ties.
    """
    summaries = {}
    for name in names:
        cells = values[origin(name)]
        if name == derived("average", origin(name)):
            numbers = numbers_of(cells)
            counts = np.bincount(groups.unit, ~np.isnan(numbers))
            means = np.bincount(groups.unit, np.nan_to_num(numbers)) / counts.clip(1)
            summaries[name] = pa.array(means, mask=counts == 0)
            continue
        rows, counts, levels = _distinct(cells, groups)
        if name == derived("mode", origin(name)):
            summaries[name] = cells.take(rows[np.lexsort((rows, -counts, levels.unit))][levels.first[:-1]])
        elif derived("mode", origin(name)) in names:
            sets = np.add.reduceat(hash_keys(cells.take(rows)), levels.first[:-1])
            summaries[name] = pa.array(sets).cast(pa.string())
        else:
            summaries[name] = pa.array(levels.sizes / groups.sizes if origin(name) == order else levels.sizes)
    return summaries


def _distinct(values: pa.Array, groups: Groups) -> tuple[Longs, Longs, Groups]:
    """Find each owner's distinct values: a row that has each, how many do, and their runs by owner."""
    _, rows, counts = np.unique(
        groups.unit << 32 | level_codes(values), return_index=True, return_counts=True
    )
    return rows, counts, Groups(np.bincount(groups.unit[rows]))


def _between_owners(values: pa.Array, groups: Groups) -> float:
    """Measure how much nearer a row is to its owner's first than to another: 1 if equal, 0 if no nearer."""
    if pa.types.is_null(values.type):
        return 0.0
    later = np.flatnonzero(groups.position > 0)
    own, other = groups.first[groups.unit[later]], np.roll(later, len(later) // 2)
    if is_quantity(values.type):
        numbers = numbers_of(values)
        ranks = np.where(np.isnan(numbers), np.nan, np.searchsorted(np.sort(numbers), numbers))
        gaps = [np.nansum(np.abs(ranks[later] - ranks[rows])) for rows in (own, other)]
    else:
        codes = level_codes(values)
        gaps = [np.count_nonzero(codes[later] != codes[rows]) for rows in (own, other)]
        gaps[0] += 2 * np.sqrt(sum(gaps)) * (gaps[0] > 0)  # Of a rare level, chance explains much.
    return float(1 - gaps[0] / gaps[1]) if gaps[1] else 0.0
