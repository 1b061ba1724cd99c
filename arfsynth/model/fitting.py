"""What a table that has been fitted offers to those that refer to it, and what they wish of it.

Fit the parts that draw a table which has enough rows to learn from.

Fit related tables, each given those that it refers to.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.column import Column
from arfsynth.columns.learning import widen_dictionaries
from arfsynth.columns.protection import protect_layout
from arfsynth.columns.scales import CategoryScale
from arfsynth.core.errors import UsageError, warn
from arfsynth.core.executors import Progress
from arfsynth.core.settings import Settings
from arfsynth.core.streams import branch
from arfsynth.io import Layout
from arfsynth.io.schema import Dataset, Schema
from arfsynth.model import laws as searching
from arfsynth.model import linking
from arfsynth.model.children import Children, take
from arfsynth.model.columns import (
    learn_filler,
    made_up_identifiers,
    named_as_things,
    with_keys,
    with_substitutes,
    without_rare_labels,
)
from arfsynth.model.groups import is_quantity
from arfsynth.model.history import Arrays, derived
from arfsynth.model.laws import Aggregate, ChildRows, Copy
from arfsynth.model.model import FAMILY_SIZE, DatabaseModel, TableModel, TableParts, late_columns
from arfsynth.model.panel import MOST_ROWS
from arfsynth.model.plan import FEW_ROWS, TablePlan, TableVetoes, key_columns, plan_tables
from arfsynth.model.references import ParentFeature, ReferenceModel, feature_values, refuse_circular_keys
from arfsynth.model.siblings import SiblingSample, as_they_are, profile, sample_table
from arfsynth.model.stages import Learn, read_rules
from arfsynth.model.tables import NOWHERE, ORPHAN, ColumnPath, Link, LinkedTables, row_name, to_rows

MOST_TRAITS = 24
"""Of the owner, and of each other parent."""


class Fitted:
    """What the tables that have been fitted leave for those that refer to them."""

    def __init__(
        self,
        tables: LinkedTables,
        plans: dict[str, TablePlan],
        vetoes: TableVetoes,
        learn: Learn | None = None,
        pinned: Collection[tuple[str, str]] = (),
    ) -> None:
        self.tables, self.plans, self.vetoes, self.learn = tables, plans, vetoes, learn
        self.waiting = {Link(name, number) for name, plan in plans.items() for number in plan.deferred}
        self.pinned = pinned
        """By table and name, the columns that children must know while they are drawn."""
        self.models: dict[str, TableModel] = {}
        self.offers: dict[str, list[ParentFeature]] = {}
        """Each table's traits, with the columns that can make them coarse."""
        self.longest: dict[Link, int] = {}
        """The most children that a synthetic parent gets."""

    def of_owner(self, name: str) -> list[ParentFeature]:
        """What a table's rows are told of it: its traits as they are, and what it was told of its parents."""
        if (owner := self.plans[name].owner) is None:
            return []
        parent, own_count = self._parent(name, owner), Link(name, owner).count_name
        traits = [
            replace(trait, column=None) for trait in self.offers[parent] if trait.cell.name != own_count
        ]
        traits += [t for t in (*self.models[parent].of_owner, *self.models[parent].of_picks) if t.cell.path]
        return [_through(owner, trait) for trait in traits[:MOST_TRAITS]]

    def of_pick(self, name: str, pick: ReferenceModel) -> list[ParentFeature]:
        """k counts the row's unit, not this parent's. So only a thing's numbers are told exactly."""
        if pick.via or pick.reference in self.plans[name].deferred:
            return []
        parent = self._parent(name, pick.reference)
        is_thing = not self.plans[parent].is_personal
        traits = [
            replace(trait, column=None) if is_thing and trait.column and trait.column.scale.ordered else trait
            for trait in self.offers[parent][:MOST_TRAITS]
        ]
        itself = [ParentFeature(ColumnPath((), row_name(pick.reference)), is_row=True)] * pick.by_row
        return itself + [_through(pick.reference, trait) for trait in traits]

    def classify(
        self, name: str, pick: ReferenceModel, sampled: SiblingSample, context: Arrays
    ) -> tuple[ReferenceModel, pa.Array]:
        """The pick with what makes its classes, and the class of each row's parent. An orphan's is empty."""
        parent, rows = (
            self._parent(name, pick.reference),
            self.tables.parents(name, pick.reference)[sampled.rows],
        )
        if self.models[parent].is_list and not (pick.via or pick.is_one_to_one):
            pick = replace(pick, by_row=True)
        elif not pick.via:
            offered = [trait for trait in self.offers[parent] if trait.column or trait.is_row]
            of_parent = self.tables.take(parent, rows, [trait.cell.name for trait in offered])
            pick = replace(pick, traits=tuple(linking.choose_traits(offered, of_parent, context, sampled)))
        return pick, pc.if_else(rows == ORPHAN, "", pick.class_of(self.tables, parent, rows))

    def _parent(self, name: str, reference: int) -> str:
        return self.tables.schema.tables[name].references[reference].parent


def find_wishes(
    fitted: Fitted,
    name: str,
    picks: Sequence[ReferenceModel],
    sampled: SiblingSample,
    context: Arrays,
    settings: Settings,
) -> tuple[list[ReferenceModel], Arrays]:
    """The picks with their classes, and the columns to learn of them."""
    plan, done, wishes = fitted.plans[name], [], dict[str, pa.Array]()
    for pick in picks:
        if pick.reference not in plan.deferred:
            pick, classes = fitted.classify(name, pick, sampled, context | wishes)
            if len(classes.unique()) > 1 or (pick.by_row and not classes.null_count):
                wishes[pick.wish_name] = classes
                pick = replace(pick, classes=_common(classes, sampled, settings))
            if (repeats := linking.repeats_of(fitted.tables, name, plan.owner, pick, sampled)) is not None:
                wishes[pick.repeat_name] = repeats
        done.append(pick)
    return done, wishes


def _common(classes: pa.Array, sampled: SiblingSample, settings: Settings) -> tuple[str, ...]:
    """The classes that k units wish for."""
    (column,) = sampled.learn_columns({"": classes}, len(classes), as_they_are(settings, [""]))
    assert isinstance(column.scale, CategoryScale)
    return tuple(level.decode() for level in column.scale.kept.to_pylist() if level)


def _through(reference: int, trait: ParentFeature) -> ParentFeature:
    """A parent's trait, as its child reaches it."""
    return replace(trait, cell=ColumnPath((reference, *trait.cell.path), trait.cell.name))


class Learning:
    """Of one table, whose laws `model` already has."""

    def __init__(
        self, fitted: Fitted, name: str, sampled: SiblingSample, settings: Settings, model: TableModel
    ) -> None:
        self.fitted, self.tables, self.name = fitted, fitted.tables, name
        self.sampled, self.model = sampled, model
        self.table, self.settings = self.tables.schema.tables[name], settings
        self.rules = read_rules(self.table.rules, self.table.layout.schema, sampled.order)

    def fit(self, values: Arrays) -> TableModel:
        """`values` are the columns that no reference or law decides."""
        sampled, columns, totals = self.sampled, self._columns(values), self._totals()
        shared = [column for column in columns if sampled.is_shared(values[column.name])]
        followers = self._followers(columns, shared, values, totals)
        early = _without(columns, followers)
        own = _without(early, shared)

        of_owner = self.fitted.of_owner(self.name)
        context, firsts = (
            feature_values(self.tables, self.name, sampled.known, of_owner),
            sampled.groups.first[:-1],
        )
        varying = {column.name: values[column.name] for column in own if _is_informative(column)}
        common = take(_drawn(shared, values), firsts) | profile(varying, sampled.groups, sampled.order)
        of_family = take(context, firsts) | {FAMILY_SIZE: pa.array(sampled.counts)}
        parts = TableParts(self._part(sampled.alone(firsts), common, columns, of_family))
        context |= take(common, sampled.groups.unit)

        picks, wishes = find_wishes(self.fitted, self.name, self.model.picks, sampled, context, self.settings)
        parts = replace(parts, wishes=self._part(sampled, wishes, (), context, laws=False))
        of_picks = [trait for pick in picks for trait in self.fitted.of_pick(self.name, pick)]
        copies = [each.name for each in self.model.copies if each.is_exact and self._is_told(each.name)]
        context |= feature_values(self.tables, self.name, sampled.known, of_picks)
        context |= {name: sampled.known[name] for name in copies}
        drawn = _drawn(own, values) | self._hidden(picks)
        parts = replace(parts, values=self._part(sampled, drawn, columns, context))

        model = replace(self.model, picks=tuple(picks), columns=tuple(columns), order=sampled.order)
        model = replace(model, of_owner=tuple(of_owner), of_picks=tuple(of_picks), parts=parts)
        model = self._with_counts(replace(model, shared=tuple(c.name for c in shared)), early, copies)
        context = feature_values(self.tables, self.name, sampled.known, model.of_row) | totals
        last = self._part(sampled.alone(), _drawn(followers, values), columns, context)
        return replace(model, parts=replace(model.parts, followers=last))

    def _columns(self, values: Arrays) -> list[Column]:
        order, fillers = self.sampled.order, self.model.fillers
        settings = as_they_are(self.settings, [order] if order else [])
        columns = self.sampled.learn_columns(values, self.tables.size(self.name), settings)
        columns = named_as_things(columns, values, self.model.plan.is_personal)
        return with_keys(with_substitutes(columns, self.table, fillers), values, self.table, order, fillers)

    def _followers(
        self, columns: Sequence[Column], shared: Sequence[Column], values: Arrays, totals: Arrays
    ) -> list[Column]:
        """The columns that go with a sum, and that nothing needs before the children are drawn."""
        needed = key_columns(self.tables.schema, self.name).union(
            *self.table.unique, [self.sampled.order or ""]
        )
        needed |= {column for table, column in self.fitted.pinned if table == self.name}
        free = (c for c in _without(columns, shared) if not (c.identifier or c.name in needed))
        return [column for column in free if searching.follows(values[column.name], list(totals.values()))]

    def _part(
        self,
        sampled: SiblingSample,
        values: Arrays,
        columns: Sequence[Column],
        context: Arrays,
        laws: bool = True,
    ) -> Children | None:
        """It keeps the declared rules that it is the first to see whole."""
        rules = [
            rule.text
            for rule in self.rules
            if set(rule.columns) <= {*values, *context}
            and set(rule.decides) <= set(values)
            and set(rule.columns) & set(values)
        ]
        assert self.fitted.learn
        veto = [
            name
            for name in (*values, *context)
            if self.fitted.vetoes.cover(self.name, ColumnPath.of_label(name))
        ]
        settings = replace(self.settings, rules=rules, veto=veto, laws=laws and self.settings.laws)
        return sampled.fit(values, columns, context, settings, self.fitted.learn)

    def _is_told(self, name: str) -> bool:
        """Whether a copy is a quantity that is known before the row's own columns are drawn."""
        late = late_columns(self.fitted.models | {self.name: self.model}, self.tables.schema, self.name)
        return is_quantity(self.sampled.known[name].type) and name not in late

    def _hidden(self, picks: Sequence[ReferenceModel]) -> Arrays:
        """What is drawn beside the row's columns: its depth in a tree, and which of them are copies."""
        known, copies = self.sampled.known, [copy for copy in self.model.copies if not copy.is_exact]
        sources = self.tables.fetch(self.name, known, [copy.cell for copy in copies])
        flags = {
            copy.flag_name: pa.array(searching.equal(known[copy.name], sources[copy.cell.label]))
            for copy in copies
        }
        return flags | self.tables.take(
            self.name, self.sampled.rows, [pick.depth_name for pick in picks if pick.is_tree]
        )

    def _totals(self) -> Arrays:
        rows, totals = self.sampled.rows, {}
        for each in filter(Aggregate.has_followers, self.model.aggregates):
            computed = self.sampled.known.get(each.name)
            totals[each.name] = (
                each.of(ChildRows(self.tables, each.link, rows, each.factors))
                if computed is None
                else computed
            )
        return totals

    def _with_counts(self, model: TableModel, columns: Sequence[Column], copies: Sequence[str]) -> TableModel:
        """With the model of how many rows refer to each of the table's, and with its offer of traits."""
        fitted, known, size = self.fitted, self.sampled.known, self.tables.size(self.name)
        columns = [
            *columns,
            *self.sampled.learn_columns(
                {c: known[c] for c in copies}, size, as_they_are(self.settings, copies)
            ),
        ]
        offers = [
            ParentFeature(ColumnPath((), column.name), column)
            for column in columns
            if _is_informative(column)
        ]
        offers += [
            ParentFeature(ColumnPath((), row_name(pick.reference)), is_row=True)
            for pick in model.picks
            if pick.by_row
        ]
        links = [
            link for link in self.tables.links_to(self.name) if fitted.plans[link.child].kind == "learned"
        ]
        owned = [link for link in links if fitted.plans[link.child].owner == link.reference]
        fitted.offers[self.name] = offers
        if (
            links
            and size < FEW_ROWS
            and not (offers or owned or model.plan.is_personal or model.plan.owner is not None)
        ):
            return replace(model, is_list=True)

        alone, of_row = self.sampled.alone(), [replace(trait, column=None) for trait in offers]
        of_row += [trait for trait in (*model.of_owner, *model.of_picks) if trait.cell.path][:MOST_TRAITS]
        counts = {
            link.count_name: pa.array(to_rows(known[link.count_name]).clip(max=MOST_ROWS)) for link in links
        }
        counted = {c.name: c for c in alone.learn_columns(counts, size, as_they_are(self.settings, counts))}
        part = self._part(
            alone,
            counts,
            list(counted.values()),
            feature_values(self.tables, self.name, known, of_row),
            laws=False,
        )
        offers += [
            ParentFeature(ColumnPath((), name), column)
            for name, column in counted.items()
            if _is_informative(column)
        ]
        for link in owned:
            column = counted[link.count_name]
            fitted.longest[link] = max(
                column.decode(column.bins.extent[1], np.zeros(1, bool), pa.int64())[0].as_py(), 1
            )
        means = {
            link.count_name: float(self.tables.hidden[self.name][link.count_name].mean()) for link in owned
        }
        return replace(
            model, of_row=tuple(of_row), parts=replace(model.parts, counts=part), children_each=means
        )


def _drawn(columns: Sequence[Column], values: Arrays) -> Arrays:
    """The columns as they are, but of an identifier only where it is missing."""
    plain = {column.name: values[column.name] for column in columns if not column.identifier}
    gaps = (column.name for column in columns if column.identifier and values[column.name].null_count)
    return plain | {derived("missing", name): values[name].is_null() for name in gaps}


def _is_informative(column: Column) -> bool:
    return not (column.identifier or column.personal) and bool(np.count_nonzero(column.bins.rows) > 1)


def _without(columns: Sequence[Column], others: Sequence[Column]) -> list[Column]:
    return [column for column in columns if all(column is not other for other in others)]


_MOST_LEVELS = 50  # Of a copied column of text that children are told.


def fit_tables(
    database: Dataset, settings: Settings, learn: Learn, progress: Progress, rows: Mapping[str, int] | None
) -> DatabaseModel:
    """`rows` are the sizes of the whole, if `database` is what is left of it without a holdout."""
    if settings.leaves != "linked":
        raise UsageError("related tables need linked leaves: the others cannot draw a row given its parents.")
    refuse_circular_keys(database)
    with progress.stage("Reading"):
        tables = LinkedTables.join(database)
        outlines = outline_tables(tables, settings)
        plans = {name: outline.plan for name, outline in outlines.items()}
        fitting = Fitted(
            tables,
            plans,
            TableVetoes(settings.veto, tables.schema),
            learn,
            _pinned(database.schema, outlines),
        )
    if not rows:  # Else the holdout has made orphans.
        warn_of_orphans(tables)
    seed, described = np.random.SeedSequence(settings.seed), dict(database.schema.tables)
    for number, name in enumerate(progress.track(fitting.plans, "FORDE", len(fitting.plans))):
        table = _TableFitting(fitting, name, settings, branch(seed, number))
        model = fitting.models[name] = table.fit((rows or {}).get(name, tables.size(name)))
        described[name] = replace(described[name], layout=table.protected_layout(model))
    return DatabaseModel(settings.for_model(), replace(database.schema, tables=described), fitting.models)


def outline_tables(tables: LinkedTables, settings: Settings) -> dict[str, TableModel]:
    """Each table's plan, order and laws, for which nothing needs to be fitted."""
    fitting = Fitted(tables, plan_tables(tables, settings), TableVetoes(settings.veto, tables.schema))
    for number, name in enumerate(fitting.plans):
        seed = branch(np.random.SeedSequence(settings.seed), number)
        fitting.models[name] = _TableFitting(fitting, name, settings, seed).fit(tables.size(name))
    return fitting.models


def warn_of_orphans(tables: LinkedTables) -> None:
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
        self.own: Arrays = {c: self.sampled.known[c] for c in self.table.columns if c not in referring}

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
            ParentFeature(ColumnPath((), column))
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
            and not self.all.vetoes.cover(
                self.name, *(ColumnPath((), column) for column in reference.columns)
            )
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
            and not self.all.vetoes.cover(self.name, ColumnPath((), copy.name), copy.cell)
        ]

    def _is_late(self, cell: ColumnPath) -> bool:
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
