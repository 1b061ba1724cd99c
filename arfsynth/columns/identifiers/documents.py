"""JSON documents: keep their common keys and common values, and make up the rest.

A *path* leads from the top of a document to a value. Its steps are keys, and None for an array's items.
"""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import groupby
from typing import Any

import pyarrow as pa

from arfsynth.columns.identifiers.detectors import kind_of_cell
from arfsynth.columns.identifiers.formats import DIGITS
from arfsynth.columns.identifiers.headers import Header
from arfsynth.columns.identifiers.identifier import Identifier, ValueProfile
from arfsynth.columns.identifiers.templates import (
    MOST_SLOTS,
    MOST_TEXT,
    Between,
    Choice,
    OneOf,
    Slot,
    Template,
    Word,
    weight_of,
)
from arfsynth.io import patterns

Path = tuple[str | None, ...]
Recognise = Callable[[str, pa.Array, list[int]], Identifier | None]  # Of a key, its values and their cells.

DOCUMENTS_READ = 500
_COMMON = 0.05  # The least share of the documents that a key or a value must be in.
_DEEPEST = 6
_MOST_ITEMS = 3
_MOST_SHAPES = 16
_DATE = re.compile(r'"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d[^"]*?(Z?))?"')
_NO_HEADER = Header.read("")


def parse(text: str) -> dict[str, Any] | list[Any] | None:
    """Parse a JSON object or array. None if the text is neither."""
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def are_documents(column: ValueProfile) -> bool:
    if not column.values or column.share(lambda value: value[0] in "{[") < 0.8:
        return False
    cells = column.sample[:20].to_pylist()  # `values` are cut short.
    return sum(parse(cell) is not None for cell in cells) >= 0.8 * len(cells)


def learn_documents(column: ValueProfile, k: int, recognise: Recognise) -> list[Template]:
    """Learn a template for each set of common keys that `k` documents have. The rest get all common keys."""
    parsed = map(parse, column.sample[:DOCUMENTS_READ].to_pylist())
    documents = {cell: document for cell, document in enumerate(parsed) if document is not None} or {0: {}}
    schema = _DocumentSchema(column, documents, max(k, math.ceil(_COMMON * len(documents))), recognise)
    seen = Counter(schema.paths.intersection(path for path, _ in _walk(each)) for each in documents.values())
    shapes = Counter({shape: count for shape, count in seen.most_common(_MOST_SHAPES) if count >= k})
    shapes[schema.paths] += len(documents) - shapes.total()
    return [Template(schema.slots(shape), weight_of(n, len(documents))) for shape, n in (+shapes).items()]


class _DocumentSchema:
    """The common paths of some documents, and the values found at each."""

    def __init__(
        self, column: ValueProfile, documents: dict[int, Any], least: int, recognise: Recognise
    ) -> None:
        self._found: dict[Path, list[tuple[int, Any]]] = defaultdict(list)
        for cell, document in documents.items():
            for path, value in _walk(document):
                self._found[path].append((cell, value))
        self._column = column
        self._least = least
        self._recognise = recognise
        self._scalars = dict[Path, list[Slot]]()
        common = [path for path, found in self._found.items() if path and self._is_common(dict(found))]
        self._order = [(), *sorted((p for p in common if not kind_of_cell(p[-1] or "", _NO_HEADER)), key=len)]
        self.paths = frozenset(self._order[:MOST_SLOTS])

    def _is_common(self, cells: Collection[int]) -> bool:
        return len(cells) >= self._least and self._column.is_common(list(cells))

    def slots(self, shape: frozenset[Path]) -> tuple[Slot, ...]:
        """Build the slots of a document with these paths, less the last ones if it would be too long."""
        paths = [path for path in self._order if path in shape]
        while True:
            slots = _joined(self._value((), paths))
            if len(slots) <= MOST_SLOTS and sum(len(s) for s in slots if isinstance(s, str)) <= MOST_TEXT:
                return tuple(slots)
            paths = paths[: len(paths) * 7 // 8]

    def _value(self, path: Path, paths: list[Path]) -> list[Slot]:
        values = [value for _, value in self._found[path]]
        usual = Counter(map(type, values)).most_common(1)[0][0]
        below = [child for child in paths if child and child[:-1] == path]
        if usual is dict:
            keys = [child for child in below if child[-1] is not None]
            members = ([f"{json.dumps(child[-1])}: ", *self._value(child, paths)] for child in keys)
            return ["{", *_with_commas(list(members)), "}"]
        if usual is list:
            lengths = sorted(len(value) for value in values if isinstance(value, list))
            count = min(max(lengths[len(lengths) // 2], 1), _MOST_ITEMS) * ((*path, None) in below)
            return ["[", *_with_commas([self._value((*path, None), paths) for _ in range(count)]), "]"]
        if path not in self._scalars:
            self._scalars[path] = self._scalar(path, [value for value in values if type(value) is usual])
        return self._scalars[path]

    def _scalar(self, path: Path, values: list[Any]) -> list[Slot]:
        name = next((step for step in reversed(path) if step), "")
        is_text = isinstance(values[0], str)
        is_whole = type(values[0]) is int
        if is_text or (is_whole and max(map(abs, values)) < 2**63):
            cells = [value.encode(errors="replace").decode() for value in values] if is_text else values
            places = [cell for cell, value in self._found[path] if type(value) is type(values[0])]
            if found := self._recognise(name, pa.array(cells), places):
                return _made_up(found, is_text)
        spelled = {(n, json.dumps(v)) for n, v in self._found[path] if not isinstance(v, dict | list)}
        held = defaultdict(list)
        for cell, text in spelled:
            held[text].append(cell)
        frequent = (text for text in sorted(held) if len(text) < 100 and self._is_common(held[text]))
        common = [text for text in frequent if not _is_private(name, text)]
        if common and sum(len(held[text]) for text in common) >= len(spelled) / 2:
            shares = (max(round(40 * len(held[text]) / len(spelled)), 1) for text in common)
            return [Choice(tuple(t for t, share in zip(common, shares, strict=True) for _ in range(share)))]
        if is_text:
            return _dates(values) or ['"', Word("word", "lower"), '"']
        return _numbers(values, self._least) if type(values[0]) in (int, float) else ["null"]


def _walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    yield path, value
    if len(path) < _DEEPEST and isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else ((None, item) for item in value[:_MOST_ITEMS])
        for step, item in items:
            yield from _walk(item, (*path, step))


def _is_private(key: str, text: str) -> bool:
    return patterns.quotes_secret(f'"{key}": {text}') or bool(kind_of_cell(text.strip('"'), Header.read(key)))


def _made_up(identifier: Identifier, is_text: bool) -> list[Slot]:
    """Turn the commonest template of an identifier into the slots of a JSON value."""
    if isinstance(identifier.format, Between):
        return [Between(1, 9999)]
    slots = max(identifier.format, key=lambda template: template.weight).slots[: MOST_SLOTS // 8]
    if not is_text:
        return [OneOf(DIGITS[1:]), *slots[1:]] if len(slots) > 1 else [Between(1, 9999)]
    return ['"', *(json.dumps(slot)[1:-1] if isinstance(slot, str) else slot for slot in slots), '"']


def _numbers(values: list[float], least: int) -> list[Slot]:
    """Make numbers of the usual sign, between round ends that lie near the `least`-th from either end."""
    sizes = sorted(abs(value) for value in values if abs(value) < 1e18) or [0]
    trim = min(least, (len(sizes) - 1) // 2)
    low, high = (int(float(f"{size:.1g}")) for size in (sizes[trim], sizes[-1 - trim]))
    sign = "-" * (sum(value < 0 for value in values) > len(values) / 2)
    if isinstance(values[0], int):
        return [sign, Between(low, high)]
    return [sign, Between(low, max(high - 1, low)), ".", OneOf(DIGITS), OneOf(DIGITS)]


def _dates(values: list[str]) -> list[Slot]:
    """Make dates or timestamps in the median year. Empty if the values are not ISO dates."""
    if not (match := _DATE.fullmatch(f'"{(middle := sorted(values)[len(values) // 2])}"')):
        return []
    months, days, hours = (Choice(tuple(f"{n:02}" for n in range(1, stop))) for stop in (13, 29, 24))
    time = [match[1], hours, ":00:00", match[2]] if match[1] else []
    return [f'"{middle[:4]}-', months, "-", days, *time, '"']


def _with_commas(members: list[list[Slot]]) -> list[Slot]:
    return [slot for member in members for slot in (", ", *member)][1:]


def _joined(slots: list[Slot]) -> list[Slot]:
    """Join neighbouring literal slots."""
    runs = groupby(slots, lambda slot: isinstance(slot, str))
    return [slot for is_text, run in runs for slot in (["".join(map(str, run))] if is_text else run)]
