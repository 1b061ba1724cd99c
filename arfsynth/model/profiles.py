"""Summaries of each owner's rows. They are drawn before the rows, and are context for all of them.

Rows that see only those before them drift, since each small error is built on by the rest.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from arfsynth.core.arrays import Longs
from arfsynth.model.arrays import Arrays, hash_keys, is_number, is_quantity, numbers_of
from arfsynth.model.groups import Groups
from arfsynth.model.history import derived, origin
from arfsynth.model.tables import to_rows

_LEAST_OWNERS = 200
_LEAST_SIBLINGS = 3
_MOST_COLUMNS = 8
_FEW_LEVELS = 32
_TYPICAL = 0.1  # The share of a column's variation that lies between owners, beyond chance.


def choose_summaries(values: Arrays, groups: Groups, order: str | None) -> list[str]:
    """Name the summaries that are worth drawing, such as `average(x)`, `mode(x)` and `levels(x)`."""
    if np.count_nonzero(groups.sizes >= _LEAST_SIBLINGS) < _LEAST_OWNERS:
        return []
    shares = {name: _between_owners(cells, groups) for name, cells in values.items() if name != order}
    typical = sorted((name for name in shares if shares[name] > _TYPICAL), key=lambda name: -shares[name])
    names = []
    for name in typical[:_MOST_COLUMNS]:
        if is_number(values[name].type):
            names.append(derived("average", name))
        elif not is_quantity(values[name].type):
            kinds = ["levels", "mode"] if len(values[name].unique()) <= _FEW_LEVELS else ["levels"]
            names += [derived(kind, name) for kind in kinds]
    if order and len(_distinct(values[order], groups)[0]) < len(groups.unit):
        names.append(derived("levels", order))
    return names


def summarize(names: Sequence[str], values: Arrays, groups: Groups, order: str | None) -> Arrays:
    """Compute these summaries for each owner.

    `levels(x)` is the set of an owner's values if there is a mode too, and else their number. For the
    order it is their share of the rows, which tells of ties.
    """
    summaries = {}
    for name in names:
        cells = values[origin(name)]
        if name == derived("average", origin(name)):
            numbers = numbers_of(cells)
            counts = np.bincount(groups.unit, ~np.isnan(numbers))
            means = np.bincount(groups.unit, np.nan_to_num(numbers)) / counts.clip(1)
            summaries[name] = pa.array(means, mask=counts == 0)
            continue
        rows, counts, levels = _distinct(cells, groups)
        if name == derived("mode", origin(name)):
            summaries[name] = cells.take(rows[np.lexsort((rows, -counts, levels.unit))][levels.first[:-1]])
        elif derived("mode", origin(name)) in names:
            sets = np.add.reduceat(hash_keys(cells.take(rows)), levels.first[:-1])
            summaries[name] = pa.array(sets).cast(pa.string())
        else:
            summaries[name] = pa.array(levels.sizes / groups.sizes if origin(name) == order else levels.sizes)
    return summaries


def _distinct(values: pa.Array, groups: Groups) -> tuple[Longs, Longs, Groups]:
    """Find each owner's distinct values: a row that has each, how many do, and their runs by owner."""
    _, rows, counts = np.unique(groups.unit << 32 | _codes(values), return_index=True, return_counts=True)
    return rows, counts, Groups(np.bincount(groups.unit[rows]))


def _codes(values: pa.Array) -> Longs:
    return to_rows(values.dictionary_encode(null_encoding="encode").indices)


def _between_owners(values: pa.Array, groups: Groups) -> float:
    """Measure how much nearer a row is to its owner's first than to another: 1 if equal, 0 if no nearer."""
    if pa.types.is_null(values.type):
        return 0.0
    later = np.flatnonzero(groups.position > 0)
    own, other = groups.first[groups.unit[later]], np.roll(later, len(later) // 2)
    if is_quantity(values.type):
        numbers = numbers_of(values)
        ranks = np.where(np.isnan(numbers), np.nan, np.searchsorted(np.sort(numbers), numbers))
        gaps = [np.nansum(np.abs(ranks[later] - ranks[rows])) for rows in (own, other)]
    else:
        codes = _codes(values)
        gaps = [np.count_nonzero(codes[later] != codes[rows]) for rows in (own, other)]
    return float(1 - gaps[0] / gaps[1]) if gaps[1] else 0.0
