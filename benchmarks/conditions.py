"""Time rows under rare conditions against unconditional ones, in one process and on one thread.

    python benchmarks/conditions.py TABLE [--leaves KIND ...] [--rows N] [--where CONDITION ...]

Without --where it makes conditions on one to four columns, each holding for about one row in 10,000.
"distinct" is the share of different rows, beside that among unconditional ones.
"""

import argparse
import time
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from arfsynth import Synthesizer
from arfsynth.expressions import holds, parse_condition

RARITY = 1e-4
REFERENCE_ROWS = 1_000_000


def sample(synthesizer: Synthesizer, rows: int, where: Sequence[str] = ()) -> pa.Table:
    return pa.concat_tables(synthesizer.sample_batches(rows, seed=1, where=where))


def best_time(synthesizer: Synthesizer, rows: int, where: Sequence[str], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        sample(synthesizer, rows, where)
        seconds.append(time.process_time() - start)
    return min(seconds)


def random_test(reference: pa.Table, name: str, rng: np.random.Generator) -> str:
    values = reference[name].drop_null()[:20_000].sort()
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        place = int(len(values) * 10 ** rng.uniform(-4, -0.5))
        sign, value = ("<=", values[place]) if rng.random() < 0.5 else (">=", values[-1 - place])
        return f"`{name}` {sign} {value}"
    return f'`{name}` == "{rng.choice(values.unique().to_pylist())}"'


def share_of(condition: str, reference: pa.Table) -> float:
    return float(holds(parse_condition(condition, reference.schema), reference).mean())


def rare_conditions(reference: pa.Table) -> Iterator[str]:
    rng = np.random.default_rng(0)
    for size in (1, 2, 2, 3, 3, 4):
        for _ in range(200):
            names = rng.choice(reference.column_names, size, replace=False).tolist()
            condition = " and ".join(random_test(reference, name, rng) for name in names)
            if RARITY / 2 <= share_of(condition, reference) <= RARITY * 2:
                yield condition
                break


def distinct(table: pa.Table) -> float:
    return len(table.group_by(table.column_names).aggregate([])) / len(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table")
    parser.add_argument("--leaves", nargs="+", default=["linked", "gaussian", "kernel"])
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--where", nargs="+")
    asked = parser.parse_args()
    for leaves in asked.leaves:
        synthesizer = Synthesizer(leaves=leaves, percentiles=False, seed=0, jobs=1).fit(asked.table)
        reference = sample(synthesizer, REFERENCE_ROWS)
        plain = best_time(synthesizer, asked.rows, (), 5)
        print(
            f"{leaves}: unconditional {plain * 1000:.0f} ms, distinct {distinct(reference[: asked.rows]):.3f}"
        )
        for condition in asked.where or rare_conditions(reference):
            rows = sample(synthesizer, asked.rows, [condition])
            ratio = best_time(synthesizer, asked.rows, [condition], 2) / plain
            share = share_of(condition, reference)
            print(f"  {ratio:5.1f} times, distinct {distinct(rows):.3f}, holds for {share:.1e}: {condition}")


if __name__ == "__main__":
    main()
