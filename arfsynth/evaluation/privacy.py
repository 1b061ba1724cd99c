"""Measure and flag what a synthetic table gives away of whole rows: copies, near copies and attacks.

A sample of rows is compared with every row of the other table, so a large table hides no copies. Each attack
runs alike on members (training rows) and on outsiders (held-out rows): only the excess on members is a leak.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from arfsynth.core.arrays import Array, Bools, Floats, Longs, Singles
from arfsynth.evaluation.datasets import ComparedTable, People
from arfsynth.evaluation.estimates import SURE, Estimate, against, exceeds, leaks, median, outnumbers, percent
from arfsynth.evaluation.findings import Findings, TableFindings, record
from arfsynth.evaluation.membership import Scores, attack_people, judge_membership
from arfsynth.evaluation.neighbours import UNKNOWN, Neighbours, find_neighbours, gaps, most_probes
from arfsynth.evaluation.plots import distance_histogram
from arfsynth.evaluation.samples import MISSING, Points, SampledTable, Samples, count_matches, row_keys

# An attack is flagged when it wins this share of the people whom it misses among outsiders, as it
# would if that share of the rows were copied.
_LEAK = 0.1
_NEAR = 0.05
_FEW_PERCENT = 2
_MANY_ALIKE = 20
_DESCRIPTIONS = 12
_LONGEST_DESCRIPTION = 16
_CLOSE_GUESS = 0.05  # In ranks: a number is guessed if within five percentiles.
_CLOSENESS = (0.05, 0.1, 0.2)  # A row shadows its nearest if that is this share as far as the next.
_BLUR = 0.01  # Added to both distances, since within a percentile of each other rows coincide by chance.
_FALSE_ALARMS = 0.002
_TAIL = 20  # The best matches between real rows, which show how fast better ones get rarer.
_SLACK, _CERTAIN = 3, 9  # Steps of that beyond the very best: that any row may have, and that all add up to.


def measure_copies(result: Findings, people: People, second: Findings | None, by_chance: Estimate) -> None:
    """Add the copied people and rows, and flag a holdout that is no fair baseline.

    Copies are flagged only beyond the percentage that is expected `by_chance`.
    """
    one, many = people.nouns
    copies = _measure_copies(result, people.summaries, "copies", second, (one, many), by_chance)
    result.metrics["duplicates"] = copies.duplicates
    if leaks(copies.usual, copies.duplicates, _LEAK):  # Honest held-out rows repeat as training rows do.
        cause = f"{copies.usual.value:.1f} % of the held-out {many} equal a training {one}"
        way_out = f"Hold out {many} that the synthesizer never saw."
        result.flags["unit"] = f"{cause}, so the baselines hide what leaks. {way_out}"
    if people.starts:
        samples = people.summaries
        _measure_copies(result, people.rows, "row_copies", second, ("row", "rows"), by_chance)
        keys = samples.holdout.sample.select([people.unit]) if samples.holdout else None
        if keys and (shared := np.count_nonzero(samples.real.occurrences(keys, fold=lambda cells: cells))):
            cause = f"{shared:,} held-out people have training rows too, so the baselines hide what leaks"
            result.flags["unit"] = f"{cause}. Hold out whole people."


def measure_table_copies(findings: TableFindings, table: ComparedTable) -> None:
    """Add the copied rows of one of several tables. Many are narrow, so it takes a clear leak to flag one."""
    copies = _exact_copies(table.samples, table.own)
    findings.copies = copies.found.value
    if all(leaks(copies.found, each, _LEAK) for each in (copies.usual, copies.shuffled)):
        findings.flags["copies"] = against(
            copies.found, "rows equal a training row", copies.usual, "real rows"
        )


class _Copies(NamedTuple):
    """Percentages of rows that equal a training row."""

    found: Estimate  # Of the synthetic rows.
    shuffled: Estimate  # Of those with shuffled columns, which land on real rows that fill a grid.
    duplicates: Estimate  # Of the other training rows.
    usual: Estimate  # Of the held-out rows, or else the `duplicates`.


def _exact_copies(samples: Samples, names: Sequence[str]) -> _Copies:
    real, synthetic, *holdout = (table.sample.select(names) for table in samples.by_role.values())
    of_real, *counts = samples.real.occurrences(real, synthetic, _shuffled(synthetic), *holdout)
    found, by_chance, *held_out = (percent(each > 0) for each in counts)
    duplicates = percent(of_real > 1)
    return _Copies(found, by_chance, duplicates, held_out[0] if holdout else duplicates)


def _shuffled(table: pa.Table) -> pa.Table:
    """Shuffle each column. Many rows with the same gaps, as those of only a date, stay among themselves."""
    rng, is_missing = np.random.default_rng(0), [cells.is_null().to_numpy() for cells in table.columns]
    _, kinds, counts = np.unique(np.packbits(is_missing, 0), axis=1, return_inverse=True, return_counts=True)
    kinds = np.where(counts[kinds.ravel()] >= _MANY_ALIKE, kinds.ravel(), -1)
    columns = [cells.take(np.lexsort((rng.random(len(kinds)), kinds))) for cells in table.columns]
    return pa.table(columns, table.column_names)


def _measure_copies(
    result: Findings,
    samples: Samples,
    name: str,
    second: Findings | None,
    nouns: tuple[str, str],
    by_chance: Estimate,
) -> _Copies:
    """Add and flag one figure of copies."""
    copies = _exact_copies(samples, samples.names)
    record(result, name, copies.found, copies.usual if samples.holdout else None)
    held_out = second.metrics.get(f"{name}_real", copies.usual) if second else copies.usual
    if all(exceeds(copies.found, each) for each in (copies.usual, copies.shuffled, held_out, by_chance)):
        one, many = nouns
        what = f"synthetic {many} equal a training {one}"
        result.flags[name] = against(copies.found, what, copies.usual, f"real {many}")
    return copies


def measure_attacks(
    result: Findings, people: People, of_rows: dict[str, Scores], rng: Generator, jobs: int
) -> None:
    """Attack a row for each person. `of_rows` holds the membership tests that ran on their single rows."""
    samples, (one, many) = people.summaries, people.nouns

    def distances(start: SampledTable, end: SampledTable) -> Singles:
        probes = start.points[: most_probes(samples.real)]
        return np.asarray(find_neighbours(probes, end.every_point(), jobs).distances[0])

    synthetic = distances(samples.synthetic, samples.real)
    record(result, "distance", median(synthetic), None)
    if not samples.holdout:
        return
    held_out = distances(samples.holdout, samples.real)
    result.metrics["distance_real"] = median(held_out)
    if "membership" in result.unmeasured:
        return
    # A held-out number has its own rank. A synthetic one falls between two, half a rank closer.
    shift = (~samples.categorical).sum() / (len(samples.real.sample) + len(samples.holdout.sample)) / 2
    limit = np.quantile(held_out, _NEAR)
    near, usual = percent(synthetic + (synthetic > 0) * shift < limit), percent(held_out < limit)
    record(result, "near_copies", near, usual)
    result.distances = distance_histogram(held_out, synthetic)
    judge_membership(result, attack_people(samples, rng, jobs) | of_rows)
    if leaks(near, usual, _LEAK / 2):
        # Real rows keep apart if each has its own day, and synthetic ones then land on held-out days too.
        landed = np.mean(distances(samples.synthetic, samples.holdout) + shift < limit)
        if exceeds(near, Estimate(100 * landed * samples.real.source.rows / samples.holdout.source.rows)):
            what = f"synthetic {many} lie very close to a training {one}"
            result.flags["near_copies"] = against(near, what, usual, f"held-out {many}")
    _attack(result, samples, rng, jobs)


def flag_few_copies(samples: Samples, names: Sequence[str], jobs: int, one: str = "row") -> dict[str, str]:
    """Flag a few copies, which move no average. The baseline is how close real rows come to each other."""
    most, columns = most_probes(samples.real), np.flatnonzero(np.isin(samples.names, names))
    real, synthetic = (table.points.take(columns, axis=1) for table in (samples.real, samples.synthetic))

    def closest(probes: Points, apart: bool = False) -> Neighbours:
        stream = (points.take(columns, axis=1) for points in samples.real.every_point())
        return find_neighbours(probes, stream, jobs, apart)

    if reason := _copies_among_many(samples, names):
        return {"near_copies": reason}
    # Exact copies are cheap to find, so they are also taken from the rows that there is no time to search.
    is_exact = samples.real.occurrences(samples.synthetic.sample.select(names))[0] == 1
    probes = np.vstack([synthetic[:most], synthetic[most:][is_exact[most:]][: most // 5]])
    found, reference = closest(probes), real[:most]
    # Where the real rows fill a grid, as countries by years do, shuffled columns land on them too.
    shuffled = closest(np.random.default_rng(0).permuted(synthetic[:most], axis=0))
    pairs = found.distances[:2, :most], closest(reference).distances[1:], shuffled.distances[:2]
    blur = _BLUR + (~samples.categorical[columns]).sum() / len(real)  # Real numbers lie a whole rank apart.
    for closeness in _CLOSENESS:
        hits, *usual = (first + blur < closeness * (second + blur) for first, second in pairs)
        if all(outnumbers(hits.sum(), len(hits), 1.5 * e.sum(), len(e), _FALSE_ALARMS, 0) for e in usual):
            what = f"output lies far closer to one training {one} than to any other"
            return {"near_copies": against(percent(hits), what, percent(usual[0]), "the real data")}
    tail = np.sort(_match_weights(reference, closest(reference, apart=True).rows, real, 0))[-_TAIL:]
    steps = (_match_weights(probes, found.rows, real, 1) - tail[-1]) / max(tail.mean() - tail[0], 1)
    steps -= _SLACK + np.log(max(len(synthetic) / len(reference), 1))  # More rows have more chances.
    excess = np.zeros(len(probes))  # By training row.
    np.maximum.at(excess, np.unique(found.rows, axis=0, return_inverse=True)[1].ravel(), steps)
    cause = f"The output matches a training {one} more closely than chance allows"
    reason = f"{cause}, in {np.count_nonzero(excess):,} of {len(synthetic):,} cases."
    return {"near_copies": reason} if len(tail) == _TAIL and excess.sum() > _CERTAIN else {}


def _copies_among_many(samples: Samples, names: Sequence[str]) -> str | None:
    """Count from the real side, where a long output cannot dilute copies. Chance shows in its own repeats."""
    if samples.synthetic.source.rows < 2 * samples.real.source.rows:
        return None
    asked = (table.sample.select(names) for table in (samples.real, samples.synthetic))
    of_real, of_synthetic = samples.synthetic.occurrences(*asked)
    found, usual = percent(of_real > 0), percent(of_synthetic > 1)
    if found.low <= 2 * usual.high + _FEW_PERCENT:
        return None
    return against(found, "training data is in the output exactly", usual, "the output that repeats")


def _match_weights(probes: Points, matches: Points, real: Points, added: int) -> Floats:
    """Weigh each probe's match as record linkage does: each cell by how few real ones are as close to it.

    The probe counts as one of them, so it is `added` unless it is a real row.
    """
    weights = np.zeros(len(probes))
    for cells, reach, known in zip(probes.T, gaps(probes, matches).T + 1e-6, np.sort(real.T), strict=True):
        as_close = np.searchsorted(known, cells + reach, "right") - np.searchsorted(known, cells - reach)
        weights += np.where(reach < 1, np.log((len(real) + added) / (as_close + added)), 0)
    return weights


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
            sides = np.split(hits, [len(members)])
            found, usual = map(percent, sides)
            record(result, name, found, usual)
            if leaks(percent(sides[0], SURE), percent(sides[1], SURE), _LEAK):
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
