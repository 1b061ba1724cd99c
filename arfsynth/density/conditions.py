"""Turn rules, conditions and class shares into checks, and into the regions that they leave to draw from."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.column import Column
from arfsynth.columns.scales import PLACEHOLDER, CategoryScale, advance, distance
from arfsynth.constraints.kinds import Constraint, Derivation
from arfsynth.constraints.rules import parse_filter
from arfsynth.core.arrays import Array, Bools, Floats, Longs, plain
from arfsynth.core.errors import DataError, UsageError, suggest
from arfsynth.density.encoding import Encoding
from arfsynth.density.queries import real_values
from arfsynth.forest.forde.evidence import Region

_WAY_OUT = "Fit with a lower --k, or with protect = false for the column."
_MOST_SUGGESTED = 10_000


def why_impossible(encoding: Encoding, index: int, check: Constraint) -> str:
    """Say in a line why a column cannot satisfy a check, and whether protection is the cause."""
    column, name = encoding.columns[index], check.columns[0]
    if not len(column.bins.low):
        return f"Column {name!r} is always missing in the model."
    if not check.values_read:
        return f"Column {name!r} is never missing in the model."
    asked = check.literals(name, encoding.layout.schema).values
    if column.bins.ordered and column.bins.finite.any():
        return _of_number(column, encoding.type_of(column), asked)
    if not isinstance(column.scale, CategoryScale):
        return f"The model saw no such value of {name!r}."
    if group := encoding.groups.get(index):
        levels, hidden = list(map(str, group.table[name].to_pylist())), "left out combinations"
    else:
        levels = [level.decode(errors="replace") for level in column.scale.levels]
        hidden = f"pooled as {PLACEHOLDER.decode()} the levels"
    unknown = sorted(set(map(str, asked.to_pylist())).difference(levels))
    hint = suggest(unknown[0], levels[:_MOST_SUGGESTED]) if unknown else ""
    if column.scale.pooled and encoding.settings.epsilon is not None:
        return (
            f"The private fit {hidden} too rare for its budget.{hint} Declare the levels, or raise --epsilon."
        )
    if column.scale.pooled:
        return f"Protection {hidden} seen in fewer than {encoding.settings.k} rows.{hint} {_WAY_OUT}"
    return f"The model saw no such value of {name!r}.{hint}"


def _of_number(column: Column, type: pa.DataType, asked: pa.Array) -> str:
    least, most = column.bins.extent
    low, high = plain(column.decode(np.append(least, most), np.zeros(2, bool), type)).to_pylist()
    extent = f"In the model {column.name!r} runs from {low} to {high}"
    positions = column.encode(asked, type).values
    if len(asked) and np.all((least < positions) & (positions < most)):
        return f"{extent}, but only through values like those that it saw. For any other, use --given."
    return f"{extent}, since protection capped its extremes. {_WAY_OUT}" if column.capped else f"{extent}."


_MOST_TICKS = 200_000  # Up to here a condition such as `abs(x) > 3` is tried on every value.
_MARGIN = 0.5


class RowConditions(NamedTuple):
    """The checks that each row must pass and, by column, the region that they leave to draw from."""

    checks: list[Constraint]
    regions: dict[int, Region]


def conditions_of(encoding: Encoding, where: Sequence[str] = ()) -> RowConditions:
    """Combine a density's rules with these conditions. Raises DataError if they leave a column no value."""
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
    return RowConditions(checks, regions)


def with_margins(encoding: Encoding, regions: dict[int, Region]) -> dict[int, Region]:
    """Widen the regions of the laws' outputs, for rows that are checked afterwards.

    The forest's own draw of a law's output lies only near the value that the law then gives. Without a
    margin, rows near the edge of its region would be too rare.
    """
    outputs = range(encoding.predictors, len(encoding.modelled))
    return {index: each.widened(_MARGIN) if index in outputs else each for index, each in regions.items()}


def titles(checks: Sequence[Constraint]) -> str:
    return " and ".join(dict.fromkeys(check.title for check in checks))


def _region(encoding: Encoding, index: int, check: Constraint) -> Region | None:
    """Find the values of a column that pass a check, by trying one from each interval. None if too many."""
    column, bins = encoding.columns[index], encoding.columns[index].bins
    if isinstance(check, Derivation):
        return None
    if group := encoding.groups.get(index):
        return Region.of_points(bins, np.flatnonzero(check.passes(group.table)))
    intervals = (
        _intervals(encoding, column, check) if bins.ordered and bins.finite.any() else (bins.atoms,) * 2
    )
    if intervals is None:
        return None
    low, high = intervals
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


def _intervals(encoding: Encoding, column: Column, check: Constraint) -> tuple[Array, Array] | None:
    """Cut a column's range into intervals: each position near a constant of the check, and each gap."""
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
    """Mark the intervals that start a run of passing ones, and those that end one."""
    joined = (passes & joins)[1:] & (passes & joins)[:-1]
    follows, goes_on = np.append(False, joined)[: len(passes)], np.append(joined, False)[: len(passes)]
    return passes & ~follows, passes & ~goes_on


_ROUNDING = 1e-6


class Quotas(NamedTuple):
    """The rows of each class."""

    column: str
    classes: pa.Array
    rows: Longs


def quotas_of(
    encoding: Encoding, conditions: RowConditions, name: str, shares: Mapping[Any, float], rows: int
) -> Quotas:
    """Share `rows` among a column's classes. Those without a stated share divide the rest equally."""
    if name not in encoding.layout.schema.names:
        raise UsageError(
            f"there is no column {name!r} to balance.{suggest(name, encoding.layout.schema.names)}"
        )
    classes = _classes(encoding, conditions, name)
    portions = _portions(encoding, name, classes, shares)
    whole = np.floor(portions * rows + _ROUNDING).astype(np.int64)
    whole[np.argsort(whole - portions * rows, kind="stable")[: rows - whole.sum()]] += 1
    return Quotas(name, classes, whole)


def _classes(encoding: Encoding, conditions: RowConditions, name: str) -> pa.Array:
    """List the values that the density makes and the conditions allow, less the placeholder."""
    index = encoding.index_of.get(name)
    if index is None and pa.types.is_boolean(encoding.layout.schema.field(name).type):
        return pa.array([False, True])
    if index is None or name in encoding.identifiers or len(encoding.columns[index].bins.span_rows):
        raise UsageError(f"column {name!r} has no classes to balance. Give its values with --given instead.")
    column, real = encoding.columns[index], real_values(encoding.columns[index])
    atoms = column.bins.atoms
    atoms = atoms[(real & conditions.regions.get(index, real)).contains(column.bins.code_of(atoms), atoms)]
    if index in encoding.groups:
        classes = plain(encoding.groups[index].values(name, atoms)).drop_null().unique()
    else:
        classes = plain(column.decode(atoms, np.zeros(len(atoms), bool), encoding.type_of(column)))
    if not len(classes):
        raise DataError(f"column {name!r} has no class that the model, the rules and the conditions allow.")
    return classes


def _portions(encoding: Encoding, name: str, classes: pa.Array, shares: Mapping[Any, float]) -> Floats:
    portions = np.full(len(classes), np.nan)
    for label, share in shares.items():
        value = plain(encoding.layout.parse(name, [str(label)])).cast(classes.type)
        place = pc.index_in(value, classes)[0].as_py()
        if place is None:
            hint = suggest(str(label), map(str, classes[:10_000].to_pylist()))
            raise DataError(
                f"column {name!r} has no class {label!r}: the model never saw it, protection pooled it, "
                f"or a condition or rule leaves it out.{hint}"
            )
        if not 0 <= share <= 1 or not np.isnan(portions[place]):
            raise UsageError(f"class {label!r} needs one share, from 0 to 1.")
        portions[place] = share
    stated, others = np.nansum(portions), np.isnan(portions)
    if stated > 1 + _ROUNDING or (stated < 1 - _ROUNDING and not others.any()):
        raise UsageError(f"the shares of column {name!r} add up to {stated:g}, not to 1.")
    portions[others] = max(1 - stated, 0) / max(others.sum(), 1)
    return np.asarray(portions / portions.sum())
