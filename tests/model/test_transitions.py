"""Each way in which a column can follow its unit's earlier rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from arfsynth import UsageError
from tests.model.panels import draw, each_unit, learn_panel, running, skeleton, steps_of
from tests.pipeline import model_of


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_waves_stay_on_their_grid_and_age_rises_with_them(rng):
    waves = np.array([68, 69, 70, 73, 75, 77, 78, 80, 83, 85, 88])
    frame = skeleton(rng, 400)
    frame["t"] = waves[frame["t"] + running(frame, rng.random(len(frame)) < 0.2).clip(upper=3)]
    frame["age"] = frame["t"] - each_unit(frame, rng.integers(40, 54, 400))
    made = draw(learn_panel(frame))
    assert set(made["t"]) <= set(waves) and steps_of(made, "t").min() > 0
    assert (steps_of(made, "age") == steps_of(made, "t")).mean() > 0.97


def test_a_monthly_date_keeps_its_day(rng):
    frame = skeleton(rng)
    months = frame["t"] + each_unit(frame, rng.integers(600, 640, 150))
    days = each_unit(frame, rng.integers(28, size=150))
    frame["t"] = months.to_numpy().astype("datetime64[M]").astype("datetime64[D]") + days
    made = draw(learn_panel(frame))
    assert set(steps_of(made.assign(t=made["t"].dt.month), "t")) == {1, -11}
    assert (steps_of(made.assign(t=made["t"].dt.day), "t") == 0).mean() > 0.98  # But for the 31st.


@pytest.mark.parametrize("least", [0, 1])
def test_rows_share_a_moment_only_if_real_ones_do(rng, least):
    frame = skeleton(rng)
    seconds = running(frame, rng.integers(least, 3, len(frame))) * 60
    frame["t"] = pd.Timestamp("2021-03-27", tz="Europe/Berlin") + pd.to_timedelta(seconds, "s")
    ties = (steps_of(draw(learn_panel(frame)), "t") == pd.Timedelta(0)).mean()
    assert ties == (0 if least else pytest.approx(1 / 3, abs=0.08))


def test_steps_keep_their_direction_bounds_and_gaps(rng):
    frame = skeleton(rng, 300)
    size = len(frame)
    frame["t"] = running(frame, rng.exponential(30, size))
    frame["end"] = frame.groupby("id")["t"].transform("max") + each_unit(frame, rng.exponential(20, 300))
    frame["debt"] = (900 - running(frame, rng.integers(50, size=size))).mask(rng.random(size) < 0.3)
    job = running(frame, rng.random(size) < 0.2)
    frame["tenure"] = pd.Series(rng.integers(11, 14, size)).groupby([frame["id"], job]).cumsum()
    made = draw(learn_panel(frame))
    assert (made["t"] <= made["end"]).mean() > 0.99
    assert steps_of(made.dropna(), "debt").max() <= 0
    assert made["debt"].isna().mean() == pytest.approx(0.3, abs=0.05)
    restarted = made["tenure"] < 14
    assert (restarted | steps_of(made, "tenure").between(11, 13)).mean() > 0.95


def test_numbers_in_a_loose_order_keep_both_the_order_and_their_small_steps(rng):
    frame = skeleton(rng, 60, 30)
    size = each_unit(frame, rng.lognormal(7, 1, 60))
    for name, share in (("people", 1), ("adults", each_unit(frame, rng.uniform(0.5, 0.8, 60)))):
        frame[name] = (size * share + running(frame, rng.normal(0, 2, len(frame)))).round(1)
    made = draw(learn_panel(frame, laws=True))
    assert (made["adults"] <= made["people"]).all()
    for name in ("people", "adults"):
        assert steps_of(made, name).abs().mean() == pytest.approx(steps_of(frame, name).abs().mean(), rel=0.2)


def test_levels_stay_change_and_end_as_real_ones_do(rng):
    frame = skeleton(rng, 500)
    moves = running(frame, (rng.random(len(frame)) < 0.1) * rng.integers(1, 40, len(frame)))
    frame["town"] = "town " + ((each_unit(frame, rng.integers(40, size=500)) + moves) % 40).astype(str)
    frame["county"] = "county " + (frame["town"].str[5:].astype(int) // 10).astype(str)
    dies = (frame["id"] != frame["id"].shift(-1)) & (rng.random(len(frame)) < 0.3)
    states = np.where(dies, "dead", rng.choice(["well", "ill"], len(frame)))
    frame["state"] = pd.Categorical(states, ["well", "ill", "dead"], ordered=True)
    made = draw(learn_panel(frame, columns={"town": {"identifier": "none"}}))
    later = made["id"] == made["id"].shift()
    assert (made["town"] != made["town"].shift())[later].mean() == pytest.approx(0.1, abs=0.03)
    assert made["state"].dtype == frame["state"].dtype
    assert (made["state"] == "dead").any() and not (made["state"].shift() == "dead")[later].any()


def test_identifiers_and_constants_with_gaps(rng):
    frame = skeleton(rng)
    size = len(frame)
    frame["row"] = np.arange(1, size + 1)
    frame["email"] = frame["id"].map("ann.lee{}@mail.com".format).mask(rng.random(size) < 0.2)
    frame["phone"] = (frame["id"] * 10 + running(frame, rng.random(size) < 0.2)).map(
        "+1 555 010 {:04}".format
    )
    made = draw(learn_panel(frame))
    assert made["row"].tolist() == list(range(1, len(made) + 1))
    assert made.groupby("id")["email"].nunique().max() == 1
    assert made["email"].isna().mean() == pytest.approx(0.2, abs=0.07)
    assert not made["email"].dropna().isin(frame["email"]).any()
    changes = (made["phone"] != made["phone"].shift())[made["t"] > 0]
    assert changes.mean() == pytest.approx(0.2, abs=0.07)


def test_unordered_rows_share_their_unit_s_level(rng):
    frame = skeleton(rng, 300).drop(columns="t")
    frame["x"] = each_unit(frame, rng.normal(0, 3, 300)) + rng.normal(size=len(frame))
    made = draw(learn_panel(frame.sort_values("x"), order=None))
    assert made["x"].corr(made.groupby("id")["x"].shift()) == pytest.approx(0.9, abs=0.07)
    assert (steps_of(made, "x") > 0).mean() == pytest.approx(0.5, abs=0.05)


def test_declared_rules_hold(rng):
    frame = skeleton(rng)
    size = len(frame)
    frame = frame.assign(a=rng.integers(50, size=size), b=each_unit(frame, rng.integers(9, 50, 150)))
    frame = frame.assign(sum=frame["a"] + frame["b"], top=frame["a"] + rng.integers(5, size=size))
    frame["walk"] = running(frame, rng.integers(-3, 4, size)) + each_unit(frame, rng.integers(100, size=150))
    with pytest.warns(UserWarning, match="break the rule"):
        made = draw(learn_panel(frame, rules=["sum = a + b", "a <= top", "b >= 20", "walk != 50"]))
    assert made.eval("sum == a + b and a <= top and b >= 20 and walk != 50").all()
    with pytest.raises(UsageError, match="never changes within a unit"):
        learn_panel(frame, rules=["b = sum - a"])


def test_one_unit_with_thousands_of_rows_neither_shows_nor_dominates(rng):
    frame = skeleton(rng)
    frame = frame.assign(pay=rng.integers(100, 200, len(frame)), shop=rng.choice(["a", "b"], len(frame)))
    loud = pd.DataFrame({"id": 150, "t": range(5000), "pay": 9137, "shop": "Harrods"})
    panel = learn_panel(pd.concat([frame, loud], ignore_index=True))
    made = draw(panel, units=600)
    assert made["pay"].max() < 200 and made["t"].max() < 8
    assert set(made["shop"]) <= {"a", "b", "(rare)"} and (made["shop"] == "(rare)").mean() < 0.03
    for model in model_of(panel).densities:
        for column in model.columns:
            assert b"Harrods" not in getattr(column.scale, "levels", ())


@pytest.mark.parametrize("columns", [{}, {"t": [3, 4] * 15}])
def test_tables_with_next_to_nothing_in_them(columns):
    for keys in (np.arange(30), np.arange(30) // 2):
        made = draw(learn_panel(pa.table({"id": keys} | columns), order="t" if columns else None))
        assert made.shape == (30, 1 + len(columns))


def test_personal_levels_stay_out_and_made_up_ones_last(rng):
    frame = skeleton(rng, 300)
    frame["contact"] = rng.choice(["post", "app", "+44 7700 900123"], len(frame), p=[0.5, 0.45, 0.05])
    towns = np.append(
        ["Leeds", "York"] * 75, [f"Ambleside {chr(65 + n % 26)}{chr(97 + n // 26)}" for n in range(150)]
    )
    frame["city"] = towns[(frame["id"] + running(frame, rng.random(len(frame)) < 0.05) * 7) % 300]
    panel = learn_panel(frame, columns={"city": {"identifier": "none", "rare": "city"}})
    made = draw(panel)
    assert (
        b"900123"
        not in repr([column for model in model_of(panel).densities for column in model.columns]).encode()
    )
    assert not made["city"].str.contains("Ambleside|rare").any()
    assert (made["city"] == made["city"].shift())[made["t"] > 0].mean() > 0.9
