"""The docs' examples run as typed, their links lead somewhere, and nothing public is left out of them."""

import dataclasses
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

import arfsynth
from arfsynth.cli.app import app
from arfsynth.core.config import read_config
from arfsynth.core.settings import ColumnSettings, Settings

ROOT = Path(__file__).parents[1]
PAGES = {
    page: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
MANUAL = "\n".join(PAGES.values())
PROGRAM = typer.main.get_command(app)


def examples(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE))


def is_mentioned(word):
    return re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", MANUAL) is not None


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page, "sh") or examples(page, "python")],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path):
    for folder in ("sample_data", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command in ["bash", "-ec", examples(page, "sh")], [sys.executable, "-c", examples(page, "python")]:
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stderr


def test_commands_that_are_only_shown_parse():
    shown = "\n".join(examples(page, "text") for page in PAGES).replace("\\\n", "")
    commands = re.findall(r"(?:^|/bin/)arfsynth (.*?)(?: [|<] \w[^'\n]*)?$", shown, re.MULTILINE)
    assert len(commands) > 10
    for command in commands:
        name, *words = shlex.split(command, comments=True)
        PROGRAM.commands[name].make_context(name, words)


def test_the_reference_is_current():
    written = runpy.run_path(str(ROOT / "docs/make_reference.py"))["reference"]()
    assert PAGES[ROOT / "docs/reference.md"] == written, "Run `make reference`."


def test_every_command_and_flag_is_documented():
    words = [f"arfsynth {name}" for name in PROGRAM.commands]
    for command in (PROGRAM, *PROGRAM.commands.values()):
        options = [option for option in command.params if option.param_type_name == "option"]
        words += [flag for option in options for flag in option.opts]
    assert len(words) > 100
    assert [word for word in words if not is_mentioned(word)] == []


def test_every_config_key_is_documented():
    keys = [field.name for settings in (Settings, ColumnSettings) for field in dataclasses.fields(settings)]
    assert [key for key in keys if not re.search(rf"`{key}`|^{key} = |\[{key}\.", MANUAL, re.MULTILINE)] == []


def test_every_public_name_exists_and_is_documented():
    for name in arfsynth.__all__:
        assert getattr(arfsynth, name).__name__ == name
        assert f"`{name}`" in PAGES[ROOT / "docs/python.md"]


@pytest.mark.parametrize("config", sorted(ROOT.glob("configs/*.toml")), ids=lambda path: path.name)
def test_example_configs_work(config):
    assert f"`{config.name}`" in MANUAL
    assert read_config(config) != Settings()
    synthesizer = arfsynth.Synthesizer.from_config(config).set_params(trees=2, percentiles=False)
    assert len(synthesizer.fit(ROOT / "sample_data/customers.csv").sample(10)) == 10


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in slugs, (page.name, path, anchor)
