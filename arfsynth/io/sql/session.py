"""A connection to a database, inside one transaction."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from arfsynth.core.errors import DataError
from arfsynth.io.formats import load_optional
from arfsynth.io.schema import SqlDialect
from arfsynth.io.sql import dialect_of, is_server, name_of, path_fingerprint

WAIT_SECONDS = 30


def load_engine(dialect: SqlDialect) -> ModuleType:
    return load_optional(f"{__package__}.{dialect}", "this kind of database", dialect)


@dataclass(frozen=True)
class Session:
    """A connection. SQL goes straight to the driver, where `%` and `:` in a name mean nothing."""

    address: str
    dialect: SqlDialect
    engine: ModuleType
    driver: Any

    def run(self, sql: str, values: Sequence[object] = ()) -> Any:
        """Execute exactly one statement, and return its cursor."""
        return self.engine.execute(self.driver, sql, values)

    def rows(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        return list(self.run(sql, values).fetchall())

    def value(self, sql: str, values: Sequence[object] = ()) -> Any:
        return self.rows(sql, values)[0][0]

    def has_row(self, table: str, condition: str) -> bool:
        return bool(self.rows(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1"))

    def fingerprint(self) -> str:
        """Identify the database, alike under any of its addresses."""
        return str(self.engine.identify(self)) if is_server(self.address) else path_fingerprint(self.address)


@contextmanager
def connect(address: str, *, writable: bool = False, name: str | None = None) -> Iterator[Session]:
    """Open a session that sees one snapshot or, if `writable`, commits its changes if all goes well."""
    name = name or name_of(address)
    dialect = dialect_of(address)
    engine = load_engine(dialect)
    try:
        with ExitStack() as cleanup, closing(engine.open_driver(address, writable, cleanup)) as driver:
            yield Session(address, dialect, engine, driver)
            if writable:
                driver.commit()
    except engine.Error as error:
        raise DataError(f"cannot {'write' if writable else 'read'} {name}: {cause_of(error)}.") from None


def cause_of(error: Exception) -> str:
    """Shorten a driver's message, whose details quote rows."""
    return re.split(r"""\n| with text '|(?: at or)? near ['"]|: ['"]""", str(error.args[-1]))[0].rstrip(". ")
