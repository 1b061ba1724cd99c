"""Any column type, and tables of awkward shapes."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from arfsynth import DataError, DataWarning, evaluate, write_report


def every_type(seed, rows=60):
    n = np.random.default_rng(seed).integers(40, size=rows)
    return pa.table(
        {
            "day": [dt.date(1960, 1, 1) + dt.timedelta(99 * int(i)) for i in n],
            "moment": pa.array(n * 10**12, pa.timestamp("ns", "Europe/Paris")),
            "clock": pa.array(n.astype(np.int32) * 900, pa.time32("s")),
            "wait": pa.array(n * 1000, pa.duration("ms")),
            "price": [Decimal(int(i)) / 100 for i in n],
            "single": (n / 7).astype(np.float32),
            "ratio": np.array([np.inf, -np.inf, np.nan, -0.0, 1e308, -1e308])[n % 6],
            "flag": pa.array(n % 2 == 0, mask=n % 5 == 0),
            "colour": pa.array(np.array(["red", "green", "blue"])[n % 3]).dictionary_encode(),
            "blob": [bytes([255, i % 3]) for i in n],
            "nothing": pa.nulls(rows),
            "no_number": pa.nulls(rows, pa.float64()),
            "constant": np.ones(rows),
        }
    )


@pytest.mark.parametrize("target", ["day", "colour"])
def test_every_type_is_compared_and_reported(target, tmp_path):
    real = every_type(0)
    found = evaluate(real, real, every_type(1), target=target, jobs=1)
    assert [column.name for column in found.columns] == real.column_names
    assert [found.metrics[name].value for name in ("copies", "shape")] == [100, 0]
    assert found.metrics["utility"].value > 0.9
    assert found.histograms["day"].edges == ("1965", "1970")
    for name in ("report.html", "report.json"):
        write_report(found, tmp_path / name)


def test_a_copy_stored_in_other_types_is_still_a_copy():
    real = every_type(0, rows=15)
    kinds = {"day": pa.timestamp("us"), "moment": pa.timestamp("s", "UTC"), "colour": pa.large_string()}
    kinds |= {"single": pa.float64(), "flag": pa.int8(), "constant": pa.int64()}
    other = {name: real[name].cast(kinds.get(name, real[name].type)) for name in real.column_names}
    other["price"] = [float(price) for price in real["price"].to_pylist()]
    assert evaluate(real, pa.table(other)).metrics["copies"].value == 100


def test_a_column_may_have_more_levels_than_boosting_takes():
    def shops(seed):
        numbers = np.random.default_rng(seed).integers(300, size=2000)
        return pa.table({"product": [f"item {chr(0x100 + number)}" for number in numbers]})

    found = evaluate(shops(0), shops(1), shops(2)[:150], jobs=1)
    assert not found.flags
    assert found.unmeasured["pairs"] == "at least two columns"


def test_a_tiny_table_says_what_it_cannot_measure(people, tmp_path):
    found = evaluate(people(3, 0), people(1, 1), people(1, 2), target="owns")
    assert {"detect", "membership", "utility"} <= {n for n, need in found.unmeasured.items() if "20" in need}
    write_report(found, tmp_path / "report.html")
    assert "Not established" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_columns_that_one_table_lacks(people):
    real = people(10, 0)
    with pytest.warns(DataWarning, match="only the real table has them: 'age'"):
        assert len(evaluate(real, real.drop_columns("age")).columns) == 5
    with pytest.raises(DataError, match="holdout has no column 'age'"):
        evaluate(real, real, real.drop_columns("age"))
    with pytest.raises(DataError, match="none of the columns"):
        evaluate(real, pa.table({"other": [1]}))
    with pytest.raises(DataError, match="no rows"):
        evaluate(real, real[:0])


def test_text_in_a_column_of_numbers_is_refused():
    with pytest.raises(DataError, match="'age'"):
        evaluate(pa.table({"age": [1.5, 2.5]}), pa.table({"age": ["young", "old"]}))


def test_the_result_depends_on_the_seed_and_not_on_the_threads(people):
    tables = [people(30, seed) for seed in range(3)]
    assert evaluate(*tables, seed=4, jobs=1) == evaluate(*tables, seed=4, jobs=2) != evaluate(*tables, seed=5)


def test_dates_stored_as_categories_are_compared():
    table = pa.table({"day": pa.array(np.arange(12, dtype=np.int32) % 3, pa.date32()).dictionary_encode()})
    assert evaluate(table, table, jobs=1).metrics["copies"].value == 100
