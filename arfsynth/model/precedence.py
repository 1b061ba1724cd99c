"""Times across tables: a row is not made before its parent is, nor dated after its parent has ended."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from arfsynth.columns.scales import pack, unpack
from arfsynth.core.arrays import SECONDS_PER_DAY, Floats, is_dated, seconds, ticks, ticks_per_day
from arfsynth.io.schema import Schema
from arfsynth.model.arrays import Arrays, numbers_of
from arfsynth.model.evidence import is_law
from arfsynth.model.tables import ColumnPath

_FARTHEST = 20_000  # In days. A time that lies further off stands for "never" or "always".


@dataclass(frozen=True)
class Precedence:
    """A time that is not before one of a parent's or, for a ceiling, not after it."""

    name: str
    cell: ColumnPath
    is_ceiling: bool = False

    def text(self, schema: Schema, table: str) -> str:
        sign = "<=" if self.is_ceiling else ">="
        return f"{table}.{self.name} {sign} {self.cell.table(schema, table)}.{self.cell.name}"

    def excess(self, times: pa.Array, theirs: pa.Array) -> Floats:
        """Compute by how many days each time is on the wrong side. Beside a date, only the day counts."""
        own, bound = _days(times), _days(theirs)
        if pa.types.is_date(times.type) or pa.types.is_date(theirs.type):
            own, bound = np.floor(own), np.floor(bound)
        return own - bound if self.is_ceiling else bound - own


def find_precedences(own: Arrays, of_parents: dict[ColumnPath, pa.Array]) -> Iterator[Precedence]:
    """Find, on each side of each of the parents' times, the rows' time that chance would take across most."""
    names = [name for name, values in own.items() if is_dated(values.type)]
    for cell, theirs in of_parents.items():
        others = theirs.take(np.random.default_rng(0).permutation(len(theirs)))
        held: dict[Precedence, int] = {}
        for name in names:
            laws = Precedence(name, cell), Precedence(name, cell, is_ceiling=True)
            counts = {law: [(law.excess(own[name], e) > 0).sum() for e in (theirs, others)] for law in laws}
            if len(sides := {law: counts[law][1] for law in laws if is_law(*counts[law])}) == 1:  # No copy.
                held |= sides
        yield from {law.is_ceiling: law for law in sorted(held, key=held.__getitem__)}.values()


def moved(rows: Arrays, name: str, free: Collection[str], days: Floats) -> Arrays:
    """Move a time by at least so many days, and the `free` times with it. Whole weeks keep the calendar."""
    weeks, changes = (np.sign(days) * np.ceil(np.abs(days) / 7)).astype(np.int64), {}
    for other, times in ((other, rows[other]) for other in rows if other in free):
        own, missing = unpack(ticks(times))
        is_near = np.abs(_days(times) - _days(rows[name])) + np.abs(days) < _FARTHEST
        own = (own + 7 * weeks * is_near * ticks_per_day(times.type)).astype(own.dtype)
        changes[other] = pack(own, missing).view(times.type)
    return changes


def _days(times: pa.Array) -> Floats:
    return numbers_of(seconds(times)) / SECONDS_PER_DAY
