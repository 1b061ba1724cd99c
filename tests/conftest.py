import random
import secrets
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from arfsynth import Synthesizer


def pytest_collection_modifyitems(items):
    """Start with the docs' examples. They take longest, and at the end would leave the other cores idle."""
    items.sort(key=lambda item: item.path.name != "test_docs.py")
    for item in items:  # Users get only a warning of a search that fails, but it is a bug.
        item.add_marker(pytest.mark.filterwarnings("error:.*the search for .* failed"))


def fix_entropy(name):
    """Make what has no seed repeatable too. Runs still differ from each other, as with the system's bits."""
    secrets.randbits = np.random.bit_generator.randbits = random.Random(name).getrandbits


def pytest_fixture_setup(fixturedef):
    fix_entropy(fixturedef.argname)  # Not by the test's name, since any test may be the first to ask for it.


def pytest_runtest_call(item):
    fix_entropy(item.nodeid)


@pytest.fixture(scope="session")
def sample_data():
    return Path(__file__).parents[1] / "sample_data"


@pytest.fixture
def arfsynth(tmp_path):
    """Run the real command in the test's folder, and check its exit status."""

    def run(*words, status=0, **options):
        command = [sys.executable, "-m", "arfsynth", *map(str, words)]
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 300} | options
        done = subprocess.run(command, **options)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A small table whose text a terminal would obey."""
    rng = np.random.default_rng(0)
    levels = rng.choice(["[red]", "\x1b[31mx", "서울"], 200)
    lines = [f"{n},{rng.normal(50, 9):.1f},{level}" for n, level in enumerate(levels, 1)]
    path = tmp_path_factory.mktemp("data") / "data.csv"
    path.write_text("\n".join(["row,[bold]\x1b[2Jsize,town", *lines, ""]), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def fit():
    """What the command does, without the cost of a process."""

    def fit(table, path, config=None, **flags):
        synthesizer = (
            (Synthesizer.from_config(config) if config else Synthesizer()).set_params(**flags).fit(table)
        )
        synthesizer.save(path)
        return synthesizer

    return fit


@pytest.fixture(scope="session")
def model(data, fit):
    fit(data, path := data.with_name("model.arf"), seed=1, trees=2)
    return path
