"""A report as one HTML file, with no script and nothing to fetch."""

from collections.abc import Iterable, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from arfsynth.core import __version__
from arfsynth.core.notebook import Cell, Elements, Status, bullets, table, tag
from arfsynth.evaluation.metrics import ThresholdCheck, figure_text

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def page(title: str, subject: str, sizes: str, sections: Iterable[Elements]) -> str:
    """The document. `subject` and `sizes` stand under the title, and an empty section is left out."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", files(__package__).joinpath("style.css").read_text(encoding="utf-8")),
    )
    body = tag(
        "body",
        tag("header", tag("h1", title), tag("b", subject), tag("p", sizes)),
        *(tag("section", *elements) for section in sections if (elements := list(section))),
        tag("footer", f"Made by arfsynth {__version__}."),
    )
    return "<!DOCTYPE html>\n" + tostring(tag("html", head, body, lang="en"), "unicode", method="html")


def verdict_box(status: Status, headline: str, reasons: Sequence[str]) -> Element:
    grounds = bullets(reasons) if len(reasons) > 1 else tag("p", *reasons)
    return tag(f"div.verdict.{status}", tag("strong", headline), grounds)


def checks_table(checks: Sequence[ThresholdCheck]) -> Elements:
    """The outcome of each `--fail-if`, under a heading; nothing if there are none."""

    def row(check: ThresholdCheck) -> list[Cell]:
        outcome = tag("span.pill.flagged", "Failed") if check.failed else tag("span.pill.clear", "Passed")
        return [tag("code", check.condition), figure_text(check.value), figure_text(check.limit), outcome]

    if checks:
        yield tag("h3", "Requested checks")
        yield table(("Fails if", "Measured", "Limit", "Result"), map(row, checks))
