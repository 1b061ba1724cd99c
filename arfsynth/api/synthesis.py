"""The whole job in one go: fit, check, and only then write. No model reaches the disk."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from arfsynth.api import fitting
from arfsynth.api.generating import Generating
from arfsynth.api.provenance import add_provenance
from arfsynth.api.running import Input, deliver, stream_job
from arfsynth.columns.column import Column
from arfsynth.core.config import combine
from arfsynth.core.errors import UsageError
from arfsynth.core.executors import SILENT, Executor, Progress, open_executor
from arfsynth.core.hints import build, check_number, split_names, values_of
from arfsynth.core.settings import ColumnSettings, Settings, WriteSettings
from arfsynth.density import Density
from arfsynth.io import Part, Source, TableLike, check_output, open_table, to_kind_of
from arfsynth.io.reader import DatasetLike, is_database
from arfsynth.io.source import LoadedPart
from arfsynth.io.writer import check_delivery
from arfsynth.model.file import of_one_table
from arfsynth.model.holdout import HELD_SHARE, hold_out, holdout_rows
from arfsynth.model.model import DatabaseModel
from arfsynth.model.panel import AnyModel, Panel

if TYPE_CHECKING:
    from arfsynth.evaluation.run import Evaluation


def synthesize(
    table: TableLike | DatasetLike,
    output: str | os.PathLike[str] | None = None,
    *,
    rows: int | None = None,
    units: int | None = None,
    scale: float | None = None,
    report: str | os.PathLike[str] | None = None,
    target: str | None = None,
    predictors: Sequence[str] = (),
    fail_if: Sequence[str] = (),
    config: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Any:
    """Learn a table, or several, and write synthetic rows, by default as many as it has, or as many `units`.

    Without `output`, the rows are returned: as an Arrow table or a Polars frame if `table` is one, else as
    a pandas frame. With `report` or `fail_if`, real rows are held out, and a call with `output` returns the
    evaluation. If a condition in `fail_if` holds, the report is written, the rows are not, and
    `ThresholdError` is raised. `settings` are the keys of a config file, over which they win, and those
    for writing, such as `format`. Related tables are sized by `scale`, and are returned as a dict.
    """
    written = {name: settings.pop(name) for name in values_of(WriteSettings()) if name in settings}
    report, writing = os.fspath(report) if report else None, build(WriteSettings, written)
    path = None if output is None else os.fspath(output)
    job = Synthesis(path, rows, report, target, fail_if, writing, predictors, units, scale)
    chosen = combine(Settings, config, settings)
    model, evaluation, generating = job.run(table, chosen, inputs=[config])
    if evaluation:
        evaluation.raise_if_failed()
    if output is not None:
        return evaluation
    if isinstance(model, DatabaseModel):
        from arfsynth.api.databases import sample_related

        return sample_related(generating, model)
    return to_kind_of(table, pa.concat_tables(stream_job(generating, model, Input(None, chosen), chosen)))


class Outcome(NamedTuple):
    """What a job learned, and what its checks found."""

    model: AnyModel | DatabaseModel
    evaluation: "Evaluation | None"
    generating: Generating


@dataclass(frozen=True)
class Synthesis:
    """What to write, and what to check first."""

    output: str | None
    rows: int | None
    report: str | None
    target: str | None
    fail_if: Sequence[str]
    writing: WriteSettings
    predictors: Sequence[str] = ()
    units: int | None = None
    scale: float | None = None

    @property
    def has_checks(self) -> bool:
        return bool(self.report or self.fail_if)

    def run(
        self,
        table: TableLike | DatasetLike,
        settings: Settings,
        progress: Progress = SILENT,
        inputs: Sequence[object] = (),
    ) -> Outcome:
        """Write the report, and the rows unless a check fails."""
        if is_database(table, settings):
            from arfsynth.api.databases import synthesize_related

            return Outcome(
                *synthesize_related(self, cast(DatasetLike, table), settings, progress, [table, *inputs])
            )
        if settings.table and not self.writing.output_table:
            named = replace(self, writing=replace(self.writing, output_table=settings.table))
            return named.run(table, settings, progress, inputs)
        self._check_request([table, *inputs], settings)
        # The rows are generated for the checks and again for the output, so they need one seed.
        seed = np.random.SeedSequence(settings.seed).entropy
        assert isinstance(seed, int)
        with open_executor(settings.jobs, settings.cluster) as executor:
            with fitting.open_to_fit(table, settings) as source:
                if self.has_checks:
                    outcome = self._fit_and_check(source, seed, settings, executor, progress)
                else:
                    model = fitting.fit(source, settings, executor, progress, calibrate=False)
                    outcome = Outcome(
                        model, None, Generating(self.rows, seed, units=self.units, scale=self.scale)
                    )
            has_failed = outcome.evaluation and any(check.failed for check in outcome.evaluation.checks)
            if self.output is not None and not has_failed:
                output = outcome.generating.start(of_one_table(outcome.model), None, executor, False)
                deliver(output, self.output, self.writing, settings.cluster, progress)
        return outcome

    def _check_request(self, inputs: Sequence[object], settings: Settings) -> None:
        for what, count in (("rows", self.rows), ("units", self.units)):
            check_number(f"the number of {what}", count, least=1 if self.has_checks else 0)
        if self.units is not None and not settings.unit:
            raise UsageError("--units counts the values of --unit, which is absent. Use --rows.")
        if self.units is not None and settings.epsilon is not None:
            raise UsageError("with --epsilon each synthetic row is a unit of its own. Use --rows.")
        Generating(self.rows, units=self.units, scale=self.scale).check(has_given=False)
        if self.target is not None and not self.has_checks:
            raise UsageError("--target is for the checks. Add --report or --fail-if.")
        if self.predictors and self.target is None:
            raise UsageError("--predictors needs --target, the column that they predict.")
        if self.output is not None:
            check_delivery(self.output, inputs, self.writing, settings.cluster)
        self.check_report(inputs)

    def check_report(self, inputs: Sequence[object]) -> None:
        if self.report and self.output is not None:
            report, output = (_destination(path) for path in (self.report, self.output))
            if os.path.commonpath([report, output]) == output and output != os.devnull:
                raise UsageError("the rows and the report each need an output of their own.")
        if self.report:
            check_output(self.report, inputs)
        if self.has_checks:
            from arfsynth.evaluation.run import parse_thresholds

            parse_thresholds(self.fail_if, holdout=True, target=self.target is not None)

    def _fit_and_check(
        self, source: Source, seed: int, settings: Settings, executor: Executor, progress: Progress
    ) -> Outcome:
        from arfsynth.evaluation.run import evaluate, parse_thresholds, write_report

        rows = max(1, round(source.rows * (self.scale or 1))) if self.rows is None else self.rows
        smallest = min(rows, holdout_rows(source))
        parse_thresholds(self.fail_if, holdout=True, target=self.target is not None, rows=smallest)
        rng = np.random.default_rng(seed) if settings.epsilon is None else None
        training, holdout, units = hold_out(source, rng, settings.unit)
        model = self._fit(training, len(holdout), replace(settings, percentiles=False), executor, progress)
        if settings.epsilon is not None and self.rows is None:  # The true number is private.
            rows = round((self.scale or 1) * model.rows / (1 - HELD_SHARE))
        generating = Generating(rows, seed, units=self.units)
        if isinstance(model, Panel) and self.rows is None:
            generating = Generating(
                None, seed, units=self.units or max(1, round((units or 0) * (self.scale or 1)))
            )
        with progress.stage("Checking"), _generated(model, generating, executor) as synthetic:
            evaluation = evaluate(
                training,
                synthetic,
                holdout if len(holdout) else None,
                target=self.target,
                predictors=self.predictors,
                veto=settings.veto,
                fail_if=self.fail_if,
                settings=_with_row_numbers(settings, model),
                k=settings.k,
                seed=settings.seed,
                jobs=settings.jobs,
            )
        evaluation.subject = f"Synthetic rows from {os.path.basename(source.name)}"  # noqa: PTH119
        add_provenance(evaluation, model, fitted_here=True)
        if self.report:
            with suppress(BrokenPipeError):  # A reader that hangs up must not hide a failed check.
                write_report(evaluation, self.report)
        return Outcome(model, evaluation, generating)

    def _fit(
        self, source: Source, held_out: int, settings: Settings, executor: Executor, progress: Progress
    ) -> AnyModel:
        if settings.unit or settings.epsilon is not None:
            self._check_target(source, ())
            return fitting.fit(source, settings, executor, progress)
        surveyed = fitting.survey_table(source, settings, executor, progress, held_out)
        self._check_target(source, surveyed.columns)
        return fitting.fit_surveyed(surveyed, settings, executor, progress)

    def _check_target(self, source: Source, columns: Sequence[Column]) -> None:
        from arfsynth.evaluation.run import check_regression

        name, names = source.name, source.schema.names
        identifiers = {column.name for column in columns if column.identifier}
        predictors = split_names(self.predictors, names)
        check_regression(self.target, predictors, names, identifiers, lacking=f"{name} has no column")


def _with_row_numbers(settings: Settings, model: AnyModel) -> Settings:
    """Name the row numbers, which the evaluation would not recognise with the holdout's gaps in them."""
    overrides = dict(settings.columns or {})
    for column in model.columns:
        if column.identifier and column.identifier.kind == "row_number":
            own = overrides.get(column.name, ColumnSettings())
            overrides[column.name] = replace(own, identifier="row_number")
    return replace(settings, columns=overrides)


def _destination(path: str) -> str:
    return os.path.realpath("/dev/stdout" if path == "-" else path)


@contextmanager
def _generated(model: AnyModel, generating: Generating, executor: Executor) -> Iterator[Source]:
    """The rows that will be written. A panel's go to a temporary file, since they are slow to make."""
    if isinstance(model, Density):
        yield _regenerated(model, generating, executor)
        return
    with tempfile.TemporaryDirectory(prefix="arfsynth-") as folder:
        path = f"{folder}/synthetic.parquet"
        deliver(generating.start(model, None, executor, False), path, WriteSettings(), None, SILENT)
        with open_table(path, like=model.layout) as source:
            yield replace(source, name="the synthetic table")


def _regenerated(model: Density, generating: Generating, executor: Executor) -> Source:
    """Made anew for each pass, so that they take no room."""

    def parts() -> Iterator[Part]:
        offset = 0
        for table in generating.batches(model, executor):
            yield LoadedPart(table.cast(model.layout.schema), offset)
            offset += len(table)

    return Source("the synthetic table", model.layout, generating.rows or 0, parts)
