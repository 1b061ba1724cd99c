"""How typed values are spelled as text. Each type has a spelling, and a `match` function that finds it.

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

from arfsynth.core.arrays import Bools, Longs

Shapes: TypeAlias = Counter[str]
Mark: TypeAlias = Literal[".", ","]
S = TypeVar("S", covariant=True)

FEW_CELLS = 5
_MOST = 1000


def narrow(text: pa.Array) -> pa.Array:
    """Replace the full-width digits and marks that East Asian keyboards type with ASCII."""
    if b"\xef\xbc" in bytes(text.buffers()[2] or b""):
        for character in "0123456789.,:/+-%":
            text = pc.replace_substring(text, chr(ord(character) + 0xFEE0), character)
    return text


def join(*pieces: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, "")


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
