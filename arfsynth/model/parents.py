"""Give synthetic rows their parents, keys and copies. A reference that closes a cycle is filled last."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.scales import is_missing
from arfsynth.core.arrays import Array, Bools, Ints, Longs
from arfsynth.core.disk import DiskArray
from arfsynth.core.errors import DataError, listed
from arfsynth.io.schema import Dataset
from arfsynth.model.arrays import (
    MOST_DECIMALS,
    Arrays,
    Hashes,
    in_turn,
    length,
    numbers_of,
    to_column,
    to_numbers,
    to_rows,
)
from arfsynth.model.groups import Groups
from arfsynth.model.laws import Copy
from arfsynth.model.model import TableModel
from arfsynth.model.references import Dealer, Deck, ReferenceModel, hash_table
from arfsynth.model.tables import NOWHERE, OWN_ROW, Link, LinkedTables, row_name


@dataclass
class Parents:
    """Deals one table's rows their parents, by all references that neither own them nor close a cycle."""

    tables: LinkedTables
    name: str
    model: TableModel
    late: Collection[str]
    rng: np.random.Generator

    def __post_init__(self) -> None:
        model, self._table = self.model, self.tables.schema.tables[self.name]
        self._picks = [p for p in model.picks if not (p.reference in model.plan.deferred or model.keeps(p))]
        self.references = [pick.reference for pick in self._picks]
        self.copies = [copy for copy in model.copies if copy.is_exact and copy.name not in self.late]

    @cached_property
    def _dealers(self) -> dict[int, Dealer]:
        tables, name, restrictions = self.tables, self.name, self.model.restrictions
        return {pick.reference: Dealer(tables, name, pick, restrictions, self.rng) for pick in self._picks}

    def deal(self, known: Arrays, groups: Groups) -> Arrays:
        """Give the rows parents of their classes. A reference without classes gets any, or by chance none."""
        for pick in self._picks:
            known = known | key_values(self.tables, self.name, self.model, known)
            drawn = self._classes(known, pick)
            repeats = known.get(pick.repeat_name, pa.repeat(False, len(drawn)))
            is_new = (groups.position == 0) | is_missing(drawn) | np.roll(is_missing(drawn), 1)
            is_new |= to_rows(repeats.cast(pa.int8())) < 1
            parents = self._dealers[pick.reference].deal(known, pc.if_else(is_new, drawn, None))
            latest_new = np.maximum.accumulate(np.arange(len(drawn)) * is_new)
            known[row_name(pick.reference)] = to_column(parents[latest_new])
        return self._followed(known)

    def take_sides(self, known: Arrays) -> Arrays:
        """Set each reference that is one of two others, once its class is drawn."""
        picks = [pick for pick in self._picks if pick.sides and pick.class_name in known]
        for pick in picks:
            parents = self._dealers[pick.reference].deal(known, known[pick.class_name])
            known = known | {row_name(pick.reference): to_column(parents)}
        return self._followed(known) if picks else known

    def _classes(self, known: Arrays, pick: ReferenceModel) -> pa.Array:
        """Get the classes that were drawn. Of several alternatives, a row has one."""
        count, alternatives = length(known), self._table.alternatives(pick.reference)
        is_drawn, drawn = pick.class_name in known, known.get(pick.class_name, pa.nulls(count, pa.string()))
        if alternatives or not is_drawn:
            others = (each.class_name for each in self._picks if each.reference in alternatives)
            wishes = [drawn, *(known[name] for name in others if name in known)]
            by_chance = np.all(list(map(is_missing, wishes)), 0) & (self.rng.random(count) >= pick.null_share)
            any_class = in_turn(pick.classes, count, self.rng) if pick.classes and not is_drawn else ""
            drawn = pc.if_else(by_chance, any_class, drawn)
        return pc.if_else(self._has_alternative(known, pick), None, drawn)

    def _has_alternative(self, known: Arrays, pick: ReferenceModel) -> Bools:
        taken = (~is_missing(known[row_name(number)]) for number in self._table.alternatives(pick.reference))
        return np.asarray(np.any([np.zeros(length(known), bool), *taken], axis=0))

    def deal_again(self, known: Arrays, reference: int, evenly: bool) -> Arrays:
        """Deal another parent, evenly or by popularity, and new ones by the references that depend on it."""
        first, *later = self._picks[self.references.index(reference) :]
        picks = [first, *(pick for pick in later if pick.is_decided or pick.agreements)]
        count = length(known)
        was_null = {pick.reference: is_missing(known[row_name(pick.reference)]) for pick in picks}
        known = known | {row_name(pick.reference): pa.nulls(count, pa.int64()) for pick in picks}
        for pick in picks:
            known |= key_values(self.tables, self.name, self.model, known)
            parents = self._dealers[pick.reference].deal_again(known, count, evenly)
            stays_null = was_null[pick.reference] & (pick is not first and pick.null_share > 0)
            stays_null |= self._has_alternative(known, pick)
            known[row_name(pick.reference)] = to_column(np.where(stays_null, NOWHERE, parents))
        return self._followed(known)

    def may_change(self, reference: int) -> bool:
        """Say whether a row could as well have another parent by this reference."""
        is_free = any(p.reference == reference and not (p.is_decided or p.is_one_to_one) for p in self._picks)
        return is_free and not any(copy.cell.path[0] == reference for copy in self.model.copies)

    def swap(self, known: Arrays, first: int, second: int) -> Arrays:
        """Exchange the rows' parents by two references to one table."""
        a, b = row_name(first), row_name(second)
        return self._followed(known | {a: known[b], b: known[a]})

    def _followed(self, known: Arrays) -> Arrays:
        keys = key_values(self.tables, self.name, self.model, known)
        return known | keys | copy_columns(self.tables, self.name, known, self.copies, self.rng)


def key_values(tables: LinkedTables, name: str, model: TableModel, known: Arrays) -> Arrays:
    """Look up the foreign keys. A column of several references follows the first that has a parent."""
    references, values = tables.schema.tables[name].references, dict[str, pa.Array]()
    for number in [*model.plan.owning, *(pick.reference for pick in model.picks)]:
        reference, rows = references[number], to_rows(known[row_name(number)])
        is_ready = reference.parent in tables.sources and (rows >= 0).any()  # Copied rows know theirs early.
        keys = tables.take(reference.parent, rows, reference.parent_columns) if is_ready else {}
        cells = {own: keys.get(theirs, pa.nulls(len(rows))) for own, theirs in reference.filled(name).items()}
        if reference.tag:
            cells[reference.tag[0]] = pc.if_else(rows >= 0, reference.tag[1], None)
        for column, own in cells.items():
            own = own.cast(known[column].type)
            own = own if reference.blank is None else own.fill_null(pa.scalar(reference.blank).cast(own.type))
            values[column] = pc.coalesce(values[column], own) if column in values else own
    return values


def copy_columns(
    tables: LinkedTables, name: str, known: Arrays, copies: Sequence[Copy], rng: np.random.Generator
) -> Arrays:
    """Look up the copies. A row that lacks the parent copies another, if such real rows have a value."""
    parents = tables.fetch(name, known, [copy.cell.row for copy in copies])
    copied = {}
    for copy in copies:
        source = copy.cell.table(tables.schema, name)
        rows = to_rows(parents[copy.cell.row.label])
        is_linked = rows >= 0
        if copy.fills_gaps and tables.size(source):
            others = rng.integers(tables.size(source), size=len(rows))
            rows = np.where(is_linked, rows, 0 if copy.has_guest else others)
        values = tables.take(source, rows, [copy.cell.name])[copy.cell.name]
        if values.type != known[copy.name].type:
            values = to_numbers(values, known[copy.name].type, MOST_DECIMALS)
        if not copy.is_exact:
            is_copy = pc.and_(known[copy.flag_name].fill_null(False), is_linked)
            values = pc.if_else(is_copy, values, known[copy.name])
        copied[copy.name] = values
    return copied


def refuse_circular_keys(database: Dataset) -> None:
    """Refuse required columns that are filled only from each other, so that no table draws their values."""
    tables, sources = database.schema.tables, dict[tuple[str, str], set[tuple[str, str]]]()
    for name, table in tables.items():
        for reference in table.references:
            for own, theirs in reference.filled(name).items():
                sources.setdefault((name, own), set()).add((reference.parent, theirs))
    while drawn := [place for place, theirs in sources.items() if theirs - sources.keys()]:
        sources = {place: theirs for place, theirs in sources.items() if place not in drawn}
    filled = [(name, column) for name, column in sources if database.sources[name].rows]
    if required := [f"{t}.{c}" for t, c in filled if not tables[t].columns[c].nullable]:
        raise DataError(
            f"the references of {listed(required)} lead round in a circle, so no table can make these keys.\n"
            "Remove one of the references, or choose one table with --table."
        )


def depths(parents: Ints) -> Ints | None:
    """Count the rows above each in a table that refers to itself. None if some form a cycle."""
    above, depth = _climb(parents)
    return None if depth[above].any() else depth.astype(np.int32)


def roots_of(parents: Ints, has_own: bool) -> Ints:
    """Find the root above each row of a tree. That of a root is none, unless each `has_own`."""
    above, depth = _climb(parents)
    return np.where(has_own | (depth > 0), above, NOWHERE).astype(np.int32)


def _climb(parents: Ints) -> tuple[Longs, Longs]:
    rows = np.arange(len(parents))
    is_root = (parents < 0) | (parents == rows)
    above, depth = np.where(is_root, rows, parents), (~is_root).astype(np.int64)
    for _ in range(len(parents).bit_length()):  # Each round doubles the distance that `above` spans.
        depth, above = depth + depth[above], above[above]
    return above, depth


def close_cycle(
    tables: LinkedTables, table: str, pick: ReferenceModel, is_required: bool, rng: np.random.Generator
) -> Ints:
    """Choose the parent of each of a synthetic table's rows."""
    if pick.thread:
        return roots_of(tables.parents(table, pick.thread[0]).whole(), pick.has_own_roots or is_required)
    parent = tables.schema.tables[table].references[pick.reference].parent
    tables.hidden[table][OWN_ROW] = DiskArray(tables.blocks(table))
    own = hash_table(tables, table, [each.cell for each in pick.agreements])
    theirs = hash_table(tables, parent, [each.theirs for each in pick.agreements])
    counts = tables.counts(Link(table, pick.reference))
    weights = np.ones(len(theirs), np.int32) if pick.is_one_to_one else counts.whole()
    if pick.is_tree:
        ranks = _ranks(tables, table, pick, rng)
        drawn = tables.hidden[table].get(pick.depth_name)
        levels = _levels(None if drawn is None else drawn.whole(), own, ranks, pick)
        parents = _tree(own, levels, weights, rng)
        if pick.ranked_by:
            parents = _outranked(parents, ranks, own + levels.astype(np.uint64), 1, rng)
            parents = _outranked(parents, ranks, own, 0, rng)
    else:
        wanted = np.flatnonzero((rng.random(len(own)) >= pick.null_share) | is_required)
        parents = np.full(len(own), NOWHERE)
        parents[wanted] = Deck(theirs, weights.clip(0), rng).deal(own[wanted], rng)
    if pick.is_one_to_one:
        parents[np.delete(np.arange(len(own)), np.unique(parents, return_index=True)[1])] = NOWHERE
    if parent == table:
        rows = np.arange(len(own))
        is_root = (parents < 0) | (parents == rows)
        has_own = pick.has_own_roots or (is_required and pick.is_tree)
        parents[is_root] = rows[is_root] if has_own else NOWHERE
    if is_required and len(lacking := np.flatnonzero(parents < 0)) and len(theirs):
        free = np.delete(np.arange(len(theirs)), parents[parents >= 0])
        parents[lacking] = np.resize(rng.permutation(free if len(free) else len(theirs)), len(lacking))
    return parents.astype(np.int32)


def _ranks(tables: LinkedTables, table: str, pick: ReferenceModel, rng: np.random.Generator) -> Longs:
    """Number the rows so that a parent must come before its children, or at random if it need not."""
    keys = [rng.random(tables.size(table))]
    if pick.ranked_by:
        values = tables.take(table, np.arange(tables.size(table)), [pick.ranked_by])[pick.ranked_by]
        keys.append(numbers_of(values) * (-1 if pick.is_falling else 1))
    return np.argsort(np.lexsort(keys))


def _outranked(parents: Longs, ranks: Longs, piles: Hashes, up: int, rng: np.random.Generator) -> Longs:
    """Replace each parent that comes after its child by an earlier row of the pile `up` above, if any."""
    pile = np.unique(np.append(piles, piles - np.uint64(up)), return_inverse=True)[1]
    own, wanted = pile.reshape(2, -1) * len(ranks)
    order = np.argsort(own + ranks)
    first, stop = np.searchsorted((own + ranks)[order], [wanted, wanted + ranks])
    rows = np.flatnonzero((parents >= 0) & (ranks[parents] > ranks) & (first < stop))
    parents[rows] = order[rng.integers(first[rows], stop[rows])]
    return parents


def _levels(drawn: Ints | None, agreeing: Hashes, ranks: Longs, pick: ReferenceModel) -> Longs:
    """Give each row a level, 0 for a root. Protection caps drawn depths, so roots are counted off.

    Each set of rows that agree, as a firm's do, gets a root first.
    """
    roots = max(round(pick.null_share * len(agreeing)), 1)
    if drawn is None:  # Each has about three below it, or one in a chain.
        spread = np.arange(len(agreeing)) // roots
        drawn = (spread if pick.is_one_to_one else np.log(2 * spread + 1.5) // np.log(3)).astype(np.int32)
    levels = drawn.clip(1).astype(np.int64)
    order = np.lexsort((ranks, drawn))
    leading = np.argsort(ranks) if pick.ranked_by else order
    firsts = leading[np.unique(agreeing[leading], return_index=True)[1]]
    levels[np.append(firsts, order[~np.isin(order, firsts)])[: max(roots, len(firsts))]] = 0
    return levels


def _tree(agreeing: Hashes, levels: Longs, weights: Array, rng: np.random.Generator) -> Longs:
    """Deal each row a parent from the nearest level above its own, among the rows that it agrees with."""
    order = np.lexsort((levels, agreeing))
    is_first = np.append(True, agreeing[order][1:] != agreeing[order][:-1])[: len(order)]
    runs = Groups.of_sorted(np.cumsum(is_first | (np.diff(levels[order], prepend=0) != 0)))
    piles = runs.unit.astype(np.uint64) + np.uint64(1)
    wanted = np.where(is_first[runs.first[runs.unit]], 0, runs.unit).astype(np.uint64)
    dealt = Deck(piles, weights[order].clip(0), rng).deal(wanted, rng)
    parents = np.empty(len(order), np.int64)
    parents[order] = np.where(dealt < 0, NOWHERE, order[dealt])
    return parents
