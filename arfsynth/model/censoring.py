"""Censoring: an owner's rows come once a period from its start, until it leaves or the table ends.

Trees learn only roughly how many periods are left after each start, and a history that stops one short
would pass for a cancellation. So what is drawn is whether the table's end cuts it.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from arfsynth.columns.times import local_ticks
from arfsynth.core.arrays import Longs, is_dated, require, ticks_per_day
from arfsynth.model.arrays import Arrays, is_number, to_rows
from arfsynth.model.evidence import EVIDENCE, rank_correlation
from arfsynth.model.grids import MONTH_DAYS, in_even_months
from arfsynth.model.history import derived

CUT_SHARE = 0.1
"""Of the histories, how many must run to the table's end for that to be modelled."""

_PERIODS = (1, 0), (3, 0), (12, 0), (0, 1), (0, 7), (0, 14)
_STATED = 0.999  # A column that goes so closely with the count states it, and must go on doing so.


@dataclass(frozen=True)
class Censoring:
    """Ties a `count` of rows to the date `start`. A period is some `months`, or else some `days`."""

    count: str
    start: str
    months: int
    days: int
    end: int = 0
    """As `ticks` counts."""

    def __post_init__(self) -> None:
        require((self.months, self.days) in _PERIODS and abs(self.end) < 2**40, "censoring")

    @property
    def flag(self) -> str:
        return derived("cut", self.count)

    @property
    def stride(self) -> int:
        return self.days or self.months * MONTH_DAYS

    def ticks(self, starts: pa.Array) -> Longs:
        """Count days. For periods of months, each month has 31."""
        days = local_ticks(starts)[0] // ticks_per_day(starts.type)
        return in_even_months(days) if self.months else days

    def room(self, known: Arrays) -> Longs:
        """Count the rows that each owner has time for, or give 0 if it has no start."""
        room = (self.end - self.ticks(known[self.start])) // self.stride + 1
        return np.asarray(room.clip(1) * np.asarray(known[self.start].is_valid()))

    def flags(self, known: Arrays) -> Arrays:
        room = self.room(known)
        return {self.flag: pa.array(((to_rows(known[self.count]) >= room) & (room > 0)).astype(np.int64))}

    def counts(self, known: Arrays) -> Arrays:
        """Fill the room of those that are cut. Any other that would fill it leaves earlier instead."""
        room, drawn = self.room(known), to_rows(known[self.count])
        earlier = np.where(drawn < room, drawn, 1 + drawn % (room - 1).clip(1))
        counts = np.where(to_rows(known[self.flag]) > 0, room, earlier)
        return {self.count: pa.array(np.where(room > 0, counts, drawn))}


def find_censoring(columns: Arrays, count: str, counts: Longs, k: int) -> Censoring | None:
    """Find a date and a period under which many more histories stop in the last period than just before."""
    numbers = (cells for name, cells in columns.items() if name != count and is_number(cells.type))
    if any(abs(rank_correlation(cells, pa.array(counts))) > _STATED for cells in numbers):
        return None
    best, most = None, max(2 * EVIDENCE, k, CUT_SHARE * np.count_nonzero(counts))
    for name, starts in (each for each in columns.items() if is_dated(each[1].type)):
        rows = np.flatnonzero((counts > 2) & np.asarray(starts.is_valid()))
        for months, days in _PERIODS if len(rows) > most else ():
            own = Censoring(count, name, months, days)
            lasts = own.ticks(starts.take(rows)) + (counts[rows] - 1) * own.stride
            end = int(np.sort(lasts)[-k])
            spare = (end - lasts) // own.stride
            cut = int(np.count_nonzero(spare == 0))
            if cut > max(most, 3 * int(np.sum(spare == 1))) and counts[rows[spare == 0]].std() > 1:
                best, most = Censoring(count, name, months, days, end), cut
    return best
