"""Tilts: the adversary's corrections to the links.

A tilt multiplies the probability of each band of a link's column by exp(Σ weight · input · output), where
the input is a term of an earlier column and the output is a term of the link's own. The link is then
normalised again, row by row, so the chain rule stays exact.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from arfsynth.arrays import Codes, Ints, Longs, Singles, offsets, require, require_range
from arfsynth.forde.terms import MOST_BANDS, bands_of_codes
from arfsynth.runtime.kernels import allocating_subroutine, subroutine

_LARGEST = 1e9
MOST_TILT = 30.0
"""No band's factor is below exp(-MOST_TILT) times another's."""


class TiltArrays(NamedTuple):
    """`Tilts` as kernels read it."""

    cuts: Ints  # (columns, MOST_BANDS + 1)
    bands: Codes  # (columns, 256)
    columns: Ints  # (terms,)
    values: Singles  # (terms, MOST_BANDS)
    first_product: Longs  # (links + 1,)
    inputs: Ints  # (products,)
    outputs: Ints  # (products,)
    weights: Singles  # (products,)


@dataclass(frozen=True)
class Tilts:
    """The tilts of all links."""

    cuts: Ints
    columns: Ints
    values: Singles
    """As in `Terms`."""
    counts: Ints
    inputs: Ints
    outputs: Ints
    weights: Singles
    """The weighted products, link after link. A link's are sorted by input."""

    @classmethod
    def none(cls, links: int) -> Self:
        """Tilts that change nothing."""
        cuts, no_terms = np.zeros((1, MOST_BANDS + 1), np.int32), np.zeros(0, np.int32)
        values, counts = np.zeros((0, MOST_BANDS), np.float32), np.zeros(links, np.int32)
        return cls(cuts, no_terms, values, counts, no_terms, no_terms, np.zeros(0, np.float32))

    def check(self, order: Ints, sizes: Longs) -> None:
        """Raise ValueError unless these suit chains in this `order`, of columns with so many codes."""
        columns, terms = len(sizes), self.columns.size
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
        require_range(self.outputs, products, 0, terms - 1, "tilts")
        require(self.columns[self.outputs] == np.repeat(order, self.counts), "tilts")

    def arrays(self) -> TiltArrays:
        terms = self.cuts, bands_of_codes(self.cuts), self.columns, self.values
        return TiltArrays(*terms, offsets(self.counts), self.inputs, self.outputs, self.weights)


@allocating_subroutine
def add_tilt(tilts: TiltArrays, link: int, codes: Codes, first_row: int, exponents: Singles) -> None:
    """Add a link's tilt to `exponents` (count, bands), for the rows of `codes` from `first_row` on."""
    count, bands = exponents.shape
    table = np.empty((MOST_BANDS, bands), np.float32)  # By the input's band and the output's.
    product, stop = tilts.first_product[link], tilts.first_product[link + 1]
    while product < stop:
        column = tilts.columns[tilts.inputs[product]]
        table[:] = 0
        while product < stop and tilts.columns[tilts.inputs[product]] == column:
            input, output = tilts.values[tilts.inputs[product]], tilts.values[tilts.outputs[product]]
            for given in range(tilts.bands[column, 255] + 1):
                for band in range(bands):
                    table[given, band] += tilts.weights[product] * input[given] * output[band]
            product += 1
        of_column, band_of = codes[column, first_row:], tilts.bands[column]
        for row in range(count):
            given = band_of[of_column[row]]
            for band in range(bands):
                exponents[row, band] += table[given, band]


@subroutine
def normalise(masses: Singles, exponents: Singles) -> None:
    """Replace `exponents` by factors under which each row of `masses` sums to 1. Both are (rows, bands)."""
    for row in range(len(masses)):
        peak, total = exponents[row, 0], 0.0
        for band in range(masses.shape[1]):
            peak = max(peak, exponents[row, band])
        for band in range(masses.shape[1]):
            exponents[row, band] = math.exp(max(exponents[row, band] - peak, np.float32(-MOST_TILT)))
            total += masses[row, band] * exponents[row, band]
        scale = np.float32(1 / max(total, 1e-20))
        for band in range(masses.shape[1]):
            exponents[row, band] *= scale
