"""Give a column that is named like a computed one, such as `mean(x)` beside `x`, another name in the model.

Datasets are renamed on their way into a model, and rows get their real names back on their way out.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, TypeAlias

import pyarrow as pa

from arfsynth.constraints.expressions.syntax import quote_name
from arfsynth.core.settings import Settings
from arfsynth.io.layout import Layout
from arfsynth.io.schema import Dataset, Reference, Schema
from arfsynth.io.source import ChangedPart, Part, Source
from arfsynth.io.writer import Prepare
from arfsynth.model.generating import Stream
from arfsynth.model.history import computed_names

Renames: TypeAlias = Mapping[str, str]


def choose_aliases(names: Collection[str]) -> Renames:
    """Number each name that a computed column could have, as a repeated heading is numbered."""
    return {
        name: next(alias for number in count(2) if (alias := f"{name}_{number}") not in names)
        for name in computed_names(names)
    }


def aliases_of(layout: Layout | None) -> Renames:
    """Map real names to the aliases that a layout has for them."""
    return {own.real_name: name for name, own in (layout.columns if layout else {}).items() if own.real_name}


def real_names(layout: Layout | None) -> Renames:
    return {alias: name for name, alias in aliases_of(layout).items()}


def with_aliases(dataset: Dataset, like: Schema | None = None) -> Dataset:
    """Rename a dataset's columns as those of an earlier schema were, or else as they need to be."""
    renames = {
        name: aliases_of(like.tables[name].layout) if like else choose_aliases(table.columns)
        for name, table in dataset.schema.tables.items()
    }
    sources = {name: rename_source(source, renames[name]) for name, source in dataset.sources.items()}
    return replace(dataset, schema=_rename_schema(dataset.schema, renames), sources=sources)


def real_schema(schema: Schema) -> Schema:
    return _rename_schema(schema, {name: real_names(table.layout) for name, table in schema.tables.items()})


def real_layout(layout: Layout) -> Layout:
    return _rename_layout(layout, real_names(layout))


def real_stream(stream: Stream) -> Stream:
    if not (stream.layout and (renames := real_names(stream.layout))):
        return stream

    def batches(prepare: Prepare) -> Iterator[Any]:
        return stream.batches(partial(_prepare_renamed, prepare, renames))

    return Stream(_rename_fields(stream.schema, renames), real_layout(stream.layout), batches)


def rename_source(source: Source, renames: Renames) -> Source:
    def parts() -> Iterator[Part]:
        rename = partial(_rename_columns, renames=renames)
        return (ChangedPart(part.offset, part, rename, has_verbatim=True) for part in source.parts())

    return replace(source, layout=_rename_layout(source.layout, renames), parts=parts) if renames else source


def rename_settings(settings: Settings, renames: Renames) -> Settings:
    """Rename the columns that a lone table's settings speak of."""
    columns = settings.columns and _rename_keys(settings.columns, renames)
    unit, order = (name and renames.get(name, name) for name in (settings.unit, settings.order))
    rules, veto = (rename_expressions(texts, renames) for texts in (settings.rules, settings.veto))
    veto = _rename(veto, renames)
    groups = settings.groups and _rename(settings.groups, renames)
    return replace(settings, groups=groups, columns=columns, unit=unit, order=order, rules=rules, veto=veto)


def rename_expressions(texts: Sequence[str], renames: Renames) -> tuple[str, ...]:
    """A name with brackets is always in backticks."""
    quoted = {quote_name(name): quote_name(new) for name, new in renames.items()}
    return tuple(re.sub(r"(`[^`]*`)+", lambda name: quoted.get(name[0], name[0]), text) for text in texts)


def _prepare_renamed(prepare: Prepare, renames: Renames, rows: pa.Table, number: int) -> Any:
    return prepare(_rename_columns(rows, renames), number)


def _rename(names: Collection[str], renames: Renames) -> tuple[str, ...]:
    return tuple(renames.get(name, name) for name in names)


def _rename_keys(by_name: Mapping[str, Any], renames: Renames) -> dict[str, Any]:
    return dict(zip(_rename(by_name, renames), by_name.values(), strict=True))


def _rename_fields(schema: pa.Schema, renames: Renames) -> pa.Schema:
    return pa.schema([each.with_name(renames.get(each.name, each.name)) for each in schema], schema.metadata)


def _rename_columns(rows: pa.Table, renames: Renames) -> pa.Table:
    return pa.table(rows.columns, schema=_rename_fields(rows.schema, renames))


def _rename_layout(layout: Layout, renames: Renames) -> Layout:
    """An alias records its real name, and forgets that when it is renamed back."""
    columns = {
        name: replace(own, real_name="" if own.real_name else name) if name in renames else own
        for name, own in layout.columns.items()
    }
    return layout.with_schema(_rename_fields(layout.stored_schema, renames), _rename_keys(columns, renames))


def _rename_reference(reference: Reference, own: Renames, of_parent: Renames) -> Reference:
    columns = _rename(reference.columns, own)
    return replace(reference, columns=columns, parent_columns=_rename(reference.parent_columns, of_parent))


def _rename_schema(schema: Schema, renames: Mapping[str, Renames]) -> Schema:
    if not any(renames.values()):
        return schema
    tables = {}
    for name, table in schema.tables.items():
        own = renames[name]
        references = tuple(_rename_reference(each, own, renames[each.parent]) for each in table.references)
        tables[name] = replace(
            table,
            layout=_rename_layout(table.layout, own),
            columns=_rename_keys(table.columns, own),
            key=_rename(table.key, own),
            unique=tuple(_rename(names, own) for names in table.unique),
            references=references,
            checks=rename_expressions(table.checks, own),
            rules=rename_expressions(table.rules, own),
            order=table.order and own.get(table.order, table.order),
            overrides=_rename_keys(table.overrides, own),
        )
    return replace(schema, tables=tables)
