"""Put real countries, regions and cities in the place of rare ones, so that a row's agree with each other."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers import headers
from arfsynth.columns.identifiers.gazetteer import PlacePart, Spelling, gazetteer, rows_of
from arfsynth.columns.identifiers.identifier import Identifier, ValueProfile
from arfsynth.columns.identifiers.templates import Numbers, Place, Template
from arfsynth.columns.scales import cast_exactly
from arfsynth.core.arrays import PLACEHOLDER, Bools, Longs, distinct_rows, offsets, plain

PARTS: dict[PlacePart, frozenset[str]] = {
    "country": headers.COUNTRY,
    "region": headers.REGION,
    "city": headers.CITY,
}
_PLACE_WORDS = headers.COUNTRY | headers.REGION | headers.CITY | {"code", "name"}
_PLACE_WORD = re.compile("|".join(sorted(_PLACE_WORDS, key=len, reverse=True)))
_RARE = PLACEHOLDER.decode()
_LEAST_KNOWN = 0.2  # A "state" or a "region" may be something else, as "pending" and "north" are.
_LEAST_SUPPORT = 5  # Different values that lie in a country, for the model to name it.


def part_of_place(column: ValueProfile) -> PlacePart | None:
    """Tell whether a column of words holds countries, regions or cities."""
    for part, words in reversed(PARTS.items()):
        is_sure = part == "city" or column.header.last_word == "country"
        if column.header.says(words) and (is_sure or column.share(partial(rows_of, part)) >= _LEAST_KNOWN):
            return part
    return None


def learn_place(part: PlacePart, column: ValueProfile) -> list[Template]:
    """Learn how a column spells its places and, for regions and cities, the countries that most lie in."""
    length = column.median(len)
    spelling: Spelling = "name" if length > 3 or part == "city" else "code"
    spelling = "long code" if (part, length) == ("country", 3) else spelling
    codes = gazetteer()["country"]["code"]
    homes = ({str(codes[row]) for row in rows_of(part, name)} for name in column.values)
    votes = Counter(code for home in homes for code in home)
    least = max(_LEAST_SUPPORT, max(votes.values(), default=0) / 3)
    countries = tuple(sorted(code for code, count in votes.items() if count >= least and part != "country"))
    return [Template((Place(part, spelling, column.case, column.lengths[1], countries),))]


def place_of(found: Identifier | None) -> Place | None:
    return next((slot for slot in found.slots if isinstance(slot, Place)), None) if found else None


def addresses(places: Mapping[str, Place]) -> list[list[str]]:
    """Group the columns of one address, as "ship_city" and "ship_country" are, from the country down."""
    groups = defaultdict(list)
    for name in sorted(places, key=lambda name: list(PARTS).index(places[name].part)):
        groups[re.sub(r"[\W_]", "", _PLACE_WORD.sub("", name.lower()))].append(name)
    return list(groups.values())


def fill_places(
    places: Mapping[str, Place],
    arrays: Mapping[str, pa.Array],
    lots: Mapping[str, Numbers],
    locale: str,
    where: Bools | None = None,
) -> dict[str, pa.Array]:
    """Replace these columns' placeholders, in the rows `where`. Each has `lots` (rows,) to choose by."""
    filled = {}
    for names in addresses(places):
        slots = [places[name] for name in names]
        cells = [plain(arrays[name]).dictionary_encode(null_encoding="encode") for name in names]
        examples, which = distinct_rows([each.indices for each in cells])
        options = [_agreeing(slots, [each[row].as_py() for each in cells], locale) for row in examples]
        sizes = np.array([len(each) for each in options], np.int64)
        lot = lots[names[-1]] % sizes[which].astype(np.uint64)
        cities = np.concatenate([np.zeros(0, np.int64), *options])[offsets(sizes)[which] + lot.astype(int)]
        for name, slot in zip(names, slots, strict=True):
            values = plain(arrays[name])
            made = pa.array(slot.names, values.type).take(cities)
            is_rare = pc.and_(pc.equal(values, _RARE), True if where is None else where)
            filled[name] = cast_exactly(pc.if_else(is_rare, made, values), arrays[name].type)
    return filled


def _agreeing(slots: list[Place], cells: list[str | None], locale: str) -> Longs:
    """List the cities that suit a row's cells. A wish that none of them meets is given up."""
    if _RARE not in cells:
        return np.zeros(1, np.int64)
    pairs = list(zip(slots, cells, strict=True))
    given = [rows_of(slot.part, cell) for slot, cell in pairs if cell and cell != _RARE]
    rare = [slot for slot, cell in pairs if cell == _RARE]
    home = [code for slot in slots for code in slot.countries] or [locale[-2:]]
    at_home = [set().union(*(rows_of("country", code) for code in home))] * (slots[0].part != "country")
    cities = set(range(len(slots[0].names)))
    for wish in (*given, *at_home, *(slot.fitting for slot in rare)):
        cities = cities & wish or cities
    return np.array(sorted(cities))
