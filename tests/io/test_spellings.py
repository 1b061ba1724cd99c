from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from math import inf

import numpy as np
import pyarrow as pa
import pytest

from arfsynth import DataError, DataWarning, UsageError
from arfsynth.core.hints import values_of
from arfsynth.io.spellings.times import MomentSpelling

pytestmark = pytest.mark.filterwarnings("error::arfsynth.DataWarning")


def column(cells):
    return "id;x\n" + "".join(f"{row};{cell}\n" for row, cell in enumerate(cells.split("|")))


def at(*parts):
    return datetime(*parts, tzinfo=UTC)


COLUMNS = [
    ("1||-3", "int64", [1, None, -3]),
    ("0|1", "int64", [0, 1]),
    ("1|NA", "int64", [1, None]),
    ("9007199254740993|-9223372036854775808", "int64", [2**53 + 1, -(2**63)]),
    ("18446744073709551615|1", "uint64", [2**64 - 1, 1]),
    ("12345678901234567890|12345678901234567891", "string", None),
    ("99999999999999999999|1", "string", None),
    ("00501|10001", "string", None),
    ("+4915112345678|+4915112345679", "string", None),
    ("NA|DE|None", "string", None),
    ("NO|NA", "string", None),
    ("Yes|No|None", "string", None),
    ("1.2.10|1.3.11", "string", None),
    ("서울|東京", "string", None),
    ("|", "string", [None, None]),
    ("12.50|0.00|-3.10", "double", [12.5, 0, -3.1]),
    ("55.0|0.25", "double", [55, 0.25]),
    ("18|0.1234567890123456", "double", [18, 0.1234567890123456]),
    ("1e+300|2.5e-300|inf|-inf", "double", [1e300, 2.5e-300, inf, -inf]),
    ("0.00000001|123456789012345.5", "double", [1e-8, 123456789012345.5]),
    ("1,5|-0,25", "double", [1.5, -0.25]),
    ("0,125|1,250", "double", [0.125, 1.25]),
    ("1.234,50|12,00", "double", [1234.5, 12]),
    ("1,234,567|12", "int64", [1234567, 12]),
    ("1\u202f234|123", "int64", [1234, 123]),
    ("$1,234.50|-$0.99", "double", [1234.5, -0.99]),
    ("12,50 €|3,00 €", "double", [12.5, 3]),
    ("12%|7%", "int64", [12, 7]),
    ("39.1 mm|40 mm", "double", [39.1, 40]),
    ("(1.50)|2.00", "double", [-1.5, 2]),
    ("+5|-3|0", "int64", [5, -3, 0]),
    ("15-|2", "int64", [-15, 2]),
    ("TRUE|FALSE|", "bool", [True, False, None]),
    ("false|false", "bool", [False, False]),
    ("Y|N|NA", "bool", [True, False, None]),
    ("2024-02-29|1500-01-01", "date32[day]", [date(2024, 2, 29), date(1500, 1, 1)]),
    ("20240131|19991201", "date32[day]", [date(2024, 1, 31), date(1999, 12, 1)]),
    ("20240131|20241331", "int64", [20240131, 20241331]),
    ("01/02/2024|13/02/2024", "date32[day]", [date(2024, 2, 1), date(2024, 2, 13)]),
    ("1/2/24|2/13/99", "date32[day]", [date(2024, 1, 2), date(1999, 2, 13)]),
    ("01.02.2024", "date32[day]", [date(2024, 2, 1)]),
    ("Mar-2018|May-2018", "date32[day]", [date(2018, 3, 1), date(2018, 5, 1)]),
    ("May 1, 2020|June 12, 2020", "date32[day]", [date(2020, 5, 1), date(2020, 6, 12)]),
    ("31JAN2024", "date32[day]", [date(2024, 1, 31)]),
    ("2024-01-31 09:05|", "timestamp[s]", [datetime(2024, 1, 31, 9, 5), None]),
    ("1/31/2024 12:05:00 AM", "timestamp[s]", [datetime(2024, 1, 31, 0, 5)]),
    ("1969-12-31T23:59:59.250Z", "timestamp[ms, tz=UTC]", [at(1969, 12, 31, 23, 59, 59, 250000)]),
    ("2024-01-31 00:00:00-03:30", "timestamp[s, tz=-03:30]", [at(2024, 1, 31, 3, 30)]),
    ("2024-01-31 01:00:00+01", "timestamp[s, tz=+01:00]", [at(2024, 1, 31)]),
    ("1500-01-01 00:00:00.1234560", "timestamp[us]", [datetime(1500, 1, 1, 0, 0, 0, 123456)]),
    ("09:30|23:59", "time32[s]", [time(9, 30), time(23, 59)]),
    ("1:02:03 PM", "time32[s]", [time(13, 2, 3)]),
    ("36:00:01|-01:00:00", "duration[s]", [timedelta(hours=36, seconds=1), timedelta(hours=-1)]),
    ("-1 days +23:00:00.500|", "duration[ms]", [timedelta(seconds=-3599.5), None]),
    ("P1DT2H3M4S", "duration[s]", [timedelta(1, 7384)]),
]


@pytest.mark.parametrize(("cells", "type", "values"), COLUMNS)
def test_a_column_is_read_and_written_back_as_it_was(read, rewrite, cells, type, values):
    found = read(column(cells))["x"]
    assert (str(found.type), found.to_pylist()) == (type, values or cells.split("|"))
    assert rewrite(column(cells)).read_text("utf-8") == column(cells)


@pytest.mark.parametrize("cells", [cells for cells, *_ in COLUMNS])
def test_its_own_layout_or_overrides_read_a_column_the_same(read, layout_of, cells):
    layout, table = layout_of(column(cells)), read(column(cells))
    assert read(column(cells), like=layout) == table
    assert read(column(cells), columns={"x": values_of(layout.overrides("x"))}) == table


def test_precision_and_offsets_may_vary(read):
    assert read(column("2024-01-01|2024-01-01 10:00:00.5"))["x"].to_pylist() == [
        datetime(2024, 1, 1),
        datetime(2024, 1, 1, 10, 0, 0, 500000),
    ]
    assert read(column("2024-01-01T01:00+01:00|2024-07-01T02:00+02:00"))["x"].to_pylist() == [
        at(2024, 1, 1),
        at(2024, 7, 1),
    ]


@pytest.mark.parametrize(
    "format", ["%Y-%m-%dT%H:%M:%S.%f", "%a %d %B %Y, %I.%M.%S %p (%f)", "%Y%m%d%H%M%S%f"]
)
def test_formats_agree_with_python(format):
    ticks = np.random.default_rng(0).integers(-2 * 10**16, 10**17, 300)
    moments = pa.array(ticks, pa.timestamp("us"))
    spelling = MomentSpelling(format, 6)
    text = spelling.spell(moments)
    assert text.to_pylist() == [moment.strftime(format) for moment in moments.to_pylist()]
    assert spelling.parse(text, moments.type) == moments


@pytest.mark.parametrize(
    ("cells", "count", "values"),
    [
        ("1.5|n/a|#DIV/0!|n/a", 3, [1.5, None, None, None]),
        ("1|" * 9 + "oops", 1, [1] * 9 + [None]),
        ("2023-02-28|" * 9 + "2023-02-30", 1, [date(2023, 2, 28)] * 9 + [None]),
    ],
)
def test_unreadable_cells_are_missing_and_counted(read, cells, count, values):
    with pytest.warns(DataWarning, match=f"'x': {count} unreadable"):
        assert read(column(cells))["x"].to_pylist() == values


def test_a_frequent_word_among_numbers_makes_text_but_not_silently(read):
    with pytest.warns(DataWarning, match="read as text, since 2 of its 6"):
        assert read(column("1|2|3|4|many|many"))["x"].type == pa.string()


def test_the_layout_quotes_no_cell_and_no_title(layout_of):
    with pytest.warns(DataWarning):
        assert "Secret" not in repr(layout_of("Secret report\n" + column("1|2|3|Secret")))


@pytest.mark.parametrize(
    ("cells", "flag", "setting", "value"),
    [
        ("01/02/2024", "--day-first", {"day_first": True}, date(2024, 2, 1)),
        ("01/02/2024", "--day-first", {"day_first": False}, date(2024, 1, 2)),
        ("1,234", "--decimal", {"decimal": ","}, 1.234),
        ("1,234", "--decimal", {"decimal": "."}, 1234),
        ("1.234", "--decimal", {"decimal": ","}, 1234),
    ],
)
def test_ambiguity_names_the_flag_that_settles_it(read, layout_of, cells, flag, setting, value):
    with pytest.raises(DataError, match=f"table.csv: column 'x'.*{flag}"):
        read(column(cells))
    assert read(column(cells), **setting)["x"].to_pylist() == [value]
    assert read(column(cells), like=layout_of(column(cells), **setting))["x"].to_pylist() == [value]


def test_another_column_settles_the_decimal_mark(read):
    assert read("a;b\n1.234;0,5\n").to_pylist() == [{"a": 1234, "b": 0.5}]


def test_overrides(read, rewrite, layout_of):
    text = "a,b,c,d,e\n007,-999,2024|31|01,x,3.0\n008,5,2024|01|02,?,4.0\n"
    columns = {
        "a": {"type": "integer"},
        "b": {"missing": ["-999"]},
        "c": {"format": "%Y|%d|%m"},
        "d": {"missing": ["?"]},
        "e": {"type": "integer"},
    }
    table = read(text, columns=columns)
    assert table.to_pydict() == {
        "a": [7, 8],
        "b": [None, 5],
        "c": [date(2024, 1, 31), date(2024, 2, 1)],
        "d": ["x", None],
        "e": [3, 4],
    }
    assert read(text, like=layout_of(text, columns=columns)) == table
    columns["a"] = {"drop": True}
    assert (
        rewrite(text, columns=columns).read_text() == "b,c,d,e\n-999,2024|31|01,x,3.0\n5,2024|01|02,?,4.0\n"
    )


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [
        ({"prize": {"drop": True}}, UsageError, "Did you mean 'price'"),
        ({"price": {"format": "%Q"}}, UsageError, "%Q"),
        ({"price": {"type": "date"}}, DataError, "not of type date"),
        ({"price": {"type": "integer"}}, DataError, "'price': not all"),
        ({"price": {"drop": True}}, UsageError, "every column"),
    ],
)
def test_wrong_overrides(read, columns, error, message):
    with pytest.raises(error, match=message):
        read("price\n1.5\n", columns=columns)


def test_like_gives_the_earlier_types(read, layout_of):
    earlier = pa.table(
        {
            "code": ["A1"],
            "ratio": pa.array([0.1], pa.float32()),
            "money": [Decimal("10.25")],
            "flag": [True],
            "when": pa.array([at(2024, 7, 1)], pa.timestamp("ms", "Europe/Berlin")),
            "gap": [date(2024, 1, 1)],
        }
    )
    text = "code,ratio,money,flag,when,gap,new\n1,0.1,10.25,1,2024-07-01 02:00,,01/02/2024\n"
    found = read(text, like=layout_of(earlier), columns={"absent": {"drop": True}})
    assert found.drop_columns("new").schema == earlier.schema
    changed = {"code": "1", "gap": None, "new": "01/02/2024"}
    assert found.to_pylist() == [earlier.to_pylist()[0] | changed]


def test_literals_are_parsed_in_the_own_or_the_plain_spelling(layout_of):
    found = layout_of(column("13/02/2024")).parse("x", ["01/02/2024", "2024-03-04", "soon"])
    assert found.to_pylist() == [date(2024, 2, 1), date(2024, 3, 4), None]


def test_one_leading_zero_among_many_numbers_makes_text_but_not_silently(read):
    with pytest.warns(DataWarning, match="look like codes"):
        assert read(column("|".join(map(str, range(200))) + "|007"))["x"].type == pa.string()


@pytest.mark.parametrize("cells", ["1|2|oops", "1.5|2.5|3.5|4.5|oops"])
def test_one_word_in_a_short_column_is_no_typo(read, cells):
    with pytest.warns(DataWarning, match="read as text"):
        assert read(column(cells))["x"].to_pylist() == cells.split("|")


@pytest.mark.parametrize(
    "codes", ["250.0|250.00|401.9", "1.1|1.10|1.2", "1.9|1.10|1.11", "+44|44|1", "1e3|1000|12", "2|2.0|2.1"]
)
def test_codes_that_differ_only_in_spelling_stay_apart(read, codes):
    with pytest.warns(DataWarning, match="in two ways"):
        assert read(column("|".join([codes] * 20)))["x"].to_pylist() == codes.split("|") * 20


@pytest.mark.parametrize(
    "cells",
    [
        ["2.50", "3", "10.5"] * 20,
        ["0.0", "-0.0", "0.5"] * 20,
        ["1.5", "2.5"] * 50 + ["1.50"],
        ["1,000", "1000", "2.5"] * 20,
    ],
)
def test_measurements_from_two_programs_stay_numbers(read, cells):
    assert read(column("|".join(cells)))["x"].to_pylist() == [float(cell.replace(",", "")) for cell in cells]


@pytest.mark.parametrize(
    "cells",
    [
        [f"{n / 10:.{places}f}" for n in range(60) for places in (1, 2)] * 5,
        ["1", "1.0", "2", "2.0"] * 20,
        [".5", "0.5"] * 20,
        ["-.25", "-0.25", "1.75"] * 20,
        ["0", "0.0", "1.5"] * 20,
    ],
)
def test_numbers_in_two_spellings_are_merged_but_not_silently(read, cells):
    with pytest.warns(DataWarning, match="taken as one"):
        assert read(column("|".join(cells)))["x"].to_pylist() == list(map(float, cells))


def test_full_width_digits(read):
    assert read("n;day;word\n１２．５;２０２４年１月３日;Ａ１\n").to_pylist() == [
        {"n": 12.5, "day": date(2024, 1, 3), "word": "Ａ１"}
    ]


def test_codes_with_an_e_are_no_exponents(read):
    with pytest.warns(DataWarning, match="look like codes"):
        assert read("room\n12E3\n12E4\n1500\n")["room"].to_pylist() == ["12E3", "12E4", "1500"]
    assert read("size\n1E3\n2E4\n15\n")["size"].to_pylist() == [1000, 20000, 15]


def test_scores_are_no_durations(rewrite):
    text = column("|".join(["78:85", "64:59", "90:71"] * 5))
    assert rewrite(text).read_text() == text


@pytest.mark.parametrize("settings", [{}, {"columns": {"x": {"type": "duration"}}}])
@pytest.mark.parametrize("rows", [20, 2000])
@pytest.mark.parametrize(("form", "stray"), [("{}:30", "1:75"), ("{} days 01:30:00", "0 days 02:14:60")])
def test_a_stray_duration_is_unreadable(read, form, stray, rows, settings):
    with pytest.warns(DataWarning, match="1 unreadable cell"):
        table = read("\n".join(["x", *map(form.format, range(30, 30 + rows)), stray]), **settings)
    assert table["x"].null_count == 1 and table["x"][-1].as_py() is None


def test_accounting_formats_are_numbers(read, rewrite):
    text = 'a,b\n $5.00 ,x\n $-   ,y\n $(3.50),x\n" $1,200.00 ",y\n'
    assert read(text)["a"].to_pylist() == [5, 0, -3.5, 1200]
    assert rewrite(text).read_text().split()[1:4] == ["$5.00,x", "$0.00,y", "($3.50),x"]


def test_sept_is_a_month(read):
    assert list(map(str, read("a\n1 Sept 2024\n13 Oct 2024\n")["a"])) == ["2024-09-01", "2024-10-13"]


@pytest.mark.parametrize("settings", [{}, {"decimal": ","}])
def test_a_decimal_comma_does_not_apply_to_stored_numbers(read, save, settings):
    lines = [f'{{"a": {a}, "b": "2,5", "c": "1.500"}}\n' for a in (1.125, 2.375, '"NA"')]
    table = read(save("".join(lines), "table.jsonl"), **settings)
    assert table.to_pydict() == {"a": [1.125, 2.375, None], "b": [2.5] * 3, "c": [1500] * 3}
