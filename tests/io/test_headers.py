import pytest

from arfsynth import DataError, DataWarning, UsageError

pytestmark = pytest.mark.filterwarnings("error::arfsynth.DataWarning")

PLANS = ["basic", "plus", "team"]
FIRST, LAST = (
    ["Ann", "Bob", "Cy", "Di", "Ed", "Flo", "Gus"],
    ["Roe", "Poe", "Low", "Kim", "Ito", "Diaz", "Wu", "Oh", "Ek"],
)


def lines(row, count=60):
    return "".join(row(n) + "\n" for n in range(count))


@pytest.mark.parametrize(
    "row",
    [
        lambda n: f"u{n}@example.org,2024-01-{n % 28 + 1:02},{n / 7:.2f},{PLANS[n % 3]}",
        lambda n: f"u{n}@example.org",
        lambda n: f"{FIRST[n % 7]} {LAST[n % 9]};{FIRST[n % 7]}{'x' * n}",
        lambda n: f"{FIRST[n % 7]}{'x' * n},{30 + n % 11}",
        lambda n: f"{PLANS[n % 3]},{PLANS[n % 2]}",
        lambda n: f"{n % 2},{n % 2},{n // 2 % 2}",
        lambda n: f"219-09-{1000 + n}\t{'NA' if n == 0 else n}",
        lambda n: f"{(n + 7) ** 21 % 16**32:032x},{'gold' if n == 0 else PLANS[n % 3]},{n}",
        lambda n: f'["u{n}@example.org", {n}]',
    ],
)
def test_a_first_row_of_data_is_refused_and_not_quoted(read, row):
    with pytest.raises(
        DataError, match=r"line 1 looks like the rows below(?s:.*)--no-header.*--header"
    ) as caught:
        read(lines(row))
    assert row(0)[:5] not in str(caught.value)
    assert len(read(lines(row), header=False)) == 60


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("2019,2020", lambda n: f"{n / 3:.1f},{n}"),
        ("country,2019,2020,2021", lambda n: f"{'x' * n}y,{1990 + n},{2050 - n},{2000 + n}"),
        ("1990,2000,2010", lambda n: f"{1990 + n},{2050 - n},{2000 - n}"),
        ("0,1,2", lambda n: f"{n % 2},{n % 3},{n % 5}"),
        ("Q1,Q2", lambda n: f"{n % 5},{n % 4}"),
        ("A01,B02", lambda n: f"{PLANS[n % 3]},{PLANS[n % 2]}"),
        ("2024-01-31,2024-02-29", lambda n: f"{n},{n * 3}"),
        ("101,102", lambda n: f"{n / 4},{n / 8}"),
        ("Full Name,Town", lambda n: f"{FIRST[n % 7]} {LAST[n % 9]},{'x' * n}y"),
        ("plus,n", lambda n: f"{PLANS[n % 3]},{n}"),
        ("address1,address2", lambda n: f"{n} High Street,Flat {n}"),
    ],
)
def test_headers_of_years_or_codes_are_headers(read, header, row):
    assert read(f"{header}\n{lines(row)}").column_names == header.split(",")


def test_the_flags_settle_it(read, rewrite, layout_of):
    text = "5,6\n7,8\n"
    assert read(text, header=True).to_pydict() == {"5": [7], "6": [8]}
    assert read(text, like=layout_of(text, header=True)).to_pydict() == {"5": [7], "6": [8]}
    assert rewrite(text, header=False).read_text() == text
    headless = layout_of(text, header=False)
    assert read("1,2\n", like=headless).to_pydict() == {"column_1": [1], "column_2": [2]}
    assert read("column_2\n2\n", like=headless).to_pydict() == {"column_2": [2]}
    with pytest.raises(UsageError, match="contradicts"):
        read(text, header=False, header_line=1)


def test_a_title_above_rows_without_a_header_or_with_years(read):
    with pytest.raises(DataError, match="line 2"):
        read("Customers\n" + lines(lambda n: f"u{n}@example.org,{PLANS[n % 3]},x"))
    with pytest.warns(DataWarning, match="took line 2"):
        assert read("Sales\nshop,2019,2020\na,1.5,2.5\nb,3.5,4.5\n").column_names == ["shop", "2019", "2020"]


def test_a_row_that_heads_groups_of_columns_is_left_out(read):
    with pytest.warns(DataWarning, match="took line 2"):
        assert read("Size,,,Other\na,b,c,d\n1,2,3,4\n5,6,7,8\n").column_names == list("abcd")


@pytest.mark.parametrize(
    "content",
    [
        "Maria Wilson\nJohn Carter\nAnna Schmidt\nPeter Jones\n",
        "Thomas,Marsh\nMaria,Wilson\nJohn,Carter\nAnna,Jones\n",
        "Maria Wilson,unknown\nJohn Carter,41\nAnna Schmidt,35\nPeter Jones,28\n",
        "jo@example.org,gold,FR\n" + "".join(f"u{n}@example.org,basic,US\n" for n in range(8)),
        "jo@example.org,1980-01-02\n",
    ],
)
def test_a_person_in_the_first_row_is_no_header(read, content):
    with pytest.raises(DataError, match="--no-header") as error:
        read(content)
    assert content[:5] not in str(error.value)


@pytest.mark.parametrize("heading", ["Name", "Full Name", "First Name", "Patient", "Sales Manager"])
@pytest.mark.parametrize("people", ["Maria\nJohn\nAnna\n", "Maria Wilson\nJohn Carter\nAnna Schmidt\n"])
def test_a_heading_over_names_is_a_header(read, heading, people):
    assert read(f"{heading}\n{people}").column_names == [heading]
