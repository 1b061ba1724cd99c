"""`arfsynth evaluate`."""

from typing import Annotated

import typer

from arfsynth.cli.options import Quiet, with_settings
from arfsynth.core.errors import UsageError
from arfsynth.core.settings import EvaluationSettings, ThreadSettings

TargetColumn = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The column to predict, for utility.", rich_help_panel="checks"),
]
Predictors = Annotated[
    list[str] | None,
    typer.Option(
        metavar="A,B",
        help="Regress the target on these. Default: the other columns.",
        rich_help_panel="checks",
    ),
]
FailIf = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CONDITION",
        help="Exit with status 3 if, say, 'membership > 0.55'. May be repeated.",
        rich_help_panel="checks",
    ),
]


@with_settings
def evaluate(
    real: Annotated[str, typer.Argument(metavar="REAL", help="The rows that the synthesizer learned from.")],
    synthetic: Annotated[str, typer.Argument(metavar="SYNTHETIC", help="The rows that it made.")],
    *,
    holdout: Annotated[
        str | None, typer.Option(metavar="FILE", help="Real rows that it never saw; the attacks need them.")
    ] = None,
    target: TargetColumn = None,
    predictors: Predictors = None,
    model: Annotated[
        str | None,
        typer.Option("--model", metavar="MODEL", help="Say in the report how this model made the rows."),
    ] = None,
    fail_if: FailIf = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON instead of the summary.")] = False,
    html: Annotated[str | None, typer.Option(metavar="FILE", help="Also write a report page.")] = None,
    settings: EvaluationSettings,
    seed: Annotated[
        int,
        typer.Option(
            metavar="N", min=0, help="Seeds the samples and attacks. Default: 0.", rich_help_panel="running"
        ),
    ] = 0,
    run: ThreadSettings,
    quiet: Quiet = False,
) -> None:
    """Measure a synthetic table's fidelity, utility and privacy."""
    from arfsynth.api import evaluating
    from arfsynth.cli.summary import print_summary
    from arfsynth.evaluation.report import write_report

    if html == "-" and json:
        raise UsageError("--json and --html cannot both write to standard output. Give --html a file.")
    result = evaluating.evaluate(
        real,
        synthetic,
        holdout,
        target=target,
        predictors=predictors or (),
        fail_if=fail_if or (),
        model=model,
        html=html,
        settings=settings,
        seed=seed,
        jobs=run.jobs,
    )
    try:
        if json:
            write_report(result, "-", "json")
        elif not quiet and html != "-":
            print_summary(result)
    finally:
        result.raise_if_failed()  # A reader that hangs up early must not turn a failed check into status 0.
