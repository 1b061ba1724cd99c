"""Random tables of every type, through CSV in random dialects."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from arfsynth.io import open_writer
from arfsynth.io.layout import Dialect

pytestmark = pytest.mark.filterwarnings("error::arfsynth.DataWarning")

ROWS = 40
WORDS = ["a,b", "x;y", 'say "no"', "two\nlines", "tab\there", "it's", "NA", "한글", "a|b", "plain"]


def random_column(rng):
    unit = str(rng.choice(["s", "ms", "us", "ns"]))
    ticks = rng.integers(-(2**31), 2**31, ROWS) * {"s": 1, "ms": 997, "us": 999_983, "ns": 999_999_937}[unit]
    columns = [
        (rng.integers(-(2**63), 2**63, ROWS), pa.int64()),
        (rng.normal(size=ROWS) * 10.0 ** rng.integers(-300, 300, ROWS), pa.float64()),
        (rng.normal(0, 500, ROWS).round(2), pa.float64()),
        (rng.random(ROWS) < 0.5, pa.bool_()),
        (rng.choice(WORDS, ROWS).tolist(), pa.string()),
        (rng.integers(-200_000, 200_000, ROWS).astype(np.int32), pa.date32()),
        (rng.integers(0, 86_400, ROWS).astype(np.int32), pa.time32("s")),
        (ticks, pa.timestamp(unit, rng.choice([None, "UTC", "+05:30"]))),
        (ticks, pa.duration(unit)),
    ]
    values, type = columns[rng.integers(len(columns))]
    return pa.array(values, type, mask=rng.random(ROWS) < 0.2)


@pytest.mark.parametrize("seed", range(25))
def test_what_is_written_is_read(read, layout_of, tmp_path, seed):
    rng = np.random.default_rng(seed)
    table = pa.table({"row": np.arange(ROWS)} | {f"c {n}": random_column(rng) for n in range(seed % 5 + 1)})
    separator, decimal, line_end = (str(rng.choice(list(marks))) for marks in (",;\t|", ".,", "\n\r"))
    layout = replace(layout_of(table), dialect=Dialect(separator, decimal, line_end))
    with open_writer(tmp_path / "t.csv", table.schema, layout) as out:
        out.write(table[:25])
        out.write(table[25:])
    assert read(tmp_path / "t.csv") == table
