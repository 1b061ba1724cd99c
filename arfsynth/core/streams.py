"""Random streams. Each task gets its own, so results do not depend on threads or workers."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from arfsynth.core.arrays import Array, Floats, Index
from arfsynth.core.kernels import select, subroutine

State: TypeAlias = NDArray[np.uint64]
"""The one word of a SplitMix64 generator, which is what kernels draw from."""

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def branch(seed: np.random.SeedSequence, *path: int) -> np.random.SeedSequence:
    """Derive the seed of the task at `path` below `seed`. Unlike `spawn`, this keeps no count."""
    return np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *path))


def state_from(rng: np.random.Generator) -> State:
    """Seed a random stream for a kernel."""
    return rng.bit_generator.random_raw(1)


class Shuffle(NamedTuple):
    """A random order of a table's rows, by rising *priority*. Its first rows are a uniform sample."""

    seed: np.random.SeedSequence

    def priorities(self, start: int, count: int) -> Floats:
        """Draw a uniform number for each row from `start` on, the same however the table is partitioned."""
        stream = np.random.PCG64(self.seed)
        stream.advance(start)
        return np.random.Generator(stream).random(count)


@subroutine
def uniform(state: State) -> float:
    """Draw a number strictly between 0 and 1."""
    state[0] += _GOLDEN
    bits = state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52)


@subroutine
def locate(edges: Array, start: Index, stop: Index, value: float) -> int:
    """Find the last index in [start, stop) whose edge is at most `value`, or else `start`."""
    size = stop - start
    while size > 1:
        half = size >> 1
        start = select(edges[np.uint64(start + half)] <= value, start + half, start)
        size -= half
    return int(start)
