"""Score real rows: their log-densities, percentiles and explanations, and what is wrong with a batch."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.api.running import Input, RealTable, Run, named_batches, open_real
from arfsynth.api.usage import refuse_conflicts
from arfsynth.core.arrays import Floats
from arfsynth.core.errors import ModelError, UsageError, listed, suggest, warn
from arfsynth.core.executors import read_ahead
from arfsynth.core.hints import check_number, split_names, values_of
from arfsynth.core.settings import ReadSettings
from arfsynth.density.completion import log_conditional
from arfsynth.density.density import Calibration, Density
from arfsynth.density.sampling import spans
from arfsynth.evaluation.baseline import Baseline, BatchCounter, BatchCounts, marginal_calibration
from arfsynth.evaluation.batch import BATCH_METRICS, BatchSummary, compare_batch, flag_batch
from arfsynth.evaluation.explanations import Explainer
from arfsynth.evaluation.metrics import read_thresholds
from arfsynth.io.inference import matched_names
from arfsynth.io.source import Part, Source
from arfsynth.io.stored import verbatim_schema
from arfsynth.io.writer import Prepare
from arfsynth.model.aliases import real_stream
from arfsynth.model.generating import Stream
from arfsynth.model.groups import Groups
from arfsynth.model.model import Model
from arfsynth.model.scoring import ChildScorer, Siblings, read_siblings

ODD = 1.0
"""The percentile below which a row is odd."""

Scored: TypeAlias = tuple[Any, BatchCounts | None]
"""A batch as `Prepare` leaves it, and what was counted in it."""

_ENOUGH = 1000
_RESULTS = pa.schema({"log_density": pa.float64(), "percentile": pa.float64(), "explanation": pa.string()})


@dataclass(frozen=True)
class Scoring:
    """Which rows to write, and what beside their log-density."""

    stage: ClassVar[str] = "Scoring"

    keep: Sequence[str] = ()
    percentile: bool = False
    explain: bool = False
    columns: Sequence[str] = ()
    """Those to score, if not all."""
    given: Sequence[str] = ()
    keep_all: bool = False
    below: float | None = None

    def __post_init__(self) -> None:
        check_number("below", self.below, float)
        if self.below is not None and not 0 < self.below <= 100:
            raise UsageError(f"--below takes a percentile above 0 and up to 100, not {self.below:g}.")

    def start(self, model: Model, given: Input, run: Run) -> Stream:
        """A whole database's rows come table after table, each with its table's name."""
        if not isinstance(real := open_real(model, given, run), dict):
            return self._stream(real, given.settings, run)
        flags = (f"--{name.replace('_', '-')}" for name, value in values_of(self).items() if value)
        refuse_conflicts(per_table=next(flags, ""), several=True)
        streams = {n: self._stream(real[n], given.settings, run) for n in real if _scored_names(real[n])}

        def batches(prepare: Prepare) -> Iterator[Any]:
            for number, (name, rows) in enumerate(named_batches(streams)):
                yield prepare(rows.add_column(0, "table", pa.repeat(name, len(rows))), number)

        return Stream(pa.schema({"table": pa.string(), "log_density": pa.float64()}), None, batches)

    def _stream(self, real: RealTable, reading: ReadSettings, run: Run) -> Stream:
        job = self.resolved(real, reading)
        real.require([*job.columns, *job.given])
        scorer = job.scorer(real, job.baseline(real))
        return job.stream(real, lambda prepare: (rows for rows, _ in score_parts(scorer, real, run, prepare)))

    def resolved(self, real: RealTable, reading: ReadSettings) -> Self:
        """Name each column as the model or the source does, and refuse what cannot be scored."""
        source, layout = real.source, real.layout
        columns, given = (layout.expand(split_names(n, layout.columns)) for n in (self.columns, self.given))
        named = source.layout.expand(matched_names(self.keep, reading, source.layout))
        for name in (name for name in named if name not in source.schema.names):
            hint = suggest(name, source.schema.names)
            raise UsageError(f"{source.name} has no column {name!r} to keep.{hint}")
        keep = list(dict.fromkeys([*(source.schema.names if self.keep_all else ()), *named]))
        refuse_conflicts(marginal=columns or given, child=not real.density)
        _check_subset(real, columns, given)
        scored = columns or [name for name in _scored_names(real) if name not in given]
        if given and not scored:
            raise UsageError("every column is given, so none is left to score.")
        if self.is_ranked:
            require_percentiles(real)
        return replace(self, keep=keep, columns=scored, given=given)

    @property
    def is_ranked(self) -> bool:
        return bool(self.percentile or self.explain or self.below)

    def baseline(self, real: RealTable) -> Baseline:
        """Set out what is usual in the columns that both have, less any that were not chosen."""
        unchosen = set(_scored_names(real)) - {*self.columns, *self.given}
        names = [name for name in real.source.schema.names if name in real.layout.columns]
        return Baseline(real.model, [name for name in names if name not in unchosen])

    def stream(self, real: RealTable, batches: Callable[[Prepare], Iterator[Any]]) -> Stream:
        layout = real.source.layout.for_copies(set(self.keep) - set(_RESULTS.names))
        return real_stream(Stream(self.schema(real.source), layout, batches))

    def schema(self, source: Source) -> pa.Schema:
        """The kept columns come first. One with the name of a result gets `_input` added."""
        results = list(compress(_RESULTS, (True, self.percentile, self.explain)))
        kept = list(verbatim_schema(pa.schema(map(source.schema.field, self.keep)), source.layout))
        for result in results:
            name = result.name
            while name in self.keep:
                name += "_input"
            kept = [each.with_name(name) if each.name == result.name else each for each in kept]
        return pa.schema(kept + results)

    def scorer(self, real: RealTable, baseline: Baseline, ranked: bool = False) -> "Scorer":
        """Gather what the workers need. They work out percentiles if the job needs them, or if `ranked`."""
        scored = self.columns
        calibrations = _calibrations(real) if ranked or self.is_ranked else ()
        model = real.density or ChildScorer(real.model, real.name)
        scorer = Scorer(model, self, self.schema(real.source).names, real.verbatim, calibrations)
        if calibrations and real.density and len(scored) < len(real.density.encoding.scored_names):
            marginal = marginal_calibration(real.density, calibrations[0], scored, scorer.log_density)
            scorer = replace(scorer, calibrations=(marginal,))
        return replace(scorer, explainer=baseline.explainer({*scored, *self.given}) if self.explain else None)


def _check_subset(real: RealTable, columns: Sequence[str], given: Sequence[str]) -> None:
    names = real.layout.schema.names
    for name in [*columns, *given]:
        assert real.density
        if name not in names:
            raise UsageError(f"the model has no column {name!r}.{suggest(name, names)}")
        if (role := real.density.encoding.role(name)) in ("identifier", "derived"):
            cause = "an identifier" if role == "identifier" else role
            raise UsageError(f"column {name!r} is {cause}, so it has no density. Leave it out.")
        if name in columns and name in given:
            raise UsageError(f"column {name!r} cannot be both scored and given.")
    if not real.model.tables[real.name].densities:
        raise UsageError(f"table {real.name!r} was not learned, so it has no density.")


def _scored_names(real: RealTable) -> list[str]:
    if not real.density:
        return ChildScorer(real.model, real.name).columns
    return [name for name in real.density.encoding.scored_names if name in real.layout.columns]


def _calibrations(real: RealTable) -> tuple[Calibration, ...]:
    own = real.model.tables[real.name]
    return (own.density.calibration,) if own.density and own.density.calibration else own.calibrations


def require_percentiles(real: RealTable) -> None:
    if not _calibrations(real):
        raise ModelError(
            f"this model scored no held-out {'units' if real.model.unit_column else 'rows'}. Fit it "
            "on 20 or more, without --no-percentiles. Of a database, only the people have percentiles."
        )


@dataclass(frozen=True)
class Scorer:
    """What the workers need. Without a `model`, all results are null."""

    model: Density | ChildScorer | None
    scoring: Scoring
    names: Sequence[str]
    """The output's columns."""
    verbatim: bool
    calibrations: Sequence[Calibration] = ()
    """For people's rows, one for first rows and one for later ones."""
    explainer: Explainer | None = None
    counter: BatchCounter | None = None

    @property
    def surely_odd(self) -> float:
        """The percentile below which a row is explained more readily. One that rests on few rows is rough."""
        return ODD * math.sqrt(min(len(self.calibrations[-1].quantiles) / _ENOUGH, 1))

    def log_density(self, table: pa.Table) -> Floats:
        """Score rows that are independent."""
        assert isinstance(self.model, Density)
        return log_conditional(self.model, table, self.scoring.columns, self.scoring.given)

    def results(self, table: pa.Table, scores: Floats, units: Groups | None = None) -> pa.Table:
        """Put percentiles and explanations beside the rows' scores, or nulls if those are not needed."""
        percentiles = explanations = pa.nulls(len(table))
        if self.calibrations:
            percentiles = self.calibrations[-1].percentiles(scores)
        if self.calibrations and units:
            percentiles = np.where(units.position == 0, self.calibrations[0].percentiles(scores), percentiles)
        if self.explainer and len(table):
            explanations = self.explainer.explain(table, percentiles < self.surely_odd, units)
        return pa.table([scores, percentiles, explanations], schema=_RESULTS)

    def finish(self, part: Part, table: pa.Table, results: pa.Table, prepare: Prepare) -> Scored:
        """Count a part's rows, and put its kept columns before the results that were asked for."""
        scoring, percentiles = self.scoring, results["percentile"].to_numpy()
        original = part.read_verbatim() if scoring.keep and self.verbatim else table
        columns = [original[name] for name in scoring.keep]
        columns += results.select(self.names[len(columns) :]).columns
        output = pa.table(columns, names=self.names)
        if scoring.below:
            output = output.filter(percentiles < scoring.below)
        return prepare(output, part.offset), self.counter(table, percentiles) if self.counter else None


def score_parts(scorer: Scorer, real: RealTable, run: Run, prepare: Prepare) -> Iterator[Scored]:
    """Score each part of the source, in order. A child table's results wait in memory to be reordered."""
    source, executor = real.source, run.executor
    if not (isinstance(scorer.model, ChildScorer) and source.rows):
        yield from executor.map(_score_part, read_ahead(source.parts()), executor.share(scorer), prepare)
        return
    places, batches = read_siblings(real.model, real.dataset, real.name)
    scored = executor.map(_score_siblings, batches, executor.share(scorer))
    results = pa.concat_tables(scored).combine_chunks()
    for part, span in spans(source):
        yield scorer.finish(part, part.read(), results.take(places[span.start : span.stop]), prepare)


def _score_part(part: Part, scorer: Scorer, prepare: Prepare) -> Scored:
    table = part.read()
    if isinstance(scorer.model, Density):
        size = 2 * scorer.model.encoding.block_rows  # Most parts are then one block.
        blocks = (table[start : start + size] for start in range(0, len(table) or 1, size))
        results = pa.concat_tables(scorer.results(block, scorer.log_density(block)) for block in blocks)
    else:
        results = pa.table([pa.nulls(len(table))] * len(_RESULTS), schema=_RESULTS)
    return scorer.finish(part, table, results, prepare)


def _score_siblings(rows: Siblings, scorer: Scorer) -> pa.Table:
    assert isinstance(scorer.model, ChildScorer)
    scores = scorer.model.score(rows)
    results = scorer.results(rows.table, scores.log_density, rows.groups)
    if not scorer.explainer:
        return results
    # A value can be usual in every coarse context, and still be too far from the one before it.
    culprits = np.array(scorer.model.culprits(scores, rows.groups.position == 0), object)
    odd = results["percentile"].to_numpy() < scorer.surely_odd
    reasons = scorer.explainer.after_previous(rows.table, np.where(odd, culprits, ""), rows.groups)
    return results.set_column(2, "explanation", pc.coalesce(results["explanation"], reasons))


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
            self._remark(real, "it is held against a private model, whose noise makes usual rows look odd.")
        baseline = asked.baseline(real)
        counter = baseline.tallier(self.summary.below)
        scorer = replace(self._scorer(real, asked, baseline), counter=counter)
        wanted = [*asked.columns, *asked.given] if self._scoring.columns else real.layout.columns

        def batches(prepare: Prepare) -> Iterator[Any]:
            total = BatchCounts()
            for batch, counts in score_parts(scorer, real, run, prepare):
                total.add(counts or BatchCounts())
                yield batch
            if total.rows:
                scored = len(scorer.calibrations[-1].quantiles) if scorer.calibrations else 0
                compare_batch(self.summary, total, real.model, counter, scored)
            flag_batch(self.summary, wanted)
            self.summary.checks = [threshold.check(self.summary.metrics) for threshold in self._thresholds]

        return asked.stream(real, batches)

    def _scorer(self, real: RealTable, asked: Scoring, baseline: Baseline) -> Scorer:
        """Score the columns that the source has, if the model can."""
        present = set(real.source.schema.names)
        scored, given = ([n for n in names if n in present] for names in (asked.columns, asked.given))
        absent = [name for name in (*asked.columns, *asked.given) if name not in present]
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
    is_empty = isinstance(path, str) and Path(path).is_file() and not Path(path).stat().st_size
    if is_empty and model.schema.is_one_table:
        return given._replace(data=Source(str(path), model.layout, 0, lambda: iter(())))
    return given


def _of_header(real: RealTable, below: float) -> BatchSummary:
    """Start a summary, before any row is read. A column that the model dropped is not new."""
    source = real.source
    known = {*real.layout.columns, *(real.model.settings.columns or ())}
    new = [name for name in source.schema.names if name not in known]
    absent = [name for name in real.layout.columns if name not in source.schema.names]
    return BatchSummary(os.path.basename(source.name), source.rows, below, new, absent)  # noqa: PTH119
