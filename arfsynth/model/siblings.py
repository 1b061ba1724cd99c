"""The real rows that a table is learned from: a bounded sample of whole sets of siblings.

What is typical of one owner's rows. It is drawn before them, so that they stay in character.

Rows that are told only of those before them drift: each small error is built on by the rest.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from arfsynth.columns.column import Column
from arfsynth.columns.learning import learn_columns
from arfsynth.core.arrays import Array, Bools, Ints, Longs, plain
from arfsynth.core.errors import DataError, UsageError
from arfsynth.core.settings import ColumnSettings, Settings
from arfsynth.density import Density
from arfsynth.io import Source
from arfsynth.model.children import Children, take
from arfsynth.model.groups import Groups, UnitIndex, differ, is_quantity, numbers_of, sortable
from arfsynth.model.history import Arrays, derived
from arfsynth.model.laws import EVIDENCE, equal, is_number
from arfsynth.model.plan import TablePlan, units_of
from arfsynth.model.samples import UnitSample, choose_rows
from arfsynth.model.stages import Learn, PanelFitting
from arfsynth.model.tables import NOWHERE, LinkedTables, to_rows
from arfsynth.model.units import SplitTable, in_memory, survey_by_unit

_CONTEXT_COLUMNS = 8  # About what a row is told of its parents, in the budget's columns.


@dataclass(frozen=True)
class SiblingSample:
    """Rows by owner, with all their columns and the hidden ones. A row without an owner is alone."""

    rows: Longs
    known: Arrays
    groups: Groups
    position: Longs
    counts: Longs
    """For each owner, all its rows."""
    units: Ints
    """For each owner, the unit that it belongs to."""
    order: str | None = None

    @property
    def follows(self) -> Bools:
        return self._sample({}).follows

    @property
    def row_units(self) -> Ints:
        """For each row, the unit that it belongs to."""
        return self.units[self.groups.unit]

    def alone(self, rows: Longs | None = None) -> Self:
        """These rows, or all, as if none had a sibling."""
        rows = np.arange(len(self.rows)) if rows is None else rows
        ones, units = np.ones(len(rows), np.int64), self.row_units[rows]
        return type(self)(self.rows[rows], take(self.known, rows), Groups(ones), 0 * ones, ones, units)

    def is_shared(self, values: pa.Array) -> bool:
        """Whether siblings never differ in these values, as they would by chance."""
        later = np.flatnonzero(self.groups.position > 0)
        now, before = values.take(later), values.take(later - 1)
        others = values.take(np.roll(later, len(later) // 2))
        return bool(equal(now, before).all() and np.count_nonzero(~equal(now, others)) >= EVIDENCE)

    def learn_columns(self, values: Arrays, rows: int, settings: Settings) -> list[Column]:
        """The models of these columns of a table that has so many rows. k counts units."""
        if not values:
            return []
        survey = survey_by_unit(pa.table(values), self.row_units, np.random.SeedSequence(settings.seed))
        return learn_columns(survey, len(self.rows), settings, rows - len(self.rows))

    def fit(
        self, values: Arrays, columns: Sequence[Column], context: Arrays, settings: Settings, learn: Learn
    ) -> Children | None:
        """A model of `values` given `context`. It learns those that `columns` lacks as they are."""
        if not values:
            return None
        others = {name: values[name] for name in values if name not in {column.name for column in columns}}
        columns = [column for column in columns if column.name in values]
        columns += self.learn_columns(others, len(self.rows), as_they_are(settings, others))
        settings = replace(settings, order=self.order if self.order in values else None)
        split = SplitTable(len(self.groups), self._sample(values | context), [], tuple(columns), settings)

        def learn_by_unit(
            table: Source, own: Settings, given: Collection[str], owners: Ints | None
        ) -> Density:
            return learn(table, own, given, self.units if owners is None else self.units[owners])

        fitting = PanelFitting(in_memory(context | values, {}), settings, learn_by_unit)
        seed = np.random.SeedSequence(settings.seed)
        return fitting.fit_children(split, (), int(self.counts.max()), seed, given=list(context))

    def _sample(self, values: Arrays) -> UnitSample:
        return UnitSample(pa.table(values), self.groups, self.position, self.counts)


def as_they_are(settings: Settings, names: Collection[str]) -> Settings:
    """Settings under which these columns are neither identifiers nor made up."""
    plainly = ColumnSettings(identifier="none", rare="placeholder")
    return replace(settings, columns={**(settings.columns or {}), **dict.fromkeys(names, plainly)})


def sample_table(
    tables: LinkedTables,
    plans: Mapping[str, TablePlan],
    name: str,
    longest: int,
    k: int,
    rng: np.random.Generator,
) -> SiblingSample:
    """No owner gives more than `longest` rows. Siblings are in the order that is declared, or else found."""
    owner, source, order = plans[name].owner, tables.sources[name], tables.schema.tables[name].order
    owners = np.full(source.rows, NOWHERE, np.int32) if owner is None else tables.parents(name, owner)
    units = units_of(tables, plans, name)

    if not (owners >= NOWHERE).any():
        none = np.zeros(0, np.int64)
        return SiblingSample(none, tables.take(name, none), Groups(none), none, none, none.astype(np.int32))

    def sample(moments: Array | None) -> SiblingSample:
        columns = len(source.schema) + _CONTEXT_COLUMNS
        index, position, counts = choose_rows(_index(owners, moments), columns, k, moments is not None, rng)
        is_kept = position < longest
        rows, groups = index.rows[is_kept], Groups(np.bincount(index.groups.unit[is_kept]))
        firsts = rows[groups.first[:-1]]
        of_owner = np.unique(np.where(units[firsts] < 0, ~firsts, units[firsts]), return_inverse=True)[1]
        known, counts = tables.take(name, rows), counts.clip(max=longest)
        return SiblingSample(rows, known, groups, position[is_kept], counts, of_owner.astype(np.int32))

    if order and not is_quantity(source.schema.field(order).type):
        raise UsageError(
            f"{name}: the order must be a column of numbers, dates or times, which {order!r} is not."
        )
    if owner is None or longest == 1:
        return sample(None)
    for column in [order] if order else _likely_orders(tables, name, owner, unordered := sample(None)):
        if (moments := _moments(source, column)) is not None:
            return replace(sample(moments), order=column)
    if order:
        raise DataError(f"{name}: {order!r} has an empty cell, but every row needs its order.")
    return unordered


def _index(owners: Ints, moments: Array | None) -> UnitIndex:
    """Orphans are left out."""
    rows = np.argsort(owners, kind="stable") if moments is None else np.lexsort((moments, owners))
    first_alone, first_owned = np.searchsorted(owners[rows], [NOWHERE, 0])
    sizes = np.bincount(owners[rows[first_owned:]])
    return UnitIndex(
        rows[first_alone:], Groups(np.append(np.ones(first_owned - first_alone, int), sizes[sizes > 0]))
    )


def _moments(source: Source, name: str) -> Array | None:
    """A whole column, unless it has an empty cell."""
    parts = []
    for part in source.parts():
        values = plain(part.read()[name])
        if values.is_null(nan_is_null=True).true_count:
            return None
        parts.append(sortable(values))
    return np.concatenate(parts)


def _likely_orders(tables: LinkedTables, name: str, owner: int, sampled: SiblingSample) -> list[str]:
    """What completes the owner to a key, as a line's number does, and then times that siblings differ in."""
    table, groups = tables.schema.tables[name], sampled.groups
    owning = set(table.references[owner].columns)
    rests = [set(columns) - owning for columns in (table.key, *table.unique) if owning & set(columns)]
    names = [column for rest in rests if len(rest) == 1 for column in rest]
    names += [column for column in table.columns if pa.types.is_temporal(sampled.known[column].type)]
    return [
        column
        for column in names
        if column not in tables.schema.referring(name)
        and is_quantity((values := sampled.known[column]).type)
        and not (table.overrides.get(column) or ColumnSettings()).identifier
        and groups.count(differ(values, groups.previous(values)))
        > max(np.sum(groups.sizes > 1) / 2, EVIDENCE)
    ]


_LEAST_OWNERS = 200
_LEAST_SIBLINGS = 3
_MOST_COLUMNS = 8
_FEW_LEVELS = 32
_TYPICAL = 0.1  # The share of a column's variation that lies between owners, beyond chance.


def profile(values: Arrays, groups: Groups, order: str | None) -> Arrays:
    """By owner: a number's mean, a category's mode and levels or their number, and the order's ties."""
    if np.count_nonzero(groups.sizes >= _LEAST_SIBLINGS) < _LEAST_OWNERS:
        return {}
    shares = {name: _between_owners(cells, groups) for name, cells in values.items() if name != order}
    typical = sorted((name for name in shares if shares[name] > _TYPICAL), key=lambda name: -shares[name])
    summaries: Arrays = {}
    for name in typical[:_MOST_COLUMNS]:
        if is_number(values[name].type):
            summaries[derived("average", name)] = _mean(values[name], groups)
        elif not is_quantity(values[name].type):
            mode, summaries[derived("levels", name)] = _mode(values[name], groups)
            if len(values[name].unique()) <= _FEW_LEVELS:
                summaries[derived("mode", name)] = mode
                summaries[derived("levels", name)] = _levels(values[name], groups)
    if order and ((moments := _mode(values[order], groups)[1]).to_numpy() < groups.sizes).any():
        summaries[derived("levels", order)] = pa.array(moments.to_numpy() / groups.sizes)
    return summaries


def _codes(values: pa.Array) -> Longs:
    return to_rows(values.dictionary_encode(null_encoding="encode").indices)


def _between_owners(values: pa.Array, groups: Groups) -> float:
    """How much nearer a row is to its owner's first than to another: 1 if always equal, 0 if no nearer."""
    if pa.types.is_null(values.type):
        return 0.0
    later = np.flatnonzero(groups.position > 0)
    own, other = groups.first[groups.unit[later]], np.roll(later, len(later) // 2)
    if is_quantity(values.type):
        numbers = numbers_of(values)
        ranks = np.where(np.isnan(numbers), np.nan, np.searchsorted(np.sort(numbers), numbers))
        gaps = [np.nansum(np.abs(ranks[later] - ranks[rows])) for rows in (own, other)]
    else:
        codes = _codes(values)
        gaps = [np.count_nonzero(codes[later] != codes[rows]) for rows in (own, other)]
    return float(1 - gaps[0] / gaps[1]) if gaps[1] else 0.0


def _mean(values: pa.Array, groups: Groups) -> pa.Array:
    numbers = numbers_of(values)
    counts = np.bincount(groups.unit, ~np.isnan(numbers))
    return pa.array(np.bincount(groups.unit, np.nan_to_num(numbers)) / counts.clip(1), mask=counts == 0)


def _levels(values: pa.Array, groups: Groups) -> pa.Array:
    """Each owner's set of values, as a level of its own."""
    return pa.array(np.bitwise_or.reduceat(1 << _codes(values), groups.first[:-1])).cast(pa.string())


def _mode(values: pa.Array, groups: Groups) -> tuple[pa.Array, pa.Array]:
    """Each owner's commonest value, and how many different ones it has."""
    _, rows, counts = np.unique(groups.unit << 32 | _codes(values), return_index=True, return_counts=True)
    levels = Groups(np.bincount(groups.unit[rows]))
    return values.take(rows[np.lexsort((rows, -counts, levels.unit))][levels.first[:-1]]), pa.array(
        levels.sizes
    )
