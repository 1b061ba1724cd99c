import operator
import random
import sqlite3
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa
import pytest

from arfsynth.constraints.expressions import evaluate, holds, parse_condition, parse_formula
from arfsynth.constraints.rules import parse_rule
from arfsynth.core.errors import UsageError

# Each row's verdict: true, false or unknown.
VERDICTS = {
    "age >= 40": "FTT?",
    "age = 40": "FTF?",
    "age == '40'": "FTF?",
    "age < 1000": "TTT?",
    "age > -1000": "TTT?",
    "age != 40.5": "TTT?",
    "age >= 40.5": "FFT?",
    "17 < age <= 65": "FTT?",
    "age BETWEEN 17 AND 40 and active": "TFF?",
    "age not between 18 and 64": "TFT?",
    "age * age > 127": "TTT?",
    "2 + 3 * age - 1 == 52": "TFF?",
    "-age / 2 == -8.5": "TFF?",
    "age / 3 * 3 == age": "TTT?",
    "1 / (age - 40) is missing": "FTFT",
    "big == 9007199254740993": "FTF?",
    "big + 1 > big": "TTT?",
    "big / 2 == 4503599627370496.5": "FTF?",
    "huge > big": "FTT?",
    "huge - 1 == 18446744073709551614": "FFT?",
    "money == 12345678901234567890.01": "FFT?",
    "money * money * 100 == 1": "TFF?",
    "money == price": "TFF?",
    "round(money, 1) == -2.6": "FTF?",
    "round(age, -1) == 70": "FFT?",
    "round(price, 2) == 2.68": "FFT?",
    "single == 0.1": "TF??",
    "single <= 22.8": "TT??",
    "single > 22.8": "FF??",
    "single == price": "TT??",
    "single is missing": "FFTT",
    "price + 0.2 == 0.3": "TFF?",
    "price + 0.2 > 0.3": "FTT?",
    "price + 0.2 < 0.3000000001": "TFF?",
    "total - price * age == 0": "TTF?",
    "price < 1e999": "TTT?",
    "abs(money) == 2.55": "FTF?",
    "max(age, price, 20) == 20": "TFF?",
    "MIN(age, money) < 0": "FTF?",
    "country in ('DE', \"FR\")": "TTF?",
    "country not in ('DE',)": "FTT?",
    "country == 'it''s'": "FFT?",
    "age in (17, 65.0, 1e9)": "TFT?",
    "kind == 'b'": "TFT?",
    "kind < 'b'": "FTF?",
    "size >= 'medium'": "FTT?",
    "'large' > size": "TFT?",
    "size in ('small', 'tiny')": "TFF?",
    "active": "TFT?",
    "not active or age > 60": "FTT?",
    "active == 'no'": "FTF?",
    "active == (age > 20)": "FFT?",
    "active or age is missing": "TFTT",
    "active and age is not missing": "TFTF",
    "start < '2024-02-28'": "TFF?",
    "start < '2024-02-28 00:01'": "TTF?",
    "end >= start": "TTF?",
    "end - start == 2": "FTF?",
    "end - start > '1 week'": "TFF?",
    "abs(end - start) <= 2": "FTT?",
    "(end - start) / 7 > 4": "TFF?",
    "start + 30 == end": "TFF?",
    "start + wait == end": "FTF?",
    "'2024-03-01' - start == 2": "FTF?",
    "start > '2024-01-01' + 58": "FFT?",
    "max(start, '2024-02-01') == start": "FTT?",
    "seen == '2024-01-01'": "TFF?",
    "seen == '2024-07-01 00:00'": "FFT?",
    "seen == '2024-02-28T06:00-05:00'": "FTF?",
    "seen < '2024-01-01 00:00:00.000000001'": "TFF?",
    "seen < '9999-01-01'": "TTT?",
    "seen == start": "TFT?",
    "(seen - start) / '1h' == 12": "FTF?",
    "naive + '1 ns' > '2024-01-01'": "TTT?",
    "opens between '08:00' and '9:30'": "TTF?",
    "opens - '08:00' == wait": "FFF?",
    "opens + '90 min' == '09:30'": "TFF?",
    "wait == '1h 30min'": "TFF?",
    "wait in ('01:30:00', 'P2D')": "TTF?",
    "2 * wait >= '3 hours'": "TTF?",
    "-age ^ 2 == -289": "TFF?",
    "2 ^ 3 ^ 2 > age * 12.7": "TTF?",
    "floor(money) == -3": "FTF?",
    "coalesce(age, 0.5) == 0.5": "FFFT",
    "mod(-age, 7) == 2": "FTF?",
    "mod(big, 2) == 1": "FTT?",
    "sqrt(age - 40) == 5": "?FT?",
    "log(age - 17) is missing": "TFFT",
    "log10(price) == -1": "TFF?",
    "exp(log(age)) == 40": "FTF?",
    "active + active == 2": "TFT?",
    "year(seen) == 2024": "TTT?",
    "quarter(seen) == 3": "FFT?",
    "month(start) * 100 + day(start) == 228": "FTF?",
    "week(start) == 9": "FTF?",
    "day_of_year(end) == 61": "FTF?",
    "weekday(start) == 1": "TFT?",
    "hour(seen) == 12": "FTF?",
    "minute(opens) + second(opens) == 30": "FTF?",
    "date(seen) == start": "TTT?",
    "date(2023, 2, age) is missing": "FTTT",
    "`hours-per-week` + Sepal.Länge + क़ीमत == 6": "FTF?",
    "raw == 'b'": "FTF?",
    "tags is missing": "FFFT",
    "blank + 1 > 2": "????",
    "blank is missing": "TTTT",
}


@pytest.mark.parametrize(("text", "expected"), VERDICTS.items())
def test_verdicts(table, text, expected):
    verdicts = evaluate(parse_condition(text, table.schema), table).to_pylist()
    assert "".join({True: "T", False: "F", None: "?"}[verdict] for verdict in verdicts) == expected


def test_slices_and_chunks_give_the_same_verdicts(table):
    shuffled = pa.concat_tables([table.slice(2), table.slice(0, 2)])
    for text, expected in VERDICTS.items():
        found = holds(parse_condition(text, table.schema), shuffled).tolist()
        assert found == [verdict == "T" for verdict in expected[2:] + expected[:2]], text


def test_an_unknown_neither_holds_nor_breaks(table):
    rule = parse_rule("age >= 18", table.schema)
    assert holds(rule.expression, table).tolist() == [False, True, True, False]
    assert rule.breaks(table).tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    ("text", "broken"),
    [
        ("if active then age > 20", [True, False, False, False]),
        ("IF country = 'FR' THEN age is missing", [False, True, False, False]),
        ("if active then age is not missing", [False] * 4),
        ("total = price * age", [False, False, True, False]),
    ],
)
def test_broken_rows(table, text, broken):
    assert parse_rule(text, table.schema).breaks(table).tolist() == broken


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("big = age * 2", 34),
        ("big = age / 2", 9),
        ("money = price / 3", Decimal("0.03")),
        ("money = age", Decimal(17)),
        ("wait = end - start", timedelta(days=30)),
        ("seen = start", datetime(2023, 12, 31, 23, tzinfo=UTC)),
        ("start = '2020-02-02'", date(2020, 2, 2)),
        ("total = money * age", 1.7),
        ("age = end - start", 30),
        ("end = start + '2 weeks'", date(2024, 1, 15)),
        ("wait = naive + 1 - start", timedelta(days=1)),
        ("active = age >= 18", False),
        ("country = 'DE'", "DE"),
    ],
)
def test_derived_columns_keep_their_type(table, text, first):
    value = parse_rule(text, table.schema).derive(table)[0].as_py()
    assert isinstance(value, type(first))
    assert value == (pytest.approx(first) if isinstance(first, float) else first)


def test_a_derived_value_that_does_not_fit_is_refused(table):
    with pytest.raises(UsageError, match="beyond the range of int8"):
        parse_rule("age = total", table.schema).derive(table)


def test_a_level_that_an_ordered_category_lacks_has_no_rank(table):
    with pytest.raises(UsageError, match="Did you mean 'medium'"):
        holds(parse_condition("size > 'medum'", table.schema), table)


def test_a_fixed_offset_is_a_zone():
    table = pa.table({"at": pa.array([0], pa.timestamp("s", "+05:30"))})
    assert holds(parse_condition("at == '1970-01-01 05:30'", table.schema), table).all()


def test_logic_and_precedence_agree_with_sqlite():
    rng = random.Random(0)
    rows = [[rng.choice([None, -2, 0, 1, 3]) for _ in "abc"] for _ in range(60)]
    table = pa.table(list(map(pa.array, zip(*rows, strict=True))), names=list("abc"))
    database = sqlite3.connect(":memory:")
    database.execute("create table t (a, b, c)")
    database.executemany("insert into t values (?, ?, ?)", rows)

    def number(depth):
        if depth == 0:
            return rng.choice(["a", "b", "c", "1", "-2", "0.5"])
        form = rng.choice(
            ["{} + {}", "{} - {}", "{} * {}", "({} - {})", "abs({})", "min({}, {})", "round({})"]
        )
        return form.format(number(depth - 1), number(rng.randrange(depth)))

    def condition(depth):
        if depth == 0:
            tests = ["< {}", ">= {}", "== {}", "!= {}", "in ({}, {})", "not between {} and {}", "is missing"]
            return f"{rng.choice('abc')} * {number(2)} " + rng.choice(tests).format(number(1), number(0))
        form = rng.choice(["{} and {}", "{} or {}", "not {}", "({} or {})"])
        return form.format(condition(depth - 1), condition(rng.randrange(depth)))

    for text in (condition(rng.randrange(3)) for _ in range(150)):
        expected = [
            verdict for (verdict,) in database.execute(f"select {text.replace('missing', 'null')} from t")
        ]
        assert evaluate(parse_condition(text, table.schema), table).to_pylist() == expected, text
    database.close()


@pytest.mark.parametrize("type", [pa.uint8(), pa.int64(), pa.decimal128(4, 1)])
def test_comparisons_with_constants_are_exact(type):
    values = [0, 1, 2, 255]
    table = pa.table({"x": pa.array(values, type)})
    signs = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "!=": operator.ne}
    for constant in ["-1e30", "-0.5", "0", "1", "1.00000000000000000001", "254.99", "255", "255.5", "1e30"]:
        for sign, truth in signs.items():
            found = holds(parse_condition(f"x {sign} {constant}", table.schema), table).tolist()
            assert found == [truth(value, Fraction(constant)) for value in values]


@pytest.mark.parametrize("divisor", ["7", "-97", "y"])
@pytest.mark.parametrize("type", [pa.int64(), pa.uint64()])
def test_the_remainder_of_long_integers_is_exact(type, divisor):
    last = -(2**63) if type == pa.int64() else 2**64 - 1
    x, y = [10**17 + 3, 10**15 - 1, 14, 5, last], [7, 10, -3, 0, 2**63 - 1]
    divisors = y if divisor == "y" else [int(divisor)] * len(x)
    found = evaluate(parse_formula(f"mod(x, {divisor})"), pa.table({"x": pa.array(x, type), "y": y}))
    assert found.to_pylist() == [a % b if b else None for a, b in zip(x, divisors, strict=True)]
