"""Set rows of a table aside, without copying the rest."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Longs
from arfsynth.tables import Part, Source
from arfsynth.tables.source import rows_within

_MOST_ROWS = 50_000
_MOST_CELLS = 5_000_000


def holdout_rows(source: Source) -> int:
    """A fifth of the rows, but no more than an evaluation would look at."""
    return min(source.rows // 5, _MOST_ROWS, _MOST_CELLS // len(source.schema))


def hold_out(source: Source, rng: np.random.Generator) -> tuple[Source, pa.Table]:
    """The table without a uniform sample of its rows, and that sample."""
    held = np.sort(rng.choice(source.rows, holdout_rows(source), replace=False))

    def rest() -> Iterator[Part]:
        return (_Rest(part, held) for part in source.parts())

    return replace(source, rows=source.rows - len(held), parts=rest), source.take(held)


@dataclass(frozen=True)
class _Rest:
    """A part without the rows that are held out."""

    whole: Part
    held: Longs

    @property
    def offset(self) -> int:
        return self.whole.offset - int(np.searchsorted(self.held, self.whole.offset))

    def read(self) -> pa.Table:
        return self._without_held(self.whole.read())

    def read_verbatim(self) -> pa.Table:
        return self._without_held(self.whole.read_verbatim())

    def _without_held(self, table: pa.Table) -> pa.Table:
        held = rows_within(self.held, self.whole.offset, len(table))
        return table.take(np.delete(np.arange(len(table)), held))
