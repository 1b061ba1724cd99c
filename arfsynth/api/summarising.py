"""Score a batch of rows, and say what is wrong with it as a whole."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from arfsynth.api.running import Input, Output, write_job
from arfsynth.api.scoring import ODD, Scorer, Scoring, require_percentiles, score_parts
from arfsynth.core.errors import DataError, listed, warn
from arfsynth.core.executors import Executor, Progress
from arfsynth.core.settings import ExecutorSettings, WriteSettings
from arfsynth.density import Density
from arfsynth.evaluation import drift as findings
from arfsynth.evaluation.baseline import Baseline, BatchCounts
from arfsynth.evaluation.batch import BatchSummary
from arfsynth.evaluation.metrics import read_thresholds
from arfsynth.io import Source
from arfsynth.io.writer import Prepare, check_delivery
from arfsynth.model.file import load_model
from arfsynth.model.panel import AnyModel


class Summarising:
    """A `Scoring` that absent columns do not stop. It fills in its `summary` after the last batch."""

    summary: BatchSummary

    def __init__(self, scoring: Scoring, fail_if: Sequence[str]) -> None:
        self._scoring = scoring
        self._thresholds = read_thresholds(
            fail_if, findings.BATCH_METRICS, "'flags > 0' or 'odd > odd_expected + 2'"
        )

    def start(self, model: AnyModel, source: Source, executor: Executor, verbatim: bool) -> Output:
        asked = self._scoring.resolved(model, source, verbatim)
        asked.check(model, source, need_columns=False)
        if any({each.metric, each.baseline} & {"odd", "odd_expected"} for each in self._thresholds):
            require_percentiles(model)
        self.summary = _of_header(model, source, asked.below or ODD)
        if isinstance(model, Density) and model.guarantee:
            self._remark(
                source, "it is held against a private model, whose noise makes ordinary rows look odd."
            )
        scorer = self._scorer(model, source, asked)
        wanted = [*asked.columns, *asked.given] if asked.columns else model.layout.schema.names

        def batches(prepare: Prepare) -> Iterator[Any]:
            total = BatchCounts()
            for batch, tally in score_parts(scorer, source, executor, prepare):
                total.add(tally or BatchCounts())
                yield batch
            if total.rows and scorer.tallier:
                scored = len(scorer.calibrations[-1].quantiles) if scorer.calibrations else 0
                findings.compare_batch(self.summary, total, model, scorer.tallier, scored)
            findings.flag_batch(self.summary, set(wanted))
            self.summary.checks = [threshold.check(self.summary.metrics) for threshold in self._thresholds]

        return Output("Scoring", asked.schema(source), asked.layout(source), batches)

    def _scorer(self, model: AnyModel, source: Source, asked: Scoring) -> Scorer:
        """It scores the columns that the source has, if the model can."""
        yardstick, present = Baseline(model, asked.compared(model, source)), set(source.schema.names)
        scored, given = (
            [name for name in names if name in present] for names in (asked.scored(model), asked.given)
        )
        absent = [name for name in (*asked.scored(model), *asked.given) if name not in present]
        if absent and not (scored and isinstance(model, Density)):
            self._remark(source, f"it lacks {listed(absent)}, so no row could be scored.")
            scorer = Scorer(model, asked, asked.schema(source).names, has_columns=False)
        else:
            if absent:
                self._remark(
                    source, f"it lacks {listed(absent)}, so its rows are scored on the other columns."
                )
                asked = replace(asked, columns=scored, given=given)
            scorer = asked.scorer(model, source, yardstick, ranked=True)
            if not scorer.calibrations:
                self.summary.notes.append("No row was judged odd or not, since the model has no percentiles.")
        return replace(scorer, tallier=yardstick.tallier(self.summary.below))

    def _remark(self, source: Source, remark: str) -> None:
        warn(f"{source.name}: {remark}")
        self.summary.notes.append(remark.replace("it", "It", 1))


def summarise(
    job: Summarising,
    model_path: str,
    given: Input,
    path: str,
    writing: WriteSettings,
    run: ExecutorSettings,
    progress: Progress,
) -> None:
    """As `write_job`. But a file of no bytes is a batch of no rows, and the summary never goes unfinished."""
    table, model = given.table, None
    if isinstance(table, str) and Path(table).is_file() and not Path(table).stat().st_size:
        check_delivery(path, [model_path, table], writing, run.cluster)
        model = load_model(model_path)  # Only once, since it may come from standard input.
        given = Input(Source(table, model.layout, 0, lambda: iter(())), given.settings)
    try:
        write_job(job, model_path, given, path, writing, run, progress, model)
    except BrokenPipeError:
        raise DataError("the reader of the rows hung up before the batch was checked.") from None


def _of_header(model: AnyModel, source: Source, below: float) -> BatchSummary:
    """A summary of what is known before any row is read. A column that the model dropped is not new."""
    known, names = {*model.layout.columns, *(model.settings.columns or ())}, set(source.schema.names)
    new = [name for name in source.schema.names if name not in known]
    absent = [name for name in model.layout.columns if name not in names]
    return BatchSummary(os.path.basename(source.name), source.rows, below, new, absent)  # noqa: PTH119
