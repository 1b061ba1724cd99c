"""Hand each declared rule to the model that draws the last of its columns."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from arfsynth.errors import UsageError
from arfsynth.laws.law import Constraint
from arfsynth.rules.parsed import Rules


def read_rules(texts: Sequence[str], schema: pa.Schema, order: str | None) -> list[Constraint]:
    rules = Rules(texts, schema, {}).all
    for rule in (rule for rule in rules if order in rule.decides):
        raise UsageError(f"In {rule.text!r}: the order is drawn first in each row, so no rule can decide it.")
    return rules


def check_rules(
    rules: Sequence[Constraint], constants: Collection[str], identifiers: Collection[str]
) -> None:
    """Refuse a rule about changing columns that reaches back to the parent, or reads an identifier."""
    for rule in rules:
        if set(rule.columns).issubset(constants):
            continue
        if fixed := set(rule.decides).intersection(constants):
            raise UsageError(
                f"In {rule.text!r}: {min(fixed)!r} never changes within a unit, so it is drawn before the "
                "columns that do. Write the rule as a comparison."
            )
        if fresh := set(rule.columns).intersection(identifiers):
            raise UsageError(
                f"In {rule.text!r}: with --unit, a rule about the identifier {min(fresh)!r} can name only "
                "columns that never change within a unit."
            )


def drawn_last(rules: Sequence[Constraint], changing: Collection[str]) -> set[str]:
    """The columns that one model must draw as they are, to keep the rules that tie them to each other."""
    tied = [set(rule.columns).intersection(changing) for rule in rules]
    return {
        name
        for rule, names in zip(rules, tied, strict=True)
        if rule.decides or len(names) > 1
        for name in names
    }
