"""From a model to a stream of synthetic rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from arfsynth.chance import branch
from arfsynth.delivery import Prepare, as_table
from arfsynth.errors import DataError, UsageError
from arfsynth.executors import Executor
from arfsynth.forge import forge
from arfsynth.model import Model

_BLOCK_ROWS = 65_536
_BLOCK_CELLS = 4_000_000


def generate(
    model: Model,
    rows: int | None,
    seed: int | None,
    executor: Executor,
    prepare: Prepare = as_table,
) -> Iterator[Any]:
    """Exactly `rows` rows, as tables or as what `prepare` makes of them on the workers.

    Blocks have a size that depends on the model alone, and a seed each, so that the rows do not depend
    on who makes them.
    """
    rows = model.rows if rows is None else rows
    if rows < 0:
        raise UsageError(f"the number of rows must be at least 0, not {rows}.")
    check_capacity(model, rows)
    size = block_rows(model)
    blocks = (range(start, min(start + size, rows)) for start in range(0, max(rows, 1), size))
    return executor.map(_generate_block, blocks, executor.share(model), np.random.SeedSequence(seed), prepare)


def block_rows(model: Model) -> int:
    return min(_BLOCK_ROWS, _BLOCK_CELLS // len(model.columns))


def check_capacity(model: Model, rows: int) -> None:
    """Refuse more rows than a unique identifier's format has values."""
    for column in model.columns:
        capacity = column.identifier.capacity(model.settings.locale) if column.identifier else None
        if capacity is not None and capacity < rows:
            raise DataError(
                f"column {column.name!r} is unique, and its format has only {capacity:,} values. "
                f"Ask for fewer than {rows:,} rows, or fit again without that column."
            )


def _generate_block(block: range, model: Model, seed: np.random.SeedSequence, prepare: Prepare) -> Any:
    drawn = forge(model.space, model.leaves, len(block), np.random.default_rng(branch(seed, block.start)))
    table = model.decode(
        drawn, np.arange(block.start, block.stop), int(seed.generate_state(1, np.uint64)[0]) >> 2
    )
    return prepare(table, block.start)
