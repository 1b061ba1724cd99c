"""One model of a child table: it draws some columns of a row, given all that is known by then."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Array, Bools, Codes, Floats, Longs
from arfsynth.arrow import plain, plain_type
from arfsynth.forge.density import log_density
from arfsynth.forge.sampling import forge_given
from arfsynth.laws.law import AnyLaw
from arfsynth.laws.rows import Known as Cells
from arfsynth.model import Model
from arfsynth.relational.history import Known, origin
from arfsynth.relational.tracks import Track

if TYPE_CHECKING:
    from arfsynth.laws.law import Constraint

Which: TypeAlias = Literal["first", "later", "all"]
"""Of a unit's rows."""

SOUND, CLAMPED, BROKEN = range(3)
"""A drawn row is allowed, or had a value moved to the nearest that is, or breaks a declared rule."""

_REDRAWS = (8, 128)  # Candidates for each faulty row. A call costs more than a few of them do.
_MOST_CANDIDATES = 131_072


class Outcome(NamedTuple):
    """Drawn columns, and the fault of each row."""

    values: Known
    faults: Longs


class Terms(NamedTuple):
    """The log-density of rows, and by column its negative terms averaged over the trees."""

    log_density: Floats
    surprise: dict[str, Floats]


@dataclass(frozen=True)
class Stage:
    """The model of the columns `names`, in a unit's first row, its later rows, or all of them."""

    model: Model
    names: tuple[str, ...]
    rows: Which
    laws: tuple[AnyLaw, ...] = ()
    """Those about the values, if the model sees only their moves. They are kept by drawing again."""

    @cached_property
    def checks(self) -> "list[Constraint]":
        """What the declared rules ask of a row."""
        return self.model.encoding.rules.parts

    def draw(
        self, tracks: Sequence[Track], known: Known, checks: "Sequence[Constraint]", rng: np.random.Generator
    ) -> Outcome:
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
        return Outcome(values, faults)

    def score(self, tracks: Sequence[Track], known: Known) -> Terms:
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
        return Terms(total, surprise)

    def _completed(self, known: Known) -> Known:
        """With nulls for what a first row cannot know."""
        schema, count = self.model.layout.schema, _length(known)
        absent = [c.name for c in self.model.encoding.given if c.name not in known]
        return known | {name: pa.nulls(count, plain_type(schema.field(name).type)) for name in absent}

    def _attempt(
        self,
        tracks: Sequence[Track],
        known: Known,
        codes: Codes,
        checks: "Sequence[Constraint]",
        rng: np.random.Generator,
    ) -> Outcome:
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
        return Outcome(values, faults)


def best_of(faults: Longs, faulty: Longs, of_candidates: Longs) -> tuple[Longs, Longs]:
    """Which to keep, of some draws followed by a run of candidates for each faulty one; and their faults."""
    runs, chosen = of_candidates.reshape(len(faulty), -1), np.arange(len(faults))
    best = np.arange(0, runs.size, runs.shape[1]) + runs.argmin(axis=1)
    chosen[faulty] = np.where(of_candidates[best] < faults[faulty], len(faults) + best, faulty)
    return chosen, np.append(faults, of_candidates)[chosen]


def context_of(tracks: Sequence[Track], known: Known, rows: Which) -> Known:
    """What is known, with the tracks' hints."""
    hints = [track.hints(known) for track in tracks if rows != "first"]
    return known | {name: values for of_track in hints for name, values in of_track.items()}


def moves_of(tracks: Sequence[Track], known: Known, rows: Which) -> Known:
    """What a stage models. A first row has nothing to move from."""
    if rows == "first":
        return {track.name: known[track.name] for track in tracks}
    return {name: values for track in tracks for name, values in track.moves(known).items()}


def applies(rows: Which, position: Longs) -> Bools:
    """Which rows a stage draws."""
    return np.ones(len(position), bool) if rows == "all" else (position == 0) == (rows == "first")


def take(known: Known, rows: Array) -> Known:
    indices = pa.array(rows)
    return {name: values.take(indices) for name, values in known.items()}


def concatenate(parts: Sequence[Known]) -> Known:
    return {name: pa.concat_arrays([part[name] for part in parts]) for name in parts[0]}


def _length(known: Known) -> int:
    return len(next(iter(known.values())))
