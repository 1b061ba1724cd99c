"""The sample table of visits, from fitting to scoring."""

from dataclasses import replace

import numpy as np
import pytest

from arfsynth import DataError, Synthesizer, UsageError, inspect
from arfsynth.io import read_table
from tests.model.panels import draw, learn_panel, steps_of
from tests.pipeline import learn, model_of, scores

KEYS = {"unit": "patient_id", "order": "date"}


@pytest.fixture(scope="module")
def visits(sample_data):
    return read_table(sample_data / "visits.csv")


@pytest.fixture(scope="module")
def panel(visits):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("arfsynth.model.scoring._ENOUGH_UNITS", 1)  # One fold.
        return learn_panel(visits, **KEYS, percentiles=True)


@pytest.fixture(scope="module")
def made(panel):
    return draw(panel)


def test_people_are_whole_and_new(visits, made):
    real, people = visits.to_pandas(date_as_object=False), made.groupby("patient_id", sort=False)
    assert people.ngroups == 300 == (made["patient_id"] != made["patient_id"].shift()).sum()
    assert people[["name", "birth_date", "sex", "arm"]].nunique().max().max() == 1
    for name in ("patient_id", "name", "birth_date"):
        assert people[name].nth(0).isin(real[name]).mean() < 0.05
    sizes = people.size(), real.groupby("patient_id").size()
    assert np.abs(np.subtract(*(np.bincount(each, minlength=20).cumsum() for each in sizes))).max() < 30


def test_rows_follow_each_other(made):
    days = steps_of(made, "date", "patient_id").dt.days
    assert days.min() >= 28 and set(days % 7) == {0}
    assert (made["visit"] == made.groupby("patient_id").cumcount() + 1).all()
    assert steps_of(made, "weight_kg", "patient_id").std() == pytest.approx(0.8, rel=0.15)
    stages = made.assign(stage=made["stage"].map({"mild": 0, "moderate": 1, "severe": 2}))
    assert set(steps_of(stages, "stage", "patient_id")) == {0, 1}
    later = made[made["visit"] > 1].groupby("arm")["systolic"].mean()
    assert later["placebo"] - later["drug"] > 4


@pytest.mark.parametrize("rows", [0, 1, 77])
def test_rows_and_units_are_exact(panel, rows):
    assert len(draw(panel, rows=rows)) == rows
    assert draw(panel, units=rows // 7)["patient_id"].nunique() == rows // 7


def test_conditions_apply_to_people(panel):
    for size in ({"units": 40}, {"rows": 150}):
        people = draw(panel, where=["arm == 'drug'"], balance="sex", **size).groupby("patient_id").first()
        assert set(people["arm"]) == {"drug"}
        assert np.ptp(people["sex"].value_counts().to_numpy()) <= 1
    given = draw(panel, {"patient_id": ["A", "B"], "sex": ["M", "F"]})
    assert given[["patient_id", "sex"]].drop_duplicates().to_numpy().tolist() == [["A", "M"], ["B", "F"]]


def test_what_cannot_work_is_a_usage_error(panel, visits):
    attempts = {
        "'fee' changes within one": lambda: draw(panel, where=["sex == 'F' and fee > 60"]),
        "'stage' changes": lambda: draw(panel, balance="stage"),
        "'fee' changes": lambda: draw(panel, {"fee": [60]}),
        "one key": lambda: draw(panel, {"patient_id": ["A"]}, per_row=2),
        "does not go with --rows": lambda: draw(panel, rows=5, units=5),
        "scored whole": lambda: scores(panel, visits, columns=["fee"]),
        "linked leaves": lambda: learn(visits, **KEYS, leaves="gaussian"),
        "learns no series": lambda: learn(visits, order="date", epsilon=1),
        "Did you mean 'patient_id'": lambda: learn(visits, unit="patientid"),
        "numbers, dates or times": lambda: learn(visits, unit="patient_id", order="stage"),
    }
    for message, attempt in attempts.items():
        with pytest.raises(UsageError, match=message):
            attempt()


def test_a_missing_key_is_refused_by_its_row(visits):
    name = KEYS["unit"]
    frame = visits.to_pandas()
    frame.loc[41, name] = None
    with pytest.raises(DataError, match=f"row 42: '{name}' is empty"):
        learn_panel(frame, **KEYS)


def test_the_order_of_the_file_does_not_matter(panel, visits):
    shuffle = np.random.default_rng(0).permutation(len(visits))
    assert draw(learn_panel(visits.take(shuffle), **KEYS)).equals(draw(panel))
    assert scores(panel, visits.take(shuffle)).equals(scores(panel, visits).take(shuffle))


def test_a_row_is_judged_by_the_rows_before_it(panel, visits):
    frame = visits.to_pandas()
    jump, switch = (frame.index[frame["visit"] == 4][place] for place in (0, 1))
    frame.loc[jump, "weight_kg"] += 15
    frame.loc[switch, "sex"] = "F" if frame["sex"][switch] == "M" else "M"
    found = scores(panel, frame, percentile=True, explain=True).to_pandas()
    assert found["explanation"][[jump, switch]].str.split(" ").str[0].tolist() == ["weight_kg", "sex"]
    assert found["percentile"][[jump, switch]].max() < 4
    earlier = frame["visit"].to_numpy() < 4
    assert np.array_equal(found["log_density"][earlier], scores(panel, visits)["log_density"].filter(earlier))
    for rows in (frame["visit"] == 1, frame["visit"] > 1):
        assert 45 < found["percentile"][rows].median() < 90  # Training rows score higher.


def test_a_saved_panel_is_the_same_and_is_checked(panel, tmp_path):
    panel.save(path := tmp_path / "visits.arf")
    assert draw(Synthesizer.load(path), units=2).equals(draw(panel, units=2))
    found = inspect(path).units
    assert (found.count, found.constants) == (300, ("name", "birth_date", "sex", "arm"))
    assert found.tracks["date"] == "in steps (always rises, on a calendar)"
    children = model_of(panel).tables["rows"].parts.values
    with pytest.raises(ValueError, match="stages"):
        replace(children, stages=children.stages[1:])
    with pytest.raises(ValueError, match="context"):
        replace(children.stages[0].density, context=99)


def test_an_undeclared_unit_is_found(visits, sample_data, recwarn):
    unnamed = visits.drop_columns("name").rename_columns({"patient_id": "c"})
    for table, key in ((visits, "patient_id"), (unnamed, "c")):
        assert inspect(table).structures["rows"].sentence == f"rows in groups by {key}, in order of date"
    assert not inspect(visits, unit="").structures
    assert inspect(visits, **KEYS).units.count == 300
    for name in ("customers.csv", "penguins.csv"):
        assert not inspect(sample_data / name).structures
    assert not recwarn


def test_a_run_of_gaps_is_filled_from_row_to_row(visits, panel):
    real = visits.to_pandas()
    has_gaps = real.assign(visit=real.visit.where(real.visit == 1))
    assert (panel.impute(has_gaps, columns=["visit"], seed=0).visit == real.visit).mean() > 0.99


def test_one_persons_huge_steps_do_not_show_in_the_usual_rate():
    person, day = np.divmod(np.arange(300), 5)
    table = {"person": person, "day": day, "km": day * np.where(person, 10 + person, 10**7) + person}
    parts = model_of(learn(table, unit="person", order="day")).tables["rows"].parts
    assert 30 < parts.values.transitions[-1].rate < 100
