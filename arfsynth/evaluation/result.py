"""What an evaluation found.

The words and numbers that the terminal summary and the page share.

An evaluation in a notebook: the verdict and the figures, without the plots.

The page's section on related tables.
"""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from arfsynth.core.errors import ThresholdError, listed
from arfsynth.core.notebook import Elements, Status, bullets, flag, long_table, table, tag, view
from arfsynth.evaluation.estimates import Estimate
from arfsynth.evaluation.fidelity import Divergence
from arfsynth.evaluation.histograms import Histogram
from arfsynth.evaluation.metrics import METRICS, Metric, ThresholdCheck, Topic, topic_of
from arfsynth.evaluation.reuse import Reuse

_HEADLINE = ("copies", "membership", "detect", "utility", "effects_kept")


@dataclass(frozen=True)
class Term:
    """A coefficient in both tables. The synthetic one is None if too few of those rows determine it."""

    name: str
    real: Estimate
    synthetic: Estimate | None
    overlap: float | None
    changed: bool


@dataclass(frozen=True)
class Regression:
    """One regression, fitted to the complete `rows` of each table."""

    kind: Literal["linear", "logistic"]
    event: str | None
    """The value of the target whose log-odds a logistic regression gives."""
    predictors: list[str]
    references: dict[str, str]
    rows: dict[str, int]
    terms: list[Term]
    omitted: int
    """How many terms are not shown, since they are collinear or rest on too few rows."""


@dataclass(frozen=True)
class BrokenLaw:
    """A law of the real table, and the percentages of synthetic and of real rows that break it."""

    text: str
    synthetic: Estimate
    real: Estimate
    flagged: bool


@dataclass(frozen=True)
class Persistence:
    """How a column follows its previous value, in percent: by rank correlation, or by staying the same."""

    column: str
    measure: Literal["correlation", "same", "constant"]
    real: float
    synthetic: float

    @property
    def gap(self) -> float:
        return abs(self.real - self.synthetic)


@dataclass(frozen=True)
class Histories:
    """Tables with several rows per person."""

    unit: str
    order: str | None
    people: dict[str, int]
    persistence: list[Persistence]


@dataclass(frozen=True)
class Trajectories:
    """A column by the number of a person's row: five real quantiles at each, and synthetic lines."""

    column: str
    bands: list[list[float]]
    lines: list[list[float]]


@dataclass(frozen=True)
class TableFindings:
    """One of several related tables. Figures are in percent, and None where they were not measured."""

    name: str
    kind: Literal["learned", "made up", "copied"]
    real_rows: int
    synthetic_rows: int
    shape: float | None = None
    furthest: Divergence | None = None
    copies: float | None = None
    flags: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Relationship:
    """The mean rows per parent by one reference, and the distance between their distributions in percent."""

    name: str
    real: float
    synthetic: float
    distance: float | None = None
    chance: float = 0.0
    flagged: bool = False


@dataclass(frozen=True)
class KeptLaw:
    """A law across tables, and the percentage of rows that break it."""

    text: str
    real: float
    synthetic: float


@dataclass
class Related:
    """Related tables. The evaluation's rows are then the families of `unit`."""

    unit: str | None
    tables: list[TableFindings]
    references: list[Relationship] = field(default_factory=list)
    laws: list[KeptLaw] = field(default_factory=list)


@dataclass(repr=False)
class Evaluation:
    """The figures and findings. It holds column names and common levels, and no row or rare value."""

    rows: dict[str, int]
    k: int
    target: str | None = None
    subject: str = ""  # What the page says it is about, such as the names of the files.
    score: str = ""  # What `utility` is: "AUC" or "R²".
    metrics: dict[str, Estimate] = field(default_factory=dict)
    unmeasured: dict[str, str] = field(default_factory=dict)  # What each absent metric needs.
    flags: dict[str, str] = field(default_factory=dict)  # The reason for each flagged metric.
    checks: list[ThresholdCheck] = field(default_factory=list)
    columns: list[Divergence] = field(default_factory=list)
    pairs: list[Divergence] = field(default_factory=list)
    giveaways: dict[str, float] = field(default_factory=dict)  # The AUC lost by scrambling each column.
    identifiers: list[Reuse] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    histograms: dict[str, Histogram] = field(default_factory=dict)
    distances: Histogram | None = None  # Its `real` bars are the holdout's.
    regression: Regression | None = None
    provenance: dict[str, list[str]] = field(default_factory=dict)  # How the table was made, by heading.
    cautions: list[str] = field(default_factory=list)  # Risks in its making that the metrics may not show.
    histories: Histories | None = None
    count_histogram: Histogram | None = None
    trajectories: list[Trajectories] = field(default_factory=list)
    related: Related | None = None
    laws: list[BrokenLaw] = field(default_factory=list)  # The worst first.

    def __repr__(self) -> str:
        figures = [f"{name}={self.metrics[name].value:.3g}" for name in _HEADLINE if name in self.metrics]
        failed = sum(check.failed for check in self.checks)
        checks = [f"{failed} of {len(self.checks)} checks failed"] if self.checks else []
        flags = f"flagged: {listed(self.flags) or 'nothing'}"
        return f"<Evaluation of {self.rows['synthetic']:,} rows: {', '.join([*figures, *checks])}; {flags}>"

    def _repr_html_(self) -> str:

        return to_view(self)

    def raise_if_failed(self) -> None:
        """Raise `ThresholdError` if any requested check failed."""
        failed = [check.finding for check in self.checks if check.failed]
        if failed:
            raise ThresholdError(f"the synthetic table fails on {'; '.join(failed)}.")

    def to_dict(self) -> dict[str, Any]:
        """Everything but the plots, in JSON's types."""
        found = asdict(self)
        del found["histograms"], found["distances"], found["count_histogram"], found["trajectories"]
        return found


TOPICS: tuple[Topic, ...] = ("Privacy", "Fidelity", "Utility")
_CLEAR = {
    "Privacy": "No sign that the synthetic rows give individuals away.",
    "Fidelity": "The synthetic rows resemble the real ones.",
    "Utility": "Models of the target come out about as they do on the real rows.",
}
_FLAGGED = {
    "Privacy": "The synthetic table gives away something of real people.",
    "Fidelity": "The synthetic rows differ clearly from the real ones.",
    "Utility": "A model of the target comes out clearly different on the synthetic rows.",
}
IDENTIFIER_HEADER = ("Identifier", "Kind", "Real values reused", "In held-out rows")
METRIC_HEADER = ("Metric", "Synthetic (95 %)", "Baseline (95 %)", "")
TERM_HEADER = ("Term", "Synthetic (95 %)", "Real (95 %)", "")
_DECIDING = {"Privacy": "membership", "Fidelity": "detect", "Utility": "utility"}


@dataclass(frozen=True)
class MetricLine:
    """A measured metric beside its baseline."""

    metric: Metric
    found: Estimate
    baseline: Estimate | None
    flagged: bool


def lines(evaluation: Evaluation, topic: Topic) -> list[MetricLine]:
    def baseline(metric: Metric) -> Estimate | None:
        if isinstance(metric.baseline, str):
            return evaluation.metrics.get(metric.baseline)
        return Estimate(metric.baseline)

    return [
        MetricLine(metric, evaluation.metrics[name], baseline(metric), name in evaluation.flags)
        for name, metric in METRICS.items()
        if metric.topic == topic and name in evaluation.metrics
    ]


def verdict(evaluation: Evaluation, topic: Topic) -> tuple[Status, str]:
    if reasons(evaluation, topic):
        return "flagged", _FLAGGED[topic]
    if lacking := evaluation.unmeasured.get(_DECIDING[topic]):
        return "unknown", f"Not established: that needs {lacking}."
    return "clear", _CLEAR[topic]


def conclusion(evaluation: Evaluation) -> tuple[Status, str, list[str]]:
    """The verdict on the whole table, for whoever approves its release: a headline, and the reasons."""
    privacy, fidelity, utility = (verdict(evaluation, topic)[0] for topic in TOPICS)
    failed = [f"A requested check failed: {check.finding}." for check in evaluation.checks if check.failed]
    found = [*failed, *(reason for topic in TOPICS for reason in reasons(evaluation, topic))]
    found += evaluation.cautions
    if failed or privacy == "flagged":
        return "flagged", "Do not release this table as it is.", found
    if privacy == "unknown":
        lacking = f"The privacy attacks did not run. They need {evaluation.unmeasured['membership']}."
        return "unknown", "This report cannot say whether the table is safe to release.", [lacking, *found]
    if evaluation.cautions:
        return "unknown", "No leak was found, but that is not enough to call this table safe.", found
    if "flagged" in (fidelity, utility):
        return "unknown", "No leak was found, but the table could mislead whoever analyses it.", found
    grounds = [
        "The attacks did not learn clearly more about the people in the training rows than about people who "
        "were left out. That is evidence, not proof."
    ]
    return "clear", "No leak was found, and the table resembles the real one.", grounds


def reasons(evaluation: Evaluation, topic: Topic) -> list[str]:
    return [reason for name, reason in evaluation.flags.items() if topic_of(name) == topic]


def omissions(evaluation: Evaluation) -> list[str]:
    """Sentences on what was not measured, one for each thing that was lacking."""
    by_need: dict[str, list[str]] = {}
    beside_the_point = {"target"} if evaluation.related else {"tables"}
    beside_the_point |= set() if evaluation.histories else {"unit"}
    for name, lacking in evaluation.unmeasured.items():
        if name in METRICS and not beside_the_point.intersection(METRICS[name].needs):
            by_need.setdefault(lacking, []).append(METRICS[name].title.lower())
    return [f"Not measured: {', '.join(titles)}. That needs {need}." for need, titles in by_need.items()]


def sizes(evaluation: Evaluation) -> str:
    words = {"real": "training", "synthetic": "synthetic", "holdout": "held-out"}
    counts = [f"{rows:,} {words[role]} rows" for role, rows in evaluation.rows.items()]
    if (related := evaluation.related) and related.unit:
        families = ", ".join(f"{rows:,} {words[role]}" for role, rows in evaluation.rows.items())
        return f"{len(related.tables):,} tables; families of {related.unit}: {families}"
    if evaluation.histories:
        people = evaluation.histories.people.values()
        counts = [f"{rows} of {count:,} people" for rows, count in zip(counts, people, strict=True)]
    return ", ".join([*counts, f"{len(evaluation.columns):,} columns"])


def value(estimate: Estimate | None, unit: str) -> str:
    return f"{_number(estimate.value, unit)} {unit}".strip() if estimate else "–"


def interval(estimate: Estimate | None, unit: str) -> str:
    return " to ".join(_number(end, unit) for end in estimate.interval or ()) if estimate else ""


def identifier_cells(reuse: Reuse) -> list[str]:
    """The cells under `IDENTIFIER_HEADER`."""
    doubt = ", may be chance" if reuse.by_chance else ""
    found = f"{reuse.count:,} ({value(reuse.synthetic, '%')}){doubt}"
    return [reuse.column, reuse.kind.replace("_", " "), found, value(reuse.holdout, "%")]


def metric_cells(line: MetricLine) -> list[str]:
    """The cells under `METRIC_HEADER`."""

    def cell(estimate: Estimate | None) -> str:
        figure, ends = value(estimate, line.metric.unit), interval(estimate, line.metric.unit)
        return f"{figure:>7} ({ends})" if ends else f"{figure:>7}"

    return [line.metric.name, cell(line.found), cell(line.baseline), "FLAG" * line.flagged]


def term_cells(term: Term) -> list[str]:
    """The cells under `TERM_HEADER`."""
    cells = (coefficient(estimate) for estimate in (term.synthetic, term.real))
    return [term.name, *(f"{figure} ({ends})" for figure, ends in cells), "FLAG" * term.changed]


def coefficient(estimate: Estimate | None) -> tuple[str, str]:
    """A coefficient and its interval, with the digits that the interval's width warrants."""
    if estimate is None:
        return "–", "too few rows"
    decimals = 1 - math.floor(math.log10((estimate.high - estimate.low) / 2 or 1))
    form = f"z,.{max(decimals, 0)}f" if -6 < decimals < 7 else ".3g"
    return f"{estimate.value:{form}}", f"{estimate.low:{form}} to {estimate.high:{form}}"


def regression_sentences(evaluation: Evaluation) -> Iterator[str]:
    """What the regression is, and what its table leaves out."""
    if not (regression := evaluation.regression):
        return
    rows = f"on {regression.rows['real']:,} real and {regression.rows['synthetic']:,} synthetic complete rows"
    if regression.event is None:
        yield f"Linear regression of {evaluation.target}, {rows}."
    else:
        yield f"Logistic regression of {evaluation.target} = {regression.event}, in log-odds, {rows}."
    if regression.references:
        yield f"Reference levels: {', '.join(map('='.join, regression.references.items()))}."
    if regression.omitted:
        yield f"Terms left out as collinear, or as resting on too few rows: {regression.omitted}."


def _number(number: float, unit: str) -> str:
    if not unit:
        return f"{number:.3f}"
    return f"{number:.1g}" if 0.0001 < number < 0.095 else f"{number:.1f}"  # A few copies are not "0.0 %".


def to_view(evaluation: Evaluation) -> str:
    _, headline, reasons = conclusion(evaluation)
    lines = [line for topic in TOPICS for line in lines(evaluation, topic)]
    parts = [bullets(reasons), table(METRIC_HEADER, map(metric_cells, lines))]
    if regression := evaluation.regression:
        parts.append(tag("p", " ".join(regression_sentences(evaluation))))
        parts.append(long_table(TERM_HEADER, [*map(term_cells, regression.terms)]))
    return view(headline, *parts, tag("p", sizes(evaluation)))


TABLE_HEADER = ("Table", "Made", "Real rows", "Synthetic rows", "Columns", "Furthest", "Copied rows", "")


def section(evaluation: Evaluation) -> Elements:
    if not (related := evaluation.related):
        return
    yield tag("h2", "Tables")
    yield tag(
        "p",
        "Each table is compared by itself and beside the row that owns it. The distance of its columns is "
        "their mean, and the furthest is the column or pair that lies most beyond chance.",
    )
    yield table(TABLE_HEADER, ([*table_cells(each), flag(bool(each.flags))] for each in related.tables))
    if related.references:
        yield tag("h3", "Rows per parent")
        header = ("Reference", "Real mean", "Synthetic mean", "Distance", "By chance", "")
        yield table(header, ([*_reference_cells(each), flag(each.flagged)] for each in related.references))
    if related.laws:
        yield tag("h3", "Laws across tables")
        yield table(("Law", "Real rows that break it", "Synthetic rows"), map(_law_cells, related.laws))


def table_cells(found: TableFindings) -> list[str]:
    """The cells under `TABLE_HEADER`, but for the flag."""
    furthest = f"{found.furthest.name} {_percent(found.furthest.distance)}" if found.furthest else "–"
    sizes = (f"{rows:,}" for rows in (found.real_rows, found.synthetic_rows))
    return [found.name, found.kind, *sizes, _percent(found.shape), furthest, _percent(found.copies)]


def _reference_cells(found: Relationship) -> list[str]:
    chance = None if found.distance is None else found.chance
    return [
        found.name,
        f"{found.real:,.2f}",
        f"{found.synthetic:,.2f}",
        _percent(found.distance),
        _percent(chance),
    ]


def _law_cells(law: KeptLaw) -> list[str]:
    return [law.text, _percent(law.real), _percent(law.synthetic)]


def _percent(figure: float | None) -> str:
    return "–" if figure is None else f"{figure:.1f} %"
