"""From a panel to a stream of whole synthetic units: parents as any table's rows, then their children."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.arrow import plain
from arfsynth.errors import UsageError
from arfsynth.jobs.running import Output
from arfsynth.model.encoding import identifier_key
from arfsynth.relational.groups import Groups
from arfsynth.relational.history import COUNT
from arfsynth.relational.panel import Panel
from arfsynth.runtime.executors import Executor
from arfsynth.runtime.streams import branch
from arfsynth.tables import Source
from arfsynth.tables.delivery import Prepare, as_table

if TYPE_CHECKING:
    from arfsynth.jobs.generating import Generating

_BLOCK_ROWS = 131_072
_BLOCK_CELLS = 4_000_000


class _Block(NamedTuple):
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
    from arfsynth.expressions import columns_of, parse_condition  # Plain rows need none of that.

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


def _blocks(parents: Iterable[pa.Table], panel: Panel) -> Iterator[_Block]:
    """Their size depends on the model alone, so that a seed's rows do not vary by executor."""
    size, first_row = min(_BLOCK_ROWS, _BLOCK_CELLS // len(panel.layout.columns)), 0
    for table in parents:
        groups = Groups(table[COUNT].to_numpy())
        panel.check_capacity(first_row + int(groups.first[-1]))
        for start, stop in pairwise(groups.cuts(size)):
            yield _Block(table[start:stop], first_row + int(groups.first[start]))
        first_row += int(groups.first[-1])


def _draw_block(
    block: _Block, panel: Panel, names: list[str], seed: np.random.SeedSequence, prepare: Prepare
) -> Any:
    parents, rng = block.parents, np.random.default_rng(branch(seed, block.first_row))
    table = panel.draw(parents, block.first_row, identifier_key(seed), rng)
    units = Groups(parents[COUNT].to_numpy()).unit
    columns = [table[name] if name in panel.layout.columns else parents[name].take(units) for name in names]
    return prepare(pa.table(columns, names=names), block.first_row)
