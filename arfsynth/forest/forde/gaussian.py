"""Gaussian leaves, as in the paper: a truncated Gaussian for a number, and smoothed counts for the rest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from arfsynth.columns.bins import Binned, Bins
from arfsynth.columns.scales import distance
from arfsynth.core.arrays import Array, Codes, Floats, Ints, Longs, require, require_range
from arfsynth.core.kernels import kernel, subroutine
from arfsynth.core.streams import branch
from arfsynth.forest.forde import kernel as independent
from arfsynth.forest.forde.evidence import FIRST_REGION, POINT, Region
from arfsynth.forest.forde.family import Fitting
from arfsynth.forest.forde.kernel import Histograms, KernelLeaves, KernelPosterior
from arfsynth.forest.forde.leaves import Axis, Drawn, Leaves, Observed, Partition, Space, Training

WIDEST = 6.0
"""The cap on σ, in standard deviations of the data. Data flatter than any Gaussian would send it to ∞."""
_FARTHEST = 25.0  # The cap on μ's distance from the data, in σ. Further out the mass would underflow.
_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
_TINY = 5e-324
_NARROW_TICK = 1e-4  # In σ. Below it, a difference of two masses is less exact than the density.


@kernel
def fit_truncated(means: Floats, deviations: Floats, lows: Floats, highs: Floats) -> None:
    """Replace each mean and positive deviation by the maximum-likelihood μ and σ. All are (leaves,)."""
    for index in range(len(means)):
        mean = means[index]
        deviation = deviations[index]
        if deviation > 0:
            linear, precision = _maximise((lows[index] - mean) / deviation, (highs[index] - mean) / deviation)
            means[index] = mean + deviation * linear / precision
            deviations[index] = deviation / math.sqrt(precision)


@subroutine
def _maximise(low: float, high: float) -> tuple[float, float]:
    """Fit exp(linear·x − precision·x²/2) on [low, high] to data of mean 0 and variance 1, by Newton.

    In these natural parameters the log-likelihood is concave.
    """
    linear, precision = 0.0, 1.0
    best, m1, m2, m3, m4 = _likelihood_and_moments(linear, precision, low, high)
    for _ in range(50):
        variance, covariance, of_squares = m2 - m1 * m1, m3 - m1 * m2, m4 - m2 * m2
        towards = 2 * (variance * (m2 - 1) - covariance * m1) / (variance * of_squares - covariance**2)
        d_precision = max(towards, WIDEST**-2 - precision)
        d_linear = (covariance * d_precision / 2 - m1) / variance
        if not abs(d_linear) + abs(d_precision) > 1e-7:
            break
        for _ in range(20):
            trial = _likelihood_and_moments(linear + d_linear, precision + d_precision, low, high)
            if trial[0] > best:
                break
            d_linear, d_precision = d_linear / 2, d_precision / 2
        else:
            break
        linear, precision = linear + d_linear, precision + d_precision
        best, m1, m2, m3, m4 = trial
    return linear, precision


@subroutine
def _likelihood_and_moments(
    linear: float, precision: float, low: float, high: float
) -> tuple[float, float, float, float, float]:
    mu = linear / precision
    sigma = precision**-0.5
    low, high = max(low, -1e3), min(high, 1e3)
    a, b = (low - mu) / sigma, (high - mu) / sigma
    sign = math.copysign(2**-0.5, a + b)  # Work in the tail where erfc is exact.
    mass = abs(math.erfc(a * sign) - math.erfc(b * sign)) / 2
    if not (mass > 0 and abs(mu) < _FARTHEST * sigma):
        return -math.inf, 0.0, 0.0, 0.0, 0.0
    at_low = sigma * math.exp(-a * a / 2) / (math.sqrt(2 * math.pi) * mass)
    at_high = sigma * math.exp(-b * b / 2) / (math.sqrt(2 * math.pi) * mass)
    m1 = mu + at_low - at_high
    m2 = sigma**2 + mu * m1 + low * at_low - high * at_high
    m3 = 2 * sigma**2 * m1 + mu * m2 + low**2 * at_low - high**2 * at_high
    m4 = 3 * sigma**2 * m2 + mu * m3 + low**3 * at_low - high**3 * at_high
    return -precision * (1 + mu * mu) / 2 - math.log(sigma * mass), m1, m2, m3, m4


def normal_mass(low: Floats, high: Floats) -> Floats:
    """Compute the standard normal's mass on each interval, exactly in either tail."""
    from scipy.special import ndtr

    sign = np.where(low + high > 0, -1.0, 1.0)
    return np.asarray(np.abs(ndtr(sign * high) - ndtr(sign * low)))


def draw_normal(low: Floats, high: Floats, rng: np.random.Generator) -> Floats:
    """Draw from a standard normal truncated to each interval."""
    from scipy.special import ndtr, ndtri

    sign = np.where(low + high > 0, -1.0, 1.0)
    start, stop = ndtr(sign * low), ndtr(sign * high)
    return np.asarray((sign * ndtri(start + rng.random(len(low)) * (stop - start))).clip(low, high))


class LeafAxis(Axis):
    """An axis on which each leaf has a Gaussian."""

    def bounds(self, histograms: Histograms, column: int, leaves: Array) -> tuple[Floats, Floats]:
        """Find the ends of each leaf's interval. On a grid each position reaches half a tick either way."""
        bins = self.bins
        finite = np.flatnonzero(self.bins.finite)
        first = histograms.first_code[leaves, column].clip(finite[0], finite[-1])
        last = histograms.last_code[leaves, column].clip(first, finite[-1])
        reach = bins.gridded / 2
        return self.of(bins.low)[first - 1] - reach, self.of(bins.high)[last - 1] + reach

    @property
    def least_deviation(self) -> float:
        """The σ that stands for zero variance. It keeps densities finite, and draws exact."""
        return 0.02 if self.bins.gridded else max(1e-9 * distance(*self.bins.extent)[0], _TINY)


def numeric_columns(columns: Sequence[Bins]) -> list[int]:
    """List the columns that get a Gaussian. On two values it could say no more than their counts."""
    return [
        column
        for column, bins in enumerate(columns)
        if bins.ordered and (len(bins.span_rows) or np.isfinite(bins.atoms).sum() > 2)
    ]


@dataclass(frozen=True)
class GaussianLeaves(Leaves):
    """The Gaussians stand for the rows that `counts` leaves out: the finite values of numeric columns."""

    counts: KernelLeaves
    rows: Ints  # (numeric columns, leaves)
    means: Floats  # Like `rows`.
    deviations: Floats  # Like `rows`.

    def check(self, space: Space) -> None:
        numeric = numeric_columns(space.bins)
        left_out = self.counts.rows_left_out(space).T
        require_range(self.rows, (len(numeric), len(space.forest.leaf_rows)), 0, 2**31, "Gaussians")
        require(left_out[numeric] == self.rows, "rows")
        require(np.delete(left_out, numeric, axis=0) == 0, "rows")
        require_range(self.means, self.rows.shape, -1.7e308, 1.7e308, "means")
        require_range(self.deviations, self.rows.shape, _TINY, 1.7e308, "deviations")
        leaves = np.arange(self.rows.shape[1])
        for index, column in enumerate(numeric):
            require(self.deviations[index] >= LeafAxis(space.bins[column]).least_deviation, "deviations")
            require(np.isfinite(self.standardised(space, index, column, leaves)), "Gaussians")

    def histograms(self, space: Space) -> Histograms:
        return self.counts.histograms(space)

    def draw(self, space: Space, leaves: Ints, rng: np.random.Generator) -> Drawn:
        codes = self.counts.draw(space, leaves, rng).codes
        positions = {}
        for index, column in enumerate(numeric_columns(space.bins)):
            axis = LeafAxis(space.bins[column])
            gaussian = codes[column] == independent.ELSEWHERE
            mean, deviation, low, high = self.standardised(space, index, column, leaves[gaussian])
            offset = draw_normal(low, high, rng) * np.where(deviation > axis.least_deviation, deviation, 0)
            drawn = axis.position(mean + offset)
            codes[column, gaussian] = axis.bins.code_of(drawn)
            positions[column] = axis.bins.draw(codes[column], rng)
            positions[column][gaussian] = drawn
        return Drawn(codes, positions)

    def log_terms(self, space: Space, leaves: Ints, rows: Observed, order: Array) -> Floats:
        terms = self.counts.log_terms(space, leaves, rows, order)
        for index, column in enumerate(numeric_columns(space.bins)):
            gaussian = self.log_gaussian(space, index, column, leaves, rows.columns[column].take(order))
            terms[column] = np.logaddexp(terms[column], gaussian)
        return terms

    def log_gaussian(self, space: Space, index: int, column: int, leaves: Ints, binned: Binned) -> Floats:
        """Compute the Gaussian's part of each cell's term. `index` counts among the numeric columns."""
        axis = LeafAxis(space.bins[column])
        starts = np.diff(leaves, prepend=-1) > 0
        distinct = leaves[starts]
        which = np.cumsum(starts) - 1
        mean, deviation, low, high = self.standardised(space, index, column, distinct)
        with np.errstate(all="ignore"):  # What is NaN here has no share, or is off the line.
            score = (axis.of(binned.positions) - mean[which]) / deviation[which]
            term = _log_per_tick(score, deviation[which], axis.bins.gridded)
            term += np.log(self.share(space, index, column, distinct) / normal_mass(low, high))[which]
            term += binned.log_per_tick - binned.log_in_bin
            return np.where(term < np.inf, term, -np.inf)

    def share(self, space: Space, index: int, column: int, leaves: Array) -> Floats:
        """Compute the probability that a cell of each leaf comes from its Gaussian."""
        total = space.forest.leaf_rows[leaves] + self.counts.smoothing[column]
        return np.asarray(self.rows[index, leaves] / total)

    def standardised(self, space: Space, index: int, column: int, leaves: Array) -> tuple[Floats, ...]:
        """Get each leaf's μ and σ, and its bounds in σ from μ."""
        mean = self.means[index, leaves]
        deviation = self.deviations[index, leaves]
        low, high = LeafAxis(space.bins[column]).bounds(self.histograms(space), column, leaves)
        return mean, deviation, (low - mean) / deviation, (high - mean) / deviation


def _log_per_tick(score: Floats, deviation: Floats, gridded: bool) -> Floats:
    log_density = -(score**2) / 2 - np.log(deviation) - _LOG_ROOT_TWO_PI
    if gridded:
        wide = deviation < 1 / _NARROW_TICK
        half = 0.5 / deviation[wide]
        log_density[wide] = np.log(normal_mass(score[wide] - half, score[wide] + half))
    return np.asarray(log_density)


def fit_gaussian(fitting: Fitting, partition: Partition, seed: np.random.SeedSequence) -> GaussianLeaves:
    """Count each leaf's categories, and fit its numbers by maximum likelihood."""
    training, settings, plan, executor, progress = fitting
    tasks = ((tree, branch(seed, index)) for index, tree in enumerate(independent.trees_of(partition)))
    fitted = executor.map(_fit_gaussians, tasks, training, settings.smoothing)
    parts = list(progress.track(fitted, "FORDE", plan.trees))
    arrays = (np.hstack([getattr(part, name) for part in parts]) for name in ("rows", "means", "deviations"))
    return GaussianLeaves(independent.join_counts([part.counts for part in parts]), *arrays)


def _fit_gaussians(
    task: tuple[independent.Tree, np.random.SeedSequence], training: Training, smoothing: float
) -> GaussianLeaves:
    tree = task[0]
    rng = np.random.default_rng(task[1])
    numeric = numeric_columns(training.bins)
    count = len(tree.forest.leaf_rows)
    counts = independent.count_codes(tree, training, smoothing, numeric)
    histograms = counts.histograms(Space(tree.forest, training.bins, training.modelled))
    rows, (means, deviations) = np.zeros((len(numeric), count), np.int32), np.zeros((2, len(numeric), count))
    for index, column in enumerate(numeric):
        axis = LeafAxis(training.bins[column])
        codes = training.codes[column].take(tree.members)
        finite = axis.bins.finite[codes]
        leaves = tree.leaves[finite]
        codes = codes[finite]
        rows[index] = np.bincount(leaves, minlength=count)
        # Exact moments would give a value away wherever the leaf's others are few, or known, like zeros.
        real = training.positions[column][tree.members[finite]]
        points = axis.of(axis.bins.draw(codes, rng) if axis.bins.protected else real)
        means[index], deviations[index] = _moments(points, leaves, rows[index])
        fit_truncated(means[index], deviations[index], *axis.bounds(histograms, column, np.arange(count)))
        deviations[index] = deviations[index].clip(axis.least_deviation, 1.7e308)
    return GaussianLeaves(counts, rows, means.clip(-1.7e308, 1.7e308), deviations)


def _moments(points: Floats, leaves: Ints, rows: Array) -> tuple[Floats, Floats]:
    """Compute each leaf's mean and standard deviation: exact for equal points, and safe from overflow."""
    origin, reach = np.zeros((2, len(rows)))
    origin[leaves] = points
    np.maximum.at(reach, leaves, np.abs(points - origin[leaves]))
    scaled = (points - origin[leaves]) / np.where(reach > 0, reach, 1)[leaves]
    mean = np.bincount(leaves, scaled, len(rows)) / rows.clip(1)
    variance = np.bincount(leaves, (scaled - mean[leaves]) ** 2, len(rows)) / rows.clip(1)
    return origin + reach * mean, reach * np.sqrt(variance)


class GaussianPosterior(KernelPosterior):
    _leaves: GaussianLeaves

    @staticmethod
    def positional_columns(space: Space) -> list[int]:
        return numeric_columns(space.bins)

    @cached_property
    def _numeric(self) -> list[int]:
        return numeric_columns(self._space.bins)

    def _log_fixed(self, column: int, queries: Longs, leaves: Ints) -> Floats:
        term = super()._log_fixed(column, queries, leaves)
        if column not in self._numeric:
            return term
        binned = self._evidence.binned[column].take(queries)
        index = self._numeric.index(column)
        return np.logaddexp(term, self._leaves.log_gaussian(self._space, index, column, leaves, binned))

    def _masses(self, column: int, leaves: Ints, cells: Ints) -> Floats:
        masses = super()._masses(column, leaves, cells)
        for region, rows in self._gaussian_regions(column, cells):
            for _, _, mass in self._intervals(column, leaves[rows], region):
                masses[rows] += mass
        return masses

    def _draw_confined(self, column: int, rows: Longs, leaves: Ints, cells: Ints, drawn: Drawn) -> None:
        masses, drawn.codes[column, rows] = self._confine(column, leaves[rows], cells[rows], draw=True)
        for region, among in self._gaussian_regions(column, cells[rows]):
            inside = rows[among]
            drawn.codes[column, inside], drawn.positions[column][inside] = self._draw_number(
                column, leaves[inside], region, masses[among], drawn.codes[column, inside]
            )

    def _gaussian_regions(self, column: int, cells: Ints) -> Iterator[tuple[Region, Longs]]:
        """Yield each region among these cells with its rows, if the column has Gaussians."""
        for cell in np.unique(cells) if column in self._numeric else ():
            yield self._evidence.regions[cell - FIRST_REGION], np.flatnonzero(cells == cell)

    def _intervals(self, column: int, leaves: Ints, region: Region) -> Iterator[tuple[Array, Array, Floats]]:
        """Yield the ends of each of a region's intervals, and each leaf's Gaussian mass there."""
        bins = self._space.bins[column]
        index = self._numeric.index(column)
        axis = LeafAxis(bins)
        finite = region & Region(bins, False, *bins.extent)
        mean, deviation, low, high = self._leaves.standardised(self._space, index, column, leaves)
        share = self._leaves.share(self._space, index, column, leaves)
        spreads = deviation > axis.least_deviation
        centre = axis.position(mean)
        whole = normal_mass(low, high).clip(1e-300)  # None at all in a leaf of missing cells.
        for first, last in zip(finite.low[:, None], finite.high[:, None], strict=True):
            margin = 0.5 if bins.gridded else (first == last) * POINT * bins.width(*bins.extent) / 2
            start = ((axis.of(first) - margin - mean) / deviation).clip(low, high)
            stop = ((axis.of(last) + margin - mean) / deviation).clip(low, high)
            inside = np.where(spreads, normal_mass(start, stop) / whole, (first <= centre) & (centre <= last))
            yield first, last, share * inside

    def _draw_number(
        self, column: int, leaves: Ints, region: Region, total: Floats, codes: Codes
    ) -> tuple[Codes, Array]:
        """Choose between the histogram, whose mass and draw are given, and the Gaussian in each interval."""
        axis = LeafAxis(region.bins)
        rng = self._rng
        gaussian = np.zeros(len(leaves), bool)
        first, last = np.zeros((2, len(leaves)), region.low.dtype)
        for low_end, high_end, mass in self._intervals(column, leaves, region):
            total = total + mass
            taken = rng.random(len(leaves)) * total < mass
            first[taken], last[taken], gaussian[taken] = low_end, high_end, True
        positions = region.draw(np.where(gaussian, 0, codes), rng)
        first = first[gaussian]
        last = last[gaussian]
        index = self._numeric.index(column)
        mean, deviation, low, high = self._leaves.standardised(self._space, index, column, leaves[gaussian])
        start = ((axis.of(first) - region.bins.gridded / 2 - mean) / deviation).clip(low, high)
        stop = ((axis.of(last) + region.bins.gridded / 2 - mean) / deviation).clip(low, high)
        offset = draw_normal(start, stop, rng) * np.where(deviation > axis.least_deviation, deviation, 0)
        positions[gaussian] = axis.position(mean + offset).clip(first, last)
        codes[gaussian] = region.bins.code_of(positions[gaussian])
        return codes, positions


FAMILY = replace(
    independent.FAMILY,
    leaves=GaussianLeaves,
    fit=fit_gaussian,
    posterior=GaussianPosterior,
    needs_positions=True,
)
