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


def test_a_code_of_zeros_is_not_missing(tmp_path):
    (tmp_path / "a.csv").write_text("\n".join(["centre", *["10002000", "73991000", "00000000"] * 20]))
    assert read_table(tmp_path / "a.csv")["centre"].to_pylist().count("00000000") == 20


def test_an_amount_follows_a_price_that_is_mostly_the_products(shop, rng):
    sales = shop["sales"].drop(columns="SalesOrderNumber")
    sales["unit_price"] = (sales.unit_price * rng.choice([1] * 9 + [0.83], len(sales))).round(2)
    made = synthesize(with_amounts(shop | {"sales": sales}), **QUICK)
    made = made["sales"].merge(made["products"], left_on="product_id", right_on="id")
    assert (made.unit_price == made.price).mean() == pytest.approx(0.9, abs=0.08)
    assert made.eval("abs(amount - unit_price * quantity) < 0.01").mean() > 0.98


def test_a_surveys_files_join_and_number_each_households_members(rng):
    sizes = rng.integers(1, 6, 200)
    homes = pd.DataFrame({"RT": "H", "SERIALNO": 70_000 + 13 * np.arange(200), "NP": sizes})
    members = homes.loc[homes.index.repeat(sizes), ["RT", "SERIALNO"]].assign(RT="P")
    members = members.assign(SPORDER=members.groupby("SERIALNO").cumcount().to_numpy() + 1)
    made = synthesize({"h": homes, "p": members.assign(AGEP=rng.integers(90, size=len(members)))}, **QUICK)
    assert made["p"].SERIALNO.isin(made["h"].SERIALNO).all()
    assert not made["p"].duplicated(["SERIALNO", "SPORDER"]).any()


def test_a_column_named_for_a_table_refers_to_no_other(rng):
    districts = pd.DataFrame({"A1": 1 + np.arange(30), "A4": rng.integers(9, size=30)})
    cards = pd.DataFrame({"card_id": 1 + np.arange(60), "limit": rng.integers(9, size=60)})
    clients = customers(rng).assign(district_id=rng.integers(1, 31, 200))
    found = inspect({"district": districts, "card": cards, "client": clients}).tables["client"].references
    assert list(found.values()) == ["district"]


def test_a_row_in_no_group_gets_none_of_a_groups_constants(rng):
    partner = np.where(rng.random(2000) < 0.2, rng.integers(60, size=2000), -1)
    transfers = pd.DataFrame({"customer_id": rng.integers(1, 201, 2000), "x": rng.normal(size=2000)})
    transfers["account"] = pd.Series(40_000_000 + 7919 * partner, dtype="Int64").mask(partner < 0)
    transfers["bank"] = pd.Series(np.array(list("ABC"))[partner % 3]).mask(partner < 0)
    made = synthesize({"customers": customers(rng), "transfers": transfers}, **QUICK)["transfers"]
    assert (made.bank.isna() == made.account.isna()).mean() > 0.98


def test_a_few_users_count_beside_the_many_movies_that_they_tag(rng):
    user = np.r_[[9] * 35, rng.integers(1, 16, 400)]
    tags = pd.DataFrame({"userId": user, "movieId": rng.integers(1, 201, len(user))})
    tags["tag"] = np.where(tags.index < 35, "with zelda", rng.choice(["funny", "dark"], len(user)))
    movies = pd.DataFrame({"movieId": 1 + np.arange(200), "minutes": rng.integers(80, 160, 200)})
    assert "with zelda" not in set(synthesize({"movies": movies, "tags": tags}, **QUICK)["tags"].tag)


def test_a_name_may_have_a_comma_and_no_space():
    names = [f"Zan{a}mi,Ren{b}zan" for a in "aeiouy" for b in "aeiouy"]
    assert inspect(pd.DataFrame({"NAME": names, "x": 1})).columns[0].identifier == "name"


def test_a_first_column_of_amounts_is_no_key(rng):
    payments = pd.DataFrame(
        {"cents": 9000 + 77 * rng.permutation(600), "payment_code": rng.integers(3, size=600)}
    )
    tables = {"customers": customers(rng), "payments": payments.assign(customer_id=rng.integers(1, 201, 600))}
    assert not inspect(tables).tables["payments"].key
