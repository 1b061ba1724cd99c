"""Compile functions with numba, and cache the machine code so that it happens once.

Three means here are private to numba, so pyproject.toml bounds its version and tests/runtime checks them:
a function's `_cache` and its locators, the `_nrt` option, and the steps of a code library.
"""

import os
import pickle
import stat
import sys
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, codegen, compiler, event, serialize
from numba.core.runtime import rtsys
from numba.extending import intrinsic, is_jitted

F = TypeVar("F", bound=Callable[..., Any])

LANES = 8

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "no_rewrites": True}


def kernel(function: F) -> F:
    """Compile a function that Python calls. It releases the GIL."""
    # numba names the cache after the function, and notices changes to the function's own file only.
    function.__qualname__ = f"{function.__name__}_{_fingerprint(function.__module__):08x}"
    compiled = numba.njit(_nrt=True, pipeline_class=_Compiler, **_OPTIONS)(function)
    with suppress(RuntimeError, OSError, AttributeError):  # No folder will do (Windows has no getuid).
        try:
            compiled._cache = _Cache(function)
        except RuntimeError:  # None of numba's own folders can.
            numba.config.CACHE_DIR = _private_folder()
            compiled._cache = _Cache(function)
    return cast(F, compiled)


def subroutine(function: F) -> F:
    """Compile a function that only kernels call, and whose code is cached as part of theirs.

    It counts no references, which would cost more than a short function does. So it may neither
    allocate an array nor return one.
    """
    return _inner(function, counts_references=False)


def allocating_subroutine(function: F) -> F:
    """A subroutine that may allocate arrays, and return them."""
    return _inner(function, counts_references=True)


def _inner(function: F, counts_references: bool) -> F:
    options = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": counts_references, "pipeline_class": _Compiler}
    return cast(F, numba.njit(forceinline=not counts_references, **options)(function))


@intrinsic  # type: ignore[untyped-decorator]
def select(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """In a kernel, one of two integers by a condition that no processor could predict, without a branch."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        selected = builder.select(*arguments)
        selected.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selected

    return numba.int64(numba.boolean, numba.int64, numba.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_lanes(_: Any, totals: Any, row: Any, terms: Any, other: Any) -> Any:
    """In a kernel, `totals[row] += terms[other]` as one vector addition. Both are C-ordered (any, LANES)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = ir.VectorType(ir.FloatType(), LANES).as_pointer()
        arrays = (context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 2))
        total, term = (
            builder.gep(builder.bitcast(array.data, lanes), [index])
            for array, index in zip(arrays, arguments[1::2], strict=True)
        )
        builder.store(builder.fadd(builder.load(total, align=4), builder.load(term, align=4)), total, align=4)

    matrix = numba.float32[:, ::1]
    return numba.void(matrix, numba.int64, matrix, numba.int64), generate


def on_compile(notify: Callable[[], None]) -> Callable[[], None]:
    """Call `notify` whenever a kernel has to be compiled rather than loaded. Returns a way to stop."""

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            notify()

        def on_end(self, _: object) -> None:
            pass

    event.register("numba:compile", listener := Listener())
    return lambda: event.unregister("numba:compile", listener)


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    """numba's compiler, less the work that it would repeat at each level of calls."""

    def compile_extra(self, function: Any) -> Any:
        kind = _InnerLibrary if self.state.flags.no_cpython_wrapper else _Library
        self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Leave that to the passes over the whole module."""
        module.data_layout = self._codegen._data_layout


class _InnerLibrary(_Library):
    """A subroutine is optimised, and turned into machine code, only as part of the kernels that call it."""

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # This keeps a copy for the callers.
        self._finalized = False
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _Provided(caching.CacheImpl._locator_classes[0]):  # type: ignore[misc]
    """NUMBA_CACHE_DIR as an image holds it: perhaps read-only, and with the sources' times rounded."""

    def __init__(self, function: Any, file: str) -> None:
        super().__init__(function, file)
        self._indices = f"*.{function.__qualname__}-*.nbi"

    def ensure_cache_path(self) -> None:
        if not any(Path(self.get_cache_path()).glob(self._indices)):
            super().ensure_cache_path()

    def get_source_stamp(self) -> None:
        """The function's name already has a checksum of the source."""


class _Checksummed(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Stores machine code under zlib's checksum, so that damaged code raises an error and never runs."""

    _locator_classes = (_Provided, *caching.CacheImpl._locator_classes[1:])

    def reduce(self, compiled: Any) -> bytes:
        return zlib.compress(serialize.dumps(super().reduce(compiled)), level=0)

    def rebuild(self, context: Any, stored: bytes) -> Any:
        return super().rebuild(context, pickle.loads(zlib.decompress(stored)))


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """numba's cache, except that a fault is only a miss, and a hit does not load the compiler."""

    _impl_class = _Checksummed

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        context.refresh = lambda: None  # numba holds its compiler lock meanwhile.
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self.flush()
            return None
        finally:
            del context.refresh

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # The disk is full, or a damaged index could not be replaced.
            super().save_overload(signature, compiled)


@cache
def _fingerprint(module: str) -> int:
    """A checksum of a module's source, and of all that its compiled code can take from other modules."""
    members = vars(sys.modules[module])
    imported = [_describe(member, module) for name, member in members.items() if not name.startswith("__")]
    sources = Path(members["__file__"]).read_bytes() + Path(__file__).read_bytes()
    return zlib.crc32(sources + repr(imported).encode())


def _describe(member: object, module: str) -> object:
    """What numba would build into machine code of a global of this module, in a form with a stable repr."""
    if is_jitted(member):
        return member.__module__ != module and _fingerprint(member.__module__)
    if isinstance(member, ModuleType):
        is_ours = member.__name__.split(".")[0] == module.split(".")[0] and not hasattr(member, "__path__")
        return is_ours and _fingerprint(member.__name__)
    if isinstance(member, tuple):
        return [_describe(item, module) for item in member]
    if isinstance(member, np.ndarray):
        return member.dtype, member.tolist()
    if isinstance(member, type):
        return getattr(member, "_fields", None)
    return member if isinstance(member, int | float | str | bytes | np.generic) else None


def _private_folder() -> str:
    """A temporary folder that only this user can write: whoever can write the cache can run code."""
    folder = Path(tempfile.gettempdir(), f"arfsynth-kernels-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(folder)
    return str(folder)
