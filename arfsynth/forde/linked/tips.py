"""Estimate the distribution in each tip of a link tree.

Levels, missing and heavy point masses are *classes*, and a number's other bins form one more, its
*spread*. The classes' shares are shrunk along the path from the root. The spread mixes the tip's own
histogram with a *curve*: a logistic distribution of the normal score, centred on a line through the
guide. Both choices are made by leave-one-out on the rows that did not choose the splits.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arfsynth.arrays import Bools, Codes, Floats, Index, Ints, Longs, Singles
from arfsynth.forde.linked import T
from arfsynth.kernels import kernel, subroutine
from arfsynth.trees.grower import Grown
from arfsynth.trees.trees import find_parents

WHOLE = 65_535
"""A tip's probabilities are whole parts of this."""
INTERCEPT, SLOPE, SCALE = range(3)

_SHRINKAGES = np.array([0.01, 0.3, 1, 3, 10, 30, 100, 300, 1000])
_SLOPE_DRIFT = 0.2  # How far a child's slope is expected to lie from its parent's.
_LOGISTIC_SCALE = math.sqrt(3) / math.pi


class Target(NamedTuple):
    """The column that a link tree predicts, in one leaf."""

    codes: Codes
    guides: Singles
    held_out: Bools
    """For each row."""
    classes: Codes
    spread: Bools
    centres: Floats
    """For each code."""
    edges: Floats


class Tips(NamedTuple):
    """Sparse histograms. Whatever share a tip's entries leave over belongs to its curve."""

    sizes: Ints
    codes: Codes
    ends: NDArray[np.uint16]
    """The running total of a tip's probabilities."""
    curves: Singles


def estimate_tips(grown: Grown, target: Target, rng: np.random.Generator) -> Tips:
    """The distributions of one link tree's tips."""
    tips, size = len(grown.first_member) - 1, len(target.classes)
    parents, tip = np.empty(2 * tips - 1, np.int32), np.empty(len(target.codes), np.int64)
    find_parents(grown.tree.splits, parents)
    tip[grown.members] = np.repeat(np.arange(tips), np.diff(grown.first_member))
    shares = _class_shares(parents, tip, target, rng)
    histogram = shares[:, target.classes] * ~target.spread
    curves = np.empty((0, 3), np.float32)
    if target.spread.any():
        on_line = np.flatnonzero(target.spread.take(target.codes))
        tip, codes, guides = tip[on_line], target.codes[on_line], target.guides[on_line]
        counts = np.bincount(tip * size + codes, minlength=tips * size).reshape(tips, size)
        curves = np.empty((tips, 3), np.float32)
        _fit_curves(parents, tip, guides, target.centres[codes], curves, T["nu"], T["mu"], T["scale"])
        smooth = np.empty(len(tip))
        _curve_masses(curves, tip, guides, codes, target.edges, smooth)
        totals = counts.sum(axis=1)
        rough = (counts[tip, codes] - 1) / np.maximum(totals[tip] - 1, 1)
        weight = np.where(totals > 0, _curve_weights(smooth, rough, tip, target.held_out[on_line], tips), 1)
        spread_share = shares[:, target.classes[target.spread][0]]
        histogram += counts * (spread_share * (1 - weight) / np.maximum(totals, 1))[:, None]
    return Tips(*_quantise(histogram), curves)


def _class_shares(parents: Ints, tip: Longs, target: Target, rng: np.random.Generator) -> Floats:
    """p(node) = (counts + α p(parent)) / (n + α), for each tip and class."""
    classes, splits = int(target.classes.max()) + 1, len(parents) // 2
    cell = (splits + tip) * classes + target.classes.take(target.codes)
    counts = np.bincount(cell, minlength=len(parents) * classes).reshape(-1, classes).astype(np.float64)
    _sum_up(parents, counts)
    held_out = np.bincount(cell[target.held_out], minlength=counts.size)
    cells, shares = np.flatnonzero(held_out), np.empty_like(counts)
    likelihoods = []
    for shrinkage in _SHRINKAGES if splits and classes > 1 else _SHRINKAGES[:1]:
        _shrink(parents, counts, shrinkage, 1.0, shares)
        likelihoods.append(held_out[cells] @ np.log(shares.ravel()[cells] + 1e-6))
    # The forest averages its trees' noise away but not their bias, so it wants less than one tree does.
    _shrink(parents, counts, T["alpha"] * _SHRINKAGES[np.argmax(likelihoods)], 0.0, shares)
    # Rounding tiny inherited shares at random keeps tips sparse, and rare classes as common as they are.
    shares, least = shares[splits:], classes / 8192
    is_tiny = (shares < least) & (counts[splits:] == 0)
    shares = np.where(is_tiny, least * (rng.random(shares.shape) * least < shares), shares)
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def _curve_weights(smooth: Floats, rough: Floats, tip: Longs, held_out: Bools, tips: int) -> Floats:
    """The curve's weight against the histogram in each tip: EM for the tree, then one step per tip."""
    smooth, rough, tip = smooth[held_out] + 1e-9, rough[held_out], tip[held_out]
    weight, prior = 0.5, T["kappa"]
    for _ in range(12):
        credit = weight * smooth / (weight * smooth + (1 - weight) * rough)
        weight = (credit.sum() + 0.5) / (len(credit) + 1)
    return np.asarray(
        T["lam"] * (np.bincount(tip, credit, tips) + prior * weight) / (np.bincount(tip, None, tips) + prior)
    )


def _quantise(histogram: Floats) -> tuple[Ints, Codes, NDArray[np.uint16]]:
    tip, code = np.nonzero(histogram)
    running = np.cumsum(histogram[tip, code])
    before = np.append(0, running)[np.searchsorted(tip, np.arange(len(histogram)))]
    ends = np.round((running - before[tip]) * WHOLE).astype(np.uint16)
    return np.bincount(tip, minlength=len(histogram)).astype(np.int32), code.astype(np.uint8), ends


@kernel
def _sum_up(parents: Ints, values: Floats) -> None:
    for node in range(len(parents) - 1, 0, -1):
        for index in range(values.shape[1]):
            values[parents[node], index] += values[node, index]


@kernel
def _shrink(parents: Ints, counts: Floats, shrinkage: float, left_out: float, shares: Floats) -> None:
    """Each node's class shares or, with `left_out` 1, those that a row of the class sees without itself."""
    for node in range(len(parents)):
        prior, total = shrinkage if node else 0.0, -left_out
        for label in range(counts.shape[1]):
            total += counts[node, label]
        scale = 1 / max(total + prior, 1e-9)
        for label in range(counts.shape[1]):
            inherited = prior * shares[parents[node], label] if node else 0.0
            shares[node, label] = (max(counts[node, label] - left_out, 0.0) + inherited) * scale


@kernel
def _fit_curves(
    parents: Ints,
    tip: Longs,
    guides: Singles,
    scores: Floats,
    curves: Singles,
    nu: float,
    mu: float,
    sc: float,
) -> None:
    """Least squares of score on guide in each node, shrunk towards its parent's line and variance."""
    splits, moments = len(parents) // 2, np.zeros((len(parents), 6))
    for row in range(len(tip)):
        x, y = np.float64(guides[row]), scores[row]
        for index, term in enumerate((1.0, x, y, x * x, x * y, y * y)):
            moments[splits + tip[row], index] += term
    _sum_up(parents, moments)
    lines = np.empty((len(parents), 3))
    for node in range(len(parents)):
        n, x, y, xx, xy, yy = moments[node]
        intercept, slope, variance = 0.0, 0.0, 1.0
        if node:
            intercept, slope, variance = lines[parents[node]]
        if n > 0:
            x, y = x / n, y / n
            xx, xy, yy = xx - n * x * x, xy - n * x * y, yy - n * y * y
            stiffness = variance / _SLOPE_DRIFT**2
            inherited = intercept + slope * x
            slope = (xy + stiffness * slope) / (xx + stiffness)
            intercept = y + (inherited - y) * mu / (n + mu) * (n < 10) - slope * x
            residual = max(yy - 2 * slope * xy + slope * slope * xx, 0.0)
            variance = (residual + nu * variance) / (n + nu) + 1e-8
        lines[node, 0], lines[node, 1], lines[node, 2] = intercept, slope, variance
        if node >= splits:
            curve = curves[node - splits]
            curve[INTERCEPT], curve[SLOPE], curve[SCALE] = (
                intercept,
                slope,
                sc * _LOGISTIC_SCALE * math.sqrt(variance),
            )


@kernel
def _curve_masses(
    curves: Singles, tip: Longs, guides: Singles, codes: Codes, edges: Floats, masses: Floats
) -> None:
    for row in range(len(tip)):
        masses[row] = curve_mass(curves, tip[row], guides[row], edges[codes[row]], edges[codes[row] + 1])


@subroutine
def curve_mass(curves: Singles, curve: Index, guide: float, low: float, high: float) -> float:
    """The probability that a curve gives to the scores from `low` to `high`."""
    if low == high:
        return 0.0
    centre, scale = _centre(curves, curve, guide), curves[curve, SCALE]
    return 1 / (1 + math.exp((centre - high) / scale)) - 1 / (1 + math.exp((centre - low) / scale))


@subroutine
def curve_quantile(curves: Singles, curve: Index, guide: float, share: float) -> float:
    """The score below which a curve has this share."""
    return _centre(curves, curve, guide) + float(curves[curve, SCALE] * math.log(share / (1 - share)))


@subroutine
def _centre(curves: Singles, curve: Index, guide: float) -> float:
    return float(curves[curve, INTERCEPT] + curves[curve, SLOPE] * np.float64(guide))
