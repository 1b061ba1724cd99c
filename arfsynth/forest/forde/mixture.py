"""Mixture leaves: a weighted sum of components, in each of which the columns are independent.

They are what the private fitter learns. Unlike a tree's leaves the components overlap, so they all lie
in the one leaf of a tree without splits.

The parameters of a mixture of products of histograms.

A mixture given evidence, exactly: each component's weight times the probability of each cell.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arfsynth.core.arrays import Array, Codes, Floats, Ints, Longs, offsets, require, require_range
from arfsynth.core.kernels import kernel
from arfsynth.core.streams import State, locate, state_from, uniform
from arfsynth.forest.forde.evidence import (
    FIRST_REGION,
    FREE,
    Effort,
    Evidence,
    Pairs,
    Posterior,
    Weighted,
    is_fixed,
)
from arfsynth.forest.forde.leaves import Drawn, Leaves, Observed, Space
from arfsynth.forest.trees import SUBSET_BYTES, Forest, Trees

LEAST_MASS = 1e-30
_MOST_COMPONENTS = 4096


def one_leaf() -> Forest:
    """The partition that a mixture lies in."""
    no_splits = Trees(
        np.zeros(1, np.int32), np.zeros((0, 4), np.int32), np.zeros((0, SUBSET_BYTES), np.uint8)
    )
    return Forest(no_splits, np.ones(1, np.int32))


@dataclass(frozen=True)
class MixtureLeaves(Leaves):
    """q(x) = Σ over components k of weight(k) · Π over columns j of q(x_j | k)."""

    weights: Floats
    sizes: Longs
    """The number of codes of each column."""
    masses: NDArray[np.float32]
    """By code, with the columns end to end, and by component. They need not sum to 1."""

    def check(self, space: Space) -> None:
        require(len(space.forest.leaf_rows) == 1 and 0 < self.weights.size <= _MOST_COMPONENTS, "mixture")
        require(self.sizes.tolist() == [bins.size for bins in space.bins], "mixture")
        require_range(self.weights, (self.weights.size,), LEAST_MASS, 1, "mixture")
        require_range(self.masses, (self.sizes.sum(), self.weights.size), 0, 1, "mixture")
        seen = np.concatenate([bins.rows > 0 for bins in space.bins])
        require((self.masses >= LEAST_MASS) == seen[:, None], "mixture")

    @cached_property
    def prior(self) -> Floats:
        return np.asarray(self.weights / self.weights.sum())

    @cached_property
    def histograms(self) -> list[Floats]:
        """For each column, q(code | component), by code and component."""
        masses = np.where(self.masses >= LEAST_MASS, self.masses, 0).astype(np.float64)
        return [part / part.sum(axis=0) for part in np.split(masses, np.cumsum(self.sizes)[:-1])]

    def draw(self, space: Space, leaves: Ints, rng: np.random.Generator) -> Drawn:
        """Each row follows the mixture. Those of a component are stratified, which steadies the shares."""
        counts, state = rng.multinomial(len(leaves), self.prior), state_from(rng)
        codes = np.empty((len(self.sizes), len(leaves)), np.uint8)
        for column, cumulative in enumerate(self._cumulative):
            _draw_stratified(cumulative, offsets(counts), state, codes[column])
        return Drawn(codes, {})

    def draw_from(self, components: Array, rng: np.random.Generator) -> Codes:
        """A row from each of these components."""
        codes = np.empty((len(self.sizes), len(components)), np.uint8)
        for column, cumulative in enumerate(self._cumulative):
            draw_codes(cumulative, components.astype(np.int64), state_from(rng), codes[column])
        return codes

    def log_terms(self, space: Space, leaves: Ints, rows: Observed, order: Array) -> Floats:
        """Each column's term is its probability given the columns before it."""
        terms, cells = np.empty((space.modelled, len(order))), rows.codes.take(order, axis=1)
        _chain(self.prior, self._stacked, offsets(self.sizes), cells, terms)
        return np.log(terms, out=terms)

    @cached_property
    def _stacked(self) -> Floats:
        return np.vstack(self.histograms)

    @cached_property
    def _cumulative(self) -> list[Floats]:
        return [cumulate(histogram.T) for histogram in self.histograms]


def cumulate(masses: Floats) -> Floats:
    """The running sums of each row of (distributions, codes), from 0."""
    sums = np.zeros((len(masses), masses.shape[1] + 1))
    np.cumsum(masses, axis=1, out=sums[:, 1:])
    return sums


@kernel
def draw_codes(cumulative: Floats, distributions: Longs, state: State, codes: Codes) -> None:
    """Fill `codes` (rows) from the row of `cumulative` (distributions, codes + 1) that each row names."""
    for row in range(len(codes)):
        sums = cumulative[distributions[row]]
        codes[row] = locate(sums, 0, len(sums) - 1, uniform(state) * sums[-1])


@kernel
def _draw_stratified(cumulative: Floats, first_row: Longs, state: State, codes: Codes) -> None:
    """Give the m rows of each component one code from each m-th of its distribution, in random order."""
    for component in range(len(cumulative)):
        sums, first = cumulative[component], first_row[component]
        count = first_row[component + 1] - first
        for stratum in range(count):
            other = first + min(int(uniform(state) * (stratum + 1)), stratum)  # An inside-out shuffle.
            codes[first + stratum] = codes[other]
            codes[other] = locate(sums, 0, len(sums) - 1, (stratum + uniform(state)) / count * sums[-1])


@kernel
def _chain(prior: Floats, histograms: Floats, first_code: Longs, codes: Codes, terms: Floats) -> None:
    """Fill `terms` (columns, rows) for `codes` (columns, rows). `histograms` is (all codes, components)."""
    posterior = np.empty(len(prior))
    for row in range(codes.shape[1]):
        posterior[:] = prior
        total = 1.0
        for column in range(len(terms)):
            likelihoods, scale = histograms[first_code[column] + codes[column, row]], 1 / total
            for component in range(len(prior)):
                posterior[component] *= likelihoods[component] * scale
            total = terms[column, row] = posterior.sum()


_QUERIES_AT_ONCE = 2048


class MixturePosterior(Posterior):
    def __init__(
        self, space: Space, leaves: Any, evidence: Evidence, pairs: Pairs, rng: np.random.Generator
    ) -> None:
        super().__init__(space, leaves, evidence, pairs, rng)
        self._mixture: MixtureLeaves = leaves
        self._known = np.flatnonzero(evidence.cells.max(axis=1) > FREE).tolist()
        self._runs = [slice(s, s + _QUERIES_AT_ONCE) for s in range(0, len(evidence), _QUERIES_AT_ONCE)]

    def log_marginal(self, effort: Effort) -> Floats:
        return np.concatenate([self._weigh(run)[1] for run in self._runs])

    def weighted(self, effort: Effort) -> Weighted:
        count = 2 * int(effort.enough)
        query, drawn = self.draw(np.full(len(self._evidence), count))
        return Weighted(query, *drawn, np.full(len(query), 1 / count))

    def draw(self, counts: Longs) -> tuple[Longs, Drawn]:
        queries, components = [], []
        for run in self._runs:
            shares, log_totals = self._weigh(run)
            possible = np.flatnonzero(np.isfinite(log_totals))
            rows = self._rng.multinomial(counts[run][possible], shares[possible])
            query, component = np.nonzero(rows)
            queries.append(np.repeat(run.start + possible[query], rows[query, component]))
            components.append(np.repeat(component, rows[query, component]))
        query, component = np.concatenate(queries), np.concatenate(components)
        codes = self._mixture.draw_from(component, self._rng)
        for column in self._known:
            cells = self._evidence.cells[column, query]
            codes[column] = np.where(is_fixed(cells), cells, codes[column])
            confined = np.flatnonzero(cells >= FIRST_REGION)
            codes[column, confined] = self._confined(column, cells[confined], component[confined])
        return query, Drawn(codes, {})

    def _weigh(self, run: slice) -> tuple[Floats, Floats]:
        """For a run of queries, the components' shares (queries, components), and the log of their total."""
        cells = self._evidence.cells[:, run]
        shares, log_totals = np.tile(self._mixture.prior, (cells.shape[1], 1)), np.zeros(cells.shape[1])
        for column in self._known:
            distinct, which = np.unique(cells[column], return_inverse=True)
            shares *= (self._allowed(column, distinct) @ self._mixture.histograms[column])[which]
            totals = shares.sum(axis=1)
            shares /= np.where(totals > 0, totals, 1)[:, None]
            with np.errstate(divide="ignore"):
                log_totals += np.log(totals)
        return shares, log_totals

    def _allowed(self, column: int, cells: Longs) -> Floats:
        """By cell and code, the share of the code's bin that the cell allows."""
        size = self._mixture.sizes[column]
        allowed = ((cells[:, None] == np.arange(size)) | (cells[:, None] == FREE)).astype(np.float64)
        confined = cells >= FIRST_REGION
        allowed[confined] = self._evidence.shares.of_bin[cells[confined] - FIRST_REGION, :size]
        return np.asarray(allowed)

    def _confined(self, column: int, cells: Longs, components: Longs) -> Longs:
        """A code for each row, from its component's histogram within its region."""
        count = len(self._mixture.prior)
        pairs, which = np.unique(cells.astype(np.int64) * count + components, return_inverse=True)
        masses = self._allowed(column, pairs // count) * self._mixture.histograms[column].T[pairs % count]
        codes = np.empty(len(cells), np.uint8)
        draw_codes(cumulate(masses), which, state_from(self._rng), codes)
        return codes.astype(np.int64)
