"""The table of commands, and help pages that put the flags that most people need first."""

from typing import Any

import typer
from typer.core import TyperCommand

from arfsynth.cli.generate import density, generate, impute
from arfsynth.cli.ridge import ridge
from arfsynth.cli.synthesize import evaluate, fit, inspect, synthesize
from arfsynth.core import __version__
from arfsynth.core.errors import without_passwords
from arfsynth.core.hints import PANELS


class SectionedCommand(TyperCommand):
    """Leaves out Typer's notes on types and ranges, so each help text states its own default."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if hasattr(error, "message"):  # Typer quotes the arguments that it does not expect.
                error.message = without_passwords(error.message)
            raise

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        required = [parameter for parameter in self.params if parameter.required]
        return [*map(_usage, required), "[OPTIONS]"]

    def panels(self, ctx: Any) -> dict[str, list[tuple[str, Any]]]:
        """Each heading's parameters, as they are typed and as they are declared."""
        panels: dict[str, list[tuple[str, Any]]]
        panels = {title: [] for title in ("Arguments", "Options", *PANELS.values())}
        parameter: Any
        for parameter in self.get_params(ctx):
            if parameter.param_type_name == "argument":
                panels["Arguments"].append((parameter.metavar, parameter))
            else:
                panel = "running" if parameter.name == "help" else parameter.rich_help_panel
                flags, _ = parameter.get_help_record(ctx)
                panels[PANELS[panel] if panel else "Options"].append((flags, parameter))
        return {title: rows for title, rows in panels.items() if rows}

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, rows in self.panels(ctx).items():
            with formatter.section(title):
                formatter.write_dl([(flags, parameter.help) for flags, parameter in rows], col_max=22)


def _usage(parameter: Any) -> str:
    flag = f"{min(parameter.opts, key=len)} " if parameter.param_type_name == "option" else ""
    return f"{flag}{parameter.metavar}"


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


_VERSION = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Show the version.")


@app.callback()
def _root(version: bool = _VERSION) -> None:
    """Make synthetic tables, and score rows, with Adversarial Random Forests."""


for command in (synthesize, fit, generate, density, impute, inspect, evaluate, ridge):
    app.command(cls=SectionedCommand, short_help=command.__doc__)(command)  # Else Typer cuts it to one line.
