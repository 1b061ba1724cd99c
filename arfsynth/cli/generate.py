"""The commands that start from a model: `generate`, `impute` and `density`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from arfsynth.cli import options
from arfsynth.cli.options import argument, option, switch, with_settings
from arfsynth.cli.terminal import show_progress
from arfsynth.core.errors import DataError, UsageError
from arfsynth.core.settings import ExecutorSettings, ReadSettings, RunSettings, WriteSettings

if TYPE_CHECKING:
    from arfsynth.api.running import Job

_MODEL = argument("MODEL", "A model file that `fit` wrote.")
_TRUST_MODEL = switch("--trust-model", "Run all the SQL in a database's model, code included.", "related")


@with_settings
def generate(
    model_path: str = _MODEL,
    *,
    rows: int | None = options.ROWS,
    units: int | None = options.UNITS,
    scale: float | None = options.SCALE,
    copies: int | None = options.COPIES,
    password: str | None = options.PASSWORD,
    output: str = options.OUTPUT,
    where: Sequence[str] = option("CONDITION", "What every row must satisfy: 'age >= 65'. May be repeated."),
    balance: str | None = option("COLUMN", "Give this column's classes equal shares.", "conditions"),
    share: Sequence[str] = option(
        "CLASS=SHARE", "With --balance, the share of one class. May be repeated.", "conditions"
    ),
    given: str | None = option(
        "FILE",
        "Make a row for each row of a table that fixes some columns. Reading flags apply to it.",
        "conditions",
    ),
    per_row: int | None = option(
        "N", "With --given, so many rows for each. Default: 1.", "conditions", least=1
    ),
    trust_model: bool = _TRUST_MODEL,
    writing: WriteSettings,
    run: RunSettings,
    quiet: bool = options.QUIET,
    reading: ReadSettings,
) -> None:
    """Write synthetic rows."""
    from arfsynth.api.generating import Generating

    job = Generating(rows, units, scale, run.seed, where, balance, _parse_shares(share), per_row, password)
    job.check(given=given is not None)
    _run_job(job.copies(copies), model_path, given, reading, output, writing, run, quiet, trust_model, copies)


def _parse_shares(stated: Sequence[str]) -> dict[str, float]:
    shares = {}
    for text in stated:
        label, sign, number = (part.strip() for part in text.rpartition("="))
        try:
            share = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
        except ValueError:
            sign = ""
        if not sign or label in shares:
            examples = "premium=0.3 or premium=30%"
            raise UsageError(f"--share takes each class once, as in {examples}, not {text!r}.")
        shares[label] = share
    return shares


@with_settings
def impute(
    model_path: str = _MODEL,
    data: str = options.DATA,
    *,
    output: str = options.OUTPUT,
    draws: int | None = option("M", "Write M completed copies, numbered in a column 'draw'.", least=1),
    best: bool = switch("--best", "Fill in the best single guess, not a random draw."),
    chosen: Sequence[str] = option("--columns A,B", "Fill only these columns. Default: all."),
    trust_model: bool = _TRUST_MODEL,
    reading: ReadSettings,
    writing: WriteSettings,
    run: RunSettings,
    quiet: bool = options.QUIET,
) -> None:
    """Fill the missing cells of a table, given the rest of each row."""
    from arfsynth.api.imputing import Imputing

    job = Imputing(chosen, draws, best, run.seed)
    _run_job([job], model_path, data, reading, output, writing, run, quiet, trust_model)


@with_settings
def density(
    model_path: str = _MODEL,
    data: str = options.DATA,
    *,
    output: str = options.OUTPUT,
    scored: Sequence[str] = option(
        "--columns A,B", "Score only these columns: a marginal density.", "conditions"
    ),
    given: Sequence[str] = option("C,D", "Condition on these columns of each row.", "conditions"),
    keep: Sequence[str] = option("COLUMN", "Copy a column to the output. May be repeated."),
    percentile: bool = switch("--percentile", "Add the percentage of unseen real rows that score lower."),
    explain: bool = switch("--explain", "Add what an odd row has, and what is usual."),
    keep_all: bool = switch("--keep-all", "Copy every column to the output."),
    below: float | None = option("PERCENTILE", "Write only the rows below this percentile."),
    summary: bool = switch("--summary", "Print a summary of the batch. Rows then go only to -o.", "checks"),
    as_json: bool = switch("--json", "Print that summary as JSON.", "checks"),
    html: str | None = option("FILE", "Write that summary as a page.", "checks"),
    fail_if: Sequence[str] = option(
        "CONDITION", "Exit with status 3 if, say, 'flags > 0'. May be repeated.", "checks"
    ),
    reading: ReadSettings,
    writing: WriteSettings,
    run: ExecutorSettings,
    quiet: bool = options.QUIET,
) -> None:
    """Write the log-density of each row of a table, or say what is wrong with the batch."""
    from arfsynth.api.scoring import Scoring, Summarizing
    from arfsynth.cli.summary import write_batch
    from arfsynth.io import check_output

    scoring = Scoring(keep, percentile, explain, scored, given, keep_all, below)
    if not (summary or as_json or html or fail_if):
        _run_job([scoring], model_path, data, reading, output, writing, run, quiet)
        return
    job = Summarizing(scoring, fail_if)
    prints = summary or as_json
    if html == "-" and prints:
        raise UsageError("only one summary can go to standard output. Give --html a file.")
    if output == "-" and (prints or html == "-"):
        if keep or keep_all or explain:
            raise UsageError("the summary takes standard output. Give the rows a file with -o.")
        output = os.devnull
    if html:
        check_output(html, [model_path, data])
        if html != "-" and os.path.realpath(html) == os.path.realpath(output):
            raise UsageError("the rows and the page each need an output of their own.")
    try:
        _run_job([job], model_path, data, reading, output, writing, run, quiet)
    except BrokenPipeError:
        raise DataError("the reader of the rows hung up before the batch was checked.") from None
    try:
        write_batch(job.summary, summary, as_json, html)
    finally:
        job.summary.raise_if_failed()  # A reader that hangs up must not hide a failed check.


def _run_job(
    jobs: Sequence["Job"],
    model_path: str,
    data: str | None,
    reading: ReadSettings,
    output: str,
    writing: WriteSettings,
    run: ExecutorSettings,
    quiet: bool,
    trusted: bool = False,
    copies: int | None = None,
) -> None:
    """Run a job, or one for each copy, from a model file, in a process that has no use for DataFrames."""
    from arfsynth.api.running import Input, Target, write_job
    from arfsynth.io import keep_pandas_out
    from arfsynth.model.file import load_model

    keep_pandas_out()
    target = Target(output, writing, [model_path, data], run.cluster, trusted)
    targets = target.named(reading.table).copies(copies) if copies else [target]
    if len(targets) > 1 and data and (data == "-" or Path(data).is_fifo()):
        raise UsageError("--copies reads --given once for each copy, so that must be a file and not a pipe.")
    with show_progress(quiet, output) as progress:
        model = load_model(model_path)
        for later in targets[1:] if model.schema.is_one_table else ():
            later.check()
        for job, target in zip(jobs, targets, strict=True):
            write_job(job, model, Input(data, reading), target, run, progress)
