"""Every command, flag, config key, public name and argument of a release keeps working.

`surface.json` lists those that have been released. Add to it with each release, and never take from it.
"""

import dataclasses
import inspect
import json
from pathlib import Path

import pytest
import typer.main

import arfsynth
from arfsynth.cli.app import app
from arfsynth.core.settings import Settings


def surface():
    """What a program can rely on, as lists of words by where they stand."""
    found = {"config": [field.name for field in dataclasses.fields(Settings)], "arfsynth": arfsynth.__all__}
    for name, command in typer.main.get_command(app).commands.items():
        found[f"arfsynth {name}"] = list(flags(command))
    for name in arfsynth.__all__:
        public = getattr(arfsynth, name)
        if inspect.isfunction(public) or dataclasses.is_dataclass(public):
            found[f"{name}()"] = list(arguments(public))
        if inspect.isclass(public):
            found[name] = [base.__name__ for base in public.__mro__ if is_public(base)]
            for member, value in members(public):
                found[name].append(member)
                if callable(value):
                    found[f"{name}.{member}()"] = list(arguments(value))
    return found


def flags(command):
    for place, parameter in enumerate(command.params):
        if parameter.param_type_name == "argument":
            yield f"{place}: {parameter.metavar}"
        else:
            value = "" if parameter.is_flag else " VALUE" + "..." * parameter.multiple
            yield from (flag + value for flag in [*parameter.opts, *parameter.secondary_opts])
        if parameter.required:
            yield f"requires {parameter.name}"


def arguments(function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        name = "**" if parameter.kind is parameter.VAR_KEYWORD else parameter.name
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{place}: {name}"
        required = parameter.default is parameter.empty and name != "**"
        yield f"requires {name}" if required else name if name == "**" else f"{name}={parameter.default!r}"


def is_public(cls):
    return cls.__name__ in arfsynth.__all__ or cls.__module__ == "builtins"


def members(cls):
    own = (base for base in cls.__mro__ if base.__module__.startswith("arfsynth"))
    names = {name for base in own for name in vars(base) if not name.startswith(("_", "set_"))}
    return [(name, getattr(cls, name)) for name in sorted(names)]


RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def today():
    return surface()


@pytest.mark.parametrize("place", RELEASED)
def test_nothing_released_is_lost_or_newly_required(place, today):
    then, now = set(RELEASED[place]), set(today[place])
    assert [word for word in then - now if not word.startswith("requires ")] == []
    assert [word for word in now - then if word.startswith("requires ")] == []
