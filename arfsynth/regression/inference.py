"""Linear and logistic regression without a penalty: coefficients, standard errors and intervals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, stdtrit

from arfsynth.core.arrays import Floats, Longs
from arfsynth.regression.design import Design, Feature, QRFactor, basis_to_terms, triangle_of

COLLINEAR = 1e-11  # A direction this much weaker than the strongest, in the basis, is exact collinearity.
_UNDETERMINED = 1e-6  # A coefficient is undetermined if this share of it lies in the null space.
_SEPARATED = 1e-9  # Information per row. Less is left only where fitted probabilities have run to 0 or 1.


@dataclass(frozen=True)
class Coefficients:
    """The result of a regression, by term. What the rows do not determine is NaN."""

    estimates: Floats
    covariance_root: Floats  # F such that FFᵀ is the covariance of the estimates.
    freedom: float  # Of Student's t; infinite for normal intervals.
    support: Floats  # The effective number of rows, or of clusters, on which each estimate rests.

    @property
    def errors(self) -> Floats:
        return _lengths(self.covariance_root)

    @property
    def margins(self) -> Floats:
        """Half the width of each 95 % interval."""
        return float(stdtrit(self.freedom, 0.975)) * self.errors


def least_squares_errors(features: Sequence[Feature], factor: QRFactor, noise_variance: float) -> Floats:
    """Compute each term's standard error from the factor alone. It is NaN for a term that is collinear."""
    mapping = basis_to_terms(features)
    whitening, null_space = _split_directions(factor.basis)
    return np.asarray(np.sqrt(noise_variance) * _lengths(mapping @ whitening) * _known(mapping, null_space))


def regress(design: Design, y: Floats, terms: Longs, logistic: bool, clusters: Longs | None) -> Coefficients:
    """Regress `y` (rows,) on the design's `terms`, which hold no reference level.

    With `clusters` (rows,), numbered from 0, the standard errors are cluster-robust.
    """
    basis = np.vstack([block[:, terms] for _, block in design.blocks()])
    whitening, null_space = _split_directions(triangle_of(basis))
    spare = len(y) - whitening.shape[1]
    if logistic:
        weights, whitening, separating = _maximise_likelihood(basis, y, whitening)
        null_space = np.hstack([null_space, separating])
        fitted = expit(basis @ weights)
    else:
        weights = whitening @ ((basis @ whitening).T @ y)
        fitted = basis @ weights
    mapping = basis_to_terms(design.features)[np.ix_(terms, terms)]
    root = mapping @ whitening
    influence = basis @ (whitening @ root.T)  # Of each row's residual on each estimate.
    relative = influence / np.abs(influence).max(axis=0).clip(np.finfo(float).tiny)  # Squares could overflow.
    shares = _summed(relative**2 * ((fitted * (1 - fitted))[:, None] if logistic else 1), clusters)
    with np.errstate(invalid="ignore"):
        support = 1 / ((shares / shares.sum(axis=0)) ** 2).sum(axis=0)  # Kish's effective sample size.
    freedom = np.inf if logistic else spare
    if clusters is not None:
        sums = _summed(influence * (y - fitted)[:, None], clusters)
        freedom = len(sums) - 1
        root = (len(sums) / max(freedom, 1) * (len(y) - 1) / max(spare, 1)) ** 0.5 * triangle_of(sums).T
    elif not logistic:
        root *= float(np.linalg.norm(y - fitted)) / spare**0.5 if spare else np.nan
    known = _known(mapping, null_space)
    return Coefficients(known * (mapping @ weights), known[:, None] * root, freedom, known * support)


def _split_directions(triangle: Floats) -> tuple[Floats, Floats]:
    """Find, as columns, the directions that the rows determine, scaled to unit information, and the rest."""
    _, strengths, right = np.linalg.svd(triangle)
    rank = np.count_nonzero(strengths > COLLINEAR * strengths[0])
    return right[:rank].T / strengths[:rank], right[rank:].T


def _known(mapping: Floats, null_space: Floats) -> Floats:
    """Give 1 for each term that the rows determine, and NaN for the others."""
    return np.where(_lengths(mapping @ null_space) <= _UNDETERMINED * _lengths(mapping), 1, np.nan)


def _maximise_likelihood(basis: Floats, y: Floats, whitening: Floats) -> tuple[Floats, Floats, Floats]:
    """Fit logistic weights by maximum likelihood. Returns also their whitening and separating directions."""
    x = basis @ whitening

    def loss(weights: Floats) -> tuple[float, Floats]:
        return float(np.logaddexp(0, (1 - 2 * y) * (x @ weights)).sum()), x.T @ (expit(x @ weights) - y)

    def curvature(weights: Floats) -> Floats:
        return np.asarray((x.T * (expit(x @ weights) * expit(-x @ weights))) @ x)

    weights = minimize(loss, np.zeros(len(x.T)), method="trust-exact", jac=True, hess=curvature, tol=1e-12).x
    information, axes = np.linalg.eigh(curvature(weights))
    alive = information > _SEPARATED
    inner = axes[:, alive] / np.sqrt(information[alive])
    return whitening @ weights, whitening @ inner, np.linalg.qr(whitening @ axes[:, ~alive])[0]


def _summed(rows: Floats, clusters: Longs | None) -> Floats:
    return rows if clusters is None else np.column_stack([np.bincount(clusters, column) for column in rows.T])


def _lengths(rows: Floats) -> Floats:
    """Compute Euclidean lengths, without squares that could overflow."""
    return np.asarray(np.hypot.reduce(rows, axis=1, initial=0.0))
