"""Put the columns of several tables on one scale, so that their rows can be compared.

A table passes through two forms. Its *plain* form has only float and text columns. Its *points*
are a float matrix with a rank from 0 to 1 for a number, and a whole-number code for a category.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers.cells import personal_cells
from arfsynth.core.arrays import Bools, Floats, Longs, Singles, seconds, value_type
from arfsynth.core.errors import DataError
from arfsynth.evaluation.estimates import count_people, midranks

Points: TypeAlias = Singles

MISSING = -1  # At least 1 away from every rank and code, as two different codes are.
MOST_LEVELS = 250  # Histogram boosting takes no more than 255.


def is_ordered(kind: pa.DataType) -> bool:
    """Whether a type's values are compared as numbers rather than as categories."""
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_temporal)
    return any(test(value_type(kind)) for test in tests)


def to_plain(table: pa.Table, schema: pa.Schema, name: str) -> pa.Table:
    """The schema's columns as floats and text, however this table stores them. Times become seconds."""
    columns = {}
    for field in schema:
        column = table[field.name]
        try:
            columns[field.name] = _plain_column(column, field.type)
        except pa.ArrowException:
            raise DataError(
                f"{name}: column {field.name!r} holds {column.type}, but {field.type} in the real table. "
                "Give it one type, or drop it, in a config file."
            ) from None
    return pa.table(columns)


def _plain_column(column: pa.ChunkedArray, real_type: pa.DataType) -> pa.ChunkedArray:
    column, real_type = column.cast(value_type(column.type)), value_type(real_type)
    if pa.types.is_boolean(real_type) or pa.types.is_float32(real_type):
        column = column.cast(real_type, safe=False)
    if pa.types.is_temporal(real_type) != pa.types.is_temporal(column.type) and is_ordered(real_type):
        column = column.cast(real_type)
    if is_ordered(real_type):
        return pa.chunked_array([pa.array(_to_floats(column), from_pandas=True)])
    if _is_binary(column.type):
        return pa.chunked_array([[cell and cell.hex() for cell in column.to_pylist()]], pa.large_string())
    return column.cast(pa.large_string())


def _is_binary(kind: pa.DataType) -> bool:
    tests = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)
    return any(test(kind) for test in tests)


def _to_floats(column: pa.ChunkedArray) -> Floats:
    if pa.types.is_temporal(column.type):
        column = seconds(column)
    elif pa.types.is_decimal(column.type):
        column = column.cast(pa.string())  # A direct cast can miss the nearest float, and so hide a copy.
    floats: Floats = column.cast(pa.float64(), safe=False).to_numpy()
    return floats + 0.0  # Adding zero turns -0.0, which hashes apart, into 0.0.


@dataclass(frozen=True)
class Number:
    """A column of numbers or times."""

    name: str
    ordered: Floats

    def encode(self, column: pa.ChunkedArray) -> Floats:
        values = column.to_numpy()
        return np.where(np.isnan(values), MISSING, midranks(self.ordered, values))


@dataclass(frozen=True)
class Category:
    """A column of levels, the most frequent in the real rows first. The first `common` may be shown."""

    name: str
    levels: pa.Array
    common: int

    def encode(self, column: pa.ChunkedArray) -> Floats:
        codes = pc.index_in(column, self.levels).fill_null(len(self.levels)).to_numpy()
        return np.where(column.is_null().to_numpy(), MISSING, codes)


@dataclass(frozen=True)
class RankEncoding:
    """Turns plain tables into points."""

    columns: Sequence[Number | Category]

    @classmethod
    def learn(
        cls,
        names: Sequence[str],
        real: pa.Table,
        synthetic: pa.Table,
        holdout: pa.Table | None,
        k: int,
        people: Longs | None = None,
    ) -> "RankEncoding":
        """A level is common if `k` of the real rows have it, or `k` of their `people`."""
        # Ranks come from training and held-out rows alike, or the scale itself would tell them apart.
        population = real if holdout is None else pa.concat_tables([real, holdout])
        return cls(
            [
                Number(name, np.sort(population[name].drop_null().to_numpy()))
                if pa.types.is_floating(real[name].type)
                else _category(name, real[name], [population[name], synthetic[name]], k, people)
                for name in names
            ]
        )

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def categorical(self) -> Bools:
        return np.array([isinstance(column, Category) for column in self.columns])

    def encode(self, table: pa.Table) -> Points:
        points = np.empty((len(table), len(self.columns)), np.float32)
        for j, column in enumerate(self.columns):
            points[:, j] = column.encode(table[column.name])
        return points

    def pooled(self, points: Points) -> Points:
        """The points with each category's rare levels as one, and with no negative value."""
        tops = [column.common if isinstance(column, Category) else 1 for column in self.columns]
        return np.minimum(points, np.array(tops, np.float32)) - MISSING


def _category(
    name: str, real: pa.ChunkedArray, others: list[pa.ChunkedArray], k: int, people: Longs | None
) -> Category:
    levels = real.drop_null().unique()
    codes = pc.index_in(real, levels).fill_null(len(levels)).to_numpy().astype(np.int64)
    counts = count_people(codes, people, len(levels))[: len(levels)]
    counts[personal_cells(name, levels, np.bincount(codes)[: len(levels)], k)] = 0  # Never to be shown.
    by_frequency = levels.take(np.argsort(-counts, kind="stable"))
    rest = [chunk for other in others for chunk in other.chunks]
    every = pa.chunked_array([by_frequency, *rest]).unique().drop_null()
    return Category(name, every, min(int((counts >= k).sum()), MOST_LEVELS))
