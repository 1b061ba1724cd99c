"""Learn each column's levels or bins, or the identifier that it holds, from declarations and noisy answers.

An identifier is found by the ordinary recogniser, on examples made up from patterns that many rows share.
"""

import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from arfsynth.columns.binning import bin_levels
from arfsynth.columns.column import Column
from arfsynth.columns.identifiers import Identifier, headers, recognise
from arfsynth.columns.identifiers.identifier import PersonalKind, from_text, largest_whole_number, storage_of
from arfsynth.columns.numbers import FloatScale
from arfsynth.columns.scales import BooleanScale, CategoryScale, Counts, PresenceScale
from arfsynth.core.arrays import PLACEHOLDER, Floats
from arfsynth.core.settings import ColumnSettings, ColumnType
from arfsynth.io.spellings.kinds import kind_of
from arfsynth.private import histograms
from arfsynth.private.cells import CODE, IBAN, IP, SENTENCE, WORDS
from arfsynth.private.grids import Grid, PublicColumn, learn_grid, positions_of, usual_grid
from arfsynth.private.histograms import Allowance, NoisyHistogram, at_least_one, if_present

_FEW_VALUES = 32  # In a range of no more, each is counted by itself.
_MOST_ATOMS = 100
_NO_ATOMS: Floats = np.zeros(0)
_MOST_NOISE = 0.25  # In total variation.
_SECOND_LOOK = 0.15  # Of the budget that is left.
_WORTH_A_LOOK = 0.03  # Of the rows.
_EXAMPLES = 400
_MOST_IN_LEVELS = 0.2  # A column in which frequent values hold more of the rows is a category.
_KINDS = {IP: "ip", IBAN: "iban", SENTENCE: "text"}
_KEYS = ("key", "row_number", "uuid", "email", "account", "card", "iban")


def cost(kind: ColumnType, own: ColumnSettings) -> float:
    """Estimate what learning a column costs, in histograms."""
    if own.levels is not None or kind == "boolean" or _is_narrow(kind, own.range):
        return 1
    return 2 if kind == "text" else 3


def learn_columns(columns: Sequence[PublicColumn], allowance: Allowance) -> list[Column]:
    """Learn these columns, and have the curator encode them."""
    undeclared = (each for each in columns if each.levels is None and each.identifier in (None, "none"))
    found = _find_levels([each for each in undeclared if CategoryScale.suits(each.type)], allowance)
    learned = []
    for public in columns:
        known = found.get(public.name)
        if public.identifier not in (None, "none"):
            known = _learn_identifier(public, allowance)
        elif public.levels is not None and CategoryScale.suits(public.type):
            known = public.levels.cast(pa.large_binary()).to_pylist()
        if isinstance(known, list):
            learned.append(count_levels(public, known, allowance))
        elif known or BooleanScale.suits(public.type):
            learned.append(_count_positions(public, known, allowance))
        else:
            learned.append(_learn_numbers(public, allowance))
        allowance.curator.encode(public.name, learned[-1].bins)
    return learned


def learn_unit(public: PublicColumn, allowance: Allowance) -> Column:
    """Make the unit a key in a stock format, for which nothing is asked of the real keys."""
    examples = _examples({_stock_pattern(public.type, "#"): 1}, public.type)
    kind = "key" if storage_of(public.type) == "bytes" else "row_number"
    found = recognise(public.name, examples, rows=2, distinct=2, override=kind)
    assert found
    column = _count_positions(public, replace(found, reason="the unit"), allowance)
    allowance.curator.encode(public.name, column.bins)
    return column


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


def count_levels(public: PublicColumn, known: Sequence[bytes], allowance: Allowance) -> Column:
    """Count the known levels, and add a placeholder for all others if there surely are some."""
    width = public.type.byte_width if pa.types.is_fixed_size_binary(public.type) else len(PLACEHOLDER)
    placeholder = PLACEHOLDER.ljust(width)[:width]
    levels = (*(level for level in known if level != placeholder), placeholder)
    scale = CategoryScale(levels, np.arange(len(levels)), 1)
    allowance.curator.place(public.name, scale, public.type, 0, len(levels) - 1)
    cuts = np.arange(1.0, len(levels))
    missing, *rows, others = allowance.curator.histogram(public.name, _NO_ATOMS, cuts, allowance.scale)
    missing, others = (if_present(count, allowance.scale) for count in (missing, others))
    if others or not (rows or missing):
        rows.append(others)
    else:
        scale = CategoryScale(levels[:-1], np.arange(len(rows)), 0)
    return Column(public.name, scale, bin_levels(np.arange(len(rows)), at_least_one(np.array(rows)), missing))


def _find_levels(columns: list[PublicColumn], allowance: Allowance) -> dict[str, list[bytes] | Identifier]:
    """Find each text column's levels, or the identifier that it holds.

    A level must stand more than five scales of noise high to be found. So a cheap first look shows which
    columns have many rows in smaller ones, and those share a second.
    """
    curator = allowance.curator
    found: dict[str, list[bytes] | Identifier] = {}
    unfinished = {}
    for public in columns:
        frequent = curator.frequent_levels(public.name, 1.5 * allowance.scale)
        levels = {level: rows for level, rows in frequent.items() if level is not None}
        identifier = _suspected_identifier(public, sum(levels.values()), allowance)
        identifier = identifier or _people_among(public, list(levels))
        found[public.name] = identifier or sorted(levels)
        if not identifier and allowance.rows - sum(frequent.values()) > _WORTH_A_LOOK * allowance.rows:
            unfinished[public.name] = levels
    scale = curator.account.scale_at(_SECOND_LOOK, len(unfinished))
    for name, levels in unfinished.items():
        more = curator.frequent_levels(name, max(scale, min(allowance.rows / 2000, allowance.scale)))
        found[name] = sorted({*levels, *(level for level in more if level is not None)})
    return found


def _people_among(public: PublicColumn, levels: list[bytes]) -> Identifier | None:
    """Recognise the names or addresses of a few staff. The levels have passed the noise, so that is free."""
    if public.identifier or storage_of(public.type) != "text" or not levels:
        return None
    cells = pa.array([level.decode(errors="replace") for level in sorted(levels)] * 2)
    found = recognise(public.name, cells, rows=100 * len(cells), distinct=len(levels))
    return replace(found, few=len(levels)) if found and found.kind in get_args(PersonalKind) else None


def _count_positions(public: PublicColumn, identifier: Identifier | None, allowance: Allowance) -> Column:
    """Count where an identifier is present or, without one, where a boolean is false and true."""
    scale = PresenceScale() if identifier else BooleanScale()
    positions = np.arange(1 if identifier else 2)
    allowance.curator.place(public.name, scale, public.type, 0, positions[-1])
    cuts = np.arange(0.5, positions[-1])
    missing, *rows = allowance.curator.histogram(public.name, _NO_ATOMS, cuts, allowance.scale)
    bins = bin_levels(positions, at_least_one(np.array(rows)), if_present(missing, allowance.scale))
    return Column(public.name, scale, bins, identifier=identifier)


def _learn_numbers(public: PublicColumn, allowance: Allowance) -> Column:
    name, type, ends, levels, _ = public
    if levels is not None and pa.types.is_floating(type):
        grid: Grid = FloatScale.learn(Counts(levels, np.full(len(levels), 1000)), 1)
    elif levels is not None or (ends is not None and _is_narrow(kind_of(type), ends.to_pylist())):
        grid = usual_grid(type)
    else:
        grid = learn_grid(name, type, allowance)
    low, high, gridded, declared = support = public.support(grid)
    allowance.curator.place(name, grid, type, low, high)
    if levels is not None:
        atoms = np.unique(np.clip(positions_of(levels, grid, type), low, high))
        histogram = _count_atoms(name, atoms, allowance)
    elif declared and high - low <= (_FEW_VALUES - 1) * gridded:
        histogram = _count_atoms(name, low + np.arange(high - low + 1), allowance)
    else:
        frequent = allowance.curator.frequent_positions(name, 1.2 * allowance.scale)
        if identifier := _suspected_identifier(public, sum(frequent.values()), allowance):
            return _count_positions(public, identifier, allowance)
        atoms = np.sort(sorted(frequent, key=lambda atom: -frequent[atom])[:_MOST_ATOMS])
        histogram = histograms.learn_histogram(name, support, atoms, allowance)
    dtype = np.float64 if isinstance(grid, FloatScale) else np.int64
    return Column(name, grid, histograms.bin_histogram(histogram, support, dtype))


def _count_atoms(name: str, atoms: Floats, allowance: Allowance) -> NoisyHistogram:
    """Count the rows at each atom. Any other value counts as the nearest."""
    rows = allowance.curator.histogram(name, _NO_ATOMS, (atoms[:-1] + atoms[1:]) / 2, allowance.scale)
    rows[1:] = rows[1:].clip(1)
    return NoisyHistogram(atoms, atoms[:1], rows, np.full(len(rows), allowance.scale**2))


def _is_narrow(kind: ColumnType, ends: Sequence[Any] | None) -> bool:
    if kind != "integer" or ends is None or not all(isinstance(end, int | float) for end in ends):
        return False
    return bool(ends[1] - ends[0] < _FEW_VALUES)


def _suspected_identifier(public: PublicColumn, frequent: float, allowance: Allowance) -> Identifier | None:
    """Look for an identifier if few rows have a `frequent` value. A number also needs a telling name."""
    storage = storage_of(public.type)
    header = headers.Header.read(public.name)
    is_named = header.says(headers.KEY, headers.PHONE, headers.CARD, headers.ACCOUNT)
    if public.identifier or not storage or frequent > _MOST_IN_LEVELS * allowance.rows:
        return None
    is_likely = storage != "number" or is_named or header.last_word in headers.NUMBER
    return _learn_identifier(public, allowance) if is_likely else None


def _learn_identifier(public: PublicColumn, allowance: Allowance) -> Identifier | None:
    """Learn the format of the declared kind of identifier, or else of the one that the column seems to be."""
    name, type, _, _, kind = public
    patterns = {}
    if storage_of(type) != "bytes":
        patterns = allowance.curator.frequent_patterns(name, "code", allowance.for_majority)
    if storage_of(type) == "number":  # Only digits will do, and no more of them than the type holds.
        if kind is None and any("." in pattern for pattern in patterns):
            return None
        patterns = {each[: _digits(type)]: rows for each, rows in patterns.items() if not each.strip("#")}
    patterns = patterns or {_stock_pattern(type, CODE if kind else WORDS): 1}
    override = kind or _KINDS.get(max(patterns, key=patterns.__getitem__))
    rows = max(allowance.rows, _EXAMPLES)
    # As if one value came twice, or any number that is named like a key would pass for a row number.
    found = recognise(name, _examples(patterns, type), rows=rows, distinct=rows - 1, override=override)
    if not found:
        return None
    reason = found.reason if kind else "from its name and from patterns that many rows share"
    found = replace(found, unique=True, reason=reason)
    return replace(found, unique=found.kind in _KEYS and (found.capacity("en_US") or 0) >= rows)


def _stock_pattern(type: pa.DataType, for_text: str) -> str:
    if storage_of(type) == "bytes":
        return "##" * (type.byte_width if pa.types.is_fixed_size_binary(type) else 16)
    return "#" * min(_digits(type), 6) if storage_of(type) == "number" else for_text


def _digits(type: pa.DataType) -> int:
    return max(len(str(largest_whole_number(type))) - 1, 1)


def _examples(patterns: Mapping[str, float], type: pa.DataType) -> pa.Array:
    """Make up values of this type, in the patterns' proportions."""
    if not storage_of(type):
        return pa.nulls(1, type)
    rng = np.random.default_rng(0)
    shares = np.array(list(patterns.values()))
    chosen = rng.choice(list(patterns), _EXAMPLES, p=shares / shares.sum()).tolist()
    return from_text(pa.array([_filled(pattern, rng) for pattern in chosen]), type)


def _filled(pattern: str, rng: np.random.Generator) -> str:
    """Fill a pattern at random. A number does not start with 0, and words start with a capital."""

    def symbol(mask: re.Match[str]) -> str:
        is_leading = mask.start() < 2 and "#" not in pattern[: mask.start()]
        alphabet = string.ascii_lowercase if mask[0] == "?" else string.digits[is_leading:]
        return alphabet[rng.integers(len(alphabet))]

    text = re.sub("[#?]", symbol, pattern)
    return text.upper() if pattern == CODE else text.title() if "? ?" in pattern else text
