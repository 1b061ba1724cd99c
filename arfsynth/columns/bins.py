"""A column's bins, and the distribution of its positions inside each of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from arfsynth.columns.scales import advance, distance
from arfsynth.core.arrays import Array, Bools, Codes, Floats, Longs, offsets, require, require_range
from arfsynth.core.kernels import kernel
from arfsynth.core.streams import State, locate, state_from, uniform

MISSING = 0  # The code of a missing cell. The bins of values have the codes 1, 2, ... in rising order.
MOST_BINS = 254
_MASS_SHARE = 0.08
_TAIL_SHARE = 0.02


class BinParts(NamedTuple):
    """Atoms and spans together, sorted by code, with the missing cells as the first piece."""

    code: Longs
    low: Array
    high: Array
    rows: Longs


@dataclass(frozen=True)
class Bins:
    """Bins that cover a column's range without a gap.

    Inside a bin a position is an *atom*, a frequent value, or is uniform over a *span*, which
    stands for rare values. Both are weighted by their rows.
    """

    ordered: bool
    gridded: bool
    missing_rows: int
    low: Array
    high: Array  # The ends of each bin. Off a grid, `high` is the next bin's `low`, and belongs to that.
    atoms: Array
    atom_rows: Longs
    atom_is_mass: Bools
    """Whether it stands so far above its neighbours that it is a point mass of the density."""
    span_low: Array
    span_high: Array
    span_rows: Longs
    protected: bool = False  # Whether the rest of the model may know no more of a value than its bin.

    def __post_init__(self) -> None:
        for ends in (self.low, self.high, self.atoms, self.span_low, self.span_high):
            require(ends.ndim == 1 and ends.dtype == self.low.dtype and ends.dtype in ("i8", "f8"), "bins")
            require(np.all(ends[:-1] <= ends[1:]) and not np.isnan(ends).any(), "order of bins")
        require(len(self.low) <= MOST_BINS and 0 <= self.missing_rows <= 2**53, "bins")
        require(self.gridded or self.low.dtype.kind == "f", "bins")
        require_range(self.high, self.low.shape, self.low, np.inf, "bins")
        require_range(self.span_high, self.span_low.shape, self.span_low, np.inf, "spans")
        require(np.isfinite(distance(self.span_low, self.span_high)), "spans")
        require_range(self.atom_rows, self.atoms.shape, 1, 2**53, "atoms")
        require_range(self.span_rows, self.span_low.shape, 1, 2**53, "spans")
        require(self.atom_is_mass.shape == self.atoms.shape, "atoms")
        require(self.ordered or not len(self.span_rows), "spans")
        require(self.width(self.span_low, self.span_high) > 0, "spans")
        require(np.isfinite(distance(self.low, self.high)) | (not self.ordered), "bins")
        code, low, high, _ = (part[1:] for part in self.pieces)
        require(np.all(code > MISSING) and np.all((low <= high) & (high <= self.high[code - 1])), "pieces")
        require(np.all(self.rows[1:] > 0) and self.rows.sum() > 0, "bins")

    @property
    def size(self) -> int:
        """The number of codes, that for missing included."""
        return len(self.low) + 1

    @cached_property
    def rows(self) -> Floats:
        """The rows that hold each code."""
        return np.bincount(self.pieces.code, self.pieces.rows, self.size).astype(np.float64)

    @cached_property
    def finite(self) -> Bools:
        """Which codes stand for finite values: not missing, nor ±inf."""
        return np.append(False, np.isfinite(self.low))

    @cached_property
    def spread(self) -> Bools:
        """A mask of the codes that may be smoothed over: all but levels and heavy point masses."""
        atoms = np.zeros(self.size)
        np.maximum.at(atoms, self.code_of(self.atoms), self.atom_rows)
        spread = self.finite & (atoms < _MASS_SHARE * self.rows[1:].sum())
        return np.asarray(spread & (self.ordered and spread.sum() > 1))

    @cached_property
    def empty_share(self) -> float:
        """The share of the central range of rare values that lies in gaps: near 1 for distant clusters."""
        before = offsets(self.span_rows) / max(self.span_rows.sum(), 1)
        is_bulk = (before[1:] > _TAIL_SHARE) & (before[:-1] < 1 - _TAIL_SHARE)
        low, high = self.span_low[is_bulk], self.span_high[is_bulk]
        if len(low) < 2:
            return 0.0
        has_no_atom = np.searchsorted(self.atoms, low[1:]) <= np.searchsorted(self.atoms, high[:-1], "right")
        gaps = (distance(high[:-1], low[1:]) - self.gridded)[has_no_atom]
        return float(gaps.sum() / self.width(low[:1], high[-1:])[0])

    @cached_property
    def extent(self) -> tuple[Array, Array]:
        """The least and the greatest finite position, each of shape (1,), or (0,) if there is none."""
        return self.low[self.finite[1:]][:1], self.high[self.finite[1:]][-1:]

    @cached_property
    def pieces(self) -> BinParts:
        nowhere = np.zeros(1, self.low.dtype)
        low = np.concatenate([nowhere, self.atoms, self.span_low])
        high = np.concatenate([nowhere, self.atoms, self.span_high])
        rows = np.concatenate([[self.missing_rows], self.atom_rows, self.span_rows])
        code = np.append(MISSING, self.code_of(low[1:]))
        order = np.argsort(code, kind="stable")
        return BinParts(code[order], low[order], high[order], rows[order])

    def clip(self, positions: Array) -> Array:
        """Clip positions to the range. An infinity that the column has is kept."""
        if not self.finite.any():
            return positions
        clipped = positions.clip(*self.extent)
        infinities = self.low[~self.finite[1:]]
        return np.where(np.isin(positions, infinities), positions, clipped) if len(infinities) else clipped

    def code_of(self, positions: Array) -> Longs:
        """Look up the bin codes of positions that lie within the range."""
        return np.searchsorted(self.low, positions, side="right")

    def width(self, low: Array, high: Array) -> Floats:
        """Measure closed intervals: in ticks on a grid, else by their length."""
        return distance(low, high) + self.gridded

    def draw(self, codes: Codes, rng: np.random.Generator) -> Array:
        """Draw a position inside the bin of each code."""
        pieces = self.pieces
        if len(pieces.code) == self.size:
            piece: Array = codes
        else:
            piece = np.empty(len(codes), np.int64)
            first = offsets(np.bincount(pieces.code, minlength=self.size))
            _draw_pieces(codes, first, offsets(pieces.rows).astype(np.float64), state_from(rng), piece)
        if not len(self.span_rows):
            return pieces.low.take(piece)
        return self.draw_between(pieces.low.take(piece), pieces.high.take(piece), rng)

    def draw_between(self, low: Array, high: Array, rng: np.random.Generator) -> Array:
        """Draw a uniform position in each closed interval."""
        steps = rng.random(len(low)) * self.width(low, high)
        return np.asarray(np.minimum(advance(low, np.floor(steps) if self.gridded else steps), high))


@kernel
def _draw_pieces(codes: Codes, first: Longs, cumulative: Floats, state: State, pieces: Longs) -> None:
    """Fill `pieces` (rows,) with a piece of the bin of each of the `codes` (rows,), in proportion to rows.

    `first` (codes + 1,) is each code's first piece, and `cumulative` (pieces + 1,) the rows before each.
    """
    for row in range(len(codes)):
        start, stop = first[codes[row]], first[codes[row] + 1]
        variate = cumulative[start] + uniform(state) * (cumulative[stop] - cumulative[start])
        pieces[row] = locate(cumulative, start, stop, variate)
