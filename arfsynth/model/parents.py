"""Give synthetic rows their parents, keys and copies. A reference that closes a cycle is filled last."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.scales import is_missing
from arfsynth.core.arrays import Array, Ints, Longs
from arfsynth.core.errors import DataError, listed
from arfsynth.io.schema import Dataset
from arfsynth.model.arrays import MOST_DECIMALS, Arrays, Hashes, length, to_column, to_numbers, to_rows
from arfsynth.model.groups import Groups
from arfsynth.model.laws import Copy
from arfsynth.model.model import TableModel
from arfsynth.model.references import Dealer, Deck, ReferenceModel, hash_table
from arfsynth.model.tables import NOWHERE, OWN_ROW, ColumnPath, Link, LinkedTables, row_name


class Parents:
    """Deals one table's rows their parents, by all references that neither own them nor close a cycle."""

    def __init__(
        self,
        tables: LinkedTables,
        name: str,
        model: TableModel,
        late: Collection[str],
        rng: np.random.Generator,
    ) -> None:
        self._tables, self._name, self._model, self._rng = tables, name, model, rng
        self._picks = [p for p in model.picks if not (p.reference in model.plan.deferred or model.keeps(p))]
        self.references = [pick.reference for pick in self._picks]
        self.copies = [copy for copy in model.copies if copy.is_exact and copy.name not in late]

    @cached_property
    def _dealers(self) -> dict[int, Dealer]:
        return {pick.reference: Dealer(self._tables, self._name, pick, self._rng) for pick in self._picks}

    def deal(self, known: Arrays, groups: Groups) -> Arrays:
        """Give the rows parents of their classes. A reference without classes gets any, or by chance none."""
        count = len(groups.unit)
        for pick in self._picks:
            known = known | key_values(self._tables, self._name, self._model, known)
            if (drawn := known.get(pick.class_name)) is None:
                drawn = pa.array(np.full(count, ""), mask=self._rng.random(count) < pick.null_share)
            is_new = (groups.position == 0) | is_missing(drawn) | np.roll(is_missing(drawn), 1)
            if pick.repeat_name in known:
                is_new |= to_rows(known[pick.repeat_name].cast(pa.int8())) < 1
            else:
                is_new[:] = True
            parents = self._dealers[pick.reference].deal(known, pc.if_else(is_new, drawn, None))
            latest_new = np.maximum.accumulate(np.arange(count) * is_new)
            known[row_name(pick.reference)] = to_column(parents[latest_new])
        return self._followed(known)

    def deal_again(self, known: Arrays, reference: int, evenly: bool) -> Arrays:
        """Deal another parent, evenly or by popularity, and new ones by the references that depend on it."""
        first, *later = self._picks[self.references.index(reference) :]
        picks = [first, *(pick for pick in later if pick.via or pick.agreements)]
        count = length(known)
        was_null = {pick.reference: is_missing(known[row_name(pick.reference)]) for pick in picks}
        known = known | {row_name(pick.reference): pa.nulls(count, pa.int64()) for pick in picks}
        for pick in picks:
            known |= key_values(self._tables, self._name, self._model, known)
            parents = self._dealers[pick.reference].deal_again(known, count, evenly)
            stays_null = was_null[pick.reference] & (pick is not first and pick.null_share > 0)
            known[row_name(pick.reference)] = to_column(np.where(stays_null, NOWHERE, parents))
        return self._followed(known)

    def swap(self, known: Arrays, first: int, second: int) -> Arrays:
        """Exchange the rows' parents by two references to one table."""
        a, b = row_name(first), row_name(second)
        return self._followed(known | {a: known[b], b: known[a]})

    def _followed(self, known: Arrays) -> Arrays:
        keys = key_values(self._tables, self._name, self._model, known)
        return known | keys | copy_columns(self._tables, self._name, known, self.copies, self._rng)


def key_values(tables: LinkedTables, name: str, model: TableModel, known: Arrays) -> Arrays:
    """Look up the foreign keys. A column of several references follows the first that has a parent."""
    references, values = tables.schema.tables[name].references, dict[str, pa.Array]()
    owner = [] if model.plan.owner is None else [model.plan.owner]
    for number in [*owner, *(pick.reference for pick in model.picks)]:
        reference, rows = references[number], to_rows(known[row_name(number)])
        is_ready = reference.parent in tables.sources and (rows >= 0).any()  # Copied rows know theirs early.
        keys = tables.take(reference.parent, rows, reference.parent_columns) if is_ready else {}
        for column, theirs in reference.filled(name).items():
            own = keys.get(theirs, pa.nulls(len(rows))).cast(known[column].type)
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
            rows = np.where(is_linked, rows, rng.integers(tables.size(source), size=len(rows)))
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
    rows = np.arange(len(parents))
    is_root = (parents < 0) | (parents == rows)
    above, depth = np.where(is_root, rows, parents), (~is_root).astype(np.int64)
    for _ in range(len(parents).bit_length()):  # Each round doubles the distance that `above` spans.
        depth, above = depth + depth[above], above[above]
    return depth.astype(np.int32) if is_root[above].all() else None


def close_cycle(
    tables: LinkedTables, table: str, pick: ReferenceModel, is_required: bool, rng: np.random.Generator
) -> Ints:
    """Choose the parent of each of a synthetic table's rows."""
    parent = tables.schema.tables[table].references[pick.reference].parent
    own, theirs = _agreeing(tables, table, parent, pick)
    weights = tables.hidden[parent].get(Link(table, pick.reference).count_name)
    if weights is None or pick.is_one_to_one:
        weights = np.ones(len(theirs), np.int32)
    if pick.is_tree:
        levels = _levels(tables.hidden[table].get(pick.depth_name), own, pick, rng)
        parents = _tree(own, levels, weights, rng)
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
    """Hash the columns in which rows must agree with their parents: for each row, and for each parent."""
    tables.hidden[table][OWN_ROW] = np.arange(tables.size(table), dtype=np.int32)
    own = hash_table(tables, table, [each.cell for each in pick.agreements])
    return own, hash_table(tables, parent, [ColumnPath((), each.name) for each in pick.agreements])


def _levels(drawn: Ints | None, agreeing: Hashes, pick: ReferenceModel, rng: np.random.Generator) -> Longs:
    """Give each row a level, 0 for a root. Protection caps drawn depths, so roots are counted off.

    Each set of rows that agree, as a firm's do, gets a root first.
    """
    roots = max(round(pick.null_share * len(agreeing)), 1)
    if drawn is None:  # Each has about three below it, or one in a chain.
        spread = np.arange(len(agreeing)) // roots
        drawn = (spread if pick.is_one_to_one else np.log(2 * spread + 1.5) // np.log(3)).astype(np.int32)
    levels = drawn.clip(1).astype(np.int64)
    order = np.lexsort((rng.random(len(drawn)), drawn))
    firsts = np.unique(agreeing[order], return_index=True)[1]
    levels[np.append(order[firsts], np.delete(order, firsts))[: max(roots, len(firsts))]] = 0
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
