"""Floating-point numbers, on the decimal grid that most of them keep to, if there is one."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Array, Bools, Floats, require
from arfsynth.columns.integers import round_step
from arfsynth.columns.positions import Positions, pack, unpack
from arfsynth.columns.scale import Counts, Scale

_USUAL_SHARE = 0.9
_MOST_DECIMALS = 22  # Up to here powers of ten are exact.


@dataclass(frozen=True)
class FloatScale(Scale):
    """Multiples of `step` × 10^-`decimals`, or with no decimals any number, measured in `step`s."""

    decimals: int | None
    step: int
    whole: bool
    """Every value is an integer, as when pandas holds integers with missing cells."""
    nan_for_missing: bool

    def __post_init__(self) -> None:
        require(1 <= self.step <= 10**18 and 0 <= (self.decimals or 0) <= _MOST_DECIMALS, "grid")

    @staticmethod
    def suits(type: pa.DataType) -> bool:
        return bool(pa.types.is_floating(type))

    @classmethod
    def learn(cls, counts: Counts, k: int) -> Self:
        numbers = counts.values.to_numpy()
        has_nan, finite = bool(np.isnan(numbers).any()), np.isfinite(numbers)
        numbers, rows = numbers[finite], counts.rows[finite]
        largest = float(np.abs(numbers).max(initial=0))
        frequent = rows >= max(5, rows.sum() / 1000)
        for decimals in range(_MOST_DECIMALS + 1):
            if largest * 10.0**decimals > 2.0 ** min(np.finfo(numbers.dtype).nmant + 1, 50):
                break
            ticks = np.round(numbers.astype(np.float64) * 10.0**decimals)
            fits = (ticks / 10.0**decimals).astype(numbers.dtype) == numbers
            usual = fits.sum() >= _USUAL_SHARE * len(fits) and rows[fits].sum() >= _USUAL_SHARE * rows.sum()
            if usual and fits[frequent].all():
                step = round_step(ticks[fits].astype(np.int64), k)
                return cls(decimals, step, decimals == 0 and bool(fits.all()), has_nan)
        return cls(None, 1024 if largest > 1e304 else 1, False, has_nan)  # So that sums stay finite.

    def encode(self, array: pa.Array, type: pa.DataType) -> Positions:
        numbers, missing = unpack(array.cast(pa.float64(), safe=False))
        missing = missing | np.isnan(numbers)
        numbers = np.where(missing, 0.0, numbers)
        if self.decimals is None:
            return Positions(numbers / self.step, missing, np.zeros(len(numbers), bool))
        bounded = np.where(np.isinf(numbers), numbers, numbers.clip(-1e280, 1e280))
        ticks = np.round(bounded * 10.0**self.decimals / self.step) + 0.0  # Not -0.
        precision = np.dtype(f"f{type.bit_width // 8}")
        with np.errstate(over="ignore"):
            return Positions(ticks, missing, self._at(ticks).astype(precision) != numbers.astype(precision))

    def decode(self, positions: Array, missing: Bools, type: pa.DataType) -> pa.Array:
        numbers = self._at(positions).astype(f"f{type.bit_width // 8}")
        if self.nan_for_missing:
            numbers[missing] = np.nan
            return pa.array(numbers)
        return pack(numbers, missing)

    def _at(self, positions: Array) -> Floats:
        return np.asarray(positions * float(self.step) / 10.0 ** (self.decimals or 0))

    @property
    def gridded(self) -> bool:
        return self.decimals is not None

    @property
    def counted(self) -> bool:
        return self.whole

    @property
    def unit(self) -> float:
        return self.step / 10.0 ** (self.decimals or 0)
