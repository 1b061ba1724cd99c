"""Recognise an identifier, and learn its format, from its name and from patterns that many rows share.

The ordinary recogniser does the work, on examples that are made up from those patterns.

Find the levels of text columns that declare none, and count a column's levels.

Learn each column's scale and bins: from what is declared, and from noisy answers for the rest.
"""

import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from arfsynth.columns.binning import bin_levels
from arfsynth.columns.column import Column
from arfsynth.columns.identifiers import Identifier, headers, recognise
from arfsynth.columns.identifiers.identifier import from_text, largest_whole_number, storage_of
from arfsynth.columns.numbers import FloatScale
from arfsynth.columns.scales import PLACEHOLDER, BooleanScale, CategoryScale, PresenceScale
from arfsynth.core.arrays import Floats
from arfsynth.core.settings import ColumnSettings, ColumnType
from arfsynth.io.spellings.kinds import kind_of
from arfsynth.private.cells import CODE, IBAN, IP, SENTENCE, WORDS
from arfsynth.private.curator import Curator
from arfsynth.private.grids import Declared, Grid, learn_grid, limits, positions_of, usual_grid
from arfsynth.private.histograms import (
    Allowance,
    NoisyHistogram,
    Support,
    at_least_one,
    bin_histogram,
    if_present,
    learn_histogram,
)

_EXAMPLES = 400
_MOST_IN_LEVELS = 0.2  # A column in which frequent values hold more of the rows is a category.
_KINDS = {IP: "ip", IBAN: "iban", SENTENCE: "text"}
_KEYS = ("key", "row_number", "uuid", "email", "account", "card", "iban")
_PATTERN_REASON = "from its name and from patterns that many rows share"


def may_be_one(name: str, type: pa.DataType, frequent: Mapping[Any, float], allowance: Allowance) -> bool:
    """Whether a column with these frequent values is worth a closer look. A number needs a telling name."""
    if sum(frequent.values()) > _MOST_IN_LEVELS * allowance.rows or not storage_of(type):
        return False
    header = headers.Header.read(name)
    is_telling = header.says(headers.KEY, headers.PHONE, headers.CARD, headers.ACCOUNT)
    return storage_of(type) != "number" or is_telling or header.last_word in headers.NUMBER


def learn_identifier(
    curator: Curator, name: str, type: pa.DataType, kind: str | None, allowance: Allowance
) -> Identifier | None:
    """The identifier of this kind or, if none is given, the one that the column seems to be."""
    is_bytes = storage_of(type) == "bytes"
    patterns = {} if is_bytes else curator.frequent_patterns(name, "code", allowance.for_majority)
    if kind is None and storage_of(type) == "number" and any("." in pattern for pattern in patterns):
        return None
    patterns = _usable(patterns, type) or {_stock_pattern(type, CODE if kind else WORDS): 1}
    override, rows = (
        kind or _KINDS.get(max(patterns, key=patterns.__getitem__)),
        max(allowance.rows, _EXAMPLES),
    )
    # As if one value came twice, or any number that is named like a key would pass for a row number.
    found = recognise(name, _examples(patterns, type), rows=rows, distinct=rows - 1, override=override)
    if found is None:
        return None
    found = replace(found, unique=True, reason=found.reason if kind else _PATTERN_REASON)
    return replace(found, unique=found.kind in _KEYS and (found.capacity("en_US") or 0) >= rows)


def unit_key(name: str, type: pa.DataType) -> Identifier:
    """A key in a stock format, for which nothing is asked of the real ones."""
    kind = "key" if storage_of(type) == "bytes" else "row_number"
    examples = _examples({_stock_pattern(type, "#"): 1}, type)
    found = recognise(name, examples, rows=2, distinct=2, override=kind)
    assert found
    return replace(found, reason="the unit")


def _usable(patterns: Mapping[str, float], type: pa.DataType) -> dict[str, float]:
    """For a column of numbers, only digits, and no more of them than its type holds."""
    if storage_of(type) != "number":
        return dict(patterns)
    return {pattern[: _digits(type)]: rows for pattern, rows in patterns.items() if not pattern.strip("#")}


def _stock_pattern(type: pa.DataType, for_text: str) -> str:
    if storage_of(type) == "bytes":
        return "##" * (type.byte_width if pa.types.is_fixed_size_binary(type) else 16)
    return "#" * min(_digits(type), 6) if storage_of(type) == "number" else for_text


def _digits(type: pa.DataType) -> int:
    return max(len(str(largest_whole_number(type))) - 1, 1)


def _examples(patterns: Mapping[str, float], type: pa.DataType) -> pa.Array:
    """Made-up values of this type, in the patterns' proportions."""
    if not storage_of(type):
        return pa.nulls(1, type)
    rng, shares = np.random.default_rng(0), np.array(list(patterns.values()))
    chosen = rng.choice(list(patterns), _EXAMPLES, p=shares / shares.sum()).tolist()
    return from_text(pa.array([_filled(pattern, rng) for pattern in chosen]), type)


def _filled(pattern: str, rng: np.random.Generator) -> str:
    """A number does not start with 0, and words start with a capital."""

    def symbol(mask: re.Match[str]) -> str:
        is_leading = mask.start() < 2 and "#" not in pattern[: mask.start()]
        alphabet = string.ascii_lowercase if mask[0] == "?" else string.digits[is_leading:]
        return alphabet[rng.integers(len(alphabet))]

    text = re.sub("[#?]", symbol, pattern)
    return text.upper() if pattern == CODE else text.title() if "? ?" in pattern else text


_SECOND_LOOK = 0.15  # Of the budget that is left.
_WORTH_A_LOOK = 0.03  # Of the rows.


def find_levels(
    curator: Curator, columns: Mapping[str, tuple[pa.DataType, Declared]], allowance: Allowance
) -> dict[str, list[bytes] | Identifier]:
    """For each column its levels, or the identifier that it holds.

    A level must stand more than five scales of noise high to be found. So a cheap first look shows which
    columns have many rows in smaller ones, and those share a second.
    """
    found: dict[str, list[bytes] | Identifier] = {}
    unfinished = {}
    for name, (type, declared) in columns.items():
        frequent = curator.frequent_levels(name, 1.5 * allowance.scale)
        unknown = allowance.rows - sum(frequent.values())
        levels = {level: rows for level, rows in frequent.items() if level is not None}
        found[name] = sorted(levels)
        suspect = declared.identifier is None and may_be_one(name, type, levels, allowance)
        if suspect and (identifier := learn_identifier(curator, name, type, None, allowance)):
            found[name] = identifier
        elif unknown > _WORTH_A_LOOK * allowance.rows:
            unfinished[name] = levels
    scale = curator.scale(curator.left * _SECOND_LOOK / max(len(unfinished), 1))
    for name, levels in unfinished.items():
        more = curator.frequent_levels(name, max(scale, min(allowance.rows / 2000, allowance.scale)))
        found[name] = sorted({*levels, *(level for level in more if level is not None)})
    return found


def count_levels(
    curator: Curator, name: str, type: pa.DataType, known: Sequence[bytes], allowance: Allowance
) -> Column:
    """A column of the known levels, with a placeholder for all others if there surely are some."""
    width = type.byte_width if pa.types.is_fixed_size_binary(type) else len(PLACEHOLDER)
    placeholder = PLACEHOLDER.ljust(width)[:width]
    levels = (*(level for level in known if level != placeholder), placeholder)
    scale = CategoryScale(levels, np.arange(len(levels)), 1)
    curator.place(name, scale, type, 0, len(levels) - 1)
    missing, *rows, others = curator.histogram(
        name, np.zeros(0), np.arange(1.0, len(levels)), allowance.scale
    )
    missing, others = (if_present(count, allowance.scale) for count in (missing, others))
    if others or not (rows or missing):
        rows.append(others)
    else:
        scale = CategoryScale(levels[:-1], np.arange(len(rows)), 0)
    return Column(name, scale, bin_levels(np.arange(len(rows)), at_least_one(np.array(rows)), missing))


_FEW_VALUES = 32  # In a range of no more, each is counted by itself.
_MOST_ATOMS = 100
_MOST_NOISE = 0.25  # In total variation.
_NO_ATOMS: Floats = np.zeros(0)


def cost(kind: ColumnType, own: ColumnSettings) -> float:
    """About what learning a column costs, in histograms."""
    if own.levels is not None or kind == "boolean" or _is_narrow(kind, own.range):
        return 1
    return 2 if kind == "text" else 3


def learn_columns(
    curator: Curator, columns: Mapping[str, tuple[pa.DataType, Declared]], allowance: Allowance
) -> list[Column]:
    """Learn columns of these types, and have them encoded."""
    texts = {name: column for name, column in columns.items() if _is_open_text(*column)}
    found, learned = find_levels(curator, texts, allowance), []
    for name, (type, declared) in columns.items():
        known = found[name] if name in found else _known(curator, name, type, declared, allowance)
        if isinstance(known, Identifier):
            column = learn_presence(curator, name, type, known, allowance)
        elif known is not None:
            column = count_levels(curator, name, type, known, allowance)
        elif BooleanScale.suits(type):
            column = _count_positions(curator, name, BooleanScale(), type, allowance)
        else:
            column = _learn_numbers(curator, name, type, declared, allowance)
        curator.encode(name, column.bins)
        learned.append(column)
    return learned


def learn_presence(
    curator: Curator, name: str, type: pa.DataType, identifier: Identifier, allowance: Allowance
) -> Column:
    return replace(_count_positions(curator, name, PresenceScale(), type, allowance), identifier=identifier)


def is_noise(column: Column, allowance: Allowance) -> bool:
    """Whether the noise on its counts is a large part of the rows, or most values were lost or pooled."""
    bins, scale = column.bins, column.scale
    if column.identifier:
        return False
    if isinstance(scale, CategoryScale) and scale.pooled and 2 * bins.atom_rows[-1] > bins.atom_rows.sum():
        return True
    if not len(bins.low) or not 0.5 < bins.rows.sum() / allowance.rows < 2:
        return True
    counts = 8 if bins.ordered else max(len(bins.atoms), 4)
    return 0.4 * allowance.scale * counts > _MOST_NOISE * allowance.rows  # Half of each count's mean error.


def _is_open_text(type: pa.DataType, declared: Declared) -> bool:
    return CategoryScale.suits(type) and declared.levels is None and declared.identifier in (None, "none")


def _known(
    curator: Curator, name: str, type: pa.DataType, declared: Declared, allowance: Allowance
) -> Identifier | list[bytes] | None:
    """The identifier, or the levels of text, that the settings declare."""
    if declared.identifier not in (None, "none"):
        return learn_identifier(curator, name, type, declared.identifier, allowance)
    if declared.levels is not None and CategoryScale.suits(type):
        return list(declared.levels.cast(pa.large_binary()).to_pylist())
    return None


def _count_positions(
    curator: Curator, name: str, scale: BooleanScale | PresenceScale, type: pa.DataType, allowance: Allowance
) -> Column:
    positions = np.arange(2 if isinstance(scale, BooleanScale) else 1)
    curator.place(name, scale, type, 0, positions[-1])
    missing, *rows = curator.histogram(name, _NO_ATOMS, np.arange(0.5, positions[-1]), allowance.scale)
    bins = bin_levels(positions, at_least_one(np.array(rows)), if_present(missing, allowance.scale))
    return Column(name, scale, bins)


def _learn_numbers(
    curator: Curator, name: str, type: pa.DataType, declared: Declared, allowance: Allowance
) -> Column:
    grid = _grid(curator, name, type, declared, allowance)
    line = _line(grid, type, declared)
    curator.place(name, grid, type, line.low, line.high)
    if declared.levels is not None:
        atoms = np.unique(np.clip(positions_of(declared.levels, grid, type), line.low, line.high))
        histogram = _count_atoms(curator, name, atoms, allowance)
    elif line.declared and line.high - line.low <= (_FEW_VALUES - 1) * line.gridded:
        histogram = _count_atoms(curator, name, line.low + np.arange(line.high - line.low + 1), allowance)
    else:
        frequent = curator.frequent_positions(name, 1.2 * allowance.scale)
        suspect = declared.identifier is None and may_be_one(name, type, frequent, allowance)
        if suspect and (found := learn_identifier(curator, name, type, None, allowance)):
            return learn_presence(curator, name, type, found, allowance)
        atoms = np.sort(sorted(frequent, key=lambda atom: -frequent[atom])[:_MOST_ATOMS])
        histogram = learn_histogram(curator, name, line, atoms, allowance)
    return Column(
        name, grid, bin_histogram(histogram, line, np.float64 if isinstance(grid, FloatScale) else np.int64)
    )


def _grid(curator: Curator, name: str, type: pa.DataType, declared: Declared, allowance: Allowance) -> Grid:
    if declared.levels is not None:
        return declared.grid(type)
    if declared.range is not None and _is_narrow(kind_of(type), declared.range.to_pylist()):
        return usual_grid(type)
    return learn_grid(curator, name, type, allowance)


def _line(grid: Grid, type: pa.DataType, declared: Declared) -> Support:
    least, most = limits(grid, type)
    if declared.range is None:
        return Support(least, most, grid.gridded, False)
    low, high = np.clip(declared.range_on(grid, type), least, most).tolist()
    return Support(low, high, grid.gridded, True)


def _count_atoms(curator: Curator, name: str, atoms: Floats, allowance: Allowance) -> NoisyHistogram:
    """Any other value counts as the nearest atom."""
    rows = curator.histogram(name, _NO_ATOMS, (atoms[:-1] + atoms[1:]) / 2, allowance.scale)
    rows = np.append(rows[0], rows[1:].clip(1))
    return NoisyHistogram(atoms, atoms[:1], rows, np.full(len(rows), allowance.scale**2))


def _is_narrow(kind: ColumnType, ends: Sequence[Any] | None) -> bool:
    if kind != "integer" or ends is None or not all(isinstance(end, int | float) for end in ends):
        return False
    return bool(ends[1] - ends[0] < _FEW_VALUES)
