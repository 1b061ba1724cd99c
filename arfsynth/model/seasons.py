"""Decide where a history's seasons call for another order, or for drawing its date with its parents."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.columns.calendar import STRONG_SEASON, share_between
from arfsynth.core.arrays import Floats, is_dated, seconds
from arfsynth.model.arrays import Arrays, is_number, numbers_of
from arfsynth.model.evidence import doubled_ranks, level_codes, rank_correlation
from arfsynth.model.groups import Groups

_MOST_NUMBERS = _MOST_LEVELS = 50
_CLOSE = 0.5  # A rank correlation.


def best_order(names: Sequence[str], columns: Arrays, rules: Iterable[str]) -> str | None:
    """Choose the first of some orders, or another date on which numbers depend more, as rates on a stay's."""
    computed = {text.partition("=")[0].strip(" `") for text in rules}
    dated = [name for name in names if is_dated(columns[name].type) and name not in computed]
    if len(dated) < 2 or dated[0] != names[0]:
        return next(iter(names), None)
    numbers = [cells for cells in columns.values() if is_number(cells.type)][:_MOST_NUMBERS]
    ranks = [np.nan_to_num(doubled_ranks(numbers_of(cells)), nan=len(cells)) for cells in numbers]
    of_first = _seasonal_shares(first := columns[dated[0]], ranks)
    for name in dated[1:]:
        # Only long terms reach the last months, so what goes with the gap merely seems to have a season.
        gap = _gap(first, columns[name])
        is_apart = [abs(rank_correlation(gap, cells)) < _CLOSE for cells in numbers]
        gains = (_seasonal_shares(columns[name], ranks) - of_first) * is_apart
        if gains.max(initial=0) + gains.min(initial=0) > STRONG_SEASON:
            return name
    return dated[0]


def come_and_go(classes: Arrays, columns: Arrays, order: str, groups: Groups) -> bool:
    """Say whether to draw a row's date with the classes of its parents, as where a shop opens or closes.

    The date is then blind to the last row's other `columns`, so they must not decide the step to it.
    """
    if not is_dated((times := columns[order]).type):
        return False
    codes = map(level_codes, classes.values())
    flags = (1.0 * (own == code) for own in codes for code in np.argsort(-np.bincount(own))[:_MOST_LEVELS])
    if not (_seasonal_shares(times, flags) > STRONG_SEASON).any():
        return False
    steps = _gap(groups.previous(times), times)
    others = (_gap(times, c) if is_dated(c.type) else c for name, c in columns.items() if name != order)
    return not any(_decides(groups.previous(cells), steps) for cells in others)


def _decides(cells: pa.Array, steps: pa.Array) -> bool:
    if is_number(cells.type):
        return abs(rank_correlation(cells, steps)) > _CLOSE
    codes, ranks = level_codes(cells.filter(steps.is_valid())), doubled_ranks(numbers_of(steps.drop_null()))
    return bool(0 < codes.max(initial=0) < _MOST_LEVELS and share_between(codes, ranks) > _CLOSE**2)


def _gap(start: pa.Array, end: pa.Array) -> pa.Array:
    return pc.subtract(seconds(end), seconds(start))


def _seasonal_shares(times: pa.Array, others: Iterable[Floats]) -> Floats:
    """Find the share of each other column's variance (rows,) that lies between months, or 0 if by chance."""
    months = level_codes(pc.add(pc.multiply(pc.year(times), 12), pc.month(times)))
    return np.array([share_between(months, values) for values in others])
