"""Say in words why a row is odd: what it holds, and what is usual.

Each cell is compared with rows drawn from the model: all of them, and those that resemble it in a *context*
of one or two other columns. Its *rarity* estimates the share of those rows that are at least as extreme,
plus an allowance for what the training rows were too few to show. A cell is named if at most 3 in 1,000 of
the model's rows have so rare a cell; in an odd row it may be up to ten times commoner. A level that the
model lacks is named too, unless protection pooled so many rows that ordinary ones often have one.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import cycle

import numpy as np
import pyarrow as pa

from arfsynth.constraints.kinds import Constraint
from arfsynth.core.arrays import Array, Bools, Floats, Longs, find_in, offsets, plain
from arfsynth.evaluation.profiles import ColumnProfile, exception_share, law_title
from arfsynth.model.groups import Groups

_NO_GROUP = -1
_BANDS = 12
_MOST_LEVELS = 250
_CONTEXT_ROWS = 10_000
_MOST_CANDIDATES = 30
_LEAST_INFORMATION = 0.03  # In nats.
_LEAST_DRAWS = 50  # A group with fewer of the model's rows shows nothing,
_LEAST_ROWS = 10  # nor does one that stands for fewer training rows.
_USUAL = 0.95  # The share of a group that has its usual levels, or lies in its usual range.
_FAR = 0.005
_TAIL_POWER = 2.5
_LEAST_NOVELTY = 0.05
_MOST_NAMED = 3  # Levels in a sentence, and reasons for a row.
_MOST_VALUES = 6
# The shares of ordinary rows that may be explained without being odd.
_BY_CELL = 0.003
_BY_LEVEL = 0.0075
_BY_LAW = 0.002
_MOST_RARITY = 0.005  # Divided by the number of columns, since real rows have longer tails than the model's.
_RARITY_IF_ODD = 0.003
_EASED_IF_ODD = 10  # The most by which that may ease the limit: any wide row has some rare cell.

# A rank, some rows, and a reason for each. Values that the model never saw rank first, then broken laws.
Reasons = Iterator[tuple[int, Longs, list[str]]]
Profiles = Sequence[ColumnProfile]
Laws = Sequence[Constraint]


class Explainer:
    """Judges the cells of some columns, alone and in their contexts, against a model's `reference` rows.

    If those come in `units`, each column's previous value can be a context too. `profiles` has every column.
    """

    def __init__(
        self, judged: Profiles, reference: pa.Table, units: Groups | None, laws: Laws, profiles: Profiles
    ) -> None:
        self._judged = judged
        self._laws = sorted(laws, key=exception_share)
        self._by_name = {profile.name: profile for profile in profiles}
        self._names = [each.name for each in judged] + [f"previous {each.name}" for each in judged if units]
        training, spare = np.split(self._encode(reference, units), [len(reference) * 3 // 4], axis=1)
        self._cuts = [_choose_cuts(*pair) for pair in zip(cycle(judged), training)]
        groups = self._group(training)
        self._contexts = _choose_contexts(groups, len(judged))
        self._distributions = [
            [_distributions(profile, cells, self._joint(groups, context)) for context in contexts]
            for profile, cells, contexts in zip(judged, training, self._contexts, strict=False)
        ]
        rarest = self._rarities(spare)[0].min(axis=0)
        self._limit = min(float(np.quantile(rarest, _BY_CELL)), _MOST_RARITY / len(judged))

    def explain(self, table: pa.Table, odd: Bools, units: Groups | None = None) -> pa.Array:
        """Give up to three reasons for each row, the strongest first, or null. An `odd` row needs less."""
        reasons: dict[int, list[str]] = {}
        found = [*self._of_laws(table, odd), *self._of_cells(table, odd, units)]
        for _, rows, texts in sorted(found, key=lambda reason: reason[0]):
            for row, text in zip(rows.tolist(), texts, strict=True):
                reasons.setdefault(row, []).append(text)
        joined = {row: ". ".join(texts[:_MOST_NAMED]) for row, texts in reasons.items()}
        return pa.array([*map(joined.get, range(len(table)))], pa.string())

    def after_previous(self, table: pa.Table, names: Array, units: Groups) -> pa.Array:
        """Say, for each row, that the column in `names` (rows,) is unusual after its previous value."""
        sentences: list[str | None] = [None] * len(table)
        for name in self._by_name.keys() & set(names):
            profile = self._by_name[name]
            rows = np.flatnonzero((names == name) & (units.position > 0))
            previous = profile.spell(units.previous(plain(table[name])).take(rows))
            for row, seen, before in zip(rows, profile.state(table.take(rows)), previous, strict=True):
                sentences[row] = f"{seen}; that is unusual after {before}"
        return pa.array(sentences, pa.string())

    def _of_laws(self, table: pa.Table, odd: Bools) -> Reasons:
        usual = 0.0
        for law in self._laws:
            usual += exception_share(law)  # A law that many ordinary rows break explains only odd ones.
            if len(rows := np.flatnonzero(law.breaks(table) & (odd | (usual <= _BY_LAW)))):
                yield 1, rows, self._law_sentences(law, table.take(rows))

    def _law_sentences(self, law: Constraint, table: pa.Table) -> list[str]:
        """Say, for each of these rows, what it holds, which law it breaks, and what that law gives."""
        profiles = [self._by_name[name] for name in law.columns]
        seen = zip(*(each.state(table) for each in profiles if not each.is_identifier), strict=True)
        starts = [f"{', '.join(cells[:_MOST_VALUES])}; that" for cells in seen] or ["this row"] * len(table)
        ends = [""] * len(table)
        if not law.declared and (expected := law.expected(table)):
            values = plain(expected.values)
            if pa.types.is_floating(values.type):
                values = pa.array([v and float(f"{v:.10g}") for v in values.to_pylist()], pa.float64())
            ends = [f", which gives {value}" for value in profiles[0].spell(values)]
        return [f"{start} breaks {law_title(law)}{end}" for start, end in zip(starts, ends, strict=True)]

    def _of_cells(self, table: pa.Table, odd: Bools, units: Groups | None) -> Reasons:
        cells = self._encode(table, units)
        rarities, chosen, groups = self._rarities(cells)
        unknown = np.array(groups) == _NO_GROUP
        if units:  # A unit's value is no news if it was out of range in the row before.
            rarities[unknown[len(rarities) :]] = 1
        # New levels are named in the columns whose rare ones, which look the same, are few enough.
        shares = np.array([1 if p.placeholder is None else p.rare_rows / p.total_rows for p in self._judged])
        order = np.argsort(shares, kind="stable")
        for column in order[shares[order].cumsum() <= _BY_LEVEL]:
            is_new = cells[column] == self._judged[column].placeholder
            rarities[column, is_new] = rarities[column, is_new].clip(max=self._limit / 2)
        # Beside a cell that is rare enough by itself, an odd row needs no weaker reasons.
        eased = np.clip(_RARITY_IF_ODD, self._limit, _EASED_IF_ODD * self._limit)
        limits = np.where(odd & (rarities.min(axis=0) >= self._limit), eased, self._limit)
        for columns in np.argsort(rarities, axis=0, kind="stable")[:_MOST_NAMED]:
            named = np.flatnonzero(rarities[columns, np.arange(len(table))] < limits)
            ranks = np.where(unknown[columns[named], named], 0, 2)
            cases = np.column_stack([ranks, columns[named], chosen[columns[named], named]])
            for rank, column, index in np.unique(cases, axis=0).tolist():
                rows = named[(cases == (rank, column, index)).all(axis=1)]
                context = self._contexts[column][index]
                by_group = self._distributions[column][index]
                where = f" for this {' and '.join(self._names[c] for c in context)}" if context else ""
                seen = self._judged[column].state(table.select([self._names[column]]).take(rows))
                usual = (by_group[group].usual for group in self._joint(groups, context)[rows])
                yield rank, rows, [f"{a}; {b} is usual{where}" for a, b in zip(seen, usual, strict=True)]

    def _rarities(self, cells: Floats) -> tuple[Floats, Longs, list[Longs]]:
        """Find, by column and row, the least rarity in any context, the context to name, and the group."""
        groups = self._group(cells)
        rarities = np.empty((len(self._judged), cells.shape[1]))
        chosen = np.empty(rarities.shape, np.int64)
        for column, contexts in enumerate(self._contexts):
            pairs = zip(self._distributions[column], contexts, strict=True)
            each = np.array([_rarity(own, cells[column], self._joint(groups, on)) for own, on in pairs])
            rarities[column] = each.min(axis=0)
            chosen[column] = (each <= np.maximum(rarities[column], _RARITY_IF_ODD)).argmax(axis=0)
        return rarities, chosen, groups

    def _encode(self, table: pa.Table, units: Groups | None) -> Floats:
        """Encode the judged columns, and then their previous values, as (columns, rows)."""
        columns = [(profile, plain(table[profile.name])) for profile in self._judged]
        earlier = [(profile, units.previous(values)) for profile, values in columns] if units else []
        return np.array([profile.encode(values) for profile, values in columns + earlier])

    def _group(self, cells: Floats) -> list[Longs]:
        """Sort each column's cells into groups: 0 if missing, and `_NO_GROUP` if rare or out of range."""
        groups = []
        for cuts, own, profile in zip(self._cuts, cells, cycle(self._judged)):
            found = np.searchsorted(cuts, own, side="right")
            known = (found > 0) & (found < len(cuts)) if profile.ordered else np.isin(own, cuts)
            groups.append(np.where(np.isnan(own), 0, np.where(known, found, _NO_GROUP)))
        return groups

    def _joint(self, groups: Sequence[Longs], context: Sequence[int]) -> Longs:
        """Find each row's group in all the columns of a context together."""
        joint = np.zeros(len(groups[0]), np.int64)
        for column in context:
            unknown = (joint == _NO_GROUP) | (groups[column] == _NO_GROUP)
            joint = np.where(unknown, _NO_GROUP, joint * (len(self._cuts[column]) + 1) + groups[column])
        return joint


def _choose_cuts(profile: ColumnProfile, cells: Floats) -> Floats:
    """Choose a column's groups: its commonest levels, or the edges of bands of numbers."""
    if not profile.ordered:
        commonest = np.argsort(-profile.rows, kind="stable")[:_MOST_LEVELS]
        return np.sort(commonest[commonest != profile.placeholder]).astype(float)
    ordered = np.sort(cells[~np.isnan(cells)])
    inner = ordered[np.arange(1, _BANDS) * len(ordered) // _BANDS] if len(ordered) else ordered
    repeated = inner[1:][inner[1:] == inner[:-1]]  # A value that many rows have gets a band to itself.
    *after, end = (math.nextafter(value, math.inf) for value in (*repeated, profile.points[-1]))
    return np.append(np.unique([profile.points[0], *inner, *after]), end)


def _choose_contexts(groups: Sequence[Longs], count: int) -> list[list[tuple[int, ...]]]:
    """List the contexts of the first `count` columns: the best two singly, none, and the best pair."""
    codes = np.array([column[:_CONTEXT_ROWS] - _NO_GROUP for column in groups])
    centred = codes - codes.mean(axis=1, keepdims=True)
    standardised = (centred / (codes.std(axis=1, keepdims=True) + 1e-9)).astype(np.float32)
    contexts: list[list[tuple[int, ...]]] = []
    for column, own in enumerate(codes[:count]):
        nearest = np.argsort(-np.abs(standardised @ standardised[column]), kind="stable")
        candidates = nearest[nearest != column][:_MOST_CANDIDATES].tolist()
        alone = {other: _information(own, codes[other]) for other in candidates}
        ranked = sorted(alone, key=lambda other: -alone[other])
        singles = [other for other in ranked[:2] if alone[other] > _LEAST_INFORMATION]
        contexts.append([*((other,) for other in singles), ()])
        if singles and len(ranked) > 1:
            first = singles[0]
            pairs = {other: codes[first] * (codes[other].max() + 1) + codes[other] for other in ranked[1:8]}
            paired = {other: _information(own, joint) for other, joint in pairs.items()}
            second = max(paired, key=paired.__getitem__)
            if paired[second] > alone[first] + _LEAST_INFORMATION:
                contexts[-1].append((first, second))
    return contexts


def _information(first: Longs, second: Longs) -> float:
    """Compute mutual information, less Akaike's estimate of what so many cells gain by chance."""

    def entropy(codes: Longs) -> float:
        counts = np.bincount(codes)
        shares = counts[counts > 0] / len(codes)
        return float(len(shares) / len(codes) - shares @ np.log(shares))

    if second.max() > _MOST_LEVELS:
        second = np.unique(second, return_inverse=True)[1]
    return entropy(first) + entropy(second) - entropy(first * (second.max() + 1) + second)


def _outcomes(profile: ColumnProfile, cells: Floats) -> Longs:
    """Find each cell's *outcome*: 0 if it is missing, else 1 for a number, or 1 more than a level's index."""
    return np.where(np.isnan(cells), 0, 1 if profile.ordered else cells + 1).astype(np.int64)


class _Distribution:
    """A column's distribution in one group of the model's rows, whose `cells` these are.

    `overall` counts the outcomes in all of the model's rows, of which it takes `least` to show anything.
    """

    def __init__(self, profile: ColumnProfile, cells: Floats, overall: Longs, least: float) -> None:
        self._profile, self._overall, self._least = profile, overall, least
        self._size, self._draws = len(cells), overall.sum()
        self._outcomes, self._counts = np.unique(_outcomes(profile, cells), return_counts=True)
        self._numbers = np.sort(cells[~np.isnan(cells) & profile.ordered])

    def rarity(self, cells: Floats) -> Floats:
        rarity = self._of_outcomes(_outcomes(self._profile, cells))
        if len(self._numbers) < self._least:
            return rarity
        return np.where(np.isnan(cells), rarity, np.minimum(rarity, self._of_numbers(cells)))

    @cached_property
    def usual(self) -> str:
        """What the group's rows usually have, such as "20 to 85" or "red or green"."""
        order = np.argsort(-self._counts, kind="stable")
        needed = 1 + np.searchsorted(self._counts[order].cumsum(), _USUAL * self._size)
        outcomes = self._outcomes[order[:needed]].tolist()
        if self._profile.is_numeric and not self._profile.ordered:
            outcomes.sort(key=lambda outcome: outcome or math.inf)
            if len(numbers := [outcome for outcome in outcomes if outcome]) > _MOST_NAMED:
                ends = f"{self._name(numbers[0])} to {self._name(numbers[-1])}"
                return ends + f" or {self._name(0)}" * (0 in outcomes)
        named = [self._name(outcome) for outcome in outcomes[:_MOST_NAMED]]
        named += [f"one of {len(outcomes) - len(named):,} others"] * (len(outcomes) > len(named))
        return " or ".join(filter(None, [", ".join(named[:-1]), named[-1]]))

    def _of_outcomes(self, outcomes: Longs) -> Floats:
        profile, rising = self._profile, np.sort(self._counts)
        counts = np.append(self._counts, 1)[find_in(self._outcomes, outcomes)]  # A new one is as a lone one.
        no_commoner = offsets(rising)[rising.searchsorted(counts, "right")] / self._size
        # A group lacks an outcome by luck the more easily, the fewer of its rows would have had it. A level
        # that no row had is as likely as rare levels are common, after Good and Turing.
        rows, shares = self._size * profile.total_rows / self._draws, self._overall[outcomes] / self._draws
        novelty = 0 if profile.ordered else profile.rare_rows + (profile.rows.clip(1) ** -2).sum()
        allowance = np.where(shares > 0, 1 / (1 + rows * shares), max(novelty, _LEAST_NOVELTY)) / rows
        return np.asarray(no_commoner + allowance)

    def _of_numbers(self, cells: Floats) -> Floats:
        points, size = self._profile.points, len(self._numbers)
        from_on, up_to = size - self._numbers.searchsorted(cells), self._numbers.searchsorted(cells, "right")
        low, middle, high = self._quantiles(_FAR, 0.5, 1 - _FAR)
        far = np.where(from_on < up_to, high, low)
        hidden = 1 + self._profile.rare_rows / 2 * ((cells < points[0]) | (cells > points[-1]))
        with np.errstate(all="ignore"):
            # Past the model's rows, the share falls as a power of the distance, as in a heavy tail.
            reach = np.where(far == middle, np.ptp(points[np.isfinite(points)]), np.abs(far - middle))
            beyond = np.where(from_on < up_to, cells - far, far - cells).clip(0)
            decay = np.nan_to_num(reach / (reach + beyond), nan=1)
        allowance = hidden * decay**_TAIL_POWER / (size * self._profile.total_rows / self._draws)
        return np.asarray(np.minimum(from_on, up_to) / size + allowance)

    def _quantiles(self, *shares: float) -> list[float]:
        return [self._numbers[int(share * len(self._numbers))] for share in shares]

    def _name(self, outcome: int) -> str:
        profile = self._profile
        if outcome == 0:
            return "no value"
        if outcome - 1 == profile.placeholder:
            return "a rare level"
        if not profile.ordered:
            return profile.spell(profile.values[outcome - 1 : outcome])[0]
        ends = self._quantiles((1 - _USUAL) / 2, (1 + _USUAL) / 2)
        return " to ".join(dict.fromkeys(profile.spell_near(ends)))


def _distributions(profile: ColumnProfile, cells: Floats, groups: Longs) -> dict[int, _Distribution]:
    """Find a column's distribution in each large group of the model's rows. Both arrays are (rows,)."""
    overall = np.bincount(_outcomes(profile, cells), minlength=len(profile.values) + 2)
    least = max(_LEAST_DRAWS, len(cells) * min(_LEAST_ROWS / profile.total_rows, 1))
    large = ((group, rows) for group, rows in _members(groups) if group != _NO_GROUP and len(rows) >= least)
    return {group: _Distribution(profile, cells[rows], overall, least) for group, rows in large}


def _rarity(by_group: dict[int, _Distribution], cells: Floats, groups: Longs) -> Floats:
    """Find each new cell's rarity in its group, or 1 if the group is unknown or too small."""
    rarity = np.ones(len(cells))
    for group, rows in _members(groups):
        if group in by_group:
            rarity[rows] = by_group[group].rarity(cells[rows])
    return rarity


def _members(groups: Longs) -> Iterator[tuple[int, Longs]]:
    found, sizes = np.unique(groups, return_counts=True)
    return zip(found.tolist(), np.split(np.argsort(groups), sizes.cumsum()), strict=False)
