"""From a model and a table to a stream of scored rows.

What is asked of `density`, and whether a model and a table allow it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.api.running import Output
from arfsynth.core.arrays import Floats
from arfsynth.core.errors import DataError, ModelError, UsageError, listed, suggest
from arfsynth.core.executors import Executor, read_ahead
from arfsynth.core.hints import split_names
from arfsynth.core.settings import ReadSettings
from arfsynth.density import Density
from arfsynth.density.calibration import Calibration
from arfsynth.evaluation.baseline import Baseline, BatchCounter, BatchCounts, marginal_calibration
from arfsynth.evaluation.explanations import Explainer
from arfsynth.forest.forge import log_density
from arfsynth.io import Layout, Part, Source
from arfsynth.io.inference import matched_names
from arfsynth.io.stored import can_copy, verbatim_schema
from arfsynth.io.writer import Prepare
from arfsynth.model.groups import Groups, UnitBatch, index_units, whole_units
from arfsynth.model.panel import AnyModel, Panel
from arfsynth.model.samples import UnitSample

ODD = 1.0
"""The percentile below which a row is odd."""

Scored: TypeAlias = tuple[Any, BatchCounts | None]
"""A batch as `Prepare` leaves it, and what was counted in it."""

_ENOUGH = 1000
_RESULTS = pa.schema({"log_density": pa.float64(), "percentile": pa.float64(), "explanation": pa.string()})


@dataclass(frozen=True)
class Scorer:
    """What the workers need. `names` are the output's columns."""

    model: AnyModel
    scoring: "Scoring"
    names: Sequence[str]
    calibrations: Sequence[Calibration] = ()
    """With a unit, one for first rows and one for later ones."""
    explainer: Explainer | None = None
    tallier: BatchCounter | None = None
    has_columns: bool = True
    """Without the columns that a score needs, all results are null."""

    @property
    def surely_odd(self) -> float:
        """The percentile below which a row is explained more readily. One that rests on few rows is rough."""
        return ODD * math.sqrt(min(len(self.calibrations[-1].quantiles) / _ENOUGH, 1))

    def log_density(self, table: pa.Table) -> Floats:
        """Of rows that are independent."""
        model, scoring = self.model, self.scoring
        assert isinstance(model, Density)
        if scoring.columns or scoring.given:
            from arfsynth.density.completion import log_conditional  # Whole rows need none of that.

            return log_conditional(model, table, scoring.scored(model), scoring.given)
        return log_density(model.space, model.leaves, model.encoding.observe(table)).log_density

    def results(self, table: pa.Table, scores: Floats, units: Groups | None = None) -> pa.Table:
        """The rows' scores, with their percentiles and explanations, or null if those are not needed."""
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
        original = part.read_verbatim() if scoring.keep and scoring.verbatim else table
        columns = [original[name] for name in scoring.keep]
        columns += results.select(self.names[len(columns) :]).columns
        output = pa.table(columns, names=self.names)
        if scoring.below:
            output = output.filter(percentiles < scoring.below)
        return prepare(output, part.offset), self.tallier(table, percentiles) if self.tallier else None


def score_parts(scorer: Scorer, source: Source, executor: Executor, prepare: Prepare) -> Iterator[Scored]:
    """One for each part of the source, in order."""
    if isinstance(scorer.model, Panel) and scorer.has_columns and source.rows:
        return _score_units(scorer, source, executor, prepare)
    return executor.map(_score_part, read_ahead(source.parts()), executor.share(scorer), prepare)


def _score_part(part: Part, scorer: Scorer, prepare: Prepare) -> Scored:
    table = part.read()
    if scorer.has_columns and isinstance(scorer.model, Density):
        size = scorer.model.encoding.block_rows
        blocks = (table[start : start + size] for start in range(0, len(table) or 1, size))
        results = pa.concat_tables(scorer.results(block, scorer.log_density(block)) for block in blocks)
    else:
        results = pa.table([pa.nulls(len(table))] * len(_RESULTS), schema=_RESULTS)
    return scorer.finish(part, table, results, prepare)


def _score_units(scorer: Scorer, source: Source, executor: Executor, prepare: Prepare) -> Iterator[Scored]:
    """Each row given its unit's earlier rows. All results are held until they can be put in order."""
    settings = scorer.model.settings
    assert settings.unit
    index = index_units(source, settings.unit, settings.order)
    batches = executor.map(_score_batch, whole_units(source, index), executor.share(scorer))
    results = pa.concat_tables(batches).combine_chunks()
    places = np.empty_like(index.rows)
    places[index.rows] = np.arange(len(places))
    for part in source.parts():
        table = part.read()
        yield scorer.finish(
            part, table, results.take(places[part.offset : part.offset + len(table)]), prepare
        )


def _score_batch(batch: UnitBatch, scorer: Scorer) -> pa.Table:
    groups = batch.groups
    assert isinstance(scorer.model, Panel)
    terms = scorer.model.score(UnitSample(batch.table, groups, groups.position, groups.sizes))
    results = scorer.results(batch.table, terms.log_density, groups)
    if not scorer.explainer:
        return results
    # A value can be usual in every coarse context, and still be too far from the one before it.
    culprits = np.array(scorer.model.culprits(terms, groups.position == 0), object)
    odd = results["percentile"].to_numpy() < scorer.surely_odd
    reasons = scorer.explainer.after_previous(batch.table, np.where(odd, culprits, ""), groups)
    return results.set_column(2, "explanation", pc.coalesce(results["explanation"], reasons))


@dataclass(frozen=True)
class Scoring:
    """Which rows to write, and what beside their log-density."""

    keep: Sequence[str] = ()
    percentile: bool = False
    explain: bool = False
    columns: Sequence[str] = ()
    """Those to score, if not all."""
    given: Sequence[str] = ()
    reading: ReadSettings = field(default_factory=ReadSettings)
    keep_all: bool = False
    below: float | None = None
    verbatim: bool = False

    def __post_init__(self) -> None:
        if self.below is not None and not 0 < self.below <= 100:
            raise UsageError(f"--below takes a percentile above 0 and up to 100, not {self.below:g}.")

    def start(self, model: AnyModel, source: Source, executor: Executor, verbatim: bool) -> Output:
        job = self.resolved(model, source, verbatim)
        job.check(model, source)
        scorer = job.scorer(model, source, Baseline(model, job.compared(model, source)))

        def batches(prepare: Prepare) -> Iterator[Any]:
            return (batch for batch, _ in score_parts(scorer, source, executor, prepare))

        return Output("Scoring", job.schema(source), job.layout(source), batches)

    def resolved(self, model: AnyModel, source: Source, verbatim: bool) -> Self:
        """The same job, with each column under the name that the model or the source has for it."""
        columns, given = (split_names(names, model.layout.columns) for names in (self.columns, self.given))
        columns, given = model.layout.expand(columns), model.layout.expand(given)
        named = source.layout.expand(matched_names(self.keep, self.reading, source.layout))
        keep = list(dict.fromkeys([*(source.schema.names if self.keep_all else ()), *named]))
        return replace(
            self, keep=keep, columns=columns, given=given, verbatim=can_copy(source.layout, verbatim)
        )

    def scored(self, model: AnyModel) -> list[str]:
        names = model.scored_names if isinstance(model, Panel) else model.encoding.scored_names
        return list(self.columns) or [name for name in names if name not in self.given]

    def compared(self, model: AnyModel, source: Source) -> list[str]:
        """The columns that both have, less those that could be scored and were not chosen."""
        unchosen = set(Scoring().scored(model)) - {*self.scored(model), *self.given}
        return [name for name in source.schema.names if name in model.layout.columns and name not in unchosen]

    def schema(self, source: Source) -> pa.Schema:
        """The kept columns come first. One with the name of a result gets `_input` added."""
        results = [pa.field("log_density", pa.float64())]
        results += [pa.field("percentile", pa.float64())] * self.percentile
        results += [pa.field("explanation", pa.string())] * self.explain
        kept = list(verbatim_schema(pa.schema(map(source.schema.field, self.keep)), source.layout))
        for result in results:
            name = result.name
            while name in self.keep:
                name += "_input"
            kept = [each.with_name(name) if each.name == result.name else each for each in kept]
        return pa.schema(kept + results)

    def layout(self, source: Source) -> Layout:
        """That of the kept columns, but for one with the name of a result."""
        return source.layout.for_copies(set(self.keep) - {"log_density", "percentile", "explanation"})

    def check(self, model: AnyModel, source: Source, *, need_columns: bool = True) -> None:
        """Refuse what cannot be scored."""
        if isinstance(model, Density):
            _check_subset(model, self)
        elif self.columns or self.given:
            raise UsageError("a model with a unit scores whole rows, so --columns and --given do not apply.")
        if need_columns:
            require_columns(source, [*self.scored(model), *self.given])
        for name in self.keep:
            if name not in source.schema.names:
                hint = suggest(name, source.schema.names)
                raise UsageError(f"{source.name} has no column {name!r} to keep.{hint}")
        if self.percentile or self.explain or self.below:
            require_percentiles(model)

    def scorer(self, model: AnyModel, source: Source, yardstick: Baseline, ranked: bool = False) -> Scorer:
        """What the workers need. It works out percentiles if the job needs them, or if `ranked`."""
        scored, given = self.scored(model), self.given
        calibrations = (
            calibrations_of(model) if ranked or self.percentile or self.explain or self.below else ()
        )
        scorer = Scorer(model, self, self.schema(source).names, calibrations)
        if (
            calibrations
            and isinstance(model, Density)
            and (given or len(scored) < len(model.encoding.scored_names))
        ):
            marginal = marginal_calibration(
                model, calibrations[0], yardstick.reference[0], scored, scorer.log_density
            )
            scorer = replace(scorer, calibrations=(marginal,))
        return replace(scorer, explainer=yardstick.explainer({*scored, *given})) if self.explain else scorer


def calibrations_of(model: AnyModel) -> tuple[Calibration, ...]:
    if isinstance(model, Panel):
        return model.calibrations
    return (model.calibration,) if model.calibration else ()


def require_percentiles(model: AnyModel) -> None:
    if not calibrations_of(model):
        what = "units" if isinstance(model, Panel) else "rows"
        raise ModelError(
            f"this model scored no held-out {what}. Fit it on 20 or more, without --no-percentiles."
        )


def _check_subset(model: Density, scoring: Scoring) -> None:
    names = model.layout.schema.names
    for name in [*scoring.columns, *scoring.given]:
        if name not in names:
            raise UsageError(f"the model has no column {name!r}.{suggest(name, names)}")
        if (role := model.encoding.role(name)) in ("identifier", "derived"):
            cause = "an identifier" if role == "identifier" else role
            raise UsageError(f"column {name!r} is {cause}, so it has no density. Leave it out.")
        if name in scoring.columns and name in scoring.given:
            raise UsageError(f"column {name!r} cannot be both scored and given.")
    if scoring.given and not scoring.scored(model):
        raise UsageError("every column is given, so none is left to score.")


def require_columns(source: Source, names: Sequence[str]) -> None:
    """Refuse a table that lacks any of these columns."""
    present = set(source.schema.names)
    if absent := [name for name in names if name not in present]:
        lacking = listed(map(repr, absent))
        hint = suggest(absent[0], present.difference(names))
        raise DataError(f"{source.name} lacks the model's column{'s' * (len(absent) > 1)} {lacking}.{hint}")
