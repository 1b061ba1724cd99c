"""A column that the forest models: its name, its scale and its bins."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.arrays import Array, Bools, require
from arfsynth.columns.bins import Bins
from arfsynth.columns.booleans import BooleanScale
from arfsynth.columns.categories import CategoryScale
from arfsynth.columns.decimals import DecimalScale
from arfsynth.columns.floats import FloatScale
from arfsynth.columns.integers import IntegerScale
from arfsynth.columns.positions import Positions
from arfsynth.columns.presence import PresenceScale
from arfsynth.columns.survey import plain
from arfsynth.columns.times import TimeScale
from arfsynth.errors import DataError
from arfsynth.identifiers import Identifier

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
    identifier: Identifier | None = None
    """If set, the forest models only whether a cell is missing."""
    capped: bool = False
    """Whether protection moved its extremes."""

    def check(self, type: pa.DataType) -> None:
        """Raise ValueError unless scale, bins and the type in the table's schema belong together."""
        scale, bins = self.scale, self.bins
        require(scale.suits(value_type(type)), f"type of column {self.name!r}")
        require((scale.ordered, scale.gridded) == (bins.ordered, bins.gridded), "bins")
        require(isinstance(scale, FloatScale) == (bins.low.dtype.kind == "f"), "bins")
        require(isinstance(scale, PresenceScale) == (self.identifier is not None), "identifier")
        if isinstance(scale, CategoryScale):
            require(np.all((bins.low >= 0) & (bins.high < len(scale.levels))), "levels")
            scale.decode(bins.atoms, np.zeros(len(bins.atoms), bool), value_type(type)).validate(full=True)

    def encode(self, column: pa.Array | pa.ChunkedArray, type: pa.DataType) -> Positions:
        """The positions of values that have the column's `type`, or one like it."""
        array, type = plain(column), value_type(type)
        if array.null_count == len(array):
            nowhere = np.zeros(len(array), self.bins.low.dtype)
            return Positions(nowhere, np.ones(len(array), bool), np.zeros(len(array), bool))
        if not len(self.bins.low):  # The column was empty, so any value at all is new.
            return (
                PresenceScale().encode(array, type)._replace(values=np.zeros(len(array), self.bins.low.dtype))
            )
        try:
            return self.scale.encode(self.scale.accept(array, type), type)
        except pa.ArrowException:
            raise DataError(
                f"column {self.name!r} holds {array.type}, but the model learned {type}."
            ) from None

    def decode(self, positions: Array, missing: Bools, type: pa.DataType) -> pa.Array:
        """The values at these positions. Text comes as a dictionary array, whatever its `type`."""
        values = self.scale.decode(positions, missing, value_type(type))
        return (
            values if pa.types.is_dictionary(values.type) and value_type(type) == type else wrap(values, type)
        )


def value_type(type: pa.DataType) -> pa.DataType:
    """The type that a dictionary or an extension type holds."""
    if pa.types.is_dictionary(type):
        return type.value_type
    return type.storage_type if isinstance(type, pa.BaseExtensionType) else type


def wrap(values: pa.Array, type: pa.DataType) -> pa.Array:
    """Values as exactly this type."""
    if isinstance(type, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(type, values.cast(type.storage_type))
    if pa.types.is_dictionary(type) and not pa.types.is_dictionary(values.type):
        distinct = values.drop_null().unique().sort()
        indices = pc.index_in(values, distinct).cast(type.index_type)
        return pa.DictionaryArray.from_arrays(indices, distinct, ordered=type.ordered)
    return values.cast(type)
