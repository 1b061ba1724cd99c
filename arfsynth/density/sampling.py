"""Cut a table's parts into tasks, and gather what the tasks have to say about its cells.

Synthetic rows that keep rules and conditions: so many in all, or by class.

Synthetic rows for each row of a table that fixes some columns.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from arfsynth.columns.scales import is_missing
from arfsynth.core.arrays import Bools, Longs, offsets
from arfsynth.core.errors import DataError, suggest, warn
from arfsynth.core.executors import Executor
from arfsynth.core.streams import branch
from arfsynth.density.completion import Unmet, complete
from arfsynth.density.conditions import Quotas, RowConditions, conditions_of, quotas_of, titles, with_margins
from arfsynth.density.density import Density
from arfsynth.density.encoding import identifier_key
from arfsynth.density.queries import Queries, evidence_of, solve_inputs, with_known
from arfsynth.forest.forde.evidence import Evidence
from arfsynth.io import Part, Source
from arfsynth.io.writer import Prepare

Remarks: TypeAlias = Counter[str]
"""Warnings, each with the number of rows that it is about."""

_MOST_WARNINGS = 10


class PartSlice(NamedTuple):
    """A run of the output rows that come from one part. A whole part is too much for one task."""

    part: Part
    rows: range
    """Counted from the start of the output."""


def slices(source: Source, size: int, per_row: int = 1) -> Iterator[PartSlice]:
    """Runs of at most `size` rows, where each of the source's rows leads to `per_row` of them."""
    for part, following in pairwise(chain(source.parts(), [None])):
        assert part is not None
        stop = (source.rows if following is None else following.offset) * per_row
        for start in range(part.offset * per_row, stop, size):
            yield PartSlice(part, range(start, min(start + size, stop)))


def with_warnings(results: Iterable[tuple[Any, Remarks]], name: str) -> Iterator[Any]:
    """The batches, and after the last of them one warning for each remark."""
    remarks: Remarks = Counter()
    for batch, of_batch in results:
        remarks += of_batch
        yield batch
    lines = [f"{sentence} ({count:,} row{'s' * (count > 1)})." for sentence, count in remarks.items()]
    if len(lines) > _MOST_WARNINGS:
        lines[_MOST_WARNINGS - 1 :] = [f"and {len(lines) - _MOST_WARNINGS + 1} more warnings like these."]
    for line in lines:
        warn(f"{name}: {line}")


class ConditionalSampler(NamedTuple):
    """What all blocks of a run share."""

    model: Density
    conditions: RowConditions
    seed: np.random.SeedSequence

    @classmethod
    def of(cls, model: Density, where: Sequence[str], seed: int | None) -> "ConditionalSampler":
        return cls(model, conditions_of(model.encoding, where), np.random.SeedSequence(seed))

    def rows(
        self,
        queries: Queries,
        evidence: Evidence,
        query: Longs,
        start: int,
        total: int,
        rng: np.random.Generator,
    ) -> pa.Table:
        """A row for each entry of `query`. Identifiers are made last, so rejection cannot disturb them."""
        (model, conditions, seed), counts = self, np.bincount(query, minlength=queries.count)
        drawn = complete(model, conditions, queries, evidence, counts, rng).drawn
        if np.any(np.diff(query) < 0):
            drawn = drawn.take(np.argsort(np.argsort(query, kind="stable")))
        schema, numbers = model.layout.schema, np.arange(start, start + len(query))
        given = {name for name in model.encoding.identifiers if name in queries.known}
        arrays = model.encoding.values(drawn, numbers, identifier_key(seed), set(schema.names) - given, total)
        arrays |= {name: pa.nulls(len(query), schema.field(name).type) for name in given}
        table = self._with_substitutes(arrays, queries.take(query), numbers)
        for check in conditions.checks if queries.known else ():
            if not (passes := check.passes(table)).all():
                raise Unmet(int(query[passes.argmin()]), [check], 0, 0)
        return table

    def _with_substitutes(self, arrays: dict[str, pa.Array], known: Queries, numbers: Longs) -> pa.Table:
        """The rows passed their checks with the placeholder. It stays where a made-up value would fail."""
        encoding, names = self.model.encoding, self.model.layout.schema.names
        fresh = encoding.fresh(numbers, identifier_key(self.seed))
        table = with_known(encoding, fresh.substitute(arrays), known, names)
        if self.conditions.checks and any(column.substitute for column in encoding.columns):
            passes = np.all([check.passes(table) for check in self.conditions.checks], axis=0)
            if not passes.all():
                return with_known(encoding, fresh.substitute(arrays, passes), known, names)
        return table


def generate_where(
    sampler: ConditionalSampler,
    rows: int,
    balance: str | None,
    shares: Mapping[Any, float],
    executor: Executor,
    prepare: Prepare,
) -> Iterator[Any]:
    """Exactly `rows` rows, in blocks."""
    encoding = sampler.model.encoding
    quotas = None if balance is None else quotas_of(encoding, sampler.conditions, balance, shares, rows)
    blocks = max(-(-rows // encoding.block_rows), 1)
    dealt = (range(block, rows, blocks) for block in range(blocks))
    return executor.map(_where_block, dealt, executor.share(sampler), quotas, prepare)


def _where_block(dealt: range, sampler: ConditionalSampler, quotas: Quotas | None, prepare: Prepare) -> Any:
    """One block. `dealt` are its places among all rows sorted by class, so it has its part of each."""
    model, conditions, seed = sampler
    rng, (size, longer) = np.random.default_rng(branch(seed, dealt.start)), divmod(dealt.stop, dealt.step)
    start = dealt.start * size + min(dealt.start, longer)
    queries, query = Queries(1), np.zeros(len(dealt), np.int64)
    if quotas:
        queries = Queries.fixing(pa.table({quotas.column: quotas.classes}), [quotas.column])
        query = rng.permutation(np.searchsorted(offsets(quotas.rows), np.asarray(dealt), "right") - 1)
    try:
        evidence = evidence_of(model.encoding, queries, with_margins(model.encoding, conditions.regions))[0]
        table = sampler.rows(queries, evidence, query, start, dealt.stop, rng)
    except Unmet as unmet:
        of_class = f" with {quotas.column} = {quotas.classes[unmet.query].as_py()!r}" if quotas else ""
        raise DataError(explained(unmet, of_class)) from None
    return prepare(table, start)


def explained(unmet: Unmet, of_query: str) -> str:
    what = titles(unmet.checks) or "the rules"
    if not unmet.tried:
        return f"no row{of_query} can satisfy {what}."
    return (
        f"{unmet.passed:,} of {unmet.tried:,} rows{of_query} satisfied {what}: impossible, or too rare.\n"
        "What spans several columns, or a derived one, is met by rejection. Add conditions on single columns."
    )


_GIVEN_ROWS = 16_384


def given_schema(model: Density, source: Source) -> pa.Schema:
    """The model's columns, after any others that the given table has."""
    schema = model.layout.schema
    extra = [field for field in source.schema if field.name not in schema.names]
    return pa.schema(extra + list(schema)) if extra else schema


def generate_given(
    sampler: ConditionalSampler,
    source: Source,
    per_row: int,
    verbatim: bool,
    executor: Executor,
    prepare: Prepare,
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


def _check_columns(model: Density, source: Source) -> None:
    names = model.layout.schema.names
    extra = [name for name in source.schema.names if name not in names]
    absent = [name for name in names if name not in source.schema.names]
    for name in extra:
        hint = suggest(name, absent)
        if len(absent) == len(names) or name.casefold() in map(str.casefold, absent):
            raise DataError(f"{source.name}: the model has no column {name!r}.{hint}")
        warn(f"{source.name}: the model has no column {name!r}, so it is only copied.{hint}")


def _given_block(
    run: PartSlice,
    sampler: ConditionalSampler,
    name: str,
    per_row: int,
    total: int,
    verbatim: bool,
    prepare: Prepare,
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
    model: Density, queries: Queries, by_column: dict[int, Bools], name: str, first_row: int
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


def _remarks(model: Density, queries: Queries, counted: Bools) -> Remarks:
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
