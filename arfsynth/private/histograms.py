"""How much noise each query about a single column gets.

Learn where a column of numbers lies, by histograms that zoom in.

The first has a cell for each power of two, so it needs no bounds. Each later one splits the cells
that were found to hold many rows. Frequent values are counted apart, as *atoms*.

Turn a noisy histogram into a column's bins.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arfsynth.columns.bins import Bins
from arfsynth.core.arrays import Array, Bools, Floats, Longs
from arfsynth.private.curator import Curator
from arfsynth.private.marginals import equal_runs

_SHARE = 0.3
_MOST_SHARE = 0.5
_WANTED_SIGNAL = 60  # Rows per scale of noise. With fewer, levels and ranges are lost, and take more.


class Allowance(NamedTuple):
    rows: int
    """The noisy count."""
    scale: float
    """That of the noise on a histogram."""
    reserve: float
    """The ρ that no column may eat into with more histograms than were planned."""

    @property
    def for_majority(self) -> float:
        """The scale for a query that looks only for what a good part of the rows share."""
        return max(self.scale, self.rows / 40)


def allow(curator: Curator, rows: int, histograms: Sequence[float]) -> Allowance:
    """The allowance when the queries about each column cost about so many histograms."""
    least, most = (curator.scale(curator.left * share / sum(histograms)) for share in (_MOST_SHARE, _SHARE))
    return Allowance(rows, min(max(rows / _WANTED_SIGNAL, least), most), curator.left * (1 - _MOST_SHARE))


_CELL_SIGNAL = 5  # A cell is split until it holds about so many scales of noise.
_MOST_CELLS = 100
_MOST_PARTS = 32
_ZOOMS = (0, 1.8, 4, 8)  # Each is made only if a cell holds so many times the rows that it should.
_TAIL = 4  # At its neighbour's density, an outermost cell could hold at most so many times its rows.
_POWERS = 2.0 ** np.arange(-100, 200)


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
    rows: Floats
    """Of the missing cells, each atom, and each cell."""
    variances: Floats

    @property
    def cells(self) -> slice:
        return slice(1 + len(self.atoms), None)

    def room(self, gridded: bool) -> Floats:
        """The width of each cell, less its atoms."""
        return np.asarray(np.diff(self.edges) - gridded * np.diff(np.searchsorted(self.atoms, self.edges)))


def learn_histogram(
    curator: Curator, name: str, line: Support, atoms: Floats, allowance: Allowance
) -> NoisyHistogram:
    """A histogram in which cells that may well be empty have no rows."""
    powers = _POWERS[line.gridded <= _POWERS]
    edges = np.concatenate([line.gridded - powers, [line.low, 0, line.high + line.gridded], powers])
    edges = np.unique(edges.clip(line.low, line.high + line.gridded))
    histogram = _occupied(_measure(curator, name, atoms, edges, 1.2 * allowance.scale), line)
    target = max(_CELL_SIGNAL * allowance.scale, allowance.rows / _MOST_CELLS)
    # A column with few values, or most of them at atoms, must still be found within its power of two.
    target = min(target, max(histogram.rows[histogram.cells].sum() / 9, 3 * allowance.scale))
    for zoom, excess in enumerate(_ZOOMS):
        rows = histogram.rows[histogram.cells]
        parts = np.round(rows / target / (1 if zoom else 1.5)).clip(1, _MOST_PARTS).astype(np.int64)
        parts = (
            np.minimum(parts, np.diff(histogram.edges).clip(max=_MOST_PARTS).astype(np.int64))
            if line.gridded
            else parts
        )
        is_crowded = (rows[parts > 1] > excess * target).any() and curator.left > allowance.reserve
        if not (is_crowded if zoom else rows.any()):
            break
        finer = _measure(curator, name, atoms, _split(histogram.edges, parts, line.gridded), allowance.scale)
        histogram = _combined(histogram, finer, parts, line.gridded)
    return _tapered(_without_specks(histogram, line), line.gridded)


def _without_specks(histogram: NoisyHistogram, line: Support) -> NoisyHistogram:
    """Empty the cells that noise could have filled, singly or in a run. In a declared range it takes less."""
    rows, cells = histogram.rows.copy(), histogram.cells
    variances, least = histogram.variances[cells], 1 if line.declared else 2
    is_filled = (rows[cells] > least * np.sqrt(variances)) & (histogram.room(line.gridded) > 0)
    run = np.cumsum(~is_filled & (histogram.room(line.gridded) > 0))
    totals, deviations = (
        np.bincount(run, rows[cells] * is_filled),
        np.sqrt(np.bincount(run, variances * is_filled)),
    )
    rows[cells] *= is_filled & (totals > (least + 1.5) * deviations)[run]
    return histogram._replace(rows=rows)


def _tapered(histogram: NoisyHistogram, gridded: bool) -> NoisyHistogram:
    """Cut the outermost cells short, to about where a tail that falls off from their neighbours would end."""
    rows, edges = histogram.rows[histogram.cells], histogram.edges.copy()
    filled, room = np.flatnonzero(rows > 0), histogram.room(gridded)
    if len(filled) < 3:
        return histogram
    for cell, inward in ((filled[0], 1), (filled[-1], -1)):
        reach = _TAIL * rows[cell] * room[cell + inward] / max(rows[cell + inward], 1e-9)
        reach = np.ceil(reach + np.diff(histogram.edges)[cell] - room[cell]) if gridded else reach
        if rows[cell + inward] > 0 and reach < room[cell]:
            outer = cell + (inward < 0)
            edges[outer] = edges[outer + inward] - inward * reach
    return histogram._replace(edges=edges)


def _measure(curator: Curator, name: str, atoms: Floats, edges: Floats, scale: float) -> NoisyHistogram:
    rows = curator.histogram(name, atoms, edges[1:-1], scale)
    return NoisyHistogram(atoms, edges, rows, np.full(len(rows), scale**2))


def _occupied(histogram: NoisyHistogram, line: Support) -> NoisyHistogram:
    """Only the cells that hold rows, with one more at each end, and with each gap as one cell."""
    cells, edges, has_room = histogram.cells, histogram.edges, histogram.room(line.gridded) > 0
    rows = histogram.rows[cells] * has_room
    signal = rows / np.sqrt(histogram.variances[cells])
    kept = signal > 5
    for side in (edges[:-1] < 0, edges[:-1] >= 0):
        kept[side] |= _best_run((signal - 1.5 * has_room)[side], 1 if line.declared else 4)
    if not kept.any():
        return histogram._replace(rows=np.append(histogram.rows[: cells.start], 0 * rows))
    first, last = np.flatnonzero(kept)[[0, -1]]
    start, stop = max(first - 1, 0), min(last + 2, len(rows))
    starts = start + np.flatnonzero((kept | np.roll(kept, 1) | (np.arange(len(rows)) == start))[start:stop])

    def merged(values: Floats, of_cells: Floats) -> Floats:
        return np.append(values[: cells.start], np.add.reduceat(of_cells[:stop], starts))

    variances = merged(histogram.variances, histogram.variances[cells])
    return NoisyHistogram(
        histogram.atoms, edges[np.append(starts, stop)], merged(histogram.rows, rows), variances
    )


def _best_run(gains: Floats, least: float) -> Bools:
    """The run of items with the greatest sum, if that is above `least`."""
    before = np.append(0, np.cumsum(gains))
    stop = int(np.argmax(before - np.minimum.accumulate(before)))
    start, items = int(np.argmin(before[: stop + 1])), np.arange(len(gains))
    return np.asarray((items >= start) & (items < stop) & (before[stop] - before[start] > least))


def _split(edges: Floats, parts: Longs, gridded: bool) -> Floats:
    finer = np.interp(np.append(0, np.cumsum(np.repeat(1 / parts, parts))).round(9), range(len(edges)), edges)
    return np.asarray(np.round(finer) if gridded else finer)


def _combined(coarse: NoisyHistogram, fine: NoisyHistogram, parts: Longs, gridded: bool) -> NoisyHistogram:
    """The finer histogram, corrected by least squares for what the coarser says of its sums."""
    parent = np.repeat(np.arange(len(coarse.rows)), np.append(np.ones(coarse.cells.start, np.int64), parts))
    has_room = np.append(np.ones(fine.cells.start, bool), fine.room(gridded) > 0)
    rows, variances = fine.rows * has_room, fine.variances * has_room
    gains = variances / (coarse.variances + np.bincount(parent, variances))[parent]
    rows += gains * (coarse.rows - np.bincount(parent, rows))[parent]
    return fine._replace(rows=rows, variances=fine.variances * (1 - gains))


_MOST_BINS = 32
_SURE = 4  # Standard deviations. Noise alone gets there once in 30,000 times.


def if_present(rows: float, deviation: float) -> int:
    """The rows of a kind that the column may lack altogether, or 0 unless it surely has some."""
    return round(rows) if rows > _SURE * deviation else 0


def at_least_one(rows: Floats) -> Longs:
    return np.rint(rows).clip(1).astype(np.int64)


def bin_histogram(histogram: NoisyHistogram, line: Support, dtype: type) -> Bins:
    """Bins of about equal rows, whose pieces are the histogram's atoms and what lies between them."""
    low, stop, rows, is_atom = _pieces(histogram, line)
    missing_rows = if_present(histogram.rows[0], np.sqrt(histogram.variances[0]))
    if not len(rows) and not missing_rows:  # Nothing was found, so any value will do.
        low = np.clip([0.0], line.low, line.high)
        stop, rows, is_atom = low + line.gridded, np.ones(1), np.ones(1, bool)
    runs = equal_runs(rows, int(np.clip(np.count_nonzero(histogram.rows[1:] > 0), 1, _MOST_BINS)))
    starts = np.unique(low[np.diff(runs, prepend=-1) > 0])

    def ends(starts: Floats, stops: Floats) -> Array:
        """Beyond 2^53 a float cannot count one tick, so an atom may stop where it starts."""
        return np.asarray(np.maximum(stops.astype(dtype) - line.gridded, starts.astype(dtype)))

    return Bins(
        ordered=True,
        gridded=line.gridded,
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


def _pieces(histogram: NoisyHistogram, line: Support) -> tuple[Floats, Floats, Floats, Array]:
    """In order, the start, stop and rows of each atom and span, and which are atoms.

    All of a declared range stays possible.
    """
    atoms, edges, cells = histogram.atoms, histogram.edges, histogram.cells
    rows, tick = histogram.rows[cells], line.gridded
    ends = [line.low, line.high + tick] * line.declared
    cuts = np.unique(np.concatenate([edges[:-1][rows > 0], edges[1:][rows > 0], atoms, atoms + tick, ends]))
    low, stop = cuts[:-1], cuts[1:]
    density = np.concatenate([[0], rows / np.maximum(histogram.room(tick), 1e-300), [0]])
    span_rows = density[np.searchsorted(edges, low, "right")] * (stop - low)
    is_span = ((span_rows > 0) | line.declared) & ~(np.isin(low, atoms) & tick)
    is_atom = np.arange(len(atoms) + np.count_nonzero(is_span)) < len(atoms)
    low, stop = np.append(atoms, low[is_span]), np.append(atoms + tick, stop[is_span])
    order = np.argsort(low, kind="stable")
    return (
        low[order],
        stop[order],
        np.append(histogram.rows[1 : cells.start], span_rows[is_span]).clip(0)[order],
        is_atom[order],
    )
