"""The link kernels against the chain rule, worked out a row at a time."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

from arfsynth.columns.binning import bin_numbers, tally
from arfsynth.core.arrays import offsets
from arfsynth.core.settings import ModelSettings
from arfsynth.forest.forde.linked import FAMILY, fitting, predictors
from arfsynth.forest.forde.linked.chains import FLOOR
from arfsynth.forest.forde.linked.curves import KNOTS, curve_mass, replace_by_masses
from arfsynth.forest.forde.linked.predictors import KNEES
from arfsynth.forest.forde.linked.tips import WHOLE
from tests.pipeline import density_of, learn, no_warnings, sample, with_gaps

pytestmark = no_warnings


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    amount = np.round(np.exp(x + rng.normal(0, 0.5, 1500)), 2) * (rng.random(1500) < 0.7)
    return pa.table(
        {"x": with_gaps(x, 0.1, rng), "amount": amount, "band": np.char.add("b", (x // 1).astype(str))}
    )


def segment(counts, index):
    return slice(*offsets(counts)[index : index + 2])


def slow_term(tilts, term, codes):
    return tilts.values[term, np.searchsorted(tilts.cuts[tilts.columns[term]], codes, "right") - 1]


def slow_distribution(leaves, link, codes):
    """The probability of each code of a link's column, given a row's codes."""
    terms, eta = segment(leaves.term_counts, link), leaves.intercepts[link]
    for column, code, weight in zip(
        leaves.term_columns[terms], leaves.term_codes[terms], leaves.term_weights[terms], strict=True
    ):
        eta += weight * (
            max(leaves.scores[column, codes[column]], KNEES[~code]) if code < 0 else codes[column] == code
        )
    binned = np.append(codes, 128 + 126 * eta / (1.5 + abs(eta))).astype(np.uint8)
    tip = leaves.trees.drop(link, binned[:, None].copy())[0]

    edges, entries = (
        segment(leaves.edge_counts, link),
        segment(leaves.entry_counts, leaves.trees.first_tip[link] + tip),
    )
    shares = np.zeros(leaves.edge_counts[link] - 1)
    shares[leaves.entry_codes[entries]] = np.diff(leaves.entry_ends[entries], prepend=0) / WHOLE
    if leaves.curve_counts[link]:
        slope, scale, *knots = leaves.curves[segment(leaves.curve_counts, link)][tip].astype(float)
        residuals = leaves.edges[edges] - slope * eta
        below = np.interp(residuals, knots, np.linspace(0.02, 0.98, 12))
        below -= 0.02 * -np.expm1(np.minimum(residuals - knots[0], 0) / scale)
        below += 0.02 * -np.expm1(np.minimum(knots[-1] - residuals, 0) / scale)
        shares += (1 - shares.sum()) * np.diff(below)
    tilts, exponents = leaves.tilts, np.zeros(len(shares))
    for product in range(len(tilts.weights))[segment(tilts.counts, link)]:
        input, output = tilts.inputs[product], tilts.outputs[product]
        given = slow_term(tilts, input, codes[tilts.columns[input]])
        partner = tilts.partners[product]
        given = given * slow_term(tilts, partner, codes[tilts.columns[partner]])
        exponents += tilts.weights[product] * given * slow_term(tilts, output, np.arange(len(shares)))
    shares *= np.exp(exponents) / (shares @ np.exp(exponents))
    return (1 - FLOOR) * shares + FLOOR * np.diff(leaves.marginals[edges])


def test_scores_follow_the_chain_rule(table):
    model = learn(table, trees=1, min_leaf=400, laws=False)
    leaves, rows = density_of(model).leaves, density_of(model).encoding.observe(table[:60])
    assert np.count_nonzero(leaves.tilts.counts) > 2
    reached = density_of(model).forest.trees.drop(0, rows.codes)
    order = np.argsort(reached)
    terms = leaves.log_terms(density_of(model).space, reached[order], rows, order)
    for place, row in enumerate(order):
        for step, column in enumerate(leaves.order[reached[row]]):
            shares = slow_distribution(leaves, 3 * reached[row] + step, rows.codes[:, row])
            assert shares.sum() == pytest.approx(1)
            assert np.exp(terms[column, place]) == pytest.approx(shares[rows.codes[column, row]], rel=1e-2)


def test_each_leaf_sums_to_one_within_its_bounds(table):
    model = learn(table, trees=1, min_leaf=400, laws=False)
    rows = density_of(model).encoding.observe(table[:1])
    codes = np.array(
        [*itertools.product(*(range(bins.size) for bins in density_of(model).space.bins))], np.uint8
    ).T.copy()
    reached = density_of(model).forest.trees.drop(0, codes)
    order = np.argsort(reached)
    terms = density_of(model).leaves.log_terms(
        density_of(model).space, reached[order], rows._replace(codes=codes), order
    )
    totals = np.bincount(reached[order], np.exp(terms.sum(axis=0)))
    assert len(totals) > 1 and totals == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "floor"), [({"min_rows": 70}, 70), ({"min_rows": 1, "protect": True}, 5)]
)
def test_every_tip_holds_the_least_real_rows(table, monkeypatch, settings, floor):
    sizes, grow = [], fitting.grow

    def watched(features, *rest):
        grown = grow(features, *rest)
        sizes.extend(np.bincount(grown.tree.drop(0, features.codes)))
        return grown

    monkeypatch.setattr(fitting, "grow", watched)
    model = learn(table, **settings)
    assert len(sizes) > 2 * density_of(model).leaves.order.size and min(sizes) >= floor


def test_many_weak_linear_effects_survive():
    parts = np.random.default_rng(0).normal(size=(2000, 12))
    fake = sample(learn(np.column_stack([parts, parts.sum(axis=1)]))).to_pandas().to_numpy()
    assert np.corrcoef(fake[:, :-1].sum(axis=1), fake[:, -1])[0, 1] > 0.9


def test_a_code_for_no_answer_leaves_the_correlations_of_a_scale():
    rng = np.random.default_rng(0)
    answers = (3 + rng.normal(size=(2000, 1)) + rng.normal(0, 0.7, (2000, 5))).round().clip(1, 5)
    answers[rng.random(answers.shape) < 0.03] = 99
    fake = sample(learn(answers.astype(int), trees=10), 10_000).to_pandas()
    found = fake.mask(fake == 99).corr().to_numpy()[np.triu_indices(5, 1)].mean()
    assert found == pytest.approx(0.62, abs=0.04) and (fake == 99).mean(axis=None) == pytest.approx(
        0.03, abs=0.01
    )


def test_correlations_do_not_wear_down_along_a_chain_of_large_tips():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=5000) + rng.normal(size=(20, 5000))).round(2)
    model = learn({f"x{n}": x for n, x in enumerate(values)}, trees=1, min_rows=200, max_rounds=0, laws=False)
    drawn = np.corrcoef(sample(model, 10_000).to_pandas().T)
    assert drawn[np.triu_indices(20, 1)].mean() == pytest.approx(0.5, abs=0.04)


def regressions_of(values):
    bins = [bin_numbers(*tally(x, np.ones(len(x))), 0, False, 1) for x in values]
    codes = np.array(
        [each.code_of(x) for each, x in zip(bins, values, strict=True)] + [0 * values[0]], np.uint8
    )
    scores = predictors.score_table(bins)
    return predictors.Regressions(bins, scores, codes[:-1], np.arange(len(values))), scores, codes


def test_a_predictor_predicts_the_size_of_a_number_whose_sign_is_a_toss_up():
    rng = np.random.default_rng(0)
    size = rng.uniform(1, 2, 2000)
    regressions, scores, codes = regressions_of([rng.random(2000), size, size * rng.choice([-1, 1], 2000)])
    predicted = np.empty(2000, np.float32)
    predictors.predict(regressions.predictor(2, np.arange(2)), scores, codes, 0, predicted)
    assert abs(np.corrcoef(predicted, size)[0, 1]) > 0.95


def test_among_many_columns_few_count_as_related_by_chance():
    values = np.random.default_rng(0).normal(size=(400, 300))
    values[-1] += values[7] + values[250]
    related = regressions_of(values)[0].most_related(399, 399)
    assert set(related[:2]) == {7, 250} and len(related) < 20


@pytest.mark.parametrize(
    ("rows", "columns", "asked", "trees"),
    [
        (30_000, 100, None, 8),
        (10**7, 20, None, 4),
        (10**7, 90, None, 2),
        (100, 1000, None, 1),
        (100, 1000, 5, 5),
    ],
)
def test_a_long_or_wide_table_has_fewer_trees_by_default(rows, columns, asked, trees):
    assert FAMILY.plan(ModelSettings(trees=asked), rows, columns).trees == trees


@pytest.mark.parametrize(("columns", "min_rows"), [(10, 20), (1_750, 25), (60_000, 50)])
def test_a_wide_table_has_larger_tips(columns, min_rows):
    assert FAMILY.plan(ModelSettings(), 400, columns).min_rows == min_rows


def test_a_context_costs_no_trees_or_tips():
    plan = FAMILY.plan(ModelSettings(), 70_000, 90, context=70)
    assert (plan.trees, plan.min_rows) == (8, 28)


def test_an_exact_pattern_survives_in_a_column_that_is_otherwise_noisy():
    rng = np.random.default_rng(0)
    cancelled, noise = rng.random(6000) < 0.05, rng.normal(size=(3, 6000))
    lost = cancelled | (rng.random(6000) < 0.2 + 0.05 * np.tanh(noise[0]))
    table = pa.table({"cancelled": cancelled, "lost": lost, "a": noise[0], "b": noise[1], "c": noise[2]})
    rows = sample(learn(table), 40_000)
    assert rows["lost"].filter(rows["cancelled"]).to_numpy().mean() > 0.995


def test_a_gram_matrix_in_blocks_gives_the_same_predictors(table, monkeypatch):
    model = learn(table, trees=1, laws=False)
    bins, codes = density_of(model).space.bins * 12, density_of(model).encoding.observe(table).codes
    rng = np.random.default_rng(0)
    codes = np.vstack([np.where(rng.random(codes.shape) < 0.5, codes, codes[:, ::-1]) for _ in range(12)])
    order, found = rng.permutation(len(bins)), []
    monkeypatch.setattr(predictors, "_MOST_TERMS_OF_A_COLUMN", 2)
    for all_terms in (2000, 20):
        monkeypatch.setattr(predictors, "_ALL_TERMS", all_terms)
        regressions = predictors.Regressions(bins, predictors.score_table(bins), codes, order)
        chain = [
            regressions.predictor(step, regressions.most_related(step, step)) for step in range(len(bins))
        ]
        found.append(np.concatenate([np.append(eta.columns, eta.weights) for eta in chain]))
    assert regressions._block.size <= 20**2
    assert found[1] == pytest.approx(found[0], abs=1e-3)


def test_the_masses_of_many_rows_match_those_of_one():
    rng = np.random.default_rng(0)
    knots = np.sort(rng.normal(size=(9, KNOTS)))
    knots[0, 4:7] = knots[0, 4]
    curves = np.hstack([rng.normal(size=(9, 1)), rng.uniform(0.05, 1, (9, 1)), knots]).astype(np.float32)
    tip, etas = rng.integers(9, size=600).astype(np.int32), rng.normal(size=600).astype(np.float32)
    scores = np.sort(3 * rng.normal(size=(7, 600)), axis=0).astype(np.float32)
    scores[0], scores[-1] = -np.inf, np.inf
    expected = [
        [curve_mass(curves, *row) for row in zip(tip, etas, *ends, strict=True)]
        for ends in itertools.pairwise(scores)
    ]
    replace_by_masses(curves, tip, etas, scores)
    assert scores[:-1] == pytest.approx(np.array(expected), rel=1e-3, abs=1e-12)
    assert scores[:-1].sum(axis=0) == pytest.approx(1, abs=1e-6)


def test_a_chain_that_is_fitted_in_several_runs_keeps_its_correlations(monkeypatch):
    monkeypatch.setattr(fitting, "_RUN_LINKS", 3)
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(2, 3000)).repeat(4, axis=0) + rng.normal(size=(8, 3000))).round(2)
    model = learn({f"x{j}": column for j, column in enumerate(values)}, laws=False)
    made = np.array(sample(model, 20_000).columns)
    assert np.corrcoef(made) == pytest.approx(np.corrcoef(values), abs=0.05)
