"""One model of a child table: it draws some columns of a row, given all that is known by then.

The rows of a child table, given their parents' columns and how many rows each parent has.

A row is drawn in stages: its place in the order; then the columns that move from their previous values;
then the others, which thus see the true values of all these. All parents' first rows are drawn in one
batch, then all second ones, and so on.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from arfsynth.constraints.kinds import AnyLaw
from arfsynth.constraints.steps import KnownCells as Cells
from arfsynth.core.arrays import (
    Array,
    Bools,
    Codes,
    Floats,
    Longs,
    offsets,
    plain,
    plain_type,
    ranges,
    require,
)
from arfsynth.core.errors import DataError
from arfsynth.density import Density
from arfsynth.forest.forge import forge_given, log_density
from arfsynth.model.groups import Groups
from arfsynth.model.history import COUNT, POSITION, REMAINING, Arrays, History, Memory, derived, origin
from arfsynth.model.transitions import States, Steps, Sticky, Transition

if TYPE_CHECKING:
    from arfsynth.constraints.kinds import Constraint

Which: TypeAlias = Literal["first", "later", "all"]
"""Of a unit's rows."""

SOUND, CLAMPED, BROKEN = range(3)
"""A drawn row is allowed, or had a value moved to the nearest that is, or breaks a declared rule."""

_REDRAWS = (8, 128)  # Candidates for each faulty row. A call costs more than a few of them do.
_MOST_CANDIDATES = 131_072


class Attempt(NamedTuple):
    """Drawn columns, and the fault of each row."""

    values: Arrays
    faults: Longs


class RowScores(NamedTuple):
    """The log-density of rows, and by column its negative terms averaged over the trees."""

    log_density: Floats
    surprise: dict[str, Floats]


@dataclass(frozen=True)
class Stage:
    """The model of the columns `names`, in a unit's first row, its later rows, or all of them."""

    model: Density
    names: tuple[str, ...]
    rows: Which
    laws: tuple[AnyLaw, ...] = ()
    """Those about the values, if the model sees only their moves. They are kept by drawing again."""

    @cached_property
    def checks(self) -> "list[Constraint]":
        """What the declared rules ask of a row."""
        return self.model.encoding.rules.parts

    def draw(
        self,
        tracks: Sequence[Transition],
        known: Arrays,
        checks: "Sequence[Constraint]",
        rng: np.random.Generator,
    ) -> Attempt:
        """Values for each row of `known`. A faulty row is drawn again, given the same context."""
        known = context_of(tracks, self._completed(known), self.rows)
        codes = self.model.encoding.context_codes(known)
        values, faults = self._attempt(tracks, known, codes, checks, rng)
        for candidates in _REDRAWS:
            if not len(faulty := np.flatnonzero(faults)):
                break
            candidates = min(candidates, _MOST_CANDIDATES // len(faulty) + 2)
            rows = faulty.repeat(candidates)
            more = self._attempt(tracks, take(known, rows), codes.take(rows, axis=1), checks, rng)
            chosen, faults = best_of(faults, faulty, more.faults)
            values = take(concatenate([values, more.values]), chosen)
        return Attempt(values, faults)

    def score(self, tracks: Sequence[Transition], known: Arrays) -> RowScores:
        """The log-density of these columns given the context, for rows of which all is known."""
        model, encoding = self.model, self.model.encoding
        table = pa.table(context_of(tracks, known, self.rows) | moves_of(tracks, known, self.rows))
        total, by_column = log_density(model.space, model.leaves, encoding.observe(table), by_column=True)
        assert by_column is not None
        surprise = {name: np.zeros(len(total)) for name in self.names}
        for column, terms in list(zip(encoding.modelled, by_column, strict=True))[model.context :]:
            name = next(name for name in (column.name, origin(column.name), *self.names) if name in surprise)
            surprise[name] += terms
        for track in tracks if self.rows != "first" else ():
            log_factor = track.log_factor(known)
            total += log_factor
            surprise[track.name] -= log_factor
        return RowScores(total, surprise)

    def _completed(self, known: Arrays) -> Arrays:
        """With nulls for what a first row cannot know."""
        schema, count = self.model.layout.schema, _length(known)
        absent = [c.name for c in self.model.encoding.given if c.name not in known]
        return known | {name: pa.nulls(count, plain_type(schema.field(name).type)) for name in absent}

    def _attempt(
        self,
        tracks: Sequence[Transition],
        known: Arrays,
        codes: Codes,
        checks: "Sequence[Constraint]",
        rng: np.random.Generator,
    ) -> Attempt:
        model, count = self.model, codes.shape[1]
        drawn = forge_given(model.space, model.leaves, codes, rng)
        given = {name: Cells(values, np.ones(count, bool)) for name, values in known.items()}
        lawful = model.encoding.keep_laws(drawn, rng, given)
        table = model.encoding.decode(drawn, np.zeros(count, np.int64), 0, known)
        moves = {name: plain(table[name]) for name in table.column_names if name not in known}
        values, faults = {}, np.where(lawful, SOUND, CLAMPED)
        for track in tracks:
            is_first = self.rows == "first"
            values[track.name], allowed = (
                track.start(moves[track.name], known) if is_first else track.follow(moves, known)
            )
            faults[~allowed] = CLAMPED
        for law in self.laws:
            faults[law.breaks(pa.table(known | values))] = CLAMPED
        for index, group in model.encoding.groups.items():  # The rare combinations are never drawn.
            faults[drawn.positions[index] >= len(group.table)] = BROKEN
        for check in checks:
            faults[~check.passes(pa.table(known | values))] = BROKEN
        return Attempt(values, faults)


def best_of(faults: Longs, faulty: Longs, of_candidates: Longs) -> tuple[Longs, Longs]:
    """Which to keep, of some draws followed by a run of candidates for each faulty one; and their faults."""
    runs, chosen = of_candidates.reshape(len(faulty), -1), np.arange(len(faults))
    best = np.arange(0, runs.size, runs.shape[1]) + runs.argmin(axis=1)
    chosen[faulty] = np.where(of_candidates[best] < faults[faulty], len(faults) + best, faulty)
    return chosen, np.append(faults, of_candidates)[chosen]


def context_of(tracks: Sequence[Transition], known: Arrays, rows: Which) -> Arrays:
    """What is known, with the tracks' hints."""
    hints = [track.hints(known) for track in tracks if rows != "first"]
    return known | {name: values for of_track in hints for name, values in of_track.items()}


def moves_of(tracks: Sequence[Transition], known: Arrays, rows: Which) -> Arrays:
    """What a stage models. A first row has nothing to move from."""
    if rows == "first":
        return {track.name: known[track.name] for track in tracks}
    return {name: values for track in tracks for name, values in track.moves(known).items()}


def applies(rows: Which, position: Longs) -> Bools:
    """Which rows a stage draws."""
    return np.ones(len(position), bool) if rows == "all" else (position == 0) == (rows == "first")


def take(known: Arrays, rows: Array) -> Arrays:
    indices = pa.array(rows)
    return {name: values.take(indices) for name, values in known.items()}


def concatenate(parts: Sequence[Arrays]) -> Arrays:
    return {name: pa.concat_arrays([part[name] for part in parts]) for name in parts[0]}


def _length(known: Arrays) -> int:
    return len(next(iter(known.values())))


if TYPE_CHECKING:
    from arfsynth.constraints.kinds import Constraint

AnyTransition: TypeAlias = Transition | States | Sticky | Steps

# Rounds of candidates for all the rows of a faulty parent. Clamped values may stay, unlike a broken rule.
_NEW_STARTS = ((SOUND, 3), *[(CLAMPED, 4)] * 8)
_SCORED_ROWS = 16_384  # At once, since a context is wide.


@dataclass(frozen=True)
class Children:
    """Each column has a track, and one stage for first rows and one for later ones, which may be the same."""

    tracks: tuple[AnyTransition, ...]
    history: History
    stages: tuple[Stage, ...]

    def __post_init__(self) -> None:
        for other in ("first", "later"):
            drawn = [name for stage in self.stages if stage.rows != other for name in stage.names]
            require(sorted(drawn) == sorted(self._by_name) and len(drawn) == len(self.tracks), "stages")
        require([stage.model.context > 0 for stage in self.stages], "stages")
        remembered = self.history.names
        require([name in self._by_name or origin(name) in self._by_name for name in remembered], "history")

    def draw(self, parents: Arrays, rng: np.random.Generator, given: Arrays | None = None) -> Arrays:
        """The rows of each parent in turn, in order.

        `parents` has the column `COUNT`. `given` is more context, with a cell for each row to be drawn.
        """
        groups, given = Groups(parents[COUNT].to_numpy()), given or {}
        values, faults = self._draw_once(parents, given, rng)
        for worst_kept, candidates in _NEW_STARTS:
            if not len(again := np.flatnonzero(faults > worst_kept)):
                break
            tried = again.repeat(candidates)
            rows = ranges(groups.first[tried], groups.sizes[tried])
            more = self._draw_once(take(parents, tried), take(given, rows), rng)
            chosen, faults = best_of(faults, again, more.faults)
            first_row = offsets(np.append(groups.sizes, groups.sizes[tried]))[chosen]
            values = take(concatenate([values, more.values]), first_row[groups.unit] + groups.position)
        if (faults == BROKEN).any():
            raise DataError(
                "some units' rows could not be made to keep the rules. Is one of them too strict?"
            )
        return values

    def score(self, rows: Arrays, groups: Groups, position: Longs) -> RowScores:
        """Each row given its parent's columns, which `rows` has too, and given the earlier rows."""
        known = describe(self.tracks, self.history, rows, groups, position)
        total, surprise = (
            np.zeros(len(groups.unit)),
            {name: np.zeros(len(groups.unit)) for name in self._by_name},
        )
        for stage in self.stages:
            own = np.flatnonzero(applies(stage.rows, position))
            for block in (own[start : start + _SCORED_ROWS] for start in range(0, len(own), _SCORED_ROWS)):
                terms = stage.score(self._tracks_of(stage), take(known, block))
                total[block] += terms.log_density
                for name, of_column in terms.surprise.items():
                    surprise[name][block] += of_column
        return RowScores(total, surprise)

    @cached_property
    def _by_name(self) -> dict[str, Transition]:
        return {track.name: track for track in self.tracks}

    def _tracks_of(self, stage: Stage) -> list[Transition]:
        return [self._by_name[name] for name in stage.names]

    def _draw_once(self, parents: Arrays, given: Arrays, rng: np.random.Generator) -> Attempt:
        """The rows, and each parent's worst fault."""
        longest_first = np.argsort(-parents[COUNT].to_numpy(), kind="stable")
        first_row = Groups(parents[COUNT].to_numpy()).first[longest_first]
        parents = take(parents, longest_first)
        counts, memory = parents[COUNT].to_numpy(), Memory(self.history)
        active = np.searchsorted(-counts, -np.arange(counts[0] + 1))  # The parents that have each position.
        faults, batches = np.full(len(counts), SOUND), []
        for position, units in enumerate(active[:-1].tolist()):
            known = {name: values[:units] for name, values in parents.items()} | memory.known
            known |= place(np.full(units, position), counts[:units])
            known |= take(given, first_row[:units] + position)
            for stage, checks in zip(self.stages, self._checks, strict=True):
                if stage.rows in ("all", "later" if position else "first"):
                    tracks = self._tracks_of(stage)
                    outcome = stage.draw(tracks, known, checks, rng)
                    known |= outcome.values
                    known |= _results(tracks, known)
                    faults[:units] = np.maximum(faults[:units], outcome.faults)
            batches.append({name: known[name] for name in self._by_name})
            memory.remember(known, active[position + 1])
        rows = np.concatenate([first_row[:units] + position for position, units in enumerate(active[:-1])])
        return Attempt(take(concatenate(batches), np.argsort(rows)), faults[np.argsort(longest_first)])

    @cached_property
    def _checks(self) -> "list[list[Constraint]]":
        """By stage. In later rows, a rule of the first stage is checked once its columns are all drawn."""
        checks = [list(stage.checks) for stage in self.stages]
        later = [number for number, stage in enumerate(self.stages) if stage.rows == "later"]
        for check in self.stages[0].checks if later else ():
            drawing = [number for number in later if set(check.columns) & set(self.stages[number].names)]
            checks[max(drawing, default=later[0])].append(check)
        return checks


def describe(
    tracks: Iterable[Transition], history: History, rows: Arrays, groups: Groups, position: Longs
) -> Arrays:
    """All that is known of real rows, under the names that it has while rows are drawn."""
    tracks = list(tracks)
    known = rows | place(position, rows[COUNT].to_numpy())
    known |= {derived("previous", track.name): groups.previous(rows[track.name]) for track in tracks}
    known |= _results(tracks, known)
    return known | history.recall(known, groups)


def place(position: Longs, counts: Longs) -> Arrays:
    """Where rows stand among those of their units."""
    return {POSITION: pa.array(position), REMAINING: pa.array(counts - 1 - position)}


def _results(tracks: Iterable[Transition], known: Arrays) -> Arrays:
    return {name: values for track in tracks for name, values in track.results(known).items()}
