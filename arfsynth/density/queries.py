"""Turn known cells, rules, conditions and class shares into evidence for the forest, and into checks."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator

from arfsynth.columns.bins import Binned, is_unseen, pool_unknown
from arfsynth.columns.column import Column
from arfsynth.columns.scales import CategoryScale, advance, as_model_type, distance, is_missing
from arfsynth.constraints.kinds import Constraint, Derivation
from arfsynth.constraints.rulebook import NO_VALUE, Combinations
from arfsynth.constraints.rules import parse_filter
from arfsynth.constraints.steps import KnownCells
from arfsynth.constraints.timing import Timing
from arfsynth.core.arrays import (
    PLACEHOLDER,
    Array,
    Bools,
    Floats,
    Ints,
    Longs,
    distinct_rows,
    plain,
    value_type,
)
from arfsynth.core.errors import DataError, UsageError, suggest
from arfsynth.density.encoding import Encoding
from arfsynth.forest.forde.evidence import FIRST_REGION, FREE, Evidence, Region
from arfsynth.forest.forde.leaves import Drawn

_ANY, _ANY_VALUE = -3, -4  # In place of the number of a member's value.
_WAY_OUT = "Fit with a lower --k, or with protect = false for the column."
_MOST_SUGGESTED = 10_000
_MOST_TICKS = 200_000  # Up to here a condition such as `abs(x) > 3` is tried on every value.
_MARGIN = 0.5
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Queries:
    """Rows of which some cells are known, perhaps to be missing. The other cells are open."""

    count: int
    values: dict[str, pa.Array] = field(default_factory=dict)
    known: dict[str, Bools] = field(default_factory=dict)
    wanted: dict[str, Bools] = field(default_factory=dict)  # Open cells that must get a real value.

    @classmethod
    def fixing(cls, table: pa.Table, names: Collection[str]) -> "Queries":
        """Make a query of each row, in which these columns are known."""
        values = {name: table[name].combine_chunks() for name in names}
        return cls(len(table), values, dict.fromkeys(names, np.ones(len(table), bool)))

    def is_known(self, name: str) -> Bools:
        return self.known.get(name, np.zeros(self.count, bool))

    def keep_laws(
        self, encoding: Encoding, query: Longs, drawn: Drawn, rng: Generator, exceptions: bool = True
    ) -> Bools:
        """Make the laws hold in a row for each entry of `query`, around its known cells."""
        names = self.known.keys() & encoding.laws.columns
        cells = {name: KnownCells(self.values[name].take(query), self.known[name][query]) for name in names}
        return encoding.keep_laws(drawn, rng, cells, exceptions)

    def take(self, rows: Longs) -> "Queries":
        values = {name: values.take(rows) for name, values in self.values.items()}
        known = {name: known[rows] for name, known in self.known.items()}
        return Queries(len(rows), values, known, {name: wanted[rows] for name, wanted in self.wanted.items()})

    def assemble(self, encoding: Encoding, arrays: dict[str, pa.Array], names: Collection[str]) -> pa.Table:
        """Make a table of these columns: each known cell as it is, the others from `arrays` or derived."""
        needed = encoding.rules.needed_for(names)
        done = {name: self._overlaid(name, values) for name, values in arrays.items() if name in needed}
        for name in filter(needed.__contains__, encoding.rules.derivations):
            done[name] = self._overlaid(name, encoding.rules.derive(name, done))
        return pa.table({name: done[name] for name in names})

    def _overlaid(self, name: str, values: pa.Array) -> pa.Array:
        if name not in self.known:
            return values
        return replace_cells(values, self.known[name], as_model_type(name, self.values[name], values.type))

    def solved(self, encoding: Encoding) -> "Queries":
        """Fill in each open cell that follows from a derived cell and that cell's other inputs."""
        schema = encoding.layout.schema
        done = Queries(self.count, dict(self.values), dict(self.known), self.wanted)
        for rule in reversed(encoding.rules.derivations.values()):
            for name in rule.columns[1:] if rule.column in done.known else ():
                others = [other for other in rule.columns if other != name]
                rows = np.all([done.is_known(other) for other in others], axis=0) & ~done.is_known(name)
                if not (rows.any() and (inverse := _inverse(encoding, rule, name))):
                    continue
                table = pa.table({n: as_model_type(n, done.values[n], schema.field(n).type) for n in others})
                with suppress(UsageError):  # The types do not allow the inverse, so rejection has to do.
                    values = _on_grid(encoding, name, inverse.derive(table))
                    rows &= ~is_missing(values) & rule.passes(table.append_column(name, values))
                    before = done.values.get(name, pa.nulls(self.count, values.type))
                    done.values[name] = replace_cells(before, rows, values)
                    done.known[name] = done.is_known(name) | rows
        return done


def _inverse(encoding: Encoding, rule: Derivation, name: str) -> Derivation | None:
    """Solve a derivation for an input, unless that is in a group, or may be the negative root of a square."""
    if (index := encoding.index_of.get(name)) is None:
        return rule.solved_for(name)
    inverse, is_signed = rule.solved_for(name), (encoding.columns[index].bins.low < 0).any()
    is_root = inverse is not None and "^ (1 /" in inverse.text
    return None if index in encoding.groups or (is_root and is_signed) else inverse


def evidence_of(
    encoding: Encoding, queries: Queries, regions: Mapping[int, Region], *, keep_unseen: bool = False
) -> tuple[Evidence, dict[int, Bools]]:
    """Turn queries into evidence. Also returns, by column, the queries whose cell the density never saw.

    A known cell is fixed, unless it is such a cell or an identifier.
    """
    queries = _with_residuals(encoding, queries)
    cells = np.full((len(encoding.columns), queries.count), FREE, np.int32)
    listed: list[Region] = []
    binned: dict[int, Binned] = {}
    left_out: dict[int, Bools] = {}

    def cell_of(region: Region) -> int:
        listed.append(region)
        return FIRST_REGION + len(listed) - 1

    for index, column in enumerate(encoding.columns):
        fixed, values = queries.is_known(column.name), queries.values.get(column.name)
        if index in regions:
            cells[index] = cell_of(regions[index])
        if group := encoding.groups.get(index):
            fixed = np.all([queries.is_known(name) for name in group.members], axis=0)
            members = {name: queries.values.get(name) for name in group.members}
            values = group.label(pa.table(members)) if fixed.any() else None
            allowed = regions[index].low if index in regions else np.arange(len(group.table))
            matches, match = _matches(group, queries, allowed, ~fixed)
            found = [cell_of(Region.of_points(column.bins, each)) if len(each) else FREE for each in matches]
            cells[index, match >= 0] = np.array(found, np.int32)[match[match >= 0]]
            left_out[index] = (match >= 0) & (cells[index] == FREE)
        elif column.name in queries.wanted:
            real = real_values(column)
            cells[index, queries.wanted[column.name]] = cell_of(real & regions.get(index, real))
        if values is None or column.identifier:
            cells[index, fixed] = FREE
            continue
        type = encoding.type_of(column)
        binned[index] = encoding.bin(column, values)
        is_new = fixed & is_unseen(column.bins, pool_unknown(column.scale, column.encode(values, type))[0])
        cells[index, fixed] = binned[index].codes[fixed]
        if not keep_unseen:
            cells[index, is_new] = FREE
            left_out[index] = left_out.get(index, is_new) | is_new
    return Evidence(cells, tuple(listed), binned), left_out


def _with_residuals(encoding: Encoding, queries: Queries) -> Queries:
    """Put a law's residual in place of its output, in the queries that know all of the law's cells.

    Where only the output is known, the forest's own draw of that column stands in for it.
    """
    values, known, wanted = dict(queries.values), dict(queries.known), dict(queries.wanted)
    for step in encoding.laws.steps:
        for name in step.residual_names[: step.changes in wanted]:  # The first says if there is a value.
            wanted[name] = wanted[str(step.changes)]
        if not ((step.output or step.residual_names) and queries.known.keys() >= set(step.columns)):
            continue
        table = pa.table({name: queries.values[name] for name in step.columns})
        whole = np.all([queries.known[name] for name in step.columns], axis=0)
        if step.output:
            follows = whole & np.isfinite(step.factor(table, encoding.slots).point)
            known[step.output] = known[step.output] & ~follows
        values |= step.residual_values(table, encoding.slots)
        known |= dict.fromkeys(step.residual_names, np.asarray(whole))
    return Queries(queries.count, values, known, wanted)


def real_values(column: Column) -> Region:
    """Make the region of all of a column's values but the missing cell and the placeholder."""
    bins, scale = column.bins, column.scale
    if isinstance(scale, CategoryScale) and scale.pooled:
        return Region.of_points(bins, bins.atoms[bins.atoms != scale.positions[-1]])
    return Region.of_all_values(bins)


def _matches(
    group: Combinations, queries: Queries, allowed: Longs, among: Bools
) -> tuple[list[Longs], Longs]:
    """List the distinct sets of combinations that queries allow, and each query's set, or -1 for all."""
    asked: Ints = np.full((len(group.members), queries.count), _ANY, np.int32)
    for of_member, name in zip(asked, group.members, strict=True):
        if name in queries.wanted:
            of_member[queries.wanted[name]] = _ANY_VALUE
        if name in queries.known:
            np.copyto(of_member, group.number(name, queries.values[name]), where=queries.known[name])
    rows = np.flatnonzero(among & (asked != _ANY).any(axis=0))
    match, numbers = np.full(queries.count, -1), group.numbers[:, allowed]
    examples, match[rows] = distinct_rows(asked[:, rows])
    matches = []
    for pattern in asked[:, rows[examples]].T.tolist():
        agree = [
            of_member != NO_VALUE if number == _ANY_VALUE else of_member == number
            for of_member, number in zip(numbers, pattern, strict=True)
            if number != _ANY
        ]
        matches.append(allowed[np.all(agree, axis=0)])
    return matches, match


def replace_cells(base: pa.Array, where: Bools, values: pa.Array) -> pa.Array:
    """Take some cells from `values`. A dictionary keeps its order, and gets new levels at its end."""
    old = plain(base)
    merged = pc.if_else(where, values.cast(old.type), old)
    if not pa.types.is_dictionary(base.type):
        return merged.cast(base.type)
    levels = pa.concat_arrays([plain(base.dictionary), merged]).drop_null().unique()
    indices = pc.index_in(merged, levels)
    levels = levels.cast(value_type(base.type))
    return pa.DictionaryArray.from_arrays(indices, levels, ordered=base.type.ordered)


def _on_grid(encoding: Encoding, name: str, values: pa.Array) -> pa.Array:
    """Round floats as their column's values are rounded: 68.4 / 3 is a little off 22.8."""
    if not pa.types.is_floating(values.type) or name not in encoding.index_of:
        return values
    column = encoding.columns[encoding.index_of[name]]
    cells = column.encode(values, values.type)
    return column.decode(cells.values, cells.missing, values.type)


class RowConditions(NamedTuple):
    """The checks that each row must pass and, by column, the region that they leave to draw from."""

    checks: list[Constraint]
    regions: dict[int, Region]

    def with_margins(self, encoding: Encoding) -> dict[int, Region]:
        """Widen the regions of the laws' outputs, for rows that are checked afterwards.

        The forest's own draw of a law's output lies only near the value that the law then gives. Without a
        margin, rows near the edge of its region would be too rare.
        """
        outputs = range(encoding.predictors, len(encoding.modelled))
        return {i: each.widened(_MARGIN) if i in outputs else each for i, each in self.regions.items()}


def conditions_of(encoding: Encoding, where: Sequence[str] = ()) -> RowConditions:
    """Combine a density's rules with these conditions. Raises DataError if they leave a column no value."""
    conditions = [parse_filter(text, encoding.layout.schema, encoding.identifiers) for text in where]
    checks = encoding.rules.parts + [part for condition in conditions for part in condition.parts()]
    regions = {}
    for joint, group in encoding.groups.items():
        regions[joint] = Region.of_points(encoding.columns[joint].bins, np.arange(len(group.table)))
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
            hint = f"\n{_why_impossible(encoding, index, alone[0])}" if alone else ""
            raise DataError(f"no row can satisfy {titles(culprits)}.{hint}")
    for step in encoding.laws.steps:
        if isinstance(step, Timing) and (region := regions.get(encoding.index_of[step.column])):
            regions |= step.regions(region, encoding.slots)
    return RowConditions(checks, regions)


def titles(checks: Sequence[Constraint]) -> str:
    return " and ".join(dict.fromkeys(check.title for check in checks))


def _region(encoding: Encoding, index: int, check: Constraint) -> Region | None:
    """Find the values of a column that pass a check, by trying one from each interval. None if too many."""
    column, bins = encoding.columns[index], encoding.columns[index].bins
    if isinstance(check, Derivation):
        return None
    if group := encoding.groups.get(index):
        return Region.of_points(bins, np.flatnonzero(check.passes(group.table)))
    is_range = bins.ordered and bins.finite.any()
    intervals = _intervals(encoding, column, check) if is_range else (bins.atoms, bins.atoms)
    if intervals is None:
        return None
    low, high = intervals
    half = distance(low, high) / 2
    tried = np.append(advance(low, np.floor(half) if bins.gridded else half), 0)
    missing = np.arange(len(tried)) == len(low)
    type = encoding.type_of(column)
    values = pa.array([True, None]) if column.identifier else column.decode(tried, missing, type)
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


class Quotas(NamedTuple):
    """The rows of each class."""

    column: str
    classes: pa.Array
    rows: Longs


def quotas_of(
    encoding: Encoding, conditions: RowConditions, name: str, shares: Mapping[Any, float], rows: int
) -> Quotas:
    """Share `rows` among a column's classes. Those without a stated share divide the rest equally."""
    if name not in (names := encoding.layout.schema.names):
        raise UsageError(f"there is no column {name!r} to balance.{suggest(name, names)}")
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
        if (place := pc.index_in(value, classes)[0].as_py()) is None:
            hint = suggest(str(label), map(str, classes[:_MOST_SUGGESTED].to_pylist()))
            causes = "the model never saw it, protection pooled it, or a condition or rule leaves it out"
            raise DataError(f"column {name!r} has no class {label!r}: {causes}.{hint}")
        if not 0 <= share <= 1 or not np.isnan(portions[place]):
            raise UsageError(f"class {label!r} needs one share, from 0 to 1.")
        portions[place] = share
    stated, others = np.nansum(portions), np.isnan(portions)
    if stated > 1 + _ROUNDING or (stated < 1 - _ROUNDING and not others.any()):
        raise UsageError(f"the shares of column {name!r} add up to {stated:g}, not to 1.")
    portions[others] = max(1 - stated, 0) / max(others.sum(), 1)
    return np.asarray(portions / portions.sum())


def _why_impossible(encoding: Encoding, index: int, check: Constraint) -> str:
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
        way_out = "Declare the levels, or raise --epsilon."
        return f"The private fit {hidden} too rare for its budget.{hint} {way_out}"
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
