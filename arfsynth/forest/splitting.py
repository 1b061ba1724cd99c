"""Sample a node's rows, and find their best split on one column.

The gain is in nats: the drop in the entropy of the rows' classes plus, for rows that have a score,
a score test of the two sides' mean residuals and of their spreads.
"""

import math
from typing import NamedTuple

import numpy as np

from arfsynth.core.arrays import Bytes, Codes, Floats, Index, Ints, Longs, Singles
from arfsynth.core.kernels import LANES, add_lanes, subroutine
from arfsynth.core.streams import State, uniform
from arfsynth.forest.trees import contains

# What is summed over the rows of a bin.
ROWS, REAL, KEY, SCORED, MEAN, SPREAD = range(6)
SLOTS = 16
"""So many columns are summed at once."""
_BINS = 256 + 16  # With some to spare, so that the slots' first bins do not compete for a place in the cache.
# A split that settles most of a number's classes, such as when it is missing, goes before any gain in its
# score. Further down, too few rows of a rare class would be left to fill a tip.
_DECISIVE_SHARE, _DECISIVE_GAIN = 0.5, 12.0
_SUBSET_COST = 0.35  # About what the best subset gains by chance, per level.
# So much of a node's line in the linear predictor is taken off its scores. The rest keeps tips narrow along
# the predictor, which their histograms need.
_EXPLAINED = 0.8


class NodeSample(NamedTuple):
    """A sample of a node's rows, and room to work on it."""

    rows: Ints  # (sample,)
    classes: Bytes  # (sample,)
    statistics: Singles  # (sample, LANES), of which the statistics are the first.
    """With two classes KEY marks one of them; with more it ranks them."""
    class_rows: Longs  # (256,)
    present: Bytes  # (256,): the classes that occur.
    left_rows: Longs  # (256,)
    histograms: Singles  # (SLOTS, _BINS, LANES)
    last_in_bin: Ints  # (SLOTS, _BINS)
    previous_in_bin: Ints  # (SLOTS, sample): with `last_in_bin`, a linked list of the rows of each bin.
    occupied: Bytes  # (257,)
    keys: Singles  # (256,)
    totals: Floats  # (SCORED + 1,)
    n_log_n: Floats  # (sample + 1,)


def make_node(most_rows: int) -> NodeSample:
    counts = np.arange(most_rows + 1.0)
    return NodeSample(
        rows=np.empty(most_rows, np.int32),
        classes=np.empty(most_rows, np.uint8),
        statistics=np.zeros((most_rows, LANES), np.float32),
        class_rows=np.zeros(256, np.int64),
        present=np.empty(256, np.uint8),
        left_rows=np.zeros(256, np.int64),
        histograms=np.zeros((SLOTS, _BINS, LANES), np.float32),
        last_in_bin=np.full((SLOTS, _BINS), -1, np.int32),
        previous_in_bin=np.empty((SLOTS, most_rows + 16), np.int32),
        occupied=np.empty(257, np.uint8),
        keys=np.empty(256, np.float32),
        totals=np.zeros(SCORED + 1),
        n_log_n=counts * np.log(np.maximum(counts, 1)),
    )


@subroutine
def fill_histograms(node: NodeSample, size: int, classes: int, codes: Codes, columns: Longs) -> None:
    """Sum the statistics by bin for some `columns` of `codes` (columns, rows), each in a slot of its own.

    In one column most rows fall in the same bin, and each addition would wait for the last.
    """
    histograms, last_in_bin = node.histograms, node.last_in_bin
    for member in range(size):
        row = np.uint32(node.rows[member])
        for slot in range(len(columns)):
            own = codes[np.uint32(columns[slot]), row]
            add_lanes(histograms[slot], own, node.statistics, member)
            if classes > 2:
                node.previous_in_bin[slot, member] = last_in_bin[slot, own]
                last_in_bin[slot, own] = member


@subroutine
def try_column(
    node: NodeSample,
    slot: Index,
    size: int,
    classes: int,
    ordered: bool,
    least_real: float,
    least_rows: float,
    to_beat: float,
    subset: Bytes,  # (32,)
) -> float:
    """Compute the gain of a slot's best split, less what chance would give, or NaN. This empties the slot.

    If that beats `to_beat`, `subset` gets the codes that go right.
    """
    count, occupied = _list_bins(node, slot, size), node.occupied
    best = -math.inf if count > 1 else math.nan
    if not ordered:
        _sort_by_key(node, slot, count)
    cost = 0.5 * math.log(count - 1) if ordered else _SUBSET_COST * (count - 2)
    # Missing has the lowest code, so it is tried on the left, and then on the right.
    for turn in range(min(2 if ordered and occupied[0] == 0 else 1, count - 1)):
        if turn:
            for place in range(count - 1):
                occupied[place] = occupied[place + 1]
            occupied[count - 1] = 0
        gain, cut = _sweep(node, slot, count, classes, least_real, least_rows)
        best = max(best, gain - cost)
        if gain - cost > to_beat:
            to_beat = gain - cost
            _write_subset(node, slot, count, cut, ordered, subset)
    for place in range(count):
        node.last_in_bin[slot, occupied[place]] = -1
        for statistic in range(LANES):
            node.histograms[slot, occupied[place], statistic] = 0
    return best


@subroutine
def _list_bins(node: NodeSample, slot: Index, size: int) -> int:
    """List the occupied bins of a slot's histogram, and return their number."""
    count = code = 0
    while size > 0:
        rows = int(node.histograms[slot, code, ROWS])
        node.occupied[np.uint32(count)] = code
        count, code, size = count + (rows > 0), code + 1, size - rows
    return count


@subroutine
def _sort_by_key(node: NodeSample, slot: Index, count: int) -> None:
    """Order levels by their mean outcome. With one outcome, the best subset is then a prefix."""
    histogram, keys, occupied = node.histograms[slot], node.keys, node.occupied
    for place in range(count):
        code = occupied[place]
        key = (histogram[code, KEY] + histogram[code, MEAN]) / histogram[code, ROWS]
        rank = place
        while rank > 0 and keys[rank - 1] > key:
            keys[rank] = keys[rank - 1]
            occupied[rank] = occupied[rank - 1]
            rank -= 1
        keys[rank], occupied[rank] = key, code


@subroutine
def _sweep(
    node: NodeSample, slot: Index, count: int, classes: int, least_real: float, least_rows: float
) -> tuple[float, int]:
    """Move the occupied bins left one by one. Returns the best gain, and how many had moved."""
    histogram, totals, n_log_n = node.histograms[slot], node.totals, node.n_log_n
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
        member = node.last_in_bin[slot, code]
        while member >= 0:  # Each row that moves changes Σ n log n over the classes in O(1).
            moved = node.classes[np.uint32(member)]
            left, right = np.uint32(left_rows[moved]), np.uint32(class_rows[moved] - left_rows[moved] - 1)
            order += n_log_n[left + 1] - n_log_n[left] + n_log_n[right] - n_log_n[right + 1]
            left_rows[moved] += 1
            member = node.previous_in_bin[slot, np.uint32(member)]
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
            best = gain
            cut = place + 1
    return best, cut


@subroutine
def _mixing(n_log_n: Floats, part: int, whole: int) -> float:
    """Compute the entropy of dividing `whole` rows into `part` and the rest, times their number."""
    return float(n_log_n[np.uint32(whole)] - n_log_n[np.uint32(part)] - n_log_n[np.uint32(whole - part)])


@subroutine
def _write_subset(node: NodeSample, slot: Index, count: int, cut: int, ordered: bool, subset: Bytes) -> None:
    """Write the codes that go right. Unseen ones follow their neighbours, or else the majority."""
    occupied = node.occupied
    left = 0.0
    for place in range(cut):
        left += node.histograms[slot, occupied[place], ROWS]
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


class Response(NamedTuple):
    """What a tree predicts for each row: a class and, unless it is NaN, a score."""

    classes: Bytes  # (rows,)
    scores: Singles  # (rows,): empty if no row has one.
    etas: Singles  # Like `scores`.
    """A prediction of each score. A node's splits are judged mostly on what it leaves unexplained."""
    real_rows: int  # Rows from this one on are synthetic.


@subroutine
def sample_classes(outcome: Response, splitting: Ints, size: int, node: NodeSample, state: State) -> int:
    """Take a node's first rows, count their classes, and return how many there are."""
    node.class_rows[:] = 0
    classes = 0
    for member in range(size):
        row = node.rows[member] = splitting[member]
        label = node.classes[member] = outcome.classes[row]
        if node.class_rows[label] == 0:
            node.present[classes] = label
            node.keys[label] = 0.25 * uniform(state)
            classes += 1
        node.class_rows[label] += 1
    # Levels are ranked by their share of one random row's class, and by the others to break ties.
    marked = node.classes[int(uniform(state) * size)]
    for member in range(size):
        label = node.classes[member]
        node.statistics[member, ROWS] = 1
        node.statistics[member, REAL] = node.rows[member] < outcome.real_rows
        node.statistics[member, KEY] = (label == marked) + (node.keys[label] if classes > 2 else 0)
    return classes


@subroutine
def sample_scores(outcome: Response, size: int, node: NodeSample) -> bool:
    """Standardise the sample's residuals, and their sizes. Returns whether they vary.

    A residual is what is left of a score `y` after most of the sample's line through the predictors `x`.
    """
    statistics = node.statistics
    count = x = y = xx = xy = yy = 0.0
    for member in range(size):
        row = np.uint32(node.rows[member])
        eta, score = np.float64(outcome.etas[row]), np.float64(outcome.scores[row])
        statistics[member, SCORED] = statistics[member, MEAN] = statistics[member, SPREAD] = 0
        if not math.isnan(score):
            count, x, y = count + 1, x + eta, y + score
            xx, xy, yy = xx + eta * eta, xy + eta * score, yy + score * score
    if count < 3:
        return False
    x, y = x / count, y / count
    xx, xy, yy = xx / count - x * x, xy / count - x * y, yy / count - y * y
    slope = _EXPLAINED * xy / (xx + 1e-9)
    variance = yy - 2 * slope * xy + slope * slope * xx
    if variance < 1e-7:
        return False
    scale = variance**-0.5
    distance = 0.0
    for member in range(size):
        row = np.uint32(node.rows[member])
        standardised = (outcome.scores[row] - y - slope * (outcome.etas[row] - x)) * scale
        if not math.isnan(standardised):
            statistics[member, SCORED], statistics[member, MEAN] = 1, standardised
            distance += abs(standardised) / count
    scale = max(1 - distance**2, 0.2) ** -0.5
    for member in range(size):
        if statistics[member, SCORED]:
            statistics[member, SPREAD] = (abs(statistics[member, MEAN]) - distance) * scale
    return True


@subroutine
def _score(outcome: Response, row: int) -> float:
    return float(outcome.scores[row]) if len(outcome.scores) else math.nan


@subroutine
def place_unseen_levels(
    outcome: Response, splitting: Ints, size: int, column: Codes, subsets: Bytes, subset: int
) -> None:
    """Send each level of `column` (rows,) that the sample lacked to the side that its rows resemble more."""
    sums = np.zeros((7, 256))  # One array for all, since numba compiles `zeros` anew for each kind of array.
    class_rows, rows, scored, total, seen, evidence = sums[:2], sums[2], sums[3], sums[4], sums[5], sums[6]
    for row in splitting[:size]:
        side = contains(subsets, subset, column[row])
        score = _score(outcome, row)
        seen[column[row]] = 1
        rows[side] += 1
        class_rows[side, outcome.classes[row]] += 1
        if not math.isnan(score):
            scored[side] += 1
            total[side] += score
    for row in splitting[size:]:
        if not seen[column[row]]:
            label = outcome.classes[row]
            score = _score(outcome, row)
            odds = (class_rows[1, label] + 0.1) / (class_rows[0, label] + 0.1)
            evidence[column[row]] += math.log(odds * rows[0] / rows[1])
            if not math.isnan(score) and scored[0] and scored[1]:
                left, right = total[0] / scored[0], total[1] / scored[1]
                evidence[column[row]] += ((score - left) ** 2 - (score - right) ** 2) / 2
    for code in range(256):
        if evidence[code] and (evidence[code] > 0) != contains(subsets, subset, code):
            subsets[subset, code >> 3] ^= 1 << (code & 7)
