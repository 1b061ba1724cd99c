"""What the model file of related tables holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from arfsynth.columns.column import Column
from arfsynth.core.arrays import require
from arfsynth.core.settings import ModelSettings
from arfsynth.density import Density
from arfsynth.io.schema import Schema
from arfsynth.model.children import Children
from arfsynth.model.columns import Filler
from arfsynth.model.history import derived
from arfsynth.model.laws import Aggregate, Copy
from arfsynth.model.plan import TablePlan
from arfsynth.model.references import ParentFeature, ReferenceModel
from arfsynth.model.tables import ColumnPath, Link, row_name

FAMILY_SIZE = derived("count", "siblings")
"""What the columns that siblings share are told of how many these are."""


@dataclass(frozen=True)
class TableParts:
    """The models that draw a table, in this order. Each is told what the ones before it drew."""

    shared: Children | None = None
    """Of the columns in which the rows of one owner never differ."""
    wishes: Children | None = None
    values: Children | None = None
    counts: Children | None = None
    """Of how many rows of each other table refer to a row."""
    followers: Children | None = None
    """Of the columns that go with an aggregate, and so are drawn after the children."""

    @property
    def present(self) -> list[Children]:
        return [part for part in (self.shared, self.wishes, self.values, self.counts, self.followers) if part]


@dataclass(frozen=True)
class TableModel:
    """How one table is made. A table that is not learned has no `parts`."""

    plan: TablePlan
    rows: int
    unowned: int
    """The real rows that have no owner."""
    is_list: bool = False
    """Whether other tables know its rows one by one, so that it keeps its size at any scale."""
    picks: tuple[ReferenceModel, ...] = ()
    copies: tuple[Copy, ...] = ()
    aggregates: tuple[Aggregate, ...] = ()
    distinct: tuple[tuple[int, ...], ...] = ()
    """Sets of references of which no two real rows have the same parents."""
    apart: tuple[tuple[int, ...], ...] = ()
    """Pairs of references that never lead a real row to one parent."""
    columns: tuple[Column, ...] = ()
    fillers: tuple[Filler, ...] = ()
    shared: tuple[str, ...] = ()
    order: str | None = None
    of_owner: tuple[ParentFeature, ...] = ()
    of_picks: tuple[ParentFeature, ...] = ()
    of_row: tuple[ParentFeature, ...] = ()
    """What the parts are told of the owner, of the other parents, and the last two of the row itself."""
    parts: TableParts = field(default_factory=TableParts)
    children_each: dict[str, float] = field(default_factory=dict)
    """The mean of each count that decides how many rows a table has."""
    stored: bytes = b""
    """A copied table, in Arrow's stream format."""

    @cached_property
    def copied(self) -> pa.Table:
        return pa.ipc.open_stream(self.stored).read_all()

    def keeps(self, pick: ReferenceModel) -> bool:
        """Whether a reference leads from a copied table to another, and so stays as it is."""
        return bool(self.stored) and row_name(pick.reference) in self.copied.column_names

    @property
    def followers(self) -> list[str]:
        return drawn_by(self.parts.followers)


@dataclass(frozen=True)
class DatabaseModel:
    """`tables` come in the order in which they are drawn."""

    settings: ModelSettings
    schema: Schema
    tables: dict[str, TableModel]

    def __post_init__(self) -> None:
        require(sorted(self.tables) == sorted(self.schema.tables), "tables")
        for place, name in enumerate(self.tables):
            self._check_references(name, list(self.tables)[:place])
            self._check_columns(name)

    @property
    def rows(self) -> dict[str, int]:
        return {name: table.rows for name, table in self.tables.items()}

    @property
    def models(self) -> list[Density]:
        parts = (part for table in self.tables.values() for part in table.parts.present)
        return [stage.model for part in parts for stage in part.stages]

    def _check_references(self, name: str, earlier: list[str]) -> None:
        own, references = self.tables[name], self.schema.tables[name].references
        owner, numbers = own.plan.owner, range(len(references))
        require(0 <= own.unowned <= own.rows < 2**31 and own.plan.top in self.tables, "size of a table")
        linked = [pick.reference for pick in own.picks] + ([] if owner is None else [owner])
        require(sorted(linked) == list(numbers) and owner not in own.plan.deferred, "references")
        require(
            [n in own.plan.deferred or references[n].parent in earlier for n in numbers], "order of tables"
        )
        require([n in numbers for group in (*own.distinct, *own.apart) for n in group], "references")
        require(
            [len(pair) == 2 for pair in own.apart] + [len(group) > 0 for group in own.distinct], "references"
        )
        require([0 <= mean < np.inf for mean in own.children_each.values()], "counts")
        if owner is not None:
            counts = drawn_by(self.tables[references[owner].parent].parts.counts)
            require(Link(name, owner).count_name in counts, "counts")
        cells = [trait.cell for trait in (*own.of_owner, *own.of_picks, *own.of_row)]
        cells += [copy.cell for copy in own.copies] + [pick.via for pick in own.picks if pick.via]
        for pick in own.picks:
            names = [trait.cell.name for trait in pick.traits] + [each.name for each in pick.agreements]
            cells += [each.cell for each in pick.agreements] + [
                ColumnPath((pick.reference,), each) for each in names
            ]
        require([self._has(name, cell) for cell in cells], "cells")
        for each in own.aggregates:
            reference = self.schema.tables[each.link.child].references[each.link.reference]
            require(
                reference.parent == name and all(self._has(each.link.child, c) for c in each.factors), "laws"
            )

    def _check_columns(self, name: str) -> None:
        own, table = self.tables[name], self.schema.tables[name]
        schema = table.layout.schema
        for column in own.columns:
            column.check(schema.field(column.name).type)
        given = self.schema.referring(name)
        if own.plan.kind == "copied":
            own.copied.validate(full=True)
            require(
                len(own.copied) == own.rows and given.union(own.copied.column_names) >= set(schema.names),
                "copy",
            )
            return
        require({filler.name for filler in own.fillers} == set(schema.names) - given, "columns")
        earlier = list(self.tables)[: list(self.tables).index(name)]
        require(
            [c.name in schema.names and c.cell.table(self.schema, name) in earlier for c in own.copies],
            "laws",
        )
        drawn = {name for part in own.parts.present for name in drawn_by(part)}
        require([column.identifier is not None or column.name in drawn for column in own.columns], "columns")

    def _has(self, name: str, cell: ColumnPath) -> bool:
        """Whether a cell is a column, or a hidden one, of the table that it is reached in."""
        require([step >= 0 for step in cell.path], "cells")
        reached = cell.table(self.schema, name)
        table = self.schema.tables[reached]
        hidden = [*map(row_name, range(len(table.references))), derived("row", "*")]
        return cell.name in (*table.columns, *hidden, *drawn_by(self.tables[reached].parts.counts))


def drawn_by(part: Children | None) -> list[str]:
    return [track.name for track in part.tracks] if part else []


def late_columns(models: Mapping[str, TableModel], schema: Schema, name: str) -> set[str]:
    """Those that wait until all tables have their rows: aggregates and their followers, references that
    close a cycle, and copies of any of these."""
    model, references = models[name], schema.tables[name].references
    late = {column for number in model.plan.deferred for column in references[number].filled(name)}
    late -= {c for n, each in enumerate(references) if n not in model.plan.deferred for c in each.columns}
    late |= {each.name for each in model.aggregates} | set(model.followers)
    parents = ((copy, copy.cell.table(schema, name)) for copy in model.copies)
    return late | {
        copy.name for copy, parent in parents if copy.cell.name in late_columns(models, schema, parent)
    }
