"""Linear and logistic regression without a penalty: coefficients, standard errors and intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, stdtrit

from arfsynth.core.arrays import Bools, Floats, Longs
from arfsynth.regression.design import Design, Feature, QRFactor, to_terms, triangle_of

COLLINEAR = 1e-11
"""A direction this much weaker than the strongest, in the well-conditioned basis, is exact collinearity."""

_UNDETERMINED = 1e-6  # A coefficient is undetermined if this share of it lies in the null space.
_SEPARATED = 1e-9  # Information per row. Less is left only where fitted probabilities have run to 0 or 1.
_CONVERGED = 1e-12
_MOST_STEPS = 100


@dataclass(frozen=True)
class Coefficients:
    """The result of a regression, by term. What the rows do not determine is NaN."""

    estimates: Floats
    covariance_root: Floats
    """F such that FFᵀ is the covariance of the estimates."""
    freedom: float
    """Of Student's t; infinite for normal intervals."""
    support: Floats
    """The effective number of rows, or of clusters, on which each estimate rests."""

    @property
    def errors(self) -> Floats:
        return _lengths(self.covariance_root)

    @property
    def margins(self) -> Floats:
        """Half the width of each 95 % interval."""
        return critical_value(self.freedom) * self.errors


class _Directions(NamedTuple):
    """The space of basis weights, split in two. Directions are columns."""

    whitening: Floats
    """Those that the rows determine, scaled so that the information along them is the identity."""
    null_space: Floats


def critical_value(freedom: float) -> float:
    """The standard errors from the middle to either end of a 95 % interval."""
    return float(stdtrit(freedom, 0.975))


def least_squares_errors(features: Sequence[Feature], factor: QRFactor, noise_variance: float) -> Floats:
    """Each term's standard error, from the factor alone. It is NaN for a term that is collinear."""
    terms, directions = to_terms(features), _directions(factor.basis)
    errors = np.sqrt(noise_variance) * _lengths(terms @ directions.whitening)
    return np.where(_is_determined(terms, directions), errors, np.nan)


def regress(
    design: Design, y: Floats, terms: Longs, *, logistic: bool = False, clusters: Longs | None = None
) -> Coefficients:
    """Regress y on the design's `terms`, which hold no reference level.

    With `clusters`, the number from 0 up of each row's cluster, the standard errors are cluster-robust.
    """
    basis = np.vstack([block[:, terms] for _, block in design.blocks()])
    directions = _directions(triangle_of([basis]))
    spare = len(y) - directions.whitening.shape[1]
    if logistic:
        weights, directions = _maximise_likelihood(basis, y, directions)
        fitted = expit(basis @ weights)
        variances, scale, freedom = fitted * (1 - fitted), 1.0, np.inf
    else:
        weights = directions.whitening @ ((basis @ directions.whitening).T @ y)
        fitted, variances, freedom = basis @ weights, np.ones(len(y)), spare
        scale = float(np.linalg.norm(y - fitted)) / spare**0.5 if spare else np.nan

    mapping = to_terms(design.features)[np.ix_(terms, terms)]
    root = mapping @ directions.whitening
    influence = basis @ (directions.whitening @ root.T)  # Of each row's residual on each estimate.
    relative = influence / np.abs(influence).max(axis=0).clip(np.finfo(float).tiny)  # Squares could overflow.
    support = _effective_count(_summed(relative**2 * variances[:, None], clusters))
    if clusters is None:
        root = scale * root
    else:
        sums = _summed(influence * (y - fitted)[:, None], clusters)
        correction = len(sums) / max(len(sums) - 1, 1) * (len(y) - 1) / max(spare, 1)
        root, freedom = correction**0.5 * triangle_of([sums]).T, len(sums) - 1
    known = np.where(_is_determined(mapping, directions), 1, np.nan)
    return Coefficients(known * (mapping @ weights), known[:, None] * root, freedom, known * support)


def _directions(triangle: Floats) -> _Directions:
    _, strengths, right = np.linalg.svd(triangle)
    rank = np.count_nonzero(strengths > COLLINEAR * strengths[0])
    return _Directions(right[:rank].T / strengths[:rank], right[rank:].T)


def _is_determined(terms: Floats, directions: _Directions) -> Bools:
    return np.asarray(_lengths(terms @ directions.null_space) <= _UNDETERMINED * _lengths(terms))


def _maximise_likelihood(basis: Floats, y: Floats, directions: _Directions) -> tuple[Floats, _Directions]:
    """Logistic weights by Newton's method, and their directions. Those that separate the classes are null."""
    x = basis @ directions.whitening
    weights, signs = np.zeros(x.shape[1]), 1 - 2 * y

    def loss(weights: Floats) -> float:
        return float(np.logaddexp(0, signs * (x @ weights)).sum())

    for _ in range(_MOST_STEPS):
        fitted = expit(x @ weights)
        scaled = x * np.sqrt(fitted * (1 - fitted))[:, None]
        information, axes = np.linalg.eigh(scaled.T @ scaled)
        gradient, alive = x.T @ (y - fitted), information > _SEPARATED
        whitening = axes[:, alive] / np.sqrt(information[alive])
        step = whitening @ (whitening.T @ gradient)
        if gradient @ step < _CONVERGED:
            break
        most = loss(weights) * (1 + _CONVERGED)
        while loss(weights + step) > most:
            step /= 2
        weights += step
    separating = np.linalg.qr(directions.whitening @ axes[:, ~alive])[0]
    null_space = np.hstack([directions.null_space, separating])
    return directions.whitening @ weights, _Directions(directions.whitening @ whitening, null_space)


def _summed(rows: Floats, clusters: Longs | None) -> Floats:
    if clusters is None:
        return rows
    return np.column_stack([np.bincount(clusters, column) for column in rows.T])


def _effective_count(weights: Floats) -> Floats:
    """Kish's effective sample size of each column: m if its weight lies evenly on m rows."""
    with np.errstate(invalid="ignore"):
        return np.asarray(1 / ((weights / weights.sum(axis=0)) ** 2).sum(axis=0))


def _lengths(rows: Floats) -> Floats:
    """Euclidean, without squares that could overflow."""
    return np.asarray(np.hypot.reduce(rows, axis=1, initial=0.0))
