"""The closed form in rational arithmetic: slow, and without any rounding."""

from fractions import Fraction
from math import comb

import numpy as np


def rational(values):
    return np.array([Fraction(float(value)) for value in values])


def solve(matrix, right):
    rows = np.column_stack([matrix, right])
    for k in range(len(rows)):
        rows[k] = rows[k] / rows[k, k]
        for other in range(len(rows)):
            if other != k:
                rows[other] = rows[other] - rows[other, k] * rows[k]
    return rows[:, len(rows) :]


class ClosedForm:
    """(XᵀX + λP)⁻¹Xᵀy. Dividing a term by its deviation is weighting its penalty by its variance."""

    def __init__(self, columns, y, degree, lambda_, textbook):
        self.degree = degree
        self.centres = [0 if textbook else rational(x).mean() for x in columns]
        design = self.design(columns)
        variances = ((design - design.mean(axis=0)) ** 2).mean(axis=0)
        penalty = np.diag(np.ones_like(variances) if textbook else variances)
        self.precision = design.T @ design + Fraction(lambda_) * penalty
        self.weights = solve(self.precision, design.T @ rational(y))[:, 0]

    def design(self, columns):
        centred = [rational(x) - centre for x, centre in zip(columns, self.centres, strict=True)]
        powers = [x**power for x in centred for power in range(1, self.degree + 1)]
        return np.column_stack([centred[0] ** 0, *powers])

    def coefficients(self):
        intercept, slopes = self.weights[0], []
        for centre, weights in zip(self.centres, self.weights[1:].reshape(-1, self.degree), strict=True):
            raw = [
                sum(w * comb(k, j) * (-centre) ** (k - j) for k, w in enumerate(weights, 1) if k >= j)
                for j in range(self.degree + 1)
            ]
            intercept += raw[0]
            slopes += raw[1:]
        return np.array([intercept, *slopes], dtype=float)

    def predict(self, columns):
        return (self.design(columns) @ self.weights).astype(float)

    def leverages(self, columns):
        design = self.design(columns)
        return (design.T * solve(self.precision, design.T)).sum(axis=0).astype(float)
