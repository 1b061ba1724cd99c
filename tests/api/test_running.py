"""A command gives the table that Python gives, and is refused before anything is written."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from arfsynth import UsageError
from tests.model.schemas import run
from tests.pipeline import learn

TABLE = pa.table({"size": [n % 7 for n in range(60)], "kind": ["a", "b", None] * 20})


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in {"all": TABLE, "sizes": TABLE.select(["size"]), "none": TABLE[:0]}.items():
        pq.write_table(table, f"{name}.parquet")
    (model := learn(TABLE)).save("model")
    return model


@pytest.mark.parametrize(
    ("command", "call", "rows"),
    [
        ("generate model -n 25 --seed 1", lambda model: model.sample(25, seed=1), 25),
        ("generate model --units 25 --seed 1", lambda model: model.sample(25, seed=1), 25),
        ("generate model -n 0", lambda model: model.sample(0), 0),
        (
            "generate model --given sizes.parquet --per-row 2 --seed 1",
            lambda model: model.sample(given="sizes.parquet", per_row=2, seed=1),
            120,
        ),
        (
            "impute model all.parquet --draws 2 --seed 1",
            lambda model: model.impute(TABLE, draws=2, seed=1),
            120,
        ),
        ("density model all.parquet --keep size", lambda model: model.density(TABLE, keep="size"), 60),
        ("density model none.parquet", lambda model: model.density(TABLE[:0]), 0),
    ],
)
def test_a_file_gets_what_python_gets(model, command, call, rows):
    run(*command.split(), "-o", "out.parquet")
    written = pq.read_table("out.parquet").to_pandas()
    assert len(written) == rows and written.to_csv() == call(model).to_csv()


@pytest.mark.parametrize("command", ["impute", "density"])
def test_a_refused_job_leaves_the_output_alone(model, tmp_path, command):
    (output := tmp_path / "out.csv").write_text("earlier")
    before = set(tmp_path.iterdir())
    with pytest.raises(UsageError, match="Did you mean 'size'"):
        run(command, "model", "all.parquet", "--columns", "sise", "-o", output)
    assert output.read_text() == "earlier" and set(tmp_path.iterdir()) == before
