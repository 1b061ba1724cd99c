"""The page's section on people's histories."""

import math
from collections.abc import Iterable
from xml.etree.ElementTree import Element

from arfsynth.core.notebook import Elements, table, tag
from arfsynth.evaluation import page_plots as plots
from arfsynth.evaluation.result import Evaluation, Persistence, Trajectories

_MOST_COLUMNS = 30
_MEASURES = {
    "constant": "Rows that keep it (it never changes)",
    "same": "Rows that repeat the previous value",
    "correlation": "Rank correlation with the previous value",
}
_WIDTH, _LEFT, _TOP, _FLOOR = 280, 44, 6, 122


def section(evaluation: Evaluation) -> Elements:
    if not (histories := evaluation.histories):
        return
    yield tag("h2", "Following people")
    order = f"in the order of {histories.order}" if histories.order else "in random order"
    yield tag("p", f"Each value of {histories.unit} is a person, whose rows are taken {order}.")
    if (counts := evaluation.count_histogram) and len(counts.real) > 1:
        yield tag("h3", "Rows per person")
        yield plots.legend("Real")
        yield plots.histogram(counts, "Rows per person", width=900)
    if histories.persistence:
        yield tag("h3", "How each column follows its previous value")
        yield tag("p", "The least faithful come first.")
        yield table(
            ("Column", "Measure", "Real", "Synthetic"), map(_cells, histories.persistence[:_MOST_COLUMNS])
        )
    if evaluation.trajectories:
        yield tag("h3", "Trajectories")
        yield tag(
            "p",
            "By the number of the row. The grey bands hold half and about 80 % of the real people, "
            "about their median. Each blue line is a synthetic person. No real person's line is drawn, so "
            "there are none if a privacy measure is flagged.",
        )
        yield tag("div.columns", *map(_figure, evaluation.trajectories))


def _cells(found: Persistence) -> list[str]:
    figures = (found.real, found.synthetic)
    spelled = [f"{each / 100:.2f}" if found.measure == "correlation" else f"{each:.1f} %" for each in figures]
    return [found.column, _MEASURES[found.measure], *spelled]


def _figure(found: Trajectories) -> Element:
    quantiles, length = (
        [list(enumerate(of_rows)) for of_rows in zip(*found.bands, strict=True)],
        len(found.bands),
    )
    ends = min(band[0] for band in found.bands), max(band[-1] for band in found.bands)
    low, high = ends[0] - (ends[1] - ends[0]) / 4, ends[1] + (ends[1] - ends[0]) / 4

    def x(position: int) -> float:
        return _LEFT + (_WIDTH - _LEFT - 8) * position / (length - 1)

    def y(value: float) -> float:
        return _FLOOR - (_FLOOR - _TOP) * (value - low) / (high - low)

    def points(line: Iterable[tuple[int, float]]) -> str:
        return " ".join(
            f"{x(position):.1f},{y(value):.1f}" for position, value in line if math.isfinite(value)
        )

    marks = [
        *(tag("polygon.real", points=points([*quantiles[i], *reversed(quantiles[-1 - i])])) for i in (0, 1)),
        tag("polyline.real", points=points(quantiles[2])),
        *(tag("polyline.synthetic", points=points(enumerate(line))) for line in found.lines),
        tag("line.axis", x1=_LEFT, x2=_WIDTH, y1=_FLOOR, y2=_FLOOR),
        *(tag("text", f"{end:z,.6g}", x=_LEFT - 4, y=y(end) + 4, text_anchor="end") for end in ends),
        *(
            tag("text", str(row + 1), x=x(row), y=_FLOOR + 13, text_anchor="middle")
            for row in (0, length - 1)
        ),
    ]
    label = f"Trajectories of {found.column}"
    plot = tag("svg.trajectories", *marks, viewBox=f"0 0 {_WIDTH} 138", role="img", aria_label=label)
    return tag("figure", tag("figcaption", tag("b", found.column)), plot)
