"""The adversary of the finished model: a linear discriminant on products of two terms.

It finds the moments in which synthetic rows differ most from real ones, which the leaves can then match.
"""

from typing import NamedTuple

import numpy as np

from arfsynth.arrays import Codes, Floats, Longs, Singles
from arfsynth.forde.terms import Terms

_MOST_TERMS = 640  # Of a wider table, each round examines some columns only.
_MOST_FINDINGS = 128
_LEAST_Z = 2.5
_SHRINKAGE = 0.1  # Of the products' covariance, towards its diagonal.


class Half(NamedTuple):
    """Half of the real rows, and synthetic rows to set against them. Both are (columns, rows)."""

    real: Codes
    synthetic: Codes


class Verdict(NamedTuple):
    """What the discriminator made of a model. Moments are (moments, 2) pairs of terms, the worst first."""

    accuracy: float
    """On rows that it did not train on."""
    chance: float
    """Two standard errors of that."""
    found: Longs
    certain: Longs
    """Those of `found` that chance would hardly give among so many."""
    linear: Longs
    """All the moments on which a linear regression rests."""


class _Sums(NamedTuple):
    """Over some rows, of each product and of its square. Both are (terms, terms)."""

    rows: int
    products: Singles
    squares: Singles

    @classmethod
    def of(cls, design: Singles) -> "_Sums":
        squared = design**2
        return cls(design.shape[1], design @ design.T, squared @ squared.T)

    def plus(self, other: "_Sums") -> "_Sums":
        return _Sums(self.rows + other.rows, self.products + other.products, self.squares + other.squares)


def discriminate(terms: Terms, halves: list[Half], context: int, rng: np.random.Generator) -> Verdict:
    """Train on each of two halves and test on the other. The first `context` columns are real in all rows."""
    examined = _examined(terms, rng)
    columns = terms.columns[examined]
    pairs = np.argwhere((columns[:, None] < columns) & (columns >= context))
    designs = [[terms.design(examined, codes) for codes in half] for half in halves]
    sums = [[_Sums.of(design) for design in half] for half in designs]
    accuracies = []
    for train, test in ((0, 1), (1, 0)):
        found = _worst(pairs, _z_scores(pairs, *sums[train]))
        accuracies.append(
            _accuracy(*([_products(d, found) for d in designs[half]] for half in (train, test)))
        )
    z = _z_scores(pairs, sums[0][0].plus(sums[1][0]), sums[0][1].plus(sums[1][1]))
    linear = terms.linear[examined][pairs].all(axis=1)
    ranked = pairs[linear][np.argsort(-z[linear], kind="stable")]
    chance = sum(codes.shape[1] ** -1 for half in halves for codes in half) ** 0.5 / 4
    found, certain = _worst(pairs, z), _worst(pairs, z, np.sqrt(2 * np.log(len(pairs) + 1)))
    return Verdict(float(np.mean(accuracies)), chance, examined[found], examined[certain], examined[ranked])


def _examined(terms: Terms, rng: np.random.Generator) -> Longs:
    """As many terms as are affordable: the linear ones first, and a column's together."""
    lots = rng.random(len(terms.cuts))[terms.columns] + ~terms.linear
    return np.sort(1 + np.argsort(lots[1:], kind="stable")[:_MOST_TERMS])


def _z_scores(pairs: Longs, real: _Sums, synthetic: _Sums) -> Floats:
    """By how many standard errors each product's mean differs between the two."""
    at, both = tuple(pairs.T), real.plus(synthetic)
    variance = both.squares[at] / both.rows - (both.products[at] / both.rows) ** 2
    difference = real.products[at] / real.rows - synthetic.products[at] / synthetic.rows
    return np.asarray(
        np.abs(difference) / np.sqrt(variance.clip(1e-9) * (1 / real.rows + 1 / synthetic.rows))
    )


def _worst(pairs: Longs, z: Floats, least_z: float = 0.0) -> Longs:
    clear = np.flatnonzero(z >= max(least_z, _LEAST_Z))
    return pairs[clear[np.argsort(-z[clear], kind="stable")[:_MOST_FINDINGS]]]


def _products(design: Singles, pairs: Longs) -> Singles:
    return design[pairs[:, 0]] * design[pairs[:, 1]]


def _accuracy(train: list[Singles], test: list[Singles]) -> float:
    """Fisher's discriminant, from the real and the synthetic rows' products: its mean accuracy on the two."""
    if not len(train[0]):
        return 0.5
    real, synthetic = (rows.mean(axis=1) for rows in train)
    centred = np.hstack(train) - synthetic[:, None]
    covariance = (centred @ centred.T).astype(np.float64)
    covariance += np.diag(_SHRINKAGE * covariance.diagonal() + 1e-9)
    weights = np.linalg.solve(covariance, real - synthetic).astype(np.float32)
    # Products are skewed, so the medians part the two sides better than the means do.
    threshold = np.mean([np.median(weights @ rows) for rows in train])
    return float((weights @ test[0] > threshold).mean() + (weights @ test[1] <= threshold).mean()) / 2
