"""An open table that is read in parts, and the temporary files that hold one."""

import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from operator import methodcaller
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from arfsynth.core.arrays import Array, Longs
from arfsynth.core.errors import DataError, UsageError, warn
from arfsynth.core.executors import Executor
from arfsynth.core.settings import ModelSettings, ReadSettings
from arfsynth.io.layout import Layout

_PART_ROWS = 1 << 17
_PART_CELLS = 1 << 22
_FEW_ROWS, _FEW_PARTS = 2_000, 3  # So many may stay in memory.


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
class ChangedPart:
    """Another part's rows, after a change that can be pickled."""

    offset: int
    part: Part
    change: Callable[[pa.Table], pa.Table]
    has_verbatim: bool = False  # Whether the change also suits the text as it was written.

    def read(self) -> pa.Table:
        return self.change(self.part.read())

    def read_verbatim(self) -> pa.Table:
        return self.change(self.part.read_verbatim()) if self.has_verbatim else self.read()


@dataclass(frozen=True)
class Source:
    """A table whose types are known. `parts()` goes through its rows in order, as often as asked."""

    name: str
    layout: Layout
    rows: int
    parts: Callable[[], Iterator[Part]]
    record_keys: tuple[str, ...] = ()  # The columns that are there only because some row has them.
    reopen: "Callable[[Callable[[str], bool]], Source | None] | None" = None
    identities: tuple[Array, ...] = ()  # Hashes of whose each row is, by dropped columns or hidden groups.

    @property
    def schema(self) -> pa.Schema:
        return self.layout.schema

    def with_dropped(self, is_wanted: Callable[[str], bool] = bool) -> "Source":
        """Read the input again, if the settings drop columns whose names pass a test."""
        whole = self.reopen and self.reopen(is_wanted)
        return whole if whole and whole.rows == self.rows else self

    def read(self, names: Sequence[str] | None = None, parts: int | None = None) -> pa.Table:
        """Read all the rows, or only some columns of the first so many parts."""
        tables = (part.read() for part in islice(self.parts(), parts))
        chosen = [table if names is None else table.select(names) for table in tables]
        return pa.concat_tables(chosen or [self.schema.empty_table().select(names or self.schema.names)])

    def take(self, rows: Longs) -> pa.Table:
        """Read the rows at these sorted indices."""
        pieces = []
        for part in self.parts():
            offset = part.offset
            for batch in (table := part.read()).to_batches():  # Their dictionaries may not fit in one.
                first, last = rows.searchsorted([offset, offset + len(batch)])
                pieces.append(batch.take(rows[first:last] - offset))
                offset += len(batch)
        return pa.Table.from_batches(pieces, table.schema)


@dataclass(frozen=True)
class ReadContext:
    """What every reader needs beside the file itself."""

    name: str  # Of the table, for messages.
    settings: ReadSettings
    like: Layout | None  # An earlier table, whose types the columns get.
    cleanup: ExitStack  # Closed with the table.

    @property
    def k(self) -> int:
        """How many people must share a key or a name for it to be published. 1 if nothing will be."""
        return self.settings.k_for() if isinstance(self.settings, ModelSettings) and not self.like else 1

    @property
    def is_private(self) -> bool:
        """Whether it is read for a private fit, in which no row may decide how the others are stored."""
        return getattr(self.settings, "epsilon", None) is not None and not self.like

    def known_type(self, column: str) -> pa.DataType | None:
        """Look up a column's type in the earlier table, if that has it."""
        return self.like.schema.field(column).type if self.like and column in self.like.columns else None

    def with_repeats(self, headings: Mapping[str, str]) -> "ReadContext":
        """Drop the columns that were renamed, too, if their heading is that of a dropped one."""
        own = {name: each for name, old in headings.items() if (each := self.settings.column(old)).drop}
        settings = replace(self.settings, columns=own | dict(self.settings.columns or {}))
        return replace(self, settings=settings) if own else self

    def warn(self, message: str) -> None:
        warn(f"{self.name}: {message}")

    def temporary_copy(self, blocks: Iterable[bytes]) -> Path:
        path = temporary_folder(self.cleanup) / "copy"
        with path.open("wb") as file:
            file.writelines(blocks)
        return path


def temporary_folder(cleanup: ExitStack) -> Path:
    """Make a folder that only this user can read, and that `cleanup` removes."""
    return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="arfsynth-")))


@dataclass(frozen=True)
class _SpooledPart:
    path: Path
    offset: int

    def read(self) -> pa.Table:
        with pa.memory_map(str(self.path)) as file:  # Only the cells that are used take memory.
            return pa.ipc.open_stream(file).read_all()

    read_verbatim = read


class Spool:
    """Keeps batches of rows as files in a folder, or with None in memory, to be read as often as needed."""

    def __init__(self, folder: Path | None, tables: Iterable[pa.Table] = ()) -> None:
        self._folder = folder
        self._parts: list[Part] = []
        self._rows = 0
        for table in tables:
            self.append(table)

    def append(self, table: pa.Table) -> None:
        if self._folder is None:
            self._parts.append(LoadedPart(table, self._rows))
        else:
            path = self._folder / f"{os.urandom(12).hex()}.arrows"
            with pa.OSFile(str(path), "w") as file, pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
            self._parts.append(_SpooledPart(path, self._rows))
        self._rows += len(table)

    def source(self, name: str, layout: Layout | None = None) -> Source:
        """Open the batches as a table. Without a layout, there must be at least one."""
        layout = layout or Layout.plain(self._parts[0].read().schema)
        return Source(name, layout, self._rows, self._parts.__iter__)

    def clear(self) -> None:
        while self._parts:
            if isinstance(part := self._parts.pop(), _SpooledPart):
                part.path.unlink()
        self._rows = 0


def spool_tables(
    tables: Iterable[pa.Table], name: str, cleanup: ExitStack, layout: Layout | None = None
) -> Source:
    """Write batches to temporary files, and open those as a table."""
    return Spool(temporary_folder(cleanup), tables).source(name, layout)


def spooled(source: Source, executor: Executor, cleanup: ExitStack, alone: bool) -> Source:
    """Parse a table once, so that its columns can then be read apart, and at no cost.

    One that is `alone` is read only a few times, so it is kept only if it has few parts, in memory.
    """
    is_short = source.rows <= (_FEW_PARTS * rows_per_part(len(source.schema)) if alone else _FEW_ROWS)
    if alone and not is_short:
        return source
    folder = None if is_short else temporary_folder(cleanup)
    spool = Spool(folder, executor.map(methodcaller("read"), source.parts()))
    return replace(source, parts=spool.source(source.name, source.layout).parts)


def rows_per_part(columns: int) -> int:
    return min(_PART_ROWS, _PART_CELLS // max(columns, 1))


def gathered(batches: Iterable[pa.RecordBatch], rows: int, size: float = math.inf) -> Iterator[pa.Table]:
    """Join batches into tables, each of which ends once it has so many rows, or takes `size` bytes."""
    waiting, length, taken = [], 0, 0
    for batch in batches:
        waiting.append(batch)
        length, taken = length + len(batch), taken + batch.get_total_buffer_size()
        if length >= rows or taken >= size:
            yield pa.Table.from_batches(waiting)
            waiting, length, taken = [], 0, 0
    if length:
        yield pa.Table.from_batches(waiting)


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


def read_cells(part: Part) -> pa.Table:
    """Read a part with each column that has a spelling still as trimmed text, for a reader that parses it."""
    return getattr(part, "read_cells", part.read)()
