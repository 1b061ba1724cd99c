"""`arfsynth synthesize`."""

import sys
from typing import Annotated

import typer

from arfsynth.cli.evaluate import FailIf, Predictors, Target
from arfsynth.cli.fit import print_fitted
from arfsynth.cli.options import Data, Output, Quiet, Rows, Scale, Units, with_settings
from arfsynth.cli.progress import is_watched, show_progress
from arfsynth.settings.files import WriteSettings
from arfsynth.settings.synthesis import Settings


@with_settings
def synthesize(
    data: Data,
    *,
    output: Output = "-",
    rows: Rows = None,
    units: Units = None,
    scale: Scale = None,
    report: Annotated[
        str | None, typer.Option(metavar="FILE", help="Evaluate the rows: a page, or JSON if named *.json.")
    ] = None,
    fail_if: FailIf = None,
    target: Target = None,
    predictors: Predictors = None,
    writing: WriteSettings,
    settings: Settings,
    quiet: Quiet = False,
) -> None:
    """Learn a table or a database, check the synthetic rows, and write them."""
    from arfsynth.cli.compiling import compile_ahead
    from arfsynth.jobs.synthesis import Synthesis
    from arfsynth.tables import keep_pandas_out

    job = Synthesis(output, rows, report, target, fail_if or (), writing, predictors or (), units, scale)
    if not job.has_checks:
        keep_pandas_out()
    with show_progress(quiet, "-" if report == "-" else output) as progress, compile_ahead(settings):
        model, evaluation, _ = job.run(data, settings, progress)
    if is_watched(quiet):
        print_fitted(model)
    if evaluation:
        if is_watched(quiet):
            from arfsynth.cli.summary import print_summary

            print(file=sys.stderr)
            print_summary(evaluation, sys.stderr)
        evaluation.raise_if_failed()
