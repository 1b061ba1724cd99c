"""Fit a mixture of products of histograms to noisy marginals, by gradient steps.

The loss is the marginals' squared error, each weighted by its precision, plus a penalty on what the
components know of the columns. The penalty keeps columns independent where no marginal says otherwise.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from arfsynth.core.arrays import Array, Floats, Longs, Singles
from arfsynth.core.kernels import kernel, subroutine
from arfsynth.private.marginals import BinnedColumn, Marginal, Views, slices

COMPONENTS = 128
_RATE = 0.1
_PENALTY = 60.0  # Per nat of mutual information between the component and a column.
_LEAST_PROBABILITY = 1e-9
_BUMPS = np.linspace(-2, 2, 7)
_LANES = 16


class Measurement(NamedTuple):
    """A marginal's noisy shares of the rows, and their standard deviation."""

    marginal: Marginal
    shares: Floats
    deviation: float


class Loss:
    """Every marginal is taken to have three views, padded with the one whose only cell holds everything."""

    def __init__(self, measurements: Sequence[Measurement], views: Views) -> None:
        everything = (views.first_cell[-1], views.first_cell[-1] + 1)
        spans = [[views.first_cell[view : view + 2] for view in each.marginal] for each in measurements]
        self._cells = np.array([[everything] * (3 - len(own)) + own for own in spans])
        self._shares = np.concatenate([m.shares for m in measurements], dtype=np.float32)
        self._precisions = np.array([m.deviation**-2 for m in measurements], np.float32)

    def gradient(self, weights: Singles, viewed: Singles) -> tuple[Singles, Singles]:
        """Differentiate by the weights, and by `viewed` (cells of all views and ones, components)."""
        by_weights, by_viewed = np.zeros_like(weights), np.zeros_like(viewed)
        _add_gradient(self._cells, self._shares, self._precisions, weights, viewed, by_weights, by_viewed)
        return by_weights, by_viewed


@kernel
def _add_gradient(
    cells: Longs,
    shares: Singles,
    precisions: Singles,
    weights: Singles,
    viewed: Singles,
    by_weights: Singles,
    by_viewed: Singles,
) -> None:
    """Add to the two gradients. `cells` is (marginals, 3 views, start and stop in `viewed`)."""
    product, by_product = np.empty_like(weights), np.empty_like(weights)
    lanes = np.empty(_LANES, np.float32)
    at = 0
    for marginal in range(len(cells)):
        for a in range(cells[marginal, 0, 0], cells[marginal, 0, 1]):
            for b in range(cells[marginal, 1, 0], cells[marginal, 1, 1]):
                for k in range(len(weights)):
                    product[k], by_product[k] = weights[k] * viewed[a, k] * viewed[b, k], 0
                for c in range(cells[marginal, 2, 0], cells[marginal, 2, 1]):
                    error = precisions[marginal] * (_dot(product, viewed[c], lanes) - shares[at])
                    _add_scaled(by_viewed[c], error, product)
                    _add_scaled(by_product, error, viewed[c])
                    at += 1
                _add_product(by_viewed[a], by_product, weights, viewed[b])
                _add_product(by_viewed[b], by_product, weights, viewed[a])
                _add_product(by_weights, by_product, viewed[a], viewed[b])


@subroutine
def _dot(x: Singles, y: Singles, lanes: Singles) -> np.float32:
    """Sum products in lanes, which the compiler can do side by side. The length is a multiple of theirs."""
    lanes[:] = 0
    for start in range(0, len(x), _LANES):
        for lane in range(_LANES):
            lanes[lane] += x[np.uint32(start + lane)] * y[np.uint32(start + lane)]
    total = np.float32(0)
    for lane in range(_LANES):
        total += lanes[lane]
    return total


@subroutine
def _add_scaled(total: Singles, factor: np.float32, x: Singles) -> None:
    for k in range(len(total)):
        total[k] += factor * x[k]


@subroutine
def _add_product(total: Singles, x: Singles, y: Singles, z: Singles) -> None:
    for k in range(len(total)):
        total[k] += x[k] * y[k] * z[k]


class Mixture:
    """The parameters, in one flat array, and their optimiser. A column's logits are `base + basis @ tilts`.

    Components are the last axis of every array. Columns, and views, lie end to end along the first.
    """

    def __init__(self, variables: Sequence[BinnedColumn], views: Views, rng: np.random.Generator) -> None:
        self._views = views
        self._bases = [_basis(variable) for variable in variables]
        self._bins = slices([len(variable.rows) for variable in variables])
        self._functions = slices([basis.shape[1] for basis in self._bases])
        tilts = rng.normal(0, 0.5, self._functions[-1].stop * COMPONENTS)
        base = np.log(np.concatenate([variable.rows for variable in variables]))
        self._flat = np.concatenate([tilts, base, np.zeros(COMPONENTS)]).astype(np.float32)
        self._rates = np.repeat(np.array([1, 0.3, 0.1], np.float32), [len(tilts), len(base), COMPONENTS])
        self._moments = np.zeros((2, len(self._flat)), np.float32)
        self._steps = 0
        self._histograms = np.empty((len(base), COMPONENTS), np.float32)
        # The probability of each cell of each view, and then of everything.
        self.viewed = np.ones((views.first_cell[-1] + 1, COMPONENTS), np.float32)
        self._forward()

    def histogram(self, column: int) -> Array:
        return self._histograms[self._bins[column]]

    def fit(self, loss: Loss, steps: int, *, settle: bool = False) -> None:
        """Take steps of Adam (Kingma and Ba 2015). To `settle`, the later ones shrink to nothing."""
        mean, square = self._moments
        for step in range(steps):
            gradient = self.gradient(loss)
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            self._steps += 1
            rate = _RATE * (1 - 0.99**self._steps) ** 0.5 / (1 - 0.9**self._steps)
            rate *= min(1, 2 - 2 * step / steps) if settle else 1
            self._flat -= rate * self._rates * mean / (np.sqrt(square) + 1e-3)
            self._forward()

    def gradient(self, loss: Loss) -> Array:
        """Differentiate the loss and the penalty by the flat parameters."""
        by_weights, by_viewed = loss.gradient(self.weights, self.viewed)
        flat = np.empty_like(self._flat)
        by_tilts, by_base, by_log_weights = self._parts(flat)
        histograms = self._histograms
        by_log_weights[:] = self.weights * (by_weights - self.weights @ by_weights)
        by_histograms = _PENALTY * self.weights * np.log(histograms / (histograms @ self.weights)[:, None])
        for column, (bins, functions) in enumerate(zip(self._bins, self._functions, strict=True)):
            by_logits = by_histograms[bins]
            by_logits += self._views.matrices[column].T @ by_viewed[self._views.cells_of_column[column]]
            by_logits *= histograms[bins]
            by_logits -= histograms[bins] * by_logits.sum(axis=0)
            np.matmul(self._bases[column].T, by_logits, out=by_tilts[functions])
        by_base[:] = by_histograms.sum(axis=1)
        return flat

    def _forward(self) -> None:
        """Work out the weights, the histograms and their views from the parameters."""
        tilts, base, log_weights = self._parts(self._flat)
        histograms = self._histograms
        weights = np.exp(log_weights - log_weights.max())
        self.weights: Array = weights / weights.sum()
        for basis, bins, functions in zip(self._bases, self._bins, self._functions, strict=True):
            np.matmul(basis, tilts[functions], out=histograms[bins])
        histograms += base[:, None]
        np.exp(histograms.clip(-20, 60), out=histograms)
        for bins in self._bins:
            histograms[bins] /= histograms[bins].sum(axis=0)
        np.maximum(histograms, _LEAST_PROBABILITY, out=histograms)
        for column, cells in enumerate(self._views.cells_of_column):
            np.matmul(self._views.matrices[column], histograms[self._bins[column]], out=self.viewed[cells])

    def _parts(self, flat: Array) -> tuple[Array, Array, Array]:
        """Split into tilts (basis functions, components), base (bins,) and log-weights (components,)."""
        tilts = self._functions[-1].stop * COMPONENTS
        return flat[:tilts].reshape(-1, COMPONENTS), flat[tilts:-COMPONENTS], flat[-COMPONENTS:]


def _basis(variable: BinnedColumn) -> Array:
    """Build the functions (bins, functions) by which a component may tilt a column.

    Levels move freely. Numbers move smoothly along their normal scores, so that a coarse marginal shapes
    the bins inside its cells too, and only a heavy bin can move by itself.
    """
    line = variable.line
    shares = variable.rows[line] / variable.rows[line].sum() if line.any() else variable.rows[:0]
    if len(shares) <= 2:
        return np.eye(len(line), dtype=np.float32)
    scores = np.array([NormalDist().inv_cdf(share) for share in np.cumsum(shares) - shares / 2])[:, None]
    smooth = np.zeros((len(line), 1 + len(_BUMPS)))
    smooth[line] = np.hstack([scores, 0.7 * np.exp(-((scores - _BUMPS) ** 2))])
    own = np.ones(len(line))
    own[line] = np.minimum(3 * shares, 1)
    return np.hstack([smooth, np.diag(own)]).astype(np.float32)
