"""Time reading and writing a table: python benchmarks/files.py DATA [ROWS]

DATA is streamed once. Then ROWS of its rows (default: a million), drawn with replacement from its
first part, are written and read back in each format. Times are CPU seconds.
"""

import resource
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from arfsynth.io import keep_pandas_out, open_table, open_writer

BATCH_ROWS = 1 << 16


@contextmanager
def timed(label):
    start = time.process_time()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"{label:<16}{time.process_time() - start:6.2f} s   peak so far {peak} MiB")


def stream(path):
    with open_table(path) as source:
        for part in source.parts():
            part.read()


def main(path, rows=1_000_000):
    keep_pandas_out()
    with timed("read DATA"):
        stream(path)
    with open_table(path) as source, tempfile.TemporaryDirectory() as folder:
        first = next(source.parts()).read()
        batch = first.take(np.random.default_rng(0).integers(0, len(first), BATCH_ROWS))
        for format in ("parquet", "csv"):
            output = Path(folder) / f"rows.{format}"
            with timed(f"write {format}"), open_writer(output, source.schema, source.layout) as writer:
                for start in range(0, rows, BATCH_ROWS):
                    writer.write(batch[: rows - start])
            with timed(f"read {format}"):
                stream(output)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
