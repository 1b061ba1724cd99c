"""Write reference.md from the declarations of the commands and settings. Run it with `make reference`."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import typer.main

from arfsynth.cli.app import app
from arfsynth.core.hints import PANELS
from arfsynth.core.settings import ColumnSettings, Settings, TableSettings

INTRODUCTION = """\
<!-- Written by `make reference`. Edit the declarations in arfsynth/cli and arfsynth/core instead. -->
# Flags and settings

Each command has its own flags and some [shared ones](#shared-flags); `arfsynth COMMAND --help` lists both.
A flag with a *key* is also a setting of a [config file](settings.md) and a parameter of
[`Synthesizer`](python.md). `python -m arfsynth` is the same program."""

PROGRAM = typer.main.get_command(app)
KEYS = {field.name for field in dataclasses.fields(Settings)}


class Flag(NamedTuple):
    panel: str
    typed: str
    name: str
    help: str


def reference() -> str:
    takers: dict[Flag, list[str]] = defaultdict(list)
    for name in PROGRAM.commands:
        for flag in flags_of(name):
            takers[flag].append(name)
    shared = {flag: names for flag, names in takers.items() if len(names) > 1}
    general = [(code(option.opts[0]), option.help) for option in PROGRAM.params]
    blocks = [INTRODUCTION, table(["Before any command", "Meaning"], general)]
    for name, command in PROGRAM.commands.items():
        usage = " ".join(command.collect_usage_pieces(context_of(name)))
        own = [(code(flag.typed), flag.help) for flag, names in takers.items() if names == [name]]
        blocks += [f"## {name}", f"`arfsynth {name} {usage}`: {command.help}"]
        blocks += [table(["Flag", "Meaning"], own)] if own else []
    blocks.append("## Shared flags")
    for panel in ("Options", *PANELS.values()):
        if flags := {flag: names for flag, names in shared.items() if flag.panel == panel}:
            blocks += [f"### {panel}", *describe_shared(flags)]
    blocks.append("## Keys without a flag")
    for heading, settings in ("`[columns.NAME]`", ColumnSettings), ("`[tables.NAME]`", TableSettings):
        keys = [(code(field.name), field.metadata["help"]) for field in dataclasses.fields(settings)]
        blocks.append(table([f"In {heading}", "Meaning"], keys))
    return "\n\n".join(blocks) + "\n"


def context_of(name: str) -> typer.Context:
    return PROGRAM.commands[name].make_context(name, [], resilient_parsing=True)


def flags_of(name: str) -> Iterator[Flag]:
    for panel, rows in PROGRAM.commands[name].panels(context_of(name)).items():
        for typed, parameter in rows:
            if panel != "Arguments" and parameter.name != "help":
                yield Flag(panel, typed, parameter.name, parameter.help)


def describe_shared(flags: dict[Flag, list[str]]) -> list[str]:
    """One panel. The commands that take its flags are named once, if they are the same for all."""
    columns = {
        "Flag": [code(flag.typed) for flag in flags],
        "Key": [code(flag.name) if flag.name in KEYS else "" for flag in flags],
        "Meaning": [flag.help for flag in flags],
        "Commands": [name_commands(names) for names in flags.values()],
    }
    lead = [f"For {columns.pop('Commands')[0]}."] if len(set(columns["Commands"])) == 1 else []
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    return [*lead, table(list(columns), zip(*columns.values(), strict=True))]


def name_commands(names: list[str]) -> str:
    return "all commands" if len(names) == len(PROGRAM.commands) else ", ".join(names)


def code(text: str) -> str:
    return f"`{text}`"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
