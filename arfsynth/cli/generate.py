"""`arfsynth generate`.

`arfsynth impute`.
"""

from typing import Annotated

import typer

from arfsynth.cli.options import Data, ModelPath, Output, Quiet, Rows, Scale, Units, with_settings
from arfsynth.cli.terminal import show_progress
from arfsynth.core.errors import UsageError
from arfsynth.core.settings import ReadSettings, RunSettings, WriteSettings


@with_settings
def generate(
    model_path: ModelPath,
    *,
    rows: Rows = None,
    units: Units = None,
    scale: Scale = None,
    output: Output = "-",
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="CONDITION", help="What every row must satisfy: 'age >= 65'. May be repeated."),
    ] = None,
    balance: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="Give this column's classes equal shares.", rich_help_panel="conditions"
        ),
    ] = None,
    share: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLASS=SHARE",
            help="With --balance, the share of one class. May be repeated.",
            rich_help_panel="conditions",
        ),
    ] = None,
    given: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Make a row for each row of a table that fixes some columns. Reading flags apply to it.",
            rich_help_panel="conditions",
        ),
    ] = None,
    per_row: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help="With --given, so many rows for each. Default: 1.",
            rich_help_panel="conditions",
        ),
    ] = None,
    trust_model: Annotated[
        bool,
        typer.Option(
            "--trust-model",
            help="Run all the SQL in a database's model, code included.",
            rich_help_panel="related",
        ),
    ] = False,
    writing: WriteSettings,
    run: RunSettings,
    quiet: Quiet = False,
    reading: ReadSettings,
) -> None:
    """Write synthetic rows."""
    from arfsynth.api.generating import Generating
    from arfsynth.api.running import Input, write_job
    from arfsynth.io import keep_pandas_out
    from arfsynth.model.file import load_any_model
    from arfsynth.model.model import DatabaseModel

    job = Generating(rows, run.seed, where or (), balance, _parse_shares(share or []), per_row, units, scale)
    job.check(given is not None)
    keep_pandas_out()
    model = load_any_model(model_path)
    with show_progress(quiet, output) as progress:
        if not isinstance(model, DatabaseModel):
            write_job(job, model_path, Input(given, reading), output, writing, run, progress, model)
            return
        from arfsynth.api.databases import check_related, write_related
        from arfsynth.io.destination import Destination

        check_related(job, given is not None)
        destination = Destination(output, model.schema, writing, trust_model, [model_path])
        write_related(job, model, destination, reading.table, progress)


def _parse_shares(stated: list[str]) -> dict[str, float]:
    shares = {}
    for text in stated:
        label, sign, number = (part.strip() for part in text.rpartition("="))
        try:
            share = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
        except ValueError:
            sign = ""
        if not sign or label in shares:
            raise UsageError(
                f"--share takes each class once, as in premium=0.3 or premium=30%, not {text!r}."
            )
        shares[label] = share
    return shares


@with_settings
def impute(
    model_path: ModelPath,
    data: Data,
    *,
    output: Output = "-",
    draws: Annotated[
        int | None,
        typer.Option(metavar="M", min=1, help="Write M completed copies, numbered in a column 'draw'."),
    ] = None,
    best: Annotated[
        bool, typer.Option("--best", help="Fill in the best single guess, not a random draw.")
    ] = False,
    chosen: Annotated[
        list[str] | None,
        typer.Option("--columns", metavar="A,B", help="Fill only these columns. Default: all."),
    ] = None,
    reading: ReadSettings,
    writing: WriteSettings,
    run: RunSettings,
    quiet: Quiet = False,
) -> None:
    """Fill the missing cells of a table, given the rest of each row."""
    from arfsynth.api.imputing import Imputing
    from arfsynth.api.running import Input, write_job

    job = Imputing(chosen or (), draws, best, run.seed)
    with show_progress(quiet, output) as progress:
        write_job(job, model_path, Input(data, reading), output, writing, run, progress)
