"""A fitted regression: its summary, its predictions and its JSON file."""

import json
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from arfsynth.core.arrays import Floats
from arfsynth.core.errors import DataError, ModelError, warn
from arfsynth.core.hints import build
from arfsynth.core.notebook import long_table, view
from arfsynth.core.settings import ReadSettings, WriteSettings
from arfsynth.io.frames import to_frame
from arfsynth.io.output import check_output, replace_file
from arfsynth.io.reader import TableLike
from arfsynth.io.source import Part, Source
from arfsynth.io.stored import can_copy, verbatim_layout, verbatim_schema
from arfsynth.io.writer import open_writer
from arfsynth.regression.design import Design, Feature, OneHot, Polynomial, QRFactor, count_terms, term_names
from arfsynth.regression.observations import encode, open_as_fitted, read_factor, refuse_infinite

_Read = ReadSettings | None
_Path = str | os.PathLike[str]
_FORMAT = "arfsynth-ridge"
_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class RidgeSummary:
    """What a fit reports. Errors are mean squared errors, and `coefficients` are in the data's units."""

    target: str
    penalty: Literal["l2", "l1"]
    textbook: bool
    degree: int
    rows: int
    rows_skipped: int
    lambda_: float
    lambda_chosen: bool
    cross_validation: Literal["leave-one-out", "k-fold", "validation"]
    degrees_of_freedom: float  # The trace of the hat matrix; for the lasso, the weights that are not zero.
    noise_variance: float | None  # σ² as given, or estimated from the residuals if any freedom is left.
    training_error: float
    cross_validated_error: float
    test_error: float | None
    coefficients: Mapping[str, float]
    dropped: Sequence[str]  # The features of which the lasso kept no term.
    # A file of version 1 has none of these.
    training_r_squared: float | None = None
    cross_validated_r_squared: float | None = None
    test_r_squared: float | None = None
    identifiers: Sequence[str] = ()  # The columns that were left out for being identifiers.
    # These are given only at λ = 0. Reference levels and collinear terms have no error or interval.
    reference_levels: Mapping[str, str] = field(default_factory=dict)
    standard_errors: Mapping[str, float] = field(default_factory=dict)
    intervals: Mapping[str, Sequence[float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (0 <= self.lambda_ < math.inf and 0 <= (self.noise_variance or 0) < math.inf):
            raise ValueError("λ and the noise variance must be finite and not negative")
        lengths = {term: len(ends) for term, ends in self.intervals.items()}
        if lengths != dict.fromkeys(self.standard_errors, 2):
            raise ValueError("the intervals do not match the standard errors")


def coefficient_table(summary: RidgeSummary) -> tuple[list[str], list[list[str]]]:
    """Make a header, and a row for each term. At λ = 0 they include standard errors and intervals."""
    references = {f"{name}={level}" for name, level in summary.reference_levels.items()}
    header = ["term", "coefficient", "standard error", "95 % interval"][: 4 if summary.standard_errors else 2]

    def row(term: str, value: float) -> list[str]:
        if term in references:
            return [term, "reference", "", ""]
        if summary.penalty == "l1" and not value:
            return [term, "dropped", "", ""]
        if term not in summary.standard_errors:
            return [term, f"{value:.10g}", "collinear", ""]
        low, high = summary.intervals[term]
        return [term, f"{value:.10g}", f"{summary.standard_errors[term]:.6g}", f"{low:.6g} to {high:.6g}"]

    return header, [row(*pair)[: len(header)] for pair in summary.coefficients.items()]


def facts(summary: RidgeSummary) -> dict[str, str]:
    """Format the rest of the summary, by label."""
    chosen = f", chosen by {summary.cross_validation}" if summary.lambda_chosen else ""
    skipped = f" ({summary.rows_skipped:,} more have missing values)" if summary.rows_skipped else ""
    found = {
        "rows": f"{summary.rows:,}{skipped}",
        "λ": f"{summary.lambda_:.6g}{chosen}",
        "effective degrees of freedom": f"{summary.degrees_of_freedom:.6g}",
        "training error (MSE)": f"{summary.training_error:.6g}",
        "cross-validated error (MSE)": f"{summary.cross_validated_error:.6g} ({summary.cross_validation})",
        "test error (MSE)": _figure(summary.test_error, ".6g"),
        "training R²": _figure(summary.training_r_squared, ".4f"),
        "held-out R²": _figure(summary.cross_validated_r_squared, ".4f", f" ({summary.cross_validation})"),
        "test R²": _figure(summary.test_r_squared, ".4f"),
        "reference levels": ", ".join(map("=".join, summary.reference_levels.items())),
        "identifiers left out": ", ".join(summary.identifiers),
        "features dropped": (", ".join(summary.dropped) or "none") if summary.penalty == "l1" else "",
    }
    return {label: text for label, text in found.items() if text}


def _figure(value: float | None, form: str, remark: str = "") -> str:
    return "" if value is None else f"{value:{form}}{remark}"


@dataclass(frozen=True, eq=False)
class RidgeFit:
    """A ridge or lasso fit.

    It predicts from `weights` on the features' well-conditioned basis, never from the coefficients,
    whose terms cancel at high degrees. For l2, the weights' posterior covariance is σ²·FFᵀ, with F
    the `covariance_root`.
    """

    summary: RidgeSummary
    features: Sequence[Feature]
    weights: Floats
    covariance_root: Floats | None

    def __post_init__(self) -> None:
        terms = count_terms(self.features)
        if not self.features or list(self.coefficients) != term_names(self.features):
            raise ValueError("the coefficients do not match the features")
        if self.weights.shape != (terms,) or not np.isfinite(self.weights).all():
            raise ValueError("the weights do not match the features")
        if ((root := self.covariance_root) is None) != (self.summary.penalty == "l1"):
            raise ValueError("the covariance does not match the penalty")
        if root is not None and not (root.ndim == 2 and len(root) == terms and np.isfinite(root).all()):
            raise ValueError("the covariance does not match the features")

    def __repr__(self) -> str:
        summary = self.summary
        score = summary.cross_validated_r_squared
        held_out = f"MSE {summary.cross_validated_error:.4g}" if score is None else f"R² {score:.3f}"
        size = f"{len(self.coefficients):,} terms, {summary.rows:,} rows"
        penalty = f"{summary.penalty}, λ = {summary.lambda_:.3g}"
        return f"<RidgeFit of {summary.target!r}: {size}, {penalty}, held-out {held_out}>"

    def _repr_html_(self) -> str:
        lines = [f"{label}: {text}" for label, text in facts(self.summary).items()]
        table = long_table(*coefficient_table(self.summary))
        return view(f"Regression of {self.summary.target}", lines, table)

    @property
    def coefficients(self) -> Mapping[str, float]:
        return self.summary.coefficients

    def predict(self, table: TableLike, *, read: _Read = None) -> Any:
        """Return a DataFrame of `prediction` and, for l2, `prediction_std`, with the table's rows."""
        with open_as_fitted(table, read, self.features) as (source, unseen):
            parts = [predictions for _, predictions in self._predict_parts(source, unseen)]
        frame = to_frame(pa.concat_tables([self._schema.empty_table(), *parts]))
        return frame.set_axis(table.index) if isinstance(table, type(frame)) else frame

    def write_predictions(
        self, table: TableLike, path: _Path, *, read: _Read = None, write: WriteSettings | None = None
    ) -> None:
        """Write the table with the columns of `predict` added, a part at a time."""
        check_output(path, [table])
        with open_as_fitted(table, read, self.features) as (source, unseen):
            for name in set(self._schema.names) & set(source.schema.names):
                raise DataError(f"{source.name} already has a column {name!r}. Rename it.")
            schema = pa.schema([*verbatim_schema(source.schema, source.layout), *self._schema])
            copies = can_copy(source.layout, (write or WriteSettings()).is_csv(os.fspath(path)))
            with open_writer(path, schema, verbatim_layout(source.layout), write) as writer:
                for part, predictions in self._predict_parts(source, unseen):
                    given = part.read_verbatim() if copies else part.read()
                    writer.write(pa.table([*given.columns, *predictions.columns], names=schema.names))

    def mean_squared_error(self, table: TableLike, *, read: _Read = None) -> float:
        """Compute the error on the table's complete rows."""
        return self.tested_on(table, read=read).summary.test_error or 0.0

    def tested_on(self, table: TableLike, *, read: _Read = None) -> "RidgeFit":
        """Return the same fit, with the error and R² on the table's complete rows in its summary."""
        with threadpool_limits(1):
            return with_test(self, read_factor(table, read, self.summary.target, self.features))

    @property
    def _schema(self) -> pa.Schema:
        names = ["prediction"] if self.covariance_root is None else ["prediction", "prediction_std"]
        return pa.schema([(name, pa.float64()) for name in names])

    def _predict_parts(self, source: Source, unseen: Counter[str]) -> Iterator[tuple[Part, pa.Table]]:
        incomplete = 0
        for part in source.parts():
            table = part.read().select([feature.name for feature in self.features])
            refuse_infinite(table, part.offset, source.name)
            design = encode(table, self.features, source.name, unseen)
            missing = np.isnan(design.columns).any(axis=0)
            incomplete += int(missing.sum())
            with threadpool_limits(1):
                columns = [pa.array(v, mask=missing | np.isnan(v)) for v in self._predict(design)]
            yield part, pa.table(columns, schema=self._schema)
        if incomplete:
            rows = f"{incomplete:,} of {source.rows:,} rows"
            warn(f"{source.name}: {rows} lack a feature, and so have no prediction.")

    def _predict(self, design: Design) -> list[Floats]:
        """Compute the posterior predictive mean and, for l2, standard deviation."""
        means, leverages = np.empty((2, len(design.columns[0])))
        for rows, basis in design.blocks():
            means[rows] = basis @ self.weights
            if self.covariance_root is not None:
                leverages[rows] = ((basis @ self.covariance_root) ** 2).sum(axis=1)
        if self.covariance_root is None:
            return [means]
        lambda_, noise_variance = self.summary.lambda_, self.summary.noise_variance
        for feature, codes in zip(self.features, design.columns, strict=True):
            if isinstance(feature, OneHot):  # An unseen level's effect has its prior variance, σ²/λ.
                leverages[codes < 0] += 1 / lambda_ if lambda_ else np.nan
        return [means, np.sqrt((np.nan if noise_variance is None else noise_variance) * (1 + leverages))]


def with_test(fit: RidgeFit, test: QRFactor) -> RidgeFit:
    """Add the error and R² on test rows to a fit's summary."""
    error = float(test.errors(fit.weights))
    return replace(fit, summary=replace(fit.summary, test_error=error, test_r_squared=test.r_squared(error)))


def save_ridge(fit: RidgeFit, path: _Path) -> None:
    """Write a fit as JSON: its summary, then the basis that predictions need. Floats keep every digit."""
    summary = {key.rstrip("_"): value for key, value in asdict(fit.summary).items()}
    readable = json.dumps({"format": _FORMAT, "version": _VERSION, **summary}, indent=2)
    basis = {
        "features": [asdict(feature) for feature in fit.features],
        "weights": fit.weights.tolist(),
        "covariance_root": None if fit.covariance_root is None else fit.covariance_root.tolist(),
    }
    # The basis takes one line: indented, it would bury the summary.
    text = readable.removesuffix("\n}") + f',\n  "basis": {json.dumps(basis)}\n}}\n'
    with replace_file(path) as file:
        file.write(text.encode())


def load_ridge(path: _Path) -> RidgeFit:
    """Read a saved fit, checking every field."""
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(document, dict) or document.pop("format", None) != _FORMAT:
        raise ModelError(f"{path} is not a fit saved by `arfsynth ridge`.")
    if (version := document.pop("version", None)) not in range(1, _VERSION + 1):
        known = f"this arfsynth reads up to {_VERSION}"
        raise ModelError(f"{path} has format version {version!r}; {known}. Upgrade it.")
    try:
        basis = document.pop("basis")
        document["lambda_"] = document.pop("lambda")
        features = [build(OneHot, f) if "levels" in f else build(Polynomial, f) for f in basis["features"]]
        root = None if basis["covariance_root"] is None else np.array(basis["covariance_root"], float)
        return RidgeFit(build(RidgeSummary, document), features, np.array(basis["weights"], float), root)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ModelError(f"{path} is damaged: {cause}. Fit again.") from None
