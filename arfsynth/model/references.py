"""Give a row a parent that does not own it.

The row is drawn with a *class* of parents, which are alike in a few features. It is then dealt a parent of
that class, from a deck in which each parent lies as often as it drew children.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.bins import MISSING
from arfsynth.columns.column import Column
from arfsynth.columns.identifiers.templates import scramble
from arfsynth.columns.scales import is_missing
from arfsynth.core.arrays import Array, Bools, Longs, find_in, is_dated, offsets, require
from arfsynth.core.disk import DiskArray
from arfsynth.model.arrays import Arrays, Hashes, hash_rows, in_turn, to_rows
from arfsynth.model.groups import Groups
from arfsynth.model.history import derived
from arfsynth.model.tables import NOWHERE, ORPHAN, ColumnPath, Link, LinkedTables, row_name

_BANDS = 6
_BATCH_CARDS = 1 << 21
_BLOCK_ROWS = 1 << 18


@dataclass(frozen=True)
class ParentFeature:
    """A column of a related row that serves as context: as it is or, with a `column`, only coarsely."""

    cell: ColumnPath
    column: Column | None = None
    is_row: bool = False
    """Whether the cell is the number of a row, and so a level rather than a quantity."""

    def of(self, values: pa.Array) -> pa.Array:
        if self.column is None:
            return values.cast(pa.string()) if self.is_row else values
        codes, bins = self.column.codes(values).astype(np.int64), self.column.bins
        if not bins.ordered:
            return pa.array(codes, mask=codes == MISSING).cast(pa.string())
        bands = (np.cumsum(bins.rows) - bins.rows / 2 - bins.rows[0]) * _BANDS // bins.rows[1:].sum()
        return pa.array(bands.astype(np.int64)[codes], mask=codes == MISSING)


def feature_values(
    tables: LinkedTables, table: str, known: Arrays, features: Sequence[ParentFeature]
) -> Arrays:
    """Read these features, by label, for rows whose parents are known."""
    cells = tables.fetch(table, known, [feature.cell for feature in features])
    values = {feature.cell.label: feature.of(cells[feature.cell.label]) for feature in features}
    dates = {label: own for label, own in values.items() if is_dated(own.type)}  # Their months are levels.
    return values | {derived("month", label): pc.month(own).cast(pa.string()) for label, own in dates.items()}


@dataclass(frozen=True)
class Agreement:
    """A cell of the parent that always equals one of its child, as a tenant's key does."""

    cell: ColumnPath
    name: str
    """The label of the parent's cell."""

    @property
    def theirs(self) -> ColumnPath:
        return ColumnPath.of_label(self.name)


@dataclass(frozen=True)
class Restriction:
    """A value that all the parents by a reference have, as the members of a group are all staff."""

    reference: int
    name: str
    text: str

    @property
    def cell(self) -> ColumnPath:
        return ColumnPath((self.reference,), self.name)

    def allows(self, tables: LinkedTables, table: str) -> Bools:
        """Mark the parents that have it, or all if none has."""
        parent = self.cell.table(tables.schema, table)
        is_allowed = np.zeros(tables.size(parent), bool)
        for rows in tables.blocks(parent):
            values = tables.take(parent, rows, [self.name])[self.name]
            is_allowed[rows] = pc.equal(values.cast(pa.string()), self.text).fill_null(False)
        return is_allowed if is_allowed.any() else ~is_allowed


@dataclass(frozen=True)
class ReferenceModel:
    """What is known of a reference, beside the classes that its table draws."""

    reference: int
    null_share: float
    """For a reference whose classes are not drawn. Of the rows that have no earlier alternative."""
    is_one_to_one: bool = False
    by_row: bool = False
    """Whether each parent is a class of its own, as in a table that is copied or is a short list."""
    features: tuple[ParentFeature, ...] = ()
    """Of the parent's own row."""
    classes: tuple[str, ...] = ()
    """The classes that k units have. Any other that is drawn stands for all the others."""
    via: ColumnPath | None = None
    """Where the row's other parents have already decided it, as a payment's rental has its customer."""
    is_null_with_via: bool = False
    """Whether it is null in just the rows in which that cell is."""
    agreements: tuple[Agreement, ...] = ()
    is_tree: bool = False
    """For a reference to the table itself: whether it has no cycle. `null_share` is then that of roots."""
    has_own_roots: bool = False
    """Whether a root refers to itself."""
    ranked_by: str = ""
    """In a tree, a column that is lower in each parent than in its children, or higher if `is_falling`."""
    is_falling: bool = False
    thread: tuple[int, ...] = ()
    """The reference, if any, that forms a tree to whose root this one leads."""
    sides: tuple[int, ...] = ()
    """Two references of which it is one, as a winner is. Its class, drawn with the values, says which."""

    def __post_init__(self) -> None:
        require(0 <= self.null_share <= 1 and not any(f.cell.path for f in self.features), "reference")
        require(len(self.sides) in (0, 2) and len(self.thread) <= 1, "reference")

    @property
    def is_decided(self) -> bool:
        """Whether the row's other references decide it."""
        return bool(self.via or self.sides)

    @property
    def class_name(self) -> str:
        return derived("wish", str(self.reference))

    @property
    def repeat_name(self) -> str:
        """The column that says whether a row has the same parent as its sibling before it."""
        return derived("repeat", str(self.reference))

    @property
    def depth_name(self) -> str:
        return derived("depth", str(self.reference))

    def class_of(self, tables: LinkedTables, parent: str, rows: Array) -> pa.Array:
        """Name the class of each of these parents, or null for a negative row."""
        if self.by_row:
            return pa.array(rows, mask=rows < 0).cast(pa.string())
        known = tables.take(parent, rows, [feature.cell.name for feature in self.features])
        parts = [each.of(known[each.cell.name]).cast(pa.string()).fill_null("") for each in self.features]
        return pc.binary_join_element_wise(pc.if_else(rows < 0, None, "class"), *parts, " ")


class Deck:
    """Parents in shuffled piles, each as often as its weight. A pile that is used up starts over.

    The cards are shuffled in batches that fit in memory, so a pile is a run of cards in each batch.
    """

    def __init__(self, piles: Hashes, weights: Array, rng: np.random.Generator) -> None:
        self._keys, pile = np.unique(piles, return_inverse=True)
        weights = np.where(np.bincount(pile, weights)[pile] > 0, weights, 1) if len(pile) else weights
        batches = int(weights.sum()) // _BATCH_CARDS + 1
        lots, self._cards = rng.integers(batches, size=len(pile)), DiskArray()
        runs = np.zeros((batches, len(self._keys)), np.int64)
        for batch in range(batches):
            copies = (weights + (lots + batch) % batches) // batches  # Over all batches, just the weights.
            cards = rng.permutation(np.repeat(np.arange(len(pile), dtype=np.int32), copies))
            self._cards.extend(cards[np.argsort(pile[cards], kind="stable")])
            runs[batch] = np.bincount(pile, copies)
        self._starts = offsets(runs.sum(axis=0))
        self._run_starts = offsets(runs.T.ravel())[:-1]
        self._shifts = offsets(runs.ravel())[:-1].reshape(runs.shape).T.ravel() - self._run_starts
        """For each run, pile by pile: how far it is stored from where it would be if piles were whole."""
        self._dealt = np.zeros(len(self._keys), np.int64)

    def deal(self, piles: Hashes, rng: np.random.Generator) -> Longs:
        """Deal a parent from each of these piles, or `NOWHERE` if there is no such pile."""
        parents, pile = np.full(len(piles), NOWHERE), find_in(self._keys, piles)
        rows = rng.permutation(np.flatnonzero(pile >= 0))
        rows = rows[np.argsort(pile[rows], kind="stable")]
        pile = pile[rows]
        first, stop = self._starts[pile], self._starts[pile + 1]
        places = first + (self._dealt[pile] + Groups.of_sorted(pile).position) % (stop - first)
        parents[rows] = self._cards[places + self._shifts[self._run_starts.searchsorted(places, "right") - 1]]
        np.add.at(self._dealt, pile, 1)
        return parents


@dataclass
class Dealer:
    """Deals the parents of one reference to all of a synthetic table's rows, a block at a time."""

    tables: LinkedTables
    table: str
    pick: ReferenceModel
    restrictions: Sequence[Restriction]
    rng: np.random.Generator

    def __post_init__(self) -> None:
        tables, pick = self.tables, self.pick
        parent = self._parent = tables.schema.tables[self.table].references[pick.reference].parent
        self._is_taken = np.zeros(tables.size(parent), bool)
        self._weights = tables.counts(Link(self.table, pick.reference)).whole().clip(0)
        self._agreeing = hash_table(tables, parent, list(dict.fromkeys(a.theirs for a in pick.agreements)))
        self._unrestricted = self._agreeing.copy()
        for each in (each for each in self.restrictions if each.reference == pick.reference):
            self._agreeing[~each.allows(tables, self.table)] += np.uint64(1)  # No row asks for such a pile.
        self._classes = np.zeros_like(self._agreeing)
        for rows in tables.blocks(parent, _BLOCK_ROWS):
            self._classes[rows] = self._number(pick.class_of(tables, parent, rows))

    def deal(self, known: Arrays, classes: pa.Array) -> Longs:
        """Deal a parent for each class that is not null: of that class if there is one, and else of any."""
        inherited = self._inherited(known, len(classes), classes)
        is_wanted = inherited >= 0 if self.pick.is_null_with_via else ~is_missing(classes)
        parents = np.where(is_wanted, inherited, NOWHERE)
        agreeing = self._agreeing_with(known, len(classes))
        if len(rows := np.flatnonzero(is_wanted & (parents < 0))):
            piles = scramble(agreeing, 1) ^ self._number(classes)
            parents[rows] = self._by_class.deal(piles[rows], self.rng)
        if len(rows := np.flatnonzero(is_wanted & (parents < 0))):
            parents[rows] = self._any_class.deal(agreeing[rows], self.rng)
        return self._each_once(parents) if self.pick.is_one_to_one else parents

    def deal_again(self, known: Arrays, count: int, evenly: bool) -> Longs:
        """Deal other parents, for rows that break a constraint with theirs."""
        if self.pick.by_row and self.pick.classes and not evenly:  # Much of a list may be unused.
            return self.deal(known, in_turn(self.pick.classes, count, self.rng))
        deck, inherited = self._even if evenly else self._any_class, self._inherited(known, count)
        return np.where(inherited < 0, deck.deal(self._agreeing_with(known, count), self.rng), inherited)

    def _inherited(self, known: Arrays, count: int, classes: pa.Array | None = None) -> Longs:
        if self.pick.sides:
            side = pa.array(np.full(count, "")) if classes is None else classes
            side = to_rows(pc.index_in(side, pa.array(["0", "1"])))
            is_second = np.where(side < 0, self.rng.random(count) < 0.5, side)
            return np.where(is_second, *(to_rows(known[row_name(n)]) for n in self.pick.sides[::-1]))
        if not (via := self.pick.via):
            return np.full(count, NOWHERE)
        return to_rows(self.tables.fetch(self.table, known, [via])[via.label])

    def _agreeing_with(self, known: Arrays, count: int) -> Hashes:
        """Hash what each row's parent must have. A null leaves that open, so it is taken from any parent."""
        fetched = self.tables.fetch(self.table, known, [each.cell for each in self.pick.agreements])
        cells: dict[ColumnPath, pa.Array] = {}
        for each in self.pick.agreements:
            own = fetched[each.cell.label]
            cells[each.theirs] = pc.coalesce(cells.get(each.theirs, own), own)
        if gaps := [cell for cell in cells if cells[cell].null_count]:
            whole = [cell for cell in cells if cell not in gaps]
            deck = Deck(hash_table(self.tables, self._parent, whole), self._weights, self.rng)
            parents = deck.deal(hash_rows([cells[cell] for cell in whole], count), self.rng)
            lent = self.tables.read(self._parent, parents, gaps)
            cells |= {c: pc.coalesce(cells[c], lent[c.label].cast(cells[c].type)) for c in gaps}
        return hash_rows(list(cells.values()), count)

    def _number(self, classes: pa.Array) -> Hashes:
        named = pa.array(self.pick.classes, pa.string())
        return (to_rows(pc.index_in(classes, named)) + 1).astype(np.uint64)

    def _each_once(self, parents: Longs) -> Longs:
        """Give a row whose parent is taken a free one that agrees as well, while there are any."""
        dealt = np.flatnonzero(parents >= 0)
        firsts = dealt[np.unique(parents[dealt], return_index=True)[1]]
        kept = firsts[~self._is_taken[parents[firsts]]]
        self._is_taken[parents[kept]] = True
        if len(rows := np.setdiff1d(dealt, kept, assume_unique=True)):
            free = np.flatnonzero(~self._is_taken)
            deck = Deck(self._agreeing[free], np.ones(len(free), np.int32), self.rng)
            others = deck.deal(self._agreeing[parents[rows]], self.rng)
            parents[rows[others >= 0]] = free[others[others >= 0]]
            self._is_taken[parents[rows]] = True
        return parents

    @cached_property
    def _by_class(self) -> Deck:
        return Deck(scramble(self._agreeing, 1) ^ self._classes, self._weights, self.rng)

    @cached_property
    def _any_class(self) -> Deck:
        return Deck(self._agreeing, self._weights, self.rng)

    @cached_property
    def _even(self) -> Deck:
        return Deck(self._unrestricted, np.ones_like(self._weights), self.rng)


def hash_table(tables: LinkedTables, name: str, cells: Sequence[ColumnPath]) -> Hashes:
    """Hash these columns of each of a table's rows."""
    hashes = np.zeros(tables.size(name), np.uint64)
    for rows in tables.blocks(name, _BLOCK_ROWS) if cells else ():
        values = tables.read(name, rows, cells)
        hashes[rows] = hash_rows([values[cell.label] for cell in cells], len(rows))
    return hashes


def class_of_rows(tables: LinkedTables, name: str, pick: ReferenceModel, rows: Array) -> pa.Array:
    """Name the class of the parent that each of these real rows refers to. An orphan's is empty."""
    parents = tables.parents(name, pick.reference)[rows]
    if pick.sides:
        is_second = parents == tables.parents(name, pick.sides[1])[rows]
        return pa.array(is_second.astype(np.int8), mask=parents < 0).cast(pa.string())
    parent = tables.schema.tables[name].references[pick.reference].parent
    return pc.if_else(parents == ORPHAN, "", pick.class_of(tables, parent, parents))
