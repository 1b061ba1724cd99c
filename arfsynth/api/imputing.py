"""Fill the missing cells of real rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from arfsynth.api.running import Input, Output, RealTable, Run, open_real
from arfsynth.api.usage import refuse_conflicts
from arfsynth.columns.scales import as_model_type, is_missing
from arfsynth.core.arrays import value_type
from arfsynth.core.errors import DataError, UsageError, listed, suggest, warn
from arfsynth.core.executors import Executor
from arfsynth.core.hints import check_number, split_names
from arfsynth.core.streams import branch
from arfsynth.density.density import Density
from arfsynth.density.imputation import Imputation, fill_cells
from arfsynth.density.sampling import PartSlice, Remarks, slices, with_warnings
from arfsynth.io.layout import Layout
from arfsynth.io.spellings.kinds import kind_of
from arfsynth.io.stored import verbatim_layout, verbatim_schema, with_filled
from arfsynth.io.writer import Prepare
from arfsynth.model.aliases import real_schema, real_stream
from arfsynth.model.arrays import Arrays, concatenate, take
from arfsynth.model.generating import Stream
from arfsynth.model.model import Model
from arfsynth.model.scoring import ChildScorer, Siblings, read_siblings

_TASK_ROWS = 4_096
_NUMBERS = {"integer", "number"}


@dataclass(frozen=True)
class Imputing:
    """What to fill, and with what."""

    stage: ClassVar[str] = "Imputing"

    columns: Sequence[str] = ()
    """By default, all that the model has."""
    draws: int | None = None
    """So many completed copies, one after the other, numbered in a column of their own."""
    best: bool = False
    seed: int | None = None

    def start(self, model: Model, given: Input, run: Run) -> Output:
        check_number("draws", self.draws, least=1)
        check_number("seed", self.seed, least=0)
        refuse_conflicts(draws=self.draws, best=self.best)
        seed = np.random.SeedSequence(0 if self.seed is None and self.best else self.seed)
        known = [column for table in model.schema.tables.values() for column in table.columns]
        if not isinstance(real := open_real(model, given, run, split_names(self.columns, known)), dict):
            return real_stream(self._stream(real, seed, run))
        refuse_conflicts(per_table="--draws" if self.draws else self.columns and "--columns", several=True)
        schema = real_schema(model.schema)
        for name, table in schema.definition.relations.items() if schema.definition else ():
            read = schema.tables[name].layout.columns if name in real else {}
            if read and (unread := [c for c in table.given if c not in read or read[c].is_blob]):
                raise DataError(f"a copy of {name} would lose {listed(sorted(unread))}. Choose a --table.")
        return {n: real_stream(self._stream(real[n], branch(seed, at), run)) for at, n in enumerate(real)}

    def _stream(self, real: RealTable, seed: np.random.SeedSequence, run: Run) -> Stream:
        source, executor = real.source, run.executor
        chosen = self._chosen(real)
        if blobs := [name for name, own in source.layout.columns.items() if own.is_blob]:
            warn(f"{source.name}: blobs are not copied, so {listed(blobs)} will hold stand-ins.")
        schema = self._schema(real, chosen)
        task = _FillTask(self, real.density, chosen, schema, source.layout, source.rows, seed, real.verbatim)

        def batches(prepare: Prepare) -> Iterator[Any]:
            runs = (run for copy in range(self.draws or 1) for run in _runs(real, task, copy, executor))
            return with_warnings(executor.map(_fill_run, runs, executor.share(task), prepare), source.name)

        if not real.verbatim:
            return Stream(schema, source.layout, batches)
        return Stream(verbatim_schema(schema, source.layout), verbatim_layout(source.layout), batches)

    def _chosen(self, real: RealTable) -> list[str]:
        """List the columns to fill, and refuse rows from which that cannot be done."""
        names, present = real.layout.schema.names, real.source.schema.names
        chosen = real.layout.expand(split_names(self.columns, names))
        for name in (name for name in chosen if name not in names):
            raise UsageError(f"the model has no column {name!r} to impute.{suggest(name, names)}")
        chosen = list(dict.fromkeys(chosen)) or [name for name in present if name in names]
        real.require(chosen or names)
        if not real.density:
            real.require(ChildScorer(real.model, real.name).columns)
        elif absent := [n for n in real.density.encoding.scored_names if n in names and n not in present]:
            hint = suggest(absent[0], set(present) - set(names))
            lacking = listed(map(repr, absent), most=1)
            warn(f"{real.source.name} lacks the model's column {lacking}. Imputing from the others.{hint}")
        return chosen

    def _schema(self, real: RealTable, chosen: Sequence[str]) -> pa.Schema:
        """Take the source's, but with the model's type for an empty column whose own is of another kind."""
        schema = real.source.schema
        for name in chosen:
            own, learned = schema.field(name), real.layout.schema.field(name).type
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


@dataclass(frozen=True)
class _FillTask:
    """What the workers share. Each run of rows comes with its evidence or, without a density, its fills."""

    imputing: Imputing
    density: Density | None
    chosen: list[str]
    schema: pa.Schema
    layout: Layout
    rows: int
    seed: np.random.SeedSequence
    verbatim: bool


def _runs(
    real: RealTable, task: _FillTask, copy: int, executor: Executor
) -> Iterator[tuple[int, PartSlice, Arrays]]:
    """Cut one copy of the table into runs. A child table's rows are all filled first, in memory."""
    if real.density or not real.source.rows or not real.model.tables[real.name].densities:
        size = min(_TASK_ROWS, real.density.encoding.block_rows) if real.density else _TASK_ROWS
        runs, evidence = slices(real.source, size), real.evidence or {}
        return ((copy, run, take(evidence, np.arange(run.rows.start, run.rows.stop))) for run in runs)
    places, batches = read_siblings(real.model, real.dataset, real.name)
    scorer = executor.share(ChildScorer(real.model, real.name))
    filled = concatenate(list(executor.map(_fill_siblings, enumerate(batches), scorer, task, copy)))
    runs = slices(real.source, _TASK_ROWS)
    return ((copy, run, take(filled, places[run.rows.start : run.rows.stop])) for run in runs)


def _fill_siblings(batch: tuple[int, Siblings], scorer: ChildScorer, task: _FillTask, copy: int) -> Arrays:
    rng = np.random.default_rng(branch(task.seed, copy, batch[0]))
    return scorer.impute(batch[1], task.chosen, task.imputing.best, rng)


def _fill_run(run: tuple[int, PartSlice, Arrays], task: _FillTask, prepare: Prepare) -> tuple[Any, Remarks]:
    copy, (part, span), extra = run
    rows = slice(span.start - part.offset, span.stop - part.offset)
    table = part.read()[rows]
    columns = {field.name: _as(field, table) for field in task.schema if field.name in table.column_names}
    remarks: Remarks = Counter()
    try:
        if not task.density:
            columns |= {n: fill_cells(columns[n], is_missing(columns[n]), new) for n, new in extra.items()}
        else:
            known = {name: columns[name] for name in columns if name in task.density.layout.columns}
            imputation = Imputation(task.density, pa.table(known | extra), task.chosen)
            imputation.fill(task.imputing.best, np.random.default_rng(branch(task.seed, copy, span.start)))
            columns |= {name: cells for name, cells in imputation.values.items() if name not in extra}
            remarks = Counter() if copy else imputation.remarks
    except pa.ArrowInvalid as error:
        raise DataError(f"an imputed value does not fit its column's type: {error}.") from None
    if task.verbatim:
        after = {name: columns[name] for name in task.chosen}
        copied = with_filled(part.read_verbatim()[rows], table, after, task.layout)
        columns = {name: copied[name] for name in columns}
    numbers = [] if task.imputing.draws is None else [pa.array(np.full(len(span), copy + 1, np.int32))]
    completed = pa.table([*numbers, *columns.values()], names=task.schema.names)
    return prepare(completed, copy * task.rows + span.start), remarks


def _as(field: pa.Field, table: pa.Table) -> pa.Array:
    column = table[field.name]
    is_alike = column.type == field.type
    return column.combine_chunks() if is_alike else as_model_type(field.name, column, field.type)
