"""Decide in which order tables are drawn, which parent owns each, and whose rows k counts."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Literal

import numpy as np

from arfsynth.columns.identifiers import headers
from arfsynth.columns.identifiers.recognition import identifiers_in
from arfsynth.constraints.rules import Veto, parse_vetoes
from arfsynth.core.arrays import Ints
from arfsynth.core.errors import UsageError, suggest
from arfsynth.core.settings import ModelSettings
from arfsynth.io import Source
from arfsynth.io.schema import ONE_TABLE, Schema, Table
from arfsynth.model.tables import ColumnPath, Link, LinkedTables

FEW_ROWS = 100
"""A smaller table of things is a list to choose from, rather than the top of a family."""

_GROUPS_OF_K = 4  # With fewer, a column's caps would be most of its real values.
_PERSONAL_KINDS = {"email", "first_name", "last_name"}
_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class TablePlan:
    """A table's place among the others."""

    kind: Literal["learned", "made up", "copied"]
    top: str
    """The table whose rows k counts."""
    is_personal: bool
    """Whether those are people."""
    owner: int | None = None
    deferred: tuple[int, ...] = ()
    """The references that close a cycle, and are filled once all tables have their rows."""


def plan_tables(tables: LinkedTables, settings: ModelSettings) -> dict[str, TablePlan]:
    """Plan each table. Parents come before their children."""
    schema, unit = tables.schema, settings.unit
    if unit and unit not in schema.tables:
        hint = suggest(unit, schema.tables)
        raise UsageError(f"for related tables, --unit names a table, not {unit!r}.{hint}")
    if unit and schema.tables[unit].copy:
        raise UsageError(f"{unit!r} cannot be both the unit and copied.")
    free = {name: table for name, table in schema.tables.items() if unit != "" and not table.copy}
    people = {name for name in free if name == unit or _holds_people(name, free[name], tables.sources[name])}
    order, deferred = _break_cycles(tables, people)
    planner = _TablePlanner(tables, settings, people, deferred)
    for name in order:
        planner.plans[name] = planner.plan(name)
    return planner.plans


def least_rows(settings: ModelSettings) -> int:
    """Count the rows, or people, below which a table is too small to learn from."""
    return _GROUPS_OF_K * settings.k if settings.protect else 2


def units_of(tables: LinkedTables, plans: Mapping[str, TablePlan], name: str) -> Ints:
    """Find the row of the top table that each of a table's rows belongs to; negative if there is none."""
    plan, references = plans[name], tables.schema.tables[name].references
    if plan.top == name:
        return np.arange(tables.size(name), dtype=np.int32)
    units = np.full(tables.size(name), -1, np.int32)
    for number in sorted(range(len(references)), key=lambda number: number != plan.owner):
        parent = references[number].parent
        if number not in plan.deferred and plans[parent].top == plan.top:
            rows = tables.parents(name, number)
            open_rows = (units < 0) & (rows >= 0)
            units[open_rows] = units_of(tables, plans, parent)[rows[open_rows]]
    return units


class _TablePlanner:
    def __init__(
        self, tables: LinkedTables, settings: ModelSettings, people: set[str], deferred: set[Link]
    ) -> None:
        self.tables, self.unit, self.people, self.deferred = tables, settings.unit, people, deferred
        self.least, self.plans = least_rows(settings), dict[str, TablePlan]()

    def plan(self, name: str) -> TablePlan:
        table, is_person = self.tables.schema.tables[name], name in self.people
        deferred = tuple(sorted(link.reference for link in self.deferred if link.child == name))
        if table.copy:
            return TablePlan("copied", name, False, None, deferred)
        parents = {n: r.parent for n, r in enumerate(table.references) if n not in deferred}
        parents = {n: p for n, p in parents.items() if name != self.unit and self._may_own(name, n, p)}
        owner = max(parents, key=lambda number: self._rank(name, number, parents[number]), default=None)
        above = TablePlan("learned", name, is_person) if owner is None else self.plans[parents[owner]]
        top = name if self.unit == "" else above.top
        plan = TablePlan("learned", top, above.is_personal, owner, deferred)
        units = units_of(self.tables, self.plans | {name: plan}, name)
        count = np.count_nonzero(np.bincount(units[units >= 0])) + np.count_nonzero(units < 0)
        if above.kind == "made up" or count < self.least:
            return replace(plan, kind="made up", top=top if plan.is_personal else name, owner=None)
        return plan

    def _may_own(self, name: str, number: int, parent: str) -> bool:
        above, linked = self.plans[parent], self.tables.parents(name, number) >= 0
        if above.kind == "copied" or not linked.any():
            return False
        if above.is_personal and above.kind == "made up":  # A handful of staff own no customer or product.
            return above.top == self.unit or not self._serves_people(name, ())
        if above.is_personal:
            return name not in self.people or bool(linked.mean() > 0.5)
        is_list = bool(self.people) and self.tables.size(parent) < FEW_ROWS
        return above.kind == "learned" and not (name in self.people or is_list) and bool(linked.mean() > 0.5)

    def _rank(self, name: str, number: int, parent: str) -> tuple[int, ...]:
        """Rank a possible owner: people before things, then the parent with the fewest children each."""
        above, rows = self.plans[parent], self.tables.parents(name, number)
        people = self.tables.size(above.top) if above.is_personal else 0
        is_usual = bool((rows >= 0).mean() > 0.5)
        return above.top == self.unit, people, is_usual, self.tables.size(parent), -int((rows < 0).sum())

    def _serves_people(self, name: str, seen: Collection[str]) -> bool:
        """Whether it holds enough people to learn from, or is referred to by the rows of such people."""
        children = {link.child for link in self.tables.links_to(name)} - {name, *seen}
        below = (self._serves_people(child, {name, *seen}) for child in children)
        return self._descends_from_people(name, ()) or any(below)

    def _descends_from_people(self, name: str, seen: Collection[str]) -> bool:
        parents = {each.parent for each in self.tables.schema.tables[name].references} - {name, *seen}
        above = (self._descends_from_people(parent, {name, *seen}) for parent in parents)
        return (name in self.people and self.tables.size(name) >= self.least) or any(above)


def _holds_people(name: str, table: Table, source: Source) -> bool:
    """Say whether a table holds people, by its name or by what identifies its rows."""
    word = headers.Header.read(name).last_word
    if {word, word.removesuffix("s")} & (headers.CUSTOMER | {"people", "staff"}):
        return True
    if not source.rows:
        return False
    sample = next(part.read() for part in source.parts() if len(part.read()))[:_SAMPLE_ROWS]
    found = identifiers_in(sample, len(sample), ModelSettings(columns=table.overrides))
    kinds = {identifier.kind for identifier in found.values()}
    return bool(kinds & _PERSONAL_KINDS) or {"name", "phone"} <= kinds


def _break_cycles(tables: LinkedTables, people: Collection[str]) -> tuple[list[str], set[Link]]:
    """Order the tables. Also returns the references that go against that order."""
    schema = tables.schema
    parents = {link: name for name in schema.tables for link in tables.links_to(name)}
    deferred = {link for link, parent in parents.items() if link.child == parent}

    def can_wait(link: Link) -> tuple[int, ...]:
        table, rows = schema.tables[link.child], tables.parents(link.child, link.reference)
        columns = table.references[link.reference].columns
        is_optional = any(table.columns[name].nullable for name in columns)
        is_key = set(columns) <= key_columns(schema, link.child)
        return not is_key, bool((rows < 0).any()), is_optional, -len(rows), parents[link] in people

    while True:
        graph: dict[str, list[str]] = {name: [] for name in schema.tables}
        for link, parent in parents.items():
            graph[link.child] += [parent] * (link not in deferred)
        try:
            return list(TopologicalSorter(graph).static_order()), deferred
        except CycleError as error:
            edges = set(pairwise(error.args[1]))
            cycle = (link for link, parent in parents.items() if (parent, link.child) in edges)
            deferred.add(max((link for link in cycle if link not in deferred), key=can_wait))


def key_columns(schema: Schema, name: str) -> set[str]:
    """List a table's key, and all its other columns that some reference leads to."""
    references = (each for table in schema.tables.values() for each in table.references)
    referred = (column for each in references if each.parent == name for column in each.parent_columns)
    return {*schema.tables[name].key, *referred}


def choose_people(plans: Mapping[str, TablePlan], sizes: Mapping[str, int], unit: str | None) -> str | None:
    """Choose the table of people: the `unit` that is named, or else the top of the most personal rows."""
    tops = [name for name, plan in plans.items() if plan.top == name and plan.kind == "learned"]

    def weight(top: str) -> tuple[int, ...]:
        rows = sum(sizes[name] for name, plan in plans.items() if plan.top == top)
        return top == unit, plans[top].is_personal, rows

    return max(tops, key=weight, default=None)


class TableVetoes:
    """The vetoes of a dataset, by table. Those of a lone table hold for both halves if it is split."""

    def __init__(self, texts: Sequence[str], schema: Schema) -> None:
        self._schema = schema
        vetoes = parse_vetoes(texts, {name: schema.tables[name].layout.schema for name in written(schema)})
        self._vetoes = {name: vetoes[name if name in vetoes else ONE_TABLE] for name in schema.tables}
        self.columns = {(name, v.text) for name, own in self._vetoes.items() for v in own if v.is_column}

    def cover(self, table: str, *cells: ColumnPath) -> bool:
        """Say whether any of these columns, as a row of the table reaches them, is vetoed."""
        return any((cell.table(self._schema, table), cell.name) in self.columns for cell in cells)

    def among(self, table: str, labels: Iterable[str]) -> list[Veto]:
        """List those of these columns that are vetoed, and the table's vetoed laws."""
        names = [label for label in labels if self.cover(table, ColumnPath.of_label(label))]
        laws = [veto for veto in self._vetoes[table] if not veto.is_column]
        return [*(Veto(name, frozenset([name]), is_column=True) for name in names), *laws]


def written(schema: Schema) -> list[str]:
    """List the tables that are output: all but the people of a lone table that was split."""
    return [ONE_TABLE] if schema.is_one_table else list(schema.tables)


def deferred_links(plans: Mapping[str, TablePlan]) -> set[Link]:
    return {Link(name, number) for name, plan in plans.items() for number in plan.deferred}
