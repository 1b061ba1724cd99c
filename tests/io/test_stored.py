"""Columns that are modelled in another form than they are stored in."""

import uuid
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from arfsynth import DataError, DataWarning, Synthesizer, synthesize
from arfsynth.io import open_table, read_table
from arfsynth.io.frames import to_frame, to_kind_of
from arfsynth.io.stored import as_stored

pytestmark = pytest.mark.filterwarnings("error::arfsynth.DataWarning")

DAYS = pd.date_range("2024-01-13", periods=60)
NESTED = [
    {"n": 1, "home": {"town": "Oslo", "since": "2024-01-31", "at": {"x": 1.5}}},
    {"n": 2, "home": {"town": None, "since": "2023-05-01", "at": None}},
    {"n": 3, "home": None},
]


def there_and_back(table):
    with open_table(table) as source:
        return as_stored(read_table(source), source.layout)


@pytest.mark.parametrize("type", [pa.string(), pa.large_string(), pa.string_view()])
def test_text_is_understood_and_written_as_text(rewrite, tmp_path, type):
    cells = {"day": ["31/01/2024", None], "price": ["$1.50", "$2.00"], "ok": ["yes", "no"], "n": ["NA", "7"]}
    cells |= {"word": [" a ", ""], "zip": ["00501", "10001"]}
    pq.write_table(table := pa.table({k: pa.array(v, type) for k, v in cells.items()}), tmp_path / "in")
    typed = {"day": [date(2024, 1, 31), None], "price": [1.5, 2], "ok": [True, False], "n": [None, 7]}
    assert read_table(tmp_path / "in").to_pydict() == cells | typed
    assert pq.read_table(rewrite(tmp_path / "in", "out.parquet")) == table


def test_ambiguous_text_stays_text_until_a_setting_settles_it(read):
    table = pa.table({"day": ["01/02/2024"]})
    with pytest.warns(DataWarning, match="--day-first"):
        assert read(table) == table
    assert read(table, day_first=True)["day"].to_pylist() == [date(2024, 2, 1)]


@pytest.mark.parametrize(
    "values",
    [
        DAYS.strftime("%Y-%m-%d"),
        pd.array(DAYS.strftime("%d %b %Y"), "string"),
        pd.array(DAYS.strftime("%d %b %Y"), pd.ArrowDtype(pa.string())),
        pd.Categorical(DAYS.strftime("%Y-%m-%d")),
        pd.Categorical(["1", "2"]),
        [uuid.UUID(int=7), None],
        *(DAYS.to_period(frequency).insert(1, pd.NaT) for frequency in ("M", "Q-NOV", "W", "h", "min")),
        pd.array([1, None], "int64[pyarrow]"),
        pd.array([1.5, None], "float32[pyarrow]"),
        pd.arrays.ArrowExtensionArray(pa.array(["a", None]).dictionary_encode()),
        pd.Categorical(DAYS[[0, 1, 5]].tz_localize("Asia/Tokyo")),
        pd.Categorical([str(code) for code in range(10_000, 10_060)]),
        [{"a": 2**60 + 1, "b": "x"}, {"a": None, "b": "y"}],
    ],
    ids=lambda values: str(getattr(values, "dtype", type(values[0]))),
)
def test_a_frame_s_column_comes_back(values):
    frame = pd.DataFrame({"x": values})
    pd.testing.assert_frame_equal(to_frame(there_and_back(frame)), frame)


@pytest.mark.parametrize(
    "labels",
    [
        pd.CategoricalIndex(["b", "a"], ["b", "a"]),
        pd.CategoricalIndex([1, 2], name="size"),
        pd.period_range("2024-01", periods=2, freq="M"),
        pd.CategoricalIndex(pd.interval_range(0, 2)),
        pd.Index([True, False]),
        pd.Index(DAYS[:2].date),
    ],
    ids=lambda labels: labels.inferred_type,
)
def test_a_frame_s_labels_come_back(labels):
    frame = pd.DataFrame([[1, 2]], columns=labels)
    pd.testing.assert_frame_equal(to_frame(there_and_back(frame)), frame)


def test_uuids_and_periods_in_parquet(rewrite, tmp_path):
    ids = pa.array([uuid.UUID(int=7).bytes], pa.binary(16)).cast(pa.uuid())
    table = pa.table(pd.DataFrame({"month": DAYS[:1].to_period("M")})).append_column("id", ids)
    pq.write_table(table, path := tmp_path / "in.parquet")
    assert pq.read_table(rewrite(path, "out.parquet")) == table
    assert rewrite(path).read_text() == f"month,id\n2024-01-01,{uuid.UUID(int=7)}\n"


def test_records_become_dotted_columns_and_records_again(read, rewrite, tmp_path):
    pq.write_table(table := pa.Table.from_pylist(NESTED), path := tmp_path / "in.parquet")
    assert read(path).to_pydict() == {
        "n": [1, 2, 3],
        "home.town": ["Oslo", None, None],
        "home.since": [date(2024, 1, 31), date(2023, 5, 1), None],
        "home.at.x": [1.5, None, None],
    }
    assert pq.read_table(rewrite(path, "out.parquet")) == table
    assert rewrite(path).read_text().startswith("n,home.town,home.since,home.at.x\n1,Oslo,2024-01-31,1.5\n")
    assert read(path, columns={"home.at": {"drop": True}}).column_names == ["n", "home.town", "home.since"]
    with pytest.raises(DataError, match=r"named 'home\.town'"):
        read(table.append_column("home.town", [[1, 2, 3]]))


def test_polars_frames_and_arrow_streams():
    frame = pl.DataFrame(
        {"n": [1, None], "kind": pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"])), "s": ["x", "y"]}
    )
    frame = frame.with_columns(category=pl.col("s").cast(pl.Categorical))
    expected = frame.to_dict(as_series=False)
    assert to_kind_of(frame, read_table(frame)).schema == frame.schema
    assert read_table(frame).to_pydict() == read_table(frame.to_arrow().to_reader()).to_pydict() == expected


def test_no_metadata_reaches_a_model(tmp_path):
    note = {"comment": "secret"}
    record = pa.struct([pa.field("x", pa.int64(), metadata=note)])
    fields = [
        pa.field(name, type, metadata=note)
        for name, type in [("a", pa.int64()), ("b", pa.string()), ("r", record)]
    ]
    table = pa.table([[1, 2] * 10, ["x", "y"] * 10, [{"x": 1}] * 20], pa.schema(fields, note))
    saved = '{"index_columns": [], "columns": [{"name": "a", "field_name": "a", "pandas_type": "int64", '
    saved += '"numpy_type": "int64", "metadata": {"note": "secret"}, "note": "secret"}]}'
    pq.write_table(table.replace_schema_metadata(note | {"pandas": saved}), tmp_path / "in.parquet")
    for given in (table, tmp_path / "in.parquet"):
        Synthesizer(trees=1, percentiles=False, rules=["together(a, b)"]).fit(given).save(tmp_path / "model")
        assert b"secret" not in (tmp_path / "model").read_bytes()


def test_spark_s_timestamps_do_not_wrap_round(tmp_path):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    for values in (
        pa.array([datetime(9999, 12, 31), datetime(1, 1, 1), None]),
        pa.array([1], pa.timestamp("ns")),
    ):
        pq.write_table(pa.table({"t": values}), tmp_path / "in.parquet", **options)
        assert read_table(tmp_path / "in.parquet")["t"].combine_chunks() == values


def test_a_partition_may_be_the_only_text(tmp_path):
    pq.write_to_dataset(pa.table({"n": [1, 2], "region": ["EU", "US"]}), tmp_path, ["region"])
    assert read_table(tmp_path).to_pydict() == {"n": [1, 2], "region": ["EU", "US"]}


@pytest.mark.parametrize(("nulls", "nans"), [(100, 3), (3, 100)])
def test_missing_numbers_are_null_or_nan_as_most_real_ones_are(nulls, nans):
    made = synthesize(pa.table({"x": [*np.arange(200) / 8, *[None] * nulls, *[np.nan] * nans]}), trees=2)["x"]
    assert (made.null_count > 0, any(np.isnan(made.drop_null()))) == (nulls > nans, nans > nulls)


def test_partitions_by_date_and_through_links(tmp_path):
    for folder in ("t/day=2024-01-31", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table({"n": [len(folder)]}), tmp_path / folder / "part.parquet")
    (tmp_path / "t/day=2024-02-01").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "t")
    assert read_table(tmp_path / "t").to_pydict() == {
        "n": [16, 9],
        "day": [date(2024, 1, 31), date(2024, 2, 1)],
    }
    (tmp_path / "t/day=2024-02-02").symlink_to(tmp_path / "absent")
    with pytest.raises(DataError, match="leads nowhere"):
        read_table(tmp_path / "t")
    (tmp_path / "t/_delta_log").mkdir()
    for folder in ("t", "t/day=2024-01-31"):
        with pytest.raises(DataError, match=r"Delta Lake(?s:.*)Export"):
            read_table(tmp_path / folder)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_synthesize_returns_the_kind_of_table_that_it_is_given(kind):
    table = kind(
        {
            "day": DAYS.strftime("%d/%m/%Y").tolist(),
            "home": [{"town": "Oslo"}, {"town": "Bodø"}] * 30,
            "raw": [b"x"] * 60,
        }
    )
    made = synthesize(table, rows=100, seed=1, trees=1, protect=np.True_, unit="")
    assert type(made) is type(table) and len(made) == 100
    rows = pa.table(made).to_pydict()
    assert {home["town"] for home in rows["home"]} == {"Oslo", "Bodø"}
    assert pd.to_datetime(rows["day"], format="%d/%m/%Y").isin(DAYS).all() and len(set(rows["day"])) > 20
