"""The page's opening: the verdict, and the checks that were asked for."""

from xml.etree.ElementTree import Element

from arfsynth.core.notebook import Elements, tag
from arfsynth.evaluation import result as wording
from arfsynth.evaluation.metrics import Topic
from arfsynth.evaluation.page import checks_table, verdict_box
from arfsynth.evaluation.result import Evaluation

_STATUS = {"clear": "Nothing flagged", "flagged": "Flagged", "unknown": "Not established"}


def section(evaluation: Evaluation) -> Elements:
    yield verdict_box(*wording.conclusion(evaluation))
    yield tag("div.cards", *(_card(evaluation, topic) for topic in wording.TOPICS))
    yield from checks_table(evaluation.checks)


def _card(evaluation: Evaluation, topic: Topic) -> Element:
    status, sentence = wording.verdict(evaluation, topic)
    return tag(f"div.card.{status}", tag("small", topic), tag("strong", _STATUS[status]), tag("p", sentence))
