"""Kernel leaves: independent columns, each with a smoothed sparse histogram. Their posterior is exact.

A Dirichlet prior adds `smoothing` rows, shared out like the column's marginal within the leaf's bounds.
A number's rows are also blurred by an Epanechnikov kernel over its quantiles, cut off at those bounds.
Levels, missing and point masses have no width on that axis, and stay as they are.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from arfsynth.core import arrays
from arfsynth.core.arrays import Bytes, Codes, Floats, Ints, Longs, offsets, require, require_range
from arfsynth.core.kernels import borrow, kernel, subroutine
from arfsynth.core.settings import ModelSettings
from arfsynth.core.streams import State, locate, state_from, uniform
from arfsynth.forest.forde import evidence
from arfsynth.forest.forde.evidence import FIRST_REGION, Effort, Shares, choose, is_fixed, log_sums, tempering
from arfsynth.forest.forde.family import Family, Fitting, ForestPlan
from arfsynth.forest.forde.leaves import Drawn, Leaves, Observed, Partition, Space, Training
from arfsynth.forest.trees import SUBSET_BYTES, Forest, TreeArrays, contains, fill_bounds

ELSEWHERE = 255
"""What is drawn for the rows of a leaf that its histogram leaves out."""
_MOST_CELLS = 100_000  # Leaves × columns in a tree.
_BANDWIDTHS = np.array([0, 0.005, 0.01, 0.02, 0.04, 0.08, 0.15, 0.25, 0.4, 0.7])
_BANDWIDTH_ROWS = 10_000
_NUMERIC_SMOOTHING = 1e-4  # Just enough to keep the density finite where a Gaussian underflows.


class Histograms(NamedTuple):
    """`KernelLeaves` as kernels read it."""

    leaf_rows: Ints  # (leaves,)
    first_entry: Longs  # (leaves × columns + 1,)
    entry_codes: Codes  # (entries,)
    entry_rows: Ints  # (entries,)
    smoothing: Floats  # (columns,)
    bandwidths: Floats  # (columns,)
    sizes: Longs  # (columns,)
    marginals: Floats  # (columns, 257): each code's share of all rows.
    quantiles: Floats  # (columns, 257): where each code's bin starts on the kernel's axis.
    first_code: Codes  # (leaves, columns): where the leaf's bounds start, missing aside.
    last_code: Codes  # (leaves, columns)
    admitted_share: arrays.Singles  # (leaves, columns): the marginal's share inside the leaf's bounds.


@kernel
def summarise_bounds(histograms: Histograms, tree: TreeArrays) -> None:
    """Fill in the last three fields of `histograms` for the leaves of one tree."""
    histograms, tree = borrow((histograms, tree))
    bounds = np.empty((len(histograms.sizes), SUBSET_BYTES), np.uint8)
    for leaf in range(tree.first_leaf, tree.first_leaf + len(tree.splits) + 1):
        fill_bounds(tree, leaf, bounds)
        for column, size in enumerate(histograms.sizes):
            first = size - 1
            last = 0
            share = histograms.marginals[column, 0] * contains(bounds, column, 0)
            for code in range(1, size):
                if contains(bounds, column, code):
                    first = min(first, code)
                    last = code
                    share = share + histograms.marginals[column, code]
            histograms.first_code[leaf, column] = first
            histograms.last_code[leaf, column] = last
            histograms.admitted_share[leaf, column] = share


@kernel
def draw_rows(
    histograms: Histograms, tree: TreeArrays, leaves: Ints, first_row: int, codes: Codes, state: State
) -> None:
    """Draw `codes` (columns, rows), from `first_row` on, from these leaves of one tree."""
    histograms, tree, state = borrow((histograms, tree, state))
    bounds = np.empty((len(codes), SUBSET_BYTES), np.uint8)
    for row, leaf in enumerate(leaves):
        if row == 0 or leaf != leaves[row - 1]:
            fill_bounds(tree, leaf, bounds)
        for column in range(len(codes)):
            variate = uniform(state) * (histograms.leaf_rows[leaf] + histograms.smoothing[column])
            if variate < histograms.leaf_rows[leaf]:
                code = _draw_from_rows(histograms, leaf, column, variate, state)
            else:
                code = _draw_from_prior(histograms, bounds, leaf, column, state)
            codes[column, first_row + row] = code


@subroutine
def _draw_from_rows(histograms: Histograms, leaf: int, column: int, variate: float, state: State) -> int:
    cell = leaf * len(histograms.sizes) + column
    quantiles = histograms.quantiles[column]
    for entry in range(histograms.first_entry[cell], histograms.first_entry[cell + 1]):
        variate -= histograms.entry_rows[entry]
        if variate < 0:
            code = np.int64(histograms.entry_codes[entry])
            bandwidth = histograms.bandwidths[column]
            if bandwidth == 0 or quantiles[code] == quantiles[code + 1]:
                return int(code)
            first, stop = code_range(histograms, leaf, column)
            low = share_below(quantiles, code, bandwidth, first)
            high = share_below(quantiles, code, bandwidth, stop)
            offset = 2 * math.sin(math.asin(2 * (low + uniform(state) * (high - low)) - 1) / 3)
            middle = (quantiles[code] + quantiles[code + 1]) / 2
            return locate(quantiles, first, stop, middle + bandwidth * offset)
    return ELSEWHERE


@subroutine
def _draw_from_prior(histograms: Histograms, bounds: Bytes, leaf: int, column: int, state: State) -> int:
    variate = uniform(state) * histograms.admitted_share[leaf, column]
    chosen = 0
    for code in range(histograms.sizes[column]):
        if variate >= 0 and histograms.marginals[column, code] > 0 and contains(bounds, column, code):
            variate = variate - histograms.marginals[column, code]
            chosen = code
    return chosen


@kernel
def probabilities(
    histograms: Histograms, column: int, leaves: Ints, codes: Codes, left_out: int, out: Floats
) -> None:
    """Fill `out` (rows,) with each code's probability in its leaf, less `left_out` rows that hold it."""
    histograms = borrow(histograms)
    quantiles = histograms.quantiles[column]
    bandwidth = histograms.bandwidths[column]
    for row, leaf in enumerate(leaves):
        code = np.int64(codes[row])
        cell = leaf * len(histograms.sizes) + column
        first, stop = code_range(histograms, leaf, column)
        prior = histograms.marginals[column, code] / histograms.admitted_share[leaf, column]
        rows = histograms.smoothing[column] * prior
        for entry in range(histograms.first_entry[cell], histograms.first_entry[cell + 1]):
            source = np.int64(histograms.entry_codes[entry])
            weight = histograms.entry_rows[entry] - left_out * (source == code)
            if bandwidth == 0 or quantiles[source] == quantiles[source + 1]:
                rows += weight * (source == code)
                continue
            inside = share_between(quantiles, source, bandwidth, code, code + 1)
            if inside > 0:
                rows += weight * inside / share_between(quantiles, source, bandwidth, first, stop)
        out[row] = rows / (histograms.leaf_rows[leaf] - left_out + histograms.smoothing[column])


@subroutine
def share_below(quantiles: Floats, source: arrays.Index, bandwidth: float, code: arrays.Index) -> float:
    """Integrate the kernel around bin `source` up to bin `code`."""
    middle = (quantiles[source] + quantiles[source + 1]) / 2
    offset = min(max((quantiles[code] - middle) / bandwidth, -1.0), 1.0)
    return float(0.5 + 0.75 * offset - 0.25 * offset**3)


@subroutine
def share_between(
    quantiles: Floats, source: arrays.Index, bandwidth: float, first: arrays.Index, stop: arrays.Index
) -> float:
    return share_below(quantiles, source, bandwidth, stop) - share_below(quantiles, source, bandwidth, first)


@subroutine
def code_range(histograms: Histograms, leaf: int, column: int) -> tuple[arrays.Index, arrays.Index]:
    return np.int64(histograms.first_code[leaf, column]), histograms.last_code[leaf, column] + 1


@kernel
def confine(
    histograms: Histograms,
    tree: TreeArrays,
    column: int,
    leaves: Ints,  # (count,)
    regions: Ints,  # (count,)
    shares: Shares,
    masses: Floats,  # (count,)
    codes: Codes,  # (count,) or (0,)
    state: State,
) -> None:
    """Fill in each region's mass in its leaf of one tree and, unless `codes` is empty, draw a code there."""
    histograms, tree = borrow((histograms, tree))
    columns = len(histograms.sizes)
    size = histograms.sizes[column]
    of_bin = shares.of_bin
    quantiles = histograms.quantiles[column]
    bandwidth = histograms.bandwidths[column]
    bounds = np.empty((columns, SUBSET_BYTES), np.uint8)
    rows = np.zeros(256)
    for index, leaf in enumerate(leaves):
        if index == 0 or leaf != leaves[index - 1]:
            fill_bounds(tree, leaf, bounds)
            prior = histograms.smoothing[column] / histograms.admitted_share[leaf, column]
            for code in range(size):
                rows[code] = prior * histograms.marginals[column, code] * contains(bounds, column, code)
            first, stop = code_range(histograms, leaf, column)
            cell = leaf * columns + column
            for entry in range(histograms.first_entry[cell], histograms.first_entry[cell + 1]):
                source = np.int64(histograms.entry_codes[entry])
                weight = histograms.entry_rows[entry]
                if bandwidth == 0 or quantiles[source] == quantiles[source + 1]:
                    rows[source] += weight
                    continue
                low = share_below(quantiles, source, bandwidth, first)
                whole = share_below(quantiles, source, bandwidth, stop) - low
                for code in range(first, stop):
                    high = share_below(quantiles, source, bandwidth, code + 1)
                    rows[code] += weight * (high - low) / whole
                    low = high
        total = 0.0
        for code in range(size):
            total += rows[code] * of_bin[regions[index], code]
        masses[index] = total / (histograms.leaf_rows[leaf] + histograms.smoothing[column])
        if len(codes):
            variate = uniform(state) * total
            for code in range(size):
                inside = rows[code] * of_bin[regions[index], code]
                if variate >= 0 and inside > 0:
                    variate = variate - inside
                    codes[index] = code


@dataclass(frozen=True)
class KernelLeaves(Leaves):
    """The rows of each code in each leaf, and how they are smoothed."""

    entry_counts: Ints  # (leaves, columns)
    entry_codes: Codes
    entry_rows: Ints
    smoothing: Floats  # (columns,)
    bandwidths: Floats  # (columns,)

    def check(self, space: Space) -> None:
        require(self.rows_left_out(space) == 0, "histograms")

    def rows_left_out(self, space: Space) -> arrays.Array:
        """Count the rows (leaves, columns) that no entry counts. Raises ValueError for unsound entries."""
        leaf_rows = space.forest.leaf_rows
        sizes = np.array([bins.size for bins in space.bins], np.uint8)
        require_range(self.smoothing, sizes.shape, 1e-9, 1e9, "smoothing")
        require_range(self.bandwidths, sizes.shape, 0, 1, "bandwidths")
        require_range(self.entry_counts, (len(leaf_rows), len(sizes)), 0, sizes, "histograms")
        require_range(self.entry_rows, (self.entry_counts.sum(),), 1, 2**31, "histograms")
        limits = np.repeat(np.tile(sizes, len(leaf_rows)), self.entry_counts.ravel())
        require_range(self.entry_codes, limits.shape, 0, limits - 1, "histograms")
        counted = np.diff(offsets(self.entry_rows)[offsets(self.entry_counts.ravel())])
        return np.asarray(leaf_rows[:, None] - counted.reshape(self.entry_counts.shape))

    def draw(self, space: Space, leaves: Ints, rng: np.random.Generator) -> Drawn:
        codes = np.empty((len(space.bins), len(leaves)), np.uint8)
        state = state_from(rng)
        for tree, rows in space.forest.by_tree(leaves):
            draw_rows(self.histograms(space), tree, leaves[rows], rows.start, codes, state)
        return Drawn(codes, {})

    def log_terms(self, space: Space, leaves: Ints, rows: Observed, order: arrays.Array) -> Floats:
        terms = np.empty((space.modelled, len(leaves)))
        for column, term in enumerate(terms):
            probabilities(self.histograms(space), column, leaves, rows.codes[column].take(order), 0, term)
        return np.log(terms, out=terms)

    def histograms(self, space: Space) -> Histograms:
        """Combine the parameters with what follows from their space. The result is cached."""
        if "_histograms" in vars(self):
            return cast(Histograms, vars(self)["_histograms"])
        forest, shape = space.forest, self.entry_counts.shape
        marginals, quantiles = np.zeros((2, len(space.bins), 257))
        for column, bins in enumerate(space.bins):
            marginals[column, : bins.size] = bins.rows / bins.rows.sum()
            spread = np.cumsum(bins.rows * bins.spread)
            quantiles[column, 1 : bins.size + 1] = spread / max(spread[-1], 1)
        entries = offsets(self.entry_counts.ravel()), self.entry_codes, self.entry_rows
        sizes = np.array([bins.size for bins in space.bins], np.int64)
        by_column: list[Any] = [self.smoothing, self.bandwidths, sizes, marginals, quantiles]
        bounds: list[Any] = [np.empty(shape, dtype) for dtype in (np.uint8, np.uint8, np.float32)]
        histograms = Histograms(forest.leaf_rows, *entries, *by_column, *bounds)
        for tree in forest.arrays:
            summarise_bounds(histograms, tree)
        vars(self)["_histograms"] = histograms
        return histograms


class Tree(NamedTuple):
    """One tree of a partition."""

    forest: Forest
    members: Ints

    @property
    def leaves(self) -> Ints:
        """The leaf of each member."""
        return np.repeat(np.arange(len(self.forest.leaf_rows), dtype=np.int32), self.forest.leaf_rows)


def plan_independent(settings: ModelSettings, trees: int, rows: int, columns: int) -> ForestPlan:
    """Plan deep trees, as in the paper. Each of their many splits is chosen from few rows."""
    min_leaf = settings.min_leaf or max(5, rows * columns // _MOST_CELLS)
    min_leaf = max(min_leaf, settings.min_rows or 1, settings.k if settings.protect else 1)
    return ForestPlan(columns, trees, min_leaf, min_leaf, max(math.isqrt(columns), 2), rows, rows, 128)


def fit_kernel(fitting: Fitting, partition: Partition, seed: np.random.SeedSequence) -> KernelLeaves:
    """Count each leaf's codes, and choose each column's bandwidth on the first tree."""
    training, settings, plan, executor, progress = fitting
    counted = executor.map(count_codes, trees_of(partition), training, settings.smoothing, ())
    leaves = join_counts(list(progress.track(counted, "FORDE", plan.trees)))
    if settings.bandwidth is not None:
        return replace(leaves, bandwidths=np.full(plan.columns, settings.bandwidth))
    chosen = executor.map(_choose_bandwidths, [next(trees_of(partition))], training, settings.smoothing)
    return replace(leaves, bandwidths=next(chosen))


def trees_of(partition: Partition) -> Iterator[Tree]:
    return (Tree(partition.forest.only(tree), members) for tree, members in enumerate(partition.members))


def count_codes(tree: Tree, training: Training, smoothing: float, numeric: Sequence[int]) -> KernelLeaves:
    """Count one tree's codes by leaf, leaving out the finite values of the `numeric` columns."""
    codes = training.codes.take(tree.members, axis=1)
    columns = len(training.bins)
    for column in numeric:
        codes[column, training.bins[column].finite[codes[column]]] = ELSEWHERE
    keys = (tree.leaves.astype(np.int64) * columns + np.arange(columns)[:, None]) * 256 + codes
    keys, rows = np.unique(keys[codes != ELSEWHERE], return_counts=True)
    counts = np.bincount(keys >> 8, minlength=len(tree.forest.leaf_rows) * columns).reshape(-1, columns)
    priors = np.where(np.isin(np.arange(columns), numeric), _NUMERIC_SMOOTHING, smoothing)
    entries = counts.astype(np.int32), keys.astype(np.uint8), rows.astype(np.int32)
    return KernelLeaves(*entries, priors, np.zeros(columns))


def join_counts(parts: Sequence[KernelLeaves]) -> KernelLeaves:
    names = ("entry_counts", "entry_codes", "entry_rows")
    return replace(parts[0], **{name: np.concatenate([getattr(p, name) for p in parts]) for name in names})


def _choose_bandwidths(tree: Tree, training: Training, smoothing: float) -> Floats:
    """Choose for each column the bandwidth with the best leave-one-out likelihood."""
    space = Space(tree.forest, training.bins, training.modelled)
    histograms = count_codes(tree, training, smoothing, ()).histograms(space)
    stride = len(tree.members) // _BANDWIDTH_ROWS + 1
    leaves = tree.leaves[::stride].copy()
    members = tree.members[::stride]
    likelihoods = np.zeros((len(_BANDWIDTHS), len(training.bins)))
    found = np.empty(len(leaves))
    for bandwidth, of_bandwidth in zip(_BANDWIDTHS, likelihoods, strict=True):
        histograms.bandwidths[:] = bandwidth
        for column in np.flatnonzero(training.ordered).tolist():
            probabilities(histograms, column, leaves, training.codes[column].take(members), 1, found)
            of_bandwidth[column] = np.log(found).sum()
    return np.asarray(_BANDWIDTHS[likelihoods.argmax(axis=0)])


@dataclass
class KernelPosterior(evidence.Posterior):
    def __post_init__(self) -> None:
        self._histograms = self._leaves.histograms(self._space)
        self._log_weights = np.log(self._space.forest.weights[self._pairs.leaf])
        for column in self._evidence.known_columns:
            self._weigh(column)

    def log_marginal(self, effort: Effort) -> Floats:
        return log_sums(self._log_weights, self._pairs.query, len(self._evidence))

    def _draw_to_guess(self, counts: Longs) -> tuple[Longs, Drawn]:
        evening = tempering(self._space.forest, self._pairs, self._log_weights, len(counts))
        return self._draw(self._log_weights + evening, counts)

    def draw(self, counts: Longs) -> tuple[Longs, Drawn]:
        return self._draw(self._log_weights, counts)

    def _weigh(self, column: int) -> None:
        """Multiply each pair's weight by the probability of its query's cell in this column."""
        query, leaf = self._pairs
        cells = self._evidence.cells[column, query]
        if len(fixed := np.flatnonzero(is_fixed(cells))):
            self._log_weights[fixed] += self._log_fixed(column, query[fixed], leaf[fixed])
        confined = np.flatnonzero(cells >= FIRST_REGION)
        with np.errstate(divide="ignore"):
            self._log_weights[confined] += np.log(self._masses(column, leaf[confined], cells[confined]))

    def _log_fixed(self, column: int, queries: Longs, leaves: Ints) -> Floats:
        """Compute the log-probability of each query's fixed cell in its leaf."""
        codes = self._evidence.cells[column, queries].astype(np.uint8)
        found = np.empty(len(leaves))
        probabilities(self._histograms, column, leaves, codes, 0, found)
        return np.log(found, out=found)

    def _masses(self, column: int, leaves: Ints, cells: Ints) -> Floats:
        """Compute the probability of each cell's region in its leaf."""
        return self._confine(column, leaves, cells, draw=False)[0]

    def _draw(self, log_weights: Floats, counts: Longs) -> tuple[Longs, Drawn]:
        pairs = self._pairs
        totals = log_sums(log_weights, self._pairs.query, len(counts))
        wanted = np.repeat(np.arange(len(counts)), np.where(np.isfinite(totals), counts, 0))
        shares = np.exp(evidence.log_shares(log_weights, totals[pairs.query]))
        chosen = np.sort(choose(pairs.query, shares, wanted, self._rng.random(len(wanted))))
        query = pairs.query[chosen]
        leaf = pairs.leaf[chosen]
        drawn = self._leaves.draw(self._space, leaf, self._rng)
        for column in self._evidence.known_columns:
            cells = self._evidence.cells[column, query]
            drawn.codes[column] = np.where(is_fixed(cells), cells, drawn.codes[column])
            self._draw_confined(column, np.flatnonzero(cells >= FIRST_REGION), leaf, cells, drawn)
        return query, drawn

    def _draw_confined(self, column: int, rows: Longs, leaves: Ints, cells: Ints, drawn: Drawn) -> None:
        """Draw one column of these rows again, from their regions."""
        drawn.codes[column, rows] = self._confine(column, leaves[rows], cells[rows], draw=True)[1]

    def _confine(self, column: int, leaves: Ints, cells: Ints, draw: bool) -> tuple[Floats, Codes]:
        """Compute the mass of each region in its leaf's histogram, and with `draw` a code from there."""
        state = state_from(self._rng)
        regions = cells - np.int32(FIRST_REGION)
        shares = self._evidence.shares
        masses = np.empty(len(leaves))
        codes = np.zeros(len(leaves) * draw, np.uint8)
        for tree, rows in self._space.forest.by_tree(leaves):
            of_tree = leaves[rows], regions[rows], shares, masses[rows], codes[rows]
            confine(self._histograms, tree, column, *of_tree, state)
        return masses, codes


FAMILY = Family(KernelLeaves, fit_kernel, KernelPosterior, default_trees=30, defaults=plan_independent)
