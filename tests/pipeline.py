"""Fit, generate and score in this process, on Arrow tables."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from arfsynth.api import fitting, scoring
from arfsynth.api.generating import Generating
from arfsynth.core.executors import Threads
from arfsynth.core.hints import build
from arfsynth.core.settings import Settings
from arfsynth.forest.forde import FAMILIES
from arfsynth.io import open_table, open_writer
from arfsynth.io.writer import as_table

KINDS = list(FAMILIES)
each_kind = pytest.mark.parametrize("leaves", KINDS)
no_warnings = pytest.mark.filterwarnings("error")

EXECUTOR = Threads(ThreadPoolExecutor(1), ahead=1)
_QUICK = {"trees": 3, "max_rounds": 1, "percentiles": False, "seed": 0}


def quick(**settings):
    return build(Settings, _QUICK | settings)


def learn(table, **settings):
    """A small and seeded model, with the product's defaults otherwise."""
    settings = quick(**settings)
    with open_table(pa.table(table) if isinstance(table, dict) else table, settings) as source:
        return fitting.fit(source, settings, EXECUTOR)


def sample(model, rows=None, seed=0):
    return pa.concat_tables(
        Generating(rows, seed).start(model, None, EXECUTOR, False).batches(as_table)
    ).cast(model.layout.schema)


def write_sample(model, path, rows=None):
    with open_writer(path, model.layout.schema, model.layout) as writer:
        for table in Generating(rows, 0).batches(model, EXECUTOR):
            writer.write(table)
    return path


def scores(model, table, **extras):
    return run(scoring.Scoring(**extras), model, table)


def run(job, model, table, executor=EXECUTOR):
    with open_table(pa.table(table) if isinstance(table, dict) else table, like=model.layout) as source:
        output = job.start(model, source, executor, False)
        return pa.concat_tables(batch.cast(output.schema) for batch in output.batches(as_table))


def log_density(model, table):
    return scores(model, table)["log_density"].to_numpy()


def density(model, table):
    return np.exp(log_density(model, table))


def with_gaps(values, share, rng, type=None):
    """An array with about this share of its cells missing."""
    array = values if isinstance(values, pa.Array) else pa.array(values, type)
    return array.take(pa.array(np.arange(len(array)), mask=rng.random(len(array)) < share))


def assert_frequencies(counts, probabilities):
    """Each count lies within five standard deviations of what its probability gives."""
    expected = np.sum(counts) * np.asarray(probabilities)
    assert np.max(np.abs(counts - expected) / np.sqrt(expected + 3)) < 5
