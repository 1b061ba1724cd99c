"""Measure privacy, fidelity and utility, each from several metrics, and flag what is wrong."""

import numpy as np

from arfsynth.evaluation import attacks, copies, fidelity, flags, histograms, models, people, reuse
from arfsynth.evaluation.inputs import Inputs
from arfsynth.evaluation.result import Evaluation
from arfsynth.evaluation.samples import SampledTable

_SEARCH_BUDGET = 5_000_000_000  # Cells that one set of probes is compared with: about a second's work.
_FEW_ROWS = 300
_LEAST_PROBES, _MOST_PROBES = 1000, 5000


def measure_privacy(result: Evaluation, inputs: Inputs, rng: np.random.Generator) -> None:
    """With a unit, a person's summary stands in for a row."""
    tables = inputs.people.summed_up if inputs.people else inputs
    real, synthetic, holdout, jobs = tables.real, tables.synthetic, tables.holdout, tables.jobs
    result.identifiers = reuse.reuses(inputs, result.k)
    if inputs.people:
        constant = {each.column: each for each in reuse.reuses(tables, result.k)}
        result.identifiers = [constant.get(each.column, each) for each in result.identifiers]
    result.metrics |= copies.exact_copies(real, synthetic, holdout) | reuse.worst_reuse(result.identifiers)
    probes = [table.points[: _probes_against(real)] for table in (synthetic, holdout) if table]
    distances = copies.closest_distances(real, probes, jobs)
    closeness = copies.closeness(*distances)
    result.metrics |= {name: found for name, found in closeness.items() if name not in result.unmeasured}
    if holdout and "membership" not in result.unmeasured:
        result.distances = histograms.distance_histogram(distances[1], distances[0])
        result.metrics |= attacks.attack(real, synthetic, holdout, _probes_against(synthetic), rng, jobs)
        if inputs.people:
            result.metrics["membership"] = people.membership(
                inputs, inputs.people, _probes_against(inputs.synthetic)
            )
        counted = "people" if inputs.people else "rows"
        if min(table.source.rows for table in tables.by_role.values()) < _FEW_ROWS:
            result.cautions.append(
                f"With so few {counted} the intervals are wide, and only a gross leak is flagged."
            )
    result.flags |= flags.privacy_flags(
        result.metrics, result.identifiers, "person" if inputs.people else "row"
    )


def _probes_against(table: SampledTable) -> int:
    """How many rows to search the whole table for. Searching a sample of it would hide its copies."""
    cells = table.source.rows * len(table.encoding.names)
    return int(np.clip(_SEARCH_BUDGET // cells, _LEAST_PROBES, _MOST_PROBES))


def measure_fidelity(result: Evaluation, inputs: Inputs, rng: np.random.Generator) -> None:
    real, synthetic = inputs.real, inputs.synthetic
    result.columns, result.pairs = fidelity.divergences(real, synthetic, rng)
    result.metrics |= fidelity.averages("shape", result.columns) | fidelity.averages("pairs", result.pairs)
    for column, name in enumerate(real.encoding.names):
        result.histograms[name] = histograms.column_histogram(column, real, synthetic, result.k)
    if "detect" not in result.unmeasured:
        unseen = inputs.holdout or real
        result.metrics["detect"], result.giveaways = models.detect(unseen, synthetic, rng, inputs.jobs)
    rows = min(
        len(table.points) if table.people is None else table.people[-1] + 1 for table in (real, synthetic)
    )
    result.flags |= flags.fidelity_flags(result.metrics, result.columns, result.pairs, rows)
    if len(result.pairs) == fidelity.MOST_PAIRS:
        result.notes.append(f"The pairs are {fidelity.MOST_PAIRS:,} drawn at random.")
    if len(result.columns) > models.MOST_FEATURES:
        result.notes.append(f"The boosted trees saw {models.MOST_FEATURES} columns drawn at random.")
    if not inputs.holdout:
        result.notes.append(
            "With no holdout, the detector and the prediction are tested on rows that the synthesizer saw, "
            "which flatters it. Copied rows push the detector below 0.5."
        )


def measure_utility(result: Evaluation, inputs: Inputs, rng: np.random.Generator) -> None:
    if result.target is None or "utility" in result.unmeasured:
        return
    result.score, scores = models.utility(result.target, inputs.real, inputs.synthetic, inputs.holdout, rng)
    if scores:
        result.metrics |= scores
        result.flags |= flags.utility_flags(scores, result.target, result.score)
    else:
        lacking = "a target that varies in the test rows"
        result.unmeasured |= {"utility": lacking, "utility_real": lacking}
