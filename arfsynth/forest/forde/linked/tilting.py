"""Fit the tilts under which linked leaves have the real rows' moments. Each leaf is a task of its own.

A product of terms belongs to the link of its last column. The link gets the least tilt, by maximum
entropy, under which its own terms have the real regressions on the earlier terms. The dual problem is a
logistic regression of the band on the products, with the tip as an offset.

A large leaf's links are fitted in its real rows. A small leaf's tips follow those rows too closely for that,
so it draws rows of its own as it goes, and each link is fitted in those.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence

from arfsynth.core.arrays import Bools, Codes, Floats, Ints, Longs, Singles
from arfsynth.core.streams import branch, state_from
from arfsynth.forest.forde.family import Fitting
from arfsynth.forest.forde.leaves import Partition, Training
from arfsynth.forest.forde.linked.chains import MOST_TILT, Chains, LinkArrays, Tilts, draw_link, reach
from arfsynth.forest.forde.linked.leaves import LinkedLeaves
from arfsynth.forest.forde.terms import CONSTANT, Terms

_MOST_STEPS = 20
_TOLERANCE = 0.005  # In nats, or as below if that is more.
_SHARE_OF_LEAST_GAIN = 0.03
_MOST_LEVERAGE = 0.5
_MOST_ROWS = 8_192
_MOST_CLOSE_ROWS = 32_768  # Given a context, or where moments are required.
_MOST_DRAWN = 4_096
_MOST_REPEATS = 8  # Drawn rows for each real one.
_MOST_PRODUCTS = 64  # Of a link, besides those with the constant.
_ROWS_PER_PRODUCT = 6
_PENALTY = 1 / 30**2  # A weight's prior has a standard deviation of 30.
_MOST_WEIGHT, _MOST_FACTOR = 60, 1e6
_MOST_MISS = 0.01  # In the mean of a term.
_NAT_ROWS = 3_000  # In so many rows, a tilt has to gain one nat.
_AMPLE_GAIN = 0.002  # In nats for each row.
_TINY = np.float32(1e-12)
_Task = tuple[int, Ints, SeedSequence]  # The number of a leaf, its rows, and its seed.


class TiltProblem(NamedTuple):
    """A link in some rows, and the products by which to tilt it."""

    masses: Singles  # (bands, rows): the probabilities before the tilt.
    inputs: Singles  # (products, rows)
    values: Singles  # (outputs, bands)
    output: Longs  # (products,): each one's row of `values`.


class Solution(NamedTuple):
    weights: Floats  # (products,)
    factors: Singles  # (bands, rows): what they multiply the masses by.
    gain: float  # In nats.


def solve(problem: TiltProblem, sums: Floats, penalty: float, least_gain: float) -> Solution | None:
    """Maximise weights · `sums` - Σ log normaliser - ½ `penalty` |weights|², by BFGS.

    None if that would gain less than `least_gain`.
    """
    masses = problem.masses
    inputs = problem.inputs
    values = problem.values[problem.output]

    def evaluate(weights: Floats) -> Solution:
        factors = (values.T * weights.astype(np.float32)) @ inputs
        peaks = factors.max(axis=0)
        factors -= peaks
        np.exp(np.maximum(factors, -MOST_TILT, out=factors), out=factors)
        totals = np.einsum("br,br->r", masses, factors)
        factors /= totals
        gain = weights @ (sums - penalty * weights / 2) - (np.log(totals) + peaks).sum(dtype=np.float64)
        return Solution(weights, factors, gain)

    def slope(at: Solution) -> Floats:
        expected: Floats = np.einsum("pb,pb->p", inputs @ (masses * at.factors).T, values)
        return sums - expected - penalty * at.weights

    best = Solution(np.zeros(len(inputs)), np.ones_like(masses), 0.0)
    gradient = slope(best)
    hessian = _covariance(problem) + penalty * np.eye(len(inputs))
    for _ in range(_MOST_STEPS):
        step = np.linalg.solve(hessian, gradient)
        promised = gradient @ step / 2
        is_hopeless = best.gain + promised < least_gain / 2
        if is_hopeless or promised < max(_TOLERANCE, _SHARE_OF_LEAST_GAIN * least_gain):
            break
        offers = (evaluate(best.weights + size * step) for size in (1, 0.3, 0.1, 0.01, 0.001))
        if not (better := next((offer for offer in offers if offer.gain > best.gain), None)):
            break
        step, change = better.weights - best.weights, gradient - slope(better)
        if (curvature := step @ change) > 0:
            expected = hessian @ step
            hessian += np.outer(change, change / curvature) - np.outer(expected, expected / (step @ expected))
        best = better
        gradient = gradient - change
    return best if best.gain >= least_gain else None


def _solve_safely(
    problem: TiltProblem, sums: Floats, penalty: float, least_gain: float, has_tails: bool
) -> Solution | None:
    """Stiffen the penalty while the weights run towards sums that no tilt reaches, and spoil the marginal.

    Likewise while they blow up a curve's far tail, which costs little in these rows. Others would land in it.
    """
    is_marginal = (problem.inputs == 1).all(axis=1)
    while found := solve(problem, sums, penalty, least_gain):
        reached = problem.values[problem.output] @ np.einsum("br,br->b", problem.masses, found.factors)
        miss = np.abs(reached - sums)[is_marginal].max(initial=0) / problem.masses.shape[1]
        is_tame = not has_tails or found.factors.max() < _MOST_FACTOR
        if is_tame and (miss < _MOST_MISS or np.abs(found.weights).max() < _MOST_WEIGHT):
            break
        penalty *= 30
    return found


def _covariance(problem: TiltProblem) -> Floats:
    """Approximate the sum over the rows of the products' covariance before the tilt.

    The variances are exact. The correlations are as if the outputs' were the same in every row.
    """
    masses, inputs, values, output = problem
    means = values @ masses
    variances = (values**2 @ masses - means**2).clip(1e-9)
    scaled = inputs * np.sqrt(variances)[output]
    together = (values * masses.sum(axis=1)) @ values.T - means @ means.T
    spectrum, axes = np.linalg.eigh(together.astype(np.float64))
    together = axes * spectrum.clip(1e-3) @ axes.T
    deviations = np.sqrt(together.diagonal())
    covariance = (scaled @ scaled.T) * (together / np.outer(deviations, deviations))[np.ix_(output, output)]
    return np.asarray(covariance + np.diag(1e-4 * covariance.diagonal()))


def supported(inputs: Singles, units: Ints, least: int) -> Bools:
    """Mark the `inputs` (terms, rows) that single nobody out. `units` has each row's unit, or is empty.

    A term must have `least` units above its mean and as many below. And since several terms can together
    isolate one unit, terms are dropped until no unit has more than half the say in its own prediction.
    """
    if least <= 1:
        return np.ones(len(inputs), bool)
    centred = inputs - inputs.mean(axis=1, keepdims=True)
    gram = (centred @ centred.T).astype(np.float64)
    sums = centred
    rows = np.ones(1)
    sides = [centred > 1e-6, centred < -1e-6]
    if len(units):
        order = np.argsort(units, kind="stable")
        _, first, counts = np.unique(units[order], return_index=True, return_counts=True)
        sums = np.add.reduceat(centred[:, order], first, axis=1)
        rows = counts.astype(np.float64)
        sides = [np.logical_or.reduceat(side[:, order], first, axis=1) for side in sides]
    kept = np.minimum(*(np.count_nonzero(side, axis=1) for side in sides)) >= least
    while kept.any():
        among = gram[np.ix_(kept, kept)]
        inverse = np.linalg.inv(among + np.diag(1e-5 * among.diagonal() + 1e-3))
        slopes = inverse.astype(np.float32) @ sums[kept]
        leverages = np.einsum("tu,tu->u", slopes, sums[kept]) / rows + rows / inputs.shape[1]
        if leverages.max() <= _MOST_LEVERAGE:
            break
        worst = leverages.argmax()
        kept[np.flatnonzero(kept)[np.argmax(slopes[:, worst] * sums[kept, worst])]] = False
    return np.asarray(kept)


class _Tilt(NamedTuple):
    products: Longs  # (products, 3): the partner, the input and the output.
    weights: Floats


_NO_TILT = _Tilt(np.zeros((0, 3), np.int64), np.zeros(0))


def match_moments(
    fitting: Fitting,
    partition: Partition,
    leaves: LinkedLeaves,
    terms: Terms,
    moments: Longs,
    required: int,
    seed: SeedSequence,
) -> LinkedLeaves:
    """Tilt the leaves afresh to match `moments` (moments, 3), the worst first.

    The first `required` are matched whatever that gains, and the others where it gains enough.
    """
    executor = fitting.executor
    least_rows = max(fitting.plan.min_units, fitting.settings.min_rows or 1)
    members = partition.by_leaf()
    tasks = ((leaf, rows, branch(seed, leaf)) for leaf, rows in enumerate(members))
    # No link is tilted yet, but `reach` takes each column's bands from the tilts.
    blank = replace(
        Tilts.none(leaves.order.size), cuts=terms.cuts, columns=terms.columns, values=terms.values
    )
    shared = executor.share(replace(leaves, tilts=blank).chains), executor.share(terms)
    chains = executor.map(_tilt_chain, tasks, fitting.training, *shared, moments, required, least_rows)
    links = [tilt for chain in fitting.progress.track(chains, "Correcting", len(members)) for tilt in chain]
    products, weights = map(np.concatenate, zip(*links, strict=True))
    counts = np.array([len(tilt.weights) for tilt in links], np.int32)
    partners, inputs, outputs = np.ascontiguousarray(products.T, np.int32)
    fitted = counts, inputs, outputs, weights.astype(np.float32), partners
    return replace(leaves, tilts=Tilts(terms.cuts, terms.columns, terms.values, *fitted))


def _tilt_chain(
    task: _Task,
    training: Training,
    chains: Chains,
    terms: Terms,
    moments: Longs,
    required: int,
    least_rows: int,
) -> list[_Tilt]:
    """Go along a chain, and tilt each link in turn."""
    leaf, leaf_rows, seed = task
    rng = np.random.default_rng(seed)
    order = chains.order[leaf]
    members = rng.permutation(leaf_rows)[: _MOST_CLOSE_ROWS if training.context or required else _MOST_ROWS]
    real = np.zeros((len(order) + 1, len(members)), np.uint8)
    training.codes.take(members, axis=1, out=real[:-1])
    repeats = min(max(_MOST_DRAWN // len(members), 1), _MOST_REPEATS)
    codes = np.tile(real, repeats) if repeats > 1 else real
    steps = np.where(moments == CONSTANT, -1, np.argsort(order)[terms.columns[moments]])
    products = np.take_along_axis(moments, np.argsort(steps), axis=1)  # As (partner, input, output).
    steps = steps.max(axis=1)
    units = training.units_of(members)
    most = min(_MOST_PRODUCTS, len(members) // _ROWS_PER_PRODUCT)
    worthwhile = _worthwhile(len(members), bool(training.context))
    left_out = 1 - len(members) / len(leaf_rows)  # A sample's own quirks are not worth matching.

    tilts = [_NO_TILT] * len(order)
    state = state_from(rng)
    for step in range(training.context, steps.max(initial=-1) + 1):
        column = order[step]
        own = np.flatnonzero(steps == step)[:most]
        if len(own):
            distinct, which = np.unique(products[own, :2], axis=0, return_inverse=True)
            own = own[supported(_inputs(terms, distinct, real), units, least_rows)[which.ravel()]]
        if not len(own) and codes is real:
            continue
        link = reach(chains, leaf * len(order) + step, codes, 0, codes.shape[1], True)
        link.factors[:] = 1
        # Given a context, a stiffer tilt lets the large values of a history fade.
        has_tails = len(link.curves) > 0 and not training.context
        for chosen, is_required in ((own, False), (own[own < required], True)):
            if len(chosen):
                matched = _with_marginal(products[chosen], terms, column)
                problem, sums = _pose(link, terms, matched, real, codes)
                least_gain = 0 if is_required else max(repeats * worthwhile, left_out * len(matched))
                if found := _solve_safely(problem, sums, repeats * _PENALTY, least_gain, has_tails):
                    tilts[step] = _Tilt(matched, found.weights)
                    link.factors[:] = found.factors
                    break
        if codes is not real:
            draw_link(link, state, codes[column])
    return tilts


def _worthwhile(rows: int, in_context: bool) -> float:
    """Compute the nats that a tilt must gain in so many rows, since it slows every draw.

    Given a context, rows build on earlier ones and so on their errors, and a small gain is worth more.
    """
    size = rows / _NAT_ROWS
    return size**2 if size < 1 else size if in_context else min(size**4, _AMPLE_GAIN * rows)


def _with_marginal(products: Longs, terms: Terms, column: int) -> Longs:
    """Add to `products` (products, 3) those that keep the column's own distribution, and sort them."""
    own = terms.of_kind("value", "square")
    outputs = np.append(products[:, 2], own[terms.columns[own] == column])
    return np.unique(np.vstack([products, np.insert(outputs[:, None], [0, 0], CONSTANT, axis=1)]), axis=0)


def _inputs(terms: Terms, products: Longs, codes: Codes) -> Singles:
    """Evaluate each product's input times its partner, as (products, rows)."""
    inputs = terms.design(products[:, 1], codes)
    interacts = products[:, 0] != CONSTANT
    inputs[interacts] *= terms.design(products[interacts, 0], codes)
    return inputs


def _pose(
    link: LinkArrays, terms: Terms, products: Longs, real: Codes, codes: Codes
) -> tuple[TiltProblem, Floats]:
    """State the problem for a link in the rows of `codes`, and the sums that its products should have."""
    distinct, output = np.unique(products[:, 2], return_inverse=True)
    values = terms.values[distinct, : len(link.masses)]
    problem = TiltProblem(link.masses + _TINY, _inputs(terms, products, codes), values, output)
    wanted = terms.design(distinct, real)
    if codes is not real:
        own = np.flatnonzero(np.isin(distinct, terms.of_kind("value", "square")))
        wanted = _predict(problem, _inputs(terms, products, real), wanted, own)
    sums = np.einsum("pr,pr->p", problem.inputs, wanted[output]).astype(np.float64)
    return problem, sums


def _predict(problem: TiltProblem, inputs: Singles, outputs: Singles, own: Longs) -> Singles:
    """Predict each output in the drawn rows, by least squares on the real `inputs` and `outputs`.

    `own` are the places of a number's value and its square. The square is predicted as the prediction's
    square plus what is left, so that the residual variance is matched too.
    """
    both = np.hstack([inputs, problem.inputs])
    rows = inputs.shape[1]
    predicted = np.zeros((len(outputs), both.shape[1]), np.float32)
    for number, (output, prediction) in enumerate(zip(outputs, predicted, strict=True)):
        if number in own[1:]:
            prediction += predicted[own[0]] ** 2
        given = both[problem.output == number]
        gram = given[:, :rows] @ given[:, :rows].T + _PENALTY * np.eye(len(given))
        slopes = np.linalg.solve(gram, given[:, :rows] @ (output - prediction[:rows]))
        prediction += slopes.astype(np.float32) @ given
    return predicted[:, rows:]
