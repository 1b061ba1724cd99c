"""The keys of related tables, as a config file declares them.

Columns that a foreign key links are given one type, so that their values can be compared.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import pyarrow as pa

from arfsynth.core.arrays import value_type
from arfsynth.core.errors import DataError, UsageError, suggest
from arfsynth.core.hints import split_names
from arfsynth.core.settings import TableSettings
from arfsynth.io.layout import Layout
from arfsynth.io.schema import Reference, Relations, TableDefinition
from arfsynth.io.source import ChangedPart, Part, Source
from arfsynth.io.spellings.kinds import kind_of


def require_tables(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise UsageError(f"the settings name a table {name!r} that is not there.{suggest(name, known)}")


def with_declared(relations: Relations, declared: Mapping[str, TableSettings]) -> dict[str, TableDefinition]:
    """Add the config's keys to those that the tables have."""
    result = dict(relations)
    for name, own in declared.items():
        relation = result[name]
        key = _columns(name, relation, own.key)
        unique = [*relation.unique, *(_columns(name, relation, group) for group in own.unique), key]
        key = relation.key or key
        _columns(name, relation, [own.order] if own.order else [])
        others = tuple(dict.fromkeys(group for group in unique if group and group != key))
        result[name] = replace(relation.with_key(key), unique=others)
    for name, own in declared.items():
        for columns_text, target in (own.references or {}).items():
            reference = _reference(name, columns_text, target, result)
            parent = result[reference.parent]
            if set(reference.parent_columns) not in map(set, (parent.key, *parent.unique)):
                result[reference.parent] = replace(parent, unique=(*parent.unique, reference.parent_columns))
            references = tuple(dict.fromkeys([*result[name].references, reference]))
            result[name] = replace(result[name], references=references)
    return result


def _reference(child: str, columns_text: str, target: str, relations: Relations) -> Reference:
    """Parse a reference. The target is "parent", for its key, or "parent(a, b)"."""
    columns = _columns(child, relations[child], [columns_text])
    named = None if target in relations else re.fullmatch(r"(.*?)\s*\((.*)\)", target)
    parent = named[1] if named else target
    require_tables([parent], relations)
    parent_columns = _columns(parent, relations[parent], [named[2]]) if named else relations[parent].key
    if not parent_columns:
        raise UsageError(f"{child!r} refers to {parent!r}, which has no key. Give it one in the config file.")
    if len(parent_columns) != len(columns):
        raise UsageError(
            f"{child!r} refers by {', '.join(columns)} to {', '.join(parent_columns)} of {parent!r}. "
            'Name as many columns on each side, as in "a, b" = "parent".'
        )
    return Reference(columns, parent, parent_columns)


def _columns(table: str, relation: TableDefinition, lists: Iterable[str]) -> tuple[str, ...]:
    names = split_names(list(lists), relation.columns)
    for name in names:
        if name not in relation.columns:
            raise UsageError(f"table {table!r} has no column {name!r}.{suggest(name, relation.columns)}")
    return tuple(names)


Place: TypeAlias = tuple[str, str]  # A table and one of its columns.


def _linked_columns(relations: Relations) -> list[list[Place]]:
    """Group the columns that hold the same keys. Each group starts with the one that the others refer to."""
    groups: list[list[Place]] = []
    for name, relation in relations.items():
        for reference in relation.references:
            for own, theirs in zip(reference.columns, reference.parent_columns, strict=True):
                pair = [(reference.parent, theirs), (name, own)]
                touching = [next((group for group in groups if place in group), [place]) for place in pair]
                groups = [group for group in groups if group not in touching]
                groups.append(list(dict.fromkeys(place for group in touching for place in group)))
    return groups


def _must_be_text(group: list[Place], sources: Mapping[str, Source]) -> bool:
    """Whether linked columns were read as different kinds of thing, as when only one holds "A17"."""
    kinds = {(t, c): kind_of(sources[t].schema.field(c).type).replace("integer", "number") for t, c in group}
    if len(set(kinds.values())) == 1:
        return any(sources[table].layout.columns[column].compound for table, column in group)
    others = [place for place, kind in kinds.items() if kind != kinds[group[0]]]
    cells = (part.read()[column] for table, column in others for part in sources[table].parts())
    return any(len(values) > values.null_count for values in cells)


def with_linked_types(
    relations: Relations, sources: Mapping[str, Source], reopen: Callable[[str, list[str]], Source]
) -> dict[str, Source]:
    """Give the columns that hold the same keys one type. `reopen` reads columns of a table as text."""
    groups = _linked_columns(relations)
    texts = [place for group in groups if _must_be_text(group, sources) for place in group]
    sources = {**sources, **{name: reopen(name, [c for t, c in texts if t == name]) for name in dict(texts)}}
    result = dict(sources)
    for group in groups:
        first = sources[group[0][0]].layout
        key = group[0][1]
        type = value_type(first.schema.field(key).type)
        spelling = first.columns[key].spelling
        for table, column in group:
            layout = result[table].layout
            field = layout.schema.field(column)
            own = layout.columns[column]
            if (field.type, own.spelling) != (type, spelling):
                index = layout.schema.get_field_index(column)
                schema = layout.stored_schema.set(index, field.with_type(type))
                columns = layout.columns | {column: replace(own, spelling=spelling)}
                result[table] = cast_source(result[table], layout.with_schema(schema, columns))
    return result


def cast_source(source: Source, layout: Layout) -> Source:
    """Restrict a source to the columns of a layout, in its types."""

    def parts() -> Iterator[Part]:
        cast = partial(_cast, source.name, layout.schema)
        return (ChangedPart(part.offset, part, cast) for part in source.parts())

    return replace(source, layout=layout, parts=parts)


def _cast(name: str, schema: pa.Schema, table: pa.Table) -> pa.Table:
    columns = []
    for field in schema:
        is_empty = table[field.name].null_count == len(table)
        try:
            columns.append((pa.nulls(len(table)) if is_empty else table[field.name]).cast(field.type))
        except pa.ArrowException:
            raise DataError(
                f"{name}: column {field.name!r} must have the type {field.type}, "
                "like the column that it is compared with, but one of its values does not."
            ) from None
    return pa.table(columns, schema=schema)
