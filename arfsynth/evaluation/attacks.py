"""Privacy as attacks on people, by someone who holds the whole synthetic table.

Each attack is run alike on members (training rows) and on outsiders (held-out rows). What works on
outsiders too is knowledge of the population. Only the excess on members is a leak.
"""

import numpy as np

from arfsynth.core.arrays import Bools, Longs
from arfsynth.evaluation.encoding import MISSING, Points
from arfsynth.evaluation.estimates import Estimate, auc, percent
from arfsynth.evaluation.neighbours import UNKNOWN, gaps, nearest_rows
from arfsynth.evaluation.samples import Keys, SampledTable, count_matches, hash_rows

_DESCRIPTIONS = 12
_LONGEST_DESCRIPTION = 16
_CLOSE_GUESS = 0.05  # In ranks: a number is guessed if within five percentiles.


def attack(
    real: SampledTable,
    synthetic: SampledTable,
    holdout: SampledTable,
    probes: int,
    rng: np.random.Generator,
    jobs: int,
) -> dict[str, Estimate]:
    """Attack up to `probes` members and as many outsiders."""

    def targets(count: int) -> tuple[Points, Bools]:
        members, outsiders = real.points[:count], holdout.points[:count]
        return np.vstack([members, outsiders]), np.arange(len(members) + len(outsiders)) < len(members)

    def compare(name: str, hits: Bools, member: Bools) -> dict[str, Estimate]:
        return {name: percent(hits[member]), f"{name}_real": percent(hits[~member])}

    people, member = targets(probes)
    closeness = -gaps(people, nearest_rows(people, synthetic.every_point(), jobs)).sum(axis=1)
    figures = {"membership": auc(closeness[member], closeness[~member])}
    figures |= compare("singling_out", singled_out(people, real, synthetic, holdout, rng), member)
    if people.shape[1] > 1:
        people, member = targets(probes // 3)  # These attacks take four searches a person.
        figures |= compare("linkability", linked(people, synthetic, rng, jobs), member)
        figures |= compare("inference", inferred(people, synthetic, rng, jobs), member)
    return figures


def singled_out(
    people: Points,
    real: SampledTable,
    synthetic: SampledTable,
    holdout: SampledTable,
    rng: np.random.Generator,
) -> Bools:
    """Whether some description fits one synthetic row, this person, and no other real row.

    A description fixes a few random columns: categories exactly, and numbers to a band of ranks.
    """
    encoding, width = real.encoding, people.shape[1]
    population = real.source.rows + holdout.source.rows
    lengths = np.geomspace(min(2, width), min(_LONGEST_DESCRIPTION, width), _DESCRIPTIONS).round()
    descriptions = [rng.choice(width, int(length), replace=False) for length in lengths]

    def describe(points: Points, columns: Longs) -> Keys:
        # Short descriptions need narrow bands, or they would fit a crowd.
        bands = np.where(encoding.categorical[columns], 1, max(10, population ** (1 / len(columns))))
        return hash_rows(np.floor(points[:, columns] * bands).T)

    wanted = [describe(people, columns) for columns in descriptions]

    def matches(table: SampledTable) -> Longs:
        counts = np.zeros((len(descriptions), len(people)), np.int64)
        for points in table.every_point():
            for i, columns in enumerate(descriptions):
                counts[i] += count_matches(wanted[i], describe(points, columns))
        return counts

    return np.asarray(((matches(real) + matches(holdout) == 1) & (matches(synthetic) == 1)).any(axis=0))


def linked(people: Points, synthetic: SampledTable, rng: np.random.Generator, jobs: int) -> Bools:
    """Whether one synthetic row is the nearest to both halves of a person's record, cut at random."""
    left = rng.permuted(np.broadcast_to(np.arange(people.shape[1]) % 2 == 0, people.shape), axis=1)
    probes = np.vstack([people, np.where(left, people, UNKNOWN), np.where(left, UNKNOWN, people)])
    nearest = nearest_rows(probes, synthetic.every_point(), jobs)
    to_whole, to_left, to_right = (gaps(people, rows) for rows in np.split(nearest, 3))
    # Such a row exists just when the best whole row is as near as the best two halves together.
    return np.asarray((to_whole - np.where(left, to_left, to_right)).sum(axis=1) < 1e-6)


def inferred(people: Points, synthetic: SampledTable, rng: np.random.Generator, jobs: int) -> Bools:
    """Whether one of a person's values, hidden at random, is that of the row nearest to the others."""
    secret = np.arange(len(people)), np.argmax(rng.random(people.shape) + (people != MISSING), axis=1)
    probes = people.copy()
    probes[secret] = UNKNOWN
    misses: Points = gaps(people, nearest_rows(probes, synthetic.every_point(), jobs))[secret]
    return misses <= _CLOSE_GUESS
