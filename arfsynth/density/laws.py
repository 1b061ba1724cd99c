"""Fit a model's laws to its own draws, and warn where keeping one distorts a column."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from arfsynth.columns.bins import Bins
from arfsynth.constraints.lawbook import Lawbook
from arfsynth.constraints.steps import AnyStep, DrawnRows, KnownCells, Rejection, Repair
from arfsynth.core.arrays import Array, Bools
from arfsynth.core.errors import listed, warn
from arfsynth.density.density import Density
from arfsynth.forest.forde.leaves import Drawn
from arfsynth.forest.forge import forge, forge_given

_PILOT_ROWS = 16_384
_MOST_CELLS = 2_000_000
_PASSING_ERROR = 4e-4  # The standard error to which the share of passing draws is estimated.
_NOTICEABLE = 0.03
_INTOLERABLE = 0.1
"""How far rejection moves a column's distribution function, or its levels' shares."""
_MOST_REPAIRED = 0.05  # How far repairs may raise a column's share of gaps or zeros unremarked.
_LEAST_LEVEL_ROWS = 40
_VANISHING = 0.8  # Of a level's share.


def calibrate_laws(density: Density, sample: pa.Table, seed: np.random.SeedSequence) -> Density:
    """The model with each step's exempt share, and the share of draws that pass. `sample` has real rows."""
    rng, book = np.random.default_rng(seed), density.lawbook
    most = max(_MOST_CELLS // len(density.columns), 2_000)
    if book:
        drawn, rows = _pilot(density, sample, min(_PILOT_ROWS, most), rng)
        repaired = (step.changes for step in book.steps if isinstance(step, Repair))
        unrepaired = {name: rows.drawn(name)[0].copy() for name in repaired}
        book, rejections = book.calibrated(rows, rng)
        steps, kept = list(book.steps), ~rows.rejected
        for place, (step, rejected) in enumerate(zip(book.steps, rejections, strict=True)):
            steps[place] = _judged(density, step, drawn, kept, rejected)
            kept = kept & ~rejected if steps[place] is step else kept
        _judge_repairs(density, unrepaired, rows, kept)
        book, passing = Lawbook(tuple(steps)), kept.mean()
        if (needed := int(passing * (1 - passing) / _PASSING_ERROR**2)) > len(kept):
            passing = book.keep(_pilot(density, sample, min(needed, most), rng)[1], rng).mean()
        density = replace(density, lawbook=replace(book, passing=max(float(passing), 1e-3)))
    if density.rulebook and not density.context:
        _judge_rules(density, sample, min(_PILOT_ROWS, most), rng)
    return density


def _pilot(
    density: Density, sample: pa.Table, count: int, rng: np.random.Generator
) -> tuple[Drawn, DrawnRows]:
    """Draws to which no law has been applied. Any context is that of real rows."""
    encoding, known = density.encoding, {}
    if density.context:
        real = sample.select([column.name for column in encoding.given]).take(np.arange(count) % len(sample))
        known = {
            name: KnownCells(real[name].combine_chunks(), np.ones(count, bool)) for name in real.column_names
        }
        context = encoding.context_codes({name: cells.values for name, cells in known.items()})
        drawn = forge_given(density.space, density.leaves, context, rng)
    else:
        drawn = forge(density.space, density.leaves, count, rng)
    return drawn, DrawnRows(encoding.slots, drawn, known)


def _judged(density: Density, step: AnyStep, drawn: Drawn, among: Bools, rejected: Bools) -> AnyStep:
    """The step or, if a law that nobody asked for would cost the table its shape, one that lets it go."""
    if not (law := step.kept) or not (moves := dict(_moves(density, drawn, among, rejected))):
        return step
    if isinstance(step, Rejection) and not law.declared and max(moves.values()) > _INTOLERABLE:
        warn(f"the law {law.text!r} is not kept, since that would distort {listed(moves)}.")
        return replace(step, tolerated=1.0)
    way_out = "" if law.declared else " To let it go, veto it."
    warn(f"the {'rule' if law.declared else 'law'} {law.text!r} {_distortion(moves)}{way_out}")
    return step


def _judge_repairs(density: Density, unrepaired: Mapping[str, Array], rows: DrawnRows, kept: Bools) -> None:
    """A repair only ever adds gaps or zeros, which shows where the trees could not learn its premise."""
    gains = {}
    for name in (name for name in unrepaired if name in density.layout.columns):
        size, codes = rows.slots[name].column.bins.size, (unrepaired[name], rows.drawn(name)[0][kept])
        before, after = (np.bincount(each, minlength=size) / max(len(each), 1) for each in codes)
        gains[name] = (after - before).max()
    if swollen := [name for name, gain in gains.items() if gain > _MOST_REPAIRED]:
        warn(
            f"keeping what is missing or zero together adds such cells to {listed(swollen)}, in up to "
            f"{max(gains.values()):.0%} of the rows. To avoid that, veto the columns or drop their rules."
        )


def _judge_rules(density: Density, sample: pa.Table, count: int, rng: np.random.Generator) -> None:
    """What no step keeps, such as a rule about a derived column, is left to rejection as well."""
    encoding, (drawn, rows) = density.encoding, _pilot(density, sample, count, rng)
    lawful = density.lawbook.keep(rows, rng) if density.lawbook else np.ones(count, bool)
    table = encoding.decode(drawn, np.zeros(count, np.int64), 0)
    for check in encoding.rules.parts:
        # A rule about one column is meant to move it.
        if len(check.columns) > 1 and (moves := dict(_moves(density, drawn, lawful, ~check.passes(table)))):
            warn(f"{check.title} {_distortion(moves)}")


def _distortion(moves: dict[str, float]) -> str:
    name = max(moves, key=moves.__getitem__)
    return f"is kept by drawing again, which moves the distribution of {name!r} by {moves[name]:.0%}."


def _moves(density: Density, drawn: Drawn, among: Bools, rejected: Bools) -> Iterator[tuple[str, float]]:
    """The columns whose distribution changes noticeably without the rejected rows, and by how much."""
    if (among & rejected).sum() < _LEAST_LEVEL_ROWS:
        return
    for index, column in list(enumerate(density.encoding.modelled))[density.context :]:
        codes = drawn.codes[index]
        before = np.bincount(codes[among], minlength=column.bins.size)
        after = np.bincount(codes[among & ~rejected], minlength=column.bins.size)
        if (
            column.name in density.layout.columns
            and (move := _move(column.bins, before, after)) > _NOTICEABLE
        ):
            yield column.name, move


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
