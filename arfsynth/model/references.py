"""How a row finds a parent that does not own it.

The row is drawn with a wish: a class of parents, which are alike in a few traits. It is then dealt a parent
of that class, from a deck in which each parent lies as often as it drew children.

References that close a cycle. They are filled once both of their tables have all their rows.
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
from arfsynth.core.arrays import Array, Ints, Longs, offsets, require
from arfsynth.core.errors import DataError, listed
from arfsynth.io.schema import Dataset
from arfsynth.model.groups import Groups
from arfsynth.model.history import Arrays, derived
from arfsynth.model.tables import (
    NOWHERE,
    ColumnPath,
    Hashes,
    Link,
    LinkedTables,
    hash_rows,
    row_name,
    to_rows,
)

_BANDS = 6
_BLOCK_ROWS = 1 << 18


@dataclass(frozen=True)
class ParentFeature:
    """What a row is told of another: a cell as it is or, with a `column`, only its level or band."""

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
    tables: LinkedTables, table: str, known: Arrays, traits: Sequence[ParentFeature]
) -> Arrays:
    """These traits, by label, of rows whose parents are known."""
    cells = tables.fetch(table, known, [trait.cell for trait in traits])
    return {trait.cell.label: trait.of(cells[trait.cell.label]) for trait in traits}


@dataclass(frozen=True)
class Agreement:
    """A column of the parent that always equals a cell of its child, as a tenant's key does."""

    cell: ColumnPath
    name: str


@dataclass(frozen=True)
class ReferenceModel:
    """What is known of a reference, beside the wishes that the table's model draws."""

    reference: int
    null_share: float
    """For a reference whose wishes are not drawn."""
    is_one_to_one: bool = False
    by_row: bool = False
    """Whether each parent is a class of its own, as in a table that is copied or is a short list."""
    traits: tuple[ParentFeature, ...] = ()
    """Of the parent's own row."""
    classes: tuple[str, ...] = ()
    """Those that can be wished for by name. Any other wish stands for all the others."""
    via: ColumnPath | None = None
    """Where the row's other parents have already decided it, as a payment's rental has its customer."""
    is_null_with_via: bool = False
    """Whether it is null in just the rows in which that cell is."""
    agreements: tuple[Agreement, ...] = ()
    is_tree: bool = False
    """For a reference to the table itself: whether it has no cycle. `null_share` is then that of roots."""
    has_own_roots: bool = False
    """Whether a root refers to itself."""

    def __post_init__(self) -> None:
        require(0 <= self.null_share <= 1 and not any(trait.cell.path for trait in self.traits), "reference")

    @property
    def wish_name(self) -> str:
        return derived("wish", str(self.reference))

    @property
    def repeat_name(self) -> str:
        """The column that says whether a row has the same parent as its sibling before it."""
        return derived("repeat", str(self.reference))

    @property
    def depth_name(self) -> str:
        return derived("depth", str(self.reference))

    def class_of(self, tables: LinkedTables, parent: str, rows: Array) -> pa.Array:
        """The class of each of these parents, or null for a negative row."""
        if self.by_row:
            return pa.array(rows, mask=rows < 0).cast(pa.string())
        known = tables.take(parent, rows, [trait.cell.name for trait in self.traits])
        parts = [trait.of(known[trait.cell.name]).cast(pa.string()).fill_null("") for trait in self.traits]
        return pc.binary_join_element_wise(pc.if_else(rows < 0, None, "class"), *parts, " ")


class Deck:
    """Parents in shuffled piles. A pile that is used up starts over."""

    def __init__(self, piles: Hashes, weights: Array, rng: np.random.Generator) -> None:
        self._keys, pile = np.unique(piles, return_inverse=True)
        weights = np.where(np.bincount(pile, weights)[pile] > 0, weights, 1) if len(pile) else weights
        cards = rng.permutation(np.repeat(np.arange(len(pile), dtype=np.int32), weights))
        self._cards = cards[np.argsort(pile[cards], kind="stable")] if len(self._keys) > 1 else cards
        self._starts = offsets(np.bincount(pile, weights).astype(np.int64))
        self._dealt = np.zeros(len(self._keys), np.int64)

    def deal(self, piles: Hashes, rng: np.random.Generator) -> Longs:
        """A parent from each of these piles, or `NOWHERE` if there is no such pile."""
        parents, rows = np.full(len(piles), NOWHERE), np.flatnonzero(np.isin(piles, self._keys))
        rows = rng.permutation(rows)
        pile = np.searchsorted(self._keys, piles[rows])
        order, groups = np.argsort(pile, kind="stable"), Groups(np.bincount(pile, minlength=len(self._keys)))
        turns = (self._dealt[groups.unit] + groups.position) % np.diff(self._starts)[groups.unit]
        parents[rows[order]] = self._cards[self._starts[groups.unit] + turns]
        self._dealt += groups.sizes
        return parents


class Dealer:
    """Deals the parents of one reference to all of a synthetic table's rows, a block at a time."""

    def __init__(
        self, tables: LinkedTables, table: str, pick: ReferenceModel, rng: np.random.Generator
    ) -> None:
        self._tables, self._table, self._pick, self._rng = tables, table, pick, rng
        self._parent = tables.schema.tables[table].references[pick.reference].parent
        self._is_taken = np.zeros(tables.size(self._parent), bool)
        counts = tables.hidden[self._parent].get(Link(table, pick.reference).count_name)
        self._weights = np.ones(len(self._is_taken), np.int32) if counts is None else counts.clip(0)
        self._agreeing, self._classes = np.zeros((2, len(self._is_taken)), np.uint64)
        for rows in tables.blocks(self._parent, _BLOCK_ROWS):
            cells = tables.take(self._parent, rows, [each.name for each in pick.agreements])
            self._agreeing[rows] = hash_rows([cells[each.name] for each in pick.agreements], len(rows))
            self._classes[rows] = self._number(pick.class_of(tables, self._parent, rows))

    def deal(self, known: Arrays, wishes: pa.Array) -> Longs:
        """A parent for each wish that is not null: of its class if there is one, and else of any."""
        inherited = self._inherited(known, len(wishes))
        is_wanted = inherited >= 0 if self._pick.is_null_with_via else ~is_missing(wishes)
        parents = np.where(is_wanted, inherited, NOWHERE)
        agreeing = self._agreeing_with(known, len(wishes))
        if len(rows := np.flatnonzero(is_wanted & (parents < 0))):
            piles = scramble(agreeing, 1) ^ self._number(wishes)
            parents[rows] = self._by_class.deal(piles[rows], self._rng)
        if len(rows := np.flatnonzero(is_wanted & (parents < 0))):
            parents[rows] = self._any_class.deal(agreeing[rows], self._rng)
        return self._each_once(parents) if self._pick.is_one_to_one else parents

    def deal_again(self, known: Arrays, count: int, evenly: bool) -> Longs:
        """Other parents, for rows that break a constraint with theirs."""
        deck, inherited = self._even if evenly else self._any_class, self._inherited(known, count)
        return np.where(inherited < 0, deck.deal(self._agreeing_with(known, count), self._rng), inherited)

    def _inherited(self, known: Arrays, count: int) -> Longs:
        via = self._pick.via
        return (
            to_rows(self._tables.fetch(self._table, known, [via])[via.label])
            if via
            else np.full(count, NOWHERE)
        )

    def _agreeing_with(self, known: Arrays, count: int) -> Hashes:
        cells = [each.cell for each in self._pick.agreements]
        values = self._tables.fetch(self._table, known, cells)
        return hash_rows([values[cell.label] for cell in cells], count)

    def _number(self, classes: pa.Array) -> Hashes:
        named = pa.array(self._pick.classes, pa.string())
        return (to_rows(pc.index_in(classes, named)) + 1).astype(np.uint64)

    def _each_once(self, parents: Longs) -> Longs:
        """Give a row whose parent is taken a free one that agrees as well, while there are any."""
        dealt = np.flatnonzero(parents >= 0)
        firsts = dealt[np.unique(parents[dealt], return_index=True)[1]]
        kept = firsts[~self._is_taken[parents[firsts]]]
        self._is_taken[parents[kept]] = True
        if len(rows := np.setdiff1d(dealt, kept)):
            free = np.flatnonzero(~self._is_taken)
            deck = Deck(self._agreeing[free], np.ones(len(free), np.int32), self._rng)
            others = deck.deal(self._agreeing[parents[rows]], self._rng)
            parents[rows[others >= 0]] = free[others[others >= 0]]
            self._is_taken[parents[rows]] = True
        return parents

    @cached_property
    def _by_class(self) -> Deck:
        return Deck(scramble(self._agreeing, 1) ^ self._classes, self._weights, self._rng)

    @cached_property
    def _any_class(self) -> Deck:
        return Deck(self._agreeing, self._weights, self._rng)

    @cached_property
    def _even(self) -> Deck:
        return Deck(self._agreeing, np.ones_like(self._weights), self._rng)


OWN_ROW = derived("row", "*")
"""The hidden column of a row's own number. A store's manager agrees with that in where they work."""

_CYCLE_BLOCK_ROWS = 1 << 18


def refuse_circular_keys(database: Dataset) -> None:
    """Refuse required columns that are filled only from each other, so that no table draws their values."""
    tables, sources = database.schema.tables, dict[tuple[str, str], set[tuple[str, str]]]()
    for name, table in tables.items():
        for reference in table.references:
            for own, theirs in reference.filled(name).items():
                sources.setdefault((name, own), set()).add((reference.parent, theirs))
    while drawn := [place for place, theirs in sources.items() if theirs - sources.keys()]:
        sources = {place: theirs for place, theirs in sources.items() if place not in drawn}
    if required := [
        f"{name}.{column}"
        for name, column in sources
        if database.sources[name].rows and not tables[name].columns[column].nullable
    ]:
        raise DataError(
            f"the references of {listed(required)} lead round in a circle, so no table can make these keys.\n"
            "Remove one of the references, or choose one table with --table."
        )


def depths(parents: Ints) -> Ints | None:
    """How many rows lie above each in a table that refers to itself, or None if some form a cycle."""
    rows = np.arange(len(parents))
    is_root = (parents < 0) | (parents == rows)
    above, depth = np.where(is_root, rows, parents), (~is_root).astype(np.int64)
    for _ in range(len(parents).bit_length()):  # Each round doubles the distance that `above` spans.
        depth, above = depth + depth[above], above[above]
    return depth.astype(np.int32) if is_root[above].all() else None


def close_cycle(
    tables: LinkedTables, table: str, pick: ReferenceModel, is_required: bool, rng: np.random.Generator
) -> Ints:
    """The parent of each of a synthetic table's rows."""
    parent = tables.schema.tables[table].references[pick.reference].parent
    own, theirs = _agreeing(tables, table, parent, pick)
    weights = tables.hidden[parent].get(Link(table, pick.reference).count_name)
    if weights is None or pick.is_one_to_one:
        weights = np.ones(len(theirs), np.int32)
    if pick.is_tree:
        parents = _tree(
            own, _levels(tables.hidden[table].get(pick.depth_name), len(own), pick, rng), weights, rng
        )
    else:
        wanted = np.flatnonzero((rng.random(len(own)) >= pick.null_share) | is_required)
        parents = np.full(len(own), NOWHERE)
        parents[wanted] = Deck(theirs, weights.clip(0), rng).deal(own[wanted], rng)
    if pick.is_one_to_one:
        parents[np.setdiff1d(np.arange(len(own)), np.unique(parents, return_index=True)[1])] = NOWHERE
    if parent == table:
        rows = np.arange(len(own))
        is_root = (parents < 0) | (parents == rows)
        has_own = pick.has_own_roots or (is_required and pick.is_tree)
        parents[is_root] = rows[is_root] if has_own else NOWHERE
    if is_required and len(lacking := np.flatnonzero(parents < 0)) and len(theirs):
        free = np.setdiff1d(np.arange(len(theirs)), parents)
        parents[lacking] = np.resize(rng.permutation(free if len(free) else len(theirs)), len(lacking))
    return parents.astype(np.int32)


def _agreeing(tables: LinkedTables, table: str, parent: str, pick: ReferenceModel) -> tuple[Hashes, Hashes]:
    """What each row, and each parent, has in the cells in which they must agree."""
    cells, names = [each.cell for each in pick.agreements], [each.name for each in pick.agreements]
    tables.hidden[table][OWN_ROW] = np.arange(tables.size(table), dtype=np.int32)
    own, theirs = (np.zeros(tables.size(name), np.uint64) for name in (table, parent))
    for rows in tables.blocks(table, _CYCLE_BLOCK_ROWS) if cells else ():
        known = tables.take(
            table, rows, [row_name(cell.path[0]) if cell.path else cell.name for cell in cells]
        )
        values = tables.fetch(table, known, cells)
        own[rows] = hash_rows([values[cell.label] for cell in cells], len(rows))
    for rows in tables.blocks(parent, _CYCLE_BLOCK_ROWS) if cells else ():
        values = tables.take(parent, rows, names)
        theirs[rows] = hash_rows([values[name] for name in names], len(rows))
    return own, theirs


def _levels(drawn: Ints | None, rows: int, pick: ReferenceModel, rng: np.random.Generator) -> Longs:
    """Roots have level 0. Protection caps drawn depths, so roots are counted off rather than drawn."""
    roots = max(round(pick.null_share * rows), 1)
    if drawn is None:  # Each has about three below it, or one in a chain.
        spread = np.arange(rows) // roots
        drawn = (spread if pick.is_one_to_one else np.log(2 * spread + 1.5) // np.log(3)).astype(np.int32)
    levels = drawn.clip(1).astype(np.int64)
    levels[np.lexsort((rng.random(rows), drawn))[:roots]] = 0
    return levels


def _tree(agreeing: Hashes, levels: Longs, weights: Array, rng: np.random.Generator) -> Longs:
    """Deal each row a parent from the nearest level above its own, among the rows that it agrees with."""
    order = np.lexsort((levels, agreeing))
    is_first = np.append(True, agreeing[order][1:] != agreeing[order][:-1])[: len(order)]
    runs = Groups.of_sorted(np.cumsum(is_first | (np.diff(levels[order], prepend=0) != 0)))
    piles = runs.unit.astype(np.uint64) + np.uint64(1)
    wishes = np.where(is_first[runs.first[runs.unit]], 0, runs.unit).astype(np.uint64)
    dealt = Deck(piles, weights[order].clip(0), rng).deal(wishes, rng)
    parents = np.empty(len(order), np.int64)
    parents[order] = np.where(dealt < 0, NOWHERE, order[dealt])
    return parents
