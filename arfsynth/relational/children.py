"""The rows of a child table, given their parents' columns and how many rows each parent has.

A row is drawn in stages: its place in the order; then the columns that move from their previous values;
then the others, which thus see the true values of all these. All parents' first rows are drawn in one
batch, then all second ones, and so on.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Longs, offsets, ranges, require
from arfsynth.errors import DataError
from arfsynth.relational.groups import Groups
from arfsynth.relational.history import COUNT, POSITION, REMAINING, History, Known, Memory, derived, origin
from arfsynth.relational.stages import (
    BROKEN,
    CLAMPED,
    SOUND,
    Outcome,
    Stage,
    Terms,
    applies,
    best_of,
    concatenate,
    take,
)
from arfsynth.relational.steps import Steps
from arfsynth.relational.tracks import States, Sticky, Track

if TYPE_CHECKING:
    from arfsynth.laws.law import Constraint

AnyTrack: TypeAlias = Track | States | Sticky | Steps

# Rounds of candidates for all the rows of a faulty parent. Clamped values may stay, unlike a broken rule.
_NEW_STARTS = ((SOUND, 3), *[(CLAMPED, 4)] * 8)
_SCORED_ROWS = 16_384  # At once, since a context is wide.


@dataclass(frozen=True)
class Children:
    """Each column has a track, and one stage for first rows and one for later ones, which may be the same."""

    tracks: tuple[AnyTrack, ...]
    history: History
    stages: tuple[Stage, ...]

    def __post_init__(self) -> None:
        for other in ("first", "later"):
            drawn = [name for stage in self.stages if stage.rows != other for name in stage.names]
            require(sorted(drawn) == sorted(self._by_name) and len(drawn) == len(self.tracks), "stages")
        require([stage.model.context > 0 for stage in self.stages], "stages")
        remembered = self.history.names
        require([name in self._by_name or origin(name) in self._by_name for name in remembered], "history")

    def draw(self, parents: Known, rng: np.random.Generator, given: Known | None = None) -> Known:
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

    def score(self, rows: Known, groups: Groups, position: Longs) -> Terms:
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
        return Terms(total, surprise)

    @cached_property
    def _by_name(self) -> dict[str, Track]:
        return {track.name: track for track in self.tracks}

    def _tracks_of(self, stage: Stage) -> list[Track]:
        return [self._by_name[name] for name in stage.names]

    def _draw_once(self, parents: Known, given: Known, rng: np.random.Generator) -> Outcome:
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
        return Outcome(take(concatenate(batches), np.argsort(rows)), faults[np.argsort(longest_first)])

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
    tracks: Iterable[Track], history: History, rows: Known, groups: Groups, position: Longs
) -> Known:
    """All that is known of real rows, under the names that it has while rows are drawn."""
    tracks = list(tracks)
    known = rows | place(position, rows[COUNT].to_numpy())
    known |= {derived("previous", track.name): groups.previous(rows[track.name]) for track in tracks}
    known |= _results(tracks, known)
    return known | history.recall(known, groups)


def place(position: Longs, counts: Longs) -> Known:
    """Where rows stand among those of their units."""
    return {POSITION: pa.array(position), REMAINING: pa.array(counts - 1 - position)}


def _results(tracks: Iterable[Track], known: Known) -> Known:
    return {name: values for track in tracks for name, values in track.results(known).items()}
