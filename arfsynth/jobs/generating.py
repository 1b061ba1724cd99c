"""From a model to a stream of synthetic rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from arfsynth.errors import UsageError
from arfsynth.jobs.running import Output
from arfsynth.jobs.units import start_units
from arfsynth.model import Model
from arfsynth.model.encoding import identifier_key
from arfsynth.relational.panel import AnyModel, Panel
from arfsynth.runtime.executors import Executor
from arfsynth.runtime.streams import branch
from arfsynth.settings.hints import check_number
from arfsynth.tables import Source
from arfsynth.tables.delivery import Prepare, as_table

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
        from arfsynth.jobs.conditional import Sampler  # Plain rows need none of this.
        from arfsynth.jobs.given import generate_given, given_schema

        sampler, per_row = (
            Sampler.of(model, self.where, self.seed),
            1 if self.per_row is None else self.per_row,
        )
        batches = partial(generate_given, sampler, source, per_row, verbatim, executor)
        return Output("FORGE", given_schema(model, source), model.layout, batches)

    def batches(self, model: Model, executor: Executor, prepare: Prepare = as_table) -> Iterator[Any]:
        """Exactly `rows` rows. Each block has a seed of its own, so they do not depend on who makes them."""
        rows, size = model.rows if self.rows is None else self.rows, model.encoding.block_rows
        model.encoding.check_capacity(rows)
        if self.where or self.balance is not None or model.rulebook:
            from arfsynth.jobs.conditional import Sampler, generate_where

            sampler = Sampler.of(model, self.where, self.seed)
            return generate_where(sampler, rows, self.balance, self.shares or {}, executor, prepare)
        blocks = (range(start, min(start + size, rows)) for start in range(0, max(rows, 1), size))
        seed = np.random.SeedSequence(self.seed)
        return executor.map(_generate_block, blocks, executor.share(model), rows, seed, prepare)


def _generate_block(
    block: range, model: Model, rows: int, seed: np.random.SeedSequence, prepare: Prepare
) -> Any:
    drawn = model.draw(len(block), np.random.default_rng(branch(seed, block.start)))
    numbers = np.arange(block.start, block.stop)
    table = model.encoding.decode(drawn, numbers, identifier_key(seed), total=rows)
    return prepare(table, block.start)
