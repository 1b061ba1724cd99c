"""Columns as offices export them keep their content, and none of their people."""

import numpy as np
import pandas as pd
import pytest

from arfsynth import synthesize
from tests.pipeline import QUICK

pytestmark = pytest.mark.filterwarnings("ignore::arfsynth.DataWarning")

ROWS = 1200
FAMILIES = ["Griffin", "Landry", "Scott", "Johnson", "Meyer", "Garcia"]
STAFF = [f"{a} {b}" for a, b in zip(["Amanda", "Dylan", "Theresa"] * 2, FAMILIES, strict=True)]


def through(seed=0, **columns):
    real = pd.DataFrame({"hours": np.random.default_rng(seed).integers(80, size=ROWS), **columns})
    return synthesize(real, **QUICK)


@pytest.mark.parametrize(
    ("header", "spell"),
    [
        ("status", "Waiting for {}".format),
        ("teacher", "{} (Room 6)".format),
        ("clinic", lambda name: f"Cardiology - Dr {name.split()[1]}"),
        ("path", lambda name: rf"C:\Users\{name.split()[1].lower()}\budget.xlsx"),
        ("submitted_by", lambda name: rf"ACME\{name.split()[1].lower()}"),
    ],
)
def test_names_inside_frequent_levels_stay_in(header, spell):
    cells = np.resize(list(map(spell, STAFF)), ROWS)
    assert not through(**{header: cells})[header].isin(cells).any()


def test_the_other_levels_and_the_names_of_things_come_out():
    made = through(
        seen_by=np.resize(["Nurse"] * 9 + [f"Dr {name}" for name in FAMILIES], ROWS), brand=STAFF * 200
    )
    assert (made.seen_by == "Nurse").mean() == pytest.approx(0.6, abs=0.05)
    assert not made.seen_by.str.contains("|".join(FAMILIES)).any()
    assert set(made.brand) == set(STAFF)


def test_a_stray_box_among_names_does_not_hide_them():
    cells = np.resize(STAFF, ROWS)
    cells[::100] = "□"
    assert not through(manager_name=cells).manager_name.isin([*STAFF, "(rare)"]).any()


def test_a_private_fit_replaces_a_few_frequent_names():
    real = pd.DataFrame({"manager_name": STAFF * 700, "grade": ["a", "b"] * 2100})
    made = synthesize(real, epsilon=2)
    assert made.manager_name.isin(STAFF).mean() < 0.01 and set(made.grade) == {"a", "b"}


@pytest.mark.parametrize("mark", [";", "|", ", "])
def test_each_ticked_option_keeps_its_share(mark):
    options = np.array(
        ["Email", "Radio", "Social media", "Web search", "Ruby", "Julia", "TV", "Event", "Post"]
    )
    ticks = np.random.default_rng(0).random((ROWS, len(options))) < np.linspace(0.2, 0.5, len(options))
    ticks[~ticks.any(axis=1), 0] = True
    made = through(heard=[mark.join(options[row]) for row in ticks]).heard.str.get_dummies(mark)
    assert made.mean().to_dict() == pytest.approx(
        dict(zip(options, ticks.mean(axis=0), strict=True)), abs=0.06
    )


@pytest.mark.parametrize("type", [int, float])
def test_one_odd_extreme_leaves_the_others_round(type):
    salaries = np.append(np.random.default_rng(0).integers(250, 900, ROWS - 1) * 100, 9_123_456).astype(type)
    assert not (through(salary=salaries).salary % 100).any()


def test_a_few_approvers_of_many_staff_do_not_make_their_sites_rare():
    approver = np.arange(ROWS) % 25
    made = through(
        email=[f"e{row}@acme.com" for row in range(ROWS)],
        approver_email=[f"boss{each}@acme.com" for each in approver],
        site=np.array(["Leeds", "York", "Hull", "Bath", "Ely", "Derby", "Luton", "Dover"])[approver % 8],
    )
    assert made.site.nunique() == 8 and "(rare)" not in set(made.site)
