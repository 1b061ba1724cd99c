"""Make the names, the e-mail address and the user name of one person agree."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers import headers
from arfsynth.columns.identifiers.formats import separated_styles
from arfsynth.columns.identifiers.headers import Header
from arfsynth.columns.identifiers.identifier import Identifier, storage_of
from arfsynth.columns.identifiers.templates import (
    RECASE,
    Between,
    Case,
    Name,
    NamePart,
    Template,
    Word,
    words,
)
from arfsynth.core.arrays import plain
from arfsynth.io.patterns import fold

NAME_PARTS: tuple[NamePart, ...] = ("first_name", "last_name")
NAME_KINDS = ("name", *NAME_PARTS)

_ROWS_READ = 200
_EVIDENCE = 0.2  # The share of the rows in which one column must quote a word of another.
_MOST_COLUMNS = 100


class _NameColumn(NamedTuple):
    name: str
    place: int
    identifier: Identifier
    header: Header
    cells: list[str]  # As they are, with "" for missing.


def link_people(identifiers: Mapping[str, Identifier], sample: pa.Table) -> dict[str, Identifier]:
    """Return the identifiers that should be made from a name in the same row, changed to be so."""
    columns = [
        _NameColumn(name, place, found, Header.read(name), [cell or "" for cell in cells.to_pylist()])
        for place, (name, found) in enumerate(identifiers.items())
        if found.kind in (*NAME_KINDS, "email", "key")
        and storage_of((cells := plain(sample[name][:_ROWS_READ])).type) == "text"
    ][:_MOST_COLUMNS]
    linked: dict[str, Identifier] = {}
    for part in NAME_PARTS:
        of_part = [column for column in columns if column.identifier.kind == part]
        full = [c for c in columns if c.identifier.kind == "name" and part in _cases(c.identifier)]
        for column in of_part:
            if source := _best_source(column, full, by_header=len(of_part) == 1):
                format = (Template((Name(part, _cases(column.identifier)[part]),)),)
                sources: tuple[str, ...] = (source.name,) * 2
                linked[column.name] = replace(column.identifier, unique=False, format=format, sources=sources)
    emails = [column for column in columns if column.identifier.kind == "email"]
    for column in [*emails, *(column for column in columns if column.identifier.kind == "key")]:
        is_email = column.identifier.kind == "email"
        are_words = [bool(re.search(r"[^\W\d_]{3}", cell)) for cell in column.cells if cell]
        is_login = 2 * sum(are_words) > len(are_words) and column.header.says(headers.LOGIN)
        sources = _sources(column, columns, emails if is_login and not is_email else [], is_email or is_login)
        sources = tuple(linked[n].sources[at] if n in linked else n for at, n in enumerate(sources))
        if sources and not column.header.says(headers.PASSWORD):
            linked[column.name] = _from_names(column, sources)
            for email in (email for email in emails if email.name in sources):
                linked[email.name] = _from_names(email, sources)
    return linked


def _sources(
    column: _NameColumn, columns: list[_NameColumn], emails: list[_NameColumn], by_header: bool
) -> tuple[str, ...]:
    """Choose the columns that have the given and the family name. One without names means "invent it"."""
    candidates = [[c for c in columns if c.identifier.kind in ("name", part)] for part in NAME_PARTS]
    found = [_best_source(column, each, by_header) for each in candidates]
    if not (other := next(filter(None, found), None) or _best_source(column, emails, by_header)):
        return ()
    return tuple((source or other).name for source in found)


def _best_source(column: _NameColumn, candidates: list[_NameColumn], by_header: bool) -> _NameColumn | None:
    """Choose the candidate that the column quotes most or, `by_header`, the nearest of the same person."""
    scored = [
        (evidence if evidence >= _EVIDENCE else 0, -abs(column.place - other.place), index)
        for index, other in enumerate(candidates)
        if (evidence := _quotes(column, other)) >= _EVIDENCE
        or (by_header and column.header.has_owner_of(other.header))
    ]
    return candidates[max(scored)[2]] if scored else None


def _quotes(column: _NameColumn, other: _NameColumn) -> float:
    pairs = [(a, b.partition("@")[0]) for a, b in zip(column.cells, other.cells, strict=True) if a and b]
    hits = (any(word in fold(a) for word in re.findall(r"[^\W\d_]{3,}", fold(b))) for a, b in pairs)
    return sum(hits) / max(len(pairs), 1)


def _from_names(column: _NameColumn, sources: tuple[str, ...]) -> Identifier:
    """Build e-mail addresses or logins in the styles of the real ones. A number makes them unique."""
    cells = list(filter(None, column.cells))
    is_email = column.identifier.kind == "email"
    is_upper = sum(map(str.isupper, cells)) > len(cells) / 2
    given, family = (Name(part, "upper" if is_upper else "lower", ascii=True) for part in NAME_PARTS)
    start = "@" * (sum(cell.startswith("@") for cell in cells) > len(cells) / 2)
    domains = [f"@example.{ending}" for ending in ("com", "net", "org")] if is_email else [""]
    domains = [domain.upper() for domain in domains] if is_upper else domains
    boxes = [cell.lstrip("@").partition("@")[0] for cell in cells]
    styles = separated_styles(given, family, boxes)
    styles.append(((replace(given, initial=True), family), sum(map(str.isalnum, boxes)) or 1))
    total = sum(count for _, count in styles)
    low = 100 if is_email else 10
    templates = [
        Template((start, *slots, Between(low, 9999), domain), weight)
        for slots, count in styles
        for domain in domains
        if (weight := 100 * count // total // len(domains))
    ]
    slots = max(styles, key=lambda style: style[1])[0]
    numbers = [Between(10**digits, 10 ** (digits + 1) - 1) for digits in range(4, 12)]
    longer = [Template((start, *slots, number, domains[0]), 0) for number in numbers]
    return replace(column.identifier, format=(*templates, *longer), sources=sources)


def _cases(identifier: Identifier) -> dict[str, Case]:
    """Map each topic of an identifier's words to their letter case."""
    return {slot.topic: slot.case for slot in identifier.slots if isinstance(slot, Word)}


def part_of(full_names: pa.Array, part: NamePart) -> pa.Array:
    """Extract the given or the family names from fresh full names, whose words have no spaces."""
    given_first = pc.replace_substring_regex(full_names, r"^(.*), (.*)$", r"\2 \1")
    return pc.replace_substring_regex(given_first, r"\.? .*" if part == "first_name" else r"^\S* ", "")


def spell_names(names: pa.Array, slot: Name, locale: str) -> pa.Array:
    """Spell names as a slot asks. One that has no ASCII form gets the same English name every time."""

    def of_one(name: str) -> str:
        if slot.ascii and not (name := re.sub("[^a-z]", "", fold(original := name))):
            english = words(slot.part, locale, ascii=True)
            name = english[zlib.crc32(original.encode()) % len(english)]
        name = name.title() if slot.case == "natural" and (name.isupper() or name.islower()) else name
        return RECASE[slot.case](name[:1] if slot.initial else name)

    encoded = names.dictionary_encode()
    return pa.array(map(of_one, encoded.dictionary.to_pylist()), pa.large_string()).take(encoded.indices)
