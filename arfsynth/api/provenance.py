"""How a synthetic table was made, for its report. It names columns and settings, and never the seed."""

from dataclasses import replace
from typing import TYPE_CHECKING

from arfsynth.api.description import describe_guarantee, describe_rules, describe_size, describe_units
from arfsynth.api.inspection import Inspection, inspect_model
from arfsynth.columns.scales import PLACEHOLDER
from arfsynth.core import __version__
from arfsynth.core.config import assignments
from arfsynth.core.errors import listed
from arfsynth.model.panel import AnyModel

if TYPE_CHECKING:
    from arfsynth.evaluation.run import Evaluation

_MOST_NAMES = 200


def add_provenance(evaluation: "Evaluation", model: AnyModel, *, fitted_here: bool) -> None:
    """Record how the model made the evaluated rows. If it came from a file, that is the user's word."""
    found = inspect_model(model)
    method = "its private fitter" if found.guarantee else "adversarial random forests"
    maker = f"arfsynth {__version__}, with {method}."
    claimed = "An arfsynth model that was named with --model. That it made these rows was not checked."
    evaluation.provenance = {
        "Made by": [maker if fitted_here else claimed, describe_size(found)],
        "Settings": _settings(found),
        **(_guarantee(found) or {"Unit of privacy": _unit(found), **_protection(found)}),
        "Rules and laws": describe_rules(found) or ["None."],
    }
    if found.guarantee:
        evaluation.cautions.append(
            "This report is made from real rows, and is outside the guarantee of differential privacy. "
            "So is any choice that rests on it, such as whether to release the table."
        )
    elif not found.settings.protect:
        evaluation.cautions.append(
            "Protection was off, so identifiers, rare values and extremes can be real."
        )
    elif exempt := _exempt(found):
        evaluation.cautions.append(f"Protection was off for {listed(exempt)}, whose rare values can be real.")


def _guarantee(found: Inspection) -> dict[str, list[str]]:
    if not found.guarantee:
        return {}
    types = listed([f"{column.name} ({column.type})" for column in found.columns], _MOST_NAMES)
    replaced = _protection(found)["Replaced"]
    return {"Guarantee": describe_guarantee(found.guarantee), "Types": [f"{types}."], "Replaced": replaced}


def _unit(found: Inspection) -> list[str]:
    unit, k = found.settings.unit, found.settings.k
    if not unit:
        return [f"Each row is taken to be a different person, and k = {k} counts rows."]
    return [
        f"Each value of {unit} is taken to be a person, and k = {k} counts people.",
        *describe_units(found),
    ]


def _settings(found: Inspection) -> list[str]:
    # Percentiles do not bear on the rows, and rules have a heading of their own.
    changed = assignments(replace(found.settings, percentiles=True, rules=()))
    lines = [f"The defaults, but for {', '.join(changed)}." if changed else "The defaults."]
    if found.model and not found.guarantee:
        lines.append(
            f"At least {found.model.min_rows:,} real rows stand behind each distribution (min_rows)."
        )
    return lines


def _protection(found: Inspection) -> dict[str, list[str]]:
    """What became of the columns: under each heading, a sentence that names them."""
    columns, k = found.columns, found.settings.k
    dropped = [name for name, own in (found.settings.columns or {}).items() if own.drop]
    replaced = [f"{c.name} ({c.identifier.replace('_', ' ')})" for c in columns if c.identifier]
    pooled = [
        f"{c.name} ({c.pooled:,} level{'s' * (c.pooled > 1)})"
        for c in columns
        if c.pooled > c.personal and not c.substitute
    ]
    groups = {
        "Left out": ("Dropped before fitting", dropped),
        "Replaced": ("Made-up values stand in for", replaced),
        "Pooled": (f"Levels rarer than k = {k} became {PLACEHOLDER.decode()} in", pooled),
        "Made up": (
            f"Levels rarer than k = {k} became made-up ones in",
            [c.name for c in columns if c.substitute],
        ),
        "Personal details": (
            "Frequent values that identify someone were left out of",
            [c.name for c in columns if c.personal],
        ),
        "Capped": (
            f"The most extreme values were pulled in until {k} share each end of",
            [c.name for c in columns if c.capped],
        ),
        "Not protected": ("Kept as they are", _exempt(found)),
    }
    return {
        title: [f"{what}: {listed(names, _MOST_NAMES)}." if names else "Nothing."]
        for title, (what, names) in groups.items()
        if names or title in ("Replaced", "Pooled", "Capped")
    }


def _exempt(found: Inspection) -> list[str]:
    """The columns that had no protection."""
    own = {name: column.protect for name, column in (found.settings.columns or {}).items()}
    default = found.settings.protect
    return [c.name for c in found.columns if not (default if own.get(c.name) is None else own[c.name])]
