import subprocess
import sys
from pathlib import Path

import pytest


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
