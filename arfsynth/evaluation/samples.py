"""Tables of any size: a sample in memory, and the whole in a stream."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from arfsynth.core.arrays import Longs
from arfsynth.evaluation.encoding import Points, RankEncoding, to_plain
from arfsynth.io import Source
from arfsynth.model.groups import Groups, hash_keys
from arfsynth.model.samples import kth_longest

Keys = NDArray[np.uint64]


def draw(source: Source, size: int, rng: np.random.Generator) -> pa.Table:
    """A uniform sample in random order, so that its first rows are a uniform sample too."""
    chosen = np.sort(rng.choice(source.rows, min(size, source.rows), replace=False))
    return source.take(chosen).take(rng.permutation(len(chosen)))


def by_person(sample: pa.Table, unit: str, k: int) -> tuple[pa.Table, Longs]:
    """A sample person after person, and each row's person. None has more rows than the k-th has."""
    keys = hash_keys(sample[unit])
    order = np.argsort(keys, kind="stable")
    groups = Groups.of_sorted(keys[order])
    kept = groups.position < kth_longest(groups.sizes, k)
    return sample.take(order[kept]), groups.unit[kept]


@dataclass(frozen=True)
class SampledTable:
    """A table's sample, in plain form, and the source of all its rows."""

    source: Source
    schema: pa.Schema
    sample: pa.Table
    encoding: RankEncoding
    typed: pa.Table
    """The same sample as it was read."""
    people: Longs | None = None
    """The person of each sampled row, if people have several. The rows are sorted by it."""

    @cached_property
    def points(self) -> Points:
        return self.encoding.encode(self.sample)

    @cached_property
    def pooled(self) -> Points:
        return self.encoding.pooled(self.points)

    def every_part(self, names: Sequence[str]) -> Iterator[pa.Table]:
        if len(self.sample) == self.source.rows:
            yield self.sample.select(names)
        else:
            schema = pa.schema(map(self.schema.field, names))
            yield from (to_plain(part.read(), schema, self.source.name) for part in self.source.parts())

    def every_point(self) -> Iterator[Points]:
        return map(self.encoding.encode, self.every_part(self.encoding.names))

    def rows_with(self, keys: pa.Table) -> pa.Table:
        """The row that has each of these values of a unique column."""
        (name,), wanted = keys.column_names, keys.column(0).combine_chunks()
        parts = self.every_part(self.schema.names)
        rows = pa.concat_tables(part.filter(pc.is_in(part[name], wanted)) for part in parts)
        return rows.take(pc.index_in(wanted, rows[name].combine_chunks()))

    def occurrences(self, asked: Sequence[pa.Table]) -> list[Longs]:
        """For each row of each table in `asked`, how many rows of this whole table equal it."""
        wanted = hash_rows(pa.concat_tables(asked).columns)
        parts = self.every_part(asked[0].column_names)
        counts = sum(count_matches(wanted, hash_rows(part.columns)) for part in parts)
        return np.split(np.asarray(counts), np.cumsum([len(table) for table in asked[:-1]]))


def hash_rows(columns: Iterable[ArrayLike]) -> Keys:
    """A 64-bit key for each row."""
    rows = pd.DataFrame(dict(enumerate(map(np.asarray, columns))))
    return np.asarray(pd.util.hash_pandas_object(rows, index=False))


def count_matches(wanted: Keys, keys: Keys) -> Longs:
    """How often each wanted key is among the keys."""
    ordered = np.sort(keys)
    return np.searchsorted(ordered, wanted, "right") - np.searchsorted(ordered, wanted, "left")
