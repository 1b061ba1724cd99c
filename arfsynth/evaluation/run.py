"""Measure any tool's synthetic table: its fidelity, its utility and what it gives away.

The evaluation from start to end.

The evaluation of related tables: the attacks run on whole families, and each table is compared too.

Open several sets of related tables alike, to be evaluated.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from arfsynth.core.config import for_table
from arfsynth.core.errors import UsageError, listed, suggest, warn
from arfsynth.core.executors import usable_cores
from arfsynth.core.hints import as_list, build, check_number, split_names, values_of
from arfsynth.core.settings import ColumnSettings, ReadSettings, Settings, UnitSettings
from arfsynth.evaluation import effects, fidelity, flags, histories, laws, measures, people, references, reuse
from arfsynth.evaluation.estimates import Estimate, exceeds, percent
from arfsynth.evaluation.families import (
    EVERY_ROW,
    UNIT,
    family_rows,
    own_columns,
    personal_keys,
    rows_beside,
    summed_columns,
)
from arfsynth.evaluation.inputs import Inputs, People, prepare
from arfsynth.evaluation.metrics import (
    LEAST_ROWS,
    NEEDS,
    Threshold,
    obstacle,
    parse_thresholds,
    require_measurable,
)
from arfsynth.evaluation.report import write_report
from arfsynth.evaluation.result import Evaluation, Related, TableFindings
from arfsynth.evaluation.summaries import spooled, with_people
from arfsynth.io import Source, TableLike, open_table
from arfsynth.io.reader import DatasetLike, is_database, open_dataset
from arfsynth.io.schema import Dataset
from arfsynth.io.sql import name_of
from arfsynth.model.fitting import outline_tables
from arfsynth.model.history import origin
from arfsynth.model.holdout import main_unit
from arfsynth.model.model import TableModel
from arfsynth.model.plan import TableVetoes
from arfsynth.model.tables import ColumnPath, LinkedTables
from arfsynth.model.units import find_unit

__all__ = ["Evaluation", "evaluate", "parse_thresholds", "write_report"]


LEAST_K = 5  # A report travels further than the data, so a lower k for the synthesizer does not carry over.


def evaluate(
    real: TableLike | DatasetLike,
    synthetic: TableLike | DatasetLike,
    holdout: TableLike | DatasetLike | None = None,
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


_COPIED = 0.1  # Of the rows that would be new, the share whose copies get a table flagged.
_OF_OWNER = 6  # The columns that a table's own are paired with.
_LEAST_COLUMNS = 2  # With fewer that vary, any realistic row equals a real one.


def evaluate_database(
    real: Dataset,
    synthetic: Dataset,
    holdout: Dataset | None,
    *,
    settings: Settings,
    fail_if: Sequence[str] = (),
) -> Evaluation:
    """`holdout` has families that the synthesizer never saw, and the other tables that they refer to."""
    thresholds = parse_thresholds(fail_if, holdout=holdout is not None, target=False)
    given = {"real": real, "synthetic": synthetic, "holdout": holdout}
    tables = {
        role: LinkedTables.join(replace(each, schema=real.schema)) for role, each in given.items() if each
    }
    settings = replace(settings, k=max(settings.k, LEAST_K), protect=True, laws=True, seed=settings.seed or 0)
    models, rng = outline_tables(tables["real"], settings), np.random.default_rng(settings.seed)
    top = main_unit(tables["real"], {name: model.plan for name, model in models.items()}, settings)
    if top and holdout and not tables["holdout"].size(top):
        del tables["holdout"]
    comparison = _Comparison(tables, models, top, settings, rng)
    related = Related(top, [comparison.compare(name) for name in models])
    result = comparison.of_families()
    result.related, result.identifiers = related, comparison.identifiers
    references.measure(result, related, tables["real"], tables["synthetic"], models, rng)
    _add_tables(result, related, models)
    conclude(result, thresholds)
    return result


class _Comparison:
    """Of the tables by role. Parents are compared before their children."""

    def __init__(
        self,
        tables: Mapping[str, LinkedTables],
        models: Mapping[str, TableModel],
        top: str | None,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self.tables, self.models, self.top, self.settings, self.rng = tables, models, top, settings, rng
        self.schema, self.identifiers = tables["real"].schema, list[reuse.Reuse]()
        self.plans = {name: model.plan for name, model in models.items()}
        self.compared: dict[str, list[str]] = {}
        """By table, the columns that vary and are no identifiers."""

    def compare(self, name: str) -> TableFindings:
        plan, sizes = self.models[name].plan, {role: each.size(name) for role, each in self.tables.items()}
        found = TableFindings(name, plan.kind, sizes["real"], sizes["synthetic"])
        if plan.kind == "copied" or not (sizes["real"] and sizes["synthetic"]):
            return found
        roles = [role for role, size in sizes.items() if size and (role != "holdout" or plan.top == self.top)]
        parent = "" if plan.owner is None else self.schema.tables[name].references[plan.owner].parent
        cells = [
            ColumnPath((plan.owner or 0,), column) for column in self.compared.get(parent, [])[:_OF_OWNER]
        ]
        keys = personal_keys(self.tables["real"], name)
        with ExitStack() as cleanup:
            sources = {
                role: spooled(rows_beside(self.tables[role], self.plans, name, keys, cells), name, cleanup)
                for role in roles
            }
            reading = self._reading(name, sources["real"].schema.names)
            unit = UNIT if plan.kind == "learned" and plan.top != name else None
            jobs = self.settings.jobs or usable_cores()
            inputs = prepare(sources, reading, self.settings.k, self.rng, jobs, unit)
            own = [
                column for column in own_columns(self.schema, name) if column in inputs.real.encoding.names
            ]
            self.compared[name] = [c for c in own if len(inputs.real.sample[c].unique()) > 1]
            reused = (each for each in reuse.reuses(inputs, self.settings.k) if each.column != UNIT)
            self.identifiers += [replace(each, column=f"{name}.{each.column}") for each in reused]
            if len(self.compared[name]) >= _LEAST_COLUMNS:
                found = _with_copies(found, inputs, own, self.rng)
            return self._with_fidelity(found, inputs, own) if plan.kind == "learned" and own else found

    def of_families(self) -> Evaluation:
        """The ordinary evaluation, of a row for each family."""
        top, settings = self.top, self.settings
        summed = summed_columns(self.schema, self.models, top, self.compared) if top else {}
        if not top or not self.tables["synthetic"].size(top) or not (summed or self.compared.get(top)):
            rows = {
                role: sum(map(each.size, self.models))
                for role, each in self.tables.items()
                if role != "holdout"
            }
            lacking = "a table with enough rows to learn from, and more than identifiers"
            return Evaluation(rows, settings.k, unmeasured=dict.fromkeys(NEEDS, lacking))
        with ExitStack() as cleanup:
            rows_by_role = (family_rows(each, self.plans, top, summed) for each in self.tables.values())
            sources = [spooled(rows, top, cleanup) for rows in rows_by_role]
            names = sources[0].schema.names
            vetoed = set(map(".".join, TableVetoes(settings.veto, self.schema).columns))
            veto = [name for name in names if vetoed & {f"{top}.{name}", origin(name)}]
            return evaluate(
                *sources,
                settings=self._reading(top, names),
                veto=veto,
                unit="",
                k=settings.k,
                seed=settings.seed,
                jobs=settings.jobs,
            )

    def _reading(self, name: str, names: Sequence[str]) -> ReadSettings:
        """Only a table's own columns may be identifiers."""
        table = self.schema.tables[name]
        kinds = {column: table.overrides.get(column, ColumnSettings()).identifier for column in table.columns}
        return ReadSettings(
            columns={column: ColumnSettings(identifier=kinds.get(column, "none")) for column in names}
        )

    def _with_fidelity(self, found: TableFindings, inputs: Inputs, own: Sequence[str]) -> TableFindings:
        columns, pairs = (
            [
                each
                for each in divergences
                if set(each.columns) & set(own) and not {EVERY_ROW, UNIT} & set(each.columns)
            ]
            for divergences in fidelity.divergences(inputs.real, inputs.synthetic, self.rng)
        )
        units = min(
            self.tables[role].size(self.models[found.name].plan.top) for role in ("real", "synthetic")
        )
        flagged = dict(flags.fidelity_flags({}, columns, pairs, max(units, 1)))
        worst = max([*columns, *pairs], key=lambda each: each.excess)
        shape = float(np.mean([each.distance for each in columns]))
        return replace(found, shape=shape, furthest=worst, flags=found.flags | flagged)


def _with_copies(
    found: TableFindings, inputs: Inputs, own: Sequence[str], rng: np.random.Generator
) -> TableFindings:
    """Against held-out rows, or else the real rows that equal another; and against shuffled columns."""
    asked = [table.sample.select(own) for table in inputs.by_role.values()]
    shuffled = pa.table({name: asked[1][name].take(rng.permutation(len(asked[1]))) for name in own})
    by_chance, of_real, of_synthetic, *of_holdout = inputs.real.occurrences([shuffled, *asked])
    copied, usual = percent(of_synthetic > 0), percent(of_holdout[0] > 0 if of_holdout else of_real > 1)
    reason = (
        f"{copied.value:.1f} % of the rows equal a training row, against {usual.value:.1f} % of real rows."
    )
    most = max(usual, percent(by_chance > 0), key=lambda each: each.value)
    is_leak = exceeds(copied, most) and copied.value - most.value > _COPIED * (100 - most.value)
    return replace(found, copies=copied.value, flags={"copies": reason} if is_leak else {})


def _add_tables(result: Evaluation, related: Related, models: Mapping[str, TableModel]) -> None:
    """Add what was found in any table to what was found in the families."""
    result.metrics |= reuse.worst_reuse(result.identifiers)
    if leaking := [each.column for each in result.identifiers if each.flagged]:
        result.flags["identifiers"] = f"Real values reappear in {listed(leaking, 3)}."
    for table in related.tables:
        for metric, reason in table.flags.items():
            result.flags[metric] = f"{result.flags.get(metric, '')} {table.name}: {reason}".strip()
    result.unmeasured = {
        name: need.replace("rows in each table", "families in each database")
        for name, need in result.unmeasured.items()
        if name not in result.metrics
    }
    others = {model.plan.top for model in models.values() if model.plan.is_personal} - {related.unit}
    if others and related.unit:
        result.notes.append(
            f"The attacks ran on the families of {related.unit}. Those of {listed(sorted(others))} were only "
            "searched for real identifiers and copied rows."
        )


def evaluate_related(
    real: DatasetLike,
    synthetic: DatasetLike,
    holdout: DatasetLike | None,
    settings: Settings,
    fail_if: Sequence[str],
) -> Evaluation:
    """The real tables decide the keys and the types."""
    parse_thresholds(fail_if, holdout=holdout is not None, target=False)
    with ExitStack() as stack:
        first = stack.enter_context(open_dataset(real, settings))
        made = stack.enter_context(open_dataset(synthetic, settings, like=first.schema))
        held = (
            None
            if holdout is None
            else stack.enter_context(open_dataset(holdout, settings, like=first.schema))
        )
        result = evaluate_database(first, made, held, settings=settings, fail_if=fail_if)
    result.subject = " against ".join(Path(each.name).name for each in (made, first))
    return result
