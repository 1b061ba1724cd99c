"""Load rows into a database, whole or not at all."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from arfsynth.errors import DataError, UsageError, listed
from arfsynth.sql.addresses import is_server, name_of, source_error
from arfsynth.sql.definition import Definition, Dialect, Relation, Statement, table_name
from arfsynth.sql.postgresql.loading import PostgresLoader
from arfsynth.sql.session import Session, connect
from arfsynth.sql.sqlite.loading import SqliteLoader


class Loader(Protocol):
    """The steps of a load, which all happen in one transaction."""

    def clashes(self) -> list[Statement]:
        """The target's objects that have the name of one in the definition."""

    def doubt(self) -> str | None:
        """Why the definition should run only if it comes from someone who is trusted."""

    def start(self) -> None:
        """Drop what clashes, and create the tables."""

    def insert(self, relation: Relation, rows: pa.Table) -> None: ...

    def finish(self) -> None:
        """Enforce the constraints, and create the rest."""


@dataclass(frozen=True)
class Target:
    """A database to load."""

    address: str
    replace: bool = False
    trusted: bool = True
    """Whether the definition may hold code."""
    origin: str = ""
    """The fingerprint of the source."""

    @property
    def dialect(self) -> Dialect:
        return "postgresql" if is_server(self.address) else "sqlite"

    def check(self, definition: Definition) -> None:
        """Refuse, before the work starts, what `open` would refuse."""
        with self._session(keep=False) as session:
            self._loader(session, definition)

    @contextmanager
    def open(self, definition: Definition) -> Iterator[Loader]:
        """A loader to `insert` rows with."""
        with self._session(keep=True) as session:
            loader = self._loader(session, definition)
            loader.start()
            yield loader
            loader.finish()

    def _loader(self, session: Session, definition: Definition) -> Loader:
        name = name_of(self.address)
        if session.fingerprint() == self.origin:
            raise source_error(self.address)
        loader: Loader = (PostgresLoader if is_server(self.address) else SqliteLoader)(
            session, definition, self.trusted
        )
        if not self.replace and (clashes := loader.clashes()):
            refuse_clashes(
                name,
                (
                    table_name(each.namespace, each.name)
                    for each in sorted(clashes, key=lambda each: each.kind != "TABLE")
                ),
            )
        if not self.trusted and (doubt := loader.doubt()):
            raise UsageError(
                f"the model's SQL {doubt}, and a model may come from anyone.\n"
                "`arfsynth inspect --sql` shows it. If you trust it, give --trust-model."
            )
        return loader

    @contextmanager
    def _session(self, keep: bool) -> Iterator[Session]:
        """A new file appears only when it is complete."""
        path = Path(os.path.realpath(self.address))
        if is_server(self.address) or path.exists():
            with connect(self.address, writable=True) as session:
                yield session
            return
        try:
            with tempfile.TemporaryDirectory(prefix=".arfsynth-", suffix=".tmp", dir=path.parent) as folder:
                with connect(f"{folder}/draft", writable=True, name=self.address) as session:
                    yield session
                if keep:
                    Path(folder, "draft").replace(path)
        except OSError as error:
            raise DataError(f"cannot write {self.address}: {error.strerror}.") from None


def refuse_clashes(target: str, names: Iterable[str]) -> None:
    raise UsageError(f"{target} already has {listed(map(repr, names), 3)}. Give --replace to replace them.")
