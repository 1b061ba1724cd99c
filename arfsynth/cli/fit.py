"""`arfsynth fit`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from arfsynth.cli.options import Data, Quiet, with_settings
from arfsynth.cli.progress import is_watched, show_progress
from arfsynth.cli.terminal import print_lines
from arfsynth.errors import UsageError
from arfsynth.settings.synthesis import Settings

if TYPE_CHECKING:
    from arfsynth.relational.database.model import DatabaseModel
    from arfsynth.relational.panel import AnyModel


@with_settings
def fit(
    data: Data,
    output: Annotated[str, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    settings: Settings,
    quiet: Quiet = False,
) -> None:
    """Learn a table or a database, and save the model."""
    from arfsynth.cli.compiling import compile_ahead
    from arfsynth.jobs.sources import fit_any
    from arfsynth.modelfile import save_model
    from arfsynth.tables import check_output, keep_pandas_out

    keep_pandas_out()
    if output == "-" and sys.stdout.isatty():
        raise UsageError("a model is binary. Give -o a file, or pipe it.")
    check_output(output, [data])
    with show_progress(quiet) as progress, compile_ahead(settings):
        model = fit_any(data, settings, progress)
    save_model(model, output)
    if is_watched(quiet):
        print_fitted(model)


def print_fitted(model: "AnyModel | DatabaseModel") -> None:
    """Say on standard error how the adversarial loop went, and what was protected."""
    from arfsynth.jobs.description import (
        describe_protection,
        describe_rounds,
        describe_rules,
        describe_size,
        describe_units,
    )
    from arfsynth.jobs.inspection import inspect_model
    from arfsynth.relational.database.model import DatabaseModel

    if isinstance(model, DatabaseModel):
        from arfsynth.jobs.database_inspection import inspect_database_model

        tables = inspect_database_model(model)
        print_lines([f"Learned {tables.size}.", tables.people], sys.stderr)
        return
    found = inspect_model(model)
    lines = [
        *describe_units(found),
        *describe_rounds(found),
        *describe_protection(found),
        *describe_rules(found),
    ]
    print_lines([describe_size(found), *lines], sys.stderr)
