"""Find the keys that may be people's though no name says so, by the values that they have to themselves.

One person's 30 visits give a diagnosis 30 rows, all under one key, where the other diagnoses spread over
many. A key under which most values cluster is rather that of things, as a product's is for its price.
"""

import math
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa

from arfsynth.columns.identifiers import headers
from arfsynth.columns.identifiers.headers import Header
from arfsynth.columns.scales import is_missing
from arfsynth.columns.survey import units_in
from arfsynth.core.arrays import Ints, Longs, plain, unique
from arfsynth.io.patterns import is_code
from arfsynth.io.source import Source
from arfsynth.model.arrays import is_number, is_text, numbers_of, plain_columns
from arfsynth.model.evidence import level_codes
from arfsynth.model.groups import draw_rows, first_part
from arfsynth.model.table_names import is_of_providers

_LEAST_KEYS = 20
_HEAD_ROWS = 2_000
_SAMPLE_ROWS, _SAMPLE_CELLS = 200_000, 4_000_000
_MOST_SUSPECTS = 4
_MOST_OWNED = 0.1  # Of a column's rows.
_CHANCE = 1e-4
_YEARS = range(1500, 2200)


def suspects(source: Source, names: Collection[str], k: int, least: float) -> list[str]:
    """List the keys among these columns that k should count. Each has at `least` so many values."""
    if k < 2 or not (names and source.rows):
        return []
    head = first_part(source)[:_HEAD_ROWS]
    labels = [name for name in head.column_names if name in names and _may_be_key(name, plain(head[name]))]
    if not labels:
        return []
    size = min(_SAMPLE_ROWS, _SAMPLE_CELLS // head.num_columns)
    sample = plain_columns(draw_rows(source, size, np.random.default_rng(0)))
    columns = [cells for name, cells in sample.items() if name in names and name not in labels]
    keys = [name for name in labels if max(least, _LEAST_KEYS) <= len(sample[name].unique())]
    return [name for name in keys[:_MOST_SUSPECTS] if _has_own_values(sample[name], columns, k)]


def _may_be_key(name: str, cells: pa.Array) -> bool:
    """Say whether a column repeats labels: by its name, as codes, or as evenly spread whole numbers."""
    header, values = Header.read(name), cells.drop_null().unique()
    noun = "_".join(word for word in header.in_order if word not in headers.KEY | headers.NUMBER)
    is_named = header.last_word in headers.KEY | headers.NUMBER or header.abbreviates_key
    is_other = header.is_impersonal or header.says(headers.TIME) or header.last_word in headers.GROUP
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
    return is_named or bool(is_even and not (deciles[0] in _YEARS and deciles[-1] in _YEARS))


def _has_own_values(key: pa.Array, columns: Iterable[pa.Array], k: int) -> bool:
    """Say whether fewer than k keys have some values beyond chance, but not much of any column."""
    rows = np.flatnonzero(~is_missing(key))
    groups, has_own = level_codes(key.take(rows)).astype(np.int32), False
    sizes = np.bincount(groups)

    def is_unlikely(some: Longs) -> bool:
        owners = unique(groups[some])
        share = sizes[owners].sum() / len(groups)
        return bool(math.log(math.comb(len(sizes), len(owners)) / _CHANCE) + len(some) * math.log(share) < 0)

    for cells in (each.take(rows) for each in columns) if sizes.max(initial=0) >= k else ():
        levels = level_codes(cells)
        counts = np.bincount(levels)
        owned = np.flatnonzero((counts >= k) & (units_in(levels, groups) < k))
        if counts[owned].sum() > _MOST_OWNED * len(rows):
            return False
        of_levels = (np.flatnonzero(levels == level) for level in owned)
        has_own = (
            has_own or any(map(is_unlikely, of_levels)) or any(map(is_unlikely, _ends(cells, groups, k)))
        )
    return has_own


def _ends(cells: pa.Array, groups: Ints, k: int) -> Iterator[Longs]:
    """Yield the rows of the least and of the greatest numbers, up to the first of a k-th group."""
    numbers = numbers_of(cells) if is_number(cells.type) else np.zeros(0)
    rising = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
    for rows in (rising, rising[::-1]):
        firsts = np.sort(np.unique(groups[rows[:_HEAD_ROWS]], return_index=True)[1])
        yield from (rows[:first] for first in firsts[k - 1 : k])
