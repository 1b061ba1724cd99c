"""Find the people whom a table's rows are about from its identifiers, so that k can count them."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers import headers
from arfsynth.columns.identifiers.identifier import FEW
from arfsynth.columns.identifiers.recognition import identifiers_in
from arfsynth.columns.points import points_in
from arfsynth.core.arrays import Ints, Longs, plain, plain_type, unique
from arfsynth.core.disk import DiskArray
from arfsynth.core.errors import listed, warn
from arfsynth.core.settings import ModelSettings, Settings
from arfsynth.io.keys import cast_source
from arfsynth.io.nesting import list_owner
from arfsynth.io.patterns import is_known_full_name
from arfsynth.io.schema import Dataset
from arfsynth.io.source import Source
from arfsynth.model.arrays import Hashes, any_missing, differ, hash_rows, is_text
from arfsynth.model.groups import first_part, read_rows
from arfsynth.model.suspects import suspects
from arfsynth.model.table_names import TRAITS, is_of_people, is_of_things
from arfsynth.model.tables import FEW_ROWS, LinkedTables

_OWN_KINDS = ("email", "phone", "name", "card", "iban", "account", "birth")  # Each is one person's.
_KEY_KINDS = ("key", "uuid")
NOBODY = (
    r"^[(\[]?(no.?reply|do.?not.?reply|none|unknown|guest|anonymous|n/?a|walk.?in)"
    r"(.?(customer|client|user|patient))?[)\]]?(@|$)|^[0 -/:-@\[-`{-~]*$"
)
"""For RE2 and Python alike. Its last part is zeros, spaces and ASCII punctuation."""
MANY_HOMES = 100
"""Fewer street addresses are those of shops or offices."""
_HOUSEHOLD_KS = 4  # A home has fewer than so many times k rows.
_BARE = re.compile(r"(?i)(\w\w?_)?name|label|\w*value")
_MANY_REPEATS = 0.1  # Of the rows.
_PEERS = 0.1  # Those who are fewer, against the table's people, are such as their managers or doctors.
_MOST_STAFF = 100  # Under a header that does not name their role.
_OWN_WORDS = headers.SERVED | headers.PHONE | headers.KEY | headers.NUMBER
_SAMPLE_ROWS = 1_000
_STAFF = headers.PERSON - headers.CUSTOMER | {"employee"}


def find_people(source: Source, names: Collection[str], settings: Settings, known: int = 0) -> Ints | None:
    """Do as `people_in`, with the identifiers among these columns."""
    if not (settings.protect and source.rows and names):
        return None
    return people_in(source, first_kinds(source, names, settings)[1], settings.k, known, names)


def people_in(
    source: Source, kinds: Mapping[str, str], k: int, known: int, searched: Collection[str]
) -> Ints | None:
    """Number the people whom each row is about, as (people, rows). None if counting rows does as well.

    `kinds` has the kind of each identifier, "birth" for a telling date of birth, and "detail" for a category
    of personal cells. The rows are `known` to belong to so many people already. Keys without a telling name
    are looked for among the `searched` columns.
    """
    addresses = [[n] for n in kinds if kinds[n] == "address" and not headers.Header.read(n).is_impersonal]
    addresses += [[name] for name, kind in kinds.items() if kind == "detail"]
    identities = list(identities_of(kinds))
    hashes = hash_people(source, identities)
    hashes += [each for each in hash_people(source, addresses) if len(_sizes(each)) > MANY_HOMES]
    hashes += [DiskArray([each], np.uint64) for each in source.identities]
    sizes = list(map(_sizes, hashes))
    most, titles = max([known, *map(len, sizes)]), {n: names[0] for n, names in enumerate(identities)}
    roles = [n for n, rows in enumerate(sizes) if len(rows) >= max(k, most_staff(titles.get(n), most))]
    roles = sorted((n for n in roles if _repeats_matter(sizes[n], k)), key=lambda n: -len(sizes[n]))
    free = [name for name in searched if kinds.get(name, "key") in _KEY_KINDS and [name] not in identities]
    if keys := suspects(source, free, kinds, k, most):
        warn(f"{source.name}: k also counts each {listed(keys)}, which may be a person's key.")
    unnamed = hash_people(source, [[name] for name in keys])
    if not (counted := [*(hashes[n] for n in roles), *_homes(source, kinds, k), *unnamed]):
        return None
    filled = np.array([_fill_gaps(source, each.whole(), kinds) for each in counted])
    return _first_of(filled.ravel()).reshape(filled.shape).astype(np.int32)


def _homes(source: Source, identifiers: Collection[str], k: int) -> Iterator[DiskArray]:
    """Hash the points that are too many and too small for towns or shops, unless a column names them."""
    texts = (each.name for each in source.schema if is_text(plain_type(each.type)))
    places = [[n] for n in texts if n not in identifiers and headers.Header.read(n).is_impersonal]
    for hashes in hash_people(source, points_in(source.schema)):
        rows = _sizes(hashes)
        are_small = rows[rows < _HOUSEHOLD_KS * k].sum() > 0.9 * rows.sum()
        if len(rows) > MANY_HOMES and are_small and _repeats_matter(rows, k):
            counts = (len(_sizes(each)) for each in hash_people(source, places))
            if not any(0.8 < count / len(rows) < 1.25 for count in counts):
                yield hashes


def most_staff(column: str | None, people: int) -> float:
    """Find how few those in a column must be, beside so many `people`, to be taken for their staff."""
    header = headers.Header.read(column or "")
    if column and header.owner <= _OWN_WORDS and not header.says(headers.CUSTOMER - headers.SERVED):
        return 0  # The others are then such as the numbers that they call.
    has_role = header.says(headers.PERSON - {"sender"})  # A sender may be a shop or its customer.
    return _PEERS * people if has_role else min(_PEERS * people, _MOST_STAFF)


def has_few_people(sample: pa.Table, kinds: Mapping[str, str], key: str, k: int) -> bool:
    """Say whether this key tells people apart, and no identifier tells as many as k apart."""
    identities = list(identities_of(kinds))
    hashes = (_hash_identity(sample, names) for names in identities)
    is_personal = any(key in names for names in identities)
    return is_personal and all(np.count_nonzero(unique(each)) < k for each in hashes)


def identify_people(tables: LinkedTables, name: str, k: int, known: int, searched: Collection[str]) -> None:
    """Note whom a table's own identifiers and keys say that each row is about."""
    referring, kinds = tables.schema.referring(name), sample_kinds(tables, name)[1]
    own = {column: kind for column, kind in kinds.items() if column not in referring}
    if (people := people_in(tables.sources[name], own, k, known, searched)) is not None:
        tables.people[name] = np.vstack([tables.people[name], people]) if name in tables.people else people


def kinds_in(sample: pa.Table, rows: int, settings: ModelSettings) -> dict[str, str]:
    """Name the kind of each identifier in a sample of so many rows."""
    return {name: found.kind for name, found in identifiers_in(sample, rows, settings).items()}


def holds_people(tables: LinkedTables, name: str) -> bool:
    """Say whether a table holds people, by its name, that of its key, or what identifies its rows."""
    key = set(tables.schema.tables[name].key) - tables.schema.referring(name)
    if is_of_people(name) or any(headers.Header.read(each).is_about(headers.SERVED) for each in key):
        return True
    sample, kinds = sample_kinds(tables, name)
    for column in (each for each in kinds if kinds[each] == "name" and _BARE.fullmatch(each)):
        texts = plain(sample[column]).drop_null().to_pylist()[:FEW_ROWS]
        if 3 * sum(map(is_known_full_name, texts)) > 2 * max(len(texts), FEW):  # Tenants may be renters.
            return True
    if is_of_things(name):  # A colour may be called Rose, and a setting may be an address.
        kinds = {column: kind for column, kind in kinds.items() if not _BARE.fullmatch(column)}
    found = set(kinds.values())
    return bool(found & {"email", "first_name", "last_name"}) or {"name", "phone"} <= found


def names_few(tables: LinkedTables, name: str, parents: int) -> bool:
    """Say whether a table's identifiers repeat fewer people than its `parents`, as visits do doctors."""
    sample, kinds = sample_kinds(tables, name)
    found = (_hash_identity(sample, names) for names in identities_of(kinds))
    are_few = [len(unique(each)) < min(parents, np.count_nonzero(each) / 2) for each in found]
    return bool(are_few) and all(are_few) and not is_of_people(name)


def repeats_few_people(tables: LinkedTables, name: str, settings: ModelSettings) -> bool:
    """Say whether a table's identifiers name fewer than k people, and each has constants to give away."""
    sample, kinds = sample_kinds(tables, name)
    found = [_hash_identity(sample, names) for names in identities_of(kinds)]
    found = [each for each in found if 2 * np.count_nonzero(each) > len(each)]
    if not found or max(len(unique(each)) for each in found) >= settings.k_for():
        return False
    skipped, firsts = {*kinds, *tables.schema.referring(name)}, _first_of(found[0])
    others = (plain(sample[column]) for column in sample.column_names if column not in skipped)
    return any(len(cells.drop_null()) and not differ(cells, cells.take(firsts)).any() for cells in others)


def sample_kinds(tables: LinkedTables, name: str) -> tuple[pa.Table, dict[str, str]]:
    """Take rows from all over a table, and name the kind of each identifier."""
    if name not in tables.identified:
        table, size = tables.schema.tables[name], tables.size(name)
        rows = np.random.default_rng(0).choice(size, min(size, _SAMPLE_ROWS), replace=False)
        sample = pa.table(tables.take(name, rows, table.columns))
        kinds = kinds_in(sample, size, ModelSettings(columns=table.overrides)) if size else {}
        tables.identified[name] = sample, kinds
    return tables.identified[name]


def without_rare_keys(dataset: Dataset, settings: Settings) -> Dataset:
    """Leave out the keys and lists that fewer than k people have. Readers can count only rows."""
    tables, sources = dict(dataset.schema.tables), dict(dataset.sources)
    owners = {name: owner for name, table in tables.items() if (owner := list_owner(table))}
    linked = cache(lambda: LinkedTables.join(dataset))
    found: dict[str, Ints | None] = {}
    for name, table in dataset.schema.tables.items():  # A list comes after its owner.
        source, own = sources[name], set(table.columns) - dataset.schema.referring(name)
        keys = own.intersection(source.record_keys).difference(table.overrides, table.key)
        if name in owners and (theirs := found.get(owners[name][1])) is not None:
            found[name] = theirs[:, linked().parents(name, owners[name][0]).whole()]
        elif keys or name in {parent for _, parent in owners.values()}:
            found[name] = find_people(source, own, table.settings(settings))
        if (people := found.get(name)) is None:
            continue
        if name in owners and name not in (settings.tables or {}) and _fewest(people) < settings.k:
            warn(f"{dataset.name}: left out a list that fewer than k people have.")
            del tables[name], sources[name]
            continue
        parts = (part.read() for part in source.parts())
        has_key = np.hstack([[plain(rows[key]).is_valid() for key in keys] for rows in parts])
        counts = (_fewest(people[:, rows]) for rows in has_key)
        if rare := {key for key, count in zip(keys, counts, strict=True) if 0 < count < settings.k}:
            warn(f"{source.name}: left out rare keys: {len(rare):,}. To keep one, name it in [columns].")
            kept = {column: each for column, each in table.layout.columns.items() if column not in rare}
            layout = table.layout.with_schema(pa.schema(map(table.layout.stored_schema.field, kept)), kept)
            tables[name] = replace(table, layout=layout, columns={c: table.columns[c] for c in kept})
            sources[name] = cast_source(source, layout)
    return replace(dataset, schema=replace(dataset.schema, tables=tables), sources=sources)


def _fewest(people: Ints) -> int:
    """Count the people in the role that has the fewest."""
    return min(len(unique(role)) for role in people)


def staff_floors(
    source: Source, referring: Collection[str], settings: Settings
) -> dict[str, tuple[str, int]]:
    """For each column that describes staff, find their identifier, and more rows than k - 1 of them have."""
    read = {name: headers.Header.read(name) for name in source.schema.names}
    if not source.rows or not any(header.says(_STAFF) for header in read.values()):
        return {}
    sample, kinds = first_kinds(source, read, settings)
    described, free = {}, [name for name in read if name not in kinds and name not in referring]
    for identity in map(tuple, identities_of(kinds)):
        words, firsts = read[identity[0]].words & _STAFF, _first_of(_hash_identity(sample, identity))
        own = (name for name in free if words and read[name].says(words, TRAITS))
        described[identity] = [name for name in own if _is_constant(plain(sample[name]), firsts)]
    if not any(described.values()):
        return {}
    sizes = dict(zip(described, map(_sizes, hash_people(source, list(described))), strict=True))
    most = max(map(len, sizes.values()))
    least = {identity: max(settings.k, most_staff(identity[0], most)) for identity in sizes}
    few = {identity: np.sort(rows)[::-1] for identity, rows in sizes.items() if len(rows) < least[identity]}
    floors = {each: int(rows[: settings.k - 1].sum()) + 1 for each, rows in few.items()}
    return {name: (each[0], floors[each]) for each in few for name in described[each]}


def _is_constant(cells: pa.Array, firsts: Longs) -> bool:
    """Say whether few cells differ from that of their person's first row, though they would by chance."""
    return bool(differ(cells, cells.take(firsts)).sum() < 0.5 * differ(cells, cells.take(firsts[::-1])).sum())


def first_kinds(source: Source, names: Iterable[str], settings: Settings) -> tuple[pa.Table, dict[str, str]]:
    """Sample a table's first part, and name the kind of each identifier in it."""
    first = first_part(source).select(list(names))
    sample = first.take(np.random.default_rng(0).permutation(len(first))[:_SAMPLE_ROWS])
    return sample, kinds_in(sample, source.rows, settings)


def hash_people(source: Source, identities: Sequence[Sequence[str]]) -> list[DiskArray]:
    """Hash each of the identities of each row."""
    hashes = [DiskArray(dtype=np.uint64) for _ in identities]
    for rows in (part.read() for part in (source.parts() if identities else ())):
        for own, names in zip(hashes, identities, strict=True):
            own.extend(_hash_identity(rows, names))
    return hashes


def _sizes(hashes: DiskArray) -> Ints:
    """Count each person's rows."""
    parts = (hashes[hashes.where(is_within)] for is_within in hashes.partitions())
    return np.concatenate([np.unique(own[own != 0], return_counts=True)[1].astype(np.int32) for own in parts])


def identities_of(kinds: Mapping[str, str]) -> Iterator[Sequence[str]]:
    """Yield each column, or pair of columns, that tells one person from another."""
    for name, kind in kinds.items():
        is_personal = headers.Header.read(name).says(headers.PERSON, headers.ACCOUNT, headers.CARD)
        if kind in _OWN_KINDS or (kind in _KEY_KINDS and is_personal):
            yield [name]
    given, family = ([name for name in kinds if kinds[name] == kind] for kind in ("first_name", "last_name"))
    yield from zip(given, family, strict=False)


def _hash_identity(rows: pa.Table, names: Sequence[str]) -> Hashes:
    """Hash each row's identity, whatever its letter case. It is 0 if missing, or a stand-in for nobody."""
    cells = [plain(rows[name]) for name in names]
    if cells[0].type == pa.string():
        cells = [pc.utf8_lower(pc.utf8_trim_whitespace(text)) for text in cells]
        cells = [pc.if_else(pc.match_substring_regex(text, NOBODY), None, text) for text in cells]
    return np.where(any_missing(cells), 0, hash_rows(cells, len(rows)))


def _repeats_matter(rows: Ints, k: int) -> bool:
    """Say whether people have so many rows that a few of them could pass for k. Namesakes alone do not."""
    return bool(rows.max() >= max(k - 1, 2) or rows[rows > 1].sum() > _MANY_REPEATS * rows.sum())


def _first_of(hashes: Hashes) -> Longs:
    """Find the first place of each hash. Each 0 is someone new."""
    _, firsts, kinds = np.unique(hashes, return_index=True, return_inverse=True)
    return np.where(hashes == 0, np.arange(len(hashes)), firsts[kinds])


def _fill_gaps(source: Source, hashes: Hashes, identifiers: Collection[str]) -> Hashes:
    """Give a row without an identity that of the only person with its values in the people's constants."""
    if hashes.all():
        return hashes
    first = _first_of(hashes)
    later = np.flatnonzero(first < np.arange(len(first)))[:_SAMPLE_ROWS]
    own, other = read_rows(source, later), read_rows(source, first[later])
    names = [name for name in own.column_names if name not in identifiers]
    if not (constants := [name for name in names if not differ(plain(own[name]), plain(other[name])).any()]):
        return hashes
    parts = (part.read() for part in source.parts())
    values = np.concatenate([hash_rows([plain(rows[n]) for n in constants], len(rows)) for rows in parts])
    kinds = np.unique(values, return_inverse=True)[1]
    lowest, highest = np.full(len(kinds), hashes.max()), np.zeros_like(hashes)
    np.minimum.at(lowest, kinds[hashes != 0], hashes[hashes != 0])
    np.maximum.at(highest, kinds, hashes)
    return np.where((hashes == 0) & (lowest == highest)[kinds], highest[kinds], hashes)
