"""Scales map a column's Arrow values to positions on a line, and back.

Integers, times and levels count ticks in int64, which stays exact above 2^53. Other numbers use float64, in
whole ticks if the column has a grid. The scales of booleans, categories and identifiers are here; those of
numbers and times have modules of their own.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import PLACEHOLDER, Array, Bools, Floats, Longs, plain, plain_type, require, seconds
from arfsynth.core.errors import DataError
from arfsynth.io.spellings.kinds import kind_of


class Positions(NamedTuple):
    """The cells of a column, each at its nearest position."""

    values: Array
    missing: Bools
    inexact: Bools  # Off the column's grid, or a level that the column does not know.


def distance(low: Array, high: Array) -> Floats:
    """Compute `high - low` for `low <= high`, without overflow."""
    if low.dtype.kind == "f":
        with np.errstate(invalid="ignore", over="ignore"):
            return np.where(low == high, 0.0, high - low)
    return np.asarray(np.subtract(high, low)).view(np.uint64).astype(np.float64)


def advance(positions: Array, steps: Floats) -> Array:
    """Move positions up by non-negative steps, which are whole unless the positions are floats."""
    if positions.dtype.kind == "f":
        return np.asarray(positions + steps)
    return np.asarray(positions + np.minimum(steps, 2.0**64 - 2048).astype(np.uint64).view(np.int64))


def between(low: Array, high: Array, gridded: bool) -> Array:
    """Choose a round position near the middle of (low, high], strictly inside wherever there is room."""
    half = distance(low, high) / 2
    unit = 10.0 ** np.floor(np.log10(np.maximum(half, 1.0 if gridded else 1e-307)))
    middle = advance(low, np.floor(half) if gridded else half)
    if low.dtype.kind == "f":
        rounded = np.round(middle / unit) * unit
    else:
        whole = unit.astype(np.int64)
        rounded = (middle + whole // 2) // whole * whole
    return np.where((rounded > low) & (rounded <= high), rounded, high)


def unpack(array: pa.Array) -> tuple[Array, Bools]:
    """Split a numeric array into its values, with zero for null, and its null mask."""
    if not array.null_count:
        return array.to_numpy(), np.zeros(len(array), bool)
    return array.fill_null(0).to_numpy(), array.is_null().to_numpy(zero_copy_only=False)


def pack(values: Array, missing: Bools) -> pa.Array:
    """Build an Arrow array from values and a null mask."""
    return pa.array(values, mask=missing if missing.any() else None)


def to_floats(column: pa.Array | pa.ChunkedArray) -> Floats:
    """Convert numbers, booleans or times (in seconds) to floats, with NaN for null."""
    values = plain(column)
    if pa.types.is_decimal(values.type):  # A direct cast can miss the nearest float.
        distinct = values.dictionary_encode(null_encoding="encode")
        return np.asarray(to_floats(distinct.dictionary.cast(pa.string()))[distinct.indices.to_numpy()])
    floats = seconds(values) if pa.types.is_temporal(values.type) else values.cast(pa.float64(), safe=False)
    return np.asarray(floats.to_numpy(zero_copy_only=False) + 0.0)  # Not -0.0, which hashes apart from 0.0.


def as_model_type(name: str, column: pa.Array | pa.ChunkedArray, type: pa.DataType) -> pa.Array:
    """Cast a column to the plain form of the model's type, with null for NaN. `name` is for errors."""
    values = plain(column)
    if pa.types.is_floating(values.type) and (is_nan := pc.is_nan(values)).true_count:
        values = pc.if_else(is_nan, None, values)
    wanted = plain_type(type)
    if values.null_count == len(values):
        return pa.nulls(len(values), wanted)
    try:
        return values.cast(wanted)
    except pa.ArrowException:
        raise DataError(f"column {name!r} holds values that do not fit the model's type, {wanted}.") from None


def is_missing(column: pa.Array | pa.ChunkedArray) -> Bools:
    return np.asarray(plain(column).is_null(nan_is_null=True).to_numpy(zero_copy_only=False))


def cast_exactly(values: pa.Array, type: pa.DataType) -> pa.Array:
    """Cast values to exactly this type, dictionary-encoding them if it is a dictionary."""
    if pa.types.is_dictionary(type) and not pa.types.is_dictionary(values.type):
        return encode_levels(values, values.drop_null().unique().sort(), type)
    return values.cast(type)


def encode_levels(values: pa.Array, levels: pa.Array, type: pa.DictionaryType) -> pa.DictionaryArray:
    """Dictionary-encode values against the given levels."""
    indices = pc.index_in(values, levels).cast(type.index_type)
    return pa.DictionaryArray.from_arrays(indices, levels, ordered=type.ordered)


class Counts(NamedTuple):
    """The distinct values of a column, nulls aside, and how many rows hold each."""

    values: pa.Array
    rows: Longs


class Scale(ABC):
    """Maps the values of one type to positions on a line, and back."""

    ordered: ClassVar[bool] = True

    @staticmethod
    @abstractmethod
    def suits(type: pa.DataType) -> bool:
        """Whether a column of this type is learned on this kind of scale."""

    @classmethod
    def learn(cls, counts: Counts, k: int) -> Self:
        """Find the grid or the levels. Nothing seen in fewer than `k` rows may be kept."""
        return cls()

    def accept(self, array: pa.Array, type: pa.DataType) -> pa.Array:
        """Cast values from another file, whose column may have another type, to one that `encode` takes."""
        if self.suits(array.type) or {kind_of(array.type), kind_of(type)} <= {"integer", "number", "boolean"}:
            return array
        if not (pa.types.is_string(array.type) or pa.types.is_string(type)):
            raise pa.ArrowTypeError("Arrow would cast between numbers and times, and lose their meaning")
        return array.cast(type)

    @abstractmethod
    def encode(self, array: pa.Array, type: pa.DataType) -> Positions:
        """Place values of the column's `type`, or of one like it, on the line."""

    @abstractmethod
    def decode(self, positions: Array, missing: Bools, type: pa.DataType) -> pa.Array:
        """Turn positions and a missing mask, both of shape (rows,), into values of `type`."""

    @property
    def gridded(self) -> bool:
        """Whether positions are whole ticks."""
        return True

    @property
    def counted(self) -> bool:
        """Whether values get probabilities, rather than a density in the column's unit."""
        return True

    @property
    def unit(self) -> float:
        """The length of one tick in the column's own unit."""
        return 1.0


@dataclass(frozen=True)
class BooleanScale(Scale):
    """False at 0 and true at 1."""

    ordered: ClassVar[bool] = False

    @staticmethod
    def suits(type: pa.DataType) -> bool:
        return bool(pa.types.is_boolean(type))

    def encode(self, array: pa.Array, type: pa.DataType) -> Positions:
        values, missing = unpack(array.cast(pa.float64(), safe=False))
        return Positions((values == 1).astype(np.int64), missing | np.isnan(values), ~np.isin(values, (0, 1)))

    def decode(self, positions: Array, missing: Bools, type: pa.DataType) -> pa.Array:
        return pack(positions != 0, missing)


@dataclass(frozen=True)
class PresenceScale(Scale):
    """The scale of an identifier. Every value lies at 0, so only missingness is modelled."""

    ordered: ClassVar[bool] = False

    @staticmethod
    def suits(type: pa.DataType) -> bool:
        return True

    def encode(self, array: pa.Array, type: pa.DataType) -> Positions:
        return Positions(np.zeros(len(array), np.int64), is_missing(array), np.zeros(len(array), bool))

    def decode(self, positions: Array, missing: Bools, type: pa.DataType) -> pa.Array:
        """Return nulls, which fresh identifiers replace later."""
        return pa.nulls(len(positions), type)


@dataclass(frozen=True)
class CategoryScale(Scale):
    """One position per level. Rare levels share the last one, under a placeholder."""

    ordered: ClassVar[bool] = False

    levels: tuple[bytes, ...]  # In the order of the input's dictionary, or else sorted.
    positions: Longs  # The position of each level. Past one bin per level, neighbours share a bin.
    pooled: int  # How many levels the placeholder stands for.

    def __post_init__(self) -> None:
        require(self.positions.shape == (len(self.levels),), "levels")
        require(np.sort(self.positions) == np.arange(len(self.levels)), "levels")
        require(self.pooled == 0 or (0 < self.pooled <= 2**53 and len(self.levels) > 0), "pool")
        require(len(set(self.levels)) == len(self.levels), "levels")

    @staticmethod
    def suits(type: pa.DataType) -> bool:
        kinds = ("string", "large_string", "string_view", "binary", "large_binary", "binary_view", "null")
        return str(type) in kinds or bool(pa.types.is_fixed_size_binary(type))

    @classmethod
    def learn(cls, counts: Counts, k: int, personal: Bools | None = None) -> Self:
        """Pool the levels of fewer than `k` rows, and those that are `personal` however frequent."""
        values = counts.values.cast(pa.large_binary())
        rare = counts.rows < k if k > 1 else np.zeros(len(values), bool)
        rare = rare if personal is None else rare | personal
        pooled = int(np.count_nonzero(counts.rows[rare]))
        levels = values.filter(pa.array(~rare)).to_pylist()
        if pooled:
            type = counts.values.type
            width = type.byte_width if pa.types.is_fixed_size_binary(type) else len(PLACEHOLDER)
            placeholder = PLACEHOLDER.ljust(width)[:width]
            levels = [level for level in levels if level != placeholder] + [placeholder]
        return cls(tuple(levels), np.arange(len(levels)), pooled)

    def encode(self, array: pa.Array, type: pa.DataType) -> Positions:
        index, unknown = unpack(pc.index_in(array.cast(pa.large_binary()), self._dictionary))
        missing = array.is_null().to_numpy(zero_copy_only=False)
        index = np.where(unknown, len(self.levels) - 1, index).astype(np.int64)
        return Positions(self.positions[index] if self.levels else index, missing, unknown & ~missing)

    def decode(self, positions: Array, missing: Bools, type: pa.DataType) -> pa.Array:
        """Return a dictionary array, so that writers format each level only once."""
        if not self.levels:
            return pa.nulls(len(positions), type)
        indices = pack(self._level_at[positions], missing)
        return pa.DictionaryArray.from_arrays(indices, self._dictionary.cast(type), safe=False)

    @property
    def kept(self) -> pa.Array:
        """The levels, without the placeholder."""
        return self._dictionary[: len(self.levels) - bool(self.pooled)]

    @cached_property
    def _dictionary(self) -> pa.Array:
        return pa.array(self.levels, pa.large_binary())

    @cached_property
    def _level_at(self) -> Array:
        return np.argsort(self.positions).astype(np.int32)
