"""Declare settings, and build typed values from untrusted ones by their type hints. Model files do so too."""

import dataclasses
import datetime
import numbers
import types
import typing
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any, Literal, TypeVar

from arfsynth.core.errors import UsageError, suggest

_KINDS: dict[Any, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "text"),
    bytes: (bytes, "bytes"),
    types.NoneType: (types.NoneType, "absent"),
    **dict.fromkeys((tuple, Sequence), (list | tuple | str, "a list")),
    **dict.fromkeys((dict, Mapping), (Mapping, "a table")),
}


class Builder:
    """Builds values by their hints. Raises UsageError, with the key, for one that does not fit."""

    def build(self, hint: Any, value: Any, key: str) -> Any:
        origin = typing.get_origin(hint) or hint
        arguments = typing.get_args(hint)
        if getattr(value, "shape", None) == ():  # One of numpy's scalars, such as np.True_.
            value = value.item()
        if isinstance(value, datetime.date | datetime.time):  # TOML has literals for these.
            value = str(value)
        if origin in (types.UnionType, typing.Union):
            fitting = (option for option in arguments if self.fits(option, value))
            return self.build(next(fitting, arguments[0]), value, key)
        if not self.fits(hint, value):
            self.refuse(hint, value, key)
        if origin in (tuple, Sequence):
            return tuple(self.build(arguments[0], item, f"each of {key}") for item in as_list(value))
        if origin in (dict, Mapping):
            items = ((self.convert(str, name, key), item) for name, item in value.items())
            return {name: self.build(arguments[1], item, f"{key}.{name}") for name, item in items}
        if dataclasses.is_dataclass(origin):
            return self.record(hint, value if isinstance(value, Mapping) else values_of(value), f"{key}.")
        return self.convert(hint, value, key)

    def fits(self, hint: Any, value: Any) -> bool:
        origin = typing.get_origin(hint) or hint
        if origin is Literal:
            return isinstance(value, str | int | None) and value in typing.get_args(hint)
        if dataclasses.is_dataclass(origin):
            return isinstance(value, Mapping | hint)
        return isinstance(value, _KINDS[origin][0]) and isinstance(value, bool) == (hint is bool)

    def refuse(self, hint: Any, value: Any, key: str) -> None:
        origin = typing.get_origin(hint) or hint
        choices = "one of " + ", ".join(map(str, typing.get_args(hint)))
        _expect(False, key, choices if origin is Literal else _KINDS.get(origin, _KINDS[dict])[1], value)

    def record(self, cls: Any, values: Mapping[str, Any], prefix: str) -> Any:
        """Build a dataclass. A field with a default may be absent, and one with a range must lie in it."""
        fields = _fields(cls)
        checked = {}
        for name, value in values.items():
            if name not in fields:
                raise UsageError(f"unknown setting {prefix + name!r}.{suggest(name, fields)}")
            hint, least, most = fields[name]
            value = checked[name] = self.build(hint, value, prefix + name)
            _expect(
                value is None or least is None or value >= least, prefix + name, f"at least {least}", value
            )
            _expect(value is None or most is None or value <= most, prefix + name, f"at most {most}", value)
        return cls(**checked)

    def convert(self, hint: Any, value: Any, key: str) -> Any:
        """Convert a scalar to exactly its hint's type."""
        return hint(value) if hint in (int, float, str) else str(value) if isinstance(value, str) else value


def check_number(key: str, value: object, kind: type = int, least: int | None = None) -> None:
    """Refuse a function's argument, as a setting would be, unless it is None or a number of this kind."""
    if value is not None:
        number = Builder().build(kind, value, key)
        _expect(least is None or number >= least, key, f"at least {least}", number)


def values_of(settings: Any, cls: type | None = None) -> dict[str, Any]:
    """Map a dataclass's field names to its values, for the fields that `cls` declares."""
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(cls or settings)}


def split_names(lists: str | Sequence[str], known: Collection[str]) -> list[str]:
    """Split lists such as "a,b" into distinct names. One that is itself a known name is not split."""
    parts = [part for names in as_list(lists) for part in ([names] if names in known else names.split(","))]
    return list(dict.fromkeys(part if part in known else part.strip() for part in parts))


def as_list(items: str | Sequence[str]) -> list[str]:
    """Make a list, in which a lone string is one item rather than its letters."""
    return [items] if isinstance(items, str) else list(items)


@cache
def _fields(cls: Any) -> dict[str, tuple[Any, Any, Any]]:
    """Look up each field's hint, and its least and greatest value."""
    hints = typing.get_type_hints(cls)
    fields = dataclasses.fields(cls)
    return {f.name: (hints[f.name], f.metadata.get("least"), f.metadata.get("most")) for f in fields}


def _expect(holds: bool, key: str, wanted: str, value: Any) -> None:
    if not holds:
        raise UsageError(f"{key} must be {wanted}, not {value!r}.")


T = TypeVar("T")

# The headings of `--help` and of the reference, in order. Flags of no panel come before them all.
PANELS = {
    "conditions": "Conditions",
    "checks": "Checks",
    "related": "People and databases",
    "protection": "Protection",
    "budget": "Differential privacy",
    "laws": "Laws and rules",
    "lambda": "Choosing lambda",
    "reading": "Reading tables",
    "writing": "Writing tables",
    "model": "The model",
    "adversary": "The adversarial loop",
    "running": "Running",
}


def setting(
    default: T,
    help: str,
    *,
    metavar: str | None = None,
    least: float | None = None,
    most: float | None = None,
    flag: str | Literal[False] | None = None,
    off: str | None = None,
    panel: str | None = None,
) -> T:
    """Declare a dataclass field as a setting. `flag` renames its flag, or withholds one if False.

    `off` is the help of a flag `--no-NAME`, which sets a text to "". `panel` is a key of `PANELS`: leave
    it out only for the few flags that most people need.
    """
    metadata = {"help": help, "metavar": metavar, "least": least, "most": most, "flag": flag, "off": off}
    return dataclasses.field(default=default, metadata=metadata | {"panel": panel})


def build(cls: type[T], values: Mapping[str, Any]) -> T:
    """Make a settings object from untrusted values, or say which one is wrong."""
    return typing.cast(T, Builder().record(cls, values, ""))


def without_none(hint: Any) -> Any:
    """Reduce the hint `X | None` to `X`."""
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        return next(option for option in typing.get_args(hint) if option is not types.NoneType)
    return hint
