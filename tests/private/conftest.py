import pytest

from arfsynth.private import fitting


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    """The guarantee does not depend on how well the mixture is fitted."""
    for name, value in {"_STEPS_PER_ROUND": 2, "_FINAL_STEPS": 4, "_FITS": 1, "_MOST_ROUNDS": 3}.items():
        monkeypatch.setattr(fitting, name, value)


@pytest.fixture
def enough_steps(few_steps, monkeypatch):
    for name, value in {"_STEPS_PER_ROUND": 15, "_FINAL_STEPS": 200, "_MOST_ROUNDS": 8}.items():
        monkeypatch.setattr(fitting, name, value)
