"""Fit the parts that draw a table which has enough rows to learn from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from arfsynth.columns.column import Column
from arfsynth.relational.children import Children
from arfsynth.relational.database import searching
from arfsynth.relational.database.columns import named_as_things, with_keys, with_substitutes
from arfsynth.relational.database.laws import Aggregate, Siblings
from arfsynth.relational.database.model import FAMILY_SIZE, Parts, TableModel, late_columns
from arfsynth.relational.database.offers import MOST_TRAITS, Fitted, find_wishes
from arfsynth.relational.database.picks import Pick, Trait, tell
from arfsynth.relational.database.plan import FEW_ROWS, key_columns
from arfsynth.relational.database.profiles import profile
from arfsynth.relational.database.samples import Sampled, as_they_are
from arfsynth.relational.database.tables import Cell, row_name, to_rows
from arfsynth.relational.declared import read_rules
from arfsynth.relational.history import Known, derived
from arfsynth.relational.index import is_quantity
from arfsynth.relational.panel import MOST_ROWS
from arfsynth.relational.stages import take
from arfsynth.settings.synthesis import Settings


class Learning:
    """Of one table, whose laws `model` already has."""

    def __init__(
        self, fitted: Fitted, name: str, sampled: Sampled, settings: Settings, model: TableModel
    ) -> None:
        self.fitted, self.tables, self.name = fitted, fitted.tables, name
        self.sampled, self.model = sampled, model
        self.table, self.settings = self.tables.schema.tables[name], settings
        self.rules = read_rules(self.table.rules, self.table.layout.schema, sampled.order)

    def fit(self, values: Known) -> TableModel:
        """`values` are the columns that no reference or law decides."""
        sampled, columns, totals = self.sampled, self._columns(values), self._totals()
        shared = [column for column in columns if sampled.is_shared(values[column.name])]
        followers = self._followers(columns, shared, values, totals)
        early = _without(columns, followers)
        own = _without(early, shared)

        of_owner = self.fitted.of_owner(self.name)
        context, firsts = tell(self.tables, self.name, sampled.known, of_owner), sampled.groups.first[:-1]
        varying = {column.name: values[column.name] for column in own if _varies(column)}
        common = take(_drawn(shared, values), firsts) | profile(varying, sampled.groups, sampled.order)
        of_family = take(context, firsts) | {FAMILY_SIZE: pa.array(sampled.counts)}
        parts = Parts(self._part(sampled.alone(firsts), common, columns, of_family))
        context |= take(common, sampled.groups.unit)

        picks, wishes = find_wishes(self.fitted, self.name, self.model.picks, sampled, context, self.settings)
        parts = replace(parts, wishes=self._part(sampled, wishes, (), context, laws=False))
        of_picks = [trait for pick in picks for trait in self.fitted.of_pick(self.name, pick)]
        copies = [each.name for each in self.model.copies if each.is_exact and self._is_told(each.name)]
        context |= tell(self.tables, self.name, sampled.known, of_picks)
        context |= {name: sampled.known[name] for name in copies}
        drawn = _drawn(own, values) | self._hidden(picks)
        parts = replace(parts, values=self._part(sampled, drawn, columns, context))

        model = replace(self.model, picks=tuple(picks), columns=tuple(columns), order=sampled.order)
        model = replace(model, of_owner=tuple(of_owner), of_picks=tuple(of_picks), parts=parts)
        model = self._with_counts(replace(model, shared=tuple(c.name for c in shared)), early, copies)
        context = tell(self.tables, self.name, sampled.known, model.of_row) | totals
        last = self._part(sampled.alone(), _drawn(followers, values), columns, context)
        return replace(model, parts=replace(model.parts, followers=last))

    def _columns(self, values: Known) -> list[Column]:
        order, fillers = self.sampled.order, self.model.fillers
        settings = as_they_are(self.settings, [order] if order else [])
        columns = self.sampled.learn_columns(values, self.tables.size(self.name), settings)
        columns = named_as_things(columns, values, self.model.plan.is_personal)
        return with_keys(with_substitutes(columns, self.table, fillers), values, self.table, order, fillers)

    def _followers(
        self, columns: Sequence[Column], shared: Sequence[Column], values: Known, totals: Known
    ) -> list[Column]:
        """The columns that go with a sum, and that nothing needs before the children are drawn."""
        needed = key_columns(self.tables.schema, self.name).union(
            *self.table.unique, [self.sampled.order or ""]
        )
        needed |= {column for table, column in self.fitted.pinned if table == self.name}
        free = (c for c in _without(columns, shared) if not (c.identifier or c.name in needed))
        return [column for column in free if searching.follows(values[column.name], list(totals.values()))]

    def _part(
        self, sampled: Sampled, values: Known, columns: Sequence[Column], context: Known, laws: bool = True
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
            name for name in (*values, *context) if self.fitted.vetoes.cover(self.name, Cell.of_label(name))
        ]
        settings = replace(self.settings, rules=rules, veto=veto, laws=laws and self.settings.laws)
        return sampled.fit(values, columns, context, settings, self.fitted.learn)

    def _is_told(self, name: str) -> bool:
        """Whether a copy is a quantity that is known before the row's own columns are drawn."""
        late = late_columns(self.fitted.models | {self.name: self.model}, self.tables.schema, self.name)
        return is_quantity(self.sampled.known[name].type) and name not in late

    def _hidden(self, picks: Sequence[Pick]) -> Known:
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

    def _totals(self) -> Known:
        rows, totals = self.sampled.rows, {}
        for each in filter(Aggregate.has_followers, self.model.aggregates):
            computed = self.sampled.known.get(each.name)
            totals[each.name] = (
                each.of(Siblings(self.tables, each.link, rows, each.factors))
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
        offers = [Trait(Cell((), column.name), column) for column in columns if _varies(column)]
        offers += [
            Trait(Cell((), row_name(pick.reference)), is_row=True) for pick in model.picks if pick.by_row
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
            alone, counts, list(counted.values()), tell(self.tables, self.name, known, of_row), laws=False
        )
        offers += [Trait(Cell((), name), column) for name, column in counted.items() if _varies(column)]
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


def _drawn(columns: Sequence[Column], values: Known) -> Known:
    """The columns as they are, but of an identifier only where it is missing."""
    plain = {column.name: values[column.name] for column in columns if not column.identifier}
    gaps = (column.name for column in columns if column.identifier and values[column.name].null_count)
    return plain | {derived("missing", name): values[name].is_null() for name in gaps}


def _varies(column: Column) -> bool:
    return not (column.identifier or column.personal) and bool(np.count_nonzero(column.bins.rows) > 1)


def _without(columns: Sequence[Column], others: Sequence[Column]) -> list[Column]:
    return [column for column in columns if all(column is not other for other in others)]
