"""The evaluation of related tables: the attacks run on whole families, and each table is compared too."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pyarrow as pa

from arfsynth.databases import Database
from arfsynth.errors import listed
from arfsynth.evaluation import fidelity, flags, references, reuse
from arfsynth.evaluation.estimates import exceeds, percent
from arfsynth.evaluation.families import (
    EVERY_ROW,
    UNIT,
    family_rows,
    own_columns,
    personal_keys,
    rows_beside,
    summed_columns,
)
from arfsynth.evaluation.inputs import Inputs, prepare
from arfsynth.evaluation.metrics import NEEDS, parse_thresholds
from arfsynth.evaluation.result import Evaluation, Related, TableFindings
from arfsynth.evaluation.run import LEAST_K, conclude, evaluate
from arfsynth.evaluation.summaries import spooled
from arfsynth.relational.database.fitting import outline_tables
from arfsynth.relational.database.holdout import main_unit
from arfsynth.relational.database.model import TableModel
from arfsynth.relational.database.tables import Cell, Tables
from arfsynth.relational.database.vetoes import Vetoes
from arfsynth.relational.history import origin
from arfsynth.runtime.executors import usable_cores
from arfsynth.settings.files import ColumnSettings, ReadSettings
from arfsynth.settings.synthesis import Settings

_COPIED = 0.1  # Of the rows that would be new, the share whose copies get a table flagged.
_OF_OWNER = 6  # The columns that a table's own are paired with.
_LEAST_COLUMNS = 2  # With fewer that vary, any realistic row equals a real one.


def evaluate_database(
    real: Database,
    synthetic: Database,
    holdout: Database | None,
    *,
    settings: Settings,
    fail_if: Sequence[str] = (),
) -> Evaluation:
    """`holdout` has families that the synthesizer never saw, and the other tables that they refer to."""
    thresholds = parse_thresholds(fail_if, holdout=holdout is not None, target=False)
    given = {"real": real, "synthetic": synthetic, "holdout": holdout}
    tables = {role: Tables.join(replace(each, schema=real.schema)) for role, each in given.items() if each}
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
        tables: Mapping[str, Tables],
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
        cells = [Cell((plan.owner or 0,), column) for column in self.compared.get(parent, [])[:_OF_OWNER]]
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
            vetoed = set(map(".".join, Vetoes(settings.veto, self.schema).columns))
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
