"""Fit linked leaves. Each ARF leaf is a task of its own, or several if its chain is long."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.random import SeedSequence

from arfsynth.columns.bins import Bins, Role
from arfsynth.core.arrays import Array, Bools, Codes, Floats, Ints, Longs, Singles
from arfsynth.core.settings import ModelSettings
from arfsynth.core.streams import branch, state_from
from arfsynth.forest.forde.family import Fitting, ForestPlan
from arfsynth.forest.forde.leaves import Partition, Training
from arfsynth.forest.forde.linked.curves import CURVE_SIZE, edges_and_centres
from arfsynth.forest.forde.linked.leaves import LinkedLeaves
from arfsynth.forest.forde.linked.predictors import LinearPredictor, Regressions, predict, score_table
from arfsynth.forest.forde.linked.tips import WHOLE, LinkTarget, Tips, estimate_tips
from arfsynth.forest.grower import Features, Limits, grow
from arfsynth.forest.splitting import Response
from arfsynth.forest.trees import Trees

_PLACES: dict[Role | None, int] = {"area": 0, "coordinate": 1}
_LEADING = _PLACES | {"season": 2}
_RARE_FLAG = 0.15
_ROWS = 2_048
_ROWS_PER_FLAG = 8
_MOST_FLAGS = 128
_LEAST_UNEXPLAINED = 0.01
# Earlier columns that a link tree may split on, so that time grows with the width, not its square.
_MOST_CANDIDATES = 14
_MANY_ROWS = 8_000  # So many can choose among more of a context, where what matters may correlate little.
_SPLITTING = 0.9  # The share of a leaf's rows that choose a link tree's splits.
_FEWEST_SPLITTING, _SPLITTING_PER_TIP, _MOST_SPLITTING = 2_048, 48, 40_000
_LEAST_SMOOTHING = 0.25
_SMALL_TABLE = 4_000  # With fewer rows, a closer fit gives members away and adds little quality.
_SMALL_NODE = 400.0  # Larger nodes are few, and a weak split of one may open the way to strong ones.
_MOST_LEAVES = 64  # Each one holds a link tree per column.
_FEWEST_TIPS, _MOST_TIPS = 8, 2_500  # The bound on those of a link tree.
_WIDE = 140  # With more columns, that bound falls fast.
_MOST_CELLS, _MOST_LINKS = 24_000_000, 1_500  # In a default forest: trees × cells, and trees × columns.
_RUN_LINKS = 512  # Each task regresses on all earlier steps afresh, so shorter runs gain little.
_DISCRIMINATOR_ROWS = 8_000  # Plenty to place a handful of splits.


def draw_order(training: Training, scores: Singles, codes: Codes, rng: np.random.Generator) -> Longs:
    """Order a chain: the context, the modelled columns at random, and then the rest.

    A score is easily drawn after the flags that it counts, but flags seldom add up to a score that was drawn
    first. So the less of a number the flags leave unexplained, the later it tends to come. A rare flag tends
    to come early, since its own link tree would shrink its effects away. Areas and then their points come
    first, so that the points' link trees have nothing else to split on. Seasons follow: a tree can cut at
    one, while a curve over the dates would blur it.
    """
    order = np.arange(len(training.bins))
    drawn = slice(training.context, training.modelled)
    numbers = training.ordered[drawn] & (training.sizes[drawn] > 3)
    flags = training.sizes[drawn] == 3
    codes = codes[drawn, :_ROWS]
    lots = rng.exponential(size=len(flags))
    if numbers.any() and 0 < flags.sum() <= min(_MOST_FLAGS, codes.shape[1] // _ROWS_PER_FLAG):
        values = np.take_along_axis(scores[drawn][numbers], codes[numbers], axis=1)
        lots[numbers] *= _unexplained(values.astype(np.float64), (codes[flags] == 2).astype(np.float64)) ** 2
    if numbers.any():
        shares = np.array([bins.rows[1:].max(initial=0) / bins.rows.sum() for bins in training.bins[drawn]])
        lots[flags] *= (_RARE_FLAG / (1 - shares[flags]).clip(1e-3)).clip(1) ** 2
    places = [_LEADING.get(bins.role, len(_LEADING)) for bins in training.bins[drawn]]
    order[drawn] = order[drawn][np.lexsort((-lots, np.array(places)))]
    return order


def _unexplained(values: Floats, flags: Floats) -> Floats:
    """Compute 1 - R² of each of `values` (numbers, rows) on `flags` (flags, rows)."""
    values, flags = (part - part.mean(axis=1, keepdims=True) for part in (values, flags))
    cross = flags @ values.T
    explained = (cross * np.linalg.solve(flags @ flags.T + np.eye(len(flags)) / 100, cross)).sum(axis=0)
    return np.asarray(1 - explained / (values**2).sum(axis=1).clip(1e-9)).clip(_LEAST_UNEXPLAINED)


class _FittedLink(NamedTuple):
    predictor: LinearPredictor
    tree: Trees
    tips: Tips
    marginal: Floats


def affordable_trees(rows: int, columns: int) -> int:
    """Bound the trees. More add little to a long table, and cost most in a wide one."""
    return min(max(_MOST_CELLS // (rows * columns), 2), max(_MOST_LINKS // columns, 1))


def plan_linked(settings: ModelSettings, trees: int, rows: int, columns: int) -> ForestPlan:
    """Plan a few large leaves. A tip has 20 to 30 rows, fewer to allow splits, or more to bound the tips."""
    most_tips = max(int(_MOST_TIPS * min(_WIDE / columns, 1) ** 2), _FEWEST_TIPS)
    usual = max(min(rows // 25, 30), 20) if rows < _SMALL_TABLE else 20
    tip_rows = max(min(usual, rows // 8), 5, rows // most_tips)
    min_rows = max(settings.min_rows or tip_rows, settings.k if settings.protect else 1)
    min_leaf = max(settings.min_leaf or max(rows // 3, 250 * columns), min_rows, rows // _MOST_LEAVES)
    mtry = math.ceil(math.sqrt(columns))
    point_rows = min(min_rows, max(settings.min_rows or rows // most_tips, settings.k))
    discriminator = min(rows, _DISCRIMINATOR_ROWS), 1024
    return ForestPlan(columns, trees, min_leaf, min_rows, mtry, rows, *discriminator, point_rows=point_rows)


class _Run(NamedTuple):
    """Some steps of one leaf's chain, to be fitted."""

    members: Ints
    bounds: Bools  # (columns, 256): the codes that the leaf admits.
    seed: SeedSequence  # The leaf's.
    steps: range


def fit_linked(fitting: Fitting, partition: Partition, seed: SeedSequence) -> LinkedLeaves:
    """Fit a chain of link trees in each leaf of the partition."""
    columns = fitting.plan.columns
    pieces = np.array_split(np.arange(columns), math.ceil(columns / _RUN_LINKS))
    runs = [
        _Run(rows, partition.forest.admitted(leaf, columns), branch(seed, leaf), range(own[0], own[-1] + 1))
        for leaf, rows in enumerate(partition.by_leaf())
        for own in pieces
    ]
    fitted = fitting.executor.map(_fit_run, runs, fitting.training, fitting.plan)
    orders, scores, links = zip(*fitting.progress.track(fitted, "FORDE", len(runs)), strict=True)
    return _assemble(np.array(orders[:: len(pieces)], np.int32), scores[0], [*chain.from_iterable(links)])


def _fit_run(run: _Run, training: Training, plan: ForestPlan) -> tuple[Longs, Singles, list[_FittedLink]]:
    """Fit a run's links. Also returns the order of the leaf's chain, and the table of scores."""
    rng, columns, context = np.random.default_rng(run.seed), len(training.bins), training.context
    members = rng.permutation(run.members)
    codes = np.zeros((columns + 1, len(members)), np.uint8)  # The last row holds the binned predictor.
    training.codes.take(members, axis=1, out=codes[:-1], mode="clip")
    scores = score_table(training.bins)
    ordered = np.append(training.ordered, True)
    order = draw_order(training, scores, codes, rng)
    rng = np.random.default_rng(branch(run.seed, run.steps.start)) if run.steps.start else rng
    units = training.units_of(members)
    regressions = Regressions(training.bins, scores, codes[:-1], order[: run.steps.stop])
    links = [_given_link(training.bins[step]) for step in run.steps if step < context]
    breadth = 2 if context else 1  # A context says much twice, as a previous value and a mean do.
    most_candidates = _MOST_CANDIDATES * (breadth**2 if len(members) >= _MANY_ROWS else breadth)
    is_crowded = not context and plan.tree_rows < min(columns**2, _SMALL_TABLE)  # Noise would show members.
    for step in run.steps[len(links) :]:
        related = regressions.most_related(step, min(step, training.modelled), is_crowded)
        predictor = regressions.predictor(step, related, breadth)
        features = Features(codes, ordered, np.append(order[related[:most_candidates]], columns), units)
        column = int(order[step])
        admitted = run.bounds[column, : training.sizes[column]]
        links.append(
            _fit_link(features, column, training.bins[column], admitted, predictor, scores, plan, rng)
        )
    return order, scores, links


def _given_link(bins: Bins) -> _FittedLink:
    """Make the placeholder for a context column in a chain. Nothing is drawn from it."""
    none = np.zeros(0, np.int32)
    histogram = np.ones(1, np.int32), np.zeros(1, np.uint8), np.full(1, WHOLE, np.uint16)
    tips = Tips(*histogram, np.zeros((0, CURVE_SIZE), np.float32), np.zeros(bins.size + 1, np.float32))
    predictor = LinearPredictor(0.0, none, none, none.astype(np.float32))
    return _FittedLink(predictor, Trees.stump(), tips, np.linspace(0, 1, bins.size + 1))


def _fit_link(
    features: Features,
    column: int,
    bins: Bins,
    admitted: Bools,
    predictor: LinearPredictor,
    scores: Singles,
    plan: ForestPlan,
    rng: np.random.Generator,
) -> _FittedLink:
    codes = features.codes[column]
    etas = np.empty(len(codes), np.float32)
    predict(predictor, scores, features.codes, 0, etas)
    # One row's worth of the whole table's marginal gives a share to every code in the leaf's bounds.
    rows = np.bincount(codes, minlength=bins.size) + admitted * bins.rows / bins.rows.sum()
    spread = bins.spread & ~bins.sentinels
    spread &= admitted & spread.take(codes).any()
    # Each code is a class, except that the spread's codes share one.
    classes = np.where(spread, np.count_nonzero(~spread), np.cumsum(~spread) - 1).astype(np.uint8)
    centres = edges_and_centres(rows * spread)[1]
    scores_of_rows = np.where(spread, centres, np.nan).astype(np.float32).take(codes)
    outcome = Response(classes.take(codes), scores_of_rows, etas, len(codes))
    smoothing, least_gain, small_rows = _closeness(plan, bins.role, has_spread=bool(spread.any()))
    min_rows = plan.point_rows if bins.role in _PLACES else plan.min_rows
    tried = len(features.candidates)
    limits = Limits(min_rows, 0.0, least_gain, tried, least_units=plan.min_units, small_rows=small_rows)
    splitting, held_out = _divide(len(codes), min_rows, rng)
    grown = grow(features, outcome, limits, splitting, np.arange(len(codes), dtype=np.int32), state_from(rng))
    target = LinkTarget(codes, etas, held_out, classes, rows * spread, bins, smoothing)
    cumulative = np.append(0, np.cumsum(rows))
    return _FittedLink(predictor, grown.tree, estimate_tips(grown, target, rng), cumulative / cumulative[-1])


def _closeness(plan: ForestPlan, role: Role | None, *, has_spread: bool) -> tuple[float, float, float]:
    """Choose a link tree's smoothing, and the `least_gain` and `small_rows` of its limits.

    A small table is smoothed as held-out rows choose, and does without the splits that mostly fit noise.
    A forest averages away its trees' noise but not their bias, so on a large table more trees want less
    smoothing, and a number's tree then splits even where it gains no more than chance would. So does a
    point's, which must stay in its area.
    """
    if plan.tree_rows < _SMALL_TABLE and role not in _PLACES:
        return 1.0, 3.0 if has_spread else 2.0, _SMALL_NODE
    smoothing = min(max(2 / plan.trees, _LEAST_SMOOTHING), 1.0)
    return smoothing, 4 * smoothing - 2 if has_spread else 1.0, math.inf


def _divide(rows: int, min_rows: int, rng: np.random.Generator) -> tuple[Ints, Bools]:
    """Choose the rows that choose splits, and mask the others. Rows are shuffled, so any run will do.

    Large tips are few, and fewer rows are enough to place them.
    """
    enough = max(_SPLITTING_PER_TIP * rows // min_rows, _FEWEST_SPLITTING)
    count = min(math.ceil(rows * _SPLITTING), enough, _MOST_SPLITTING)
    splitting = np.arange(count, dtype=np.int32) + np.int32(rng.integers(rows))
    splitting[rows - splitting[0] :] -= rows
    held_out = np.ones(rows, bool)
    held_out[splitting] = False
    return splitting, held_out


def _assemble(orders: Ints, scores: Singles, links: Sequence[_FittedLink]) -> LinkedLeaves:
    """Lay the links' arrays end to end."""
    predictors, trees, tips, marginals = zip(*links, strict=True)
    intercepts, *terms = zip(*predictors, strict=True)
    *entries, curves, edges = zip(*tips, strict=True)

    def counted(*fields: Sequence[Array]) -> list[Any]:
        return [np.array([len(array) for array in fields[0]], np.int32), *map(np.concatenate, fields)]

    head: list[Any] = [orders, scores, np.array(intercepts), *counted(*terms)]
    of_tips: list[Any] = [Trees.join(trees), *map(np.concatenate, entries), *counted(curves)]
    return LinkedLeaves(*head, *of_tips, *counted(edges, marginals))
