"""Generated rows keep the shape of the real ones."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.spatial import KDTree
from sklearn.datasets import make_moons

from tests.pipeline import density, each_kind, learn, log_density, no_warnings, sample, with_gaps

pytestmark = no_warnings


def matrix(table):
    return np.column_stack([column.to_numpy() for column in table.columns])


@each_kind
def test_two_moons(leaves):
    real = make_moons(2000, noise=0.05, random_state=0)[0]
    fake = matrix(sample(learn(real, leaves=leaves, trees=6)))
    assert np.mean(KDTree(real).query(fake)[0] < 0.1) > 0.88  # Independent columns reach 0.5.
    assert np.mean(KDTree(fake).query(real)[0] < 0.1) > 0.97


@each_kind
def test_xor(leaves):
    a, b = np.random.default_rng(0).normal(size=(2, 3000))
    fake = sample(learn({"a": a, "b": b, "xor": (a > 0) ^ (b > 0)}, leaves=leaves, trees=8, max_rounds=5))
    a, b, xor = matrix(fake).T
    assert np.mean(((a > 0) ^ (b > 0)) == xor) > 0.8


@each_kind
def test_one_row_is_repeated(leaves):
    row = {"count": [3], "size": [np.pi], "price": [2.5], "word": ["a"], "gap": [None]}
    model = learn(row, leaves=leaves, protect=False)
    assert sample(model, 4).to_pydict() == {name: value * 4 for name, value in row.items()}
    assert density(model, row) == pytest.approx(1, abs=1e-3)


@each_kind
@pytest.mark.parametrize(
    "table",
    [
        {"a": pa.nulls(60), "b": pa.nulls(60, pa.float64()), "c": pa.nulls(60, pa.string())},
        {"email": [f"p{n}@mail.org" for n in range(60)], "id": range(60)},
    ],
    ids=["empty", "identifiers"],
)
def test_a_table_with_nothing_to_learn(leaves, table):
    model = learn(table, leaves=leaves, protect=True, percentiles=True)
    assert sample(model).schema == pa.table(table).schema
    assert log_density(model, table) == pytest.approx(np.zeros(60), abs=1e-3)


@pytest.mark.parametrize("rows", [0, 1, 70_000])
def test_exactly_the_rows_asked_for_in_no_order(rows):
    fake = sample(learn({"x": range(100), "y": range(100)}, leaves="kernel", protect=False), rows)
    assert len(fake) == rows
    if rows > 1:
        x = fake["x"].to_numpy()
        assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 0.03


def test_lookups_and_patterns_of_missingness_survive():
    rng = np.random.default_rng(0)
    grade, departed = rng.integers(16, size=6000), with_gaps(rng.integers(24, size=6000) * 100 + 59, 0.1, rng)
    flown = pa.array(rng.normal(size=6000), mask=departed.is_null().to_numpy(zero_copy_only=False))
    table = {"grade": grade, "title": [f"t{7 * n % 16}" for n in grade], "departed": departed, "flown": flown}
    fake = sample(learn(table, protect=True), 20_000).to_pandas()
    assert np.mean(fake.title == "t" + (7 * fake.grade % 16).astype(str)) > 0.99
    assert fake.flown[fake.departed.isna()].isna().mean() > 0.98
    assert (fake.departed.dropna() % 100 == 59).all()


@pytest.mark.parametrize("leaves", ["linked", "kernel"])
@pytest.mark.parametrize("zeros", [0, 0.9])
def test_a_heavy_tail_keeps_its_mean(leaves, zeros):
    rng = np.random.default_rng(0)
    amount = np.round(rng.lognormal(5, 2, 5000), 2) * (rng.random(5000) >= zeros)
    fake = sample(learn({"amount": amount, "other": rng.random(5000)}, leaves=leaves), 100_000)
    assert abs(fake["amount"].to_numpy().mean() - amount.mean()) < 2 * amount.std() / np.sqrt(5000)
    assert np.mean(fake["amount"].to_numpy() == 0) == pytest.approx(zeros, abs=0.02)
