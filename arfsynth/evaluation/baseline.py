"""Whether new rows are like those that a model learned: why a row is odd, and what is wrong with a batch.

The yardstick is the model's own rows and its columns' counts, so any kind of model will do.

An explanation compares each cell with rows drawn from the model: all of them, and those that resemble it. A
cell is named if it is so rare there that at most 3 in 1,000 of the model's rows have such a cell; in a row
below percentile 1 (less, if that rests on under 1,000 rows), it may be up to ten times commoner. A level
that the model lacks is named too, unless protection pooled so many rows that ordinary ones often have one.

Rows drawn from a model, which show what is usual, and the percentiles that they give to a marginal.

What is counted in a batch. The counts of its parts add up, so a batch may be of any size.

All that new rows are held against, worked out from a model when it is first needed.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers.cells import personal_cells
from arfsynth.core.arrays import Array, Floats, Longs, plain
from arfsynth.density import Density
from arfsynth.density.calibration import Calibration
from arfsynth.evaluation.explanations import Explainer
from arfsynth.evaluation.profiles import ColumnProfile, Requirement, laws_of, profiles_of
from arfsynth.forest.forge import log_density
from arfsynth.model.groups import Groups
from arfsynth.model.history import COUNT
from arfsynth.model.panel import AnyModel, Panel

_MOST_ROWS, _LEAST_ROWS = 40_000, 1_000
_MOST_CELLS = 2_000_000
_SCORED_ROWS = 3_000
_UNCAPPED_WEIGHT = 0.25


def reference_rows(model: AnyModel) -> tuple[pa.Table, Groups | None]:
    """The same rows in every run; and, with a unit, the run of them that each has."""
    count = int(np.clip(_MOST_CELLS // len(model.layout.columns), _LEAST_ROWS, _MOST_ROWS))
    if isinstance(model, Density):
        return _draw(model, count), None
    parents = _draw(model.parent, max(count * model.units // model.rows, 1))
    rows = model.draw(parents, 0, 0, np.random.default_rng(1))
    return rows.cast(model.layout.schema), Groups(parents[COUNT].to_numpy())


def _draw(model: Density, count: int) -> pa.Table:
    drawn = model.draw(count, np.random.default_rng(0))
    return model.encoding.decode(drawn, np.zeros(count, np.int64), key=0).cast(model.layout.schema)


def marginal_calibration(
    model: Density,
    whole: Calibration,
    reference: pa.Table,
    names: Collection[str],
    score: Callable[[pa.Table], Floats],
) -> Calibration:
    """Approximately how held-out rows would do under a `score` of some columns.

    A model stores held-out scores of whole rows only. They fall short of the scores of its own rows, rank
    for rank, mostly because a few cells lie beyond what it saw. So its own rows are scored on these
    columns, and bear that shortfall with the probability that such a cell is among them.
    """
    rows = reference[:_SCORED_ROWS]
    own = log_density(model.space, model.leaves, model.encoding.observe(rows)).log_density
    ranks = np.linspace(0, 1, len(rows))
    shortfall = np.sort(own) - np.quantile(whole.quantiles, ranks)
    scores = np.sort(score(rows))
    share = _share_of_columns(model, names)
    levels = np.linspace(0, 1, len(whole.quantiles))
    weights = np.repeat([1 - share, share], len(rows))
    mixed = np.quantile(np.append(scores, scores - shortfall), levels, weights=weights, method="inverted_cdf")
    return replace(whole, quantiles=mixed)


def _share_of_columns(model: Density, names: Collection[str]) -> float:
    """A capped column counts for more, since k real rows at each end lie beyond its range."""
    weights = np.array([1 if column.capped else _UNCAPPED_WEIGHT for column in model.encoding.modelled])
    chosen = list({model.encoding.index_of[name] for name in names})
    return min(float(weights[chosen].sum() / weights.sum()), 1)


_QUANTILES = 200
_MOST_UNSEEN = 100  # Levels kept for each column, the commonest first.


@dataclass(frozen=True)
class Buckets:
    """A column's buckets. The first holds missing cells, and the last those that the model has no place for:
    unseen levels, or numbers above its range. Numbers below its range are in the second.
    """

    profile: ColumnProfile

    @cached_property
    def tops(self) -> Floats:
        """The greatest encoded value of each bucket but the first and the last."""
        points, rows = self.profile.points, self.profile.rows
        if not self.profile.ordered:
            return np.zeros(1) if self.profile.is_identifier else points
        found = np.searchsorted(rows.cumsum(), np.arange(1, _QUANTILES) / _QUANTILES * rows.sum())
        return np.unique([math.nextafter(points[0], -math.inf), *points[found], points[-1]])

    def buckets(self, cells: Floats) -> Longs:
        buckets = np.where(np.isnan(cells), 0, 1 + np.searchsorted(self.tops, cells))
        return np.where(cells == self.profile.placeholder, len(self.tops) + 1, buckets)

    def count(self, buckets: Longs, rows: Floats | None = None) -> Array:
        return np.bincount(buckets, rows, len(self.tops) + 2)

    @cached_property
    def training(self) -> Floats:
        """The training rows in each bucket."""
        profile = self.profile
        counts = self.count(self.buckets(profile.points), profile.rows).astype(float)
        counts[0] = profile.missing_rows
        counts[1] += (profile.total_rows - profile.missing_rows) * profile.is_identifier
        return counts


@dataclass
class BatchCounts:
    """Numbers of rows. A unit that has rows in several parts is counted in each."""

    rows: int = 0
    units: int = 0
    odd: int = 0
    unseen: int = 0
    broken: int = 0
    buckets: dict[str, Longs] = field(default_factory=dict)
    levels: dict[str, Counter[str]] = field(default_factory=dict)
    """By column, the commonest unseen levels."""
    laws: Counter[str] = field(default_factory=Counter)

    def add(self, other: "BatchCounts") -> None:
        self.rows += other.rows
        self.units += other.units
        self.odd += other.odd
        self.unseen += other.unseen
        self.broken += other.broken
        self.laws += other.laws
        for name, counts in other.buckets.items():
            self.buckets[name] = self.buckets.get(name, 0) + counts
        for name, levels in other.levels.items():
            self.levels[name] = Counter(
                dict((self.levels.get(name, Counter()) + levels).most_common(_MOST_UNSEEN))
            )


@dataclass(frozen=True)
class BatchCounter:
    """Counts a part of a batch. A row is odd `below` this percentile."""

    histograms: Sequence[Buckets]
    laws: Sequence[Requirement]
    below: float
    unit: str | None

    def __call__(self, table: pa.Table, percentiles: Floats) -> BatchCounts:
        units = len(plain(table[self.unit]).unique()) if self.unit else len(table)
        found = BatchCounts(len(table), units, int((percentiles < self.below).sum()))
        unseen, broken = np.zeros((2, len(table)), bool)
        for histogram in self.histograms:
            profile, column = histogram.profile, table[histogram.profile.name]
            buckets = histogram.buckets(profile.encode(column))
            found.buckets[profile.name] = histogram.count(buckets)
            if profile.has_levels and (is_new := buckets > len(histogram.tops)).any():
                found.levels[profile.name] = _commonest(profile, plain(column).filter(pa.array(is_new)))
                unseen |= is_new
        for law in self.laws:
            breaks = law.breaks(table)
            found.laws[law.title] = int(breaks.sum())
            broken |= breaks
        found.unseen, found.broken = int(unseen.sum()), int(broken.sum())
        return found


def _commonest(profile: ColumnProfile, cells: pa.Array) -> Counter[str]:
    """Without those that identify someone, as a card number does."""
    levels, counts = pc.value_counts(cells).flatten()
    order = np.argsort(-counts.to_numpy(), kind="stable")[:_MOST_UNSEEN]
    order = order[~personal_cells(profile.name, levels.take(order), counts.to_numpy()[order])]
    return Counter(dict(zip(profile.spell(levels.take(order)), counts.take(order).to_pylist(), strict=True)))


_STRAYS = 0.005


@dataclass(frozen=True)
class Baseline:
    """For a table's columns `names`, which the model has too."""

    model: AnyModel
    names: Sequence[str]

    @cached_property
    def reference(self) -> tuple[pa.Table, Groups | None]:
        """Rows drawn from the model, and with a unit the run of them that each has."""
        return reference_rows(self.model)

    @cached_property
    def profiles(self) -> list[ColumnProfile]:
        return profiles_of(self.model, self.names, self.reference[0])

    @cached_property
    def laws(self) -> list[Requirement]:
        laws, (rows, units) = laws_of(self.model, self.names), self.reference
        # A panel may have learned a law from only some of its rows, such as each unit's first.
        return [law for law in laws if not units or law.breaks(rows).mean() <= 2 * law.usual + _STRAYS]

    def explainer(self, scored: Collection[str]) -> Explainer:
        """It judges the cells of the `scored` columns."""
        rows, groups = self.reference
        judged = [
            _as_drawn(each, rows) for each in self.profiles if each.name in scored and not each.is_identifier
        ]
        return Explainer(judged, rows, groups, self.laws, self.profiles)

    def tallier(self, below: float) -> BatchCounter:
        unit = self.model.settings.unit if isinstance(self.model, Panel) else None
        return BatchCounter(
            [*map(Buckets, self.profiles)], self.laws, below, unit if unit in self.names else None
        )


def _as_drawn(profile: ColumnProfile, rows: pa.Table) -> ColumnProfile:
    """A few numbers are no longer levels if the leaves draw others between them, as Gaussians do."""
    strays = profile.has_levels and (profile.encode(rows[profile.name]) == len(profile.values)).any()
    return replace(profile, ordered=True) if strays and profile.is_numeric else profile
