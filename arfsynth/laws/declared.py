"""The user's say in the laws: rules that are kept as laws are, and vetoes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from arfsynth.errors import DataError, UsageError, warn
from arfsynth.expressions import Expression, columns_of
from arfsynth.expressions.analysis import conjuncts
from arfsynth.expressions.nodes import (
    Arithmetic,
    Call,
    ColumnName,
    Comparison,
    Constant,
    IsMissing,
    Node,
    Not,
    Or,
)
from arfsynth.laws.law import (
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
from arfsynth.laws.search.equations import equation
from arfsynth.laws.search.lookups import band_table, lookup_table
from arfsynth.laws.search.sample import Sample, Variable

_NARROW = 0.1  # In deviations of a column. A wider tolerance is a bound, which few draws would break.


def declared_laws(rules: Sequence[Constraint], sample: Sample) -> Iterator[AnyLaw]:
    """Each lookup, and each part of a constraint that ties several of the sample's columns together."""
    for rule in rules:
        if isinstance(rule, Lookup):
            yield replace(_lookup(rule, sample), declared=True)
        for part in conjuncts(rule.expression) if type(rule) is Condition else ():
            if len(names := columns_of(part)) > 1 and set(names) <= sample.columns.keys():
                yield sample.checked(replace(_law(part, sample), declared=True))


def _lookup(rule: Lookup, sample: Sample) -> AnyLaw:
    if unmodelled := set(rule.columns) - sample.columns.keys():
        raise UsageError(
            f"In {rule.text!r}: {min(unmodelled)!r} is derived or in together(...), so no lookup can use it."
        )
    keys = [Variable(key, names_in(key)[0], compute(key, sample.table)) for key in rule.keys]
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


def _law(part: Expression, sample: Sample) -> AnyLaw:
    root, text = part.root, part.spelled
    if near := _near_equation(part, sample):
        return replace(near, text=text)
    if isinstance(root, Comparison) and root.operator != "!=":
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


def _near_equation(part: Expression, sample: Sample) -> Equation | None:
    """For `abs(x - formula) <= tolerance`, an equation, if the tolerance is little beside the spread of x."""
    match part.root:
        case Comparison(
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


def _blank(node: Node, sample: Sample) -> tuple[str, bool] | None:
    """For `x is missing` or `x == 0`, the column and which it is."""
    match node:
        case IsMissing(operands=[ColumnName(name=name)]):
            return name, True
        case Comparison(operator="==", operands=[ColumnName(name=name), Constant(value=0)]):
            return (name, False) if sample.columns[name].kind == "number" else None
    return None
