"""Trace real people's details to any column of the synthetic data, inside longer text too.

Real values have decoys, which join the start of one to the end of another. Those turn up as often as real
values do by chance, as common names and the numbers of a crowded format will.
"""

import operator
import re
from collections.abc import Iterator, Mapping
from itertools import accumulate, chain
from random import Random
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers.identifier import storage_of
from arfsynth.columns.identifiers.recognition import identifiers_in
from arfsynth.core.arrays import plain
from arfsynth.core.settings import ReadSettings
from arfsynth.evaluation.estimates import outnumbers, percent
from arfsynth.evaluation.findings import Reuse
from arfsynth.evaluation.samples import MOST_ROWS, draw_rows, in_any_case
from arfsynth.io.schema import Dataset

# A value of these kinds points at one person, so it leaks even if held-out rows repeat it too.
PERSONAL_KINDS = {"email", "phone", "card", "iban", "account", "address", "ip"}

_RECOGNISED_ROWS = 5000
_MOST_VALUES = 1_000_000
_DECOYS = (20_000, 300_000)
_SHORTEST = 7  # Shorter values coincide with ordinary words and numbers.
_MOST_WORDS = 10
_FALSE_ALARMS = 1e-5  # Of each pair of a real and a synthetic column.
_WORD = re.compile(r"[^\W_]+")
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
# Nobody makes up a real one of these by chance, but for addresses in the domains that are kept for examples.
_UNGUESSABLE = {
    "email": r"@(?!(.*\.)?(example\.(com|net|org)|example|invalid|test)$)",
    "card": r"[1-9]\d{12}",
    "iban": r"\w{15}",
    "uuid": r"[1-9a-f]\w{24}",
}


class _Details(NamedTuple):
    """The `values` of a real column, and their `decoys`, spelled as `_phrases` spells them."""

    kind: str
    values: set[str]
    decoys: list[str]

    def count_in(self, phrases: set[str]) -> int:
        """Count the values among these phrases, or give 0 if chance explains them."""
        if not (hits := self.values & phrases):
            return 0
        is_certain = self.kind in _UNGUESSABLE and any(re.search(_UNGUESSABLE[self.kind], h) for h in hits)
        usual = sum(decoy in phrases for decoy in self.decoys)
        are_many = outnumbers(len(hits), len(self.values), usual, len(self.decoys), _FALSE_ALARMS)
        return len(hits) if is_certain or are_many else 0


def trace(real: Dataset, synthetic: Dataset, readings: Mapping[str, ReadSettings]) -> list[Reuse]:
    """List the synthetic columns that hold details from the real tables named in `readings`."""
    rng, kinds, details, traced = np.random.default_rng(0), {}, list[_Details](), []
    for table, source in (each for each in real.sources.items() if each[0] in readings and each[1].rows):
        found = identifiers_in(draw_rows(source, _RECOGNISED_ROWS, rng), source.rows, readings[table])
        kinds[table] = own = {name: each.kind for name, each in found.items()}
        for name, cells in _texts(source.read(list(own)), own):
            details += _details(cells, own.get(name, "name"))
    wanted = set(chain.from_iterable(chain(each.values, each.decoys) for each in details))
    for table, source in (each for each in synthetic.sources.items() if wanted and each[1].rows):
        rows = draw_rows(source, MOST_ROWS, rng)
        for name, cells in _texts(rows, kinds.get(table, {})):
            phrases = wanted.intersection(chain.from_iterable(map(_phrases, cells)))
            count, kind = max((each.count_in(phrases), each.kind) for each in details)
            if count:
                column = name if real.schema.is_one_table else f"{table}.{name}"
                share = percent(np.arange(len(rows)) < count)
                traced.append(Reuse(column, kind, count, share, None, by_chance=False, flagged=True))
    return traced


def _texts(rows: pa.Table, kinds: Mapping[str, str]) -> Iterator[tuple[str, list[str]]]:
    """Yield the different cells of each column, as text. A given and a family name also make a full one."""
    columns = {f.name: plain(rows[f.name]) for f in rows.schema if storage_of(f.type) in ("text", "number")}
    names = ([n for n in columns if kinds.get(n) == kind] for kind in ("first_name", "last_name"))
    for pair in zip(*names, strict=False):
        parts = (columns[name].cast(pa.string()) for name in pair)
        columns[" and ".join(pair)] = pc.binary_join_element_wise(*parts, " ")
    for name, cells in columns.items():
        if storage_of(cells.type) == "text" or (pc.max(cells).as_py() or 0) >= 10 ** (_SHORTEST - 1):
            yield name, in_any_case(cells.unique()[:_MOST_VALUES].cast(pa.string())).drop_null().to_pylist()


def _details(cells: list[str], kind: str) -> Iterator[_Details]:
    """Take the values of a personal identifier, and the e-mail addresses in one of any kind."""
    emails = [found for cell in cells if "@" in cell for found in _EMAIL.findall(cell)]
    halves = {"email": [re.split(r"(?=[\W\d_])", email, maxsplit=1) for email in emails]}
    if kind in ("name", "address"):  # A lone word, such as Florence, may be anything.
        halves[kind] = [list(map(_bare, cell.split(" ", 1))) for cell in cells if " " in cell]
    elif kind in {*PERSONAL_KINDS, "uuid"} - {"email"}:
        halves[kind] = [[value[:-2], value[-2:]] for value in map(_bare, cells)]
    for each, found in halves.items():
        if pairs := [pair for pair in found if len("".join(pair)) >= _SHORTEST]:
            count, rng = np.clip(10 * len(pairs), *_DECOYS), Random(0)
            starts, ends = (rng.choices(half, k=count) for half in zip(*pairs, strict=True))
            yield _Details(each, set(map("".join, pairs)), list(map(operator.add, starts, ends)))


def _bare(text: str) -> str:
    return "".join(_WORD.findall(text))


def _phrases(cell: str) -> Iterator[str]:
    """Yield a cell's e-mail addresses, which may end in others, and its runs of words, bare."""
    yield from _EMAIL.findall(cell) if "@" in cell else ()
    words = _WORD.findall(cell)
    yield from map(operator.add, words[1:], words)  # As in "Smith, Ann".
    for start in range(len(words)):
        yield from accumulate(words[start : start + _MOST_WORDS])
