"""Printing for people. Users' text is shown literally: no markup, and no escape codes."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.console import Console

_UNFOLDED = 1000


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a terminal cannot obey them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def console(stream: TextIO | None = None) -> "Console":
    """A Rich console that interprets nothing in the strings it is given."""
    from rich.console import Console

    return Console(file=stream or sys.stdout, markup=False, emoji=False, highlight=False)


def print_lines(lines: Iterable[str], stream: TextIO | None = None) -> None:
    """Print each line, broken between words on a terminal."""
    output = console(stream)
    for line in lines:
        output.print(printable(line), soft_wrap=not output.is_terminal)


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    right: Sequence[str] = (),
    stream: TextIO | None = None,
) -> None:
    """Print rows under a header, with the columns named in `right` aligned right."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in header:
        table.add_column(printable(name), justify="right" if name in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    output = console(stream)
    if not output.is_terminal:
        output.width = _UNFOLDED  # So that grep finds a whole row.
    output.print(table)
