"""Declared rules in a private model. They are public, and are never checked against the real rows."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from arfsynth.arrow import plain_type
from arfsynth.columns.column import Column
from arfsynth.columns.floats import FloatScale
from arfsynth.errors import DataError, UsageError
from arfsynth.laws.law import Lookup
from arfsynth.private.allowance import Allowance
from arfsynth.private.curator import Curator
from arfsynth.private.declared import Declared
from arfsynth.private.grids import learn_grid
from arfsynth.private.levels import count_levels
from arfsynth.rules import ipc
from arfsynth.rules.combinations import Combinations
from arfsynth.rules.parsed import Rules


def check_rules(rules: Rules, schema: pa.Schema, unit: str | None) -> None:
    if unit in rules.derivations or any(unit in members for members in rules.groups):
        raise UsageError(f"the unit {unit!r} is made afresh, so no rule can derive it or tie it to others.")
    for rule in (rule for rule in rules.all if isinstance(rule, Lookup)):
        raise UsageError(f"In {rule.text!r}: --epsilon learns no lookups. Write together(...) instead.")
    if len(rules.derivations) == len(schema):
        raise UsageError("the rules derive every column, so none is left to learn. Write == in one of them.")
    for members in rules.groups:
        if _name(members) in schema.names:
            raise UsageError(f"a column is called {_name(members)!r}, just like a rule. Rename it.")


def learn_decimals(curator: Curator, rules: Rules, schema: pa.Schema, allowance: Allowance) -> dict[str, int]:
    """The places to which each derived float is rounded."""
    floats = [name for name in rules.derivations if pa.types.is_floating(schema.field(name).type)]
    grids = {name: learn_grid(curator, name, schema.field(name).type, allowance) for name in floats}
    return {
        name: g.decimals for name, g in grids.items() if isinstance(g, FloatScale) and g.decimals is not None
    }


def learn_group(
    curator: Curator,
    members: Sequence[str],
    schema: pa.Schema,
    declared: Mapping[str, Declared],
    allowance: Allowance,
) -> tuple[Combinations, Column]:
    """The frequent combinations that keep within what is declared, and the joint column that draws them."""
    name, found = _name(members), curator.frequent_combinations(members, allowance.scale / 1.2)
    found = [
        values for values in found if all(declared[m].allows(v) for m, v in zip(members, values, strict=True))
    ]
    if not found:
        raise DataError(
            f"{name} has no combination frequent enough for this budget. Drop the rule, or raise --epsilon."
        )
    arrays = [
        _array(values, schema.field(m).type)
        for m, values in zip(members, zip(*found, strict=True), strict=True)
    ]
    group = Combinations(name, ipc.to_bytes(pa.table(arrays, list(members))))
    curator.join(group)
    joint = count_levels(
        curator, name, pa.string(), [b"%d" % level for level in range(len(found))], allowance
    )
    curator.encode(name, joint.bins)
    return group, joint


def _array(values: Sequence[object], type: pa.DataType) -> pa.Array:
    return pa.array(values, plain_type(type), from_pandas=True).cast(type)


def _name(members: Sequence[str]) -> str:
    return f"together({', '.join(members)})"
