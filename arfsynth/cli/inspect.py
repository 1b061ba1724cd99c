"""`arfsynth inspect`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from arfsynth.cli.options import Quiet, with_settings
from arfsynth.cli.terminal import print_lines, print_table, printable, show_progress
from arfsynth.core.config import assignments
from arfsynth.core.errors import UsageError
from arfsynth.core.settings import Settings

if TYPE_CHECKING:
    from arfsynth.api.inspection import Inspection


@with_settings
def inspect(
    subject: Annotated[
        str, typer.Argument(metavar="DATA|MODEL", help="A table, a database or a model; - is standard input.")
    ],
    *,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    write_config: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write a config file to edit; - is standard output.")
    ] = None,
    sql: Annotated[bool, typer.Option("--sql", help="Print the SQL that defines a database.")] = False,
    settings: Settings,
    quiet: Quiet = False,
) -> None:
    """Show how a table or a database is understood, or what a model holds."""
    from arfsynth.api.inspection import inspect_with
    from arfsynth.io import check_output, keep_pandas_out, replace_file

    keep_pandas_out()
    if write_config == "-" and as_json:
        raise UsageError("--json and --write-config cannot both write to standard output.")
    if sql and (as_json or write_config):
        raise UsageError("--sql does not go with --json or --write-config.")
    if write_config:
        check_output(write_config, [subject])
    with show_progress(quiet) as progress:
        found = inspect_with(subject, settings, progress)
    if write_config:
        with replace_file(write_config) as file:
            file.write(found.to_toml().encode())
    if as_json:
        print(json.dumps(found.to_dict(), indent=2))
    elif sql:
        print(
            "\n".join(map(printable, found.to_sql().expandtabs().replace("\r\n", "\n").split("\n"))), end=""
        )
    elif not write_config:
        _print_inspection(found)


def _print_inspection(found: "Inspection") -> None:
    from arfsynth.api.description import describe_cells, describe_findings, describe_rounds, describe_size

    print(describe_size(found), end="\n\n")
    print_table(*describe_cells(found), right=["Missing", "Rows"])
    lines = ["", *describe_findings(found)]
    if model := found.model:
        floors = f"In effect: min_leaf = {model.min_leaf}, min_rows = {model.min_rows}."
        settings = ", ".join(assignments(found.settings)) or "the defaults"
        lines += ["", *describe_rounds(found), f"Settings: {settings}.", *[floors] * (not model.guarantee)]
    print_lines(lines)
