"""Calendars, shared shocks, series and event logs, against the truth that made the rows."""

import sqlite3

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from arfsynth import DataError, Synthesizer, inspect, synthesize
from arfsynth.columns.calendar import Calendar
from arfsynth.columns.times import TimeScale
from arfsynth.constraints.timing import for_gaps
from arfsynth.model.forecasts import Forecast, learn_absence, learn_forecast
from arfsynth.model.groups import Groups
from arfsynth.model.history import RealRows, place
from tests.pipeline import QUICK, density_of, learn

pytestmark = pytest.mark.filterwarnings("ignore:.*found (rows in groups|one series)")

DAYS = pd.date_range("2021-01-01", "2024-12-31")


def open_times(rng, size, days=DAYS):
    """From 9 to 17 on weekdays, with Christmas closed and the first of each month four times as busy."""
    weights = (days.day_of_week < 5) * np.where(days.day == 1, 4, 1) * (days.strftime("%m%d") != "1225")
    chosen = days[rng.choice(len(days), size, p=weights / weights.sum())]
    return pd.Series(chosen + pd.to_timedelta(rng.integers(9 * 60, 17 * 60, size), "min"))


def assert_open(times, firsts=0.115):
    assert (times.dt.hour.between(9, 16) & (times.dt.day_of_week < 5)).mean() > 0.99
    assert (times.dt.day == 1).mean() == pytest.approx(firsts, abs=0.04)


@pytest.fixture(scope="module")
def sales():
    rng = np.random.default_rng(0)
    at = open_times(rng, 4_000)
    amount = 50 + 20 * (at.dt.day_of_week == 4) + 15 * (at.dt.month == 7) + 10 * (at.dt.hour == 12)
    return learn(pa.table({"at": at, "amount": (amount + rng.normal(0, 5, len(at))).round()}))


def test_rows_happen_when_real_ones_do_and_columns_depend_on_it(sales):
    made = sales.sample(20_000, seed=0)
    assert_open(at := made["at"])
    terms = np.column_stack([at.dt.day_of_week == 4, at.dt.month == 7, at.dt.hour == 12, np.ones(len(at))])
    assert np.linalg.lstsq(terms, made["amount"])[0] == pytest.approx([20, 15, 10, 50], abs=2.5)


def test_a_condition_on_a_time_selects_the_same_rows_as_a_filter(sales):
    made = sales.sample(60_000, seed=0).query("'2022-06-20' <= at < '2022-07-08'")
    asked = sales.sample(2_000, seed=0, where="at >= '2022-06-20' and at < '2022-07-08'")
    assert asked["at"].between("2022-06-20", "2022-07-08").all()
    assert (asked["at"].dt.month == 7).mean() == pytest.approx((made["at"].dt.month == 7).mean(), abs=0.07)
    assert (sales.sample(5, where="at == '2022-07-01 12:30:00'")["at"] == "2022-07-01 12:30").all()


def test_the_density_of_times_adds_up_and_matches_the_draws():
    rng = np.random.default_rng(0)
    at = open_times(rng, 1_500, DAYS[:120]).dt.floor("h")
    model = learn(pa.table({"at": at, "late": (at.dt.day_of_week == 4) ^ (rng.random(len(at)) < 0.1)}))
    every = pd.DataFrame({"at": pd.date_range("2020-12-01", "2021-06-01", freq="h")})
    every = every.merge(pd.DataFrame({"late": [False, True]}), how="cross")
    every["share"] = np.exp(model.score_samples(every))
    assert every["share"].sum() == pytest.approx(1, abs=0.01)
    made = model.sample(40_000, seed=0)
    by_day = made.groupby([made["at"].dt.date, "late"]).size() / len(made)
    assert (
        every.groupby([every["at"].dt.date, "late"])["share"].sum().sub(by_day, fill_value=0).abs().sum()
        < 0.08
    )


def test_a_table_without_a_pattern_gains_none():
    rng = np.random.default_rng(0)
    at = DAYS[0] + pd.to_timedelta(rng.integers(10**8, size=3_000), "s")
    assert not density_of(learn(pa.table({"at": at, "x": rng.normal(size=3_000)}), laws=False)).lawbook


@pytest.mark.parametrize("stored", ["America/New_York", "UTC"])
def test_hours_are_local_through_summer_time(stored):
    at = open_times(np.random.default_rng(0), 3_000).dt.tz_localize("America/New_York")
    made = synthesize(pd.DataFrame({"at": at.dt.tz_convert(stored)}), **QUICK)
    assert_open(made["at"].dt.tz_convert("America/New_York"))


def test_a_later_time_has_hours_of_its_own():
    rng = np.random.default_rng(0)
    came = DAYS[0] + pd.to_timedelta(rng.integers(500_000, size=2_000), "min")
    left = came.floor("D") + pd.to_timedelta(
        rng.integers(1, 6, 2_000) * 1440 + rng.integers(600, 840, 2_000), "min"
    )
    made = synthesize(pd.DataFrame({"came": came, "left": left}), **QUICK)
    assert (made["left"] > made["came"]).all() and made["left"].dt.hour.between(10, 13).mean() > 0.99


@pytest.mark.parametrize("days", [365, 730, 1461])
def test_a_stay_keeps_its_season_and_its_booking_its_weekdays(days):
    rng = np.random.default_rng(0)
    stay = DAYS[rng.integers(days, size=4_000)]
    booked = stay - pd.to_timedelta(rng.exponential(60, 4_000).astype(int), "D")
    booked -= pd.to_timedelta(2 * (booked.day_of_week > 4), "D")
    rate = (rng.normal(100, 15, 4_000) + 80 * stay.month.isin([7, 8])).round()
    made = learn(pd.DataFrame({"booked": booked, "stay": stay, "rate": rate})).sample(20_000, seed=0)
    is_summer = made["stay"].dt.month.isin([7, 8])
    assert made["rate"][is_summer].mean() - made["rate"][~is_summer].mean() == pytest.approx(80, abs=5)
    assert (made["booked"] <= made["stay"]).all() and (made["booked"].dt.day_of_week < 5).mean() > 0.99


def test_weighed_gaps_lead_back_to_their_days_in_both_directions():
    rng, type = np.random.default_rng(0), pa.date32()
    own = density_of(learn(pa.table({"day": pa.array(DAYS[:200]).cast(type)}), unit="")).columns[0]
    calendar = Calendar(own.scale, "", 100, rng.uniform(0.1, 3, 50), weighs_gaps=True)
    start, end = (pa.array(rng.integers(80, 170, 2_000, np.int32)).cast(type) for _ in range(2))
    assert calendar.after(start, calendar.gaps(start, end))[0].equals(end)


@pytest.mark.parametrize("has_hours", [False, True])
def test_times_in_microseconds_do_not_heap_on_whole_seconds(has_hours):
    rng = np.random.default_rng(0)
    at = open_times(rng, 500) if has_hours else DAYS[0] + pd.to_timedelta(rng.integers(10**8, size=500), "s")
    real = pd.DataFrame({"at": at + pd.to_timedelta(rng.integers(1, 10**6, 500), "us")})
    assert learn(real, unit="").sample(5_000, seed=0)["at"].dt.microsecond.all()


def test_a_private_model_keeps_hours_and_weekdays():
    made = synthesize(pd.DataFrame({"at": open_times(np.random.default_rng(0), 5_000)}), epsilon=3)["at"]
    assert (made.dt.hour.between(9, 16) & (made.dt.day_of_week < 5)).mean() > 0.9


def test_the_next_row_of_a_history_lands_in_opening_hours_even_among_empty_dates():
    rng = np.random.default_rng(0)
    real = pd.DataFrame({"customer_id": rng.integers(500, size=3_000), "at": open_times(rng, 3_000)})
    real.loc[::100, "at"] = pd.NaT
    made = synthesize(real, **QUICK)
    assert made["at"].isna().mean() < 0.03
    assert_open(made["at"][made.duplicated("customer_id")].dropna())


@pytest.mark.parametrize("is_spread", [False, True])
def test_a_bad_month_is_bad_for_all(is_spread):
    rng = np.random.default_rng(0)
    shocks, months = rng.normal(0, 0.2, 36), pd.date_range("2020-01-01", periods=36, freq="MS")
    sales = np.exp(rng.normal(6, 0.5, (40, 1)) + shocks + rng.normal(0, 0.1, (40, 36))).round().ravel()
    dates = pd.Series(np.tile(months, 40))
    when = {"year": dates.dt.year, "month": dates.dt.month} if is_spread else {"date": dates}
    made = synthesize(pd.DataFrame({"id": np.arange(40).repeat(36), **when, "sales": sales}), **QUICK)
    assert list(made) == ["id", *when, "sales"] and not made.duplicated(["id", *when]).any()
    found = np.log(made["sales"]).groupby([made[name] for name in when]).mean()
    assert np.polyfit(shocks, found, 1)[0] == pytest.approx(1, abs=0.15)


def test_people_keep_a_lasting_level_and_slope():
    rng = np.random.default_rng(0)
    values = (
        rng.normal(50, 5, (300, 1)) + rng.normal(0, 1, (300, 1)) * np.arange(14) + rng.normal(0, 2, (300, 14))
    )
    real = pd.DataFrame(
        {"id": np.arange(300).repeat(14), "wave": np.tile(np.arange(14), 300), "y": values.ravel()}
    )
    made = synthesize(real.round(1), **QUICK, unit="id", order="wave", units=1500)
    made = made["y"].to_numpy().reshape(-1, 14)

    def carried_on(rows):
        return np.corrcoef(rows[:, 6] - rows[:, 0], rows[:, 13] - rows[:, 7])[0, 1]

    assert carried_on(made) == pytest.approx(carried_on(values), abs=0.15)


def test_a_series_with_gaps_keeps_a_column_that_its_date_fixes():
    """The column also nearly follows from the row before, which must not hide the exact law."""
    rng = np.random.default_rng(0)
    days = pd.Series(pd.date_range("2001-01-01", "2012-12-31")).sample(frac=0.8, random_state=0).sort_values()

    def in_leap_year(days):
        return pd.to_datetime(days.dt.strftime("2000-%m-%d")).dt.day_of_year

    parts = {"month": days.dt.month, "day": days.dt.day, "nth": in_leap_year(days)}
    real = pd.DataFrame({"date": days, **parts, "sold": rng.poisson(100, len(days))})
    made = synthesize(real.reset_index(drop=True), order="date", **QUICK)
    assert (made.nth == in_leap_year(made.date)).mean() > 0.99


def test_the_parts_of_a_date_follow_it_past_the_one_real_year():
    days = pd.Series(pd.date_range("2015-01-01", "2015-12-31"))

    def parts(days):
        return pd.DataFrame({"year": days.dt.year, "month": days.dt.month, "label": days.dt.month_name()})

    real = parts(days).assign(date=days, sold=np.random.default_rng(0).poisson(100, len(days)))
    made = synthesize(real, rows=1000, **QUICK)
    assert made.date.max().year == 2017
    assert (made[["year", "month", "label"]] == parts(made.date)).all(axis=None)


def test_a_series_keeps_levels_that_it_comes_to_only_once():
    rng = np.random.default_rng(0)
    regimes = np.repeat([f"phase {letter}" for letter in "qwertyuiopas"], rng.integers(30, 90, 12))
    real = pd.DataFrame({"date": DAYS[: len(regimes)], "regime": regimes})
    made = synthesize(real.assign(sold=rng.poisson(100, len(real))), **QUICK)
    assert (made.regime == real.regime).mean() > 0.8


def test_prices_that_often_stand_still_follow_their_trend():
    rng = np.random.default_rng(0)
    steps = rng.normal(0, 0.1, (700, 4)) * (rng.random((700, 4)) < 0.55)
    real = pd.DataFrame(np.exp(steps.cumsum(axis=0) + np.sin(np.arange(700) / 40)[:, None])).add_prefix(
        "price"
    )
    real = real.where(steps != 0).ffill().bfill().round(6)
    made = synthesize(real.assign(date=DAYS[:700]), **QUICK)
    assert made[real.columns].corrwith(real).min() > 0.93


def test_a_series_keeps_its_steps_and_its_lags_and_runs_on():
    rng = np.random.default_rng(0)
    days, noise = pd.bdate_range("2020-01-01", periods=700), rng.normal(size=700)
    for row in range(1, 700):
        noise[row] += 0.7 * noise[row - 1]
    demand = 50 + 3 * noise + 6 * (days.day_of_week == 0)
    real = pd.DataFrame({"day": days, "demand": demand, "price": demand + rng.normal(0, 3, 700)})
    real = real.round({"demand": 2, "price": 2})
    made = synthesize(real, **QUICK, rows=900)
    assert made["day"].tolist() == pd.bdate_range("2020-01-01", periods=900).tolist()
    for lag in (1, 2, 5):
        assert made["demand"].autocorr(lag) == pytest.approx(real["demand"].autocorr(lag), abs=0.13)
    assert made["demand"].corr(made["price"]) == pytest.approx(real["demand"].corr(real["price"]), abs=0.07)


def test_a_series_keeps_its_long_gaps_but_no_stray_day(tmp_path):
    summers = DAYS[DAYS.month.isin([6, 7])]
    days = summers.append(pd.to_datetime(["1900-01-01", "2022-12-24", "2025-03-01"]))
    learn(pa.table({"date": days, "sold": np.random.default_rng(0).poisson(100, len(days))})).save(
        tmp_path / "model.arf"
    )
    assert Synthesizer.load(tmp_path / "model.arf").sample(len(summers)).date.tolist() == summers.tolist()


def test_a_series_that_is_longer_than_its_sample_keeps_its_span(monkeypatch):
    monkeypatch.setattr("arfsynth.model.samples._MOST_ROWS", 800)
    real = pd.DataFrame({"date": DAYS, "sold": np.random.default_rng(0).poisson(100, len(DAYS))})
    assert synthesize(real, **QUICK).date.tolist() == DAYS.tolist()


def test_a_column_of_a_series_is_missing_for_the_same_long_stretches():
    rng, rows = np.random.default_rng(0), np.arange(450)
    real = pd.DataFrame({"date": DAYS[rows], "late": rng.normal(size=450), "kind": rng.choice([*"ab"], 450)})
    real = real.assign(late=real.late.where(rows > 150), kind=real.kind.where(abs(rows - 300) > 40))
    assert synthesize(real, **QUICK).isna().equals(real.isna())


@pytest.mark.parametrize(("last", "before", "root"), [(0.5, 0.24, 0.8), (0, 1, 1), (1.7, -0.6, 0.9)])
def test_only_an_explosive_forecast_is_damped(last, before, root):
    weights = Forecast("x", None, (2,), np.array([0, last, 0, 0, 0, before])).stationary().weights
    assert np.abs(np.linalg.eigvals([[weights[1], weights[5]], [1, 0]])).max() == pytest.approx(root)


def test_a_few_values_among_long_gaps_do_not_keep_their_dates():
    rows = np.arange(300)
    columns = {"t": pa.array(rows), "x": pa.array(np.ones(300), mask=rows % 50 > 0)}
    real = RealRows(columns, Groups(np.array([300])), rows > 0, rows[None], True, (), "t", 5)
    assert learn_absence("x", real) is None


def test_a_series_that_only_rises_follows_its_curve():
    years = np.arange(1940, 2020)
    people = 1000 * 1.03 ** (years - 1940) * np.random.default_rng(0).lognormal(0, 0.003, len(years))
    made = synthesize(pd.DataFrame({"year": years, "people": people.round()}), **QUICK)
    assert made.people.to_numpy() == pytest.approx(people, rel=0.25)


@pytest.mark.parametrize("seed", [2, 8])
def test_a_series_of_growing_totals_does_not_run_away(seed):
    rng, years = np.random.default_rng(seed), np.arange(1930, 2014)
    parts = np.exp(np.cumsum(rng.normal(0.07, 0.05, (3, 84)) + rng.normal(0, 0.05, 84), axis=1))
    real = pd.DataFrame({"year": years} | dict(zip("abc", (10 * parts).round(1), strict=True)))
    made = synthesize(real, seed=0)
    assert np.log(made / real).abs().mean().max() < 0.35
    assert made.sum().to_numpy() == pytest.approx(real.sum(), rel=0.3)


@pytest.mark.parametrize("rule", ["BMS", "BME", "BQE", "WOM-3FRI"])
def test_a_series_keeps_the_working_day_of_each_month_and_runs_on(rule):
    dates = pd.date_range("2001-01-01", periods=70, freq=rule)
    real = pd.DataFrame({"date": dates[:60], "price": np.random.default_rng(0).random(60)})
    order = "date" if rule == "WOM-3FRI" else None
    assert synthesize(real, order=order, rows=70, **QUICK).date.tolist() == dates.tolist()


def test_an_irregular_series_of_distinct_days_keeps_them_distinct():
    rng = np.random.default_rng(0)
    real = pd.DataFrame(
        {"date": np.sort(rng.choice(DAYS[:700], 100, replace=False)), "poll": rng.random(100)}
    )
    made = synthesize(real, order="date", **QUICK)
    assert len(made) == made.date.nunique() == 100


def test_a_series_keeps_its_beat_after_an_odd_start_and_may_lack_some_identifiers():
    rng, mondays = np.random.default_rng(0), pd.date_range("2021-01-04", periods=60, freq="7D")
    emails = [f"ann{row}@example.com" if row % 3 else None for row in range(61)]
    real = pd.DataFrame({"date": DAYS[:1].append(mondays), "price": rng.random(61), "email": emails})
    assert synthesize(real, rows=60, **QUICK).date.tolist() == mondays.tolist()


def test_a_series_does_not_run_past_the_end_of_its_type():
    real = pd.DataFrame({"week": np.arange(60, dtype=np.int8), "sold": np.arange(60) ** 2 % 17})
    with pytest.raises(DataError, match="cannot run on"):
        synthesize(real, order="week", rows=200, **QUICK)


def test_a_childs_dates_stay_in_its_parents_range_beyond_their_own_caps(tmp_path):
    rng = np.random.default_rng(0)
    start, nights, stay = rng.integers(0, 1400, 600), rng.integers(0, 20, 600), rng.integers(0, 600, 200)
    with sqlite3.connect(tmp_path / "real.sqlite") as database:
        database.executescript(
            "create table stays(id integer primary key, admitted date, left_on date);"
            "create table tests(id integer primary key, stay_id int references stays, taken date);"
        )
        days = DAYS.strftime("%F")
        stays = zip(days[start], days[start + nights], strict=True)
        tests = zip((stay + 1).tolist(), days[start[stay] + rng.integers(0, nights[stay] + 1)], strict=True)
        database.executemany("insert into stays values (null, ?, ?)", stays)
        database.executemany("insert into tests values (null, ?, ?)", tests)
    made = synthesize(tmp_path / "real.sqlite", **QUICK)
    both = made["tests"].merge(made["stays"], left_on="stay_id", right_on="id")
    assert both["taken"].between(both["admitted"], both["left_on"]).all()


@pytest.mark.parametrize("longest_wait", [0, 40])
def test_a_persons_stays_do_not_overlap(longest_wait):
    rng, person = np.random.default_rng(0), np.arange(450) // 3
    nights, waits = rng.integers(1, 30, 450), rng.integers(0, longest_wait + 1, 450)
    ends = rng.integers(0, 500, 150)[person] + (nights + waits).reshape(-1, 3).cumsum(axis=1).ravel()
    real = pd.DataFrame({"patient_id": person, "admitted": DAYS[ends - nights], "left": DAYS[ends]})
    made = synthesize(real, **QUICK)
    waits = (made.admitted - made.groupby("patient_id").left.shift()).dt.days
    assert waits.min() == 0 and waits.mean() == pytest.approx(longest_wait / 2, rel=0.15)
    assert (made.left - made.admitted).dt.days.mean() == pytest.approx(15, abs=1.5)


def test_an_event_log_keeps_its_paths():
    rng, rows = np.random.default_rng(0), []
    for case in range(300):
        middle = ["pay", *["call"] * rng.poisson(1.5), *["pack"] * (rng.random() < 0.7)]
        path = ["open", *rng.permutation(middle), *["refund"] * (rng.random() < 0.3), "close"]
        times = DAYS[rng.integers(300)] + pd.to_timedelta(np.cumsum(rng.integers(1, 900, len(path))), "min")
        rows += [(case, event, time) for event, time in zip(path, times, strict=True)]
    made = synthesize(pd.DataFrame(rows, columns=["case", "event", "time"]), **QUICK)
    paths = made.groupby("case")["event"].agg(" ".join)[:-1]  # The last may be cut short.
    assert paths.str.fullmatch("open .*close").all() and not paths.str.contains("pay.*pay|refund.*pay").any()


def test_a_history_that_is_cut_short_skips_no_event():
    paths = [["open", "verify", *["call"] * (case % 2), "close"] for case in range(100)]
    real = pd.DataFrame({"case": range(100), "event": paths}).explode("event", ignore_index=True)
    model = learn(real.assign(time=DAYS[: len(real)]))
    assert model.sample(2, seed=0).event.tolist() == ["open", "verify"]


def test_a_few_gaps_of_days_among_many_of_minutes_still_end_on_quiet_days():
    rng = np.random.default_rng(0)
    earlier = open_times(rng, 1400)
    days = rng.integers(1, 8, 1400) * (np.arange(1400) < 200)
    later = earlier + pd.to_timedelta(days * 1440 + rng.integers(1, 30, 1400), "min")
    times = (pa.array(each, pa.timestamp("s")) for each in (earlier, later))
    weights = np.where(DAYS.day_of_week < 5, 1, 0.1)
    calendar = Calendar(TimeScale(60), "", (DAYS[0] - pd.Timestamp(0)).days, weights, ("clock",))
    assert not for_gaps(calendar, *times).weighs_gaps


def test_noise_gets_no_forecast_however_its_people_are_numbered():
    groups = Groups(np.full(200, 5))
    noise = np.random.default_rng(0).normal(size=1_000)
    columns = {"t": pa.array(groups.position), "x": pa.array(noise)} | place(groups.position, 5)
    real = RealRows(columns, groups, groups.position > 0, 2 * groups.unit[None], False, (), "t", 5)
    assert learn_forecast("x", real, "") is None


def test_people_keep_their_own_hour_of_the_day():
    rng = np.random.default_rng(0)
    member, day = np.nonzero(rng.random((150, 120)) < np.where(np.arange(120) % 7 > 4, 0.1, 0.2))
    seconds = 3600 * (24 * day + rng.choice([7, 12, 18], 150)[member] + rng.normal(0, 0.5, len(day)))
    times = np.datetime64("2024-01-01T00:00:00") + seconds.astype(int)
    fake = learn({"member_id": member, "checkin": times}, trees=4).sample(seed=0)
    hours = fake.checkin.dt.hour + fake.checkin.dt.minute / 60
    assert hours.groupby(fake.member_id).std().median() < 0.8


def subscriptions():
    """Monthly bills until a customer cancels, as 5 % do each month, or until 2023 ends."""
    rng = np.random.default_rng(0)
    month, day = rng.integers(24, size=600), rng.integers(28, size=600)
    stay = rng.geometric(0.05, 600)
    customer = np.repeat(np.arange(600), np.minimum(stay, 24 - month))
    place = np.arange(len(customer)) - customer.searchsorted(customer)

    def date(months):
        return (np.datetime64("2022-01") + months).astype("datetime64[D]") + day[customer]

    bills = {
        "customer_id": customer + 1,
        "signup": date(month[customer]),
        "billed": date(month[customer] + place),
    }
    return pd.DataFrame(bills | {"cancels": place + 1 == stay[customer]})


def assert_no_false_churn(fake, real):
    fake, real = (pd.to_datetime(each.billed).dt.to_period("M").value_counts() for each in (fake, real))
    assert fake.index.max() == real.index.max()
    assert list(fake.sort_index()[-3:]) == pytest.approx(list(real.sort_index()[-3:]), rel=0.1)


@pytest.mark.parametrize("settings", [{}, {"unit": "customer_id", "order": "billed"}])
@pytest.mark.parametrize("without", [[], ["signup"]])
def test_subscriptions_last_until_the_table_ends(without, settings):
    real = subscriptions().drop(columns=without)
    assert_no_false_churn(synthesize(real, **QUICK, **settings), real)


def test_a_databases_subscriptions_last_until_it_ends():
    real = subscriptions()
    tables = {
        "customers": real[["customer_id", "signup"]].drop_duplicates(),
        "bills": real.drop(columns="signup"),
    }
    keys = {"customers": {"key": "customer_id"}, "bills": {"references": {"customer_id": "customers"}}}
    assert_no_false_churn(synthesize(tables, tables=keys, **QUICK)["bills"], real)


def test_each_of_a_visits_measures_follows_its_own_last_value():
    rng = np.random.default_rng(0)
    levels = rng.normal([150, 130, 85], [12, 25, 14], (300, 1, 3))
    values = (levels + rng.normal(0, [4, 8, 1], (300, 5, 3))).round(1)
    subject, visit, measure = (each.ravel() for each in np.indices(values.shape))
    real = {"subject_id": subject, "date": np.datetime64("2024-01-01") + subject + 28 * visit}
    real |= {"parameter": np.array(["pressure", "ldl", "weight"])[measure], "value": values.ravel()}
    by_measure = learn(real, trees=4).sample(seed=0).groupby(["parameter", "subject_id"]).value
    spread = by_measure.var().groupby("parameter").mean() ** 0.5
    assert list(spread[["pressure", "ldl", "weight"]]) == pytest.approx([4, 8, 1], rel=0.3)


def test_a_column_that_counts_the_bills_still_does():
    real = subscriptions()
    fake = synthesize(real.assign(bills=real.groupby("customer_id").billed.transform("size")), **QUICK)
    assert (fake.bills == fake.groupby("customer_id").billed.transform("size")).mean() > 0.98


def test_inspect_shows_the_structure_that_a_censored_table_is_drawn_with():
    assert inspect(subscriptions(), unit="customer_id", order="billed").structures
