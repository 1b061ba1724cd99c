"""Synthetic tables wait in temporary files, from which later tables read their parents.

Draw a table's rows, given the synthetic tables that it refers to.

From a model to related tables: draw each, and then fill in what had to wait for the others.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.scales import is_missing
from arfsynth.core.arrays import Longs, plain, plain_type
from arfsynth.core.errors import DataError, warn
from arfsynth.core.executors import Progress
from arfsynth.core.streams import branch
from arfsynth.density.encoding import Fresh
from arfsynth.io import Source
from arfsynth.model.children import Children, take
from arfsynth.model.constraints import Mender, Unique, constraints_of, put
from arfsynth.model.groups import Groups
from arfsynth.model.history import COUNT, Arrays, derived
from arfsynth.model.laws import ChildRows
from arfsynth.model.model import FAMILY_SIZE, DatabaseModel, drawn_by, late_columns
from arfsynth.model.panel import MOST_ROWS
from arfsynth.model.parents import Parents, copy_columns, key_values
from arfsynth.model.references import close_cycle, feature_values
from arfsynth.model.tables import NOWHERE, Link, LinkedTables, row_name, to_column, to_rows


@dataclass(frozen=True)
class _File:
    path: Path
    offset: int

    def read(self) -> pa.Table:
        """Mapped, so that only the cells that are used take memory, and only while they are."""
        with pa.memory_map(str(self.path)) as file:
            return pa.ipc.open_file(file).read_all()

    read_verbatim = read


class Spool:
    """Writes blocks of rows into a folder, and adds them to `tables`."""

    def __init__(self, tables: LinkedTables, folder: Path) -> None:
        self.tables, self._paths = tables, (folder / f"{number}.arrow" for number in itertools.count())
        self._files: dict[str, list[_File]] = {}

    def write(self, name: str, blocks: Iterable[Arrays], hidden: Iterable[str] = ()) -> None:
        """The blocks may be made from the table that they replace."""
        layout, files, rows = self.tables.schema.tables[name].layout, [], 0
        numbers = {column: [np.zeros(0, np.int32)] for column in hidden}
        for known in blocks:
            table = pa.table({column: known[column] for column in layout.columns})
            files.append(_File(next(self._paths), rows))
            with pa.OSFile(str(files[-1].path), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
                writer.write_table(table)
            for column, parts in numbers.items():
                parts.append(to_rows(known[column]).astype(np.int32))
            rows += len(table)
        for old in self._files.get(name, ()):
            old.path.unlink()
        self._files[name] = files
        self.tables.sources[name] = Source(name, layout, rows, lambda: iter(files))
        self.tables.hidden[name] |= {column: np.concatenate(parts) for column, parts in numbers.items()}


_BLOCK_CELLS = 4_000_000
_CONTEXT_CELLS = 4  # For each of a table's columns: its own, and what a row is told of its siblings'.
_LEAST_OWNERS = 128  # In a block, since a round of drawing costs about as much for few as for so many.
_MOST_BLOCKS_AT_ONCE = 4
_RECOUNTS = 4


class Drawing:
    """All of one table but its late columns, which are left null."""

    def __init__(
        self, model: DatabaseModel, tables: LinkedTables, name: str, scale: float, rng: np.random.Generator
    ) -> None:
        self.tables, self.name, self.rng, self.locale = tables, name, rng, model.settings.locale
        self.table, self.model = model.schema.tables[name], model.tables[name]
        self.types = {field.name: plain_type(field.type) for field in self.table.layout.schema}
        self.late, self.key = late_columns(model.tables, model.schema, name), int(rng.integers(2**62))
        self.parents = Parents(tables, name, self.model, self.late, rng)
        self.owners, self.groups = self._owners(1.0 if self.model.is_list else scale)

    @property
    def hidden(self) -> list[str]:
        """The hidden columns of the blocks."""
        depths = [
            pick.depth_name
            for pick in self.model.picks
            if pick.depth_name in drawn_by(self.model.parts.values)
        ]
        return [
            *map(row_name, range(len(self.table.references))),
            *depths,
            *drawn_by(self.model.parts.counts),
        ]

    def blocks(self) -> Iterator[Arrays]:
        """Each has whole sets of siblings, less the rows that could not be made to keep a constraint."""
        waiting = self.late.union(map(row_name, self.model.plan.deferred))
        constraints = [
            each for each in constraints_of(self.table, self.model) if waiting.isdisjoint(each.columns)
        ]
        mender = Mender(self.table, self.model, self.table.columns, self.parents, self.locale, self.rng)
        dropped, total = Counter[str](), int(self.groups.first[-1])
        for start, stop in pairwise(self.groups.cuts(self._block_rows())):
            known, faults = mender.mend(self._draw(start, stop), constraints)
            if faults:
                dropped.update({text: int(broken.sum()) for text, broken in faults.items()})
                known = take(known, np.flatnonzero(~np.logical_or.reduce(list(faults.values()))))
            for constraint in constraints:
                if isinstance(constraint.broken, Unique):
                    constraint.broken.remember(known)
            if size := len(known[next(iter(self.types))]):
                yield known | self._counts(known, size)
        has_parents = all(self.tables.size(self.table.references[n].parent) for n in self.parents.references)
        for text, count in dropped.items():
            if count == total and has_parents:
                raise DataError(
                    f"{self.name}: no row could be made to keep {text!r}. Set copy = true, or a rule."
                )
            warn(
                f"{self.name}: {count:,} of {total:,} rows are left out, since they could not keep {text!r}."
            )

    def _owners(self, scale: float) -> tuple[Longs, Groups]:
        """The parents that have rows here, with `NOWHERE` for each row that has no owner, and their rows."""
        model, owners, sizes = self.model, np.zeros(0, np.int64), np.zeros(0, np.int64)
        unowned = round(model.unowned * scale) or int(model.unowned == model.rows > 0)
        if (owner := model.plan.owner) is not None:
            counts = self.tables.hidden[self.table.references[owner].parent][
                Link(self.name, owner).count_name
            ]
            owners, sizes = np.flatnonzero(counts > 0), counts[counts > 0].astype(np.int64)
        if sizes.sum() + unowned >= 2**31:
            raise DataError(f"{self.name} would have more than {2**31 - 1:,} rows. Choose a smaller scale.")
        return np.append(owners, np.full(unowned, NOWHERE)), Groups(
            np.append(sizes, np.ones(unowned, np.int64))
        )

    def _block_rows(self) -> int:
        told = len(self.model.of_owner) + len(self.model.of_picks) + len(self.table.references)
        rows = _BLOCK_CELLS // (_CONTEXT_CELLS * len(self.types) + told)
        return int(
            np.clip(
                _LEAST_OWNERS * self.groups.sizes.mean() if len(self.groups) else 0,
                rows,
                _MOST_BLOCKS_AT_ONCE * rows,
            )
        )

    def _draw(self, start: int, stop: int) -> Arrays:
        """The rows of these owners, before they are mended."""
        model, parts, groups = self.model, self.model.parts, Groups(self.groups.sizes[start:stop])
        rows = np.arange(self.groups.first[start], self.groups.first[stop])
        known = {name: pa.nulls(len(rows), type) for name, type in self.types.items()}
        known |= {row_name(n): pa.nulls(len(rows), pa.int64()) for n in range(len(self.table.references))}
        if model.plan.kind == "copied":
            known |= {
                name: plain(cells).take(rows)
                for name, cells in zip(model.copied.column_names, model.copied.columns, strict=True)
            }

        owner, sizes = model.plan.owner, pa.array(groups.sizes)
        owners = {} if owner is None else {row_name(owner): to_column(self.owners[start:stop])}
        context = feature_values(self.tables, self.name, owners, model.of_owner)
        shared = draw_alone(parts.shared, context | {FAMILY_SIZE: sizes}, len(groups), self.rng)
        context |= shared | {COUNT: sizes}
        known |= take(owners | shared, groups.unit)
        known = self.parents.deal(known, parts.wishes.draw(context, self.rng) if parts.wishes else {}, groups)
        if parts.values:
            given = {copy.name: known[copy.name] for copy in self.parents.copies}
            given |= feature_values(self.tables, self.name, known, model.of_picks)
            known |= parts.values.draw(context, self.rng, given)
        known |= self._made_up(known, rows, start + groups.unit)
        known |= copy_columns(
            self.tables, self.name, known, [c for c in model.copies if not c.is_exact], self.rng
        )
        return {name: values.cast(self.types.get(name, values.type)) for name, values in known.items()}

    def _made_up(self, known: Arrays, rows: Longs, owners: Longs) -> Arrays:
        """Identifiers and substitutes, which siblings may share, and all of a table that was not learned."""
        model, made = self.model, dict[str, pa.Array]()
        own = Fresh(model.columns, self.locale, rows, self.key, int(self.groups.first[-1]))
        shared = own._replace(rows=owners, total=None)
        computed = self.late.union(copy.name for copy in model.copies if copy.is_exact)
        for filler in model.fillers if model.plan.kind == "made up" else ():
            if filler.name not in computed:
                missing = self.rng.random(len(rows)) < filler.null_share
                made[filler.name] = pc.if_else(
                    missing, None, filler.draw(len(rows), self.types[filler.name], self.locale, self.rng)
                )
        for index, column in enumerate(model.columns):
            fresh = shared if column.name in model.shared else own
            if column.identifier:
                gaps = known.get(derived("missing", column.name), pa.array(np.zeros(len(rows), bool)))
                missing = (
                    is_missing(made[column.name])
                    if column.name in made
                    else gaps.to_numpy(zero_copy_only=False)
                )
                made[column.name] = fresh.identifiers(index, missing.astype(bool), self.types[column.name])
            elif column.name not in self.late:
                made |= fresh.substitute({column.name: known[column.name]})
        return made

    def _counts(self, known: Arrays, size: int) -> Arrays:
        """How many rows refer to each. Some are drawn again, to bring an owned table near its due size."""
        if not (part := self.model.parts.counts):
            return {}
        context = feature_values(self.tables, self.name, known, self.model.of_row)
        counts = draw_alone(part, context, size, self.rng)
        for _ in range(_RECOUNTS):
            lacking = {
                name: round(mean * size) - to_rows(counts[name]).sum()
                for name, mean in self.model.children_each.items()
            }
            if all(abs(count) <= size // 1000 for count in lacking.values()):
                break
            others = draw_alone(part, context, size, self.rng)
            for name, count in lacking.items():
                gains = np.sign(count) * (to_rows(others[name]) - to_rows(counts[name]))
                rows = self.rng.permutation(np.flatnonzero((gains > 0) & (gains <= abs(count))))
                rows = rows[np.cumsum(gains[rows]) <= abs(count)]
                counts = put(counts, rows, {name: others[name].take(rows)})
        return {name: pa.array(to_rows(values).clip(0, MOST_ROWS)) for name, values in counts.items()}


def draw_alone(part: Children | None, context: Arrays, count: int, rng: np.random.Generator) -> Arrays:
    """Rows that are told nothing of each other."""
    return part.draw(context | {COUNT: pa.array(np.ones(count, np.int64))}, rng) if part else {}


_LATE_BLOCK_CELLS = 2_000_000


def generate_tables(
    model: DatabaseModel, scale: float, seed: np.random.SeedSequence, folder: Path, progress: Progress
) -> LinkedTables:
    """The tables have plain types, and last as long as their files in the folder."""
    spool = Spool(LinkedTables(model.schema, {}), folder)
    for number, name in enumerate(progress.track(model.tables, "FORGE", len(model.tables))):
        drawing = Drawing(model, spool.tables, name, scale, np.random.default_rng(branch(seed, 0, number)))
        spool.write(name, drawing.blocks(), drawing.hidden)
    rng = np.random.default_rng(branch(seed, 1))
    late = {name: late_columns(model.tables, model.schema, name) for name in model.tables}
    copies = {name: late[name] & {copy.name for copy in own.copies} for name, own in model.tables.items()}
    for name in model.tables:
        _close_cycles(model, spool.tables, name, rng)
    for name in reversed(model.tables):  # An aggregate may be of aggregates.
        if late[name] - copies[name]:
            spool.write(
                name, _completed(model, spool.tables, name, late[name] - copies[name], copies[name], rng)
            )
    for name in model.tables:
        if copies[name]:
            spool.write(name, _completed(model, spool.tables, name, copies[name], (), rng))
    return spool.tables


def _close_cycles(model: DatabaseModel, tables: LinkedTables, name: str, rng: np.random.Generator) -> None:
    own, table = model.tables[name], model.schema.tables[name]
    late = late_columns(model.tables, model.schema, name)
    for pick in (pick for pick in own.picks if pick.reference in own.plan.deferred):
        if not own.keeps(pick):
            columns = late.intersection(table.references[pick.reference].columns)
            is_required = not any(table.columns[c].nullable and c not in table.key for c in columns)
            tables.hidden[name][row_name(pick.reference)] = close_cycle(tables, name, pick, is_required, rng)


def _completed(
    model: DatabaseModel,
    tables: LinkedTables,
    name: str,
    columns: set[str],
    waiting: Collection[str],
    rng: np.random.Generator,
) -> Iterator[Arrays]:
    """A table's blocks with these late columns. Its rows have children by now, so none is dropped."""
    own, table = model.tables[name], model.schema.tables[name]
    constraints = [
        each
        for each in constraints_of(table, own)
        if columns.intersection(each.columns) and not set(each.columns).intersection(waiting)
    ]
    mender = Mender(table, own, columns, None, model.settings.locale, rng)
    for rows in tables.blocks(name, _LATE_BLOCK_CELLS // (len(table.columns) + len(own.of_row))):
        known, faults = mender.mend(_complete(model, tables, name, rows, columns, rng), constraints)
        if faults:
            raise DataError(
                f"{name}: some rows could not be made to keep {min(faults)!r}. Try another scale."
            )
        for constraint in constraints:
            if isinstance(constraint.broken, Unique):
                constraint.broken.remember(known)
        yield known


def _complete(
    model: DatabaseModel,
    tables: LinkedTables,
    name: str,
    rows: Longs,
    columns: set[str],
    rng: np.random.Generator,
) -> Arrays:
    own, known = model.tables[name], tables.take(name, rows)
    if own.plan.deferred:
        known |= key_values(tables, name, own, known)
    if copies := [copy for copy in own.copies if copy.name in columns]:
        return known | copy_columns(tables, name, known, copies, rng)
    totals: dict[str, pa.Array] = {}
    for each in own.aggregates:
        children = ChildRows(tables, each.link, rows, each.factors)
        totals[each.name] = (
            each.column(children, known[each.name].type) if each.name in known else each.of(children)
        )
    context = feature_values(tables, name, known, own.of_row if own.parts.followers else ()) | totals
    return known | totals | draw_alone(own.parts.followers, context, len(rows), rng)
