"""A found law must not cost the table its means or its missing shares."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from arfsynth.constraints.kinds import Condition
from arfsynth.constraints.learning import Planner
from arfsynth.constraints.search import find_laws
from arfsynth.core.errors import DataWarning
from arfsynth.density.laws import _title
from tests.pipeline import density_of, learn

lenient = pytest.mark.filterwarnings("ignore::arfsynth.core.errors.DataWarning")


def assert_alike(real, made):
    assert (real.isna().mean() - made.isna().mean()).abs().max() < 0.07
    assert ((real.mean() - made.mean()) / real.std()).abs().max() < 0.15


@lenient
def test_a_lookup_beside_inequalities_keeps_the_means():
    rng = np.random.default_rng(0)
    firm = np.repeat(np.arange(346), 5)
    size = rng.normal(1.2, 2, 346)[firm]
    real = pd.DataFrame({"firm": firm + 1, "capital": (size + 2.7).round(4)})
    real["research"] = (size + rng.normal(0, 0.2, len(firm))).round(4)
    for lag in range(5):
        real[f"patents{lag}"] = rng.poisson(np.exp(np.minimum(size + 0.5, 6.2)))
    real["total"] = real.groupby("firm")["patents0"].transform("sum")
    assert_alike(real, learn(real, unit="", trees=2).sample(5000, seed=0))


def test_the_noise_of_sums_does_not_hide_a_columns_rounding():
    """With no allowance for rounding, only the rows with a missing cell would keep the law."""
    rng = np.random.default_rng(0)
    whole, share = rng.uniform([100, 0.1], [900, 0.4], (200, 2)).T
    part = (whole * share).round(1) + 500 - 500
    assert np.mean(part != part.round(1)) > 0.01
    table = pa.table({"whole": whole, "share": share, "part": part})
    [law] = find_laws(table, 5)
    assert law.column == "part" and law.rounding == pytest.approx(0.05) and not law.exceptions


def test_a_running_total_passes_its_cap_and_keeps_its_law():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(200), 10)
    real = pd.DataFrame({"person": person + 1000, "visit": np.tile(np.arange(1, 11), 200)})
    real["amount"] = rng.lognormal(3 + rng.normal(0, 0.8, 200)[person], 0.4).round(2)
    real["total"] = real.groupby("person")["amount"].cumsum().round(2)
    model = learn(real, unit="person", order="visit", trees=1)
    made = model.sample(units=1000, seed=0)
    assert (made.groupby("person")["total"].diff() - made["amount"]).abs().max() < 0.011
    assert made["total"].max() > real.groupby("person")["total"].max().nlargest(5).min()
    assert np.isfinite(model.score_samples(made.nlargest(1, "total")[["person"]].merge(made))).all()


def test_a_key_that_is_pooled_or_missing_wherever_a_column_has_values():
    row = np.arange(600)
    key = [None if n % 3 == 0 else f"rare {n}" if n < 500 else "ab"[n % 2] for n in range(600)]
    value = pa.array((row // 3 % 4 + (row % 3 == 0)) % 4, mask=row >= 500)
    laws = find_laws(pa.table({"key": key, "other": row // 3 % 4, "value": value}), 5)
    assert not any(law.text.startswith("value = lookup") for law in laws)


def test_rows_whose_formula_must_come_to_zero_keep_their_share():
    """Half of them are drawn with more paid than lent, and so with a balance that is clipped to 0."""
    rng = np.random.default_rng(0)
    real = pd.DataFrame({"lent": 500 * rng.integers(2, 60, 3000), "is_repaid": rng.random(3000) < 0.1})
    real["paid"] = (real["lent"] * np.where(real["is_repaid"], 1, rng.uniform(0.02, 0.3, 3000))).round(2)
    real["balance"] = (real["lent"] - real["paid"]).round(2)
    rules = ["balance == lent - paid", "if is_repaid then balance == 0"]
    made = learn(real, rules=rules, laws=False, protect=True).sample(20_000, seed=0)
    assert made["is_repaid"].mean() == pytest.approx(real["is_repaid"].mean(), abs=0.01)
    assert (made["paid"] == made["lent"])[made["is_repaid"]].all()


@pytest.mark.parametrize(("is_round", "solved_for"), [(False, "lent"), (True, "paid")])
def test_a_barred_equation_is_not_solved_for_round_amounts(is_round, solved_for):
    """`lent = balance + paid` would smear them."""
    rng = np.random.default_rng(0)
    lent = 500.0 * rng.integers(20, 60, 3000) + (not is_round) * rng.uniform(0, 500, 3000).round(2)
    paid = rng.uniform(0, 4000, 3000).round(2)
    table = pa.table({"lent": lent, "paid": paid, "balance": (lent - paid).round(2)})
    model = density_of(learn(table, rules=["balance == lent - paid"], laws=False))
    [step] = model.lawbook.steps
    [other] = Planner(table, model.encoding.slots, (), [step], ()).plan([step.law])
    assert (step.output, other.output) == ("balance", solved_for)


def test_a_warning_names_no_hidden_column():
    """A column is named as a stage's is. Only rejection can keep the rule, and that moves it."""
    x, y = np.random.default_rng(0).normal(size=(2, 2000))
    with pytest.warns(DataWarning) as caught:
        learn({"move(x)": x, "y": y}, rules=["`move(x)` * (y + 9) > 0"], laws=False)
    assert any("moves the distribution of the changes in 'x' by" in str(each.message) for each in caught)
    text = "`wish(0)` <= `row(1).day` + `move(x)`"
    about = "a law about the choice of parents, 'parent.day', the changes in 'x'"
    assert _title(Condition(text=text, condition=text)) == about


@pytest.mark.parametrize("rules", [[], ["paid <= total"]])
def test_a_column_that_is_often_its_bound_and_often_zero_keeps_both(rules):
    """The total is given by a law, so it cannot be the payment plus a gap."""
    rng = np.random.default_rng(0)
    real = pd.DataFrame(rng.gamma(3, 50, (2000, 2)).round(2), columns=["goods", "work"])
    real["total"] = (real["goods"] + real["work"]).round(2)
    real["paid"] = (real["total"] * rng.choice([0, 0.5, 1, 1], 2000)).round(2)
    model = learn(real, rules=rules, trees=2)
    made = model.sample(5000, seed=0)
    assert_alike(real, made)
    assert (made["paid"] <= made["total"]).all()
    assert (made["paid"] == made["total"]).mean() == pytest.approx(0.5, abs=0.04)
    assert (made["paid"] == 0).mean() == pytest.approx(0.25, abs=0.04)
    filled = model.impute(real.assign(paid=np.nan), seed=0)
    assert (filled["paid"] == filled["total"]).mean() == pytest.approx(0.5, abs=0.05)


@lenient
def test_loans_that_are_paid_off_keep_their_balance_of_zero():
    rng = np.random.default_rng(0)
    amount = 1000.0 * rng.integers(1, 41, 6000) + 25 * rng.integers(40, size=6000) * (rng.random(6000) < 0.3)
    balance = (amount * rng.uniform(0.9, 1, 6000) * (rng.random(6000) > 0.045)).round(2)
    real = pd.DataFrame({"amount": amount, "balance": balance})
    made = learn(real).sample(20_000, seed=0)
    assert (made.balance <= made.amount).all()
    assert (made.balance == 0).mean() == pytest.approx((real.balance == 0).mean(), rel=0.15)


def test_an_amount_that_often_repeats_is_no_key_of_a_lookup():
    rng = np.random.default_rng(0)
    amount = rng.choice(np.arange(1, 41) * 1000.0, 6000)
    rate = np.where(
        rng.random(6000) < 0.7, rng.choice([0.0313, 0.0337, 0.0359], 6000), rng.uniform(0.03, 0.04, 6000)
    )
    table = pa.table({"amount": amount, "installment": (amount * rate).round(2)})
    assert not any("lookup" in law.text for law in find_laws(table, 5))
