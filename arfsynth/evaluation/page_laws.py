"""The page's section on the laws of the real table."""

from arfsynth.core.notebook import Cell, Elements, flag, table, tag
from arfsynth.evaluation import result as wording
from arfsynth.evaluation.result import BrokenLaw, Evaluation

_MOST_LAWS = 30


def section(evaluation: Evaluation) -> Elements:
    if "impossible" not in evaluation.metrics:
        return
    yield tag("h3", "Laws of the real table")
    if not (shown := evaluation.laws[:_MOST_LAWS]):
        yield tag("p", "None was found, so no synthetic row counts as impossible.")
        return
    which = (
        "them"
        if len(shown) == len(evaluation.laws)
        else f"the {len(shown)} worst of {len(evaluation.laws):,}"
    )
    yield tag("p", f"What all real rows keep, or nearly all, and the share of rows that break {which}.")
    baseline = "Held-out rows" if "holdout" in evaluation.rows else "Training rows"
    yield table(("Law", "Synthetic rows", baseline, ""), map(_row, shown))


def _row(law: BrokenLaw) -> list[Cell]:
    return [
        tag("code", law.text),
        wording.value(law.synthetic, "%"),
        wording.value(law.real, "%"),
        flag(law.flagged),
    ]
