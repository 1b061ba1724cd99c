"""Where machine code is kept when neither the install nor the home folder can be written."""

import os
import runpy
import stat
import tempfile

import numba
import pytest

SOURCE = """
from arfsynth.runtime.kernels import kernel

@kernel
def double(x):
    return 2 * x
"""


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Files stand where the usual folders would be, which stops even root."""
    (tmp_path / "tiny.py").write_text(SOURCE)
    (tmp_path / "__pycache__").touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "__pycache__"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return lambda: runpy.run_path(str(tmp_path / "tiny.py"), run_name=__name__)["double"]


@pytest.fixture
def fallback(tmp_path):
    return tmp_path / f"arfsynth-kernels-{os.getuid()}"


def test_a_private_folder_keeps_the_code(load_kernel, fallback):
    first, second = load_kernel(), load_kernel()
    assert first(2) == second(2) == 4
    assert not first.stats.cache_hits and second.stats.cache_hits
    assert stat.S_IMODE(fallback.stat().st_mode) == 0o700 and list(fallback.rglob("*.nbc"))


@pytest.mark.parametrize("planted", ["open to all", "a symlink"])
def test_a_folder_that_others_could_fill_is_not_used(load_kernel, fallback, tmp_path, planted):
    if planted == "a symlink":
        (tmp_path / "elsewhere").mkdir(mode=0o700)
        fallback.symlink_to(tmp_path / "elsewhere")
    else:
        fallback.mkdir()
        fallback.chmod(0o777)
    assert load_kernel()(2) == 4 and not list(fallback.iterdir())
