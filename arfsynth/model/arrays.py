"""Columns of Arrow arrays by name, and comparisons of their cells."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from arfsynth.columns.identifiers.templates import scramble
from arfsynth.columns.scales import as_model_type, is_missing
from arfsynth.core.arrays import Array, Bools, Bytes, Floats, Longs, plain, plain_type, ticks
from arfsynth.core.kernels import kernel

Arrays: TypeAlias = dict[str, pa.Array]
"""Plain columns of one length, by name."""

Hashes = NDArray[np.uint64]
MOST_DECIMALS = 12


def as_arrays(table: pa.Table, schema: pa.Schema) -> Arrays:
    """Convert those columns of a table that a schema has to the schema's plain types."""
    shared = (field for field in schema if field.name in table.column_names)
    return {field.name: as_model_type(field.name, table[field.name], field.type) for field in shared}


def plain_columns(table: pa.Table) -> Arrays:
    return {name: plain(table[name]) for name in table.column_names}


def length(known: Arrays) -> int:
    return len(next(iter(known.values())))


def take(known: Arrays, rows: Array) -> Arrays:
    indices = pa.array(rows)
    return {name: values.take(indices) for name, values in known.items()}


def concatenate(parts: Sequence[Arrays]) -> Arrays:
    return {name: pa.concat_arrays([part[name] for part in parts]) for name in parts[0]}


def put(known: Arrays, rows: Array, changes: Arrays) -> Arrays:
    """Replace these rows of the columns that `changes` has."""
    if not changes:
        return known
    size = len(known[next(iter(changes))])
    order = np.arange(size)
    order[rows] = size + np.arange(len(rows))
    return known | {name: pa.concat_arrays([known[name], changes[name]]).take(order) for name in changes}


def is_quantity(type: pa.DataType) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_temporal)
    return any(is_kind(plain_type(type)) for is_kind in kinds)


def is_number(type: pa.DataType) -> bool:
    return is_quantity(type) and not pa.types.is_temporal(plain_type(type))


def is_text(type: pa.DataType) -> bool:
    return bool(pa.types.is_string(type) or pa.types.is_large_string(type))


def are_alike(a: pa.DataType, b: pa.DataType) -> bool:
    """Say whether values of two types can be compared."""
    return bool(a == b) or (is_number(a) and is_number(b))


def numbers_of(values: pa.Array) -> Floats:
    """Convert quantities or booleans to floats, with NaN for what is missing or infinite."""
    values = ticks(values) if pa.types.is_temporal(values.type) else values
    numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def sortable(values: pa.Array) -> Array:
    """Convert quantities to numbers in the same order, with missing ones last."""
    values = values.cast(pa.float64()) if pa.types.is_decimal(values.type) else values
    values = ticks(values) if pa.types.is_temporal(values.type) else values
    last = np.iinfo(str(values.type)).max if pa.types.is_integer(values.type) else np.inf
    return np.array(values.fill_null(last))


def to_numbers(values: pa.Array, type: pa.DataType, decimals: int) -> pa.Array:
    """Round and clip numbers to fit a type."""
    numbers = np.round(numbers_of(values), decimals)
    if pa.types.is_decimal(type):
        most = 10.0 ** (type.precision - type.scale) * (1 - 1e-15) - 10.0**-type.scale
        numbers = numbers.clip(-most, most)
    elif pa.types.is_integer(type):
        limits = np.iinfo(str(type))
        numbers = np.round(numbers).clip(limits.min, min(limits.max, 2**62))
    return pc.cast(pa.array(numbers, mask=np.isnan(numbers)), type, safe=False)


def decimals_of(values: pa.Array) -> int:
    """Count the fewest decimals that spell these numbers, but for the noise of floating point."""
    numbers, noise = np.nan_to_num(numbers_of(values)), 1e-7 if values.type == pa.float32() else 1e-14
    numbers = numbers[np.abs(numbers) < 2**53]  # The others are whole, and rounding them could overflow.
    fits = [np.allclose(np.round(numbers, n), numbers, rtol=noise, atol=1e-13) for n in range(MOST_DECIMALS)]
    return [*fits, True].index(True)


def differ(values: pa.Array, others: pa.Array) -> Bools:
    """Mark the rows in which both cells have a value, and not the same."""
    if pa.types.is_null(values.type):
        return np.zeros(len(values), bool)
    unequal = pc.not_equal(values, others).fill_null(False).to_numpy(zero_copy_only=False)
    return np.asarray(unequal & ~is_missing(values) & ~is_missing(others))


def equal(values: pa.Array, others: pa.Array) -> Bools:
    """Mark the rows in which both cells have the same value, or neither has any."""
    if values.type != others.type:
        values, others = (pa.array(numbers_of(each), from_pandas=True) for each in (values, others))
    return np.asarray(~differ(values, others) & (is_missing(values) == is_missing(others)))


def any_missing(columns: Sequence[pa.Array]) -> Bools:
    return np.asarray(np.logical_or.reduce([is_missing(column) for column in columns]))


def in_turn(choices: Sequence[str], count: int, rng: np.random.Generator) -> pa.Array:
    """Draw so many of these at random, and each once before any twice, so that a few rows have them all."""
    return pa.array(choices).take(rng.permutation(np.resize(rng.permutation(len(choices)), count)))


def hash_rows(columns: Sequence[pa.Array], rows: int) -> Hashes:
    """Hash each row of these columns to 64 bits."""
    hashes = np.zeros(rows, np.uint64)
    for column in columns:
        hashes = scramble(hashes, 1) ^ hash_keys(column)
    return hashes


def hash_keys(keys: pa.Array | pa.ChunkedArray) -> Hashes:
    """Hash each key to 64 bits, so that long ones take no more room than short ones."""
    values = plain(keys)
    is_spelled = is_quantity(values.type) or pa.types.is_boolean(values.type)
    values = (values.cast(pa.string()) if is_spelled else values).cast(pa.large_binary())
    _, ends, data = values.buffers()
    hashes = np.empty(len(values), np.uint64)
    starts = np.frombuffer(ends, np.int64)[values.offset :]
    _hash_strings(starts, np.frombuffer(data or b"", np.uint8), hashes)
    return hashes


@kernel
def _hash_strings(ends: Longs, data: Bytes, hashes: Hashes) -> None:
    """Hash each string `data[ends[row] : ends[row + 1]]`, a byte at a time."""
    for row in range(len(hashes)):
        bits = np.uint64(0xCBF29CE484222325)
        for byte in data[ends[row] : ends[row + 1]]:
            bits = (bits ^ np.uint64(byte)) * np.uint64(0xBF58476D1CE4E5B9)
            bits ^= bits >> np.uint64(29)
        hashes[row] = bits * np.uint64(0x94D049BB133111EB)


def to_rows(column: pa.Array) -> Longs:
    """Convert row numbers or counts to numpy, with -1 for null."""
    return np.array(column.fill_null(-1).to_numpy(), np.int64)


def to_column(rows: Array) -> pa.Array:
    """Convert row numbers to Arrow, with null for a negative one."""
    return pa.array(rows.astype(np.int64), mask=rows < 0)
