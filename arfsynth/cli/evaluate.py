"""`arfsynth evaluate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import typer

from arfsynth.cli.options import Quiet, with_settings
from arfsynth.core.errors import UsageError
from arfsynth.core.hints import setting
from arfsynth.core.settings import ThreadSettings, UnitSettings

Target = Annotated[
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


@dataclass(kw_only=True)
class _Settings(UnitSettings):
    """What this command takes from a config file."""

    k: int = setting(
        5, "Show nothing of fewer rows than this, or than 5.", metavar="N", least=1, panel="protection"
    )
    veto: Sequence[str] = setting(
        (), "A law, or a column, that makes no row impossible. May be repeated.", metavar="LAW", panel="laws"
    )


@with_settings
def evaluate(
    real: Annotated[str, typer.Argument(metavar="REAL", help="The rows that the synthesizer learned from.")],
    synthetic: Annotated[str, typer.Argument(metavar="SYNTHETIC", help="The rows that it made.")],
    *,
    holdout: Annotated[
        str | None, typer.Option(metavar="FILE", help="Real rows that it never saw; the attacks need them.")
    ] = None,
    target: Target = None,
    predictors: Predictors = None,
    model: Annotated[
        str | None,
        typer.Option("--model", metavar="MODEL", help="Say in the report how this model made the rows."),
    ] = None,
    fail_if: FailIf = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON instead of the summary.")] = False,
    html: Annotated[str | None, typer.Option(metavar="FILE", help="Also write a report page.")] = None,
    settings: _Settings,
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
    from arfsynth.api.databases import add_database_provenance
    from arfsynth.api.provenance import add_provenance
    from arfsynth.cli.summary import print_summary
    from arfsynth.evaluation import run as evaluation
    from arfsynth.io import check_output
    from arfsynth.model.file import load_any_model
    from arfsynth.model.model import DatabaseModel

    if [real, synthetic, holdout, model].count("-") > 1:
        raise UsageError("only one table can come from standard input.")
    if html == "-" and json:
        raise UsageError("--json and --html cannot both write to standard output. Give --html a file.")
    if html:
        check_output(html, (real, synthetic, holdout, model))
    maker = load_any_model(model) if model else None
    if maker and settings.unit is None:
        settings.unit, settings.order = maker.settings.unit, settings.order or maker.settings.order
    if isinstance(maker, DatabaseModel) and settings.tables is None and settings.table is None:
        settings.tables = maker.settings.tables
    result = evaluation.evaluate(
        real,
        synthetic,
        holdout,
        target=target,
        predictors=predictors or (),
        veto=settings.veto,
        fail_if=fail_if or (),
        settings=settings,
        k=settings.k,
        seed=seed,
        jobs=run.jobs,
    )
    if isinstance(maker, DatabaseModel):
        add_database_provenance(result, maker, fitted_here=False)
    elif maker:
        add_provenance(result, maker, fitted_here=False)
    if html:
        evaluation.write_report(result, html, "html")
    try:
        if json:
            evaluation.write_report(result, "-", "json")
        elif not quiet and html != "-":
            print_summary(result)
    finally:
        result.raise_if_failed()  # A reader that hangs up early must not turn a failed check into status 0.
