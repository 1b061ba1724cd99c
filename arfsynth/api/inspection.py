"""Show how an input is understood, or what a model holds."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from arfsynth.api.description import describe_cells, describe_findings, describe_size
from arfsynth.api.facts import ColumnFacts, Facts, LawFacts, ModelFacts, TableFacts, UnitFacts
from arfsynth.api.fitting import open_to_fit, outline_dataset
from arfsynth.api.running import open_run
from arfsynth.api.usage import check_settings
from arfsynth.columns.bins import MISSING
from arfsynth.columns.column import Column
from arfsynth.columns.scales import CategoryScale
from arfsynth.constraints.learning import laws_of
from arfsynth.constraints.rules import Rules
from arfsynth.core.arrays import Array, plain, value_type
from arfsynth.core.config import combine
from arfsynth.core.errors import listed
from arfsynth.core.executors import SILENT, Progress
from arfsynth.core.hints import values_of
from arfsynth.core.notebook import long_table, view
from arfsynth.core.settings import Settings
from arfsynth.density.fitting import survey_table
from arfsynth.io.layout import Layout
from arfsynth.io.reader import DatasetLike
from arfsynth.io.schema import ONE_TABLE, Schema, Table
from arfsynth.model.description import describe_tables
from arfsynth.model.file import is_model, load_model
from arfsynth.model.model import Model, TableModel
from arfsynth.model.outline import warn_of_orphans
from arfsynth.model.tables import in_memory
from arfsynth.model.units import PEOPLE, advise_on_unit

_COMMONEST = 5


class Inspection(Facts):
    """What `inspect` found. A lone table has `columns`, and a database `tables`."""

    def __repr__(self) -> str:
        if self.tables:
            return f"<Inspection of {describe_size(self)[:-1]}: {listed(self.tables)}>"
        size = f"{self.rows:,} rows × {len(self.columns):,} columns"
        identifiers = listed([column.name for column in self.columns if column.identifier], 3) or "none"
        return f"<Inspection of a {'model' if self.model else 'table'}: {size}; identifiers: {identifiers}>"

    def _repr_html_(self) -> str:
        return view(describe_size(self), long_table(*describe_cells(self)), describe_findings(self))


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
        outline, split = outline_dataset(dataset, settings)
        warn_of_orphans(outline.tables)
        if not dataset.schema.is_one_table:
            return _of_tables(dataset.schema, outline.models, settings)
        source, own, units = dataset.source, settings, None
        if split:  # Protection counts people, in their sampled rows.
            source = in_memory(source.name, split.sample.known, source.layout)
            own, units = split.settings, split.sample.row_units
        table = survey_table(source, own, run.executor, progress, units=units)
        people = survey_table(outline.tables.sources[PEOPLE], own, run.executor).columns if split else ()
    advise_on_unit(table, settings)
    ruled = _ruled(source.layout, settings.rules)
    laws = laws_of(table.survey, [column for column in table.columns if column.name not in ruled], settings)
    columns = {column.name: column for column in (*table.columns, *people)}
    return Inspection(
        dataset.source.rows,
        _of_columns(dataset.source.layout, columns, settings),
        settings,
        None,
        _of_units(outline.models),
        tuple(LawFacts(law.text, law.exceptions, law.rows) for law in laws if not law.declared),
    )


def inspect_model(model: Model, bytes: int | None = None) -> Inspection:
    """Describe a model whose file, if it has one, is of this size. Of its forests, that of the people."""
    settings = Settings(**values_of(model.settings))
    if not (model.schema.is_one_table and (root := model.root)):
        return _of_tables(model.schema, model.tables, settings)
    rules = {
        text: None if model.guarantee else rows
        for each in model.densities
        for text, rows in zip(
            each.settings.rules, each.rulebook.broken_rows if each.rulebook else (), strict=True
        )
    }
    rounds = root.rounds
    sizes = bytes, len(root.forest.trees), len(root.forest.leaf_rows), root.min_leaf, root.min_rows
    facts = ModelFacts(*sizes, rounds.accuracies, rounds.stop, rules, model.guarantee, rounds.corrections)
    columns = _of_columns(
        model.layout, {n: c for t in model.tables.values() for n, c in t.by_name.items()}, settings
    )
    if model.guarantee:  # It cannot know how many levels the placeholder stands for.
        columns = tuple(replace(column, pooled=0) for column in columns)
    steps = (step for each in model.densities if each.lawbook for step in each.lawbook.steps)
    given_up = {
        step.kept.text for step in steps if step.kept and step.tolerated >= 1 and not step.kept.exceptions
    }
    laws = (
        LawFacts(law.text, law.exceptions, law.rows, law.text not in given_up)
        for law in model.laws
        if not law.declared
    )
    return Inspection(model.rows, columns, settings, facts, _of_units(model.tables), tuple(laws))


def _of_tables(schema: Schema, models: Mapping[str, TableModel], settings: Settings) -> Inspection:
    found = describe_tables(schema, models)
    tables = {
        name: TableFacts(
            models[name].rows,
            {column: str(table.layout.overrides(column).type) for column in table.columns},
            table.key,
            table.unique,
            _references(table, schema),
            table.order,
            table.checks,
            table.copy,
            name in found.catalogues and not table.copy,
            tuple(found.tables.get(name, ())),
        )
        for name, table in schema.tables.items()
    }
    rows = sum(model.rows for model in models.values())
    return Inspection(
        rows, (), settings, None, tables=tables, unit=tuple(found.unit), definition=schema.definition
    )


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
        described.append(
            replace(facts, rule=ruled[name]) if name in ruled else _with_values(facts, columns[name], layout)
        )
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
        return replace(
            facts, levels=len(bins.atoms), commonest=_spell(commonest, column, layout), pooled=pooled
        )
    if not len(bins.low):
        return facts
    low, high = _spell(np.append(bins.low[0], bins.high[-1]), column, layout)
    return replace(facts, low=low, high=high)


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
    }
