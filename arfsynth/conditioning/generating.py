"""Synthetic rows that keep rules and conditions: so many in all, by class, or for each given row."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Bools, Longs, offsets
from arfsynth.blocks import block_rows, check_capacity, identifier_key
from arfsynth.columns.storage import is_missing
from arfsynth.conditioning.cases import Cases, Reading, read_cases, solve_inputs, with_known
from arfsynth.conditioning.classes import Quotas, quotas_of
from arfsynth.conditioning.completion import Unmet, complete
from arfsynth.conditioning.demands import Demands, demands_of, titles
from arfsynth.conditioning.posterior import take
from arfsynth.conditioning.slices import Remarks, Slice, slices, with_warnings
from arfsynth.errors import DataError, DataWarning, UsageError, suggest
from arfsynth.model import Model
from arfsynth.runtime.chance import branch
from arfsynth.runtime.executors import Executor
from arfsynth.tables import Source
from arfsynth.tables.delivery import Prepare, as_table

_GIVEN_ROWS = 16_384


def generate_where(
    model: Model,
    rows: int,
    seed: np.random.SeedSequence,
    executor: Executor,
    prepare: Prepare,
    where: Sequence[str],
    balance: str | None,
    shares: Mapping[Any, float],
) -> Iterator[Any]:
    """Exactly `rows` rows, in blocks. Each block has its part of every class."""
    demands = demands_of(model, where)
    quotas = None if balance is None else quotas_of(model, demands, balance, shares, rows)
    blocks = max(-(-rows // block_rows(model)), 1)
    dealt = (range(block, rows, blocks) for block in range(blocks))
    return executor.map(
        _where_block, dealt, executor.share(model), executor.share(demands), quotas, seed, prepare
    )


def given_schema(model: Model, source: Source) -> pa.Schema:
    """The model's columns, after any others that the given table has."""
    schema = model.layout.schema
    extra = [field for field in source.schema if field.name not in schema.names]
    return pa.schema(extra + list(schema)) if extra else schema


def generate_given(
    model: Model,
    source: Source,
    per_row: int,
    seed: int | None,
    executor: Executor,
    prepare: Prepare = as_table,
    where: Sequence[str] = (),
    verbatim: bool = False,
) -> Iterator[Any]:
    """`per_row` rows for each row of the source, in its order. `verbatim` keeps other columns as text."""
    if per_row < 1:
        raise UsageError(f"the rows per given row must be at least 1, not {per_row}.")
    _check_columns(model, source)
    check_capacity(model, source.rows * per_row, source.schema.names)
    runs = slices(source, min(_GIVEN_ROWS, block_rows(model)), per_row)
    shared = executor.share(model), executor.share(demands_of(model, where)), np.random.SeedSequence(seed)
    return with_warnings(
        executor.map(_given_block, runs, *shared, source.name, per_row, verbatim, prepare), source.name
    )


def _check_columns(model: Model, source: Source) -> None:
    names = model.layout.schema.names
    extra = [name for name in source.schema.names if name not in names]
    absent = [name for name in names if name not in source.schema.names]
    for name in extra:
        hint = suggest(name, absent)
        if len(absent) == len(names) or name.casefold() in map(str.casefold, absent):
            raise DataError(f"{source.name}: the model has no column {name!r}.{hint}")
        message = f"{source.name}: the model has no column {name!r}, so it is only copied.{hint}"
        warnings.warn(message, DataWarning, stacklevel=2)


def _where_block(
    dealt: range,
    model: Model,
    demands: Demands,
    quotas: Quotas | None,
    seed: np.random.SeedSequence,
    prepare: Prepare,
) -> Any:
    """Of all rows sorted by class, a block is dealt every so-manyth."""
    rng, (size, longer) = np.random.default_rng(branch(seed, dealt.start)), divmod(dealt.stop, dealt.step)
    start = dealt.start * size + min(dealt.start, longer)
    cases, case = Cases(1), np.zeros(len(dealt), np.int64)
    if quotas:
        cases = Cases.fixing(pa.table({quotas.column: quotas.classes}), [quotas.column])
        case = rng.permutation(np.searchsorted(offsets(quotas.rows), np.asarray(dealt), "right") - 1)
    try:
        reading = read_cases(model, cases, demands.regions)
        table = _rows(model, demands, cases, reading, case, start, seed, rng)
    except Unmet as unmet:
        of_class = f" with {quotas.column} = {quotas.classes[unmet.case].as_py()!r}" if quotas else ""
        raise DataError(_explained(unmet, of_class)) from None
    return prepare(table, start)


def _given_block(
    run: Slice,
    model: Model,
    demands: Demands,
    seed: np.random.SeedSequence,
    name: str,
    per_row: int,
    verbatim: bool,
    prepare: Prepare,
) -> tuple[Any, Remarks]:
    row = np.arange(run.rows.start, run.rows.stop) // per_row
    case, rows = row - row[0], slice(row[0] - run.part.offset, row[-1] - run.part.offset + 1)
    given, names = run.part.read()[rows], model.layout.schema.names
    cases = Cases.fixing(given, [column for column in given.column_names if column in names])
    solved = solve_inputs(model, cases)
    reading = read_cases(model, solved, demands.regions)
    rng = np.random.default_rng(branch(seed, run.rows.start))
    try:
        _refuse_unseen(model, solved, reading, name, int(row[0]))
        table = _rows(model, demands, solved, reading, case, run.rows.start, seed, rng)
    except Unmet as unmet:
        raise DataError(f"{name}, row {row[0] + unmet.case + 1:,}: {_explained(unmet, ' like it')}") from None
    if extra := [column for column in given.column_names if column not in names]:
        copied = (run.part.read_verbatim()[rows] if verbatim else given).select(extra).take(case)
        table = pa.table(copied.columns + table.columns, names=extra + names)
    counted = (np.arange(row[0], row[-1] + 1) * per_row) >= run.rows.start  # Not by an earlier block.
    return prepare(table, run.rows.start), _remarks(model, cases, counted)


def _rows(
    model: Model,
    demands: Demands,
    cases: Cases,
    reading: Reading,
    case: Longs,
    start: int,
    seed: np.random.SeedSequence,
    rng: np.random.Generator,
) -> pa.Table:
    """A row for each entry of `case`. Identifiers are made last, so rejection cannot disturb them."""
    counts = np.bincount(case, minlength=cases.count)
    drawn = complete(model, demands, cases, reading.evidence, counts, rng).drawn
    if np.any(np.diff(case) < 0):
        drawn = take(drawn, np.argsort(np.argsort(case, kind="stable")))
    schema, numbers = model.layout.schema, np.arange(start, start + len(case))
    given = {name for name in model.identifiers if name in cases.known}
    arrays = model.values(drawn, numbers, identifier_key(seed), set(schema.names) - given)
    arrays |= {name: pa.nulls(len(case), schema.field(name).type) for name in given}
    table = with_known(model, arrays, cases.take(case), schema.names)
    for check in demands.checks if cases.known else ():
        if not (passes := check.passes(table)).all():
            raise Unmet(int(case[passes.argmin()]), [check], 0, 0)
    return table


def _explained(unmet: Unmet, of_case: str) -> str:
    what = titles(unmet.checks) or "the rules"
    if not unmet.tried:
        return f"no row{of_case} can satisfy {what}."
    return (
        f"{unmet.passed:,} of {unmet.tried:,} rows{of_case} satisfied {what}: impossible, or too rare.\n"
        "What spans several columns, or a derived one, is met by rejection. Add conditions on single columns."
    )


def _refuse_unseen(model: Model, cases: Cases, reading: Reading, name: str, first_row: int) -> None:
    """A value of a sort that the model never saw is an impossible condition. An empty cell just stays so."""
    for index, unseen in reading.unseen.items():
        column, group = model.columns[index], model.groups.get(index)
        members = [member for member in (group.members if group else [column.name]) if member in cases.known]
        unseen = unseen & np.any([~is_missing(cases.values[member]) for member in members], axis=0)
        if unseen.any():
            row = int(unseen.argmax())
            cells = ", ".join(f"{member} = {cases.values[member][row].as_py()!r}" for member in members)
            hidden = group and len(column.bins.atoms) > len(group.table)
            cause = f", or protection left it out of {column.name}" if hidden else ""
            raise DataError(f"{name}, row {first_row + row + 1:,}: the model never saw {cells}{cause}.")


def _remarks(model: Model, cases: Cases, counted: Bools) -> Remarks:
    remarks: Remarks = Counter()
    for column in model.active_columns:
        if column.name not in cases.known:
            continue
        name, bins = column.name, column.bins
        cells = column.encode(cases.values[name], model.type_of(column))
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
