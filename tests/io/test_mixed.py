import numpy as np
import pandas as pd
import pytest

from arfsynth import ColumnSettings, DataError, Synthesizer, UsageError, synthesize
from arfsynth.core.settings import UnitSettings
from arfsynth.io import open_table, open_writer, read_table

RNG = np.random.default_rng(0)
VALUES = RNG.lognormal(3, 1.2, 1500).round(1)
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 900, len(VALUES)), "D")
LAB = pd.DataFrame(
    {"sex": RNG.choice(["F", "M"], len(VALUES)), "x": ["<5" if v < 5 else f"{v}" for v in VALUES]}
)


def numbers(frame):
    return pd.to_numeric(frame.x, errors="coerce")


@pytest.mark.parametrize(
    ("word", "share", "typed", "spell"),
    [
        ("<5", 0.1, VALUES.tolist(), str),
        ("ND", 0.8, VALUES.tolist(), str),
        ("90+", 0.05, VALUES.astype(int).tolist(), str),
        ("on request", 0.3, (VALUES * 100).astype(int).tolist(), "${:,}".format),
        ("ongoing", 0.3, list(DAYS.date), "{:%d/%m/%Y}".format),
    ],
)
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_values_among_words_are_a_column_of_their_own(tmp_path, word, share, typed, spell, suffix):
    is_word = np.random.default_rng(1).random(len(typed)) < share
    frame = LAB.assign(x=np.where(is_word, word, list(map(spell, typed))))
    save = frame.to_csv if suffix == ".csv" else frame.to_parquet
    save(path := tmp_path / f"real{suffix}", index=False)
    with open_table(path, UnitSettings()) as source:
        table = source.read()
        with open_writer(tmp_path / "again.csv", source.schema, source.layout) as writer:
            writer.write(table)
    assert table["x"].to_pylist() == np.where(is_word, word, "□").tolist()
    assert table["x.1"].to_pylist() == [None if w else v for w, v in zip(is_word, typed, strict=True)]
    assert (tmp_path / "again.csv").read_text() == frame.to_csv(index=False)
    for row in (is_word.argmin(), is_word.argmax()):
        assert read_table(frame[row : row + 1], like=source.layout).to_pylist() == [table.to_pylist()[row]]


@pytest.mark.parametrize(
    "cells",
    [
        RNG.choice(["0", "1", "2", "3+"], len(VALUES)),
        [f"V{v:.0f}" if v < 10 else f"{v}" for v in VALUES],
        [
            f"{v}" if v < 10 else f"{a}{b} said"
            for v, (a, b) in zip(VALUES, RNG.choice([*"abcdef"], (1500, 2)), strict=True)
        ],
    ],
    ids=["levels", "codes", "prose"],
)
def test_other_text_stays_whole(cells):
    assert read_table(LAB.assign(x=cells), UnitSettings()).column_names == ["sex", "x"]


@pytest.mark.parametrize(
    "settings", [None, UnitSettings(unit="x"), UnitSettings(columns={"x": ColumnSettings(type="text")})]
)
def test_a_column_stays_whole_where_it_is_needed_so(settings):
    assert read_table(LAB, settings)["x"].to_pylist() == LAB.x.tolist()


def test_the_numbers_keep_their_mean_and_the_words_their_share():
    made = synthesize(LAB, seed=0)
    assert list(made) == ["sex", "x"]
    assert numbers(made).mean() == pytest.approx(numbers(LAB).mean(), rel=0.1)
    assert (made.x == "<5").mean() == pytest.approx((LAB.x == "<5").mean(), abs=0.02)
    assert numbers(made).min() >= 5
    assert numbers(made).isna().equals(made.x == "<5")


def test_a_key_keeps_its_word_for_nobody_and_its_references():
    keys = np.random.default_rng(0).permutation(90_000)[:300] + 10_000
    buyers = np.where(VALUES < 5, "guest", keys.repeat(5).astype(str))
    customers = pd.DataFrame({"customer_id": keys, "height": VALUES[:300]})
    made = synthesize({"customers": customers, "orders": LAB[["sex"]].assign(customer_id=buyers)}, seed=0)
    others = set(made["orders"].customer_id) - set(made["customers"].customer_id.astype(str))
    assert others == {"guest"}


def test_a_condition_on_the_numbers_is_told_their_name():
    with pytest.raises(UsageError, match=r"are in x\.1"):
        Synthesizer(trees=1).fit(LAB).sample(1, where="x > 100")


def test_the_numbers_cannot_be_dropped_alone():
    columns = {"x": ColumnSettings(type="text"), "x.1": ColumnSettings(drop=True)}
    with pytest.raises(DataError, match="cannot be dropped alone"):
        read_table(LAB, UnitSettings(columns=columns))


def test_a_written_config_reads_the_same_and_impute_fills_only_the_gaps(arfsynth, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LAB.assign(x=LAB.x.mask(LAB.index % 9 == 0)).to_csv("lab.csv", index=False)
    for command in (
        "inspect lab.csv --write-config lab.toml",
        "fit lab.csv --config lab.toml -o lab.arf",
        "impute lab.arf lab.csv --columns x -o filled.csv",
        "generate lab.arf -o made.xlsx",
    ):
        arfsynth(*command.split())
    filled = pd.read_csv("filled.csv")
    assert filled[LAB.index % 9 > 0].equals(LAB[LAB.index % 9 > 0])
    assert (numbers(filled).notna() | (filled.x == "<5")).all()
    cells = pd.read_excel("made.xlsx", engine="calamine").x.dropna()
    assert {cell for cell in cells if isinstance(cell, str)} == {"<5"}
