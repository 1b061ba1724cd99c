"""The types of column, the plain spelling of each, and the summary of a column of text that infers them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import value_type
from arfsynth.core.settings import ColumnType
from arfsynth.io.spellings import (
    DIGITS,
    MAX_SHAPES,
    Hints,
    Levels,
    Mark,
    Match,
    Shapes,
    commonest,
    count_shapes,
    integers,
    matching,
    narrow,
)
from arfsynth.io.spellings.numbers import Extremes, NumberSpelling
from arfsynth.io.spellings.times import OVER_59, DurationSpelling, FormatCounts, MomentSpelling

_WORDS = {"true": "false", "t": "f", "yes": "no", "y": "n", "wahr": "falsch", "vrai": "faux", "1": "0"}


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
    pattern = f"(?i){'|'.join([*_WORDS, *_WORDS.values()])}"
    found = matching(shapes, pattern)
    words = {shape.lower() for shape in found}
    if not words:
        return None
    true, false = max(_WORDS.items(), key=lambda pair: len(words.intersection(pair)))
    is_pair = words == {true, false} or words <= {"true", "false"}
    if hints.type is None and not (is_pair and found == shapes and true != "1"):
        return None
    spelling = BooleanSpelling(_as_written(true, found), _as_written(false, found))
    return Match(spelling, pa.bool_(), found.total(), pattern, f"{spelling.true} or {spelling.false}")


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
    digits = DIGITS[getattr(type, "unit", "s")]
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
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
)


class TextSummary:
    """Counts a column's missing markers, shapes and date formats over its batches, in bounded memory."""

    def __init__(self, missing: Sequence[str], formats: FormatCounts) -> None:
        self.missing = ("", *missing)
        self.markers: Counter[str] = Counter()  # Cells that are missing, or may be.
        self.shapes: Shapes | None = Counter()  # Of the other cells. None once they can only be text.
        self.extremes = Extremes()
        self.formats = formats
        self.levels = Levels()
        self.over_59 = 0  # Cells such as 1:75.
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
        shapes = count_shapes(values, counts)
        if shapes is None or len(self.shapes.keys() | shapes) > MAX_SHAPES:
            self.shapes = None
            return
        self.shapes.update(shapes)
        self.extremes.add(values, shapes)
        self.levels.add(values, counts)
        if any(":" in shape for shape in shapes):
            self.over_59 += int(counts @ integers(pc.match_substring_regex(values, OVER_59)))
        self.formats.add(values, counts, shapes)
