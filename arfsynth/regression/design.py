"""From a table's columns to the floats that a regression sees. A missing value is NaN.

How one column enters the regression: as a polynomial, or as one indicator per level.

The design matrix in its well-conditioned basis. It is built a block of rows at a time, never whole.

From weights on the well-conditioned basis to the coefficients that people read.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from arfsynth.core.arrays import SECONDS_PER_DAY, Floats, Longs, ticks, ticks_per_day
from arfsynth.core.settings import ColumnType
from arfsynth.io.spellings.kinds import kind_of

LARGEST = 1e100
"""Beyond it, sums of squares could overflow."""


def type_of(arrow: pa.DataType) -> ColumnType:
    kind = "text" if pa.types.is_dictionary(arrow) else kind_of(arrow)
    return "number" if kind == "integer" else kind


def numbers_of(column: pa.ChunkedArray) -> Floats:
    """Dates and timestamps count days since 1970; times and durations count seconds."""
    if not pa.types.is_temporal(type := column.type):
        return np.asarray(column.cast(pa.float64(), safe=False))
    in_days = pa.types.is_date(type) or pa.types.is_timestamp(type)
    return numbers_of(ticks(column)) / (ticks_per_day(type) // (1 if in_days else SECONDS_PER_DAY))


def levels_of(column: pa.ChunkedArray) -> tuple[str, ...]:
    return tuple(sorted(pc.unique(column.cast(pa.string())).to_pylist()))


def codes_of(column: pa.ChunkedArray, levels: Sequence[str]) -> Floats:
    """Each cell's index in `levels`, or −1."""
    text = column.cast(pa.string())
    codes = pc.index_in(text, value_set=pa.array(levels, pa.string())).fill_null(-1)
    return np.where(text.is_null().to_numpy(), np.nan, codes.to_numpy())


CATEGORY_TYPES = ("text", "boolean")

# A new polynomial this small on the data is rounding error: the column has no more distinct values.
VANISHED = 1e-11


@dataclass(frozen=True)
class Polynomial:
    """The powers of a number, spanned by polynomials that are orthonormal on the training rows.

    With z = (x − mean) / std, they follow Forsythe's recurrence from p₀ = 1 and p₁ = z:

        norms[k] · pₖ₊₂ = (z − shifts[k]) · pₖ₊₁ − norms[k − 1] · pₖ,    where norms[−1] stands for 1.
    """

    name: str
    type: ColumnType
    mean: float
    std: float
    shifts: Sequence[float]
    norms: Sequence[float]

    def __post_init__(self) -> None:
        finite = all(map(math.isfinite, (self.mean, self.std, *self.shifts, *self.norms)))
        positive = min((self.std, *self.norms)) > 0
        if not (finite and positive) or len(self.shifts) != len(self.norms) or self.type in CATEGORY_TYPES:
            raise ValueError(f"the polynomials of {self.name!r} are not sound")

    @classmethod
    def learn(cls, name: str, type: ColumnType, x: Floats, degree: int) -> Self:
        mean, std = _mean_and_std(x)
        shifts: list[float] = []
        norms: list[float] = []
        if degree > 1:
            z = (x - mean) / std
            previous, current, norm = np.ones_like(z), z, 1.0
            for _ in range(degree - 1):
                shift = float(np.mean(z * current**2))
                following = (z - shift) * current - norm * previous
                norm = float(np.sqrt(np.mean(following**2)))
                norm = norm if norm > VANISHED else 1.0
                previous, current = current, following / norm
                shifts.append(shift)
                norms.append(norm)
        return cls(name, type, mean, std, tuple(shifts), tuple(norms))

    @property
    def width(self) -> int:
        return len(self.shifts) + 1

    @property
    def terms(self) -> list[str]:
        return [self.name, *(f"{self.name}^{power}" for power in range(2, self.width + 1))]

    def fill(self, x: Floats, basis: Floats) -> None:
        """Write p₁(x), p₂(x), … into the columns of `basis`."""
        basis[:, 0] = z = (x - self.mean) / self.std
        for k, (shift, norm) in enumerate(zip(self.shifts, self.norms, strict=True)):
            earlier = self.norms[k - 1] * basis[:, k - 1] if k else 1.0
            basis[:, k + 1] = ((z - shift) * basis[:, k] - earlier) / norm


@dataclass(frozen=True)
class OneHot:
    """One indicator per level of a category. Its values are indexes into `levels`, or −1 if unseen."""

    name: str
    type: ColumnType
    levels: Sequence[str]

    def __post_init__(self) -> None:
        if not self.levels or len(set(self.levels)) != len(self.levels) or self.type not in CATEGORY_TYPES:
            raise ValueError(f"the levels of {self.name!r} are not sound")

    @property
    def width(self) -> int:
        return len(self.levels)

    @property
    def terms(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels]

    def fill(self, codes: Floats, basis: Floats) -> None:
        basis[:] = codes[:, None] == np.arange(self.width)


Feature = Polynomial | OneHot


def _mean_and_std(x: Floats) -> tuple[float, float]:
    spread = np.ptp(x)
    if not spread:
        return float(x[0]), 1.0
    mean = x.mean()
    return float(mean), float(spread * ((x - mean) / spread).std())  # Tiny values would square to 0.


_BLOCK_ROWS = 2048  # A narrow block this tall stays in cache.
_CONSTANT = 1e-14  # A deviation this small beside its mean is rounding error.


def spans(features: Sequence[Feature]) -> list[slice]:
    """Each feature's columns in the design, whose column 0 is the constant."""
    ends = 1 + np.cumsum([feature.width for feature in features])
    return [slice(end - feature.width, end) for feature, end in zip(features, ends, strict=True)]


def count_terms(features: Sequence[Feature]) -> int:
    return 1 + sum(feature.width for feature in features)


@dataclass(frozen=True)
class Design:
    """Complete rows: the values of each feature."""

    features: Sequence[Feature]
    columns: Sequence[Floats]

    def __len__(self) -> int:
        return len(self.columns[0])

    def take(self, rows: NDArray[np.intp]) -> "Design":
        return Design(self.features, [column[rows] for column in self.columns])

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        """Yield each block of rows as a slice, with its (rows, terms) part of the matrix."""
        width, places = count_terms(self.features), spans(self.features)
        height = max(_BLOCK_ROWS, 2 * width)
        for start in range(0, len(self), height):
            rows = slice(start, min(start + height, len(self)))
            basis = np.empty((rows.stop - start, width), order="F")
            basis[:, 0] = 1
            for feature, column, span in zip(self.features, self.columns, places, strict=True):
                feature.fill(column[rows], basis[:, span])
            yield rows, basis


@dataclass(frozen=True)
class QRFactor:
    """R of the QR decomposition of [design | y]: all that least squares needs of any number of rows."""

    triangle: Floats
    rows: int

    @classmethod
    def of(cls, design: Design, y: Floats) -> "QRFactor":
        offset = y.mean()  # A large mean would otherwise cost the slopes their last digits.
        triangle = np.empty((0, count_terms(design.features) + 1))
        for rows, basis in design.blocks():
            block = np.column_stack([basis, y[rows] - offset])
            triangle = triangle_of([triangle, block])
        triangle[0, -1] += offset * triangle[0, 0]
        return cls(triangle, len(y))

    @classmethod
    def merge(cls, factors: Sequence["QRFactor"]) -> "QRFactor":
        return cls(triangle_of([f.triangle for f in factors]), sum(f.rows for f in factors))

    @property
    def basis(self) -> Floats:
        return self.triangle[:, :-1]

    @property
    def y(self) -> Floats:
        return self.triangle[:, -1]

    @property
    def means(self) -> Floats:
        """The mean of each column of the design, and last of y."""
        return np.asarray(self.triangle[0] / self.triangle[0, 0])

    def r_squared(self, error: float) -> float | None:
        """The share of y's variance that a fit with this mean squared error explains, if y varies."""
        variance = float(self.y[1:] @ self.y[1:]) / self.rows
        return 1 - error / variance if variance**0.5 > _CONSTANT * abs(self.means[-1]) else None

    def mean_squared_error(self, weights: Floats) -> float:
        return float(self.mean_squared_errors(weights[:, None])[0])

    def mean_squared_errors(self, weights: Floats) -> Floats:
        """The error on these rows of each column of basis weights."""
        residuals = self.y[:, None] - self.basis @ weights
        return np.asarray((residuals**2).sum(axis=0) / self.rows)


def triangle_of(blocks: Sequence[Floats]) -> Floats:
    """R of the QR decomposition of the blocks, one above the other."""
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r"))


INTERCEPT = "intercept"

_ALIASED = 1e-7  # A column adds nothing if less than this share of its length is new.


def term_names(features: Sequence[Feature]) -> list[str]:
    return [INTERCEPT, *(term for feature in features for term in feature.terms)]


def reference_terms(features: Sequence[Feature]) -> list[int]:
    """The index of each category's reference level, which is its first."""
    return [span.start for f, span in zip(features, spans(features), strict=True) if isinstance(f, OneHot)]


def against_references(features: Sequence[Feature], coefficients: Floats) -> Floats:
    """The same fit with each reference level's coefficient moved into the intercept. Terms are rows."""
    moved = coefficients.copy()
    for feature, span in zip(features, spans(features), strict=True):
        if isinstance(feature, OneHot):
            moved[0] += coefficients[span.start]
            moved[span] -= coefficients[span.start]
    return moved


def to_terms(features: Sequence[Feature]) -> Floats:
    """The matrix from basis weights to coefficients: of raw powers, and of levels against the reference."""
    matrix = np.eye(count_terms(features))
    for feature, span in zip(features, spans(features), strict=True):
        if isinstance(feature, Polynomial):
            matrix[np.r_[0, span], span] = _in_powers(feature)
    return against_references(features, matrix)


def independent_terms(design: Design) -> Longs:
    """The indices of the terms that are neither a reference level nor a combination of earlier terms."""
    columns = QRFactor.of(design, np.zeros(len(design))).basis.T
    references, kept, found = reference_terms(design.features), [], np.empty((0, columns.shape[1]))
    for term, column in enumerate(columns):
        new = column - found.T @ (found @ column)
        new -= found.T @ (found @ new)  # Gram–Schmidt is accurate the second time.
        if term not in references and (length := np.linalg.norm(new)) > _ALIASED * np.linalg.norm(column):
            kept.append(term)
            found = np.vstack([found, new / length])
    return np.array(kept)


def _in_powers(feature: Polynomial) -> Floats:
    """The coefficients of 1, x, x², … in each of the feature's polynomials, as columns."""
    identity = np.eye(feature.width + 1)
    times_z = (np.eye(len(identity), k=-1) - feature.mean * identity) / feature.std
    polynomials, norms = [identity[0], times_z[:, 0]], (1.0, *feature.norms)
    for k, shift in enumerate(feature.shifts):
        following = (times_z - shift * identity) @ polynomials[-1] - norms[k] * polynomials[-2]
        polynomials.append(following / norms[k + 1])
    return np.column_stack(polynomials[1:])
