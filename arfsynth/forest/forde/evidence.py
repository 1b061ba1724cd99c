"""Evidence on rows in terms of bins, the leaves that it leaves possible, and the interface of a posterior."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from arfsynth.columns.bins import MISSING, Binned, Bins
from arfsynth.core.arrays import Array, Bools, Bytes, Codes, Floats, Ints, Longs, offsets, ranges
from arfsynth.core.kernels import kernel
from arfsynth.forest.forde.leaves import Drawn, Space
from arfsynth.forest.trees import COLUMN, LEFT, SUBSET, SUBSET_BYTES, Forest, contains

POINT = 1e-9
"""Off a grid a single value has no mass. It counts as this share of the range, and so by its density."""
FREE = -1
FIRST_REGION = 256
_MOST_PAIRS = 1 << 20
_NOTHING = -1e300  # Stands for log 0 where it is subtracted from itself.
_TEMPER = 0.25
_MOST_CELLS = 32_000_000  # Of the particles in memory at once, if they are whole rows.
_FAITHFUL = 4_000  # With this effective size, a column's distribution function is off by about 0.015.
_RESCUE_COST = 500
_RESCUE_CELLS = 128_000_000


class _Pieces(NamedTuple):
    """The parts of a column's atoms and spans that lie in a region, sorted by code."""

    code: Longs
    low: Array
    high: Array
    share: Floats  # Of its bin.


@dataclass(frozen=True, eq=False)
class Region:
    """The cells that a condition allows in a column: sorted, disjoint closed intervals, and maybe missing."""

    bins: Bins
    missing: bool
    low: Array
    high: Array

    @classmethod
    def of_points(cls, bins: Bins, positions: Array) -> Self:
        return cls(bins, False, positions, positions)

    @classmethod
    def of_all_values(cls, bins: Bins) -> Self:
        return cls(bins, False, bins.low[:1], bins.high[-1:])

    def __and__(self, other: "Region") -> "Region":
        mine, theirs = _overlaps(self.low, self.high, other.low, other.high)
        low = np.maximum(self.low[mine], other.low[theirs])
        high = np.minimum(self.high[mine], other.high[theirs])
        return Region(self.bins, self.missing and other.missing, low, high)

    def widened(self, share: float) -> "Region":
        """Widen a single interval on each side by whole bins that hold at most this share of its rows."""
        bins = self.bins
        if len(self.low) != 1 or not bins.ordered:
            return self
        rows = share * self.shares[1 : bins.size] @ bins.rows[1:]
        below = offsets(bins.rows[1:])
        first, last = (int(bins.code_of(bins.clip(end))[0]) - 1 for end in (self.low, self.high))
        start = np.searchsorted(below, below[first] - rows)
        stop = np.searchsorted(below, below[last + 1] + rows, "right") - 1
        low = bins.low[start : start + 1] if start < first else self.low
        return Region(bins, self.missing, low, bins.high[stop - 1 : stop] if stop > last + 1 else self.high)

    def contains(self, codes: Array, positions: Array) -> Bools:
        inside = np.searchsorted(self.low, positions, "right") > np.searchsorted(self.high, positions)
        return np.where(codes == MISSING, self.missing, inside)

    @cached_property
    def shares(self) -> Floats:
        """For each of the 256 codes, the share of its bin that lies in the region."""
        shares = np.bincount(self._pieces.code, self._pieces.share, 256).astype(np.float64)
        shares[MISSING] = self.missing and self.bins.missing_rows > 0
        return np.where(shares > 1 - 1e-12, 1.0, shares)

    def draw(self, codes: Codes, rng: np.random.Generator) -> Array:
        """Draw a position of the region inside the bin of each code."""
        pieces = self._pieces
        positions = np.zeros(len(codes), self.low.dtype)
        present = codes != MISSING
        first = offsets(np.bincount(pieces.code, minlength=256))
        cumulative = np.append(0, np.cumsum(pieces.share / self.shares[pieces.code]))
        start, stop = first[:-1][codes[present]], first[1:][codes[present]]
        piece = np.searchsorted(cumulative, cumulative[start] + rng.random(len(start)), "right") - 1
        piece = piece.clip(start, stop - 1)
        positions[present] = self.bins.draw_between(pieces.low[piece], pieces.high[piece], rng)
        return positions

    @cached_property
    def _pieces(self) -> _Pieces:
        bins = self.bins
        atom = _overlaps(self.low, self.high, bins.atoms, bins.atoms)[1]
        interval, span = _overlaps(self.low, self.high, bins.span_low, bins.span_high)
        low = np.maximum(self.low[interval], bins.span_low[span])
        high = np.minimum(self.high[interval], bins.span_high[span])
        width = bins.width(low, high)
        if len(span) and not bins.gridded:
            width[(self.low == self.high)[interval]] = POINT * bins.width(*bins.extent)
        inside = np.minimum(width / bins.width(bins.span_low, bins.span_high)[span], 1)
        code = bins.code_of(np.append(bins.atoms[atom], bins.span_low[span]))
        low, high = np.append(bins.atoms[atom], low), np.append(bins.atoms[atom], high)
        share = np.append(bins.atom_rows[atom], bins.span_rows[span] * inside) / bins.rows[code]
        order = np.flatnonzero(share > 0)
        order = order[np.argsort(code[order], kind="stable")]
        return _Pieces(code[order], low[order], high[order], share[order])


def _overlaps(low: Array, high: Array, other_low: Array, other_high: Array) -> tuple[Longs, Longs]:
    """Find the pairs of intervals that meet, of two sorted series."""
    start = np.searchsorted(other_high, low)
    counts = np.maximum(np.searchsorted(other_low, high, "right") - start, 0)
    return np.repeat(np.arange(len(low)), counts), ranges(start, counts)


class Shares(NamedTuple):
    """Regions as kernels read them: the share of each bin that lies inside."""

    of_bin: Floats  # (regions, 256)
    run_stop: Longs  # (regions, 256): the next code that has another share.


@dataclass(frozen=True)
class Evidence:
    """A number of *queries*, in each of which a cell is free, fixed, or confined to a region."""

    cells: Ints  # (columns, queries): `FREE`, a code, or `FIRST_REGION` plus the index of a region.
    regions: tuple[Region, ...]
    binned: dict[int, Binned]  # For each column with fixed cells, where in their bins they lie.

    def __len__(self) -> int:
        return int(self.cells.shape[1])

    def take(self, queries: Array | slice) -> "Evidence":
        binned = {column: cells.take(queries) for column, cells in self.binned.items()}
        return replace(self, cells=np.ascontiguousarray(self.cells[:, queries]), binned=binned)

    @cached_property
    def known_columns(self) -> list[int]:
        """The columns that are not free in every query."""
        return np.flatnonzero(self.cells.max(axis=1) > FREE).tolist()

    @cached_property
    def shares(self) -> Shares:
        of_bin = np.array([region.shares for region in self.regions]).reshape(-1, 256)
        ends_run = np.diff(of_bin, append=-1.0) != 0
        stops = np.minimum.accumulate(np.where(ends_run, np.arange(1, 257), 256)[:, ::-1], axis=1)
        return Shares(of_bin, np.ascontiguousarray(stops[:, ::-1]))


class Pairs(NamedTuple):
    """Each query with each leaf whose bounds may admit it, sorted by leaf."""

    query: Longs
    leaf: Ints


class Weighted(NamedTuple):
    """Weighted rows, each with the query whose distribution it is a sample of."""

    query: Longs
    codes: Array
    positions: dict[int, Array]
    weights: Floats


def is_fixed(cells: Array) -> Array:
    return (cells > FREE) & (cells < FIRST_REGION)


def prune(forest: Forest, evidence: Evidence, most_queries: int) -> Iterator[tuple[slice, Evidence, Pairs]]:
    """Find the leaves that each query can reach, in runs of queries that fit in memory."""
    trees, start = forest.trees, 0
    subsets = np.packbits(evidence.shares.of_bin > 0, 1, "little")
    leaves = np.empty(_MOST_PAIRS + len(forest.leaf_rows), np.int32)
    while start < len(evidence):
        counts = np.zeros(min(most_queries, len(evidence) - start), np.int64)
        done = _find_leaves(
            trees.first_split, trees.splits, trees.subsets, evidence.cells, subsets, start, counts, leaves
        )
        order = np.argsort(leaves[: counts.sum()], kind="stable")
        run = slice(start, start + done)
        yield run, evidence.take(run), Pairs(np.repeat(np.arange(len(counts)), counts)[order], leaves[order])
        start += done


@kernel
def _find_leaves(
    first_split: Longs,  # (trees + 1,)
    splits: Ints,  # (splits, 4)
    subsets: Bytes,  # (subsets, 32)
    cells: Ints,  # (columns, queries)
    regions: Bytes,  # (regions, 32)
    first_query: int,
    counts: Longs,  # (queries of this run,)
    leaves: Ints,  # (pairs,)
) -> int:
    """List and count the leaves that each query can reach. Returns how many queries there was room for."""
    stack = np.empty(len(splits) + 2, np.int32)
    found = 0
    for query in range(len(counts)):
        if found > _MOST_PAIRS:
            return query
        for tree in range(len(first_split) - 1):
            first = first_split[tree]
            depth = 1
            stack[0] = 0 if first_split[tree + 1] > first else ~0
            while depth:
                depth -= 1
                if stack[depth] < 0:
                    leaves[found] = first + tree + ~stack[depth]
                    found, counts[query] = found + 1, counts[query] + 1
                    continue
                split = first + stack[depth]
                cell = cells[splits[split, COLUMN], first_query + query]
                subset = splits[split, SUBSET]
                for side in range(2):
                    is_open = cell == FREE
                    if cell >= FIRST_REGION:
                        for byte in range(SUBSET_BYTES):
                            codes = subsets[subset, byte] ^ (255 * (1 - side))
                            is_open |= regions[cell - FIRST_REGION, byte] & codes != 0
                    elif cell > FREE:
                        is_open = contains(subsets, subset, cell) == side
                    stack[depth] = splits[split, LEFT + side]
                    depth += is_open
    return len(counts)


class Effort(NamedTuple):
    """The effective sample size to reach for a query, and the most to spend on that, in whole rows drawn."""

    enough: Array | int
    most: Array | int

    @classmethod
    def for_draws(cls, counts: Array | int) -> "Effort":
        return cls(32 + counts, 1024 + 7 * counts)

    def rescue(self, space: Space, queries: int) -> "Effort":
        """Allow more effort for queries that fall far short; less if they are many, whose errors cancel."""
        enough = np.minimum(self.enough, _FAITHFUL)
        affordable = _RESCUE_CELLS // (len(space.bins) + 48)
        return Effort(enough, np.minimum(_RESCUE_COST * enough, affordable // int(queries**1.5)))

    def queries_at_once(self, space: Space) -> int:
        return max(1, int(_MOST_CELLS / np.mean(self.most) / (len(space.bins) + 48)))


def log_sums(log_weights: Floats, group: Array, groups: int) -> Floats:
    """Compute the logarithm of each group's total weight."""
    peak = np.full(groups, _NOTHING)
    np.maximum.at(peak, group, log_weights)
    with np.errstate(divide="ignore"):
        return np.asarray(peak + np.log(np.bincount(group, np.exp(log_weights - peak[group]), groups)))


def log_shares(log_weights: Floats, log_totals: Floats) -> Floats:
    """Divide weights by their totals, in logarithms, with 0 / 0 = 0."""
    return log_weights - np.maximum(log_totals, _NOTHING)


def tempering(forest: Forest, pairs: Pairs, log_weights: Floats, queries: int) -> Floats:
    """Compute what to add to each pair's log-weight so that the trees count more alike.

    Given many cells, one tree is far likelier than the others, mostly by chance. For a single guess, an
    average over the trees errs less than that tree does.
    """
    trees = len(forest.trees)
    group = pairs.query * trees + forest.tree_of_leaf[pairs.leaf]
    of_tree = log_sums(log_weights, group, queries * trees)[group]
    return np.where(np.isfinite(of_tree), (_TEMPER - 1) * of_tree, 0)


def choose(group: Longs, shares: Floats, wanted: Longs, variates: Floats) -> Longs:
    """Pick in each wanted group the item on which a variate in [0, 1) falls. A group's shares sum to 1."""
    order = np.flatnonzero(shares > 0)
    order = order[np.argsort(group[order], kind="stable")]
    first = offsets(np.bincount(group[order], minlength=1))
    cumulative = np.append(0, np.cumsum(shares[order]))
    chosen = np.searchsorted(cumulative, cumulative[first[wanted]] + variates, "right") - 1
    return np.asarray(order[chosen.clip(first[wanted], first[wanted + 1] - 1)])


@dataclass
class Posterior(ABC):
    """The distribution of rows under each query of some evidence."""

    exact: ClassVar[bool] = True  # If not, `effort` says how closely it is estimated.
    _space: Space
    _leaves: Any
    _evidence: Evidence
    _pairs: Pairs
    _rng: np.random.Generator

    @staticmethod
    def positional_columns(space: Space) -> list[int]:
        """List the columns in which a fixed cell's position matters, and not only its bin."""
        return []

    @abstractmethod
    def log_marginal(self, effort: Effort) -> Floats:
        """Compute the log-probability of each query's bins and regions."""

    def weighted(self, effort: Effort) -> Weighted:
        """Draw weighted rows for each query, from which to make a best guess."""
        count = 2 * int(effort.enough)
        query, drawn = self._draw_to_guess(np.full(len(self._evidence), count))
        return Weighted(query, *drawn, np.full(len(query), 1 / count))

    def _draw_to_guess(self, counts: Longs) -> tuple[Longs, Drawn]:
        return self.draw(counts)

    @abstractmethod
    def draw(self, counts: Longs) -> tuple[Longs, Drawn]:
        """Draw `counts` rows for each query that is possible. Returns each row's query, and the rows."""
