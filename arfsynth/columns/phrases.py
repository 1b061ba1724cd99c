"""Make up short text from the words and phrases that k people use.

The model is a Markov chain whose state is the last two words. A word that fewer than k people use is left
out, as is any name. Where fewer than k people take a step, the chain first backs off to one word or none, so
every word keeps its frequency and no rare phrase is learned. In a list, as of ticked boxes, the items are
the words.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import filterfalse, pairwise
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers.detectors import personal_cells
from arfsynth.columns.identifiers.identifier import Identifier
from arfsynth.columns.identifiers.templates import DEFAULT_LOCALE, Choice, Template, words
from arfsynth.columns.survey import count_by_unit
from arfsynth.core.arrays import Bools, Ints
from arfsynth.io.patterns import fold, known_names

_CELLS_READ = 20_000
_MOST_WORDS = 12  # In the median cell.
_MOST_DISTINCT = 0.9  # Of the cells.
_LEAST_COMMON = 0.5  # The share of the words that must be kept, for the rest to be worth making up.
_MOST_TEXTS = 4_000
_LIST_MARKS = ("; ", ";", " | ", "|", ", ", ",")
_END = ""  # Stands before and after a text.
_LETTERS = re.compile(r"[^\W\d_]+")
_DETAIL = re.compile(r"@|://|(?:\d\W?){5}")
_HONORIFIC = re.compile(r"(?:mrs?|ms|miss|dr|prof|herr|frau|mme|sra?)\.?", re.IGNORECASE)


class Phrasebook:
    """The words of a sample of a column, and whom each cell is about: `people` is (people, rows) or None."""

    def __init__(self, name: str, sample: pa.Array, people: Ints | None, k: int) -> None:
        rows = np.flatnonzero(np.asarray(sample.is_valid()))[:_CELLS_READ]
        self._name = name
        self._cells = sample.take(rows)
        self._people = (rows[None] if people is None else people[:, rows]).astype(np.int32)
        self._k = k

    @property
    def is_list(self) -> bool:
        return self._separator != " "

    @cached_property
    def _separator(self) -> str:
        """The mark between the items of cells that combine a few options, or else a space."""
        distinct = self._cells.unique().cast(pa.large_string())
        for mark in _LIST_MARKS:
            is_usual = 2 * pc.match_substring(distinct, mark).true_count > len(distinct)
            if is_usual and 2 * len(pc.split_pattern(distinct, mark).flatten().unique()) < len(distinct):
                return mark
        return " "

    @property
    def is_short_and_repeats(self) -> bool:
        if self.is_list:
            return True
        if not len(self._cells) or len(self._cells.unique()) > _MOST_DISTINCT * len(self._cells):
            return False
        counts = pc.count_substring(self._cells.unique(), " ").to_numpy() + 1
        return bool(1 < np.median(counts) <= _MOST_WORDS)

    def has_name(self, values: pa.Array) -> Bools:
        texts = self._split(values)
        names = self._names_in(self._texts + texts)
        return np.array([not names.isdisjoint(text) for text in texts], bool)

    def imitation(self, kept: pa.Array) -> Identifier | None:
        """Make texts like the cells that are not `kept` levels. None if too few of their words are common."""
        levels = self._cells.dictionary_encode()
        is_personal = personal_cells(self._name, levels.dictionary, np.ones(len(levels.dictionary), np.int64))
        is_rare = ~is_personal & ~np.asarray(pc.is_in(levels.dictionary.cast(kept.type), kept))
        rare = np.flatnonzero(is_rare[levels.indices.to_numpy()])
        common = set(filterfalse(_DETAIL.search, self._common(self._texts) - self._names_in(self._texts)))
        texts = [[word for word in text if word in common] for text in self._texts]
        written, left = (sum(len(each[row]) for row in rare) for each in (self._texts, texts))
        if len(rare) < self._k or left <= _LEAST_COMMON * written:
            return None
        phrases = self._common(_phrases_of(text) if text else [] for text in texts)
        chain = _learn_chain((texts[row] for row in rare if texts[row]), phrases)
        longest = np.sort(pc.utf8_length(self._cells.take(rare)))[-self._k]
        rng = Random(0)
        made = (_walk(chain, longest, self._separator, rng) for _ in range(min(10 * len(rare), _MOST_TEXTS)))
        taken = {_END, *kept.cast(pa.large_string()).to_pylist()}
        if not (options := tuple(text for text in made if text not in taken)):
            return None
        return Identifier("text", "common words and phrases", False, (Template((Choice(options),)),))

    @cached_property
    def _texts(self) -> list[list[str]]:
        return self._split(self._cells)

    def _split(self, cells: pa.Array) -> list[list[str]]:
        mark = self._separator if self.is_list else None
        return [list(filter(None, text.split(mark))) for text in cells.to_pylist()]

    def _names_in(self, texts: list[list[str]]) -> set[str]:
        """An option such as "Ruby" is judged as a level would be, and not as a word."""
        if not self.is_list:
            return _names_in(texts)
        items = pa.array(sorted({item for text in texts for item in text}), pa.string())
        return set(items.filter(personal_cells(self._name, items, np.ones(len(items), np.int64))).to_pylist())

    def _common(self, items: Iterable[Sequence[str]]) -> set[str]:
        """Find the items that k people use, given those of each cell."""
        lists = pa.array(items, pa.list_(pa.string()))
        rows = pc.list_parent_indices(lists).to_numpy()
        values, counts = count_by_unit(lists.flatten(), self._people[:, rows], self._k)
        return set(values.filter(counts >= self._k).to_pylist())


def _names_in(texts: list[list[str]]) -> set[str]:
    """Find the words that are or hold a person's name."""
    runs = Counter(run for text in texts for word in text for run in _LETTERS.findall(word))
    inside = {run for text in texts for word in text[1:] for run in _LETTERS.findall(word)}
    has_capitals = sum(count for run, count in runs.items() if run.istitle()) > runs.total() / 50
    ordinary = set(words("word", DEFAULT_LOCALE))

    def is_name(run: str) -> bool:
        if len(run) < 3 or not any(fold(run) in known_names(part) for part in ("first_name", "last_name")):
            return False
        if run.istitle():  # "Wood" may only start a sentence, as "wood" elsewhere shows.
            return run in inside or not (run.lower() in ordinary or runs[run.lower()])
        is_written_small = has_capitals and runs[run.lower()] > runs[run.title()]
        return not (run.lower() in ordinary or is_written_small)

    names = {run for run in runs if is_name(run)}
    found = {word for text in texts for word in text if names.intersection(_LETTERS.findall(word))}
    steps = {step for text in texts for step in pairwise(text)}
    return found | {b for a, b in steps if _HONORIFIC.fullmatch(a) or (a in found and b.istitle())}


_State = tuple[str, ...]
_Chain = dict[_State, list[_State]]
"""The states that follow each state, as often as they do. The empty one means backing off."""


def _steps(text: list[str]) -> Iterator[tuple[str, str, str]]:
    padded = [_END, _END, *text, _END]
    return zip(padded, padded[1:], padded[2:], strict=False)


def _phrases_of(text: list[str]) -> list[str]:
    return [" ".join(phrase) for step in _steps(text) for phrase in (step, step[1:])]


def _learn_chain(texts: Iterable[list[str]], phrases: set[str]) -> _Chain:
    def state_of(a: str, b: str) -> _State:
        return (a, b) if f"{a} {b}" in phrases else (b,)

    chain: _Chain = defaultdict(list)
    for a, b, word in (step for text in texts for step in _steps(text)):
        state = state_of(a, b)
        while state and " ".join((*state, word)) not in phrases:
            chain[state].append(())
            state = state[1:]
        chain[state].append(state_of(b, word))
    return chain


def _walk(chain: _Chain, longest: int, separator: str, rng: Random) -> str:
    """Make a text, or "" if it grows longer than `longest`, or is a list that has an item twice."""
    text: list[str] = []
    state: _State = (_END,)
    while len(separator.join(text)) <= longest:
        following = rng.choice(chain[state])
        if following[-1:] == (_END,):
            return separator.join(text) if separator == " " or len(set(text)) == len(text) else ""
        text += following[-1:]
        state = following or state[1:]
    return ""
