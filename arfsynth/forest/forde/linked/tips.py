"""Estimate the distribution in each tip of a link tree.

Levels, missing and heavy point masses are *classes*, and a number's other bins form one more, its
*spread*. The classes' shares are shrunk along the path from the root. The spread mixes the tip's own
histogram with a smooth curve. Both the shrinkage and the mix are judged by leave-one-out, the
shrinkage on the rows that did not choose the splits.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arfsynth.columns.bins import Bins
from arfsynth.core.arrays import Bools, Codes, Floats, Ints, Longs, Singles
from arfsynth.core.kernels import kernel
from arfsynth.forest.forde.linked import curves as curve
from arfsynth.forest.forde.linked.curves import align_edges, edges_and_centres, fit_curves, replace_by_masses
from arfsynth.forest.grower import Grown
from arfsynth.forest.trees import find_parents, sum_up

WHOLE = 65_535
"""A tip's probabilities are whole parts of this."""

_SHRINKAGES = np.array([0.01, 0.3, 1, 3, 10, 30, 100, 300, 1000])
_UNBROKEN = 0.7  # Where values fill this share of their range, curves have their whole weight.
_LEAST_CONTINUITY = 0.05
_PLAIN_EVIDENCE = 50.0  # In nats.
_FEWEST_JUDGING, _JUDGING_PER_TIP, _MOST_JUDGING = 1_024, 64, 16_384  # Rows that judge the mix.
_TREE_WEIGHT_ROWS = 2  # How firmly a tip's mix is held to its tree's.


class LinkTarget(NamedTuple):
    """The column that a link tree predicts, in one leaf."""

    codes: Codes  # (rows,)
    etas: Singles  # (rows,)
    held_out: Bools  # (rows,)
    classes: Codes  # (codes,)
    spread_rows: Floats  # (codes,), and 0 outside the spread.
    bins: Bins
    smoothing: float  # 1 for as much as suits a lone tree, or less.


class Tips(NamedTuple):
    """Sparse histograms. Whatever share a tip's entries leave over belongs to its curve."""

    sizes: Ints
    codes: Codes
    ends: NDArray[np.uint16]  # The running total of a tip's probabilities.
    curves: Singles
    edges: Singles  # The scores at which the codes meet.


def estimate_tips(grown: Grown, target: LinkTarget, rng: np.random.Generator) -> Tips:
    """Estimate the distributions of one link tree's tips."""
    tips = len(grown.first_member) - 1
    spread = target.spread_rows > 0
    tip = np.empty(len(target.codes), np.int64)
    parents = find_parents(grown.tree.splits)
    tip[grown.members] = np.repeat(np.arange(tips), np.diff(grown.first_member))
    shares = _class_shares(parents, tip, target, rng)[:, target.classes]
    if not spread.any():
        no_curves = np.empty((0, curve.CURVE_SIZE), np.float32)
        return Tips(*_quantise(shares), no_curves, np.zeros(len(spread) + 1, np.float32))
    histograms, curves, edges = _estimate_spread(parents, tip, target, rng)
    return Tips(*_quantise(shares * np.where(spread, histograms, 1)), curves, edges)


def _class_shares(parents: Ints, tip: Longs, target: LinkTarget, rng: np.random.Generator) -> Floats:
    """Estimate (counts + α p(parent)) / (n + α) for each tip and class, with α by leave-one-out."""
    classes = int(target.classes.max()) + 1
    splits = len(parents) // 2
    cell = (splits + tip) * classes + target.classes.take(target.codes)
    counts = np.bincount(cell, minlength=len(parents) * classes).reshape(-1, classes).astype(np.float64)
    sum_up(parents, counts)
    held_out = np.bincount(cell[target.held_out], minlength=counts.size)
    cells = np.flatnonzero(held_out)
    shares = np.empty_like(counts)
    likeness = _likeness(parents, counts)
    likelihoods = []
    for shrinkage in _SHRINKAGES if splits and classes > 1 else _SHRINKAGES[:1]:
        _shrink(parents, counts, shrinkage * likeness, 1.0, shares)
        likelihoods.append(held_out[cells] @ np.log(shares.ravel()[cells] + 1e-6))
    best = _SHRINKAGES[np.argmax(likelihoods)]
    _shrink(parents, counts, target.smoothing**0.5 * best * likeness, 0.0, shares)
    # Rounding tiny inherited shares at random keeps tips sparse, and rare classes as common as they are.
    shares = shares[splits:]
    least = classes / 8192
    is_tiny = (shares < least) & (counts[splits:] == 0)
    shares = np.where(is_tiny, least * (rng.random(shares.shape) * least < shares), shares)
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def _likeness(parents: Ints, counts: Floats) -> Floats:
    """Compute a factor for each node's α that nears 0 where its rows plainly differ from its parent's.

    So one tree can shrink its noisy splits hard and still keep an exact one.
    """
    totals = counts.sum(axis=1)
    (node, label) = np.nonzero(counts)
    above = parents.clip(0)[node]
    rows = counts[node, label]
    evidence = np.bincount(node, rows * np.log(rows / totals[node] * totals[above] / counts[above, label]))
    return np.asarray(1 / (1 + (evidence / _PLAIN_EVIDENCE) ** 2))


@kernel
def _shrink(parents: Ints, counts: Floats, shrinkage: Floats, left_out: float, shares: Floats) -> None:
    """Fill `shares` from `counts`, both (nodes, classes). With `left_out` 1, a class counts one row less."""
    for node in range(len(parents)):
        prior = shrinkage[node] if node else 0.0
        total = -left_out
        for label in range(counts.shape[1]):
            total += counts[node, label]
        scale = 1 / max(total + prior, 1e-9)
        for label in range(counts.shape[1]):
            inherited = prior * shares[parents[node], label] if node else 0.0
            shares[node, label] = (max(counts[node, label] - left_out, 0.0) + inherited) * scale


def _estimate_spread(
    parents: Ints, tip: Longs, target: LinkTarget, rng: np.random.Generator
) -> tuple[Floats, Singles, Singles]:
    """Estimate each tip's histogram in the spread, the curve that has the rest, and the edges."""
    tips = len(parents) // 2 + 1
    size = len(target.classes)
    inside = target.spread_rows.take(target.codes) > 0
    tip = tip[inside]
    codes = target.codes[inside]
    etas = target.etas[inside]
    counts = np.bincount(tip * size + codes, minlength=tips * size).reshape(tips, size)
    totals = counts.sum(axis=1)
    edges, centres = edges_and_centres(target.spread_rows)
    curves = fit_curves(parents, tip, etas, centres[codes])

    judging = min(max(_JUDGING_PER_TIP * tips, _FEWEST_JUDGING), _MOST_JUDGING)
    best = _curve_weights(curves, edges, counts, tip[:judging], etas[:judging], codes[:judging])
    # A histogram ignores the predictor, so it weakens a relation wherever the tip's line explains much.
    whole, left = (
        _variances(tip, centres[codes] - line, totals) for line in (0, curves[tip, curve.SLOPE] * etas)
    )
    odds = target.smoothing * np.maximum(whole / left, 1) ** 2 * best / (1 - best)
    # A curve knows only ranks, so its tails would carry rows across a gap into the next cluster.
    continuity = np.clip(((1 - target.bins.empty_share) / _UNBROKEN) ** 4, _LEAST_CONTINUITY, 1)
    weights = np.where(totals > 0, continuity * odds / (1 + odds), 1)

    prior = 0.1 * weights.mean() * (target.spread_rows > 0)
    wanted = np.cumsum(np.bincount(codes, weights[tip], size) * target.bins.smoothing + prior)
    aligned = align_edges(curves, tip, etas, weights[tip], np.append(0, wanted / wanted[-1]), rng)
    histograms = counts * ((1 - weights) / np.maximum(totals, 1))[:, None]
    return histograms, curves, np.where(np.isinf(edges), edges, aligned).astype(np.float32)


def _variances(tip: Longs, values: Floats, totals: Longs) -> Floats:
    means, squares = (np.bincount(tip, part, len(totals)) / totals.clip(1) for part in (values, values**2))
    return np.asarray(squares - means**2 + 1e-6)


def _curve_weights(
    curves: Singles, edges: Floats, counts: Longs, tip: Longs, etas: Singles, codes: Codes
) -> Floats:
    """Weigh the curve against the histogram: by EM for the tree, then one more step for each tip."""
    tips = len(counts)
    masses = np.array([edges.take(codes), edges[1:].take(codes)], np.float32)
    replace_by_masses(curves, tip.astype(np.int32), etas, masses)
    rough = (counts[tip, codes] - 1) / np.maximum(counts.sum(axis=1)[tip] - 1, 1)  # Without the row itself.
    smooth = masses[0].astype(np.float64) + 1e-9
    weight = 0.5
    for _ in range(12):
        credit = weight * smooth / (weight * smooth + (1 - weight) * rough)
        weight = (credit.sum() + 0.5) / (len(credit) + 1)
    rows = np.bincount(tip, minlength=tips) + _TREE_WEIGHT_ROWS
    return np.asarray((np.bincount(tip, credit, tips) + _TREE_WEIGHT_ROWS * weight) / rows)


def _quantise(histograms: Floats) -> tuple[Ints, Codes, NDArray[np.uint16]]:
    tip, code = np.nonzero(histograms)
    running = np.cumsum(histograms[tip, code])
    before = np.append(0, running)[np.searchsorted(tip, np.arange(len(histograms)))]
    ends = np.round((running - before[tip]) * WHOLE).astype(np.uint16)
    return np.bincount(tip, minlength=len(histograms)).astype(np.int32), code.astype(np.uint8), ends
