"""Tell codes from numbers. Read as numbers, 007 would lose its zeros, and 1.10 would become 1.1."""

import re
from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.tables.spellings.levels import Levels
from arfsynth.tables.spellings.match import Match
from arfsynth.tables.spellings.numbers import NumberSpelling
from arfsynth.tables.spellings.shapes import Shapes, commonest, matching

_CODE = r"0\d.*|\+\d{8,}"  # A postal code, say, or a telephone number.
_LETTERED = r"\d{2,}E\d+"  # No program writes an exponent so.
_TWENTY_DIGITS = "9" * 20
_FEW_CODES = "read as text, since a few of its numbers look like codes. Set its type to settle it."
_SPELLED_CODES = (
    "read as text, since it spells equal numbers in two ways, as codes do. Set its type to settle it."
)
_MERGED = 'equal numbers in two spellings are taken as one. Set its type to "number", or "text" for codes.'
_MOST_TWINS = 30  # More come from two programs that wrote one measurement.


def match_codes(
    spelling: NumberSpelling, found: Shapes, levels: Levels, *, fits_a_type: bool
) -> Match[None] | None:
    """A match as text, if the cells that `spelling` explains, whose shapes are `found`, are codes."""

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


def merge_warning(spelling: NumberSpelling, found: Shapes, levels: Levels) -> str | None:
    """A warning, if reading the cells as numbers merges frequent ones, such as 1 and 1.0."""
    cells = _spellings_by_value(spelling, found, levels)
    is_merged = any(len(own) > 1 for own in cells.values()) or _count_twins(cells, spelling.decimal)
    return _MERGED if is_merged else None


def _spellings_by_value(spelling: NumberSpelling, found: Shapes, levels: Levels) -> dict[float, set[str]]:
    """The frequent cells, without thousands separators or the sign of zero. Empty if none can be equal."""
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
    """How many numbers have two spellings in the way that codes do: +44 and 44, or 1.10 beside 1.9.

    Programs differ on 0 and 0.0, on 0.5 and .5, and on whole numbers as 3 or 3.0, so those do not count.
    """
    zero = f"{mark}0" * all(map(float.is_integer, cells))
    spellings = [
        {re.sub(r"^(-?)(?=[.,])", r"\g<1>0", cell) for cell in own} for value, own in cells.items() if value
    ]
    twins = sum(len({cell.removesuffix(zero) for cell in own}) > 1 for own in spellings)
    split = [cell.partition(mark) for own in spellings for cell in own]
    short = {whole for whole, _, rest in split if re.fullmatch("[1-9]", rest)}
    return twins or len(short & {whole for whole, _, rest in split if re.fullmatch("[1-9]0", rest)})
