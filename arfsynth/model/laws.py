"""Laws across tables: a column that copies a parent's, and one that aggregates its children's.

A law is accepted only if chance would have broken it in many of the real rows.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations

import numpy as np
import pyarrow as pa

from arfsynth.columns.scales import is_missing
from arfsynth.constraints.kinds import Equation, Lookup
from arfsynth.constraints.search import find_laws
from arfsynth.constraints.search.sample import HEAD_ROWS
from arfsynth.core.arrays import Array, Bools, Floats, Longs, find_in, require
from arfsynth.io.schema import Schema
from arfsynth.model.arrays import (
    Arrays,
    are_alike,
    decimals_of,
    differ,
    is_number,
    is_quantity,
    numbers_of,
    take,
    to_numbers,
    to_rows,
)
from arfsynth.model.evidence import EVIDENCE, SLIPS, breaking_share, is_law, rank_correlation
from arfsynth.model.history import derived
from arfsynth.model.plan import key_columns
from arfsynth.model.summaries import Function
from arfsynth.model.tables import ColumnPath, Link, LinkedTables, row_name


@dataclass(frozen=True)
class Copy:
    """A column that has the value of a parent's or a grandparent's."""

    name: str
    cell: ColumnPath
    is_exact: bool
    """Else the column is drawn like any other, and with it whether it is a copy."""
    fills_gaps: bool = False
    """Whether a row that lacks that parent still has a value."""
    has_guest: bool = False
    """Whether that is the value of the parents' guest, which is their first row."""

    @property
    def flag_name(self) -> str:
        return derived("copied", self.name)

    def text(self, schema: Schema, table: str) -> str:
        source = f"{self.cell.table(schema, table)}.{self.cell.name}"
        return f"{table}.{self.name} = {source}" + ("" if self.is_exact else ", in most rows")


@dataclass(frozen=True)
class Aggregate:
    """A function of the rows that refer to a row. If the table has no column `name`, it is only context."""

    name: str
    link: Link
    function: Function
    factors: tuple[ColumnPath, ...] = ()
    """Of the children: the function is of their product."""
    decimals: int = 0
    is_null_if_empty: bool = False
    has_gaps: bool = False
    """Whether rows with children leave it empty too. Which ones do is then drawn, as `missing(x)`."""

    def __post_init__(self) -> None:
        most = {"count": 0, "sum": 2}.get(self.function, 1)
        require(min(most, 1) <= len(self.factors) <= most and 0 <= self.decimals <= 15, "aggregate")

    def has_followers(self) -> bool:
        """Whether other columns may be computed from it, as a tax is from a sum."""
        return self.function in ("sum", "mean")

    def formula(self, schema: Schema) -> str:
        child = self.link.child
        factors = " * ".join(f"{cell.table(schema, child)}.{cell.name}" for cell in self.factors)
        return f"{self.function}({factors or child})"

    def text(self, schema: Schema, table: str) -> str:
        return f"{table}.{self.name} = {self.formula(schema)}"

    def of(self, children: "ChildRows") -> pa.Array:
        """Compute a value for each parent: a float, or for `min` and `max` one of the children's own."""
        factors = [children.cells[cell.label] for cell in self.factors]
        with np.errstate(over="ignore", invalid="ignore"):
            numbers: Floats = reduce(np.multiply, map(numbers_of, factors), np.ones(len(children.parent)))
        rows = np.flatnonzero(~np.isnan(numbers))
        parent, numbers = children.parent[rows], numbers[rows]
        counts = np.bincount(parent, minlength=children.parents)
        if self.function in ("min", "max"):
            order = np.lexsort((numbers if self.function == "min" else -numbers, parent))
            best = np.append(rows[order], 0)[np.cumsum(counts) - counts]
            return factors[0].take(pa.array(best, mask=counts == 0))
        sums = np.bincount(parent, numbers, children.parents).astype(float)
        values = sums / np.maximum(counts, 1) if self.function == "mean" else sums
        return pa.array(values, mask=(counts == 0) & self.is_null_if_empty)

    def is_broken(self, column: pa.Array, values: pa.Array) -> Bools:
        """Mark the rows in which the column differs from these values by more than its rounding."""
        stated, noise = numbers_of(column), 1e-6 if column.type == pa.float32() else 1e-12
        slack = 0.5 * 10.0**-self.decimals * (self.function != "count") + noise * np.abs(stated)
        return np.asarray(np.abs(stated - numbers_of(values)) > slack)

    def column(self, children: "ChildRows", type: pa.DataType) -> pa.Array:
        """Compute the values, rounded as the real column is, and no larger than its type allows."""
        values = self.of(children)
        return values if values.type == type != pa.float64() else to_numbers(values, type, self.decimals)


class ChildRows:
    """Some columns of all the children of some parents."""

    def __init__(self, tables: LinkedTables, link: Link, parents: Array, cells: Sequence[ColumnPath]) -> None:
        references, order = tables.parents(link.child, link.reference), np.argsort(parents)
        rows = references.where(lambda own: np.isin(own, parents, kind="table"))
        self.parents = len(parents)
        self.parent = order[find_in(parents[order], references[rows])]
        self.cells = tables.read(link.child, rows, cells)

    def repeating(self, values: pa.Array, among: Bools) -> list[str]:
        """List the cells that mostly equal these values of their parents, `among` some of those."""
        rows = np.flatnonzero(among[self.parent])
        own, theirs = take(self.cells, rows), values.take(self.parent[rows])
        alike = (label for label in own if are_alike(own[label].type, theirs.type))
        return [label for label in alike if breaking_share(own[label], theirs) < _MOST_EXCEPTIONS / 2]


def totals_of_owners(
    tables: LinkedTables, totals: Sequence[Aggregate], owner: int | None, known: Arrays
) -> Arrays:
    """Compute some of their owner's aggregates, by label, for rows whose owner is known."""
    if owner is None or not totals:
        return {}
    rows = to_rows(known[row_name(owner)])
    owners, which = np.unique(rows.clip(0), return_inverse=True)
    places, values = pa.array(which, mask=rows < 0), {}
    for each in totals:
        column = each.column(ChildRows(tables, each.link, owners, each.factors), pa.float64())
        values[ColumnPath((owner,), each.name).label] = column.take(places)
    return values


def via_text(schema: Schema, table: str, number: int, via: ColumnPath) -> str:
    """State the law that a row's other parents decide its reference of this number."""
    reference = schema.tables[table].references[number]
    columns = ", ".join(reference.columns)
    return f"{table}.{columns} is the {reference.parent} of its {via.table(schema, table)}"


_MOST_EXCEPTIONS = 0.5  # Of those by chance, for a column that is a copy in most rows.
_MOST_CHILDREN = 50_000
_MOST_FACTORS = 16
_CLOSE = 0.9  # The rank correlation from which a column is drawn given a sum that it does not equal.
_RELATED = 0.5


def paths_from(
    schema: Schema, table: str, references: Sequence[int], waiting: Collection[Link], steps: int = 2
) -> list[ColumnPath]:
    """List the paths of up to so many steps that start with these references, the shortest first."""
    if steps == 1:
        return [ColumnPath((number,), "") for number in references]
    near = paths_from(schema, table, references, waiting, steps - 1)
    ends = [(cell.path, cell.table(schema, table)) for cell in near if len(cell.path) == steps - 1]
    links = ((path, Link(end, n)) for path, end in ends for n in range(len(schema.tables[end].references)))
    return near + [ColumnPath((*path, link.reference), "") for path, link in links if link not in waiting]


def find_copies(
    tables: LinkedTables, table: str, rows: Arrays, names: Sequence[str], paths: Sequence[ColumnPath]
) -> list[Copy]:
    """Find, for each of these columns, the nearest column along the paths that it copies best."""
    best: dict[str, tuple[float, Copy]] = {}
    names = [name for name in names if len(rows[name]) >= EVIDENCE and len(rows[name].unique()) > 1]
    for path in paths if names else ():
        source = tables.sources[path.table(tables.schema, table)].schema
        cells = [replace(path, name=field.name) for field in source]
        fetched = tables.fetch(table, rows, [*cells, path.row])
        is_linked = ~is_missing(fetched[path.row.label])
        theirs = {cell: fetched[cell.label].filter(is_linked) for cell in cells}
        theirs = {cell: values for cell, values in theirs.items() if len(values.unique()) > 1}
        for name in names:
            values = rows[name].filter(is_linked)
            fills_gaps = bool((~is_linked & ~is_missing(rows[name])).any())
            for cell in (cell for cell in theirs if are_alike(values.type, theirs[cell].type)):
                share = breaking_share(values, theirs[cell])
                is_exact = share <= SLIPS and (not fills_gaps or is_linked.mean() > 1 - SLIPS)
                if share < best.get(name, (_MOST_EXCEPTIONS,))[0]:
                    best[name] = share, Copy(name, cell, bool(is_exact), fills_gaps and bool(is_exact))
    return [copy for _, copy in best.values()]


def functions_in(rows: Arrays) -> list[Equation | Lookup]:
    """Find the equations and lookups that these rows' numbers keep."""
    numbers = pa.table({name: cells[:HEAD_ROWS] for name, cells in rows.items() if is_number(cells.type)})
    return [law for law in find_laws(numbers, EVIDENCE) if isinstance(law, Equation | Lookup)]


def find_aggregates(
    tables: LinkedTables, table: str, sample: Longs, rows: Arrays, links: Sequence[Link]
) -> list[Aggregate]:
    """Find the aggregates that the columns of `rows` equal, and the sums that others follow closely."""
    distinct = {name: len(values.unique()) for name, values in rows.items() if is_quantity(values.type)}
    names = [name for name, count in distinct.items() if count > 1]
    decimals = {name: decimals_of(rows[name]) for name in names if links}
    exact: dict[str, Aggregate] = {}
    close: dict[str, tuple[float, Aggregate]] = {}
    for link in sorted(links, key=lambda link: -tables.size(link.child)) if names else ():
        counts = tables.counts(link)[sample]
        size = max(int(np.searchsorted(np.cumsum(counts), _MOST_CHILDREN)), 2 * EVIDENCE)
        has_several, is_empty = counts[:size] > 1, counts[:size] == 0
        if has_several.sum() < EVIDENCE:
            continue
        columns = {name: rows[name][:size] for name in names}
        nulls = {name for name in names if 2 * is_missing(columns[name])[is_empty].sum() > is_empty.sum()}
        factors = _factors(tables, link)
        children = ChildRows(tables, link, sample[:size], factors)
        is_picked = len(tables.schema.tables[link.child].references) > 1  # As a product is by its sales.
        repeating = {name: children.repeating(columns[name], has_several & is_picked) for name in names}
        for candidate, values, is_varied in _candidates(link, children, factors):
            for name, column in columns.items():
                if name in exact or not are_alike(column.type, values.type):
                    continue
                if _is_reversed(candidate, repeating[name], is_number(column.type)):
                    continue
                found = replace(candidate, name=name, decimals=decimals[name], is_null_if_empty=name in nulls)
                if _holds(found, column.filter(has_several), values.filter(has_several)):
                    gaps = np.count_nonzero(is_missing(column) & ~is_missing(values) & ~is_empty)
                    exact[name] = replace(found, has_gaps=bool(gaps > len(column) // 100))
                elif candidate.function == "sum" and distinct[name] > EVIDENCE and is_varied:
                    closeness = rank_correlation(column.filter(~is_empty), values.filter(~is_empty))
                    if closeness > close.get(name, (_CLOSE,))[0]:
                        label = derived("total", candidate.formula(tables.schema))
                        close[name] = closeness, replace(candidate, name=label, decimals=6)
    taken = {(each.link, each.factors) for each in exact.values()}
    sums = (each for name, (_, each) in close.items() if name not in exact)
    others = {each.name: each for each in sums if (each.link, each.factors) not in taken}
    return [*exact.values(), *others.values()]


def _is_reversed(candidate: Aggregate, repeating: Collection[str], is_amount: bool) -> bool:
    """Say whether an extreme of the children only gives back what their `repeating` columns took.

    A list price is the highest price paid, and the least amount where someone bought just one.
    """
    if candidate.function == "min" and is_amount:
        return bool(repeating)
    return candidate.function in ("min", "max") and candidate.factors[0].label in repeating


def follows(values: pa.Array, aggregates: Sequence[pa.Array]) -> bool:
    """Whether a column is close to a sum or a mean, or never above it, and so should be drawn after it."""
    for each in aggregates if is_number(values.type) else ():
        own, total = numbers_of(values), numbers_of(each)
        is_bounded = is_law(*(int(np.sum(own > bound)) for bound in (total, np.roll(total, len(own) // 2))))
        if is_bounded or abs(rank_correlation(values, each)) > _RELATED:
            return True
    return False


def _factors(tables: LinkedTables, link: Link) -> list[ColumnPath]:
    """List the quantities of the children, and of their other parents."""
    schema, references = tables.schema, tables.schema.tables[link.child].references
    parent, cells = references[link.reference].parent, []
    others = [(n,) for n, each in enumerate(references) if each.parent not in (parent, link.child)]
    for path in [(), *others]:
        name = ColumnPath(path, "").table(schema, link.child)
        keys = key_columns(schema, name) | schema.referring(name)
        fields = tables.sources[name].schema
        cells += [ColumnPath(path, f.name) for f in fields if f.name not in keys and is_quantity(f.type)]
    return cells[:_MOST_FACTORS]


def _candidates(
    link: Link, children: ChildRows, factors: Sequence[ColumnPath]
) -> Iterator[tuple[Aggregate, pa.Array, bool]]:
    """Yield the aggregates to try, each with its values, and whether its factors all vary among siblings.

    If one does not, the children may copy their parent. Products come first, since a factor that is always 1
    still belongs in a total.
    """
    numbers = [cell for cell in factors if is_number(children.cells[cell.label].type)]
    tried = [Aggregate("", link, "sum", cells) for cells in [*combinations(numbers, 2), *zip(numbers)]]
    varied = set()
    for cell in factors:
        low, high, mean = (Aggregate("", link, function, (cell,)) for function in ("min", "max", "mean"))
        if differ(low.of(children), high.of(children)).sum() >= EVIDENCE:
            varied.add(cell)
            tried += [low, high, mean] if cell in numbers else [low, high]
    for each in (Aggregate("", link, "count"), *tried):
        yield each, each.of(children), varied.issuperset(each.factors)


def _holds(aggregate: Aggregate, column: pa.Array, values: pa.Array) -> bool:
    """Say whether an aggregate's values are the column's, to its rounding."""
    if (broken := aggregate.is_broken(column, values).sum()) > SLIPS * len(values):
        return False
    return is_law(broken, aggregate.is_broken(column, values.take(np.roll(np.arange(len(values)), 1))).sum())
