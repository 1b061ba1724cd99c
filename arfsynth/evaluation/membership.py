"""Test whether the synthetic rows tell members, whom the synthesizer learned, from held-out outsiders.

No test is told who is a member. So if the synthetic rows owe nothing to the members, the two groups' scores
are exchangeable, and an AUC differs from 0.5 only by the chance that its interval allows for.
"""

from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.stats import binom
from sklearn.ensemble import ExtraTreesClassifier

from arfsynth.core.arrays import Bools, Floats
from arfsynth.evaluation.datasets import ComparedTable
from arfsynth.evaluation.estimates import Estimate, auc, midranks, percent
from arfsynth.evaluation.findings import Findings, lack
from arfsynth.evaluation.metrics import LEAST_ROWS, MEMBERSHIP_LIMIT
from arfsynth.evaluation.neighbours import find_neighbours, most_probes
from arfsynth.evaluation.samples import MISSING, Points, SampledTable, Samples, count_matches
from arfsynth.model.groups import Groups

_FALSE_ALARMS = 0.01
_LEAST_OUTSIDERS = 100  # Fewer cannot show where 1 % of false alarms is.
_MOST_EXPOSED = 5  # Percent.
_TAIL = 0.025
_PROBED_ROWS = 5  # Of each person.
_TREES = (25, 100)
_TREE_BUDGET = 1_500_000  # Rows times trees: about a second's work.
_LEAF_ROWS = 4
_TOUCHING = 1e-3  # Added to distances, so that a ratio of two zeros is 1.


class Scores(NamedTuple):
    """What one test gives each person. A higher score says "member"."""

    members: Floats
    outsiders: Floats


def attack_rows(table: ComparedTable, rng: Generator, jobs: int) -> dict[str, Scores]:
    """Score people by the mean of a few of their rows, if the table has `starts` of enough people."""
    if "holdout" not in table.starts or not table.samples.names:
        return {}
    sides, sizes = [], []
    for rows, groups in (table.starts["real"], table.starts["holdout"]):
        each = groups.sizes.clip(max=_PROBED_ROWS)
        probed = Groups(each[np.cumsum(each) <= most_probes(table.samples.synthetic)])
        sides.append(table.samples.real.encode(rows.take(groups.first[probed.unit] + probed.position)))
        sizes.append(probed.sizes)
    if min(map(len, sizes)) < LEAST_ROWS:
        return {}
    found = _score(np.vstack(sides), Groups(np.concatenate(sizes)), table.samples, rng, jobs)
    whose = f"{table.prefix.rstrip('.')} rows".lstrip()
    return {f"{test}, of {whose}": Scores(*np.split(each, [len(sizes[0])])) for test, each in found.items()}


def attack_people(samples: Samples, rng: Generator, jobs: int) -> dict[str, Scores]:
    """Score people who have one row each."""
    assert samples.holdout
    members, outsiders = (t.points[: most_probes(samples.synthetic)] for t in (samples.real, samples.holdout))
    points = np.vstack([members, outsiders])
    found = _score(points, Groups(np.ones(len(points), np.int64)), samples, rng, jobs)
    return {test: Scores(*np.split(each, [len(members)])) for test, each in found.items()}


def _score(points: Points, people: Groups, samples: Samples, rng: Generator, jobs: int) -> dict[str, Floats]:
    """Run each test on the `points` (rows, columns), and return its mean score (people,) for each person.

    The ratios compare the synthetic density with that of the population. For each half of the people, the
    other half stands for the population, members and outsiders alike.
    """
    is_first = (rng.permutation(len(people)) % 2 == 0)[people.unit]
    to_synthetic = find_neighbours(points, samples.synthetic.every_point(), jobs).distances[0]
    to_population = np.empty(len(points))
    for half in (is_first, ~is_first):
        to_population[half] = find_neighbours(points[half], [points[~half]], jobs).distances[0]
    scores = {
        "closest row": -to_synthetic,
        "ratio of distances": np.log((to_population + _TOUCHING) / (to_synthetic + _TOUCHING)),
        "density ratio": _density_ratio(points, is_first, samples, rng),
        "count of shared values": _shared_values(points, is_first, samples.synthetic),
    }
    return {test: np.bincount(people.unit, each) / people.sizes for test, each in scores.items()}


def _density_ratio(points: Points, is_first: Bools, samples: Samples, rng: Generator) -> Floats:
    """Find how surely trees that tell synthetic rows from the other half take each point for synthetic."""
    rows = np.vstack([points, samples.synthetic.points])
    for j in np.flatnonzero(samples.categorical):  # The order of the codes comes from the members.
        codes = rows[:, j].astype(np.int64) - MISSING
        rows[:, j] = rng.permutation(codes.max() + 1)[codes]
    real, synthetic = np.split(rows, [len(points)])
    trees = int(np.clip(_TREE_BUDGET // len(rows), *_TREES))
    forest = ExtraTreesClassifier(trees, min_samples_leaf=_LEAF_ROWS, class_weight="balanced", random_state=0)
    scores = np.empty(len(points))
    for half in (is_first, ~is_first):
        forest.fit(np.vstack([real[~half], synthetic]), np.repeat([0, 1], [(~half).sum(), len(synthetic)]))
        scores[half] = forest.predict_proba(real[half])[:, 1]
    return scores


def _shared_values(points: Points, is_first: Bools, synthetic: SampledTable) -> Floats:
    """Count each point's values that some synthetic row has, and nobody in the other half."""
    is_shared = np.zeros(points.shape, bool)
    for rows in synthetic.every_point():
        is_shared |= _among(points, rows)
    for half in (is_first, ~is_first):
        is_shared[half] &= ~_among(points[half], points[~half])
    return np.asarray(is_shared.sum(axis=1, dtype=float))


def _among(points: Points, rows: Points) -> Bools:
    return np.column_stack([count_matches(*columns) > 0 for columns in zip(points.T, rows.T, strict=True)])


def judge_membership(result: Findings, tests: Mapping[str, Scores]) -> None:
    """Add the AUC of the strongest test and the most members that any exposes, with their flags."""
    result.membership_tests = {name: auc(*scores) for name, scores in tests.items()}
    found = result.metrics["membership"] = strongest_auc(list(tests.values()))
    if found.low > MEMBERSHIP_LIMIT:
        result.flags["membership"] = "The synthetic rows reveal who was in the training rows."
    if not (large := [each for each in tests.values() if len(each.outsiders) >= _LEAST_OUTSIDERS]):
        lack(result, f"at least {_LEAST_OUTSIDERS} held-out people", "exposed")
        return
    found = result.metrics["exposed"] = most_exposed(large)
    if found.low > _MOST_EXPOSED:
        cause = f"{found.value:.1f} % of the people in the training rows can be picked out"
        result.flags["exposed"] = f"{cause}, while 1 % of outsiders are."


def strongest_auc(tests: Sequence[Scores]) -> Estimate:
    """Estimate the greatest of the tests' true AUCs.

    Any of them may be high by luck, so they share the lower tail, as in Bonferroni's correction. The upper
    end needs no correction, but allows that a test below 0.5 was unlucky: a blind guess gets that much.
    """
    values = np.array([auc(*each).value for each in tests])
    errors = np.array([_chance_error(*each) for each in tests])
    low, high = (values - _z(len(tests)) * errors).max(), (values.clip(0.5) + _z(1) * errors).max()
    return Estimate(float(values.max()), (max(float(low), 0), min(float(high), 1)))


def _chance_error(members: Floats, outsiders: Floats) -> float:
    """The AUC's standard error if membership is dealt at random. Unlike DeLong's, it holds with many ties."""
    both = np.append(members, outsiders)
    return float(midranks(np.sort(both), both).std(ddof=1) * (1 / len(members) + 1 / len(outsiders)) ** 0.5)


def most_exposed(tests: Sequence[Scores]) -> Estimate:
    """Estimate the greatest percentage of members that a test catches with 1 % of false alarms."""
    value, low, high = np.max([_exposed(*each, _z(2 * len(tests))) for each in tests], axis=0).tolist()
    return Estimate(value, (low, high))


def _exposed(members: Floats, outsiders: Floats, z: float) -> tuple[float, float, float]:
    """Find the percentage caught, and its ends. They allow for chance in the threshold too."""
    ranked = np.sort(outsiders)[::-1]
    rank = int(_FALSE_ALARMS * (len(ranked) + 1)) - 1
    caught, accused = percent(members > ranked[rank], z), percent(np.arange(len(ranked)) <= rank, z)
    # If the threshold accuses too many, accusing only some of them at random keeps to 1 %.
    low = caught.low * min(100 * _FALSE_ALARMS / accused.high, 1)
    lenient = ranked[int(binom.isf(_TAIL, len(ranked), _FALSE_ALARMS))]
    return caught.value, low, percent(members >= lenient).high


def _z(count: int) -> float:
    """The standard errors at which `count` bounds together fail no more often than one end of an interval."""
    return NormalDist().inv_cdf(1 - _TAIL / count)
