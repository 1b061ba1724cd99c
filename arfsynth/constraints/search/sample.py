"""The real rows in which laws are sought, and the test of significance that every law must pass."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.scales import as_model_type, to_floats
from arfsynth.columns.survey import units_in
from arfsynth.constraints.expressions.numeric import is_number
from arfsynth.constraints.expressions.syntax import quote_name
from arfsynth.constraints.kinds import SINGLE, Constraint, compute
from arfsynth.constraints.rulebook import usual_decimals
from arfsynth.core.arrays import PLACEHOLDER, Array, Floats, Ints, Longs, plain

L = TypeVar("L", bound=Constraint)
Kind = Literal["number", "boolean", "moment", "time", "duration", "level"]

MOST_EXCEPTIONS = 0.05
"""The share of the rows that a law is about, and that may break it."""
HEAD_ROWS = 4_000
"""Candidates come from the first rows, and are confirmed on all."""
_CONTRAST = 20  # Chance must break a law so many times as often as the real rows do.
_FALSE_LAWS = 1e-6  # The odds, at most, of one chance finding among all the candidates of a kind.
_EXACT = 2.0**50  # Beyond this, floats cannot tell neighbouring values apart.


@dataclass(frozen=True, eq=False)
class Variable:
    """A column, or a part of one such as its weekday."""

    text: str
    name: str
    values: pa.Array

    @cached_property
    def kind(self) -> Kind:
        type = self.values.type
        if pa.types.is_time(type):
            return "time"
        if pa.types.is_temporal(type):
            return "duration" if pa.types.is_duration(type) else "moment"
        if pa.types.is_boolean(type):
            return "boolean"
        return "number" if is_number(self.values) and not (np.abs(self.numbers) > _EXACT).any() else "level"

    @property
    def is_text(self) -> bool:
        return bool(self.values.type == pa.string())

    def is_like(self, type: pa.DataType) -> bool:
        """Whether values of this type can stand in the column: no date for a timestamp, say."""
        return _time_kind(type) == _time_kind(self.values.type)

    @cached_property
    def numbers(self) -> Floats:
        return to_floats(self.values)

    @cached_property
    def codes(self) -> Ints:
        """(rows,): 0 for a missing cell, and from 1 on for each distinct value."""
        return np.asarray(self.values.dictionary_encode().indices.fill_null(-1).to_numpy() + 1, np.int32)

    @cached_property
    def counts(self) -> Longs:
        return np.bincount(self.codes)

    @property
    def distinct(self) -> int:
        return len(self.counts) - 1

    @cached_property
    def step(self) -> float:
        """The unit to which the values are rounded, or 0."""
        if self.kind not in ("number", "boolean"):
            whole = self.numbers[np.isfinite(self.numbers)] * 1000
            return math.gcd(int(np.gcd.reduce(whole.round().astype(np.int64))), 86_400_000) / 1000
        narrow = self.values.type == pa.float32()
        places = usual_decimals(self.values[:HEAD_ROWS] if narrow else pa.array(self.numbers[:HEAD_ROWS]))
        return 0.0 if places is None else 10.0**-places

    @cached_property
    def grid(self) -> float:
        """The step or, of whole numbers, their greatest common divisor."""
        whole = self.numbers[np.isfinite(self.numbers)]
        return float(np.gcd.reduce(whole.astype(np.int64)) or 1) if self.step == 1 else self.step

    @property
    def precision(self) -> float:
        """The share of a value that floats may have lost. One with many digits may have been single once."""
        if self.kind != "number":
            return 1e-15
        is_fine = self.step < min(1e-7 * np.nanmedian(np.abs(self.numbers[:HEAD_ROWS])), 1e-4)
        return SINGLE if is_fine or not self.step or self.values.type == pa.float32() else 1e-12


class Sample:
    """Rows in random order. `k` has, for each column to search, the units that any summary must rest on."""

    def __init__(
        self, table: pa.Table, k: Mapping[str, int], units: Ints | None = None, context: Collection[str] = ()
    ) -> None:
        self.k = k
        self.units = units
        self.context = context
        self.rows = len(table)
        self.columns = {name: self._variable(name, table[name]) for name in k}
        self.table = pa.table({name: column.values for name, column in self.columns.items()})

    def part(self, column: Variable, template: str) -> Variable:
        """Apply a function, such as `year({})`, to a column."""
        text = template.format(column.text)
        distinct = column.values.dictionary_encode(null_encoding="encode")
        values = compute(text, pa.table({column.name: distinct.dictionary}))
        return Variable(text, column.name, values.take(distinct.indices))

    def support(self, groups: Array, rows: Array | slice = slice(None)) -> Longs:
        """Count the units in each group. `groups` has the group of each of `rows`."""
        return np.bincount(groups) if self.units is None else units_in(groups, self.units[..., rows])

    def checked(self, law: L) -> L:
        """Count a law's exceptions."""
        return replace(law, rows=self.rows, exceptions=int(law.breaks(self.table).sum()))

    def is_evident(self, trials: float, exceptions: int, chance: float, terms: int = 2) -> bool:
        """Whether so few exceptions are no accident, if unrelated columns break the law at the rate `chance`.

        That is Chernoff's bound on the binomial, times the number of laws with so many terms.
        """
        if trials <= 0 or chance <= 0 or exceptions > trials * min(MOST_EXCEPTIONS, chance / _CONTRAST):
            return False
        rate = exceptions / trials
        chance = min(chance, 1 - 1 / (trials + 2))
        divergence = (1 - rate) * math.log((1 - rate) / (1 - chance))
        divergence += rate * math.log(rate / chance) if rate else 0
        return bool(trials * divergence > terms * math.log(len(self.columns) + 1) - math.log(_FALSE_LAWS))

    def _variable(self, name: str, column: pa.ChunkedArray) -> Variable:
        """Prepare a column, pooling its rare levels as the model will."""
        variable = Variable(quote_name(name), name, as_model_type(name, column, plain(column[:0]).type))
        if not variable.is_text or not len(column):
            return variable
        is_rare = self.support(variable.codes) < self.k[name]
        is_rare[0] = False
        if not is_rare.any():
            return variable
        pooled = pc.if_else(is_rare[variable.codes], PLACEHOLDER.decode(), variable.values)
        return replace(variable, values=pooled)


def _time_kind(type: pa.DataType) -> tuple[bool, ...]:
    tests = pa.types.is_date, pa.types.is_timestamp, pa.types.is_time, pa.types.is_duration
    return *(test(type) for test in tests), bool(getattr(type, "tz", None))


def shifted(values: Array) -> Array:
    """Rotate the rows. They are in random order, so this shuffles them."""
    return np.roll(values, values.shape[-1] // 2 + 1, axis=-1)
