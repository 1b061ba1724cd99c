"""The table of commands."""

from typing import Annotated

import typer

from arfsynth.cli.density import density
from arfsynth.cli.evaluate import evaluate
from arfsynth.cli.fit import fit
from arfsynth.cli.generate import generate
from arfsynth.cli.help import SectionedCommand
from arfsynth.cli.impute import impute
from arfsynth.cli.inspect import inspect
from arfsynth.cli.ridge import ridge
from arfsynth.cli.synthesize import synthesize
from arfsynth.version import __version__

app = typer.Typer(
    name="arfsynth",
    no_args_is_help=True,
    rich_markup_mode=None,  # Rich's help pages would double the start-up time.
    pretty_exceptions_enable=False,  # They can print local variables, and so private rows.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"arfsynth {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Make synthetic tables, and score rows, with Adversarial Random Forests."""


for command in (synthesize, fit, generate, density, impute, inspect, evaluate, ridge):
    app.command(cls=SectionedCommand, short_help=command.__doc__)(command)  # Else Typer cuts it to one line.
