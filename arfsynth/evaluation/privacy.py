"""Measure and flag what a synthetic table gives away: copies, real identifiers, rare values and attacks.

A sample of rows is compared with every row of the other table, so a large table hides no copies. Each attack
runs alike on members (training rows) and on outsiders (held-out rows): only the excess on members is a leak.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator

from arfsynth.core.arrays import Array, Bools, Longs
from arfsynth.core.errors import listed
from arfsynth.evaluation.datasets import PERSONAL_KINDS, ComparedTable, People
from arfsynth.evaluation.estimates import Estimate, exceeds, leaks, median, percent
from arfsynth.evaluation.membership import Scores, attack_people, judge_membership
from arfsynth.evaluation.neighbours import UNKNOWN, closest_distances, gaps, most_probes, nearest_rows
from arfsynth.evaluation.plots import distance_histogram
from arfsynth.evaluation.result import Evaluation, Reuse, lack, record
from arfsynth.evaluation.samples import MISSING, Points, Samples, count_matches, row_keys

# An attack is flagged when it wins this share of the people whom it misses among outsiders, as it
# would if that share of the rows were copied.
_LEAK = 0.1
_NEAR = 0.05
_DESCRIPTIONS = 12
_LONGEST_DESCRIPTION = 16
_CLOSE_GUESS = 0.05  # In ranks: a number is guessed if within five percentiles.
_NAMES = {"name", "first_name", "last_name"}


def measure_copies(result: Evaluation, people: People, second: Evaluation | None) -> None:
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
        if keys and (shared := np.count_nonzero(samples.real.occurrences(keys))):
            cause = f"{shared:,} held-out people have training rows too, so the baselines hide what leaks"
            result.flags["unit"] = f"{cause}. Hold out whole people."


def measure_attacks(
    result: Evaluation, people: People, of_rows: dict[str, Scores], rng: Generator, jobs: int
) -> None:
    """Attack a row for each person. `of_rows` holds the membership tests that ran on their single rows."""
    samples = people.summaries
    probes = [t.points[: most_probes(samples.real)] for t in (samples.synthetic, samples.holdout) if t]
    distances = closest_distances(np.vstack(probes), samples.real.every_point(), jobs)
    synthetic, held_out = np.split(distances, [len(probes[0])])
    record(result, "distance", median(synthetic), median(held_out) if samples.holdout else None)
    if "membership" not in result.unmeasured:
        near, usual = (percent(each < np.quantile(held_out, _NEAR)) for each in (synthetic, held_out))
        record(result, "near_copies", near, usual)
        result.distances = distance_histogram(held_out, synthetic)
        judge_membership(result, attack_people(samples, rng, jobs) | of_rows)
        if leaks(near, usual, _LEAK / 2):
            one, many = _nouns(people)
            what = f"synthetic {many} lie very close to a training {one}"
            result.flags["near_copies"] = _against(near, what, usual, f"held-out {many}")
        _attack(result, samples, rng, jobs)
    if "rare_values" not in result.unmeasured:
        _measure_rare_values(result, samples, people.constants or ())


def _nouns(people: People) -> tuple[str, str]:
    return ("row", "rows") if people.constants is None else ("person", "people")


def _exact_copies(samples: Samples, names: Sequence[str]) -> tuple[Estimate, Estimate, Estimate]:
    """Find the share of synthetic rows that equal a training row, its baseline, and that of duplicates."""
    asked = [table.sample.select(names) for table in samples.by_role.values()]
    of_real, of_synthetic, *of_holdout = samples.real.occurrences(*asked)
    duplicates = percent(of_real > 1)
    return percent(of_synthetic > 0), percent(of_holdout[0] > 0) if of_holdout else duplicates, duplicates


def _measure_copies(
    result: Evaluation, samples: Samples, name: str, second: Evaluation | None, one: str, many: str
) -> tuple[Estimate, Estimate]:
    """Add and flag one figure of copies. Returns its baseline, and the share of real duplicates."""
    copies, usual, duplicates = _exact_copies(samples, samples.names)
    record(result, name, copies, usual if samples.holdout else None)
    held_out = second.metrics.get(f"{name}_real", usual) if second else usual
    if exceeds(copies, usual) and exceeds(copies, held_out):
        what = f"synthetic {many} equal a training {one}"
        result.flags[name] = _against(copies, what, usual, f"real {many}")
    return usual, duplicates


def measure_table_copies(result: Evaluation, table: ComparedTable, rng: Generator) -> None:
    """Add the copied rows of one of several tables. A narrow one also gets shuffled columns as a baseline."""
    assert result.related
    found, samples, names = result.related.table(table.name), table.samples, table.own
    copies, usual, _ = _exact_copies(samples, names)
    rows = samples.synthetic.sample
    shuffled = pa.table({name: rows[name].take(rng.permutation(len(rows))) for name in names})
    most = max(usual, percent(samples.real.occurrences(shuffled)[0] > 0), key=lambda each: each.value)
    found.copies = copies.value
    if exceeds(copies, most) and leaks(copies, most, _LEAK):
        found.flags["copies"] = _against(copies, "rows equal a training row", usual, "real rows")


def _against(found: Estimate, what: str, usual: Estimate, baseline: str) -> str:
    return f"{found.value:.1f} % of the {what}, against {usual.value:.1f} % of {baseline}."


def _measure_rare_values(result: Evaluation, samples: Samples, names: Sequence[str]) -> None:
    """Add the shares of members and of outsiders who have a rare constant that is in the synthetic table."""
    assert samples.holdout
    hits = {}
    for name in names:
        asked = [table.sample.select([name]) for table in (samples.real, samples.holdout)]
        real, synthetic, holdout = (np.concatenate(t.occurrences(*asked)) for t in samples.by_role.values())
        is_present = pa.concat_tables(asked)[name].is_valid().to_numpy()
        is_hit = is_present & (real + holdout < result.k) & (synthetic > 0)
        hits[name] = [percent(side) for side in np.split(is_hit, [len(asked[0])])]
    leaking = [name for name, pair in hits.items() if exceeds(*pair)]
    members, outsiders = max((hits[n] for n in leaking or hits), key=lambda p: p[0].value - p[1].value)
    record(result, "rare_values", members, outsiders)
    if leaking:
        cause = f"People's own values of {listed(leaking, 3)} are in the synthetic table: those of "
        result.flags["rare_values"] = cause + _against(members, "training people", outsiders, "outsiders")


def find_reuse(samples: Samples, k: int) -> list[Reuse]:
    """Look for real values in each identifier column, and in each category that has personal levels."""
    return [_reuse(samples, name, k) for name in [*samples.identifiers, *samples.personal_levels]]


def measure_identifiers(result: Evaluation, people: People | None, second: Evaluation | None) -> None:
    """Add the figures of the worst of the result's `identifiers` that chance does not explain."""
    if people and people.starts:  # An identifier that never changes counts once for each person.
        constant = {each.column: each for each in find_reuse(people.summaries, result.k)}
        result.identifiers = [constant.get(each.column, each) for each in result.identifiers]
    if second:
        others = {each.column: each for each in second.identifiers}
        result.identifiers = [_beside(each, others.get(each.column, each)) for each in result.identifiers]
    if not result.identifiers:
        lack(result, "an identifier column in both tables", "identifiers")
        return
    worst = max(result.identifiers, key=lambda each: (each.flagged, not each.by_chance, each.synthetic.value))
    figures = (worst.synthetic, worst.holdout)
    record(result, "identifiers", *((0, 0 if worst.holdout else None) if worst.by_chance else figures))
    if leaking := [each.column for each in result.identifiers if each.flagged]:
        result.flags["identifiers"] = f"Real values reappear in {listed(leaking, 3)}."


def _beside(own: Reuse, second: Reuse) -> Reuse:
    """Take the baseline from a second fit. Only with that can real names be told from common ones."""
    judge = second if second.flagged or own.kind in _NAMES else own
    return replace(own, holdout=second.holdout, by_chance=judge.by_chance, flagged=judge.flagged)


def _reuse(samples: Samples, name: str, k: int) -> Reuse:
    identifier = samples.identifiers.get(name)
    kind = identifier.kind if identifier else "some cells"
    cells = [table.sample[name].drop_null() for table in (samples.synthetic, samples.holdout) if table]
    if not identifier:
        cells = [each.filter(pc.is_in(each, samples.personal_levels[name])) for each in cells]
    # Values whose last two digits trade places show how often the format matches by chance.
    swapped = pc.replace_substring_regex(cells[0], r"(\d)(\d)(\D*)$", r"\2\1\3")
    asked = [pa.table({name: each}) for each in (swapped.filter(pc.not_equal(swapped, cells[0])), *cells)]
    of_made_up, of_synthetic, *of_holdout = samples.real.occurrences(*asked)
    found, made_up = percent(of_synthetic > 0), percent(of_made_up > 0)
    usual = percent(of_holdout[0] > 0) if of_holdout else None
    if kind in _NAMES:
        # Invented names are common names. Real ones passed through all match, the rare ones included.
        rare, *rare_held_out = (percent((n > 0) & (n < k)) for n in (of_synthetic, *of_holdout))
        flagged = found.value >= 90 and exceeds(rare, rare_held_out[0] if of_holdout else Estimate(0))
        by_chance = not flagged and 0 < found.value < 100
    else:
        by_chance = kind != "email" and made_up.value > 0 and 0 < found.value <= 2 * made_up.high
        personal = (not identifier or identifier.unique or kind in PERSONAL_KINDS) and found.low > 1
        flagged = not by_chance and (personal or (usual is not None and exceeds(found, usual)))
    return Reuse(name, kind, int(np.count_nonzero(of_synthetic)), found, usual, by_chance, flagged)


def _attack(result: Evaluation, samples: Samples, rng: Generator, jobs: int) -> None:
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
                result.flags[name] = _against(
                    found, f"people in the training rows {what}", usual, "outsiders"
                )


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
    nearest = nearest_rows(probes, samples.synthetic.every_point(), jobs)
    to_whole, to_left, to_right = (gaps(people, rows) for rows in np.split(nearest, 3))
    # Such a row exists just when the best whole row is as near as the best two halves together.
    return np.asarray((to_whole - np.where(left, to_left, to_right)).sum(axis=1) < 1e-6)


def _inferred(people: Points, samples: Samples, rng: Generator, jobs: int) -> Bools:
    """Whether one of a person's values, hidden at random, is that of the row nearest to the others."""
    secret = np.arange(len(people)), np.argmax(rng.random(people.shape) + (people != MISSING), axis=1)
    probes = people.copy()
    probes[secret] = UNKNOWN
    misses: Points = gaps(people, nearest_rows(probes, samples.synthetic.every_point(), jobs))[secret]
    return misses <= _CLOSE_GUESS
