"""The page's plots, as inline SVG and styled HTML. Their colours come from the style sheet."""

import math
from collections.abc import Callable, Mapping, Sequence
from xml.etree.ElementTree import Element

from arfsynth.core.notebook import tag
from arfsynth.evaluation.estimates import Estimate
from arfsynth.evaluation.fidelity import Divergence
from arfsynth.evaluation.histograms import Histogram
from arfsynth.evaluation.result import MetricLine

_MOST_HEATMAP_COLUMNS = 24
_DARKEST_EXCESS = 20


def key(role: str, label: str) -> Element:
    return tag("span", tag(f"span.key.{role}"), label)


def legend(real: str) -> Element:
    return tag("p.legend", tag("span.key.synthetic"), "Synthetic", tag("span.key.real"), real)


def comparison(line: MetricLine) -> Element:
    """A figure above its baseline, each a dot with whiskers, on a scale that starts at 0."""
    highest = max(estimate.high for estimate in (line.found, line.baseline) if estimate)
    if line.metric.topic == "Privacy" and line.metric.unit:
        end = 100.0
    elif line.metric.unit or line.metric.name == "distance":
        end = max(1.25 * highest, 10 if line.metric.unit else 0.001)
    else:
        end = max(highest, 1)

    def x(value: float) -> float:
        return 6 + 148 * max(value, 0) / end

    return whiskers({"synthetic": line.found, "real": line.baseline}, x, 160)


def whiskers(
    shown: Mapping[str, Estimate | None], x: Callable[[float], float], width: int, *behind: Element
) -> Element:
    """A dot with whiskers for each role, one above the other. `x` places a value."""

    def mark(role: str, estimate: Estimate, y: int) -> Element:
        whisker = tag("line", x1=x(estimate.low), x2=x(estimate.high), y1=y, y2=y)
        return tag(f"g.{role}", whisker, tag("circle", cx=x(estimate.value), cy=y, r=4))

    return tag(
        "svg.comparison",
        tag("rect.track", x=0, y=0, width=width, height=26, rx=4),
        *behind,
        *(mark(role, found, 8 + 10 * row) for row, (role, found) in enumerate(shown.items()) if found),
        viewBox=f"0 0 {width} 26",
        aria_hidden="true",
    )


def histogram(found: Histogram, label: str, width: int = 280) -> Element:
    """Pairs of upright bars, with a few of the edges between them labelled."""
    floor, step = 92, width / len(found.real)
    scale = (floor - 4) / (max(*found.real, *found.synthetic) or 1)
    bar = min(0.42 * step, 26)
    marks = [tag("line.axis", x1=0, x2=width, y1=floor, y2=floor)]
    for role, shares, shift in (("real", found.real, -bar), ("synthetic", found.synthetic, 0)):
        for i, share in enumerate(shares):
            x, height = (i + 0.5) * step + shift, share * scale
            marks.append(tag(f"rect.{role}", x=x, y=floor - height, width=bar, height=height))
    room = 6.5 * max(map(len, found.edges), default=0) + 2
    stride = math.ceil((room + 14) / step)
    for i in range(stride, len(found.real), stride):
        if room / 2 <= (x := i * step) <= width - room / 2:
            marks.append(tag("line.axis", x1=x, x2=x, y1=floor, y2=floor + 4))
            marks.append(tag("text", found.edges[i - 1], x=x, y=floor + 15, text_anchor="middle"))
    return tag("svg.histogram", *marks, viewBox=f"0 0 {width} 112", role="img", aria_label=label)


def level_bars(found: Histogram) -> Element:
    top = max(*found.real, *found.synthetic, 1e-9)
    rows = zip(found.levels, found.real, found.synthetic, strict=True)
    return tag("div.bars", *(_bars(level, real=a / top, synthetic=b / top) for level, a, b in rows))


def ranking(values: Mapping[str, float]) -> Element:
    top = max(*values.values(), 0.1)
    rows = (_bars(name, f"{value:.3f}", synthetic=value / top) for name, value in values.items())
    return tag("div.bars.ranking", *rows)


def _bars(label: str, figure: str = "", **lengths: float) -> Element:
    bars = (tag(f"div.{role}", style=f"width:{length:.1%}") for role, length in lengths.items())
    return tag("div", tag("span", label, title=label), tag("div", *bars), figure)


def heatmap(names: Sequence[str], pairs: Sequence[Divergence]) -> Element:
    """The lower triangle of the pairs' excess over chance, for the columns of the worst pairs."""
    worst = list(dict.fromkeys(name for pair in pairs for name in pair.columns))[:_MOST_HEATMAP_COLUMNS]
    names = [name for name in names if name in worst]
    excess = {pair.columns: max(pair.excess, 0) for pair in pairs}

    def cell(row: str, column: str) -> Element:
        if (column, row) not in excess:
            return tag("td")
        points = excess[column, row]
        depth = min(points / _DARKEST_EXCESS, 1)
        figure = f"{points:.0f}" if points >= 1 else ""
        kind = "td.cell.dark" if depth > 0.6 else "td.cell"
        return tag(kind, figure, style=f"--depth:{depth:.0%}", title=f"{column} × {row}: {points:.1f}")

    rows = [tag("tr", tag("th", tag("span", row)), *(cell(row, c) for c in names[:-1])) for row in names[1:]]
    foot = tag("tr.foot", tag("td"), *(tag("th", tag("span", name)) for name in names[:-1]))
    return tag("div.scroll", tag("table.heatmap", *rows, foot))
