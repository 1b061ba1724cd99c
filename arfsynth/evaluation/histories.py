"""Whether synthetic people can be followed as real ones can: their rows, and how each follows the last."""

import numpy as np
import pyarrow as pa

from arfsynth.core.arrays import Floats
from arfsynth.core.errors import listed
from arfsynth.evaluation.estimates import Estimate, divergence_limit, midranks
from arfsynth.evaluation.fidelity import kolmogorov_smirnov
from arfsynth.evaluation.histograms import number_histogram
from arfsynth.evaluation.inputs import Inputs, People
from arfsynth.evaluation.result import Evaluation, Histories, Persistence
from arfsynth.evaluation.trajectories import trajectories
from arfsynth.model.groups import UnitBatch, differ

_SLIPS = 1  # The percentage of rows in which a constant may change.


def measure(result: Evaluation, inputs: Inputs, rng: np.random.Generator) -> None:
    if not (people := inputs.people):
        return
    real, synthetic = people.counts["real"], people.counts["synthetic"]
    limit = divergence_limit(min(len(real), len(synthetic)))
    counts, is_real = np.append(real, synthetic), np.arange(len(real) + len(synthetic)) < len(real)
    distance, chance = (kolmogorov_smirnov(counts, split) for split in (is_real, rng.permutation(is_real)))
    result.metrics |= {"counts": Estimate(distance), "counts_chance": Estimate(chance)}
    if distance - chance > limit:
        result.flags["counts"] = "Synthetic people have clearly more or fewer rows than real ones."

    found = [each for name in inputs.real.encoding.names if (each := _persistence(name, people, result.k))]
    result.histories = Histories(
        people.unit,
        people.order,
        {role: len(sizes) for role, sizes in people.counts.items()},
        sorted(found, key=lambda each: -each.gap),
    )
    result.count_histogram = number_histogram(real * 1.0, synthetic * 1.0, pa.int64(), result.k)
    result.trajectories = trajectories(inputs, people, result)
    if not found:
        result.unmeasured["persistence"] = f"{result.k} real people with more than one row"
        return
    result.metrics["persistence"] = Estimate(float(np.mean([each.gap for each in found])))
    if wrong := [
        each.column for each in found if each.gap > (_SLIPS if each.measure == "constant" else limit)
    ]:
        result.flags["persistence"] = (
            f"A person's rows do not follow each other as real ones do in {listed(wrong, 3)}."
        )


def _persistence(name: str, people: People, k: int) -> Persistence | None:
    """None if fewer than k real people have two values."""
    is_number = pa.types.is_floating(people.starts["real"].table[name].type)
    by_rank = is_number and name not in people.constants
    real, synthetic = (_follows(people.starts[role], name, by_rank, k) for role in ("real", "synthetic"))
    if real is None:
        return None
    measure = "constant" if name in people.constants else "correlation" if by_rank else "same"
    return Persistence(name, measure, real, synthetic or 0.0)  # type: ignore[arg-type]


def _follows(starts: UnitBatch, name: str, by_rank: bool, k: int) -> float | None:
    """In percent: Spearman's correlation with the previous value, or the rows that repeat it."""
    values = starts.table[name].combine_chunks()
    previous = starts.groups.previous(values)
    pairs = np.asarray(values.is_valid()) & np.asarray(previous.is_valid())
    if starts.groups.count(pairs) < k:
        return None
    if not by_rank:
        return 100 * float(1 - differ(values, previous)[pairs].mean())
    x, y = (_ranks(each.filter(pairs).to_numpy()) for each in (values, previous))
    return 100 * float(np.corrcoef(x, y)[0, 1]) if x.std() and y.std() else 0.0


def _ranks(values: Floats) -> Floats:
    return midranks(np.sort(values), values)
