"""Linear forecasts of a number in a history, from what its time adds for everybody and from the rows before.

Link trees see their context only in bins, and shrink what they learn. So the shocks that all units share,
and each unit's lasting level and slope, are worked out here, and the trees model what is left.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from arfsynth.columns.calendar import day_cells, means_by, seasonal_effects
from arfsynth.columns.scales import is_missing, pack
from arfsynth.columns.survey import units_in
from arfsynth.columns.times import local_ticks
from arfsynth.core.arrays import Array, Bools, Floats, Longs, is_dated, require, ticks_per_day
from arfsynth.model.arrays import Arrays, Hashes, hash_rows, numbers_of
from arfsynth.model.groups import Groups
from arfsynth.model.history import POSITION, History, RealRows, derived, lagged

_LONGEST_SEASON = 200
_SLOPE_PRIOR = 20  # In squared rows. A slope counts half once a unit has about six.
_LEAST_GAIN = 0.02  # Of the variance that the previous value and the running mean leave.
_OF_A_UNIT = (2, 3, 4)  # The terms of its level, and then that of its slope.
_MOST_OTHERS, _LEAST_T = 4, 3.0
_EXPLOSIVE, _DAMPED = 1.001, 0.9  # The largest root. That of an exact season is 1.
_SERIES_RUN = 4  # A series' trend joins the means of so many times k rows.


@dataclass(frozen=True)
class Shocks:
    """What a time adds to a column for everybody: a trend through `knots`, and its calendar's effects."""

    knots: Floats
    trend: Floats
    seasons: dict[str, Floats]
    zone: str = ""

    def __post_init__(self) -> None:
        parts = self.knots, self.trend, *self.seasons.values()
        require(self.knots.ndim == 1 and self.knots.shape == self.trend.shape != (0,), "shocks")
        require([np.isfinite(each).all() for each in parts], "shocks")

    def of_rows(self, known: Arrays, order: str) -> Floats:
        return self.at(known[order])

    def at(self, times: pa.Array) -> Floats:
        """Beyond the last knot the trend stays level."""
        shocks = np.nan_to_num(np.interp(numbers_of(times), self.knots, self.trend))
        if not self.seasons:
            return shocks
        day, hour = _day_and_hour(times, self.zone)
        cells = day_cells(day) | {"hour": hour}
        effects = (np.append(own, 0).take(cells[kind], mode="clip") for kind, own in self.seasons.items())
        return sum(effects, shocks)


@dataclass(frozen=True)
class PanelShocks:
    """The shocks of each series of a panel, by the hash of its `labels`, and those that all share."""

    labels: tuple[str, ...]
    hashes: Hashes
    shocks: tuple[Shocks, ...]
    shared: Shocks | None = None

    def __post_init__(self) -> None:
        require(self.hashes.shape == (len(self.shocks),), "shocks")

    def of_rows(self, known: Arrays, order: str) -> Floats:
        hashes = hash_rows([known[name] for name in self.labels], len(known[order]))
        added = np.zeros(len(hashes))
        for hash, own in zip(self.hashes, self.shocks, strict=True):
            added[hashes == hash] = own.at(known[order].filter(hashes == hash))
        return added + (self.shared.at(known[order]) if self.shared else 0)


AnyShocks: TypeAlias = Shocks | PanelShocks


def _of_each_series(real: RealRows, learn: Callable[[Bools], Shocks | None]) -> AnyShocks | None:
    """Learn shocks from all rows or, in a panel, from those of each series."""
    hashes = hash_rows([real.columns[name] for name in real.labels], len(real.units))
    found = {hash: shocks for hash in np.unique(hashes) if (shocks := learn(hashes == hash))}
    if real.labels and found:
        return PanelShocks(real.labels, np.array(list(found)), tuple(found.values()))
    return next(iter(found.values()), None)


@dataclass(frozen=True)
class Forecast:
    """Forecasts the column `name`, or with a `shift` the logarithm of it plus that.

    The forecast is the time's shock, and a regression on the unit's earlier *residuals* from the shocks.
    """

    name: str
    shift: float | None
    lags: tuple[int, ...]
    weights: Floats
    others: tuple[str, ...] = ()
    """The columns whose last residuals it reads too, as in a vector autoregression."""

    def __post_init__(self) -> None:
        require([0 < lag <= _LONGEST_SEASON + 1 for lag in self.lags], "forecast")
        require(self.weights.shape == (5 + len(self.lags) + len(self.others),), "forecast")
        require(np.isfinite([*self.weights, self.shift or 0]), "forecast")

    @property
    def history(self) -> History:
        """The summaries that it reads."""
        residual, moment = derived("residual", self.name), derived("moment", self.name)
        return History(previous=(residual,), mean=(residual, moment), lags={residual: self.lags})

    def scaled(self, values: pa.Array) -> Floats:
        numbers = numbers_of(values)
        return numbers if self.shift is None else np.log((numbers + self.shift).clip(1e-300))

    def residuals(self, known: Arrays) -> Arrays:
        """Compute each row's residual, and its product with the row's position."""
        residuals = self.scaled(known[self.name]) - self._read(known, derived("shock", self.name), 0)
        terms = {"residual": residuals, "moment": residuals * known[POSITION].to_numpy()}
        return {derived(kind, self.name): pack(own, np.isnan(own)) for kind, own in terms.items()}

    def terms(self, known: Arrays) -> Floats:
        """Compute (terms, rows): 1, the last residual, the level, the slope, the `lags` and `others`."""
        residual, count = derived("residual", self.name), known[POSITION].to_numpy().astype(np.float64)
        level = self._read(known, derived("mean", residual), 0)
        moment = self._read(known, derived("mean", derived("moment", self.name)), 0)
        covariance = moment - level * (count - 1) / 2
        rise = covariance * count / (count * (count**2 - 1) / 12 + _SLOPE_PRIOR) * (count + 1) / 2
        names = [_last_residual(self.name), *(lagged(residual, lag) for lag in self.lags)]
        last, *earlier = (self._read(known, name, level) for name in names)
        others = (self._read(known, _last_residual(name), 0) for name in self.others)
        return np.array([np.ones(len(count)), last, level, level / (count + 1), rise, *earlier, *others])

    def with_others(self, names: Iterable[str], known: Arrays) -> "Forecast":
        """Add the columns that clearly foretell this one. Else two that move together drift apart."""
        target = numbers_of(known[derived("residual", self.name)])
        rows = ~np.isnan(target) & (known[POSITION].to_numpy() > 0)
        names = [name for name in names if name != self.name]
        own = self.terms(known)[:, rows].T * (self.weights != 0)  # Unused terms stay so.
        both = np.column_stack([target, *(self._read(known, _last_residual(n), 0) for n in names)])[rows]
        rest = both - own @ np.linalg.lstsq(own, both, rcond=1e-7)[0]
        t = np.abs(rest[:, 0] @ rest[:, 1:]) / np.sqrt(rest[:, 0] ** 2 @ rest[:, 1:] ** 2).clip(1e-300)
        chosen = [n for n in np.argsort(-t)[:_MOST_OTHERS] if t[n] > _LEAST_T]
        weights = np.linalg.lstsq(np.hstack([own, both[:, 1:][:, chosen]]), both[:, 0], rcond=1e-7)[0]
        return replace(self, weights=weights, others=tuple(names[n] for n in chosen))

    def stationary(self) -> "Forecast":
        """Damp an autoregression whose roots would make a draw explode, as one sharp rise can suggest."""
        places, lags = [1, *range(5, 5 + len(self.lags))], np.array([1, *self.lags])
        polynomial = np.bincount([0, *lags], [1, *-self.weights[places]])
        if (root := np.abs(np.roots(polynomial)).max()) < _EXPLOSIVE:
            return self
        weights = self.weights.copy()
        weights[places] *= (_DAMPED / root) ** lags
        return replace(self, weights=weights)

    def values(self, known: Arrays) -> pa.Array:
        """Forecast the column, in its own unit. Single precision hides how processors differ."""
        scaled = self.weights @ self.terms(known) + self._read(known, derived("shock", self.name), 0)
        numbers = scaled if self.shift is None else np.exp(scaled.clip(max=80)) - self.shift
        return pa.array(numbers.clip(-1e38, 1e38).astype(np.float32).astype(np.float64))

    def _read(self, known: Arrays, name: str, default: Floats | float) -> Floats:
        numbers = numbers_of(known[name]) if name in known else np.full(len(known[POSITION]), np.nan)
        return np.where(np.isnan(numbers), default, numbers)


def learn_forecast(name: str, real: RealRows, zone: str) -> tuple[Forecast, AnyShocks | None] | None:
    """Fit a forecast to real rows. None if it says little more than the previous value and the mean do."""
    known, groups, times = real.columns, real.groups, real.columns[str(real.order)]
    numbers = numbers_of(known[name])
    is_known = ~np.isnan(numbers) & ~np.isnan(numbers_of(times))
    rows = is_known & (groups.position > 0)
    fewest = _SERIES_RUN * real.k if real.is_series else 10 * real.k + 20
    if rows.sum() < fewest or not np.ptp(numbers[rows]):
        return None
    blank = Forecast(name, _shift(numbers, groups, rows), (), np.zeros(5))
    scaled = blank.scaled(known[name])

    def learn(of_series: Bools) -> Shocks | None:
        if np.count_nonzero(own := of_series & is_known) < real.k:
            return None
        return _learn_shocks(scaled[own], times.filter(own), zone, real.units[own], real)

    if isinstance(shocks := _of_each_series(real, learn), PanelShocks):
        shocks = _with_shared(shocks, scaled, is_known, real)
    shock = shocks.of_rows(known, str(real.order)) if shocks else np.zeros(len(scaled))

    def fit(lags: tuple[int, ...], shock: Floats, unused: Sequence[int]) -> tuple[Forecast, Floats]:
        forecast = replace(blank, lags=lags, weights=np.zeros(len(lags) + 5))
        terms = np.setdiff1d(range(len(forecast.weights)), unused)
        own = known | {derived("shock", name): pa.array(shock)}
        own |= forecast.history.recall(forecast.residuals(own), groups)
        design, target = forecast.terms(own)[terms][:, rows].T, (scaled - shock)[rows]
        forecast.weights[terms] = np.linalg.lstsq(design, target, rcond=1e-7)[0]
        errors = np.zeros(len(rows))
        errors[rows] = target - design @ forecast.weights[terms]
        return forecast, errors

    # A series has no level or slope beside its trend. Fitted to one run, their weights make a draw explode.
    unused = _OF_A_UNIT if real.is_series else ()
    forecast, errors = fit((2,), shock, unused)
    if season := _season(errors, groups):
        forecast, errors = fit((2, season, season + 1), shock, unused)
    if real.is_series or isinstance(shocks, PanelShocks):  # A series' trend joins its pieces.
        return forecast, shocks
    plain = fit((), 0 * shock, _OF_A_UNIT[-1:])[1]
    chance = 2 * (len(forecast.weights) + (len(shocks.knots) if shocks else 0)) / rows.sum()
    is_better = errors @ errors < (1 - _LEAST_GAIN - chance) * (plain @ plain)
    return (forecast, shocks) if is_better else None


def learn_absence(name: str, real: RealRows) -> AnyShocks | None:
    """Mark a series' long stretches without a value by 1, and the rest by -1, or by 0 if it has gaps too."""
    values, times = real.columns[name], real.columns[str(real.order)]
    return _of_each_series(real, lambda rows: _absence(values.filter(rows), times.filter(rows), real.k))


def _absence(values: pa.Array, times: pa.Array, k: int) -> Shocks | None:
    missing = is_missing(values)
    runs = Groups.of_sorted(missing)
    is_long = missing & (runs.sizes >= _SERIES_RUN * k)[runs.unit]
    between = np.bincount(Groups.of_sorted(is_long).unit[~missing])
    if not (is_long.any() and between.any()) or between[between > 0].min() < k:  # That would date a few rows.
        return None
    marks = np.where(is_long, 1.0, -float(np.count_nonzero(missing[~is_long]) < k))
    ends = np.add.outer(np.flatnonzero(np.diff(marks)), np.arange(2)).ravel()
    return Shocks(numbers_of(times)[ends], marks[ends], {})


def _last_residual(name: str) -> str:
    return derived("previous", derived("residual", name))


def _shift(numbers: Floats, groups: Groups, rows: Bools) -> float | None:
    """Choose logarithms if changes grow with the level. Returns what makes every number positive then."""
    if np.nanmin(numbers) < 0:
        return None
    usual = np.nanmedian(numbers[numbers > 0])
    shift = 0.0 if np.nanmin(numbers) > 0 else float(10 ** np.floor(np.log10(usual / 10)))
    logs = np.log(numbers + shift)
    steps = [np.nanmean(np.abs(np.diff(each, prepend=0))[rows]) + 1e-300 for each in (numbers, logs)]
    return shift if np.log(steps[1]) + logs[rows].mean() < np.log(steps[0]) else None


def _learn_shocks(values: Floats, times: pa.Array, zone: str, units: Array, real: RealRows) -> Shocks | None:
    """Separate what times add from the units' own levels. Each knot is a mean over at least k units."""
    units, k = np.unique(units, return_inverse=True)[1].astype(np.int32), real.k

    def less_levels(shock: Floats | float) -> Floats:
        return values if real.is_series else values - means_by(units, values - shock)[0][units]

    effects = {}
    if is_dated(times.type):
        effects = seasonal_effects(*_day_and_hour(times, zone), less_levels(0), units, k)
    shocks = Shocks(np.zeros(1), np.zeros(1), effects, zone)
    seasons, moments = shocks.at(times), numbers_of(times)
    period = np.unique(moments, return_inverse=True)[1]
    units_before = np.cumsum(counts := units_in(period, units)) - counts
    errors = less_levels(seasons) - seasons
    shocks = replace(shocks, trend=np.full(1, errors.mean())) if real.labels else shocks  # Its own level.
    options = [(errors - errors.mean(), shocks if effects or real.labels else None)]
    for size in [_SERIES_RUN * k] if real.is_series else k * 4 ** np.arange(8):
        run = np.unique(units_before // size, return_inverse=True)[1][period]
        trend, is_kept = np.zeros(len(values)), units_in(run, units) >= k
        for _ in range(0 if is_kept.sum() < 2 else 1 if real.is_series else 4):
            means = means_by(run, moments, less_levels(seasons + trend) - seasons)
            shocks = Shocks(means[0][is_kept], means[1][is_kept], effects, zone)
            trend = np.interp(moments, shocks.knots, shocks.trend)
            options.append((less_levels(seasons + trend) - seasons - trend, shocks))
    if real.is_series and len(shocks.knots) > 1:  # Level ends would flatten a growth that goes on.
        shocks = replace(shocks, knots=_extended(shocks.knots), trend=_extended(shocks.trend))
        options.append((values - shocks.at(times), shocks))
    noise = min(np.mean(errors**2) for errors, _ in options)
    costs = [errors @ errors + 4 * noise * len(own.knots if own else ()) for errors, own in options]
    return options[np.argmin(costs)][1]


def _with_shared(own: PanelShocks, values: Floats, rows: Bools, real: RealRows) -> PanelShocks:
    """Add what a time brings for k series or more, beyond their own trends. It ends with the real times."""
    times, rest = real.columns[str(real.order)], values - own.of_rows(real.columns, str(real.order))
    series = hash_rows([real.columns[name] for name in real.labels], len(rows))
    shared = _learn_shocks(
        rest[rows], times.filter(rows), "", series[rows], replace(real, is_series=False, labels=())
    )
    if not shared or len(shared.knots) < 2:
        return own
    return replace(own, shared=Shocks(_extended(shared.knots), np.pad(shared.trend, 1), {}))


def _extended(points: Floats) -> Floats:
    """Add a point at each end, half a step further along."""
    return np.concatenate([1.5 * points[:1] - points[1] / 2, points, 1.5 * points[-1:] - points[-2] / 2])


def _season(errors: Floats, groups: Groups) -> int:
    """Find the lag from 3 on at which a forecast's errors repeat most, or 0 if at none beyond chance."""
    lags = np.arange(3, min(groups.sizes.max() // 3, _LONGEST_SEASON) + 1)
    sums = np.array([(errors[lag:] * (groups.position[lag:] >= lag)) @ errors[:-lag] for lag in lags])
    least = max(4 / np.sqrt(len(errors)), 0.1) * (errors @ errors)
    return int(lags[sums.argmax()]) if len(lags) and sums.max() > least else 0


def _day_and_hour(times: pa.Array, zone: str) -> tuple[Longs, Longs]:
    day, rest = np.divmod(local_ticks(times, zone)[0], ticks_per_day(times.type))
    return day, rest * 24 // ticks_per_day(times.type)
