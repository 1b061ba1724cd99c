"""The interface of a forest's leaves, and the rows that go in and come out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from arfsynth.arrays import Array, Codes, Floats, Ints
from arfsynth.columns.bins import Bins
from arfsynth.columns.likelihood import Binned
from arfsynth.trees.forest import Forest


class Space(NamedTuple):
    """The partition and the columns' bins, on which leaves are defined."""

    forest: Forest
    bins: tuple[Bins, ...]
    modelled: int
    """How many columns others may depend on. The rest are given by laws, or are identifiers."""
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

    def take(self, rows: Array) -> "Observed":
        mixed = {column: (point[rows], share[rows]) for column, (point, share) in self.mixed.items()}
        log_weight = np.broadcast_to(self.log_weight, self.codes.shape[1])[rows]
        columns = [binned.take(rows) for binned in self.columns]
        return Observed(self.codes.take(rows, axis=1), columns, mixed, log_weight)

    @property
    def settled(self) -> list[int]:
        """The columns that laws give outright in all these rows, so that their own terms do not count."""
        return [column for column, (_, share) in self.mixed.items() if np.isneginf(share).all()]


class Leaves(ABC):
    """The parameters of all leaves of a forest. To be drawn or scored, rows come sorted by leaf."""

    @abstractmethod
    def check(self, space: Space) -> None:
        """Raise ValueError unless the kernels can safely read these parameters."""

    @abstractmethod
    def draw(self, space: Space, leaves: Ints, rng: np.random.Generator) -> Drawn:
        """A row from each of these leaves."""

    def draw_given(self, space: Space, leaves: Ints, context: Codes, rng: np.random.Generator) -> Drawn:
        """The same, given each row's `context` (context columns, rows)."""
        raise NotImplementedError("These leaves cannot have context columns.")

    @abstractmethod
    def log_terms(self, space: Space, leaves: Ints, rows: Observed, order: Array) -> Floats:
        """(modelled columns, rows in `order`): each term of log q(x | leaf), less its `log_in_bin`.

        The terms of the columns in `rows.settled` are not used, and may be left at 0.
        """
