"""ARF: the adversarial loop that finds a partition, and has FORDE fill its leaves.

A split is a threshold, with missing on either side, or a subset of levels. Every leaf holds a minimum of
distinct real rows. A large node chooses its split from a sample of its rows: 1,024, or 128 in the deep
trees of Gaussian and kernel leaves.

Linked leaves are then corrected. A *term* is a function of one column: a number's value, its square, or the
indicator of a level, of missing or of a sixth of the rows. It is constant on each of at most 32 *bands* of
codes. A *moment* is the mean product of two terms.

1. Draw rows from the model.
2. On half of the real rows, find up to 128 moments that differ from the model's by 2.5 standard errors or
   more, and fit a linear discriminant to those products. Test it on the other half, and then swap the
   halves.
3. Stop if its accuracy is within two standard errors of 0.5 + δ, has not fallen, or the rounds are used up.
4. Otherwise make the model match the moments found so far, and go to 1.

Below 6,000 rows, or given a context, the first correction is made in any case. It adds the moments of
linear regression, those of values and levels: the 768 that are most wrong, and fewer above 2,600 rows. A test
on half of a small table cannot see what an analyst will. A larger table matches only the moments that are
wrong beyond what chance gives among so many.

In each chain, a product belongs to the link of its later column. That link gets a *tilt*, and is normalised
again:

    q(x_j | earlier) ∝ q(x_j | tip) · exp(Σ weight · term of an earlier column · term of x_j)

So the density stays exact, no row is rejected or repeated, and what a tip rules out stays ruled out. The
weights are those of least change, by maximum entropy, under which the link has the real rows' regressions.
A leaf of up to 2,048 rows fits them in rows that it draws as it goes, and a larger one in up to 8,192 real
rows, where it keeps only the tilts that gain enough to be worth their time. An earlier column's term needs
k rows, or `--min-rows` if that is set, on each side of its mean, and no row or person may have more than
half the say in its own prediction.

The adversarial fitter: ARF finds a partition, FORDE fits its leaves, and the adversary corrects them.
"""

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
    """Each `attempt` under one seed gets random streams of its own."""
    partition, rounds = find_partition(fitting, branch(seed, 1, attempt))
    family = FAMILIES[fitting.settings.leaves]
    leaves = family.fit(fitting, partition, branch(seed, 2, attempt))
    if family.match_moments:
        leaves, corrections = correct(
            fitting, partition, leaves, family.match_moments, branch(seed, 6, attempt)
        )
        rounds = replace(rounds, corrections=corrections)
    return FittedForest(rounds, partition.forest, leaves)
