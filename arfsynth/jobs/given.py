"""Synthetic rows for each row of a table that fixes some columns."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Bools
from arfsynth.columns.storage import is_missing
from arfsynth.conditioning.completion import Unmet
from arfsynth.conditioning.queries import Queries, evidence_of, solve_inputs
from arfsynth.errors import DataError, suggest, warn
from arfsynth.jobs.conditional import Sampler, explained
from arfsynth.jobs.slices import Remarks, Slice, slices, with_warnings
from arfsynth.model import Model
from arfsynth.runtime.executors import Executor
from arfsynth.runtime.streams import branch
from arfsynth.tables import Source
from arfsynth.tables.delivery import Prepare

_GIVEN_ROWS = 16_384


def given_schema(model: Model, source: Source) -> pa.Schema:
    """The model's columns, after any others that the given table has."""
    schema = model.layout.schema
    extra = [field for field in source.schema if field.name not in schema.names]
    return pa.schema(extra + list(schema)) if extra else schema


def generate_given(
    sampler: Sampler, source: Source, per_row: int, verbatim: bool, executor: Executor, prepare: Prepare
) -> Iterator[Any]:
    """`per_row` rows for each row of the source, in its order. `verbatim` keeps other columns as text."""
    model = sampler.model
    _check_columns(model, source)
    total = source.rows * per_row
    model.encoding.check_capacity(total, source.schema.names)
    runs = slices(source, min(_GIVEN_ROWS, model.encoding.block_rows), per_row)
    blocks = executor.map(
        _given_block, runs, executor.share(sampler), source.name, per_row, total, verbatim, prepare
    )
    return with_warnings(blocks, source.name)


def _check_columns(model: Model, source: Source) -> None:
    names = model.layout.schema.names
    extra = [name for name in source.schema.names if name not in names]
    absent = [name for name in names if name not in source.schema.names]
    for name in extra:
        hint = suggest(name, absent)
        if len(absent) == len(names) or name.casefold() in map(str.casefold, absent):
            raise DataError(f"{source.name}: the model has no column {name!r}.{hint}")
        warn(f"{source.name}: the model has no column {name!r}, so it is only copied.{hint}")


def _given_block(
    run: Slice, sampler: Sampler, name: str, per_row: int, total: int, verbatim: bool, prepare: Prepare
) -> tuple[Any, Remarks]:
    (model, conditions, seed), row = sampler, np.arange(run.rows.start, run.rows.stop) // per_row
    query, rows = row - row[0], slice(row[0] - run.part.offset, row[-1] - run.part.offset + 1)
    given, names = run.part.read()[rows], model.layout.schema.names
    queries = Queries.fixing(given, [column for column in given.column_names if column in names])
    solved = solve_inputs(model.encoding, queries)
    evidence, unseen = evidence_of(model.encoding, solved, conditions.regions)
    rng = np.random.default_rng(branch(seed, run.rows.start))
    try:
        _refuse_unseen(model, solved, unseen, name, int(row[0]))
        table = sampler.rows(solved, evidence, query, run.rows.start, total, rng)
    except Unmet as unmet:
        raise DataError(f"{name}, row {row[0] + unmet.query + 1:,}: {explained(unmet, ' like it')}") from None
    if extra := [column for column in given.column_names if column not in names]:
        copied = (run.part.read_verbatim()[rows] if verbatim else given).select(extra).take(query)
        table = pa.table(copied.columns + table.columns, names=extra + names)
    counted = (np.arange(row[0], row[-1] + 1) * per_row) >= run.rows.start  # Not by an earlier block.
    return prepare(table, run.rows.start), _remarks(model, queries, counted)


def _refuse_unseen(
    model: Model, queries: Queries, by_column: dict[int, Bools], name: str, first_row: int
) -> None:
    """A value of a sort that the model never saw is an impossible condition. An empty cell just stays so."""
    for index, unseen in by_column.items():
        column, group = model.columns[index], model.encoding.groups.get(index)
        members = [name for name in (group.members if group else [column.name]) if name in queries.known]
        unseen = unseen & np.any([~is_missing(queries.values[member]) for member in members], axis=0)
        if unseen.any():
            row = int(unseen.argmax())
            cells = ", ".join(f"{member} = {queries.values[member][row].as_py()!r}" for member in members)
            hidden = group and len(column.bins.atoms) > len(group.table)
            cause = f", or protection left it out of {column.name}" if hidden else ""
            raise DataError(f"{name}, row {first_row + row + 1:,}: the model never saw {cells}{cause}.")


def _remarks(model: Model, queries: Queries, counted: Bools) -> Remarks:
    remarks: Remarks = Counter()
    for column in model.encoding.modelled:
        if column.name not in queries.known:
            continue
        name, bins = column.name, column.bins
        cells = column.encode(queries.values[name], model.encoding.type_of(column))
        if bins.ordered:
            cause = "range that protection capped" if column.capped else "model's range"
            odd = cells.values != bins.clip(cells.values)
            remark = f"is beyond the {cause}, and counts as its end"
        else:
            odd, remark = cells.inexact, "has a level that the model lacks, which counts as a rare one"
        remarks[f"{name!r} {remark}"] += int((odd & ~cells.missing & counted).sum())
        if not bins.missing_rows:
            empty = int((cells.missing & counted).sum())
            remarks[f"{name!r} is empty and stays so; impute fills cells"] += empty
    return remarks
