"""The survey's sample and the trees' rows are the start of one shuffle."""

import numpy as np
import pyarrow as pa

from arfsynth.api import fitting
from arfsynth.columns import survey
from arfsynth.core.executors import SILENT
from arfsynth.density import Encoding
from arfsynth.density.fitting import encode_rows
from arfsynth.io import open_table
from tests.pipeline import EXECUTOR, learn, quick


def test_the_training_rows_start_with_the_sample(monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_ROWS", 100)
    table, settings = pa.table({"n": np.arange(2000) // 10}), quick(tree_rows=200, trees=2)
    with open_table(table) as source:
        surveyed = fitting.survey_table(source, settings, EXECUTOR, SILENT)
        encoding = Encoding(settings, source.layout, surveyed.columns)
        training, rows = encode_rows(source, encoding, surveyed.survey.shuffle, EXECUTOR, SILENT)
    sample = encoding.observe(surveyed.survey.sample).codes
    assert 70 < sample.shape[1] < 130 and 330 < rows < 470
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
    encoding = learn(table, rules=["together(a, b)", "d = 2 * c"]).encoding
    assert [encoding.role(name) for name in table] == [
        "identifier",
        "grouped",
        "grouped",
        "modelled",
        "derived",
    ]
