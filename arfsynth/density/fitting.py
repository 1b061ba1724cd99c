"""Fit a density in two passes over a table: one surveys its columns, and one bins its rows for the trees."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from arfsynth.columns.column import Column
from arfsynth.columns.learning import (
    learn_columns,
    protect_layout,
    warn_of_numbered_dates,
    widen_dictionaries,
)
from arfsynth.columns.survey import Survey, merge_surveys, survey_part
from arfsynth.constraints.kinds import Constraint
from arfsynth.constraints.learning import laws_of, plan_laws
from arfsynth.constraints.rulebook import learn_rules
from arfsynth.constraints.timing import AnyStep, find_calendars
from arfsynth.core.arrays import Array, Codes, Floats, Ints
from arfsynth.core.errors import DataError, warn
from arfsynth.core.executors import SILENT, Executor, Progress
from arfsynth.core.settings import Settings
from arfsynth.core.streams import Shuffle, branch
from arfsynth.density.density import Calibration, Density, folds, held_out_scores, spare_rows
from arfsynth.density.encoding import Encoding, in_forest_order
from arfsynth.density.factors import find_factors
from arfsynth.density.laws import calibrate_laws
from arfsynth.forest.arf import fit_forest
from arfsynth.forest.forde import FAMILIES
from arfsynth.forest.forde.family import Fitting
from arfsynth.forest.forde.leaves import Training
from arfsynth.forest.forge import Scores
from arfsynth.io.source import Part, Source

_MOST_PLANS = 4  # Of how to keep the laws. Each costs a fit.


class Surveyed(NamedTuple):
    """A table after the first pass over it."""

    source: Source
    seed: np.random.SeedSequence
    survey: Survey
    columns: Sequence[Column]
    context: Collection[str] = ()
    """The columns that will always be given."""
    units: Ints | None = None
    """The unit of each row, in the order of the survey's shuffle."""


def survey_table(
    source: Source,
    settings: Settings,
    executor: Executor,
    progress: Progress = SILENT,
    *,
    context: Collection[str] = (),
    units: Ints | None = None,
) -> Surveyed:
    """Count a table's values, and decide how each column is modelled.

    With `units`, as for `count_by_unit`, k counts units and not rows.
    """
    if not source.rows:
        raise DataError(f"{source.name} has no rows.")
    if source.rows < settings.k_for():
        raise DataError(
            f"{source.name} has {source.rows} rows, too few to hide any among "
            f"k = {settings.k}. Lower --k, or use --no-protect."
        )
    seed = np.random.SeedSequence(settings.seed)
    surveys = executor.map(survey_part, source.parts(), source.rows, Shuffle(branch(seed, 0)))
    survey = merge_surveys(progress.track(surveys, "Reading"))
    if units is not None:
        people = np.atleast_2d(units)[:, np.argsort(survey.shuffle.priorities(0, source.rows))]
        survey, units = survey.by_people(people[:, : len(survey.sample)]), people[0]
    columns = in_forest_order(learn_columns(survey, source.rows, settings))
    return Surveyed(source, seed, survey, columns, context, units)


def fit_density(
    table: Surveyed,
    settings: Settings,
    executor: Executor,
    progress: Progress = SILENT,
    *,
    calibrate: bool = False,
) -> Density:
    """Find the table's laws and fit its forest. `calibrate` adds percentiles, and changes nothing else.

    Where a step that keeps a found law spoils the table, the laws are planned again without it.
    """
    assert settings.epsilon is None, "a forest must never pass for private"
    sample = table.survey.sample
    lawless = _learn_encoding(table, settings, executor)
    drawn = [c for c in lawless.columns[lawless.context :] if c.name in lawless.index_of]
    warn_of_numbered_dates(drawn, sample, settings)

    def fit_without(held_out: range, attempt: int, progress: Progress) -> Density:
        # Only link trees count units, so those are then the only trees.
        whole = bool(encoding.context) or (table.units is not None and settings.leaves == "linked")
        plan = FAMILIES[settings.leaves].plan(
            settings, rows - len(held_out), len(encoding.columns), context=encoding.context, whole=whole
        )
        rest = executor.collect(itemgetter(0), _leave_out, [held_out], training)
        fitted = fit_forest(Fitting(rest, settings, plan, executor, progress), table.seed, attempt)
        sizes = plan.min_leaf, plan.min_rows, table.source.rows
        stored = encoding.settings, *sizes, encoding.layout, encoding.columns, *fitted
        return Density(*stored, None, encoding.rulebook, encoding.context, lawbook=encoding.lawbook)

    def score(fitted: Density, held_out: range) -> Scores:
        observed = density.encoding.observe(sample[held_out.start : held_out.stop])
        return held_out_scores(fitted.space, fitted.leaves, encoding.columns, observed)

    needed = max(settings.min_rows or 1, settings.k)
    laws = laws_of(table.survey, lawless.columns, settings, table.context)
    calendars = find_calendars(table.survey, lawless.columns, settings, table.context)
    barred: list[AnyStep] = []
    fixed: set[str] = set()
    for plans in itertools.count(1):
        book, columns = plan_laws(
            laws, table.survey, lawless.columns, settings, {*table.context, *fixed}, barred, calendars
        )
        columns = in_forest_order(columns, table.context, book.outputs if book else ())
        encoding = replace(lawless, columns=columns, lawbook=book)
        training = _bin_rows(table, encoding, executor, progress)
        rows = next(executor.map(_count_rows, [None], training))
        spare = spare_rows(rows)[: min(len(sample), max(rows - needed, 0)) if settings.percentiles else 0]
        fitted = fit_without(spare, 0, progress)
        density, spoilers, warnings = calibrate_laws(fitted, sample, branch(table.seed, 3))
        if not spoilers or plans > _MOST_PLANS:
            break
        barred += spoilers
        for step in spoilers:
            calendars.pop(step.changes, None)
        if plans == _MOST_PLANS:  # Laws tied to a spoiler are left to rejection, which can be given up later.
            fixed = tied_to({name for step in barred for name in step.columns}, laws)
            fixed -= {name for law in laws if law.declared for name in law.columns}
    for message in warnings:
        warn(message)
    if settings.laws and not table.context and table.source.rows <= encoding.block_rows:
        by_name = {column.name: column for column in drawn if column.name not in settings.veto}
        factors = find_factors([by_name[name] for name in sample.column_names if name in by_name], sample)
        density = replace(density, factors=factors) if factors else density
    if not (calibrate and settings.percentiles):
        return density
    scores = [score(density, spare)] if spare else []
    runs = [run for run in folds(rows, len(encoding.columns)) if rows - len(run) >= needed]
    for attempt, run in enumerate(progress.track(runs, "Percentiles", len(runs)), 1):
        scores.append(score(fit_without(run, attempt, SILENT), run))
    return replace(density, calibration=Calibration.summarise(scores)) if scores else density


def tied_to(names: set[str], laws: Sequence[Constraint]) -> set[str]:
    """Add to these columns all that a chain of laws ties to them."""
    while more := {name for law in laws if names.intersection(law.columns) for name in law.columns} - names:
        names = names | more
    return names


def _learn_encoding(table: Surveyed, settings: Settings, executor: Executor) -> Encoding:
    columns = tuple(table.columns)
    layout = protect_layout(widen_dictionaries(table.source.layout, columns), columns, settings)
    rulebook = None
    if settings.rules:
        rulebook, columns = learn_rules(table.source, table.survey, columns, settings, executor)
    columns = in_forest_order(columns, table.context)
    return Encoding(settings.for_model(), layout, columns, rulebook, len(table.context))


def _bin_rows(table: Surveyed, encoding: Encoding, executor: Executor, progress: Progress) -> Training:
    """Bin a bounded, uniform sample that starts with the survey's. The result stays with the workers."""
    rows = FAMILIES[encoding.settings.leaves].training_rows(encoding.settings, len(encoding.columns))
    parts = progress.track(table.source.parts(), "Binning")
    gather = partial(_gather, encoding, np.empty(0, np.int32) if table.units is None else table.units)
    share = rows / table.source.rows
    return executor.collect(gather, _bin_part, parts, executor.share(encoding), share, table.survey.shuffle)


class _BinnedPart(NamedTuple):
    """The training rows of one part: their places in the shuffle, and their codes (columns, rows)."""

    priorities: Floats
    codes: Codes
    positions: list[Array]


def _bin_part(part: Part, encoding: Encoding, share: float, shuffle: Shuffle) -> _BinnedPart:
    table, columns = part.read(), encoding.columns
    priorities = shuffle.priorities(part.offset, len(table))
    if share < 1:
        table, priorities = table.filter(priorities < share), priorities[priorities < share]
    table = encoding.transform(table)
    codes, positions = np.empty((len(columns), len(table)), np.uint8), []
    for index, column in enumerate(columns):
        values = table[column.name]
        codes[index] = column.codes(values)
        if FAMILIES[encoding.settings.leaves].needs_positions:
            positions.append(column.bins.clip(column.encode(values, values.type).values))
    return _BinnedPart(priorities, codes, positions)


def _gather(encoding: Encoding, units: Ints, parts: list[_BinnedPart]) -> Training:
    order = np.argsort(np.concatenate([part.priorities for part in parts]))
    codes = np.hstack([part.codes for part in parts]).take(order, axis=1)
    pieces = zip(*(part.positions for part in parts), strict=True)
    positions = tuple(np.concatenate(of_column)[order] for of_column in pieces)
    bins = tuple(column.bins for column in encoding.columns)
    return Training(bins, encoding.predictors, codes, positions, encoding.context, units[: len(order)])


def _count_rows(_: None, training: Training) -> int:
    return training.rows


def _leave_out(rows: range, training: Training) -> Training:
    return training.without(rows) if rows else training
