"""An open table, read in parts.

Rows before their text is parsed, for a reader that cannot trust the spellings that were recognised.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

import pyarrow as pa

from arfsynth.core.arrays import Longs
from arfsynth.core.errors import DataError, UsageError
from arfsynth.io.layout import Layout

_PART_ROWS = 1 << 17
_PART_CELLS = 1 << 22


class Part(Protocol):
    """A run of rows. It can be pickled, and read from any thread."""

    @property
    def offset(self) -> int:
        """The index of its first row in the table."""

    def read(self) -> pa.Table:
        """Its rows, typed."""

    def read_verbatim(self) -> pa.Table:
        """Its rows with text as it was written, even if missing or unreadable. A piece has the whole cell."""


@dataclass(frozen=True)
class LoadedPart:
    """A run of typed rows that is in memory."""

    table: pa.Table
    offset: int = 0

    def read(self) -> pa.Table:
        return self.table

    read_verbatim = read


@dataclass(frozen=True)
class Source:
    """A table whose types are known. `parts()` goes through its rows in order, as often as asked."""

    name: str
    layout: Layout
    rows: int
    parts: Callable[[], Iterator[Part]]

    @property
    def schema(self) -> pa.Schema:
        return self.layout.schema

    def take(self, rows: Longs) -> pa.Table:
        """The rows at these sorted indices."""
        pieces = []
        for part in self.parts():
            table = part.read()
            pieces.append(table.take(rows_within(rows, part.offset, len(table))))
        return pa.concat_tables(pieces)


def rows_within(rows: Longs, offset: int, count: int) -> Longs:
    """The sorted indices that lie in a part of `count` rows at `offset`, counted from its start."""
    first, last = rows.searchsorted([offset, offset + count])
    return rows[first:last] - offset


def spool(blocks: Iterable[bytes], cleanup: ExitStack) -> Path:
    """Copy to a file that only this user can read, and that goes when the table is closed."""
    file = cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="arfsynth-"))  # noqa: SIM115
    for block in blocks:
        file.write(block)
    file.flush()
    return Path(file.name)


def rows_per_part(columns: int) -> int:
    return min(_PART_ROWS, _PART_CELLS // columns)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Put the table's name before whatever goes wrong in reading it."""
    try:
        yield
    except (DataError, UsageError) as error:
        raise type(error)(f"{name}: {error}") from None
    except MemoryError:
        raise
    except (OSError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise DataError(f"{name}: cannot be read: {cause.rstrip('. ')}.") from None


@runtime_checkable
class _ParsedPart(Protocol):
    def read_cells(self) -> pa.Table: ...


def read_cells(part: Part) -> pa.Table:
    """A part's rows, in which each column that has a spelling is still trimmed text."""
    return part.read_cells() if isinstance(part, _ParsedPart) else part.read()
