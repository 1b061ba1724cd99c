"""What a fit reports."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Summary:
    """Errors are mean squared errors, and `coefficients` are in the data's units."""

    target: str
    penalty: Literal["l2", "l1"]
    textbook: bool
    degree: int
    rows: int
    rows_skipped: int
    lambda_: float
    lambda_chosen: bool
    cross_validation: Literal["leave-one-out", "k-fold", "validation"]
    degrees_of_freedom: float
    """The trace of the hat matrix; for the lasso, the number of weights that are not zero."""
    noise_variance: float | None
    """σ² as given, or the residual sum of squares over (rows − degrees of freedom), if any are left."""
    training_error: float
    cross_validated_error: float
    test_error: float | None
    coefficients: Mapping[str, float]
    dropped: Sequence[str]
    """The features of which the lasso kept no term."""

    # A file of version 1 has none of these.
    training_r_squared: float | None = None
    cross_validated_r_squared: float | None = None
    test_r_squared: float | None = None
    identifiers: Sequence[str] = ()
    """The columns that were left out for being identifiers."""
    reference_levels: Mapping[str, str] = field(default_factory=dict)
    standard_errors: Mapping[str, float] = field(default_factory=dict)
    intervals: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """Like the two before, only at λ = 0. Reference levels and collinear terms have none."""

    def __post_init__(self) -> None:
        if not (0 <= self.lambda_ < math.inf and 0 <= (self.noise_variance or 0) < math.inf):
            raise ValueError("λ and the noise variance must be finite and not negative")
        if self.intervals.keys() != self.standard_errors.keys() or any(
            len(ends) != 2 for ends in self.intervals.values()
        ):
            raise ValueError("the intervals do not match the standard errors")
