"""Compressed files, in and out."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from arfsynth.core.errors import DataError

_GZIP = b"\x1f\x8b"
_BZIP2 = re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)")
_CODECS = {b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}


def open_bytes(path: Path) -> pa.NativeFile:
    """Open a file's bytes, gunzipped if need be, whatever its name."""
    return pa.input_stream(pa.OSFile(bytes(path)), compression="gzip" if is_gzip(path) else None)


def blocks_of(stream: BinaryIO, size: int = 1 << 20) -> Iterator[bytes]:
    return iter(lambda: stream.read(size), b"")


def is_gzip(path: Path) -> bool:
    return _start(path).startswith(_GZIP)


def is_packed(path: Path) -> bool:
    """Whether a file is compressed in a way that `unpacked` undoes and `open_bytes` does not."""
    start = _start(path)
    if start.startswith(b"PK\x03\x04") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:  # Workbooks are archives too.
            return not {"[Content_Types].xml", "mimetype"} & set(archive.namelist())
    return bool(_BZIP2.match(start)) or start[:4] in _CODECS or start.startswith(b"\xfd7zXZ\0")


def unpacked(path: Path) -> Iterator[bytes]:
    """Yield the content of a compressed file, or of an archive's only file, in blocks."""
    try:
        with _open_packed(path) as stream:
            yield from blocks_of(stream)
    except (EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error):
        raise DataError("it is compressed, and is cut short, damaged or encrypted.") from None


def compress(data: bytes, suffix: str) -> bytes:
    """Compress one batch. Each of these formats may be a series of members, so batches can be appended."""
    match suffix:
        case ".gz":
            return gzip.compress(data, compresslevel=4, mtime=0)
        case ".bz2":
            return bz2.compress(data)
        case ".xz":
            return lzma.compress(data, preset=1)
        case ".zst":
            return bytes(pa.compress(data, "zstd"))
    return data


def _open_packed(path: Path) -> pa.NativeFile:
    start = _start(path)
    if start.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            files = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|\.DS_Store$", name)]
            if len(files) != 1:
                raise DataError(f"it is a zip archive of {len(files):,} files. Unpack it, and name one.")
            return archive.open(files[0])
    if start[:4] in _CODECS:
        return pa.input_stream(pa.OSFile(bytes(path)), compression=_CODECS[start[:4]])
    return open_bytes(path) if is_gzip(path) else bz2.open(path) if _BZIP2.match(start) else lzma.open(path)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(10)
