"""The command line: it parses, calls the library and prints.

Commands import the library inside their functions, so that `--help` starts at once.
"""

import gc

from arfsynth.cli.process import reuse_freed_memory, run
from arfsynth.core.executors import on_long_stack


def main() -> None:
    """The `arfsynth` command."""
    on_long_stack(run, _dispatch)


def _dispatch() -> None:
    gc.set_threshold(2_000_000)  # Imports make many objects and no garbage.
    reuse_freed_memory()
    from arfsynth.cli.app import app  # Only now, so that an early Ctrl-C is caught too.

    app(prog_name="arfsynth")
