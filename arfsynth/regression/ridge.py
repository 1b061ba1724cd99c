"""Ridge and lasso regression that is right to the last digits.

    fitting → observations → penalty → l2 | l1 → selection → fit → fit_file, plot

Rows are only ever multiplied in the well-conditioned basis of `arfsynth.regression`, and are reduced to one
small triangle. The ill-conditioned powers appear only in `penalty`, in long decimals.

The normal equations of raw powers can lose every digit. So the basis is of polynomials that are orthonormal
on the data, the rows are reduced by QR, and one Jacobi singular value decomposition, which keeps tiny
singular values accurate, serves every λ. The penalty's maps are worked out in 400-digit decimals.

Choose λ by the error on rows that the fit did not see.

A picture of what λ does: fits from wiggly to underfitted, and error against λ.

Fit a regression to a table, from reading to reporting.
"""

import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from threadpoolctl import threadpool_limits

from arfsynth.core.arrays import Floats
from arfsynth.core.errors import DataError, DataWarning, UsageError
from arfsynth.core.hints import build
from arfsynth.core.settings import ReadSettings, RidgeSettings
from arfsynth.io import TableLike, check_output, open_table, replace_file
from arfsynth.regression.design import (
    Design,
    OneHot,
    Polynomial,
    QRFactor,
    against_references,
    count_terms,
    reference_terms,
    spans,
    term_names,
)
from arfsynth.regression.fit import RidgeFit, RidgeSummary, load_ridge, save_ridge
from arfsynth.regression.inference import critical_value, least_squares_errors
from arfsynth.regression.observations import Observations, learn_observations, read_observations
from arfsynth.regression.solvers import Lasso, Ridge, rotated_coordinates, term_coordinates

__all__ = ["RidgeFit", "fit_ridge", "load_ridge", "save_ridge"]


Method = Literal["leave-one-out", "k-fold", "validation"]

_LASSO_FOLDS = 5


@dataclass(frozen=True)
class Curve:
    """Held-out mean squared error against λ."""

    lambdas: Floats
    errors: Floats

    def best(self) -> tuple[float, float]:
        """The λ of least error, and that error. A tie goes to the simpler fit."""
        at = np.flatnonzero(self.errors == self.errors.min())[-1]
        lambda_ = float(self.lambdas[at])
        if at in (0, len(self.lambdas) - 1):
            meaning = (
                "the features may say nothing about the target. --lambda-max extends the grid."
                if at
                else "the rows may need no penalty. Try --lambda 0, or extend the grid with --lambda-min."
            )
            message = f"the best λ, {lambda_:.3g}, is at the edge of the grid: {meaning}"
            warnings.warn(message, DataWarning, stacklevel=2)
        return lambda_, float(self.errors[at])


class RidgeProblem:
    """The training rows, decomposed once, so that any λ can be tried on them."""

    def __init__(
        self, design: Design, y: Floats, settings: RidgeSettings, validation: QRFactor | None
    ) -> None:
        self.design, self.y, self._settings, self.validation = design, y, settings, validation
        # Without a penalty the lasso is least squares, which `Ridge` solves exactly.
        lasso = settings.penalty == "l1" and settings.given_lambda != 0
        self._solver_type: Callable[..., Ridge | Lasso] = Lasso if lasso else Ridge
        self._fold_count = settings.folds or (min(_LASSO_FOLDS, len(y)) if lasso else 0)
        if self._fold_count > len(y):
            raise DataError(f"{len(y)} complete rows cannot make {self._fold_count} folds. Lower --folds.")
        self.coordinates = (term_coordinates if lasso else rotated_coordinates)(design, settings.textbook)
        self.factor = QRFactor.of(design, y)
        self.solver = self._solver_type(self.factor, self.coordinates)

    @property
    def method(self) -> Method:
        return "validation" if self.validation else "k-fold" if self._fold_count else "leave-one-out"

    @cached_property
    def curve(self) -> Curve:
        least, most = self.solver.lambda_range()
        least, most = self._settings.lambda_min or least, self._settings.lambda_max or most
        if least >= most:
            raise UsageError(f"no λ lies from {least:.3g} to {most:.3g}. Give --lambda-min and --lambda-max.")
        lambdas = np.geomspace(least, most, self._settings.grid_size)
        return Curve(lambdas, self.held_out_errors(lambdas))

    def weights(self, lambdas: Floats) -> Floats:
        """The basis weights at each λ, as columns."""
        return self.coordinates.to_basis @ self.solver.path(lambdas)

    def held_out_errors(self, lambdas: Floats) -> Floats:
        if self.validation:
            return self.validation.mean_squared_errors(self.weights(lambdas))
        if self._fold_count:
            return self._k_fold_errors(lambdas)
        assert isinstance(self.solver, Ridge)
        return self.solver.leave_one_out(self.design, self.y, lambdas)

    def _k_fold_errors(self, lambdas: Floats) -> Floats:
        folds = [
            QRFactor.of(self.design.take(rows), self.y[rows])
            for rows in assign_folds(len(self.y), self._fold_count, self._settings.seed)
        ]
        totals = np.zeros(len(lambdas))
        for held_out in folds:
            others = QRFactor.merge([fold for fold in folds if fold is not held_out])
            weights = self.coordinates.to_basis @ self._solver_type(others, self.coordinates).path(lambdas)
            totals += held_out.rows * held_out.mean_squared_errors(weights)
        return totals / len(self.y)


def assign_folds(rows: int, folds: int, seed: int) -> list[np.typing.NDArray[np.intp]]:
    """The rows of each fold, chosen at random, because files are often sorted."""
    fold_of_row = np.random.default_rng(seed).permutation(rows) % folds
    return [np.flatnonzero(fold_of_row == fold) for fold in range(folds)]


if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 2000
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.hashsalt": "arfsynth",  # With no date in it either, the same fit gives the same file.
}
_UNITS = {"date": "days since 1970", "timestamp": "days since 1970", "time": "seconds", "duration": "seconds"}


def check_plot(path: str | os.PathLike[str], inputs: Iterable[object]) -> None:
    if Path(path).suffix.lower() not in (".png", ".svg"):
        raise UsageError(f"{path}: the name of a plot must end in .png or .svg.")
    check_output(path, inputs)


def draw(problem: RidgeProblem, fit: RidgeFit, test: QRFactor | None, path: str | os.PathLike[str]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    numbers = [at for at, feature in enumerate(fit.features) if isinstance(feature, Polynomial)]
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        panels = 2 if numbers else 1
        figure = Figure(figsize=(5.5 * panels, 4.2), layout="constrained")
        if numbers:
            _draw_fits(figure.add_subplot(1, panels, 1), problem, fit, _strongest(problem, fit, numbers))
        _draw_errors(figure.add_subplot(1, panels, panels), problem, fit, test)
        with replace_file(path) as file:
            figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=120, metadata={"Date": None})


def _strongest(problem: RidgeProblem, fit: RidgeFit, numbers: list[int]) -> int:
    """The feature whose part of the prediction varies most. Its basis is orthonormal."""
    places = spans(problem.design.features)
    return max(numbers, key=lambda at: float(np.linalg.norm(fit.weights[places[at]])))


def _draw_fits(axes: "Axes", problem: RidgeProblem, fit: RidgeFit, at: int) -> None:
    """Fits against one feature, with the others at their means; the points are adjusted to match."""
    feature, span = fit.features[at], spans(fit.features)[at]
    means = problem.factor.means[:-1]

    def along(x: Floats) -> Floats:
        basis = np.tile(means, (len(x), 1))
        feature.fill(x, basis[:, span])
        return basis

    shown = np.random.default_rng(0).permutation(len(problem.y))[:_MOST_POINTS]
    points = problem.design.take(shown)
    fitted = np.concatenate([basis @ fit.weights for _, basis in points.blocks()])
    adjusted = problem.y[shown] - fitted + along(points.columns[at]) @ fit.weights
    axes.scatter(points.columns[at], adjusted, s=18 if len(shown) < 100 else 5, color="0.3", linewidths=0)
    axes.set_ylim(axes.get_ylim() + np.ptp(adjusted) * np.array([-0.15, 0.35]))  # With room for the legend.

    x = np.linspace(problem.design.columns[at].min(), problem.design.columns[at].max(), 500)
    lambdas, grid = _contrasting_lambdas(problem), along(x)
    curves = zip(lambdas, problem.weights(lambdas).T, ("tab:red", "tab:purple", "tab:green"), strict=True)
    label = f"λ = {fit.summary.lambda_:.3g}, this fit"
    axes.plot(x, grid @ fit.weights, "tab:blue", linewidth=2.5, label=label)
    for lambda_, weights, colour in curves:
        axes.plot(x, grid @ weights, colour, linewidth=1.1, label=f"λ = {lambda_:.3g}")

    unit = f" ({_UNITS[feature.type]})" if feature.type in _UNITS else ""
    others = ", other features at their means" if len(fit.features) > 1 else ""
    axes.set(title=f"Fits of degree {fit.summary.degree}{others}", xlabel=_label(feature.name) + unit)
    axes.set_ylabel(_label(fit.summary.target))
    axes.legend(loc="upper center", ncols=2)


def _contrasting_lambdas(problem: RidgeProblem) -> Floats:
    """The grid's least λ, and those whose training error is 25 % and 75 % of the way to its greatest's."""
    lambdas = problem.curve.lambdas
    errors = np.maximum.accumulate(problem.factor.mean_squared_errors(problem.weights(lambdas)))
    levels = errors[0] + (errors[-1] - errors[0]) * np.array([0, 0.25, 0.75])
    return np.asarray(lambdas[np.searchsorted(errors, levels)])


def _draw_errors(axes: "Axes", problem: RidgeProblem, fit: RidgeFit, test: QRFactor | None) -> None:
    curve = problem.curve
    weights = problem.weights(curve.lambdas)
    axes.plot(curve.lambdas, problem.factor.mean_squared_errors(weights), color="0.5", label="training")
    axes.plot(curve.lambdas, curve.errors, color="tab:orange", label=problem.method)
    if test:
        axes.plot(curve.lambdas, test.mean_squared_errors(weights), color="black", label="test")
    if fit.summary.lambda_ > 0:
        axes.axvline(fit.summary.lambda_, color="tab:blue", linestyle=":", label="this fit")
    axes.set(title="Error against λ", xlabel="λ", ylabel="mean squared error", xscale="log")
    if curve.errors.min() > 0:
        axes.set_yscale("log")
    axes.legend()


def _label(name: str) -> str:
    """The name as literal text: no mathematics, and no control characters, which SVG cannot hold."""
    return "".join(c if c.isprintable() else " " for c in name).replace("$", r"\$")


def fit_ridge(
    table: TableLike,
    target: str,
    *,
    validation: TableLike | None = None,
    test: TableLike | None = None,
    plot: str | os.PathLike[str] | None = None,
    read: ReadSettings | None = None,
    **settings: Any,
) -> RidgeFit:
    """Regress the column `target` on others. `settings` are the fields of `RidgeSettings`.

    λ is chosen on `validation` if there is one; `test` is only scored. `plot` is a PNG or SVG to write.
    """
    chosen = build(RidgeSettings, settings)
    if validation is not None and chosen.folds:
        raise UsageError("give either --folds or --validation.")
    if plot is not None:
        check_plot(plot, inputs=[table, validation, test])
    with open_table(table, read) as source:
        training = learn_observations(source, target, chosen, read or ReadSettings())

    def factor_of(other: TableLike | None) -> QRFactor | None:
        if other is None:
            return None
        rows = read_observations(other, read, target, training.design.features, source.layout)
        return QRFactor.of(rows.design, rows.y)

    # Blocks this small gain nothing from BLAS threads, and on a busy machine they lose tenfold.
    with threadpool_limits(1):
        test_factor = factor_of(test)
        problem = RidgeProblem(training.design, training.y, chosen, factor_of(validation))
        fit = _solve(problem, chosen, test_factor, target, training)
        if plot is not None:
            draw(problem, fit, test_factor, plot)
    return fit


def _solve(
    problem: RidgeProblem, settings: RidgeSettings, test: QRFactor | None, target: str, training: Observations
) -> RidgeFit:
    lambda_ = settings.given_lambda
    if lambda_ is None:
        lambda_, held_out_error = problem.curve.best()
    else:
        held_out_error = float(problem.held_out_errors(np.array([lambda_]))[0])

    solver, features, rows = problem.solver, problem.design.features, len(problem.y)
    solution = solver.solve(lambda_)
    weights = problem.coordinates.to_basis @ solution
    coefficients = problem.coordinates.to_coefficients @ solution + 0.0  # Adding 0 turns −0 into 0.
    training_error = problem.factor.mean_squared_error(weights)
    root, dropped = None, []
    if isinstance(solver, Ridge):
        freedom = solver.degrees_of_freedom(lambda_)
        if settings.penalty == "l2":
            root = np.ascontiguousarray(solver.covariance_root(lambda_))  # As a loaded fit will hold it.
        if lambda_ == 0:
            _warn_if_not_unique(problem, solver.rank)
    else:
        freedom = float(np.count_nonzero(solution))
        by_feature = zip(features, spans(features), strict=True)
        dropped = [feature.name for feature, span in by_feature if not solution[span].any()]

    estimated_noise = training_error * rows / (rows - freedom) if rows - freedom > 1e-9 else None
    test_error = test.mean_squared_error(weights) if test else None
    summary = RidgeSummary(
        target=target,
        penalty=settings.penalty,
        textbook=settings.textbook,
        degree=settings.degree,
        rows=rows,
        rows_skipped=training.skipped,
        lambda_=lambda_,
        lambda_chosen=settings.given_lambda is None,
        cross_validation=problem.method,
        degrees_of_freedom=freedom,
        noise_variance=settings.noise_variance or estimated_noise,
        training_error=training_error,
        cross_validated_error=held_out_error,
        test_error=test_error,
        coefficients=dict(zip(term_names(features), coefficients.tolist(), strict=True)),
        dropped=tuple(dropped),
        training_r_squared=problem.factor.r_squared(training_error),
        cross_validated_r_squared=(problem.validation or problem.factor).r_squared(held_out_error),
        test_r_squared=test.r_squared(test_error) if test and test_error is not None else None,
        identifiers=training.identifiers,
    )
    if lambda_ == 0:
        summary = _as_least_squares(summary, problem, known_noise=settings.noise_variance is not None)
    return RidgeFit(summary, features, weights, root)


def _as_least_squares(summary: RidgeSummary, problem: RidgeProblem, known_noise: bool) -> RidgeSummary:
    """An unpenalised fit as it is usually reported: against reference levels, and with standard errors."""
    features, names = problem.design.features, list(summary.coefficients)
    values = against_references(features, np.array(list(summary.coefficients.values())))
    errors = least_squares_errors(features, problem.factor, summary.noise_variance or 0)
    margins = errors * critical_value(np.inf if known_noise else summary.rows - summary.degrees_of_freedom)
    known = np.setdiff1d(np.flatnonzero(np.isfinite(margins)), reference_terms(features))
    return replace(
        summary,
        coefficients=dict(zip(names, values.tolist(), strict=True)),
        reference_levels={f.name: f.levels[0] for f in features if isinstance(f, OneHot)},
        standard_errors={names[j]: float(errors[j]) for j in known},
        intervals={names[j]: (float(values[j] - margins[j]), float(values[j] + margins[j])) for j in known},
    )


def _warn_if_not_unique(problem: RidgeProblem, rank: int) -> None:
    features = problem.design.features
    # A category's indicators always add up to the constant, which is expected.
    if rank < count_terms(features) - sum(isinstance(feature, OneHot) for feature in features):
        cause = "the terms are collinear, so many fits are equally good at λ = 0."
        warnings.warn(f"{cause} This is the one of least norm.", DataWarning, stacklevel=2)
