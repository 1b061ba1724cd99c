"""The parts of an `Inspection`.

How a table is understood, or what a model holds. It shows only what protection lets into a model.
"""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from arfsynth.api.fitting import Surveyed, survey_table
from arfsynth.columns.bins import MISSING
from arfsynth.columns.column import Column
from arfsynth.columns.scales import CategoryScale
from arfsynth.constraints.learning import laws_of
from arfsynth.constraints.rules import parse_vetoes
from arfsynth.core.arrays import Array, plain, value_type
from arfsynth.core.config import combine, to_toml
from arfsynth.core.errors import listed
from arfsynth.core.executors import SILENT, Executor, Progress, open_executor
from arfsynth.core.hints import values_of
from arfsynth.core.settings import ColumnSettings, Settings
from arfsynth.density import Density
from arfsynth.density.density import Guarantee
from arfsynth.forest.arf.adversary import Rounds
from arfsynth.io import Layout, Source, TableLike, open_table
from arfsynth.io.reader import DatasetLike, is_database
from arfsynth.model.file import is_model, load_any_model
from arfsynth.model.model import DatabaseModel
from arfsynth.model.panel import AnyModel, Panel
from arfsynth.model.units import in_memory, split_table


@dataclass(frozen=True)
class ColumnFacts:
    """One column. Values are spelled as in the output."""

    name: str
    type: str
    arrow_type: str
    format: str | None
    reason: str
    """Why it has this type."""
    missing: float | None = None
    """The share of missing cells."""
    levels: int | None = None
    commonest: tuple[str, ...] = ()
    low: str | None = None
    high: str | None = None
    identifier: str | None = None
    identifier_reason: str | None = None
    repeats: bool = False
    """Whether it is an identifier that some rows share."""
    pooled: int = 0
    """How many rare levels share the placeholder."""
    personal: int = 0
    """How many frequent values are left out, since each identifies someone."""
    substitute: str | None = None
    """The kind of made-up value that the output has for pooled levels."""
    capped: bool = False
    rule: str | None = None
    """The rule that derives it or ties it to others. It then has no values of its own to show."""


@dataclass(frozen=True)
class ModelFacts:
    """The forest, and how ARF arrived at it."""

    bytes: int | None
    trees: int
    leaves: int
    min_leaf: int
    min_rows: int
    accuracies: tuple[float, ...]
    stop: str
    rules: dict[str, int | None]
    """Each rule, and the training rows that break it. A private model has not counted them."""
    guarantee: Guarantee | None = None
    corrections: Rounds | None = None
    """The rounds against the finished model's own rows."""


@dataclass(frozen=True)
class UnitFacts:
    """A table with several rows per unit."""

    count: int
    constants: tuple[str, ...]
    """The columns that never change within a unit."""
    tracks: dict[str, str]
    """How a model draws each of the others."""


@dataclass(frozen=True)
class LawFacts:
    """A law that was found. Of the `rows` real rows that it was checked on, `exceptions` break it."""

    text: str
    exceptions: int
    rows: int
    kept: bool = True
    """False if keeping it would have distorted the table."""


if TYPE_CHECKING:
    from arfsynth.api.database_inspection import DatabaseInspection

_COMMONEST = 5


@dataclass(frozen=True, repr=False)
class Inspection:
    """What `inspect` found. `model` is None for a table."""

    rows: int
    columns: tuple[ColumnFacts, ...]
    settings: Settings
    model: ModelFacts | None
    units: UnitFacts | None = None
    laws: tuple[LawFacts, ...] = ()

    @property
    def guarantee(self) -> Guarantee | None:
        return self.model.guarantee if self.model else None

    def __repr__(self) -> str:
        size = f"{self.rows:,} rows × {len(self.columns):,} columns"
        identifiers = listed([column.name for column in self.columns if column.identifier], 3) or "none"
        return f"<Inspection of a {'model' if self.model else 'table'}: {size}; identifiers: {identifiers}>"

    def _repr_html_(self) -> str:
        from arfsynth.api.description import describe_in_html  # It imports this module.

        return describe_in_html(self)

    def to_dict(self) -> dict[str, Any]:
        """Everything, ready for `json.dumps`."""
        return asdict(self)

    def to_toml(self) -> str:
        """A config file to edit, which as it stands changes nothing."""
        overrides, remarks = dict(self.settings.columns or {}), {}
        for column in self.columns:
            own = overrides.pop(column.name, ColumnSettings())
            overrides[column.name] = replace(own, type=column.type, format=column.format)  # type: ignore[arg-type]
            remarks[column.name] = [column.reason]
            if column.identifier and not own.identifier:
                remarks[column.name].append(f"{column.identifier} identifier: {column.identifier_reason}")
        return to_toml(replace(self.settings, columns=overrides), remarks)


def inspect(
    subject: TableLike | DatasetLike, *, config: str | os.PathLike[str] | None = None, **settings: Any
) -> "Inspection | DatabaseInspection":
    """Describe a model file, or a table as `fit` would see it with this config file and these settings."""
    return inspect_with(subject, combine(Settings, config, settings))


def inspect_with(
    subject: TableLike | DatasetLike, settings: Settings, progress: Progress = SILENT
) -> "Inspection | DatabaseInspection":
    """The same, from settings that have been checked. A model has its own."""
    from arfsynth.api.database_inspection import inspect_database_model, inspect_related  # Slow to import.

    if isinstance(subject, str | os.PathLike) and is_model(subject):
        if isinstance(model := load_any_model(subject), DatabaseModel):
            return inspect_database_model(model)
        return inspect_model(model, None if subject == "-" else Path(subject).stat().st_size)
    if is_database(subject, settings):
        return inspect_related(cast(DatasetLike, subject), settings, progress)
    with open_executor(settings.jobs, settings.cluster) as executor, open_table(subject, settings) as source:
        if settings.unit:
            return _inspect_units(source, settings, executor)
        table = survey_table(source, settings, executor, progress)
    columns = _describe_columns(source.layout, table.columns, settings)
    return Inspection(source.rows, columns, settings, None, laws=_found_in(table, settings))


def _found_in(table: Surveyed, settings: Settings) -> tuple[LawFacts, ...]:
    ruled = _ruled(table.source.layout, settings.rules)
    found = laws_of(table.survey, [column for column in table.columns if column.name not in ruled], settings)
    return tuple(LawFacts(law.text, law.exceptions, law.rows) for law in found if not law.declared)


def _inspect_units(source: Source, settings: Settings, executor: Executor) -> Inspection:
    split = split_table(source, settings, (), np.random.SeedSequence(settings.seed))
    own = survey_table(split.parents(source.layout), split.settings, executor, SILENT).columns
    columns = _describe_columns(source.layout, [*own, *split.columns], settings)
    rows = in_memory(split.rows(), source.layout.columns)
    table = survey_table(
        rows, split.settings, executor, SILENT, units=split.sample.groups.unit.astype(np.int32)
    )
    units = _unit_facts(split.units, split.constants, settings, {})
    names = set(source.schema.names)  # A veto may also be about the row before, which only a fit looks at.
    vetoes = tuple(
        veto.text for veto in parse_vetoes(settings.veto, {"": source.schema})[""] if veto.columns <= names
    )
    return Inspection(
        source.rows, columns, settings, None, units, _found_in(table, replace(settings, veto=vetoes))
    )


def _inspect_panel(panel: Panel, bytes: int | None) -> Inspection:
    """The forest that it describes is the parent's."""
    settings, models = Settings(**values_of(panel.settings)), [inspect_model(m).model for m in panel.models]
    rules = {text: rows for model in models if model for text, rows in model.rules.items()}
    facts = models[0] and replace(models[0], bytes=bytes, rules=rules)
    columns = _describe_columns(panel.layout, [*panel.parent.columns, *panel.columns], settings)
    kept = {law.text: law for law in _laws(*panel.models)}
    tracks = {
        track.name: track.description for track in panel.children.tracks if track.name not in panel.flags
    }
    return Inspection(
        panel.rows,
        columns,
        settings,
        facts,
        _unit_facts(panel.units, panel.constants, settings, tracks),
        tuple(kept.get(law.text, LawFacts(law.text, 0, law.rows)) for law in panel.laws if not law.declared),
    )


def _unit_facts(
    count: int, constants: Sequence[str], settings: Settings, tracks: dict[str, str]
) -> UnitFacts:
    return UnitFacts(count, tuple(name for name in constants if name != settings.unit), tracks)


def inspect_model(model: AnyModel, bytes: int | None = None) -> Inspection:
    """Describe a model whose file, if it has one, is of this size."""
    if isinstance(model, Panel):
        return _inspect_panel(model, bytes)
    rounds, forest = model.rounds, model.forest
    broken_rows = model.rulebook.broken_rows if model.rulebook else ()
    sizes = bytes, len(forest.trees), len(forest.leaf_rows), model.min_leaf, model.min_rows
    counts = [None if model.guarantee else rows for rows in broken_rows]
    rules = dict(zip(model.settings.rules, counts, strict=True))
    facts = ModelFacts(*sizes, rounds.accuracies, rounds.stop, rules, model.guarantee, rounds.corrections)
    settings = Settings(**values_of(model.settings))
    columns = _describe_columns(model.layout, model.columns, settings)
    if model.guarantee:  # It cannot know how many levels the placeholder stands for.
        columns = tuple(replace(column, pooled=0) for column in columns)
    return Inspection(model.rows, columns, settings, facts, laws=_laws(model))


def _laws(*models: Density) -> tuple[LawFacts, ...]:
    steps = [step for model in models if model.lawbook for step in model.lawbook.steps]
    return tuple(
        LawFacts(law.text, law.exceptions, law.rows, kept=step.tolerated < 1 or law.exceptions > 0)
        for step in steps
        if (law := step.kept) and not law.declared
    )


def _describe_columns(
    layout: Layout, columns: Sequence[Column], settings: Settings
) -> tuple[ColumnFacts, ...]:
    by_name, ruled = {column.name: column for column in columns}, _ruled(layout, settings.rules)
    described = []
    for field in layout.stored_schema:
        name, read = field.name, layout.overrides(field.name)
        facts = ColumnFacts(name, str(read.type), str(field.type), read.format, layout.columns[name].reason)
        described.append(
            replace(facts, rule=ruled[name]) if name in ruled else _with_values(facts, by_name[name], layout)
        )
    return tuple(described)


def _ruled(layout: Layout, texts: Sequence[str]) -> dict[str, str]:
    """The rule that stands in for each column that is not modelled by itself."""
    if not texts:
        return {}
    from arfsynth.constraints.rules import Rules  # It loads the expression language.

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
