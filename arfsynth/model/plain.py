"""Convert dataclasses to plain builtins and back, guided and checked by their type hints.

A dataclass becomes a dict of its fields, with its name under "class". Only a class that a hint names is
ever built. A field with a default may be absent, which is how a later version adds one.
"""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from arfsynth.core.arrays import Array, require
from arfsynth.core.hints import Builder

T = TypeVar("T")

_DTYPES = ("|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8")


def to_plain(value: Any) -> Any:
    """Convert a value to a tree of dicts, lists, strings, bytes and numbers."""
    if isinstance(value, np.ndarray):
        stored = _narrowest(value)
        types = {"dtype": value.dtype.str, "stored": stored.dtype.str}
        return types | {"shape": list(value.shape), "data": stored.tobytes()}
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
    return typing.cast(T, _PlainBuilder().build(cls, plain, "model"))


class _PlainBuilder(Builder):
    """Knows arrays too, and tells the dataclasses of a union apart by their names."""

    def fits(self, hint: Any, value: Any) -> bool:
        if dataclasses.is_dataclass(hint):
            return type(value) is dict and value.get("class") == hint.__name__  # type: ignore[union-attr]
        return type(value) is dict if _is_array(hint) else super().fits(hint, value)

    def refuse(self, hint: Any, value: Any, key: str) -> None:
        raise ValueError(f"bad {key}")

    def record(self, cls: Any, values: Mapping[str, Any], prefix: str) -> Any:
        return super().record(cls, {key: item for key, item in values.items() if key != "class"}, "")

    def convert(self, hint: Any, value: Any, key: str) -> Any:
        if _is_array(hint):
            scalar = typing.get_args(hint)[-1]  # Or, where NDArray is no `type` alias, the dtype of that.
            return _array(value, (typing.get_args(scalar) or [scalar])[0], key)
        if hint is str:
            str.encode(value)  # A pickle can hold lone surrogates, which nothing can print.
        return super().convert(hint, value, key)


def _is_array(hint: Any) -> bool:
    return typing.get_origin(hint) in (np.ndarray, NDArray)  # The second from numpy 2.5 on.


def _narrowest(array: Array) -> Array:
    """Store integers in the fewest bytes that hold them."""
    if array.dtype.kind == "i" and array.size:
        low, high = array.min(), array.max()
        for dtype in (np.int8, np.uint8, np.int16, np.int32):
            if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return array.astype(dtype)
    return array


def _array(plain: dict[str, Any], wanted: Any, name: str) -> Array:
    dtype, stored = plain["dtype"], plain["stored"]
    require(dtype in _DTYPES and stored in _DTYPES and np.can_cast(stored, dtype), name)
    require(bool(plain["shape"]) and (wanted is Any or np.dtype(wanted) == dtype), name)
    array = np.frombuffer(plain["data"], "u1" if stored == "|b1" else stored)
    return array.astype(dtype).reshape(plain["shape"])
