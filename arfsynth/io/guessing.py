"""Guess keys from the names and values of columns: a folder's, and those that only an application knows."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import plain
from arfsynth.core.errors import in_table, optional
from arfsynth.core.settings import TableSettings
from arfsynth.io.patterns import UUID
from arfsynth.io.schema import Reference, Table
from arfsynth.io.source import Source
from arfsynth.io.spellings.kinds import kind_of

_SAMPLE_PARTS = 2
_FOUND = 0.9  # The share of a reference's values that its parent must have. The rest are orphans.
_REPEATED = 0.03  # The share of a key's rows that may be there twice, as in an untidy export.
_TELLING = 8  # So many different values of a key point at it, whatever their column is called.
_MOST_TAGS = 200
_KEY_WORDS = ("id", "key", "code", "no", "nr", "num", "number", "uuid", "guid", "sku", "ref", "pk")
_GLUED_KEY_WORDS = ("no", "nr", "num", "seqn")
_OWN_TABLE_WORDS = {"parent", "manager", "supervisor", "reports", "boss"}
_USER_WORDS = {"user", "author", "owner", "creator", "assignee", "by"}
_HOLDERS = """patient customer client user member student employee person people contact profile household
    borrower requester buyer pupil staff company account card loan device"""
"""People, and what stands for one."""
_CONTACT = re.compile("mail|phone|first.?name|surname", re.IGNORECASE)
_TAG_WORDS = {"type", "kind", "class", "table", "model"}
_OBJECTS = {"object", "entit", "record", "resourc", "target", "item", "related", "subject"}
_NO_ORDER = re.compile("birth|born|update|modif|(?<!year)id$", re.IGNORECASE)
_ORDER_WORDS = {"year", "season", "line", "position", "sequence", "seq", "step", "visit", "wave", "day"}


def guess_keys(sources: Mapping[str, Source]) -> dict[str, TableSettings]:
    """Guess each table's key, references and order."""
    samples = {name: source.read(parts=_SAMPLE_PARTS) for name, source in sources.items()}
    keys = {name: _own_key(name, source, samples) for name, source in sources.items()}
    for name in sorted(sources, key=lambda name: -sources[name].rows):
        keys[name] = keys[name] or _key_in_others(name, sources[name], samples, keys.values())
    parents = _Parents(sources, keys)
    references = {name: dict(parents.of_columns(name, sample)) for name, sample in samples.items()}
    for name, source in sources.items():
        keys[name] = keys[name] or _shared_key(name, source, samples)
        keys[name] = keys[name] or _composite_key(source, samples[name], list(zip(references[name])))
    for name in sources:
        for parent, key in keys.items():
            columns = _like(key, samples[name])
            is_above = name in references[parent].values() or set(columns) == set(keys[name])
            if len(key) > 1 and not is_above and _refers(samples[name], key, sources[parent]):
                references[name] = {c: p for c, p in references[name].items() if c not in columns}
                references[name][", ".join(columns)] = parent
                keys[name] = keys[name] or _composite_key(sources[name], samples[name], [columns])
    guessed = {}
    for name, own in references.items():
        referring = {*own, *(column for columns in own for column in columns.split(", "))}
        order = _order(samples[name], referring) if set(own.values()) - {name} else None
        guessed[name] = TableSettings(key=keys[name], references=own or None, order=order)
    return guessed


def guess_loose(
    tables: Mapping[str, Table], sources: Mapping[str, Source], names: Collection[str], is_database: bool
) -> Iterator[tuple[str, Reference]]:
    """Find the references of these tables that no foreign key could state, or that a database leaves out."""
    parents = _Parents(sources, {name: table.key for name, table in tables.items()})
    for name in names:
        table = tables[name]
        taken = {column for each in table.references for column in each.columns}
        taken.update(column for column, own in table.overrides.items() if own.identifier)
        sample = sources[name].read(list(table.columns), _SAMPLE_PARTS)
        free = (column for column in table.columns if column not in taken and _may_be_key(sample[column]))
        for column in (column for column in free if may_refer(column) or _holds_uuids(sample[column])):
            found = []
            with in_table(name), optional("a reference"):
                found = list(parents.by_tag(name, table, sample, column))
                found = found or (parents.by_name(name, sample, column) if is_database else [])
                found = found or (parents.either(name, sample, column) if (column,) != table.key else [])
            yield from ((name, each) for each in found)


class _Parents:
    """The tables that have a key of one column. Its values are read when they are first asked for."""

    def __init__(self, sources: Mapping[str, Source], keys: Mapping[str, tuple[str, ...]]) -> None:
        self._sources = sources
        self._keys = {name: key[0] for name, key in keys.items() if len(key) == 1 and sources[name].rows}
        self._values = cache(lambda name: _as_text(sources[name].read([self._keys[name]])[0]))
        firsts = [_subject(name)[:1] for name in sources]
        self._prefix = max(firsts, key=firsts.count)
        self._prefix *= firsts.count(self._prefix) > max(len(firsts) / 2, 3)  # As WordPress has "wp_".

    def of_columns(self, table: str, sample: pa.Table) -> Iterator[tuple[str, str]]:
        """Yield (column, parent) pairs. Small integers occur in any key, so they need a telling name."""
        for name in (name for name in sample.column_names if _may_be_key(sample[name])):
            distinct = _as_text(sample[name]).drop_null().unique()
            is_text = kind_of(sample[name].type) == "text"
            may_be = is_text or (words_of(name)[-1] in ("id", "by", "to") and not _tags_of(name, sample))
            may_be &= len(distinct) >= _TELLING and self._keys.get(table) != name
            parent = self._best(table, name, distinct, (_FOUND if is_text else 1) if may_be else None)
            if parent := parent or (self._twin(table, name, distinct) if is_text else None):
                yield name, parent

    def _twin(self, table: str, name: str, distinct: pa.Array) -> str | None:
        """Find the longest table with the same columns and all of these keys, as another month's sheet."""
        twins = [each for each, key in self._keys.items() if key == name]
        if table not in twins or len(distinct) < _TELLING or _subject(name) in ([], *map(_subject, twins)):
            return None
        longest = max(twins, key=lambda each: self._sources[each].rows)
        is_alike = self._sources[longest].schema.names == self._sources[table].schema.names
        return longest if longest != table and is_alike and self._share(longest, distinct) == 1 else None

    def by_name(self, table: str, sample: pa.Table, column: str) -> list[Reference]:
        """Find the parent that a column is named after, or whose UUIDs it has. 0 or "" may mean none."""
        distinct = _as_text(sample[column]).drop_null().unique()
        is_blank = pc.is_in(distinct, pa.array(["0", ""]))
        keys, blanks = distinct.filter(pc.invert(is_blank)), distinct.filter(is_blank)
        unnamed = _FOUND if _holds_uuids(sample[column]) and self._keys.get(table) != column else None
        if not (len(keys) and (parent := self._best(table, column, keys, unnamed))):
            return []
        return [self._loose(column, parent, blank=None if self._share(parent, blanks) else blanks[0].as_py())]

    def by_tag(self, name: str, table: Table, sample: pa.Table, column: str) -> Iterator[Reference]:
        """Find a parent for each value of a column that names a table, as "commentable_type" does."""
        for tag in _tags_of(column, sample)[:1]:
            keys, tags, labels = _as_text(sample[column]), _as_text(sample[tag]), self._labels(table, tag)
            for value in tags.drop_null().unique().to_pylist()[:_MOST_TAGS]:
                distinct = keys.filter(pc.equal(tags, value)).drop_null().unique()
                label = "".join(_subject(labels.get(value, value)))
                ranks = {parent: _likeness(label, "".join(self._subject(parent))) for parent in self._keys}
                likely = [parent for parent in ranks if parent != name and ranks[parent]]
                likely = sorted(likely, key=lambda parent: -ranks[parent]) or self._coded(name, distinct)
                found = (parent for parent in likely if self._share(parent, distinct) >= 0.5)
                yield from (self._loose(column, parent, tag=(tag, value)) for parent in islice(found, 1))

    def either(self, table: str, sample: pa.Table, column: str) -> list[Reference]:
        """Find the parents among which a column's keys are divided."""
        distinct = _as_text(sample[column]).drop_null().unique()
        named = [parent for parent, key in self._keys.items() if key == column and _subject(key)]
        shares = {parent: self._share(parent, distinct) for parent in self._coded(table, distinct) or named}
        is_divided = max(shares.values(), default=0) < _FOUND <= sum(shares.values()) <= 1 + 1e-9
        return [self._loose(column, parent) for parent in shares if is_divided and shares[parent]]

    def _coded(self, table: str, distinct: pa.Array) -> list[str]:
        """List the other tables whose keys are text, if these values are many codes, which point at one."""
        if len(distinct) < _TELLING or pc.any(pc.utf8_is_digit(distinct)).as_py():
            return []
        types = {parent: self._sources[parent].schema.field(key).type for parent, key in self._keys.items()}
        return [parent for parent, type in types.items() if kind_of(type) == "text" and parent != table]

    def _best(self, table: str, name: str, distinct: pa.Array, unnamed: float | None) -> str | None:
        """Choose a parent. One that it is not named after needs the share `unnamed` of its values."""
        is_key, words, ranks = self._keys.get(table) == name, words_of(name), {}
        names_user = not _USER_WORDS.isdisjoint(_subject(name)[-1:] + words[-1:])
        # Small numbers occur in any key, but a `patient_id` is no visit's or product's.
        is_person = _is_holder(_subject(name)) and pc.all(pc.utf8_is_digit(distinct)).as_py()
        unnamed = None if _subject(name) in map(self._subject, self._sources) else unnamed
        for parent, key in self._keys.items():
            subject = self._subject(parent)
            has_contacts = parent != table and any(map(_CONTACT.search, self._sources[parent].schema.names))
            by_values = None if is_person and not (_is_holder(subject) or has_contacts) else unnamed
            is_owner = _subject(key) in ([], subject, _subject(parent))
            is_same = _unprefixed(name) == _unprefixed(key) and bool(_subject(key))
            is_same &= is_owner or not is_key
            is_named = is_same or _subject(name)[-len(subject) :] == subject
            is_named |= parent == table and not _OWN_TABLE_WORDS.isdisjoint(words)
            is_role = names_user and subject[-1:] == ["user"]
            is_own = parent == table and (is_key or (_subject(name) == subject and words[-1] != "id"))
            needed = None if is_own else _FOUND if is_named or is_role else by_values  # As `order_no` is.
            if needed and (share := self._share(parent, distinct)) >= needed:
                ranks[parent] = is_named, is_role, is_owner, share / self._sources[parent].rows
        return max(ranks, key=lambda parent: ranks[parent], default=None)

    def _labels(self, table: Table, tag: str) -> dict[str, str]:
        """Name the rows of the parent that a tag refers to, if any, as Django's content types do."""
        for each in (each for each in table.references if each.columns == (tag,)):
            source = self._sources[each.parent]
            texts = [field.name for field in source.schema if kind_of(field.type) == "text"]
            rows = source.read(parts=_SAMPLE_PARTS).to_pylist()
            return {str(row[each.parent_columns[0]]): " ".join(str(row[c]) for c in texts) for row in rows}
        return {}

    def _subject(self, table: str) -> list[str]:
        subject = _subject(table)
        return subject[1:] if len(subject) > 1 and subject[:1] == self._prefix else subject

    def _share(self, parent: str, distinct: pa.Array) -> float:
        """Compute the share of these values that a parent has."""
        keys = self._values(parent)
        return len(keys.filter(pc.is_in(keys, distinct)).unique()) / len(distinct) if len(distinct) else 1

    def _loose(self, column: str, parent: str, **details: Any) -> Reference:
        return Reference((column,), parent, (self._keys[parent],), is_loose=True, **details)


def _is_holder(subject: list[str]) -> bool:
    return subject[-1:] in map(_subject, _HOLDERS.split())


def may_refer(column: str) -> bool:
    last = words_of(column)[-1]
    return last in (*_USER_WORDS, "parent") or last.endswith(("id", "key")) or _is_named_key(column)


def _is_named_key(column: str) -> bool:
    """Say whether it is named as `order_no`, `id_student` and `c_custkey` are."""
    words = words_of(column)
    return words[-1] in _KEY_WORDS or "id" in words or _unprefixed(column) != column


def _unprefixed(column: str) -> str:
    """Drop the initials of its table from a name such as `o_custkey`."""
    return re.sub(r"(?i)^[a-z]{1,2}_(?=[a-z]{3,}key$)", "", column)


def _holds_uuids(values: pa.ChunkedArray) -> bool:
    return any(UUID.fullmatch(str(value)) for value in values.drop_null()[:1].to_pylist())


def _tags_of(column: str, sample: pa.Table) -> list[str]:
    """List the columns that may say to which table this one refers, the likeliest first."""
    subject = _subject(column)
    others = (c for c in sample.column_names if c != column and _may_be_key(sample[c]))
    tags = [c for c in others if _TAG_WORDS.intersection(words_of(c)[-2:])]
    own = [c for c in tags if subject and _subject(c)[:-1] == subject]
    return own or tags * (words_of(column)[-1] in _KEY_WORDS and not _OBJECTS.isdisjoint(subject))


def _likeness(label: str, table: str) -> float:
    """Measure how well a class's name, such as "App Models User", fits a table's. 0 if not at all."""
    shorter, longer = sorted((label, table), key=len)
    return len(shorter) + 1 / len(longer) if shorter and longer.endswith(shorter) else 0


def _own_key(table: str, source: Source, samples: Mapping[str, pa.Table]) -> tuple[str, ...]:
    """Find a column that never repeats, and is named like a key or comes first.

    A first column of numbers needs a telling name, unless it counts the rows and others name the table.
    """
    sample = samples[table]
    names = [name for name in sample.column_names if _may_be_key(sample[name])]
    own = [name for name in names if _subject(name) in ([], _subject(table))]
    found = [name for name in own if _is_key(source, sample, [name], _REPEATED)]
    first = sample.column_names[0]
    others = (c for name in samples if name != table for c in samples[name].column_names if _is_named_key(c))
    is_telling = _is_named_key(first) or kind_of(sample[first].type) == "text"
    is_telling |= _subject(table) in map(_subject, others) and _counts_to(sample[first], source.rows)
    if found or first not in names or not is_telling:
        return tuple(found[:1])
    copies = len(sample) - _count_distinct(sample.select(names))
    return (first,) if _is_key(source, sample, [first], min(copies / max(len(sample), 1), _REPEATED)) else ()


def _key_in_others(
    table: str, source: Source, samples: Mapping[str, pa.Table], taken: Collection[tuple[str, ...]]
) -> tuple[str, ...]:
    """Find, in any place, a key that has nearly all of another table's values, and that is not `taken`."""
    sample = samples[table]
    named = (c for c in sample.column_names if may_refer(c) or c.lower().endswith(_GLUED_KEY_WORDS))
    named = (column for column in named if _subject(column) and _may_be_key(sample[column]))
    for key in (key for key in zip(named) if key not in taken and source.rows >= _TELLING):
        others = (other for name, other in samples.items() if name != table and len(other))
        if _is_key(source, sample, key) and any(_refers(other, key, source, 0.99) for other in others):
            return key
    return ()


def _shared_key(table: str, source: Source, samples: Mapping[str, pa.Table]) -> tuple[str, ...]:
    """Find a key of two or three columns by which another table refers to this one."""
    sample = samples[table]
    for other in (other for name, other in samples.items() if name != table and source.rows):
        shared = [c for c in sample.column_names if c in other.column_names and _may_be_key(sample[c])]
        for key in (shared[:size] for size in (2, 3) if size <= len(shared)):
            repeats = _count_distinct(other.select(key)) < len(other)
            if repeats and _is_key(source, sample, key) and _refers(other, key, source):
                return tuple(key)
    return ()


def _composite_key(
    source: Source, sample: pa.Table, references: Sequence[tuple[str, ...]]
) -> tuple[str, ...]:
    """Find a key of two references, as in a link table, or of a reference and a column that numbers rows."""
    words, taken = _ORDER_WORDS.union(_KEY_WORDS), set[str]().union(*references)
    counters = [name for name in sample.column_names if name not in taken and words & set(words_of(name))]
    keys = [(*one, other) for one in references for other in counters]
    keys += [(*one, other) for one in references for other in _counters(sample, one) if other not in taken]
    keys += [one + other for one, other in combinations(references, 2)]
    return next((key for key in keys if source.rows and _is_key(source, sample, key)), ())


def _counters(sample: pa.Table, reference: Sequence[str]) -> list[str]:
    """List the columns that run from 0 or 1 to the most rows that a parent has."""
    parents = pa.table([plain(sample[name]) for name in reference], list(reference))
    most = pc.max(parents.group_by(parents.column_names).aggregate([([], "count_all")])["count_all"]).as_py()
    return [name for name in sample.column_names if (most or 0) > 2 and _counts_to(sample[name], most)]


def _counts_to(values: pa.ChunkedArray, count: int) -> bool:
    ends = [end.as_py() for end in pc.min_max(values).values()] if pa.types.is_integer(values.type) else []
    return ends in ([0, count - 1], [1, count])


def _like(key: Sequence[str], sample: pa.Table) -> tuple[str, ...]:
    """List those of a key's columns that a table has too, as it spells them."""
    return tuple(own for name in key for own in sample.column_names if _unprefixed(own) == _unprefixed(name))


def _refers(sample: pa.Table, key: Sequence[str], parent: Source, share: float = _FOUND) -> bool:
    if len(names := _like(key, sample)) != len(key):
        return False
    own, theirs = (
        pc.binary_join_element_wise(*map(_as_text, rows.columns), "\0").drop_null()
        for rows in (sample.select(names), parent.read(key).select(key))
    )
    return bool((pc.sum(pc.is_in(own, theirs)).as_py() or 0) >= share * len(own))


def _order(sample: pa.Table, referring: Collection[str]) -> str | None:
    fields = [f for f in sample.schema if f.name not in referring and not sample[f.name].null_count]
    fields = [field for field in fields if not _NO_ORDER.search(field.name)]
    times = (f.name for f in fields if kind_of(f.type) in ("date", "timestamp"))
    integers = (f.name for f in fields if kind_of(f.type) == "integer")
    return next(times, None) or next(filter(lambda name: _ORDER_WORDS & set(words_of(name)), integers), None)


def _is_key(source: Source, sample: pa.Table, names: Sequence[str], repeated: float = 0) -> bool:
    """Say whether these columns are never null, and repeat in at most this share of the rows."""

    def holds(rows: pa.Table) -> bool:
        is_whole = not any(column.null_count for column in rows.columns)
        return is_whole and len(rows) - _count_distinct(rows) <= round(repeated * len(rows))

    return holds(sample.select(names)) and (len(sample) == source.rows or holds(source.read(names)))


def _count_distinct(rows: pa.Table) -> int:
    rows = pa.table(list(map(plain, rows.columns)), rows.column_names)
    return len(rows.group_by(rows.column_names).aggregate([]))


def _may_be_key(values: pa.ChunkedArray) -> bool:
    if pa.types.is_floating(values.type):  # As pandas holds integers with gaps.
        return bool(pc.all(pc.equal(pc.floor(values), values)).as_py())
    return kind_of(values.type) in ("integer", "date") or pa.types.is_string(plain(values[:0]).type)


def _as_text(values: pa.ChunkedArray) -> pa.Array:
    whole = values.cast(pa.int64(), safe=False) if pa.types.is_floating(values.type) else values
    return plain(whole).cast(pa.string())


def words_of(name: str) -> list[str]:
    name = name.removesuffix(".1")  # The numbers of a mixed column.
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+", name)] or [name]


@cache
def _subject(name: str) -> list[str]:
    """Reduce a name to its words in the singular, without those that only say "key"."""
    words = [re.sub(r"(?<=\w{3})id$", "", word) for word in words_of(name) if word not in _KEY_WORDS]
    words = [word.replace("people", "person") for word in words]
    return [re.sub(r"(ies|[ey]|e?s|ses)$", "", word).rstrip("s") for word in words]
