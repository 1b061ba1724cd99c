"""Find the keys that may be people's though no name says so, by the values that they have to themselves.

One person's 30 visits give a diagnosis 30 rows, all under one key, where the other diagnoses spread over
many. A key under which most values cluster is rather that of things, as a product's is for its price.
"""

import math
from collections.abc import Collection, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from arfsynth.columns.identifiers import headers
from arfsynth.columns.identifiers.headers import Header
from arfsynth.columns.scales import is_missing
from arfsynth.columns.survey import units_in
from arfsynth.core.arrays import Floats, Ints, Longs, plain
from arfsynth.io.patterns import is_code
from arfsynth.io.source import Source
from arfsynth.model.arrays import Arrays, is_number, is_text, numbers_of, plain_columns, take
from arfsynth.model.evidence import level_codes, rank_correlation
from arfsynth.model.groups import draw_rows, first_part
from arfsynth.model.table_names import is_of_providers

_LEAST_KEYS = 20
_HEAD_ROWS = 2_000
_SAMPLE_ROWS, _SAMPLE_CELLS = 200_000, 4_000_000
_MOST_SUSPECTS = 4
_MOST_OWNED = 0.1  # Of a column's rows.
_CHANCE = 1e-4
_TREND = 0.3  # A number that rises with a key has its extremes at the key's ends.
_YEARS = range(1500, 2200)


def suspects(source: Source, names: Collection[str], k: int, known: int) -> list[str]:
    """List the keys among these columns that k should count, unless the `known` people are far more."""
    if k < 2 or not (names and source.rows):
        return []
    head = first_part(source)[:_HEAD_ROWS]
    labels = [name for name in head.column_names if name in names and _may_be_key(name, plain(head[name]))]
    if not labels:
        return []
    size = min(_SAMPLE_ROWS, _SAMPLE_CELLS // head.num_columns)
    sample = plain_columns(draw_rows(source, size, np.random.default_rng(0)))
    columns = {name: cells for name, cells in sample.items() if name in names and name not in labels}
    keys = [name for name in labels if max(known / 2, _LEAST_KEYS) <= len(sample[name].unique())]
    return [name for name in keys[:_MOST_SUSPECTS] if _has_own_values(sample[name], columns, k)]


def _may_be_key(name: str, cells: pa.Array) -> bool:
    """Say whether a column repeats labels: by its name, as codes, or as evenly spread whole numbers."""
    header, values = Header.read(name), cells.drop_null().unique()
    noun = "_".join(word for word in header.in_order if word not in headers.KEY | headers.NUMBER)
    is_named = header.last_word in headers.KEY | headers.NUMBER or header.abbreviates_key
    is_other = (
        header.is_impersonal or header.says(headers.TIME, headers.ROW) or header.last_word in headers.GROUP
    )
    if is_other or is_of_providers(noun) or noun in headers.GROUP:
        return False
    if not 1 < len(values) < len(cells) - cells.null_count:
        return False
    if is_text(cells.type):
        return is_named or all(len(text) > 3 and is_code(text) for text in values.to_pylist())
    if not is_number(cells.type) or np.any((numbers := numbers_of(cells.drop_null())) % 1):
        return False
    deciles = np.quantile(numbers, np.linspace(0, 1, 11))
    is_even = np.ptp(deciles - np.linspace(deciles[0], deciles[-1], 11)) < 0.15 * np.ptp(deciles)
    are_years = deciles[0] in _YEARS and deciles[-1] in _YEARS
    return is_named or bool(is_even and np.any(numbers % 5) and not are_years)  # Round ones are amounts.


def _has_own_values(key: pa.Array, columns: Arrays, k: int) -> bool:
    """Say whether one key passes for k in some level or extremes, while no column has many such levels."""
    rows = np.flatnonzero(~is_missing(key))
    groups, columns = level_codes(key.take(rows)).astype(np.int32), take(columns, rows)
    sizes = np.bincount(groups)

    def is_own(some: Longs) -> bool:
        owners, counts = np.unique(groups[some], return_counts=True)
        ties = len(some) - len(owners)  # Each has at most the owners' share of the rows for its chance.
        chance = math.log(math.comb(len(some), ties)) + ties * math.log(sizes[owners].sum() / len(rows))
        return bool(counts.max() >= k and chance < math.log(_CHANCE))

    def has_trend(cells: pa.Array) -> bool:
        labels = key.take(rows[:_HEAD_ROWS])
        return is_number(key.type) and abs(rank_correlation(labels, cells[:_HEAD_ROWS])) > _TREND

    def owned(name: str) -> list[Longs]:
        levels = level_codes(columns[name])
        rows = np.flatnonzero(((np.bincount(levels) >= k) & (units_in(levels, groups) < k))[levels])
        rows = rows[np.argsort(levels[rows])]
        return np.split(rows, np.flatnonzero(np.diff(levels[rows])) + 1) if len(rows) else []

    amounts = [name for name, cells in columns.items() if is_number(cells.type)]
    codes = (n for n in columns if n not in amounts or Header.read(n).says(headers.THING, headers.NUMBER))
    free = (name for name in amounts if not has_trend(columns[name]))
    found = chain(*(_ends(numbers_of(columns[n]), groups, k) for n in free), *map(owned, codes))
    return any(map(is_own, found)) and all(
        sum(map(len, owned(n))) <= _MOST_OWNED * len(rows) for n in columns
    )


def _ends(numbers: Floats, groups: Ints, k: int) -> Iterator[Longs]:
    """Yield the rows of the least and of the greatest numbers, up to the first of a k-th group."""
    reach = min(int(np.count_nonzero(~np.isnan(numbers))), _HEAD_ROWS)
    for signed in (numbers, -numbers) if reach else ():
        rows = np.flatnonzero(signed <= np.partition(signed, reach - 1)[reach - 1])
        rows = rows[np.argsort(signed[rows], kind="stable")[:reach]]
        firsts = np.sort(np.unique(groups[rows], return_index=True)[1])
        yield rows[: firsts[k - 1]] if len(firsts) >= k else rows
