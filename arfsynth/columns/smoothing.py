"""Take the sampling noise out of a histogram, whose chance peaks show only where the real rows lie."""

import numpy as np

from arfsynth.core.arrays import Floats

_REACHES = (2, 4, 8)  # In bins on each side.
_FEWEST_BINS = 16
_MOST_ERROR = 9.0  # In variances, so that a few true peaks do not choose the reach.
_TAIL = 0.03  # The share of the rows at each end that is left alone, since a total rests on them.


def smooth_histogram(rows: Floats, widths: Floats) -> Floats:
    """Compute a factor for each bin's rows. All are (bins,).

    Each bin is held out in turn, and its log-density is predicted from its neighbours, within the reach that
    predicts best. It keeps its own departure as far as the departures around it are greater than chance.
    """
    if len(rows) < _FEWEST_BINS:
        return np.ones(len(rows))
    heights = np.log(rows) - np.log(widths)
    departures = {reach: heights - _nearby(heights, reach, own=False, odd=True) for reach in _REACHES}
    reach = min(_REACHES, key=lambda reach: np.minimum(rows * departures[reach] ** 2, _MOST_ERROR).sum())
    by_chance = 1 / rows + _nearby(1 / rows, reach) / reach / 1.5
    noise = 1 / _nearby(departures[reach] ** 2 / by_chance, 4).clip(1)
    factors = np.exp(-noise * departures[reach])
    # Rows move only among neighbours, so a curved density is not flattened.
    factors *= _nearby(rows, reach) / _nearby(rows * factors, reach)
    ranks = (np.cumsum(rows) - rows / 2) / rows.sum()
    inner = np.abs(ranks - 0.5) < 0.5 - _TAIL
    return np.where(inner, factors * (rows @ inner) / (rows * factors @ inner), 1)


def _nearby(values: Floats, reach: int, *, own: bool = True, odd: bool = False) -> Floats:
    """Average each of `values` with its neighbours, under triangular weights. The ends are mirrored."""
    weights = reach + 1.0 - np.abs(np.arange(-reach, reach + 1))
    weights[reach] *= own
    before, after = values[reach:0:-1], values[-2 : -reach - 2 : -1]
    if odd:  # So that a slope goes on.
        before, after = 2 * values[0] - before, 2 * values[-1] - after
    return np.convolve(np.concatenate([before, values, after]), weights / weights.sum(), "valid")
