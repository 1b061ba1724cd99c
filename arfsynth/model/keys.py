"""Find the keys of the groups in a sample of a table.

A *key* repeats, and its values are mere labels. It takes a telling name or place, and evidence: columns that
never change under it, variance that it carries, or a time that never repeats under it.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.binning import FINITE_BINS
from arfsynth.columns.identifiers import headers
from arfsynth.columns.identifiers.headers import Header
from arfsynth.core.arrays import Floats, Longs, is_dated, unique
from arfsynth.core.errors import DataError, listed
from arfsynth.core.settings import Settings
from arfsynth.io.patterns import PHRASE
from arfsynth.io.source import Source
from arfsynth.model.arrays import (
    Arrays,
    any_missing,
    differ,
    hash_rows,
    is_number,
    is_quantity,
    is_text,
    length,
    numbers_of,
    plain_columns,
)
from arfsynth.model.evidence import SLIPS, is_law, level_codes
from arfsynth.model.groups import HEAD_ROWS
from arfsynth.model.guests import blanked, guest_in
from arfsynth.model.people import MANY_HOMES, has_few_people, kinds_in, most_staff
from arfsynth.model.series import DATE, date_parts, joined_date
from arfsynth.model.table_names import BIRTH, TRAITS

MANY = 20
"""Groups. Fewer are the levels of a category, unless they are people."""
CONTACT_KINDS = ("email", "phone", "name", "card", "iban", "account")

_LEADING = 2  # A key that nothing else gives away may still stand among the first columns.
_MOST_KEYS, _MOST_TRIED = 8, 40
_MOST_PAIRS = 4_000
_LEAST_REPEATS = 0.02  # Of the table's rows.
_NAMESAKES = 0.1  # Of the pairs of rows with one name, those that may be two people's.
_REGULARS = 0.1  # Of the values of a contact.
_PERSONS_ROWS = 40  # More rows with traits of their own are a town's people, not one person's.
_FILLED = 0.2  # Of the times, for a panel to be the only sign of a key.
KEY_WORDS = headers.KEY, headers.PERSON, headers.NAME, headers.PHONE, headers.ACCOUNT, headers.GROUP


class Key:
    """A column, or a pair, with pairs of the sampled rows that agree in it."""

    def __init__(self, names: tuple[str, ...], columns: Arrays) -> None:
        self.names = names
        self._columns = columns
        own = [columns[name] for name in names]
        self.rows = np.flatnonzero(~any_missing(own))
        self.group = np.unique(hash_rows(own, len(own[0]))[self.rows], return_inverse=True)[1]
        self.count = int(self.group.max(initial=-1)) + 1
        self.repeats = len(self.rows) - self.count
        # Numbers are sorted by value, so that the next group has the next label.
        labels = numbers_of(own[0])[self.rows] if is_quantity(own[0].type) else self.group
        order = np.lexsort((self.group, labels))
        is_last = np.diff(self.group[order], append=-1) != 0
        pairs = np.flatnonzero(~is_last)[:: self.repeats // _MOST_PAIRS + 1]
        ends = np.flatnonzero(is_last)
        self.first = self.rows[order[pairs]]
        self.second = self.rows[order[pairs + 1]]
        self._next = self.rows[order.take(ends[ends.searchsorted(pairs)] + 1, mode="wrap")]

    @cached_property
    def constants(self) -> tuple[str, ...]:
        """The other columns that it fixes, but for slips."""
        others = (name for name in self._columns if name not in (*self.names, DATE))
        return tuple(name for name in others if self.fixes(self._columns[name]))

    @property
    def has_unlike_rows(self) -> bool:
        """Whether its groups are more than copies of one row."""
        changes = (differ(each.take(self.first), each.take(self.second)) for each in self._columns.values())
        return any(each.mean() > SLIPS for each in changes)

    @property
    def is_of_regulars(self) -> bool:
        """Whether many of its values come back, and not just one such as "none"."""
        return bool(np.count_nonzero(np.bincount(self.group) > 1) >= max(MANY, _REGULARS * self.count))

    def lies_in(self, outer: "Key") -> bool:
        return self is not outer and set(outer.names) <= {*self.names, *self.constants}

    def has_groups_of(self, other: "Key") -> bool:
        return self.lies_in(other) and other.lies_in(self)

    def carries_variance(self) -> bool:
        """Say whether, in some column, a row is nearer to its pair than to a row with the next label."""
        for name in self._columns.keys() - {*self.names, *self.constants}:
            own, other = (self._distances(self._columns[name], rows) for rows in (self.second, self._next))
            if np.mean(other - own) > max(0.03 * other.mean(), 5 * np.std(other - own) / len(own) ** 0.5):
                return True
        return False

    def determines_in_order(self, name: str) -> bool:
        """Say whether a constant rises or falls with the key, as a measure's shares and bands do."""
        own, values = self._columns[self.names[0]], self._columns[name]
        if not is_quantity(own.type):
            return False
        values = values.take(self.rows[np.argsort(numbers_of(own)[self.rows])]).drop_null()
        if not is_quantity(values.type) and 2 * len(values.unique()) > self.count:
            return False
        steps = np.diff(numbers_of(values) if is_quantity(values.type) else level_codes(values))
        return bool((steps >= 0).all() or (steps <= 0).all())

    def is_numbered_by(self, values: pa.Array) -> bool:
        """Say whether these whole numbers count the rows of nearly every group, from 0 or from 1."""
        numbers, last = numbers_of(values)[self.rows], np.zeros(self.count)
        np.fmax.at(last, self.group, numbers - np.nanmin(numbers) + 1)
        return bool(np.mean(last == np.bincount(self.group)) > 1 - SLIPS) and is_law(*self.ties(values))

    def ties(self, values: pa.Array) -> tuple[int, int]:
        """Count the rows that repeat one of their group's values, and those that would by chance."""
        codes = values.take(self.rows).dictionary_encode().indices.fill_null(-1).to_numpy().astype(np.int64)
        group, codes = self.group[codes >= 0].astype(np.int64), codes[codes >= 0]
        shuffled = np.random.default_rng(0).permutation(codes)
        own, by_chance = (len(group) - len(unique(group << 32 | each)) for each in (codes, shuffled))
        return own, by_chance

    def fixes(self, values: pa.Array, namesakes: float = 0.0) -> bool:
        """Say whether a column stays the same in its groups, but for slips and this share of `namesakes`."""
        first = values.take(self.first)
        by_chance = differ(first, values.take(np.roll(self.second, len(self.second) // 2))).sum()
        return is_law(differ(first, values.take(self.second)).sum() - namesakes * by_chance, by_chance)

    def _distances(self, values: pa.Array, others: Longs) -> Floats:
        """Measure how far the pairs' first rows are from others: in ranks, or for levels as 0 or 1."""
        if not is_quantity(values.type):
            return differ(values.take(self.first), values.take(others)).astype(np.float64)
        own, other = numbers_of(values.take(self.first)), numbers_of(values.take(others))
        ranks = np.sort(own).searchsorted([own, other]) / len(own)
        return np.asarray(np.abs(ranks[0] - ranks[1]) * ~np.isnan(own + other))


@dataclass(frozen=True)
class Label:
    """What the name and the values of a column of text or whole numbers say of it."""

    header: Header
    place: int
    kind: str | None
    """Of identifier, if it is one."""
    values: pa.Array
    fixes_traits: bool = False
    """Whether a date of birth, or the like, never changes under it."""

    @property
    def is_personal(self) -> bool:
        """Whether it is named as the key of people, and of nothing else, or has their traits."""
        words = self.header.words
        is_bare = (self.header.numbers(headers.CUSTOMER) and not self._is_few_codes) or words == {"id"}
        is_keyed = self.header.is_about(headers.CUSTOMER) and words & headers.KEY
        if words == {"subject"} and self.is_worded:
            is_bare = pc.mean(pc.match_substring_regex(self.values, f"^{PHRASE.pattern}")).as_py() < 0.5
        return bool(is_bare or is_keyed or self.fixes_traits)

    @property
    def _is_few_codes(self) -> bool:
        return self.header.last_word == "code" and len(self.values.unique()) < MANY

    @property
    def is_held(self) -> bool:
        """Whether it is named as the key of things that are one person's each, as `loan_id` is."""
        thing, last = ("", "", *self.header.in_order)[-2:]
        return thing in headers.HELD and last in (headers.KEY | headers.NUMBER) - {"code"}

    @property
    def is_keyed(self) -> bool:
        """Whether it is an identifier, or is named as one."""
        header = self.header
        has_word = header.says(headers.KEY) and (not header.is_impersonal or header.says(headers.GROUP))
        is_step = len(header.in_order) > 1 and header.says(headers.TIME) and self.is_counter  # As `visit_no`.
        is_record = header.numbers(headers.RECORD) and not (self._is_few_codes or is_step)
        is_record = is_record or set() < header.words <= headers.NUMBER
        is_placed = self.place < _LEADING or header.last_word.endswith("id")  # Not `partnum` or `snr`.
        is_short = header.abbreviates_key and is_placed
        is_identifier = self.kind in ("key", "uuid") or self.is_contact
        return has_word or is_record or is_short or self.is_personal or self.is_held or is_identifier

    @property
    def is_contact(self) -> bool:
        return self.kind in CONTACT_KINDS or (
            self.kind == "address" and len(self.values.unique()) > MANY_HOMES
        )

    @property
    def is_group(self) -> bool:
        """Whether it is named as a group, as "school_no" is, but not "school_size" or "years_in_school"."""
        header, last_words = self.header, headers.GROUP | headers.NUMBER | headers.NAME
        is_phrase = header.says(headers.PREPOSITION)
        return header.says(headers.GROUP) and header.last_word in last_words and not is_phrase

    @property
    def is_named(self) -> bool:
        return self.is_keyed or self.is_group

    @property
    def is_worded(self) -> bool:
        """Whether its values are words, which mean something to a reader."""
        if self.kind or not is_text(self.values.type):
            return False
        return bool(pc.mean(pc.match_substring_regex(self.values, r"^\D{5,}$")).as_py() > 0.5)

    @property
    def is_coded(self) -> bool:
        """Whether its values are text with digits, as `B017` is."""
        return (
            is_text(self.values.type) and pc.mean(pc.match_substring_regex(self.values, r"\d")).as_py() > 0.5
        )

    @property
    def is_counter(self) -> bool:
        """Whether its values count from 0 or 1, with hardly a gap."""
        numbers = numbers_of(self.values.drop_null().unique()) if is_number(self.values.type) else [2]
        return bool(min(numbers, default=2) in (0, 1) and max(numbers) < 1.2 * len(numbers))


class Related(NamedTuple):
    """What a database already says of a table."""

    keys: Collection[str]
    """The columns of its own keys and references."""
    owner: tuple[str, ...]
    """The columns that refer to its owner, if it has one."""
    is_served: bool = False
    """Whether k counts the customers, or the like, who own its rows."""


@dataclass
class KeySearch:
    """Searches some rows of a `source`. If some of its columns make up a date, that is added to them."""

    columns: Arrays
    source: Source
    settings: Settings
    related: Related | None

    def __post_init__(self) -> None:
        columns, source, settings = self.columns, self.source, self.settings
        self.date_parts = date_parts(columns)
        if self.date_parts:
            columns[DATE] = joined_date(columns, self.date_parts)
        order = DATE if settings.order in self.date_parts else settings.order
        self.times = [order] if order else _times(columns)
        self.declared = [*filter(None, [settings.unit]), *(settings.groups or ())]
        self.barred = self.related.keys if self.related else ()
        dated = (name for name, values in columns.items() if is_dated(values.type))
        self._birthdays = [name for name in dated if Header.read(name).says(BIRTH)]
        self._has_traits = sum(Header.read(name).last_word in TRAITS for name in columns) > 1
        names = [name for name in source.schema.names if name in self.declared or self._may_label(name)]
        head = pa.table({name: columns[name][:HEAD_ROWS] for name in names})
        self.kinds = kinds_in(head, source.rows, settings) if names else {}
        self.guests = {n: guest for n in names if (guest := guest_in(columns, n, self.kinds)) is not None}
        columns |= plain_columns(blanked(self.guests, pa.table({n: columns[n] for n in self.guests})))
        place = source.schema.get_field_index
        self.labels = {n: Label(Header.read(n), place(n), self.kinds.get(n), columns[n]) for n in names}
        self._find_people()
        # A sample of a large table holds both rows of a pair only now and then.
        self._least_repeats = _LEAST_REPEATS * length(columns) ** 2 / source.rows

    def _find_people(self) -> None:
        """Unless a name gives people away, take for theirs a column that fixes a birth or two traits."""
        read = {name: Header.read(name) for name in self.columns}
        births = {name for name, header in read.items() if header.says(BIRTH)} & {*_times(self.columns)}
        traits = {name for name, header in read.items() if header.last_word in TRAITS | headers.POSTCODE}
        if not (births or len(traits) > 1) or any(label.is_personal for label in self.labels.values()):
            return
        for name, label in self.labels.items():
            if not (label.is_named or label.header.is_impersonal or label.kind or name in births | traits):
                key = Key((name,), self.columns)
                fixed = {each for each in births | traits if key.fixes(self.columns[each], _NAMESAKES)}
                fixed = {each for each in fixed if not key.determines_in_order(each)}
                has_traits = key.count >= MANY and bool(fixed & births or len(fixed & traits) > 1)
                if (has_traits or not fixed.isdisjoint(self._birthdays)) and key.has_unlike_rows:
                    self.labels[name] = replace(label, fixes_traits=True)

    def _may_label(self, name: str) -> bool:
        """Say whether a column could hold labels. Whole numbers need a telling name or place, or a time."""
        values, header, own = self.columns[name], Header.read(name), self.settings.column(name)
        is_barred = name in (*self.barred, *self.times) or own.identifier == "none"
        if is_barred or values.null_count == len(values):
            return False
        is_telling = header.says(*KEY_WORDS) or header.abbreviates_key or bool(own.identifier)
        is_telling |= header.last_word in headers.NUMBER
        least = 2 if self._birthdays else MANY // 2  # Even a few people are told by their dates of birth.
        if is_number(values.type):
            reach = _MOST_TRIED if self.times or self._has_traits else _LEADING
            is_placed = self.source.schema.get_field_index(name) < reach
            if not (is_telling or is_placed) or header.is_about(headers.MEASUREMENT):
                return False
            return not np.nansum(numbers_of(values) % 1) and (is_telling or len(values.unique()) >= least)
        is_label = is_text(values.type) or pa.types.is_binary(values.type)
        return is_label and (is_telling or len(values.unique()) >= least or "@" in str(values[0]))

    @cached_property
    def candidates(self) -> list[Key]:
        """The declared keys, and then the columns that could be keys, the best named first."""
        keys = [Key((name,), self.columns) for name in self.declared]
        if self.settings.groups is not None or self.settings.unit == "":
            return keys
        named = sorted(self.labels.items(), key=lambda pair: (not pair[1].is_personal, not pair[1].is_named))
        for name, label in (pair for pair in named if pair[0] not in self.declared):
            if label.is_named or not (label.header.is_impersonal or label.kind):
                key = Key((name,), self.columns)
                keys += [key] * (label.is_named or label.place < _LEADING or self.is_panel(key, _FILLED))
        return keys[: len(self.declared) + _MOST_KEYS]

    def label(self, key: Key) -> Label:
        return self.labels[key.names[-1]]

    def is_declared(self, key: Key) -> bool:
        return len(key.names) == 1 and key.names[0] in self.declared

    def is_panel(self, key: Key, filled: float = 0) -> bool:
        """Say whether some time never repeats in a group, which has at least this share of all its values."""
        times = (self.columns[name] for name in self.times)
        ties = (key.ties(each) for each in times if len(key.rows) >= filled * key.count * len(each.unique()))
        return any(is_law(own, by_chance) for own, by_chance in ties)

    def keys(self) -> list[Key]:
        """List the keys with evidence, and those that hold their groups. Of equal keys, the best named."""
        is_declared = self.is_declared
        singles = [key for key in self.candidates if is_declared(key) or key.repeats >= self._least_repeats]
        keys = [key for key in singles if is_declared(key) or self._has_evidence(key)]
        keys = [key for key in keys if is_declared(key) or not self._is_attribute(key, keys)]
        if not any(self.label(key).is_personal for key in keys):
            keys += [key for key in singles if self._is_of_people(key, keys)][:1]
        for key in keys if not (self.related or self.declared) else ():
            self._refuse_few(key)
        keys = [key for key in keys if is_declared(key) or key.count >= self._least_groups(key)]
        keys += [outer for outer in singles if outer not in keys and self._holds(outer, keys)]
        keys = [key for n, key in enumerate(keys) if not any(map(key.has_groups_of, keys[:n]))]
        if pair := next((pair for key in keys for pair in self._pairs(key, singles)), None):
            keys = [*(key for key in keys if key.names != pair.names[1:]), pair]
        return [key for key in keys if is_declared(key) or not self._is_category(key, keys)]

    def _least_groups(self, key: Key) -> float:
        """A few people who serve many, as managers do, are no unit."""
        people = (len(label.values.unique()) for label in self.labels.values() if label.kind in CONTACT_KINDS)
        least = most_staff(key.names[-1], max(people, default=0))
        least = least if self.label(key).kind in CONTACT_KINDS else min(MANY, least)
        return max(least, MANY if self.related else 0, self.settings.k_for())

    def _is_of_people(self, own: Key, keys: Sequence[Key]) -> bool:
        """People and their loans need no evidence, unless theirs may be a number within some other group."""
        if own in keys or own.count < MANY or not (self.label(own).is_personal or self._is_held(own)):
            return False
        ties = (key.ties(self.label(own).values) for key in keys)
        is_finest = all(key.count < own.count for key in keys)
        return is_finest and not any(seen <= SLIPS * by_chance for seen, by_chance in ties)

    def _is_held(self, key: Key) -> bool:
        return self.label(key).is_held and not (self.related and self.related.is_served)

    def _has_evidence(self, key: Key) -> bool:
        label = self.label(key)
        is_regular = label.is_contact and key.is_of_regulars and not label.header.is_impersonal
        is_regular &= label.kind != "account" or label.header.says(headers.ACCOUNT, headers.CARD)
        if is_regular and (label.kind != "name" or key.carries_variance()):  # Namesakes share nothing else.
            return True
        if label.is_contact or (key.count < MANY and not label.is_personal):
            # A few stores or sites are levels. A few of anything else might be people, or namesakes.
            own = [name for name in key.constants if not self.kinds.get(name, "").endswith("_name")]
            return label.is_keyed and bool(own) and not label.header.says(headers.GROUP)
        if label.is_named:
            is_enough = key.count >= MANY or (label.is_personal and label.header.says(headers.CUSTOMER))
            return bool(key.constants) or self.is_panel(key) or (is_enough and key.carries_variance())
        # Another name for a category is one too. A code that fixes one other column, or all, is a lookup.
        kinds = headers.THING - headers.POSTCODE  # A postcode may well be one person's.
        things = (self.columns[name] for name in key.constants if Header.read(name).is_about(kinds))
        if any(len(values.unique()) > 0.9 * key.count for values in things):
            return False
        constants = [name for name in key.constants if not key.determines_in_order(name)]
        return (len(constants) > 1 and key.has_unlike_rows) or self.is_panel(key, _FILLED)

    def _is_attribute(self, own: Key, keys: Sequence[Key]) -> bool:
        """Say whether a column only seems a key, since it describes or numbers the rows of a real one.

        A patient's income is seldom another's too, and their visits count from 1.
        """
        label, others = self.label(own), [key for key in keys if key.count > own.count]
        if not label.is_named:
            return any(key.lies_in(own) and key.count < 2 * own.count for key in others)
        may_count = label.is_counter and not (label.is_personal or own.constants)
        return may_count and any(key.is_numbered_by(label.values) for key in others)

    def _refuse_few(self, key: Key) -> None:
        (name,), k = key.names, self.settings.k_for()
        learned = [each for each in key.constants if each not in self.kinds]
        if learned and has_few_people(pa.table(self.columns), self.kinds, name, k):
            raise DataError(
                f"{self.source.name}: {name!r} names fewer than k = {k} people, too few to hide "
                f"their {listed(map(repr, learned), 3)}. If the rows are not about them, give --no-unit."
            )

    def _holds(self, outer: Key, keys: Sequence[Key]) -> bool:
        """Say whether a column is a key of groups of groups: by name, or as a counter before their key."""
        label, inner = self.label(outer), (self.label(key) for key in keys if key.lies_in(outer))
        is_telling = (label.is_named or (label.is_counter and label.place < own.place) for own in inner)
        return outer.count >= MANY and any(is_telling)

    def _pairs(self, key: Key, singles: Sequence[Key]) -> Iterator[Key]:
        """Yield the groups that a number tells apart within each of a key's, as classes in a school."""
        for own in singles if key.count >= MANY else ():
            label = self.label(own)
            is_within = own.count < key.count and not key.lies_in(own) and is_number(label.values.type)
            if is_within and (label.is_personal or label.is_group):
                pair = Key(key.names + own.names, self.columns)
                fixes_more = set(pair.constants) - {*key.constants, *own.constants}
                if pair.repeats >= self._least_repeats and (fixes_more or self.is_panel(pair)):
                    yield pair

    def _is_category(self, key: Key, keys: Sequence[Key]) -> bool:
        """Say whether a key is better kept with its real labels: they are few, and words or k units' each."""
        if any(len(each.names) > 1 and key.names[0] == each.names[0] for each in keys):
            return False
        label, inner = self.label(key), next((each for each in keys if each.lies_in(key)), None)
        if inner and key.count < MANY:
            return True
        is_crossed = any(each.count > key.count and not each.lies_in(key) for each in keys)
        owner = self.related.owner if self.related else ()
        if owner and label.is_keyed and set(owner) <= set(key.constants):  # As an order is one customer's.
            return False
        is_shared = is_crossed or bool(owner)  # As teams are by players.
        is_code = bool(self.related) and is_text(label.values.type)  # An application may depend on it.
        is_ledgers = "account" in label.header.words and label.header.last_word != "id"
        is_own = label.kind or label.is_personal or (self._is_held(key) and not is_ledgers)
        if not is_own and (is_code or (is_shared and key.count <= FINITE_BINS)):
            return True
        if key.count > FINITE_BINS or (not inner and self.is_panel(key) and not self._is_side(label)):
            return False
        is_town = self._has_traits and len(key.rows) > _PERSONS_ROWS * key.count  # Its rows are the people.
        is_coded = label.is_coded or (is_number(label.values.type) and not is_town)
        may_be_people = is_coded and len(key.constants) > 1 and not (inner or label.is_group)
        if label.is_worded or label.is_keyed or may_be_people:
            return label.is_worded and not label.fixes_traits
        units = key.rows if inner is None else inner.rows[np.unique(inner.group, return_index=True)[1]]
        return bool(np.bincount(key.group[np.isin(key.rows, units)]).min() >= self.settings.k_for())

    def _is_side(self, own: Label) -> bool:
        """Say whether a column names teams that another column names too, as home and away."""
        if not (own.is_worded and own.header.words & {"team", "club"}):
            return False
        others = (each for each in self.labels.values() if each is not own and each.is_worded)
        return any(pc.mean(pc.is_in(own.values, each.values)).as_py() > 0.8 for each in others)


def _times(columns: Arrays) -> list[str]:
    """List the columns that could be an order: dates and timestamps, and then numbers that are named so."""
    numbers = (name for name, values in columns.items() if is_number(values.type))
    named = [name for name in numbers if Header.read(name).last_word in headers.TIME]
    return [name for name, values in columns.items() if is_dated(values.type)] + named
