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
from arfsynth.model.arrays import Arrays, equal, is_number, is_text, numbers_of, plain_columns, take
from arfsynth.model.evidence import EVIDENCE, level_codes, rank_correlation
from arfsynth.model.groups import HEAD_ROWS, draw_rows, first_part, search_size
from arfsynth.model.table_names import is_of_providers
from arfsynth.model.tables import in_memory

_LEAST_KEYS = 20
_MOST_THINNING = 10
_MOST_SUSPECTS = 8
_MOST_OWNED = 0.1  # Of a column's rows.
_MOST_CLUSTERING = 0.15  # An intra-class correlation.
_MAJORITY = 0.6  # Of a level's rows. A few codes of things may well share one.
_CHANCE = 1e-4
_YEARS = range(1500, 2200)


def suspects(source: Source, names: Collection[str], keys: Collection[str], k: int, known: int) -> list[str]:
    """List the keys among these columns that k should count, unless the `known` people are far more.

    The `keys` are identifiers already. Any other column must also explain little of the one that betrays it.
    """
    if k < 2 or not (names and source.rows):
        return []
    first = first_part(source)
    if not (labels := [name for name in names if _may_be_key(name, plain(first[name][:HEAD_ROWS]))]):
        return []
    size = search_size(source)
    if (
        source.rows > _MOST_THINNING * size
    ):  # A sample would hold too few of anyone's rows to be worth a pass.
        source = in_memory(source.name, plain_columns(first))
    sample = plain_columns(draw_rows(source, size, np.random.default_rng(0)).select(list(names)))
    labels = [name for name in labels if len(sample[name].unique()) >= max(known / 2, _LEAST_KEYS)]
    labels = sorted(labels, key=lambda name: not _is_named(Header.read(name)))[:_MOST_SUSPECTS]
    others = {name: cells for name, cells in sample.items() if name not in keys}
    found = (_Suspect(name, sample[name], others, k, is_key=name in keys) for name in labels)
    return [each.name for each in found if each.has_own_values() and each.owns_little(labels)]


def _is_named(header: Header) -> bool:
    return header.last_word in headers.KEY | headers.NUMBER or header.abbreviates_key


def _may_be_key(name: str, cells: pa.Array) -> bool:
    """Say whether a column repeats labels: by its name, as codes, or as evenly spread whole numbers."""
    header, values = Header.read(name), cells.drop_null().unique()
    noun = "_".join(word for word in header.in_order if word not in headers.KEY | headers.NUMBER)
    is_other = header.is_impersonal or header.says(headers.TIME, headers.ROW) or noun in headers.GROUP
    if is_other or is_of_providers(noun) or not 1 < len(values) < len(cells) - cells.null_count:
        return False
    if is_text(cells.type):
        codes = sum(len(text) > 3 and is_code(text) for text in values.to_pylist())
        return _is_named(header) or codes > 0.8 * len(values)
    if not is_number(cells.type) or np.any((numbers := numbers_of(cells.drop_null())) % 1):
        return False
    deciles = np.quantile(numbers, np.linspace(0, 1, 11))
    is_even = np.ptp(deciles - np.linspace(deciles[0], deciles[-1], 11)) < 0.15 * np.ptp(deciles)
    are_years = deciles[0] in _YEARS and deciles[-1] in _YEARS
    return _is_named(header) or bool(is_even and np.any(numbers % 5) and not are_years)


class _Suspect:
    """A column that may be a key, and the other `columns` in the rows that have it."""

    def __init__(self, name: str, cells: pa.Array, columns: Arrays, k: int, is_key: bool) -> None:
        rows = np.flatnonzero(~is_missing(cells))
        self.name, self.k, self.is_key = name, k, is_key
        self.groups = level_codes(cells.take(rows)).astype(np.int32)
        self.sizes = np.bincount(self.groups)
        self.columns = take({other: each for other, each in columns.items() if other != name}, rows)

    def has_own_values(self) -> bool:
        """Say whether one key passes for k in a level, or in the extremes, of some column."""
        for name, cells in self.columns.items():
            is_code = not is_number(cells.type) or Header.read(name).says(headers.THING, headers.NUMBER)
            ends = _ends(numbers_of(cells), self.groups, self.k) if is_number(cells.type) else ()
            own = next(filter(self._is_own, chain(ends, self._owned(cells) if is_code else ())), None)
            if own is not None and (self.is_key or not self._explains(cells, own)):
                return True
        return False

    def owns_little(self, labels: Collection[str]) -> bool:
        """Say whether counting it would leave most of each column as it is, other `labels` aside."""
        owned = (self._owned(cells) for name, cells in self.columns.items() if name not in labels)
        return all(sum(map(len, levels)) <= _MOST_OWNED * len(self.groups) for levels in owned)

    def _owned(self, cells: pa.Array) -> list[Longs]:
        """List the rows of each level that has k of them, but fewer than k keys."""
        levels = level_codes(cells)
        is_owned = (np.bincount(levels) >= self.k) & (units_in(levels, self.groups) < self.k)
        rows = np.flatnonzero(is_owned[levels])
        rows = rows[np.argsort(levels[rows])]
        return np.split(rows, np.flatnonzero(np.diff(levels[rows])) + 1) if len(rows) else []

    def _is_own(self, rows: Longs) -> bool:
        """Say whether one key has k of these rows, or most, and chance would hardly give them so few keys."""
        owners, counts = np.unique(self.groups[rows], return_counts=True)
        ties, share = len(rows) - len(owners), self.sizes[owners].sum() / len(self.groups)
        log_chance = math.log(math.comb(len(rows), ties)) + ties * math.log(share)
        least = self.k if self.is_key else max(self.k, _MAJORITY * len(rows))
        return bool(counts.max() >= least and log_chance < math.log(_CHANCE))

    def _explains(self, cells: pa.Array, skipped: Longs) -> bool:
        """Say whether two rows of one key are more alike than any two, but for the `skipped` rows' keys."""
        rows = np.flatnonzero(~np.isin(self.groups, self.groups[skipped]) & ~is_missing(cells))
        rows = rows[np.argsort(self.groups[rows], kind="stable")]
        pairs = np.flatnonzero(np.diff(self.groups[rows]) == 0)
        first, second = cells.take(rows[pairs]), cells.take(rows[pairs + 1])
        far = cells.take(np.roll(rows[pairs], len(pairs) // 2))
        ties, by_chance = (np.count_nonzero(equal(first, each)) for each in (second, far))
        beyond = min(by_chance, _MOST_CLUSTERING * (len(pairs) - by_chance)) + EVIDENCE
        is_ranked = is_number(cells.type) and rank_correlation(first, second) > _MOST_CLUSTERING
        return bool(is_ranked or ties > by_chance + beyond)


def _ends(numbers: Floats, groups: Ints, k: int) -> Iterator[Longs]:
    """Yield the rows of the least and of the greatest numbers, up to the first of a k-th group."""
    reach = min(int(np.count_nonzero(~np.isnan(numbers))), HEAD_ROWS)
    for signed in (numbers, -numbers) if reach else ():
        rows = np.flatnonzero(signed <= np.partition(signed, reach - 1)[reach - 1])
        rows = rows[np.argsort(signed[rows], kind="stable")[:reach]]
        firsts = np.sort(np.unique(groups[rows], return_index=True)[1])
        yield rows[: firsts[k - 1]] if len(firsts) >= k else rows
