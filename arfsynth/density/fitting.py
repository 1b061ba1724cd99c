"""The second pass over a table: the codes of a bounded, uniform sample of its rows, for the trees."""

from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from arfsynth.core.arrays import Array, Codes, Floats, Ints
from arfsynth.core.executors import Executor, Progress
from arfsynth.core.streams import Shuffle
from arfsynth.density.encoding import Encoding
from arfsynth.forest.forde import FAMILIES
from arfsynth.forest.forde.leaves import Training
from arfsynth.io import Part, Source


class SharedTraining(NamedTuple):
    """Training rows that stay with the executor's workers, and how many they are."""

    training: Training
    rows: int

    def without(self, held_out: range, executor: Executor) -> Training:
        """The rows outside a run, for tasks."""
        rest: Training = executor.collect(itemgetter(0), _leave_out, [held_out], self.training)
        return rest


class _BinnedPart(NamedTuple):
    """The rows of one part that are trained on."""

    priorities: Floats
    codes: Codes
    positions: list[Array]


def encode_rows(
    source: Source,
    encoding: Encoding,
    shuffle: Shuffle,
    executor: Executor,
    progress: Progress,
    units: Ints | None = None,
) -> SharedTraining:
    """The first rows in the order of `shuffle`, so that they start with those of the survey's sample.

    `units` are those of the table's rows, in that order too.
    """
    rows = FAMILIES[encoding.settings.leaves].training_rows(encoding.settings, len(encoding.columns))
    parts, shared = progress.track(source.parts(), "Binning"), executor.share(encoding)
    gather = partial(_gather, encoding, np.empty(0, np.int32) if units is None else units)
    training = executor.collect(gather, _bin_part, parts, shared, rows / source.rows, shuffle)
    return SharedTraining(training, next(executor.map(_count_rows, [None], training)))


def _bin_part(part: Part, encoding: Encoding, share: float, shuffle: Shuffle) -> _BinnedPart:
    table, columns = part.read(), encoding.columns
    priorities = shuffle.priorities(part.offset, len(table))
    if share < 1:
        table, priorities = table.filter(priorities < share), priorities[priorities < share]
    table = encoding.transform(table)
    codes, positions = np.empty((len(columns), len(table)), np.uint8), []
    for index, column in enumerate(columns):
        values = table[column.name]
        codes[index] = column.codes(values)
        if FAMILIES[encoding.settings.leaves].needs_positions:
            positions.append(column.bins.clip(column.encode(values, values.type).values))
    return _BinnedPart(priorities, codes, positions)


def _gather(encoding: Encoding, units: Ints, parts: list[_BinnedPart]) -> Training:
    order = np.argsort(np.concatenate([part.priorities for part in parts]))
    codes = np.hstack([part.codes for part in parts]).take(order, axis=1)
    pieces = zip(*(part.positions for part in parts), strict=True)
    positions = tuple(np.concatenate(of_column)[order] for of_column in pieces)
    bins = tuple(column.bins for column in encoding.columns)
    return Training(bins, encoding.predictors, codes, positions, encoding.context, units[: len(order)])


def _count_rows(_: None, training: Training) -> int:
    return training.rows


def _leave_out(rows: range, training: Training) -> Training:
    return training.without(rows) if rows else training
