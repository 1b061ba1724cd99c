"""Recognise a file's compression and its format by its first bytes, and compress or decompress it."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import AnyStr, BinaryIO, TypeVar

import pyarrow as pa

from arfsynth.core.errors import DataError
from arfsynth.core.settings import split_compression

K = TypeVar("K")

NOT_UTF8 = "it is not UTF-8 text. Name its encoding with --encoding (cp1252 or utf-16, say)."
_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", "xz": rb"\xfd7zXZ\0"}
_COMPRESSIONS |= {"zstd": rb"\x28\xb5\x2f\xfd", "lz4": rb"\x04\x22\x4d\x18"}
_SIGNATURES = {
    "parquet": rb"PAR1[^\t\n\r -~]",  # The fifth byte rules out a CSV column named PAR1.
    "feather": rb"ARROW1\0\0|FEA1\0|\xff\xff\xff\xff",
    "json": rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*("([^"\\\n]|\\.)*"\s*:|\}\s*[\n,\]])',
    "xlsx": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "dta": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01[\0-\x08]",
    "sav": rb"\$FL[23]@\(#\)",
    "sas": rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB",
}
_EXPORT = "Export the table as CSV or Parquet."
DUMPS = rb"PGDMP[\1\2]|(\xef\xbb\xbf)?[-\s]*(-- (PostgreSQL database|MySQL|MariaDB) .*dump|/\*M?!\d{5})"
_NOT_TABLES = {
    DUMPS: "a dump, which can be read only from a file that is named by itself.",
    rb"\x80\x03}\(X\x06\0\0\0formatX\x08\0\0\0arfsynth": "an arfsynth model, where a table is needed. "
    "Check the order of the arguments.",
    rb"\x80[\x02-\x05]": f"a Python pickle. {_EXPORT}",
    rb"SQLite format 3\0": "an SQLite database, which can be read only from an uncompressed file.",
    rb"RD[XAB][23]\n|X\n\0\0\0[\x02\x03]": f"an R data file. {_EXPORT}",
    rb"ORC[^\t\r -~\n]|ORC\n[\0-\x08]": f"an ORC file. {_EXPORT}",
    rb"Obj\x01": f"an Avro file. {_EXPORT}",
    rb"\x89HDF": f"an HDF5 file. {_EXPORT}",
    rb"\x93NUMPY": f"a numpy array. {_EXPORT}",
    rb"\0\x01\0\0Standard ": f"an Access database. {_EXPORT}",
    rb"%PDF-": "a PDF document, not a table.",
    rb"\x89PNG|\xff\xd8\xff": "a picture, not a table.",
    rb"7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar(\0|  \0)": "an archive. Unpack it, and name the table's file.",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)": f"HTML or XML. {_EXPORT}",
}
_SUFFIXES = {".json": "json", ".jsonl": "json", ".ndjson": "json", ".sas7bdat": "sas"}
_SUFFIXES |= {f".{format}": format for format in ("parquet", "feather", "dta", "sav")}


def first_match(patterns: Mapping[K, AnyStr], text: AnyStr) -> K | None:
    """Find the key of the first pattern that matches the start of a text."""
    return next((key for key, pattern in patterns.items() if re.match(pattern, text)), None)


def first_bytes(path: Path, size: int = 64) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def recognise_format(path: Path, name: str) -> str:
    """Recognise a file's format by its first bytes, or else by its name. The default is CSV."""
    if path.is_dir():
        return "parquet"
    start = first_bytes(path, 1 << 12)
    for signature, what in _NOT_TABLES.items():
        if re.match(signature, start):
            raise DataError(f"it is {what}")
    return first_match(_SIGNATURES, start) or _SUFFIXES.get(Path(split_compression(name)[0]).suffix, "csv")


def is_part(path: Path) -> bool:
    """Whether a file is Parquet, by its name or by its first bytes."""
    is_named = path.suffix.lower() in (".parquet", ".pq")
    return is_named or first_match(_SIGNATURES, first_bytes(path)) == "parquet"


def compression_of(path: Path) -> str | None:
    """Recognise a file's compression by its first bytes, whatever its name."""
    if (start := first_bytes(path)).startswith(b"PK\x03\x04") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:  # Workbooks are archives too.
            return None if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()) else "zip"
    return first_match(_COMPRESSIONS, start)


def open_bytes(path: Path) -> pa.NativeFile:
    """Open a file's bytes, or those of an archive's only file, decompressed."""
    if (compression := compression_of(path)) == "zip":
        with zipfile.ZipFile(path) as archive:
            files = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|\.DS_Store$", name)]
            if len(files) != 1:
                raise DataError(f"it is a zip archive of {len(files):,} files. Unpack it, and name one.")
            return archive.open(files[0])
    return lzma.open(path) if compression == "xz" else pa.input_stream(pa.OSFile(bytes(path)), compression)


def blocks_of(stream: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: stream.read(1 << 20), b"")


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
