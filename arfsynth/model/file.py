"""The model file: a pickle of plain builtins and raw array bytes, which can run no code.

Loading checks, in order:

1. Every opcode must be one that builds plain data. Globals, tuples and back-references are refused, and the
  unpickler resolves no global either.
2. The version must be one that this arfsynth reads. A newer file gets a message that says to upgrade.
3. The checksum must match.
4. Every value must have the type that its field declares. Only a class that a field names is built.
5. Shapes and indices must be in range, trees free of cycles, shares rising, and bins valid values of their
  column's type. The compiled kernels check no bounds, so this comes before any of them follows an index.
6. The rules and laws must parse and suit the columns, and their Arrow data may not be compressed.
7. The settings are a model's alone: a run's, such as a cluster's address, have no place in the file.

Dataclasses ⇄ plain builtins, guided and checked by their type hints.

A dataclass becomes a dict of its fields, with its name under "class". Only a class that a hint names is
ever built. A field with a default may be absent, which is how a later version adds one.

Save and load models.
"""

import dataclasses
import io
import os
import pickle
import pickletools
import re
import sys
import typing
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from arfsynth.core.arrays import Array, require
from arfsynth.core.errors import ModelError, UsageError
from arfsynth.core.hints import Builder
from arfsynth.io import replace_file
from arfsynth.model.migration import upgrade
from arfsynth.model.model import DatabaseModel
from arfsynth.model.panel import AnyModel

__all__ = ["FORMAT_VERSION", "is_model", "load_any_model", "load_model", "of_one_table", "save_model"]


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
        return {"class": _stored_name(type(value))} | fields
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
            return type(value) is dict and value.get("class") == _stored_name(hint)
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


def _stored_name(cls: Any) -> str:
    """A class that has been renamed keeps its name in the file, as `stored_as`."""
    return str(vars(cls).get("stored_as", cls.__name__))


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


FORMAT_VERSION = 3

_PROTOCOL = 3  # The last without frames, across whose borders two readers can see different opcodes.
_MAGIC = pickle.PROTO + bytes([_PROTOCOL])
_OPCODES = re.compile(
    r"PROTO|STOP|MARK|NONE|NEW(TRUE|FALSE)|BININT[12]?|LONG1|BINFLOAT|BINUNICODE|(SHORT_)?BINBYTES"
    r"|EMPTY_(LIST|DICT)|APPENDS?|SETITEMS?"
)
_BAD_VALUES = (ValueError, TypeError, LookupError, ArithmeticError, RecursionError, pa.ArrowException)


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("it refers to code")


def save_model(model: AnyModel | DatabaseModel, path: str | os.PathLike[str]) -> None:
    """Write a model that only its owner can read."""
    plain = to_plain(model)
    content = {"format": "arfsynth", "version": FORMAT_VERSION, "checksum": checksum(plain), "model": plain}
    with replace_file(path, private=True) as file:
        pickler = pickle.Pickler(file, _PROTOCOL)
        pickler.fast = True  # No back-references, so equal models give equal bytes.
        pickler.dump(content)


def load_model(path: str | os.PathLike[str]) -> AnyModel:
    """Read the model of one table."""
    return of_one_table(load_any_model(path))


def of_one_table(model: AnyModel | DatabaseModel) -> AnyModel:
    if isinstance(model, DatabaseModel):
        raise UsageError("this needs the model of one table, not of a database. Fit one with --table.")
    return model


def load_any_model(path: str | os.PathLike[str]) -> AnyModel | DatabaseModel:
    """Read a model and check it, so that no kernel can be led astray. "-" is standard input."""
    try:
        data = sys.stdin.buffer.read() if os.fspath(path) == "-" else Path(path).read_bytes()
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}.") from None
    if not data.startswith(_MAGIC):
        raise ModelError(f"{path} is not an arfsynth model. Make one with `arfsynth fit`.")
    with _blaming(path, pickle.UnpicklingError, EOFError, AttributeError):
        content = _unpickle(data)
    with _blaming(path), np.errstate(all="ignore"):
        model: AnyModel | DatabaseModel = from_plain(AnyModel | DatabaseModel, _unwrap(content, path))  # type: ignore[arg-type]
    return model


def _unwrap(content: Any, path: str | os.PathLike[str]) -> Any:
    """The plain model inside a file's content, if this version can read it."""
    if type(content) is not dict or content.get("format") != "arfsynth":
        raise ModelError(f"{path} is a pickle, but not an arfsynth model.")
    require(type(content["version"]) is int and content["version"] >= 1, "version")
    if content["version"] > FORMAT_VERSION:
        raise ModelError(
            f"{path} has format version {content['version']}, newer than this arfsynth reads "
            f"({FORMAT_VERSION}). Upgrade arfsynth."
        )
    require(content["checksum"] == checksum(content["model"]), "checksum")
    return upgrade(content["model"], content["version"])


@contextmanager
def _blaming(path: str | os.PathLike[str], *errors: type[Exception]) -> Iterator[None]:
    """Report as a damaged file what bad values raise, but not what a fault of the machine does."""
    try:
        yield
    except (ModelError, MemoryError):
        raise
    except (*_BAD_VALUES, *errors) as error:
        cause = str(error).splitlines()[0][:80] if str(error) else type(error).__name__
        raise ModelError(f"{path} is damaged, or not an arfsynth model ({cause}). Fit it again.") from None


def is_model(path: str | os.PathLike[str]) -> bool:
    """Whether a file starts like a model rather than like a table."""
    start = _MAGIC
    if os.fspath(path) == "-":
        stream = getattr(sys.stdin, "buffer", None)
        return isinstance(stream, io.BufferedReader) and not stream.isatty() and stream.peek()[:2] == start
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(2) == start


def checksum(plain: Any, running: int = 0) -> int:
    """The CRC-32 of all keys and values in order. It reveals accidents, not forgeries."""
    if isinstance(plain, dict | list):
        for item in [*plain.keys(), *plain.values()] if isinstance(plain, dict) else plain:
            running = checksum(item, running)
        return running
    return zlib.crc32(plain if isinstance(plain, bytes) else ascii(plain).encode(), running)


def _unpickle(data: bytes) -> Any:
    # Even without globals, other opcodes could claim gigabytes, nest tuples until hashing them crashes,
    # or refer back to a container and so describe a tree far larger than the file.
    for opcode, _, _ in pickletools.genops(data):
        if not _OPCODES.fullmatch(opcode.name):
            raise pickle.UnpicklingError("it holds more than plain data")
    return _PlainUnpickler(io.BytesIO(data)).load()
