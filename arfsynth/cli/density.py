"""`arfsynth density`."""

from typing import Annotated

import typer

from arfsynth.cli.options import Cluster, Data, Jobs, ModelPath, Output, Quiet, with_settings
from arfsynth.cli.progress import show_progress
from arfsynth.settings.files import ReadSettings, WriteSettings


@with_settings
def density(
    model_path: ModelPath,
    data: Data,
    *,
    output: Output = "-",
    scored: Annotated[
        list[str] | None,
        typer.Option("--columns", metavar="A,B", help="Score only these columns: a marginal density."),
    ] = None,
    given: Annotated[
        list[str] | None, typer.Option(metavar="C,D", help="Condition on these columns of each row.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy a column to the output. May be repeated.")
    ] = None,
    percentile: Annotated[
        bool, typer.Option("--percentile", help="Add the percentage of unseen real rows that score lower.")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the columns that made a row unlikely.")
    ] = False,
    reading: ReadSettings,
    writing: WriteSettings,
    jobs: Jobs = None,
    cluster: Cluster = None,
    quiet: Quiet = False,
) -> None:
    """Write the log-density of each row of a table."""
    from arfsynth.jobs.scoring import Scoring, check_scoring, score, split_names
    from arfsynth.modelfile import load_model
    from arfsynth.runtime.executors import open_executor
    from arfsynth.tables import keep_pandas_out, open_table
    from arfsynth.tables.delivery import check_delivery, open_delivery
    from arfsynth.tables.requests import matched_names

    keep_pandas_out()
    check_delivery(output, [model_path, data], writing, cluster)
    with show_progress(quiet, output) as progress, open_executor(jobs, cluster) as executor:
        model = load_model(model_path)
        subset = split_names(scored or (), model), split_names(given or (), model)
        with open_table(data, reading, like=model.layout) as source:
            kept = matched_names(keep or (), reading, source.layout)
            scoring = Scoring(kept, percentile, explain, not writing.is_parquet(output), *subset)
            check_scoring(model, source, scoring)
            with open_delivery(output, scoring.schema(source), None, writing, cluster) as delivery:
                for batch in progress.track(
                    score(model, source, scoring, executor, delivery.prepare), "Scoring"
                ):
                    delivery.accept(batch)
