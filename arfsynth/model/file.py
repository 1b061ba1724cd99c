"""The model file: a pickle of plain builtins and raw array bytes, which can run no code.

Loading checks, in order:

1. Every opcode must be one that builds plain data. Globals, tuples and back-references are refused, and the
  unpickler resolves no global either.
2. The version must be one that this arfsynth reads. A newer file gets a message that says to upgrade.
3. The checksum must match.
4. Every value must have the type that its field declares. Only a class that a field names is built.
5. Shapes and indices must be in range, trees free of cycles, shares rising, and bins valid values of their
  column's type. The compiled kernels check no bounds, so this comes before any of them follows an index.
6. The rules and laws must parse and suit the columns, and no Arrow data may be compressed.
7. The settings are a model's alone: a run's, such as a cluster's address, have no place in the file.
"""

import io
import os
import pickle
import pickletools
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from arfsynth.core.arrays import require
from arfsynth.core.errors import ModelError
from arfsynth.io.output import replace_file
from arfsynth.model.migration import upgrade
from arfsynth.model.model import Model
from arfsynth.model.plain import from_plain, to_plain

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


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model that only its owner can read."""
    plain = to_plain(model)
    content = {"format": "arfsynth", "version": FORMAT_VERSION, "checksum": checksum(plain), "model": plain}
    with replace_file(path, private=True) as file:
        pickler = pickle.Pickler(file, _PROTOCOL)
        pickler.fast = True  # No back-references, so equal models give equal bytes.
        pickler.dump(content)


def load_model(path: str | os.PathLike[str]) -> Model:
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
        return _unwrap(content, path)


def _unwrap(content: Any, path: str | os.PathLike[str]) -> Model:
    """Build the model inside a file's content, if this version can read it."""
    if type(content) is not dict or content.get("format") != "arfsynth":
        raise ModelError(f"{path} is a pickle, but not an arfsynth model.")
    require(type(version := content["version"]) is int and version >= 1, "version")
    if version > FORMAT_VERSION:
        cause = f"{path} has format version {version}, newer than this arfsynth reads ({FORMAT_VERSION})"
        raise ModelError(f"{cause}. Upgrade arfsynth.")
    require(content["checksum"] == checksum(plain := content["model"]), "checksum")
    return upgrade(plain, version) if version < FORMAT_VERSION else from_plain(Model, plain)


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
    if os.fspath(path) == "-":
        stream = getattr(sys.stdin, "buffer", None)
        return isinstance(stream, io.BufferedReader) and not stream.isatty() and stream.peek()[:2] == _MAGIC
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(2) == _MAGIC


def checksum(plain: Any, running: int = 0) -> int:
    """Compute the CRC-32 of all keys and values in order. It reveals accidents, not forgeries."""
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
