"""Find the dialect and the header in the first lines of a CSV file.

Also escapes carriage returns inside unquoted cells, which CSV parsers take for the ends of lines.
"""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from arfsynth.core.errors import DataError, UsageError
from arfsynth.io.compression import blocks_of, open_bytes
from arfsynth.io.header import TextRow, find_header, top_rows, usual_width
from arfsynth.io.layout import Dialect, is_separator
from arfsynth.io.source import ReadContext

STAND_IN = "\ufdd0"  # Unicode sets this character aside for a program's own use.

_BARE = re.compile(rb"\r(?<=[^\r\n]\r)\r*+(?=[^\n])")
_QUOTED = re.compile(rb'"[^"]*"')
_SEPARATOR = re.compile(rb"[\t;|,]")


def has_returns_in_cells(path: Path) -> bool:
    """Whether a file has carriage returns in the middle of lines, and does not end its lines with them."""
    for index, block in enumerate(_blocks(path)):
        if b"\r" in block and _BARE.search(block):
            return index > 0 or not _end_lines(_QUOTED.sub(b"x", block))
    return False


def without_returns(path: Path) -> Iterator[bytes]:
    """Yield the file's bytes with `STAND_IN` for each carriage return inside a cell."""
    for block in _blocks(path):
        yield _BARE.sub(lambda run: STAND_IN.encode() * len(run[0]), block)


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
    with open_bytes(path) as stream:
        rest = b""
        for block in blocks_of(stream, 1 << 22):
            end = block.rfind(b"\n") + 1 or len(block)
            yield rest + block[:end]
            rest = block[end:]
        yield rest


MAX_ROW_BYTES = 1 << 21
NOT_UTF8 = "it is not UTF-8 text. Name its encoding with --encoding (cp1252 or utf-16, say)."

_SEPARATORS = "\t;|,"  # By preference: commas turn up inside cells more often than the others.
_TOP_LINES = 60
_SNIFFED_LINES = 20
_SNIFFED_CHARACTERS = 2000  # The sniffer's time grows faster than its sample.
_QUOTED_CELL = re.compile(r'(?<![^\t;|,\r\n ])"(?:[^"]|"")*+"(?![^\t;|,\r\n ])')


@dataclass(frozen=True)
class CsvHead:
    """The dialect and column names of a CSV file, and where its data starts."""

    dialect: Dialect
    names: list[str]
    data_offset: int  # In bytes.
    data_line: int
    spaced: bool  # Whether a space follows each separator.

    @property
    def width(self) -> int:
        return len(self.names) + self.dialect.trailing_separators


def read_head(top: bytes, context: ReadContext) -> CsvHead:
    """Read the head from `top`, the file's first `MAX_ROW_BYTES` in UTF-8."""
    settings = context.settings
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
    names = [name.replace(STAND_IN, "\r") for name in found.names]
    written = "".join(lines[header.start : header.stop]).rstrip("\r\n")
    if len(names) == 1 and not separator and '"' not in written and re.search("[;\t|]", written):
        raise DataError("its separator is not clear. Name it with --separator.")
    last = lines[(header.stop or rows[0].stop) - 1]
    line_end: Any = "\r\n" if last.endswith("\r\n") else "\r" if last.endswith("\r") else "\n"
    stored = None if STAND_IN in written else written
    dialect = Dialect(sniffed, ".", line_end, settings.encoding or "utf-8", has_mark, stored, found.padding)
    offset = 3 * has_mark + len("".join(lines[: found.stop]).encode())
    spaced = any(f'{sniffed} "' in line for line in lines[:_TOP_LINES])
    return CsvHead(dialect, names, offset, found.stop + 1, spaced)


def split_rows(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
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
    """Guess the separator. The sniffer is retried further down, since a title may confuse it."""
    # The sniffer would take minutes over thousands of quotes, so it sees none.
    text = _QUOTED_CELL.sub("x", "".join(lines[: 10 * _TOP_LINES])).replace('"', "").replace("'", "")
    filled = (line for line in re.split("[\r\n]+", text) if line.strip())
    sample = list(islice(filled, 2 * _SNIFFED_LINES))
    if any(len(line) > _SNIFFED_CHARACTERS for line in sample):
        sample = [line[:_SNIFFED_CHARACTERS] for line in sample]
        windows = [[line] for line in sample]  # Cut lines no longer agree on their number of cells.
    else:
        windows = [sample[at : at + _SNIFFED_LINES] for at in range(max(1, min(len(sample) - 1, 10)))]
        windows.append(sample[:1])  # With ragged rows, the header alone may tell.
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    for window in windows:
        with suppress(csv.Error):
            # Only what the window's first line holds can separate a header there.
            if candidates := "".join(mark for mark in _SEPARATORS if window and mark in window[0]):
                separator = sniffer.sniff("\n".join(window), candidates).delimiter
                rows = (row for row in _rows(lines, 0, separator) if row.extent)
                if usual_width(list(islice(rows, _TOP_LINES))) > 1:
                    return separator
    return None


def _rows(lines: list[str], first: int, separator: str) -> Iterator[TextRow]:
    reader = split_rows(lines[first:], separator)
    start = first
    for cells in reader:
        yield TextRow(start, first + reader.line_num, [cell.strip() for cell in cells])
        start = first + reader.line_num
