import decimal
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from arfsynth import Synthesizer
from arfsynth.constraints.kinds import Together
from arfsynth.constraints.rules import parse_rule
from arfsynth.core.config import read_config
from arfsynth.core.errors import DataError, DataWarning, UsageError
from arfsynth.io import read_table
from arfsynth.model.file import to_plain
from tests.asking import ask, ask_given, fill, satisfies
from tests.pipeline import (
    KINDS,
    density,
    density_of,
    each_kind,
    learn,
    log_density,
    no_warnings,
    sample,
    scores,
    with_gaps,
)

RULED = [
    "city",
    "country",
    "signup_date",
    "last_order_date",
    "price",
    "quantity",
    "total",
    "churned",
    "churn_date",
]


@pytest.fixture(scope="module")
def real(sample_data):
    return read_table(sample_data / "customers.csv").select(["age", *RULED])


@pytest.fixture(scope="module", params=KINDS)
def model(request, real, sample_data, tmp_path_factory):
    rules = read_config(sample_data.parent / "configs" / "rules.toml").rules
    path = tmp_path_factory.mktemp("rules") / "model.arf"
    learn(real, leaves=request.param, rules=rules, protect=True).save(path)
    return Synthesizer.load(path)


def pairs(table, names=("city", "country")):
    return set(zip(*(table[name].to_pylist() for name in names), strict=True))


def assert_keeps_rules(model, table, real):
    for text in model.rules:
        rule = parse_rule(text, table.schema)
        if isinstance(rule, Together):
            assert {pair for pair in pairs(table) if None not in pair} <= pairs(real)
        else:
            assert not rule.breaks(table).any(), text


@pytest.mark.parametrize(
    "where",
    [[], ['country == "DE"', 'city != "Berlin"', "churned"], ["total > 800"], ['signup_date > "2025-04-01"']],
)
def test_generated_rows_keep_the_rules(model, real, where):
    rows = ask(model, 1500, *where)
    assert len(rows) == 1500 and all(satisfies(rows, condition).all() for condition in where)
    assert_keeps_rules(model, rows, real)
    assert not rows["city"].null_count and np.array_equal(rows["total"], np.round(rows["total"], 2))


@pytest.mark.filterwarnings("ignore::arfsynth.core.errors.DataWarning")
@pytest.mark.parametrize("best", [False, True])
def test_imputed_rows_keep_the_rules(model, real, best):
    rng, truth = np.random.default_rng(0), real[:200]
    holed = pa.table({name: with_gaps(truth[name].combine_chunks(), 0.2, rng) for name in truth.column_names})
    filled = fill(model, holed, best=best)
    assert_keeps_rules(model, filled, real)
    assert sum(filled[name].null_count for name in RULED[:-1]) <= 5
    follows = satisfies(holed, "price is missing and quantity is not missing and total is not missing")
    assert follows.any() and filled["price"].filter(follows) == truth["price"].filter(follows)


def test_given_rows_keep_the_rules(model, real):
    given = real[:60].select(["country", "signup_date", "total", "quantity"])
    rows = ask_given(model, given, per_row=2)
    assert rows.select(given.column_names) == given.take(np.arange(120) // 2)
    assert_keeps_rules(model, rows, real)
    assert sorted(ask(model, 40, balance="country")["country"].to_pylist()) == sorted(
        ["DE", "FR", "GB", "US"] * 10
    )
    with pytest.raises(DataError, match="row 2: no row like it can satisfy the rule 'age >= 18'"):
        ask_given(model, {"age": [18, 17]})


def test_rare_combinations_stay_out_of_a_protected_model(model):
    assert "Valletta" not in str(to_plain(density_of(model).rulebook)) and "Berlin" in str(
        to_plain(density_of(model).rulebook)
    )
    with pytest.raises(DataError, match="Protection left out combinations"):
        ask(model, 1, 'city == "Valletta"')


def test_cells_that_already_break_a_rule_stay(model, real):
    row = real[:1].to_pylist()[0] | {"age": 12, "city": "Valletta", "country": None, "total": None}
    with pytest.warns(DataWarning) as caught:
        filled = fill(model, pa.Table.from_pylist([row], real.schema))
    assert filled.to_pylist() == [row | {"total": real["total"][0].as_py()}]
    assert "'country' stays missing" in str(caught[0].message) and "'age >= 18'" in str(caught[1].message)


def test_density_ignores_derived_columns_and_sums_over_combinations(model, real):
    assert np.array_equal(log_density(model, real[:20]), log_density(model, real[:20].drop_columns("total")))
    places = pa.table({"city": ["Berlin", "Munich", "Atlantis"], "country": ["DE", "DE", "XX"]})
    whole = np.exp(scores(model, places, columns=["city", "country"])["log_density"])
    country = np.exp(scores(model, places, columns=["country"])["log_density"])
    assert whole[:2].sum() == pytest.approx(country[0], rel=0.02) and 0 < country[2] < 0.01


@each_kind
@no_warnings
def test_thousands_of_combinations(leaves):
    code = np.random.default_rng(0).permutation(np.arange(6000) % 3000)
    table = pa.table(
        {"zip": code, "town": [f"t{n % 700}" for n in code], "state": [f"s{n % 7}" for n in code]}
    )
    names = table.column_names
    model = learn(
        table.append_column("y", pa.array(code % 7)),
        leaves=leaves,
        rules=["together(zip, town)", "together(town, state)"],
        protect=False,
    )
    rows = ask(model, 2000, "zip < 1000", 'state == "s3"')
    assert pairs(rows, names) <= pairs(table, names) and len(rows["zip"].unique()) > 100
    assert np.mean(rows["y"].to_numpy() == 3) > 0.7
    holed = sample(model, 300).set_column(0, "zip", pa.nulls(300, pa.int64()))
    assert pairs(fill(model, holed), names) <= pairs(table, names)


def test_a_constraint_leaves_the_rest_of_the_distribution_in_proportion():
    a, b = np.random.default_rng(0).integers(3, size=(2, 600))
    with pytest.warns(DataWarning, match=f"{np.sum(a > b)} of 600 rows break the rule 'a <= b'"):
        model = learn({"a": a, "b": b}, rules=["a <= b"])
    rows, every = sample(model, 9000), {"a": np.arange(9) // 3, "b": np.arange(9) % 3}
    expected = density(model, every) * (every["a"] <= every["b"])
    found = np.bincount(3 * rows["a"].to_numpy() + rows["b"].to_numpy(), minlength=9) / 9000
    assert found == pytest.approx(expected / expected.sum(), abs=0.015)


@no_warnings
def test_derived_columns_keep_their_types_and_may_build_on_each_other():
    n = np.random.default_rng(0).integers(1, 500, 300)
    net = pa.array([decimal.Decimal(int(v)) / 100 for v in n], pa.decimal128(8, 2))
    table = pa.table(
        {
            "big": n // 3 + (n % 3 == 2) > 100,
            "third": pa.array(np.round(n / 3), pa.int16()),
            "n": n,
            "net": net,
            "rate": np.round(n / 7, 3),
        }
    )
    model = learn(table, rules=["big = third > 100", "third = n / 3", "net = n / 100", "rate = n / 7"])
    rows = ask(model, 100, balance="big")
    assert [column.name for column in density_of(model).columns] == ["n"] and rows.schema == table.schema
    assert np.array_equal(rows["rate"], np.round(rows["n"].to_numpy() / 7, 3)) and np.sum(rows["big"]) == 50


@pytest.mark.parametrize(
    ("formula", "solvable"),
    [
        ("x + a", True),
        ("a - x * 2", True),
        ("(x - 1) / a", True),
        ("a / (3 + x)", True),
        ("x * x", False),
        ("abs(x)", False),
    ],
)
def test_solving_for_an_input(formula, solvable):
    table = pa.table({"x": [2.0, -0.5], "a": [4.0, 8.0], "y": [0.0, 0.0]})
    rule = parse_rule(f"y = {formula}", table.schema)
    solved = rule.solved_for("x")
    assert (solved is not None) == solvable
    if solved:
        known = pa.table({"a": table["a"], "y": rule.derive(table)})
        assert solved.derive(known).to_pylist() == pytest.approx([2.0, -0.5])


@pytest.mark.parametrize(
    ("rules", "error", "message"),
    [
        (["agee > 1"], UsageError, "Did you mean 'age'"),
        (["age > 500"], DataError, "every row"),
        (["total = price * 2", "price = total / 2"], UsageError, "derived from each other"),
        (["total = price", "total = age"], UsageError, "two rules"),
        (["total = price", "together(total, city)"], UsageError, "is derived"),
        (["together(email, city)"], UsageError, "fresh values"),
        (["together(signup_date, salary)"], DataError, "no combination"),
    ],
)
def test_bad_rules(sample_data, rules, error, message):
    with pytest.raises(error, match=message):
        Synthesizer(rules=rules).fit(sample_data / "customers.csv")


def test_a_column_must_be_left_to_learn():
    with pytest.raises(UsageError, match="derive every column"):
        learn({"a": [1] * 30, "b": [2] * 30}, rules=["a = 1", "b = a + 1"])


def test_a_long_chain_of_derived_columns():
    """Each needs the two before it, so there are 10^8 paths from the last to the first."""
    rules = [f"c{n} = max(c{n - 1}, c{n - 2})" for n in range(2, 40)]
    model = learn({f"c{n}": np.arange(40) % 2 for n in range(40)}, rules=[*rules, "c39 >= c0"], trees=1)
    rows = sample(model, 20)
    assert rows["c39"].to_pylist() == np.maximum(rows["c0"], rows["c1"]).tolist()


@pytest.mark.parametrize("texts", [("__import__('os').system('true') > 0",), ("age = price",), ()])
def test_a_rulebook_that_does_not_suit_its_model_is_refused(model, texts):
    density = density_of(model)
    rulebook = replace(density.rulebook, broken_rows=(0,) * len(texts))
    with pytest.raises(ValueError):
        replace(density, settings=replace(density.settings, rules=texts), rulebook=rulebook)


@pytest.mark.parametrize("test", ["a is not missing", "g not in (1, 2)", "g not between 1 and 2"])
def test_a_negated_test_keeps_its_sense_beside_an_or(test):
    rng = np.random.default_rng(0)
    g = rng.integers(1, 5, 1000)
    a, b = rng.integers(1, 9, (2, 1000))
    table = {"g": g, "a": pa.array(a, mask=g < 3), "b": b * (g > 2)}
    made = sample(learn(table, rules=[f"{test} or b == 0"], laws=False), 2000)
    assert satisfies(made, f"{test} or b == 0").all()
    assert satisfies(made, "b > 0").mean() == pytest.approx(np.mean(g > 2), abs=0.05)


def test_an_empty_column_cannot_be_derived():
    with pytest.raises(UsageError, match="column is empty"):
        learn({"a": np.arange(50) % 7, "b": pa.nulls(50)}, rules=["b = 2 * a"])


def test_a_part_of_a_condition_may_name_no_column():
    model = learn({"a": np.arange(200) % 20}, rules=["true and a > 2"])
    assert set(ask(model, 100, "1 == 1 and a < 5")["a"].to_pylist()) == {3, 4}
    with pytest.raises(DataError, match="satisf"):
        ask(model, 1, "1 == 2 and a < 5")


@pytest.mark.parametrize("rules", [["y = x ^ 2"], ["y == x ^ 2"]])
def test_a_given_square_has_roots_of_both_signs(rules):
    x = np.random.default_rng(0).integers(-300, 301, 2000)
    made = ask_given(learn({"x": x, "y": x * x}, rules=rules, laws=False), {"y": [10_000]}, per_row=400)
    assert satisfies(made, "abs(x) == 100").all() and 0.3 < satisfies(made, "x < 0").mean() < 0.7
