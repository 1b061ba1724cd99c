import numpy as np
import pyarrow as pa
import pytest

from arfsynth.forest.arf import adversary
from tests.pipeline import KINDS, density_of, each_kind, learn, no_warnings

pytestmark = no_warnings
ROWS = 1000
_NOISE = np.random.default_rng(0).normal(size=(3, ROWS))
INDEPENDENT = pa.table(dict(zip("abc", _NOISE, strict=True)))
DEPENDENT = pa.table(dict(zip("abc", _NOISE[0] + 0.05 * _NOISE * [[0], [1], [1]], strict=True)))


@pytest.fixture(params=KINDS)
def rounds(request, monkeypatch):
    """ARF's rounds under the plan of each kind of leaf, with leaves small enough to part these columns."""

    def run(table, **settings):
        small = {"trees": 10, "max_rounds": 10, "min_leaf": 5, "min_rows": 5, "laws": False}
        return density_of(learn(table, leaves=request.param, **small | settings)).rounds

    # Only the first loop is wanted here.
    monkeypatch.setattr("arfsynth.forest.arf.correct", lambda fitting, partition, leaves, *_: (leaves, None))
    return run


@pytest.fixture
def growth(monkeypatch):
    """The splitting and the estimation rows of each tree that ARF grows. Synthetic rows follow the real."""
    calls, grow = [], adversary.grow

    def watched(features, outcome, limits, splitting, estimation, state):
        calls.append((splitting, estimation, limits))
        return grow(features, outcome, limits, splitting, estimation, state)

    monkeypatch.setattr(adversary, "grow", watched)
    return calls


def test_independent_columns_need_no_second_round(rounds):
    found = rounds(INDEPENDENT, delta=0.05)
    assert found.stop == "converged" and found.accuracies == pytest.approx([0.5], abs=0.1)


def test_the_accuracy_falls_until_it_is_within_delta(rounds):
    found = rounds(DEPENDENT, delta=0.15)
    assert found.stop == "converged" and found.accuracies[0] > 0.8
    assert found.accuracies[-1] <= 0.65 < min(found.accuracies[:-1])


@pytest.mark.parametrize(
    ("settings", "count", "stop"),
    [
        ({}, 3, "no longer falling"),
        ({"early_stop": False}, 5, "converged"),
        ({"early_stop": False, "max_rounds": 3}, 4, "cap on rounds"),
        ({"max_rounds": 0}, 1, "cap on rounds"),
        ({"delta": 0.25}, 2, "converged"),
    ],
)
def test_why_the_loop_stops(rounds, monkeypatch, settings, count, stop):
    accuracies = (0.9, 0.75, 0.75, 0.6, 0.5, 0.4)
    scripted = iter(accuracies)
    monkeypatch.setattr(adversary, "_accuracy", lambda *_: next(scripted))
    assert rounds(DEPENDENT, trees=1, **settings) == adversary.Rounds(accuracies[:count], stop)


def test_the_forest_that_made_the_last_synthetic_rows_is_kept():
    first, second = (learn(DEPENDENT, leaves="kernel", max_rounds=cap) for cap in (0, 1))
    assert len(density_of(second).rounds.accuracies) == 2
    assert np.array_equal(density_of(first).forest.trees.splits, density_of(second).forest.trees.splits)


@each_kind
def test_coverage_counts_the_real_rows_of_each_leaf(leaves):
    model = learn(DEPENDENT, leaves=leaves, min_leaf=60, trees=2, mtry=1)
    forest, codes = density_of(model).forest, density_of(model).encoding.observe(DEPENDENT).codes
    counted = np.concatenate([np.bincount(forest.trees.drop(tree, codes)) for tree in range(2)])
    assert np.array_equal(counted, forest.leaf_rows) and counted.min() >= 60 and len(counted) > 6
    assert forest.weights == pytest.approx(counted / ROWS / 2)


@pytest.mark.parametrize(
    ("settings", "size", "repeats"),
    [
        ({}, ROWS, True),
        ({"bootstrap": False}, 632, False),
        ({"bootstrap": False, "subsample": 0.2}, 200, False),
    ],
)
def test_each_tree_draws_its_own_balanced_sample(rounds, growth, settings, size, repeats):
    rounds(DEPENDENT, max_rounds=0, **settings)
    for splitting, _, _ in growth:
        assert np.sum(splitting < ROWS) == np.sum(splitting >= ROWS) == size
        assert (len(set(splitting)) < len(splitting)) == repeats
    assert len({frozenset(splitting) for splitting, _, _ in growth}) == 10


def test_honest_leaves_hold_no_row_that_chose_a_split(growth):
    model = learn(
        DEPENDENT, leaves="kernel", honest=True, bootstrap=False, trees=1, max_rounds=0, gamma=0.2, mtry=1
    )
    [(splitting, estimation, limits)] = growth
    assert not set(splitting) & set(estimation) and density_of(model).forest.leaf_rows.sum() == len(
        estimation
    )
    assert (limits.least_share, limits.columns_tried) == (0.2, 1)


@each_kind
def test_a_large_table_fills_each_tree_with_a_subsample(leaves):
    forest = density_of(learn(DEPENDENT, leaves=leaves, tree_rows=200)).forest
    assert np.bincount(forest.tree_of_leaf, forest.leaf_rows).tolist() == [200] * 3
