"""Names for the arrays that flow through the pipeline, and checks on those read from a file."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Bools: TypeAlias = NDArray[np.bool_]
Bytes: TypeAlias = NDArray[np.uint8]
Ints: TypeAlias = NDArray[np.int32]
Longs: TypeAlias = NDArray[np.int64]
Singles: TypeAlias = NDArray[np.float32]
Floats: TypeAlias = NDArray[np.float64]

Codes: TypeAlias = NDArray[np.uint8]
"""Bin codes. A matrix of them has one row per *column* of the table, so that a column is contiguous."""

Index: TypeAlias = int | np.integer[Any]
"""In a kernel. An unsigned one spares numba its check for negative indices."""


def offsets(sizes: Sequence[int] | Array) -> Longs:
    """Where each of a run of segments starts, and then where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def require(holds: object, what: str) -> None:
    """Refuse parameters that a kernel could not safely read."""
    if not np.all(holds):  # type: ignore[call-overload]
        raise ValueError(f"bad {what}")


def require_range(values: Array, shape: tuple[int, ...], low: Any, high: Any, what: str) -> None:
    """Refuse an array unless it has this shape and lies in [low, high], which NaN does not."""
    require(values.shape == shape, what)
    require((values >= low) & (values <= high), what)
