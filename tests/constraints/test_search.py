"""Each kind of law is found in a table that was made to keep it, and none is found by chance."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from arfsynth.constraints.rules import parse_rule
from arfsynth.constraints.search import find_laws
from arfsynth.constraints.search.lookups import lookup_table
from arfsynth.constraints.search.sample import Sample
from tests.pipeline import no_warnings, with_gaps

pytestmark = no_warnings
ROWS = 1500
RNG = np.random.default_rng(0)
A, B, C = RNG.gamma(4, 10, (3, ROWS)).round(2)
N = RNG.integers(1, 9, ROWS)
RATE = RNG.choice([0, 0.05, 0.1, 0.25], ROWS)
AGE = RNG.integers(18, 90, ROWS)
DAYS = pa.array(RNG.integers(16_000, 19_000, ROWS).astype(np.int32)).cast(pa.date32())
START = np.datetime64("2024-01-01T00:00:00") + RNG.integers(10**7, size=ROWS).astype("timedelta64[s]")
MINUTES = RNG.integers(1, 300, ROWS)
MANY = RNG.integers(100, size=(14, ROWS))
FROM, TO = RNG.integers(5, size=ROWS), RNG.integers(12, size=ROWS)
GONE = RNG.random(ROWS) < 0.2
IN_A_YEAR = pc.equal(pc.year(DAYS), 2018)


def texts(columns, k=5, **options):
    table = pa.table(
        columns | {"noise": np.random.default_rng(1).normal(size=len(next(iter(columns.values()))))}
    )
    laws = find_laws(table, k, **options)
    for law in laws:
        parse_rule(law.text, table.schema)
        assert law.breaks(table).sum() == law.exceptions
    return [law.text for law in laws]


def spoiled(values, share, by):
    return np.where(np.random.default_rng(2).random(ROWS) < share, by, values)


def single(values):
    return values.astype(np.float32).astype(np.float64)


def cents(values):
    return pa.array([f"{value:.2f}" for value in values]).cast(pa.decimal128(12, 2))


LAWS = {
    "t = a + b": {"a": A, "b": B, "t": (A + B).round(2)},
    "t = a + coalesce(b, 0)": {"a": A, "b": pa.array(B, mask=GONE), "t": (A + B * ~GONE).round(2)},
    "t = a + c": {"a": A, "c": pa.array(C, mask=GONE), "t": pa.array((A + C).round(2), mask=GONE)},
    "t = b + a - c": {"a": 3 * A, "b": B, "c": C / 4, "t": 3 * A + B - C / 4},
    "t = (a + b) / 2": {"a": A, "b": B * 1.5, "t": ((A + B * 1.5) / 2).round(1)},
    "t = n * a": {"a": A, "n": N, "t": (A * N).round(2)},
    "t = p * n": {"n": MANY[0] + 1, "p": np.where(GONE, 2.5, 7), "t": (MANY[0] + 1) * np.where(GONE, 2.5, 7)},
    "t = 100 * a / b": {"a": A, "b": B, "t": (100 * A / B).round(1)},
    "t = a / b ^ 2": {
        "a": A + 50,
        "b": (1.4 + B / 200).round(2),
        "t": ((A + 50) / (1.4 + B / 200).round(2) ** 2).round(1),
    },
    "t = (1 - r) * n * a": {"a": A, "n": N, "r": RATE, "t": (A * N * (1 - RATE)).round(2)},
    "f = 1.8 * c + 32": {"c": A.round(1), "f": (1.8 * A.round(1) + 32).round(1)},
    "km = 1.609344 * mi": {"mi": A * 100, "km": (160.9344 * A).round(3)},
    "t = a ^ 2": {"a": single(A), "t": single(single(A) ** 2)},
    "t = log(a)": {"a": A, "t": single(np.log(A))},
    "t = log10(a)": {"a": A, "t": np.log10(A).round(4)},
    "t = log(n + 1)": {"n": MANY[0], "t": np.log1p(MANY[0])},
    "y = year(`day of`)": {"day of": DAYS, "y": pc.year(DAYS)},
    "t = mod(clock, 100)": {"clock": 100 * (N + 8) + MINUTES % 60, "t": MINUTES % 60},
    'end = start + m * "1 min"': {
        "start": START,
        "m": MINUTES,
        "end": START + 60 * MINUTES.astype("timedelta64[s]"),
    },
    "paid = date(at) + 3": {
        "at": pa.array(START).cast(pa.timestamp("s", "UTC")),
        "paid": START.astype("datetime64[D]") + 3,
    },
    "kg = 0.4536 * lb": {"kg": (0.4536 * 5 * MANY[0]).round(2), "lb": 5 * MANY[0]},
    "t = a * n": {"a": A, "n": N, "t": (A * N + spoiled(0, 0.02, 2 * RATE)).round(2)},
    "t = 3.1416 * a ^ 2": {"a": A / 10, "t": (3.1416 * (A / 10) ** 2).round(2)},
    "t = 10 * log10(a)": {"a": A, "t": (10 * np.log10(A)).round(2)},
    "t = 0.19 * a": {"a": cents(A), "t": cents(0.19 * A)},
    'm = floor((end - start) / "1 min")': {
        "start": START,
        "end": START + 7 * MINUTES,
        "m": 7 * MINUTES // 60,
    },
    "name = lookup(month(day))": {
        "day": DAYS.filter(IN_A_YEAR),
        "name": pc.strftime(DAYS.filter(IN_A_YEAR), "%b"),
    },
    "if age < 30 then b is missing": {"age": AGE, "b": pa.array(B, mask=(AGE < 30) | GONE)},
    "if n == 3 then b is missing": {"n": N, "b": pa.array(B, mask=(N == 3) | GONE)},
    "due = day + 30": {
        "day": DAYS,
        "due": pc.add(DAYS.cast(pa.int32()), pa.scalar(30, pa.int32())).cast(pa.date32()),
    },
    "name = lookup(weekday(day))": {"day": DAYS, "name": pc.strftime(DAYS, "%a")},
    "sector = lookup(school)": {"school": MANY[0], "sector": np.array(["x", "y", "z"])[MANY[0] * 7 % 11 % 3]},
    "km = lookup(a, b)": {
        "a": FROM,
        "b": TO,
        "km": np.random.default_rng(3).integers(9, size=(5, 12))[FROM, TO],
    },
    "group = bands(age)": {
        "age": AGE,
        "group": np.array(["young", "adult", "old"])[np.digitize(AGE, [30, 65])],
    },
    "a <= t": {"a": A, "t": A + B},
    "if a is missing then b is missing": {
        "a": pa.array(A, mask=GONE),
        "b": pa.array(B, mask=GONE | (C > 60)),
    },
    "if a == 0 then b == 0": {"a": A * ~GONE, "b": B * ~(GONE | (C > 60))},
    'if kind == "x" then b is missing': {
        "kind": np.array(["x", "y", "z"])[N % 3],
        "b": pa.array(B, mask=(N % 3 == 0) | GONE),
    },
}


def terms(text):
    return sorted(text.replace("(", " ").replace(")", " ").split())


@pytest.mark.parametrize("law", LAWS)
def test_a_law_is_found(law):
    assert terms(texts(LAWS[law])[0]) == terms(law)


def tied_laws():
    """Tables in which a column of one law is nearly a multiple of a column of another."""
    vat, gross, won, drawn = (0.19 * A).round(2), A + 10 * N, MANY[0] // 5, MANY[1] // 6
    a, b, c = MANY[:3]
    return {
        "t = net + vat + post": {"net": A, "vat": vat, "post": N, "t": (A + vat + N).round(2)},
        "t = gross - tax - pension": {
            "gross": gross,
            "tax": (B / 9).round(2),
            "pension": (gross / 20).round(2),
            "t": (gross - (B / 9).round(2) - (gross / 20).round(2)).round(2),
        },
        "t = 3 * won + drawn": {"won": won, "drawn": drawn, "lost": 38 - won - drawn, "t": 3 * won + drawn},
        "t = a + b + c": {"a": a, "b": b, "c": c, "mean": ((a + b + c) / 3).round(1), "t": a + b + c},
        "t = a / 5 + 0.3 * b + c / 2": {
            "a": a,
            "b": b,
            "c": c,
            "percent": (a / 1.2).round(1),
            "t": (0.2 * a + 0.3 * b + 0.5 * c).round(),
        },
    }


@pytest.mark.parametrize("law", tied_laws())
def test_tied_laws_are_stated_as_the_rows_were_made(law):
    assert terms(law) in map(terms, texts(tied_laws()[law]))


def test_a_law_of_a_column_that_most_rows_lack():
    assert texts({"died": pa.array(A, mask=~GONE), "left": A}) == ["died == left"]
    [text] = texts({"a": A, "b": B, "refund": pa.array((A + B).round(2), mask=~GONE)})
    assert terms(text) == terms("refund == a + b")


def test_a_rare_value_is_no_edge_of_a_premise():
    age = np.where(np.arange(ROWS) == 0, 30, np.where(AGE == 30, 31, AGE))
    assert texts({"age": age, "b": pa.array(B, mask=(age < 30) | (GONE & (age > 30)))}) == []


def test_a_long_sum_with_gaps_and_gross_exceptions():
    columns = {f"x{index}": with_gaps(values, 0.01, RNG) for index, values in enumerate(MANY)}
    table = pa.table(columns | {"total": spoiled(MANY.sum(axis=0), 0.03, 10**7)})
    [law] = [law for law in find_laws(table, 5) if "==" in law.text.split()]
    assert law.column == "total" and sorted(law.formula.split(" + ")) == sorted(columns)
    assert 25 < law.exceptions < 55


@pytest.mark.parametrize("type", [int, bool])
def test_dummies_sum_to_one(type):
    [text] = texts({name: (level == N % 4).astype(type) for level, name in enumerate("abcd")})
    assert terms(text) == terms("d = 1 - a - b - c")


def test_shares_that_were_rounded_apart_get_a_tolerance():
    shares = (100 * np.array([A, B, C]) / (A + B + C)).round(1)
    [law] = find_laws(pa.table(dict(zip("abc", shares, strict=True))), 5)
    assert law.text.startswith("abs(") and not law.exceptions and 0.1 <= law.slack + law.rounding <= 0.2


def test_the_ends_of_a_trip_differ_though_both_may_be_rare():
    ends = np.random.default_rng(0).zipf(1.3, (4000, 2)) % 500
    start, end = (np.char.add("stop ", each.astype(str)) for each in ends[ends[:, 0] != ends[:, 1]].T)
    assert 'start != end or start == "(rare)"' in texts({"start": start, "end": end})
    assert not texts({"start": start, "end": np.roll(end, 1)})


def test_three_columns_make_a_valid_date():
    parts = {"y": pc.year(DAYS), "m": pc.month(DAYS), "d": pc.day(DAYS)}
    assert texts(parts) == ["date(y, m, d) is not missing"]
    assert texts(parts | {"name": pc.strftime(DAYS, "%a")})[1] == "name = lookup(weekday(date(y, m, d)))"


@pytest.mark.parametrize(
    ("values", "law"),
    [
        (pc.day_of_year(DAYS), "n = day_of_year(date(y, m, d))"),
        (pc.iso_week(DAYS), "n = week(date(y, m, d))"),
        (pc.strftime(DAYS, "%Y%m%d").cast(pa.int64()), "n = 10000 * y + 100 * m + d"),
    ],
)
def test_a_date_in_three_columns_gives_its_other_parts_and_is_not_rounded_from_them(values, law):
    found = texts({"y": pc.year(DAYS), "m": pc.month(DAYS), "d": pc.day(DAYS), "n": values})
    assert [terms(text) for text in found if " = " in text or "abs(" in text] == [terms(law)]


def test_what_follows_from_other_laws_is_left_out():
    low, high = np.minimum(A, B) - C / 9, np.maximum(A, B) + C[::-1] / 9
    assert sorted(texts({"a": A, "b": B, "low": low, "high": high})) == [
        "a <= high",
        "b <= high",
        "low <= a",
        "low <= b",
    ]
    assert len(texts({"a": A, "b": B, "t": A + B})) == 1  # Not a <= t as well.


def test_a_context_column_is_never_the_result():
    assert texts({"a": A, "b": B, "t": A + B}, context=["t", "a"])[0] == "b = t - a"


@pytest.mark.parametrize("rows", [8, 30, 60, 150])
def test_shuffled_tables_have_no_laws(rows):
    rng = np.random.default_rng(rows)
    every = [(name, values) for columns in LAWS.values() for name, values in columns.items()]
    shuffled = {
        f"{name}{index}": pa.array(values).take(rng.permutation(len(values))[:rows])
        for index, (name, values) in enumerate(every)
    }
    assert texts(shuffled) == []


def test_a_nearly_unique_column_is_no_key():
    key = np.arange(ROWS) // 2
    assert texts({"key": key, "x": np.random.default_rng(0).normal(size=ROWS)[key]}) == []


@pytest.mark.parametrize("units", [None, np.minimum(np.arange(ROWS), 100).astype(np.int32) // 2])
def test_no_entry_rests_on_fewer_than_k(units):
    key = np.where(np.arange(ROWS) < 100, np.arange(ROWS) % 4, 4)
    key[0] = 9  # One row.
    table = pa.table({"key": key, "value": np.array([7, 3, 8, 1, 5, 0, 0, 0, 0, 2])[key]})
    sample = Sample(table, {"key": 5, "value": 5}, units)
    law, _ = lookup_table(sample, sample.columns["value"], [sample.columns["key"]])
    assert law.entries.column(0).to_pylist() == [0, 1, 2, 3] + [4] * (units is None)


def test_a_wide_table_is_searched_in_windows():
    values = np.random.default_rng(0).normal(size=(120, 90))
    values[100] = values[95] + values[98]
    [law] = find_laws(pa.table({f"x{index}": each for index, each in enumerate(values)}), 5)
    assert sorted(law.columns) == ["x100", "x95", "x98"]


def test_many_columns_that_are_nearly_copies():
    """Their Gram matrix is singular to working precision."""
    columns = {f"t{index}": 1e9 + 1e6 * A + index * B for index in range(6)} | {"a": A, "b": B, "c": A + B}
    assert texts(columns)


def test_no_ordering_is_left_to_a_chain_through_a_column_with_gaps():
    left = START + MINUTES.astype("timedelta64[m]")
    found = texts({"came": START, "died": pa.array(left, mask=~GONE), "left": left})
    assert "came <= left" in found


def test_a_numeric_code_bounds_a_result_as_a_level_does():
    item = np.arange(ROWS) % 5
    found = texts(
        {"itemid": 220_000 + 7 * item, "value": (np.array([4, 140, 37, 900, 37])[item] + A / 99).round(2)}
    )
    assert any(text.startswith("if itemid == 220007 then value >= 13") for text in found)


def test_what_the_context_implies_is_no_further_law():
    place = np.arange(ROWS) % 12
    letters = np.array(list("abc"))
    columns = {"place": place, "before": letters[(place - 1) % 3], "kind": letters[place % 3]}
    assert len(texts(columns, context=["place", "before"])) == 1


def test_no_ordering_of_two_dates_is_left_to_a_chain_through_a_timestamp():
    start = START.astype("datetime64[D]")
    assert "start <= stop" in texts({"start": start, "left": START + 3600, "stop": start + N + 1})


def test_one_high_earner_hides_no_sum():
    gross = np.where(np.arange(ROWS) < 6, 5600, 50 + A / 4).round(2)
    tax, fee = (gross * (0.1 + B / 400)).round(2), (gross * (0.03 + C / 9000)).round(2)
    found = texts({"gross": gross, "tax": tax, "fee": fee, "net": (gross - tax - fee).round(2)})
    assert any(
        " = " in text and all(name in text for name in ("gross", "tax", "fee", "net")) for text in found
    )
