"""The evaluation from start to end. Every kind of dataset takes the same path through `_Evaluator`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from arfsynth.columns.weights import check_weight
from arfsynth.core.arrays import Array
from arfsynth.core.config import for_table
from arfsynth.core.errors import listed
from arfsynth.core.executors import usable_cores
from arfsynth.core.settings import Settings
from arfsynth.evaluation import (
    fidelity,
    membership,
    metrics,
    patterns,
    privacy,
    relations,
    reuse,
    series,
    totals,
)
from arfsynth.evaluation.datasets import ComparedTable, OneTable, People, RelatedTables
from arfsynth.evaluation.estimates import Estimate
from arfsynth.evaluation.findings import Reuse, judge_answers, lack
from arfsynth.evaluation.formula import Formula, check_regression, check_target
from arfsynth.evaluation.metrics import LEAST_ROWS, MEMBERSHIP_DOUBT, NEEDS
from arfsynth.evaluation.result import Evaluation
from arfsynth.evaluation.samples import Samples
from arfsynth.evaluation.utility import measure_effects, measure_prediction
from arfsynth.io.reader import DatasetLike, open_dataset
from arfsynth.io.schema import ONE_TABLE, Dataset
from arfsynth.model.guests import without_guests
from arfsynth.model.hidden import groups_of_people, is_grouped, with_hidden
from arfsynth.model.series import DATE
from arfsynth.model.structure import Structure, find_structure
from arfsynth.model.tables import hash_source

ByRole = Mapping[str, Dataset]  # The keys are "real", "synthetic" and perhaps "holdout".

LEAST_K = 5  # A report travels further than the data, so a lower k for the synthesizer does not carry over.
_NOTHING = "a table with enough rows to learn from, and more than identifiers"
_ROWS = f"at least {LEAST_ROWS} rows in each table"
_TWO_COLUMNS = "at least two columns"


def measure(
    real: DatasetLike,
    synthetic: DatasetLike,
    holdout: DatasetLike | None,
    settings: Settings,
    target: str | None,
    predictors: Sequence[str],
    fail_if: Sequence[str],
    second_fit: ByRole | None = None,
) -> Evaluation:
    """Evaluate synthetic rows against real ones, whose keys and types the others get.

    In place of a `holdout` there may be a `second_fit`: its datasets, for the figures that need one.
    """
    chosen = for_table(replace(settings, k=max(settings.k, LEAST_K), seed=settings.seed or 0))
    has_holdout = holdout is not None or bool(second_fit)
    thresholds = metrics.parse_thresholds(fail_if, holdout=has_holdout, target=target is not None)
    # On a busy machine, OpenMP's spinning threads make boosting crawl.
    with ExitStack() as cleanup, threadpool_limits(1):
        first = cleanup.enter_context(open_dataset(real, chosen))
        check_weight(first, chosen.weight)
        structure = find_structure(first.source, chosen) if first.schema.is_one_table else Structure()
        datasets = {"real": first}
        for role, subject in {"synthetic": synthetic, "holdout": holdout}.items():
            if subject is not None:
                datasets[role] = cleanup.enter_context(open_dataset(subject, chosen, like=first.schema))
        formula = check_target(first, target, predictors)
        groups = {} if first.schema.is_one_table else groups_of_people(first, chosen)
        evaluator = partial(_Evaluator, chosen, structure, groups, formula, cleanup)
        second = evaluator(second_fit).test_on_holdout() if second_fit else None
        result = evaluator(datasets).evaluate(second)
        unsearched = listed(_unsearched(first, datasets["synthetic"]), 12)
    if unsearched:
        result.cautions.append(f"No leak was looked for in {unsearched}, which the real data lacks or drops.")
    if all(isinstance(each, str | os.PathLike) and each != "-" for each in (synthetic, real)):
        result.subject = " against ".join(Path(datasets[role].name).name for role in ("synthetic", "real"))
    metrics.require_measurable(thresholds, result.unmeasured)
    if "flags" not in result.unmeasured:
        result.metrics["flags"] = Estimate(len(result.flags) + bool(unsearched))
    figures = {name: found.value for name, found in result.metrics.items()}
    possible = {  # A sample that is too small to tell passes no check.
        "membership": result.metrics.get("membership", Estimate(0)).high - MEMBERSHIP_DOUBT,
        "flags": len(result.flags) + bool(unsearched) + metrics.is_undecided(result.metrics),
    }
    result.checks = [threshold.check(figures, possible) for threshold in thresholds]
    return result


def _unsearched(real: Dataset, synthetic: Dataset) -> Sequence[str]:
    """List the tables and columns that only the synthetic data has. They could hold anything."""
    if not real.schema.is_one_table:
        return synthetic.unread
    return [
        name
        for name in synthetic.source.with_dropped().schema.names
        if name not in real.source.layout.columns
    ]


def _with_keys(settings: Settings, structure: Structure) -> Settings:
    """Name the keys of nested groups as identifiers. Their values are mere labels, and not to be compared."""
    names = [group.key[0] for group in structure.nested if len(group.key) == 1]
    keys = {n: replace(settings.column(n), identifier=settings.column(n).identifier or "key") for n in names}
    return replace(settings, columns={**(settings.columns or {}), **keys})


def _by_unit(settings: Settings, structure: Structure, datasets: ByRole) -> Settings:
    """Take the smallest groups that have a key of their own for the people, if every row has that.

    If larger groups were held out whole, take those: the people within one are alike, and no fair sample.
    """
    if settings.unit:
        return settings
    keys = {group.key: _key_hashes(group.key, datasets) for group in structure.nested if len(group.key) == 1}
    if not (usable := [key for key, hashes in keys.items() if hashes]):
        return replace(settings, order=None)
    tested = usable if "holdout" in datasets else []
    key = next((k for k in tested if not np.isin(keys[k]["holdout"], keys[k]["real"]).any()), usable[-1])
    is_ordered = key == structure.nested[-1].key and structure.order != DATE
    return replace(settings, unit=key[0], order=structure.order if is_ordered else None)


def _key_hashes(key: Sequence[str], datasets: ByRole) -> dict[str, Array]:
    """Hash each row's key, by role. Returns nothing unless every row has it."""
    hashes = {}
    for role, dataset in datasets.items():
        if not (dataset.source.rows and set(key) <= set(dataset.source.schema.names)):
            return {}
        hashes[role], missing = map(np.concatenate, zip(*hash_source(dataset.source, key), strict=True))
        if missing.any():
            return {}
    return hashes


class _Evaluator:
    """Measures each table, then the people, and then how their rows hang together."""

    def __init__(
        self,
        settings: Settings,
        structure: Structure,
        groups: Mapping[str, Structure],
        formula: Formula,
        cleanup: ExitStack,
        datasets: ByRole,
    ) -> None:
        if all(is_grouped(each, groups) for each in datasets.values()):
            datasets = {role: with_hidden(each, groups) for role, each in datasets.items()}
        if structure.guests and not settings.unit:
            sources = {role: without_guests(each.source, structure.guests) for role, each in datasets.items()}
            datasets = {role: replace(datasets[role], sources={ONE_TABLE: s}) for role, s in sources.items()}
        self.real, self.synthetic = datasets["real"], datasets["synthetic"]
        self.structure, self.formula, self.cleanup = structure, formula, cleanup
        self.settings = settings = _by_unit(_with_keys(settings, structure), structure, datasets)
        self.rng = np.random.default_rng(settings.seed)
        self.jobs = settings.jobs or usable_cores()
        is_alone = self.real.schema.is_one_table
        self.related = None if is_alone else RelatedTables(datasets, settings, formula.predictors)
        self.dataset = self.related or OneTable(datasets, settings)
        self.result = Evaluation(self.dataset.rows, settings.k, formula.target)
        self.result.related = relations.list_tables(self.related) if self.related else None
        self.tests_of_rows: dict[str, membership.Scores] = {}
        self.with_target: Samples | None = None

    def test_on_holdout(self) -> Evaluation:
        """Measure only privacy, and the other figures that need rows which the synthesizer never saw."""
        for table in self.dataset.tables(self.rng):
            self._search(table)
        self._test(self._people(None, ()))
        return self.result

    def evaluate(self, second: Evaluation | None) -> Evaluation:
        """Measure everything. What needs a holdout comes from the `second` evaluation, if there is one."""
        result, related, rng = self.result, self.related, self.rng
        structures, rare = related.structures if related else {}, []
        for table in self.dataset.tables(rng):
            self._search(table)
            structure = structures.get(table.name, self.structure)
            if structure.is_series:
                result.flags |= series.flag_copy(table.samples, structure)
                result.cautions.append(series.CAUTION)
            elif len(table.varying) >= 2:
                flags = result.related.table(table.name).flags if result.related else result.flags
                flags |= privacy.flag_few_copies(table.samples, table.own, self.jobs)
            if not related or related.plans[table.name].kind == "learned":
                if result.related and table.own:
                    relations.measure_table(result.related.table(table.name), table, rng)
                totals.ask(result, table, self.settings.weight)
                patterns.ask(result, table, structure)
                fidelity.note_replaced(result, table)
                rare += [table.prefix + c for c in table.varying if reuse.has_rare_levels(table.samples, c)]
        if rare:
            result.cautions.append(f"The output has levels of {listed(rare)} that fewer than k people have.")
        people = self._people(second, reuse.trace(self.real, self.synthetic, self.dataset.readings))
        if people and people.constants is not None:
            summaries = people.summaries
            result.flags |= privacy.flag_few_copies(summaries, summaries.names, self.jobs, "person")
        if second:
            _adopt(result, second)
        else:
            self._test(people)
        lack(result, "amounts of enough people", "totals", "top_shares", "subgroups")
        judge_answers(result)
        if self.with_target and "overlap" not in result.unmeasured:
            measure_effects(result, self.with_target, self.formula.column, self.formula.predictors, rng)
        if people:
            result.notes[:0] = people.rows.notes
            fidelity.measure_fidelity(result, people.rows, rng)
            if people.starts:
                relations.measure_histories(result, people, rng)
            fidelity.measure_laws(result, people.rows, people.veto, rng)
        if result.related and related:
            relations.measure_references(result, result.related, related, rng)
        return result

    def _search(self, table: ComparedTable) -> None:
        """Search a table for what it gives away, and keep it if it has the target."""
        result, samples, formula = self.result, table.samples, self.formula
        if table.name == formula.table:
            self.with_target, lacking = samples, "the tables share no column"
            check_regression(formula.column, formula.predictors, samples.names, samples.identifiers, lacking)
        found = reuse.find_reuse(samples, result.k)
        result.identifiers += [replace(each, column=table.prefix + each.column) for each in found]
        if result.related and len(table.varying) >= 2:  # With fewer, any realistic row equals a real one.
            privacy.measure_table_copies(result.related.table(table.name), table)
        self.tests_of_rows |= membership.attack_rows(table, self.rng, self.jobs)

    def _people(self, second: Evaluation | None, traced: Sequence[Reuse]) -> People | None:
        """Sum up the people, and search them for copies and real identifiers."""
        people = self.dataset.people(self.rng, self.cleanup)
        _note_obstacles(self.result, people, self.with_target)
        reuse.measure_identifiers(self.result, people, second, traced)
        if people:
            by_chance = series.copies_by_chance(people.summaries, self.structure)
            privacy.measure_copies(self.result, people, second, by_chance)
        return people

    def _test(self, people: People | None) -> None:
        """Run the attacks, the detector and the prediction."""
        result = self.result
        if people:
            privacy.measure_attacks(result, people, self.tests_of_rows, self.rng, self.jobs)
        if people and "rare_values" not in result.unmeasured:
            reuse.measure_rare_values(result, people.summaries, people.constants or ())
        if people and "detect" not in result.unmeasured:
            fidelity.measure_detector(result, people.rows, self.rng, self.jobs)
        if self.with_target and "utility" not in result.unmeasured:
            measure_prediction(result, self.with_target, self.formula.column, self.rng)


def _adopt(result: Evaluation, second: Evaluation) -> None:
    """Take what needs a holdout from the evaluation of a second fit, and whatever that flags."""
    attacks = (name for name, needs in NEEDS.items() if "holdout" in needs)
    for name in ("distance", "detect", "utility", "utility_real", *attacks):
        result.unmeasured.pop(name, None)
        if name in second.metrics:
            result.metrics.setdefault(name, second.metrics[name])
        elif name in second.unmeasured:
            result.unmeasured[name] = second.unmeasured[name]
    for name, reason in second.flags.items():
        result.flags.setdefault(name, f"{reason.removesuffix('.')} (in the second fit).")
    result.second_fit, result.membership_tests = second.rows, second.membership_tests
    result.distances, result.giveaways, result.score = second.distances, second.giveaways, second.score


def _note_obstacles(result: Evaluation, people: People | None, with_target: Samples | None) -> None:
    """Note what each figure that cannot be measured needs."""
    met: dict[metrics.Need, object] = {"holdout": "holdout" in result.rows, "tables": result.related}
    met |= {"unit": people and people.starts, "target": result.target is not None, "patterns": False}
    result.unmeasured = metrics.obstacles(met | {"people": people and people.constants is not None})
    if not with_target or with_target.least_rows < LEAST_ROWS or len(with_target.names) < 2:
        lacking = _NOTHING if not with_target else _TWO_COLUMNS if len(with_target.names) < 2 else _ROWS
        lack(result, lacking, "utility", "effects_kept", "overlap")
    if not people:
        lack(result, _NOTHING, *(n for n in NEEDS if "tables" not in NEEDS[n] and "identifiers" not in n))
        return
    if people.rows.least_rows < LEAST_ROWS:
        lacking = f"at least {LEAST_ROWS} families in each database" if result.related else _ROWS
        lack(result, lacking, *(n for n in NEEDS if "rows" in NEEDS[n] and "target" not in NEEDS[n]))
    if people.summaries.least_rows < LEAST_ROWS:
        attacks = (name for name, needs in NEEDS.items() if {"holdout", "rows"} <= set(needs))
        counted = f" ({people.unit})" * bool(people.unit)
        lack(result, f"at least {LEAST_ROWS} people{counted} in each table", *attacks)
    if len(people.rows.names) < 2:
        lack(result, _TWO_COLUMNS, "pairs")
    if len(people.summaries.names) < 2:
        lack(result, _TWO_COLUMNS, "linkability", "inference")
    if not people.constants:
        lack(result, "a column that is constant per person", "rare_values")
