"""Draw one table's rows in blocks, given the synthetic tables that it refers to.

A block goes through steps in turn. Those that only draw are tasks for the executor. Those that read parents,
deal them or mend rows keep state, and run in order on the caller's thread. Each has a random stream of its
own, so the rows do not depend on how far one step runs ahead of the next.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers.places import fill_places, place_of
from arfsynth.columns.scales import is_missing
from arfsynth.constraints.kinds import Constraint, Equation, Lookup
from arfsynth.constraints.rules import parse_filter
from arfsynth.core.arrays import PLACEHOLDER, Longs, plain, plain_type
from arfsynth.core.errors import DataError, warn
from arfsynth.core.executors import Executor
from arfsynth.core.streams import branch
from arfsynth.density.encoding import Fresh, identifier_key
from arfsynth.density.sampling import RowRequest, sample_rows
from arfsynth.io.schema import Table
from arfsynth.io.writer import as_table
from arfsynth.model.arrays import (
    Arrays,
    Hashes,
    as_arrays,
    decimals_of,
    differ,
    hash_rows,
    is_number,
    length,
    put,
    take,
    to_column,
    to_numbers,
    to_rows,
)
from arfsynth.model.children import Children
from arfsynth.model.constraints import Mender, Repeats, constraints_of, orders_of
from arfsynth.model.groups import Groups
from arfsynth.model.guests import with_guest
from arfsynth.model.history import COUNT, derived
from arfsynth.model.laws import totals_of_owners
from arfsynth.model.model import FAMILY_SIZE, MOST_ROWS, Model, TableModel, late_columns
from arfsynth.model.parents import Parents, copy_columns
from arfsynth.model.references import feature_values
from arfsynth.model.tables import NOWHERE, Link, LinkedTables, row_name
from arfsynth.model.transitions import Sticky

_BLOCK_CELLS = 4_000_000
_CONTEXT_CELLS = 4  # For each of a table's columns: its own, and its summaries of earlier siblings.
_LEAST_OWNERS = 128  # In a block, since a round of drawing costs about as much for few as for so many.
_MOST_BLOCKS_AT_ONCE = 4
_RECOUNTS = 4
_DEALS = 32  # The few repeats that are left get mended after the values.


class Block(NamedTuple):
    """The rows of whole sets of siblings. Columns that are not drawn yet are null."""

    known: Arrays
    groups: Groups
    first_row: int
    of_owners: Arrays
    """Context with a cell for each set of siblings."""
    of_rows: Arrays
    """Context with a cell for each row."""


@dataclass(frozen=True)
class BlockDrawer:
    """The steps that need only a table's model. A fresh value depends on `seed` and its row's number."""

    model: TableModel
    types: dict[str, pa.DataType]
    late: set[str]
    locale: str
    seed: np.random.SeedSequence
    total: int | None
    """The table's rows, if that is known."""
    recount: bool = True
    """Whether to steer the counts of children towards their real means."""

    def draw_classes(self, block: Block) -> Block:
        """Draw what siblings share, and the classes of the parents that each picks."""
        parts, rng = self.model.parts, self._rng(block, 0)
        sizes = pa.array(block.groups.sizes)
        shared = draw_alone(parts.shared, block.of_owners | {FAMILY_SIZE: sizes}, len(sizes), rng)
        context = block.of_owners | shared | {COUNT: sizes}
        classes = parts.classes.draw(context, rng) if parts.classes else {}
        known = block.known | take(shared, block.groups.unit) | classes
        return block._replace(known=known, of_owners=context)

    def draw_values(self, block: Block) -> Block:
        """Draw each row's own columns, and make up the others."""
        part, rng = self.model.parts.values, self._rng(block, 1)
        known = block.known | (part.draw(block.of_owners, rng, block.of_rows) if part else {})
        if self.model.plan.kind == "made up":
            known |= self._filled(length(known), rng)
        known |= self._fresh(known, block)
        for copy in self.model.copies:
            if (gaps := known.get(derived("missing", copy.name))) is not None:
                known[copy.name] = pc.if_else(gaps, None, known[copy.name])
        return block._replace(known=known, of_owners={}, of_rows={})

    def draw_counts(self, block: Block) -> Block:
        """Draw how many rows refer to each. Some are redrawn, to bring an owned table near its size."""
        part, rng = self.model.parts.counts, self._rng(block, 2)
        size = length(block.known)
        counts = draw_alone(part, block.of_rows, size, rng)
        for _ in range(_RECOUNTS * self.recount):
            due = {name: round(mean * size) for name, mean in self.model.mean_children.items()}
            lacking = {name: count - to_rows(counts[name]).sum() for name, count in due.items()}
            if all(abs(count) <= size // 1000 for count in lacking.values()):
                break
            others = draw_alone(part, block.of_rows, size, rng)
            for name, count in lacking.items():
                gains = np.sign(count) * (to_rows(others[name]) - to_rows(counts[name]))
                rows = rng.permutation(np.flatnonzero((gains > 0) & (gains <= abs(count))))
                rows = rows[np.cumsum(gains[rows]) <= abs(count)]
                together = {name, derived("cut", name)} & others.keys()
                counts = put(counts, rows, {each: others[each].take(rows) for each in together})
        for each in self.model.censorings:
            counts |= each.counts(block.known | counts)
        counts = {name: pa.array(to_rows(values).clip(0, MOST_ROWS)) for name, values in counts.items()}
        return block._replace(known=block.known | counts, of_rows={})

    def _rng(self, block: Block, step: int) -> np.random.Generator:
        return np.random.default_rng(branch(self.seed, step, block.first_row))

    def _filled(self, count: int, rng: np.random.Generator) -> Arrays:
        computed = self.late.union(copy.name for copy in self.model.copies)
        filled = {}
        places = {}
        for filler in (filler for filler in self.model.fillers if filler.name not in computed):
            values = filler.draw(count, self.types[filler.name], self.locale, rng)
            if place := place_of(filler.format):
                places[filler.name] = place
                values = pa.repeat(PLACEHOLDER.decode(), count).cast(values.type)
            filled[filler.name] = pc.if_else(rng.random(count) < filler.null_share, None, values)
        lots = {name: rng.integers(2**63, size=count, dtype=np.uint64) for name in places}
        return filled | fill_places(places, filled, lots, self.locale)

    def _fresh(self, known: Arrays, block: Block) -> Arrays:
        """Make up identifiers and rare levels. One lasts for as long as the real value would stay."""
        model, groups = self.model, block.groups
        rows = np.arange(length(known))
        transitions = model.parts.values.transitions if model.parts.values else ()
        sticky = {each.name for each in transitions if isinstance(each, Sticky)}
        key = identifier_key(self.seed)
        places = {c.name: known[c.name] for c in model.columns if place_of(c.substitute) and c.name in known}
        made = {}
        for index, column in enumerate(model.columns):
            name = column.name
            is_new = np.full(len(rows), name not in model.shared)
            if (changed := known.get(derived("changed", name))) is not None:
                is_new = np.asarray(changed.fill_null(False))
            elif column.substitute and name in sticky:
                is_new = differ(known[name], groups.previous(known[name]))
            starts = block.first_row + np.maximum.accumulate(rows * (is_new | (groups.position == 0)))
            fresh = Fresh(model.columns, self.locale, starts, key, self.total if is_new.all() else None)
            if column.identifier:
                gaps = known.get(derived("missing", name), np.zeros(len(rows), bool))
                missing = is_missing(known[name]) if model.plan.kind == "made up" else np.asarray(gaps, bool)
                made[name] = fresh.identifiers(index, missing, self.types[name])
            elif name not in self.late:
                beside = places if name in places else {}
                made[name] = fresh.substitute(beside | {name: known[name]})[name]
        return made


class TableSampler:
    """Draws all of a table but its late columns, which stay null. Without an executor, in this thread."""

    def __init__(
        self,
        model: Model,
        tables: LinkedTables,
        name: str,
        request: RowRequest,
        seed: np.random.SeedSequence,
        executor: Executor | None,
    ) -> None:
        """`request.count` rows get no owner."""
        self.tables, self.name, self.request, self.executor = tables, name, request, executor
        self.table, self.model = model.schema.tables[name], model.tables[name]
        self.total = sum(int(groups.first[-1]) for _, groups in self._families())
        if self.total >= 2**31:
            raise DataError(f"{name} would have more than {2**31 - 1:,} rows. Choose a smaller scale.")
        types = {field.name: plain_type(field.type) for field in self.table.layout.schema}
        late = late_columns(model.tables, model.schema, name)
        self.drawer = BlockDrawer(self.model, types, late, model.settings.locale, seed, self.total)
        self.parents = Parents(tables, name, self.model, late, np.random.default_rng(branch(seed, 3)))
        self._looked_up: dict[str, tuple[Hashes, pa.Array]] = {}

    def blocks(self, first_row: int = 0) -> Iterator[Arrays]:
        """Draw the rows, with their hidden columns. Those that cannot keep a constraint are left out."""
        parts = self.model.parts
        blocks = self._of_density() if self.model.density else self._of_owners(first_row)
        blocks = self._map(BlockDrawer.draw_classes, blocks, bool(parts.shared or parts.classes))
        blocks = self._map(BlockDrawer.draw_values, map(self._deal, blocks), bool(parts.values))
        blocks = self._map(BlockDrawer.draw_counts, self._mend(blocks), bool(parts.counts))
        rows = (block.known for block in blocks)
        return with_guest(rows, self.model.guest) if self.model.guest else rows

    def _map(
        self, step: Callable[[BlockDrawer, Block], Block], blocks: Iterable[Block], is_heavy: bool
    ) -> Iterator[Block]:
        if self.executor and is_heavy:
            return self.executor.map(_run_step, blocks, step, self.executor.share(self.drawer))
        return (step(self.drawer, block) for block in blocks)

    def _families(self) -> Iterator[tuple[Longs, Groups]]:
        """Yield runs of the owners that have rows, with their rows. A row without one has `NOWHERE`."""
        tables, model, unowned = self.tables, self.model, self.request.count
        if model.timeline:
            pieces = model.timeline.pieces(unowned)
            yield np.full(len(pieces), NOWHERE), pieces
            return
        start = 0
        if (owner := model.plan.owner) is not None:
            allowed = [
                each.allows(tables, self.name) for each in model.restrictions if each.reference == owner
            ]
            for counts in tables.counts(Link(self.name, owner)).windows():
                rows = np.flatnonzero(np.all([counts, *(a[start : start + len(counts)] for a in allowed)], 0))
                yield start + rows, Groups(counts[rows].astype(np.int64))
                start += len(counts)
        for start in range(0, unowned, _BLOCK_CELLS):
            ones = np.ones(min(_BLOCK_CELLS, unowned - start), np.int64)
            yield NOWHERE * ones, Groups(ones)

    def _of_density(self) -> Iterator[Block]:
        assert self.model.density and self.executor
        first_row = 0
        for table in sample_rows(self.model.density, self.request, self.drawer.seed, self.executor, as_table):
            if len(table):
                known = self._blank(len(table)) | as_arrays(table, self.model.density.layout.schema)
                yield Block(known, Groups(np.ones(len(table), np.int64)), first_row, {}, {})
            first_row += len(table)

    def _of_owners(self, first_row: int) -> Iterator[Block]:
        model, times = self.model, {}
        if model.timeline and self.request.count:
            rng = np.random.default_rng(branch(self.drawer.seed, 5))
            times = model.timeline.draw(self.request.count, self.drawer.types, rng)
        done, owner = 0, model.plan.owner
        for numbers, families in self._families():
            for start, stop in pairwise(families.cuts(block_rows(self.table, model, families))):
                groups = Groups(families.sizes[start:stop])
                rows = done + np.arange(groups.first[-1])
                known = self._blank(len(rows)) | take(times, rows)
                if model.plan.kind == "copied":
                    known |= as_arrays(model.copied.take(rows), model.copied.schema)
                owners = {} if owner is None else {row_name(owner): to_column(numbers[start:stop])}
                context = feature_values(self.tables, self.name, owners, model.owner_features)
                context |= totals_of_owners(self.tables, model.owner_totals, owner, owners)
                yield Block(known | take(owners, groups.unit), groups, first_row + done, context, {})
                done += len(rows)

    def _blank(self, count: int) -> Arrays:
        types = self.drawer.types | {row_name(n): pa.int64() for n in range(len(self.table.references))}
        return {name: pa.nulls(count, type) for name, type in types.items()}

    def _deal(self, block: Block) -> Block:
        """Give the rows their parents, and look up the context of their own columns."""
        known = self._share(self._without_repeats(self.parents.deal(block.known, block.groups), block.groups))
        if not (part := self.model.parts.values):
            return block._replace(known=known)
        copies = [copy for copy in self.parents.copies if copy.name in part.context]
        path = (self.model.plan.owner,)
        of_owner = {c.name: known[c.name] for c in copies if c.cell.path == path and not c.fills_gaps}
        of_rows = {copy.name: known[copy.name] for copy in copies if copy.name not in of_owner}
        of_rows |= feature_values(self.tables, self.name, known, self.model.picked_features)
        early = part.context.intersection(self.model.drawn, self.table.columns) - {
            *part.names,
            *self.model.shared,
        }
        of_rows |= {name: known[name] for name in early}
        of_owners = block.of_owners | take(of_owner, block.groups.first[:-1])
        return block._replace(known=known, of_owners=of_owners, of_rows=of_rows)

    def _without_repeats(self, known: Arrays, groups: Groups) -> Arrays:
        """Deal again what one owner may have only once, while the price and the like can still follow it."""
        owner, units, pairs = self.model.plan.owner, pa.array(groups.unit), [*map(set, self.model.distinct)]
        for number in (n for n in self.parents.references if {owner, n} in pairs):
            for _ in range(_DEALS):
                if not len(rows := np.flatnonzero(Repeats()(units, known[row_name(number)]))):
                    break
                known = put(known, rows, self.parents.deal_again(take(known, rows), number, False))
        return known

    def _share(self, known: Arrays) -> Arrays:
        """Give the rows that have the same key of a lookup the first value that any of them drew."""
        for lookup in self.model.lookups:
            hashes = hash_rows([known[name] for name in lookup.key], length(known))
            for name in lookup.constants:
                rows = np.flatnonzero(~is_missing(known[name]))
                keys, values = self._looked_up.get(name, (hashes[:0], known[name][:0]))
                keys, first, which = np.unique(np.append(keys, hashes[rows]), True, True)
                values = pa.concat_arrays([values, known[name].take(rows)]).take(first)
                self._looked_up[name] = keys, values
                known = put(known, rows, {name: values.take(which[len(which) - len(rows) :])})
        return known

    def _mend(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Keep the constraints, and look up the context of the counts."""
        tables, name, model, types = self.tables, self.name, self.model, self.drawer.types
        rng = np.random.default_rng(branch(self.drawer.seed, 4))
        parents = Parents(tables, name, model, self.drawer.late, rng)
        free = self.table.columns.keys() - self.request.fixed
        mender = Mender(self.table, model, self._constraints(), free, parents, self.drawer.locale, rng)
        features = model.row_features if model.parts.counts else ()
        dropped = Counter[str]()
        for block in blocks:
            inexact = [copy for copy in model.copies if not copy.is_exact and copy.name in free]
            known = parents.take_sides(block.known)
            known = _with_followers(self.table, model, known, copy_columns(tables, name, known, inexact, rng))
            known, faults = mender.mend({c: v.cast(types.get(c, v.type)) for c, v in known.items()})
            known |= {key.name: key.of(known) for key in model.joined if key.name in free}
            dropped += faults
            if length(known):
                context = feature_values(tables, name, known, features)
                yield block._replace(known=known, of_rows=context)
        has_parents = all(tables.size(self.table.references[n].parent) for n in parents.references)
        for text, count in dropped.items():
            if count == self.total and has_parents:
                raise DataError(f"{name}: no row could be made to keep {text!r}. Set copy = true, or a rule.")
            warn(f"{name}: {count:,} of {self.total:,} rows are left out, as they could not keep {text!r}.")

    def _constraints(self) -> list[Constraint]:
        """List those that read no late column. A lone table has only rules, which its densities keep."""
        if self.tables.schema.is_one_table:
            return []
        constraints: list[Constraint] = [*orders_of(self.tables, self.name, self.model)]
        constraints += constraints_of(self.table, self.model, self.request.fixed)
        constraints += [parse_filter(text, self.table.layout.schema) for text in self.request.where]
        waiting = self.drawer.late.union(map(row_name, self.model.plan.deferred))
        return [each for each in constraints if waiting.isdisjoint(each.columns)]


def _with_followers(table: Table, model: TableModel, known: Arrays, copied: Arrays) -> Arrays:
    """Put in the columns that were `copied` after their row was drawn, and work out anew what follows."""
    changed = dict(copied)
    laws = (law for each in model.densities if each.lawbook for law in each.lawbook.laws)
    for law in (law for law in laws if isinstance(law, Equation | Lookup) and law.column not in copied):
        if changed.keys() & law.columns[1:] and table.columns.keys() >= set(law.columns):
            rows = pa.table({name: changed.get(name, known[name]) for name in law.columns})
            own, values = plain(rows[law.column]), plain(law.expected(rows).values)
            values = to_numbers(values, own.type, decimals_of(own)) if is_number(own.type) else values
            changed[law.column] = pc.if_else(law.breaks(rows), values.cast(own.type), own)
    return known | changed


def _run_step(block: Block, step: Callable[[BlockDrawer, Block], Block], drawer: BlockDrawer) -> Block:
    return step(drawer, block)


def block_rows(table: Table, model: TableModel, groups: Groups) -> int:
    """Choose how many rows to draw at once, for owners that have these rows."""
    features = len(model.owner_features) + len(model.picked_features) + len(table.references)
    rows = _BLOCK_CELLS // (_CONTEXT_CELLS * len(table.columns) + features)
    usual = _LEAST_OWNERS * groups.first[-1] / max(len(groups), 1)
    return int(np.clip(usual, rows, _MOST_BLOCKS_AT_ONCE * rows))


def draw_alone(
    part: Children | None, context: Arrays, count: int, rng: np.random.Generator, is_mended: bool = False
) -> Arrays:
    """Draw so many rows, none of which has a sibling."""
    ones = {COUNT: pa.array(np.ones(count, np.int64))}
    return part.draw(context | ones, rng, None, is_mended) if part else {}
