"""Read .xlsx, .xls, .xlsb and .ods with calamine, and write .xlsx with XlsxWriter."""

import datetime as dt
import re
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain, compress, dropwhile
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import python_calamine as calamine
import xlsxwriter
from xlsxwriter.utility import xl_cell_to_rowcol

from arfsynth.core.arrays import SECONDS_PER_DAY, plain, seconds
from arfsynth.core.errors import DataError, UsageError, listed, suggest
from arfsynth.io.compound import MIXED, NUMBER
from arfsynth.io.header import TextRow, find_end, find_header, keeps_empty_rows, top_rows
from arfsynth.io.layout import Layout, spell_column
from arfsynth.io.output import WriteContext, Writer, collecting
from arfsynth.io.patterns import are_personal_titles, is_personal_title
from arfsynth.io.source import ReadContext, Source
from arfsynth.io.spellings.kinds import kind_of
from arfsynth.io.stored import as_stored
from arfsynth.io.typed import open_arrow, to_column, to_text

_MOST_CELLS = 100_000_000
_MOST_ROWS = 1_048_575
_MOST_CHARACTERS = 32_767
_MOST_DIGITS = 15
_EPOCH = 25_569  # Excel's number for 1 January 1970. Its dates before March 1900, number 61, are wrong.
_TIME_FORMATS = {"date": "yyyy-mm-dd", "timestamp": "yyyy-mm-dd hh:mm:ss"}
_TIME_FORMATS |= {"time": "hh:mm:ss", "duration": "[h]:mm:ss"}
_UNSAVED_FORMULA = re.compile(rb"(?<!t=.str.>)<f>[^<]*</f>(<v ?/>|<v></v>)?</c>")
_PADDED_FORMAT = re.compile(r"[A-Za-z]*[-(# ]*00[-0 /().]*")  # Such as 00000, 000-00-0000 or ID0000.
_KEY_NAME = re.compile(r"(?i:(?<![a-z])(?:id|key|code))$|[a-z]I[dD]$")


def open_file(path: Path, context: ReadContext) -> Source:
    with _open_book(path) as book:
        sheet, merged = _with_merged(book, _choose_sheet(book, path, context))
        title = sheets_in(path).public[sheet.name] if context.k > 1 else sheet.name
        grid = _grid(sheet, merged)
    xml, padded = _sheet_xml(path, sheet.name)
    left = sheet.start[1] if sheet.start else 0
    _pad_codes(grid, left, xml, padded)
    first = (context.settings.header_line or 1) - 1
    rows = (TextRow(at, at + 1, _texts(cells)) for at, cells in enumerate(grid) if at >= first)
    if not (top := top_rows(rows)):
        raise DataError(f"sheet {sheet.name!r} has nothing from row {first + 1} on.")
    header = find_header(top, context)
    body = _data_rows(grid[header.stop or top[0].start :], context)
    if any(cell is not None for cells in body for cell in cells[len(header.names) :]):
        context.warn("left out cells to the right of the table, which have no heading.")
    shown = _shown_columns(header.names, left, xml, context)
    columns = {n: to_column([cells[at] for cells in body], context.is_private) for at, n in shown}
    blank = [column for column, (values, _) in columns.items() if pa.types.is_null(values.type)]
    if body and blank and _UNSAVED_FORMULA.search(xml):
        context.warn(f"{listed(map(repr, blank))} may be formulas without results. Save it in Excel.")
    table = pa.table({column: values for column, (values, _) in columns.items()})
    details = {column: {"stored_type": ""} for column, (_, is_mixed) in columns.items() if is_mixed}
    source = open_arrow(table, context.with_repeats(header.repeats), details)
    layout = replace(source.layout, sheet=title, sheet_has_header=header.row.stop > 0)
    keys = () if layout.has_header else tuple(layout.columns)  # The widest row decides how many there are.
    return replace(source, layout=layout.with_headings(header.repeats), record_keys=keys)


@contextmanager
def _open_book(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            yield calamine.load_workbook(file)
    except calamine.PasswordError:
        raise DataError("it is protected by a password. Save a copy without one.") from None
    except calamine.CalamineError:
        raise DataError("it is not a whole workbook.") from None


def _sheet(book: Any, title: str) -> Any:
    return book.get_sheet_by_name(title, load_merged_cells=False)


def _with_merged(book: Any, title: str) -> tuple[Any, list[Any]]:
    """Load a sheet and its ranges of merged cells, which calamine cannot find in an .ods file."""
    try:
        sheet = book.get_sheet_by_name(title, load_merged_cells=True)
    except calamine.MergedCellsNotSupported:
        return _sheet(book, title), []
    return sheet, sheet.merged_cell_ranges


def _visible(book: Any) -> list[str]:
    usual = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
    return [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == usual]


class Sheets(NamedTuple):
    """The titles in a workbook."""

    public: dict[str, str]  # What each sheet may be called in an output: its title, or else its number.
    tables: list[str]  # The visible sheets that hold a table.
    others: list[str]  # Those with other content.


def sheets_in(path: Path) -> Sheets:
    return _sheets_in(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _sheets_in(path: Path, _modified: int) -> Sheets:
    """Look through a workbook once, since that is slow.

    A sheet without the form of a table is a cover page or notes, unless its first full row names a key or
    another sheet's column.
    """
    with _open_book(path) as book:
        titles = _visible(book)
        tops = {t: _sheet(book, t).to_python(nrows=60) for t in titles if len(titles) > 1}
    wide = {t: [cells for cells in top if len(cells) - cells.count("") > 1] for t, top in tops.items()}
    headings = {title: set(map(str, rows[0])) - {""} for title, rows in wide.items() if len(rows) > 1}
    uses = Counter(chain.from_iterable(headings.values()))
    tables = [
        title
        for title, top in tops.items()
        if _is_table(top, wide[title])
        or any(uses[name] > 1 or _KEY_NAME.search(name) for name in headings.get(title, ()))
    ]
    public = {}
    for number, title in enumerate(book.sheet_names, 1):
        alike = [other for other, names in headings.items() if names == headings.get(title)]
        is_personal = are_personal_titles(alike) if len(alike) > 1 else is_personal_title(title)
        public[title] = f"Sheet{number}" if is_personal else title
    return Sheets(public, tables, [title for title, top in tops.items() if top and title not in tables])


def _is_table(top: list[list[Any]], wide: list[list[Any]]) -> bool:
    """Whether a sheet's first rows are a table. The `wide` ones have several cells.

    A cover page has labels beside texts that all differ, or beside values of several types.
    """
    if not wide:  # One column, unless it is prose.
        lengths = sorted(len(str(cell).split()) for cells in top for cell in cells if cell != "")
        return len(lengths) >= 20 and lengths[len(lengths) // 2] <= 3
    if not 3 <= len(wide) < 20:
        return len(wide) >= 20
    header, *body = dropwhile(lambda cells: cells.count("") > min(row.count("") for row in wide) + 1, wide)
    columns = [[cell for cell in cells if cell != ""] for cells in zip(*body, strict=True)]
    types = [Counter(map(type, cells)).most_common(1)[0] + (len(cells),) for cells in columns if cells]
    if any(str(cell).endswith(":") for cell in header) or any(3 * n < 2 * size for _, n, size in types):
        return False
    has_levels = any(len(set(cells)) < len(cells) for cells in columns)
    return has_levels or len(types) > 2 or any(kind is not str for kind, _, _ in types)


def _sheet_xml(path: Path, title: str) -> tuple[bytes, dict[bytes, str]]:
    """Read what calamine leaves out of an .xlsx file: a sheet's XML, and the styles that pad with zeros."""
    is_other_format = suppress(KeyError, StopIteration, zipfile.BadZipFile, ElementTree.ParseError)
    with is_other_format, zipfile.ZipFile(path) as archive:

        def find(part: str, tag: str) -> list[dict[str, str]]:
            found = ElementTree.fromstring(archive.read(f"xl/{part}")).iterfind(".//{*}" + tag)
            return [{key.rpartition("}")[2]: value for key, value in each.items()} for each in found]

        link = next(each["id"] for each in find("workbook.xml", "sheet") if each["name"] == title)
        part = next(r["Target"] for r in find("_rels/workbook.xml.rels", "Relationship") if r["Id"] == link)
        xml = archive.read(part[1:] if part.startswith("/") else f"xl/{part}")
        if "xl/styles.xml" not in archive.namelist():
            return xml, {}
        formats = {f["numFmtId"]: _shown(f["formatCode"]) for f in find("styles.xml", "numFmt")}
        styles = [formats.get(each.get("numFmtId", ""), "") for each in find("styles.xml", "cellXfs/{*}xf")]
        return xml, {b"%d" % at: code for at, code in enumerate(styles) if _PADDED_FORMAT.fullmatch(code)}
    return b"", {}


def _shown(code: str) -> str:
    """Reduce a number format to the zeros and the text that it shows for a positive number, or to nothing."""
    code = re.sub(r"\[[^]]*\]|_.", "", code.partition(";")[0])  # Without colours, locales and spacing.
    is_plain = re.fullmatch(r'(?:"[^"0]*"|\\[^0]|[-0 ()])*', code)
    return re.sub(r'["\\]', "", code) if is_plain else ""


def _pad_codes(grid: list[list[Any]], left: int, xml: bytes, padded: dict[bytes, str]) -> None:
    """Turn whole numbers that are shown with leading zeros into that text."""
    for address, style in re.findall(rb'<(?:\w+:)?c r="(\w+)"[^>]* s="(\d+)"', xml) if padded else ():
        row, column = xl_cell_to_rowcol(address.decode())
        if style in padded and row < len(grid) and 0 <= column - left < len(grid[row]):
            cell = grid[row][column - left]
            if type(cell) is int and cell >= 0:
                digits = f"{cell:0{padded[style].count('0')}}"
                fits = len(digits) == padded[style].count("0")
                spelled = padded[style].replace("0", "{}").format(*digits)
                grid[row][column - left] = spelled if fits else digits


def _shown_columns(names: list[str], left: int, xml: bytes, context: ReadContext) -> list[tuple[int, str]]:
    """Number the columns, without those that are hidden and that neither the settings nor a model name."""
    named = {*(context.settings.columns or ()), *(context.like.cell_names if context.like else ())}
    hidden = []
    for tag in re.findall(rb'<(?:\w+:)?col [^>]*hidden="(?:1|true)"[^>]*>', xml[: xml.find(b"sheetData")]):
        first, last = sorted(int(end) - left for end in re.findall(rb'(?:min|max)="(\d+)"', tag))
        hidden += [name for name in names[max(first - 1, 0) : max(last, 0)] if name not in named]
    if hidden:
        context.warn(f"left out the hidden {listed(map(repr, hidden))}. To read one, name it in [columns].")
    return [(at, name) for at, name in enumerate(names) if name not in hidden]


def _choose_sheet(book: Any, path: Path, context: ReadContext) -> str:
    """Name the sheet that was asked for, else the earlier table's, else the first visible table."""
    names: list[str] = book.sheet_names
    asked = context.settings.sheet or context.settings.table
    like = context.like
    if asked is not None and not (like and len(names) == 1):
        known = {str(n): own for n, own in enumerate(names, 1)} | {own.casefold(): own for own in names}
        if asked.casefold() not in known:
            sheets = suggest(asked, names) or f" It has {listed(map(repr, names), 10)}."
            raise UsageError(f"it has no sheet {asked!r}.{sheets}")
        return known[asked.casefold()]
    if like and like.sheet:
        renamed = (own for own in names if like.sheet == sheets_in(path).public[own])
        if known_title := like.sheet if like.sheet in names else next(renamed, None):
            return known_title
    shown = (_sheet(book, own) for own in _visible(book))
    sizes: dict[str, int] = {sheet.name: sheet.height * sheet.width for sheet in shown}
    filled = [own for own in sizes if sizes[own]]
    if not filled:
        raise DataError("it is empty.")
    tables = sheets_in(path).tables or filled
    least = max(sizes[own] for own in tables) / 10  # A much smaller sheet is a cover page.
    first = filled[0] if context.is_private else next(own for own in tables if sizes[own] >= least)
    if len(filled) > 1:
        context.warn(f"read sheet {first!r} of {listed(map(repr, filled))}. Choose one with --sheet.")
    return first


def _grid(sheet: Any, merged: list[Any]) -> list[list[Any]]:
    """Read a sheet from its first row, and from its first column with data. None is an empty cell."""
    if sheet.height * sheet.width > _MOST_CELLS:
        raise DataError(f"sheet {sheet.name!r} spans more than the limit of {_MOST_CELLS:,} cells.")
    top, left = sheet.start or (0, 0)
    grid = [[None] * sheet.width] * top + [list(map(_value, cells)) for cells in sheet.to_python()]
    for (first, column), (last, _) in merged:  # One value shown for several rows.
        if first >= top and 0 <= column - left < sheet.width:
            for cells in grid[first + 1 : last + 1]:
                cells[column - left] = grid[first][column - left]
    return grid


def _value(cell: Any) -> Any:
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    return cell.strip() or None if type(cell) is str else cell


def _texts(cells: list[Any]) -> list[str]:
    return ["" if cell is None else to_text(cell) for cell in cells]


def _data_rows(rows: list[list[Any]], context: ReadContext) -> list[list[Any]]:
    """Leave out the notes below the table, its totals and, as a rule, its empty rows."""
    counts = np.array([len(cells) - cells.count(None) for cells in rows], int)

    def count_like(row: int, at: int) -> int:
        return sum(cells[at] == rows[row][at] for cells in rows)

    rows = rows[: find_end(counts, lambda row: _texts(rows[row]), count_like, context)]
    filled = list(compress(rows, counts))
    has_gaps = all(None in column or len(filled[0]) == 1 for column in zip(*filled, strict=True))
    return rows if keeps_empty_rows(len(rows) - len(filled), has_gaps, context) else filled


def open_writer(context: WriteContext) -> AbstractContextManager[Writer]:
    def save(table: pa.Table) -> None:
        title = (context.layout and context.layout.sheet) or "Sheet1"
        save_sheets(context.file, [(title, as_stored(table, context.layout, flat=True), context.layout)])

    return collecting(context.schema, save, _MOST_ROWS)


def save_sheets(file: BinaryIO, sheets: Iterable[tuple[str, pa.Table, Layout | None]]) -> None:
    """Write a workbook. Each sheet has a title, flat columns in their stored form, and their layout."""
    with tempfile.TemporaryDirectory(prefix="arfsynth-") as folder:
        book = xlsxwriter.Workbook(path := Path(folder, "book"), {"constant_memory": True, "tmpdir": folder})
        book.use_zip64()
        book.set_properties({"created": dt.datetime(1980, 1, 1)})  # So that equal tables give equal files.
        formats = {kind: book.add_format({"num_format": text}) for kind, text in _TIME_FORMATS.items()}
        for title, table, layout in sheets:
            title = re.sub(r"[][:*?/\\']", "_", title)[:31]
            if len(table) > _MOST_ROWS or title.lower() in map(str.lower, book.sheetnames):
                raise DataError(f"{title!r} has too many rows or too long a name for a sheet.")
            _fill_sheet(book.add_worksheet(title), table, layout, formats)
        book.close()
        file.write(path.read_bytes())


def _fill_sheet(sheet: Any, table: pa.Table, layout: Layout | None, formats: dict[str, Any]) -> None:
    first = int(layout is None or layout.has_header)
    headings = list(map(layout.heading, table.column_names)) if layout else table.column_names
    kinds = list(map(kind_of, table.schema.types))
    mixed = [name for name, own in layout.columns.items() if own.compound == MIXED] if layout else []
    for at, heading in enumerate(headings):
        sheet.set_column(at, at, min(max(len(heading) + 2, 20 if kinds[at] == "timestamp" else 12), 50))
    _write_rows(sheet, 0, [headings] * first, [None] * table.num_columns)
    for batch in table.to_batches(1 << 14):
        pairs = zip(table.column_names, batch.columns, strict=True)
        columns = (_mixed_cells(cells) if name in mixed else _cells(name, cells) for name, cells in pairs)
        _write_rows(sheet, first, zip(*columns, strict=True), list(map(formats.get, kinds)))
        first += len(batch)


def _cells(name: str, column: pa.Array) -> list[Any]:
    """Convert to numbers and booleans, with times as days. What Excel would round or cannot show is text."""
    values = plain(column)
    kind = kind_of(column.type)
    text = spell_column(name, values)
    if kind == "boolean":
        return list(values.to_pylist())
    if kind == "text" or getattr(values.type, "tz", None):
        if (pc.max(pc.utf8_length(text)).as_py() or 0) > _MOST_CHARACTERS:
            limit = f"Excel's limit of {_MOST_CHARACTERS:,} characters"
            raise DataError(f"column {name!r} has a cell above {limit}.")
        return list(text.to_pylist())
    if kind in _TIME_FORMATS:
        is_dated = kind in ("date", "timestamp")
        numbers = pc.add(pc.divide(seconds(values), SECONDS_PER_DAY), _EPOCH * is_dated)
        fits = pc.greater_equal(numbers, 61 * is_dated)
    else:
        numbers = text.cast(pa.float64())
        largest = float("inf") if pa.types.is_floating(values.type) else 10.0**_MOST_DIGITS
        fits = pc.less(pc.abs(numbers), largest)
    cells = zip(fits.to_pylist(), numbers.to_pylist(), text.to_pylist(), strict=True)
    return [number if fit else spelled for fit, number, spelled in cells]


def _mixed_cells(column: pa.Array) -> list[Any]:
    """Convert the numbers among a column's words."""
    is_number = re.compile(rf"(?=.{{,{_MOST_DIGITS}}}$){NUMBER}", re.ASCII).fullmatch
    return [float(cell) if cell and is_number(cell) else cell for cell in column.to_pylist()]


def _write_rows(sheet: Any, first: int, rows: Iterable[Sequence[Any]], formats: list[Any]) -> None:
    """Write cells by their type, since XlsxWriter's `write` would take text for a formula or a link."""
    for row, cells in enumerate(rows, first):
        for at, cell in enumerate(cells):
            if type(cell) is float:
                sheet.write_number(row, at, cell, formats[at])
            elif type(cell) is bool:
                sheet.write_boolean(row, at, cell)
            elif cell and cell.startswith("<r>"):  # `write_string` would take it for its own XML.
                sheet.write_rich_string(row, at, "<", "r", cell[2:])
            elif cell:
                sheet.write_string(row, at, cell)
