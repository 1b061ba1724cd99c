"""Time the commands, and one adversarial round, beside baselines on the same table.

    python benchmarks/speed.py TABLE [--repeats N]

The baselines are one scikit-learn forest of 30 trees that tells the rows from shuffled ones, which is the
least that a round of ARF on scikit-learn costs; and resampling a million rows and writing them.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import pyarrow.parquet as pq
from measure import arfsynth, print_table, run

from arfsynth import read_table
from arfsynth.api.fitting import fit
from arfsynth.core.executors import Progress
from arfsynth.core.settings import Settings

T = TypeVar("T")

FOREST = """
import pathlib, sys, time, numpy as np, pandas as pd
from sklearn.ensemble import RandomForestClassifier
codes = pd.read_parquet(sys.argv[1]).apply(lambda column: pd.factorize(column, sort=True)[0])
real = codes.to_numpy("float32")
both = np.concatenate([real, np.random.default_rng(0).permuted(real, axis=0)])
forest = RandomForestClassifier(30, min_samples_leaf=5, oob_score=True, n_jobs=-1)
start = time.perf_counter()
forest.fit(both, np.arange(len(both)) < len(real))
pathlib.Path("forest.txt").write_text(str(time.perf_counter() - start))
"""
RESAMPLE = """
import sys, pandas as pd
pd.read_parquet(sys.argv[1]).sample(10**6, replace=True, ignore_index=True).to_parquet("copy.parquet")
"""


class RoundTimer(Progress):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def track(self, steps: Iterable[T], what: str, total: int | None = None) -> Iterator[T]:
        start = time.perf_counter()
        yield from steps
        if what.startswith("ARF round"):
            self.seconds.append(time.perf_counter() - start)


def time_round() -> float:
    timer, settings = RoundTimer(), Settings(leaves="kernel", trees=30, min_leaf=5, percentiles=False)
    fit("table.parquet", settings, timer)
    return statistics.median(timer.seconds)


def time_all() -> dict[str, tuple[float, float]]:
    """Our seconds and the baseline's, for each job."""
    forest = run(sys.executable, "-c", FOREST, "table.parquet").seconds
    return {
        "fit / forest": (arfsynth("fit", "table.parquet", "-o", "model.pkl").seconds, forest),
        "density / forest": (
            arfsynth("density", "model.pkl", "table.parquet", "-o", "d.parquet").seconds,
            forest,
        ),
        "generate a million / resample": (
            arfsynth("generate", "model.pkl", "-n", 10**6, "-o", "rows.parquet").seconds,
            run(sys.executable, "-c", RESAMPLE, "table.parquet").seconds,
        ),
        "one round / forest, in process": (time_round(), float(Path("forest.txt").read_text())),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    table = read_table(options.table)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        pq.write_table(table, "table.parquet")
        os.environ["NUMBA_CACHE_DIR"] = folder
        first, second = (arfsynth("synthesize", "table.parquet", "-o", "rows.csv").seconds for _ in range(2))
        runs = [time_all() for _ in range(options.repeats)]
        rows = []
        for job in runs[0]:
            ours, theirs = zip(*(timings[job] for timings in runs), strict=True)
            ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
            rows.append([job, *(f"{statistics.median(values):.2f}" for values in (ours, theirs, ratios))])
        print_table(["job / baseline", "seconds", "baseline's", "ratio"], rows)
        print(f"\nModel: {Path('model.pkl').stat().st_size / 1e6:.1f} MB. Compiling: {first - second:.0f} s.")
        print(f"--help: {min(arfsynth('--help').seconds for _ in range(5)):.2f} s.")


if __name__ == "__main__":
    main()
