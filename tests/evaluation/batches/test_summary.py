import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from typer.testing import CliRunner

from arfsynth import DataWarning, Synthesizer, ThresholdError, UsageError
from arfsynth.cli.app import app
from arfsynth.io import source
from tests.random_tables import random_settings, random_table

VERSION_1 = Path(__file__).parents[2] / "model" / "version_1"


@pytest.mark.parametrize("rows", [1, 20, 300, 20_000])
def test_fresh_rows_raise_no_flag(shop, orders, rows):
    for seed in range(1, 4):
        summary = shop.summarize(orders(rows, seed).assign(batch=2), fail_if=["flags > 0", "drift > 0"])
        assert summary.flags == []
        summary.raise_if_failed()


def test_odd_rows_are_those_below_the_percentile(shop, orders):
    rows = orders(2000, 1).set_axis(range(5000, 7000))
    percentiles = shop.density(rows, percentile=True)["percentile"]
    odd = shop.density(rows, below=5, keep_all=True)
    assert list(odd) == [*rows, "log_density"]
    assert (
        odd["email"].tolist() == rows["email"][percentiles < 5].tolist() == rows["email"][odd.index].tolist()
    )
    metrics = shop.summarize(rows, below=5).metrics
    assert (metrics["odd"], metrics["odd_expected"]) == (100 * len(odd) / 2000, 5)


@pytest.mark.parametrize(
    ("change", "metric", "words"),
    [
        (lambda t: t.assign(extra=1), "new_columns", "New columns: extra."),
        (lambda t: t.drop(columns="email"), "absent_columns", "Absent columns: email."),
        (lambda t: t.assign(email=None), "blank_columns", "email has gone blank"),
        (lambda t: t.assign(weight=np.nan), "blank_columns", "weight has gone blank"),
        (
            lambda t: t.assign(day=t["day"].mask(t.index < 30)),
            "flags",
            "day is missing in 30 rows (6 %, against 0 %)",
        ),
        (
            lambda t: t.assign(product=t["product"].mask(t.index < 20, "kettle")),
            "unseen",
            "20 rows (4 %, against 0 %): kettle",
        ),
        (lambda t: t.assign(city=t["city"].mask(t.index < 20, "Atlantis")), "unseen", ": Atlantis"),
        (
            lambda t: t.assign(total=t["total"].mask(t.index < 20, 1.0)),
            "broken",
            "total = price * quantity is broken by 20",
        ),
        (lambda t: t.assign(weight=t["weight"] * 2), "drifted", "weight has drifted: it is above"),
        (lambda t: t.assign(weight=t["weight"].mask(t.index < 40, -9)), "odd", "Too many rows are odd"),
        (lambda t: t[t["product"] != "mug"], "drifted", "product has drifted: it is mug in 0.0 % of rows"),
        (lambda t: pd.concat([t, t]), "flags", "email was unique, and repeats in 500 rows (50 %"),
        (lambda t: t.assign(email="a@example.org"), "flags", "email was unique, and repeats in 499 rows"),
    ],
)
def test_each_fault_is_named_and_fails_its_check(shop, orders, change, metric, words):
    summary = shop.summarize(
        change(orders(500, 1)), fail_if=f"{metric} > {3 if metric in ('odd', 'unseen') else 0}"
    )
    assert any(words in flag for flag in summary.flags)
    with pytest.raises(ThresholdError, match=metric):
        summary.raise_if_failed()


def test_distances_are_right_and_the_worst_column_comes_first(shop, orders, monkeypatch):
    training, rows = orders(1500, 0), orders(900, 1)
    rows = rows.assign(
        day=rows["day"] + pd.Timedelta(days=150), product=rows["product"].mask(rows.index < 300, "mug")
    )
    whole = shop.summarize(rows)
    day, product = whole.columns[:2]
    assert (day.name, product.name) == ("day", "product")
    assert day.distance == pytest.approx(100 * ks_2samp(training["day"], rows["day"]).statistic, abs=1)
    shares = [table["product"].value_counts(normalize=True) for table in (training, rows)]
    assert product.distance == pytest.approx(50 * (shares[0] - shares[1]).abs().sum())
    monkeypatch.setattr(source, "_PART_ROWS", 250)
    assert shop.summarize(rows).to_dict() == whole.to_dict()


def test_repeats_are_counted_across_parts_and_a_long_batch_may_have_a_few(shop, orders, monkeypatch):
    monkeypatch.setattr(source, "_PART_ROWS", 4000)
    rows = orders(15_000, 1)
    summary = shop.summarize(pd.concat([rows, rows[:30]]))
    assert summary.flags == []
    assert "email was unique, and repeats in 30 rows (0.2 %, against 0 %)." in summary.notes


@pytest.mark.parametrize("spell", ["store {}".format, int])
def test_a_few_stores_that_sent_nothing_are_named(spell):
    def sales(rows, seed):
        rng = np.random.default_rng(seed)
        stores = rng.integers(10, 50, rows)
        return pd.DataFrame({"store": [*map(spell, stores)], "amount": rng.lognormal(size=rows)})

    model, tonight = Synthesizer(trees=2, seed=0).fit(sales(4000, 0)), sales(2000, 1)
    assert model.summarize(tonight).flags == model.summarize(tonight[:60]).flags == []
    lost = [*map(spell, (17, 31))]
    summary = model.summarize(tonight[~tonight["store"].isin(lost)])
    [store] = [column for column in summary.columns if column.name == "store"]
    assert sorted(store.vanished) == [*map(str, lost)]
    assert summary.flags == [f"store has lost values that were common: {', '.join(store.vanished)}."]


def test_a_store_may_lack_orders_whose_lines_are_many():
    def lines(orders, seed):
        rng = np.random.default_rng(seed)
        stores = rng.integers(50, size=orders).repeat(8)
        return pd.DataFrame(
            {"store": [f"store {n}" for n in stores], "amount": rng.lognormal(size=len(stores))}
        )

    model = Synthesizer(trees=2, seed=0).fit(lines(1000, 0))
    for batch in (lines(100, seed) for seed in range(1, 6)):
        assert batch["store"].nunique() < 50
        assert not any(column.vanished for column in model.summarize(batch).columns)


def test_an_absent_column_does_not_end_the_job(shop, orders):
    rows = orders(300, 1).drop(columns="product")
    with pytest.warns(DataWarning, match="lacks product, so its rows are scored on the other columns"):
        summary = shop.summarize(rows)
    assert summary.flags == ["Absent columns: product."]
    assert summary.metrics["odd"] < 4
    chosen = shop.summarize(rows, columns="price,quantity")
    assert (chosen.flags, chosen.absent_columns) == ([], ["product"])


def test_a_summary_quotes_no_rare_value_and_text_stays_text(shop, orders):
    rows = orders(200, 1).assign(product=["canary"] * 4 + ["4111 1111 1111 1111"] * 6 + ["<script>"] * 190)
    rows.loc[0, "weight"] = 987_654_321
    summary = shop.summarize(rows)
    for text in (json.dumps(summary.to_dict()), summary.to_html(), summary._repr_html_()):
        assert "script" in text
        assert not any(secret in text for secret in ("canary", "4111 ", "987654", "example.org"))
    assert "<script>" not in summary.to_html() + summary._repr_html_()
    assert len(repr(summary)) < 200


@pytest.mark.parametrize("path", sorted(VERSION_1.glob("*.arf")), ids=lambda path: path.stem)
def test_models_of_format_1_work(path):
    model = Synthesizer.load(path)
    rows = model.sample(200, seed=0)
    name = rows.select_dtypes("float").columns[0]
    assert model.summarize(rows.assign(**{name: np.nan})).blank_columns == [name]
    found = model.density(rows.assign(**{name: 1e7}), columns=name, percentile=True, explain=True)
    assert (found["percentile"] < 1).all()
    assert found["explanation"].str.startswith(f"{name} is ").all()


@pytest.fixture
def density(shop, orders, tmp_path, monkeypatch):
    """Run the command in this process, on a batch in which ten prices are wrong."""
    monkeypatch.chdir(tmp_path)
    shop.save("shop.arf")
    rows = orders(100, 1)
    rows.loc[:9, "price"] = 4900
    rows.to_csv("batch.csv", index=False, float_format="%.2f")
    return lambda *words: CliRunner().invoke(app, ["density", "shop.arf", *words, "--jobs", "1"])


def test_a_failed_check_still_writes_the_odd_rows_and_the_summaries(density):
    rows = ["--below", "0.5", "--keep-all", "--explain", "-o", "odd.csv"]
    done = density("batch.csv", *rows, "--json", "--html", "page.html", "--fail-if", "odd > odd_expected + 5")
    assert isinstance(done.exception, ThresholdError)
    assert json.loads(done.stdout)["checks"][0]["failed"]
    assert "Failed" in Path("page.html").read_text(encoding="utf-8")
    given, odd = (Path(name).read_text().splitlines() for name in ("batch.csv", "odd.csv"))
    assert 11 <= len(odd) <= 14
    assert all(line.startswith(f"{cells},") for line, cells in zip(odd[:11], given, strict=False))
    assert "! Too many rows are odd" in density("batch.csv", "--summary").stdout


@pytest.mark.parametrize("lines", [0, 1])
def test_a_file_with_no_rows_passes_no_check(density, lines):
    Path("none.csv").write_text("".join(Path("batch.csv").read_text().splitlines(keepends=True)[:lines]))
    words = ["density", "-", "none.csv", "--summary", "--fail-if", "odd > 5"]
    done = CliRunner().invoke(app, words, input=Path("shop.arf").read_bytes())
    assert isinstance(done.exception, ThresholdError)
    assert "! There are no rows." in done.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--fail-if", "drfit > 1"], "Did you mean 'drift'"),
        (["--below", "0"], "above 0"),
        (["--json", "--html", "-"], "only one summary"),
        (["--json", "--explain"], "-o"),
        (["--html", "out.csv", "-o", "out.csv"], "of their own"),
        (["--html", "batch.csv"], "also an input"),
    ],
)
def test_bad_usage(density, words, message):
    error = density("batch.csv", *words).exception
    assert isinstance(error, UsageError)
    assert message in str(error)


@pytest.mark.parametrize("seed", [0, 10, 15, 18, 19, 39, 52])
def test_a_table_of_any_types_is_like_itself(seed):
    rng = np.random.default_rng(seed)
    table = random_table(rng)
    settings = random_settings(rng, len(table)) | {"percentiles": True}
    model = Synthesizer(max_rounds=1, seed=0, jobs=1, **settings).fit(table)
    assert model.summarize(table).flags == []
    if len(table) >= 20:
        assert len(model.density(table, explain=True)) == len(table)


def test_a_column_that_is_protected_by_itself_has_no_rare_level_named(orders):
    columns = {"product": {"protect": True}}
    model = Synthesizer(protect=False, columns=columns, trees=2, seed=0, jobs=1)
    rows = orders(300, 0)[["product", "city"]]
    summary = model.fit(rows).summarize(rows.mask(rows.index.to_series() < 2, "canary", axis=0))
    named = {column.name: column.unseen_levels for column in summary.columns}
    assert named == {"product": {}, "city": {"canary": 2}}


@pytest.mark.parametrize("unit", [None, "email"])
def test_an_unseen_level_of_one_person_is_not_named(unit):
    def visits(people, wards):
        emails = [f"u{each}@example.org" for each in people]
        return pd.DataFrame({"email": emails, "ward": wards, "x": np.arange(len(emails)) % 7})

    model = Synthesizer(unit=unit, trees=2, seed=0, jobs=1).fit(visits(np.arange(300) // 2, ["a", "b"] * 150))
    batch = visits([0] * 10 + list(range(1, 61)), ["canary"] * 10 + ["a", "b", "new"] * 20)
    named = {column.name: column.unseen_levels for column in model.summarize(batch).columns}
    assert named["ward"] == {"new": 20}
    assert not any(column.repeated for column in model.summarize(batch).columns)
