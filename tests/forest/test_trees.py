import numpy as np
import pytest

from arfsynth.forest.trees import Trees
from tests.pipeline import density_of, learn


def walk(trees, tree, codes):
    """The tip that one row reaches, a split at a time."""
    splits, child = trees.splits_of(tree), 0 if trees.sizes[tree] else -1
    while child >= 0:
        column, subset, left, right = splits[child]
        child = right if np.unpackbits(trees.subsets[subset], bitorder="little")[codes[column]] else left
    return ~child


@pytest.fixture(scope="module")
def forest():
    return density_of(learn(np.random.default_rng(0).normal(size=(300, 3)), leaves="kernel")).forest


@pytest.fixture(scope="module")
def codes():
    return np.random.default_rng(1).integers(40, size=(3, 600), dtype=np.uint8)


def test_rows_reach_the_tips_of_a_slow_walk(forest, codes):
    assert forest.trees.sizes.min() > 20
    for tree in range(len(forest.trees)):
        expected = [walk(forest.trees, tree, row) for row in codes.T]
        assert forest.trees.drop(tree, codes).tolist() == expected
        assert forest.only(tree).trees.drop(0, codes).tolist() == expected


@pytest.mark.parametrize("rows", [0, 1, 2, 7])
def test_fewer_rows_than_tips_reach_theirs(forest, codes, rows):
    few = codes[:, :rows].copy()
    assert forest.trees.drop(0, few).tolist() == [walk(forest.trees, 0, row) for row in few.T]


def test_a_leafs_bounds_admit_just_the_rows_that_reach_it(forest, codes):
    tips = forest.trees.drop(0, codes)
    for leaf in range(forest.trees.first_tip[1]):
        admitted = np.take_along_axis(forest.admitted(leaf, 3), codes, axis=1).all(axis=0)
        assert np.array_equal(admitted, tips == leaf)


@pytest.mark.parametrize(
    "splits",
    [
        [[0, 0, 1, -1], [0, 0, 0, -2]],
        [[0, 0, 1, -1], [0, 0, 1, -2]],
        [[0, 0, 1, 1], [0, 0, -1, -2]],
        [[0, 0, 2, -1], [0, 0, -2, -3]],
        [[0, 0, 1, -1], [0, 0, -2, -4]],
        [[0, 1, 1, -1], [0, 0, -2, -3]],
        [[-1, 0, 1, -1], [0, 0, -2, -3]],
    ],
    ids=["cycle", "loop", "two parents", "no such split", "no such tip", "no such subset", "no such column"],
)
def test_what_is_not_a_tree_is_refused(splits):
    with pytest.raises(ValueError, match="bad"):
        Trees(np.array([2], np.int32), np.array(splits, np.int32), np.zeros((1, 32), np.uint8))
