import re

import numpy as np
import pandas as pd
import pytest

from arfsynth import Synthesizer
from tests.pipeline import each_kind


def explained(model, rows, **options):
    return model.density(rows, explain=True, **options)["explanation"]


@each_kind
def test_few_ordinary_rows_are_explained_and_an_odd_cell_is(orders, leaves):
    model = Synthesizer(leaves=leaves, trees=3, max_rounds=1, seed=0, jobs=1).fit(
        orders(600, 0).drop(columns="total")
    )
    assert explained(model, orders(3000, 1)).notna().mean() <= 0.02
    for name, value, words in (
        ("quantity", 500, "500"),
        ("product", "moon", "moon"),
        ("price", np.nan, "missing"),
    ):
        assert (
            explained(model, orders(100, 1).assign(**{name: value}))
            .str.startswith(f"{name} is {words}; ")
            .mean()
            > 0.9
        )


@pytest.mark.parametrize("price", [4900, 400])
@pytest.mark.parametrize("subset", [{}, {"columns": "product,price"}])
def test_it_says_what_is_usual_in_the_context(shop, orders, price, subset):
    mugs = orders(60, 1).query("product == 'mug'").assign(price=float(price)).drop(columns="total")
    for text in explained(shop, mugs, **subset):
        low, high = re.search(
            rf"price is {price}[.0]*; ([\d.]+) to ([\d.]+) is usual for this product", text
        ).groups()
        assert (float(low), float(high)) == pytest.approx((40.5, 59.5), abs=3)


def test_a_broken_rule_is_named(shop, orders):
    row = orders(1, 1).assign(product="filter", price=4.5, quantity=3, total=50.0)
    assert (
        explained(shop, row)[0]
        == "total is 50.0, price is 4.5, quantity is 3; that breaks the rule total = price * quantity"
    )


def test_with_a_unit_the_previous_value_is_a_context(sample_data):
    rng = np.random.default_rng(0)
    weight = np.repeat(rng.normal(80, 15, 300), 5) + rng.normal(0, 0.5, 1500)
    visits = pd.DataFrame(
        {"id": np.arange(1500) // 5, "visit": np.arange(1500) % 5, "weight": weight.round(1)}
    )
    model = Synthesizer(unit="id", order="visit", trees=2, seed=0, jobs=1).fit(visits[:1000])
    fresh = visits[1000:].copy()
    assert explained(model, fresh).notna().mean() <= 0.02
    assert not model.summarize(fresh).flags
    fresh.loc[1000:1004, "weight"] = [70, 70, 70, 70, 95]
    assert re.fullmatch(
        r"weight is 95.0; .* is usual for this previous weight", explained(model, fresh[::-1])[1004]
    )
    with pytest.warns(match="no row could be scored"):
        assert model.summarize(fresh.drop(columns="weight")).flags == ["Absent columns: weight."]


def test_a_new_level_is_named_although_a_few_were_pooled(orders):
    rows = orders(1000, 0)[["product", "quantity"]]
    rows.loc[:2, "product"] = ["spoon", "fork", "knife"]
    model = Synthesizer(trees=2, seed=0, jobs=1).fit(rows)
    found = explained(model, pd.DataFrame({"product": ["kettle", "mug", "mug"], "quantity": [2, 500, 2]}))
    assert found[0].startswith("product is kettle; ")
    assert re.fullmatch("quantity is 500; 1 to [45] is usual", found[1])
    assert pd.isna(found[2])


def test_a_law_that_was_found_is_named_with_what_it_gives(orders):
    model = Synthesizer(trees=2, seed=0, jobs=1).fit(orders(400, 0)[["price", "quantity", "total"]])
    rows = orders(200, 1)[["price", "quantity", "total"]]
    rows.loc[:29] = [4.5, 3, 50.0]
    reason = explained(model, rows)[0]
    assert re.match(
        r"total is 50.0, .*price is 4.5.*; that breaks the law total = .*, which gives 13.5", reason
    )
    assert any(
        re.match("The law total = .* is broken by 30 rows", flag) for flag in model.summarize(rows).flags
    )
