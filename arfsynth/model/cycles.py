"""References that close a cycle. They are filled once both of their tables have all their rows."""

import numpy as np

from arfsynth.core.arrays import Array, Ints, Longs
from arfsynth.core.errors import DataError, listed
from arfsynth.io.schema import Dataset
from arfsynth.model.arrays import Hashes
from arfsynth.model.groups import Groups
from arfsynth.model.history import derived
from arfsynth.model.references import Deck, ReferenceModel, hash_table
from arfsynth.model.tables import NOWHERE, ColumnPath, Link, LinkedTables

OWN_ROW = derived("row", "*")
"""The hidden column of a row's own number. A store's manager agrees with that in where they work."""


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
    """Hash the columns in which rows must agree with their parents: for each row, and for each parent."""
    tables.hidden[table][OWN_ROW] = np.arange(tables.size(table), dtype=np.int32)
    own = hash_table(tables, table, [each.cell for each in pick.agreements])
    return own, hash_table(tables, parent, [ColumnPath((), each.name) for each in pick.agreements])


def _levels(drawn: Ints | None, rows: int, pick: ReferenceModel, rng: np.random.Generator) -> Longs:
    """Give each row a level, 0 for a root. Protection caps drawn depths, so roots are counted off."""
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
    wanted = np.where(is_first[runs.first[runs.unit]], 0, runs.unit).astype(np.uint64)
    dealt = Deck(piles, weights[order].clip(0), rng).deal(wanted, rng)
    parents = np.empty(len(order), np.int64)
    parents[order] = np.where(dealt < 0, NOWHERE, order[dealt])
    return parents
