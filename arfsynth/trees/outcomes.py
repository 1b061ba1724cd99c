"""What a tree predicts, and what a sample of a node's rows says of it."""

import math
from typing import NamedTuple

import numpy as np

from arfsynth.arrays import Bytes, Codes, Ints, Singles
from arfsynth.runtime.kernels import allocating_subroutine, subroutine
from arfsynth.runtime.streams import State, uniform
from arfsynth.trees.splitting import KEY, MEAN, REAL, ROWS, SCORED, SPREAD, Node
from arfsynth.trees.trees import contains

# So much of a node's line through the guides is taken off its scores. The rest keeps tips narrow along the
# guide, which their histograms need.
_EXPLAINED = 0.8


class Outcome(NamedTuple):
    """What a tree predicts for each row: a class and, unless it is NaN, a score."""

    classes: Bytes  # (rows,)
    scores: Singles  # (rows,)
    """Empty if no row has one."""
    guides: Singles  # Like `scores`.
    """A prediction of each score. A node's splits are judged mostly on what it leaves unexplained."""
    real_rows: int
    """Rows from this one on are synthetic."""


@subroutine
def sample_classes(outcome: Outcome, splitting: Ints, size: int, node: Node, state: State) -> int:
    """Take a node's first rows, count their classes, and return how many there are."""
    node.class_rows[:] = 0
    classes = 0
    for member in range(size):
        row = node.rows[member] = splitting[member]
        label = node.classes[member] = outcome.classes[row]
        if node.class_rows[label] == 0:
            node.present[classes] = label
            node.keys[label] = 0.25 * uniform(state)
            classes += 1
        node.class_rows[label] += 1
    # Levels are ranked by their share of one random row's class, and by the others to break ties.
    marked = node.classes[int(uniform(state) * size)]
    for member in range(size):
        label = node.classes[member]
        node.statistics[member, ROWS] = 1
        node.statistics[member, REAL] = node.rows[member] < outcome.real_rows
        node.statistics[member, KEY] = (label == marked) + (node.keys[label] if classes > 2 else 0)
    return classes


@subroutine
def sample_scores(outcome: Outcome, size: int, node: Node) -> bool:
    """Standardise the sample's residuals, and their sizes. Returns whether they vary.

    A residual is what is left of a score `y` after most of the sample's line through the guides `x`.
    """
    statistics = node.statistics
    count = x = y = xx = xy = yy = 0.0
    for member in range(size):
        row = np.uint32(node.rows[member])
        guide, score = np.float64(outcome.guides[row]), np.float64(outcome.scores[row])
        statistics[member, SCORED] = statistics[member, MEAN] = statistics[member, SPREAD] = 0
        if not math.isnan(score):
            count, x, y = count + 1, x + guide, y + score
            xx, xy, yy = xx + guide * guide, xy + guide * score, yy + score * score
    if count < 3:
        return False
    x, y = x / count, y / count
    xx, xy, yy = xx / count - x * x, xy / count - x * y, yy / count - y * y
    slope = _EXPLAINED * xy / (xx + 1e-9)
    variance = yy - 2 * slope * xy + slope * slope * xx
    if variance < 1e-7:
        return False
    scale, distance = variance**-0.5, 0.0
    for member in range(size):
        row = np.uint32(node.rows[member])
        standardised = (outcome.scores[row] - y - slope * (outcome.guides[row] - x)) * scale
        if not math.isnan(standardised):
            statistics[member, SCORED], statistics[member, MEAN] = 1, standardised
            distance += abs(standardised) / count
    scale = max(1 - distance**2, 0.2) ** -0.5
    for member in range(size):
        if statistics[member, SCORED]:
            statistics[member, SPREAD] = (abs(statistics[member, MEAN]) - distance) * scale
    return True


@subroutine
def _score(outcome: Outcome, row: int) -> float:
    return float(outcome.scores[row]) if len(outcome.scores) else math.nan


@allocating_subroutine
def place_unseen_levels(
    outcome: Outcome, splitting: Ints, size: int, column: Codes, subsets: Bytes, subset: int
) -> None:
    """Send each level of `column` (rows,) that the sample lacked to the side that its rows resemble more."""
    sums = np.zeros((7, 256))  # One array for all, since numba compiles `zeros` anew for each kind of array.
    class_rows, rows, scored, total, seen, evidence = sums[:2], sums[2], sums[3], sums[4], sums[5], sums[6]
    for row in splitting[:size]:
        side, score = contains(subsets, subset, column[row]), _score(outcome, row)
        seen[column[row]] = 1
        rows[side] += 1
        class_rows[side, outcome.classes[row]] += 1
        if not math.isnan(score):
            scored[side] += 1
            total[side] += score
    for row in splitting[size:]:
        if not seen[column[row]]:
            label, score = outcome.classes[row], _score(outcome, row)
            odds = (class_rows[1, label] + 0.1) / (class_rows[0, label] + 0.1)
            evidence[column[row]] += math.log(odds * rows[0] / rows[1])
            if not math.isnan(score) and scored[0] and scored[1]:
                left, right = total[0] / scored[0], total[1] / scored[1]
                evidence[column[row]] += ((score - left) ** 2 - (score - right) ** 2) / 2
    for code in range(256):
        if evidence[code] and (evidence[code] > 0) != contains(subsets, subset, code):
            subsets[subset, code >> 3] ^= 1 << (code & 7)
