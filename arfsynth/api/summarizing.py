"""Score a batch of rows, and say what is wrong with it as a whole."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from arfsynth.api.running import Input, RealTable, Run, open_real
from arfsynth.api.scoring import ODD, Scorer, Scoring, require_percentiles, score_parts
from arfsynth.api.usage import refuse_conflicts
from arfsynth.core.errors import listed, warn
from arfsynth.evaluation.baseline import Baseline, BatchCounts
from arfsynth.evaluation.batch import BatchSummary
from arfsynth.evaluation.drift import BATCH_METRICS, compare_batch, flag_batch
from arfsynth.evaluation.metrics import read_thresholds
from arfsynth.io.source import Source
from arfsynth.io.writer import Prepare
from arfsynth.model.generating import Stream
from arfsynth.model.model import Model


class Summarizing:
    """A `Scoring` that absent columns do not stop. It fills in its `summary` after the last batch."""

    stage: ClassVar[str] = "Scoring"
    summary: BatchSummary

    def __init__(self, scoring: Scoring, fail_if: Sequence[str]) -> None:
        self._scoring = scoring
        self._thresholds = read_thresholds(fail_if, BATCH_METRICS, "'flags > 0' or 'odd > odd_expected + 2'")

    def start(self, model: Model, given: Input, run: Run) -> Stream:
        real = open_real(model, _or_no_rows(given, model), run)
        is_alone = not isinstance(real, dict) and real.model.schema.is_one_table
        refuse_conflicts(summary=True, alone=is_alone)
        assert not isinstance(real, dict)
        asked = self._scoring.resolved(real, given.settings)
        if any({each.metric, each.baseline} & {"odd", "odd_expected"} for each in self._thresholds):
            require_percentiles(real)
        self.summary = _of_header(real, asked.below or ODD)
        if model.guarantee:
            self._remark(
                real, "it is held against a private model, whose noise makes ordinary rows look odd."
            )
        baseline = asked.baseline(real)
        counter = baseline.tallier(self.summary.below)
        scorer = replace(self._scorer(real, asked, baseline), counter=counter)

        def batches(prepare: Prepare) -> Iterator[Any]:
            total = BatchCounts()
            for batch, counts in score_parts(scorer, real, run, prepare):
                total.add(counts or BatchCounts())
                yield batch
            if total.rows:
                scored = len(scorer.calibrations[-1].quantiles) if scorer.calibrations else 0
                compare_batch(self.summary, total, real.model, counter, scored)
            flag_batch(
                self.summary, {*asked.columns, *asked.given} if asked.columns else set(real.layout.columns)
            )
            self.summary.checks = [threshold.check(self.summary.metrics) for threshold in self._thresholds]

        return asked.stream(real, batches)

    def _scorer(self, real: RealTable, asked: Scoring, baseline: Baseline) -> Scorer:
        """Score the columns that the source has, if the model can."""
        present = set(real.source.schema.names)
        scored, given = (
            [name for name in names if name in present] for names in (asked.scored(real), asked.given)
        )
        absent = [name for name in (*asked.scored(real), *asked.given) if name not in present]
        if absent and not (scored and real.density):
            self._remark(real, f"it lacks {listed(absent)}, so no row could be scored.")
            return Scorer(None, asked, asked.schema(real.source).names, real.verbatim)
        if absent:
            self._remark(real, f"it lacks {listed(absent)}, so its rows are scored on the other columns.")
            asked = replace(asked, columns=scored, given=given)
        scorer = asked.scorer(real, baseline, ranked=True)
        if not scorer.calibrations:
            self.summary.notes.append("No row was judged odd or not, since the model has no percentiles.")
        return scorer

    def _remark(self, real: RealTable, remark: str) -> None:
        warn(f"{real.source.name}: {remark}")
        self.summary.notes.append(remark.replace("it", "It", 1))


def _or_no_rows(given: Input, model: Model) -> Input:
    """Take a file of no bytes for a batch of no rows."""
    path = given.data
    if (
        model.schema.is_one_table
        and isinstance(path, str)
        and Path(path).is_file()
        and not Path(path).stat().st_size
    ):
        return given._replace(data=Source(path, model.layout, 0, lambda: iter(())))
    return given


def _of_header(real: RealTable, below: float) -> BatchSummary:
    """Start a summary, before any row is read. A column that the model dropped is not new."""
    source = real.source
    known = {*real.layout.columns, *(real.model.settings.columns or ())}
    new = [name for name in source.schema.names if name not in known]
    absent = [name for name in real.layout.columns if name not in source.schema.names]
    return BatchSummary(os.path.basename(source.name), source.rows, below, new, absent)  # noqa: PTH119
