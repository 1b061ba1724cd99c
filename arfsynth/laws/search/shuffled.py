"""A table whose columns are shuffled apart, and then made to keep the laws found so far.

A law that this table keeps already is no news: it follows from the others.
"""

from graphlib import TopologicalSorter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.laws.law import SINGLE, Constraint, Equation, Function, numbers
from arfsynth.laws.search.conditions import Reach
from arfsynth.laws.search.sample import HEAD_ROWS, Sample

_NOISE = 0.002  # The share of rows that partial lookups may leave breaking what they imply.
_HEAPED = 5


class Shuffled:
    def __init__(self, sample: Sample) -> None:
        rng, rows = np.random.default_rng(0), min(sample.rows, HEAD_ROWS)
        self._sample, self._reach = sample, Reach()
        columns = sample.columns.items()
        self._arrays = {name: column.values.take(rng.permutation(rows)) for name, column in columns}
        self.derived: dict[str, Function] = {}

    def keeps(self, law: Constraint) -> bool:
        broken = law.breaks(self._table(law))
        is_tied = any(name in self.derived for name in law.columns)
        return bool(is_tied and broken.mean() <= 2 * law.exceptions / law.rows + _NOISE)

    def can_derive(self, law: Function) -> bool:
        is_free = law.column not in self.derived and law.column not in self._sample.context
        return is_free and not any(self._reach.leads(law.column, name) for name in law.columns[1:])

    def derive(self, law: Function) -> None:
        self.derived[law.column] = law
        for name in law.columns[1:]:
            self._reach.add(name, law.column)
        later = (name for name in self.derived if self._reach.leads(law.column, name))
        stale = {name: self.derived[name].columns[1:] for name in later}
        for name in filter(stale.__contains__, TopologicalSorter(stale).static_order()):
            self._arrays[name] = self._values(self.derived[name])

    def distortion(self, law: Function) -> float:
        """How unlike the real column the law would make it, from unrelated inputs. 0 is best.

        A total stays much the same, while a small difference of two large columns does not.
        """
        column = self._sample.columns[law.column]
        if not isinstance(law, Equation):
            return 0.0
        made, real = numbers(self._values(law)), column.numbers
        made, real = np.sort(made[np.isfinite(made)]), np.sort(real[np.isfinite(real)])
        if not len(made):
            return 1.0
        below_real, below_made = (np.searchsorted(each, made, "right") / len(each) for each in (real, made))
        heaped = np.mean(column.counts[column.codes] >= _HEAPED)
        unseen = np.mean(~np.isin(made.round(9), real.round(9)))
        distance = np.abs(below_real - below_made).max() + heaped * unseen
        return float(distance + self._would_round(law) + 2 * self._unexplained(law))

    def _unexplained(self, law: Equation) -> float:
        """The share of the column's values for which an input is missing."""
        head = self._sample.table[:HEAD_ROWS]
        present = ~np.isnan(numbers(head[law.column]))
        return float((present & ~law.expected(head).applies).sum() / max(present.sum(), 1))

    def _would_round(self, law: Equation) -> bool:
        """Whether the column would have to be rounded, though the real rows keep the law without that."""
        column, *inputs = (self._sample.columns[name] for name in law.columns)
        if column.precision >= SINGLE or self._needs_rounding(law, self._sample.table[:HEAD_ROWS]):
            return False
        return any(each.precision == SINGLE for each in inputs) or self._needs_rounding(law, self._moved(law))

    def _needs_rounding(self, law: Equation, table: pa.Table) -> bool:
        """Whether the formula's values lie off the column's grid."""
        step, computed = self._sample.columns[law.column].grid, numbers(law.expected(table).values)
        ticks = computed[np.isfinite(computed)] / (step or np.inf)
        return bool(np.abs(ticks - ticks.round()).sum() > 0.12 * len(ticks))

    def _moved(self, law: Equation) -> pa.Table:
        """Free inputs may be drawn anywhere on their grids, not only at the values that real rows have."""
        table = self._table(law)
        for place, name in enumerate(law.columns):
            if (column := self._sample.columns[name]).kind == "number" and name not in self.derived:
                moved = numbers(table[name]) + column.grid * (np.arange(len(table)) % 97)
                table = table.set_column(place, name, pa.array(moved, from_pandas=True))
        return table

    def _table(self, law: Constraint) -> pa.Table:
        return pa.table({name: self._arrays[name] for name in law.columns})

    def _values(self, law: Function) -> pa.Array:
        column, (values, applies) = self._sample.columns[law.column], law.expected(self._table(law))
        before = self._arrays[law.column]
        if isinstance(law, Equation) and column.kind in ("number", "boolean"):
            places = round(-np.log10(column.step or 1))
            computed = numbers(values).round(places) if column.step else numbers(values)
            if column.kind == "number":
                return pa.array(np.where(applies, computed, numbers(before)), from_pandas=True)
            values = pa.array(computed > 0)
        return pc.if_else(applies, values.cast(before.type, safe=False), before)
