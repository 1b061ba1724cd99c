"""Draws, best guesses and marginal densities given evidence, under any kind of leaf."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from arfsynth.arrays import Array, Bools, Codes, Floats, Ints, Longs, distinct_rows
from arfsynth.columns.bins import MISSING, Bins
from arfsynth.forde.axis import Axis
from arfsynth.forde.evidence import FIRST_REGION, FREE, Evidence, Weighted, is_fixed, prune
from arfsynth.forde.families import posterior_of
from arfsynth.forde.leaves import Drawn, Leaves, Observed, Space
from arfsynth.forde.posterior import Posterior
from arfsynth.forde.weights import Effort
from arfsynth.forge.density import log_density

_GUESSING = Effort(96, 768)
_SCORING = Effort(256, 4096)
_MOST_SUMMED = 256
_SCORING_QUERIES = 1024  # Fewer queries than this share the effort of so many.


def draw(
    space: Space, leaves: Leaves, evidence: Evidence, counts: Longs, rng: np.random.Generator
) -> tuple[Longs, Drawn]:
    """The query of each row, and the rows: so many of each possible query, sorted by it.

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
    """For each query, each open cell's mean or, failing one, its likeliest value; and if it is possible.

    The trees are weighted more evenly than in the conditional distribution, since that guesses better. See
    `forde.weights.tempering`.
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
    """The log-density of each query's fixed cells and regions. An estimate is the same in every run."""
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
    """In place of an estimate, the exact sum over the bins of the free columns, if those are few."""
    cells = evidence.cells[: space.modelled]
    free = (cells == FREE).all(axis=1)
    choices = [np.flatnonzero(space.bins[column].rows) for column in np.flatnonzero(free)]
    few = math.prod(map(len, choices)) <= _MOST_SUMMED
    if (
        posterior_of(leaves).exact
        or not (few and is_fixed(cells[~free]).all())
        or (evidence.cells[space.modelled :] != FREE).any()
    ):
        return None
    codes, total = cells.astype(np.uint8), np.full(len(evidence), -np.inf)
    for choice in itertools.product(*choices):
        codes[free] = np.reshape(choice, (-1, 1))
        total = np.logaddexp(total, log_density(space, leaves, Observed(codes, ())).log_density)
    return total


def _distinct(space: Space, leaves: Leaves, evidence: Evidence) -> tuple[Evidence, Longs]:
    """The queries that the leaves can tell apart, and each query's index among those."""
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
    """A position inside each bin and, if the cell is confined, inside its region."""
    positions, confined = bins.draw(codes, rng), np.flatnonzero(cells >= FIRST_REGION)
    confined = confined[np.argsort(cells[confined], kind="stable")]
    for rows in np.split(confined, np.flatnonzero(np.diff(cells[confined])) + 1) if len(confined) else ():
        positions[rows] = evidence.regions[cells[rows[0]] - FIRST_REGION].draw(codes[rows], rng)
    return positions


def _guess(
    bins: Bins, column: int, evidence: Evidence, rows: Weighted, rng: np.random.Generator
) -> tuple[Codes, Array]:
    cells, queries = evidence.cells[column], len(evidence)
    codes = np.where(is_fixed(cells), cells, MISSING).astype(np.uint8)
    positions = np.zeros(queries, bins.low.dtype)
    used = np.flatnonzero(~is_fixed(cells)[rows.query] & (rows.weights > 0))
    query, weights, drawn_codes = rows.query[used], rows.weights[used], rows.codes[column, used]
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
        codes[query[rising]], positions[query[rising]] = drawn_codes[rising], drawn[rising]  # The last stays.
    return codes, positions
