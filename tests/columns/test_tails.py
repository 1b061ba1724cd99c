"""Protection keeps a column's total, unless one person dominates it."""

import numpy as np
import pandas as pd
import pytest

from arfsynth import Synthesizer
from arfsynth.columns.binning import bin_numbers
from arfsynth.columns.tails import Amounts, limit_dominance, with_finer_ends, with_tails
from tests.pipeline import learn, sample


def protected(values, people=None):
    positions, rows = np.unique(values, return_counts=True)
    capped = bin_numbers(positions, rows, 0, values.dtype.kind == "i", 5)
    real = Amounts(positions, rows) if people is None else Amounts(values, 0 * people + 1, people[None])
    return capped, with_finer_ends(with_tails(capped, real, 5), 5)


def mean_of(bins):
    _, low, high, rows = bins.pieces
    return np.average(low / 2 + high / 2, weights=rows)


@pytest.mark.parametrize("type", [np.int64, np.float64])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_heavy_tail_keeps_its_mean_and_stops_short_of_the_extreme(type, sign):
    errors = []
    for seed in range(20):
        values = (sign * np.random.default_rng(seed).lognormal(12, 1.5, 1000)).astype(type)
        capped, bins = protected(values)
        errors.append([mean_of(each) / values.mean() - 1 for each in (capped, bins)])
        assert values.min() < bins.low[0] and bins.high[-1] < values.max()
        named = np.concatenate([bins.span_low, bins.span_high, bins.atoms])
        assert not np.isin(np.sort(np.abs(values))[-30:], np.abs(named)).any()
    of_caps, of_tails = np.median(errors, axis=0)
    assert of_caps < -0.02 and abs(of_tails) < 0.01


@pytest.mark.parametrize("type", [np.int64, np.float64])
def test_every_bin_keeps_k_rows_whatever_the_shape(type):
    for seed in range(300):
        rng = np.random.default_rng(seed)
        count = rng.choice([12, 20, 40, 100, 1_000, 20_000], p=[0.2, 0.2, 0.2, 0.2, 0.19, 0.01])
        values = rng.standard_t(rng.choice([0.7, 2]), count) * rng.choice([0.5, 3, 1e3])
        values = (np.abs(values) if seed % 2 else values).round(rng.choice([0, 5])).astype(type)
        values[rng.random(count) < rng.choice([0, 0.3, 0.8])] = values[0]
        _, bins = protected(values)
        assert np.bincount(bins.code_of(bins.clip(values)))[1:].min() >= 5 <= bins.rows[1:].min(), seed
        assert values.min() <= bins.low[0] and bins.high[-1] <= values.max(), seed


def test_nobody_has_over_two_fifths_of_a_tail():
    assert limit_dominance(np.array([3.0, 2, 2, 1])).tolist() == [3, 2, 2, 1]
    assert limit_dominance(np.array([100.0, 2, 2, 2])) == pytest.approx([4, 2, 2, 2])
    assert limit_dominance(np.array([100.0, 90, 1, 2])) == pytest.approx([6, 6, 1, 2])
    assert limit_dominance(np.array([100.0, 90])).tolist() == [0, 0]


@pytest.mark.parametrize("rows", [1, 3])
def test_a_dominant_persons_amount_leaves_no_trace(rows):
    values = np.random.default_rng(0).lognormal(8, 1.5, 1000)
    people = np.append(np.zeros(rows, int), np.arange(1, 1001))
    one, other = (protected(np.append(top + np.arange(rows), values), people)[1] for top in (1e7, 3e9))
    assert one.high[-1] == other.high[-1] < 1e6 and mean_of(one) == mean_of(other)


def test_a_light_tail_stays_capped():
    capped, bins = protected(np.random.default_rng(0).uniform(0, 100, 1000))
    assert (capped.low[0], capped.high[-1]) == (bins.low[0], bins.high[-1])


def test_generated_rows_have_the_real_total():
    losses = np.random.default_rng(1).lognormal(0, 1.7, 2000).round(3)
    made = sample(learn({"loss": losses}, trees=4), 200_000)["loss"].to_numpy()
    assert made.mean() == pytest.approx(losses.mean(), rel=0.03) and made.max() < losses.max()


def test_the_largest_firms_keep_their_pay_per_head():
    rng = np.random.default_rng(0)
    staff = np.ceil(rng.lognormal(4, 1.8, 3000))
    real = pd.DataFrame(
        {"staff": staff.astype(int), "pay": (staff * rng.lognormal(3.5, 0.08, 3000)).round(1)}
    )
    made = Synthesizer(seed=0).fit(real).sample(100_000, seed=0)
    large = made[made.staff > real.staff.quantile(0.99)]
    assert (large.pay / large.staff).between(22, 50).mean() > 0.83  # In one wide bin, 0.7.
