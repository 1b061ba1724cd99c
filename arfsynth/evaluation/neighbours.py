"""Find the closest row of a whole table.

The distance is Gower's, summed: the difference of ranks for each number, and 1 for each unequal category.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from arfsynth.core.arrays import Ints, Singles
from arfsynth.core.kernels import kernel
from arfsynth.evaluation.samples import Points, SampledTable

UNKNOWN = -2  # A probe's cell that is 1 away from anything, and so does not affect which row is nearest.
_SEARCH_BUDGET = 5_000_000_000  # Cells that one set of probes is compared with: about a second's work.
_PROBES = (1000, 5000)
_BLOCK = 256  # So many probes stay in the fastest cache.


def most_probes(table: SampledTable) -> int:
    """How many rows to search the whole table for. Searching a sample of it would hide its copies."""
    return int(np.clip(_SEARCH_BUDGET // (table.source.rows * len(table.encoders)), *_PROBES))


def gaps(a: Points, b: Points) -> Points:
    """Compute each column's part of the distance between corresponding rows."""
    return np.asarray(np.minimum(np.abs(a - b), 1))


class Neighbours(NamedTuple):
    """Each probe's nearest row, and its `distances` (3, probes) to that one and the next two."""

    rows: Points
    distances: Singles


def find_neighbours(probes: Points, stream: Iterable[Points], jobs: int, apart: bool = False) -> Neighbours:
    """Find the exact nearest neighbours of each probe in the stream: if `apart`, among rows that differ."""
    nearest = np.full_like(probes, UNKNOWN)
    least = np.full((3, len(probes)), np.inf, np.float32)
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(probes), _BLOCK)]

    def search(block: slice, rows: Points) -> None:
        found, index = least[:, block].copy(), np.full(len(probes[block]), -1, np.int32)
        _find_nearer(probes[block].T.copy(), rows, found, index, np.empty_like(found[0]), apart)
        least[:, block] = found
        nearest[block][index >= 0] = rows[index[index >= 0]]

    with ThreadPoolExecutor(jobs) as threads:
        for rows in stream:
            list(threads.map(search, blocks, [rows] * len(blocks)))
    return Neighbours(nearest, least)


@kernel
def _find_nearer(
    probes: Points, rows: Points, least: Points, index: Ints, distance: Points, apart: bool
) -> None:
    """Update each probe's `least` (3, probes) distances, and the `index` (probes,) of its nearest row.

    `rows` is (rows, columns), `probes` (columns, probes) so that loops vectorise, and `distance` scratch.
    """
    for i in range(rows.shape[0]):
        for p in range(len(distance)):
            distance[p] = 0
        for j in range(rows.shape[1]):
            cell = rows[i, j]
            for p in range(len(distance)):
                distance[p] += min(abs(probes[j, p] - cell), np.float32(1))
        is_nearer = False
        for p in range(len(distance)):  # This loop vectorises, and few rows get past it.
            distance[p] = np.inf if apart and distance[p] == 0 else distance[p]
            is_nearer |= distance[p] < least[2, p]
        for p in range(len(distance) if is_nearer else 0):
            index[p] = i if distance[p] < least[0, p] else index[p]
            least[2, p] = min(least[2, p], max(least[1, p], distance[p]))
            least[1, p] = min(least[1, p], max(least[0, p], distance[p]))
            least[0, p] = min(least[0, p], distance[p])
