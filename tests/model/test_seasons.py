"""Rows that belong to people keep their seasons, against the truth that made them."""

import numpy as np
import pandas as pd
import pytest

from arfsynth import synthesize
from tests.pipeline import QUICK

pytestmark = pytest.mark.filterwarnings("ignore:.*found rows in groups")

DAYS = pd.date_range("2023-01-01", "2024-12-31")
KEYS = {
    "customers": {"key": "id"},
    "orders": {"key": "id", "references": {"customer_id": "customers"}},
}


def orders(rng, weights=None, rows=4000):
    days = DAYS[rng.choice(len(DAYS), rows, p=None if weights is None else weights / weights.sum())]
    return pd.DataFrame({"id": np.arange(rows), "customer_id": rng.integers(700, size=rows), "day": days})


def stand_in(keys=KEYS, **tables):
    return synthesize({"customers": pd.DataFrame({"id": range(700)}), **tables}, tables=keys, **QUICK)


def test_a_busy_month_keeps_its_rows():
    real = orders(np.random.default_rng(0), np.where(DAYS.month == 12, 4, 1))
    share = (stand_in(orders=real)["orders"]["day"].dt.month == 12).mean()
    assert share == pytest.approx(4 * 31 / (4 * 31 + 334), abs=0.025)


def test_a_winter_illness_stays_in_winter():
    real = orders(rng := np.random.default_rng(0))
    real["flu"] = rng.random(len(real)) < np.where(real["day"].dt.month.isin([12, 1, 2]), 0.55, 0.05)
    made = synthesize(real.drop(columns="id"), **QUICK)
    shares = made["flu"].groupby(made["day"].dt.month.isin([12, 1, 2])).mean()
    assert shares[True] - shares[False] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("is_database", [False, True])
def test_a_rate_follows_the_stay_and_not_its_booking(is_database):
    real = orders(rng := np.random.default_rng(0))
    real.insert(2, "booked", real["day"] - pd.to_timedelta(rng.exponential(50, len(real)).astype(int), "D"))
    real["rate"] = (rng.normal(100, 15, len(real)) + 80 * real["day"].dt.month.isin([7, 8])).round()
    made = stand_in(orders=real)["orders"] if is_database else synthesize(real.drop(columns="id"), **QUICK)
    rates = made["rate"].groupby(made["day"].dt.month.isin([7, 8])).mean()
    assert rates[True] - rates[False] == pytest.approx(80, abs=6) and (made["booked"] <= made["day"]).all()


def test_a_store_sells_nothing_before_it_opens():
    real = orders(rng := np.random.default_rng(0))
    real["store_id"] = rng.integers(np.where(real["day"] < "2024-04-01", 2, 3))
    keys = KEYS | {"stores": {"key": "id"}}
    keys["orders"] = {"key": "id", "references": {"customer_id": "customers", "store_id": "stores"}}
    made = stand_in(keys, orders=real, stores=pd.DataFrame({"id": range(3)}))["orders"]
    newest = made["store_id"].value_counts().idxmin()
    assert (made["day"][made["store_id"] == newest] < "2024-04-01").mean() < 0.03


def test_lines_follow_their_orders_month_and_their_products_price():
    real = orders(rng := np.random.default_rng(0), rows=2500)
    sizes = 1 + rng.binomial(4, np.where(real["day"].dt.month == 7, 0.7, 0.2))
    prices = 10.0 * 2 ** np.arange(8)
    products = np.concatenate([rng.permutation(8)[:size] for size in sizes])
    lines = pd.DataFrame({"order_id": real["id"].repeat(sizes).to_numpy(), "product_id": products})
    lines["paid"] = prices[products] * rng.choice([1, 0.9], len(lines))
    keys = KEYS | {"products": {"key": "id", "copy": True}}
    keys["lines"] = {"references": {"order_id": "orders", "product_id": "products"}}
    made = stand_in(keys, orders=real, lines=lines, products=pd.DataFrame({"id": range(8), "price": prices}))
    both = made["lines"].merge(made["orders"], left_on="order_id", right_on="id")
    counts = both.groupby([both["day"].dt.month == 7, "order_id"]).size()
    assert counts[True].mean() - counts[False].mean() == pytest.approx(2, abs=0.25)
    assert (both["paid"] / prices[both["product_id"]]).between(0.85, 1.05).mean() > 0.99
    assert not both.duplicated(["order_id", "product_id"]).any()


def test_loans_stay_in_order_of_opening_though_long_terms_end_last():
    rng, customer = np.random.default_rng(0), np.arange(2400) // 4
    opened = DAYS[rng.integers(60, 150, (600, 4)).cumsum(axis=1).ravel()]
    term = rng.choice([30, 180, 720], 2400)
    real = {
        "customer_id": customer,
        "opened": opened,
        "due": opened + pd.to_timedelta(term, "D"),
        "term": term,
    }
    made = synthesize(pd.DataFrame(real), **QUICK)
    assert made.groupby("customer_id")["opened"].diff().dropna().dt.days.between(60, 150).mean() > 0.98


def test_a_refill_follows_the_last_supply_though_a_store_opens():
    rng = np.random.default_rng(0)
    supply = rng.choice([30, 60, 90], (700, 4))
    days = DAYS[(rng.integers(400, size=(700, 1)) + supply.cumsum(axis=1) - supply).ravel()]
    real = pd.DataFrame({"id": range(2800), "customer_id": np.arange(2800) // 4, "day": days})
    real = real.assign(supply=supply.ravel(), store_id=rng.integers(np.where(days < "2023-11-01", 2, 3)))
    keys = KEYS | {"stores": {"key": "id"}}
    keys["orders"] = {"key": "id", "references": {"customer_id": "customers", "store_id": "stores"}}
    made = stand_in(keys, orders=real, stores=pd.DataFrame({"id": range(3)}))["orders"]
    own = made.sort_values("day").groupby("customer_id")
    assert (own["day"].diff().dt.days - own["supply"].shift()).dropna().eq(0).mean() > 0.9


def test_a_month_may_start_without_a_midnight():
    real = orders(np.random.default_rng(0), rows=1500).drop(columns="id")
    real["day"] = (real["day"] + pd.Timedelta("12h")).dt.tz_localize("America/Asuncion")
    made = synthesize(real.assign(paid=real["day"] + pd.Timedelta("72h"), size=real.index % 7), **QUICK)
    assert ((made["day"].dt.year == 2023) & (made["day"].dt.month == 10)).mean() == pytest.approx(
        1 / 24, abs=0.02
    )
