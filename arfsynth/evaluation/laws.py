"""Impossible rows: those that break a law which the real rows keep, as a total that does not add up."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.constraints.kinds import Constraint
from arfsynth.constraints.rules import without_vetoed
from arfsynth.constraints.search import LEAST_ROWS, find_laws
from arfsynth.core.arrays import Bools, plain, plain_type
from arfsynth.core.errors import listed
from arfsynth.evaluation.estimates import Estimate, exceeds, percent
from arfsynth.evaluation.inputs import Inputs
from arfsynth.evaluation.result import BrokenLaw, Evaluation
from arfsynth.evaluation.samples import SampledTable

_NEGLIGIBLE = 1  # In percentage points.
_MOST_NAMES = 3


def measure(result: Evaluation, inputs: Inputs, rng: np.random.Generator) -> None:
    if "impossible" in result.unmeasured:
        return
    if len(inputs.real.sample) < LEAST_ROWS:
        result.unmeasured |= dict.fromkeys(
            ("impossible", "impossible_real"), f"at least {LEAST_ROWS} real rows"
        )
        return
    real, people = _typed(inputs.real, inputs), inputs.real.people
    order = rng.spawn(1)[0].permutation(len(real))  # A sample of people is sorted by person.
    units = None if people is None else people[order].astype(np.int32)
    laws = without_vetoed(
        find_laws(real.take(order), result.k, units=units), inputs.veto, inputs.real.source.schema
    )
    synthetic, usual = (
        _breaches(laws, _typed(t, inputs)) for t in (inputs.synthetic, inputs.holdout or inputs.real)
    )

    found = [_compared(law, *rows) for law, *rows in zip(laws, synthetic, usual, strict=True)]
    result.laws = sorted(found, key=lambda law: law.real.value - law.synthetic.value)
    whole, baseline = (percent(np.asarray(rows.any(axis=0))) for rows in (synthetic, usual))
    result.metrics |= {"impossible": whole, "impossible_real": baseline}
    flagged = [law.text for law in result.laws if law.flagged]
    if flagged or _is_worse(whole, baseline):
        result.flags["impossible"] = (
            f"{whole.value:.1f} % of the synthetic rows break a law of the real table, against "
            f"{baseline.value:.1f} % of real rows: {listed(flagged or [result.laws[0].text], _MOST_NAMES)}."
        )


def _typed(table: SampledTable, inputs: Inputs) -> pa.Table:
    """The compared columns in the real table's types, where they fit, and without personal levels."""
    columns = {}
    for name in inputs.real.encoding.names:
        values = plain(table.typed[name])
        with suppress(pa.ArrowException):  # Another tool may write 2.5 in a column of whole numbers.
            values = values.cast(plain_type(inputs.real.schema.field(name).type))
        if name in inputs.personal_levels:
            values = pc.if_else(
                pc.is_in(plain(table.sample[name]), inputs.personal_levels[name]), None, values
            )
        columns[name] = values
    return pa.table(columns)


def _breaches(laws: Sequence[Constraint], table: pa.Table) -> Bools:
    """By law and row."""
    return np.array([law.breaks(table) for law in laws], bool).reshape(len(laws), len(table))


def _compared(law: Constraint, synthetic: Bools, usual: Bools) -> BrokenLaw:
    found, baseline = percent(synthetic), percent(usual)
    return BrokenLaw(law.text, found, baseline, _is_worse(found, baseline))


def _is_worse(found: Estimate, usual: Estimate) -> bool:
    return exceeds(found, usual) and found.value - usual.value > _NEGLIGIBLE
