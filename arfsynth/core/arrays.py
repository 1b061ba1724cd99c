"""Type aliases, checks and small operations for numpy and Arrow arrays."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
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

PLACEHOLDER = b"(rare)"
"""Stands for the levels that fewer than k people have."""


def offsets(sizes: Sequence[int] | Array) -> Longs:
    """Compute where each of a run of segments starts, and then where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def ranges(starts: Longs, counts: Longs) -> Longs:
    """Concatenate `range(start, start + count)` for each pair."""
    return np.repeat(starts - offsets(counts)[:-1], counts) + np.arange(counts.sum())


def unique(values: Array) -> Array:
    """Do as `np.unique`, which from numpy 2.3 on can take 100 times as long unless it is asked to count."""
    return np.unique(values, return_counts=True)[0]


def find_in(rising: Array, values: Array) -> Longs:
    """Find the first place of each value in a sorted array, or -1."""
    places, order = np.full(len(values), -1), np.argsort(values)  # In order, the search stays in cache.
    if len(rising):
        found = rising.searchsorted(values := values[order])
        places[order] = np.where(rising.take(found, mode="clip") == values, found, -1)
    return places


def distinct_rows(columns: Sequence[Array] | Array) -> tuple[Longs, Longs]:
    """Group equal rows of integers (columns, rows). Returns each group's first row, and each row's group."""
    kinds = row_keys(np.asarray(columns)).dictionary_encode()
    kind = kinds.indices.to_numpy().astype(np.int64)
    examples = np.empty(len(kinds.dictionary), np.int64)
    examples[kind[::-1]] = np.arange(len(kind))[::-1]
    return examples, kind


def row_keys(columns: Array) -> pa.Array:
    """Pack each row of a matrix (columns, rows) into one byte string."""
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


SECONDS_PER_DAY = 86_400
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

_WIDER = {pa.float16(): pa.float32(), pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


def value_type(type: pa.DataType) -> pa.DataType:
    """Get the type of a dictionary's values, or else the type itself."""
    return type.value_type if pa.types.is_dictionary(type) else type


def plain_type(type: pa.DataType) -> pa.DataType:
    """Choose a type for the same values that every compute function takes."""
    type = value_type(getattr(type, "storage_type", type))
    if pa.types.is_decimal(type) and type.bit_width < 128:
        return pa.decimal128(type.precision, type.scale)
    return _WIDER.get(type, type)


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Convert a column to one array of its `plain_type`."""
    whole = in_one_piece(column)
    decoded = whole.dictionary_decode() if pa.types.is_dictionary(whole.type) else whole
    type = plain_type(whole.type)
    return decoded if decoded.type == type else decoded.cast(type)  # Even an idle cast takes a while.


def in_one_piece(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Join a column's chunks. Dictionaries get 32-bit indices, since each chunk may have its own levels."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.dictionary(pa.int32(), plain_type(column.type)))
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def ticks(times: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Cast dates, timestamps, times of day or durations to the integers that store them."""
    return times.cast(f"int{times.type.bit_width}")


def is_dated(type: pa.DataType) -> bool:
    return bool(pa.types.is_date(type) or pa.types.is_timestamp(type))


def ticks_per_day(type: pa.DataType) -> int:
    return 1 if type == pa.date32() else SECONDS_PER_DAY * TICKS_PER_SECOND[getattr(type, "unit", "ms")]


def seconds(times: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Convert times to float seconds: since 1970, since midnight, or in length."""
    times = times.cast(pa.timestamp("ms")) if pa.types.is_date(times.type) else times
    return pc.divide(ticks(times).cast(pa.float64(), safe=False), TICKS_PER_SECOND[times.type.unit])


def month_of(days: Longs) -> Longs:
    """Find the month of each day. Both are counted from 1970."""
    return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def first_day_of(months: Longs) -> Longs:
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
