"""Exports of shops, lenders and payment services in their standard shapes, with nothing declared."""

import string

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from arfsynth import inspect, read_table, synthesize
from tests.model.schemas import QUICK

pytestmark = pytest.mark.filterwarnings("ignore::arfsynth.DataWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def customers(rng, key="id"):
    return pd.DataFrame({key: 1 + np.arange(200), "age": rng.integers(20, 90, 200)})


def test_keys_with_their_tables_initials_are_found(rng):
    offers = pd.DataFrame({"ps_partkey": np.arange(240) // 4, "ps_suppkey": np.arange(240) * 7 % 30})
    lines = offers.sample(900, replace=True, random_state=0).set_axis(["l_partkey", "l_suppkey"], axis=1)
    tables = {
        "region": pd.DataFrame({"r_regionkey": range(3), "r_name": ["AFRICA", "AMERICA", "ASIA"]}),
        "customer": customers(rng, "c_custkey").assign(c_regionkey=rng.integers(3, size=200)),
        "part": pd.DataFrame({"p_partkey": range(60), "p_size": rng.integers(9, size=60)}),
        "supplier": pd.DataFrame({"s_suppkey": range(30), "s_size": rng.integers(9, size=30)}),
        "partsupp": offers,
        "lineitem": lines.assign(l_custkey=rng.integers(1, 201, 900), l_quantity=rng.integers(9, size=900)),
    }
    made = synthesize(tables, **QUICK)
    pairs = made["lineitem"].set_index(["l_partkey", "l_suppkey"]).index
    assert pairs.isin(made["partsupp"].set_index(list(offers)).index).all()
    assert list(made["region"].r_name) == ["AFRICA", "AMERICA", "ASIA"]


def test_applicants_in_two_tables_own_their_credits_balances(rng):
    people = customers(rng, "SK_ID_CURR")
    credits = pd.DataFrame(
        {"SK_ID_CURR": np.r_[[7] * 9, 1:201, 1:201], "SK_ID_BUREAU": 5000 + np.arange(409)}
    )
    balances = credits.loc[credits.index.repeat(3)].reset_index(drop=True)
    balances["STATUS"] = np.where(balances.pop("SK_ID_CURR") == 7, "Z", rng.choice(["C", "X"], len(balances)))
    made = synthesize(
        {"train": people[:150], "test": people[150:], "bureau": credits, "b": balances}, **QUICK
    )
    assert "Z" not in set(made["b"].STATUS) and made["b"].SK_ID_BUREAU.isin(made["bureau"].SK_ID_BUREAU).all()


@pytest.mark.parametrize("name", ["card_fingerprint", "source"])
def test_tokens_that_repeat_are_replaced(name, rng):
    tokens = np.array(
        ["".join(rng.choice(list(string.ascii_letters + string.digits), 16)) for _ in range(60)]
    )
    real = pd.DataFrame({"amount": rng.integers(900, size=900), "x": 1, name: rng.choice(tokens, 900)})
    assert not synthesize(real, **QUICK)[name].isin(tokens).any()


@pytest.fixture
def shop(rng):
    prices = rng.uniform(10, 90, 120).round(2)
    order, product = np.arange(1800) // 3, rng.integers(120, size=1800)
    sales = {"customer_id": rng.integers(1, 201, 600)[order], "product_id": 1 + product}
    sales |= {"SalesOrderNumber": [f"SO{43000 + n}" for n in order], "unit_price": prices[product]}
    sales["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=600)[order], "D")
    sales = pd.DataFrame(sales | {"quantity": rng.integers(1, 4, 1800)})
    products = pd.DataFrame({"id": 1 + np.arange(120), "price": prices})
    return {"customers": customers(rng), "products": products, "sales": sales}


def with_amounts(shop):
    return shop | {"sales": shop["sales"].eval("amount = unit_price * quantity").round({"amount": 2})}


def wrong_amounts(tables):
    return synthesize(tables, **QUICK)["sales"].eval("abs(amount - unit_price * quantity) > 0.01").mean()


def test_a_price_that_sales_copy_is_not_their_least_amount(shop):
    assert wrong_amounts(with_amounts(shop)) < 0.02


def test_one_bulk_buyer_does_not_cost_everyone_their_amounts(shop):
    sales = shop["sales"].drop(columns="SalesOrderNumber")
    sales.loc[:59, ["customer_id", "quantity"]] = 1, 7777
    assert wrong_amounts(with_amounts(shop | {"sales": sales})) < 0.02


def test_a_sales_order_number_is_a_key_and_no_amount_of_sales(shop):
    assert inspect(shop).structures["sales"].unit == "SalesOrderNumber"


def test_a_total_that_is_mostly_a_plans_price_still_adds_up(rng):
    plans = pd.DataFrame({"id": 1 + np.arange(200), "price": rng.choice([900, 2900, 9900], 200)})
    people = customers(rng).assign(is_taxed=rng.random(200) < 0.3)
    payer = np.arange(200).repeat(5)
    invoices = pd.DataFrame({"customer_id": payer + 1, "subscription_id": payer + 1})
    invoices["subtotal"] = plans.price.to_numpy()[payer]
    invoices["tax"] = invoices.subtotal * people.is_taxed.to_numpy()[payer] // 5
    tables = {"customers": people, "subscriptions": plans.assign(customer_id=plans.id)}
    made = synthesize(tables | {"invoices": invoices.eval("total = subtotal + tax")}, **QUICK)["invoices"]
    assert made.eval("total == subtotal + tax").mean() > 0.99


def test_a_date_of_zeros_is_missing(tmp_path):
    days = [f"2024{month:02}{day:02}" for month in range(1, 13) for day in (3, 17, 28)]
    (tmp_path / "a.csv").write_text("\n".join(["ends", *days, *["00000000"] * 99]))
    ends = read_table(tmp_path / "a.csv")["ends"]
    assert (ends.type, ends.null_count) == (pa.date32(), 99)
