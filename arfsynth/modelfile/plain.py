"""Dataclasses ⇄ plain builtins, guided and checked by their type hints.

A dataclass becomes a dict of its fields, with its name under "class". Only a class that a hint names is
ever built. A field with a default may be absent, which is how a later version adds one.
"""

import dataclasses
import types
import typing
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from arfsynth.arrays import Array

T = TypeVar("T")

_DTYPES = ("|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8")


def to_plain(value: Any) -> Any:
    """A tree of dicts, lists, strings, bytes and numbers."""
    if isinstance(value, np.ndarray):
        stored = _narrowest(value)
        return {
            "dtype": value.dtype.str,
            "stored": stored.dtype.str,
            "shape": list(value.shape),
            "data": stored.tobytes(),
        }
    if dataclasses.is_dataclass(value):
        fields = {field.name: to_plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {"class": type(value).__name__} | fields
    if isinstance(value, Mapping):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def from_plain(cls: type[T], plain: Any) -> T:
    """Rebuild a dataclass, or raise ValueError."""
    return typing.cast(T, _build(cls, plain, cls.__name__))


def _build(hint: Any, plain: Any, name: str) -> Any:
    origin, arguments = _origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        options = [option for option in arguments if _matches(option, plain)]
        return _build(options[0] if options else arguments[0], plain, name)
    if not _matches(hint, plain):
        raise ValueError(f"bad {name}")
    if origin is np.ndarray:
        scalar = arguments[-1]  # Or, where NDArray is no `type` alias, the dtype of that.
        return _array(plain, (typing.get_args(scalar) or [scalar])[0], name)
    if origin in (tuple, Sequence):
        return tuple(_build(arguments[0], item, name) for item in plain)
    if origin in (dict, Mapping):
        return {_build(str, k, name): _build(arguments[1], v, name) for k, v in plain.items()}
    if dataclasses.is_dataclass(origin):
        hints, fields = _hints(hint), {key: item for key, item in plain.items() if key != "class"}
        if not fields.keys() <= hints.keys():
            raise ValueError(f"bad {name}")
        return hint(**{key: _build(hints[key], item, key) for key, item in fields.items()})
    if origin is str:
        plain.encode()  # A pickle can hold lone surrogates, which nothing can print.
    return float(plain) if origin is float else plain


def _matches(hint: Any, plain: Any) -> bool:
    origin = _origin(hint)
    if origin is Literal:
        return isinstance(plain, str | int | None) and plain in typing.get_args(hint)
    if dataclasses.is_dataclass(origin):
        return type(plain) is dict and plain.get("class") == hint.__name__
    containers = {np.ndarray: dict, Mapping: dict, tuple: list, Sequence: list}
    return type(plain) is containers.get(origin, origin) or (origin is float and type(plain) is int)


def _origin(hint: Any) -> Any:
    """A hint's class, without its arguments. From numpy 2.5 on, NDArray does not give it away."""
    origin = typing.get_origin(hint) or hint
    return np.ndarray if origin is NDArray else origin


@cache
def _hints(cls: type) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def _narrowest(array: Array) -> Array:
    """Integers in the fewest bytes that hold them."""
    if array.dtype.kind == "i" and array.size:
        low, high = array.min(), array.max()
        for dtype in (np.int8, np.uint8, np.int16, np.int32):
            if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return array.astype(dtype)
    return array


def _array(plain: dict[str, Any], wanted: Any, name: str) -> Array:
    dtype, stored = plain["dtype"], plain["stored"]
    if not (dtype in _DTYPES and stored in _DTYPES and np.can_cast(stored, dtype) and plain["shape"]):
        raise ValueError(f"bad {name}")
    if wanted is not Any and np.dtype(wanted) != dtype:
        raise ValueError(f"bad {name}")
    array = np.frombuffer(plain["data"], "u1" if stored == "|b1" else stored)
    return array.astype(dtype).reshape(plain["shape"])
