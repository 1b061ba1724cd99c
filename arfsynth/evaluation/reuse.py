"""Real identifiers that reappear in the synthetic table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.evaluation.estimates import Estimate, percent
from arfsynth.evaluation.samples import Sampled


@dataclass(frozen=True)
class Reuse:
    """How many of an identifier column's cells hold a value that the training rows hold too."""

    column: str
    kind: str
    count: int
    synthetic: Estimate
    holdout: Estimate | None
    by_chance: bool  # The format is so crowded, as with row numbers, that made-up values hit as often.


def reused_identifiers(
    kinds: Mapping[str, str], real: Sampled, synthetic: Sampled, holdout: Sampled | None
) -> list[Reuse]:
    asked = {(name, "synthetic"): synthetic.sample[name] for name in kinds}
    asked |= {(name, "made up"): _with_digits_swapped(synthetic.sample[name]) for name in kinds}
    if holdout:
        asked |= {(name, "holdout"): holdout.sample[name] for name in kinds}
    hits = {key: np.zeros(len(values), bool) for key, values in asked.items()}
    for part in real.every_part() if kinds else ():
        for key, values in asked.items():
            hits[key] |= pc.is_in(values, part[key[0]].combine_chunks(), skip_nulls=True).to_numpy()

    def reuse(name: str) -> Reuse:
        found, made_up = hits[name, "synthetic"], hits[name, "made up"]
        by_chance = bool(found.any() and made_up.any()) and 2 * percent(made_up).high >= percent(found).value
        of_holdout = percent(hits[name, "holdout"]) if holdout else None
        return Reuse(name, kinds[name], int(found.sum()), percent(found), of_holdout, by_chance)

    return [reuse(name) for name in kinds]


def worst_reuse(columns: Sequence[Reuse]) -> dict[str, Estimate]:
    """The figures of the column that most exceeds the holdout's, leaving out what chance explains."""

    def figures(column: Reuse) -> dict[str, Estimate]:
        found = {"identifiers": Estimate(0) if column.by_chance else column.synthetic}
        return found | ({"identifiers_real": column.holdout} if column.holdout else {})

    def excess(found: dict[str, Estimate]) -> float:
        return found["identifiers"].value - found.get("identifiers_real", Estimate(0)).value

    return max(map(figures, columns), key=excess, default={})


def _with_digits_swapped(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Other values of the same format: those that change when their last two digits trade places."""
    swapped = pc.replace_substring_regex(values, r"(\d)(\d)(\D*)$", r"\2\1\3")
    return swapped.filter(pc.not_equal(swapped, values))
