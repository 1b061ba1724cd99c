"""JSON records that hold lists, as related tables: a table of the records, and a child table for each list.

The tables get keys and an order of their own, which are gone again when the lists are put back.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import offsets, plain
from arfsynth.core.errors import DataError
from arfsynth.core.settings import TableSettings
from arfsynth.io.files import unpacked
from arfsynth.io.formats.json import parsing, read_records
from arfsynth.io.patterns import is_personal
from arfsynth.io.schema import Reference, Schema
from arfsynth.io.source import ReadContext, temporary_folder
from arfsynth.io.stored import as_stored, nest

RECORDS = "records"  # The name of the outermost table.
_ROW, _PARENT, _POSITION = "row#", "parent#", "position#"
_LIST = re.compile(rb'(?<!\\)"\s*:\s*\[')


def has_lists(path: Path) -> bool:
    tail = b""
    for block in unpacked(path):
        if _LIST.search(tail + block, len(tail) > 1):
            return True
        tail = block[-100:]
    return False


class SplitRecords:
    """Writes the records of a JSON file, and the items of their lists, to a file of JSON Lines for each."""

    def __init__(self, path: Path, context: ReadContext, declared: Mapping[str, TableSettings]) -> None:
        self.paths: dict[str, Path] = {}
        self._places: dict[str, tuple[str, tuple[str, ...]]] = {}  # Each list's parent, and its keys there.
        self._with_objects: set[str] = set()
        self._values: set[tuple[str, tuple[str, ...]]] = set()  # The places of what is not a list.
        self._declared = declared
        self._folder = temporary_folder(context.cleanup)
        self._files: dict[str, TextIO] = {}
        self._rows = Counter[str]()
        self._owners: dict[str, set[int]] = {}  # Up to k of the records that have an item in each list.
        self._k = context.k
        with parsing(), ExitStack() as self._open:
            for record in read_records(path):
                self._add(RECORDS, record, {})
        rare = {name for name, owners in self._owners.items() if len(owners) < self._k} - {RECORDS, *declared}
        for name, place in self._places.items():  # A parent comes before its lists.
            if place in self._values:
                raise DataError(f"{name!r} is a list in only some records. Make it one in all.")
            if name in rare or place[0] not in self.paths or (self._k > 1 and is_personal(name)):
                self.paths.pop(name, None)
        if count := len(self._places.keys() - self.paths.keys()):
            context.warn(f"left out empty, rare or personal lists: {count:,}.")

    @property
    def details(self) -> dict[str, dict[str, Any]]:
        """The fields of each `Table` that tell how to put its rows back."""
        lists = {name: keys for name, (_, keys) in self._places.items()} | {RECORDS: ()}
        return {n: {"list_path": keys, "lists_objects": n in self._with_objects} for n, keys in lists.items()}

    def settings(self, name: str) -> TableSettings:
        """Add a table's keys to what the config says of it."""
        own = self._declared.get(name, TableSettings())
        if name == RECORDS:
            return replace(own, key=(_ROW,))
        references = {**(own.references or {}), _PARENT: self._places[name][0]}
        return replace(own, key=(_ROW,), references=references, order=_POSITION)

    def _add(self, table: str, record: dict[str, Any], links: dict[str, int]) -> None:
        if table not in self._files:
            self.paths[table] = self._folder / f"{len(self.paths)}.jsonl"
            self._files[table] = self._open.enter_context(self.paths[table].open("w", encoding="ascii"))
        self._rows[table] += 1
        if len(owners := self._owners.setdefault(table, set())) < self._k:
            owners.add(self._rows[RECORDS])
        cells = {_ROW: self._rows[table]} | links | self._without_lists(table, record, ())
        print(json.dumps(cells), file=self._files[table])

    def _without_lists(self, table: str, record: dict[str, Any], parents: tuple[str, ...]) -> dict[str, Any]:
        kept = {}
        for key, value in record.items():
            keys = (*parents, key)
            if not isinstance(value, list | None):
                self._values.add((table, keys))
            if ".".join(keys) in self._dropped(table) or not isinstance(value, dict | list):
                kept[key] = value
            elif isinstance(value, dict):
                kept[key] = self._without_lists(table, value, keys)
            else:
                child = ".".join(keys if table == RECORDS and key != RECORDS else (table, *keys))
                self._places.setdefault(child, (table, keys))
                for position, item in enumerate(value, 1):
                    self._with_objects.update([child] * isinstance(item, dict))
                    links = {_PARENT: self._rows[table], _POSITION: position}
                    self._add(child, item if isinstance(item, dict) else {key: item}, links)
        return kept

    def _dropped(self, table: str) -> list[str]:
        columns = self._declared[table].columns if table in self._declared else None
        return [name for name, own in (columns or {}).items() if own.drop]


def is_nested(schema: Schema) -> bool:
    return RECORDS in schema.tables and schema.tables[RECORDS].key == (_ROW,)


def joined(schema: Schema, tables: Mapping[str, pa.Table], name: str = RECORDS) -> pa.Table:
    """Put the rows of a table's children back into lists. The result has a row for each row of the table."""
    layout = schema.tables[name].layout
    flat = as_stored(tables[name], layout, flat=True)
    columns = {each: flat[each] for each in flat.column_names if each not in (_ROW, _PARENT, _POSITION)}
    paths = {column: own.path for column, own in layout.columns.items()}
    for child, own in schema.tables.items():
        if own.list_path and Reference((_PARENT,), name, (_ROW,)) in own.references:
            items = joined(schema, tables, child)
            parents = np.asarray(pc.index_in(tables[child][_PARENT], plain(flat[_ROW])))
            order = np.lexsort((np.asarray(tables[child][_POSITION]), parents))
            values = pa.nulls(len(order))  # All its keys may have been left out.
            if items.num_columns:
                values = items.to_struct_array() if own.lists_objects else items[0]
            starts = offsets(np.bincount(parents, minlength=len(flat)))
            column = ".".join(own.list_path)
            columns[column] = pa.ListArray.from_arrays(starts, plain(values).take(order))
            paths[column] = own.list_path
    return nest(pa.table(columns), paths)
