"""Measure and flag the single values of real people that reappear: their identifiers and rare constants."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import Longs
from arfsynth.core.errors import listed
from arfsynth.evaluation.datasets import People
from arfsynth.evaluation.estimates import Estimate, against, exceeds, percent
from arfsynth.evaluation.findings import Findings, Reuse, lack, record
from arfsynth.evaluation.samples import Samples, in_any_case
from arfsynth.evaluation.tracing import PERSONAL_KINDS

_NAMES = {"name", "first_name", "last_name"}
_PUNCTUATED = {"phone", "card", "iban", "account"}


def measure_rare_values(result: Findings, samples: Samples, names: Sequence[str]) -> None:
    """Add the shares of members and of outsiders who have a rare constant that is in the synthetic table."""
    hits = {name: _found_again(samples, name, result.k) for name in names}
    leaking = [name for name, pair in hits.items() if exceeds(*pair)]
    members, outsiders = max((hits[n] for n in leaking or hits), key=lambda p: p[0].value - p[1].value)
    record(result, "rare_values", members, outsiders)
    if leaking:
        cause = f"People's own values of {listed(leaking, 3)} are in the synthetic table: those of "
        result.flags["rare_values"] = cause + against(members, "training people", outsiders, "outsiders")


def _found_again(samples: Samples, name: str, k: int) -> list[Estimate]:
    """Find the shares of members and of outsiders whose rare value of this column a synthetic row has."""
    assert samples.holdout
    asked = [table.sample.select([name]) for table in (samples.real, samples.holdout)]
    real, synthetic, holdout = (np.concatenate(t.occurrences(*asked)) for t in samples.by_role.values())
    is_hit = pa.concat_tables(asked)[name].is_valid().to_numpy() & (real + holdout < k) & (synthetic > 0)
    return [percent(side) for side in np.split(is_hit, [len(asked[0])])]


def find_reuse(samples: Samples, k: int) -> list[Reuse]:
    """Look for real values in each identifier column, and in each category that has personal levels."""
    return [_reuse(samples, name, k) for name in [*samples.identifiers, *samples.personal_levels]]


def measure_identifiers(
    result: Findings, people: People | None, second: Findings | None, traced: Sequence[Reuse]
) -> None:
    """Add the figures of the worst of the `identifiers`, and of the columns to which any were `traced`."""
    if people and people.starts:  # An identifier that never changes counts once for each person.
        constant = {each.column: each for each in find_reuse(people.summaries, result.k)}
        result.identifiers = [constant.get(each.column, each) for each in result.identifiers]
    if second:
        others = {each.column: each for each in second.identifiers}
        result.identifiers = [_beside(each, others.get(each.column, each)) for each in result.identifiers]
    found = {each.column: each for each in result.identifiers}
    for each in traced:
        if not (own := found.get(each.column, replace(each, flagged=False))).flagged:
            found[each.column] = replace(each, holdout=own.holdout)
    result.identifiers = list(found.values())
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
    fold = _unpunctuated if kind in _PUNCTUATED else in_any_case
    cells = [table.sample[name].drop_null() for table in (samples.synthetic, samples.holdout) if table]
    if not identifier:
        cells = [each.filter(pc.is_in(each, samples.personal_levels[name])) for each in cells]
    # Values whose last two digits, or else letters, trade places show how often the format matches by chance.
    swapped = pc.replace_substring_regex(cells[0], r"(\d)(\d)(\D*)$|(\pL)(\pL)$", r"\2\1\3\5\4")
    asked = [pa.table({name: each}) for each in (swapped.filter(pc.not_equal(swapped, cells[0])), *cells)]
    of_made_up, of_synthetic, *of_holdout = samples.real.occurrences(*asked, fold=fold)
    found, made_up = percent(of_synthetic > 0), percent(of_made_up > 0)
    usual = percent(of_holdout[0] > 0) if of_holdout else None
    if kind in _NAMES:
        flagged = _are_real_names(samples, name, of_synthetic, k)
        by_chance = not flagged and 0 < found.value < 100
    else:
        by_chance = kind != "email" and made_up.value > 0 and 0 < found.value <= 2 * made_up.high
        is_personal = not identifier or identifier.unique or kind in PERSONAL_KINDS
        is_above = (is_personal and found.low > 1) or (usual is not None and exceeds(found, usual))
        flagged = is_above and not by_chance
    return Reuse(name, kind, int(np.count_nonzero(of_synthetic)), found, usual, by_chance, flagged)


def _unpunctuated(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(in_any_case(cells), r"[-+ ./()]", "")


def _are_real_names(samples: Samples, name: str, matches: Longs, k: int) -> bool:
    """Tell real names from invented ones, which are common names, and as often an outsider's as a member's.

    `matches` counts the training rows that have each synthetic name.
    """
    # Names that were passed through all match, and the rare ones more often than real people share theirs.
    others = samples.real.occurrences(samples.real.sample.select([name]).drop_null())[0] - 1
    rare, usual = (percent((each > 0) & (each < k)) for each in (matches, others))
    if percent(matches > 0).value >= 90 and exceeds(rare, usual):
        return True
    return bool(samples.holdout) and exceeds(*_found_again(samples, name, k))
