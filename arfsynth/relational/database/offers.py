"""What a table that has been fitted offers to those that refer to it, and what they wish of it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.categories import CategoryScale
from arfsynth.relational.database import linking
from arfsynth.relational.database.model import TableModel
from arfsynth.relational.database.picks import Pick, Trait
from arfsynth.relational.database.plan import Plan
from arfsynth.relational.database.samples import Sampled, as_they_are
from arfsynth.relational.database.tables import ORPHAN, Cell, Link, Tables, row_name
from arfsynth.relational.database.vetoes import Vetoes
from arfsynth.relational.fitting import Learn
from arfsynth.relational.history import Known
from arfsynth.settings.synthesis import Settings

MOST_TRAITS = 24
"""Of the owner, and of each other parent."""


class Fitted:
    """What the tables that have been fitted leave for those that refer to them."""

    def __init__(
        self,
        tables: Tables,
        plans: dict[str, Plan],
        vetoes: Vetoes,
        learn: Learn | None = None,
        pinned: Collection[tuple[str, str]] = (),
    ) -> None:
        self.tables, self.plans, self.vetoes, self.learn = tables, plans, vetoes, learn
        self.waiting = {Link(name, number) for name, plan in plans.items() for number in plan.deferred}
        self.pinned = pinned
        """By table and name, the columns that children must know while they are drawn."""
        self.models: dict[str, TableModel] = {}
        self.offers: dict[str, list[Trait]] = {}
        """Each table's traits, with the columns that can make them coarse."""
        self.longest: dict[Link, int] = {}
        """The most children that a synthetic parent gets."""

    def of_owner(self, name: str) -> list[Trait]:
        """What a table's rows are told of it: its traits as they are, and what it was told of its parents."""
        if (owner := self.plans[name].owner) is None:
            return []
        parent, own_count = self._parent(name, owner), Link(name, owner).count_name
        traits = [
            replace(trait, column=None) for trait in self.offers[parent] if trait.cell.name != own_count
        ]
        traits += [t for t in (*self.models[parent].of_owner, *self.models[parent].of_picks) if t.cell.path]
        return [_through(owner, trait) for trait in traits[:MOST_TRAITS]]

    def of_pick(self, name: str, pick: Pick) -> list[Trait]:
        """k counts the row's unit, not this parent's. So only a thing's numbers are told exactly."""
        if pick.via or pick.reference in self.plans[name].deferred:
            return []
        parent = self._parent(name, pick.reference)
        is_thing = not self.plans[parent].is_personal
        traits = [
            replace(trait, column=None) if is_thing and trait.column and trait.column.scale.ordered else trait
            for trait in self.offers[parent][:MOST_TRAITS]
        ]
        itself = [Trait(Cell((), row_name(pick.reference)), is_row=True)] * pick.by_row
        return itself + [_through(pick.reference, trait) for trait in traits]

    def classify(self, name: str, pick: Pick, sampled: Sampled, context: Known) -> tuple[Pick, pa.Array]:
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
    fitted: Fitted, name: str, picks: Sequence[Pick], sampled: Sampled, context: Known, settings: Settings
) -> tuple[list[Pick], Known]:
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


def _common(classes: pa.Array, sampled: Sampled, settings: Settings) -> tuple[str, ...]:
    """The classes that k units wish for."""
    (column,) = sampled.learn_columns({"": classes}, len(classes), as_they_are(settings, [""]))
    assert isinstance(column.scale, CategoryScale)
    return tuple(level.decode() for level in column.scale.kept.to_pylist() if level)


def _through(reference: int, trait: Trait) -> Trait:
    """A parent's trait, as its child reaches it."""
    return replace(trait, cell=Cell((reference, *trait.cell.path), trait.cell.name))
