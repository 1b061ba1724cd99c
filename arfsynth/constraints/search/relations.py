"""Find linear relations among variables by robust regression, and restate them as plainly as possible.

Any sum of relations is one too. Given `vat = 0.19 * net`, a regression may find `gross = 6.263 * vat + post`,
which is only as exact as the rounding of `vat`, where the rows were made by `gross = net + vat + post`.
"""

from collections.abc import Iterator
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from arfsynth.constraints.kinds import SINGLE
from arfsynth.core.arrays import Floats, Longs, unique

_LOOSE = 0.6  # The share of its variance that a target may keep before exceptions are set aside.
_TIGHT = 0.12  # The share of its deviation that it may keep afterwards, as coarse rounding leaves.
_FAR, _SCREENED_ROWS = 0.4, 256  # A fit that misses most of these rows by so many deviations stays loose.
_DEPENDENT = 1e-7  # With less than this of its own, a variable would only make the others' slopes unsure.
_KEPT_SHARE = 0.85
_SIGNIFICANT = 5  # In standard errors.
LEAST_ROWS = 15
_MOST_ADDED = 4
_MOST_FITS = 60
_MOST_RELATIONS = 40
_MOST_PATTERNS = 6  # Of gaps, whose remaining rows are searched apart.
_SPARSE = 0.7
_SHARP = 0.03  # The share of its target's deviation that a relation may leave, to be added to others.
_NEGLIGIBLE = 1e-3  # Of a relation's largest term.


class Relation(NamedTuple):
    """target = intercept + Σ slope · input, with each number as short as its error allows."""

    target: int
    inputs: Longs
    slopes: Floats
    intercept: float
    intercept_error: float
    noise: float  # The deviation that is left in the rows that fit, or 0 if floats account for it.
    fitting: float  # The share of the rows that fit.

    @property
    def constant(self) -> float:
        return shortest_within(self.intercept, _SIGNIFICANT * self.intercept_error)

    @property
    def weights(self) -> dict[int, float]:
        """By variable, its factor in a sum that is constant."""
        return {self.target: -1.0} | dict(zip(self.inputs.tolist(), self.slopes.tolist(), strict=True))


def linear_relations(values: Floats) -> Iterator[Relation]:
    """Regress each of `values` (variables, rows; NaN if missing) on those of less variance.

    The variables that follow from none make up a basis, whose inverse Cholesky factor grows a row at a time.
    """
    scores, deviations = standardise(values)
    gram = scores @ scores.T / scores.shape[1]
    head, gaps = scores[:, :_SCREENED_ROWS].copy(), (~np.isfinite(values)).sum(axis=1)
    basis = np.zeros(0, np.int64)
    factor, precisions = np.zeros_like(gram), np.zeros(len(gram))
    for target in np.argsort(deviations, kind="stable")[np.count_nonzero(deviations == 0) :].tolist():
        size, cross = len(basis), gram[target, basis]
        slopes = factor[:size, :size] @ cross @ factor[:size, :size]
        unexplained = gram[target, target] - slopes @ cross
        if unexplained < _LOOSE * gram[target, target]:
            noise = max(unexplained, 1e-12) / scores.shape[1]
            evident = basis[np.abs(slopes) > 3 * np.sqrt(precisions[:size] * noise)]
            misses = np.abs(head[target] - slopes @ head[basis])
            if gaps[[target, *evident]].any() or 2 * np.count_nonzero(misses < _FAR) > len(misses):
                inputs = _completed(gram, target, evident, basis, unexplained)
                yield from filter(None, [refine(values, target, inputs)])
        if unexplained > _DEPENDENT:
            factor[size, : size + 1] = np.append(slopes, -1) / np.sqrt(unexplained)
            precisions += factor[size] ** 2
            basis = np.append(basis, target)


def _completed(gram: Floats, target: int, inputs: Longs, basis: Longs, unexplained: float) -> Longs:
    """Add the inputs that were missed because, of two near copies, neither seems needed."""
    among = np.append(basis, target)
    for _ in range(_MOST_ADDED):
        cross = gram[np.ix_(inputs, among)]
        slopes = np.linalg.pinv(gram[np.ix_(inputs, inputs)], hermitian=True) @ cross
        variances = gram[among, among] - (cross * slopes).sum(axis=0)
        covariances = gram[target, among] - slopes[:, -1] @ cross
        gains = (covariances**2 / np.maximum(variances, _DEPENDENT))[:-1] * ~np.isin(basis, inputs)
        if gains.max() < max(unexplained, _DEPENDENT):
            break
        inputs = np.append(inputs, basis[gains.argmax()])
    return inputs


def standardise(values: Floats) -> tuple[Floats, Floats]:
    """Compute standard scores, with 0 for missing cells and gross outliers' rows, and the deviations."""
    known = np.isfinite(values)
    counts = known.sum(axis=1, keepdims=True)
    ranked = np.sort(np.where(known, values, np.inf))
    low, high = (np.take_along_axis(ranked, (share * counts).astype(np.int64), 1) for share in (0.06, 0.94))
    is_gross = known & (np.abs(values - low) > 50 * (high - low)) & (low != high)
    # The rest of such a row tends to be large too, and alone would seem to break their relation.
    is_gross |= is_gross.any(axis=0) & (is_gross.any(axis=0).mean() < 1 - _KEPT_SHARE)
    known &= ~is_gross & (counts >= LEAST_ROWS)
    counts = known.sum(axis=1, keepdims=True).clip(1)
    scores = np.where(known, values, 0)
    scores -= known * (scores.sum(axis=1, keepdims=True) / counts)
    deviations = np.sqrt((scores**2).sum(axis=1, keepdims=True) / counts)
    deviations[~(deviations > 1e-12 * np.abs(high))] = 0
    return scores / np.where(deviations > 0, deviations, np.inf), deviations[:, 0]


def refine(values: Floats, target: int, inputs: Longs) -> Relation | None:
    """Fit by trimmed least squares, drop the inputs that play no part, and round what remains."""
    known = np.isfinite(values[inputs][:, np.isfinite(values[target])])
    inputs = inputs[known.mean(axis=1) > 0.2]
    for _ in range(4):
        rows = np.isfinite(values[np.append(inputs, target)]).all(axis=0)
        x, y = values[inputs][:, rows], values[target, rows]
        if not len(inputs) or len(y) < LEAST_ROWS + len(inputs) or not (fit := _trimmed_fit(x, y)):
            return None
        slopes, errors, kept = fit
        distinct = len(unique(y[kept] + x[:, kept].sum(axis=0)))  # Equal rows have equal errors.
        errors *= np.sqrt(len(kept) / max(distinct, LEAST_ROWS))
        needed = np.abs(slopes) > _SIGNIFICANT * errors
        if needed.all():
            slopes = np.array(list(map(shortest_within, slopes, _SIGNIFICANT * errors)))
            rest = y[kept] - slopes @ x[:, kept]
            error = rest.std() / np.sqrt(distinct) + 1e-13 * np.abs(y[kept]).mean()
            noise = float(rest.std()) if rest.std() > SINGLE * np.std(y[kept]) else 0.0
            return Relation(target, inputs, slopes, float(rest.mean()), error, noise, len(kept) / len(y))
        inputs = inputs[needed]
    return None


def shortest_within(value: float, margin: float) -> float:
    """Find the number within a margin of a value that has the fewest digits, or whose reciprocal has."""
    if abs(value) <= margin:
        return 0.0
    for digits in range(12):
        for rounded in (float(f"{value:.{digits}e}"), 1 / float(f"{1 / value:.{digits}e}")):
            if abs(rounded - value) <= margin:
                return rounded
    return value


def _trimmed_fit(x: Floats, y: Floats) -> tuple[Floats, Floats, Longs] | None:
    """Fit by trimmed least squares: slopes, standard errors and the rows kept. None if it stays loose."""
    kept = np.arange(len(y))
    for step in range(6):
        slopes, errors, misses = _least_squares(x, y, kept)
        usual = np.quantile(misses, _KEPT_SHARE)
        if usual > max(_TIGHT, 0.7 / 2**step) * np.std(y[kept]):
            return None
        if step == 5 or misses.max() <= 8 * usual + 1e-11 * np.abs(y).max():
            break
        kept = np.flatnonzero(misses <= (usual if step < 4 else 8 * usual + 1e-11 * np.abs(y[kept]).max()))
    return (slopes, errors, kept) if usual <= _TIGHT * np.std(y[kept]) else None


def _least_squares(x: Floats, y: Floats, rows: Longs) -> tuple[Floats, Floats, Floats]:
    """Fit on these rows. Returns the slopes, their standard errors, and the miss of every row."""
    x, y = x - x[:, rows].mean(axis=1, keepdims=True), y - y[rows].mean()
    scale = np.sqrt((x[:, rows] ** 2).sum(axis=1)).clip(1e-300)
    design = x[:, rows] / scale[:, None]
    inverse = np.linalg.inv(design @ design.T + 1e-13 * np.eye(len(x)))
    slopes = inverse @ (design @ y[rows])
    slopes += inverse @ (design @ (y[rows] - slopes @ design))  # Once more, for the digits that were lost.
    misses = np.abs(y - (slopes / scale) @ x)
    noise = max(np.sqrt(np.mean(misses[rows] ** 2)), 1e-9 * np.std(y[rows]), 1e-300)
    return slopes / scale, noise * np.sqrt(np.abs(inverse.diagonal())) / scale, misses


def plain_relations(values: Floats) -> list[Relation]:
    """Find the relations among `values` (variables, rows), each as exact and short as it can be."""
    relations = _simplified(values)
    # Among all the rows, the gaps of a variable that most of them lack would hide its relations.
    present = np.isfinite(values)
    counts = present.sum(axis=1)
    is_sparse = (counts < _SPARSE * values.shape[1]) & (counts >= max(2 * LEAST_ROWS, 3 * len(values)))
    patterns = {present[index].tobytes(): index for index in np.flatnonzero(is_sparse)}
    seen = [relation.weights.keys() for relation in relations]
    for index in sorted(patterns.values(), key=lambda index: -counts[index])[:_MOST_PATTERNS]:
        own = np.flatnonzero((present == present[index]).all(axis=1))
        for relation in _simplified(values[:, present[index]]):
            if relation.weights.keys() & set(own.tolist()) and relation.weights.keys() not in seen:
                relations.append(relation)
    return relations


def _simplified(values: Floats) -> list[Relation]:
    relations = list(linear_relations(values))
    if len(relations) < 2:
        return relations
    deviations = standardise(values)[1]
    found = list(relations)
    for place, target, inputs in islice(_restatements(relations, deviations), _MOST_FITS):
        other = refine(values, target, inputs)
        if other and _is_plainer(other, relations[place]) and _replaces(other, relations, place, deviations):
            relations[place] = other
    # One of a single input may have given way to a more exact one, and be a law all the same.
    lost = [old for old, new in zip(found, relations, strict=True) if len(old.inputs) == 1 and new is not old]
    return relations + lost


def _restatements(relations: list[Relation], deviations: Floats) -> Iterator[tuple[int, int, Longs]]:
    """Yield (index of a relation, other target, other inputs) to try. The list may change meanwhile."""
    tried, terms = set(), [_terms(relation, deviations) for relation in relations]
    for place, other in 2 * list(permutations(range(min(len(relations), _MOST_RELATIONS)), 2)):
        if relations[other].noise > _SHARP * deviations[relations[other].target]:
            continue
        own, added = terms[place], terms[other]
        shared = np.flatnonzero(own * added)
        apart = np.abs(own) * (added == 0)
        if not len(shared) or not apart.any():
            continue
        cancelled = (np.abs(own - added * own[each] / added[each]) > _NEGLIGIBLE for each in shared)
        options = [used for used in cancelled if used.sum() <= np.count_nonzero(own)]
        if relations[place].noise:
            options.append((own != 0) | (added != 0))
        target = int(apart.argmax())
        for used in options:
            inputs = np.setdiff1d(np.flatnonzero(used), target)
            if (option := (place, target, *inputs)) not in tried:
                tried.add(option)
                yield place, target, inputs
                terms[place] = _terms(relations[place], deviations)


def _is_plainer(new: Relation, old: Relation) -> bool:
    """Whether it fits much more closely or, failing that, as closely with less to write."""
    weight = abs(old.weights.get(new.target, 0))
    if not weight or new.fitting < old.fitting - 0.005:
        return False
    noise = old.noise / weight
    return new.noise < 0.6 * noise or (new.noise <= 1.2 * noise and _length(new) < _length(old))


def _length(relation: Relation) -> tuple[int, int, int]:
    """Count the terms, the different factors, and their digits when solved for the best term."""
    factors = {abs(weight) for weight in relation.weights.values()}
    digits = min(sum(len(f"{factor / unit:.6g}") for factor in factors) for unit in factors)
    return len(relation.inputs) + bool(relation.constant), len(factors), digits


def _replaces(new: Relation, relations: list[Relation], place: int, deviations: Floats) -> bool:
    """Whether it says what the relation at this place does, and not merely what the others do."""
    known = np.array([_terms(relation, deviations) for relation in relations])
    shares = np.linalg.lstsq(known.T, _terms(new, deviations), rcond=None)[0]
    return bool(abs(shares[place]) > 0.05)


def _terms(relation: Relation, deviations: Floats) -> Floats:
    """Compute the signed deviation of each term (variables,), as a share of the largest."""
    terms = np.zeros(len(deviations))
    terms[list(relation.weights)] = list(relation.weights.values())
    return np.asarray(terms * deviations / np.abs(terms * deviations).max())
