"""Arrow decimals, exact to 18 significant digits."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Array, Bools, Longs, require
from arfsynth.columns.integers import round_step
from arfsynth.columns.positions import Positions, pack, unpack
from arfsynth.columns.scale import Counts, Scale

_DIGITS = 18


@dataclass(frozen=True)
class DecimalScale(Scale):
    """Multiples of `step` × 10^-`decimals`."""

    decimals: int
    step: int

    def __post_init__(self) -> None:
        require(1 <= self.step <= 10**18 and abs(self.decimals) <= 76, "grid")

    @staticmethod
    def suits(type: pa.DataType) -> bool:
        return bool(pa.types.is_decimal(type))

    @classmethod
    def learn(cls, counts: Counts, k: int) -> Self:
        largest = np.abs(counts.values.cast(pa.float64()).to_numpy()).max(initial=1e-76)
        decimals = min(counts.values.type.scale, _DIGITS - math.floor(math.log10(largest)) - 1)
        digits = _unscaled(counts.values, decimals)
        while decimals > 0 and not (digits % 10).any():
            decimals, digits = decimals - 1, digits // 10
        return cls(decimals, round_step(digits, k))

    def encode(self, array: pa.Array, type: pa.DataType) -> Positions:
        numbers, missing = unpack(array.cast(pa.float64(), safe=False))
        missing = missing | np.isnan(numbers)
        rough = np.round(np.nan_to_num(numbers).clip(-1e200, 1e200) * 10.0**self.decimals)
        digits = rough.clip(-9e18, 9e18).astype(np.int64)
        if pa.types.is_decimal(array.type) or pa.types.is_integer(array.type):
            digits = np.where(missing | (np.abs(rough) > 9e18), digits, _unscaled(array, self.decimals))
        ticks, remainder = np.divmod(digits, self.step)
        return Positions(ticks, missing, (remainder != 0) | (self.counted & (numbers != np.round(numbers))))

    def decode(self, positions: Array, missing: Bools, type: pa.DataType) -> pa.Array:
        whole = pack(positions * self.step, missing).cast(pa.decimal256(76, 0))
        return whole.view(pa.decimal256(76, self.decimals)).cast(type)

    @property
    def counted(self) -> bool:
        return self.decimals <= 0

    @property
    def unit(self) -> float:
        return self.step * 10.0**-self.decimals


def _unscaled(array: pa.Array, decimals: int) -> Longs:
    """Each value times 10^decimals: the lowest of the four words of a 256-bit decimal."""
    wide = array if pa.types.is_decimal(array.type) else array.cast(pa.decimal256(76, 0))
    wide = wide.cast(pa.decimal256(76, decimals), safe=False)
    return np.frombuffer(wide.buffers()[1], np.int64)[4 * wide.offset :: 4][: len(wide)]
