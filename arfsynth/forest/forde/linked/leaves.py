"""The parameters of linked leaves."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arfsynth.core.arrays import Array, Codes, Floats, Ints, Singles, offsets, require, require_range
from arfsynth.core.streams import state_from
from arfsynth.forest.forde.leaves import Drawn, Leaves, Observed, Space
from arfsynth.forest.forde.linked.chains import Chains, LinkArrays, Tilts, draw_link, reach, score_codes
from arfsynth.forest.forde.linked.curves import CURVE_SIZE, FIRST_KNOT, TAIL_SCALE
from arfsynth.forest.forde.linked.predictors import KNEES
from arfsynth.forest.forde.linked.tips import WHOLE
from arfsynth.forest.trees import COLUMN, Trees

_RUN = 32_768  # Rows walked together: their codes and one link tree fit in cache.
_LARGEST = 1e15  # Products of such parameters stay finite in single precision.


@dataclass(frozen=True)
class LinkedLeaves(Leaves):
    """q(x | leaf) = Π over columns of q(x_j | the tip of link tree j that the earlier columns reach)."""

    order: Ints  # (leaves, columns): the order of each leaf's chain.
    scores: Singles  # (columns, 256): the normal score of each code.
    intercepts: Floats  # (links,). This and the terms make up the linear predictors.
    term_counts: Ints  # (links,)
    term_columns: Ints  # (terms,)
    term_codes: Ints  # (terms,)
    term_weights: Singles  # (terms,)
    trees: Trees  # The link trees. Their last column is the binned linear predictor.
    entry_counts: Ints  # (tips,). The entries make up the tips' histograms.
    entry_codes: Codes  # (entries,)
    entry_ends: NDArray[np.uint16]  # (entries,)
    curve_counts: Ints  # (links,): a curve for each tip, or none.
    curves: Singles  # (curves, CURVE_SIZE)
    edge_counts: Ints  # (links,)
    edges: Singles  # Where each link's codes meet, as normal scores.
    marginals: Floats  # The same, as shares of the leaf.
    tilts: Tilts | None = None

    def check(self, space: Space) -> None:
        sizes = np.array([bins.size for bins in space.bins])
        columns = len(sizes)
        links = self.order.size
        tips = self.trees.sizes + 1
        require(self.order.shape == (len(space.forest.leaf_rows), columns) and len(tips) == links, "chains")
        require(np.sort(self.order) == np.arange(columns), "chains")
        require(self.order[:, : space.modelled] < space.modelled, "chains")
        require(self.order[:, : space.context] < space.context, "chains")
        split_on = self.trees.splits[:, COLUMN]
        require((split_on < space.modelled) | (split_on == columns), "links")
        if self.tilts:
            self.tilts.check(self.order, sizes[: space.modelled])
        link_sizes = sizes[self.order.ravel()]

        require_range(self.scores, (columns, 256), -10, 10, "scores")
        require_range(self.intercepts, (links,), -_LARGEST, _LARGEST, "predictors")
        require_range(self.term_counts, (links,), 0, self.term_codes.size, "predictors")
        terms = (self.term_counts.sum(),)
        require_range(self.term_columns, terms, 0, space.modelled - 1, "predictors")
        require_range(self.term_codes, terms, -len(KNEES), 255, "predictors")
        require_range(self.term_weights, terms, -_LARGEST, _LARGEST, "predictors")

        require_range(self.edge_counts, (links,), link_sizes + 1, link_sizes + 1, "edges")
        require_range(self.edges, (self.edge_counts.sum(),), -np.inf, np.inf, "edges")
        require_range(self.marginals, self.edges.shape, 0, 1, "marginals")
        require_range(self.curve_counts, (links,), 0, tips, "curves")
        require((self.curve_counts == 0) | (self.curve_counts == tips), "curves")
        require_range(self.curves, (self.curve_counts.sum(), CURVE_SIZE), -_LARGEST, _LARGEST, "curves")
        require(self.curves[:, TAIL_SCALE] > 0, "curves")
        require(np.diff(self.curves[:, FIRST_KNOT:]) >= 0, "curves")

        curveless = np.repeat(self.curve_counts == 0, tips)
        require_range(self.entry_counts, (tips.sum(),), curveless, 255, "histograms")
        require(self.entry_codes.shape == self.entry_ends.shape == (self.entry_counts.sum(),), "histograms")
        first_entry, first_edge = self.chains.first_entry, self.chains.first_edge
        per_link = np.diff(first_entry[self.trees.first_tip])
        require(self.entry_codes < np.repeat(link_sizes.astype(np.uint8), per_link), "histograms")
        require(self.entry_ends[first_entry[1:][curveless] - 1] == WHOLE, "histograms")
        shares = (self.entry_ends, first_entry), (self.edges, first_edge), (self.marginals, first_edge)
        for rising, first in shares:
            restarts = np.zeros(len(rising) + 1, bool)
            restarts[first] = True
            require((rising[1:] >= rising[:-1]) | restarts[1:-1], "cumulative shares")

    @cached_property
    def chains(self) -> Chains:
        """Each array comes from the field of its name, here or in the link trees, or else from its counts."""
        counted = ("term", "entry", "curve", "edge")
        firsts = {f"first_{item}": offsets(getattr(self, f"{item}_counts")) for item in counted}
        own = {name: getattr(self, name) for name in Chains._fields if hasattr(self, name)}
        trees = {name: getattr(self.trees, name) for name in Chains._fields if hasattr(self.trees, name)}
        tilts = self.tilts or Tilts.none(self.order.size)
        arrays: dict[str, Any] = own | trees | firsts | {"tilts": tilts.as_arrays()}
        return Chains(**arrays)

    def draw(self, space: Space, leaves: Ints, rng: np.random.Generator) -> Drawn:
        return self.draw_given(space, leaves, np.empty((0, len(leaves)), np.uint8), rng)

    def draw_given(self, space: Space, leaves: Ints, context: Codes, rng: np.random.Generator) -> Drawn:
        codes = np.zeros((len(space.bins) + 1, len(leaves)), np.uint8)
        state = state_from(rng)
        codes[: space.context] = context
        for link, cells in self._follow(leaves, codes, range(space.context, len(space.bins))):
            draw_link(link, state, codes[cells])
        return Drawn(codes[:-1], {})

    def log_terms(self, space: Space, leaves: Ints, rows: Observed, order: Array) -> Floats:
        codes = np.zeros((len(space.bins) + 1, len(leaves)), np.uint8)
        rows.codes.take(order, axis=1, out=codes[: space.modelled], mode="clip")
        probabilities, every = np.zeros((space.modelled, len(leaves))), np.arange(_RUN, dtype=np.int32)
        wanted = set(range(space.context, space.modelled)).difference(rows.unused)
        for link, cells in self._follow(leaves, codes, wanted):
            score_codes(link, every[: len(link.tips)], codes[cells], probabilities[cells])
        with np.errstate(divide="ignore"):
            for column in wanted:  # The other columns' terms stay 0.
                np.log(probabilities[column], out=probabilities[column])
        return probabilities

    def _follow(self, leaves: Ints, codes: Codes, wanted: Container[int]) -> Iterator[tuple[LinkArrays, Any]]:
        """Take runs of rows along their chains. Yields each wanted link, with the index of its cells."""
        for leaf, start, stop in runs(leaves):
            for link, column in enumerate(self.order[leaf].tolist(), leaf * self.order.shape[1]):
                if column in wanted:
                    reached = reach(self.chains, link, codes, start, stop - start, False)
                    yield reached, (column, slice(start, stop))


def runs(leaves: Ints) -> Iterator[tuple[int, int, int]]:
    """Yield (leaf, first row, stop row) for runs of rows that are sorted by leaf."""
    first_row = offsets(np.bincount(leaves)).tolist()
    for leaf in range(len(first_row) - 1):
        for start in range(first_row[leaf], first_row[leaf + 1], _RUN):
            yield leaf, start, min(start + _RUN, first_row[leaf + 1])
