"""Context columns, and k counting units: what a table of children needs from the single-table model."""

from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest

from arfsynth.columns.survey import count_by_unit, units_in
from arfsynth.core.executors import open_executor
from arfsynth.core.settings import Settings
from arfsynth.density.fitting import fit_density, survey_table
from arfsynth.forest.forge import forge_given, log_density
from arfsynth.io import open_table
from tests.pipeline import QUICK, assert_frequencies


def learn(columns, context=(), units=None, **settings):
    settings = Settings(**QUICK | settings)
    with open_table(pa.table(columns)) as source, open_executor(1) as executor:
        surveyed = survey_table(source, settings, executor, context=context, units=units)
        return fit_density(surveyed, settings, executor)


def draw(model, context):
    encoding, rng = model.encoding, np.random.default_rng(0)
    drawn = forge_given(model.space, model.leaves, encoding.context_codes(context), rng)
    return encoding.decode(drawn, np.arange(drawn.codes.shape[1]), 0, context)


def test_rows_are_drawn_and_scored_given_their_context():
    rng = np.random.default_rng(0)
    x = rng.integers(4, size=3000)
    y = (x + (rng.random(3000) < 0.3)) % 4
    model = learn({"y": y, "x": x}, ["x"])
    given = np.tile(np.arange(4), 2000)
    rows = draw(model, {"x": pa.array(given)})
    assert rows["x"].to_pylist() == given.tolist()
    for value in range(4):
        observed = model.encoding.observe(pa.table({"y": np.arange(4), "x": np.full(4, value)}))
        shares = np.exp(log_density(model.space, model.leaves, observed).log_density)
        assert shares.sum() == pytest.approx(1, abs=1e-3)
        assert shares[value] == pytest.approx(0.7, abs=0.06)
        assert_frequencies(np.bincount(rows["y"].to_numpy()[given == value], minlength=4), shares)


@pytest.mark.parametrize("seed", range(5))
def test_any_interval_with_k_counted_rows_has_k_units(seed):
    rng = np.random.default_rng(seed)
    units = rng.integers(12, size=300).astype(np.int32)
    values = units * 3 + rng.integers(10, size=300) * rng.integers(3, size=300)
    counts = count_by_unit(pa.array(values), units, 4)
    distinct = counts.values.to_numpy()
    for low, stop in combinations(range(len(distinct) + 1), 2):
        inside = (values >= distinct[low]) & (values <= distinct[stop - 1])
        assert counts.rows[low:stop].sum() < 4 or len(set(units[inside])) >= 4
    common = units_in(np.searchsorted(distinct, values), units) >= 4
    assert common.any()
    assert (counts.rows == np.unique(values, return_counts=True)[1])[common].all()


def test_levels_extremes_and_tips_rest_on_k_units():
    rng = np.random.default_rng(0)
    units = np.append(np.arange(600) // 3, np.full(400, 200)).astype(np.int32)
    loud = units == 200
    columns = {
        "town": np.where(loud, "Ambleside", rng.choice(["Leeds", "York"], 1000)),
        "pay": np.where(loud, 9137, rng.integers(100, 200, 1000)),
        "ill": loud | (rng.random(1000) < 0.1),
    }
    model = learn(columns, ["town"], units, protect=True)
    rows = draw(model, {"town": pa.array(["Ambleside"] * 2000)})
    assert b"Ambleside" not in model.columns[0].scale.levels
    assert rows["pay"].to_numpy().max() < 200
    assert rows["ill"].to_numpy().mean() < 0.9  # A tip of their own would give 1.


def test_the_density_of_a_column_that_is_often_its_bound_sums_to_one():
    rng = np.random.default_rng(0)
    total = rng.integers(100, 1100, 3000)
    paid = (total * rng.choice([0, 0.5, 1, 1], 3000)).astype(int)
    model = learn({"paid": paid, "total": total}, ["total"], protect=False)
    assert [type(step).__name__ for step in model.lawbook.steps if step.output] == ["Tie"]
    totals, payments = np.meshgrid(total[:50], np.arange(1100))
    scores = model.score(pa.table({"paid": payments.ravel(), "total": totals.ravel()})).log_density
    shares = np.exp(scores).reshape(totals.shape) / 50
    assert shares.sum() == pytest.approx(1, abs=0.02)
    assert shares[payments == totals].sum() == pytest.approx(0.5, abs=0.06)
