"""Keep a lookup by putting the table's value in place of the one that was drawn."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Bools
from arfsynth.columns.bins import MISSING
from arfsynth.columns.positions import Positions
from arfsynth.columns.storage import is_missing
from arfsynth.laws.law import Expected, Lookup
from arfsynth.laws.rows import Rows, Slot
from arfsynth.laws.steps.step import Factor, Step


@dataclass(frozen=True, kw_only=True)
class Substitution(Step):
    """The column's own draw stands in an exempt row, and where the keys have no entry."""

    law: Lookup
    residual: str | None = None
    """Needed only if cells are missing where the table has a value. It is missing for those, and else 0."""

    @property
    def output(self) -> str:
        return self.law.column

    def residuals(self, table: pa.Table, slots: Mapping[str, Slot]) -> Positions:
        gaps = self._gaps(table, self.law.expected(table))
        return Positions(np.zeros(len(table)), gaps, np.zeros(len(table), bool))

    def apply(self, rows: Rows, enforced: Bools, rng: np.random.Generator) -> None:
        entry = self.law.find(rows.table(self.columns[1:]))
        values = rows.slots[self.output].encode(self.law.entries.columns[-1])
        cells = Positions._make(part[entry] for part in values)
        applies = (entry >= 0) & ~cells.inexact
        if self.residual:
            gaps = rows.drawn(self.residual)[0] == MISSING
            has_value = applies & ~cells.missing
            # Where the table has a value, only the residual may make the cell missing; and nowhere else.
            strays = ~enforced & (rows.drawn(self.output)[0] == MISSING)
            rows.rejected |= np.where(has_value, strays & ~gaps, gaps) & rows.is_open(self.output)
            cells, enforced = cells._replace(missing=cells.missing | gaps), enforced | gaps
        rows.put(self.output, applies & enforced, cells)

    def factor(self, table: pa.Table, slots: Mapping[str, Slot]) -> Factor:
        expected = self.law.expected(table)
        gaps = self._gaps(table, expected)
        is_kept = expected.applies & ~self.law.breaks(table, expected) & ~gaps
        share = np.where(expected.applies, self.log_tolerated, 0)
        if not self.tolerated:  # No row that keeps the law is the column's own draw.
            share[is_kept] = -np.inf
        with np.errstate(divide="ignore"):
            point = np.where(is_kept, np.log1p(-np.exp(share)), -np.inf)
        if not self.residual:
            return Factor(point, share)
        return Factor(np.where(gaps, 0, point), np.where(gaps, -np.inf, share))

    def _gaps(self, table: pa.Table, expected: Expected) -> Bools:
        """The rows whose cell is missing although the lookup has a value for it."""
        return is_missing(table[self.output]) & ~is_missing(expected.values)
