from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest


@pytest.fixture(scope="session")
def table():
    """Three rows of every type, and a fourth that is all missing."""
    sizes = pa.array(["small", "medium", "large"])
    columns = {
        "age": pa.array([17, 40, 65], pa.int8()),
        "big": pa.array([2**53, 2**53 + 1, 2**63 - 1]),
        "huge": pa.array([0, 2**63, 2**64 - 1], pa.uint64()),
        "price": pa.array([0.1, 22.8, 2.675]),
        "total": pa.array([1.7, 912.0, 100.0]),
        "single": pa.array([0.1, 22.8, float("nan")], pa.float32()),
        "money": pa.array(map(Decimal, ["0.10", "-2.55", "12345678901234567890.01"]), pa.decimal128(38, 2)),
        "country": pa.array(["DE", "FR", "it's"]),
        "kind": pa.array(["b", "a", "b"]).dictionary_encode(),
        "active": pa.array([True, False, True]),
        "start": pa.array([date(2024, 1, 1), date(2024, 2, 28), date(2024, 7, 1)]),
        "end": pa.array([date(2024, 1, 31), date(2024, 3, 1), date(2024, 6, 30)], pa.date64()),
        "seen": pa.array(
            [datetime(2023, 12, 31, 23), datetime(2024, 2, 28, 11), datetime(2024, 6, 30, 22)],
            pa.timestamp("ns", "Europe/Berlin"),
        ),
        "naive": pa.array(
            [datetime(2024, 1, 1), datetime(2024, 1, 1, 12), datetime(9999, 1, 1)], pa.timestamp("s")
        ),
        "opens": pa.array([time(8), time(9, 30), time(23)]),
        "wait": pa.array([timedelta(minutes=90), timedelta(days=2), timedelta(0)]),
        "hours-per-week": pa.array([1, 2, 3]),
        "Sepal.Länge": pa.array([1, 2, 3]),
        "क़ीमत": pa.array([1, 2, 3]),
        "raw": pa.array([b"a", b"b", b"c"]),
        "tags": pa.array([[1], [], [2]]),
    }
    columns = {name: pa.concat_arrays([values, pa.nulls(1, values.type)]) for name, values in columns.items()}
    columns["size"] = pa.DictionaryArray.from_arrays(pa.array([0, 2, 1, None]), sizes, ordered=True)
    return pa.table(columns | {"blank": pa.nulls(4)})
