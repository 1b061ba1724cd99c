"""Histograms that are safe to show: no rare level, no extreme value, and no bar of a few real rows."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from arfsynth.core.arrays import Array, Longs, Singles
from arfsynth.evaluation.encoding import MISSING, Category
from arfsynth.evaluation.estimates import count_people
from arfsynth.evaluation.samples import SampledTable

_MOST_BINS = 20
_MOST_LEVELS = 7
_DISTANCE_BINS = 30
_TAIL = 0.01
_DAY = 86_400
_CLOCK_STEPS = (1, 5, 15, 60, 300, 900, 1800, 3600, 7200, 6 * 3600, _DAY)

People = tuple[Longs | None, Longs | None]  # The person of each real row, and of each synthetic one.


@dataclass(frozen=True)
class Histogram:
    """Shares of the rows. With `edges`, the bins are intervals, and the first and the last are open."""

    real: tuple[float, ...]
    synthetic: tuple[float, ...]
    levels: tuple[str, ...] = ()
    edges: tuple[str, ...] = ()
    missing: tuple[float, float] = (0, 0)


def column_histogram(column: int, real: SampledTable, synthetic: SampledTable, k: int) -> Histogram:
    encoded, people = real.encoding.columns[column], (real.people, synthetic.people)
    if not isinstance(encoded, Category):
        values = [table.sample[encoded.name].to_numpy() for table in (real, synthetic)]
        return number_histogram(values[0], values[1], real.schema.field(encoded.name).type, k, people)
    shown = min(encoded.common, _MOST_LEVELS)
    codes = [np.minimum(table.points[:, column], shown).astype(int) - MISSING for table in (real, synthetic)]
    of_real, of_synthetic = _shares(codes, shown + 2, k, people)
    levels = (*encoded.levels[:shown].to_pylist(), "(other)")
    kept = len(levels) if of_real[-1] or of_synthetic[-1] else shown
    missing = of_real.pop(0), of_synthetic.pop(0)
    return Histogram(tuple(of_real[:kept]), tuple(of_synthetic[:kept]), levels[:kept], missing=missing)


def number_histogram(
    real: Array, synthetic: Array, kind: pa.DataType, k: int, people: People = (None, None)
) -> Histogram:
    order = np.flatnonzero(np.isfinite(real))
    order = order[np.argsort(real[order])]
    edges = _round_edges(real[order], order if people[0] is None else people[0][order], kind, k)
    codes = [np.where(np.isnan(v), 0, np.searchsorted(edges, v, "right") + 1) for v in (real, synthetic)]
    of_real, of_synthetic = _shares(codes, len(edges) + 2, k, people)
    missing = of_real.pop(0), of_synthetic.pop(0)
    return Histogram(tuple(of_real), tuple(of_synthetic), edges=_spell(edges, kind), missing=missing)


def distance_histogram(holdout: Singles, synthetic: Singles) -> Histogram:
    """The histogram of distances. They are no one's values, so no bar is withheld."""
    step = round_step(float(np.quantile(np.append(holdout, synthetic), 1 - _TAIL)) / _DISTANCE_BINS or 1)
    codes = [np.minimum(each / step, _DISTANCE_BINS).astype(np.intp) for each in (holdout, synthetic)]
    bins = max(codes[0].max(), codes[1].max()) + 1
    of_holdout, of_synthetic = _shares(codes, bins, k=1)
    edges = _spell([step * multiple for multiple in range(1, bins)], pa.float64())
    return Histogram(tuple(of_holdout), tuple(of_synthetic), edges=edges)


def _shares(
    codes: list[Longs], bins: int, k: int, people: People = (None, None)
) -> tuple[list[float], list[float]]:
    # Synthetic bars are held to the same floor, because synthetic rows may be copies.
    counts = np.array([np.bincount(of_table, minlength=bins) for of_table in codes])
    rare = np.array([count_people(*pair, bins) < k for pair in zip(codes, people, strict=True)])
    of_real, of_synthetic = (np.where(rare, 0, counts) / counts.sum(axis=1, keepdims=True)).tolist()
    return of_real, of_synthetic


def _round_edges(ordered: Array, people: Longs, kind: pa.DataType, k: int) -> list[float]:
    """Multiples of a round step, none of them beyond the k-th most extreme person's value."""
    firsts = [np.sort(np.unique(inwards, return_index=True)[1]) for inwards in (people, people[::-1])]
    if len(firsts[0]) < k:
        return []
    below, above = (max(rows[k - 1], int(_TAIL * len(ordered))) for rows in firsts)
    low, high = float(ordered[below]), float(ordered[-1 - above])
    if not 0 < high - low < math.inf:
        return []
    least = (high - low) / np.clip(len(ordered) // (4 * k), 3, _MOST_BINS)
    if (pa.types.is_date(kind) or pa.types.is_timestamp(kind)) and least > 10 * _DAY:
        return _month_starts(low, high, least)
    if pa.types.is_date(kind) or (pa.types.is_temporal(kind) and least > _DAY):
        step = _DAY * round_step(max(least / _DAY, 1))
    elif pa.types.is_temporal(kind):
        step = next(step for step in _CLOCK_STEPS if step >= least)
    else:
        step = round_step(max(least, 1) if (ordered == ordered.round()).all() else least)
    return [step * multiple for multiple in _multiples(low, high, step)]


def _month_starts(low: float, high: float, least: float) -> list[float]:
    months = least / (31 * _DAY)
    step = next((step for step in (1, 3, 6, 12) if step >= months), 12 * int(round_step(months / 12)))
    first, last = np.array([low, high], np.int64).astype("datetime64[s]").astype("datetime64[M]").astype(int)
    starts = (step * np.array(_multiples(first, last, step), np.int64)).astype("datetime64[M]")
    return list(starts.astype("datetime64[s]").astype(float))


def _multiples(low: float, high: float, step: float) -> range:
    return range(math.floor(low / step) + 1, math.floor(high / step) + 1)


def round_step(least: float) -> float:
    """The least of 1, 2 or 5 times a power of ten that is at least this."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def _spell(edges: list[float], kind: pa.DataType) -> tuple[str, ...]:
    if pa.types.is_duration(kind):
        return tuple(f"{edge:,.0f} s" for edge in edges)
    if not pa.types.is_temporal(kind):
        return tuple(f"{edge:,.12g}" for edge in edges)
    moments = np.array(edges, np.int64).astype("datetime64[s]")
    unit = next(unit for unit in "YMDms" if (moments.astype(f"datetime64[{unit}]") == moments).all())
    spelled = moments.astype(f"datetime64[{'s' if pa.types.is_time(kind) else unit}]").astype(str)
    start = len("1970-01-01T") if pa.types.is_time(kind) else 0
    return tuple(moment[start:].replace("T", " ") for moment in spelled)
