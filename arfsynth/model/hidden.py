"""Split tables into the hidden ones that their structure shows. A table's own rows stay the join of those.

Each group also gets its unobserved effect on some of its rows' columns. That is drawn with the group,
conditions its rows, and is never written.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from arfsynth.columns.scales import is_missing
from arfsynth.constraints.rules import rules_among
from arfsynth.core.arrays import Floats, Longs, plain
from arfsynth.core.errors import in_table, optional
from arfsynth.core.settings import ColumnSettings, Settings, TableSettings
from arfsynth.io.schema import ONE_TABLE, ColumnDefinition, Dataset, Reference, Schema, Table
from arfsynth.io.source import Source
from arfsynth.model.aliases import with_aliases
from arfsynth.model.arrays import Arrays, as_arrays, is_number, numbers_of, put
from arfsynth.model.evidence import SLIPS, doubled_ranks
from arfsynth.model.groups import Groups, read_rows
from arfsynth.model.guests import hidden_guest, without_guests
from arfsynth.model.history import derived
from arfsynth.model.keys import Related
from arfsynth.model.laws import Copy
from arfsynth.model.model import TableModel
from arfsynth.model.outline import Outline, outline_tables
from arfsynth.model.people import hash_people
from arfsynth.model.plan import choose_people, is_minor, key_columns, plan_tables
from arfsynth.model.series import DATE, joined_date
from arfsynth.model.structure import Group, Structure, find_structure
from arfsynth.model.table_names import is_of_served
from arfsynth.model.tables import (
    FEW_ROWS,
    ColumnPath,
    LinkedTables,
    group_rows,
    hash_source,
    hidden_name,
    in_memory,
    with_columns,
)

Grouping: TypeAlias = tuple[Longs, Longs]
"""The first row of each group, and the group of each row."""

_MOST_EFFECTS, _MOST_TRIED = 8, 40
_LEAST_SHARE = 0.01  # Of a column's variance.


def structures_in(
    dataset: Dataset, models: Mapping[str, TableModel], settings: Settings
) -> dict[str, Structure]:
    """Find the groups that a database's learned tables hide, under columns that are no references."""
    found = {}
    for name in models if settings.unit != "" else ():
        table, plan = dataset.schema.tables[name], models[name].plan
        declared = (settings.tables or {}).get(name, TableSettings()).groups
        is_searched = models[name].rows >= FEW_ROWS and not is_minor(dataset.schema, plan)
        if plan.kind == "learned" and (is_searched or declared):
            barred = {column for each in table.references for column in each.all_columns}
            barred |= key_columns(dataset.schema, name) - set(table.key if len(table.key) > 1 else ())
            barred |= {copy.name for copy in models[name].copies}
            own = replace(table.settings(settings), unit=None, groups=declared)
            with in_table(name), nullcontext() if declared else optional("a group"):
                owner = tuple(column for n in plan.owning for column in table.references[n].columns)
                related = Related(barred, owner, is_of_served(plan.top))
                if (structure := find_structure(dataset.sources[name], own, related)).nested:
                    found[name] = _without(structure, {c.name for c in models[name].copies if c.is_exact})
    return found


def _without(structure: Structure, copies: set[str]) -> Structure:
    """Leave to their real parents the constants that are copies of those."""
    nested = (Group(g.key, tuple(c for c in g.constants if c not in copies)) for g in structure.nested)
    return replace(structure, nested=tuple(nested))


def counting_groups(
    dataset: Dataset, structures: Mapping[str, Structure], models: Mapping[str, TableModel]
) -> Dataset:
    """Let k count each table's largest hidden groups in both fits, unless it counts their customers."""
    sources, aliased = dict(dataset.sources), with_aliases(dataset).sources
    for name, each in structures.items():
        if is_of_served(models[name].plan.top):
            continue
        (groups,) = hash_people(without_guests(aliased[name], each.guests), [each.nested[0].key])
        sources[name] = replace(sources[name], identities=(*sources[name].identities, groups.whole()))
    return replace(dataset, sources=sources)


def groups_of_people(dataset: Dataset, settings: Settings) -> dict[str, Structure]:
    """Find any groups among the rows that pass for a database's people, as customers among orders."""
    tables = LinkedTables.join(dataset)
    plans = plan_tables(tables, settings)
    top = choose_people(plans, {name: tables.size(name) for name in plans}, settings.unit)
    if top is None or settings.unit:
        return {}
    found = structures_in(dataset, {top: TableModel(plans[top], tables.size(top), 0)}, settings)
    groups = {name: Structure(each.nested) for name, each in found.items() if not each.guests}
    return groups if is_grouped(dataset, groups) else {}


def is_grouped(dataset: Dataset, structures: Mapping[str, Structure]) -> bool:
    """Say whether every row lies in a group. Any other would belong to nobody, and escape the attacks."""
    keys = ((dataset.sources[name], group.key) for name, each in structures.items() for group in each.nested)
    return not any(missing.any() for key in keys for _, missing in hash_source(*key))


def with_hidden(
    dataset: Dataset, structures: Mapping[str, Structure], rng: np.random.Generator | None = None
) -> Dataset:
    """Add the hidden tables to a dataset. With `rng`, their groups get effects."""
    tables, sources = dict(dataset.schema.tables), dict(dataset.sources)
    for name, structure in structures.items():
        for hidden, table, source in _split(name, tables[name], sources[name], structure, rng):
            tables[hidden], sources[hidden] = table, source
    return replace(dataset, schema=Schema(tables), sources=sources) if structures else dataset


def outline_hidden(
    dataset: Dataset, structures: Mapping[str, Structure], settings: Settings, rng: np.random.Generator
) -> tuple[Outline, Settings]:
    """Outline a dataset with its hidden tables, as a database. Also returns the settings to fit that with."""
    tables = dict(dataset.schema.tables)
    if dataset.schema.is_one_table:
        nested = structures[ONE_TABLE].nested
        groups = [group for group in nested if group.key == (settings.unit,)] or nested
        rules, overrides = tuple(settings.rules), dict(settings.columns or {})
        tables[ONE_TABLE] = replace(tables[ONE_TABLE], rules=rules, overrides=overrides, copy=False)
        unit = _name(ONE_TABLE, groups[0]) if groups else ""
        settings = replace(settings, unit=unit, order=None, columns=None, rules=())
    split = with_hidden(Dataset(dataset.name, Schema(tables), dataset.sources), structures, rng)
    effects = [c for name, own in split.schema.tables.items() if name not in tables for c in own.columns]
    settings = replace(settings, veto=[*settings.veto, *(c for c in effects if c.startswith("effect("))])
    linked = LinkedTables.join(split)
    models = outline_tables(linked, settings)
    for name, model in models.items():
        copies = {copy.name: copy for copy in (*model.copies, *_copies(linked, name, dataset.sources))}
        # In a lone table, a group's constants condition its rows, so none can wait to be their sum.
        aggregates = () if dataset.schema.is_one_table and name != ONE_TABLE else model.aggregates
        models[name] = replace(model, copies=tuple(copies.values()), aggregates=aggregates)
    for name, own in structures.items():
        order = models[name].order if own.nested else own.order
        models[name] = replace(models[name], lookups=own.lookups, order=order, labels=own.labels)
        for group in (*own.nested[-1:], *own.crossed):
            if (key := own.guests.get(group.key[0])) is not None:
                cells, names = hidden_guest(dataset.sources[name], group.key[0], key, group.constants)
                models[_name(name, group)] = replace(models[_name(name, group)], guest=cells)
                marked = (replace(c, has_guest=c.has_guest or c.name in names) for c in models[name].copies)
                models[name] = replace(models[name], copies=tuple(marked))
    return Outline(linked, models), settings


def _name(table: str, group: Group) -> str:
    return hidden_name(table, group.label)


def _copies(tables: LinkedTables, name: str, real: Mapping[str, Source]) -> Iterator[Copy]:
    """Yield a copy of each constant of a table's hidden parents, whatever laws were searched for."""
    table, referring = tables.schema.tables[name], tables.schema.referring(name)
    for number, reference in enumerate(table.references):
        for column in tables.schema.tables[reference.parent].columns if reference.parent not in real else ():
            if column in table.columns and column not in referring and not column.startswith("effect("):
                alone = tables.parents(name, number).where(lambda parents: parents < 0)
                fills_gaps = tables.take(name, alone, [column])[column].null_count < (1 - SLIPS) * len(alone)
                yield Copy(column, ColumnPath((number,), column), is_exact=True, fills_gaps=fills_gaps)


def _split(
    name: str, table: Table, source: Source, structure: Structure, rng: np.random.Generator | None
) -> Iterator[tuple[str, Table, Source]]:
    """Yield the hidden tables of one, and then itself with its references to them."""
    source, guests = without_guests(source, structure.guests), structure.guests
    if structure.order == DATE:
        source = with_columns(source, source.layout, source.schema.names, {DATE: _order(source, structure)})
        table = replace(table, layout=source.layout, columns=table.columns | {DATE: ColumnDefinition()})
    chains = [chain for chain in (structure.nested, *zip(structure.crossed)) if chain]
    taken = {column for chain in chains for column in chain[-1].key} | {structure.order or ""}
    taken.update(*(reference.columns for reference in table.references), table.key)
    drawn: list[tuple[Arrays, Longs]] = []
    for chain in chains:
        groups = [group_rows(source, group.key) for group in chain]
        effects = _effects(source, chain, groups, taken, drawn, rng) if rng else [{} for _ in chain]
        drawn.append((effects[-1], groups[-1][1]))
        for level, (group, (firsts, rows)) in enumerate(zip(chain, groups, strict=True)):
            names = [column for column in table.columns if column in (*group.key, *group.constants)]
            cells = effects[level] | _first_known(source, names, firsts, rows)
            own = in_memory(_name(name, group), cells, source.layout)
            references = [each for each in table.references if set(each.all_columns) <= set(names)]
            references += [_reference(name, chain[level - 1], guests)] if level else []
            yield own.name, _parent(table, own, group, tuple(references)), own
    references = [*table.references, *(_reference(name, chain[-1], guests) for chain in chains)]
    is_constant = any(table.order in chain[-1].constants for chain in chains)
    order = structure.order if is_constant else table.order or structure.order
    yield name, replace(table, references=tuple(references), order=order), source


def _order(source: Source, structure: Structure) -> pa.Array:
    """Join each row's date from its parts, or else number each group's rows."""
    if parts := structure.date_parts:
        each = (as_arrays(part.read().select(parts), source.schema) for part in source.parts())
        return pa.concat_arrays([joined_date(own, parts) for own in each])
    groups = group_rows(source, structure.nested[-1].key)[1]
    rows = np.argsort(groups, kind="stable")
    return pa.array(Groups.of_sorted(groups[rows]).position[np.argsort(rows)] * (groups >= 0))


def _first_known(source: Source, names: Sequence[str], firsts: Longs, groups: Longs) -> Arrays:
    """Read each group's first value in these columns that is not missing."""
    cells = as_arrays(read_rows(source, firsts).select(names), source.schema)
    for name in (name for name in names if cells[name].null_count):
        whole = plain(source.read([name])[name]).cast(cells[name].type)
        rows = np.flatnonzero(~is_missing(whole) & (groups >= 0))
        known, first = np.unique(groups[rows], return_index=True)
        cells = put(cells, known, {name: whole.take(rows[first])})
    return cells


def _reference(table: str, group: Group, guests: Mapping[str, str]) -> Reference:
    return Reference(group.key, _name(table, group), group.key, blank=guests.get(group.key[0]))


def _parent(table: Table, source: Source, group: Group, references: tuple[Reference, ...]) -> Table:
    """Describe a hidden table. It gets the rules about its columns. A number within a group is its order."""
    columns = {name: table.columns.get(name, ColumnDefinition()) for name in source.schema.names}
    checks, rules = (rules_among(own, columns, table.layout.schema) for own in (table.checks, table.rules))
    overrides = {name: own for name, own in table.overrides.items() if name in columns}
    overrides |= dict.fromkeys(columns.keys() - table.columns.keys(), ColumnSettings(identifier="none"))
    order = group.key[-1] if len(group.key) > 1 else None
    return Table(source.layout, columns, group.key, (), references, checks, rules, order, False, overrides)


def _effects(
    source: Source,
    chain: Sequence[Group],
    groups: list[Grouping],
    taken: set[str],
    crossed: Sequence[tuple[Arrays, Longs]],
    rng: np.random.Generator,
) -> list[Arrays]:
    """Draw each level's effects on the columns that vary within it, and keep the largest.

    They are drawn given those of the `crossed` groups, each with the group of every row. Drawn apart, the two
    would explain the same part of a row twice.
    """
    found: list[list[tuple[float, str, Floats]]] = [[] for _ in chain]
    keys = taken.union(*(group.key for group in chain))
    names = [name for name in source.schema.names if name not in keys][:_MOST_TRIED]
    for name in names:
        depth = sum(name not in group.constants for group in chain)
        if depth and (scores := _scores(plain(source.read([name])[name]))) is not None:
            label = derived("effect", name)
            scores -= sum(np.append(own[label], 0)[rows] for own, rows in crossed if label in own)
            items = groups[depth][0] if depth < len(chain) else np.arange(source.rows)
            members = [items, *(firsts for firsts, _ in groups[:depth][::-1])]
            parents = [groups[depth - 1 - n][1][rows] for n, rows in enumerate(members[:-1])]
            for own, (share, effect) in zip(found, _posterior(scores[items], parents, rng), strict=False):
                own += [(share, label, effect)] * (share > _LEAST_SHARE)
    largest = (sorted(own, key=lambda each: -each[0])[:_MOST_EFFECTS] for own in found)
    return [{name: pa.array(effect.round(3)) for _, name, effect in own} for own in largest]


def _scores(cells: pa.Array) -> Floats | None:
    """Standardise the ranks of numbers, or of two levels, with NaN for missing. None for other columns."""
    if not is_number(cells.type):
        if pa.types.is_temporal(cells.type) or len(cells.drop_null().unique()) != 2:
            return None
        cells = cells.dictionary_encode().indices
    ranks = doubled_ranks(numbers_of(cells))
    if np.isnan(ranks).all() or not np.nanstd(ranks):
        return None
    return np.asarray((ranks - np.nanmean(ranks)) / np.nanstd(ranks))


def _posterior(
    values: Floats, parents: Sequence[Longs], rng: np.random.Generator
) -> list[tuple[float, Floats]]:
    """Draw nested groups' means from their posterior, so that the values are independent given them.

    `parents` has the group of each value, then that of each of those groups, and so on. Returns each level's
    own variance and its means, the outermost first. A mean with its noise would spread groups too far.
    """
    if not parents:
        return []
    group, size = parents[0], len(parents[1]) if len(parents) > 1 else parents[0].max() + 1
    is_known = ~np.isnan(values) & (group >= 0)
    group, values = group[is_known], values[is_known]
    counts = np.bincount(group, None, size)
    means, filled = np.bincount(group, values, size) / counts.clip(1), int(np.count_nonzero(counts))
    noise = max(np.sum((values - means[group]) ** 2), 1e-9) / max(len(values) - filled, 1)
    above = _posterior(np.where(counts > 0, means, np.nan), parents[1:], rng)
    prior = above[-1][1][parents[1]] if above else np.zeros(size)
    excess = counts @ (means - prior) ** 2 - filled * noise
    variance = excess / max(len(values), 1) if excess > 4 * np.sqrt(2 * filled) * noise else 0.0
    weights = counts * variance / (counts * variance + noise)
    spread = np.sqrt((1 - weights) * variance)
    return [*above, (float(variance), prior + weights * (means - prior) + spread * rng.normal(size=size))]
