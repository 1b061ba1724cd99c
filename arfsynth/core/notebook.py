"""Build HTML as a tree, so that all text is escaped when it is written.

Views for notebooks. They bring no style sheet, which would leak into the notebook's own.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal
from xml.etree.ElementTree import Element, tostring

Elements = Iterator[Element]
Cell = Element | str
Status = Literal["clear", "flagged", "unknown"]


def tag(name: str, /, *children: Element | str | None, **attributes: str | float) -> Element:
    """An element. `tag("td.number.faint")` has two classes, and `_` in an attribute's name is `-`."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        element.set(key.replace("_", "-"), value if isinstance(value, str) else f"{value:.4g}")
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def table(header: Sequence[Cell], rows: Iterable[Sequence[Cell]], kind: str = "plain") -> Element:
    """A table of the class `kind`. Cells carry their headings, which a narrow screen shows beside them."""
    labels = ["".join(cell.itertext()) if isinstance(cell, Element) else cell for cell in header]

    def row(cells: Sequence[Cell]) -> Element:
        pairs = zip(cells, labels, strict=True)
        return tag("tr", *(tag("td", cell, data_label=label) for cell, label in pairs))

    head = tag("thead", tag("tr", *(tag("th", cell) for cell in header)))
    return tag("div.scroll", tag(f"table.{kind}", head, tag("tbody", *map(row, rows))))


def bullets(items: Iterable[str]) -> Element:
    return tag("ul", *(tag("li", item) for item in items))


def flag(flagged: bool) -> Cell:
    return tag("span.pill.flagged", "Flagged") if flagged else ""


_MOST_ROWS = 60


def view(title: str, *parts: Element | None) -> str:
    """What a `_repr_html_` returns."""
    # The classes keep MathJax from typesetting what lies between two dollar signs in users' text.
    whole = tag("div.tex2jax_ignore.mathjax_ignore", tag("p", tag("b", title)), *parts)
    return tostring(whole, "unicode", method="html")


def long_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Element:
    """A table of the first rows, and how many more there are."""
    more = len(rows) - _MOST_ROWS
    return tag("div", table(header, rows[:_MOST_ROWS]), tag("p", f"and {more:,} more") if more > 0 else None)
