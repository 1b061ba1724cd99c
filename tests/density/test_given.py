import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import ks_2samp

from arfsynth.core.errors import DataError, DataWarning
from tests.asking import ask, ask_given, assert_follows, discrete, mixed, satisfies
from tests.pipeline import each_kind, learn, no_warnings


@each_kind
@no_warnings
def test_each_given_row_gets_its_own_conditional(leaves):
    model, rows, probabilities = discrete(leaves)
    given = pa.table({"b": [4, 0, 2], "d": ["p", None, "r"]})
    drawn = ask_given(model, given, per_row=3000, where=['a != "z"'])
    for place, condition in enumerate(
        ['b == 4 and d == "p"', "b == 0 and d is missing", 'b == 2 and d == "r"']
    ):
        weights = probabilities * satisfies(rows, f'{condition} and a != "z"')
        assert_follows(drawn[3000 * place : 3000 * (place + 1)], weights)


@each_kind
def test_a_given_number_acts_like_a_narrow_range(leaves):
    drawn = ask_given(mixed(leaves), {"x": [-1.3] * 1500})
    assert ks_2samp(drawn["price"], ask(mixed(leaves), 1500, "-1.301 < x < -1.299")["price"]).pvalue > 1e-4


@each_kind
def test_rows_stay_aligned_across_tasks(leaves, monkeypatch):
    monkeypatch.setattr("arfsynth.density.sampling._GIVEN_ROWS", 250)
    x = np.random.default_rng(0).uniform(-2, 2, 300)
    with pytest.warns(DataWarning, match="no column 'key', so it is only copied"):
        drawn = ask_given(mixed(leaves), {"key": np.arange(300), "x": x}, per_row=3)
    assert np.array_equal(drawn["key"], np.repeat(np.arange(300), 3))
    assert np.array_equal(drawn["x"], np.repeat(x, 3))
    assert np.corrcoef(drawn["x"], np.log(drawn["price"]))[0, 1] > 0.6


def test_values_that_protection_hid_are_kept_as_given(sample_data):
    model = learn(sample_data / "customers.csv", protect=True, trees=2)
    given = pa.table({"email": ["a@b.c", None], "plan": ["founder", "plus"], "salary": [1_250_001, 50_001]})
    with pytest.warns(DataWarning) as caught:
        drawn = ask_given(model, given)
    assert drawn.select(given.column_names) == given
    assert ["protection capped" in str(warning.message) for warning in caught] == [True, False]


@pytest.mark.parametrize(
    ("given", "where", "message"),
    [
        ({"a": ["x", "w"]}, [], "row 2: the model never saw a = 'w'"),
        ({"b": [3, 1]}, ["b > 2"], "row 2: no row like it can satisfy the condition 'b > 2'"),
        ({"A": ["x"], "A ": ["y"], "b": [1]}, [], "no column 'A'. Did you mean 'a'"),
    ],
)
def test_an_impossible_row_is_named(given, where, message):
    with pytest.raises(DataError, match=message):
        ask_given(discrete("linked")[0], given, where=where)
