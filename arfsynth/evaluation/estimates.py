"""Statistics: estimates with 95 % confidence intervals, and distances between distributions."""

import math
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from arfsynth.core.arrays import Array, Bools, Floats, Longs, plain
from arfsynth.core.errors import DataWarning
from arfsynth.model.people import people_in
from arfsynth.model.tables import in_memory

_Z = 1.959964
SURE = 2.576  # Standard errors, for 99 %, where any of several tests may be lucky on a small holdout.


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

    @property
    def error(self) -> float:
        """The standard error, if the interval is a normal one."""
        return (self.high - self.low) / (2 * _Z)


def around(value: float, error: float) -> Estimate:
    """Give a figure the normal interval of this standard error."""
    return Estimate(value, (value - _Z * error, value + _Z * error))


def exceeds(found: Estimate, usual: Estimate) -> bool:
    """Whether one percentage is significantly above another, and twice as large or five points larger."""
    return found.low > usual.high and found.value - usual.value > min(usual.value, 5)


def leaks(found: Estimate, usual: Estimate, share: float) -> bool:
    """Whether one percentage is significantly above another, by this share of the way to 100."""
    return found.low > usual.high and found.value - usual.value > share * (100 - usual.value)


def against(found: Estimate, what: str, usual: Estimate, baseline: str) -> str:
    """Set a percentage beside its baseline, in a sentence."""
    return f"{found.value:.1f} % of the {what}, against {usual.value:.1f} % of {baseline}."


def outnumbers(
    hits: int, rows: int, usual: float, usual_rows: float, alpha: float, enough: float = 1
) -> bool:
    """Whether `hits` among `rows` exceed the `usual` ones among `usual_rows`, by Fisher's test.

    Their share must also be twice as large, or larger by `enough`.
    """
    from scipy.stats import hypergeom

    if hits / rows - usual / usual_rows <= min(usual / usual_rows, enough):
        return False
    return bool(hypergeom.sf(hits - 1, rows + math.ceil(usual_rows), hits + math.ceil(usual), rows) < alpha)


def percent(hits: Bools, z: float = _Z) -> Estimate:
    """Estimate the percentage of hits, with Wilson's interval, which holds at 0 and 100 too."""
    n = len(hits)
    share = int(hits.sum()) / max(n, 1)
    centre = (n * share + z**2 / 2) / (n + z**2)
    margin = z * (n * share * (1 - share) + z**2 / 4) ** 0.5 / (n + z**2)
    return Estimate(100 * share, (100 * max(centre - margin, 0), 100 * min(centre + margin, 1)))


def auc(positives: Array, negatives: Array) -> Estimate:
    """Estimate the chance that a positive scores above a negative, with DeLong's interval."""
    above, below = midranks(np.sort(negatives), positives), midranks(np.sort(positives), negatives)
    found = around(float(above.mean()), float(above.var() / len(above) + below.var() / len(below)) ** 0.5)
    return Estimate(found.value, (max(found.low, 0), min(found.high, 1)))


def r_squared(truth: Array, guess: Array) -> Estimate:
    """Estimate R², with the delta method's interval for a ratio of means."""
    errors = (truth - guess) ** 2
    spread = (truth - truth.mean()) ** 2
    ratio = float(errors.mean() / spread.mean())
    margin = _Z * float((errors - ratio * spread).std() / spread.mean()) / len(truth) ** 0.5
    return Estimate(1 - ratio, (1 - ratio - margin, min(1 - ratio + margin, 1)))


def median(values: Array) -> Estimate:
    """Estimate the median, with a distribution-free interval between two order statistics."""
    margin = min(_Z / 2 / len(values) ** 0.5, 0.5)
    value, low, high = np.quantile(values, [0.5, 0.5 - margin, 0.5 + margin]).tolist()
    return Estimate(value, (low, high))


def midranks(ordered: Array, values: Array) -> Floats:
    """Find the share of the sorted array `ordered` that lies below each value, counting ties as half."""
    twice = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, side="right")
    return twice / (2 * max(len(ordered), 1))


def ranks_of(values: Floats, among: Floats | None = None) -> Floats:
    """Find the midranks of values among the finite ones of others, or their own. The rest get NaN."""
    among = values if among is None else among
    return np.where(np.isfinite(values), midranks(np.sort(among[np.isfinite(among)]), values), np.nan)


def identify_people(
    table: pa.Table, kinds: Mapping[str, str], k: int, units: Longs | None, searched: Collection[str] = ()
) -> Longs | None:
    """Number each row's person by its `units` and by identifiers of these `kinds`. None if rows are people.

    A row that is about several people counts for the one who has the most rows.
    """
    rows = in_memory("rows", {name: plain(table[name]) for name in table.column_names})
    known = 0 if units is None else len(np.unique(units))
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # They are the fit's to give.
        people = people_in(rows, kinds, k, known, searched) if len(table) else None
    if people is None:
        return units
    if units is not None:
        people = np.vstack([people.size + np.unique(units, return_inverse=True)[1], people])
    busiest = np.bincount(people.ravel())[people].argmax(axis=0)
    return np.array(people[busiest, np.arange(len(table))], np.int64)


def count_people(codes: Longs, people: Longs | None, size: int = 0) -> Longs:
    """Count the different people who have each code. Without `people` (rows,), each row is a person."""
    if people is not None:
        codes = np.unique(np.stack([codes, people]), axis=1)[0]
    return np.bincount(codes, minlength=size)


def total_variation(codes: Longs, first: Bools) -> float:
    """Compute the total variation distance, in percent, between the rows in `first` and the others."""
    return 50 * float(np.abs(_share_differences(codes, first)).sum())


def kolmogorov_smirnov(codes: Longs, first: Bools) -> float:
    """Compute the Kolmogorov–Smirnov distance, in percent, between the rows in `first` and the others."""
    return 100 * float(np.abs(_share_differences(codes, first).cumsum()).max())


def divergence_limit(count: int) -> float:
    """The excess over chance, in points, at which two samples of this size count as different."""
    return float(10 + 200 / count**0.5)


def _share_differences(codes: Longs, first: Bools) -> Floats:
    counts = np.bincount(2 * codes + first, minlength=2 * codes.max() + 2).reshape(-1, 2)
    return np.asarray(np.diff(counts / counts.sum(axis=0))[:, 0])
