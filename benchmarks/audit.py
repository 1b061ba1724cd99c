"""Attack the private fitter with a canary, and bound from below the ε that it really has.

    python benchmarks/audit.py [--fits N]

Two tables differ in one row, the canary. An attacker who knows both gets a model file, and guesses which
table it came from. Half of the fits choose the attacker's threshold. On the other half, Clopper-Pearson
limits on the two error rates give an ε that the mechanism exceeds with 95 % confidence (Jagielski, Ullman
and Oprea 2020). A sound mechanism stays below the ε that it claims. Two broken ones must not.
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from measure import print_table
from scipy.stats import beta

from arfsynth.api.fitting import fit_private
from arfsynth.columns.scales import CategoryScale
from arfsynth.core.hints import build
from arfsynth.core.settings import ModelSettings
from arfsynth.density.density import Density
from arfsynth.io import open_table
from arfsynth.private import fitting as adversary
from arfsynth.private.noise import Noise

EPSILON, DELTA = 1.0, 1e-6


class TooLittleNoise(Noise):
    """Pays for its noise, but adds a fiftieth of it."""

    def counts(self, counts, scale, purpose):
        return counts + (super().counts(counts, scale, purpose) - counts) / 50


class NoThreshold(Noise):
    """Adds noise to each level's count, but publishes every level."""

    def threshold(self, scale, floor):
        return -sys.maxsize

    def frequent(self, *query):
        # The fitter relies on positive counts, which any true threshold ensures.
        return {key: max(count, 1.0) for key, count in super().frequent(*query).items()}


class Attack(NamedTuple):
    levels: list[str] | None
    score: Callable[[Density, pa.Table], float]


def likelihood(model: Density, canary: pa.Table) -> float:
    return float(model.score(canary).log_density[0])


def knows_level(model: Density, canary: pa.Table) -> float:
    scales = [column.scale for column in model.columns if isinstance(column.scale, CategoryScale)]
    return float(any(b"canary" in scale.levels for scale in scales))


USUAL, CANARY = ("usual", "usual"), ("canary", "canary")
# The canary doubles the rows of a cell that is otherwise nearly empty. A count below 1 would be raised to it.
RARE_CELL = Attack(["usual", "canary"], likelihood)
# A level in one row is dropped before any noise, so the canary is the row that lifts it above that floor.
NEW_LEVEL = Attack(None, knows_level)
CASES = {
    "rare cell, as shipped": (RARE_CELL, Noise),
    "rare cell, a fiftieth of the noise": (RARE_CELL, TooLittleNoise),
    "new level, as shipped": (NEW_LEVEL, Noise),
    "new level, no threshold": (NEW_LEVEL, NoThreshold),
}


def as_table(rows: list[tuple[str, str]]) -> pa.Table:
    return pa.table(list(zip(*rows, strict=True)), ["a", "b"])


def scores(attack: Attack, noise: type[Noise], rows: list[tuple[str, str]], fits: int) -> np.ndarray:
    columns = {name: {"levels": attack.levels} for name in "ab"}
    settings = build(ModelSettings, {"epsilon": EPSILON, "dp_delta": DELTA, "columns": columns})
    with open_table(as_table(rows)) as source:
        models = (fit_private(source, settings, calibrated=False, noise=noise) for _ in range(fits))
        return np.array([attack.score(model, as_table([CANARY])) for model in models])


def lower_bound(absent: np.ndarray, present: np.ndarray, threshold: float) -> float:
    """The ε that guessing "present" at or above the threshold proves."""

    def at_most(errors: np.ndarray) -> float:
        return 1.0 if errors.all() else beta.ppf(0.975, errors.sum() + 1, (~errors).sum())

    rates = at_most(absent >= threshold), at_most(present < threshold)
    return float(np.log(max((1 - DELTA - rates[0]) / rates[1], (1 - DELTA - rates[1]) / rates[0], 1)))


def audit(fits: int, failures: list[str]) -> Iterator[list[object]]:
    for name, (attack, noise) in CASES.items():
        count = fits if noise is Noise else min(fits, 100)
        absent, present = (scores(attack, noise, [USUAL] * 40 + [CANARY] * n, count) for n in (1, 2))
        threshold = max(present[::2], key=lambda value: lower_bound(absent[::2], present[::2], value))
        bound = lower_bound(absent[1::2], present[1::2], threshold)
        if (bound > EPSILON) == (noise is Noise):
            failures.append(name)
        rates = (f"{np.mean(side[1::2] >= threshold):.2f}" for side in (present, absent))
        yield [name, 2 * count, *rates, f"{bound:.2f}", "broken" if bound > EPSILON else "holds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--fits", type=int, default=400, help="for each of the two tables")
    failures: list[str] = []
    warnings.simplefilter("ignore")
    adversary._FINAL_STEPS = 20  # Enough for two columns. These steps come after the last query.
    header = ["Canary and mechanism", "Fits", "Found if present", "Found if absent", "ε at least", "ε = 1"]
    print_table(header, audit(parser.parse_args().fits, failures))
    sys.exit(f"unexpected: {', '.join(failures)}" if failures else 0)


if __name__ == "__main__":
    main()
