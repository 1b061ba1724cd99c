"""Files of format 2 that every later version must open, whole. Never make them again.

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

FOLDER = Path(__file__).parent / "version_2"

# What each file is there for, by the names that it stores.
CLASSES = {
    "laws": {"Residual", "Gap", "Substitution", "Refinement", "Repair", "Rejection", "Piece", "Choice"},
    "tilts": {"Tilts", "Codebook"},
    "people": {"Panel", "States", "Sticky", "Steps", "Ruler", "AtomRuler", "MonthRuler", "Residual"},
    "private": {"MixtureLeaves", "Guarantee"},
    "database": {"DatabaseModel", "Aggregate", "Copy", "Agreement", "Filler", "Trait", "Statement"},
}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("version_2")
    for name in CLASSES:
        (folder / name).write_bytes(gzip.decompress((FOLDER / f"{name}.arf.gz").read_bytes()))
    return {name: folder / name for name in CLASSES}


def classes_in(plain):
    if isinstance(plain, dict):
        return {plain.get("class")}.union(*map(classes_in, plain.values()))
    return set().union(*map(classes_in, plain)) if isinstance(plain, list) else set()


def drawn(path, **size):
    return Synthesizer.load(path).sample(seed=0, **size)


@pytest.mark.parametrize("name", CLASSES)
def test_each_file_holds_what_it_stands_for(paths, name):
    content = pickle.loads(paths[name].read_bytes())
    assert content["version"] == 2 and not CLASSES[name] - classes_in(content)


@pytest.mark.parametrize("name", ["laws", "tilts", "people", "private"])
def test_a_released_file_gives_the_same_scores(paths, name):
    found = Synthesizer.load(paths[name]).density(FOLDER / f"{name}.input.csv", percentile=True)
    expected = pd.read_csv(FOLDER / f"{name}.scores.csv")
    assert found["log_density"].to_numpy() == pytest.approx(expected["log_density"].to_numpy(), abs=1e-5)
    assert found["percentile"].to_numpy() == pytest.approx(expected["percentile"].to_numpy(), abs=0.5)


@pytest.mark.parametrize("towards", [0, np.inf])
def test_people_score_the_same_on_a_processor_whose_logarithms_differ(paths, monkeypatch, towards):
    log1p = np.log1p
    monkeypatch.setattr(np, "log1p", lambda x: np.nextafter(log1p(x), towards))
    test_a_released_file_gives_the_same_scores(paths, "people")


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


def test_a_released_private_model_keeps_its_guarantee(paths):
    guarantee = inspect(paths["private"]).guarantee
    assert (guarantee.epsilon, guarantee.delta) == (5, 1e-6)
    assert set(drawn(paths["private"], n_samples=200)["quantity"]) == {1, 2, 3, 4, 5, 6}


def test_a_released_database_is_described_as_before(paths):
    found = json.loads(json.dumps(inspect(paths["database"]).to_dict()["tables"]))
    for name, facts in json.loads((FOLDER / "database.inspect.json").read_text()).items():
        del facts["looks_like_catalogue"]  # The plan keeps catalogues itself.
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
    saved, fit = json.loads((FOLDER / "ridge.json").read_text()), load_ridge(FOLDER / "ridge.json")
    expected = pd.read_csv(FOLDER / "ridge.predictions.csv")
    np.testing.assert_allclose(fit.predict(FOLDER / "tilts.input.csv"), expected, rtol=1e-9)
    assert saved["version"] == 2 and fit.summary.test_r_squared == saved["test_r_squared"] > 0.8
    assert fit.summary.standard_errors == saved["standard_errors"] != {}
