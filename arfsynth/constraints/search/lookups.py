"""Find the columns that others fix: by their values, or by the band that a number lies in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, compress, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.bins import MOST_BINS
from arfsynth.columns.scales import between
from arfsynth.constraints import ipc
from arfsynth.constraints.kinds import Lookup
from arfsynth.constraints.search.sample import HEAD_ROWS, MOST_EXCEPTIONS, Sample, Variable, shifted
from arfsynth.core.arrays import PLACEHOLDER, Array, Bools, Floats, Ints, Longs, distinct_rows, unique
from arfsynth.core.errors import optional

_PAIRS = 256  # Of rows with the same key, on which all other columns are tried.
_MOST_PAIRED = 24  # Keys that are tried two at a time.
_MOST_BANDS = 64
_REPEATS = 3  # A key that most rows do not share with so many says nothing.
_PURITY = 0.75
_SLOTS = 65_521


def lookups(
    sample: Sample,
    keys: Sequence[Variable],
    columns: Sequence[Variable],
    is_open: Callable[[Variable, Sequence[Variable]], bool],
) -> Iterator[Lookup]:
    """Find lookups of one key, then of two that neither key gives alone, where `is_open` asks for one."""
    keys = [key for key in keys if _repeats(key.counts, sample.k[key.name])]
    columns = [column for column in columns if _repeats(column.counts, 1)]
    codes = np.array([column.codes for column in columns]).T.copy()  # Whole rows are read.
    fixed = set[tuple[Variable, Variable]]()

    def fixed_by(*group: Variable) -> Iterator[Lookup]:
        for index in np.flatnonzero(_agree_within(group, codes)).tolist() if columns else ():
            column = columns[index]
            is_new = not any(key.name == column.name or (key, column) in fixed for key in group)
            if is_new and is_open(column, group) and (law := _evident_lookup(sample, column, group)):
                fixed.update([(group[0], column)] if len(group) == 1 else [])
                yield law

    for key in keys:
        yield from fixed_by(key)
    paired = sorted(keys, key=lambda key: (key is not sample.columns[key.name], key.distinct))[:_MOST_PAIRED]
    for a, b in combinations(paired, 2):
        # The trees must be able to pair the two as the table does, or few synthetic rows would have an entry.
        pairs = a.distinct * b.distinct
        finest = max(a.distinct, b.distinct)
        is_small = pairs > 4 and (finest <= MOST_BINS or pairs <= sample.rows // 10)
        if is_small and not {(a, b), (b, a)} & fixed:
            yield from fixed_by(a, b)


def bands(sample: Sample, keys: Sequence[Variable], columns: Sequence[Variable]) -> Iterator[Lookup]:
    """Find the columns that change only a few times as a number rises."""
    columns = [column for column in columns if column.distinct <= _MOST_BANDS]
    if not columns:
        return
    codes = np.array([column.codes[: HEAD_ROWS // 4] for column in columns])
    levels = np.array([column.distinct for column in columns])
    by_chance = _differences(codes, shifted(codes))[0]
    for key in keys:
        if key.kind in ("level", "boolean") or key.distinct < 6:
            continue
        points = key.numbers[: codes.shape[1]]
        order = np.argsort(points)[: np.count_nonzero(~np.isnan(points))]
        changes, trials = _differences(codes[:, order[1:]], codes[:, order[:-1]])
        few = (changes < levels + 2 * MOST_EXCEPTIONS * trials) & (changes < levels + by_chance / 5)
        for column in compress(columns, few & (2 * levels <= key.distinct) & (by_chance > 3 * levels)):
            if column.name != key.name and (law := band_table(sample, column, key)):
                present = column.codes[(column.codes > 0) & ~np.isnan(key.numbers)]
                chance = 1 - np.bincount(present).max() / len(present)
                if sample.is_evident(len(present) - 3 * len(law.entries), law.exceptions, chance):
                    yield law


def lookup_table(sample: Sample, column: Variable, keys: Sequence[Variable]) -> tuple[Lookup, Bools] | None:
    """Build a lookup with an entry for each key on which k units agree. Also marks the rows covered."""
    examples, group = distinct_rows([key.codes for key in keys])
    values, is_pure = _modes(group, column.codes)
    agrees = np.flatnonzero(column.codes == values[group])
    k = max(sample.k[name] for name in (column.name, *(key.name for key in keys)))
    has_entry = np.flatnonzero((sample.support(group[agrees], agrees) >= k) & is_pure)
    if not len(has_entry):
        return None
    examples[group[agrees]] = agrees
    arrays = [variable.values.take(examples[has_entry]) for variable in (*keys, column)]
    covered = np.isin(group, has_entry, kind="table")
    exceptions = int(np.count_nonzero(covered & (column.codes > 0) & (column.codes != values[group])))
    return replace(_law(column, keys, arrays, "lookup"), rows=sample.rows, exceptions=exceptions), covered


def band_table(sample: Sample, column: Variable, key: Variable) -> Lookup | None:
    """Build an interval for each level that k units have, cut where the fewest rows are misplaced."""
    rows = np.flatnonzero((column.codes > 0) & np.isfinite(key.numbers))
    k = max(sample.k[column.name], sample.k[key.name])
    levels = np.flatnonzero(sample.support(column.codes[rows], rows) >= k) if len(rows) else rows
    members = [rows[column.codes[rows] == level] for level in levels]
    members = [each for each in members if column.values[each[0]].as_py() != PLACEHOLDER.decode()]
    if len(members) < 2:
        return None
    members.sort(key=lambda each: np.median(key.numbers[each]))
    cuts = [_cut(key.numbers[a], key.numbers[b], key.step) for a, b in pairwise(members)]
    starts = np.maximum.accumulate([-np.inf, *cuts])
    values = column.values.take([each[0] for each in members])
    return sample.checked(_law(column, [key], [pa.array(starts), values], "bands"))


def _law(column: Variable, keys: Sequence[Variable], arrays: list[pa.Array], form: str) -> Lookup:
    entries = pa.table(arrays, names=[str(place) for place in range(len(arrays))])
    if form != "bands":
        entries = entries.sort_by([(name, "ascending") for name in entries.column_names])
    texts = tuple(key.text for key in keys)
    text = f"{column.text} = {form}({', '.join(texts)})"
    stored = ipc.to_bytes(entries.combine_chunks())
    return Lookup(text=text, column=column.name, keys=texts, arrow_table=stored, banded=form == "bands")


@optional("a lookup")
def _evident_lookup(sample: Sample, column: Variable, keys: Sequence[Variable]) -> Lookup | None:
    present = (column.codes > 0) & np.all([_is_specific(key) for key in keys], axis=0)
    if not present.any():
        return None
    # Rows that disagree count against the law even where they have left their key without an entry.
    group = distinct_rows([key.codes for key in keys])[1][present]
    misses = _misses(group, column.codes[present])
    are_flags = max(key.distinct for key in keys) <= 2
    if misses > MOST_EXCEPTIONS * present.sum() * (not are_flags):
        return None
    fewer = [np.zeros(present.sum(), np.int64), *(key.codes[present] for key in keys if len(keys) > 1)]
    chance = min(_misses(simpler, column.codes[present]) for simpler in fewer) / present.sum()
    trials = present.sum() - np.count_nonzero(np.bincount(group))
    evident = sample.is_evident(trials, misses, chance, len(keys) + 1)
    if not (evident and (found := lookup_table(sample, column, keys))):
        return None
    law, covered = found
    is_constant = len(law.entries.columns[-1].drop_null().unique()) < 2
    # The trees then draw the other columns without this one, and an amount's bins cannot stand in for it.
    is_amount = any(key.kind == "number" and key.step < 1 and key.distinct > MOST_BINS for key in keys)
    return None if is_constant or covered[present].mean() < (0.9 if is_amount else 0.5) else law


def _is_specific(key: Variable) -> Bools:
    """Mark the rows whose key is neither missing nor pooled."""
    pooled = key.values.index(PLACEHOLDER.decode()).as_py() if key.is_text else -1
    return np.asarray((key.codes > 0) & (key.codes != (key.codes[pooled] if pooled >= 0 else 0)))


def _repeats(counts: Longs, k: int) -> bool:
    return len(counts) > 2 and 2 * counts[1:][counts[1:] >= max(k, _REPEATS)].sum() >= counts[1:].sum()


def _agree_within(keys: Sequence[Variable], codes: Ints) -> Bools:
    """Mark the columns of `codes` (rows, columns) that nearly always agree in two rows with one key."""
    count = min(len(codes), HEAD_ROWS // 2 + int(np.prod([key.distinct for key in keys]) ** 0.5 * 30))
    joint = keys[0].codes[:count].astype(np.int64)
    joint = joint if len(keys) == 1 else joint * len(keys[1].counts) + keys[1].codes[:count]
    last = np.zeros(_SLOTS, np.int32)
    last[joint % _SLOTS] = np.arange(count)
    partner = last[joint % _SLOTS]
    is_paired = (joint[partner] == joint) & (partner != np.arange(count))
    rows = np.flatnonzero(is_paired & np.all([key.codes[:count] > 0 for key in keys], axis=0))[:_PAIRS]
    # One odd partner would spoil all the pairs of its key, so each row meets its neighbour instead.
    rows = np.union1d(rows, partner[rows])
    rows = rows[np.argsort(joint[rows], kind="stable")]
    same = joint[rows[1:]] == joint[rows[:-1]]
    pairs = np.array([rows[1:], rows[:-1]])[:, same]
    # A quarter of the pairs rule out most columns.
    first, second = codes[pairs[:, : _PAIRS // 4]]
    agree = _differences(first.T, second.T)[0] <= 3 * MOST_EXCEPTIONS * pairs.shape[1]
    first, second = codes[pairs[..., None], np.flatnonzero(agree)].transpose(0, 2, 1)
    differences, trials = _differences(first, second)
    by_chance = _differences(first, shifted(second))[0]
    agree[agree] = (differences <= 3 * MOST_EXCEPTIONS * trials) & (4 * differences < by_chance)
    return np.asarray(agree)


def _differences(first: Ints, second: Ints) -> tuple[Ints, Ints]:
    """Count for each column the pairs of cells that differ, and the pairs that have two values."""
    both = (first > 0) & (second > 0)
    return ((first != second) & both).sum(1, np.int32), both.sum(1, np.int32)


def _modes(group: Array, codes: Ints) -> tuple[Longs, Bools]:
    """Find each group's commonest code (0 if all are missing), and whether few cells have another."""
    size = int(codes.max()) + 1
    counted = pc.value_counts(group.astype(np.int64) * size + codes)
    cells, rows = (part.to_numpy() for part in counted.flatten())
    rows = rows * (cells % size > 0)
    best = np.zeros(int(group.max()) + 1, np.int64)
    np.maximum.at(best, cells // size, rows * size + cells % size)
    return best % size, best // size >= _PURITY * np.bincount(cells // size, rows, len(best))


def _misses(group: Array, codes: Ints) -> int:
    return int(np.count_nonzero(codes != _modes(group, codes)[0][group]))


def _cut(lower: Floats, upper: Floats, step: float) -> float:
    """Choose a round number between two bands, so that it gives no row's value away."""
    points = unique(np.append(lower, upper))
    errors = np.searchsorted(np.sort(upper), points) - np.searchsorted(np.sort(lower), points)
    best = max(int(errors.argmin()), 1) if len(points) > 1 else 0
    below, above = points[[best - 1]], points[[best]]
    if step and above - below < 1.5 * step:
        return float(above[0] - step / 2)
    return float(between(below, above, False)[0])
