"""Life as a process: signals, warnings, errors and exit statuses."""

import os
import signal
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

from arfsynth.cli.terminal import printable
from arfsynth.errors import ArfsynthError, DataWarning


class _Signalled(BaseException):
    """Unwinds the stack on a signal, so that temporary files are removed."""


def run(app: Callable[[], object]) -> None:
    """Run the command line, and turn what goes wrong into a short message and a status."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _unwind)
    warnings.showwarning = _show_warning
    warnings.simplefilter("default", DataWarning)
    try:
        try:
            app()
        finally:
            sys.stdout.flush()
    except _Signalled as stop:
        _leave(128 + stop.args[0])
    except BrokenPipeError:
        _leave(0)
    except ArfsynthError as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error), 1)
    except MemoryError:
        _fail("out of memory.", 1)


def _unwind(number: int, _: FrameType | None) -> None:
    raise _Signalled(number)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"arfsynth: warning: {printable(str(message))}", file=sys.stderr)


def _fail(message: str, status: int) -> NoReturn:
    print(f"arfsynth: error: {printable(message)}", file=sys.stderr)
    _leave(status)


def _leave(status: int) -> NoReturn:
    """Exit without waiting for kernels that still run on other threads."""
    sys.stderr.flush()
    os._exit(status)
