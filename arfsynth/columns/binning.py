"""Choose a column's bins from its value counts, without revealing any rare value.

The functions take `positions`, the distinct values in rising order, and `rows`, their counts. A *cut* is the
index of the first value on its right. A *gap* is a wide empty stretch, as beside a sentinel such as -1 or
99999, or between clusters.
"""

import numpy as np

from arfsynth.columns.bins import MOST_BINS, Bins
from arfsynth.columns.scales import advance, between, distance
from arfsynth.core.arrays import Array, Bools, Floats, Longs, offsets

_NEIGHBOURS = 5
_MANY_NEIGHBOURS = 25
_FAR_CONTRAST = 0.8  # About 20 times the mean distance between neighbours.
_MOST_ISOLATED = 0.1  # As a share of the rows.


def find_gaps(positions: Array, is_atom: Bools) -> Longs:
    """Find the cuts at gaps that are much wider than the spread of the values beside them."""
    cuts = np.arange(1, len(positions))
    gap = distance(positions[:-1], positions[1:])
    left, right = _spreads(positions, _NEIGHBOURS)
    far_left, far_right = _spreads(positions, _MANY_NEIGHBOURS)
    contrast = max(4, 2 * len(positions) ** (1 / 6))  # So that a smooth column seldom has any by chance.
    near = np.where(np.isnan(left) | np.isnan(right), 2 * np.fmax(left, right), left**0.5 * right**0.5)
    wide = (gap / contrast > near) | (gap / _FAR_CONTRAST > far_left**0.5 * far_right**0.5)
    # Atoms beyond all the rare values need less evidence, since no span has to reach them.
    if len(rare := np.flatnonzero(~is_atom)) > 1:
        wide |= ((cuts == rare[0]) & (gap > right)) | ((cuts == rare[-1] + 1) & (gap > left))
    return cuts[wide]


def _find_isolated(rows: Longs, is_atom: Bools, gaps: Longs, k: int) -> Bools:
    """Mark the rare values that gaps isolate in groups of fewer than `k` rows. They get no span."""
    cluster = np.searchsorted(gaps, np.arange(len(rows)), side="right")
    is_small = (np.bincount(cluster, rows * ~is_atom) < k) & (np.bincount(cluster, is_atom) < _NEIGHBOURS)
    isolated: Bools = is_small[cluster] & ~is_atom
    return isolated & (len(gaps) > 0 and rows[isolated].sum() <= _MOST_ISOLATED * rows.sum())


def _find_extremes(positions: Array, rows: Longs, k: int) -> Bools:
    """Mark the values beyond the k-th short of codes such as -9 or 999, whose rows hide no real extreme.

    A code is negative, or lies far beyond the other values, as a scale's own ceiling does not.
    """
    if not len(rare := np.flatnonzero(rows < k)):
        return rows < 0
    left, right = _spreads(positions, _NEIGHBOURS)
    gap, cuts = distance(positions[:-1], positions[1:]), np.arange(1, len(rows))
    start = cuts[(gap > right) & (cuts <= min(rare[0], _NEIGHBOURS)) & (positions[:-1] < 0)].max(initial=0)
    is_far = gap > np.maximum(left, distance(positions[[start]], positions[:-1].clip(positions[start])) / 4)
    stop = cuts[is_far & (cuts > max(rare[-1], len(rows) - _NEIGHBOURS))].min(initial=len(rows))
    before = offsets(rows)
    is_low = (before[1:] - before[start] < k) & (start > 0)
    is_high = (before[stop] - before[:-1] < k) & (stop < len(rows))
    return np.asarray((is_low | is_high) & (rows < k) & (before[stop] - before[start] >= 4 * k))


def trim_spans(
    positions: Array, is_atom: Bools, cuts: Longs, gaps: Longs, low: Array, high: Array, gridded: bool
) -> tuple[Array, Array]:
    """Move the ends of the spans between `cuts` out of the gaps, to a little beyond their values."""
    if not len(gaps):
        return low, high
    low, high = low.copy(), high.copy()
    span = np.flatnonzero(np.isin(cuts, gaps))
    borders = np.concatenate([[0], cuts, [len(positions)]])
    last, first = cuts[span] - 1, cuts[span]

    def margin(end: Longs, inner: Longs, across: Longs) -> Floats:
        spread = distance(positions[np.minimum(end, inner)], positions[np.maximum(end, inner)])
        spread = np.where(is_atom[across], spread / _NEIGHBOURS, spread)  # By a sentinel, the range ends.
        return np.asarray(np.minimum(spread, distance(positions[last], positions[first]) / 4) * ~is_atom[end])

    above = margin(last, np.maximum(first - _NEIGHBOURS, borders[span]), first)
    below = margin(first, np.minimum(last + _NEIGHBOURS, borders[span + 2] - 1), last)
    high[span] = _just_above(positions[last], above, high[span], gridded)
    low[span + 1] = -_just_above(-positions[first], below, -low[span + 1], gridded)
    return low, high


def trim_caps(positions: Array, low: Array, high: Array, gridded: bool) -> tuple[Array, Array]:
    """Move the caps of a range, each of shape (1,), out of any gap that they lie in."""
    inner = positions[(positions >= low) & (positions <= high)]
    if len(inner) < _NEIGHBOURS:
        return low, high
    bottom, top = inner[:1], inner[-1:]
    below, above = distance(bottom, inner[[_NEIGHBOURS - 1]]), distance(inner[[-_NEIGHBOURS]], top)
    return (
        -_just_above(-bottom, below / 2, -low, gridded) if distance(low, bottom) > below else low,
        _just_above(top, above / 2, high, gridded) if distance(top, high) > above else high,
    )


def _spreads(positions: Array, count: int) -> tuple[Floats, Floats]:
    """Measure the range of the `count` values left and right of each gap; NaN where there are fewer."""
    left, right = np.full((2, max(len(positions) - 1, 0)), np.nan)
    ranges = distance(positions[: 1 - count], positions[count - 1 :])
    left[count - 1 :], right[: max(len(ranges) - 1, 0)] = ranges[:-1], ranges[1:]
    return left, right


def _just_above(values: Array, margins: Floats, limits: Array, gridded: bool) -> Array:
    """Choose round positions about `margins` above the values, and at most at their limits."""
    margins = np.minimum(margins, distance(values, limits) / 2)
    ends = values.copy()
    moved = margins > 0
    furthest = np.minimum(advance(values[moved], 2 * margins[moved]), limits[moved])
    furthest = np.floor(furthest) if gridded and values.dtype.kind == "f" else furthest
    ends[moved] = between(values[moved], furthest, gridded)
    return ends


FINITE_BINS = MOST_BINS - 2  # Room for ±inf.
_FREQUENT = 5  # Fewer repeats of a number may be chance.
_MASS_CONTRAST = 10
_MOST_GAP_BINS = 200
_END_BINS = 4  # Room for finer bins in a heavy tail.
_FINE = 1e10  # On a grid of so many steps, a cap lies one step off its round number.


def bin_levels(positions: Array, rows: Longs, missing_rows: int, borders: Longs | None = None) -> Bins:
    """Give each level a bin or, past the limit on bins, each frequent level and each run of others.

    No run crosses any of the cuts in `borders`.
    """
    required = np.append(0, rows[:0] if borders is None else borders)
    starts = np.union1d(required, _equal_cuts(rows, 1, FINITE_BINS + 1 - len(required)))[: len(rows)]
    low, high, none = positions[starts], positions[np.append(starts, len(rows))[1:] - 1], positions[:0]
    masses = np.ones(len(rows), bool)
    return Bins(False, True, missing_rows, low, high, positions, rows, masses, none, none, rows[:0])


def bin_numbers(positions: Array, rows: Longs, missing_rows: int, gridded: bool, k: int) -> Bins:
    """Build quantile bins of at least `k` rows, with a bin of its own for each frequent value."""
    finite = np.isfinite(positions)
    if finite.any() and not finite.all():  # A rare infinity is only one more extreme.
        ends = positions[finite][[0, -1]]
        positions, rows = tally(np.where(finite | (rows >= k), positions, positions.clip(*ends)), rows)
    finite = np.isfinite(positions)
    infinities, infinite_rows = positions[~finite], rows[~finite]
    positions, rows = cap(positions[finite], rows[finite], gridded, k)
    repeating = bool(rows[rows == 1].sum() <= rows.sum() / 10)
    is_atom = _find_atoms(rows, repeating, k)
    # Thin bins would make the density of a continuous column noisy, but lookups need every code.
    least = k if repeating and len(rows) <= FINITE_BINS else max(k, int(np.sqrt(rows.sum()) / 2))
    isolated = _find_isolated(rows, is_atom, gaps := find_gaps(positions, is_atom), k)
    isolated[~isolated] = _find_extremes(positions[~isolated], rows[~isolated], k)
    isolated_positions, isolated_rows = positions[isolated], rows[isolated]
    positions, rows, is_atom = positions[~isolated], rows[~isolated], is_atom[~isolated]
    gaps = find_gaps(positions, is_atom) if isolated.any() else gaps
    bin_cuts, cuts = _choose_cuts(positions, rows, gaps, least, k)

    edges = np.where(is_atom[1:], positions[1:], between(positions[:-1], positions[1:], gridded))
    np.add.at(rows, np.searchsorted(edges, isolated_positions, side="right"), isolated_rows)
    starts = np.append(0, cuts)[: len(rows)]
    low = np.append(positions[:1], edges[cuts - 1])
    high = np.append(edges[cuts - 1] - gridded, positions[-1:])
    rare_rows = np.diff(offsets(rows * ~is_atom)[np.append(starts, len(rows))])
    span_low, span_high = trim_spans(positions, is_atom, cuts, gaps, low, high, gridded)
    # A span of no length has no density, so its one value is an atom.
    flat = (rare_rows > 0) & (span_low == span_high)
    is_atom[starts[flat]] = True
    is_span = (rare_rows > 0) & ~flat
    opens_bin = np.isin(starts, np.append(0, bin_cuts))

    def with_infinities(finite: Array, infinite: Array) -> Array:
        return np.concatenate([infinite[infinities < 0], finite, infinite[infinities > 0]])

    masses = _masses(positions, rows)[is_atom] | (not gridded)
    return Bins(
        ordered=True,
        gridded=gridded,
        missing_rows=missing_rows,
        low=with_infinities(low[opens_bin], infinities),
        high=with_infinities(high[np.roll(opens_bin, -1)], infinities),
        atoms=with_infinities(positions[is_atom], infinities),
        atom_rows=with_infinities(rows[is_atom], infinite_rows),
        atom_is_mass=with_infinities(masses, infinite_rows > 0),
        span_low=span_low[is_span],
        span_high=span_high[is_span],
        span_rows=rare_rows[is_span],
        protected=k > 1,
    )


def cap(positions: Array, rows: Longs, gridded: bool, k: int) -> tuple[Array, Longs]:
    """Move the values beyond the k-th from either end to a round number just inside it."""
    if len(positions) < 2 or k == 1:
        return positions, rows
    cumulative = np.cumsum(rows)
    first = int(np.searchsorted(cumulative, k))
    last = int(np.searchsorted(cumulative, cumulative[-1] - k, side="right"))
    gaps = between(positions[:-1], positions[1:], gridded)
    low = positions[first] if rows[first] >= k else gaps[min(first, len(gaps) - 1)]
    high = positions[last] if rows[last] >= k else gaps[max(last - 1, 0)]
    if first >= last or low > high:  # The two ends meet.
        middle = int(np.searchsorted(cumulative, cumulative[-1] / 2))
        low = high = positions[middle] if rows[middle] >= k else gaps[min(middle, len(gaps) - 1)]
    low, high = trim_caps(positions, np.array([low]), np.array([high]), gridded)
    if gridded and distance(low, high) > _FINE:  # Django finds no row by a time that ends in .000000.
        low, high = low + (low not in positions), high - (high not in positions)
    return tally(positions.clip(low, high), rows)


def tally(positions: Array, rows: Longs) -> tuple[Array, Longs]:
    """Sum the rows of equal positions. Returns the distinct positions in rising order, and their rows."""
    distinct, index = np.unique(positions, return_inverse=True)
    return distinct, np.bincount(index, rows, len(distinct)).astype(np.int64)


def entropy(ticks: Longs) -> float:
    """Estimate entropy in nats. A frequent value has its own share, and a rare one that of its neighbours."""
    ticks, size = np.sort(ticks), len(ticks)
    if not size:
        return 0.0

    def rows_within(low: Array, high: Array) -> Longs:
        return np.searchsorted(ticks, high, "right") - np.searchsorted(ticks, low)

    reach = int(np.sqrt(size) / 2) + 1
    low, high = (ticks[(np.arange(size) + shift).clip(0, size - 1)] for shift in (-reach, reach))
    own = rows_within(ticks, ticks)
    rows = np.where(own >= 2 * _FREQUENT, own, rows_within(low, high) / ((high - low).astype(float) + 1))
    return float(-np.log(rows / size).mean())


def _equal_cuts(rows: Longs, least: int, most_bins: int = FINITE_BINS) -> Longs:
    """Cut into at most `most_bins` runs of about equal rows, and around each value with as many."""
    size = max(least, len(rows) / most_bins)
    while True:
        heavy = rows >= size
        run = offsets(np.where(heavy, 0, rows))[:-1] // size
        cuts = np.flatnonzero((np.diff(run) > 0) | heavy[1:] | heavy[:-1]) + 1
        if len(cuts) < most_bins:
            return cuts
        size *= 1.1


def _tail_cuts(rows: Longs, least: int) -> Longs:
    """Cut ever more finely towards each end, since a uniform draw over a wide tail would shift the mean."""
    cumulative = np.cumsum(rows)
    total = int(rows.sum())
    ranks = least * 2 ** np.arange(int(np.log2(max(total / least / 16, 1))))
    cuts = np.searchsorted(cumulative, np.append(ranks, total - ranks)) + 1
    return np.unique(cuts[cuts < len(rows)])


def _find_atoms(rows: Longs, repeating: bool, k: int) -> Bools:
    """Mark the frequent values. Two rows are enough in a column that mostly repeats, and at its ends."""
    repeats = rows >= max(k, 2)
    at_end = np.logical_and.accumulate(repeats) | np.logical_and.accumulate(repeats[::-1])[::-1]
    return np.asarray((repeats & (at_end | repeating | (rows >= _FREQUENT))) | (len(rows) == 1))


def _choose_cuts(positions: Array, rows: Longs, gaps: Longs, least: int, k: int) -> tuple[Longs, Longs]:
    """Return the cuts between bins, and the cuts between spans, which include those."""
    gaps = merge_cuts(rows, gaps, gaps[:0], k)
    widest = gaps[np.argsort(-distance(positions[gaps - 1], positions[gaps]), kind="stable")[:_MOST_GAP_BINS]]
    spare = _END_BINS if len(rows) > FINITE_BINS else 0
    equal = _equal_cuts(rows, least, FINITE_BINS - len(widest) - spare)
    cuts = merge_cuts(rows, equal, gaps, k)
    bin_cuts = cuts[np.isin(cuts, np.append(equal, widest))]
    return bin_cuts, merge_cuts(rows, _tail_cuts(rows, max(k, _FREQUENT)), cuts, k)


def merge_cuts(rows: Longs, optional: Longs, required: Longs, k: int) -> Longs:
    """Keep the required cuts, and the optional ones that leave `k` rows on each side."""
    if not len(optional):
        return required
    before, limits = offsets(rows), np.append(required, len(rows))
    cuts = np.union1d(optional, required)
    limits = limits[np.searchsorted(limits, cuts)]
    cuts = cuts[(cuts == limits) | (before[limits] - before[cuts] >= k)]
    is_kept, last = np.isin(cuts, required, kind="table").tolist(), 0
    for place, reached in enumerate(before[cuts].tolist()):
        if is_kept[place] or reached - last >= k:
            is_kept[place], last = True, reached
    return np.compress(is_kept, cuts)


def _masses(positions: Array, rows: Longs) -> Bools:
    """Mark the values that have far more rows than the ticks next to them."""
    adjacent = distance(positions[:-1], positions[1:]) == 1
    neighbours = np.maximum(np.append(0, rows[:-1] * adjacent), np.append(rows[1:] * adjacent, 0))
    return np.asarray((rows >= _MASS_CONTRAST * (1 + neighbours[: len(rows)])) | (len(rows) == 1))
