"""Measure and flag how far synthetic rows lie from real ones: by column, by pair, by a detector, by laws."""

import math
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.inspection import permutation_importance
from threadpoolctl import threadpool_limits

from arfsynth.constraints.rules import without_vetoed
from arfsynth.constraints.search import LEAST_ROWS, find_laws
from arfsynth.core.arrays import Bools, Longs, plain, plain_type
from arfsynth.core.errors import listed
from arfsynth.evaluation import estimates
from arfsynth.evaluation.datasets import ComparedTable
from arfsynth.evaluation.estimates import Estimate, auc, kolmogorov_smirnov, percent, total_variation
from arfsynth.evaluation.findings import BrokenLaw, Divergence, Findings, lack, record
from arfsynth.evaluation.plots import column_histogram
from arfsynth.evaluation.samples import MISSING, LevelCodes, Points, SampledTable, Samples

MOST_FEATURES = 200
_MOST_PAIRS = 5000
_DECILES = np.linspace(0.1, 0.9, 9)
_DETECTABLE = 0.7
_DETECTOR_TREES = 200
_MOST_DETECTOR_ROWS = 20_000
_FOLDS = 3
_PERMUTED_ROWS = 2000


def measure_fidelity(result: Findings, samples: Samples, rng: Generator) -> None:
    """Add the distances of the columns and of their pairs, with flags, and the histograms."""
    result.columns, result.pairs, flags = compare_columns(samples, samples.names, rng)
    result.flags |= flags
    for name, found in {"shape": result.columns, "pairs": result.pairs}.items():
        if found:
            record(result, name, *np.mean([(each.distance, each.chance) for each in found], axis=0).tolist())
    result.histograms = {name: column_histogram(samples, j) for j, name in enumerate(samples.names)}
    if len(result.pairs) == _MOST_PAIRS:
        result.notes.append(f"The pairs are {_MOST_PAIRS:,} drawn at random.")
    if len(result.columns) > MOST_FEATURES:
        result.notes.append(f"The boosted trees saw {MOST_FEATURES} columns drawn at random.")


def measure_detector(result: Findings, samples: Samples, rng: Generator, jobs: int) -> None:
    """Add how well boosted trees tell the synthetic rows from real ones, held out if there are such."""
    detected, result.giveaways = _detect(samples, rng, jobs)
    result.metrics["detect"] = detected
    if detected.low > 0.5 and detected.value > _DETECTABLE:
        result.flags["detect"] = "Synthetic rows are easy to tell from real ones."
    if not samples.holdout:
        result.notes.append(
            "With no holdout, the detector and the prediction are tested on rows that the synthesizer saw, "
            "which flatters it. Copied rows push the detector below 0.5."
        )


def note_replaced(result: Findings, table: ComparedTable) -> None:
    """Note which columns have lost their content: identifiers but keys, and those of mostly rare levels."""
    real = table.samples.real
    for name, found in table.samples.identifiers.items():
        if found.kind not in ("key", "row_number", "uuid"):
            result.replaced[table.prefix + name] = True
    for (name, encoder), codes in zip(real.encoders.items(), real.points.T, strict=True):
        if name in table.own:
            rows = np.unique(codes[codes != MISSING], return_counts=True)[1]
            is_rare = isinstance(encoder, LevelCodes) and 2 * rows[rows < real.k[name]].sum() > rows.sum()
            result.replaced[table.prefix + name] = bool(is_rare)


def compare_columns(
    samples: Samples, own: Collection[str], rng: Generator
) -> tuple[list[Divergence], list[Divergence], dict[str, str]]:
    """Compare the `own` columns, in order, and the pairs that have one of them, worst first. Flag both."""
    real, names, categorical = samples.real, samples.names, samples.categorical
    points = np.vstack([real.pooled, samples.synthetic.pooled]).T
    is_real = np.arange(points.shape[1]) < len(real.points)
    if real.people is None or samples.synthetic.people is None:
        people = min(is_real.sum(), (~is_real).sum())
        splits = is_real, rng.permutation(is_real)
    else:  # Chance deals all of a person's rows to one side.
        people = 1 + min(real.people[-1], samples.synthetic.people[-1])
        persons = np.append(real.people, real.people[-1] + 1 + samples.synthetic.people)
        splits = is_real, rng.permutation(persons[-1] + 1)[persons] <= real.people[-1]
    codes = [_binned(row, is_real, is_category) for row, is_category in zip(points, categorical, strict=True)]

    def of_column(j: int) -> Divergence:
        if categorical[j]:
            return Divergence((names[j],), *(total_variation(codes[j], split) for split in splits))
        order = np.unique(points[j], return_inverse=True)[1]
        return Divergence((names[j],), *(kolmogorov_smirnov(order, split) for split in splits))

    def of_pair(i: int, j: int) -> Divergence:
        cells = codes[i] * (codes[j].max() + 1) + codes[j]
        return Divergence((names[i], names[j]), *(total_variation(cells, split) for split in splits))

    columns = [of_column(j) for j, name in enumerate(names) if name in own]
    pairs = [of_pair(i, j) for i, j in _choose_pairs(len(names), rng) if names[i] in own or names[j] in own]
    pairs.sort(key=lambda pair: -pair.excess)
    flags = {}
    for metric, what, found in (("shape", "distribution", columns), ("pairs", "joint distribution", pairs)):
        if wrong := [each.name for each in found if each.excess > estimates.divergence_limit(people)]:
            flags[metric] = f"The {what} is far from the real one in {listed(wrong, 3)}."
    return columns, pairs, flags


def _choose_pairs(width: int, rng: Generator) -> list[tuple[int, int]]:
    """Draw pairs i < j by their place in the triangle, so that it is never listed."""
    every = math.comb(width, 2)
    places = rng.choice(every, min(every, _MOST_PAIRS), replace=False).tolist()
    return [(place - math.comb(j := (1 + math.isqrt(1 + 8 * place)) // 2, 2), j) for place in places]


def _binned(pooled: Points, is_real: Bools, is_category: bool) -> Longs:
    """Code a column (rows,) by its level, or by its decile among the real rows. Missing is 0."""
    known = pooled[is_real & (pooled > 0)]
    if is_category or not len(known):
        return pooled.astype(np.int64)
    return np.searchsorted(np.unique([0, *np.quantile(known, _DECILES, method="lower")]), pooled)


def boosting_options(rows: int, categorical: Bools, trees: int) -> dict[str, Any]:
    """Set up scikit-learn's histogram boosting for so many training rows."""
    return {
        "max_iter": trees,
        "early_stopping": False,
        "min_samples_leaf": int(np.clip(rows // 10, 2, 20)),  # A small table must still allow splits.
        "categorical_features": categorical,
        "random_state": 0,
    }


def _detect(samples: Samples, rng: Generator, jobs: int) -> tuple[Estimate, dict[str, float]]:
    """Cross-validate a detector. Returns its AUC and, if that beats chance, the columns' importances."""
    real = samples.holdout or samples.real
    size = min(len(real.points), len(samples.synthetic.points), _MOST_DETECTOR_ROWS)
    features = np.sort(rng.permutation(len(samples.names))[:MOST_FEATURES])
    rows = np.vstack([real.pooled[:size, features], samples.synthetic.pooled[:size, features]])
    is_synthetic = np.repeat([False, True], size)
    # Folds keep people whole, or the trees would learn to recognise them.
    folds = np.tile(np.arange(size) % _FOLDS if real.people is None else np.arange(size) * _FOLDS // size, 2)
    scores = np.empty(len(rows))

    def fit(fold: int) -> Any:
        test = folds == fold
        options = boosting_options(int((~test).sum()), samples.categorical[features], _DETECTOR_TREES)
        with threadpool_limits(1, "openmp"):  # The limit holds for one thread only.
            model = HistGradientBoostingClassifier(**options).fit(rows[~test], is_synthetic[~test])
            scores[test] = model.decision_function(rows[test])
        return model

    with ThreadPoolExecutor(jobs) as threads:
        detectors = list(threads.map(fit, range(_FOLDS)))
    found = auc(scores[is_synthetic], scores[~is_synthetic])
    if found.low - 0.5 <= found.value - found.low:  # Twice the margin, since the folds are not independent.
        return found, {}
    tested = rng.permutation(np.flatnonzero(folds == 0))[:_PERMUTED_ROWS]
    losses = permutation_importance(
        detectors[0], rows[tested], is_synthetic[tested], scoring="roc_auc", n_repeats=1, random_state=0
    ).importances_mean
    worst_first = [j for j in np.argsort(-losses) if losses[j] >= 0.005]
    return found, {samples.names[features[j]]: float(losses[j]) for j in worst_first}


def measure_laws(result: Findings, samples: Samples, veto: Sequence[str], rng: Generator) -> None:
    """Add the share of rows that break a law of the real table, as a total that does not add up does."""
    if len(samples.real.sample) < LEAST_ROWS:
        lack(result, f"at least {LEAST_ROWS} real rows", "impossible")
    if "impossible" in result.unmeasured:
        return
    real = _typed(samples.real, samples)
    order = rng.spawn(1)[0].permutation(len(real))  # A sample of people is sorted by person.
    units = None if samples.real.persons is None else samples.real.persons[order].astype(np.int32)
    found = find_laws(real.take(order), samples.real.k, units=units)
    laws = without_vetoed(found, veto, samples.real.source.schema)
    synthetic, usual = (
        np.array([law.breaks(table) for law in laws], bool).reshape(len(laws), len(table))
        for table in (_typed(samples.synthetic, samples), _typed(samples.holdout or samples.real, samples))
    )
    broken = [_broken(law.text, *rows) for law, *rows in zip(laws, synthetic, usual, strict=True)]
    result.laws = sorted(broken, key=lambda law: law.real.value - law.synthetic.value)
    overall = _broken("", np.asarray(synthetic.any(axis=0)), np.asarray(usual.any(axis=0)))
    record(result, "impossible", overall.synthetic, overall.real)
    flagged = [law.text for law in result.laws if law.flagged]
    if flagged or overall.flagged:
        result.flags["impossible"] = (
            f"{overall.synthetic.value:.1f} % of the synthetic rows break a law of the real table, against "
            f"{overall.real.value:.1f} % of real rows: {listed(flagged or [result.laws[0].text], 3)}."
        )


def _typed(table: SampledTable, samples: Samples) -> pa.Table:
    """Cast the compared columns to the real table's types where they fit, and blank the personal levels."""
    columns = {}
    for name in samples.names:
        values = plain(table.typed[name])
        with suppress(pa.ArrowException):  # Another tool may write 2.5 in a column of whole numbers.
            values = values.cast(plain_type(table.schema.field(name).type))
        if name in samples.personal_levels:
            is_personal = pc.is_in(plain(table.sample[name]), samples.personal_levels[name])
            values = pc.if_else(is_personal, None, values)
        columns[name] = values
    return pa.table(columns)


def _broken(text: str, synthetic: Bools, real: Bools) -> BrokenLaw:
    found, usual = percent(synthetic), percent(real)
    return BrokenLaw(text, found, usual, estimates.exceeds(found, usual) and found.value - usual.value > 1)
