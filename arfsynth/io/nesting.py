"""JSON records that hold lists, as related tables: a table of the records, and a child table for each list.

The tables get keys and an order of their own, which are gone again when the lists are put back.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import offsets, plain
from arfsynth.core.errors import DataError, UsageError, listed
from arfsynth.core.settings import TableSettings
from arfsynth.io.files import unpacked
from arfsynth.io.formats.json import Keys, parsing, read_records, read_wrapper
from arfsynth.io.keys import require_tables
from arfsynth.io.patterns import PERIOD, are_personal_titles, is_personal, is_personal_title
from arfsynth.io.schema import Reference, Schema, Table
from arfsynth.io.source import ReadContext, temporary_folder
from arfsynth.io.stored import as_stored, nest

RECORDS = "records"  # The name of the outermost table.
_ROW, _PARENT, _POSITION = "row#", "parent#", "position#"
_MANY_LISTS = 5
_LIST = re.compile(rb'(?<!\\)"\s*:\s*\[')


def has_lists(path: Path) -> bool:
    tail = b""
    for block in unpacked(path):
        if _LIST.search(tail + block, len(tail) > 1):
            return True
        tail = block[-100:]
    return False


class SplitRecords:
    """Writes the records of a JSON file, and the items of their lists, to a file of JSON Lines for each.

    If the file is one object around its lists, the items of those are the records, of one table for each.
    """

    def __init__(self, path: Path, context: ReadContext, declared: Mapping[str, TableSettings]) -> None:
        self.paths: dict[str, Path] = {}
        self._roots: dict[str, Keys] = {}  # The tables of records, and the keys to each in the file.
        self._places: dict[str, tuple[str, Keys]] = {}  # Each list's parent, and its keys there.
        self._has_objects = defaultdict[str, set[bool]](set)  # Whether each table's items are objects.
        self._values: set[tuple[str, Keys]] = set()  # The places of what is not a list.
        self._declared = declared
        self._folder = temporary_folder(context.cleanup)
        self._files: dict[str, TextIO] = {}
        self._rows = Counter[str]()
        self._record = 0
        self._owners = defaultdict[tuple[str, Keys], set[int]](set)  # Up to k records, by table and key.
        self._k = context.k
        with parsing(), ExitStack() as self._open:
            if (wrapper := read_wrapper(path, context.name)) is not None:
                for keys, items in _lists_in(wrapper, context).items():
                    self._add_records(".".join(keys), keys, items)
            else:
                self._add_records(RECORDS, (), read_records(path))
        for name, place in self._places.items():  # A parent comes before its lists.
            if place in self._values:
                raise DataError(f"{name!r} is a list in only some records. Make it one in all.")
            is_rare = len(self._owners[name, ()]) < self._k and name not in declared
            if is_rare and self._rows[name] and self._record < self._k:
                raise DataError(
                    f"its lists lie in fewer than k = {self._k} records. Make their items the records."
                )
            if is_rare or place[0] not in self.paths or (self._k > 1 and is_personal(name)):
                self.paths.pop(name, None)
        if mixed := [name for name in self.paths if len(self._has_objects[name]) > 1]:
            raise DataError(f"only some items of {mixed[0]!r} are objects. Make all of them so, or drop it.")
        if count := len(self._places.keys() - self.paths.keys()):
            context.warn(f"left out empty, rare or personal lists: {count:,}.")
        if count := sum(self._drop_rare_keys(name) for name in self._places if name in self.paths):
            way_out = "To keep one, name it in its table's columns."
            context.warn(f"left out rare keys in lists: {count:,}. {way_out}")

    @property
    def details(self) -> dict[str, dict[str, Any]]:
        """The fields of each `Table` that tell how to put its rows back."""
        lists = {name: keys for name, (_, keys) in self._places.items()} | self._roots
        return {
            n: {"list_path": keys, "lists_objects": any(self._has_objects[n])} for n, keys in lists.items()
        }

    @property
    def linked(self) -> dict[str, TableSettings]:
        """The settings of each table whose keys are made here, with what the config says of it."""
        linked = {}
        for name in (name for name in self.paths if not self._roots.get(name)):
            own = replace(self._declared.get(name, TableSettings()), key=(_ROW,))
            if name in self._places:
                references = {**(own.references or {}), _PARENT: f"{self._places[name][0]}({_ROW})"}
                own = replace(own, references=references, order=_POSITION)
            linked[name] = own
        return linked

    def _add_records(self, table: str, keys: Keys, records: Iterable[Any]) -> None:
        self._roots[table] = keys
        is_numbered = not keys or any(type(value) is list for each in records for _, value in _members(each))
        for record in records:
            self._record += 1
            links = {_ROW: self._rows[table] + 1} if is_numbered else {}
            self._add(table, record, keys[-1] if keys else "", links)

    def _add(self, table: str, item: Any, key: str, links: dict[str, int]) -> None:
        """Write a row. An item that is no object is the value of a column named `key`."""
        if table not in self._files:
            self.paths[table] = self._folder / f"{len(self.paths)}.jsonl"
            self._files[table] = self._open.enter_context(self.paths[table].open("w", encoding="ascii"))
        self._rows[table] += 1
        self._own(table, ())
        if item is not None:
            self._has_objects[table].add(isinstance(item, dict))
        record = item if isinstance(item, dict) else {} if item is None else {key: item}
        cells = self._without_lists(table, record, ())
        if taken := cells.keys() & links:
            raise DataError(f"the key {min(taken)!r} is needed to link its lists. Rename it.")
        # The first column of a wrapped table may be its own key.
        print(json.dumps(cells | links if self._roots.get(table) else links | cells), file=self._files[table])

    def _own(self, table: str, keys: Keys) -> None:
        if len(owners := self._owners[table, keys]) < self._k:
            owners.add(self._record)

    def _without_lists(self, table: str, record: dict[str, Any], parents: Keys) -> dict[str, Any]:
        kept = {}
        for key, value in record.items():
            keys = (*parents, key)
            if not isinstance(value, list | None):
                self._values.add((table, keys))
            if table in self._places and not isinstance(value, list):
                self._own(table, keys)
            if ".".join(keys) in self._dropped(table) or not isinstance(value, dict | list):
                kept[key] = value
            elif isinstance(value, dict):
                kept[key] = self._without_lists(table, value, keys)
            else:
                child = ".".join(keys if self._roots.get(table) == () and key != RECORDS else (table, *keys))
                self._places.setdefault(child, (table, keys))
                for position, item in enumerate(value, 1):
                    links = {_ROW: self._rows[child] + 1, _PARENT: self._rows[table], _POSITION: position}
                    self._add(child, item, key, links)
        return kept

    def _drop_rare_keys(self, table: str) -> int:
        """Rewrite a list's file without the keys that few records have, in however many items. Count them."""
        named = [f"{name}." for name in self._declared.get(table, TableSettings()).columns or ()]
        least = len(self._owners[table, ()])
        rare = {keys for (own, keys), owners in self._owners.items() if own == table and len(owners) < least}
        rare = {keys for keys in rare if not any(name.startswith(".".join((*keys, ""))) for name in named)}

        def pruned(record: dict[str, Any], parents: Keys) -> dict[str, Any]:
            kept = ((key, value) for key, value in record.items() if (*parents, key) not in rare)
            return {key: pruned(v, (*parents, key)) if isinstance(v, dict) else v for key, v in kept}

        if rare:
            whole = self.paths[table]
            self.paths[table] = whole.with_suffix(".pruned.jsonl")
            with whole.open(encoding="ascii") as lines, self.paths[table].open("w", encoding="ascii") as file:
                file.writelines(json.dumps(pruned(json.loads(line), ())) + "\n" for line in lines)
        return len(rare)

    def _dropped(self, table: str) -> list[str]:
        columns = self._declared[table].columns if table in self._declared else None
        return [name for name, own in (columns or {}).items() if own.drop]


def chosen_records(path: Path, context: ReadContext) -> Path:
    """Return a file of the table that is asked for, else of a lone object's only list, else `path`."""
    table = context.settings.table
    wrapper = read_wrapper(path, context.name) if table is None or context.is_private else None
    if (table is None and wrapper is None) or not has_lists(path):
        return path
    if wrapper is None:
        paths = SplitRecords(path, context, {}).paths
        require_tables([str(table)], paths)
        return paths[str(table)]
    lists = {".".join(keys): items for keys, items in _lists_in(wrapper, context).items()}
    if table is None and len(lists) > 1:
        raise UsageError(f"it holds the tables {listed(map(repr, lists))}. Choose one with --table.")
    require_tables([table := table or next(iter(lists))], lists)
    return context.temporary_copy([json.dumps(lists[table]).encode()])


def _lists_in(wrapper: dict[str, Any], context: ReadContext) -> dict[Keys, list[Any]]:
    """Find the tables of a file that is one object."""
    members = dict(_members(wrapper))
    lists = {keys: items for keys, items in members.items() if isinstance(items, list) and items}
    if not any(isinstance(items[0], dict) for items in lists.values()):
        raise DataError("it is one object, with no list of objects. In pandas, give orient='records'.")
    if context.k > 1 and _are_keyed_by_person(lists):
        raise DataError("the keys of its lists look like people's details. Make them values in one list.")
    if count := len(members) - len(lists):
        context.warn(f"left out single values and empty lists beside its tables: {count:,}.")
    return lists


def _are_keyed_by_person(lists: Mapping[Keys, list[Any]]) -> bool:
    """Whether the keys to the lists are data. Many lists of one shape are, unless each is a period's."""
    alike = defaultdict[frozenset[str], list[Keys]](list)
    for keys, items in lists.items():
        alike[frozenset(items[0] if isinstance(items[0], dict) else keys[-1:])].append(keys)
    for group in alike.values():
        for titles in map(set, zip(*group, strict=False)):
            is_many = len(titles) >= _MANY_LISTS and not all(map(PERIOD.fullmatch, titles))
            if is_many or (len(titles) > 1 and are_personal_titles(titles)):
                return True
    return any(is_personal_title(key) for keys in lists for key in keys)


def _members(value: Any, parents: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Yield all that an object holds, except objects, with the keys that lead there."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _members(member, (*parents, key))
    else:
        yield parents, value


def is_wrapped(schema: Schema) -> bool:
    """Whether the tables came from one JSON object around lists."""
    return all(table.list_path for table in schema.tables.values())


def wrapped(schema: Schema, tables: Mapping[str, pa.Table]) -> pa.Table:
    """Put the tables back into their object, which is the result's only row."""
    paths = {name: own.list_path for name, own in schema.tables.items() if _PARENT not in own.columns}
    items = {name: _items(schema, tables, name) for name in paths}
    lists = {name: pa.ListArray.from_arrays([0, len(own)], own) for name, own in items.items()}
    return nest(pa.table(lists), paths)


def _items(schema: Schema, tables: Mapping[str, pa.Table], name: str) -> pa.Array:
    items = joined(schema, tables, name)
    if not items.num_columns:  # All its keys were left out.
        return pa.nulls(len(tables[name]))
    return plain(items.to_struct_array() if schema.tables[name].lists_objects else items[0])


def list_owner(table: Table) -> tuple[int, str] | None:
    """If a table holds the items of a list, find the number of its reference to the owner, and that table."""
    return next(
        ((n, each.parent) for n, each in enumerate(table.references) if each.columns == (_PARENT,)), None
    )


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
            parents = np.asarray(pc.index_in(tables[child][_PARENT], plain(flat[_ROW])))
            order = np.lexsort((np.asarray(tables[child][_POSITION]), parents))
            starts = offsets(np.bincount(parents, minlength=len(flat)))
            column = ".".join(own.list_path)
            columns[column] = pa.ListArray.from_arrays(starts, _items(schema, tables, child).take(order))
            paths[column] = own.list_path
    return nest(pa.table(columns), paths)
