"""A column's bins, the distribution inside each, and the density of a value given its bin.

Each bin keeps a *reserve* for what training never showed, so that every value gets a finite score and the
total is still 1. It has up to four equal parts: one spread over the bin, one for each tail beyond the range
(in the outermost bins), and one for the single outcome "unseen": a new level, or a missing cell or an
infinity in a column that had none (in the fullest bin).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from arfsynth.columns.scales import CategoryScale, Positions, Scale, advance, distance
from arfsynth.columns.smoothing import smooth_histogram
from arfsynth.core.arrays import Array, Bools, Codes, Floats, Longs, offsets, require, require_range
from arfsynth.core.kernels import kernel
from arfsynth.core.streams import State, locate, state_from, uniform

MISSING = 0  # The code of a missing cell. The bins of values have the codes 1, 2, ... in rising order.
MOST_BINS = 254
RESERVE = 1e-4  # The most that a row's columns hold in reserve together.
_MASS_SHARE = 0.08
_TAIL_SHARE = 0.02
_SHORT, _FAR = 18, 6  # The most codes of a scale, and so many of its steps that lie off it.

Role = Literal["weight", "area", "coordinate", "calendar", "season"]
"""A survey weight; a column, such as a postcode, that nearly fixes a point; a latitude or longitude; a time
or a part of one, on which other columns depend; or a time whose own bins stand for strong seasons."""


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
    role: Role | None = None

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
    def sentinels(self) -> Bools:
        """Which codes of a short scale lie far off it, as 99 or -9 for "don't know" do beside 1 to 5."""
        if not (self.ordered and self.finite[1:].all() and 4 < self.size <= _SHORT) or len(self.span_rows):
            return np.zeros(self.size, bool)
        gaps = distance(self.low[:-1], self.low[1:])
        stretch = np.append(0, np.cumsum(gaps > _FAR * np.median(gaps)))
        is_off = stretch != np.bincount(stretch).argmax()
        is_off &= (self.low < 0) | np.isin(self.low % 100, (77, 88, 97, 98, 99))  # Not a top price of 500.
        return np.append(False, is_off & (2 * is_off.sum() < len(is_off)))

    @cached_property
    def smoothing(self) -> Floats:
        """For each code, the factor on its rows that takes the sampling noise out of the histogram."""
        factors = np.ones(self.size)
        codes = np.flatnonzero(self.spread)
        widths = self.width(self.low[codes - 1], self.high[codes - 1])
        factors[codes[widths > 0]] = smooth_histogram(self.rows[codes[widths > 0]], widths[widths > 0])
        return factors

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


class Binned(NamedTuple):
    """The cells of a column, each with its bin and its density there."""

    positions: Array
    codes: Codes
    log_in_bin: Floats  # The log-density of each cell given its bin.
    log_per_tick: Floats
    """What turns a log-probability per tick into that cell's unit; -inf off the grid or the range."""

    def take(self, rows: Array | slice) -> "Binned":
        return Binned._make(part[rows] if isinstance(rows, slice) else part.take(rows) for part in self)


def bin_values(bins: Bins, scale: Scale, cells: Positions, reserve: float) -> Binned:
    """Find each cell's bin, and its density there."""
    cells, pooled = pool_unknown(scale, cells)
    codes = codes_of(bins, cells)
    log_unit = np.log(scale.unit)
    log_rows, discrete = _log_rows(bins, cells.values)
    discrete |= scale.counted or not bins.ordered
    exact = discrete & ~cells.inexact
    beside = discrete & cells.inexact
    # Beside a counted tick or a point mass there is only the reserve.
    log_rows = np.where(exact, log_rows, np.where(beside, -np.inf, log_rows - log_unit))
    log_in_bin = _log_in_bin(bins, scale, cells, codes, log_rows, exact, reserve)

    inside = bins.finite[codes] & (cells.values == bins.clip(cells.values)) & ~is_unseen(bins, cells)
    per_tick = np.where(inside & ~beside, np.where(exact & bins.gridded, 0, -log_unit), -np.inf)
    return Binned(cells.values, codes, log_in_bin - pooled, per_tick)


def score_held_out(bins: Bins, scale: Scale, binned: Binned, reserve: float) -> Binned:
    """Score training cells approximately as if the bins had been learned without them.

    A level's only row would then be unseen, and a lone extreme would lie beyond the range. Protection already
    treats both that way.
    """
    positions = binned.positions.copy()
    missing = binned.codes == MISSING
    if not bins.ordered:
        lone = np.isin(positions, bins.atoms[bins.atom_rows == 1])
    elif bins.protected or not len(bins.span_rows):
        return binned
    else:
        lowest, highest = (np.isin(positions, np.setdiff1d(end, bins.atoms)) for end in bins.extent)
        gaps = bins.width(bins.span_low, bins.span_high) / 2  # The outermost gap is about half its span.
        gaps = np.ceil(gaps) if bins.gridded else gaps
        positions[lowest] = -advance(-positions[lowest], gaps[:1])
        positions[highest] = advance(positions[highest], gaps[-1:])
        lone = lowest | highest
    moved = bin_values(bins, scale, Positions(positions, missing, lone & (not bins.ordered)), reserve)
    pairs: Iterator[tuple[Any, Any]] = zip(moved, binned, strict=True)
    return Binned._make(np.where(lone & ~missing, new, old) for new, old in pairs)


def pool_unknown(scale: Scale, cells: Positions) -> tuple[Positions, Floats | float]:
    """Map unknown levels to the placeholder, if there is one, and return each cell's log-penalty.

    The model cannot tell a new level from a pooled one, so either gets one pooled level's share.
    """
    if not (isinstance(scale, CategoryScale) and scale.pooled):
        return cells, 0.0
    return cells._replace(inexact=np.zeros_like(cells.inexact)), cells.inexact * np.log(scale.pooled)


def codes_of(bins: Bins, cells: Positions) -> Codes:
    """Look up the bin of each cell. Values beyond the range fall in the outermost bins."""
    codes = np.where(cells.missing, MISSING, bins.code_of(bins.clip(cells.values)))
    return np.where(is_unseen(bins, cells), bins.rows.argmax(), codes).astype(np.uint8)


def is_unseen(bins: Bins, cells: Positions) -> Bools:
    """Mark new levels, and missing or infinite cells in a column that had none."""
    if not bins.ordered:
        new = cells.inexact | ~np.isin(cells.values, bins.atoms)
    else:
        new = ~(np.isfinite(cells.values) & bins.finite.any())
        if new.any():
            new[new] = ~np.isin(cells.values[new], bins.atoms)
    return np.where(cells.missing, not bins.missing_rows, new)


def _log_in_bin(
    bins: Bins, scale: Scale, cells: Positions, codes: Codes, log_rows: Floats, exact: Bools, reserve: float
) -> Floats:
    """Add each cell's share of the reserve to its share of its bin's rows, unless it is a point mass."""
    log_unit = np.log(scale.unit)
    part = reserve / 4
    widths = np.append(0, bins.width(bins.low, bins.high))
    has_room = bins.finite & (widths > 0) & bins.ordered
    parts = has_room.astype(int)
    parts[bins.rows.argmax()] += 1
    if bins.ordered and bins.finite.any():
        np.add.at(parts, np.flatnonzero(bins.finite)[[0, -1]], 1)

    log_seen = log_rows + np.log((1 - part * parts) / np.maximum(bins.rows, 1))[codes]
    log_spare = (np.log(part) - log_unit - np.log(np.where(has_room, widths, np.inf)))[codes]
    result = np.where(~exact | scale.counted, np.logaddexp(log_seen, log_spare), log_seen)

    if bins.ordered and bins.finite.any():
        beyond = np.isfinite(cells.values) & (cells.values != bins.clip(cells.values))
        result[beyond] = np.log(part) - log_unit + _log_tail(bins, cells.values[beyond])
    result[cells.missing] = np.log1p(-part * parts[MISSING])
    result[is_unseen(bins, cells)] = np.log(part)
    return np.asarray(result)


def _log_rows(bins: Bins, positions: Array) -> tuple[Floats, Bools]:
    """Return the log-count at each position, per tick or unit of length, and whether it is a point mass."""
    on_atom = np.full(len(positions), -np.inf)
    at_mass = np.zeros(len(positions), bool)
    in_span = on_atom
    if len(bins.atoms):
        atom = np.searchsorted(bins.atoms, positions).clip(max=len(bins.atoms) - 1)
        hit = bins.atoms[atom] == positions
        on_atom = np.where(hit, np.log(bins.atom_rows[atom]), -np.inf)
        at_mass = hit & bins.atom_is_mass[atom]
    if len(bins.span_rows):
        span = np.searchsorted(bins.span_low, positions, side="right") - 1
        heights = np.log(bins.span_rows) - np.log(bins.width(bins.span_low, bins.span_high))
        in_span = np.where((span >= 0) & (positions <= bins.span_high[span]), heights[span], -np.inf)
    return np.logaddexp(on_atom, in_span) if bins.gridded else np.where(at_mass, on_atom, in_span), at_mass


def _log_tail(bins: Bins, positions: Array) -> Floats:
    """Evaluate a log-density that falls with the square of the distance beyond the range."""
    low, high = bins.extent
    reach = min(bins.width(low, high)[0] / 10, 1e307) or 1.0
    with np.errstate(over="ignore"):
        gap = np.where(positions < low, distance(positions, low), distance(high, positions)).clip(max=1e308)
    return np.asarray(np.log(reach) - np.log(reach + gap) - np.log(reach + (gap - bins.gridded)))
