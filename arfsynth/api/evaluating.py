"""Evaluate any tool's synthetic rows against real ones."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from arfsynth.api.description import add_provenance
from arfsynth.api.inspection import inspect_model
from arfsynth.api.usage import check_settings, refuse_conflicts
from arfsynth.core.config import combine
from arfsynth.core.errors import UsageError
from arfsynth.core.hints import build, check_number, values_of
from arfsynth.core.settings import EvaluationSettings, ReadSettings, Settings
from arfsynth.evaluation.report import write_report
from arfsynth.evaluation.result import Evaluation
from arfsynth.evaluation.run import measure
from arfsynth.io.output import check_output
from arfsynth.io.reader import DatasetLike
from arfsynth.model.file import load_model
from arfsynth.model.model import Model


def evaluate(
    real: DatasetLike,
    synthetic: DatasetLike,
    holdout: DatasetLike | None = None,
    *,
    target: str | None = None,
    predictors: Sequence[str] = (),
    fail_if: Sequence[str] = (),
    model: str | os.PathLike[str] | None = None,
    html: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    settings: ReadSettings | None = None,
    k: int = 5,
    seed: int | None = None,
    jobs: int | None = None,
    **flags: Any,
) -> Evaluation:
    """Measure the fidelity, utility and privacy of a synthetic table or database.

    `real` holds the rows that the synthesizer learned from, and `holdout` real rows that it never saw.
    A regression of `target` on `predictors`, by default the other columns, is fitted to both.
    The conditions in `fail_if` end up in the result's `checks`. `model` is the file that made the rows, for
    the report to describe, and `html` a page to write. No value of fewer than `k` rows is kept for the plots.
    Without a seed the result is that of seed 0, so that a check does not waver. The other `flags`,
    such as `unit`, `veto` or `table`, win over `settings`, and both over a `config` file.
    """
    check_number("k", k)
    paths = [each for each in (real, synthetic, holdout, model) if isinstance(each, str)]
    if paths.count("-") > 1:
        raise UsageError("only one table can come from standard input.")
    if html:
        check_output(os.fspath(html), (real, synthetic, holdout, model, config))
    given = {k: value for k, value in (values_of(settings) if settings else {}).items() if value is not None}
    chosen = combine(EvaluationSettings, config, given | flags)
    maker = load_model(model) if model else None
    chosen = _as_fitted(chosen, maker) if maker else chosen
    full = build(Settings, values_of(chosen) | {"k": max(k, chosen.k), "seed": seed, "jobs": jobs})
    check_settings(full, real)
    refuse_conflicts(target=target is not None, predictors=predictors)
    result = measure(real, synthetic, holdout, full, target, predictors, fail_if)
    if maker:
        add_provenance(result, inspect_model(maker), maker.schema, fitted_here=False)
    if html:
        write_report(result, html, "html")
    return result


def _as_fitted(chosen: EvaluationSettings, maker: Model) -> EvaluationSettings:
    """Take from the model what was not chosen. The report shows nothing that is too rare for the model."""
    fitted, columns = maker.settings, dict(chosen.columns or {})
    if chosen.unit is None:
        chosen = replace(chosen, unit=fitted.unit, order=chosen.order or fitted.order)
    if chosen.tables is None and chosen.table is None:
        chosen = replace(chosen, tables=fitted.tables)
    for alias, layout in maker.layout.columns.items() if maker.schema.is_one_table else ():
        own = chosen.column(name := layout.real_name or alias)
        if (k := fitted.column(alias).k or 0) > (own.k or 0):
            columns[name] = replace(own, k=k)
    weight = fitted.weight if chosen.weight is None else chosen.weight
    return replace(chosen, k=max(chosen.k, fitted.k), columns=columns or None, weight=weight)
