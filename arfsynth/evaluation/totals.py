"""Ask an analyst's questions of both tables: totals, top shares and subgroup means, under any survey weight.

Each answer is a ratio of two sums. Its standard error is by linearisation, with a person's rows as a cluster.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.tails import MOST_DOMINANCE, limit_dominance
from arfsynth.core.arrays import Bools, Floats, Longs
from arfsynth.core.errors import UsageError
from arfsynth.evaluation.datasets import ComparedTable
from arfsynth.evaluation.estimates import Estimate, around
from arfsynth.evaluation.findings import Answer, Findings
from arfsynth.evaluation.samples import LevelCodes, SampledTable, Samples
from arfsynth.model.arrays import is_number

_MOST_COLUMNS = 16  # That are averaged in subgroups, and that make them.
_MOST_LEVELS = 12
_LEAST_PEOPLE = 30  # Behind any answer.
_TOP = 0.01
_LEAST_GAPS = {"totals": 0.05, "subgroups": 0.15}  # Worth a flag, in mean absolute deviations.
_LEAST_SHARE_GAP = 0.15  # Of a top share.
_LEAST_COST = 0.005  # Of a total, worth a note.
_MOST_ERROR = 2  # A synthetic mean's, as a multiple of what as many real people would have.
_LARGEST = 1e100


class _Rows(NamedTuple):
    """One table's values of one column. All are (rows,), and people are numbered from 0."""

    values: Floats
    weights: Floats  # 0 where the value is missing.
    people: Longs

    @property
    def headcount(self) -> int:
        """The number of people who have a value."""
        return len(np.unique(self.people[self.weights > 0]))

    def ratios(self, numerators: Floats, denominators: Floats, groups: Longs, size: int) -> list[Estimate]:
        """Estimate the ratio of two weighted sums in each of `size` groups."""
        sums, totals = (np.bincount(groups, self.weights * each, size) for each in (numerators, denominators))
        totals[totals == 0] = np.inf
        residuals = self.weights * (numerators - (sums / totals)[groups] * denominators)
        by_person = np.bincount(self.people * size + groups, residuals, (self.people.max() + 1) * size)
        errors = np.linalg.norm(by_person.reshape(-1, size), axis=0) / np.abs(totals)
        return list(map(around, (sums / totals).tolist(), errors.tolist()))

    def means(self, groups: Longs | None = None, size: int = 1) -> list[Estimate]:
        groups = 0 * self.people if groups is None else groups
        return self.ratios(self.values, np.ones(len(groups)), groups, size)

    def top_share(self) -> Estimate:
        """Estimate the percentage of the total that the top rows have. Ties at the threshold share it."""
        least = np.quantile(self.values, 1 - _TOP, weights=self.weights, method="inverted_cdf")
        top = (self.values - least).clip(0) + _TOP * least
        return self.ratios(100 * top, self.values, 0 * self.people, 1)[0]


def ask(result: Findings, compared: ComparedTable, weight: str | None) -> None:
    """Add the answers about a table's own columns to the result's."""
    samples, own, prefix = compared.samples, compared.own, compared.prefix
    if weight and weight not in samples.names:
        raise UsageError(f"the synthetic table lacks the weight {weight!r}.")
    tables = samples.real, samples.synthetic
    groupings = {name: _subgroups(samples, name) for name in samples.names}
    groupings = dict([pair for pair in groupings.items() if pair[1][0]][:_MOST_COLUMNS])
    k = samples.real.k
    persons = _people(samples.real.persons, len(samples.real.sample))

    def add(metric: str, question: str, real: Estimate, synthetic: Estimate, least_gap: float) -> None:
        if real.error:
            result.answers.setdefault(metric, []).append(Answer(question, real, synthetic, least_gap))

    for number, (name, label, columns) in enumerate(_outcomes(samples, own, groupings if weight else {})):
        by = None if name == weight else weight
        real, synthetic = (weighted(table, values, by) for table, values in zip(tables, columns, strict=True))
        present, least_people = real.weights > 0, max(k[name], _LEAST_PEOPLE)
        if len(np.unique(persons[present])) < least_people or not synthetic.weights.any():
            continue
        shown = real._replace(values=_without_dominance(real.values, present, persons, k[name]))
        total = real.weights @ np.abs(real.values)
        if (cost := real.weights @ np.abs(real.values - shown.values) / (total or 1)) >= _LEAST_COST:
            result.dominated[prefix + name] = float(f"{100 * cost:.1g}")
        [mean] = shown.means()
        spread = float(np.average(np.abs(shown.values - mean.value), weights=shown.weights))
        title = f"{'Weighted mean' if by else 'Mean'} of {prefix}{label}"
        [found] = synthetic.means()
        if cost < _LEAST_COST:  # A lone absurd row would otherwise hide behind the error that it causes.
            expected = mean.error * (shown.headcount / synthetic.headcount) ** 0.5
            found = around(found.value, min(found.error, _MOST_ERROR * expected))
        add("totals", title, mean, found, _LEAST_GAPS["totals"] * spread)
        if label != name:
            continue
        top = present & (shown.values >= np.quantile(shown.values[present], 1 - _TOP))
        is_unequal = shown.values.min() >= 0 and spread > mean.value / 3
        if is_unequal and len(np.unique(persons[top])) >= 2 * k[name]:
            share = shown.top_share()
            question = f"Top 1 %'s share of {prefix}{name}, %"
            add("top_shares", question, share, synthetic.top_share(), _LEAST_SHARE_GAP * share.value)
        for other, (levels, groups) in groupings.items() if number < _MOST_COLUMNS else ():
            if other != name:
                size = len(levels) + 1
                means = shown.means(groups[0], size), synthetic.means(groups[1], size)
                for j in _showable(shown, groups[0], persons, len(levels), max(least_people, k[other])):
                    question = f"{title}, where {other} = {levels[j]}"
                    add("subgroups", question, means[0][j], means[1][j], _LEAST_GAPS["subgroups"] * spread)


_Grouping = tuple[list[str], list[Longs]]
"""Levels, and each real and each synthetic row's place among them. Any other row comes after the last."""


def _subgroups(samples: Samples, name: str) -> _Grouping:
    """Group the rows by a column of few values. It has no levels if it has more."""
    encoder, tables = samples.real.encoders[name], (samples.real, samples.synthetic)
    if isinstance(encoder, LevelCodes):
        levels = encoder.levels[: encoder.common]
        labels = levels.to_pylist()
    else:
        levels = samples.real.sample[name].drop_null().unique().sort()
        is_plain = is_number(samples.real.schema.field(name).type)
        labels = [f"{level:.12g}" for level in levels[: _MOST_LEVELS + 1].to_pylist() if is_plain]
    if not 1 < len(labels) <= _MOST_LEVELS:
        return [], []
    places = (pc.index_in(table.sample[name], levels).fill_null(len(levels)) for table in tables)
    return labels, [each.to_numpy().astype(np.int64) for each in places]


def _outcomes(
    samples: Samples, own: Sequence[str], groupings: dict[str, _Grouping]
) -> Iterator[tuple[str, str, list[Floats]]]:
    """Yield each number, and each level of the `groupings` as 0 or 100, with its column and its label."""
    for name in own:
        type = samples.real.schema.field(name).type
        if is_number(type) or pa.types.is_duration(type):
            yield name, name, [table.sample[name].to_numpy() for table in (samples.real, samples.synthetic)]
        elif name in groupings:
            levels, groups = groupings[name]
            for j, level in enumerate(levels):
                yield name, f"{name} = {level}, %", [100.0 * (each == j) for each in groups]


def weighted(table: SampledTable, values: Floats, weight: str | None = None) -> _Rows:
    weights = table.sample[weight].to_numpy() if weight else np.ones(len(values))
    used = (np.abs(values) < _LARGEST) & (weights > 0) & (weights < _LARGEST)
    return _Rows(np.where(used, values, 0), np.where(used, weights, 0), _people(table.people, len(values)))


def _people(people: Longs | None, rows: int) -> Longs:
    return np.arange(rows) if people is None else np.unique(people, return_inverse=True)[1]


def _without_dominance(values: Floats, present: Bools, people: Longs, k: int) -> Floats:
    """Lower the amounts of anyone who dominates a tail, about as protection does."""
    for _ in ("upper", "lower"):
        peaks = np.full(people.max() + 1, -np.inf)
        np.maximum.at(peaks, people[present], values[present])
        ranked = np.argsort(-peaks)[: np.count_nonzero(peaks > -np.inf)]
        base = peaks[ranked[min(max(k, int(len(ranked) ** 0.5 / 2)), len(ranked) - 1)]]
        excess = (values - base).clip(0) * (present & np.isin(people, ranked[:k]))
        totals = np.bincount(people, excess)
        kept = limit_dominance(totals) / totals.clip(1e-300)
        values = -np.where(excess, base + excess * kept[people], values)
    return values


def _showable(real: _Rows, groups: Longs, people: Longs, size: int, least: int) -> list[int]:
    """List the first `size` groups that have `least` people, of whom none dominates the group's total."""
    cells, count = people * (size + 1) + groups, (people.max() + 1) * (size + 1)
    amounts = np.bincount(cells, np.abs(real.weights * real.values), count).reshape(-1, size + 1)
    rows = np.bincount(cells, real.weights > 0, count).reshape(-1, size + 1)
    is_shared = amounts.max(axis=0) <= MOST_DOMINANCE * amounts.sum(axis=0)
    return np.flatnonzero((is_shared & (np.count_nonzero(rows, axis=0) >= least))[:size]).tolist()
