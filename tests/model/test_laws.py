"""Laws within a row and across rows, which no one declared."""

import numpy as np
import pytest

from arfsynth import inspect
from arfsynth.constraints.kinds import Condition
from tests.model.panels import draw, each_unit, learn_panel, running, skeleton, steps_of
from tests.pipeline import model_of


def ledger(opening):
    rng = np.random.default_rng(0)
    frame = skeleton(rng, 200)
    size = len(frame)
    frame["t"] = running(frame, rng.integers(4, size=size))
    amount, is_credit = rng.lognormal(3, 1, size).round(2), rng.random(size) < 0.4
    frame = frame.assign(credit=amount * is_credit, debit=amount * ~is_credit)
    start = each_unit(frame, rng.normal(0, opening, 200).round(2))
    return frame.assign(balance=(start + running(frame, frame["credit"] - frame["debit"])).round(2))


def gaps(rows):
    before = rows.groupby("id")["balance"].shift()
    return (rows["balance"] - before.fillna(0) - rows["credit"] + rows["debit"]).abs() > 0.005


@pytest.mark.parametrize("opening", [0, 500])
def test_a_balance_is_the_last_one_plus_the_amount(opening, tmp_path):
    panel = learn_panel(ledger(opening), laws=True)
    made = draw(panel)
    is_first = made["id"] != made["id"].shift()
    assert gaps(made)[~is_first].mean() < 0.005
    assert gaps(made)[is_first].mean() == pytest.approx(float(opening > 0), abs=0.01)
    assert ((made["credit"] == 0) != (made["debit"] == 0)).mean() > 0.97
    panel.save(path := tmp_path / "ledger.arf")
    equations = [law.text for law in inspect(path).laws if law.text.startswith("balance =")]
    assert len(equations) == 1 and "previous(balance)" in equations[0]  # Not the one of first rows.


def test_a_stay_keeps_its_length():
    rng = np.random.default_rng(0)
    frame = skeleton(rng)
    frame["t"] = np.datetime64("2020-01-01") + running(frame, rng.integers(10, 300, len(frame))).to_numpy()
    frame["left"] = frame["t"] + rng.integers(7, size=len(frame)).astype("timedelta64[D]")
    made = draw(learn_panel(frame, laws=True))
    assert (made["left"] - made["t"]).dt.days.between(0, 6).mean() > 0.98


def test_a_combination_needs_k_units():
    rng = np.random.default_rng(0)
    frame = skeleton(rng)
    frame["city"] = rng.choice(["Leeds", "Lyon"], len(frame))
    is_loud = frame["id"] == frame["id"][frame["t"] == 7].iloc[0]
    frame["country"] = frame["city"].map({"Leeds": "GB", "Lyon": "FR"})
    frame.loc[is_loud, ["city", "country"]] = "Leeds", "FR"
    panel = learn_panel(frame, rules=["together(city, country)"])
    assert len(model_of(panel).densities[-1].rulebook.groups[0].table) == 2


def test_a_veto_reaches_the_stages():
    assert gaps(draw(learn_panel(ledger(0), laws=True, veto=["balance"]))).mean() > 0.5


def test_slow_columns_keep_the_laws_of_a_row():
    rng = np.random.default_rng(0)
    frame = skeleton(rng, 200)
    size = len(frame)
    frame["t"] += each_unit(frame, rng.integers(2000, 2010, 200))
    frame["born"] = each_unit(frame, rng.integers(1940, 1980, 200))
    frame["price"] = each_unit(frame, rng.integers(100, 900, 200)) + running(frame, rng.integers(-5, 6, size))
    frame["top"], frame["n"] = frame["price"] + rng.integers(9, size=size), rng.integers(1, 9, size)
    frame = frame.eval("age = t - born \n cost = price * n")
    assert "price <= top" in [law.text for law in inspect(frame, unit="id").laws]
    made = draw(learn_panel(frame, laws=True))
    assert made.eval("age == t - born and cost == price * n and price <= top").mean() > 0.99
    assert steps_of(made, "price").std() < 6


def test_a_warning_names_a_parents_column_in_words():
    text = "`row(0).row(1).joined` <= shipped"
    assert Condition(text=text, condition=text).title == "the law '`parent.parent.joined` <= shipped'"
