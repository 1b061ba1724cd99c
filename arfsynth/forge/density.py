"""The forest's density: q(x) = 1/B Σ over trees of coverage(leaf of x) · q(x | leaf of x)."""

from typing import NamedTuple

import numpy as np

from arfsynth.arrays import Floats
from arfsynth.forde.leaves import Leaves, Observed, Space

_SELDOM = 0.02  # Scoring this share of the rows twice costs less than one column does in all.


class Scores(NamedTuple):
    """How likely rows are."""

    log_density: Floats
    surprise: Floats | None
    """For each column, its negative log term averaged over the trees, if that was asked for."""


def log_density(space: Space, leaves: Leaves, rows: Observed, *, by_column: bool = False) -> Scores:
    """Score rows under the whole forest.

    Where a law gives a column in nearly all rows, the others are scored apart. Only they need its own term.
    """
    needs = {column: ~np.isneginf(share) for column, (_, share) in rows.mixed.items()}
    seldom = {column: need for column, need in needs.items() if 0 < need.sum() < _SELDOM * len(need)}
    if not seldom:
        return _score(space, leaves, rows, by_column)
    outright = {column: (rows.mixed[column][0], np.full(rows.codes.shape[1], -np.inf)) for column in seldom}
    scores = _score(space, leaves, rows._replace(mixed={**rows.mixed, **outright}), by_column)
    others = np.flatnonzero(np.any(list(seldom.values()), axis=0))
    for whole, part in zip(scores, _score(space, leaves, rows.take(others), by_column), strict=True):
        if whole is not None:
            whole[..., others] = part
    return scores


def _score(space: Space, leaves: Leaves, rows: Observed, by_column: bool) -> Scores:
    forest, count = space.forest, rows.codes.shape[1]
    total, surprise = np.full(count, -np.inf), np.zeros(rows.codes.shape) if by_column else None
    scored, drawn = space._replace(modelled=len(rows.codes)), slice(space.context, None)
    unsettled = rows.mixed.keys() - rows.settled
    shares = {column: rows.mixed[column][1] + rows.columns[column].log_in_bin for column in unsettled}
    for tree in range(len(forest.trees)):
        tips = forest.trees.drop(tree, rows.codes)
        order = np.argsort(tips.astype(np.min_scalar_type(forest.trees.sizes[tree])), kind="stable")
        reached = (tips[order] + forest.trees.first_tip[tree]).astype(np.int32)
        terms = leaves.log_terms(scored, reached, rows, order)
        for column, (point, _) in rows.mixed.items():
            own = terms[column] + shares[column][order] if column in shares else None
            terms[column] = point[order] if own is None else _log_add(point[order], own)
        total[order] = _log_add(total[order], np.log(forest.weights[reached]) + terms[drawn].sum(axis=0))
        if surprise is not None:
            surprise[drawn, order] -= terms[drawn] / len(forest.trees)
    for column, binned in enumerate(rows.columns[space.context :], space.context):
        if column in rows.mixed:
            continue
        total += binned.log_in_bin
        if surprise is not None:
            surprise[column] -= binned.log_in_bin
    return Scores(total + rows.log_weight, surprise)


def _log_add(a: Floats, b: Floats) -> Floats:
    """`np.logaddexp`, from functions that numpy vectorises, which is several times as fast."""
    high = np.maximum(a, b)
    with np.errstate(invalid="ignore"):  # Both may be -inf.
        return np.asarray(high + np.log(1 + np.exp(np.fmax(np.minimum(a, b) - high, -50))))
