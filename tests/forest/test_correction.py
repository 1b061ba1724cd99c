"""The adversary against the finished model: what it finds, and what its corrections keep."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy import optimize, special

from arfsynth.columns.binning import bin_numbers, tally
from arfsynth.forest.arf import correction
from arfsynth.forest.arf.correction import Half, discriminate
from arfsynth.forest.forde.linked import fitting
from arfsynth.forest.forde.linked.tilting import TiltProblem, solve, supported
from arfsynth.forest.forde.terms import make_terms
from arfsynth.forest.grower import Limits
from tests.pipeline import density_of, learn, no_warnings, sample

pytestmark = no_warnings
NOBODY = np.zeros(0, np.int32)


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    flags, age = rng.random((5, 400)) < 0.4, rng.integers(40, 60, 400)
    dose = rng.choice([1, 2, 5, 10, 50], 400)  # An effect of its value is not one of its rank.
    outcome = (flags.T @ [3, -3, 3, -3, 3] + 0.25 * age + 0.08 * dose + rng.uniform(-14, 14, 400)).round()
    return pa.table({**dict(zip("abcde", flags, strict=True)), "age": age, "dose": dose, "outcome": outcome})


def regression(table):
    *x, y = (column.to_numpy().astype(float) for column in table.columns)
    weights = np.linalg.pinv(np.column_stack([*x, np.ones(len(y))]))[:-1]
    return weights @ y, np.linalg.norm(weights, axis=1) * y.std()


def test_a_regression_on_a_small_table_gets_the_real_answer(trial):
    (real, errors), gaps = regression(trial), []
    for max_rounds in (0, 10):
        rows = sample(learn(trial, trees=4, max_rounds=max_rounds), 40_000)
        gaps.append(np.mean(np.abs(regression(rows)[0] - real) / errors))
    assert gaps[0] > 0.45 and gaps[1] < 0.15


def test_a_short_wide_table_keeps_its_effects_but_not_its_noise():
    values = np.random.default_rng(0).normal(size=(24, 150))
    values[1] += 0.5 * values[0]
    made = sample(learn({f"x{n}": own.round(2) for n, own in enumerate(values)}, trees=4), 20_000)
    pairs = np.triu_indices(24, 1)
    real, drawn = (np.corrcoef(each)[pairs] for each in (values, made.to_pandas().T))
    assert drawn[0] == pytest.approx(real[0], abs=0.06)
    assert np.polyfit(real[1:], drawn[1:], 1)[0] < 0.55  # It is the members' noise that gives them away.


def test_an_interaction_and_a_curve_of_a_skewed_outcome_keep_their_size():
    def coefficients(rows):
        a, b, y = (column.to_numpy() for column in rows.columns)
        return np.linalg.lstsq(np.column_stack([a * b, b * b, a, b, a**0]), np.log(y))[0][:2]

    def kept(seed):
        rng = np.random.default_rng(seed)
        a, b = rng.normal(size=(2, 1500)).round(1)
        y = np.exp(0.3 * (a + b) + 0.1 * (a * b - b * b) + rng.normal(0, 0.8, 1500))
        table = pa.table({"a": a, "b": b, "y": y})
        return coefficients(sample(learn(table, trees=4, max_rounds=2), 60_000)) / coefficients(table)

    assert np.mean([kept(seed) for seed in range(5)], axis=0) == pytest.approx([1, 1], abs=0.15)


def test_a_rare_exposure_keeps_its_effect_in_a_large_table():
    rng = np.random.default_rng(0)
    exposed, age = rng.random(8000) < 0.015, rng.normal(size=8000).round(2)
    real = pa.table(
        {"exposed": exposed, "age": age, "y": (0.4 * exposed + age + rng.normal(size=8000)).round(2)}
    )
    made = sample(learn(real, trees=8), 200_000)
    assert regression(made)[0][0] == pytest.approx(regression(real)[0][0], rel=0.2)


def test_modest_effects_keep_their_size_in_a_large_table():
    rng = np.random.default_rng(0)
    flags, age = rng.random((3, 8000)) < 0.3, rng.integers(18, 80, 8000)
    is_ill = rng.random(8000) < special.expit(0.04 * age - 4 + 0.4 * flags.sum(axis=0))
    real = pa.table({**dict(zip("abc", flags, strict=True)), "age": age, "is_ill": is_ill})
    made = sample(learn(real, trees=8), 400_000)
    assert regression(made)[0] == pytest.approx(regression(real)[0], rel=0.1)


def test_no_interaction_is_fitted_to_noise():
    columns = dict(zip("abcdef", np.random.default_rng(0).normal(size=(6, 800)), strict=True))
    assert not density_of(learn(columns, trees=1, max_rounds=2)).leaves.tilts.partners.any()


def test_a_survey_weight_keeps_the_weighted_rate_of_a_rare_event():
    rng = np.random.default_rng(0)
    weight = rng.lognormal(4, 1.5, 7000).round(1)
    table = {"w": weight, "died": rng.random(7000) < 1 / (2 + weight), "age": rng.integers(18, 90, 7000)}
    made = sample(learn(table, trees=2, max_rounds=2, weight="w"), 200_000).to_pandas()
    assert (made.w * made.died).mean() == pytest.approx((weight * table["died"]).mean(), rel=0.06)


def test_a_score_that_counts_flags_keeps_its_small_residual():
    rng = np.random.default_rng(0)
    flags = rng.random((8, 500)) < 0.3
    score = flags.sum(axis=0) + rng.choice([-1, 0, 1], 500, p=[0.1, 0.8, 0.1])
    rows = sample(learn({**dict(zip("abcdefgh", flags, strict=True)), "score": score}, laws=False), 5000)
    *flags, drawn = (column.to_numpy().astype(int) for column in rows.columns)
    assert np.var(drawn - sum(flags)) == pytest.approx(0.2, abs=0.06)


def test_only_linked_leaves_face_their_own_rows(trial):
    assert len(density_of(learn(trial, trees=1)).rounds.corrections.accuracies) == 2
    assert density_of(learn(trial, trees=1, leaves="kernel")).rounds.corrections is None
    plain = density_of(learn(trial, trees=1, max_rounds=0))
    assert len(plain.rounds.corrections.accuracies) == 1 and plain.leaves.tilts is None


@pytest.mark.parametrize("count", [3000, 7000])
def test_what_the_link_trees_miss_is_found_and_corrected(monkeypatch, count):
    monkeypatch.setattr(fitting, "Limits", lambda *given, **_: Limits(*given)._replace(least_gain=np.inf))
    rng = np.random.default_rng(0)
    size = rng.uniform(0.1, 1, count)
    table = {name: (size * rng.uniform(-1, 1, count)).round(2) for name in "abc"} | {"size": size.round(2)}
    model = learn(table, trees=2, max_rounds=5, laws=False)
    accuracies, rows = (
        density_of(model).rounds.corrections.accuracies,
        sample(model, 10_000).to_pandas().abs(),
    )
    assert accuracies[0] > 0.58 and accuracies[-1] < 0.56
    assert rows["a"].corr(rows["size"]) == pytest.approx(np.corrcoef(abs(table["a"]), size)[0, 1], abs=0.06)


def test_a_large_table_is_not_corrected_for_chance():
    rng = np.random.default_rng(0)
    model = learn(dict(zip("abcd", rng.integers(30, size=(4, 7000)), strict=True)), trees=2, laws=False)
    assert density_of(model).leaves.tilts is None


@pytest.mark.parametrize(
    ("settings", "count", "stop"),
    [
        ({}, 3, "no longer falling"),
        ({"early_stop": False}, 4, "converged"),
        ({"max_rounds": 1}, 2, "cap on rounds"),
    ],
)
def test_why_correcting_stops(trial, monkeypatch, settings, count, stop):
    accuracies = (0.8, 0.7, 0.7, 0.505)
    scripted = iter(accuracies)
    monkeypatch.setattr(
        correction, "discriminate", lambda *given: discriminate(*given)._replace(accuracy=next(scripted))
    )
    rounds = density_of(
        learn(trial.select(["a", "age"]), **{"trees": 1, "max_rounds": 9} | settings)
    ).rounds.corrections
    assert (rounds.accuracies, rounds.stop) == (accuracies[:count], stop)


@pytest.mark.parametrize("correlation", [0, 0.8])
def test_the_discriminator_finds_a_difference_only_where_there_is_one(correlation):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2, 2, 6, 3000))
    values[:, 0, 4] = correlation * values[:, 0, 1] + (1 - correlation**2) ** 0.5 * values[:, 0, 4]
    bins = bin_numbers(*tally(values[0, 1, 0], np.ones(3000)), 0, False, 5)
    codes, terms = bins.code_of(bins.clip(values)).astype(np.uint8), make_terms([bins] * 6)
    verdict = discriminate(terms, [Half(*half) for half in codes], 0, rng)
    if correlation:
        assert verdict.accuracy == pytest.approx(0.68, abs=0.03)  # Bayes's rule gets 0.69.
        assert terms.columns[verdict.found[0]].tolist() == terms.columns[verdict.linear[0]].tolist() == [1, 4]
    else:
        assert abs(verdict.accuracy - 0.5) < 1.5 * verdict.chance < 0.02


def test_a_tilt_is_the_penalised_logistic_regression():
    rng = np.random.default_rng(0)
    masses, inputs = rng.dirichlet(np.ones(4), 500).T, rng.normal(size=(5, 500))
    values, output, sums = rng.normal(size=(2, 4)), np.array([0, 0, 0, 1, 1]), rng.normal(0, 60, 5)

    def loss(weights):
        exponents = (values[output].T * weights) @ inputs
        return special.logsumexp(exponents, b=masses, axis=0).sum() - weights @ sums + weights @ weights

    best = optimize.minimize(loss, np.zeros(5))
    problem = TiltProblem(*(part.astype(np.float32) for part in (masses, inputs, values)), output)
    found = solve(problem, sums, 2.0, 0.0)
    assert found.weights == pytest.approx(best.x, abs=0.01) and found.gain == pytest.approx(
        -best.fun, abs=0.02
    )
    assert (masses * found.factors).sum(axis=0) == pytest.approx(1, abs=1e-5)
    assert solve(problem, sums, 2.0, 1 - best.fun) is None


def test_no_input_or_pair_of_inputs_singles_out_a_row():
    rng = np.random.default_rng(0)
    flag, other, rare = rng.random(200) < 0.5, rng.normal(size=200), np.arange(200) < 4
    twin = flag ^ (np.arange(200) == 7)
    inputs = np.array([flag, twin, other, rare], np.float32)
    kept = supported(inputs, NOBODY, 5)
    assert kept[:2].sum() == 1 and kept[2:].tolist() == [True, False]
    assert supported(inputs, NOBODY, 1).all()
    few_units = np.array([np.arange(200) < 40], np.float32)
    assert [supported(few_units, np.arange(200) // rows, 5)[0] for rows in (5, 10)] == [True, False]


def test_stratified_rows_stray_less_than_independent_ones_and_keep_columns_independent():
    rng = np.random.default_rng(0)
    model = learn(dict(zip("ab", rng.random((2, 1000)) < 0.5, strict=True)), trees=1, min_rows=1000)
    draws = np.array([sample(model, 400, seed).to_pandas().to_numpy(float) for seed in range(40)])
    assert draws.mean(axis=1).std(axis=0).max() < 0.5 / 20 / 3
    assert np.std([np.corrcoef(rows.T)[0, 1] for rows in draws]) < 1.4 / 20


@pytest.mark.parametrize(
    "change",
    [
        lambda tilts: {"inputs": tilts.inputs + len(tilts.columns)},
        lambda tilts: {"partners": tilts.partners - 1},
        lambda tilts: {"outputs": tilts.outputs[::-1].copy()},
        lambda tilts: {"cuts": tilts.cuts * 2},
        lambda tilts: {"weights": tilts.weights * np.float32("nan")},
        lambda tilts: {"counts": tilts.counts + 1},
    ],
)
def test_tilts_that_a_kernel_could_not_read_are_refused(trial, change):
    density = density_of(learn(trial.select(["a", "age", "outcome"]), trees=1))
    tilts = replace(density.leaves.tilts, **change(density.leaves.tilts))
    with pytest.raises(ValueError, match="bad"):
        replace(density, leaves=replace(density.leaves, tilts=tilts))


def test_a_tilt_sends_no_rows_into_a_far_tail():
    """Strata of very different wealth and weight, with replicate weights that all but repeat each other."""
    rng = np.random.default_rng(1)
    stratum = rng.integers(3, size=1_500)
    weight = np.array([3000, 600, 40])[stratum] * rng.lognormal(0, 0.3, 1_500)
    wealth = np.exp(np.array([10, 12, 14.5])[stratum] + rng.normal(size=1_500))
    replicates = {f"r{n}": weight * rng.choice([0.5, 1.5], 1_500) for n in range(20)}
    made = sample(learn({"wealth": wealth, "weight": weight} | replicates, max_rounds=3), 100_000)
    mean = np.average(made["wealth"], weights=made["weight"])
    assert mean == pytest.approx(np.average(wealth, weights=weight), rel=0.1)


@pytest.mark.parametrize("zeros", [0, 0.3])
def test_effects_on_the_logarithm_of_a_cost_keep_their_size(zeros):
    def coefficients(rows):
        x, t, cost = (column.to_numpy() for column in rows.columns)
        return np.linalg.lstsq(np.column_stack([x, t, x**0])[cost > 0], np.log(cost[cost > 0]))[0][:2]

    def kept(seed):
        rng = np.random.default_rng(seed)
        x, t = rng.normal(size=1000).round(2), (rng.random(1000) < 0.3).astype(int)
        cost = np.exp(6 + 0.4 * x + 0.5 * t + rng.normal(0, 1.4, 1000)) * (rng.random(1000) > zeros)
        table = pa.table({"x": x, "t": t, "cost": cost.round(2)})
        return coefficients(sample(learn(table, trees=8, max_rounds=2), 40_000)) / coefficients(table)

    assert np.mean([kept(seed) for seed in range(4)], axis=0) == pytest.approx([1, 1], abs=0.08)


def test_a_treatments_interaction_with_a_number_keeps_its_size():
    def interaction(rows):
        x, z, t, y = (column.to_numpy() for column in rows.columns)
        return np.linalg.lstsq(np.column_stack([x * t, x, z, t, x**0]), y)[0][0]

    def kept(seed):
        rng = np.random.default_rng(seed)
        (x, noise, error), t = rng.normal(size=(3, 1000)).round(2), rng.integers(2, size=1000)
        z = (x / 2 + noise).round(2)
        table = pa.table({"x": x, "z": z, "t": t, "y": (x / 2 + z / 5 + 0.3 * (t + x * t) + error).round(2)})
        return interaction(sample(learn(table, trees=16, max_rounds=2), 40_000)) / interaction(table)

    assert np.mean([kept(seed) for seed in range(4)]) == pytest.approx(1, abs=0.15)
