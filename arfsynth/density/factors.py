"""Tables with one row for each combination of some *factors*, as deaths by region, age and sex have."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from arfsynth.columns.column import Column
from arfsynth.core.arrays import Array, Codes, Floats, distinct_rows
from arfsynth.forest.forde.leaves import Drawn

_ROWS = 4_000
_LEAST_PAIRS = 8  # Of equal rows, that chance would have given.
_SLIPS = 0.02  # The share of those that there may be after all.
_DRAWS = 30  # Each misses a given combination about one time in three.
_RAKINGS = 50


def find_factors(columns: Sequence[Column], sample: pa.Table) -> tuple[str, ...]:
    """Name the first columns of few values, if no two rows agree in them, where by chance many would."""
    sample = sample[:_ROWS]
    codes: dict[str, Codes] = {}
    pairs = len(sample) * (len(sample) - 1) // 2
    for column in filter(_has_few_values, columns):
        own = codes[column.name] = column.codes(sample[column.name])
        if (by_chance := pairs * np.sum((np.bincount(own) / len(own)) ** 2)) < _LEAST_PAIRS:
            break
        if (pairs := _equal_pairs([*codes.values()])) <= _SLIPS * by_chance:
            for name in list(codes)[:-1]:  # A measure may stand among them.
                if _equal_pairs([each for other, each in codes.items() if other != name]) == pairs:
                    del codes[name]
            return tuple(codes)
    return ()


def _has_few_values(column: Column) -> bool:
    """Say whether each cell has a value, and each value a bin of its own."""
    bins = column.bins
    return len(bins.atoms) == bins.size - 1 and not (
        column.identifier or bins.missing_rows or len(bins.span_rows)
    )


def _equal_pairs(codes: Sequence[Codes]) -> int:
    sizes = np.bincount(distinct_rows(codes)[1])
    return int(sizes @ (sizes - 1)) // 2


def without_repeats(draw: Callable[[], Drawn], factors: Sequence[int], rng: np.random.Generator) -> Drawn:
    """Draw rows that differ in these columns, as far as the model has so many combinations.

    This is Pareto sampling from those of many draws. Drawing only the repeats again would favour rare ones.
    """
    drawn = distinct = draw()
    if not (factors and (count := drawn.codes.shape[1])):
        return drawn
    rows: Array = np.ones(count)
    for _ in range(_DRAWS - 1):
        distinct = Drawn.join([distinct, draw()])
        first, kind = distinct_rows([distinct.positions[column] for column in factors])
        distinct, rows = distinct.take(first), np.bincount(kind, np.append(rows, np.ones(count)))
    lots, odds = (
        rng.random(len(rows)),
        _raked(rows / _DRAWS, [distinct.positions[column] for column in factors]),
    )
    chosen = np.argsort(lots / (1 - lots) / odds)[:count]
    return Drawn.join([distinct.take(rng.permutation(chosen)), drawn.take(np.arange(count - len(chosen)))])


def _raked(expected: Floats, factors: Sequence[Array]) -> Floats:
    """Find the odds of taking each combination, under which each level keeps its `expected` rows."""
    odds: Floats = expected / (1 - expected).clip(0.05)
    for level in [np.unique(each, return_inverse=True)[1] for each in factors] * _RAKINGS:
        odds *= (np.bincount(level, expected) / np.bincount(level, odds / (1 + odds)))[level]
    return odds
