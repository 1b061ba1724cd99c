"""Share a first fit's compiling between two processes, since numba compiles on one core."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

from arfsynth.runtime.executors import usable_cores
from arfsynth.runtime.kernels import on_compile
from arfsynth.settings.synthesis import Settings

_COMMAND = (sys.executable, "-P", "-m", "arfsynth.forde.linked.precompile")  # -P: no module from the cwd.


@contextmanager
def compile_ahead(settings: Settings) -> Iterator[None]:
    """Once a fit has to compile the kernels that grow trees, a helper compiles those that it needs next."""
    with ExitStack() as stack:

        @cache
        def start_helper() -> None:
            with suppress(OSError):  # The fit compiles whatever it does not find in the cache.
                null = subprocess.DEVNULL
                helper = stack.enter_context(subprocess.Popen(_COMMAND, stdin=null, stdout=null, stderr=null))
                stack.callback(helper.kill)

        if settings.leaves == "linked" and min(settings.jobs or usable_cores(), usable_cores()) > 1:
            stack.callback(on_compile(start_helper))
        yield
