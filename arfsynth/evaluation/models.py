"""Boosted trees: a detector of synthetic rows, and a predictor that is trained on them."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from arfsynth.core.arrays import Bools, Floats, Longs
from arfsynth.evaluation.encoding import MISSING, Points
from arfsynth.evaluation.estimates import Estimate, auc, r_squared
from arfsynth.evaluation.samples import SampledTable

MOST_FEATURES = 200
_MOST_DETECTOR_ROWS = 20_000
_FOLDS = 3
_PERMUTED_ROWS = 1000
_MOST_CLASSES = 10


def detect(
    real: SampledTable, synthetic: SampledTable, rng: np.random.Generator, jobs: int
) -> tuple[Estimate, dict[str, float]]:
    """The detector's cross-validated AUC and, if that beats chance, the columns' importances."""
    size = min(len(real.points), len(synthetic.points), _MOST_DETECTOR_ROWS)
    features = _features(np.arange(real.points.shape[1]), rng)
    rows = np.vstack([real.pooled[:size, features], synthetic.pooled[:size, features]])
    is_synthetic, folds = np.repeat([False, True], size), np.tile(np.arange(size) % _FOLDS, 2)
    if real.people is not None:  # Folds keep people whole, or the trees would learn to recognise them.
        folds = np.tile(np.arange(size) * _FOLDS // size, 2)
    scores = np.empty(len(rows))

    def fit(fold: int) -> Any:
        test = folds == fold
        options = _boosting(int((~test).sum()), real.encoding.categorical[features], trees=200)
        with threadpool_limits(1, "openmp"):  # The limit holds for one thread only.
            model = HistGradientBoostingClassifier(**options).fit(rows[~test], is_synthetic[~test])
            scores[test] = model.decision_function(rows[test])
        return model

    with ThreadPoolExecutor(jobs) as threads:
        detectors = list(threads.map(fit, range(_FOLDS)))
    found = auc(scores[is_synthetic], scores[~is_synthetic])
    if found.low - 0.5 <= found.value - found.low:  # Twice the margin, since the folds are not independent.
        return found, {}
    losses = _permutation_importance(detectors[0], rows[folds == 0], rng)
    worst_first = [j for j in np.argsort(-losses) if losses[j] >= 0.005]
    return found, {real.encoding.names[features[j]]: float(losses[j]) for j in worst_first}


def _permutation_importance(model: Any, rows: Points, rng: np.random.Generator) -> Floats:
    """The AUC lost by permuting each column. The first half of the rows is real, the second synthetic."""
    rows = np.vstack([half[:_PERMUTED_ROWS] for half in np.split(rows, 2)])

    def score(rows: Points) -> float:
        real, synthetic = np.split(model.decision_function(rows), 2)
        return auc(synthetic, real).value

    def permuted(column: int) -> Points:
        copy = rows.copy()
        copy[:, column] = rng.permutation(rows[:, column])
        return copy

    intact = score(rows)
    return np.array([intact - score(permuted(column)) for column in range(rows.shape[1])])


def utility(
    target: str,
    real: SampledTable,
    synthetic: SampledTable,
    holdout: SampledTable | None,
    rng: np.random.Generator,
) -> tuple[str, dict[str, Estimate]]:
    """The name of the score, and the scores of models trained on synthetic and on real rows.

    There are no scores if the target does not vary among the test rows.
    """
    column = real.encoding.names.index(target)
    features = _features(np.delete(np.arange(real.points.shape[1]), column), rng)
    tables = [real, synthetic, holdout or real]
    is_class, outcomes = _outcomes(tables, column)
    # With no holdout, the last third of the real rows is the test set.
    cut = 2 * len(real.points) // 3
    spans = [slice(None)] * 3 if holdout else [slice(cut), slice(None), slice(cut, None)]

    def examples(table: SampledTable, outcome: Floats, span: slice) -> tuple[Points, Floats]:
        known = np.isfinite(outcome[span])
        return table.pooled[span][known][:, features], outcome[span][known]

    from_real, from_synthetic, (test, truth) = map(examples, tables, outcomes, spans)
    if not len(features) or len(np.unique(truth)) < 2:
        return "", {}
    score = _classify if is_class else _regress
    categorical = real.encoding.categorical[features]
    return "AUC" if is_class else "R²", {
        name: score(rows, outcome, test, truth, _boosting(len(rows), categorical, trees=100))
        for name, (rows, outcome) in {"utility": from_synthetic, "utility_real": from_real}.items()
    }


def _outcomes(tables: list[SampledTable], column: int) -> tuple[bool, list[Floats]]:
    """Whether the target is a class, and its values in each table, NaN where missing."""
    real = tables[0]
    if real.encoding.categorical[column]:
        codes = [table.points[:, column].astype(float) for table in tables]
        return True, [np.where(code == MISSING, np.nan, np.minimum(code, _MOST_CLASSES)) for code in codes]
    values = [table.sample[real.encoding.names[column]].to_numpy() for table in tables]
    distinct = np.unique(values[0][np.isfinite(values[0])])
    if len(distinct) == 2:
        return True, [np.where(np.isnan(value), np.nan, value > distinct.mean()) for value in values]
    return False, values


def _classify(
    rows: Points, classes: Floats, test: Points, truth: Floats, options: dict[str, Any]
) -> Estimate:
    """The mean AUC of each class against the rest. A class that was never seen scores as a blind guess."""
    probabilities = {}
    if len(np.unique(classes)) > 1:
        # Without the penalty, steps on a rare class are so long that boosting diverges.
        penalty = float(len(np.unique(classes)) > 2)
        model = HistGradientBoostingClassifier(**options, l2_regularization=penalty).fit(rows, classes)
        probabilities = dict(zip(model.classes_, model.predict_proba(test).T, strict=True))
    each = []
    for label in np.unique(truth):
        score = probabilities.get(label, np.zeros(len(test)))
        found = auc(score[truth == label], score[truth != label])
        each.append((found.value, found.low, found.high))
    value, low, high = np.mean(each, axis=0).tolist()
    return Estimate(value, (low, high))


def _regress(rows: Points, values: Floats, test: Points, truth: Floats, options: dict[str, Any]) -> Estimate:
    if not len(rows):
        return Estimate(0)
    return r_squared(truth, HistGradientBoostingRegressor(**options).fit(rows, values).predict(test))


def _features(columns: Longs, rng: np.random.Generator) -> Longs:
    return np.sort(rng.permutation(columns)[:MOST_FEATURES])


def _boosting(rows: int, categorical: Bools, trees: int) -> dict[str, Any]:
    return {
        "max_iter": trees,
        "early_stopping": False,
        "min_samples_leaf": int(np.clip(rows // 10, 2, 20)),  # A small table must still allow splits.
        "categorical_features": categorical,
        "random_state": 0,
    }
