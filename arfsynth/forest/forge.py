"""FORGE: draw rows from a fitted forest and score them, with or without evidence.

The density is q(x) = 1/B Σ over trees of coverage(leaf of x) · q(x | leaf of x).
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from arfsynth.columns.bins import MISSING, Bins
from arfsynth.core.arrays import Array, Bools, Codes, Floats, Ints, Longs, distinct_rows, unique
from arfsynth.forest.forde import Posterior, posterior_of
from arfsynth.forest.forde.evidence import FIRST_REGION, FREE, Effort, Evidence, Weighted, is_fixed, prune
from arfsynth.forest.forde.leaves import Axis, Drawn, Leaves, Observed, Space

_SELDOM = 0.05  # Scoring this share of the rows twice costs less than one column does in all.
_GUESSING = Effort(96, 768)
_SCORING = Effort(256, 4096)
_MOST_SUMMED = 256
_SCORING_QUERIES = 1024  # Fewer queries than this share the effort of so many.


def forge_codes(space: Space, leaves: Leaves, count: int, rng: np.random.Generator) -> Drawn:
    """Draw rows, sorted by leaf: a tree uniformly, a leaf by its coverage, and a row from the leaf."""
    rows_by_leaf = rng.multinomial(count, space.forest.weights)
    return leaves.draw(space, np.repeat(np.arange(len(rows_by_leaf), dtype=np.int32), rows_by_leaf), rng)


def forge(space: Space, leaves: Leaves, count: int, rng: np.random.Generator) -> Drawn:
    """Draw shuffled rows, with a position in each bin."""
    codes, positions = forge_codes(space, leaves, count, rng).take(rng.permutation(count))
    for column, bins in enumerate(space.bins):
        if column not in positions:
            positions[column] = bins.draw(codes[column], rng)
    return Drawn(codes, positions)


def forge_given(space: Space, leaves: Leaves, context: Codes, rng: np.random.Generator) -> Drawn:
    """Draw a row for each of `context` (context columns, rows). Those columns get no positions."""
    trees = len(space.forest.trees)  # Each has one leaf.
    chosen = rng.integers(trees, size=context.shape[1:]).astype(np.int32)
    order = np.argsort(chosen, kind="stable")
    codes = np.empty((len(space.bins), len(order)), np.uint8)
    codes[:, order] = leaves.draw_given(space, chosen[order], context.take(order, axis=1), rng).codes
    drawn = range(space.context, len(codes))
    return Drawn(codes, {column: space.bins[column].draw(codes[column], rng) for column in drawn})


class Scores(NamedTuple):
    """How likely rows are."""

    log_density: Floats
    surprise: Floats | None
    """For each column, its negative log term averaged over the trees, if that was asked for."""


def log_density(space: Space, leaves: Leaves, rows: Observed, *, by_column: bool = False) -> Scores:
    """Score rows under the whole forest."""
    forest, drawn = space.forest, slice(space.context, None)
    total = np.full(rows.codes.shape[1], -np.inf)
    surprise = np.zeros(rows.codes.shape) if by_column else None
    needs = {column: share > -np.inf for column, (_, share) in rows.mixed.items()}
    for tree in range(len(forest.trees)):
        tips = forest.trees.drop(tree, rows.codes)
        order = np.argsort(tips.astype(np.min_scalar_type(forest.trees.sizes[tree])), kind="stable")
        reached = tips.take(order) + np.int32(forest.trees.first_tip[tree])
        terms = _terms(space._replace(modelled=len(rows.codes)), leaves, reached, rows, order, needs)
        in_tree = np.log(forest.weights).take(reached) + terms[drawn].sum(axis=0)
        total[order] = _log_add(total.take(order), in_tree) if tree else in_tree
        if surprise is not None:
            surprise[drawn, order] -= terms[drawn] / len(forest.trees)
    for column, binned in enumerate(rows.columns[drawn], space.context):  # What is the same in all trees.
        term = np.where(needs[column], 0, rows.mixed[column][0]) if column in needs else binned.log_in_bin
        total += term
        if surprise is not None:
            surprise[column] -= term
    return Scores(total + rows.log_weight, surprise)


def _terms(
    space: Space, leaves: Leaves, reached: Ints, rows: Observed, order: Longs, needs: dict[int, Bools]
) -> Floats:
    """Compute one tree's terms. A column that a law gives has one only in the rows that `needs` marks.

    Where those are few, they are scored apart.
    """
    needing = {
        column: np.flatnonzero(need.take(order) if need.any() else ()) for column, need in needs.items()
    }
    seldom = [column for column, places in needing.items() if len(places) < _SELDOM * len(order)]
    terms = leaves.log_terms(space, reached, rows._replace(unused=seldom), order)
    if apart := [column for column in seldom if len(needing[column])]:
        places = unique(np.concatenate([needing[column] for column in apart]))
        others = rows._replace(unused=set(range(len(terms))).difference(apart))
        own = leaves.log_terms(space, reached[places], others, order[places])
        terms[np.array(apart)[:, None], places] = own[apart]
    for column, places in needing.items():
        parts = *rows.mixed[column], rows.columns[column].log_in_bin
        point, share, in_bin = (part.take(order.take(places)) for part in parts)
        mixed = _log_add(point, terms[column].take(places) + share + in_bin)
        terms[column] = 0
        terms[column, places] = mixed
    return terms


def _log_add(a: Floats, b: Floats) -> Floats:
    """Compute `np.logaddexp` from functions that numpy vectorises, which is several times as fast."""
    high = np.maximum(a, b)
    with np.errstate(invalid="ignore"):  # Both may be -inf.
        return np.asarray(high + np.log(1 + np.exp(np.fmax(np.minimum(a, b) - high, -50))))


def draw(
    space: Space, leaves: Leaves, evidence: Evidence, counts: Longs, rng: np.random.Generator
) -> tuple[Longs, Drawn]:
    """Draw `counts` rows for each possible query. Returns the query of each row, sorted, and the rows.

    Fixed cells have their codes, but not their positions.
    """
    distinct, kind = _distinct(space, leaves, evidence)
    totals = np.bincount(kind, counts, len(distinct)).astype(np.int64)
    kinds, parts = [], []
    for run, part, posterior in _posteriors(space, leaves, distinct, Effort.for_draws(totals), rng):
        query, (codes, positions) = posterior.draw(totals[run])
        for column, bins in enumerate(space.bins):
            if column not in positions:
                positions[column] = _positions(bins, part, part.cells[column, query], codes[column], rng)
        kinds.append(run.start + query)
        parts.append(Drawn(codes, positions))
    # Deal each kind's rows out among its queries at random.
    drawn_kind = np.concatenate(kinds)
    shuffle = rng.permutation(len(drawn_kind))
    query = np.repeat(np.arange(len(kind)), counts * np.isin(kind, drawn_kind))
    dealt = np.empty_like(query)
    dealt[np.argsort(kind[query], kind="stable")] = shuffle[np.argsort(drawn_kind[shuffle], kind="stable")]
    return query, Drawn.join(parts).take(dealt)


def guess(space: Space, leaves: Leaves, evidence: Evidence, rng: np.random.Generator) -> tuple[Drawn, Bools]:
    """Guess each open cell: its mean, or else its mode. Also marks the queries that are possible.

    The trees are weighted more evenly than in the conditional distribution: see `evidence.tempering`.
    """
    distinct, kind = _distinct(space, leaves, evidence)
    parts, possible = [], []
    for _, part, posterior in _posteriors(space, leaves, distinct, _GUESSING, rng):
        rows = posterior.weighted(_GUESSING)
        guesses = [_guess(bins, column, part, rows, rng) for column, bins in enumerate(space.bins)]
        codes, positions = zip(*guesses, strict=True)
        parts.append(Drawn(np.array(codes), dict(enumerate(positions))))
        possible.append(np.bincount(rows.query, rows.weights, len(part)) > 0)
    return Drawn.join(parts).take(kind), np.concatenate(possible)[kind]


def log_marginal(space: Space, leaves: Leaves, evidence: Evidence) -> Floats:
    """Compute the log-density of each query's fixed cells and regions. An estimate is repeatable."""
    distinct, kind = _distinct(space, leaves, evidence)
    total = _summed(space, leaves, distinct)
    if total is None:
        effort = Effort(*(size * np.clip(_SCORING_QUERIES // len(distinct), 1, 32) for size in _SCORING))
        posteriors = _posteriors(space, leaves, distinct, effort, np.random.default_rng(0))
        total = np.concatenate([posterior.log_marginal(effort) for _, _, posterior in posteriors])
    total = total[kind]
    for column, binned in evidence.binned.items():
        total += np.where(is_fixed(evidence.cells[column]), binned.log_in_bin, 0)
    return np.asarray(total)


def _summed(space: Space, leaves: Leaves, evidence: Evidence) -> Floats | None:
    """Sum the density exactly over the bins of the free columns, or return None if those are many."""
    cells = evidence.cells[: space.modelled]
    free = (cells == FREE).all(axis=1)
    choices = [np.flatnonzero(space.bins[column].rows) for column in np.flatnonzero(free)]
    few = math.prod(map(len, choices)) <= _MOST_SUMMED
    others_free = (evidence.cells[space.modelled :] == FREE).all()
    if posterior_of(leaves).exact or not (few and is_fixed(cells[~free]).all() and others_free):
        return None
    codes = cells.astype(np.uint8)
    total = np.full(len(evidence), -np.inf)
    for choice in itertools.product(*choices):
        codes[free] = np.reshape(choice, (-1, 1))
        total = np.logaddexp(total, log_density(space, leaves, Observed(codes, ())).log_density)
    return total


def _distinct(space: Space, leaves: Leaves, evidence: Evidence) -> tuple[Evidence, Longs]:
    """Find the queries that the leaves can tell apart, and each query's index among those."""
    keys = list(evidence.cells)
    for column in posterior_of(leaves).positional_columns(space):
        if binned := evidence.binned.get(column):
            for detail in (binned.positions, binned.log_in_bin):
                keys.append(np.unique(detail, return_inverse=True)[1].astype(np.int32))
    examples, kind = distinct_rows(keys)
    return evidence.take(examples), kind


def _posteriors(
    space: Space, leaves: Leaves, evidence: Evidence, effort: Effort, rng: np.random.Generator
) -> Iterator[tuple[slice, Evidence, Posterior]]:
    for run, part, pairs in prune(space.forest, evidence, effort.queries_at_once(space)):
        yield run, part, posterior_of(leaves)(space, leaves, part, pairs, rng)


def _positions(bins: Bins, evidence: Evidence, cells: Ints, codes: Codes, rng: np.random.Generator) -> Array:
    """Draw a position inside each bin and, if the cell is confined, inside its region."""
    positions = bins.draw(codes, rng)
    confined = np.flatnonzero(cells >= FIRST_REGION)
    confined = confined[np.argsort(cells[confined], kind="stable")]
    for rows in np.split(confined, np.flatnonzero(np.diff(cells[confined])) + 1) if len(confined) else ():
        positions[rows] = evidence.regions[cells[rows[0]] - FIRST_REGION].draw(codes[rows], rng)
    return positions


def _guess(
    bins: Bins, column: int, evidence: Evidence, rows: Weighted, rng: np.random.Generator
) -> tuple[Codes, Array]:
    cells = evidence.cells[column]
    queries = len(evidence)
    codes = np.where(is_fixed(cells), cells, MISSING).astype(np.uint8)
    positions = np.zeros(queries, bins.low.dtype)
    used = np.flatnonzero(~is_fixed(cells)[rows.query] & (rows.weights > 0))
    query = rows.query[used]
    weights = rows.weights[used]
    drawn_codes = rows.codes[column, used]
    if column in rows.positions:
        drawn = rows.positions[column][used]
    else:
        drawn = _positions(bins, evidence, cells[query], drawn_codes, rng)

    on_line = bins.finite[drawn_codes] & bins.ordered
    mass = np.bincount(query, weights * on_line, queries)
    has_mean = mass >= 0.5
    if has_mean.any():
        sums = np.bincount(query[on_line], weights[on_line] * Axis(bins).of(drawn[on_line]), queries)
        positions[has_mean] = Axis(bins).position(sums[has_mean] / mass[has_mean])
        codes[has_mean] = bins.code_of(positions[has_mean])

    rest = np.flatnonzero(~has_mean[query] & ~on_line)
    if len(rest):
        examples, kind = distinct_rows([query[rest], drawn_codes[rest], drawn[rest]])
        rising = rest[examples[np.argsort(np.bincount(kind, weights[rest]), kind="stable")]]
        codes[query[rising]] = drawn_codes[rising]  # The last stays.
        positions[query[rising]] = drawn[rising]
    return codes, positions
