import pytest
import typer
from typer.testing import CliRunner

from arfsynth.cli.options import with_settings
from arfsynth.core.config import combine, read_config
from arfsynth.core.errors import DataWarning, UsageError
from arfsynth.core.settings import Settings


@pytest.fixture
def config(tmp_path):
    def config(text):
        (tmp_path / "settings.toml").write_text(text, encoding="utf-8")
        return tmp_path / "settings.toml"

    return config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tres = 3", "unknown setting 'tres'. Did you mean 'trees'"),
        ("min-leaf = 3", "Did you mean 'min_leaf'"),
        ("[columns.age]\ndorp = true", "unknown setting 'columns.age.dorp'. Did you mean 'drop'"),
        ("trees = 2.5", "trees must be a whole number"),
        ("trees = true", "trees must be a whole number"),
        ("trees = 0", "trees must be at least 1"),
        ("gamma = 0.6", "gamma must be at most 0.5"),
        ("delta = nan", "delta must be at least 0"),
        ("protect = 'no'", "protect must be true or false"),
        ("leaves = 'oak'", "leaves must be one of linked, gaussian, kernel"),
        ("rules = 3", "rules must be a list"),
        ("columns = 3", "columns must be a table"),
        ("trees = ", "settings.toml: Invalid value"),
    ],
)
def test_a_mistake_is_named(config, text, message):
    with pytest.raises(UsageError, match=message):
        read_config(config(text))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"absent\.toml: No such file"):
        read_config(tmp_path / "absent.toml")


def test_flags_win_over_the_file_even_when_they_give_the_default(config):
    app, given = typer.Typer(), []

    @app.command()
    @with_settings
    def command(settings: Settings):
        given.append(settings)

    path = config("\ufefftrees = 4\nk = 9\nhonest = true\ndelta = 0.1\nmin_leaf = 7")
    CliRunner().invoke(
        app, ["--config", str(path), "--k", "5", "--no-honest", "--delta", "0"], catch_exceptions=False
    )
    assert given == [Settings(trees=4, min_leaf=7)]


def test_a_table_that_the_file_does_not_name_is_pointed_out(config):
    path = config("[tables.people.columns.age]\ndrop = true")
    assert combine(Settings, path, {"table": "people"}).columns["age"].drop
    with pytest.warns(DataWarning, match="none are for 'People'. Did you mean 'people'"):
        combine(Settings, path, {"table": "People"})
