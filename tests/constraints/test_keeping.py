"""Synthetic rows keep the laws without distortion, and the density is that of those rows."""

import copy
import itertools
from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy.stats import ks_2samp

from arfsynth import Synthesizer, inspect
from arfsynth.constraints.search import find_laws
from arfsynth.core.errors import ArfsynthError, DataWarning, UsageError
from arfsynth.density.queries import conditions_of
from arfsynth.forest import forge
from arfsynth.model.file import to_plain
from tests.asking import ask, ask_given, fill, satisfies
from tests.model.test_file import forge_file, slots
from tests.pipeline import (
    QUICK,
    assert_frequencies,
    density,
    density_of,
    each_kind,
    learn,
    log_density,
    model_of,
    no_warnings,
    sample,
    scores,
    with_gaps,
)

ROWS = 2000


def steps(model):
    return {type(step).__name__ for step in density_of(model).lawbook.steps}


def orders():
    rng = np.random.default_rng(0)
    product, quantity = rng.integers(12, size=ROWS), rng.integers(1, 7, ROWS)
    price = rng.uniform(2, 90, ROWS).round(2)
    day = pa.array(rng.integers(18_000, 20_000, ROWS).astype(np.int32)).cast(pa.date32())
    weekday, returned = pc.day_of_week(day, count_from_zero=False).to_numpy(), rng.random(ROWS) < 0.3
    shipped = pc.add(day.cast(pa.int32()), pa.array(rng.poisson(1.5, ROWS).astype(np.int32))).cast(
        pa.date32()
    )
    return pa.table(
        {
            "product": np.array([f"item {letter}" for letter in "abcdefghijkl"])[product],
            "shelf": np.array(["top", "middle", "low"])[product % 3],
            "price": price,
            "quantity": quantity,
            "total": (price * quantity).round(2),
            "day": day,
            "weekday": weekday,
            "month": pc.month(day),
            "shipped": shipped,
            "queue": rng.poisson(np.where(weekday > 5, 20, 3)),
            "returned": returned,
            "refund": pa.array(rng.integers(1, 50, ROWS), mask=~returned),
        }
    )


REAL = orders()
TRUTHS = [
    "round(price * quantity, 2) == total",
    "weekday == weekday(day) and month == month(day)",
    "day <= shipped",
    "(refund is missing) != returned",
]


@cache
def shop(leaves="linked"):
    return learn(REAL, leaves=leaves, percentiles=leaves == "linked", trees=2)


def assert_lawful(table):
    assert all(satisfies(table, truth).all() for truth in TRUTHS)
    shelves = dict(zip(REAL["product"].to_pylist(), REAL["shelf"].to_pylist(), strict=True))
    assert [shelves[product] for product in table["product"].to_pylist()] == table["shelf"].to_pylist()


@no_warnings
@each_kind
def test_every_law_holds(leaves):
    assert_lawful(sample(shop(leaves), 3000))
    of_dates = {"Timing", "DayGap"} if leaves == "linked" else {"Refinement", "Gap"}
    assert steps(shop(leaves)) >= {"Residual", "Substitution", "Repair", *of_dates}


def test_the_columns_keep_their_shape_their_caps_and_their_effects():
    made = sample(shop(), 10_000)
    for name in ("total", "quantity", "weekday", "month", "queue"):
        assert ks_2samp(made[name], REAL[name]).statistic < 0.04, name
    assert pc.max(made["total"]).as_py() < np.sort(REAL["total"])[-4]
    weekend = made["weekday"].to_numpy() > 5
    assert made["queue"].to_numpy()[weekend].mean() == pytest.approx(20, rel=0.05)


@pytest.mark.parametrize(
    "where",
    [
        "total > 480",
        "weekday == 7 and month == 2",
        'shelf == "top"',
        'shipped == "2021-06-15"',
        "refund > 40",
    ],
)
def test_conditions_on_any_column(where):
    rows = ask(shop(), 60, where)
    assert len(rows) == 60 and satisfies(rows, where).all()
    assert_lawful(rows)


@pytest.mark.parametrize(
    "names",
    [
        ["total"],
        ["total", "quantity"],
        ["shelf", "shipped"],
        ["weekday", "month"],
        ["day", "price", "quantity"],
    ],
)
def test_given_cells_of_any_column(names):
    rows = ask_given(shop(), REAL[:20].select(names))
    assert rows.select(names) == REAL[:20].select(names)
    assert_lawful(rows)


def test_given_cells_that_break_a_law_prevail():
    rows = ask_given(shop(), {"price": [10.0], "quantity": [2], "total": [5.0], "weekday": [1]})
    assert rows["total"].to_pylist() == [5.0] and satisfies(rows, TRUTHS[1]).all()


def test_a_column_that_a_law_gives_can_be_balanced():
    rows = ask(shop(), 120, balance="month")
    assert set(Counter(rows["month"].to_pylist()).values()) == {10}
    assert_lawful(rows)


@pytest.mark.parametrize("best", [False, True])
@pytest.mark.parametrize("name", ["total", "price", "quantity", "shelf", "weekday", "month", "returned"])
def test_imputing_recovers_what_a_law_fixes(name, best):
    real = REAL[:50]
    holed = real.set_column(real.column_names.index(name), name, pa.nulls(50, real[name].type))
    filled = fill(shop(), holed, columns=[name], best=best)
    assert np.mean(np.array(filled[name].to_pylist()) == np.array(real[name].to_pylist())) >= 0.96


def test_imputing_leaves_missing_what_a_law_wants_so():
    holed = REAL[:100].set_column(11, "refund", pa.nulls(100, pa.int64()))
    with pytest.warns(DataWarning, match="'refund' stays missing, by the law"):
        filled = fill(shop(), holed)
    assert filled["refund"].is_valid() == REAL[:100]["returned"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("total", 333.33),
        ("shelf", "top"),
        ("weekday", 3),
        ("month", 5),
        ("shipped", REAL["day"][0].as_py()),
        ("refund", 7),
    ],
)
def test_a_row_that_breaks_a_law_scores_low_but_finite(name, value):
    real = REAL[:300]
    broken = real.set_column(real.column_names.index(name), name, pa.repeat(value, 300).cast(real[name].type))
    breaks = np.any([law.breaks(broken) for law in density_of(shop()).lawbook.laws], axis=0)
    found = scores(shop(), broken.filter(breaks), percentile=True)
    assert breaks.sum() > 100 and np.isfinite(found["log_density"]).all()
    assert np.median(found["percentile"]) < 2  # About so many real rows lie beyond some cap.


@each_kind
def test_a_few_rows_that_break_a_lookup_score_as_they_do_alone(leaves):
    model, kept = shop(leaves), REAL[:500]
    broken = REAL[:4].set_column(1, "shelf", pa.array(["top", "middle", "low", "top"]))
    apart = [forest_log_density(model, rows) for rows in (broken, kept)]
    together = forest_log_density(model, pa.concat_tables([broken, kept]))
    assert np.isfinite(together.log_density).all()
    assert together.log_density == pytest.approx(np.hstack([scores.log_density for scores in apart]))
    assert together.surprise == pytest.approx(np.hstack([scores.surprise for scores in apart]))


def forest_log_density(model, table):
    return forge.log_density(
        density_of(model).space,
        density_of(model).leaves,
        density_of(model).encoding.observe(table),
        by_column=True,
    )


def small_tables():
    rng = np.random.default_rng(1)
    a, b, odd = rng.integers(6, size=ROWS), rng.binomial(5, 0.4, ROWS), rng.random(ROWS) < 0.03
    wide, key = rng.integers(600, size=ROWS), np.minimum(rng.geometric(0.4, ROWS), 9)
    rare = np.arange(ROWS) < 12
    return {
        "Residual": {"a": a, "b": b, "c": a + 3 * b},
        "Residual with exceptions": {"a": a, "b": b, "c": a + 3 * b + 2 * odd},
        "Residual with gaps": {"a": with_gaps(a, 0.1, rng), "b": b, "c": with_gaps(a + 3 * b, 0.1, rng)},
        "Residual with ties": {"a": a * 9, "b": b * 4, "c": np.floor((a * 9 + b * 4) / 2 + 0.5).astype(int)},
        "Gap": {"a": wide // 3, "c": wide // 3 + b // 3},
        "Substitution": {
            "a": with_gaps(key, 0.1, rng),
            "c": with_gaps(np.where(odd & (b > 2), a, key * 5 % 7), 0.1, rng),
        },
        "Refinement": {
            "a": 100 * (wide // 60) + wide % 60,
            "c": wide % 60 % 2 == 0,
            "z": (wide % 2 == 0) ^ (b > 3),
        },
        "Repair": {"a": pa.array(a, mask=rare), "c": pa.array(b, mask=rare | odd)},
    }


@pytest.mark.parametrize("name", small_tables())
def test_the_density_sums_to_one_and_matches_the_draws(name):
    table = pa.table(small_tables()[name])
    model = learn(table, trees=2, protect=False, rules=["c = lookup(a)"] * (name == "Refinement"))
    assert name.split()[0] in steps(model)
    supports = [
        [False, True]
        if column.type == pa.bool_()
        else [*range(pc.min(column).as_py(), pc.max(column).as_py() + 1), None]
        for column in table.columns
    ]
    outcomes = list(itertools.product(*supports))
    every = pa.table(list(map(list, zip(*outcomes, strict=True))), schema=table.schema)
    probabilities = density(model, every)
    assert probabilities.sum() == pytest.approx(1, abs=0.002)
    drawn = Counter(zip(*sample(model, 30_000).to_pydict().values(), strict=True))
    assert_frequencies(np.array([drawn[outcome] for outcome in outcomes]), probabilities)


def test_a_marginal_agrees_with_the_draws():
    model, totals = learn(small_tables()["Residual"], trees=2, protect=False), np.arange(21)
    found = np.exp(scores(model, {"c": totals}, columns=["c"])["log_density"])
    assert found == pytest.approx(np.bincount(sample(model, 30_000)["c"], minlength=21) / 30_000, abs=0.01)


@pytest.mark.parametrize("name", ["Residual with exceptions", "Substitution"])
def test_exceptions_stay_about_as_frequent(name):
    model = learn(small_tables()[name])
    law = density_of(model).lawbook.laws[0]
    assert law.exceptions > 10
    assert law.breaks(sample(model, 20_000)).mean() == pytest.approx(law.exceptions / law.rows, rel=0.3)


def test_columns_that_few_rows_lack_stay_missing_together():
    rng = np.random.default_rng(2)
    table = {name: pa.array(rng.normal(size=400), mask=np.arange(400) < 10) for name in "abcde"}
    made = sample(learn(table, max_rounds=0), 20_000)
    gaps = np.array([made[name].is_null() for name in table])
    assert (gaps == gaps[0]).all() and gaps.mean() == pytest.approx(0.025, rel=0.3)


@pytest.mark.filterwarnings("ignore::arfsynth.core.errors.DataWarning")
def test_repairs_that_swell_a_columns_gaps_are_warned_of():
    rng = np.random.default_rng(6)
    table = {name: with_gaps(rng.normal(size=300), 0.1, rng) for name in "abcz"}
    rules = [f"if {name} is missing then z is missing" for name in "abc"]
    with pytest.warns(DataWarning, match="missing share of 'z'"):
        learn(table, rules=rules, laws=False, trees=1, max_rounds=0)


def survival():
    """Half of the two times tie, and the later one is often missing."""
    rng = np.random.default_rng(3)
    first, recurred = rng.integers(30, 5000, ROWS), rng.random(ROWS) < 0.5
    last = first + recurred * rng.integers(1, 900, ROWS)
    return {"first": first, "last": with_gaps(last, 0.2, rng), "recurred": recurred}


@no_warnings
@pytest.mark.parametrize(
    "rule", ["first <= last", "last >= first - 1", "0 <= first <= last", "last between first and 9000"]
)
def test_a_declared_ordering_keeps_the_proportions(rule):
    real, made = pa.table(survival()), sample(learn(survival(), rules=[rule], laws=False), 20_000)
    assert not satisfies(made, f"not ({rule})").any()
    assert np.mean(made["recurred"]) == pytest.approx(np.mean(real["recurred"]), abs=0.02)
    assert made["last"].null_count / 20_000 == pytest.approx(real["last"].null_count / ROWS, abs=0.02)


def test_rejection_that_moves_a_column_is_warned_of():
    with pytest.warns(DataWarning, match="moves the distribution of 'recurred'"):
        learn(survival(), rules=["last - first >= 0 or first < 0"], laws=False, trees=1, max_rounds=0)


@pytest.mark.filterwarnings("ignore::arfsynth.core.errors.DataWarning")
def test_the_laws_that_are_shown_work_as_rules():
    rules = [law.text for law in inspect(REAL).laws]
    assert len(rules) == 7
    assert_lawful(sample(learn(REAL, rules=rules, laws=False, trees=1, max_rounds=0), 500))


@no_warnings
def test_pasted_laws_keep_the_gaps_the_rounding_and_the_bands():
    rng = np.random.default_rng(4)
    kg, m, shares = (
        rng.normal(78, 14, 600).round(1),
        rng.normal(1.7, 0.1, 600).round(2),
        rng.dirichlet([3] * 3, 600),
    )
    bmi = (kg / m**2).round(1)
    real = {"kg": with_gaps(kg, 0.2, rng), "m": m, "bmi": bmi, "obese": bmi >= 30}
    real |= dict(zip("abc", (100 * shares.T).round(1), strict=True))
    laws = find_laws(pa.table(real), 5)
    model = learn(real, rules=[law.text for law in laws], laws=False, trees=1, max_rounds=0)
    made = sample(model, 2000)
    assert len(laws) == 3 and steps(model) == {"Residual", "Substitution"}
    assert not any(law.breaks(made).any() for law in laws)
    assert not made["bmi"].null_count and made["kg"].null_count / 2000 == pytest.approx(0.2, abs=0.04)


def test_a_given_total_is_met_where_one_term_follows_from_another():
    rng = np.random.default_rng(5)
    net, post = rng.uniform(10, 9000, 600).round(2), rng.choice([0, 4.9, 9.9], 600)
    vat = (0.19 * net).round(2)
    real = pa.table({"net": net, "vat": vat, "post": post, "gross": (net + vat + post).round(2)})
    model = learn(real, trees=1, max_rounds=0, protect=False)
    rows = ask_given(model, real[:30].select(["gross"]))
    assert satisfies(rows, "gross == net + vat + post and abs(vat - 0.19 * net) < 0.0051").all()


@no_warnings
def test_the_weekday_of_three_columns_fits_and_keeps_its_effect():
    day = REAL["day"]
    parts = {"year": pc.year(day), "month": pc.month(day), "day": pc.day(day)}
    made = sample(
        learn(parts | {name: REAL[name] for name in ("weekday", "queue")}, trees=1, max_rounds=0), 1000
    )
    assert satisfies(made, "weekday == weekday(date(year, month, day))").all()
    assert made["queue"].to_numpy()[made["weekday"].to_numpy() > 5].mean() == pytest.approx(20, rel=0.1)


def test_a_veto_stops_a_law_however_it_is_written():
    table = REAL.select(["price", "quantity", "total", "product", "shelf"])[:400]

    def found(**settings):
        return [law.text for law in inspect(table, **settings).laws]

    assert found(veto=["price=total/quantity"]) == ["shelf = lookup(product)"] == found(veto=["total"])
    assert found(laws=False) == []
    with pytest.warns(DataWarning, match="veto does nothing"):
        assert len(found(veto=["price <= quantity"])) == 2
    with pytest.raises(UsageError, match="Did you mean 'total'"):
        found(veto=["totl"])
    model = learn(table, trees=1, max_rounds=0, veto=["total"])
    assert satisfies(sample(model, 200), TRUTHS[0]).mean() < 0.5


def test_a_lookup_lets_no_rare_value_back_in():
    key = np.where(np.arange(ROWS) < 4, 77, np.arange(ROWS) % 6)
    table = {
        "key": key,
        "town": np.array(["a", "b", "c"] * 25 + ["Secret"] * 3)[key],
        "size": key * key % 5 + 1000 * (key > 9),
    }
    model = learn(table, max_rounds=0, unit="")
    made = sample(model, 20_000)
    assert "Substitution" in steps(model) and b"Secret" not in str(to_plain(model_of(model))).encode()
    assert pc.max(made["size"]).as_py() < 1000 and pc.max(made["key"]).as_py() < 77


def test_a_saved_model_keeps_its_laws(tmp_path):
    shop().save(tmp_path / "model")
    loaded = Synthesizer.load(tmp_path / "model")
    assert sample(loaded, 200) == sample(shop(), 200)
    assert np.array_equal(log_density(loaded, REAL[:50]), log_density(shop(), REAL[:50]))


def test_an_edited_lawbook_is_refused_or_works(tmp_path):
    rng = np.random.default_rng(0)
    refused = 0
    original = to_plain(model_of(learn(REAL, trees=1, max_rounds=0, min_rows=500)))
    for _ in range(24):
        plain = copy.deepcopy(original)
        [book] = [node[key] for node, key in slots(plain) if key == "lawbook"]
        places = list(slots(book))
        node, key = places[rng.integers(len(places))]
        values = [other[name] for other, name in places if type(other[name]) is type(node[key])] + [None, -1]
        node[key] = copy.deepcopy(values[rng.integers(len(values))])
        try:
            model = Synthesizer.load(forge_file(tmp_path / "model", plain))
            assert len(sample(model, 20)) == 20 and not np.isnan(log_density(model, REAL[:20])).any()
        except ArfsynthError:
            refused += 1
    assert 3 < refused < 24


@pytest.mark.parametrize(
    "rule", ["date(at) + 3 == paid", "midnight == paid", "paid - date(at) == 3", "at < paid"]
)
def test_rules_between_dates_and_timestamps(rule):
    at = np.datetime64("2024-01-01T00:00") + np.random.default_rng(0).integers(10**4, size=400)
    paid = at.astype("datetime64[D]") + 3
    zoned = (pa.array(each.astype("datetime64[s]")).cast(pa.timestamp("s", "UTC")) for each in (at, paid))
    real = pa.table(dict(zip(["at", "midnight"], zoned, strict=True)) | {"paid": paid})
    assert satisfies(sample(learn(real, rules=[rule], trees=1, max_rounds=0), 300), rule).all()


@pytest.mark.parametrize("where", ["total <= 30", "total >= 400", "total between 100 and 140"])
def test_a_condition_on_an_output_is_drawn_with_a_margin(where):
    encoding = density_of(shop()).encoding
    conditions = conditions_of(encoding, [where, "price < 80"])
    exact, wide = conditions.regions, conditions.with_margins(encoding)
    total, price = encoding.index_of["total"], encoding.index_of["price"]
    rows = exact[total].bins.rows
    inside, with_margin = (each[total].shares[: len(rows)] @ rows for each in (exact, wide))
    assert wide[price] is exact[price] and (wide[total].shares >= exact[total].shares).all()
    assert 1.3 * inside < with_margin < 2.2 * inside


@pytest.mark.filterwarnings("ignore:.*stays missing, by the law")
def test_a_total_counts_blank_terms_as_zero_and_they_stay_blank():
    rng, shares = np.random.default_rng(0), {"wages": 0.7, "rent": 0.2, "pension": 0.3}
    parts = pd.DataFrame(rng.gamma(4, 900, (1500, 3)).round(), columns=list(shares))
    real = parts.where(rng.random(parts.shape) < list(shares.values()))
    real["total"] = real.sum(axis=1)
    model = Synthesizer(**QUICK).fit(real)
    made = model.sample(len(real))
    assert made["total"].equals(made[list(shares)].sum(axis=1))
    assert made[list(shares)].notna().mean().to_dict() == pytest.approx(shares, abs=0.05)
    assert model.impute(real[:50].assign(total=np.nan)).equals(real[:50])
    filled = model.impute(real[:50].assign(wages=np.nan))
    assert filled[list(shares)][real["wages"][:50].isna()].equals(
        real[list(shares)][:50][real["wages"][:50].isna()]
    )


def test_a_rare_copy_of_a_column_keeps_both_its_share_and_its_value():
    rng = np.random.default_rng(0)
    end, died = rng.integers(9_000, size=400), np.arange(400) % 12 == 0
    table = pa.table({"end": end, "death": pa.array(end, mask=~died), "x": rng.normal(size=400)})
    made = sample(learn(table), 20_000).to_pandas().dropna()
    assert len(made) == pytest.approx(20_000 * died.mean(), rel=0.1) and (made.end == made.death).all()
