"""ARF: find a partition in whose leaves the columns look independent."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from arfsynth.core.arrays import Bools, Codes, Floats, Ints, Longs
from arfsynth.core.settings import ModelSettings
from arfsynth.core.streams import branch, state_from
from arfsynth.forest.forde.family import Fitting, ForestPlan
from arfsynth.forest.forde.leaves import Partition, Training
from arfsynth.forest.grower import Features, Grown, Limits, grow
from arfsynth.forest.splitting import Response
from arfsynth.forest.trees import Forest, Trees

_Task = tuple[int, np.random.SeedSequence]  # The number of a tree, and its seed.
Stop = Literal["converged", "no longer falling", "cap on rounds"]


@dataclass(frozen=True)
class Rounds:
    """How the adversarial loop went."""

    accuracies: tuple[float, ...]  # Of each round's discriminator, on rows that it did not train on.
    stop: Stop
    corrections: "Rounds | None" = None  # The rounds against the finished model, if it faced any.


class _Voter(NamedTuple):
    """One tree of a discriminator."""

    grown: Grown
    out_of_bag: Bools
    votes: Floats
    """For each of the discriminator's real and then synthetic rows, the probability that it is real."""
    synthetic: Codes  # Its share of the next round's synthetic rows.


def find_partition(fitting: Fitting, seed: np.random.SeedSequence) -> tuple[Partition, Rounds]:
    """Train forests against each other's synthetic rows, and keep the one that made the last of them."""
    training, settings, plan, executor, progress = fitting
    synthetic = executor.collect(np.hstack, _draw_from_marginals, [branch(seed, 0)], training, plan)
    accuracies: list[float] = []
    generator: list[Grown] = []
    while True:
        seeds = enumerate(branch(seed, 1, len(accuracies), tree) for tree in range(plan.trees))
        trees = executor.map(_grow_discriminator, seeds, training, synthetic, settings, plan)
        discriminator, fresh = [], []
        votes, voting = np.zeros((2, 2 * plan.discriminator_rows))
        for voter in progress.track(trees, f"ARF round {len(accuracies)}", plan.trees):
            discriminator.append(voter.grown)
            fresh.append(voter.synthetic)
            votes += voter.votes * voter.out_of_bag
            voting += voter.out_of_bag
        accuracies.append(_accuracy(votes, voting))
        if stop := reason_to_stop(accuracies, settings):
            return _partition(generator or discriminator), Rounds(tuple(accuracies), stop)
        generator = discriminator
        synthetic = executor.share(np.hstack(fresh))


def reason_to_stop(accuracies: list[float], settings: ModelSettings, chance: float = 0.0) -> Stop | None:
    """Say why a loop ends after these rounds, if it does. `chance` is the accuracy's margin of error."""
    if accuracies[-1] <= 0.5 + settings.delta + chance:
        return "converged"
    if settings.early_stop and len(accuracies) > 1 and accuracies[-1] >= accuracies[-2]:
        return "no longer falling"
    return "cap on rounds" if len(accuracies) > settings.max_rounds else None


def _accuracy(votes: Floats, voting: Floats) -> float:
    """Compute the out-of-bag accuracy of soft votes. A tie is half right."""
    truth = np.repeat([1, -1], len(votes) // 2)
    right = (np.sign(2 * votes - voting) * truth + 1) / 2
    return float(right[voting > 0].mean()) if voting.any() else 0.5


def _partition(trees: list[Grown]) -> Partition:
    leaf_rows = np.concatenate([np.diff(tree.first_member) for tree in trees]).astype(np.int32)
    forest = Forest(Trees.join([tree.tree for tree in trees]), leaf_rows)
    return Partition(forest, [tree.members for tree in trees])


def _draw_from_marginals(seed: np.random.SeedSequence, training: Training, plan: ForestPlan) -> Codes:
    everyone = np.arange(training.rows, dtype=np.int32)
    one_leaf = np.array([0, training.rows])
    rng = np.random.default_rng(seed)
    return _draw_from_leaves(training, everyone, one_leaf, plan.discriminator_rows, rng)


def _draw_from_leaves(
    training: Training, members: Ints, first_member: Longs, count: int, rng: np.random.Generator
) -> Codes:
    """Choose leaves by coverage, then each column from a real row of its own in the leaf."""
    leaves = np.searchsorted(first_member, rng.integers(len(members), size=count), side="right") - 1
    first = first_member[leaves]
    size = np.diff(first_member)[leaves]
    synthetic = np.empty((training.modelled, count), np.uint8)
    for real, drawn in zip(training.codes, synthetic, strict=False):
        drawn[:] = real[members[first + (rng.random(count) * size).astype(np.int64)]]
    return synthetic


def _grow_discriminator(
    task: _Task, training: Training, synthetic: Codes, settings: ModelSettings, plan: ForestPlan
) -> _Voter:
    """Grow one tree to tell real rows from synthetic ones.

    The real rows are in random order, so the first of them are the ones that it is trained on.
    """
    tree = task[0]
    rng = np.random.default_rng(task[1])
    size = plan.discriminator_rows
    others = size + rng.choice(training.rows - size, plan.tree_rows - size, replace=False)
    real = np.append(np.arange(size), others).astype(np.int32)
    modelled = training.codes[: training.modelled]
    is_whole = np.array_equal(real, np.arange(training.rows))
    codes = np.hstack([modelled if is_whole else modelled.take(real, axis=1), synthetic])
    seen = np.append(np.arange(size), len(real) + np.arange(size)).astype(np.int32)

    in_bag = _draw_bag(size, settings, rng)
    splitting = seen.take(in_bag)
    estimation = np.arange(len(real), dtype=np.int32)
    if settings.honest and len(rest := np.setdiff1d(estimation, splitting)) >= plan.min_leaf:
        estimation = rest
    is_real = np.arange(codes.shape[1]) < len(real)
    no_scores = np.empty(0, np.float32)
    features = Features(codes, training.ordered, np.arange(training.modelled))
    response = Response(is_real.view(np.uint8), no_scores, no_scores, len(real))
    limits = Limits(plan.min_leaf, settings.gamma, -math.inf, plan.mtry, plan.sampled_rows)
    grown = grow(features, response, limits, splitting, estimation, state_from(rng))

    tips = grown.tree.drop(0, codes).take(seen)
    times = np.bincount(in_bag, minlength=2 * size)
    leaves = len(grown.first_member) - 1
    real_in_bag, synthetic_in_bag = map(np.bincount, np.split(tips, 2), np.split(times, 2), [leaves] * 2)
    real_share = real_in_bag / np.maximum(real_in_bag + synthetic_in_bag, 1)
    grown = grown._replace(members=real.take(grown.members))
    share = len(range(tree, size, plan.trees))
    fresh = _draw_from_leaves(training, grown.members, grown.first_member, share, rng)
    return _Voter(grown, times == 0, real_share.take(tips), fresh)


def _draw_bag(size: int, settings: ModelSettings, rng: np.random.Generator) -> Longs:
    """Draw a tree's sample: as many real as synthetic rows, shuffled. An honest tree takes half."""
    share = settings.subsample or (1.0 if settings.bootstrap else 0.632)
    count = max(int(size * share / (2 if settings.honest else 1)), 1)
    real, synthetic = (rng.choice(size, count, replace=settings.bootstrap) for _ in range(2))
    return rng.permutation(np.append(real, size + synthetic))
