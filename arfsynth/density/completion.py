"""Complete queries: draw the open cells given the known ones, or score the known ones alone.

Conditions and known cells become evidence for FORGE. What evidence cannot express is met by rejection.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from arfsynth.constraints.kinds import Constraint, Derivation
from arfsynth.core.arrays import Bools, Floats, Longs, offsets
from arfsynth.density.density import Density
from arfsynth.density.encoding import Encoding
from arfsynth.density.queries import Queries, RowConditions, evidence_of, titles
from arfsynth.forest import forge as posterior
from arfsynth.forest.forde.evidence import Evidence
from arfsynth.forest.forde.leaves import Drawn
from arfsynth.forest.forge import forge, log_marginal

PATIENCE = 20_000  # Rejection gives up on a query of which fewer than one row in so many passes.
_LEAST_FORGED = 1_024
_LEAST_INSIDE = 102  # If so many of those meet the conditions, rejection is as fast as reweighting.
_MOST_UNLAWFUL = 2_000
_ROUND_ROWS = 131_072
_ROUND_CELLS = 8_000_000
_OpenChecks = list[tuple[Constraint, Bools]]


class Unmet(Exception):
    """No row was found for a query. `tried` is 0 if the model has none at all."""

    def __init__(self, query: int, checks: list[Constraint], tried: int, passed: int) -> None:
        self.query, self.checks, self.tried, self.passed = query, checks, tried, passed

    def explained(self, of_query: str) -> str:
        what = titles(self.checks) or "the rules"
        if not self.tried:
            return f"no row{of_query} can satisfy {what}."
        return (
            f"{self.passed:,} of {self.tried:,} rows{of_query} satisfied {what}: impossible, or too rare.\n"
            "What spans several columns, or a derived one, is met by rejection. "
            "Add conditions on single columns."
        )


def complete(
    density: Density,
    conditions: RowConditions,
    queries: Queries,
    evidence: Evidence,
    counts: Longs,
    rng: Generator,
    tries: int | None = None,
) -> tuple[Drawn, Bools]:
    """Draw `counts` rows for each query that pass the checks, or raise `Unmet`.

    Returns the rows, sorted by query, and which queries are possible: the rows of the others mean nothing.
    With `tries`, a query that has no such row after so many draws gets one that fails instead.
    """
    checks = _open_checks(density.encoding, conditions.checks, queries)
    first = offsets(counts)
    most = min(_ROUND_ROWS, _ROUND_CELLS // len(density.columns))
    rows = blank_rows(density, int(first[-1]))
    passed, tried = np.zeros((2, queries.count), np.int64)
    tallies = np.zeros((2, queries.count), np.int64)  # Of the rows that fail a law, and that keep them all.
    outputs = range(density.encoding.predictors, len(density.encoding.modelled))
    is_rough = any(index in outputs for index in conditions.regions)  # Evidence on a law's output is rough.
    least_forged = min(_LEAST_FORGED * (64 if is_rough else 1), most)
    possible = np.ones(queries.count, bool)
    by_forge = not queries.known and not queries.wanted
    limit = tries or PATIENCE * (5 + np.minimum(counts, 20))
    while (pending := (passed < counts) & possible & (tried < limit + PATIENCE * passed)).any():
        batch = np.ceil((counts - passed) * np.where(tried, 1.1 * (tried + 1) / (passed + 0.3), 1))
        batch = np.minimum(batch * pending, min(most, tries or most)).astype(np.int64)
        batch[np.cumsum(batch) > most] = 0  # Earlier queries first, so that a hopeless one is soon found.
        if by_forge:
            drawn = forge(density.space, density.leaves, max(int(batch[0]), least_forged), rng)
            query = np.zeros(drawn.codes.shape[1], np.int64)
        else:
            busy = np.flatnonzero(batch)
            of_busy = evidence.take(busy)
            query, drawn = posterior.draw(density.space, density.leaves, of_busy, batch[busy], rng)
            query = busy[query]
            possible[busy] = np.isin(busy, query)
        lawful = queries.keep_laws(density.encoding, query, drawn, rng)
        inside = np.ones(len(query), bool)
        for index, region in conditions.regions.items() if by_forge else ():
            inside &= region.contains(drawn.codes[index], drawn.positions[index])
        by_forge = by_forge and inside.mean() * least_forged >= _LEAST_INSIDE
        verdicts = _verdicts(density.encoding, checks, queries, query, drawn)
        good = inside & verdicts.all(axis=0)
        if queries.known:  # Known cells may leave no way to keep a law that nobody asked for.
            hopeless = tallies[0] > _MOST_UNLAWFUL * (1 + tallies[1])
            np.add.at(tallies, (lawful[good].astype(int), query[good]), 1)
            lawful |= hopeless[query]
        good &= lawful
        if tries:  # If none ever passes.
            _store(rows, first[query], drawn, np.arange(len(query)), passed[query] == 0)
        kept, new = np.flatnonzero(good), np.bincount(query[good], minlength=queries.count)
        rank = (passed - offsets(new)[:-1])[query[kept]] + np.arange(len(kept))
        _store(rows, first[query[kept]] + rank, drawn, kept, rank < counts[query[kept]])
        passed += new
        tried += np.bincount(query[inside], minlength=queries.count)
        failed = (passed < counts) & (~possible | (tried >= limit + PATIENCE * passed))
        if failed.any() and not tries:
            worst = int(failed.argmax())
            ran = zip(checks, verdicts[:, (query == worst) & inside], strict=True)
            blamed = [check for (check, _), verdict in ran if not (len(verdict) and verdict.all())]
            raise Unmet(worst, blamed, int(tried[worst]) * bool(possible[worst]), int(passed[worst]))
    return rows, possible


def _open_checks(encoding: Encoding, checks: list[Constraint], queries: Queries) -> _OpenChecks:
    """List the checks whose outcome a draw can change, each with the queries in which it can.

    A derived column that is computed always keeps its own rule.
    """
    checks = [c for c in checks if not isinstance(c, Derivation) or queries.is_known(c.column).any()]
    found = ((check, ~_is_settled(encoding, queries, check)) for check in checks)
    return [(check, is_open) for check, is_open in found if is_open.any()]


def _is_settled(encoding: Encoding, queries: Queries, check: Constraint) -> Bools:
    """Mark the queries in which no draw can change the outcome of a check."""
    settled = {name: queries.is_known(name) for name in encoding.rules.needed_for(check.columns)}
    for name in filter(settled.__contains__, encoding.rules.derivations):
        inputs = encoding.rules.derivations[name].inputs
        settled[name] = settled[name] | np.all([settled[other] for other in inputs], axis=0)
    return np.asarray(np.all([settled[name] for name in check.columns], axis=0))


def _verdicts(encoding: Encoding, checks: _OpenChecks, queries: Queries, query: Longs, drawn: Drawn) -> Bools:
    """Run the checks on drawn rows. Returns whether each passes, as (checks, rows)."""
    if not (checks and len(query)):
        return np.ones((len(checks), len(query)), bool)
    names = list(dict.fromkeys(name for check, _ in checks for name in check.columns))
    # Checks ask of an identifier only whether it is missing, so any row number will do.
    arrays = encoding.values(drawn, np.zeros(len(query), np.int64), 0, encoding.rules.needed_for(names))
    table = queries.take(query).assemble(encoding, arrays, names)
    return np.array([check.passes(table) | ~applies[query] for check, applies in checks])


def blank_rows(density: Density, count: int) -> Drawn:
    positions = {index: np.zeros(count, bins.low.dtype) for index, bins in enumerate(density.space.bins)}
    return Drawn(np.zeros((len(positions), count), np.uint8), positions)


def _store(rows: Drawn, slots: Longs, drawn: Drawn, sources: Longs, where: Bools) -> None:
    slots, sources = slots[where], sources[where]
    for index, positions in rows.positions.items():
        rows.codes[index, slots] = drawn.codes[index].take(sources)
        positions[slots] = drawn.positions[index].take(sources)


def log_conditional(density: Density, table: pa.Table, names: Sequence[str], given: Sequence[str]) -> Floats:
    """Compute log q(names, given) − log q(given) for each row."""
    if not len(table):
        return np.zeros(0)
    joint = _log_joint(density, table, {*names, *given})
    return joint - _log_joint(density, table, set(given)) if given else joint


def _log_joint(density: Density, table: pa.Table, names: Collection[str]) -> Floats:
    if len(names) == len(density.encoding.scored_names):
        return density.score(table).log_density
    evidence, unmatched = evidence_of(density.encoding, Queries.fixing(table, names), {}, keep_unseen=True)
    for index, rows in unmatched.items():
        if rows.any():  # Part of a combination that the model lacks scores as a whole one would.
            evidence.binned[index] = density.encoding.bin(density.columns[index], pa.repeat("", len(table)))
            evidence.cells[index, rows] = evidence.binned[index].codes[rows]
    marginal = log_marginal(density.space, density.leaves, evidence)
    of_outputs, of_laws = density.encoding.laws.factors(table.select(list(names)), density.encoding.slots)
    for point, share in of_outputs.values():
        of_laws += np.where(np.isfinite(point), point, share)
    return marginal + of_laws
