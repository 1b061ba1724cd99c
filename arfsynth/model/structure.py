"""Find the tables inside a table: how its groups lie in each other, and what puts its rows in order."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, combinations, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers.detectors import personal_cells
from arfsynth.columns.identifiers.headers import ACCOUNT, PERSON, Header
from arfsynth.columns.scales import is_missing
from arfsynth.constraints.rules import parse_rule
from arfsynth.core.arrays import Longs, unique
from arfsynth.core.errors import DataError, UsageError, listed, suggest
from arfsynth.core.settings import Settings
from arfsynth.io.source import Source
from arfsynth.model.arrays import (
    as_arrays,
    differ,
    hash_rows,
    is_number,
    is_text,
    numbers_of,
    plain_columns,
    take,
)
from arfsynth.model.evidence import SLIPS, is_law, level_codes
from arfsynth.model.groups import HEAD_ROWS, check_keys, first_part, search_size
from arfsynth.model.keys import CONTACT_KINDS, MANY, Key, KeySearch, Related
from arfsynth.model.people import kinds_in
from arfsynth.model.seasons import best_order
from arfsynth.model.series import DATE, is_regular, series_in

_MOST_LABELS, _MOST_SERIES = 8, 100
_MOST_GAPS = 0.1  # The share of an order that may be missing.


@dataclass(frozen=True)
class Group:
    """A key, and the other columns that never change under it."""

    key: tuple[str, ...]
    constants: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return " and ".join(self.key)

    def line(self, above: Collection[str] = ()) -> str:
        """Name it, with the constants that are not those of a group `above` it."""
        own = [name for name in self.constants if name not in above]
        return f"{self.label}: {listed(own, 12)}" if own else self.label


@dataclass(frozen=True)
class Structure:
    """How a table's rows hang together. With an order and no groups, it is a series, or a panel of a few."""

    nested: tuple[Group, ...] = ()
    """The outermost first."""
    crossed: tuple[Group, ...] = ()
    lookups: tuple[Group, ...] = ()
    """By a key and a column that the rows draw, as what belongs to an industry and a year."""
    order: str | None = None
    date_parts: tuple[str, ...] = ()
    """The columns that make up the order, if that is `DATE`. Without any, that is the order of the file."""
    labels: tuple[str, ...] = ()
    """The columns that tell a panel's series apart. They keep their real values."""
    guests: dict[str, str] = field(default_factory=dict)
    """For some keys, the value that stands for nobody."""

    def __bool__(self) -> bool:
        return bool(self.nested or self.order)

    @property
    def unit(self) -> str | None:
        """The key of the largest groups."""
        return self.nested[0].key[0] if self.nested else None

    @property
    def is_series(self) -> bool:
        return bool(self.order and not self.nested)

    @property
    def is_simple(self) -> bool:
        """Whether it has only one kind of group, and perhaps an order."""
        is_single = len(self.nested) == 1 == len(self.nested[0].key)
        return is_single and not (self.crossed or self.lookups or self.order == DATE or self.guests)

    @property
    def sentence(self) -> str:
        if not self.nested:
            return f"one {self._series}"
        groups = " in ".join(group.label for group in reversed(self.nested))
        crossed = "".join(f", crossed with {group.label}" for group in self.crossed)
        guests = "".join(f", where {key} {value} stands for nobody" for key, value in self.guests.items())
        return f"rows in groups by {groups}{crossed}{self._in_order}{guests}"

    def drawing(self) -> list[str]:
        """Draw the groups as a tree, each with the columns that are its own."""
        lines, above = [], set[str]()
        for depth, group in enumerate(self.nested):
            lines.append("   " * (depth - 1) + "└─ " * bool(depth) + group.line(above))
            above |= {*group.key, *group.constants}
        indent = "   " * (len(self.nested) - 1)
        lines.append(f"{indent}└─ rows{self._in_order}" if self.nested else f"One {self._series}.")
        return lines + [f"{indent}   × {group.line()}" for group in (*self.crossed, *self.lookups)]

    @property
    def _series(self) -> str:
        return "series" + f" for each {' and '.join(self.labels)}" * bool(self.labels) + self._in_order

    @property
    def _in_order(self) -> str:
        order = listed(self.date_parts) or ("the file" if self.order == DATE else self.order)
        return f", in order of {order}" if order else ""


def find_structure(source: Source, settings: Settings, related: Related | None = None) -> Structure:
    """Search a uniform sample. What the settings declare is taken as it is."""
    if not source.rows or settings.epsilon is not None or (settings.unit == "" and not settings.order):
        return Structure()
    check_keys(source, settings.unit, settings.order)
    names = source.schema.names
    for name in settings.groups or ():
        if name not in names:
            raise UsageError(f"{source.name} has no column {name!r} for --group.{suggest(name, names)}")
        if source.read([name])[name].null_count == source.rows:
            raise DataError(f"{source.name}: the column {name!r} for --group is empty.")
    head = KeySearch(plain_columns(first_part(source)[:HEAD_ROWS]), source, settings, related)
    if not (head.candidates or settings.order or any(_labels(head, t) is not None for t in head.times)):
        return Structure()
    rng = np.random.default_rng(0)
    size = search_size(source)
    sample = as_arrays(source.take(np.sort(rng.choice(source.rows, size, replace=False))), source.schema)
    search = KeySearch(take(sample, places := rng.permutation(size)), source, settings, related)
    found = _arrange(search, keys, places) if (keys := search.keys()) else _series(search)
    return replace(found, date_parts=search.date_parts if found.order == DATE else ())


def _labels(search: KeySearch, time: str) -> tuple[str, ...] | None:
    """Find up to two columns of few levels under which a time hardly repeats. None if there are none."""
    times = search.columns[time]
    least, distinct = (1 - SLIPS) * len(times) - 1, len(times.drop_null().unique())
    if distinct >= least:
        return ()
    others = {n: c for n, c in search.columns.items() if n not in (*search.times, *search.date_parts)}
    whole = (n for n, c in others.items() if c.null_count <= SLIPS * len(c) and _may_be_label(c.type))
    levels = {n: count for n in whole if 1 < (count := len(others[n].unique())) <= _MOST_SERIES}
    names = list(levels)[:_MOST_LABELS]
    for labels in chain(zip(names), combinations(names, 2)):
        if distinct * np.prod([levels[name] for name in labels]) >= least:
            hashes = hash_rows([times, *(others[name] for name in labels)], len(times))
            if len(unique(hashes[~is_missing(times)])) >= least:
                return labels
    return None


def _may_be_label(type: pa.DataType) -> bool:
    return bool(is_text(type) or pa.types.is_integer(type) or pa.types.is_boolean(type))


def _series(search: KeySearch) -> Structure:
    """Find a time with one row per step, or per step and label. Unasked, a number is a year or a counter."""
    for name in search.times:
        times = search.columns[name]
        is_time = not is_number(times.type) or Header.read(name).last_word in ("year", "yr")
        is_time = is_time or np.ptp(numbers_of(times)) + 1 == len(times.unique()) == search.source.rows
        labels = _labels(search, name) if is_time or search.settings.order else None
        if labels is not None and _are_series(search, name, labels):
            return Structure(order=name, labels=labels)
    return Structure(order=search.times[0] if search.settings.order else None)


def _are_series(search: KeySearch, time: str, labels: Sequence[str]) -> bool:
    """Say whether nearly all rows lie in regular series of k rows or more, whose labels name no people."""
    times, rows, settings = search.columns[time], search.source.rows, search.settings
    series = series_in(search.columns, labels, settings.k_for(*labels))
    if len(series) > _MOST_SERIES or len(search.source.schema) < len(labels) + 2:
        return False
    ruled = (set(parse_rule(text, search.source.schema).columns) for text in settings.rules)
    given = {*labels, time, *search.date_parts}  # These come as they are, so no rule among them can be kept.
    if any(names <= given and not names.isdisjoint(labels) for names in ruled):
        return False
    if any(_is_personal(search, name) for name in labels):
        return False
    regular = (len(own) for own in series if is_regular(times.take(own), rows * len(own) // len(times)))
    return sum(regular) >= 0.9 * len(times)


def _is_personal(search: KeySearch, name: str) -> bool:
    """Say whether a column is named for people, is an identifier, or has a frequent personal value."""
    cells, settings = search.columns[name], search.settings
    levels, rows = pc.value_counts(cells.drop_null()).flatten()
    has_details = personal_cells(name, levels, rows.to_numpy(), settings.k).any()
    kinds = kinds_in(pa.table({name: cells[:HEAD_ROWS]}), search.source.rows, settings)
    return bool(Header.read(name).says(PERSON, ACCOUNT) or kinds or has_details)


def _arrange(search: KeySearch, keys: Sequence[Key], places: Longs) -> Structure:
    """Give the rows to a declared unit, or else to people, or else to their smallest groups.

    `places` orders the sampled rows as the file does.
    """
    unit = search.settings.unit
    owner = min(keys, key=lambda key: (key.names != (unit,), not search.label(key).is_personal, -key.count))

    def is_nested(key: Key) -> bool:
        """Within a person, a phone number that changes is no group. Nor is anything in a declared unit."""
        may_divide = search.is_declared(key) or not (unit or search.label(key).kind in CONTACT_KINDS)
        return key is owner or owner.lies_in(key) or (key.lies_in(owner) and may_divide)

    nested = sorted(filter(is_nested, keys), key=lambda key: key.count)
    nested = [outer for outer, inner in pairwise(nested) if inner.lies_in(outer)] + nested[-1:]
    owned = {name for key in nested for name in (*key.names, *key.constants)}
    others = [key for key in keys if owned.isdisjoint(key.names) and not key.lies_in(owner)]
    others = [key for key in others if key.count >= MANY]
    crossed = [key for key in others if not any(other.lies_in(key) for other in others)]
    order = _order(search, nested[-1])
    taken = owned.union(search.date_parts, *(key.constants for key in crossed))
    names = [key.names for key in (*nested, *crossed)]
    singles = [name for (name,) in names] if max(map(len, names)) == 1 else []  # No pair has a guest.
    return Structure(
        tuple(Group(key.names, key.constants) for key in nested),
        tuple(Group(key.names, tuple(c for c in key.constants if c not in owned)) for key in crossed),
        tuple(_lookups(search, [*nested, *crossed], order, taken)),
        order or (DATE if _is_filed_in_order(search, nested[-1], places) else None),
        guests={name: search.guests[name] for name in singles if name in search.guests},
    )


def _order(search: KeySearch, key: Key) -> str | None:
    """Choose the first time that changes within groups, and is filled in. A number must hardly tie.

    Failing that, a number that counts each group's rows will do.
    """
    if search.settings.order is not None:
        return search.times[0] if search.settings.order else None
    ages = (name for name, cells in search.columns.items() if name.lower() == "age" and is_number(cells.type))
    labels = search.labels.items()
    counters = (name for name, label in labels if label.is_counter and key.is_numbered_by(label.values))

    def may_order(name: str) -> bool:
        values = search.columns[name]
        changes = name not in key.constants and differ(values.take(key.first), values.take(key.second)).any()
        if not (changes and is_missing(values).mean() < _MOST_GAPS):
            return False
        own, by_chance = key.ties(values)
        return not is_number(values.type) or own <= SLIPS * max(by_chance, key.repeats)

    timed = best_order(list(filter(may_order, search.times)), search.columns, search.settings.rules)
    return timed or next(filter(may_order, chain(ages, counters)), None)


def _is_filed_in_order(search: KeySearch, key: Key, places: Longs) -> bool:
    """Say whether a group's rows stand in an order that matters, though no time gives it.

    Levels such as "Baseline" and "Week 2" then come once each and always in turn, a person's number never
    falls, or some cells are filled in only at first.
    """
    if search.settings.order is not None or search.date_parts:
        return False
    is_ahead = places[key.first] < places[key.second]
    earlier, later = np.where(is_ahead, [key.first, key.second], [key.second, key.first])
    for gaps in map(is_missing, search.columns.values()):
        if is_law(np.sum(gaps[earlier] > gaps[later]), np.sum(gaps[earlier] != gaps[later]) / 2):
            return True
    for name in search.columns.keys() - {*key.names, *key.constants, *search.kinds, *search.barred}:
        cells = search.columns[name]
        if is_text(cells.type) and (codes := level_codes(cells)).max() < _MOST_SERIES:
            turns = np.zeros((codes.max() + 1,) * 2)
            np.add.at(turns, (codes[earlier], codes[later]), 1)
            if is_law(np.minimum(turns, turns.T).sum(), len(earlier) / 2):
                return True
        elif is_number(cells.type) and search.label(key).is_personal:
            numbers = numbers_of(cells)
            is_sorted = np.mean(np.diff(numbers[np.argsort(places)]) >= 0) > 1 - SLIPS  # As row numbers are.
            steps = numbers[later] - numbers[earlier]
            if not is_sorted and is_law(np.sum(steps < 0), np.sum(np.abs(steps) > 0) / 2):
                return True
    return False


def _lookups(search: KeySearch, keys: Sequence[Key], order: str | None, taken: set[str]) -> Iterator[Group]:
    """Yield what a key fixes together with the order, or with a column that is named as a group."""
    named = [name for name, label in search.labels.items() if label.is_group and name not in taken]
    taken = taken.union(search.kinds, search.barred, [order or ""])
    for name in [*filter(None, [order]), *named]:
        by_itself = Key((name,), search.columns).constants
        for key in (key for key in keys if name not in key.names):
            pair = Key((*key.names, name), search.columns)
            if own := tuple(each for each in pair.constants if each not in taken and each not in by_itself):
                yield Group(pair.names, own)
                taken = taken.union(own)
