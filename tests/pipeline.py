"""Fit, generate and score through the public interface, on Arrow tables."""

import numpy as np
import pyarrow as pa
import pytest

from arfsynth import Synthesizer
from arfsynth.io import open_writer

KINDS = ["linked", "gaussian", "kernel"]
each_kind = pytest.mark.parametrize("leaves", KINDS)
no_warnings = pytest.mark.filterwarnings("error")

QUICK = {"trees": 3, "max_rounds": 1, "percentiles": False, "seed": 0, "jobs": 1}


def learn(table, **settings):
    """A small and seeded synthesizer, with the product's defaults otherwise."""
    return Synthesizer(**QUICK | settings).fit(as_table(table))


def as_table(table):
    """A dict of columns as a table. A dict of tables stays one."""
    is_columns = isinstance(table, dict) and not any(hasattr(each, "columns") for each in table.values())
    return pa.table(table) if is_columns else table


def model_of(synthesizer):
    """For tests of kernels and of the model file, which must look inside."""
    return synthesizer._model


def density_of(synthesizer):
    return model_of(synthesizer).root


def sample(model, rows=None, seed=0, **options):
    drawn = pa.concat_tables(model.sample_batches(rows, seed=seed, **options))
    assert rows in (None, len(drawn))  # No row of an empty sample would break a condition.
    return drawn


def write_sample(model, path, rows=None):
    layout = model_of(model).layout
    with open_writer(path, layout.schema, layout) as writer:
        writer.write(sample(model, rows).cast(layout.schema))
    return path


def scores(model, table, **options):
    return pa.Table.from_pandas(model.density(as_table(table), **options), preserve_index=False)


def log_density(model, table):
    return model.score_samples(as_table(table))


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
