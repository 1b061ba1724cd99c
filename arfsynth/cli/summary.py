"""An evaluation on the terminal."""

from typing import TextIO

from arfsynth.cli.terminal import console, print_table, printable
from arfsynth.evaluation import result as tables
from arfsynth.evaluation import result as wording
from arfsynth.evaluation.fidelity import Divergence
from arfsynth.evaluation.metrics import Topic, figure_text
from arfsynth.evaluation.run import Evaluation

_STYLES = {"clear": "bold green", "flagged": "bold red", "unknown": "bold yellow"}
_MOST_NAMED = 3


def print_summary(evaluation: Evaluation, stream: TextIO | None = None) -> None:
    """Print each topic's verdict and figures, then the caveats and the checks."""
    terminal = console(stream)

    def say(text: str = "", style: str | None = None) -> None:
        terminal.print(printable(text), style=style)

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
        if topic == "Privacy" and evaluation.identifiers:
            say()
            rows = ([*wording.identifier_cells(each), _flag(each.flagged)] for each in evaluation.identifiers)
            print_table((*wording.IDENTIFIER_HEADER, ""), rows, stream=stream)
        for detail in _details(evaluation, topic):
            say(detail)
        if topic == "Fidelity" and evaluation.related:
            say()
            rows = (
                [*tables.table_cells(each), _flag(bool(each.flags))] for each in evaluation.related.tables
            )
            print_table(tables.TABLE_HEADER, rows, stream=stream)
        if topic == "Utility" and evaluation.regression:
            say()
            say(" ".join(wording.regression_sentences(evaluation)))
            print_table(
                wording.TERM_HEADER, map(wording.term_cells, evaluation.regression.terms), stream=stream
            )
        for reason in wording.reasons(evaluation, topic):
            say(f"! {reason}", "red")
    say()
    for note in [*wording.omissions(evaluation), *evaluation.cautions, *evaluation.notes]:
        say(note, "dim")
    for check in evaluation.checks:
        outcome, status = ("FAILED", "flagged") if check.failed else ("passed", "clear")
        say(f"{outcome}: --fail-if '{check.condition}' (it is {figure_text(check.value)})", _STYLES[status])


def _flag(flagged: bool) -> str:
    return "FLAG" if flagged else ""


def _details(evaluation: Evaluation, topic: Topic) -> list[str]:
    if topic == "Utility":
        meaning = f"{evaluation.score} in predicting {evaluation.target}; the baseline learned from real rows"
        return [f"utility is the {meaning}."] if evaluation.score else []
    if topic == "Privacy":
        return ["The baseline is the same figure for held-out rows."] if "holdout" in evaluation.rows else []
    named = {
        "Furthest columns": _furthest(evaluation.columns),
        "Furthest pairs": _furthest(evaluation.pairs),
        "Laws broken": [
            f"{law.text} ({law.synthetic.value:.1f} %)"
            for law in evaluation.laws
            if law.synthetic.value > law.real.value
        ],
        "Given away by": list(evaluation.giveaways),
    }
    return [f"{title}: {', '.join(items[:_MOST_NAMED])}" for title, items in named.items() if items]


def _furthest(divergences: list[Divergence]) -> list[str]:
    """Those more than a point beyond chance, the worst first."""
    worst_first = sorted((each for each in divergences if each.excess > 1), key=lambda each: -each.excess)
    return [f"{each.name} {each.distance:.1f} %" for each in worst_first]
