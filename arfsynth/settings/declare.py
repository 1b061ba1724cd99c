"""How a setting is declared, and how a value is checked against its declaration."""

import dataclasses
import numbers
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

from arfsynth.errors import UsageError, suggest

T = TypeVar("T")


def setting(
    default: T,
    help: str,
    *,
    metavar: str | None = None,
    least: float | None = None,
    most: float | None = None,
    flag: str | Literal[False] | None = None,
) -> T:
    """Declare a dataclass field as a setting. `flag` renames its flag, or withholds one if False."""
    metadata = {"help": help, "metavar": metavar, "least": least, "most": most, "flag": flag}
    return dataclasses.field(default=default, metadata=metadata)


def build(cls: type[T], values: Mapping[str, Any], where: str = "") -> T:
    """Make a settings object from untrusted values, or say which one is wrong."""
    fields = {field.name: field for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    hints = typing.get_type_hints(cls)
    checked = {}
    for key, value in values.items():
        if key not in fields:
            raise UsageError(f"unknown setting {where + key!r}.{suggest(key, fields)}")
        checked[key] = _convert(value, hints[key], where + key)
        _check_range(checked[key], fields[key].metadata, where + key)
    return cls(**checked)


def values_of(settings: Any, cls: type | None = None) -> dict[str, Any]:
    """The settings' values by name, limited to those that `cls` declares."""
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(cls or settings)}


def listed(items: str | Sequence[str]) -> list[str]:
    """A lone string stands for a list of one, not for its letters."""
    return [items] if isinstance(items, str) else list(items)


def without_none(hint: Any) -> Any:
    """`X` for the hint `X | None`."""
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        return next(option for option in typing.get_args(hint) if option is not types.NoneType)
    return hint


_SCALARS = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "text"),
}


def _convert(value: Any, hint: Any, key: str) -> Any:
    if value is None and types.NoneType in typing.get_args(hint):
        return None
    hint = without_none(hint)
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        _expect(value in arguments, key, "one of " + ", ".join(arguments), value)
        return str(value)
    if origin is Sequence:
        _expect(isinstance(value, list | tuple | str), key, "a list", value)
        return tuple(_convert(item, arguments[0], f"each of {key}") for item in listed(value))
    if origin is Mapping:
        _expect(isinstance(value, Mapping), key, "a table", value)
        return {str(name): _convert(item, arguments[1], f"{key}.{name}") for name, item in value.items()}
    if dataclasses.is_dataclass(hint) and isinstance(hint, type):
        _expect(isinstance(value, Mapping | hint), key, "a table", value)
        return build(hint, value if isinstance(value, Mapping) else values_of(value), f"{key}.")
    kind, wanted = _SCALARS[hint]
    _expect(isinstance(value, kind) and isinstance(value, bool) == (hint is bool), key, wanted, value)
    return hint(value)


def _check_range(value: Any, declared: Mapping[str, Any], key: str) -> None:
    least, most = declared.get("least"), declared.get("most")
    if value is not None:
        _expect(least is None or value >= least, key, f"at least {least}", value)
        _expect(most is None or value <= most, key, f"at most {most}", value)


def _expect(holds: bool, key: str, wanted: str, value: Any) -> None:
    if not holds:
        raise UsageError(f"{key} must be {wanted}, not {value!r}.")
