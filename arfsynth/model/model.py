"""The model of a dataset: its tables in the order in which they are drawn. A model file holds one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from arfsynth.columns.column import Column
from arfsynth.constraints.ipc import from_bytes
from arfsynth.constraints.kinds import Constraint
from arfsynth.core.arrays import plain_type, require
from arfsynth.core.settings import ColumnSettings, ModelSettings
from arfsynth.density.density import Calibration, Density, Guarantee
from arfsynth.density.encoding import Encoding
from arfsynth.io.layout import Layout
from arfsynth.io.schema import ONE_TABLE, Schema
from arfsynth.model.censoring import Censoring
from arfsynth.model.children import Children
from arfsynth.model.columns import Filler
from arfsynth.model.history import COUNT, derived
from arfsynth.model.joined import JoinedKey
from arfsynth.model.laws import Aggregate, Copy
from arfsynth.model.plan import TablePlan, choose_people, own_columns, written
from arfsynth.model.precedence import Precedence
from arfsynth.model.references import ParentFeature, ReferenceModel, Restriction
from arfsynth.model.series import Timeline, Timelines
from arfsynth.model.structure import Group, Structure
from arfsynth.model.tables import OWN_ROW, ColumnPath, Link, row_name

MOST_ROWS = 100_000
"""Of one owner. Each takes a round of drawing."""
FAMILY_SIZE = derived("count", "siblings")
"""The number of an owner's rows, as context for the columns that they share."""


@dataclass(frozen=True)
class TableParts:
    """The models that draw a table given its context, in this order. Each sees what the earlier ones drew."""

    shared: Children | None = None
    """Of the columns in which the rows of one owner never differ, and of summaries of the others."""
    classes: Children | None = None
    """Of the classes of the parents that a row picks."""
    values: Children | None = None
    counts: Children | None = None
    """Of how many rows of each other table refer to a row."""
    followers: Children | None = None
    """Of the columns that go with an aggregate, and so are drawn after the children."""

    @property
    def present(self) -> list[Children]:
        return list(filter(None, (self.shared, self.classes, self.values, self.counts, self.followers)))


@dataclass(frozen=True)
class TableModel:
    """How one table is made. One that is copied or made up has neither a `density` nor `parts`."""

    plan: TablePlan
    rows: int
    unowned: int
    """The real rows that have no owner."""
    density: Density | None = None
    """Of a root's own columns and its parents' classes, in place of the first three parts."""
    parts: TableParts = field(default_factory=TableParts)
    columns: tuple[Column, ...] = ()
    """Those that `density` lacks."""
    shared: tuple[str, ...] = ()
    order: str | None = None
    is_list: bool = False
    """Whether other tables know its rows one by one, so that it keeps its size at any scale."""
    picks: tuple[ReferenceModel, ...] = ()
    copies: tuple[Copy, ...] = ()
    aggregates: tuple[Aggregate, ...] = ()
    owner_totals: tuple[Aggregate, ...] = ()
    """The owner's sums over tables that are drawn earlier, as a payment's context has its invoice's total."""
    precedences: tuple[Precedence, ...] = ()
    distinct: tuple[tuple[int, ...], ...] = ()
    """Sets of references of which no two real rows have the same parents."""
    apart: tuple[tuple[int, ...], ...] = ()
    """Pairs of references that never lead a real row to one parent."""
    restrictions: tuple[Restriction, ...] = ()
    joined: tuple[JoinedKey, ...] = ()
    fillers: tuple[Filler, ...] = ()
    owner_features: tuple[ParentFeature, ...] = ()
    picked_features: tuple[ParentFeature, ...] = ()
    """Of the other parents."""
    row_features: tuple[ParentFeature, ...] = ()
    """The context of `parts.counts` and `parts.followers`."""
    mean_children: dict[str, float] = field(default_factory=dict)
    """The mean of each count that decides how many rows a table has."""
    censorings: tuple[Censoring, ...] = ()
    stored: bytes = b""
    """A copied table, in Arrow's stream format."""
    guest: bytes = b""
    """Likewise, the key and the identifiers of a row that stands for nobody."""
    lookups: tuple[Group, ...] = ()
    """Columns that `parts.classes` draws, in which all rows with the same key then get the first's value."""
    labels: tuple[str, ...] = ()
    """The columns that tell the series of a panel apart."""
    timeline: Timeline | Timelines | None = None
    """The order of a series, or the labels and orders of a few."""
    calibrations: tuple[Calibration, ...] = ()
    """For people's rows: one for first rows, which carry their person's terms, and one for any later rows."""

    @cached_property
    def copied(self) -> pa.Table:
        return from_bytes(self.stored)

    @property
    def densities(self) -> list[Density]:
        staged = [stage.density for part in self.parts.present for stage in part.stages]
        return [self.density, *staged] if self.density else staged

    @cached_property
    def by_name(self) -> dict[str, Column]:
        """All its columns, the density's too."""
        return {c.name: c for c in (*(self.density.columns if self.density else ()), *self.columns)}

    @cached_property
    def drawn(self) -> list[str]:
        """The columns that are drawn, hidden ones too."""
        own = self.density.layout.schema.names if self.density else []
        own += self.timeline.names if self.timeline else []
        return [*own, *(name for part in self.parts.present for name in part.names)]

    def keeps(self, pick: ReferenceModel) -> bool:
        """Say whether a reference leads from a copied table to another, and so stays as it is."""
        return bool(self.stored) and row_name(pick.reference) in self.copied.column_names


@dataclass(frozen=True)
class Model:
    """Everything that a model file holds. `tables` come in the order in which they are drawn."""

    settings: ModelSettings
    schema: Schema
    tables: dict[str, TableModel]
    structures: dict[str, Structure] = field(default_factory=dict)
    """Of the tables that hide others, or that are a series."""
    hidden: "Model | None" = None
    """The model of the same rows with that structure. It draws all that no condition is put on."""

    def __post_init__(self) -> None:
        require(sorted(self.tables) == sorted(self.schema.tables), "tables")
        for place, name in enumerate(self.tables):
            self._check_references(name, list(self.tables)[:place])
            self._check_columns(name, list(self.tables)[:place])
        if self.schema.is_one_table:
            self._check_lone_table()
        if hidden := self.hidden:
            require(hidden.people and not hidden.hidden, "tables")
            for name in written(self.schema):
                own, theirs = (model.schema.tables[name].columns.keys() for model in (self, hidden))
                require(own <= theirs, "tables")

    @classmethod
    def of_density(cls, density: Density) -> "Model":
        """Make the model of one table of independent rows."""
        tables = {ONE_TABLE: lone_root(density.rows, density)}
        return cls(density.settings, Schema.of_table(density.layout), tables)

    def of_root(self, name: str) -> "Model":
        """Make the model of a database's root table alone, without the columns that other tables decide."""
        density, table = self.tables[name].density, self.schema.tables[name]
        assert density
        own = density.layout.stored_schema
        columns = {name: each for name, each in density.layout.columns.items() if name in table.columns}
        layout = density.layout.with_schema(pa.schema(map(own.field, columns)), columns)
        dropped = dict.fromkeys(table.columns.keys() - own.names, ColumnSettings(drop=True))
        settings = replace(density.settings, columns={**table.overrides, **dropped})
        return Model(settings, Schema.of_table(layout), {ONE_TABLE: lone_root(density.rows, density)})

    @cached_property
    def people(self) -> str | None:
        """The table of people, to which sizes and conditions apply. None if no table is learned."""
        plans = {name: table.plan for name, table in self.tables.items()}
        sizes = {name: table.rows for name, table in self.tables.items()}
        return choose_people(plans, sizes, self.settings.unit)

    @property
    def root(self) -> Density | None:
        """The density of the table of people."""
        return None if self.people is None else self.tables[self.people].density

    @property
    def units(self) -> int:
        """How many people, or independent rows, were learned."""
        return 0 if self.people is None else self.tables[self.people].rows

    @property
    def rows(self) -> int:
        return sum(self.tables[name].rows for name in written(self.schema))

    @property
    def unit_column(self) -> str | None:
        """The key by which a lone table was split into people and their rows."""
        return self.settings.unit if self.schema.is_one_table and len(self.tables) > 1 else None

    @property
    def layout(self) -> Layout:
        """That of a lone table."""
        return self.schema.tables[ONE_TABLE].layout

    @property
    def guarantee(self) -> Guarantee | None:
        return self.root.guarantee if self.root else None

    @property
    def densities(self) -> list[Density]:
        return [density for table in self.tables.values() for density in table.densities]

    @cached_property
    def laws(self) -> list[Constraint]:
        """A lone table's laws about its columns and their previous values, but for first rows' own."""
        values = self.tables[ONE_TABLE].parts.values
        later = [stage for stage in values.stages if stage.rows != "first"] if values else []
        books = (density.lawbook for density in [self.root, *(stage.density for stage in later)] if density)
        laws: list[Constraint] = [law for book in books if book for law in book.laws]
        laws += [law for stage in later for law in stage.laws]
        own = {*self.layout.columns, COUNT}
        known = {*own, *(derived("previous", name) for name in own)}
        named = (law for law in laws if known.issuperset(law.columns) and law.columns[0] in own)
        return list({law.text: law for law in named}.values())

    def encoding_of(self, name: str) -> Encoding:
        """Get an encoding that has this column of a lone table."""
        if self.root and name in self.root.layout.columns:
            return self.root.encoding
        return Encoding(replace(self.settings, rules=()), self.layout, self.tables[ONE_TABLE].columns)

    def _check_lone_table(self) -> None:
        """It is a root or, after a root of people, their rows with a copy of each constant."""
        own = self.tables[ONE_TABLE]
        require(self.root and self.people == next(iter(self.tables)), "tables")
        assert self.root
        names = self.root.layout.schema.names
        if self.people != ONE_TABLE:
            require(list(self.tables) == [self.people, ONE_TABLE] and own.plan.owner == 0, "tables")
            require(self.settings.unit in self.root.encoding.identifiers and self.units <= self.rows, "unit")
            low, high = extent(self.root.columns[self.root.encoding.index_of[COUNT]])
            require(1 <= low <= high <= MOST_ROWS, "rows per unit")
            names = [str(self.settings.unit), *(copy.name for copy in own.copies), *own.by_name]
        require(self.layout.columns.keys() <= set(names), "columns")

    def _check_references(self, name: str, earlier: list[str]) -> None:
        own, references = self.tables[name], self.schema.tables[name].references
        owner, numbers = own.plan.owner, range(len(references))
        require(0 <= own.unowned <= own.rows < 2**31 and own.plan.top in self.tables, "size of a table")
        linked = [pick.reference for pick in own.picks] + own.plan.owning
        require(sorted(linked) == list(numbers) and owner not in own.plan.deferred, "references")
        require([n in own.plan.deferred or references[n].parent in earlier for n in numbers], "order")
        require([n in numbers for group in (*own.distinct, *own.apart) for n in group], "references")
        require(all(len(pair) == 2 for pair in own.apart) and all(own.distinct), "references")
        require([0 <= mean < np.inf for mean in own.mean_children.values()], "counts")
        if owner is not None and not self.schema.is_one_table:
            require(Link(name, owner).count_name in self.tables[references[owner].parent].drawn, "counts")
        cells = [feature.cell for feature in (*own.owner_features, *own.picked_features, *own.row_features)]
        cells += [copy.cell for copy in own.copies] + [pick.via for pick in own.picks if pick.via]
        cells += [each.cell for each in own.restrictions]
        cells += [cell for each in own.precedences for cell in (each.cell, ColumnPath((), each.name))]
        require([len(each.cell.path) == 1 for each in own.precedences], "laws")
        of_owner = () if owner is None else self.tables[references[owner].parent].aggregates
        require([each in of_owner and each.link.child in earlier for each in own.owner_totals], "laws")
        cells += [ColumnPath((), column) for key in own.joined for column in (key.name, *key.columns)]
        for pick in own.picks:
            others = (*pick.sides, *pick.thread)
            cells += [ColumnPath((), c) for c in (*map(row_name, others), *filter(None, [pick.ranked_by]))]
            theirs = [feature.cell for feature in pick.features] + [each.theirs for each in pick.agreements]
            cells += [each.cell for each in pick.agreements] + [each.via(pick.reference) for each in theirs]
        cells += [ColumnPath((), column) for each in own.lookups for column in (*each.key, *each.constants)]
        require([self._has(name, cell) for cell in cells], "cells")
        for each in own.aggregates:
            child, number = each.link.child, each.link.reference
            require(self.schema.tables[child].references[number].parent == name, "laws")
            require([self._has(child, cell) for cell in each.factors], "laws")

    def _check_columns(self, name: str, earlier: list[str]) -> None:
        own = self.tables[name]
        schema = self.schema.tables[name].layout.schema
        names = set(own_columns(self.schema, name))
        for column in own.columns:
            column.check(schema.field(column.name).type)
        if own.plan.kind == "copied":
            require(len(own.copied) == own.rows and names.issubset(own.copied.column_names), "copy")
            return
        require(self.schema.is_one_table or {filler.name for filler in own.fillers} == names, "columns")
        require([c.name in names and c.cell.table(self.schema, name) in earlier for c in own.copies], "laws")
        require([bool(column.identifier) or column.name in own.drawn for column in own.columns], "columns")
        require(not own.density or (own.plan.owner is None and not own.density.context), "context")
        if own.guest:
            require((guest := from_bytes(own.guest)).num_rows == 1, "guest")
            require(set() < set(guest.column_names) <= set(schema.names), "guest")
        require(
            [{c.count, c.flag} <= set(own.drawn) and c.start in schema.names for c in own.censorings],
            "counts",
        )

    def _has(self, name: str, cell: ColumnPath) -> bool:
        """Say whether a path from a table leads to a column, or to a hidden one."""
        require([step >= 0 for step in cell.path], "cells")
        reached = cell.table(self.schema, name)
        table = self.schema.tables[reached]
        hidden = [*map(row_name, range(len(table.references))), OWN_ROW]
        return cell.name in (*table.columns, *hidden, *self.tables[reached].drawn)


def lone_root(rows: int, density: Density | None = None) -> TableModel:
    return TableModel(TablePlan("learned", ONE_TABLE, is_personal=True), rows, rows, density)


def extent(counts: Column) -> tuple[int, int]:
    """Find the least and the greatest value that a column of counts is drawn with."""
    low, high = counts.decode(np.concatenate(counts.bins.extent), np.zeros(2, bool), pa.int64()).to_pylist()
    return low, high


def column_of(models: Mapping[str, TableModel], schema: Schema, table: str, name: str) -> Column | None:
    """Find the model of a table's column or, for an exact copy of the same type, that of its source."""
    for copy in models[table].copies:
        if copy.name == name and copy.is_exact:
            source = copy.cell.table(schema, table)
            own = schema.tables[table].layout.schema.field(name).type
            theirs = schema.tables[source].layout.schema.field(copy.cell.name).type
            column = column_of(models, schema, source, copy.cell.name)
            return replace(column, name=name) if column and plain_type(own) == plain_type(theirs) else None
    return models[table].by_name.get(name)


def is_foreign_key(models: Mapping[str, TableModel], schema: Schema, table: str, name: str) -> bool:
    """Say whether a column is a foreign key, or a copy of one. Its fresh values mean nothing."""
    if copy := next((each for each in models[table].copies if each.name == name), None):
        return is_foreign_key(models, schema, copy.cell.table(schema, table), copy.cell.name)
    return name in schema.referring(table)


def late_columns(models: Mapping[str, TableModel], schema: Schema, name: str) -> set[str]:
    """List the columns that wait until all tables have their rows.

    They are aggregates and their followers, references that close a cycle, and copies of any of these.
    """
    model, references = models[name], schema.tables[name].references
    late = {column for number in model.plan.deferred for column in references[number].filled(name)}
    late.update(column for number in model.plan.deferred for column in references[number].tag[:1])
    late -= {c for n, each in enumerate(references) if n not in model.plan.deferred for c in each.all_columns}
    late |= {each.name for each in model.aggregates}
    late.update(model.parts.followers.names if model.parts.followers else ())
    parents = ((copy, copy.cell.table(schema, name)) for copy in model.copies)
    return late | {c.name for c, parent in parents if c.cell.name in late_columns(models, schema, parent)}
