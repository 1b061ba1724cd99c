"""Linear predictors: ridge regressions of each column on the earlier ones, from one Gram matrix.

One sums up many weak additive effects, which a tree of small tips could not. The link tree may split on
it, and its tips' curves follow it. A *term* is a column and a code. It is that code's indicator or, for a
negative code, the hinge `max(normal score, KNEES[~code])`. A number's hinges make a linear spline.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arfsynth.columns.bins import Bins
from arfsynth.core.arrays import Array, Codes, Floats, Ints, Longs, Singles, offsets, ranges
from arfsynth.core.kernels import kernel
from arfsynth.forest.forde.linked.curves import edges_and_centres

KNEES = np.array([-9, 0, -1, 1], np.float32)
"""The first lies below every score, so its hinge is the score itself."""

_BINS_PER_KNEE = 8
_MOST_TERMS_OF_A_COLUMN = 40
_ALL_TERMS = 2_000  # A wider table gets fewer terms for each column, and its Gram matrix in blocks.
_MOST_TERMS_OF_A_PREDICTOR = 400
_FEW_COLUMNS = 100  # Among more, one counts as related only on evidence that grows with their number.
_STIFFNESS = 2  # The link tree is grown on the same rows, and takes the predictor's noise for signal.
_CURVATURE = 0.8  # How much a hinge of the predicted number counts beside its score.
_FEWEST_GRAM_ROWS, _GRAM_ROWS, _GRAM_CELLS = 4_096, 16_384, 4_000_000


class LinearPredictor(NamedTuple):
    """A weighted sum of terms, grouped by column, with mean 0 and variance 1."""

    intercept: float
    columns: Ints
    codes: Ints
    weights: Singles


def score_table(columns: Sequence[Bins]) -> Singles:
    """Tabulate the normal score of each code of each ordered column, with 0 for missing and sentinels."""
    scores = np.zeros((len(columns), 256), np.float32)
    for of_column, bins in zip(scores, columns, strict=True):
        if bins.ordered:
            on_scale = 1 + np.flatnonzero(~bins.sentinels[1:])
            of_column[on_scale] = edges_and_centres(bins.rows[on_scale])[1]
    return scores


class Regressions:
    """The correlations between the terms of a chain's columns, in one leaf. Ask for them step by step.

    They are worked out for a block of steps at a time, so that a wide table never holds them all.
    """

    def __init__(self, columns: Sequence[Bins], scores: Singles, codes: Codes, order: Longs) -> None:
        codes = codes[:, : min(max(_GRAM_CELLS // len(columns), _FEWEST_GRAM_ROWS), _GRAM_ROWS)]
        most = min(_MOST_TERMS_OF_A_COLUMN, max(_ALL_TERMS // len(columns), 2))
        terms = [_terms(columns[column], codes[column], most) for column in order]
        self._rows = codes.shape[1]
        self._first = offsets([len(of_column) for of_column in terms])
        self._step = np.repeat(np.arange(len(order)), np.diff(self._first))
        self._column, self._code = order[self._step].astype(np.int32), np.concatenate(terms).astype(np.int32)
        design = np.empty((len(self._code), self._rows), np.float32)
        for values, column, code in zip(design, self._column.tolist(), self._code.tolist(), strict=True):
            if code >= 0:
                np.equal(codes[column], code, out=values)
            else:
                np.maximum(scores[column], KNEES[~code]).take(codes[column], out=values, mode="clip")
        self._mean = design.mean(axis=1)
        design -= self._mean[:, None]
        self._deviation = np.sqrt(np.einsum("ij,ij->i", design, design) / self._rows).clip(1e-3)
        design /= self._deviation[:, None] * self._rows**0.5
        self._design = design
        self._start = 0
        self._block = np.empty((0, 0), np.float32)

    def most_related(self, step: int, earlier: int, is_crowded: bool = False) -> Longs:
        """Rank the first `earlier` steps by how far beyond chance their terms correlate with this one's.

        The most related come first. Among many steps, or many for so few rows, those that chance could
        explain are left out.
        """
        terms = self._first[earlier]
        excess = (self._with_earlier(step)[:, :terms] ** 2 - 1 / self._rows).sum(axis=0)
        strength = self._rows * np.bincount(self._step[:terms], excess, earlier)
        pairs = np.diff(self._first)[:earlier] * (self._first[step + 1] - self._first[step])
        least = 2 * math.log(earlier / _FEW_COLUMNS) * pairs if earlier > _FEW_COLUMNS else -math.inf
        related = np.flatnonzero(strength > (np.maximum(least, pairs) if is_crowded else least))
        return related[np.argsort(-strength[related], kind="stable")]

    def predictor(self, step: int, related: Longs, breadth: int = 1) -> LinearPredictor:
        """From these steps, predict the best predicted contrast of a category or spline of a number.

        That is usually close to the number's score, but it is its size where the sign is a toss-up.
        `breadth` multiplies the most terms that it may have.
        """
        counts = self._first[related + 1] - self._first[related]
        kept = np.cumsum(counts) <= min(_MOST_TERMS_OF_A_PREDICTOR * breadth, self._rows // 2)
        inputs = np.sort(ranges(self._first[related[kept]], counts[kept]))
        cross = self._with_earlier(step)
        if not len(inputs) or not len(cross):
            return LinearPredictor(0.0, self._column[:0], self._code[:0], np.zeros(0, np.float32))
        if self._code[self._first[step]] < 0:
            cross = self._of_hinges(step, cross)
        gram = self._among(inputs).astype(np.float64)
        weights = self._solve(gram, cross[:, inputs].T.astype(np.float64))
        weights /= np.sqrt(max(float(weights @ gram @ weights), 1e-12)) * self._deviation[inputs]
        intercept = -float(weights @ self._mean[inputs])
        return LinearPredictor(
            intercept, self._column[inputs], self._code[inputs], weights.astype(np.float32)
        )

    def _of_hinges(self, step: int, cross: Singles) -> Singles:
        """Whiten a number's rows of `cross`, those for its score and its other hinges."""
        hinges = np.flatnonzero(self._code[self._first[step] : self._first[step + 1]] < 0)
        among = cross[np.ix_(hinges, self._first[step] + hinges)] + 1e-3 * np.eye(len(hinges))
        whitened = np.linalg.inv(np.linalg.cholesky(among)).astype(np.float32) @ cross[hinges]
        whitened[1:] *= _CURVATURE
        return whitened

    def _with_earlier(self, step: int) -> Singles:
        """Get the correlations (terms of this step, terms of at least all steps up to it)."""
        start, stop = self._first[step : step + 2]
        if not self._start <= start <= stop <= self._start + len(self._block):
            self._start = start if len(self._design) > _ALL_TERMS else 0
            end = max(self._start + _ALL_TERMS**2 // len(self._design), stop)
            self._block = self._design[self._start : end] @ self._design[:end].T
        return self._block[start - self._start : stop - self._start]

    def _among(self, terms: Longs) -> Singles:
        """Get the correlations between some sorted terms of earlier steps."""
        if terms[0] >= self._start:
            return self._block.take(terms - self._start, axis=0).take(terms, axis=1)
        design = self._design[terms]
        return design @ design.T

    def _solve(self, gram: Floats, cross: Floats) -> Floats:
        """Fit a ridge regression, whose penalty follows the σ²/τ² of a first, lightly penalised fit."""
        identity = np.eye(len(gram))
        chance = len(gram) / self._rows
        weights = np.linalg.solve(gram + (1e-3 + chance) * identity, cross)
        explained, contrasts = np.linalg.eigh(cross.T @ weights)
        best = cross @ contrasts[:, -1] * np.sign(contrasts[:, -1].sum() or 1)
        signal = np.clip(explained[-1] - chance, 0.01, 0.999)
        return np.linalg.solve(gram + (1e-4 + _STIFFNESS * chance * (1 - signal) / signal) * identity, best)


def _terms(bins: Bins, codes: Codes, most: int) -> Array:
    """Choose a column's terms: its score, indicators of common codes off its line, and more hinges."""
    rows = np.bincount(codes, minlength=bins.size)
    others = np.count_nonzero(rows) - 1
    scored = bins.ordered and others > 1
    knees = min(len(KNEES), 1 + int(np.count_nonzero(rows * bins.spread)) // _BINS_PER_KNEE)
    hinges = ~np.arange(knees if scored else 0)
    candidates = np.flatnonzero((rows > 0) & ~(bins.spread & ~bins.sentinels & scored))
    indicators = candidates[np.argsort(-rows[candidates], kind="stable")]
    return np.concatenate([hinges[:1], indicators, hinges[1:]])[: most if others > 1 else others]


@kernel
def predict(predictor: LinearPredictor, scores: Singles, codes: Codes, first_row: int, etas: Singles) -> None:
    """Fill `etas` (count,) from `first_row` on, and bin them into `codes[-1]` (columns + 1, rows)."""
    etas[:] = predictor.intercept
    table = np.empty(256, np.float32)
    term = 0
    while term < len(predictor.columns):
        column = predictor.columns[term]
        table[:] = 0
        while term < len(predictor.columns) and predictor.columns[term] == column:
            if predictor.codes[term] >= 0:
                table[predictor.codes[term]] += predictor.weights[term]
            else:
                weight = predictor.weights[term]
                knee = KNEES[~predictor.codes[term]]
                for code in range(256):
                    table[code] += weight * max(scores[column, code], knee)
            term += 1
        of_column = codes[column, first_row:]
        for row in range(len(etas)):
            etas[row] += table[of_column[row]]
    binned = codes[len(codes) - 1, first_row:]
    for row in range(len(etas)):
        squashed = etas[row] / (np.float32(1.5) + abs(etas[row]))
        binned[row] = np.uint8(np.float32(128) + np.float32(126) * squashed)
