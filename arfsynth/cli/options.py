"""Options that commands share, and flags made from settings declarations."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import typer

from arfsynth.core.config import combine
from arfsynth.core.errors import UsageError
from arfsynth.core.settings import ReadSettings

_PLACEHOLDERS = {int: "N", float: "X"}


def option(
    spelling: str, text: str, panel: str | None = None, least: int | None = None, default: Any = None
) -> Any:
    """Declare an option as the help page spells it, as in "--rows -n ROWS" or just "FILE"."""
    flags = [word for word in spelling.split() if word.startswith("-")]
    metavar = next((word for word in spelling.split() if word not in flags), None)
    return typer.Option(default, *flags, metavar=metavar, help=text, rich_help_panel=panel, min=least)


def switch(spelling: str, text: str, panel: str | None = None) -> Any:
    return option(spelling, text, panel, default=False)


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text)


DATA = argument("DATA", "A table's file, a folder, a database, or - for standard input.")
ROWS = option("--rows -n ROWS", "How many rows. Default: as many as were fitted.", least=0)
UNITS = option("N", "With a unit, how many. Default: as many as were fitted.", "related", least=0)
SCALE = option("X", "The size of the output, as a multiple of the input's.", "related")
PASSWORD = option("TEXT", "Give every account this password, hashed as the real ones are.", "related")
COPIES = option("M", "Write M independent syntheses, as OUT-1.csv and so on.", least=1)
OUTPUT = option("--output -o OUT", "Where to write. Default: standard output.", default="-")
QUIET = switch("--quiet -q", "Print only warnings and errors.", "running")


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one flag for each field of each parameter that is a settings dataclass.

    A command that reads tables also gets `--config`.
    """
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any]
    groups = {p.name: p.annotation for p in parameters if dataclasses.is_dataclass(p.annotation)}
    exposed: list[inspect.Parameter] = []
    for each in parameters:
        group = groups.get(each.name)
        exposed += _flags(group) if group else [_parameter(each.name, each.annotation, each.default)]

    @functools.wraps(command)
    def gather(config: Path | None = None, **given: Any) -> None:
        if config:
            _protect_config(config, given.values())
        for name, group in groups.items():
            flags = {field.name: given.pop(field.name, None) for field in dataclasses.fields(group)}
            chosen = {key: value for key, value in flags.items() if value not in (None, [])}
            for key in [key for key in flags if given.pop(f"no_{key}", False)]:
                if chosen.setdefault(key, ""):
                    raise UsageError(f"--{key} does not go with --no-{key}.")
            given[name] = combine(group, config if issubclass(group, ReadSettings) else None, chosen)
        command(**given)

    gather.__signature__ = inspect.Signature(exposed)  # type: ignore[attr-defined]
    gather.__annotations__ = {parameter.name: parameter.annotation for parameter in exposed}
    return gather


def _protect_config(config: Path, arguments: Iterable[object]) -> None:
    """The config file is an input of every command, so no output may name it."""
    for path in arguments:
        with suppress(OSError):
            if isinstance(path, str) and config.is_file() and config.samefile(path):
                raise UsageError(f"{path} is also the config file. Choose another output.")


def _flags(group: Any) -> Iterator[inspect.Parameter]:
    """Make a group's options. Each is None when absent, so that it does not override the config file."""
    if issubclass(group, ReadSettings):
        yield _parameter("config", Path, option("FILE", "A TOML file of settings; flags win."))
    fields = dataclasses.fields(group)
    yield from (_flag(field) for field in fields if field.metadata["flag"] is not False)
    for field in (field for field in fields if field.metadata["off"]):
        off = switch(f"--no-{field.name}", field.metadata["off"], "related")
        yield _parameter(f"no_{field.name}", bool, off)


def _flag(field: dataclasses.Field[Any]) -> inspect.Parameter:
    hint: Any = field.type
    if NoneType in get_args(hint):
        hint = get_args(hint)[0]
    name, text = field.name.replace("_", "-"), field.metadata["help"]
    usual = f"--{name}/--no-{name}" if hint is bool else _PLACEHOLDERS.get(hint, "")
    spelling = field.metadata["flag"] or ("|".join(get_args(hint)) if get_origin(hint) is Literal else usual)
    if field.default not in (None, ()) and hint is not bool:
        text += f" Default: {field.default}."
    elif field.default is True:
        text += " Default: on."
    return _parameter(field.name, hint, option(spelling, text, field.metadata["panel"]))


def _parameter(name: str, hint: Any, declared: Any) -> inspect.Parameter:
    if get_origin(hint) is Sequence:  # Typer knows only lists, and would give None for an absent one.
        hint, declared.default = list[str], ()
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=declared, annotation=hint)
