import json
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from arfsynth import DataError, ThresholdError, UsageError, synthesize
from arfsynth.core.settings import Settings
from arfsynth.density import fitting
from arfsynth.evaluation import run as evaluation
from arfsynth.io import read_table
from arfsynth.io.reader import open_dataset
from arfsynth.model.holdout import hold_out
from tests.pipeline import sample


def normal_table(rows):
    rng = np.random.default_rng(0)
    return pa.table({"x": rng.normal(size=rows), "y": rng.integers(5, size=rows)})


@pytest.mark.parametrize("rows", [300, 10_000])  # The larger keeps rows out for its percentiles.
def test_without_checks_it_is_fit_then_generate(rows, fit, tmp_path, monkeypatch):
    table = normal_table(rows)
    expected = sample(fit(table, tmp_path / "m", seed=7, trees=2), seed=7)
    monkeypatch.setattr(fitting, "Calibration", None)  # No percentiles may be made.
    assert synthesize(table, tmp_path / "rows.parquet", seed=7, trees=2) is None
    assert pq.read_table(tmp_path / "rows.parquet") == expected


def test_the_rows_that_are_checked_are_those_that_are_written(data, tmp_path, monkeypatch):
    seen, evaluate = [], evaluation.measure

    def spy(*given):
        seen.extend(read_table(dataset.source) for dataset in given[:3])
        return evaluate(*given)

    monkeypatch.setattr(evaluation, "measure", spy)
    found = synthesize(data, f"{tmp_path}/rows/", fail_if=["copies > 90"], target="town", trees=2)
    training, synthetic, holdout = seen
    assert found.rows == {"real": 160, "synthetic": 200, "holdout": 40} and "utility" in found.metrics
    assert pa.concat_tables([training, holdout]).sort_by("row") == read_table(data)
    assert read_table(tmp_path / "rows") == synthetic
    assert synthetic["row"].to_pylist() == list(range(1, 201)) and "identifiers" not in found.flags


def test_a_report_costs_no_second_survey(data, tmp_path, monkeypatch):
    surveyed, survey_part = [], fitting.survey_part
    monkeypatch.setattr(fitting, "survey_part", lambda *task: surveyed.append(task) or survey_part(*task))
    monkeypatch.setattr(fitting, "_learn_encoding", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        synthesize(data, tmp_path / "rows.csv", report=tmp_path / "report.html")
    assert [rows for _, rows, _ in surveyed] == [160]


def test_the_holdout_is_uniform_across_parts():
    with open_dataset(pa.table({"n": np.arange(300_000)}), Settings()) as dataset, ExitStack() as cleanup:
        rest, held, _ = hold_out(dataset, Settings(seed=0), cleanup)
        rest, holdout = rest.source, read_table(held.source)
        parts = [(part.offset, part.read()["n"].to_numpy()) for part in rest.parts()]
    assert len(parts) > 1 and len(holdout) == 50_000 == 300_000 - rest.rows
    assert [offset for offset, _ in parts] == [0, *np.cumsum([len(n) for _, n in parts[:-1]])]
    assert np.array_equal(np.sort(np.concatenate([holdout["n"], *(n for _, n in parts)])), np.arange(300_000))
    assert np.mean(holdout["n"]) == pytest.approx(150_000, rel=0.01)


def test_a_failed_check_keeps_the_earlier_output(data, tmp_path):
    (out := tmp_path / "rows.csv").write_text("earlier")
    with pytest.raises(ThresholdError, match="membership > 0"):
        synthesize(data, out, fail_if=["membership > 0"], trees=2)
    assert out.read_text() == "earlier" and list(tmp_path.iterdir()) == [out]


def test_the_command_writes_the_report_and_no_data(arfsynth, data, tmp_path):
    done = arfsynth("synthesize", data, "--report", "r.json", "--fail-if", "membership > 0", status=3)
    assert done.stdout == "" and done.stderr.count("\n") == 1
    assert json.loads((tmp_path / "r.json").read_text())["checks"][0]["failed"]
    assert [path.name for path in tmp_path.iterdir()] == ["r.json"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"fail_if": ["membrship > 0.5"]}, UsageError, "Did you mean"),
        ({"fail_if": ["utility < 0.5"]}, UsageError, "--target"),
        ({"fail_if": ["membership > 0.5"], "rows": 5}, UsageError, "at least 20 rows"),
        ({"target": "town"}, UsageError, "--report or --fail-if"),
        ({"report": "r.html", "target": "twon"}, UsageError, "Did you mean 'town'"),
        ({"report": "rows.csv"}, UsageError, "of their own"),
        ({"report": "absent/r.html"}, DataError, "cannot write"),
        ({"output": "absent/rows.csv"}, DataError, "cannot write"),
        ({"output": "rows/", "format": "csv"}, UsageError, "folder"),
        ({"rows": -1}, UsageError, "at least 0"),
    ],
)
def test_mistakes_are_found_before_the_fit(data, tmp_path, monkeypatch, options, error, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fitting, "_learn_encoding", None)
    with pytest.raises(error, match=message):
        synthesize(data, **{"output": "rows.csv"} | options)
    assert not list(tmp_path.iterdir())


def test_an_identifier_is_no_target(data, tmp_path):
    with pytest.raises(UsageError, match="identifier"):
        synthesize(data, tmp_path / "rows.csv", report=tmp_path / "r.html", target="row", trees=2)
    assert not list(tmp_path.iterdir())
