"""Learn where a column of numbers lies, by noisy histograms that zoom in, and make its bins from them.

The first has a cell for each power of two, so it needs no bounds. Each later one splits the cells
that were found to hold many rows. Frequent values are counted apart, as *atoms*.
"""

from typing import NamedTuple

import numpy as np

from arfsynth.columns.bins import Bins
from arfsynth.core.arrays import Array, Bools, Floats, Longs
from arfsynth.private.curator import Curator
from arfsynth.private.marginals import equal_runs

_CELL_SIGNAL = 5  # A cell is split until it holds about so many scales of noise.
_MOST_CELLS = 100
_MOST_PARTS = 32
_ZOOMS = (0, 1.8, 4, 8)  # Each is made only if a cell holds so many times the rows that it should.
_TAIL = 4  # At its neighbour's density, an outermost cell could hold at most so many times its rows.
_POWERS = 2.0 ** np.arange(-100, 200)
_MOST_BINS = 32
_SURE = 4  # Standard deviations. Noise alone gets there once in 30,000 times.


class Allowance(NamedTuple):
    """The curator, and how much noise each query about a single column gets."""

    curator: Curator
    rows: int  # The noisy count.
    scale: float  # That of the noise on a histogram.
    reserve: float  # The ρ that no column may eat into with more histograms than were planned.

    @property
    def for_majority(self) -> float:
        """The scale for a query that looks only for what a good part of the rows share."""
        return max(self.scale, self.rows / 40)


class Support(NamedTuple):
    """The positions that a column may take, both ends included."""

    low: float
    high: float
    gridded: bool
    declared: bool


class NoisyHistogram(NamedTuple):
    """Estimated rows. A cell starts at its edge, and does not count the atoms within it."""

    atoms: Floats
    edges: Floats
    rows: Floats  # Of the missing cells, each atom, and each cell.
    variances: Floats

    @property
    def cells(self) -> slice:
        return slice(1 + len(self.atoms), None)

    def with_cells(self, rows: Floats) -> "NoisyHistogram":
        return self._replace(rows=np.append(self.rows[: self.cells.start], rows))

    def room(self, gridded: bool) -> Floats:
        """Measure the width of each cell, less its atoms."""
        return np.asarray(np.diff(self.edges) - gridded * np.diff(np.searchsorted(self.atoms, self.edges)))


def learn_histogram(name: str, support: Support, atoms: Floats, allowance: Allowance) -> NoisyHistogram:
    """Measure a histogram in which cells that may well be empty have no rows."""

    def measure(edges: Floats, scale: float) -> NoisyHistogram:
        rows = allowance.curator.histogram(name, atoms, edges[1:-1], scale)
        return NoisyHistogram(atoms, edges, rows, np.full(len(rows), scale**2))

    powers = _POWERS[support.gridded <= _POWERS]
    stop = support.high + support.gridded
    edges = np.concatenate([support.gridded - powers, [support.low, 0, stop], powers])
    edges = np.unique(edges.clip(support.low, stop))
    histogram = _occupied(measure(edges, 1.2 * allowance.scale), support)
    target = max(_CELL_SIGNAL * allowance.scale, allowance.rows / _MOST_CELLS)
    # A column with few values, or most of them at atoms, must still be found within its power of two.
    target = min(target, max(histogram.rows[histogram.cells].sum() / 9, 3 * allowance.scale))
    for zoom, excess in enumerate(_ZOOMS):
        rows = histogram.rows[histogram.cells]
        parts = np.round(rows / target / (1 if zoom else 1.5)).clip(1, _MOST_PARTS).astype(np.int64)
        if support.gridded:
            parts = np.minimum(parts, np.diff(histogram.edges).clip(max=_MOST_PARTS).astype(np.int64))
        has_budget = allowance.curator.account.left > allowance.reserve
        is_worthwhile = has_budget and (rows[parts > 1] > excess * target).any()
        if not (is_worthwhile if zoom else rows.any()):
            break
        places = np.append(0, np.cumsum(np.repeat(1 / parts, parts))).round(9)
        edges = np.interp(places, range(len(histogram.edges)), histogram.edges)
        finer = measure(np.round(edges) if support.gridded else edges, allowance.scale)
        histogram = _combined(histogram, finer, parts, support.gridded)
    return _tapered(_without_specks(histogram, support), support.gridded)


def _without_specks(histogram: NoisyHistogram, support: Support) -> NoisyHistogram:
    """Empty the cells that noise could have filled, singly or in a run. In a declared range it takes less."""
    rows, variances = histogram.rows[histogram.cells], histogram.variances[histogram.cells]
    has_room = histogram.room(support.gridded) > 0
    least = 1 if support.declared else 2
    is_filled = (rows > least * np.sqrt(variances)) & has_room
    run = np.cumsum(~is_filled & has_room)
    deviations = np.sqrt(np.bincount(run, variances * is_filled))
    is_sure = np.bincount(run, rows * is_filled) > (least + 1.5) * deviations
    return histogram.with_cells(rows * (is_filled & is_sure[run]))


def _tapered(histogram: NoisyHistogram, gridded: bool) -> NoisyHistogram:
    """Cut the outermost cells short, to about where a tail that falls off from their neighbours would end."""
    rows = histogram.rows[histogram.cells]
    if len(filled := np.flatnonzero(rows > 0)) < 3:
        return histogram
    edges = histogram.edges.copy()
    room = histogram.room(gridded)
    for cell, inward in ((filled[0], 1), (filled[-1], -1)):
        reach = _TAIL * rows[cell] * room[cell + inward] / max(rows[cell + inward], 1e-9)
        reach = np.ceil(reach + np.diff(histogram.edges)[cell] - room[cell]) if gridded else reach
        if rows[cell + inward] > 0 and reach < room[cell]:
            outer = cell + (inward < 0)
            edges[outer] = edges[outer + inward] - inward * reach
    return histogram._replace(edges=edges)


def _occupied(histogram: NoisyHistogram, support: Support) -> NoisyHistogram:
    """Keep only the cells that hold rows, with one more at each end, and with each gap as one cell."""
    cells, edges = histogram.cells, histogram.edges
    has_room = histogram.room(support.gridded) > 0
    rows = histogram.rows[cells] * has_room
    signal = rows / np.sqrt(histogram.variances[cells])
    kept = signal > 5
    for side in (edges[:-1] < 0, edges[:-1] >= 0):
        kept[side] |= _best_run((signal - 1.5 * has_room)[side], 1 if support.declared else 4)
    if not kept.any():
        return histogram.with_cells(0 * rows)
    first, last = np.flatnonzero(kept)[[0, -1]]
    start, stop = max(first - 1, 0), min(last + 2, len(rows))
    starts = start + np.flatnonzero((kept | np.roll(kept, 1) | (np.arange(len(rows)) == start))[start:stop])

    def merged(values: Floats, of_cells: Floats) -> Floats:
        return np.append(values[: cells.start], np.add.reduceat(of_cells[:stop], starts))

    edges = edges[np.append(starts, stop)]
    variances = merged(histogram.variances, histogram.variances[cells])
    return NoisyHistogram(histogram.atoms, edges, merged(histogram.rows, rows), variances)


def _best_run(gains: Floats, least: float) -> Bools:
    """Mark the run of items with the greatest sum, if that is above `least`."""
    before = np.append(0, np.cumsum(gains))
    stop = int(np.argmax(before - np.minimum.accumulate(before)))
    start = int(np.argmin(before[: stop + 1]))
    items = np.arange(len(gains))
    return np.asarray((items >= start) & (items < stop) & (before[stop] - before[start] > least))


def _combined(coarse: NoisyHistogram, fine: NoisyHistogram, parts: Longs, gridded: bool) -> NoisyHistogram:
    """Correct the finer histogram by least squares for what the coarser says of its sums."""
    parent = np.repeat(np.arange(len(coarse.rows)), np.append(np.ones(coarse.cells.start, np.int64), parts))
    has_room = np.append(np.ones(fine.cells.start, bool), fine.room(gridded) > 0)
    rows, variances = fine.rows * has_room, fine.variances * has_room
    gains = variances / (coarse.variances + np.bincount(parent, variances))[parent]
    rows += gains * (coarse.rows - np.bincount(parent, rows))[parent]
    return fine._replace(rows=rows, variances=fine.variances * (1 - gains))


def if_present(rows: float, deviation: float) -> int:
    """Round the noisy rows of a kind that the column may lack altogether: to 0 unless it surely has some."""
    return round(rows) if rows > _SURE * deviation else 0


def at_least_one(rows: Floats) -> Longs:
    return np.rint(rows).clip(1).astype(np.int64)


def bin_histogram(histogram: NoisyHistogram, support: Support, dtype: type) -> Bins:
    """Make bins of about equal rows, whose pieces are the histogram's atoms and what lies between them."""
    low, stop, rows, is_atom = _pieces(histogram, support)
    missing_rows = if_present(histogram.rows[0], np.sqrt(histogram.variances[0]))
    if not len(rows) and not missing_rows:  # Nothing was found, so any value will do.
        low = np.clip([0.0], support.low, support.high)
        stop = low + support.gridded
        rows = np.ones(1)
        is_atom = np.ones(1, bool)
    runs = equal_runs(rows, int(np.clip(np.count_nonzero(histogram.rows[1:] > 0), 1, _MOST_BINS)))
    starts = np.unique(low[np.diff(runs, prepend=-1) > 0])

    def ends(starts: Floats, stops: Floats) -> Array:
        # Beyond 2^53 a float cannot count one tick, so an atom may stop where it starts.
        return np.asarray(np.maximum(stops.astype(dtype) - support.gridded, starts.astype(dtype)))

    return Bins(
        ordered=True,
        gridded=support.gridded,
        missing_rows=missing_rows,
        low=starts.astype(dtype),
        high=ends(starts, np.append(starts[1:], stop[-1:])),
        atoms=low[is_atom].astype(dtype),
        atom_rows=at_least_one(rows[is_atom]),
        atom_is_mass=np.ones(np.count_nonzero(is_atom), bool),
        span_low=low[~is_atom].astype(dtype),
        span_high=ends(low[~is_atom], stop[~is_atom]),
        span_rows=at_least_one(rows[~is_atom]),
        protected=True,
    )


def _pieces(histogram: NoisyHistogram, support: Support) -> tuple[Floats, Floats, Floats, Array]:
    """List, in order, the start, stop and rows of each atom and span, and which are atoms."""
    atoms, edges, cells = histogram.atoms, histogram.edges, histogram.cells
    rows = histogram.rows[cells]
    tick = support.gridded
    ends = [support.low, support.high + tick] * support.declared  # All of a declared range stays possible.
    cuts = np.unique(np.concatenate([edges[:-1][rows > 0], edges[1:][rows > 0], atoms, atoms + tick, ends]))
    low, stop = cuts[:-1], cuts[1:]
    density = np.concatenate([[0], rows / np.maximum(histogram.room(tick), 1e-300), [0]])
    span_rows = density[np.searchsorted(edges, low, "right")] * (stop - low)
    is_span = ((span_rows > 0) | support.declared) & ~(np.isin(low, atoms) & tick)
    is_atom = np.arange(len(atoms) + np.count_nonzero(is_span)) < len(atoms)
    low, stop = np.append(atoms, low[is_span]), np.append(atoms + tick, stop[is_span])
    order = np.argsort(low, kind="stable")
    rows = np.append(histogram.rows[1 : cells.start], span_rows[is_span]).clip(0)
    return low[order], stop[order], rows[order], is_atom[order]
