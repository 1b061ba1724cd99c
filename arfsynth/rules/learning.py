"""Check rules on the training rows, and change the columns that the forest models to suit them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.arrays import Ints, Longs, distinct_rows
from arfsynth.arrow import plain, value_type
from arfsynth.columns.binning import bin_levels
from arfsynth.columns.categories import PLACEHOLDER, CategoryScale
from arfsynth.columns.column import Column
from arfsynth.columns.storage import comparable
from arfsynth.columns.survey import MOST_LEVELS, Survey
from arfsynth.columns.units import units_in
from arfsynth.errors import DataError, UsageError, warn
from arfsynth.rules import ipc
from arfsynth.rules.book import Rulebook
from arfsynth.rules.combinations import Combinations, numbered
from arfsynth.rules.parsed import Rules
from arfsynth.runtime.executors import Executor
from arfsynth.settings.files import ColumnSettings
from arfsynth.settings.synthesis import Settings
from arfsynth.tables import Part, Source

_MOST_DECIMALS = 12
_USUAL_SHARE = 0.99


class _Tally(NamedTuple):
    """Distinct rows, and how often each was seen."""

    table: pa.Table
    rows: Longs


def learn_rules(
    source: Source, survey: Survey, columns: Sequence[Column], settings: Settings, executor: Executor
) -> tuple[Rulebook, tuple[Column, ...]]:
    """The rulebook, and the columns to model: none that is derived, and a joint one for each group."""
    unrounded = Rules(settings.rules, source.schema, {})
    unrounded.refuse_identifiers({column.name for column in columns if column.identifier})
    if len(unrounded.derivations) == len(columns):
        raise UsageError("the rules derive every column, so none is left to learn. Write == in one of them.")
    found = {name: usual_decimals(plain(survey.sample[name])) for name in unrounded.derivations}
    decimals = {name: places for name, places in found.items() if places is not None}
    rules = Rules(settings.rules, source.schema, decimals)

    broken, tallies = np.zeros(len(rules.all), np.int64), list[_Tally]()
    for in_part, seen in executor.map(_check_part, source.parts(), rules):
        broken += in_part
        tallies = [_add(*pair) for pair in zip(tallies, seen, strict=True)] if tallies else seen
    for rule, rows in zip(rules.all, broken.tolist(), strict=True):
        if rows == source.rows:
            raise DataError(f"every row of {source.name} breaks the rule {rule.text!r}. Is it reversed?")
        if rows:
            warn(f"{rows:,} of {source.rows:,} rows break the rule {rule.text!r}. No synthetic row will.")

    if survey.units is not None:
        tallies = [
            _tally_by_unit(survey.sample, members, survey.units, settings.k) for members in rules.groups
        ]
    joined = [_join(tally, settings, survey, columns) for tally in tallies]
    replaced = {*rules.derivations, *(name for group in rules.groups for name in group)}
    kept = [joint for _, joint in joined] + [column for column in columns if column.name not in replaced]
    groups = tuple(group for group, _ in joined)
    return Rulebook(tuple(broken.tolist()), decimals, groups), tuple(kept)


def usual_decimals(values: pa.Array) -> int | None:
    """The places that nearly all of a float column's values keep to, if they do."""
    if not pa.types.is_floating(values.type):
        return None
    numbers = values.drop_null().to_numpy()
    numbers = numbers[np.abs(numbers) < 2.0**50]
    for places in range(_MOST_DECIMALS + 1 if len(numbers) else 0):
        fits = numbers.astype(np.float64).round(places).astype(numbers.dtype) == numbers
        if fits.mean() >= _USUAL_SHARE:
            return places
    return None


def _check_part(part: Part, rules: Rules) -> tuple[list[int], list[_Tally]]:
    table = part.read()
    broken = [int(rule.breaks(table).sum()) for rule in rules.all]
    groups = [
        pa.table({name: comparable(name, table[name], value_type(table[name].type)) for name in members})
        for members in rules.groups
    ]
    return broken, [_tally(group, np.ones(len(table), np.int64)) for group in groups]


def _tally(table: pa.Table, rows: Longs) -> _Tally:
    examples, kind = distinct_rows([numbered(column) for column in table.columns])
    if len(examples) > MOST_LEVELS:
        raise DataError(f"{_name(table)} has more than {MOST_LEVELS:,} combinations. Name fewer columns.")
    return _Tally(table.take(examples), np.bincount(kind, rows).astype(np.int64))


def _tally_by_unit(sample: pa.Table, members: Sequence[str], units: Ints, k: int) -> _Tally:
    """A combination that fewer than k units have counts once for each of them."""
    table = pa.table({name: comparable(name, sample[name], sample[name].type) for name in members})
    examples, kind = distinct_rows([numbered(column) for column in table.columns])
    people = units_in(kind, units)
    return _Tally(table.take(examples), np.where(people >= k, np.bincount(kind), people))


def _add(a: _Tally, b: _Tally) -> _Tally:
    return _tally(pa.concat_tables([a.table, b.table]), np.append(a.rows, b.rows))


def _join(
    tally: _Tally, settings: Settings, survey: Survey, columns: Sequence[Column]
) -> tuple[Combinations, Column]:
    """Keep the combinations that enough rows have. The others share one level, which is never drawn."""
    table, name = tally.table, _name(tally.table)
    own = [(settings.columns or {}).get(member, ColumnSettings()).protect for member in table.column_names]
    k = settings.k if any(settings.protect if protect is None else protect for protect in own) else 1
    # Neighbouring levels share a bin when there are many, so sort by the coarsest member first.
    coarsest_first = sorted(table.column_names, key=lambda member: numbered(table[member]).max())
    order = pc.sort_indices(table, [(member, "ascending") for member in coarsest_first]).to_numpy()
    allowed = tally.rows >= k
    for member in (column for column in columns if column.personal and column.name in table.column_names):
        allowed &= ~member.hides(table[member.name])
    kept = order[allowed[order]]
    pooled, pooled_rows = len(table) - len(kept), int(tally.rows.sum() - tally.rows[kept].sum())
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
    positions, rows = np.arange(len(levels)), np.append(tally.rows[kept], pooled_rows)[: len(levels)]
    joint = Column(name, CategoryScale(tuple(levels), positions, pooled), bin_levels(positions, rows, 0))
    members = {
        member: _like(survey, member, plain(table[member]).take(kept)) for member in table.column_names
    }
    return Combinations(name, ipc.to_bytes(pa.table(members))), joint


def _like(survey: Survey, name: str, values: pa.Array) -> pa.Array:
    """Values in their column's type. A dictionary keeps its order, but only the levels in use."""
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
