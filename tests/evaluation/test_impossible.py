import numpy as np
import pandas as pd
import pytest

from arfsynth import evaluate

pytestmark = pytest.mark.usefixtures("fewest_trees")


def sales(rows, seed):
    rng = np.random.default_rng(seed)
    price, quantity, shop = (
        rng.integers(100, 9000, rows) / 100,
        rng.integers(1, 9, rows),
        rng.integers(6, size=rows),
    )
    ordered = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(60, size=rows), "D")
    amounts = {"price": price, "quantity": quantity, "total": np.round(price * quantity, 2)}
    places = {"shop": np.array(list("abcdef"))[shop], "region": np.where(shop < 3, "north", "south")}
    days = {"ordered": ordered, "shipped": ordered + pd.to_timedelta(rng.integers(20, size=rows), "D")}
    return pd.DataFrame(amounts | places | days)


def measured(*tables):
    return evaluate(*tables, jobs=1)


def test_it_is_the_share_of_rows_that_break_any_law():
    synthetic = sales(500, 1)
    synthetic.loc[:99, "total"] += 1
    synthetic.loc[50:149, "shipped"] = synthetic["ordered"] - pd.Timedelta(days=1)
    synthetic.loc[150:174, ["shop", "region"]] = ["a", "south"]
    result = measured(sales(400, 0), synthetic, sales(200, 2))
    assert (result.metrics["impossible"].value, result.metrics["impossible_real"].value) == (35, 0)
    assert [(law.synthetic.value, law.flagged) for law in result.laws] == [(20, True), (20, True), (5, True)]
    assert all(
        words in result.flags["impossible"] for words in ("35.0 %", "total", "ordered <= shipped", "region")
    )


@pytest.mark.parametrize("types", [{}, {"quantity": float, "shop": "category", "ordered": "datetime64[s]"}])
def test_fresh_rows_are_possible_however_a_tool_stores_them(types):
    result = measured(sales(400, 0), sales(400, 1).astype(types))
    assert (result.metrics["impossible"].value, "impossible" in result.flags, len(result.laws)) == (
        0,
        False,
        3,
    )


def test_exceptions_that_real_rows_have_too_are_no_flag():
    tables = [sales(2000, seed) for seed in range(3)]
    for table in tables:
        table.loc[:9, "shipped"] = table["ordered"] - pd.Timedelta(days=3)
    result = measured(*tables)
    assert (result.metrics["impossible"].value, result.metrics["impossible_real"].value) == (0.5, 0.5)
    assert "impossible" not in result.flags


def test_it_can_fail_a_check_is_on_the_page_and_spares_a_vetoed_law(page_of):
    real, synthetic = sales(100, 0), sales(60, 1)
    synthetic = synthetic.assign(quantity=synthetic["quantity"] + 0.5, shipped=synthetic["ordered"].min())
    result = evaluate(real, synthetic, veto="shipped", fail_if="impossible > impossible_real + 1", jobs=1)
    assert result.checks[0].failed
    assert not any("shipped" in law.text for law in result.laws)
    assert f"<code>{result.laws[0].text}</code>" in page_of(result)
