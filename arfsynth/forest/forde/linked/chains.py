"""Kernels that walk rows along their leaves' chains of link trees, to draw them or to score them.

Link `leaf * columns + step` predicts the column at that step of the leaf's order. Rows come sorted by
leaf and go a column at a time, so that one link tree stays in cache.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from arfsynth.core import arrays
from arfsynth.core.arrays import Codes, Floats, Ints, Longs, Singles, offsets, require, require_range
from arfsynth.core.kernels import borrow, kernel, subroutine
from arfsynth.core.streams import State, locate, uniform
from arfsynth.forest.forde.linked.curves import (
    FEW_ROWS,
    curve_quantile,
    curve_share,
    decay,
    replace_by_masses,
)
from arfsynth.forest.forde.linked.predictors import LinearPredictor, predict
from arfsynth.forest.forde.linked.tips import WHOLE
from arfsynth.forest.forde.terms import CONSTANT, MOST_BANDS, bands_of_codes
from arfsynth.forest.trees import descend

FLOOR = 2e-5
"""The share of each tip that follows the leaf's own marginal, so that no code in its bounds is impossible."""
_LARGEST = 1e9
MOST_TILT = 30.0
"""No band's factor is below exp(-MOST_TILT) times another's."""
_CODES = np.arange(256, dtype=np.uint8)
_GOLDEN = (5**0.5 - 1) / 2  # Any run of its multiples, modulo 1, is spread evenly.


class LinkArrays(NamedTuple):
    """A link tree's tips, and where some rows stand in it. Without a tilt there may be 0 bands."""

    first_entry: Longs  # (tips + 1,)
    entry_codes: Codes  # (entries,)
    entry_ends: NDArray[np.uint16]  # (entries,)
    curves: Singles  # (tips with a curve, CURVE_SIZE)
    edges: Singles  # (codes + 1,)
    marginal: Floats  # (codes + 1,)
    cuts: Ints  # (MOST_BANDS + 1,)
    bands: Codes  # (256,)
    tips: Ints  # (rows,)
    etas: Singles  # (rows,)
    masses: Singles  # (bands, rows): the probability of each band in the row's tip.
    factors: Singles  # (bands, rows): what the tilt multiplies that by.


@subroutine
def _histograms(link: LinkArrays, group: Codes, groups: int) -> NDArray[np.uint16]:
    """Sum each reached tip's entries by `group` of codes, and append its curve's: (tips, groups + 1)."""
    first_entry, entry_codes, entry_ends = link[:3]
    parts = np.zeros((len(first_entry) - 1, groups + 1), np.uint16)
    for tip in link.tips:
        parts[np.uint32(tip), groups] = WHOLE
    for tip in range(len(parts)):
        end = 0
        if parts[tip, groups]:
            for entry in range(np.uint64(first_entry[tip]), np.uint64(first_entry[tip + 1])):
                parts[tip, group[entry_codes[entry]]] += entry_ends[entry] - end
                end = entry_ends[entry]
            parts[tip, groups] -= end
    return parts


@kernel
def fill_band_masses(link: LinkArrays, masses: Singles) -> None:
    """Fill `masses` (bands + 1, rows), but for its last row, with the probability of each band."""
    link = borrow(link)
    _, _, _, curves, edges, _, cuts, bands, tips, etas, _, _ = link
    width = len(masses) - 1
    parts = _histograms(link, bands, width)
    if len(curves):
        for band in range(len(masses)):
            masses[band] = edges[cuts[band]]
        replace_by_masses(curves, tips, etas, masses)
    for row in range(len(tips)):
        masses[width, row] = parts[np.uint32(tips[row]), width]
    for band in range(width):
        for row in range(len(tips)):
            own = np.float32(parts[np.uint32(tips[row]), band])
            masses[band, row] = (own + masses[width, row] * masses[band, row]) * np.float32(1 / WHOLE)


@subroutine
def draw_codes(link: LinkArrays, rows: Ints, variates: Floats, codes: Codes) -> None:
    """For each of `rows`, set its place in `codes` to the code on which its uniform variate falls."""
    link = borrow(link)
    first_entry, entry_codes, entry_ends, curves, edges, marginal, cuts, _, tips, etas, masses, _ = link
    for place in range(len(rows)):
        row = np.uint32(rows[place])
        variate = variates[place]
        if variate < FLOOR:
            codes[row] = locate(marginal, 0, len(marginal) - 1, variate / FLOOR)
            continue
        tip = np.uint32(tips[row])
        share = (variate - FLOOR) * (1 / (1 - FLOOR))
        first, last = first_entry[tip], first_entry[tip + 1]
        rest = 1 - _end_before(entry_ends, first, last) * (1 / WHOLE)
        start = first
        stop = last
        low = 0
        high = len(edges) - 1
        below = 0.0
        if len(masses):  # Choose a band, and go on inside it.
            band, share = _choose_band(masses, link.factors, row, share)
            low, high = cuts[band], cuts[band + 1]
            start = locate(entry_codes, first - 1, last, low - 0.5) + 1
            stop = locate(entry_codes, start - 1, last, high - 0.5) + 1
            below = curve_share(curves, tip, etas[row], edges[low]) if len(curves) else 0.0
        parts = _end_before(entry_ends, first, start) + share * WHOLE
        beyond = (parts - _end_before(entry_ends, first, stop)) * (1 / WHOLE)
        if beyond < 0 or rest <= 0 or len(curves) == 0:
            entry = min(locate(entry_ends, start - 1, stop, parts) + 1, stop - 1)
            codes[row] = entry_codes[max(entry, first)]
        else:
            score = curve_quantile(curves, tip, etas[row], min(below + beyond / rest, 1 - 1e-12) + 1e-13)
            codes[row] = locate(edges, low, high, score)


@subroutine
def _choose_band(masses: Singles, factors: Singles, row: arrays.Index, share: float) -> tuple[int, float]:
    """Find the band on which a share of the tilted distribution falls, and how far into its mass."""
    chosen, inside = 0, 0.0
    for band in range(len(masses)):
        if masses[band, row] > 0 and share >= 0:
            chosen, inside = band, share
        share -= np.float64(masses[band, row]) * factors[band, row]
    return chosen, min(inside / factors[chosen, row], masses[chosen, row] * (1 - 1e-6))


@subroutine
def _end_before(entry_ends: NDArray[np.uint16], first: arrays.Index, entry: arrays.Index) -> float:
    """Sum a tip's entries, which start at `first`, up to but without `entry`."""
    return float(entry_ends[entry - 1]) if entry > first else 0.0


@kernel
def score_codes(link: LinkArrays, rows: Ints, codes: Codes, probabilities: Floats) -> None:
    """For each of `rows`, set its place in `probabilities` to that of its code."""
    link = borrow(link)
    _, _, _, curves, edges, marginal, _, bands, tips, etas, _, factors = link
    size = np.uint32(len(edges) - 1)
    parts, masses = _histograms(link, _CODES.copy(), len(edges) - 1), np.zeros((2, len(tips)), np.float32)
    if len(curves):
        for place in range(len(rows)):
            row = np.uint32(rows[place])
            masses[0, row], masses[1, row] = edges[codes[row]], edges[1:][codes[row]]
        replace_by_masses(curves, tips, etas, masses)
    for place in range(len(rows)):
        row = np.uint32(rows[place])
        code, tip = codes[row], np.uint32(tips[row])
        mass = parts[tip, code] + np.float64(parts[tip, size]) * masses[0, row]
        if len(factors):
            mass *= factors[bands[code], row]
        probabilities[row] = (1 - FLOOR) / WHOLE * mass + FLOOR * (marginal[1:][code] - marginal[code])


class TiltArrays(NamedTuple):
    """`Tilts` as kernels read it."""

    cuts: Ints  # (columns, MOST_BANDS + 1)
    bands: Codes  # (columns, 256)
    columns: Ints  # (terms,)
    values: Singles  # (terms, MOST_BANDS)
    first_product: Longs  # (links + 1,)
    inputs: Ints  # (products,)
    partners: Ints  # (products,)
    outputs: Ints  # (products,)
    weights: Singles  # (products,)


@dataclass(frozen=True)
class Tilts:
    """The adversary's corrections to all links. `TiltArrays` has the shapes.

    A tilt multiplies the probability of each band of a link's column by exp(Σ weight · input · output), where
    the input is a term of an earlier column and the output is a term of the link's own. In an interaction the
    input is multiplied by a *partner*, a term of another earlier column.
    """

    cuts: Ints
    columns: Ints
    values: Singles
    counts: Ints  # (links,): the products of each, which are sorted by partner and input.
    inputs: Ints
    outputs: Ints
    weights: Singles
    partners: Ints | None = None  # The constant, where there is no interaction.

    @classmethod
    def none(cls, links: int) -> Self:
        """Make tilts that change nothing."""
        cuts, no_terms = np.zeros((1, MOST_BANDS + 1), np.int32), np.zeros(0, np.int32)
        values, counts = np.zeros((0, MOST_BANDS), np.float32), np.zeros(links, np.int32)
        return cls(cuts, no_terms, values, counts, no_terms, no_terms, np.zeros(0, np.float32))

    def check(self, order: Ints, sizes: Longs) -> None:
        """Raise ValueError unless these suit chains in this `order`, of columns with so many codes."""
        columns = len(sizes)
        terms = self.columns.size
        require(self.cuts.shape == (columns, MOST_BANDS + 1) and columns > 0, "bands")
        steps = np.diff(self.cuts)
        require((self.cuts[:, 0] == 0) & (self.cuts[:, -1] == sizes), "bands")
        require((steps > 0) | (self.cuts[:, :-1] == self.cuts[:, -1:]) & (steps == 0), "bands")
        require_range(self.columns, (terms,), 0, columns - 1, "terms")
        require_range(self.values, (terms, MOST_BANDS), -_LARGEST, _LARGEST, "terms")
        require_range(self.counts, (order.size,), 0, self.weights.size, "tilts")
        products = (self.counts.sum(),)
        require_range(self.weights, products, -_LARGEST, _LARGEST, "tilts")
        require_range(self.inputs, products, 0, terms - 1, "tilts")
        require_range(self.as_arrays().partners, products, 0, terms - 1, "tilts")
        require_range(self.outputs, products, 0, terms - 1, "tilts")
        require(self.columns[self.outputs] == np.repeat(order, self.counts), "tilts")

    def as_arrays(self) -> TiltArrays:
        terms = self.cuts, bands_of_codes(self.cuts), self.columns, self.values
        partners = np.full_like(self.inputs, CONSTANT) if self.partners is None else self.partners
        return TiltArrays(*terms, offsets(self.counts), self.inputs, partners, self.outputs, self.weights)


@kernel
def fill_factors(tilts: TiltArrays, link: int, codes: Codes, first_row: int, reached: LinkArrays) -> None:
    """Fill in the factors of a tilted link, under which each row's masses sum to 1."""
    tilts, codes, reached = borrow((tilts, codes, reached))
    bands, rows = reached.masses.shape
    room = np.empty((bands + 2, FEW_ROWS), np.float32)
    exponents, peaks, totals = room[:bands], room[bands], room[bands + 1]
    for start in range(0, rows, FEW_ROWS):
        count = min(rows - start, FEW_ROWS)
        room[:] = 0
        _add_tilt(tilts, link, codes, first_row + start, exponents, peaks[:count])
        peaks[:] = -np.inf
        for band in range(bands):
            for row in range(count):
                peaks[row] = max(peaks[row], exponents[band, row])
        for band in range(bands):
            masses = reached.masses[band, start:]
            for row in range(count):
                exponents[band, row] = decay(max(exponents[band, row] - peaks[row], np.float32(-MOST_TILT)))
                totals[row] += masses[row] * exponents[band, row]
        for band in range(bands):
            factors = reached.factors[band, start:]
            for row in range(count):
                factors[row] = exponents[band, row] / max(totals[row], np.float32(1e-20))


@subroutine
def _add_tilt(
    tilts: TiltArrays, link: int, codes: Codes, first_row: int, exponents: Singles, sums: Singles
) -> None:
    """Add a link's tilt to `exponents` (bands, rows), from `first_row` on. `sums` (rows,) is scratch."""
    first, stop = tilts.first_product[link], tilts.first_product[link + 1]
    lowest = highest = tilts.outputs[first]
    for product in range(first, stop):
        lowest, highest = min(lowest, tilts.outputs[product]), max(highest, tilts.outputs[product])
    for output in range(lowest, highest + 1):
        sums[:] = 0
        is_used = False
        for product in range(first, stop):
            if tilts.outputs[product] == output:
                _add_product(tilts, product, codes, first_row, sums)
                is_used = True
        for band in range(len(exponents) * is_used):
            value = tilts.values[output, band]
            for row in range(len(sums)):
                exponents[band, row] += value * sums[row]


@subroutine
def _add_product(tilts: TiltArrays, product: int, codes: Codes, first_row: int, sums: Singles) -> None:
    """Add a product's weight · input · partner to `sums` (rows,)."""
    weight, term, partner = tilts.weights[product], tilts.inputs[product], tilts.partners[product]
    column, other = tilts.columns[term], tilts.columns[partner]
    values, bands, own = tilts.values[term], tilts.bands[column], codes[column, first_row:]
    for row in range(len(sums)):
        value = weight if term == CONSTANT else weight * values[bands[own[row]]]
        if partner != CONSTANT:
            value *= tilts.values[partner, tilts.bands[other, codes[other, first_row + row]]]
        sums[row] += value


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
    subsets: arrays.Bytes  # (subsets, 32)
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


@subroutine
def reach(chains: Chains, link: int, codes: Codes, first_row: int, count: int, banded: bool) -> LinkArrays:
    """Find a link's distribution in `count` rows of `codes` (columns + 1, rows), from `first_row` on.

    It has the masses of its bands if it is tilted, or if it is asked to be `banded`. The caller of a banded
    link without a tilt has to fill in its factors. It is no kernel, since the machine code of all that it
    calls would be made again for it, which takes seconds.
    """
    tilts = chains.tilts
    is_tilted = tilts.first_product[link + 1] > tilts.first_product[link]
    has_bands = banded or is_tilted
    column = chains.order.ravel()[link] if has_bands else 0
    cuts = tilts.cuts[column]
    bands = tilts.bands[column]
    width = int(bands[255]) + 1 if has_bands else 0
    etas, tips = np.empty(count, np.float32), np.empty(count, np.int32)
    terms = slice(chains.first_term[link], chains.first_term[link + 1])
    columns = chains.term_columns[terms]
    weights = chains.term_weights[terms]
    predictor = LinearPredictor(chains.intercepts[link], columns, chains.term_codes[terms], weights)
    predict(predictor, chains.scores, codes, first_row, etas)
    splits = chains.splits[chains.first_split[link] : chains.first_split[link + 1]]
    descend(splits, chains.subsets, codes, first_row, tips)
    edges = slice(chains.first_edge[link], chains.first_edge[link + 1])
    masses = np.zeros((width + 1, count), np.float32)
    reached = LinkArrays(
        chains.first_entry[chains.first_tip[link] : chains.first_tip[link + 1] + 1],
        chains.entry_codes,
        chains.entry_ends,
        chains.curves[chains.first_curve[link] : chains.first_curve[link + 1]],
        chains.edges[edges],
        chains.marginals[edges],
        cuts,
        bands,
        tips,
        etas,
        masses[:width],
        np.zeros((width, count), np.float32),
    )
    if width:
        fill_band_masses(reached, masses)
    if is_tilted:
        fill_factors(tilts, link, codes, first_row, reached)
    return reached


@kernel
def draw_link(link: LinkArrays, state: State, codes: Codes) -> None:
    """Fill `codes` (rows,) with a stratified draw from a link."""
    rows, variates = np.empty(len(codes), np.int32), np.empty(len(codes))
    _stratify(link.tips, len(link.first_entry), state, rows, variates)
    draw_codes(link, rows, variates, codes)


@subroutine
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
