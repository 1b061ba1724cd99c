"""What an evaluation finds, as the records that its measures fill in."""

import math
from dataclasses import dataclass, field, replace
from statistics import NormalDist, fmean
from typing import Literal

from arfsynth.evaluation.estimates import Estimate
from arfsynth.evaluation.metrics import METRICS, ThresholdCheck, Topic

_MOST_ANSWERS = 30
_FALSE_ALARMS = 0.002  # Of each metric that has answers.


@dataclass(frozen=True)
class Divergence:
    """The distance between two distributions in percent, and the same for a random split of their rows."""

    columns: tuple[str, ...]
    distance: float
    chance: float

    @property
    def name(self) -> str:
        return " × ".join(self.columns)

    @property
    def excess(self) -> float:
        return self.distance - self.chance


@dataclass(frozen=True)
class Histogram:
    """Shares of the rows. With `edges`, the bins are intervals, and the first and the last are open."""

    real: tuple[float, ...]
    synthetic: tuple[float, ...]
    levels: tuple[str, ...] = ()
    edges: tuple[str, ...] = ()
    missing: tuple[float, float] = (0, 0)


@dataclass(frozen=True)
class Reuse:
    """How many of an identifier column's values are also in the training rows."""

    column: str
    kind: str
    count: int
    synthetic: Estimate
    holdout: Estimate | None
    by_chance: bool  # Made-up values could match as often, as common names and row numbers do.
    flagged: bool


@dataclass(frozen=True)
class Term:
    """A coefficient in both tables. The synthetic one is None if too few of those rows determine it."""

    name: str
    real: Estimate
    synthetic: Estimate | None
    overlap: float | None
    changed: bool


@dataclass(frozen=True)
class Answer:
    """What both tables answer to one question. A gap under `least_gap` is too small to flag."""

    question: str
    real: Estimate
    synthetic: Estimate
    least_gap: float
    flagged: bool = False

    @property
    def gap(self) -> float:
        """The distance between the two, in standard errors of their difference."""
        return abs(self.synthetic.value - self.real.value) / math.hypot(self.real.error, self.synthetic.error)


@dataclass(frozen=True)
class Regression:
    """One regression, fitted to the complete `rows` of each table."""

    kind: Literal["linear", "logistic"]
    event: str | None  # The value of the target whose log-odds a logistic regression gives.
    predictors: list[str]
    references: dict[str, str]
    rows: dict[str, int]
    terms: list[Term]
    omitted: int  # The terms that are not shown, because they are collinear or rest on too few rows.


@dataclass(frozen=True)
class BrokenLaw:
    """A law of the real table, and the percentages of synthetic and of real rows that break it."""

    text: str
    synthetic: Estimate
    real: Estimate
    flagged: bool


@dataclass(frozen=True)
class Persistence:
    """How closely a column follows its previous value within a person, in percent."""

    column: str
    measure: str  # Rank "correlation", rows that stay the "same", or that for a real "constant".
    real: float
    synthetic: float

    @property
    def gap(self) -> float:
        return abs(self.real - self.synthetic)


@dataclass(frozen=True)
class Histories:
    """The findings on a table with several rows per person."""

    unit: str
    order: str | None
    people: dict[str, int]
    persistence: list[Persistence]


@dataclass(frozen=True)
class Trajectories:
    """A column along people's rows: real quantiles (positions, 5), and synthetic people's values."""

    column: str
    bands: list[list[float]]
    lines: list[list[float]]


@dataclass
class TableFindings:
    """The findings on one of several tables. Figures are in percent, and None if not measured."""

    name: str
    kind: str
    real_rows: int
    synthetic_rows: int
    shape: float | None = None
    furthest: Divergence | None = None
    copies: float | None = None
    flags: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Relationship:
    """A reference's mean rows per parent, and the distance between their distributions in percent."""

    name: str
    real: float
    synthetic: float
    distance: float | None = None
    chance: float = 0.0
    flagged: bool = False


@dataclass(frozen=True)
class CrossTableLaw:
    """A law across tables, and the percentages of rows that break it."""

    text: str
    real: float
    synthetic: float


@dataclass
class Related:
    """The findings on related tables. The evaluation's rows are then the people in the table `unit`."""

    unit: str | None
    tables: list[TableFindings] = field(default_factory=list)
    references: list[Relationship] = field(default_factory=list)
    laws: list[CrossTableLaw] = field(default_factory=list)

    def table(self, name: str) -> TableFindings:
        return next(each for each in self.tables if each.name == name)


@dataclass(repr=False)
class Findings:
    """The fields of an `Evaluation`."""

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
    calendars: dict[str, Histogram] = field(default_factory=dict)
    related: Related | None = None
    laws: list[BrokenLaw] = field(default_factory=list)  # The worst first.
    answers: dict[str, list[Answer]] = field(default_factory=dict)  # By metric, the worst first.
    dominated: dict[str, float] = field(default_factory=dict)  # What protection costs a total, in percent.
    replaced: dict[str, bool] = field(default_factory=dict)  # For each column but keys, whether it was.
    membership_tests: dict[str, Estimate] = field(default_factory=dict)  # The AUC of each.
    second_fit: dict[str, int] | None = None  # The `rows` of the fit that was attacked, if it is another.


def record(result: Findings, name: str, found: Estimate | float, usual: Estimate | float | None) -> None:
    """Add a metric's figure, and that of its baseline if there is one."""
    for key, figure in ((name, found), (str(METRICS[name].baseline), usual)):
        if figure is not None:
            result.metrics[key] = figure if isinstance(figure, Estimate) else Estimate(figure)


def judge_answers(result: Findings) -> None:
    """Give each metric that has `answers` its figure and its flag. Only the worst answers are kept."""
    for name, answers in result.answers.items():
        chance = NormalDist().inv_cdf(1 - _FALSE_ALARMS / 2 / len(answers))
        clear = [e.gap > chance and abs(e.synthetic.value - e.real.value) > e.least_gap for e in answers]
        judged = [replace(each, flagged=flagged) for each, flagged in zip(answers, clear, strict=True)]
        judged.sort(key=lambda each: (not each.flagged, -each.gap))
        result.answers[name] = judged[:_MOST_ANSWERS]
        result.metrics[name] = Estimate(math.sqrt(fmean(each.gap**2 for each in answers)))
        result.unmeasured.pop(name, None)
        if wrong := [each.question for each in judged if each.flagged]:
            more = f", and {len(wrong) - 1:,} more" * (len(wrong) > 1)
            result.flags[name] = f"The synthetic rows give a clearly different answer for: {wrong[0]}{more}."


def lack(result: Findings, what: str, *names: str) -> None:
    """Note that these figures and their baselines need `what`, unless they lack something else already."""
    for name in (*names, *(METRICS[name].baseline for name in names if name in METRICS)):
        if isinstance(name, str):
            result.unmeasured.setdefault(name, what)


def reasons(result: Findings, topic: Topic) -> list[str]:
    """List the reasons for a topic's flags. The flag `unit`, which is no metric, concerns privacy."""
    flags = result.flags
    return [flags[name] for name in flags if (METRICS[name].topic if name in METRICS else "Privacy") == topic]
