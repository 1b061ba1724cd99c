"""The one way in which a model's job is opened, checked and delivered, to a file or to Python."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from arfsynth.core.executors import Executor, Progress, open_executor
from arfsynth.core.settings import ExecutorSettings, ReadSettings, WriteSettings
from arfsynth.io import Layout, TableLike, as_stored, keep_pandas_out, open_table
from arfsynth.io.writer import Prepare, as_table, check_delivery, open_delivery
from arfsynth.model.file import load_model
from arfsynth.model.panel import AnyModel


class Output(NamedTuple):
    """The table that a job makes, in batches."""

    stage: str
    schema: pa.Schema
    layout: Layout | None
    batches: Callable[[Prepare], Iterator[Any]]
    """In order, each as `Prepare` leaves it on the workers."""
    steps: int | None = None


class Job(Protocol):
    """What is asked of a model."""

    def start(self, model: AnyModel, source: Any, executor: Executor, verbatim: bool) -> Output:
        """Refuse what cannot be done, before any work. `verbatim` keeps the source's CSV cells as text."""


class Input(NamedTuple):
    """The table that a job reads, if it has one."""

    table: TableLike | None
    settings: ReadSettings


def write_job(
    job: Job,
    model_path: str,
    given: Input,
    path: str,
    writing: WriteSettings,
    run: ExecutorSettings,
    progress: Progress,
    model: AnyModel | None = None,
) -> None:
    """Run a job from a model file, or its loaded `model`, to an output, in a process without DataFrames."""
    keep_pandas_out()
    check_delivery(path, [model_path, given.table], writing, run.cluster)
    with _started(job, model or load_model(model_path), given, run, writing.is_csv(path)) as output:
        deliver(output, path, writing, run.cluster, progress)


def stream_job(job: Job, model: AnyModel, given: Input, run: ExecutorSettings) -> Iterator[pa.Table]:
    """Run a job as a `stream` of tables."""
    with _started(job, model, given, run, False) as output:
        yield from stream(output)


def stream(output: Output) -> Iterator[pa.Table]:
    """At least one table, each with the same schema, and with its columns as the source stored them."""
    table = None
    for table in output.batches(as_table):
        yield as_stored(table.cast(output.schema), output.layout)
    if table is None:
        yield as_stored(output.schema.empty_table(), output.layout)


def deliver(
    output: Output, path: str, writing: WriteSettings, cluster: str | None, progress: Progress
) -> None:
    """Write all the batches, or nothing."""
    with open_delivery(path, output.schema, output.layout, writing, cluster) as delivery:
        for batch in progress.track(output.batches(delivery.prepare), output.stage, output.steps):
            delivery.accept(batch)


@contextmanager
def _started(
    job: Job, model: AnyModel, given: Input, run: ExecutorSettings, verbatim: bool
) -> Iterator[Output]:
    with (
        open_executor(run.jobs, run.cluster) as executor,
        nullcontext() if given.table is None else open_table(*given, like=model.layout) as source,
    ):
        yield job.start(model, source, executor, verbatim)
