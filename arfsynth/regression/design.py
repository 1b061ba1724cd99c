"""Features, and their design matrix in a well-conditioned basis. It is built a block of rows at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arfsynth.core.arrays import Floats, Longs
from arfsynth.core.settings import ColumnType
from arfsynth.io.spellings.kinds import kind_of

CATEGORY_TYPES = ("text", "boolean")
LARGEST = 1e100  # Beyond it, sums of squares could overflow.
VANISHED = 1e-11  # A new polynomial this small on the data is rounding error: there are no more values.
_ALIASED = 1e-7  # A column adds nothing if less than this share of its length is new.
_CONSTANT = 1e-14  # A deviation this small beside its mean is rounding error.
_BLOCK_ROWS = 2048  # A narrow block this tall stays in cache.


def type_of(arrow: pa.DataType) -> ColumnType:
    """The type of the feature that a column makes."""
    kind = "text" if pa.types.is_dictionary(arrow) else kind_of(arrow)
    return "number" if kind == "integer" else kind


def levels_of(column: pa.ChunkedArray) -> tuple[str, ...]:
    return tuple(sorted(pc.unique(column.cast(pa.string())).to_pylist()))


def codes_of(column: pa.ChunkedArray, levels: Sequence[str]) -> Floats:
    """Find each cell's index in `levels`: −1 if it is not there, and NaN if it is missing."""
    text = column.cast(pa.string())
    codes = pc.index_in(text, value_set=pa.array(levels, pa.string())).fill_null(-1)
    return np.where(text.is_null().to_numpy(), np.nan, codes.to_numpy())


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
        """Find the recurrence for the training values `x` (rows,)."""
        spread = np.ptp(x)
        mean = float(x.mean() if spread else x[0])
        std = float(spread * ((x - mean) / spread).std()) if spread else 1.0  # Tiny values would square to 0.
        current = z = (x - mean) / std
        previous = np.ones_like(z)
        shifts: list[float] = []
        norms = [1.0]
        for _ in range(degree - 1):
            shifts.append(float(np.mean(z * current**2)))
            following = (z - shifts[-1]) * current - norms[-1] * previous
            norm = float(np.sqrt(np.mean(following**2)))
            norms.append(norm if norm > VANISHED else 1.0)
            previous, current = current, following / norms[-1]
        return cls(name, type, mean, std, tuple(shifts), tuple(norms[1:]))

    @property
    def width(self) -> int:
        return len(self.shifts) + 1

    @property
    def terms(self) -> list[str]:
        return [self.name, *(f"{self.name}^{power}" for power in range(2, self.width + 1))]

    def fill(self, x: Floats, basis: Floats) -> None:
        """Write p₁(x), p₂(x), … into the columns of `basis` (rows, width)."""
        basis[:, 0] = z = (x - self.mean) / self.std
        for k, (shift, norm) in enumerate(zip(self.shifts, self.norms, strict=True)):
            earlier = self.norms[k - 1] * basis[:, k - 1] if k else 1.0
            basis[:, k + 1] = ((z - shift) * basis[:, k] - earlier) / norm

    def in_powers(self) -> Floats:
        """Expand each polynomial in 1, x, x², …, as a column of a (width + 1, width) matrix."""
        identity = np.eye(self.width + 1)
        times_z = (np.eye(len(identity), k=-1) - self.mean * identity) / self.std
        columns = [identity[0], times_z[:, 0]]
        for shift, norm, earlier in zip(self.shifts, self.norms, (1.0, *self.norms), strict=False):
            columns.append(((times_z - shift * identity) @ columns[-1] - earlier * columns[-2]) / norm)
        return np.column_stack(columns[1:])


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


def spans(features: Sequence[Feature]) -> list[tuple[Feature, slice]]:
    """Pair each feature with its columns in the design, whose column 0 is the constant."""
    ends = 1 + np.cumsum([feature.width for feature in features])
    return [(feature, slice(end - feature.width, end)) for feature, end in zip(features, ends, strict=True)]


def count_terms(features: Sequence[Feature]) -> int:
    return 1 + sum(feature.width for feature in features)


def term_names(features: Sequence[Feature]) -> list[str]:
    return ["intercept", *(term for feature in features for term in feature.terms)]


def reference_terms(features: Sequence[Feature]) -> list[int]:
    """Find the index of each category's reference level, which is its first."""
    return [span.start for feature, span in spans(features) if isinstance(feature, OneHot)]


def against_references(features: Sequence[Feature], coefficients: Floats) -> Floats:
    """Move each reference level's coefficient into the intercept. `coefficients` is (terms, ...)."""
    moved = coefficients.copy()
    for feature, span in spans(features):
        if isinstance(feature, OneHot):
            moved[0] += coefficients[span.start]
            moved[span] -= coefficients[span.start]
    return moved


def basis_to_terms(features: Sequence[Feature]) -> Floats:
    """Map basis weights to coefficients: of raw powers, and of levels against the reference."""
    matrix = np.eye(count_terms(features))
    for feature, span in spans(features):
        if isinstance(feature, Polynomial):
            matrix[np.r_[0, span], span] = feature.in_powers()
    return against_references(features, matrix)


@dataclass(frozen=True)
class Design:
    """The features, and the values (rows,) of each."""

    features: Sequence[Feature]
    columns: Sequence[Floats]

    def take(self, rows: Longs) -> "Design":
        return Design(self.features, [column[rows] for column in self.columns])

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        """Yield each block of rows as a slice, with its (rows, terms) part of the matrix."""
        width = count_terms(self.features)
        height = max(_BLOCK_ROWS, 2 * width)
        for start in range(0, len(self.columns[0]), height):
            rows = slice(start, start + height)
            basis = np.empty((len(self.columns[0][rows]), width), order="F")
            basis[:, 0] = 1
            for (feature, span), column in zip(spans(self.features), self.columns, strict=True):
                feature.fill(column[rows], basis[:, span])
            yield rows, basis


@dataclass(frozen=True)
class QRFactor:
    """R of the QR decomposition of [design | y]: all that least squares needs of any number of rows."""

    triangle: Floats
    rows: int

    @classmethod
    def of(cls, design: Design, y: Floats) -> Self:
        offset = y.mean()  # A large mean would otherwise cost the slopes their last digits.
        triangle = np.empty((0, count_terms(design.features) + 1))
        for rows, basis in design.blocks():
            triangle = triangle_of(triangle, np.column_stack([basis, y[rows] - offset]))
        triangle[0, -1] += offset * triangle[0, 0]
        return cls(triangle, len(y))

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
        """Turn a mean squared error on these rows into R², if y varies."""
        variance = float(self.y[1:] @ self.y[1:]) / self.rows
        return 1 - error / variance if variance**0.5 > _CONSTANT * abs(self.means[-1]) else None

    def errors(self, weights: Floats) -> Floats:
        """Compute the mean squared error on these rows of basis weights: (terms,) or (terms, fits)."""
        return np.asarray((((self.basis @ weights).T - self.y) ** 2).sum(axis=-1) / self.rows)


def triangle_of(*blocks: Floats) -> Floats:
    """Compute R of the QR decomposition of the blocks, stacked."""
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r"))


def independent_terms(design: Design) -> Longs:
    """Find the indices of the terms that are neither a reference level nor a combination of earlier terms."""
    columns = QRFactor.of(design, np.zeros(len(design.columns[0]))).basis.T
    references = reference_terms(design.features)
    kept = []
    found = np.empty((0, columns.shape[1]))
    for term, column in enumerate(columns):
        new = column - found.T @ (found @ column)
        new -= found.T @ (found @ new)  # Gram–Schmidt is accurate the second time.
        if term not in references and (length := np.linalg.norm(new)) > _ALIASED * np.linalg.norm(column):
            kept.append(term)
            found = np.vstack([found, new / length])
    return np.array(kept)
