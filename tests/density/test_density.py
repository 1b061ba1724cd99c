"""The density against what must hold of any: it sums to 1, and says how often rows are drawn."""

import itertools
from collections import Counter
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from arfsynth.core.errors import DataError
from tests.pipeline import (
    assert_frequencies,
    density,
    density_of,
    each_kind,
    learn,
    log_density,
    no_warnings,
    sample,
    with_gaps,
)

pytestmark = no_warnings
RESERVE = 1e-4


def days(numbers):
    return pa.array(np.asarray(numbers, "datetime64[D]"))


def months(numbers, shift=0):
    return days(np.asarray(numbers, "datetime64[M]").astype("datetime64[D]") + np.timedelta64(shift, "D"))


COUNTED = {  # How a column's values follow from the numbers 0 to 399, and every value in its range.
    "integers": (lambda n: pa.array(n**2 // 100), pa.array(range(1600))),
    "a mass at zero": (lambda n: pa.array(n * (n > 300)), pa.array(range(400))),
    "hundreds": (lambda n: pa.array(n // 4 * 100 - 2000), pa.array(range(-2000, 8000, 100))),
    "above 2^53": (lambda n: pa.array(n + 2**62), pa.array(range(2**62, 2**62 + 400))),
    "whole floats": (lambda n: pa.array(n * 1.0), pa.array(np.arange(400.0))),
    "weekdays": (lambda n: days(np.busday_offset("1970-01-01", n)), days(range(600))),
    "month starts": (months, months(range(400))),
    "quarter ends": (lambda n: months(n // 4 * 3, -1), months(range(400), -1)),
    "many levels": (lambda n: pa.array(np.char.add("n", n.astype(str))), None),
    "booleans": (lambda n: pa.array(n > 380), pa.array([False, True])),
    "constant": (lambda n: pa.array(n * 0 + 7), pa.array([7])),
}


@each_kind
@pytest.mark.parametrize("name", COUNTED)
def test_probabilities_sum_to_one_and_match_frequencies(name, leaves):
    (make, support), rng = COUNTED[name], np.random.default_rng(0)
    numbers = rng.integers(400, size=800)
    group = (numbers + rng.integers(100, size=800)) // 200
    table = {
        "x": with_gaps(make(numbers), 0.1, rng),
        "group": with_gaps(np.array(list("abc"))[group], 0.1, rng),
    }
    model = learn(table, leaves=leaves, min_leaf=100, protect=False, laws=False)
    support = table["x"].drop_null().unique() if support is None else support  # New levels are one outcome.
    outcomes = list(itertools.product([*support.to_pylist(), None], ["a", "b", "c", None]))
    probabilities = density(model, dict(zip(table, map(list, zip(*outcomes, strict=True)), strict=True)))
    assert 1 - RESERVE <= probabilities.sum() <= 1 + RESERVE / 10

    drawn = Counter(zip(*sample(model, 30_000).to_pydict().values(), strict=True))
    counts = np.array([drawn[outcome] for outcome in outcomes])
    assert counts.sum() == 30_000
    assert_frequencies(counts, probabilities)
    assert_frequencies(counts.reshape(-1, 4).sum(axis=0), probabilities.reshape(-1, 4).sum(axis=0))


@each_kind
@pytest.mark.parametrize("protect", [False, True])
@pytest.mark.parametrize("unit", [1, 1e300, 1e-300])
def test_a_density_with_masses_integrates_to_one_and_matches_frequencies(leaves, protect, unit):
    rng = np.random.default_rng(1)
    flag = rng.random(600) < 0.4
    x = rng.normal(2 * flag, 1) * unit
    x[rng.random(600) < 0.05] = np.inf
    if leaves != "gaussian":  # Off a grid, its stand-in for a mass is too narrow to integrate.
        x[rng.random(600) < 0.2] = 0
    model = learn({"x": with_gaps(x, 0.1, rng), "flag": flag}, leaves=leaves, protect=protect, min_leaf=100)
    fake = sample(model, 30_000)
    drawn, drawn_flag = fake["x"].to_numpy(), fake["flag"].to_numpy()

    masses = density_of(model).columns[0].bins.atoms if leaves != "gaussian" else np.array([np.inf])
    edges = np.linspace(-5.01, 7, 12_001) * unit
    counts, probabilities = [], []
    for value in (False, True):
        points = [*(edges[1:] + edges[:-1]) / 2, *masses, None]
        scores = log_density(model, {"x": pa.array(points, pa.float64()), "flag": [value] * len(points)})
        along = np.exp(scores[:12_000] + np.log(edges[1] - edges[0]))
        probabilities += [*along.reshape(24, -1).sum(axis=1), *np.exp(scores[12_000:])]
        own = drawn[drawn_flag == value]
        counts += [*np.histogram(own[np.isfinite(own) & ~np.isin(own, masses)], edges[::500])[0]]
        counts += [*(own == masses[:, None]).sum(axis=1), np.isnan(own).sum()]
    assert sum(probabilities) == pytest.approx(1, abs=0.003)
    assert_frequencies(np.array(counts), probabilities)


@each_kind
@pytest.mark.parametrize("type", [pa.float64(), pa.decimal128(9, 2)])
def test_money_has_a_density_per_unit_and_a_probability_at_zero(leaves, type):
    rng = np.random.default_rng(2)

    def money(cents):
        return pa.array([str(Decimal(int(cent)) / 100) for cent in cents]).cast(type)

    model = learn({"x": money(rng.integers(500, 3000, 800) * (rng.random(800) < 0.5))}, leaves=leaves)
    heights = density(model, {"x": money(range(3000))})
    assert heights[0] + heights[1:].sum() / 100 == pytest.approx(1, abs=RESERVE)
    assert heights[0] == pytest.approx(0.5, abs=0.07) or leaves == "gaussian"


def test_the_reserve_makes_up_the_rest():
    model = learn({"x": [0, 10, 20, 30, 40, 50] * 5})
    total = density(model, {"x": [*range(-100_000, 100_000), None]}).sum()
    assert total == pytest.approx(1, abs=1e-7)


@each_kind
def test_the_error_falls_as_rows_are_added(leaves):
    truth = stats.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]])

    def divergence(rows):
        fresh = truth.rvs(2000, random_state=0)
        model = learn(truth.rvs(rows, random_state=1), leaves=leaves, trees=8, min_leaf=int(rows**0.6))
        return np.mean(truth.logpdf(fresh) - log_density(model, fresh))

    small, large = divergence(100), divergence(6000)
    assert -0.02 < large < min(small / 2, 0.25)  # Ignoring the correlation would cost 0.51.


@each_kind
@pytest.mark.parametrize(
    ("usual", "outliers"),
    [
        (np.linspace(0, 1, 200) ** 1.1, [3, 100, 1e9, 1e300]),
        (np.arange(200) / 100, [-3, -100, -1e9, -1e100]),
        (np.arange(200), [500, 10**4, 10**9, 2**63 - 1]),
        (np.arange(200) + 2**62, [2**61, 0, -(2**62), -(2**63)]),
        (np.full(200, 0.1), [1.5, 100, 1e9, 1e100]),
        (days(range(200)), [date(1971, 1, 1) + timedelta(10**power) for power in range(2, 6)]),
    ],
)
def test_outliers_score_low_and_lower_with_distance(leaves, usual, outliers):
    model = learn({"x": usual}, leaves=leaves, protect=False)
    scores = log_density(model, {"x": outliers})
    assert np.isfinite(scores).all() and (np.diff(scores) < 0).all()
    assert scores[0] < log_density(model, {"x": usual}).min() - 3


@each_kind
@pytest.mark.parametrize(
    ("column", "value"), [("level", "z"), ("level", None), ("x", None), ("x", np.inf), ("empty", "z")]
)
def test_what_was_never_seen_scores_low(leaves, column, value):
    table = pa.table(
        {"level": ["a", "b"] * 100, "x": np.sin(np.arange(200)), "empty": pa.nulls(200, pa.string())}
    )
    model = learn(table, leaves=leaves)
    odd = table.set_column(table.column_names.index(column), column, pa.array([value] * 200))
    assert np.isfinite(log_density(model, odd)).all()
    assert np.median(log_density(model, odd)) < np.median(log_density(model, table)) - 4


@each_kind
def test_columns_are_matched_by_name_and_rows_keep_their_order(leaves):
    rng = np.random.default_rng(3)
    table = pa.table({"a": rng.normal(size=300), "b": rng.integers(9, size=300)})
    model, order = learn(table, leaves=leaves), rng.permutation(300)
    shuffled = table.select(["b", "a"]).append_column("extra", table["a"]).take(order)
    assert log_density(model, shuffled) == pytest.approx(log_density(model, table)[order])
    with pytest.raises(DataError, match="lacks the model's column 'a'"):
        log_density(model, table.select(["b"]))


NUMBERS = [pa.int8(), pa.uint64(), pa.float32(), pa.float64(), pa.decimal128(25, 2)]


@pytest.mark.parametrize("learned", NUMBERS)
def test_a_number_scores_the_same_in_any_type(learned):
    values = pa.array(np.arange(100) % 7)
    model = learn({"x": values.cast(learned)})
    expected = log_density(model, {"x": values.cast(learned)})
    for given in [*(values.cast(type) for type in [*NUMBERS, pa.string()]), values.dictionary_encode()]:
        assert log_density(model, {"x": given}) == pytest.approx(expected)
    assert log_density(model, {"x": [2.5]}) < -8


def test_only_zero_and_one_pass_for_booleans():
    scores = log_density(learn({"x": [True, False, False] * 20}), {"x": [0, 1, 7]})
    assert np.exp(scores) == pytest.approx([2 / 3, 1 / 3, 0], abs=0.01)


def test_a_time_scores_the_same_in_any_unit():
    hours = pa.array(np.arange(100) * 3600, pa.timestamp("s", "UTC"))
    model = learn({"x": hours})
    elsewhere = hours.cast(pa.timestamp("ns", "Asia/Seoul"))
    assert np.array_equal(log_density(model, {"x": elsewhere}), log_density(model, {"x": hours}))


@pytest.mark.parametrize(
    ("learned", "given"),
    [*itertools.permutations([pa.int64(), pa.timestamp("s"), pa.timestamp("s", "UTC"), pa.duration("s")], 2)],
)
def test_a_value_of_another_meaning_is_refused(learned, given):
    model = learn({"x": pa.array(range(30), learned)}, protect=False)
    with pytest.raises(DataError, match="column 'x' holds"):
        log_density(model, {"x": pa.array(range(30), given)})
