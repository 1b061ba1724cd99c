"""Group a table's rows by unit and in order, and compute along each group."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from arfsynth.columns.scales import is_missing
from arfsynth.core.arrays import Array, Bools, Floats, Longs, in_one_piece, offsets, plain, unique
from arfsynth.core.errors import DataError, UsageError, suggest
from arfsynth.io import Source
from arfsynth.model.arrays import hash_keys, is_quantity, plain_columns, sortable

HEAD_ROWS = 2_000
"""So many first rows show which columns could be keys."""
_SEARCHED_ROWS, _SEARCHED_CELLS = 200_000, 4_000_000


@dataclass(frozen=True)
class Groups:
    """Consecutive runs of rows, one for each unit, of these `sizes`."""

    sizes: Longs

    @classmethod
    def of_sorted(cls, keys: Array) -> Self:
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
        return cls(np.diff(starts, append=len(keys)))

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def first(self) -> Longs:
        """Each unit's first row, and then the number of rows."""
        return offsets(self.sizes)

    @cached_property
    def unit(self) -> Longs:
        """The unit of each row."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @cached_property
    def position(self) -> Longs:
        """How many of its unit's rows come before each row."""
        return np.asarray(np.arange(self.first[-1]) - self.first[self.unit])

    def cuts(self, rows: int) -> list[int]:
        """List the units at which batches of about this many rows start, and then the number of units."""
        starts = np.flatnonzero(np.diff(self.first[:-1] // max(rows, 1), prepend=-1))
        return [*starts.tolist(), len(self)]

    def count(self, rows: Bools) -> int:
        """Count the units that have any of these rows."""
        return len(unique(self.unit[rows]))

    def previous(self, values: pa.Array) -> pa.Array:
        """For each row, take its unit's last earlier value that is not missing."""
        latest = np.maximum.accumulate(np.where(is_missing(values), -1, np.arange(len(values))))
        earlier = np.append(-1, latest)[:-1]
        return values.take(pa.array(earlier, mask=earlier < self.first[self.unit]))

    def first_known(self, values: pa.Array) -> pa.Array:
        """For each unit, take its first value that is not missing."""
        known = np.append(np.flatnonzero(~is_missing(values)), len(values))
        rows = known[np.searchsorted(known, self.first[:-1])]
        return values.take(pa.array(rows, mask=rows >= self.first[1:]))

    def sum_before(self, numbers: Floats) -> Floats:
        """For each row, sum its unit's earlier rows. No unit's rounding reaches another's."""
        sums, shift = np.where(self.position > 0, np.roll(numbers, 1), 0.0), 1
        while shift < self.sizes.max(initial=0):
            sums = sums + np.where(self.position >= shift, np.roll(sums, shift), 0.0)
            shift *= 2
        return sums


_BATCH_CELLS = 1_000_000
_NEWEST_FIRST = 0.9  # From this share of backward steps on, a file lists each unit's rows in reverse.


class UnitIndex(NamedTuple):
    """The row numbers of a table, unit after unit, and each unit's in order."""

    rows: Longs
    groups: Groups


class UnitBatch(NamedTuple):
    """Whole units, with their rows in order."""

    table: pa.Table
    groups: Groups


def check_keys(source: Source, unit: str | None, order: str | None) -> None:
    """Refuse a unit or an order that the table lacks, or that cannot be one."""
    names = source.schema.names
    for flag, name in (("--unit", unit), ("--order", order)):
        if name and name not in names:
            raise UsageError(f"{source.name} has no column {name!r} for {flag}.{suggest(name, names)}")
    if order and order == unit:
        raise UsageError(f"{unit!r} cannot be both the unit and the order.")
    if order and not is_quantity(source.schema.field(order).type):
        raise UsageError(
            f"--order takes a column of numbers, dates or times, which {order!r} is not. "
            "Set its type in a config file, or leave --order out."
        )


def index_units(source: Source, unit: str, order: str | None) -> UnitIndex:
    """Index a table by a key column, in one pass. Units come in the order of their keys' hashes.

    Rows that tie keep the order of the file, and those without an order come last.
    """
    check_keys(source, unit, order)
    hashes, moments = np.empty(source.rows, np.uint64), []
    for part in source.parts():
        table = part.read()
        if (missing := is_missing(table[unit])).any():
            raise DataError(
                f"{source.name}, row {part.offset + missing.argmax() + 1:,}: {unit!r} is empty, but "
                "every row needs its unit. Fill it, or remove the row."
            )
        hashes[part.offset : part.offset + len(table)] = hash_keys(table[unit])
        moments += [sortable(plain(table[order]))] if order else []
    keys = [np.concatenate(moments), hashes] if moments else [hashes]
    moments.clear()
    rows = np.lexsort(keys)
    groups = Groups.of_sorted(hashes[rows])
    if order and _is_newest_first(rows, groups, keys[0]):
        rows = len(rows) - 1 - np.lexsort([key[::-1] for key in keys])
    return UnitIndex(rows, groups)


def whole_units(source: Source, index: UnitIndex) -> Iterator[UnitBatch]:
    """Read the indexed rows in batches of bounded size. A large table goes through a temporary file."""
    cuts = index.groups.cuts(_BATCH_CELLS // len(source.schema))
    first, sizes = index.groups.first, index.groups.sizes
    batches = [(index.rows[first[start] : first[stop]], sizes[start:stop]) for start, stop in pairwise(cuts)]
    if len(batches) <= 1:
        yield from (UnitBatch(read_rows(source, rows), Groups(counts)) for rows, counts in batches)
        return
    batch_of = np.full(source.rows, len(batches), np.int32)
    for number, (rows, _) in enumerate(batches):
        batch_of[rows] = number
    pieces: list[list[tuple[int, int]]] = [[] for _ in batches]
    with tempfile.TemporaryFile(prefix="arfsynth-") as file:
        for part in source.parts():
            table = pa.table(plain_columns(part.read()))
            numbers = batch_of[part.offset : part.offset + len(table)]
            table = table.take(np.argsort(numbers, kind="stable")).combine_chunks()
            ends = offsets(np.bincount(numbers, minlength=len(batches)))
            for of_batch, (start, stop) in zip(pieces, pairwise(ends), strict=False):
                for piece in table[start:stop].to_batches():
                    of_batch.append((file.tell(), file.write(piece.serialize())))
        for (rows, counts), of_batch in zip(batches, pieces, strict=True):
            read = []
            for start, size in of_batch:
                file.seek(start)
                read.append(pa.ipc.read_record_batch(file.read(size), table.schema))
            yield UnitBatch(pa.Table.from_batches(read).take(_ranks(rows)), Groups(counts))


def read_rows(source: Source, rows: Longs) -> pa.Table:
    """Read these rows, in this order."""
    table = source.take(np.sort(rows))
    return pa.table(list(map(in_one_piece, table.columns)), names=table.column_names).take(_ranks(rows))


def search_size(source: Source) -> int:
    """Count the rows of a sample in which to search for keys."""
    return min(source.rows, _SEARCHED_ROWS, _SEARCHED_CELLS // len(source.schema))


def draw_rows(source: Source, size: int, rng: np.random.Generator) -> pa.Table:
    """Draw a uniform sample in random order, so that its first rows are a uniform sample too."""
    chosen = np.sort(rng.choice(source.rows, min(size, source.rows), replace=False))
    return source.take(chosen).take(rng.permutation(len(chosen)))


def first_part(source: Source) -> pa.Table:
    """Read the first part that has any rows."""
    return next(rows for part in source.parts() if len(rows := part.read()))


def _ranks(rows: Longs) -> Longs:
    return np.argsort(np.argsort(rows))


def _is_newest_first(rows: Longs, groups: Groups, moments: Array) -> bool:
    moments = moments[rows]
    steps = np.append(False, moments[1:] != moments[:-1])
    steps[groups.first[:-1]] = False
    backward = steps[1:] & (rows[1:] < rows[:-1])
    return bool(backward.sum() > _NEWEST_FIRST * steps.sum())
