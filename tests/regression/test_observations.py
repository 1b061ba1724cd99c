"""What the regression makes of a table's columns."""

import datetime
import decimal
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.linear_model import Ridge
from sklearn.preprocessing import scale

from arfsynth import DataError, DataWarning, fit_ridge


@pytest.fixture
def shops():
    rng = np.random.default_rng(0)
    town, size = rng.choice(["b", "a", "c"], 40), rng.normal(50, 9, 40)
    return pd.DataFrame({"town": town, "sales": size + 5 * (town == "a") + rng.normal(size=40), "size": size})


def test_categories_are_one_hot_and_terms_keep_the_file_order(shops):
    fit = fit_ridge(shops, "sales", features=["size", "town"], degree=2, lambda_=2)
    assert list(fit.coefficients) == ["intercept", "town=a", "town=b", "town=c", "size", "size^2"]
    terms = np.hstack([pd.get_dummies(shops["town"]), scale(scale(shops[["size"]]) ** [1, 2])])
    reference = Ridge(2).fit(terms, shops["sales"])
    np.testing.assert_allclose(list(fit.coefficients.values())[1:4], reference.coef_[:3])
    np.testing.assert_allclose(fit.predict(shops)["prediction"], reference.predict(terms))


def test_incomplete_rows_are_counted_and_get_no_prediction(shops):
    shops.loc[[3, 4], "size"] = np.nan
    shops.loc[[4, 5], "town"] = None
    shops.index += 100
    with pytest.warns(DataWarning, match="3 of 40 rows.*2 in 'town', 2 in 'size'"):
        fit = fit_ridge(shops, "sales", lambda_=1)
    assert (fit.summary.rows, fit.summary.rows_skipped) == (37, 3)
    assert fit.coefficients == fit_ridge(shops.dropna(), "sales", lambda_=1).coefficients
    with pytest.warns(DataWarning, match="3 of 40 rows lack a feature"):
        predictions = fit.predict(shops)
    assert list(predictions.index[predictions["prediction"].isna()]) == [103, 104, 105]


def test_an_unseen_level_is_an_indicator_that_no_training_row_had(shops):
    fit = fit_ridge(shops, "sales", features=["town"], noise_variance=3, prior_variance=6)
    with pytest.warns(DataWarning, match="never saw.*1 in 'town'"):
        mean, std = fit.predict(pd.DataFrame({"town": ["z"]})).iloc[0]
    x = np.column_stack([np.ones(40), pd.get_dummies(shops["town"]), np.zeros(40)])
    row = np.array([1, 0, 0, 0, 1])
    leverage = row @ np.linalg.solve(x.T @ x + 0.5 * np.diag([0, 1, 1, 1, 1]), row)
    assert (mean, std) == pytest.approx((fit.coefficients["intercept"], np.sqrt(3 * (1 + leverage))))


@pytest.mark.parametrize(
    "x",
    [
        [datetime.date(1970, 1, 1 + day) for day in range(3)],
        [datetime.datetime(1970, 1, 1 + day, tzinfo=datetime.UTC) for day in range(3)],
        [datetime.time(second=second) for second in range(3)],
        [datetime.timedelta(seconds=second) for second in range(3)],
        [decimal.Decimal(f"{number}.00") for number in range(3)],
    ],
    ids=lambda x: type(x[0]).__name__,
)
def test_units_of_other_types(x):
    table = pa.table({"x": x, "y": [5, 7, 9]})
    fit = fit_ridge(table, "y", lambda_=0)
    assert fit.coefficients == pytest.approx({"intercept": 5, "x": 2})
    assert list(fit.predict(table)["prediction"]) == pytest.approx([5, 7, 9])


def test_further_rows_are_read_with_the_fitted_types(tmp_path):
    (tmp_path / "fit.csv").write_text("code,x,y\n1,1,1\n1,2,2\nA,1,11\nA,2,12\nB,2,12\n")
    (tmp_path / "new.csv").write_text("x,code\n1.5,1\n")
    fit = fit_ridge(tmp_path / "fit.csv", "y", lambda_=0)
    assert fit.predict(tmp_path / "new.csv")["prediction"][0] == pytest.approx(1.5)


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"x": [1, 2], "Y": [1, 2]}, {}, "no column 'y'. Did you mean 'Y'"),
        ({"y": [1, 2]}, {}, "no column but the target"),
        ({"x": [1, 2], "y": ["a", "b"]}, {}, "holds text"),
        ({"x": [1], "y": [1]}, {}, "at least 2"),
        ({"x": [1, np.inf], "y": [1, 2]}, {}, "'x' is infinite.*row 2"),
        ({"x": [np.nan, np.nan], "y": [1, 2]}, {}, "every row has a missing value .2 in 'x'"),
        ({"intercept": [1, 2], "y": [1, 2]}, {}, "two terms would be called 'intercept'"),
        ({"x": [1e-200, 3e-200], "y": [1, 2]}, {}, "too large or too small"),
        ({"x": [1e20, 3e20], "y": [1, 2]}, {"degree": 9, "textbook": True}, "too large or too small"),
        ({"id": [f"c{n}" for n in range(3000)], "y": range(3000)}, {"features": "id"}, "3,000 from 'id'"),
        ({name: [1, 2] for name in [*map(str, range(100)), "y"]}, {"degree": 30}, "3,001 terms"),
    ],
)
def test_refuses_with_the_cause(columns, settings, message):
    with pytest.raises(DataError, match=message):
        fit_ridge(pa.table(columns), "y", **settings)


def test_a_pandas_index_is_not_a_feature(shops):
    fit = fit_ridge(shops.rename_axis("shop").sample(frac=1, random_state=0), "sales", lambda_=1)
    assert "shop" not in fit.coefficients


def test_dates_keep_their_meaning_in_other_files_and_frames(tmp_path):
    (tmp_path / "fit.csv").write_text("day,y\n01/01/2024,0\n21/01/2024,20\n31/01/2024,30\n")
    (tmp_path / "test.csv").write_text("day,y\n01/02/2024,31\n")
    fit = fit_ridge(tmp_path / "fit.csv", "y", lambda_=0, test=tmp_path / "test.csv")
    assert fit.summary.test_error == pytest.approx(0)
    assert fit.predict(pd.DataFrame({"day": pd.to_datetime(["2024-01-11"])}))["prediction"][
        0
    ] == pytest.approx(10)


def test_predictions_leave_the_given_cells_as_they_were(shops, tmp_path):
    fit = fit_ridge(shops, "sales", features=["size"], lambda_=1)
    given = ["note;size", "01/02/2024;1,50", "03/04/2024;+2,5"]
    (tmp_path / "new.csv").write_text("\n".join(given))
    fit.write_predictions(tmp_path / "new.csv", tmp_path / "out.csv")
    assert [line.rsplit(";", 2)[0] for line in (tmp_path / "out.csv").read_text().splitlines()] == given
    written = pd.read_csv(tmp_path / "out.csv", sep=";", decimal=",")["prediction"]
    np.testing.assert_allclose(written, fit.predict(pd.DataFrame({"size": [1.5, 2.5]}))["prediction"])
    with pytest.raises(DataError, match="already has a column 'prediction"):
        fit.write_predictions(tmp_path / "out.csv", tmp_path / "again.csv")
    with pytest.raises(DataError, match="no column 'size'"):
        fit.predict(shops[["town"]])


def test_numbers_stored_as_categories_are_levels():
    frame = pd.DataFrame({"ward": pd.Categorical([1, 2, 3, 1, 2, 3]), "y": [5, 9, 6, 5, 9, 6]})
    assert list(fit_ridge(frame, "y", lambda_=0).predict(frame)["prediction"]) == pytest.approx(frame["y"])


def test_refuses_rows_whose_powers_would_overflow(shops):
    with pytest.raises(DataError, match="'size' lies so far"):
        fit_ridge(shops, "sales", degree=9, test=shops.assign(size=1e50))


def test_the_flags_for_reading_are_keywords_too(shops, tmp_path):
    expected = pytest.approx(fit_ridge(shops, "sales", features="size", lambda_=1).coefficients)
    with closing(sqlite3.connect(tmp_path / "shops.sqlite")) as database:
        shops.to_sql("shops", database, index=False)
        shops.to_sql("others", database, index=False)
    (tmp_path / "config.toml").write_text("[columns.town]\ndrop = true\n")
    options = {"config": tmp_path / "config.toml", "lambda_": 1}
    assert fit_ridge(tmp_path / "shops.sqlite", "sales", table="shops", **options).coefficients == expected
    shops.to_csv(tmp_path / "shops.csv", sep="!", index=False)
    assert fit_ridge(tmp_path / "shops.csv", "sales", separator="!", **options).coefficients == expected
