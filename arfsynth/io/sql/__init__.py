"""Databases and their dumps. This module has only their addresses, since the others are slow to import.

An engine is a module named after its dialect. It has `open_driver`, `execute`, `Error` and, for a server,
`identify` to connect; `reflect`, `selection`, `by_cell` and `select` to read; a `Loader`; and its own words
in `TYPES`, `TEXT`, `HEX` and `NAMESPACE`.
"""

import hashlib
import os
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from arfsynth.core.errors import UsageError, listed
from arfsynth.core.settings import split_compression
from arfsynth.io.files import DUMPS, first_bytes, first_match, open_bytes
from arfsynth.io.schema import SqlDialect

_URL = re.compile(r"([a-z][a-z\d]+)(?:\+\w+)?://(.*)", re.IGNORECASE | re.DOTALL)
_SCHEMES: dict[SqlDialect, str] = {"postgresql": "postgres(ql)?$", "mysql": "(mysql|mariadb)$"}
_SUFFIXES: dict[SqlDialect, str] = {"sqlite": r"(?is).*\.(sqlite3?|db)\Z", "duckdb": r"(?is).*\.d(uck)?db\Z"}
_SIGNATURES: dict[SqlDialect, bytes] = {"sqlite": rb"SQLite format 3\0", "duckdb": rb"(?s).{8}DUCK.\W\0\0"}
ARCHIVES = (".dump", ".pgdump")  # In pg_dump's custom format.


def is_server(address: object) -> bool:
    return isinstance(address, str) and _server_dialect(address) is not None


def dialect_of(address: str) -> SqlDialect:
    """Tell a database's kind by its URL, or else by its content, or else by its name."""
    return _server_dialect(address) or _file_dialect(address) or first_match(_SUFFIXES, address) or "sqlite"


def _server_dialect(address: str) -> SqlDialect | None:
    url = _URL.fullmatch(address)
    return first_match(_SCHEMES, url[1].lower()) if url else None


def _file_dialect(path: str | os.PathLike[str]) -> SqlDialect | None:
    return first_match(_SIGNATURES, first_bytes(Path(path))) if Path(path).is_file() else None


def dump_dialect(path: Path) -> SqlDialect | None:
    """Tell a dump's kind by its header. An SQL script without one is MySQL's if it quotes as MySQL does."""
    start = b""
    with suppress(Exception), open_bytes(path) as stream:  # Whatever reads the file will name the fault.
        start = stream.read(1 << 14)
    if re.match(DUMPS, start) or split_compression(path.name)[0].endswith(".sql"):
        is_mysql = re.search(rb"/\*M?!\d{5}|(MySQL|MariaDB) dump|(?i:TABLE|EXISTS|INTO) `", start)
        return "mysql" if is_mysql and not re.search(rb"^PGDMP|-- PostgreSQL", start) else "postgresql"
    return None


def is_sql(address: object) -> bool:
    """Whether an input is a database or a dump. Raises UsageError for any other URL."""
    if not isinstance(address, str | os.PathLike):
        return False
    path = Path(address)
    if _is_url(address) or not path.is_file():
        return is_server(address)
    return bool(_file_dialect(path) or dump_dialect(path))


def is_dump_output(address: str) -> bool:
    is_named = split_compression(address)[0].endswith(".sql") or address.lower().endswith(ARCHIVES)
    return is_named and not is_server(address)


def is_sql_output(address: str) -> bool:
    return _is_url(address) or bool(first_match(_SUFFIXES, address)) or is_dump_output(address)


def output_dialect(address: str, source: SqlDialect | None) -> SqlDialect:
    """Choose the kind of an output. A plain dump is MySQL's if its source is."""
    if not is_dump_output(address):
        return dialect_of(address)
    return "mysql" if source == "mysql" and not address.lower().endswith(ARCHIVES) else "postgresql"


def _is_url(address: str | os.PathLike[str]) -> bool:
    url = _URL.fullmatch(os.fspath(address))
    if url and not is_server(address):
        raise UsageError(f"{url[1]}:// is not supported. Give a file, or a postgresql:// or mysql:// URL.")
    return url is not None


def name_of(address: str) -> str:
    """Shorten an address for messages and reports. A URL loses its user, password and options."""
    url = _URL.fullmatch(address)
    if url is None:
        return address
    has_stray_at = url[2].count("@") > 1 or "@" in url[2].partition("?")[2]
    if has_stray_at or re.match(r"[^@\[/]*:\d*[^\d/?][^@]*$", url[2]):
        raise UsageError(
            f"a database's URL is malformed. It reads {url[1]}://USER:PASSWORD@HOST:PORT/NAME, "
            "with %40 for @ and %3F for ? in a password."
        )
    return f"{url[1]}://{url[2].rpartition('@')[2].partition('?')[0]}"


def fingerprint(*identity: object) -> str:
    """Hash what identifies a source, so that it can be told from others without being named."""
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]


def path_fingerprint(path: str | os.PathLike[str]) -> str:
    return fingerprint(socket.gethostname(), os.path.realpath(path))


def source_error(address: str) -> UsageError:
    return UsageError(f"{name_of(address)} is the source, which is never written to. Choose another output.")


def clash_error(target: str, names: Iterable[str]) -> UsageError:
    return UsageError(f"{target} already has {listed(map(repr, names), 3)}. Give --replace to replace them.")
