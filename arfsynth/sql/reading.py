"""Read a database's definition and rows from one snapshot."""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from arfsynth.errors import DataError, UsageError, listed, suggest, warn
from arfsynth.sql.definition import Definition, Relation, quote
from arfsynth.sql.postgresql import reading as postgresql
from arfsynth.sql.session import Session, connect
from arfsynth.sql.sqlite import reading as sqlite

_BATCH_CELLS = 1 << 18
_READERS = {"sqlite": sqlite, "postgresql": postgresql}


@dataclass(frozen=True)
class Snapshot:
    session: Session
    definition: Definition

    def choose(self, name: str | None) -> str:
        """The table of this name or, without one, the only table."""
        names = list(self.definition.relations)
        if name is None and len(names) != 1:
            raise UsageError(f"it holds {len(names)} tables ({listed(names)}). Choose one with --table.")
        if name is not None and name not in names:
            raise UsageError(f"it has no table {name!r}.{suggest(name, names)}")
        return names[0] if name is None else name

    def export(self, name: str, path: Path, dropped: Collection[str] = ()) -> None:
        """Write a table to a Parquet file in the order of its key, without blobs and unknown types."""
        relation = self.definition.relations[name]
        selected = self._selection(name)
        unread = [
            n for n, c in relation.columns.items() if not (n in selected or n in dropped or c.is_generated)
        ]
        if unread:
            warn(f"in {name!r}, blobs and unknown types are left null or empty: {listed(map(repr, unread))}.")
        selected = selected or {next(iter(relation.columns)): ("NULL", pa.string())}
        schema = pa.schema({column: type for column, (_, type) in selected.items()})
        with pq.ParquetWriter(path, schema) as writer:
            for batch in self._batches(relation, [sql for sql, _ in selected.values()], schema):
                writer.write_table(batch)

    def _selection(self, name: str) -> dict[str, tuple[str, pa.DataType]]:
        session, relations = self.session, self.definition.relations
        selected = dict(_READERS[session.dialect].selection(session, relations[name]))
        for column, (sql, type) in selected.items() if session.dialect == "sqlite" else ():
            if type == pa.string() and not relations[name].columns[column].is_binary:
                selected[column] = sqlite.as_in_parent(session, relations, name, column) or sql, type
        return selected

    def _batches(self, relation: Relation, expressions: list[str], schema: pa.Schema) -> Iterator[pa.Table]:
        order = ", ".join(f"{relation.sql}.{quote(name)}" for name in relation.key)
        cursor = _READERS[self.session.dialect].select(self.session, relation, ", ".join(expressions), order)
        with closing(cursor):
            while rows := cursor.fetchmany(max(1, _BATCH_CELLS // len(schema))):
                yield pa.table(list(map(_array, zip(*rows, strict=True), schema.types)), schema=schema)


def _array(values: tuple[object, ...], type: pa.DataType) -> pa.Array:
    is_cast = pa.types.is_boolean(type)  # SQLite has them as integers.
    return pa.array(values).cast(type) if is_cast else pa.array(values, type)


@contextmanager
def open_snapshot(address: str) -> Iterator[Snapshot]:
    with connect(address) as session:
        definition = _READERS[session.dialect].reflect(session)
        if not definition.relations:
            raise DataError("it has no tables.")
        yield Snapshot(session, definition)
