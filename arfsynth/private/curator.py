"""The only code that holds real rows. All that leaves it has passed through `Noise`.

A method either changes each row by a rule that reads no other row, and returns nothing, or asks a query
to which each row adds at most 1. So one person moves any query by no more than the rows that they have.
"""

import json
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.bins import Bins, codes_of
from arfsynth.columns.scales import Positions, Scale
from arfsynth.constraints.rulebook import Combinations
from arfsynth.core.arrays import Array, Floats, Longs, plain
from arfsynth.core.settings import ColumnType
from arfsynth.io.source import Source, read_cells
from arfsynth.private.cells import CELL_TYPES, Reading, Style, pattern_of, type_of
from arfsynth.private.marginals import BinnedColumn, Candidates, Views
from arfsynth.private.noise import Noise

_MOST_KEYS = 20_000


class Curator:
    """A column goes from text to values (`parse`), to positions (`place`), to codes (`encode`)."""

    def __init__(self, source: Source, unit: str | None, account: Noise) -> None:
        table = pa.concat_tables(map(read_cells, source.parts()))
        if unit:
            table = table.filter(_within_cap(plain(table[unit]), account.sensitivity))
        self._values = {name: plain(table[name]) for name in table.column_names}
        self._positions: dict[str, Floats] = {}  # NaN where missing.
        self._codes: dict[str, Array] = {}
        self._tables = self._first_cell = np.zeros(0, np.int64)
        self.record_keys = source.record_keys  # Which of them exist is private, but not whether any can.
        self._rows = len(table)
        self.account = account
        self._floor = 1

    def parse(self, name: str, reading: Reading) -> None:
        self._values[name] = self._each(name, reading.parse)

    def derive(self, name: str, source: str, function: Callable[[pa.Array], pa.Array]) -> None:
        """Add a column whose every cell is a function of the source's."""
        self._values[name] = self._each(source, function)

    def place(self, name: str, scale: Scale, type: pa.DataType, low: float, high: float) -> None:
        """Find each cell's position, and clamp it."""
        cells = scale.encode(self._values[name], type)
        clamped = cells.values.astype(np.float64).clip(low, high) + 0.0  # Not -0.
        self._positions[name] = np.where(cells.missing, np.nan, clamped)

    def join(self, group: Combinations) -> None:
        """Add a column that names each row's combination."""
        self._values[group.name] = group.label(pa.table({name: self._values[name] for name in group.members}))

    def encode(self, name: str, bins: Bins) -> None:
        positions = self._positions.pop(name)
        values = np.nan_to_num(positions).astype(bins.low.dtype)
        cells = Positions(values, np.isnan(positions), np.zeros(len(values), bool))
        self._codes[name] = codes_of(bins, cells)

    def count_rows(self, scale: float) -> int:
        rows = max(round(self.account.counts(np.array([self._rows]), scale, "row count")[0]), 1)
        self._floor = 1 + rows // _MOST_KEYS
        return rows

    def frequent_names(self, names: Sequence[str], scale: float) -> set[str]:
        """Find the sets of these columns in which many rows have all their values, and join them."""
        parts = [pc.if_else(self._values[n].is_valid(), f",{json.dumps(n)}", "") for n in sorted(names)]
        sets = pc.binary_join_element_wise(pa.repeat("", self._rows), *parts, "")
        frequent = self._frequent(sets, scale, "names")
        return {name for found in frequent for name in json.loads(f"[{found[1:]}]")}

    def count_types(self, name: str, scale: float) -> dict[ColumnType, float]:
        """Count the cells of each of the `CELL_TYPES`."""
        counts = np.bincount(self._each(name, type_of).drop_null().to_numpy(), minlength=len(CELL_TYPES))
        return dict(zip(CELL_TYPES, self.account.counts(counts, scale, "types"), strict=True))

    def frequent_patterns(self, name: str, style: Style, scale: float) -> dict[str, float]:
        patterns = self._each(name, lambda cells: pattern_of(cells, style))
        return self._frequent(patterns.drop_null(), scale, "identifiers" if style == "code" else "spellings")

    def frequent_levels(self, name: str, scale: float) -> dict[bytes | None, float]:
        """Find the levels that many rows have. None stands for the missing cell."""
        return self._frequent(self._values[name].cast(pa.large_binary()), scale, "levels")

    def frequent_positions(self, name: str, scale: float) -> dict[float, float]:
        positions = pa.array(self._positions[name], from_pandas=True).drop_null()
        return self._frequent(positions, scale, "frequent values")

    def frequent_combinations(self, names: Sequence[str], scale: float) -> list[tuple[Any, ...]]:
        table = pa.table({str(index): _without_nan(self._values[name]) for index, name in enumerate(names)})
        *members, rows = table.group_by(table.column_names).aggregate([([], "count_all")]).columns
        keys = pa.StructArray.from_arrays([member.combine_chunks() for member in members], table.column_names)
        return list(self._release_keys(keys, rows.combine_chunks(), scale, "levels"))

    def count_readable(self, name: str, first: Reading, second: Reading, scale: float) -> float:
        """Count the cells that the second reading understands and the first does not."""
        one, other = (self._each(name, reading.parse) for reading in (first, second))
        count = pc.and_(one.is_null(), other.is_valid()).true_count
        return float(self.account.counts(np.array([count]), scale, "spellings")[0])

    def count_grids(self, name: str, grids: Sequence[Scale], type: pa.DataType, scale: float) -> Floats:
        """Count the cells that each grid is the first to fit, and then those that none fits. Skip zeros."""
        encoded = self._values[name].drop_null().dictionary_encode()
        first = np.full(len(encoded.dictionary), len(grids))
        for index, grid in reversed(list(enumerate(grids))):
            cells = grid.encode(encoded.dictionary, type)
            first = np.where(cells.inexact, first, index)
            first[cells.missing | ((cells.values == 0) & ~cells.inexact)] = len(grids) + 1
        counts = np.bincount(first[encoded.indices.to_numpy()], minlength=len(grids) + 2)
        return self.account.counts(counts[:-1], scale, "precision")

    def histogram(self, name: str, atoms: Floats, cuts: Floats, scale: float) -> Floats:
        """Count the missing cells, those at each atom, and the others before, between and after the cuts."""
        positions = self._positions[name]
        atom = np.searchsorted(atoms, positions)
        is_atom = np.append(atoms, np.nan)[atom] == positions
        cell = 1 + np.where(is_atom, atom, len(atoms) + np.searchsorted(cuts, positions, "right"))
        counts = np.bincount(np.where(np.isnan(positions), 0, cell), minlength=len(atoms) + len(cuts) + 2)
        return self.account.counts(counts, scale, "histograms")

    def tabulate(self, variables: Sequence[BinnedColumn], views: Views, candidates: Candidates) -> None:
        """Count the rows in each cell of each candidate, for the two queries below."""
        viewed = []
        for column, cells in zip(views.columns, views.cell_of_bin, strict=True):
            cell_of_code = np.zeros(256, np.uint8)
            cell_of_code[variables[column].codes] = cells
            viewed.append(cell_of_code[self._codes[variables[column].name]])
        self._first_cell = candidates.first_cell
        self._tables = np.empty(self._first_cell[-1], np.int64)
        for index, marginal in enumerate(candidates.marginals):
            cell = np.zeros(self._rows, np.uint16)
            for view in marginal:
                cell = cell * np.uint16(views.sizes[view]) + viewed[view]
            self._table(index)[:] = np.bincount(cell, minlength=candidates.sizes[index])

    def worst_marginal(self, expected: Floats, handicaps: Floats, scale: float) -> int:
        """Choose a candidate whose counts are far from those expected, in the sum of absolute errors."""
        errors = np.add.reduceat(abs(self._tables - _whole(expected)), self._first_cell[:-1])
        return self.account.choose(errors - _whole(handicaps), scale, "choosing marginals")

    def marginal(self, candidate: int, scale: float) -> Floats:
        return self.account.counts(self._table(candidate), scale, "measuring marginals")

    def _table(self, candidate: int) -> Longs:
        return self._tables[self._first_cell[candidate] : self._first_cell[candidate + 1]]

    def _each(self, name: str, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
        """Apply a function of each cell once for each distinct one."""
        encoded = self._values[name].dictionary_encode()
        return function(encoded.dictionary).take(encoded.indices)

    def _frequent(self, keys: pa.Array, scale: float, purpose: str) -> dict[Any, float]:
        distinct, rows = pc.value_counts(keys).flatten()
        return self._release_keys(distinct, rows, scale, purpose)

    def _release_keys(self, keys: pa.Array, rows: pa.Array, scale: float, purpose: str) -> dict[Any, float]:
        """Release frequent keys in sorted order, since the order in which keys turn up is private too."""
        above = pc.greater(rows, self._floor)
        found = [tuple(k.values()) if isinstance(k, dict) else k for k in keys.filter(above).to_pylist()]
        counts = dict(zip(found, rows.filter(above).to_pylist(), strict=True))
        ordered = {key: counts[key] for key in sorted(counts, key=repr)}
        return self.account.frequent(ordered, scale, purpose, self._floor)


def _within_cap(units: pa.Array, cap: int) -> pa.Array:
    """Keep at most `cap` of each person's rows, evenly spaced from a start that their key decides.

    Rows without a key may be anyone's, so none of them counts.
    """
    encoded = _without_nan(units).dictionary_encode()
    starts = np.array([0, *(zlib.crc32(str(key).encode()) for key in encoded.dictionary.to_pylist())])
    person = encoded.indices.fill_null(-1).to_numpy() + 1
    sizes = np.bincount(person)
    rank = np.empty(len(person), np.int64)
    order = np.argsort(person, kind="stable")
    rank[order] = np.arange(len(person)) - (np.cumsum(sizes) - sizes)[person[order]]
    return pa.array((person > 0) & ((rank + starts[person]) % sizes[person] * cap % sizes[person] < cap))


def _without_nan(values: pa.Array) -> pa.Array:
    """Write each value in one way: no NaN beside null, and no -0."""
    if not pa.types.is_floating(values.type):
        return values
    return pc.if_else(pc.is_nan(values), None, pc.add(values, pa.scalar(0, values.type)))


def _whole(numbers: Floats) -> Longs:
    """Round scores to integers, so that no rounding error can add to what a row moves them by."""
    return np.rint(numbers).astype(np.int64)
