"""`arfsynth impute`."""

from typing import Annotated

import typer

from arfsynth.cli.options import Cluster, Data, Jobs, ModelPath, Output, Quiet, Seed, with_settings
from arfsynth.cli.progress import show_progress
from arfsynth.settings.files import ReadSettings, WriteSettings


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
    seed: Seed = None,
    reading: ReadSettings,
    writing: WriteSettings,
    jobs: Jobs = None,
    cluster: Cluster = None,
    quiet: Quiet = False,
) -> None:
    """Fill the missing cells of a table, given the rest of each row."""
    from arfsynth.jobs import imputing
    from arfsynth.jobs.scoring import split_names
    from arfsynth.modelfile import load_model
    from arfsynth.runtime.executors import open_executor
    from arfsynth.tables import keep_pandas_out, open_table
    from arfsynth.tables.delivery import check_delivery, open_delivery

    keep_pandas_out()
    check_delivery(output, [model_path, data], writing, cluster)
    with show_progress(quiet, output) as progress, open_executor(jobs, cluster) as executor:
        model = load_model(model_path)
        asked = imputing.Imputing(
            split_names(chosen or (), model), draws, best, not writing.is_parquet(output)
        )
        with open_table(data, reading, like=model.layout) as source:
            imputing.check_imputing(model, source, asked)
            with open_delivery(
                output, asked.schema(model, source), source.layout, writing, cluster
            ) as delivery:
                batches = imputing.impute(model, source, asked, seed, executor, delivery.prepare)
                for batch in progress.track(batches, "Imputing"):
                    delivery.accept(batch)
