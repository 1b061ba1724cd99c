"""Keep an implication by making its column missing, or zero, wherever the premise holds.

A repair moves mass to the rows that have the premise and keep the law. The density multiplies them all by
one factor for each law, its `gain`. That is right on average over those rows, but not for each of them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Bools, Floats, require
from arfsynth.columns.positions import Positions
from arfsynth.laws.law import Implication, is_true, names_in
from arfsynth.laws.rows import Rows, Slot
from arfsynth.laws.steps.step import Step

_MOST_GAIN = 1e3


@dataclass(frozen=True, kw_only=True)
class Repair(Step):
    law: Implication
    gain: float = 1.0
    """How many times as many rows have the premise and keep the law afterwards. The trees see to most."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.gain <= _MOST_GAIN, "laws")

    @property
    def changes(self) -> str:
        return self.law.column

    def apply(self, rows: Rows, enforced: Bools, rng: np.random.Generator) -> None:
        if (broken := self.law.breaks(rows.table(self.columns)) & enforced).any():
            zero = np.zeros(rows.count, rows.slots[self.changes].column.bins.low.dtype)
            missing = np.full(rows.count, self.law.missing)
            rows.put(self.changes, broken, Positions(zero, missing, ~broken), fix=True)

    def calibrated(self, rows: Rows) -> Self:
        step, table = super().calibrated(rows), rows.table(self.columns)
        premised, broken = self.premised(table).sum(), self.law.breaks(table).sum()
        gain = 1 + (1 - step.tolerated) * broken / (premised - broken + 1)
        return replace(step, gain=min(float(gain), _MOST_GAIN))

    def log_weight(self, table: pa.Table, slots: Mapping[str, Slot]) -> Floats:
        return np.where(self.law.breaks(table), self.log_tolerated, self.premised(table) * np.log(self.gain))

    def premised(self, table: pa.Table) -> Bools:
        return is_true(self.law.premise, table.select(names_in(self.law.premise)))
