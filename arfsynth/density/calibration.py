"""Scores of held-out rows, from which a new row gets its percentile."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from arfsynth.columns.bins import RESERVE, score_held_out
from arfsynth.columns.column import Column
from arfsynth.core.arrays import Floats, require
from arfsynth.forest.forde.leaves import Leaves, Observed, Space
from arfsynth.forest.forge import Scores, log_density

_MOST_QUANTILES = 1_001
_SPARE_ROWS = 10_000  # A table this large can spare rows; a smaller one is fitted again without some.
_ENOUGH = 1_000
_FOLDS = 5


@dataclass(frozen=True)
class Calibration:
    """A summary of held-out scores."""

    quantiles: Floats
    """Of the log-density, evenly spaced from the least to the greatest."""
    usual_surprise: Floats
    """The mean for each modelled column."""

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
