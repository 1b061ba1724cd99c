"""Parse and spell dates, timestamps, times of day and durations, and infer their formats and zones."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import SECONDS_PER_DAY as DAY
from arfsynth.core.arrays import TICKS_PER_SECOND, Bools, Longs, require, unique
from arfsynth.io.spellings import FEW_CELLS, Hints, Match, Shapes, is_nearly_all, join, matching, strftime
from arfsynth.io.spellings.strftime import ZONE_NAMES, Moments, RegexGroups, integers, padded, pattern_of
from arfsynth.io.zones import find_zone, local_offsets, utc_offsets

_PLAUSIBLE_YEAR = "^(1[89]|2[01]|9999|$)"  # With another, a run of digits is more likely a number or a code.


@dataclass(frozen=True)
class MomentSpelling:
    format: str
    decimals: int = 0  # The digits of `%f`.
    zone_names: tuple[str, ...] = ()  # What `%Z` may write.

    def __post_init__(self) -> None:
        pattern_of(self.format)
        require(0 <= self.decimals <= 9 and ZONE_NAMES.keys() >= set(self.zone_names), "spelling of times")

    def parse(self, text: pa.Array, type: pa.DataType) -> pa.Array:
        groups = RegexGroups(text, pattern_of(self.format))
        moments, valid = strftime.read_moments(groups)
        seconds = moments.seconds
        if pa.types.is_date(type):
            return pa.array((seconds // DAY).astype(np.int32), pa.date32(), mask=~valid).cast(type)
        if pa.types.is_time(type):
            seconds = seconds % DAY
        elif type.tz:
            zoned = groups.lengths("zone") > 0
            assumed = 0 if zoned[valid].all() else local_offsets(seconds, type.tz) // 60 * 60
            seconds = seconds - np.where(zoned, moments.offset, assumed)
        ticks = _to_ticks(seconds, moments.nanoseconds, type.unit)
        return pa.array(ticks.astype(f"int{type.bit_width}"), mask=~valid).view(type)

    def spell(self, values: pa.Array) -> pa.Array:
        if pa.types.is_date(values.type):
            values = values.cast(pa.timestamp("s"))
        seconds, nanoseconds = _from_ticks(integers(values), values.type.unit)
        offset = utc_offsets(seconds, getattr(values.type, "tz", None)) // 60 * 60  # As it is written.
        local = Moments(seconds + offset, nanoseconds, offset)
        text = strftime.write_moments(local, self.format, self.decimals, self.zone_names)
        return pc.if_else(values.is_valid(), text, None)


class _FormatTally:
    """A summary of the cells that are valid in one format."""

    def __init__(self) -> None:
        self.cells = 0
        self.decimals = 0
        self.beyond_nanoseconds = False
        self.coverage = strftime.Coverage()  # Only where the format is in doubt.
        self.offsets: Counter[int] = Counter()  # The cells that have each offset from UTC, in seconds.
        self._days: dict[int, Longs] = {}  # On which each offset occurs.
        self._zone_names: set[str] = set()

    def add(self, groups: RegexGroups, moments: Moments, valid: Bools, counts: Longs) -> None:
        self.cells += int(counts[valid].sum())
        self.decimals = int(groups.lengths("fraction")[valid].max(initial=self.decimals))
        self.beyond_nanoseconds |= bool((abs(moments.seconds[valid]) > 9.2e9).any())
        self._zone_names.update(ZONE_NAMES.keys() & pc.unique(groups.text("zone")).to_pylist())
        zoned = valid & (groups.lengths("zone") > 0)
        for offset in unique(moments.offset[zoned]).tolist():
            own = zoned & (moments.offset == offset)
            days = (moments.seconds[own] - offset) // DAY
            self.offsets[offset] += int(counts[own].sum())
            self._days[offset] = np.union1d(self._days.get(offset, days[:0]), days)

    def arrow_type(self, format: str) -> pa.DataType:
        unit = _unit_for(min(self.decimals, 6 if self.beyond_nanoseconds else 9))
        if not re.search("%-?[HIMS]", format):
            return pa.date32()
        if not _has_date(format):
            return pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit)
        return pa.timestamp(unit, self._zone() if self.offsets else None)

    def zone_names(self) -> tuple[str, ...]:
        """List the abbreviations, such as CET, of the offsets that are not rare."""
        return tuple(sorted(name for name in self._zone_names if ZONE_NAMES[name] * 3600 in self._common()))

    def _zone(self) -> str:
        """Choose the column's one offset, a zone with summer time, or else UTC."""
        common = self._common()
        if 2 * sum(self.offsets[offset] for offset in common) <= self.cells or common == [0]:
            return "UTC"
        if len(common) == 1:
            hours, minutes = divmod(abs(common[0]) // 60, 60)
            return f"{'-' if common[0] < 0 else '+'}{hours:02}:{minutes:02}"
        is_one_place = max(common) - min(common) <= 7200
        return (is_one_place and find_zone({offset: self._days[offset] for offset in common})) or "UTC"

    def _common(self) -> list[int]:
        # A rarer offset tells where someone was, not where the table's clock is.
        return [offset for offset, count in self.offsets.items() if count >= min(FEW_CELLS, self.cells)]


class TimeCounts:
    """Counts a column's valid cells in each format. Shapes alone cannot tell a day from a month."""

    def __init__(self, format: str | None, earlier: str | None) -> None:
        self.format = format  # If it is given, no other is tried.
        self.earlier = earlier  # That of an earlier table, which may be none of the usual ones.
        self.tallies: dict[str, _FormatTally] = defaultdict(_FormatTally)
        self.over_59 = 0  # Cells such as 1:75.

    def add(self, values: pa.Array, counts: Longs, shapes: Shapes) -> None:
        if any(":" in shape for shape in shapes):
            self.over_59 += int(counts @ integers(pc.match_substring_regex(values, _OVER_59)))
        for format in [self.format] if self.format else strftime.likely_formats(values, shapes, self.earlier):
            groups = RegexGroups(values, pattern_of(format))
            moments, valid = strftime.read_moments(groups)
            is_guess = format.startswith("%Y%m%d") or format not in strftime.USUAL_FORMATS
            if is_guess and format not in (self.format, self.earlier):
                valid &= integers(pc.match_substring_regex(groups.text("year"), _PLAUSIBLE_YEAR)) > 0
            self.tallies[format].add(groups, moments, valid, counts)
            if format in strftime.DOUBTFUL_FORMATS or "%y" in format:
                self.tallies[format].coverage.add(moments.seconds[valid] // DAY)

    def match(self, shapes: Shapes, hints: Hints) -> Match[MomentSpelling] | None:
        """Find the format that explains most cells."""
        if not (best := self._best_formats(hints.type)):
            return None
        best, is_guess = _by_position_of_year(best, self.tallies, self.earlier)
        format, doubt, remark = _by_order_of_day(best, hints.day_first, is_guess)
        tally = self.tallies[format]
        pattern = pattern_of(format)
        if hints.type is None and 0 < tally.offsets.total() < tally.cells:
            doubt = 'only some of its times have a zone. Give them all one, or set its type to "text".'
        if not self.format and (format in strftime.USUAL_FORMATS or format != self.earlier):
            format = _as_written(format, matching(shapes, pattern))
        spelling = MomentSpelling(format, tally.decimals, tally.zone_names() if "%Z" in format else ())
        type = tally.arrow_type(format)
        noun = "dates" if pa.types.is_date(type) else "times" if pa.types.is_time(type) else "timestamps"
        return Match(spelling, type, tally.cells, pattern, f"{noun} in the format {format}", doubt, remark)

    def _best_formats(self, type: pa.DataType | None) -> list[str]:
        """List the formats that suit the type and explain most cells: usual ones, then the fullest."""
        found = {format: tally for format, tally in self.tallies.items() if tally.cells}
        if type is not None and not self.format:
            found = {f: tally for f, tally in found.items() if _has_date(f) != pa.types.is_time(type)}
        elif not self.format:
            found = {f: tally for f, tally in found.items() if tally.coverage.is_plausible(f)}
        most = max((tally.cells for tally in found.values()), default=0)
        guesses = sorted(found, key=lambda format: (-len(format), format))
        candidates = filter(None, (*strftime.USUAL_FORMATS, self.earlier, *guesses))
        return [format for format in candidates if format in found and found[format].cells == most]


def _by_order_of_day(
    best: list[str], day_first: bool | None, is_guess: bool
) -> tuple[str, str | None, str | None]:
    """Choose between the day and the month first. Also returns the doubt and the remark of a `Match`."""
    by_order = {order: format for format in best[::-1] if (order := is_day_first(format)) is not None}
    format, doubt, remark = best[0], None, None
    if len(by_order) > 1 and day_first is None:
        doubt = "its dates may have the day or the month first. Say which with --day-first or --no-day-first."
        doubt += " If the year is first, set its format." * is_guess
    elif len(by_order) > 1:
        format = by_order[bool(day_first)]
    if is_guess and (day_first is None or day_first != is_day_first(format)):
        end = "first" if format.startswith("%y") else "last"
        remark = f"read as dates with the year {end}. Set its format to settle it."
    return format, doubt, remark


def _by_position_of_year(
    best: list[str], tallies: dict[str, _FormatTally], earlier: str | None
) -> tuple[list[str], bool]:
    """Among formats that explain the same cells, keep those with a short year at the likelier end.

    Also returns whether that is a guess: 24-01-15 may be in 2024 or in 2015.
    """
    first = [format for format in best if format.startswith("%y")]
    last = [format for format in best if format not in first]
    if not (first and last and tallies[last[0]].coverage.years):
        return best, False
    if earlier and "%y" in earlier:
        return first if earlier.startswith("%y") else last, False
    if_first = tallies[first[0]].coverage
    if_last = tallies[last[0]].coverage
    if first[0] in strftime.DOUBTFUL_FORMATS:
        return first if if_first.span <= if_last.span else last, True
    if if_last.has_days_for_years and 2 * if_first.span < if_last.span:
        return first, True
    return last, if_last.has_days_for_years or not if_first.has_days_for_years


def is_day_first(format: str) -> bool | None:
    """Whether a format starts with the day or with the month's number. None if with neither."""
    first = re.search("%-?([dmYybB])", format)
    return {"d": True, "m": False}.get(first[1]) if first and re.search("%-?m", format) else None


def _as_written(format: str, shapes: Shapes) -> str:
    """Adjust a format to the padding, case and clock that the shapes show."""
    cells = [found for shape in sorted(shapes) if (found := re.fullmatch(pattern_of(format), shape))]
    written = format
    if format in strftime.USUAL_FORMATS or format in strftime.YEAR_FIRST.values():
        parts = ("fraction", "second", "minute")
        fullest = max(cells, key=lambda cell: [len(cell[part] or "") for part in parts])
        written = format.removesuffix(strftime.CLOCK).rstrip()
        written += _clock_as_written(fullest) if fullest["hour"] else ""
    if any(re.search(r"  \d$", cell.string[: cell.end("day")]) for cell in cells if "%d" in format):
        written = written.replace("%d", "%e")
    for part, keys in (("day", "d"), ("month", "m"), ("hour", "HI")):
        if any(len(cell.groupdict().get(part) or "") == 1 for cell in cells):
            written = re.sub(f"%([{keys}])", r"%-\1", written)
    if all((cell.groupdict().get("month_name") or "").isupper() for cell in cells):
        written = re.sub("%([bB])", r"%^\1", written)
    return written


def _clock_as_written(cell: re.Match[str]) -> str:
    lead = re.search("(T|,? +|)$", cell.string[: cell.start("hour")])
    clock = re.sub(" +", " ", lead[0] if lead else "") + cell.string[cell.start("hour") :]
    for pattern, directive in (
        (r"\d+:\d\d", "%I:%M" if cell["half"] else strftime.CLOCK),
        (r"(?<=%M):\d\d", ":%S"),
        (r"(?<=%S[.,])\d+", "%f"),
        ("[AaPp][Mm]", "%p"),
        (r"[-+]\d\d:\d\d", "%:z"),
        (r"[-+]\d{4}", "%z"),
        (r"[-+]\d\d", "%:::z"),
        ("|".join(ZONE_NAMES), "%Z"),
    ):
        clock = re.sub(pattern, directive, clock, count=1)
    return clock


def _has_date(format: str) -> bool:
    return bool(re.search("%[-^]?[YymdebBGj]", format))


Style: TypeAlias = Literal["clock", "days", "iso"]  # 26:03:04, 1 days 02:03:04, P1DT2H3M4S

_FRACTION = r"(?:\.(?P<fraction>\d{1,9}))?"
_DURATION_CLOCK = rf"(?P<hours>\d{{1,9}}):(?P<minutes>\d\d)(?::(?P<seconds>\d\d){_FRACTION})?"
_DURATIONS: dict[Style, str] = {
    "clock": f"(?P<sign>-?){_DURATION_CLOCK}",
    "days": rf"(?:(?P<days>-?\d{{1,9}}) days?,? ?\+?)?(?:{_DURATION_CLOCK})?",
    "iso": r"(?P<sign>-?)P(?:(?P<days>-?\d{1,9})D)?"
    rf"(?:T(?:(?P<hours>\d{{1,9}})H)?(?:(?P<minutes>\d{{1,9}})M)?(?:(?P<seconds>\d{{1,9}}){_FRACTION}S)?)?",
}
_LIKE_A_DURATION = r"-?(\d+:\d|\d+ day|PT\d+[.HMS]|P-?\d+DT).*|P\d+D"
_OVER_59 = r"^-?(\d+ days?,? ?\+?)?\d+(:\d\d)?:[6-9]\d"


@dataclass(frozen=True)
class DurationSpelling:
    style: Style = "days"
    decimals: int = 0
    hour_digits: int = 2
    seconds: bool = True

    def __post_init__(self) -> None:
        require(0 <= self.decimals <= 9 and 1 <= self.hour_digits <= 9, "spelling of durations")

    def parse(self, text: pa.Array, type: pa.DataType) -> pa.Array:
        groups = RegexGroups(text, _DURATIONS[self.style])
        lengths = {"days": DAY, "hours": 3600, "minutes": 60, "seconds": 1}
        seconds = np.sum([groups.number(part) * length for part, length in lengths.items()], axis=0)
        ticks = _to_ticks(seconds, groups.nanoseconds(), type.unit) * (1 - 2 * groups.lengths("sign"))
        is_over = self.style != "iso" and np.maximum(groups.number("minutes"), groups.number("seconds")) > 59
        return pa.array(ticks, type, mask=(sum(map(groups.lengths, lengths)) == 0) | is_over)

    def spell(self, values: pa.Array) -> pa.Array:
        ticks = integers(values)
        # pandas counts back whole days and then forward: -1 days +23:00:00.
        seconds, nanoseconds = _from_ticks(ticks if self.style == "days" else abs(ticks), values.type.unit)
        days = seconds // DAY
        hours = seconds // 3600
        minutes = seconds // 60 % 60
        last = padded(seconds % 60, 1 if self.style == "iso" else 2)
        if self.decimals:
            last = join(last, ".", padded(nanoseconds // 10 ** (9 - self.decimals), self.decimals))
        sign = pc.if_else(ticks < 0, "+" if self.style == "days" else "-", "")
        rest = (":", padded(minutes, 2), *((":", last) if self.seconds else ()))
        if self.style == "iso":
            clock = padded(hours % 24), "H", padded(minutes), "M", last, "S"
            text = join(sign, "P", padded(days), "DT", *clock)
        elif self.style == "days":
            text = join(padded(days), " days ", sign, padded(hours % 24, self.hour_digits), *rest)
        else:
            text = join(sign, padded(hours, self.hour_digits), *rest)
        return pc.if_else(values.is_valid(), text, None)


def match_durations(shapes: Shapes, counts: TimeCounts, hints: Hints) -> Match[DurationSpelling] | None:
    """Find the style that explains most cells. Unless the type is given, none for scores such as 78:85."""
    promising = matching(shapes, _LIKE_A_DURATION)
    if not any(":" in shape or "T" in shape or "day" in shape for shape in promising):
        return None
    if hints.type is None and not is_nearly_all(shapes.total() - counts.over_59, shapes):
        return None
    style = max(_DURATIONS, key=lambda style: matching(promising, _DURATIONS[style]).total())
    found = matching(promising, _DURATIONS[style])
    cells = [cell for shape in found if (cell := re.fullmatch(_DURATIONS[style], shape))]
    if not cells:
        return None
    spelling = DurationSpelling(
        style,
        decimals=max(len(cell["fraction"] or "") for cell in cells),
        hour_digits=min(len(cell["hours"] or "00") for cell in cells),
        seconds=style != "clock" or any(cell["seconds"] for cell in cells),
    )
    type = pa.duration(_unit_for(spelling.decimals))
    return Match(spelling, type, found.total() - counts.over_59, _DURATIONS[style], "lengths of time")


def _unit_for(digits: int) -> str:
    """Choose the coarsest unit that holds so many digits of a second."""
    return next(unit for unit, ticks in TICKS_PER_SECOND.items() if ticks >= 10**digits)


def _to_ticks(seconds: Longs, nanoseconds: Longs, unit: str) -> Longs:
    """Convert to counts of `unit`, stopping at the ends of its range rather than wrapping round."""
    per_second = TICKS_PER_SECOND[unit]
    limit = np.iinfo(np.int64).max // per_second - 1
    return np.clip(seconds, -limit, limit) * per_second + nanoseconds // (10**9 // per_second)


def _from_ticks(counts: Longs, unit: str) -> tuple[Longs, Longs]:
    """Split counts of `unit` into seconds and nanoseconds."""
    seconds, rest = np.divmod(counts, TICKS_PER_SECOND[unit])
    return seconds, rest * (10**9 // TICKS_PER_SECOND[unit])
