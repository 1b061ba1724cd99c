"""Templates for fresh identifiers: a row of slots, each filled from a fixed set.

A template's values are numbered, and a keyed permutation of the numbers makes them unique without storing
any. Each value depends only on a key and a row number, so that batches and workers agree.
"""

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from arfsynth.columns.identifiers.gazetteer import PlacePart, Spelling, gazetteer
from arfsynth.core.arrays import Bytes, require
from arfsynth.core.errors import UsageError, suggest
from arfsynth.io.patterns import fold, name_lists

Numbers = NDArray[np.uint64]

_FEISTEL_ROUNDS = 6
_ZERO = ord("0")
_DOUBLED = (0, 2, 4, 6, 8, 1, 3, 5, 7, 9)


def set_luhn_digit(values: Bytes) -> None:
    """Overwrite the last digit of each row of ASCII codes (values, width) with Luhn's check digit."""
    places = [place for place, code in enumerate(values[0]) if chr(code).isdigit()]
    if places:
        digits = values[:, places[-2::-1]] - _ZERO
        doubled = np.take(np.array(_DOUBLED, np.uint8), digits[:, ::2], mode="clip")
        total = doubled.sum(axis=1, dtype=np.int64) + digits[:, 1::2].sum(axis=1, dtype=np.int64)
        values[:, places[-1]] = -total % 10 + _ZERO


def set_iban_digits(values: Bytes) -> None:
    """Overwrite the two digits after the country code in each row of ASCII codes (ISO 7064, mod 97)."""
    places = [place for place, code in enumerate(values[0]) if chr(code).isalnum()]
    if len(places) < 4:
        return
    worth = np.array([int(chr(code), 36) if bytes([code]).isalnum() else 0 for code in range(256)], np.int16)
    remainder = np.zeros(len(values), np.int16)
    for place in places[4:] + places[:2]:
        number = worth[values[:, place]]
        remainder = (remainder * np.where(number < 10, np.int16(10), np.int16(100)) + number) % 97
    check = 98 - remainder * 100 % 97
    values[:, places[2]] = check // 10 + _ZERO
    values[:, places[3]] = check % 10 + _ZERO


def scramble(numbers: Numbers, key: int) -> Numbers:
    """Hash numbers to 64 bits under a key, with SplitMix64's mixing steps."""
    mixed = numbers * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key % 2**64)
    mixed ^= mixed >> np.uint64(30)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def subkeys(key: int, count: int) -> list[int]:
    """Derive `count` unrelated keys from one."""
    return [int(subkey) for subkey in scramble(np.arange(count, dtype=np.uint64), key)]


def permute(numbers: Numbers, size: int, key: int) -> Numbers:
    """Apply a keyed permutation of `range(size)` to the numbers."""
    bits = max((size - 1).bit_length(), 2)
    permuted = _feistel(numbers, bits, key)
    # Cycle walking: a number that lands past the end moves on along its cycle until it is back.
    outside = np.flatnonzero(permuted >= size)
    while outside.size:
        permuted[outside] = _feistel(permuted[outside], bits, key)
        outside = outside[permuted[outside] >= size]
    return permuted


def _feistel(numbers: Numbers, bits: int, key: int) -> Numbers:
    low_bits = np.uint64(bits // 2)
    low_mask, high_mask = np.uint64(2 ** (bits // 2) - 1), np.uint64(2 ** (bits - bits // 2) - 1)
    low, high = numbers & low_mask, numbers >> low_bits
    keys = subkeys(key, _FEISTEL_ROUNDS)
    for low_key, high_key in zip(keys[::2], keys[1::2], strict=True):
        low ^= scramble(high, low_key) & low_mask
        high ^= scramble(low, high_key) & high_mask
    low |= high << low_bits
    return low


def allocate(
    rows: Numbers, weights: Sequence[int], sizes: Sequence[int], key: int
) -> tuple[NDArray[np.intp], Numbers]:
    """Give each row a template, and a rank among its values that no other row has.

    This is weighted round-robin: in each round a template takes as many rows as its weight. One that has
    used its `sizes` values drops out, and those of weight zero start, one by one, when all others have.
    """
    if rows.size and int(rows.max()) >= sum(sizes):
        raise ValueError(f"Row {rows.max()} is past the {sum(sizes)} values of this format.")
    chosen, ranks = np.zeros(len(rows), np.intp), np.zeros(len(rows), np.uint64)
    left = list(sizes)
    start = 0
    while rows.size and start <= int(rows.max()):
        quotas = [min(weight, free) for weight, free in zip(weights, left, strict=True)]
        if not any(quotas):
            quotas[next(template for template, free in enumerate(left) if free)] = 1
        rounds = min(free // quota for free, quota in zip(left, quotas, strict=True) if quota)
        stop = min(start + rounds * sum(quotas), 2**63)
        here = (rows >= start) & (rows < stop)
        chosen[here], offsets = _round_robin(rows[here] - np.uint64(start), quotas, key)
        taken = np.array([size - free for size, free in zip(sizes, left, strict=True)], np.uint64)
        ranks[here] = taken[chosen[here]] + offsets
        left = [free - rounds * quota for free, quota in zip(left, quotas, strict=True)]
        start = stop
    return chosen, ranks


def _round_robin(rows: Numbers, quotas: list[int], key: int) -> tuple[NDArray[np.intp], Numbers]:
    period = np.uint64(sum(quotas))
    rounds, turns = np.divmod(rows, period)
    order = permute(np.arange(period, dtype=np.uint64), int(period), key)
    turn = order[(turns + scramble(rounds, key) % period) % period]
    template = np.repeat(np.arange(len(quotas)), quotas)[turn]
    shares = np.array(quotas, np.uint64)
    first_turns = np.cumsum(shares) - shares
    return template, rounds * shares[template] + turn - first_turns[template]


MOST_SLOTS = 256
MOST_TEXT = 4096
LARGEST_NUMBER = 2**63 - 1
_MOST_MERGED = 4096
DEFAULT_LOCALE = "en_US"
_DRAWS = 6000
_FEWEST_WORDS = 20
_SEPARATORS = dict.fromkeys(("street_name", "city"), r'[\d,\n"\\]') | dict.fromkeys(("company", "job"), "\n")

Topic = Literal["first_name", "last_name", "street_name", "city", "word", "company", "job"]

NamePart = Literal["first_name", "last_name"]
Case = Literal["natural", "lower", "upper", "capitalized"]
RECASE: dict[Case, Callable[[str], str]] = {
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
        require(self.alphabet.isascii() and 0 < len(set(self.alphabet)) == len(self.alphabet), "alphabet")


@dataclass(frozen=True)
class Between:
    """A whole number, both ends included."""

    low: int
    high: int

    def __post_init__(self) -> None:
        require(0 <= self.low <= self.high <= LARGEST_NUMBER, "range of numbers")


@dataclass(frozen=True)
class Word:
    """A word of the locale that is chosen when rows are generated."""

    topic: Topic
    case: Case = "natural"
    ascii: bool = False
    shortest: int = 0
    longest: int = MOST_TEXT  # If too few words have such a length, those that come nearest are used.


@dataclass(frozen=True)
class Choice:
    """One of some texts. One that is listed twice is twice as likely."""

    options: tuple[str, ...]

    def __post_init__(self) -> None:
        require(len(self.options) > 0 and max(map(len, self.options)) <= 2 * MOST_TEXT, "options")


@dataclass(frozen=True)
class Name:
    """A part of the fresh name that another column of the same row has."""

    part: NamePart
    case: Case = "natural"
    ascii: bool = False
    initial: bool = False


@dataclass(frozen=True)
class Place:
    """A real country, region or city. `countries` has the codes of those that it should lie in."""

    part: PlacePart
    spelling: Spelling
    case: Case
    longest: int
    countries: tuple[str, ...]

    @cached_property
    def _spelled(self) -> list[str]:
        spellings = gazetteer()[self.part]
        return [RECASE[self.case](name) for name in spellings.get(self.spelling, spellings["name"]).tolist()]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Its value in each row of the gazetteer. One that is too long for the column is cut."""
        return tuple(name[: self.longest] for name in self._spelled)

    @cached_property
    def fitting(self) -> set[int]:
        """The rows in which it is not cut."""
        return {row for row, name in enumerate(self._spelled) if len(name) <= self.longest}


Slot = str | OneOf | Between | Word | Choice | Name | Place
Names = Mapping[Name, pa.Array]
_Choices = tuple[str, ...] | range | Name


@dataclass(frozen=True)
class Template:
    """One shape of value. Of weight zero, it is used only once the others have run out."""

    slots: tuple[Slot, ...]
    weight: int = 1
    check: Literal["luhn", "iban"] | None = None

    def __post_init__(self) -> None:
        texts = [slot for slot in self.slots if isinstance(slot, str)]
        require(0 < len(self.slots) <= MOST_SLOTS and sum(map(len, texts)) <= MOST_TEXT, "template length")
        require(0 <= self.weight <= 100, "template weight")
        if self.check:  # Check digits need ASCII values of one length.
            fixed_width = all(isinstance(slot, str | OneOf) for slot in self.slots)
            require(fixed_width and "".join(texts).isascii() and all(texts), "template for check digits")

    def size(self, locale: str) -> int:
        """Count the different values that `fill` can make."""
        return math.prod(_radices(_all_choices(self.slots, locale)).values())

    def fill(self, ranks: Numbers, key: int, locale: str, names: Names) -> pa.Array:
        """Make the values at these ranks, each below `size`, in an order that `key` decides."""
        slots = _all_choices(self.slots, locale)
        radices = _radices(slots)
        rest = permute(ranks, math.prod(radices.values()), key)
        pieces = []
        for index, (choices, subkey) in enumerate(zip(slots, subkeys(~key, len(slots)), strict=True)):
            if index in radices:
                rest, indices = np.divmod(rest, np.uint64(radices[index]))
            else:
                indices = scramble(ranks, subkey) % np.uint64(_count(choices))
            if isinstance(choices, Name):
                pieces.append(names[choices])
            elif isinstance(choices, range):
                pieces.append(pa.array(indices + np.uint64(choices.start)).cast(pa.large_string()))
            else:
                pieces.append(pa.array(choices, pa.large_string()).take(indices))
        values = pc.binary_join_element_wise(*pieces, pa.scalar("", pa.large_string()))
        if not self.check:
            return values
        _, offsets, data = values.buffers()
        width = len(values[0].as_py())
        characters = np.frombuffer(data, np.uint8, len(values) * width).reshape(-1, width).copy()
        (set_luhn_digit if self.check == "luhn" else set_iban_digits)(characters)
        return pa.Array.from_buffers(values.type, len(values), [None, offsets, pa.py_buffer(characters)])


def fill_rows(
    templates: tuple[Template, ...], rows: Numbers, unique: bool, key: int, locale: str, names: Names
) -> pa.Array:
    """Choose a template for each row number, by the weights, and make its value."""
    choice_key, rank_key, *fill_keys = subkeys(key, len(templates) + 2)
    weights = [template.weight for template in templates]
    sizes = [template.size(locale) for template in templates]
    if unique:
        chosen, ranks = allocate(rows, weights, sizes, choice_key)
    else:
        by_weight = np.repeat(np.arange(len(templates)), weights)
        chosen = by_weight[scramble(rows, choice_key) % np.uint64(len(by_weight))]
        ranks = scramble(rows, rank_key) % np.array(sizes, np.uint64)[chosen]

    parts = [pa.nulls(0, pa.large_string())]
    for index in np.flatnonzero(np.bincount(chosen)):
        members = np.flatnonzero(chosen == index)
        theirs = {slot: cells.take(members) for slot, cells in names.items()}
        parts.append(templates[index].fill(ranks[members], fill_keys[index], locale, theirs))
    row_of_value = np.argsort(chosen.astype(np.uint8), kind="stable")
    return pc.scatter(pa.concat_arrays(parts), pa.array(row_of_value))


def weight_of(count: int, total: int) -> int:
    """Convert a share of the real values to a template's weight."""
    return max(100 * count // total, 1)


@lru_cache(maxsize=256)
def _all_choices(slots: tuple[Slot, ...], locale: str) -> list[_Choices]:
    """List what each slot may hold. Small neighbours are multiplied out, to leave fewer pieces to join."""
    merged: list[_Choices] = []
    for slot in slots:
        this = _choices(slot, locale)
        last = merged[-1] if merged else None
        if isinstance(this, tuple) and isinstance(last, tuple) and len(last) * len(this) <= _MOST_MERGED:
            merged[-1] = tuple(map("".join, itertools.product(last, this)))
        else:
            merged.append(this)
    return merged


def _choices(slot: Slot, locale: str) -> _Choices:
    match slot:
        case OneOf(alphabet):
            return tuple(alphabet)
        case Between(low, high):
            return range(low, high + 1)
        case Word():
            return _words(slot, locale)
        case Choice(options):
            return options
        case Name():
            return slot
        case Place():
            return tuple(sorted({slot.names[row] for row in slot.fitting} or set(slot.names)))
    return (slot,)


def _words(slot: Word, locale: str) -> tuple[str, ...]:
    every = tuple(dict.fromkeys(map(RECASE[slot.case], words(slot.topic, locale, ascii=slot.ascii))))
    fitting = tuple(word for word in every if slot.shortest <= len(word) <= slot.longest)
    if len(fitting) >= _FEWEST_WORDS:
        return fitting
    nearest = sorted(every, key=lambda word: (max(len(word) - slot.longest, 0), slot.shortest - len(word)))
    return tuple(nearest[:_FEWEST_WORDS])


def _count(choices: _Choices) -> int:
    if isinstance(choices, range):  # It may be too long for `len`.
        return choices.stop - choices.start
    return 1 if isinstance(choices, Name) else len(choices)


def _radices(slots: list[_Choices]) -> dict[int, int]:
    """Choose as many slots as 63 bits can number, with their sizes. These make values differ."""
    radices = {}
    product = 1
    for index, count in enumerate(map(_count, slots)):
        if product * count <= LARGEST_NUMBER + 1:
            radices[index] = count
            product *= count
    return radices


def check_locale(locale: str) -> None:
    """Refuse a locale that Faker does not have."""
    if locale == DEFAULT_LOCALE:  # Spares most runs the import.
        return
    from faker.config import AVAILABLE_LOCALES

    if locale not in AVAILABLE_LOCALES:
        hint = suggest(locale, AVAILABLE_LOCALES) or " Locales look like 'en_US' or 'de_DE'."
        raise UsageError(f"Unknown locale {locale!r}.{hint}")


@cache
def words(topic: Topic, locale: str, *, ascii: bool = False) -> tuple[str, ...]:
    """List a locale's words on a topic, sorted. If it has too few, those of the default locale.

    None holds a character that templates put between words, so different choices give different text.
    """
    separators = _SEPARATORS.get(topic, r'[\d\s,."\\-]')
    found = {word for word in _draw(topic, locale) if word and not re.search(separators, word)}
    if ascii:
        found = {word for word in map(fold, found) if word.isascii() and word.isalpha()}
    if len(found) < _FEWEST_WORDS and locale != DEFAULT_LOCALE:
        return words(topic, DEFAULT_LOCALE, ascii=ascii)
    return tuple(sorted(found))


def _draw(topic: Topic, locale: str) -> set[str]:
    from faker import Factory

    check_locale(locale)
    faker = Factory.create(locale, use_weighting=False)
    faker.seed_instance(0)
    # Some locales build their lists from sets, whose order differs from process to process.
    for provider in faker.providers:
        lists = name_lists(provider, ("first_names", "last_names", "cities"))
        vars(provider).update({name: sorted(names) for name, names in lists.items()})
    draw = getattr(faker, topic)
    return {draw().strip() for _ in range(_DRAWS)}
