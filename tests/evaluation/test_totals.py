"""The analyst's questions: totals, top shares and subgroup means."""

import numpy as np
import pandas as pd
import pytest

from arfsynth import UsageError, evaluate
from arfsynth.evaluation.result import conclusion

pytestmark = pytest.mark.usefixtures("fewest_trees")
ASKED = {"totals", "top_shares", "subgroups"}


def claims(seed, rows=3000):
    rng = np.random.default_rng(seed)
    is_ill = rng.random(rows) < 0.3
    cost = rng.lognormal(5 + is_ill, 0.8).round(2)
    return pd.DataFrame({"cost": cost, "health": np.where(is_ill, "poor", "good"), "w": 1.0 + 9 * is_ill})


def answer(found, metric, question):
    return next(each for each in found.answers[metric] if each.question == question)


def test_a_fair_sample_gets_the_textbook_means_and_no_flag():
    real = claims(0)
    found = evaluate(real, claims(1))
    mean, poor = answer(found, "totals", "Mean of cost").real, real.cost[real.health == "poor"]
    assert (mean.value, mean.error) == pytest.approx((real.cost.mean(), real.cost.sem()), rel=0.01)
    group = answer(found, "subgroups", "Mean of cost, where health = poor").real
    assert (group.value, group.error) == pytest.approx((poor.mean(), poor.sem()), rel=0.01)
    share = 100 * real.cost.nlargest(30).sum() / real.cost.sum()
    assert answer(found, "top_shares", "Top 1 %'s share of cost, %").real.value == pytest.approx(share, 0.01)
    assert not ASKED & found.flags.keys()


def test_a_lost_tail_and_a_lost_subgroup_are_flagged(page_of):
    made = claims(1)
    clipped = evaluate(claims(0), made.assign(cost=made.cost.clip(upper=made.cost.quantile(0.9))))
    assert clipped.flags.keys() >= {"totals", "top_shares"} and "Mean of cost" in page_of(clipped)
    assert ASKED & evaluate(claims(0), made.assign(cost=claims(2).cost)).flags.keys() == {"subgroups"}


def test_a_weight_makes_the_answers_weighted():
    real = claims(0)
    found = evaluate(real, claims(1).assign(w=claims(2).w), weight="w")
    rate = answer(found, "totals", "Weighted mean of health = poor, %")
    assert rate.flagged and rate.real.value == pytest.approx(100 * real.w[real.w > 1].sum() / real.w.sum())
    with pytest.raises(UsageError, match="must hold numbers"):
        evaluate(real, real, weight="health")


def test_a_dominant_amount_is_left_out_and_its_cost_is_given_roughly(page_of):
    real = claims(0)
    real.loc[0, "cost"] = 0.45 * real.cost.sum()
    found = evaluate(real, claims(1))
    assert found.dominated == {"cost": 30} and "cost (about 30 %)" in page_of(found)
    assert answer(found, "totals", "Mean of cost").real.value == pytest.approx(
        claims(0).cost.mean(), rel=0.02
    )


def test_a_table_of_mostly_replaced_columns_is_not_said_to_resemble_the_real_one():
    def contacts(seed):
        rng = np.random.default_rng(seed)
        rows = pd.DataFrame(rng.integers(4, size=(400, 2)), columns=["a", "b"])
        formats = {"email": "u{}@example.org", "phone": "+44 20 7946 {:04}", "fax": "+44 20 7947 {:04}"}
        return rows.assign(
            **{name: (rows.index + 1000 * seed).map(each.format) for name, each in formats.items()}
        )

    status, headline, grounds = conclusion(evaluate(contacts(0), contacts(1), contacts(2)))
    assert status == "unknown" and "resembles" not in headline and "3 of 5 columns" in grounds[0]


def test_a_lone_absurd_row_does_not_hide_behind_its_own_error():
    made = claims(1)
    made.loc[0, "cost"] = made.cost.sum()
    assert answer(evaluate(claims(0), made), "totals", "Mean of cost").flagged
