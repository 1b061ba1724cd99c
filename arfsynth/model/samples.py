"""The real rows that a child table is learned from: a bounded sample of whole sets of siblings."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.column import Column
from arfsynth.columns.identifiers.templates import scramble
from arfsynth.columns.learning import learn_columns
from arfsynth.columns.scales import is_missing
from arfsynth.columns.survey import survey_part
from arfsynth.constraints.kinds import Constraint
from arfsynth.core.arrays import Array, Bools, Ints, Longs, offsets, plain
from arfsynth.core.disk import DiskArray
from arfsynth.core.errors import UsageError
from arfsynth.core.settings import ColumnSettings, Settings
from arfsynth.core.streams import Shuffle
from arfsynth.io.source import LoadedPart, Source
from arfsynth.model.arrays import Arrays, differ, equal, is_number, is_quantity, numbers_of, sortable, take
from arfsynth.model.evidence import EVIDENCE
from arfsynth.model.groups import Groups, UnitIndex
from arfsynth.model.plan import TablePlan, units_of
from arfsynth.model.seasons import best_order
from arfsynth.model.series import PIECE_ROWS, pieces_of, series_in
from arfsynth.model.tables import NOWHERE, Link, LinkedTables, is_hidden_in, is_set

_MOST_ROWS = 200_000
_MOST_CELLS = 3_000_000  # A stage has about three columns of context for each of the table's.
_LEAST_UNITS = 200
_SPARE = 4
_SHORTEST_RUN = 20
_FEW_GAPS = 0.05  # A time that more rows lack, as a return is, is no order.
_CONTEXT_COLUMNS = 8  # About how many features of its parents a row has, for the budget.


@dataclass(frozen=True)
class RowSample:
    """Owners in random order, each with its first row and a run of its rows: all of them, if they fit."""

    rows: Longs
    """Their numbers in the table."""
    known: Arrays
    groups: Groups
    position: Longs
    """Of each row, among all those of its owner."""
    counts: Longs
    """For each owner, all its rows."""
    units: Ints
    """For each owner, the unit that it belongs to."""
    order: str | None = None
    levels: Arrays = field(default_factory=dict)
    """Of the dictionary columns, whose order the output keeps."""

    others: Sequence[Ints] = ()
    """For each row, the further people whom it refers to. They are numbered as the units are."""
    is_series: bool = False
    """Whether the owners are only pieces of series, in which each row is a unit."""
    labels: tuple[str, ...] = ()
    """The columns that tell those series apart."""

    @property
    def follows(self) -> Bools:
        """Whether the row above is the sibling before it."""
        return np.asarray((np.diff(self.position, prepend=0) == 1) & (self.groups.position > 0))

    @property
    def row_units(self) -> Ints:
        return np.arange(len(self.rows), dtype=np.int32) if self.is_series else self.units[self.groups.unit]

    @property
    def people(self) -> Ints:
        """(people, rows): all whom each row is about, its unit first."""
        return np.array([self.row_units, *self.others])

    def filter(self, is_kept: Bools) -> "RowSample":
        """Keep some rows. An owner that keeps any must keep its first."""
        sizes = np.bincount(self.groups.unit[is_kept], minlength=len(self.groups))
        has_rows = sizes > 0
        kept = replace(
            self, counts=self.counts[has_rows], units=self.units[has_rows], groups=Groups(sizes[has_rows])
        )
        rows = np.flatnonzero(is_kept)
        kept = replace(kept, others=[people[rows] for people in self.others])
        return replace(kept, rows=self.rows[rows], known=take(self.known, rows), position=self.position[rows])

    def cut(self, longest: int) -> "RowSample":
        """Keep at most the first so many rows of each owner."""
        if self.counts.max(initial=0) <= longest:
            return self
        return replace(self.filter(self.position < longest), counts=self.counts.clip(max=longest))

    def alone(self, rows: Longs | None = None) -> "RowSample":
        """Take these rows, or all, as if none had a sibling."""
        rows = np.arange(len(self.rows)) if rows is None else rows
        ones = np.ones(len(rows), np.int64)
        units = self.row_units[rows]
        alone = RowSample(self.rows[rows], take(self.known, rows), Groups(ones), 0 * ones, ones, units)
        return replace(alone, others=[people[rows] for people in self.others])

    def is_shared(self, values: pa.Array) -> bool:
        """Say whether siblings never differ in these values, as they would by chance."""
        later = np.flatnonzero(self.groups.position > 0)
        now, before = values.take(later), values.take(later - 1)
        others = values.take(np.roll(later, len(later) // 2))
        return bool(equal(now, before).all() and np.count_nonzero(~equal(now, others)) >= EVIDENCE)

    def learn_columns(self, values: Arrays, rows: int, settings: Settings) -> list[Column]:
        """Learn these columns of a table that has so many rows. k counts units."""
        if not values:
            return []
        for name in self.levels.keys() & values.keys():
            indices = pc.index_in(values[name], self.levels[name])
            values = values | {name: pa.DictionaryArray.from_arrays(indices, self.levels[name])}
        shuffle = Shuffle(np.random.SeedSequence(settings.seed))
        survey = survey_part(LoadedPart(pa.table(values)), 0, shuffle)
        order = np.argsort(survey.priorities)
        survey = survey._replace(sample=survey.sample.take(order)).by_people(self.people[:, order])
        return learn_columns(survey, len(self.rows), settings, rows - len(self.rows))


def as_they_are(settings: Settings, names: Collection[str]) -> Settings:
    """Change the settings so that these columns are neither identifiers nor made up."""
    own = {name: replace(settings.column(name), identifier="none", rare="placeholder") for name in names}
    return replace(settings, columns={**(settings.columns or {}), **own})


def sample_table(
    tables: LinkedTables,
    plans: Mapping[str, TablePlan],
    name: str,
    longest: int,
    k: int,
    rng: np.random.Generator,
) -> RowSample:
    """Sample at most `longest` rows per owner, and no orphans, in the declared or found order."""
    owner = plans[name].owner
    source = tables.sources[name]
    owners = owners_of(tables, name, owner)
    among = _some_families(tables, name, owner, k, rng)
    if not (owners[among] >= NOWHERE).any():
        none = np.zeros(0, np.int64)
        return RowSample(none, tables.take(name, none), Groups(none), none, none, none.astype(np.int32))

    def sample(order: str | None) -> RowSample:
        index = index_siblings(
            owners[among], sortable(tables.take(name, among, [order])[order]) if order else None
        )
        index, columns = UnitIndex(among[index.rows], index.groups), len(source.schema) + _CONTEXT_COLUMNS
        index, position, counts = choose_rows(index, columns, k, bool(order), rng)
        units, *others = _people_of(tables, plans, name, index)
        rows = index.rows, tables.take(name, index.rows), index.groups, position
        return RowSample(*rows, counts, units[index.groups.first[:-1]], order, others=others).cut(longest)

    order = tables.schema.tables[name].order
    if order and not is_quantity(source.schema.field(order).type):
        raise UsageError(f"{name}: the order must be numbers, dates or times, which {order!r} is not.")
    if owner is None or longest == 1:
        return sample(None)
    if not order:
        unordered = sample(None)
        likely, rules = _likely_orders(tables, name, owner, unordered), tables.schema.tables[name].rules
        if not (order := best_order(likely, unordered.known, rules)):
            return unordered
    return sample(order)


def _some_families(
    tables: LinkedTables, name: str, owner: int | None, k: int, rng: np.random.Generator
) -> Longs:
    """List the rows of enough random owners to choose a sample among. Sorting all would take long."""
    owners = owners_of(tables, name, owner)
    families = len(owners) - owners.sum(is_set)
    families += 0 if owner is None else tables.counts(Link(name, owner)).sum(np.sign)
    share = _SPARE * max(_MOST_ROWS / len(owners), max(_LEAST_UNITS, 4 * k) / families) if families else 1
    if share >= 1:
        return np.arange(len(owners))
    key = int(rng.integers(2**63))

    def is_chosen(own: Ints) -> Bools:
        lots = scramble(own.astype(np.uint64), key) / 2.0**64
        return np.asarray(np.where(own < 0, rng.random(len(own)), lots) < share)

    return owners.where(is_chosen)


def sample_series(
    tables: LinkedTables, name: str, order: str, labels: tuple[str, ...], k: int, rng: np.random.Generator
) -> RowSample:
    """Sample whole pieces of series. One in which some number only rises, as a total does, is one piece."""
    source = tables.sources[name]
    every = tables.take(name, np.arange(source.rows), [order, *labels])
    rows = np.argsort(sortable(every[order]), kind="stable")[: source.rows - is_missing(every[order]).sum()]
    series = [rows[own] for own in series_in(take(every, rows), labels, k)]
    longest = max(series, key=len)
    head = tables.take(name, longest[:_MOST_ROWS], [c for c in source.schema.names if c != order])
    steps = (np.diff(numbers_of(cells.drop_null())) for cells in head.values() if is_number(cells.type))
    is_whole = any(np.mean(each > 0) > 0.5 and each.min() >= 0 < np.ptp(each) for each in steps if len(each))
    pieces = pieces_of(map(len, series), is_whole)
    most = min(_MOST_ROWS, _MOST_CELLS // (len(source.schema) + _CONTEXT_COLUMNS))
    firsts = pieces.unit[offsets(np.array(list(map(len, series))))[:-1]]  # No series may go unseen.
    chosen = np.union1d(rng.permutation(len(pieces))[: most // PIECE_ROWS], firsts)
    groups = Groups(pieces.sizes[chosen].clip(max=most // len(series)))
    rows = np.concatenate(series)[pieces.first[chosen][groups.unit] + groups.position]
    units = np.zeros(len(groups), np.int32)
    sample = RowSample(rows, tables.take(name, rows), groups, groups.position, groups.sizes, units, order)
    return replace(sample, is_series=True, labels=labels)


def within_rules(known: Arrays, rules: Sequence[Constraint], order: str) -> Arrays:
    """Cap a series' numbers where a rule does. No draw could keep the rule while the trend lies beyond it."""
    for rule in (rule for rule in rules if len(rule.columns) == 1 and order not in rule.columns):
        values = known[name := rule.columns[0]]
        if is_number(values.type):
            low, high = pc.min_max(values.filter(rule.passes(pa.table({name: values})))).values()
            capped = pc.min_element_wise(pc.max_element_wise(values, low), high)
            known = known | {name: pc.if_else(is_missing(values), values, capped)}
    return known


def _people_of(tables: LinkedTables, plans: Mapping[str, TablePlan], name: str, index: UnitIndex) -> Ints:
    """Number the people whom the indexed rows are about, as (people, rows), each row's unit first.

    The others are those of the learned tables of people that the row picks, and those that its identifiers
    name. A missing one is someone new.
    """
    plan = plans[name]

    def keys_of(top: str, units: Array, rows: Longs) -> list[Longs]:
        people = tables.people[top][:, units.clip(0)] if top in tables.people else [units]
        others = np.where(units == NOWHERE, ~rows, units)  # All orphans may be one person's.
        return [np.where(units < 0, others, each) * len(plans) + list(plans).index(top) for each in people]

    firsts = index.rows[index.groups.first[index.groups.unit]]
    keys = keys_of(plan.top, units_of(tables, plans, name, firsts), firsts)
    for number in plan.also_about:
        parent = tables.schema.tables[name].references[number].parent
        units = units_of(tables, plans, parent, tables.parents(name, number)[index.rows])
        keys += keys_of(plans[parent].top, units, index.rows)
    if name in tables.people:
        keys += keys_of(name, index.rows, index.rows)
    keys = [keys[0], *(each for each in keys[1:] if (each != keys[0]).any())]
    return np.unique(keys, return_inverse=True)[1].reshape(len(keys), -1).astype(np.int32)


def owners_of(tables: LinkedTables, name: str, owner: int | None) -> DiskArray:
    nobody = (np.full_like(rows, NOWHERE) for rows in tables.blocks(name))
    return DiskArray(nobody) if owner is None else tables.parents(name, owner)


def choose_rows(
    index: UnitIndex, columns: int, k: int, ordered: bool, rng: np.random.Generator
) -> tuple[UnitIndex, Longs, Longs]:
    """Choose a sample's rows. Also returns its `position` and `counts`.

    No unit gives more rows than the k-th longest has, so that none can dominate.
    """
    budget = min(_MOST_ROWS, _MOST_CELLS // columns)
    units = rng.permutation(len(index.groups))
    counts = index.groups.sizes[units]
    reach = np.minimum(counts, kth_longest(counts, k))
    size = max(int(np.searchsorted(np.cumsum(reach), budget, "right")), _LEAST_UNITS, 4 * k)
    units, counts = units[:size], counts[:size]
    reach = np.minimum(counts, kth_longest(counts, k))
    groups = Groups(np.minimum(reach, max(_longest_run(reach, budget), _SHORTEST_RUN)))
    skipped = rng.integers(reach - groups.sizes + 1)
    position = groups.position + (groups.position > 0) * skipped[groups.unit]
    rows = index.rows[index.groups.first[units][groups.unit] + position]
    if not ordered:
        rows = rows[np.lexsort((rng.random(len(rows)), groups.unit))]
    return UnitIndex(rows, groups), position, counts


def kth_longest(counts: Longs, k: int) -> int:
    place = max(len(counts) - k, 0)
    return int(np.partition(counts, place)[place])


def _longest_run(counts: Longs, budget: int) -> int:
    """Find the most rows that each unit may give, for all of them together to stay within the budget."""
    counts = np.sort(counts)
    left = (budget - (np.cumsum(counts) - counts)) // np.arange(len(counts), 0, -1)
    return int(left[left < counts][0] if (left < counts).any() else counts[-1])


def index_siblings(owners: Ints, moments: Array | None) -> UnitIndex:
    """Index rows by owner, and then by `moments`. A row without an owner is alone. Orphans are left out."""
    rows = np.argsort(owners, kind="stable") if moments is None else np.lexsort((moments, owners))
    first_alone, first_owned = np.searchsorted(owners[rows], [NOWHERE, 0])
    owned = Groups.of_sorted(owners[rows[first_owned:]])
    sizes = np.append(np.ones(first_owned - first_alone, int), owned.sizes)
    return UnitIndex(rows[first_alone:], Groups(sizes))


def read_order(source: Source, name: str) -> Array:
    """Read a whole column as sortable numbers."""
    return np.concatenate([sortable(plain(part.read()[name])) for part in source.parts()])


def _likely_orders(tables: LinkedTables, name: str, owner: int, sample: RowSample) -> list[str]:
    """List what completes the owner to a key, as a line's number does, and then times that vary."""
    table, groups = tables.schema.tables[name], sample.groups
    owning = set(table.references[owner].columns)
    rests = [set(columns) - owning for columns in (table.key, *table.unique) if owning & set(columns)]
    names = [column for rest in rests if len(rest) == 1 for column in rest]
    names += [column for column in table.columns if pa.types.is_temporal(sample.known[column].type)]
    hidden = (each.parent for each in table.references if is_hidden_in(each.parent, name))
    given = set(tables.schema.referring(name)).union(*(tables.schema.tables[each].columns for each in hidden))
    names = [c for c in names if c not in given and is_quantity(sample.known[c].type)]
    free = {c: sample.known[c] for c in names if not table.overrides.get(c, ColumnSettings()).identifier}
    free = {c: values for c, values in free.items() if is_missing(values).mean() < _FEW_GAPS}
    enough = max(np.sum(groups.sizes > 1) / 2, EVIDENCE)
    return [c for c, values in free.items() if groups.count(differ(values, groups.previous(values))) > enough]
