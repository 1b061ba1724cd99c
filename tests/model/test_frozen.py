"""Files of the formats from 2 on, that every later version must open, whole. Never make them again.

`frozen.py` says what each one learned. The scores are those that the format's first release gave.
"""

import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from arfsynth import Synthesizer, inspect, load_ridge
from tests.model.schemas import rows, stand_in, value

# By version, what each file is there for, in the names that it stores.
CLASSES = {
    2: {
        "laws": {"Residual", "Gap", "Substitution", "Refinement", "Repair", "Rejection", "Piece", "Choice"},
        "tilts": {"Tilts", "Codebook"},
        "people": {"Panel", "States", "Sticky", "Steps", "Ruler", "AtomRuler", "MonthRuler", "Residual"},
        "private": {"MixtureLeaves", "Guarantee"},
        "database": {"DatabaseModel", "Aggregate", "Copy", "Agreement", "Filler", "Trait", "Statement"},
    },
    3: {
        "laws": {"Residual", "DayGap", "Substitution", "Repair", "Rejection", "Piece", "Choice"},
        "tilts": {"Tilts", "Codebook"},
        "people": {"States", "Sticky", "Steps", "Grid", "AtomGrid", "MonthGrid", "Residual"},
        "private": {"MixtureLeaves", "Guarantee"},
        "database": {"Aggregate", "Copy", "Agreement", "Filler", "ParentFeature", "Statement"},
        "groups": {"Structure", "Group"},
        "series": {"Timeline", "Forecast", "ForecastSteps", "Shocks"},
        "panel": {"Timelines", "PanelShocks", "Compound"},
        "invoices": {"Tie", "Residual"},
        "subscriptions": {"Censoring"},
        "calendar": {"Calendar", "Timing"},
        "stays": {"Timing", "DayGap"},
    },
}
FILES = [(version, name) for version, own in CLASSES.items() for name in own]
FOLDERS = {version: Path(__file__).parent / f"version_{version}" for version in CLASSES}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """The path of each model, by version and name."""
    folder, paths = tmp_path_factory.mktemp("frozen"), {}
    for version, name in FILES:
        path = paths.setdefault(version, {})[name] = folder / f"{name}.{version}"
        path.write_bytes(gzip.decompress((FOLDERS[version] / f"{name}.arf.gz").read_bytes()))
    return paths


@pytest.fixture(params=CLASSES)
def version(request):
    return request.param


@pytest.fixture
def paths(unpacked, version):
    return unpacked[version]


def classes_in(plain):
    if isinstance(plain, dict):
        return {plain.get("class")}.union(*map(classes_in, plain.values()))
    return set().union(*map(classes_in, plain)) if isinstance(plain, list) else set()


def drawn(path, **size):
    return Synthesizer.load(path).sample(seed=0, **size)


@pytest.mark.parametrize(("version", "name"), FILES)
def test_each_file_holds_what_it_stands_for(paths, version, name):
    content = pickle.loads(paths[name].read_bytes())
    assert content["version"] == version and not CLASSES[version][name] - classes_in(content)


@pytest.mark.parametrize(("version", "name"), [each for each in FILES if each[1] != "database"])
def test_a_released_file_gives_the_same_scores(paths, version, name):
    found = Synthesizer.load(paths[name]).density(FOLDERS[version] / f"{name}.input.csv", percentile=True)
    expected = pd.read_csv(FOLDERS[version] / f"{name}.scores.csv")
    assert found["log_density"].to_numpy() == pytest.approx(expected["log_density"].to_numpy(), abs=1e-5)
    assert found["percentile"].to_numpy() == pytest.approx(expected["percentile"].to_numpy(), abs=0.5)


@pytest.mark.parametrize("towards", [0, np.inf])
def test_people_score_the_same_on_a_processor_whose_logarithms_differ(paths, version, monkeypatch, towards):
    log1p = np.log1p
    monkeypatch.setattr(np, "log1p", lambda x: np.nextafter(log1p(x), towards))
    test_a_released_file_gives_the_same_scores(paths, version, "people")


def test_a_released_file_keeps_its_laws(paths):
    made = drawn(paths["laws"], n_samples=200)
    day, shipped = (pd.to_datetime(made[name]) for name in ("day", "shipped"))
    assert made["total"].to_numpy() == pytest.approx((made["price"] * made["quantity"]).to_numpy())
    assert (made["weekday"] == day.dt.day_of_week + 1).all() and (day <= shipped).all()
    assert (made["refund"].notna() == made["returned"]).all()
    assert (made.groupby("product")["shelf"].nunique() == 1).all()
    assert {json.loads(buyer)["tier"] for buyer in made["buyer"]} == {"A", "B"}


def test_released_people_keep_their_histories(paths):
    made = drawn(paths["people"], units=40)
    due = pd.to_datetime(made["due"])
    made["month"] = 12 * due.dt.year + due.dt.month
    people = made.groupby("person_id")
    assert len(people) == 40 and (people["plan"].nunique() == 1).all()
    assert (people["month"].diff().dropna() == 1).all()
    assert (people["fee"].cumsum() == made["billed"]).mean() > 0.95  # A total may reach its cap.
    assert not ((people["stage"].shift() == "old") & (made["stage"] != "old")).any()


def test_released_groups_keep_their_nesting_and_effects(unpacked):
    made = drawn(unpacked[3]["groups"], n_samples=720)
    assert (made.groupby("class_id")[["school_id", "room"]].nunique() == 1).all(axis=None)
    assert (made.groupby("school_id")["sector"].nunique() == 1).all()
    assert made.groupby("school_id")["score"].std().mean() < 0.7 * made["score"].std()


def test_a_released_series_keeps_its_trend_and_season(unpacked):
    made = drawn(unpacked[3]["series"], n_samples=730)
    day = pd.to_datetime(made["day"])
    assert (day.diff()[1:] == pd.Timedelta(days=1)).all()
    design = np.column_stack([np.ones(730), np.arange(730), day.dt.day_of_week > 4])
    assert np.linalg.lstsq(design, made["sold"])[0] == pytest.approx([200, 0.25, 80], rel=0.15)


def test_a_released_panel_keeps_its_series_and_its_words(unpacked):
    made = drawn(unpacked[3]["panel"], n_samples=600)
    sold = made.pivot(index="day", columns="branch", values="sold")
    assert sold.mean().sort_values().tolist() == pytest.approx([100, 200, 300, 400, 500], abs=10)
    assert sold.corr().min(axis=None) > 0.7
    assert set(made["waste"][pd.to_numeric(made["waste"], errors="coerce").isna()]) == {"<1"}


def test_released_invoices_add_up_and_are_often_paid_in_full(unpacked):
    made = drawn(unpacked[3]["invoices"], n_samples=600)
    assert (made["total"] == made["goods"] + made["freight"].fillna(0)).all()
    assert (made["paid"] == made["total"]).mean() == pytest.approx(1 / 3, abs=0.07)


def test_released_times_keep_their_working_hours(unpacked):
    filed = pd.to_datetime(drawn(unpacked[3]["calendar"], n_samples=300)["filed"]).dt
    assert (filed.day_of_week < 5).all() and filed.hour.between(9, 16).all()


def test_released_stays_are_booked_on_earlier_weekdays(unpacked):
    made = drawn(unpacked[3]["stays"], n_samples=300)
    booked, stay = (pd.to_datetime(made[name]) for name in ("booked", "stay"))
    assert (booked <= stay).all() and (booked.dt.day_of_week < 5).all()


def test_a_released_private_model_keeps_its_guarantee(paths):
    guarantee = inspect(paths["private"]).guarantee
    assert (guarantee.epsilon, guarantee.delta) == (5, 1e-6)
    assert set(drawn(paths["private"], n_samples=200)["quantity"]) == {1, 2, 3, 4, 5, 6}


def test_a_released_database_is_described_as_before(paths, version):
    found = json.loads(json.dumps(inspect(paths["database"]).to_dict()["tables"]))
    for name, facts in json.loads((FOLDERS[version] / "database.inspect.json").read_text()).items():
        facts.pop("looks_like_catalogue", None)  # The plan keeps catalogues itself.
        assert {key: found[name][key] for key in facts} == facts


def test_a_released_database_keeps_its_keys_and_laws(paths, tmp_path):
    fake = stand_in(Synthesizer.load(paths["database"]), tmp_path / "fake.sqlite")
    assert rows(fake, "pragma foreign_key_check") == []
    assert rows(fake, "select code from branch order by id") == [("NOR",), ("SOU",), ("WES",)]
    assert value(fake, "select count(*) from customer") == 100
    for law, tables in {
        "abs(net - (select total(price * quantity) from line where order_id = id)) < 0.005": "orders",
        "orders = (select count(*) from orders where customer = c.id)": "customer c",
        "o.street = c.street": "orders o join customer c on c.id = customer",
        "p.customer is o.customer": "payment p join orders o on o.id = order_id",
    }.items():
        assert value(fake, f"select avg({law}) from {tables}") == 1, law


def test_a_released_ridge_fit_predicts_the_same():
    folder = FOLDERS[2]
    saved, fit = json.loads((folder / "ridge.json").read_text()), load_ridge(folder / "ridge.json")
    expected = pd.read_csv(folder / "ridge.predictions.csv")
    np.testing.assert_allclose(fit.predict(folder / "tilts.input.csv"), expected, rtol=1e-9)
    assert saved["version"] == 2 and fit.summary.test_r_squared == saved["test_r_squared"] > 0.8
    assert fit.summary.standard_errors == saved["standard_errors"] != {}
