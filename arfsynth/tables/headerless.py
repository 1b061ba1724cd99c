"""Tell a table's first row of data from a header, by comparing each of its cells with those below."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, TypeAlias

from arfsynth.identifiers import patterns
from arfsynth.identifiers.vocabulary import fold, known_names
from arfsynth.tables.spellings.census import OTHER_MARKERS, PROGRAM_MARKERS

Verdict: TypeAlias = Literal["like", "unlike", "a word over figures", "unknown"]

_MISSING = frozenset(("", *PROGRAM_MARKERS, *OTHER_MARKERS))
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d{1,2})?")
_FIGURES = re.compile(r"[\d@]")
_YEAR = re.compile(r"(1[89]|2[01])\d\d")
_UNIT = re.compile(
    r"[(\[].+[)\]]|[%‰$€£¥]|°[CF]?|\w{1,4}/\w{1,4}|[kcmµ]?[mgsl][23²³]?|[mk]?[LVW]|[hk]?Pa|lbs?|kWh|mmHg"
    r"|min|h|days|years|EUR|USD|GBP|CHF"
)
_BOUND = re.compile(r"[-+<>~≤≥$€£ ]*\d")
_NAMES_READ = 40


def looks_like_data(top: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether the cells that resemble their columns outweigh those that do not."""
    rows = [row for row in body if len(row) >= len(top) and row != top]  # A header may recur.
    columns = zip(*rows[:_NAMES_READ], strict=False) if rows else [()] * len(top)
    if any(map(_is_personal, top, columns)):
        return True
    if _counts_up(top) and not (body and _counts_up(body[0])):
        return False
    verdicts: Counter[Verdict] = Counter()
    for cell, below in zip(top, zip(*rows, strict=False), strict=False):
        verdicts[_compare(cell, [other for other in below if other not in _MISSING])] += 1
        if 4 * verdicts["a word over figures"] > len(top):
            return False
    against = verdicts["unlike"] + 4 * verdicts["a word over figures"]
    return verdicts["like"] > 0 and verdicts["like"] >= against + bool(verdicts["a word over figures"])


def looks_like_units(top: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether a row has units, or mostly words, above columns of figures, and no cell like those below it."""
    rows = [row for row in body if len(row) >= len(top)]
    if len(rows) < 2 or any(map(_BOUND.match, top)):
        return False
    words, filled = [], 0
    for cell, below in zip(top, zip(*rows, strict=False), strict=False):
        if cell not in _MISSING:
            verdict = _compare(cell, [other for other in below if other not in _MISSING])
            if verdict == "like" or cell in below:
                return False
            words += [cell] * (verdict == "a word over figures")
            filled += 1
    is_second_header = len(set(words)) >= 2 and 2 * len(words) > filled
    return is_second_header or any(map(_UNIT.fullmatch, words))


def _is_personal(cell: str, below: Sequence[str]) -> bool:
    """Whether it is an e-mail address or a person's name above others. That outweighs all other cells."""
    others = set(below) - _MISSING
    if patterns.EMAIL.search(cell):
        return 2 * sum(bool(patterns.EMAIL.search(other)) for other in others) >= len(others)
    if len(others) < max(3, len(below) / 2) or not all(map(_is_like_a_name, [cell, *sorted(others)[:3]])):
        return False
    is_name = patterns.is_known_full_name if " " in cell else _is_given_name
    return is_name(cell) and 2 * sum(map(is_name, others)) > len(others)


def _is_like_a_name(cell: str) -> bool:
    return cell[:1].isupper() and patterns.is_name_shaped(cell)


def _is_given_name(cell: str) -> bool:
    return fold(cell) in known_names("first_name")


def _counts_up(cells: Sequence[str]) -> bool:
    """Whether a row numbers its columns from 0, as pandas does, or has a run of years."""
    years = [int(cell) for cell in cells if _YEAR.fullmatch(cell)]
    is_years = len(years) >= 3 and {b - a for a, b in pairwise(years)} in ({1}, {-1}, {5}, {10})
    numbers = list(cells[not cells[0] :])  # The index has no name.
    return is_years or (len(numbers) >= 3 and numbers == [str(index) for index in range(len(numbers))])


def _compare(cell: str, below: list[str]) -> Verdict:
    if cell in _MISSING or not below:
        return "unknown"
    has_figures = sum(bool(_FIGURES.search(other)) for other in below) >= 0.9 * len(below)
    if has_figures and not _FIGURES.search(cell):
        return "a word over figures"
    if cell in below:
        return "like"
    numbers = [other for other in below if _NUMBER.fullmatch(other)]
    if len(numbers) >= 0.9 * len(below):
        return _compare_numbers(cell, numbers) if _NUMBER.fullmatch(cell) else "a word over figures"
    if 4 * len(set(below)) <= len(below):  # A level that no other row has.
        return "unlike"
    if has_figures:
        return "like" if _form(cell) in map(_form, below) else "unlike"
    words = cell.split()  # Of a person's name, say.
    return "like" if len(words) > 1 and {*" ".join(below).split()} >= set(words) else "unknown"


def _compare_numbers(cell: str, below: list[str]) -> Verdict:
    value, *values = (float(number.replace(",", ".")) for number in (cell, *below))
    if cell.isdigit() and all(re.search("[.,]", number) for number in below):
        return "unlike"
    low, high = min(values), max(values)
    # Years are the only numbers that often head a column, so for others the size is enough.
    margin = high - low if _YEAR.fullmatch(cell) else 10 * max(abs(low), abs(high), 1)
    return "like" if low - margin <= value <= high + margin else "unlike"


def _form(cell: str) -> tuple[object, ...]:
    """What e-mail addresses, dates, codes or street addresses have in common with their kind."""
    if "@" in cell:
        return ("@",)
    marks = frozenset(re.sub(r"[^\W_]", "", cell))
    return marks, bool(re.search(r"[^\W\d]", cell)), cell[0].isdigit() or len(cell) > 12, len(cell) // 6
