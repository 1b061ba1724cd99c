"""Time rows under rare conditions against unconditional ones, in one process and on one thread.

    python benchmarks/conditions.py TABLE [--leaves KIND ...] [--rows N] [--where CONDITION ...] [--drift N]

Without --where it makes conditions on one to four columns, each holding for about one row in 10,000.
"distinct" is the share of different rows, beside that among unconditional ones.
With --drift it also draws N unconditional rows, and gives the greatest Kolmogorov-Smirnov distance in any
column from those that satisfy the condition, beside what chance gives.
"""

import argparse
import time
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from scipy.stats import ks_2samp

from arfsynth import Synthesizer
from arfsynth.constraints.expressions import holds, parse_condition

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


def by_rejection(synthesizer: Synthesizer, rows: int, conditions: Sequence[str]) -> dict[str, pa.Table]:
    kept: dict[str, list[pa.Table]] = {condition: [] for condition in conditions}
    for batch in synthesizer.sample_batches(rows, seed=2):
        for condition, parts in kept.items():
            parts.append(batch.filter(holds(parse_condition(condition, batch.schema), batch)))
    return {condition: pa.concat_tables(parts) for condition, parts in kept.items()}


def drift(ours: pa.Table, exact: pa.Table) -> tuple[float, float]:
    """The worst column's distance, and the same with the rows dealt between the two tables at random."""
    ranks = pa.concat_tables([ours, exact]).to_pandas().rank(method="dense").fillna(0).to_numpy()
    both = ranks, np.random.default_rng(0).permutation(ranks)
    found, chance = (ks_2samp(*np.split(rows, [len(ours)]), method="asymp").statistic.max() for rows in both)
    return found, chance


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table")
    parser.add_argument("--leaves", nargs="+", default=["linked", "gaussian", "kernel"])
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--where", nargs="+")
    parser.add_argument("--drift", type=int, metavar="N")
    asked = parser.parse_args()
    for leaves in asked.leaves:
        synthesizer = Synthesizer(leaves=leaves, percentiles=False, seed=0, jobs=1).fit(asked.table)
        reference = sample(synthesizer, REFERENCE_ROWS)
        plain = best_time(synthesizer, asked.rows, (), 5)
        print(
            f"{leaves}: unconditional {plain * 1000:.0f} ms, distinct {distinct(reference[: asked.rows]):.3f}"
        )
        conditions = asked.where or list(rare_conditions(reference))
        exact = by_rejection(synthesizer, asked.drift, conditions) if asked.drift else {}
        for condition in conditions:
            rows = sample(synthesizer, asked.rows, [condition])
            ratio = best_time(synthesizer, asked.rows, [condition], 1) / plain
            share = share_of(condition, reference)
            print(f"  {ratio:5.1f} times, distinct {distinct(rows):.3f}, holds for {share:.1e}: {condition}")
            if exact:
                found, chance = drift(rows, exact[condition])
                print(
                    f"        drift {found:.3f}, by chance {chance:.3f}, from {len(exact[condition]):,} rows"
                )


if __name__ == "__main__":
    main()
