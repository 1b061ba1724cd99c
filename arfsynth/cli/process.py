"""Run as a process: tune memory, handle signals, print warnings and errors, and set the exit status."""

import atexit
import ctypes
import io
import logging
import os
import platform
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import NoReturn

from arfsynth.cli.terminal import printable
from arfsynth.core.errors import ArfsynthError, DataWarning
from arfsynth.core.executors import usable_cores

_RETRY_SECONDS = 0.05
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.


class _Signalled(BaseException):
    """Unwinds the stack on a signal, so that temporary files are removed."""


def run(app: Callable[[], object]) -> None:
    """Run the command line, and turn what goes wrong into a short message and a status."""
    try:
        _catch_signals()
        _prepare_streams()
        _silence_libraries()
        _report(app)
    except _Signalled as stop:
        # A shell ends its script only if the command really died of the signal.
        signal.signal(stop.args[0], signal.SIG_DFL)
        signal.raise_signal(stop.args[0])
        _leave(128 + stop.args[0])


def reuse_freed_memory() -> None:
    """Have threads, numpy and Arrow share glibc's heap, and keep one block's memory for the next.

    With a heap each they need half as much memory again, and fresh pages cost a tenth of a long run.
    """
    if platform.libc_ver()[0] == "glibc":
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, max(usable_cores() // 4, 1))
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def _report(app: Callable[[], object]) -> None:
    try:
        try:
            app()
        except SystemExit as exit:
            if isinstance(exit.__context__, BrokenPipeError):  # Typer makes it a failure.
                _leave(0)
            sys.stdout.flush()
            atexit._run_exitfuncs()  # The rest of Python's shutdown only frees objects, and slowly.
            _leave(int(exit.code or 0))
    except BrokenPipeError:
        _leave(0)
    except Exception as error:
        if stop := _signal_behind(error):
            raise stop from None
        with suppress(OSError):
            sys.stdout.flush()
        _say(f"error: {_explain(error)}")
        _leave(error.exit_status if isinstance(error, ArfsynthError) else 1)


def _explain(error: Exception) -> str:
    if isinstance(error, ArfsynthError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
    if isinstance(error, MemoryError):
        return "out of memory."
    if sys.flags.dev_mode:
        traceback.print_exception(error)
    # The exception's own message may quote a row.
    package = Path(__file__).parents[1]
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if Path(frame.filename).is_relative_to(package)][-1]
    return (
        f"a bug: {type(error).__name__} at {Path(last.filename).relative_to(package)}:{last.lineno}. "
        "Please report it. PYTHONDEVMODE=1 prints the details, which may quote your data."
    )


def _catch_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _unwind)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, _unwind)
    sys.unraisablehook = _resend_lost_signal


def _unwind(number: int, _: FrameType | None) -> None:
    if not _signal_behind(sys.exception()):  # A second signal must not cut the tidying short.
        raise _Signalled(number)


def _signal_behind(error: BaseException | None) -> _Signalled | None:
    """Find the signal that is being handled, even if a library has wrapped it in an error of its own."""
    while error is not None and not isinstance(error, _Signalled):
        error = error.__context__
    return error


def _resend_lost_signal(lost: "sys.UnraisableHookArgs") -> None:
    """An exception cannot leave a finaliser or a callback from C, and the compiler runs many of both."""
    if isinstance(lost.exc_value, _Signalled):
        threading.Timer(_RETRY_SECONDS, os.kill, (os.getpid(), lost.exc_value.args[0])).start()
    elif sys.flags.dev_mode:
        sys.__unraisablehook__(lost)


def _prepare_streams() -> None:
    """Survive streams that are closed, or that take only ASCII."""
    if sys.stdout is None:  # Opened for reading, it refuses data as a closed stream should.
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _silence_libraries() -> None:
    """Cron mails whatever is printed, so only warnings about the data are."""
    if not sys.flags.dev_mode:
        logging.disable()
        warnings.simplefilter("ignore")
    warnings.simplefilter("default", DataWarning)
    warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")


def _say(message: str) -> None:
    lines = map(printable, message.split("\n", 1))  # The cause, and perhaps the way out.
    with suppress(OSError):  # That nobody listens is no reason to stop, or to change the status.
        print("arfsynth:", "\n  ".join(lines), file=sys.stderr, flush=True)


def _leave(status: int) -> NoReturn:
    """Exit without waiting for kernels that still run on other threads."""
    os._exit(status)
