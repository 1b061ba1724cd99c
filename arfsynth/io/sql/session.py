"""A connection to a database, inside one transaction."""

import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from arfsynth.core.errors import DataError, UsageError
from arfsynth.io.formats import missing_extra
from arfsynth.io.source import temporary_folder
from arfsynth.io.sql import dialect_of, fingerprint, is_server, name_of, path_fingerprint

_WAIT_SECONDS = 30


class Session:
    """A connection. SQL goes straight to the driver, where `%` and `:` in a name mean nothing."""

    def __init__(self, address: str, connection: sa.Connection) -> None:
        self.address = address
        self.connection = connection
        self.driver: Any = connection.connection.driver_connection
        self.dialect = dialect_of(address)

    def run(self, sql: str, values: Sequence[object] = ()) -> Any:
        """Execute exactly one statement, and return its cursor."""
        if self.dialect == "sqlite":
            return self.driver.execute(sql, values)
        # Binary results need the extended protocol, which refuses a second statement.
        return self.driver.execute(sql, values or None, binary=True, prepare=False)

    def value(self, sql: str, values: Sequence[object] = ()) -> Any:
        return self.run(sql, values).fetchone()[0]

    def fingerprint(self) -> str:
        """Identify the database: alike under any of its addresses, and on a standby of its server."""
        if self.dialect == "sqlite":
            return path_fingerprint(self.address)
        own = "SELECT oid, datname::text FROM pg_database WHERE datname = current_database()"
        is_told = self.value("SELECT has_function_privilege('pg_control_system()', 'execute')")
        server = is_told and self.value("SELECT system_identifier FROM pg_control_system()")
        return fingerprint(server, self.run(own).fetchone())


@contextmanager
def connect(address: str, *, writable: bool = False, name: str | None = None) -> Iterator[Session]:
    """Open a session that sees one snapshot or, if `writable`, commits its changes if all goes well."""
    name = name or name_of(address)
    cleanup = ExitStack()
    opened = address if writable or is_server(address) else _readable(Path(address), cleanup)
    engine = _engine(opened, writable)
    failure = sa.exc.DBAPIError, engine.dialect.loaded_dbapi.Error
    try:
        with cleanup, engine.connect() as connection:
            session = Session(address, connection)
            if session.dialect == "sqlite":
                session.run("BEGIN IMMEDIATE" if writable else "BEGIN")
            yield session
            if writable:
                session.driver.commit()
    except failure as error:
        # The driver's details quote rows.
        cause = str(getattr(error, "orig", error)).partition("\n")[0].partition(" with text '")[0]
        raise DataError(f"cannot {'write' if writable else 'read'} {name}: {cause.rstrip('. ')}.") from None


def _readable(path: Path, cleanup: ExitStack) -> str:
    """Copy a database in WAL mode out of a read-only folder, where SQLite cannot make its shared index."""
    path = path.resolve()
    if os.access(path.parent, os.W_OK) or Path(f"{path}-shm").exists():  # Or a writer has it open.
        return str(path)
    with path.open("rb") as file:
        if file.read(20)[18:] != b"\2\2":
            return str(path)
    folder = temporary_folder(cleanup)
    for part in filter(Path.exists, (path, Path(f"{path}-wal"))):
        shutil.copyfile(part, folder / part.name)
    return str(folder / path.name)


def _engine(address: str, writable: bool) -> sa.Engine:
    if not is_server(address):
        uri = f"{Path(address).absolute().as_uri()}?mode={'rwc' if writable else 'ro'}"
        creator = partial(sqlite3.connect, uri, _WAIT_SECONDS, uri=True, isolation_level=None)
        return sa.create_engine("sqlite://", creator=creator, poolclass=sa.NullPool)
    reading = {"isolation_level": "REPEATABLE READ", "postgresql_readonly": True}
    try:
        url = sa.make_url(address).set(drivername="postgresql+psycopg")
        defaults = {"connect_timeout": str(_WAIT_SECONDS), "client_encoding": "utf8"}
        url = url.update_query_dict(defaults | dict(url.query))
        return sa.create_engine(url, poolclass=sa.NullPool, execution_options={} if writable else reading)
    except (ValueError, sa.exc.ArgumentError):
        raise UsageError("a database's URL reads postgresql://USER:PASSWORD@HOST:PORT/NAME.") from None
    except ImportError:
        raise missing_extra("PostgreSQL", "postgresql") from None
