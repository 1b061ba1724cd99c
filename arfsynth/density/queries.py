"""Queries, in the table's terms, and the evidence that they give the forest."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.bins import Binned, is_unseen, pool_unknown
from arfsynth.columns.column import Column
from arfsynth.columns.scales import CategoryScale, as_model_type, is_missing
from arfsynth.constraints.rulebook import NO_VALUE, Combinations
from arfsynth.constraints.steps import KnownCells
from arfsynth.core.arrays import Bools, Ints, Longs, distinct_rows, plain, value_type
from arfsynth.core.errors import UsageError
from arfsynth.density.encoding import Encoding
from arfsynth.forest.forde.evidence import FIRST_REGION, FREE, Evidence, Region

_ANY, _ANY_VALUE = -3, -4  # In place of the number of a member's value.


@dataclass(frozen=True)
class Queries:
    """Rows of which some cells are known, perhaps to be missing. The other cells are open."""

    count: int
    values: dict[str, pa.Array] = field(default_factory=dict)
    known: dict[str, Bools] = field(default_factory=dict)
    wanted: dict[str, Bools] = field(default_factory=dict)
    """The open cells that must get a real value: not missing, nor the placeholder."""

    @classmethod
    def fixing(cls, table: pa.Table, names: Collection[str]) -> "Queries":
        """Make a query of each row, in which these columns are known."""
        values = {name: table[name].combine_chunks() for name in names}
        return cls(len(table), values, dict.fromkeys(names, np.ones(len(table), bool)))

    def is_known(self, name: str) -> Bools:
        return self.known.get(name, np.zeros(self.count, bool))

    def cells(self, rows: Longs, names: Collection[str]) -> dict[str, KnownCells]:
        """Select the known cells of these columns in these queries."""
        known = self.known.keys() & names
        return {name: KnownCells(self.values[name].take(rows), self.known[name][rows]) for name in known}

    def take(self, rows: Longs) -> "Queries":
        return Queries(
            len(rows),
            {name: values.take(rows) for name, values in self.values.items()},
            {name: known[rows] for name, known in self.known.items()},
            {name: wanted[rows] for name, wanted in self.wanted.items()},
        )


def evidence_of(
    encoding: Encoding, queries: Queries, regions: Mapping[int, Region], *, keep_unseen: bool = False
) -> tuple[Evidence, dict[int, Bools]]:
    """Turn queries into evidence. Also returns, by column, the queries whose cell the density never saw.

    A known cell is fixed, unless it is such a cell or an identifier.
    """
    queries = _with_residuals(encoding, queries)
    cells = np.full((len(encoding.columns), queries.count), FREE, np.int32)
    listed: list[Region] = []
    binned: dict[int, Binned] = {}
    left_out: dict[int, Bools] = {}

    def cell_of(region: Region) -> int:
        listed.append(region)
        return FIRST_REGION + len(listed) - 1

    for index, column in enumerate(encoding.columns):
        fixed, values = queries.is_known(column.name), queries.values.get(column.name)
        if index in regions:
            cells[index] = cell_of(regions[index])
        if group := encoding.groups.get(index):
            fixed = np.all([queries.is_known(name) for name in group.members], axis=0)
            values = (
                group.label(pa.table({n: queries.values[n] for n in group.members})) if fixed.any() else None
            )
            allowed = regions[index].low if index in regions else np.arange(len(group.table))
            matches, match = _matches(group, queries, allowed, ~fixed)
            found = [
                cell_of(Region.of_points(column.bins, levels)) if len(levels) else FREE for levels in matches
            ]
            cells[index, match >= 0] = np.array(found, np.int32)[match[match >= 0]]
            left_out[index] = (match >= 0) & (cells[index] == FREE)
        elif column.name in queries.wanted:
            real = real_values(column)
            cells[index, queries.wanted[column.name]] = cell_of(real & regions.get(index, real))
        if values is None or column.identifier:
            cells[index, fixed] = FREE
            continue
        type = encoding.type_of(column)
        binned[index] = encoding.bin(column, values)
        is_new = fixed & is_unseen(column.bins, pool_unknown(column.scale, column.encode(values, type))[0])
        cells[index, fixed] = binned[index].codes[fixed]
        if not keep_unseen:
            cells[index, is_new] = FREE
            left_out[index] = left_out.get(index, is_new) | is_new
    return Evidence(cells, tuple(listed), binned), left_out


def _with_residuals(encoding: Encoding, queries: Queries) -> Queries:
    """Put a law's residual in place of its output, in the queries that know all of the law's cells.

    Where only the output is known, the forest's own draw of that column stands in for it.
    """
    values, known, wanted = dict(queries.values), dict(queries.known), dict(queries.wanted)
    for step in encoding.lawbook.steps if encoding.lawbook else ():
        if step.residual_name and step.output in wanted:
            wanted[step.residual_name] = wanted[step.output]
        if not (step.output and queries.known.keys() >= set(step.columns)):
            continue
        table = pa.table({name: queries.values[name] for name in step.columns})
        whole = np.all([queries.known[name] for name in step.columns], axis=0)
        known[step.output] = known[step.output] & ~(
            whole & np.isfinite(step.factor(table, encoding.slots).point)
        )
        if name := step.residual_name:
            values[name], known[name] = step.residual_values(table, encoding.slots), whole
    return Queries(queries.count, values, known, wanted)


def real_values(column: Column) -> Region:
    """Make the region of all of a column's values but the missing cell and the placeholder."""
    bins, scale = column.bins, column.scale
    if isinstance(scale, CategoryScale) and scale.pooled:
        return Region.of_points(bins, bins.atoms[bins.atoms != scale.positions[-1]])
    return Region.of_all_values(bins)


def _matches(
    group: Combinations, queries: Queries, allowed: Longs, among: Bools
) -> tuple[list[Longs], Longs]:
    """List the distinct sets of combinations that queries allow, and each query's set, or -1 for all."""
    asked: Ints = np.full((len(group.members), queries.count), _ANY, np.int32)
    for of_member, name in zip(asked, group.members, strict=True):
        if name in queries.wanted:
            of_member[queries.wanted[name]] = _ANY_VALUE
        if name in queries.known:
            np.copyto(of_member, group.number(name, queries.values[name]), where=queries.known[name])
    rows = np.flatnonzero(among & (asked != _ANY).any(axis=0))
    match, numbers = np.full(queries.count, -1), group.numbers[:, allowed]
    examples, match[rows] = distinct_rows(asked[:, rows])
    matches = []
    for pattern in asked[:, rows[examples]].T.tolist():
        agree = [
            of_member != NO_VALUE if number == _ANY_VALUE else of_member == number
            for of_member, number in zip(numbers, pattern, strict=True)
            if number != _ANY
        ]
        matches.append(allowed[np.all(agree, axis=0)])
    return matches, match


def with_known(
    encoding: Encoding, arrays: dict[str, pa.Array], queries: Queries, names: Collection[str]
) -> pa.Table:
    """Assemble these columns: each known cell as it is, and the others from `arrays` or derived."""
    needed = encoding.rules.needed_for(names)
    done = {name: _overlaid(name, values, queries) for name, values in arrays.items() if name in needed}
    for name in filter(needed.__contains__, encoding.rules.derivations):
        done[name] = _overlaid(name, encoding.rules.derive(name, done), queries)
    return pa.table({name: done[name] for name in names})


def _overlaid(name: str, values: pa.Array, queries: Queries) -> pa.Array:
    if name not in queries.known:
        return values
    return replace_cells(values, queries.known[name], as_model_type(name, queries.values[name], values.type))


def replace_cells(base: pa.Array, where: Bools, values: pa.Array) -> pa.Array:
    """Take some cells from `values`. A dictionary keeps its order, and gets new levels at its end."""
    old = plain(base)
    merged = pc.if_else(where, values.cast(old.type), old)
    if not pa.types.is_dictionary(base.type):
        return merged.cast(base.type)
    levels = pa.concat_arrays([plain(base.dictionary), merged]).drop_null().unique()
    indices = pc.index_in(merged, levels)
    return pa.DictionaryArray.from_arrays(
        indices, levels.cast(value_type(base.type)), ordered=base.type.ordered
    )


def solve_inputs(encoding: Encoding, queries: Queries) -> Queries:
    """Fill in each open cell that follows from a derived cell and that cell's other inputs."""
    schema = encoding.layout.schema
    for rule in reversed(encoding.rules.derivations.values()):
        names = rule.columns
        for name in names[1:] if rule.column in queries.known else ():
            others = [other for other in names if other != name]
            rows = np.all([queries.is_known(other) for other in others], axis=0) & ~queries.is_known(name)
            if (
                not rows.any()
                or encoding.index_of.get(name) in encoding.groups
                or not (solved := rule.solved_for(name))
            ):
                continue
            table = pa.table({n: as_model_type(n, queries.values[n], schema.field(n).type) for n in others})
            with suppress(UsageError):  # The types do not allow the inverse, so rejection has to do.
                values = _on_grid(encoding, name, solved.derive(table))
                rows &= ~is_missing(values) & rule.passes(table.append_column(name, values))
                before = queries.values.get(name, pa.nulls(queries.count, values.type))
                queries = replace(
                    queries,
                    values=queries.values | {name: replace_cells(before, rows, values)},
                    known=queries.known | {name: queries.is_known(name) | rows},
                )
    return queries


def _on_grid(encoding: Encoding, name: str, values: pa.Array) -> pa.Array:
    """Round floats as their column's values are rounded: 68.4 / 3 is a little off 22.8."""
    if not pa.types.is_floating(values.type) or name not in encoding.index_of:
        return values
    column = encoding.columns[encoding.index_of[name]]
    cells = column.encode(values, values.type)
    return column.decode(cells.values, cells.missing, values.type)
