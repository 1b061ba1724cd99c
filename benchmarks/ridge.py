"""Time the choice of λ by leave-one-out against scikit-learn's RidgeCV, on the same rows and grid.

    python benchmarks/ridge.py [--rows N] [--features N] [--grid-size N] [--repeats N]

arfsynth's time includes standardising the table; RidgeCV is handed an array that is standardised already.
"""

import argparse
import sys
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import scale

from arfsynth.regression.ridge import fit_ridge

T = TypeVar("T")

LEAST, MOST = 1e-2, 1e6


def best_time(job: Callable[[], T], repeats: int) -> tuple[float, T]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = job()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"--rows": 1_000_000, "--features": 20, "--grid-size": 25, "--repeats": 3}.items():
        parser.add_argument(flag, type=int, default=default)
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    x = rng.normal(size=(options.rows, options.features))
    y = x @ rng.normal(scale=0.02, size=options.features) + rng.normal(size=options.rows)
    table = pa.table({f"x{at}": column for at, column in enumerate(x.T)} | {"y": y})
    standardised, lambdas = scale(x), np.geomspace(LEAST, MOST, options.grid_size)

    grid = {"lambda_min": LEAST, "lambda_max": MOST, "grid_size": options.grid_size}
    ours, fit = best_time(lambda: fit_ridge(table, "y", **grid), options.repeats)
    theirs, reference = best_time(lambda: RidgeCV(lambdas).fit(standardised, y), options.repeats)
    print(f"{options.rows:,} rows, {options.features} features, {options.grid_size} values of λ")
    print(f"arfsynth  {ours:6.2f} s  λ = {fit.summary.lambda_:.6g}")
    print(f"RidgeCV   {theirs:6.2f} s  λ = {reference.alpha_:.6g}")
    if ours > theirs or not np.isclose(fit.summary.lambda_, reference.alpha_):
        sys.exit("arfsynth was slower, or chose another λ.")


if __name__ == "__main__":
    main()
