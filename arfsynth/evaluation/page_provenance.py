"""The page's section on how the table was made."""

from arfsynth.core.notebook import Elements, bullets, tag
from arfsynth.evaluation.result import Evaluation


def section(evaluation: Evaluation) -> Elements:
    yield tag("h2", "How the table was made")
    if not evaluation.provenance:
        yield tag("p", "This is not known: the table was measured as it came, without its model (--model).")
        return
    entries = (
        element
        for title, lines in evaluation.provenance.items()
        for element in (tag("dt", title), tag("dd", lines[0] if len(lines) == 1 else bullets(lines)))
    )
    yield tag("dl", *entries)
