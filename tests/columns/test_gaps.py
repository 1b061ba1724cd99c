"""No value is drawn in a wide empty gap."""

import numpy as np
import pytest

from arfsynth.columns.binning import bin_numbers
from tests.pipeline import each_kind, learn, no_warnings, sample

pytestmark = no_warnings


def drawn(values, k, gridded=False):
    """Draws from the column's own distribution."""
    bins, rng = bin_numbers(*np.unique(values, return_counts=True), 0, gridded, k), np.random.default_rng(0)
    return bins.draw(rng.choice(bins.size, 5000, p=bins.rows / bins.rows.sum()).astype(np.uint8), rng)


@pytest.mark.parametrize("k", [1, 5])
@pytest.mark.parametrize("rows", [60, 200, 20_000])
@pytest.mark.parametrize(
    "others",
    [
        [-1] * 45,
        [-1] * 6,
        [99_999] * 3,
        [-9] * 7 + [-1] * 7 + [9998] * 6 + [9999] * 6,
        [-999] * 3 + [-1] * 2,
    ],
)
def test_nothing_lies_between_sentinels_and_values(others, rows, k):
    for seed in range(5):
        values = np.random.default_rng(seed).normal(1000, 120, rows).round().astype(np.int64)
        made = drawn(np.append(values, others), k, gridded=True)
        is_near = np.abs(made[:, None] - np.unique(others)).min(axis=1) <= (2 if k > 1 else 0)
        assert (is_near | ((made > values.min() - 250) & (made < values.max() + 250))).all()
        assert all(other in made for other in set(others) if others.count(other) >= 20)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("usual", "extreme", "code"), [((18, 86), 107, 999), ((18, 71), 78, 99), ((0, 7), 17, 99)]
)
def test_the_rows_of_a_code_hide_no_extreme(usual, extreme, code, sign):
    values = sign * np.concatenate([np.resize(np.arange(*usual), 2000), [extreme], [code] * 60])
    assert set(drawn(values, 5, gridded=True)) == set(values) - {sign * extreme}


def test_a_sentinel_does_not_keep_an_outlier_from_protection():
    values = np.concatenate(
        [np.random.default_rng(0).integers(30_000, 90_000, 300), [7_654_321], [10**8] * 9]
    )
    made = drawn(values, 5, gridded=True)
    assert made[made != 10**8].max() < 91_000


@pytest.mark.parametrize(("clusters", "rows"), [(3, 100), (12, 1000), (60, 5000), (400, 20_000)])
def test_nothing_lies_between_clusters(clusters, rows):
    rng = np.random.default_rng(0)
    made = drawn(rng.integers(clusters, size=rows) + rng.normal(0, 0.02, rows), 5)
    assert np.abs(made - made.round()).max() < 0.2


@pytest.mark.parametrize("shape", ["normal", "lognormal", "uniform"])
def test_a_smooth_column_gets_next_to_no_holes(shape):
    values, held_out = getattr(np.random.default_rng(0), shape)(size=(2, 5000))
    bins = bin_numbers(*np.unique(values, return_counts=True), 0, False, 5)
    inside = bins.clip(held_out)
    assert np.mean(inside > bins.span_high[np.searchsorted(bins.span_low, inside, "right") - 1]) < 0.002


@each_kind
def test_points_stay_near_their_cities(leaves):
    rng = np.random.default_rng(0)
    model = learn(
        {"x": (10 * rng.integers(4, size=600) + rng.normal(0, 0.1, 600))}, leaves=leaves, protect=True
    )
    made = sample(model, 3000)["x"].to_numpy()
    assert np.abs(made - made.round(-1)).max() < 1


def test_a_citys_latitude_keeps_its_longitude():
    rng = np.random.default_rng(0)
    cities = np.array([[40.7, -74.0], [34.1, -118.2], [41.9, -87.6], [29.8, -95.4], [47.6, -122.3]])
    points = (rng.choice(cities, 1000) + rng.normal(0, 0.05, (1000, 2))).round(4)
    made = sample(learn({"lat": points[:, 0], "lon": points[:, 1]}, trees=8), 5000)
    distances = np.abs(np.column_stack([made["lat"], made["lon"]])[:, None] - cities).max(axis=2).min(axis=1)
    assert np.mean(distances > 0.5) < 0.01


def test_whole_numbers_that_are_held_as_floats_get_whole_ends():
    rng = np.random.default_rng(1)
    for _ in range(60):
        values = np.append(np.zeros(1700), rng.exponential(3500, 2500).round() + rng.integers(1, 12))
        bins = bin_numbers(*np.unique(values, return_counts=True), 0, True, 5)
        assert not (np.append(bins.span_low, bins.span_high) % 1).any()
