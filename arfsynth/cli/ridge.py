"""The `ridge` command."""

import dataclasses
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from arfsynth.cli.options import argument, option, with_settings
from arfsynth.cli.terminal import print_table, printable
from arfsynth.core.errors import UsageError
from arfsynth.core.hints import values_of
from arfsynth.core.settings import ReadSettings, RidgeSettings, WriteSettings

if TYPE_CHECKING:
    from arfsynth.regression.fit import RidgeSummary


@with_settings
def ridge(
    data: str = argument("DATA", "A table to fit, - for standard input, or a saved FIT.json."),
    *,
    target: str | None = option("Y", "The column to predict."),
    strength: str = option(
        "--lambda VALUE|auto", "The weight λ of the penalty; 0 is none. Default: auto.", default="auto"
    ),
    settings: RidgeSettings,
    validation: str | None = option("FILE", "Choose λ on these rows.", "lambda"),
    test: str | None = option("FILE", "Report the error on these rows."),
    output: str | None = option("--output -o FIT.json", "Save the fit as JSON."),
    predict: str | None = option("FILE", "Predict these rows."),
    predictions: str | None = option("OUT", "Where predictions go. Default: standard output."),
    plot: str | None = option("FILE", "Draw what λ does, as PNG or SVG."),
    read: ReadSettings,
    write: WriteSettings,
) -> None:
    """Fit a ridge or lasso regression, or predict from a saved one."""
    from arfsynth.regression.fit import load_ridge, save_ridge
    from arfsynth.regression.ridge import fit_ridge

    settings = dataclasses.replace(settings, lambda_=_parse_lambda(strength))
    if predictions and not predict:
        raise UsageError("--predictions needs --predict FILE, the rows to predict.")
    if predict:
        predictions = predictions or "-"
    _check_files([data, validation, test, predict], output, predictions, plot)

    if data.lower().endswith(".json"):
        if target or validation or plot or settings != RidgeSettings():
            raise UsageError(
                f"{data} is taken for a saved fit, which can be used with --predict and --test only.\n"
                "To fit a table in JSON, pipe it in and give - as DATA."
            )
        fit = load_ridge(data)
        if test:
            fit = fit.tested_on(test, read=read)
    elif target is None:
        raise UsageError("name the column to predict with --target.")
    else:
        chosen = values_of(settings)
        fit = fit_ridge(data, target, validation=validation, test=test, plot=plot, read=read, **chosen)

    if output:
        save_ridge(fit, output)
    if predict and predictions:
        fit.write_predictions(predict, predictions, read=read, write=write)
    if "-" not in (output, predictions):
        if sys.stdout.isatty():
            _print_summary(fit.summary)
        elif not output and (test or not predict):
            save_ridge(fit, "-")


def _parse_lambda(text: str) -> float | None:
    try:
        return None if text == "auto" else float(text)
    except ValueError:
        raise UsageError(f"--lambda must be a number or auto, not {text!r}.") from None


def _check_files(
    inputs: list[str | None], fit: str | None, predictions: str | None, plot: str | None
) -> None:
    from arfsynth.io import check_output

    if inputs.count("-") > 1:
        raise UsageError("only one table can come from standard input.")
    if fit and {".csv", ".tsv", ".parquet"} & set(Path(fit.lower()).suffixes):
        raise UsageError(f"-o saves the fit, as JSON. To write predictions, use --predictions {fit}.")
    outputs = [path for path in (fit, predictions, plot) if path]
    if len({Path(path).resolve() for path in outputs}) < len(outputs):
        raise UsageError("the fit, the predictions and the plot each need an output of their own.")
    for path in outputs:
        check_output(path, inputs)


def _print_summary(summary: "RidgeSummary") -> None:
    from arfsynth.regression import fit as wording

    header, rows = wording.coefficient_table(summary)
    print_table(header, rows, right=header[1:])
    print()
    for label, text in wording.facts(summary).items():
        print(f"{label:<30}{printable(text)}")
