"""List what a schema demands of a table's rows, and mend the synthetic rows that break it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers.templates import Between
from arfsynth.columns.scales import is_missing
from arfsynth.constraints.kinds import Condition, Constraint, Derivation
from arfsynth.constraints.rules import Rules
from arfsynth.core.arrays import Bools, Floats, find_in, is_dated, plain
from arfsynth.core.disk import DiskArray
from arfsynth.io.schema import ColumnDefinition, Table
from arfsynth.model.arrays import (
    Arrays,
    any_missing,
    hash_rows,
    is_number,
    is_text,
    length,
    numbers_of,
    plain_columns,
    put,
    take,
    to_numbers,
    to_rows,
)
from arfsynth.model.columns import Filler
from arfsynth.model.model import TableModel
from arfsynth.model.parents import Parents
from arfsynth.model.precedence import Precedence, moved
from arfsynth.model.tables import LinkedTables, row_name

_ROUNDS = 60
_LAWFUL_ROUNDS = 30  # After these, laws give way to what is declared.
_FAITHFUL_ROUNDS = 6  # In which a row takes its values from another, and a parent by popularity.


@dataclass(frozen=True)
class Predicate(Constraint):
    """A constraint that no rule can state. `test` takes the columns, and marks the bad rows."""

    test: Callable[..., Bools]
    names: Sequence[str]
    """They may be hidden columns."""
    declared: bool = field(default=True, kw_only=True)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.names)

    def breaks(self, table: pa.Table) -> Bools:
        return self.test(*(plain(table[name]) for name in self.names))


@dataclass(frozen=True, kw_only=True)
class InOrder(Constraint):
    """A law about a time in the table `name` and one of its synthetic parent's."""

    law: Precedence
    tables: LinkedTables
    name: str

    @property
    def columns(self) -> tuple[str, ...]:
        return self.law.name, self.law.cell.first_step

    def excess(self, known: Arrays) -> Floats:
        (theirs,) = self.tables.fetch(self.name, known, [self.law.cell]).values()
        return self.law.excess(known[self.law.name], theirs)

    def breaks(self, table: pa.Table) -> Bools:
        return self.excess(plain_columns(table.select(self.columns))) > 0


def orders_of(tables: LinkedTables, name: str, model: TableModel) -> Iterator[InOrder]:
    """Yield the laws about a table's times and those of its synthetic parents."""
    for law in sorted(model.precedences, key=lambda law: not law.is_ceiling):  # Floors have the last word.
        yield InOrder(text=law.text(tables.schema, name), declared=False, law=law, tables=tables, name=name)


class Repeats:
    """The test of a unique set. It remembers the rows of earlier blocks, in 64 bits each."""

    def __init__(self, declared: Sequence[ColumnDefinition] = ()) -> None:
        self._declared = declared
        self._seen = DiskArray(dtype=np.uint64)
        """Each window of it is sorted."""

    def _compared(self, columns: Sequence[pa.Array]) -> Sequence[pa.Array]:
        return list(map(ColumnDefinition.compared, self._declared, columns)) or columns

    def __call__(self, *given: pa.Array) -> Bools:
        columns = self._compared(given)
        repeats = ~any_missing(columns)
        rows = np.flatnonzero(repeats)
        hashes, firsts = np.unique(hash_rows(columns, len(repeats))[rows], return_index=True)
        for seen in self._seen.windows():
            is_new = find_in(seen, hashes) < 0
            hashes, firsts = hashes[is_new], firsts[is_new]
        repeats[rows[firsts]] = False
        return repeats

    def remember(self, columns: Sequence[pa.Array]) -> None:
        columns = self._compared(columns)
        start = len(self._seen)
        self._seen.extend(hash_rows(columns, len(columns[0]))[~any_missing(columns)])
        for window in self._seen.windows(start):
            window.sort()


def constraints_of(table: Table, model: TableModel, given: Collection[str] = ()) -> list[Constraint]:
    """List a table's constraints, less those that fresh keys keep. The user fixed the `given` columns."""
    rules = Rules((*table.checks, *table.rules), table.layout.schema, {}).parts
    constraints = [*_of_cells(table), *rules]
    for rows in (list(map(row_name, pair)) for pair in model.apart):
        constraints.append(Predicate(_is_same, rows, text="parents differ", declared=False))
    for rows in (list(map(row_name, group)) for group in model.distinct):
        constraints.append(Predicate(Repeats(), rows, text="parents do not repeat", declared=False))
    counters = {n for n, c in model.by_name.items() if (i := c.identifier) and isinstance(i.format, Between)}
    counters -= {*given, *model.shared, *(name for rule in rules for name in rule.columns)}
    joined = {key.name: key.columns for key in model.joined if key.name not in given}
    for names in (joined.get(own[0], own) if len(own) == 1 else own for own in (table.key, *table.unique)):
        if names and counters.isdisjoint(names):
            test = Repeats([table.columns[name] for name in names])
            constraints.append(Predicate(test, names, text=f"{', '.join(names)} is unique"))
    return constraints


def _of_cells(table: Table) -> Iterator[Constraint]:
    """Yield what the columns' definitions and the foreign keys demand."""
    for name, column in table.columns.items():
        if not column.nullable or name in table.key:
            yield Predicate(is_missing, [name], text=f"{name} is not null")
        if (most := column.length) is not None:
            yield Predicate(partial(_is_longer, most), [name], text=f"{name} has at most {most} characters")
        if column.choices:
            yield Predicate(partial(_is_other, column.choices), [name], text=f"{name} is of its type")
    for number, each in enumerate(table.references):
        if not each.is_loose and each.blank is None:
            text = f"{', '.join(each.columns)} refers to {each.parent}"
            yield Predicate(_is_orphan, [row_name(number), *each.columns], text=text)


def _is_longer(length: int, values: pa.Array) -> Bools:
    if not is_text(values.type):
        return np.zeros(len(values), bool)
    return np.asarray(pc.utf8_length(values).fill_null(0).to_numpy() > length)


def _is_other(choices: Sequence[str], values: pa.Array) -> Bools:
    is_choice = pc.is_in(values.cast(pa.string()), pa.array(choices)).to_numpy(zero_copy_only=False)
    return np.asarray(~is_choice & ~is_missing(values))


def _is_orphan(row: pa.Array, *keys: pa.Array) -> Bools:
    """Other references have filled all the columns, and no parent has those values."""
    return ~any_missing(keys) & is_missing(row)


def _is_same(a: pa.Array, b: pa.Array) -> Bools:
    return np.asarray((to_rows(a) == to_rows(b)) & ~is_missing(a))


def _repeats(constraint: Constraint) -> Repeats | None:
    return test if isinstance(test := getattr(constraint, "test", None), Repeats) else None


@dataclass(frozen=True)
class Mender:
    """Changes the rows that break a constraint, by ever less faithful means, until they keep it."""

    table: Table
    model: TableModel
    constraints: Sequence[Constraint]
    free: Collection[str]
    """The columns that it may change."""
    parents: Parents | None
    """Given these, it may change parents too."""
    locale: str
    rng: np.random.Generator

    def mend(self, known: Arrays) -> tuple[Arrays, Counter[str]]:
        """Mend a block. Returns the rows that keep the declared constraints, and how many broke each."""
        for name, *others in (each.columns for each in self.constraints if _repeats(each)):
            if not others and name in self._fillers and known[name].type == pa.date32():
                known = known | {name: _spread(known[name])}
        for attempt in range(_ROUNDS):
            is_changed = False
            for constraint in self.constraints:
                if (broken := constraint.breaks(pa.table(known))).any():
                    changes = self._change(constraint, known, broken, attempt)
                    known = put(known, np.flatnonzero(broken), changes)
                    is_changed |= bool(changes)
            if not is_changed:
                break
        faults = [(each.text, each.breaks(pa.table(known))) for each in self.constraints if each.declared]
        if faults := [(text, broken) for text, broken in faults if broken.any()]:
            known = take(known, np.flatnonzero(~np.any([broken for _, broken in faults], axis=0)))
        for constraint in self.constraints:
            if repeats := _repeats(constraint):
                repeats.remember([known[name] for name in constraint.columns])
        return known, Counter({text: int(broken.sum()) for text, broken in faults})

    @cached_property
    def _fillers(self) -> dict[str, Filler]:
        return {filler.name: filler for filler in self.model.fillers if filler.name in self.free}

    def _change(self, constraint: Constraint, known: Arrays, broken: Bools, attempt: int) -> Arrays:
        """Propose other cells for the broken rows."""
        rows = take(known, np.flatnonzero(broken))
        if isinstance(constraint, InOrder):
            return self._put_in_order(constraint, rows, attempt) if attempt < _LAWFUL_ROUNDS else {}
        names = [name for name in constraint.columns if name in self._fillers]
        if len(names) > 1 and attempt < _LAWFUL_ROUNDS:  # The sum of the most rows stays true.
            spared = [each.name for each in self.model.aggregates if each.name in names][:1]
            names = [name for name in names if name not in spared]
        if isinstance(constraint, Derivation) and constraint.column in names:
            return {constraint.column: constraint.derive(pa.table(rows)).cast(rows[constraint.column].type)}
        times = [name for name in names if name in self._times]
        if _repeats(constraint) and times and len(self._times) > 1 and attempt < _LAWFUL_ROUNDS:
            # Another row's start would not suit its end.
            days = self.rng.uniform(-1, 1, length(rows)) * (7 + attempt)
            return moved(rows, times[0], self._times, days)
        parents = self.parents if not names or attempt % 2 == 0 else None
        if parents and (changes := self._other_parents(parents, constraint, rows, attempt)):
            return changes
        if _repeats(constraint) and names:
            names = [self.rng.choice(names)]
        is_fresh = any(self.model.by_name[name].identifier for name in names if name in self.model.by_name)
        if attempt < _FAITHFUL_ROUNDS and not (broken.all() or is_fresh):
            donors = self.rng.choice(np.flatnonzero(~broken), length(rows))
            return take({name: known[name] for name in names}, donors)
        return {name: self._candidates(name, constraint, rows, attempt) for name in names}

    @cached_property
    def _times(self) -> set[str]:
        """The times that may move."""
        times = {field.name for field in self.table.layout.schema if is_dated(field.type)}
        return times.intersection(self._fillers) - {copy.name for copy in self.model.copies if copy.is_exact}

    def _put_in_order(self, constraint: InOrder, rows: Arrays, attempt: int) -> Arrays:
        """Try other parents, if nothing else in the row hangs on its own, and then move its times."""
        law, (reference,) = constraint.law, constraint.law.cell.path
        if self.parents and self.parents.may_change(reference) and attempt < 2 * _FAITHFUL_ROUNDS:
            return self.parents.deal_again(rows, reference, evenly=False)
        days = constraint.excess(rows) * (-1 if law.is_ceiling else 1)
        return moved(rows, law.name, self._times, days) if law.name in self._times else {}

    def _other_parents(self, parents: Parents, constraint: Constraint, rows: Arrays, attempt: int) -> Arrays:
        """Deal other parents by a reference that the constraint reads, if it reads any that is dealt."""
        read = set(constraint.columns)
        references = self.table.references
        copied = {copy.cell.path[0] for copy in parents.copies if copy.name in read}
        numbers = [n for n, r in enumerate(references) if n in copied or read & {row_name(n), *r.all_columns}]
        is_pair = len(numbers) == 2 and len({references[n].parent for n in numbers}) == 1
        if is_pair and isinstance(constraint, Condition) and not attempt:  # Their keys must be in order.
            return parents.swap(rows, *numbers)
        dealt = [number for number in numbers if number in parents.references]
        return parents.deal_again(rows, self.rng.choice(dealt), attempt >= _FAITHFUL_ROUNDS) if dealt else {}

    def _candidates(self, name: str, constraint: Constraint, rows: Arrays, attempt: int) -> pa.Array:
        """Make values up. For a check, also try its constants, its other columns, and values near them."""
        values, rng = rows[name], self.rng
        column = self.table.columns[name]
        is_late = attempt >= _FAITHFUL_ROUNDS
        reach = 2.0 ** max(attempt // 2 - _FAITHFUL_ROUNDS, 0) if _repeats(constraint) else 1.0
        options = [self._fillers[name].draw(len(values), values.type, self.locale, rng, reach)]
        if column.length is not None and is_text(values.type) and is_late:
            options[0] = pc.utf8_slice_codeunits(options[0], 0, column.length)
        if isinstance(constraint, Condition):
            near = [rows[c] for c in constraint.columns if is_late and c != name]
            near = [other for other in near if other.type == values.type]
            with suppress(pa.ArrowException):
                constants = constraint.literals(name, self.table.layout.schema).values.cast(values.type)
                if len(constants):
                    near.append(constants.take(rng.integers(len(constants), size=len(values))))
            options += near + [_nudged(each, rng) for each in near if is_number(values.type)]
            options += [values] * (len(constraint.columns) > 1)
            options += [pa.nulls(len(values), values.type)] * (column.nullable and attempt > _ROUNDS // 2)
        chosen = rng.integers(len(options), size=len(values)) * len(values) + np.arange(len(values))
        return pa.concat_arrays(options).take(chosen)


def _spread(dates: pa.Array) -> pa.Array:
    """Move dates that repeat to free days, in their order and no further than they must."""
    days = dates.cast(pa.int32()).fill_null(0).to_numpy().copy()
    rows = np.flatnonzero(~is_missing(dates))
    rows, steps = rows[np.argsort(days[rows], kind="stable")], np.arange(len(rows))
    later = np.maximum.accumulate(days[rows] - steps)
    earlier = np.minimum.accumulate((days[rows] - steps)[::-1])[::-1]
    days[rows] = (later + earlier) // 2 + steps
    return pa.array(days, mask=is_missing(dates)).cast(pa.date32())


def _nudged(values: pa.Array, rng: np.random.Generator) -> pa.Array:
    """Move numbers by up to about their own size, or by one, to either side."""
    numbers = numbers_of(values)
    moved = numbers + rng.uniform(-1, 1, len(numbers)) * np.maximum(np.abs(numbers), 1.5)
    return to_numbers(pa.array(moved), values.type, 2)
