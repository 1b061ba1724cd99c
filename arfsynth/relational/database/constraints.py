"""What every row of a synthetic table must keep, and which rows of a block do not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.arrays import Bools
from arfsynth.columns.storage import is_missing
from arfsynth.databases import Table
from arfsynth.identifiers.templates import Between
from arfsynth.laws.law import Constraint
from arfsynth.relational.database.model import TableModel
from arfsynth.relational.database.tables import any_missing, hash_rows, row_name, to_rows
from arfsynth.relational.history import Known
from arfsynth.rules.parsed import Rules


@dataclass(frozen=True)
class TableConstraint:
    """`columns` may be hidden ones. One that is not `declared` was found in the data, and costs no row."""

    text: str
    columns: tuple[str, ...]
    broken: Callable[[Known], Bools]
    declared: bool = True
    check: Constraint | None = None


class Unique:
    """Remembers the rows of earlier blocks, in 64 bits each."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns, self._seen = columns, np.zeros(0, np.uint64)

    def __call__(self, known: Known) -> Bools:
        """The rows that repeat an earlier one."""
        columns = [known[name] for name in self._columns]
        rows = np.flatnonzero(~any_missing(columns))
        hashes, firsts = np.unique(hash_rows(columns, len(columns[0]))[rows], return_index=True)
        is_new = np.searchsorted(self._seen, hashes) == np.searchsorted(self._seen, hashes, "right")
        repeats = np.zeros(len(columns[0]), bool)
        repeats[rows] = True
        repeats[rows[firsts[is_new]]] = False
        return repeats

    def remember(self, known: Known) -> None:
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


def _fails(check: Constraint, known: Known) -> Bools:
    return ~check.passes(pa.table(known))


def _is_null(name: str, known: Known) -> Bools:
    return is_missing(known[name])


def _is_longer(name: str, length: int, known: Known) -> Bools:
    if not is_text(known[name].type):
        return np.zeros(len(known[name]), bool)
    return np.asarray(pc.utf8_length(known[name]).fill_null(0).to_numpy() > length)


def _is_other(name: str, choices: Sequence[str], known: Known) -> Bools:
    is_choice = pc.is_in(known[name].cast(pa.string()), pa.array(choices)).to_numpy(zero_copy_only=False)
    return np.asarray(~is_choice & ~is_missing(known[name]))


def _is_orphan(columns: Sequence[str], row: str, known: Known) -> Bools:
    """Where other references have filled all the columns, and no parent has those values."""
    return ~any_missing([known[name] for name in columns]) & is_missing(known[row])


def _is_same(a: str, b: str, known: Known) -> Bools:
    return np.asarray((to_rows(known[a]) == to_rows(known[b])) & ~is_missing(known[a]))


def is_text(type: pa.DataType) -> bool:
    return bool(pa.types.is_string(type) or pa.types.is_large_string(type))
