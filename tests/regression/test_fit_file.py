import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from arfsynth import ModelError, fit_ridge, load_ridge, save_ridge

VERSION_1 = Path(__file__).with_name("fit_version_1.json")


@pytest.mark.parametrize(
    "settings",
    [
        {"degree": 14},
        {"degree": 14, "textbook": True, "lambda_": 0},
        {"degree": 2, "penalty": "l1", "lambda_": 5},
    ],
    ids=str,
)
def test_a_saved_fit_predicts_the_same_bits(settings, sample_data, tmp_path):
    fit = fit_ridge(sample_data / "textbook.csv", "y", **settings)
    save_ridge(fit, tmp_path / "fit.json")
    loaded = load_ridge(tmp_path / "fit.json")
    assert loaded.summary == fit.summary
    assert loaded.predict(sample_data / "textbook_test.csv").equals(
        fit.predict(sample_data / "textbook_test.csv")
    )


def test_version_1_still_loads_and_predicts():
    """Never write this file again: it stands for the fits that users have saved."""
    rows = pd.DataFrame({"species": ["Adelie", "Gentoo"], "flipper_length_mm": [185, 220.5]})
    expected = [[3534.7122837810907, 371.4696011316895], [5242.084188487326, 371.67965099409656]]
    np.testing.assert_allclose(load_ridge(VERSION_1).predict(rows), expected, rtol=1e-12)


def test_version_1_shows_what_it_has_and_can_be_saved_again(tmp_path):
    fit = load_ridge(VERSION_1)
    assert "held-out MSE" in repr(fit)
    assert "R²" not in fit._repr_html_()
    save_ridge(fit, tmp_path / "fit.json")
    assert load_ridge(tmp_path / "fit.json").summary == fit.summary


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda fit: fit.pop("format"), "not a fit"),
        (lambda fit: fit.update(version=3), "format version 3"),
        (lambda fit: fit.pop("basis"), "lacks 'basis'"),
        (lambda fit: fit.pop("rows"), "rows"),
        (lambda fit: fit.update(penalty="l3"), "penalty must be"),
        (lambda fit: fit.update(noise_variance=-1), "not negative"),
        (lambda fit: fit.update(standard_errors={"intercept": 1}), "intervals do not match"),
        (lambda fit: fit["coefficients"].popitem(), "coefficients do not match"),
        (lambda fit: fit["basis"]["weights"].pop(), "weights do not match"),
        (lambda fit: fit["basis"]["weights"].__setitem__(0, None), "weights do not match"),
        (lambda fit: fit["basis"]["covariance_root"].pop(), "covariance does not match"),
        (lambda fit: fit["basis"].update(features=[3]), "damaged"),
        (lambda fit: fit["basis"]["features"][0].update(type="number"), "not sound"),
        (lambda fit: fit["basis"]["features"][1].update(type="text"), "not sound"),
        (lambda fit: fit["basis"]["features"][1].update(std=0), "not sound"),
    ],
)
def test_damage_is_named(damage, message, tmp_path):
    document = json.loads(VERSION_1.read_text())
    damage(document)
    (tmp_path / "fit.json").write_text(json.dumps(document))
    with pytest.raises(ModelError, match=message):
        load_ridge(tmp_path / "fit.json")


def test_a_cut_file_is_refused(tmp_path):
    (tmp_path / "fit.json").write_text(VERSION_1.read_text()[:-40])
    with pytest.raises(ModelError, match="not valid JSON"):
        load_ridge(tmp_path / "fit.json")
