"""Integers, exact over all 64 bits."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Array, Bools, Longs, require
from arfsynth.columns.positions import Positions, pack, unpack
from arfsynth.columns.scale import Counts, Scale

_LARGEST = 2.0**63 - 1024  # The largest float that is an int64.
_VALUES_FOR_A_STEP = 5  # Fewer could share a factor by chance, or give a rare value away.


@dataclass(frozen=True)
class IntegerScale(Scale):
    """Multiples of `step`, such as amounts that all end in 00."""

    step: int

    def __post_init__(self) -> None:
        require(1 <= self.step <= 10**18, "step")

    @staticmethod
    def suits(type: pa.DataType) -> bool:
        return bool(pa.types.is_integer(type))

    @classmethod
    def learn(cls, counts: Counts, k: int) -> Self:
        if counts.values.type == pa.uint64():
            return cls(1)
        return cls(round_step(counts.values.to_numpy().astype(np.int64), k))

    def encode(self, array: pa.Array, type: pa.DataType) -> Positions:
        unsigned = type == pa.uint64()  # Shifted down by 2^63, to fit.
        numbers, missing = unpack(array if self.suits(array.type) else array.cast(pa.float64()))
        if numbers.dtype.kind == "f":
            missing = missing | np.isnan(numbers)
            rounded = np.round(np.nan_to_num(numbers))
            low, high = (0.0, 2 * _LARGEST) if unsigned else (-_LARGEST, _LARGEST)
            whole = rounded.clip(low, high).astype(np.uint64 if unsigned else np.int64)
        else:
            whole = numbers.clip(0) if unsigned else numbers
            whole = whole.clip(max=2**63 - 1) if whole.dtype == np.uint64 and not unsigned else whole
        ticks, remainder = np.divmod(_shift(whole) if unsigned else whole.astype(np.int64), self.step)
        return Positions(ticks, missing, (whole != numbers) | (remainder != 0))

    def decode(self, positions: Array, missing: Bools, type: pa.DataType) -> pa.Array:
        whole = _shift(positions).view(np.uint64) if type == pa.uint64() else positions * self.step
        return pack(whole, missing).cast(type, safe=False)

    @property
    def unit(self) -> float:
        return float(self.step)


def round_step(distinct: Longs, k: int) -> int:
    """The largest divisor of a power of ten that divides all of these values."""
    if np.count_nonzero(distinct) < max(k, _VALUES_FOR_A_STEP):
        return 1
    return math.gcd(int(np.gcd.reduce(distinct)), 10**18)


def _shift(whole: Array) -> Longs:
    return (whole.astype(np.uint64) ^ np.uint64(2**63)).view(np.int64)
