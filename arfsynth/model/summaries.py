"""Find the columns that sum up the rows which refer to their table. A maximum is one person's value."""

from collections.abc import Iterator
from itertools import product
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import plain
from arfsynth.model.arrays import Arrays, decimals_of, is_number, numbers_of
from arfsynth.model.tables import ColumnPath, Link, LinkedTables

Function: TypeAlias = Literal["count", "sum", "mean", "min", "max"]
Summary: TypeAlias = tuple[Link, Function, tuple[ColumnPath, ...]]

_FUNCTIONS: tuple[Function, ...] = ("min", "max", "mean", "sum")
_MOST_ROWS, _MOST_COLUMNS = 1_100_000, 16  # A sheet has no more rows.


def find_summaries(tables: LinkedTables, name: str) -> dict[str, Summary]:
    """Say what each such column is of. It need hold only in most rows. A count alone is none."""
    own = tables.take(name, np.arange(tables.size(name)), _numbers_in(tables, name))
    links = [link for link in tables.links_to(name) if own and tables.size(link.child) <= _MOST_ROWS]
    found = {column: summary for link in links for column, summary in _of_numbers(tables, link, own)}
    for link, column in product(links, own) if found else ():
        if np.array_equal(numbers_of(own[column]), tables.counts(link).whole()):
            found[column] = link, "count", ()
    return found


def _numbers_in(tables: LinkedTables, name: str) -> list[str]:
    table = tables.schema.tables[name]
    keys = tables.schema.referring(name).union(table.key, *table.unique)
    return [each.name for each in table.layout.schema if is_number(each.type) and each.name not in keys]


def _of_numbers(tables: LinkedTables, link: Link, own: Arrays) -> Iterator[tuple[str, Summary]]:
    parents = tables.parents(link.child, link.reference).whole()
    for name in _numbers_in(tables, link.child)[:_MOST_COLUMNS]:
        numbers = numbers_of(plain(tables.sources[link.child].read([name])[name]))
        rows = (parents >= 0) & ~np.isnan(numbers)
        numbers, of_rows = numbers[rows], parents[rows]
        groups = pa.table({"parent": of_rows, "x": numbers}).group_by("parent")
        groups = groups.aggregate([("x", each) for each in _FUNCTIONS])
        groups = groups.filter(pc.field("x_min") < pc.field("x_max"))
        varied = groups["parent"].to_numpy()
        for column, cells in own.items():
            stated, rounding = numbers_of(cells), 0.5 * 10.0 ** -decimals_of(cells)
            # What several rows repeat, as order lines do a list price, sums up none of them.
            is_own = (np.bincount(of_rows, numbers == stated[of_rows], len(stated)) < 2) & (stated != 0)
            for each in _FUNCTIONS:
                matches = is_own[varied] & np.isclose(stated[varied], groups[f"x_{each}"], 1e-9, rounding)
                if matches.sum() > max(len(varied) / 2, 1):
                    yield column, (link, each, (ColumnPath((), name),))
