"""Through every reader, one more row changes nothing but the true answers to queries, each by at most 1."""

import datetime as dt
import json
import sqlite3
from contextlib import closing
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from arfsynth import DataWarning, synthesize
from tests.private.recording import learn, sample
from tests.private.test_replay import assert_indistinguishable

pytestmark = pytest.mark.filterwarnings("ignore::arfsynth.DataWarning")

ROWS = 200
SEEDS = 3
START = dt.datetime(2024, 1, 1, 8)
# By column: its type, and how to make an ordinary cell of a random number below 1000.
COLUMNS = {
    "age": ("integer", lambda n: 18 + n % 70),
    "price": ("number", lambda n: n / 4),
    "day": ("date", lambda n: START.date() + dt.timedelta(n)),
    "seen": ("timestamp", lambda n: START + dt.timedelta(seconds=977 * n)),
    "member": ("boolean", lambda n: n % 2 == 0),
    "town": ("text", lambda n: ("Ayr", "Bath")[n % 2]),
    "code": ("text", lambda n: 100 + n % 2),
}
ODD_CELLS = [
    *(None, "", "NA", "n/a", "unknown", "007", "1,234", "1,5", "125/95", "$5", "TRUE", ' "quoted"'),
    *("02/14/2024", "2024-02-14T10:00:00.123456789+05:45", "1:75", "9" * 30),
    *(0, -3, 2.5, 1e-9, 1e25, 2**53 + 1, True, Decimal("1.2345")),
    *(START.date(), START.replace(microsecond=500_000), START.replace(tzinfo=dt.UTC), START.time()),
]


def as_csv(path, records):
    pd.DataFrame(records, dtype=object).to_csv(path.with_suffix(".csv"), index=False)
    return path.with_suffix(".csv")


def as_json(path, records):
    path.with_suffix(".jsonl").write_text("".join(json.dumps(row, default=str) + "\n" for row in records))
    return path.with_suffix(".jsonl")


def as_excel(path, records):
    options = {"default_date_format": "yyyy-mm-dd hh:mm:ss", "remove_timezone": True}
    with xlsxwriter.Workbook(path.with_suffix(".xlsx"), options) as book:
        sheet = book.add_worksheet()
        for number, cells in enumerate([COLUMNS, *(row.values() for row in records)]):
            sheet.write_row(number, 0, list(cells))
    return path.with_suffix(".xlsx")


def as_sqlite(path, records):
    names = "age integer, price numeric, day date, seen timestamp, member boolean, town text, code"
    rows = [[v if v is None or isinstance(v, int | float) else str(v) for v in r.values()] for r in records]
    with closing(sqlite3.connect(path.with_suffix(".sqlite"))) as database, database:
        database.execute(f"create table t({names})")
        database.executemany(f"insert into t values ({', '.join('?' * len(COLUMNS))})", rows)
    return path.with_suffix(".sqlite")


def as_frame(_, records):
    return pd.DataFrame(records, dtype=object)


def as_inferred_frame(_, records):
    """pandas chooses each dtype from the cells. Text stays text, which is `str` or else `object`."""
    texts = [{**row, "town": str(row["town"])} for row in records]
    return pd.DataFrame(texts)


def as_stata(path, records):
    """Stata has numbers, which may be whole or not, and text."""
    frame = pd.DataFrame(records, dtype=object)
    numbers = {n: pd.to_numeric(frame[n].map(str), "coerce").astype(float) for n in ("age", "price", "code")}
    frame.map(str).assign(**numbers).to_stata(path.with_suffix(".dta"), write_index=False)
    return path.with_suffix(".dta")


def as_parquet_of_text(path, records):
    rows = [{name: None if cell is None else str(cell) for name, cell in row.items()} for row in records]
    pq.write_table(pa.Table.from_pylist(rows), path.with_suffix(".parquet"))
    return path.with_suffix(".parquet")


WRITERS = [as_csv, as_json, as_excel, as_sqlite, as_frame, as_inferred_frame, as_stata, as_parquet_of_text]


def ordinary(rng):
    return [{name: make(int(rng.integers(1000))) for name, (_, make) in COLUMNS.items()} for _ in range(ROWS)]


def settings_for(write, declared):
    columns = {name: {"type": COLUMNS[name][0]} for name in declared}
    return {"epsilon": 30, "columns": columns, "table": "t" if write is as_sqlite else None}


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("write", WRITERS)
def test_one_more_row_moves_only_the_queries(write, seed, tmp_path):
    rng = np.random.default_rng([seed, WRITERS.index(write)])
    records = ordinary(rng)
    extra = {name: ODD_CELLS[rng.integers(len(ODD_CELLS))] for name in COLUMNS}
    if write is as_json:
        extra = {
            "seen_by": {"jo@example.org": 1},
            "tags": ["a"],
            "pet": {"dog": 1},
            **dict(reversed(extra.items())),
        }
    place = rng.choice([0, ROWS // 2, ROWS])
    tables = (
        write(tmp_path / "a", records),
        write(tmp_path / "b", [*records[:place], extra, *records[place:]]),
    )
    declared = [name for name in COLUMNS if rng.random() < seed % 3 / 2]  # None, some or all.
    assert_indistinguishable(*tables, tmp_path, **settings_for(write, declared))


@pytest.mark.parametrize("write", [as_csv, as_json, as_sqlite, as_frame])
def test_types_that_are_not_declared_are_found_through_noise(write, tmp_path):
    made = sample(learn(write(tmp_path / "a", ordinary(np.random.default_rng(0))), **settings_for(write, ())))
    kinds = {name: str(made[name].type) for name in ("age", "price", "town")}
    assert kinds == {"age": "int64", "price": "double", "town": "string"}
    assert [str(made[name].type)[:4] for name in ("day", "seen", "member")] == ["date", "time", "bool"]
    assert set(made.column_names) == set(COLUMNS) and not any(column.null_count for column in made.columns)


def test_a_key_that_few_records_have_is_left_out_unless_it_is_declared(tmp_path):
    records = [{"x": row % 3, "rare": {"a": 1, "b": 2}} if row < 2 else {"x": row % 3} for row in range(ROWS)]
    with pytest.warns(DataWarning, match="left out 1 key"):
        model = learn(as_json(tmp_path / "a", records), columns={"rare.a": {"type": "integer"}})
    assert list(model.feature_names_in_) == ["rare.a", "x"]


def test_a_starved_fit_whose_types_are_noise_still_gets_a_report(tmp_path, monkeypatch):
    monkeypatch.setattr("arfsynth.private.layout._choose_kind", lambda *_: "time")
    rows = as_csv(tmp_path / "a", ordinary(np.random.default_rng(0)))
    result = synthesize(
        rows, tmp_path / "out.csv", rows=50, report=tmp_path / "page.html", epsilon=0.1, jobs=1
    )
    assert "shape" in result.flags


@pytest.mark.filterwarnings("ignore::arfsynth.DataWarning")
@pytest.mark.parametrize("seed", range(5))
def test_a_declared_domain_settles_the_type_where_noise_drowns_the_cells(seed, tmp_path):
    columns = {
        "age": {"range": [18, 90]},
        "dose": {"range": [0.5, 2]},
        "day": {"range": ["2024-01-01", "2024-12-31"]},
        "grade": {"levels": [1, 2, 3]},
    }
    (path := tmp_path / "few.csv").write_text("age,dose,day,grade\n" + "40,1.5,2024-03-05,2\n" * 50)
    made = sample(learn(path, seed=seed, epsilon=0.02, columns=columns), 50)
    assert all(18 <= age <= 90 for age in made["age"].drop_null().to_pylist())
    assert pa.types.is_floating(made["dose"].type) and pa.types.is_temporal(made["day"].type)
    assert pa.types.is_integer(made["grade"].type) or pa.types.is_floating(made["grade"].type)
    assert made["age"].type != pa.string()
