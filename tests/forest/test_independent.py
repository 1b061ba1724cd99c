"""Gaussian and kernel leaves against scipy and closed forms."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import optimize, stats

from arfsynth.forest.forde.gaussian import WIDEST, draw_normal, fit_truncated, normal_mass
from tests.pipeline import density, density_of, learn, no_warnings, sample

pytestmark = no_warnings


def truncated(mean, deviation, low, high):
    return stats.truncnorm((low - mean) / deviation, (high - mean) / deviation, mean, deviation)


def fitted(points, low, high):
    mean, deviation = np.array([points.mean()]), np.array([points.std()])
    fit_truncated(mean, deviation, np.array([low], float), np.array([high], float))
    return mean[0], deviation[0]


@pytest.mark.parametrize(("low", "high"), [(-50, 50), (0, 50), (-1, 1.5), (1, 4), (-np.inf, -1)])
def test_the_fit_maximises_scipys_likelihood(low, high):
    points = truncated(0, 1, low, high).rvs(500, random_state=0)

    def loss(parameters):
        mean, deviation = parameters
        return -stats.truncnorm.logpdf(
            points, *(np.array([low, high]) - mean) / deviation, mean, deviation
        ).mean()

    bounds = [(None, None), (0.1, WIDEST * points.std())]
    best = optimize.minimize(loss, [points.mean(), points.std()], bounds=bounds, tol=1e-10)
    assert loss(fitted(points, low, high)) <= best.fun + 1e-8
    assert fitted(points, low, high) == pytest.approx(best.x, abs=0.01)


def test_data_flatter_than_any_gaussian_get_the_widest():
    points = np.array([0.0, 0.1, 0.9, 1])
    assert fitted(points, 0, 1) == pytest.approx((0.5, WIDEST * points.std()))


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (9, 11), (-30, -29)])
def test_masses_and_draws_hold_far_in_the_tails(low, high):
    lows, highs = np.full(3000, low, float), np.full(3000, high, float)
    truth = stats.truncnorm(low, high)
    assert normal_mass(lows, highs)[0] == pytest.approx(stats.norm.pdf(low) / truth.pdf(low), rel=1e-9, abs=0)
    assert stats.kstest(draw_normal(lows, highs, np.random.default_rng(0)), truth.cdf).pvalue > 0.001


def test_a_single_gaussian_leaf_is_the_truncated_fit():
    points = np.abs(np.random.default_rng(0).normal(1, 2, 400))
    ends = points.min(), points.max()
    model = learn({"x": points}, leaves="gaussian", min_leaf=400, protect=False)
    assert density(model, {"x": points}) == pytest.approx(
        truncated(*fitted(points, *ends), *ends).pdf(points), 1e-3
    )


@pytest.mark.parametrize("leaves", ["gaussian", "kernel"])
def test_levels_are_smoothed_towards_their_marginal(leaves):
    rng = np.random.default_rng(0)
    side, letters = rng.integers(2, size=600), np.array(list("abcd"))
    table = pa.table({"side": letters[side], "level": letters[rng.binomial(3, 0.2 + 0.6 * side)]})
    model = learn(table, leaves=leaves, min_leaf=100, smoothing=30, trees=1)
    codes = density_of(model).encoding.observe(table).codes
    leaf, expected = density_of(model).forest.trees.drop(0, codes), np.empty(600)
    assert leaf.max() > 0
    for row, own in enumerate(codes.T):
        members, admitted = codes[:, leaf == leaf[row]], density_of(model).forest.admitted(leaf[row], 2)
        prior = (own == codes.T).sum(axis=0) / np.take_along_axis(admitted, codes, axis=1).sum(axis=1)
        shares = ((own == members.T).sum(axis=0) + 30 * prior) / (members.shape[1] + 30)
        expected[row] = members.shape[1] / 600 * shares.prod()
    assert density(model, table) == pytest.approx(expected, rel=1e-3)


def test_leaves_without_variance_repeat_their_value():
    values = np.repeat([np.e, np.pi, 10 / 7], 100)
    model = learn({"x": values, "y": values.astype(str)}, leaves="gaussian", mtry=2)
    fake = sample(model)
    assert np.isin(fake["x"].to_numpy(), values).mean() > 0.95 and np.isfinite(density(model, fake)).all()


def test_the_bandwidth_is_chosen_by_column_and_spares_point_masses():
    rng = np.random.default_rng(0)
    table = {"smooth": rng.normal(size=1000), "spiked": rng.normal(size=1000) * (rng.random(1000) < 0.5)}
    table["level"] = rng.integers(3, size=1000).astype(str)
    assert (density_of(learn(table, leaves="kernel")).leaves.bandwidths > 0).tolist() == [True, True, False]
    widest = learn(table, leaves="kernel", bandwidth=1)
    assert density_of(widest).leaves.bandwidths.tolist() == [1, 1, 1]
    assert np.mean(sample(widest, 10_000)["spiked"].to_numpy() == 0) == pytest.approx(0.5, abs=0.04)
