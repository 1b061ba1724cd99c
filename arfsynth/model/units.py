"""A lone table with several rows per person: find its key, and split it into people and their rows."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.columns.identifiers import headers
from arfsynth.columns.identifiers.recognition import recognise
from arfsynth.columns.scales import is_missing
from arfsynth.constraints.kinds import Constraint
from arfsynth.constraints.rules import parse_rule
from arfsynth.core.arrays import Bools, Longs, plain
from arfsynth.core.errors import DataError, UsageError, listed, warn
from arfsynth.core.executors import Executor, Progress
from arfsynth.core.settings import ModelSettings, Settings
from arfsynth.density.fitting import Surveyed, survey_table
from arfsynth.io.layout import Layout
from arfsynth.io.schema import ONE_TABLE, Reference, Schema
from arfsynth.io.source import Source
from arfsynth.model.arrays import Arrays, as_arrays, differ, numbers_of, take
from arfsynth.model.columns import without_rare_labels
from arfsynth.model.groups import Groups, index_units, read_rows
from arfsynth.model.history import COUNT, derived
from arfsynth.model.laws import Copy
from arfsynth.model.model import MOST_ROWS, TableModel
from arfsynth.model.outline import Outline
from arfsynth.model.people import find_people, has_few_people, people_in
from arfsynth.model.plan import TablePlan
from arfsynth.model.samples import RowSample, as_they_are, choose_rows, kth_longest
from arfsynth.model.tables import ColumnPath, LinkedTables, in_memory

PEOPLE = "people"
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
    """Find the likeliest key of people, from a uniform sample in random order of a table of this size."""
    found = []
    for name, is_named in _candidates(sample, schema, identifiers)[:_MOST_KEYS]:
        pairs = _pairs(plain(sample[name]), rows, 2 if is_named else _LEAST_UNITS)
        others = (other for other in sample.column_names if other != name and len(pairs[0]))
        constants = tuple(other for other in others if _is_constant(plain(sample[other]), *pairs))
        # A code that fixes one other column, or all of them, is a lookup.
        if constants and (is_named or 1 < len(constants) < sample.num_columns - 1):
            found.append(Suspect(name, constants))
    return max(found, key=lambda suspect: len(suspect.constants), default=None)


def survey_people(
    source: Source,
    settings: Settings,
    unit: str | None,
    executor: Executor,
    progress: Progress,
    held_out: int = 0,
) -> Surveyed:
    """Survey a lone table. Without a `unit`, rows that share a personal identifier are one person's."""
    table = survey_table(source, settings, executor, progress, held_out=held_out)
    identifiers = {column.name: column.identifier.kind for column in table.columns if column.identifier}
    if unit is not None:
        return table
    if found := find_unit(table.survey.sample, source.schema, source.rows, identifiers):
        learned = [name for name in found.constants if name not in identifiers]
        if learned and has_few_people(table.survey.sample, identifiers, found.key, settings.k_for()):
            raise DataError(
                f"{source.name}: {found.key!r} names fewer than k = {settings.k} people, too few to hide "
                f"their {listed(map(repr, learned), 3)}. If the rows are not about them, give --no-unit."
            )
        warn(f"{source.name}: {found.advice}")
    people = people_in(source, identifiers, settings.k) if settings.protect else None
    if people is None:
        return table
    return survey_table(source, settings, executor, progress, held_out=held_out, units=people)


def _candidates(sample: pa.Table, schema: pa.Schema, identifiers: Collection[str]) -> list[tuple[str, bool]]:
    """List the columns that could be keys, and whether their name or values say so. Those come first."""
    candidates = []
    for place, field in enumerate(schema):
        header = headers.Header.read(field.name)
        if header.is_impersonal or pa.types.is_temporal(field.type) or pa.types.is_boolean(field.type):
            continue
        is_keyed = header.says(headers.KEY) or set() < header.words <= headers.CUSTOMER | headers.NUMBER
        is_named = field.name in identifiers or bool(is_keyed)
        if not (is_named or place < _LEADING):
            continue
        if not (pa.types.is_floating(field.type) and np.nansum(numbers_of(plain(sample[field.name])) % 1)):
            candidates.append((field.name, is_named))
    return sorted(candidates, key=lambda candidate: not candidate[1])


def _pairs(keys: pa.Array, rows: int, least_units: int) -> tuple[Longs, Longs]:
    """Pair rows that have the same key. There are none if the table has too few repeats to matter."""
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
    slips = differ(values.take(first), values.take(second)).sum()
    return bool(by_chance >= _EVIDENCE and slips <= _SLIPS * by_chance)


class SplitTable(NamedTuple):
    """A sample of whole people, as a table with a row for each, and the rows that refer to it."""

    source: Source
    """The whole table, with only the value labels that k people have."""
    settings: Settings
    """In which the key is an identifier, and the order is none."""
    units: int
    """In the whole table."""
    people: Arrays
    """The key, the columns that never change within a person, and `COUNT`."""
    sample: RowSample

    def filter(self, is_kept: Bools) -> "SplitTable":
        """Keep some of the sampled people."""
        sample = self.sample.filter(is_kept[self.sample.groups.unit])
        return self._replace(people=take(self.people, np.flatnonzero(is_kept)), sample=sample)

    def outline(self) -> Outline:
        people = in_memory(self.source.name, self.people, self.source.layout)
        schema = split_schema(people.layout, self.source.layout, self.settings)
        tables = LinkedTables(schema, {PEOPLE: people, ONE_TABLE: self.source})
        known = with_constants(self.sample.known, self.sample.groups, set(people.layout.columns) - {COUNT})
        models = split_models(schema, self.units, self.source.rows)
        return Outline(tables, models, replace(self.sample, known=known))


def split_table(source: Source, settings: Settings, seed: np.random.SeedSequence) -> SplitTable:
    """Index a table by `settings.unit`, sample whole people, and find their constants."""
    assert settings.unit
    if not source.rows:
        raise DataError(f"{source.name} has no rows.")
    index = index_units(source, settings.unit, settings.order)
    k = settings.k_for()
    if len(index.groups) < k:
        raise DataError(
            f"{source.name} has {len(index.groups)} values of {settings.unit!r}, too few to hide any among "
            f"k = {k}. Lower --k, or use --no-protect."
        )
    if kth_longest(index.groups.sizes, k) > MOST_ROWS:
        warn(f"{source.name}: some units have over {MOST_ROWS:,} rows. No synthetic one gets more than that.")
    rng = np.random.default_rng(seed)
    chosen, position, counts = choose_rows(index, len(source.schema), k, bool(settings.order), rng)
    table, groups = read_rows(source, chosen.rows), chosen.groups
    known = as_arrays(table, source.schema)
    # A rule sees a constant's gaps, so one that has any is drawn row by row.
    ruled = {name for text in settings.rules for name in parse_rule(text, source.schema).columns}
    constants = [name for name, values in known.items() if not differ(values, groups.previous(values)).any()]
    constants = [n for n in constants if not (n in ruled and _gaps(known[n], groups).any())]
    people = {name: groups.first_known(table[name].combine_chunks()) for name in constants}
    order = None if settings.order in people else settings.order
    encoded = (field.name for field in table.schema if pa.types.is_dictionary(field.type))
    levels = {name: plain(table[name].combine_chunks().dictionary) for name in encoded}
    units = np.arange(len(groups), dtype=np.int32)
    named = find_people(source, [name for name in known if name not in people], settings, len(index.groups))
    others = () if named is None else list(named[:, chosen.rows] + len(groups))
    sample = RowSample(chosen.rows, known, groups, position, counts, units, order, levels, others)
    source = replace(source, layout=without_rare_labels(source.layout, known, groups.unit, settings))
    settings = _with_roles(settings, plain(people[settings.unit]))
    people[COUNT] = pa.array(counts.clip(max=MOST_ROWS))
    return SplitTable(source, settings, len(index.groups), people, sample)


def split_schema(people: Layout, rows: Layout, settings: ModelSettings) -> Schema:
    """Relate the people to their rows. A rule goes to the people if it names only their columns."""
    key = (str(settings.unit),)
    parent, child = (Schema.of_table(layout).tables[ONE_TABLE] for layout in (people, rows))
    constant = [t for t in settings.rules if people.columns.keys() >= set(parse_rule(t, rows.schema).columns)]
    changing = [text for text in settings.rules if text not in constant]
    overrides = dict(settings.columns or {})
    parent = replace(parent, key=key, rules=tuple(constant), overrides=overrides)
    references = (Reference(key, PEOPLE, key),)
    child = replace(child, references=references, rules=tuple(changing), overrides=overrides)
    return Schema({PEOPLE: parent, ONE_TABLE: child}, is_one_table=True)


def split_models(schema: Schema, units: int, rows: int) -> dict[str, TableModel]:
    """Outline both tables. The rows copy each of their person's constants."""
    people = schema.tables[PEOPLE]
    constants = (name for name in people.columns if name not in (*people.key, COUNT))
    copies = tuple(Copy(name, ColumnPath((0,), name), is_exact=True) for name in constants)
    plan = TablePlan("learned", PEOPLE, is_personal=True)
    child = TableModel(replace(plan, owner=0), rows, 0, copies=copies)
    return {PEOPLE: TableModel(plan, units, units), ONE_TABLE: child}


def with_constants(rows: Arrays, groups: Groups, names: Iterable[str]) -> Arrays:
    """Give each row its person's first known value of these columns. One with gaps gets `missing(x)` too."""
    filled = dict(rows)
    for name in names:
        filled[name] = groups.first_known(rows[name]).take(groups.unit)
        if _gaps(rows[name], groups).any():
            filled[derived("missing", name)] = rows[name].is_null()
    return filled


def _gaps(values: pa.Array, groups: Groups) -> Bools:
    """Mark the missing cells of the people who have a value in another row."""
    return np.asarray(is_missing(values) & ~is_missing(groups.first_known(values))[groups.unit])


def _with_roles(settings: Settings, keys: pa.Array) -> Settings:
    assert settings.unit
    own = settings.column(settings.unit)
    if own.identifier == "none":
        raise UsageError(f"the unit {settings.unit!r} gets fresh keys, so its identifier cannot be 'none'.")
    found = recognise(settings.unit, keys, rows=len(keys), distinct=len(keys), override=own.identifier)
    roles = {settings.unit: replace(own, identifier=found.kind if found else "key")}
    if settings.order:
        roles[settings.order] = replace(settings.column(settings.order), identifier="none")
    return as_they_are(replace(settings, columns={**(settings.columns or {}), **roles}), [COUNT])


def check_rules(
    rules: Sequence[Constraint], constants: Collection[str], identifiers: Collection[str]
) -> None:
    """Refuse a rule about changing columns that decides a constant, or reads an identifier."""
    for rule in rules:
        if fixed := set(rule.decides).intersection(constants):
            raise UsageError(
                f"In {rule.text!r}: {min(fixed)!r} never changes within a unit, so it is drawn before the "
                "columns that do. Write the rule as a comparison."
            )
        if fresh := set(rule.columns).intersection(identifiers):
            raise UsageError(
                f"In {rule.text!r}: with --unit, a rule about the identifier {min(fresh)!r} can name only "
                "columns that never change within a unit."
            )
