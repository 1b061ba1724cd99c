"""Find the effects that an analyst would find in a table: interactions, curves and a skewed outcome's groups.

Link trees shrink such an effect by less than a test of their rows can see. So the evidence that counts here
is that of a regression on the real rows, and the leaves match each effect that has enough.
"""

from collections.abc import Iterator
from itertools import combinations, permutations

import numpy as np

from arfsynth.core.arrays import Codes, Floats, Longs, Singles
from arfsynth.forest.forde.terms import CONSTANT, Terms

_LEAST_T = 2**0.5  # Below it, an effect makes the predictions of new rows worse on average.
_LEAST_FACTOR_T = 2.5
_LEAST_LONE_T = 3.5  # Of an interaction or a curve, if a factor has no clear effect of its own.
_MOST_MAIN = 100  # Terms. A wider table has too many candidates for a modest effect to stand out.
_MOST_FACTORS = 5  # An interaction is sought only between an outcome's strongest predictors.
_ROWS_PER_EFFECT = 100
_MOST_EFFECTS = 16
_FALSE_FINDS = 3
_LEAST_CALENDAR_T, _MOST_OF_CALENDAR, _MOST_ROWS = 3.5, 128, 30_000
_STEPS = 3
_RIDGE = 1e-3

_Moment = tuple[int, ...]
_Effect = tuple[float, _Moment]  # Its t statistic and its moment.


def find_effects(terms: Terms, codes: Codes) -> Longs:
    """List the moments (moments, 3) on which the clear effects in the real `codes` (columns, rows) rest."""
    values = terms.of_kind("value")
    is_skewed = np.isin(terms.columns[values], terms.columns[terms.of_kind("score")])
    main = np.union1d(terms.of_kind("level", "score"), values[~is_skewed])
    if not 1 < len(main) <= _MOST_MAIN:
        return np.zeros((0, 3), np.int64)
    count = min(codes.shape[1] // _ROWS_PER_EFFECT, _MOST_EFFECTS)
    groups = _clearest(_subgroup_effects(terms, values[is_skewed], codes), count)
    logs = _clearest(_log_effects(terms, main, codes), count)
    shapes = _clearest(_regression_effects(terms, main, codes), count)
    parts = [part for moment in shapes if moment[0] != CONSTANT for part in _parts(terms, moment, shapes)]
    return np.array([*groups, *logs, *shapes, *parts], np.int64).reshape(-1, 3)


def weighted_moments(terms: Terms, weight: int) -> Longs:
    """List the moments (moments, 3) that make up each column's mean or shares under the column `weight`."""
    linear = terms.of_kind("value", "level")
    own = terms.columns[linear] == weight
    values = np.intersect1d(linear[own], terms.of_kind("value"))
    return np.array([(CONSTANT, value, term) for value in values for term in linear[~own]]).reshape(-1, 3)


def calendar_moments(terms: Terms, parts: Longs, codes: Codes) -> Longs:
    """List the moments (moments, 3) in which an hour, a weekday or a season clearly moves another column."""
    seasons = terms.of_kind("interval")
    linear = np.append(terms.of_kind("value", "level"), seasons[np.isin(terms.columns[seasons], parts)])
    is_part = np.isin(terms.columns[linear], parts)
    own, others = (
        _standardised(terms.design(linear[side], codes[:, :_MOST_ROWS])) for side in (is_part, ~is_part)
    )
    t = np.abs(own @ others.T) / np.sqrt((own**2 @ others.T**2).clip(1e-9))
    clear = np.argwhere(t >= _LEAST_CALENDAR_T)
    clear = clear[np.argsort(-t[tuple(clear.T)])[:_MOST_OF_CALENDAR]]
    return np.column_stack(
        [np.full(len(clear), CONSTANT), linear[is_part][clear[:, 0]], linear[~is_part][clear[:, 1]]]
    )


def _clearest(effects: list[_Effect], count: int) -> list[_Moment]:
    """Choose up to `count` moments, whose t is more than chance would give among so many."""
    strengths = {tuple(sorted(moment)): t for t, moment in sorted(effects)}
    least = max(_LEAST_T, np.sqrt(2 * np.log(len(strengths) / _FALSE_FINDS + 1)))
    return sorted((m for m, t in strengths.items() if t >= least), key=lambda m: -strengths[m])[:count]


def _parts(terms: Terms, interaction: _Moment, found: list[_Moment]) -> Iterator[_Moment]:
    """Yield the other moments on which an interaction's coefficient rests, beside any curve of a factor."""
    yield from ((CONSTANT, *pair) for pair in combinations(interaction, 2))
    powers = terms.of_kind("square", "cube")
    for outcome, bent, other in permutations(interaction):
        own = powers[terms.columns[powers] == terms.columns[bent]]
        is_curved = len(own) and (CONSTANT, *sorted((outcome, own[0]))) in found
        yield from ((CONSTANT, other, power) for power in own[: 1 + is_curved])


def _regression_effects(terms: Terms, main: Longs, codes: Codes) -> list[_Effect]:
    """Regress each of the `main` terms on the other columns', and test curves and interactions."""
    design = _standardised(terms.design(main, codes))
    squares = terms.of_kind("square")
    curves = _standardised(terms.design(squares, codes))
    rows = codes.shape[1]
    precision = np.linalg.inv((design @ design.T).astype(np.float64) / rows + _RIDGE * np.eye(len(design)))
    columns = terms.columns[main]
    found: list[_Effect] = []
    for index, outcome in enumerate(main):
        own = columns == columns[index]
        sweep = np.linalg.solve(precision[np.ix_(own, own)], precision[own])
        slopes = sweep[np.count_nonzero(own[:index])]
        residuals = slopes.astype(np.float32) @ design
        variances = precision.diagonal() - (precision[own] * sweep).sum(axis=0)
        t = np.abs(slopes) * ~own / np.sqrt(variances.clip(1e-9) * (residuals.var() + _RIDGE) / rows)
        factors = np.argsort(-t)[: min(np.count_nonzero(t), _MOST_FACTORS)]
        pairs = factors[np.argwhere(columns[factors, None] < columns[factors])]
        bent = np.isin(terms.columns[squares], columns[factors])
        candidates = np.vstack([design[pairs[:, 0]] * design[pairs[:, 1]], curves[bent]])
        moments = [(outcome, *main[pair]) for pair in pairs] + [(CONSTANT, outcome, s) for s in squares[bent]]
        is_clear = t >= _LEAST_FACTOR_T
        is_likely = [*is_clear[pairs].all(axis=1), *np.isin(terms.columns[squares[bent]], columns[is_clear])]
        tested = zip(_stepwise(residuals, design[factors], candidates), moments, is_likely, strict=True)
        found += [(own, moment) for own, moment, likely in tested if likely or own >= _LEAST_LONE_T]
    return found


def _stepwise(residuals: Singles, given: Singles, candidates: Singles) -> Floats:
    """Find each candidate's greatest robust t beside `given`, as the strongest few enter the regression."""
    greatest = np.zeros(len(candidates))
    rest = np.vstack([candidates - candidates.mean(axis=1, keepdims=True), residuals])
    for _ in range(min(_STEPS, len(candidates))):
        gram = given @ given.T + np.eye(len(given), dtype=np.float32)
        rest -= np.linalg.solve(gram, given @ rest.T).T @ given
        t = _t_of_means(rest[:-1] * rest[-1])
        greatest = np.maximum(greatest, t)
        given = rest[[t.argmax()]]
    return greatest


def _subgroup_effects(terms: Terms, skewed: Longs, codes: Codes) -> list[_Effect]:
    """Test each level's mean of each `skewed` number. The test is of scores, which have more power."""
    levels = terms.of_kind("level")
    groups = terms.design(levels, codes)
    return [
        (t, (CONSTANT, term, level))
        for term, scores in zip(skewed, terms.design(terms.of_kind("score"), codes), strict=True)
        for t, level in zip(_t_of_means(groups * scores), levels, strict=True)
        if terms.columns[level] != terms.columns[term]
    ]


def _log_effects(terms: Terms, main: Longs, codes: Codes) -> list[_Effect]:
    """Test each skewed number's log against the `main` terms. Its value's moments rest on its few largest."""
    logs, design = terms.of_kind("log"), terms.design(main, codes)
    return [
        (t, (CONSTANT, log, term))
        for log, own in zip(logs, terms.design(logs, codes), strict=True)
        for t, term in zip(_t_of_means(design * own), main, strict=True)
        if terms.columns[term] != terms.columns[log]
    ]


def _standardised(design: Singles) -> Singles:
    centred = design - design.mean(axis=1, keepdims=True)
    return np.asarray(centred / centred.std(axis=1, keepdims=True).clip(1e-6))


def _t_of_means(values: Singles) -> Floats:
    """Compute by how many standard errors the mean of each of `values` (tests, rows) differs from 0."""
    return np.asarray(np.abs(values.sum(axis=1)) / np.sqrt((values**2).sum(axis=1)).clip(1e-9), np.float64)
