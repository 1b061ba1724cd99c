"""Between the many ways in which Arrow stores a column and the plain array that is worked on."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.arrays import Bools
from arfsynth.errors import DataError
from arfsynth.tables import value_type

_WIDER = {pa.float16(): pa.float32(), pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, of a type that Arrow's functions take."""
    whole = in_one_piece(column)
    if pa.types.is_dictionary(whole.type):
        whole = whole.dictionary_decode()
    wider = _WIDER.get(whole.type)
    if pa.types.is_decimal(whole.type) and whole.type.bit_width < 128:
        wider = pa.decimal128(whole.type.precision, whole.type.scale)
    return whole if wider is None else whole.cast(wider)


def in_one_piece(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array. The dictionaries of several chunks may together outgrow their indices."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def comparable(name: str, column: pa.Array | pa.ChunkedArray, type: pa.DataType) -> pa.Array:
    """A column as plain values of the model's type, with null for NaN."""
    values = plain(column)
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    wanted = plain(pa.nulls(0, value_type(type))).type
    if values.null_count == len(values):
        return pa.nulls(len(values), wanted)
    try:
        return values.cast(wanted)
    except pa.ArrowException:
        raise DataError(f"column {name!r} holds values that do not fit the model's type, {wanted}.") from None


def is_missing(column: pa.Array | pa.ChunkedArray) -> Bools:
    return np.asarray(plain(column).is_null(nan_is_null=True).to_numpy(zero_copy_only=False))


def wrap(values: pa.Array, type: pa.DataType) -> pa.Array:
    """Values as exactly this type."""
    if pa.types.is_dictionary(type) and not pa.types.is_dictionary(values.type):
        return look_up(values, values.drop_null().unique().sort(), type)
    return values.cast(type)


def look_up(values: pa.Array, levels: pa.Array, type: pa.DictionaryType) -> pa.DictionaryArray:
    """Values as indices into these levels."""
    indices = pc.index_in(values, levels).cast(type.index_type)
    return pa.DictionaryArray.from_arrays(indices, levels, ordered=type.ordered)
