"""Keep an equation or an ordering by modelling how far its column lies from what the other columns give.

Given those columns, the residual and the column are one to one, so the density stays exact.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Array, Bools, Floats
from arfsynth.columns.bins import MISSING, Bins
from arfsynth.columns.floats import FloatScale
from arfsynth.columns.positions import Positions
from arfsynth.columns.scale import Scale
from arfsynth.errors import DataError, UsageError
from arfsynth.expressions import parse_formula, quote_name
from arfsynth.expressions.numeric import is_number
from arfsynth.laws.law import SINGLE, Equation, compute, names_in, numbers
from arfsynth.laws.rows import Rows, Slot
from arfsynth.laws.steps.step import LEAST_TOLERATED, Factor, Step
from arfsynth.rules.solving import invert

_TIE = 1e-6  # In ticks. A value this near the middle of two is rounded either way.


@dataclass(frozen=True, kw_only=True)
class Residual(Step):
    """column = formula + residual. Where the formula has no value, the column's own draw stands."""

    law: Equation
    residual: str

    @property
    def output(self) -> str:
        return self.law.column

    def residuals(self, table: pa.Table, slots: Mapping[str, Slot]) -> Positions:
        slot = slots[self.output]
        base, cells = nearest(slot, self.law.formula, table), slot.encode(table[self.output])
        holds = base.missing | cells.missing | (cells.values == base.values)
        holds |= self._holds(table, ~holds)
        return _differences(np.where(holds, 0, cells.values - base.values), cells.missing & ~base.missing)

    def apply(self, rows: Rows, enforced: Bools, rng: np.random.Generator) -> None:
        codes, residuals = rows.drawn(self.residual)
        if self.law.exceptions and not self.law.slack and enforced.all():  # A best guess is no exception.
            residuals[:] = 0
        nudge = rng.choice([-_TIE, _TIE], rows.count)
        base = nearest(rows.slots[self.output], self.law.formula, rows.table(self.columns[1:]), nudge)
        is_exact = (residuals == 0) & (codes != MISSING)
        rows.rejected |= base.missing & ~is_exact & rows.is_open(self.output)
        values = _to_atoms(rows.slots[self.output].column.bins, base.values, self.law.relative)
        _put(rows, self.columns, ~base.missing, values, residuals, codes == MISSING)
        rows.rejected |= self._unsolved(rows)

    def solve(self, rows: Rows) -> None:
        """The input with the most bins goes first, since it is the likeliest to have the value needed."""
        for name in sorted(self.columns[1:], key=lambda name: -rows.slots[name].column.bins.size):
            slot, asked = rows.slots[name], self._unsolved(rows) & rows.is_open(name)
            if not (asked.any() and (formula := invert(self.output, parse_formula(self.law.formula), name))):
                continue
            table = rows.table(self.columns)
            try:
                cells = nearest(slot, formula, table)
            except (UsageError, DataError):  # The types do not allow the inverse, so rejection has to do.
                continue
            asked &= ~cells.missing & has_value(slot.column.bins, cells.values)
            values = slot.column.decode(np.where(asked, cells.values, rows.drawn(name)[1]), ~asked, slot.type)
            solved = table.set_column(self.columns.index(name), name, values)
            rows.put(name, asked & ~self.law.breaks(solved), cells, fix=True)

    def calibrated(self, rows: Rows) -> Self:
        return replace(self, tolerated=float(self.law.exceptions > 0 and not self.law.declared))

    def factor(self, table: pa.Table, slots: Mapping[str, Slot]) -> Factor:
        slot, values = slots[self.output], compute(self.law.formula, table)
        below, above = (_rounded(slot, values, nudge) for nudge in (-_TIE, _TIE))
        is_tie = self._holds(table, below.values != above.values)
        point = _log_in_range(slot, table) - np.log(2) * is_tie
        return Factor(np.where(below.missing, -np.inf, point), np.where(below.missing, 0, -np.inf))

    def _holds(self, table: pa.Table, among: Bools) -> Bools:
        """Which of some rows keep the law. They are usually few, and a formula is slow to compute."""
        holds = among.copy()
        holds[among] = self.law.excess(table.select(self.columns).filter(among)) <= 0
        return holds

    def _unsolved(self, rows: Rows) -> Bools:
        """The rows that were drawn as keeping the law, but whose fixed output does not."""
        if self.output not in rows.fixed:
            return np.zeros(rows.count, bool)
        is_asked = rows.fixed[self.output] & ~rows.are_known(self.columns)
        is_exact = is_asked & (rows.drawn(self.residual)[1] == 0)
        return np.asarray(is_exact & self.law.breaks(rows.table(self.columns)))


@dataclass(frozen=True, kw_only=True)
class Gap(Step):
    """column = the greatest of some bounds + gap or, if it lies `below` them, the least of them - gap."""

    column: str
    bounds: tuple[str, ...]
    below: bool
    residual: str

    @cached_property
    def columns(self) -> tuple[str, ...]:
        inputs = (name for bound in self.bounds for name in names_in(bound))
        return tuple(dict.fromkeys([self.column, *inputs]))

    @property
    def output(self) -> str:
        return self.column

    def base(self, table: pa.Table, slot: Slot) -> Array:
        """The nearest bound. In a row that has none, it is the end of the column's range."""
        lowest, highest = slot.column.bins.extent
        pick, end = (np.minimum, highest) if self.below else (np.maximum, lowest)
        base, bounded = np.repeat(end, len(table)), np.zeros(len(table), bool)
        for bound in self.bounds:
            values, missing, _ = nearest(slot, bound, table)
            base = np.where(missing, base, np.where(bounded, pick(base, values), values))
            bounded |= ~missing
        return base

    def residuals(self, table: pa.Table, slots: Mapping[str, Slot]) -> Positions:
        cells, base = slots[self.column].encode(table[self.column]), self.base(table, slots[self.column])
        return _differences(base - cells.values if self.below else cells.values - base, cells.missing)

    def apply(self, rows: Rows, enforced: Bools, rng: np.random.Generator) -> None:
        (codes, gaps), table = rows.drawn(self.residual), rows.table(self.columns[1:])
        base, everywhere = self.base(table, rows.slots[self.column]), np.ones(rows.count, bool)
        _put(rows, self.columns, everywhere, base, -gaps if self.below else gaps, codes == MISSING)
        if self.column in rows.fixed:  # A row is an exception only if it was drawn as one.
            actual = self.residuals(rows.table(self.columns), rows.slots)
            is_exception = (actual.values < 0) & ~actual.missing
            rows.rejected |= is_exception & (gaps >= 0) & ~rows.are_known(self.columns)

    def solve(self, rows: Rows) -> None:
        """A tie that was drawn stays one."""
        if self.column not in rows.fixed:
            return
        codes, gaps = rows.drawn(self.residual)
        slot, table = rows.slots[self.column], rows.table(self.columns)
        tied, base = rows.fixed[self.column] & (gaps == 0) & (codes != MISSING), self.base(table, slot)
        for name in self.columns[1:]:
            if quote_name(name) in self.bounds and rows.slots[name].type == slot.type:
                own, cells = slot.encode(table[name]), rows.slots[name].encode(table[self.column])
                possible = ~own.missing & ~cells.missing
                possible &= has_value(rows.slots[name].column.bins, cells.values)
                rows.put(name, tied & (own.values == base) & possible, cells, fix=True)

    def factor(self, table: pa.Table, slots: Mapping[str, Slot]) -> Factor:
        return Factor(_log_in_range(slots[self.column], table), np.full(len(table), -np.inf))


def residual_scale(scale: Scale) -> FloatScale:
    """A scale with the same ticks, so that the residual's density is in the column's own unit."""
    decimals = 0 if scale.counted else getattr(scale, "decimals", None)
    return FloatScale(decimals, 1 if scale.counted else getattr(scale, "step", 1), scale.counted, False)


def nearest(slot: Slot, formula: str, table: pa.Table, nudge: Floats | float = 0.0) -> Positions:
    """The position nearest to a formula's value in each row, after moving it by `nudge` ticks."""
    return _rounded(slot, compute(formula, table), nudge)


def _rounded(slot: Slot, values: pa.Array, nudge: Floats | float) -> Positions:
    scale = slot.column.scale
    is_whole = pa.types.is_integer(values.type) and scale.unit == 1 and scale.ordered
    if is_whole or not (scale.gridded and is_number(values)) or slot.type == pa.uint64():
        cells = slot.encode(values)
        return cells._replace(missing=cells.missing | ~np.isfinite(cells.values))
    ticks = numbers(values) / scale.unit
    missing = ~np.isfinite(ticks)
    rounded = np.round(np.where(missing, 0, ticks).clip(-(2.0**62), 2.0**62) + nudge)
    return Positions(rounded.astype(slot.column.bins.low.dtype), missing, np.abs(rounded - ticks) > 2 * _TIE)


def has_value(bins: Bins, positions: Array) -> Bools:
    """Whether the model can draw each position."""
    span = np.searchsorted(bins.span_low, positions, "right") > np.searchsorted(bins.span_high, positions)
    return np.asarray(span | np.isin(positions, bins.atoms))


def in_range(bins: Bins, positions: Array) -> Bools:
    return np.asarray((positions >= bins.low[0]) & (positions <= bins.high[-1]))


def _put(
    rows: Rows, columns: tuple[str, ...], where: Bools, base: Array, offsets: Array, missing: Bools
) -> None:
    """A value beyond the column's caps is rejected, unless given cells alone lead to it."""
    name, bins = columns[0], rows.slots[columns[0]].column.bins
    values = base + offsets.astype(base.dtype)
    beyond = where & ~missing & ~in_range(bins, values) & ~(rows.are_known(columns[1:]) & (offsets == 0))
    rows.rejected |= beyond & rows.is_open(name)
    rows.put(name, where, Positions(np.where(beyond, bins.clip(values), values), missing, beyond))


def _to_atoms(bins: Bins, positions: Array, relative: float) -> Array:
    """A frequent value stays itself to the last digit, which single precision may have set otherwise."""
    if relative < SINGLE or not len(bins.atoms):
        return positions
    atoms = bins.atoms[np.searchsorted((bins.atoms[1:] + bins.atoms[:-1]) / 2, positions)]
    return np.where(np.abs(atoms - positions) < relative * np.abs(atoms), atoms, positions)


def _log_in_range(slot: Slot, table: pa.Table) -> Floats:
    cells = slot.encode(table[slot.column.name])
    return np.where(cells.missing | in_range(slot.column.bins, cells.values), 0, np.log(LEAST_TOLERATED))


def _differences(ticks: Array, missing: Bools) -> Positions:
    return Positions(np.where(missing, 0.0, ticks), missing, np.zeros(len(ticks), bool))
