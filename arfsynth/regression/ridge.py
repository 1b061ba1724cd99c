"""Fit a ridge or lasso regression to a table: choose λ on held-out rows, solve, and plot what λ does."""

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit
from threadpoolctl import threadpool_limits

from arfsynth.core.arrays import Floats, Longs
from arfsynth.core.config import combine
from arfsynth.core.errors import DataError, UsageError, warn
from arfsynth.core.hints import build, changes, values_of
from arfsynth.core.settings import ReadSettings, RidgeSettings
from arfsynth.io.output import check_output, replace_file
from arfsynth.io.reader import TableLike, open_table
from arfsynth.regression import design
from arfsynth.regression.design import Design, OneHot, Polynomial, QRFactor, spans
from arfsynth.regression.fit import RidgeFit, RidgeSummary, with_test
from arfsynth.regression.inference import least_squares_errors
from arfsynth.regression.observations import learn_design, read_factor
from arfsynth.regression.solvers import Lasso, Ridge, penalty_coordinates

_LASSO_FOLDS = 5
_MOST_POINTS = 2000
_UNITS = {"date": "days since 1970", "timestamp": "days since 1970", "time": "seconds", "duration": "seconds"}
_STYLE: Any = {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}


def _with_table_flag(function: Callable[..., RidgeFit]) -> Callable[..., RidgeFit]:
    """Let the keyword `table` stand for --table, which picks one of several, once the rows are given."""

    @wraps(function)
    def call(*given: Any, **keywords: Any) -> RidgeFit:
        if given and "table" in keywords:
            keywords["read"] = replace(keywords.get("read") or ReadSettings(), table=keywords.pop("table"))
        return function(*given, **keywords)

    return call


@_with_table_flag
def fit_ridge(
    table: TableLike,
    target: str,
    *,
    validation: TableLike | None = None,
    test: TableLike | None = None,
    plot: str | os.PathLike[str] | None = None,
    read: ReadSettings | None = None,
    config: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> RidgeFit:
    """Regress the column `target` on others. `settings` are the fields of `RidgeSettings` and `ReadSettings`.

    λ is chosen on `validation` if there is one; `test` is only scored. `plot` is a PNG or SVG to write.
    """
    flags = {name: settings.pop(name) for name in values_of(ReadSettings()) if name in settings}
    read = combine(ReadSettings, config, changes(read or ReadSettings(), ReadSettings) | flags)
    chosen = build(RidgeSettings, settings)
    if validation is not None and chosen.folds:
        raise UsageError("give either --folds or --validation.")
    if plot is not None:
        if Path(plot).suffix.lower() not in (".png", ".svg"):
            raise UsageError(f"{plot}: the name of a plot must end in .png or .svg.")
        check_output(plot, [table, validation, test])
    with open_table(table, read) as source:
        rows, y, identifiers = learn_design(source, target, chosen, read)
    # Blocks this small gain nothing from BLAS threads, and on a busy machine they lose tenfold.
    with threadpool_limits(1):
        tested, held_out = (
            None if other is None else read_factor(other, read, target, rows.features, source.layout)
            for other in (test, validation)
        )
        problem = _RidgeProblem(rows, y, chosen, held_out)
        fit = problem.solve(target, source.rows - len(y), identifiers)
        if plot is not None:
            _plot(problem, fit, tested, plot)
    return with_test(fit, tested) if tested else fit


def assign_folds(rows: int, folds: int, seed: int) -> list[Longs]:
    """Choose the rows of each fold at random, because files are often sorted."""
    fold_of_row = np.random.default_rng(seed).permutation(rows) % folds
    return [np.flatnonzero(fold_of_row == fold) for fold in range(folds)]


class _RidgeProblem:
    """The training rows, decomposed once, so that any λ can be tried on them."""

    def __init__(self, rows: Design, y: Floats, settings: RidgeSettings, validation: QRFactor | None) -> None:
        self.design = rows
        self.y = y
        self.settings = settings
        self.validation = validation
        # Without a penalty the lasso is least squares, which `Ridge` solves exactly.
        lasso = settings.penalty == "l1" and settings.given_lambda != 0
        self.folds = settings.folds or (min(_LASSO_FOLDS, len(y)) if lasso else 0)
        if self.folds > len(y):
            raise DataError(f"{len(y)} complete rows cannot make {self.folds} folds. Lower --folds.")
        self.coordinates = penalty_coordinates(rows, settings.textbook, rotate=not lasso)
        self.factor = QRFactor.of(rows, y)
        self.solver = Lasso(self.factor, self.coordinates) if lasso else Ridge(self.factor, self.coordinates)

    @cached_property
    def curve(self) -> tuple[Floats, Floats]:
        """The grid of λ, and the held-out mean squared error at each."""
        least, most = self.solver.lambda_range()
        least, most = self.settings.lambda_min or least, self.settings.lambda_max or most
        if least >= most:
            raise UsageError(f"no λ lies from {least:.3g} to {most:.3g}. Give --lambda-min and --lambda-max.")
        lambdas = np.geomspace(least, most, self.settings.grid_size)
        return lambdas, self._held_out_errors(lambdas)

    def weights(self, lambdas: Floats) -> Floats:
        """Solve for the basis weights (terms, lambdas)."""
        return self.coordinates.to_basis @ self.solver.path(lambdas)

    def solve(self, target: str, skipped: int, identifiers: tuple[str, ...]) -> RidgeFit:
        """Fit at the given or the best λ. The arguments go into the summary."""
        settings, solver, features = self.settings, self.solver, self.design.features
        lambda_, held_out_error = self._choose_lambda()
        solution = solver.solve(lambda_)
        weights = self.coordinates.to_basis @ solution
        coefficients = self.coordinates.to_coefficients @ solution + 0.0  # Adding 0 turns −0 into 0.
        error = float(self.factor.errors(weights))
        is_ridge = isinstance(solver, Ridge)
        freedom = solver.degrees_of_freedom(lambda_) if isinstance(solver, Ridge) else (solution != 0).sum()
        spare = len(self.y) - freedom
        variance = float(error * len(self.y) / spare) if spare > 1e-9 else None
        summary = RidgeSummary(
            target=target,
            penalty=settings.penalty,
            textbook=settings.textbook,
            degree=settings.degree,
            rows=len(self.y),
            rows_skipped=skipped,
            lambda_=lambda_,
            lambda_chosen=settings.given_lambda is None,
            cross_validation="validation" if self.validation else "k-fold" if self.folds else "leave-one-out",
            degrees_of_freedom=float(freedom),
            noise_variance=settings.noise_variance or variance,
            training_error=error,
            cross_validated_error=held_out_error,
            test_error=None,
            coefficients=dict(zip(design.term_names(features), coefficients.tolist(), strict=True)),
            dropped=tuple(f.name for f, span in spans(features) if not (is_ridge or solution[span].any())),
            training_r_squared=self.factor.r_squared(error),
            cross_validated_r_squared=(self.validation or self.factor).r_squared(held_out_error),
            identifiers=identifiers,
        )
        root = None
        if isinstance(solver, Ridge) and settings.penalty == "l2":
            root = np.ascontiguousarray(solver.covariance_root(lambda_))  # As a loaded fit will hold it.
        if isinstance(solver, Ridge) and lambda_ == 0:
            summary = self._as_least_squares(summary, coefficients, solver.rank)
        return RidgeFit(summary, features, weights, root)

    def _choose_lambda(self) -> tuple[float, float]:
        """Take the given λ, or else that of least held-out error, with its error. Ties go to the greater."""
        if (given := self.settings.given_lambda) is not None:
            return given, float(self._held_out_errors(np.array([given]))[0])
        lambdas, errors = self.curve
        best = np.flatnonzero(errors == errors.min())[-1]
        edge = f"the best λ, {lambdas[best]:.3g}, is at the edge of the grid"
        if best == 0:
            way_out = "Try --lambda 0, or extend the grid with --lambda-min."
            warn(f"{edge}: the rows may need no penalty. {way_out}")
        elif best == len(lambdas) - 1:
            warn(f"{edge}: the features may say nothing about the target. --lambda-max extends the grid.")
        return float(lambdas[best]), float(errors[best])

    def _held_out_errors(self, lambdas: Floats) -> Floats:
        if self.validation:
            return self.validation.errors(self.weights(lambdas))
        if isinstance(self.solver, Ridge) and not self.folds:
            return self.solver.leave_one_out(self.design, self.y, lambdas)
        chosen = assign_folds(len(self.y), self.folds, self.settings.seed)
        folds = [QRFactor.of(self.design.take(rows), self.y[rows]) for rows in chosen]
        totals = np.zeros(len(lambdas))
        for held_out in folds:
            triangle = design.triangle_of(*(fold.triangle for fold in folds if fold is not held_out))
            solver = type(self.solver)(QRFactor(triangle, len(self.y) - held_out.rows), self.coordinates)
            totals += held_out.rows * held_out.errors(self.coordinates.to_basis @ solver.path(lambdas))
        return totals / len(self.y)

    def _as_least_squares(self, summary: RidgeSummary, coefficients: Floats, rank: int) -> RidgeSummary:
        """Report an unpenalised fit as is usual: against reference levels, and with standard errors."""
        features = self.design.features
        references = design.reference_terms(features)
        if rank < len(coefficients) - len(references):  # Indicators always add up to the constant.
            cause = "the terms are collinear, so many fits are equally good at λ = 0."
            warn(f"{cause} This is the one of least norm.")
        values = design.against_references(features, coefficients).tolist()
        errors = least_squares_errors(features, self.factor, summary.noise_variance or 0)
        freedom = np.inf if self.settings.noise_variance else summary.rows - summary.degrees_of_freedom
        margins = (errors * stdtrit(freedom, 0.975)).tolist()
        names = list(summary.coefficients)
        known = {names[j]: j for j in np.setdiff1d(np.flatnonzero(np.isfinite(margins)), references)}
        return replace(
            summary,
            coefficients=dict(zip(summary.coefficients, values, strict=True)),
            reference_levels={f.name: f.levels[0] for f in features if isinstance(f, OneHot)},
            standard_errors={name: float(errors[j]) for name, j in known.items()},
            intervals={name: (values[j] - margins[j], values[j] + margins[j]) for name, j in known.items()},
        )


def _plot(problem: _RidgeProblem, fit: RidgeFit, test: QRFactor | None, path: str | os.PathLike[str]) -> None:
    """Draw fits from wiggly to underfitted, if any feature is a number, and the errors against λ."""
    import matplotlib
    from matplotlib.figure import Figure

    # The basis is orthonormal, so the weights' norm tells which number moves the prediction most.
    numbers = {i: span for i, (each, span) in enumerate(spans(fit.features)) if isinstance(each, Polynomial)}
    strongest = max(numbers, key=lambda i: float(np.linalg.norm(fit.weights[numbers[i]])), default=0)
    # With a fixed salt, and no date in it, the same fit gives the same file.
    with matplotlib.rc_context(_STYLE | {"svg.hashsalt": "arfsynth"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        panels = 2 if numbers else 1
        figure = Figure(figsize=(5.5 * panels, 4.2), layout="constrained")
        if numbers:
            _plot_fits(figure.add_subplot(1, panels, 1), problem, fit, strongest)
        _plot_errors(figure.add_subplot(1, panels, panels), problem, fit, test)
        with replace_file(path) as file:
            figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=120, metadata={"Date": None})


def _plot_fits(axes: Any, problem: _RidgeProblem, fit: RidgeFit, at: int) -> None:
    """Draw fits against the feature of index `at`, with the others at their means and the points adjusted."""
    feature, span = spans(fit.features)[at]

    def along(x: Floats) -> Floats:
        basis = np.tile(problem.factor.means[:-1], (len(x), 1))
        feature.fill(x, basis[:, span])
        return basis

    shown = np.random.default_rng(0).permutation(len(problem.y))[:_MOST_POINTS]
    points = problem.design.take(shown)
    fitted = np.concatenate([basis @ fit.weights for _, basis in points.blocks()])
    adjusted = problem.y[shown] - fitted + along(points.columns[at]) @ fit.weights
    axes.scatter(points.columns[at], adjusted, s=18 if len(shown) < 100 else 5, color="0.3", linewidths=0)
    axes.set_ylim(axes.get_ylim() + np.ptp(adjusted) * np.array([-0.15, 0.35]))  # With room for the legend.
    x = np.linspace(problem.design.columns[at].min(), problem.design.columns[at].max(), 500)
    label = f"λ = {fit.summary.lambda_:.3g}, this fit"
    axes.plot(x, along(x) @ fit.weights, "tab:blue", linewidth=2.5, label=label)
    # The grid's least λ, and those whose training error is 25 % and 75 % of the way to its greatest's.
    grid = problem.curve[0]
    errors = np.maximum.accumulate(problem.factor.errors(problem.weights(grid)))
    lambdas = grid[np.searchsorted(errors, errors[0] + np.ptp(errors) * np.array([0, 0.25, 0.75]))]
    colours = ("red", "purple", "green")
    for lambda_, weights, colour in zip(lambdas, problem.weights(lambdas).T, colours, strict=True):
        axes.plot(x, along(x) @ weights, f"tab:{colour}", linewidth=1.1, label=f"λ = {lambda_:.3g}")
    others = ", other features at their means" if len(fit.features) > 1 else ""
    unit = f" ({_UNITS[feature.type]})" if feature.type in _UNITS else ""
    axes.set_title(f"Fits of degree {fit.summary.degree}{others}")
    axes.set(xlabel=_label(feature.name) + unit, ylabel=_label(fit.summary.target))
    axes.legend(loc="upper center", ncols=2)


def _plot_errors(axes: Any, problem: _RidgeProblem, fit: RidgeFit, test: QRFactor | None) -> None:
    lambdas, errors = problem.curve
    weights = problem.weights(lambdas)
    axes.plot(lambdas, problem.factor.errors(weights), color="0.5", label="training")
    axes.plot(lambdas, errors, color="tab:orange", label=fit.summary.cross_validation)
    if test:
        axes.plot(lambdas, test.errors(weights), color="black", label="test")
    if fit.summary.lambda_ > 0:
        axes.axvline(fit.summary.lambda_, color="tab:blue", linestyle=":", label="this fit")
    axes.set(title="Error against λ", xlabel="λ", ylabel="mean squared error", xscale="log")
    axes.set_yscale("log" if errors.min() > 0 else "linear")
    axes.legend()


def _label(name: str) -> str:
    """Make a name literal text: no mathematics, and no control characters, which SVG cannot hold."""
    return "".join(c if c.isprintable() else " " for c in name).replace("$", r"\$")
