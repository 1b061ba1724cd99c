"""Trees as flat arrays, and how rows fall through them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Array, Bytes, Codes, Floats, Ints, Longs, offsets, require, require_range
from arfsynth.runtime.kernels import kernel, subroutine

COLUMN, SUBSET, LEFT, RIGHT = range(4)
SUBSET_BYTES = 32


@dataclass(frozen=True)
class Trees:
    """Binary trees. A split sends right the codes in its subset, be it a threshold or a set of levels.

    A tree with s splits has s + 1 tips, numbered from left to right. A child is the index of a
    later split of the same tree or, if negative, `~tip`.
    """

    sizes: Ints  # (trees,)
    """The splits of each tree."""
    splits: Ints  # (splits, 4)
    """A row (column, subset, left child, right child) for each split."""
    subsets: Bytes  # (subsets, 32)
    """Sets of codes, as 256 bits."""

    def __post_init__(self) -> None:
        require_range(self.sizes, (self.sizes.size,), 0, len(self.splits), "tree sizes")
        require(self.splits.shape == (self.sizes.sum(), 4), "splits")
        require(self.subsets.shape[1:] == (SUBSET_BYTES,), "subsets")
        require_range(self.splits[:, SUBSET], self.splits.shape[:1], 0, len(self.subsets) - 1, "subsets")
        require(self.splits[:, COLUMN] >= 0, "split columns")
        require(_are_trees(self.first_split, self.splits, np.zeros(2 * len(self.splits) + 1, bool)), "trees")

    @classmethod
    def join(cls, parts: Sequence["Trees"]) -> Self:
        """All the trees of `parts`, with each distinct subset stored once."""
        splits = np.concatenate([part.splits for part in parts])
        subsets = np.concatenate([part.subsets for part in parts])
        shifts = offsets([len(part.subsets) for part in parts])[:-1]
        keys = pa.Array.from_buffers(pa.binary(SUBSET_BYTES), len(subsets), [None, pa.py_buffer(subsets)])
        indices = keys.dictionary_encode().indices.to_numpy()
        splits[:, SUBSET] = indices[splits[:, SUBSET] + np.repeat(shifts, [len(p.splits) for p in parts])]
        distinct = np.empty((indices.max(initial=-1) + 1, SUBSET_BYTES), np.uint8)
        distinct[indices] = subsets
        return cls(np.concatenate([part.sizes for part in parts]), splits, distinct)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def first_split(self) -> Longs:
        return offsets(self.sizes)

    @cached_property
    def first_tip(self) -> Longs:
        """Where each tree's tips start when all tips are numbered in one run."""
        return offsets(self.sizes + 1)

    def splits_of(self, tree: int) -> Ints:
        return self.splits[self.first_split[tree] : self.first_split[tree + 1]]

    def drop(self, tree: int, codes: Codes) -> Ints:
        """The tip of one tree that each row reaches."""
        tips = np.empty(codes.shape[1], np.int32)
        descend(self.splits_of(tree), self.subsets, codes, 0, tips)
        return tips


@subroutine
def contains(subsets: Bytes, subset: int, code: int) -> int:
    """1 if a subset has this code, else 0."""
    return int(np.int64(subsets[np.uint32(subset), np.uint32(code >> 3)]) >> (code & 7) & 1)


@kernel
def descend(splits: Ints, subsets: Bytes, codes: Codes, first_row: int, tips: Ints) -> None:
    """Fill `tips` (count,) with those that the rows of `codes` (columns, rows) reach, from `first_row` on.

    Each split partitions all of its rows at once, so that no branch depends on a single row.
    """
    count = len(tips)
    # A split copies its rows to the same places in the other half of `rows`. `pending` is a stack of nodes,
    # as (child, start, stop). It has room, since none is empty and they are no more than the tips.
    rows, pending = np.empty(2 * count, np.int32), np.empty(3 * min(count, len(splits)) + 3, np.int32)
    for row in range(count):
        rows[row] = row
    pending[0], pending[1], pending[2], size = 0 if len(splits) else ~0, 0, count, 3
    while size:
        size -= 3
        child, start, stop = pending[size], pending[size + 1], pending[size + 2]
        own = rows[start:stop]
        if child < 0:
            for place in range(len(own)):
                tips[np.uint32(own[place])] = ~child
            continue
        shift = count if start < count else -count
        column, subset = codes[splits[child, COLUMN], first_row:], splits[child, SUBSET]
        middle = start + _partition_into(rows[start + shift : stop + shift], own, column, subsets, subset)
        for side, low, high in ((LEFT, np.int64(start), middle), (RIGHT, middle, np.int64(stop))):
            if low < high:
                pending[size], pending[size + 1] = splits[child, side], low + shift
                pending[size + 2], size = high + shift, size + 3


@subroutine
def _partition_into(copy: Ints, rows: Ints, column: Codes, subsets: Bytes, subset: int) -> int:
    """Fill `copy` from its start with the rows that go left, and from its end with the others.

    Returns how many go left. Unlike the grower's partition it loses the rows' order, which saves a pass.
    """
    left, right = 0, len(rows) - 1
    for place in range(len(rows)):
        row = rows[place]
        goes_right = contains(subsets, subset, column[np.uint32(row)])
        copy[np.uint64(left)] = copy[np.uint64(right)] = row
        left, right = left + 1 - goes_right, right - goes_right
    return left


@subroutine
def node_of(child: int, splits: int) -> int:
    """A child's index when a tree's splits are numbered first and its tips after them."""
    return child if child >= 0 else splits + ~child


@kernel
def find_parents(splits: Ints, parents: Ints) -> None:
    """Fill `parents` (2 splits + 1,), with nodes numbered as by `node_of`. The root has -1."""
    parents[0] = -1
    for split in range(len(splits)):
        for side in (LEFT, RIGHT):
            parents[node_of(splits[split, side], len(splits))] = split


@kernel
def sum_up(parents: Ints, values: Floats) -> None:
    """Add each node's `values` (nodes, any) to all its ancestors'."""
    for node in range(len(parents) - 1, 0, -1):
        for index in range(values.shape[1]):
            values[parents[node], index] += values[node, index]


@kernel
def _are_trees(first_split: Longs, splits: Ints, reached: Array) -> bool:
    """Whether each node has one parent, which comes before it. `reached` (nodes,) is scratch space."""
    for tree in range(len(first_split) - 1):
        size = first_split[tree + 1] - first_split[tree]
        reached[: 2 * size + 1] = False
        for split in range(size):
            for side in (LEFT, RIGHT):
                child = splits[first_split[tree] + split, side]
                if not (split < child < size or 0 <= ~child <= size) or reached[node_of(child, size)]:
                    return False
                reached[node_of(child, size)] = True
    return True
