"""Fidelity, utility and privacy of each kind of leaf, of the peers, and along the `min_rows` dial.

    python benchmarks/quality.py TABLES [--peers FOLDER] [--dial]

TABLES holds NAME.train.csv.gz and NAME.test.csv.gz. FOLDER is what benchmarks/peers/run.py wrote.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import arfsynth, print_table, splits

from arfsynth import evaluate, read_table

TARGETS = ("income", "class", "Revenue", "price", "interest_rate", "death")
METRICS = {"detect": 3, "membership": 3, "shape": 2, "utility": 3, "utility_real": 3}
DIAL = (8, 20, 50, 100, 300)


def synthesize(train: Path, output: Path, *flags: object) -> float:
    """Seconds for `fit` and `generate` together."""
    model = output.with_suffix(".pkl")
    fitting = arfsynth("fit", train, "-o", model, "--seed", 1, *flags)
    return fitting.seconds + arfsynth("generate", model, "-o", output, "--seed", 2).seconds


def judge(train: Path, test: Path, synthetic: Path) -> list[str]:
    target = next((name for name in read_table(test).column_names if name in TARGETS), None)
    metrics = evaluate(train, synthetic, test, target=target).metrics
    return [
        f"{metrics[name].value:.{digits}f}" if name in metrics else "" for name, digits in METRICS.items()
    ]


def compare(tables: Path, peers: Path | None, output: Path) -> Iterator[list[str]]:
    for name, (train, test) in splits(tables).items():
        for leaves in ("linked", "kernel", "gaussian"):
            seconds = synthesize(train, output, "--leaves", leaves)
            yield [name, leaves, *judge(train, test, output), f"{seconds:.1f}"]
        for rows in sorted(peers.glob(f"*/{name}.csv")) if peers else ():
            seconds = json.loads(rows.with_suffix(".json").read_text())["wall_seconds"]
            yield [name, rows.parent.name, *judge(train, test, rows), f"{seconds:.0f}"]


def turn_dial(tables: Path, output: Path) -> Iterator[list[str]]:
    for name, (train, test) in splits(tables).items():
        cells = []
        for min_rows in DIAL:
            synthesize(train, output, "--min-rows", min_rows)
            cells.append(" / ".join(judge(train, test, output)[:2]))
        yield [name, *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--dial", action="store_true", help="print detect / membership against min_rows")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "rows.csv")
        if options.dial:
            print_table(["min_rows", *DIAL], turn_dial(options.tables, output))
        else:
            print_table(
                ["table", "method", *METRICS, "seconds"], compare(options.tables, options.peers, output)
            )


if __name__ == "__main__":
    main()
