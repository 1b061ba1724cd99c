"""The marginals that may be measured: tables of one, two or three columns, each seen at some resolution."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from arfsynth.core.arrays import Array, Bools, Floats, Longs, offsets

_FULL = 255
_RESOLUTIONS = {1: (12, _FULL), 2: (3, 6, 12, 24), 3: (2, 4, 8)}  # Cells of each column, by their number.
_MOST_COLUMN_SETS = 1000  # Of each size.

Marginal: TypeAlias = tuple[int, ...]  # The indices of its views. Its cells are in row-major order.


class BinnedColumn(NamedTuple):
    """A column as the mixture sees it: those of its bins that have rows."""

    name: str
    codes: Longs
    rows: Floats  # The estimate for each bin.
    line: Bools  # Which bins lie in order along a line, unlike levels and missing cells.


class Views:
    """For each column, a few ways to merge its bins into cells of about equal rows."""

    def __init__(self, variables: Sequence[BinnedColumn]) -> None:
        self.columns: list[int] = []
        self.cell_of_bin: list[Longs] = []
        self.at: dict[tuple[int, int], int] = {}  # The view of each column at each resolution.
        self.matrices: list[Array] = []  # By column, (its views' cells, bins): 1 where the cell has the bin.
        for column, variable in enumerate(variables):
            self._add(column, variable)
        self.sizes = [int(cells.max()) + 1 for cells in self.cell_of_bin]
        self.first_cell = offsets(self.sizes).tolist()
        self.cells = slices(self.sizes)
        self.cells_of_column = slices([len(matrix) for matrix in self.matrices])

    def size(self, marginal: Marginal) -> int:
        return math.prod(self.sizes[view] for view in marginal)

    def full(self, column: int) -> int:
        """Find the view that has a cell for each bin."""
        return self.at[column, _FULL]

    def _add(self, column: int, variable: BinnedColumn) -> None:
        first = len(self.columns)
        known: dict[bytes, int] = {}
        for resolution in sorted(set(itertools.chain(*_RESOLUTIONS.values()))):
            cells = _merged(variable, resolution)
            self.at[column, resolution] = known.setdefault(cells.tobytes(), len(self.columns))
            if self.at[column, resolution] == len(self.columns):
                self.columns.append(column)
                self.cell_of_bin.append(cells)
        rows = [np.arange(cells.max() + 1)[:, None] == cells for cells in self.cell_of_bin[first:]]
        self.matrices.append(np.vstack(rows).astype(np.float32))


class Candidates:
    """Marginals to choose among, with their cells end to end."""

    def __init__(self, views: Views, most_cells: float, rng: np.random.Generator) -> None:
        varied = [column for column in range(len(views.matrices)) if views.sizes[views.full(column)] > 1]
        marginals = {
            tuple(views.at[column, resolution] for column in columns)
            for width, resolutions in _RESOLUTIONS.items()
            for columns in _column_sets(varied, width, rng)
            for resolution in resolutions
        }
        self.marginals = sorted(m for m in marginals if len(m) == 1 or views.size(m) <= most_cells)
        self.sizes = np.array([views.size(marginal) for marginal in self.marginals], np.int64)
        self.first_cell = offsets(self.sizes)
        # Marginals that differ only in their last view are worked out by one product of matrices.
        self._batches: dict[Marginal, tuple[list[Array], list[Array]]] = {}
        for marginal, start, size in zip(self.marginals, self.first_cell, self.sizes, strict=False):
            lasts, places = self._batches.setdefault(marginal[:-1], ([], []))
            lasts.append(np.arange(views.first_cell[marginal[-1]], views.first_cell[marginal[-1] + 1]))
            places.append(np.arange(start, start + size).reshape(-1, len(lasts[-1])))
        for lasts, places in self._batches.values():
            lasts[:], places[:] = [np.concatenate(lasts)], [np.hstack(places)]
        self._views = views

    def shares(self, weights: Array, viewed: Array) -> Floats:
        """Compute each cell's probability from `weights` (components,) and `viewed` (cells, components)."""
        shares = np.empty(self.first_cell[-1])
        for leading, ([last], [places]) in self._batches.items():
            product = weights[None]
            for view in leading:
                product = (product[:, None] * viewed[self._views.cells[view]]).reshape(-1, len(weights))
            shares[places] = product @ viewed[last].T
        return shares


def slices(sizes: Sequence[int]) -> list[slice]:
    """Lay runs of these sizes end to end."""
    return [slice(*ends) for ends in itertools.pairwise(offsets(sizes).tolist())]


def equal_runs(rows: Floats, runs: int) -> Longs:
    """Cut items into at most so many runs, with the least sum of squared rows. Returns each item's run."""
    if len(rows) <= runs:
        return np.arange(len(rows))
    before = np.append(0, np.cumsum(rows))
    ends = np.arange(len(rows) + 1)
    costs = np.where(ends[:, None] < ends, (before - before[:, None]) ** 2, np.inf)
    best = costs[0]
    starts: list[Longs] = []
    for _ in range(runs - 1):
        totals = best[:, None] + costs
        best = totals.min(axis=0)
        starts.append(totals.argmin(axis=0))
    opens = np.zeros(len(rows), np.int64)
    end = len(rows)
    for start in reversed(starts):
        end = start[end]
        opens[end] = 1
    return np.cumsum(opens)


def _merged(variable: BinnedColumn, resolution: int) -> Longs:
    """Merge neighbours on a line, or else the rarest levels. A line's missing cells stay apart."""
    cells = np.arange(len(variable.rows))
    if len(cells) <= resolution:
        return cells
    line = np.flatnonzero(variable.line)
    order = line if len(line) else np.argsort(-variable.rows, kind="stable")
    cells[order] = len(cells) - len(order) + equal_runs(variable.rows[order], resolution)
    return cells


def _column_sets(columns: Sequence[int], width: int, rng: np.random.Generator) -> list[tuple[int, ...]]:
    """List all sets of so many columns or, if they are too many, a sample."""
    if width == 1 or math.comb(len(columns), width) <= _MOST_COLUMN_SETS:
        return list(itertools.combinations(columns, width))
    drawn = (rng.choice(columns, width, replace=False) for _ in range(_MOST_COLUMN_SETS))
    return [tuple(sorted(chosen.tolist())) for chosen in drawn]
