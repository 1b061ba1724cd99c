"""Choose the step that keeps each law. A column is given by one step, and the steps form no cycle."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from graphlib import TopologicalSorter

import numpy as np
import pyarrow as pa

from arfsynth.constraints.expressions.syntax import quote_name
from arfsynth.constraints.kinds import (
    AnyLaw,
    Equation,
    Function,
    Implication,
    Lookup,
    Ordering,
    compute,
    names_in,
    numbers,
)
from arfsynth.constraints.search.conditions import Reach
from arfsynth.constraints.steps import (
    AnyStep,
    Gap,
    Refinement,
    Rejection,
    Repair,
    Residual,
    Slot,
    Substitution,
    in_range,
)
from arfsynth.core.arrays import Array, Longs
from arfsynth.core.errors import DataError, UsageError

_JUDGED_ROWS = 8_000
_NEIGHBOURHOODS = 30  # A link tree tells about so many stretches of an input apart.
_NEGLIGIBLE = 0.02  # A share of the rows that rejection may take.
_MOST_UNFITTING = 0.1  # The share of draws for which a key's bin may have no value that fits.
_TELLING = 0.01  # In nats a row: a column that says this much about another must stay in the trees' sight.
_MOST_COMPARED = 40


class Planner:
    """`table` has real rows in random order."""

    def __init__(self, table: pa.Table, slots: Mapping[str, Slot], context: Collection[str]) -> None:
        self._table, self._head, self._slots = table, table[:_JUDGED_ROWS], slots
        self._taken, self._context, self._reach = set(context), context, Reach()
        self._steps: list[AnyStep] = []

    def plan(self, laws: Sequence[AnyLaw]) -> tuple[AnyStep, ...]:
        functions = [law for law in laws if isinstance(law, Equation | Lookup)]
        orderings = [law for law in laws if isinstance(law, Ordering)]
        for law in self._to_refine(functions):
            self._add(Refinement(law=law))
        for law in functions:
            if not self._has(law) and not self._is_telling_weekday(law):
                self._add(self._constructing(law))
        for ordering in orderings:
            self._widen_gap(ordering, orderings)
        # Of columns that are missing together, one must be left to decide for all.
        implications = [law for law in laws if isinstance(law, Implication)]
        premises = Counter(law.premise for law in implications)
        for implication in sorted(implications, key=lambda law: (law.exceptions > 0, -premises[law.premise])):
            self._add(Repair(law=implication))
        graph: dict[str, set[str]] = {}
        for step in self._steps:
            graph.setdefault(str(step.changes), set()).update(set(step.columns) - {step.changes})
        order = TopologicalSorter({name: sorted(inputs) for name, inputs in graph.items()}).static_order()
        rank = {name: place for place, name in enumerate(order)}
        rest = [Rejection(law=law) for law in laws if not self._has(law)]
        return (*sorted(self._steps, key=lambda step: rank[str(step.changes)]), *rest)

    def _has(self, law: AnyLaw) -> bool:
        return any(step.kept is law for step in self._steps)

    def _can_set(self, step: AnyStep) -> bool:
        name = str(step.changes)
        is_free = name not in (self._context if isinstance(step, Repair) else self._taken)
        is_cyclic = any(self._reach.leads(name, other) for other in step.columns if other != name)
        return is_free and not is_cyclic and len(self._slots[name].column.bins.low) > 0

    def _add(self, step: AnyStep) -> None:
        if self._can_set(step):
            self._steps.append(step)
            self._taken.add(str(step.changes))
            for name in set(step.columns) - {step.changes}:
                self._reach.add(name, step.changes)

    def _constructing(self, law: Function) -> AnyStep:
        if isinstance(law, Equation):
            return Residual(law=law, residual=self._residual_name(law.column))
        step = Substitution(law=law)
        has_gaps = step.residuals(self._table, self._slots).missing.any()
        return replace(step, residual=self._residual_name(law.column)) if has_gaps else step

    def _is_telling_weekday(self, law: Function) -> bool:
        """No one key could be refined to suit it, but rejection keeps it in the trees' sight."""
        keys = law.keys if isinstance(law, Lookup) else (law.formula,)
        is_of_three = keys[0].startswith("weekday(date(") and len(law.columns) > 2
        return is_of_three and self._telling(law.column, law.columns) > _TELLING

    def _residual_name(self, column: str) -> str:
        name = f"residual({column})"
        while name in self._table.column_names:
            name += "'"
        return name

    def _to_refine(self, laws: Sequence[Function]) -> list[Function]:
        """For each key, the law whose column the trees most need to see, or that no other step could keep."""
        best: dict[str, tuple[float, Function]] = {}
        for place, law in enumerate(laws):
            if len(law.columns) == 2 and law.column not in self._context and self._can_refine(law):
                is_spare = any(other.column == law.column for other in laws[:place])
                tied = (other.columns for other in laws if set(law.columns) & set(other.columns))
                related = set[str]().union(*tied)
                need = np.inf if is_spare else self._telling(law.column, related)
                if need > best.get(law.columns[1], (_TELLING,))[0]:
                    best[law.columns[1]] = need, law
        outputs = {law.column for law in laws}
        return [law for key, (_, law) in best.items() if key not in outputs]

    def _can_refine(self, law: Function) -> bool:
        """Whether the key's bins hide the column, and yet each holds a key for nearly every value of it."""
        (_, own, _), (_, key, _) = (self._slots[name] for name in law.columns)
        has_own_codes = not len(own.bins.span_rows) and len(own.bins.atoms) == len(own.bins.low)
        if not (has_own_codes and key.bins.gridded and len(key.bins.low)):
            return False
        codes, keys = (column.codes(self._head[column.name]) for column in (own, key))
        order = np.argsort(keys, kind="stable")
        if np.mean(codes[order[1:]] == codes[order[:-1]]) > 0.7:
            return False
        step = Refinement(law=law)
        swapped = self._head[own.name].take(_neighbours(keys))
        mixed = self._head.set_column(self._head.column_names.index(own.name), own.name, swapped)
        cell = step.cell_of(mixed, self._slots)
        unfitting = (step.cells(self._slots).rows(cell, cell + 1) == 0) & law.breaks(mixed)
        return bool(unfitting.mean() < _MOST_UNFITTING)

    def _telling(self, name: str, related: Collection[str]) -> float:
        """The most mutual information, beyond chance, that a column has with one that is not tied to it."""
        own = self._slots[name].column.codes(self._head[name])
        others = [slot.column for other, slot in self._slots.items() if other not in related][:_MOST_COMPARED]
        codes = ((column.codes(self._head[column.name]).astype(np.int64), column.bins) for column in others)
        return max((_information(own, each * 8 // max(bins.size, 8)) for each, bins in codes), default=0.0)

    def _widen_gap(self, law: Ordering, orderings: Sequence[Ordering]) -> None:
        """Model one side as a gap from the other, unless rejection would distort the rows less."""
        options = []
        for side, bound, below in ((law.high, law.low, False), (law.low, law.high, True)):
            name = names_in(side)[0]
            is_bare = side == quote_name(name) and name not in names_in(bound)
            if not (is_bare and self._slots[name].column.bins.ordered):
                continue
            step = Gap(column=name, bounds=(bound,), below=below, residual=self._residual_name(name))
            gaps = (each for each in self._steps if isinstance(each, Gap))
            earlier = next((gap for gap in gaps if (gap.column, gap.below) == (name, below)), None)
            self._taken -= {name} if earlier else set()
            if self._can_set(step):
                sides = sum(side == (other.low if below else other.high) for other in orderings)
                with suppress(DataError, UsageError):  # The bound is of another type.
                    leak, distortion = self._costs(step)
                    if leak > max(distortion, _NEGLIGIBLE):
                        options.append((distortion - _NEGLIGIBLE * sides, step, earlier))
            self._taken |= {name} if earlier else set()
        if options:
            _, step, earlier = min(options, key=lambda option: option[0])
            if earlier:
                self._steps.remove(earlier)
                self._taken.remove(step.column)
            self._add(replace(step, bounds=(*earlier.bounds, *step.bounds)) if earlier else step)

    def _costs(self, step: Gap) -> tuple[float, float]:
        """The share of draws that would break an ordering, and the share that modelling its gap would spoil.

        Both are judged by swapping cells between rows that have much the same bound.
        """
        slot, table = self._slots[step.column], self._head
        gaps, base = step.residuals(table, self._slots), step.base(table, slot)
        cells = slot.encode(table[step.column])
        rows = np.flatnonzero(~gaps.missing & ~np.isnan(numbers(compute(step.bounds[0], table))))
        if not len(rows):
            return 0.0, 0.0
        sign, base, real = -1 if step.below else 1, base[rows], cells.values[rows]
        other = rows[_neighbours(base)]
        leak = np.mean(sign * (cells.values[other] - base) < 0) - np.mean(gaps.values[rows] < 0)
        made = base + (sign * gaps.values[other]).astype(base.dtype)
        beyond = np.mean(~in_range(slot.column.bins, made)) - np.mean(~in_range(slot.column.bins, real))
        return float(leak), float(beyond + _lost_heaps(real, made))


def _neighbours(keys: Array) -> Longs:
    """For each row, another whose key is about the same."""
    order, neighbour = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    for rows in np.array_split(order, _NEIGHBOURHOODS):
        neighbour[np.sort(rows)] = np.roll(np.sort(rows), 1)
    # A key that is frequent enough is one that a tree would tell from all others.
    _, index, counts = np.unique(keys[order], return_index=True, return_counts=True)
    for start, count in zip(index.tolist(), counts.tolist(), strict=True):
        if count >= max(len(keys) // (4 * _NEIGHBOURHOODS), 20):
            neighbour[order[start : start + count]] = np.roll(order[start : start + count], 1)
    return neighbour


def _lost_heaps(real: Array, made: Array) -> float:
    """The share of rows that frequent values would lose, beyond chance."""
    values, counts = np.unique(real, return_counts=True)
    made = np.sort(made)
    kept = np.searchsorted(made, values, "right") - np.searchsorted(made, values)
    return float(np.maximum(counts - kept - 2 * np.sqrt(counts), 0).sum() / len(real))


def _information(a: Array, b: Array) -> float:
    joint = np.bincount(a.astype(np.int64) * 8 + b, minlength=256 * 8).reshape(256, 8) / len(a)
    rows, columns = joint.sum(axis=1, keepdims=True), joint.sum(axis=0, keepdims=True)
    by_chance = (np.count_nonzero(rows) - 1) * (np.count_nonzero(columns) - 1) / len(a)
    ratios = np.where(joint > 0, joint / np.maximum(rows * columns, 1e-300), 1)
    return float(np.sum(joint * np.log(ratios)) - by_chance)
