"""A format as a row of slots, each filled from a fixed set, and the numbering of its values."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.identifiers.check_digits import set_iban_digits, set_luhn_digit
from arfsynth.identifiers.keyed import Numbers, permute, scramble, subkeys
from arfsynth.identifiers.vocabulary import Topic, words

MOST_SLOTS = 256
LARGEST_NUMBER = 2**63 - 1
_LARGEST_POOL = 4096

Case = Literal["natural", "lower", "upper", "capitalized"]
_RECASE: dict[Case, Callable[[str], str]] = {
    "natural": str,
    "lower": str.lower,
    "upper": str.upper,
    "capitalized": str.capitalize,
}


@dataclass(frozen=True)
class OneOf:
    """One character of an alphabet."""

    alphabet: str

    def __post_init__(self) -> None:
        if not (self.alphabet.isascii() and 0 < len(set(self.alphabet)) == len(self.alphabet)):
            raise ValueError("An alphabet is a run of different ASCII characters.")


@dataclass(frozen=True)
class Between:
    """A whole number, both ends included."""

    low: int
    high: int

    def __post_init__(self) -> None:
        if not 0 <= self.low <= self.high <= LARGEST_NUMBER:
            raise ValueError("A range of numbers is empty or too wide.")


@dataclass(frozen=True)
class Word:
    """A word of the locale that is chosen when rows are generated."""

    topic: Topic
    case: Case = "natural"
    ascii: bool = False


Slot = str | OneOf | Between | Word
_Pool = tuple[str, ...] | range


@dataclass(frozen=True)
class Template:
    """One shape of value. Of weight zero, it is used only once the others have run out."""

    slots: tuple[Slot, ...]
    weight: int = 1
    check: Literal["luhn", "iban"] | None = None

    def __post_init__(self) -> None:
        texts = [slot for slot in self.slots if isinstance(slot, str)]
        if not (0 < len(self.slots) <= MOST_SLOTS and sum(map(len, texts)) <= MOST_SLOTS):
            raise ValueError("A template is empty or too long.")
        if not 0 <= self.weight <= 100:
            raise ValueError("A template's weight is a percentage.")
        fixed_width = all(isinstance(slot, str | OneOf) for slot in self.slots)
        if self.check and not (fixed_width and "".join(texts).isascii() and all(texts)):
            raise ValueError("Check digits need ASCII values of one length.")

    def size(self, locale: str) -> int:
        """How many different values `fill` can make."""
        return math.prod(_numbered(_pools(self.slots, locale)).values())

    def fill(self, places: Numbers, key: int, locale: str) -> pa.Array:
        """The values at these places, each below `size`, of a keyed shuffle of all the values."""
        pools = _pools(self.slots, locale)
        radices = _numbered(pools)
        rest = permute(places, math.prod(radices.values()), key)
        pieces = []
        for index, (pool, subkey) in enumerate(zip(pools, subkeys(~key, len(pools)), strict=True)):
            if index in radices:
                rest, choices = np.divmod(rest, np.uint64(radices[index]))
            else:
                choices = scramble(places, subkey) % np.uint64(_count(pool))
            pieces.append(_pick(pool, choices))
        values = pc.binary_join_element_wise(*pieces, pa.scalar("", pa.large_string()))
        return self._with_check_digits(values) if self.check else values

    def _with_check_digits(self, values: pa.Array) -> pa.Array:
        _, offsets, data = values.buffers()
        width = len(values[0].as_py())
        characters = np.frombuffer(data, np.uint8, len(values) * width).reshape(-1, width).copy()
        (set_luhn_digit if self.check == "luhn" else set_iban_digits)(characters)
        return pa.Array.from_buffers(values.type, len(values), [None, offsets, pa.py_buffer(characters)])


@lru_cache(maxsize=256)
def _pools(slots: tuple[Slot, ...], locale: str) -> list[_Pool]:
    """What each slot may hold. Small neighbours are multiplied out, to leave fewer pieces to join."""
    pools: list[_Pool] = []
    for slot in slots:
        pool, last = _pool(slot, locale), pools[-1] if pools else None
        if isinstance(pool, tuple) and isinstance(last, tuple) and len(last) * len(pool) <= _LARGEST_POOL:
            pools[-1] = tuple(map("".join, itertools.product(last, pool)))
        else:
            pools.append(pool)
    return pools


def _pool(slot: Slot, locale: str) -> _Pool:
    match slot:
        case OneOf(alphabet):
            return tuple(alphabet)
        case Between(low, high):
            return range(low, high + 1)
        case Word(topic, case, ascii):
            return tuple(dict.fromkeys(map(_RECASE[case], words(topic, locale, ascii=ascii))))
    return (slot,)


def _count(pool: _Pool) -> int:
    return pool.stop - pool.start if isinstance(pool, range) else len(pool)


def _numbered(pools: list[_Pool]) -> dict[int, int]:
    """The sizes of as many pools as 63 bits can number. These make values differ; the rest are hashed."""
    radices, product = {}, 1
    for index, count in enumerate(map(_count, pools)):
        if product * count <= LARGEST_NUMBER + 1:
            radices[index] = count
            product *= count
    return radices


def _pick(pool: _Pool, choices: Numbers) -> pa.Array:
    if isinstance(pool, range):
        return pa.array(choices + np.uint64(pool.start)).cast(pa.large_string())
    return pa.array(pool, pa.large_string()).take(choices)
