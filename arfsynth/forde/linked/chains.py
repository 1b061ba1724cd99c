"""Walk rows along their leaves' chains of link trees, to draw them or to score them.

Link `leaf * columns + step` predicts the column at that step of the leaf's order. Rows come sorted by
leaf and go a column at a time, so that one link tree stays in cache.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arfsynth.arrays import Bools, Bytes, Codes, Floats, Ints, Longs, Singles
from arfsynth.forde.linked.guides import Guide, predict
from arfsynth.forde.linked.links import Link, draw_codes, fill_band_masses, score_codes
from arfsynth.forde.linked.tilts import TiltArrays, add_tilt, normalise
from arfsynth.runtime.kernels import allocating_subroutine, kernel
from arfsynth.runtime.streams import State, uniform
from arfsynth.trees.trees import descend

_GOLDEN = (5**0.5 - 1) / 2  # Any run of its multiples, modulo 1, is spread evenly.


class Chains(NamedTuple):
    """`LinkedLeaves` as kernels read it. Each `first_` array says where a link's or a tip's items start."""

    order: Ints  # (leaves, columns)
    scores: Singles  # (columns, 256)
    intercepts: Floats  # (links,)
    first_term: Longs  # (links + 1,)
    term_columns: Ints  # (terms,)
    term_codes: Ints  # (terms,)
    term_weights: Singles  # (terms,)
    first_split: Longs  # (links + 1,)
    splits: Ints  # (splits, 4)
    subsets: Bytes  # (subsets, 32)
    first_tip: Longs  # (links + 1,)
    first_entry: Longs  # (tips + 1,)
    entry_codes: Codes  # (entries,)
    entry_ends: NDArray[np.uint16]  # (entries,)
    first_curve: Longs  # (links + 1,)
    curves: Singles  # (tips with a curve, CURVE_SIZE)
    first_edge: Longs  # (links + 1,)
    edges: Singles  # (codes + 1,) for each link
    marginals: Floats  # Like `edges`.
    tilts: TiltArrays


@kernel
def reach(
    chains: Chains, link: int, codes: Codes, first_row: int, count: int, banded: bool | np.bool_
) -> Link:
    """A link's distribution in `count` rows of `codes` (columns + 1, rows), from `first_row` on.

    It has the masses of its bands if it is tilted, or if it is asked to be `banded`. The caller of a banded
    link without a tilt has to fill in its factors.
    """
    tilts = chains.tilts
    is_tilted = tilts.first_product[link + 1] > tilts.first_product[link]
    column = chains.order.ravel()[link] * (is_tilted or banded)
    cuts, bands = tilts.cuts[column], tilts.bands[column]
    width = (bands[255] + 1) * (is_tilted or banded)
    guides, tips = np.empty(count, np.float32), np.empty(count, np.int32)
    terms = slice(chains.first_term[link], chains.first_term[link + 1])
    guide = Guide(
        chains.intercepts[link],
        chains.term_columns[terms],
        chains.term_codes[terms],
        chains.term_weights[terms],
    )
    predict(guide, chains.scores, codes, first_row, guides)
    splits = chains.splits[chains.first_split[link] : chains.first_split[link + 1]]
    descend(splits, chains.subsets, codes, first_row, tips)
    edges = slice(chains.first_edge[link], chains.first_edge[link + 1])
    reached = Link(
        chains.first_entry[chains.first_tip[link] : chains.first_tip[link + 1] + 1],
        chains.entry_codes,
        chains.entry_ends,
        chains.curves[chains.first_curve[link] : chains.first_curve[link + 1]],
        chains.edges[edges],
        chains.marginals[edges],
        cuts,
        bands,
        tips,
        guides,
        np.zeros((count, width), np.float32),
        np.zeros((count, width), np.float32),
    )
    if width:
        fill_band_masses(reached, reached.masses)
    if is_tilted:
        add_tilt(tilts, link, codes, first_row, reached.factors)
        normalise(reached.masses, reached.factors)
    return reached


@kernel
def follow(
    chains: Chains,
    leaf: int,
    wanted: Bools,  # (columns,)
    first_row: int,
    stop_row: int,
    codes: Codes,  # (columns + 1, rows)
    state: State,
    probabilities: Floats,  # (modelled columns, rows), or (0, 0)
) -> None:
    """Take a run of rows along one leaf's chain, and draw their codes in the `wanted` columns.

    With `probabilities`, fill in those of their codes instead. One kernel compiles faster than two.
    """
    rows = np.empty(stop_row - first_row, np.int32)
    for row in range(len(rows)):
        rows[row] = row
    for step in range(chains.order.shape[1]):
        column = chains.order[leaf, step]
        if not wanted[column]:
            continue
        # A literal False would have `reach` compiled once more, for it.
        link = reach(chains, leaf * len(wanted) + step, codes, first_row, len(rows), np.bool_(False))
        own = codes[column, first_row:stop_row]
        if len(probabilities):
            score_codes(link, rows, own, probabilities[column, first_row:stop_row])
        else:
            draw_link(link, state, own)


@kernel
def draw_link(link: Link, state: State, codes: Codes) -> None:
    """Fill `codes` (rows,) with a stratified draw from a link."""
    rows, variates = np.empty(len(codes), np.int32), np.empty(len(codes))
    _stratify(link.tips, len(link.first_entry), state, rows, variates)
    draw_codes(link, rows, variates, codes)


@allocating_subroutine
def _stratify(tips: Ints, tip_count: int, state: State, rows: Ints, variates: Floats) -> None:
    """List the rows by tip, at random within each, and give them evenly spread variates. All are (rows,).

    The random start makes each row's variate uniform, so each row is an exact draw. But together the rows of
    a tip, and of its neighbours, stray less from their distribution than independent rows do.
    """
    first, filled = np.empty(tip_count + 1, np.int32), np.empty(tip_count, np.int32)
    first[:] = filled[:] = 0
    for row in range(len(tips)):
        first[tips[row] + 1] += 1
    for tip in range(tip_count):
        first[tip + 1] += first[tip]
    variate = uniform(state)
    for row in range(len(tips)):
        own = np.uint32(tips[row])
        last, other = first[own] + filled[own], first[own] + int(uniform(state) * (filled[own] + 1))
        rows[last] = rows[other]
        rows[other], variates[row] = row, variate
        filled[own] += 1
        variate += _GOLDEN - (variate + _GOLDEN >= 1)
