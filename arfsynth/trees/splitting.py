"""Find the best split of a node on one column.

The gain is in nats: the drop in the entropy of the rows' classes plus, for rows that have a score,
a score test of the two sides' mean residuals and of their spreads.
"""

import math
from typing import NamedTuple

import numpy as np

from arfsynth.arrays import Bytes, Codes, Floats, Ints, Longs, Singles
from arfsynth.runtime.kernels import LANES, add_lanes, subroutine

# What is summed over the rows of a bin.
ROWS, REAL, KEY, SCORED, MEAN, SPREAD = range(6)
STATISTICS = 6
# A split that settles most of a number's classes, such as when it is missing, goes before any gain in its
# score. Further down, too few rows of a rare class would be left to fill a tip.
_DECISIVE_SHARE, _DECISIVE_GAIN = 0.5, 12.0
_SUBSET_COST = 0.35  # About what the best subset gains by chance, per level.


class Node(NamedTuple):
    """A sample of a node's rows, and room to work on it."""

    rows: Ints  # (sample,)
    classes: Bytes  # (sample,)
    statistics: Singles  # (sample, LANES), of which the statistics are the first.
    """With two classes KEY marks one of them; with more it ranks them."""
    class_rows: Longs  # (256,)
    present: Bytes  # (256,)
    """The classes that occur."""
    left_rows: Longs  # (256,)
    histogram: Singles  # (256, LANES)
    last_in_bin: Ints  # (256,)
    previous_in_bin: Ints  # (sample,)
    """With `last_in_bin`, a linked list of the rows of each bin."""
    occupied: Bytes  # (257,)
    keys: Singles  # (256,)
    totals: Floats  # (STATISTICS,)
    n_log_n: Floats  # (sample + 1,)


def make_node(most_rows: int) -> Node:
    counts = np.arange(most_rows + 1.0)
    return Node(
        rows=np.empty(most_rows, np.int32),
        classes=np.empty(most_rows, np.uint8),
        statistics=np.zeros((most_rows, LANES), np.float32),
        class_rows=np.zeros(256, np.int64),
        present=np.empty(256, np.uint8),
        left_rows=np.zeros(256, np.int64),
        histogram=np.zeros((256, LANES), np.float32),
        last_in_bin=np.full(256, -1, np.int32),
        previous_in_bin=np.empty(most_rows, np.int32),
        occupied=np.empty(257, np.uint8),
        keys=np.empty(256, np.float32),
        totals=np.zeros(STATISTICS),
        n_log_n=counts * np.log(np.maximum(counts, 1)),
    )


@subroutine
def try_column(
    node: Node,
    size: int,
    classes: int,
    column: Codes,  # (rows,)
    bins: int,
    ordered: bool,
    least_real: float,
    least_rows: float,
    to_beat: float,
    subset: Bytes,  # (32,)
) -> float:
    """The gain of the column's best split, less what chance would give; NaN if it is constant.

    If that beats `to_beat`, `subset` gets the codes that go right.
    """
    count = _fill_histogram(node, size, classes, column, bins)
    occupied, best = node.occupied, -math.inf
    if count > 1:
        if not ordered:
            _sort_by_key(node, count)
        cost = 0.5 * math.log(count - 1) if ordered else _SUBSET_COST * (count - 2)
        # Missing has the lowest code, so it is tried on the left, and then on the right.
        for turn in range(2 if ordered and occupied[0] == 0 and count > 2 else 1):
            if turn:
                for place in range(count - 1):
                    occupied[place] = occupied[place + 1]
                occupied[count - 1] = 0
            gain, cut = _sweep(node, count, classes, least_real, least_rows)
            best = max(best, gain - cost)
            if gain - cost > to_beat:
                to_beat = gain - cost
                _write_subset(node, count, cut, ordered, subset)
    for place in range(count):
        node.last_in_bin[occupied[place]] = -1
        for statistic in range(STATISTICS):
            node.histogram[occupied[place], statistic] = 0
    return best if count > 1 else math.nan


@subroutine
def _fill_histogram(node: Node, size: int, classes: int, column: Codes, bins: int) -> int:
    """Sum the statistics by bin, and list the occupied bins. Returns their number."""
    histogram, statistics, rows = node.histogram, node.statistics, node.rows
    last_in_bin, previous_in_bin, occupied = node.last_in_bin, node.previous_in_bin, node.occupied
    for member in range(size):
        own = column[np.uint32(rows[member])]
        add_lanes(histogram, own, statistics, member)
        if classes > 2:
            previous_in_bin[member] = last_in_bin[own]
            last_in_bin[own] = member
    count = 0
    for code in range(bins):
        occupied[np.uint32(count)] = code
        count += histogram[code, ROWS] > 0
    return count


@subroutine
def _sort_by_key(node: Node, count: int) -> None:
    """Order levels by their mean outcome. With one outcome, the best subset is then a prefix."""
    histogram, keys, occupied = node.histogram, node.keys, node.occupied
    for place in range(count):
        code = occupied[place]
        key = (histogram[code, KEY] + histogram[code, MEAN]) / histogram[code, ROWS]
        slot = place
        while slot > 0 and keys[slot - 1] > key:
            keys[slot], occupied[slot] = keys[slot - 1], occupied[slot - 1]
            slot -= 1
        keys[slot], occupied[slot] = key, code


@subroutine
def _sweep(node: Node, count: int, classes: int, least_real: float, least_rows: float) -> tuple[float, int]:
    """Move the occupied bins left one by one. Returns the best gain, and how many had moved."""
    histogram, totals, n_log_n = node.histogram, node.totals, node.n_log_n
    left_rows, class_rows = node.left_rows, node.class_rows
    all_rows, all_marked = int(totals[ROWS]), int(totals[KEY])
    entropy = n_log_n[all_rows]
    for place in range(classes):
        left_rows[node.present[place]] = 0
        entropy -= n_log_n[class_rows[node.present[place]]]
    decisive = max(_DECISIVE_SHARE * entropy, _DECISIVE_GAIN)
    rows = real = scored = mean = spread = marked = order = 0.0
    best, cut = -math.inf, 0
    for place in range(count - 1):
        code = node.occupied[place]
        rows += histogram[code, ROWS]
        real += histogram[code, REAL]
        scored += histogram[code, SCORED]
        mean += histogram[code, MEAN]
        spread += histogram[code, SPREAD]
        marked += histogram[code, KEY]
        member = node.last_in_bin[code]
        while member >= 0:  # Each row that moves changes Σ n log n over the classes in O(1).
            moved = node.classes[np.uint32(member)]
            left, right = np.uint32(left_rows[moved]), np.uint32(class_rows[moved] - left_rows[moved] - 1)
            order += n_log_n[left + 1] - n_log_n[left] + n_log_n[right] - n_log_n[right + 1]
            left_rows[moved] += 1
            member = node.previous_in_bin[np.uint32(member)]
        if real < least_real or rows < least_rows:
            continue
        if totals[REAL] - real < least_real or all_rows - rows < least_rows:
            break
        gain = 0.0
        if classes == 2:
            order = -_mixing(n_log_n, int(marked), all_marked)
            order -= _mixing(n_log_n, int(rows - marked), all_rows - all_marked)
        if classes > 1:
            gain = order + _mixing(n_log_n, int(rows), all_rows)
            if totals[SCORED] and gain > decisive:
                gain += all_rows
        if 0 < scored < totals[SCORED]:
            gain += 0.5 * (mean**2 + spread**2) * totals[SCORED] / (scored * (totals[SCORED] - scored))
        if gain > best:
            best, cut = gain, place + 1
    return best, cut


@subroutine
def _mixing(n_log_n: Floats, part: int, whole: int) -> float:
    """The entropy of dividing `whole` rows into `part` and the rest, times their number."""
    return float(n_log_n[np.uint32(whole)] - n_log_n[np.uint32(part)] - n_log_n[np.uint32(whole - part)])


@subroutine
def _write_subset(node: Node, count: int, cut: int, ordered: bool, subset: Bytes) -> None:
    """Codes that the node never saw go with their neighbours if they have any, else with the majority."""
    occupied = node.occupied
    left = 0.0
    for place in range(cut):
        left += node.histogram[occupied[place], ROWS]
    majority = 255 if 2 * left < node.totals[ROWS] else 0
    below, above = np.int64(occupied[cut - 1]), np.int64(occupied[cut])
    first_right = 256 if above == 0 else 1 if below == 0 else (below + above) // 2 + 1
    for byte in range(len(subset)):
        subset[byte] = 255 << min(max(first_right - 8 * byte, 0), 8) & 255 if ordered else majority
    subset[0] = subset[0] & 254 | majority & 1
    for place in range(count):
        code = np.int64(occupied[place])
        if code == 0 or not ordered:
            subset[code >> 3] = subset[code >> 3] & ~(1 << (code & 7)) | int(place >= cut) << (code & 7)
