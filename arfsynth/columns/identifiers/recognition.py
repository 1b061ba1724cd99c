"""Decide whether a column identifies people or records, and whether its rare levels get made-up values."""

import math
from collections import Counter
from dataclasses import replace
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers import identifier
from arfsynth.columns.identifiers.detectors import (
    LONG_NUMBER,
    among_other_values,
    detect,
    kind_of_cell,
    personal_cells,
)
from arfsynth.columns.identifiers.documents import are_documents, learn_documents
from arfsynth.columns.identifiers.formats import KINDS_BY_STORAGE, kind_of_thing, learn_format
from arfsynth.columns.identifiers.identifier import Detection, Identifier, Kind, ThingKind, ValueProfile
from arfsynth.columns.identifiers.places import PARTS
from arfsynth.columns.identifiers.templates import Template, weight_of
from arfsynth.core.arrays import Array, Ints, plain
from arfsynth.core.errors import UsageError, suggest
from arfsynth.core.settings import ReadSettings
from arfsynth.io.compound import SLOT

_NEVER_UNIQUE = ("json", "blob", *get_args(ThingKind))
_LONGEST_KEY = 128  # In hexadecimal digits.


def recognise(
    name: str,
    sample: pa.Array,
    *,
    rows: int,
    distinct: int | None,
    override: str | None = None,
    k: int = 5,
    people: Ints | None = None,
) -> Identifier | None:
    """Return the column's kind and format, or None if it is one to model.

    `sample` is a uniform sample of the column in random order. `rows` counts the cells present in the whole
    column, and `distinct` their different values (None for too many). `override` is a kind, or "none".
    With `people`, as a survey has them, the format keeps no text that fewer than `k` of them have.
    """
    if override == "none":
        return None
    storage = identifier.storage_of(sample.type)
    column = identifier.profile_column(name, sample, storage, rows, distinct, people, k) if storage else None
    if override is not None:
        kind = _known_kind(name, override, "none")
        if column is None or kind not in KINDS_BY_STORAGE[column.storage]:
            raise UsageError(
                f"Column {name!r} holds {sample.type} values, which cannot be replaced by the identifier "
                f"{kind!r}. Read the column as text, or leave it out."
            )
        finding: Detection | None = Detection(kind, CONFIGURED)
    else:
        finding = _find(name, column) if column and column.values else None
    if column is None or finding is None:
        return None
    found = identifier_of(column, finding.kind, finding.reason, k)
    is_unique = finding.kind == "row_number" or (column.unique and finding.kind not in _NEVER_UNIQUE)
    return _with_blanks(replace(found, unique=is_unique, guessed=finding.guessed), column, k)


def _with_blanks(found: Identifier, column: ValueProfile, k: int) -> Identifier:
    """Keep the share of empty text, which an application takes for none, as for a post's password."""
    blanks = pc.sum(pc.equal(column.sample, "")).as_py() or 0 if column.storage == "text" else 0
    if blanks < k or found.kind == "password" or not isinstance(found.format, tuple):
        return found
    others = found.format[: identifier.MOST_TEMPLATES - 1]
    rest = (1 - blanks / len(column.sample)) / sum(each.weight for each in others)
    scaled = (replace(each, weight=math.ceil(99 * rest * each.weight)) for each in others)
    return replace(found, format=(*scaled, Template(("",), weight_of(blanks, len(column.sample)))))


def identifier_of(column: ValueProfile, kind: Kind, reason: str, k: int) -> Identifier:
    """Build an identifier of this kind, in the column's format, whose values may repeat."""
    if kind != "json":
        return Identifier(kind, reason, False, learn_format(kind, column))

    def of_member(key: str, values: pa.Array, cells: list[int]) -> Identifier | None:
        people = None if column.people is None else column.people[:, cells]
        found = recognise(key, values, rows=len(values), distinct=len(values.unique()), k=k, people=people)
        return None if found and found.kind == "json" else found

    return Identifier(kind, reason, False, tuple(learn_documents(column, k, of_member)))


def _known_kind(name: str, kind: str, other_choice: str) -> Kind:
    """Validate the kind that a config file names. `other_choice` is also offered in the error."""
    if kind not in identifier.KINDS:
        known = (*identifier.KINDS, other_choice)
        hint = suggest(kind, known) or f" Choose from {', '.join(known)}."
        raise UsageError(f"Column {name!r}: there is no kind of identifier called {kind!r}.{hint}")
    return kind


def _find(name: str, column: ValueProfile) -> Detection | None:
    if column.storage == "bytes":
        if column.median(len) > _LONGEST_KEY:
            return Detection("blob", "holds long byte strings")
        key = Detection("key", "many different byte strings", guessed=True)
        return key if column.distinct >= identifier.FEW else None
    if column.storage != "text":
        return detect(column)
    if pc.equal(column.sample, SLOT).true_count > len(column.sample) / 20:
        return None  # These are the words of a mixed column, whose numbers are judged apart.
    if not (found := detect(column) or among_other_values(column)) or _is_category(name, column):
        return None
    return Detection("json", "varied JSON documents", guessed=True) if are_documents(column) else found


def _is_category(name: str, column: ValueProfile) -> bool:
    """Whether it is a category of ordinary levels, once the cells that identify someone are set aside."""
    values, counts = pc.value_counts(column.sample[: identifier.CELLS_READ]).flatten()
    rows = counts.to_numpy()
    if not (rows[np.asarray(pc.not_equal(values, ""))] > 1).any():
        return False
    is_personal = personal_cells(name, values, rows)
    is_level = ~is_personal & (rows > 1)
    is_plain = is_level & ~np.asarray(pc.match_substring_regex(values, r"\p{Lu}\p{Ll}|^$"))
    if column.header.last_word == "value" and is_plain.sum() > 1 and rows[is_plain].sum() >= rows.sum() / 10:
        return True  # Beside a column of attributes, of which some have flags and others phone numbers.
    if not is_level.any() or (rows[is_level].sum() < rows.sum() / 2 and is_level.sum() < is_personal.sum()):
        return False
    removed = {value.strip() for value in values.filter(pa.array(is_personal)).to_pylist()}
    others = [value for value in column.values if value not in removed]
    rest = replace(column, values=others, rows=round(column.rows * rows[~is_personal].sum() / rows.sum()))
    rest = replace(rest, distinct=round(column.distinct * (~is_personal).mean()))
    # Beside many phone numbers, other long numbers are likely to be more of them.
    has_doubtful = is_personal.mean() > 0.1 and rest.share(LONG_NUMBER.search) > 0
    return bool(rest.values) and not has_doubtful and not detect(rest)


PLACEHOLDER_KIND = "placeholder"

CONFIGURED = "set in the configuration"
SWAMPED = 0.25  # From this share of the cells on, the placeholder spoils a column.
_SOME_RARE = 0.05  # From this share on, real places take its place.


def find_substitute(
    name: str,
    sample: pa.Array,
    pooled: pa.Array,
    share: float,
    k: int,
    override: str | None = None,
    people: Ints | None = None,
) -> Identifier | None:
    """Choose made-up values for the pooled levels of a column of text, or None to keep the placeholder.

    `pooled` are the levels that the model leaves out, and `share` is their share of the cells. `override` is
    a kind of identifier, or "placeholder".
    """
    if override == PLACEHOLDER_KIND:
        return None

    def profile(rows: Array | slice) -> ValueProfile:
        cells = sample[rows] if isinstance(rows, slice) else sample.take(rows)
        theirs = None if people is None else people[:, rows]
        column = identifier.profile_column(name, cells, "text", len(cells) - cells.null_count, 1, theirs, k)
        assert column
        return column

    whole = profile(slice(None))
    rows = np.flatnonzero(np.asarray(pc.is_in(sample, pooled.drop_null())))[: identifier.CELLS_READ]
    rare = profile(rows) if len(rows) >= k else whole
    if override is not None:
        asked = _known_kind(name, override, PLACEHOLDER_KIND)
        return identifier_of(rare, asked, CONFIGURED, k)
    if are_documents(whole):
        return identifier_of(whole, "json", "the placeholder is no JSON", k)
    kinds = [kind_of_cell(cell, whole.header) for cell in sample.take(rows).to_pylist()]
    kind, count = Counter[Kind | None](kinds).most_common(1)[0] if kinds else (None, 0)
    if kind not in (None, "text") and count >= max(k, len(kinds) / 2):
        alike = profile(rows[[each == kind for each in kinds]])
        return identifier_of(alike, kind, "personal details among the levels", k)
    kind = kind_of_thing(whole) if share >= _SOME_RARE else None
    if kind and (share >= SWAMPED or kind in PARTS):
        return identifier_of(whole if kind in PARTS else rare, kind, "many values are rare", k)
    return None


def identifiers_in(sample: pa.Table, rows: int, settings: ReadSettings) -> dict[str, Identifier]:
    """Recognise each column of a uniform, shuffled sample of a table that has `rows` rows."""
    identifiers = {}
    for name in sample.column_names:
        override = settings.column(name).identifier
        column = sample[name].combine_chunks()
        present = rows * (len(column) - column.null_count) // len(column)
        if found := recognise(name, column, rows=present, distinct=_few_levels(column), override=override):
            identifiers[name] = found
    return identifiers


def _few_levels(column: pa.Array) -> int | None:
    """Count a sample's values if they are few, and its second half adds hardly any."""
    cells = plain(column).drop_null()
    levels, half = len(cells.unique()), len(cells) // 2
    known = pc.is_in(cells[half:], cells[:half]).true_count if 0 < levels < identifier.FEW else 0
    return levels if known > 0.99 * (len(cells) - half) else None
