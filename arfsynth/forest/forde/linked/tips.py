"""Estimate the distribution in each tip of a link tree.

Levels, missing and heavy point masses are *classes*, and a number's other bins form one more, its
*spread*. The classes' shares are shrunk along the path from the root. The spread mixes the tip's own
histogram with a smooth curve. Both the shrinkage and the mix are judged by leave-one-out, the
shrinkage on the rows that did not choose the splits.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arfsynth.columns.bins import Bins
from arfsynth.core.arrays import Bools, Codes, Floats, Ints, Longs, Singles, offsets
from arfsynth.core.kernels import kernel, subroutine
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
    spread = target.spread_rows > 0
    parents = find_parents(grown.tree.splits)
    tip = np.empty(len(target.codes), np.int32)
    tip[grown.members] = np.arange(len(parents) // 2 + 1, dtype=np.int32).repeat(np.diff(grown.first_member))
    shares = _class_shares(parents, tip, target, rng).take(target.classes, axis=1)
    if not spread.any():
        no_curves = np.empty((0, curve.CURVE_SIZE), np.float32)
        return Tips(*_quantise(shares), no_curves, np.zeros(len(spread) + 1, np.float32))
    histograms, curves, edges = _estimate_spread(parents, tip, target, rng)
    return Tips(*_quantise(shares * np.where(spread, histograms, 1)), curves, edges)


def _class_shares(parents: Ints, tip: Ints, target: LinkTarget, rng: np.random.Generator) -> Floats:
    """Estimate each class's share in each tip."""
    counts, tested, shares = np.zeros((3, len(parents), int(target.classes.max()) + 1))
    labels = target.classes.take(target.codes)
    _fill_shares(parents, tip, labels, target.held_out, target.smoothing**0.5, counts, tested, shares)
    # Rounding tiny inherited shares at random keeps tips sparse, and rare classes as common as they are.
    shares, counts = shares[len(parents) // 2 :], counts[len(parents) // 2 :]
    least = shares.shape[1] / 8192
    shares = np.where(
        (shares < least) & (counts == 0), least * (rng.random(shares.shape) * least < shares), shares
    )
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))


@kernel
def _fill_shares(
    parents: Ints,
    tip: Ints,  # (rows,)
    labels: Codes,  # (rows,)
    held_out: Bools,  # (rows,)
    smoothing: float,
    counts: Floats,  # (nodes, classes), filled in.
    tested: Floats,  # The same, of the rows that are held out.
    shares: Floats,  # (nodes, classes)
) -> None:
    """Estimate (counts + α p(parent)) / (n + α) for each node and class, with α by leave-one-out."""
    splits = len(parents) // 2
    for row in range(len(tip)):
        counts[splits + tip[row], labels[row]] += 1
        tested[splits + tip[row], labels[row]] += held_out[row]
    sum_up(parents, counts)
    totals, likeness = _likeness(parents, counts)
    best, greatest = _SHRINKAGES[0], -math.inf
    for shrinkage in _SHRINKAGES:
        _shrink(parents, counts, totals, likeness, shrinkage, 1.0, shares)
        likelihood = 0.0
        for node in range(splits, len(parents)):
            for label in range(counts.shape[1]):
                if tested[node, label]:
                    likelihood += tested[node, label] * math.log(shares[node, label] + 1e-6)
        if likelihood > greatest:
            best, greatest = shrinkage, likelihood
    _shrink(parents, counts, totals, likeness, smoothing * best, 0.0, shares)


@subroutine
def _likeness(parents: Ints, counts: Floats) -> tuple[Floats, Floats]:
    """Find each node's rows, and a factor for its α: near 0 where they plainly differ from its parent's.

    So one tree can shrink its noisy splits hard and still keep an exact one.
    """
    totals, likeness = np.empty(len(parents)), np.empty(len(parents))
    for node in range(len(parents)):
        above, total, evidence = max(parents[node], 0), 0.0, 0.0
        for label in range(counts.shape[1]):
            total += counts[node, label]
        totals[node] = total
        for label in range(counts.shape[1]):
            rows = counts[node, label]
            if rows > 0:
                evidence += rows * math.log(rows / total * totals[above] / counts[above, label])
        likeness[node] = 1 / (1 + (evidence / _PLAIN_EVIDENCE) ** 2) if node else 0.0
    return totals, likeness


@subroutine
def _shrink(
    parents: Ints,
    counts: Floats,
    totals: Floats,
    likeness: Floats,
    alpha: float,
    left_out: float,
    shares: Floats,
) -> None:
    """Fill `shares` from `counts`, both (nodes, classes). With `left_out` 1, a class counts one row less."""
    for node in range(len(parents)):
        prior, above = alpha * likeness[node], max(parents[node], 0)
        scale = 1 / max(totals[node] - left_out + prior, 1e-9)
        for label in range(counts.shape[1]):
            own = max(counts[node, label] - left_out, 0.0)
            shares[node, label] = (own + prior * shares[above, label]) * scale


def _estimate_spread(
    parents: Ints, tip: Ints, target: LinkTarget, rng: np.random.Generator
) -> tuple[Floats, Singles, Singles]:
    """Estimate each tip's histogram in the spread, the curve that has the rest, and the edges."""
    tips, size = len(parents) // 2 + 1, len(target.classes)
    spread = target.spread_rows > 0
    inside = spread.take(target.codes)
    tip, codes, etas = tip[inside], target.codes[inside], target.etas[inside]
    counts = np.bincount(tip * size + codes, minlength=tips * size).reshape(tips, size)
    totals = counts.sum(axis=1)
    edges, centres = edges_and_centres(target.spread_rows)
    curves, explained = fit_curves(parents, tip, etas, centres.take(codes))

    judging = slice(min(max(_JUDGING_PER_TIP * tips, _FEWEST_JUDGING), _MOST_JUDGING))
    masses = np.array([edges[:-1], edges[1:]], np.float32).take(codes[judging], axis=1)
    replace_by_masses(curves, tip[judging], etas, masses)
    _weigh_curves(counts, totals, tip, codes, masses[0], best := np.zeros(tips))
    # A histogram ignores the predictor, so it weakens a relation wherever the tip's line explains much.
    odds = target.smoothing * np.maximum(explained, 1) ** 2 * best / (1 - best)
    # A curve knows only ranks, so its tails would carry rows across a gap into the next cluster.
    continuity = min(max(((1 - target.bins.empty_share) / _UNBROKEN) ** 4, _LEAST_CONTINUITY), 1)
    weights = np.where(totals > 0, continuity * odds / (1 + odds), 1)

    wanted = np.append(0, weights @ counts * target.bins.smoothing + 0.1 * weights.mean() * spread).cumsum()
    aligned = align_edges(curves, tip, etas, weights, wanted / wanted[-1], rng)
    histograms = counts * ((1 - weights) / np.maximum(totals, 1))[:, None]
    return histograms, curves, np.where(np.isinf(edges), edges, aligned).astype(np.float32)


@kernel
def _weigh_curves(
    counts: Longs, totals: Longs, tip: Ints, codes: Codes, masses: Singles, best: Floats
) -> None:
    """Fill `best` (tips,) with the curves' weights: by EM for the tree, then one more step for each tip.

    `masses` are what the curves give to the codes of the first rows.
    """
    odds, credit, rows = np.empty(len(masses)), np.empty(len(masses)), np.empty(len(best))
    for row in range(len(masses)):  # Those of its histogram, without the row itself, against its curve.
        odds[row] = (counts[tip[row], codes[row]] - 1) / max(totals[tip[row]] - 1, 1) / (masses[row] + 1e-9)
    weight = 0.5
    for _ in range(12):
        total = 0.5
        for row in range(len(masses)):
            credit[row] = weight / (weight + (1 - weight) * odds[row])
            total += credit[row]
        weight = total / (len(masses) + 1)
    best[:], rows[:] = weight, _TREE_WEIGHT_ROWS
    for row in range(len(masses)):
        rows[tip[row]] += 1
        best[tip[row]] += (credit[row] - best[tip[row]]) / rows[tip[row]]


def _quantise(histograms: Floats) -> tuple[Ints, Codes, NDArray[np.uint16]]:
    is_entry = histograms > 0
    cells = np.flatnonzero(is_entry)
    sizes = is_entry.sum(axis=1, dtype=np.int32)
    running = np.append(0, histograms.take(cells)).cumsum()
    ends = np.rint((running[1:] - running[offsets(sizes)[:-1]].repeat(sizes)) * WHOLE)
    return sizes, (cells % histograms.shape[1]).astype(np.uint8), ends.astype(np.uint16)
