"""Read and write JSON Lines, with an object on each line, and JSON arrays of objects."""

import json
import pickle
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import plain
from arfsynth.core.errors import DataError
from arfsynth.core.settings import split_compression
from arfsynth.io.files import NOT_UTF8, first_bytes
from arfsynth.io.layout import MAX_COLUMNS, Layout, spell_column
from arfsynth.io.output import WriteContext, Writer, collecting, text_writer
from arfsynth.io.source import ReadContext, Source
from arfsynth.io.spellings import join
from arfsynth.io.spellings.kinds import kind_of
from arfsynth.io.stored import as_stored, nest
from arfsynth.io.typed import open_typed, to_column

Keys: TypeAlias = tuple[str, ...]

_BATCH_ROWS = 10_000
_DEEPEST = 32
_FEW_ROWS = 5
_MOST_RARE_KEYS = 50
_LIST = pa.list_(pa.null())
_EXPECTED = "A table is one object on each line, or one array of objects."


def open_file(path: Path, context: ReadContext) -> Source:
    """Parse the file once, into batches on disk, since only the last record settles the columns."""
    columns = _RecordColumns(context)
    records = read_records(path)
    batches = iter(lambda: list(islice(records, _BATCH_ROWS)), [])
    with parsing():
        kept = context.temporary_copy(pickle.dumps((len(batch), columns.add(batch))) for batch in batches)
    if not columns.rows:
        raise DataError("it is empty.")

    def runs() -> Iterator[pa.Table]:
        with kept.open("rb") as file:
            while file.peek(1):
                yield columns.table(*pickle.load(file))

    details = {".".join(keys): {"stored_type": ""} for keys in columns.mixed}
    return open_typed(columns.table(0, {}).schema, runs, context, details, columns.usual())


@contextmanager
def parsing() -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise DataError(NOT_UTF8) from None
    except RecursionError:
        raise DataError(f"its records are nested more than {_DEEPEST} deep.") from None


class _RecordColumns:
    """The keys that lead to each value, and its type, over all the records so far."""

    def __init__(self, context: ReadContext) -> None:
        self.rows = 0
        self.mixed: set[Keys] = set()  # Those with values of several types, which are read as text.
        self._types: dict[Keys, pa.DataType] = {}
        self._uses: Counter[Keys] = Counter()
        self._context = context

    def add(self, records: list[dict[str, Any]]) -> dict[Keys, pa.Array]:
        self.rows += len(records)
        arrays = dict(self._flatten(records, ()))
        for keys, array in arrays.items():
            types = {self._types.get(keys, pa.null()), array.type} - {pa.null()}
            if len(types) > 1 and types != {pa.int64(), pa.float64()}:
                self.mixed.add(keys)
                types = {_LIST if _LIST in types else pa.string()}
            self._types[keys] = pa.float64() if len(types) > 1 else next(iter(types), pa.null())
        return arrays

    def usual(self) -> set[str]:
        """Name the keys that at least half of the records have."""
        return {".".join(keys) for keys, count in self._uses.items() if 2 * count >= self.rows}

    def table(self, rows: int, arrays: dict[Keys, pa.Array]) -> pa.Table:
        """Assemble one batch, with every column in its final type."""
        parents = {keys[:depth] for keys in self._types for depth in range(1, len(keys))}
        columns = {
            keys: arrays[keys].cast(type, safe=False)
            if keys in arrays and type != _LIST
            else pa.nulls(rows, type)
            for keys, type in self._types.items()
            if not (keys in parents and type == pa.null())  # It was null wherever it was no record.
        }
        names = [json.dumps(keys) for keys in columns]
        return nest(pa.table(list(columns.values()), names=names), dict(zip(names, columns, strict=True)))

    def _flatten(self, records: list[dict[str, Any]], parents: Keys) -> Iterator[tuple[Keys, pa.Array]]:
        if len(parents) > _DEEPEST:
            raise RecursionError
        for key in self._keys(records, parents):
            keys = (*parents, key)
            cells = [record.get(key) for record in records]
            if self._context.is_private and list in map(type, cells):
                self._context.warn("left out its lists, since --epsilon works on one table.")
                cells = [None if type(cell) is list else cell for cell in cells]
            kinds = set(map(type, cells)) - {type(None)}
            if self._context.settings.column(".".join(keys)).drop:
                yield keys, pa.nulls(len(cells))
            elif kinds == {dict}:
                yield from self._flatten([cell or {} for cell in cells], keys)
            elif list in kinds:
                yield keys, pa.nulls(len(cells), _LIST)
            elif dict in kinds:
                raise DataError(f"{'.'.join(keys)!r} is an object in only some records. Make it one in all.")
            else:
                array, is_mixed = to_column(cells, self._context.is_private and bool(kinds))
                self.mixed.update([keys] * is_mixed)
                yield keys, array

    def _keys(self, records: list[dict[str, Any]], parents: Keys) -> list[str]:
        """List the records' keys, unless they look like data: they become published column names."""
        uses = Counter(chain.from_iterable(records))
        self._uses.update({(*parents, key): count for key, count in uses.items()})
        rare = sum(self._uses[(*parents, key)] < min(_FEW_ROWS, self.rows / 2) for key in uses)
        if rare > _MOST_RARE_KEYS or len(self._uses) > 2 * MAX_COLUMNS:
            if not parents:
                raise DataError("its records have too many different keys to be the rows of a table.")
            raise DataError(
                f"the keys in {'.'.join(parents)!r} look like data, not like the names of columns. "
                "Set drop = true for it in a config file."
            )
        return list(uses)


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the records. One object of objects, as pandas writes, is refused: its keys are row labels."""
    records = _records(path)
    first = list(islice(records, 2))
    if len(first) == 1 and len(first[0]) > 1 and all(type(cell) is dict for cell in first[0].values()):
        raise DataError(f"it is one object of objects. {_EXPECTED} In pandas, give orient='records'.")
    yield from chain(first, records)


def read_wrapper(path: Path, name: str) -> dict[str, Any] | None:
    """Read a .json file that is one object around its lists, as {"data": [...]} is. None for any other."""
    is_object = first_bytes(path, 1 << 12).decode("utf-8-sig", "ignore").lstrip().startswith("{")
    may_be = is_object and split_compression(name)[0].endswith(".json")
    return first[0] if may_be and len(first := list(islice(_records(path), 2))) == 1 else None


def _records(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the object on each line. The first value may instead take all the lines, or be an array."""
    with parsing(), path.open(encoding="utf-8-sig") as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        for index, (number, line) in enumerate(lines):
            try:
                parsed = json.loads(line)
            except ValueError:
                parsed = _parse(line.rstrip() if index else line + file.read(), number)
            is_array = index == 0 and isinstance(parsed, list)
            for record in parsed if is_array else [parsed]:
                if not isinstance(record, dict):
                    subject = "the array holds" if is_array else f"line {number} is"
                    raise DataError(f"{subject} no object. {_EXPECTED}")
                yield record


def _parse(text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise DataError(f"line {line} is not valid JSON. {_EXPECTED}") from None


def open_writer(context: WriteContext) -> AbstractContextManager[Writer]:
    lines = partial(_lines, context.schema.names, context.layout)
    if context.format == "jsonl":
        return text_writer(context, b"", lines)

    def save(table: pa.Table) -> None:
        text = b"".join(lines(pa.table(batch)) for batch in table.to_batches(_BATCH_ROWS))
        context.file.writelines([b"[\n", b",\n".join(text.splitlines()), b"\n]\n"])

    return collecting(context.schema, save)


def _lines(names: list[str], layout: Layout | None, table: pa.Table) -> bytes:
    if not len(table):
        return b""
    table = as_stored(table.select(names), layout)
    lines = _objects(table.column_names, table.columns)
    return "".join(f"{line}\n" for line in lines.to_pylist()).encode()


def _objects(keys: list[str], columns: list[pa.Array]) -> pa.Array:
    marks = [("," if at else "{") + json.dumps(key, ensure_ascii=False) + ":" for at, key in enumerate(keys)]
    return join(*chain.from_iterable(zip(marks, map(_values, keys, columns), strict=True)), "}")


def _values(name: str, column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Format values as JSON. Numbers keep all their digits, and times are strings in ISO 8601."""
    if pa.types.is_struct(column.type):
        records = plain(column)
        return pc.if_else(records.is_valid(), _objects(column.type.names, records.flatten()), "null")
    if pa.types.is_list(column.type):
        lists = plain(column)
        items = pa.ListArray.from_arrays(lists.offsets, _values(name, lists.values))
        return join("[", pc.binary_join(items, ","), "]").fill_null("null")
    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())
    encoded = plain(column).dictionary_encode()
    text = spell_column(name, encoded.dictionary)
    kind = kind_of(encoded.dictionary.type)
    if kind in ("integer", "number", "boolean"):
        text = pc.replace_substring(pc.ascii_lower(text), "inf", "1e999")
    else:
        text = pc.replace_substring(text, " ", "T") if kind == "timestamp" else text
        quoted = [cell if cell is None else json.dumps(cell, ensure_ascii=False) for cell in text.to_pylist()]
        text = pa.array(quoted, pa.string())
    return text.take(encoded.indices).fill_null("null")
