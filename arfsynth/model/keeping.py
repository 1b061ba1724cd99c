"""Find the tables whose real rows are kept: ledgers, settings, reference data, and lookups that k people use.

To keep a table is to release it. So it needs a reason, and no sign of being about people. Even then, each
cell that may be personal or secret is withheld.
"""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.columns.identifiers import headers
from arfsynth.columns.identifiers.detectors import personal_cells
from arfsynth.columns.identifiers.headers import Header
from arfsynth.columns.identifiers.recognition import recognise
from arfsynth.columns.scales import is_missing
from arfsynth.core.arrays import Bools, Ints, Longs, distinct_rows, unique
from arfsynth.core.settings import ColumnSettings
from arfsynth.io import patterns
from arfsynth.model import table_names as names
from arfsynth.model.arrays import Arrays, is_number, is_quantity, is_text
from arfsynth.model.groups import Groups
from arfsynth.model.summaries import find_summaries
from arfsynth.model.tables import FEW_ROWS, MADE_UP, Link, LinkedTables, is_set

_MOST_ROWS = 100_000
_MOST_SETTINGS = 2_000
_FEW_LABELS = 20
_NAMESAKES = 0.2  # Some countries and genres look like people's names, but fewer than this share.
_PERSONAL_KINDS = {"email", "phone", "card", "iban", "account", "ip", "address", "password"}
_NAME_KINDS = {"name", "first_name", "last_name"}
_TOKEN = re.compile(
    r"(?=[^\W_]{8})[^\W_]*?(?:\d[A-Za-z]+\d|[A-Za-z]\d+[A-Za-z]+\d)|(?:[a-z]+[A-Z]{2,}){2}|[A-Za-z\d+]{40}"
    r"|://\S*[?#@]"  # What follows in a URL may open it.
)
_PLAIN_SETTING = re.compile(
    r"(?:[a-z]{1,24}(?:[_./-][a-z]{1,24}|[_-][A-Z]{2}){0,4}|[A-Z]{1,5}(?:-\d)?"  # Words.
    r"|-?\d{1,4}(?:\.\d{1,3}){0,2}[a-z%]{0,2}|#?[\dA-F]{6}"  # Amounts, versions and colours.
    r"|[A-Z][a-z]+/[A-Za-z_]+|https?://[a-z.-]+(?::\d+)?/?"  # Time zones and sites.
    r"""|(?:a:\d+:)?[\[{](?:[\[\]{}:;,./ "]|\b(?:[A-Z]?[a-z_]{1,40}\d?|\d{1,4})\b(?! \w))*)?"""  # Lists.
)
_TWO_NAMES = re.compile(r"""(?:\b[a-z]+ |: |["'(])([A-Z][^\W\d_]+ [A-Z][^\W\d_]+\b)""")
_SERIALIZED = re.compile(r'\A(?:--- (.*)\n(?:\.\.\.\n)?|"(.*)")\Z')  # One value in YAML or JSON.


class Kept(NamedTuple):
    """Why a table is kept, and what of it is withheld."""

    reason: str
    withheld: dict[str, Longs]
    """For each column that changes, the row that each cell is taken from, or `MADE_UP`."""


@dataclass
class Usage:
    """Counts the people who use each row of a table of things, through any chain of references."""

    tables: LinkedTables
    personal: Collection[str]
    people_of: Callable[[str, Longs], Longs]
    """Numbers the people of some rows of a `personal` table."""
    skipped: Collection[Link]
    """The references that close a cycle."""
    k: int
    _found: dict[str, tuple[Longs, Longs]] = field(default_factory=dict)

    def is_popular(self, name: str) -> Bools:
        """Mark the rows that k people use. Many clerks may have served one customer who has no table."""
        is_popular = np.bincount(self._users(name)[0], minlength=self.tables.size(name)) >= self.k
        for link in self.tables.links_to(name):
            for hashes in self.tables.sources[link.child].identities:
                parents = self.tables.parents(link.child, link.reference).whole()
                people = np.where(hashes == 0, np.arange(len(hashes)), hashes.view(np.int64))
                rows, users = np.unique(parents[distinct_rows([parents, people])[0]], return_counts=True)
                is_popular[rows[(rows >= 0) & (users < self.k)]] = False
        return is_popular

    def sole_users(self, name: str) -> Ints | None:
        """Number the rows so that those which one person alone uses are alike. None if nobody has k such."""
        rows, people = self._users(name)
        is_sole = np.bincount(rows)[rows] == 1
        _, firsts, which, counts = np.unique(people[is_sole], True, True, True)
        if counts.max(initial=0) < self.k:
            return None
        numbers = np.arange(self.tables.size(name), dtype=np.int32)
        numbers[rows[is_sole]] = rows[is_sole][firsts[which]]
        return numbers

    def _users(self, name: str) -> tuple[Longs, Longs]:
        """Pair each row with up to k of the people who use it."""
        if name not in self._found:
            pairs = np.zeros(0, np.int64)
            for link in (link for link in self.tables.links_to(name) if link not in self.skipped):
                for rows, people in self._used_by(link.child):
                    parents = self.tables.parents(link.child, link.reference)[rows].astype(np.int64)
                    pairs = unique(np.append(pairs, (parents << 32 | people)[(parents >= 0) & (people >= 0)]))
                    pairs = pairs[Groups.of_sorted(pairs >> 32).position < self.k]
            self._found[name] = pairs >> 32, pairs & 0xFFFFFFFF
        return self._found[name]

    def _used_by(self, name: str) -> Iterable[tuple[Longs, Longs]]:
        if name not in self.personal:
            return [self._users(name)]
        return ((rows, self.people_of(name, rows)) for rows in self.tables.blocks(name))


def judge(
    tables: LinkedTables, name: str, kept: Collection[str], usage: Usage, has_people: bool
) -> Kept | None:
    """Decide whether to keep a table, given those before it that are `kept`."""
    table, size = tables.schema.tables[name], tables.size(name)
    if table.copy is False or table.rules or not 0 < size <= _MOST_ROWS:
        return None
    candidate = _Candidate(tables, name, kept)
    if names.is_ledger(name, table.columns) and not candidate.outside:
        return candidate.as_ledger()
    is_harmless = not (names.is_sensitive(name) or candidate.describes_people())
    if is_harmless and names.SETTINGS.search(candidate.title) and size <= _MOST_SETTINGS:
        is_owned = any(size > 1 or each.parent in usage.personal for each in candidate.outside)
        if not is_owned and (size == 1 or not has_people) and (settings := candidate.as_settings()):
            return settings
    if has_people:
        return None
    whole = (candidate.as_reference_data() or candidate.as_lookup(usage)) if is_harmless else None
    return whole or candidate.as_summary(usage)


class _Candidate:
    """A table that might be kept."""

    def __init__(self, tables: LinkedTables, name: str, kept: Collection[str]) -> None:
        self.tables, self.name, self.title = tables, name, names.title_of(name)
        self.table, self.size = tables.schema.tables[name], tables.size(name)
        self.own = [column for column in self.table.columns if column not in tables.schema.referring(name)]
        used = [r for n, r in enumerate(self.table.references) if tables.parents(name, n).sum(is_set)]
        self.inside = [each for each in used if each.parent in kept]
        self.outside = [each for each in used if each.parent not in kept and each.parent != name]
        """Its references to tables that are not kept."""

    def describes_people(self) -> bool:
        """Say whether a column has people's traits or keys, as a foreign key that nobody declared does."""
        for column in self.own:
            header = Header.read(column)
            is_key = header.last_word in headers.KEY | headers.NUMBER and column not in self.table.key[:1]
            is_key = is_key or (header.last_word in headers.KEY and len(self.table.key) > 1)
            is_owner = is_key and "by" not in header.words and names.says_person(header)
            traits = header.words & names.TRAITS - Header.read(self.title).words
            if is_owner or (traits and header.words.isdisjoint({"min", "max"})):
                return True
        return False

    def as_ledger(self) -> Kept:
        """Keep a framework's own columns, which look like secrets but must match its files."""
        private = {c: own for c, own in self._private().items() if not names.LEDGER_COLUMN.search(c.lower())}
        private |= {column: np.ones(self.size, bool) for column in filter(names.OPERATOR.search, self.own)}
        return Kept("a ledger of the schema", self._withheld(private))

    def as_settings(self) -> Kept | None:
        """Keep settings, as names beside values or as one wide row, but only the plain values."""
        labels = [c for c in self.own if self._is_label(c) or Header.read(c).says(names.SETTING_LABELS)]
        label = labels[0] if labels and any(map(names.VALUE.search, self.own)) else None
        if label is None and self.size > 1:
            return None
        private = self._private(mixed=list(filter(names.VALUE.search, self.own)) if label else ())
        for column, values in self._cells.items():
            if column not in (label, *self.table.key) and (is_text(values.type) or is_number(values.type)):
                subjects = self._cells[label].to_pylist() if label else [column]
                texts = values.cast(pa.string()).fill_null("").to_pylist()
                private[column] |= ~np.array(list(map(_is_plain, subjects, texts)))
        return Kept("the application's settings", self._withheld(private))

    def as_reference_data(self) -> Kept | None:
        """Keep what its name and shape show to be about nobody."""
        is_short_list = names.SHORT_LISTS.search(self.title) and self.size < FEW_ROWS
        is_named = bool(is_short_list or names.REFERENCE_DATA.search(self.title))
        is_whole = self.inside and not any(self.tables.withheld.get(each.parent) for each in self.inside)
        if self.outside:
            return None
        if names.is_calendar(self.name, self.table.columns):
            reason = "a calendar"
        elif self._is_link(least=1 if is_named else 2):
            reason = "it links tables that are kept"
        elif is_whole and names.GRANTS.search(self.title):
            reason = f"it belongs to {self.inside[0].parent}"
        elif is_named and (self._is_shared() or any(map(self._is_label, self.own))):
            reason = "reference data"
        else:
            return None
        return Kept(reason, self._withheld(self._private()))

    def as_lookup(self, usage: Usage) -> Kept | None:
        """Keep the rows that k people use. Any other gets made-up labels, and the rest from one of those."""
        is_catalogue = names.is_catalogue(self.name)
        keyed = set(self.table.key).union(*self.table.unique)
        for each in self.outside:  # A product may have a supplier or an editor, but it must be nobody's own.
            is_staff = names.is_of_providers(each.parent) or names.OPERATOR.search(each.columns[0])
            if keyed.intersection(each.columns) or (each.parent in usage.personal and not is_staff):
                return None
        is_list = self.size < FEW_ROWS or bool(names.VOCABULARIES.search(self.title))
        if not (self._is_shared() and (is_catalogue or (is_list and not self.outside))):
            return None
        is_popular = usage.is_popular(self.name)
        if np.average(is_popular, weights=self._uses() if is_list else None) < 0.5:
            return None
        cells = self._cells
        is_named = any(is_text(own.type) and 2 * len(own.unique()) > self.size for own in cells.values())
        if not (is_catalogue and is_named) and (any(map(self._may_be_names, cells)) or self._has_records()):
            return None
        rows, self.tables.popular[self.name] = np.arange(self.size), is_popular
        donors = np.where(is_popular, rows, np.resize(rows[is_popular], self.size))
        private = self._private()
        for column in () if is_catalogue else cells:  # Its rows may be stories about somebody.
            private[column] |= self._kind(column) == "text"
        for column, values in cells.items():
            is_counter = column in self.table.key and pa.types.is_integer(values.type)
            is_varied = is_text(values.type) and 2 * len(values.unique()) > self.size
            private[column] |= ~is_popular & (is_varied or (column in keyed and not is_counter))
        return Kept("a lookup that k people use", self._withheld(private, donors, keyed))

    def as_summary(self, usage: Usage) -> Kept | None:
        """Keep only the labels that k people use of a table that sums up another by a category.

        Where nobody is known to use it, k rows will do for a few labels. More might be people's.
        """
        label = next((each for each in self.own if each in self.table.key and self._is_label(each)), None)
        if not label or self.outside or self.size >= FEW_ROWS or self._may_be_names(label) or not self._sums:
            return None
        is_common = (self._uses() >= usage.k) & (self.size < _FEW_LABELS)
        is_common = usage.is_popular(self.name) if usage.personal else is_common
        private = {column: np.ones(self.size, bool) for column in self.own}
        private[label] = self._private()[label] | ~is_common
        return None if private[label].all() else Kept("the labels of a summary", self._withheld(private))

    @cached_property
    def _sums(self) -> Collection[str]:
        return find_summaries(self.tables, self.name)

    @cached_property
    def _cells(self) -> Arrays:
        return self.tables.take(self.name, np.arange(self.size), self.own)

    def _uses(self) -> Ints:
        """Count the rows of other tables that refer to each."""
        links = (link for link in self.tables.links_to(self.name) if link.child != self.name)
        counts = (self.tables.counts(link).whole() for link in links)
        return sum(counts, np.zeros(self.size, np.int32))

    def _has_records(self) -> bool:
        """Say whether its many rows have their own dates or amounts, as cards do, and no labels."""
        own = (cells for cells in self._cells.values() if is_quantity(cells.type) and not _is_serial(cells))
        is_varied = any(2 * len(cells.unique()) > self.size for cells in own)
        return self.size >= _FEW_LABELS and is_varied and not any(map(self._is_label, self.own))

    def _is_shared(self) -> bool:
        """Say whether its rows are referred to many times, and so are no part of one other row."""
        return bool(self._uses().sum() >= 2 * np.count_nonzero(self._uses()) > 0)

    def _is_link(self, least: int) -> bool:
        """Say whether a row only ties so many kept tables together, but for its own key and its stamps."""
        stamps = {c for c in self.own if pa.types.is_timestamp(self.table.layout.schema.field(c).type)}
        linked = {column for each in self.inside for column in each.columns}
        groups = [set(group) for group in (self.table.key, *self.table.unique) if linked.issubset(group)]
        others = set(self.own).difference(stamps, self.table.key, *groups)
        is_set = any(len(group - linked) <= 2 - least and not group & stamps for group in groups)
        return len(self.inside) >= least and ((is_set and not others) or not self.own)

    def _is_label(self, column: str) -> bool:
        """Say whether a column names each row in words."""
        values, words = self._cells[column], Header.read(column).words
        if not (words & names.LABELS or column.lower()[:4] in self.title or (column,) == self.table.key):
            return False
        if not is_text(values.type) or len(values.drop_null().unique()) < 0.9 * self.size:
            return False
        return 2 * sum(map(patterns.is_code, values.drop_null().to_pylist())) < self.size

    def _may_be_names(self, column: str) -> bool:
        """No list has every name, so text that is mostly shaped like full names counts too."""
        values = self._cells[column].drop_null()
        if not is_text(values.type) or not len(values) or Header.read(column).is_impersonal:
            return False
        shaped = [" " in t and t.istitle() and patterns.is_name_shaped(t) for t in values.to_pylist()]
        return bool(np.mean(shaped) >= 0.8) or self._kind(column) in _NAME_KINDS

    def _kind(self, column: str) -> str | None:
        cells = self._cells[column].drop_null()
        override = self.table.overrides.get(column, ColumnSettings()).identifier
        found = recognise(column, cells, rows=len(cells), distinct=len(cells.unique()), override=override)
        return found.kind if found else None

    def _private(self, mixed: Collection[str] = ()) -> dict[str, Bools]:
        """Mark personal or secret cells: by their look, their column's name, or its kind unless `mixed`."""
        private = {}
        for column, values in self._cells.items():
            own, header = self.table.overrides.get(column, ColumnSettings()), Header.read(column)
            is_private = own.identifier not in (None, "none") or column in self._sums
            is_private |= column not in mixed and self._kind(column) in _PERSONAL_KINDS
            is_private |= names.is_private(header) if is_text(values.type) else names.is_secret_number(header)
            private[column] = np.full(self.size, is_private and own.protect is not False)
            if is_text(values.type) and own.protect is not False:
                private[column] |= self._private_text(column, values)
        return private

    def _private_text(self, column: str, values: pa.Array) -> Bools:
        encoded = values.fill_null("").dictionary_encode()
        texts, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        found = personal_cells(column, encoded.dictionary, np.full(len(texts), 2))
        found |= [bool(_TOKEN.search(text)) for text in texts]
        if column in self.table.key:  # The application may know such keys by heart.
            found &= [not patterns.UUID.fullmatch(text) for text in texts]
        is_name = np.array([_is_full_name(text) for text in texts])
        if is_name.mean() >= _NAMESAKES or not names.REFERENCE_DATA.search(self.title):
            found |= is_name
        return np.asarray(found[codes])

    def _withheld(
        self, private: dict[str, Bools], donors: Longs | None = None, keyed: Collection[str] = ()
    ) -> dict[str, Longs]:
        rows, withheld = np.arange(self.size), {}
        for column, is_private in private.items():
            sources = rows if donors is None or column in keyed else donors
            sources = np.where(is_private | is_private[sources], MADE_UP, sources)
            if ((sources != rows) & ~is_missing(self._cells[column])).any():
                withheld[column] = sources
        return withheld


def _is_serial(cells: pa.Array) -> bool:
    """Say whether they are whole numbers that rise with the rows, as keys and sort orders do."""
    return pa.types.is_integer(cells.type) and bool((np.diff(cells.drop_null()) > 0).all())


def _is_full_name(text: str) -> bool:
    """Say whether it is a name, or has one among other words or in JSON."""
    text = next(filter(patterns.is_known_full_name, _TWO_NAMES.findall(text)), text)
    is_shaped = " " in text and patterns.is_name_shaped(text)
    return is_shaped and bool(patterns.TITLED_NAME.fullmatch(text) or patterns.is_known_full_name(text))


def _is_plain(subject: str, text: str) -> bool:
    """Say whether a setting's value is empty or a flag, or else is harmless by both its name and its look."""
    text = _SERIALIZED.sub(r"\1\2", text)
    if text.lower() in ("", "0", "1", "true", "false", "yes", "no"):
        return True
    is_technical = names.TECHNICAL_SETTING.search(subject) and not re.search(r"[A-Z][a-z]{2}|@", text)
    is_harmless = bool(is_technical or _PLAIN_SETTING.fullmatch(text))
    return is_harmless and not names.PRIVATE_SETTING.search(f"{subject} {text}")
