"""Print an evaluation, or a batch's summary."""

import json
from collections.abc import Sequence
from typing import TextIO

from arfsynth.cli.terminal import console, print_lines, print_table, printable
from arfsynth.evaluation import batch as report
from arfsynth.evaluation import result as wording
from arfsynth.evaluation.batch import BatchSummary
from arfsynth.evaluation.findings import Divergence, reasons
from arfsynth.evaluation.metrics import Topic
from arfsynth.evaluation.report import write_text
from arfsynth.evaluation.result import Evaluation

_STYLES = {"clear": "bold green", "flagged": "bold red", "unknown": "bold yellow"}
_MOST_NAMED = 3


def print_summary(evaluation: Evaluation, stream: TextIO | None = None) -> None:
    """Print each topic's verdict and figures, then the caveats and the checks."""
    terminal = console(stream)

    def say(text: str = "", style: str | None = None) -> None:
        terminal.print(printable(text), style=style)

    def table(header: Sequence[str], rows: list[list[str]]) -> None:
        if rows:
            say()
            print_table(header, rows, stream=stream)

    status, headline, _ = wording.conclusion(evaluation)
    say(headline, _STYLES[status])
    say(wording.sizes(evaluation))
    for topic in wording.TOPICS:
        if not (lines := wording.lines(evaluation, topic)):
            continue
        status, sentence = wording.verdict(evaluation, topic)
        say()
        say(f"{topic}. {sentence}", _STYLES[status])
        print_table(wording.METRIC_HEADER, map(wording.metric_cells, lines), stream=stream)
        if topic == "Privacy":
            table(wording.IDENTIFIER_HEADER, [*map(wording.identifier_cells, evaluation.identifiers)])
        for detail in _details(evaluation, topic):
            say(detail)
        if topic == "Fidelity":
            furthest = [each for answers in evaluation.answers.values() for each in answers[:_MOST_NAMED]]
            table(wording.ANSWER_HEADER, [*map(wording.answer_cells, furthest)])
            related = evaluation.related.tables if evaluation.related else []
            table(wording.TABLE_HEADER, [*map(wording.table_cells, related)])
        if topic == "Utility" and evaluation.regression:
            say()
            say(" ".join(wording.regression_sentences(evaluation)))
            terms = map(wording.term_cells, evaluation.regression.terms)
            print_table(wording.TERM_HEADER, terms, stream=stream)
        for reason in reasons(evaluation, topic):
            say(f"! {reason}", "red")
    say()
    for note in [*wording.omissions(evaluation), *evaluation.cautions, *evaluation.notes]:
        say(note, "dim")
    for check in evaluation.checks:
        outcome, status = ("FAILED", "flagged") if check.failed else ("passed", "clear")
        say(f"{outcome}: --fail-if {check.finding}", _STYLES[status])


def _details(evaluation: Evaluation, topic: Topic) -> list[str]:
    if topic == "Utility":
        meaning = f"{evaluation.score} in predicting {evaluation.target}; the baseline learned from real rows"
        return [f"utility is the {meaning}."] if evaluation.score else []
    if topic == "Privacy":
        baseline = "The baseline is the same figure for held-out rows."
        return [baseline] * ("copies_real" in evaluation.metrics) + wording.privacy_sentences(evaluation)
    broken = [law for law in evaluation.laws if law.synthetic.value > law.real.value]
    named = {
        "Furthest columns": _furthest(evaluation.columns),
        "Furthest pairs": _furthest(evaluation.pairs),
        "Laws broken": [f"{law.text} ({law.synthetic.value:.1f} %)" for law in broken],
        "Given away by": list(evaluation.giveaways),
    }
    details = [f"{title}: {', '.join(items[:_MOST_NAMED])}" for title, items in named.items() if items]
    return details + wording.dominance_sentences(evaluation)


def _furthest(divergences: list[Divergence]) -> list[str]:
    """Those more than a point beyond chance, the worst first."""
    worst_first = sorted((each for each in divergences if each.excess > 1), key=lambda each: -each.excess)
    return [f"{each.name} {each.distance:.1f} %" for each in worst_first]


def write_batch(summary: BatchSummary, as_text: bool, as_json: bool, html: str | None) -> None:
    """Write a batch's summary in each form that was asked for."""
    if html:
        write_text(summary.to_html(), html)
    if as_json:
        print(json.dumps(summary.to_dict(), indent=2, allow_nan=False))
    elif as_text:
        _print_batch(summary)


def _print_batch(summary: BatchSummary) -> None:
    print_lines([report.verdict(summary)[1], f"{summary.subject}: {report.sizes(summary)}"])
    print_lines([*(f"! {flag}" for flag in summary.flags), *(f"- {note}" for note in summary.notes)])
    if drifted := [column for column in summary.columns if column.drifted]:
        print()
        print_table(report.COLUMN_HEADER[:-1], (report.column_cells(column)[:-1] for column in drifted))
    for check in summary.checks:
        print_lines([f"{'FAILED' if check.failed else 'passed'}: --fail-if {check.finding}"])
