"""Cells that a job only copies come back as they were written."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from arfsynth import Synthesizer
from arfsynth.cli.app import app

pytestmark = pytest.mark.filterwarnings("ignore:.*unreadable")

WRITTEN = {
    "price": ["+1.5", " 2.250", "about 3", "NA", None, "4"],
    "day": ["2024-1-5", "2024-01-06", "NULL", "soon", "2024-01-07", None],
    "bp": ["120 / 80", "130/85", None, "refused", "125/90", "110/70"],
}


@pytest.fixture(scope="module")
def synthesizer():
    rows = [(f"{n % 7}.25", f"2024-01-{n % 28 + 1:02}", f"{100 + n}/{60 + n % 31}") for n in range(80)]
    quick = Synthesizer(trees=1, max_rounds=0, percentiles=False, laws=False, seed=0, jobs=1)
    return quick.fit(pd.DataFrame(rows, columns=list(WRITTEN)))


@pytest.fixture(params=["frame", "parquet", "csv"])
def run(request, synthesizer, tmp_path):
    """The columns that a job gives for `WRITTEN`, in the same format."""
    given, out = (tmp_path / f"{name}.{request.param}" for name in ("in", "out"))

    def run(command, *flags, **keywords):
        if request.param == "frame":
            return as_lists(getattr(synthesizer, command)(pd.DataFrame(WRITTEN, dtype=object), **keywords))
        if request.param == "csv":
            pd.DataFrame(WRITTEN).to_csv(given, index=False)
        else:
            pq.write_table(pa.table(WRITTEN), given)
        synthesizer.save(tmp_path / "model")
        words = [command, tmp_path / "model", given, "-o", out, "--jobs", 1, *flags]
        assert CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).exit_code == 0
        if request.param == "csv":
            return as_lists(pd.read_csv(out, dtype=str, keep_default_na=False, na_values=[""]))
        return pq.read_table(out).to_pydict()

    return run


def as_lists(frame):
    return {name: [None if pd.isna(cell) else cell for cell in cells] for name, cells in frame.items()}


@pytest.mark.parametrize(("name", "gaps"), [("price", [2, 3, 4]), ("bp", [2, 3])])
def test_impute_changes_only_what_it_fills(run, name, gaps):
    filled = run("impute", "--columns", name, columns=[name])
    assert all(filled[name][row][0].isdigit() for row in gaps)
    for row in gaps:
        filled[name][row] = WRITTEN[name][row]
    assert filled == WRITTEN


def test_density_keeps_cells_as_they_were(run):
    scored = run("density", "--keep-all", keep_all=True)
    assert scored == WRITTEN | {"log_density": scored["log_density"]}


def test_density_keeps_one_piece_of_a_cell(run):
    assert run("density", "--keep", "bp.2", keep=["bp.2"])["bp.2"] == [
        "80",
        "85",
        None,
        "refused",
        "90",
        "70",
    ]


def test_a_frame_whose_gaps_are_all_markers_is_filled(synthesizer):
    frame = pd.DataFrame({"price": ["1.250", "NA"], "day": ["", "2024-01-06"], "bp": "120/80"})
    filled = synthesizer.impute(frame)
    assert filled["price"][0] == "1.250" and float(filled["price"][1]) >= 0
    assert filled["day"].str.startswith("2024-01-").all()


@pytest.mark.parametrize("dtype", [object, pd.CategoricalDtype(ordered=True)])
@pytest.mark.parametrize("name", ["real.csv", "real.xlsx", "private.parquet"])
def test_padded_text_meets_the_levels_of_a_model_that_trimmed_them(rewrite, tmp_path, dtype, name):
    real = pd.DataFrame({"tree": ["ash  ", "elm  ", "birch"] * 99, "n": [1, 2, 3] * 99})
    settings = {"epsilon": 9.0} if "private" in name else {"trees": 1, "percentiles": False}
    model = Synthesizer(seed=0, jobs=1, **settings).fit(rewrite(real, name))
    padded = pd.DataFrame({"tree": pd.Series(["ash  ", " elm", "  "], dtype=dtype), "n": [1, 2, 3]})
    padded.to_parquet(tmp_path / "padded.parquet")
    clean = model.score_samples(padded.assign(tree=["ash", "elm", None]))
    assert np.array_equal(model.score_samples(tmp_path / "padded.parquet"), clean)
    assert list(model.density(padded, keep="tree")["tree"]) == list(padded["tree"])
    if dtype is object:
        assert list(model.impute(padded, best=True)["tree"]) == ["ash  ", " elm", "birch"]


def test_padded_levels_that_a_model_kept_are_still_its_own(tmp_path):
    real = pd.DataFrame({"tree": ["ash  ", "birch"] * 30})
    model = Synthesizer(seed=0, jobs=1, trees=1, percentiles=False).fit(real)
    real[:2].to_csv(tmp_path / "rows.csv", index=False)
    for rows in (real[:2], tmp_path / "rows.csv"):
        assert np.exp(model.score_samples(rows)) == pytest.approx([0.5, 0.5], abs=0.05)
