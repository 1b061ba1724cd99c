"""The second adversarial loop: the finished model's own rows face a discriminator, which corrects it."""

import numpy as np

from arfsynth.arf.adversary import Rounds, reason_to_stop
from arfsynth.arf.discriminator import Half, Verdict, discriminate
from arfsynth.arrays import Codes, Longs
from arfsynth.forde.family import Fitting, MatchMoments
from arfsynth.forde.leaves import Leaves, Space
from arfsynth.forde.terms import Terms, make_terms
from arfsynth.forde.training import Partition, Training
from arfsynth.forge.sampling import forge, forge_given
from arfsynth.runtime.streams import branch
from arfsynth.trees.forest import Forest

_MOST_ROWS = 10_000  # Of the real rows in each half.
_MOST_CELLS = 1_000_000
_MOST_REPEATS = 4  # Synthetic rows for each real one of a small table, so that they add little noise.
_SMALL_ROWS = 2_000
_MOST_LINEAR = 768
_LINEAR_CELLS = 2_000_000  # Moments × rows. A large table's trees leave few of them wrong.
_LARGE_ROWS = 6_000  # From here on a test is keen enough, and what it is unsure of is not worth a tilt.


def correct(
    fitting: Fitting, partition: Partition, leaves: Leaves, match: MatchMoments, seed: np.random.SeedSequence
) -> tuple[Leaves, Rounds]:
    """Match the moments that the discriminator finds, until it finds nothing on rows that it has not seen.

    A small table, or one with a context, is corrected once in any case, with the moments of linear
    regressions added. A modest effect there is too faint for a test on half of the rows, but an analyst wants
    it kept. Any other table matches only the moments of which the discriminator is certain.
    """
    training, settings, plan, executor, _ = fitting
    terms, context = next(executor.map(_terms_and_context, [None], training))
    accuracies: list[float] = []
    moments = np.zeros((0, 2), np.int64)
    affordable = min(_MOST_LINEAR, _LINEAR_CELLS // plan.tree_rows)
    is_large = plan.tree_rows >= _LARGE_ROWS and not context
    while True:
        task = branch(seed, 0, len(accuracies))
        verdict = next(executor.map(_face, [task], training, partition.forest, executor.share(leaves), terms))
        accuracies.append(verdict.accuracy)
        stop = reason_to_stop(accuracies, settings, verdict.chance)
        if stop and (len(accuracies) > 1 or is_large or not settings.max_rounds):
            return leaves, Rounds(tuple(accuracies), stop)
        linear = verdict.linear[: affordable if len(accuracies) == 1 else 0]
        wrong = [verdict.certain] if is_large else [verdict.found, linear]
        matched, moments = len(moments), _distinct(np.vstack([moments, *wrong]))
        if len(moments) > matched:
            leaves = match(fitting, partition, leaves, terms, moments, branch(seed, 1))


def _distinct(moments: Longs) -> Longs:
    return moments[np.sort(np.unique(moments, axis=0, return_index=True)[1])]


def _terms_and_context(_: None, training: Training) -> tuple[Terms, int]:
    return make_terms(training.bins[: training.modelled]), training.context


def _face(
    seed: np.random.SeedSequence, training: Training, forest: Forest, leaves: Leaves, terms: Terms
) -> Verdict:
    """Set the model's rows against the real ones. A unit's rows all fall in one half."""
    rng, space = (
        np.random.default_rng(seed),
        Space(forest, training.bins, training.modelled, training.context),
    )
    units = training.units if len(training.units) else np.arange(training.rows)
    distinct, unit = np.unique(units, return_inverse=True)
    if len(distinct) < 2 or len(np.unique(terms.columns[1:])) < 2:  # No halves, or no products.
        return Verdict(0.5, 0.0, *np.zeros((3, 0, 2), np.int64))
    side, halves = rng.permutation(len(distinct))[unit] % 2, []
    for half in range(2):
        rows = np.flatnonzero(side == half)[: min(_MOST_ROWS, _MOST_CELLS // len(training.bins))]
        real = training.codes.take(rows, axis=1)
        halves.append(Half(real, _draw_like(real, space, leaves, rng)))
    return discriminate(terms, halves, training.context, rng)


def _draw_like(real: Codes, space: Space, leaves: Leaves, rng: np.random.Generator) -> Codes:
    """At least as many of the model's rows, with the same context."""
    repeats = min(max(_SMALL_ROWS // real.shape[1], 1), _MOST_REPEATS)
    if space.context:
        return forge_given(space, leaves, np.tile(real[: space.context], repeats), rng).codes
    return forge(space, leaves, repeats * real.shape[1], rng).codes
