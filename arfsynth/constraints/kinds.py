"""`Constraint`, the one type for anything that rows must keep, and its kinds.

A constraint is a *rule* if a config or a schema declares it, and a *law* if it was found in the data.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.scales import as_model_type, is_missing, to_floats
from arfsynth.constraints import ipc
from arfsynth.constraints.expressions import evaluation
from arfsynth.constraints.expressions.evaluation import Literals, columns_of, evaluate, holds, values_read
from arfsynth.constraints.expressions.numeric import is_number
from arfsynth.constraints.expressions.parser import parse_formula
from arfsynth.constraints.expressions.syntax import Expression, operands_of, quote_name
from arfsynth.core.arrays import Bools, Floats, Longs, plain, require, row_keys

_MANY_ROWS = 4_096
SINGLE = 3e-7
"""The share of a value that a few operations in single precision may lose."""


class Expected(NamedTuple):
    """The value that a law gives a column in each row, and the rows in which it says anything."""

    values: pa.Array
    applies: Bools


@dataclass(frozen=True, kw_only=True)
class Constraint:
    """Something true of every row, or nearly every one. A subclass defines `columns` and `breaks`."""

    text: str
    rows: int = 0
    exceptions: int = 0  # Of the `rows` real rows that it was checked on, so many break it.
    declared: bool = False  # Whether a config or a schema states it. If so, no synthetic row is an exception.

    def __post_init__(self) -> None:
        require(0 <= self.exceptions <= self.rows <= 2**53, "laws")

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it names. If it gives one of them a value, that one comes first."""
        raise NotImplementedError

    def breaks(self, table: pa.Table) -> Bools:
        """Mark the rows that break it. A missing cell breaks no comparison."""
        raise NotImplementedError

    def passes(self, table: pa.Table) -> Bools:
        return ~self.breaks(table)

    @property
    def kind_name(self) -> str:
        return "rule" if self.declared else "law"

    @property
    def title(self) -> str:
        """For messages."""
        return f"the {self.kind_name} {self.text if self.declared else with_parents_in_words(self.text)!r}"

    @property
    def decides(self) -> tuple[str, ...]:
        """The columns that it sets outright, and that the forest so does not model on their own."""
        return ()

    @property
    def values_read(self) -> set[str]:
        """The columns of which it asks more than whether they are missing."""
        return set(self.columns)

    def parts(self) -> "list[Constraint]":
        """Split it into the smallest constraints that a row can break. Each keeps the whole `text`."""
        return [self]

    def literals(self, column: str, schema: pa.Schema) -> Literals:
        """List the constants with which it compares a column."""
        return Literals(pa.nulls(0, schema.field(column).type), complete=False)

    def expected(self, table: pa.Table) -> Expected | None:
        """Compute the value that it gives its first column, if it is an equation or a lookup."""
        return None


@dataclass(frozen=True, kw_only=True)
class Condition(Constraint):
    """An expression that no row makes false."""

    condition: str

    @property
    def expression(self) -> Expression:
        return parse_formula(self.condition)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return columns_of(self.expression)

    def breaks(self, table: pa.Table) -> Bools:
        return evaluation.fails(self.expression, table)

    @property
    def values_read(self) -> set[str]:
        return values_read(self.expression)

    def parts(self) -> list[Constraint]:
        parts = evaluation.conjuncts(self.expression)
        has_constant = not all(map(columns_of, parts))  # No row can be checked against `1 == 1` alone.
        if len(parts) == 1 or has_constant:
            return [self]
        return [replace(self, condition=part.spelled) for part in parts]

    def literals(self, column: str, schema: pa.Schema) -> Literals:
        return evaluation.literals_of(replace(self.expression, schema=schema), column)


class RowFilter(Condition):
    """A condition on the rows to generate. As in SQL's WHERE, an unknown does not pass."""

    kind_name: ClassVar[str] = "condition"

    def breaks(self, table: pa.Table) -> Bools:
        return ~holds(self.expression, table)


@dataclass(frozen=True, kw_only=True)
class Derivation(Condition):
    """`column = formula`. The column is computed after the others are drawn."""

    column: str
    formula: Expression  # With the table's schema, and with any rounding that the real column has.

    @property
    def decides(self) -> tuple[str, ...]:
        return (self.column,)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return columns_of(self.formula)

    def derive(self, table: pa.Table) -> pa.Array:
        """Compute the column, rounded to fit its type."""
        return evaluation.evaluate_as(self.formula, table, self.formula.schema.field(self.column).type)

    def breaks(self, table: pa.Table) -> Bools:
        """Mark the rows whose cell is neither the formula's value, nor that rounded to fit the column."""
        computed = self.derive(table)
        stated = as_model_type(self.column, table[self.column], computed.type)
        if pa.types.is_floating(computed.type):  # Doubles may have been computed in single precision.
            error = pc.abs(pc.subtract(stated, computed.cast(stated.type)))
            unequal = pc.greater(error, pc.multiply(pc.abs(stated), SINGLE))
        else:
            unequal = pc.not_equal(as_model_type(self.column, computed, computed.type), stated)
        return np.asarray(unequal.fill_null(False).to_numpy(zero_copy_only=False) & super().breaks(table))

    def solved_for(self, name: str) -> "Derivation | None":
        """Rearrange it to derive one of its inputs, if that one can be isolated."""
        unrounded = self.expression.part(operands_of(self.expression.root, "==")[1])
        if text := evaluation.invert(self.column, unrounded, name):
            formula = replace(parse_formula(text), schema=self.formula.schema)
            return replace(self, text=text, column=name, formula=formula)
        return None


@dataclass(frozen=True, kw_only=True)
class Together(Constraint):
    """Columns whose values occur only in the combinations seen in the data."""

    members: tuple[str, ...]
    label: Callable[[pa.Table], pa.Array] | None = None
    """Once the combinations are learned, `Combinations.label`."""

    @property
    def columns(self) -> tuple[str, ...]:
        return self.members

    @property
    def decides(self) -> tuple[str, ...]:
        return self.members

    def breaks(self, table: pa.Table) -> Bools:
        if self.label is None:
            return np.zeros(len(table), bool)
        return np.asarray(self.label(table).cast(pa.int64())) < 0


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
class Equation(Constraint):
    """A column equals a formula, as nearly as the column's rounding lets it."""

    column: str
    formula: str
    rounding: float = 0.0
    relative: float = 0.0
    """A value is the formula's if it is off by at most `rounding`, plus this share of itself."""
    slack: float = 0.0  # How much further it may be off, because the inputs were rounded too.

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.column, *names_in(self.formula)

    @property
    def zeroed(self) -> list[str]:
        """The inputs that count as 0 where they are missing."""
        return [name for name in self.columns if f"coalesce({quote_name(name)}, 0)" in self.formula]

    def expected(self, table: pa.Table) -> Expected:
        values = compute(self.formula, table)
        return Expected(values, np.isfinite(to_floats(values)))

    def excess(self, table: pa.Table) -> Floats:
        """Compute how far each row is off beyond rounding; NaN where a cell is missing."""
        stated, computed = to_floats(table[self.column]), to_floats(compute(self.formula, table))
        with np.errstate(invalid="ignore"):
            return np.asarray(np.abs(stated - computed) - self.rounding - self.relative * np.abs(stated))

    def breaks(self, table: pa.Table) -> Bools:
        return self.excess(table) > self.slack


@dataclass(frozen=True, kw_only=True)
class Lookup(Constraint):
    """Keys fix a column, by a table. It says nothing of a row whose keys have no entry."""

    column: str
    keys: tuple[str, ...]
    arrow_table: bytes
    """The entries in Arrow's IPC format: a column for each key, then the values. Empty until learned."""
    banded: bool = False  # Whether each entry's key is the number at which an interval starts.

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
        if not self.arrow_table:
            return np.zeros(len(table), bool)
        values, applies = expected or self.expected(table)
        stated, values = _alike(self.column, plain(table[self.column]), values)
        same = pc.equal(stated, values).fill_null(False).to_numpy(zero_copy_only=False)
        return np.asarray(applies & ~same & ~is_missing(stated))

    def find(self, table: pa.Table) -> Longs:
        """Find each row's entry, or -1."""
        keys = [compute(key, table) for key in self.keys]
        if self.banded:
            points = to_floats(keys[0])
            band = np.searchsorted(to_floats(self.entries.column(0)), points, "right") - 1
            return np.where(np.isnan(points), -1, band)
        pairs = list(map(_alike, self.keys, keys, map(plain, self.entries.columns)))
        if len(pairs) == 1:
            return _index_in(*pairs[0])
        of_rows = np.array([_index_in(key, known) for key, known in pairs], np.int32)
        of_entries = np.array([_index_in(known, known) for _, known in pairs], np.int32)
        return _index_in(row_keys(of_rows), row_keys(of_entries))


Function: TypeAlias = Equation | Lookup
AnyLaw: TypeAlias = Equation | Lookup | Ordering | Implication | Condition


def with_parents_in_words(text: str) -> str:
    """Make a stage's name for a parent's column, "row(0).day", read as "parent.day"."""
    return re.sub(r"(?<![^`.])row\(\d+\)(?=\.)", "parent", text)


def compute(formula: str, table: pa.Table) -> pa.Array:
    """Evaluate a formula. A function of one integer column is evaluated once for each distinct value."""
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


def _alike(name: str, values: pa.Array, known: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Cast a column and a lookup's entries to one type."""
    if values.type != known.type and is_number(values) and is_number(known):
        values, known = (side.cast(pa.float64(), safe=False) for side in (values, known))
    return as_model_type(name, values, known.type), known


def _index_in(values: pa.Array, known: pa.Array) -> Longs:
    return np.asarray(pc.index_in(values, known).cast(pa.int64()).fill_null(-1).to_numpy())
