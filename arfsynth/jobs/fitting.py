"""From a table to a model: survey its columns, bin its rows, then ARF and FORDE."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.arf import adversarial_forest
from arfsynth.arrays import Array, Codes, Floats
from arfsynth.calibration import Calibration, folds, score_held_out, spare_rows
from arfsynth.columns.column import Column
from arfsynth.columns.learning import learn_columns, with_room
from arfsynth.columns.survey import Survey, merge_surveys, survey_part
from arfsynth.density import Scores
from arfsynth.errors import DataError
from arfsynth.forde.independent.fitting import fit_gaussian, fit_kernel
from arfsynth.forde.linked.fitting import fit_linked
from arfsynth.identifiers import check_locale
from arfsynth.model import AnyLeaves, Model
from arfsynth.plan import Plan, pool_rows
from arfsynth.rules.book import Rulebook
from arfsynth.runtime.chance import branch, lots
from arfsynth.runtime.executors import Executor
from arfsynth.runtime.progress import SILENT, Progress
from arfsynth.settings.synthesis import Settings
from arfsynth.tables import Part, Source
from arfsynth.training import Training

_FORDE: dict[str, Callable[..., AnyLeaves]] = {
    "linked": fit_linked,
    "gaussian": fit_gaussian,
    "kernel": fit_kernel,
}


class _Binned(NamedTuple):
    """The rows of one part that join the pool."""

    lots: Floats
    codes: Codes
    positions: list[Array]


def fit(
    source: Source,
    settings: Settings,
    executor: Executor,
    progress: Progress = SILENT,
    *,
    calibrate: bool = True,
) -> Model:
    """Learn a table, in two passes over it. Without `calibrate` the same model lacks its percentiles."""
    seed = np.random.SeedSequence(settings.seed)
    survey, columns = understand(source, settings, branch(seed, 0), executor, progress)
    layout, rulebook = with_room(source.layout, columns), None
    if settings.rules:
        from arfsynth.rules.learning import learn_rules  # It loads the expression language.

        rulebook, columns = learn_rules(source, survey, columns, settings, executor)
    share = pool_rows(settings, len(columns)) / source.rows
    training = executor.collect(
        partial(_gather, columns),
        _bin_part,
        progress.track(source.parts(), "Binning"),
        executor.share(columns),
        executor.share(rulebook),
        share,
        settings.leaves == "gaussian",
        branch(seed, 0),
    )
    rows = next(executor.map(_count_rows, [None], training))

    def fit_without(held_out: range, attempt: int, progress: Progress) -> Model:
        plan = Plan.derive(settings, rows - len(held_out), len(columns))
        rest = executor.collect(_only, _leave_out, [held_out], training)
        partition = adversarial_forest(rest, settings, plan, branch(seed, 1, attempt), executor, progress)
        forde = _FORDE[settings.leaves]
        leaves = forde(rest, partition, settings, plan, branch(seed, 2, attempt), executor, progress)
        # With the seed, whoever has the model could tell which rows each tree saw.
        kept = replace(settings, seed=None, jobs=None, cluster=None)
        return Model(
            kept,
            plan.min_leaf,
            plan.min_rows,
            source.rows,
            layout,
            columns,
            partition.rounds,
            partition.forest,
            leaves,
            None,
            rulebook,
        )

    # The survey's sample and the pool start with the same rows: those with the lowest lots.
    sample, needed = survey.sample, max(settings.min_rows or 1, settings.k)
    spare = spare_rows(rows)[: min(len(sample), max(rows - needed, 0)) if settings.percentiles else 0]
    model = fit_without(spare, 0, progress)
    if not calibrate:
        return model
    scores = [_score(model, sample, spare)] if spare else []
    runs = [run for run in folds(rows, len(columns)) if settings.percentiles and rows - len(run) >= needed]
    for attempt, run in enumerate(progress.track(runs, "Percentiles", len(runs)), 1):
        scores.append(_score(fit_without(run, attempt, SILENT), sample, run))
    return replace(model, calibration=Calibration.summarise(scores)) if scores else model


def understand(
    source: Source, settings: Settings, seed: np.random.SeedSequence, executor: Executor, progress: Progress
) -> tuple[Survey, tuple[Column, ...]]:
    """Survey a table, and decide how each of its columns is modelled. Identifiers come last."""
    if not source.rows:
        raise DataError(f"{source.name} has no rows.")
    if settings.protect and source.rows < settings.k:
        raise DataError(
            f"{source.name} has {source.rows} rows, too few to hide any among k = {settings.k}. "
            "Lower --k, or use --no-protect."
        )
    check_locale(settings.locale)
    surveys = executor.map(survey_part, source.parts(), source.rows, seed)
    survey = merge_surveys(progress.track(surveys, "Reading"))
    columns = learn_columns(survey, source.rows, settings)
    return survey, tuple(sorted(columns, key=lambda column: column.identifier is not None))


def _bin_part(
    part: Part,
    columns: Sequence[Column],
    rulebook: Rulebook | None,
    share: float,
    with_positions: bool,
    seed: np.random.SeedSequence,
) -> _Binned:
    table = rulebook.fold(part.read()) if rulebook else part.read()
    drawn = lots(seed, part.offset, len(table))
    if share < 1:
        table, drawn = table.filter(drawn < share), drawn[drawn < share]
    codes, positions = np.empty((len(columns), len(table)), np.uint8), []
    for index, column in enumerate(columns):
        values = table[column.name]
        codes[index] = column.codes(values)
        if with_positions:
            positions.append(column.bins.clip(column.encode(values, values.type).values))
    return _Binned(drawn, codes, positions)


def _gather(columns: Sequence[Column], parts: list[_Binned]) -> Training:
    order = np.argsort(np.concatenate([part.lots for part in parts]))
    codes = np.hstack([part.codes for part in parts]).take(order, axis=1)
    pieces = zip(*(part.positions for part in parts), strict=True)
    positions = tuple(np.concatenate(of_column)[order] for of_column in pieces)
    active = sum(column.identifier is None for column in columns)
    return Training(tuple(column.bins for column in columns), active, codes, positions)


def _count_rows(_: None, training: Training) -> int:
    return training.rows


def _leave_out(rows: range, training: Training) -> Training:
    return training.without(rows) if rows else training


def _only(results: list[Training]) -> Training:
    return results[0]


def _score(model: Model, sample: pa.Table, rows: range) -> Scores:
    observed = model.observe(sample[rows.start : rows.stop])
    return score_held_out(model.space, model.leaves, model.columns, observed)
