"""Fits and the choice of λ against scikit-learn and brute force."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso, LinearRegression, Ridge, RidgeCV
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.preprocessing import scale

from arfsynth import DataError, DataWarning, UsageError, fit_ridge
from arfsynth.regression.ridge import assign_folds

GRID = {"lambda_min": 1e-2, "lambda_max": 1e3, "grid_size": 26}
LAMBDAS = np.geomspace(1e-2, 1e3, 26)


def linear(rows, features, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, features))
    y = 3 + x[:, 0] - 2 * x[:, 1] + rng.normal(size=rows)
    return x * np.arange(1, features + 1) + 10, y


def frame(x, y):
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def slopes(fit):
    return np.array(list(fit.coefficients.values())[1:])


def error(y, predictions):
    return pytest.approx(np.mean((y - predictions) ** 2), rel=1e-8)


@pytest.mark.filterwarnings("ignore:the best λ")
@pytest.mark.parametrize("shape", [(40, 5), (12, 30), (5000, 3)], ids=["tall", "wide", "several blocks"])
def test_agrees_with_ridge_cv(shape):
    x, y = linear(*shape)
    fit = fit_ridge(frame(x, y), "y", **GRID)
    reference = RidgeCV(LAMBDAS).fit(scale(x), y)
    assert fit.summary.lambda_ == pytest.approx(reference.alpha_)
    assert fit.summary.cross_validated_error == pytest.approx(-reference.best_score_, rel=1e-9)
    assert fit.summary.training_error == error(y, reference.predict(scale(x)))
    np.testing.assert_allclose(slopes(fit), reference.coef_ / x.std(axis=0), rtol=1e-8)


@pytest.mark.filterwarnings("ignore:the terms are collinear")
@pytest.mark.parametrize("lambda_", [0, 1e-9, 3])
@pytest.mark.parametrize("features", [4, 30])
def test_leave_one_out_equals_refitting(features, lambda_):
    x, y = linear(15, features)
    fit = fit_ridge(frame(x, y), "y", lambda_=lambda_)
    model = Ridge(lambda_, solver="svd") if lambda_ > 1e-6 else LinearRegression()
    assert fit.summary.cross_validated_error == error(
        y, cross_val_predict(model, scale(x), y, cv=LeaveOneOut())
    )


def test_k_folds_equal_refitting():
    x, y = linear(43, 6)
    splits = [(np.setdiff1d(np.arange(43), fold), fold) for fold in assign_folds(43, 4, seed=7)]
    errors = [np.mean((y - cross_val_predict(Ridge(a), scale(x), y, cv=splits)) ** 2) for a in LAMBDAS]
    summary = fit_ridge(frame(x, y), "y", folds=4, seed=7, **GRID).summary
    assert (summary.lambda_, summary.cross_validated_error) == pytest.approx(
        (LAMBDAS[np.argmin(errors)], min(errors))
    )


def test_validation_rows_choose_and_test_rows_only_score():
    (x, y), (x_held, y_held), test = linear(20, 8), linear(50, 8, seed=1), frame(*linear(9, 8, seed=2))
    held = (x_held - x.mean(axis=0)) / x.std(axis=0)
    errors = [np.mean((y_held - Ridge(a).fit(scale(x), y).predict(held)) ** 2) for a in LAMBDAS]
    fit = fit_ridge(frame(x, y), "y", validation=frame(x_held, y_held), test=test, **GRID)
    assert fit.summary.lambda_ == pytest.approx(LAMBDAS[np.argmin(errors)])
    assert fit.summary.test_error == error(test["y"], fit.predict(test)["prediction"])
    assert fit.summary.test_error == pytest.approx(fit.mean_squared_error(test))


def test_degrees_of_freedom_and_noise():
    x, y = linear(30, 4)
    z = scale(x)
    freedom = 1 + np.trace(z @ np.linalg.solve(z.T @ z + 9 * np.eye(4), z.T))
    summary = fit_ridge(frame(x, y), "y", lambda_=9).summary
    assert summary.degrees_of_freedom == pytest.approx(freedom)
    assert summary.noise_variance == pytest.approx(30 * summary.training_error / (30 - freedom))


def test_warns_at_either_edge_of_the_grid():
    x = np.arange(30.0)[:, None]
    with pytest.warns(DataWarning, match="edge of the grid.*--lambda-min"):
        fit_ridge(frame(x, 2 * x[:, 0]), "y")
    with pytest.warns(DataWarning, match="edge of the grid.*--lambda-max"):
        fit_ridge(frame(x, (x[:, 0] - 14.5) ** 2), "y")


def test_collinear_features_share_their_effect_and_constants_have_none():
    x, y = linear(30, 2)
    alone = slopes(fit_ridge(frame(x, y), "y", lambda_=0))
    with pytest.warns(DataWarning, match="collinear"):
        fit = fit_ridge(frame(np.column_stack([x, 2 * x[:, 0], np.full(30, 0.1)]), y), "y", lambda_=0)
    np.testing.assert_allclose(slopes(fit), [alone[0] / 2, alone[1], alone[0] / 4, 0], atol=1e-13)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_only_constants_give_the_mean(penalty):
    fit = fit_ridge(pd.DataFrame({"x": [7, 7, 7], "y": [1, 2, 6]}), "y", lambda_=1, degree=2, penalty=penalty)
    assert fit.coefficients == pytest.approx({"intercept": 3, "x": 0, "x^2": 0})


def test_lasso_agrees_with_scikit_learn_and_names_what_it_dropped():
    x, y = linear(60, 6)
    fit = fit_ridge(frame(x, y), "y", penalty="l1", lambda_=40)
    reference = Lasso(40 / 120, tol=1e-14).fit(scale(x), y)
    np.testing.assert_allclose(slopes(fit), reference.coef_ / x.std(axis=0), rtol=1e-9)
    assert fit.summary.dropped == ("x2", "x3", "x4", "x5")
    assert fit.summary.degrees_of_freedom == 3
    predictions = fit.predict(frame(x, y))
    assert list(predictions) == ["prediction"]
    np.testing.assert_allclose(predictions["prediction"], reference.predict(scale(x)))


@pytest.mark.parametrize("textbook", [False, True])
def test_lasso_penalises_the_documented_terms(textbook):
    x = np.linspace(-1, 2, 25)[:, None]
    y = np.sin(3 * x[:, 0]) + 1
    terms = x ** np.arange(4) if textbook else scale(scale(x) ** np.arange(1, 4))
    reference = Lasso(0.5 / 50, fit_intercept=not textbook, tol=1e-14, max_iter=10**5).fit(terms, y)
    fit = fit_ridge(frame(x, y), "y", degree=3, penalty="l1", lambda_=0.5, textbook=textbook)
    found = x ** np.arange(4) @ list(fit.coefficients.values())
    np.testing.assert_allclose(found, reference.predict(terms), rtol=1e-8)


def test_lasso_folds_equal_refitting():
    x, y = linear(40, 8)
    splits = [(np.setdiff1d(np.arange(40), fold), fold) for fold in assign_folds(40, 5, seed=0)]
    models = [Lasso(a / 64, tol=1e-10) for a in LAMBDAS]
    errors = [np.mean((y - cross_val_predict(model, scale(x), y, cv=splits)) ** 2) for model in models]
    summary = fit_ridge(frame(x, y), "y", penalty="l1", **GRID).summary
    assert summary.lambda_ == pytest.approx(LAMBDAS[np.argmin(errors)])
    assert summary.cross_validated_error == pytest.approx(min(errors), rel=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"lambda_": -1},
        {"lambda_": float("nan")},
        {"prior_variance": 1},
        {"noise_variance": 1, "prior_variance": 0},
        {"noise_variance": 1, "prior_variance": 1, "lambda_": 1},
        {"noise_variance": 1, "prior_variance": 1, "penalty": "l1"},
        {"lambda_min": 2, "lambda_max": 1},
        {"lambda_min": 1e30},
        {"degree": 1000},
        {"features": ["y"]},
        {"folds": 3, "validation": "rows.csv"},
        {"plot": "fit.gif"},
    ],
    ids=str,
)
def test_refuses_bad_settings(settings):
    with pytest.raises(UsageError):
        fit_ridge(frame(*linear(10, 2)), "y", **settings)


def test_refuses_more_folds_than_rows():
    with pytest.raises(DataError, match="cannot make 11 folds"):
        fit_ridge(frame(*linear(10, 2)), "y", folds=11)
