"""The commands and the estimator on related tables."""

import json
import tomllib
from pathlib import Path

import pyarrow as pa
import pytest
from typer.testing import CliRunner

import arfsynth
from arfsynth import DataError, Synthesizer, ThresholdError, UsageError
from arfsynth.cli.app import app
from tests.model.schemas import rows as select

PETS = """
CREATE TABLE people (id integer PRIMARY KEY CHECK (id > 0),
    email varchar(40) NOT NULL UNIQUE CHECK (email <> ''));
CREATE TABLE pets (
    id integer PRIMARY KEY, owner integer NOT NULL REFERENCES people,
    age integer CHECK (age % 2 = 0), months integer CHECK (months = 12 * age)
);
CREATE TABLE vets (id integer PRIMARY KEY);
CREATE VIEW owners AS SELECT DISTINCT owner FROM pets;
WITH RECURSIVE n (i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 120)
INSERT INTO people SELECT i, 'real' || i || '@example.com' FROM n;
INSERT INTO pets SELECT id, 1 + id * id % 119, 2 * (id % 50), 24 * (id % 50) FROM people;
"""
QUICK = ["--trees", 1, "--max-rounds", 0, "--seed", 1, "--jobs", 1, "--no-laws"]


def run(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def shop(sample_data, tmp_path_factory):
    path = tmp_path_factory.mktemp("shop") / "shop.arf"
    run("fit", sample_data / "shop.sqlite", "-o", path, *QUICK)
    return path


def test_the_shop_runs_on_its_stand_in(shop, sample_data, sqlite):
    real, made = sqlite(path=sample_data / "shop.sqlite"), sqlite()
    run("generate", shop, "-o", made.address, "--scale", 2, "--seed", 1)
    objects = "SELECT sql FROM sqlite_master ORDER BY name"
    assert made.rows(objects) == real.rows(objects)
    assert made.rows("PRAGMA integrity_check") == [("ok",)] and not made.rows("PRAGMA foreign_key_check")
    assert made.value("SELECT count(*) FROM customers") == 600
    assert not set(made.rows("SELECT email FROM customers")) & set(real.rows("SELECT email FROM customers"))
    with pytest.raises(UsageError, match="is the source"):
        run("generate", shop, "-o", real.address, "--replace")


def test_from_a_database_through_a_model_to_another(either, sqlite, tmp_path):
    source, target, model = either(PETS), either(), tmp_path / "pets.arf"
    run("fit", source.address, "-o", model, *QUICK)
    assert source.address.rpartition("/")[0].encode() not in model.read_bytes()
    assert "age % 2" in run("inspect", model, "--sql")
    run("generate", model, "-o", target.address, "--seed", 1)
    assert target.value("SELECT count(*) FROM people WHERE email NOT LIKE 'real%'") == 120
    assert target.value("SELECT count(*) FROM pets WHERE age % 2 = 0 AND months = 12 * age") > 80
    assert target.value("SELECT count(*) FROM owners") > 10 and not target.rows("SELECT * FROM vets")
    if either is not sqlite:  # Its URL has a password.
        report = run("evaluate", source.address, target.address, "--model", model, "--json")
        assert json.loads(report)["metrics"] and source.address.partition("@")[0] not in report


def test_a_failed_check_writes_the_report_and_no_tables(sqlite, tmp_path):
    source, target, report = sqlite(PETS), sqlite(), tmp_path / "report.json"
    with pytest.raises(ThresholdError):
        run(
            "synthesize",
            source.address,
            "-o",
            target.address,
            "--report",
            report,
            "--fail-if",
            "copies >= 0",
            *QUICK,
        )
    assert json.loads(report.read_text())["metrics"] and not Path(target.address).exists()


@pytest.mark.filterwarnings("ignore:in files")
def test_inspect_proposes_a_config_that_holds(shop, tmp_path):
    folder, config = tmp_path / "exports", tmp_path / "schema.toml"
    run("generate", shop, "-o", folder, "--format", "csv", "--seed", 1)
    run("inspect", folder, "--write-config", config)
    lines = tomllib.loads(config.read_text())["tables"]["order_lines"]
    assert lines["key"] == ["order_id", "line"]
    assert lines["references"] == {"order_id": "orders", "product_id": "products"}
    assert arfsynth.inspect(folder, config=config).to_toml() == config.read_text()
    shown = run("inspect", folder, "--config", config)
    assert "customer_id → customers" in shown and "k = 5 counts the people in" in shown


def test_python_takes_and_returns_a_dict(shop):
    tables = Synthesizer.load(shop).sample(seed=1)
    keys = {"customers": {"key": "id"}, "orders": {"references": {"customer_id": "customers"}}}
    fitted = Synthesizer(tables=keys, trees=1, max_rounds=0, laws=False, seed=1).fit(
        {name: tables[name] for name in keys}
    )
    made = fitted.sample(scale=0.5, seed=1)
    assert len(made["customers"]) == 150 and made["orders"]["customer_id"].isin(made["customers"]["id"]).all()
    assert made["orders"].dtypes.equals(tables["orders"].dtypes)
    with pytest.raises(UsageError, match=r"\[tables.NAME\]"):
        Synthesizer(rules=["id > 0"]).fit(tables)


def test_one_table_takes_its_own_part_of_the_config(sample_data, shop, tmp_path, sqlite):
    config, made = tmp_path / "shop.toml", sqlite()
    config.write_text("[tables.products.columns.title]\ndrop = true")
    words = ["--table", "products", "--config", config, "--scale", 0.5, *QUICK]
    run("synthesize", sample_data / "shop.sqlite", "-o", made.address, *words)
    assert made.rows("SELECT name FROM pragma_table_info('products')") == [
        ("id",),
        ("category_id",),
        ("price",),
    ]
    assert made.value("SELECT count(*) FROM products") == 30
    assert run("generate", shop, "--table", "staff").startswith("id,name,manager_id\n")
    with pytest.raises(UsageError, match="--table"):
        run("fit", sample_data / "penguins.csv", "-o", tmp_path / "model", "--config", config)


@pytest.mark.parametrize(
    "words", ["fit a {url} -o b", "generate {url}", "fit a -o {url}", "inspect a --config {url}"]
)
def test_a_misplaced_url_shows_no_password(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, words.format(url="postgresql://me:hunter2@host.invalid/shop").split())
    message = f"{result.output} {result.exception}"
    assert "host.invalid/shop" in message and "hunter2" not in message


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-o out.csv", "several tables need -o"),
        ("", "several tables need -o"),
        ("-o out/ -n 5", "--rows is for one table"),
        ("-o out/ --scale 0", "above 0"),
        ("-o out/ --epsilon 1", "--epsilon works on one table"),
        ("-o out/ --rule id>0", r"\[tables.NAME\]"),
    ],
)
def test_what_needs_one_table_is_refused(sample_data, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message):
        run("synthesize", sample_data / "shop.sqlite", *words.split())
    assert not list(Path().iterdir())


SIXTY = "WITH RECURSIVE n (i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 60) INSERT INTO t SELECT"


@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize(
    ("columns", "values"),
    [
        ("id integer PRIMARY KEY REFERENCES t, boss int", "i, i % 3"),
        ("id integer PRIMARY KEY, boss int REFERENCES t", "i, nullif(i / 2, 0)"),
        (
            "firm int, id int, boss int, PRIMARY KEY (firm, id), FOREIGN KEY (firm, boss) REFERENCES t",
            "i % 2, i, iif(i > 2, 2 - i % 2, NULL)",
        ),
    ],
)
def test_a_key_may_refer_to_itself(sqlite, columns, values, copy):
    source, made = sqlite(f"CREATE TABLE t ({columns}); {SIXTY} {values} FROM n"), sqlite()
    arfsynth.synthesize(source.address, made.address, trees=1, seed=1, tables={"t": {"copy": copy}})
    assert made.value("SELECT count(*) FROM t") == 60 and made.value("SELECT count(boss) FROM t") > 50
    assert not made.rows("PRAGMA foreign_key_check")
    assert (set(made.rows("SELECT * FROM t")) == set(source.rows("SELECT * FROM t"))) == copy


@pytest.mark.parametrize(
    "script",
    [
        "CREATE TABLE t (a int, b int, PRIMARY KEY (a, b), FOREIGN KEY (b, a) REFERENCES t);",
        "CREATE TABLE t (a int PRIMARY KEY REFERENCES u, b); CREATE TABLE u (a PRIMARY KEY REFERENCES t);",
    ],
)
def test_keys_that_only_refer_to_each_other_are_refused(sqlite, script):
    with pytest.raises(DataError, match=r"t\.a.* in a circle"):
        Synthesizer().fit(sqlite(f"{script} {SIXTY} i, 61 - i FROM n").address)


def test_headings_that_differ_only_in_case_fit_into_sqlite(tmp_path):
    (path := tmp_path / "cases.csv").write_text("x,X\n" + "".join(f"{n % 7},{n % 5}\n" for n in range(50)))
    arfsynth.synthesize(path, out := tmp_path / "cases.sqlite", trees=2)
    assert [column[1] for column in select(out, "pragma table_info(cases)")] == ["x", "X_2"]


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_durations_in_sqlite_are_read_back_against_their_model(tmp_path, unit):
    real = pa.table({"wait": pa.array([n * n + 1000 for n in range(60)], pa.duration(unit))})
    Synthesizer(trees=1, max_rounds=0, seed=1, jobs=1).fit(real).save(model := tmp_path / "waits.arf")
    scores = []
    for made in (tmp_path / "waits.parquet", tmp_path / "waits.sqlite"):
        run("generate", model, "-o", made, "--seed", 1)
        scores.append(list(Synthesizer.load(model).density(made)))
    assert scores[0] == scores[1]
