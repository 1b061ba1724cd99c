import pytest
import typer.main
from typer.testing import CliRunner

from arfsynth.cli.app import app

COMMANDS = typer.main.get_command(app).commands


def page_of(name):
    return CliRunner().invoke(app, [name, "--help"]).output


@pytest.mark.parametrize("name", COMMANDS)
def test_a_page_has_every_flag_and_no_notes_on_types(name):
    page = page_of(name)
    options = [option for option in COMMANDS[name].params if option.param_type_name == "option"]
    assert all(flag in page for option in options for flag in option.opts)
    assert not any(noise in page for noise in ("[x>=", "<str>", "{", "[required]"))


def test_flags_stand_under_their_headings():
    page = page_of("fit")
    assert "fit DATA -o MODEL [OPTIONS]" in page
    order = ["Options:", "--output", "Protection:", "--locale", "Reading tables:", "--encoding", "Running:"]
    assert sorted(order, key=page.index) == order


@pytest.mark.parametrize("name", COMMANDS)
def test_only_a_few_flags_come_first(name):
    first = page_of(name).split("\nOptions:\n")[1].split("\n\n")[0]
    assert 1 <= sum(line.startswith("  -") for line in first.splitlines()) <= 10


def test_the_first_page_has_each_summary_whole():
    page = " ".join(CliRunner().invoke(app, ["--help"], terminal_width=80).output.split())
    assert all(f"{name} {command.help}" in page for name, command in COMMANDS.items())
