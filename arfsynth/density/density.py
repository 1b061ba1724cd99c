"""A fitted density of one table."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from arfsynth.columns.column import Column
from arfsynth.constraints.lawbook import Lawbook
from arfsynth.constraints.rulebook import Rulebook
from arfsynth.core.arrays import require
from arfsynth.core.errors import DataError
from arfsynth.core.settings import ModelSettings
from arfsynth.density.calibration import Calibration
from arfsynth.density.encoding import Encoding
from arfsynth.forest.arf.adversary import Rounds
from arfsynth.forest.forde import AnyLeaves
from arfsynth.forest.forde.leaves import Drawn, Space
from arfsynth.forest.forge import Scores, forge, log_density
from arfsynth.forest.trees import COLUMN, Forest
from arfsynth.io import Layout


@dataclass(frozen=True)
class Guarantee:
    """A density is (ε, δ)-private for adding or removing one row or, with a `unit`, one person."""

    epsilon: float
    delta: float
    rho: float
    """The budget in zero-concentrated terms, in which the costs of queries add up."""
    spent: dict[str, float]
    """The ρ that went on each purpose."""
    unit: str | None
    unit_rows: int
    """The most rows that one person added."""
    noisy_columns: tuple[str, ...]
    """Those of which the budget let little be learned."""

    def __post_init__(self) -> None:
        require(0 < self.epsilon < math.inf and 0 < self.delta < 1 and 0 < self.rho < math.inf, "guarantee")
        require([0 <= rho <= self.rho for rho in self.spent.values()], "guarantee")
        require(self.unit_rows > 0, "guarantee")


_MOST_ROUNDS = 2_000


@dataclass(frozen=True)
class Density:
    """A forest with its leaves, and the columns, rules and laws that turn its codes into a table's rows."""

    settings: ModelSettings
    min_leaf: int
    min_rows: int
    """The values that the two settings of these names came to on this table."""
    rows: int
    layout: Layout
    columns: tuple[Column, ...]
    rounds: Rounds
    forest: Forest
    leaves: AnyLeaves
    calibration: Calibration | None
    rulebook: Rulebook | None = None
    context: int = 0
    """How many of the first columns are always given, as a parent's are to its children."""
    guarantee: Guarantee | None = None
    """Set if the model is differentially private. `rows` is then noisy."""
    lawbook: Lawbook | None = None

    def __post_init__(self) -> None:
        require(self.rows > 0, "size")
        self.encoding.check()
        modelled = self.space.modelled
        require(self.forest.trees.splits[:, COLUMN] < modelled, "split columns")
        require(
            not self.calibration or len(self.calibration.usual_surprise) == len(self.encoding.modelled),
            "percentiles",
        )
        require(0 <= self.context <= modelled, "context")
        require(not self.context or not self.forest.trees.sizes.any(), "context")
        self.leaves.check(self.space)

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding(self.settings, self.layout, self.columns, self.rulebook, self.context, self.lawbook)

    @cached_property
    def space(self) -> Space:
        bins = tuple(column.bins for column in self.columns)
        return Space(self.forest, bins, self.encoding.predictors, self.context)

    def score(self, table: pa.Table, *, by_column: bool = False) -> Scores:
        """Compute the log-density of each row of a table that has all the scored columns."""
        return log_density(self.space, self.leaves, self.encoding.observe(table), by_column=by_column)

    def usual_rows(self, count: int) -> pa.Table:
        """Draw rows that are the same in every run. Their identifiers are all alike."""
        drawn = self.draw(count, np.random.default_rng(0))
        return self.encoding.decode(drawn, np.zeros(count, np.int64), key=0).cast(self.layout.schema)

    def draw(self, count: int, rng: np.random.Generator) -> Drawn:
        """Draw independent rows that keep the laws."""
        if not (self.lawbook and count):
            return forge(self.space, self.leaves, count, rng)
        parts: list[Drawn] = []
        passing = self.lawbook.passing
        for _ in range(_MOST_ROUNDS):
            generous = min(int(1.02 * count / passing) + 64, 4 * count + 1024)
            size = count if passing == 1 and not parts else generous
            drawn = forge(self.space, self.leaves, size, rng)
            lawful = np.flatnonzero(self.encoding.keep_laws(drawn, rng))[:count]
            parts.append(drawn if len(lawful) == size else drawn.take(lawful))
            if not (count := count - len(lawful)):
                return parts[0] if len(parts) == 1 else Drawn.join(parts)
        raise DataError(
            "hardly any row keeps all the laws and rules. Fit again with fewer rules, or with --no-laws."
        )
