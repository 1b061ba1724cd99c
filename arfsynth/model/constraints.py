"""What every row of a synthetic table must keep, and which rows of a block do not.

Change the rows of a block that break a constraint, by ever less faithful means, until they keep it.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers.templates import Between
from arfsynth.columns.scales import is_missing
from arfsynth.constraints.kinds import Constraint, Derivation
from arfsynth.constraints.rules import Rules
from arfsynth.core.arrays import Array, Bools, Longs
from arfsynth.io.schema import Table
from arfsynth.model.children import take
from arfsynth.model.groups import numbers_of
from arfsynth.model.history import Arrays
from arfsynth.model.laws import is_number, to_numbers
from arfsynth.model.model import TableModel
from arfsynth.model.parents import Parents
from arfsynth.model.tables import any_missing, hash_rows, row_name, to_rows


@dataclass(frozen=True)
class TableConstraint:
    """`columns` may be hidden ones. One that is not `declared` was found in the data, and costs no row."""

    text: str
    columns: tuple[str, ...]
    broken: Callable[[Arrays], Bools]
    declared: bool = True
    check: Constraint | None = None


class Unique:
    """Remembers the rows of earlier blocks, in 64 bits each."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns, self._seen = columns, np.zeros(0, np.uint64)

    def __call__(self, known: Arrays) -> Bools:
        """The rows that repeat an earlier one."""
        columns = [known[name] for name in self._columns]
        rows = np.flatnonzero(~any_missing(columns))
        hashes, firsts = np.unique(hash_rows(columns, len(columns[0]))[rows], return_index=True)
        is_new = np.searchsorted(self._seen, hashes) == np.searchsorted(self._seen, hashes, "right")
        repeats = np.zeros(len(columns[0]), bool)
        repeats[rows] = True
        repeats[rows[firsts[is_new]]] = False
        return repeats

    def remember(self, known: Arrays) -> None:
        columns = [known[name] for name in self._columns]
        hashes = np.sort(hash_rows(columns, len(columns[0]))[~any_missing(columns)])
        self._seen = np.insert(self._seen, np.searchsorted(self._seen, hashes), hashes)


def constraints_of(table: Table, model: TableModel) -> list[TableConstraint]:
    constraints = []
    for name, column in table.columns.items():
        if not column.nullable or name in table.key:
            constraints.append(TableConstraint(f"{name} is not null", (name,), partial(_is_null, name)))
        if column.length is not None:
            text = f"{name} has at most {column.length} characters"
            constraints.append(TableConstraint(text, (name,), partial(_is_longer, name, column.length)))
        if column.choices:
            constraints.append(
                TableConstraint(f"{name} is of its type", (name,), partial(_is_other, name, column.choices))
            )
    for number, reference in enumerate(table.references):
        text, row = f"{', '.join(reference.columns)} refers to {reference.parent}", row_name(number)
        constraints.append(
            TableConstraint(text, (*reference.columns, row), partial(_is_orphan, reference.columns, row))
        )
    constraints += [
        TableConstraint(check.text, check.columns, partial(_fails, check), check=check)
        for check in _checks(table)
    ]
    for a, b in (map(row_name, pair) for pair in model.apart):
        constraints.append(TableConstraint("parents differ", (a, b), partial(_is_same, a, b), declared=False))
    for rows in (tuple(map(row_name, group)) for group in model.distinct):
        constraints.append(TableConstraint("parents do not repeat", rows, Unique(rows), declared=False))
    ruled = {name for constraint in constraints if constraint.check for name in constraint.columns}
    counters = {c.name for c in model.columns if c.identifier and isinstance(c.identifier.format, Between)}
    for columns in (table.key, *table.unique):
        if columns and not (counters - ruled - set(model.shared)).intersection(columns):
            constraints.append(TableConstraint(f"{', '.join(columns)} is unique", columns, Unique(columns)))
    return constraints


def _checks(table: Table) -> list[Constraint]:
    return Rules((*table.checks, *table.rules), table.layout.schema, {}).parts


def _fails(check: Constraint, known: Arrays) -> Bools:
    return ~check.passes(pa.table(known))


def _is_null(name: str, known: Arrays) -> Bools:
    return is_missing(known[name])


def _is_longer(name: str, length: int, known: Arrays) -> Bools:
    if not is_text(known[name].type):
        return np.zeros(len(known[name]), bool)
    return np.asarray(pc.utf8_length(known[name]).fill_null(0).to_numpy() > length)


def _is_other(name: str, choices: Sequence[str], known: Arrays) -> Bools:
    is_choice = pc.is_in(known[name].cast(pa.string()), pa.array(choices)).to_numpy(zero_copy_only=False)
    return np.asarray(~is_choice & ~is_missing(known[name]))


def _is_orphan(columns: Sequence[str], row: str, known: Arrays) -> Bools:
    """Where other references have filled all the columns, and no parent has those values."""
    return ~any_missing([known[name] for name in columns]) & is_missing(known[row])


def _is_same(a: str, b: str, known: Arrays) -> Bools:
    return np.asarray((to_rows(known[a]) == to_rows(known[b])) & ~is_missing(known[a]))


def is_text(type: pa.DataType) -> bool:
    return bool(pa.types.is_string(type) or pa.types.is_large_string(type))


_ROUNDS = 60
_FAITHFUL_ROUNDS = 6  # In which a row takes its values from another, and a parent by popularity.


class Mender:
    """Of one table. It changes only the `free` columns, and parents only if it has them to deal."""

    def __init__(
        self,
        table: Table,
        model: TableModel,
        free: Collection[str],
        parents: Parents | None,
        locale: str,
        rng: np.random.Generator,
    ) -> None:
        self._table, self._parents, self._locale, self._rng = table, parents, locale, rng
        self._fillers = {filler.name: filler for filler in model.fillers if filler.name in free}
        self._identifiers = {column.name for column in model.columns if column.identifier}

    def mend(self, known: Arrays, constraints: Sequence[TableConstraint]) -> tuple[Arrays, dict[str, Bools]]:
        """The rows, and by its text those that still break each declared constraint."""
        for attempt in range(_ROUNDS):
            is_changed = False
            for constraint in constraints:
                if (broken := constraint.broken(known)).any():
                    rows = np.flatnonzero(broken)
                    changes = self._change(constraint, known, rows, np.flatnonzero(~broken), attempt)
                    known, is_changed = put(known, rows, changes), is_changed or bool(changes)
            if not is_changed:
                break
        faults = ((each.text, each.broken(known)) for each in constraints if each.declared)
        return known, {text: broken for text, broken in faults if broken.any()}

    def _change(
        self, constraint: TableConstraint, known: Arrays, rows: Longs, sound: Longs, attempt: int
    ) -> Arrays:
        names = [name for name in constraint.columns if name in self._fillers]
        if (derived := _derived(constraint, take(known, rows))) and set(derived) <= set(names):
            return derived
        parents = self._parents if not names or attempt % 2 == 0 else None
        if parents and (changes := self._other_parents(parents, constraint, take(known, rows), attempt)):
            return changes
        if isinstance(constraint.broken, Unique) and names:
            names = [self._rng.choice(names)]
        is_faithful = attempt < _FAITHFUL_ROUNDS and len(sound) and not self._identifiers.intersection(names)
        if is_faithful:
            return take({name: known[name] for name in names}, self._rng.choice(sound, len(rows)))
        return {name: self._candidates(name, constraint, take(known, rows), attempt) for name in names}

    def _other_parents(
        self, parents: Parents, constraint: TableConstraint, known: Arrays, attempt: int
    ) -> Arrays:
        """The rows with others by a reference that the constraint reads, if it reads any that is dealt."""
        read, references = set(constraint.columns), self._table.references
        copied = {copy.cell.path[0] for copy in parents.copies if copy.name in read}
        numbers = [
            n for n, each in enumerate(references) if n in copied or read & {row_name(n), *each.columns}
        ]
        if (
            constraint.check
            and not attempt
            and len(numbers) == 2
            and len({references[n].parent for n in numbers}) == 1
        ):
            return parents.swap(known, *numbers)  # A pair whose keys must be in order.
        dealt = [number for number in numbers if number in parents.references]
        return (
            parents.deal_again(known, self._rng.choice(dealt), attempt >= _FAITHFUL_ROUNDS) if dealt else {}
        )

    def _candidates(self, name: str, constraint: TableConstraint, known: Arrays, attempt: int) -> pa.Array:
        """Made-up values. For a check also its constants, its other columns, and what lies near either."""
        values, column, rng = known[name], self._table.columns[name], self._rng
        reach = (
            2.0 ** max(attempt // 2 - _FAITHFUL_ROUNDS, 0) if isinstance(constraint.broken, Unique) else 1.0
        )
        options = [self._fillers[name].draw(len(values), values.type, self._locale, rng, reach)]
        if column.length is not None and is_text(values.type) and attempt >= _FAITHFUL_ROUNDS:
            options[0] = pc.utf8_slice_codeunits(options[0], 0, column.length)
        if constraint.check:
            near = [known[other] for other in constraint.columns if other != name] if attempt else []
            near = [other for other in near if other.type == values.type and attempt >= _FAITHFUL_ROUNDS]
            if len(constants := _constants(constraint, name, values.type, self._table.layout.schema)):
                near.append(constants.take(rng.integers(len(constants), size=len(values))))
            options += near + [_nudged(each, rng) for each in near if is_number(values.type)]
            options += [values] * (len(constraint.columns) > 1)
            options += [pa.nulls(len(values), values.type)] * (column.nullable and attempt > _ROUNDS // 2)
        chosen = rng.integers(len(options), size=len(values)) * len(values) + np.arange(len(values))
        return pa.concat_arrays(options).take(chosen)


def put(known: Arrays, rows: Array, changes: Arrays) -> Arrays:
    """The columns, with other values in these rows of some."""
    if not changes:
        return known
    size = len(known[next(iter(changes))])
    order = np.arange(size)
    order[rows] = size + np.arange(len(rows))
    return known | {
        name: pa.concat_arrays([known[name], values]).take(order) for name, values in changes.items()
    }


def _derived(constraint: TableConstraint, known: Arrays) -> Arrays:
    """What a rule that derives a column gives it."""
    rule = constraint.check
    if not isinstance(rule, Derivation):
        return {}
    return {rule.column: rule.derive(pa.table(known)).cast(known[rule.column].type)}


def _constants(constraint: TableConstraint, name: str, type: pa.DataType, schema: pa.Schema) -> pa.Array:
    assert constraint.check
    with suppress(pa.ArrowException):
        return constraint.check.literals(name, schema).values.cast(type)
    return pa.nulls(0, type)


def _nudged(values: pa.Array, rng: np.random.Generator) -> pa.Array:
    """Numbers that lie up to about their own size, or one, to either side."""
    numbers = numbers_of(values)
    moved = numbers + rng.uniform(-1, 1, len(numbers)) * np.maximum(np.abs(numbers), 1.5)
    return to_numbers(pa.array(moved), values.type, 2)
