"""Related tables, real or synthetic, in which each reference is a hidden column of row numbers."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from arfsynth.columns.scales import as_model_type
from arfsynth.core.arrays import Array, Bools, Ints, Longs, find_in, plain, plain_type
from arfsynth.core.disk import DiskArray
from arfsynth.density.sampling import spans
from arfsynth.io import Source
from arfsynth.io.layout import Layout
from arfsynth.io.schema import Dataset, Reference, Schema
from arfsynth.io.source import ChangedPart, LoadedPart, Part
from arfsynth.model.arrays import Arrays, Hashes, any_missing, hash_keys, hash_rows, take, to_column, to_rows
from arfsynth.model.history import derived

NOWHERE, ORPHAN = -1, -2
"""In place of a parent's row: the reference is null, or no row has its key."""
MADE_UP = -1
"""In place of the row from which a kept table's cell is taken."""
FEW_ROWS = 100
"""A smaller table of things is a list to choose from, rather than the top of a family."""
OWN_ROW = derived("row", "*")
"""The hidden column of a row's own number. A store's manager agrees with that in where they work."""


def is_set(parents: Array) -> Bools:
    """Mark the references that are not null."""
    return np.asarray(parents != NOWHERE)


def hidden_name(table: str, key: str) -> str:
    """Name the hidden table of the groups that a key makes of a table's rows."""
    return f"{table} by {key}"


def is_hidden_in(parent: str, table: str) -> bool:
    """Say whether a parent holds groups of a table's rows. The table may be a hidden one itself."""
    return parent.startswith(hidden_name(table.partition(" by ")[0], ""))


def row_name(reference: int) -> str:
    """Name the hidden column that holds the parent's row, for a table's reference of this number."""
    return derived("row", str(reference))


@dataclass(frozen=True)
class Link:
    """A table's reference, as its parent sees it."""

    child: str
    reference: int

    @property
    def count_name(self) -> str:
        """The parent's hidden column that counts the rows which refer to it."""
        return derived("count", f"{self.child}:{self.reference}")


@dataclass(frozen=True)
class ColumnPath:
    """A column of the row that is reached by following the references in `path`, or of the row itself."""

    path: tuple[int, ...]
    name: str

    @classmethod
    def of_label(cls, label: str) -> "ColumnPath":
        """Parse a `label`."""
        path = []
        while step := re.match(r"row\((\d+)\)\.", label):
            path.append(int(step[1]))
            label = label[step.end() :]
        return cls(tuple(path), label)

    @property
    def label(self) -> str:
        return "".join(f"{row_name(reference)}." for reference in self.path) + self.name

    @property
    def first_step(self) -> str:
        """The column of the row itself from which it is reached."""
        return row_name(self.path[0]) if self.path else self.name

    @property
    def row(self) -> "ColumnPath":
        """The hidden column that holds the number of the row which it reaches."""
        return ColumnPath(self.path[:-1], row_name(self.path[-1]))

    def via(self, reference: int) -> "ColumnPath":
        """Restate it as a child reaches it, by this reference."""
        return ColumnPath((reference, *self.path), self.name)

    def table(self, schema: Schema, start: str) -> str:
        """Name the table that the path leads to from `start`."""
        for reference in self.path:
            start = schema.tables[start].references[reference].parent
        return start


class LinkedTables:
    """Tables whose rows stay in their sources, with hidden columns of integers."""

    def __init__(self, schema: Schema, sources: Mapping[str, Source]) -> None:
        self.schema, self.sources = schema, dict(sources)
        self.hidden: dict[str, dict[str, DiskArray]] = {name: {} for name in schema.tables}
        self.people: dict[str, Ints] = {}
        """For a real table whose identifiers or sole users repeat: (people, rows), whom each row is about."""
        self.identified: dict[str, tuple[pa.Table, dict[str, str]]] = {}
        """For a real table: some of its rows, and the kind of each identifier in them."""
        self.withheld: dict[str, dict[str, Longs]] = {}
        """For a real table that is kept, by column: the row that each cell is taken from, or `MADE_UP`."""
        self.popular: dict[str, Bools] = {}
        """For a real lookup that is kept: the rows that k people use."""

    @classmethod
    def join(cls, database: Dataset) -> "LinkedTables":
        """Look up the parent of every reference, and count each parent's children."""
        tables = cls(database.schema, database.sources)
        for name, table in database.schema.tables.items():
            for number, reference in enumerate(table.references):
                parent = database.sources[reference.parent]
                rows = _look_up(tables.sources[name], reference, parent)
                if table.alternatives(number) and not reference.tag:
                    rows = DiskArray(window.clip(NOWHERE) for window in rows.windows())
                tables.hidden[name][row_name(number)] = rows
                tables.hidden[reference.parent][Link(name, number).count_name] = rows.bincount(parent.rows)
        return tables

    def size(self, table: str) -> int:
        return self.sources[table].rows

    def parents(self, table: str, reference: int) -> DiskArray:
        """Get the parent's row for each of a table's rows."""
        return self.hidden[table][row_name(reference)]

    def linked(self, table: str, reference: int) -> int:
        """Count the rows of a table that have a parent by a reference."""
        return self.parents(table, reference).sum(lambda rows: rows >= 0)

    def counts(self, link: Link) -> DiskArray:
        """Get the number of children for each of a parent's rows. Where none was drawn, it is 1."""
        parent = self.schema.tables[link.child].references[link.reference].parent
        counts = self.hidden[parent].get(link.count_name)
        return DiskArray(map(np.ones_like, self.blocks(parent))) if counts is None else counts

    def links_to(self, parent: str) -> list[Link]:
        references = ((name, table.references) for name, table in self.schema.tables.items())
        return [Link(name, n) for name, own in references for n, r in enumerate(own) if r.parent == parent]

    def take(self, table: str, rows: Array, names: Collection[str] | None = None) -> Arrays:
        """Read these rows, in this order, with nulls for a negative one. By default, all columns."""
        source, hidden, absent = self.sources[table], self.hidden[table], rows < 0
        names = [*source.schema.names, *hidden] if names is None else names
        known = {}
        if stored := [name for name in names if name not in hidden]:
            distinct, which = np.unique(rows[~absent], return_inverse=True)
            places = np.zeros(len(rows), np.int64)
            places[~absent] = which
            read, indices = _read(source, distinct, stored), pa.array(places, mask=absent)
            known = {name: values.take(indices) for name, values in read.items()}
        for name in filter(hidden.__contains__, names):
            numbers = np.full(len(rows), NOWHERE)
            numbers[~absent] = hidden[name][rows[~absent]]
            known[name] = to_column(numbers)
        return known

    def fetch(self, table: str, known: Arrays, cells: Iterable[ColumnPath]) -> Arrays:
        """Read these columns, by label, for rows of which `known` has the first step of each path."""
        by_path: dict[tuple[int, ...], list[ColumnPath]] = {}
        for cell in cells:
            by_path.setdefault(cell.path, []).append(cell)
        fetched = {cell.name: known[cell.name] for cell in by_path.pop((), [])}
        for path, of_path in by_path.items():
            reached = ColumnPath(path[:1], "").table(self.schema, table)
            rows = to_rows(known[row_name(path[0])])
            for reference in path[1:]:
                rows = to_rows(self.take(reached, rows, [row_name(reference)])[row_name(reference)])
                reached = self.schema.tables[reached].references[reference].parent
            values = self.take(reached, rows, [cell.name for cell in of_path])
            fetched |= {cell.label: values[cell.name] for cell in of_path}
        return fetched

    def read(self, table: str, rows: Array, cells: Sequence[ColumnPath]) -> Arrays:
        """Read these columns, by label, for these rows of a table."""
        return self.fetch(table, self.take(table, rows, {cell.first_step for cell in cells}), cells)

    def blocks(self, table: str, size: int = 1 << 20) -> Iterator[Longs]:
        """Cut a table's row numbers into blocks of this size."""
        rows = self.size(table)
        return (np.arange(start, min(start + size, rows)) for start in range(0, rows, size))


def hash_source(source: Source, names: Sequence[str]) -> Iterator[tuple[Hashes, Bools]]:
    """Yield for each part the hashes of these columns, and which rows have a null among them."""
    for part in source.parts():
        columns = [plain(column) for column in part.read().select(names).columns]
        yield hash_rows(columns, len(columns[0])), any_missing(columns)


def group_rows(source: Source, key: Sequence[str]) -> tuple[Longs, Longs]:
    """Find the first row of each group, and the group of each row, which is -1 if its key is missing."""
    hashes, missing = map(np.concatenate, zip(*hash_source(source, key), strict=True))
    rows, groups = np.flatnonzero(~missing), np.full(len(hashes), -1)
    _, firsts, groups[rows] = np.unique(hashes[rows], return_index=True, return_inverse=True)
    return rows[firsts], groups


def _look_up(child: Source, reference: Reference, parent: Source) -> DiskArray:
    """Find the first parent that has each row's key, by a partitioned hash join."""
    keys = DiskArray((hashes for hashes, _ in hash_source(parent, reference.parent_columns)), np.uint64)
    wanted, found = DiskArray(dtype=np.uint64), DiskArray()
    for table in (part.read() for part in child.parts()):
        columns = [plain(table[name]) for name in reference.columns]
        is_null = any_missing(columns)
        if reference.tag:
            is_null |= ~_equals(table[reference.tag[0]], reference.tag[1])
        if reference.blank is not None:
            is_null |= _equals(columns[0], reference.blank)
        wanted.extend(hash_rows(columns, len(table)))
        found.extend(np.where(is_null, NOWHERE, ORPHAN))
    for is_within in keys.partitions() if len(keys) else ():
        rows = keys.where(is_within)
        distinct, firsts = np.unique(keys[rows], return_index=True)
        for hashes, parents in zip(wanted.windows(), found.windows(), strict=True):
            own = np.flatnonzero(is_within(hashes) & (parents == ORPHAN))
            places = find_in(distinct, hashes[own])
            parents[own[places >= 0]] = rows[firsts[places[places >= 0]]]
    return found


def _equals(keys: pa.Array, text: str) -> Bools:
    """Mark the keys that are spelled so."""
    return np.asarray(hash_keys(keys) == hash_keys(pa.array([text])))


def _read(source: Source, rows: Array, names: Sequence[str]) -> Arrays:
    """Read sorted rows as plain columns. A part that has none of them is skipped."""
    types = {name: plain_type(source.schema.field(name).type) for name in names}
    pieces = {name: [pa.nulls(0, type)] for name, type in types.items()}
    for part, span in spans(source) if len(rows) else ():
        first, last = rows.searchsorted([span.start, span.stop])
        if first < last:
            table = part.read().select(list(types)).take(rows[first:last] - part.offset)
            for name, type in types.items():
                pieces[name].append(as_model_type(name, table[name], type))
    return {name: pa.concat_arrays(arrays) for name, arrays in pieces.items()}


def in_memory(name: str, arrays: Mapping[str, pa.Array], like: Layout | None = None) -> Source:
    """Make a source of typed columns. Those that `like` has keep their layout."""
    table = pa.table(dict(arrays))
    return Source(name, _layout(table.schema, like), len(table), lambda: iter([LoadedPart(table)]))


def with_columns(source: Source, like: Layout, names: Sequence[str], extra: Arrays) -> Source:
    """View these columns of a source, with `extra` ones that are in memory and may replace them."""
    fields = [*map(like.schema.field, names), *((n, c.type) for n, c in extra.items() if n not in names)]

    def parts() -> Iterator[Part]:
        for part, span in spans(source):
            own = take(extra, np.arange(span.start, span.stop))  # A slice would be pickled whole.
            yield ChangedPart(part.offset, part, partial(_widened, names, own))

    return Source(source.name, _layout(pa.schema(fields), like), source.rows, parts)


def _widened(names: Sequence[str], extra: Arrays, table: pa.Table) -> pa.Table:
    return pa.table({name: table[name] for name in names} | extra)


def _layout(schema: pa.Schema, like: Layout | None) -> Layout:
    layout = Layout.plain(schema, "computed from other rows")
    known = like.columns if like else {}
    return replace(layout, columns={name: known.get(name, own) for name, own in layout.columns.items()})
