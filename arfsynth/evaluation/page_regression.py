"""The page's section on the regression: both sets of coefficients, as a forest plot."""

from xml.etree.ElementTree import Element

from arfsynth.core.notebook import Cell, Elements, flag, table, tag
from arfsynth.evaluation import page_plots as plots
from arfsynth.evaluation import result as wording
from arfsynth.evaluation.estimates import Estimate
from arfsynth.evaluation.result import Evaluation, Term
from arfsynth.regression.design import INTERCEPT

_WIDTH, _MARGIN = 260, 8


def section(evaluation: Evaluation) -> Elements:
    if not (regression := evaluation.regression):
        return
    yield tag("h3", "The same regression on both tables")
    yield tag(
        "p",
        *(f"{sentence} " for sentence in wording.regression_sentences(evaluation)),
        "Each row is drawn to a scale of its own, and the upright line is no effect.",
    )
    header = (
        "Term",
        plots.key("synthetic", "Synthetic"),
        plots.key("real", "Real"),
        "With 95 % intervals",
        "",
    )
    yield table(header, map(_row, regression.terms), "metrics.forest")


def _row(term: Term) -> list[Cell]:
    def figure(estimate: Estimate | None) -> Element:
        value, interval = wording.coefficient(estimate)
        return tag("div.figure", value, tag("small", interval))

    plot = "" if term.name == INTERCEPT else _intervals(term)
    return [tag("b", term.name), figure(term.synthetic), figure(term.real), plot, flag(term.changed)]


def _intervals(term: Term) -> Element:
    """Both intervals, about a zero that is in the same place in every row."""
    shown = {"synthetic": term.synthetic, "real": term.real}
    reach = max(abs(end) for estimate in shown.values() if estimate for end in (estimate.low, estimate.high))

    def x(value: float) -> float:
        return _WIDTH / 2 + (_WIDTH / 2 - _MARGIN) * value / reach

    return plots.whiskers(shown, x, _WIDTH, tag("line.zero", x1=x(0), x2=x(0), y1=0, y2=26))
