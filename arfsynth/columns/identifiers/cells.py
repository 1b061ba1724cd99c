"""Personal details in single cells of a column that is otherwise ordinary, such as a category."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers import headers
from arfsynth.columns.identifiers.headers import Header
from arfsynth.columns.identifiers.identifier import Kind, storage_of
from arfsynth.core.arrays import Bools, Longs
from arfsynth.io import patterns

LONG_NUMBER = re.compile(r"(?:\d\D{0,2}){6}")
_WORTH_TESTING = r"\p{Nd}|@|(?i:\bat\b)|:.*:"
_LONGEST_CELL = 2000
_DASHES = dict.fromkeys(map(ord, "‐‑‒–—−"), "-")
# As spreadsheets keep a long number from being rounded, or as a column of floats leaves it.
_WRAPPED_NUMBER = re.compile(r"""(?:['#]|=")?(\+?\d{9,})(?:"|\.0)?""")
_LIST_MARK = re.compile(r"[;|\n]|, ")


def personal_cells(name: str, values: pa.Array, rows: Longs, least: int = 1) -> Bools:
    """Mark the distinct `values` that identify someone, among those that have `least` rows or more.

    `rows` counts each value. What the values of a column have in common does not count here: that is for
    `recognise` to judge.
    """
    header = Header.read(name)
    storage = storage_of(values.type)
    found = np.zeros(len(values), bool)
    if storage == "number":
        return _long_numbers(header, values) & (rows >= least)
    if storage is None:
        return found
    try:
        text = values.cast(pa.large_string())
    except pa.ArrowException:  # Bytes that are not text.
        return found
    has_number = _matches(text, LONG_NUMBER.pattern)
    if not (tested := np.flatnonzero((rows >= least) & _matches(text, _WORTH_TESTING))).size:
        return found
    of_things = header.is_impersonal
    are_usual = has_number.mean() > 0.5 and (of_things or rows[has_number].sum() > rows.sum() / 2)
    expected: set[Kind | None] = {None}
    if of_things and has_number.mean() >= 0.8:  # Such as product codes.
        expected |= {"phone", "card", "uuid"}
    if header.says(headers.POSTCODE):
        expected |= {"phone", "account"}
    if of_things and _matches(text, r"\d").mean() > 0.5:  # Such as stations and shops.
        expected.add("address")
    for index, value in zip(tested, text.take(tested).to_pylist(), strict=True):
        found[index] = kind_of_cell(value, header, any_number=not are_usual) not in expected
    return found


def kind_of_cell(value: str, header: Header, *, any_number: bool = True) -> Kind | None:
    """Name the personal detail that a cell is or quotes. With `any_number`, any long number counts."""
    value = unicodedata.normalize("NFKC", value[:_LONGEST_CELL]).translate(_DASHES).strip()
    value = wrapped[1] if (wrapped := _WRAPPED_NUMBER.fullmatch(value)) else value
    if patterns.EMAIL.search(value):
        return "email" if " " not in value else "text"
    if patterns.is_time_or_quantity(value) and not patterns.is_ip(value):
        return None
    if kind := _standard_kind(value, header):
        return kind
    if patterns.quotes_number(value) or (not header.says(headers.VERSION) and patterns.quotes_ip(value)):
        return "text"
    if patterns.STREET_ADDRESS.match(value):
        return "address"
    if any_number and (patterns.is_phone(value) or patterns.is_grouped_code(value)):
        return "phone"
    if any_number and patterns.is_long_code(value):
        return "card" if patterns.is_card(value) else "account"
    items = _LIST_MARK.split(value)
    if len(items) > 1 and any(kind_of_cell(item, header, any_number=False) for item in items):
        return "text"
    return None


def _standard_kind(value: str, header: Header) -> Kind | None:
    if patterns.is_ip(value):
        return None if header.says(headers.VERSION) else "ip"
    if patterns.SOCIAL_SECURITY.fullmatch(value):
        return "account"
    if patterns.is_card(value) and not value.isdigit():
        return "card"
    if patterns.is_iban(value):
        return "iban"
    if patterns.UUID.fullmatch(value):
        return "uuid"
    if patterns.MAC_ADDRESS.fullmatch(value):
        return "text"
    return "phone" if patterns.is_phone(value) and patterns.FULL_PHONE.match(value) else None


def _long_numbers(header: Header, values: pa.Array) -> Bools:
    """Mark whole numbers of nine digits or more among far shorter ones, but for sentinels and round sums.

    Among measurements, only card numbers are marked.
    """
    numbers = np.nan_to_num(np.abs(values.cast(pa.float64(), safe=False).to_numpy()), posinf=0)
    found = np.zeros(len(numbers), bool)
    if numbers.max(initial=0) >= 1e8:
        usual = np.quantile(numbers, 0.5, method="lower")
        is_long = (numbers >= 1e8) & (numbers < 2**63) & (numbers == numbers.round())
        if is_long.any() and numbers[~is_long].max(initial=usual) < numbers[is_long].min() / 1000:
            is_detail = patterns.is_card if header.is_about(headers.MEASUREMENT) else patterns.is_long_code
            found[is_long] = [is_detail(f"{number:.0f}") for number in numbers[is_long]]
    return found


def _matches(text: pa.Array, pattern: str) -> Bools:
    return np.asarray(pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False))
