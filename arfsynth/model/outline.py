"""Outline and describe each table before any is fitted: its plan, order, references and laws."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.columns.scales import is_missing
from arfsynth.core.arrays import Array, is_dated
from arfsynth.core.errors import guarded, in_table, listed, warn
from arfsynth.core.settings import Settings
from arfsynth.core.streams import branch
from arfsynth.io.guessing import words_of
from arfsynth.io.schema import Schema
from arfsynth.model.arrays import Arrays, decimals_of, equal
from arfsynth.model.columns import learn_filler
from arfsynth.model.guests import disown_guests, warn_of_giant
from arfsynth.model.history import derived
from arfsynth.model.joined import JoinedKey, find_joined
from arfsynth.model.laws import Aggregate, Copy, find_aggregates, find_copies, paths_from, via_text
from arfsynth.model.linking import ReferenceSearch
from arfsynth.model.model import MOST_ROWS, TableModel, late_columns
from arfsynth.model.people import holds_people, identify_people
from arfsynth.model.plan import TablePlan, TableVetoes, key_columns, own_columns, plan_tables
from arfsynth.model.precedence import Precedence, find_precedences
from arfsynth.model.references import ReferenceModel, class_of_rows
from arfsynth.model.samples import RowSample, owners_of, sample_table
from arfsynth.model.structure import Structure
from arfsynth.model.summaries import find_summaries
from arfsynth.model.table_names import is_of_providers, is_of_served, is_of_things
from arfsynth.model.tables import FEW_ROWS, ORPHAN, ColumnPath, Link, LinkedTables, is_set, row_name


class Outline(NamedTuple):
    """Real tables, and models of them that draw nothing yet."""

    tables: LinkedTables
    models: dict[str, TableModel]
    sample: RowSample | None = None
    """The rows of a lone table that was split. Other tables are sampled when they are fitted."""
    structure: Structure | None = None
    """Of a lone table that is fitted row by row, unless its rows are declared independent."""


def outline_tables(tables: LinkedTables, settings: Settings) -> dict[str, TableModel]:
    """Outline related tables, parents first."""
    guests = {} if tables.schema.is_one_table else disown_guests(tables)
    plans = plan_tables(tables, settings)
    vetoes = TableVetoes(settings.veto, tables.schema)
    models: dict[str, TableModel] = {}
    for number, name in enumerate(plans):
        rng = np.random.default_rng(branch(np.random.SeedSequence(settings.seed), number))
        if plans[name].kind != "copied" and settings.unit != "" and settings.protect:
            k = settings.k if plans[name].kind == "learned" else 1
            known, searched = _known_people(tables, plans, name), _unaccounted(tables.schema, plans, name)
            identify_people(tables, name, k, known, searched)
        sample = sample_table(tables, plans, name, MOST_ROWS, settings.k_for(), rng)
        with in_table(name):
            models[name] = _TableSearch(tables, plans, name, sample).outline(models, vetoes, settings)
        if name in guests and plans[name].kind != "copied":
            models[name] = replace(models[name], guest=guests[name].cells)
    return models


def _known_people(tables: LinkedTables, plans: Mapping[str, TablePlan], name: str) -> int:
    """Count those beside whom a few others are the staff. Beside agents or films, 25 users are not."""
    top, columns = plans[name].top, tables.schema.tables[name].columns
    is_used = is_of_things(top) and any("user" in words_of(column) for column in columns)
    is_thing = not plans[name].is_personal and (is_used or holds_people(tables, name))
    return 0 if top == name or is_of_providers(top) or is_thing else tables.size(top)


def _unaccounted(schema: Schema, plans: Mapping[str, TablePlan], name: str) -> list[str]:
    """List the columns that could be or betray someone's key, unless k counts the table's customers."""
    plan, references = plans[name], schema.tables[name].references
    counted = (each for n, each in enumerate(references) if n in (*plan.owning, *plan.also_about))
    above = ((each, plans[each.parent]) for each in references)
    shared = (each for each, own in above if own.kind != "learned" or own.is_personal)
    skipped = {column for each in (*counted, *shared) for column in each.all_columns}
    return [] if is_of_served(plan.top) else [c for c in schema.tables[name].columns if c not in skipped]


def warn_of_references(outline: Outline) -> None:
    """Warn of orphans, and of an owner that has too many rows to be kept."""
    tables = outline.tables
    for name, table in () if tables.schema.is_one_table else tables.schema.tables.items():
        for number, reference in enumerate(table.references):
            if reference.blank is not None and outline.models[reference.parent].guest:
                warn(f"{name}: {reference.columns[0]} {reference.blank} is taken to stand for nobody.")
            if number == outline.models[name].plan.owner:
                warn_of_giant(name, reference.columns[0], tables.counts(Link(name, number)))
            if orphans := tables.parents(name, number).sum(lambda rows: rows == ORPHAN):
                is_text = any(table.layout.schema.field(c).type == pa.string() for c in reference.columns)
                case = " Letter case counts, except under SQLite's NOCASE." * is_text
                warn(
                    f"{name}: in {orphans:,} of its rows, {', '.join(reference.columns)} refers to no row "
                    f"of {reference.parent}. The synthetic table has no such orphans.{case}"
                )


def needed_early(schema: Schema, models: Mapping[str, TableModel]) -> set[tuple[str, str]]:
    """List, by table and name, the columns that children copy while they are drawn."""
    needed: set[tuple[str, str]] = set()
    for name in reversed(list(models)):
        summed = _summed(models, name)
        for copy in models[name].copies:
            if not copy.is_exact or copy.name in summed or (name, copy.name) in needed:
                needed.add((copy.cell.table(schema, name), copy.cell.name))
    return needed


def _summed(models: Mapping[str, TableModel], name: str) -> set[str]:
    """List the columns of a table that its parents aggregate."""
    aggregates = (each for model in models.values() for each in model.aggregates if each.link.child == name)
    return {cell.name for each in aggregates for cell in each.factors if not cell.path}


class _TableSearch(ReferenceSearch):
    """Searches a table's sample for its laws too."""

    def outline(
        self, models: Mapping[str, TableModel], vetoes: TableVetoes, settings: Settings
    ) -> TableModel:
        """`models` has the outlines of the tables before it."""
        name, plan, k = self.name, self.plan, settings.k_for()
        own = {column: self.sample.known[column] for column in own_columns(self.schema, name)}
        vetoed = {column for table, column in vetoes.columns if table == name}
        references = enumerate(self.table.references if settings.laws else ())
        lawful = [number for number, each in references if vetoed.isdisjoint(each.columns)]
        free = [c for c in own if c not in vetoed | key_columns(self.schema, name) and settings.laws]
        picks = tuple(self.picks(lawful, free))
        unowned = self.tables.size(name) - owners_of(self.tables, name, plan.owner).sum(is_set)
        filled = plan.withheld if plan.kind == "copied" else own
        people = self.sample.people
        if name in self.tables.popular:  # All of a lookup's other rows may be one person's.
            people = np.where(self.tables.popular[name][self.sample.rows], people, people.max() + 1)
        fillers = tuple(
            learn_filler(c, own[c], people, self.table, k, plan.kind == "made up") for c in filled
        )
        model = TableModel(plan, self.tables.size(name), unowned, picks=picks, fillers=fillers)
        if plan.kind == "copied":  # What it sums up is worked out anew.
            found = find_summaries(self.tables, name).items() if plan.withheld else ()
            sums = (Aggregate(c, *each, decimals_of(own[c])) for c, each in found if c in plan.withheld)
            return replace(model, aggregates=tuple(each for each in sums if each.link not in self.waiting))
        if settings.laws:
            restrictions = filter(None, (self.restriction(n, k) for n in set(lawful) - set(plan.deferred)))
            model = replace(
                model,
                copies=tuple(guarded("a copy of a parent's column", self._copies(own, models, vetoes))),
                aggregates=tuple(guarded("a sum of children", self._aggregates(own, vetoes))),
                owner_totals=tuple(self._owner_totals(models)),
                precedences=tuple(guarded("an order of times", self._precedences(own, models, vetoes))),
                restrictions=tuple(each for each in restrictions if not vetoes.cover(name, each.cell)),
                joined=tuple(guarded("a key of other columns", self._joined(own, vetoed))),
            )
        distinct, apart = tuple(self.distinct(picks)), tuple(self.apart())
        return replace(model, distinct=distinct, apart=apart, order=self.sample.order)

    def _joined(self, own: Arrays, vetoed: set[str]) -> Iterator[JoinedKey]:
        table = self.table
        keys = [c for c in own if (c,) in (table.key, *table.unique) and c not in vetoed]
        late = {c for number in self.plan.deferred for c in table.references[number].all_columns}
        yield from find_joined(self.sample.known, keys, [c for c in table.columns if c not in late | vetoed])

    def _copies(self, own: Arrays, models: Mapping[str, TableModel], vetoes: TableVetoes) -> Iterator[Copy]:
        schema, name, plan = self.schema, self.name, self.plan
        paths = paths_from(schema, name, plan.early(len(self.parent)), self.waiting)
        keys, summed = key_columns(schema, name), _summed(models, name)
        free = [column for column in own if column not in keys]
        found = find_copies(self.tables, name, self.sample.known, free, paths)
        exact = {copy.cell for copy in found if copy.is_exact}  # The trees see those, and laws can use them.
        for copy in (copy for copy in found if copy.is_exact or copy.cell not in exact):
            # A column that is drawn, or that a parent sums, cannot wait for a sum.
            can_wait = copy.is_exact and copy.name not in summed
            is_late = copy.cell.name in late_columns(models, schema, copy.cell.table(schema, name))
            is_possible = (can_wait or not is_late) and (copy.is_exact or plan.kind == "learned")
            if is_possible and not vetoes.cover(name, ColumnPath((), copy.name), copy.cell):
                has_guest = len(copy.cell.path) == 1 and bool(models[copy.cell.table(schema, name)].guest)
                yield replace(copy, has_guest=has_guest)

    def _precedences(
        self, own: Arrays, models: Mapping[str, TableModel], vetoes: TableVetoes
    ) -> Iterator[Precedence]:
        cells = []
        for number in self.plan.early(len(self.parent)):
            late = late_columns(models, self.schema, parent := self.parent[number])
            times = (field.name for field in self.tables.sources[parent].schema if is_dated(field.type))
            cells += [ColumnPath((number,), name) for name in times if name not in late]
        fetched = self.tables.fetch(self.name, self.sample.known, cells)
        found = find_precedences(own, {cell: fetched[cell.label] for cell in cells})
        yield from (law for law in found if not vetoes.cover(self.name, ColumnPath((), law.name), law.cell))

    def _owner_totals(self, models: Mapping[str, TableModel]) -> Iterator[Aggregate]:
        """Yield the owner's sums of earlier tables, unless their terms may have to wait themselves."""
        for each in (each for number in self.plan.owning for each in models[self.parent[number]].aggregates):
            tables = {each.link.child, *(cell.table(self.schema, each.link.child) for cell in each.factors)}
            is_ready = all(name in models and not late_columns(models, self.schema, name) for name in tables)
            if is_ready and each.function == "sum":
                yield each

    def _aggregates(self, own: Arrays, vetoes: TableVetoes) -> Iterator[Aggregate]:
        fixed = fixed_columns(self.schema, self.name, self.sample.order)
        values = {c: own[c] for c in own if c not in fixed and (self.name, c) not in vetoes.columns}
        links = [link for link in self.tables.links_to(self.name) if link not in self.waiting]
        found = find_aggregates(self.tables, self.name, self.sample.rows, values, links)
        yield from (each for each in found if not vetoes.cover(each.link.child, *each.factors))


def fixed_columns(schema: Schema, name: str, order: str | None) -> set[str]:
    """List the columns that cannot wait for a table's children: its keys, its unique sets and its order."""
    return key_columns(schema, name).union(*schema.tables[name].unique, [order or ""])


def hidden_columns(tables: LinkedTables, name: str, model: TableModel, rows: Array) -> Arrays:
    """Compute what is drawn beside these real rows' columns: depths, sides, gaps, and which are copies."""
    hidden = tables.take(name, rows, [pick.depth_name for pick in model.picks if pick.is_tree])
    hidden |= {pick.class_name: class_of_rows(tables, name, pick, rows) for pick in model.picks if pick.sides}
    for copy in (copy for copy in model.copies if not copy.is_exact):
        cells = tables.read(name, rows, [ColumnPath((), copy.name), copy.cell])
        hidden[copy.flag_name] = pa.array(equal(*cells.values()))
    sums = tables.take(name, rows, [each.name for each in model.aggregates if each.has_gaps])
    return hidden | {derived("missing", column): pa.array(is_missing(sums[column])) for column in sums}


class Description(NamedTuple):
    """The tables whose rows k counts, and some lines about each table."""

    unit: list[str]
    tables: dict[str, list[str]]


def describe_tables(schema: Schema, models: Mapping[str, TableModel]) -> Description:
    plans = [model.plan for model in models.values() if model.rows]
    tops = [plan.top for plan in plans if plan.is_personal] or [p.top for p in plans if p.owner is not None]
    lines = {name: list(_lines(schema, name, models[name])) for name in schema.tables}
    return Description(list(dict.fromkeys(tops)), lines)


def _lines(schema: Schema, name: str, model: TableModel) -> Iterator[str]:
    plan, references = model.plan, schema.tables[name].references
    if plan.kind == "copied" or not model.rows:
        but = f", but for private or rare cells of {listed(plan.withheld)}" if plan.withheld else " as it is"
        yield f"copied{but}" + f": {plan.reason}" * bool(plan.reason) if model.rows else "empty"
        return
    if plan.kind == "made up":
        few = "too few rows" if model.rows < FEW_ROWS else "too few people"
        few = few if plan.top == name else f"its rows belong to too few of {plan.top}"
        yield f"made up from its types and formats: {few} to learn from"
    elif plan.owner is None:
        yield "learned; k counts its rows"
    else:
        order = f", in order of {model.order}" if model.order else ""
        yield f"learned given {references[plan.owner].parent}{order}; k counts rows of {plan.top}"
    for loose in (each for each in references if each.is_loose):
        condition = f" where {' is '.join(loose.tag)}" * bool(loose.tag)
        yield f"{loose.columns[0]} is taken to refer to {loose.parent}{condition}"
    yield from (line for pick in model.picks for line in _pick_lines(schema, name, plan, pick))
    for each in model.restrictions:
        parent = schema.tables[references[each.reference].parent]
        referring = {row_name(n): r.columns[0] for n, r in enumerate(parent.references)}
        column = referring.get(each.name, each.name)
        yield f"it refers only to rows of {references[each.reference].parent} with one value of {column}"
    yield from (f"{key.name} is written from {', '.join(key.columns)}" for key in model.joined)
    yield from (copy.text(schema, name) for copy in model.copies)
    yield from (law.text(schema, name) for law in model.precedences)
    yield from (a.text(schema, name) for a in model.aggregates if a.name in schema.tables[name].columns)


def _pick_lines(schema: Schema, name: str, plan: TablePlan, pick: ReferenceModel) -> Iterator[str]:
    columns = [", ".join(each.columns) for each in schema.tables[name].references]
    own = columns[pick.reference]
    if pick.thread:
        yield f"{own} leads to the root of {columns[pick.thread[0]]}"
    elif pick.is_tree:
        trend = f", down which {pick.ranked_by} {'falls' if pick.is_falling else 'rises'}"
        yield f"{own} forms a tree" + trend * bool(pick.ranked_by)
    elif pick.reference in plan.deferred:
        yield f"{own} closes a cycle, and is filled last"
    elif pick.sides:
        yield f"{own} is {' or '.join(columns[number] for number in pick.sides)}"
    elif pick.via:
        yield via_text(schema, name, pick.reference, pick.via)
