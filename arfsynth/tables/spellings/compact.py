"""Dates that nothing in their shape gives away: 210420 may be a number, and 21-04-20 start with its day."""

import datetime as dt
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Longs
from arfsynth.arrow import first_day_of, month_of

_BY_LENGTH = {
    6: ("%y%m%d", "%d%m%y", "%m%d%y", "%Y%m"),
    8: ("%Y%m%d", "%d%m%Y", "%m%d%Y"),
    10: ("%Y%m%d%H", "%y%m%d%H%M"),
    12: ("%Y%m%d%H%M", "%y%m%d%H%M%S"),
    14: ("%Y%m%d%H%M%S",),
}
# The others have the century first, which is evidence enough.
DOUBTFUL_FORMATS = {*_BY_LENGTH[6], "%d%m%Y", "%m%d%Y", *_BY_LENGTH[10], "%y%m%d%H%M%S"}
_CELLS_TRIED = 20


@dataclass
class Coverage:
    """The years, months and days of the month that some dates have."""

    years: set[int] = field(default_factory=set)
    months: set[int] = field(default_factory=set)
    days: set[int] = field(default_factory=set)

    def add(self, days: Longs) -> None:
        days = np.unique(days)
        months = month_of(days)
        self.years.update((months // 12 + 1970).tolist())
        self.months.update((months % 12 + 1).tolist())
        self.days.update((days - first_day_of(months) + 1).tolist())

    @property
    def span(self) -> int:
        return max(self.years) - min(self.years)

    @property
    def has_days_for_years(self) -> bool:
        """Whether the years run from about 2001 to 2031, as days do that are mistaken for years."""
        return min(self.years) <= 2009 and max(self.years) >= 2027

    def is_calendar(self, format: str) -> bool:
        """Whether they fill a calendar, as serial numbers and nested codes such as 100203 do not."""
        if "%d" not in format:
            return len(self.months) == 12 and len(self.years) > 1
        return len(self.months) > 2 and len(self.days) >= 15 and max(self.days) >= 28


def compact_formats(values: pa.Array) -> list[str]:
    """The formats of digits alone that most of some distinct cells, tried at even steps, are dates in."""
    cells = values[:: max(1, len(values) // _CELLS_TRIED)].to_pylist()
    length = sorted(map(len, cells))[len(cells) // 2]
    return [format for format in _BY_LENGTH.get(length, ()) if _are_dates(cells, length, format)]


def _are_dates(cells: Sequence[str], length: int, format: str) -> bool:
    failures = 0
    for cell in cells:
        failures += not (len(cell) == length and cell.isdigit() and _is_date(cell, format))
        if 5 * failures > len(cells):
            return False
    return True


def _is_date(cell: str, format: str) -> bool:
    with suppress(ValueError):
        return 1900 <= dt.datetime.strptime(cell, format).year < 2100
    return False
