"""Compile functions with numba, and keep the machine code so that it happens once."""

import os
import stat
import sys
import tempfile
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import is_jitted

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """numba's cache, less the half second that it spends on loading a compiler that a hit does not need."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        target_context.refresh = lambda: None  # numba holds its compiler lock meanwhile.
        try:
            return super().load_overload(sig, target_context)
        finally:
            del target_context.refresh


def kernel(function: F) -> F:
    """Compile a function that Python calls. It releases the GIL."""
    # numba names the cache after the function, and would not notice a change to a file that it calls into.
    function.__qualname__ = (
        f"{function.__name__}_{_fingerprint(function.__module__) ^ _fingerprint(__name__):08x}"
    )
    try:
        compiled = numba.njit(cache=True, _nrt=True, **_OPTIONS)(function)
        compiled._cache = _QuickCache(function)
        return cast(F, compiled)
    except RuntimeError:  # Neither the install nor the home folder can be written.
        folder = _private_folder()
        if folder is None or folder == numba.config.CACHE_DIR:
            return cast(F, numba.njit(_nrt=True, **_OPTIONS)(function))
        numba.config.CACHE_DIR = folder
        return kernel(function)


def subroutine(function: F) -> F:
    """Compile a function that only kernels call, and whose code is cached as part of theirs.

    It counts no references, which would cost more than a short function does. So it may neither
    allocate an array nor return one.
    """
    return cast(F, numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function))


def on_compile(notify: Callable[[], None]) -> None:
    """Call `notify` whenever a kernel has to be compiled rather than loaded."""

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            notify()

        def on_end(self, _: object) -> None:
            pass

    event.register("numba:compile", Listener())


@cache
def _fingerprint(module: str) -> int:
    """A checksum of a module's source, and of every module from which it takes compiled functions."""
    members = vars(sys.modules[module])
    sources = {member.__module__ for member in members.values() if is_jitted(member)} - {module}
    own = zlib.crc32(Path(members["__file__"]).read_bytes())
    return zlib.crc32(repr([_fingerprint(source) for source in sorted(sources)]).encode(), own)


def _private_folder() -> str | None:
    """A temporary folder that only this user can write: whoever can write the cache can run code."""
    try:
        folder = Path(tempfile.gettempdir(), f"arfsynth-kernels-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except (OSError, AttributeError):
        return None
    private = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077
    return str(folder) if private else None
