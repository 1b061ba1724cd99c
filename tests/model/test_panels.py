import numpy as np
import pandas as pd
import pytest

from arfsynth import Synthesizer, evaluate, inspect, synthesize
from tests.pipeline import QUICK

pytestmark = pytest.mark.filterwarnings("ignore::arfsynth.DataWarning")

DAYS = pd.date_range("2021-01-01", periods=300)
KEY = ["date", "store", "product"]


def sales():
    """Six series of different sizes and trends, with shocks in common. The last store opens late."""
    rng = np.random.default_rng(0)
    shared, series = rng.normal(0, 0.15, len(DAYS)), []
    for size, store in enumerate(["North", "South", "Airport"], 1):
        for product in ("bread", "milk"):
            logs = shared + np.linspace(0, size - 2, len(DAYS)) + rng.normal(0, 0.1, len(DAYS))
            sold = (100 * size**2 * np.exp(logs)).round()
            frame = pd.DataFrame({"date": DAYS, "store": store, "product": product, "sold": sold})
            series.append(frame[50 * (store == "Airport") :])
    return pd.concat(series).sample(frac=1, random_state=0, ignore_index=True)


def sensors():
    """Three series, whose temperatures wander and whose meters rise. One has no thermometer."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"at": DAYS.repeat(3), "sensor": np.tile(["a", "b", "c"], len(DAYS))})
    warmth = np.cumsum(rng.normal(0, 0.3, (len(DAYS), 3)), axis=0) + np.array([10, 30, np.nan])
    meter = np.cumsum(rng.gamma(2, 1, (len(DAYS), 3)), axis=0)
    return frame.assign(warmth=warmth.ravel().round(1), meter=meter.ravel().round(1))


def logs_of(frame):
    return np.log(frame.pivot(index="date", columns=KEY[1:], values="sold").sort_index(axis=1))


def test_each_series_keeps_its_times_and_trend_and_all_share_their_shocks(tmp_path):
    real = sales()
    Synthesizer(**QUICK).fit(real).save(tmp_path / "model")
    model = Synthesizer.load(tmp_path / "model")
    made = model.sample(len(real), seed=0)
    assert set(made[KEY].itertuples(index=False)) == set(real[KEY].itertuples(index=False))
    for days in (slice(50, 150), slice(200, 300)):
        assert np.allclose(logs_of(made)[days].mean(), logs_of(real)[days].mean(), atol=0.07)
    assert np.allclose(logs_of(made).diff().corr(), logs_of(real).diff().corr(), atol=0.2)
    for rows in (1, 7, 2 * len(real)):
        assert len(model.sample(rows).drop_duplicates(KEY)) == rows


def test_steps_are_those_within_a_series_and_the_report_sees_if_they_are_lost():
    real = sensors()
    made = synthesize(real, **QUICK)
    steps = made.sort_values("at").groupby("sensor")[["warmth", "meter"]].diff()
    assert steps.meter.min() >= 0
    assert steps.warmth.std() == pytest.approx(0.3, rel=0.2)
    assert made.warmth.isna().equals(made.sensor == "c")
    assert "autocorrelation" not in evaluate(real, made, jobs=1).flags
    assert "autocorrelation" in evaluate(real, synthesize(real, unit="", **QUICK), jobs=1).flags


def test_a_few_rows_with_a_stray_label_or_none_are_left_out():
    real = sensors()
    real.loc[[10, 20, 30], "sensor"] = ["B", "Okafor", None]
    made = synthesize(real, **QUICK)
    assert set(made.sensor) == {"a", "b", "c"} and not made.duplicated(["at", "sensor"]).any()


@pytest.mark.parametrize("rule", ['sensor != "b"', 'at >= "2021-03-01"'])
def test_a_rule_about_the_labels_or_the_time_is_kept(rule):
    made = synthesize(sensors(), rules=[rule], **QUICK)
    assert len(made.query(rule)) == len(made) > 0


@pytest.mark.parametrize(
    "rule", ['store != "North" or product != "milk"', 'store != "North" or date >= "2021-03-01"']
)
def test_a_rule_about_several_of_them_is_kept(rule):
    made = synthesize(real := sales(), rules=[rule], **QUICK)
    assert len(made.query(rule)) == len(made) > 0
    means = [frame.groupby("store").sold.mean().to_dict() for frame in (made, real.query(rule))]
    assert means[0] == pytest.approx(means[1], rel=0.07)


def test_a_rule_caps_a_series_whose_trend_lies_beyond_it():
    made = synthesize(sales(), rules=["sold <= 1200"], **QUICK)
    assert 1100 < made.sold.max() <= 1200


@pytest.mark.parametrize("people", [7, 12])
def test_a_few_people_are_told_by_their_dates_of_birth(people):
    rng, person = np.random.default_rng(0), np.arange(people).repeat(60)
    born = pd.to_datetime(rng.integers(9_000, size=people), unit="D")[person]
    real = pd.DataFrame({"date": np.tile(DAYS[:60], people), "wearer": [f"w{n}q" for n in person]})
    made = synthesize(real.assign(dob=born, steps=rng.poisson(9_000, len(person))), **QUICK)
    assert set(zip(made.wearer, made.dob, strict=True)).isdisjoint(zip(real.wearer, born, strict=True))


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.rename(columns={"sensor": "patient"}),
        lambda frame: frame.assign(sensor=frame.sensor + "nn@example.org"),
        lambda frame: frame.assign(sensor="7C Mrs " + frame.sensor.str.upper() + "dams"),
        lambda frame: frame.assign(sensor=np.random.default_rng(0).permutation(frame.sensor)),
    ],
    ids=["people", "addresses", "names", "repeated times"],
)
def test_other_labels_make_no_panel(change):
    assert [each.labels for each in inspect(sensors()).structures.values()] == [("sensor",)]
    assert not any(each.labels for each in inspect(change(sensors())).structures.values())
