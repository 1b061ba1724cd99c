"""With every setting at its default, boosted trees can hardly tell synthetic rows from held-out ones."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from arfsynth import Synthesizer

ROWS = 3000


def customers(rng):
    """Skew, a point mass, an interaction, a curve, and gaps that depend on another column."""
    age, plan = rng.integers(18, 80, ROWS), rng.choice(3, ROWS, p=[0.6, 0.3, 0.1])
    income = np.exp(10 - ((age - 50) / 30) ** 2 + 0.3 * plan + rng.normal(0, 0.2, ROWS)).round()
    spent = np.where(rng.random(ROWS) < 0.5 - 0.2 * plan, 0, income * rng.gamma(4, 0.002 + 0.004 * plan))
    visits = rng.poisson(np.where(age < 40, 1 + 4 * plan, 9 - 4 * plan))
    return pd.DataFrame(
        {
            "age": age,
            "plan": pd.Categorical.from_codes(plan, ["basic", "plus", "team"]),
            "income": np.where(rng.random(ROWS) < (age > 65) * 0.6, np.nan, income),
            "spent": spent.round(2),
            "visits": visits,
        }
    )


def detect(real, synthetic):
    rows, is_real = pd.concat([real, synthetic]), np.repeat([1, 0], ROWS)
    with threadpool_limits(1):
        detector = HistGradientBoostingClassifier(max_iter=60, random_state=0).fit(rows[::2], is_real[::2])
        return roc_auc_score(is_real[1::2], detector.predict_proba(rows[1::2])[:, 1])


@pytest.mark.parametrize(
    ("settings", "low", "high"), [({}, 0.45, 0.56), ({"min_rows": ROWS, "leaves": "kernel"}, 0.75, 1)]
)
def test_the_detector_finds_little_unless_the_model_has_one_leaf(settings, low, high):
    rng = np.random.default_rng(0)
    synthesizer = Synthesizer(seed=1, percentiles=False, **settings).fit(customers(rng))
    assert low < detect(customers(rng), synthesizer.sample(seed=2)) < high
