"""Evaluation by person."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from arfsynth import UsageError, evaluate, synthesize
from arfsynth.evaluation.findings import reasons
from tests.model.panels import each_unit, running, skeleton

KEYS = {"unit": "id", "order": "t"}


def people(seed, units=120):
    rng = np.random.default_rng(seed)
    frame = skeleton(rng, units, 6)
    frame["born"] = each_unit(frame, rng.normal(50, 10, units))
    frame["town"] = np.where(
        frame["id"] == 3, f"Nowhere {seed}", each_unit(frame, rng.choice(["A", "B"], units))
    )
    frame["x"] = each_unit(frame, rng.normal(0, 5, units)) + running(frame, rng.normal(size=len(frame)))
    return frame.assign(id=frame["id"] + 1000 * seed)


REAL, FRESH, HELD_OUT = people(1), people(2), people(3)


pytestmark = pytest.mark.usefixtures("fewest_trees")


def test_new_people_raise_no_flag_and_match_the_references(page_of):
    loud = pd.DataFrame({"id": 0, "t": range(2000), "born": 9137.0, "town": "Ambleside", "x": 9137.0})
    result = evaluate(real := pd.concat([REAL, loud], ignore_index=True), FRESH, HELD_OUT, **KEYS)
    assert result.flags == {}
    sizes = (frame.groupby("id").size() for frame in (real, FRESH))
    assert result.metrics["counts"].value == pytest.approx(100 * stats.ks_2samp(*sizes).statistic)
    follows = next(each for each in result.histories.persistence if each.column == "x")
    assert follows.synthetic == pytest.approx(
        100 * FRESH["x"].corr(FRESH.groupby("id")["x"].shift(), "spearman")
    )
    page = page_of(result)
    assert page.count('<polyline class="synthetic"') == 12
    assert "Ambleside" not in page and "9,137" not in page and "Nowhere" not in page


def test_copied_people_are_flagged_and_never_drawn():
    copy = REAL.assign(id=-REAL["id"]).sample(frac=1, random_state=0)
    result = evaluate(REAL, copy, HELD_OUT, **KEYS)
    assert {"copies", "row_copies", "membership", "rare_values"} <= set(result.flags)
    assert (result.metrics["copies"].value, result.metrics["membership"].value) == (100, 1)
    assert [each.lines for each in result.trajectories] == [[]]


def test_one_copied_person_is_not_drawn():
    copied = REAL[REAL["id"] == REAL["id"][REAL["t"] == 1].iloc[0]]
    others = FRESH[FRESH["t"] == 0]
    assert [each.lines for each in evaluate(REAL, pd.concat([others, copied]), **KEYS).trajectories] == [[]]


def test_rows_made_one_by_one_leak_constants_and_cannot_be_followed():
    rng = np.random.default_rng(0)
    rows = FRESH.assign(born=rng.choice(REAL["born"], len(FRESH)), x=rng.permutation(FRESH["x"]))
    result = evaluate(REAL, rows, HELD_OUT, **KEYS, fail_if=["rare_values > rare_values_real + 5"])
    assert "born" in result.flags["rare_values"] and "born, x" in result.flags["persistence"]
    assert result.checks[0].failed


def test_an_undeclared_unit_is_found_and_a_holdout_of_rows_is_flagged():
    assert evaluate(REAL, FRESH).histories.unit == "id"
    assert not evaluate(REAL, FRESH, unit="").histories
    assert "Hold out whole people" in evaluate(REAL[::2], FRESH, REAL[1::2], **KEYS).flags["unit"]
    with pytest.raises(UsageError, match="--unit"):
        evaluate(REAL, FRESH, unit="", fail_if=["counts > 10"])


def test_synthesize_holds_out_whole_people(tmp_path):
    result = synthesize(
        REAL, path := tmp_path / "people.parquet", fail_if=["copies > 0"], **KEYS, trees=2, seed=0
    )
    assert result.histories.people == {"real": 120, "synthetic": 120}
    assert result.second_fit["real"] + result.second_fit["holdout"] == len(REAL)
    assert len(pd.read_parquet(path)) == result.rows["synthetic"]
    assert "unit" not in result.flags


def test_a_veto_may_name_a_previous_value(tmp_path):
    rows = REAL.assign(total=running(REAL, np.abs(REAL["x"]).round()))
    veto = ["`previous(total)` <= total"]
    result = synthesize(
        rows, tmp_path / "rows.csv", report=tmp_path / "page.html", veto=veto, **KEYS, trees=2
    )
    assert "impossible" in result.metrics


def test_larger_groups_that_were_held_out_whole_are_the_people():
    """The pupils of a school are alike, so those of a few schools would differ from the others by chance."""

    def schools(seed):
        rng, school, pupil = np.random.default_rng(seed), np.arange(600) // 15, np.arange(600) // 3
        keys = {"school_id": school + 100 * seed, "pupil_id": pupil + 1000 * seed}
        size, age = rng.normal(size=40)[school], rng.normal(size=200)[pupil]
        return pd.DataFrame(keys | {"size": size, "age": age, "score": size + age + rng.normal(size=600)})

    real, fresh = schools(1), schools(2)
    result = evaluate(real, fresh, schools(3))
    assert result.histories.unit == "school_id" and not reasons(result, "Privacy")
    is_held = real["pupil_id"] % 5 == 0
    result = evaluate(real[~is_held], fresh, real[is_held])
    assert result.histories.unit == "pupil_id"
    assert [column.name for column in result.columns] == ["size", "age", "score"]
