"""Find the spelling and the type of a column of numbers."""

import re
from dataclasses import replace
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.tables.spellings.codes import match_codes, merge_warning
from arfsynth.tables.spellings.levels import Levels
from arfsynth.tables.spellings.match import Hints, Match
from arfsynth.tables.spellings.numbers import THOUSANDS, NumberSpelling
from arfsynth.tables.spellings.shapes import Shapes, matching

_CURRENCY = "[$€£¥₹₩]"
_UNIT = "%|°[CF]?|[kcm]?m|[km]?g|lbs?|ml|kWh|EUR|USD|GBP|CHF"
_AFFIXES = re.compile(rf"[-+−(]?((?:{_CURRENCY} ?)?)[-−]?[\d.,].*?((?:\s?(?:{_UNIT}|{_CURRENCY}))?)[-)]?")
_WHICH_MARK = "its mark may set off decimals or thousands. Give the decimal mark with --decimal."
_LONG = 19  # Digits from which an integer may not fit in 64 bits.


class Extremes:
    """The range of a column's long integers, and whether any of its decimals is not zero."""

    def __init__(self) -> None:
        self.least = self.greatest = 0
        self.has_fractions = False

    def add(self, values: pa.Array, shapes: Shapes) -> None:
        if not self.has_fractions and any("." in shape or "," in shape for shape in shapes):
            self.has_fractions = pc.match_substring_regex(values, r"[.,]\d*[1-9]").true_count > 0
        if not any(shape.count("9") >= _LONG for shape in shapes):
            return
        whole = values.filter(pc.invert(pc.match_substring_regex(values, r"[a-zA-Z]|[.,]\d{1,2}$")))
        digits = pc.replace_substring_regex(whole, r"[^-\d]", "")
        long = digits.filter(pc.match_substring_regex(digits, r"^-?\d{19,38}$"))
        if len(long):
            least, greatest = pc.min_max(long.cast(pa.decimal128(38))).as_py().values()
            self.least, self.greatest = min(self.least, int(least)), max(self.greatest, int(greatest))


def match_numbers(
    shapes: Shapes, extremes: Extremes, levels: Levels, hints: Hints
) -> Match[NumberSpelling | None] | None:
    """The spelling that explains most cells. Codes that only look like numbers are matched as text."""
    spellings = _best_spellings(shapes)
    if not spellings:
        return None
    mark = hints.decimal or hints.evident_decimal or "."
    spelling, found = spellings.get(mark) or next(iter(spellings.values()))
    spelling = _with_details(spelling, found)
    type = _arrow_type(spelling, found, extremes, hints.type)
    remark = None
    if hints.type is None:
        if codes := match_codes(spelling, found, levels, fits_a_type=type is not None):
            return codes
        remark = merge_warning(spelling, found, levels)
    doubt = _WHICH_MARK if len(spellings) > 1 and not _is_settled(found, hints) else None
    type = type or pa.float64()
    return Match(spelling, type, found.total(), spelling.pattern, _describe(spelling, type), doubt, remark)


def evident_decimal(shapes: Shapes) -> str | None:
    """The decimal mark, if the column leaves no doubt of it."""
    spellings = _best_spellings(shapes)
    if len(spellings) == 1:
        ((mark, (_, found)),) = spellings.items()
        if 2 * found.total() > shapes.total() and any(mark in shape for shape in found):
            return mark
    return None


def _best_spellings(shapes: Shapes) -> dict[str, tuple[NumberSpelling, Shapes]]:
    """By decimal mark, the spellings that explain most cells: two only if they give different values."""
    affixes = {found.groups() for shape in shapes if (found := _AFFIXES.fullmatch(shape))} or {("", "")}
    characters = {"", *"".join(shapes)}
    marks: list[Literal[".", ","]] = [".", ","] if characters & {".", ","} else ["."]
    candidates = [
        NumberSpelling(decimal, thousands, prefix=prefix, suffix=suffix)
        for prefix, suffix in sorted(affixes)
        for thousands in THOUSANDS
        for decimal in marks
        if thousands in characters and thousands != decimal
    ]
    spellings = [(spelling, matching(shapes, spelling.pattern)) for spelling in candidates]
    most = max(found.total() for _, found in spellings)
    best = {
        spelling.decimal: (spelling, found) for spelling, found in spellings[::-1] if found.total() == most
    }
    if len(best) > 1 and not any("." in shape or "," in shape for shape in best["."][1]):
        del best[","]
    return {mark: best[mark] for mark in marks if mark in best and most}


def _is_settled(found: Shapes, hints: Hints) -> bool:
    """Whether the hints tell what the mark in 1,234 or 1.234 is."""
    if hints.decimal:
        return True
    if hints.comma_separated:  # Decimal commas are so rare here that the other column may be a list.
        return hints.evident_decimal != "," or not any("." in shape for shape in found)
    return hints.evident_decimal is not None


def _with_details(spelling: NumberSpelling, found: Shapes) -> NumberSpelling:
    positional = [shape for shape in found if not re.search("[eEiI]", shape)]
    decimals = [shape.partition(spelling.decimal)[2].count("9") for shape in positional]
    styles: dict[Literal["-1", "−1", "1-", "(1)"], str]
    styles = {"-1": r"\D*-.+", "−1": ".*−.*", "1-": ".+-", "(1)": r"\(.*"}
    return replace(
        spelling,
        decimals=min(decimals, default=0),
        exponents=any("e" in shape.lower() for shape in found),
        plus=2 * matching(found, r"\+.*").total() > matching(found, r"(?!0$)[^-−(]*").total(),
        negative=max(styles, key=lambda style: matching(found, styles[style]).total()),
    )


def _arrow_type(
    spelling: NumberSpelling, found: Shapes, extremes: Extremes, wanted: pa.DataType | None
) -> pa.DataType | None:
    """The wanted type if it holds the values, else the natural one. None for integers beyond 64 bits."""
    parts = [[sum(map(str.isdigit, side)) for side in shape.partition(spelling.decimal)] for shape in found]
    digits, decimals = max(part[0] for part in parts), max(part[2] for part in parts)
    is_positional = not any(re.search("[eEiI]", shape) for shape in found)
    if wanted is not None and pa.types.is_floating(wanted):
        return wanted
    if wanted is not None and pa.types.is_decimal(wanted):
        fits = is_positional and decimals <= wanted.scale and digits <= wanted.precision - wanted.scale
        return wanted if fits else pa.float64()
    # pandas writes integers as 3.0 once one of them is missing.
    is_whole = wanted is not None and not extremes.has_fractions and digits < _LONG
    if not is_positional or (any(spelling.decimal in shape for shape in found) and not is_whole):
        return pa.float64()
    if digits <= _LONG and extremes.least >= -(2**63) and extremes.greatest < 2**63:
        return pa.int64()
    is_signed = any(re.search("[-−(]", shape) for shape in found)
    return pa.uint64() if digits <= _LONG + 1 and extremes.greatest < 2**64 and not is_signed else None


def _describe(spelling: NumberSpelling, type: pa.DataType) -> str:
    features = {
        "a decimal comma": spelling.decimal == "," and not pa.types.is_integer(type),
        "thousands separators": spelling.thousands,
        "a unit": spelling.prefix or spelling.suffix,
    }
    listed = " and ".join(feature for feature, present in features.items() if present)
    return ("whole numbers" if pa.types.is_integer(type) else "numbers") + (listed and f" with {listed}")
