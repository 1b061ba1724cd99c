"""Linked leaves given evidence: sequential importance sampling, resampling, then Metropolis moves.

A free cell is drawn from its tip. A fixed one multiplies the row's weight by its probability there. A
confined one is drawn from the part of its tip in the region, and multiplies the weight by that part's mass.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from arfsynth.core.arrays import Array, Codes, Floats, Ints, Longs, ranges
from arfsynth.core.kernels import borrow, kernel, subroutine
from arfsynth.core.streams import State, state_from, uniform
from arfsynth.forest.forde import evidence
from arfsynth.forest.forde.evidence import FIRST_REGION, FREE, Effort, Shares, Weighted, log_shares, log_sums
from arfsynth.forest.forde.leaves import Drawn
from arfsynth.forest.forde.linked.chains import FLOOR, Chains, LinkArrays, draw_codes, reach, score_codes
from arfsynth.forest.forde.linked.curves import curve_mass
from arfsynth.forest.forde.linked.leaves import LinkedLeaves, runs
from arfsynth.forest.forde.linked.tips import WHOLE

_EVEN_SHARE = 0.2  # Of new particles, spread over all leaves lest the first ones were unlucky.
_LEAST_COST = 0.25  # Of a particle, in whole chains: however short, it takes memory.
_SWEEPS = 2


@kernel
def walk_rows(
    chains: Chains,
    leaf: int,
    steps: int,
    first_row: int,
    cells: Ints,  # (columns, count)
    shares: Shares,
    redraw: bool,
    codes: Codes,  # (columns + 1, rows)
    log_weights: Floats,  # (rows,)
    state: State,
) -> None:
    """Take a run of rows, with these `cells`, some steps along one chain. Without `redraw`, only weigh."""
    count = cells.shape[1]
    # The free cells are listed at the front of `rows`, and the fixed ones at the back.
    rows = np.empty(count, np.int32)
    weights = log_weights[first_row:]
    variates, probabilities = np.empty(count), np.empty(count)
    for step in range(steps):
        column = chains.order[leaf, step]
        free = 0
        fixed = count
        link = reach(chains, leaf * chains.order.shape[1] + step, codes, first_row, count, False)
        drawn = codes[column, first_row:]
        for row in range(count):
            cell = cells[column, row]
            if cell == FREE:
                rows[free] = row
                variates[free] = uniform(state)
                free += 1
            elif cell < FIRST_REGION:
                fixed -= 1
                rows[fixed], drawn[row] = row, cell
        if free < fixed:
            _confine(link, cells[column], shares, redraw, state, drawn, weights)
        if redraw:
            draw_codes(link, rows[:free], variates, drawn)
        if fixed < count:
            score_codes(link, rows[fixed:], drawn, probabilities)
        for row in rows[fixed:]:
            weights[row] += math.log(probabilities[row])


@subroutine
def _confine(
    link: LinkArrays,
    cells: Ints,  # (rows,)
    shares: Shares,
    redraw: bool,
    state: State,
    codes: Codes,  # (rows,)
    log_weights: Floats,  # (rows,)
) -> None:
    """Weigh and draw the confined cells.

    A tip's *items* are its entries, and then the runs of codes that are alike in the region and the tilt.
    """
    link, state = borrow((link, state))
    first_entry, entry_codes, entry_ends, curves, edges, _, cuts, bands, tips, _, _, factors = link
    of_bin, run_stop = shares
    running, first_code, stop_code = np.empty(512), np.empty(512, np.int64), np.empty(512, np.int64)
    size = len(edges) - 1
    is_tilted = len(factors) > 0
    for row in range(len(tips)):
        if cells[row] < FIRST_REGION:
            continue
        region = cells[row] - FIRST_REGION
        tip = np.uint32(tips[row])
        total, items, end = 0.0, 0, 0.0
        for entry in range(first_entry[tip], first_entry[tip + 1]):
            own = entry_codes[entry]
            mass = (entry_ends[entry] - end) * ((1 - FLOOR) / WHOLE) * of_bin[region, own]
            total += mass * factors[bands[own], row] if is_tilted else mass
            running[items] = total
            first_code[items] = own
            stop_code[items] = own + 1
            items = items + 1
            end = float(entry_ends[entry])
        code = 0
        rest = (1 - FLOOR) * (1 - end / WHOLE) if len(curves) else 0.0
        while code < size:
            stop = min(run_stop[region, code], size)
            if of_bin[region, code] > 0:
                stop = min(stop, cuts[bands[code] + 1]) if is_tilted else stop
                total += of_bin[region, code] * _smooth(link, row, rest, code, stop)
                running[items], first_code[items], stop_code[items] = total, code, stop
                items += 1
            code = stop
        log_weights[row] += math.log(total) if total > 0 else -math.inf
        if not (redraw and total > 0):
            continue
        variate = uniform(state) * total
        item = 0
        while running[item] < variate and item < items - 1:
            item += 1
        code = first_code[item]
        stop = stop_code[item]
        while stop - code > 1:
            middle = (code + stop) // 2
            below, above = _smooth(link, row, rest, code, middle), _smooth(link, row, rest, middle, stop)
            code, stop = (code, middle) if uniform(state) * (below + above) < below else (middle, stop)
        codes[row] = code


@subroutine
def _smooth(link: LinkArrays, row: int, rest: float, code: int, stop: int) -> float:
    """Compute what a row's floor and curve (of share `rest`) give to a run of codes in one band."""
    mass = FLOOR * (link.marginal[stop] - link.marginal[code])
    if rest > 0 and mass > 0:
        rest *= link.factors[link.bands[code], row] if len(link.factors) else 1.0
        low, high = link.edges[code], link.edges[stop]
        mass += rest * curve_mass(link.curves, link.tips[row], link.etas[row], low, high)
    return float(mass)


class Particles(NamedTuple):
    """Weighted rows, which may be drawn only as far as their last evidence."""

    pair: Longs  # (particles,): the index of each one's query and leaf.
    codes: Codes  # (columns + 1, particles)
    shares: Floats  # (particles,): the weights, which sum to 1 in each query.
    log_marginal: Floats  # (queries,)
    effective: Floats  # (queries,): the effective sample size.


class LinkedPosterior(evidence.Posterior):
    exact = False
    _leaves: LinkedLeaves

    @cached_property
    def _step_of(self) -> Longs:
        """(leaves, columns): where each column stands in each leaf's chain."""
        return np.argsort(self._leaves.order, axis=1)

    def log_marginal(self, effort: Effort) -> Floats:
        return self._particles(effort).log_marginal

    def weighted(self, effort: Effort) -> Weighted:
        particles = self._particles(effort, for_guess=True)
        return Weighted(self._pairs.query[particles.pair], particles.codes[:-1], {}, particles.shares)

    def draw(self, counts: Longs) -> tuple[Longs, Drawn]:
        effort = Effort.for_draws(counts)
        particles = self._particles(effort, effort.rescue(self._space, len(counts)))
        counts = np.where(np.isfinite(particles.log_marginal), counts, 0)
        query = np.repeat(np.arange(len(counts)), counts)
        # Systematic resampling repeats a particle no more often than its weight demands.
        variates = (ranges(0 * counts, counts) + self._rng.random(len(counts))[query]) / counts[query]
        chosen = evidence.choose(self._pairs.query[particles.pair], particles.shares, query, variates)
        leaf = self._pairs.leaf[particles.pair[chosen]]
        codes = particles.codes.take(chosen, axis=1)
        codes = self._redraw(query, leaf, codes, 0.0)
        crowded = np.flatnonzero(((counts > 1) & (particles.effective < 4 * counts))[query])
        codes[:, crowded] = self._diversify(query[crowded], leaf[crowded], codes.take(crowded, axis=1))
        return query, Drawn(codes[:-1], {})

    def _particles(self, *efforts: Effort, for_guess: bool = False) -> Particles:
        """Add particles in rounds, until each query has enough for each effort or has used it up."""
        (query, leaf) = self._pairs
        queries = len(self._evidence)
        forest = self._space.forest
        more = np.broadcast_to(efforts[0].enough, queries)[query] // np.bincount(query)[query] + 2
        spent, log_sum, log_squares = np.zeros_like(more), *np.full((2, len(query)), -np.inf)
        steps = len(self._space.bins) if for_guess else self._last_evidence(query, leaf) + 1
        cost = np.maximum(steps / len(self._space.bins), _LEAST_COST)
        rounds: list[tuple[Longs, Codes, Floats]] = []
        while not rounds or more.any():
            pair = np.repeat(np.arange(len(query)), more)
            codes = np.zeros((len(self._space.bins) + 1, len(pair)), np.uint8)
            log_weights = self._walk(leaf[pair], self._evidence.cells, query[pair], codes, whole=for_guess)
            rounds.append((pair, codes, log_weights))
            spent += more
            log_sum = np.logaddexp(log_sum, log_sums(log_weights, pair, len(query)))
            log_squares = np.logaddexp(log_squares, log_sums(2 * log_weights, pair, len(query)))

            log_scale = np.log(forest.weights[leaf] / spent)
            if for_guess:
                log_scale += evidence.tempering(forest, self._pairs, log_scale + log_sum, queries)
            log_marginal = log_sums(log_scale + log_sum, query, queries)
            squares = np.exp(log_shares(2 * log_scale + log_squares, 2 * log_marginal[query]))
            effective = 1 / np.bincount(query, squares, queries).clip(1e-300)
            more = np.max([_allocate(query, spent, cost, squares, effective, one) for one in efforts], axis=0)
        pair, codes, log_weights = (np.concatenate(parts, axis=-1) for parts in zip(*rounds, strict=True))
        shares = np.exp(log_shares(log_weights + log_scale[pair], log_marginal[query[pair]]))
        return Particles(pair, codes, shares, log_marginal, effective)

    def _last_evidence(self, query: Longs, leaf: Ints) -> Longs:
        """Find the last step of each leaf's chain at which its query has evidence, or -1."""
        steps = np.where(self._evidence.cells[:, query] == FREE, -1, self._step_of[leaf].T)
        return np.asarray(steps.max(axis=0))

    def _diversify(self, query: Longs, leaf: Ints, codes: Codes) -> Codes:
        """Separate the copies of a particle, by moves that keep the conditional distribution as it is."""
        for _ in range(_SWEEPS if len(query) else 0):
            leaf = self._switch_tree(leaf, codes)
            rate = len(codes) ** -self._rng.random(len(query), np.float32)
            codes = self._redraw(query, leaf, codes, rate)
        return codes

    def _switch_tree(self, leaf: Ints, codes: Codes) -> Ints:
        """Offer each row another tree. Where that has the evidence early in its chain, rows move freely."""
        forest = self._space.forest
        cells = codes[:-1].astype(np.int32)
        tree = self._rng.integers(len(forest.trees), size=len(leaf))
        offered = np.empty_like(leaf)
        for index, first_leaf in enumerate(forest.trees.first_tip[:-1]):
            rows = np.flatnonzero(tree == index)
            offered[rows] = first_leaf + forest.trees.drop(index, codes.take(rows, axis=1))
        old, new = (
            np.log(forest.weights[of_row]) + self._walk_any(of_row, cells, codes, redraw=False)[1]
            for of_row in (leaf, offered)
        )
        return np.where(self._accepts(new, old), offered, leaf)

    def _redraw(self, query: Longs, leaf: Ints, codes: Codes, rate: Array | float) -> Codes:
        """Draw again all cells after the last evidence, and others at this rate, as a Metropolis move."""
        known = self._evidence.cells[:, query]
        again = self._last_evidence(query, leaf) < self._step_of[leaf].T
        if not np.any(rate):  # Nothing that has a weight changes.
            return self._walk_any(leaf, np.where(again, known, codes[:-1]), codes)[0]
        again |= (self._rng.random(known.shape, np.float32) < rate) | evidence.is_fixed(known)
        cells = np.where(again, known, codes[:-1])
        offered, new = self._walk_any(leaf, cells, codes)
        old = self._walk_any(leaf, cells, codes, redraw=False)[1]
        return np.where(self._accepts(new, old), offered, codes)

    def _accepts(self, new: Floats, old: Floats) -> Array:
        return new + self._rng.standard_exponential(len(new)) > old

    def _walk_any(self, leaf: Ints, cells: Ints, codes: Codes, redraw: bool = True) -> tuple[Codes, Floats]:
        """Walk rows that come in any order, each with its own cells."""
        order = np.argsort(leaf.astype(np.min_scalar_type(len(self._step_of))), kind="stable")
        walked = codes.take(order, axis=1)
        back = np.empty_like(order)
        log_weights = self._walk(leaf[order], cells, order, walked, whole=redraw, redraw=redraw)
        back[order] = np.arange(len(order))
        return walked.take(back, axis=1), log_weights[back]

    def _walk(
        self, leaves: Ints, cells: Ints, query: Longs, codes: Codes, whole: bool, redraw: bool = True
    ) -> Floats:
        """Fill in the codes of rows sorted by leaf, as far as their last evidence or for the whole chain."""
        log_weights = np.zeros(len(leaves))
        state = state_from(self._rng)
        chains, shares = self._leaves.chains, self._evidence.shares
        for leaf, start, stop in runs(leaves):
            of_run = cells.take(query[start:stop], axis=1)
            steps = len(cells) if whole else self._step_of[leaf, of_run.max(1) > FREE].max(initial=-1) + 1
            walk_rows(chains, leaf, int(steps), start, of_run, shares, redraw, codes, log_weights, state)
        return log_weights


def _allocate(
    query: Longs, spent: Longs, cost: Floats, squares: Floats, effective: Floats, effort: Effort
) -> Longs:
    """Allocate each pair's next particles. As with Neyman, most go where weights are large and cheap."""
    total = np.bincount(query, spent * cost, len(effective))
    wanted = np.minimum(total * np.clip(1.2 * effort.enough / effective, 1.5, 4), effort.most) - total
    wanted[(effective >= effort.enough) | (wanted < total / 8)] = 0
    merit = np.sqrt(squares * spent * cost)
    share = merit / np.bincount(query, merit).clip(1e-300)[query]
    share = (1 - _EVEN_SHARE) * share + _EVEN_SHARE / np.bincount(query)[query]
    return np.asarray(np.ceil(wanted[query] * share / cost), np.int64)
