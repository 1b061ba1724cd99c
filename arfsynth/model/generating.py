"""Generate a model's tables: the people first, under any conditions, and then the rows that refer to them."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.scales import CategoryScale, cast_exactly, encode_levels
from arfsynth.core.arrays import Longs, plain
from arfsynth.core.disk import DiskArray
from arfsynth.core.errors import DataError, warn
from arfsynth.core.executors import SILENT, Executor, Progress, side_by_side
from arfsynth.core.streams import branch
from arfsynth.density.density import Density
from arfsynth.density.sampling import RowRequest, sample_rows
from arfsynth.io.layout import Layout
from arfsynth.io.schema import ONE_TABLE
from arfsynth.io.source import Spool, temporary_folder
from arfsynth.io.writer import Prepare, as_table
from arfsynth.model.arrays import Arrays, as_arrays, concatenate, differ, to_rows
from arfsynth.model.constraints import Mender, constraints_of
from arfsynth.model.groups import Groups
from arfsynth.model.guests import adopt_rows
from arfsynth.model.history import COUNT, derived
from arfsynth.model.laws import ChildRows
from arfsynth.model.model import Model, TableModel, column_of, late_columns
from arfsynth.model.parents import close_cycle, copy_columns, key_values
from arfsynth.model.plan import waits_for
from arfsynth.model.references import feature_values
from arfsynth.model.sampler import TableSampler, block_rows, draw_alone
from arfsynth.model.series import DATE
from arfsynth.model.tables import Link, LinkedTables, in_memory, row_name
from arfsynth.model.units import PEOPLE

_LATE_BLOCK_CELLS = 2_000_000


class Stream(NamedTuple):
    """A table that is made as it is read."""

    schema: pa.Schema
    layout: Layout | None
    batches: Callable[[Prepare], Iterator[Any]]
    """In order, each as `Prepare` leaves it."""


@dataclass(frozen=True)
class Generator:
    """One run of a model. Related tables wait in temporary files until `cleanup` ends."""

    model: Model
    people: RowRequest
    scale: float
    """The size of the tables that belong to nobody, as a multiple of their real one."""
    rows: int | None
    """For a lone table in groups: so many, for which the last group may be cut short."""
    seed: np.random.SeedSequence
    executor: Executor
    cleanup: ExitStack
    progress: Progress = SILENT

    def of_hidden(self, hidden: Model) -> "Generator":
        """Draw as much from the model with the hidden tables. What counted rows before still does."""
        model, count = self.model, self.people.count
        rows = count if model.schema.is_one_table and not model.unit_column else self.rows
        scale = count / max(model.units, 1) if rows is None else rows / model.rows
        is_series = bool(hidden.tables[str(hidden.people)].timeline)
        spare = rows is not None and not is_series  # Groups to spare save drawing them all again.
        count = math.ceil(hidden.units * scale * 1.02) + 1 if spare else round(hidden.units * scale)
        count = rows if is_series and rows is not None else count
        scale = scale if model.schema.is_one_table else self.scale
        return replace(self, model=hidden, people=RowRequest(count), scale=scale, rows=rows)

    def streams(self, names: Iterable[str]) -> dict[str, Stream]:
        streams = {}
        for name in names:
            layout = self.model.schema.tables[name].layout
            own = {column: each for column, each in layout.columns.items() if column != DATE}
            layout = (
                layout.with_schema(
                    pa.schema(map(layout.stored_schema.field, own), layout.stored_schema.metadata), own
                )
                if DATE in layout.columns
                else layout
            )
            schema = self.people.schema(layout.schema) if self.model.schema.is_one_table else layout.schema
            streams[name] = Stream(schema, layout, partial(self._batches, name))
        return streams

    def _batches(self, name: str, prepare: Prepare) -> Iterator[Any]:
        """A lone table's families are independent of each other, so they need not wait on disk."""
        model, root = self.model, self.model.root
        if not (model.schema.is_one_table and root):
            source = self._enough_rows().sources[name]
            rows = source.rows if self.rows is None else self.rows
            parts = (part for part in source.parts() if part.offset < rows)
            return (prepare(_as_written(model, name, p.read()[: rows - p.offset]), p.offset) for p in parts)
        if not model.unit_column:
            return sample_rows(root, self.people, self.seed, self.executor, prepare)
        shared = self.executor.share(model)
        return self.executor.map(_join_block, self._people_blocks(root), shared, self.seed, prepare)

    def _enough_rows(self) -> LinkedTables:
        """Draw the tables, and again with more groups while a lone table has too few rows."""
        if (lacking := (self.rows or 0) - (self._tables.size(ONE_TABLE) if self.rows else 0)) <= 0:
            return self._tables
        growth = min(1.05 + 1.2 * lacking / max(self._tables.size(ONE_TABLE), 1), 4)
        people = replace(self.people, count=int(self.people.count * growth) + 1)
        return replace(self, people=people, scale=self.scale * growth)._enough_rows()

    def _people_blocks(self, root: Density) -> Iterator[tuple[pa.Table, int]]:
        """Draw people in blocks that have a bounded number of rows, each with the number of its first row."""
        request = self.people
        if self.rows is not None:  # So many are enough, and only those that are needed get drawn.
            keys = (column.identifier for column in root.columns if column.identifier)
            capacities = (key.capacity(self.model.settings.locale) for key in keys)
            request = replace(request, count=min([self.rows, *filter(None, capacities)]))
        first_row = 0
        for people in sample_rows(root, request, self.seed, self.executor, as_table):
            if self.rows is not None:
                people = _cut(_interleaved(people, request.balance), self.rows - first_row)
            groups = Groups(people[COUNT].to_numpy())
            size = block_rows(self.model.schema.tables[ONE_TABLE], self.model.tables[ONE_TABLE], groups)
            for start, stop in pairwise(groups.cuts(size)):
                yield people[start:stop], first_row + int(groups.first[start])
            first_row += int(groups.first[-1])
            if first_row == self.rows:
                return
        root.encoding.check_capacity(self.rows or 0)  # Only the keys can have run out.

    @cached_property
    def _tables(self) -> LinkedTables:
        """Draw related tables, and then fill in what had to wait for all of them."""
        model = self.model
        tables = LinkedTables(model.schema, {})
        store = _TableStore(tables, temporary_folder(self.cleanup))

        def draw(name: str) -> None:
            store.write(name, self._sampler(tables, name).blocks(), _hidden_names(model, name))

        waits = waits_for(model.schema, model.tables)
        for name, own in model.tables.items():
            waits[name] |= {each.link.child for each in own.owner_totals}
        drawn = side_by_side(draw, waits, self.executor.callers)
        list(self.progress.track(drawn, "FORGE", len(model.tables)))
        for name in (name for name, own in model.tables.items() if own.guest):
            adopt_rows(tables, name)
        rng = np.random.default_rng(branch(self.seed, 1, 0))
        late = {name: late_columns(model.tables, model.schema, name) for name in model.tables}
        copies = {name: late[name] & {copy.name for copy in own.copies} for name, own in model.tables.items()}
        for name in model.tables:
            _close_cycles(model, tables, name, late[name], rng)
        for name in reversed(model.tables):  # An aggregate may be of aggregates.
            if late[name] - copies[name]:
                store.write(
                    name, _completed(model, tables, name, late[name] - copies[name], copies[name], rng)
                )
        for name in model.tables:
            if copies[name]:
                store.write(name, _completed(model, tables, name, copies[name], (), rng))
        return tables

    def _sampler(self, tables: LinkedTables, name: str) -> TableSampler:
        own, number = self.model.tables[name], list(self.model.tables).index(name)
        count = round(own.unowned * (1 if own.is_list else self.scale)) or int(own.unowned == own.rows > 0)
        request, seed = RowRequest(count), branch(self.seed, 0, number)
        if name == self.model.people and own.plan.owner is None and not own.is_list:
            request = self.people
            seed = self.seed if own.density else seed
        sampler = TableSampler(self.model, tables, name, request, seed, self.executor)
        if self.people.where or self.people.fixed:  # Such people need not have the usual number of children.
            sampler.drawer = replace(sampler.drawer, recount=False)
        return sampler


def reference_rows(model: Model, count: int) -> tuple[pa.Table, Groups | None]:
    """Draw about so many rows of a lone table, the same in every run, grouped by any people."""
    assert model.root
    people = model.root.usual_rows(max(count * model.units // model.rows, 1))
    if not model.unit_column:
        return people.select(model.layout.schema.names), None
    rows = _join_block((people, 0), model, np.random.SeedSequence(0), as_table)
    return rows.cast(model.layout.schema), Groups(people[COUNT].to_numpy())


def _join_block(
    block: tuple[pa.Table, int], model: Model, seed: np.random.SeedSequence, prepare: Prepare
) -> Any:
    """Draw the rows of some people, and join them with the people's columns, given ones too."""
    people, first_row = block
    own = model.schema.tables[PEOPLE].layout.schema
    counts = people[COUNT].to_numpy()
    tables = LinkedTables(model.schema, {PEOPLE: in_memory(PEOPLE, as_arrays(people, own))})
    tables.hidden[PEOPLE][Link(ONE_TABLE, 0).count_name] = DiskArray([counts])
    sampler = TableSampler(model, tables, ONE_TABLE, RowRequest(0), branch(seed, 0, 0), None)
    sampler.drawer = replace(sampler.drawer, total=None)
    rows = _as_written(model, ONE_TABLE, pa.table(concatenate(list(sampler.blocks(first_row)))))
    extra = people.drop_columns(own.names)
    for place, name in enumerate(extra.column_names):
        rows = rows.add_column(place, name, extra[name].take(Groups(counts).unit))
    return prepare(rows, first_row)


def _interleaved(people: pa.Table, balance: str | None) -> pa.Table:
    """Order people so that the classes have their shares wherever the table is cut."""
    if balance is None or not len(people):
        return people
    classes = plain(people[balance]).dictionary_encode(null_encoding="encode").indices.to_numpy()
    groups = Groups(np.bincount(classes))
    places = (groups.position + 0.5) / groups.sizes[groups.unit]
    return people.take(np.argsort(classes, kind="stable")[np.argsort(places, kind="stable")])


def _cut(people: pa.Table, rows: int) -> pa.Table:
    """Keep the people who have at most so many rows in all. The last may get fewer than it drew."""
    counts = np.trim_zeros(np.diff(np.minimum(np.cumsum(people[COUNT].to_numpy()), rows), prepend=0), "b")
    return people[: len(counts)].set_column(people.schema.get_field_index(COUNT), COUNT, pa.array(counts))


def _as_written(model: Model, name: str, rows: pa.Table) -> pa.Table:
    """Give plain columns their table's types. A dictionary keeps the order of its levels."""
    columns = {}
    for field in (field for field in model.schema.tables[name].layout.schema if field.name != DATE):
        values = plain(rows[field.name])
        column = column_of(model.tables, model.schema, name, field.name)
        if pa.types.is_dictionary(field.type) and column and isinstance(column.scale, CategoryScale):
            levels = pa.array(column.scale.levels, pa.large_binary()).cast(values.type)
            levels = pa.concat_arrays([levels, values.drop_null()]).unique().cast(field.type.value_type)
            columns[field.name] = encode_levels(values.cast(levels.type), levels, field.type)
        else:
            columns[field.name] = cast_exactly(values, field.type)
    return pa.table(columns)


class _TableStore:
    """Writes synthetic tables into a folder, and adds them to `tables` for their children to read."""

    def __init__(self, tables: LinkedTables, folder: Path) -> None:
        self._tables, self._folder = tables, folder
        self._spools: dict[str, Spool] = {}

    def write(self, name: str, blocks: Iterable[Arrays], hidden: Iterable[str] = ()) -> None:
        """The blocks may be made from the table that they replace."""
        layout = self._tables.schema.tables[name].layout
        spool = Spool(self._folder)
        numbers = {column: DiskArray() for column in hidden}
        for known in blocks:
            spool.append(pa.table({column: known[column] for column in layout.columns}))
            for column, own in numbers.items():
                own.extend(to_rows(known[column].cast(pa.int64())))
        self._spools.get(name, Spool(None)).clear()
        self._spools[name] = spool
        self._tables.sources[name] = spool.source(name, layout)
        self._tables.hidden[name] |= numbers


def _hidden_names(model: Model, name: str) -> list[str]:
    """List the hidden columns that are read later: parents' rows, depths, and counts of children."""
    own = model.tables[name]
    depths = [pick.depth_name for pick in own.picks if pick.depth_name in own.drawn]
    rows = map(row_name, range(len(model.schema.tables[name].references)))
    gaps = {derived("missing", each.name) for each in own.aggregates}.intersection(own.drawn)
    return [*rows, *depths, *gaps, *(own.parts.counts.names if own.parts.counts else ())]


def _close_cycles(
    model: Model, tables: LinkedTables, name: str, late: set[str], rng: np.random.Generator
) -> None:
    own, table = model.tables[name], model.schema.tables[name]
    for pick in own.picks:
        if pick.reference in own.plan.deferred and not own.keeps(pick):
            columns = late.intersection(table.references[pick.reference].columns)
            is_required = not any(table.columns[c].nullable and c not in table.key for c in columns)
            is_required &= table.references[pick.reference].blank is None
            parents = close_cycle(tables, name, pick, is_required, rng)
            tables.hidden[name][row_name(pick.reference)] = DiskArray([parents])


def _completed(
    model: Model,
    tables: LinkedTables,
    name: str,
    columns: set[str],
    waiting: Collection[str],
    rng: np.random.Generator,
) -> Iterator[Arrays]:
    """Fill in these late columns of a table. Its rows have children by now, so none can be left out."""
    own, table = model.tables[name], model.schema.tables[name]
    constraints = [each for each in constraints_of(table, own) if columns.intersection(each.columns)]
    constraints = [each for each in constraints if set(each.columns).isdisjoint(waiting)]
    mender = Mender(table, own, constraints, columns, None, model.settings.locale, rng)
    changed = Counter[str]()
    for rows in tables.blocks(name, _LATE_BLOCK_CELLS // (len(table.columns) + len(own.row_features))):
        known, faults = mender.mend(computed := _complete(own, tables, name, rows, columns, rng))
        if faults:
            raise DataError(f"{name}: some rows could not keep {min(faults)!r}. Try another scale.")
        for each in (each for each in own.aggregates if each.name in columns):
            changed[each.text(model.schema, name)] += int(differ(known[each.name], computed[each.name]).sum())
        yield known
    for text, count in (+changed).items():
        warn(f"{name}: {count:,} rows break the law {text!r}, since a declared constraint comes first.")


def _complete(
    own: TableModel, tables: LinkedTables, name: str, rows: Longs, columns: set[str], rng: np.random.Generator
) -> Arrays:
    known = tables.take(name, rows)
    if own.plan.deferred:
        known |= key_values(tables, name, own, known)
    if copies := [copy for copy in own.copies if copy.name in columns]:
        return known | copy_columns(tables, name, known, copies, rng)
    totals = {}
    for each in own.aggregates:
        children = ChildRows(tables, each.link, rows, each.factors)
        stated = known.get(each.name)
        totals[each.name] = each.of(children) if stated is None else each.column(children, stated.type)
        if (gaps := known.get(derived("missing", each.name))) is not None:
            totals[each.name] = pc.if_else(to_rows(gaps) > 0, None, totals[each.name])
    context = feature_values(tables, name, known, own.row_features if own.parts.followers else ()) | totals
    context |= {count: known[count] for count in own.mean_children}
    return known | totals | draw_alone(own.parts.followers, context, len(rows), rng, is_mended=True)
