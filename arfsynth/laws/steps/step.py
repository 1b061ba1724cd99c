"""What every step provides, and the plainest of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Bools, Floats, require
from arfsynth.columns.positions import Positions
from arfsynth.laws.law import AnyLaw, Constraint
from arfsynth.laws.rows import Rows, Slot

LEAST_TOLERATED = 1e-5
"""The density's weight for a row that is never generated, so that its score is low but finite."""


class Factor(NamedTuple):
    """In the density, the term of a step's output becomes `point + share · term`. Both are logarithms."""

    point: Floats
    share: Floats


@dataclass(frozen=True, kw_only=True)
class Step:
    """By itself it changes nothing, and a row that breaks its law is drawn again."""

    tolerated: float = 0.0
    """The share of the draws that are exempt from it, which gives the law's exceptions their real rate."""

    def __post_init__(self) -> None:
        require(0 <= self.tolerated <= 1, "laws")

    @property
    def kept(self) -> Constraint | None:
        """The law that rows are checked against at the end."""
        return getattr(self, "law", None)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.kept.columns if self.kept else ()

    @property
    def output(self) -> str | None:
        """The column that it gives. Nothing in the forest may depend on that column's own draw."""
        return None

    @property
    def changes(self) -> str | None:
        """The column whose cells it sets."""
        return self.output

    @property
    def residual_name(self) -> str | None:
        """The column that it adds to the forest."""
        return getattr(self, "residual", None)

    def residuals(self, table: pa.Table, slots: Mapping[str, Slot]) -> Positions:
        """That column for real rows, in the ticks of the output."""
        raise NotImplementedError

    def residual_values(self, table: pa.Table, slots: Mapping[str, Slot]) -> pa.Array:
        (ticks, missing, _), (_, column, type) = self.residuals(table, slots), slots[str(self.residual_name)]
        return column.decode(ticks, missing, type)

    def apply(self, rows: Rows, enforced: Bools, rng: np.random.Generator) -> None:
        """Make these rows keep the law."""

    def solve(self, rows: Rows) -> None:
        """Where the output is fixed, change an input to suit it."""

    def calibrated(self, rows: Rows) -> Self:
        """The step with the share to exempt, judged from draws to which it has yet to be applied."""
        if not (law := self.kept) or law.declared or not law.exceptions:
            return self
        leak = law.breaks(rows.table(law.columns)).mean()
        return replace(self, tolerated=min(law.exceptions / law.rows / max(float(leak), 1e-9), 1.0))

    def factor(self, table: pa.Table, slots: Mapping[str, Slot]) -> Factor:
        """For a step that has an output."""
        raise NotImplementedError

    def log_weight(self, table: pa.Table, slots: Mapping[str, Slot]) -> Floats:
        """For any other step, what it adds to each row's log-density."""
        assert self.kept
        return np.asarray(self.kept.breaks(table) * self.log_tolerated)

    @property
    def log_tolerated(self) -> float:
        return float(np.log(max(self.tolerated, LEAST_TOLERATED)))


@dataclass(frozen=True, kw_only=True)
class Rejection(Step):
    law: AnyLaw
