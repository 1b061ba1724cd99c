import numpy as np
import pyarrow as pa
import pytest

from arfsynth.core.errors import ModelError
from arfsynth.density.density import Calibration
from tests.pipeline import learn, scores


def orders(rows, seed):
    rng = np.random.default_rng(seed)
    size, region = rng.normal(size=rows), rng.integers(4, size=rows)
    price = np.round(np.exp(size + rng.normal(0, 0.3, rows) + 3), 2)
    return pa.table(
        {"size": size, "price": price, "region": region.astype(str), "days": rng.poisson(3 + region)}
    )


@pytest.mark.parametrize(
    ("rows", "leaves", "protect"),
    [(300, "linked", True), (300, "gaussian", False), (1500, "kernel", True), (12_000, "linked", False)],
)
def test_percentiles_of_fresh_rows_are_uniform(rows, leaves, protect):
    model = learn(orders(rows, 0), leaves=leaves, protect=protect, percentiles=True)
    percentile = scores(model, orders(5000, 1), percentile=True)["percentile"].to_numpy()
    assert 0.001 < np.mean(percentile <= 1) < (0.035 if rows < 1000 else 0.025)
    assert np.mean(percentile <= 10) == pytest.approx(0.1, abs=0.05)
    assert np.mean(percentile <= 50) == pytest.approx(0.5, abs=0.1)


def test_the_narrow_range_of_a_short_table_does_not_flag_fresh_rows():
    """One fresh row in six lies outside the range of some column."""
    points = np.random.default_rng(0).normal(size=(3100, 10))
    model = learn(points[:100], leaves="kernel", percentiles=True)
    assert np.mean(scores(model, points[100:], percentile=True)["percentile"].to_numpy() <= 1) < 0.06


@pytest.mark.parametrize(
    "subset", [{"columns": ["size", "price", "days"]}, {"columns": ["price"], "given": ["size"]}]
)
def test_percentiles_of_some_columns_are_uniform_too(subset):
    model = learn(orders(1500, 0), percentiles=True)
    percentile = scores(model, orders(3000, 1).drop_columns("region"), percentile=True, **subset)[
        "percentile"
    ].to_numpy()
    assert 0.002 < np.mean(percentile <= 1) < 0.025
    assert np.mean(percentile <= 10) == pytest.approx(0.1, abs=0.04)
    assert np.mean(percentile <= 50) == pytest.approx(0.5, abs=0.1)


def test_ties_count_half():
    calibration = Calibration(np.array([-3.0, -1, -1, -1]), np.zeros(1))
    assert calibration.percentiles(np.array([-9, -3, -2, -1, 0])).tolist() == [0, 12.5, 25, 62.5, 100]


def test_a_model_without_held_out_scores_says_so():
    with pytest.raises(ModelError, match="no held-out rows"):
        scores(learn(orders(50, 0)), orders(5, 1), percentile=True)
