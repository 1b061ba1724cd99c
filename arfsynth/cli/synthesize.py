"""The commands that learn: `fit` and `synthesize`."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Annotated

import typer

from arfsynth.cli.evaluate import FailIf, Predictors, TargetColumn
from arfsynth.cli.options import Data, Output, Quiet, Rows, Scale, Units, with_settings
from arfsynth.cli.terminal import is_watched, print_lines, show_progress
from arfsynth.core.errors import UsageError
from arfsynth.core.executors import usable_cores
from arfsynth.core.kernels import on_compile
from arfsynth.core.settings import Settings, WriteSettings

_COMMAND = (sys.executable, "-P", "-m", "arfsynth.forest.forde.linked.leaves")  # -P: no module from the cwd.


@contextmanager
def compile_ahead(settings: Settings) -> Iterator[None]:
    """Once a fit has to compile its first kernels, have a second process compile those that it needs next."""
    with ExitStack() as stack:

        @cache
        def start_helper() -> None:
            with suppress(OSError):  # The fit compiles whatever it does not find in the cache.
                null = subprocess.DEVNULL
                helper = stack.enter_context(subprocess.Popen(_COMMAND, stdin=null, stdout=null, stderr=null))
                stack.callback(helper.kill)

        if settings.leaves == "linked" and min(settings.jobs or usable_cores(), usable_cores()) > 1:
            stack.callback(on_compile(start_helper))
        yield


if TYPE_CHECKING:
    from arfsynth.model.model import Model


@with_settings
def fit(
    data: Data,
    output: Annotated[str, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    settings: Settings,
    quiet: Quiet = False,
) -> None:
    """Learn a table or a database, and save the model."""
    from arfsynth.api import fitting
    from arfsynth.io import check_output, keep_pandas_out
    from arfsynth.model.file import save_model

    keep_pandas_out()
    if output == "-" and sys.stdout.isatty():
        raise UsageError("a model is binary. Give -o a file, or pipe it.")
    check_output(output, [data])
    with show_progress(quiet) as progress, compile_ahead(settings):
        model = fitting.fit(data, settings, progress)
    save_model(model, output)
    if is_watched(quiet):
        print_fitted(model)


def print_fitted(model: "Model") -> None:
    """Say on standard error how the adversarial loop went, and what was protected."""
    from arfsynth.api.description import describe_findings, describe_people, describe_rounds, describe_size
    from arfsynth.api.inspection import inspect_model

    found = inspect_model(model)
    if found.tables:
        print_lines([f"Learned {describe_size(found)}", describe_people(found)], sys.stderr)
    else:
        print_lines([describe_size(found), *describe_rounds(found), *describe_findings(found)], sys.stderr)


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
    target: TargetColumn = None,
    predictors: Predictors = None,
    writing: WriteSettings,
    settings: Settings,
    quiet: Quiet = False,
) -> None:
    """Learn a table or a database, check the synthetic rows, and write them."""
    from arfsynth.api.generating import Generating
    from arfsynth.api.running import Target
    from arfsynth.api.synthesis import Synthesis
    from arfsynth.io import keep_pandas_out

    job = Synthesis(Generating(rows, units, scale), report, fail_if or (), target, predictors or ())
    if not job.has_checks:
        keep_pandas_out()
    with show_progress(quiet, "-" if report == "-" else output) as progress, compile_ahead(settings):
        model, evaluation, _ = job.run(
            data, settings, Target(output, writing, [data], settings.cluster), [data], progress
        )
    if is_watched(quiet):
        print_fitted(model)
    if evaluation:
        if is_watched(quiet):
            from arfsynth.cli.summary import print_summary

            print(file=sys.stderr)
            print_summary(evaluation, sys.stderr)
        evaluation.raise_if_failed()
