"""Fit a density's laws to a trial draw, and find the steps that spoil the table."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.columns.bins import MISSING, Bins
from arfsynth.columns.column import Column
from arfsynth.constraints.kinds import Constraint, with_parents_in_words
from arfsynth.constraints.lawbook import Lawbook
from arfsynth.constraints.steps import DrawnRows, KnownCells, Rejection
from arfsynth.constraints.timing import AnyStep, Timing
from arfsynth.core.arrays import Array, Bools
from arfsynth.core.errors import listed
from arfsynth.density.density import Density
from arfsynth.forest.forde.leaves import Drawn
from arfsynth.forest.forde.terms import bin_means
from arfsynth.forest.forge import forge, forge_given

_PILOT_ROWS = 16_384
_MOST_CELLS = 2_000_000
_PASSING_ERROR = 4e-4  # The standard error to which the share of passing draws is estimated.
_NOTICEABLE, _INTOLERABLE = 0.03, 0.1  # How far rejection moves a distribution function, or levels' shares.
_LEAST_LEVEL_ROWS = 40
_VANISHING = 0.8  # Of a level's share.
_MOST_REJECTED = 0.95
_MEAN_ERRORS, _MEAN_DEVIATIONS = 2, 0.06  # A mean may be off by the larger of these.
_MANY_CAPPED, _LEAST_CAPPED = 0.01, 15  # A share of the rows, and a number.
_MISSING_SHARE = 0.05
_BLAME = 0.15  # The laws are to blame for an error if they add this share of the tolerance to it.
# The hidden columns that a model draws beside a table's own, and what a warning calls them.
_HIDDEN = {
    r"(?:move|step|jump|new|changed|residual|days|wait|arrival)\((.+)\)": r"the changes in '\1'",
    r"(?:missing|copied|effect|clock|hour|weekday|month)\((.+)\)": r"'\1'",
    r"(?:wish|repeat|depth)\(\d+\)": "the choice of parents",
    r"count\((?:\*|.+:\d+)\)": "the number of child rows",
}

_Effect = tuple[AnyStep, Constraint, dict[str, float]]  # A step, its law, and what it adds to each error.


class Trial(NamedTuple):
    """A density whose laws are calibrated, and what its trial draw showed."""

    density: Density
    spoilers: list[AnyStep]  # Steps that keep found laws, and that a new fit should do without.
    warnings: list[str]


def calibrate_laws(density: Density, sample: pa.Table, seed: np.random.SeedSequence) -> Trial:
    """Set each step's exempt share, and the share of draws that pass. `sample` has shuffled real rows."""
    rng = np.random.default_rng(seed)
    most = max(_MOST_CELLS // len(density.columns), 2_000)
    trial = Trial(density, [], [])
    if density.lawbook:
        book, kept = _judge_steps(trial, density.lawbook, sample, min(_PILOT_ROWS, most), rng)
        passing = kept.mean()
        if (needed := int(passing * (1 - passing) / _PASSING_ERROR**2)) > len(kept):
            passing = book.keep(_pilot(density, sample, min(needed, most), rng)[1], rng).mean()
        density = replace(density, lawbook=replace(book, passing=max(float(passing), 1e-3)))
    if density.rulebook and not density.context:
        _judge_rules(density, sample, min(_PILOT_ROWS, most), rng, trial.warnings)
    return trial._replace(density=density)


def _pilot(
    density: Density, sample: pa.Table, count: int, rng: np.random.Generator
) -> tuple[Drawn, DrawnRows]:
    """Draw rows to which no law has been applied. Any context is that of real rows."""
    encoding = density.encoding
    known = {}
    if density.context:
        real = sample.select([column.name for column in encoding.given]).take(np.arange(count) % len(sample))
        known = {n: KnownCells(real[n].combine_chunks(), np.ones(count, bool)) for n in real.column_names}
        context = encoding.context_codes({name: cells.values for name, cells in known.items()})
        drawn = forge_given(density.space, density.leaves, context, rng)
    else:
        drawn = forge(density.space, density.leaves, count, rng)
    return drawn, DrawnRows(encoding.slots, drawn, known)


def _judge_steps(
    trial: Trial, book: Lawbook, sample: pa.Table, count: int, rng: np.random.Generator
) -> tuple[Lawbook, Bools]:
    """Calibrate the steps, and add to the trial what they spoil. Also marks the draws that pass.

    A found law that is kept by rejection is given up at once. Any other step shapes the forest.
    """
    drawn, rows = _pilot(trial.density, sample, count, rng)
    errors = _Errors(trial.density, sample[:_PILOT_ROWS])
    kept = np.ones(count, bool)
    unlawful = errors.of(drawn, kept)
    book, rejections = book.calibrated(rows, rng)
    before = errors.of(drawn, kept)
    steps = list(book.steps)
    effects: list[_Effect] = []
    for place, (step, rejected) in enumerate(zip(book.steps, rejections, strict=True)):
        if isinstance(step, Timing):
            kept &= ~rejected
            continue
        law = step.kept or next(law for law in book.laws if {*law.columns} <= {*step.columns})
        lost = (kept & rejected).sum()
        after = errors.of(drawn, kept & ~rejected) if lost >= _LEAST_LEVEL_ROWS else before
        added = {} if after is before else {name: after[name] - before[name] for name in after}
        if step.changes in after:
            added[step.changes] = after[step.changes] - unlawful[step.changes]
        moves = _moves(trial.density, drawn, kept, rejected)
        is_futile = lost > _MOST_REJECTED * kept.sum()
        is_harsh = is_futile or max(moves.values(), default=0) > _INTOLERABLE
        if isinstance(step, Rejection) and not law.declared:
            spoiled = [name for name in added if added[name] > _BLAME and after[name] > 1]
            if spoiled or is_harsh:
                what = "the table" if is_futile else _in_words(spoiled or moves)
                trial.warnings.append(f"{_title(law)} is not kept, since that would distort {what}.")
                steps[place] = replace(step, tolerated=1.0)
                continue
        elif is_harsh and not law.declared:
            trial.spoilers.append(step)
            continue
        if moves and (law.declared or isinstance(step, Rejection)):
            way_out = "" if law.declared else " To let it go, veto it or one of its columns."
            trial.warnings.append(f"{_title(law)} {_describe(moves)}{way_out}")
        if step.changes and not (moves and law.declared):
            effects.append((step, law, added))
        kept &= ~rejected
        before = after
    final = errors.of(drawn, kept)
    _blame(trial, effects, [name for name in final if final[name] > max(1, unlawful[name] + _BLAME)])
    return Lawbook(tuple(steps)), kept


def _blame(trial: Trial, effects: list[_Effect], spoiled: list[str]) -> None:
    """Blame each spoiled column on the step that added most to its error."""
    for name in spoiled if effects else ():
        step, law, added = max(effects, key=lambda effect: effect[2].get(name, 0))
        if added.get(name, 0) > 0 and law.declared:
            trial.warnings.append(f"{law.title} moves the mean or the missing share of {_in_words([name])}.")
        elif added.get(name, 0) > 0 and step not in trial.spoilers:
            trial.spoilers.append(step)


class _Errors:
    """Compares the means and the missing shares of drawn rows with those of real ones, capped alike."""

    def __init__(self, density: Density, real: pa.Table) -> None:
        self._rows = len(real)
        self._columns = []
        for index, column in _drawn_columns(density):
            counts = np.bincount(_uncapped(column, real[column.name]), minlength=256)
            self._columns.append((index, column, bin_means(column.bins), counts))

    def of(self, drawn: Drawn, among: Bools) -> dict[str, float]:
        """Compute each column's larger error, as a share of what is tolerated, chance included."""
        errors = {}
        for index, column, values, real in self._columns:
            made = np.bincount(drawn.codes[index][among], minlength=256)
            missing = abs(made[MISSING] / max(made.sum(), 1) - real[MISSING] / self._rows)
            errors[column.name] = missing / (_MISSING_SHARE + 1 / np.sqrt(made.sum() + 1))
            counts = [rows[: len(values)] * column.bins.finite for rows in (real, made)]
            if values.any() and counts[0].any() and counts[1].any():
                mean, shifted = (np.average(values, weights=rows) for rows in counts)
                deviation = np.sqrt(np.average((values - mean) ** 2, weights=counts[0])) + 1e-12
                allowed = max(_MEAN_ERRORS / np.sqrt(counts[0].sum()), _MEAN_DEVIATIONS)
                allowed = np.hypot(allowed, 4 / np.sqrt(counts[1].sum()))
                errors[column.name] = max(errors[column.name], abs(shifted - mean) / deviation / allowed)
        return errors


def _uncapped(column: Column, values: pa.ChunkedArray) -> Array:
    """Bin the values, less those beyond the caps if they are many. A law would not put them at the cap."""
    positions, missing, _ = column.encode(values, values.type)
    is_beyond = ~missing & (positions != column.bins.clip(positions)) & column.bins.ordered
    are_few = is_beyond.sum() < max(_MANY_CAPPED * len(values), _LEAST_CAPPED)
    return np.asarray(column.codes(values)[~is_beyond | are_few])


def _drawn_columns(density: Density) -> list[tuple[int, Column]]:
    """List the table's own columns that the forest draws, each with its index there."""
    columns = list(enumerate(density.encoding.modelled))[density.context :]
    return [(index, column) for index, column in columns if column.name in density.layout.columns]


def _judge_rules(
    density: Density, sample: pa.Table, count: int, rng: np.random.Generator, warnings: list[str]
) -> None:
    """Warn of the rules that no step keeps, such as one about a derived column, if rejection distorts."""
    drawn, rows = _pilot(density, sample, count, rng)
    lawful = density.encoding.laws.keep(rows, rng)
    table = density.encoding.decode(drawn, np.zeros(count, np.int64), 0)
    for rule in density.encoding.rules.parts:
        # A rule about one column is meant to move it.
        if len(rule.columns) > 1 and (moves := _moves(density, drawn, lawful, rule.breaks(table))):
            warnings.append(f"{rule.title} {_describe(moves)}")


def _describe(moves: dict[str, float]) -> str:
    name = max(moves, key=moves.__getitem__)
    what = _in_words([name])
    return f"is kept by drawing again, which moves the distribution of {what} by {moves[name]:.0%}."


def _title(law: Constraint) -> str:
    """Name a law by its text or, if that has hidden columns, by what it is about."""
    is_hidden = any(re.fullmatch(pattern, name) for pattern in _HIDDEN for name in law.columns)
    return f"a law about {_in_words(law.columns)}" if is_hidden and not law.declared else law.title


def _in_words(names: Iterable[str]) -> str:
    def one(name: str) -> str:
        found = (m.expand(words) for pattern, words in _HIDDEN.items() if (m := re.fullmatch(pattern, name)))
        return next(found, repr(with_parents_in_words(name)))

    return listed(dict.fromkeys(map(one, names)))


def _moves(density: Density, drawn: Drawn, among: Bools, rejected: Bools) -> dict[str, float]:
    """Find the columns whose distribution changes noticeably without the rejected rows, and by how much."""
    moves = {}
    for index, column in _drawn_columns(density) if (among & rejected).sum() >= _LEAST_LEVEL_ROWS else ():
        before = np.bincount(drawn.codes[index][among], minlength=column.bins.size)
        after = np.bincount(drawn.codes[index][among & ~rejected], minlength=column.bins.size)
        if (move := _move(column.bins, before, after)) > _NOTICEABLE:
            moves[column.name] = move
    return moves


def _move(bins: Bins, before: Array, after: Array) -> float:
    """The largest change in a share.

    A level, a point mass or all the other values together count for what they lose, if they all but vanish.
    """
    drawn, kept = before.sum(), max(after.sum(), 1)
    change = after / kept - before / drawn
    noise = np.sqrt((1 / kept - 1 / drawn) * (1 if bins.ordered else bins.size / 4))
    move = np.abs(np.cumsum(change)).max() if bins.ordered else np.abs(change).sum() / 2
    before, after = (np.append(rows[~bins.spread], rows[bins.spread].sum()) for rows in (before, after))
    expected = before * kept / drawn
    is_common = (expected >= _LEAST_LEVEL_ROWS / 2) & (before >= 0.01 * drawn)
    losses = 1 - after[is_common] / expected[is_common]
    return float(max(move - noise, losses[losses > _VANISHING].max(initial=0))) if after.any() else 1.0
