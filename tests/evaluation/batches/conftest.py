import numpy as np
import pandas as pd
import pytest

from arfsynth import Synthesizer
from arfsynth.evaluation import baseline as reference


@pytest.fixture(autouse=True)
def few_reference_rows(monkeypatch):
    """Tables this small need no more."""
    monkeypatch.setattr(reference, "_MOST_ROWS", 8000)
    monkeypatch.setattr(reference, "_SCORED_ROWS", 500)


@pytest.fixture(scope="session")
def orders():
    """Makes independent samples of one shop's orders."""

    def draw(rows, seed):
        rng = np.random.default_rng(seed)
        product, quantity = rng.integers(3, size=rows), 1 + rng.poisson(1, rows)
        price = np.round(np.array([5, 50, 400])[product] * rng.uniform(0.8, 1.2, rows), 2)
        return pd.DataFrame(
            {
                "email": [f"person{seed}.{row}@example.org" for row in range(rows)],
                "product": np.array(["filter", "mug", "grinder"])[product],
                "price": price,
                "quantity": quantity,
                "total": np.round(price * quantity, 2),
                "city": [f"town {rank}" for rank in rng.zipf(2.5, rows)],
                "weight": np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(size=rows)),
                "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=rows), "D"),
            }
        )

    return draw


@pytest.fixture(scope="session")
def shop(orders):
    settings = {"trees": 3, "seed": 0, "jobs": 1, "columns": {"batch": {"drop": True}}}
    return Synthesizer(rules=["total = price * quantity"], **settings).fit(orders(1500, 0).assign(batch=1))
