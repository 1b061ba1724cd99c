"""Present any dataset in the two forms that are measured: table by table, and with a row for each person.

`OneTable` and `RelatedTables` differ only in where they find those rows. A person's summary is their own
columns, their number of rows in each table, and the least, greatest and mean values in those rows.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator

from arfsynth.columns.scales import to_floats
from arfsynth.core.arrays import Ints, Longs, ticks
from arfsynth.core.errors import DataError
from arfsynth.core.settings import ColumnSettings, ReadSettings, Settings
from arfsynth.evaluation.samples import MOST_ROWS, SampledTable, Samples, sample_tables, to_plain
from arfsynth.io.schema import ONE_TABLE, Dataset
from arfsynth.io.source import Source, spool_tables
from arfsynth.model import groups as grouping
from arfsynth.model.arrays import differ, is_quantity
from arfsynth.model.groups import Groups, UnitBatch, UnitIndex, index_units
from arfsynth.model.hidden import structures_in
from arfsynth.model.history import derived, origin
from arfsynth.model.outline import outline_tables
from arfsynth.model.plan import TableVetoes, choose_people, key_columns, units_of
from arfsynth.model.structure import Structure
from arfsynth.model.tables import ColumnPath, LinkedTables, row_name

_Blocks = Iterator[pa.Table]
_UNIT = derived("unit", "*")
_PERSON = derived("person", "*")  # Numbered, these columns hold the further people of a row.
_FIRST_ROWS = 50  # Of each person, so that none dominates.
_BLOCK_ROWS = 200_000
_OWNER_COLUMNS = 6  # That a table's own are paired with.
_MOST_SUMMARISED = 40  # Columns of all a person's tables.
_ATTACKED_TABLES = 2  # Whose single rows are tested for membership, besides the summaries.


class ComparedTable(NamedTuple):
    """One table of a dataset. Besides its `own` columns, the samples may have some of its owner's."""

    name: str
    prefix: str  # What the report puts before the name of a column.
    samples: Samples
    own: list[str]
    varying: list[str]  # Those of its own that have several real values.
    starts: dict[str, UnitBatch]  # By role, the first rows of a sample of people, if they are to be attacked.


@dataclass(frozen=True)
class People:
    """A dataset by person. The dictionaries are by role, and are filled only for one table with a unit."""

    rows: Samples  # What the detector, the plots and the laws compare.
    summaries: Samples  # A row for each person, which the attacks compare.
    veto: Sequence[str]  # The vetoes, in terms of the columns of `rows`.
    constants: list[str] | None = None  # The summaries' columns that are a person's own, if people have rows.
    unit: str = ""
    order: str | None = None
    counts: dict[str, Longs] = field(default_factory=dict)  # Each person's number of rows.
    starts: dict[str, UnitBatch] = field(default_factory=dict)  # The first rows of a sample of people, plain.

    @property
    def nouns(self) -> tuple[str, str]:
        """What the report calls one of the summaries, and several."""
        return ("row", "rows") if self.constants is None else ("person", "people")


class OneTable:
    """A dataset of one table, by role. Each row is a person, unless the settings name a unit."""

    def __init__(self, datasets: Mapping[str, Dataset], settings: Settings) -> None:
        self.sources = sources = {role: dataset.source for role, dataset in datasets.items()}
        self.settings = settings
        self.readings: dict[str, ReadSettings] = {ONE_TABLE: settings}
        self.rows = {role: source.rows for role, source in sources.items()}
        unit = settings.unit
        self._indices = {r: index_units(each, unit, settings.order) for r, each in sources.items() if unit}

    def tables(self, rng: Generator) -> Iterator[ComparedTable]:
        settings = self.settings
        samples = self._samples = sample_tables(self.sources, settings, settings.k, rng, settings.unit)
        if not samples.names:
            cause = "every column is an identifier or free text, so there is nothing to compare"
            way_out = "Set identifier = 'none' for a column in a config file."
            raise DataError(f"{samples.real.source.name}: {cause}. {way_out}")
        by_role, is_ordered = samples.by_role, bool(settings.order)
        self._starts = {r: _starts(by_role[r], index, is_ordered, rng) for r, index in self._indices.items()}
        yield ComparedTable(ONE_TABLE, "", samples, samples.names, samples.names, self._starts)

    def people(self, rng: Generator, cleanup: ExitStack) -> People:
        """Split the table into people and their rows. What never changes in a real person is their own."""
        rows, starts, settings = self._samples, self._starts, self.settings
        if not (unit := settings.unit):
            return People(rows, rows, settings.veto)
        real, groups = starts["real"]
        columns = zip(real.column_names, (column.combine_chunks() for column in real.columns), strict=True)
        constants = [name for name, values in columns if not differ(values, groups.previous(values)).any()]

        def blocks(role: str) -> _Blocks:
            for typed, groups in grouping.whole_units(self.sources[role], self._indices[role]):
                table = to_plain(typed, rows.real.schema, self.sources[role].name)
                own = {name: groups.first_known(table[name].combine_chunks()) for name in constants}
                changing = {name: table[name] for name in rows.names if name not in constants}
                yield pa.table(own | _summarise("*", changing, groups.unit, len(groups)))

        spooled = {role: spool_tables(blocks(role), "people", cleanup) for role in starts}
        kinds = dict.fromkeys(spooled["real"].schema.names, "none")
        kinds |= {name: found.kind for name, found in rows.identifiers.items()}
        reading = ReadSettings(columns={c: ColumnSettings(identifier=kind) for c, kind in kinds.items()})
        summaries = sample_tables(spooled, reading, settings.k, rng)
        counts = {role: index.groups.sizes for role, index in self._indices.items()}
        constants = [name for name in constants if name in summaries.names]
        return People(rows, summaries, settings.veto, constants, unit, settings.order, counts, starts)


class RelatedTables:
    """A dataset of tables that refer to each other, by role. The people are the rows of the table `top`."""

    def __init__(self, datasets: Mapping[str, Dataset], settings: Settings, wanted: Collection[str]) -> None:
        """`wanted` names columns, as TABLE.COLUMN, that must stand beside the rows that they own."""
        self.settings = replace(settings, protect=True, laws=True)
        real = LinkedTables.join(datasets["real"])
        self.models, self.schema = outline_tables(real, self.settings), real.schema  # Now with any guests.
        others = {
            role: replace(each, schema=self.schema) for role, each in datasets.items() if role != "real"
        }
        self.linked = {"real": real} | {role: LinkedTables.join(each) for role, each in others.items()}
        self.plans = {name: model.plan for name, model in self.models.items()}
        self.top = choose_people(self.plans, {n: each.rows for n, each in self.models.items()}, settings.unit)
        if self.top and "holdout" in self.linked and not self.linked["holdout"].size(self.top):
            del self.linked["holdout"]
        counted = [self.top] if self.top else self.plans
        self.rows = {role: sum(map(tables.size, counted)) for role, tables in self.linked.items()}
        made = [name for name, plan in self.plans.items() if plan.kind != "copied"]
        self.readings = {name: ReadSettings(columns=self.schema.tables[name].overrides) for name in made}
        self._k = {f"{n}.{c}": own.k for n, t in self.schema.tables.items() for c, own in t.overrides.items()}
        self.structures = structures_in(datasets["real"], self.models, settings)
        self._wanted = wanted
        self._varying: dict[str, list[str]] = {}

    def tables(self, rng: Generator) -> Iterator[ComparedTable]:
        """Sample each table that is not copied, beside some columns of its owner. Parents come first."""
        attacked = self._attacked() if "holdout" in self.linked else []
        for name, plan in self.plans.items():
            held_out = plan.top == self.top
            roles = [r for r, each in self.linked.items() if each.size(name) and (held_out or r != "holdout")]
            is_compared = plan.kind != "copied" and roles[:2] == ["real", "synthetic"]
            if not (is_compared and (stored := self._own_columns(name))):
                continue
            unit = _UNIT if plan.kind == "learned" and plan.top != name else None
            blocks = {role: self._beside_owner(self.linked[role], name, stored, unit) for role in roles}
            with ExitStack() as cleanup:
                spooled = {role: spool_tables(each, name, cleanup) for role, each in blocks.items()}
                samples = self._sample(name, spooled, rng, unit)
                own = [column for column in self._own_columns(name) if column in samples.names]
                self._varying[name] = [c for c in own if len(samples.real.sample[c].unique()) > 1]
                indices = {r: self._index(r, name) for r in roles if r != "synthetic" and name in attacked}
                starts = {r: _starts(samples.by_role[r], index, False, rng) for r, index in indices.items()}
                yield ComparedTable(name, f"{name}.", samples, own, self._varying[name], starts)

    def _attacked(self) -> list[str]:
        """Choose the largest tables in which most people have rows."""
        real = self.linked["real"]
        owned = [n for n, plan in self.plans.items() if plan.kind == "learned" and plan.top == self.top != n]
        common = [n for n in owned if 2 * len(self._index("real", n).groups) > self.rows["real"]]
        return sorted(common, key=real.size, reverse=True)[:_ATTACKED_TABLES]

    def _index(self, role: str, name: str) -> UnitIndex:
        """Index a table's rows by person, leaving out those that are nobody's."""
        people = units_of(self.linked[role], self.plans, name)
        rows = np.argsort(people, kind="stable")[np.count_nonzero(people < 0) :]
        return UnitIndex(rows, Groups.of_sorted(people[rows]))

    def people(self, rng: Generator, cleanup: ExitStack) -> People | None:
        """Summarise each row of `top`, once `tables` has run. None if there is nothing to compare."""
        top = self.top or ""
        members = [name for name, plan in self.plans.items() if plan.top == top != name]
        if not (self.rows["synthetic"] and (members or self._varying.get(top))):
            return None
        summarised = {}
        for name in members:
            copies = {copy.name for copy in self.models[name].copies if copy.is_exact}
            columns = [column for column in self._varying.get(name, ()) if column not in copies]
            summarised[name] = columns[: max(_MOST_SUMMARISED // len(members), 2)]
        blocks = {role: self._summaries(tables, top, summarised) for role, tables in self.linked.items()}
        spooled = {role: spool_tables(each, top, cleanup) for role, each in blocks.items()}
        summaries = self._sample(top, spooled, rng, None)
        vetoed = set(map(".".join, TableVetoes(self.settings.veto, self.schema).columns))
        veto = [name for name in summaries.names if vetoed & {f"{top}.{name}", origin(name)}]
        return People(summaries, summaries, veto, [c for c in self._own_columns(top) if c in summaries.names])

    def _summaries(self, tables: LinkedTables, top: str, summarised: Mapping[str, list[str]]) -> _Blocks:
        units = {name: units_of(tables, self.plans, name) for name in summarised}
        counts = (np.bincount(each[each >= 0], minlength=tables.size(top)) for each in units.values())
        families = Groups(sum(counts, np.ones(tables.size(top), np.int64)))
        for start, stop in pairwise(families.cuts(_BLOCK_ROWS)):
            columns = tables.take(top, np.arange(start, stop), self._own_columns(top))
            for name, people in units.items():
                rows = np.flatnonzero((people >= start) & (people < stop))
                values = {f"{name}.{c}": v for c, v in tables.take(name, rows, summarised[name]).items()}
                columns |= _summarise(name, values, people[rows].astype(np.int64) - start, stop - start)
            yield pa.table(columns)

    def _beside_owner(self, tables: LinkedTables, name: str, stored: list[str], unit: str | None) -> _Blocks:
        owner = self.plans[name].owner
        parent = "" if owner is None else self.schema.tables[name].references[owner].parent
        paths = {
            f"{parent}.{column}": ColumnPath((owner or 0,), column)
            for number, column in enumerate(self._varying.get(parent, ()))
            if number < _OWNER_COLUMNS or f"{parent}.{column}" in self._wanted
        }
        people = units_of(tables, self.plans, name)
        others = list(self._other_people(tables, name, people)) if unit else []
        for rows in tables.blocks(name, _BLOCK_ROWS):
            known = tables.take(name, rows, stored + [row_name(owner or 0)] * bool(paths))
            fetched = tables.fetch(name, known, paths.values())
            columns = {c: known[c] for c in stored} | {c: fetched[path.label] for c, path in paths.items()}
            if unit:  # A row that is nobody's counts as a person.
                columns[unit] = np.where(people[rows] < 0, ~rows, people[rows])
            for number, each in enumerate(others):
                columns[f"{_PERSON}{number}"] = pa.array(each[rows], mask=each[rows] < 0)
            yield pa.table(columns)

    def _other_people(self, tables: LinkedTables, name: str, units: Ints) -> Iterator[Ints]:
        """Number whom else each row is about: whom its unit's identifiers name, and the people it picks."""
        plan = self.plans[name]
        if (named := self.linked["real"].people.get(plan.top)) is not None:
            is_real = tables is self.linked["real"]
            yield from (np.where(units < 0, -1, each[units.clip(0)]) if is_real else units for each in named)
        for number in plan.also_about:
            theirs = units_of(tables, self.plans, self.schema.tables[name].references[number].parent)
            yield np.append(theirs, [-1, -1])[tables.parents(name, number).whole()]

    def _sample(self, name: str, sources: dict[str, Source], rng: Generator, unit: str | None) -> Samples:
        """Sample a table's rows, with the columns that were put beside them."""
        columns = {column: self._settings_of(name, column) for column in sources["real"].schema.names}
        samples = sample_tables(sources, ReadSettings(columns=columns), self.settings.k, rng, unit)
        for column in [column for column in columns if column.startswith((_UNIT, _PERSON))]:
            samples.identifiers.pop(column, None)
        return samples

    def _settings_of(self, name: str, column: str) -> ColumnSettings:
        """What comes from another table is no identifier, but keeps its k."""
        table = self.schema.tables[name]
        if column in table.columns:
            own = table.overrides.get(column, ColumnSettings())
            is_key = any(group.key == (column,) for group in self.structures.get(name, Structure()).nested)
            return ColumnSettings(identifier=own.identifier or ("key" if is_key else None), k=own.k)
        k = self._k.get(column) or self._k.get(origin(column))
        return ColumnSettings(identifier="account" if column.startswith(_PERSON) else "none", k=k)

    def _own_columns(self, name: str) -> list[str]:
        """List the columns that are neither references nor the integer keys that references lead to."""
        fields, keys = self.schema.tables[name].layout.schema, key_columns(self.schema, name)
        integers = {field.name for field in fields if pa.types.is_integer(field.type)}
        left_out = self.schema.referring(name) | (keys & integers)
        return [column for column in self.schema.tables[name].columns if column not in left_out]


def _starts(table: SampledTable, index: UnitIndex, is_ordered: bool, rng: Generator) -> UnitBatch:
    """Read the first rows of people in random order, in plain form."""
    people = rng.permutation(len(index.groups))
    sizes = index.groups.sizes[people].clip(max=_FIRST_ROWS)
    groups = Groups(sizes[np.cumsum(sizes) <= MOST_ROWS])
    rows = index.rows[index.groups.first[people][groups.unit] + groups.position]
    if not is_ordered:
        rows = rows[np.lexsort((rng.random(len(rows)), groups.unit))]
    typed = grouping.read_rows(table.source, rows)
    return UnitBatch(to_plain(typed, table.schema, table.source.name), groups)


def _summarise(table: str, columns: Mapping[str, pa.Array], people: Longs, size: int) -> dict[str, pa.Array]:
    """Summarise a table's rows for each of `size` people. `people` (rows,) numbers each row's from 0."""
    counts = np.bincount(people, minlength=size)
    places = pa.array(np.cumsum(counts > 0) - 1, mask=counts == 0)
    summary = {derived("count", table): pa.array(counts)}
    for name, values in columns.items():
        is_time = pa.types.is_temporal(values.type)
        stored = ticks(values) if is_time else pc.if_else(values.is_null(nan_is_null=True), None, values)
        by_person = pa.table({"person": people, "x": stored})
        aggregates = [("x", "min"), ("x", "max")]
        if not is_time and (is_quantity(values.type) or pa.types.is_boolean(values.type)):
            by_person = by_person.append_column("number", pa.array(to_floats(values), from_pandas=True))
            aggregates.append(("number", "mean"))
        grouped = by_person.group_by("person", use_threads=False)
        found = grouped.aggregate(aggregates).sort_by("person").take(places)
        summary |= {derived(how, name): found[f"x_{how}"].cast(values.type) for how in ("min", "max")}
        if len(aggregates) > 2:  # In single precision, the order of the sum does not show.
            single = found["number_mean"].cast(pa.float32(), safe=False)
            summary[derived("mean", name)] = single.cast(pa.float64())
    return summary
