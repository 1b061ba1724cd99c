"""Grow one tree.

The *splitting* rows choose the splits, and the *estimation* rows will fill the tips. Both go down the
tree together, so that the floor on a tip's rows holds even when the two sets differ.
"""

import math
from typing import NamedTuple

import numpy as np

from arfsynth.core.arrays import Bools, Bytes, Codes, Ints, Longs
from arfsynth.core.kernels import borrow, kernel, subroutine
from arfsynth.core.streams import State, uniform
from arfsynth.forest.splitting import (
    REAL,
    SCORED,
    SLOTS,
    NodeSample,
    Response,
    fill_histograms,
    make_node,
    place_unseen_levels,
    sample_classes,
    sample_scores,
    try_column,
)
from arfsynth.forest.trees import COLUMN, LEFT, SUBSET, SUBSET_BYTES, Trees, contains


class Features(NamedTuple):
    """What a tree may split on."""

    codes: Codes  # (columns, rows)
    ordered: Bools  # (columns,)
    candidates: Longs  # Indices of columns.
    units: Ints = np.empty(0, np.int32)  # (rows,), or empty if each row is a unit of its own.


class Limits(NamedTuple):
    """When to stop."""

    least_real: int  # Estimation rows in each tip.
    least_share: float  # γ, the share of its parent's splitting rows that each child gets.
    least_gain: float
    columns_tried: int
    sampled_rows: int = 1024  # A larger node chooses its split from this many of its rows.
    least_units: int = 1  # Among the estimation rows of each tip.
    small_rows: float = math.inf  # A node with more estimation rows needs less gain, in proportion.


class Grown(NamedTuple):
    """A tree, and its estimation rows in the order of their tips."""

    tree: Trees
    members: Ints
    first_member: Longs  # (tips + 1,)


def grow(
    features: Features, outcome: Response, limits: Limits, splitting: Ints, estimation: Ints, state: State
) -> Grown:
    """Grow a tree depth first. `splitting` must be in random order."""
    most_tips = max(len(estimation) // limits.least_real, 1)
    splits, subsets = np.empty((most_tips, 4), np.int32), np.empty((most_tips, SUBSET_BYTES), np.uint8)
    members = estimation.copy()
    first_member = np.zeros(most_tips + 1, np.int64)
    features = features._replace(candidates=features.candidates.copy())
    node = make_node(min(limits.sampled_rows, len(splitting)))
    size = _grow(
        features, outcome, limits, splitting.copy(), members, node, state, splits, subsets, first_member
    )
    tree = Trees(np.array([size], np.int32), splits[:size].copy(), subsets[:size].copy())
    return Grown(tree, members, first_member[: size + 2])


@kernel
def _grow(
    features: Features,
    outcome: Response,
    limits: Limits,
    splitting: Ints,  # Indices of rows.
    estimation: Ints,  # Indices of rows.
    node: NodeSample,
    state: State,
    splits: Ints,  # (most tips, 4), filled in.
    subsets: Bytes,  # (most tips, 32), filled in.
    first_member: Longs,  # (tips + 1,)
) -> int:
    """Grow the tree, sort `estimation` by tip, and return the number of splits."""
    splitting, estimation = borrow((splitting, estimation))
    features, outcome, node, state, subsets = borrow((features, outcome, node, state, subsets))
    spare = np.empty(max(len(splitting), len(estimation)) + 1, np.int32)
    pending = [(0, len(splitting), 0, len(estimation), -1)]
    size = tips = len(pending) - 1  # A literal 0 would have the subroutines compiled once more, for it.
    while pending:
        start, stop, first, last, slot = pending.pop()
        rows = splitting[start:stop]
        members = estimation[first:last]
        column = _choose_split(features, outcome, limits, rows, members, node, state, subsets, size)
        if slot >= 0:
            splits[slot >> 1, LEFT + (slot & 1)] = size if column >= 0 else ~tips
        if column < 0:
            tips += 1
            first_member[tips] = last
            continue
        splits[size, COLUMN], splits[size, SUBSET] = column, size
        middle = start + _partition(rows, features.codes[column], subsets, size, spare)
        centre = first + _partition(members, features.codes[column], subsets, size, spare)
        pending.append((middle, stop, centre, last, 2 * size + 1))
        pending.append((start, middle, first, centre, 2 * size))
        size += 1
    return size


@subroutine
def _choose_split(
    features: Features,
    outcome: Response,
    limits: Limits,
    splitting: Ints,  # Indices of rows.
    estimation: Ints,  # Indices of rows.
    node: NodeSample,
    state: State,
    subsets: Bytes,  # (most tips, 32), filled in.
    split: int,
) -> int:
    """Choose a column, and write its subset to `subsets[split]`. Returns -1 for a tip."""
    size = min(len(splitting), len(node.rows))
    if len(estimation) < 2 * limits.least_real or size < 2:
        return -1
    classes = sample_classes(outcome, splitting, size, node, state)
    scored = len(outcome.scores) > 0 and sample_scores(outcome, size, node)
    if classes == 1 and not scored:
        return -1
    for statistic in range(SCORED + scored):
        total = 0.0
        for member in range(size):
            total += node.statistics[member, statistic]
        node.totals[statistic] = total
    if not scored:
        node.totals[SCORED] = 0
    least_real = max(limits.least_real * node.totals[REAL] / len(estimation), 1.0)
    least_rows = limits.least_share * size
    by_chance = 0.5 * (classes - 1) + scored
    while True:
        best = limits.least_gain * min(limits.small_rows / len(estimation), 1.0) + by_chance
        chosen = -1
        candidates, start, untried = features.candidates, 0, limits.columns_tried
        while untried and start < len(candidates):
            count = min(SLOTS, min(untried, len(candidates) - start))
            for place in range(start, start + count):
                pick = place + int(uniform(state) * (len(candidates) - place))
                candidates[place], candidates[pick] = candidates[pick], candidates[place]
            fill_histograms(node, size, classes, features.codes, candidates[start : start + count])
            for slot in range(np.uint32(count)):
                ordered, subset = features.ordered[candidates[start + slot]], subsets[split]
                gain = try_column(node, slot, size, classes, ordered, least_real, least_rows, best, subset)
                if gain > best:
                    best, chosen = gain, candidates[start + slot]
                untried -= not math.isnan(gain)  # A constant column does not count.
            start += count
        if chosen < 0:
            return -1
        if size < len(splitting) and not features.ordered[chosen]:
            place_unseen_levels(outcome, splitting, size, features.codes[chosen], subsets, split)
        # The limits were judged on a sample. Where the whole node breaks them, ask for more.
        codes = features.codes[chosen]
        least_splitting = limits.least_share * len(splitting)
        is_full = _both_sides_have(limits.least_real, estimation, codes, subsets, split)
        if is_full and len(features.units):
            is_full = _both_have_units(limits.least_units, features.units, estimation, codes, subsets, split)
        if not is_full:
            least_real = 1.25 * least_real + 1
        elif not _both_sides_have(math.ceil(least_splitting), splitting, codes, subsets, split):
            least_rows = 1.02 * least_rows + 1
        else:
            return int(chosen)


@subroutine
def _both_sides_have(least: int, rows: Ints, column: Codes, subsets: Bytes, subset: int) -> bool:
    right = 0
    for place in range(len(rows)):
        right += contains(subsets, subset, column[np.uint32(rows[place])])
        if min(right, place + 1 - right) >= least:
            return True
    return False


@subroutine
def _both_have_units(least: int, units: Ints, rows: Ints, column: Codes, subsets: Bytes, subset: int) -> bool:
    seen, found = np.empty(2 * least, np.int32), np.empty(2, np.int32)
    found[0] = found[1] = 0
    for row in rows:
        side = contains(subsets, subset, column[row])
        place = 0
        while place < found[side] < least and seen[2 * place + side] != units[row]:
            place += 1
        if place == found[side]:
            seen[2 * place + side] = units[row]
            found[side] += 1
            if found[0] == found[1] == least:
                return True
    return False


@subroutine
def _partition(rows: Ints, column: Codes, subsets: Bytes, subset: int, spare: Ints) -> int:
    """Put the rows that go left first, keeping their order. Returns how many they are."""
    left = right = 0
    for place in range(len(rows)):
        row = rows[place]
        goes_right = contains(subsets, subset, column[np.uint32(row)])
        rows[np.uint32(left)] = spare[np.uint32(right)] = row
        left, right = left + 1 - goes_right, right + goes_right
    for place in range(right):
        rows[left + place] = spare[place]
    return left
