"""Cells that hold several values, such as arrays, ranges and points, as flat columns.

The text of a cell is split into a *template*, which stays in its column, and the values in the template's
*slots*, which get a column each. `["a", "b"]` in `tags` becomes `["□", "□"]`, with `a` in `tags.1` and `b` in
`tags.2`. A template is a level like any other, so lengths, bounds and nulls are modelled and protected too.
"""

import heapq
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from typing import Literal, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import PLACEHOLDER, plain, require
from arfsynth.io import blobs
from arfsynth.io.spellings import commonest

Kind: TypeAlias = Literal["json", "range", "numbers", "bits", "time", "network", "mixed", "blob"]
NUMBER = r"[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"

SLOT = "□"
_STRING = r'(?:[^"\\]|\\.)*'
_MOST_SLOTS = 32  # One more holds all further values, as a JSON list, so that real cells come back whole.
_LONGEST_VECTOR = 150  # Where all cells have one length, as a day's readings do, each value gets a slot.
_RARE = PLACEHOLDER.decode()
_TRIES = 10
_NOT_VALUES = ("", "null", "infinity", "-infinity")  # They stay in the template, and leave their slot empty.
# For each kind, what captures a value, and what tells a template from a placeholder for rare levels.
_PATTERNS: dict[Kind, tuple[str, str]] = {
    "json": (rf'"{_STRING}"\s*:|"({_STRING})"|([^\s\[\]{{}},"]+)', r"(?!.*\\u25a1)[\[{].*[\]}]"),
    "range": (r'(?<=[\[(,])"?([^\[\](){},"]*)"?(?=[,\])])', r"empty|\{\}|[\[({].*,.*[\])}]"),
    "numbers": (rf"({SLOT}|{NUMBER})", rf".*{SLOT}.*|-?infinity"),
    "bits": (rf"([01{SLOT}])", rf"[01{SLOT}]*"),
    "time": (rf"^({SLOT}|(?!24)[\d:.]+)", rf"({SLOT}|24:00:00)[-+][\d:]+"),
    "network": ("^([^/]+)", rf"{SLOT}/\d+"),
    "mixed": (rf"^({SLOT})\Z", ".*"),  # Numbers or times among words. Inferring their type splits them.
    "blob": ("(?!)", blobs.KINDS),  # Its template is its kind.
}
_VALUES = {kind: re.compile(pattern, re.ASCII) for kind, (pattern, _) in _PATTERNS.items()}


@dataclass(frozen=True)
class Compound:
    """How a column's cells are split and joined. It holds no value."""

    kind: Kind
    slots: int
    usual: str  # The commonest template.
    is_sorted: bool = False  # Whether every real cell has its values in order,
    is_set: bool = False  # and none twice.
    arrow_schema: bytes = b""  # Has the column's own type, unless that is text.

    def __post_init__(self) -> None:
        require(0 <= self.slots <= _LONGEST_VECTOR and self._is_template(self.usual), "template")

    def slot_names(self, column: str) -> list[str]:
        return [f"{column}.{number}" for number in range(1, self.slots + 1)]

    def split(self, cells: pa.Array | pa.ChunkedArray) -> list[pa.Array]:
        """Return the templates, and then each slot's values as text."""
        encoded = _as_text(self.kind, cells).dictionary_encode()
        parsed = map(self._split, encoded.dictionary.to_pylist())
        rows = [[template, *values, *[None] * (self.slots - len(values))] for template, values in parsed]
        columns = ([row[at] for row in rows] for at in range(self.slots + 1))
        return [pa.array(column, pa.string()).take(encoded.indices) for column in columns]

    def join(self, templates: pa.Array, slots: Sequence[pa.Array]) -> pa.Array:
        """Fill the templates, to give text. A value that is missing, or may not repeat, is another row's."""
        columns = self._without_rare([slot.to_pylist() for slot in slots])
        spares = [cycle([value for value in column if value is not None] or [None]) for column in columns]
        rows = zip(templates.to_pylist(), *columns, strict=True)
        cells = [None if template is None else self._fill(template, own, spares) for template, *own in rows]
        return pa.array(cells, pa.string())

    def restore(self, cells: pa.Array) -> pa.Array:
        """Convert joined cells to the type that the column had."""
        if not self.arrow_schema:
            return cells
        parse = bytes.fromhex if self.kind == "blob" else json.loads
        (type,) = pa.ipc.read_schema(pa.py_buffer(self.arrow_schema)).types
        values = pa.array([None if cell is None else parse(cell) for cell in cells.to_pylist()])
        return values.cast(type)

    @property
    def _plain_slots(self) -> int:
        """How many slots hold one value each."""
        return self.slots - (self.slots == _MOST_SLOTS + 1)

    def _without_rare(self, slots: list[list[str | None]]) -> list[list[str | None]]:
        """Give a list's rare items other rows' items. Most are rare only at their place, as the ninth is."""
        is_list = self.kind == "json" and '":' not in self.usual  # Only a record has keys.
        if not (is_list and any(_RARE in slot for slot in slots[: self._plain_slots])):
            return slots
        items = (item for row in zip(*slots[: self._plain_slots], strict=True) for item in row if item)
        common = cycle([item for item in items if item != _RARE] or [_RARE])
        return [[next(common) if item == _RARE else item for item in slot] for slot in slots]

    def _split(self, cell: str) -> tuple[str, list[str | None]]:
        """The values of a cell that is longer than k others stay in its template, which is rare."""
        most = self._plain_slots
        template, values = _parse(self.kind, cell, most if most == self.slots else None)
        rest = [_with_checksum(json.dumps(values[most:]))] if values[most:] else []
        return template, [*values[:most], *rest]

    def _is_template(self, text: str) -> bool:
        return re.fullmatch(_PATTERNS[self.kind][1], text, re.DOTALL) is not None

    def _fill(
        self, template: str, own: list[str | None], spares: Sequence[Iterator[str | None]]
    ) -> str | None:
        template = template if self._is_template(template) else self.usual
        if self.kind == "blob":
            return blobs.stand_in(template).hex()
        found = _places(self.kind, template)
        places = [at for at, each in enumerate(found) if SLOT in each[0]]
        own = [*own[: self._plain_slots], *_further(own[self._plain_slots :]), *[None] * len(found)]
        values: list[str] = []
        for at in places if self.slots else ():
            value = own[at]
            for _ in range(_TRIES):
                if value is None or (self.is_set and value in values):
                    value = next(spares[at % self._plain_slots])
            values += [] if value is None else [value]
        if len(values) < len(places):
            return None
        values = sorted(values, key=_order) if self.is_sorted else values
        texts = [json.dumps(v, ensure_ascii=False)[1:-1] for v in values] if self.kind == "json" else values
        first, *gaps = template.split(SLOT, len(values))
        return first + "".join(value + text for value, text in zip(texts, gaps, strict=True))


MIXED = Compound("mixed", 1, SLOT)


def learn_compound(kind: Kind, batches: Iterable[pa.ChunkedArray], k: int) -> Compound | None:
    """Learn from all of a column's cells. There are as many slots as k cells fill. None if none is needed."""
    templates = Counter[str]()
    is_sorted = is_set = True
    for batch in batches:
        for each in _as_text(kind, batch).drop_null().value_counts().to_pylist():
            template, found = _parse(kind, each["values"])
            templates[template] += each["counts"]
            values = [value for value in found if value is not None]
            is_set &= len(set(values)) == len(values) and '":' not in template  # A record's fields stay put.
            is_sorted = is_sorted and values == sorted(values, key=_order) and '":' not in template
    if not templates:
        return None
    sizes = {template: len(_places(kind, template)) for template in templates}
    usual = commonest(templates)
    longest = heapq.nlargest(k, (sizes[each] for each in templates for _ in range(min(templates[each], k))))
    slots = max([sizes[usual], *longest[k - 1 :]])
    if slots > _LONGEST_VECTOR or set(sizes.values()) - {0, slots}:
        slots = min(slots, _MOST_SLOTS + 1)
    return Compound(kind, 0 if kind == "blob" else slots or 1, usual, is_sorted, is_set)


def is_slot(name: str, table: pa.Table) -> bool:
    """Whether a column holds values for the templates in another."""
    column, _, number = name.rpartition(".")
    is_text = number.isdigit() and column in table.column_names and table[column].type == pa.string()
    return is_text and bool(pc.any(pc.match_substring(table[column], SLOT)).as_py())


def _as_text(kind: Kind, cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    values = plain(cells)
    if kind == "blob":
        heads = (bytes.fromhex(cell) if isinstance(cell, str) else cell for cell in values.to_pylist())
        return pa.array([None if head is None else blobs.kind_of(head) for head in heads], pa.string())
    if pa.types.is_nested(values.type):
        lists = (None if cell is None else json.dumps(cell, default=str) for cell in values.to_pylist())
        return pa.array(lists, pa.string())
    return values.cast(pa.string())


def _places(kind: Kind, text: str) -> list[re.Match[str]]:
    return [found for found in _VALUES[kind].finditer(text) if found.lastindex]


def _parse(kind: Kind, cell: str, slots: int | None = None) -> tuple[str, list[str | None]]:
    """Split a cell into its template and its first so many values."""
    texts = []
    values: list[str | None] = []
    end = 0
    for found in _places(kind, cell)[:slots]:
        start, stop = found.span(found.lastindex or 0)
        if (value := cell[start:stop]) in _NOT_VALUES:
            values.append(None)
            continue
        values.append(json.loads(f'"{value}"') if kind == "json" and "\\" in value else value)
        texts.append(cell[end:start])
        end = stop
    return SLOT.join([*texts, cell[end:]]), values


def _with_checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}{text}"


def _further(last_slot: list[str | None]) -> list[str | None]:
    """Unpack the values beyond the slots, unless the model has made their text up."""
    packed = "".join(filter(None, last_slot))
    return list(json.loads(packed[8:])) if packed == _with_checksum(packed[8:]) and packed[8:] else []


def _order(value: str) -> tuple[float, str]:
    """Order numbers by size, and all else as text, which suits ISO dates."""
    with suppress(ValueError):
        return float(value), ""
    return 0, value
