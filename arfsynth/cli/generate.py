"""`arfsynth generate`."""

from arfsynth.cli.options import Cluster, Jobs, ModelPath, Output, Quiet, Rows, Seed, with_settings
from arfsynth.cli.progress import show_progress
from arfsynth.settings.files import WriteSettings


@with_settings
def generate(
    model_path: ModelPath,
    *,
    rows: Rows = None,
    output: Output = "-",
    seed: Seed = None,
    writing: WriteSettings,
    jobs: Jobs = None,
    cluster: Cluster = None,
    quiet: Quiet = False,
) -> None:
    """Write synthetic rows."""
    from arfsynth import generating
    from arfsynth.delivery import check_delivery, open_delivery
    from arfsynth.executors import open_executor
    from arfsynth.modelfile import load_model
    from arfsynth.tables import keep_pandas_out

    keep_pandas_out()
    check_delivery(output, [model_path], writing, cluster)
    with show_progress(quiet, output) as progress, open_executor(jobs, cluster) as executor:
        model = load_model(model_path)
        blocks = -(-(rows or model.rows) // generating.block_rows(model))
        with open_delivery(output, model.layout.schema, model.layout, writing, cluster) as delivery:
            batches = generating.generate(model, rows, seed, executor, delivery.prepare)
            for batch in progress.track(batches, "FORGE", blocks):
                delivery.accept(batch)
