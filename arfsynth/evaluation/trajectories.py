"""A number's course over people's rows: real quantile bands, and a few synthetic lines. No line is real."""

import math

import numpy as np
import pyarrow as pa

from arfsynth.core.arrays import Floats
from arfsynth.evaluation.histograms import round_step
from arfsynth.evaluation.inputs import Inputs, People
from arfsynth.evaluation.metrics import topic_of
from arfsynth.evaluation.result import Evaluation, Trajectories
from arfsynth.evaluation.summaries import summary_names
from arfsynth.model.groups import UnitBatch

_MOST_COLUMNS = 12
_MOST_LINES = 12
_GRID = 40  # Quantiles are rounded to about this part of their range, so that none is someone's value.


def trajectories(inputs: Inputs, people: People, result: Evaluation) -> list[Trajectories]:
    """Lines are left out if anything leaks, since synthetic people may then be real ones in disguise."""
    leaks = any(topic_of(name) == "Privacy" for name in result.flags)
    types = {name: inputs.real.schema.field(name).type for name in people.changing if people.order}
    numbers = [name for name in types if pa.types.is_floating(people.starts["real"].table[name].type)]
    names = [name for name in numbers if name != people.order and not pa.types.is_temporal(types[name])]
    found = []
    for name in names[:_MOST_COLUMNS]:
        if len(bands := _bands(people.starts["real"], name, result.k)):
            reach = (bands.max() - bands.min()) / 4
            lines = [] if leaks else _lines(people, name, len(bands))
            shown = [line.clip(bands.min() - reach, bands.max() + reach).tolist() for line in lines]
            found.append(Trajectories(name, bands.tolist(), shown))
    return found


def _bands(real: UnitBatch, name: str, k: int) -> Floats:
    """(positions, 5): the 10th, 25th, 50th, 75th and 90th percentile, each with k people beyond it."""
    values, bands = real.table[name].to_numpy(), []
    for position in range(int(real.groups.sizes.max())):
        known = values[(real.groups.position == position) & np.isfinite(values)]
        if len(known) < 4 * k:
            break
        tail = max(0.1, k / len(known))
        bands.append(np.quantile(known, [tail, 0.25, 0.5, 0.75, 1 - tail]))
    if len(bands) < 2 or not 0 < (width := float(np.ptp(bands))) < math.inf:
        return np.empty((0, 5))
    step = round_step(width / _GRID)
    return np.asarray(np.round(np.array(bands) / step) * step)


def _lines(people: People, name: str, length: int) -> list[Floats]:
    """Synthetic people with several rows, whose least, greatest and mean value no real person has."""
    table, groups = people.starts["synthetic"]
    units = np.flatnonzero(groups.sizes > 1)[: 4 * _MOST_LINES]
    if not len(units):
        return []
    summaries = people.summed_up.synthetic.rows_with(table.select([people.unit]).take(groups.first[units]))
    is_real = people.summed_up.real.occurrences([summaries.select(list(summary_names(name, True).values()))])[
        0
    ]
    values = table[name].to_numpy()
    return [
        values[groups.first[unit] : groups.first[unit + 1]][:length]
        for unit in units[is_real == 0][:_MOST_LINES]
    ]
