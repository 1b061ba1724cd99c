"""Solve ridge and lasso problems from a QR factor, in coordinates whose norm is the penalty.

The penalised terms are powers, which are nearly parallel: in floating point, what tells x¹⁰ from the lower
powers is lost. So the maps from them to the basis are worked out in long decimals, and rounded once.
"""

import decimal
import warnings
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import scipy.linalg
from numpy.typing import NDArray
from scipy.linalg.lapack import dgejsv

from arfsynth.core.arrays import Floats
from arfsynth.core.errors import DataError, warn
from arfsynth.regression.design import VANISHED, Design, Polynomial, QRFactor, count_terms, spans
from arfsynth.regression.inference import COLLINEAR

Decimals = NDArray[np.object_]

_LARGEST = 1e120  # Of a term's size or its inverse. Its square, times rows and a margin, must be a float.
_DIGITS = 400  # Twice that range, and ample to spare.
_WORK = 1e9  # Multiplications allowed to one solution of the lasso, or to one whole path.


@dataclass(frozen=True)
class Coordinates:
    """Linear maps from the vector whose norm is penalised. Its entry 0 is exempt if `free_intercept`."""

    to_basis: Floats
    to_coefficients: Floats
    free_intercept: bool

    def with_intercept(self, penalised: Floats, basis_means: Floats, mean: float) -> Floats:
        """Complete each column with the free intercept, if any, that gives its fit this mean."""
        if not self.free_intercept:
            return penalised
        return np.vstack([mean - (basis_means @ self.to_basis)[1:] @ penalised, penalised])


def penalty_coordinates(design: Design, textbook: bool, rotate: bool) -> Coordinates:
    """Give each term a coordinate: the raw powers if `textbook`, or else the standardised ones.

    To `rotate` them leaves the l2 penalty as it is, and makes `to_basis` a well-conditioned matrix with
    scaled columns. However far apart the scales are, rounding that changes only the problem's last digits.
    """
    to_basis, to_coefficients = (np.eye(count_terms(design.features)) for _ in range(2))
    for (feature, span), x in zip(spans(design.features), design.columns, strict=True):
        if isinstance(feature, Polynomial):
            with decimal.localcontext(decimal.Context(prec=_DIGITS)):
                in_basis, in_powers = _penalised_terms(feature, x, textbook)
                rotation = _lq_rotation(in_basis[1:]) if rotate else np.eye(feature.width, dtype=object)
                to_basis[np.r_[0, span], span] = _rounded(in_basis @ rotation, feature)
                to_coefficients[np.r_[0, span], span] = _rounded(in_powers @ rotation, feature)
    by_feature = Coordinates(to_basis, to_coefficients, free_intercept=not textbook)
    return _rotate_in_constant(by_feature) if rotate and textbook else by_feature


def _penalised_terms(feature: Polynomial, x: Floats, textbook: bool) -> tuple[Decimals, Decimals]:
    """Express x, x², …, or standardised z, z², …, as columns of weights on the basis and on x's powers."""
    identity = np.eye(feature.width + 1, dtype=object) * Decimal(1)
    mean, std = Decimal(feature.mean), Decimal(feature.std)
    # On basis weights, multiplication by z is the Jacobi matrix of the recurrence.
    beside = np.diag([Decimal(norm) for norm in (1, *feature.norms)], 1)
    times_z = np.diag([Decimal(shift) for shift in (0, *feature.shifts, 0)]) + beside + beside.T
    if textbook:
        return _powers(mean * identity + std * times_z), identity[:, 1:]
    z = (x - feature.mean) / feature.std
    drift = z.mean()  # What rounding took from the mean.
    stds = np.full(feature.width, Decimal(1))
    for k in range(1, feature.width):
        term = (z - drift) ** (k + 1)
        if term.std() > VANISHED * np.abs(term).max():  # z² is constant if two values are equally common.
            stds[k] = Decimal(term.std())
    on_powers = (np.eye(feature.width + 1, k=-1, dtype=object) - mean * identity) / std
    in_basis, in_powers = (_powers(times - Decimal(drift) * identity) for times in (times_z, on_powers))
    in_powers[0] -= in_basis[0]  # The weight on the constant is the term's mean.
    in_basis[0] = 0
    return in_basis / stds, in_powers / stds


def _powers(multiply: Decimals) -> Decimals:
    """Multiply the constant 1 by the matrix once, twice, …, and return the results as columns."""
    powers = [multiply[:, 0]]
    for _ in range(len(multiply) - 2):
        powers.append(multiply @ powers[-1])
    return np.column_stack(powers)


def _lq_rotation(terms: Decimals) -> Decimals:
    """Find Q of the pivoted LQ decomposition, by Gram–Schmidt on the rows: `terms @ Q` is L."""
    rest = terms
    directions = []
    while len(rest):
        squares = (rest * rest).sum(axis=1)
        pivot = np.argmax(squares)
        direction = rest[pivot] / squares[pivot].sqrt()
        rest = np.delete(rest, pivot, axis=0)
        rest = rest - np.outer(rest @ direction, direction)
        directions.append(direction)
    return np.column_stack(directions)


def _rotate_in_constant(by_feature: Coordinates) -> Coordinates:
    """Rotate once more, across features, for a penalised constant, which they all share.

    Scale the terms to unit size and centre them. In those directions the penalty is
    diag(own) + intercepts·interceptsᵀ, and pivoted Gram–Schmidt has a form without cancellation.
    """
    centred = by_feature.to_basis.copy()
    centred[0, 1:] = 0
    sizes = np.abs(centred).max(axis=0)
    own = np.append(0, sizes[1:] ** -2.0)
    intercepts = np.append(1, -by_feature.to_basis[0, 1:] / sizes[1:])
    directions = np.zeros_like(centred)
    shares = np.zeros_like(sizes)
    waiting = np.ones(len(sizes), dtype=bool)
    offset = np.zeros_like(sizes)  # What earlier directions absorb of an intercept.
    share = 1.0  # What they leave.
    for k in range(len(sizes)):
        costs = np.where(waiting, own + share * intercepts * intercepts, -1)
        j = np.argmax(costs)
        waiting[j] = False
        directions[:, k] = -intercepts[j] * offset / np.sqrt(costs[j])
        directions[j, k] = 1 / np.sqrt(costs[j])
        shares[k] = share * intercepts[j] / np.sqrt(costs[j])
        offset *= own[j] / costs[j]
        offset[j] = share * intercepts[j] / costs[j]
        share *= own[j] / costs[j]
    directions /= sizes[:, None]
    rotation = np.vstack([shares, directions[1:]])
    return Coordinates(centred @ directions, by_feature.to_coefficients @ rotation, free_intercept=False)


def _rounded(matrix: Decimals, feature: Polynomial) -> Floats:
    floats = matrix.astype(float)
    sizes = np.abs(floats).max(axis=0)
    if not (sizes.min() > 1 / _LARGEST and sizes.max() < _LARGEST):
        cause = f"the powers of {feature.name!r} are too large or too small for floating point"
        raise DataError(f"{cause}. Lower --degree, or change the column's unit.")
    return floats


class Ridge:
    """Minimises ‖y − Xv‖² + λ‖v‖², where X = U·diag(s)·Vᵀ is the design in the penalty's coordinates.

    A free intercept fits the factor's first row exactly, so X is then the rest: the centred design.
    """

    def __init__(self, factor: QRFactor, coordinates: Coordinates) -> None:
        self._factor = factor
        self._coordinates = coordinates
        self._free = free = int(coordinates.free_intercept)
        # Rank is decided in the basis: in X a tiny singular value may be no more than a small unit.
        left, singular, right = np.linalg.svd(factor.basis[free:, free:], full_matrices=False)
        kept = singular > COLLINEAR * singular.max(initial=np.sqrt(factor.rows))
        left, singular, right = left[:, kept], singular[kept], right[kept]
        u, self._s, v = _graded_svd((singular[:, None] * right) @ coordinates.to_basis[free:, free:])
        self._v, self._null_space = v[:, : len(u)], v[:, len(u) :]
        self._u = left @ u
        self._projected_y = self._u.T @ factor.y[free:]
        self._basis_to_u = (right.T / singular) @ u
        self._condition = singular[0] / singular[-1] if kept.any() else 1.0
        self.rank = free + len(self._s)

    def lambda_range(self) -> tuple[float, float]:
        """Find a λ that shrinks nothing noticeably, and one that shrinks everything away."""
        squares = self._s**2 if len(self._s) else np.ones(1)
        return 1e-4 * squares.min() / self._factor.rows, 1e3 * squares.max()

    def path(self, lambdas: Floats) -> Floats:
        """Solve at each λ, and return the solutions as columns."""
        free = self._free
        s = self._s[:, None]
        basis, to_basis = self._factor.basis[free:, free:], self._coordinates.to_basis[free:, free:]
        v = np.zeros((len(self._v), len(lambdas)))
        for _ in range(2):  # Newton's first step solves it; the second corrects the rounding.
            residuals = self._factor.y[free:, None] - basis @ (to_basis @ v)
            v += self._v @ ((s * (self._u.T @ residuals) - lambdas * (self._v.T @ v)) / (s**2 + lambdas))
        return self._coordinates.with_intercept(v, self._factor.means[:-1], self._factor.means[-1])

    def solve(self, lambda_: float) -> Floats:
        return self.path(np.array([lambda_]))[:, 0]

    def degrees_of_freedom(self, lambda_: float) -> float:
        """Compute the trace of the hat matrix."""
        return self._free + float(np.sum(self._s**2 / (self._s**2 + lambda_)))

    def covariance_root(self, lambda_: float) -> Floats:
        """Find F such that σ²·FFᵀ is the posterior covariance of the basis weights."""
        spread = self._v / np.sqrt(self._s**2 + lambda_)
        if lambda_ > 0:  # Where the rows say nothing, the prior remains.
            spread = np.hstack([spread, self._null_space / np.sqrt(lambda_)])
        root = self._coordinates.with_intercept(spread, self._factor.means[:-1], 0.0)
        if self._free:
            root = np.hstack([np.eye(len(root), 1) / np.sqrt(self._factor.rows), root])
        return self._coordinates.to_basis @ root

    def leave_one_out(self, design: Design, y: Floats, lambdas: Floats) -> Floats:
        """Compute the exact leave-one-out error at each λ: the mean of (residual / (1 − leverage))².

        Both are written as their value at λ = 0 plus what shrinkage adds, so that nothing cancels
        on a row that least squares would fit exactly. There, λ = 0 means the limit from above.
        """
        lambdas = np.maximum(lambdas, 1e-20 * self.lambda_range()[0])
        shrinkage = lambdas / (self._s[:, None] ** 2 + lambdas)
        unfitted = shrinkage * self._projected_y[:, None]
        free = self._free
        means = free * self._factor.means[free:]
        totals = np.zeros(len(lambdas))
        for rows, basis in design.blocks():
            u = (basis[:, free:] - means[:-1]) @ self._basis_to_u
            squares = u**2
            residual = y[rows] - means[-1] - u @ self._projected_y
            slack = 1 - free / len(y) - squares.sum(axis=1)
            interpolated = slack < 100 * np.finfo(float).eps * self._condition
            residual[interpolated] = slack[interpolated] = 0
            errors = (residual[:, None] + u @ unfitted) / (slack[:, None] + squares @ shrinkage)
            totals += np.einsum("ij,ij->j", errors, errors)
        return totals / len(y)


def _graded_svd(wide: Floats) -> tuple[Floats, Floats, Floats]:
    """Find U, s and the square V of a matrix of full row rank, accurate however its columns are scaled.

    The usual SVD loses every singular value below 1e-16 of the largest. Jacobi's method does not, and
    pivoted QR followed by LQ hands it a square that is still graded by columns.
    """
    if not (rank := len(wide)):
        return np.empty((0, 0)), np.empty(0), np.eye(wide.shape[1])
    left, upper, pivots = scipy.linalg.qr(wide, pivoting=True)
    right, square = np.linalg.qr(upper.T, mode="complete")
    # The options: scaled columns; both sets of vectors; nothing flushed, transposed or perturbed.
    s, u, v, scaling, _, failure = dgejsv(square[:rank].T, joba=0, jobu=0, jobv=0, jobr=0, jobt=0, jobp=0)
    if failure:
        raise np.linalg.LinAlgError("Jacobi's SVD did not converge")
    right[:, :rank] = right[:, :rank] @ v
    return left @ u, s * (scaling[0] / scaling[1]), right[np.argsort(pivots)]


class Lasso:
    """Minimises ‖y − Xv‖² + λ‖v‖₁ by scikit-learn's coordinate descent, on the factor and not the rows."""

    def __init__(self, factor: QRFactor, coordinates: Coordinates) -> None:
        self._factor = factor
        self._coordinates = coordinates
        free = int(coordinates.free_intercept)
        self._x = (factor.basis @ coordinates.to_basis)[free:, free:]
        self._y = factor.y[free:]
        self._sizes = np.linalg.norm(self._x, axis=0)

    def lambda_range(self) -> tuple[float, float]:
        """Find the least and greatest λ worth trying. The greatest is a little past dropping every term."""
        drops_all = 2 * np.abs(self._x.T @ self._y).max() or 1.0
        # With more terms than rows, a small λ only interpolates, and descends slowly.
        span = 1e-5 if self._factor.rows > len(self._sizes) else 1e-3
        if not self._coordinates.free_intercept:  # Raw terms: the smallest must be able to enter too.
            span *= self._sizes[self._sizes > 0].min() / self._sizes.max()
        return span * drops_all, 2 * drops_all

    def path(self, lambdas: Floats) -> Floats:
        """Solve at each of the rising λ, closely enough to compare errors. The solutions are columns."""
        return self._descend(lambdas, tolerance=1e-7)[0]

    def solve(self, lambda_: float) -> Floats:
        solutions, converged = self._descend(np.array([lambda_]), tolerance=1e-13)
        if not converged:
            warn("the lasso did not fully converge. Raise --lambda, lower --degree, or use --penalty l2.")
        return solutions[:, 0]

    def _descend(self, lambdas: Floats, tolerance: float) -> tuple[Floats, bool]:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import lasso_path

        falling = np.zeros((self._x.shape[1], len(lambdas)))
        gaps = np.zeros(1)
        if self._y.any():
            sweeps = int(np.clip(_WORK / self._x.size, 1e5, 1e6) / len(lambdas))
            alphas = lambdas[::-1] / (2 * len(self._y))  # scikit-learn halves the mean squared error.
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                _, falling, gaps = lasso_path(self._x, self._y, alphas=alphas, tol=tolerance, max_iter=sweeps)
        slopes = falling[:, ::-1]
        # A term that ties with another, as a category's levels do, is left with a rounding error.
        slopes[np.abs(slopes) * self._sizes[:, None] < 1e-11 * np.linalg.norm(self._y)] = 0
        solutions = self._coordinates.with_intercept(slopes, self._factor.means[:-1], self._factor.means[-1])
        return solutions, gaps.max() * len(self._y) <= 1e-8 * self._y @ self._y
