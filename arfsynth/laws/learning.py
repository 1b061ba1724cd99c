"""From a survey to a lawbook, and the columns that the forest then models."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.binning import bin_numbers, tally
from arfsynth.columns.categories import PLACEHOLDER
from arfsynth.columns.column import Column
from arfsynth.columns.survey import Survey, count_values
from arfsynth.columns.units import count_by_unit
from arfsynth.laws.book import Lawbook
from arfsynth.laws.declared import declared_laws
from arfsynth.laws.law import AnyLaw
from arfsynth.laws.planning import Planner
from arfsynth.laws.rows import Slot
from arfsynth.laws.search import find_laws
from arfsynth.laws.search.sample import Sample
from arfsynth.laws.steps import AnyStep
from arfsynth.laws.steps.residuals import residual_scale
from arfsynth.rules.parsed import parse_rule, without_vetoed
from arfsynth.settings.files import ColumnSettings
from arfsynth.settings.synthesis import ModelSettings


def learn_laws(
    survey: Survey, columns: Sequence[Column], settings: ModelSettings, context: Collection[str] = ()
) -> tuple[Lawbook | None, tuple[Column, ...]]:
    """The lawbook, which has yet to be calibrated, and the columns with its residuals added."""
    schema = survey.schema
    slots = {c.name: Slot(-1, c, schema.field(c.name).type) for c in columns if _is_lawful(c, schema)}
    if not (laws := laws_of(survey, columns, settings, context)):
        return None, tuple(columns)
    book = Lawbook(Planner(survey.sample, slots, context).plan(laws))
    residuals = [_residual(name, step, survey, slots, settings) for name, step in book.residuals.items()]
    return book, (*columns, *residuals)


def laws_of(
    survey: Survey, columns: Sequence[Column], settings: ModelSettings, context: Collection[str] = ()
) -> list[AnyLaw]:
    """The laws among these columns: first those that are declared, and then those that are found."""
    columns = [column for column in columns if _is_lawful(column, survey.schema)]
    k = {column.name: _least_units(settings, column.name) for column in columns}
    table = pa.table({each.name: _without_personal(each, survey.sample[each.name]) for each in columns})
    rules, declared = [parse_rule(text, survey.schema) for text in settings.rules], []
    if rules:
        declared = list(declared_laws(rules, Sample(table, k, survey.units, context)))
    if not settings.laws:
        return declared
    k = {name: least for name, least in k.items() if name not in settings.veto}
    known = [law for law in declared if k.keys() >= set(law.columns)]
    found = find_laws(table, k, units=survey.units, context=context, known=known)
    stated = set(map(_subject, declared))
    found = [law for law in found if _subject(law) not in stated]
    return declared + without_vetoed(found, settings.veto, survey.schema)


def _subject(law: AnyLaw) -> tuple[object, ...]:
    """What two statements of one law have in common."""
    return type(law), frozenset(law.columns), getattr(law, "column", None)


def _least_units(settings: ModelSettings, name: str) -> int:
    """The k that protects a column, or 1."""
    own = (settings.columns or {}).get(name, ColumnSettings()).protect
    return settings.k if (settings.protect if own is None else own) else 1


def _without_personal(column: Column, values: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """A frequent value that identifies someone is left out of the model, and so out of its laws."""
    if not column.personal:
        return values
    pooled = PLACEHOLDER.decode() if values.type == pa.string() else None
    return pc.if_else(column.hides(values), pooled, values)


def _is_lawful(column: Column, schema: pa.Schema) -> bool:
    """Whether the model draws the column's own values."""
    return schema.get_field_index(column.name) >= 0 and not column.identifier and len(column.bins.low) > 0


def _residual(
    name: str, step: AnyStep, survey: Survey, slots: Mapping[str, Slot], settings: ModelSettings
) -> Column:
    """A column like any other, with caps of its own."""
    ticks, missing, _ = step.residuals(survey.sample, slots)
    values, least = pa.array(ticks, mask=missing), max(_least_units(settings, each) for each in step.columns)
    counts = count_values(values) if survey.units is None else count_by_unit(values, survey.units, least)
    counted = counts.rows > 0
    nulls = math.ceil(missing.sum() * counts.rows.sum() / max(np.count_nonzero(~missing), 1))
    scale = residual_scale(slots[str(step.output)].column.scale)
    positions, rows = tally(counts.values.to_numpy()[counted], counts.rows[counted])
    return Column(name, scale, bin_numbers(positions, rows, nulls, scale.gridded, least))
