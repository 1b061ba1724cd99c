"""Time and memory against rows, columns and cores, and fidelity against rows, on generated tables.

python benchmarks/scale.py [rows|columns|cores|fidelity]...
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import arfsynth, print_table

from arfsynth import evaluate

PART_ROWS = 250_000
HEADER = ["rows", "columns", "jobs", "fit", "generate", "density", "model"]


def make_part(rows: int, columns: int, seed: int) -> pa.Table:
    """Each column is a bent sum of two earlier ones plus noise, as an amount, a count or a category."""
    parents, rng = np.random.default_rng(0), np.random.default_rng(seed)
    latent, made = [rng.normal(size=rows)], {}
    for column in range(columns):
        first, second = (latent[index] for index in parents.integers(len(latent), size=2))
        latent.append(0.7 * first + 0.6 * (np.abs(second) - 0.8) + 0.4 * rng.normal(size=rows))
        if column % 3 == 0:
            made[f"amount{column}"] = pa.array(np.round(100 * np.exp(latent[-1]), 2), mask=second > 1.5)
        elif column % 3 == 1:
            made[f"count{column}"] = pa.array(rng.poisson(3 * np.exp(latent[-1].clip(max=3))))
        else:
            made[f"kind{column}"] = pa.array(list("qwertyuiop")).take(
                (2 * latent[-1] + 5).clip(0, 9).astype(int)
            )
    return pa.table(made)


def write_table(rows: int, columns: int) -> None:
    with pq.ParquetWriter("table.parquet", make_part(1, columns, 0).schema) as writer:
        for start in range(0, rows, PART_ROWS):
            writer.write_table(make_part(min(PART_ROWS, rows - start), columns, start + 1))


def costs(rows: int, columns: int, jobs: int) -> list[object]:
    write_table(rows, columns)
    measured = [
        arfsynth("fit", "table.parquet", "-o", "model.pkl", "--jobs", jobs),
        arfsynth("generate", "model.pkl", "-o", "rows.parquet", "--jobs", jobs),
        arfsynth("density", "model.pkl", "table.parquet", "-o", "scores.parquet", "--jobs", jobs),
    ]
    cells = [f"{cost.seconds:.1f} s, {cost.mebibytes:,.0f} MiB" for cost in measured]
    return [f"{rows:,}", f"{columns:,}", jobs, *cells, f"{Path('model.pkl').stat().st_size / 1e6:.0f} MB"]


def fidelity() -> Iterator[list[object]]:
    """Models of a table's first rows, all judged against the same fresh ones."""
    whole, fresh = make_part(1_000_000, 19, 1), make_part(50_000, 19, 2)
    for rows in (100_000, 1_000_000):
        pq.write_table(whole[:rows], "table.parquet")
        arfsynth("synthesize", "table.parquet", "-o", "rows.parquet", "-n", len(fresh), "--seed", 1)
        metrics = evaluate(fresh, "rows.parquet").metrics
        yield [f"{rows:,}", *(f"{metrics[name].value:.3f}" for name in ("detect", "shape", "pairs"))]


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    sizes = {
        "rows": [(rows, 19, cores) for rows in (100_000, 1_000_000, 10_000_000)],
        "columns": [(10_000, columns, cores) for columns in (50, 500, 1_000)],
        "cores": [(1_000_000, 19, jobs) for jobs in (1, 2, 4, 8, 16, 32) if jobs < cores],
    }
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        costs(1_000, 3, cores)  # Fills the kernels' cache.
        for name in sys.argv[1:] or [*sizes, "fidelity"]:
            if name == "fidelity":
                print_table(["rows fitted", "detect", "shape", "pairs"], fidelity())
            else:
                print_table(HEADER, (costs(*size) for size in sizes[name]))


if __name__ == "__main__":
    main()
