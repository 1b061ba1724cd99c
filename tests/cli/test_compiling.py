"""The helper that compiles beside a first fit."""

import signal
import subprocess
import sys
from collections import defaultdict

import numba
import pytest

from arfsynth.cli import synthesize as compiling
from arfsynth.core.settings import Settings
from arfsynth.forest.forde.linked.__main__ import precompile
from arfsynth.forest.forde.linked.chains import draw_link


@pytest.fixture
def helpers(monkeypatch):
    """The processes that are started on a machine of two cores. They never finish by themselves."""
    started, start = [], subprocess.Popen

    def record(*arguments, **options):
        started.append(start(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", record)
    monkeypatch.setattr(compiling, "usable_cores", lambda: 2)
    monkeypatch.setattr(compiling, "_COMMAND", (sys.executable, "-c", "import time; time.sleep(60)"))
    return started


def compile_something():
    assert numba.njit(lambda: 1)() == 1


def test_the_helper_compiles_what_a_fit_calls(fit, data, tmp_path, monkeypatch):
    calls = defaultdict(set)

    def record(kernel, *arguments):
        calls[kernel.name].add(numba.typeof(arguments))
        return call(kernel, *arguments)

    call = type(draw_link).__call__
    monkeypatch.setattr(type(draw_link), "__call__", record)
    precompile()
    ahead = dict(calls)
    calls.clear()
    fit(data, tmp_path / "model.arf", trees=1)
    assert len(ahead) > 8 and all(types <= calls[name] for name, types in ahead.items())


def test_the_helpers_command_runs():
    assert subprocess.run(compiling._COMMAND, timeout=300).returncode == 0


def test_one_helper_starts_on_a_miss_and_ends_with_the_fit(helpers):
    with pytest.raises(KeyboardInterrupt), compiling.compile_ahead(Settings()):
        assert not helpers
        compile_something()
        compile_something()
        raise KeyboardInterrupt
    assert [helper.returncode for helper in helpers] == [-signal.SIGKILL]


def test_no_helper_starts_after_the_fit(helpers):
    with compiling.compile_ahead(Settings()):
        pass
    compile_something()
    assert not helpers


@pytest.mark.parametrize(
    ("settings", "cores"), [({"jobs": 1}, 2), ({"jobs": 4}, 1), ({"leaves": "kernel"}, 2)]
)
def test_no_helper_starts_where_it_cannot_help(helpers, monkeypatch, settings, cores):
    monkeypatch.setattr(compiling, "usable_cores", lambda: cores)
    with compiling.compile_ahead(Settings(**settings)):
        compile_something()
    assert not helpers


def test_a_helper_that_cannot_start_is_no_error(helpers, monkeypatch, tmp_path):
    monkeypatch.setattr(compiling, "_COMMAND", (tmp_path / "absent",))
    with compiling.compile_ahead(Settings()):
        compile_something()
    assert not helpers
