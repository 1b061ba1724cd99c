"""The report flags lost groups, calendars and lags, and passes fresh real rows."""

import numpy as np
import pandas as pd
import pytest

from arfsynth import evaluate
from arfsynth.evaluation.patterns import intraclass
from arfsynth.evaluation.series import autocorrelations
from tests.model.test_structure import pupils
from tests.model.test_time import DAYS, open_times


def stops(seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"at": open_times(rng, 1_000), "speed": rng.normal(size=1_000)})


def series(seed):
    noise = np.convolve(np.random.default_rng(seed).normal(size=1_004), np.ones(5), "valid")
    return pd.DataFrame({"day": DAYS[:1_000], "level": noise})


def shuffled(*names):
    return lambda table: table.assign(
        **table[list(names)].sample(frac=1, random_state=0).set_axis(table.index)
    )


@pytest.mark.parametrize(
    ("make", "spoil", "flag"),
    [
        (pupils, shuffled("score"), "groups"),
        (pupils, shuffled("budget"), "groups"),
        (
            stops,
            lambda table: table.assign(at=table["at"] + pd.to_timedelta(table.index % 24, "h")),
            "calendar",
        ),
        (series, shuffled("level"), "autocorrelation"),
    ],
)
def test_what_is_lost_is_flagged(make, spoil, flag):
    assert flag in evaluate(make(0), spoil(make(1))).flags


@pytest.mark.parametrize(
    ("make", "metric"), [(pupils, "groups"), (stops, "calendar"), (series, "autocorrelation")]
)
def test_fresh_rows_are_not_flagged(make, metric, tmp_path):
    found = evaluate(make(0), make(1), html=tmp_path / "page.html")
    assert metric in found.metrics and metric not in found.flags
    assert ("at by hour" in (tmp_path / "page.html").read_text()) == (make is stops)


def test_the_intraclass_correlation_and_its_error_match_a_simulation():
    rng, groups = np.random.default_rng(0), np.arange(200).repeat(6)
    found = [intraclass(rng.normal(size=200)[groups] + rng.normal(size=1_200), groups) for _ in range(200)]
    values = [each.value for each in found]
    assert np.mean(values) == pytest.approx(6 / np.pi * np.arcsin(0.25), abs=0.01)  # Spearman's, for 0.5.
    assert found[0].error == pytest.approx(np.std(values), rel=0.25)


def test_autocorrelations_are_those_of_statsmodels():
    from statsmodels.tsa.stattools import acf

    values = series(0)["level"]
    assert autocorrelations(values.to_numpy())[:20] == pytest.approx(acf(values.rank(), nlags=19))
