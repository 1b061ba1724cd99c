"""Fit with differential privacy: the rows go to the curator, and only names and types to the fitter.

From a table to a model: survey its columns, encode its rows, fit the forest and calibrate it.
"""

from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from arfsynth.columns.column import Column
from arfsynth.columns.identifiers import check_locale
from arfsynth.columns.learning import learn_columns, warn_of_numbered_dates, widen_dictionaries
from arfsynth.columns.protection import protect_layout, warn_of_losses
from arfsynth.columns.survey import Survey, merge_surveys, survey_part
from arfsynth.constraints.learning import learn_laws
from arfsynth.core.arrays import Ints
from arfsynth.core.errors import DataError, UsageError, listed, suggest, warn
from arfsynth.core.executors import SILENT, Executor, Progress
from arfsynth.core.settings import ModelSettings, Settings, check_privacy
from arfsynth.core.streams import Shuffle, branch
from arfsynth.density import Density, Encoding
from arfsynth.density.calibration import Calibration, folds, held_out_scores, spare_rows
from arfsynth.density.encoding import in_forest_order
from arfsynth.density.fitting import encode_rows
from arfsynth.density.laws import calibrate_laws
from arfsynth.forest.arf import fit_forest
from arfsynth.forest.forde import FAMILIES
from arfsynth.forest.forde.family import Fitting
from arfsynth.forest.forge import Scores
from arfsynth.io import Source, TableLike, open_table
from arfsynth.model.panel import AnyModel, Panel
from arfsynth.model.stages import PanelFitting, calibrate_panel
from arfsynth.model.units import find_unit
from arfsynth.private.curator import Curator
from arfsynth.private.fitting import calibrate, fit_model, open_account
from arfsynth.private.layout import public_layout
from arfsynth.private.noise import Noise

MOST_COLUMNS = 500
_MOST_NAMES = 50


def fit_private(
    source: Source,
    settings: ModelSettings,
    progress: Progress = SILENT,
    *,
    calibrated: bool = True,
    noise: type[Noise] = Noise,
) -> Density:
    """Learn a table within the settings' budget. Tests and audits put a subclass in the place of `noise`."""
    _check_table(source, settings)
    check_locale(settings.locale)
    account = open_account(settings, len(source.schema), noise)
    with progress.stage("Reading"):
        curator = Curator(source, settings.unit, account)
    model = fit_model(curator, account, public_layout(source.layout, settings), settings, progress)
    _warn_of(model)
    return replace(model, calibration=calibrate(model)) if calibrated else model


def _check_table(source: Source, settings: ModelSettings) -> None:
    names = source.schema.names
    if settings.unit and settings.unit not in names:
        raise UsageError(f"{source.name} has no column {settings.unit!r}.{suggest(settings.unit, names)}")
    if len(names) > MOST_COLUMNS:
        raise DataError(
            f"{source.name} has {len(names):,} columns, and the limit with --epsilon is {MOST_COLUMNS}."
        )
    if not source.rows:
        raise DataError(f"{source.name} has no rows.")


def _warn_of(model: Density) -> None:
    guarantee = model.guarantee
    assert guarantee
    if guarantee.noisy_columns:
        names = listed(guarantee.noisy_columns, _MOST_NAMES)
        warn(
            f"ε = {guarantee.epsilon:g} is too small for this table: {names} came out as mostly noise "
            "or pooled. Raise --epsilon, drop columns, or declare ranges and levels."
        )
    if guarantee.delta * model.rows >= 1:
        warn(f"δ = {guarantee.delta:g} would allow a few of so many rows to be published. Lower --dp-delta.")
    if guarantee.unit:
        warn(
            f"with --epsilon at most {guarantee.unit_rows} rows of each {guarantee.unit} count "
            "(--unit-rows), and histories are not learned: each synthetic row is a person of its own."
        )


class Surveyed(NamedTuple):
    """A table after the first pass over it."""

    source: Source
    seed: np.random.SeedSequence
    survey: Survey
    columns: tuple[Column, ...]
    context: Collection[str] = ()
    """The columns that will always be given."""
    units: Ints | None = None
    """Whose each row is, in the order of the survey's shuffle."""


def open_to_fit(table: TableLike, settings: Settings) -> AbstractContextManager[Source]:
    """Check the settings, and then open the table."""
    check_privacy(settings)
    if settings.epsilon is not None:  # Whether a row counts must not hang on the other rows.
        settings = replace(
            settings,
            units_row=bool(settings.units_row),
            totals_row=bool(settings.totals_row),
            empty_rows=settings.empty_rows or "skip",
        )
    return open_table(table, settings)


def fit(
    source: Source,
    settings: Settings,
    executor: Executor,
    progress: Progress = SILENT,
    *,
    calibrate: bool = True,
) -> AnyModel:
    """Learn a table, in two passes over it. Without `calibrate` the same model lacks its percentiles."""
    if settings.epsilon is not None:
        percentiles = calibrate and settings.percentiles
        return fit_private(source, settings.for_model(), progress, calibrated=percentiles)
    if settings.unit:
        return _fit_panel(source, settings, executor, progress, calibrate)
    surveyed = survey_table(source, settings, executor, progress)
    return fit_surveyed(surveyed, settings, executor, progress, calibrate=calibrate)


def _fit_panel(
    source: Source, settings: Settings, executor: Executor, progress: Progress, calibrate: bool
) -> Panel:
    def learn(table: Source, own: Settings, context: Collection[str], units: Ints | None) -> Density:
        surveyed = survey_table(table, own, executor, SILENT, context=context, units=units)
        return fit_surveyed(surveyed, own, executor, SILENT)

    seed, fitting = np.random.SeedSequence(settings.seed), PanelFitting(source, settings, learn)
    with progress.stage("Reading"):
        split = fitting.split(branch(seed, 0))
    with progress.stage("FORDE"):
        panel = fitting.fit(split, branch(seed, 1))
    if not (calibrate and settings.percentiles):
        return panel
    return replace(panel, calibrations=calibrate_panel(panel, fitting, split, branch(seed, 2), progress))


def survey_table(
    source: Source,
    settings: Settings,
    executor: Executor,
    progress: Progress,
    held_out: int = 0,
    *,
    context: Collection[str] = (),
    units: Ints | None = None,
) -> Surveyed:
    """Count a table's values, and decide how each column is modelled. `held_out` rows were set aside.

    With `units`, a number for each row, k counts those.
    """
    if settings.order and settings.unit is None:
        raise UsageError("--order puts the rows of each unit in order. Name the unit with --unit.")
    if not source.rows:
        raise DataError(f"{source.name} has no rows.")
    if settings.protect and source.rows < settings.k:
        left = f" once the checks have held out {held_out}" if held_out else ""
        raise DataError(
            f"{source.name} has {source.rows + held_out} rows, too few to hide any among "
            f"k = {settings.k}{left}. Lower --k, or use --no-protect."
        )
    check_locale(settings.locale)
    seed = np.random.SeedSequence(settings.seed)
    surveys = executor.map(survey_part, source.parts(), source.rows, Shuffle(branch(seed, 0)))
    survey = merge_surveys(progress.track(surveys, "Reading"))
    if units is not None:
        units = units[np.argsort(survey.shuffle.priorities(0, source.rows))]
        survey = survey._replace(units=units[: len(survey.sample)])
    columns = learn_columns(survey, source.rows, settings, held_out)
    identifiers = [column.name for column in columns if column.identifier]
    if settings.unit is None and (
        suspect := find_unit(survey.sample, survey.schema, source.rows, identifiers)
    ):
        warn(f"{source.name}: {suspect.advice}")
    return Surveyed(source, seed, survey, in_forest_order(columns), context, units)


def fit_surveyed(
    table: Surveyed, settings: Settings, executor: Executor, progress: Progress, *, calibrate: bool = True
) -> Density:
    """The rest of `fit`. Without `calibrate` the same model lacks its percentiles."""
    if settings.epsilon is not None:  # No other way to a forest may pass for private.
        raise UsageError("--epsilon covers one table at a time.")
    encoding = _learn_encoding(table, settings, executor)
    drawn = [c for c in encoding.columns[encoding.context :] if c.name in encoding.index_of]
    warn_of_losses(drawn, settings)
    warn_of_numbered_dates(drawn, table.survey.sample, settings)
    training = encode_rows(table.source, encoding, table.survey.shuffle, executor, progress, table.units)
    sample, rows, columns = table.survey.sample, training.rows, encoding.columns

    def fit_without(held_out: range, attempt: int, progress: Progress) -> Density:
        whole = bool(encoding.context) or table.units is not None
        plan = FAMILIES[settings.leaves].plan(
            settings, rows - len(held_out), len(columns), context=encoding.context, whole=whole
        )
        fitting = Fitting(training.without(held_out, executor), settings, plan, executor, progress)
        fitted = fit_forest(fitting, table.seed, attempt)
        sizes = plan.min_leaf, plan.min_rows, table.source.rows
        return Density(
            encoding.settings,
            *sizes,
            encoding.layout,
            columns,
            *fitted,
            None,
            encoding.rulebook,
            encoding.context,
            lawbook=encoding.lawbook,
        )

    def score(model: Density, held_out: range) -> Scores:
        observed = encoding.observe(sample[held_out.start : held_out.stop])
        return held_out_scores(model.space, model.leaves, columns, observed)

    needed = max(settings.min_rows or 1, settings.k)
    spare = spare_rows(rows)[: min(len(sample), max(rows - needed, 0)) if settings.percentiles else 0]
    model = calibrate_laws(fit_without(spare, 0, progress), sample, branch(table.seed, 3))
    encoding = model.encoding
    if not (calibrate and settings.percentiles):
        return model
    scores = [score(model, spare)] if spare else []
    runs = [run for run in folds(rows, len(columns)) if rows - len(run) >= needed]
    for attempt, run in enumerate(progress.track(runs, "Percentiles", len(runs)), 1):
        scores.append(score(fit_without(run, attempt, SILENT), run))
    return replace(model, calibration=Calibration.summarise(scores)) if scores else model


def _learn_encoding(table: Surveyed, settings: Settings, executor: Executor) -> Encoding:
    layout = protect_layout(widen_dictionaries(table.source.layout, table.columns), table.columns, settings)
    columns, rulebook = table.columns, None
    if settings.rules:
        from arfsynth.constraints.rulebook import learn_rules  # It loads the expression language.

        rulebook, columns = learn_rules(table.source, table.survey, columns, settings, executor)
    lawbook, columns = learn_laws(table.survey, columns, settings, table.context)
    columns = in_forest_order(columns, table.context, lawbook.outputs if lawbook else ())
    return Encoding(settings.for_model(), layout, columns, rulebook, len(table.context), lawbook)
