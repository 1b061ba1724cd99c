"""The split search against trying every split, and the limits on growth."""

import itertools

import numpy as np
import pytest
from scipy.stats import entropy

from arfsynth.core.streams import state_from
from arfsynth.forest.grower import Features, Limits, grow
from arfsynth.forest.splitting import Response
from arfsynth.forest.trees import COLUMN, LEFT, RIGHT, SUBSET

CODES = 7


def grown(codes, classes, *, scores=None, etas=0, ordered=True, least=1, gamma=0.0, estimation=None):
    columns, rows = codes.shape
    scores = np.full(rows, np.nan, np.float32) if scores is None else scores.astype(np.float32)
    everyone = np.arange(rows, dtype=np.int32)
    return grow(
        Features(codes.astype(np.uint8), np.full(columns, ordered), np.arange(columns)),
        Response(classes.astype(np.uint8), scores, np.full(rows, etas, np.float32), rows),
        Limits(least, gamma, -np.inf, columns),
        everyone,
        everyone if estimation is None else estimation.astype(np.int32),
        state_from(np.random.default_rng(0)),
    )


def goes_right(tree, split, codes):
    subset = np.unpackbits(tree.subsets[tree.splits[split, SUBSET]], bitorder="little")
    return subset[codes[tree.splits[split, COLUMN]]] == 1


def every_split(codes, ordered, least):
    """Thresholds with missing on either side, or else all subsets."""
    for column, sides in itertools.product(codes, itertools.product([False, True], repeat=CODES)):
        right = np.array(sides)[column]
        if (not ordered or sorted(sides[1:]) == list(sides[1:])) and least <= right.sum() <= len(
            right
        ) - least:
            yield right


def mixing(classes, right):
    return sum(side.sum() * entropy(np.bincount(classes[side])) for side in (right, ~right))


@pytest.mark.parametrize(
    ("count", "ordered", "least"), [(2, True, 1), (2, True, 90), (5, True, 1), (2, False, 1)]
)
def test_the_split_leaves_the_least_entropy(count, ordered, least):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        codes = rng.integers(CODES, size=(2, 300))
        classes = (rng.integers(count, size=CODES)[codes[seed % 2]] + (rng.random(300) < 0.3)) % count
        found = goes_right(grown(codes, classes, ordered=ordered, least=least).tree, 0, codes)
        best = min(mixing(classes, right) for right in every_split(codes, ordered, least))
        assert mixing(classes, found) == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("ordered", [True, False])
def test_a_shift_in_the_scores_mean_is_found(ordered):
    rng = np.random.default_rng(0)
    codes = rng.integers(CODES, size=(3, 600))
    high = np.isin(codes[1], [0, 5, 6] if ordered else [1, 4, 6])
    tree = grown(codes, np.zeros(600), scores=rng.normal(2 * high), ordered=ordered, least=100).tree
    assert len(set(goes_right(tree, 0, codes) ^ high)) == 1


def test_a_shift_in_their_spread_is_found():
    rng = np.random.default_rng(0)
    codes = rng.integers(1, CODES, size=(3, 600))
    wide = codes[2] > 3
    tree = grown(codes, np.zeros(600), scores=rng.normal(0, 1 + 3 * wide), least=100).tree
    assert np.array_equal(goes_right(tree, 0, codes), wide)


def test_what_the_predictor_explains_counts_for_less():
    rng = np.random.default_rng(0)
    codes = rng.integers(1, 3, size=(2, 600))
    scores = rng.normal(3 * codes[0] + codes[1], 0.5)
    trees = (grown(codes, np.zeros(600), scores=scores, etas=g, least=200).tree for g in (0, codes[0]))
    assert [tree.splits[0, COLUMN] for tree in trees] == [0, 1]


@pytest.fixture
def noise():
    """More rows than a node samples."""
    rng = np.random.default_rng(0)
    return rng.integers(200, size=(3, 5000)), rng.integers(2, size=5000)


@pytest.mark.parametrize("least", [1, 7, 100])
def test_every_tip_holds_its_share_of_the_following_rows(noise, least):
    estimation = np.flatnonzero(np.random.default_rng(1).random(5000) < noise[0][0] / 300)
    tree, members, first_member = grown(*noise, least=least, estimation=estimation)
    sizes = np.diff(first_member)
    assert len(sizes) > 2 and sizes.min() >= least
    assert np.array_equal(np.sort(members), estimation)
    assert np.array_equal(
        tree.drop(0, noise[0].astype(np.uint8))[members], np.repeat(range(len(sizes)), sizes)
    )


@pytest.mark.parametrize("gamma", [0.1, 0.45])
def test_every_child_gets_gamma_of_its_parent(noise, gamma):
    tree, pending = grown(*noise, least=20, gamma=gamma).tree, [(0, noise[0])]
    assert len(tree.splits) > 50
    for split, codes in pending:
        right = goes_right(tree, split, codes)
        assert min(right.sum(), (~right).sum()) >= gamma * len(right)
        children = zip(tree.splits[split, [LEFT, RIGHT]], (~right, right), strict=True)
        pending += [(child, codes[:, side]) for child, side in children if child >= 0]


def test_a_level_that_the_sample_lacks_joins_the_levels_like_it():
    levels = np.append(np.tile([1, 1, 1, 2], 1000), [3, 3, 3])  # The last rows come after the sample.
    tree = grown(levels[None], np.zeros(len(levels)), scores=2.0 * (levels > 1), ordered=False, least=20).tree
    tips = tree.drop(0, np.array([[1, 2, 3]], np.uint8))
    assert tips[0] != tips[1] == tips[2]


def test_a_split_that_settles_a_rare_class_goes_before_a_larger_gain_in_the_score():
    rng = np.random.default_rng(0)
    size, cancelled = rng.integers(1, 200, 1000), rng.random(1000) < 0.03
    scores = np.where(cancelled, np.nan, size / 50)
    tree = grown(np.stack([size, 1 + cancelled]), cancelled, scores=scores, least=20).tree
    assert tree.splits[0, COLUMN] == 1
