"""Flag the figures that are worse than their baselines both significantly and by enough to matter."""

from collections.abc import Iterator, Mapping, Sequence

from arfsynth.core.errors import listed
from arfsynth.evaluation.estimates import Estimate, divergence_limit, exceeds
from arfsynth.evaluation.fidelity import Divergence
from arfsynth.evaluation.reuse import Reuse

Flags = Iterator[tuple[str, str]]  # A metric's name, and the reason.

# An attack is flagged when it wins this share of the people whom it misses among outsiders, as it
# would if that share of the rows were copied. For membership that is an AUC of 0.55.
_LEAK = 0.1
_DETECTABLE = 0.7
_MOST_NAMES = 3
_SCORE_LOST = {"AUC": 0.05, "R²": 0.1}
_ATTACKS = {
    "singling_out": "can be singled out",
    "linkability": "can have two halves of their record linked",
    "inference": "can have a hidden value guessed",
}


def privacy_flags(figures: Mapping[str, Estimate], identifiers: Sequence[Reuse], one: str = "row") -> Flags:
    """`one` is what the figures count: a "row", or a "person"."""
    many = "people" if one == "person" else "rows"
    copies, usual = figures["copies"], figures.get("copies_real", figures["duplicates"])
    if exceeds(copies, usual):
        yield (
            "copies",
            f"{_against(copies, f'of the synthetic {many} equal a training {one}', usual)} real {many}.",
        )
    if _leaks(usual, figures["duplicates"], _LEAK):  # Honest ones repeat as often as training rows do.
        yield (
            "unit",
            f"{usual.value:.1f} % of the held-out {many} equal a training {one}, so the baselines hide what "
            f"leaks. Hold out {many} that the synthesizer never saw.",
        )
    if leaking := [each.column for each in identifiers if each.flagged]:
        yield "identifiers", f"Real values reappear in {listed(leaking, _MOST_NAMES)}."
    if "membership" not in figures:
        return
    near, usual = figures["near_copies"], figures["near_copies_real"]
    if _leaks(near, usual, _LEAK / 2):
        what = f"of the synthetic {many} lie very close to a training {one}"
        yield "near_copies", f"{_against(near, what, usual)} held-out {many}."
    if _beats_guessing(figures["membership"], 0.5 + _LEAK / 2):
        yield "membership", "The synthetic rows reveal who was in the training rows."
    for name, what in _ATTACKS.items():
        if name in figures and _leaks(members := figures[name], usual := figures[f"{name}_real"], _LEAK):
            yield name, f"{_against(members, f'of the people in the training rows {what}', usual)} outsiders."


def fidelity_flags(
    figures: Mapping[str, Estimate], columns: Sequence[Divergence], pairs: Sequence[Divergence], rows: int
) -> Flags:
    limit = divergence_limit(rows)
    if wrong := [each.name for each in columns if each.excess > limit]:
        yield "shape", f"The distribution is far from the real one in {listed(wrong, _MOST_NAMES)}."
    if broken := [each.name for each in pairs if each.excess > limit]:
        yield "pairs", f"The joint distribution is far from the real one in {listed(broken, _MOST_NAMES)}."
    if "detect" in figures and _beats_guessing(figures["detect"], _DETECTABLE):
        yield "detect", "Synthetic rows are easy to tell from real ones."


def utility_flags(figures: Mapping[str, Estimate], target: str, score: str) -> Flags:
    synthetic, real = figures["utility"], figures["utility_real"]
    if synthetic.high < real.low and real.value - synthetic.value > _SCORE_LOST[score]:
        yield "utility", f"A model of {target} is clearly worse if trained on the synthetic rows."


def _leaks(found: Estimate, usual: Estimate, share: float) -> bool:
    return found.low > usual.high and found.value - usual.value > share * (100 - usual.value)


def _beats_guessing(auc: Estimate, limit: float) -> bool:
    return auc.low > 0.5 and auc.value > limit


def _against(found: Estimate, what: str, usual: Estimate) -> str:
    return f"{found.value:.1f} % {what}, against {usual.value:.1f} % of"
