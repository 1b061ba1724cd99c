"""Change the rows of a block that break a constraint, by ever less faithful means, until they keep it."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.arrays import Array, Bools, Longs
from arfsynth.databases import Table
from arfsynth.laws.law import Derivation
from arfsynth.relational.database.constraints import TableConstraint, Unique, is_text
from arfsynth.relational.database.laws import to_numbers
from arfsynth.relational.database.model import TableModel
from arfsynth.relational.database.parents import Parents
from arfsynth.relational.database.searching import is_number
from arfsynth.relational.database.tables import row_name
from arfsynth.relational.groups import numbers_of
from arfsynth.relational.history import Known
from arfsynth.relational.stages import take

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

    def mend(self, known: Known, constraints: Sequence[TableConstraint]) -> tuple[Known, dict[str, Bools]]:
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
        self, constraint: TableConstraint, known: Known, rows: Longs, sound: Longs, attempt: int
    ) -> Known:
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
        self, parents: Parents, constraint: TableConstraint, known: Known, attempt: int
    ) -> Known:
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

    def _candidates(self, name: str, constraint: TableConstraint, known: Known, attempt: int) -> pa.Array:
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


def put(known: Known, rows: Array, changes: Known) -> Known:
    """The columns, with other values in these rows of some."""
    if not changes:
        return known
    size = len(known[next(iter(changes))])
    order = np.arange(size)
    order[rows] = size + np.arange(len(rows))
    return known | {
        name: pa.concat_arrays([known[name], values]).take(order) for name, values in changes.items()
    }


def _derived(constraint: TableConstraint, known: Known) -> Known:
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
