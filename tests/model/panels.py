"""Small tables with several rows per unit, and the jobs on them."""

import numpy as np
import pandas as pd
import pyarrow as pa

from tests.pipeline import learn, sample


def skeleton(rng, units=150, most=8):
    """A frame of each row's unit `id`, and of its position `t` there."""
    counts = rng.integers(1, most + 1, units)
    frame = pd.DataFrame({"id": np.repeat(np.arange(units), counts)})
    return frame.assign(t=frame.groupby("id").cumcount())


def running(frame, steps):
    """Each unit's cumulative sum."""
    return pd.Series(steps).groupby(frame["id"]).cumsum()


def each_unit(frame, values):
    return np.asarray(values)[frame["id"]]


def learn_panel(frame, **settings):
    table = pa.Table.from_pandas(frame) if isinstance(frame, pd.DataFrame) else frame
    return learn(table, **{"unit": "id", "order": "t", "trees": 2, "laws": False, "max_rounds": 0} | settings)


def draw(panel, given=None, rows=None, **request):
    return sample(panel, rows, given=given and pa.table(given), **request).to_pandas(date_as_object=False)


def steps_of(frame, name, unit="id"):
    return frame.groupby(unit)[name].diff().dropna()
