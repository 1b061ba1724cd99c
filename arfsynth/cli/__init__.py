"""The command line: it parses, calls the library and prints. One file per command.

Commands import the library inside their functions, so that `--help` starts at once.
"""

from arfsynth.cli.app import app
from arfsynth.cli.process import run


def main() -> None:
    """The `arfsynth` command."""
    run(app)
