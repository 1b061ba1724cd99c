import numpy as np
import pyarrow as pa
import pytest

from arfsynth.evaluation import models


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    """Tables this small need no more, and the tests take half the time."""
    boosting = models._boosting
    monkeypatch.setattr(models, "_boosting", lambda rows, kinds, trees: boosting(rows, kinds, trees // 4))


@pytest.fixture(scope="session")
def people():
    """Makes independent samples of one population, whose columns depend on each other."""

    def draw(rows, seed):
        rng = np.random.default_rng(seed)
        age = rng.uniform(20, 70, rows)
        job = rng.integers(4, size=rows)
        income = 500 * age + 9000 * job + rng.normal(0, 1500, rows)
        return pa.table(
            {
                "age": age,
                "job": np.array(["clerk", "nurse", "baker", "pilot"])[job],
                "income": income,
                "height": pa.array(rng.normal(170, 9, rows), mask=rng.random(rows) < 0.1),
                "weight": rng.normal(75, 12, rows),
                "owns": income + rng.normal(0, 4000, rows) > 36_000,
            }
        )

    return draw
