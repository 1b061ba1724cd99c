import csv
import io

import pytest
from typer.testing import CliRunner

from arfsynth import io as tables
from arfsynth.cli.app import app
from arfsynth.core.errors import UsageError
from tests.asking import discrete
from tests.pipeline import learn


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A command's output for the discrete model, as rows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tables, "keep_pandas_out", lambda: None)  # Other tests here hand DataFrames over.
    discrete("linked")[0].save("model.arf")
    (tmp_path / "some.csv").write_text("a,b,c,d\nz,4,,\nx,,false,p\n")

    def run(command, *words):
        CliRunner().invoke(app, [command, "model.arf", *words, "-o", "out.csv"], catch_exceptions=False)
        return list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))

    return run


def test_generate(run):
    rows = run("generate", "-n", "10", "--where", "b > 3", "--balance", "a", "--share", "z=80%")
    assert sorted(row["a"] for row in rows) == list("xy" + 8 * "z") and {row["b"] for row in rows} <= {
        "4",
        "5",
    }
    with pytest.warns(UserWarning, match="empty and stays so"):
        assert [row["a"] for row in run("generate", "--given", "some.csv", "--per-row", "2")] == list("zzxx")


def test_density_and_impute_take_lists_of_columns(run):
    def first(*words):
        return float(run("density", "some.csv", *words)[0]["log_density"])

    assert first("--columns", "b", "--given", "a") == pytest.approx(
        first("--columns", "a,b") - first("--columns", "a")
    )
    rows = run("impute", "some.csv", "--columns", "b,c", "--draws", "2")
    assert [(row["draw"], row["d"]) for row in rows] == [("1", ""), ("1", "p"), ("2", ""), ("2", "p")]
    assert all(row["b"] and row["c"] for row in rows)


def test_an_empty_column_is_filled_in_the_models_spelling(run, tmp_path):
    (tmp_path / "real.csv").write_text("n,paid,price\n" + "1,yes,1.50\n2,no,2.00\n" * 50)
    learn(tmp_path / "real.csv").save("model.arf")
    (tmp_path / "some.csv").write_text("n,paid,price\n1,,\n")
    assert run("impute", "some.csv", "--best") == [{"n": "1", "paid": "yes", "price": "1.50"}]


@pytest.mark.parametrize(
    "words",
    [
        "generate --given some.csv -n 3",
        "generate --given some.csv --balance a",
        "generate --per-row 2",
        "generate --share x=0.5",
        "generate --balance a --share x",
        "impute some.csv --best --draws 2",
        "impute some.csv --columns e",
    ],
)
def test_options_that_make_no_sense(run, words):
    with pytest.raises(UsageError):
        run(*words.split())
