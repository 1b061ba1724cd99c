import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from arfsynth import Synthesizer, UsageError, evaluate, synthesize
from tests.pipeline import each_kind, no_warnings

pytestmark = no_warnings
QUICK = {"trees": 3, "max_rounds": 1, "percentiles": False}


@pytest.fixture(scope="module")
def penguins(sample_data):
    return pd.read_csv(sample_data / "penguins.csv")


@pytest.fixture(scope="module")
def fitted(penguins):
    return Synthesizer(**QUICK, seed=0).fit(penguins)


def test_rows_come_as_they_went_in(fitted, penguins):
    fake = fitted.sample()
    assert fake.shape == penguins.shape and fake.dtypes.equals(penguins.dtypes)
    assert list(fitted.feature_names_in_) == list(penguins.columns)
    some = penguins[::-7]
    assert fitted.density(some).index.equals(some.index)
    assert fitted.score(some) == pytest.approx(fitted.score_samples(penguins)[::-7].mean())
    assert fitted.score_samples(penguins[:0]).shape == (0,)


@each_kind
def test_a_seed_gives_the_same_model_and_rows_whatever_the_jobs(leaves, penguins, tmp_path):
    results = []
    for jobs in (1, 3):
        synthesizer = Synthesizer(**QUICK, leaves=leaves, seed=7, jobs=jobs).fit(penguins)
        synthesizer.save(tmp_path / "model")
        results.append(((tmp_path / "model").read_bytes(), synthesizer.sample(70_000, seed=1)))
    assert results[0][0] == results[1][0] and results[0][1].equals(results[1][1])


def test_without_a_seed_runs_differ(fitted, penguins):
    assert not fitted.sample(20).equals(fitted.sample(20))
    assert Synthesizer(**QUICK).fit(penguins).score(penguins) != Synthesizer(**QUICK).fit(penguins).score(
        penguins
    )


def test_it_survives_saving_and_pickling(fitted, penguins, tmp_path):
    fitted.save(tmp_path / "model")
    for copy in (Synthesizer.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert copy.sample(50, seed=1).equals(fitted.sample(50, seed=1))
        assert np.array_equal(copy.score_samples(penguins), fitted.score_samples(penguins))


def test_a_clone_has_the_settings_and_no_model(fitted):
    copy = clone(fitted).set_params(trees=5)
    assert copy.get_params() == fitted.get_params() | {"trees": 5}
    with pytest.raises(NotFittedError):
        copy.sample()


def test_grid_search_tunes_by_likelihood():
    points = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], 600)
    search = GridSearchCV(Synthesizer(**QUICK, leaves="kernel", seed=0), {"min_leaf": [600, 20]}, cv=2)
    assert search.fit(points).best_params_ == {"min_leaf": 20}


def test_a_bad_setting_is_named_when_fitting(penguins):
    with pytest.raises(UsageError, match="trees must be at least 1"):
        Synthesizer(trees=0).fit(penguins)


def test_a_lone_string_is_a_list_of_one(fitted, penguins):
    assert list(fitted.density(penguins, keep="species")) == ["species", "log_density"]
    ruled = Synthesizer(**QUICK, rules="year >= 2008").fit(penguins[penguins.year >= 2008])
    assert ruled._model.settings.rules == ("year >= 2008",)


def test_headers_in_another_case_get_the_same_scores(fitted, penguins):
    shouted = penguins.rename(columns=str.upper)
    assert fitted.density(shouted, keep="SPECIES").equals(fitted.density(penguins, keep="species"))


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        ("sample", {"n_samples": 1e3}, "rows must be a whole number, not 1000.0"),
        ("sample", {"seed": -1}, "seed must be at least 0"),
        ("sample", {"scale": "2"}, "scale must be a number"),
        ("sample", {"balance": "sex", "shares": {"male": "30%"}}, "share of 'male' must be a number"),
        ("sample_batches", {"units": -1}, "units must be at least 0"),
        ("sample_batches", {"given": "absent.csv", "per_row": 0}, "given row must be at least 1"),
        ("impute", {"X": "absent.csv", "draws": 2.0}, "draws must be a whole number"),
        ("impute", {"X": "absent.csv", "seed": -1}, "seed must be at least 0"),
        ("density", {"X": "absent.csv", "below": "5"}, "below must be a number"),
        (synthesize, {"data": "absent.csv", "rows": 2.0}, "rows must be a whole number"),
        (synthesize, {"data": {"a": "absent.csv"}, "scale": "2"}, "scale must be a number"),
        (evaluate, {"real": "absent.csv", "synthetic": "absent.csv", "seed": -1}, "seed must be at least 0"),
    ],
)
def test_a_wrong_number_is_named_before_any_table_is_read(fitted, call, arguments, message):
    with pytest.raises(UsageError, match=message):
        (call if callable(call) else getattr(fitted, call))(**arguments)


def test_numpys_integers_are_whole_numbers(fitted):
    assert fitted.sample(np.int64(3), seed=np.uint8(1)).equals(fitted.sample(3, seed=1))
