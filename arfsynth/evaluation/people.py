"""What a table with several rows per person can give away beyond what its people's summaries show."""

import numpy as np
import pyarrow as pa

from arfsynth.core.arrays import Floats
from arfsynth.core.errors import listed
from arfsynth.evaluation.copies import exact_copies
from arfsynth.evaluation.encoding import Points
from arfsynth.evaluation.estimates import Estimate, auc, exceeds, percent
from arfsynth.evaluation.inputs import Inputs, People
from arfsynth.evaluation.neighbours import gaps, nearest_rows
from arfsynth.evaluation.result import Evaluation
from arfsynth.evaluation.samples import SampledTable
from arfsynth.model.groups import Groups, UnitBatch

_PROBED_ROWS = 5  # Of each person.


def measure(result: Evaluation, inputs: Inputs, rng: np.random.Generator) -> None:
    """Copied rows, constants that are a person's own, and a holdout that shares people."""
    if not (people := inputs.people):
        return
    of_rows = exact_copies(inputs.real, inputs.synthetic, inputs.holdout)
    result.metrics |= {f"row_{name}": found for name, found in of_rows.items() if name != "duplicates"}
    copies, usual = of_rows["copies"], of_rows.get("copies_real", of_rows["duplicates"])
    if exceeds(copies, usual):
        what = f"{copies.value:.1f} % of the synthetic rows equal a training row"
        result.flags["row_copies"] = f"{what}, against {usual.value:.1f} % of real rows."
    real, synthetic, holdout = people.summed_up.real, people.summed_up.synthetic, people.summed_up.holdout
    if not holdout:
        return
    if shared := np.count_nonzero(real.occurrences([holdout.sample.select([people.unit])])[0]):
        result.flags["unit"] = (
            f"{shared:,} held-out people have training rows too, so the baselines hide what leaks. "
            "Hold out whole people."
        )
    if "rare_values" not in result.unmeasured:
        names = [name for name in people.constants if name in real.encoding.names]
        _measure_rare_values(
            result, {name: _rare_hits(name, real, synthetic, holdout, result.k) for name in names}
        )


def membership(inputs: Inputs, people: People, probes: int) -> Estimate:
    """The stronger of two attacks on a person: by the closest synthetic summary, and by the closest rows."""
    assert inputs.holdout
    real, held_out = (_first_rows(people.starts[role], probes) for role in ("real", "holdout"))
    groups = Groups(np.append(real.groups.sizes, held_out.groups.sizes))
    points = inputs.real.encoding.encode(pa.concat_tables([real.table, held_out.table]))
    by_rows = np.bincount(groups.unit, _distances(points, inputs.synthetic, inputs.jobs)) / groups.sizes

    synthetic, keys = people.summed_up.synthetic, []
    for batch, table in ((real, people.summed_up.real), (held_out, people.summed_up.holdout)):
        assert table
        keys.append(table.rows_with(batch.table.select([people.unit]).take(batch.groups.first[:-1])))
    by_summary = _distances(synthetic.encoding.encode(pa.concat_tables(keys)), synthetic, inputs.jobs)
    attacks = (auc(*np.split(-distances, [len(real.groups)])) for distances in (by_rows, by_summary))
    return max(attacks, key=lambda found: found.value)


def _first_rows(starts: UnitBatch, most: int) -> UnitBatch:
    sizes = starts.groups.sizes.clip(max=_PROBED_ROWS)
    groups = Groups(sizes[np.cumsum(sizes) <= most])
    return UnitBatch(starts.table.take(starts.groups.first[groups.unit] + groups.position), groups)


def _distances(points: Points, table: SampledTable, jobs: int) -> Floats:
    return np.asarray(gaps(points, nearest_rows(points, table.every_point(), jobs)).sum(axis=1), np.float64)


def _rare_hits(
    name: str, real: SampledTable, synthetic: SampledTable, holdout: SampledTable, k: int
) -> tuple[Estimate, Estimate]:
    """Of the members, and of the outsiders, those whose value is rare and is in the synthetic table."""
    asked = [table.sample.select([name]) for table in (real, holdout)]
    counts = zip(
        asked, real.occurrences(asked), holdout.occurrences(asked), synthetic.occurrences(asked), strict=True
    )
    members, outsiders = (
        percent((of_real + of_holdout < k) & (of_synthetic > 0) & values[name].is_valid().to_numpy())
        for values, of_real, of_holdout, of_synthetic in counts
    )
    return members, outsiders


def _measure_rare_values(result: Evaluation, hits: dict[str, tuple[Estimate, Estimate]]) -> None:
    leaking = [name for name, pair in hits.items() if exceeds(*pair)]
    worst = max(leaking or hits, key=lambda name: hits[name][0].value - hits[name][1].value)
    result.metrics["rare_values"], result.metrics["rare_values_real"] = members, outsiders = hits[worst]
    if leaking:
        result.flags["rare_values"] = (
            f"People's own values of {listed(leaking, 3)} are in the synthetic table: those of "
            f"{members.value:.1f} % of the training people, against {outsiders.value:.1f} % of outsiders."
        )
