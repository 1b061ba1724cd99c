"""Measure and flag whether an analysis of the synthetic rows gets the real answer.

Two models of the target are fitted to both tables: boosted trees, whose scores are compared, and one
regression, whose coefficients are.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator
from scipy.special import ndtr, ndtri
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from arfsynth.columns.identifiers.detectors import personal_cells
from arfsynth.core.arrays import SECONDS_PER_DAY, Bools, Floats, Longs
from arfsynth.core.errors import listed
from arfsynth.evaluation.estimates import Estimate, auc, count_people, r_squared
from arfsynth.evaluation.fidelity import MOST_FEATURES, boosting_options
from arfsynth.evaluation.findings import Findings, Regression, Term, lack, record
from arfsynth.evaluation.metrics import LEAST_ROWS
from arfsynth.evaluation.samples import MISSING, Points, SampledTable, Samples
from arfsynth.regression import design
from arfsynth.regression.design import Design, Feature, OneHot, Polynomial
from arfsynth.regression.inference import Coefficients, regress

_TREES = 100
_MOST_CLASSES = 10
_SCORE_LOST = {"AUC": 0.05, "R²": 0.1}
_OTHER = "(other)"
_MOST_LEVELS = 60
_MOST_TERMS = 300
_MOST_DEFAULT_TERMS = 100
_ROWS_PER_TERM = 5
_LEAST_COMPLETE = 0.8  # The share of the rows that the default predictors must leave complete.
_EXACT = 1e6  # Standard errors. A coefficient so far from zero is arithmetic, not an estimate.
_DRAWS = 2000
_FALSE_ALARMS = 0.002


class _CannotFit(Exception):
    """The regression cannot be fitted. The message says what it needs."""


class _CompleteRows(NamedTuple):
    """A table's complete rows, ready for the regression. People are numbered from 0."""

    design: Design
    y: Floats
    people: Longs | None

    @property
    def size(self) -> int:
        return len(self.y if self.people is None else np.unique(self.people))


def measure_effects(
    result: Findings, samples: Samples, target: str, predictors: Sequence[str], rng: Generator
) -> None:
    """Add the comparison of the regressions, with its flags."""
    try:  # It has a random stream of its own, so that --predictors changes no other figure.
        _compare_regressions(result, samples, target, predictors, rng.spawn(1)[0])
    except _CannotFit as lacking:
        lack(result, str(lacking), "effects_kept", "overlap")


def measure_prediction(result: Findings, samples: Samples, target: str, rng: Generator) -> None:
    """Add the scores of the boosted trees, with their flag."""
    column = samples.names.index(target)
    features = np.sort(rng.permutation(np.delete(np.arange(len(samples.names)), column))[:MOST_FEATURES])
    tables = [samples.real, samples.synthetic, samples.holdout or samples.real]
    is_class, outcomes = _outcomes(tables, target, column)
    if not samples.holdout:  # The last third of the real rows is then the test set.
        is_test = np.arange(len(outcomes[0])) >= 2 * len(outcomes[0]) // 3
        outcomes[0], outcomes[2] = (np.where(rows, outcomes[0], np.nan) for rows in (~is_test, is_test))
    examples = [(t.pooled[:, features], y) for t, y in zip(tables, outcomes, strict=True)]
    from_real, from_synthetic, test = ((x[np.isfinite(y)], y[np.isfinite(y)]) for x, y in examples)
    if len(np.unique(test[1])) < 2:
        lack(result, "a target that varies in the test rows", "utility")
        return
    score = _score_classifier if is_class else _score_regressor
    synthetic, real = (score(*xy, *test, samples.categorical[features]) for xy in (from_synthetic, from_real))
    result.score = "AUC" if is_class else "R²"
    record(result, "utility", synthetic, real)
    if synthetic.high < real.low and real.value - synthetic.value > _SCORE_LOST[result.score]:
        result.flags["utility"] = f"A model of {target} is clearly worse if trained on the synthetic rows."


def _outcomes(tables: list[SampledTable], target: str, column: int) -> tuple[bool, list[Floats]]:
    """Whether the target is a class, and its values in each table, NaN where missing."""
    if not pa.types.is_floating(tables[0].sample[target].type):
        codes = [table.points[:, column].astype(float) for table in tables]
        return True, [np.where(code == MISSING, np.nan, np.minimum(code, _MOST_CLASSES)) for code in codes]
    values = [table.sample[target].to_numpy() for table in tables]
    values = [np.where(np.abs(each) < design.LARGEST, each, np.nan) for each in values]
    distinct = np.unique(values[0][np.isfinite(values[0])])
    if len(distinct) == 2:
        return True, [np.where(np.isnan(value), np.nan, value > distinct.mean()) for value in values]
    return False, values


def _score_classifier(x: Points, y: Floats, test: Points, truth: Floats, categorical: Bools) -> Estimate:
    """Find the mean AUC of each class against the rest. One that was never seen scores as a blind guess."""
    probabilities = {}
    if (classes := len(np.unique(y))) > 1:
        # Without the penalty, steps on a rare class are so long that boosting diverges.
        options = boosting_options(len(x), categorical, _TREES) | {"l2_regularization": float(classes > 2)}
        model = HistGradientBoostingClassifier(**options).fit(x, y)
        probabilities = dict(zip(model.classes_, model.predict_proba(test).T, strict=True))
    scores = {label: probabilities.get(label, np.zeros(len(test))) for label in np.unique(truth)}
    found = [auc(score[truth == label], score[truth != label]) for label, score in scores.items()]
    value, low, high = np.mean([(each.value, each.low, each.high) for each in found], axis=0).tolist()
    return Estimate(value, (low, high))


def _score_regressor(x: Points, y: Floats, test: Points, truth: Floats, categorical: Bools) -> Estimate:
    model = HistGradientBoostingRegressor(**boosting_options(len(x), categorical, _TREES))
    return r_squared(truth, model.fit(x, y).predict(test)) if len(x) else Estimate(0)


def _compare_regressions(
    result: Findings, samples: Samples, target: str, asked: Sequence[str], rng: Generator
) -> None:
    k, least = result.k, samples.real.k[target]
    predictors = list(asked) or _default_predictors(samples.real, target)
    features, event = _learn_formula(samples.real, target, predictors)
    if not asked and (left_out := [name for name in samples.names if name not in (target, *predictors)]):
        note = f"The regression leaves out {listed(left_out, 8)}, which would cost too many rows or terms."
        result.notes.append(f"{note} --predictors chooses its columns.")
    real_rows = _complete_rows(samples.real, target, features, event)
    synthetic_rows = _complete_rows(samples.synthetic, target, features, event)
    terms = design.independent_terms(real_rows.design)
    if len(real_rows.y) < max(LEAST_ROWS, 2 * len(terms)):
        raise _CannotFit("more complete rows, or fewer predictors (--predictors)")
    if _people_apart(real_rows.y, real_rows.people) < least:
        raise _CannotFit(f"a target with at least {least} complete rows on each side")
    real, shown = _fit(real_rows, terms, event is not None, k)
    effects = shown & (terms > 0)
    if not effects.any() or (np.abs(real.estimates) / _EXACT > real.errors)[1:].any():
        raise _CannotFit("predictors that vary and do not fix the target exactly (--predictors)")
    synthetic, shown_synthetic = _fit(synthetic_rows, terms, event is not None, k)
    size_ratio = real_rows.size / max(synthetic_rows.size, 1)
    # An effect that the synthetic rows cannot estimate is lost: it keeps nothing, and has no overlap.
    overlaps = np.nan_to_num(1 - np.abs(synthetic.estimates - real.estimates) / (2 * real.margins)).clip(0)
    record(result, "overlap", float(overlaps[effects].mean()), _chance_overlap(real, size_ratio))
    _measure_effects_kept(result, real, synthetic, effects, rng)
    changed = _changed(real, synthetic, effects, size_ratio)
    names = design.term_names(features)
    compared = {}
    for j in np.flatnonzero(shown).tolist():
        made, overlap = (_estimate(synthetic, j), float(overlaps[j])) if shown_synthetic[j] else (None, None)
        compared[names[terms[j]]] = Term(names[terms[j]], _estimate(real, j), made, overlap, bool(changed[j]))
    categories = [feature for feature in features if isinstance(feature, OneHot)]
    result.regression = Regression(
        kind="linear" if event is None else "logistic",
        event=f"{event:.12g}" if isinstance(event, float) else event,
        predictors=predictors,
        references={each.name: each.levels[0] for each in categories if compared.keys() & each.terms},
        rows={"real": len(real_rows.y), "synthetic": len(synthetic_rows.y)},
        terms=list(compared.values()),
        omitted=len(names) - 1 - len(categories) - int(effects.sum()),
    )
    if wrong := [name for name, term in compared.items() if term.changed]:
        result.flags["overlap"] = f"A regression gives a clearly different answer for {listed(wrong, 3)}."


def _fit(rows: _CompleteRows, terms: Longs, logistic: bool, k: int) -> tuple[Coefficients, Bools]:
    """Fit the `terms`. Returns also which of them are determined, and rest on at least `k` people."""
    if len(rows.y) <= len(terms) or not np.ptp(rows.y):
        unknown = np.full(len(terms), np.nan)
        return Coefficients(unknown, unknown[:, None], np.inf, unknown), np.zeros(len(terms), bool)
    fit = regress(rows.design, rows.y, terms, logistic=logistic, clusters=rows.people)
    people = [rows.size]
    for feature, column in zip(rows.design.features, rows.design.columns, strict=True):
        if isinstance(feature, OneHot):
            counts = count_people(column.astype(np.int64), rows.people, feature.width)
            people += np.minimum(counts, counts[0]).tolist()
        else:
            people.append(_people_apart(column, rows.people))
    return fit, (np.minimum(np.array(people)[terms], fit.support.round()) >= k) & (fit.margins > 0)


def _people_apart(values: Floats, people: Longs | None) -> int:
    """Count the people who differ from the commonest value. Of two values, count those of the rarer."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    commonest, others = count_people((codes != counts.argmax()).astype(np.int64), people, 2)
    return int(min(commonest, others) if len(counts) == 2 else others)


def _estimate(fit: Coefficients, term: int) -> Estimate:
    value, margin = float(fit.estimates[term]), float(fit.margins[term])
    return Estimate(value, (value - margin, value + margin))


def _chance_overlap(real: Coefficients, size_ratio: float) -> float:
    """Find the mean overlap if the synthetic rows were a perfect sample: E max(0, 1 − |Z| / c), Z normal."""
    c = 2 * float(np.nanmax(real.margins / real.errors)) / size_ratio**0.5
    return float(2 * ndtr(c) - 1 + (2 / np.pi) ** 0.5 * np.expm1(-(c**2) / 2) / c)


def _measure_effects_kept(
    result: Findings, real: Coefficients, synthetic: Coefficients, effects: Bools, rng: Generator
) -> None:
    """Add the median ratio of the clear effects. Its interval covers the sampling of the synthetic rows."""
    clear = effects & (np.abs(real.estimates) > real.margins)
    if not clear.any():
        result.unmeasured["effects_kept"] = "a real effect whose interval leaves out zero"
        return
    ratios = np.nan_to_num(synthetic.estimates / real.estimates)[clear]
    root = np.nan_to_num(synthetic.covariance_root[clear] / real.estimates[clear, None])
    medians = np.median(ratios + rng.normal(size=(_DRAWS, root.shape[1])) @ root.T, axis=1)
    kept = float(np.median(ratios))
    low, high = (kept + np.quantile(medians, [0.025, 0.975]) - np.median(medians)).tolist()
    result.metrics["effects_kept"] = Estimate(kept, (low, high))
    # Twice the margin, since the effects that count as clear are partly so by luck.
    if abs(kept - 1) > high - low and not 0.8 <= kept <= 1.25:
        reason = f"In a regression, a typical effect has {100 * kept:.0f} % of its real size."
        result.flags["effects_kept"] = reason


def _changed(real: Coefficients, synthetic: Coefficients, effects: Bools, size_ratio: float) -> Bools:
    """Find the effects that moved beyond chance and out of the real interval, and halved or doubled."""
    found = np.nan_to_num(synthetic.estimates)
    noise = np.fmax(synthetic.errors, real.errors * size_ratio**0.5)
    chance = noise * ndtri(1 - _FALSE_ALARMS / 2 / effects.sum())
    half = np.maximum(np.abs(found), np.abs(real.estimates)) / 2
    least = np.max([chance, real.margins, half], axis=0)
    return np.asarray(effects & (np.abs(found - real.estimates) > least))


def _default_predictors(real: SampledTable, target: str) -> list[str]:
    """Choose the other columns, less those that would cost too many rows or terms."""
    present = {name: _is_complete(real, [name]) for name in real.encoders if name != target}
    complete = _is_complete(real, [target])
    least_rows = _LEAST_COMPLETE * complete.sum()
    room = min(_MOST_DEFAULT_TERMS, complete.sum() // _ROWS_PER_TERM)
    chosen = set()
    for name in sorted(present, key=lambda name: -present[name][complete].sum()):
        rest = complete & present[name]
        if not room or rest.sum() < least_rows:
            continue
        if (terms := max(_feature(real, name, rest).width - 1, 1)) <= room:
            complete = rest
            room -= terms
            chosen.add(name)
    return [name for name in present if name in chosen]


def _learn_formula(
    real: SampledTable, target: str, predictors: Sequence[str]
) -> tuple[list[Feature], str | float | None]:
    """Learn the features, and the event of a logistic regression or else None, from the complete real rows.

    The event is the later of two values, or the commonest of more levels.
    """
    rows = _is_complete(real, [target, *predictors])
    if not (predictors and rows.any()):
        raise _CannotFit("predictors that are present where the target is (--predictors)")
    features = [_feature(real, name, rows) for name in predictors]
    if design.count_terms(features) > _MOST_TERMS:
        raise _CannotFit(f"predictors with at most {_MOST_TERMS} terms (--predictors)")
    if pa.types.is_floating((column := _column(real, target)).type):
        values = column.filter(rows).unique().to_pylist()
        return features, max(values) if len(values) <= 2 else None
    levels, counts = _levels_by_frequency(real, target, rows)
    return features, _OTHER if not counts[0] else max(levels) if len(levels) == 2 and counts[1] else levels[0]


def _feature(table: SampledTable, name: str, rows: Bools) -> Feature:
    """Learn a feature from these rows. Rare levels are pooled, and the first level is the reference."""
    if pa.types.is_floating((column := _column(table, name)).type):
        return Polynomial.learn(name, "number", column.filter(rows).to_numpy(), degree=1)
    levels, counts = _levels_by_frequency(table, name, rows)
    shown = min((counts >= table.k[name]).sum(), _MOST_LEVELS)
    common = [level for level in levels[:shown] if level != _OTHER]
    # Of two levels the later is usually the one of interest, as in no and yes.
    ordered = sorted(common) if len(common) == 2 else [*common[:1], *sorted(common[1:])]
    return OneHot(name, "text", [*ordered, _OTHER] if len(common) < len(levels) else ordered)


def _levels_by_frequency(table: SampledTable, name: str, rows: Bools) -> tuple[list[str], Longs]:
    """List the levels in these rows, and count their people. A level that identifies someone gets none."""
    column = _column(table, name).filter(rows)
    levels = design.levels_of(column)
    people = None if table.persons is None else table.persons[rows]
    counts = count_people(design.codes_of(column, levels).astype(np.int64), people)
    counts[personal_cells(name, pa.array(levels), counts)] = 0
    order = np.argsort(-counts, kind="stable")
    return [levels[index] for index in order], counts[order]


def _complete_rows(
    table: SampledTable, target: str, features: Sequence[Feature], event: str | float | None
) -> _CompleteRows:
    outcome = _column(table, target)
    y = (outcome if event is None else pc.equal(outcome, event).cast(pa.float64())).to_numpy()
    columns = [_encode(_column(table, feature.name), feature) for feature in features]
    complete = ~np.isnan([y, *columns]).any(axis=0)
    people = None if table.people is None else np.unique(table.people[complete], return_inverse=True)[1]
    return _CompleteRows(Design(features, [column[complete] for column in columns]), y[complete], people)


def _encode(column: pa.ChunkedArray, feature: Feature) -> Floats:
    if isinstance(feature, Polynomial):
        return np.asarray(column.to_numpy())
    codes = design.codes_of(column, feature.levels)
    return np.where(codes < 0, feature.width - 1 if feature.levels[-1] == _OTHER else np.nan, codes)


def _column(table: SampledTable, name: str) -> pa.ChunkedArray:
    """Get a category as text, and anything else as floats, with dates in days."""
    column = table.sample[name]
    kind = design.type_of(table.schema.field(name).type)
    if kind in design.CATEGORY_TYPES or not pa.types.is_floating(column.type):
        return column.cast(pa.string())
    column = pc.if_else(pc.less(pc.abs(column), design.LARGEST), column, None)
    return pc.divide(column, SECONDS_PER_DAY) if kind in ("date", "timestamp") else column


def _is_complete(table: SampledTable, names: Collection[str]) -> Bools:
    return np.asarray(np.all([np.asarray(_column(table, name).is_valid()) for name in names], axis=0))
