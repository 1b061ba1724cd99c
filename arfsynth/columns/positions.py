"""Positions: what a column's values are once their type is set aside.

Integers, times and levels count ticks in int64, which stays exact above 2^53. Other numbers use
float64, in whole ticks if the column has a grid.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Array, Bools, Floats


class Positions(NamedTuple):
    """The cells of a column, each at its nearest position."""

    values: Array
    missing: Bools
    inexact: Bools
    """Off the column's grid, or a level that the column does not know."""


def distance(low: Array, high: Array) -> Floats:
    """`high - low` for `low <= high`, without overflow."""
    if low.dtype.kind == "f":
        with np.errstate(invalid="ignore", over="ignore"):
            return np.where(low == high, 0.0, high - low)
    return np.asarray(np.subtract(high, low)).view(np.uint64).astype(np.float64)


def advance(positions: Array, steps: Floats) -> Array:
    """Positions moved up by whole, or for floats any, non-negative steps."""
    if positions.dtype.kind == "f":
        return np.asarray(positions + steps)
    return np.asarray(positions + np.minimum(steps, 2.0**64 - 2048).astype(np.uint64).view(np.int64))


def between(low: Array, high: Array, gridded: bool) -> Array:
    """A round position near the middle of (low, high], and strictly inside wherever there is room."""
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
    """The numbers of a numeric array, with zero for null, and where the nulls are."""
    if not array.null_count:
        return array.to_numpy(), np.zeros(len(array), bool)
    return array.fill_null(0).to_numpy(), array.is_null().to_numpy(zero_copy_only=False)


def pack(values: Array, missing: Bools) -> pa.Array:
    """The inverse of `unpack`."""
    return pa.array(values, mask=missing if missing.any() else None)
