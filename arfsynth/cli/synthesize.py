"""The commands that start from real rows: `fit`, `synthesize`, `evaluate` and `inspect`."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

from arfsynth.cli import options
from arfsynth.cli.options import argument, option, switch, with_settings
from arfsynth.cli.terminal import is_watched, print_lines, print_table, printable, show_progress
from arfsynth.core.config import assignments
from arfsynth.core.errors import UsageError
from arfsynth.core.executors import usable_cores
from arfsynth.core.settings import EvaluationSettings, Settings, ThreadSettings, WriteSettings

if TYPE_CHECKING:
    from arfsynth.api.description import Inspection
    from arfsynth.model.model import Model

_COMMAND = (sys.executable, "-P", "-m", "arfsynth.forest.forde.linked")  # -P: no module from the cwd.
_TARGET = option("COLUMN", "The column to predict, for utility.", "checks")
_PREDICTORS = option("A,B", "Regress the target on these. Default: the other columns.", "checks")
_FAIL_IF = option("CONDITION", "Exit with status 3 if, say, 'membership > 0.6'. May be repeated.", "checks")


@contextmanager
def compile_ahead(settings: Settings) -> Iterator[None]:
    """Once a fit has to compile its first kernels, have a second process compile those that it needs next."""
    from arfsynth.core.kernels import on_compile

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


@with_settings
def fit(
    data: str = options.DATA,
    output: str = option("--output -o MODEL", "The model file to write.", default=...),
    *,
    settings: Settings,
    quiet: bool = options.QUIET,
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
        _print_fitted(model)


def _print_fitted(model: "Model") -> None:
    """Say on standard error how the adversarial loop went, and what was protected."""
    from arfsynth.api.description import describe_findings, describe_plan, describe_rounds, describe_size
    from arfsynth.api.inspection import inspect_model

    found = inspect_model(model)
    if found.tables:
        print_lines([f"Learned {describe_size(found)}", *describe_plan(found)], sys.stderr)
    else:
        print_lines([describe_size(found), *describe_rounds(found), *describe_findings(found)], sys.stderr)


@with_settings
def synthesize(
    data: str = options.DATA,
    *,
    output: str = options.OUTPUT,
    rows: int | None = options.ROWS,
    units: int | None = options.UNITS,
    scale: float | None = options.SCALE,
    copies: int | None = options.COPIES,
    password: str | None = options.PASSWORD,
    report: str | None = option("FILE", "Evaluate the rows: a page, or JSON if named *.json."),
    fail_if: Sequence[str] = _FAIL_IF,
    target: str | None = _TARGET,
    predictors: Sequence[str] = _PREDICTORS,
    writing: WriteSettings,
    settings: Settings,
    quiet: bool = options.QUIET,
) -> None:
    """Learn a table or a database, check the synthetic rows, and write them."""
    from arfsynth.api.generating import Generating
    from arfsynth.api.running import Target
    from arfsynth.api.synthesis import Synthesis
    from arfsynth.io import keep_pandas_out

    size = Generating(rows, units, scale, password=password)
    job = Synthesis(size, report, fail_if, target, predictors, [data], copies)
    if not job.has_checks:
        keep_pandas_out()
    destination = Target(output, writing, [data], settings.cluster)
    with show_progress(quiet, "-" if report == "-" else output) as progress, compile_ahead(settings):
        model, evaluation, _ = job.run(data, settings, destination, progress)
    if is_watched(quiet):
        _print_fitted(model)
    if evaluation:
        if is_watched(quiet):
            from arfsynth.cli.summary import print_summary

            print(file=sys.stderr)
            print_summary(evaluation, sys.stderr)
        evaluation.raise_if_failed()


@with_settings
def evaluate(
    real: str = argument("REAL", "The rows that the synthesizer learned from."),
    synthetic: str = argument("SYNTHETIC", "The rows that it made."),
    *,
    holdout: str | None = option("FILE", "Real rows that it never saw; the attacks need them."),
    target: str | None = _TARGET,
    predictors: Sequence[str] = _PREDICTORS,
    model: str | None = option("--model MODEL", "Say in the report how this model made the rows."),
    fail_if: Sequence[str] = _FAIL_IF,
    as_json: bool = switch("--json", "Print JSON instead of the summary."),
    html: str | None = option("FILE", "Also write a report page."),
    settings: EvaluationSettings,
    seed: int = option("N", "Seeds the samples and attacks. Default: 0.", "running", least=0, default=0),
    run: ThreadSettings,
    quiet: bool = options.QUIET,
) -> None:
    """Measure a synthetic table's fidelity, utility and privacy."""
    from arfsynth.api import evaluating
    from arfsynth.cli.summary import print_summary
    from arfsynth.evaluation.report import write_report

    if html == "-" and as_json:
        raise UsageError("--json and --html cannot both write to standard output. Give --html a file.")
    result = evaluating.evaluate(
        real,
        synthetic,
        holdout,
        target=target,
        predictors=predictors,
        fail_if=fail_if,
        model=model,
        html=html,
        settings=settings,
        seed=seed,
        jobs=run.jobs,
    )
    try:
        if as_json:
            write_report(result, "-", "json")
        elif not quiet and html != "-":
            print_summary(result)
    finally:
        result.raise_if_failed()  # A reader that hangs up early must not turn a failed check into status 0.


@with_settings
def inspect(
    subject: str = argument("DATA|MODEL", "A table, a database or a model; - is standard input."),
    *,
    as_json: bool = switch("--json", "Print JSON instead of a table."),
    write_config: str | None = option("FILE", "Write a config file to edit; - is standard output."),
    sql: bool = switch("--sql", "Print the SQL that defines a database."),
    settings: Settings,
    quiet: bool = options.QUIET,
) -> None:
    """Show how a table or a database is understood, or what a model holds."""
    from arfsynth.api.inspection import inspect_with
    from arfsynth.io import check_output, keep_pandas_out, replace_file

    keep_pandas_out()
    if write_config == "-" and as_json:
        raise UsageError("--json and --write-config cannot both write to standard output.")
    if sql and (as_json or write_config):
        raise UsageError("--sql does not go with --json or --write-config.")
    if write_config:
        check_output(write_config, [subject])
    with show_progress(quiet) as progress:
        found = inspect_with(subject, settings, progress)
    if write_config:
        with replace_file(write_config) as file:
            file.write(found.to_toml().encode())
    if as_json:
        print(json.dumps(found.to_dict(), indent=2))
    elif sql:
        lines = found.to_sql().expandtabs().replace("\r\n", "\n").split("\n")
        print("\n".join(map(printable, lines)), end="")
    elif not write_config:
        _print_inspection(found)


def _print_inspection(found: "Inspection") -> None:
    from arfsynth.api.description import describe_cells, describe_findings, describe_rounds, describe_size

    print(describe_size(found), end="\n\n")
    print_table(*describe_cells(found), right=["Missing", "Rows"])
    lines = ["", *describe_findings(found)]
    if model := found.model:
        floors = f"In effect: min_leaf = {model.min_leaf}, min_rows = {model.min_rows}."
        settings = ", ".join(assignments(found.settings)) or "the defaults"
        lines += ["", *describe_rounds(found), f"Settings: {settings}.", *[floors] * (not model.guarantee)]
    print_lines(lines)
