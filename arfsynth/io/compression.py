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

_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
}


def compression_of(path: Path) -> str | None:
    """Recognise a file's compression by its first bytes, whatever its name."""
    with path.open("rb") as file:
        start = file.read(10)
    if start.startswith(b"PK\x03\x04") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:  # Workbooks are archives too.
            return None if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()) else "zip"
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, start)), None)


def open_bytes(path: Path) -> pa.NativeFile:
    """Open a file's bytes, or those of an archive's only file, decompressed."""
    if (compression := compression_of(path)) == "zip":
        with zipfile.ZipFile(path) as archive:
            files = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|\.DS_Store$", name)]
            if len(files) != 1:
                raise DataError(f"it is a zip archive of {len(files):,} files. Unpack it, and name one.")
            return archive.open(files[0])
    if compression in ("bz2", "xz"):
        return bz2.open(path) if compression == "bz2" else lzma.open(path)
    return pa.input_stream(pa.OSFile(bytes(path)), compression=compression)


def blocks_of(stream: BinaryIO, size: int = 1 << 20) -> Iterator[bytes]:
    return iter(lambda: stream.read(size), b"")


def unpacked(path: Path) -> Iterator[bytes]:
    """Yield a file's decompressed content in blocks."""
    try:
        with open_bytes(path) as stream:
            yield from blocks_of(stream)
    except (EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error):
        raise DataError("it is compressed, and is cut short, damaged or encrypted.") from None


def compress(data: bytes, suffix: str) -> bytes:
    """Compress one batch. Each of these formats may be a series of members, so batches can be appended."""
    if suffix == ".gz":
        return gzip.compress(data, compresslevel=4, mtime=0)
    if suffix == ".xz":
        return lzma.compress(data, preset=1)
    return bz2.compress(data) if suffix == ".bz2" else bytes(pa.compress(data, "zstd")) if suffix else data
