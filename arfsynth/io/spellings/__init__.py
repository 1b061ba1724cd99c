"""How typed values are spelled as text. Each type has a spelling, and a `match_` function that finds it.

They work on the *shapes* of cells, their text with the digits masked: `1,234.50` has the shape `9,999.99`. A
typed column has few shapes however many rows it has, so their counts sum up a whole file in bounded memory,
and plain Python can afford to look at each.
"""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Generic, Literal, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import TICKS_PER_SECOND, Bools, Longs, ticks

DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}  # Of the fraction of a second, by Arrow's units.


class RegexGroups:
    """The named groups of a regular expression in each cell; empty where a group or cell does not match."""

    def __init__(self, text: pa.Array, pattern: str) -> None:
        found = pc.extract_regex(text, f"^(?:{pattern})$")
        self.matched = found.is_valid().to_numpy(zero_copy_only=False)
        self.found = dict(zip([field.name for field in found.type], found.flatten(), strict=True))

    def text(self, name: str) -> pa.Array:
        return self.found[name].fill_null("") if name in self.found else pa.repeat("", len(self.matched))

    def lengths(self, name: str) -> Longs:
        return integers(pc.binary_length(self.text(name)))

    def number(self, name: str, default: int = 0) -> Longs:
        if name not in self.found:
            return np.full(len(self.matched), default)
        return integers(pc.ascii_lpad(self.text(name), 1, str(default)))

    def nanoseconds(self) -> Longs:
        return self.number("fraction") * 10 ** (9 - self.lengths("fraction"))


def integers(values: pa.Array) -> Longs:
    """Convert digits, booleans or the ticks of times to integers, with zero for null."""
    values = ticks(values) if pa.types.is_temporal(values.type) else values
    return np.asarray(values.cast(pa.int64()).fill_null(0).to_numpy())


def narrow(text: pa.Array) -> pa.Array:
    """Replace the full-width digits and marks that East Asian keyboards type with ASCII."""
    if b"\xef\xbc" in bytes(text.buffers()[2] or b""):
        for character in "0123456789.,:/+-%":
            text = pc.replace_substring(text, chr(ord(character) + 0xFEE0), character)
    return text


def padded(numbers: Longs, width: int = 1) -> pa.Array:
    return pc.ascii_lpad(pa.array(numbers).cast(pa.string()), width, "0")


def join(*pieces: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, "")


def unit_for(digits: int) -> str:
    """Choose the coarsest unit that holds so many digits of a second."""
    return next(unit for unit, held in DIGITS.items() if held >= digits)


def to_ticks(seconds: Longs, nanoseconds: Longs, unit: str) -> Longs:
    """Convert to counts of `unit`, stopping at the ends of its range rather than wrapping round."""
    per_second = TICKS_PER_SECOND[unit]
    limit = np.iinfo(np.int64).max // per_second - 1
    return np.clip(seconds, -limit, limit) * per_second + nanoseconds // (10**9 // per_second)


def from_ticks(counts: Longs, unit: str) -> tuple[Longs, Longs]:
    """Split counts of `unit` into seconds and nanoseconds."""
    seconds, rest = np.divmod(counts, TICKS_PER_SECOND[unit])
    return seconds, rest * (10**9 // TICKS_PER_SECOND[unit])


Shapes: TypeAlias = Counter[str]
Mark: TypeAlias = Literal[".", ","]

MAX_SHAPES = 4096  # Numbers of every size and precision stay below this.
_LONGEST = 400  # So does the largest float, written out in full.
_MASK = bytes.maketrans(b"012345678", b"9" * 9)


def count_shapes(values: pa.StringArray, counts: Longs) -> Shapes | None:
    """Count the cells of each shape, from distinct, non-empty values and their counts. None if too many."""
    shapes = pc.utf8_slice_codeunits(_mask_digits(values), 0, _LONGEST).dictionary_encode()
    if len(shapes.dictionary) > MAX_SHAPES:
        return None
    totals = np.bincount(shapes.indices.to_numpy(), counts).astype(np.int64)
    return Counter(dict(zip(shapes.dictionary.to_pylist(), totals.tolist(), strict=True)))


def matching(shapes: Shapes, pattern: str) -> Shapes:
    """Select the shapes that a regular expression matches in full."""
    fits = re.compile(pattern, re.ASCII).fullmatch
    return Counter({shape: count for shape, count in shapes.items() if fits(shape)})


def is_nearly_all(cells: int, shapes: Shapes) -> bool:
    """Whether the other cells could be typos: up to 1 % of all, or one among ten or more."""
    total = shapes.total()
    return total - cells <= max(0.01 * total, total >= 10)


def commonest(counts: Counter[str]) -> str:
    """Return the most frequent key. Ties go to the least key, so that the order of rows never matters."""
    return min(counts, key=lambda key: (-counts[key], key))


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


_MOST = 1000
FEW_CELLS = 5


class Levels:
    """A column's first thousand distinct cells with their counts, which tell codes from measurements."""

    def __init__(self) -> None:
        self.values = pa.nulls(0, pa.string())
        self.counts: Longs = np.zeros(0, np.int64)
        self.is_complete = True

    def __len__(self) -> int:
        return len(self.values)

    def add(self, values: pa.Array, counts: Longs) -> None:
        if not self.is_complete:
            return
        encoded = pa.concat_arrays([self.values, values[: _MOST + 1]]).dictionary_encode()
        totals = np.bincount(encoded.indices.to_numpy(), np.append(self.counts, counts[: _MOST + 1]))
        self.values = encoded.dictionary[:_MOST]
        self.counts = totals[:_MOST].astype(np.int64)
        self.is_complete = max(len(totals), len(values)) <= _MOST

    def frequent(self) -> pa.Array:
        """Select the values that are more than a slip: in 5 cells, or in 2 % of a short column."""
        return self.values.filter(pa.array(self._is_frequent()))

    def is_categorical(self) -> bool:
        """Whether nearly every cell holds a frequent value."""
        return self.is_complete and self.counts[self._is_frequent()].sum() >= 0.8 * self.counts.sum()

    def _is_frequent(self) -> Bools:
        return self.counts >= min(FEW_CELLS, int(self.counts.sum()) / 50)


S = TypeVar("S", covariant=True)


@dataclass(frozen=True)
class Hints:
    """What is known of a column from outside its cells."""

    type: pa.DataType | None = None  # The type that it must have, give or take its width.
    decimal: str | None = None
    day_first: bool | None = None
    evident_decimal: str | None = None  # The mark that other columns show.
    comma_separated: bool = False


@dataclass(frozen=True)
class Match(Generic[S]):
    """One way to read a column."""

    spelling: S
    type: pa.DataType
    cells: int  # How many it explains.
    pattern: str  # A regular expression for their shapes.
    reason: str
    doubt: str | None = None  # An ambiguity: an error, or a warning if the column is read as text.
    remark: str | None = None  # A warning, if the column is read in this way.
