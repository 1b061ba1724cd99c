"""The kinds of law. Each has its text in the rule language, and tells which rows of a table break it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.arrays import Bools, Floats, Longs, require
from arfsynth.arrow import plain, seconds
from arfsynth.columns.storage import comparable, is_missing
from arfsynth.expressions import columns_of, evaluate, holds, parse_formula
from arfsynth.expressions.numeric import is_number
from arfsynth.rules import ipc

_MANY_ROWS = 4_096
SINGLE = 3e-7
"""The share of a value that a few operations in single precision may lose."""


class Expected(NamedTuple):
    """The value that a law gives a column in each row, and the rows in which it says anything."""

    values: pa.Array
    applies: Bools


@dataclass(frozen=True, kw_only=True)
class Law:
    """Of the `rows` real rows that it was checked on, `exceptions` break it."""

    text: str
    rows: int = 0
    exceptions: int = 0
    declared: bool = False

    def __post_init__(self) -> None:
        require(0 <= self.exceptions <= self.rows <= 2**53, "laws")

    @property
    def columns(self) -> tuple[str, ...]:
        raise NotImplementedError

    def breaks(self, table: pa.Table) -> Bools:
        """The rows that break it. A missing cell breaks no comparison."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Condition(Law):
    """Something that no row makes false."""

    condition: str

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return names_in(self.condition)

    def breaks(self, table: pa.Table) -> Bools:
        return is_true(f"not ({self.condition})", table)


@dataclass(frozen=True, kw_only=True)
class Ordering(Condition):
    """One formula, most often a bare column, is at most another."""

    low: str
    high: str


@dataclass(frozen=True, kw_only=True)
class Implication(Condition):
    """Where the premise holds, a column is missing, or else zero."""

    premise: str
    column: str
    missing: bool


@dataclass(frozen=True, kw_only=True)
class Equation(Law):
    """A column equals a formula, as nearly as the column's rounding lets it."""

    column: str
    formula: str
    rounding: float = 0.0
    relative: float = 0.0
    """A value is the formula's if it is off by at most `rounding`, plus this share of itself."""
    slack: float = 0.0
    """How much further it may be off, because the inputs were rounded too."""

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.column, *names_in(self.formula)

    def expected(self, table: pa.Table) -> Expected:
        values = compute(self.formula, table)
        return Expected(values, np.isfinite(numbers(values)))

    def excess(self, table: pa.Table) -> Floats:
        """How far each row is off beyond rounding; NaN where a cell is missing."""
        stated, computed = numbers(table[self.column]), numbers(compute(self.formula, table))
        with np.errstate(invalid="ignore"):
            return np.asarray(np.abs(stated - computed) - self.rounding - self.relative * np.abs(stated))

    def breaks(self, table: pa.Table) -> Bools:
        return self.excess(table) > self.slack


@dataclass(frozen=True, kw_only=True)
class Lookup(Law):
    """Keys fix a column, by a table. It says nothing of a row whose keys have no entry."""

    column: str
    keys: tuple[str, ...]
    arrow_table: bytes
    """The entries, in Arrow's IPC format: a column for each key, and then the values."""
    banded: bool = False
    """Whether each entry's key is the number at which an interval starts."""

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([self.column, *(name for key in self.keys for name in names_in(key))]))

    @cached_property
    def entries(self) -> pa.Table:
        entries = ipc.from_bytes(self.arrow_table)
        require(len(entries) > 0 and entries.num_columns == len(self.keys) + 1 > 1, "lookups")
        return entries

    def expected(self, table: pa.Table) -> Expected:
        entry = self.find(table)
        return Expected(plain(self.entries.columns[-1]).take(pa.array(entry, mask=entry < 0)), entry >= 0)

    def breaks(self, table: pa.Table, expected: Expected | None = None) -> Bools:
        values, applies = expected or self.expected(table)
        stated, values = _alike(self.column, plain(table[self.column]), values)
        same = pc.equal(stated, values).fill_null(False).to_numpy(zero_copy_only=False)
        return np.asarray(applies & ~same & ~is_missing(stated))

    def find(self, table: pa.Table) -> Longs:
        """Each row's entry, or -1."""
        keys = [compute(key, table) for key in self.keys]
        if self.banded:
            points = numbers(keys[0])
            band = np.searchsorted(numbers(self.entries.column(0)), points, "right") - 1
            return np.where(np.isnan(points), -1, band)
        (key, known), *others = map(_alike, self.keys, keys, map(plain, self.entries.columns))
        # Number each row, and each entry, by the first entry that agrees with it so far.
        of_row, of_entry = _index_in(key, known, -1), _index_in(known, known, -1)
        for key, known in others:
            rows, entries = pa.array(_joined(of_row, key, known)), pa.array(_joined(of_entry, known, known))
            of_row, of_entry = _index_in(rows, entries, -1), _index_in(entries, entries, -1)
        return of_row


Function: TypeAlias = Equation | Lookup
AnyLaw: TypeAlias = Equation | Lookup | Ordering | Implication | Condition


def compute(formula: str, table: pa.Table) -> pa.Array:
    """A formula's value in each row. A function of one integer is worked out once for each distinct value."""
    parsed = parse_formula(formula)
    names = columns_of(parsed)
    if len(names) != 1 or len(table) < _MANY_ROWS or not pa.types.is_integer(table[names[0]].type):
        return evaluate(parsed, table)
    distinct = plain(table[names[0]]).dictionary_encode(null_encoding="encode")
    return evaluate(parsed, pa.table({names[0]: distinct.dictionary})).take(distinct.indices)


def is_true(condition: str, table: pa.Table) -> Bools:
    return holds(parse_formula(condition), table)


def names_in(formula: str) -> tuple[str, ...]:
    return columns_of(parse_formula(formula))


def numbers(column: pa.Array | pa.ChunkedArray) -> Floats:
    """Numbers and booleans as floats, and times as seconds. Missing cells are NaN."""
    values = plain(column)
    if pa.types.is_decimal(values.type):  # Arrow's cast may miss the nearest float, which hides the cents.
        distinct = values.dictionary_encode(null_encoding="encode")
        return np.asarray(numbers(distinct.dictionary.cast(pa.string()))[distinct.indices.to_numpy()])
    values = seconds(values) if pa.types.is_temporal(values.type) else values.cast(pa.float64(), safe=False)
    return np.asarray(values.to_numpy(zero_copy_only=False))


def _alike(name: str, values: pa.Array, known: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Both in one type."""
    if values.type != known.type and is_number(values) and is_number(known):
        values, known = (side.cast(pa.float64(), safe=False) for side in (values, known))
    return comparable(name, values, known.type), known


def _joined(earlier: Longs, values: pa.Array, known: pa.Array) -> Longs:
    """One number for the earlier keys and this one. It is negative if any of them is unknown."""
    return np.where(earlier < 0, -1, earlier * len(known) + _index_in(values, known, -(2**62)))


def _index_in(values: pa.Array, known: pa.Array, absent: int) -> Longs:
    return np.asarray(pc.index_in(values, known).cast(pa.int64()).fill_null(absent).to_numpy())
