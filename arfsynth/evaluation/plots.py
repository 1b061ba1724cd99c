"""The data for the report's plots. It holds no rare level, no extreme value and no real person's line."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from arfsynth.core.arrays import SECONDS_PER_DAY, Array, Floats, Longs, Singles
from arfsynth.evaluation.datasets import People
from arfsynth.evaluation.estimates import count_people
from arfsynth.evaluation.findings import Histogram, Trajectories
from arfsynth.evaluation.samples import LevelCodes, Samples
from arfsynth.model.history import derived

_MOST_BINS = 20
_MOST_LEVELS = 7
_DISTANCE_BINS = 30
_TAIL = 0.01
_CLOCK_STEPS = (1, 5, 15, 60, 300, 900, 1800, 3600, 7200, 6 * 3600, SECONDS_PER_DAY)
_MOST_PLOTS = 12
_MOST_LINES = 12
_BAND_STEPS = 40  # Quantiles are rounded to about this part of their range, so that none is someone's value.

Persons = Sequence[Longs | None]  # The person of each real row, and of each synthetic one.


def column_histogram(samples: Samples, column: int) -> Histogram:
    """Count the compared column of this index in bins that at least k people share."""
    name, tables = samples.names[column], (samples.real, samples.synthetic)
    k, people = samples.real.k[name], [table.persons for table in tables]
    if not isinstance(encoder := samples.real.encoders[name], LevelCodes):
        real, synthetic = (table.sample[name].to_numpy() for table in tables)
        return number_histogram(real, synthetic, samples.real.schema.field(name).type, k, people)
    shown = min(encoder.common, _MOST_LEVELS)
    codes = [np.minimum(table.pooled[:, column], shown + 1).astype(int) for table in tables]
    real, synthetic = _shares(codes, shown + 2, k, people)
    levels = (*encoder.levels[:shown].to_pylist(), "(other)")[: shown + bool(real[-1] or synthetic[-1])]
    bars = slice(1, 1 + len(levels))
    return Histogram(real[bars], synthetic[bars], levels, missing=(real[0], synthetic[0]))


def number_histogram(
    real: Array, synthetic: Array, type: pa.DataType, k: int, people: Persons = (None, None)
) -> Histogram:
    """Count floats, which stand for values of this `type`, between round edges. NaN is missing."""
    order = np.flatnonzero(np.isfinite(real))
    order = order[np.argsort(real[order])]
    edges = _round_edges(real[order], order if people[0] is None else people[0][order], type, k)
    codes = [np.where(np.isnan(v), 0, np.searchsorted(edges, v, "right") + 1) for v in (real, synthetic)]
    first, second = _shares(codes, len(edges) + 2, k, people)
    return Histogram(first[1:], second[1:], edges=_format_edges(edges, type), missing=(first[0], second[0]))


def distance_histogram(holdout: Singles, synthetic: Singles) -> Histogram:
    """Count distances. They are no one's values, so no bar is withheld."""
    step = _round_step(float(np.quantile(np.append(holdout, synthetic), 1 - _TAIL)) / _DISTANCE_BINS or 1)
    codes = [np.minimum(each / step, _DISTANCE_BINS).astype(np.intp) for each in (holdout, synthetic)]
    bins = max(codes[0].max(), codes[1].max()) + 1
    first, second = _shares(codes, bins, 1, (None, None))
    return Histogram(first, second, edges=_format_edges([step * i for i in range(1, bins)], pa.float64()))


def _shares(codes: list[Longs], bins: int, k: int, people: Persons) -> list[tuple[float, ...]]:
    """Find each table's share of rows in each bin, or 0 below `k` people. Synthetic rows may be copies."""
    shown = (count_people(own, persons, bins) >= k for own, persons in zip(codes, people, strict=True))
    counts = (np.bincount(own, minlength=bins) for own in codes)
    return [tuple((each * where / each.sum()).tolist()) for each, where in zip(counts, shown, strict=True)]


def _round_edges(ordered: Array, people: Longs, type: pa.DataType, k: int) -> list[float]:
    """Choose multiples of a round step, none of them beyond the k-th most extreme person's value."""
    firsts = [np.sort(np.unique(inwards, return_index=True)[1]) for inwards in (people, people[::-1])]
    if len(firsts[0]) < k:
        return []
    below, above = (max(rows[k - 1], int(_TAIL * len(ordered))) for rows in firsts)
    low, high = float(ordered[below]), float(ordered[-1 - above])
    if not 0 < high - low < math.inf:
        return []
    least = (high - low) / np.clip(len(ordered) // (4 * k), 3, _MOST_BINS)
    days = least / SECONDS_PER_DAY
    if (pa.types.is_date(type) or pa.types.is_timestamp(type)) and days > 10:
        return _month_starts(low, high, days / 31)
    if pa.types.is_date(type) or (pa.types.is_temporal(type) and days > 1):
        step = SECONDS_PER_DAY * _round_step(max(days, 1))
    elif pa.types.is_temporal(type):
        step = next(step for step in _CLOCK_STEPS if step >= least)
    else:
        step = _round_step(max(least, 1) if (ordered == ordered.round()).all() else least)
    return _multiples(low, high, step)


def _month_starts(low: float, high: float, least_months: float) -> list[float]:
    step = next((n for n in (1, 3, 6, 12) if n >= least_months), 12 * int(_round_step(least_months / 12)))
    first, last = np.array([low, high], np.int64).astype("datetime64[s]").astype("datetime64[M]").astype(int)
    starts = np.array(_multiples(first, last, step), np.int64).astype("datetime64[M]")
    return list(starts.astype("datetime64[s]").astype(float))


def _multiples(low: float, high: float, step: float) -> list[float]:
    return [step * i for i in range(math.floor(low / step) + 1, math.floor(high / step) + 1)]


def _round_step(least: float) -> float:
    """Round up to 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def _format_edges(edges: list[float], type: pa.DataType) -> tuple[str, ...]:
    if pa.types.is_duration(type):
        return tuple(f"{edge:,.0f} s" for edge in edges)
    if not pa.types.is_temporal(type):
        return tuple(f"{edge:,.12g}" for edge in edges)
    moments = np.array(edges, np.int64).astype("datetime64[s]")
    if pa.types.is_time(type):
        return tuple(moment.partition("T")[2] for moment in moments.astype(str))
    unit = next(unit for unit in "YMDms" if (moments.astype(f"datetime64[{unit}]") == moments).all())
    return tuple(moment.replace("T", " ") for moment in moments.astype(f"datetime64[{unit}]").astype(str))


def trajectories(people: People, *, with_lines: bool) -> list[Trajectories]:
    """Follow the changing numbers along people's rows: real quantile bands, and a few synthetic lines."""
    table, groups = people.starts["real"]
    schema = people.rows.real.schema
    changing = [name for name in people.rows.names if name not in (people.order, *(people.constants or ()))]
    numbers = [name for name in changing if pa.types.is_floating(table[name].type)]
    found = []
    for name in [name for name in numbers if not pa.types.is_temporal(schema.field(name).type)][:_MOST_PLOTS]:
        if len(bands := _bands(table[name].to_numpy(), groups.position, people.rows.real.k[name])):
            reach = np.ptp(bands) / 4
            lines = _synthetic_lines(people, name) if with_lines else []
            shown = [line[: len(bands)].clip(bands.min() - reach, bands.max() + reach) for line in lines]
            found.append(Trajectories(name, bands.tolist(), [line.tolist() for line in shown]))
    return found


def _bands(values: Floats, positions: Longs, k: int) -> Floats:
    """Find the 10th, 25th, 50th, 75th and 90th percentiles (positions, 5), each with k people beyond it."""
    bands: list[Floats] = []
    while len(known := values[(positions == len(bands)) & np.isfinite(values)]) >= 4 * k:
        tail = max(0.1, k / len(known))
        bands.append(np.quantile(known, [tail, 0.25, 0.5, 0.75, 1 - tail]))
    if len(bands) < 2 or not 0 < (width := float(np.ptp(bands))) < math.inf:
        return np.empty((0, 5))
    step = _round_step(width / _BAND_STEPS)
    return np.asarray(np.round(np.array(bands) / step) * step)


def _synthetic_lines(people: People, name: str) -> list[Floats]:
    """Choose synthetic people with several rows, whose least, greatest and mean value no real person has."""
    table, groups = people.starts["synthetic"]
    chosen = np.flatnonzero(groups.sizes > 1)[: 4 * _MOST_LINES]
    if not len(chosen):
        return []
    own = people.summaries.synthetic.rows_with(people.unit, table[people.unit].take(groups.first[chosen]))
    names = [derived(how, name) for how in ("min", "max", "mean")]
    [matches] = people.summaries.real.occurrences(own.select(names))
    values = table[name].to_numpy()
    return [values[groups.first[i] : groups.first[i + 1]] for i in chosen[matches == 0][:_MOST_LINES]]
