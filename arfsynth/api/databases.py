"""Whole jobs on related tables: from a database to a model, and from that to a database."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from arfsynth.api.database_inspection import inspect_database_model
from arfsynth.api.families import fit_database, generate_database
from arfsynth.api.generating import Generating
from arfsynth.api.running import Output, deliver
from arfsynth.core import __version__
from arfsynth.core.config import assignments
from arfsynth.core.errors import UsageError, listed
from arfsynth.core.executors import SILENT, Executor, Progress, open_executor
from arfsynth.core.settings import Settings
from arfsynth.io import check_output
from arfsynth.io.destination import Batches, Destination, batches_of, check_kind, spooled, to_frames
from arfsynth.io.keys import require_tables
from arfsynth.io.reader import DatasetLike, open_dataset
from arfsynth.io.schema import Dataset
from arfsynth.io.writer import check_delivery
from arfsynth.model.holdout import split_families
from arfsynth.model.model import DatabaseModel

if TYPE_CHECKING:
    import pandas as pd

    from arfsynth.api.synthesis import Synthesis
    from arfsynth.evaluation.run import Evaluation


def fit_related(subject: DatasetLike, settings: Settings, progress: Progress = SILENT) -> DatabaseModel:
    with _opened(subject, settings, progress) as (database, executor):
        return fit_database(database, settings, executor, progress)


@contextmanager
def _opened(
    subject: DatasetLike, settings: Settings, progress: Progress
) -> Iterator[tuple[Dataset, Executor]]:
    if settings.epsilon is not None:
        raise UsageError("--epsilon works on one table. Choose it with --table.")
    with (
        open_executor(settings.jobs, settings.cluster) as executor,
        open_dataset(subject, settings, progress) as database,
    ):
        yield database, executor


def check_related(job: Generating, has_given: bool = False) -> None:
    """Refuse what can be asked only of one table."""
    asked = {
        "--rows": job.rows is not None,
        "--units": job.units is not None,
        "--where": bool(job.where),
        "--balance": job.balance is not None,
        "--given": has_given,
    }
    for flag in filter(asked.get, asked):
        raise UsageError(f"{flag} is for one table. Several are sized with --scale.")
    job.check(has_given)


def _batches(job: Generating, model: DatabaseModel, progress: Progress) -> Batches:
    return generate_database(model, job.scale or 1.0, job.seed, progress)


def write_related(
    job: Generating,
    model: DatabaseModel,
    destination: Destination,
    only: str | None,
    progress: Progress,
) -> None:
    """Write the tables, or `only` one. All are drawn, so with one seed the files of several fit together."""
    path, writing, inputs = destination.address, destination.writing, destination.inputs
    if only is None:
        _check_output(path, inputs)
        destination.check()
        destination.write(_batches(job, model, progress))
    else:
        require_tables([only], model.schema.tables)
        writing = replace(writing, output_table=writing.output_table or only)
        check_delivery(path, inputs, writing, None)
        destination.refuse_source()
        deliver(_one_table(only, model, _batches(job, model, progress)), path, writing, None, SILENT)


def _one_table(name: str, model: DatabaseModel, batches: Batches) -> Output:
    layout = model.schema.tables[name].layout
    own = enumerate(rows.cast(layout.schema) for table, rows in batches if table == name)
    return Output("Writing", layout.schema, layout, lambda prepare: (prepare(rows, at) for at, rows in own))


def _check_output(path: str, inputs: Sequence[object]) -> None:
    check_kind(path)
    if Path(path).is_file():
        check_output(path, inputs)


def sample_related(job: Generating, model: DatabaseModel) -> dict[str, "pd.DataFrame"]:
    return to_frames(model.schema, _batches(job, model, SILENT))


def synthesize_related(
    job: "Synthesis", subject: DatasetLike, settings: Settings, progress: Progress, inputs: Sequence[object]
) -> tuple[DatabaseModel, "Evaluation | None", Generating]:
    """Write the report, and the tables unless a check fails."""
    seed = cast(int, np.random.SeedSequence(settings.seed).entropy)  # A caller may draw the tables again.
    generating, evaluation = Generating(job.rows, seed, units=job.units, scale=job.scale), None
    _check_request(job, generating, inputs)
    with _opened(subject, settings, progress) as (database, executor), ExitStack() as cleanup:
        destination = None
        if job.output is not None:
            destination = Destination(job.output, database.schema, job.writing, inputs=inputs)
            destination.check()
        parts = split_families(database, settings, np.random.SeedSequence(seed)) if job.has_checks else None
        rows = {name: source.rows for name, source in database.sources.items()}
        model = fit_database(
            parts[0] if parts else database, settings, executor, progress, rows=rows if parts else None
        )
        batches = _batches(generating, model, progress)
        if parts:
            synthetic = cleanup.enter_context(spooled("the synthetic tables", model.schema, batches))
            with progress.stage("Checking"):
                evaluation, batches = _report(job, model, settings, synthetic, *parts), batches_of(synthetic)
        if destination and not (evaluation and any(check.failed for check in evaluation.checks)):
            destination.write(batches)
    return model, evaluation, generating


def _report(
    job: "Synthesis",
    model: DatabaseModel,
    settings: Settings,
    synthetic: Dataset,
    training: Dataset,
    holdout: Dataset,
) -> "Evaluation":
    from arfsynth.evaluation.run import evaluate_database, write_report

    evaluation = evaluate_database(training, synthetic, holdout, settings=settings, fail_if=job.fail_if)
    evaluation.subject = f"Synthetic tables from {Path(training.name).name}"
    add_database_provenance(evaluation, model, fitted_here=True)
    if job.report:
        with suppress(BrokenPipeError):  # A reader that hangs up must not hide a failed check.
            write_report(evaluation, job.report)
    return evaluation


def _check_request(job: "Synthesis", generating: Generating, inputs: Sequence[object]) -> None:
    check_related(generating)
    if job.target is not None or job.predictors:
        raise UsageError("--target and --predictors are for one table. Choose it with --table.")
    if job.output is not None:
        _check_output(job.output, inputs)
    job.check_report(inputs)


def add_database_provenance(evaluation: "Evaluation", model: DatabaseModel, *, fitted_here: bool) -> None:
    """Record how the model made the evaluated tables."""
    found, tables = inspect_database_model(model), model.schema.tables
    maker = f"arfsynth {__version__}, with adversarial random forests."
    claimed = "An arfsynth model that was named with --model. That it made these tables was not checked."
    changed = assignments(model.settings)
    evaluation.provenance = {
        "Made by": [maker if fitted_here else claimed],
        "Settings": [f"The defaults, but for {', '.join(changed)}." if changed else "The defaults."],
        "Unit of privacy": [found.people],
        **{f"Table {name}": list(table.notes) for name, table in found.tables.items()},
    }
    exempt = [
        f"{name}.{c}" for name, t in tables.items() for c, own in t.overrides.items() if own.protect is False
    ]
    if copied := [name for name, table in tables.items() if table.copy]:
        evaluation.cautions.append(f"The real rows of {listed(copied)} were copied, as the config asks.")
    if not model.settings.protect:
        evaluation.cautions.append(
            "Protection was off, so identifiers, rare values and extremes can be real."
        )
    elif exempt:
        evaluation.cautions.append(f"Protection was off for {listed(exempt)}, whose rare values can be real.")
