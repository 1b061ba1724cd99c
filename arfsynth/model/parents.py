"""Give synthetic rows their parents, and what follows from those: foreign keys and copies."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.scales import is_missing
from arfsynth.model.arrays import MOST_DECIMALS, Arrays, to_numbers
from arfsynth.model.groups import Groups
from arfsynth.model.laws import Copy
from arfsynth.model.model import TableModel
from arfsynth.model.references import Dealer
from arfsynth.model.tables import NOWHERE, LinkedTables, row_name, to_column, to_rows


class Parents:
    """Deals one table's rows their parents, by all references that neither own them nor close a cycle."""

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
        self.references = [pick.reference for pick in self._picks]
        self.copies = [copy for copy in model.copies if copy.is_exact and copy.name not in late]

    @cached_property
    def _dealers(self) -> dict[int, Dealer]:
        return {pick.reference: Dealer(self._tables, self._name, pick, self._rng) for pick in self._picks}

    def deal(self, known: Arrays, groups: Groups) -> Arrays:
        """Give the rows parents of their classes. A reference without classes gets any, or by chance none."""
        count = len(groups.unit)
        for pick in self._picks:
            known = known | key_values(self._tables, self._name, self._model, known)
            if (drawn := known.get(pick.class_name)) is None:
                drawn = pa.array(np.full(count, ""), mask=self._rng.random(count) < pick.null_share)
            is_new = (groups.position == 0) | is_missing(drawn) | np.roll(is_missing(drawn), 1)
            is_new |= (
                to_rows(known[pick.repeat_name].cast(pa.int8())) < 1 if pick.repeat_name in known else True
            )
            parents = self._dealers[pick.reference].deal(known, pc.if_else(is_new, drawn, None))
            latest_new = np.maximum.accumulate(np.arange(count) * is_new)
            known[row_name(pick.reference)] = to_column(parents[latest_new])
        return self._followed(known)

    def deal_again(self, known: Arrays, reference: int, evenly: bool) -> Arrays:
        """Deal another parent, evenly or by popularity, and new ones by the references that depend on it."""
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
        """Exchange the rows' parents by two references to one table."""
        a, b = row_name(first), row_name(second)
        return self._followed(known | {a: known[b], b: known[a]})

    def _followed(self, known: Arrays) -> Arrays:
        keys = key_values(self._tables, self._name, self._model, known)
        return known | keys | copy_columns(self._tables, self._name, known, self.copies, self._rng)


def key_values(tables: LinkedTables, name: str, model: TableModel, known: Arrays) -> Arrays:
    """Look up the foreign keys. A column of several references follows the first that has a parent."""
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
    """Look up the copies. A row that lacks the parent copies another, if such real rows have a value."""
    parents = tables.fetch(name, known, [copy.cell.row for copy in copies])
    copied = {}
    for copy in copies:
        source = copy.cell.table(tables.schema, name)
        rows = to_rows(parents[copy.cell.row.label])
        is_linked = rows >= 0
        if copy.fills_gaps and tables.size(source):
            rows = np.where(is_linked, rows, rng.integers(tables.size(source), size=len(rows)))
        values = tables.take(source, rows, [copy.cell.name])[copy.cell.name]
        if values.type != known[copy.name].type:
            values = to_numbers(values, known[copy.name].type, MOST_DECIMALS)
        if not copy.is_exact:
            values = pc.if_else(
                pc.and_(known[copy.flag_name].fill_null(False), is_linked), values, known[copy.name]
            )
        copied[copy.name] = values
    return copied
