"""The catalogue of metrics, and the conditions of `--fail-if` that compare them."""

import operator
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from arfsynth.core.errors import UsageError, suggest
from arfsynth.evaluation.estimates import Estimate

LEAST_ROWS = 20  # With fewer in any table, a model or an attack has nothing to go on.
MEMBERSHIP_LIMIT = 0.55  # The AUC if a tenth of the members' rows were copied.
MEMBERSHIP_DOUBT = 0.05  # To pass a limit, the interval must rule out so much more.

Topic = Literal["Privacy", "Fidelity", "Utility"]
Need = Literal["holdout", "target", "rows", "people", "unit", "tables", "patterns"]

_ATTACK: tuple[Need, ...] = ("holdout", "rows")
_REQUIREMENTS: dict[Need, str] = {
    "holdout": "real rows that the synthesizer never saw (--holdout)",
    "target": "a column to predict (--target)",
    "rows": f"at least {LEAST_ROWS} rows in each table",
    "people": "several rows per person (--unit)",
    "unit": "several rows per person (--unit)",
    "tables": "related tables",
    "patterns": "groups, dates or a series",
}
_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_NAME = r"[A-Za-z_]\w*"
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_CONDITION = re.compile(
    rf"({_NAME})\s*([<>]=?)\s*(?:([-+]?{_NUMBER})|({_NAME})(?:\s*([-+]\s*{_NUMBER}))?)", re.ASCII
)


@dataclass(frozen=True)
class Metric:
    """A figure in the report. Its `baseline` is the name of another figure, or the ideal value."""

    name: str
    topic: Topic
    title: str
    unit: Literal["%", ""]
    needs: tuple[Need, ...]
    baseline: str | float
    meaning: str


# fmt: off
METRICS = {metric.name: metric for metric in (
    Metric("copies", "Privacy", "Exact copies", "%", (), "copies_real",
           "Synthetic rows that equal a training row, identifiers aside."),
    Metric("row_copies", "Privacy", "Copied rows", "%", ("unit",), "row_copies_real",
           "Synthetic rows that equal a training row, whoever they belong to."),
    Metric("rare_values", "Privacy", "People's own values", "%", ("people", *_ATTACK), "rare_values_real",
           "People whose rare constant, such as a date of birth, is in the output, in the worst column."),
    Metric("identifiers", "Privacy", "Real identifiers", "%", (), "identifiers_real",
           "Synthetic names, addresses and the like that occur in the training rows, in the worst column."),
    Metric("distance", "Privacy", "Distance to closest record", "", (), "distance_real",
           "The median distance from a synthetic row to the closest training row. Lower is closer."),
    Metric("near_copies", "Privacy", "Near copies", "%", _ATTACK, "near_copies_real",
           "Synthetic rows that lie closer to a training row than 95 % of held-out rows do."),
    Metric("membership", "Privacy", "Membership inference", "", _ATTACK, 0.5,
           "How well the strongest of several tests tells who was in the training rows (AUC)."),
    Metric("exposed", "Privacy", "Members exposed", "%", _ATTACK, 1.0,
           "People in the training rows whom a test picks out while it accuses 1 % of the outsiders."),
    Metric("singling_out", "Privacy", "Singling out", "%", _ATTACK, "singling_out_real",
           "People who alone fit a description that is unique among the synthetic rows."),
    Metric("linkability", "Privacy", "Linkability", "%", _ATTACK, "linkability_real",
           "People whose record, cut in two, is joined again by one synthetic row."),
    Metric("inference", "Privacy", "Attribute inference", "%", _ATTACK, "inference_real",
           "Hidden values guessed from the synthetic row closest to the rest of a person's record."),
    Metric("shape", "Fidelity", "Columns", "%", (), "shape_chance",
           "The mean distance between a column's real and synthetic distributions."),
    Metric("pairs", "Fidelity", "Pairs of columns", "%", (), "pairs_chance",
           "The mean distance between the real and synthetic tables of two columns."),
    Metric("detect", "Fidelity", "Detector", "", ("rows",), 0.5,
           "How well boosted trees tell synthetic rows from real ones (AUC)."),
    Metric("impossible", "Fidelity", "Impossible rows", "%", ("rows",), "impossible_real",
           "Synthetic rows that break a law of the real table, as a total that does not add up."),
    Metric("totals", "Fidelity", "Totals", "", ("rows",), 1.0,
           "The typical gap in a number's mean, and so in its total, in standard errors."),
    Metric("top_shares", "Fidelity", "Top shares", "", ("rows",), 1.0,
           "The typical gap in the share of a total that the top 1 % have, in standard errors."),
    Metric("subgroups", "Fidelity", "Subgroup means", "", ("rows",), 1.0,
           "The typical gap in a number's mean within one level of another column, in standard errors."),
    Metric("groups", "Fidelity", "Groups", "", ("rows", "patterns"), 1.0,
           "The typical gap in groups' sizes, constants and intra-class correlations, in standard errors."),
    Metric("calendar", "Fidelity", "Calendar", "", ("rows", "patterns"), 1.0,
           "The typical gap in what an hour, a weekday or a month has, in standard errors."),
    Metric("autocorrelation", "Fidelity", "Autocorrelation", "", ("rows", "patterns"), 1.0,
           "The typical gap in a series' autocorrelation at short and seasonal lags, in standard errors."),
    Metric("counts", "Fidelity", "Rows per person", "%", ("unit",), "counts_chance",
           "The distance between the real and synthetic distributions of a person's number of rows."),
    Metric("persistence", "Fidelity", "Persistence", "%", ("unit",), 0.0,
           "The mean gap in how closely a column follows its previous value within a person."),
    Metric("orphans", "Fidelity", "Broken keys", "%", ("tables",), 0.0,
           "Synthetic rows that refer to no row, or repeat a key, of all the tables' rows."),
    Metric("children", "Fidelity", "Rows per parent", "%", ("tables",), "children_chance",
           "The distance between real and synthetic numbers of rows per parent, for the worst reference."),
    Metric("across", "Fidelity", "Laws across tables", "%", ("tables",), "across_real",
           "Synthetic rows that break a law which holds across the real tables, for the worst law."),
    Metric("utility", "Utility", "Prediction", "", ("target", "rows"), "utility_real",
           "The score on real rows of a model trained on synthetic rows."),
    Metric("effects_kept", "Utility", "Effects kept", "", ("target", "rows"), 1.0,
           "The share of its real size that a typical clear effect has in a regression on synthetic rows."),
    Metric("overlap", "Utility", "Overlap of intervals", "", ("target", "rows"), "overlap_chance",
           "The share that a real and a synthetic coefficient's intervals have in common, on average."),
)}
# fmt: on

# What each figure needs, baselines included. A count of flags would mean little without the attacks.
NEEDS = {name: metric.needs for name, metric in METRICS.items()} | {"duplicates": (), "flags": _ATTACK}
NEEDS |= {
    metric.baseline: (*metric.needs, "holdout") if metric.topic == "Privacy" else metric.needs
    for metric in METRICS.values()
    if isinstance(metric.baseline, str)
}


def is_undecided(figures: Mapping[str, Estimate]) -> bool:
    """Whether the membership tests neither show a leak nor rule out a clear one."""
    found = figures.get("membership", Estimate(0))
    return found.low <= MEMBERSHIP_LIMIT and found.high > MEMBERSHIP_LIMIT + MEMBERSHIP_DOUBT


def obstacles(met: Mapping[Need, object]) -> dict[str, str]:
    """Say what each figure that cannot be measured lacks. A need that `met` leaves out counts as met."""
    unmet = {name: [need for need in needs if not met.get(need, True)] for name, needs in NEEDS.items()}
    return {name: _REQUIREMENTS[needs[0]] for name, needs in unmet.items() if needs}


@dataclass(frozen=True)
class ThresholdCheck:
    """The outcome of a `--fail-if` condition."""

    condition: str
    value: float | None
    limit: float | None
    failed: bool
    undecided: bool = False  # Whether it failed only because too few people were held out to tell.

    @property
    def finding(self) -> str:
        """The condition, with the figure that was found."""
        found = "it could not be measured" if self.value is None else f"it is {figure_text(self.value)}"
        return f"{self.condition} ({found}{', but too few people were held out to tell' * self.undecided})"


@dataclass(frozen=True)
class Threshold:
    """A condition that fails if `metric comparison baseline + offset` is true. No baseline counts as 0."""

    condition: str
    metric: str
    comparison: str
    baseline: str | None
    offset: float

    def check(
        self, figures: Mapping[str, float], possible: Mapping[str, float] | None = None
    ) -> ThresholdCheck:
        """Compare the figures, and any higher ones that are still `possible`.

        If a figure is absent the check fails, so that it never passes in silence.
        """
        value = figures.get(self.metric)
        base = figures.get(self.baseline) if self.baseline else 0
        if value is None or base is None:
            return ThresholdCheck(self.condition, None, None, failed=True)
        limit = base + self.offset
        highest = max(value, (possible or {}).get(self.metric, value))
        holds, may_hold = (_COMPARISONS[self.comparison](each, limit) for each in (value, highest))
        return ThresholdCheck(self.condition, value, limit, holds or may_hold, may_hold and not holds)


def figure_text(figure: float | None) -> str:
    """Format a figure with four significant digits, or with every digit if it is large."""
    return "–" if figure is None else f"{figure:.4g}" if abs(figure) < 1000 else f"{figure:,.0f}"


def read_thresholds(conditions: Iterable[str], metrics: Collection[str], example: str) -> list[Threshold]:
    """Parse conditions on these metrics. The error for a malformed one shows the `example`."""
    thresholds = []
    for text in [conditions] if isinstance(conditions, str) else conditions:
        if not (match := _CONDITION.fullmatch(text.strip())):
            raise UsageError(f"cannot read the condition {text!r}. Write it like {example}.")
        metric, comparison, number, baseline, offset = match.groups()
        for name in filter(None, (metric, baseline)):
            if name not in metrics:
                hint = suggest(name, metrics) or f" Choose from {', '.join(metrics)}."
                raise UsageError(f"unknown metric {name!r} in {text!r}.{hint}")
        unspaced = "".join((number or offset or "0").split())
        thresholds.append(Threshold(match[0], metric, comparison, baseline, float(unspaced)))
    return thresholds


def parse_thresholds(
    conditions: Iterable[str], *, holdout: bool, target: bool, rows: int = LEAST_ROWS
) -> list[Threshold]:
    """Parse conditions on an evaluation, and refuse those that its inputs cannot answer.

    `rows` is the size of the smallest table, if that is known yet.
    """
    thresholds = read_thresholds(conditions, NEEDS, "'membership > 0.55' or 'copies > copies_real + 1'")
    unmeasured = obstacles({"holdout": holdout, "target": target, "rows": rows >= LEAST_ROWS})
    require_measurable(thresholds, unmeasured)
    return thresholds


def require_measurable(thresholds: Iterable[Threshold], unmeasured: Mapping[str, str]) -> None:
    """Refuse a threshold on a figure that cannot be measured. `unmeasured` says what each such lacks."""
    for threshold in thresholds:
        for name in (threshold.metric, threshold.baseline):
            if name and name in unmeasured:
                raise UsageError(f"cannot check {threshold.condition!r}: {name} needs {unmeasured[name]}.")
