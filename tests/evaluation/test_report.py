import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from arfsynth import Synthesizer, evaluate
from arfsynth.cli.app import app
from arfsynth.evaluation.metrics import NEEDS
from arfsynth.evaluation.plots import number_histogram

HOSTILE = '<script>alert("x")</script>\x1b[2J[red]'


@pytest.fixture(scope="module")
def reports(people, tmp_path_factory):
    """Every form of the report on a copy, which is the table with the most to give away."""

    def planted(seed):
        table = people(120, seed).to_pydict()
        table["job"][:4] = ["canary-keeper"] * 4
        table["income"][0] = 987_654_321.0
        table["email"] = [f"canary{seed}.{i}@example.org" for i in range(120)]
        return pa.table(table | {HOSTILE: ['"><img src=x>', "b"] * 60})

    folder = tmp_path_factory.mktemp("reports")
    real, holdout, page = (str(folder / name) for name in ("real.parquet", "holdout.parquet", "report.html"))
    pq.write_table(planted(0), real)
    pq.write_table(planted(1), holdout)
    words = ["evaluate", real, real, "--holdout", holdout, "--target", HOSTILE, "--fail-if", "copies > 1"]
    terminal, in_json = (
        CliRunner().invoke(app, [*words, *more]).stdout for more in (["--html", page], ["--json"])
    )
    return {"terminal": terminal, "json": in_json, "html": Path(page).read_text(encoding="utf-8")}


@pytest.mark.parametrize("form", ["html", "json", "terminal"])
def test_no_identifier_rare_level_or_extreme_is_shown(reports, form):
    assert "email" in reports[form]
    for secret in ("canary", "987654321", "987,654", "000,000", "anonym"):
        assert secret not in reports[form]


def test_users_text_stays_text_and_the_page_fetches_nothing(reports):
    tags, attributes, texts = set(), set(), []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, pairs):
            tags.add(tag)
            attributes.update(dict(pairs))

        handle_data = staticmethod(texts.append)

    Reader().feed(reports["html"])
    assert {HOSTILE, '"><img src=x>', "nurse"} <= set(texts)
    assert "svg" in tags
    assert tags.isdisjoint({"script", "img", "link"})
    assert attributes.isdisjoint({"src", "href"})
    assert "\x1b" not in reports["terminal"]
    assert "[red]" in reports["terminal"]


@pytest.mark.parametrize("seed", range(5))
def test_histograms_stop_short_of_the_extremes_and_hide_small_bars(seed):
    values = np.sort(np.random.default_rng(seed).standard_cauchy(200))
    found = number_histogram(values, values, pa.float64(), k=5)
    edges = [float(edge) for edge in found.edges]
    assert values[4] <= min(edges) <= max(edges) <= values[-5]
    counts = np.histogram(values, [-np.inf, *edges, np.inf])[0]
    assert found.real == found.synthetic == pytest.approx(np.where(counts < 5, 0, counts) / 200)


def test_a_failed_check_exits_3_and_still_writes_the_reports(arfsynth, people, tmp_path):
    for seed, name in enumerate(("real.csv", "holdout.csv")):
        pa.csv.write_csv(people(60, seed), tmp_path / name)
    words = ["evaluate", "real.csv", "real.csv", "--holdout", "holdout.csv", "--jobs", "1", "--json"]
    checks = ["--fail-if", "membership > 0.55", "--fail-if", "shape > 5"]
    done = arfsynth(*words, *checks, "--html", "report.html", status=3)
    assert [check["failed"] for check in json.loads(done.stdout)["checks"]] == [True, False]
    assert done.stderr == "arfsynth: error: the synthetic table fails on membership > 0.55 (it is 1).\n"
    assert "Failed" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_every_metric_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text(encoding="utf-8")
    assert [name for name in NEEDS if f"`{name}`" not in page] == []


def test_what_one_person_has_in_many_rows_is_not_shown(tmp_path):
    """Their e-mail address says that the rows are one person's."""
    rng = np.random.default_rng(0)
    person = np.r_[[0] * 40, 1:261]
    real = {
        "email": [f"u{each}@example.org" for each in person],
        "salary": np.where(person == 0, 1_234_567, rng.integers(300, 900, 300) * 100),
        "job": np.where(person == 0, "canary", rng.choice(["nurse", "baker"], 300)),
        "x": rng.normal(size=300).round(2),
    }
    result = evaluate(pa.table(real), pa.table(real), target="x", html=tmp_path / "report.html", jobs=1)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "nurse" in page
    assert "canary" not in page + json.dumps(result.to_dict())
    assert max(float(edge.replace(",", "")) for edge in result.histograms["salary"].edges) < 100_000


@pytest.mark.usefixtures("fewest_trees")
@pytest.mark.parametrize("layout", ["rows", "visits", "database"])
def test_a_columns_own_k_holds_in_the_report_too(layout, page_of):
    """35 people have the level and the high fee, which is too few for these columns and enough for others."""
    rng = np.random.default_rng(0)
    person = np.arange(300) if layout == "rows" else np.arange(600) // 2
    table = {
        "person": person,
        "diagnosis": np.where(person < 35, "leprosy", np.where(person % 2, "cold", "flu")),
        "fee": np.where(person < 35, 7777, np.where(person % 2, 10, 20)),
        "job": np.where(person % 20 == 0, "pilot", "nurse"),
        "x": rng.normal(size=len(person)).round(2),
        "weight": rng.uniform(1, 2, len(person)).round(2),
    }
    columns = {"diagnosis": {"k": 40}, "fee": {"k": 40}}
    real, options = pa.table(table), {"columns": columns, "weight": "weight"}
    if layout == "visits":
        options["unit"] = "person"
    if layout == "database":
        real = {"people": pa.table({"id": range(300), "age": rng.integers(20, 70, 300)}), "visits": real}
        visits = {"references": {"person": "people"}, "columns": columns}
        options = {"tables": {"people": {"key": "id"}, "visits": visits}}
    result = evaluate(real, real, target="x", jobs=1, **options)
    shown = page_of(result) + json.dumps(result.to_dict())
    assert "flu" in shown and "pilot" in shown
    assert "leprosy" not in shown
    assert not re.search(r"(?<![\d.])7,?777\b", shown)


@pytest.mark.parametrize("settings", [{"k": 20}, {"columns": {"the illness": {"k": 20}}}])
def test_the_report_on_a_model_shows_no_level_that_the_model_pooled(settings, page_of, tmp_path):
    real = pa.table({"the illness": ["leprosy"] * 10 + ["cold", "flu"] * 70, "age": np.arange(150) % 50})
    model = Synthesizer(seed=0, trees=2, jobs=1, **settings).fit(real)
    model.save(tmp_path / "model.arf")
    page = page_of(evaluate(real, model.sample(seed=0), model=tmp_path / "model.arf", jobs=1))
    assert "flu" in page and "leprosy" not in page
