"""Set whole families aside.

Set rows of a table aside, without copying the rest.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.core.arrays import Bools, Longs, plain
from arfsynth.core.settings import ModelSettings
from arfsynth.io import Part, Source
from arfsynth.io.schema import Dataset
from arfsynth.io.source import read_cells, rows_within
from arfsynth.model.fitting import warn_of_orphans
from arfsynth.model.groups import index_units
from arfsynth.model.plan import TablePlan, least_rows, plan_tables, units_of
from arfsynth.model.tables import LinkedTables

_SHARE = 5
_MOST_HELD_UNITS = 20_000


def main_unit(tables: LinkedTables, plans: Mapping[str, TablePlan], settings: ModelSettings) -> str | None:
    """The top of the families that matter most: the one that is named, or else of people, with most rows."""
    tops = [name for name, plan in plans.items() if plan.top == name and plan.kind == "learned"]

    def weight(top: str) -> tuple[int, ...]:
        members = [name for name, plan in plans.items() if plan.top == top]
        return top == settings.unit, plans[top].is_personal, sum(map(tables.size, members))

    return max(tops, key=weight, default=None)


def split_families(
    database: Dataset, settings: ModelSettings, seed: np.random.SeedSequence
) -> tuple[Dataset, Dataset]:
    """All but a fifth of the main unit's families, and that fifth. Both have all of every other table."""
    tables = LinkedTables.join(database)
    plans = plan_tables(tables, settings)
    warn_of_orphans(tables)
    top = main_unit(tables, plans, settings)
    units = tables.size(top) if top else 0
    count = max(min(units // _SHARE, units - least_rows(settings), _MOST_HELD_UNITS), 0)
    is_held = np.zeros(units + 1, bool)  # The last stands for the rows that are nobody's.
    is_held[np.random.default_rng(seed).choice(units, count, replace=False)] = True
    rest, held = dict(database.sources), dict(database.sources)
    for name in (name for name, plan in plans.items() if plan.top == top):
        rows = is_held[units_of(tables, plans, name)]
        rest[name], held[name] = (_filtered(database.sources[name], each) for each in (~rows, rows))
    return replace(database, sources=rest), replace(database, sources=held)


def _filtered(source: Source, kept: Bools) -> Source:
    def parts() -> Iterator[Part]:
        start, offset = 0, 0
        for part in source.parts():
            start, offset = part.offset, offset + int(np.count_nonzero(kept[start : part.offset]))
            yield _Filtered(part, kept[start:], offset)

    return replace(source, rows=int(kept.sum()), parts=parts)


@dataclass(frozen=True)
class _Filtered:
    whole: Part
    kept: Bools
    """From the part's first row on."""
    offset: int

    def read(self) -> pa.Table:
        table = self.whole.read()
        return table.filter(self.kept[: len(table)])

    read_verbatim = read


HELD_SHARE = 0.2
_MOST_ROWS = 50_000
_MOST_CELLS = 5_000_000


def holdout_rows(source: Source) -> int:
    """A fifth of the rows, but no more than an evaluation would look at."""
    return min(source.rows // 5, _MOST_ROWS, _MOST_CELLS // len(source.schema))


class Holdout(NamedTuple):
    """A table without a uniform sample of its rows, or of its units, and that sample."""

    rest: Source
    held: pa.Table
    units: int | None
    """In both together."""


def hold_out(source: Source, rng: np.random.Generator | None, unit: str | None = None) -> Holdout:
    """Without `rng`, no row's fate bears on another's, as differential privacy needs."""
    if rng is None:
        held, units = _by_secret_coins(source, unit), None
    elif unit:
        held, units = _rows_of_units(source, unit, rng)
    else:
        held, units = np.sort(rng.choice(source.rows, holdout_rows(source), replace=False)), None

    def rest() -> Iterator[Part]:
        return (_Rest(part, held) for part in source.parts())

    return Holdout(replace(source, rows=source.rows - len(held), parts=rest), source.take(held), units)


def _by_secret_coins(source: Source, unit: str | None) -> Longs:
    """The rows, or those of the units, whose own coin says so. No seed fixes the coins."""
    owners = np.arange(source.rows)
    if unit in source.schema.names:
        keys = plain(pa.concat_tables(read_cells(part).select([unit]) for part in source.parts())[unit])
        owners = keys.dictionary_encode(null_encoding="encode").indices.to_numpy()
    return np.flatnonzero(np.random.default_rng().random(source.rows)[owners] < HELD_SHARE)


def _rows_of_units(source: Source, unit: str, rng: np.random.Generator) -> tuple[Longs, int]:
    """The rows of a fifth of the units, or of fewer if they are very many; and the number of all units."""
    index = index_units(source, unit, None)
    chosen = rng.permutation(len(index.groups))[: len(index.groups) // 5]
    most = max(_MOST_ROWS, _MOST_CELLS // len(source.schema))
    return np.sort(index.take(chosen[np.cumsum(index.groups.sizes[chosen]) <= most]).rows), len(index.groups)


@dataclass(frozen=True)
class _Rest:
    """A part without the rows that are held out."""

    whole: Part
    held: Longs

    @property
    def offset(self) -> int:
        return self.whole.offset - int(np.searchsorted(self.held, self.whole.offset))

    def read(self) -> pa.Table:
        return self._without_held(self.whole.read())

    def read_cells(self) -> pa.Table:
        return self._without_held(read_cells(self.whole))

    def read_verbatim(self) -> pa.Table:
        return self._without_held(self.whole.read_verbatim())

    def _without_held(self, table: pa.Table) -> pa.Table:
        held = rows_within(self.held, self.whole.offset, len(table))
        return table.take(np.delete(np.arange(len(table)), held))
