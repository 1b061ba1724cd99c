"""Names for the arrays that flow through the pipeline, small operations on them, and checks."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Bools: TypeAlias = NDArray[np.bool_]
Bytes: TypeAlias = NDArray[np.uint8]
Ints: TypeAlias = NDArray[np.int32]
Longs: TypeAlias = NDArray[np.int64]
Singles: TypeAlias = NDArray[np.float32]
Floats: TypeAlias = NDArray[np.float64]

Codes: TypeAlias = NDArray[np.uint8]
"""Bin codes. A table of them has the shape (columns, rows), so that a column is contiguous."""

Index: TypeAlias = int | np.integer[Any]
"""In a kernel. An unsigned one spares numba its check for negative indices."""


def offsets(sizes: Sequence[int] | Array) -> Longs:
    """Where each of a run of segments starts, and then where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def ranges(starts: Longs, counts: Longs) -> Longs:
    """`range(start, start + count)` for each pair, one after the other."""
    return np.repeat(starts - offsets(counts)[:-1], counts) + np.arange(counts.sum())


def distinct_rows(columns: Sequence[Array] | Array) -> tuple[Longs, Longs]:
    """Of integers (columns, rows): the first row of each distinct kind, and the kind of each row."""
    kinds = row_keys(np.asarray(columns)).dictionary_encode()
    kind = kinds.indices.to_numpy().astype(np.int64)
    examples = np.empty(len(kinds.dictionary), np.int64)
    examples[kind[::-1]] = np.arange(len(kind))[::-1]
    return examples, kind


def row_keys(columns: Array) -> pa.Array:
    """One byte string for each row of a matrix (columns, rows)."""
    rows = np.ascontiguousarray(columns.T)
    width = rows.itemsize * len(columns)
    return pa.Array.from_buffers(pa.binary(width), len(rows), [None, pa.py_buffer(rows.tobytes())])


def require(holds: object, what: str) -> None:
    """Refuse parameters that a kernel could not safely read."""
    if not np.asarray(holds).all():
        raise ValueError(f"bad {what}")


def require_range(values: Array, shape: tuple[int, ...], low: Any, high: Any, what: str) -> None:
    """Refuse an array unless it has this shape and lies in [low, high], which NaN does not."""
    require(values.shape == shape, what)
    require((values >= low) & (values <= high), what)
