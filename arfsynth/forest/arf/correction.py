"""The second adversarial loop, which corrects the finished model.

Its discriminator is linear in products of two terms. It finds the moments in which synthetic rows differ
most from real ones, and the leaves then match them.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence

from arfsynth.core.arrays import Bools, Codes, Floats, Longs, Singles
from arfsynth.core.executors import on_threads
from arfsynth.core.streams import branch
from arfsynth.forest.arf.adversary import Rounds, reason_to_stop
from arfsynth.forest.arf.effects import calendar_moments, find_effects, weighted_moments
from arfsynth.forest.forde.family import Fitting, MatchMoments
from arfsynth.forest.forde.leaves import Leaves, Partition, Space, Training
from arfsynth.forest.forde.terms import CONSTANT, Kind, Terms, make_terms
from arfsynth.forest.forge import forge_codes, forge_given
from arfsynth.forest.trees import Forest

_MOST_TERMS = 640  # Of a wider table, each round examines some columns only.
_MOST_FINDINGS = 128
_LEAST_Z = 2.5
_SHRINKAGE = 0.1  # Of the products' covariance, towards its diagonal.
_MOST_ROWS = 10_000  # Of the real rows in each half.
_MOST_CELLS = 1_000_000
_MOST_REPEATS = 4  # Synthetic rows for each real one of a small table, so that they add little noise.
_SMALL_ROWS = 2_000
_LINEAR: tuple[Kind, ...] = ("value", "level")
_MOST_LINEAR = 768
_LINEAR_CELLS = 2_000_000  # Moments × rows.
_ROWS_PER_MOMENT, _FEWEST_ROWS_PER_MOMENT = 12, 2
_STUDY_ROWS, _ROWS_PER_T = 500, 250  # With more rows than a small study, a moment needs a t that grows.
_MODEST = 0.2  # About a correlation. Trees shrink a weaker effect by a standard error or two.
_MOST_MODEST = 256  # More would tilt nearly every link, which doubles the time of a fit and of a draw.
_LARGE_ROWS = 6_000  # From here on, trees keep the strong effects, and the faintest are not worth a tilt.


class Half(NamedTuple):
    """Half of the real rows, and synthetic rows to set against them. Both are (columns, rows)."""

    real: Codes
    synthetic: Codes


class Verdict(NamedTuple):
    """The discriminator's result. Moments are (moments, 2) pairs of terms, the worst first."""

    accuracy: float  # On rows that it did not train on.
    chance: float  # Two standard errors of that.
    found: Longs
    certain: Longs  # Those of `found` that chance would hardly give among so many.
    linear: Longs  # All the moments on which a linear regression rests.
    modest: Longs  # Those of them that are clear in the real rows, but weak.


class _Sums(NamedTuple):
    """Over some rows, of each product and of its square. Both are (terms, terms)."""

    rows: int
    products: Singles
    squares: Singles

    @classmethod
    def of(cls, design: Singles) -> "_Sums":
        squared = design**2
        return cls(design.shape[1], design @ design.T, squared @ squared.T)

    def t(self, pairs: Longs) -> Floats:
        """Compute by how many standard errors each of these products' means differs from 0."""
        at = tuple(pairs.T)
        return np.asarray(np.abs(self.products[at]) / np.sqrt(self.squares[at]).clip(1e-9))

    def plus(self, other: "_Sums") -> "_Sums":
        return _Sums(self.rows + other.rows, self.products + other.products, self.squares + other.squares)


def discriminate(
    terms: Terms, halves: list[Half], context: int, rng: np.random.Generator, threads: int = 1
) -> Verdict:
    """Train on each of two halves and test on the other. The first `context` columns are real in all rows."""
    examined = _examined(terms, rng)
    columns = terms.columns[examined]
    pairs = np.argwhere((columns[:, None] < columns) & (columns >= context))
    designs = on_threads(lambda half: [terms.design(examined, codes) for codes in half], halves, threads)

    def train_on(side: int) -> tuple[list[_Sums], float]:
        sums = [_Sums.of(design) for design in designs[side]]
        found = _worst(pairs, _z_scores(pairs, *sums))
        products = [[design[found[:, 0]] * design[found[:, 1]] for design in half] for half in designs]
        return sums, _accuracy(products[side], products[1 - side])

    sums, accuracies = zip(*on_threads(train_on, range(2), threads), strict=True)
    real = sums[0][0].plus(sums[1][0])
    z = _z_scores(pairs, real, sums[0][1].plus(sums[1][1]))
    linear = np.asarray(np.isin(examined, terms.of_kind(*_LINEAR))[pairs].all(axis=1))
    is_crowded = not context and linear.sum() * _FEWEST_ROWS_PER_MOMENT > real.rows
    if not context:
        linear[linear] = _worth_matching(pairs[linear], real, is_crowded)
    ranked = pairs[linear][np.argsort(-z[linear], kind="stable")]
    chance = sum(codes.shape[1] ** -1 for half in halves for codes in half) ** 0.5 / 4
    certain = _worst(pairs, z, np.sqrt(2 * np.log(len(pairs) + 1)))
    found = certain if is_crowded else _worst(pairs, z)
    moments = found, certain, ranked, ranked[_are_modest(ranked, real)]
    return Verdict(float(np.mean(accuracies)), chance, *(examined[each] for each in moments))


def _are_modest(pairs: Longs, real: _Sums) -> Bools:
    """Mark the moments that are too far from zero for chance, and near enough for trees to shrink them."""
    t = real.t(pairs)
    return np.asarray((t >= _LEAST_Z) & (t <= _MODEST * real.rows**0.5))


def _examined(terms: Terms, rng: np.random.Generator) -> Longs:
    """Choose as many terms as are affordable: the linear ones first, and a column's together."""
    lots = rng.random(len(terms.cuts))[terms.columns] + ~np.isin(terms.kinds, _LINEAR)
    candidates = terms.of_kind(*_LINEAR, "square", "interval")
    return np.sort(candidates[np.argsort(lots[candidates], kind="stable")[:_MOST_TERMS]])


def _z_scores(pairs: Longs, real: _Sums, synthetic: _Sums) -> Floats:
    """Compute by how many standard errors each product's mean differs between the two."""
    at = tuple(pairs.T)
    both = real.plus(synthetic)
    variance = both.squares[at] / both.rows - (both.products[at] / both.rows) ** 2
    difference = real.products[at] / real.rows - synthetic.products[at] / synthetic.rows
    error = np.sqrt(variance.clip(1e-9) * (1 / real.rows + 1 / synthetic.rows))
    return np.asarray(np.abs(difference) / error)


def _worth_matching(pairs: Longs, real: _Sums, is_crowded: bool) -> Bools:
    """Mark the linear moments that tell an analyst more than they tell an attacker.

    Where they are many, most are noise. Only in a small study can a large effect hide among those.
    But matching d moments of n rows gives an attacker an AUC of Φ(√(d / 2n)), too much for a crowded one.
    """
    are_few = len(pairs) * _ROWS_PER_MOMENT <= real.rows
    least = _LEAST_Z if is_crowded else min((real.rows - _STUDY_ROWS) / _ROWS_PER_T, _LEAST_Z)
    return np.asarray(are_few | (real.t(pairs) >= least))


def _worst(pairs: Longs, z: Floats, least_z: float = 0.0) -> Longs:
    clear = np.flatnonzero(z >= max(least_z, _LEAST_Z))
    return pairs[clear[np.argsort(-z[clear], kind="stable")[:_MOST_FINDINGS]]]


def _accuracy(train: list[Singles], test: list[Singles]) -> float:
    """Fit Fisher's discriminant to [real, synthetic] products, and return its balanced test accuracy."""
    if not len(train[0]):
        return 0.5
    real, synthetic = (rows.mean(axis=1) for rows in train)
    centred = np.hstack(train) - synthetic[:, None]
    covariance = (centred @ centred.T).astype(np.float64)
    covariance += np.diag(_SHRINKAGE * covariance.diagonal() + 1e-9)
    weights = np.linalg.solve(covariance, real - synthetic).astype(np.float32)
    # Products are skewed, so the medians part the two sides better than the means do.
    threshold = np.mean([np.median(weights @ rows) for rows in train])
    return float((weights @ test[0] > threshold).mean() + (weights @ test[1] <= threshold).mean()) / 2


def correct(
    fitting: Fitting, partition: Partition, leaves: Leaves, match: MatchMoments, seed: SeedSequence
) -> tuple[Leaves, Rounds]:
    """Match the moments that the discriminator finds, until it finds nothing on rows that it has not seen.

    A small table, or one with a context, is corrected once in any case, with the moments of linear
    regressions added. A modest effect there is too faint for a test on half of the rows, but an analyst wants
    it kept. Any other table matches the moments of which the discriminator is certain, those of its survey
    weight and its calendar, and those of its modest effects if they are few.
    """
    training, settings, plan, executor, _ = fitting
    terms, context, required = next(executor.map(_prepare, [plan.tree_rows < _LARGE_ROWS], training))
    accuracies: list[float] = []
    moments = np.zeros((0, 3), np.int64)
    affordable = min(_MOST_LINEAR, _LINEAR_CELLS // plan.tree_rows)
    is_large = plan.tree_rows >= _LARGE_ROWS and not context
    while True:
        model = partition.forest, executor.share(leaves), terms, executor.callers
        verdict = next(executor.map(_test_model, [branch(seed, 0, len(accuracies))], training, *model))
        accuracies.append(verdict.accuracy)
        stop = reason_to_stop(accuracies, settings, verdict.chance)
        if is_large and len(accuracies) == 1 and len(verdict.modest) <= _MOST_MODEST:
            required = _distinct(np.vstack([required, np.insert(verdict.modest, 0, CONSTANT, axis=1)]))
        if stop and (len(accuracies) > 1 or (is_large and not len(required)) or not settings.max_rounds):
            return leaves, Rounds(tuple(accuracies), stop)
        linear = verdict.linear[: affordable if len(accuracies) == 1 else 0]
        wrong = [verdict.found if context or plan.tree_rows <= _STUDY_ROWS else verdict.certain]
        wrong += [] if is_large else [linear]
        matched = len(moments)
        moments = _distinct(np.vstack([required, moments, np.insert(np.vstack(wrong), 0, CONSTANT, axis=1)]))
        if len(moments) > matched:
            leaves = match(fitting, partition, leaves, terms, moments, len(required), branch(seed, 1))


def _prepare(is_small: bool, training: Training) -> tuple[Terms, int, Longs]:
    """Make the terms, count the context, and list the moments that must be matched whatever they gain."""
    terms = make_terms(training.bins[: training.modelled])
    required = [weighted_moments(terms, j) for j, bins in enumerate(training.bins) if bins.role == "weight"]
    if parts := [j for j, bins in enumerate(training.bins) if bins.role in ("calendar", "season")]:
        required.append(calendar_moments(terms, np.array(parts), training.codes))
    if is_small and not training.context and not len(training.units):
        required.append(find_effects(terms, training.codes))
    return terms, training.context, _distinct(np.vstack([np.zeros((0, 3)), *required]).astype(np.int64))


def _distinct(moments: Longs) -> Longs:
    return moments[np.sort(np.unique(np.sort(moments), axis=0, return_index=True)[1])]


def _test_model(
    seed: SeedSequence, training: Training, forest: Forest, leaves: Leaves, terms: Terms, threads: int
) -> Verdict:
    """Run the discriminator on the model's rows and the real ones. A unit's rows all fall in one half."""
    rng = np.random.default_rng(seed)
    space = Space(forest, training.bins, training.modelled, training.context)
    units = training.units if len(training.units) else np.arange(training.rows)
    distinct, unit = np.unique(units, return_inverse=True)
    if len(distinct) < 2 or len(np.unique(terms.columns[1:])) < 2:  # No halves, or no products.
        return Verdict(0.5, 0.0, *np.zeros((4, 0, 2), np.int64))
    side = rng.permutation(len(distinct))[unit] % 2

    def half_of(number: int) -> Half:
        rows = np.flatnonzero(side == number)[: min(_MOST_ROWS, _MOST_CELLS // len(training.bins))]
        real = training.codes.take(rows, axis=1)
        return Half(real, _draw_like(real, space, leaves, np.random.default_rng(branch(seed, number))))

    return discriminate(terms, on_threads(half_of, range(2), threads), training.context, rng, threads)


def _draw_like(real: Codes, space: Space, leaves: Leaves, rng: np.random.Generator) -> Codes:
    """Draw at least as many rows from the model, with the same context."""
    repeats = min(max(_SMALL_ROWS // real.shape[1], 1), _MOST_REPEATS)
    if space.context:
        return forge_given(space, leaves, np.tile(real[: space.context], repeats), rng).codes
    return forge_codes(space, leaves, repeats * real.shape[1], rng).codes
