"""Read and write CSV, and its relatives with other separators.

The first lines give the dialect and the header. A first pass finds the rows that are data, and summarises
each column to infer its type. Later passes parse.
"""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from arfsynth.core.arrays import Bools, Longs, in_one_piece, plain
from arfsynth.core.errors import DataError, UsageError, warn
from arfsynth.core.settings import split_compression
from arfsynth.io.files import NOT_UTF8, first_bytes
from arfsynth.io.header import TextRow, find_end, find_header, keeps_empty_rows, top_rows, usual_width
from arfsynth.io.inference import ColumnRequest, TextColumn, infer_types, matched_names, requests_for
from arfsynth.io.layout import ColumnLayout, Dialect, Layout, check_cell_sizes, is_separator, spell_column
from arfsynth.io.output import WriteContext, Writer, text_writer
from arfsynth.io.source import ReadContext, Source, gathered, reading, rows_per_part
from arfsynth.io.spellings import Mark, join
from arfsynth.io.spellings.kinds import kind_of, table_hints
from arfsynth.io.stored import join_pieces, no_rows

MAX_ROW_BYTES = 1 << 21
STAND_IN = "\ufdd0"  # Unicode sets this character aside for a program's own use.

_BATCH_BYTES = 1 << 25
_KEPT_BYTES = 1 << 26  # A file that takes less memory than this is parsed only once.
_SEPARATORS = "\t;|,"  # By preference: commas turn up inside cells more often than the others.
_TOP_LINES = 60
_BARE = re.compile(rb"\r(?<=[^\r\n]\r)\r*+(?=[^\n])")
_QUOTED = re.compile(rb'"[^"]*"')
_SEPARATOR = re.compile(rb"[\t;|,]")
_TOO_LONG = f"line {{}} starts a row above the limit of {MAX_ROW_BYTES:,} bytes. Is a quote left open?"
_OPEN_QUOTE = "line {} has a quote that is not closed at the end of its cell."
# After a sign or an @, a formula needs a call, a link, a reference or a sum. "-5" and "@handle" have none.
_FORMULA = (
    r"\s*[=＝]\s*[^=\s]|\s*[-+@＋－＠](?s:.*)(?:[\pL_][\w.]*\s*\(|[|!=])"
    r"|\s*[-+](?s:.*)(?:\b[A-Za-z]{1,3}\$?\d+\b|[\d)\"]\s*[+*^&]\s*[\d(\"])"
)


@dataclass(frozen=True)
class CsvBatch:
    """Rows of cells. Each column is dictionary-encoded, so that work is done once per distinct cell."""

    cells: pa.RecordBatch
    spaced: bool
    had_headers: bool = False

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def trimmed(self) -> dict[str, pa.DictionaryArray]:
        return {name: _trimmed(self.cells[name], self.spaced) for name in self.cells.schema.names}

    def filled(self) -> Longs:
        """Count the cells of each row that hold something."""
        counts = np.zeros(len(self), np.int64)
        for cells in self.trimmed.values():
            is_filled = pc.binary_length(cells.dictionary).to_numpy() > 0
            counts += 1 if is_filled.all() else is_filled[cells.indices.to_numpy()]
        return counts

    def has_line_breaks(self) -> bool:
        texts = (bytes(column.dictionary.buffers()[2]) for column in self.cells.columns)
        return any(b"\n" in text or b"\r" in text for text in texts)

    def where(self, kept: Bools) -> "CsvBatch":
        return self if kept.all() else CsvBatch(self.cells.filter(kept), self.spaced)

    def head(self, rows: int) -> "CsvBatch":
        """Take the first rows. The others' cells leave the dictionaries, since they may not fit the types."""
        if rows >= len(self):
            return self
        columns = [column[:rows].dictionary_decode().dictionary_encode() for column in self.cells.columns]
        return CsvBatch(pa.record_batch(columns, self.cells.schema.names), self.spaced)

    def without(self, headings: Sequence[str]) -> "CsvBatch":
        """Leave out the header, as joined files repeat it, unless each heading is in other rows too."""
        matches = []
        for cells, heading in zip(self.cells.columns, headings, strict=False):
            is_same = pc.equal(pc.utf8_trim(cells.dictionary, '\ufeff" '), heading)
            if not is_same.true_count:
                return self
            matches.append(np.asarray(is_same.take(cells.indices)))
        is_header = np.all(matches, axis=0)
        if not any(np.array_equal(match, is_header) for match in matches):
            return self
        return CsvBatch(self.cells.filter(~is_header), self.spaced, had_headers=True)


def _trimmed(cells: pa.DictionaryArray, spaced: bool) -> pa.DictionaryArray:
    text = cells.dictionary
    if spaced:  # Arrow takes a quote after a space for part of the cell.
        quoted = pc.extract_regex(text, r'^ +"(?P<inside>.*)" *$').flatten()[0]
        text = pc.coalesce(pc.replace_substring(quoted, '""', '"'), text)
    return pa.DictionaryArray.from_arrays(
        cells.indices, pc.utf8_trim_whitespace(_unescaped(text)), safe=False
    )


def _unescaped(text: pa.Array) -> pa.Array:
    """Remove the ' that keeps a formula from running, so that output reads back as it was made."""
    if not pc.starts_with(text, "'").true_count:
        return text
    return pc.replace_substring_regex(text, f"^'({_FORMULA})", r"\1")


@dataclass(frozen=True)
class CsvFile:
    """A file of UTF-8 text: its dialect, its column names, and where its data starts."""

    path: Path
    has_stand_ins: bool  # For carriage returns inside cells.
    dialect: Dialect
    names: list[str]
    repeats: dict[str, str]
    headings: list[str]  # A row of these is no data. Empty if it might be.
    data_offset: int  # In bytes.
    data_line: int
    spaced: bool  # Whether a space follows each separator.
    keep_blank_lines: bool

    @property
    def width(self) -> int:
        return len(self.names) + self.dialect.trailing_separators

    def batches(self) -> Iterator[CsvBatch]:
        return map(self._batch, gathered(self._parsed(), rows_per_part(self.width), _BATCH_BYTES))

    def check_rows(self) -> None:
        """Raise an error for the first malformed row. Slow, but it counts lines, which Arrow does not."""
        with io.TextIOWrapper(self._body(), "utf-8", newline="") as text:
            rows = _split_rows(text, self.dialect.separator, strict=True)
            line = self.data_line
            try:
                for cells in rows:
                    self._check_row(cells, line)
                    line = self.data_line + rows.line_num
            except csv.Error as error:
                raise DataError((_TOO_LONG if "limit" in str(error) else _OPEN_QUOTE).format(line)) from None
            except UnicodeDecodeError:
                raise DataError(NOT_UTF8) from None

    def _check_row(self, cells: list[str], line: int) -> None:
        is_whole = len(cells) == self.width  # Then only what follows the columns must be blank.
        if "".join(cells[len(self.names) :] if is_whole else cells).strip():
            expected = len(self.names) if is_whole else self.width
            count = f"{len(cells)} {'cell' if len(cells) == 1 else 'cells'}"
            way_out = "Mend the line, or check --separator and --header-line."
            raise DataError(f"line {line} has {count}, not {expected}. {way_out}")
        if sum(map(len, cells)) > MAX_ROW_BYTES:
            raise DataError(_TOO_LONG.format(line))

    def _body(self) -> pa.NativeFile:
        body = pa.OSFile(bytes(self.path))
        body.seek(self.data_offset)
        return body

    def _parsed(self) -> Iterator[pa.RecordBatch]:
        names = [str(index) for index in range(self.width)]
        separator = self.dialect.separator
        read = pyarrow.csv.ReadOptions(column_names=names, block_size=MAX_ROW_BYTES, use_threads=False)
        parse = pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=not self.keep_blank_lines,
            invalid_row_handler=lambda row: "error" if row.text.replace(separator, "").strip() else "skip",
        )
        convert = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        try:
            yield from pyarrow.csv.open_csv(self._body(), read, parse, convert)
        except pa.ArrowInvalid as error:
            if "Empty CSV file" not in str(error):
                self.check_rows()
                cause = "a row is too long, or has a space before a quoted cell with a separator."
                raise DataError(cause) from None  # Arrow's own message would quote the row.

    def _batch(self, table: pa.Table) -> CsvBatch:
        texts = [column.combine_chunks() for column in table.columns]
        if self.has_stand_ins:
            texts = [pc.replace_substring(text, STAND_IN, "\r") for text in texts]
        columns = [text.dictionary_encode() for text in texts]
        for padding in columns[len(self.names) :]:
            if pc.not_equal(pc.utf8_trim_whitespace(padding.dictionary), "").true_count:
                self.check_rows()
        batch = CsvBatch(pa.record_batch(columns[: len(self.names)], self.names), self.spaced)
        return batch.without(self.headings)


def _read_head(path: Path, has_stand_ins: bool, context: ReadContext) -> CsvFile:
    settings = context.settings
    top = first_bytes(path, MAX_ROW_BYTES)
    has_mark = top.startswith(codecs.BOM_UTF8)
    lines = _lines(top)
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None  # Excel's convention.
    first = settings.header_line - 1 if settings.header_line else int(bool(declared))
    given = settings.separator or (declared[1] if declared else None)
    separator = "\t" if given in ("tab", r"\t") else given
    if separator is not None and not is_separator(separator):
        raise UsageError(f"the separator must be one ASCII character or 'tab', not {given!r}.")
    sniffed = separator or _sniff(lines[first:]) or ("\t" if ".tsv" in context.name.lower() else ",")
    rows = top_rows(_rows(lines, first, sniffed))
    if not rows:
        raise DataError("it is empty." if first == 0 else f"it has nothing from line {first + 1} on.")
    found = find_header(rows, context)
    header = found.row
    names = _unescaped(pc.replace_substring(pa.array(found.names), STAND_IN, "\r")).to_pylist()
    names = matched_names(names if len(set(names)) == len(names) else found.names, settings, context.like)
    written = "".join(lines[header.start : header.stop]).rstrip("\r\n")
    if len(names) == 1 and not separator and (re.fullmatch('[^"]*[;\t|][^"]*', written) or _is_unsplit(rows)):
        raise DataError("its separator is not clear. Name it with --separator, and quote no whole line.")
    last = lines[(header.stop or rows[0].stop) - 1]
    line_end: Any = "\r\n" if last.endswith("\r\n") else "\r" if last.endswith("\r") else "\n"
    stored = None if STAND_IN in written else written
    dialect = Dialect(sniffed, ".", line_end, settings.encoding or "utf-8", has_mark, stored, found.padding)
    offset = 3 * has_mark + len("".join(lines[: found.stop]).encode())
    spaced = context.is_private or any(f'{sniffed} "' in line for line in lines[:_TOP_LINES])
    keep = len(names) + found.padding == 1 and settings.empty_rows == "keep"
    is_telling = len(names) > 1 and re.search(r"[^\W\d]{2}", written) and not context.is_private
    columns = names, found.repeats, header.cells if is_telling else []
    return CsvFile(path, has_stand_ins, dialect, *columns, offset, found.stop + 1, spaced, keep)


def _split_rows(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=strict)


def _lines(top: bytes) -> list[str]:
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(top)
    except UnicodeDecodeError:
        raise DataError(NOT_UTF8) from None
    if "\0" in text[:2]:
        raise DataError(NOT_UTF8)
    lines = io.StringIO(text, newline="").readlines()
    if len(top) == MAX_ROW_BYTES:
        lines.pop()  # It was cut short.
        if not lines:
            raise DataError(f"line 1 is longer than the limit of {MAX_ROW_BYTES:,} bytes.")
    return lines


def _sniff(lines: list[str]) -> str | None:
    """Choose the separator that gives most of the first rows one width, if any splits them."""

    def agreement(separator: str) -> float:
        rows = list(islice((row for row in _rows(lines, 0, separator) if row.extent), _TOP_LINES))
        width = usual_width(rows)
        return sum(len(row.cells) == width for row in rows) / len(rows) if width > 1 else 0

    best = max(_SEPARATORS, key=agreement)
    return best if agreement(best) else None


def _is_unsplit(rows: list[TextRow]) -> bool:
    """Whether the cells of a lone column are rows themselves, set apart by spaces or quoted whole."""
    widths = ({len(re.split(mark, row.cells[0])) for row in rows} for mark in (" +", *"\t;,"))
    return len(rows) > 3 and any(len(own) == 1 and min(own) > 2 for own in widths)


def _rows(lines: list[str], first: int, separator: str) -> Iterator[TextRow]:
    reader = _split_rows(lines[first:], separator)
    start = first
    for cells in reader:
        yield TextRow(start, first + reader.line_num, [cell.lstrip("\ufeff").strip() for cell in cells])
        start = first + reader.line_num


def _has_returns_in_cells(path: Path) -> bool:
    """Whether a file has carriage returns in the middle of lines, and does not end its lines with them."""
    for index, block in enumerate(_blocks(path)):
        if b"\r" in block and _BARE.search(block):
            return index > 0 or not _end_lines(_QUOTED.sub(b"x", block))
    return False


def _end_lines(top: bytes) -> bool:
    """Whether the returns end the first line and most others, or else part rows of equal length."""
    first = re.search(rb"[\r\n]", top)
    if first and _BARE.match(top, first.start()) and len(_BARE.findall(top)) >= top.count(b"\n"):
        return True
    lines = [line for line in top.split(b"\n", 10_000)[:-1] if _BARE.search(line)]
    widths = {len(_SEPARATOR.findall(piece)) for line in lines for piece in line.split(b"\r") if piece}
    return len(widths) == 1 and widths == {len(_SEPARATOR.findall(top.splitlines()[0]))} != {0}


def _blocks(path: Path) -> Iterator[bytes]:
    """Yield blocks that end with whole lines where they can, so that no line end is cut in two."""
    with path.open("rb") as file:
        yield from iter(lambda: file.read(1 << 22) + file.readline(MAX_ROW_BYTES), b"")


class CsvScan:
    """The first pass over a file: which rows are data, and a summary of each column."""

    def __init__(self, file: CsvFile, requests: Sequence[ColumnRequest], context: ReadContext) -> None:
        self.summaries = {request.name: request.summary() for request in requests}
        self.rows = 0  # Above the totals and notes.
        self.empty_rows = 0  # Those among them of nothing but separators.
        self._file = file
        self._kept: list[CsvBatch] | None = []
        self._has_line_breaks = self._has_headers = False
        for batch in self._above_end(context):
            self._count(batch)
        if self._has_line_breaks:  # An open quote would have swallowed rows without a word from Arrow.
            file.check_rows()
        if self._has_headers:
            context.warn("left out the rows that repeat its header.")

    def data_batches(self, keep_empty: bool) -> Iterator[CsvBatch]:
        left = self.rows
        for whole in self._batches():
            batch = whole.head(left)
            left -= len(batch)
            if self.empty_rows and not keep_empty:
                batch = batch.where(batch.filled() > 0)
            if len(batch):
                yield batch

    def _batches(self) -> Iterator[CsvBatch]:
        return self._file.batches() if self._kept is None else iter(self._kept)

    def _above_end(self, context: ReadContext) -> Iterator[CsvBatch]:
        """Parse the file, keep it if it is small, and yield the rows above any totals and notes."""
        held: list[CsvBatch] = []  # The last batch that has a value, and those after it.
        size = 0
        for batch in self._file.batches():
            size += batch.cells.get_total_buffer_size()
            self._kept = [*(self._kept or ()), batch] if size <= _KEPT_BYTES else None
            self._has_headers |= batch.had_headers
            self._has_line_breaks |= batch.has_line_breaks()
            if batch.filled().any():
                yield from held
                held = []
            held.append(batch)
        if held and (end := self._end_in(held[0], context)) < len(held[0]):
            held = [held[0].head(end)]
        yield from held

    def _end_in(self, last: CsvBatch, context: ReadContext) -> int:
        def cells(row: int) -> list[str]:
            return [column[row].as_py() for column in last.trimmed.values()]

        def count_like(row: int, at: int) -> int:
            columns = (batch.trimmed[self._file.names[at]] for batch in self._batches())
            return sum(pc.equal(column.dictionary_decode(), cells(row)[at]).true_count for column in columns)

        return find_end(last.filled(), cells, count_like, context)

    def _count(self, batch: CsvBatch) -> None:
        filled = batch.where(batch.filled() > 0)
        self.rows += len(batch)
        self.empty_rows += len(batch) - len(filled)
        for name, summary in self.summaries.items():
            check_cell_sizes(name, filled.cells[name].dictionary)
            summary.add(filled.trimmed[name])


@dataclass(frozen=True)
class CsvPart:
    offset: int
    source: str
    batch: CsvBatch
    columns: Sequence[TextColumn]

    def read(self) -> pa.Table:
        with reading(self.source):
            arrays = [column.parse(self.batch.trimmed[column.source]) for column in self.columns]
        return pa.table(arrays, schema=pa.schema(column.field for column in self.columns))

    def read_cells(self) -> pa.Table:
        return replace(self, columns=[column.unparsed() for column in self.columns]).read()

    def read_verbatim(self) -> pa.Table:
        return pa.table({c.field.name: self.batch.cells[c.source].dictionary_decode() for c in self.columns})


def open_file(path: Path, context: ReadContext) -> Source:
    """Open a file of UTF-8, whatever encoding the table came in."""
    if has_stand_ins := _has_returns_in_cells(path):
        escaped = (_BARE.sub(lambda run: STAND_IN.encode() * len(run[0]), block) for block in _blocks(path))
        path = context.temporary_copy(escaped)
    file = _read_head(path, has_stand_ins, context)
    requests = requests_for(file.names, context.with_repeats(file.repeats))
    scan = CsvScan(file, requests, context)
    has_gaps = len(requests) == 1 or all(summary.markers[""] for summary in scan.summaries.values())
    keep_empty = keeps_empty_rows(scan.empty_rows, has_gaps, context)

    hints = table_hints(scan.summaries.values(), context.settings, file.dialect.separator)
    columns = infer_types(context.name, requests, scan.summaries, hints, file.names)
    header = file.dialect.header if len(requests) == len(file.names) else file.dialect.header and None
    decimal: Mark = "," if (hints.decimal or hints.evident_decimal) == "," else "."
    dialect = replace(file.dialect, decimal=decimal, header=header)
    schema = pa.schema(column.field for column in columns).serialize().to_pybytes()
    layout = Layout(schema, {c.field.name: c.layout for c in columns}, dialect).with_headings(file.repeats)

    def parts() -> Iterator[CsvPart]:
        offset = 0
        with reading(context.name):
            for batch in scan.data_batches(keep_empty):
                yield CsvPart(offset, context.name, batch, columns)
                offset += len(batch)

    return Source(context.name, layout, scan.rows if keep_empty else scan.rows - scan.empty_rows, parts)


def open_writer(context: WriteContext) -> AbstractContextManager[Writer]:
    dialect = (context.layout and context.layout.dialect) or Dialect()
    if split_compression(context.name)[0].endswith(".tsv") and dialect.separator != "\t":
        dialect = replace(dialect, separator="\t", header=dialect.header and None)
    encoder = CsvEncoder(context.schema, context.layout, dialect, context.settings.spreadsheet_safe)
    return text_writer(context, encoder.header(), encoder.rows)


@dataclass(frozen=True)
class CsvEncoder:
    """Encodes a header, and batches of rows. It holds no state, so threads can share it."""

    schema: pa.Schema
    layout: Layout | None
    dialect: Dialect
    spreadsheet_safe: bool

    def header(self) -> bytes:
        dialect = self.dialect
        names = list(self._layouts)
        line = dialect.header
        is_intact = self.layout is not None and names == self.layout.cell_names
        names = list(map(self.layout.heading, names)) if self.layout else names
        cells = self._escape_formulas(pa.array(names))
        if line is None or not is_intact or (line and cells.to_pylist() != names):
            line = dialect.separator.join(self._quoted(cells).to_pylist()) + self.dialect.padding
        text = "\ufeff" * dialect.byte_order_mark + (line and line + dialect.line_end)
        mark = "".encode(dialect.encoding)  # Some encodings open with one.
        return mark + self._encoded(text.encode())

    def rows(self, table: pa.Table) -> bytes:
        if not len(table):
            return b""
        table = join_pieces(table, self.layout)[0]
        *names, last = self._layouts
        columns = [self._cells(name, table[name], self.dialect.separator) for name in names]
        columns.append(self._cells(last, table[last], self.dialect.padding + self.dialect.line_end))
        lines = pc.binary_join_element_wise(*columns, pa.scalar("", pa.large_string()))
        _, offsets, data = lines.buffers()
        return self._encoded(data[: np.frombuffer(offsets, np.int64)[len(lines)]].to_pybytes())

    @cached_property
    def _layouts(self) -> dict[str, ColumnLayout]:
        """The layouts of the columns that are written, in order."""
        table, layouts = join_pieces(no_rows(self.schema), self.layout)
        return {name: layouts[name] for name in table.column_names}

    def _cells(self, name: str, column: pa.ChunkedArray, ending: str) -> pa.Array:
        """Format each cell with the `ending` that follows it. Every distinct value is spelled once."""
        whole = in_one_piece(column) if pa.types.is_dictionary(column.type) else plain(column)
        encoded = whole.dictionary_encode()
        text = spell_column(name, plain(encoded.dictionary), self._layouts[name], self.dialect.decimal)
        if kind_of(column.type) == "text":
            text = self._escape_formulas(text)
        text = pa.concat_arrays([text, pa.nulls(1, pa.string())])
        cells = join(self._quoted(text.fill_null(self._layouts[name].marker)), ending)
        return cells.cast(pa.large_string()).take(encoded.indices.fill_null(len(cells) - 1))

    def _escape_formulas(self, text: pa.Array) -> pa.Array:
        if not self.spreadsheet_safe:
            return text
        is_formula = pc.match_substring_regex(text, f"^(?:{_FORMULA})")
        return pc.if_else(is_formula, join("'", text), text) if is_formula.true_count else text

    def _quoted(self, text: pa.Array) -> pa.Array:
        lone_blank = r"|^\s*$" if len(self._layouts) == 1 else ""  # It would pass for a blank line.
        needed = pc.match_substring_regex(text, f'["\r\n]|{re.escape(self.dialect.separator)}{lone_blank}')
        if not needed.true_count:
            return text
        return pc.if_else(needed, join('"', pc.replace_substring(text, '"', '""'), '"'), text)

    def _encoded(self, utf8: bytes) -> bytes:
        encoding = self.dialect.encoding
        if codecs.lookup(encoding).name == "utf-8":
            return utf8
        try:
            data = utf8.decode().encode(encoding)
        except UnicodeEncodeError:
            warn(f"wrote ? for characters that {encoding} lacks. Parquet output keeps them.")
            data = utf8.decode().encode(encoding, "replace")
        return data.removeprefix("".encode(encoding))
