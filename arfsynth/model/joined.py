"""Keys that are written from other columns of their row, as "P17_2024-05-01" or 20240501 is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import require
from arfsynth.model.arrays import Arrays, is_text
from arfsynth.model.evidence import EVIDENCE

_ROWS_READ = 200
_MOST_LETTERS = 4  # That all the keys share. More might be someone's name.


@dataclass(frozen=True)
class JoinedKey:
    """A key that is `texts` and the cells of `columns` by turns. `is_compact` dates have no hyphens."""

    name: str
    columns: tuple[str, ...]
    texts: tuple[str, ...]
    is_compact: bool

    def __post_init__(self) -> None:
        require(len(self.texts) == len(self.columns) + 1 > 1, "key")

    def of(self, known: Arrays) -> pa.Array:
        """Write each row's key. A row that lacks a part keeps the key that it has."""
        parts = [self.texts[0]]
        for column, text in zip(self.columns, self.texts[1:], strict=True):
            parts += [_spelled(known[column], self.is_compact), text]
        joined = pc.binary_join_element_wise(*parts, "")
        return pc.coalesce(joined.cast(known[self.name].type), known[self.name])


def find_joined(rows: Arrays, keys: Sequence[str], parts: Sequence[str]) -> Iterator[JoinedKey]:
    """Find those of the `keys` that are made of a date, or of several of the `parts`."""
    rows = {name: values[:_ROWS_READ] for name, values in rows.items()}
    usable = [name for name in (*keys, *parts) if _has_text(rows[name])]
    for name in (name for name in keys if name in usable and len(rows[name]) >= EVIDENCE):
        others = {other: rows[other] for other in parts if other in usable and other not in keys}
        found = (_parse(name, rows[name], others, is_compact) for is_compact in (False, True))
        if key := next(filter(None, found), None):
            yield from [key] * (len(key.columns) > 1 or pa.types.is_date(rows[key.columns[0]].type))


def _parse(name: str, keys: pa.Array, others: Arrays, is_compact: bool) -> JoinedKey | None:
    """Read the keys from the left: a column with which each goes on, or else a character that all have."""
    cells = {other: _spelled(values, is_compact).to_pylist() for other, values in others.items()}
    rests, columns, texts = _spelled(keys, False).to_pylist(), list[str](), [""]
    while any(rests):
        fitting = [c for c in cells if c not in columns and all(map(str.startswith, rests, cells[c]))]
        if column := max(fitting, key=lambda c: sum(map(len, cells[c])), default=None):
            rests = list(map(str.removeprefix, rests, cells[column]))
            columns.append(column)
            texts.append("")
        elif len({rest[:1] for rest in rests}) == 1:
            texts[-1] += rests[0][0]
            rests = [rest[1:] for rest in rests]
        else:
            return None
    is_plain = sum(map(str.isalnum, "".join(texts))) <= _MOST_LETTERS
    return JoinedKey(name, tuple(columns), tuple(texts), is_compact) if columns and is_plain else None


def _has_text(values: pa.Array) -> bool:
    is_spelled = is_text(values.type) or pa.types.is_integer(values.type) or pa.types.is_date(values.type)
    return is_spelled and not values.null_count and len(values.unique()) > 1


def _spelled(values: pa.Array, is_compact: bool) -> pa.Array:
    text = values.cast(pa.string())
    return pc.replace_substring(text, "-", "") if is_compact and pa.types.is_date(values.type) else text
