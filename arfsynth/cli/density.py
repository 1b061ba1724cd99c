"""A batch's summary, in the forms that `density` was asked for.

`arfsynth density`.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import typer

from arfsynth.api.scoring import Scoring
from arfsynth.cli.options import Data, ModelPath, Output, Quiet, with_settings
from arfsynth.cli.terminal import print_lines, print_table, show_progress
from arfsynth.core.errors import UsageError
from arfsynth.core.settings import ExecutorSettings, ReadSettings, WriteSettings
from arfsynth.evaluation import batch as report
from arfsynth.evaluation.batch import BatchSummary
from arfsynth.io import check_output, replace_file


@dataclass(frozen=True)
class SummaryOutputs:
    text: bool
    json: bool
    html: str | None

    def check(self, output: str, scoring: Scoring, inputs: Sequence[str]) -> str:
        """Refuse outputs that collide. Returns where the rows go: nowhere, if a summary takes their place."""
        if self.html == "-" and (self.text or self.json):
            raise UsageError("only one summary can go to standard output. Give --html a file.")
        if output == "-" and (self.text or self.json or self.html == "-"):
            if scoring.keep or scoring.keep_all or scoring.explain:
                raise UsageError("the summary takes standard output. Give the rows a file with -o.")
            output = os.devnull
        if self.html:
            check_output(self.html, inputs)
            if self.html != "-" and os.path.realpath(self.html) == os.path.realpath(output):
                raise UsageError("the rows and the page each need an output of their own.")
        return output

    def write(self, summary: BatchSummary) -> None:
        if self.html:
            with replace_file(self.html) as file:
                file.write(f"{summary.to_html()}\n".encode(errors="replace"))
        if self.json:
            print(json.dumps(summary.to_dict(), indent=2, allow_nan=False))
        elif self.text:
            _print_summary(summary)


def _print_summary(summary: BatchSummary) -> None:
    heading = [report.verdict(summary)[1], f"{summary.subject}: {report.sizes(summary)}"]
    print_lines(
        [*heading, *(f"! {flag}" for flag in summary.flags), *(f"- {note}" for note in summary.notes)]
    )
    if drifted := [column for column in summary.columns if column.drifted]:
        print()
        print_table(report.COLUMN_HEADER[:-1], (report.column_cells(column)[:-1] for column in drifted))
    print_lines(
        f"{'FAILED' if check.failed else 'passed'}: --fail-if {check.finding}" for check in summary.checks
    )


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
    from arfsynth.api.running import Input, write_job
    from arfsynth.api.scoring import Scoring
    from arfsynth.io import keep_pandas_out

    keep_pandas_out()
    scoring = Scoring(keep or (), percentile, explain, scored or (), given or (), reading, keep_all, below)
    if not (summary or as_json or html or fail_if):
        with show_progress(quiet, output) as progress:
            write_job(scoring, model_path, Input(data, reading), output, writing, run, progress)
        return

    from arfsynth.api.summarising import Summarising, summarise

    job, reports = Summarising(scoring, fail_if or ()), SummaryOutputs(summary, as_json, html)
    path = reports.check(output, scoring, [model_path, data])
    with show_progress(quiet, path) as progress:
        summarise(job, model_path, Input(data, reading), path, writing, run, progress)
    try:
        reports.write(job.summary)
    finally:
        job.summary.raise_if_failed()  # A reader that hangs up must not hide a failed check.
