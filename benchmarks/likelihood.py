"""Held-out negative log-likelihood, in nats per row.

    python benchmarks/likelihood.py TABLES

TABLES holds NAME.train.csv.gz and NAME.test.csv.gz.
"""

import sys
from pathlib import Path

from measure import print_table, splits

from arfsynth import Synthesizer

LEAVES = ("linked", "kernel", "gaussian")

if __name__ == "__main__":
    rows = (
        [name, *(f"{-Synthesizer(leaves=leaves, seed=1).fit(train).score(test):.2f}" for leaves in LEAVES)]
        for name, (train, test) in splits(Path(sys.argv[1])).items()
    )
    print_table(["table", *LEAVES], rows)
