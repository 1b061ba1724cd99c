"""What every row must satisfy: the model's rules and the user's conditions, as regions where possible."""

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Array, Bools
from arfsynth.columns.column import Column
from arfsynth.columns.positions import advance, distance
from arfsynth.conditioning.reasons import why_impossible
from arfsynth.errors import DataError
from arfsynth.forde.regions import Region
from arfsynth.laws.law import Constraint, Derivation
from arfsynth.model import Encoding
from arfsynth.rules.parsed import parse_filter

_MOST_TICKS = 200_000  # Up to here a condition such as `abs(x) > 3` is tried on every value.
_MARGIN = 0.5


class Conditions(NamedTuple):
    """The checks that each row must pass and, by column, the region that they leave to draw from."""

    checks: list[Constraint]
    regions: dict[int, Region]


def conditions_of(encoding: Encoding, where: Sequence[str] = ()) -> Conditions:
    """A model's rules and these conditions. Raises DataError if they leave some column no value."""
    conditions = [parse_filter(text, encoding.layout.schema, encoding.identifiers) for text in where]
    checks = encoding.rules.parts + [part for condition in conditions for part in condition.parts()]
    regions = {
        index: Region.of_points(encoding.columns[index].bins, np.arange(len(group.table)))
        for index, group in encoding.groups.items()
    }
    by_column: dict[int, list[tuple[Constraint, Region]]] = {}
    for check in checks:
        indices = {encoding.index_of.get(name) for name in check.columns}
        index = indices.pop()
        if index is not None and not indices and (region := _region(encoding, index, check)):
            by_column.setdefault(index, []).append((check, region))
    for index, found in by_column.items():
        regions[index] = reduce(and_, [region for _, region in found])
        if not regions[index].shares.any():
            alone = [check for check, region in found if not region.shares.any()]
            culprits = alone[:1] or [check for check, _ in found]
            hint = f"\n{why_impossible(encoding, index, alone[0])}" if alone else ""
            raise DataError(f"no row can satisfy {titles(culprits)}.{hint}")
    return Conditions(checks, regions)


def with_margins(encoding: Encoding, regions: dict[int, Region]) -> dict[int, Region]:
    """The regions to draw from, if the rows are checked afterwards.

    The forest's own draw of a law's output lies only near the value that the law then gives. Without a
    margin, rows near the edge of its region would be too rare.
    """
    outputs = range(encoding.predictors, len(encoding.modelled))
    return {index: each.widened(_MARGIN) if index in outputs else each for index, each in regions.items()}


def titles(checks: Sequence[Constraint]) -> str:
    return " and ".join(dict.fromkeys(check.title for check in checks))


def _region(encoding: Encoding, index: int, check: Constraint) -> Region | None:
    """The values of a column that pass a check, found by trying one from each stretch; None if too many."""
    column, bins = encoding.columns[index], encoding.columns[index].bins
    if isinstance(check, Derivation):
        return None
    if group := encoding.groups.get(index):
        return Region.of_points(bins, np.flatnonzero(check.passes(group.table)))
    stretches = (
        _stretches(encoding, column, check) if bins.ordered and bins.finite.any() else (bins.atoms,) * 2
    )
    if stretches is None:
        return None
    low, high = stretches
    half = distance(low, high) / 2
    tried = np.append(advance(low, np.floor(half) if bins.gridded else half), 0)
    missing = np.arange(len(tried)) == len(low)
    if column.identifier:
        values = pa.array([True, None])
    else:
        values = column.decode(tried, missing, encoding.type_of(column))
    passes = check.passes(pa.table({column.name: values}))
    starts, stops = _runs(passes[:-1], np.isfinite(low) & bins.ordered)
    return Region(bins, bool(passes[-1]), low[starts], high[stops])


def _stretches(encoding: Encoding, column: Column, check: Constraint) -> tuple[Array, Array] | None:
    """Each position near a constant of the check, and each gap between those."""
    bins, literals = column.bins, check.literals(column.name, encoding.layout.schema)
    least, most = bins.extent
    if literals.complete:
        near = column.encode(literals.values, encoding.type_of(column)).values.clip(least, most)
        beside = [np.maximum(near, least + 1) - 1, np.minimum(near, most - 1) + 1] if bins.gridded else []
        points = np.unique(np.concatenate([least, most, near, *beside]).clip(least, most))
    elif bins.gridded and (ticks := bins.width(least, most)[0]) <= _MOST_TICKS:
        points = advance(least, np.arange(ticks))
    else:
        return None
    if bins.gridded:
        after, before = points[:-1] + 1, points[1:] - 1
    else:
        after, before = np.nextafter(points[:-1], np.inf), np.nextafter(points[1:], -np.inf)
    points = np.append(points, bins.low[~bins.finite[1:]])
    is_gap = after <= before
    return np.sort(np.append(points, after[is_gap])), np.sort(np.append(points, before[is_gap]))


def _runs(passes: Bools, joins: Bools) -> tuple[Bools, Bools]:
    """Which stretches start a run of passing ones, and which end one."""
    joined = (passes & joins)[1:] & (passes & joins)[:-1]
    follows, goes_on = np.append(False, joined)[: len(passes)], np.append(joined, False)[: len(passes)]
    return passes & ~follows, passes & ~goes_on
