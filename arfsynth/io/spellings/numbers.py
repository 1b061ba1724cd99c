"""Parse and spell numbers with their marks, signs and units, and tell them from codes.

Read as numbers, the code 007 would lose its zeros, and 1.10 would become 1.1. A cell with several
measurements, such as 125/95 or 10 x 20 cm, is read as a column for each of those *pieces*.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import require
from arfsynth.core.errors import DataError
from arfsynth.io.spellings import Hints, Levels, Mark, Match, Shapes, commonest, join, matching

THOUSANDS = ("", ",", ".", " ", "\u00a0", "\u202f", "'", "’")
_INFINITY = "[-+]?(?i:inf|infinity)"


@dataclass(frozen=True)
class NumberSpelling:
    decimal: Mark = "."
    thousands: str = ""
    decimals: int = 0  # The fewest that are written, as in 12.50. Spelling never rounds.
    exponents: bool = False  # Whether very large and very small numbers may have one.
    prefix: str = ""
    suffix: str = ""
    negative: Literal["-1", "−1", "1-", "(1)"] = "-1"
    plus: bool = False  # Whether positive numbers have their sign.

    def __post_init__(self) -> None:
        require(self.thousands in THOUSANDS and 0 <= self.decimals <= 400, "spelling of numbers")

    @property
    def pattern(self) -> str:
        prefix = re.escape(self.prefix)
        rest = f"(?:{self._digits}){re.escape(self.suffix)}"
        signed = rf"(?:[-+−]?{prefix}|{prefix}[-−]){rest}|\({prefix}{rest}\)|{prefix}{rest}-|{_INFINITY}"
        return rf"{signed}|{prefix}(?:\({rest}\)|-)" if prefix else signed  # In accounts, $- is zero.

    @property
    def _digits(self) -> str:
        mark = re.escape(self.decimal)
        grouped = rf"[1-9]\d{{0,2}}(?:[{self.thousands}]\d{{3}})+|" if self.thousands else ""
        return rf"(?:(?:{grouped}\d+)(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d{{1,3}})?"

    def parse(self, text: pa.Array, type: pa.DataType) -> pa.Array:
        is_bare = pc.match_substring_regex(text, r"^-?\d+$" if self.decimal == "," else r"^-?\d+(\.\d+)?$")
        if self.prefix or self.suffix or is_bare.false_count:
            text = self._bare(text)
        if not pa.types.is_integer(type):
            return text.cast(type)
        if pc.match_substring(text, ".").true_count:
            text = pc.replace_substring_regex(text, r"\.0*$", "")
        try:
            return text.cast(type)
        except pa.ArrowInvalid:
            raise DataError('not all its numbers are 64-bit integers. Set its type to "number".') from None

    def _bare(self, text: pa.Array) -> pa.Array:
        """Reduce numbers to what Arrow reads, and anything else to null."""
        if self.prefix:
            text = pc.if_else(pc.equal(text, f"{self.prefix}-"), f"{self.prefix}0{self.suffix}", text)
        text = pc.if_else(pc.match_substring_regex(text, f"^(?:{self.pattern})$"), text, None)
        digits = pc.extract_regex(text, f"(?P<digits>{self._digits}|(?i:inf))").flatten()[0]
        if self.thousands:
            digits = pc.replace_substring(digits, self.thousands, "")
        sign = pc.if_else(pc.match_substring_regex(text, r"^\D*[-−(]|-$"), "-", "")
        return join(sign, pc.replace_substring(digits, ",", "."))

    def spell(self, values: pa.Array) -> pa.Array:
        text = self._arrow_text(values)
        if self != NumberSpelling(decimals=self.decimals, exponents=self.exponents):
            return self._restyled(text)
        if not self.decimals:
            return text
        is_short = pc.invert(pc.match_substring_regex(text, rf"\.\d{{{self.decimals}}}")).fill_null(False)
        return pc.replace_with_mask(text, is_short, self._restyled(text.filter(is_short)))

    def _restyled(self, text: pa.Array) -> pa.Array:
        pattern = r"^(?P<sign>-?)(?P<whole>\d+)\.?(?P<fraction>\d*)(?P<exponent>.*)$"
        sign, whole, fraction, exponent = pc.extract_regex(text, pattern).flatten()
        fraction = pc.ascii_rpad(fraction, self.decimals, "0")
        mark = pc.if_else(pc.equal(fraction, ""), "", self.decimal)
        if self.thousands:
            backwards = pc.replace_substring_regex(pc.utf8_reverse(whole), r"\d{3}", rf"\0{self.thousands}")
            whole = pc.utf8_ltrim(pc.utf8_reverse(backwards), self.thousands)
        number = join(self.prefix, whole, mark, fraction, exponent, self.suffix)
        before, after = self.negative.split("1")
        positive = pc.if_else(pc.equal(text, "0"), number, join("+", number)) if self.plus else number
        return pc.coalesce(pc.if_else(pc.equal(sign, "-"), join(before, number, after), positive), text)

    def _arrow_text(self, values: pa.Array) -> pa.Array:
        """Format values as the shortest text that reads back as the same value."""
        text = values.cast(pa.string())
        if pa.types.is_integer(values.type) or (self.exponents and pa.types.is_floating(values.type)):
            return text
        scientific = pc.match_substring(text, "e", ignore_case=True).fill_null(False)
        in_full = [
            np.format_float_positional(value, trim="-") if isinstance(value, np.floating) else f"{value:f}"
            for value in values.filter(scientific).to_numpy(zero_copy_only=False)
        ]
        return pc.replace_with_mask(text, scientific, pa.array(in_full, pa.string()))


_CODE = r"0\d.*|\+\d{8,}"  # A postal code, say, or a telephone number.
_LETTERED = r"\d{2,}E\d+"  # No program writes an exponent so.
_TWENTY_DIGITS = "9" * 20
_AS_TEXT = "read as text, since {}. Set its type to settle it."
_FEW_CODES = _AS_TEXT.format("a few of its numbers look like codes")
_SPELLED_CODES = _AS_TEXT.format("it spells equal numbers in two ways, as codes do")
_MERGED = 'equal numbers in two spellings are taken as one. Set its type to "number", or "text" for codes.'
_MOST_TWINS = 30  # More come from two programs that wrote one measurement.


def _match_codes(
    spelling: NumberSpelling, found: Shapes, levels: Levels, *, fits_a_type: bool
) -> Match[None] | None:
    """Match the cells as text, if those that `spelling` explains, whose shapes are `found`, are codes."""

    def as_text(reason: str, warning: str | None = None) -> Match[None]:
        return Match(None, pa.string(), found.total(), spelling.pattern, reason, warning)

    if codes := matching(found, _CODE):
        are_few = 100 * codes.total() <= found.total() and len(set(map(len, found))) > 1
        start = "plus" if commonest(codes).startswith("+") else "zero"
        return as_text(f"codes with a leading {start}", _FEW_CODES if are_few else None)
    if not fits_a_type or found.keys() == {_TWENTY_DIGITS}:
        return as_text("codes too long to be integers")
    if matching(found, _LETTERED) and not any(spelling.decimal in shape for shape in found):
        return as_text("codes with an E", _FEW_CODES)
    if levels.is_categorical():
        twins = _count_twins(_spellings_by_value(spelling, found, levels), spelling.decimal)
        if 0 < twins <= _MOST_TWINS:
            return as_text("codes that differ only in spelling", _SPELLED_CODES)
    return None


def _spellings_by_value(spelling: NumberSpelling, found: Shapes, levels: Levels) -> dict[float, set[str]]:
    """Group the frequent cells by value, without thousands separators. Empty if none can be equal."""
    forms = {
        (shape[0] == "+", "e" in shape.lower(), bool(re.search(r"\d", whole)), mark, len(fraction))
        for shape in found
        for whole, mark, fraction in [shape.partition(spelling.decimal)]
    }
    if len(forms) < 2 or max(shape.count("9") for shape in found) > 15:  # Floats merge longer ones.
        return {}
    text = levels.frequent()
    if not pc.match_substring_regex(text, r"[+eE]|^\D*[.,]|[.,](\d*0)?\D*$").true_count:  # All are plain.
        return {}
    cells: dict[float, set[str]] = defaultdict(set)
    for value, cell in zip(spelling.parse(text, pa.float64()).to_pylist(), text.to_pylist(), strict=True):
        if value is not None:
            cells[value].add(cell.replace(spelling.thousands, "").lstrip("" if value else "-−"))
    return cells


def _count_twins(cells: dict[float, set[str]], mark: str) -> int:
    """Count the numbers that have two spellings in the way that codes do: +44 and 44, or 1.10 beside 1.9.

    Programs differ on 0 and 0.0, on 0.5 and .5, and on whole numbers as 3 or 3.0, so those do not count.
    """
    zero = f"{mark}0" * all(map(float.is_integer, cells))
    nonzero = (own for value, own in cells.items() if value)
    spellings = [{re.sub(r"^(-?)(?=[.,])", r"\g<1>0", cell) for cell in own} for own in nonzero]
    twins = sum(len({cell.removesuffix(zero) for cell in own}) > 1 for own in spellings)
    split = [cell.partition(mark) for own in spellings for cell in own]
    short = {whole for whole, _, rest in split if re.fullmatch("[1-9]", rest)}
    return twins or len(short & {whole for whole, _, rest in split if re.fullmatch("[1-9]0", rest)})


_CURRENCY = "[$€£¥₹₩]"
_UNIT = "%|°[CF]?|[kcm]?m|[km]?g|lbs?|ml|kWh|EUR|USD|GBP|CHF"
_AFFIXES = re.compile(rf"[-+−(]?((?:{_CURRENCY} ?)?)[-−(]?[\d.,].*?((?:\s?(?:{_UNIT}|{_CURRENCY}))?)[-)]?")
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
            self.least = min(self.least, int(least))
            self.greatest = max(self.greatest, int(greatest))


def match_numbers(
    shapes: Shapes, extremes: Extremes, levels: Levels, hints: Hints
) -> Match[NumberSpelling | None] | None:
    """Find the spelling that explains most cells. Codes that only look like numbers are matched as text."""
    spellings = _best_spellings(shapes)
    if not spellings:
        return None
    mark = hints.decimal or hints.evident_decimal or "."
    spelling, found = spellings.get(mark) or next(iter(spellings.values()))
    spelling = _with_details(spelling, found)
    type = _arrow_type(spelling, found, extremes, hints.type)
    remark = None
    if hints.type is None:
        if codes := _match_codes(spelling, found, levels, fits_a_type=type is not None):
            return codes
        cells = _spellings_by_value(spelling, found, levels)
        if any(len(own) > 1 for own in cells.values()) or _count_twins(cells, spelling.decimal):
            remark = _MERGED
    doubt = _WHICH_MARK if len(spellings) > 1 and not _is_settled(found, hints) else None
    type = type or pa.float64()
    return Match(spelling, type, found.total(), spelling.pattern, _describe(spelling, type), doubt, remark)


def evident_decimal(shapes: Shapes) -> str | None:
    """Return the decimal mark, if the column leaves no doubt of it."""
    spellings = _best_spellings(shapes)
    if len(spellings) == 1:
        ((mark, (_, found)),) = spellings.items()
        if 2 * found.total() > shapes.total() and any(mark in shape for shape in found):
            return mark
    return None


def _best_spellings(shapes: Shapes) -> dict[str, tuple[NumberSpelling, Shapes]]:
    """Find the spellings that explain most cells, by decimal mark: two only if their values differ."""
    affixes = {found.groups() for shape in shapes if (found := _AFFIXES.fullmatch(shape))} or {("", "")}
    characters = {"", *"".join(shapes)}
    marks: list[Mark] = [".", ","] if characters & {".", ","} else ["."]
    candidates = [
        NumberSpelling(decimal, thousands, prefix=prefix, suffix=suffix)
        for prefix, suffix in sorted(affixes)
        for thousands in THOUSANDS
        for decimal in marks
        if thousands in characters and thousands != decimal
    ]
    spellings = [(spelling, matching(shapes, spelling.pattern)) for spelling in candidates]
    most = max(found.total() for _, found in spellings)
    best = {each.decimal: (each, found) for each, found in spellings[::-1] if found.total() == most}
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
    positional = [shape for shape in found if not re.search(r"[eEiI]|^\D*$", shape)]
    decimals = [shape.partition(spelling.decimal)[2].count("9") for shape in positional]
    styles: dict[Literal["-1", "−1", "1-", "(1)"], str]
    styles = {"-1": r"\D*-.+", "−1": ".*−.*", "1-": r".*\d.*-", "(1)": r".*\)"}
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
    """Choose the wanted type if it holds the values, else the natural one. None beyond 64-bit integers."""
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
    is_whole = pa.types.is_integer(type)
    features = ["a decimal comma"] * (spelling.decimal == "," and not is_whole)
    features += ["thousands separators"] * bool(spelling.thousands)
    features += ["a unit"] * bool(spelling.prefix or spelling.suffix)
    noun = "whole numbers" if is_whole else "numbers"
    return f"{noun} with {' and '.join(features)}" if features else noun


_NUMBER = r"-?\d+(?:\.\d+)?"
_IN_SHAPE = re.compile(r"(?:(?<!\d)-)?\d+(?:\.\d+)?")
_PIECE_UNIT = r"(?:['\"°%]| ?(?:[kcm]?m|[km]?g|ft|in|st|lbs?|oz|h|min|s|mmHg|px))?"
_BETWEEN = rf"{_PIECE_UNIT} ?(?:[-–/:x×*;|±]|, |to) ?|(?=[^#]){_PIECE_UNIT} ?|,"
# A shape with # for each number.
_TEMPLATE = re.compile(rf"(?:[(\[]|POINT ?\()?#(?:(?:{_BETWEEN})#){{1,2}}{_PIECE_UNIT}[)\]]?")
_FEW_LEVELS = 50  # Up to so many, such as age bands or scores, are categories.
_UNIQUE_CELLS = 200  # So many whole numbers without one repeat are keys.


@dataclass(frozen=True)
class Piece:
    """One of the numbers in the cells of `column`. `literals` are the text before, between and after them."""

    column: str
    index: int
    literals: tuple[str, ...]

    def __post_init__(self) -> None:
        require(_TEMPLATE.fullmatch("#".join(self.literals)) is not None, "cell of several numbers")
        require(0 <= self.index < len(self.literals) - 1, "cell of several numbers")

    @property
    def name(self) -> str:
        return f"{self.column}.{self.index + 1}"

    def extract(self, text: pa.Array) -> pa.Array:
        """Extract this number's text from each cell; null from a cell of another form."""
        return pc.extract_regex(text, f"^{_piece_pattern(self.literals)}$").flatten()[self.index]


def usual_literals(shapes: Shapes) -> tuple[str, ...] | None:
    """Find the text round the numbers in the commonest form of cell, if that has two or three."""
    templates: Counter[str] = Counter()
    for shape, count in shapes.items():
        templates[_IN_SHAPE.sub("#", shape.replace("#", "?"))] += count
    template = commonest(templates) if templates else ""
    return tuple(template.split("#")) if _TEMPLATE.fullmatch(template) else None


def find_literals(shapes: Shapes, levels: Levels) -> tuple[str, ...] | None:
    """Return `usual_literals`, unless the cells look like categories, codes or keys."""
    are_few = len(levels) <= min(_FEW_LEVELS, max(shapes.total() // 2, 8))
    if are_few or not (literals := usual_literals(shapes)):
        return None
    cells = filter(None, map(re.compile(_piece_pattern(literals)).fullmatch, levels.values.to_pylist()))
    numbers = [number.lstrip("-") for cell in cells for number in cell.groups()]
    if not numbers or sum(bool(re.match(r"0\d", number)) for number in numbers) > len(numbers) / 100:
        return None
    if any("." in number for number in numbers) or re.search("[a-z×*'±]", "".join(literals)):
        return literals
    # Bare whole numbers may as well be phone numbers, case numbers or dates.
    is_unique = levels.counts.max() == 1 and len(levels) >= _UNIQUE_CELLS
    longest = max(map(len, numbers))
    is_code = longest > 3 or " " in literals or is_unique
    return None if is_code or (len(literals) > 3 and (literals[1] != "/" or longest < 3)) else literals


def match_piece(shapes: Shapes, piece: Piece) -> Match[NumberSpelling]:
    pattern = _piece_pattern(piece.literals)
    found = matching(shapes, pattern)
    cells = filter(None, map(re.compile(pattern).fullmatch, found))
    decimals = [len(cell[piece.index + 1].partition(".")[2]) for cell in cells]
    type = pa.float64() if any(decimals) else pa.int64()
    reason = f"number {piece.index + 1} of cells such as {'9'.join(piece.literals)}"
    return Match(NumberSpelling(decimals=min(decimals, default=0)), type, found.total(), pattern, reason)


def _piece_pattern(literals: tuple[str, ...]) -> str:
    """Build a pattern with a group for each number. Spaces may vary, unless only they part numbers."""
    texts = [text if text == " " else " *".join(["", *map(re.escape, text.split()), ""]) for text in literals]
    return texts[0] + "".join(f"(?P<n{index}>{_NUMBER}){text}" for index, text in enumerate(texts[1:]))
