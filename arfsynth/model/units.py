"""A lone table with several rows per person: count them, and split it into people and their rows."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.columns.identifiers.headers import ADDRESS, FIRST_NAME, LAST_NAME, LOGIN, MAIL, Header
from arfsynth.columns.identifiers.recognition import recognise
from arfsynth.columns.learning import rare_share
from arfsynth.columns.scales import is_missing
from arfsynth.constraints.kinds import Constraint
from arfsynth.constraints.rules import parse_rule, rules_among
from arfsynth.core.arrays import Bools, is_dated, plain
from arfsynth.core.disk import DiskArray
from arfsynth.core.errors import DataError, UsageError, warn
from arfsynth.core.executors import Executor, Progress
from arfsynth.core.settings import ModelSettings, Settings
from arfsynth.density.fitting import Surveyed, survey_table
from arfsynth.io.layout import Layout
from arfsynth.io.schema import ONE_TABLE, Dataset, Reference, Schema
from arfsynth.io.source import Source
from arfsynth.model.arrays import Arrays, as_arrays, differ, plain_columns, take, to_rows
from arfsynth.model.censoring import find_censoring
from arfsynth.model.columns import without_rare_labels
from arfsynth.model.evidence import EVIDENCE
from arfsynth.model.groups import Groups, first_part, index_units, read_rows
from arfsynth.model.guests import warn_of_giant, without_guests
from arfsynth.model.history import COUNT, derived
from arfsynth.model.keys import KEY_WORDS, Key
from arfsynth.model.laws import Copy
from arfsynth.model.model import MOST_ROWS, TableModel
from arfsynth.model.outline import Outline
from arfsynth.model.people import (
    find_people,
    first_kinds,
    hash_people,
    identities_of,
    people_in,
    staff_floors,
)
from arfsynth.model.plan import TablePlan
from arfsynth.model.samples import RowSample, as_they_are, choose_rows, kth_longest
from arfsynth.model.structure import Structure, find_structure
from arfsynth.model.table_names import BIRTH
from arfsynth.model.tables import ColumnPath, LinkedTables, group_rows, in_memory

PEOPLE = "people"
_KEYS_READ = 20_000
_ALL_PERSONAL = 0.9
_TWINS = 0.5  # Of the pairs of rows with one date of birth, those that may be two people's.


def survey_people(
    source: Source, settings: Settings, structure: Structure | None, executor: Executor, progress: Progress
) -> Surveyed:
    """Survey a lone table. k counts the largest groups of its `structure`, and whom its identifiers name.

    Without a structure, not even an empty one, the rows are independent.
    """
    if structure and structure.unit and settings.protect:
        keys = [group.key[0] for group in structure.nested]
        firsts, groups = group_rows(without_guests(source, structure.guests), [structure.unit])
        warn_of_giant(source.name, structure.unit, DiskArray([np.bincount(groups[groups >= 0])]))
        head = read_rows(source, firsts[:_KEYS_READ])
        for key in keys:
            settings = _with_key(settings, key, plain(head[key]).drop_null())
        units = np.where(groups < 0, len(firsts) + np.arange(source.rows), groups)
        named = find_people(source, [c for c in source.schema.names if c not in keys], settings, len(firsts))
        people = np.vstack([units, *(() if named is None else named + units.max() + 1)]).astype(np.int32)
        return survey_table(source, settings, executor, progress, units=people)
    table = survey_table(source, settings, executor, progress)
    identifiers = {c.name: str(c.identifier.kind) for c in table.columns if c.identifier}
    if structure is None or not settings.protect:
        return table
    identifiers |= {c.name: "detail" for c in table.columns if c.personal and rare_share(c) > _ALL_PERSONAL}
    identifiers |= {} if any(identities_of(identifiers)) else dict.fromkeys(_birthdays(source), "birth")
    named = people_in(source, identifiers, settings.k, 0, source.schema.names)
    return table if named is None else survey_table(source, settings, executor, progress, units=named)


def _birthdays(source: Source) -> Iterator[str]:
    """Yield the dates of birth that tell whose a row is, since most rows that share one share more."""
    for name in (f.name for f in source.schema if is_dated(f.type) and Header.read(f.name).says(BIRTH)):
        columns = plain_columns(first_part(source)[:_KEYS_READ])
        key = Key((name,), columns)
        fixed = (other for other, cells in columns.items() if other != name and key.fixes(cells, _TWINS))
        if not all(map(key.determines_in_order, fixed)):
            yield name


def with_dropped_keys(source: Source, settings: Settings) -> Source:
    """Note whose each row is by the keys and identifiers that are dropped, so that k still counts people."""
    whole = source.with_dropped(_may_be_key) if source.rows and settings.protect else source
    if not (names := [name for name in whole.schema.names if name not in source.schema.names]):
        return source
    keys = list(identities_of(first_kinds(whole, names, settings)[1]))
    keys += [group.key for group in find_structure(whole, settings).nested if group.key[0] in names]
    return replace(source, identities=tuple(each.whole() for each in hash_people(whole, keys)))


def with_staff_protected(dataset: Dataset, settings: Settings) -> tuple[Dataset, Settings]:
    """Raise the k of what describes the few people who serve many, as `manager_salary` does."""
    tables, is_alone = dict(dataset.schema.tables), dataset.schema.is_one_table
    for name, table in tables.items() if settings.protect and settings.unit != "" else ():
        source, own = dataset.sources[name], settings if is_alone else table.settings(settings)
        floors = staff_floors(source, dataset.schema.referring(name), own)
        # Where the staff are the units, k counts them already.
        unit = (settings.unit or find_structure(source, settings).unit) if floors and is_alone else None
        unset = {c: k for c, (staff, k) in floors.items() if staff != unit and not own.column(c).k}
        if raised := {c: replace(own.column(c), k=k) for c, k in unset.items()}:
            tables[name] = replace(table, overrides={**table.overrides, **raised})
            if is_alone:
                settings = replace(settings, columns={**(settings.columns or {}), **raised})
    return replace(dataset, schema=replace(dataset.schema, tables=tables)), settings


def _may_be_key(name: str) -> bool:
    header = Header.read(name)
    return header.says(*KEY_WORDS, MAIL, LOGIN, ADDRESS, FIRST_NAME, LAST_NAME) or header.abbreviates_key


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

    @property
    def is_censored(self) -> bool:
        """Whether the number of rows follows from a date, which only a database's model can draw."""
        return bool(find_censoring(self.people, COUNT, to_rows(self.people[COUNT]), self.settings.k_for()))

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
    constants = [name for name in constants if not (settings.order and _is_event(known[name], groups))]
    people = {name: groups.first_known(table[name].combine_chunks()) for name in constants}
    order = None if settings.order in people else settings.order
    encoded = (field.name for field in table.schema if pa.types.is_dictionary(field.type))
    levels = {name: plain(table[name].combine_chunks().dictionary) for name in encoded}
    units = np.arange(len(groups), dtype=np.int32)
    named = find_people(source, [name for name in known if name not in people], settings, len(index.groups))
    others = () if named is None else list(named[:, chosen.rows] + len(groups))
    sample = RowSample(chosen.rows, known, groups, position, counts, units, order, levels, others)
    source = replace(source, layout=without_rare_labels(source.layout, known, groups.unit, settings))
    key = settings.unit
    settings = as_they_are(_with_key(settings, key, plain(people[key])), [COUNT, *filter(None, [order])])
    people[COUNT] = pa.array(counts.clip(max=MOST_ROWS))
    return SplitTable(source, settings, len(index.groups), people, sample)


def split_schema(people: Layout, rows: Layout, settings: ModelSettings) -> Schema:
    """Relate the people to their rows. A rule goes to the people if it names only their columns."""
    key = (str(settings.unit),)
    parent, child = (Schema.of_table(own, settings.columns).tables[ONE_TABLE] for own in (people, rows))
    constant = rules_among(settings.rules, people.columns, rows.schema)
    changing = tuple(text for text in settings.rules if text not in constant)
    parent = replace(parent, key=key, rules=constant)
    child = replace(child, references=(Reference(key, PEOPLE, key),), rules=changing)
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


def _is_event(values: pa.Array, groups: Groups) -> bool:
    """Say whether most have no value, nobody has two, and many have it in a later row, as a time of death."""
    rows = np.flatnonzero(~is_missing(values))
    is_once = np.diff(groups.unit[rows]).all() and 2 * len(rows) < len(groups)
    return bool(is_once and np.count_nonzero(groups.position[rows]) >= EVIDENCE)


def _gaps(values: pa.Array, groups: Groups) -> Bools:
    """Mark the missing cells of the people who have a value in another row."""
    return np.asarray(is_missing(values) & ~is_missing(groups.first_known(values))[groups.unit])


def _with_key(settings: Settings, name: str, keys: pa.Array) -> Settings:
    """Make a column an identifier, of the kind that these distinct keys are."""
    own = settings.column(name)
    if own.identifier == "none":
        raise UsageError(f"the unit {name!r} gets fresh keys, so its identifier cannot be 'none'.")
    found = recognise(name, keys, rows=len(keys), distinct=len(keys), override=own.identifier)
    role = replace(own, identifier=found.kind if found else "key")
    return replace(settings, columns={**(settings.columns or {}), name: role})


def check_rules(rules: Iterable[Constraint], constants: set[str], identifiers: Collection[str]) -> None:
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
