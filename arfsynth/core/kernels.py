"""Compile functions with numba, and cache the machine code so that it happens once.

numba's cache notices changes to a function's own file only, and trusts the files that it finds. So each
kernel gets a cache folder of its own, named by a checksum of all its sources, whose files have checksums too.
"""

import os
import pickle
import shutil
import stat
import sys
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import intrinsic, register_jitable, typeof_impl

from arfsynth.core.executors import on_long_stack

F = TypeVar("F", bound=Callable[..., Any])

LANES = 8

_KERNELS: list["_Kernel"] = []
_SUBROUTINES: list[object] = []
_CONFIG_LOCK = threading.Lock()
_jit = partial(numba.njit, nogil=True, error_model="numpy")


def kernel(function: F) -> F:
    """Compile a function that Python and other kernels may call. It releases the GIL."""
    _KERNELS.append(_Kernel(function))
    return cast(F, _KERNELS[-1])


def subroutine(function: F) -> F:
    """Compile a function into each kernel that calls it."""
    _SUBROUTINES.append(function)
    return cast(F, register_jitable(error_model="numpy", forceinline=True)(function))


@intrinsic  # type: ignore[untyped-decorator]
def borrow(_: Any, arrays: Any) -> Any:
    """In a kernel, view arrays, or nested tuples of them, without counting references.

    Counting costs more than a short subroutine does. Borrow only arguments, which the caller keeps alive.
    """

    def view(context: Any, builder: Any, type: Any, value: Any) -> Any:
        if isinstance(type, numba.types.Array):
            array = cgutils.create_struct_proxy(type)(context, builder, value=value)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()  # Documented, in spite of its name.
        for place, item in enumerate(type if isinstance(type, numba.types.BaseTuple) else ()):
            borrowed = view(context, builder, item, builder.extract_value(value, place))
            value = builder.insert_value(value, borrowed, place)
        return value

    return arrays(arrays), lambda context, builder, _, arguments: view(context, builder, arrays, *arguments)


@intrinsic  # type: ignore[untyped-decorator]
def select(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """In a kernel, choose one of two integers without a branch, by a condition that is hard to predict."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        selected = builder.select(*arguments)
        selected.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selected

    return numba.int64(numba.boolean, numba.int64, numba.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_lanes(_: Any, totals: Any, row: Any, terms: Any, other: Any) -> Any:
    """In a kernel, do `totals[row] += terms[other]` as one vector addition. Both are (any, LANES)."""
    matrix = numba.float32[:, ::1]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = ir.VectorType(ir.FloatType(), LANES).as_pointer()
        arrays = (cgutils.create_struct_proxy(matrix)(context, builder, value=v) for v in arguments[::2])
        total, term = (
            builder.gep(builder.bitcast(array.data, lanes), [index])
            for array, index in zip(arrays, arguments[1::2], strict=True)
        )
        builder.store(builder.fadd(builder.load(total, align=4), builder.load(term, align=4)), total, align=4)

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


class _Kernel:
    """A compiled function for which a fault of the cache is only a miss."""

    def __init__(self, function: Any) -> None:
        self.__module__ = function.__module__
        self.function = function
        self.checked = 0  # The signatures whose files have checksums.
        self.name = f"{function.__name__}-{_fingerprint(function.__module__):08x}"
        self.folder: Path | None = None

    @cached_property
    def compiled(self) -> Any:
        with _CONFIG_LOCK:
            self.folder = _cache_folder(self.name)
            usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(self.folder or "")
            try:
                return _jit(self.function, cache=bool(self.folder))
            finally:
                numba.config.CACHE_DIR = usual

    def __call__(self, *arguments: Any) -> Any:
        overloads = len(self.compiled.overloads)  # Listing `signatures` would hash every type.
        _SKIP_BLAS.is_active = True
        try:
            result = self.compiled(*arguments) if overloads else self._first_call(*arguments)
        except (OSError, EOFError, pickle.UnpicklingError):  # Only the cache raises these.
            for each in (each for each in _KERNELS if each.folder):
                shutil.rmtree(str(each.folder), ignore_errors=True)
                each.folder, each.compiled = None, _jit(each.function)
            result = self.compiled(*arguments)
        finally:
            _SKIP_BLAS.is_active = False
        if len(self.compiled.overloads) > overloads:
            for each in _KERNELS:  # Those that it calls may have been compiled too.
                each.write_checksums()
        return result

    def _first_call(self, *arguments: Any) -> Any:
        with _locked(self.folder):
            return on_long_stack(self.compiled, *arguments)

    def write_checksums(self) -> None:
        if self.folder and len(self.compiled.overloads) > self.checked:
            self.checked = len(self.compiled.overloads)
            with suppress(OSError):
                for file in self.folder.glob("*/*.nb[ic]"):
                    stored = file.with_name(f"{file.name}.crc")
                    if not stored.exists() or stored.read_bytes() != _checksum(file):
                        stored.write_bytes(_checksum(file))


@contextmanager
def _locked(folder: Path | None) -> Iterator[None]:
    """Wait while another process compiles into a folder, rather than do the same work beside it."""
    with ExitStack() as stack:
        with suppress(OSError, AttributeError):  # Windows has no lockf.
            if folder:
                os.lockf(stack.enter_context((folder / "lock").open("w")).fileno(), os.F_LOCK, 0)
        yield


class _SkipBlas(threading.local):
    """An import hook. To load a kernel numba tries scipy's BLAS, which takes 0.2 s and no kernel uses."""

    is_active = False

    def find_spec(self, name: str, *_: object) -> None:
        if self.is_active and name == "scipy.linalg":
            raise ImportError(name)


sys.meta_path.insert(0, _SKIP_BLAS := _SkipBlas())
typeof_impl.register(_Kernel)(lambda called, _: numba.typeof(called.compiled))


def _checksum(file: Path) -> bytes:
    return zlib.crc32(file.read_bytes()).to_bytes(4)


def _cache_folder(name: str) -> Path | None:
    """Make a kernel's folder in the first place that can be written, and empty it if it is damaged."""
    provided = os.environ.get("NUMBA_CACHE_DIR")
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    for place in filter(None, [provided, Path(__file__).parent / "__pycache__", home, _private_folder]):
        with suppress(OSError, AttributeError):  # Windows has no getuid.
            folder = Path(place() if callable(place) else place, "arfsynth", name)
            if provided and not folder.exists():  # numba reads no cache that it cannot write, as an image's.
                with suppress(OSError):
                    shutil.copytree(Path(provided, "arfsynth", name), folder, copy_function=shutil.copyfile)
                    for each in (folder, *folder.glob("*/")):
                        each.chmod(0o755)
            checked = ((crc.read_bytes(), crc.with_suffix("")) for crc in folder.glob("*/*.crc"))
            if not all(file.is_file() and _checksum(file) == crc for crc, file in checked):
                shutil.rmtree(folder)
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


def _private_folder() -> Path:
    """Make a temporary folder that only this user can write: whoever can write the cache can run code."""
    folder = Path(tempfile.gettempdir(), f"arfsynth-kernels-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(folder)
    return folder


@cache
def _fingerprint(module: str) -> int:
    """Checksum a module's source, and all that its compiled code can take from other modules."""
    members = vars(sys.modules[module])
    imported = [_describe(member, module) for name, member in members.items() if not name.startswith("__")]
    sources = Path(members["__file__"]).read_bytes() + Path(__file__).read_bytes()
    return zlib.crc32(sources + repr(imported).encode())


def _describe(member: object, module: str) -> object:
    """Reduce a global of this module to what numba would build into machine code, with a stable repr."""
    if isinstance(member, _Kernel) or any(member is each for each in _SUBROUTINES):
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
