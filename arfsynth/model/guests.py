"""Find the *guest*: a key that stands for nobody in particular, as a shop's walk-in customer does.

Taken for a person, a guest would be cut to the size of the others, and most of its rows would be lost. So
they are rows without an owner, which get that key back when they are written.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.identifiers.headers import Header
from arfsynth.columns.identifiers.identifier import PersonalKind, storage_of
from arfsynth.columns.scales import cast_exactly, is_missing
from arfsynth.constraints.ipc import from_bytes, to_bytes
from arfsynth.core.arrays import Longs, plain
from arfsynth.core.disk import DiskArray
from arfsynth.core.errors import warn
from arfsynth.io.source import ChangedPart, Part, Source
from arfsynth.model.arrays import Arrays, is_text, plain_columns, put, take
from arfsynth.model.evidence import SLIPS
from arfsynth.model.people import NOBODY, sample_kinds
from arfsynth.model.table_names import BIRTH, TRAITS
from arfsynth.model.tables import FEW_ROWS, NOWHERE, Link, LinkedTables

_GUEST = re.compile(r"\W*(guest|anonymous|walk.?in|cash.?(sale|customer))")
_NO_NAME = re.compile(rf"{NOBODY}|^(customer|client|user)$|^cash.?(sales?|customer)$")
_NO_KEY = re.compile(r"-[19]+|\W*(none|unknown|n/?a|cash)?\W*")
_ZERO = re.compile(r"\D{0,5}0+")
_TIMES_THE_NEXT = 3
_WORTH_A_WARNING = 0.1  # Of the rows.


def _giants(sizes: DiskArray) -> Longs:
    """List the one group, if any, that is several times as large as every other."""
    most = max(int(window.max(initial=0)) for window in sizes.windows())
    large = sizes.where(lambda own: own >= most / _TIMES_THE_NEXT)
    return large if len(large) == 1 < len(sizes) and most > _TIMES_THE_NEXT else large[:0]


def warn_of_giant(table: str, key: str, sizes: DiskArray) -> None:
    if (share := sizes[_giants(sizes)].sum() / max(sizes.sum(), 1)) > _WORTH_A_WARNING:
        warn(
            f"{table}: one {key} has {share:.0%} of the rows. To hide it, others take its place, which moves "
            "the totals. If it stands for nobody, as a walk-in customer does, leave its key empty."
        )


def _guest_cells(row: Arrays, key: str, keys: pa.Array, kinds: Mapping[str, str]) -> Arrays:
    """Select the key and the personal identifiers of a giant's row, if they show it to be a guest."""
    if storage_of(keys.type) not in ("text", "number"):
        return {}
    personal = (name for name, kind in kinds.items() if kind in get_args(PersonalKind) and kind != "ip")
    cells = {name: row[name] for name in (key, *personal)}
    own, *others = (str(each.cast(pa.string())[0].as_py() or "").strip().lower() for each in cells.values())
    if not all(_NO_NAME.search(cell) for cell in others):
        return {}
    named = (cell for cell in (own, *others) if _NO_NAME.search(cell))
    is_guest = any(map(_GUEST.match, named)) or bool(_NO_KEY.fullmatch(own))
    if not is_guest and _ZERO.fullmatch(own):
        has_traits = any(row[name][0].is_valid and Header.read(name).says(TRAITS, BIRTH) for name in row)
        is_guest = not has_traits and _lie_far_from_zero(keys)
    return cells if is_guest else {}


def _lie_far_from_zero(keys: pa.Array) -> bool:
    """Say whether the other keys' numbers lie much further from 0 than from each other."""
    digits = pc.extract_regex(keys.cast(pa.string()), r"(?P<number>\d+)").drop_null().field(0)
    others = np.setdiff1d(digits.cast(pa.float64()), 0)
    return bool(len(others) > 1 and others[0] > _TIMES_THE_NEXT * np.diff(others).max())


def _stored(cells: Arrays) -> bytes:
    """Keep a guest's cells, with any e-mail address beside its key in a domain that is nobody's."""
    texts = (name for name in list(cells)[1:] if is_text(cells[name].type))
    masked = {name: pc.replace_substring_regex(cells[name], r"@.+\..+", "@example.com") for name in texts}
    return to_bytes(pa.table(cells | masked))


def hidden_guest(source: Source, key: str, guest: str, constants: Sequence[str]) -> tuple[bytes, set[str]]:
    """Store the guest of a table's own groups, with those constants that nearly all its rows share."""
    columns = plain_columns(source.read([key, *constants]))
    rows = np.flatnonzero(pc.equal(columns[key].cast(pa.string()), guest).fill_null(False))
    counted = {name: pc.value_counts(cells.take(rows)).flatten() for name, cells in columns.items()}
    shared = (each for each in counted.items() if pc.max(each[1][1]).as_py() > (1 - SLIPS) * len(rows))
    cells = {name: values.take([np.argmax(sizes)]) for name, (values, sizes) in shared}
    return _stored(cells), set(cells)


def guest_in(columns: Arrays, key: str, kinds: Mapping[str, str]) -> str | None:
    """Spell a column's guest, given the kind of each identifier among the `columns`."""
    keys, sizes = pc.value_counts(columns[key].filter(~is_missing(columns[key]))).flatten()
    for giant in _giants(DiskArray([sizes.to_numpy()])):
        row = take(columns, np.array([pc.index(columns[key], keys[giant]).as_py()]))
        if _guest_cells(row, key, keys, kinds):
            return str(keys[giant].cast(pa.string()).as_py())
    return None


def without_guests(source: Source, guests: Mapping[str, str]) -> Source:
    """View a table in which the guest of each of these columns is missing."""

    def parts() -> Iterator[Part]:
        return (ChangedPart(part.offset, part, partial(blanked, guests)) for part in source.parts())

    return replace(source, parts=parts) if guests else source


def blanked(guests: Mapping[str, str], rows: pa.Table) -> pa.Table:
    """Make each guest's key missing."""
    for place, field in enumerate(rows.schema):
        if field.name in guests:
            keys = plain(rows[place])
            keys = pc.if_else(pc.equal(keys.cast(pa.string()), guests[field.name]), None, keys)
            rows = rows.set_column(place, field, cast_exactly(keys, field.type))
    return rows


class Guest(NamedTuple):
    """A table's row that stands for nobody, with its key and its identifiers in Arrow's stream format."""

    row: int
    cells: bytes


def disown_guests(tables: LinkedTables) -> dict[str, Guest]:
    """Find the guests of a database, by table, and let their rows refer to nobody."""
    found = {}
    for name, table in tables.schema.tables.items():
        links = list(_plain_links(tables, name))
        for row in sorted({int(row) for link in links for row in _giants(tables.counts(link))}):
            keys, kinds = plain(tables.sources[name].read(table.key)[0]), sample_kinds(tables, name)[1]
            if cells := _guest_cells(tables.take(name, np.array([row])), table.key[0], keys, kinds):
                found[name] = Guest(row, _stored(cells))
                for link in links:
                    _disown(tables, link, name, row, keys[row].cast(pa.string()).as_py())
                break
    return found


def _plain_links(tables: LinkedTables, parent: str) -> Iterator[Link]:
    """Yield the other tables' references to a large table's key, if that is one column of its own."""
    schema, key = tables.schema, tables.schema.tables[parent].key
    has_key = len(key) == 1 and key[0] not in schema.referring(parent)
    for link in tables.links_to(parent) if has_key and tables.size(parent) >= FEW_ROWS else ():
        own = schema.tables[link.child].references[link.reference]
        if link.child != parent and own.parent_columns == key and not own.tag and own.blank is None:
            yield link


def _disown(tables: LinkedTables, link: Link, parent: str, row: int, key: str) -> None:
    child, rows = tables.schema.tables[link.child], tables.parents(link.child, link.reference)
    if tables.counts(link)[np.array([row])][0] > 1:  # One profile, say, stays its own.
        for window in rows.windows():
            window[window == row] = NOWHERE
        tables.hidden[parent][link.count_name] = rows.bincount(tables.size(parent))
        own = (replace(r, blank=key) if n == link.reference else r for n, r in enumerate(child.references))
        changed = {link.child: replace(child, references=tuple(own))}
        tables.schema = replace(tables.schema, tables={**tables.schema.tables, **changed})


def with_guest(blocks: Iterable[Arrays], guest: bytes) -> Iterator[Arrays]:
    """Make a table's first row its guest. A row that drew the guest's key gets that row's instead."""
    cells, spare = from_bytes(guest), None
    key = cells.column_names[0]
    for known in blocks:
        own = {name: plain(cells[name]).cast(known[name].type) for name in cells.column_names}
        is_first, spare = spare is None, known[key][0] if spare is None else spare
        known = known | {key: pc.if_else(pc.equal(known[key], own[key][0]), spare, known[key])}
        yield put(known, np.zeros(1, int), own) if is_first else known


def adopt_rows(tables: LinkedTables, parent: str) -> None:
    """Let the synthetic rows that have a guest's key refer to its row, so that its sums count them."""
    for link in tables.links_to(parent):
        if tables.schema.tables[link.child].references[link.reference].blank is not None:
            for window in tables.parents(link.child, link.reference).windows():
                window[window == NOWHERE] = 0
