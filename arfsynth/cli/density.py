"""The `density` command."""

from typing import Annotated

import typer

from arfsynth.cli.generate import run_job
from arfsynth.cli.options import Data, ModelPath, Output, Quiet, with_settings
from arfsynth.core.errors import DataError
from arfsynth.core.settings import ExecutorSettings, ReadSettings, WriteSettings


@with_settings
def density(
    model_path: ModelPath,
    data: Data,
    *,
    output: Output = "-",
    scored: Annotated[
        list[str] | None,
        typer.Option(
            "--columns",
            metavar="A,B",
            help="Score only these columns: a marginal density.",
            rich_help_panel="conditions",
        ),
    ] = None,
    given: Annotated[
        list[str] | None,
        typer.Option(
            metavar="C,D", help="Condition on these columns of each row.", rich_help_panel="conditions"
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy a column to the output. May be repeated.")
    ] = None,
    percentile: Annotated[
        bool, typer.Option("--percentile", help="Add the percentage of unseen real rows that score lower.")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add what an odd row has, and what is usual.")
    ] = False,
    keep_all: Annotated[bool, typer.Option("--keep-all", help="Copy every column to the output.")] = False,
    below: Annotated[
        float | None, typer.Option(metavar="PERCENTILE", help="Write only the rows below this percentile.")
    ] = None,
    summary: Annotated[
        bool,
        typer.Option(
            "--summary",
            help="Print a summary of the batch. Rows then go only to -o.",
            rich_help_panel="checks",
        ),
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print that summary as JSON.", rich_help_panel="checks")
    ] = False,
    html: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Write that summary as a page.", rich_help_panel="checks"),
    ] = None,
    fail_if: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CONDITION",
            help="Exit with status 3 if, say, 'flags > 0'. May be repeated.",
            rich_help_panel="checks",
        ),
    ] = None,
    reading: ReadSettings,
    writing: WriteSettings,
    run: ExecutorSettings,
    quiet: Quiet = False,
) -> None:
    """Write the log-density of each row of a table, or say what is wrong with the batch."""
    from arfsynth.api.scoring import Scoring
    from arfsynth.api.summarizing import Summarizing
    from arfsynth.cli.summary import SummaryOutputs

    scoring = Scoring(keep or (), percentile, explain, scored or (), given or (), keep_all, below)
    if not (summary or as_json or html or fail_if):
        run_job(scoring, model_path, data, reading, output, writing, run, quiet)
        return
    job = Summarizing(scoring, fail_if or ())
    outputs = SummaryOutputs(summary, as_json, html)
    try:
        run_job(
            job,
            model_path,
            data,
            reading,
            outputs.check(output, scoring, [model_path, data]),
            writing,
            run,
            quiet,
        )
    except BrokenPipeError:
        raise DataError("the reader of the rows hung up before the batch was checked.") from None
    try:
        outputs.write(job.summary)
    finally:
        job.summary.raise_if_failed()  # A reader that hangs up must not hide a failed check.
