"""Coefficients and predictions against the closed form in exact arithmetic."""

import numpy as np
import pyarrow as pa
import pytest

from arfsynth import fit_ridge
from tests.regression.exact import ClosedForm


def problems():
    rng = np.random.default_rng(0)

    def noise(rows=24):
        return np.round(64 * rng.normal(size=rows)) / 64  # Short fractions keep the reference quick.

    x = np.linspace(0, 20, 21)
    return {
        "textbook": ([x], -1.5 * x + x**2 / 9 + 2 * noise(21), 14),
        "years": ([rng.integers(1990, 2021, 24) * 1.0, noise()], noise(), 4),
        "mixed units": ([1.7e9 + 1e4 * noise(), noise() / 2**20, 1e6 * noise()], 1e6 + noise(), 2),
        "skewed": ([np.round(64 * np.exp(2 * noise()))], noise(), 8),
        "few values": ([rng.integers(2007, 2010, 24) * 1.0, noise()], noise(), 4),
        "wide": ([5 + 10.0**power * noise(6) for power in range(5)], noise(6), 2),
    }


PROBLEMS = problems()
SINGULAR = ("few values", "wide")


def table_of(columns, **more):
    return pa.table({f"x{at}": x for at, x in enumerate(columns)} | more)


@pytest.mark.parametrize("textbook", [False, True])
@pytest.mark.parametrize(
    ("name", "lambda_"),
    [(name, lambda_) for name in PROBLEMS for lambda_ in (0, 2**-20, 64) if lambda_ or name not in SINGULAR],
)
def test_every_coefficient_has_twelve_digits(name, lambda_, textbook):
    columns, y, degree = PROBLEMS[name]
    fit = fit_ridge(table_of(columns, y=y), "y", degree=degree, lambda_=lambda_, textbook=textbook)
    exact = ClosedForm(columns, y, degree, lambda_, textbook)
    np.testing.assert_allclose(list(fit.coefficients.values()), exact.coefficients(), rtol=1e-12)


@pytest.mark.parametrize("textbook", [False, True])
@pytest.mark.parametrize("name", ["textbook", "years", "wide"])
def test_posterior_predictive(name, textbook):
    columns, y, degree = PROBLEMS[name]
    settings = {"degree": degree, "textbook": textbook, "noise_variance": 4, "prior_variance": 16}
    fit = fit_ridge(table_of(columns, y=y), "y", **settings)
    exact = ClosedForm(columns, y, degree, 0.25, textbook)
    fresh = [x[:3] + 0.5 for x in columns]
    found = fit.predict(table_of(fresh))
    np.testing.assert_allclose(found["prediction"], exact.predict(fresh), rtol=1e-10)
    np.testing.assert_allclose(found["prediction_std"], np.sqrt(4 * (1 + exact.leverages(fresh))), rtol=1e-10)


@pytest.mark.parametrize("name", ["years", "wide"])
@pytest.mark.parametrize("lambda_", [2**-30, 8])
def test_textbook_leave_one_out_is_exact(name, lambda_):
    columns, y, _ = PROBLEMS[name]
    columns, y = [x[:8] for x in columns], y[:8]
    errors = []
    for row in range(len(y)):
        exact = ClosedForm([np.delete(x, row) for x in columns], np.delete(y, row), 2, lambda_, textbook=True)
        errors.append(y[row] - exact.predict([x[[row]] for x in columns])[0])
    fit = fit_ridge(table_of(columns, y=y), "y", degree=2, lambda_=lambda_, textbook=True)
    assert fit.summary.cross_validated_error == pytest.approx(np.mean(np.square(errors)), rel=1e-9)
