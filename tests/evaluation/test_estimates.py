import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import r2_score, roc_auc_score

from arfsynth.evaluation import estimates
from arfsynth.evaluation.estimates import kolmogorov_smirnov, total_variation
from arfsynth.evaluation.neighbours import UNKNOWN, find_neighbours


@pytest.mark.parametrize("hits", [0, 3, 40])
def test_percent_has_wilsons_interval(hits):
    found = estimates.percent(np.arange(40) < hits)
    expected = stats.binomtest(hits, 40).proportion_ci(method="wilson")
    assert found.interval == pytest.approx((100 * expected.low, 100 * expected.high), abs=1e-5)


def test_scores_match_scikit_learn():
    a, b = np.random.default_rng(0).integers(5, size=(2, 60)).astype(float)
    assert estimates.auc(a, b).value == pytest.approx(roc_auc_score(np.repeat([1, 0], 60), [*a, *b]))
    assert estimates.r_squared(a, b).value == pytest.approx(r2_score(a, b))


@pytest.mark.parametrize(
    ("estimate", "truth"),
    [
        (lambda a, b: estimates.auc(a + 1, b), stats.norm.cdf(0.5**0.5)),
        (lambda a, b: estimates.r_squared(a + b, a), 0.5),
        (lambda a, b: estimates.median(a), 0),
    ],
)
def test_intervals_cover_the_truth_95_times_in_100(estimate, truth):
    found = [estimate(*sample) for sample in np.random.default_rng(0).normal(size=(600, 2, 300))]
    assert np.mean([each.low <= truth <= each.high for each in found]) == pytest.approx(0.95, abs=0.025)


def test_distances_between_distributions():
    codes, first = np.random.default_rng(0).integers(9, size=70), np.arange(70) < 30
    expected = stats.ks_2samp(codes[first], codes[~first]).statistic
    assert kolmogorov_smirnov(codes, first) == pytest.approx(100 * expected)
    assert total_variation(np.array([0, 0, 1, 1, 1, 2]), np.arange(6) < 4) == pytest.approx(50)


def test_nearest_rows_match_brute_force_and_ignore_unknown_cells():
    rng = np.random.default_rng(0)
    rows, probes = rng.random((2, 600, 4), np.float32)
    rows[:, 0], probes[:, 0] = rng.integers(5, size=(2, 600))
    probes[:, 3] = UNKNOWN
    distances = np.abs(probes[:, None, 1:3] - rows[:, 1:3]).sum(axis=2) + (probes[:, None, 0] != rows[:, 0])
    found, least = find_neighbours(probes, np.array_split(rows, 3), jobs=2)
    np.testing.assert_array_equal(found, rows[distances.argmin(axis=1)])
    np.testing.assert_allclose(least.T, 1 + np.sort(distances, axis=1)[:, :3], atol=1e-6)


@pytest.mark.parametrize(("leak", "least", "most"), [(0, 0, 0.002), (0.2, 0.98, 1)])
def test_a_leak_of_a_fifth_is_flagged_and_chance_is_not(leak, least, most):
    """The attack wins 40 % of the outsiders."""
    members, outsiders = np.split(np.random.default_rng(0).random((1000, 2400)), [1600], axis=1)
    found, usual = map(estimates.percent, members < 0.4 + 0.6 * leak), map(estimates.percent, outsiders < 0.4)
    assert least <= np.mean([estimates.leaks(*pair, 0.1) for pair in zip(found, usual, strict=True)]) <= most
