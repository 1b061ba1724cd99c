"""The command line: it parses, calls the library and prints. One file per command.

Commands import the library inside their functions, so that `--help` starts at once.
"""

from arfsynth.cli.process import run


def main() -> None:
    """The `arfsynth` command."""
    run(_dispatch)


def _dispatch() -> None:
    from arfsynth.cli.app import app  # Only now, so that an early Ctrl-C is caught too.

    app(prog_name="arfsynth")
