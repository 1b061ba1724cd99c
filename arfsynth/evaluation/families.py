"""Related tables as single ones: a row for each family, and each table's rows beside their owners'."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers.recognition import identifiers_in
from arfsynth.core.arrays import Longs, plain_type
from arfsynth.core.settings import ReadSettings
from arfsynth.evaluation.reuse import PERSONAL_KINDS
from arfsynth.io.schema import Schema
from arfsynth.model.groups import Groups, is_quantity, numbers_of
from arfsynth.model.history import Arrays, derived
from arfsynth.model.model import TableModel
from arfsynth.model.plan import TablePlan, key_columns, units_of
from arfsynth.model.tables import ColumnPath, LinkedTables, row_name

UNIT = derived("unit", "*")
EVERY_ROW = derived("exists", "*")
"""A constant, so that a table of nothing but identifiers can be compared too."""

_BLOCK_ROWS = 200_000
_SAMPLE_ROWS = 1000
_SPARSE = 10  # Keys that span fewer numbers for each row come from a counter, whatever their name.
_MOST_SUMMED = 40  # Columns of a family's other tables.


def own_columns(schema: Schema, name: str) -> list[str]:
    """Those that are neither references nor the surrogate keys that they lead to."""
    keys = schema.referring(name).union(_integer_keys(schema, name))
    return [column for column in schema.tables[name].columns if column not in keys]


def personal_keys(tables: LinkedTables, name: str) -> list[str]:
    """The integer keys that are no surrogates, but such things as account or phone numbers."""
    first = np.arange(min(tables.size(name), _SAMPLE_ROWS))
    keys = pa.table(tables.take(name, first, _integer_keys(tables.schema, name)))
    found = identifiers_in(keys, len(first), ReadSettings(columns=tables.schema.tables[name].overrides))
    return [
        column
        for column, identifier in found.items()
        if identifier.kind in PERSONAL_KINDS
        and np.ptp(numbers_of(keys[column].combine_chunks().drop_null())) > _SPARSE * tables.size(name)
    ]


def _integer_keys(schema: Schema, name: str) -> list[str]:
    table = schema.tables[name]
    keys = key_columns(schema, name) - schema.referring(name)
    return [f.name for f in table.layout.schema if f.name in keys and pa.types.is_integer(f.type)]


def family_rows(
    tables: LinkedTables, plans: Mapping[str, TablePlan], top: str, summed: Mapping[str, list[str]]
) -> Iterator[pa.Table]:
    """Each row of `top`, with how many rows it has in each table of `summed`, and a summary of those columns.

    That is the least, the greatest and the mean of a quantity, and the first level in alphabetical order.
    """
    units = {name: units_of(tables, plans, name) for name in summed}
    counts = {name: np.bincount(each[each >= 0], minlength=tables.size(top)) for name, each in units.items()}
    sizes = Groups(sum(counts.values(), np.ones(tables.size(top), np.int64)))
    for start, stop in pairwise(sizes.cuts(_BLOCK_ROWS)):
        columns = tables.take(top, np.arange(start, stop), own_columns(tables.schema, top))
        for name, of_rows in units.items():
            columns[derived("count", name)] = pa.array(counts[name][start:stop])
            rows = np.flatnonzero((of_rows >= start) & (of_rows < stop))
            for column, values in tables.take(name, rows, summed[name]).items():
                summary = _summary(values, of_rows[rows].astype(np.int64) - start, stop - start)
                columns |= {derived(how, f"{name}.{column}"): cells for how, cells in summary.items()}
        yield pa.table(columns)


def summed_columns(
    schema: Schema, models: Mapping[str, TableModel], top: str, compared: Mapping[str, list[str]]
) -> dict[str, list[str]]:
    """By table of the family: some of its `compared` columns, other than copies of a parent's."""
    members = [name for name, model in models.items() if model.plan.top == top and name != top]
    summed = {}
    for name in members:
        copies = {copy.name for copy in models[name].copies if copy.is_exact}
        own = [c for c in own_columns(schema, name) if c in compared.get(name, ()) and c not in copies]
        summed[name] = own[: max(_MOST_SUMMED // len(members), 2)]
    return summed


def rows_beside(
    tables: LinkedTables,
    plans: Mapping[str, TablePlan],
    name: str,
    keys: list[str],
    of_owner: list[ColumnPath],
) -> Iterator[pa.Table]:
    """A table's own columns, these keys, these cells named after their tables, `UNIT` and `EVERY_ROW`."""
    schema, steps = tables.schema, {row_name(cell.path[0]) for cell in of_owner}
    own, units = own_columns(schema, name) + keys, units_of(tables, plans, name)
    for rows in tables.blocks(name, _BLOCK_ROWS):
        known = tables.take(name, rows, [*own, *steps])
        cells = tables.fetch(name, known, of_owner)
        columns = {column: known[column] for column in own}
        columns |= {f"{cell.table(schema, name)}.{cell.name}": cells[cell.label] for cell in of_owner}
        columns |= {UNIT: np.where(units[rows] < 0, ~rows, units[rows]), EVERY_ROW: np.ones(len(rows), bool)}
        yield pa.table(columns)


def _summary(values: pa.Array, units: Longs, size: int) -> Arrays:
    present = np.flatnonzero(values.is_valid().to_numpy(zero_copy_only=False))
    if pa.types.is_null(plain_type(values.type)):
        return {}
    values, units = values.take(present), units[present]
    order = pc.sort_indices(values).to_numpy()
    order = np.append(order[np.argsort(units[order], kind="stable")], 0).astype(np.int64)
    groups = Groups(np.bincount(units, minlength=size))
    least, greatest = (
        values.take(pa.array(order[ends], mask=groups.sizes == 0))
        for ends in (groups.first[:-1], groups.first[1:] - 1)
    )
    if not (is_quantity(values.type) or pa.types.is_boolean(values.type)):
        return {"min": least}
    means = np.bincount(units, np.nan_to_num(numbers_of(values)), size) / groups.sizes.clip(1)
    # In single precision, the order of the sum does not show.
    rounded = pa.array(means.astype(np.float32).astype(float), mask=groups.sizes == 0)
    return {"min": least, "max": greatest} | ({} if pa.types.is_temporal(values.type) else {"mean": rounded})
