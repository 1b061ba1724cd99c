"""Mixture leaves, which the private fitter learns: a weighted sum of products of histograms.

Unlike a tree's leaves the components overlap, so they all lie in the one leaf of a tree without splits.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from arfsynth.core.arrays import Array, Codes, Floats, Ints, Longs, offsets, require, require_range
from arfsynth.core.kernels import kernel
from arfsynth.core.streams import State, locate, state_from, uniform
from arfsynth.forest.forde.evidence import FIRST_REGION, FREE, Effort, Posterior, is_fixed
from arfsynth.forest.forde.leaves import Drawn, Leaves, Observed, Space
from arfsynth.forest.trees import Forest, Trees

LEAST_MASS = 1e-30
_MOST_COMPONENTS = 4096
_RUN = 2048  # Queries that are weighed at once.


def one_leaf() -> Forest:
    """Make the partition that a mixture lies in."""
    return Forest(Trees.stump(), np.ones(1, np.int32))


@dataclass(frozen=True)
class MixtureLeaves(Leaves):
    """q(x) = Σ over components k of weight(k) · Π over columns j of q(x_j | k)."""

    weights: Floats
    sizes: Longs  # The number of codes of each column.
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
        """Draw from the mixture. The rows of a component are stratified, which steadies the shares."""
        counts = rng.multinomial(len(leaves), self.prior)
        state = state_from(rng)
        codes = np.empty((len(self.sizes), len(leaves)), np.uint8)
        for column, cumulative in enumerate(self.cumulative):
            _draw_stratified(cumulative, offsets(counts), state, codes[column])
        return Drawn(codes, {})

    def log_terms(self, space: Space, leaves: Ints, rows: Observed, order: Array) -> Floats:
        """Compute each column's log-probability given the columns before it."""
        terms = np.empty((space.modelled, len(order)))
        cells = rows.codes.take(order, axis=1)
        _chain(self.prior, self._stacked, offsets(self.sizes), cells, terms)
        return np.log(terms, out=terms)

    @cached_property
    def _stacked(self) -> Floats:
        return np.vstack(self.histograms)

    @cached_property
    def cumulative(self) -> list[Floats]:
        return [_cumulate(histogram.T) for histogram in self.histograms]


def _cumulate(masses: Floats) -> Floats:
    """Compute the running sums of each row of (distributions, codes), from 0."""
    sums = np.zeros((len(masses), masses.shape[1] + 1))
    np.cumsum(masses, axis=1, out=sums[:, 1:])
    return sums


@kernel
def _draw_codes(cumulative: Floats, distributions: Longs, state: State, codes: Codes) -> None:
    """Fill `codes` (rows) from the row of `cumulative` (distributions, codes + 1) that each row names."""
    for row in range(len(codes)):
        sums = cumulative[distributions[row]]
        codes[row] = locate(sums, 0, len(sums) - 1, uniform(state) * sums[-1])


@kernel
def _draw_stratified(cumulative: Floats, first_row: Longs, state: State, codes: Codes) -> None:
    """Give the m rows of each component one code from each m-th of its distribution, in random order."""
    for component in range(len(cumulative)):
        sums = cumulative[component]
        first = first_row[component]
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
            likelihoods = histograms[first_code[column] + codes[column, row]]
            scale = 1 / total
            for component in range(len(prior)):
                posterior[component] *= likelihoods[component] * scale
            total = terms[column, row] = posterior.sum()


class MixturePosterior(Posterior):
    _leaves: MixtureLeaves

    @property
    def _runs(self) -> list[slice]:
        return [slice(start, start + _RUN) for start in range(0, len(self._evidence), _RUN)]

    def log_marginal(self, effort: Effort) -> Floats:
        return np.concatenate([self._weigh(run)[1] for run in self._runs])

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
        codes = np.empty((len(self._leaves.sizes), len(component)), np.uint8)
        for column, cumulative in enumerate(self._leaves.cumulative):
            _draw_codes(cumulative, component, state_from(self._rng), codes[column])
        for column in self._evidence.known_columns:
            cells = self._evidence.cells[column, query]
            codes[column] = np.where(is_fixed(cells), cells, codes[column])
            confined = np.flatnonzero(cells >= FIRST_REGION)
            codes[column, confined] = self._confined(column, cells[confined], component[confined])
        return query, Drawn(codes, {})

    def _weigh(self, run: slice) -> tuple[Floats, Floats]:
        """Compute a run's posterior (queries, components), and each query's log-probability."""
        cells = self._evidence.cells[:, run]
        shares = np.tile(self._leaves.prior, (cells.shape[1], 1))
        log_totals = np.zeros(cells.shape[1])
        for column in self._evidence.known_columns:
            distinct, which = np.unique(cells[column], return_inverse=True)
            shares *= (self._allowed(column, distinct) @ self._leaves.histograms[column])[which]
            totals = shares.sum(axis=1)
            shares /= np.where(totals > 0, totals, 1)[:, None]
            with np.errstate(divide="ignore"):
                log_totals += np.log(totals)
        return shares, log_totals

    def _allowed(self, column: int, cells: Longs) -> Floats:
        """Compute the share of each code's bin that each cell allows, as (cells, codes)."""
        size = self._leaves.sizes[column]
        allowed = ((cells[:, None] == np.arange(size)) | (cells[:, None] == FREE)).astype(np.float64)
        confined = cells >= FIRST_REGION
        allowed[confined] = self._evidence.shares.of_bin[cells[confined] - FIRST_REGION, :size]
        return np.asarray(allowed)

    def _confined(self, column: int, cells: Longs, components: Longs) -> Longs:
        """Draw a code for each row from its component's histogram within its region."""
        count = len(self._leaves.prior)
        pairs, which = np.unique(cells.astype(np.int64) * count + components, return_inverse=True)
        masses = self._allowed(column, pairs // count) * self._leaves.histograms[column].T[pairs % count]
        codes = np.empty(len(cells), np.uint8)
        _draw_codes(_cumulate(masses), which, state_from(self._rng), codes)
        return codes.astype(np.int64)
