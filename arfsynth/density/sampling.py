"""Draw a density's rows in blocks, under any conditions, class shares or given cells."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.random import Generator, SeedSequence

from arfsynth.columns.scales import is_missing
from arfsynth.core.arrays import Bools, Longs, offsets
from arfsynth.core.errors import DataError, suggest, warn
from arfsynth.core.executors import Executor
from arfsynth.core.streams import branch
from arfsynth.density.completion import Unmet, complete
from arfsynth.density.density import Density
from arfsynth.density.encoding import identifier_key
from arfsynth.density.factors import without_repeats
from arfsynth.density.queries import Queries, Quotas, RowConditions, conditions_of, evidence_of, quotas_of
from arfsynth.forest.forde.evidence import Evidence
from arfsynth.io import Part, Source
from arfsynth.io.writer import Prepare

Remarks: TypeAlias = Counter[str]  # Warnings, each with the number of rows that it is about.
_MOST_WARNINGS = 10
_GIVEN_ROWS = 16_384


@dataclass(frozen=True)
class RowRequest:
    """Which rows to draw: `count` of them or, with a `given` table, `per_row` for each of its rows."""

    count: int
    where: Sequence[str] = ()
    balance: str | None = None
    shares: Mapping[Any, float] = field(default_factory=dict)
    given: Source | None = None
    per_row: int = 1
    verbatim: bool = False  # Whether the given columns that the density lacks are copied as text.

    @property
    def fixed(self) -> list[str]:
        """The columns whose values the request decides."""
        return [*filter(None, [self.balance]), *(self.given.schema.names if self.given else ())]

    def schema(self, own: pa.Schema) -> pa.Schema:
        """Put the given table's other columns before a table's `own`."""
        extra = [field for field in self.given.schema if field.name not in own.names] if self.given else []
        return pa.schema(extra + list(own)) if extra else own


def sample_rows(
    density: Density, request: RowRequest, seed: SeedSequence, executor: Executor, prepare: Prepare
) -> Iterator[Any]:
    """Draw the rows in blocks. Each has a seed of its own, so they do not depend on the executor."""
    encoding, count, given = density.encoding, request.count, request.given
    size = encoding.block_rows
    encoding.check_capacity(count, given.schema.names if given else ())
    # More rows than the real ones, or than meet a condition, would bring out the unlikely combinations.
    is_free = not (request.where or request.fixed)
    factors = [encoding.index_of[name] for name in density.factors if is_free and count <= density.rows]
    if is_free and not density.rulebook:
        blocks = (range(start, min(start + size, count)) for start in range(0, max(count, 1), size))
        return executor.map(_plain_block, blocks, executor.share(density), factors, count, seed, prepare)
    conditions = conditions_of(encoding, request.where)
    sampler = executor.share(ConditionalSampler(density, conditions, seed, factors))
    if given:
        _check_columns(density, given)
        runs = slices(given, min(_GIVEN_ROWS, size), request.per_row)
        results = executor.map(_given_block, runs, sampler, given.name, replace(request, given=None), prepare)
        return with_warnings(results, given.name)
    quotas = request.balance and quotas_of(encoding, conditions, request.balance, request.shares, count)
    stride = max(-(-count // size), 1)
    dealt = (range(block, count, stride) for block in range(stride))
    return executor.map(_where_block, dealt, sampler, quotas or None, prepare)


def _plain_block(
    block: range, density: Density, factors: Sequence[int], total: int, seed: SeedSequence, prepare: Prepare
) -> Any:
    rng = np.random.default_rng(branch(seed, block.start))
    drawn = without_repeats(lambda: density.draw(len(block), rng), factors, rng)
    numbers = np.arange(block.start, block.stop)
    return prepare(density.encoding.decode(drawn, numbers, identifier_key(seed), total=total), block.start)


class PartSlice(NamedTuple):
    """A run of the output rows that come from one part. A whole part is too much for one task."""

    part: Part
    rows: range  # Counted from the start of the output.


def spans(source: Source) -> Iterator[tuple[Part, range]]:
    """Yield each part with the numbers of its rows, without reading it."""
    for part, following in pairwise(chain(source.parts(), [None])):
        assert part is not None
        yield part, range(part.offset, source.rows if following is None else following.offset)


def slices(source: Source, size: int, per_row: int = 1) -> Iterator[PartSlice]:
    """Cut a source into tasks of at most `size` output rows, where each of its rows leads to `per_row`."""
    for part, span in spans(source):
        stop = span.stop * per_row
        for start in range(span.start * per_row, stop, size):
            yield PartSlice(part, range(start, min(start + size, stop)))


def with_warnings(results: Iterable[tuple[Any, Remarks]], name: str) -> Iterator[Any]:
    """Yield the batches, and after the last of them warn once of each remark."""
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

    density: Density
    conditions: RowConditions
    seed: SeedSequence
    factors: Sequence[int] = ()

    def rows(
        self, queries: Queries, evidence: Evidence, query: Longs, start: int, total: int, rng: Generator
    ) -> pa.Table:
        """Draw a row for each entry of `query`, as the rows from `start` on of `total`.

        Identifiers are made last, so that rejection cannot disturb them.
        """
        density, conditions, seed, factors = self
        counts = np.bincount(query, minlength=queries.count)
        draw = partial(complete, density, conditions, queries, evidence, counts, rng)
        drawn = without_repeats(lambda: draw()[0], factors, rng)
        if np.any(np.diff(query) < 0):
            drawn = drawn.take(np.argsort(np.argsort(query, kind="stable")))
        schema, numbers = density.layout.schema, np.arange(start, start + len(query))
        given = {name for name in density.encoding.identifiers if name in queries.known}
        made = set(schema.names) - given
        arrays = density.encoding.values(drawn, numbers, identifier_key(seed), made, total)
        arrays |= {name: pa.nulls(len(query), schema.field(name).type) for name in given}
        table = self._with_substitutes(arrays, queries.take(query), numbers)
        for check in conditions.checks if queries.known else ():
            if not (passes := check.passes(table)).all():
                raise Unmet(int(query[passes.argmin()]), [check], 0, 0)
        return table

    def _with_substitutes(self, arrays: dict[str, pa.Array], known: Queries, numbers: Longs) -> pa.Table:
        """Make up the pooled levels, except in rows where that would fail a check."""
        encoding, names = self.density.encoding, self.density.layout.schema.names
        fresh = encoding.fresh(numbers, identifier_key(self.seed))
        table = known.assemble(encoding, fresh.substitute(arrays), names)
        if self.conditions.checks and any(column.substitute for column in encoding.columns):
            passes = np.all([check.passes(table) for check in self.conditions.checks], axis=0)
            if not passes.all():
                return known.assemble(encoding, fresh.substitute(arrays, passes), names)
        return table


def _where_block(dealt: range, sampler: ConditionalSampler, quotas: Quotas | None, prepare: Prepare) -> Any:
    """Draw one block. `dealt` are its places among all rows sorted by class, so it has some of each."""
    density, conditions, seed, _ = sampler
    rng = np.random.default_rng(branch(seed, dealt.start))
    size, longer = divmod(dealt.stop, dealt.step)
    start = dealt.start * size + min(dealt.start, longer)
    queries, query = Queries(1), np.zeros(len(dealt), np.int64)
    if quotas:
        queries = Queries.fixing(pa.table({quotas.column: quotas.classes}), [quotas.column])
        query = rng.permutation(np.searchsorted(offsets(quotas.rows), np.asarray(dealt), "right") - 1)
    evidence, _ = evidence_of(density.encoding, queries, conditions.with_margins(density.encoding))
    try:
        table = sampler.rows(queries, evidence, query, start, dealt.stop, rng)
    except Unmet as unmet:
        of_class = f" with {quotas.column} = {quotas.classes[unmet.query].as_py()!r}" if quotas else ""
        raise DataError(unmet.explained(of_class)) from None
    return prepare(table, start)


def _check_columns(density: Density, source: Source) -> None:
    names = density.layout.schema.names
    extra = [name for name in source.schema.names if name not in names]
    absent = [name for name in names if name not in source.schema.names]
    for name in extra:
        hint = suggest(name, absent)
        if len(absent) == len(names) or name.casefold() in map(str.casefold, absent):
            raise DataError(f"{source.name}: the model has no column {name!r}.{hint}")
        warn(f"{source.name}: the model has no column {name!r}, so it is only copied.{hint}")


def _given_block(
    run: PartSlice, sampler: ConditionalSampler, name: str, request: RowRequest, prepare: Prepare
) -> tuple[Any, Remarks]:
    density, conditions, seed, _ = sampler
    row = np.arange(run.rows.start, run.rows.stop) // request.per_row
    query = row - row[0]
    rows = slice(row[0] - run.part.offset, row[-1] - run.part.offset + 1)
    given = run.part.read()[rows]
    names = density.layout.schema.names
    queries = Queries.fixing(given, [column for column in given.column_names if column in names])
    solved = queries.solved(density.encoding)
    evidence, unseen = evidence_of(density.encoding, solved, conditions.regions)
    rng = np.random.default_rng(branch(seed, run.rows.start))
    try:
        _refuse_unseen(density, solved, unseen, name, int(row[0]))
        table = sampler.rows(solved, evidence, query, run.rows.start, request.count, rng)
    except Unmet as unmet:
        raise DataError(f"{name}, row {row[0] + unmet.query + 1:,}: {unmet.explained(' like it')}") from None
    if extra := [column for column in given.column_names if column not in names]:
        copied = (run.part.read_verbatim()[rows] if request.verbatim else given).select(extra).take(query)
        table = pa.table(copied.columns + table.columns, names=extra + names)
    counted = (np.arange(row[0], row[-1] + 1) * request.per_row) >= run.rows.start  # Not by an earlier block.
    return prepare(table, run.rows.start), _remarks(density, queries, counted)


def _refuse_unseen(density: Density, queries: Queries, new: dict[int, Bools], name: str, first: int) -> None:
    """Refuse a given value of a kind that the density never saw. An empty cell just stays empty."""
    for index, unseen in new.items():
        column, group = density.columns[index], density.encoding.groups.get(index)
        members = [name for name in (group.members if group else [column.name]) if name in queries.known]
        unseen = unseen & np.any([~is_missing(queries.values[member]) for member in members], axis=0)
        if unseen.any():
            row = int(unseen.argmax())
            cells = ", ".join(f"{member} = {queries.values[member][row].as_py()!r}" for member in members)
            hidden = group and len(column.bins.atoms) > len(group.table)
            cause = f", or protection left it out of {column.name}" if hidden else ""
            raise DataError(f"{name}, row {first + row + 1:,}: the model never saw {cells}{cause}.")


def _remarks(density: Density, queries: Queries, counted: Bools) -> Remarks:
    remarks: Remarks = Counter()
    for column in density.encoding.modelled:
        if column.name not in queries.known:
            continue
        name, bins = column.name, column.bins
        cells = column.encode(queries.values[name], density.encoding.type_of(column))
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
