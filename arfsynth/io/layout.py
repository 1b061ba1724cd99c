"""The layout of a table: its schema, and how its file spelled it, so that output can look the same.

A model stores the layout, so it quotes no cell.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import require, value_type
from arfsynth.core.errors import DataError, listed
from arfsynth.core.settings import ColumnSettings
from arfsynth.io.compound import MIXED, Compound
from arfsynth.io.spellings import Mark, narrow
from arfsynth.io.spellings.kinds import Spelling, kind_of, plain_spelling
from arfsynth.io.spellings.numbers import Piece
from arfsynth.io.spellings.times import MomentSpelling

MAX_COLUMNS = 10_000
MAX_CELL_BYTES = 1_000_000


def check_names(names: Sequence[str]) -> None:
    if not names:
        raise DataError("it has no columns.")
    if len(names) > MAX_COLUMNS:
        raise DataError(f"it has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        names = list(map(repr, repeated))
        raise DataError(f"more than one column is named {listed(names)}. Give each its own name.")


def check_cell_sizes(name: str, text: pa.Array | pa.ChunkedArray) -> None:
    if text.nbytes > MAX_CELL_BYTES and (pc.max(pc.binary_length(text)).as_py() or 0) > MAX_CELL_BYTES:
        cause = f"column {name!r} has a cell above the limit of {MAX_CELL_BYTES:,} bytes"
        raise DataError(f"{cause}. Set drop = true for it in a config file.")


def with_plain_strings(schema: pa.Schema) -> pa.Schema:
    """Give a schema one type for text, where Arrow has three, and no views of bytes."""
    return pa.schema([field.with_type(_plain(field.type)) for field in schema], schema.metadata)


def _plain(type: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(type):
        return pa.dictionary(type.index_type, _plain(type.value_type), type.ordered)
    if type == pa.binary_view():
        return pa.binary()
    return pa.string() if type in (pa.large_string(), pa.string_view()) else type


@dataclass(frozen=True)
class Dialect:
    """How a CSV file is punctuated."""

    separator: str = ","
    decimal: Mark = "."  # For columns that have no spelling of their own.
    line_end: Literal["\n", "\r\n", "\r"] = "\n"
    encoding: str = "utf-8"
    byte_order_mark: bool = False
    header: str | None = None  # As it was written; empty if there was none; None once columns are dropped.
    trailing_separators: int = 0

    def __post_init__(self) -> None:
        require(is_separator(self.separator) and 0 <= self.trailing_separators <= 1 << 16, "separator")
        require(is_encoding(self.encoding), "text encoding")

    @property
    def padding(self) -> str:
        return self.separator * self.trailing_separators


def is_separator(text: str) -> bool:
    return len(text) == 1 and text.isascii() and text not in '"\r\n\0'


def is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        return False
    return True


@dataclass(frozen=True)
class Code:
    """A value that has a label, or that means missing."""

    value: float | str
    label: str
    rows: int
    is_missing: bool
    rows_by_group: tuple[int, ...] = ()  # Of a missing code, in each group of the codebook's predictor.

    def __post_init__(self) -> None:
        require(all(0 <= rows < 2**53 for rows in (self.rows, *self.rows_by_group)), "code")
        require(isinstance(self.value, str) or math.isfinite(self.value), "code")


@dataclass(frozen=True)
class Codebook:
    """What Stata and SPSS record of a variable beside its values."""

    title: str = ""  # The variable's own label.
    format: str = ""  # How it is displayed, such as %tm or F8.0.
    codes: tuple[Code, ...] = ()
    missing_ranges: tuple[tuple[float | str, ...], ...] = ()  # SPSS's declarations, each as (low, high).
    empty_rows: int | None = None  # Missing without a code. None if missing cells are to get no codes.
    predictor: str = ""  # The variable that best tells which code a missing cell has.
    cuts: tuple[float, ...] = ()  # Between the predictor's groups. Its missing cells are one more group.
    empty_by_group: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        require(all(len(ends) == 2 for ends in self.missing_ranges), "codebook")
        require(all(0 <= rows < 2**53 for rows in (self.empty_rows or 0, *self.empty_by_group)), "codebook")

    def keeping(self, is_kept: Callable[[Code], bool]) -> "Codebook":
        return replace(self, codes=tuple(filter(is_kept, self.codes)))


TEXT_TYPES = {str(type): type for type in (pa.string(), pa.large_string(), pa.string_view())}
TEXT_TYPES["category"] = pa.dictionary(pa.int32(), pa.string())
MOST_WIDTH = 1024
STORED_AS = "stored as"  # Starts the reason of a column that was not parsed. Model files hold it.
_PERIOD = re.compile(r"period\[[\w-]{1,16}\]")


@dataclass(frozen=True)
class ColumnLayout:
    """How one column is spelled, and why it has its type."""

    reason: str
    spelling: Spelling | None = None
    missing: tuple[str, ...] = ()  # The cells that the user declared to mean missing.
    marker: str = ""  # How a missing cell is written.
    stored_type: str = ""  # If not as its type: one of `TEXT_TYPES`, "uuid", "json", or such as "period[M]".
    path: tuple[str, ...] = ()  # In a nested record, the keys that lead to it.
    piece: Piece | None = None
    compound: Compound | None = None  # Set if its cells are templates, whose values are in the next columns.
    codebook: Codebook | None = None
    heading: str = ""  # Its name in the header, if another column has that too.
    real_name: str = ""  # Its name in the input, if a model knows it by an alias.
    width: int = 0  # If spaces pad its text to one, as in SQL's CHAR. A reader of CSV trims them.

    def __post_init__(self) -> None:
        is_known = self.stored_type in ("", "uuid", "json", *TEXT_TYPES)
        require(is_known or _PERIOD.fullmatch(self.stored_type) is not None, "stored type")
        require(0 <= self.width <= MOST_WIDTH, "width")

    @property
    def is_blob(self) -> bool:
        return self.compound is not None and self.compound.kind == "blob"

    def parse(self, cells: pa.DictionaryArray, type: pa.DataType) -> pa.Array:
        """Parse trimmed cells, with null for those that are missing or not of the type."""
        text = cells.dictionary
        text = pc.if_else(pc.is_in(text, pa.array(["", *self.missing])), None, text)
        text = self.piece.extract(narrow(text)) if self.piece else text
        text = pc.utf8_rpad(text, self.width) if self.width else text
        return (self.spelling.parse(narrow(text), type) if self.spelling else text).take(cells.indices)

    def spell(self, values: pa.Array, decimal: Mark = ".") -> pa.Array:
        """Format values as text, in the column's own spelling if that suits their type. Nulls stay."""
        plain = plain_spelling(values.type, decimal)
        if plain is None or not len(values):
            return values.cast(pa.string())
        if pa.types.is_floating(values.type):
            values = pc.if_else(pc.is_nan(values), None, pc.add(values, pa.scalar(0, values.type)))  # No -0.
        spelling = self.spelling if self.spelling and type(self.spelling) is type(plain) else plain
        return spelling.spell(values)


NEW = ColumnLayout("new")  # Of a column that the input did not have.


def spell_column(name: str, values: pa.Array, layout: ColumnLayout = NEW, decimal: Mark = ".") -> pa.Array:
    """Format a column as text, for an output that lacks its type."""
    try:
        return layout.spell(values, decimal)
    except pa.ArrowInvalid:
        cause = f"column {name!r} holds values that cannot be written as text"
        raise DataError(f"{cause}. Write Parquet.") from None


@dataclass(frozen=True)
class Layout:
    """A table's schema, the spelling of its columns and, if it was CSV, its dialect."""

    arrow_schema: bytes  # In Arrow's IPC format.
    columns: dict[str, ColumnLayout]
    dialect: Dialect | None = None
    sheet: str | None = None
    sheet_has_header: bool = True
    pandas_metadata: str | None = None  # For the columns as they were stored, where the schema's differ.

    def __post_init__(self) -> None:
        try:
            schema = self.schema
        except (pa.ArrowException, OSError):
            raise ValueError("the schema is damaged") from None
        require(schema.names == list(self.columns), "schema")
        for own, field in zip(self.columns.values(), schema, strict=True):
            require(not own.spelling or type(own.spelling) is type(plain_spelling(field.type)), "spelling")

    @classmethod
    def plain(cls, schema: pa.Schema, reason: str = "") -> "Layout":
        """Build the layout of a table that came from no file."""
        return cls(schema.serialize().to_pybytes(), dict.fromkeys(schema.names, ColumnLayout(reason)))

    def with_schema(self, schema: pa.Schema, columns: dict[str, ColumnLayout] | None = None) -> "Layout":
        """Replace the stored schema and, if they are given, the columns' layouts."""
        return replace(self, arrow_schema=schema.serialize().to_pybytes(), columns=columns or self.columns)

    @cached_property
    def stored_schema(self) -> pa.Schema:
        """The schema as the file had it."""
        return pa.ipc.read_schema(pa.py_buffer(self.arrow_schema))

    @cached_property
    def schema(self) -> pa.Schema:
        """The schema of the tables that are read, in which all text is `pa.string()`."""
        return with_plain_strings(self.stored_schema)

    @property
    def has_header(self) -> bool:
        return self.dialect.header != "" if self.dialect else self.sheet_has_header

    def has_trimmed(self, name: str) -> bool:
        """Whether a column is text that lost its padding and its empty cells, as in CSV or a sheet."""
        reason = self.columns[name].reason if name in self.columns else ""
        is_stored = reason.startswith(STORED_AS) and self.sheet is None
        return bool(reason) and not is_stored and self.schema.field(name).type == pa.string()

    def heading(self, name: str) -> str:
        return (name in self.columns and self.columns[name].heading) or name

    def with_headings(self, repeats: Mapping[str, str]) -> "Layout":
        """Record the headings of the columns that were renamed."""
        columns = {name: replace(own, heading=repeats.get(name, "")) for name, own in self.columns.items()}
        return replace(self, columns=columns) if repeats else self

    @cached_property
    def cell_names(self) -> list[str]:
        """The names in the file's header, where the pieces of a cell share one column."""
        return list(dict.fromkeys(map(self.cell_of, self.columns)))

    def cell_of(self, name: str) -> str:
        """Name the file's column that a piece, or the values of a mixed column, were read from."""
        whole = name.rpartition(".")[0]
        is_slot = name.endswith(".1") and self.columns.get(whole, NEW).compound == MIXED
        return whole if is_slot or self.columns[name].piece else name

    def expand(self, names: Sequence[str]) -> list[str]:
        """Replace the name of a nested record, or of a cell of several numbers, with its columns' names."""
        groups: dict[str, list[str]] = {}
        for name, column in self.columns.items():
            records = [".".join(column.path[:depth]) for depth in range(1, len(column.path))]
            for group in [*(record for record in records if record not in self.columns), self.cell_of(name)]:
                groups.setdefault(group, []).append(name)
        return [own for name in names for own in groups.get(name, [name])]

    def for_copies(self, names: Collection[str]) -> "Layout":
        """Build the layout of another table that has copies of these columns, and is otherwise plain."""
        schema = pa.schema(field for field in self.schema if field.name in names)
        columns = {name: self.columns[name] for name in schema.names}
        plain = {name: replace(own, marker="") for name, own in columns.items()}
        return Layout(schema.serialize().to_pybytes(), plain)

    def overrides(self, name: str) -> ColumnSettings:
        """Return the settings that would read a column just as it was read."""
        column = self.columns[name]
        format = column.spelling.format if isinstance(column.spelling, MomentSpelling) else None
        kind = kind_of(self.schema.field(name).type)
        return ColumnSettings(type=kind, format=format, missing=column.missing or None)

    def parse(self, name: str, literals: Sequence[str]) -> pa.Array:
        """Parse text as a column's values, in its own spelling or the plain one; null if in neither."""
        type = value_type(self.schema.field(name).type)
        text = pa.array(literals, pa.string())
        spellings = filter(None, (self.columns[name].spelling, plain_spelling(type)))
        readings = [spelling.parse(text, type) for spelling in spellings]
        return pc.coalesce(*readings) if readings else text
