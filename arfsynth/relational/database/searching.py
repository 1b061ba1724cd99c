"""Find, in real rows, the laws that hold across tables. None is taken unless chance would have broken it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pyarrow as pa

from arfsynth.arrays import Bools, Longs
from arfsynth.arrow import plain_type
from arfsynth.columns.storage import is_missing
from arfsynth.databases import Schema
from arfsynth.relational.database.laws import Aggregate, Copy, Function, Siblings
from arfsynth.relational.database.plan import key_columns
from arfsynth.relational.database.tables import Cell, Link, Tables, row_name
from arfsynth.relational.groups import differ, numbers_of
from arfsynth.relational.history import Known, derived
from arfsynth.relational.index import is_quantity

EVIDENCE = 10
"""The rows that chance would have made break a law."""

_SLIPS = 0.02  # Of those, the share that may break it after all.
_MOST_EXCEPTIONS = 0.5  # The same, for a column that is a copy in most rows.
_MOST_CHILDREN = 50_000
_MOST_FACTORS = 16
_CLOSE = 0.9  # The rank correlation from which a column is drawn given a sum that it does not equal.
_RELATED = 0.5
_MOST_DECIMALS = 12


def equal(values: pa.Array, others: pa.Array) -> Bools:
    """Where both cells have the same value, or neither has any."""
    if values.type != others.type:
        values, others = (pa.array(numbers_of(each), from_pandas=True) for each in (values, others))
    return np.asarray(~differ(values, others) & (is_missing(values) == is_missing(others)))


def breaking_share(values: pa.Array, others: pa.Array) -> float:
    """The rows in which the two differ, as a share of those that would by chance; 1 without evidence."""
    shuffled = others.take(np.random.default_rng(0).permutation(len(others)))
    by_chance = np.count_nonzero(~equal(values, shuffled))
    has_values = np.count_nonzero(equal(values, others) & ~is_missing(values)) >= EVIDENCE / 2
    return float((~equal(values, others)).sum() / by_chance) if by_chance >= EVIDENCE and has_values else 1.0


def always_equal(values: pa.Array, others: pa.Array) -> bool:
    """Among the rows that have both."""
    both = ~is_missing(values) & ~is_missing(others)
    return breaking_share(values.filter(both), others.filter(both)) <= _SLIPS


def paths_from(
    schema: Schema, table: str, references: Sequence[int], waiting: Collection[Link]
) -> list[Cell]:
    """The parents by these references and then their parents, as cells without a name."""
    near = [Cell((number,), "") for number in references]
    return near + [
        Cell((*cell.path, number), "")
        for cell in near
        for number in range(len(schema.tables[cell.table(schema, table)].references))
        if Link(cell.table(schema, table), number) not in waiting
    ]


def find_copies(
    tables: Tables, table: str, rows: Known, names: Sequence[str], paths: Sequence[Cell]
) -> list[Copy]:
    """For each of these columns, the nearest cell along the paths that it copies best."""
    best: dict[str, tuple[float, Copy]] = {}
    for path in paths:
        source = tables.sources[path.table(tables.schema, table)].schema
        cells = [replace(path, name=field.name) for field in source]
        steps = Cell(path.path[:-1], row_name(path.path[-1]))
        fetched = tables.fetch(table, rows, [*cells, steps])
        is_linked = ~is_missing(fetched[steps.label])
        for name in names:
            values = rows[name].filter(is_linked)
            for cell in (cell for cell in cells if _are_alike(values.type, fetched[cell.label].type)):
                share = breaking_share(values, fetched[cell.label].filter(is_linked))
                fills_gaps = bool((~is_linked & ~is_missing(rows[name])).any())
                is_exact = share <= _SLIPS and (not fills_gaps or is_linked.mean() > 1 - _SLIPS)
                if share < best.get(name, (_MOST_EXCEPTIONS,))[0]:
                    best[name] = share, Copy(name, cell, bool(is_exact), fills_gaps and bool(is_exact))
    return [copy for _, copy in best.values()]


def find_aggregates(
    tables: Tables, table: str, sample: Longs, rows: Known, links: Sequence[Link]
) -> list[Aggregate]:
    """Those that the columns of `rows` equal, and then the sums that other columns follow closely."""
    names = [name for name, values in rows.items() if is_quantity(values.type)]
    exact: dict[str, Aggregate] = {}
    close: dict[str, tuple[float, Aggregate]] = {}
    for link in sorted(links, key=lambda link: -tables.size(link.child)) if names else ():
        counts = tables.hidden[table][link.count_name][sample]
        size = max(int(np.searchsorted(np.cumsum(counts), _MOST_CHILDREN)), 2 * EVIDENCE)
        if np.count_nonzero(counts[:size] > 1) < EVIDENCE:
            continue
        factors = _factors(tables, link)
        children, is_empty = Siblings(tables, link, sample[:size], factors), counts[:size] == 0
        varied = {cell for cell in factors if _varies(link, cell, children)}
        for candidate in _candidates(link, factors, varied, children):
            values = candidate.of(children)
            for name in (name for name in names if name not in exact):
                column = rows[name][:size]
                if not _are_alike(column.type, values.type):
                    continue
                is_null = bool(is_empty.any() and is_missing(column)[is_empty].mean() > 0.5)
                found = replace(candidate, name=name, decimals=decimals_of(column), is_null_if_empty=is_null)
                if _holds(found, column, values, counts[:size] > 1):
                    exact[name] = found
                elif candidate.function == "sum" and varied.issuperset(candidate.factors):
                    closeness = rank_correlation(column.filter(~is_empty), values.filter(~is_empty))
                    if closeness > close.get(name, (_CLOSE,))[0]:
                        label = derived("total", candidate.formula(tables.schema))
                        close[name] = closeness, replace(candidate, name=label, decimals=6)
    taken = {(each.link, each.factors) for each in exact.values()}
    sums = (each for name, (_, each) in close.items() if name not in exact)
    return [
        *exact.values(),
        *{each.name: each for each in sums if (each.link, each.factors) not in taken}.values(),
    ]


def follows(values: pa.Array, aggregates: Sequence[pa.Array]) -> bool:
    """Whether a column is so closely related to a sum or a mean that it should be drawn after that."""
    return is_number(values.type) and any(
        abs(rank_correlation(values, each)) > _RELATED for each in aggregates
    )


def rank_correlation(values: pa.Array, others: pa.Array) -> float:
    """Spearman's, or 0 for too few rows."""
    numbers = np.array([numbers_of(values), numbers_of(others)])
    numbers = numbers[:, ~np.isnan(numbers).any(axis=0)]
    if numbers.shape[1] < 3 * EVIDENCE or not np.ptp(numbers, axis=1).all():
        return 0.0
    ranks = [np.searchsorted(np.sort(x), x) + np.searchsorted(np.sort(x), x, "right") for x in numbers]
    return float(np.corrcoef(ranks)[0, 1])


def decimals_of(values: pa.Array) -> int:
    """The fewest that spell these numbers, but for the noise of floating point."""
    numbers, noise = np.nan_to_num(numbers_of(values)), 1e-7 if values.type == pa.float32() else 1e-14
    numbers = numbers[np.abs(numbers) < 2**53]  # The others are whole, and rounding them could overflow.
    fitting = (
        places
        for places in range(_MOST_DECIMALS)
        if np.allclose(np.round(numbers, places), numbers, rtol=noise, atol=1e-13)
    )
    return next(fitting, _MOST_DECIMALS)


def is_number(type: pa.DataType) -> bool:
    return is_quantity(type) and not pa.types.is_temporal(plain_type(type))


def _are_alike(a: pa.DataType, b: pa.DataType) -> bool:
    return bool(a == b) or (is_number(a) and is_number(b))


def _factors(tables: Tables, link: Link) -> list[Cell]:
    """The quantities of the children, and of their other parents."""
    schema, references = tables.schema, tables.schema.tables[link.child].references
    parent, cells = references[link.reference].parent, []
    others = [(n,) for n, each in enumerate(references) if each.parent not in (parent, link.child)]
    for path in [(), *others]:
        name = Cell(path, "").table(schema, link.child)
        keys = key_columns(schema, name) | schema.referring(name)
        fields = tables.sources[name].schema
        cells += [Cell(path, f.name) for f in fields if f.name not in keys and is_quantity(f.type)]
    return cells[:_MOST_FACTORS]


def _candidates(
    link: Link, factors: Sequence[Cell], varied: Collection[Cell], children: Siblings
) -> Iterator[Aggregate]:
    """Products come first: a quantity that is 1 in every real row still belongs in a total."""
    yield Aggregate("", link, "count")
    numbers = [cell for cell in factors if is_number(children.cells[cell.label].type)]
    for pair in [*combinations(numbers, 2), *zip(numbers)]:
        yield Aggregate("", link, "sum", pair)
    for cell in filter(varied.__contains__, factors):
        functions: list[Function] = ["min", "max", "mean"]
        yield from (Aggregate("", link, each, (cell,)) for each in functions[: 2 + (cell in numbers)])


def _varies(link: Link, cell: Cell, children: Siblings) -> bool:
    """Among siblings. If it does not, it may be the children who copy their parent."""
    low, high = (Aggregate("", link, function, (cell,)).of(children) for function in ("min", "max"))
    return bool(differ(low, high).sum() >= EVIDENCE)


def _holds(aggregate: Aggregate, column: pa.Array, values: pa.Array, has_several: Bools) -> bool:
    """Among the parents of several children, to the column's rounding."""
    column, values = column.filter(has_several), values.filter(has_several)
    others = values.take(np.roll(np.arange(len(values)), 1))
    broken, by_chance = (aggregate.is_broken(column, each).sum() for each in (values, others))
    return bool(by_chance >= EVIDENCE and broken <= _SLIPS * by_chance)
