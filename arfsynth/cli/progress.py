"""Progress bars, on a terminal only."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from arfsynth.cli.terminal import console
from arfsynth.runtime.progress import SILENT, Progress

if TYPE_CHECKING:
    import rich.progress

T = TypeVar("T")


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
    """Bars that vanish when done. There are none while data goes to standard output, to garble them."""
    if not is_watched(quiet):
        yield SILENT
        return
    import rich.progress

    from arfsynth.runtime.kernels import on_compile

    on_compile(_announce_compiling)
    if output == "-":
        yield SILENT
        return
    with rich.progress.Progress(
        console=console(sys.stderr), transient=True, redirect_stdout=False
    ) as display:
        yield _Bars(display)


@cache
def _announce_compiling() -> None:
    message = "Compiling kernels for this machine. This happens once, and takes about 10 seconds."
    print(message, file=sys.stderr)
