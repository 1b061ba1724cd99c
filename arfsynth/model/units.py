"""Find a unit that nobody declared: a key that repeats, and under which other columns never change.

Split a sample of whole units into a parent table, with a row for each, and a table of its children.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.columns.column import Column
from arfsynth.columns.identifiers import headers, recognise
from arfsynth.columns.learning import learn_columns
from arfsynth.columns.scales import as_model_type, is_missing
from arfsynth.columns.survey import Survey, survey_part
from arfsynth.core.arrays import Ints, Longs, plain
from arfsynth.core.errors import DataError, UsageError, listed, warn
from arfsynth.core.settings import ColumnSettings, Settings
from arfsynth.core.streams import Shuffle
from arfsynth.io import ColumnLayout, Layout, Source
from arfsynth.io.source import LoadedPart
from arfsynth.model.groups import Groups, differ, index_units, numbers_of
from arfsynth.model.history import COUNT, Arrays, check_names, derived
from arfsynth.model.panel import MOST_ROWS, flag
from arfsynth.model.samples import UnitSample, kth_longest, sample_units

_LEADING = 2  # A key that nothing else gives away still stands among the first columns.
_MOST_KEYS = 8
_LEAST_UNITS = 10
_MOST_PAIRS = 2_000
_LEAST_REPEATS = 0.02  # Of the table's rows.
_EVIDENCE = 10  # Pairs of rows that would have differed by chance.
_SLIPS = 0.02  # Of those, the share that may differ after all.


class Suspect(NamedTuple):
    """A column that looks like a unit, and those that never change under it."""

    key: str
    constants: tuple[str, ...]

    @property
    def advice(self) -> str:
        return (
            f"{self.key!r} repeats, and under it {listed(map(repr, self.constants), 3)} never "
            f"change{'s' * (len(self.constants) == 1)}: someone with several rows is not protected. "
            f"Give --unit {self.key}, or --no-unit if the rows are independent."
        )


def find_unit(sample: pa.Table, schema: pa.Schema, rows: int, identifiers: Collection[str]) -> Suspect | None:
    """The likeliest unit, from a uniform sample in random order of a table of this schema and size."""
    found = []
    for name, is_named in _candidates(sample, schema, identifiers)[:_MOST_KEYS]:
        pairs = _pairs(plain(sample[name]), rows, 2 if is_named else _LEAST_UNITS)
        others = (other for other in sample.column_names if other != name and len(pairs[0]))
        constants = tuple(other for other in others if _is_constant(plain(sample[other]), *pairs))
        # A code that fixes one other column, or all of them, is a lookup.
        if constants and (is_named or 1 < len(constants) < sample.num_columns - 1):
            found.append(Suspect(name, constants))
    return max(found, key=lambda suspect: len(suspect.constants), default=None)


def _candidates(sample: pa.Table, schema: pa.Schema, identifiers: Collection[str]) -> list[tuple[str, bool]]:
    """Columns that could be keys, and whether their name or their values say so. Those come first."""
    candidates = []
    for place, field in enumerate(schema):
        header = headers.Header.read(field.name)
        if header.is_impersonal or pa.types.is_temporal(field.type) or pa.types.is_boolean(field.type):
            continue
        is_keyed = header.says(headers.KEY) or (
            header.words <= headers.CUSTOMER | headers.NUMBER and header.words
        )
        is_named = field.name in identifiers or bool(is_keyed)
        if not (is_named or place < _LEADING):
            continue
        if not (pa.types.is_floating(field.type) and np.nansum(numbers_of(plain(sample[field.name])) % 1)):
            candidates.append((field.name, is_named))
    return sorted(candidates, key=lambda candidate: not candidate[1])


def _pairs(keys: pa.Array, rows: int, least_units: int) -> tuple[Longs, Longs]:
    """Pairs of rows that have one key; none if the table has too few of those to matter."""
    present = np.flatnonzero(~is_missing(keys))
    if not len(present):
        return present, present
    codes = keys.take(present).dictionary_encode().indices.to_numpy()
    order = np.argsort(codes, kind="stable")
    pairs = np.flatnonzero(np.diff(codes[order]) == 0)
    # A sample of a large table holds both rows of a pair only now and then.
    if codes.max() + 1 < least_units or len(pairs) < _LEAST_REPEATS * len(keys) ** 2 / rows:
        pairs = pairs[:0]
    pairs = pairs[:: len(pairs) // _MOST_PAIRS + 1]
    return present[order[pairs]], present[order[pairs + 1]]


def _is_constant(values: pa.Array, first: Longs, second: Longs) -> bool:
    by_chance = differ(values.take(first), values.take(np.roll(second, len(second) // 2))).sum()
    return bool(
        by_chance >= _EVIDENCE and differ(values.take(first), values.take(second)).sum() <= _SLIPS * by_chance
    )


class SplitTable(NamedTuple):
    """A table's sample, and which of its columns go where."""

    units: int
    """In the whole table."""
    sample: UnitSample
    constants: list[str]
    """The key, and what never changes within a unit."""
    columns: tuple[Column, ...]
    """The others."""
    settings: Settings
    """In which the key is an identifier, and the order is none."""

    def parents(self, layout: Layout) -> Source:
        """The parent table."""
        table, groups = self.sample.table, self.sample.groups
        arrays = {name: groups.first_known(table[name].combine_chunks()) for name in self.constants}
        return in_memory(arrays | {COUNT: pa.array(self.sample.counts.clip(max=MOST_ROWS))}, layout.columns)

    def rows(self) -> Arrays:
        """The sample as plain columns."""
        table = self.sample.table
        return {
            field.name: as_model_type(field.name, table[field.name], field.type) for field in table.schema
        }

    def flags(self, rows: Arrays) -> Arrays:
        """The children's columns that stand for changing identifiers, and for the gaps in constants."""
        groups, names = self.sample.groups, []
        for name in self.constants:
            names += [derived("missing", name)] * _has_gaps(rows[name], groups)
        for column in self.columns:
            if column.identifier:
                names += [derived("missing", column.name)] * bool(rows[column.name].null_count)
                names += [derived("changed", column.name)] * (not column.identifier.unique)
        return {name: flag(name, rows, groups) for name in names}


def split_table(
    source: Source, settings: Settings, ruled: Collection[str], seed: np.random.SeedSequence
) -> SplitTable:
    """Read a table twice. A `ruled` constant with gaps goes to the children, since a rule sees gaps."""
    assert settings.unit
    if not source.rows:
        raise DataError(f"{source.name} has no rows.")
    check_names(source.name, source.schema.names)
    index, k = index_units(source, settings.unit, settings.order), settings.k if settings.protect else 1
    if len(index.groups) < k:
        raise DataError(
            f"{source.name} has {len(index.groups)} values of {settings.unit!r}, too few to hide any among "
            f"k = {k}. Lower --k, or use --no-protect."
        )
    if kth_longest(index.groups.sizes, k) > MOST_ROWS:
        warn(f"{source.name}: some units have over {MOST_ROWS:,} rows. No synthetic one gets more than that.")
    sample = sample_units(source, index, k, bool(settings.order), np.random.default_rng(seed))
    table, groups = sample.table, sample.groups
    constants = [
        name
        for name, values in zip(table.column_names, map(plain, table.columns), strict=True)
        if not (
            differ(values, groups.previous(values)).any() or (name in ruled and _has_gaps(values, groups))
        )
    ]
    settings = _with_roles(settings, plain(table[settings.unit]).take(groups.first[:-1]))
    columns: list[Column] = []
    if others := [name for name in table.column_names if name not in constants]:
        survey = survey_by_unit(table.select(others), groups.unit.astype(np.int32), seed)
        columns = learn_columns(survey, len(table), settings, source.rows - len(table))
    return SplitTable(len(index.groups), sample, constants, tuple(columns), settings)


def survey_by_unit(table: pa.Table, units: Ints, seed: np.random.SeedSequence) -> Survey:
    """The survey of rows in memory, each of which belongs to one of the `units`."""
    survey = survey_part(LoadedPart(table), 0, Shuffle(seed))
    order = np.argsort(survey.priorities)
    return survey._replace(sample=survey.sample.take(order), units=units[order])


def _has_gaps(values: pa.Array, groups: Groups) -> bool:
    """Whether a unit has a value in some rows only."""
    return bool((is_missing(values) & ~is_missing(groups.first_known(values))[groups.unit]).any())


def _with_roles(settings: Settings, keys: pa.Array) -> Settings:
    assert settings.unit
    overrides = dict(settings.columns or {})
    own = overrides.get(settings.unit, ColumnSettings())
    if own.identifier == "none":
        raise UsageError(
            f"the unit {settings.unit!r} always gets fresh keys, so its identifier cannot be 'none'."
        )
    found = recognise(settings.unit, keys, rows=len(keys), distinct=len(keys), override=own.identifier)
    overrides[settings.unit] = replace(own, identifier=found.kind if found else "key")
    if settings.order:
        overrides[settings.order] = replace(
            overrides.get(settings.order, ColumnSettings()), identifier="none"
        )
    return replace(settings, columns=overrides)


def in_memory(arrays: Mapping[str, pa.Array], spelled: Mapping[str, ColumnLayout]) -> Source:
    """Typed columns as a table to learn. Those that are `spelled` keep their layout."""
    table = pa.table(dict(arrays))
    columns = {name: spelled.get(name, ColumnLayout("computed from a unit's rows")) for name in arrays}
    layout = Layout(table.schema.serialize().to_pybytes(), columns)
    return Source("the table", layout, len(table), lambda: iter([LoadedPart(table)]))
