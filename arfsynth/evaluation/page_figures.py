"""The table of a topic's metrics, each beside its baseline."""

from xml.etree.ElementTree import Element

from arfsynth.core.notebook import Cell, flag, table, tag
from arfsynth.evaluation import page_plots as plots
from arfsynth.evaluation import result as wording
from arfsynth.evaluation.estimates import Estimate
from arfsynth.evaluation.metrics import Topic
from arfsynth.evaluation.result import Evaluation


def metrics_table(evaluation: Evaluation, topic: Topic) -> Element:
    def figure(estimate: Estimate | None, unit: str) -> Element:
        interval = tag("small", wording.interval(estimate, unit))
        return tag("div.figure", wording.value(estimate, unit), interval)

    def row(line: wording.MetricLine) -> list[Cell]:
        metric = line.metric
        return [
            tag("div", tag("b", metric.title), " ", tag("code", metric.name), tag("small", metric.meaning)),
            figure(line.found, metric.unit),
            figure(line.baseline, metric.unit),
            plots.comparison(line),
            flag(line.flagged),
        ]

    header = (
        "Measure",
        plots.key("synthetic", "Synthetic"),
        plots.key("real", "Baseline"),
        "With 95 % intervals",
        "",
    )
    return table(header, map(row, wording.lines(evaluation, topic)), "metrics")
