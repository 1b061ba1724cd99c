"""The real rows that a panel is learned from: a bounded sample of whole units."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.core.arrays import Bools, Longs
from arfsynth.io import Source
from arfsynth.model.groups import Groups, UnitIndex, read_rows

_MOST_ROWS = 200_000
_MOST_CELLS = 3_000_000  # A stage has about three columns of context for each of the table's.
_LEAST_UNITS = 200
_SHORTEST_RUN = 20


class UnitSample(NamedTuple):
    """Units in random order, each with its first row and a run of its rows: all of them, if they fit."""

    table: pa.Table
    groups: Groups
    position: Longs
    """Of each row, among all those of its unit."""
    counts: Longs
    """All the rows of each unit."""

    @property
    def follows(self) -> Bools:
        """Whether the row above is the one before it in its unit."""
        return np.asarray((np.diff(self.position, prepend=0) == 1) & (self.groups.position > 0))

    def filter(self, rows: Bools) -> "UnitSample":
        """A unit that keeps any row must keep its first."""
        sizes = np.bincount(self.groups.unit[rows], minlength=len(self.groups))
        return UnitSample(
            self.table.filter(rows), Groups(sizes[sizes > 0]), self.position[rows], self.counts[sizes > 0]
        )


def sample_units(
    source: Source, index: UnitIndex, k: int, ordered: bool, rng: np.random.Generator
) -> UnitSample:
    """The rows of `choose_rows`."""
    chosen, position, counts = choose_rows(index, len(source.schema), k, ordered, rng)
    return UnitSample(read_rows(source, chosen.rows), chosen.groups, position, counts)


def choose_rows(
    index: UnitIndex, columns: int, k: int, ordered: bool, rng: np.random.Generator
) -> tuple[UnitIndex, Longs, Longs]:
    """A sample's rows, and its `position` and `counts`.

    No unit gives more rows than the k-th longest has, so that none can dominate.
    """
    budget = min(_MOST_ROWS, _MOST_CELLS // columns)
    units = rng.permutation(len(index.groups))
    counts = index.groups.sizes[units]
    reach = np.minimum(counts, kth_longest(counts, k))
    size = max(int(np.searchsorted(np.cumsum(reach), budget, "right")), _LEAST_UNITS, 4 * k)
    units, counts = units[:size], counts[:size]
    reach = np.minimum(counts, kth_longest(counts, k))
    groups = Groups(np.minimum(reach, max(_longest_run(reach, budget), _SHORTEST_RUN)))
    skipped = rng.integers(reach - groups.sizes + 1)
    position = groups.position + (groups.position > 0) * skipped[groups.unit]
    rows = index.rows[index.groups.first[units][groups.unit] + position]
    if not ordered:
        rows = rows[np.lexsort((rng.random(len(rows)), groups.unit))]
    return UnitIndex(rows, groups), position, counts


def kth_longest(counts: Longs, k: int) -> int:
    place = max(len(counts) - k, 0)
    return int(np.partition(counts, place)[place])


def _longest_run(counts: Longs, budget: int) -> int:
    """The most rows that each unit may give, for all of them together to stay within the budget."""
    counts = np.sort(counts)
    left = (budget - (np.cumsum(counts) - counts)) // np.arange(len(counts), 0, -1)
    return int(left[left < counts][0] if (left < counts).any() else counts[-1])
