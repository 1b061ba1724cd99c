"""The check digits of card numbers (Luhn) and IBANs (ISO 7064, mod 97-10).

The functions take values of one shape, as a matrix of ASCII codes with a row for each value.
"""

import re

import numpy as np
from numpy.typing import NDArray

Characters = NDArray[np.uint8]

_ZERO = ord("0")
_DOUBLED = (0, 2, 4, 6, 8, 1, 3, 5, 7, 9)


def passes_luhn(text: str) -> bool:
    digits = [int(digit) for digit in reversed(re.sub(r"\D", "", text))]
    return (sum(digits[::2]) + sum(_DOUBLED[digit] for digit in digits[1::2])) % 10 == 0


def set_luhn_digit(values: Characters) -> None:
    """Overwrite the last digit of each value."""
    places = [place for place, code in enumerate(values[0]) if chr(code).isdigit()]
    if places:
        digits = values[:, places[-2::-1]] - _ZERO
        doubled = np.take(np.array(_DOUBLED, np.uint8), digits[:, ::2], mode="clip")
        total = doubled.sum(axis=1, dtype=np.int64) + digits[:, 1::2].sum(axis=1, dtype=np.int64)
        values[:, places[-1]] = -total % 10 + _ZERO


def set_iban_digits(values: Characters) -> None:
    """Overwrite the two digits after each value's country code."""
    places = [place for place, code in enumerate(values[0]) if chr(code).isalnum()]
    if len(places) < 4:
        return
    worth = np.array([int(chr(code), 36) if bytes([code]).isalnum() else 0 for code in range(256)], np.int16)
    remainder = np.zeros(len(values), np.int16)
    for place in places[4:] + places[:2]:
        number = worth[values[:, place]]
        remainder = (remainder * np.where(number < 10, np.int16(10), np.int16(100)) + number) % 97
    check = 98 - remainder * 100 % 97
    values[:, places[2]], values[:, places[3]] = check // 10 + _ZERO, check % 10 + _ZERO
