"""Figures with 95 % confidence intervals."""

from dataclasses import dataclass

import numpy as np

from arfsynth.core.arrays import Array, Bools, Floats, Longs

Z = 1.959964


@dataclass(frozen=True)
class Estimate:
    """A figure, and its 95 % interval if it has one."""

    value: float
    interval: tuple[float, float] | None = None

    @property
    def low(self) -> float:
        return self.interval[0] if self.interval else self.value

    @property
    def high(self) -> float:
        return self.interval[1] if self.interval else self.value


def exceeds(found: Estimate, usual: Estimate) -> bool:
    """Whether one percentage is clearly above another, and either twice as large or five points larger."""
    return found.low > usual.high and found.value - usual.value > min(usual.value, 5)


def divergence_limit(count: int) -> float:
    """The points beyond chance from which two distributions differ. Small samples differ more anyway."""
    return float(10 + 200 / count**0.5)


def percent(hits: Bools) -> Estimate:
    """The percentage of hits, with Wilson's interval, which stays honest at 0 and 100."""
    n, share = len(hits), int(hits.sum()) / max(len(hits), 1)
    centre = (n * share + Z**2 / 2) / (n + Z**2)
    margin = Z * (n * share * (1 - share) + Z**2 / 4) ** 0.5 / (n + Z**2)
    return Estimate(100 * share, (100 * max(centre - margin, 0), 100 * min(centre + margin, 1)))


def auc(positives: Array, negatives: Array) -> Estimate:
    """The chance that a positive scores above a negative, with DeLong's interval."""
    above, below = midranks(np.sort(negatives), positives), midranks(np.sort(positives), negatives)
    value = float(above.mean())
    margin = Z * float(above.var() / len(above) + below.var() / len(below)) ** 0.5
    return Estimate(value, (max(value - margin, 0), min(value + margin, 1)))


def r_squared(truth: Array, guess: Array) -> Estimate:
    """The share of the variance explained, with the delta method's interval for a ratio of means."""
    errors, spread = (truth - guess) ** 2, (truth - truth.mean()) ** 2
    ratio = float(errors.mean() / spread.mean())
    margin = Z * float((errors - ratio * spread).std() / spread.mean()) / len(truth) ** 0.5
    return Estimate(1 - ratio, (1 - ratio - margin, min(1 - ratio + margin, 1)))


def median(values: Array) -> Estimate:
    """The median, between the order statistics that bracket it whatever the distribution."""
    margin = min(Z / 2 / len(values) ** 0.5, 0.5)
    value, low, high = np.quantile(values, [0.5, 0.5 - margin, 0.5 + margin]).tolist()
    return Estimate(value, (low, high))


def midranks(ordered: Array, values: Array) -> Floats:
    """For each value, the share of `ordered` that lies below it, counting ties as half."""
    twice = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, side="right")
    return twice / (2 * max(len(ordered), 1))


def count_people(codes: Longs, people: Longs | None, size: int = 0) -> Longs:
    """How many different people have each code. Without `people`, each row is one."""
    if people is not None:
        codes = np.unique(np.stack([codes, people]), axis=1)[0]
    return np.bincount(codes, minlength=size)
