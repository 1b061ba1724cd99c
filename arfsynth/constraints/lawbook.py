"""The laws that a model stores: how they change its draws and its density."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_
from typing import Self

import numpy as np
import pyarrow as pa

from arfsynth.columns.numbers import FloatScale
from arfsynth.constraints.kinds import Constraint
from arfsynth.constraints.steps import DensityFactor, DrawnRows, Residual, Slots
from arfsynth.constraints.timing import AnyStep
from arfsynth.core.arrays import Bools, Floats, require

_SWEEPS = 5  # Of solving and applying, each of which brings tied inputs closer to their solution.


@dataclass(frozen=True)
class Lawbook:
    """The steps that keep a table's laws, each after those that set its inputs."""

    steps: tuple[AnyStep, ...]
    passing: float = 1.0
    """The share of the forest's draws that are not rejected, by which the density is divided."""

    def __post_init__(self) -> None:
        require(0 < self.passing <= 1, "laws")

    @cached_property
    def laws(self) -> list[Constraint]:
        return [step.kept for step in self.steps if step.kept]

    @cached_property
    def outputs(self) -> set[str]:
        return {step.output for step in self.steps if step.output}

    @cached_property
    def columns(self) -> set[str]:
        return {name for step in self.steps for name in step.columns}

    @cached_property
    def residuals(self) -> dict[str, AnyStep]:
        """The steps that add a residual column to the forest, by that column's name."""
        return {name: step for step in self.steps for name in step.residual_names}

    @cached_property
    def _has_tied_inputs(self) -> bool:
        """Whether solving an equation for one input may move another, as a net price moves its tax."""
        sources: dict[str, set[str]] = {}
        for step in self.steps:
            if isinstance(step, Residual):
                inputs = [sources.get(name, {name}) for name in step.columns[1:]]
                sources[step.changes] = set[str]().union(*inputs)
                if len(sources[step.changes]) < sum(map(len, inputs)):
                    return True
        return False

    def check(self, slots: Slots, schema: pa.Schema) -> None:
        """Raise ValueError or LookupError unless every step works on these columns."""
        require(not self.residuals.keys() & set(schema.names), "residuals")
        require(len(self.residuals) == sum(len(step.residual_names) for step in self.steps), "residuals")
        require(all(isinstance(slots[name].column.scale, FloatScale) for name in self.residuals), "residuals")
        require(not any(slots[name].column.identifier for name in self.columns), "laws")
        require(all(len(slots[step.changes].column.bins.low) for step in self.steps if step.changes), "laws")
        self.factors(self.with_residuals(pa.Table.from_batches([], schema), slots), slots)

    def with_residuals(self, table: pa.Table, slots: Slots) -> pa.Table:
        """Append the residuals of the laws whose columns the table has."""
        for step in (step for step in self.steps if set(step.columns) <= set(table.column_names)):
            for name, values in step.residual_values(table, slots).items():
                table = table.append_column(name, values)
        return table

    def factors(self, table: pa.Table, slots: Slots) -> tuple[dict[str, DensityFactor], Floats]:
        """Compute the laws' part of the density: a factor for each output, and the rest's log-weight."""
        names = set(table.column_names)
        steps = [step for step in self.steps if names.issuperset(step.columns)]
        weights = (step.log_weight(table, slots) for step in steps if not step.output)
        of_outputs = {step.output: step.factor(table, slots) for step in steps if step.output}
        return of_outputs, sum(weights, np.zeros(len(table)))

    def keep(self, rows: DrawnRows, rng: np.random.Generator, *, exceptions: bool = True) -> Bools:
        """Apply every step. Returns the rows that keep every law from which they are not exempt."""
        enforced = [step.enforced(rows.count, rng) | (not exceptions) for step in self.steps]
        rejected = [step.applied(rows, where, rng) for step, where in zip(self.steps, enforced, strict=True)]
        return ~reduce(or_, self._verdicts(rows, enforced, rejected, rng), np.zeros(rows.count, bool))

    def calibrated(self, rows: DrawnRows, rng: np.random.Generator) -> tuple[Self, list[Bools]]:
        """Fit each step's exempt share to these draws. Also returns the rows that each step then rejects."""
        steps, enforced, rejected = [], [], []
        for step in self.steps:
            steps.append(step.calibrated(rows))
            enforced.append(steps[-1].enforced(rows.count, rng))
            rejected.append(steps[-1].applied(rows, enforced[-1], rng))
        book = replace(self, steps=tuple(steps))
        return book, book._verdicts(rows, enforced, rejected, rng)

    def _verdicts(
        self, rows: DrawnRows, enforced: list[Bools], rejected: list[Bools], rng: np.random.Generator
    ) -> list[Bools]:
        """Solve for the inputs of fixed outputs, and then mark the rows that each step rejects."""
        steps = list(zip(self.steps, enforced, strict=True))
        if self.outputs & rows.fixed.keys():
            fixed = dict(rows.fixed)
            for _ in range(_SWEEPS if self._has_tied_inputs else 1):
                rows.fixed = dict(fixed)
                for step in reversed(self.steps):
                    step.solve(rows)
                rejected = [step.applied(rows, where, rng) for step, where in steps]
        return [own | where & step.breaks(rows) for (step, where), own in zip(steps, rejected, strict=True)]
