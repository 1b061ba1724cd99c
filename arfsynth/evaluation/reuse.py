"""Real identifiers that reappear in the synthetic table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.evaluation.estimates import Estimate, exceeds, percent
from arfsynth.evaluation.inputs import Inputs
from arfsynth.evaluation.samples import SampledTable

# A value of these kinds points at one person, so it leaks even if held-out rows repeat it too.
PERSONAL_KINDS = {"email", "phone", "card", "iban", "account", "address", "ip"}
_NAMES = {"name", "first_name", "last_name"}
_NEGLIGIBLE, _NEARLY_ALL = 1, 90  # In percent.


@dataclass(frozen=True)
class Reuse:
    """How many of an identifier column's values the training rows hold too."""

    column: str
    kind: str
    count: int
    synthetic: Estimate
    holdout: Estimate | None
    by_chance: bool  # Made-up values could hit as often, as common names and row numbers do.
    flagged: bool


def reuses(inputs: Inputs, k: int) -> list[Reuse]:
    """One for each identifier column, and for each category that has personal details among its levels."""
    tables = inputs.real, inputs.synthetic, inputs.holdout
    whole = [_reuse(name, found.kind, found.unique, *tables, k) for name, found in inputs.identifiers.items()]
    return whole + [
        _reuse(name, "some cells", True, *tables, k, levels)
        for name, levels in inputs.personal_levels.items()
    ]


def _reuse(
    name: str,
    kind: str,
    unique: bool,
    real: SampledTable,
    synthetic: SampledTable,
    holdout: SampledTable | None,
    k: int,
    among: pa.Array | None = None,
) -> Reuse:
    """The reuse of a column's values or, in a category, of those `among` its levels that are personal."""

    def cells(table: SampledTable) -> pa.ChunkedArray:
        present = table.sample[name].drop_null()
        return present if among is None else present.filter(pc.is_in(present, among))

    values = cells(synthetic)
    asked = [values, _with_digits_swapped(values), *([cells(holdout)] if holdout else [])]
    of_synthetic, of_made_up, *of_holdout = real.occurrences([pa.table({name: each}) for each in asked])
    found, made_up = percent(of_synthetic > 0), percent(of_made_up > 0)
    usual = percent(of_holdout[0] > 0) if holdout else None
    if kind in _NAMES:
        # Invented names are common names. Real ones passed through all hit, the rare ones included.
        rare, *rare_held_out = (percent((n > 0) & (n < k)) for n in (of_synthetic, *of_holdout))
        flagged = found.value >= _NEARLY_ALL and exceeds(rare, rare_held_out[0] if holdout else Estimate(0))
        by_chance = not flagged and 0 < found.value < 100
    else:
        crowded = kind != "email" and made_up.value > 0
        by_chance = crowded and 0 < found.value <= 2 * made_up.high
        personal = (unique or kind in PERSONAL_KINDS) and found.low > _NEGLIGIBLE
        flagged = not by_chance and (personal or (usual is not None and exceeds(found, usual)))
    return Reuse(name, kind, int(np.count_nonzero(of_synthetic)), found, usual, by_chance, flagged)


def worst_reuse(columns: Sequence[Reuse]) -> dict[str, Estimate]:
    """The figures of the worst column, of those that chance does not explain."""
    if not columns:
        return {}
    worst = max(columns, key=lambda column: (column.flagged, not column.by_chance, column.synthetic.value))
    figures = {"identifiers": worst.synthetic}
    if worst.holdout:
        figures["identifiers_real"] = worst.holdout
    return dict.fromkeys(figures, Estimate(0)) if worst.by_chance else figures


def _with_digits_swapped(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Other values of the same format: those that change when their last two digits trade places."""
    swapped = pc.replace_substring_regex(values, r"(\d)(\d)(\D*)$", r"\2\1\3")
    return swapped.filter(pc.not_equal(swapped, values))
