import copy
import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import ks_2samp

from arfsynth.core.errors import DataError, UsageError
from arfsynth.density import completion, encoding
from tests.asking import ask, assert_follows, discrete, mixed, satisfies
from tests.pipeline import density_of, each_kind, learn, sample, with_gaps


@pytest.fixture
def no_shortcut(monkeypatch):
    """Condition even where plain rejection would do, which it would tell nothing to test."""
    monkeypatch.setattr(completion, "_LEAST_INSIDE", np.inf)


@each_kind
@pytest.mark.parametrize(
    "condition",
    [
        'a == "x" and b >= 4',
        'b in (0, 5) and d is missing and a != "y"',
        'c and b < 2 and (d == "p" or d is missing)',
        'b == 5 and (a == "x" or not c)',
        "abs(b - 3) == 2 and c",
        "b >= 1",
    ],
)
def test_rows_follow_the_enumerated_conditional(leaves, condition):
    model, rows, probabilities = discrete(leaves)
    assert_follows(ask(model, 8000, condition), probabilities * satisfies(rows, condition))


@each_kind
@pytest.mark.parametrize(
    "condition",
    [
        "x > 1.2 and price < 30",
        '(price < 9.5 or price between 50 and 52.25) and day >= "2021-11-01"',
        'income is missing and kind == "high"',
        "income < 4000 and price > 25 * x",
    ],
)
def test_numbers_follow_rejection_sampling(leaves, condition, no_shortcut):
    model = mixed(leaves)
    reference = sample(model, 100_000)
    reference, rows = reference.filter(satisfies(reference, condition)), ask(model, 3000, condition)
    assert len(rows) == 3000 and satisfies(rows, condition).all() and len(reference) > 1000
    for name in ("x", "price", "day", "income"):
        drawn, true = (table[name].drop_null().to_numpy().astype(float) for table in (rows, reference))
        assert not len(true) or ks_2samp(drawn, true).pvalue > 1e-4, name


@each_kind
def test_rows_stay_diverse_under_a_rare_condition(leaves):
    condition = 'x > 1.5 and price < 15 and kind == "mid"'
    rows = ask(mixed(leaves), 2000, condition)
    assert satisfies(rows, condition).all()
    assert len(rows.group_by(["price", "income", "day"]).aggregate([])) > 1950
    assert len(rows["day"].unique()) > 100


@each_kind
def test_one_value_of_a_continuous_column(leaves):
    rows = ask(mixed(leaves), 1000, "x == 1.25")
    near = ask(mixed(leaves), 1000, "1.249 < x < 1.251", seed=1)
    assert set(rows["x"].to_pylist()) == {1.25}
    assert ks_2samp(rows["price"], near["price"]).pvalue > 1e-4


@each_kind
def test_every_type_of_column(leaves, no_shortcut):
    rng, start = np.random.default_rng(0), datetime.datetime(2024, 1, 1)
    n = rng.integers(0, 1000, 400)
    grades = pa.DictionaryArray.from_arrays(pa.array(n % 3, pa.int8()), ["low", "mid", "high"], ordered=True)
    columns = {
        "big > 1152921504606847876": pa.array(2**60 + n),
        "single <= 0.1": pa.array(n / 1000, pa.float32()),
        "money between 1.005 and 2": pa.array([decimal.Decimal(int(v)) / 100 for v in n]),
        'seen > "2024-02-05 12:30"': pa.array([start + datetime.timedelta(hours=int(v)) for v in n]),
        'clock < "01:00"': pa.array(n.astype(np.int32) * 60, pa.time32("s")),
        'wait >= "15 min"': pa.array(n, pa.duration("s")),
        'grade > "mid"': grades,
        "flag is missing": with_gaps(n > 500, 0.1, rng),
        "far > 1e300": pa.array(np.where(n < 50, np.inf, rng.random(400))),
        'code in ("c7", "c300")': pa.array([f"c{v}" for v in range(400)]),
    }
    model = learn(
        {text.split()[0]: values for text, values in columns.items()}, leaves=leaves, trees=2, protect=False
    )
    for condition in columns:
        rows = ask(model, 40, condition)
        assert len(rows) == 40 and satisfies(rows, condition).all(), condition


@pytest.fixture(scope="module")
def customers(sample_data):
    return learn(sample_data / "customers.csv", protect=True, trees=2)


@pytest.mark.parametrize(
    ("where", "error", "message"),
    [
        (["age > 200"], DataError, "condition 'age > 200'.\n.*protection capped"),
        (["salary == 51234"], DataError, "only through values like those"),
        (["quantity > 200"], DataError, "runs from 1 to 9"),
        (["age > 60", "age < 50"], DataError, "'age > 60' and the condition 'age < 50'"),
        (['plan == "founder"'], DataError, "Protection pooled"),
        (['product == "Travel mug"'], DataError, "Did you mean 'Travel Mug'"),
        (["age is missing"], DataError, "never missing"),
        (["quantity > age"], DataError, "0 of .* rows satisfied the condition 'quantity > age'"),
        (['email == "a@b.c"'], UsageError, "fresh values"),
        (["country == DE"], UsageError, "quotes"),
    ],
)
def test_an_impossible_condition_is_named(customers, where, error, message):
    with pytest.raises(error, match=message):
        ask(customers, 1, *where)


def test_identifiers_stay_unique_whatever_is_rejected(customers, monkeypatch):
    monkeypatch.setattr(encoding, "_BLOCK_ROWS", 300)
    where = "phone is missing", "age > 60", "quantity > support_tickets"
    rows = ask(customers, 1001, *where)
    assert len(rows["customer_id"].unique()) == 1001 == rows["phone"].null_count
    assert rows == ask(copy.copy(customers).set_params(jobs=3), 1001, *where)


@each_kind
def test_balanced_classes_keep_their_own_distributions(leaves):
    model, rows, probabilities = discrete(leaves)
    drawn = ask(model, 6000, "b > 0", balance="a", shares={"z": 0.5})
    for level, count in {"x": 1500, "y": 1500, "z": 3000}.items():
        of_class = drawn.filter(satisfies(drawn, f'a == "{level}"'))
        assert len(of_class) == count
        assert_follows(of_class, probabilities * satisfies(rows, f'a == "{level}" and b > 0'))
    assert len(drawn["a"][:50].unique()) == 3


def test_shares_are_exact_across_blocks_and_skip_what_is_ruled_out(customers, monkeypatch):
    monkeypatch.setattr(encoding, "_BLOCK_ROWS", 70)
    rows = ask(customers, 301, 'plan != "plus"', balance="plan")
    assert sorted(rows["plan"].value_counts().field("counts").to_pylist()) == [150, 151]
    assert satisfies(ask(customers, 200, balance="churned", shares={True: 0.3}), "churned").sum() == 60


@pytest.mark.parametrize(
    ("column", "shares", "message"),
    [
        ("plann", {}, "Did you mean 'plan'"),
        ("salary", {}, "no classes"),
        ("plan", {"Basic": 0.5}, "no class 'Basic'"),
        ("churned", {"true": 0.5, "false": 0.2}, "add up to 0.7"),
        ("plan", {"basic": float("nan")}, "from 0 to 1"),
    ],
)
def test_bad_shares(customers, column, shares, message):
    with pytest.raises((UsageError, DataError), match=message):
        ask(customers, 10, balance=column, shares=shares)


def test_evidence_that_few_particles_meet_gives_the_same_distribution_in_every_run(no_shortcut):
    rng = np.random.default_rng(0)
    cause = rng.normal(size=3000)
    table = {name: (cause + rng.normal(0, 0.2, 3000)).round(1) for name in "abc"}
    model = learn(table, trees=1, min_leaf=3000, laws=False, max_rounds=0)
    condition = f"{density_of(model).columns[density_of(model).leaves.order[0, -1]].name} > 2.6"
    one, other = (ask(model, 4000, condition, seed=seed) for seed in range(2))
    assert max(ks_2samp(one[name], other[name], method="asymp").statistic for name in table) < 0.04
