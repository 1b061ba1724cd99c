"""One link's distribution of its column in each of a run of rows: its draws and its probabilities."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arfsynth.arrays import Codes, Floats, Index, Ints, Longs, Singles
from arfsynth.forde.linked.curves import curve_mass, curve_quantile, curve_share
from arfsynth.forde.linked.tips import WHOLE
from arfsynth.runtime.kernels import subroutine
from arfsynth.runtime.streams import locate

FLOOR = 2e-5
"""The share of each tip that follows the leaf's own marginal, so that no code in its bounds is impossible."""


class Link(NamedTuple):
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
    guides: Singles  # (rows,)
    masses: Singles  # (rows, bands): the probability of each band in the row's tip.
    factors: Singles  # (rows, bands): what the tilt multiplies that by.


@subroutine
def fill_band_masses(link: Link, masses: Singles) -> None:
    """Add to `masses` (rows, bands) the probability of each band in each row's tip."""
    first_entry, entry_codes, entry_ends, curves, edges, _, cuts, bands, tips, guides, _, _ = link
    for row in range(len(masses)):
        tip, end, below = np.uint32(tips[row]), 0.0, 0.0
        for entry in range(np.uint64(first_entry[tip]), np.uint64(first_entry[tip + 1])):
            masses[row, bands[entry_codes[entry]]] += (entry_ends[entry] - end) * (1 / WHOLE)
            end = float(entry_ends[entry])
        for band in range(masses.shape[1] if len(curves) and end < WHOLE else 0):
            if edges[cuts[band + 1]] > edges[cuts[band]]:
                above = curve_share(curves, tip, guides[row], edges[cuts[band + 1]])
                masses[row, band] += (1 - end * (1 / WHOLE)) * max(above - below, 0.0)
                below = above


@subroutine
def draw_codes(link: Link, rows: Ints, variates: Floats, codes: Codes) -> None:
    """For each of `rows`, set its place in `codes` to the code on which its uniform variate falls."""
    first_entry, entry_codes, entry_ends, curves, edges, marginal, cuts, _, tips, guides, masses, _ = link
    for place in range(len(rows)):
        row, variate = np.uint32(rows[place]), variates[place]
        if variate < FLOOR:
            codes[row] = locate(marginal, 0, len(marginal) - 1, variate / FLOOR)
            continue
        tip, share = np.uint32(tips[row]), (variate - FLOOR) * (1 / (1 - FLOOR))
        first, last = first_entry[tip], first_entry[tip + 1]
        rest = 1 - _end_before(entry_ends, first, last) * (1 / WHOLE)
        start, stop, low, high, below = first, last, 0, len(edges) - 1, 0.0
        if masses.shape[1]:  # Choose a band, and go on inside it.
            band, share = _choose_band(masses, link.factors, row, share)
            low, high = cuts[band], cuts[band + 1]
            start = locate(entry_codes, first - 1, last, low - 0.5) + 1
            stop = locate(entry_codes, start - 1, last, high - 0.5) + 1
            below = curve_share(curves, tip, guides[row], edges[low]) if len(curves) else 0.0
        parts = _end_before(entry_ends, first, start) + share * WHOLE
        beyond = (parts - _end_before(entry_ends, first, stop)) * (1 / WHOLE)
        if beyond < 0 or rest <= 0 or len(curves) == 0:
            entry = min(locate(entry_ends, start - 1, stop, parts) + 1, stop - 1)
            codes[row] = entry_codes[max(entry, first)]
        else:
            score = curve_quantile(curves, tip, guides[row], min(below + beyond / rest, 1 - 1e-12) + 1e-13)
            codes[row] = locate(edges, low, high, score)


@subroutine
def _choose_band(masses: Singles, factors: Singles, row: Index, share: float) -> tuple[int, float]:
    """The band on which a share of the tilted distribution falls, and how far into its untilted mass."""
    chosen, inside = 0, 0.0
    for band in range(masses.shape[1]):
        if masses[row, band] > 0 and share >= 0:
            chosen, inside = band, share
        share -= np.float64(masses[row, band]) * factors[row, band]
    return chosen, min(inside / factors[row, chosen], masses[row, chosen] * (1 - 1e-6))


@subroutine
def _end_before(entry_ends: NDArray[np.uint16], first: Index, entry: Index) -> float:
    """The parts of a tip, whose entries start at `first`, that come before one of them."""
    return float(entry_ends[entry - 1]) if entry > first else 0.0


@subroutine
def score_codes(link: Link, rows: Ints, codes: Codes, probabilities: Floats) -> None:
    """For each of `rows`, set its place in `probabilities` to that of its code."""
    first_entry, entry_codes, entry_ends, curves, edges, marginal, _, bands, tips, guides, _, factors = link
    for place in range(len(rows)):
        row = np.uint32(rows[place])
        code, tip = codes[row], np.uint32(tips[row])
        start, stop = first_entry[tip], first_entry[tip + 1]
        entry, weight = locate(entry_codes, start - 1, stop, code), 0.0
        if entry >= start and entry_codes[entry] == code:
            weight = float(entry_ends[entry]) - _end_before(entry_ends, start, entry)
        if len(curves):
            rest = WHOLE - _end_before(entry_ends, start, stop)
            weight += rest * curve_mass(curves, tip, guides[row], edges[code], edges[code + 1])
        if factors.shape[1]:
            weight *= factors[row, bands[code]]
        floor = FLOOR * (marginal[code + 1] - marginal[code])
        probabilities[row] = weight * ((1 - FLOOR) / WHOLE) + floor
