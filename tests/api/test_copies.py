"""Several syntheses from one fit, and the inference that is pooled from them."""

import numpy as np
import pandas as pd
import pytest

import arfsynth
from arfsynth import UsageError
from tests.model.schemas import QUICK, run, value

TABLE = pd.DataFrame({"x": np.random.default_rng(0).normal(size=200).round(2), "kind": ["a", "b"] * 100})


def test_copies_differ_and_the_first_is_what_the_seed_gives_alone():
    copies = arfsynth.synthesize(TABLE, copies=3, **QUICK | {"seed": 1})
    assert copies[0].equals(arfsynth.synthesize(TABLE, **QUICK | {"seed": 1}))
    assert len({rows.to_csv() for rows in copies}) == 3


def test_copies_are_numbered_before_the_extensions(tmp_path):
    arfsynth.synthesize(TABLE, tmp_path / "v1.2.csv.gz", copies=2, **QUICK)
    arfsynth.Synthesizer(**QUICK).fit(TABLE).save(tmp_path / "model")
    run("generate", tmp_path / "model", "--copies", 10, "-o", tmp_path / "rows.parquet")
    names = {path.name for path in tmp_path.iterdir()}
    assert len(names) == 13 and names >= {
        "v1.2-1.csv.gz",
        "v1.2-2.csv.gz",
        "rows-01.parquet",
        "rows-10.parquet",
    }


def test_no_copy_replaces_the_input_or_goes_to_a_stream(tmp_path):
    TABLE.to_csv(tmp_path / "rows-2.csv")
    for output in (tmp_path / "rows.csv", "-"):
        with pytest.raises(UsageError):
            arfsynth.synthesize(tmp_path / "rows-2.csv", output, copies=2)
    assert len(list(tmp_path.iterdir())) == 1


def test_pooling_follows_the_rule_and_aligns_by_name():
    estimates = [pd.Series({"a": 1, "b": 10}), pd.Series({"b": 20, "a": 3})]
    errors = [pd.Series({"b": 1, "a": 1}), pd.Series({"a": 7, "b": 1})]
    pooled = arfsynth.pool(estimates, errors, size_ratio=3.5)
    assert pooled.loc["a"].tolist() == pytest.approx([2, 10, 2 - 19.59964, 2 + 19.59964])
    assert arfsynth.pool([1, 3], [2, 2]).error[0] == pytest.approx(6**0.5)
    with pytest.raises(UsageError):
        arfsynth.pool([1, 3], [2])
    with pytest.raises(UsageError, match="two lists"):
        arfsynth.pool(1, 2)


@pytest.mark.parametrize(
    ("estimates", "errors", "cause"),
    [
        ([pd.Series({"a": 1, "b": 2}), pd.Series({"a": 1})],) * 2 + ("lack 'b'",),
        (pd.Series({"a": 1, "b": 900}),) * 2 + ("one copy",),
        ([1, 2], [1, -1], "negative"),
    ],
)
def test_pooling_refuses_what_would_give_a_confident_wrong_answer(estimates, errors, cause):
    with pytest.raises(UsageError, match=cause):
        arfsynth.pool(estimates, errors)


def test_copies_left_by_an_earlier_run_are_named(tmp_path):
    arfsynth.synthesize(TABLE, tmp_path / "a.b.csv", copies=3, **QUICK)
    with pytest.warns(arfsynth.DataWarning, match=r"not of this run.*: [^,]*a\.b-3\.csv\.$"):
        arfsynth.synthesize(TABLE, tmp_path / "a.b.csv", copies=2, **QUICK)


def test_one_query_runs_on_every_copy(tmp_path):
    arfsynth.synthesize(TABLE, tmp_path / "rows.sqlite", copies=2, **QUICK)
    assert [value(tmp_path / f"rows-{n}.sqlite", "select count(*) from rows") for n in (1, 2)] == [200, 200]


@pytest.mark.parametrize("given", ["-", "rows-2.csv"])
def test_no_copy_is_written_if_a_later_one_would_fail(given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE[["kind"]].to_csv("rows-2.csv", index=False)
    arfsynth.Synthesizer(**QUICK).fit(TABLE).save("model")
    with pytest.raises(UsageError):
        run("generate", "model", "--copies", 2, "--given", given, "-o", "rows.csv")
    assert not (tmp_path / "rows-1.csv").exists()
