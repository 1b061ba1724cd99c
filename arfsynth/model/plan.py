"""Decide which tables are kept, in which order they are drawn, which parent owns each, and whom k counts."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Literal

import numpy as np

from arfsynth.constraints.rules import Veto, parse_vetoes
from arfsynth.core.arrays import Array, Ints, Longs
from arfsynth.core.errors import UsageError, suggest
from arfsynth.core.settings import ModelSettings
from arfsynth.io.schema import ONE_TABLE, Schema
from arfsynth.model.keeping import Kept, Usage, judge
from arfsynth.model.people import holds_people, names_few, repeats_few_people
from arfsynth.model.table_names import is_catalogue, is_held, is_of_providers, is_of_served
from arfsynth.model.tables import FEW_ROWS, NOWHERE, ColumnPath, Link, LinkedTables, is_hidden_in

_GROUPS_OF_K = 4  # With fewer, a column's caps would be most of its real values.
_MANY_TABLES = 50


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
    also_about: tuple[int, ...] = ()
    """The other references that lead to people whom k counts. A handful of clerks are not counted."""
    reason: str = ""
    """Why it is copied, unless the config says so."""
    withheld: tuple[str, ...] = ()
    """The columns of a copied table in which some cells are not the real ones."""

    @property
    def owning(self) -> list[int]:
        return [] if self.owner is None else [self.owner]

    def early(self, count: int) -> list[int]:
        """List those of so many references that are not deferred, the owner first."""
        return self.owning + [n for n in range(count) if n != self.owner and n not in self.deferred]


def plan_tables(tables: LinkedTables, settings: ModelSettings) -> dict[str, TablePlan]:
    """Plan each table. Parents come before their children."""
    schema, unit = tables.schema, settings.unit
    if unit and unit not in schema.tables:
        hint = suggest(unit, schema.tables)
        raise UsageError(f"for related tables, --unit names a table, not {unit!r}.{hint}")
    if unit and schema.tables[unit].copy:
        raise UsageError(f"{unit!r} cannot be both the unit and copied.")
    people = {name for name in schema.tables if name == unit or holds_people(tables, name)}
    kept = {name: Kept("", {}) for name, table in schema.tables.items() if table.copy}
    counted = set() if unit == "" else people - kept.keys()
    order, deferred = _break_cycles(tables, counted)
    # Who uses a table shows in a first plan, which keeps only what the config asks for.
    planner = _TablePlanner(tables, settings, counted, deferred, kept)
    plans = planner.plan_all(order)
    usage = Usage(tables, {n for n in plans if plans[n].is_personal}, planner.people_of, deferred, settings.k)
    for name in (name for name in order if name not in kept and name != unit and not schema.is_one_table):
        if found := judge(tables, name, kept, usage, name in people):
            kept[name] = found
            tables.withheld[name] = found.withheld
    if settings.protect:
        _find_belongings(usage, plans, kept)
    return planner.plan_all(order) if tables.withheld or tables.people else plans


def _find_belongings(usage: Usage, plans: Mapping[str, TablePlan], kept: Collection[str]) -> None:
    """Let k count as one the things that a single customer uses, such as their files. Wares are nobody's."""
    tops = {name: plans[name].top for name in usage.personal}
    served = {n for n, top in tops.items() if plans[top].kind == "learned" and not is_of_providers(top)}
    tables, wares = usage.tables, {n for n in plans if n not in tops and (n in kept or is_catalogue(n))}
    of_wares = (link for name in plans for link in tables.links_to(name) if link.child in wares)
    usage = Usage(tables, served, usage.people_of, {*usage.skipped, *of_wares}, usage.k)
    for name in plans.keys() - tops.keys() - wares:
        if (people := usage.sole_users(name)) is not None:
            tables.people[name] = people[None]


def is_minor(schema: Schema, plan: TablePlan) -> bool:
    """Say whether a table is about no person, and one of so many that its faint effects are not sought."""
    return len(schema.tables) > _MANY_TABLES and not plan.is_personal


def least_rows(settings: ModelSettings) -> int:
    """Count the rows, or people, below which a table is too small to learn from."""
    return _GROUPS_OF_K * settings.k if settings.protect else 2


def units_of(
    tables: LinkedTables, plans: Mapping[str, TablePlan], name: str, rows: Array | None = None
) -> Ints:
    """Find the row of the top table that each of these rows, or all, belongs to. Negative for none.

    Among some rows, those that lead to a row which is gone have `ORPHAN`: they may all be one person's.
    """
    if rows is None:
        return units_of(tables, plans, name, np.arange(tables.size(name), dtype=np.int32)).clip(NOWHERE)
    plan, references = plans[name], tables.schema.tables[name].references
    if plan.top == name:
        return rows.astype(np.int32)
    units = rows.clip(max=NOWHERE).astype(np.int32)
    for number in plan.early(len(references)):
        if plans[parent := references[number].parent].top == plan.top:
            is_open = (units < 0) & (rows >= 0)
            found = units_of(tables, plans, parent, tables.parents(name, number)[rows[is_open]])
            units[is_open] = np.where(found == NOWHERE, units[is_open], found)
    return units


@dataclass
class _TablePlanner:
    tables: LinkedTables
    settings: ModelSettings
    people: set[str]
    deferred: set[Link]
    kept: Mapping[str, Kept]

    def __post_init__(self) -> None:
        self.unit, self.least = self.settings.unit, least_rows(self.settings)
        self.plans: dict[str, TablePlan] = {}
        self.crowds = {name for name in self.people if self.tables.size(name) >= self.least}
        self.held = {n for n, table in self.tables.schema.tables.items() if is_held(n, table.columns)}
        self.children = {n: {link.child for link in self.tables.links_to(n)} for n in self.tables.sources}

    def plan_all(self, order: Iterable[str]) -> dict[str, TablePlan]:
        self.plans = {}
        for name in order:
            self.plans[name] = self._plan(name)
        return self.plans

    def people_of(self, name: str, rows: Array) -> Longs:
        """Number these rows' people, among those of all tables."""
        plan = self.plans[name]
        units = units_of(self.tables, self.plans, name, rows).astype(np.int64)
        return np.where(units < 0, -1, units + sum(self.tables.size(n) for n in self.people if n < plan.top))

    def _plan(self, name: str) -> TablePlan:
        table, is_person = self.tables.schema.tables[name], name in self.people
        deferred = tuple(sorted(link.reference for link in self.deferred if link.child == name))
        if kept := self.kept.get(name):
            return TablePlan("copied", name, False, None, deferred, (), kept.reason, tuple(kept.withheld))
        numbers = (n for n in range(len(table.references)) if n not in deferred and name != self.unit)
        reached = {number: self._units_reached(name, number) for number in numbers}
        owner = self._choose_owner(name, reached)
        many = (n for n, units in reached.items() if units >= self.least and owner not in (n, None))
        above = TablePlan("learned", name, is_person) if owner is None else self._above(name, owner)
        learned = {n: each for n in many if (each := self._above(name, n)).kind == "learned"}
        held = () if is_of_served(above.top) else self.held  # Customers share a till, and own their cards.
        others = (n for n, each in learned.items() if each.is_personal or each.top in held)
        top = name if self.unit == "" else above.top
        plan = TablePlan("learned", top, above.is_personal, owner, deferred, tuple(others))
        units = self._count_units(self.plans | {name: plan}, name, self.tables.blocks(name))
        is_few = above.kind == "made up" or units < self.least
        if owner is None and self.unit is None:
            is_few = is_few or repeats_few_people(self.tables, name, self.settings)
        if is_few:
            return replace(plan, kind="made up", top=top if plan.is_personal else name, owner=None)
        return plan

    def _above(self, name: str, number: int) -> TablePlan:
        return self.plans[self.tables.schema.tables[name].references[number].parent]

    def _units_reached(self, name: str, number: int) -> int:
        """Count the units to which a reference leads. Of 500 clerks, two may handle every rental."""
        parent = self.tables.schema.tables[name].references[number].parent
        reached = self.tables.parents(name, number).windows()
        return self._count_units(self.plans, parent, (rows[rows >= 0] for rows in reached))

    def _count_units(self, plans: Mapping[str, TablePlan], name: str, blocks: Iterable[Array]) -> int:
        """Count the units of some blocks of a table's rows. A row of nobody is one, and an orphan is none."""
        top = plans[name].top
        seen, alone = np.zeros(self.tables.size(top), bool), 0
        for rows in blocks:
            units = units_of(self.tables, plans, name, rows)
            known = units[units >= 0]
            seen[self.tables.people[top][0, known] if top in self.tables.people else known] = True
            alone += int(np.count_nonzero(units == NOWHERE))
        return int(np.count_nonzero(seen)) + alone

    def _choose_owner(self, name: str, reached: Mapping[int, int]) -> int | None:
        """Choose whom the rows are about, and of their tables one that all rows have, with few children."""
        table = self.tables.schema.tables[name]
        numbers = [number for number, units in reached.items() if self._may_own(name, number, units)]

        def rank(number: int) -> tuple[int, ...]:
            above, linked = self._above(name, number), self.tables.linked(name, number)
            alike = (reached[other] for other in numbers if self._above(name, other).top == above.top)
            people = max(alike) if above.is_personal else 0
            is_served = people >= self.least and not is_of_providers(above.top)
            reference, is_usual = table.references[number], 2 * linked > self.tables.size(name)
            size, place = self.tables.size(reference.parent), list(table.columns).index(reference.columns[0])
            is_always = linked == self.tables.size(name)
            # A hidden group that lies in a parent is nearer to its rows, however many parents have none.
            is_within = is_hidden_in(reference.parent, name) and above.owner is not None
            is_within = is_within and size >= max(self._used(name, other) for other in numbers)
            nearness = is_usual, is_within, is_always, size, linked, -place
            return above.top == self.unit, is_served, people, *nearness

        return max(numbers, key=rank, default=None)

    def _used(self, name: str, number: int) -> int:
        """Count the parents that have any rows by a reference."""
        return self.tables.counts(Link(name, number)).sum(np.sign)

    def _may_own(self, name: str, number: int, units: int) -> bool:
        parent = self.tables.schema.tables[name].references[number].parent
        above, linked = self.plans[parent], self.tables.linked(name, number)
        is_usual = 2 * linked > self.tables.size(name)
        if not linked:
            return False
        if above.kind == "copied":  # It owns only its own history, as a currency does its rates.
            return name not in self.people and units >= self.least and self._is_history(name, number)
        if above.is_personal and above.kind == "made up":  # A handful of staff own no customer or product.
            return above.top == self.unit or not self._serves_people(name)
        if above.is_personal and units < self.least and above.top != self.unit:
            return not (name in self.people or self._lends_to_people(name, above.top))
        if above.is_personal:
            return name not in self.people or is_usual
        is_few = self.tables.size(parent) < FEW_ROWS or (units < self.least and self._serves_people(name))
        is_list = bool(self.people) and is_few and not (parent in self.held and units >= self.least)
        is_person = name in self.people and not names_few(self.tables, name, units)
        return above.kind == "learned" and not (is_person or is_list) and is_usual

    def _is_history(self, name: str, number: int) -> bool:
        """Whether a reference and one more column of the table's own make a key."""
        table, referring = self.tables.schema.tables[name], self.tables.schema.referring(name)
        owning = set(table.references[number].columns)
        rests = (set(names) - owning for names in (table.key, *table.unique) if owning < set(names))
        return any(len(rest) == 1 and referring.isdisjoint(rest) for rest in rests)

    def _lends_to_people(self, name: str, top: str) -> bool:
        """Whether the rows of people beyond `top` refer to it, as rentals do to a store's stock."""
        return not self.children[name].isdisjoint(_reached(self.children, self.crowds, {name, top}))

    def _serves_people(self, name: str) -> bool:
        """Whether it holds enough people to learn from, or is referred to by the rows of such people."""
        return not _reached(self.children, {name}).isdisjoint(_reached(self.children, self.crowds))


def _reached(edges: Mapping[str, Iterable[str]], names: set[str], barred: Collection[str] = ()) -> set[str]:
    """List these tables, and all to which the edges lead from them without passing a `barred` one."""
    found: set[str] = set()
    while names := names.difference(found, barred):
        found |= names
        names = {other for name in names for other in edges[name]}
    return found


def _break_cycles(tables: LinkedTables, people: Collection[str]) -> tuple[list[str], set[Link]]:
    """Order the tables. Also returns the references that go against that order."""
    schema = tables.schema
    parents = {link: name for name in schema.tables for link in tables.links_to(name)}
    deferred = {link for link, parent in parents.items() if link.child == parent}

    def can_wait(link: Link) -> tuple[int, ...]:
        table, rows = schema.tables[link.child], tables.size(link.child)
        reference = table.references[link.reference]
        has_gaps = tables.linked(link.child, link.reference) < rows
        is_nullable = any(table.columns[name].nullable for name in reference.columns)
        is_key = set(reference.columns) <= key_columns(schema, link.child)
        return not reference.tag, not is_key, has_gaps, is_nullable, -rows, parents[link] in people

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


def own_columns(schema: Schema, name: str) -> list[str]:
    """List the columns that no reference fills."""
    referring = schema.referring(name)
    return [column for column in schema.tables[name].columns if column not in referring]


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


def waits_for(schema: Schema, order: Iterable[str]) -> dict[str, set[str]]:
    """List for each table the earlier ones that its references lead to, or whose references lead to it."""
    parents = {name: [each.parent for each in table.references] for name, table in schema.tables.items()}
    reached = {name: _reached(parents, {name}) for name in order}
    names = list(reached)
    return {
        name: {other for other in names[:place] if other in reached[name] or name in reached[other]}
        for place, name in enumerate(names)
    }


def written(schema: Schema) -> list[str]:
    """List the tables that are output: all but the people of a lone table that was split."""
    return [ONE_TABLE] if schema.is_one_table else list(schema.tables)


def deferred_links(plans: Mapping[str, TablePlan]) -> set[Link]:
    return {Link(name, number) for name, plan in plans.items() for number in plan.deferred}
