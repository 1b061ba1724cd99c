"""The log-density of a value given its bin.

Each bin keeps a *reserve* for what training never showed, so that every value gets a finite score
and the total is still 1. It has up to four equal parts: one spread over the bin, one for each tail
beyond the range (in the outermost bins), and one for the single outcome "unseen": a new level, or
a missing cell or an infinity in a column that had none (in the fullest bin).
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from arfsynth.columns.bins import MISSING, Bins
from arfsynth.columns.scales import CategoryScale, Positions, Scale, advance, distance
from arfsynth.core.arrays import Array, Bools, Codes, Floats

RESERVE = 1e-4  # The most that a row's columns hold in reserve together.


class Binned(NamedTuple):
    """The cells of a column, each with its bin and its density there."""

    positions: Array
    codes: Codes
    log_in_bin: Floats  # The log-density of each cell given its bin.
    log_per_tick: Floats
    """What turns a log-probability per tick into that cell's unit; -inf off the grid or the range."""

    def take(self, rows: Array | slice) -> "Binned":
        return Binned._make(part[rows] for part in self)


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
    log_in_bin = _log_in_bin(bins, log_unit, cells, codes, log_rows, ~exact | scale.counted, reserve)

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
    bins: Bins,
    log_unit: float,
    cells: Positions,
    codes: Codes,
    log_rows: Floats,
    spared: Bools,
    reserve: float,
) -> Floats:
    """Combine each cell's share of its bin's rows with, where `spared`, its share of the reserve."""
    part = reserve / 4
    widths = np.append(0, bins.width(bins.low, bins.high))
    has_room = bins.finite & (widths > 0) & bins.ordered
    parts = has_room.astype(int)
    parts[bins.rows.argmax()] += 1
    if bins.ordered and bins.finite.any():
        np.add.at(parts, np.flatnonzero(bins.finite)[[0, -1]], 1)

    log_seen = log_rows + np.log((1 - part * parts) / np.maximum(bins.rows, 1))[codes]
    log_spare = (np.log(part) - log_unit - np.log(np.where(has_room, widths, np.inf)))[codes]
    result = np.where(spared, np.logaddexp(log_seen, log_spare), log_seen)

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
