"""Choose the columns in whose light a column's value is judged, such as the product for a price.

How a column's values are spread in each group of a model's rows, and how rare a new value would be there.

A value's *rarity* estimates the share of a group's ordinary rows that are at least as extreme: the share
among the model's rows, plus an allowance for what the training rows were too few to show.

Why a row is odd, in words: what it holds, and what is usual.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import cycle
from typing import Self

import numpy as np
import pyarrow as pa

from arfsynth.core.arrays import Array, Bools, Floats, Longs, plain
from arfsynth.evaluation.profiles import ColumnProfile, Requirement
from arfsynth.model.groups import Groups

NO_GROUP = -1

_BANDS = 12
_MOST_LEVELS = 250
_CONTEXT_ROWS = 10_000
_MOST_CANDIDATES = 30
_MOST_SINGLES = 2
_LEAST_INFORMATION = 0.03  # In nats.


@dataclass(frozen=True)
class Grouping:
    """Sorts a column's cells into groups: missing, then its commonest levels or bands of numbers."""

    cuts: Floats
    """The levels, or the lower end of each band and then the upper end of the last."""
    ordered: bool

    @classmethod
    def learn(cls, profile: ColumnProfile, cells: Floats) -> Self:
        if not profile.ordered:
            commonest = np.argsort(-profile.rows, kind="stable")[:_MOST_LEVELS]
            return cls(np.sort(commonest[commonest != profile.placeholder]).astype(float), False)
        ordered = np.sort(cells[~np.isnan(cells)])
        inner = ordered[np.arange(1, _BANDS) * len(ordered) // _BANDS] if len(ordered) else ordered
        repeated = inner[1:][inner[1:] == inner[:-1]]  # A value that many rows have gets a band to itself.
        lows = np.unique([profile.points[0], *inner, *map(_after, repeated)])
        return cls(np.append(lows, _after(profile.points[-1])), True)

    @property
    def size(self) -> int:
        return len(self.cuts) + 1

    def groups(self, cells: Floats) -> Longs:
        """`NO_GROUP` for a value that is rare or out of range, and so can shed no light on another."""
        found = np.searchsorted(self.cuts, cells, side="right")
        known = (found > 0) & (found < len(self.cuts)) if self.ordered else np.isin(cells, self.cuts)
        return np.where(np.isnan(cells), 0, np.where(known, found, NO_GROUP))


def _after(number: float) -> float:
    return math.nextafter(number, math.inf)


def choose_contexts(groups: Sequence[Longs], count: int) -> list[list[tuple[int, ...]]]:
    """For each of the first columns: the few that tell most about it, then none, then the best pair."""
    codes = np.array([column[:_CONTEXT_ROWS] - NO_GROUP for column in groups])
    standardised = (codes - codes.mean(axis=1, keepdims=True)) / (codes.std(axis=1, keepdims=True) + 1e-9)
    standardised = standardised.astype(np.float32)
    contexts = []
    for column, row in enumerate(standardised[:count]):
        nearest = np.argsort(-np.abs(standardised @ row), kind="stable")
        contexts.append(_best(codes, column, nearest[nearest != column][:_MOST_CANDIDATES].tolist()))
    return contexts


def _best(codes: Longs, column: int, candidates: list[int]) -> list[tuple[int, ...]]:
    alone = {other: _information(codes[column], codes[other]) for other in candidates}
    ranked = sorted(alone, key=lambda other: -alone[other])
    singles = [other for other in ranked[:_MOST_SINGLES] if alone[other] > _LEAST_INFORMATION]
    found: list[tuple[int, ...]] = [*((other,) for other in singles), ()]
    if singles and len(ranked) > 1:
        first = codes[singles[0]]
        paired = {
            o: _information(codes[column], first * (codes[o].max() + 1) + codes[o]) for o in ranked[1:8]
        }
        second = max(paired, key=paired.__getitem__)
        if paired[second] > alone[singles[0]] + _LEAST_INFORMATION:
            found.append((singles[0], second))
    return found


def _information(first: Longs, second: Longs) -> float:
    """Mutual information, less Akaike's estimate of what a table of this many cells gains by chance."""
    if second.max() > _MOST_LEVELS:
        second = np.unique(second, return_inverse=True)[1]
    return _entropy(first) + _entropy(second) - _entropy(first * (second.max() + 1) + second)


def _entropy(codes: Longs) -> float:
    counts = np.bincount(codes)
    shares = counts[counts > 0] / len(codes)
    return float(len(shares) / len(codes) - shares @ np.log(shares))


_LEAST_DRAWS, _LEAST_ROWS = 50, 10  # A smaller group shows nothing.
_USUAL = 0.95  # The share of a group that has its usual levels, or lies in its usual range.
_FAR = 0.005
_TAIL_POWER = 2.5
_LEAST_NOVELTY = 0.05
_MOST_NAMED = 3


class Expectation:
    """One column of the model's rows, whose encoded `cells` lie in `groups`. A negative group is none."""

    def __init__(self, profile: ColumnProfile, cells: Floats, groups: Longs) -> None:
        self._profile, self._draws = profile, len(cells)
        self._kinds = 2 if profile.ordered else len(profile.values) + 2
        self._shares = np.bincount(self._outcomes(cells), minlength=self._kinds) / len(cells)
        cells, groups = cells[groups >= 0], groups[groups >= 0]
        self._groups, groups, self._sizes = np.unique(groups, return_inverse=True, return_counts=True)
        self._pairs, self._counts = np.unique(
            groups * self._kinds + self._outcomes(cells), return_counts=True
        )
        present = ~np.isnan(cells) & profile.ordered
        self._numbers, ranks = np.unique(cells[present], return_inverse=True)
        self._ranks = np.sort(groups[present] * self._draws + ranks)
        self._starts = np.searchsorted(self._ranks, np.arange(len(self._groups) + 1) * self._draws)

    def rarity(self, cells: Floats, groups: Longs) -> Floats:
        """Of each new cell in its group; 1 where the group is unknown or too small."""
        rarity, rows = (
            np.ones(len(cells)),
            np.flatnonzero(np.isin(groups, self._groups[self._is_large(self._sizes)])),
        )
        cells, groups = cells[rows], np.searchsorted(self._groups, groups[rows])
        rarity[rows] = self._of_outcomes(self._outcomes(cells), groups)
        if len(self._numbers):
            numbers = ~np.isnan(cells) & self._is_large(np.diff(self._starts))[groups]
            rarity[rows[numbers]] = np.minimum(
                rarity[rows[numbers]], self._of_numbers(cells[numbers], groups[numbers])
            )
        return rarity

    def usual(self, group: int) -> str:
        """What a group's rows usually have, such as "20 to 85" or "red or green"."""
        group = int(np.searchsorted(self._groups, group))
        of_group = self._pairs // self._kinds == group
        order = np.argsort(-self._counts[of_group], kind="stable")
        needed = 1 + np.searchsorted(self._counts[of_group][order].cumsum(), _USUAL * self._sizes[group])
        outcomes = (self._pairs[of_group] % self._kinds)[order[:needed]].tolist()
        if self._profile.is_numeric and not self._profile.ordered:
            outcomes.sort(key=lambda outcome: outcome or math.inf)
            if len(numbers := [outcome for outcome in outcomes if outcome]) > _MOST_NAMED:
                ends = " to ".join(self._name(outcome, group) for outcome in (numbers[0], numbers[-1]))
                return ends + f" or {self._name(0, group)}" * (0 in outcomes)
        named = [self._name(outcome, group) for outcome in outcomes[:_MOST_NAMED]]
        named += [f"one of {len(outcomes) - len(named):,} others"] * (len(outcomes) > len(named))
        return " or ".join(filter(None, [", ".join(named[:-1]), named[-1]]))

    def _outcomes(self, cells: Floats) -> Longs:
        """0 if missing, else 1 for a number, or 1 more than a level's index."""
        return np.where(np.isnan(cells), 0, 1 if self._profile.ordered else cells + 1).astype(np.int64)

    def _training_rows(self, draws: Longs) -> Floats:
        return np.asarray(draws * self._profile.total_rows / self._draws)

    def _is_large(self, draws: Longs) -> Bools:
        enough = (self._training_rows(draws) >= _LEAST_ROWS) | (draws == self._draws)
        return np.asarray((draws >= _LEAST_DRAWS) & enough)

    @cached_property
    def _tails(self) -> tuple[Floats, Floats]:
        """The share of a group's outcomes that are no commoner than each pair's, and that occur once."""
        groups = self._pairs // self._kinds
        keys = groups * (self._draws + 1) + self._counts
        ordered = np.sort(keys)
        running = np.append(0, np.cumsum(ordered % (self._draws + 1)))
        rarer = (
            running[np.searchsorted(ordered, keys, "right")]
            - running[np.searchsorted(ordered, keys - self._counts)]
        )
        return rarer / self._sizes[groups], np.bincount(groups, self._counts == 1) / self._sizes

    def _of_outcomes(self, outcomes: Longs, groups: Longs) -> Floats:
        profile, (of_pairs, of_lone) = self._profile, self._tails
        pairs = groups * self._kinds + outcomes
        found = np.searchsorted(self._pairs, pairs).clip(max=len(self._pairs) - 1)
        drawn = np.where(self._pairs[found] == pairs, of_pairs[found], of_lone[groups])
        # A group lacks an outcome by luck the more easily, the fewer of its rows would have had it. A level
        # that no row had is as likely as rare levels are common, after Good and Turing.
        rows, shares = self._training_rows(self._sizes)[groups], self._shares[outcomes]
        novelty = (
            _LEAST_NOVELTY if profile.ordered else profile.rare_rows + (profile.rows.clip(1) ** -2).sum()
        )
        return drawn + np.where(shares > 0, 1 / (1 + rows * shares), max(novelty, _LEAST_NOVELTY)) / rows

    def _of_numbers(self, cells: Floats, groups: Longs) -> Floats:
        starts, sizes, points = self._starts[groups], np.diff(self._starts)[groups], self._profile.points
        below, up_to = (
            np.searchsorted(self._ranks, groups * self._draws + np.searchsorted(self._numbers, cells, side))
            - starts
            for side in ("left", "right")
        )
        is_high = sizes - below < up_to
        middle = self._quantile(groups, 0.5)
        far = np.where(is_high, self._quantile(groups, 1 - _FAR), self._quantile(groups, _FAR))
        hidden = 1 + self._profile.rare_rows / 2 * ((cells < points[0]) | (cells > points[-1]))
        with np.errstate(all="ignore"):
            # Past the model's rows, the share falls as a power of the distance, as in a heavy tail.
            reach = np.where(far == middle, np.ptp(points[np.isfinite(points)]), np.abs(far - middle))
            decay = np.nan_to_num(
                reach / (reach + np.where(is_high, cells - far, far - cells).clip(0)), nan=1
            )
        allowance = hidden * decay**_TAIL_POWER / self._training_rows(sizes)
        return np.asarray(np.minimum(sizes - below, up_to) / sizes + allowance)

    def _quantile(self, groups: Longs, share: float) -> Floats:
        places = self._starts[groups] + (share * np.diff(self._starts)[groups]).astype(np.int64)
        return np.asarray(self._numbers[self._ranks[places] % self._draws])

    def _name(self, outcome: int, group: int) -> str:
        profile = self._profile
        if outcome == 0:
            return "no value"
        if not profile.ordered:
            return (
                "a rare level"
                if outcome - 1 == profile.placeholder
                else profile.spell(profile.values[outcome - 1 : outcome])[0]
            )
        ends = [self._quantile(np.array([group]), share)[0] for share in ((1 - _USUAL) / 2, (1 + _USUAL) / 2)]
        return " to ".join(dict.fromkeys(profile.spell_near(ends)))


# The shares of ordinary rows that may be explained without being odd: by a cell, a rare level and a law.
_BY_CELL, _BY_LEVEL, _BY_LAW = 0.003, 0.0075, 0.002
_MOST_RARITY = 0.005  # Divided by the number of columns, since real rows have longer tails than the model's.
_RARITY_IF_ODD = 0.003
_EASED_IF_ODD = 10  # The most by which that may ease the limit: any wide row has some rare cell.
_MOST_REASONS = 3

Reasons = Iterator[tuple[int, Longs, list[str]]]
"""A rank, some rows, and a reason for each. Values that the model never saw come first, then broken laws."""


class Explainer:
    """Judges the cells of some columns, alone and in the light of the others, against a model's rows.

    Where rows come in `units`, each column's previous value is one more that can shed light.
    """

    def __init__(
        self,
        judged: Sequence[ColumnProfile],
        reference: pa.Table,
        units: Groups | None,
        laws: Sequence[Requirement],
        profiles: Sequence[ColumnProfile],
    ) -> None:
        self._judged, self._laws = judged, sorted(laws, key=lambda law: law.usual)
        self._by_name = {profile.name: profile for profile in profiles}
        self._names = [each.name for each in judged] + [f"previous {each.name}" for each in judged if units]
        spare = len(reference) * 3 // 4
        cells = self._encode(reference, units)
        self._groupings = [Grouping.learn(*pair) for pair in zip(cycle(judged), cells[:, :spare])]
        groups = self._group(cells[:, :spare])
        self._contexts = choose_contexts(groups, len(judged))
        self._expectations = [
            [Expectation(profile, own[:spare], self._joint(groups, context)) for context in contexts]
            for profile, own, contexts in zip(judged, cells, self._contexts, strict=False)
        ]
        rarest = self._rarities(cells[:, spare:])[0].min(axis=0)
        self._limit = min(float(np.quantile(rarest, _BY_CELL)), _MOST_RARITY / len(judged))

    def explain(self, table: pa.Table, odd: Bools, units: Groups | None = None) -> pa.Array:
        """Up to three reasons for each row, the strongest first, or null. An `odd` row needs less."""
        reasons: dict[int, list[str]] = {}
        found = [*self._of_laws(table, odd), *self._of_cells(table, odd, units)]
        for _, rows, texts in sorted(found, key=lambda reason: reason[0]):
            for row, text in zip(rows.tolist(), texts, strict=True):
                reasons.setdefault(row, []).append(text)
        joined: list[str | None] = [None] * len(table)
        for row, texts in reasons.items():
            joined[row] = ". ".join(texts[:_MOST_REASONS])
        return pa.array(joined, pa.string())

    def after_previous(self, table: pa.Table, names: Array, units: Groups) -> pa.Array:
        """For each row, a sentence on the named column's value beside its previous one, if it has both."""
        sentences: list[str | None] = [None] * len(table)
        for name in self._by_name.keys() & set(names):
            rows = np.flatnonzero((names == name) & (units.position > 0))
            previous = self._by_name[name].spell(units.previous(plain(table[name])).take(rows))
            for row, seen, before in zip(
                rows, self._by_name[name].state(table.take(rows)), previous, strict=True
            ):
                sentences[row] = f"{seen}; that is unusual after {before}"
        return pa.array(sentences, pa.string())

    def _of_laws(self, table: pa.Table, odd: Bools) -> Reasons:
        """A law that many ordinary rows break explains only odd ones."""
        usual = 0.0
        for law in self._laws:
            usual += law.usual
            rows = np.flatnonzero(law.breaks(table) & (odd | (usual <= _BY_LAW)))
            yield 1, rows, law.sentences(table.take(rows), self._by_name)

    def _of_cells(self, table: pa.Table, odd: Bools, units: Groups | None) -> Reasons:
        cells = self._encode(table, units)
        rarities, chosen, groups = self._rarities(cells)
        unknown = np.array(groups) == NO_GROUP
        if units:  # A unit's value is no news if it was out of range in the row before.
            rarities[unknown[len(rarities) :]] = 1
        for column in self._seldom_pooled():
            is_new = cells[column] == self._judged[column].placeholder
            rarities[column, is_new] = rarities[column, is_new].clip(max=self._limit / 2)
        # Beside a cell that is rare enough by itself, an odd row needs no weaker reasons.
        eased = np.clip(_RARITY_IF_ODD, self._limit, _EASED_IF_ODD * self._limit)
        limits = np.where(odd & (rarities.min(axis=0) >= self._limit), eased, self._limit)
        for columns in np.argsort(rarities, axis=0, kind="stable")[:_MOST_REASONS]:
            named = np.flatnonzero(rarities[columns, np.arange(len(table))] < limits)
            ranks = np.where(unknown[columns[named], named], 0, 2)
            cases = np.column_stack([ranks, columns[named], chosen[columns[named], named]])
            for rank, column, index in np.unique(cases, axis=0).tolist():
                rows = named[(cases == (rank, column, index)).all(axis=1)]
                yield rank, rows, self._sentences(table, rows, column, index, groups)

    def _seldom_pooled(self) -> list[int]:
        """The columns whose rare levels are few enough to be named, as they must be if new ones are."""
        shares = np.array([1 if p.placeholder is None else p.rare_rows / p.total_rows for p in self._judged])
        order = np.argsort(shares, kind="stable")
        return [int(column) for column in order[shares[order].cumsum() <= _BY_LEVEL]]

    def _sentences(
        self, table: pa.Table, rows: Longs, column: int, index: int, groups: Sequence[Longs]
    ) -> list[str]:
        """What these rows have in a column, and what is usual in the context of that index."""
        context, usual = self._contexts[column][index], cache(self._expectations[column][index].usual)
        where = f" for this {' and '.join(self._names[c] for c in context)}" if context else ""
        pairs = zip(
            self._judged[column].state(table.select([self._names[column]]).take(rows)),
            self._joint(groups, context)[rows],
            strict=True,
        )
        return [f"{seen}; {usual(group)} is usual{where}" for seen, group in pairs]

    def _rarities(self, cells: Floats) -> tuple[Floats, Longs, list[Longs]]:
        """By column and row: the least rarity in any context, the context to name, and the cell's group."""
        groups, shape = self._group(cells), (len(self._judged), cells.shape[1])
        rarities, chosen = np.empty(shape), np.empty(shape, np.int64)
        for column, contexts in enumerate(self._contexts):
            pairs = zip(self._expectations[column], contexts, strict=True)
            each = np.array(
                [own.rarity(cells[column], self._joint(groups, context)) for own, context in pairs]
            )
            rarities[column] = each.min(axis=0)
            chosen[column] = (each <= np.maximum(rarities[column], _RARITY_IF_ODD)).argmax(axis=0)
        return rarities, chosen, groups

    def _encode(self, table: pa.Table, units: Groups | None) -> Floats:
        """By column and row."""
        columns = [(profile, plain(table[profile.name])) for profile in self._judged]
        earlier = [(profile, units.previous(values)) for profile, values in columns] if units else []
        return np.array([profile.encode(values) for profile, values in columns + earlier])

    def _group(self, cells: Floats) -> list[Longs]:
        return [grouping.groups(own) for grouping, own in zip(self._groupings, cells, strict=True)]

    def _joint(self, groups: Sequence[Longs], context: Sequence[int]) -> Longs:
        """Each row's group in all the columns of a context together."""
        joint = np.zeros(len(groups[0]), np.int64)
        for column in context:
            unknown = (joint == NO_GROUP) | (groups[column] == NO_GROUP)
            joint = np.where(unknown, NO_GROUP, joint * self._groupings[column].size + groups[column])
        return joint
