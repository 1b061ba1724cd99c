"""The whole job in one go: fit, check, and only then write. No model reaches the disk."""

import os
import secrets
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from arfsynth.api.description import add_provenance
from arfsynth.api.fitting import fit_dataset, open_to_fit
from arfsynth.api.generating import Generating
from arfsynth.api.inspection import inspect_model
from arfsynth.api.running import Input, Run, Target, collect, open_run, stored_batches, table_batches
from arfsynth.api.usage import check_settings, refuse_conflicts
from arfsynth.core.config import combine
from arfsynth.core.errors import DataError, DataWarning, UsageError, warn
from arfsynth.core.executors import SILENT, Progress
from arfsynth.core.hints import build, check_number, values_of
from arfsynth.core.settings import ReadSettings, Settings, WriteSettings, check_privacy
from arfsynth.evaluation.formula import check_target
from arfsynth.evaluation.metrics import LEAST_ROWS, parse_thresholds
from arfsynth.evaluation.report import write_report
from arfsynth.evaluation.result import Evaluation
from arfsynth.io.frames import to_kind_of
from arfsynth.io.output import check_output
from arfsynth.io.reader import DatasetLike, is_database
from arfsynth.io.schema import ONE_TABLE, Dataset
from arfsynth.io.source import spool_tables
from arfsynth.io.writer import check_kind
from arfsynth.model.holdout import hold_out
from arfsynth.model.model import Model

_NOTHING_GIVEN = Input(None, ReadSettings())


def synthesize(
    data: DatasetLike,
    output: str | os.PathLike[str] | None = None,
    *,
    rows: int | None = None,
    units: int | None = None,
    scale: float | None = None,
    copies: int | None = None,
    password: str | None = None,
    report: str | os.PathLike[str] | None = None,
    target: str | None = None,
    predictors: Sequence[str] = (),
    fail_if: Sequence[str] = (),
    config: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Any:
    """Learn a table or a database, and write synthetic rows: by default as many as it has.

    Without `output`, the rows are returned: as an Arrow table or a Polars frame if `data` is one, else as a
    pandas frame, and related tables as a dict of frames. With `copies`, there is a list of so many, or
    numbered outputs. `report` and `fail_if` do not change the rows, and with either a call with `output`
    returns the evaluation. If a condition in `fail_if` holds, the report is written, the rows are not, and
    `ThresholdError` is raised. `settings` are the other flags, such as `table` or `format`. They win over a
    `config` file.
    """
    flags = {name: settings.pop(name) for name in values_of(WriteSettings()) if name in settings}
    writing = build(WriteSettings, flags)
    chosen = combine(Settings, config, settings)
    to = None if output is None else Target(os.fspath(output), writing, [data, config], chosen.cluster)
    page = os.fspath(report) if report else None
    size = Generating(rows, units, scale, password=password)
    job = Synthesis(size, page, fail_if, target, predictors, [data, config], copies)
    _, evaluation, made = job.run(data, chosen, to)
    if evaluation:
        evaluation.raise_if_failed()
    return made if output is None else evaluation


@dataclass(frozen=True)
class Synthesis:
    """How many rows to make, and what to check before they are written."""

    size: Generating
    report: str | None
    fail_if: Sequence[str]
    target: str | None
    predictors: Sequence[str]
    inputs: Sequence[object]
    """The files that no output may replace."""
    copies: int | None = None

    @property
    def has_checks(self) -> bool:
        return bool(self.report or self.fail_if)

    def run(
        self, data: DatasetLike, settings: Settings, to: Target | None, progress: Progress = SILENT
    ) -> tuple[Model, Evaluation | None, Any]:
        """Write the report, and the rows unless a check fails. Without `to`, return the rows."""
        # With a seed, the rows that are checked can be drawn again to be written.
        seed = secrets.randbits(128) if settings.seed is None else settings.seed
        jobs = replace(self.size, seed=seed).copies(self.copies)
        targets = to.named(settings.table).copies(self.copies) if to else []
        self._check(data, settings, targets)
        with open_run(settings, progress) as run:
            dataset = open_to_fit(data, settings, run)
            for each in targets if not dataset.schema.is_one_table else ():
                each.check(dataset.schema)
            check_target(dataset, self.target, self.predictors)
            model = fit_dataset(dataset, settings, run, calibrate=False)
            evaluation = self._evaluate(dataset, model, jobs[0], settings, run) if self.has_checks else None
            if evaluation and any(check.failed for check in evaluation.checks):
                return model, evaluation, None
            outputs = (job.start(model, _NOTHING_GIVEN, run) for job in jobs)
            if not targets:
                made = [collect(stored_batches(o, model.schema), partial(to_kind_of, data)) for o in outputs]
                return model, evaluation, made if self.copies else made[0]
            for each, output in zip(targets, outputs, strict=True):
                each.write(output, model.schema, "FORGE", progress)
            return model, evaluation, None

    def _check(self, data: DatasetLike, settings: Settings, targets: Sequence[Target]) -> None:
        """Refuse all that can be refused before the input is read."""
        check_settings(settings, data)
        check_privacy(settings)
        database = is_database(data, settings)
        for what, count in (("rows", self.size.rows), ("units", self.size.units)):
            check_number(f"the number of {what}", count, least=int(self.has_checks))
        self.size.check(given=False, database=database)
        refuse_conflicts(target=self.target is not None, checks=self.has_checks, predictors=self.predictors)
        for to in targets:
            if database:
                check_kind(to.path)
            else:
                to.check()
            report, output = (
                os.path.realpath("/dev/stdout" if p == "-" else p) for p in (self.report or "", to.path)
            )
            if self.report and os.path.commonpath([report, output]) == output and output != os.devnull:
                raise UsageError("the rows and the report each need an output of their own.")
        if self.report:
            check_output(self.report, self.inputs)
        rows = self.size.rows or LEAST_ROWS
        parse_thresholds(self.fail_if, holdout=True, target=self.target is not None, rows=rows)

    def _evaluate(
        self, dataset: Dataset, model: Model, job: Generating, settings: Settings, run: Run
    ) -> Evaluation:
        """Evaluate the rows that the `job` will write, and write the report."""
        from arfsynth.evaluation.run import measure  # It loads scikit-learn.

        settings = _with_row_numbers(settings, model)
        second = self._second_fit(dataset, job, settings, run)
        with run.progress.stage("Checking"):
            made = _drawn(job, model, dataset, run)
            asked = self.target, self.predictors, self.fail_if
            evaluation = measure(dataset, made, None, settings, *asked, second)
        what = "rows" if dataset.schema.is_one_table else "tables"
        evaluation.subject = f"Synthetic {what} from {Path(dataset.name).name}"
        add_provenance(evaluation, inspect_model(model), model.schema, fitted_here=True)
        if (self.copies or 1) > 1:
            attacked = f"The attacks had as many rows as all {self.copies} copies together."
            evaluation.notes.append(f"{attacked} The other figures are those of the first copy.")
        if self.report:
            with suppress(BrokenPipeError):  # A reader that hangs up must not hide a failed check.
                write_report(evaluation, self.report)
        return evaluation

    def _second_fit(
        self, dataset: Dataset, job: Generating, settings: Settings, run: Run
    ) -> dict[str, Dataset]:
        """Fit without the held-out people, and draw as many rows as all the copies have. They stay here."""
        rest, held, share = hold_out(dataset, settings, run.cleanup)
        if not held:
            return {}
        copies = self.copies or 1
        if job.rows or job.units:
            job = replace(job, rows=job.rows and job.rows * copies, units=job.units and job.units * copies)
        else:
            job = replace(job, scale=(job.scale or 1) * copies / share)
        try:
            with warnings.catch_warnings(action="ignore", category=DataWarning):  # The first fit gave them.
                model = fit_dataset(rest, settings, run, calibrate=False)
            return {"real": rest, "synthetic": _drawn(job, model, rest, run), "holdout": held}
        except DataError as error:
            warn(f"the attacks cannot run, since without the held-out people {error}")
            return {}


def _drawn(job: Generating, model: Model, like: Dataset, run: Run) -> Dataset:
    """Draw rows into temporary files, and leave the warnings to the draw that is written."""
    name, sources = "the synthetic table", {}
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        output = job.start(model, _NOTHING_GIVEN, run)
        for table, stream in (output if isinstance(output, dict) else {ONE_TABLE: output}).items():
            sources[table] = spool_tables(table_batches(stream), name, run.cleanup, stream.layout)
    return replace(like, name=name, sources=sources)


def _with_row_numbers(settings: Settings, model: Model) -> Settings:
    """Name a lone table's row numbers, which the holdout's gaps would hide from the second fit."""
    if not model.schema.is_one_table:
        return settings
    columns = model.tables[ONE_TABLE].by_name.values()
    found = (c.name for c in columns if c.identifier and c.identifier.kind == "row_number")
    names = [model.layout.columns[name].real_name or name for name in found]
    numbered = {name: replace(settings.column(name), identifier="row_number") for name in names}
    return replace(settings, columns={**(settings.columns or {}), **numbered})
