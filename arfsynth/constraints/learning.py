"""The user's say in the laws: rules that are kept as laws are, and vetoes.

From a survey to a lawbook, and the columns that the forest then models.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.binning import bin_numbers, tally
from arfsynth.columns.column import Column
from arfsynth.columns.scales import PLACEHOLDER
from arfsynth.columns.survey import Survey, count_by_unit, count_values
from arfsynth.constraints.expressions.evaluation import columns_of, conjuncts
from arfsynth.constraints.expressions.syntax import (
    Arithmetic,
    Call,
    ColumnName,
    Compare,
    Constant,
    Expression,
    IsMissing,
    Node,
    Not,
    Or,
)
from arfsynth.constraints.kinds import (
    AnyLaw,
    Condition,
    Constraint,
    Equation,
    Implication,
    Lookup,
    Ordering,
    compute,
    is_true,
    names_in,
)
from arfsynth.constraints.lawbook import Lawbook
from arfsynth.constraints.planning import Planner
from arfsynth.constraints.rules import parse_rule, without_vetoed
from arfsynth.constraints.search import find_laws
from arfsynth.constraints.search.equations import equation
from arfsynth.constraints.search.lookups import band_table, lookup_table
from arfsynth.constraints.search.sample import SearchColumn, SearchSample
from arfsynth.constraints.steps import AnyStep, Slot, residual_scale
from arfsynth.core.errors import DataError, UsageError, warn
from arfsynth.core.settings import ColumnSettings, ModelSettings

_NARROW = 0.1  # In deviations of a column. A wider tolerance is a bound, which few draws would break.


def declared_laws(rules: Sequence[Constraint], sample: SearchSample) -> Iterator[AnyLaw]:
    """Each lookup, and each part of a constraint that ties several of the sample's columns together."""
    for rule in rules:
        if isinstance(rule, Lookup):
            yield replace(_lookup(rule, sample), declared=True)
        for part in conjuncts(rule.expression) if type(rule) is Condition else ():
            if len(names := columns_of(part)) > 1 and set(names) <= sample.columns.keys():
                yield sample.checked(replace(_law(part, sample), declared=True))


def _lookup(rule: Lookup, sample: SearchSample) -> AnyLaw:
    if unmodelled := set(rule.columns) - sample.columns.keys():
        raise UsageError(
            f"In {rule.text!r}: {min(unmodelled)!r} is derived or in together(...), so no lookup can use it."
        )
    keys = [SearchColumn(key, names_in(key)[0], compute(key, sample.table)) for key in rule.keys]
    column = sample.columns[rule.column]
    if rule.banded:
        law = band_table(sample, column, keys[0])
    else:
        law = found[0] if (found := lookup_table(sample, column, keys)) else None
    if law is None:
        raise DataError(
            f"the rule {rule.text!r} has no entry on which k = {sample.k[column.name]} rows agree."
        )
    if law.exceptions:
        warn(f"{law.exceptions:,} of {law.rows:,} rows break the rule {rule.text!r}. No synthetic row will.")
    return replace(law, text=rule.text)


def _law(part: Expression, sample: SearchSample) -> AnyLaw:
    root, text = part.root, part.spelled
    if near := _near_equation(part, sample):
        return replace(near, text=text)
    if isinstance(root, Compare) and root.operator != "!=":
        left, right = (part.part(side).spelled for side in root.operands)
        if root.operator != "==":
            low, high = (left, right) if "<" in root.operator else (right, left)
            if all(columns_of(part.part(side)) for side in root.operands):
                return Ordering(text=text, condition=text, low=low, high=high)
        for side, formula in zip(root.operands, (right, left), strict=True):
            if root.operator == "==" and isinstance(side, ColumnName) and side.name not in names_in(formula):
                column = sample.columns[side.name]
                if column.kind != "level" and column.is_like(compute(formula, sample.table[:0]).type):
                    return replace(equation(column, formula), text=text)
    if isinstance(root, Or) and isinstance(premise := root.operands[0], Not) and len(root.operands) == 2:
        premised, concluded = (part.part(node).spelled for node in (premise.operands[0], root.operands[1]))
        condition = f"not ({premised}) or ({concluded})"
        if (blank := _blank(root.operands[1], sample)) and blank[0] not in columns_of(part.part(premise)):
            return Implication(
                text=part.text, condition=condition, premise=premised, column=blank[0], missing=blank[1]
            )
        return Condition(text=part.text, condition=condition)
    return Condition(text=text, condition=text)


def _near_equation(part: Expression, sample: SearchSample) -> Equation | None:
    """For `abs(x - formula) <= tolerance`, an equation, if the tolerance is little beside the spread of x."""
    match part.root:
        case Compare(
            operator="<=",
            operands=[
                Call(
                    function="abs", operands=[Arithmetic(operator="-", operands=[ColumnName() as own, other])]
                ),
                bound,
            ],
        ):
            column, formula = sample.columns[own.name], part.part(other)
        case _:
            return None
    if column.kind != "number" or own.name in columns_of(formula) or not columns_of(formula):
        return None
    law = equation(column, formula.spelled)
    if isinstance(bound, Constant) and isinstance(bound.value, Fraction):
        law = replace(law, slack=max(float(bound.value) - law.rounding, 0))
    # Any other tolerance must be one that the rounding accounts for.
    is_same = not (law.breaks(sample.table) & is_true(part.spelled, sample.table)).any()
    return law if is_same and law.slack <= _NARROW * np.std(column.numbers[column.codes > 0]) else None


def _blank(node: Node, sample: SearchSample) -> tuple[str, bool] | None:
    """For `x is missing` or `x == 0`, the column and which it is."""
    match node:
        case IsMissing(operands=[ColumnName(name=name)]):
            return name, True
        case Compare(operator="==", operands=[ColumnName(name=name), Constant(value=0)]):
            return (name, False) if sample.columns[name].kind == "number" else None
    return None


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
        declared = list(declared_laws(rules, SearchSample(table, k, survey.units, context)))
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
