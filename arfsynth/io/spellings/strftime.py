"""Vectorised strptime and strftime, and guesses at the format of a cell.

Arrow's own functions depend on the platform and locale, take 30 February for a date, and know no `%f`.
"""

import datetime as dt
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import SECONDS_PER_DAY as DAY
from arfsynth.core.arrays import Bools, Longs, first_day_of, month_of, ticks, unique
from arfsynth.io.spellings import FEW_CELLS, Levels, Shapes, join, matching

_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_WEEKDAYS = ["Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday"]  # From 1970.
NAMES = {"B": _MONTHS, "b": [m[:3] for m in _MONTHS], "A": _WEEKDAYS, "a": [d[:3] for d in _WEEKDAYS]}
# Hours east of UTC. CST is the American one, as in the standard for mail.
ZONE_NAMES = {
    **{"GMT": 0, "WET": 0, "BST": 1, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "HST": -10},
    **{"HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}
_ZONE = (
    rf"(?P<zone>Z|UTC|(?P<zone_name>{'|'.join(ZONE_NAMES)})"
    r"|(?P<sign>[-+])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?)"
)
_DIRECTIVES = {
    "Y": r"(?P<year>\d{4})",
    "y": r"(?P<short_year>\d\d)",
    "m": r"(?P<month>\d\d?)",
    "d": r"(?P<day>\d\d?)",
    "e": r" ?(?P<day>\d\d?)",
    "j": r"(?P<year_day>\d{3})",
    "G": r"(?P<year>\d{4})",
    "V": r"(?P<week>\d\d)",
    "u": "(?P<weekday>[1-7])",
    "H": r"(?P<hour>\d\d?)",
    "I": r"(?P<hour>\d\d?)",
    "M": r"(?P<minute>\d\d)",
    "S": r"(?P<second>\d\d)",
    "f": r"(?P<fraction>\d{1,9})",
    "p": "(?P<half>[AaPp][Mm])",
    "z": _ZONE,
    "Z": _ZONE,
    "%": "%",
    "b": f"(?P<month_name>(?i:Sept|{'|'.join(NAMES['b'])}))",
    "B": f"(?P<month_name>(?i:{'|'.join(NAMES['B'])}))",
    **{key: f"(?i:{'|'.join(NAMES[key])})" for key in "aA"},
}
_PARTS = {"Y": pc.year, "y": pc.year, "m": pc.month, "d": pc.day, "e": pc.day, "j": pc.day_of_year}
_PARTS |= {"G": pc.iso_year, "V": pc.iso_week, "u": partial(pc.day_of_week, count_from_zero=False)}
_PARTS |= {"H": pc.hour, "I": pc.hour, "M": pc.minute, "S": pc.second}
_TOKEN = re.compile(r"%[-^:]*.?|[^%]+", re.DOTALL)
_USUAL_CLOCK = re.compile(r"(?:^|T|,? )%-?[HI]:%M(?::%S(?:[.,]%f)?)?(?: ?%p)?(?: ?(?:%:*z|%Z|Z|UTC))?$")
_ANY_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    "(?: ?(?P<half>[AaPp][Mm]))?"
)


class RegexGroups:
    """The named groups of a regular expression in each cell; empty where a group or cell does not match."""

    def __init__(self, text: pa.Array, pattern: str) -> None:
        found = pc.extract_regex(text, f"^(?:{pattern})$")
        self.matched = found.is_valid().to_numpy(zero_copy_only=False)
        self.found = dict(zip([field.name for field in found.type], found.flatten(), strict=True))

    def text(self, name: str) -> pa.Array:
        return self.found[name].fill_null("") if name in self.found else pa.repeat("", len(self.matched))

    def lengths(self, name: str) -> Longs:
        return integers(pc.binary_length(self.text(name)))

    def number(self, name: str, default: int = 0) -> Longs:
        if name not in self.found:
            return np.full(len(self.matched), default)
        return integers(pc.ascii_lpad(self.text(name), 1, str(default)))

    def nanoseconds(self) -> Longs:
        return self.number("fraction") * 10 ** (9 - self.lengths("fraction"))


def integers(values: pa.Array) -> Longs:
    """Convert digits, booleans or the ticks of times to integers, with zero for null."""
    values = ticks(values) if pa.types.is_temporal(values.type) else values
    return np.asarray(values.cast(pa.int64()).fill_null(0).to_numpy())


def padded(numbers: Longs, width: int = 1) -> pa.Array:
    return pc.ascii_lpad(pa.array(numbers).cast(pa.string()), width, "0")


class Moments(NamedTuple):
    """Readings of a wall clock, counted from 1970, and the clock's offset from UTC."""

    seconds: Longs
    nanoseconds: Longs
    offset: Longs


@lru_cache(maxsize=256)
def pattern_of(format: str) -> str:
    """Build a format's regular expression. A time at its end matches with any precision, zone or AM/PM."""
    if clock := _USUAL_CLOCK.search(format):
        date = format[: clock.start()]
        return f"{pattern_of(date)}(?:(?:T|,? +){_ANY_CLOCK}(?: ?{_ZONE})?)?" if date else _ANY_CLOCK
    tokens = _TOKEN.findall(format)
    directives = [token for token in tokens if token.startswith("%")]
    if not directives or any(token == "%" or token[-1] not in _DIRECTIVES for token in directives):
        raise ValueError(f"a format is made of {' '.join('%' + key for key in _DIRECTIVES)}")
    pattern = "".join(_DIRECTIVES[token[-1]] if token in directives else re.escape(token) for token in tokens)
    pattern = pattern.replace(r"\ (?P<day>", " +(?P<day>")  # ctime pads the day with a space.
    pattern = pattern[:-1] + _ZONE if re.search("%[MSf]Z$", format) else pattern
    names = re.findall(r"\?P<(\w+)>", pattern)
    if not names or len(set(names)) < len(names):
        raise ValueError("a format gives each part of a date or time once")
    runs_together = re.search("%[YymdHIMS]%[YymdHIMS]", format)
    return pattern.replace(r"\d\d?", r"\d\d") if runs_together else pattern


def read_moments(groups: RegexGroups) -> tuple[Moments, Bools]:
    """Read the moments that the groups of a format's pattern spell. Also returns which are valid."""
    year, month, day = groups.number("year", 1), groups.number("month", 1), groups.number("day", 1)
    if "short_year" in groups.found:
        year = (groups.number("short_year") - 69) % 100 + 1969
    elif "year" not in groups.found:
        year = year + 1969
    if "month_name" in groups.found:
        names = pc.ascii_title(pc.utf8_slice_codeunits(groups.text("month_name"), 0, 3))
        month = integers(pc.index_in(names, pa.array(NAMES["b"]))) + 1
    months = (year - 1970) * 12 + month - 1
    days = first_day_of(months) + day - 1
    exists = (month >= 1) & (month <= 12) & (day >= 1) & (days < first_day_of(months + 1))
    if "week" in groups.found:
        days = _first_monday(year) + 7 * (groups.number("week") - 1) + groups.number("weekday", 1) - 1
        exists = (days >= _first_monday(year)) & (days < _first_monday(year + 1))
    elif "year_day" in groups.found:
        days = _new_year(year) + groups.number("year_day") - 1
        exists = (days >= _new_year(year)) & (days < _new_year(year + 1))
    hour, minute, second = groups.number("hour"), groups.number("minute"), groups.number("second")
    half = integers(pc.index_in(pc.ascii_upper(groups.text("half")), pa.array(["", "AM", "PM"])))
    exists &= (year > 0) & (hour < np.where(half, 13, 24)) & (minute < 60) & (second < 60)
    hour = np.where(half, hour % 12 + 12 * (half - 1), hour)
    offset = groups.number("zone_hour") * 3600 + groups.number("zone_minute") * 60
    named = pa.array(ZONE_NAMES.values()).take(pc.index_in(groups.text("zone_name"), pa.array(ZONE_NAMES)))
    offset = offset * (1 - 2 * integers(pc.equal(groups.text("sign"), "-"))) + integers(named) * 3600
    seconds = days * DAY + hour * 3600 + minute * 60 + second
    return Moments(seconds, groups.nanoseconds(), offset), groups.matched & exists & (abs(offset) < DAY)


def write_moments(moments: Moments, format: str, decimals: int, zone_names: Sequence[str]) -> pa.Array:
    """Format moments. `%f` gets `decimals` digits, and `%Z` the one of `zone_names` that has the offset."""
    tokens = _TOKEN.findall(format)
    return join(*(_write(moments, t, decimals, zone_names) if t[0] == "%" else t for t in tokens))


def _write(moments: Moments, directive: str, decimals: int, zone_names: Sequence[str]) -> pa.Array | str:
    key = directive[-1]
    if key == "%":
        return key
    if key == "f":
        return padded(moments.nanoseconds // 10 ** (9 - decimals), decimals)
    if key == "z":
        return _write_offset(moments.offset, directive.count(":"))
    if key == "Z":
        offsets = pa.array([ZONE_NAMES[name] * 3600 for name in zone_names] + [0])
        named = pa.array([*zone_names, "UTC"]).take(pc.index_in(moments.offset, offsets))
        return pc.coalesce(named, _write_offset(moments.offset, 0))
    if key == "p":
        return pa.array(["AM", "PM"]).take(_part(moments.seconds, "H") // 12)
    if key in NAMES:
        index = _part(moments.seconds, "m") - 1 if key in "bB" else moments.seconds // DAY % 7
        return pa.array([name.upper() if "^" in directive else name for name in NAMES[key]]).take(index)
    part = _part(moments.seconds, key)
    if key in "YGj":
        return padded(part, 3 if key == "j" else 4)
    numbers = padded(np.arange(100), 1 if "-" in directive or key in "eu" else 2)
    return (pc.ascii_lpad(numbers, 2) if key == "e" else numbers).take(part)


def _part(seconds: Longs, key: str) -> Longs:
    part = integers(_PARTS[key](pa.array(seconds, pa.timestamp("s"))))
    return part % 100 if key == "y" else (part - 1) % 12 + 1 if key == "I" else part


def _new_year(year: Longs) -> Longs:
    return first_day_of((year - 1970) * 12)


def _first_monday(year: Longs) -> Longs:
    """Find the first day of each year's first week, which is the one with 4 January."""
    return (_new_year(year) + 6) // 7 * 7 - 3


def _write_offset(offset: Longs, colons: int) -> pa.Array:
    """Format offsets as GNU date does: `%z` is +0100, `%:z` is +01:00 and `%:::z` is +01."""
    hours, minutes = np.divmod(abs(offset) // 60, 60)
    rest = join(":" if colons else "", padded(minutes, 2))
    if colons == 3:
        rest = pc.if_else(minutes == 0, "", rest)
    return join(pc.if_else(offset < 0, "-", "+"), padded(hours, 2), rest)


CLOCK = "%H:%M"
_NAMED = ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%b %d, %Y", "%b %d %Y", "%b-%Y", "%b %Y")
_DATES = (
    *(f"%Y{mark}%m{mark}%d" for mark in "-/."),
    *(f"%d{mark}%m{mark}{year}" for mark in "/-." for year in ("%Y", "%y")),
    *(f"%m{mark}%d{mark}{year}" for mark in "/-" for year in ("%Y", "%y")),
    *(date.replace("%b", month) for month in ("%b", "%B") for date in _NAMED),
    *("%Y-%m", "%m/%Y", "%Y%m%d"),
)
USUAL_FORMATS = (*(f"{date} {CLOCK}" for date in _DATES), CLOCK)
"""Each matches its date alone too, and with a time of any precision."""
YEAR_FIRST = {f"%d{mark}%m{mark}%y {CLOCK}": f"%y{mark}%m{mark}%d {CLOCK}" for mark in "/-."}

# Rules out most text and numbers at a glance, and with them version numbers such as 1.2.10.
_PROMISING = re.compile(
    r"(?!\d\.\d+\.\d\d$|\d+\.\d\.\d\d$|\d{4}-\d$)"
    r"(\d{8}(\b|T)|\d+([-/: ]\w|\.\d+\.|[A-Za-z]{3}\d)|[A-Za-z]{3,9}[- ]\d)"
)
_LONGEST = 60
_MOST_SHAPES = 16  # Formats are guessed from so many in each batch.
_PLAIN_NUMBER = re.compile(r"-?\d{1,11}(\.\d*)?")
# Applied in this order to a shape whose digits are all 9.
_FIELDS = (
    (r"^9999(-?)W99(-?)9$", r"%G\1W%V\2%u"),
    (r"^9999(-?)W99$", r"%G\1W%V"),
    (r"^9{8}([T _-]?)9{6}(?=[.,]9|999$|\D|$)", r"%Y%m%d\1%H%M%S"),
    (r"^9{8}([T _-]?)9{4}(?!9)", r"%Y%m%d\1%H%M"),
    (r"^9{8}(?!9)", "%Y%m%d"),
    (r"^9999:99:99", "%Y:%m:%d"),
    (r"(?<!9)(?<![-+]99)9?9:99:99(?!9|:9)", "%H:%M:%S"),
    (r"(?<!9)(?<![-+])9?9:99(?!9)", "%H:%M"),
    (r"(?<=9[-_ T])9?9([-.])99(?:\1)99(?=$|[.,]999| ?[AP]M)", r"%H\1%M\1%S"),
    (r"9?9([時时点시] ?)9?9(?=[分분])", r"%H\1%M"),
    (r"9?9(?=[秒초])", "%S"),
    (r"(?<=%S)([.,]?)9{1,9}", r"\1%f"),
    (r"(?i)(?<=%[MSf])( ?)[AP]M\b", r"\1%p"),
    (r"(%[MSfp](?: 9999)? ?(?:GMT|UTC)?)[-+]99:99", r"\1%:z"),
    (r"(%[MSfp](?: 9999)? ?(?:GMT|UTC)?)[-+]9999", r"\1%z"),
    (rf"\b(?:UTC|{'|'.join(ZONE_NAMES)})\b(?!%:?z)", "%Z"),
    (r"(?<!9)9999(?!9)", "%Y"),
)
_LITERALS = re.compile(r"(?:%:?\w|[-/.,:_ \[\]年月日時时点分秒년월일시분초TWZ]|at|GMT|UTC|(?<!9)9?9(?!9))+")
_FRACTION_OR_OFFSET = re.compile(r"(?<=\d\d[:.]\d\d)[.,]\d{3,9}\b|(?<=[ T])[-+]\d{4}\b")
_WORD = re.compile(r"(?<![%A-Za-z])[A-Za-z]{3,9}(?![A-Za-z])")


def likely_formats(values: pa.Array, shapes: Shapes, earlier: str | None) -> set[str]:
    """Collect the usual formats that match a shape, and guesses for the commonest of the other shapes."""
    promising = Counter({shape: count for shape, count in shapes.items() if _PROMISING.match(shape)})
    usual = {format: matching(promising, pattern_of(format)) for format in _usual_formats(promising)}
    formats = {format for format, found in usual.items() if found} | ({earlier} if earlier else set())
    others = (shapes - sum(usual.values(), Counter())).most_common(_MOST_SHAPES)
    for guess in {format for shape, _ in others for format in _guess_formats(shape)}:
        with suppress(ValueError):  # It may have a part of a date twice.
            pattern_of(guess)
            formats.add(guess)
    if 2 * matching(shapes, r"\d{6,14}").total() > shapes.total():
        formats |= DOUBTFUL_FORMATS.intersection(compact_formats(values))
    return formats | {YEAR_FIRST[format] for format in formats if format in YEAR_FIRST}


def _usual_formats(shapes: Shapes) -> list[str]:
    """Select the usual formats whose marks and month names the shapes have: compiling all is slow."""
    text = "\n".join(shapes)
    marks = {*text, " "}
    has_words = bool(re.search("[A-Za-z]{3}", text))
    formats = [f for f in USUAL_FORMATS if text and marks >= set(re.sub("%.", "", f.removesuffix(CLOCK)))]
    return [format for format in formats if has_words or "%b" not in format.lower()]


@lru_cache(maxsize=1024)
def _guess_formats(shape: str) -> list[str]:
    """Guess formats for a shape that is in none of the usual ones."""
    digits = shape.count("9") + shape.count("0")
    if len(shape) > _LONGEST or "%" in shape or digits < 3 or _PLAIN_NUMBER.fullmatch(shape):
        return []
    format = re.sub(" +", " ", shape.replace("0", "9"))
    for pattern, directive in _FIELDS:
        format = re.sub(pattern, directive, format, count=1)
    format = format.replace("%H", "%I") if "%p" in format else format
    named = filter(_LITERALS.fullmatch, _with_names(format))
    return [re.sub("9+", "%{}", format).format(*order) for format in named for order in _orders(format)]


def _with_names(format: str) -> list[str]:
    """Put directives in the place of the names of months and weekdays. May is both %b and %B."""
    words = _WORD.findall(format)
    template = _WORD.sub("{}", format.replace("{", "?").replace("}", "?"))
    options = [[f"%{key}" for key in NAMES if word.title() in NAMES[key]] or [word] for word in words]
    return [template.format(*chosen) for chosen in product(*options)] if len(words) <= 4 else []


def _orders(format: str) -> list[str]:
    """List the orders of date parts that the format's remaining numbers may have."""
    numbers = len(re.findall("9+", format))
    has_clock = "%M" in format
    if "%d" in format or "%V" in format:
        return [""] * (numbers == 0)
    if "%b" in format or "%B" in format:
        return {1: ["d"] * ("%Y" in format or has_clock), 2: ["dy"] * ("%Y" not in format)}.get(numbers, [])
    if "%Y" not in format:
        return ["dmy", "mdy"] * (numbers == 3 and has_clock)
    if numbers == 1:
        return ["m"] * bool(re.search("[月월]", format))
    return (["md"] if format.find("%Y") < format.find("9") else ["dm", "md"]) * (numbers == 2)


def look_like_times(levels: Levels) -> bool:
    """Whether text with many rare values has the year, the date or the clock that times have."""
    rare = levels.counts[levels.counts < FEW_CELLS]
    if levels.is_complete and (len(rare) < FEW_CELLS or rare.sum() <= 0.05 * levels.counts.sum()):
        return False
    cells = levels.values[:100].to_pylist()
    return sum(map(_looks_like_a_time, cells)) >= 0.8 * len(cells)


def _looks_like_a_time(cell: str) -> bool:
    numbers = re.findall(r"\d+", _FRACTION_OR_OFFSET.sub("", cell))
    years = [number for number in numbers if re.fullmatch(r"(19|20)\d\d", number)]
    parts = [int(number) for number in numbers if len(number) <= 2]
    is_short = len(cell) <= 80 and len(re.findall(r"[^\W\d]+", re.sub(r"\(.*\)$", "", cell))) <= 6
    is_other = re.search('[@{"]', cell)  # An address, or JSON.
    if not is_short or is_other or len(years) + len(parts) < len(numbers) or max(parts, default=60) > 59:
        return False
    return len(years) == 1 or bool(re.search(r"^\d\d?(\W)\w+\1\d\d\b|\b\d\d?:\d\d\b", cell))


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
        days = unique(days)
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

    def is_plausible(self, format: str) -> bool:
        """Whether a doubtful format fills a calendar, as serial numbers and codes such as 100203 do not."""
        if format not in DOUBTFUL_FORMATS:
            return True
        if "%d" not in format:
            return len(self.months) == 12 and len(self.years) > 1
        return len(self.months) > 2 and len(self.days) >= 15 and max(self.days) >= 28


def compact_formats(values: pa.Array) -> list[str]:
    """Find the formats of digits alone, such as 210420, in which most of a sample of cells are dates."""
    cells = values[:: max(1, len(values) // _CELLS_TRIED)].to_pylist()
    length = sorted(map(len, cells))[len(cells) // 2]
    digits = [cell for cell in cells if len(cell) == length and cell.isdigit()]
    spare = len(cells) // 5 - (len(cells) - len(digits))
    return [format for format in _BY_LENGTH.get(length, ()) if _are_dates(digits, format, spare)]


def _are_dates(cells: Sequence[str], format: str, spare: int) -> bool:
    """Whether at most `spare` of the cells are no plausible dates."""
    for cell in cells:
        with suppress(ValueError):
            spare += 1900 <= dt.datetime.strptime(cell, format).year < 2100
        if (spare := spare - 1) < 0:
            break
    return spare >= 0
