"""Dates of digits alone, and two-digit years that come first."""

from datetime import date, datetime, timedelta

import pyarrow as pa
import pytest

from arfsynth import DataWarning
from tests.pipeline import learn, no_warnings, sample

MOMENTS = [datetime(2021, 1, 1) + timedelta(days=11 * n, seconds=997 * n) for n in range(80)]


def column(cells):
    return "v\n" + "".join(f"{cell}\n" for cell in cells)


@pytest.mark.filterwarnings("ignore:.*read as dates with the year")
@pytest.mark.parametrize(
    "format",
    [
        *("%y%m%d", "%d%m%y", "%m%d%y", "%d%m%Y", "%m%d%Y", "%Y%m", "%Y%m%d%H", "%y%m%d%H%M", "%y%m%d%H%M%S"),
        *("%y-%m-%d", "%y/%m/%d %H:%M", "%d-%m-%y", "%d.%m.%y"),
    ],
)
def test_they_are_read_and_written_in_their_spelling(read, rewrite, layout_of, format):
    cells = [moment.strftime(format) for moment in MOMENTS]
    values = read(column(cells))["v"].cast(pa.timestamp("s")).to_pylist()
    assert values == [datetime.strptime(cell, format) for cell in cells]
    assert rewrite(column(cells)).read_text() == column(cells)
    alone = read(column(cells[:1]), like=layout_of(column(cells)))
    assert alone["v"].cast(pa.timestamp("s")).to_pylist() == values[:1]


def test_a_guess_at_the_year_is_pointed_out(read):
    with pytest.warns(DataWarning, match="the year first. Set its format"):
        assert read(column(f"{moment:%y-%m-%d}" for moment in MOMENTS))["v"][0].as_py() == date(2021, 1, 1)


@pytest.mark.parametrize("settings", [{}, {"day_first": False}, {"columns": {"v": {"type": "date"}}}])
def test_a_column_too_short_to_show_its_year_is_pointed_out(read, settings):
    with pytest.warns(DataWarning, match="the year last. Set its format"):
        read(column(["24-01-15", "24-01-16", "24-02-03"]), **settings)


def test_a_model_with_long_years_does_not_settle_short_ones(read, layout_of):
    like = layout_of(column(f"{moment:%Y-%m-%d}" for moment in MOMENTS))
    with pytest.warns(DataWarning, match="the year first"):
        found = read(column(f"{moment:%y-%m-%d}" for moment in MOMENTS), like=like)
    assert found["v"].to_pylist() == [moment.date() for moment in MOMENTS]


@no_warnings
def test_the_cells_or_a_setting_can_settle_the_year(read):
    assert read(column(f"{moment:%d-%m-%y}" for moment in MOMENTS))["v"][0].as_py() == date(2021, 1, 1)
    assert read(column(["24-01-15"]), day_first=True)["v"].to_pylist() == [date(2015, 1, 24)]
    format = {"v": {"format": "%y-%m-%d"}}
    assert read(column(["24-01-15"]), columns=format)["v"].to_pylist() == [date(2024, 1, 15)]


@no_warnings
@pytest.mark.parametrize(
    "numbers",
    [
        range(100101, 100131),
        range(200001, 200013),
        [100_000 + 10_000 * a + 100 * b + c for a in range(3) for b in range(1, 6) for c in range(1, 9)],
        range(100_000, 900_000, 7919),
    ],
)
def test_other_numbers_stay_numbers(read, numbers):
    assert read(column(numbers))["v"].to_pylist() == list(numbers)


@pytest.mark.parametrize(("format", "type"), [("%y%m%d", pa.int32()), ("%Y%m%d", pa.float64())])
def test_stored_numbers_that_look_like_dates_are_pointed_out(format, type):
    table = {"v": pa.array([0, *(int(moment.strftime(format)) for moment in MOMENTS)], type)}
    with pytest.warns(DataWarning, match=f'type = "date" and format = "{format}"'):
        learn(table)
    with pytest.warns(DataWarning, match="1 unreadable cell"):
        model = learn(table, columns={"v": {"type": "date", "format": format}})
    assert sample(model, 1).schema.types == [pa.date32()]
