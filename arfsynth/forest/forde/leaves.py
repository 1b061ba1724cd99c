"""The interface of a forest's leaves, and the rows that they are fitted on, draw and score."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from arfsynth.columns.bins import Binned, Bins
from arfsynth.columns.scales import advance, distance
from arfsynth.core.arrays import Array, Bools, Codes, Floats, Ints, Longs
from arfsynth.forest.trees import Forest


class Axis(NamedTuple):
    """A column's finite positions as floats. Integer ticks count from the least, to stay exact."""

    bins: Bins

    def of(self, positions: Array) -> Floats:
        if positions.dtype.kind == "f":
            return positions
        return distance(self.bins.extent[0], self.bins.clip(positions))

    def position(self, points: Floats) -> Array:
        points = np.round(points) if self.bins.gridded else points
        least = self.bins.extent[0]
        return self.bins.clip(points if least.dtype.kind == "f" else advance(least, points.clip(0)))


class Space(NamedTuple):
    """The partition and the columns' bins, on which leaves are defined."""

    forest: Forest
    bins: tuple[Bins, ...]
    modelled: int  # How many columns others may depend on. The rest are given by laws, or are identifiers.
    context: int = 0
    """How many of the first columns are always given. The density is that of the others, given them."""


class Drawn(NamedTuple):
    """Synthetic rows. A column without positions of its own is drawn from inside its bins."""

    codes: Codes
    positions: dict[int, Array]

    def take(self, rows: Array) -> "Drawn":
        positions = {column: values[rows] for column, values in self.positions.items()}
        return Drawn(self.codes.take(rows, axis=1), positions)

    @staticmethod
    def join(parts: Sequence["Drawn"]) -> "Drawn":
        positions = {c: np.concatenate([part.positions[c] for part in parts]) for c in parts[0].positions}
        return Drawn(np.hstack([part.codes for part in parts]), positions)


class Observed(NamedTuple):
    """The columns that have a density, of rows to score."""

    codes: Codes
    columns: Sequence[Binned]
    mixed: Mapping[int, tuple[Floats, Floats]] = {}
    """For a column that a law gives, the logs of `point` and `share`. Its term is point + share · term."""
    log_weight: Floats | float = 0.0
    unused: Collection[int] = ()
    """The columns whose own terms do not count, and may be left at 0."""


class Leaves(ABC):
    """The parameters of all leaves of a forest. To be drawn or scored, rows come sorted by leaf."""

    @abstractmethod
    def check(self, space: Space) -> None:
        """Raise ValueError unless the kernels can safely read these parameters."""

    @abstractmethod
    def draw(self, space: Space, leaves: Ints, rng: np.random.Generator) -> Drawn:
        """Draw a row from each of these leaves."""

    def draw_given(self, space: Space, leaves: Ints, context: Codes, rng: np.random.Generator) -> Drawn:
        """Draw a row from each of these leaves, given its `context` (context columns, rows)."""
        raise NotImplementedError("These leaves cannot have context columns.")

    @abstractmethod
    def log_terms(self, space: Space, leaves: Ints, rows: Observed, order: Array) -> Floats:
        """Compute each term of log q(x | leaf), less its `log_in_bin`: (modelled, rows in `order`)."""


@dataclass(frozen=True)
class Training:
    """Rows in random order, so that any run of them is a uniform sample."""

    bins: tuple[Bins, ...]
    modelled: int  # How many columns others may depend on. The rest are given by laws, or are identifiers.
    codes: Codes
    positions: tuple[Array, ...]  # Those of each column, if the leaves need more than codes.
    context: int = 0  # How many of the first columns are always given, and never drawn.
    units: Ints = field(default_factory=lambda: np.empty(0, np.int32))
    """Whose each row is, or empty if each is a unit of its own."""

    @property
    def rows(self) -> int:
        return int(self.codes.shape[1])

    @cached_property
    def sizes(self) -> Longs:
        return np.array([bins.size for bins in self.bins], np.int64)

    @cached_property
    def ordered(self) -> Bools:
        return np.array([bins.ordered for bins in self.bins], bool)

    def without(self, rows: range) -> Self:
        """Drop a run of rows."""
        positions = tuple(np.delete(column, rows) for column in self.positions)
        codes = np.hstack([self.codes[:, : rows.start], self.codes[:, rows.stop :]])
        units = np.append(self.units[: rows.start], self.units[rows.stop :])
        return replace(self, codes=codes, positions=positions, units=units)

    def units_of(self, rows: Ints) -> Ints:
        return self.units.take(rows) if len(self.units) else self.units


class Partition(NamedTuple):
    """A forest, and for each tree the training rows that fill its leaves, leaf after leaf."""

    forest: Forest
    members: list[Ints]

    def by_leaf(self) -> list[Ints]:
        """List the rows of each leaf of the forest."""
        return np.split(np.concatenate(self.members), np.cumsum(self.forest.leaf_rows)[:-1])
