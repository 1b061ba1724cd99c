"""Set a fifth of the people aside, each with all their rows, from the fit that is attacked."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.core.arrays import Array, Bools
from arfsynth.core.settings import Settings
from arfsynth.density.sampling import spans
from arfsynth.io.schema import ONE_TABLE, Dataset
from arfsynth.io.source import Part, Source, read_cells, spool_tables
from arfsynth.model.arrays import hash_keys
from arfsynth.model.guests import disown_guests, without_guests
from arfsynth.model.hidden import groups_of_people, with_hidden
from arfsynth.model.plan import choose_people, least_rows, plan_tables, units_of
from arfsynth.model.structure import find_structure
from arfsynth.model.tables import NOWHERE, LinkedTables, group_rows

_MOST_UNITS = 50_000
_MOST_CELLS = 5_000_000


class Holdout(NamedTuple):
    """A dataset without some people, and those people. Both have the tables that belong to nobody."""

    rest: Dataset
    held: Dataset | None
    share: float
    """Of the people, how many are in the rest."""


def hold_out(dataset: Dataset, settings: Settings, cleanup: ExitStack) -> Holdout:
    """Hold out no more people than an evaluation would look at."""
    units, people = _units(dataset, settings)
    is_held = np.zeros(people + 1, bool)  # The last stands for the rows that are nobody's.
    spare = people if dataset.schema.is_one_table else people - least_rows(settings)
    columns = max((len(dataset.sources[name].schema) for name in units), default=1)
    count = max(min(people // 5, spare, _MOST_UNITS, _MOST_CELLS // columns), 0)
    is_held[np.random.default_rng(settings.seed).choice(people, count, replace=False)] = True
    rest, held = dict(dataset.sources), dict(dataset.sources)
    for name, of_rows in units.items():
        source = dataset.sources[name]
        rest[name] = _filtered(source, ~is_held[of_rows])
        tables = (part.read() for part in _filtered(source, is_held[of_rows]).parts())
        held[name] = spool_tables(tables, source.name, cleanup, source.layout)
    share = 1 - count / max(people, 1)
    aside = replace(dataset, sources=held) if count else None
    return Holdout(replace(dataset, sources=rest), aside, share)


def _units(dataset: Dataset, settings: Settings) -> tuple[dict[str, Array], int]:
    """Number the person of each row, in each table that belongs to people. Also returns how many they are."""
    if not dataset.schema.is_one_table:
        tables = LinkedTables.join(with_hidden(dataset, groups_of_people(dataset, settings)))
        guests, plans = disown_guests(tables), plan_tables(tables, settings)
        top = choose_people(plans, {name: tables.size(name) for name in plans}, settings.unit)
        units = {name: units_of(tables, plans, name) for name, plan in plans.items() if plan.top == top}
        if top in guests:
            units[top][guests[top].row] = NOWHERE
        return {n: units[n] for n in dataset.sources if n in units}, 0 if top is None else tables.size(top)
    source = dataset.source
    if not dataset.unit and (found := find_structure(source, settings)).unit:
        firsts, groups = group_rows(without_guests(source, found.guests), [found.unit])
        groups[groups < 0] = len(firsts) + np.arange(np.count_nonzero(groups < 0))
        return {ONE_TABLE: groups}, int(groups.max()) + 1
    unit = dataset.unit
    if not source.rows or unit not in source.schema.names:
        return {ONE_TABLE: np.arange(source.rows)}, source.rows
    parts = (part.read() if settings.epsilon is None else read_cells(part) for part in source.parts())
    hashes = np.concatenate([hash_keys(rows[unit]) for rows in parts])
    keys, numbers = np.unique(hashes, return_inverse=True)
    return {ONE_TABLE: numbers}, len(keys)


def _filtered(source: Source, is_kept: Bools) -> Source:
    def parts() -> Iterator[Part]:
        offset = 0
        for part, span in spans(source):
            yield _FilteredPart(offset, part, own := is_kept[span.start : span.stop])
            offset += int(own.sum())

    identities = tuple(each[is_kept] for each in source.identities)
    return replace(source, rows=int(is_kept.sum()), parts=parts, identities=identities)


@dataclass(frozen=True)
class _FilteredPart:
    offset: int
    whole: Part
    is_kept: Bools

    def read(self) -> pa.Table:
        return self.whole.read().filter(self.is_kept)

    def read_cells(self) -> pa.Table:
        return read_cells(self.whole).filter(self.is_kept)

    read_verbatim = read
