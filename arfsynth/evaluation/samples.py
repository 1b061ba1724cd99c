"""Tables of any size: a sample in memory, and the whole in a stream."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from arfsynth.arrays import Longs
from arfsynth.evaluation.encoding import Encoding, Points, to_plain
from arfsynth.tables import Source

Keys = NDArray[np.uint64]


def draw(source: Source, size: int, rng: np.random.Generator) -> pa.Table:
    """A uniform sample in random order, so that its first rows are a uniform sample too."""
    chosen = np.sort(rng.choice(source.rows, min(size, source.rows), replace=False))
    pieces = []
    for part in source.parts():
        table = part.read()
        first, last = np.searchsorted(chosen, [part.offset, part.offset + len(table)])
        pieces.append(table.take(chosen[first:last] - part.offset))
    return pa.concat_tables(pieces).take(rng.permutation(len(chosen)))


@dataclass(frozen=True)
class Sampled:
    """A table's sample, in plain form, and the way to all its rows."""

    source: Source
    schema: pa.Schema
    sample: pa.Table
    encoding: Encoding

    @cached_property
    def points(self) -> Points:
        return self.encoding.encode(self.sample)

    @cached_property
    def pooled(self) -> Points:
        return self.encoding.pooled(self.points)

    def every_part(self) -> Iterator[pa.Table]:
        if len(self.sample) == self.source.rows:
            yield self.sample
        else:
            yield from (to_plain(part.read(), self.schema, self.source.name) for part in self.source.parts())

    def every_point(self) -> Iterator[Points]:
        return map(self.encoding.encode, self.every_part())

    def count(self, wanted: Keys, keys_of: Callable[[pa.Table], Keys]) -> Longs:
        """How many rows of the whole table have each wanted key. Keys have a row for each kind of key."""
        return _count(wanted, map(keys_of, self.every_part()))


def _count(wanted: Keys, stream: Iterable[Keys]) -> Longs:
    counts = np.zeros(wanted.shape, np.int64)
    for keys in stream:
        for kind, ordered in enumerate(np.sort(keys)):
            counts[kind] += np.searchsorted(ordered, wanted[kind], "right")
            counts[kind] -= np.searchsorted(ordered, wanted[kind], "left")
    return counts
