"""Measure and flag what a synthetic table gives away of whole rows: copies, near copies and attacks.

A sample of rows is compared with every row of the other table, so a large table hides no copies. Each attack
runs alike on members (training rows) and on outsiders (held-out rows): only the excess on members is a leak.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from arfsynth.core.arrays import Array, Bools, Longs, Singles
from arfsynth.evaluation.datasets import ComparedTable, People
from arfsynth.evaluation.estimates import Estimate, against, exceeds, is_beyond_chance, leaks, median, percent
from arfsynth.evaluation.findings import Findings, record
from arfsynth.evaluation.membership import Scores, attack_people, judge_membership
from arfsynth.evaluation.neighbours import UNKNOWN, find_neighbours, gaps, most_probes
from arfsynth.evaluation.plots import distance_histogram
from arfsynth.evaluation.samples import MISSING, Points, Samples, count_matches, row_keys

# An attack is flagged when it wins this share of the people whom it misses among outsiders, as it
# would if that share of the rows were copied.
_LEAK = 0.1
_NEAR = 0.05
_DESCRIPTIONS = 12
_LONGEST_DESCRIPTION = 16
_CLOSE_GUESS = 0.05  # In ranks: a number is guessed if within five percentiles.
_CLOSENESS = (0.05, 0.1, 0.2)  # A row shadows its nearest if that is this share as far as the next.
_BLUR = 0.01  # Added to both distances, since within a percentile of each other rows coincide by chance.
_FALSE_ALARMS = 0.002


def measure_copies(result: Findings, people: People, second: Findings | None) -> None:
    """Add the copied people and rows, and flag a holdout that is no fair baseline."""
    samples, (one, many) = people.summaries, _nouns(people)
    usual, duplicates = _measure_copies(result, samples, "copies", second, one, many)
    result.metrics["duplicates"] = duplicates
    if leaks(usual, duplicates, _LEAK):  # Honest held-out rows repeat as often as training rows do.
        cause = f"{usual.value:.1f} % of the held-out {many} equal a training {one}"
        way_out = f"Hold out {many} that the synthesizer never saw."
        result.flags["unit"] = f"{cause}, so the baselines hide what leaks. {way_out}"
    if people.starts:
        _measure_copies(result, people.rows, "row_copies", second, "row", "rows")
        keys = samples.holdout.sample.select([people.unit]) if samples.holdout else None
        if keys and (shared := np.count_nonzero(samples.real.occurrences(keys, fold=lambda cells: cells))):
            cause = f"{shared:,} held-out people have training rows too, so the baselines hide what leaks"
            result.flags["unit"] = f"{cause}. Hold out whole people."


def measure_attacks(
    result: Findings, people: People, of_rows: dict[str, Scores], rng: Generator, jobs: int
) -> None:
    """Attack a row for each person. `of_rows` holds the membership tests that ran on their single rows."""
    samples = people.summaries
    closest = _closest(samples, samples.names, jobs)
    synthetic = closest["synthetic"][0]
    record(result, "distance", median(synthetic), median(closest["holdout"][0]) if samples.holdout else None)
    if "membership" not in result.unmeasured:
        one, many = _nouns(people)
        held_out = closest["holdout"][0]
        # A held-out number has its own rank. A synthetic one falls between two, half a rank closer.
        ranks = sum(len(table.sample) for table in (samples.real, samples.holdout) if table)
        as_held_out = synthetic + (synthetic > 0) * (~samples.categorical).sum() / ranks / 2
        near, usual = (percent(each < np.quantile(held_out, _NEAR)) for each in (as_held_out, held_out))
        record(result, "near_copies", near, usual)
        result.distances = distance_histogram(held_out, synthetic)
        judge_membership(result, attack_people(samples, rng, jobs) | of_rows)
        if leaks(near, usual, _LEAK / 2):
            what = f"synthetic {many} lie very close to a training {one}"
            result.flags["near_copies"] = against(near, what, usual, f"held-out {many}")
        else:
            result.flags |= _flag_shadows(samples, samples.names, closest, jobs, (one, many))
        _attack(result, samples, rng, jobs)


def _nouns(people: People) -> tuple[str, str]:
    return ("row", "rows") if people.constants is None else ("person", "people")


def _exact_copies(samples: Samples, names: Sequence[str]) -> tuple[Estimate, Estimate, Estimate]:
    """Find the share of synthetic rows that equal a training row, its baseline, and that of duplicates."""
    asked = [table.sample.select(names) for table in samples.by_role.values()]
    of_real, of_synthetic, *of_holdout = samples.real.occurrences(*asked)
    duplicates = percent(of_real > 1)
    return percent(of_synthetic > 0), percent(of_holdout[0] > 0) if of_holdout else duplicates, duplicates


def _measure_copies(
    result: Findings, samples: Samples, name: str, second: Findings | None, one: str, many: str
) -> tuple[Estimate, Estimate]:
    """Add and flag one figure of copies. Returns its baseline, and the share of real duplicates."""
    copies, usual, duplicates = _exact_copies(samples, samples.names)
    record(result, name, copies, usual if samples.holdout else None)
    held_out = second.metrics.get(f"{name}_real", usual) if second else usual
    if exceeds(copies, usual) and exceeds(copies, held_out):
        what = f"synthetic {many} equal a training {one}"
        result.flags[name] = against(copies, what, usual, f"real {many}")
    return usual, duplicates


def measure_table_copies(result: Findings, table: ComparedTable, rng: Generator) -> None:
    """Add the copied rows of one of several tables. A narrow one also gets shuffled columns as a baseline."""
    assert result.related
    found, samples, names = result.related.table(table.name), table.samples, table.own
    copies, usual, _ = _exact_copies(samples, names)
    rows = samples.synthetic.sample
    shuffled = pa.table({name: rows[name].take(rng.permutation(len(rows))) for name in names})
    most = max(usual, percent(samples.real.occurrences(shuffled)[0] > 0), key=lambda each: each.value)
    found.copies = copies.value
    if exceeds(copies, most) and leaks(copies, most, _LEAK):
        found.flags["copies"] = against(copies, "rows equal a training row", usual, "real rows")


def find_near_copies(table: ComparedTable, jobs: int) -> dict[str, str]:
    """Flag one of several tables if its rows shadow training rows."""
    closest = _closest(table.samples, table.own, jobs)
    return _flag_shadows(table.samples, table.own, closest, jobs, ("row", "rows"))


def _closest(samples: Samples, names: Sequence[str], jobs: int) -> dict[str, Singles]:
    """Find, by role, some rows' distances (2, rows) to the closest two training rows but themselves."""
    found = {}
    for role, table in samples.by_role.items():
        distances = _distances(table.points[: most_probes(samples.real)], samples, names, jobs)
        found[role] = distances[1:] if role == "real" else distances[:2]
    return found


def _distances(probes: Points, samples: Samples, names: Sequence[str], jobs: int) -> Singles:
    columns = np.flatnonzero(np.isin(samples.names, names))
    stream = (points.take(columns, axis=1) for points in samples.real.every_point())
    return find_neighbours(probes.take(columns, axis=1), stream, jobs).distances


def _flag_shadows(
    samples: Samples, names: Sequence[str], closest: dict[str, Singles], jobs: int, nouns: tuple[str, str]
) -> dict[str, str]:
    """Flag too many synthetic rows that lie far closer to one training row than to the next.

    Real rows seldom do, however dense or sparse they are. So this finds a few copies, which move no average.
    """

    def shadows(distances: Singles, closeness: float) -> Bools:
        return np.asarray(distances[0] + _BLUR < closeness * (distances[1] + _BLUR))

    def outnumber(hits: Bools, usual: Bools) -> bool:
        is_clear = is_beyond_chance(hits.sum(), len(hits), usual.sum(), len(usual), _FALSE_ALARMS)
        return is_clear and bool(hits.mean() > 2 * usual.mean())

    real = np.hstack([each for role, each in closest.items() if role != "synthetic"])
    for closeness in _CLOSENESS:
        hits, usual = shadows(closest["synthetic"], closeness), shadows(real, closeness)
        if outnumber(hits, usual):
            # Where the real rows fill a grid, as countries by years do, shuffled columns land on them too.
            shuffled = np.random.default_rng(0).permuted(samples.synthetic.points[: len(hits)], axis=0)
            if outnumber(hits, shadows(_distances(shuffled, samples, names, jobs), closeness)):
                what = f"synthetic {nouns[1]} lie far closer to one training {nouns[0]} than to any other"
                return {"near_copies": against(percent(hits), what, percent(usual), f"real {nouns[1]}")}
    return {}


def _attack(result: Findings, samples: Samples, rng: Generator, jobs: int) -> None:
    """Run each attack on members and outsiders. Two take four searches a person, and so get fewer people."""
    assert samples.holdout
    most = most_probes(samples.synthetic)
    for name, attack, count, what in (
        ("singling_out", _singled_out, most, "can be singled out"),
        ("linkability", _linked, most // 3, "can have two halves of their record linked"),
        ("inference", _inferred, most // 3, "can have a hidden value guessed"),
    ):
        if name not in result.unmeasured:
            members, outsiders = samples.real.points[:count], samples.holdout.points[:count]
            hits = attack(np.vstack([members, outsiders]), samples, rng, jobs)
            found, usual = map(percent, np.split(hits, [len(members)]))
            record(result, name, found, usual)
            if leaks(found, usual, _LEAK):
                result.flags[name] = against(found, f"people in the training rows {what}", usual, "outsiders")


def _singled_out(people: Points, samples: Samples, rng: Generator, jobs: int) -> Bools:
    """Whether some description fits one synthetic row, this person, and no other real row.

    A description fixes a few random columns: categories exactly, and numbers to a band of ranks.
    """
    assert samples.holdout
    width = people.shape[1]
    population = samples.real.source.rows + samples.holdout.source.rows
    lengths = np.geomspace(min(2, width), min(_LONGEST_DESCRIPTION, width), _DESCRIPTIONS).round()
    descriptions = [rng.choice(width, int(length), replace=False) for length in lengths]

    def describe(points: Points, columns: Longs) -> Array:
        # Short descriptions need narrow bands, or they would fit a crowd.
        bands = np.where(samples.categorical[columns], 1, max(10, population ** (1 / len(columns))))
        return row_keys(np.floor(points[:, columns] * bands).T)

    wanted = [describe(people, columns) for columns in descriptions]
    real, synthetic, holdout = matches = np.zeros((3, len(descriptions), len(people)), np.int64)
    for counts, table in zip(matches, samples.by_role.values(), strict=True):
        for points in table.every_point():
            for i, columns in enumerate(descriptions):
                counts[i] += count_matches(wanted[i], describe(points, columns))
    return np.asarray(((real + holdout == 1) & (synthetic == 1)).any(axis=0))


def _linked(people: Points, samples: Samples, rng: Generator, jobs: int) -> Bools:
    """Whether one synthetic row is the nearest to both halves of a person's record, cut at random."""
    left = rng.permuted(np.broadcast_to(np.arange(people.shape[1]) % 2 == 0, people.shape), axis=1)
    probes = np.vstack([people, np.where(left, people, UNKNOWN), np.where(left, UNKNOWN, people)])
    nearest = find_neighbours(probes, samples.synthetic.every_point(), jobs).rows
    to_whole, to_left, to_right = (gaps(people, rows) for rows in np.split(nearest, 3))
    # Such a row exists just when the best whole row is as near as the best two halves together.
    return np.asarray((to_whole - np.where(left, to_left, to_right)).sum(axis=1) < 1e-6)


def _inferred(people: Points, samples: Samples, rng: Generator, jobs: int) -> Bools:
    """Whether one of a person's values, hidden at random, is that of the row nearest to the others."""
    secret = np.arange(len(people)), np.argmax(rng.random(people.shape) + (people != MISSING), axis=1)
    probes = people.copy()
    probes[secret] = UNKNOWN
    misses: Points = gaps(people, find_neighbours(probes, samples.synthetic.every_point(), jobs).rows)[secret]
    return misses <= _CLOSE_GUESS
