"""One pass over a table of any size, for each column's value counts and a uniform sample of its rows.

Where a privacy unit has several rows, the counts are thinned until any k counted rows belong to k units.
Every protection that reads the counts then holds for units too.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.scales import Counts
from arfsynth.core.arrays import Bools, Floats, Ints, Longs, in_one_piece, plain, unique
from arfsynth.core.kernels import kernel
from arfsynth.core.streams import Shuffle
from arfsynth.io import Part


def count_by_unit(column: pa.Array | pa.ChunkedArray, units: Ints, k: int) -> Counts:
    """Count sorted values. One that k units have keeps all its rows, and a rarer one a row per unit.

    Among numbers and times, any k counted rows that are next to each other belong to k units. `units` (rows,)
    numbers each row's unit from 0. If a row is about several, it is (several, rows), and only rows that have
    no unit in common count as different.
    """
    cells = plain(column)
    if cells.null_count == len(cells):
        return Counts(cells[:0], np.zeros(0, np.int64))
    values = cells.drop_null().unique()
    values = values.take(pc.sort_indices(values))
    present = cells.is_valid().to_numpy(zero_copy_only=False)
    ranks = pc.index_in(cells.drop_null(), values).to_numpy().astype(np.int64)
    people = np.atleast_2d(units)[:, present].astype(np.int64)
    order = np.lexsort((people[0], ranks))
    rank, people = ranks[order], people.take(order, axis=1)
    counted = np.ones(len(rank), bool)
    _thin(people, rank, k, np.full(people.max() + 1, -k), counted)
    is_common = np.bincount(rank[counted], None, len(values)) >= k
    counted &= ~is_common[rank]
    if pa.types.is_primitive(values.type) or pa.types.is_decimal(values.type):
        _thin(people, 0 * rank, k, np.full(people.max() + 1, -k), counted)
    rows = np.where(is_common, np.bincount(ranks), np.bincount(rank[counted], None, len(values)))
    return Counts(values, rows)


def units_in(groups: Longs, units: Ints) -> Longs:
    """Count the units in each of the `groups` (rows,), told apart as in `count_by_unit`."""
    people, count = np.atleast_2d(units), int(units.max(initial=0)) + 1
    if len(people) == 1:
        return np.bincount(unique(groups.astype(np.int64) * count + people[0]) // count)
    order, counted, never = np.argsort(groups, kind="stable"), np.ones(len(groups), bool), len(groups) + 1
    runs = groups[order].astype(np.int64)
    _thin(people.take(order, axis=1).astype(np.int64), runs, never, np.full(count, -never), counted)
    return np.bincount(runs[counted])


@kernel
def _thin(people: Longs, runs: Longs, k: int, last_counted: Longs, counted: Bools) -> None:
    """Stop counting each row that shares one of its `people` with the last k - 1 counted in its run."""
    total = 0
    for row in range(len(runs)):
        total += k * (runs[row] != runs[row - 1])
        for role in range(len(people)):
            counted[row] &= total - last_counted[people[role, row]] >= k
        for role in range(len(people) * counted[row]):
            last_counted[people[role, row]] = total
        total += counted[row]


MOST_LEVELS = 250_000
_MOST_NUMBERS = 65_536
_ALL_DISTINCT = 10_000_000
_SAMPLE_ROWS = 200_000
_SAMPLE_CELLS = 8_000_000


class Survey(NamedTuple):
    """The value counts, null counts and sampled rows of a table, or of a part of it."""

    schema: pa.Schema
    counts: list[Counts | None]  # None for a column with too many distinct values to count.
    nulls: Longs
    sample: pa.Table  # Its columns are `plain`.
    priorities: Floats
    shuffle: Shuffle  # The sample is the first rows in this order.
    people: Ints | None = None
    """(people, rows): all whom each sampled row is about, its unit first. None if k counts rows."""

    def by_people(self, people: Ints) -> "Survey":
        return self._replace(people=people)


def survey_part(part: Part, rows: int, shuffle: Shuffle) -> Survey:
    """Survey one part of a table that has this many rows."""
    table = part.read()
    priorities = shuffle.priorities(part.offset, len(table))
    chosen = priorities * rows < min(_SAMPLE_ROWS, _SAMPLE_CELLS // table.num_columns)
    counts = [_bounded(count_values(column), table.num_columns) for column in table.columns]
    sample = pa.table([plain(column) for column in table.columns], names=table.column_names)
    nulls = np.array([column.null_count for column in sample.columns])
    sample = sample if chosen.all() else sample.filter(chosen)
    return Survey(table.schema, counts, nulls, sample, priorities[chosen], shuffle)


def merge_surveys(parts: Iterable[Survey]) -> Survey:
    """Merge the surveys of a table's parts. The sample ends up in shuffled order."""
    parts = iter(parts)
    first = next(parts)
    counts, nulls = first.counts, first.nulls
    samples, priorities = [first.sample], [first.priorities]
    for part in parts:
        pairs = zip(counts, part.counts, strict=True)
        counts = [_bounded(_add(a, b), len(counts)) if a and b else None for a, b in pairs]
        nulls = nulls + part.nulls
        samples.append(part.sample)
        priorities.append(part.priorities)
    order = np.argsort(np.concatenate(priorities))
    sample = pa.concat_tables(samples).take(order)
    return Survey(first.schema, counts, nulls, sample, np.concatenate(priorities)[order], first.shuffle)


def counts_by_unit(survey: Survey, index: int, k: int) -> Counts:
    """Count a column of the sample so that k rows are k units. A dictionary's levels keep their order."""
    assert survey.people is not None
    counts = survey.counts[index]
    thinned = count_by_unit(survey.sample.column(index), survey.people, k)
    has_order = counts and pa.types.is_dictionary(survey.schema.field(index).type)
    return _add(Counts(counts.values, 0 * counts.rows), thinned) if counts and has_order else thinned


def count_values(column: pa.Array | pa.ChunkedArray) -> Counts:
    """Count a column's values. A dictionary's values keep their order, the unused ones too."""
    whole = in_one_piece(column)
    if pa.types.is_dictionary(whole.type):
        rows = np.bincount(whole.indices.drop_null().to_numpy(), minlength=len(whole.dictionary))
        known = whole.dictionary.is_valid()
        return _combine(plain(whole.dictionary.filter(known)), rows[known.to_numpy(zero_copy_only=False)])
    if whole.null_count == len(whole):
        return Counts(plain(whole)[:0], np.zeros(0, np.int64))
    counted = pc.value_counts(plain(whole).drop_null())
    return Counts(counted.field("values"), counted.field("counts").to_numpy())


def _add(a: Counts, b: Counts) -> Counts:
    return _combine(pa.concat_arrays([a.values, b.values]), np.append(a.rows, b.rows))


def _combine(values: pa.Array, rows: Longs) -> Counts:
    """Add up the rows of equal values."""
    if not len(values):
        return Counts(values, rows)
    encoded = values.dictionary_encode()
    return Counts(encoded.dictionary, np.bincount(encoded.indices.to_numpy(), rows).astype(np.int64))


def _bounded(counts: Counts, columns: int) -> Counts | None:
    is_number = pa.types.is_primitive(counts.values.type)
    most = min(_MOST_NUMBERS, _ALL_DISTINCT // columns) if is_number else MOST_LEVELS
    return counts if len(counts.values) <= most else None
