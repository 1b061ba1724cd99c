from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from arfsynth import DataError, DataWarning, Synthesizer, read_table
from arfsynth.io.zones import from_local, to_local

pytestmark = pytest.mark.filterwarnings("error::arfsynth.DataWarning")

SECONDS = np.random.default_rng(0).integers(0, 900 * 86_400, 150).tolist()
MOMENTS = [datetime(2021, 1, 1) + timedelta(seconds=seconds) for seconds in SECONDS]


def column(cells):
    return "id;x\n" + "".join(f"{row};{cell}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    "format",
    [
        *("%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ", "%Y%m%d_%H%M%S", "%Y%m%d %H%M%S"),
        *("%Y%m%d%H%M%S.%f", "%Y%m%dT%H%M%S%z", "%Y%m%dT%H:%M:%S"),
        *("%d%b%Y:%H:%M:%S", "%d%^b%y:%H:%M:%S", "%d%^b%y", "%d%^b%Y:%H:%M:%S.%f"),
        *("%a %b %d %H:%M:%S UTC %Y", "%a %b %e %H:%M:%S %Y", "%a %b %d %H:%M:%S %z %Y"),
        *("%a %b %-d %H:%M:%S %Y %z", "%a %b %d %Y %H:%M:%S GMT%z"),
        *("%d/%b/%Y:%H:%M:%S %z", "[%d/%b/%Y:%H:%M:%S %z]", "%Y-%m-%d %H:%M:%S,%f", "%Y-%m-%d_%H-%M-%S"),
        *("%a, %d %b %Y %H:%M:%S %z", "%a, %-d %b %Y %H:%M:%S GMT", "%A, %d-%b-%y %H:%M:%S GMT"),
        *(
            "%Y年%m月%d日",
            "%Y年%-m月%-d日 %H:%M",
            "%Y年%m月%d日%H時%M分%S秒",
            "%Y年%m月%d日 %H时%M分",
            "%Y年%-m月",
        ),
        *("%Y년 %-m월 %-d일", "%Y년 %m월 %d일 %H시 %M분 %S초", "%Y. %-m. %-d."),
        *("%Y:%m:%d %H:%M:%S", "%Y-%m-%d-%H.%M.%S.%f", "%d-%^b-%y %I.%M.%S.%f %p", "%Y-%b-%d", "%d/%b/%Y"),
        *("%A, %B %-d, %Y", "%B %-d, %Y at %-I:%M %p", "%a %d/%m/%Y", "%H:%M %m/%d/%Y", "%G-W%V-%u"),
    ],
)
def test_a_spelling_is_recognised_and_written_back(read, rewrite, format):
    cells = [moment.replace(tzinfo=timezone(timedelta(hours=-7))).strftime(format) for moment in MOMENTS]
    python = format.replace("%-", "%").replace("%^", "%").replace("%e", "%d")
    expected = [datetime.strptime(cell, python) for cell in cells]
    if "%z" not in format and any(zone in format for zone in ("Z", "UTC", "GMT")):
        expected = [moment.replace(tzinfo=UTC) for moment in expected]
    found = read(column(cells))["x"].to_pylist()
    assert found == (expected if "%M" in format else [moment.date() for moment in expected])
    assert rewrite(column(cells)).read_text("utf-8") == column(cells)


def test_a_system_log_without_years(read, rewrite):
    cells = [moment.strftime("%b %e %H:%M:%S") for moment in MOMENTS]
    assert read(column(cells))["x"].to_pylist() == [moment.replace(year=1970) for moment in MOMENTS]
    assert rewrite(column(cells)).read_text() == column(cells)


@pytest.mark.parametrize("format", ["%Y-%m-%d %H:%M:%S%z", "%a %b %d %H:%M:%S %Z %Y", "%Y-%m-%d %H:%M:%S %Z"])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Denver", "Australia/Sydney"])
def test_summer_and_winter_offsets_give_their_zone(read, rewrite, format, zone):
    moments = [moment.replace(tzinfo=UTC).astimezone(ZoneInfo(zone)) for moment in MOMENTS]
    text = column(moment.strftime(format) for moment in moments)
    assert read(text)["x"].combine_chunks() == pa.array(moments, pa.timestamp("s", zone))
    assert rewrite(text).read_text() == text


@pytest.mark.parametrize(
    ("stored_in", "hour"), [("America/Santiago", 0), ("UTC", 0), ("America/Santiago", 9)]
)
def test_one_local_time_of_day_gets_no_invented_hours(save, stored_in, hour):
    days = pd.DatetimeIndex(MOMENTS).normalize() + pd.Timedelta(hours=hour)
    days = days.tz_localize("America/Santiago", nonexistent="NaT").dropna()
    path = save(column(days.tz_convert(stored_in)))
    made = Synthesizer(seed=1, trees=1, percentiles=False).fit(path).sample(500, seed=1)["x"]
    local = made.dt.tz_convert("America/Santiago")
    assert (local.dt.hour == hour).mean() > 0.99 and local.nunique() > 200


@pytest.mark.parametrize(
    ("others", "settings"),
    [("2024-01-31 10:00:00+01:00", {}), ("", {}), ("2024-01-31 10:00:00", {"type": "timestamp"})],
)
def test_the_offset_of_one_row_reaches_no_model(save, tmp_path, others, settings):
    path = save(column(["2024-02-01 10:00:00+05:45"] + [others] * 40))
    columns = {"x": {"protect": True} | settings}
    Synthesizer(seed=1, trees=1, percentiles=False, columns=columns).fit(path).save(tmp_path / "model")
    assert b"05:45" not in (tmp_path / "model").read_bytes()


@pytest.mark.parametrize(
    "spell",
    [
        lambda moment: moment.strftime("%d|%m|%Y"),
        lambda moment: f"{moment.day}th of {moment:%B %Y}",
        lambda moment: f"{moment.day} {['janv.', 'févr.', 'mars'][moment.month % 3]} {moment.year}",
        lambda moment: moment.strftime("%a %b %d %Y %H:%M:%S GMT+0100 (Central European Time)"),
        lambda moment: moment.strftime("%Y-%m-%d %H:%M:%S IST"),
        lambda moment: moment.strftime("令和3年%m月%d日 %H:%M"),
        lambda moment: moment.strftime("%d/%m/%Y" if moment.second % 2 else "%Y-%m-%d"),
    ],
)
def test_an_unknown_spelling_is_pointed_out(read, spell):
    with pytest.warns(DataWarning, match="looks like dates or times.*format"):
        assert read(column(map(spell, MOMENTS)))["x"].type == pa.string()


@pytest.mark.filterwarnings("error")
def test_json_that_holds_a_date_is_not_taken_for_one():
    cells = [moment.strftime('{"born": "%Y-%m-%d"}') for moment in MOMENTS]
    assert read_table(pa.table({"x": cells}))["x"].to_pylist() == cells


@pytest.mark.parametrize(
    "spell",
    [
        lambda n: f"INV-2021-{n:05}",
        lambda n: f"202-555-{n:04}",
        lambda n: f"10.0.{n % 7}.{n}",
        lambda n: f"{2000 + n % 3}-Q{n % 4 + 1}",
        lambda n: f"u{1950 + n}@example.org",
        lambda n: f"{n} May Street",
    ],
)
def test_codes_are_not_taken_for_dates(read, spell):
    assert read(column(map(spell, range(150))))["x"].type == pa.string()


def test_days_of_the_year_can_be_asked_for(read):
    found = read(column(["2024-366", "2023-001"]), columns={"x": {"format": "%Y-%j"}})
    assert found["x"].to_pylist() == [date(2024, 12, 31), date(2023, 1, 1)]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe", "Africa/Casablanca", "-03:30"])
def test_clocks_agree_with_python_in_any_year(zone):
    rng = np.random.default_rng(0)
    starts = [datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (1600, 1945, 2024, 2038, 2500, 9998)]
    seconds = (rng.choice(starts, 600) + rng.integers(0, 365 * 48, 600) * 1800).astype(np.int64)
    instants = pa.array([*seconds.tolist(), None], pa.timestamp("s", zone))
    local = to_local(instants)
    assert local.to_pylist() == [moment and moment.replace(tzinfo=None) for moment in instants.to_pylist()]
    assert to_local(from_local(local, zone)) == local


def test_readings_that_a_change_skips_or_repeats():
    local = pa.array([datetime(2040, 3, 25, 2, 30), datetime(2040, 10, 28, 2, 30)], pa.timestamp("ms"))
    instants = from_local(local, "Europe/Berlin").view(pa.timestamp("ms"))
    assert instants.to_pylist() == [datetime(2040, 3, 25, 1, 30), datetime(2040, 10, 28, 0, 30)]


def test_an_unknown_zone_is_the_table_s_fault(read):
    with pytest.raises(DataError, match="'x' has an unknown time zone 'Mars/Olympus'"):
        read(pa.table({"x": pa.array([0], pa.timestamp("s", "Mars/Olympus"))}))
