"""What whoever approves a release reads first: the verdict, and how the table was made."""

import json
import re
from html import escape

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import arfsynth
from arfsynth import Evaluation
from arfsynth.cli.app import app
from arfsynth.evaluation.estimates import Estimate
from arfsynth.evaluation.metrics import ThresholdCheck

HOSTILE = "<script>$x$</script>"


@pytest.mark.parametrize(
    ("found", "status", "words"),
    [
        ({}, "clear", "No leak was found, and"),
        ({"flags": {"copies": "Why."}}, "flagged", "Do not release"),
        ({"checks": [ThresholdCheck("shape > 1", 2, 1, True)]}, "flagged", "Do not release"),
        ({"flags": {"copies": "Why."}, "unmeasured": {"membership": "more"}}, "flagged", "Do not release"),
        ({"unmeasured": {"membership": "a holdout"}}, "unknown", "cannot say"),
        ({"metrics": {"membership": Estimate(0.553, (0.52, 0.59))}}, "clear", "Only a slight leak"),
        ({"metrics": {"membership": Estimate(0.5, (0.38, 0.62))}}, "unknown", "cannot say"),
        ({"cautions": ["Why."]}, "unknown", "not enough"),
        ({"flags": {"effects_kept": "Why."}}, "unknown", "could mislead"),
    ],
)
def test_only_a_table_that_passed_everything_gets_the_all_clear(found, status, words, page_of):
    page = page_of(Evaluation({}, 5, **found))
    assert re.search(f'<div class="verdict {status}"><strong>[^<]*{words}[^<]*</strong><(p|ul)>', page)


@pytest.fixture(scope="module")
def customers(sample_data):
    names = ["email", "city", "age", "salary", "plan", "price", "quantity", "total"]
    rows = pd.read_csv(sample_data / "customers.csv", nrows=200)[names].rename(columns={"age": HOSTILE})
    return rows.assign(city=["Oslo", "Rome", "Bern", "Riga", *["Paris", "London"] * 98])


def test_the_report_says_how_the_table_was_made_but_not_with_which_seed(customers, tmp_path):
    settings = {"trees": 2, "k": 7, "seed": 918273645, "jobs": 1, "rules": ["total = price * quantity"]}
    columns = {"plan": {"drop": True}, "salary": {"protect": False}}
    asked = {
        "report": tmp_path / "report.html",
        "target": "salary",
        "predictors": [HOSTILE],
        "columns": columns,
    }
    found = arfsynth.synthesize(customers, tmp_path / "rows.csv", **asked, **settings)
    made = {title: " ".join(lines) for title, lines in found.provenance.items()}
    expected = {
        "Made by": arfsynth.__version__,
        "Settings": "k = 7",
        "Rules and laws": "total = price * quantity",
    }
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for title, words in expected.items():
        assert words in made[title]
        assert escape(words) in page
    protection = dict(line.split(": ", 1) for line in found.provenance["Protection"])
    listed = {
        "Left out": "plan",
        "Replaced": "email (email)",
        "Levels": "city",
        "Extremes": HOSTILE,
        "Not": "salary",
    }
    for start, words in listed.items():
        assert any(title.startswith(start) and words in names for title, names in protection.items())
        assert escape(words) in page
    assert "918273645" not in page + json.dumps(found.to_dict())
    assert "Protection was off for salary" in page.partition("How the table was made")[0]
    assert [term.name for term in found.regression.terms] == ["intercept", HOSTILE]
    assert 'class="zero"' in page


def test_evaluate_takes_the_making_from_a_model(customers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    customers[:15].to_csv("rows.csv", index=False)
    arfsynth.Synthesizer(trees=2, protect=False, jobs=1).fit("rows.csv").save("model.arf")
    words = "evaluate rows.csv rows.csv --model model.arf --json --jobs 1"
    found = json.loads(CliRunner().invoke(app, words.split(), catch_exceptions=False).stdout)
    assert "protect = false" in found["provenance"]["Settings"][0]
    assert (
        found["cautions"][-1] == "Protection was off, so identifiers, rare values and extremes can be real."
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda rows: arfsynth.evaluate(rows[:40], rows[40:80], target="price", predictors=HOSTILE, jobs=1),
        lambda rows: arfsynth.inspect(rows.join(pd.concat([rows["price"]] * 100, axis=1, keys=range(100)))),
        lambda rows: arfsynth.fit_ridge(rows, "price", features=[HOSTILE, "city", "plan"], lambda_=1),
    ],
    ids=["Evaluation", "Inspection", "RidgeFit"],
)
def test_a_notebook_gets_a_short_repr_and_a_view_in_which_text_stays_text(customers, make):
    result = make(customers)
    assert len(repr(result)) < 200
    view = result._repr_html_()
    assert escape(HOSTILE) in view
    assert HOSTILE not in view
    assert 5 < view.count("<tr>") < 80


@pytest.mark.parametrize("rows", [1, 30])
def test_one_persons_level_in_the_output_bars_an_all_clear(rows):
    def visits(seed, illness):
        rng = np.random.default_rng(seed)
        dossier = np.r_[[0] * rows, rng.integers(1, 200, 800)]
        levels = np.where(dossier, rng.choice(["cold", "flu"], len(dossier)), illness)
        x, y = rng.normal(size=(2, len(dossier)))
        return pd.DataFrame({"illness": levels, "x": x, "y": y, "dossier": dossier})

    real = visits(0, "kuru")
    assert "levels of illness" in arfsynth.evaluate(real, visits(1, "kuru")).cautions[0]
    assert not arfsynth.evaluate(real, visits(1, "(rare)")).cautions
