"""The three mechanisms, and the account of what they spend.

Costs are in zero-concentrated differential privacy (zCDP; Bun and Steinke 2016), where they add up. The
noise is OpenDP's: exact, on integers, and from the operating system's randomness, so no seed can fix it.
"""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from opendp import domains, measurements, measures, metrics, mod

from arfsynth.core.arrays import Floats, Longs

_LEAST_SCALE = 1.0  # A finer answer would be of no use, so a huge budget is not spent.


def rho_within(epsilon: float, delta: float) -> float:
    """Find a ρ for which ρ-zCDP implies (ε, δ)-privacy, after Canonne, Kamath and Steinke 2020.

    Any order α gives a valid bound, so the best of a grid will do.
    """
    alpha = 1 + np.logspace(-6, 9, 3000)
    rho = (epsilon - np.log1p(-1 / alpha) + (math.log(delta) + np.log(alpha)) / (alpha - 1)) / alpha
    return float(rho.max())


class Noise:
    """Answers queries on tables in which one person has at most `sensitivity` rows, until the budget is gone.

    Half of δ turns ρ into ε. The other half is shared equally by at most `thresholds` calls of `frequent`.
    """

    def __init__(self, epsilon: float, delta: float, sensitivity: int, thresholds: int) -> None:
        mod.enable_features("contrib")
        self.epsilon = epsilon
        self.delta = delta
        self.sensitivity = sensitivity
        self.spent: dict[str, float] = {}
        self._thresholds = self._thresholds_left = thresholds
        self._integers = domains.vector_domain(domains.atom_domain(T="i64"))

    @property
    def rho(self) -> float:
        return rho_within(self.epsilon, self.delta / 2)

    @property
    def left(self) -> float:
        return self.rho - sum(self.spent.values())

    def tighten(self, delta: float, thresholds: int | None) -> None:
        """Lower δ, or plan for another number of thresholds. That must happen before any of δ is spent."""
        if self._thresholds_left < self._thresholds:
            raise RuntimeError("δ is already in use")
        self.delta = min(self.delta, delta)
        self._thresholds = self._thresholds_left = thresholds or self._thresholds

    def scale(self, rho: float) -> float:
        """Find the scale of noise, in rows, at which any of the three mechanisms costs at most `rho`."""
        return max(self.sensitivity / math.sqrt(2 * rho) * (1 + 1e-9), _LEAST_SCALE)

    def scale_at(self, share: float, queries: float = 1) -> float:
        """Find the scale at which so many queries together cost this share of what is left."""
        return self.scale(self.left * share / max(queries, 1))

    def counts(self, counts: Longs, scale: float, purpose: str) -> Floats:
        """Add discrete Gaussian noise to counts to which each row adds 1 in at most one place."""
        gaussian = measurements.make_gaussian(self._integers, metrics.l2_distance(T="i64"), scale)
        return np.array(self._release(gaussian, counts, purpose), np.float64)

    def frequent(self, counts: dict[Any, int], scale: float, purpose: str, floor: int) -> dict[Any, float]:
        """Release those of the table's own keys whose noisy count clears a threshold, with that count.

        Keys in at most `floor` rows get no noise and no chance, which bounds the work.
        """
        if not self._thresholds_left:
            raise RuntimeError("δ is spent")
        self._thresholds_left -= 1
        keys = [key for key, count in counts.items() if count > floor]
        noisy = self.counts(np.array([counts[key] for key in keys], np.int64), scale, purpose)
        threshold = self.threshold(scale, floor)
        return {key: count for key, count in zip(keys, noisy.tolist(), strict=True) if count >= threshold}

    def threshold(self, scale: float, floor: int) -> int:
        """Find a count that a key which one person lifts above the floor reaches within this query's δ.

        There are at most `sensitivity` such keys, each in at most `floor + sensitivity` rows. The discrete
        Gaussian reaches m no more often than the continuous one reaches m - 1 (Canonne and others 2020).
        """
        chance = self.delta / 2 / self._thresholds / self.sensitivity
        return floor + self.sensitivity + 1 + math.ceil(-scale * NormalDist().inv_cdf(chance))

    def choose(self, scores: Longs, scale: float, purpose: str) -> int:
        """Choose a high score by the exponential mechanism. Each row may move each score by at most 1."""
        metric, measure = metrics.linf_distance(T="i64"), measures.zero_concentrated_divergence()
        noisy_max = measurements.make_noisy_max(self._integers, metric, measure, scale)
        return int(self._release(noisy_max, scores, purpose))

    def _release(self, measurement: Any, values: Longs, purpose: str) -> Any:
        """Pay what OpenDP says that the measurement costs, and then make it."""
        cost = measurement.map(self.sensitivity)
        if not cost <= self.left:
            raise RuntimeError("the privacy budget is spent")
        self.spent[purpose] = self.spent.get(purpose, 0) + cost
        return measurement(values.tolist()) if len(values) else []
