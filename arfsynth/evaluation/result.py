"""A finished evaluation: its verdict, and the words that the terminal, the page and a notebook use."""

import math
from dataclasses import asdict
from typing import Any, Literal, NamedTuple

from arfsynth.core.errors import ThresholdError, listed
from arfsynth.core.notebook import long_table, view
from arfsynth.evaluation.estimates import Estimate
from arfsynth.evaluation.findings import Answer, Findings, Reuse, TableFindings, Term, reasons
from arfsynth.evaluation.metrics import METRICS, Metric, Topic, is_undecided

Status = Literal["clear", "flagged", "unknown"]

# By topic: the metric without which there is no verdict, the verdict if clear, and the verdict if flagged.
TOPICS: dict[Topic, tuple[str, str, str]] = {
    "Privacy": (
        "membership",
        "The synthetic rows give little or nothing of individuals away.",
        "The synthetic table gives away something of real people.",
    ),
    "Fidelity": (
        "detect",
        "The synthetic rows resemble the real ones.",
        "The synthetic rows differ clearly from the real ones.",
    ),
    "Utility": (
        "utility",
        "Models of the target come out about as they do on the real rows.",
        "A model of the target comes out clearly different on the synthetic rows.",
    ),
}
IDENTIFIER_HEADER = ("Identifier", "Kind", "Real values reused", "In held-out rows", "")
METRIC_HEADER = ("Metric", "Synthetic (95 %)", "Baseline (95 %)", "")
TERM_HEADER = ("Term", "Synthetic (95 %)", "Real (95 %)", "")
TABLE_HEADER = ("Table", "Made", "Real rows", "Synthetic rows", "Columns", "Furthest", "Copied rows", "")
ANSWER_HEADER = ("Question", "Synthetic (95 %)", "Real (95 %)", "")
_HEADLINE = ("copies", "membership", "detect", "utility", "effects_kept")
_PLOTS = ("histograms", "distances", "count_histogram", "trajectories", "calendars")


class Evaluation(Findings):
    """The figures and findings. It holds column names and common levels, and no row or rare value."""

    def __repr__(self) -> str:
        figures = [f"{name}={self.metrics[name].value:.3g}" for name in _HEADLINE if name in self.metrics]
        failed = sum(check.failed for check in self.checks)
        checks = [f"{failed} of {len(self.checks)} checks failed"] if self.checks else []
        flags = f"flagged: {listed(self.flags) or 'nothing'}"
        return f"<Evaluation of {self.rows['synthetic']:,} rows: {', '.join([*figures, *checks])}; {flags}>"

    def _repr_html_(self) -> str:
        _, headline, grounds = conclusion(self)
        figures = long_table(METRIC_HEADER, [metric_cells(line) for t in TOPICS for line in lines(self, t)])
        if not self.regression:
            return view(headline, grounds, figures, sizes(self))
        terms = long_table(TERM_HEADER, [*map(term_cells, self.regression.terms)])
        return view(headline, grounds, figures, " ".join(regression_sentences(self)), terms, sizes(self))

    def raise_if_failed(self) -> None:
        """Raise `ThresholdError` if any requested check failed."""
        if failed := [check.finding for check in self.checks if check.failed]:
            raise ThresholdError(f"the synthetic table fails on {'; '.join(failed)}.")

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the plots, in JSON's types."""
        return {name: found for name, found in asdict(self).items() if name not in _PLOTS}


class MetricLine(NamedTuple):
    """A measured metric beside its baseline."""

    metric: Metric
    found: Estimate
    baseline: Estimate | None
    flagged: bool


def lines(evaluation: Evaluation, topic: Topic) -> list[MetricLine]:
    """List a topic's measured metrics."""
    figures = evaluation.metrics
    found = []
    for name, metric in METRICS.items():
        if metric.topic == topic and name in figures:
            baseline = metric.baseline
            usual = figures.get(baseline) if isinstance(baseline, str) else Estimate(baseline)
            found.append(MetricLine(metric, figures[name], usual, name in evaluation.flags))
    return found


def verdict(evaluation: Evaluation, topic: Topic) -> tuple[Status, str]:
    """Judge one topic, in a sentence."""
    deciding, if_clear, if_flagged = TOPICS[topic]
    if reasons(evaluation, topic):
        return "flagged", if_flagged
    if lacking := evaluation.unmeasured.get(deciding):
        return "unknown", f"Not established: that needs {lacking}."
    if topic == "Privacy" and is_undecided(evaluation.metrics):
        ends = format_estimate(evaluation.metrics[deciding], "")[1]
        return "unknown", f"Too few people were held out to tell: membership may be anything from {ends}."
    if topic == "Fidelity" and 2 * (replaced := sum(evaluation.replaced.values())) > len(evaluation.replaced):
        share = f"{replaced} of {len(evaluation.replaced)} columns, keys aside,"
        return "unknown", f"Not established: {share} were replaced, as identifiers, free text or rare values."
    return "clear", if_clear


def conclusion(evaluation: Evaluation) -> tuple[Status, str, list[str]]:
    """Judge the whole table, for whoever approves its release: a status, a headline and the reasons."""
    privacy, fidelity, utility = (verdict(evaluation, topic)[0] for topic in TOPICS)
    failed = [f"A requested check failed: {check.finding}." for check in evaluation.checks if check.failed]
    found = [*failed, *(reason for topic in TOPICS for reason in reasons(evaluation, topic))]
    found += evaluation.cautions
    if failed or privacy == "flagged":
        return "flagged", "Do not release this table as it is.", found
    if privacy == "unknown":
        why = verdict(evaluation, "Privacy")[1]
        if needs := evaluation.unmeasured.get("membership"):
            why = f"The privacy attacks did not run. They need {needs}."
        return "unknown", "This report cannot say whether the table is safe to release.", [why, *found]
    is_slight = evaluation.metrics.get("membership", Estimate(0)).low > 0.5
    leak = "Only a slight leak was found" if is_slight else "No leak was found"
    if evaluation.cautions:
        return "unknown", f"{leak}, but that is not enough to call this table safe.", found
    if "flagged" in (fidelity, utility):
        return "unknown", f"{leak}, but the table could mislead whoever analyses it.", found
    learned = "learned a little" if is_slight else "did not learn clearly"
    grounds = [
        f"The attacks {learned} more about the people in the training rows than about people who were left "
        "out. That is evidence, not proof."
    ]
    if fidelity == "unknown":
        grounds.insert(0, verdict(evaluation, "Fidelity")[1])
        return "unknown", f"{leak}, but little of the table could be compared.", grounds
    return "clear", f"{leak}, and the table resembles the real one.", grounds


def omissions(evaluation: Evaluation) -> list[str]:
    """Say what was not measured, in a sentence for each thing that was lacking."""
    applies = {"unit": evaluation.histories, "tables": evaluation.related, "patterns": None}
    applies["people"] = evaluation.histories or evaluation.related
    by_need: dict[str, list[str]] = {}
    for name, metric in METRICS.items():
        if name in evaluation.unmeasured and all(applies.get(need, True) for need in metric.needs):
            by_need.setdefault(evaluation.unmeasured[name], []).append(metric.title.lower())
    return [f"Not measured: {', '.join(titles)}. That needs {need}." for need, titles in by_need.items()]


def sizes(evaluation: Evaluation) -> str:
    """Say how many rows, people and columns were compared."""
    words = {"real": "training", "synthetic": "synthetic", "holdout": "held-out"}
    counts = {role: f"{rows:,} {words[role]}" for role, rows in evaluation.rows.items()}
    if (related := evaluation.related) and related.unit:
        return f"{len(related.tables):,} tables; families of {related.unit}: {', '.join(counts.values())}"
    people = evaluation.histories.people if evaluation.histories else {}
    rows = [f"{counts[role]} rows" + (f" of {people[role]:,} people" if people else "") for role in counts]
    return ", ".join([*rows, f"{len(evaluation.columns):,} columns"])


def privacy_sentences(evaluation: Evaluation) -> list[str]:
    """Say which membership test was the strongest, and which rows were attacked."""
    said = []
    if tests := evaluation.membership_tests:
        strongest = max(tests, key=lambda name: tests[name].value)
        said.append(f"The strongest of {len(tests)} membership tests was the {strongest}.")
    if rows := evaluation.second_fit:
        what = "families" if evaluation.related else "rows"
        said.append(
            "The attacks, their baselines, the detector and the prediction need people whom the model never "
            f"saw, so they come from a second fit with the same settings. It learned {rows['real']:,} {what} "
            f"and made {rows['synthetic']:,}, which were thrown away. All other figures are of the output."
        )
    return said


def regression_sentences(evaluation: Evaluation) -> list[str]:
    """Say what the regression is, and what its table leaves out."""
    if not (regression := evaluation.regression):
        return []
    rows = f"on {regression.rows['real']:,} real and {regression.rows['synthetic']:,} synthetic complete rows"
    event = "" if regression.event is None else f" = {regression.event}, in log-odds"
    said = [f"{regression.kind.title()} regression of {evaluation.target}{event}, {rows}."]
    if regression.references:
        said.append(f"Reference levels: {', '.join(map('='.join, regression.references.items()))}.")
    if regression.omitted:
        said.append(f"Terms left out as collinear, or as resting on too few rows: {regression.omitted}.")
    return said


def dominance_sentences(evaluation: Evaluation) -> list[str]:
    """Say what protection costs where one person dominates a total."""
    costs = [f"{name} (about {cost:g} %)" for name, cost in evaluation.dominated.items()]
    said = "One or two people dominate some totals. Protection leaves that part out, as the real figures do"
    return [f"{said}: {listed(costs, 12)}."] if costs else []


def answer_cells(answer: Answer) -> list[str]:
    """Format a row under `ANSWER_HEADER`."""
    pairs = map(format_coefficient, (answer.synthetic, answer.real))
    return [answer.question, *(f"{figure} ({ends})" for figure, ends in pairs), "FLAG" * answer.flagged]


def identifier_cells(reuse: Reuse) -> list[str]:
    """Format a row under `IDENTIFIER_HEADER`."""
    found = f"{reuse.count:,} ({format_estimate(reuse.synthetic)[0]})" + ", may be chance" * reuse.by_chance
    held_out = format_estimate(reuse.holdout)[0]
    return [reuse.column, reuse.kind.replace("_", " "), found, held_out, "FLAG" * reuse.flagged]


def metric_cells(line: MetricLine) -> list[str]:
    """Format a row under `METRIC_HEADER`."""
    pairs = (format_estimate(estimate, line.metric.unit) for estimate in (line.found, line.baseline))
    cells = (f"{figure:>7} ({ends})" if ends else f"{figure:>7}" for figure, ends in pairs)
    return [line.metric.name, *cells, "FLAG" * line.flagged]


def term_cells(term: Term) -> list[str]:
    """Format a row under `TERM_HEADER`."""
    pairs = map(format_coefficient, (term.synthetic, term.real))
    return [term.name, *(f"{figure} ({ends})" for figure, ends in pairs), "FLAG" * term.changed]


def table_cells(found: TableFindings) -> list[str]:
    """Format a row under `TABLE_HEADER`."""
    furthest = f"{found.furthest.name} {format_percent(found.furthest.distance)}" if found.furthest else "–"
    real, synthetic = f"{found.real_rows:,}", f"{found.synthetic_rows:,}"
    shape, copies = format_percent(found.shape), format_percent(found.copies)
    return [found.name, found.kind, real, synthetic, shape, furthest, copies, "FLAG" * bool(found.flags)]


def format_percent(figure: float | None) -> str:
    return "–" if figure is None else f"{figure:.1f} %"


def format_estimate(estimate: Estimate | None, unit: str = "%") -> tuple[str, str]:
    """Format a figure and its interval. A small percentage keeps a digit, so that a few copies show."""
    if estimate is None:
        return "–", ""
    numbers = (estimate.value, *(estimate.interval or ()))
    value, *ends = (format(n, ".3f" if not unit else ".1g" if 0.0001 < n < 0.095 else ".1f") for n in numbers)
    return f"{value} {unit}".strip(), " to ".join(ends)


def format_coefficient(estimate: Estimate | None) -> tuple[str, str]:
    """Format a coefficient and its interval, with the digits that the interval's width warrants."""
    if estimate is None:
        return "–", "too few rows"
    decimals = 1 - math.floor(math.log10((estimate.high - estimate.low) / 2 or 1))
    form = f"z,.{max(decimals, 0)}f" if -6 < decimals < 7 else ".3g"
    return f"{estimate.value:{form}}", f"{estimate.low:{form}} to {estimate.high:{form}}"
