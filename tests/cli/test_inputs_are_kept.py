"""No command replaces a file that it reads."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from arfsynth import UsageError, synthesize
from arfsynth.cli.app import app

OUTPUTS = [
    "synthesize {data} -o",
    "synthesize {data} -o new.csv --report",
    "fit {data} -o",
    "generate m.arf --given {data} -o",
    "density m.arf {data} -o",
    "density m.arf {data} --html",
    "impute m.arf {data} -o",
    "inspect {data} --write-config",
    "evaluate {data} other.csv --html",
    "evaluate other.csv {data} --html",
    "evaluate other.csv other.csv --holdout {data} --html",
    "ridge {data} --target x --plot",
    "ridge {data} --target x --predict other.csv --predictions",
    "ridge other.csv --target x --test {data} --plot",
    "ridge other.csv --target x --validation {data} --plot",
    "ridge other.csv --target x --predict {data} --predictions",
]
READ = [
    ("ex --table t", "ex/t.csv"),
    ("ex --table t --config c.toml", "c.toml"),
    ("ex --table linked", "real/linked.csv"),
    ("ex --table parts", "ex/parts/part-0.parquet"),
    ("ex/parts", "ex/parts/000001_0"),
    ("app.sqlite", "app.sqlite-wal"),
]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    for folder in ("ex/parts", "ex/whole", "real"):
        Path(folder).mkdir(parents=True)
    table = pd.DataFrame({"x": range(30)})
    for name in ("ex/t.csv", "real/linked.csv", "other.csv"):
        table.to_csv(name, index=False)
    for name in ("ex/parts/part-0.parquet", "ex/parts/000001_0", "ex/whole/part-0.parquet"):
        table.to_parquet(name)
    for name in ("c.toml", "app.sqlite", "app.sqlite-wal"):
        Path(name).touch()
    Path("ex/linked.csv").symlink_to("../real/linked.csv")
    shutil.copy(model, "m.arf")


def run(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


@pytest.mark.parametrize("command", OUTPUTS)
def test_no_flag_replaces_a_file_that_is_read(command):
    for data, file in READ:
        with pytest.raises(UsageError, match=r"also an input|also the config"):
            run(f"{command.format(data=data)} {file}")


@pytest.mark.filterwarnings("ignore::arfsynth.DataWarning")
@pytest.mark.parametrize(
    "line",
    [
        "synthesize ex --table whole -o ex/whole/",
        "synthesize ex --config keys.toml -o real/ --replace",
        "ridge ex/parts --target x -o ex/parts/000001_0",
        "generate m.arf -o m.arf",
        "evaluate other.csv other.csv --model m.arf --html m.arf",
    ],
)
def test_nor_does_a_folder_or_a_model(line):
    Path("keys.toml").write_text("[tables.t]\nkey = 'x'")
    with pytest.raises(UsageError, match="also an input"):
        run(line)


def test_the_files_of_a_dict_of_tables_are_inputs():
    with pytest.raises(UsageError, match="also an input"):
        synthesize({"t": "ex/t.csv"}, "ex/", replace=True, tables={"t": {"key": "x"}})


def test_a_file_that_is_no_table_can_be_written_again():
    Path("ex/t.toml").touch()
    run("inspect ex --table t --write-config ex/t.toml")
    assert "[columns.x]" in Path("ex/t.toml").read_text()
