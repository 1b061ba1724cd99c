import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arfsynth
from arfsynth import DataError
from arfsynth.io import open_table
from arfsynth.io.source import read_cells

pytestmark = pytest.mark.filterwarnings("error::arfsynth.DataWarning")

HIGH, LOW = np.random.default_rng(0).integers([[100], [60]], [[170], [100]], (2, 300)).tolist()


def column(cells):
    return "id;x\n" + "".join(f"{row};{cell}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    "template",
    ["{}/{}", "{} / {}", "{}/{} mmHg", "{}-{}", "{}x{}", "{} x {} x 7 cm", "{}'{}", "({}, {})", "{}kg {}g"],
)
def test_each_number_is_a_column_and_the_cell_is_put_together_again(read, rewrite, layout_of, template):
    text = column([*map(template.format, HIGH, LOW), ""])
    table = read(text)
    assert (table["x.1"].to_pylist(), table["x.2"].to_pylist()) == ([*HIGH, None], [*LOW, None])
    assert rewrite(text).read_text() == text
    assert read(column([template.format(1, 2)]), like=layout_of(text))["x.2"].to_pylist() == [2]


def test_coordinates(read):
    table = read(column(f"{a / 4:.2f},{-b / 8:.3f}" for a, b in zip(HIGH, LOW, strict=True)))
    assert table["x.2"].to_pylist() == [-b / 8 for b in LOW]


@pytest.mark.parametrize(
    "cells",
    [
        [f"{n % 9 * 10}-{n % 9 * 10 + 9}" for n in range(300)],
        [f"219-19-{1000 + n}" for n in range(300)],
        [f"555-{1000 + n}" for n in range(300)],
        [f"{100 + n}/{999 - n}" for n in range(300)],
        [f"{n % 90}/{n % 7:03}" for n in range(300)],
        [f"{n % 9}.{n % 7}.{n % 5}" for n in range(300)],
    ],
    ids=lambda cells: cells[-1],
)
def test_bands_and_codes_stay_whole(read, cells):
    assert read(column(cells))["x"].to_pylist() == cells


def test_settings_split_a_column_or_keep_it_whole(read):
    assert (
        read(column(map("{}/{}".format, HIGH, LOW)), columns={"x": {"type": "text"}})["x"].type == pa.string()
    )
    assert read(column(["1/2"]), columns={"x.2": {"type": "number"}}).to_pylist() == [
        {"id": 0, "x.1": 1, "x.2": 2.0}
    ]
    with pytest.raises(DataError, match="not several numbers"):
        read(column(["a"]), columns={"x.1": {"type": "integer"}})


def test_a_frame_gets_its_cells_back():
    frame = pd.DataFrame({"bp": [*map("{}/{}".format, HIGH, LOW), None], "n": [*HIGH, 120]})
    model = arfsynth.Synthesizer(seed=1, trees=1, percentiles=False).fit(frame[:-1])
    made = model.sample(200, seed=1, where="bp.1 >= 150")
    assert list(made) == ["bp", "n"] and made["bp"].str.fullmatch(r"1[56]\d/[6-9]\d").all()
    assert model.density(frame, keep="bp", columns="bp")["bp"].equals(frame["bp"])
    filled = model.impute(frame, seed=1)["bp"]
    assert filled[:-1].equals(frame["bp"][:-1]) and "/" in filled.iloc[-1]


def test_each_piece_has_its_own_unparsed_cells(save):
    with open_table(save(column(map("{}/{}".format, HIGH, LOW)))) as source:
        assert read_cells(next(source.parts()))["x.2"].to_pylist() == list(map(str, LOW))
