"""Split a sample of whole units into a parent table, with a row for each, and a table of its children."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Ints
from arfsynth.arrow import plain
from arfsynth.columns.column import Column
from arfsynth.columns.learning import learn_columns
from arfsynth.columns.storage import comparable, is_missing
from arfsynth.columns.survey import Survey, survey_part
from arfsynth.errors import DataError, UsageError, warn
from arfsynth.identifiers import recognise
from arfsynth.relational.groups import Groups, differ
from arfsynth.relational.history import COUNT, Known, check_names, derived
from arfsynth.relational.index import index_units
from arfsynth.relational.panel import MOST_ROWS, flag
from arfsynth.relational.sampling import Sample, kth_longest, sample_units
from arfsynth.runtime.streams import Shuffle
from arfsynth.settings.files import ColumnSettings
from arfsynth.settings.synthesis import Settings
from arfsynth.tables import ColumnLayout, Layout, Source
from arfsynth.tables.source import LoadedPart


class Split(NamedTuple):
    """A table's sample, and which of its columns go where."""

    units: int
    """In the whole table."""
    sample: Sample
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

    def rows(self) -> Known:
        """The sample as plain columns."""
        table = self.sample.table
        return {field.name: comparable(field.name, table[field.name], field.type) for field in table.schema}

    def flags(self, rows: Known) -> Known:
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
) -> Split:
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
    return Split(len(index.groups), sample, constants, tuple(columns), settings)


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
