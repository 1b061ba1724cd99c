"""Lists in Parquet files and frames."""

import datetime as dt
import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from arfsynth import synthesize
from arfsynth.io import open_table
from arfsynth.io.stored import as_stored


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([["a", 'b"\\\n', "", None], [], None, ["null", "é"]]),
        pa.array([[[1, 2], [3]], [[]], [None]]),
        pa.array([[0.5, 1e-9], [2.0, -3.25]], pa.list_(pa.float32(), 2)),
        pa.array([[dt.date(2024, 1, 2)], []], pa.large_list(pa.date32())),
        pa.array([[True, False], [False]]),
        pa.array([list(range(100)), [1], [2]]),
        pa.array([[*range(n, 40 + n), None] for n in range(9)]),
        pa.array([None, None], pa.list_(pa.int8())),
        pa.array([[], []]),
        pa.array([list(range(n, 48 + n)) for n in range(9)]),
    ],
)
def test_lists_come_back_as_they_were(cells):
    table = pa.table({"x": cells})
    with open_table(table) as source:
        assert as_stored(next(source.parts()).read(), source.layout).equals(table)


def test_lists_are_modelled_and_their_rare_items_protected(tmp_path):
    rng = np.random.default_rng(1)
    sizes = rng.integers(0, 4, 600)
    tags = [sorted(rng.choice(list("abcdef"), size, replace=False)) for size in sizes]
    tags[0] = [f"secret{n}" for n in range(9)]
    table = pa.table({"size": sizes, "tags": tags})
    pq.write_table(table, tmp_path / "in.parquet")
    for name in ("out.parquet", "out.csv"):
        synthesize(tmp_path / "in.parquet", tmp_path / name, seed=1, trees=3)
    made = pq.read_table(tmp_path / "out.parquet")
    lists = made["tags"].to_pylist()
    assert list(map(json.loads, pyarrow.csv.read_csv(tmp_path / "out.csv")["tags"].to_pylist())) == lists
    assert np.mean(np.array(list(map(len, lists))) == made["size"]) > 0.97
    assert np.mean([cell == sorted(set(cell)) for cell in lists]) > 0.99
    assert "secret" not in str(lists)


def test_an_item_that_is_rare_only_at_its_place_gives_no_placeholder():
    rng = np.random.default_rng(0)
    levels = [f"{letter}{digit}" for letter in "EIJKMN" for digit in range(10)]
    codes = [rng.choice(levels, size, replace=False).tolist() for size in rng.integers(1, 9, 800)]
    made = synthesize(pa.table({"codes": codes}), seed=1, trees=3)["codes"].combine_chunks()
    assert set(made.flatten().to_pylist()) == set(levels)


def test_a_days_half_hours_are_all_modelled():
    readings = np.random.default_rng(0).normal(np.arange(48), 1, (300, 48)).round(2)
    made = synthesize(pa.table({"load": readings.tolist()}), seed=1, trees=2)["load"].to_pylist()
    assert np.mean(made, axis=0) == pytest.approx(np.arange(48), abs=0.4)
