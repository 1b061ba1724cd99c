"""Give synthetic rows their parents, and what follows from those: foreign keys and copies."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.scales import is_missing
from arfsynth.model.groups import Groups
from arfsynth.model.history import Arrays
from arfsynth.model.laws import Copy, to_numbers
from arfsynth.model.model import TableModel
from arfsynth.model.references import Dealer
from arfsynth.model.tables import NOWHERE, ColumnPath, LinkedTables, row_name, to_column, to_rows

_ALL_DECIMALS = 12


class Parents:
    """Of one table's rows, by all references that neither own them nor close a cycle."""

    def __init__(
        self,
        tables: LinkedTables,
        name: str,
        model: TableModel,
        late: Collection[str],
        rng: np.random.Generator,
    ) -> None:
        self._tables, self._name, self._model, self._rng = tables, name, model, rng
        self._picks = [
            pick
            for pick in model.picks
            if pick.reference not in model.plan.deferred and not model.keeps(pick)
        ]
        self._dealers = {pick.reference: Dealer(tables, name, pick, rng) for pick in self._picks}
        self.references = list(self._dealers)
        self.copies = [copy for copy in model.copies if copy.is_exact and copy.name not in late]

    def deal(self, known: Arrays, wishes: Arrays, groups: Groups) -> Arrays:
        """The rows with parents. A reference without wishes gets any, or none by its share of nulls."""
        count = len(groups.unit)
        for pick in self._picks:
            known = known | key_values(self._tables, self._name, self._model, known)
            if (wished := wishes.get(pick.wish_name)) is None:
                wished = pa.array(np.full(count, ""), mask=self._rng.random(count) < pick.null_share)
            is_new = (groups.position == 0) | is_missing(wished) | np.roll(is_missing(wished), 1)
            is_new |= (
                to_rows(wishes[pick.repeat_name].cast(pa.int8())) < 1 if pick.repeat_name in wishes else True
            )
            parents = self._dealers[pick.reference].deal(known, pc.if_else(is_new, wished, None))
            latest_new = np.maximum.accumulate(np.arange(count) * is_new)
            known[row_name(pick.reference)] = to_column(parents[latest_new])
        return self._followed(known)

    def deal_again(self, known: Arrays, reference: int, evenly: bool) -> Arrays:
        """Another parent, evenly or by popularity, and new ones for the references that may depend on it."""
        first, *later = self._picks[self.references.index(reference) :]
        picks, count = (
            [first, *(pick for pick in later if pick.via or pick.agreements)],
            len(known[row_name(reference)]),
        )
        was_null = {pick.reference: is_missing(known[row_name(pick.reference)]) for pick in picks}
        known = known | {row_name(pick.reference): pa.nulls(count, pa.int64()) for pick in picks}
        for pick in picks:
            known |= key_values(self._tables, self._name, self._model, known)
            parents = self._dealers[pick.reference].deal_again(known, count, evenly)
            stays_null = was_null[pick.reference] & (pick is not first and pick.null_share > 0)
            known[row_name(pick.reference)] = to_column(np.where(stays_null, NOWHERE, parents))
        return self._followed(known)

    def swap(self, known: Arrays, first: int, second: int) -> Arrays:
        """The rows with their parents by two references to one table exchanged."""
        a, b = row_name(first), row_name(second)
        return self._followed(known | {a: known[b], b: known[a]})

    def _followed(self, known: Arrays) -> Arrays:
        keys = key_values(self._tables, self._name, self._model, known)
        return known | keys | copy_columns(self._tables, self._name, known, self.copies, self._rng)


def key_values(tables: LinkedTables, name: str, model: TableModel, known: Arrays) -> Arrays:
    """A column of several references has its value from the first of them that has a parent."""
    references, values = tables.schema.tables[name].references, dict[str, pa.Array]()
    owner = [] if model.plan.owner is None else [model.plan.owner]
    for number in [*owner, *(pick.reference for pick in model.picks)]:
        reference, rows = references[number], to_rows(known[row_name(number)])
        is_ready = reference.parent in tables.sources and (rows >= 0).any()  # Copied rows know theirs early.
        keys = tables.take(reference.parent, rows, reference.parent_columns) if is_ready else {}
        for column, theirs in reference.filled(name).items():
            own = keys.get(theirs, pa.nulls(len(rows))).cast(known[column].type)
            values[column] = pc.coalesce(values[column], own) if column in values else own
    return values


def copy_columns(
    tables: LinkedTables, name: str, known: Arrays, copies: Sequence[Copy], rng: np.random.Generator
) -> Arrays:
    """A row that lacks the parent has the value of another row of that table, if such real rows have one."""
    steps = {copy.name: ColumnPath(copy.cell.path[:-1], row_name(copy.cell.path[-1])) for copy in copies}
    parents, copied = tables.fetch(name, known, steps.values()), {}
    for copy in copies:
        source, rows = copy.cell.table(tables.schema, name), to_rows(parents[steps[copy.name].label])
        if copy.fills_gaps and tables.size(source):
            rows = np.where(rows < 0, rng.integers(tables.size(source), size=len(rows)), rows)
        values, type = tables.take(source, rows, [copy.cell.name])[copy.cell.name], known[copy.name].type
        values = values if values.type == type else to_numbers(values, type, _ALL_DECIMALS)
        if not copy.is_exact:
            is_copy = pc.and_(
                known[copy.flag_name].fill_null(False), pa.array(~is_missing(parents[steps[copy.name].label]))
            )
            values = pc.if_else(is_copy, values, known[copy.name])
        copied[copy.name] = values
    return copied
