"""The scales of integers (exact over 64 bits), floats, and decimals (exact to 18 significant digits)."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from arfsynth.columns.scales import Counts, Positions, Scale, pack, unpack
from arfsynth.core.arrays import Array, Bools, Floats, Longs, require

_LARGEST = 2.0**63 - 1024  # The largest float that is an int64.
_MANY_VALUES = 20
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
        return cls(round_step(counts.values.to_numpy().astype(np.int64), counts.rows, k))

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


def round_step(distinct: Longs, rows: Longs, k: int) -> int:
    """Find the largest divisor of a power of ten that divides these sorted values, but for capped ones."""
    inner = distinct[(np.cumsum(rows) >= k) & (np.cumsum(rows[::-1])[::-1] >= k)]
    distinct = inner if len(inner) >= _MANY_VALUES else distinct
    if np.count_nonzero(distinct) < max(k, _VALUES_FOR_A_STEP):
        return 1
    return math.gcd(int(np.gcd.reduce(distinct)), 10**18)


def _shift(whole: Array) -> Longs:
    """Flip the top bit, which maps uint64 onto int64 in order, and back."""
    return (whole.astype(np.uint64) ^ np.uint64(2**63)).view(np.int64)


_USUAL_SHARE = 0.9
_MOST_DECIMALS = 22  # Up to here powers of ten are exact.


@dataclass(frozen=True)
class FloatScale(Scale):
    """Multiples of `step` × 10^-`decimals`, or with no decimals any number, measured in `step`s."""

    decimals: int | None
    step: int
    whole: bool  # Every value is an integer, as when pandas holds integers with missing cells.
    nan_for_missing: bool

    def __post_init__(self) -> None:
        require(1 <= self.step <= 10**18 and 0 <= (self.decimals or 0) <= _MOST_DECIMALS, "grid")

    @staticmethod
    def suits(type: pa.DataType) -> bool:
        return bool(pa.types.is_floating(type))

    @classmethod
    def learn(cls, counts: Counts, k: int) -> Self:
        """Find the coarsest decimal grid that nearly all values, and all frequent ones, lie on."""
        numbers = counts.values.to_numpy()
        has_nan = bool(np.isnan(numbers).any())
        finite = np.isfinite(numbers)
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
                step = round_step(ticks[fits].astype(np.int64), rows[fits], k)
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
        return cls(decimals, round_step(digits, counts.rows, k))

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
    """Multiply by 10^decimals exactly, by reading the lowest word of a 256-bit decimal."""
    wide = array if pa.types.is_decimal(array.type) else array.cast(pa.decimal256(76, 0))
    wide = wide.cast(pa.decimal256(76, decimals), safe=False)
    return np.frombuffer(wide.buffers()[1], np.int64)[4 * wide.offset :: 4][: len(wide)]
