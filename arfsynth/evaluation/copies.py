"""Privacy as resemblance: synthetic rows that repeat real ones, or nearly.

A sample of synthetic rows is compared with every training row, so a large table hides no copies.
Held-out rows get the same treatment, and show how much resemblance honest new rows have.
"""

import numpy as np

from arfsynth.core.arrays import Singles
from arfsynth.evaluation.encoding import Points
from arfsynth.evaluation.estimates import Estimate, median, percent
from arfsynth.evaluation.neighbours import gaps, nearest_rows
from arfsynth.evaluation.samples import SampledTable

_NEAR = 0.05


def exact_copies(
    real: SampledTable, synthetic: SampledTable, holdout: SampledTable | None
) -> dict[str, Estimate]:
    asked = [table.sample.select(real.encoding.names) for table in (synthetic, real, holdout) if table]
    of_synthetic, of_real, *of_holdout = real.occurrences(asked)
    figures = {"copies": percent(of_synthetic > 0), "duplicates": percent(of_real > 1)}
    return figures | ({"copies_real": percent(of_holdout[0] > 0)} if holdout else {})


def closest_distances(real: SampledTable, probes: list[Points], jobs: int) -> list[Singles]:
    """For each set of probes, their distances to the closest training row."""
    stacked = np.vstack(probes)
    distances = gaps(stacked, nearest_rows(stacked, real.every_point(), jobs)).sum(axis=1)
    return np.split(distances, np.cumsum([len(points) for points in probes[:-1]], dtype=int))


def closeness(synthetic: Singles, holdout: Singles | None = None) -> dict[str, Estimate]:
    """The figures that follow from distances to the closest record."""
    if holdout is None:
        return {"distance": median(synthetic)}
    near = np.quantile(holdout, _NEAR)
    return {
        "distance": median(synthetic),
        "distance_real": median(holdout),
        "near_copies": percent(synthetic < near),
        "near_copies_real": percent(holdout < near),
    }
