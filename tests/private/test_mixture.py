"""The mixture's fitting, density, draws and posterior, against slow references."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

from arfsynth import ModelError, Synthesizer
from arfsynth.forest.forde.mixture import MixtureLeaves
from arfsynth.private import fitting, mixture
from arfsynth.private.marginals import BinnedColumn, Candidates, Views, equal_runs
from arfsynth.private.mixture import Loss, Measurement
from tests.pipeline import assert_frequencies
from tests.private.recording import learn, sample

LEVELS = {"a": ["x", "y", "z"], "b": [0, 1, 2, 3], "c": [False, True, None]}
EVERY_ROW = pa.table(list(zip(*itertools.product(*LEVELS.values()), strict=True)), list(LEVELS))


def test_equal_runs_are_the_best_cut():
    rows = np.random.default_rng(0).exponential(size=9)
    cuts = itertools.combinations(range(1, 9), 3)
    best = min(np.square(np.add.reduceat(rows, [0, *cut])).sum() for cut in cuts)
    assert np.square(np.bincount(equal_runs(rows, 4), rows)).sum() == pytest.approx(best)


def test_the_gradient_is_that_of_the_loss_and_the_penalty():
    rng = np.random.default_rng(0)
    variables = [
        BinnedColumn("", np.arange(n), rng.uniform(1, 9, n), np.arange(n) > n - 5) for n in (2, 7, 5)
    ]
    views = Views(variables)
    candidates, fitted = Candidates(views, 100, rng), mixture.Mixture(variables, views, rng)
    targets = [rng.dirichlet(np.ones(size)) for size in candidates.sizes]
    loss = Loss([Measurement(*pair, 0.05) for pair in zip(candidates.marginals, targets, strict=True)], views)
    gradient, start = fitted.gradient(loss), fitted._flat.copy()

    def value(step):
        fitted._flat = start + step
        fitted._forward()
        errors = candidates.shares(fitted.weights, fitted.viewed) - np.concatenate(targets)
        histograms = map(fitted.histogram, range(len(fitted._bins)))
        logs = [h * np.log(h / (h @ fitted.weights)[:, None]) @ fitted.weights for h in histograms]
        return np.square(errors / 0.05).sum() / 2 + mixture._PENALTY * np.concatenate(logs).sum()

    for part in fitted._parts(np.arange(len(start))):
        step = np.zeros_like(start)
        step[part] = 0.01 * np.sign(gradient[part])
        assert (value(step) - value(-step)) / 2 == pytest.approx(gradient @ step, rel=0.01)


@pytest.fixture
def truth_and_model(enough_steps):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.full(len(EVERY_ROW), 0.7))
    columns = {"a": {"levels": LEVELS["a"]}, "b": {"range": [0, 3]}}
    return truth, learn(EVERY_ROW.take(rng.choice(len(truth), 20_000, p=truth)), columns=columns)


def counts_of(rows):
    found = rows.to_pylist()
    return np.array([found.count(row) for row in EVERY_ROW.to_pylist()])


def test_it_learns_a_joint_table_and_its_draws_and_conditions_follow_its_density(truth_and_model):
    truth, model = truth_and_model
    masses, a, b = np.exp(model.score_samples(EVERY_ROW)), *(np.array(EVERY_ROW[name]) for name in "ab")
    assert masses.sum() == pytest.approx(1, abs=2e-4)
    assert abs(masses - truth).sum() / 2 < 0.04
    assert_frequencies(counts_of(sample(model, 5000)), masses)

    allowed = masses * (a == "y") * (b >= 2)
    rows = sample(model, 3000, where=['a == "y"', "b >= 2"])
    assert_frequencies(counts_of(rows), allowed / allowed.sum())
    marginal = np.exp(model.density(EVERY_ROW, columns="b")["log_density"].to_numpy())
    assert marginal == pytest.approx(np.bincount(b, masses)[b], rel=1e-3)


@pytest.mark.parametrize("field", ["weights", "sizes", "masses"])
@pytest.mark.parametrize("damage", [lambda array: array[1:], lambda array: 0 * array, np.negative])
def test_a_damaged_mixture_is_refused(field, damage, tmp_path, monkeypatch):
    made = []
    monkeypatch.setattr(
        fitting, "MixtureLeaves", lambda *arrays: made.append(MixtureLeaves(*arrays)) or made[0]
    )
    model = learn({"a": ["x", "y"] * 100})
    object.__setattr__(made[0], field, damage(getattr(made[0], field)))
    model.save(tmp_path / "model.arf")
    with pytest.raises(ModelError):
        Synthesizer.load(tmp_path / "model.arf")
