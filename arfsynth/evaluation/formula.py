"""The regression that is fitted to both tables: its outcome and features, learned from the real rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers.cells import personal_cells
from arfsynth.core.arrays import SECONDS_PER_DAY, Bools, Floats, Longs
from arfsynth.evaluation.estimates import count_people
from arfsynth.evaluation.samples import SampledTable
from arfsynth.regression.design import (
    CATEGORY_TYPES,
    LARGEST,
    Design,
    Feature,
    OneHot,
    Polynomial,
    codes_of,
    levels_of,
    type_of,
)

OTHER = "(other)"

_MOST_LEVELS = 60
_MOST_DEFAULT_TERMS = 100
_ROWS_PER_TERM = 5
_LEAST_COMPLETE = 0.8  # The share of the rows that the default predictors may not go below.


class CompleteRows(NamedTuple):
    """A table's complete rows, ready for the regression. People are numbered from 0."""

    design: Design
    y: Floats
    people: Longs | None


@dataclass(frozen=True)
class Formula:
    """`event` is what a logistic regression gives the odds of. A category's first level is its reference."""

    target: str
    event: str | float | None
    features: Sequence[Feature]

    @classmethod
    def learn(cls, real: SampledTable, target: str, predictors: Sequence[str], k: int) -> "Formula | None":
        """None if no row is complete. Levels of fewer than `k` people in the complete rows are pooled."""
        complete = np.all([_is_present(real, name) for name in (target, *predictors)], axis=0)
        if not complete.any():
            return None
        people = None if real.people is None else real.people[complete]
        features = [_feature(real, name, complete, people, k) for name in predictors]
        return cls(target, _event(target, _column(real, target).filter(complete), people), features)

    def rows_of(self, table: SampledTable) -> CompleteRows:
        target = _column(table, self.target)
        columns = [_encode(_column(table, feature.name), feature) for feature in self.features]
        y = target if self.event is None else pc.equal(target, self.event).cast(pa.float64())
        complete = ~np.isnan([y.to_numpy(), *columns]).any(axis=0)
        people = None if table.people is None else np.unique(table.people[complete], return_inverse=True)[1]
        design = Design(self.features, [column[complete] for column in columns])
        return CompleteRows(design, y.to_numpy()[complete], people)


def default_predictors(real: SampledTable, target: str, k: int) -> list[str]:
    """The other columns, less those that would cost too many rows or terms."""
    others = [name for name in real.encoding.names if name != target]
    present, complete = {name: _is_present(real, name) for name in others}, _is_present(real, target)
    least_rows, chosen = _LEAST_COMPLETE * complete.sum(), set()
    room = min(_MOST_DEFAULT_TERMS, complete.sum() // _ROWS_PER_TERM)
    for name in sorted(others, key=lambda name: -present[name][complete].sum()):
        if room and (rest := complete & present[name]).sum() >= least_rows:
            people = None if real.people is None else real.people[rest]
            if (terms := max(_feature(real, name, rest, people, k).width - 1, 1)) <= room:
                complete, room = rest, room - terms
                chosen.add(name)
    return [name for name in others if name in chosen]


def people_behind(rows: CompleteRows) -> Iterator[int]:
    """For each term after the intercept, how many people differ from its commonest value."""
    for feature, column in zip(rows.design.features, rows.design.columns, strict=True):
        if isinstance(feature, OneHot):
            counts = count_people(column.astype(np.int64), rows.people, feature.width)
            yield from np.minimum(counts, counts[0]).tolist()
        else:
            yield people_apart(column, rows.people)


def people_apart(values: Floats, people: Longs | None) -> int:
    """The fewer of the people who have the commonest value and those who have another, if there are two."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    commonest, others = count_people((codes != counts.argmax()).astype(np.int64), people, 2)
    return int(min(commonest, others) if len(counts) == 2 else others)


def _column(table: SampledTable, name: str) -> pa.ChunkedArray:
    """A category as text, and anything else as floats, with dates in days."""
    column, kind = table.sample[name], type_of(table.schema.field(name).type)
    if kind in CATEGORY_TYPES or not pa.types.is_floating(column.type):
        return column.cast(pa.string())
    column = pc.if_else(pc.less(pc.abs(column), LARGEST), column, None)
    return pc.divide(column, SECONDS_PER_DAY) if kind in ("date", "timestamp") else column


def _is_present(table: SampledTable, name: str) -> Bools:
    return np.asarray(_column(table, name).is_valid())


def _feature(table: SampledTable, name: str, rows: Bools, people: Longs | None, k: int) -> Feature:
    column = _column(table, name).filter(rows)
    if pa.types.is_floating(column.type):
        return Polynomial.learn(name, "number", column.to_numpy(), degree=1)
    levels, counts = _by_frequency(name, column, people)
    common = [level for level in levels[: min((counts >= k).sum(), _MOST_LEVELS)] if level != OTHER]
    # Of two levels the later is usually the one of interest, as in no and yes.
    ordered = sorted(common) if len(common) == 2 else [*common[:1], *sorted(common[1:])]
    return OneHot(name, "text", [*ordered, OTHER] if len(common) < len(levels) else ordered)


def _by_frequency(name: str, column: pa.ChunkedArray, people: Longs | None) -> tuple[list[str], Longs]:
    """The levels and their people, of which a level that identifies someone is given none."""
    levels = levels_of(column)
    counts = count_people(codes_of(column, levels).astype(np.int64), people)
    counts[personal_cells(name, pa.array(levels), counts)] = 0
    order = np.argsort(-counts, kind="stable")
    return [levels[index] for index in order], counts[order]


def _event(name: str, target: pa.ChunkedArray, people: Longs | None) -> str | float | None:
    """The later of two values, the commonest of more levels, or None for a number with more values."""
    if pa.types.is_floating(target.type):
        values: list[float] = target.unique().to_pylist()
        return max(values) if len(values) <= 2 else None
    levels, counts = _by_frequency(name, target, people)
    return OTHER if not counts[0] else max(levels) if len(levels) == 2 and counts[1] else levels[0]


def _encode(column: pa.ChunkedArray, feature: Feature) -> Floats:
    if isinstance(feature, Polynomial):
        return np.asarray(column.to_numpy())
    codes = codes_of(column, feature.levels)
    return np.where(codes < 0, feature.width - 1 if feature.levels[-1] == OTHER else np.nan, codes)
