"""The survey's sample and the trees' rows are the start of one shuffle."""

import numpy as np

from arfsynth.density import fitting
from tests.pipeline import density_of, learn


def test_the_training_rows_start_with_the_sample(monkeypatch):
    seen, bin_rows = [], fitting._bin_rows

    def spy(table, encoding, *others):
        seen.append(encoding.observe(table.survey.sample).codes)
        seen.append(bin_rows(table, encoding, *others))
        return seen[-1]

    monkeypatch.setattr("arfsynth.columns.survey._SAMPLE_ROWS", 100)
    monkeypatch.setattr(fitting, "_bin_rows", spy)
    learn({"n": np.arange(2000) // 10}, tree_rows=200, trees=2)
    sample, training = seen
    assert 70 < sample.shape[1] < 130 and 330 < training.rows < 470
    assert np.array_equal(training.codes[:, : sample.shape[1]], sample)


def test_each_column_has_one_role():
    n = np.random.default_rng(0).integers(3, size=(3, 90))
    table = {
        "email": [f"p{i}@example.org" for i in range(90)],
        "a": n[0],
        "b": n[1],
        "c": n[2],
        "d": 2 * n[2],
    }
    encoding = density_of(learn(table, rules=["together(a, b)", "d = 2 * c"])).encoding
    assert [encoding.role(name) for name in table] == [
        "identifier",
        "grouped",
        "grouped",
        "modelled",
        "derived",
    ]
