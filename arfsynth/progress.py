"""How the library reports progress without knowing of consoles."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


class Progress:
    """Reports nothing. The command line shows bars instead."""

    def track(self, steps: Iterable[T], what: str, total: int | None = None) -> Iterator[T]:
        """Pass the steps of a stage through."""
        yield from steps


SILENT = Progress()
