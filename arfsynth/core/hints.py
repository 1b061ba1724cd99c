"""Declare settings, and build typed values from untrusted ones by their type hints. Model files do so too."""

import dataclasses
import datetime
import numbers
import operator
import types
import typing
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any, Literal, TypeVar

from arfsynth.core.errors import UsageError, suggest

T = TypeVar("T")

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
        wanted = choices if origin is Literal else _KINDS.get(origin, _KINDS[dict])[1]
        raise UsageError(f"{key} must be {wanted}, not {value!r}.")

    def record(self, cls: Any, values: Mapping[str, Any], prefix: str) -> Any:
        """Build a dataclass. A field with a default may be absent, and one with a range must lie in it."""
        fields = _fields(cls)
        checked = {}
        for name, value in values.items():
            if name not in fields:
                raise UsageError(f"unknown setting {prefix + name!r}.{suggest(name, fields)}")
            hint, least, most = fields[name]
            checked[name] = self.build(hint, value, prefix + name)
            _check_range(prefix + name, checked[name], least, most)
        return cls(**checked)

    def convert(self, hint: Any, value: Any, key: str) -> Any:
        """Convert a scalar to exactly its hint's type."""
        return hint(value) if hint in (int, float, str) else str(value) if isinstance(value, str) else value


def check_number(key: str, value: object, kind: type = int, least: int | None = None) -> None:
    """Refuse a function's argument, as a setting would be, unless it is None or a number of this kind."""
    if value is not None:
        _check_range(key, Builder().build(kind, value, key), least, None)


def values_of(settings: Any, cls: type | None = None) -> dict[str, Any]:
    """Map a dataclass's field names to its values, for the fields that `cls` declares."""
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(cls or settings)}


def changes(settings: Any, cls: type | None = None) -> dict[str, Any]:
    """Do the same for the fields that are not at their defaults."""
    values, fields = values_of(settings, cls), dataclasses.fields(cls or settings)
    return {field.name: values[field.name] for field in fields if values[field.name] != field.default}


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


def _check_range(key: str, value: Any, least: float | None, most: float | None) -> None:
    """Refuse a number beyond either end. NaN is beyond both."""
    for end, words, is_within in ((least, "at least", operator.ge), (most, "at most", operator.le)):
        if value is not None and end is not None and not is_within(value, end):
            raise UsageError(f"{key} must be {words} {end}, not {value!r}.")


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
    flag: str | Literal[False] = "",
    *,
    least: float | None = None,
    most: float | None = None,
    off: str | None = None,
    panel: str | None = None,
) -> T:
    """Declare a dataclass field as a setting. `flag` is as in "FILE" or "--rule RULE", or False for none.

    By default the flag is named after the field, and its value is shown by its type.
    `off` is the help of a flag `--no-NAME`, which sets a text to "". `panel` is a key of `PANELS`: leave
    it out only for the few flags that most people need.
    """
    metadata = {"help": help, "flag": flag, "least": least, "most": most, "off": off, "panel": panel}
    return dataclasses.field(default=default, metadata=metadata)


def build(cls: type[T], values: Mapping[str, Any]) -> T:
    """Make a settings object from untrusted values, or say which one is wrong."""
    return typing.cast(T, Builder().record(cls, values, ""))
