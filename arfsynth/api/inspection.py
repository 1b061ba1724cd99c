"""Show how an input is understood or what a model holds, for `inspect` and for reports."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from arfsynth.api.description import ColumnFacts, Inspection, LawFacts, ModelFacts, TableFacts, UnitFacts
from arfsynth.api.fitting import find_structures, open_to_fit, outline_dataset
from arfsynth.api.running import open_run
from arfsynth.api.usage import check_settings
from arfsynth.columns.bins import MISSING
from arfsynth.columns.column import Column
from arfsynth.columns.identifiers.recognition import CONFIGURED
from arfsynth.columns.scales import CategoryScale
from arfsynth.columns.weights import is_like_weight
from arfsynth.constraints.learning import laws_of
from arfsynth.constraints.rules import Rules
from arfsynth.core.arrays import Array, plain, value_type
from arfsynth.core.config import combine
from arfsynth.core.executors import SILENT, Progress
from arfsynth.core.hints import values_of
from arfsynth.core.settings import Settings
from arfsynth.density.fitting import survey_table
from arfsynth.io.layout import Layout
from arfsynth.io.reader import DatasetLike
from arfsynth.io.schema import ONE_TABLE, Schema, Table
from arfsynth.model.aliases import real_schema
from arfsynth.model.file import is_model, load_model
from arfsynth.model.model import Model, TableModel
from arfsynth.model.outline import describe_tables, warn_of_references
from arfsynth.model.tables import in_memory
from arfsynth.model.units import PEOPLE, survey_people, with_staff_protected

_COMMONEST = 5


def inspect(
    subject: DatasetLike, *, config: str | os.PathLike[str] | None = None, **settings: Any
) -> Inspection:
    """Describe a model file, or an input as `fit` would see it with this config file and these settings."""
    return inspect_with(subject, combine(Settings, config, settings))


def inspect_with(subject: DatasetLike, settings: Settings, progress: Progress = SILENT) -> Inspection:
    """Do the same, from settings that have been built. A model has its own."""
    if isinstance(subject, str | os.PathLike) and is_model(subject):
        return inspect_model(load_model(subject), None if subject == "-" else Path(subject).stat().st_size)
    check_settings(replace(settings, epsilon=None, dp_delta=None, unit_rows=None), subject)
    with open_run(settings, progress) as run:
        dataset = open_to_fit(subject, replace(settings, epsilon=None), run, announce=False)
        outline, split, aliased = outline_dataset(*with_staff_protected(dataset, settings))
        warn_of_references(outline)
        structures = find_structures(dataset, outline, split, settings)
        if not dataset.schema.is_one_table:
            return replace(_of_tables(dataset.schema, outline.models, settings), structures=structures)
        source = dataset.source
        people: Sequence[Column] = ()
        if split:  # Protection counts people, in their sampled rows.
            rows = in_memory(source.name, split.sample.known, split.source.layout)
            table = survey_table(rows, split.settings, run.executor, progress, units=split.sample.people)
            people = survey_table(outline.tables.sources[PEOPLE], split.settings, run.executor).columns
        else:
            table = survey_people(source, aliased, outline.structure, run.executor, progress)
    layout = (split.source if split else source).layout
    ruled = _ruled(layout, aliased.rules)
    laws = laws_of(table.survey, [column for column in table.columns if column.name not in ruled], aliased)
    columns = {column.name: column for column in (*table.columns, *people)}
    found = tuple(LawFacts(law.text, law.exceptions, law.rows) for law in laws if not law.declared)
    described = _of_columns(layout, columns, aliased)
    units = _of_units(outline.models)
    return Inspection(dataset.source.rows, described, settings, None, units, found, structures=structures)


def inspect_model(model: Model, bytes: int | None = None) -> Inspection:
    """Describe a model whose file, if it has one, is of this size. Of its forests, that of the people."""
    settings = Settings(**values_of(model.settings))
    if not (model.schema.is_one_table and (root := model.root)):
        of_tables = _of_tables(real_schema(model.schema), model.tables, settings)
        return replace(of_tables, structures=model.structures)
    books = ((each.settings.rules, each.rulebook.broken_rows) for each in model.densities if each.rulebook)
    rules = {text: None if model.guarantee else n for book in books for text, n in zip(*book, strict=True)}
    rounds = root.rounds
    sizes = bytes, len(root.forest.trees), len(root.forest.leaf_rows), root.min_leaf, root.min_rows
    facts = ModelFacts(*sizes, rounds.accuracies, rounds.stop, rules, model.guarantee, rounds.corrections)
    by_name = {name: column for table in model.tables.values() for name, column in table.by_name.items()}
    columns = _of_columns(model.layout, by_name, settings)
    if model.guarantee:  # It cannot know how many levels the placeholder stands for.
        columns = tuple(replace(column, pooled=0) for column in columns)
    steps = (step for each in model.densities if each.lawbook for step in each.lawbook.steps)
    given_up = {s.kept.text for s in steps if s.kept and s.tolerated >= 1 and not s.kept.exceptions}
    found = [law for law in model.laws if not law.declared]
    laws = (LawFacts(law.text, law.exceptions, law.rows, law.text not in given_up) for law in found)
    units = _of_units(model.tables)
    return Inspection(model.rows, columns, settings, facts, units, tuple(laws), structures=model.structures)


def _of_tables(schema: Schema, models: Mapping[str, TableModel], settings: Settings) -> Inspection:
    found = describe_tables(schema, models)
    tables = {}
    for name, table in schema.tables.items():
        rows, kind, notes = models[name].rows, models[name].plan.kind, tuple(found.tables.get(name, ()))
        types = {column: str(table.layout.overrides(column).type) for column in table.columns}
        declared = table.key, table.unique, _references(table, schema), table.order, table.checks
        tables[name] = TableFacts(rows, types, *declared, kind == "copied", kind == "made up", notes)
    rows = sum(model.rows for model in models.values())
    return Inspection(rows, (), settings, None, None, (), tables, tuple(found.unit), schema.definition)


def _of_units(models: Mapping[str, TableModel]) -> UnitFacts | None:
    if PEOPLE not in models:
        return None
    rows = models[ONE_TABLE]
    transitions = rows.parts.values.transitions if rows.parts.values else ()
    ways = {each.name: each.description for each in transitions if each.name in rows.by_name}
    return UnitFacts(models[PEOPLE].rows, tuple(copy.name for copy in rows.copies), ways)


def _of_columns(layout: Layout, columns: Mapping[str, Column], settings: Settings) -> tuple[ColumnFacts, ...]:
    ruled = _ruled(layout, settings.rules)
    described = []
    for field in layout.stored_schema:
        name, read = field.name, layout.overrides(field.name)
        facts = ColumnFacts(name, str(read.type), str(field.type), read.format, layout.columns[name].reason)
        facts = (
            replace(facts, rule=ruled[name]) if name in ruled else _with_values(facts, columns[name], layout)
        )
        if facts.identifier_reason == CONFIGURED and not settings.column(name).identifier:
            facts = replace(facts, identifier_reason="the key of a group")
        described.append(replace(facts, name=layout.columns[name].real_name or name))
    return tuple(described)


def _ruled(layout: Layout, texts: Sequence[str]) -> dict[str, str]:
    """Find the rule that stands in for each column that is not modelled by itself."""
    rules = Rules(texts, layout.schema, {})
    joined = {name: f"together({', '.join(group)})" for group in rules.groups for name in group}
    return joined | {name: rule.text for name, rule in rules.derivations.items()}


def _with_values(facts: ColumnFacts, column: Column, layout: Layout) -> ColumnFacts:
    bins = column.bins
    facts = replace(facts, missing=float(bins.rows[MISSING] / bins.rows.sum()), capped=column.capped)
    facts = replace(facts, personal=column.personal, substitute=getattr(column.substitute, "kind", None))
    if found := column.identifier:
        return replace(facts, identifier=found.kind, identifier_reason=found.reason, repeats=not found.unique)
    if not bins.ordered:
        commonest = bins.atoms[np.argsort(-bins.atom_rows, kind="stable")[:_COMMONEST]]
        pooled = column.scale.pooled if isinstance(column.scale, CategoryScale) else 0
        spelled = _spell(commonest, column, layout)
        return replace(facts, levels=len(bins.atoms), commonest=spelled, pooled=pooled)
    if not len(bins.low):
        return facts
    low, high = _spell(np.append(bins.low[0], bins.high[-1]), column, layout)
    return replace(facts, low=low, high=high, like_weight=is_like_weight(column))


def _spell(positions: Array, column: Column, layout: Layout) -> tuple[str, ...]:
    type = value_type(layout.schema.field(column.name).type)
    values = plain(column.decode(positions, np.zeros(len(positions), bool), type))
    if isinstance(column.scale, CategoryScale):
        return tuple(level if isinstance(level, str) else level.hex() for level in values.to_pylist())
    return tuple(layout.columns[column.name].spell(values).to_pylist())


def _references(table: Table, schema: Schema) -> dict[str, str]:
    return {
        ", ".join(each.columns): each.parent
        + f"({', '.join(each.parent_columns)})" * (each.parent_columns != schema.tables[each.parent].key)
        for each in table.references
        if not each.is_loose
    }
