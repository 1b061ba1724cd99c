"""The commands that draw from a model: `generate` and `impute`."""

from typing import TYPE_CHECKING, Annotated

import typer

from arfsynth.cli.options import Data, ModelPath, Output, Quiet, Rows, Scale, Units, with_settings
from arfsynth.cli.terminal import show_progress
from arfsynth.core.errors import UsageError
from arfsynth.core.settings import ExecutorSettings, ReadSettings, RunSettings, WriteSettings

if TYPE_CHECKING:
    from arfsynth.api.running import Job

_TrustModel = Annotated[
    bool,
    typer.Option(
        "--trust-model",
        help="Run all the SQL in a database's model, code included.",
        rich_help_panel="related",
    ),
]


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
    trust_model: _TrustModel = False,
    writing: WriteSettings,
    run: RunSettings,
    quiet: Quiet = False,
    reading: ReadSettings,
) -> None:
    """Write synthetic rows."""
    from arfsynth.api.generating import Generating

    job = Generating(rows, units, scale, run.seed, where or (), balance, _parse_shares(share or []), per_row)
    job.check(given=given is not None)
    run_job(job, model_path, given, reading, output, writing, run, quiet, trust_model)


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
    trust_model: _TrustModel = False,
    reading: ReadSettings,
    writing: WriteSettings,
    run: RunSettings,
    quiet: Quiet = False,
) -> None:
    """Fill the missing cells of a table, given the rest of each row."""
    from arfsynth.api.imputing import Imputing

    job = Imputing(chosen or (), draws, best, run.seed)
    run_job(job, model_path, data, reading, output, writing, run, quiet, trust_model)


def run_job(
    job: "Job",
    model_path: str,
    data: str | None,
    reading: ReadSettings,
    output: str,
    writing: WriteSettings,
    run: ExecutorSettings,
    quiet: bool,
    trusted: bool = False,
) -> None:
    """Run a job from a model file to an output, in a process that has no use for DataFrames."""
    from arfsynth.api.running import Input, Target, write_job
    from arfsynth.io import keep_pandas_out
    from arfsynth.model.file import load_model

    keep_pandas_out()
    target = Target(output, writing, [model_path, data], run.cluster, trusted)
    with show_progress(quiet, output) as progress:
        write_job(job, load_model(model_path), Input(data, reading), target, run, progress)
