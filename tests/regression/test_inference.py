"""R², reference levels and standard errors, against statsmodels and NIST's certified values."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.datasets import longley

from arfsynth import DataError, DataWarning, fit_ridge
from tests.regression.exact import rational, solve


@pytest.fixture(scope="module")
def penguins(sample_data):
    return pd.read_csv(sample_data / "penguins.csv").dropna()


@pytest.mark.parametrize("settings", [{}, {"textbook": True}, {"penalty": "l1"}], ids=str)
def test_least_squares_agrees_with_statsmodels(penguins, settings):
    features = ["species", "bill_length_mm", "sex"]
    fit = fit_ridge(penguins, "body_mass_g", features=features, degree=2, lambda_=0, **settings)
    summary = fit.summary
    theirs = smf.ols("body_mass_g ~ species + sex + bill_length_mm + I(bill_length_mm**2)", penguins).fit()
    terms = [
        "intercept",
        "species=Chinstrap",
        "species=Gentoo",
        "sex=male",
        "bill_length_mm",
        "bill_length_mm^2",
    ]
    assert summary.reference_levels == {"species": "Adelie", "sex": "female"}
    assert summary.coefficients["species=Adelie"] == summary.coefficients["sex=female"] == 0
    assert summary.standard_errors.keys() == set(terms)
    np.testing.assert_allclose([summary.coefficients[term] for term in terms], theirs.params, rtol=1e-8)
    np.testing.assert_allclose([summary.standard_errors[term] for term in terms], theirs.bse, rtol=1e-8)
    np.testing.assert_allclose([summary.intervals[term] for term in terms], theirs.conf_int(), rtol=1e-7)
    assert summary.training_r_squared == pytest.approx(theirs.rsquared)
    press = theirs.get_influence().ess_press
    assert summary.cross_validated_r_squared == pytest.approx(1 - press / theirs.centered_tss)
    assert "<td>species=Adelie</td><td>reference</td>" in fit._repr_html_()


def test_longley_has_the_certified_standard_errors():
    """The values are those of NIST's Statistical Reference Datasets."""
    certified = [890420.383607373, 84.9149257747669, 0.0334910077722432, 0.488399681651699]
    certified += [0.214274163161675, 0.226073200069370, 455.478499142212]
    summary = fit_ridge(longley.load_pandas().data, "TOTEMP", lambda_=0).summary
    np.testing.assert_allclose(list(summary.standard_errors.values()), certified, rtol=1e-11)
    assert summary.training_r_squared == pytest.approx(0.995479004577296, rel=1e-13)


def test_standard_errors_of_a_high_degree_are_exact():
    x = np.linspace(-9, -3, 25)
    summary = fit_ridge(
        pd.DataFrame({"x": x, "y": np.sin(7 * x)}), "y", degree=10, lambda_=0, noise_variance=4
    ).summary
    design = np.column_stack([rational(x) ** power for power in range(11)])
    variances = np.diag(solve(design.T @ design, np.eye(11, dtype=object))).astype(float)
    np.testing.assert_allclose(list(summary.standard_errors.values()), 2 * np.sqrt(variances), rtol=1e-11)
    assert np.ptp(summary.intervals["x"]) == pytest.approx(2 * 1.959964 * summary.standard_errors["x"])


def test_what_the_rows_do_not_determine_has_no_standard_error(penguins):
    rows = penguins[["body_mass_g", "bill_length_mm", "bill_depth_mm"]]
    alone = fit_ridge(rows, "body_mass_g", lambda_=0).summary.standard_errors
    with pytest.warns(DataWarning, match="collinear"):
        summary = fit_ridge(rows.assign(twice=2 * rows["bill_depth_mm"]), "body_mass_g", lambda_=0).summary
    assert summary.standard_errors == pytest.approx({t: alone[t] for t in ("intercept", "bill_length_mm")})
    assert not fit_ridge(rows[:3], "body_mass_g", lambda_=0).summary.standard_errors


def test_a_penalised_fit_has_r_squared_but_no_references(penguins):
    training, other = penguins[::2], penguins[1::2]
    fit = fit_ridge(training, "body_mass_g", lambda_=3, validation=other, test=other)
    errors = fit.predict(other)["prediction"] - other["body_mass_g"]
    expected = pytest.approx(1 - np.mean(errors**2) / np.var(other["body_mass_g"]))
    assert fit.summary.test_r_squared == expected
    assert fit.summary.cross_validated_r_squared == expected
    assert fit.tested_on(other).summary.test_r_squared == expected
    assert not (fit.summary.reference_levels or fit.summary.standard_errors)
    assert fit.tested_on(other.assign(body_mass_g=0.1)).summary.test_r_squared is None


def test_identifiers_are_left_out_unless_asked_for(sample_data):
    rows = pd.read_csv(sample_data / "customers.csv", nrows=300)[["customer_id", "phone", "age", "salary"]]
    rows = rows.assign(
        salary=rows["salary"].fillna(0), phone=rows["phone"].where(rows.index % 2 == 0), row=range(300)
    )
    with pytest.warns(DataWarning, match="identifiers or free text: 'customer_id', 'phone', 'row'"):
        summary = fit_ridge(rows, "salary", lambda_=1).summary
    assert (summary.rows, summary.identifiers) == (300, ("customer_id", "phone", "row"))
    assert list(summary.coefficients) == ["intercept", "age"]
    with pytest.warns(DataWarning, match="% of them, so the rest may not be typical"):
        assert fit_ridge(rows, "salary", features="phone", lambda_=1).features[0].name == "phone"
    with pytest.raises(DataError, match="only identifiers"):
        fit_ridge(rows.drop(columns="age"), "salary")


@pytest.mark.parametrize("start", [0, 1, 1990])
def test_a_feature_that_counts_up_is_no_identifier(start):
    x = np.arange(start, start + 100)
    assert fit_ridge(pd.DataFrame({"x": x, "y": 2.0 * x + x % 3}), "y", lambda_=0).coefficients[
        "x"
    ] == pytest.approx(2, abs=0.01)
