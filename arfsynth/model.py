"""A fitted model, and what it does with one batch of rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.arf import Rounds
from arfsynth.arrays import Longs, require
from arfsynth.calibration import Calibration
from arfsynth.columns.bins import MISSING
from arfsynth.columns.column import Column, value_type, wrap
from arfsynth.columns.within import RESERVE
from arfsynth.forde.independent.gaussian import GaussianLeaves
from arfsynth.forde.independent.kernel import KernelLeaves
from arfsynth.forde.leaves import Drawn, Observed, Space
from arfsynth.forde.linked.leaves import LinkedLeaves
from arfsynth.plan import Plan
from arfsynth.settings.synthesis import Settings
from arfsynth.tables import Layout
from arfsynth.trees.forest import Forest
from arfsynth.trees.trees import COLUMN

AnyLeaves: TypeAlias = LinkedLeaves | GaussianLeaves | KernelLeaves


@dataclass(frozen=True)
class Model:
    """Everything that a model file holds."""

    settings: Settings
    plan: Plan
    rows: int
    layout: Layout
    columns: tuple[Column, ...]
    """In the forest's order: the identifiers come last."""
    rounds: Rounds
    forest: Forest
    leaves: AnyLeaves
    calibration: Calibration | None

    def __post_init__(self) -> None:
        names, active = [column.name for column in self.columns], self.space.active
        require(sorted(names) == sorted(set(self.layout.schema.names)) and self.rows > 0, "columns")
        # Else opening a file could make `Synthesizer` send rows to a cluster of its author's choice.
        require(self.settings.cluster is None and self.settings.jobs is None, "settings")
        require(not any(column.identifier for column in self.columns[:active]), "columns")
        for column in self.columns:
            column.check(self.type_of(column))
        require(self.forest.trees.splits[:, COLUMN] < active, "split columns")
        require(not self.calibration or len(self.calibration.usual_surprise) == active, "percentiles")
        self.leaves.check(self.space)

    @cached_property
    def space(self) -> Space:
        active = sum(column.identifier is None for column in self.columns)
        return Space(self.forest, tuple(column.bins for column in self.columns), active)

    @property
    def active_columns(self) -> tuple[Column, ...]:
        """The columns that have a density."""
        return self.columns[: self.space.active]

    def type_of(self, column: Column) -> pa.DataType:
        return self.layout.schema.field(column.name).type

    def observe(self, table: pa.Table) -> Observed:
        """Place the rows of a table that has all the active columns."""
        codes, placed = np.empty((self.space.active, len(table)), np.uint8), []
        for index, column in enumerate(self.active_columns):
            placed.append(column.place(table[column.name], self.type_of(column), RESERVE / self.space.active))
            codes[index] = placed[-1].codes
        return Observed(codes, placed)

    def decode(self, drawn: Drawn, row_numbers: Longs, key: int) -> pa.Table:
        """Drawn rows as a table. Fresh identifiers depend only on their row's number and on `key`."""
        arrays = {}
        for index, column in enumerate(self.columns):
            missing, type = drawn.codes[index] == MISSING, self.type_of(column)
            if column.identifier:
                fresh = column.identifier.fresh(
                    row_numbers, value_type(type), key=key + index, locale=self.settings.locale
                )
                arrays[column.name] = wrap(pc.if_else(missing, None, fresh), type)
            else:
                arrays[column.name] = column.decode(drawn.positions[index], missing, type)
        return pa.table({name: arrays[name] for name in self.layout.schema.names})
