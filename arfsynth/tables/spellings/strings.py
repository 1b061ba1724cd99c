"""Vectorised steps between text and integers that several types share."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.tables.spellings.shapes import Integers

DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}  # Of the fraction of a second, by Arrow's units.


class Groups:
    """The named groups of a regular expression in each cell; empty where a group or cell does not match."""

    def __init__(self, text: pa.Array, pattern: str) -> None:
        found = pc.extract_regex(text, f"^(?:{pattern})$")
        self.matched = found.is_valid().to_numpy(zero_copy_only=False)
        self._groups = dict(zip([field.name for field in found.type], found.flatten(), strict=True))

    def __contains__(self, name: str) -> bool:
        return name in self._groups

    def text(self, name: str) -> pa.Array:
        return self._groups[name].fill_null("") if name in self else pa.repeat("", len(self.matched))

    def lengths(self, name: str) -> Integers:
        return integers(pc.binary_length(self.text(name)))

    def number(self, name: str, default: int = 0) -> Integers:
        if name not in self:
            return np.full(len(self.matched), default)
        return integers(pc.ascii_lpad(self.text(name), 1, str(default)))

    def nanoseconds(self) -> Integers:
        return self.number("fraction") * 10 ** (9 - self.lengths("fraction"))


def integers(values: pa.Array) -> Integers:
    """Digits, or the ticks of a date, time or duration, with zero for null."""
    if pa.types.is_temporal(values.type) and values.type.bit_width == 32:
        values = values.view(pa.int32())
    return np.asarray(values.cast(pa.int64()).fill_null(0).to_numpy())


def padded(numbers: Integers, width: int = 1) -> pa.Array:
    return pc.ascii_lpad(pa.array(numbers).cast(pa.string()), width, "0")


def join(*pieces: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, "")


def unit_for(digits: int) -> str:
    """The coarsest unit that holds so many digits of a second."""
    return next(unit for unit, held in DIGITS.items() if held >= digits)


def to_ticks(seconds: Integers, nanoseconds: Integers, unit: str) -> Integers:
    """Counts of `unit`, stopping at the ends of its range rather than wrapping round."""
    per_second: int = 10 ** DIGITS[unit]
    limit = np.iinfo(np.int64).max // per_second - 1
    return np.clip(seconds, -limit, limit) * per_second + nanoseconds // (10**9 // per_second)


def from_ticks(ticks: Integers, unit: str) -> tuple[Integers, Integers]:
    """Seconds and nanoseconds."""
    seconds, rest = np.divmod(ticks, 10 ** DIGITS[unit])
    return seconds, rest * 10 ** (9 - DIGITS[unit])
