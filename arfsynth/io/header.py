"""Find the header, and other rows that are not data, in the cells of a CSV file or a sheet.

A header is published, so a first row of data must not pass for one: each of its cells is compared with those
below.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, pairwise
from typing import Literal, TypeAlias

import numpy as np

from arfsynth.core.arrays import Longs
from arfsynth.core.errors import DataError, UsageError
from arfsynth.core.settings import ReadSettings
from arfsynth.io.layout import check_names
from arfsynth.io.patterns import EMAIL, is_given_name, is_known_full_name, is_name_shaped
from arfsynth.io.source import ReadContext
from arfsynth.io.spellings.kinds import OTHER_MARKERS, PROGRAM_MARKERS

_Resemblance: TypeAlias = Literal["like", "unlike", "a word over figures", "unknown"]

_MISSING = frozenset(("", *PROGRAM_MARKERS, *OTHER_MARKERS))
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d{1,2})?")
_FIGURES = re.compile(r"[\d@]")
_YEAR = re.compile(r"(1[89]|2[01])\d\d")
_UNIT = re.compile(
    r"[(\[].+[)\]]|[%‰$€£¥]|°[CF]?|\w{1,4}/\w{1,4}|[kcmµ]?[mgsl][23²³]?|[mk]?[LVW]|[hk]?Pa|lbs?|kWh|mmHg"
    r"|min|h|days|years|EUR|USD|GBP|CHF"
)
_BOUND = re.compile(r"[-+<>~≤≥$€£ ]*\d")
_PROSE = re.compile(r":(?!\d)|\S+ \S+ \S*[^\W\d]")
_NAMES_READ = 40
_TOP_ROWS = 60
_MOST_NOTES = 30
_SAMPLE_CELLS = 5000
_DATE = re.compile(r"\d{1,4}([-./])\d\d?\1\d{1,4}\b")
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
    repeats: dict[str, str]  # The heading of each column that was renamed, since an earlier one has it too.
    padding: int  # How many empty cells follow the columns in each row.
    stop: int  # The index of the line after it, and after its row of units.


def top_rows(rows: Iterable[TextRow]) -> list[TextRow]:
    """Take the first rows that are not blank: 60, or more if they are short."""
    top: list[TextRow] = []
    cells = 0
    for row in (row for row in rows if row.extent):
        top.append(row)
        if (cells := cells + len(row.cells)) >= _SAMPLE_CELLS and len(top) >= _TOP_ROWS:
            break
    return top


def find_header(rows: list[TextRow], context: ReadContext) -> FoundHeader:
    """Find the header in a table's `top_rows`, from `header_line` on."""
    settings = context.settings
    like = context.like
    has_header = _has_header(settings)
    if has_header is None and like and not like.has_header:
        is_named = not like.columns.keys().isdisjoint(rows[0].cells)
        has_header = None if is_named or len(rows[0].cells) < len(like.cell_names) else False
    at = 0 if settings.header_line or has_header is False else _below_titles(rows[:_TOP_ROWS], has_header)
    header, body = rows[at], rows[at + 1 :]
    known = {name.strip().casefold() for name in like.cell_names} if like else set()
    is_known = 2 * sum(cell.casefold() in known for cell in header.cells) > header.extent
    if has_header is False:
        header = TextRow(0, 0, [f"column_{n + 1}" for n in range(len(header.cells))])
        body = rows
    elif has_header is None and not is_known and _looks_like_data(header, body):
        raise DataError(  # It does not quote the row, which may be someone's.
            f"line {header.start + 1} looks like the rows below it, not like a header.\n"
            "Give --no-header if the table has none, or --header if that line does name the columns."
        )
    if at:
        line = header.start + 1
        if context.is_private:
            raise DataError(f"line {line} seems to be the header. With --epsilon, say so with --header-line.")
        context.warn(f"took line {line} as the header. Confirm or change that with --header-line.")
    if header.stop and body and _has_units(body, context):
        return _name_columns(header, body[1:_TOP_ROWS], body[0].stop, context)
    return _name_columns(header, body[:_TOP_ROWS], header.stop, context)


def usual_width(rows: Sequence[TextRow]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def find_end(
    filled: Longs,
    cells: Callable[[int], list[str]],
    count_like: Callable[[int, int], int],
    context: ReadContext,
) -> int:
    """Count the rows above a table's totals and notes, from the number of `filled` cells in each.

    `cells(row)` reads a row, and `count_like(row, column)` counts the cells of a column that equal that one.
    """
    end = len(filled)
    if notes := _notes_at_end(filled, cells, context):
        context.warn("left out the notes below the table. If they are rows, give --empty-rows keep.")
        end = notes
    rows = np.flatnonzero(filled[:end])[-2:].tolist()
    if rows and _is_totals_row(cells(rows[-1]), partial(count_like, rows[-1]), context):
        end = rows[0] + 1 if len(rows) > 1 else 0
    return end


def _notes_at_end(filled: Longs, cells: Callable[[int], list[str]], context: ReadContext) -> int:
    """Find the empty row after which only lone cells follow, unless such rows are usual. Else 0."""
    if filled.max(initial=0) <= 2 or context.settings.empty_rows == "keep" or context.is_private:
        return 0
    start = int(np.flatnonzero(filled > 1)[-1]) + 1
    notes = np.flatnonzero(filled[start:]) + start
    if not len(notes) or filled[start] or 10 * np.count_nonzero(filled[:start] == 1) > start:
        return 0
    # A row to score or to fill may well have a single known cell.
    return start if not context.like or any(_PROSE.search("".join(cells(at))) for at in notes.tolist()) else 0


def _is_totals_row(cells: Sequence[str], count_like: Callable[[int], int], context: ReadContext) -> bool:
    """Whether the last row is to be left out: it is a word for "total" that no other row has, and figures."""
    if context.settings.totals_row is not None:
        return context.settings.totals_row
    label, *figures = filter(None, cells)
    are_figures = figures and all(re.search(r"\d", figure) for figure in figures)
    if not (are_figures and _TOTAL.fullmatch(label.rstrip(": "))) or count_like(cells.index(label)) > 1:
        return False
    context.warn("left out the last row as totals. Confirm that with --totals-row, or give --no-totals-row.")
    return True


def keeps_empty_rows(count: int, has_gaps: bool, context: ReadContext) -> bool:
    """Whether rows of only empty cells are data, rather than a spreadsheet's blank rows.

    They are if every column `has_gaps` in other rows too, or if the rows are to be scored or imputed.
    """
    if context.settings.empty_rows or not count or has_gaps or context.like:
        return context.settings.empty_rows != "skip"
    rows = f"{count:,} empty {'row' if count == 1 else 'rows'}"
    context.warn(f"left out {rows}. Confirm that with --empty-rows skip, or give --empty-rows keep.")
    return False


def _has_header(settings: ReadSettings) -> bool | None:
    header, line = settings.header, settings.header_line
    if line is not None and header is not None and header != (line > 0):
        raise UsageError(f"--header-line {line} contradicts --{'no-' * (not header)}header.")
    return header if line is None else line > 0


def _has_units(body: list[TextRow], context: ReadContext) -> bool:
    """Whether the row below the header is to be left out."""
    if context.settings.units_row is not None:
        return context.settings.units_row
    if found := _looks_like_units(body[0].cells, [row.cells for row in body[1:_TOP_ROWS]]):
        way_out = "Confirm that with --units-row, or give --no-units-row."
        context.warn(f"left out line {body[0].start + 1} as units or a second header. {way_out}")
    return found


def _below_titles(rows: list[TextRow], has_header: bool | None) -> int:
    """Find the index of the first row that is more than a title, a note or a comment."""
    usual = usual_width(rows)
    width = min(usual, max(row.extent for row in rows))
    if below_notes := _below_notes(rows, width):
        return below_notes
    full = next((at for at, row in enumerate(rows) if sum(map(bool, row.cells)) >= width), 0)
    if full and _heads_columns(rows[full], rows[full + 1 :]):  # The rows above have gaps, as notes do.
        return full
    for at, row in enumerate(rows):
        is_comment = row.cells[0].startswith("#") and len(row.cells) != usual
        if is_comment or 2 * row.extent <= width:
            continue
        is_sparse = 2 * sum(map(bool, row.cells)) <= width
        if is_sparse and _is_second_header(rows[at + 1 :]):  # It heads groups of columns.
            continue
        is_unsure = at and not has_header and any(map(_FIGURE.fullmatch, row.cells))
        if is_unsure and (at + 1 == len(rows) or _looks_like_data(row, rows[at + 1 :])):
            raise DataError(
                f"line {row.start + 1} has more cells than those above, yet does not look like a header. "
                "Check --separator, or give the header's line with --header-line, or --no-header."
            )
        return at
    return 0


def _below_notes(rows: list[TextRow], width: int) -> int:
    """Find the index of a row of headings below notes that are wide enough to pass for one. Else 0."""
    for at in range(1, min(len(rows) - 3, _MOST_NOTES)):
        row, body = rows[at], rows[at + 1 :]
        above = rows[at - 1]
        if 2 * above.extent > width and _looks_like_data(above, body):
            break
        words = [cell for cell in row.cells if cell not in _MISSING and not _UNIT.fullmatch(cell)]
        if row.extent < width or 2 * len(set(words)) < width:
            continue
        if not (_has_label(above) or _is_second_header(rows[at:])):
            continue
        if any(map(_BOUND.match, row.cells)) or _looks_like_data(row, body) or _is_note(row):
            continue
        is_apart = above.stop < row.start and row.stop == body[0].start
        rivals = [other for other in rows[:at] if other.extent >= width and not _is_note(other)]
        if not rivals and (is_apart or _is_note(above)):
            return at
        if rivals and is_apart:
            raise DataError(
                f"line {rivals[0].start + 1} or line {row.start + 1} may be the header. "
                "Say which with --header-line."
            )
        break
    return 0


def _is_note(row: TextRow) -> bool:
    """Whether a row has labels with values beside them, as in `Owner:, ops` or `Printed, 2024-01-02`."""
    return _has_label(row) or sum(bool(_DATE.match(cell)) for cell in row.cells) == 1


def _has_label(row: TextRow) -> bool:
    """Whether every other cell, from the first on, ends in a colon, and no other does."""
    ends = [cell.endswith(":") for cell in row.cells if cell]
    return len(ends) > 1 and all(ends[::2]) and not any(ends[1::2])


def _heads_columns(row: TextRow, body: list[TextRow]) -> bool:
    """Whether most cells of a row are names that differ from their columns, and none is like its column."""
    if len(body) < 3 or any(_UNIT.fullmatch(cell) or _BOUND.match(cell) for cell in row.cells):
        return False
    columns = zip(*(other.cells for other in body if len(other.cells) >= row.extent), strict=False)
    verdicts = Counter(map(_compare, row.cells, columns))
    differing = verdicts["unlike"] + verdicts["a word over figures"]
    is_distinct = len(set(row.cells[: row.extent])) == row.extent
    return is_distinct and not verdicts["like"] and differing >= max(2, row.extent / 2)


def _is_second_header(body: list[TextRow]) -> bool:
    """Whether the first row has words, and no number, above columns of numbers."""
    if len(body) < 3 or any(_FIGURE.fullmatch(cell) for cell in body[0].cells):
        return False
    columns = zip(*(row.cells for row in body), strict=False)
    tops = [top for top, *rest in columns if any(rest) and all(map(_FIGURE.fullmatch, filter(None, rest)))]
    return len(set(tops) - {""}) >= 2


def _name_columns(header: TextRow, body: list[TextRow], stop: int, context: ReadContext) -> FoundHeader:
    widest = max(row.extent for row in (header, *(() if context.is_private else body)))
    headings = header.cells[:widest]
    names: dict[str, str] = {}
    for index, heading in enumerate(headings):
        stem = heading or f"Unnamed: {index}"  # As in pandas.
        free = (name for number in count(2) if (name := f"{stem}_{number}") not in (*names, *headings))
        names[next(free) if stem in names else stem] = heading
    check_names(list(names))
    repeats = {name: heading for name, heading in names.items() if heading not in ("", name)}
    padded = [row for row in body if row.extent <= len(names)]
    padding = max(0, usual_width(padded or [header]) - len(names))
    return FoundHeader(header, list(names), repeats, padding, stop)


def _looks_like_data(first: TextRow, below_it: Sequence[TextRow]) -> bool:
    """Whether the cells that resemble their columns outweigh those that do not."""
    top = first.cells
    rows = [row.cells for row in below_it if len(row.cells) >= len(top) and row.cells != top]  # It may recur.
    columns = zip(*rows[:_NAMES_READ], strict=False) if rows else [()] * len(top)
    if any(map(_is_personal, top, columns)):
        return True
    if _counts_up(top) and not (below_it and _counts_up(below_it[0].cells)):
        return False
    verdicts: Counter[_Resemblance] = Counter()
    for cell, below in zip(top, zip(*rows, strict=False), strict=False):
        verdicts[_compare(cell, below)] += 1
        if 4 * verdicts["a word over figures"] > len(top):
            return False
    against = verdicts["unlike"] + 4 * verdicts["a word over figures"]
    return verdicts["like"] > 0 and verdicts["like"] >= against + bool(verdicts["a word over figures"])


def _looks_like_units(top: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether a row has units, or mostly words, above columns of figures, and no cell like those below it.

    A row of only dashes underlines the header, or says that there are no units.
    """
    rows = [row for row in body if len(row) >= len(top)]
    if len(rows) < 2 or any(map(_BOUND.match, top)):
        return False
    if set("".join(top)) == {"-"}:
        return top not in rows
    words = []
    filled = 0
    for cell, below in zip(top, zip(*rows, strict=False), strict=False):
        if cell not in _MISSING:
            verdict = _compare(cell, below)
            if verdict == "like" or cell in below:
                return False
            words += [cell] * (verdict == "a word over figures")
            filled += 1
    is_second_header = len(set(words)) >= 2 and 2 * len(words) > filled
    return is_second_header or any(map(_UNIT.fullmatch, words))


def _is_personal(cell: str, below: Sequence[str]) -> bool:
    """Whether it is an e-mail address or a person's name above others. That outweighs all other cells."""
    others = set(below) - _MISSING
    if EMAIL.search(cell):
        return 2 * sum(bool(EMAIL.search(other)) for other in others) >= len(others)
    are_shaped = (c[:1].isupper() and is_name_shaped(c) for c in [cell, *sorted(others)[:3]])
    if len(others) < max(3, len(below) / 2) or not all(are_shaped):
        return False
    is_name = is_known_full_name if " " in cell else is_given_name
    return is_name(cell) and 2 * sum(map(is_name, others)) > len(others)


def _counts_up(cells: Sequence[str]) -> bool:
    """Whether a row numbers its columns from 0, as pandas does, or has a run of years."""
    years = [int(cell) for cell in cells if _YEAR.fullmatch(cell)]
    is_years = len(years) >= 3 and {b - a for a, b in pairwise(years)} in ({1}, {-1}, {5}, {10})
    numbers = list(cells[not cells[0] :])  # The index has no name.
    return is_years or (len(numbers) >= 3 and numbers == [str(index) for index in range(len(numbers))])


def _compare(cell: str, below: Sequence[str]) -> _Resemblance:
    below = [other for other in below if other not in _MISSING]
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


def _compare_numbers(cell: str, below: list[str]) -> _Resemblance:
    value, *values = (float(number.replace(",", ".")) for number in (cell, *below))
    if cell.isdigit() and all(re.search("[.,]", number) for number in below):
        return "unlike"
    low, high = min(values), max(values)
    # Years are the only numbers that often head a column, so for others the size is enough.
    margin = high - low if _YEAR.fullmatch(cell) else 10 * max(abs(low), abs(high), 1)
    return "like" if low - margin <= value <= high + margin else "unlike"


def _form(cell: str) -> tuple[object, ...]:
    """Reduce a cell to what e-mail addresses, dates, codes or street addresses share with their kind."""
    if "@" in cell:
        return ("@",)
    marks = frozenset(re.sub(r"[^\W_]", "", cell))
    return marks, bool(re.search(r"[^\W\d]", cell)), cell[0].isdigit() or len(cell) > 12, len(cell) // 6
