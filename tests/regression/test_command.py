import json
import runpy
import sys
from xml.etree import ElementTree

import pandas as pd
import pytest
from typer.testing import CliRunner

from arfsynth import UsageError
from arfsynth.cli.app import app


@pytest.fixture
def ridge(sample_data, tmp_path, monkeypatch):
    """Run the command in this process, beside a copy of the textbook's rows."""
    (tmp_path / "rows.csv").write_bytes((sample_data / "textbook.csv").read_bytes())
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, ["ridge", *line.split()], catch_exceptions=False).stdout


def test_a_pipe_gets_json_and_nothing_else(arfsynth, sample_data):
    rows = (sample_data / "textbook.csv").read_text()
    done = arfsynth("ridge", "-", "--target", "y", "--degree", 2, "--lambda", "auto", input=rows)
    assert list(json.loads(done.stdout)["coefficients"]) == ["intercept", "x", "x^2"]
    assert not done.stderr


def test_new_and_saved_fits_write_the_same_predictions(ridge):
    new = ridge("rows.csv --target y --degree 14 -o fit.json --predict rows.csv")
    assert ridge("fit.json --predict rows.csv") == new
    assert ridge("fit.json --predict rows.csv --predictions out.parquet") == ""
    assert list(pd.read_parquet("out.parquet")) == ["x", "y", "prediction", "prediction_std"]
    scored = json.loads(ridge("fit.json --test rows.csv"))
    assert scored["test_error"] == pytest.approx(scored["training_error"])


def test_a_terminal_gets_a_table(sample_data, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    rows = str(sample_data / "textbook.csv")
    app(["ridge", rows, "--target=y", "--penalty=l1", "--lambda=1e6", "--test", rows], standalone_mode=False)
    shown = " ".join(capsys.readouterr().out.split())
    for expected in ("x dropped", "λ 1e+06", "degrees of freedom 1 ", "test error", "features dropped x"):
        assert expected in shown


def test_plots_take_any_column_name(ridge, tmp_path):
    rows = pd.read_csv("rows.csv").rename(columns={"x": r"$\nonsense$<b>"})
    rows.assign(side=["left"] * 10 + ["right"] * 11).to_csv("odd.csv", index=False)
    ridge("odd.csv --target y --degree 3 --plot fits.svg")
    assert ElementTree.parse("fits.svg").getroot().tag.endswith("svg")
    ridge("odd.csv --target y --feature side --lambda 0 --plot errors.PNG")
    assert (tmp_path / "errors.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rows.csv", "--target"),
        ("rows.csv --target y --lambda big", "number or auto"),
        ("rows.csv --target y --predictions out.csv", "needs --predict"),
        ("rows.csv --target y --predict rows.csv -o out.csv", "use --predictions"),
        ("rows.csv --target y --predict rows.csv --predictions rows.csv", "also an input"),
        ("rows.csv --target y --predict rows.csv -o -", "output of their own"),
        ("- --target y --test -", "only one table"),
        ("fit.json --degree 2", "saved fit"),
    ],
)
def test_bad_usage(ridge, line, message):
    with pytest.raises(UsageError, match=message):
        ridge(line)


def test_the_sample_is_what_its_script_makes(sample_data):
    make = runpy.run_path(str(sample_data / "make_textbook.py"))["textbook_csv"]
    assert (sample_data / "textbook.csv").read_text() == make(21, seed=0)
    assert (sample_data / "textbook_test.csv").read_text() == make(201, seed=1)
