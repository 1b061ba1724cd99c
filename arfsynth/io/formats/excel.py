"""Read .xlsx, .xls, .xlsb and .ods with calamine, and write .xlsx with XlsxWriter."""

import datetime as dt
import re
import tempfile
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import python_calamine as calamine
import xlsxwriter

from arfsynth.core.arrays import SECONDS_PER_DAY, plain, seconds
from arfsynth.core.errors import DataError, UsageError, listed, suggest
from arfsynth.io.header import TextRow, find_header, is_totals_row, keeps_empty_rows, top_rows
from arfsynth.io.layout import Layout, spell_column
from arfsynth.io.output import WriteContext, Writer, collecting
from arfsynth.io.source import ReadContext, Source
from arfsynth.io.spellings.kinds import kind_of
from arfsynth.io.stored import as_stored
from arfsynth.io.typed import open_arrow, to_column, to_text

_MOST_CELLS = 100_000_000


def open_file(path: Path, context: ReadContext) -> Source:
    try:
        with path.open("rb") as file:
            sheet = _choose_sheet(calamine.load_workbook(file), context)
            grid = _grid(sheet)
    except calamine.PasswordError:
        raise DataError("it is protected by a password. Save a copy without one.") from None
    except calamine.CalamineError:
        raise DataError("it is not a whole workbook.") from None
    first = (context.settings.header_line or 1) - 1
    rows = (TextRow(at, at + 1, _texts(cells)) for at, cells in enumerate(grid) if at >= first)
    if not (top := top_rows(rows)):
        raise DataError(f"sheet {sheet.name!r} has nothing from row {first + 1} on.")
    header = find_header(top, context)
    body = _data_rows(grid[header.stop or top[0].start :], context)
    if any(cell is not None for cells in body for cell in cells[len(header.names) :]):
        context.warn("left out cells to the right of the table, which have no heading.")
    columns = {column: to_column([cells[at] for cells in body]) for at, column in enumerate(header.names)}
    blank = [column for column, (values, _) in columns.items() if pa.types.is_null(values.type)]
    if body and blank and _has_unsaved_formulas(path):
        context.warn(f"{listed(map(repr, blank))} may be formulas without results. Save it in Excel.")
    table = pa.table({column: values for column, (values, _) in columns.items()})
    details = {column: {"stored_type": ""} for column, (_, is_mixed) in columns.items() if is_mixed}
    source = open_arrow(table, context, details)
    layout = replace(source.layout, sheet=sheet.name, sheet_has_header=header.row.stop > 0)
    return replace(source, layout=layout)


def _choose_sheet(book: Any, context: ReadContext) -> Any:
    """Open the sheet that was asked for, else the earlier table's, else the first visible table."""
    names = book.sheet_names
    asked = context.settings.sheet
    like = context.like
    if asked is not None and not (like and len(names) == 1):
        known = {str(n): own for n, own in enumerate(names, 1)} | {own.casefold(): own for own in names}
        if asked.casefold() not in known:
            sheets = suggest(asked, names) or f" It has {listed(map(repr, names), 10)}."
            raise UsageError(f"it has no sheet {asked!r}.{sheets}")
        return book.get_sheet_by_name(known[asked.casefold()])
    if like and like.sheet in names:
        return book.get_sheet_by_name(like.sheet)
    usual = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
    shown = [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == usual]
    sizes = {sheet.name: sheet.height * sheet.width for sheet in map(book.get_sheet_by_name, shown)}
    filled = [own for own in shown if sizes[own]]
    if not filled:
        raise DataError("it is empty.")
    first = next(own for own in filled if 10 * sizes[own] >= max(sizes.values()))  # Not a cover page.
    if len(filled) > 1:
        context.warn(f"read sheet {first!r} of {listed(map(repr, filled))}. Choose one with --sheet.")
    return book.get_sheet_by_name(first)


def _grid(sheet: Any) -> list[list[Any]]:
    """Read a sheet from its first row, and from its first column with data. None is an empty cell."""
    if sheet.height * sheet.width > _MOST_CELLS:
        raise DataError(f"sheet {sheet.name!r} spans more than the limit of {_MOST_CELLS:,} cells.")
    top, left = sheet.start or (0, 0)
    grid = [[None] * sheet.width] * top + [list(map(_value, cells)) for cells in sheet.to_python()]
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():  # One value shown for several rows.
        if first >= top and 0 <= column - left < sheet.width:
            for cells in grid[first + 1 : last + 1]:
                cells[column - left] = grid[first][column - left]
    return grid


def _has_unsaved_formulas(path: Path) -> bool:
    """Whether a program wrote formulas that no spreadsheet has calculated yet."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        sheets = (archive.read(part) for part in archive.namelist() if part.startswith("xl/worksheets/"))
        return any(re.search(rb"(?<!t=.str.>)<f>[^<]*</f>(<v ?/>|<v></v>)?</c>", xml) for xml in sheets)


def _value(cell: Any) -> Any:
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    return cell.strip() or None if type(cell) is str else cell


def _texts(cells: list[Any]) -> list[str]:
    return ["" if cell is None else to_text(cell) for cell in cells]


def _data_rows(rows: list[list[Any]], context: ReadContext) -> list[list[Any]]:
    """Leave out the notes below the table, its totals and, as a rule, its empty rows."""
    counts = [len(cells) - cells.count(None) for cells in rows]
    end = max((at + 1 for at, count in enumerate(counts) if count > 1), default=len(rows))
    has_notes = counts[end : end + 1] == [0] and any(counts[end:]) and max(counts) > 2
    if has_notes and context.settings.empty_rows != "keep":
        context.warn("left out the notes below the table. If they are rows, give --empty-rows keep.")
        del rows[end:], counts[end:]

    def count_like_last(at: int) -> int:
        return sum(cells[at] == rows[-1][at] for cells in rows)

    if rows and counts[-1] and is_totals_row(_texts(rows[-1]), count_like_last, context):
        end = max((at + 1 for at, count in enumerate(counts[:-1]) if count), default=0)
        del rows[end:], counts[end:]
    filled = [cells for cells, count in zip(rows, counts, strict=True) if count]
    has_gaps = all(None in column or len(filled[0]) == 1 for column in zip(*filled, strict=True))
    return rows if keeps_empty_rows(counts.count(0), has_gaps, context) else filled


_MOST_ROWS = 1_048_575
_MOST_CHARACTERS = 32_767
_MOST_DIGITS = 15
_EPOCH = 25_569  # Excel's number for 1 January 1970. Its dates before March 1900, number 61, are wrong.
_TIME_FORMATS = {
    "date": "yyyy-mm-dd",
    "timestamp": "yyyy-mm-dd hh:mm:ss",
    "time": "hh:mm:ss",
    "duration": "[h]:mm:ss",
}


def open_writer(context: WriteContext) -> AbstractContextManager[Writer]:
    return collecting(context.schema, partial(_save, context.file, context.layout), _MOST_ROWS)


def _save(file: BinaryIO, layout: Layout | None, table: pa.Table) -> None:
    table = as_stored(table, layout, flat=True)
    with tempfile.TemporaryDirectory(prefix="arfsynth-") as folder:
        book = xlsxwriter.Workbook(path := Path(folder, "book"), {"constant_memory": True, "tmpdir": folder})
        book.use_zip64()
        book.set_properties({"created": dt.datetime(1980, 1, 1)})  # So that equal tables give equal files.
        title = re.sub(r"[][:*?/\\']", "_", layout.sheet or "")[:31] if layout else ""
        sheet = book.add_worksheet(title or None)
        formats = {kind: book.add_format({"num_format": text}) for kind, text in _TIME_FORMATS.items()}
        first = int(layout is None or layout.has_header)
        kinds = list(map(kind_of, table.schema.types))
        for at, column in enumerate(table.column_names):
            sheet.set_column(at, at, min(max(len(column) + 2, 20 if kinds[at] == "timestamp" else 12), 50))
        _write_rows(sheet, 0, [table.column_names] * first, [None] * table.num_columns)
        for batch in table.to_batches(1 << 14):
            columns = map(_cells, table.column_names, batch.columns)
            _write_rows(sheet, first, zip(*columns, strict=True), list(map(formats.get, kinds)))
            first += len(batch)
        book.close()
        file.write(path.read_bytes())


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
