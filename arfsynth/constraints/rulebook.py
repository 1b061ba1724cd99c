"""Check a table's rules on its training rows, and store what they need: combinations and decimal places.

The forest models the columns of `together(...)` as one *joint column*, whose levels are combinations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.binning import bin_levels
from arfsynth.columns.column import Column
from arfsynth.columns.scales import CategoryScale, as_model_type
from arfsynth.columns.survey import MOST_LEVELS, Survey, units_in
from arfsynth.constraints import ipc
from arfsynth.constraints.kinds import Condition, Constraint, Together
from arfsynth.constraints.rules import Rules
from arfsynth.core.arrays import (
    PLACEHOLDER,
    Array,
    Ints,
    Longs,
    distinct_rows,
    plain,
    require,
    row_keys,
    value_type,
)
from arfsynth.core.errors import DataError, UsageError, warn
from arfsynth.core.executors import Executor
from arfsynth.core.settings import Settings
from arfsynth.io import Part, Source

NO_VALUE, NEW_VALUE = -1, -2
"""In place of the number of a member's value."""


@dataclass(frozen=True)
class Combinations:
    """The combinations that a group of columns may take. Combination i is level i of the joint column."""

    name: str  # That of the joint column.
    arrow_table: bytes  # In Arrow's IPC format.

    def __post_init__(self) -> None:
        require(len(self.table) > 0, "combinations")

    def check(self, joint: Column, schema: pa.Schema) -> None:
        """Raise ValueError unless the joint column has a level for each combination, of the table's types."""
        require(joint.name == self.name and self.name not in schema.names, "combinations")
        levels = len(joint.bins.atoms)
        require(0 <= levels - len(self.table) <= 1 and not joint.bins.missing_rows, "combinations")
        require(joint.bins.atoms == np.arange(levels), "combinations")
        for field in self.table.schema:
            require(value_type(field.type) == value_type(schema.field(field.name).type), "combinations")

    @cached_property
    def table(self) -> pa.Table:
        return ipc.from_bytes(self.arrow_table)

    @property
    def members(self) -> list[str]:
        return list(self.table.column_names)

    @cached_property
    def numbers(self) -> Ints:
        """(members, combinations): the index of each member's value."""
        return np.array([self.number(name, self.table[name]) for name in self.members])

    def number(self, member: str, column: pa.Array | pa.ChunkedArray) -> Ints:
        """Index each cell by the first combination that has its value."""
        values = as_model_type(member, column, self.table[member].type)
        found = pc.index_in(values, plain(self.table[member])).fill_null(NEW_VALUE)
        return np.asarray(pc.if_else(values.is_null(), NO_VALUE, found).to_numpy(), np.int32)

    def label(self, table: pa.Table) -> pa.Array:
        """Find each row's level in the joint column. An unknown combination gets one that it lacks."""
        numbers = np.array([self.number(name, table[name]) for name in self.members])
        found = pc.index_in(row_keys(numbers), row_keys(self.numbers))
        return found.fill_null(-1).cast(pa.string())

    def values(self, member: str, levels: Longs) -> pa.Array:
        """Look up a member's value at each level of the joint column."""
        return self.table[member].combine_chunks().take(pa.array(levels, mask=levels >= len(self.table)))


def numbered(column: pa.Array | pa.ChunkedArray) -> Array:
    """Give each cell a number that equal cells share."""
    values = plain(column)
    if values.null_count == len(values):
        return np.full(len(values), NO_VALUE)
    return np.asarray(values.dictionary_encode().indices.fill_null(NO_VALUE).to_numpy())


@dataclass(frozen=True)
class Rulebook:
    """What the training rows showed of the rules. Their text is in the settings, and is parsed on loading."""

    broken_rows: tuple[int, ...]  # For each rule, the training rows that break it.
    decimals: dict[str, int]  # The places to which derived float columns are rounded.
    groups: tuple[Combinations, ...]

    def __post_init__(self) -> None:
        require([0 <= places <= 22 for places in self.decimals.values()], "derived columns")

    def constraints(self, rules: Rules, rows: int, columns: Sequence[Column]) -> list[Constraint]:
        """List the rules other than lookups, each with its exceptions among `rows` training rows."""
        constraints: list[Constraint] = [
            replace(rule, rows=max(rows, broken), exceptions=broken)
            for rule, broken in zip(rules.all, self.broken_rows, strict=True)
            if isinstance(rule, Condition)
        ]
        for group in self.groups:
            counts = next(column for column in columns if column.name == group.name).bins.atom_rows
            rule = Together(text=group.name, members=tuple(group.members), label=group.label, declared=True)
            rare = int(counts[len(group.table) :].sum())
            constraints.append(replace(rule, rows=int(counts.sum()), exceptions=rare))
        return constraints

    def fold(self, table: pa.Table) -> pa.Table:
        """Add the joint column of each group, which the forest models in place of its members."""
        for group in self.groups:
            table = table.append_column(group.name, group.label(table))
        return table


_MOST_DECIMALS = 12
_USUAL_SHARE = 0.99
_SUMMING_ERROR = 1e-9  # Of the last place, as in 0.1 + 0.2.


class _DistinctRows(NamedTuple):
    """Distinct rows, and how often each was seen."""

    table: pa.Table
    rows: Longs


def learn_rules(
    source: Source, survey: Survey, columns: Sequence[Column], settings: Settings, executor: Executor
) -> tuple[Rulebook, tuple[Column, ...]]:
    """Build the rulebook, and list the columns to model: none derived, and a joint one for each group."""
    rules = Rules(settings.rules, source.schema, {})
    rules.refuse_identifiers({column.name for column in columns if column.identifier})
    if len(rules.derivations) == len(columns):
        raise UsageError("the rules derive every column, so none is left to learn. Write == in one of them.")
    found = {name: usual_decimals(plain(survey.sample[name])) for name in rules.derivations}
    decimals = {name: places for name, places in found.items() if places is not None}
    broken, tallies = _check_rows(source, Rules(settings.rules, source.schema, decimals), executor)
    if (units := survey.people) is not None:
        tallies = [_tally_by_unit(survey.sample, members, units, settings.k) for members in rules.groups]
    joined = [_join(tally, settings, survey, columns) for tally in tallies]
    replaced = set(rules.derivations).union(*rules.groups)
    kept = [joint for _, joint in joined] + [column for column in columns if column.name not in replaced]
    return Rulebook(broken, decimals, tuple(group for group, _ in joined)), tuple(kept)


def _check_rows(
    source: Source, rules: Rules, executor: Executor
) -> tuple[tuple[int, ...], list[_DistinctRows]]:
    """Count the rows that break each rule, and tally each group's combinations."""
    broken, tallies = np.zeros(len(rules.all), np.int64), list[_DistinctRows]()
    for in_part, seen in executor.map(_check_part, source.parts(), rules):
        broken += in_part
        tallies = list(map(_tally, tallies, seen)) or seen
    for rule, rows in zip(rules.all, broken.tolist(), strict=True):
        if rows == source.rows:
            raise DataError(f"every row of {source.name} breaks the rule {rule.text!r}. Is it reversed?")
        if rows:
            warn(f"{rows:,} of {source.rows:,} rows break the rule {rule.text!r}. No synthetic row will.")
    return tuple(broken.tolist()), tallies


def usual_decimals(values: pa.Array) -> int | None:
    """Find the decimal places that nearly all of a float column's values keep to, if any."""
    if not pa.types.is_floating(values.type):
        return None
    numbers = values.drop_null().to_numpy()
    numbers = numbers[np.abs(numbers) < 2.0**50]
    for places in range(_MOST_DECIMALS + 1 if len(numbers) else 0):
        rounded = numbers.astype(np.float64).round(places).astype(numbers.dtype)
        fits = np.abs(rounded - numbers) <= _SUMMING_ERROR * 10.0**-places
        if fits.mean() >= _USUAL_SHARE:
            return places
    return None


def _check_part(part: Part, rules: Rules) -> tuple[list[int], list[_DistinctRows]]:
    table = part.read()
    groups = (_DistinctRows(_select(table, names), np.ones(len(table), np.int64)) for names in rules.groups)
    return [int(rule.breaks(table).sum()) for rule in rules.all], list(map(_tally, groups))


def _select(table: pa.Table, names: Sequence[str]) -> pa.Table:
    return pa.table({name: as_model_type(name, table[name], table[name].type) for name in names})


def _tally(*parts: _DistinctRows) -> _DistinctRows:
    """Merge equal rows, and add up their counts."""
    table = pa.concat_tables([part.table for part in parts])
    rows = np.concatenate([part.rows for part in parts])
    examples, kind = distinct_rows([numbered(column) for column in table.columns])
    if len(examples) > MOST_LEVELS:
        raise DataError(f"{_name(table)} has more than {MOST_LEVELS:,} combinations. Name fewer columns.")
    return _DistinctRows(table.take(examples), np.bincount(kind, rows).astype(np.int64))


def _tally_by_unit(sample: pa.Table, members: Sequence[str], units: Ints, k: int) -> _DistinctRows:
    """Tally combinations, counting one that fewer than k units have once for each of them."""
    table = _select(sample, members)
    examples, kind = distinct_rows([numbered(column) for column in table.columns])
    people = units_in(kind, units)
    return _DistinctRows(table.take(examples), np.where(people >= k, np.bincount(kind), people))


def _join(
    tally: _DistinctRows, settings: Settings, survey: Survey, columns: Sequence[Column]
) -> tuple[Combinations, Column]:
    """Keep the combinations that enough rows have. The others share one level, which is never drawn."""
    table, name = tally.table, _name(tally.table)
    k = settings.k_for(*table.column_names)
    # Neighbouring levels share a bin when there are many, so sort by the coarsest member first.
    coarsest_first = sorted(table.column_names, key=lambda member: numbered(table[member]).max())
    order = pc.sort_indices(table, [(member, "ascending") for member in coarsest_first]).to_numpy()
    allowed = tally.rows >= k
    for member in (column for column in columns if column.personal and column.name in table.column_names):
        allowed &= ~member.hides(table[member.name])
    kept = order[allowed[order]]
    pooled, pooled_rows = len(table) - len(kept), int(tally.rows[~allowed].sum())
    if name in survey.schema.names:
        raise UsageError(f"a column is called {name!r}, just like a rule. Rename it.")
    if not len(kept):
        raise DataError(f"{name} has no combination in k = {k} rows or more. Lower --k, or use --no-protect.")
    if pooled_rows > tally.rows.sum() / 20:
        warn(
            f"{name}: protection leaves out combinations seen in fewer than {k} rows, "
            f"and {pooled_rows:,} of {tally.rows.sum():,} rows have those."
        )
    levels = [b"%d" % level for level in range(len(kept))] + [PLACEHOLDER] * bool(pooled)
    positions = np.arange(len(levels))
    rows = np.append(tally.rows[kept], pooled_rows)[: len(levels)]
    joint = Column(name, CategoryScale(tuple(levels), positions, pooled), bin_levels(positions, rows, 0))
    members = {each: _like(survey, each, plain(table[each]).take(kept)) for each in table.column_names}
    return Combinations(name, ipc.to_bytes(pa.table(members))), joint


def _like(survey: Survey, name: str, values: pa.Array) -> pa.Array:
    """Cast values to their column's type. A dictionary keeps its order, but only the levels in use."""
    index = survey.schema.get_field_index(name)
    type, counts = survey.schema.field(index).type, survey.counts[index]
    if not pa.types.is_dictionary(type):
        return values.cast(type)
    levels = pa.concat_arrays([counts.values, values] if counts else [values]).drop_null().unique()
    levels = levels.filter(pc.is_in(levels, values))
    indices = pc.index_in(values, levels)
    return pa.DictionaryArray.from_arrays(indices, levels.cast(type.value_type), ordered=type.ordered)


def _name(table: pa.Table) -> str:
    return f"together({', '.join(table.column_names)})"
