"""Terms: the simple functions of one column whose products the adversary compares and the leaves match.

A column's codes are cut into *bands*, and a term has one value in each band. A *moment* is the mean of
the product of two or three terms. It is written as three, with the constant for any that it lacks.
"""

from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from arfsynth.columns.bins import Bins
from arfsynth.core.arrays import Array, Codes, Floats, Ints, Longs, Singles
from arfsynth.forest.forde.leaves import Axis

MOST_BANDS = 32
CONSTANT = 0
"""The term that is 1 in every row."""

_FEWEST_BANDS = 10
_FINE_ROWS = 1_000  # Fine bands cost time in every draw, and matter only in a small table's regressions.
_INTERVALS = 6
_HEAP = 0.05  # Of the rows.
_SKEWED = 1.3  # The skewness from which an analyst would transform a number.

Kind = Literal["constant", "value", "square", "cube", "score", "log", "interval", "level"]
"""Only a skewed number has a score, and a log: the score without any heap of zeros, as a logarithm leaves
them out. A level, or missing, has its indicator."""


class Terms(NamedTuple):
    """The terms of all columns, sorted by column. All but the constant have mean 0."""

    cuts: Ints  # (columns, MOST_BANDS + 1): the first code of each band, and then the number of codes.
    bands: Codes  # (columns, 256): the band of each code.
    columns: Ints  # (terms,)
    values: Singles  # (terms, MOST_BANDS)
    kinds: Array  # (terms,): the `Kind` of each.

    def of_kind(self, *kinds: Kind) -> Longs:
        return np.flatnonzero(np.isin(self.kinds, kinds))

    def design(self, terms: Longs, codes: Codes) -> Singles:
        """Evaluate some terms in the rows of `codes` (columns, rows). Returns (terms, rows)."""
        columns = self.columns[terms]
        tables = np.take_along_axis(self.values[terms], self.bands[columns], axis=1)
        design = np.empty((len(terms), codes.shape[1]), np.float32)
        for values, table, column in zip(design, tables, columns, strict=True):
            table.take(codes[column], out=values, mode="clip")
        return design


def bands_of_codes(cuts: Ints) -> Codes:
    """Find the band of each code, as (columns, 256)."""
    opens = np.zeros((len(cuts), 257), np.uint8)
    np.put_along_axis(opens, np.where(cuts < cuts[:, -1:], cuts, 0), 1, axis=1)
    return np.cumsum(opens[:, :256], axis=1, dtype=np.uint8) - np.uint8(1)


def make_terms(columns: Sequence[Bins]) -> Terms:
    """Make the terms of these columns. They follow from the bins alone."""
    cuts = np.empty((len(columns), MOST_BANDS + 1), np.int32)
    terms = [(0, np.ones(MOST_BANDS), "constant")]
    for column, bins in enumerate(columns):
        means = bin_means(bins)
        starts = _cut(bins, means)
        cuts[column] = np.append(starts, np.full(MOST_BANDS + 1 - len(starts), bins.size))
        for values, kind in _terms_of(bins, means, starts):
            terms.append((column, np.append(values, np.zeros(MOST_BANDS - len(starts))), kind))
    owners, tables, kinds = map(np.array, zip(*terms, strict=True))
    bands = bands_of_codes(cuts)
    return Terms(cuts, bands, owners.astype(np.int32), tables.astype(np.float32), kinds)


def bin_means(bins: Bins) -> Floats:
    """Compute the mean value in each finite bin of a number, scaled into [-1, 1]."""
    if not (bins.ordered and bins.finite.any()):
        return np.zeros(bins.size)
    code, low, high, rows = (part[bins.finite[bins.pieces.code]] for part in bins.pieces)
    middles = Axis(bins).of(low) / 2 + Axis(bins).of(high) / 2
    middles /= np.abs(middles).max() or 1
    return np.asarray(np.bincount(code, middles * rows, bins.size) / np.maximum(bins.rows, 1))


def _cut(bins: Bins, means: Floats) -> Longs:
    """Choose the first code of each band. Common levels, point masses and missing get bands of their own."""
    if bins.size <= (_FEWEST_BANDS if bins.ordered else MOST_BANDS):
        return np.arange(bins.size)
    lone = np.flatnonzero(~bins.spread)
    lone = lone[np.argsort(-bins.rows[lone], kind="stable")[: MOST_BANDS // 2 - 2]]
    starts = np.unique(np.concatenate([[0, 1], lone, lone + 1]).clip(max=bins.size - 1))
    if not bins.spread.any():
        return starts
    # Half the cuts follow the rows, and half the density's cube root, which loses the least of the values.
    codes = np.flatnonzero(bins.spread)
    rows = bins.rows[codes]
    roots = np.cbrt(rows * np.gradient(means[codes]) ** 2) + 1e-30
    shares = (rows / rows.sum() + roots / roots.sum()) / 2
    fineness = 1 if bins.role == "weight" else (_FINE_ROWS / rows.sum()) ** 0.5
    count = min(max(MOST_BANDS * fineness, _FEWEST_BANDS), MOST_BANDS - len(starts))
    band = ((np.cumsum(shares) - shares / 2) * int(count)).astype(int)
    return np.union1d(starts, codes[1:][np.diff(band) > 0])


def _terms_of(bins: Bins, means: Floats, starts: Longs) -> Iterator[tuple[Floats, Kind]]:
    """Yield each term's value by band, and its kind.

    Values have a standard deviation of ½, as an even indicator has, so that one penalty suits all.
    """
    rows = np.add.reduceat(bins.rows, starts)
    shares = rows / rows.sum()
    bands = np.arange(len(starts))
    on_line = bins.finite[starts] & bins.ordered

    def scaled(values: Floats) -> Floats:
        values = (values - np.average(values, weights=rows * on_line)) * (rows * on_line > 0)
        return np.asarray(values / max(2 * np.average(values**2, weights=rows * on_line) ** 0.5, 1e-15))

    if on_line.sum() > 1:
        values = scaled(np.add.reduceat(means * bins.rows, starts) / np.maximum(rows, 1))
        yield values, "value"
        if on_line.sum() > 2:
            yield values**2 - shares @ values**2, "square"
            yield values**3 - shares @ values**3, "cube"
            if abs(np.average((2 * values) ** 3, weights=rows * on_line)) > _SKEWED:
                yield scaled(_normal_scores(rows * on_line)), "score"
                is_logged = on_line & ((bands != on_line.argmax()) | bins.spread[starts] | (shares < _HEAP))
                yield scaled(_normal_scores(rows * is_logged) * is_logged), "log"
            interval = ((np.cumsum(shares) - shares / 2) * _INTERVALS).astype(int)
            for number in np.unique(interval[on_line]):
                inside = on_line & (interval == number)
                yield inside - shares @ inside, "interval"
    levels = bands[~on_line & (rows > 0) & (np.diff(starts, append=bins.size) == 1)]
    for band in levels[np.argsort(-rows[levels], kind="stable")][0 if on_line.any() else 1 :]:
        yield (bands == band) - shares[band], "level"


def _normal_scores(rows: Longs) -> Floats:
    """Compute the normal score of the middle rank of each band, given their numbers of rows."""
    return np.array([*map(NormalDist().inv_cdf, (np.cumsum(rows) - rows / 2 + 0.5) / (rows.sum() + 1))])
