"""Hide cells of a test table, and compare best guesses with scikit-learn's IterativeImputer with forests.

    python benchmarks/impute.py TRAIN TEST [--hidden SHARE] [--trees N] [--rounds N] [--alone]

Both learn from TRAIN alone, on one thread, and their times include that. A number's error is its root mean
square in standard deviations, and a category's the share of wrong guesses; each is averaged over columns.
IterativeImputer takes one estimator for all columns, so it gets one that classifies where it should.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

from arfsynth import Synthesizer

LEVELS_FROM = 2.0**23  # Levels are numbered from here, so that `Forest` can tell them from numbers.


class Forest(BaseEstimator):
    """MissForest's estimator: a classifier for a category, and a regressor for a number."""

    def __init__(self, trees: int) -> None:
        self.trees = trees

    def fit(self, X: np.ndarray, y: np.ndarray) -> "Forest":
        kind = RandomForestClassifier if y.min() >= LEVELS_FROM else RandomForestRegressor
        share = "sqrt" if kind is RandomForestClassifier else 1 / 3
        self.forest_ = kind(self.trees, min_samples_leaf=5, max_features=share, random_state=0).fit(X, y)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.forest_.predict(X)


def with_forests(train: pd.DataFrame, holed: pd.DataFrame, trees: int, rounds: int) -> pd.DataFrame:
    levels = {name: pd.Index(train[name].dropna().unique()) for name in train.select_dtypes(exclude="number")}

    def as_numbers(table: pd.DataFrame) -> pd.DataFrame:
        codes = {name: known.get_indexer(table[name]) for name, known in levels.items()}
        return table.assign(**{n: np.where(c < 0, np.nan, c + LEVELS_FROM) for n, c in codes.items()})

    imputer = IterativeImputer(Forest(trees), max_iter=rounds, tol=0, initial_strategy="most_frequent")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        filled = imputer.fit(as_numbers(train)).transform(as_numbers(holed))
    table = pd.DataFrame(filled, columns=holed.columns)
    return table.assign(**{n: known[(table[n] - LEVELS_FROM).astype(int)] for n, known in levels.items()})


def with_arfsynth(train: pd.DataFrame, holed: pd.DataFrame) -> pd.DataFrame:
    return Synthesizer(percentiles=False, seed=0, jobs=1).fit(train).impute(holed, best=True)


def report(
    name: str, filled: pd.DataFrame, truth: pd.DataFrame, hidden: pd.DataFrame, seconds: float
) -> None:
    numbers, categories = [], []
    for column in truth:
        guess, true = filled[column][hidden[column]], truth[column][hidden[column]]
        if pd.api.types.is_numeric_dtype(true):
            numbers.append(np.sqrt(np.mean((guess - true) ** 2)) / truth[column].std())
        else:
            categories.append(np.mean(guess != true))
    errors = {"numbers": numbers, "categories": categories}
    print(
        f"{name:17}", *(f"{kind} {np.mean(of):.4f} " for kind, of in errors.items() if of), f"{seconds:.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--hidden", type=float, default=0.2)
    parser.add_argument("--trees", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="Leave IterativeImputer out.")
    asked = parser.parse_args()
    train, truth = pd.read_csv(asked.train), pd.read_csv(asked.test)
    hidden = truth.notna() & (np.random.default_rng(0).random(truth.shape) < asked.hidden)
    holed = truth.mask(hidden)
    with_arfsynth(train[:500], train[:10].mask(hidden[:10]))  # Load the kernels.
    methods = {"arfsynth": lambda: with_arfsynth(train, holed)}
    if not asked.alone:
        methods["IterativeImputer"] = lambda: with_forests(train, holed, asked.trees, asked.rounds)
    for name, method in methods.items():
        start = time.process_time()
        filled = method()
        report(name, filled, truth, hidden, time.process_time() - start)


if __name__ == "__main__":
    main()
