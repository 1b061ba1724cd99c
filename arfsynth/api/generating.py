"""From a panel to a stream of whole synthetic units: parents as any table's rows, then their children.

From a model to a stream of synthetic rows.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.api.running import Output
from arfsynth.core.arrays import plain
from arfsynth.core.errors import UsageError
from arfsynth.core.executors import Executor
from arfsynth.core.hints import check_number
from arfsynth.core.streams import branch
from arfsynth.density import Density
from arfsynth.density.encoding import identifier_key
from arfsynth.io import Source
from arfsynth.io.writer import Prepare, as_table
from arfsynth.model.groups import Groups
from arfsynth.model.history import COUNT
from arfsynth.model.panel import AnyModel, Panel

_BLOCK_ROWS = 131_072
_BLOCK_CELLS = 4_000_000


class _PeopleBlock(NamedTuple):
    parents: pa.Table
    first_row: int


def start_units(
    job: "Generating", panel: Panel, source: Source | None, executor: Executor, verbatim: bool
) -> Output:
    """Conditions, classes and given cells apply to the parents."""
    _check(job, panel, source)
    units = panel.units if job.units is None else job.units
    if job.rows is not None:  # So many parents are enough, and only those that are needed get drawn.
        keys = (column.identifier for column in panel.parent.columns if column.identifier)
        units = min(filter(None, (key.capacity(panel.settings.locale) for key in keys)), default=job.rows)
        units = min(units, job.rows)
    of_parents = replace(job, rows=None if source else units, units=None).start(
        panel.parent, source, executor, verbatim
    )
    extra = [field for field in of_parents.schema if field.name not in panel.parent.layout.columns]
    schema = pa.schema(extra + list(panel.layout.schema)) if extra else panel.layout.schema

    def batches(prepare: Prepare) -> Iterator[Any]:
        parents = of_parents.batches(as_table)
        if job.rows is not None:
            parents = _until(job.rows, map(partial(_interleaved, job.balance), parents), panel)
        seed, shared = branch(np.random.SeedSequence(job.seed), 0, 0), executor.share(panel)
        return executor.map(_draw_block, _blocks(parents, panel), shared, schema.names, seed, prepare)

    return Output("FORGE", schema, panel.layout, batches)


def _check(job: "Generating", panel: Panel, source: Source | None) -> None:
    named = {"--balance": [job.balance], "--given": source.schema.names if source else []}
    named["--where"] = _columns_read(job.where, panel.layout.schema)
    for flag, names in named.items():
        for name in (column.name for column in panel.columns if column.name in names):
            raise UsageError(
                f"with a unit, {flag} works only on columns that never change within one, and {name!r} does."
            )
    if source and panel.settings.unit in source.schema.names and (job.per_row or 1) > 1:
        raise UsageError(
            f"--per-row would give several units one key. Take {panel.settings.unit!r} out of --given."
        )


def _columns_read(conditions: Sequence[str], schema: pa.Schema) -> list[str]:
    if not conditions:
        return []
    from arfsynth.constraints.expressions import columns_of, parse_condition  # Plain rows need none of that.

    return [name for text in conditions for name in columns_of(parse_condition(text, schema))]


def _interleaved(balance: str | None, parents: pa.Table) -> pa.Table:
    """The parents in an order in which the classes have their shares wherever it is cut."""
    if balance is None or not len(parents):
        return parents
    classes = plain(parents[balance]).dictionary_encode(null_encoding="encode").indices.to_numpy()
    by_class, groups = np.argsort(classes, kind="stable"), Groups(np.bincount(classes))
    return parents.take(
        by_class[np.argsort((groups.position + 0.5) / groups.sizes[groups.unit], kind="stable")]
    )


def _until(rows: int, parents: Iterable[pa.Table], panel: Panel) -> Iterator[pa.Table]:
    """The parents that have exactly so many rows, for which the last may get fewer than it drew."""
    left = rows
    for table in parents:
        ends = np.minimum(np.cumsum(table[COUNT].to_numpy()), left)
        counts = np.trim_zeros(np.diff(ends, prepend=0), "b")
        yield table[: len(counts)].set_column(table.schema.get_field_index(COUNT), COUNT, pa.array(counts))
        if not (left := left - int(counts.sum())):
            return
    panel.parent.encoding.check_capacity(rows)  # Only the keys can have run out.


def _blocks(parents: Iterable[pa.Table], panel: Panel) -> Iterator[_PeopleBlock]:
    """Their size depends on the model alone, so that a seed's rows do not vary by executor."""
    size, first_row = min(_BLOCK_ROWS, _BLOCK_CELLS // len(panel.layout.columns)), 0
    for table in parents:
        groups = Groups(table[COUNT].to_numpy())
        panel.check_capacity(first_row + int(groups.first[-1]))
        for start, stop in pairwise(groups.cuts(size)):
            yield _PeopleBlock(table[start:stop], first_row + int(groups.first[start]))
        first_row += int(groups.first[-1])


def _draw_block(
    block: _PeopleBlock, panel: Panel, names: list[str], seed: np.random.SeedSequence, prepare: Prepare
) -> Any:
    parents, rng = block.parents, np.random.default_rng(branch(seed, block.first_row))
    table = panel.draw(parents, block.first_row, identifier_key(seed), rng)
    units = Groups(parents[COUNT].to_numpy()).unit
    columns = [table[name] if name in panel.layout.columns else parents[name].take(units) for name in names]
    return prepare(pa.table(columns, names=names), block.first_row)


_MOST_SCALE = 10**6


@dataclass(frozen=True)
class Generating:
    """Which rows to make. With a source, that is `per_row` rows for each of its own."""

    rows: int | None = None
    seed: int | None = None
    where: Sequence[str] = ()
    balance: str | None = None
    shares: Mapping[Any, float] | None = None
    per_row: int | None = None
    units: int | None = None
    scale: float | None = None

    def check(self, has_given: bool) -> None:
        """Refuse options that are wrong, or do not go together."""
        self._check_numbers()
        if has_given and self.rows is not None:
            raise UsageError(
                "--given decides the number of rows. For several to each given row, use --per-row."
            )
        if self.units is not None and (has_given or self.rows is not None):
            raise UsageError(
                f"--units does not go with {'--given' if has_given else '--rows'}. Give one of them."
            )
        if self.scale is not None and (has_given or self.rows is not None or self.units is not None):
            raise UsageError("--scale does not go with --rows, --units or --given. Give one of them.")
        if self.scale is not None and not 0 < self.scale <= _MOST_SCALE:
            raise UsageError(f"--scale must be above 0 and at most {_MOST_SCALE:,}, not {self.scale}.")
        if has_given and self.balance is not None:
            raise UsageError("--balance does not go with --given. Put the classes into the given table.")
        if self.per_row is not None and not has_given:
            raise UsageError("--per-row counts the rows for each row of --given, which is absent.")
        if self.shares and self.balance is None:
            raise UsageError("shares are those of a column's classes. Name it with --balance.")

    def _check_numbers(self) -> None:
        check_number("the number of rows", self.rows, least=0)
        check_number("the number of units", self.units, least=0)
        check_number("the rows per given row", self.per_row, least=1)
        check_number("seed", self.seed, least=0)
        check_number("scale", self.scale, float)
        for label, share in (self.shares or {}).items():
            check_number(f"the share of {label!r}", share, float)

    def scaled(self, rows: int, units: int | None) -> "Generating":
        """The job with a count in place of its scale, given the size of the real table."""
        count = max(1, round((self.scale or 1) * (rows if units is None else units)))
        return (
            replace(self, scale=None, rows=count) if units is None else replace(self, scale=None, units=count)
        )

    def start(self, model: AnyModel, source: Source | None, executor: Executor, verbatim: bool) -> Output:
        if self.scale is not None:
            return self.scaled(model.rows, model.units if isinstance(model, Panel) else None).start(
                model, source, executor, verbatim
            )
        if isinstance(model, Panel):
            return start_units(self, model, source, executor, verbatim)
        if self.units is not None:
            raise UsageError("--units is for a model that learned whole units, with --unit. Use --rows.")
        if source is None:
            blocks = -(-(self.rows or model.rows) // model.encoding.block_rows)
            return Output(
                "FORGE", model.layout.schema, model.layout, partial(self.batches, model, executor), blocks
            )
        from arfsynth.density.sampling import (
            ConditionalSampler,  # Plain rows need none of this.
            generate_given,
            given_schema,
        )

        sampler, per_row = (
            ConditionalSampler.of(model, self.where, self.seed),
            1 if self.per_row is None else self.per_row,
        )
        batches = partial(generate_given, sampler, source, per_row, verbatim, executor)
        return Output("FORGE", given_schema(model, source), model.layout, batches)

    def batches(self, model: Density, executor: Executor, prepare: Prepare = as_table) -> Iterator[Any]:
        """Exactly `rows` rows. Each block has a seed of its own, so they do not depend on who makes them."""
        rows, size = model.rows if self.rows is None else self.rows, model.encoding.block_rows
        model.encoding.check_capacity(rows)
        if self.where or self.balance is not None or model.rulebook:
            from arfsynth.density.sampling import ConditionalSampler, generate_where

            sampler = ConditionalSampler.of(model, self.where, self.seed)
            return generate_where(sampler, rows, self.balance, self.shares or {}, executor, prepare)
        blocks = (range(start, min(start + size, rows)) for start in range(0, max(rows, 1), size))
        seed = np.random.SeedSequence(self.seed)
        return executor.map(_generate_block, blocks, executor.share(model), rows, seed, prepare)


def _generate_block(
    block: range, model: Density, rows: int, seed: np.random.SeedSequence, prepare: Prepare
) -> Any:
    drawn = model.draw(len(block), np.random.default_rng(branch(seed, block.start)))
    numbers = np.arange(block.start, block.stop)
    table = model.encoding.decode(drawn, numbers, identifier_key(seed), total=rows)
    return prepare(table, block.start)
