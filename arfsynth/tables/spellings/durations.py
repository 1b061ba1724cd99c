"""Durations."""

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.arrays import Longs
from arfsynth.arrow import SECONDS_PER_DAY as DAY
from arfsynth.tables.spellings.match import Hints, Match
from arfsynth.tables.spellings.shapes import Shapes, matching
from arfsynth.tables.spellings.strings import Groups, from_ticks, integers, join, padded, to_ticks, unit_for

Style: TypeAlias = Literal["clock", "days", "iso"]  # 26:03:04, 1 days 02:03:04, P1DT2H3M4S

_FRACTION = r"(?:\.(?P<fraction>\d{1,9}))?"
_CLOCK = rf"(?P<hours>\d{{1,9}}):(?P<minutes>\d\d)(?::(?P<seconds>\d\d){_FRACTION})?"
_PATTERNS: dict[Style, str] = {
    "clock": f"(?P<sign>-?){_CLOCK}",
    "days": rf"(?:(?P<days>-?\d{{1,9}}) days?,? ?\+?)?(?:{_CLOCK})?",
    "iso": r"(?P<sign>-?)P(?:(?P<days>-?\d{1,9})D)?"
    rf"(?:T(?:(?P<hours>\d{{1,9}})H)?(?:(?P<minutes>\d{{1,9}})M)?(?:(?P<seconds>\d{{1,9}}){_FRACTION}S)?)?",
}
_PROMISING = r"-?(\d+:\d|\d+ day|PT\d+[.HMS]|P-?\d+DT).*|P\d+D"
_OVER_59 = r"^-?(\d+ days?,? ?\+?)?\d+(:\d\d)?:[6-9]\d"
_TYPO_SHARE = 0.01
_CELLS_FOR_A_TYPO = 10


@dataclass(frozen=True)
class DurationSpelling:
    style: Style = "days"
    decimals: int = 0
    hour_digits: int = 2
    seconds: bool = True

    def __post_init__(self) -> None:
        if not (0 <= self.decimals <= 9 and 1 <= self.hour_digits <= 9):
            raise ValueError("not a way to spell durations")

    def parse(self, text: pa.Array, type: pa.DataType) -> pa.Array:
        groups = Groups(text, _PATTERNS[self.style])
        lengths = {"days": DAY, "hours": 3600, "minutes": 60, "seconds": 1}
        seconds = np.sum([groups.number(part) * length for part, length in lengths.items()], axis=0)
        ticks = to_ticks(seconds, groups.nanoseconds(), type.unit) * (1 - 2 * groups.lengths("sign"))
        return pa.array(ticks, type, mask=sum(map(groups.lengths, lengths)) == 0)

    def spell(self, values: pa.Array) -> pa.Array:
        ticks = integers(values)
        # pandas counts back whole days and then forward: -1 days +23:00:00.
        seconds, nanoseconds = from_ticks(ticks if self.style == "days" else abs(ticks), values.type.unit)
        days, hours, minutes = seconds // DAY, seconds // 3600, seconds // 60 % 60
        last = padded(seconds % 60, 1 if self.style == "iso" else 2)
        if self.decimals:
            last = join(last, ".", padded(nanoseconds // 10 ** (9 - self.decimals), self.decimals))
        sign = pc.if_else(ticks < 0, "+" if self.style == "days" else "-", "")
        rest = (":", padded(minutes, 2), *((":", last) if self.seconds else ()))
        if self.style == "iso":
            text = join(
                sign, "P", padded(days), "DT", padded(hours % 24), "H", padded(minutes), "M", last, "S"
            )
        elif self.style == "days":
            text = join(padded(days), " days ", sign, padded(hours % 24, self.hour_digits), *rest)
        else:
            text = join(sign, padded(hours, self.hour_digits), *rest)
        return pc.if_else(values.is_valid(), text, None)


def count_over_59(values: pa.Array, counts: Longs, shapes: Shapes) -> int:
    """The cells that have more minutes or seconds than a clock, which their shapes do not show."""
    if not any(":" in shape for shape in shapes):
        return 0
    return int(counts @ integers(pc.match_substring_regex(values, _OVER_59)))


def match_durations(shapes: Shapes, over_59: int, hints: Hints) -> Match[DurationSpelling] | None:
    """The style that explains most cells. Unless the type is given, none for scores such as 78:85."""
    promising = matching(shapes, _PROMISING)
    if not any(":" in shape or "T" in shape or "day" in shape for shape in promising):
        return None
    typos = max(_TYPO_SHARE * shapes.total(), shapes.total() >= _CELLS_FOR_A_TYPO)
    if hints.type is None and over_59 > typos:
        return None
    style = max(_PATTERNS, key=lambda style: matching(promising, _PATTERNS[style]).total())
    found = matching(promising, _PATTERNS[style])
    cells = [cell for shape in found if (cell := re.fullmatch(_PATTERNS[style], shape))]
    if not cells:
        return None
    spelling = DurationSpelling(
        style,
        decimals=max(len(cell["fraction"] or "") for cell in cells),
        hour_digits=min(len(cell["hours"] or "00") for cell in cells),
        seconds=style != "clock" or any(cell["seconds"] for cell in cells),
    )
    type = pa.duration(unit_for(spelling.decimals))
    remark = _carrying_warning(over_59) if over_59 else None
    return Match(spelling, type, found.total(), _PATTERNS[style], "lengths of time", remark=remark)


def _carrying_warning(cells: int) -> str:
    return (
        f"minutes or seconds are over 59 in {cells:,} of its cells, and are carried: 1:75 would be 2:15. "
        'Correct those cells, or set its type to "text".'
    )
