"""What arfsynth raises and warns of. A message is one or two lines: the cause, then the way out."""

import difflib
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")


class ArfsynthError(Exception):
    """The base of every error that is the input's fault rather than a bug."""

    exit_status = 1

    def __str__(self) -> str:
        return without_passwords(super().__str__())


class DataError(ArfsynthError, ValueError):
    """A table cannot be read, learned or written as asked."""


class ModelError(ArfsynthError, ValueError):
    """A file is not a sound model that this version can open."""


class UsageError(ArfsynthError, ValueError):
    """A flag, setting or expression is wrong."""

    exit_status = 2


class ThresholdError(ArfsynthError):
    """A requested check failed."""

    exit_status = 3


class DataWarning(UserWarning):
    """The job went on, but the user should know what it made of the data."""


def without_passwords(text: str) -> str:
    """Mask the passwords of URLs, which may be given, and so be quoted, wherever a path is expected."""
    text = re.sub(r"(\b[a-z][\w+]{1,30}:/+[^\s:/]*:)(?!PASSWORD@)\S*@", r"\1***@", text)
    return re.sub(r"(?i)([?&]\w{0,9}password=)[^\s&]*", r"\1***", text)


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)


_TABLE = ContextVar("table", default="the table")


@contextmanager
def in_table(name: str) -> Iterator[None]:
    """Name the table that is being searched, for `optional`."""
    token = _TABLE.set(name)
    try:
        yield
    finally:
        _TABLE.reset(token)


@contextmanager
def optional(what: str) -> Iterator[None]:
    """Let a search fail at the cost of what it would have found. A function so decorated then returns None.

    The error's own message is left out, since it may quote real cells.
    """
    try:
        yield
    except (MemoryError, Warning):
        raise
    except Exception as error:
        cause = type(error).__name__
        warn(f"{_TABLE.get()}: the search for {what} failed ({cause}), so one may not be kept.")


def guarded(what: str, found: Iterable[T]) -> Iterator[T]:
    """Yield what a lazy search finds until it ends or fails."""
    with optional(what):
        yield from found


def suggest(word: str, known: Iterable[str]) -> str:
    """Offer the nearest known word in a sentence to append, or return ""."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def listed(names: Iterable[str], most: int = 5) -> str:
    """Join the first few names, and say how many more there are."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
