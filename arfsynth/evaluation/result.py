"""What an evaluation found."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from arfsynth.errors import ThresholdError, listed
from arfsynth.evaluation.estimates import Estimate
from arfsynth.evaluation.fidelity import Divergence
from arfsynth.evaluation.histograms import Histogram
from arfsynth.evaluation.reuse import Reuse
from arfsynth.reporting.thresholds import Check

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
    checks: list[Check] = field(default_factory=list)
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
        from arfsynth.evaluation.report.notebook import to_view  # It imports this module.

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
