"""Small tables with several rows per unit, and the jobs on them."""

import numpy as np
import pandas as pd
import pyarrow as pa

from arfsynth.api.generating import Generating
from arfsynth.io import open_table
from arfsynth.io.writer import as_table
from tests.pipeline import EXECUTOR, learn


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


def draw(panel, given=None, **request):
    job = Generating(**{"seed": 0} | request)
    job.check(given is not None)
    with open_table(pa.table(given or {"none": [0]}), like=panel.layout) as source:
        output = job.start(panel, source if given else None, EXECUTOR, False)
        batches = [batch.cast(output.schema) for batch in output.batches(as_table)]
    return pa.concat_tables(batches or [output.schema.empty_table()]).to_pandas(date_as_object=False)


def steps_of(frame, name, unit="id"):
    return frame.groupby(unit)[name].diff().dropna()
