"""Whether an analysis gets the real answer: one regression, fitted to the real and the synthetic rows."""

import numpy as np
from scipy.special import ndtr, ndtri

from arfsynth.core.arrays import Bools, Longs
from arfsynth.core.errors import listed
from arfsynth.evaluation.estimates import Estimate
from arfsynth.evaluation.formula import CompleteRows, Formula, default_predictors, people_apart, people_behind
from arfsynth.evaluation.inputs import Inputs
from arfsynth.evaluation.metrics import LEAST_ROWS
from arfsynth.evaluation.result import Evaluation, Regression, Term
from arfsynth.regression.design import OneHot, count_terms, independent_terms, reference_terms, term_names
from arfsynth.regression.inference import Coefficients, regress

_METRICS = ("effects_kept", "overlap", "overlap_chance")
_MOST_TERMS = 300
_MOST_NAMES = 8
_EXACT = 1e6  # Standard errors. A coefficient so far from zero is arithmetic, not an estimate.
_DRAWS = 2000
_LEAST_KEPT, _MOST_KEPT = 0.8, 1.25
_FALSE_ALARMS = 0.002


class _Lacking(Exception):
    """The regression cannot be fitted. The message says what it needs."""


def measure(result: Evaluation, inputs: Inputs, rng: np.random.Generator) -> None:
    if result.target is None or "overlap" in result.unmeasured:
        return
    try:
        # A stream of its own, so that --predictors changes no other figure.
        _compare(result, inputs, _formula(result, inputs, result.target), rng.spawn(1)[0])
    except _Lacking as lacking:
        result.unmeasured |= dict.fromkeys(_METRICS, str(lacking))


def _formula(result: Evaluation, inputs: Inputs, target: str) -> Formula:
    predictors = list(inputs.predictors) or default_predictors(inputs.real, target, result.k)
    formula = Formula.learn(inputs.real, target, predictors, result.k)
    if not (predictors and formula):
        raise _Lacking("predictors that are present where the target is (--predictors)")
    if count_terms(formula.features) > _MOST_TERMS:
        raise _Lacking(f"predictors with at most {_MOST_TERMS} terms (--predictors)")
    left_out = [name for name in inputs.real.encoding.names if name not in (target, *predictors)]
    if left_out and not inputs.predictors:
        result.notes.append(
            f"The regression leaves out {listed(left_out, _MOST_NAMES)}, which would cost too many rows or "
            "terms. --predictors chooses its columns."
        )
    return formula


def _compare(result: Evaluation, inputs: Inputs, formula: Formula, rng: np.random.Generator) -> None:
    real_rows, synthetic_rows = formula.rows_of(inputs.real), formula.rows_of(inputs.synthetic)
    terms = independent_terms(real_rows.design)
    if len(real_rows.y) < max(LEAST_ROWS, 2 * len(terms)):
        raise _Lacking("more complete rows, or fewer predictors (--predictors)")
    if people_apart(real_rows.y, real_rows.people) < result.k:
        raise _Lacking(f"a target with at least {result.k} complete rows on each side")
    real, shown = _fit(formula, real_rows, terms, result.k)
    effects = shown & (terms > 0)
    if not effects.any() or (np.abs(real.estimates) / _EXACT > real.errors)[1:].any():
        raise _Lacking("predictors that vary and do not fix the target exactly (--predictors)")
    synthetic, shown_synthetic = _fit(formula, synthetic_rows, terms, result.k)

    # An effect that the synthetic rows cannot estimate is lost: it keeps nothing, and has no overlap.
    overlaps = np.nan_to_num(1 - np.abs(synthetic.estimates - real.estimates) / (2 * real.margins)).clip(0)
    size_ratio = _size(real_rows) / max(_size(synthetic_rows), 1)
    result.metrics["overlap"] = Estimate(float(overlaps[effects].mean()))
    result.metrics["overlap_chance"] = Estimate(_chance_overlap(real, size_ratio))
    clear = effects & (np.abs(real.estimates) > real.margins)
    if clear.any():
        result.metrics["effects_kept"] = _kept(real, synthetic, clear, rng)
    else:
        result.unmeasured["effects_kept"] = "a real effect whose interval leaves out zero"

    names, changed = term_names(formula.features), _changed(real, synthetic, effects, size_ratio)
    compared = [
        Term(
            name=names[terms[j]],
            real=_estimate(real, j),
            synthetic=_estimate(synthetic, j) if shown_synthetic[j] else None,
            overlap=float(overlaps[j]) if shown_synthetic[j] else None,
            changed=bool(changed[j]),
        )
        for j in np.flatnonzero(shown).tolist()
    ]
    slopes = len(names) - 1 - len(reference_terms(formula.features))
    rows = {"real": len(real_rows.y), "synthetic": len(synthetic_rows.y)}
    result.regression = _describe(formula, rows, compared, omitted=slopes - int(effects.sum()))
    result.flags |= _flags(result.metrics.get("effects_kept"), result.regression)


def _fit(formula: Formula, rows: CompleteRows, terms: Longs, k: int) -> tuple[Coefficients, Bools]:
    """The coefficients, and which of them are known and rest on at least `k` people."""
    if len(rows.y) <= len(terms) or not np.ptp(rows.y):
        unknown = np.full(len(terms), np.nan)
        return Coefficients(unknown, unknown[:, None], np.inf, unknown), np.zeros(len(terms), bool)
    fit = regress(rows.design, rows.y, terms, logistic=formula.event is not None, clusters=rows.people)
    behind = np.array([_size(rows), *people_behind(rows)])[terms]
    return fit, (np.minimum(behind, fit.support.round()) >= k) & (fit.margins > 0)


def _size(rows: CompleteRows) -> int:
    return len(rows.y if rows.people is None else np.unique(rows.people))


def _estimate(fit: Coefficients, term: int) -> Estimate:
    value, margin = float(fit.estimates[term]), float(fit.margins[term])
    return Estimate(value, (value - margin, value + margin))


def _kept(real: Coefficients, synthetic: Coefficients, clear: Bools, rng: np.random.Generator) -> Estimate:
    """The median ratio of the clear effects. Its interval covers the sampling of the synthetic rows."""
    ratios = np.nan_to_num(synthetic.estimates / real.estimates)[clear]
    root = np.nan_to_num(synthetic.covariance_root[clear] / real.estimates[clear, None])
    medians = np.median(ratios + rng.normal(size=(_DRAWS, root.shape[1])) @ root.T, axis=1)
    value = float(np.median(ratios))
    low, high = (value + np.quantile(medians, [0.025, 0.975]) - np.median(medians)).tolist()
    return Estimate(value, (low, high))


def _chance_overlap(real: Coefficients, size_ratio: float) -> float:
    """The mean overlap if the synthetic rows were a perfect sample: E max(0, 1 − |Z| / c) for normal Z."""
    c = 2 * float(np.nanmax(real.margins / real.errors)) / size_ratio**0.5
    return float(2 * ndtr(c) - 1 + (2 / np.pi) ** 0.5 * np.expm1(-(c**2) / 2) / c)


def _changed(real: Coefficients, synthetic: Coefficients, effects: Bools, size_ratio: float) -> Bools:
    """The effects that moved beyond chance and out of the real interval, and at least halved or doubled."""
    found = np.nan_to_num(synthetic.estimates)
    noise = np.fmax(synthetic.errors, real.errors * size_ratio**0.5)
    chance = noise * ndtri(1 - _FALSE_ALARMS / 2 / effects.sum())
    half = np.maximum(np.abs(found), np.abs(real.estimates)) / 2
    return np.asarray(
        effects & (np.abs(found - real.estimates) > np.max([chance, real.margins, half], axis=0))
    )


def _describe(formula: Formula, rows: dict[str, int], terms: list[Term], omitted: int) -> Regression:
    event, shown = formula.event, {term.name for term in terms}
    return Regression(
        kind="linear" if event is None else "logistic",
        event=f"{event:.12g}" if isinstance(event, float) else event,
        predictors=[feature.name for feature in formula.features],
        references={
            f.name: f.levels[0] for f in formula.features if isinstance(f, OneHot) and shown & set(f.terms)
        },
        rows=rows,
        terms=terms,
        omitted=omitted,
    )


def _flags(kept: Estimate | None, regression: Regression) -> dict[str, str]:
    flags = {}
    # Twice the margin, since the effects that count as clear are partly so by luck.
    if kept and abs(kept.value - 1) > kept.high - kept.low and not _LEAST_KEPT <= kept.value <= _MOST_KEPT:
        flags["effects_kept"] = (
            f"In a regression, a typical effect has {100 * kept.value:.0f} % of its real size."
        )
    if changed := [term.name for term in regression.terms if term.changed]:
        flags["overlap"] = f"A regression gives a clearly different answer for {listed(changed, 3)}."
    return flags
