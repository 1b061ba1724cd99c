"""From a model and a table with gaps to a stream of completed rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from arfsynth.api.running import Output
from arfsynth.api.scoring import require_columns
from arfsynth.columns.scales import as_model_type
from arfsynth.core.arrays import value_type
from arfsynth.core.errors import DataError, UsageError, listed, suggest, warn
from arfsynth.core.executors import Executor
from arfsynth.core.hints import split_names
from arfsynth.core.streams import branch
from arfsynth.density import Density
from arfsynth.density.conditions import RowConditions, conditions_of
from arfsynth.density.imputation import Imputation
from arfsynth.density.sampling import PartSlice, Remarks, slices, with_warnings
from arfsynth.io import Layout, Source
from arfsynth.io.spellings.kinds import kind_of
from arfsynth.io.stored import can_copy, verbatim_layout, verbatim_schema, with_filled
from arfsynth.io.writer import Prepare
from arfsynth.model.panel import AnyModel, Panel

_TASK_ROWS = 4_096
_NUMBERS = {"integer", "number"}


@dataclass(frozen=True)
class Imputing:
    """What to fill, and with what."""

    columns: Sequence[str] = ()
    """By default, all that the model has."""
    draws: int | None = None
    """So many completed copies, one after the other, numbered in a column of their own."""
    best: bool = False
    seed: int | None = None
    verbatim: bool = False

    def start(self, model: AnyModel, source: Source, executor: Executor, verbatim: bool) -> Output:
        if isinstance(model, Panel):
            raise UsageError("impute does not work on a model with a unit. Fit one with --no-unit for that.")
        verbatim = can_copy(source.layout, verbatim)
        job = replace(
            self,
            columns=model.layout.expand(split_names(self.columns, model.layout.columns)),
            verbatim=verbatim,
        )
        _check(model, source, job)
        batches = partial(_impute, model, source, job, executor)
        schema = verbatim_schema(job.schema(model, source), source.layout)
        return Output("Imputing", schema, verbatim_layout(source.layout), batches)

    def schema(self, model: Density, source: Source) -> pa.Schema:
        """The source's, but with the model's type for an empty column whose own is of another kind."""
        schema = source.schema
        for name in self.chosen(model, source):
            own, learned = schema.field(name), model.layout.schema.field(name).type
            kinds = {kind_of(own.type), kind_of(learned)}
            if pa.types.is_null(own.type) or not (len(kinds) == 1 or kinds == _NUMBERS):
                schema = schema.set(schema.get_field_index(name), own.with_type(value_type(learned)))
                schema = schema.remove_metadata()
        if self.draws is None:
            return schema
        name = "draw"
        while name in schema.names:
            name = f"_{name}"
        return schema.insert(0, pa.field(name, pa.int32()))

    def chosen(self, model: Density, source: Source) -> list[str]:
        names = model.layout.schema.names
        return list(dict.fromkeys(self.columns)) or [name for name in source.schema.names if name in names]


def _check(model: Density, source: Source, imputing: Imputing) -> None:
    names = model.layout.schema.names
    if imputing.draws is not None and (imputing.draws < 1 or imputing.best):
        raise UsageError(
            "--draws takes a number from 1 up, and does not go with --best, which has one answer."
        )
    for name in imputing.columns:
        if name not in names:
            raise UsageError(f"the model has no column {name!r} to impute.{suggest(name, names)}")
    require_columns(source, imputing.chosen(model, source) or names)
    if absent := [name for name in model.encoding.scored_names if name not in source.schema.names]:
        hint = suggest(absent[0], set(source.schema.names) - set(names))
        lacking = listed(map(repr, absent), most=1)
        warn(f"{source.name} lacks the model's column {lacking}. Imputing from the others.{hint}")


def _impute(
    model: Density, source: Source, imputing: Imputing, executor: Executor, prepare: Prepare
) -> Iterator[Any]:
    size = min(_TASK_ROWS, model.encoding.block_rows)
    runs = ((copy, run) for copy in range(imputing.draws or 1) for run in slices(source, size))
    seed = np.random.SeedSequence(0 if imputing.seed is None and imputing.best else imputing.seed)
    chosen, schema = imputing.chosen(model, source), imputing.schema(model, source)
    shared = (
        model,
        conditions_of(model.encoding),
        _ImputingTask(imputing, chosen, schema, source.layout, source.rows, seed),
    )
    return with_warnings(executor.map(_impute_run, runs, *map(executor.share, shared), prepare), source.name)


@dataclass(frozen=True)
class _ImputingTask:
    imputing: Imputing
    chosen: list[str]
    schema: pa.Schema
    layout: Layout
    rows: int
    seed: np.random.SeedSequence


def _impute_run(
    task: tuple[int, PartSlice],
    model: Density,
    conditions: RowConditions,
    shared: _ImputingTask,
    prepare: Prepare,
) -> tuple[Any, Remarks]:
    copy, (part, run) = task
    rows = slice(run.start - part.offset, run.stop - part.offset)
    table = part.read()[rows]
    columns = {field.name: _as(field, table) for field in shared.schema if field.name in table.column_names}
    modelled = pa.table({name: columns[name] for name in columns if name in model.layout.columns})
    filling = Imputation(model, conditions, modelled, shared.chosen)
    try:
        filling.fill(shared.imputing.best, np.random.default_rng(branch(shared.seed, copy, run.start)))
    except pa.ArrowInvalid as error:
        raise DataError(f"an imputed value does not fit its column's type: {error}.") from None
    columns |= filling.values
    if shared.imputing.verbatim:
        after = {name: columns[name] for name in shared.chosen}
        copied = with_filled(part.read_verbatim()[rows], table, after, shared.layout)
        columns = {name: copied[name] for name in columns}
    numbers = [] if shared.imputing.draws is None else [pa.array(np.full(len(run), copy + 1, np.int32))]
    completed = pa.table([*numbers, *columns.values()], names=shared.schema.names)
    return prepare(completed, copy * shared.rows + run.start), Counter() if copy else filling.remarks


def _as(field: pa.Field, table: pa.Table) -> pa.Array | pa.ChunkedArray:
    column = table[field.name]
    return column if column.type == field.type else as_model_type(field.name, column, field.type)
