"""Draw, score and impute a child table's rows, given their owner and their earlier siblings.

A row is drawn in up to four stages, each a density whose context is all that is known by then:

1. First rows: the order, and the columns that move from their previous value.
2. Later rows: the order's step.
3. Later rows: the other steps, and "as before" or a new value.
4. All rows: the remaining columns as they are, and so every one that a law gives. If a law reads the row
   before, or units are many, first rows get a density of their own.

All owners' first rows are drawn in one batch, then all second ones, and so on.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.scales import is_missing
from arfsynth.constraints.kinds import AnyLaw, Constraint
from arfsynth.constraints.steps import KnownCells
from arfsynth.core.arrays import Bools, Codes, Floats, Longs, offsets, plain, plain_type, ranges, require
from arfsynth.core.errors import DataError
from arfsynth.density.density import Density
from arfsynth.density.imputation import Imputation
from arfsynth.forest.forge import forge_given
from arfsynth.model.arrays import Arrays, any_missing, as_arrays, concatenate, length, put, take
from arfsynth.model.groups import Groups
from arfsynth.model.history import COUNT, History, Memory, derived, kind_of, origin, place
from arfsynth.model.transitions import DaySteps, Followed, ForecastSteps, States, Steps, Sticky, Transition

Which: TypeAlias = Literal["first", "later", "all"]
"""Of a unit's rows."""

SOUND, CAPPED, CLAMPED, BROKEN = range(4)
"""A drawn row is allowed, met a cap, had a value moved to the nearest allowed, or breaks a declared rule."""

_REDRAWS = (8, 128)  # Candidates for each faulty row. A call costs more than a few of them do.
_MOST_CANDIDATES = 131_072


class RowScores(NamedTuple):
    """The log-density of rows, and by column its negative terms averaged over the trees."""

    log_density: Floats
    surprise: dict[str, Floats]


@dataclass(frozen=True)
class Stage:
    """The density of the columns `names`, in a unit's first row, its later rows, or all of them."""

    density: Density
    names: tuple[str, ...]
    rows: Which
    laws: tuple[AnyLaw, ...] = ()
    """Those about the values, if the model sees only their moves. They are kept by drawing again."""


@dataclass
class StageColumns:
    """What a stage's density sees of its columns. A first row has nothing to move from."""

    rows: Which
    transitions: Sequence[Transition]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.transitions)

    def applies(self, position: Longs) -> Bools:
        """Mark the rows that the stage draws."""
        return np.asarray(((position == 0) == (self.rows == "first")) | (self.rows == "all"))

    def context(self, known: Arrays) -> Arrays:
        """Add the transitions' hints to what is known."""
        hints = [each.hints(known) for each in self.transitions if self.rows != "first"]
        return known | {name: values for of_transition in hints for name, values in of_transition.items()}

    def moves(self, known: Arrays) -> Arrays:
        if self.rows == "first":
            return {name: values for each in self.transitions for name, values in each.firsts(known).items()}
        return {name: values for each in self.transitions for name, values in each.moves(known).items()}

    def follow(self, moves: Arrays, known: Arrays) -> Iterator[tuple[Transition, Followed]]:
        for each in self.transitions:
            yield each, each.begin(moves, known) if self.rows == "first" else each.follow(moves, known)


@dataclass
class _FittedStage(StageColumns):
    density: Density
    laws: Sequence[AnyLaw]
    checks: list[Constraint]

    def draw(self, known: Arrays, rng: np.random.Generator) -> tuple[Arrays, Longs]:
        """Draw values for each row of `known`, and their faults. A faulty row is drawn again.

        A time that passed its end is reflected, as at the edge of a kernel density estimate: the candidate
        nearest its mirror image wins. Taking any would thin out the last days.
        """
        schema, count = self.density.layout.schema, length(known)
        absent = [c.name for c in self.density.encoding.given if c.name not in known]  # In a first row.
        known = self.context(known | {n: pa.nulls(count, plain_type(schema.field(n).type)) for n in absent})
        codes = self.density.encoding.context_codes(known)
        values, faults, overshoot = self._attempt(known, codes, rng)
        for candidates in _REDRAWS:
            if not len(faulty := np.flatnonzero(faults)):
                break
            rows = faulty.repeat(min(candidates, _MOST_CANDIDATES // len(faulty) + 2))
            more, their_faults, theirs = self._attempt(take(known, rows), codes.take(rows, axis=1), rng)
            mirrored = 1 - overshoot[rows]  # One stride beyond the end becomes the end.
            misses = np.abs(theirs - mirrored) * (mirrored <= 0)
            chosen, faults = best_of(faults, faulty, their_faults, misses)
            values = take(concatenate([values, more]), chosen)
        return values, faults

    def score(self, known: Arrays) -> RowScores:
        """Score its columns given the context, in rows of which everything is known."""
        total, by_column = self.density.score(self._table(known), by_column=True)
        assert by_column is not None
        surprise = {each.name: np.zeros(len(total)) for each in self.transitions}
        drawn = list(zip(self.density.encoding.modelled, by_column, strict=True))[self.density.context :]
        for column, terms in drawn:
            name = next(name for name in (column.name, origin(column.name), *surprise) if name in surprise)
            surprise[name] += terms
        for transition in self.transitions if self.rows != "first" else ():
            log_factor = transition.log_factor(known)
            total += log_factor
            surprise[transition.name] -= log_factor
        return RowScores(total, surprise)

    def impute(self, known: Arrays, filled: StageColumns, best: bool, rng: np.random.Generator) -> Arrays:
        """Fill the missing cells of some of its columns, given the context and its other cells."""
        table, moves = self._table(known), filled.moves(known)
        present = {n: pa.repeat(False, len(table)) for n in moves if n == derived("missing", origin(n))}
        table = pa.table(as_arrays(table, self.density.layout.schema) | present)
        imputation = Imputation(self.density, table, moves.keys() - present.keys())
        imputation.fill(best, rng, optional=[n for n in moves if kind_of(n) in ("new", "wait", "arrival")])
        followed = filled.follow(imputation.values, known)
        return {each.name: pc.coalesce(known[each.name], new.values) for each, new in followed}

    def _table(self, known: Arrays) -> pa.Table:
        return pa.table(self.context(known) | self.moves(known))

    def _attempt(self, known: Arrays, codes: Codes, rng: np.random.Generator) -> tuple[Arrays, Longs, Longs]:
        encoding, count = self.density.encoding, codes.shape[1]
        drawn = forge_given(self.density.space, self.density.leaves, codes, rng)
        given = {name: KnownCells(values, np.ones(count, bool)) for name, values in known.items()}
        faults = np.where(encoding.keep_laws(drawn, rng, given), SOUND, CLAMPED)
        table = encoding.decode(drawn, np.zeros(count, np.int64), 0, known)
        moves = {name: plain(table[name]) for name in table.column_names if name not in known}
        values, overshoot = {}, np.zeros(count, np.int64)
        for each, followed in self.follow(moves, known):
            values[each.name] = followed.values
            overshoot += followed.overshoot if len(self.transitions) == 1 else 0  # As the order's stage has.
            wanders = isinstance(each, Steps) and not (each.direction or each.floor or each.ceiling)
            faults = np.maximum(faults, np.where(followed.allowed, SOUND, CAPPED if wanders else CLAMPED))
            if (absence := known.get(derived("shock", derived("missing", each.name)))) is not None:
                faults[absence.to_numpy() == np.where(is_missing(followed.values), -1, 1)] = CLAMPED
        for law in self.laws:
            faults[law.breaks(pa.table(known | values))] = CLAMPED
        for index, group in encoding.groups.items():  # The rare combinations are never drawn.
            faults[drawn.positions[index] >= len(group.table)] = BROKEN
        for check in self.checks:
            faults[check.breaks(pa.table(known | values))] = BROKEN
        return values, faults, overshoot


def best_of(
    faults: Longs, faulty: Longs, of_candidates: Longs, misses: Longs | int = 0
) -> tuple[Longs, Longs]:
    """Choose among some draws, followed by a run of candidates for each faulty one.

    The least of their `misses` breaks a tie. Returns the index of the best for each draw, and its fault.
    """
    runs, chosen = of_candidates.reshape(len(faulty), -1), np.arange(len(faults))
    keys = np.array(np.broadcast_arrays(misses, of_candidates))
    best = np.arange(0, runs.size, runs.shape[1]) + np.lexsort(keys.reshape(2, *runs.shape))[:, 0]
    chosen[faulty] = np.where(of_candidates[best] < faults[faulty], len(faults) + best, faulty)
    return chosen, np.append(faults, of_candidates)[chosen]


AnyTransition: TypeAlias = Transition | States | Sticky | Steps | DaySteps | ForecastSteps

# Rounds of candidates for all the rows of a faulty parent. Clamped values may stay, unlike a broken rule.
# Meeting a column's cap is no reason to start again, or the largest units would seldom come out.
_NEW_STARTS = ((CAPPED, 3), *[(CLAMPED, 4)] * 8)
_HOPELESS = 6  # After so many clamped rows of one parent, hardly any new start would have none.
_MOST_TURNS = 32  # In filling a run of rows with gaps. The rest of a longer one is filled at once.
_SCORED_ROWS = 16_384  # At once, since a context is wide.


@dataclass(frozen=True)
class Children:
    """The model of sibling rows. Each column has a transition, and a stage for first and for later rows."""

    transitions: tuple[AnyTransition, ...]
    history: History
    stages: tuple[Stage, ...]
    given_order: Steps | DaySteps | None = None
    """The order, if it is drawn before these columns."""

    def __post_init__(self) -> None:
        for other in ("first", "later"):
            drawn = [name for stage in self.stages if stage.rows != other for name in stage.names]
            require(sorted(drawn) == sorted(self.names) and len(drawn) == len(set(drawn)), "stages")
        require([stage.density.context > 0 for stage in self.stages], "stages")
        own = {each.name for each in self._followed}
        require([name in own or origin(name) in own for name in self.history.names], "history")

    def draw(
        self, parents: Arrays, rng: np.random.Generator, given: Arrays | None = None, is_mended: bool = False
    ) -> Arrays:
        """Draw the rows of each owner in turn, in order.

        `parents` has a row of context for each owner, with `COUNT`. `given` has one for each row to be drawn.
        Unless the caller mends them, rows that break a rule are an error.
        """
        groups, given = Groups(parents[COUNT].to_numpy()), given or {}
        values, faults, clamped = self._draw_once(parents, given, rng)
        for worst_kept, candidates in _NEW_STARTS:
            is_worth = (faults == BROKEN) | (clamped < _HOPELESS)
            if not len(again := np.flatnonzero((faults > worst_kept) & is_worth)):
                break
            tried = again.repeat(candidates)
            rows = ranges(groups.first[tried], groups.sizes[tried])
            more, their_faults, _ = self._draw_once(take(parents, tried), take(given, rows), rng)
            chosen, faults = best_of(faults, again, their_faults)
            first_row = offsets(np.append(groups.sizes, groups.sizes[tried]))[chosen]
            values = take(concatenate([values, more]), first_row[groups.unit] + groups.position)
        if (faults == BROKEN).any() and not is_mended:
            raise DataError("some units' rows could not be made to keep the rules. Is one too strict?")
        return values

    @property
    def names(self) -> list[str]:
        """The columns that it draws."""
        return [each.name for each in self.transitions]

    @cached_property
    def context(self) -> set[str]:
        """The columns that some stage is given."""
        given = {column.name for stage in self.stages for column in stage.density.encoding.given}
        return given | ({self.given_order.name} if self.given_order else set())

    def score(self, rows: Arrays, groups: Groups, position: Longs) -> RowScores:
        """Score each row given its context, which `rows` has too, and given the earlier rows."""
        known = describe(self._followed, self.history, rows, groups, position)
        total = np.zeros(len(position))
        surprise = {name: np.zeros(len(position)) for name in self.names}
        for stage, block in self._blocks(np.ones(len(position), bool), position):
            terms = stage.score(take(known, block))
            total[block] += terms.log_density
            for name, of_column in terms.surprise.items():
                surprise[name][block] += of_column
        return RowScores(total, surprise)

    def impute(
        self, rows: Arrays, groups: Groups, chosen: Collection[str], best: bool, rng: np.random.Generator
    ) -> Arrays:
        """Fill the missing cells of the `chosen` columns, given their row and the earlier rows as filled."""
        has_gaps = any_missing([rows[name] for name in chosen])
        turns = Groups.of_sorted(2 * groups.unit + has_gaps).position.clip(max=_MOST_TURNS)
        for turn in range(turns[has_gaps].max(initial=-1) + 1):
            known = describe(self._followed, self.history, rows, groups, groups.position)
            for stage, block in self._blocks(has_gaps & (turns == turn), groups.position):
                if own := [each for each in stage.transitions if each.name in chosen]:
                    filled = stage.impute(take(known, block), StageColumns(stage.rows, own), best, rng)
                    known = put(known, block, filled)
            rows = rows | {name: known[name] for name in chosen}
        return {name: rows[name] for name in chosen}

    def _blocks(self, rows: Bools, position: Longs) -> Iterator[tuple[_FittedStage, Longs]]:
        """Yield each stage with blocks of those of these rows that it draws."""
        for stage in self._fitted:
            own = np.flatnonzero(rows & stage.applies(position))
            yield from ((stage, own[at : at + _SCORED_ROWS]) for at in range(0, len(own), _SCORED_ROWS))

    @property
    def _followed(self) -> list[Transition]:
        return [*filter(None, [self.given_order]), *self.transitions]

    def _draw_once(
        self, parents: Arrays, given: Arrays, rng: np.random.Generator
    ) -> tuple[Arrays, Longs, Longs]:
        """Draw the rows. Also returns each owner's worst fault, and how many of its draws were clamped."""
        longest_first = np.argsort(-parents[COUNT].to_numpy(), kind="stable")
        first_row = Groups(parents[COUNT].to_numpy()).first[longest_first]
        parents = take(parents, longest_first)
        counts, memory = parents[COUNT].to_numpy(), Memory(self.history)
        active = np.searchsorted(-counts, -np.arange(counts[0] + 1))  # The parents that have each position.
        faults, clamped, batches = np.full(len(counts), SOUND), np.zeros(len(counts), np.int64), []
        for position, units in enumerate(active[:-1].tolist()):
            known = {name: values[:units] for name, values in parents.items()} | memory.known
            known |= place(np.full(units, position), counts[:units])
            known |= take(given, first_row[:units] + position)
            known = _with_results(filter(None, [self.given_order]), known)
            for stage in self._fitted:
                if stage.rows in ("all", "later" if position else "first"):
                    values, of_stage = stage.draw(known, rng)
                    known = _with_results(stage.transitions, known | values)
                    faults[:units] = np.maximum(faults[:units], of_stage)
                    clamped[:units] += of_stage == CLAMPED
            batches.append({name: known[name] for name in self.names})
            memory.remember(known, active[position + 1])
        rows = np.concatenate([first_row[:units] + position for position, units in enumerate(active[:-1])])
        owners = np.argsort(longest_first)
        return take(concatenate(batches), np.argsort(rows)), faults[owners], clamped[owners]

    @cached_property
    def _fitted(self) -> list[_FittedStage]:
        """The stages with their rules. In later rows, a rule of the first stage waits for its columns."""
        by_name, fitted = {each.name: each for each in self.transitions}, []
        for stage in self.stages:
            own, checks = [by_name[name] for name in stage.names], list(stage.density.encoding.rules.parts)
            fitted.append(_FittedStage(stage.rows, own, stage.density, stage.laws, checks))
        later = [stage for stage in fitted if stage.rows == "later"]
        for check in list(fitted[0].checks) if later else ():
            drawing = (s for s in reversed(later) if not set(s.names).isdisjoint(check.columns))
            next(drawing, later[0]).checks.append(check)
        return fitted


def describe(
    transitions: Sequence[Transition], history: History, rows: Arrays, groups: Groups, position: Longs
) -> Arrays:
    """Compute all that is known of real rows, under the names that it has while rows are drawn."""
    known = rows | place(position, rows[COUNT].to_numpy())
    known |= {derived("previous", each.name): groups.previous(rows[each.name]) for each in transitions}
    known = _with_results(transitions, known)
    return known | history.recall(known, groups)


def _with_results(transitions: Iterable[Transition], known: Arrays) -> Arrays:
    """Add each transition's results. The order comes first, since forecasts read its shocks."""
    for each in transitions:
        known = known | each.results(known)
    return known
