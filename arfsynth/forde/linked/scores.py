"""Normal scores: a number's rank, mapped to something like a standard normal."""

import numpy as np

from arfsynth.arrays import Floats


def normal_score(share: Floats) -> Floats:
    """Tukey's approximation of the normal quantile. Any rising map would keep the density exact."""
    share = share.clip(0, 1)
    return np.asarray(4.91 * (share**0.14 - (1 - share) ** 0.14))


def edges_and_centres(rows: Floats) -> tuple[Floats, Floats]:
    """The scores at which bins with these rows meet, from -inf to inf, and each bin's middle."""
    cumulative = np.append(0, np.cumsum(rows))
    shares = cumulative / max(cumulative[-1], 1e-300)
    edges = np.where(shares <= 0, -np.inf, np.where(shares >= 1, np.inf, normal_score(shares)))
    return edges, normal_score((shares[:-1] + shares[1:]) / 2)
