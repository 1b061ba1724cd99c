"""The compile cache, and the intrinsics."""

import importlib
import os
import shutil
import stat
import subprocess
import sys
import tempfile

import numba
import numpy as np
import pytest

from arfsynth.core import kernels

SOURCE = """
from arfsynth.core.kernels import kernel
from tiny.other import {}

@kernel
def double(x):
    return {}
"""


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Import a kernel as a new process would, from a package where files block the usual cache folders."""
    (package := tmp_path / "tiny").mkdir()
    (package / "__pycache__").touch()  # Unlike a permission, this stops even root.
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(package / "__pycache__"))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(kernels, "__file__", shutil.copy(kernels.__file__, package))
    monkeypatch.setattr(kernels, "_KERNELS", [])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)

    def load(other="TWO = 2", name="TWO", result="TWO * x"):
        (package / "other.py").write_text(other)
        (package / "main.py").write_text(SOURCE.format(name, result))
        for module in [module for module in sys.modules if module.partition(".")[0] == "tiny"]:
            del sys.modules[module]
        kernels._fingerprint.cache_clear()
        return importlib.import_module("tiny.main").double

    return load


@pytest.fixture
def fallback(tmp_path):
    return tmp_path / f"arfsynth-kernels-{os.getuid()}"


def test_a_private_folder_keeps_the_code(load_kernel, fallback):
    assert (first := load_kernel())(2) == 4
    assert (second := load_kernel())(2) == 4
    assert not first.compiled.stats.cache_hits and second.compiled.stats.cache_hits
    assert stat.S_IMODE(fallback.stat().st_mode) == 0o700 and list(fallback.rglob("*.nbc"))


def test_an_images_cache_is_read_though_it_cannot_be_written(load_kernel, fallback, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "image"))
    load_kernel()(2)
    create = tempfile.TemporaryFile  # This is how a folder is tried. A permission would not stop root.
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda dir: create(dir=str(dir).replace("/image/", "/none/"))
    )
    cached = load_kernel()
    assert cached(2) == 4 and cached.compiled.stats.cache_hits
    assert load_kernel(other="TWO = 3")(2) == 6 and list(fallback.rglob("*.nbc"))


@pytest.mark.parametrize("planted", ["open to all", "a symlink"])
def test_a_folder_that_others_could_fill_is_not_used(load_kernel, fallback, tmp_path, planted):
    if planted == "a symlink":
        (tmp_path / "elsewhere").mkdir(mode=0o700)
        fallback.symlink_to(tmp_path / "elsewhere")
    else:
        fallback.mkdir()
        fallback.chmod(0o777)
    assert load_kernel()(2) == 4 and not list(fallback.iterdir())


@pytest.mark.parametrize(
    ("other", "name", "result"),
    [
        ("N = {}", "N", "N * x"),
        ("N = (1, {})", "N", "N[1] * x"),
        ("import numpy; N = numpy.array([1] * 2000 + [{}] + [1] * 2000)", "N", "N[2000] * x"),
        ("from arfsynth.core.kernels import *\n@kernel\ndef f(x): return {} * x", "f", "f(x)"),
        ("from arfsynth.core.kernels import *\n@subroutine\ndef f(x): return {} * x", "f", "f(x)"),
        ("N = {}", "__name__; from tiny import other", "other.N * x"),
    ],
)
def test_a_change_to_another_module_is_compiled(load_kernel, other, name, result):
    assert [load_kernel(other.format(n), name, result)(5) for n in (2, 3)] == [10, 15]


def zero_the_middle(data):
    return data[: len(data) // 3] + bytes(200) + data[len(data) // 3 + 200 :]


@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-40], zero_the_middle])
def test_a_damaged_cache_is_replaced(load_kernel, fallback, files, damage):
    load_kernel()(2)
    [path] = fallback.rglob(files)
    path.write_bytes(damage(path.read_bytes()))
    assert (second := load_kernel())(2) == 4
    assert (third := load_kernel())(2) == 4
    assert not second.compiled.stats.cache_hits and third.compiled.stats.cache_hits


@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
def test_a_cache_that_can_be_neither_read_nor_written(load_kernel, fallback, files):
    load_kernel()(2)
    assert (loaded := load_kernel()).compiled
    [path] = fallback.rglob(files)
    path.unlink()
    path.mkdir()
    assert loaded(2) == 4


def test_a_kernel_does_not_import_scipys_blas():
    code = """
import sys
from arfsynth.forest.trees import Trees
Trees.stump()
assert "scipy.linalg" not in sys.modules
import scipy.linalg
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=300)


def test_a_borrowed_array_is_the_callers_own():
    borrow, select = kernels.borrow, kernels.select

    @numba.njit
    def store_lesser(arguments):
        array, (a, b) = borrow(arguments)
        array[0] = select(a < b, a, b)

    store_lesser((array := np.zeros(1), (7, -1)))
    assert array[0] == -1


def test_adding_lanes_changes_one_row_as_numpy_would():
    add_lanes = kernels.add_lanes
    totals, terms = np.random.default_rng(0).random((2, 3, kernels.LANES), np.float32)
    expected = totals.copy()
    expected[1] += terms[2]
    numba.njit(lambda a, b: add_lanes(a, 1, b, 2))(totals, terms)
    assert (totals == expected).all()
