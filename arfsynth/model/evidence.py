"""Tell a pattern in real rows from chance."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from arfsynth.columns.scales import is_missing
from arfsynth.core.arrays import Floats, Longs
from arfsynth.model.arrays import equal, numbers_of, to_rows

EVIDENCE = 10
"""What never happens is a law only if chance would have made it happen this often."""
SLIPS = 0.02
"""Of those times, the share in which it may happen after all."""


def is_law(exceptions: float, by_chance: float) -> bool:
    """Say whether so few exceptions are mere slips, where chance would have given so many."""
    return bool(by_chance >= EVIDENCE and exceptions <= SLIPS * by_chance)


def breaking_share(values: pa.Array, others: pa.Array) -> float:
    """Count the rows in which two columns differ, as a share of those that would by chance."""
    is_equal = equal(values, others)
    if np.count_nonzero(is_equal & ~is_missing(values)) < EVIDENCE / 2:
        return 1.0
    by_chance = np.count_nonzero(~equal(values, others.take(_shuffle(len(others)))))
    return float(np.count_nonzero(~is_equal) / by_chance) if by_chance >= EVIDENCE else 1.0


@lru_cache(maxsize=1)
def _shuffle(rows: int) -> pa.Array:
    return pa.array(np.random.default_rng(0).permutation(rows))


def always_equal(values: pa.Array, others: pa.Array) -> bool:
    """Say whether two columns are equal, but for slips, in the rows that have both."""
    both = ~is_missing(values) & ~is_missing(others)
    return breaking_share(values.filter(both), others.filter(both)) <= SLIPS


def doubled_ranks(numbers: Floats) -> Floats:
    """Add up the first and the last rank of each number's ties. NaN stays."""
    known = np.sort(numbers)
    ranks = known.searchsorted(numbers) + known.searchsorted(numbers, "right")
    return np.where(np.isnan(numbers), np.nan, ranks)


def rank_correlation(values: pa.Array, others: pa.Array) -> float:
    """Compute Spearman's correlation, or 0 for too few rows."""
    numbers = np.array([numbers_of(values), numbers_of(others)])
    numbers = numbers[:, ~np.isnan(numbers).any(axis=0)]
    if numbers.shape[1] < 3 * EVIDENCE or not np.ptp(numbers, axis=1).all():
        return 0.0
    return float(np.corrcoef(list(map(doubled_ranks, numbers)))[0, 1])


def level_codes(values: pa.Array) -> Longs:
    """Number the distinct cells, of which a missing one is one."""
    return to_rows(values.dictionary_encode(null_encoding="encode").indices)
