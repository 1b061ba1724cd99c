"""Fit a forest: ARF finds a partition, FORDE fits its leaves, and a second adversary corrects them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from arfsynth.core.streams import branch
from arfsynth.forest.arf.adversary import Rounds, find_partition
from arfsynth.forest.arf.correction import correct
from arfsynth.forest.forde import FAMILIES
from arfsynth.forest.forde.family import Fitting
from arfsynth.forest.forde.leaves import Leaves
from arfsynth.forest.trees import Forest


class FittedForest(NamedTuple):
    """A density model, and how ARF arrived at it."""

    rounds: Rounds
    forest: Forest
    leaves: Leaves


def fit_forest(fitting: Fitting, seed: np.random.SeedSequence, attempt: int) -> FittedForest:
    """Fit one forest. Each `attempt` under one seed gets random streams of its own."""
    partition, rounds = find_partition(fitting, branch(seed, 1, attempt))
    family = FAMILIES[fitting.settings.leaves]
    leaves = family.fit(fitting, partition, branch(seed, 2, attempt))
    if match := family.match_moments:
        leaves, corrections = correct(fitting, partition, leaves, match, branch(seed, 6, attempt))
        rounds = replace(rounds, corrections=corrections)
    return FittedForest(rounds, partition.forest, leaves)
