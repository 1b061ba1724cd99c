"""Time recognising, and making a million fresh values of, each column of the customer table."""

import time
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from arfsynth.columns.identifiers import recognise
from arfsynth.io import read_table

FRESH_ROWS = 1_000_000


def main() -> None:
    table = read_table(Path(__file__).parents[1] / "sample_data" / "customers.csv")
    print(f"{'column':18}{'kind':12}{'recognise, ms':>14}{'fresh, s':>10}  (CPU time)")
    for name in table.column_names:
        values = table[name].combine_chunks()
        rows, distinct = pc.count(values).as_py(), pc.count_distinct(values).as_py()
        start = time.process_time()
        identifier = recognise(name, values, rows=rows, distinct=distinct)
        recognised = time.process_time()
        line = f"{name:18}{identifier.kind if identifier else '':12}{1000 * (recognised - start):14.1f}"
        if identifier:
            identifier.fresh(np.arange(FRESH_ROWS), values.type, key=0, locale="en_US")
            line += f"{time.process_time() - recognised:10.2f}"
        print(line)


if __name__ == "__main__":
    main()
