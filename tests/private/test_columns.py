"""What a private model learns of each type, declared or not."""

import datetime
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy.stats import ks_2samp

from arfsynth import DataWarning, Synthesizer, UsageError
from tests.pipeline import with_gaps
from tests.private.recording import learn, sample, written

ROWS = 3000
RNG = np.random.default_rng(0)
DAYS = np.datetime64("2021-03-01") + RNG.integers(0, 400, ROWS)
NUMBERS = {
    "years": pa.array(RNG.integers(1995, 2004, ROWS), pa.int16()),
    "both signs": pa.array(RNG.normal(0, 300, ROWS).round(1)),
    "latitude": pa.array(RNG.normal(40.7, 0.1, ROWS).round(5)),
    "tiny": pa.array(RNG.lognormal(-30, 1, ROWS)),
    "float32": pa.array(RNG.gamma(2, 3, ROWS), pa.float32()),
    "top of a byte": pa.array(RNG.integers(200, 256, ROWS), pa.uint8()),
    "mostly zero": pa.array(RNG.integers(1, 900, ROWS) * 100 * (RNG.random(ROWS) < 0.3)),
    "decimal": pa.array([Decimal(int(c)) / 100 for c in RNG.integers(0, 10**4, ROWS)], pa.decimal128(4, 2)),
    "date": pa.array(DAYS),
    "one day": pa.array(1_700_000_000 + RNG.integers(0, 86400, ROWS), pa.timestamp("s", "Europe/Paris")),
    "time": pa.array(RNG.integers(0, 1440, ROWS).astype("i4") * 60, pa.time32("s")),
    "duration": pa.array(RNG.integers(-(10**6), 10**7, ROWS), pa.duration("ms")),
}


def as_floats(values):
    if pa.types.is_temporal(values.type):
        values = values.cast(f"int{values.type.bit_width}")
    return values.cast(pa.float64(), safe=False).to_numpy()


@pytest.mark.parametrize("name", NUMBERS)
def test_numbers_are_found_without_bounds(name, tmp_path):
    learn({"x": NUMBERS[name]}, epsilon=1).save(tmp_path / "model.arf")
    model = Synthesizer.load(tmp_path / "model.arf")
    made = sample(model)["x"]
    assert made.type == NUMBERS[name].type and not made.null_count
    assert ks_2samp(as_floats(made), as_floats(NUMBERS[name]), method="asymp").statistic < 0.06
    assert np.isfinite(model.score_samples(pa.table({"x": NUMBERS[name]}))).all()


def test_grids_missing_cells_and_sentinels_are_kept():
    table = {
        "hundreds": NUMBERS["mostly zero"],
        "cents": with_gaps(RNG.uniform(1, 50, ROWS).round(2), 0.2, RNG),
        "weekday": np.busday_offset(DAYS, 0, "forward"),
        "score": np.where(RNG.random(ROWS) < 0.1, 99999, RNG.integers(0, 500, ROWS)),
    }
    made = sample(learn(table)).to_pandas()
    assert not (made["hundreds"] % 100).any() and pd.to_datetime(made["weekday"]).dt.day_of_week.max() == 4
    assert made["cents"].equals(made["cents"].round(2)) and 0.17 < made["cents"].isna().mean() < 0.23
    assert 0.07 < (made["score"] == 99999).mean() < 0.13 and not made["score"].between(600, 99998).any()


def test_values_beyond_what_is_declared_are_clamped_or_pooled():
    table = {
        "age": RNG.integers(0, 200, ROWS),
        "price": RNG.uniform(0, 9, ROWS).round(1),
        "day": DAYS,
        "dose": RNG.choice([0.25, 0.5, 7], ROWS),
        "town": RNG.choice(["Ayr", "Bath", "Cork"], ROWS),
    }
    days = [datetime.date(2021, 6, 1), "2021-12-31"]
    ranges = {"age": [18, 90], "price": [0.44, 5.06], "day": days}
    levels = {"dose": [0.25, 0.5], "town": ["Bath", "Ayr", "Derry"]}
    columns = {n: {"range": ends} for n, ends in ranges.items()} | {
        n: {"levels": v} for n, v in levels.items()
    }
    made = sample(learn(table, columns=columns))
    ends = [tuple(pc.min_max(made[name]).as_py().values()) for name in ranges]
    assert ends == [(18, 90), (0.5, 5.0), (days[0], datetime.date(2021, 12, 31))]
    assert 0.5 < np.mean(made["age"].to_numpy() == 90) < 0.6
    assert set(made["dose"].to_pylist()) == {0.25, 0.5}
    assert set(made["town"].to_pylist()) - {"Derry"} == {"Ayr", "Bath", "(rare)"}


@pytest.mark.parametrize(
    ("column", "own"), [("x", {"range": ["a", "b"]}), ("x", {"levels": ["a"]}), ("text", {"range": [0, 1]})]
)
def test_a_declaration_must_suit_the_type(column, own):
    with pytest.raises(UsageError, match=f"column '{column}'"):
        learn({"x": [1, 2] * 500, "text": ["a", "b"] * 500}, columns={column: own})


SPELLINGS = {
    "price": ([f"${x:,.2f}" for x in RNG.uniform(1, 3000, ROWS)], r"\$(\d,)?\d{1,3}\.\d\d"),
    "comma": ([f"{x:.1f} %".replace(".", ",") for x in RNG.uniform(1, 90, ROWS)], r"\d+,\d %"),
    "day first": (pd.DatetimeIndex(DAYS).strftime("%d.%m.%Y"), r"\d\d\.(0\d|1[012])\.202\d"),
    "month first": (pd.DatetimeIndex(DAYS).strftime("%m/%d/%Y"), r"(0\d|1[012])/\d\d/202\d"),
    "day with slashes": (pd.DatetimeIndex(DAYS).strftime("%d/%m/%Y"), r"\d\d/(0\d|1[012])/202\d"),
    "month name": (pd.DatetimeIndex(DAYS).strftime("%d %b %Y"), r"\d\d [A-Z][a-z]{2} 202\d"),
    "offset": (
        pd.DatetimeIndex(DAYS).strftime("%Y-%m-%dT00:00:00+05:30"),
        r"202\d-\d\d-\d\dT00:00:00\+05:30",
    ),
    "flag": (RNG.choice(["Y", "N"], ROWS), "[YN]"),
    "customer_id": ([f"C-{70000 + row}" for row in range(ROWS)], r"C-\d{5}"),
    "contact": ([f"user{row}@corp.org" for row in range(ROWS)], r"\S+@example\.\w+"),
    "surname": ([f"Mc{'abcdefghij'[row % 10] * (1 + row // 10)}" for row in range(ROWS)], r"[A-Z][\w-]+"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_common_spellings_and_formats_are_kept(name, tmp_path):
    cells, pattern = SPELLINGS[name]
    pd.DataFrame({name: cells, "n": 1}).to_csv(tmp_path / "real.csv", index=False)
    model = learn(tmp_path / "real.csv", epsilon=1)
    made = pd.read_csv(written(model, tmp_path / "made.csv", 300), dtype=str, keep_default_na=False)
    assert [cell for cell in made[name] if not re.fullmatch(pattern, cell)] == []


@pytest.mark.parametrize("rows", [1, 40])
def test_a_starved_fit_names_its_noise_and_still_works(rows):
    table = {name: values[:rows] for name, values in NUMBERS.items()} | {"town": ["secret"] * rows}
    with pytest.warns(DataWarning, match="too small for this table: years, both signs.*town"):
        model = learn(table, epsilon=0.1, percentiles=True)
    assert "secret" not in sample(model, 50)["town"].to_pylist()
