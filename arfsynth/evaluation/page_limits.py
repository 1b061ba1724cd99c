"""The page's last section: what was not measured, and what the figures cannot show."""

from arfsynth.core.notebook import Elements, bullets, tag
from arfsynth.evaluation import result as wording
from arfsynth.evaluation.result import Evaluation

_LIMITS = (
    "These are measurements of particular attacks. They are evidence for a decision, and neither a proof "
    "nor a legal finding. An attacker with other methods or outside knowledge may learn more.",
    "Each figure is an average: a few unusual people can be at greater risk than it shows.",
    "The baselines are fair only if the held-out rows were drawn at random from the same table, and kept "
    "from the synthesizer.",
)
_BY_PERSON = (
    "The privacy measures compare people, each summed up by their constants, their number of rows, and the "
    "least, greatest and mean value of each other column. Where they speak of a row, they mean that summary."
)
_BY_FAMILY = (
    "The attacks, the detector and the plots compare families. Each is summed up in one row: the person's "
    "own columns, their number of rows in each table, and the least, greatest and mean values in those."
)


def section(evaluation: Evaluation) -> Elements:
    yield tag("h2", "Scope and limits")
    discretion = (
        "This page shows column names, common categories and rounded ranges. It shows no row, no identifier, "
        f"and no category or bar of fewer than {evaluation.k} {'people' if evaluation.histories else 'rows'}."
    )
    unit = _BY_PERSON if evaluation.histories else "Each row is treated as a different person."
    unit = _BY_FAMILY if evaluation.related else unit
    yield bullets([*wording.omissions(evaluation), *evaluation.notes, unit, *_LIMITS, discretion])
