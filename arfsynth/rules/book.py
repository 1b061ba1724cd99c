"""What a model keeps of its rules."""

from dataclasses import dataclass

import pyarrow as pa

from arfsynth.arrays import require
from arfsynth.rules.combinations import Combinations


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

    def fold(self, table: pa.Table) -> pa.Table:
        """Add the joint column of each group, which the forest models in place of its members."""
        for group in self.groups:
            table = table.append_column(group.name, group.label(table))
        return table
