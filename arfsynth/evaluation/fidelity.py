"""How far the synthetic distributions of columns, and of pairs of columns, lie from the real ones."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from arfsynth.core.arrays import Bools, Floats, Longs
from arfsynth.evaluation.encoding import Points
from arfsynth.evaluation.estimates import Estimate
from arfsynth.evaluation.samples import SampledTable

MOST_PAIRS = 5000
_DECILES = np.linspace(0.1, 0.9, 9)


@dataclass(frozen=True)
class Divergence:
    """A distance in percent, and the same when the rows are split between the two tables at random."""

    columns: tuple[str, ...]
    distance: float
    chance: float

    @property
    def name(self) -> str:
        return " × ".join(self.columns)

    @property
    def excess(self) -> float:
        return self.distance - self.chance


def divergences(
    real: SampledTable, synthetic: SampledTable, rng: np.random.Generator
) -> tuple[list[Divergence], list[Divergence]]:
    """The divergences of the columns, in the table's order, and of the pairs, worst first."""
    names, categorical, size = real.encoding.names, real.encoding.categorical, len(real.points)
    points = np.vstack([real.pooled, synthetic.pooled]).T
    sides = np.arange(points.shape[1]) < size
    splits = sides, _dealt(sides, real, synthetic, rng)
    codes = [_binned(row, size, is_category) for row, is_category in zip(points, categorical, strict=True)]

    def of_column(j: int) -> Divergence:
        if categorical[j]:
            return Divergence((names[j],), *(total_variation(codes[j], split) for split in splits))
        order = np.unique(points[j], return_inverse=True)[1]
        return Divergence((names[j],), *(kolmogorov_smirnov(order, split) for split in splits))

    def of_pair(i: int, j: int) -> Divergence:
        cells = codes[i] * (codes[j].max() + 1) + codes[j]
        return Divergence((names[i], names[j]), *(total_variation(cells, split) for split in splits))

    of_pairs = sorted((of_pair(*pair) for pair in _choose_pairs(len(names), rng)), key=lambda p: -p.excess)
    return [of_column(j) for j in range(len(names))], of_pairs


def _dealt(sides: Bools, real: SampledTable, synthetic: SampledTable, rng: np.random.Generator) -> Bools:
    """The rows dealt to the two tables at random, and a person's all to one."""
    if real.people is None or synthetic.people is None:
        return rng.permutation(sides)
    people = np.append(real.people, real.people[-1] + 1 + synthetic.people)
    return np.asarray(rng.permutation(people[-1] + 1)[people] <= real.people[-1])


def _choose_pairs(width: int, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
    """Up to `MOST_PAIRS` pairs i < j, drawn by their place in the triangle so that it is never listed."""
    every = math.comb(width, 2)
    for place in rng.choice(every, min(every, MOST_PAIRS), replace=False).tolist():
        j = (1 + math.isqrt(1 + 8 * place)) // 2
        yield place - math.comb(j, 2), j


def averages(name: str, found: Sequence[Divergence]) -> dict[str, Estimate]:
    if not found:
        return {}
    distance, chance = np.mean([(each.distance, each.chance) for each in found], axis=0).tolist()
    return {name: Estimate(distance), f"{name}_chance": Estimate(chance)}


def total_variation(codes: Longs, first: Bools) -> float:
    return 50 * float(np.abs(_share_differences(codes, first)).sum())


def kolmogorov_smirnov(codes: Longs, first: Bools) -> float:
    return 100 * float(np.abs(_share_differences(codes, first).cumsum()).max())


def _share_differences(codes: Longs, first: Bools) -> Floats:
    """Each code's share of the rows in `first`, less its share of the other rows."""
    counts = np.bincount(2 * codes + first, minlength=2 * codes.max() + 2).reshape(-1, 2)
    return np.asarray(np.diff(counts / counts.sum(axis=0))[:, 0])


def _binned(pooled: Points, real_rows: int, is_category: bool) -> Longs:
    """A category's codes, or a number's deciles among the real rows. Missing is 0."""
    known = pooled[:real_rows][pooled[:real_rows] > 0]
    if is_category or not len(known):
        return pooled.astype(np.int64)
    return np.searchsorted(np.unique([0, *np.quantile(known, _DECILES, method="lower")]), pooled)
