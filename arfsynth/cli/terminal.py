"""Print for people, with progress bars on a terminal. Users' text is shown literally."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, TextIO, TypeVar

from arfsynth.core.executors import SILENT, Progress

if TYPE_CHECKING:
    import rich.progress
    from rich.console import Console

T = TypeVar("T")
_UNFOLDED = 1000


def printable(text: str) -> str:
    """Spell out a text's control characters, so that a terminal cannot obey them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def console(stream: TextIO | None = None) -> "Console":
    """Make a Rich console that interprets nothing in the strings it is given."""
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


class _Bars(Progress):
    def __init__(self, display: "rich.progress.Progress") -> None:
        self._display = display

    def track(self, steps: Iterable[T], what: str, total: int | None = None) -> Iterator[T]:
        bar = self._display.add_task(what, total=total)
        for step in steps:
            yield step
            self._display.advance(bar)
        self._display.remove_task(bar)


def is_watched(quiet: bool) -> bool:
    """Whether a person reads standard error, and wants to."""
    return not quiet and sys.stderr.isatty()


@contextmanager
def show_progress(quiet: bool, output: str | None = None) -> Iterator[Progress]:
    """Show bars that vanish when done. There are none while data goes to standard output, to garble them."""
    if not is_watched(quiet):
        yield SILENT
        return
    import rich.progress

    from arfsynth.core.kernels import on_compile

    on_compile(_announce_compiling)
    if output == "-":
        yield SILENT
        return
    with rich.progress.Progress(console=console(sys.stderr), transient=True, redirect_stdout=False) as bars:
        yield _Bars(bars)


@cache
def _announce_compiling() -> None:
    message = "Compiling kernels for this machine. This happens once, and takes about ten seconds."
    print(message, file=sys.stderr)
