import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from arfsynth import DataError, DataWarning
from arfsynth.io import Layout, open_table, open_writer, read_table, source
from arfsynth.io.frames import to_frame

EVERY_TYPE = pa.table(
    {
        "int8": pa.array([1, None], pa.int8()),
        "uint64": pa.array([2**64 - 1, 0], pa.uint64()),
        "float32": pa.array([0.1, None], pa.float32()),
        "whole": [1.0, 1e20],
        "decimal": pa.array([Decimal("1.50"), Decimal("0.00000001")], pa.decimal128(12, 8)),
        "flag": [True, None],
        "large": pa.array(["a,b", None], pa.large_string()),
        "ordered": pa.DictionaryArray.from_arrays(pa.array([1, 0], pa.int8()), ["lo", "hi"], ordered=True),
        "day": [date(1600, 1, 1), None],
        "zoned": pa.array([datetime(2024, 1, 1), datetime(2024, 7, 1)], pa.timestamp("ns", "Europe/Berlin")),
        "time": [time(1, 2, 3, 4), None],
        "span": pa.array([timedelta(seconds=-1), None], pa.duration("ms")),
        "nothing": pa.nulls(2),
    }
)


@pytest.fixture
def parquet(tmp_path):
    def parquet(table, name="in.parquet", **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, tmp_path / name, **options)
        return tmp_path / name

    return parquet


def test_parquet_keeps_its_schema(parquet, rewrite):
    assert read_table(path := parquet(EVERY_TYPE))["large"].type == pa.string()
    assert pq.read_table(rewrite(path, "out.PARQUET")) == pq.read_table(path)


def test_plain_csv_reads_back(read, rewrite, layout_of):
    path = rewrite(EVERY_TYPE)
    assert read(path, like=layout_of(EVERY_TYPE)).to_pylist() == EVERY_TYPE.to_pylist()
    exact = ["whole", "flag", "day", "time", "span"]
    assert read(path).select(exact) == EVERY_TYPE.select(exact)
    frame = pd.read_csv(path)
    assert frame["whole"].tolist() == [1.0, 1e20]
    assert pd.to_timedelta(frame["span"])[0] == timedelta(seconds=-1)
    assert pd.to_datetime(frame["zoned"], utc=True).tolist() == EVERY_TYPE["zoned"].to_pylist()


def test_unused_dictionary_entries_never_reach_the_file(tmp_path):
    schema = pa.schema({"x": pa.string()})
    with open_writer(path := tmp_path / "out.parquet", schema) as out:
        out.write(out.encode(pa.table({"x": pa.DictionaryArray.from_arrays([1, None], ["secret", "a"])})))
        out.write(pa.table({"x": ["b"]}))
    assert pq.read_table(path) == pa.table({"x": ["a", None, "b"]})
    assert b"secret" not in path.read_bytes()


@pytest.mark.parametrize("group_rows", [7, 100, 450, 1000])
def test_parts_are_bounded_and_may_be_read_in_any_order(parquet, monkeypatch, group_rows):
    monkeypatch.setattr(source, "_PART_ROWS", 64)
    table = pa.table({"n": np.arange(1000), "kind": pa.array(["a", "b"] * 500).dictionary_encode()})
    with open_table(parquet(table, row_group_size=group_rows)) as opened:
        parts = list(opened.parts())
    with ThreadPoolExecutor(4) as pool:
        tables = list(pool.map(lambda part: part.read(), parts))
    assert pa.concat_tables(tables).to_pydict() == table.to_pydict() and opened.rows == 1000
    for part, rows in zip(parts[::-1], tables[::-1], strict=True):
        assert len(rows) <= 96 and rows["n"][0].as_py() == part.offset
        assert part.read() == pickle.loads(pickle.dumps(part)).read() == rows


def test_a_folder_of_parts(parquet, tmp_path):
    parquet(pa.table({"a": [2.5], "b.c": ["y"]}), "t/year=2024/part-10.parquet")
    parquet(pa.table({"b.c": [None], "a": [1]}), "t/year=2024/part-2.parquet")
    (tmp_path / "t/_SUCCESS").touch()
    assert read_table(tmp_path / "t").to_pydict() == {"b.c": [None, "y"], "a": [1, 2.5], "year": [2024] * 2}
    parquet(pa.table({"a": [1]}), "t/year=2025/part-0.parquet")
    with pytest.raises(DataError, match=r"has the column 'b\.c'"):
        read_table(tmp_path / "t")


def test_bad_parquet(parquet, read, save, tmp_path):
    path = parquet(pa.table({"tags": [[{"a": 1}]], "n": [1]}))
    with pytest.raises(DataError, match=r"lists.*'tags'"):
        read(path)
    assert read(path, columns={"tags": {"drop": True}}).column_names == ["n"]
    with pytest.raises(DataError, match="not a whole Parquet file"):
        read(save(path.read_bytes()[:-9], "cut.parquet"))
    with pytest.raises(DataError, match=r"absent\.csv.*No such file"):
        read(tmp_path / "absent.csv")


def test_overrides_and_like_apply_to_typed_tables(read, layout_of):
    table = pa.table({"zip": [501, 7], "n": pa.array([-9, 1], pa.int8()), "day": ["13/01/2024", None]})
    columns = {"zip": {"type": "text"}, "n": {"missing": ["-9"]}, "day": {"type": "date"}}
    expected = {"zip": ["501", "7"], "n": [None, 1], "day": [date(2024, 1, 13), None]}
    assert read(table, columns=columns).to_pydict() == expected
    assert read(table, like=layout_of(table, columns=columns)).to_pydict() == expected | {"zip": [501, 7]}


def test_a_saved_index_survives_and_other_metadata_does_not(rewrite, layout_of, tmp_path):
    frame = pd.DataFrame({"n": pd.array([1, None], "Int32"), "s": ["a", "b"]}, index=[7, 3])
    frame.attrs["owner"] = "secret"
    frame.to_parquet(path := tmp_path / "in.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(rewrite(path, "out.parquet")), frame)
    assert b"secret" not in layout_of(path).arrow_schema
    assert read_table(frame).column_names == ["n", "s"]
    assert read_table(frame, like=layout_of(path)).column_names == ["n", "s", "__index_level_0__"]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({0: [1.5, np.nan], 1: [1, 2]}),
        pd.DataFrame({"a": pd.array([2**60 + 1, None], "Int64"), "b": pd.array([True, None], "boolean")}),
        pd.DataFrame({"a": pd.Categorical(["lo", None], ["lo", "hi"], ordered=True), "b": ["x", "y"]}),
        pd.DataFrame({"a": [1, 2]}, index=pd.Index(["p", "q"], name="key")),
    ],
)
def test_frames_come_back_as_they_were(frame):
    pd.testing.assert_frame_equal(to_frame(read_table(frame)), frame)


def test_odd_frames_and_arrays(read, layout_of):
    with pytest.warns(DataWarning, match="'a' is read as text"):
        table = read(pd.DataFrame({"a": [1, "x", None], 2: pd.cut([1, 2, 3], [0, 5])}))
    assert table.to_pydict() == {"a": ["1", "x", None], "2": ["(0, 5]"] * 3}
    assert read(np.eye(2)).to_pydict() == {"0": [1, 0], "1": [0, 1]}
    assert read(np.eye(2), like=layout_of("a,b\n1,2\n")).column_names == ["a", "b"]
    assert to_frame(pa.table({"n": [2**60 + 1, None]}))["n"][0] == 2**60 + 1
    with pytest.raises(DataError, match="2-D"):
        read(np.zeros(3))


def test_a_damaged_layout_is_refused(layout_of):
    numbers, dates = layout_of("a\n1\n"), layout_of("a\n2024-01-31\n")
    for schema, columns in [(b"junk", {}), (numbers.arrow_schema, {}), (numbers.arrow_schema, dates.columns)]:
        with pytest.raises(ValueError, match=r"schema|spelling"):
            Layout(schema, columns)


def test_files_need_no_pandas(save, tmp_path):
    script = """
import sys
from arfsynth.io import *
keep_pandas_out()
for source, target in [("table.csv", "t.parquet"), ("t.parquet", "t.csv")]:
    table = read_table(source)
    with open_writer(target, table.schema) as out:
        out.write(table)
sys.exit("pandas" in sys.modules)
"""
    save("a,b,c,d,e\n1.5,x,2024-01-31 10:00Z,yes,30:00:00\n,,,no,\n")
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_bytes_that_are_not_text_need_parquet(rewrite):
    with pytest.raises(DataError, match=r"'blob'.*Write Parquet"):
        rewrite(pa.table({"blob": [b"\xff"]}))


@pytest.mark.parametrize("kind", ["csv", "parquet", "memory"])
def test_names_match_an_earlier_table_in_any_case(kind, read, layout_of, tmp_path):
    like = layout_of("zip,age\n00501,3\n")
    later = pa.table({" AGE ": [7], "Zip": ["12345"], "Extra": [1]})
    pq.write_table(later, tmp_path / "later.parquet")
    forms = {"csv": " AGE ,Zip,Extra\n7,12345,1\n", "parquet": tmp_path / "later.parquet", "memory": later}
    assert read(forms[kind], like).to_pylist() == [{"age": 7, "zip": "12345", "Extra": 1}]


def test_names_that_could_mean_two_columns_stay(read, layout_of):
    like = layout_of("age,x,X,ab,AB\n1,2,3,4,5\n")
    assert read("AGE,Age,x,Ab\n1,2,3,4\n", like).column_names == ["AGE", "Age", "x", "Ab"]
    assert read("AGE,x\n1,2\n", like, columns={"AGE": {"drop": True}}).column_names == ["x"]
