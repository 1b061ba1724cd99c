"""Normal scores, and curves: the smooth part of a tip's distribution of a number.

On the axis of normal scores, a curve is a line in the linear predictor plus a residual. The residual's
distribution function is linear between a dozen of the tip's own quantiles, with exponential tails, so it
can be skewed, two-humped or sharply bounded.
"""

import math
from typing import Any

import numpy as np

from arfsynth.core.arrays import Floats, Index, Ints, Singles
from arfsynth.core.kernels import kernel, subroutine
from arfsynth.forest.trees import sum_up

KNOTS = 12
SLOPE, TAIL_SCALE, FIRST_KNOT = range(3)
CURVE_SIZE = FIRST_KNOT + KNOTS
_TAIL = 0.02  # The share beyond each outer knot.
_PIECES = KNOTS - 1
_STEP = (1 - 2 * _TAIL) / _PIECES
# The outer knots are drawn in a little. A flat piece over a thinning flank would inflate the variance, and
# along a chain that wears correlations down.
_SHARES = (_TAIL + _STEP * np.arange(KNOTS)).clip(0.03, 0.97)
_TAIL_DEVIATIONS = 0.25
_SLOPE_DRIFT = 0.2  # How far a child's slope is expected to lie from its parent's.
_NORMAL_ROWS = 0.3  # The weight of a normal shape, which parts equal knots and fills an empty tip.
_REACH, _FINENESS = 8, 256  # Scores beyond the reach count as it.
_GRID = np.linspace(-_REACH, _REACH, 2 * _REACH * _FINENESS + 1)
_STRETCH = 4.0 * _REACH  # Moving each tip's residuals to a stretch of their own lets one sort serve all tips.
_SIMULATED = 16_384
FEW_ROWS = 256
"""Kernels work on so many rows at a time, which fit in the nearest cache."""
_NARROWEST = np.float32(1e-20)
_SERIES = tuple(1 / math.factorial(degree) for degree in range(7, -1, -1))


def normal_score(share: Floats) -> Floats:
    """Approximate the normal quantile, after Tukey. Any rising map would keep the density exact."""
    share = share.clip(0, 1)
    return np.asarray(4.91 * (share**0.14 - (1 - share) ** 0.14))


_NORMAL_KNOTS = normal_score(_SHARES)


def edges_and_centres(rows: Floats) -> tuple[Floats, Floats]:
    """Compute the scores at which bins of these sizes meet, from -inf to inf, and their middles."""
    cumulative = np.append(0, np.cumsum(rows))
    shares = cumulative / max(cumulative[-1], 1e-300)
    edges = np.where(shares <= 0, -np.inf, np.where(shares >= 1, np.inf, normal_score(shares)))
    return edges, normal_score((shares[:-1] + shares[1:]) / 2)


def fit_curves(parents: Ints, tip: Ints, etas: Singles, scores: Floats) -> tuple[Singles, Floats]:
    """Fit the curves (tips, CURVE_SIZE) to the tip, the linear predictor and the score of each row.

    Also returns each tip's variance of the scores, as a multiple of what its line leaves.
    """
    lines, residuals = np.zeros((len(parents), 5)), np.empty(len(tip))
    _fit_lines(parents, tip, etas, scores, lines, residuals)
    of_tips = lines[len(parents) // 2 :]
    curves = np.empty((len(of_tips), CURVE_SIZE), np.float32)
    _place_knots(of_tips, np.sort(residuals), curves)
    return curves, of_tips[:, -1]


@kernel
def _fit_lines(
    parents: Ints, tip: Ints, etas: Singles, scores: Floats, lines: Floats, residuals: Floats
) -> None:
    """Fill `lines` (nodes, 5) with the intercept, slope, residual variance, rows and ratio of variances.

    Each node is shrunk towards its parent. The other arrays are (rows,).
    """
    splits = len(parents) // 2
    moments = np.zeros((len(parents), 6))
    for row in range(len(tip)):
        x, y = np.float64(etas[row]), scores[row]
        for index, term in enumerate((1.0, x, y, x * x, x * y, y * y)):
            moments[splits + tip[row], index] += term
    sum_up(parents, moments)
    for node in range(len(parents)):
        n, x, y, xx, xy, yy = moments[node]
        intercept, slope, variance, ratio = 0.0, 0.0, 1.0, 1.0
        if node:
            intercept, slope, variance, _, _ = lines[parents[node]]
        if n > 0:
            x, y = x / n, y / n
            xx, xy, yy = xx - n * x * x, xy - n * x * y, yy - n * y * y
            stiffness = variance / _SLOPE_DRIFT**2
            slope = (xy + stiffness * slope) / (xx + stiffness)
            intercept, left = y - slope * x, max(yy - 2 * slope * xy + slope * slope * xx, 0.0)
            variance, ratio = (left + variance) / (n + 1) + 1e-8, (yy / n + 1e-6) / (left / n + 1e-6)
        for index, term in enumerate((intercept, slope, variance, n, ratio)):
            lines[node, index] = term
    for row in range(len(tip)):
        residual = scores[row] - lines[splits + tip[row], 1] * etas[row]
        residuals[row] = min(max(residual, 1 - _STRETCH / 2), _STRETCH / 2 - 1) + _STRETCH * tip[row]


@kernel
def _place_knots(lines: Floats, residuals: Floats, curves: Singles) -> None:
    """Fill `curves` from the tips' `lines` and their sorted `residuals`."""
    first, last = 0.0, len(residuals) - 1
    for tip in range(len(curves)):
        intercept, slope, variance, rows, _ = lines[tip]
        curves[tip, SLOPE], curves[tip, TAIL_SCALE] = slope, _TAIL_DEVIATIONS * math.sqrt(variance)
        position = -math.inf
        for knot in range(KNOTS):
            rank = first + max(min(_SHARES[knot] * rows - 0.5, rows - 1), 0.0)
            low, high = residuals[min(int(rank), last)], residuals[min(int(rank) + 1, last)]
            quantile = low + (rank - int(rank)) * (high - low) - _STRETCH * tip
            normal = intercept + math.sqrt(variance) * _NORMAL_KNOTS[knot]
            position = max(position, (rows * quantile + _NORMAL_ROWS * normal) / (rows + _NORMAL_ROWS))
            curves[tip, FIRST_KNOT + knot] = position
        first += rows


def align_edges(
    curves: Singles, tip: Ints, etas: Singles, weights: Floats, shares: Floats, rng: np.random.Generator
) -> Floats:
    """Find the scores below which the curves of these rows, with `weights` (tips,), have these shares.

    Curves blur the marginal a little. Bins that meet at these scores get their true shares back.
    """
    masses = np.append(0, np.full(len(_GRID) - 1, 1e-9))
    _simulate(curves, tip, etas, weights, rng.uniform(1e-9, 1, len(tip)), masses)
    below = masses.cumsum()
    return np.asarray(np.interp(shares, below / below[-1], _GRID))


@kernel
def _simulate(
    curves: Singles, tip: Ints, etas: Singles, weights: Floats, variates: Floats, masses: Floats
) -> None:
    """Draw a few scores from each row's curve, and add its weight to the `masses` up to each grid point."""
    repeats = min(max(_SIMULATED // len(tip), 1), 4)
    for row in range(len(tip)):
        for repeat in range(repeats):
            score = curve_quantile(curves, tip[row], etas[row], (repeat + variates[row]) / repeats)
            masses[1 + int(min(max((score + _REACH) * _FINENESS, 0.0), len(masses) - 2))] += weights[tip[row]]


@kernel
def replace_by_masses(curves: Singles, tip: Ints, etas: Singles, scores: Singles) -> None:
    """Replace each of the rising `scores` (scores, rows), but the last, by the `curve_mass` up to the next.

    The loops over a few rows have no branches, so that they compile to vector instructions. The tails are
    summed apart from the pieces between the knots, beside which single precision would lose them.
    """
    # For each row: its curve, its pieces' slopes, and its two sums at the score before.
    room = np.empty((CURVE_SIZE + _PIECES + 2, FEW_ROWS), np.float32)
    zero, step, end = np.float32(0), np.float32(_STEP), np.float32(_TAIL)
    for start in range(0, len(tip), FEW_ROWS):
        count = min(len(tip) - start, FEW_ROWS)
        for row in range(count):
            curve = np.uint32(tip[start:][row])
            for index in range(CURVE_SIZE):
                room[index, row] = curves[curve, index]
            room[SLOPE, row] *= etas[start:][row]
        for knot in range(FIRST_KNOT + 1, CURVE_SIZE):
            for row in range(count):
                room[_PIECES + knot, row] = step / max(room[knot, row] - room[knot - 1, row], _NARROWEST)
        for place in range(len(scores) - 1, -1, -1):
            own = scores[place, start:]
            for row in range(count):
                residual = own[row] - room[SLOPE, row]
                left, right = residual - room[FIRST_KNOT, row], room[CURVE_SIZE - 1, row] - residual
                tail = end * decay(min(left, right, zero) / room[TAIL_SCALE, row])
                inner, tail = (zero, tail) if right > 0 else (end + end, -tail)
                for knot in range(FIRST_KNOT + 1, CURVE_SIZE):
                    rise = (residual - room[knot - 1, row]) * room[_PIECES + knot, row]
                    inner += min(max(rise, zero), step)
                own[row] = max((room[-2, row] - inner) + (room[-1, row] - tail), zero)
                room[-2, row], room[-1, row] = inner, tail


@subroutine
def decay(exponent: Any) -> Any:
    """Compute exp of a number up to 0 in its own precision, by arithmetic alone. From -45 down it is 0."""
    real = type(exponent)
    x, power = max(exponent, real(-45)) * real(1 / 64), real(0)
    for coefficient in _SERIES:
        power = power * x + real(coefficient)
    for _ in range(6):
        power *= power
    return power if exponent > real(-45) else real(0)


@subroutine
def curve_mass(curves: Singles, curve: Index, eta: float, low: float, high: float) -> float:
    """Compute the probability that a curve gives to the scores from `low` to `high`."""
    if low == high:
        return 0.0
    line = curves[curve, SLOPE] * np.float64(eta)
    return max(_share_below(curves, curve, high - line) - _share_below(curves, curve, low - line), 0.0)


@subroutine
def curve_share(curves: Singles, curve: Index, eta: float, score: float) -> float:
    """Evaluate a curve's distribution function at a score."""
    return _share_below(curves, curve, score - curves[curve, SLOPE] * np.float64(eta))


@subroutine
def _share_below(curves: Singles, curve: Index, residual: float) -> float:
    passed = 0
    for knot in range(FIRST_KNOT, CURVE_SIZE):
        passed += curves[curve, knot] <= residual
    if passed == 0:
        return _TAIL * math.exp((residual - curves[curve, FIRST_KNOT]) / curves[curve, TAIL_SCALE])
    below = np.float64(curves[curve, FIRST_KNOT + passed - 1])
    if passed == KNOTS:
        return 1 - _TAIL * math.exp((below - residual) / curves[curve, TAIL_SCALE])
    above = curves[curve, FIRST_KNOT + passed]
    return float(_TAIL + _STEP * (passed - 1 + (residual - below) / (above - below)))


@subroutine
def curve_quantile(curves: Singles, curve: Index, eta: float, share: float) -> float:
    """Evaluate a curve's quantile function at a share."""
    line = curves[curve, SLOPE] * np.float64(eta)
    scale = curves[curve, TAIL_SCALE]
    if share <= _TAIL:
        return float(line + curves[curve, FIRST_KNOT] + scale * math.log(share / _TAIL))
    if share >= 1 - _TAIL:
        return float(line + curves[curve, CURVE_SIZE - 1] - scale * math.log((1 - share) / _TAIL))
    steps = (share - _TAIL) / _STEP
    passed = min(int(steps), KNOTS - 2)
    below = np.float64(curves[curve, FIRST_KNOT + passed])
    return float(line + below + (steps - passed) * (curves[curve, FIRST_KNOT + passed + 1] - below))
