"""Tell a table's first row of data from a header, by comparing each of its cells with those below.

Find the header, and other rows that are not data, in the cells of a CSV file or a sheet.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, TypeAlias

from arfsynth.columns.identifiers import patterns
from arfsynth.columns.identifiers.vocabulary import fold, known_names
from arfsynth.core.errors import DataError, UsageError, warn
from arfsynth.core.settings import ReadSettings
from arfsynth.io.layout import Layout, check_names
from arfsynth.io.spellings.kinds import OTHER_MARKERS, PROGRAM_MARKERS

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


_TOP_ROWS, _SAMPLE_CELLS = 60, 5000
_FIGURE = re.compile(r"[-+]?[\d.,]*\d")
_TOTAL = re.compile(r"(grand )?totals?|totale?|sum|summe|gesamt|合計|合计|总计|합계|итого", re.IGNORECASE)


@dataclass(frozen=True)
class TextRow:
    start: int  # The index of its first line, and of the line after its last.
    stop: int
    cells: list[str]

    @property
    def extent(self) -> int:
        """Its length without the empty cells at its end."""
        return next((length for length in range(len(self.cells), 0, -1) if self.cells[length - 1]), 0)


@dataclass(frozen=True)
class FoundHeader:
    row: TextRow  # Of no lines, if the table has none.
    names: list[str]
    padding: int  # How many empty cells follow the columns in each row.
    stop: int  # The index of the line after it, and after its row of units.


def top_rows(rows: Iterable[TextRow]) -> list[TextRow]:
    """The first rows that are not blank: 60, or more if they are short."""
    top: list[TextRow] = []
    cells = 0
    for row in (row for row in rows if row.extent):
        top.append(row)
        if (cells := cells + len(row.cells)) >= _SAMPLE_CELLS and len(top) >= _TOP_ROWS:
            break
    return top


def find_header(name: str, rows: list[TextRow], settings: ReadSettings, like: Layout | None) -> FoundHeader:
    """The header in a table's `top_rows`, from `header_line` on."""
    has_header = _has_header(settings)
    if has_header is None and like and not like.has_header:
        is_named = not like.columns.keys().isdisjoint(rows[0].cells)
        has_header = None if is_named or len(rows[0].cells) < len(like.cell_names) else False
    at = 0 if settings.header_line or has_header is False else _below_titles(rows[:_TOP_ROWS], has_header)
    header, body = rows[at], rows[at + 1 :]
    if has_header is False:
        header, body = TextRow(0, 0, [f"column_{n + 1}" for n in range(len(header.cells))]), rows
    elif has_header is None and not _is_known(header, like):
        _refuse_data(header, body)
    if at:
        warn(
            f"{name}: took line {header.start + 1} as the header. Confirm or change that with --header-line."
        )
    if header.stop and body and _has_units(name, body, settings):
        return _name_columns(header, body[1:_TOP_ROWS], body[0].stop)
    return _name_columns(header, body[:_TOP_ROWS], header.stop)


def usual_width(rows: Sequence[TextRow]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def looks_like_totals(cells: Sequence[str]) -> bool:
    """Whether the filled cells of a row are a word for "total" and figures."""
    label, *figures = cells
    return bool(
        _TOTAL.fullmatch(label.rstrip(": ")) and figures and all(re.search(r"\d", f) for f in figures)
    )


def warn_of_totals(name: str) -> None:
    warn(f"{name}: left out the last row as totals. Confirm that with --totals-row, or give --no-totals-row.")


def keeps_empty_rows(name: str, count: int, settings: ReadSettings, could_be_data: bool) -> bool:
    """Whether so many rows of only empty cells are rows of missing values, or a spreadsheet's blank rows."""
    if settings.empty_rows or not count or could_be_data:
        return settings.empty_rows != "skip"
    rows = f"{count:,} empty {'row' if count == 1 else 'rows'}"
    warn(f"{name}: left out {rows}. Confirm that with --empty-rows skip, or give --empty-rows keep.")
    return False


def _has_header(settings: ReadSettings) -> bool | None:
    if settings.header_line is None:
        return settings.header
    if settings.header is not None and settings.header != (settings.header_line > 0):
        raise UsageError(
            f"--header-line {settings.header_line} contradicts --{'no-' * (not settings.header)}header."
        )
    return settings.header_line > 0


def _has_units(name: str, body: list[TextRow], settings: ReadSettings) -> bool:
    """Whether the row below the header is to be left out."""
    if settings.units_row is not None:
        return settings.units_row
    if found := looks_like_units(body[0].cells, [row.cells for row in body[1:_TOP_ROWS]]):
        warn(
            f"{name}: left out line {body[0].start + 1} as units or a second header. "
            "Confirm that with --units-row, or give --no-units-row."
        )
    return found


def _is_known(header: TextRow, like: Layout | None) -> bool:
    """Whether most of its cells name columns of the earlier table."""
    known = {name.strip().casefold() for name in like.cell_names} if like else set()
    return 2 * sum(cell.casefold() in known for cell in header.cells) > header.extent


def _refuse_data(header: TextRow, body: list[TextRow]) -> None:
    """A row that is taken for the header gets published, so the message does not quote it."""
    if looks_like_data(header.cells, [row.cells for row in body]):
        raise DataError(
            f"line {header.start + 1} looks like the rows below it, not like a header.\n"
            "Give --no-header if the table has none, or --header if that line does name the columns."
        )


def _below_titles(rows: list[TextRow], has_header: bool | None) -> int:
    """The index of the first row that is more than a title, a note or a comment."""
    usual = usual_width(rows)
    width = min(usual, max(row.extent for row in rows))
    for at, row in enumerate(rows):
        is_comment = row.cells[0].startswith("#") and len(row.cells) != usual
        if is_comment or 2 * row.extent <= width:
            continue
        is_sparse = 2 * sum(map(bool, row.cells)) <= width
        if is_sparse and _is_second_header(rows[at + 1 :]):  # It heads groups of columns.
            continue
        is_unsure = at and not has_header and any(map(_FIGURE.fullmatch, row.cells))
        if is_unsure and (
            at + 1 == len(rows) or looks_like_data(row.cells, [r.cells for r in rows[at + 1 :]])
        ):
            raise DataError(
                f"line {row.start + 1} has more cells than those above, yet does not look like a header. "
                "Check --separator, or give the header's line with --header-line, or --no-header."
            )
        return at
    return 0


def _is_second_header(body: list[TextRow]) -> bool:
    """Whether the first row has words, and no number, above columns of numbers."""
    if len(body) < 3 or any(_FIGURE.fullmatch(cell) for cell in body[0].cells):
        return False
    columns = zip(*(row.cells for row in body), strict=False)
    tops = [top for top, *rest in columns if any(rest) and all(map(_FIGURE.fullmatch, filter(None, rest)))]
    return len(set(tops) - {""}) >= 2


def _name_columns(header: TextRow, body: list[TextRow], stop: int) -> FoundHeader:
    count = min(len(header.cells), max(row.extent for row in (header, *body)))
    names = [cell or f"Unnamed: {index}" for index, cell in enumerate(header.cells[:count])]  # As in pandas.
    check_names(names)
    padded = [row for row in body if row.extent <= count]
    return FoundHeader(header, names, max(0, usual_width(padded or [header]) - count), stop)
