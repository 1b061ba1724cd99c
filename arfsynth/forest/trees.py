"""Trees as flat arrays: how rows fall through them, the bounds of their leaves, and the forest of ARF."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from arfsynth.core.arrays import Bools, Bytes, Codes, Floats, Ints, Longs, offsets, require, require_range
from arfsynth.core.kernels import kernel, subroutine

COLUMN, SUBSET, LEFT, RIGHT = range(4)
SUBSET_BYTES = 32


@dataclass(frozen=True)
class Trees:
    """Binary trees. A split sends right the codes in its subset, be it a threshold or a set of levels.

    A tree with s splits has s + 1 tips, numbered from left to right. A child is the index of a
    later split of the same tree or, if negative, `~tip`.
    """

    sizes: Ints  # (trees,): the splits of each tree.
    splits: Ints  # (splits, 4): a row (column, subset, left child, right child) for each split.
    subsets: Bytes  # (subsets, 32): sets of codes, as 256 bits.

    def __post_init__(self) -> None:
        require_range(self.sizes, (self.sizes.size,), 0, len(self.splits), "tree sizes")
        require(self.splits.shape == (self.sizes.sum(), 4), "splits")
        require(self.subsets.shape[1:] == (SUBSET_BYTES,), "subsets")
        require_range(self.splits[:, SUBSET], self.splits.shape[:1], 0, len(self.subsets) - 1, "subsets")
        require(self.splits[:, COLUMN] >= 0, "split columns")
        require(_are_trees(self.first_split, self.splits, np.zeros(2 * len(self.splits) + 1, bool)), "trees")

    @classmethod
    def stump(cls) -> Self:
        """Make one tree without splits."""
        return cls(np.zeros(1, np.int32), np.zeros((0, 4), np.int32), np.zeros((0, SUBSET_BYTES), np.uint8))

    @classmethod
    def join(cls, parts: Sequence["Trees"]) -> Self:
        """Concatenate the trees of `parts`, storing each distinct subset once."""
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
        """Find the tip of one tree that each row of `codes` (columns, rows) reaches."""
        tips = np.empty(codes.shape[1], np.int32)
        descend(self.splits_of(tree), self.subsets, codes, 0, tips)
        return tips


@subroutine
def contains(subsets: Bytes, subset: int, code: int) -> int:
    """Return 1 if a subset has this code, else 0."""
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
    pending[0] = 0 if len(splits) else ~0
    pending[1] = 0
    pending[2] = count
    size = 3
    while size:
        size -= 3
        child, start, stop = pending[size], pending[size + 1], pending[size + 2]
        own = rows[start:stop]
        if child < 0:
            for place in range(len(own)):
                tips[np.uint32(own[place])] = ~child
            continue
        shift = count if start < count else -count
        column = codes[splits[child, COLUMN], first_row:]
        subset = splits[child, SUBSET]
        middle = start + _partition_into(rows[start + shift : stop + shift], own, column, subsets, subset)
        for side, low, high in ((LEFT, np.int64(start), middle), (RIGHT, middle, np.int64(stop))):
            if low < high:
                pending[size] = splits[child, side]
                pending[size + 1] = low + shift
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
    """Number a child, counting a tree's splits first and its tips after them."""
    return child if child >= 0 else splits + ~child


def find_parents(splits: Ints) -> Ints:
    """List the parent of each node of one tree, numbered as by `node_of`. The root has -1."""
    children = splits[:, LEFT:]
    parents = np.full(2 * len(splits) + 1, -1, np.int32)
    parents[np.where(children >= 0, children, len(splits) + ~children)] = np.arange(len(splits))[:, None]
    return parents


@subroutine
def sum_up(parents: Ints, values: Floats) -> None:
    """Add each node's `values` (nodes, any) to all its ancestors'."""
    for node in range(len(parents) - 1, 0, -1):
        for index in range(values.shape[1]):
            values[parents[node], index] += values[node, index]


@kernel
def _are_trees(first_split: Longs, splits: Ints, reached: Bools) -> bool:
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


class TreeArrays(NamedTuple):
    """One tree of a forest, as kernels read it."""

    splits: Ints  # (splits, 4)
    subsets: Bytes  # (subsets, 32)
    parents: Ints  # (nodes,)
    first_leaf: int


@kernel
def fill_bounds(tree: TreeArrays, leaf: int, bounds: Bytes) -> None:
    """Fill `bounds` (columns, 32) with a subset for each column, by walking from a leaf up to the root."""
    splits, subsets, parents, first_leaf = tree
    bounds[:] = 255
    node = len(splits) + leaf - first_leaf
    while parents[node] >= 0:
        split = parents[node]
        flip = 0 if node_of(splits[split, RIGHT], len(splits)) == node else 255
        for byte in range(SUBSET_BYTES):
            bounds[splits[split, COLUMN], byte] &= subsets[splits[split, SUBSET], byte] ^ flip
        node = split


@dataclass(frozen=True)
class Forest:
    """Trees whose tips are the paper's leaves. Leaves are numbered in one run over all trees."""

    trees: Trees
    leaf_rows: Ints  # The real rows that fill each leaf.

    def __post_init__(self) -> None:
        require(len(self.trees) > 0, "forest")
        require_range(self.leaf_rows, (self.trees.first_tip[-1],), 1, 2**31, "coverage")

    @cached_property
    def tree_of_leaf(self) -> Ints:
        return np.repeat(np.arange(len(self.trees), dtype=np.int32), self.trees.sizes + 1)

    @cached_property
    def weights(self) -> Floats:
        """Each leaf's coverage, divided by the number of trees. They sum to 1."""
        tree_rows = np.bincount(self.tree_of_leaf, self.leaf_rows)
        return np.asarray(self.leaf_rows / tree_rows[self.tree_of_leaf] / len(self.trees))

    @cached_property
    def arrays(self) -> list[TreeArrays]:
        splits = map(self.trees.splits_of, range(len(self.trees)))
        return [
            TreeArrays(own, self.trees.subsets, find_parents(own), first_leaf)
            for own, first_leaf in zip(splits, self.trees.first_tip.tolist(), strict=False)
        ]

    def by_tree(self, leaves: Ints) -> Iterator[tuple[TreeArrays, slice]]:
        """Pair each tree with its run of these sorted leaves."""
        first = np.searchsorted(leaves, self.trees.first_tip).tolist()
        return zip(self.arrays, map(slice, first, first[1:]), strict=True)

    def only(self, tree: int) -> "Forest":
        """Extract one tree as a forest of its own."""
        splits = self.trees.splits_of(tree).copy()
        first = self.trees.first_tip
        used, splits[:, SUBSET] = np.unique(splits[:, SUBSET], return_inverse=True)
        trees = Trees(self.trees.sizes[[tree]], splits, self.trees.subsets[used])
        return Forest(trees, self.leaf_rows[first[tree] : first[tree + 1]])

    def admitted(self, leaf: int, columns: int) -> Bools:
        """Compute a leaf's bounds (columns, 256): whether each code can reach the leaf."""
        bounds = np.empty((columns, SUBSET_BYTES), np.uint8)
        fill_bounds(self.arrays[self.tree_of_leaf[leaf]], leaf, bounds)
        return np.unpackbits(bounds, axis=1, bitorder="little").view(bool)
