"""A latitude and a longitude are one point, which keeps its area and loses its address."""

import numpy as np
import pandas as pd
import pytest

from tests.pipeline import learn


def test_points_stay_in_small_areas_and_repeat_no_address():
    rng = np.random.default_rng(0)
    centres, area = rng.uniform(0, 1, (40, 2)), rng.integers(40, size=600)
    points = ([50, 8] + centres[area] + rng.normal(0, 0.01, (600, 2))).round(6)
    points[:6], area[:6] = points[0], area[0]  # A block of flats.
    real = pd.DataFrame(points, columns=["lat", "lng"]).assign(
        ward=[f"w{n}" for n in area], rooms=rng.integers(5, size=600)
    )
    made = learn(real, trees=2).sample(5000, seed=0).query("ward != '(rare)'")
    distances = np.hypot(
        *(made[["lat", "lng"]].to_numpy() - [50, 8] - centres[made.ward.str[1:].astype(int)]).T
    )
    assert np.mean(distances > 0.1) < 0.06
    assert made.merge(real, on=["lat", "lng"]).empty and np.mean(made.lat == points[0, 0]) < 0.001


@pytest.mark.parametrize(("places", "size", "are_kept"), [(200, 7, False), (120, 30, True)])
def test_households_lose_their_address_and_towns_do_not(places, size, are_kept):
    rng = np.random.default_rng(0)
    points = pd.DataFrame(rng.normal([12, -1], 0.2, (places, 2)).round(6), columns=["latitude", "longitude"])
    real = points.loc[points.index.repeat(size)].assign(age=rng.integers(80, size=places * size))
    made = learn(real.reset_index(drop=True)).sample(2000, seed=0)
    assert made.latitude.isin(points.latitude).mean() == pytest.approx(float(are_kept), abs=0.1)
    assert made.merge(points).empty != are_kept


def test_small_towns_with_names_are_no_homes():
    rng = np.random.default_rng(0)
    towns = pd.DataFrame(rng.normal([12, -1], 1, (200, 2)).round(4), columns=["lat", "lon"])
    towns["city"] = [f"Town{chr(65 + n % 26)}{chr(97 + n // 26)}" for n in towns.index]
    made = learn(pd.concat([towns] * 8).assign(age=rng.integers(80, size=1600))).sample(500, seed=0)
    assert len(made.merge(towns)) > 475


def test_points_do_not_make_the_people_seem_few():
    rng = np.random.default_rng(0)
    driver = rng.integers(90, size=3000)
    real = pd.DataFrame(rng.normal([12, -1], 1, (3000, 2)).round(6), columns=["lat", "lon"])
    real["driver_email"], real["remark"] = (
        [f"d{n}@example.org" for n in driver],
        np.where(driver, "ok", "ill"),
    )
    assert "ill" not in set(learn(real, groups=[]).sample(3000, seed=0).remark)
