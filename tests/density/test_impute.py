import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from arfsynth import Synthesizer
from arfsynth.api import imputing
from arfsynth.core.errors import DataWarning
from arfsynth.io import read_table
from tests.asking import assert_follows, discrete, fill, mixed, satisfies
from tests.pipeline import density_of, each_kind, learn, no_warnings, sample, with_gaps


def repeated(row, count, schema):
    return pa.Table.from_pylist([row] * count, schema)


@each_kind
@no_warnings
@pytest.mark.parametrize(
    ("row", "condition"),
    [
        ({"b": 4, "d": "q"}, 'b == 4 and d == "q"'),
        ({"a": "y", "b": 1, "c": False}, 'a == "y" and b == 1 and not c and d is not missing'),
    ],
)
def test_draws_follow_the_enumerated_conditional(leaves, row, condition):
    model, rows, probabilities = discrete(leaves)
    assert_follows(fill(model, repeated(row, 4000, rows.schema)), probabilities * satisfies(rows, condition))


def test_single_draws_are_as_true_as_shared_ones():
    model, rows, probabilities = discrete("linked")
    filled = fill(model, repeated({"c": True, "d": "p"}, 1, rows.schema), draws=150)
    assert filled["draw"].to_pylist() == list(range(1, 151))
    weights = probabilities * satisfies(rows, 'c and d == "p"')
    assert_follows(filled, weights)
    assert np.mean(filled["b"]) == pytest.approx(np.average(rows["b"], weights=weights), abs=0.3)


@each_kind
@no_warnings
def test_the_best_guess_beats_a_draw_and_nothing_else_changes(leaves):
    model, rng = mixed(leaves), np.random.default_rng(0)
    truth = sample(model, 500)
    holed = pa.table({name: with_gaps(truth[name].combine_chunks(), 0.2, rng) for name in truth.column_names})
    holed = holed.append_column("extra", with_gaps(np.arange(500), 0.5, rng))
    errors = []
    for filled in (fill(model, holed, best=True), fill(model, holed)):
        assert filled.schema == holed.schema and filled["extra"] == holed["extra"]
        for name in truth.column_names:
            assert not filled[name].null_count
            assert filled[name].filter(holed[name].is_valid()) == holed[name].drop_null()
        errors.append(np.sum((filled["x"].to_numpy() - truth["x"].to_numpy()) ** 2) / holed["x"].null_count)
    assert errors[0] < min(0.75 * errors[1], 0.5)


def test_the_seed_alone_decides(monkeypatch):
    monkeypatch.setattr(imputing, "_TASK_ROWS", 40)
    model, rows, _ = discrete("linked")
    assert fill(model, rows) == fill(model, rows, jobs=3) == fill(model, rows, jobs=1)


def test_a_cell_that_most_rows_lack_does_not_skew_the_others():
    rng = np.random.default_rng(0)
    left = rng.random(1000) < 0.1
    model = learn({"left": left, "day": pa.array(rng.integers(30, size=1000), mask=~left)}, laws=False)
    filled = fill(model, repeated({}, 500, density_of(model).layout.schema))
    assert not filled["day"].null_count and np.mean(filled["left"]) < 0.2
    only = fill(model, repeated({}, 500, density_of(model).layout.schema), columns=["left"])
    assert only["day"].null_count == 500 and np.mean(only["left"]) < 0.02


def test_odd_evidence_and_what_is_never_filled_in():
    rng = np.random.default_rng(0)
    towns = [f"town {n}" if n < 150 else "city" for n in np.tile(np.arange(300), 2)]
    emails = [f"person{n}@example.com" for n in range(600)]
    table = {"email": emails, "town": towns, "size": ["s", "l"] * 300, "age": rng.integers(20, 60, 600)}
    model = learn(table, protect=True, columns={"town": {"identifier": "none"}})
    holed = repeated({"size": "xl", "age": 500}, 50, density_of(model).layout.schema)
    with pytest.warns(DataWarning) as caught:
        filled = fill(model, holed)
    assert filled.to_pylist() == [{"email": None, "town": "city", "size": "xl", "age": 500}] * 50
    assert [str(warning.message).split(": ")[1] for warning in caught] == [
        "'size' has a value new to the model, which is left out as evidence (50 rows).",
        "'email' stays missing, since it is an identifier (50 rows).",
    ]


@no_warnings
def test_rare_levels_are_expected_but_another_spelling_is_not(sample_data):
    real = read_table(sample_data / "customers.csv").select(["city", "salary"])
    model = learn(real, protect=True)
    assert not fill(model, real)["salary"].null_count
    with pytest.warns(DataWarning, match="'city' has many levels that the model lacks"):
        fill(model, {"city": ["LONDON"] * 5, "salary": [None, 1, 2, 3, 4]})


def test_a_frame_keeps_its_index_and_types():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"n": rng.integers(5, size=200), "c": pd.Categorical(rng.choice(["b", "a"], 200), ["b", "a"])}
    )
    frame["t"] = frame["c"].astype(str)
    synthesizer = Synthesizer(trees=2, percentiles=False, seed=0).fit(frame)
    holed = frame[:20:2].assign(t=np.nan)
    holed = holed.assign(n=holed["n"].where(holed.index > 4), c=holed["c"].where(holed.index < 14))
    filled = synthesizer.impute(holed, draws=2, seed=0)
    assert filled.index.tolist() == 2 * holed.index.tolist() and filled.notna().all(axis=None)
    assert filled.dtypes[["n", "c"]].equals(holed.dtypes[["n", "c"]])
    assert (filled["t"] == filled["c"].astype(str)).mean() > 0.9


def test_the_commands_keep_a_files_own_text(arfsynth, tmp_path):
    mixed("linked").save(tmp_path / "model.arf")
    lines = ["note;x;price;income;day;kind", "007;0,50;;5000;2022-01-08;mid", ";1,0;20,1;;2022-01-08;"]
    (tmp_path / "holed.csv").write_text("\n".join(lines) + "\n")
    done = arfsynth("impute", "model.arf", "holed.csv")
    assert not done.stderr
    for before, after in zip(lines, done.stdout.splitlines(), strict=True):
        cells = list(zip(before.split(";"), after.split(";"), strict=True))
        assert cells[0][0] == cells[0][1] and "." not in after
        assert all(new == old if old else new for old, new in cells[1:])
