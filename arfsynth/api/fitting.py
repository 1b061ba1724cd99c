"""Fit a model to any input."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from arfsynth.api.running import Run, open_run
from arfsynth.api.usage import check_settings
from arfsynth.columns.weights import check_weight
from arfsynth.core.errors import DataError, DataWarning, UsageError, listed, suggest, warn
from arfsynth.core.executors import SILENT, Progress
from arfsynth.core.settings import ModelSettings, Settings, TableSettings, check_privacy
from arfsynth.core.streams import branch
from arfsynth.density.density import Density
from arfsynth.io.reader import DatasetLike, open_dataset
from arfsynth.io.schema import ONE_TABLE, Dataset
from arfsynth.io.source import Source, spooled
from arfsynth.model.aliases import aliases_of, choose_aliases, rename_settings, with_aliases
from arfsynth.model.fitting import DatasetFitter
from arfsynth.model.hidden import counting_groups, outline_hidden, structures_in
from arfsynth.model.model import Model, lone_root
from arfsynth.model.outline import Outline, outline_tables, warn_of_references
from arfsynth.model.parents import refuse_circular_keys
from arfsynth.model.people import without_rare_keys
from arfsynth.model.plan import least_rows
from arfsynth.model.scoring import calibrate_people
from arfsynth.model.structure import Structure, find_structure
from arfsynth.model.tables import LinkedTables, group_rows
from arfsynth.model.units import SplitTable, split_table, with_dropped_keys, with_staff_protected

_MOST_NAMES = 50


def fit(data: DatasetLike, settings: Settings, progress: Progress = SILENT) -> Model:
    """Learn a table, people's rows or a database."""
    check_settings(settings, data)
    check_privacy(settings)
    with open_run(settings, progress) as run:
        return fit_dataset(open_to_fit(data, settings, run), settings, run, calibrate=settings.percentiles)


def open_to_fit(data: DatasetLike, settings: Settings, run: Run, *, announce: bool = True) -> Dataset:
    """Open an input, with its check constraints as rules. `announce` warns of keys that are guessed."""
    if settings.epsilon is not None:  # Whether a row counts must not hang on the other rows.
        units_row, totals_row = bool(settings.units_row), bool(settings.totals_row)
        settings = replace(settings, units_row=units_row, totals_row=totals_row)
        settings.empty_rows = settings.empty_rows or "skip"
    opened = open_dataset(data, settings, run.progress, announce=announce, check_rules=_check_rules)
    dataset = run.cleanup.enter_context(opened)
    check_weight(dataset, settings.weight)
    counts_people = settings.epsilon is None and settings.unit != ""
    if counts_people and dataset.schema.is_one_table:
        dataset = replace(dataset, sources={ONE_TABLE: with_dropped_keys(dataset.source, settings)})
    if not settings.cluster and settings.epsilon is None:  # The curator parses cells itself.
        how = run.executor, run.cleanup, dataset.schema.is_one_table
        dataset = replace(dataset, sources={n: spooled(each, *how) for n, each in dataset.sources.items()})
    return without_rare_keys(dataset, settings) if counts_people else dataset


def _check_rules(*table: Any) -> tuple[str, ...]:
    from arfsynth.constraints.sql import rules_for  # It loads sqlglot.

    return rules_for(*table)


def fit_dataset(dataset: Dataset, settings: Settings, run: Run, *, calibrate: bool) -> Model:
    """Learn an open dataset. `calibrate` only adds percentiles."""
    if settings.epsilon is not None:
        density = fit_private(dataset.source, settings.for_model(), run.progress, calibrated=calibrate)
        return Model.of_density(density)
    refuse_circular_keys(dataset)
    with run.progress.stage("Reading"):
        dataset, settings = with_staff_protected(dataset, settings)
        outline, split, aliased = outline_dataset(dataset, settings)
        structures = find_structures(dataset, outline, split, settings)
        if structures and settings.protect and not dataset.schema.is_one_table:
            dataset = counting_groups(dataset, structures, outline.models)
            outline = outline_dataset(dataset, settings)[0]
    warn_of_references(outline)
    model = DatasetFitter(outline, aliased, run.executor, run.progress, calibrate).fit()
    model = calibrate_people(model, split, run.executor, run.progress) if split and calibrate else model
    if not structures or settings.leaves != "linked":
        return model
    for name, structure in structures.items() if settings.groups is None else ():
        _announce(dataset, name, structure, settings)
    try:
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # The first fit gave them.
            hidden = _fit_hidden(*_aliased(dataset, settings), structures, run)
        return replace(model, structures=structures, hidden=hidden)
    except (DataError, UsageError) as error:
        if settings.groups or (settings.order and not settings.unit):
            raise
        warn(f"{dataset.name}: the rows are drawn without that structure, since {error}")
        return model


def find_structures(
    dataset: Dataset, outline: Outline, split: SplitTable | None, settings: Settings
) -> dict[str, Structure]:
    """Find the structure of each table that has more of it than was declared by a unit or by references."""
    if not dataset.schema.is_one_table:
        return structures_in(with_aliases(dataset), outline.models, settings)
    structure = outline.structure
    if dataset.unit or (settings.order and structure is None) or choose_aliases(dataset.source.schema.names):
        aliased, settings = _aliased(dataset, settings)
        structure = find_structure(aliased.source, settings)
    if not structure:
        return {}
    if split and structure.is_simple and (settings.order or not structure.order) and not split.is_censored:
        return {}
    return {ONE_TABLE: structure}


def _announce(dataset: Dataset, name: str, structure: Structure, settings: Settings) -> None:
    found = f"found {structure.sentence}"
    if not dataset.schema.is_one_table:
        if (settings.tables or {}).get(name, TableSettings()).groups is None:
            warn(f"{name}: {found}. Under [tables.NAME], groups confirms or overrides that.")
    elif structure.nested or not settings.order:
        counted = f"; k counts each {settings.unit or structure.unit}" if structure.nested else ""
        warn(f"{dataset.name}: {found}{counted}. --no-unit turns that off.")


def _aliased(dataset: Dataset, settings: Settings) -> tuple[Dataset, Settings]:
    """Give columns any aliases that they need, and for a lone table in the settings too."""
    dataset = with_aliases(dataset)
    is_alone = dataset.schema.is_one_table
    return dataset, rename_settings(settings, aliases_of(dataset.source.layout)) if is_alone else settings


def _fit_hidden(dataset: Dataset, settings: Settings, structures: Mapping[str, Structure], run: Run) -> Model:
    """Fit the dataset with its hidden tables. With only people and their rows, that is as for `--unit`."""
    settings, seed = replace(settings, percentiles=False), np.random.SeedSequence(settings.seed)
    lone = structures.get(ONE_TABLE) if dataset.schema.is_one_table else None
    split = None
    if lone and lone.is_simple and (group_rows(dataset.source, lone.nested[0].key)[1] >= 0).all():
        by_unit = replace(settings, unit=lone.unit, order=lone.order)
        split = split_table(dataset.source, by_unit, branch(seed, 0, 0))
    if split and not split.is_censored:
        outline, settings = split.outline(), by_unit
    else:
        rng = np.random.default_rng(branch(seed, 0, 1))
        outline, settings = outline_hidden(dataset, structures, settings, rng)
    if lone and any(model.plan.kind != "learned" for model in outline.models.values()):
        least = least_rows(settings)
        raise DataError(f"it takes at least {least} groups, or rows of a series, to learn from.")
    return DatasetFitter(outline, settings, run.executor, run.progress).fit()


def outline_dataset(dataset: Dataset, settings: Settings) -> tuple[Outline, SplitTable | None, Settings]:
    """Find a dataset's tables and how they are related. A lone table with a unit is split in two.

    Also returns the settings, with any aliases of columns.
    """
    if not dataset.schema.is_one_table:
        tables = LinkedTables.join(with_aliases(dataset))
        return Outline(tables, outline_tables(tables, settings)), None, settings
    if dataset.unit:
        dataset, settings = _aliased(dataset, settings)
        split = split_table(dataset.source, settings, branch(np.random.SeedSequence(settings.seed), 0, 0))
        return split.outline(), split, settings
    overrides = dict(settings.columns or {})
    table = replace(dataset.schema.tables[ONE_TABLE], rules=tuple(settings.rules), overrides=overrides)
    tables = LinkedTables(replace(dataset.schema, tables={ONE_TABLE: table}), dataset.sources)
    structure = None if settings.unit == "" else find_structure(dataset.source, settings)
    return Outline(tables, {ONE_TABLE: lone_root(dataset.source.rows)}, None, structure), None, settings


def fit_private(
    source: Source,
    settings: ModelSettings,
    progress: Progress = SILENT,
    *,
    calibrated: bool = True,
    noise: Any = None,
) -> Density:
    """Learn a table within the settings' budget. Only the curator gets the rows.

    Tests and audits give a subclass of `Noise` as `noise`.
    """
    from arfsynth.private import curator, fitting, layout  # They load OpenDP, which is an extra.

    names = source.schema.names
    if settings.unit and settings.unit not in names:
        raise UsageError(f"{source.name} has no column {settings.unit!r}.{suggest(settings.unit, names)}")
    if len(names) > (most := fitting.MOST_COLUMNS):
        raise DataError(f"{source.name} has {len(names):,} columns. The limit with --epsilon is {most}.")
    if not source.rows:
        raise DataError(f"{source.name} has no rows.")
    account = fitting.open_account(settings, len(names), noise)
    with progress.stage("Reading"):
        rows = curator.Curator(source, settings.unit, account)
    public = layout.public_layout(source.layout, settings)
    density = fitting.fit_model(rows, public, settings, progress)
    _warn_of(density)
    return replace(density, calibration=fitting.calibrate(density)) if calibrated else density


def _warn_of(density: Density) -> None:
    guarantee = density.guarantee
    assert guarantee
    if guarantee.noisy_columns:
        names = listed(guarantee.noisy_columns, _MOST_NAMES)
        warn(
            f"ε = {guarantee.epsilon:g} is too small for this table: {names} came out as mostly noise "
            "or pooled. Raise --epsilon, drop columns, or declare ranges and levels."
        )
    if guarantee.delta * density.rows >= 1:
        warn(f"δ = {guarantee.delta:g} would allow a few of so many rows to be published. Lower --dp-delta.")
    if guarantee.unit:
        warn(
            f"with --epsilon at most {guarantee.unit_rows} rows of each {guarantee.unit} count "
            "(--unit-rows), and histories are not learned: each synthetic row is a person of its own."
        )
