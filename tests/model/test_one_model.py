"""What works on a table works on a database."""

import io
import pickle
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from arfsynth import DataError, ModelError, Synthesizer, UsageError, evaluate, synthesize
from tests.model.panels import learn_panel, running, skeleton
from tests.model.schemas import QUICK, learn, make, rows, run, shop, value
from tests.model.test_file import forge_file

KEYS = {"people": {"key": "id"}, "visits": {"references": {"person": "people"}, "order": "day"}}


@pytest.fixture(scope="module")
def clinic():
    """The old visit three times as often, and their visits cost more."""
    rng = np.random.default_rng(0)
    age = rng.integers(20, 90, 600)
    people = pd.DataFrame({
        "id": range(1, 601),
        "age": age,
        "plan": np.where(rng.random(600) < 0.2, "gold", "basic"),
        "pressure": np.round(100 + 0.6 * age + rng.normal(0, 4, 600)),
    })  # fmt: skip
    person = np.repeat(np.arange(600), rng.poisson(np.where(age >= 65, 6, 2)))
    visits = pd.DataFrame({"person": person + 1, "day": rng.integers(1, 30, len(person))})
    visits["day"] = visits.groupby("person")["day"].cumsum()
    visits["cost"] = np.round(2 * age[person] + rng.normal(0, 5, len(person)))
    return {"people": people, "visits": visits}


@pytest.fixture(scope="module")
def model(clinic):
    return learn(clinic, tables=KEYS, percentiles=True)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The files of a shop, whose people pick a branch, and of its model."""
    real = shop(tmp_path_factory.mktemp("shop") / "shop.sqlite")
    learn(real).save(path := real.with_name("shop.arf"))
    return real, path


def test_a_condition_on_the_people_reaches_their_children(model):
    made = model.sample(where="age >= 65", units=300, seed=0)
    assert len(made["people"]) == 300 and made["people"]["age"].min() >= 65
    assert len(made["visits"]) / 300 == pytest.approx(6, abs=0.7)
    assert made["visits"]["cost"].mean() == pytest.approx(2 * 77, abs=8)
    assert made["visits"]["person"].isin(made["people"]["id"]).all()


def test_the_people_can_be_balanced(model):
    assert model.sample(balance="plan", seed=0, table="people")["plan"].value_counts().tolist() == [300, 300]


def test_given_people_keep_their_cells_and_get_children(model):
    given = pd.DataFrame({"id": range(1000, 1200), "age": [25, 80] * 100})
    made = model.sample(given=given, seed=0)
    assert made["people"][["id", "age"]].equals(given)
    costs = made["visits"].groupby(made["visits"]["person"] % 2)["cost"].mean()
    assert costs.tolist() == pytest.approx([50, 160], abs=12)


@pytest.mark.parametrize("units", [0, 1, 77])
def test_the_number_of_people_is_exact(model, units):
    assert len(model.sample(units=units, seed=0)["people"]) == units


def test_batches_are_the_sample(model):
    batches = list(model.sample_batches(seed=3))
    for name, frame in model.sample(seed=3).items():
        assert pa.concat_tables(rows for table, rows in batches if table == name).to_pandas().equals(frame)


def test_a_root_is_the_table_alone(model, clinic):
    alone = learn(clinic["people"], percentiles=True)
    assert model.sample(seed=1, table="people").equals(alone.sample(seed=1))
    for data in (clinic, clinic["people"]):
        assert model.density(data, table="people", percentile=True).equals(
            alone.density(clinic["people"], percentile=True)
        )


def test_a_row_is_scored_given_its_parent(model, clinic):
    before = model.density(clinic)
    assert before["table"].value_counts().to_dict() == {name: len(table) for name, table in clinic.items()}
    visits = clinic["visits"].copy()
    row = visits.index[(visits["cost"] < 50) & (visits.groupby("person").cumcount() == 4)][0]
    visits.loc[row, "cost"] = 160  # Usual, but not for someone so young.
    scores = model.density(clinic | {"visits": visits}, table="visits")["log_density"]
    drops = before["log_density"][before["table"] == "visits"].to_numpy() - scores
    assert drops.idxmax() == row and drops[row] > 4
    shuffled = visits.sample(frac=1, random_state=0)
    again = model.density(clinic | {"visits": shuffled}, table="visits")["log_density"]
    assert again.sort_index().to_numpy() == pytest.approx(scores.to_numpy())


def test_a_batch_of_people_is_summarized(model, clinic):
    assert not model.summarize(clinic, table="people").flags
    assert model.summarize(clinic["people"].assign(pressure=100)).flags


def test_gaps_are_filled_in_every_table(model, clinic):
    gaps = {"people": "pressure", "visits": "cost"}
    holed = {
        name: clinic[name].assign(**{c: clinic[name][c].mask(clinic[name].index % 5 == 0)})
        for name, c in gaps.items()
    }
    filled = model.impute(holed, best=True)
    for name, column in gaps.items():
        errors = filled[name][column] - clinic[name][column]
        assert not errors[errors.index % 5 > 0].any()
        assert np.sqrt(np.mean(errors[::5].to_numpy() ** 2)) < 0.5 * clinic[name][column].std()


def test_laws_between_tables_fill_gaps(clinic):
    people, visits = clinic.values()
    visits = visits.assign(age=people["age"].to_numpy()[visits["person"] - 1])
    people = people.assign(spent=people["id"].map(visits.groupby("person")["cost"].sum()).fillna(0))
    model = learn({"people": people, "visits": visits}, tables=KEYS)
    holed = {"people": people.assign(spent=people["spent"].mask(people.index % 3 == 0))}
    holed["visits"] = visits.assign(age=visits["age"].mask(visits.index % 3 == 0))
    filled = model.impute(holed, seed=0)
    assert (filled["people"]["spent"] == people["spent"]).all()
    assert (filled["visits"]["age"] == visits["age"]).all()

    holed["visits"] = visits.assign(cost=np.nan)
    spent = model.impute(holed, seed=0)["people"]["spent"]
    assert spent.isna().equals(holed["people"]["spent"].isna() & people["id"].isin(visits["person"]))


def test_a_persons_gap_suits_their_references(clinic):
    people = clinic["people"].assign(coach=lambda own: (own["id"] % 30 + 1).where(own["plan"] == "gold"))
    tables = {"coaches": pd.DataFrame({"id": range(1, 31)}), "people": people.astype({"coach": "Int64"})}
    keys = {"coaches": {"key": "id"}, "people": {"key": "id", "references": {"coach": "coaches"}}}
    model = learn(tables | {"visits": clinic["visits"]}, tables=KEYS | keys, unit="people")
    holed = tables["people"].assign(plan=people["plan"].mask(people.index % 2 == 0))
    filled = model.impute(clinic | tables | {"people": holed}, seed=0)["people"]
    assert (filled["plan"] == people["plan"]).mean() > 0.98


def test_gaps_are_filled_in_peoples_rows():
    rng = np.random.default_rng(0)
    frame = skeleton(rng, 300)
    frame["sex"] = np.array(["f", "m"])[frame["id"] % 2]
    frame["weight"] = rng.integers(500, 900, 300)[frame["id"]] + running(
        frame, rng.integers(-5, 6, len(frame))
    )
    frame["town"] = [
        f"town {n % 20}" for n in frame["id"] + 7 * running(frame, rng.random(len(frame)) < 0.05)
    ]
    is_gap = frame["t"] == 2
    filled = learn_panel(frame).impute(frame.mask(is_gap.to_numpy()[:, None] & (np.arange(5) > 1)), seed=0)
    assert filled["sex"].equals(frame["sex"]) and filled[~is_gap].astype(frame.dtypes).equals(frame[~is_gap])
    assert (filled["weight"] - frame["weight"]).abs().to_numpy().max() <= 10
    assert (filled["town"] == frame["town"])[is_gap].mean() > 0.8


def test_the_commands_take_a_database(saved, tmp_path):
    real, model = saved
    run(
        "generate",
        model,
        "--where",
        "is_rich",
        "--units",
        50,
        "--seed",
        0,
        "-o",
        fake := tmp_path / "fake.sqlite",
    )
    assert rows(fake, "select count(*), min(is_rich) from customer") == [(50, 1)]
    assert rows(fake, "pragma foreign_key_check") == []
    run("density", model, real, "-o", scores := tmp_path / "scores.csv")
    scored = pd.read_csv(scores)
    assert np.isfinite(scored["log_density"]).all()
    assert (scored["table"] == "line").sum() == value(real, "select count(*) from line")
    holed = make(
        shutil.copy(real, tmp_path / "holed.sqlite"), "update profile set height = null where customer < 50"
    )
    run("impute", model, holed, "--seed", 0, "-o", filled := tmp_path / "filled.sqlite")
    assert value(filled, "select min(coalesce(height, 0)) from profile") > 140
    for query in (
        "select * from profile where customer >= 50",
        "select * from customer",
        "select * from line",
    ):
        assert rows(filled, query) == rows(real, query)
    with pytest.raises((UsageError, DataError), match=r"input|source"):
        run("impute", model, holed, "-o", holed, "--replace")


def test_impute_does_not_replace_the_folder_that_it_reads(model, clinic, tmp_path):
    (folder := tmp_path / "tables").mkdir()
    for name, table in clinic.items():
        table.to_parquet(folder / f"{name}.parquet")
    model.save(tmp_path / "model")
    with pytest.raises((UsageError, DataError), match=r"input|source"):
        run("impute", tmp_path / "model", folder, "-o", folder, "--replace")


def test_generate_gives_a_databases_blocks_to_the_executor(saved, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr("arfsynth.api.running.open_executor", lambda *asked: opened.append(asked) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run("generate", saved[1], "--jobs", 3, "--cluster", "somewhere", "-o", tmp_path / "fake.sqlite")
    assert opened == [(3, "somewhere")]


def test_a_target_is_checked_in_a_database(clinic, tmp_path):
    found = synthesize(
        clinic, tmp_path / "fake", report=tmp_path / "r.json", target="pressure", tables=KEYS, **QUICK
    )
    assert found.metrics["utility"].value > 0.8


def test_one_table_is_chosen_by_its_flags_name(saved):
    made = synthesize(saved[0], table="profile", rows=30, **QUICK)
    assert list(made) == ["customer", "height"] and len(made) == 30
    assert evaluate(saved[0], made, table="profile").rows == {"real": 100, "synthetic": 30}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, _: model.sample(5), "--units or --scale"),
        (lambda model, _: model.sample(where="cost > 5"), "'cost' is not one of those of people"),
        (lambda model, _: model.sample(given=pd.DataFrame({"id": [1]}), per_row=2), "one key"),
        (lambda model, _: model.sample(table="visit"), "Did you mean 'visits'"),
        (lambda model, data: model.density(data, keep="id"), "--keep is for one table"),
        (lambda model, data: model.density(data["visits"], table="visits"), "whole database"),
        (lambda model, data: model.density(data, table="visits", columns="cost"), "scored whole"),
        (lambda model, data: model.summarize(data), "--table"),
        (lambda model, data: model.impute(data, draws=2), "--draws is for one table"),
        (lambda _, data: learn(data, epsilon=1), "--epsilon works on one table"),
        (lambda _, data: learn(data, leaves="kernel"), "linked leaves"),
        (lambda _, data: learn(data["people"], unit="id", columns={"id": {"drop": True}}), "config drops id"),
    ],
)
def test_what_cannot_combine_is_refused_in_one_place(model, clinic, call, message):
    with pytest.raises(UsageError, match=message):
        call(model, clinic)


@pytest.mark.parametrize("compression", ["zstd", "lz4"])
def test_a_copied_table_may_not_be_compressed(tmp_path, compression):
    table = pa.table({"id": range(5)})
    learn({"kinds": table}, tables={"kinds": {"key": "id", "copy": True}}).save(path := tmp_path / "model")
    plain, sink = pickle.loads(path.read_bytes())["model"], io.BytesIO()
    with pa.ipc.new_stream(
        sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
    ) as stream:
        stream.write_table(table)
    assert len(Synthesizer.load(forge_file(path, plain)).sample()["kinds"]) == 5
    plain["tables"]["kinds"]["stored"] = sink.getvalue()
    with pytest.raises(ModelError, match="bad compression"):
        Synthesizer.load(forge_file(path, plain))


def test_a_state_that_only_lone_rows_have_needs_no_previous_value():
    person = np.arange(300).repeat(np.arange(300) % 3)
    items = pd.DataFrame({"person": person, "gift": np.where(person % 9 == 1, True, None)})
    items["place"] = items.groupby("person").cumcount()
    keys = {"people": {"key": "id"}, "items": {"references": {"person": "people"}, "order": "place"}}
    people = pd.DataFrame({"id": range(300), "x": np.arange(300) % 50})
    made = learn({"people": people, "items": items}, tables=keys).sample(seed=0)["items"]
    assert made["gift"].notna().any()
    assert made["gift"][made["person"].duplicated(keep="last")].isna().all()
