"""Fit related tables, each given those that it refers to."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from arfsynth.columns.layouts import protect_layout
from arfsynth.columns.learning import widen_dictionaries
from arfsynth.databases import Database, Schema
from arfsynth.errors import UsageError, warn
from arfsynth.relational.database import linking, searching
from arfsynth.relational.database.columns import made_up_identifiers, named_as_things, with_keys
from arfsynth.relational.database.cycles import refuse_circular_keys
from arfsynth.relational.database.fillers import learn_filler
from arfsynth.relational.database.laws import Aggregate, Copy
from arfsynth.relational.database.learning import Learning
from arfsynth.relational.database.model import DatabaseModel, TableModel, late_columns
from arfsynth.relational.database.offers import Fitted
from arfsynth.relational.database.picks import Trait
from arfsynth.relational.database.plan import key_columns, plan_tables
from arfsynth.relational.database.samples import sample_table
from arfsynth.relational.database.tables import NOWHERE, ORPHAN, Cell, Link, Tables, row_name
from arfsynth.relational.database.vetoes import Vetoes
from arfsynth.relational.fitting import Learn
from arfsynth.relational.history import Known
from arfsynth.relational.index import is_quantity
from arfsynth.relational.labels import without_rare_labels
from arfsynth.relational.panel import MOST_ROWS
from arfsynth.runtime.progress import Progress
from arfsynth.runtime.streams import branch
from arfsynth.settings.synthesis import Settings
from arfsynth.tables import Layout

_MOST_LEVELS = 50  # Of a copied column of text that children are told.


def fit_tables(
    database: Database, settings: Settings, learn: Learn, progress: Progress, rows: Mapping[str, int] | None
) -> DatabaseModel:
    """`rows` are the sizes of the whole, if `database` is what is left of it without a holdout."""
    if settings.leaves != "linked":
        raise UsageError("related tables need linked leaves: the others cannot draw a row given its parents.")
    refuse_circular_keys(database)
    with progress.stage("Reading"):
        tables = Tables.join(database)
        outlines = outline_tables(tables, settings)
        plans = {name: outline.plan for name, outline in outlines.items()}
        fitting = Fitted(
            tables, plans, Vetoes(settings.veto, tables.schema), learn, _pinned(database.schema, outlines)
        )
    if not rows:  # Else the holdout has made orphans.
        warn_of_orphans(tables)
    seed, described = np.random.SeedSequence(settings.seed), dict(database.schema.tables)
    for number, name in enumerate(progress.track(fitting.plans, "FORDE", len(fitting.plans))):
        table = _TableFitting(fitting, name, settings, branch(seed, number))
        model = fitting.models[name] = table.fit((rows or {}).get(name, tables.size(name)))
        described[name] = replace(described[name], layout=table.protected_layout(model))
    return DatabaseModel(settings.for_model(), replace(database.schema, tables=described), fitting.models)


def outline_tables(tables: Tables, settings: Settings) -> dict[str, TableModel]:
    """Each table's plan, order and laws, for which nothing needs to be fitted."""
    fitting = Fitted(tables, plan_tables(tables, settings), Vetoes(settings.veto, tables.schema))
    for number, name in enumerate(fitting.plans):
        seed = branch(np.random.SeedSequence(settings.seed), number)
        fitting.models[name] = _TableFitting(fitting, name, settings, seed).fit(tables.size(name))
    return fitting.models


def warn_of_orphans(tables: Tables) -> None:
    for name, table in tables.schema.tables.items():
        for number, reference in enumerate(table.references):
            if orphans := int((tables.parents(name, number) == ORPHAN).sum()):
                is_text = any(table.layout.schema.field(c).type == pa.string() for c in reference.columns)
                warn(
                    f"{name}: in {orphans:,} of its rows, {', '.join(reference.columns)} refers to no row "
                    f"of {reference.parent}. The synthetic table has no such orphans."
                    + " Letter case counts, except under SQLite's NOCASE."
                    * is_text
                )


def _pinned(schema: Schema, outlines: Mapping[str, TableModel]) -> set[tuple[str, str]]:
    """The sources of the copies that cannot wait."""
    return {
        (copy.cell.table(schema, name), copy.cell.name)
        for name, outline in outlines.items()
        for copy in outline.copies
        if not copy.is_exact or copy.name in _summed(outlines, name)
    }


def _summed(models: Mapping[str, TableModel], name: str) -> set[str]:
    """The columns of a table that its parents sum up."""
    aggregates = (each for model in models.values() for each in model.aggregates if each.link.child == name)
    return {cell.name for each in aggregates for cell in each.factors if not cell.path}


class _TableFitting:
    def __init__(self, fitting: Fitted, name: str, settings: Settings, seed: np.random.SeedSequence) -> None:
        self.all, self.tables, self.name = fitting, fitting.tables, name
        self.plan, self.table = fitting.plans[name], fitting.tables.schema.tables[name]
        self.settings = replace(self.table.settings(settings), seed=int(seed.generate_state(1)[0]))
        self.k = self.settings.k if self.settings.protect else 1
        longest = (
            1 if self.plan.owner is None else fitting.longest.get(Link(name, self.plan.owner), MOST_ROWS)
        )
        self.sampled = sample_table(
            self.tables, fitting.plans, name, longest, self.k, np.random.default_rng(seed)
        )
        referring = self.tables.schema.referring(name)
        self.own: Known = {c: self.sampled.known[c] for c in self.table.columns if c not in referring}

    def fit(self, rows: int) -> TableModel:
        tables, name, plan = self.tables, self.name, self.plan
        picks = linking.find_picks(tables, self.all.plans, name, self.sampled, self._lawful_references())
        unowned = 1.0 if plan.owner is None else (tables.parents(name, plan.owner) == NOWHERE).mean()
        model = TableModel(plan, rows, round(unowned * rows), picks=tuple(picks))
        self.all.offers[name] = []
        if plan.kind == "copied":
            return self._copied(model)
        model = replace(
            model,
            fillers=tuple(learn_filler(c, self.own[c], self.table.columns[c], self.k) for c in self.own),
            copies=tuple(self._find_copies() if self.settings.laws else ()),
            aggregates=tuple(self._find_aggregates() if self.settings.laws else ()),
            distinct=tuple(linking.find_distinct(self.sampled, plan, picks)),
            apart=tuple(linking.find_apart(tables, name, plan)),
        )
        computed = {copy.name for copy in model.copies if copy.is_exact} | {
            each.name for each in model.aggregates
        }
        values = {column: cells for column, cells in self.own.items() if column not in computed}
        if plan.kind == "learned" and not self.all.learn:
            return replace(model, order=self.sampled.order)
        if plan.kind == "learned":
            return Learning(self.all, self.name, self.sampled, self.settings, model).fit(values)
        found = made_up_identifiers(values, self.table, self.k)
        columns = with_keys(
            named_as_things(found, values, plan.is_personal), values, self.table, None, model.fillers
        )
        is_list = any(self.all.plans[link.child].kind != "made up" for link in tables.links_to(name))
        copies = tuple(copy for copy in model.copies if copy.is_exact)
        return replace(model, columns=tuple(columns), is_list=is_list, copies=copies)

    def protected_layout(self, model: TableModel) -> Layout:
        """The table's layout, without what it says of rare values. A made-up table keeps no value label."""
        if self.plan.kind == "copied":
            return self.table.layout
        learned = self.own if self.plan.kind == "learned" else {}
        layout = without_rare_labels(self.table.layout, learned, self.sampled.row_units, self.settings)
        return protect_layout(widen_dictionaries(layout, model.columns), model.columns, self.settings)

    def _copied(self, model: TableModel) -> TableModel:
        """Its references are kept where they lead to another copied table, and else are dealt anew."""
        references, rows = self.table.references, np.arange(self.tables.size(self.name))
        kept = [
            row_name(n) for n, each in enumerate(references) if self.tables.schema.tables[each.parent].copy
        ]
        table, sink = pa.table(self.tables.take(self.name, rows, [*self.own, *kept])), pa.BufferOutputStream()
        if not table.num_columns:
            table = pa.table({row_name(-1): rows})
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        self.all.offers[self.name] = [
            Trait(Cell((), column))
            for column, cells in self.own.items()
            if column not in key_columns(self.tables.schema, self.name)
            and len(cells.unique()) > 1
            and (is_quantity(cells.type) or len(cells.unique()) <= _MOST_LEVELS)
        ]
        return replace(
            model, rows=len(rows), unowned=len(rows), is_list=True, stored=sink.getvalue().to_pybytes()
        )

    def _lawful_references(self) -> list[int]:
        """Those that a law may decide."""
        return [
            number
            for number, reference in enumerate(self.table.references)
            if self.settings.laws
            and not self.all.vetoes.cover(self.name, *(Cell((), column) for column in reference.columns))
        ]

    def _find_copies(self) -> list[Copy]:
        numbers = [n for n in range(len(self.table.references)) if n not in self.plan.deferred]
        numbers.sort(key=lambda number: number != self.plan.owner)
        paths = searching.paths_from(self.tables.schema, self.name, numbers, self.all.waiting)
        keys = key_columns(self.tables.schema, self.name)
        names = [column for column in self.own if column not in keys]
        copies = searching.find_copies(self.tables, self.name, self.sampled.known, names, paths)
        # A column that a parent sums cannot wait for that parent's sum.
        summed = _summed(self.all.models, self.name)
        return [
            copy
            for copy in copies
            if not ((copy.name in summed or not copy.is_exact) and self._is_late(copy.cell))
            and not self.all.vetoes.cover(self.name, Cell((), copy.name), copy.cell)
        ]

    def _is_late(self, cell: Cell) -> bool:
        """Whether a parent's cell is known only once all tables have their rows."""
        name = cell.table(self.tables.schema, self.name)
        return cell.name in late_columns(self.all.models, self.tables.schema, name)

    def _find_aggregates(self) -> list[Aggregate]:
        fixed = key_columns(self.tables.schema, self.name).union(
            *self.table.unique, [self.sampled.order or ""]
        )
        links = [link for link in self.tables.links_to(self.name) if link not in self.all.waiting]
        vetoes = self.all.vetoes
        fixed |= {column for table, column in vetoes.columns if table == self.name}
        values = {column: cells for column, cells in self.own.items() if column not in fixed}
        found = searching.find_aggregates(self.tables, self.name, self.sampled.rows, values, links)
        return [each for each in found if not vetoes.cover(each.link.child, *each.factors)]
