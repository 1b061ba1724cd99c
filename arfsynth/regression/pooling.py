"""Pool estimates from several syntheses, by the rules of Raab, Nowok and Dibben for fully synthetic data."""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from arfsynth.core.errors import UsageError, listed


def pool(estimates: Any, errors: Any, *, size_ratio: float = 1.0, level: float = 0.95) -> pd.DataFrame:
    """Combine one analysis of each synthetic copy into an inference about the population.

    `estimates` and their standard `errors` have an entry for each copy: a number, an array or a Series. A
    DataFrame has a row for each.
    `size_ratio` is a copy's rows over the real table's. The result has a row for each quantity, with its
    `estimate`, its standard `error`, and the ends `low` and `high` of its confidence interval.
    """
    if isinstance(estimates, pd.Series) and not pd.api.types.is_numeric_dtype(estimates.index):
        raise UsageError("these look like the estimates of one copy. pool takes a list with those of each.")
    try:
        values, deviations = (pd.DataFrame(each, dtype=float) for each in (estimates, errors))
    except (TypeError, ValueError):
        raise UsageError("pool takes two lists, with a number or an array of them for each copy.") from None
    if values.empty or values.shape != deviations.shape or set(values) != set(deviations):
        raise UsageError("pool needs the same estimates and standard errors from each of one or more copies.")
    if lacking := listed(map(repr, values.columns[values.isna().any() & values.notna().any()])):
        raise UsageError(f"some copies lack {lacking}, so their other estimates may mean something else too.")
    if (deviations < 0).any(axis=None):
        raise UsageError("a standard error cannot be negative.")
    if not (0 < size_ratio < np.inf and 0 < level < 1):
        raise UsageError("size_ratio must be positive, and level between 0 and 1.")
    estimate = values.mean(skipna=False)
    error = np.sqrt((deviations[values.columns] ** 2).mean(skipna=False) * (size_ratio + 1 / len(values)))
    margin = NormalDist().inv_cdf((1 + level) / 2) * error
    ends = {"low": estimate - margin, "high": estimate + margin}
    return pd.DataFrame({"estimate": estimate, "error": error, **ends})
