"""SQLite and PostgreSQL. This module has only their addresses, since the others import SQLAlchemy."""

import hashlib
import os
import re
import socket
from collections.abc import Iterable
from pathlib import Path

from arfsynth.core.errors import UsageError, listed
from arfsynth.io.schema import SqlDialect

_URL = re.compile(r"([a-z][a-z\d]+)(?:\+\w+)?://(.*)", re.IGNORECASE | re.DOTALL)
_SQLITE_SUFFIXES = (".sqlite", ".sqlite3", ".db")


def is_server(address: object) -> bool:
    url = _URL.fullmatch(address) if isinstance(address, str) else None
    return url is not None and url[1].lower() in ("postgresql", "postgres")


def dialect_of(address: str) -> SqlDialect:
    return "postgresql" if is_server(address) else "sqlite"


def is_sql(address: object) -> bool:
    """Whether an input is a database. Raises UsageError for any other URL."""
    if not isinstance(address, str | os.PathLike):
        return False
    path = Path(address)
    if _is_url(address) or not path.is_file():
        return is_server(address)
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def is_sql_output(address: str) -> bool:
    return _is_url(address) or address.lower().endswith(_SQLITE_SUFFIXES)


def _is_url(address: str | os.PathLike[str]) -> bool:
    url = _URL.fullmatch(os.fspath(address))
    if url and not is_server(address):
        raise UsageError(f"{url[1]}:// is not supported. Give the path of a file, or a postgresql:// URL.")
    return url is not None


def name_of(address: str) -> str:
    """Shorten an address for messages and reports. A URL loses its user, password and options."""
    url = _URL.fullmatch(address)
    if url is None:
        return address
    has_stray_at = url[2].count("@") > 1 or "@" in url[2].partition("?")[2]
    if has_stray_at or re.match(r"[^@\[/]*:\d*[^\d/?][^@]*$", url[2]):
        raise UsageError(
            "a database's URL is malformed. It reads postgresql://USER:PASSWORD@HOST:PORT/NAME, "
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
