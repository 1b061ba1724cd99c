"""The evaluation from start to end."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from arfsynth.databases.opening import DatabaseLike, is_database
from arfsynth.errors import UsageError, suggest, warn
from arfsynth.evaluation import effects, histories, laws, measures, people
from arfsynth.evaluation.estimates import Estimate
from arfsynth.evaluation.inputs import Inputs, People, prepare
from arfsynth.evaluation.metrics import LEAST_ROWS, NEEDS, obstacle, parse_thresholds
from arfsynth.evaluation.result import Evaluation
from arfsynth.evaluation.summaries import with_people
from arfsynth.relational.keys import find_unit
from arfsynth.reporting.thresholds import Threshold, require_measurable
from arfsynth.runtime.executors import usable_cores
from arfsynth.settings.config import for_table
from arfsynth.settings.declare import build
from arfsynth.settings.files import ReadSettings
from arfsynth.settings.hints import as_list, check_number, split_names, values_of
from arfsynth.settings.synthesis import Settings, UnitSettings
from arfsynth.sql.addresses import name_of
from arfsynth.tables import Source, TableLike, open_table

LEAST_K = 5  # A report travels further than the data, so a lower k for the synthesizer does not carry over.


def evaluate(
    real: TableLike | DatabaseLike,
    synthetic: TableLike | DatabaseLike,
    holdout: TableLike | DatabaseLike | None = None,
    *,
    target: str | None = None,
    predictors: Sequence[str] = (),
    veto: Sequence[str] = (),
    fail_if: Sequence[str] = (),
    settings: ReadSettings | None = None,
    unit: str | None = None,
    order: str | None = None,
    k: int = LEAST_K,
    seed: int | None = None,
    jobs: int | None = None,
    tables: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Measure the fidelity, utility and privacy of a synthetic table.

    `real` holds the rows that the synthesizer learned from, and `holdout` real rows that it never saw.
    A regression of `target` on `predictors`, by default the other columns, is fitted to both tables.
    The conditions in `fail_if` end up in the result's `checks`. No value of fewer than `k` rows is
    kept for the plots. Without a seed the result is that of seed 0, so that a check does not waver.
    `veto` names laws, or columns, that are not to make a synthetic row impossible.
    With a `unit`, the key of a person who has several rows, privacy is measured and `k` counted by person.
    Related tables without keys of their own get those in `tables`, as from a config file.
    """
    check_number("k", k)
    check_number("seed", seed, least=0)
    check_number("jobs", jobs, least=1)
    named = {"unit": unit, "order": order, "veto": veto or None, "tables": tables or None}
    own = values_of(settings or ReadSettings()) | {name: v for name, v in named.items() if v is not None}
    if is_database(real, build(UnitSettings, {"table": own["table"], "tables": own.get("tables")})):
        from arfsynth.evaluation.related import evaluate_related

        if target is not None or predictors:
            raise UsageError("--target and --predictors are for one table. Choose it with --table.")
        chosen = build(Settings, own | {"k": k, "seed": seed or 0, "jobs": jobs})
        return evaluate_related(real, synthetic, holdout, chosen, fail_if)  # type: ignore[arg-type]
    settings = settings or ReadSettings()
    if own.get("tables"):
        settings = replace(settings, columns=for_table(build(Settings, own)).columns)
    if unit is None and isinstance(settings, UnitSettings):
        unit, order = settings.unit, order or settings.order
    request = _Request(settings, target, predictors, veto, fail_if, unit, order, max(k, LEAST_K), jobs)
    return request.evaluate(real, synthetic, holdout, np.random.default_rng(seed or 0))


@dataclass(frozen=True)
class _Request:
    """How one table is to be evaluated."""

    settings: ReadSettings
    target: str | None
    predictors: Sequence[str]
    veto: Sequence[str]
    fail_if: Sequence[str]
    unit: str | None
    order: str | None
    k: int
    jobs: int | None

    def evaluate(
        self, real: TableLike, synthetic: TableLike, holdout: TableLike | None, rng: np.random.Generator
    ) -> Evaluation:
        self._check()
        given = {"holdout": holdout is not None, "target": self.target is not None}
        thresholds = parse_thresholds(self.fail_if, **given)
        with ExitStack() as stack:
            sources = self._open(real, {"synthetic": synthetic, "holdout": holdout}, stack)
            inputs = self._prepare(sources, rng, stack)
            result = Evaluation({role: source.rows for role, source in sources.items()}, self.k, self.target)
            result.subject, result.notes = _subject(synthetic, real), [*inputs.notes]
            result.unmeasured = _obstacles(inputs, given, min(result.rows.values()))
            if self.unit is None and (advice := _advice_on_unit(inputs, result.rows["real"])):
                result.flags["unit"] = advice
                if not isinstance(real, Source):  # Else whoever opened it has warned.
                    warn(f"{sources['real'].name}: {advice}")
            with threadpool_limits(1):  # On a busy machine, OpenMP's spinning threads make boosting crawl.
                for measure in _MEASURES:
                    require_measurable(thresholds, result.unmeasured)
                    measure(result, inputs, rng)
        conclude(result, thresholds)
        return result

    def _check(self) -> None:
        if self.order and self.unit is None:
            raise UsageError("--order puts the rows of each unit in order. Name the unit with --unit.")
        if self.predictors and self.target is None:
            raise UsageError("--predictors needs --target, the column that they predict.")

    def _open(
        self, real: TableLike, others: Mapping[str, TableLike | None], stack: ExitStack
    ) -> dict[str, Source]:
        """The real table decides the types of the others."""
        first = stack.enter_context(open_table(real, self.settings))
        return {"real": first} | {
            role: stack.enter_context(open_table(table, self.settings, like=first.layout))
            for role, table in others.items()
            if table is not None
        }

    def _prepare(self, sources: dict[str, Source], rng: np.random.Generator, stack: ExitStack) -> Inputs:
        inputs = prepare(sources, self.settings, self.k, rng, self.jobs or usable_cores(), self.unit)
        if self.unit:
            inputs = with_people(inputs, self.unit, self.order, self.k, rng, stack)
        predictors = split_names(self.predictors, sources["real"].schema.names)
        check_regression(self.target, predictors, inputs.real.encoding.names, inputs.identifiers)
        return replace(inputs, veto=as_list(self.veto), predictors=predictors)


def _advice_on_unit(inputs: Inputs, rows: int) -> str | None:
    """What to do, if the real table seems to have several rows for each person."""
    suspect = find_unit(inputs.real.sample, inputs.real.schema, rows, inputs.identifiers)
    return suspect.advice if suspect else None


def conclude(result: Evaluation, thresholds: Sequence[Threshold]) -> None:
    """Count the flags, and check the thresholds."""
    require_measurable(thresholds, result.unmeasured)
    if "flags" not in result.unmeasured:
        result.metrics["flags"] = Estimate(len(result.flags))
    figures = {name: found.value for name, found in result.metrics.items()}
    result.checks = [threshold.check(figures) for threshold in thresholds]


def _subject(*tables: TableLike) -> str:
    paths = [
        Path(name_of(os.fspath(table)))
        for table in tables
        if isinstance(table, str | os.PathLike) and table != "-"
    ]
    return " against ".join(path.name for path in paths) if len(paths) == len(tables) else ""


def check_regression(
    target: str | None,
    predictors: Sequence[str],
    names: Collection[str],
    identifiers: Collection[str],
    lacking: str = "the tables share no column",
) -> None:
    """Refuse a target or a predictor that is an identifier, or is not among the compared `names`."""
    for name in [] if target is None else [target, *predictors]:
        role = "target" if name == target else "predictor"
        if name in identifiers:
            raise UsageError(f"the {role} {name!r} is an identifier. Choose another column.")
        if name not in names:
            raise UsageError(f"{lacking} {name!r}, the {role}.{suggest(name, names)}")
    if target in predictors:
        raise UsageError(f"{target!r} cannot be both the target and a predictor.")


def _obstacles(inputs: Inputs, given: dict[str, bool], rows: int) -> dict[str, str]:
    """What each metric that cannot be measured needs."""
    found = {
        name: obstacle(name, rows=rows, unit=bool(inputs.people), tables=False, **given) for name in NEEDS
    }
    if inputs.people:
        found |= {
            name: found[name] or lacking for name, lacking in _obstacles_by_person(inputs.people).items()
        }
    if len(inputs.real.encoding.names) < 2:
        paired = ("pairs", "linkability", "inference", "utility", "effects_kept", "overlap")
        found |= {name: "at least two columns" for name in NEEDS if name.startswith(paired)}
    if not (inputs.identifiers or inputs.personal_levels):
        found |= dict.fromkeys(("identifiers", "identifiers_real"), "an identifier column in both tables")
    return {name: lacking for name, lacking in found.items() if lacking}


def _obstacles_by_person(persons: People) -> dict[str, str]:
    found: dict[str, str] = {}
    if not set(persons.constants) & set(persons.summed_up.real.encoding.names):
        found |= dict.fromkeys(("rare_values", "rare_values_real"), "a column that is constant per person")
    if len(persons.summed_up.real.encoding.names) < 2:
        found |= {name: "at least two columns" for name in NEEDS if name.startswith(("link", "inference"))}
    if min(map(len, persons.counts.values())) < LEAST_ROWS:
        attacks = [name for name, needs in NEEDS.items() if {"holdout", "rows"} <= set(needs)]
        found |= dict.fromkeys(attacks, f"at least {LEAST_ROWS} people in each table")
    return found


# Each adds its group's metrics to the result, with their flags, or says what they need.
_MEASURES = (
    effects.measure,
    measures.measure_utility,
    measures.measure_privacy,
    measures.measure_fidelity,
    people.measure,
    histories.measure,
    laws.measure,
)
