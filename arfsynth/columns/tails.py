"""Give a capped column smooth tails, so that protection keeps its total.

A *tail* replaces the outermost values, those of k people or more, by two spans with the same mean. Only that
mean, rounded, shapes it. A dominance rule limits what one person adds to the mean, and there protection wins.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from arfsynth.columns.binning import merge_cuts
from arfsynth.columns.bins import MOST_BINS, Bins
from arfsynth.columns.scales import advance, distance
from arfsynth.core.arrays import Array, Floats, Ints, Longs

MOST_DOMINANCE = 0.4
"""The greatest share of a tail that is one person's. Below a half, it takes three people to make one."""

_LEAST_LOSS = 0.1  # In standard errors of the total. A cap that costs less stays.
_REACHES = np.array([3, 2, 1.4, 1])  # In mean excesses. So few steps say little about the extreme.
_LEAST_SHARE = 1 / 2000  # Of the rows, for a tail to be a bin. The trees would get a smaller share wrong.
_WIDE = 0.25  # A span's width, as a share of its distance from the median.
_FEWEST_ROWS = 1_000  # With fewer, the outer bins are nearly as small as they can be.


class Amounts(NamedTuple):
    """A column's real positions, and the rows that hold each."""

    positions: Array  # (amounts,)
    rows: Longs  # (amounts,)
    people: Ints | None = None
    """(people, amounts): all whom each amount is about. If None, each row is a person."""


class _Pieces(NamedTuple):
    """The arrays of `Bins`, which unlike those can be mirrored."""

    low: Array
    high: Array
    atoms: Array
    atom_rows: Longs
    atom_is_mass: Array
    span_low: Array
    span_high: Array
    span_rows: Longs

    def mirrored(self) -> "_Pieces":
        low, high, atoms, atom_rows, is_mass, span_low, span_high, span_rows = (part[::-1] for part in self)
        return _Pieces(-high, -low, -atoms, atom_rows, is_mass, -span_high, -span_low, span_rows)


def with_tails(bins: Bins, real: Amounts, k: int) -> Bins:
    """Replace each cap that would move the column's total by a tail."""
    finite = np.isfinite(real.positions)
    positions, rows = real.positions[finite], real.rows[finite]
    people = None if real.people is None else real.people[:, finite]
    if not (width := bins.width(*bins.extent).sum()) or positions.min() == np.iinfo(np.int64).min:
        return bins
    shares = distance(bins.extent[0], bins.clip(positions)) / width
    error = width * np.sqrt(rows @ (shares - np.average(shares, weights=rows)) ** 2)
    pieces = _Pieces(*(getattr(bins, name) for name in _Pieces._fields))
    for side in (positions, -positions):
        amounts = Amounts(side, rows, people)
        pieces = _with_upper_tail(pieces, amounts, bins.gridded, k, _LEAST_LOSS * error).mirrored()
    if np.array_equal(pieces.span_low, bins.span_low):  # It got no tail.
        return bins
    return replace(bins, **{name: part + part.dtype.type(0) for name, part in pieces._asdict().items()})


def with_finer_ends(bins: Bins, k: int) -> Bins:
    """Give the wide spans of a heavy tail bins of their own, so that other columns can follow them."""
    if bins.rows[1:].sum() < _FEWEST_ROWS:
        return bins
    order = 1 + np.argsort(bins.pieces.low[1:], kind="stable")
    low, rows = bins.pieces.low[order], bins.pieces.rows[order]
    median = low[[np.searchsorted(np.cumsum(rows), rows.sum() / 2)]]
    away = distance(np.minimum(bins.span_high, median), np.maximum(bins.span_low, median))
    is_wide = distance(bins.span_low, bins.span_high) > _WIDE * away
    wanted = bins.span_low[1:][is_wide[1:] | is_wide[:-1]]
    if (bins.low[bins.code_of(wanted) - 1] == wanted).all():  # Each starts a bin already.
        return bins
    optional, required = np.searchsorted(low, wanted), np.searchsorted(low, bins.low[1:])
    cuts = merge_cuts(rows, optional, required, max(k, int(_LEAST_SHARE * rows.sum())))
    added = low[np.setdiff1d(cuts, required)][::-1][: MOST_BINS - len(bins.low)]
    low, high = np.append(bins.low, added), np.append(bins.high, added - bins.gridded)
    return replace(bins, low=np.sort(low), high=np.sort(high))


def limit_dominance(totals: Array) -> Floats:
    """Lower the greatest of some people's totals until none is over `MOST_DOMINANCE` of their sum."""
    lowered = np.arange(int(np.ceil(1 / MOST_DOMINANCE)))
    rising = np.sort(np.append(np.zeros(len(lowered)), totals))
    others = np.cumsum(rising)[::-1][lowered]
    return np.minimum(totals, np.min(MOST_DOMINANCE * others / (1 - MOST_DOMINANCE * lowered)))


def _with_upper_tail(pieces: _Pieces, real: Amounts, gridded: bool, k: int, least_loss: float) -> _Pieces:
    positions, rows, _ = real
    last = np.flatnonzero(np.isfinite(pieces.high))[-1]
    base, cap = pieces.low[[last]], pieces.high[[last]]
    most_loss = rows[positions > cap] @ distance(cap, positions[positions > cap])
    if last < 2 or most_loss <= least_loss or rows[positions == cap].sum() >= k:
        return pieces
    total, loss = _excess(real, base, cap)
    if not (loss > least_loss and np.isfinite(total)):
        return pieces

    atoms, spans = pieces.atoms != cap, pieces.span_low < cap
    counted, mean = _last_bin(pieces, base, cap)
    is_rest = (positions >= base) & (positions < cap)
    beyond, rest = rows[positions >= cap].sum(), rows[is_rest].sum()
    # Uniform spans overstate a thinning tail, and most of all in the last bin. The tail makes up for that.
    overstated = rows[is_rest] @ (mean - distance(base, positions[is_rest]))
    total -= float(np.clip(overstated, -total / 2, total / 2))
    # The bins may have counted only some of a person's rows. The tail gets its real share of the last one.
    count = max(round(beyond * (counted + 1) / (rest + 1)), k)
    steps, span_rows = _shape(total / beyond, distance(cap, positions.max(keepdims=True))[0], count, gridded)
    if not gridded <= steps[0] < steps[1]:
        return pieces
    middle, end = advance(cap.repeat(2), steps)[:, None]
    low, high = pieces.low, np.where(np.arange(len(pieces.low)) == last, end, pieces.high)
    if base < cap and beyond >= _LEAST_SHARE * rows.sum() and len(low) < MOST_BINS:
        low, high = np.insert(low, last + 1, cap), np.insert(high, last, cap - gridded)
        # Too few for a bin join their neighbours. Off a grid, an atom at the base may be the neighbours'.
        if counted - pieces.atom_rows[(pieces.atoms == base) & (not gridded)].sum() < k:
            low, high = np.delete(low, last), np.delete(high, last - 1)
    return _Pieces(
        low,
        high,
        pieces.atoms[atoms],
        pieces.atom_rows[atoms],
        pieces.atom_is_mass[atoms],
        np.concatenate([pieces.span_low[spans], cap, middle]),
        np.concatenate([np.minimum(pieces.span_high[spans], cap - gridded), middle - gridded, end]),
        np.append(pieces.span_rows[spans], span_rows),
    )


def _last_bin(pieces: _Pieces, base: Array, cap: Array) -> tuple[int, float]:
    """Count the rows of the pieces from `base` up to the cap, and find how far beyond `base` they average."""
    low, high = np.append(pieces.atoms, pieces.span_low), np.append(pieces.atoms, pieces.span_high)
    inside = (low >= base) & (low < cap)
    rows = np.append(pieces.atom_rows, pieces.span_rows)[inside]
    middles = distance(base, low[inside]) / 2 + distance(base, high[inside]) / 2
    return int(rows.sum()), float(rows / max(rows.sum(), 1) @ middles)


def _excess(real: Amounts, base: Array, cap: Array) -> tuple[float, float]:
    """Sum what lies beyond the cap, under the dominance rule for what lies beyond `base`.

    The second sum counts a dominant person only as the greatest of the others, so that a lone outlier does
    not show by giving a tail to a column that has none.
    """
    beyond = real.positions >= cap
    amounts = distance(base, real.positions[beyond]).repeat(real.rows[beyond])
    people = np.arange(len(amounts))[None] if real.people is None else real.people[:, beyond]
    # A row about several people counts for the one who has the most in all.
    shares = np.bincount(people.ravel(), np.tile(amounts, len(people)))[people]
    owners = people[shares.argmax(axis=0), np.arange(len(amounts))]
    totals, capped = np.bincount(owners, amounts), np.bincount(owners) * distance(base, cap)
    limited = limit_dominance(totals)
    modest = np.minimum(totals, totals[limited == totals].max(initial=0))
    return float((limited - capped).clip(0).sum()), float((modest - capped).clip(0).sum())


def _shape(mean: float, extreme: float, rows: int, gridded: bool) -> tuple[Floats, Longs]:
    """Fit two spans to a mean excess, short of the `extreme`. Returns how far each goes, and their rows."""
    unit = 10.0 ** np.floor(np.log10(max(mean / 20, 1.0 if gridded else 1e-300)))
    mean = np.round(mean / unit) * unit
    reach = _REACHES[np.count_nonzero(_REACHES[:-1] * mean >= extreme)]
    end = np.floor(min(reach * mean, extreme - gridded) / unit) * unit
    outer = min(max(round(rows / reach), 1), rows - 1)
    middle = min(np.round((2 * mean - end * outer / rows) / unit) * unit, end - unit)
    return np.array([middle, end]), np.array([rows - outer, outer])
