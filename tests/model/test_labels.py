"""A value label is protected as its value is: k counts people."""

import numpy as np
import pandas as pd
import pytest
from faker import Faker

from arfsynth.model.plain import to_plain
from tests.model import panels, schemas
from tests.pipeline import model_of

pytest.importorskip("pyreadstat")

SECRETS = ("Astronaut", "Leprosy", "Lethal", "Giant", "Zyxwell")


@pytest.fixture
def folder(tmp_path):
    """The first person, who has eight visits, has a label of their own in each column."""
    person, rng = np.repeat(np.arange(40), 8), np.random.default_rng(0)
    people = pd.DataFrame(
        {"id": range(40), "job": pd.Categorical(["Astronaut", *["clerk", "cook", "nurse"] * 13])}
    )
    visits = pd.DataFrame({
        "person": person,
        "ward": pd.Categorical(np.where(person == 0, "Leprosy", rng.choice(["east", "west"], 320))),
        "dose": np.where(person == 0, 99, rng.integers(9, size=320)),
        "size": np.where(person == 0, 99, person % 4),
    })  # fmt: skip
    labels = {
        "dose": {0: "Placebo", 99: "Lethal"},
        "size": {0: "Small", 99: "Giant"},
        "person": {0: "Zyxwell"},
    }
    people.to_stata(tmp_path / "people.dta", write_index=False)
    visits.to_stata(tmp_path / "visits.dta", write_index=False, value_labels=labels)
    return tmp_path


def labels_in(model):
    stored = ascii(to_plain(model_of(model)))
    return {label for label in (*SECRETS, "Placebo", "Small", "east") if label in stored}


def test_a_database_keeps_only_common_labels(folder):
    keys = {"people": {"key": "id"}, "visits": {"references": {"person": "people"}}}
    assert labels_in(schemas.learn(folder, tables=keys, laws=False)) == {"Placebo", "Small", "east"}


def test_a_panel_keeps_only_common_labels(folder):
    panel = panels.learn_panel(folder / "visits.dta", unit="person", order=None, percentiles=False)
    assert labels_in(panel) == {"Placebo", "Small", "east"}


def test_a_partly_labelled_variable_keeps_its_anchors_and_no_names(tmp_path):
    rng, faker = np.random.default_rng(0), Faker()
    faker.seed_instance(0)
    names = {code: f"{faker.first_name()} {faker.last_name()}" for code in range(1, 13)}
    anchors = {0: "You can't be too careful", 5: "Neither", 10: "Most people can be trusted"}
    labels = {"nurse": names, "seen": names, "trust_doctor": anchors, "password": {1: "Never", 10: "Always"}}
    real = pd.DataFrame({name: rng.integers(14, size=600) for name in labels})
    real.to_stata(tmp_path / "real.dta", write_index=False, value_labels=labels)
    stored = ascii(to_plain(model_of(schemas.learn(tmp_path / "real.dta"))))
    assert not any(name in stored for name in names.values())
    assert all(word in stored for word in ("too careful", "Neither", "be trusted", "Never", "Always"))
