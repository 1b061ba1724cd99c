"""A fitted density of one table, and the held-out scores that calibrate it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from arfsynth.columns.bins import RESERVE, score_held_out
from arfsynth.columns.column import Column
from arfsynth.constraints.lawbook import Lawbook
from arfsynth.constraints.rulebook import Rulebook
from arfsynth.core.arrays import Floats, require
from arfsynth.core.errors import DataError
from arfsynth.core.settings import ModelSettings
from arfsynth.density.encoding import Encoding
from arfsynth.forest.arf.adversary import Rounds
from arfsynth.forest.forde import AnyLeaves
from arfsynth.forest.forde.leaves import Drawn, Leaves, Observed, Space
from arfsynth.forest.forge import Scores, forge, log_density
from arfsynth.forest.trees import COLUMN, Forest
from arfsynth.io import Layout

_MOST_ROUNDS = 2_000
_MOST_QUANTILES = 1_001
_SPARE_ROWS = 10_000  # A table this large can spare rows; a smaller one is fitted again without some.
_ENOUGH = 1_000
_FOLDS = 5


@dataclass(frozen=True)
class Calibration:
    """A summary of the scores of held-out rows, from which a new row gets its percentile."""

    quantiles: Floats  # Of the log-density, evenly spaced from the least to the greatest.
    usual_surprise: Floats  # The mean for each modelled column.

    def __post_init__(self) -> None:
        require(self.quantiles.ndim == self.usual_surprise.ndim == 1 and self.quantiles.size, "percentiles")
        require(np.isfinite(self.quantiles).all() and np.isfinite(self.usual_surprise).all(), "percentiles")

    @classmethod
    def summarise(cls, scores: Sequence[Scores]) -> Self:
        densities = np.concatenate([part.log_density for part in scores])
        surprise = np.hstack([part.surprise for part in scores if part.surprise is not None])
        shares = np.linspace(0, 1, min(len(densities), _MOST_QUANTILES))
        return cls(np.quantile(densities, shares), surprise.mean(axis=1))

    def percentiles(self, scores: Floats) -> Floats:
        """Compute the percentage of held-out rows that score lower, ties counting half."""
        below, up_to = (np.searchsorted(self.quantiles, scores, side) for side in ("left", "right"))
        return np.asarray(np.round(50 * (below + up_to) / len(self.quantiles), 3))


@dataclass(frozen=True)
class Guarantee:
    """A density is (ε, δ)-private for adding or removing one row or, with a `unit`, one person."""

    epsilon: float
    delta: float
    rho: float  # The budget in zero-concentrated terms, in which the costs of queries add up.
    spent: dict[str, float]  # The ρ that went on each purpose.
    unit: str | None
    unit_rows: int  # The most rows that one person added.
    noisy_columns: tuple[str, ...]  # Those of which the budget let little be learned.

    def __post_init__(self) -> None:
        require(0 < self.epsilon < math.inf and 0 < self.delta < 1 and 0 < self.rho < math.inf, "guarantee")
        require([0 <= rho <= self.rho for rho in self.spent.values()], "guarantee")
        require(self.unit_rows > 0, "guarantee")


@dataclass(frozen=True)
class Density:
    """A forest with its leaves, and the columns, rules and laws that turn its codes into a table's rows."""

    settings: ModelSettings
    min_leaf: int  # What the setting of this name came to on this table.
    min_rows: int  # Likewise.
    rows: int
    layout: Layout
    columns: tuple[Column, ...]
    rounds: Rounds
    forest: Forest
    leaves: AnyLeaves
    calibration: Calibration | None
    rulebook: Rulebook | None = None
    context: int = 0  # How many of the first columns are always given, as a parent's are to its children.
    guarantee: Guarantee | None = None  # Set if the model is differentially private. `rows` is then noisy.
    lawbook: Lawbook | None = None
    factors: tuple[str, ...] = ()  # No two real rows agree in all of these columns.

    def __post_init__(self) -> None:
        require(self.rows > 0, "size")
        self.encoding.check()
        modelled = self.space.modelled
        require(self.forest.trees.splits[:, COLUMN] < modelled, "split columns")
        if self.calibration:
            require(len(self.calibration.usual_surprise) == len(self.encoding.modelled), "percentiles")
        require(0 <= self.context <= modelled, "context")
        require(not self.context or not self.forest.trees.sizes.any(), "context")
        require(set(self.factors) <= set(self.encoding.scored_names), "factors")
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
            lawful = np.flatnonzero(self.encoding.keep_laws(drawn, rng, {}))[:count]
            parts.append(drawn if len(lawful) == size else drawn.take(lawful))
            if not (count := count - len(lawful)):
                return parts[0] if len(parts) == 1 else Drawn.join(parts)
        way_out = "Fit again with fewer rules, or with --no-laws."
        raise DataError(f"hardly any row keeps all the laws and rules. {way_out}")


def held_out_scores(space: Space, leaves: Leaves, columns: Sequence[Column], rows: Observed) -> Scores:
    """Score rows that the trees did not see, although the columns' bins did."""
    codes, binned = np.empty_like(rows.codes), []
    for index, (column, cells) in enumerate(zip(columns, rows.columns, strict=False)):
        binned.append(score_held_out(column.bins, column.scale, cells, RESERVE / len(codes)))
        codes[index] = binned[-1].codes
    return log_density(space, leaves, rows._replace(codes=codes, columns=binned), by_column=True)


def spare_rows(rows: int) -> range:
    """Choose the rows that a large table keeps out of its fit, to be scored by it."""
    return range(min(max(rows // 20, _ENOUGH), 5 * _ENOUGH) if rows >= _SPARE_ROWS else 0)


def folds(rows: int, columns: int) -> list[range]:
    """Cut a small table into folds, each to be scored by a forest fitted without it. A wide one has fewer."""
    if not 4 * _FOLDS <= rows < _SPARE_ROWS:
        return []
    size = min(rows // _FOLDS, _ENOUGH)
    count = min(_FOLDS, -(-_ENOUGH // size), max(200 // columns, 1))
    return [range(fold * size, (fold + 1) * size) for fold in range(count)]
