"""Find a unit that nobody declared: a key that repeats, and under which other columns never change."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Longs
from arfsynth.arrow import plain
from arfsynth.columns.storage import is_missing
from arfsynth.errors import listed
from arfsynth.identifiers import headers
from arfsynth.relational.groups import differ, numbers_of

_LEADING = 2  # A key that nothing else gives away still stands among the first columns.
_MOST_KEYS = 8
_LEAST_UNITS = 10
_MOST_PAIRS = 2_000
_LEAST_REPEATS = 0.02  # Of the table's rows.
_EVIDENCE = 10  # Pairs of rows that would have differed by chance.
_SLIPS = 0.02  # Of those, the share that may differ after all.


class Suspect(NamedTuple):
    """A column that looks like a unit, and those that never change under it."""

    key: str
    constants: tuple[str, ...]

    @property
    def advice(self) -> str:
        return (
            f"{self.key!r} repeats, and under it {listed(map(repr, self.constants), 3)} never "
            f"change{'s' * (len(self.constants) == 1)}: someone with several rows is not protected. "
            f"Give --unit {self.key}, or --no-unit if the rows are independent."
        )


def find_unit(sample: pa.Table, schema: pa.Schema, rows: int, identifiers: Collection[str]) -> Suspect | None:
    """The likeliest unit, from a uniform sample in random order of a table of this schema and size."""
    found = []
    for name, is_named in _candidates(sample, schema, identifiers)[:_MOST_KEYS]:
        pairs = _pairs(plain(sample[name]), rows, 2 if is_named else _LEAST_UNITS)
        others = (other for other in sample.column_names if other != name and len(pairs[0]))
        constants = tuple(other for other in others if _is_constant(plain(sample[other]), *pairs))
        # A code that fixes one other column, or all of them, is a lookup.
        if constants and (is_named or 1 < len(constants) < sample.num_columns - 1):
            found.append(Suspect(name, constants))
    return max(found, key=lambda suspect: len(suspect.constants), default=None)


def _candidates(sample: pa.Table, schema: pa.Schema, identifiers: Collection[str]) -> list[tuple[str, bool]]:
    """Columns that could be keys, and whether their name or their values say so. Those come first."""
    candidates = []
    for place, field in enumerate(schema):
        header = headers.Header.read(field.name)
        if header.is_impersonal or pa.types.is_temporal(field.type) or pa.types.is_boolean(field.type):
            continue
        is_keyed = header.says(headers.KEY) or (
            header.words <= headers.CUSTOMER | headers.NUMBER and header.words
        )
        is_named = field.name in identifiers or bool(is_keyed)
        if not (is_named or place < _LEADING):
            continue
        if not (pa.types.is_floating(field.type) and np.nansum(numbers_of(plain(sample[field.name])) % 1)):
            candidates.append((field.name, is_named))
    return sorted(candidates, key=lambda candidate: not candidate[1])


def _pairs(keys: pa.Array, rows: int, least_units: int) -> tuple[Longs, Longs]:
    """Pairs of rows that have one key; none if the table has too few of those to matter."""
    present = np.flatnonzero(~is_missing(keys))
    if not len(present):
        return present, present
    codes = keys.take(present).dictionary_encode().indices.to_numpy()
    order = np.argsort(codes, kind="stable")
    pairs = np.flatnonzero(np.diff(codes[order]) == 0)
    # A sample of a large table holds both rows of a pair only now and then.
    if codes.max() + 1 < least_units or len(pairs) < _LEAST_REPEATS * len(keys) ** 2 / rows:
        pairs = pairs[:0]
    pairs = pairs[:: len(pairs) // _MOST_PAIRS + 1]
    return present[order[pairs]], present[order[pairs + 1]]


def _is_constant(values: pa.Array, first: Longs, second: Longs) -> bool:
    by_chance = differ(values.take(first), values.take(np.roll(second, len(second) // 2))).sum()
    return bool(
        by_chance >= _EVIDENCE and differ(values.take(first), values.take(second)).sum() <= _SLIPS * by_chance
    )
