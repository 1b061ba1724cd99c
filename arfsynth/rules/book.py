"""What a model keeps of its rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from arfsynth.arrays import require
from arfsynth.columns.column import Column
from arfsynth.laws.law import Condition, Constraint, Together
from arfsynth.rules.combinations import Combinations
from arfsynth.rules.parsed import Rules


@dataclass(frozen=True)
class Rulebook:
    """What the training rows showed of the rules. Their text is in the settings, and is parsed on loading."""

    broken_rows: tuple[int, ...]
    """For each rule, the training rows that break it."""
    decimals: dict[str, int]
    """The places to which derived float columns are rounded."""
    groups: tuple[Combinations, ...]

    def __post_init__(self) -> None:
        require([0 <= places <= 22 for places in self.decimals.values()], "derived columns")

    def constraints(self, rules: Rules, rows: int, columns: Sequence[Column]) -> list[Constraint]:
        """List the rules other than lookups, each with its exceptions among `rows` training rows."""
        constraints: list[Constraint] = [
            replace(rule, rows=max(rows, broken), exceptions=broken)
            for rule, broken in zip(rules.all, self.broken_rows, strict=True)
            if isinstance(rule, Condition)
        ]
        for group in self.groups:
            counts = next(column for column in columns if column.name == group.name).bins.atom_rows
            rule = Together(text=group.name, members=tuple(group.members), label=group.label, declared=True)
            rare = int(counts[len(group.table) :].sum())
            constraints.append(replace(rule, rows=int(counts.sum()), exceptions=rare))
        return constraints

    def fold(self, table: pa.Table) -> pa.Table:
        """Add the joint column of each group, which the forest models in place of its members."""
        for group in self.groups:
            table = table.append_column(group.name, group.label(table))
        return table
