"""Trials and hospital records in their standard shapes, with nothing declared."""

import numpy as np
import pandas as pd
import pytest

from arfsynth import synthesize
from tests.model.schemas import QUICK

pytestmark = pytest.mark.filterwarnings("ignore::arfsynth.DataWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def days(numbers):
    return pd.Timestamp("2021-01-01") + pd.to_timedelta(numbers, "D")


def admissions(rng, people=250):
    patient = np.repeat(np.arange(people), rng.integers(3, 6, people))
    came = rng.integers(900, size=people)[patient] + 20 * np.arange(len(patient)) % 100
    table = {"subject_id": 7000 + patient, "hadm_id": 20_000 + 3 * rng.permutation(len(patient))}
    table = pd.DataFrame(table | {"came": days(came), "left": days(came + rng.integers(2, 9, len(came)))})
    return table.sort_values(["subject_id", "came"], ignore_index=True)


def patients(rng, people=250):
    return pd.DataFrame({"subject_id": 7000 + np.arange(people), "age": rng.integers(20, 90, people)})


def test_a_key_behind_constant_columns_joins_the_tables(rng):
    subjects = pd.DataFrame({"STUDYID": "S1", "DOMAIN": "DM", "USUBJID": [f"S1-{n:03}" for n in range(99)]})
    events = subjects.sample(300, replace=True, random_state=0).assign(DOMAIN="AE", x=rng.normal(size=300))
    made = synthesize({"dm": subjects.assign(AGE=rng.integers(20, 90, 99)), "ae": events}, **QUICK)
    assert made["ae"].USUBJID.isin(made["dm"].USUBJID).all()


def test_a_stay_belongs_to_an_admission_of_its_own_patient(rng):
    real = admissions(rng)
    stays = real.iloc[::3, :2].assign(
        stay_id=lambda rows: 9 * rows.hadm_id, hours=lambda rows: rows.index % 50
    )
    made = synthesize({"patients": patients(rng), "admissions": real, "icustays": stays}, **QUICK)
    assert len(made["icustays"].merge(made["admissions"], on=["subject_id", "hadm_id"])) == len(
        made["icustays"]
    )


def test_a_childs_order_may_copy_its_parents_date(rng):
    real = admissions(rng)
    codes = real.loc[real.index.repeat(3), ["hadm_id", "came"]].assign(x=rng.normal(size=3 * len(real)))
    made = synthesize({"patients": patients(rng), "admissions": real, "codes": codes}, **QUICK)
    assert len(made["codes"].merge(made["admissions"], on=["hadm_id", "came"])) == len(made["codes"]) > 0


def test_the_last_date_of_those_who_died_is_not_everyones(rng):
    real, people = admissions(rng), patients(rng)
    people["died"] = people.index % 5 == 0
    people["death"] = people.subject_id.map(real.groupby("subject_id").left.max()).where(people.died)
    made = synthesize({"patients": people, "admissions": real}, **QUICK)
    dead = made["patients"].set_index("subject_id").query("died")
    assert made["patients"].death.count() == len(dead) == pytest.approx(50, abs=20)
    assert (dead.death == made["admissions"].groupby("subject_id").left.max()[dead.index]).all()


def test_a_time_of_death_belongs_to_its_row_and_not_to_the_person(rng):
    real = admissions(rng)
    real["death"] = real.left.where(~real.subject_id.duplicated(keep="last") & (real.subject_id % 4 == 0))
    made = synthesize(real, **QUICK).dropna()
    assert len(made) > 30 and (made.death == made.left).mean() > 0.95


def test_a_vocabulary_keeps_the_terms_in_use_and_only_those_are_used(rng):
    labels = [f"Term {a}{b}" for a in "abcdefghijklmno" for b in "abcdefghijklmnopqrst"]
    concept = pd.DataFrame({"concept_id": 8500 + np.arange(300), "concept_name": labels})
    people = patients(rng).assign(gender_concept_id=rng.choice([8507, 8532], 250))
    made = synthesize({"patients": people, "concept": concept}, **QUICK)
    used = made["concept"].set_index("concept_id").concept_name[made["patients"].gender_concept_id]
    assert set(used) == {labels[7], labels[32]} == set(made["concept"].concept_name) & set(labels)


def test_each_measure_keeps_its_own_spread(rng):
    centres, spreads = np.array([4.2, 140, 250, 13.5]), np.array([0.3, 2, 50, 1])
    values = centres + spreads * (0.8 * rng.normal(size=(250, 1, 4)) + 0.6 * rng.normal(size=(250, 5, 4)))
    subject, visit, test = (each.ravel() for each in np.indices(values.shape))
    real = {"subject_id": subject, "date": days(subject + 28 * visit), "test": np.array(list("KNPQ"))[test]}
    made = synthesize(pd.DataFrame(real | {"value": values.ravel().round(1)}), **QUICK | {"trees": 4})
    assert list(made.groupby("test").value.std()) == pytest.approx(spreads, rel=0.35)


def test_cells_that_only_a_first_row_has_show_the_files_order(rng):
    record = np.repeat(np.arange(250), rng.integers(2, 7, 250))
    is_first = np.diff(record, prepend=-1) > 0
    real = {
        "record_id": record + 1,
        "height": np.where(is_first, rng.integers(150, 200, len(record)), np.nan),
    }
    weight = (rng.normal(80, 12, 250)[record] + rng.normal(size=len(record))).round(1)
    made = synthesize(pd.DataFrame(real | {"weight": weight}), **QUICK)
    assert (made.height.notna() != made.record_id.duplicated()).mean() > 0.99
