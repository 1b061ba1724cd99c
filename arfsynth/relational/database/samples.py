"""The real rows that a table is learned from: a bounded sample of whole sets of siblings."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Array, Bools, Ints, Longs
from arfsynth.arrow import plain
from arfsynth.columns.column import Column
from arfsynth.columns.learning import learn_columns
from arfsynth.errors import DataError, UsageError
from arfsynth.model import Model
from arfsynth.relational.children import Children
from arfsynth.relational.database.plan import Plan, units_of
from arfsynth.relational.database.searching import EVIDENCE, equal
from arfsynth.relational.database.tables import NOWHERE, Tables
from arfsynth.relational.fitting import Learn, PanelFitting
from arfsynth.relational.groups import Groups, differ
from arfsynth.relational.history import Known
from arfsynth.relational.index import Index, is_quantity, sortable
from arfsynth.relational.sampling import Sample, choose_rows
from arfsynth.relational.splitting import Split, in_memory, survey_by_unit
from arfsynth.relational.stages import take
from arfsynth.settings.files import ColumnSettings
from arfsynth.settings.synthesis import Settings
from arfsynth.tables import Source

_CONTEXT_COLUMNS = 8  # About what a row is told of its parents, in the budget's columns.


@dataclass(frozen=True)
class Sampled:
    """Rows by owner, with all their columns and the hidden ones. A row without an owner is alone."""

    rows: Longs
    known: Known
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

    def learn_columns(self, values: Known, rows: int, settings: Settings) -> list[Column]:
        """The models of these columns of a table that has so many rows. k counts units."""
        if not values:
            return []
        survey = survey_by_unit(pa.table(values), self.row_units, np.random.SeedSequence(settings.seed))
        return learn_columns(survey, len(self.rows), settings, rows - len(self.rows))

    def fit(
        self, values: Known, columns: Sequence[Column], context: Known, settings: Settings, learn: Learn
    ) -> Children | None:
        """A model of `values` given `context`. It learns those that `columns` lacks as they are."""
        if not values:
            return None
        others = {name: values[name] for name in values if name not in {column.name for column in columns}}
        columns = [column for column in columns if column.name in values]
        columns += self.learn_columns(others, len(self.rows), as_they_are(settings, others))
        settings = replace(settings, order=self.order if self.order in values else None)
        split = Split(len(self.groups), self._sample(values | context), [], tuple(columns), settings)

        def learn_by_unit(table: Source, own: Settings, given: Collection[str], owners: Ints | None) -> Model:
            return learn(table, own, given, self.units if owners is None else self.units[owners])

        fitting = PanelFitting(in_memory(context | values, {}), settings, learn_by_unit)
        seed = np.random.SeedSequence(settings.seed)
        return fitting.fit_children(split, (), int(self.counts.max()), seed, given=list(context))

    def _sample(self, values: Known) -> Sample:
        return Sample(pa.table(values), self.groups, self.position, self.counts)


def as_they_are(settings: Settings, names: Collection[str]) -> Settings:
    """Settings under which these columns are neither identifiers nor made up."""
    plainly = ColumnSettings(identifier="none", rare="placeholder")
    return replace(settings, columns={**(settings.columns or {}), **dict.fromkeys(names, plainly)})


def sample_table(
    tables: Tables, plans: Mapping[str, Plan], name: str, longest: int, k: int, rng: np.random.Generator
) -> Sampled:
    """No owner gives more than `longest` rows. Siblings are in the order that is declared, or else found."""
    owner, source, order = plans[name].owner, tables.sources[name], tables.schema.tables[name].order
    owners = np.full(source.rows, NOWHERE, np.int32) if owner is None else tables.parents(name, owner)
    units = units_of(tables, plans, name)

    if not (owners >= NOWHERE).any():
        none = np.zeros(0, np.int64)
        return Sampled(none, tables.take(name, none), Groups(none), none, none, none.astype(np.int32))

    def sample(moments: Array | None) -> Sampled:
        columns = len(source.schema) + _CONTEXT_COLUMNS
        index, position, counts = choose_rows(_index(owners, moments), columns, k, moments is not None, rng)
        is_kept = position < longest
        rows, groups = index.rows[is_kept], Groups(np.bincount(index.groups.unit[is_kept]))
        firsts = rows[groups.first[:-1]]
        of_owner = np.unique(np.where(units[firsts] < 0, ~firsts, units[firsts]), return_inverse=True)[1]
        known, counts = tables.take(name, rows), counts.clip(max=longest)
        return Sampled(rows, known, groups, position[is_kept], counts, of_owner.astype(np.int32))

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


def _index(owners: Ints, moments: Array | None) -> Index:
    """Orphans are left out."""
    rows = np.argsort(owners, kind="stable") if moments is None else np.lexsort((moments, owners))
    first_alone, first_owned = np.searchsorted(owners[rows], [NOWHERE, 0])
    sizes = np.bincount(owners[rows[first_owned:]])
    return Index(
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


def _likely_orders(tables: Tables, name: str, owner: int, sampled: Sampled) -> list[str]:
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
