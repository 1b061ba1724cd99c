"""Turn a table's rows into the codes that the forest sees, and drawn codes back into rows."""

import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator, SeedSequence

from arfsynth.columns.bins import MISSING, RESERVE, Binned
from arfsynth.columns.column import Column
from arfsynth.columns.identifiers import Identifier
from arfsynth.columns.identifiers.headers import KEY, NUMBER, PHONE, Header
from arfsynth.columns.identifiers.names import NAME_PARTS, part_of, spell_names
from arfsynth.columns.identifiers.places import fill_places, place_of
from arfsynth.columns.identifiers.templates import NamePart, Template, Word, scramble
from arfsynth.columns.scales import cast_exactly
from arfsynth.constraints.lawbook import Lawbook
from arfsynth.constraints.rulebook import Combinations, Rulebook
from arfsynth.constraints.rules import Rules
from arfsynth.constraints.steps import DrawnRows, KnownCells, Slot
from arfsynth.core.arrays import PLACEHOLDER, Bools, Codes, Longs, plain, require, value_type
from arfsynth.core.errors import DataError
from arfsynth.core.settings import ModelSettings
from arfsynth.forest.forde.leaves import Drawn, Observed
from arfsynth.io import Layout

_BLOCK_ROWS = 65_536
_BLOCK_CELLS = 4_000_000

Role = Literal["modelled", "grouped", "derived", "identifier"]
"""A table's column is modelled by itself or in a group, computed by a rule, or made afresh."""


class Fresh(NamedTuple):
    """Makes the cells of some rows, which depend only on the rows' numbers and on the run's key."""

    columns: Sequence[Column]
    locale: str
    rows: Longs
    key: int
    total: int | None = None  # The rows of the whole run, if `rows` are a range of them.

    def identifiers(self, index: int, missing: Bools, type: pa.DataType) -> pa.Array:
        """The cells of the identifier column that has this index."""
        found = self.columns[index].identifier
        assert found
        if missing.all():
            return pa.nulls(len(missing), type)
        sources = zip(NAME_PARTS, found.sources, strict=False)
        names = {part: self._names(source, part) for part, source in sources}
        spelled = {slot: spell_names(names[slot.part], slot, self.locale) for slot in found.name_slots}
        ranks = self._among_few(index) if found.few else self._ranks(self.columns[index], found, missing)
        cells = found.fresh(ranks, value_type(type), key=self.key + index, locale=self.locale, names=spelled)
        return cast_exactly(pc.if_else(missing, None, cells), type)

    def substitute(self, arrays: Mapping[str, pa.Array], where: Bools | None = None) -> dict[str, pa.Array]:
        """The arrays, with made-up values for the placeholder in those columns that have a substitute."""
        done = dict(arrays)
        indices = {column.name: index for index, column in enumerate(self.columns)}
        made_up = [column for column in self.columns if column.substitute and column.name in arrays]
        keys = {c.name: self.key + indices.get(c.copy_of or "", indices[c.name]) for c in made_up}
        places = {column.name: place for column in made_up if (place := place_of(column.substitute))}
        lots = {name: scramble(self.rows.astype(np.uint64), keys[name]) for name in places}
        done |= fill_places(places, arrays, lots, self.locale, where)
        for column in made_up:
            if column.substitute and column.name not in places:
                cells = plain(arrays[column.name])
                is_pooled = pc.equal(cells, PLACEHOLDER.decode()).fill_null(False)
                is_pooled = is_pooled if where is None else pc.and_(is_pooled, pa.array(where))
                rows = self.rows[is_pooled.to_numpy(zero_copy_only=False)]
                fresh = column.substitute.fresh(rows, cells.type, key=keys[column.name], locale=self.locale)
                filled = pc.replace_with_mask(cells, is_pooled, fresh)
                done[column.name] = cast_exactly(filled, arrays[column.name].type)
        return done

    def _names(self, source: str, part: NamePart) -> pa.Array:
        """Make the given or the family names of a column, or names of its own if it has none."""
        index = next((index for index, column in enumerate(self.columns) if column.name == source), 0)
        found, key = self.columns[index].identifier, self.key + index
        if not found or found.kind not in ("name", part) or found.sources:
            found = Identifier(part, "", False, (Template((Word(part),)),))
            key = (key + 1) * (3 + NAME_PARTS.index(part))
        rows = self._among_few(index) if found.few else self.rows
        rows = rows % min(found.capacity(self.locale) or 2**62, 2**62)
        names = found.fresh(rows, pa.large_string(), key=key, locale=self.locale)
        return part_of(names, part) if found.kind == "name" else names

    def _among_few(self, index: int) -> Longs:
        """Choose one of a column's few values for each row. A doctor's name and address go together."""
        column = self.columns[index]
        assert column.identifier
        whose = " ".join(sorted(Header.read(column.name).owner - KEY - NUMBER - PHONE))
        lots = scramble(self.rows.astype(np.uint64), self.key + zlib.crc32(whose.encode()))
        return np.asarray(lots % np.uint64(column.identifier.few), np.int64)

    def _ranks(self, column: Column, found: Identifier, missing: Bools) -> Longs:
        """Number each row or, if a unique format has too few values for that, each cell that is present."""
        capacity, rows = found.capacity(self.locale), self.rows
        if capacity is None or not len(rows) or max(self.total or 0, rows.max() + 1) <= capacity:
            return rows
        present = np.count_nonzero(~missing)
        if not self.total and rows[0] == 0 and present <= capacity:  # Any later block would be refused.
            return np.where(missing, 0, np.cumsum(~missing) - 1)
        if self.total:
            # Each block has a range of the values to itself, with room to spare, and the last has the rest.
            per_row = (capacity / self.total + _present(column)) / 2
            start, stop = int(rows[0] * per_row), int((rows[-1] + 1) * per_row)
            if start + present <= (capacity if rows[-1] + 1 == self.total else stop):
                return np.where(missing, 0, start + np.cumsum(~missing) - 1)
        raise _too_many(column.name, capacity)


def _present(column: Column) -> float:
    return float(1 - column.bins.rows[MISSING] / column.bins.rows.sum())


def _too_many(name: str, capacity: int) -> DataError:
    way_out = "Ask for fewer rows, or fit again without that column."
    return DataError(f"column {name!r} is unique, and its format has only {capacity:,} values. {way_out}")


def in_forest_order(
    columns: Iterable[Column], context: Collection[str] = (), outputs: Collection[str] = ()
) -> tuple[Column, ...]:
    """Sort columns as the kernels take them: context, other predictors, laws' outputs, identifiers."""
    found = sorted(columns, key=lambda c: (bool(c.identifier), c.name in outputs, c.name not in context))
    return tuple(found)


def identifier_key(seed: SeedSequence) -> int:
    """Derive the key from which all blocks of a run make their fresh identifiers."""
    return int(seed.generate_state(1, np.uint64)[0]) >> 2


@dataclass(frozen=True)
class Encoding:
    """A table's columns as the forest sees them: one for each group, each residual and each other column."""

    settings: ModelSettings
    layout: Layout
    columns: tuple[Column, ...]
    rulebook: Rulebook | None = None
    context: int = 0
    lawbook: Lawbook | None = None

    def check(self) -> None:
        """Raise ValueError unless each of the table's columns has one role, and what that role needs."""
        groups = self.rulebook.groups if self.rulebook else ()
        names = [c.name for index, c in enumerate(self.columns) if self._is_own(index)]
        require(len(self.settings.rules) == len(self.rulebook.broken_rows if self.rulebook else ()), "rules")
        if self.rulebook:
            require([tuple(group.members) for group in groups] == self.rules.groups, "rules")
            require(len(groups) == len(self.groups), "rules")
            names += [*self.rules.derivations, *(name for group in groups for name in group.members)]
        require(len(self.columns) > 0 and sorted(names) == sorted(set(self.layout.schema.names)), "columns")
        require(not any(column.identifier for column in self.modelled), "columns")
        for index, group in self.groups.items():
            group.check(self.columns[index], self.layout.schema)
        for column in self.columns:
            column.check(self.type_of(column))
        if self.lawbook:
            require({c.name for c in self.modelled[self.predictors :]} == self.lawbook.outputs, "laws")
            require(len(self.slots) == len(self.columns) - len(self.groups), "laws")
            self.lawbook.check(self.slots, self.layout.schema)

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.settings.rules, self.layout.schema, self.rulebook.decimals if self.rulebook else {})

    @cached_property
    def laws(self) -> Lawbook:
        return self.lawbook or Lawbook(())

    @cached_property
    def groups(self) -> dict[int, Combinations]:
        """By the index of its joint column, each group of columns that go together."""
        named = {group.name: group for group in self.rulebook.groups} if self.rulebook else {}
        return {index: named[c.name] for index, c in enumerate(self.columns) if c.name in named}

    @cached_property
    def index_of(self) -> dict[str, int]:
        """For each of the table's columns that is not derived, its index among the forest's."""
        joint = {name: index for index, group in self.groups.items() for name in group.members}
        return joint | {c.name: index for index, c in enumerate(self.columns) if self._is_own(index)}

    def _is_own(self, index: int) -> bool:
        """Whether one of the forest's columns is also the table's."""
        return index not in self.groups and self.columns[index].name not in self.laws.residuals

    @cached_property
    def slots(self) -> dict[str, Slot]:
        """By name, the forest's columns that a law can read or set."""
        columns = (pair for pair in enumerate(self.columns) if pair[0] not in self.groups)
        return {column.name: Slot(index, column, self.type_of(column)) for index, column in columns}

    def role(self, name: str) -> Role:
        if name not in self.index_of:
            return "derived"
        if self.index_of[name] in self.groups:
            return "grouped"
        return "identifier" if self.columns[self.index_of[name]].identifier else "modelled"

    @cached_property
    def identifiers(self) -> set[str]:
        return {column.name for column in self.columns if column.identifier}

    @property
    def scored_names(self) -> list[str]:
        """The table's columns that have a density."""
        return [name for name in self.index_of if name not in self.identifiers]

    @property
    def modelled(self) -> tuple[Column, ...]:
        """The forest's columns that have a density."""
        return self.columns[: len(self.columns) - len(self.identifiers)]

    @property
    def predictors(self) -> int:
        """How many of those the others may depend on: all but the outputs of laws."""
        return len(self.modelled) - len(self.laws.outputs)

    @property
    def block_rows(self) -> int:
        """The rows made at once. They depend on nothing else, so a seed gives the same on any executor."""
        return min(_BLOCK_ROWS, _BLOCK_CELLS // len(self.columns))

    def check_capacity(self, rows: int, given: Collection[str] = ()) -> None:
        """Refuse more rows than a unique identifier's format has values."""
        for column in self.columns:
            capacity = column.identifier.capacity(self.settings.locale) if column.identifier else None
            if column.name not in given and capacity is not None and capacity < rows * _present(column):
                raise _too_many(column.name, capacity)

    @property
    def given(self) -> tuple[Column, ...]:
        """The context columns."""
        return self.columns[: self.context]

    def context_codes(self, context: Mapping[str, pa.Array]) -> Codes:
        """Bin the context of rows that are to be drawn, as (context columns, rows)."""
        return np.array([column.codes(context[column.name]) for column in self.given])

    def type_of(self, column: Column) -> pa.DataType:
        if column.name in self.index_of:
            return self.layout.schema.field(column.name).type
        return pa.float64() if column.name in self.laws.residuals else pa.string()

    def transform(self, table: pa.Table) -> pa.Table:
        """Add the forest's residual and joint columns to a table."""
        table = self.laws.with_residuals(table, self.slots)
        return self.rulebook.fold(table) if self.rulebook else table

    def bin(self, column: Column, values: pa.Array | pa.ChunkedArray) -> Binned:
        """Bin the values of one of the forest's columns, to be scored."""
        return column.bin(values, self.type_of(column), RESERVE / len(self.modelled))

    def observe(self, table: pa.Table) -> Observed:
        """Bin the rows of a table that has all the scored columns, to be scored."""
        table = self.transform(table)
        binned = [self.bin(column, table[column.name]) for column in self.modelled]
        codes = np.array([cells.codes for cells in binned], np.uint8).reshape(len(binned), len(table))
        of_outputs, others = self.laws.factors(table, self.slots)
        mixed = {self.index_of[name]: factor for name, factor in of_outputs.items()}
        return Observed(codes, binned, mixed, others - np.log(self.laws.passing))

    def keep_laws(
        self, drawn: Drawn, rng: Generator, known: Mapping[str, KnownCells], exceptions: bool = True
    ) -> Bools:
        """Make the laws hold in drawn rows, in place. Returns the rows in which that worked."""
        return self.laws.keep(DrawnRows(self.slots, drawn, known), rng, exceptions=exceptions)

    def decode(
        self,
        drawn: Drawn,
        row_numbers: Longs,
        key: int,
        context: Mapping[str, pa.Array] | None = None,
        total: int | None = None,
    ) -> pa.Table:
        """Turn drawn rows into a table. Fresh identifiers depend only on `row_numbers` and `key`.

        `context` has the true values of the context columns, of which `drawn` has only the codes.
        `total` counts the rows of the run, of which these are a range.
        """
        arrays = {column.name: (context or {})[column.name] for column in self.given}
        names = [name for name in self.index_of if name not in arrays]
        arrays |= self.fresh(row_numbers, key).substitute(self.values(drawn, row_numbers, key, names, total))
        for name in self.rules.derivations if self.rulebook else ():
            arrays[name] = self.rules.derive(name, arrays)
        return pa.table({name: arrays[name] for name in self.layout.schema.names})

    def fresh(self, row_numbers: Longs, key: int, total: int | None = None) -> Fresh:
        return Fresh(self.columns, self.settings.locale, row_numbers, key, total)

    def values(
        self, drawn: Drawn, row_numbers: Longs, key: int, names: Collection[str], total: int | None = None
    ) -> dict[str, pa.Array]:
        """Decode those of these columns that are not derived. Pooled levels stay the placeholder."""
        arrays, fresh = {}, self.fresh(row_numbers, key, total)
        for name in filter(self.index_of.__contains__, names):
            index = self.index_of[name]
            column, missing = self.columns[index], drawn.codes[index] == MISSING
            type = self.layout.schema.field(name).type
            if index in self.groups:
                arrays[name] = self.groups[index].values(name, drawn.positions[index])
            elif column.identifier:
                arrays[name] = fresh.identifiers(index, missing, type)
            else:
                arrays[name] = column.decode(drawn.positions[index], missing, type)
        return arrays
