"""A vector on disk against the same one in memory."""

import numpy as np
import pytest

from arfsynth.core import disk
from arfsynth.core.disk import DiskArray


@pytest.fixture(params=[0, 6, 7, 200], autouse=True)
def values(request, monkeypatch):
    monkeypatch.setattr(disk, "_WINDOW", 7)
    return np.random.default_rng(request.param).integers(-2, 100, request.param)


def stored(values, dtype=np.int32):
    return DiskArray(np.array_split(values, 5), dtype)


def test_it_reads_as_numpy_does(values):
    vector, rows = stored(values), np.random.default_rng(0).permutation(np.arange(len(values)).repeat(2))
    assert len(vector) == len(values) and vector.whole().tolist() == values.tolist()
    assert vector[rows].tolist() == values[rows].tolist() and not len(vector[rows[:0]])
    assert (vector.sum(), vector.sum(np.square)) == (values.sum(), values @ values)
    assert vector.where(lambda own: own < 30).tolist() == np.flatnonzero(values < 30).tolist()
    assert vector.bincount(130).whole().tolist() == np.bincount(values[values >= 0], minlength=130).tolist()


def test_what_is_written_to_a_window_stays(values):
    vector = stored(values)
    for window in vector.windows(len(values) // 2):
        window += 1
    first = len(values) // 2 // 7 * 7
    assert vector.whole().tolist() == [*values[:first], *values[first:] + 1]


def test_each_hash_is_in_one_partition(values):
    hashes = stored(values + 2, np.uint64)
    parts = [hashes.where(is_within) for is_within in hashes.partitions()]
    assert sorted(np.concatenate(parts)) == list(range(len(values)))
    assert len(parts) >= len(values) / 14
