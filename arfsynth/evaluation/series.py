"""Compare series: their lags, and whether one is a copy of the other.

A synthetic series has the real days, and follows the real trend. So its rows lie close to real ones, and
only its surprises from day to day must be its own.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from arfsynth.columns.scales import to_floats
from arfsynth.core.arrays import Floats
from arfsynth.evaluation.estimates import Estimate, around, percent, ranks_of
from arfsynth.evaluation.findings import Answer
from arfsynth.evaluation.samples import SampledTable, Samples
from arfsynth.model.arrays import is_number, plain_columns
from arfsynth.model.series import DATE, joined_date, series_in
from arfsynth.model.structure import Structure

CAUTION = "Its rows count as days, not as people. Whoever a whole series is about is not hidden."

_MOST_ROWS, _MOST_COLUMNS = 2_000_000, 16
_LEAST_GAP = 0.1  # Between autocorrelations, to be worth a flag.
_LAGS = (1, 2, 3, 7, 12, 24)  # With a week, a year of months and a day of hours.
_FEWEST_ROWS = 100
_COPIED = 0.9  # A correlation of surprises.
_FIXED = 0.95  # A column in which so many rows equal the real day's follows from the day.


def lags(samples: Samples, structure: Structure) -> Iterator[Answer]:
    """Compare repeats of the order, and autocorrelations at 1, 2 and the real series' highest peaks."""
    if not (series := _read(samples, structure)):
        return
    real, synthetic = (percent(np.diff(own[DATE], prepend=np.nan) == 0) for own in series)
    yield Answer("Rows that repeat the time before, %", real, synthetic, 2)
    for name in series[0].columns.drop(DATE):
        found = [autocorrelations(own[name].groupby(level=0).rank(pct=True).to_numpy()) for own in series]
        usual = found[0][: min(map(len, found))]
        inner = usual[3:-1]
        peaks = 3 + np.flatnonzero((inner > usual[2:-2]) & (inner > usual[4:]) & (inner > 0.2))
        longer = peaks[peaks > 4 * peaks[0]] if len(peaks) else peaks
        chosen = {1, 2, *(int(own[usual[own].argmax()]) for own in (peaks, longer) if len(own))}
        for lag in sorted(lag for lag in chosen if lag < len(usual)):
            real, synthetic = (_at_lag(own, lag) for own in found)
            yield Answer(f"Autocorrelation of {name} at lag {lag:,}", real, synthetic, _LEAST_GAP)


def autocorrelations(values: Floats) -> Floats:
    """Compute the autocorrelation of a series' ranks at each lag below a quarter of its length."""
    ranks = np.nan_to_num(ranks_of(values) - 0.5)
    sums = np.fft.irfft(np.abs(np.fft.rfft(ranks, 2 * len(ranks))) ** 2)[: len(ranks) // 4]
    return np.asarray(sums / max(float(ranks @ ranks), 1e-12))


def _at_lag(correlations: Floats, lag: int) -> Estimate:
    """Give an autocorrelation Bartlett's standard error, shrunk as that of a correlation is near 1."""
    value, earlier = float(correlations[lag]), correlations[1:lag]
    return around(
        value, float((1 - value**2) * np.sqrt((1 + 2 * earlier @ earlier) / (4 * len(correlations))))
    )


def flag_copy(samples: Samples, structure: Structure) -> dict[str, str]:
    """Flag a column whose surprises are the real ones, at any shift in time and in any unit."""
    series = _read(samples, structure)
    for name in series[0].columns.drop(DATE) if series and min(map(len, series)) >= _FEWEST_ROWS else ():
        real, synthetic = (_surprises(own, name, samples.real.k[name]) for own in series)
        size = len(real) + len(synthetic)
        sums = np.fft.irfft(np.fft.rfft(real, size) * np.fft.rfft(synthetic, size).conj(), size)
        if sums.max() > _COPIED * min(map(len, (real, synthetic))):
            return {"near_copies": f"The series of {name} repeats the real one's ups and downs."}
    return {}


def _surprises(rows: pd.DataFrame, name: str, k: int) -> Floats:
    """Standardise the ranks of what earlier rows do not foretell, and k series of a panel do not share.

    They are 0 for a column that mostly stands still, or that repeats a pattern.
    """
    own = rows[name].groupby(level=0)
    values = ((rows[name] - own.transform("mean")) / own.transform("std")).fillna(0).to_numpy()
    if np.mean(np.diff(values) == 0) > 0.5 or len(np.unique(np.diff(values).round(9))) < len(values) ** 0.5:
        return np.zeros(len(values))
    design = np.column_stack([np.pad(values, (lag, 0))[:-lag] for lag in _LAGS])
    ranks = pd.Series(ranks_of(values - design @ np.linalg.lstsq(design, values)[0]) - 0.5)
    at_a_time = ranks.groupby(rows[DATE].to_numpy())
    ranks -= at_a_time.transform("mean").where(at_a_time.transform("size") >= k, 0)
    return np.asarray(ranks / max(ranks.std(), 0.05))


def copies_by_chance(samples: Samples, structure: Structure) -> Estimate:
    """Estimate the percentage of rows that equal a real day's by chance, from the real days nearby."""
    if not (key := _key(samples, structure)):
        return Estimate(0)
    tables = samples.real.sample, samples.synthetic.sample
    real, synthetic = (table.to_pandas().groupby(key).first().filter(samples.names) for table in tables)
    real, synthetic = real.align(synthetic, "inner", axis=0)

    def agreement(lag: int) -> pd.DataFrame:
        return (real.shift(lag) == synthetic) | (real.shift(lag).isna() & synthetic.isna())

    free = real.columns[agreement(0).mean() < _FIXED]
    shares = [percent(agreement(lag)[free].all(axis=1).to_numpy()) for lag in _LAGS if len(free)]
    return max(shares, key=lambda share: share.value, default=Estimate(0))


def _key(samples: Samples, structure: Structure) -> list[str]:
    """Name the labels and then the time. Empty unless the table is a series, and both sides have those."""
    key = [*structure.labels, *(structure.date_parts or [str(structure.order)])]
    return key if structure.is_series and set(key) <= set(samples.real.sample.column_names) else []


def _read(samples: Samples, structure: Structure) -> list[pd.DataFrame]:
    """Read the real and the synthetic numbers in order, indexed by series, with the order as `DATE`."""
    tables = samples.real, samples.synthetic
    if not (key := _key(samples, structure)) or max(table.source.rows for table in tables) > _MOST_ROWS:
        return []
    numbers = [n for n in samples.names if n not in key and is_number(samples.real.schema.field(n).type)]

    def read(table: SampledTable) -> pd.DataFrame:
        columns, parts = plain_columns(table.source.read(key + numbers[:_MOST_COLUMNS])), structure.date_parts
        times = to_floats(joined_date(columns, parts) if parts else columns[key[-1]])
        series = [own[np.argsort(times[own], kind="stable")] for own in series_in(columns, structure.labels)]
        rows = pd.DataFrame({DATE: times} | {n: to_floats(c) for n, c in columns.items() if n not in key})
        return pd.concat([rows.iloc[own] for own in series], keys=range(len(series)))

    return list(map(read, tables))
