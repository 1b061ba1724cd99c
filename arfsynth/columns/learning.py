"""Decide from a survey how each column is modelled, and what of it is kept out of the model."""

from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.binning import bin_levels, bin_numbers, tally
from arfsynth.columns.categories import CategoryScale
from arfsynth.columns.column import AnyScale, Column, value_type
from arfsynth.columns.presence import PresenceScale
from arfsynth.columns.scale import Counts
from arfsynth.columns.survey import MOST_LEVELS, Survey, count_values, plain
from arfsynth.columns.within import pool
from arfsynth.errors import DataError
from arfsynth.identifiers import recognise
from arfsynth.settings.files import ColumnSettings
from arfsynth.settings.synthesis import Settings


def learn_column(index: int, survey: Survey, rows: int, settings: Settings) -> Column:
    """The model of one column of a table that has this many rows."""
    field, counts, nulls = survey.sample.field(index), survey.counts[index], int(survey.nulls[index])
    own = (settings.columns or {}).get(field.name, ColumnSettings())
    protect = settings.protect if own.protect is None else own.protect
    sample = survey.sample.column(index)
    if rows > nulls and (protect or own.identifier):
        distinct = int(np.count_nonzero(counts.rows)) if counts else None
        found = recognise(
            field.name, plain(sample), rows=rows - nulls, distinct=distinct, override=own.identifier
        )
        if found:
            bins = bin_levels(np.zeros(1, np.int64), np.array([rows - nulls]), nulls)
            return Column(field.name, PresenceScale(), bins, found)
    if counts is None:
        if CategoryScale.suits(value_type(field.type)):
            raise DataError(
                f"column {field.name!r} has more than {MOST_LEVELS:,} levels. "
                "In a config file, drop it or name the kind of identifier that it holds."
            )
        counts, nulls = count_values(sample), plain(sample).null_count
    return _learn_values(field, counts, nulls, settings.k if protect else 1)


def _learn_values(field: pa.Field, counts: Counts, nulls: int, k: int) -> Column:
    type = value_type(field.type)
    kind = next(kind for kind in get_args(AnyScale) if kind.suits(type))
    if kind is PresenceScale:
        raise DataError(
            f"column {field.name!r} holds {type}, which cannot be learned. Drop it in a config file."
        )
    if len(counts.values) and not pa.types.is_dictionary(field.type):
        order = pc.sort_indices(counts.values).to_numpy()
        counts = Counts(counts.values.take(order), counts.rows[order])
    scale = kind.learn(counts, k)
    cells = pool(scale, scale.encode(counts.values, type))[0]
    present = ~cells.missing & (counts.rows > 0)
    nulls += int(counts.rows[cells.missing].sum())
    positions, rows = tally(cells.values[present], counts.rows[present])
    if not scale.ordered:
        return Column(field.name, scale, bin_levels(positions, rows, nulls))
    too_few = 0 < rows.sum() < k
    if too_few:  # Any summary of so few numbers would give them away.
        positions, rows, nulls = positions[:0], rows[:0], nulls + int(rows.sum())
    bins = bin_numbers(positions, rows, nulls, scale.gridded, k)
    return Column(field.name, scale, bins, capped=bool(too_few or (bins.clip(positions) != positions).any()))
