"""Evaluation of related tables."""

import numpy as np
import pandas as pd
import pytest

from arfsynth import UsageError, evaluate

KEYS = {
    "customers": {"key": "id"},
    "orders": {"key": "id", "references": {"customer_id": "customers"}},
}


def shop(seed, effect=1.0):
    """Older customers earn more, and those who earn more spend more."""
    rng = np.random.default_rng(seed)
    age = rng.uniform(20, 70, 150)
    income = 30 + effect * age + rng.normal(0, 4, 150)
    owner = np.repeat(np.arange(150), rng.integers(4, size=150))
    amount = effect * income[owner] + rng.normal(0, 5, len(owner))
    orders = {"id": range(len(owner)), "customer_id": owner, "amount": amount}
    return {
        "customers": pd.DataFrame({"id": range(150), "age": age, "income": income}),
        "orders": pd.DataFrame(orders | {"gift": rng.random(len(owner)) < 0.3}),
    }


def measured(synthetic, **options):
    return evaluate(shop(0), synthetic, shop(2), tables=KEYS, jobs=1, **options)


def test_new_people_pass_and_a_column_of_theirs_can_be_the_target(page_of):
    result = measured(shop(1), target="income")
    assert result.flags == {}
    assert [term.name for term in result.regression.terms] == ["intercept", "age"]
    assert result.metrics["effects_kept"].value == pytest.approx(1, abs=0.1)
    assert [(table.name, table.copies) for table in result.related.tables] == [
        ("customers", 0),
        ("orders", 0),
    ]
    assert "orders.customer_id → customers" in page_of(result)


@pytest.mark.usefixtures("fewest_trees")
def test_the_target_may_be_in_any_table_and_be_predicted_from_its_owner():
    result = measured(shop(1, effect=0.5), target="orders.amount", predictors="orders.gift,customers.income")
    terms = {term.name: term for term in result.regression.terms}
    assert list(terms) == ["intercept", "gift=true", "customers.income"]
    assert terms["customers.income"].real.value == pytest.approx(1, abs=0.1)
    assert "effects_kept" in result.flags


@pytest.mark.usefixtures("fewest_trees")
def test_copied_people_are_flagged_as_they_are_in_one_table():
    result = measured(shop(0))
    assert {"copies", "membership", "rare_values"} <= set(result.flags)
    assert "orders: 100.0 %" in result.flags["copies"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "id"}, "exactly one table"),
        ({"target": "orders.amont"}, "Did you mean 'orders.amount'"),
        ({"target": "income", "predictors": "orders.amount"}, "'orders.amount', the predictor"),
    ],
)
def test_a_target_must_name_one_column(options, message):
    with pytest.raises(UsageError, match=message):
        measured(shop(1), **options)


@pytest.mark.parametrize("through", ["receiver", "email"])
def test_a_level_of_one_person_in_many_families_is_not_shown(through):
    rng = np.random.default_rng(0)
    person = np.r_[[0] * 30, 30:200] if through == "email" else np.arange(200)
    users = {"id": np.arange(200), "email": [f"u{n}@example.org" for n in person], "x": rng.normal(size=200)}
    sender, receiver = np.arange(600) % 200, rng.integers(1, 200, 600)
    receiver[:30] = 0 if through == "receiver" else receiver[:30]
    memo = np.r_[["canary"] * 30, rng.choice(["rent", "gift"], 570)]
    transfers = {"sender": sender, "receiver": receiver, "memo": memo, "amount": rng.normal(size=600)}
    real = {"users": pd.DataFrame(users), "transfers": pd.DataFrame(transfers)}
    keys = {"users": {"key": "id"}, "transfers": {"references": {"sender": "users", "receiver": "users"}}}
    result = evaluate(real, real, target="amount", tables=keys, jobs=1)
    names = str([term.name for term in result.regression.terms])
    assert "rent" in names
    assert "canary" not in names


def orders_with_their_customers(seed):
    """There is no table of customers: each order repeats its own."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame({"customer_id": 10_000 * seed + np.arange(120), "age": rng.uniform(20, 70, 120)})
    people["income"] = rng.lognormal(10, 0.4, 120)
    orders = people.sample(1_500, replace=True, random_state=seed, ignore_index=True)
    lines = pd.DataFrame({"order_id": np.arange(3_000) // 2, "count": rng.integers(1, 5, 3_000)})
    return {"orders": orders.assign(id=range(1_500), total=rng.gamma(2, 9, 1_500)), "lines": lines}


@pytest.mark.filterwarnings("ignore::arfsynth.DataWarning")
def test_the_customers_in_a_table_of_orders_are_the_people():
    real, other, holdout = map(orders_with_their_customers, (1, 2, 3))
    fair = evaluate(real, other, holdout)
    assert fair.rows["real"] == 120 and not fair.flags
    same = {"orders": other["orders"].assign(**real["orders"][["age", "income"]]), "lines": other["lines"]}
    same["orders"]["customer_id"] = real["orders"].customer_id + 5_000
    assert "membership" in evaluate(real, same, holdout).flags
    blanked = real["orders"].assign(customer_id=lambda table: table.customer_id.where(table.id % 2 > 0))
    assert evaluate(real, real | {"orders": blanked}).rows["synthetic"] == 1_500
