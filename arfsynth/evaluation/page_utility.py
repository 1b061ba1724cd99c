"""The page's section on utility."""

from arfsynth.core.notebook import Elements, tag
from arfsynth.evaluation import result as wording
from arfsynth.evaluation.page_figures import metrics_table
from arfsynth.evaluation.result import Evaluation


def section(evaluation: Evaluation) -> Elements:
    if not wording.lines(evaluation, "Utility"):
        return
    yield tag("h2", "Utility")
    if "utility" in evaluation.metrics:
        yield tag(
            "p",
            "Boosted trees learned to predict ",
            tag("b", evaluation.target),
            " from the synthetic rows and, for the baseline, from the real ones. Both were then tested on "
            f"real rows. The score is {evaluation.score}, for which 1 is perfect.",
        )
    yield metrics_table(evaluation, "Utility")
