"""A column that the forest models: its name, its scale and its bins."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from arfsynth.columns import scales
from arfsynth.columns.bins import Binned, Bins, bin_values, codes_of, pool_unknown
from arfsynth.columns.identifiers.identifier import Identifier, storage_of
from arfsynth.columns.numbers import DecimalScale, FloatScale, IntegerScale
from arfsynth.columns.scales import BooleanScale, CategoryScale, Positions, PresenceScale
from arfsynth.columns.times import TimeScale
from arfsynth.core.arrays import Array, Bools, Codes, plain, require, value_type
from arfsynth.core.errors import DataError

_WORTH_ENCODING = 1_000  # Cells.

AnyScale: TypeAlias = (
    BooleanScale | IntegerScale | FloatScale | DecimalScale | TimeScale | CategoryScale | PresenceScale
)
"""The column types. A column gets the first that suits it."""


@dataclass(frozen=True)
class Column:
    """Turns a column's values into positions, and positions back into values."""

    name: str
    scale: AnyScale
    bins: Bins
    identifier: Identifier | None = None  # If set, the forest models only whether a cell is missing.
    capped: bool = False  # Whether protection moved its extremes.
    personal: int = 0  # How many frequent values were left out, since each identifies someone.
    substitute: Identifier | None = None  # If set, what the output has in place of the placeholder.
    copy_of: str | None = None
    """The column whose made-up values it shares, since their real ones are mostly equal."""

    def check(self, type: pa.DataType) -> None:
        """Raise ValueError unless scale, bins and the type in the table's schema belong together."""
        scale, bins = self.scale, self.bins
        require(scale.suits(value_type(type)), f"type of column {self.name!r}")
        require(not bins.ordered or (scale.ordered and scale.gridded == bins.gridded), "bins")
        require(isinstance(scale, FloatScale) == (bins.low.dtype.kind == "f"), "bins")
        require(isinstance(scale, PresenceScale) == (self.identifier is not None), "identifier")
        if isinstance(scale, CategoryScale):
            require(np.all((bins.low >= 0) & (bins.high < len(scale.levels))), "levels")
        if self.substitute:
            is_text = isinstance(scale, CategoryScale) and storage_of(type) == "text"
            require(is_text and not (self.substitute.unique or self.substitute.sources), "substitute")
        if not self.identifier:
            ends = np.concatenate([bins.low, bins.high])
            with np.errstate(divide="raise", over="raise", invalid="raise"):
                values = self.decode(ends, np.zeros(len(ends), bool), type)
                scales.cast_exactly(values, type).validate(full=True)

    @property
    def most_values(self) -> float:
        """The number of different values that it can generate."""
        if isinstance(self.scale, CategoryScale):
            return np.inf if self.substitute else len(self.scale.levels)
        return np.inf if self.bins.ordered or self.identifier else len(self.bins.atoms)

    def encode(self, column: pa.Array | pa.ChunkedArray, type: pa.DataType) -> Positions:
        """Convert values of the column's `type`, or of one like it, to positions."""
        array = plain(column)
        type = value_type(type)
        if array.null_count == len(array):
            nowhere = np.zeros(len(array), self.bins.low.dtype)
            return Positions(nowhere, np.ones(len(array), bool), np.zeros(len(array), bool))
        if not len(self.bins.low):  # The column was empty, so any value at all is new.
            cells = PresenceScale().encode(array, type)
            return Positions(cells.values.astype(self.bins.low.dtype), cells.missing, ~cells.missing)
        try:
            return self.scale.encode(self.scale.accept(array, type), type)
        except pa.ArrowException:
            raise DataError(
                f"column {self.name!r} holds {array.type}, but the model learned {type}."
            ) from None

    def hides(self, column: pa.Array | pa.ChunkedArray) -> Bools:
        """Mark the training cells that protection hid: pooled levels, and numbers beyond the caps."""
        cells = self.encode(column, column.type)
        is_pooled = cells.inexact & (not self.scale.ordered)
        return np.asarray((is_pooled | (cells.values != self.bins.clip(cells.values))) & ~cells.missing)

    def codes(self, column: pa.Array | pa.ChunkedArray) -> Codes:
        """Look up the bin of each training cell."""
        distinct, which = _distinct(column, self.bins)
        return codes_of(self.bins, pool_unknown(self.scale, self.encode(distinct, column.type))[0])[which]

    def bin(self, column: pa.Array | pa.ChunkedArray, type: pa.DataType, reserve: float) -> Binned:
        """Find the bin of each cell of any table, and its density there."""
        distinct, which = _distinct(column, self.bins)
        return bin_values(self.bins, self.scale, self.encode(distinct, type), reserve).take(which)

    def decode(self, positions: Array, missing: Bools, type: pa.DataType) -> pa.Array:
        """Convert positions to values. Text comes as a dictionary array, whatever its `type`."""
        values = self.scale.decode(positions, missing, value_type(type))
        if not pa.types.is_dictionary(type):
            return values
        if self.bins.ordered or isinstance(self.scale, CategoryScale):
            return scales.cast_exactly(values, type)
        levels = self.scale.decode(self.bins.atoms, np.zeros(len(self.bins.atoms), bool), type.value_type)
        return scales.encode_levels(values, levels, type)  # So that every batch has the same dictionary.


def _distinct(column: pa.Array | pa.ChunkedArray, bins: Bins) -> tuple[pa.Array, Array | slice]:
    """List values, and find each cell's index among them, so that work is done once per value."""
    array = plain(column)
    if not bins.gridded or len(array) < _WORTH_ENCODING or array.null_count == len(array):
        return array, slice(None)
    if array.type == pa.int64() and not array.null_count:
        numbers = array.to_numpy()
        if int(high := numbers.max()) - int(low := numbers.min()) < len(numbers) // 16:  # No need to hash.
            return pa.array(low + np.arange(high - low + 1)), numbers - low
    encoded = array.dictionary_encode(null_encoding="encode")
    return encoded.dictionary, encoded.indices.to_numpy().astype(np.intp)
