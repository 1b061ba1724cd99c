"""The steps that keep laws. Each changes drawn rows, and says what that does to the density."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self, TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns import scales
from arfsynth.columns.bins import MISSING, Bins
from arfsynth.columns.column import Column
from arfsynth.columns.numbers import FloatScale
from arfsynth.columns.scales import Positions, is_missing, pack, unpack
from arfsynth.constraints import kinds
from arfsynth.constraints.expressions.evaluation import invert
from arfsynth.constraints.expressions.numeric import is_number
from arfsynth.constraints.expressions.parser import parse_formula
from arfsynth.constraints.expressions.syntax import quote_name
from arfsynth.constraints.kinds import SINGLE, AnyLaw, Equation, Expected, Lookup, compute, is_true, names_in
from arfsynth.core.arrays import Array, Bools, Floats, Longs, offsets, plain, ranges, require
from arfsynth.core.errors import DataError, UsageError
from arfsynth.forest.forde.leaves import Drawn

LEAST_TOLERATED = 1e-5
"""The density's weight for a row that is never generated, so that its score is low but finite."""
_MOST_GAIN = 1e3
_MOST_INTERVALS = 200_000
_OUTCOMES = 257  # A code of the column, or that the law says nothing.
_TIE = 1e-6  # In ticks. A value this near the middle of two is rounded either way.


class Slot(NamedTuple):
    """One of the forest's columns, its index among them, and its type."""

    index: int  # type: ignore[assignment]
    column: Column
    type: pa.DataType

    def encode(self, values: pa.Array | pa.ChunkedArray) -> Positions:
        return self.column.encode(_widened(values, self.type), self.type)

    def decode(self, positions: Array, missing: Bools | None = None) -> pa.Array:
        missing = np.zeros(len(positions), bool) if missing is None else missing
        return self.column.decode(positions, missing, self.type)


Slots: TypeAlias = Mapping[str, Slot]


def _widened(values: pa.Array | pa.ChunkedArray, type: pa.DataType) -> pa.Array | pa.ChunkedArray:
    """Convert a formula's dates for a column of timestamps, all of which are midnights."""
    return values.cast(type) if pa.types.is_date(values.type) and pa.types.is_timestamp(type) else values


class KnownCells(NamedTuple):
    """The cells of a column that were given rather than drawn."""

    values: pa.Array
    rows: Bools


class DrawnRows:
    """Rows from the forest, which steps change in place. The values of given cells come from `known`."""

    def __init__(self, slots: Slots, drawn: Drawn, known: Mapping[str, KnownCells]) -> None:
        self.slots = slots
        self.count = drawn.codes.shape[1]
        self._drawn = drawn
        self._known = known
        self.fixed = {name: cells.rows.copy() for name, cells in known.items()}
        """The cells that no step may change: those that are known, and those that were set to suit them."""
        self.rejected = np.zeros(self.count, bool)
        self._values: dict[str, pa.Array] = {}

    def is_open(self, name: str) -> Bools:
        return ~self.fixed[name] if name in self.fixed else np.ones(self.count, bool)

    def are_known(self, names: Collection[str]) -> Bools:
        """Mark the rows in which all of these cells were given."""
        if not all(name in self._known for name in names):
            return np.zeros(self.count, bool)
        return np.asarray(np.all([self._known[name].rows for name in names], axis=0))

    def drawn(self, name: str) -> tuple[Array, Array]:
        """Get a column's codes and positions."""
        index = self.slots[name].index
        return self._drawn.codes[index], self._drawn.positions[index]

    def table(self, names: Collection[str]) -> pa.Table:
        for name in set(names) - self._values.keys():
            self._values[name] = self._decode(name)
        return pa.table({name: self._values[name] for name in names})

    def put(self, name: str, rows: Bools, cells: Positions, *, fix: bool = False) -> None:
        """Set a column's cells in those of `rows` where they are not fixed. With `fix`, fix them."""
        if not (rows := rows & self.is_open(name)).any():
            return
        bins = self.slots[name].column.bins
        codes, positions = self.drawn(name)
        changed = np.flatnonzero(rows & ((positions != cells.values) | ((codes == MISSING) != cells.missing)))
        values, missing = cells.values[changed], cells.missing[changed]
        codes[changed] = np.where(missing, MISSING, bins.code_of(bins.clip(values)))
        positions[changed[~missing]] = values[~missing]
        if len(changed):
            self._values.pop(name, None)
        if fix:
            self.fixed[name] = ~self.is_open(name) | rows

    def _decode(self, name: str) -> pa.Array:
        slot, known = self.slots[name], self._known.get(name)
        if known and known.rows.all():
            return known.values
        codes, positions = self.drawn(name)
        values = plain(slot.decode(positions, codes == MISSING))
        if not known:
            return values
        return pc.if_else(known.rows, scales.as_model_type(name, known.values, slot.type), values)


class DensityFactor(NamedTuple):
    """In the density, the term of a step's output becomes `point + share · term`. Both are logarithms."""

    point: Floats
    share: Floats


@dataclass(frozen=True, kw_only=True)
class Step:
    """The base of all steps. By itself it changes nothing, and a row that breaks its law is drawn again."""

    gives: ClassVar[bool] = False
    """Whether the column that it changes is its `output`, on whose own draw nothing may depend."""
    tolerated: float = 0.0
    """The share of the draws that are exempt from it, which gives the law's exceptions their real rate."""

    def __post_init__(self) -> None:
        require(0 <= self.tolerated <= 1, "laws")

    @property
    def kept(self) -> kinds.Constraint | None:
        """The law that rows are checked against at the end."""
        return getattr(self, "law", None)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.kept.columns if self.kept else ()

    @property
    def changes(self) -> str:
        """The column whose cells it sets, if any."""
        return self.columns[0]

    @property
    def output(self) -> str | None:
        return self.changes if self.gives else None

    @property
    def residual_names(self) -> list[str]:
        """The columns that it adds to the forest."""
        return list(filter(None, [getattr(self, "residual", None)]))

    def residuals(self, table: pa.Table, slot: Slot) -> pa.Array:
        """Compute the residual of real rows, in floats that count the ticks of the column that it changes."""
        raise NotImplementedError

    def residual_columns(self, table: pa.Table, slot: Slot) -> dict[str, pa.Array]:
        """Compute likewise all the columns that it adds, by name."""
        return {name: self.residuals(table, slot) for name in self.residual_names}

    def residual_values(self, table: pa.Table, slots: Slots) -> dict[str, pa.Array]:
        """Compute the same in their own units."""
        columns = self.residual_columns(table, slots[self.columns[0]]).items()
        return {name: slots[name].decode(*unpack(ticks)) for name, ticks in columns}

    def apply(self, rows: DrawnRows, enforced: Bools, rng: np.random.Generator) -> None:
        """Make these rows keep the law."""

    def solve(self, rows: DrawnRows) -> None:
        """Where the output is fixed, change an input to suit it."""

    def enforced(self, count: int, rng: np.random.Generator) -> Bools:
        """Draw the rows that are not exempt from it."""
        if 0 < self.tolerated < 1:
            return rng.random(count) >= self.tolerated
        return np.full(count, not self.tolerated)

    def applied(self, rows: DrawnRows, enforced: Bools, rng: np.random.Generator) -> Bools:
        """Apply the step, and return the rows that it rejects on the way."""
        rows.rejected = np.zeros(rows.count, bool)
        self.apply(rows, enforced, rng)
        return rows.rejected

    def breaks(self, rows: DrawnRows) -> Bools:
        """Mark the rows that break its law, unless all its cells were given."""
        if not (law := self.kept):
            return np.zeros(rows.count, bool)
        return ~rows.are_known(law.columns) & law.breaks(rows.table(law.columns))

    def calibrated(self, rows: DrawnRows) -> Self:
        """Set the share of rows to exempt, from draws to which the step has yet to be applied."""
        if not (law := self.kept) or law.declared or not law.exceptions:
            return self
        leak = law.breaks(rows.table(law.columns)).mean()
        return replace(self, tolerated=min(law.exceptions / law.rows / max(float(leak), 1e-9), 1.0))

    def factor(self, table: pa.Table, slots: Slots) -> DensityFactor:
        """Compute what a step with an output does to that column's term of the density."""
        raise NotImplementedError

    def log_weight(self, table: pa.Table, slots: Slots) -> Floats:
        """Compute what a step without an output adds to each row's log-density."""
        assert self.kept
        return np.asarray(self.kept.breaks(table) * self.log_tolerated)

    @property
    def log_tolerated(self) -> float:
        return float(np.log(max(self.tolerated, LEAST_TOLERATED)))


@dataclass(frozen=True, kw_only=True)
class Rejection(Step):
    law: AnyLaw
    changes: ClassVar[str] = ""


@dataclass(frozen=True, kw_only=True)
class Substitution(Step):
    """Keeps a lookup by overwriting its column, except in exempt rows and where the keys have no entry."""

    gives = True
    law: Lookup
    residual: str | None = None
    """Needed only if cells are missing where the table has a value. It is missing for those, and else 0."""

    def residuals(self, table: pa.Table, slot: Slot) -> pa.Array:
        return pack(np.zeros(len(table)), self.gaps(table))

    def apply(self, rows: DrawnRows, enforced: Bools, rng: np.random.Generator) -> None:
        entry = self.law.find(rows.table(self.columns[1:]))
        values = rows.slots[self.changes].encode(self.law.entries.columns[-1])
        cells = Positions._make(part[entry] for part in values)
        applies = (entry >= 0) & ~cells.inexact
        if self.residual:
            gaps = rows.drawn(self.residual)[0] == MISSING
            has_value = applies & ~cells.missing
            # Where the table has a value, only the residual may make the cell missing; and nowhere else.
            strays = ~enforced & (rows.drawn(self.changes)[0] == MISSING)
            rows.rejected |= np.where(has_value, strays & ~gaps, gaps) & rows.is_open(self.changes)
            cells = cells._replace(missing=cells.missing | gaps)
            enforced = enforced | gaps
        rows.put(self.changes, applies & enforced, cells)

    def factor(self, table: pa.Table, slots: Slots) -> DensityFactor:
        expected = self.law.expected(table)
        gaps = self.gaps(table, expected)
        is_kept = expected.applies & ~self.law.breaks(table, expected) & ~gaps
        share = np.where(expected.applies, self.log_tolerated, 0)
        if not self.tolerated:  # No row that keeps the law is the column's own draw.
            share[is_kept] = -np.inf
        with np.errstate(divide="ignore"):
            point = np.where(is_kept, np.log1p(-np.exp(share)), -np.inf)
        if not self.residual:
            return DensityFactor(point, share)
        return DensityFactor(np.where(gaps, 0, point), np.where(gaps, -np.inf, share))

    def gaps(self, table: pa.Table, expected: Expected | None = None) -> Bools:
        """Mark the rows whose cell is missing although the lookup has a value for it."""
        return is_missing(table[self.changes]) & ~is_missing((expected or self.law.expected(table)).values)


@dataclass(frozen=True, kw_only=True)
class Repair(Step):
    """Keeps an implication by making its column missing, or zero, wherever the premise holds.

    The density multiplies all rows with the premise by one `gain`, which is right only on average.
    """

    law: kinds.Implication
    gain: float = 1.0
    """How many times as many rows have the premise and keep the law afterwards. The trees see to most."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.gain <= _MOST_GAIN, "laws")

    @property
    def changes(self) -> str:
        return self.law.column

    def apply(self, rows: DrawnRows, enforced: Bools, rng: np.random.Generator) -> None:
        table = rows.table(self.columns)
        if self.law.missing:
            due = self.law.breaks(table) & enforced
        else:  # Even a 0 is fixed, and so solved for: it may be a formula's that was clipped.
            due = is_true(self.law.premise, table) & (rows.drawn(self.changes)[0] != MISSING) & enforced
        if due.any():
            zero = np.zeros(rows.count, rows.slots[self.changes].column.bins.low.dtype)
            blanks = Positions(zero, np.full(rows.count, self.law.missing), ~due)
            rows.put(self.changes, due, blanks, fix=True)

    def calibrated(self, rows: DrawnRows) -> Self:
        step = super().calibrated(rows)
        table = rows.table(self.columns)
        premised, broken = is_true(self.law.premise, table).sum(), self.law.breaks(table).sum()
        gain = 1 + (1 - step.tolerated) * broken / (premised - broken + 1)
        return replace(step, gain=min(float(gain), _MOST_GAIN))

    def log_weight(self, table: pa.Table, slots: Slots) -> Floats:
        gains = is_true(self.law.premise, table) * np.log(self.gain)
        return np.where(self.law.breaks(table), self.log_tolerated, gains)


class Cells:
    """Items that are sorted into numbered *cells*, from which they are drawn by weight."""

    def __init__(self, items: Array, cells: Longs, weights: Floats) -> None:
        order = np.argsort(cells, kind="stable")
        self._items, self._running = items[order], np.append(0, np.cumsum(weights[order]))
        self._filled, sizes = np.unique(cells, return_counts=True)
        self._first = offsets(sizes)

    def weight(self, cells: Array, count: int = 1) -> Floats:
        """Sum the weights in `count` cells from each of these on."""
        start, stop = self._first[self._filled.searchsorted([cells, cells + count])]
        return np.asarray(self._running[stop] - self._running[start])

    def draw(self, cells: Array, rng: np.random.Generator) -> tuple[Array, Bools]:
        """Draw an item from each of these cells. Also marks the cells that have any."""
        start, stop = self._first[self._filled.searchsorted([cells, cells + 1])]
        point = self._running[start] + rng.random(len(cells)) * (self._running[stop] - self._running[start])
        places = np.minimum(self._running.searchsorted(point, "right"), stop).clip(1) - 1
        return self._items[places], start < stop


@dataclass(frozen=True, kw_only=True)
class Refinement(Step):
    """Keeps a law of one key by moving the key, inside its bin, to a value that suits the other column.

    A date's bin says nothing of its weekday, and nothing could depend on a weekday computed afterwards. So
    the forest draws both. The law's column must have a code for each of its values.
    """

    law: Equation | Lookup

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.columns) == 2, "laws")

    @property
    def changes(self) -> str:
        return self.columns[1]

    def cells(self, slots: Slots) -> Cells:
        """Sort short intervals of the key, as pairs of ends, by its code and then by the law's outcome."""
        if "_sorted" not in vars(self):
            (_, own, type), key = (slots[name] for name in self.columns)
            low, high, rows = _intervals(key.column.bins)
            values, applies = self.law.expected(pa.table({self.changes: key.decode(low)}))
            codes = own.bin(_widened(values, type), type, 1e-9).codes.astype(np.int64)
            cells = key.column.bins.code_of(low) * _OUTCOMES + np.where(applies, codes, _OUTCOMES - 1)
            vars(self)["_sorted"] = Cells(np.column_stack([low, high]), cells, rows)
        return cast(Cells, vars(self)["_sorted"])

    def cell_of(self, table: pa.Table, slots: Slots) -> Longs:
        """Find the cell in which each row's key would keep the law."""
        own, key = (slots[name].column.codes(table[name]).astype(np.int64) for name in self.columns)
        return np.asarray(key * _OUTCOMES + own)

    def apply(self, rows: DrawnRows, enforced: Bools, rng: np.random.Generator) -> None:
        own, key = (rows.drawn(name)[0].astype(np.int64) for name in self.columns)
        ends, has_any = self.cells(rows.slots).draw(key * _OUTCOMES + own, rng)
        moved = enforced & self.law.breaks(rows.table(self.columns)) & has_any
        positions = rows.slots[self.changes].column.bins.draw_between(ends[:, 0], ends[:, 1], rng)
        rows.put(self.changes, moved, Positions(positions, ~moved, ~moved))

    def log_weight(self, table: pa.Table, slots: Slots) -> Floats:
        cells, cell = self.cells(slots), self.cell_of(table, slots)
        fitting, spoken_of = cells.weight(cell), cells.weight(cell - cell % _OUTCOMES, _OUTCOMES - 1)
        gains = self.law.expected(table).applies & (fitting > 0) & (cell % _OUTCOMES != MISSING)
        gain = self.tolerated + (1 - self.tolerated) * spoken_of / np.where(gains, fitting, 1)
        return np.where(self.law.breaks(table), self.log_tolerated, np.log(np.where(gains, gain, 1)))


def _intervals(bins: Bins) -> tuple[Array, Array, Floats]:
    """Cut a column into its atoms and its ticks, or short runs of those. Returns their ends and rows."""
    _, low, high, rows = (part[1:] for part in bins.pieces)
    ticks = bins.width(low, high)
    counts = np.minimum(ticks, max(_MOST_INTERVALS // max(len(bins.span_rows), 1), 1)).astype(np.int64)
    piece = np.repeat(np.arange(len(low)), counts)
    place = ranges(0 * counts, counts)
    start, stop = (np.floor((place + more) * ticks[piece] / counts[piece]) for more in (0, 1))
    shares = (stop - start) / ticks[piece]
    return scales.advance(low[piece], start), scales.advance(low[piece], stop - 1), rows[piece] * shares


@dataclass(frozen=True, kw_only=True)
class _Offset(Step):
    """Gives a column as a base that others decide, plus a `residual` that the forest draws."""

    gives = True
    residual: str
    is_uncapped: bool = False  # For a running total, which would otherwise stick at its upper cap.
    is_copy: bool = False  # With gaps, a copy has tighter caps than the protected column that it repeats.

    def _offset(self, rows: DrawnRows, where: Bools, base: Array, offsets: Array) -> None:
        """Set the column. Reject a value beyond a cap, unless a given base is beyond it."""
        name, bins = self.changes, rows.slots[self.changes].column.bins
        values, missing = base + offsets.astype(base.dtype), rows.drawn(self.residual)[0] == MISSING
        is_forced = np.where(values < bins.low[0], base < bins.low[0], base > bins.high[-1])
        is_forced &= rows.are_known(self.columns[1:])
        beyond = where & ~missing & ~(in_range(bins, values, self.is_uncapped) | self.is_copy | is_forced)
        rows.rejected |= beyond & rows.is_open(name)
        rows.put(name, where, Positions(np.where(beyond, bins.clip(values), values), missing, beyond))

    def _log_in_range(self, slot: Slot, table: pa.Table) -> Floats:
        values, missing, _ = slot.encode(table[self.changes])
        is_allowed = missing | in_range(slot.column.bins, values, self.is_uncapped) | self.is_copy
        return np.where(is_allowed, 0, np.log(LEAST_TOLERATED))


@dataclass(frozen=True, kw_only=True)
class Residual(_Offset):
    """Keeps an equation: the forest models the column less its formula, which leaves the density exact.

    Where the formula has no value, the column's own draw stands.
    """

    law: Equation

    def residuals(self, table: pa.Table, slot: Slot) -> pa.Array:
        base, cells = _nearest(slot, compute(self.law.formula, table)), slot.encode(table[self.changes])
        holds = base.missing | cells.missing | (cells.values == base.values)
        holds |= self._holds(table, ~holds)
        return pack(np.where(holds, 0.0, cells.values - base.values), cells.missing & ~base.missing)

    def apply(self, rows: DrawnRows, enforced: Bools, rng: np.random.Generator) -> None:
        slot, (codes, residuals) = rows.slots[self.changes], rows.drawn(self.residual)
        if self.law.exceptions and not self.law.slack and enforced.all():  # A best guess is no exception.
            residuals[:] = 0
        nudge = rng.choice([-_TIE, _TIE], rows.count)
        base = _nearest(slot, compute(self.law.formula, rows.table(self.columns[1:])), nudge)
        is_exact = (residuals == 0) & (codes != MISSING)
        rows.rejected |= base.missing & ~is_exact & rows.is_open(self.changes)
        values = _to_atoms(slot.column.bins, base.values, self.law.relative)
        self._offset(rows, ~base.missing, values, residuals)
        rows.rejected |= self._unsolved(rows)

    def solve(self, rows: DrawnRows) -> None:
        """Solve for an input, first for the one with most bins, which is likeliest to have the value."""
        for name in sorted(self.columns[1:], key=lambda name: -rows.slots[name].column.bins.size):
            slot = rows.slots[name]
            asked = self._unsolved(rows) & rows.is_open(name)
            if not (asked.any() and (formula := invert(self.changes, parse_formula(self.law.formula), name))):
                continue
            table = rows.table(self.columns)
            try:
                cells = _nearest(slot, compute(formula, table))
            except (UsageError, DataError):  # The types do not allow the inverse, so rejection has to do.
                continue
            if "^" in self.law.formula:  # Of a square's two roots, take the one on the side of the draw.
                is_other = rows.drawn(name)[1] * np.sign(cells.values) < 0
                other = slot.decode(-cells.values, ~(asked & is_other))
                is_other &= ~self.law.breaks(table.set_column(self.columns.index(name), name, other))
                cells = cells._replace(values=np.where(is_other, -cells.values, cells.values))
            asked &= ~cells.missing & _can_draw(slot.column.bins, cells.values)
            values = slot.decode(np.where(asked, cells.values, rows.drawn(name)[1]), ~asked)
            solved = table.set_column(self.columns.index(name), name, values)
            rows.put(name, asked & ~self.law.breaks(solved), cells, fix=True)

    def calibrated(self, rows: DrawnRows) -> Self:
        return replace(self, tolerated=float(self.law.exceptions > 0 and not self.law.declared))

    def factor(self, table: pa.Table, slots: Slots) -> DensityFactor:
        slot = slots[self.changes]
        values = compute(self.law.formula, table)
        below, above = (_nearest(slot, values, nudge) for nudge in (-_TIE, _TIE))
        is_tie = self._holds(table, below.values != above.values)
        point = self._log_in_range(slot, table) - np.log(2) * is_tie
        return DensityFactor(np.where(below.missing, -np.inf, point), np.where(below.missing, 0, -np.inf))

    def _holds(self, table: pa.Table, among: Bools) -> Bools:
        """Mark which of some rows keep the law. They are usually few, and a formula is slow to compute."""
        holds = among.copy()
        holds[among] = self.law.excess(table.select(self.columns).filter(among)) <= 0
        return holds

    def _unsolved(self, rows: DrawnRows) -> Bools:
        """Mark the rows that were drawn as keeping the law, but whose fixed output does not."""
        if self.changes not in rows.fixed:
            return np.zeros(rows.count, bool)
        is_asked = rows.fixed[self.changes] & ~rows.are_known(self.columns)
        is_exact = is_asked & (rows.drawn(self.residual)[1] == 0)
        return np.asarray(is_exact & self.law.breaks(rows.table(self.columns)))


@dataclass(frozen=True, kw_only=True)
class Gap(_Offset):
    """Keeps orderings: the forest models the distance above the greatest bound, or `below` the least."""

    column: str
    bounds: tuple[str, ...]
    below: bool

    @cached_property
    def columns(self) -> tuple[str, ...]:
        inputs = (name for bound in self.bounds for name in names_in(bound))
        return tuple(dict.fromkeys([self.column, *inputs]))

    def base(self, table: pa.Table, slot: Slot) -> Array:
        """Find the nearest bound. In a row that has none, it is the end of the column's range."""
        lowest, highest = slot.column.bins.extent
        pick, end = (np.minimum, highest) if self.below else (np.maximum, lowest)
        base, bounded = np.repeat(end, len(table)), np.zeros(len(table), bool)
        for bound in self.bounds:
            values, missing, _ = _nearest(slot, compute(bound, table))
            base = np.where(missing, base, np.where(bounded, pick(base, values), values))
            bounded |= ~missing
        return base

    def residuals(self, table: pa.Table, slot: Slot) -> pa.Array:
        (values, missing, _), base = slot.encode(table[self.column]), self.base(table, slot)
        return pack((base - values if self.below else values - base).astype(np.float64), missing)

    def apply(self, rows: DrawnRows, enforced: Bools, rng: np.random.Generator) -> None:
        gaps = rows.drawn(self.residual)[1]
        base = self.base(rows.table(self.columns[1:]), rows.slots[self.column])
        self._offset(rows, np.ones(rows.count, bool), base, -gaps if self.below else gaps)
        if self.column in rows.fixed:  # A row is an exception only if it was drawn as one.
            rows.rejected |= self._is_beyond(rows) & (gaps >= 0)

    def factor(self, table: pa.Table, slots: Slots) -> DensityFactor:
        return DensityFactor(self._log_in_range(slots[self.column], table), np.full(len(table), -np.inf))

    def _is_beyond(self, rows: DrawnRows) -> Bools:
        """Mark the rows that lie on the wrong side of a bound, unless they were given so."""
        gaps = unpack(self.residuals(rows.table(self.columns), rows.slots[self.column]))[0]
        return np.asarray((gaps < 0) & ~rows.are_known(self.columns))

    def solve(self, rows: DrawnRows) -> None:
        """Move a bound to a fixed output where the two were drawn as equal."""
        if self.column not in rows.fixed:
            return
        codes, gaps = rows.drawn(self.residual)
        slot, table = rows.slots[self.column], rows.table(self.columns)
        tied = rows.fixed[self.column] & (gaps == 0) & (codes != MISSING)
        base = self.base(table, slot)
        for name in self.columns[1:]:
            if quote_name(name) in self.bounds and rows.slots[name].type == slot.type:
                own, cells = slot.encode(table[name]), rows.slots[name].encode(table[self.column])
                possible = ~own.missing & ~cells.missing
                possible &= _can_draw(rows.slots[name].column.bins, cells.values)
                rows.put(name, tied & (own.values == base) & possible, cells, fix=True)


@dataclass(frozen=True, kw_only=True)
class Tie(Gap):
    """The forest models only whether a column equals its bound. If not, the column's own draw stands.

    That suits a payment that is often the whole amount and often 0, since a gap would smear the 0.
    """

    def residuals(self, table: pa.Table, slot: Slot) -> pa.Array:
        return pa.array(np.where(self._is_tied(table, slot), 0.0, 1.0))

    def apply(self, rows: DrawnRows, enforced: Bools, rng: np.random.Generator) -> None:
        slot, table = rows.slots[self.column], rows.table(self.columns)
        is_tied = rows.drawn(self.residual)[1] == 0
        rows.rejected |= ~is_tied & self._is_tied(table, slot) & rows.is_open(self.column)
        self._offset(rows, is_tied, self.base(table, slot), np.zeros(rows.count))

    def factor(self, table: pa.Table, slots: Slots) -> DensityFactor:
        is_tied, tied = self._is_tied(table, slots[self.column]), super().factor(table, slots)
        return DensityFactor(np.where(is_tied, tied.point, -np.inf), np.where(is_tied, tied.share, 0))

    def _is_tied(self, table: pa.Table, slot: Slot) -> Bools:
        values, missing, _ = slot.encode(table[self.column])
        return np.asarray(~missing & (values == self.base(table, slot)))


LawStep: TypeAlias = Residual | Gap | Tie | Substitution | Refinement | Repair | Rejection


def residual_scale(scale: scales.Scale) -> FloatScale:
    """Make a scale with the same ticks, so that the residual's density is in the column's own unit."""
    decimals = 0 if scale.counted else getattr(scale, "decimals", None)
    return FloatScale(decimals, 1 if scale.counted else getattr(scale, "step", 1), scale.counted, False)


def _nearest(slot: Slot, values: pa.Array, nudge: Floats | float = 0.0) -> Positions:
    """Round values to the column's nearest positions, after moving them by `nudge` ticks."""
    scale = slot.column.scale
    is_whole = pa.types.is_integer(values.type) and scale.unit == 1 and scale.ordered
    if is_whole or not (scale.gridded and is_number(values)) or slot.type == pa.uint64():
        cells = slot.encode(values)
        return cells._replace(missing=cells.missing | ~np.isfinite(cells.values))
    ticks = scales.to_floats(values) / scale.unit
    missing = ~np.isfinite(ticks)
    rounded = np.round(np.where(missing, 0, ticks).clip(-(2.0**62), 2.0**62) + nudge)
    return Positions(rounded.astype(slot.column.bins.low.dtype), missing, np.abs(rounded - ticks) > 2 * _TIE)


def _can_draw(bins: Bins, positions: Array) -> Bools:
    """Whether the model can draw each position."""
    span = np.searchsorted(bins.span_low, positions, "right") > np.searchsorted(bins.span_high, positions)
    return np.asarray(span | np.isin(positions, bins.atoms))


def in_range(bins: Bins, positions: Array, is_uncapped: bool = False) -> Bools:
    return np.asarray((positions >= bins.low[0]) & ((positions <= bins.high[-1]) | is_uncapped))


def _to_atoms(bins: Bins, positions: Array, relative: float) -> Array:
    """Snap positions to the frequent values from which only single precision sets them apart."""
    if relative < SINGLE or not len(bins.atoms):
        return positions
    atoms = bins.atoms[np.searchsorted((bins.atoms[1:] + bins.atoms[:-1]) / 2, positions)]
    return np.where(np.abs(atoms - positions) < relative * np.abs(atoms), atoms, positions)
