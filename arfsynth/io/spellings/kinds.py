"""The types of column, the plain spelling of each, and the summary of a column of text that infers them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import Longs, value_type
from arfsynth.core.settings import ColumnType, ReadSettings
from arfsynth.io.spellings import Hints, Levels, Mark, Match, Shapes, commonest, matching, narrow
from arfsynth.io.spellings.numbers import Extremes, NumberSpelling, evident_decimal, match_numbers
from arfsynth.io.spellings.times import DurationSpelling, MomentSpelling, TimeCounts, match_durations

_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}  # Of the fraction of a second, by Arrow's units.
_WORDS = {"true": "false", "t": "f", "yes": "no", "y": "n", "wahr": "falsch", "vrai": "faux", "1": "0"}
_BOOLEAN = f"(?i){'|'.join([*_WORDS, *_WORDS.values()])}"


@dataclass(frozen=True)
class BooleanSpelling:
    true: str = "True"
    false: str = "False"

    def parse(self, text: pa.Array, type: pa.DataType) -> pa.Array:
        words = pa.array([*_WORDS, *_WORDS.values()])
        return pc.less(pc.index_in(pc.ascii_lower(text), words), len(_WORDS))

    def spell(self, values: pa.Array) -> pa.Array:
        return pc.if_else(values, self.true, self.false)


def match_booleans(shapes: Shapes, hints: Hints) -> Match[BooleanSpelling] | None:
    """Match a column of exactly one pair of words, or of any such words if its type is given."""
    found = matching(shapes, _BOOLEAN)
    words = {shape.lower() for shape in found}
    if not words:
        return None
    true, false = max(_WORDS.items(), key=lambda pair: len(words.intersection(pair)))
    is_pair = words == {true, false} or words <= {"true", "false"}
    if hints.type is None and not (is_pair and found == shapes and true != "1"):
        return None
    spelling = BooleanSpelling(_as_written(true, found), _as_written(false, found))
    return Match(spelling, pa.bool_(), found.total(), _BOOLEAN, f"{spelling.true} or {spelling.false}")


def _as_written(word: str, found: Shapes) -> str:
    """Spell a word in its own usual case or, if the column lacks it, in that of its opposite."""
    if own := Counter({shape: count for shape, count in found.items() if shape.lower() == word}):
        return commonest(own)
    other = commonest(found)
    return word.upper() if other.isupper() else word.title() if other.istitle() else word


Spelling: TypeAlias = NumberSpelling | BooleanSpelling | MomentSpelling | DurationSpelling

NATURAL_TYPES: dict[ColumnType, pa.DataType] = {
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("s"),
    "time": pa.time32("s"),
    "duration": pa.duration("s"),
    "text": pa.string(),
}


def kind_of(type: pa.DataType) -> ColumnType:
    """Name an Arrow type as a config file does."""
    type = value_type(type)
    if pa.types.is_floating(type) or pa.types.is_decimal(type):
        return "number"
    named = (kind for kind in NATURAL_TYPES if kind not in ("number", "text"))
    return next((kind for kind in named if getattr(pa.types, f"is_{kind}")(type)), "text")


def plain_spelling(type: pa.DataType, decimal: Mark = ".") -> Spelling | None:
    """Choose a spelling that this package and pandas both read back as the same type. Text needs none."""
    type = value_type(type)
    digits = _DIGITS[getattr(type, "unit", "s")]
    clock = "%H:%M:%S" + (".%f" if digits else "")
    match kind_of(type):
        case "integer":
            return NumberSpelling()
        case "number":
            return NumberSpelling(decimal, decimals=int(pa.types.is_floating(type)), exponents=True)
        case "boolean":
            return BooleanSpelling()
        case "duration":
            return DurationSpelling(decimals=digits)
    zone = "%:z" if getattr(type, "tz", None) else ""
    format = {"date": "%Y-%m-%d", "timestamp": f"%Y-%m-%d {clock}{zone}", "time": clock}.get(kind_of(type))
    return MomentSpelling(format, digits) if format else None


# Among typed values these mean missing. Among text they are values: NA is Namibia.
PROGRAM_MARKERS = ("NA", "NaN", "nan", "NaT", "<NA>", "NULL", "null", "\\N")  # Too usual to warn of.
OTHER_MARKERS = (
    *("N/A", "n/a", "N/a", "n.a.", "N.A.", "na", "NAN", "Null", "None", "none", "nil", "missing"),
    *("-", "--", "–", "—", ".", "..", "?"),
    *("00000000", "0000-00-00", "0000-00-00 00:00:00", "00.00.0000"),  # The dates that stand for none.
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
)
_MOST_SHAPES = 4096  # Numbers of every size and precision stay below this.
_LONGEST = 400  # So does the largest float, written out in full.
_WORD_OR_BOUND = r"(?s)\D+|(?:[<>≤≥~≈]=?|[^\d\s]+ ).*|.*(?:\+| \D+)"
_FEW_LEVELS = 20
_FEW_WORDS = 10
_MASK = bytes.maketrans(b"012345678", b"9" * 9)


class TextSummary:
    """Counts a column's missing markers, shapes and date formats over its batches, in bounded memory."""

    def __init__(self, missing: Sequence[str], format: str | None, earlier_format: str | None) -> None:
        self.missing = ("", *missing)
        self.markers: Counter[str] = Counter()  # Cells that are missing, or may be.
        self.shapes: Shapes | None = Counter()  # Of the other cells. None once they can only be text.
        self.extremes = Extremes()
        self.times = TimeCounts(format, earlier_format)
        self.levels = Levels()
        self._markers = pa.array([*self.missing, *PROGRAM_MARKERS, *OTHER_MARKERS])

    def add(self, cells: pa.DictionaryArray) -> None:
        """Count a batch of trimmed cells."""
        counts = np.bincount(cells.indices.drop_null().to_numpy(), minlength=len(cells.dictionary))
        if cells.null_count:
            self.markers[""] += cells.null_count
        is_marker = pc.is_in(cells.dictionary, self._markers).to_numpy(zero_copy_only=False)
        for index in np.flatnonzero(is_marker & (counts > 0)):
            self.markers[cells.dictionary[index].as_py()] += int(counts[index])
        is_value = ~is_marker & (counts > 0)
        if self.shapes is None or not is_value.any():
            return
        values = narrow(cells.dictionary.filter(is_value))
        counts = counts[is_value]
        shapes = _count_shapes(values, counts)
        if shapes is None or len(self.shapes.keys() | shapes) > _MOST_SHAPES:
            self.shapes = None
            return
        self.shapes.update(shapes)
        self.extremes.add(values, shapes)
        self.levels.add(values, counts)
        self.times.add(values, counts, shapes)

    def matches(self, hints: Hints) -> list[Match[Spelling | None]]:
        """List the ways to read it, by preference: 20240131 is a date, and 12:30 a time of day."""
        if not (shapes := self.shapes):
            return []
        found: list[Match[Spelling | None] | None] = [self.times.match(shapes, hints)]
        if not self.times.format:
            zeros = Counter({"09999999": self.markers["00000000"] * ("00000000" not in self.missing)})
            shapes = shapes if found[0] else shapes + zeros  # Among anything but dates, that is a code.
            numbers = match_numbers(shapes, self.extremes, self.levels, hints)
            found += [match_booleans(shapes, hints), numbers, match_durations(shapes, self.times, hints)]
        return list(filter(None, found))

    def is_surely_text(self) -> bool:
        """Whether most of the cells that were counted so far are of no type at all."""
        if self.shapes is None:
            return True
        typed = matching(self.shapes, r".*\d.*") + matching(self.shapes, _BOOLEAN)
        return 2 * typed.total() < self.shapes.total() and not self.is_mixed(r".*\d.*")

    def is_mixed(self, pattern: str) -> bool:
        """Whether it has many values of a pattern, among words and bounds such as `pending` and `<5`.

        A few values are as well kept as levels. Beside others such as V45, they are codes.
        """
        shapes = self.shapes or Counter()
        others = shapes - matching(shapes, pattern)
        are_many = len(self.levels) > _FEW_LEVELS or not self.levels.is_categorical()
        is_prose = 2 * others.total() > shapes.total() and len(others) > min(_FEW_WORDS, len(self.levels) / 4)
        return are_many and not is_prose and 2 * matching(others, _WORD_OR_BOUND).total() > others.total()


def table_hints(summaries: Iterable[TextSummary], settings: ReadSettings, separator: str = "") -> Hints:
    """Collect what the settings say, and the decimal mark on which all the columns that show one agree."""
    marks = {evident_decimal(summary.shapes) for summary in summaries if summary.shapes} - {None}
    evident = marks.pop() if len(marks) == 1 else None
    comma_separated = separator == "," if separator else evident != ","
    return Hints(None, settings.decimal, settings.day_first, evident, comma_separated)


def _count_shapes(values: pa.StringArray, counts: Longs) -> Shapes | None:
    """Count the cells of each shape, from distinct, non-empty values and their counts. None if too many."""
    shapes = pc.utf8_slice_codeunits(_mask_digits(values), 0, _LONGEST).dictionary_encode()
    if len(shapes.dictionary) > _MOST_SHAPES:
        return None
    totals = np.bincount(shapes.indices.to_numpy(), counts).astype(np.int64)
    return Counter(dict(zip(shapes.dictionary.to_pylist(), totals.tolist(), strict=True)))


def _mask_digits(values: pa.StringArray) -> pa.StringArray:
    """Replace digits with 9, but for lone ones, which may be booleans, and a leading zero."""
    _, offsets, data = values.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset)
    text = np.frombuffer(data, np.uint8)
    masked = np.frombuffer(bytearray(data).translate(_MASK), np.uint8)
    starts = bounds[:-1]
    lone = np.diff(bounds) == 1
    firsts = starts + ((text[starts] == ord("-")) & ~lone)
    kept = firsts[lone | (text[firsts] == ord("0"))]
    masked[kept] = text[kept]
    return pa.StringArray.from_buffers(len(values), offsets, pa.py_buffer(masked), offset=values.offset)
