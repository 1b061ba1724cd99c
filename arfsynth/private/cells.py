"""Classify, mask and parse single cells for the curator. No function lets one cell bear on another."""

from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.settings import ColumnType
from arfsynth.io.spellings.kinds import OTHER_MARKERS, PROGRAM_MARKERS, Spelling
from arfsynth.io.spellings.strftime import NAMES

Style = Literal["number", "moment", "word", "code"]

# In the pattern of a code, # stands for a digit and ? for a letter. These stand for whole classes of cells.
IP = "###.###.###.###"
IBAN = "DE" + "#" * 20
CODE = "??##??####"
WORDS = "?????? ??????"
SENTENCE = "?????? " * 7 + "??????."

_LONGEST = 80
_OFFSET = r"(?P<clock>:\d\d(?:[.,]\d+)? ?(?:GMT|UTC)?)(?P<offset>[-+]\d\d(?::?\d\d)?)$"
# Regular expressions and their replacements, applied in order.
_REWRITES: dict[Style, list[tuple[str, str]]] = {
    # "-$1,234.50" becomes "$1,111.11".
    "number": [(r"\d", "1"), ("^[-+]", ""), (r"^(\D*)1+", r"\11"), ("1{5,}", "1111")],
    # "3 March 2024" becomes "1 November 2011", which is a date whichever number is the day.
    "moment": [
        (r"\d", "1"),
        (r"(^|[^1.,]|[^1][.,]|^11?[.]11?[.])1111($|[^1]|1111)", r"\12011\2"),
        *((rf"\b(?:{'|'.join(NAMES[key])})\b", NAMES[key][-2]) for key in "bBaA"),
        ("(?i)pm$", "AM"),
    ],
    "word": [],
    # "C0042" becomes "C####".
    "code": [
        (r"(?s)^\S+@\S+\.\w+$", "??????@??????.com"),
        (r"(?i)^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", "########-####-####-####-############"),
        (r"^\d{1,3}(\.\d{1,3}){3}$", IP),
        (r"^[A-Z]{2}\d\d[A-Z0-9 ]{11,34}$", IBAN),
        (r"(?s)^(\S+\s+){5}.*$", SENTENCE),
        (r"(?s)^\d+\w?,? +\pL.*$|^\pL.* \d+\w?$", "### ?????? ??????"),
        (r"^\S*\d\S*\pL\S*$", CODE),
        (r"(?s)^\pL[\pL\s.,'’-]*$", WORDS),
        (r"\d", "#"),
    ],
}
_MONTH = rf"(?:{'|'.join(NAMES['B'] + NAMES['b'])})"
_DATE = rf"(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{2,4}}|\d{{4}}[-/]\d\d|[\w,]* ?[\d-]* ?{_MONTH}[-,. \d]*\d)"
_DAY_DIGITS = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
_AMOUNT = r"[-+−(]?[$€£¥₹₩]? ?[-−]?(?:{})(?: ?[%‰€$£]| \pL[\pL/²³]{{0,5}})?[-)]?"
# A cell is of the first of these types whose pattern it matches.
CELL_TYPES: dict[ColumnType, str] = {
    "boolean": "(?i)true|false|yes|no|[tfyn]|wahr|falsch|vrai|faux",
    "date": f"{_DATE}|{_DAY_DIGITS}",
    "timestamp": rf"{_DATE}[,T ]+\d\d?:\d\d.{{0,24}}",
    "time": r"(?:[01]?\d|2[0-3]):[0-5]\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?",
    "duration": r"-?(?:\d+:\d\d(?::[\d.]+)?|\d+ days?,? [-+\d:.]+|P[\d.TDHMS]*\d[DHMS])",
    "integer": _AMOUNT.format(r"0|[1-9]\d{0,17}|[1-9]\d{0,2}(?:[, '’\x{a0}\x{202f}]\d{3})+"),
    "number": _AMOUNT.format(r"(?:0?|[1-9](?:\d|[.,' ]\d{3})*)[.,]\d+(?:[eE][-+]?\d+)?|\d[eE][-+]?\d+"),
    "text": "(?s).*",
}


class Reading(NamedTuple):
    """Spellings, of which the first that understands a cell gives its value."""

    spellings: tuple[Spelling, ...]
    type: pa.DataType

    def parse(self, cells: pa.Array) -> pa.Array:
        values = pa.nulls(len(cells), self.type)
        for spelling in self.spellings:
            if values.null_count:
                values = pc.coalesce(values, spelling.parse(cells, self.type))
        return values


def type_of(cells: pa.Array) -> pa.Array:
    """Find each cell's index in `CELL_TYPES`, or null if it may mean missing."""
    matches = [pc.match_substring_regex(cells, f"^(?:{pattern})$") for pattern in CELL_TYPES.values()]
    found = pc.case_when(pc.make_struct(*matches), *range(len(matches)))
    return pc.if_else(pc.is_in(cells, pa.array(["", *PROGRAM_MARKERS, *OTHER_MARKERS])), None, found)


def pattern_of(cells: pa.Array, style: Style) -> pa.Array:
    """Mask what varies between rows in each cell, so that many rows share one pattern."""
    text = cells.cast(pa.string())
    for pattern, replacement in _REWRITES[style]:
        text = pc.replace_substring_regex(text, pattern, replacement)
    if style == "moment":  # An offset from UTC is part of the spelling, digits and all.
        offsets = pc.extract_regex(cells, _OFFSET).flatten()[1]
        clocks = pc.replace_substring_regex(text, _OFFSET, r"\1")
        text = pc.coalesce(pc.binary_join_element_wise(clocks, offsets, ""), text)
    return pc.utf8_slice_codeunits(text, 0, _LONGEST)
